//! The posteriors and densities of a [`Radial`] rule, one at a time and in batches.

use std::sync::Arc;

use super::radial::{Radial, run_length};
use super::require_exact;
use super::vectors::{add_noise, draw_rows, low_rank_matrix};
use crate::Result;
use crate::interface::*;
use crate::numerics::threads;

/// A [`Radial`] rule as a model with its prior.
pub struct Symmetric<R>(pub Arc<R>);

impl<R: Radial> Bayes for Symmetric<R> {
    fn prior_name(&self) -> Option<&'static str> {
        Some(self.0.prior_name())
    }

    fn posterior(
        self: Arc<Self>,
        statistic: Statistic,
        options: &Options,
    ) -> Result<Arc<dyn Posterior>> {
        require_exact(options)?;
        Ok(Arc::new(One { rule: self.0.clone(), statistic }))
    }

    fn posteriors(
        self: Arc<Self>,
        sets: Arc<Statistics>,
        options: &Options,
    ) -> Result<Arc<dyn Posteriors>> {
        require_exact(options)?;
        let failure = sets.failure();
        if sets.summaries.is_empty() {
            return Ok(Arc::new(EachPosterior::new(sets.count, |set| {
                self.clone().posterior(sets.get(set)?, options)
            })?));
        }
        Ok(Arc::new(Many { rule: self.0.clone(), sets, failure }))
    }
}

/// The posterior of one data set, which is also its predictive density.
struct One<R> {
    rule: Arc<R>,
    statistic: Statistic,
}

impl<R: Radial> Posterior for One<R> {
    fn method(&self) -> Method {
        Method::Exact
    }

    fn estimate(&self, which: Estimate) -> Result<Vec<f64>> {
        self.rule.estimate(&self.statistic, which)
    }

    fn sample(&self, seed: u64, out: &mut [f64]) -> Result<()> {
        self.rule.sample(&self.statistic, seed, out)
    }

    fn density(self: Arc<Self>, kind: Prediction, _: &[f64]) -> Result<Arc<dyn Density>> {
        let mean = match kind {
            Prediction::Plugin => self.rule.plugin_mean(&self.statistic)?,
            Prediction::Extended => self.rule.posterior_mean(&self.statistic),
            Prediction::Bayes if self.statistic.summary.len() > 1 => return Ok(self),
            // On the line the only symmetric prior is flat, and a normal has a distribution function.
            Prediction::Bayes => {
                let variance = self.variances()?[0];
                return Ok(Arc::new(super::FactoredNormal::isotropic(self.mean()?, variance)));
            }
            Prediction::Mean => return Prediction::no_mean_curve(),
        };
        Ok(Arc::new(self.rule.location().member(mean)))
    }
}

impl<R: Radial> Density for One<R> {
    fn support(&self) -> Vec<Support> {
        vec![Support::REAL; self.statistic.summary.len()]
    }

    fn log_density(&self, points: &[f64], out: &mut [f64]) -> Result<()> {
        self.rule.log_densities(&self.statistic.clone().into(), true, points, out)
    }

    fn mean(&self) -> Result<Vec<f64>> {
        Ok(self.rule.posterior_mean(&self.statistic))
    }

    fn covariance(&self) -> Result<Vec<f64>> {
        let (floor, excess, axis) = self.rule.spread(&self.statistic);
        low_rank_matrix(axis.len(), floor + self.rule.location().variance, &[excess], &axis)
    }

    fn variances(&self) -> Result<Vec<f64>> {
        let (floor, excess, axis) = self.rule.spread(&self.statistic);
        Ok(axis.iter().map(|v| self.rule.location().variance + floor + excess * v * v).collect())
    }

    fn sample(&self, seed: u64, out: &mut [f64]) -> Result<()> {
        let (location, draw_mean) = (self.rule.location(), self.rule.sampler(&self.statistic));
        draw_rows(seed, location.dim, out, |rng, row| {
            draw_mean(rng, row);
            add_noise(rng, location.variance.sqrt(), row);
            Ok(())
        })
    }
}

/// The posteriors of a batch.
struct Many<R> {
    rule: Arc<R>,
    sets: Arc<Statistics>,
    failure: Failure,
}

impl<R: Radial> Posteriors for Many<R> {
    fn count(&self) -> usize {
        self.sets.count
    }

    fn get(&self, index: usize) -> Result<Arc<dyn Posterior>> {
        Ok(Arc::new(One { rule: self.rule.clone(), statistic: self.sets.get(index)? }))
    }

    fn failure(&self) -> Failure {
        self.failure.clone()
    }

    fn estimate(&self, which: Estimate, out: &mut [f64]) -> Result<Failure> {
        // Where points are measured from the sample mean, the parameter is the mean itself.
        if !(which == Estimate::EtaMean || (which == Estimate::Mean && R::FROM_MEAN)) {
            return fill_rows(self.count(), out, |set, out| {
                self.rule.estimate(&self.sets.get(set)?, which).map(|row| out.copy_from_slice(&row))
            });
        }
        let dim = self.rule.location().dim;
        let run = run_length(dim);
        let runs = self.sets.summaries.chunks(run * dim).zip(out.chunks_mut(run * dim));
        threads::for_each(runs.enumerate(), |(number, (means, out))| {
            let n = &self.sets.n[..];
            let n = if n.len() > 1 { &n[number * run..][..means.len() / dim] } else { n };
            self.rule.posterior_means(n, means, out);
            Ok(())
        })?;
        Ok(self.failure())
    }

    fn densities(
        self: Arc<Self>,
        kind: Prediction,
        _: Vec<f64>,
        _: usize,
    ) -> Result<Arc<dyn Densities>> {
        match kind {
            Prediction::Mean => Prediction::no_mean_curve(),
            Prediction::Plugin if !R::FROM_MEAN => {
                Ok(EachDensity::shared(self.count(), move |set| self.get(set)?.density(kind, &[])))
            }
            _ => Ok(Arc::new(Predictions { posteriors: self, kind })),
        }
    }
}

/// The Bayesian predictive densities of a batch, or its extended plug-ins.
struct Predictions<R> {
    posteriors: Arc<Many<R>>,
    kind: Prediction,
}

impl<R: Radial> Densities for Predictions<R> {
    fn count(&self) -> usize {
        self.posteriors.count()
    }

    fn get(&self, index: usize) -> Result<Arc<dyn Density>> {
        self.posteriors.get(index)?.density(self.kind, &[])
    }

    fn log_density(&self, points: &[f64], out: &mut [f64]) -> Result<Failure> {
        let Many { rule, sets, failure } = &*self.posteriors;
        rule.log_densities(sets, self.kind == Prediction::Bayes, points, out)?;
        Ok(failure.clone())
    }

    fn mean(&self, out: &mut [f64]) -> Result<Failure> {
        self.posteriors.estimate(Estimate::EtaMean, out)
    }
}
