//! The posterior of a curved model, by numerical integration.

use std::sync::Arc;

use super::band::Band;
use super::batch::Shared;
use super::collapsed::CollapsedPosterior;
use super::integrated::Integrated;
use super::mean_curve::MeanCurve;
use super::model::Curved;
use super::predictive::{Predictive, Predictives};
use super::prior::{Kind, Prepared};
use super::rows::{Rows, replicates};
use super::scrambles::Weighted;
use super::starts::Starts;
use super::target::{StandIn, Target};
use crate::expression::Columns;
use crate::families::Member;
use crate::inference::{ParameterPosterior, normaliser};
use crate::integration::{Accuracy, Integral, LogDensity, Mode, Scheme, Survey};
use crate::interface::{
    Bayes, Densities, Density, EachDensity, EachPosterior, Estimate, Method, Model, Options,
    Posterior, Posteriors, Prediction, Scrambles, Statistic, Statistics,
};
use crate::numerics::small;
use crate::{Error, Result, cached, fail};

#[derive(Clone)]
pub struct CurvedBayes {
    pub model: Arc<Curved>,
    pub prepared: Arc<Prepared>,
}

impl CurvedBayes {
    pub fn integrate(
        &self,
        statistic: Statistic,
        start: Option<&[f64]>,
        scheme: Scheme,
        accuracy: Accuracy,
    ) -> Result<CurvedPosterior> {
        let mut rows = self.model.rows(&statistic);
        // Where a summary is only means, pooling replicates changes the log likelihood by a constant.
        if self.model.covariates > 0 && self.model.compiled.sizes.spreads == 0 {
            rows = rows.pooled(self.model.row_summary()).unwrap_or(rows);
        }
        let hints =
            Starts { model: &self.model, prepared: &self.prepared, rows: &rows }.hints(start)?;
        self.integrate_from(statistic, rows, hints, scheme, accuracy)
    }

    /// Adds to the report of a posterior that failed what the data have to do with it.
    pub fn explained(&self, rows: &Rows, error: Error) -> Error {
        let (Error::Improper(message) | Error::Convergence(message), 1..) =
            (&error, self.model.covariates)
        else {
            return error;
        };
        let same =
            if matches!(error, Error::Improper(_)) { Error::Improper } else { Error::Convergence };
        let is_discrete = || {
            let unknown = vec![f64::NAN; self.model.compiled.sizes.parameters];
            self.model.compiled.family.support(&unknown).iter().all(|column| column.is_discrete())
        };
        match self.model.blindness(rows, &vec![1.0; self.model.space.dim()]) {
            Ok(Some(cause)) => same(format!("{message}. At ordinary values {cause}")),
            Ok(None) if matches!(error, Error::Improper(_)) && is_discrete() => Error::Improper(
                format!("{message}. The data may be separated, which the default prior allows for"),
            ),
            Ok(None) => error,
            Err(error) => error,
        }
    }

    pub fn integrate_from(
        &self,
        statistic: Statistic,
        rows: Rows,
        hints: Vec<Mode>,
        scheme: Scheme,
        accuracy: Accuracy,
    ) -> Result<CurvedPosterior> {
        let (model, prepared) = (&*self.model, &*self.prepared);
        let target = Target::new(model, prepared, &rows, true)?;
        let survey = Survey::new(&target, hints)
            .map_err(|error| self.explained(&rows, error))?
            .ok_or_else(|| model.why_nowhere(&rows))?;
        let parameters = ParameterPosterior::new(
            prepared.charted.clone(),
            Integral::new(&target, survey, scheme, accuracy)?,
        );
        Ok(CurvedPosterior {
            model: self.model.clone(),
            prepared: self.prepared.clone(),
            statistic,
            rows,
            stand_in: None,
            parameters,
        })
    }
}

