//! What the rules of one prior need of each replicate's posterior.

use std::any::Any;
use std::sync::Arc;

use super::replicates::{Distinct, Future, Replicates, Sampler};
use super::{Members, member};
use crate::Result;
use crate::curved::{Curved, CurvedBayes, Integrator, Wanted};
use crate::expression::Columns;
use crate::integration::{Accuracy, Scheme};
use crate::interface::{Bayes, Estimate, Model, Options, Posterior, Prediction};
use crate::numerics::threads;
use crate::risk::{Design, Rule, if_defined};

#[derive(Clone, Copy, Default, PartialEq)]
struct Needs {
    mean: bool,
    extended: bool,
    bayes: bool,
}

/// For each replicate. Results that do not exist are NaN, and those that are not needed may be empty.
#[derive(Default)]
pub struct Found {
    pub plugin: Members,
    pub extended: Members,
    /// For each future, the log predictive density less its base measure.
    pub log_bayes: Vec<Vec<f64>>,
}

/// The same with the means for each case, and those of u one after another.
struct Partial {
    means: Vec<f64>,
    extended: Members,
    log_bayes: Vec<Vec<f64>>,
}

pub struct Posteriors {
    bayes: Arc<CurvedBayes>,
    needs: Needs,
    /// For quadrature. Otherwise the method's default.
    tolerance: Option<f64>,
    /// Where replicates share their nodes.
    integrator: Option<Integrator>,
}

impl Posteriors {
    pub fn new(model: &Arc<Curved>, design: &Design, prior: usize) -> Result<Self> {
        let bayes: Arc<dyn Any + Send + Sync> = model.clone().with_prior(&design.priors[prior])?;
        let bayes = bayes.downcast().expect("the general engine has one kind of prior");
        let (mut needs, n) = (Needs::default(), design.n);
        for rule in &design.rules {
            match *rule {
                Rule::Plugin(own) => needs.mean |= own == prior,
                Rule::Extended(own) => needs.extended |= own == prior,
                Rule::Bayes(own) => needs.bayes |= own == prior,
                _ => {}
            }
        }
        // Risks differ by about 1 / n^2. An error in a log density adds to a loss, while one in a
        // mean only scales it.
        let tolerance = if needs.bayes { 1e-3 / (n * n) } else { 1e-3 / n }.clamp(1e-10, 1e-4);
        let is_quadrature = Scheme::for_dim(model.space.dim()) == Scheme::Quadrature;
        Ok(Self { bayes, needs, tolerance: is_quadrature.then_some(tolerance), integrator: None })
    }

    /// Makes the nodes that so many replicates will share.
    pub fn prepare(&mut self, sampler: &Sampler, replicates: usize) -> Result<()> {
        let (needs, Some(tolerance)) = (self.needs, self.tolerance) else { return Ok(()) };
        if sampler.shares_nodes() && needs != Needs::default() {
            let summaries = usize::from(needs.extended || needs.bayes) * sampler.rows().count();
            let wanted = Wanted { summaries, parameters: needs.mean };
            let accuracy = Accuracy { tolerance, margin: 0.0 };
            let integrator = Integrator::new((*self.bayes).clone(), None, accuracy, wanted);
            let sample = sampler.sample((replicates / 8).clamp(1, 2048))?;
            self.integrator.insert(integrator).prepare(&sample)?;
        }
        Ok(())
    }

