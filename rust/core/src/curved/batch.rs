//! Posteriors of many independent data sets, on shared nodes.
//!
//! A pilot data set is integrated with room to spare. Its nodes, without its likelihood, then serve
//! every data set for which their own error estimate passes.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use super::posterior::{CurvedBayes, CurvedPosterior};
use crate::expression::Columns;
use crate::families::Member;
use crate::inference::share_pilots;
use crate::integration::{Accuracy, Scheme};
use crate::interface::{
    Densities, EachDensity, Estimate, Failure, Posterior, Posteriors, Prediction, Statistics,
    fill_rows,
};
use crate::numerics::small;
use crate::space::Domain;
use crate::{Error, Result};

/// The means that a pass over the data sets finds, besides each one's log mass and error.
#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    Summary,
    Parameters,
}

pub struct Shared {
    bayes: CurvedBayes,
    statistics: Arc<Statistics>,
    start: Option<Vec<f64>>,
    accuracy: Accuracy,
    /// For each data set: its log mass, its error, and the mean summary or NaN.
    rows: Vec<f64>,
    failures: BTreeMap<usize, Error>,
}

impl Shared {
    pub fn new(
        bayes: CurvedBayes,
        statistics: Arc<Statistics>,
        start: Option<Vec<f64>>,
        accuracy: Accuracy,
    ) -> Result<Self> {
        let mut shared =
            Self { bayes, statistics, start, accuracy, rows: vec![], failures: BTreeMap::new() };
        (shared.rows, shared.failures) = shared.sweep(Wanted::Summary)?;
        Ok(shared)
    }

    fn alone(&self, set: usize, accuracy: Accuracy) -> Result<CurvedPosterior> {
        self.bayes.integrate(
            self.statistics.get(set)?,
            self.start.as_deref(),
            Scheme::Quadrature,
            accuracy,
        )
    }

    fn width(&self, wanted: Wanted) -> usize {
        match wanted {
            Wanted::Summary => self.bayes.model.compiled.sizes.summary(),
            Wanted::Parameters => self.bayes.model.space.width(),
        }
    }

    fn sweep(&self, wanted: Wanted) -> Result<(Vec<f64>, BTreeMap<usize, Error>)> {
        let (statistics, length) = (&*self.statistics, 1 + self.width(Wanted::Summary));
        let mut cases = Vec::with_capacity(statistics.count * length);
        for set in 0..statistics.count {
            cases.push(statistics.n(set));
            cases.extend_from_slice(statistics.summary(set));
        }
        let (pending, invalid): (Vec<usize>, Vec<usize>) =
            (0..statistics.count).partition(|&set| !statistics.n(set).is_nan());
        let failures = Mutex::new(
            invalid
                .into_iter()
                .filter_map(|set| Some((set, statistics.get(set).err()?)))
                .collect::<BTreeMap<_, _>>(),
        );
        let mut rows = vec![f64::NAN; statistics.count * (2 + self.width(wanted))];
        let case = |set: usize| &cases[set * length..][..length];
        share_pilots(
            Columns::by_item(&cases, length),
            length,
            pending,
            &mut rows,
            |pilot, group| {
                let ample = Accuracy { tolerance: self.accuracy.tolerance * 1e-2, margin: 10.0 };
                let outcome =
                    match self.alone(pilot, if group.len() > 2 { ample } else { self.accuracy }) {
                        Err(Error::Convergence(_)) => self.alone(pilot, self.accuracy),
                        outcome => outcome,
                    };
                let twins = group.iter().map(|&set| case(set) == case(pilot));
                match outcome {
                    Ok(posterior) => self.serve(
                        &posterior,
                        wanted,
                        case(pilot),
                        &group.iter().flat_map(|&set| case(set)).copied().collect::<Vec<_>>(),
                    ),
                    Err(Error::Interrupted) => Err(Error::Interrupted),
                    Err(error) => {
                        let mut failures = failures.lock().unwrap_or_else(PoisonError::into_inner);
                        failures.extend(
                            group
                                .iter()
                                .zip(twins.clone())
                                .filter(|(_, twin)| *twin)
                                .map(|(&set, _)| (set, error.clone())),
                        );
                        Ok((
                            vec![f64::NAN; group.len() * (2 + self.width(wanted))],
                            twins.collect(),
                        ))
                    }
                }
            },
        )?;
        Ok((rows, failures.into_inner().unwrap_or_else(PoisonError::into_inner)))
    }

