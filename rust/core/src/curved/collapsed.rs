//! A posterior whose noise scale is integrated out in closed form.
//!
//! Let the scale c have the prior c^-a exp(-b / 2c^2) in ln c, and let S be the residual sum of
//! squares at c = 1. Then the other parameters have their prior times (S + b)^(-nu / 2), with
//! nu = n + a. Given them, a new observation is a Student t with nu degrees of freedom and
//! c^2 = (S + b) / nu. Nearly every result follows from that. The joint posterior is made only for
//! the moments of a noise that is neither a power nor a logarithm of c, and for tails that underflow.

mod conjugate;
mod scale;

use std::sync::{Arc, OnceLock};

pub(super) use conjugate::Conjugate;
use scale::Spelling;

use super::band::Band;
use super::curve::Curve;
use super::integrated::Integrated;
use super::mean_curve::MeanCurve;
use super::model::Curved;
use super::posterior::{CurvedBayes, CurvedPosterior};
use super::prior::{Kind, Prepared};
use super::rows::Rows;
use super::scrambles::Weighted;
use super::starts::Starts;
use super::target::Target;
use crate::closed_form::regression::Student;
use crate::expression::Unary;
use crate::families::Member;
use crate::inference::{ParameterPosterior, normaliser, posterior_mode};
use crate::integration::{Accuracy, Axis, Integral, LogDensity, Mode, Scheme, Survey};
use crate::interface::{
    Densities, Density, EachDensity, Estimate, Method, Model, Posterior, Prediction, Scrambles,
    Statistic,
};
use crate::numerics::elementary::ln_each;
use crate::numerics::{random, small};
use crate::{Result, cached, fail};

/// The log posterior of the other parameters.
struct Marginal<'a> {
    noise: Conjugate,
    dof: f64,
    axes: Vec<Axis>,
    prior: Target<'a>,
    misfit: Target<'a>,
}

impl<'a> Marginal<'a> {
    fn new(bayes: &'a CurvedBayes, rows: &'a Rows, noise: Conjugate) -> Result<Self> {
        let (model, prepared) = (&*bayes.model, &*bayes.prepared);
        let mut axes = prepared.axes.clone();
        axes.remove(noise.axis);
        Ok(Self {
            noise,
            dof: rows.total + noise.a,
            axes,
            prior: Target::new(model, prepared, rows, false)?,
            misfit: Target::misfit(model, prepared, rows)?,
        })
    }

    /// The rows with equal covariates pooled, and this noise with the squares within them added to b.
    /// Those are what pooling takes from S at any point, such as this one near the fit.
    fn pooled(
        &self,
        bayes: &CurvedBayes,
        rows: &Rows,
        x: &[f64],
    ) -> Result<Option<(Rows, Conjugate)>> {
        let Some(pooled) = rows.pooled(bayes.model.row_summary()) else { return Ok(None) };
        let (padded, mut all, mut between) = (self.noise.padded(x, 1), [0.0], [0.0]);
        self.misfit.evaluate(&padded, &mut all)?;
        Target::misfit(&bayes.model, &bayes.prepared, &pooled)?.evaluate(&padded, &mut between)?;
        let within = 2.0 * (between[0] - all[0]);
        let keeps_digits = within > -0.02 * all[0];
        Ok(keeps_digits.then_some((pooled, Conjugate { b: self.noise.b + within, ..self.noise })))
    }

    /// ln((S + b) / nu) at padded points.
    fn log_variances(&self, padded: &[f64]) -> Result<Vec<f64>> {
        let mut values = vec![0.0; padded.len() / self.misfit.dim()];
        self.misfit.evaluate(padded, &mut values)?;
        values.iter_mut().for_each(|value| *value = (self.noise.b - 2.0 * *value) / self.dof);
        ln_each(&mut values);
        Ok(values)
    }
}