    pub fn of(
        &self,
        sampler: &Sampler,
        replicates: &Replicates,
        futures: &[Future],
    ) -> Result<Found> {
        if self.needs == Needs::default() {
            return Ok(Found::default());
        }
        let futures = if self.needs.bayes { futures } else { &[] };
        let joint = (self.integrator.is_some() && self.needs.bayes)
            .then(|| replicates.sets.foreseeing(futures));
        let sets = joint.as_ref().unwrap_or(&replicates.sets);
        let (model, count) = (&*self.bayes.model, sets.cases.count);
        let width = model.space.width();
        let mut found = match &self.integrator {
            Some(integrator) => Self::together(integrator, replicates, sets)?,
            None => Partial {
                means: vec![f64::NAN; count * width],
                extended: vec![
                    vec![f64::NAN; model.compiled.sizes.parameters * count];
                    replicates.truths.len()
                ],
                log_bayes: vec![vec![0.0; replicates.count]; futures.len()],
            },
        };
        // Shared nodes leave NaN for whatever reason. A posterior alone tells whether that is final.
        let is_alone = self.integrator.is_none();
        let options = Options { rtol: self.tolerance, ..Options::default() };
        for case in 0..count {
            let lacks_mean =
                self.needs.mean && found.means[case * width..][..width].iter().any(|u| u.is_nan());
            let lacks_extended = (self.needs.extended || self.needs.bayes && is_alone)
                && found.extended.iter().any(|row| row[case].is_nan());
            if !(lacks_mean || lacks_extended) {
                continue;
            }
            threads::checkpoint()?;
            let posterior = self.bayes.clone().posterior(sets.cases.statistic(case), &options)?;
            if lacks_mean {
                let mean = if_defined(posterior.estimate(Estimate::Mean))?;
                found.means[case * width..][..width]
                    .copy_from_slice(&mean.unwrap_or(vec![f64::NAN; width]));
            }
            if lacks_extended {
                Self::extend(
                    posterior.clone(),
                    &sampler.given,
                    (case, count),
                    &mut found.extended,
                )?;
            }
            if is_alone {
                let own: Vec<usize> =
                    (0..replicates.count).filter(|&i| sets.number(i) == case).collect();
                self.predict(&posterior, sampler, futures, &own, &mut found.log_bayes)?;
            }
        }
        let expand =
            |all: Vec<Vec<f64>>| all.into_iter().map(|columns| sets.expand(columns)).collect();
        Ok(Found {
            plugin: if self.needs.mean { expand(sampler.members(&found.means)?) } else { vec![] },
            extended: expand(found.extended),
            log_bayes: found.log_bayes,
        })
    }

    fn together(
        integrator: &Integrator,
        replicates: &Replicates,
        sets: &Distinct,
    ) -> Result<Partial> {
        let (cases, compiled) = (&sets.cases, &integrator.bayes.model.compiled);
        let [parameters, futures, width] = integrator.wanted.layout(cases);
        let mut results = vec![0.0; cases.count * width];
        if let Some((_, error)) = integrator.integrate(cases, &mut results)?.pop_first() {
            return Err(error);
        }
        let extended = |row: usize| {
            let summaries =
                Columns::by_item(&results, width).skipping(2 + row * compiled.sizes.summary());
            compiled.members_with(summaries, &replicates.first_truth(row))
        };
        let log_bayes =
            |k: usize| sets.expand(results[k..].iter().step_by(width).copied().collect());
        let mut means = Vec::with_capacity(cases.count * (futures - parameters));
        results
            .chunks(width)
            .for_each(|own| means.extend(own[parameters..futures].iter().copied()));
        Ok(Partial {
            means,
            extended: (0..integrator.wanted.summaries).map(extended).collect::<Result<_>>()?,
            log_bayes: (futures..width).map(log_bayes).collect(),
        })
    }

    /// Writes one case's extended plug-in at every row, if it has one.
    fn extend(
        posterior: Arc<dyn Posterior>,
        given: &[f64],
        (case, count): (usize, usize),
        out: &mut Members,
    ) -> Result<()> {
        let densities = if_defined(posterior.densities(Prediction::Extended, given, out.len()))?;
        for (row, columns) in out.iter_mut().enumerate() {
            let Some(densities) = &densities else { break };
            let member = member(densities.get(row)?);
            let entries = columns[case..].iter_mut().step_by(count);
            entries.zip(&member.parameters).for_each(|(out, value)| *out = *value);
        }
        Ok(())
    }

    /// Writes the log predictive densities of the replicates that have one posterior as their `own`.
    fn predict(
        &self,
        posterior: &Arc<dyn Posterior>,
        sampler: &Sampler,
        futures: &[Future],
        own: &[usize],
        out: &mut [Vec<f64>],
    ) -> Result<()> {
        let (width, rows) =
            (self.bayes.model.compiled.sizes.width, sampler.rows().collect::<Vec<_>>());
        for (future, out) in futures.iter().zip(out) {
            let points: Vec<f64> =
                own.iter().flat_map(|i| &future.values[i * width..][..width]).copied().collect();
            let mut logs = vec![0.0; own.len()];
            posterior
                .clone()
                .density(Prediction::Bayes, rows[future.row])?
                .log_density(&points, &mut logs)?;
            own.iter().zip(logs).for_each(|(&i, log)| out[i] = log - future.log_base[i]);
        }
        Ok(())
    }
}