    /// A row for each case from the pilot's nodes, with whether it is final.
    fn serve(
        &self,
        pilot: &CurvedPosterior,
        wanted: Wanted,
        own: &[f64],
        cases: &[f64],
    ) -> Result<(Vec<f64>, Vec<bool>)> {
        let (model, prepared, integral) =
            (&*self.bayes.model, &*self.bayes.prepared, pilot.integral());
        let (compiled, width, table) = (&*model.compiled, self.width(wanted), &integral.table);
        let own_likelihood = |nodes: &[f64], out: &mut [f64]| {
            compiled.log_likelihood_by_member()?.columns_into(
                Columns::by_column(&pilot.members(nodes, &[])?, out.len()),
                own,
                out,
            );
            Ok(())
        };
        let mut at_centre = [0.0];
        own_likelihood(&table.centre, &mut at_centre)?;
        let log_mass = table.log_mass - at_centre[0];
        let prior = table.clone().untilted(&own_likelihood, log_mass)?;
        let centre = pilot.centre(&[])?;
        let features = |nodes: &[f64], out: &mut [f64]| {
            match wanted {
                Wanted::Summary => prepared.moments(model)?.columns_into(
                    Columns::by_column(nodes, out.len() / width),
                    &centre,
                    out,
                ),
                Wanted::Parameters => out.copy_from_slice(&prepared.charted.columns(nodes).0),
            }
            Ok(())
        };
        let describe = |nodes: &[f64], out: &mut [f64]| {
            let members = pilot.members(nodes, &[])?;
            out[..members.len()].copy_from_slice(&members);
            features(nodes, &mut out[members.len()..])
        };
        // The pilot goes last, to learn whether the means can be had from its nodes at all.
        let all = [cases, own].concat();
        let found = prior.reweighted(
            compiled.log_likelihood()?,
            Columns::by_item(&all, own.len()),
            compiled.sizes.parameters,
            width,
            &describe,
        )?;
        let tolerance = self.accuracy.tolerance.max(integral.survey.floor);
        // Spreads are measured from the pilot's mode, which may be several deviations away.
        let has_means = |found: &[crate::integration::Expectation]| {
            found[1..].iter().all(|mean| {
                mean.error <= 0.25 * tolerance * mean.spread + 4.0 * f64::EPSILON * mean.mean.abs()
            })
        };
        let (found, for_pilot) = found.split_at(found.len() - 1 - width);
        let expects_means = has_means(for_pilot) && integral.origins(width, &features)?.1.is_none();

        let (mut rows, mut served) =
            (Vec::with_capacity(found.len() * 2), Vec::with_capacity(found.len()));
        let mut averages = Vec::with_capacity(cases.len() / own.len() * (width + centre.len()));
        for (found, case) in found.chunks(1 + width).zip(cases.chunks(own.len())) {
            // Smaller samples have heavier tails, which the pilot's survey says nothing about.
            let has_mass = found[0].error <= tolerance && (case[0] >= own[0] || case[0] > 30.0);
            let has_means = has_mass && expects_means && has_means(found);
            let is_twin = case == own;
            served.push(is_twin || has_means || (has_mass && !expects_means));
            rows.extend(if is_twin {
                [table.log_mass, table.error]
            } else {
                [found[0].mean + log_mass, found[0].error.max(integral.survey.floor)]
            });
            rows.resize(rows.len() + width, 0.0);
            averages
                .extend(found[1..].iter().map(|mean| if has_means { mean.mean } else { f64::NAN }));
            averages.extend_from_slice(&centre);
        }
        let averages = Columns::by_item(&averages, width + centre.len());
        let recentred = if wanted == Wanted::Summary {
            compiled.recentred()?.columns(averages, &[])
        } else {
            vec![]
        };
        let means = if wanted == Wanted::Summary {
            Columns::by_column(&recentred, served.len())
        } else {
            averages
        };
        for (case, row) in rows.chunks_mut(2 + width).enumerate() {
            row[2..].iter_mut().enumerate().for_each(|(k, mean)| *mean = means.get(case, k));
        }
        Ok((rows, served))
    }

    /// The log mass, its error, and the mean summary or NaN.
    pub fn row(&self, set: usize) -> &[f64] {
        let length = self.rows.len() / self.count();
        &self.rows[set * length..][..length]
    }

