//! What the rules of one prior need of each replicate's posterior.

use std::any::Any;
use std::sync::Arc;

use super::Members;
use super::replicates::{Future, Replicates, Sampler, distinct};
use crate::Result;
use crate::curved::{Curved, CurvedBayes, Shared};
use crate::expression::Columns;
use crate::families::{Member, Pooled};
use crate::integration::{Accuracy, Scheme};
use crate::interface::{
    self, Bayes, Estimate, Model, Options, Posterior, Posteriors as _, Prediction, Prior,
    Statistics,
};
use crate::numerics::threads;
use crate::risk::{Rule, if_defined};

#[derive(Clone, Copy, Default)]
pub struct Needs {
    mean: bool,
    extended: bool,
    bayes: bool,
}

impl Needs {
    pub fn of(rules: &[Rule], prior: usize) -> Self {
        let mut needs = Self::default();
        for rule in rules {
            match *rule {
                Rule::Plugin(own) => needs.mean |= own == prior,
                Rule::Extended(own) => needs.extended |= own == prior,
                Rule::Bayes(own) => needs.bayes |= own == prior,
                _ => {}
            }
        }
        needs
    }
}

/// Results that do not exist are NaN, and those that are not needed may be empty.
#[derive(Default)]
pub struct Found {
    /// The posterior mean of u, one statistic after another.
    pub means: Vec<f64>,
    /// For each statistic.
    pub extended: Members,
    /// For each future and replicate, the log predictive density less its base measure.
    pub log_bayes: Vec<Vec<f64>>,
}

pub struct Posteriors {
    bayes: Arc<CurvedBayes>,
    needs: Needs,
    /// For quadrature. Otherwise the method's default.
    tolerance: Option<f64>,
}

impl Posteriors {
    pub fn new(model: &Arc<Curved>, prior: &Prior, needs: Needs, n: f64) -> Result<Self> {
        let bayes: Arc<dyn Any + Send + Sync> = model.clone().with_prior(prior)?;
        let bayes = bayes.downcast().expect("the general engine has one kind of prior");
        // Risks differ by about 1 / n^2. An error in a log density adds to a loss, while one in a
        // mean only scales it.
        let tolerance = if needs.bayes { 1e-3 / (n * n) } else { 1e-3 / n }.clamp(1e-10, 1e-4);
        let is_quadrature = Scheme::for_dim(model.space.dim()) == Scheme::Quadrature;
        Ok(Self { bayes, needs, tolerance: is_quadrature.then_some(tolerance) })
    }

    pub fn of(
        &self,
        sampler: &Sampler,
        replicates: &Replicates,
        futures: &[Future],
    ) -> Result<Found> {
        let futures = if self.needs.bayes { futures } else { &[] };
        match self.needs {
            Needs { mean: false, extended: false, bayes: false } => Ok(Found::default()),
            _ if sampler.shares_nodes() => self.together(sampler, replicates, futures),
            _ => self.apart(sampler, replicates, futures),
        }
    }

    fn shared(&self, statistics: Arc<Statistics>) -> Result<Shared> {
        let accuracy = Accuracy { tolerance: self.tolerance.unwrap_or(1e-8), margin: 0.0 };
        let shared = Shared::new((*self.bayes).clone(), statistics, None, accuracy)?;
        shared.failure().map_or(Ok(shared), |(_, error)| Err(error))
    }

    /// Writes one statistic's extended plug-in at every row, if it has one.
    fn extend(
        posterior: Arc<dyn Posterior>,
        given: &[f64],
        (set, count): (usize, usize),
        out: &mut Members,
    ) -> Result<()> {
        let densities: Option<Arc<dyn interface::Densities>> =
            if_defined(posterior.densities(Prediction::Extended, given, out.len()))?;
        for (row, columns) in out.iter_mut().enumerate() {
            let Some(densities) = &densities else { break };
            let any: Arc<dyn Any + Send + Sync> = densities.get(row)?;
            let member: Arc<Member> = any.downcast().expect("an extended plug-in is a member");
            columns[set..]
                .iter_mut()
                .step_by(count)
                .zip(&member.parameters)
                .for_each(|(out, value)| *out = *value);
        }
        Ok(())
    }