impl Bayes for CurvedBayes {
    fn prior_name(&self) -> Option<&'static str> {
        match self.prepared.kind {
            Kind::Jeffreys => Some("Jeffreys"),
            Kind::FlatLogScale(_) => Some("FlatLogScale"),
            _ => None,
        }
    }

    fn posterior(
        self: Arc<Self>,
        statistic: Statistic,
        options: &Options,
    ) -> Result<Arc<dyn Posterior>> {
        let (scheme, accuracy) = ParameterPosterior::plan(options, self.prepared.dim())?;
        let start = options.start.as_deref();
        match self.prepared.conjugate(&self.model)? {
            Some(noise) if scheme == Scheme::Quadrature => Ok(Arc::new(CollapsedPosterior::new(
                (*self).clone(),
                noise,
                statistic,
                start,
                accuracy,
            )?)),
            _ => Ok(Arc::new(self.integrate(statistic, start, scheme, accuracy)?)),
        }
    }

    fn posteriors(
        self: Arc<Self>,
        statistics: Arc<Statistics>,
        options: &Options,
    ) -> Result<Arc<dyn Posteriors>> {
        let (scheme, accuracy) = ParameterPosterior::plan(options, self.prepared.dim())?;
        // Independent data enter through a few numbers, so similar data sets can share their nodes.
        if self.model.covariates == 0 && scheme == Scheme::Quadrature && statistics.count > 8 {
            return Ok(Arc::new(Shared::new(
                (*self).clone(),
                statistics,
                options.start.clone(),
                accuracy,
            )?));
        }
        Ok(Arc::new(EachPosterior::new(statistics.count, |set| {
            self.clone().posterior(statistics.get(set)?, options)
        })?))
    }
}

pub struct CurvedPosterior {
    pub model: Arc<Curved>,
    pub prepared: Arc<Prepared>,
    pub(super) statistic: Statistic,
    pub(super) rows: Rows,
    pub(super) stand_in: Option<Arc<StandIn>>,
    pub parameters: ParameterPosterior,
}

/// Rows of covariates whose means are found together.
const ROWS_AT_A_TIME: usize = 64;