    /// Works out alone the estimate of each data set whose row of `out` holds NaN.
    fn complete(&self, which: Estimate, out: &mut [f64]) -> Result<Failure> {
        let width = out.len() / self.count();
        let missing: Vec<usize> = (0..self.count())
            .filter(|set| out[set * width..][..width].iter().any(|value| value.is_nan()))
            .collect();
        let mut rows = vec![0.0; missing.len() * width];
        let failure = fill_rows(missing.len(), &mut rows, |k, row| {
            self.get(missing[k])?.estimate(which).map(|found| row.copy_from_slice(&found))
        })?;
        missing
            .iter()
            .zip(rows.chunks(width))
            .for_each(|(set, row)| out[set * width..][..width].copy_from_slice(row));
        Ok(failure.map(|(k, error)| (missing[k], error)))
    }
}

impl Posteriors for Shared {
    fn count(&self) -> usize {
        self.statistics.count
    }

    fn get(&self, set: usize) -> Result<Arc<dyn Posterior>> {
        self.failures.get(&set).map_or_else(
            || Ok(Arc::new(self.alone(set, self.accuracy)?) as _),
            |error| Err(error.clone()),
        )
    }

    fn failure(&self) -> Failure {
        self.failures.first_key_value().map(|(set, error)| (*set, error.clone()))
    }

    fn estimate(&self, which: Estimate, out: &mut [f64]) -> Result<Failure> {
        let (model, length) = (&*self.bayes.model, self.rows.len() / self.count());
        match which {
            Estimate::Error => {
                out.iter_mut().enumerate().for_each(|(set, out)| *out = self.row(set)[1])
            }
            Estimate::LogEvidence => {
                let good = (0..self.count()).find(|set| !self.failures.contains_key(set));
                let log_prior_mass = good
                    .map_or(Ok(f64::NAN), |set| self.alone(set, self.accuracy)?.log_prior_mass())?;
                out.iter_mut().enumerate().for_each(|(set, out)| {
                    *out = self.row(set)[0] - log_prior_mass + self.statistics.log_base(set)
                });
            }
            Estimate::EtaMean => {
                let summaries = Columns::by_item(&self.rows, length).skipping(2);
                out.copy_from_slice(&small::transposed(
                    &model.compiled.expectation()?.columns(summaries, &[]),
                    model.compiled.sizes.statistic,
                ));
            }
            Estimate::Mean
                if !model
                    .space
                    .domains
                    .iter()
                    .any(|domain| matches!(domain, Domain::Periodic { .. })) =>
            {
                let (rows, width) = (self.sweep(Wanted::Parameters)?.0, model.space.width());
                out.chunks_mut(width)
                    .zip(rows.chunks(2 + width))
                    .for_each(|(out, row)| out.copy_from_slice(&row[2..]));
            }
            _ => out.fill(f64::NAN),
        }
        self.complete(which, out)
    }

    fn densities(
        self: Arc<Self>,
        kind: Prediction,
        _: Vec<f64>,
        _: usize,
    ) -> Result<Arc<dyn Densities>> {
        use crate::interface::Model;
        let model = self.bayes.model.clone();
        let mut means =
            vec![
                f64::NAN;
                if kind == Prediction::Plugin { self.count() * model.space.width() } else { 0 }
            ];
        let mut nearby = vec![];
        match (kind, (0..self.count()).find(|set| !self.failures.contains_key(set))) {
            (Prediction::Plugin, _) => drop(self.estimate(Estimate::Mean, &mut means)?),
            (Prediction::Extended, Some(set)) => {
                nearby = self
                    .alone(set, self.accuracy)
                    .and_then(|own| own.members(&own.integral().table.centre, &[]))?
            }
            _ => {}
        }
        Ok(EachDensity::shared(self.count(), move |set| {
            let known = match kind {
                Prediction::Plugin => model
                    .density(&means[set * model.space.width()..][..model.space.width()], &[])
                    .ok(),
                Prediction::Extended if !self.row(set)[2].is_nan() => {
                    let member = model.compiled.member_with(&self.row(set)[2..], &nearby).ok();
                    member.map(|member| Arc::new(Member::new(model.compiled.clone(), member)) as _)
                }
                _ => None,
            };
            known.map_or_else(|| self.get(set)?.density(kind, &[]), Ok)
        }))
    }
}