impl LogDensity for Marginal<'_> {
    fn axes(&self) -> &[Axis] {
        &self.axes
    }

    fn evaluate(&self, points: &[f64], out: &mut [f64]) -> Result<()> {
        let padded = self.noise.padded(points, out.len());
        self.prior.evaluate(&padded, out)?;
        for (out, log_variance) in out.iter_mut().zip(self.log_variances(&padded)?) {
            *out -= 0.5 * self.dof * log_variance;
        }
        Ok(())
    }

    fn has_breaks(&self) -> bool {
        self.prior.has_breaks()
    }

    fn cost(&self) -> usize {
        self.prior.cost() + self.misfit.cost()
    }
}

pub(super) struct CollapsedPosterior {
    bayes: CurvedBayes,
    statistic: Statistic,
    rows: Rows,
    noise: Conjugate,
    /// What the marginal density takes in place of those two, if there are replicates.
    pooled: Option<(Rows, Conjugate)>,
    accuracy: Accuracy,
    /// The parameters but the noise.
    others: ParameterPosterior,
    whole: OnceLock<Result<Arc<CurvedPosterior>>>,
}

impl CollapsedPosterior {
    pub fn new(
        bayes: CurvedBayes,
        noise: Conjugate,
        statistic: Statistic,
        start: Option<&[f64]>,
        accuracy: Accuracy,
    ) -> Result<Self> {
        let (model, prepared) = (&*bayes.model, &*bayes.prepared);
        let rows = model.rows(&statistic);
        let (density, starts) =
            (Marginal::new(&bayes, &rows, noise)?, Starts { model, prepared, rows: &rows });
        let hints = starts.hints(start)?;
        let name = &prepared.axes[noise.axis].name;
        if density.dof <= 0.0 {
            fail!(
                Improper,
                "the posterior is improper: there are too few rows to hold {name} back. Add rows, or give it a proper prior"
            );
        }
        if noise.b == 0.0
            && let Some(cause) = starts.exact_fit(&hints)?
        {
            fail!(
                Improper,
                "the posterior is improper: {cause}. Add rows, or give {name} a proper prior"
            );
        }
        let hints: Vec<Mode> = hints.into_iter().map(|hint| noise.projected(hint)).collect();
        let pooled =
            hints.first().map_or(Ok(None), |hint| density.pooled(&bayes, &rows, &hint.x))?;
        let density = match &pooled {
            Some((rows, noise)) => Marginal::new(&bayes, rows, *noise)?,
            None => density,
        };
        let integrate = || {
            let survey = Survey::new(&density, hints)?.ok_or_else(|| model.why_nowhere(&rows))?;
            Integral::new(&density, survey, Scheme::Quadrature, accuracy)
        };
        let integral = integrate().map_err(|error| bayes.explained(&rows, error))?;
        let others =
            ParameterPosterior::new(prepared.without_noise(noise.entry)?.clone(), integral);
        Ok(Self { bayes, statistic, rows, noise, pooled, accuracy, others, whole: OnceLock::new() })
    }