impl CurvedPosterior {
    pub fn target(&self) -> Result<Target<'_>> {
        Target::with(&self.model, &self.prepared, &self.rows, self.stand_in.as_deref())
    }

    pub fn integral(&self) -> &Integral {
        &self.parameters.integral
    }

    /// Whether [`Band`] serves the predictive densities.
    fn has_bands(&self) -> bool {
        let compiled = &self.model.compiled;
        let is_normal = compiled.sizes.width == 1 && compiled.family.is_normal();
        is_normal && self.model.covariates > 0 && self.method() != Method::Laplace
    }

    /// The family's parameters at some points, one parameter after another.
    pub fn members(&self, points: &[f64], given: &[f64]) -> Result<Vec<f64>> {
        Ok(self
            .prepared
            .members(&self.model)?
            .columns(Columns::by_column(points, points.len() / self.prepared.dim()), given))
    }

    /// The locations of the member at the main mode, about which others' spreads are measured.
    pub(super) fn centre(&self, given: &[f64]) -> Result<Vec<f64>> {
        let locations = self.model.compiled.sizes.locations;
        let mut centre = self
            .prepared
            .moments(&self.model)?
            .at(&self.integral().table.centre, &[&vec![1.0; locations], given].concat());
        centre.truncate(locations);
        Ok(centre)
    }

    /// The summary of the predictive distribution at each row of covariates, one after another.
    /// `number` gives the user's number for a row.
    pub(super) fn summaries(
        &self,
        given: &[f64],
        count: usize,
        number: &(dyn Fn(usize) -> usize + Sync),
    ) -> Result<Vec<f64>> {
        let (model, target, tape) =
            (&*self.model, self.target()?, self.prepared.moments(&self.model)?);
        let (size, locations) = (model.compiled.sizes.summary(), model.compiled.sizes.locations);
        let some = |part: usize| {
            let range = part * ROWS_AT_A_TIME..count.min((part + 1) * ROWS_AT_A_TIME);
            let length = locations + model.covariates;
            let mut rows: Vec<f64> = range
                .clone()
                .flat_map(|row| {
                    std::iter::repeat_n(1.0, locations)
                        .chain(given[row * model.covariates..][..model.covariates].iter().copied())
                })
                .collect();
            let moments = |points: &[f64], rows: &[f64], out: &mut [f64]| {
                let points = Columns::by_column(points, points.len() / self.prepared.dim());
                tape.run(points, Columns::by_item(rows, length), |block| {
                    for (row, output) in block
                        .rows
                        .clone()
                        .flat_map(|row| (0..size).map(move |output| (row, output)))
                    {
                        block.copy(
                            output,
                            row - block.rows.start,
                            &mut out[(row * size + output) * points.count()..]
                                [block.points.clone()],
                        );
                    }
                });
            };
            let mut centres = vec![0.0; range.len() * size];
            if size > locations {
                moments(&self.integral().table.centre, &rows, &mut centres);
                for (row, centre) in rows.chunks_mut(length).zip(centres.chunks(size)) {
                    row[..locations].copy_from_slice(&centre[..locations]);
                }
            }
            let name = |k: usize| match model.covariates {
                0 => "the posterior mean of eta".into(),
                _ => {
                    format!(
                        "the posterior mean of eta at row {} of given",
                        number(range.start + k / size)
                    )
                }
            };
            let means = self.integral().means(
                &target,
                centres.len(),
                &|points, out| {
                    moments(points, &rows, out);
                    Ok(())
                },
                &name,
            )?;
            if size == locations {
                return Ok(means);
            }
            let both: Vec<f64> = means
                .chunks(size)
                .zip(rows.chunks(length))
                .flat_map(|(mean, row)| mean.iter().chain(&row[..locations]))
                .copied()
                .collect();
            Ok(small::transposed(
                &model
                    .compiled
                    .recentred()?
                    .columns(Columns::by_item(&both, size + locations), &[]),
                size,
            ))
        };
        Ok(crate::numerics::threads::map(count.div_ceil(ROWS_AT_A_TIME), some)?.concat())
    }

    /// The extended plug-in at each row of covariates.
    pub(super) fn extended(&self, given: &[f64], count: usize) -> Result<Vec<Arc<Member>>> {
        let (compiled, width) = (&self.model.compiled, self.model.covariates);
        let member = |(row, summary): (usize, &[f64])| {
            let nearby =
                self.members(&self.integral().table.centre, &given[row * width..][..width])?;
            Ok(Arc::new(Member::new(compiled.clone(), compiled.member_with(summary, &nearby)?)))
        };
        self.summaries(given, count, &|row| row)?
            .chunks(compiled.sizes.summary())
            .enumerate()
            .map(member)
            .collect()
    }

    /// At each row of the data, for a conditional model.
    fn eta_mean(&self) -> Result<Vec<f64>> {
        let (model, given) = (&*self.model, self.model.covariates_of(&self.statistic));
        let (width, size) = (model.covariates, model.compiled.sizes.summary());
        let summaries = match width {
            0 => self.summaries(&given, 1, &|row| row)?,
            _ => {
                let sets = replicates(given.len() / width, |row| {
                    given[row * width..][..width].iter().copied()
                });
                let distinct: Vec<f64> = sets
                    .iter()
                    .flat_map(|set| &given[set[0] * width..][..width])
                    .copied()
                    .collect();
                let mut all = vec![0.0; given.len() / width * size];
                for (set, found) in sets
                    .iter()
                    .zip(self.summaries(&distinct, sets.len(), &|k| sets[k][0])?.chunks(size))
                {
                    set.iter().for_each(|row| all[row * size..][..size].copy_from_slice(found));
                }
                all
            }
        };
        let etas = model
            .compiled
            .expectation()?
            .columns(Columns::by_item(&summaries, model.compiled.sizes.summary()), &[]);
        Ok(small::transposed(&etas, model.compiled.sizes.statistic))
    }

    /// What pooling the replicates took out of the log likelihood.
    fn pooled_away(&self) -> Result<f64> {
        let (all, centre) = (self.model.rows(&self.statistic), &self.integral().table.centre);
        let (mut whole, mut pooled) = ([0.0], [0.0]);
        if all.count() > self.rows.count() && self.stand_in.is_none() {
            Target::new(&self.model, &self.prepared, &all, true)?.evaluate(centre, &mut whole)?;
            self.target()?.evaluate(centre, &mut pooled)?;
        }
        Ok(whole[0] - pooled[0])
    }

    /// The log of the prior's total mass.
    pub(super) fn log_prior_mass(&self) -> Result<f64> {
        let integrate = || {
            let hints = self
                .integral()
                .survey
                .main_modes()
                .iter()
                .map(|mode| Mode::guess(&self.prepared.axes, mode.x.clone()));
            match Integral::of(
                &Target::new(&self.model, &self.prepared, &self.rows, false)?,
                hints.collect(),
            )? {
                Some(integral) => Ok(integral.table.log_mass),
                None => fail!(Convergence, "the prior could not be integrated"),
            }
        };
        match &self.prepared.kind {
            Kind::User(own) => own.log_mass(),
            _ if self.model.covariates == 0 => {
                normaliser(cached(&self.prepared.log_mass, integrate).copied())
            }
            _ => normaliser(integrate()),
        }
    }
}