    /// On shared nodes. The predictive density is the mass with the new observation over that without.
    fn together(
        &self,
        sampler: &Sampler,
        replicates: &Replicates,
        futures: &[Future],
    ) -> Result<Found> {
        let (model, sets) = (&*self.bayes.model, &replicates.distinct);
        let (shared, size, width) =
            (self.shared(sets.clone())?, model.compiled.sizes.summary(), model.space.width());
        let mut found = Found::default();
        let summaries: Vec<f64> =
            (0..sets.count).flat_map(|set| &shared.row(set)[2..]).copied().collect();
        found.extended = vec![
            model
                .compiled
                .members_with(Columns::by_item(&summaries, size), &replicates.first_truth(0))?,
        ];
        // The batch leaves NaN for whatever reason. A posterior alone tells whether that is final.
        for set in (0..sets.count).filter(|_| self.needs.extended) {
            if found.extended[0][set].is_nan() {
                threads::checkpoint()?;
                Self::extend(shared.get(set)?, &[], (set, sets.count), &mut found.extended)?;
            }
        }
        if self.needs.mean {
            found.means = vec![0.0; sets.count * width];
            let failure = shared.estimate(Estimate::Mean, &mut found.means)?;
            for (set, mean) in found
                .means
                .chunks(width)
                .enumerate()
                .skip(failure.map_or(sets.count, |(set, _)| set))
            {
                if mean[0].is_nan() {
                    threads::checkpoint()?;
                    if_defined(shared.get(set)?.estimate(Estimate::Mean))?;
                }
            }
        }
        let (count, n) = (replicates.sets.len(), sets.n(0));
        for future in futures {
            let pairs = future.summaries.chunks(count).enumerate().flat_map(|(k, new)| {
                replicates
                    .sets
                    .iter()
                    .zip(new)
                    .flat_map(move |(&set, &new)| [sets.summary(set)[k], new])
            });
            let mut pooled = Pooled::default();
            model.compiled.pool(
                &pairs.collect::<Vec<_>>(),
                &vec![0.0; 2 * count],
                &[n, 1.0].repeat(count),
                2,
                &mut pooled,
            )?;
            let all = Statistics {
                count,
                n: vec![n + 1.0],
                summaries: Arc::new(pooled.summaries),
                log_base: vec![0.0],
            };
            let (all, numbers) = if sampler.is_discrete(replicates) {
                distinct(all)
            } else {
                (all, (0..count).collect())
            };
            let updated = self.shared(Arc::new(all))?;
            let log_bayes = |i: usize| {
                updated.row(numbers[i])[0] - shared.row(replicates.sets[i])[0] + pooled.log_base[i]
            };
            found.log_bayes.push((0..count).map(log_bayes).collect());
        }
        Ok(found)
    }

    /// With nodes for each statistic. A prior may depend on the design, so it must not see new rows.
    fn apart(
        &self,
        sampler: &Sampler,
        replicates: &Replicates,
        futures: &[Future],
    ) -> Result<Found> {
        let (model, sets) = (&*self.bayes.model, &replicates.distinct);
        let (sizes, width, rows) =
            (model.compiled.sizes, model.space.width(), sampler.rows().collect::<Vec<_>>());
        let mut found = Found {
            means: vec![f64::NAN; sets.count * width],
            extended: vec![vec![f64::NAN; sizes.parameters * sets.count]; rows.len()],
            log_bayes: vec![vec![0.0; replicates.sets.len()]; futures.len()],
        };
        let options = Options { rtol: self.tolerance, ..Options::default() };
        for set in 0..sets.count {
            threads::checkpoint()?;
            let posterior = self.bayes.clone().posterior(sets.get(set)?, &options)?;
            if self.needs.mean
                && let Some(mean) = if_defined(posterior.estimate(Estimate::Mean))?
            {
                found.means[set * width..][..width].copy_from_slice(&mean);
            }
            if self.needs.extended || self.needs.bayes {
                Self::extend(
                    posterior.clone(),
                    &sampler.given,
                    (set, sets.count),
                    &mut found.extended,
                )?;
            }
            let own: Vec<usize> =
                (0..replicates.sets.len()).filter(|&i| replicates.sets[i] == set).collect();
            for (future, out) in futures.iter().zip(&mut found.log_bayes) {
                let points: Vec<f64> = own
                    .iter()
                    .flat_map(|i| &future.values[i * sizes.width..][..sizes.width])
                    .copied()
                    .collect();
                let mut logs = vec![0.0; own.len()];
                posterior
                    .clone()
                    .density(Prediction::Bayes, rows[future.row])?
                    .log_density(&points, &mut logs)?;
                own.iter().zip(logs).for_each(|(&i, log)| out[i] = log - future.log_base[i]);
            }
        }
        Ok(found)
    }
}