    fn marginal(&self) -> Result<Marginal<'_>> {
        match &self.pooled {
            Some((rows, noise)) => Marginal::new(&self.bayes, rows, *noise),
            None => Marginal::new(&self.bayes, &self.rows, self.noise),
        }
    }

    /// The modes on all the axes.
    fn modes(&self) -> Result<Vec<Mode>> {
        let (Conjugate { axis, rate, .. }, dim) = (self.noise, self.bayes.prepared.dim());
        let lifted = |mode: &Mode| {
            let mut basis = Vec::with_capacity(dim * dim);
            for step in mode.basis.chunks(dim - 1) {
                basis.extend([&step[..axis], &[0.0], &step[axis..]].concat());
            }
            let spread = (2.0 * self.dof()).sqrt().recip() / rate.abs();
            basis.extend((0..dim).map(|k| if k == axis { spread } else { 0.0 }));
            Ok(Mode { x: self.completed(&mode.x)?, value: f64::NEG_INFINITY, basis })
        };
        self.others.integral.survey.main_modes().iter().map(lifted).collect()
    }

    fn target(&self) -> Result<Target<'_>> {
        Target::new(&self.bayes.model, &self.bayes.prepared, &self.rows, true)
    }

    fn with_noise(&self, mut others: Vec<f64>, noise: f64) -> Vec<f64> {
        others.insert(self.noise.entry, noise);
        others
    }

    fn covariance(&self, spelling: Spelling) -> Result<Vec<f64>> {
        let (space, entry) = (&self.bayes.model.space, self.noise.entry);
        let (mean, width) = (self.estimate(Estimate::Mean)?[entry], space.width());
        let noise = |points: &[f64], out: &mut [f64]| self.conditional_means(spelling, points, out);
        let mut found = self
            .others
            .covariance_with(&self.marginal()?, Some((&noise, &space.labels[entry], mean)))?;
        found[width * width - 1] = self.noise_variance(spelling, mean, found[width * width - 1]);
        // The noise came last, and goes back to its place in each row and then among the rows.
        found.chunks_mut(width).for_each(|row| row[entry..].rotate_right(1));
        found[entry * width..].rotate_right(width);
        Ok(found)
    }

    /// Given the others, the density of d = ln c less its best value is exp(-nu d - nu e^(-2d) / 2)
    /// times a constant. So the joint density at one point says what the marginal left out.
    fn log_evidence(&self) -> Result<f64> {
        let log_prior_mass = match &self.bayes.prepared.kind {
            Kind::User(own) => own.log_mass()?,
            _ => normaliser(Ok(f64::INFINITY))?,
        };
        let (table, mut joint, mut marginal) = (&self.others.integral.table, [0.0], [0.0]);
        self.target()?.evaluate(&self.completed(&table.centre)?, &mut joint)?;
        self.marginal()?.evaluate(&table.centre, &mut marginal)?;
        let width =
            Unary::StirlingRest(0).at(0.5 * self.dof()) - (2.0 * self.noise.rate).abs().ln();
        Ok(table.log_mass - marginal[0] + joint[0] + width - log_prior_mass
            + self.statistic.known_log_base()?)
    }

    /// The mean and the variance of a new observation, at each row of covariates.
    fn summaries(&self, given: &[f64]) -> Result<Vec<[f64; 2]>> {
        let curve = Curve { posterior: self };
        let (variances, means) =
            (curve.predictive_moments(given, 2)?, curve.predictive_moments(given, 1)?);
        Ok(means.into_iter().zip(variances).map(<[f64; 2]>::from).collect())
    }

    /// The posterior of all the parameters, whose search starts from the modes found here.
    fn joint(&self) -> Result<&Arc<CurvedPosterior>> {
        cached(&self.whole, || {
            let hints = self.modes()?;
            let (statistic, rows) =
                (self.statistic.clone(), self.bayes.model.rows(&self.statistic));
            self.bayes
                .integrate_from(statistic, rows, hints, Scheme::Quadrature, self.accuracy)
                .map(Arc::new)
        })
    }
}

impl Integrated for CollapsedPosterior {
    fn parts(&self) -> (&Curved, &Prepared, &ParameterPosterior) {
        (&self.bayes.model, &self.bayes.prepared, &self.others)
    }

    fn log_density(&self) -> Result<Box<dyn LogDensity + '_>> {
        Ok(Box::new(self.marginal()?))
    }

    fn dof(&self) -> f64 {
        self.rows.total + self.noise.a
    }

    fn padded(&self, points: &[f64]) -> Vec<f64> {
        self.noise.padded(points, points.len() / self.others.integral.table.dim())
    }

    fn completed(&self, points: &[f64]) -> Result<Vec<f64>> {
        let mut padded = self.padded(points);
        let logs = self.marginal()?.log_variances(&padded)?;
        for (x, log_variance) in padded[self.noise.axis * logs.len()..].iter_mut().zip(logs) {
            *x += 0.5 * log_variance / self.noise.rate;
        }
        Ok(padded)
    }

    fn noise_ratio(&self) -> Option<Result<f64>> {
        Some(self.variance_ratio())
    }

    fn whole(self: Arc<Self>) -> Result<Arc<CurvedPosterior>> {
        self.joint().cloned()
    }
}