impl Integrated for CurvedPosterior {
    fn parts(&self) -> (&Curved, &Prepared, &ParameterPosterior) {
        (&self.model, &self.prepared, &self.parameters)
    }

    fn log_density(&self) -> Result<Box<dyn LogDensity + '_>> {
        Ok(Box::new(self.target()?))
    }

    fn whole(self: Arc<Self>) -> Result<Arc<CurvedPosterior>> {
        Ok(self)
    }
}

impl Posterior for CurvedPosterior {
    fn method(&self) -> Method {
        self.parameters.method()
    }

    fn estimate(&self, which: Estimate) -> Result<Vec<f64>> {
        let table = &self.integral().table;
        match which {
            Estimate::Mean => self.parameters.mean(&self.target()?),
            Estimate::Covariance => self.parameters.covariance(&self.target()?),
            Estimate::Mode => self.parameters.mode(&self.target()?),
            Estimate::Quantile(level) => self.parameters.quantile(&self.target()?, level),
            Estimate::EtaMean => self.eta_mean(),
            Estimate::LogEvidence => {
                let log_mass = table.log_mass + self.pooled_away()?;
                Ok(vec![log_mass - self.log_prior_mass()? + self.statistic.known_log_base()?])
            }
            Estimate::Error => Ok(vec![table.error]),
        }
    }

    fn sample(&self, seed: u64, out: &mut [f64]) -> Result<()> {
        self.parameters.sample(&self.target()?, seed, out)
    }

    fn scrambles(self: Arc<Self>) -> Result<Box<dyn Scrambles>> {
        Weighted::boxed(self.clone(), Self::target, &self.integral().survey)
    }

    fn density(self: Arc<Self>, kind: Prediction, given: &[f64]) -> Result<Arc<dyn Density>> {
        match kind {
            Prediction::Plugin => self.model.density(&self.estimate(Estimate::Mean)?, given),
            Prediction::Extended => Ok(self.extended(given, 1)?.swap_remove(0)),
            Prediction::Bayes if self.has_bands() => Ok(Arc::new(Band::new(self, given)?)),
            Prediction::Bayes => Ok(Arc::new(Predictive::new(self, given)?)),
            Prediction::Mean => MeanCurve::for_rows(self, given, 1)?.get(0),
        }
    }

    fn densities(
        self: Arc<Self>,
        kind: Prediction,
        given: &[f64],
        rows: usize,
    ) -> Result<Arc<dyn Densities>> {
        match kind {
            Prediction::Plugin => {
                self.model.densities(&self.estimate(Estimate::Mean)?, given, rows)
            }
            Prediction::Extended => {
                let members = self.extended(given, rows)?;
                Ok(EachDensity::shared(rows, move |row| Ok(members[row].clone())))
            }
            Prediction::Bayes if self.has_bands() => Ok(Arc::new(Band::new(self, given)?)),
            Prediction::Bayes => Ok(Arc::new(Predictives::new(self, given, rows)?)),
            Prediction::Mean => MeanCurve::for_rows(self, given, rows),
        }
    }
}