impl Posterior for CollapsedPosterior {
    fn method(&self) -> Method {
        Method::Quadrature
    }

    fn estimate(&self, which: Estimate) -> Result<Vec<f64>> {
        match which {
            Estimate::Error => Ok(vec![self.others.integral.table.error]),
            Estimate::Mean => match self.spelling(1.0) {
                Some(spelling) => Ok(self
                    .with_noise(self.others.mean(&self.marginal()?)?, self.noise_mean(spelling)?)),
                None => self.joint()?.estimate(which),
            },
            Estimate::Covariance => match self.spelling(2.0) {
                Some(spelling) => self.covariance(spelling),
                None => self.joint()?.estimate(which),
            },
            Estimate::Quantile(level) => match self.noise_quantile(level)? {
                Some(noise) => {
                    Ok(self.with_noise(self.others.quantile(&self.marginal()?, level)?, noise))
                }
                None => self.joint()?.estimate(which),
            },
            Estimate::Mode => {
                posterior_mode(&self.bayes.prepared.charted, &self.target()?, &self.modes()?)
            }
            Estimate::LogEvidence => Ok(vec![self.log_evidence()?]),
            Estimate::EtaMean => {
                let summaries = self.summaries(&self.bayes.model.covariates_of(&self.statistic))?;
                Ok(summaries
                    .iter()
                    .flat_map(|&[mean, variance]| [mean, mean * mean + variance])
                    .collect())
            }
        }
    }

    fn sample(&self, seed: u64, out: &mut [f64]) -> Result<()> {
        let (charted, Conjugate { axis, rate, .. }) = (&self.bayes.prepared.charted, self.noise);
        let count = out.len() / charted.space.width();
        let mut draws = self.completed(&self.others.draw(&self.marginal()?, seed, count)?)?;
        let (student, mut rng) = (Student::new(self.dof()), random::stream(seed, 1 << 40));
        draws[axis * count..][..count]
            .iter_mut()
            .for_each(|x| *x += student.stretch(&mut rng).ln() / rate);
        out.copy_from_slice(&small::transposed(&charted.columns(&draws).0, charted.space.width()));
        Ok(())
    }

    fn scrambles(self: Arc<Self>) -> Result<Box<dyn Scrambles>> {
        let survey = Survey::new(&self.target()?, self.modes()?)?
            .ok_or_else(|| self.bayes.model.why_nowhere(&self.rows))?;
        Weighted::boxed(self, Self::target, &survey)
    }

    fn density(self: Arc<Self>, kind: Prediction, given: &[f64]) -> Result<Arc<dyn Density>> {
        self.densities(kind, given, 1)?.get(0)
    }

    fn densities(
        self: Arc<Self>,
        kind: Prediction,
        given: &[f64],
        rows: usize,
    ) -> Result<Arc<dyn Densities>> {
        match kind {
            Prediction::Bayes => Ok(Arc::new(Band::new(self, given)?)),
            Prediction::Mean => MeanCurve::for_rows(self, given, rows),
            Prediction::Plugin => {
                self.bayes.model.densities(&self.estimate(Estimate::Mean)?, given, rows)
            }
            Prediction::Extended => {
                let (compiled, summaries) =
                    (self.bayes.model.compiled.clone(), self.summaries(given)?);
                Ok(EachDensity::shared(rows, move |row| {
                    Ok(Arc::new(Member::new(compiled.clone(), summaries[row].to_vec())))
                }))
            }
        }
    }
}
