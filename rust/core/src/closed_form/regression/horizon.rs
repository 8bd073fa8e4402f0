//! The forecasts of a batch of series, as a density for each series and each step ahead.

use std::sync::Arc;

use super::LinearModel;
use super::forecast::Forecast;
use crate::interface::{
    Densities, Density, EachDensity, Failure, Posteriors, Statistics, fill_rows,
};
use crate::{Result, require};

/// The draws of one series are joint paths.
pub struct Forecasts {
    model: LinearModel,
    statistics: Arc<Statistics>,
    posteriors: Arc<dyn Posteriors>,
    given: Arc<[f64]>,
    steps: usize,
    rtol: Option<f64>,
    /// A single forecast keeps its nodes between calls. Those of a batch would not fit in memory.
    only: Option<Arc<Forecast>>,
}

impl Forecasts {
    pub const MAX_STEPS: usize = 4096;

    /// `given` has a row of covariates for each step.
    pub fn new(
        (model, statistics): (LinearModel, Arc<Statistics>),
        posteriors: Arc<dyn Posteriors>,
        given: &[f64],
        steps: usize,
        rtol: Option<f64>,
    ) -> Result<Self> {
        require!(
            (1..=Self::MAX_STEPS).contains(&steps),
            "steps is {steps}, and the limit is {}",
            Self::MAX_STEPS
        );
        require!(rtol.is_none_or(|rtol| rtol > 0.0 && rtol < 1.0), "rtol must lie between 0 and 1");
        let mut all =
            Self { model, statistics, posteriors, given: given.into(), steps, rtol, only: None };
        if all.posteriors.count() == 1 && all.posteriors.failure().is_none() {
            all.only = Some(all.forecast(0)?);
        }
        Ok(all)
    }

    fn forecast(&self, set: usize) -> Result<Arc<Forecast>> {
        match &self.only {
            Some(only) => Ok(only.clone()),
            None => {
                let posterior = self.posteriors.get(set)?;
                Forecast::new(
                    (self.model, &self.statistics.get(set)?),
                    posterior,
                    self.given.clone(),
                    self.steps,
                    self.rtol,
                )
            }
        }
    }

    /// Fills the part of `out` that belongs to each series.
    fn each_series(
        &self,
        out: &mut [f64],
        fill: impl Fn(usize, Arc<Forecast>, &mut [f64]) -> Result<()> + Sync,
    ) -> Result<Failure> {
        let fill = |set, out: &mut [f64]| fill(set, self.forecast(set)?, out);
        let failure = fill_rows(self.posteriors.count(), out, fill)?;
        Ok(failure.map(|(set, error)| (set * self.steps, error)))
    }

    /// Applies `work` to the steps of each series, with that series' share of `points`. It needs
    /// the moments up to order `moment`.
    fn each_step(
        &self,
        points: &[f64],
        moment: usize,
        out: &mut [f64],
        work: impl Fn(&dyn Densities, &[f64], &mut [f64]) -> Result<Failure> + Sync,
    ) -> Result<Failure> {
        let share = points.len() / self.posteriors.count();
        self.each_series(out, |set, forecast, out| {
            forecast.require_moment(moment, self.steps)?;
            let steps = EachDensity::shared(self.steps, move |step| forecast.clone().density(step));
            work(&*steps, &points[set * share..][..share], out)?
                .map_or(Ok(()), |(_, error)| Err(error))
        })
    }
}

impl Densities for Forecasts {
    fn count(&self) -> usize {
        self.posteriors.count() * self.steps
    }

    fn get(&self, index: usize) -> Result<Arc<dyn Density>> {
        self.forecast(index / self.steps)?.density(index % self.steps)
    }

    fn log_density(&self, points: &[f64], out: &mut [f64]) -> Result<Failure> {
        self.each_step(points, 0, out, |steps, points, out| steps.log_density(points, out))
    }

    fn mean(&self, out: &mut [f64]) -> Result<Failure> {
        self.each_step(&[], 1, out, |steps, _, out| steps.mean(out))
    }

    fn covariance(&self, out: &mut [f64]) -> Result<Failure> {
        self.each_step(&[], 2, out, |steps, _, out| steps.covariance(out))
    }

    fn tail(&self, points: &[f64], upper: bool, out: &mut [f64]) -> Result<Failure> {
        self.each_step(points, 0, out, |steps, points, out| steps.tail(points, upper, out))
    }

    fn quantile(&self, tails: &[f64], upper: bool, out: &mut [f64]) -> Result<Failure> {
        self.each_step(tails, 0, out, |steps, tails, out| steps.quantile(tails, upper, out))
    }

    fn sample(&self, seed: u64, out: &mut [f64]) -> Result<Failure> {
        self.each_series(out, |set, forecast, out| {
            let draws = out.len() / self.steps;
            forecast.paths(seed.wrapping_add(set as u64), 0, out.chunks_mut(draws))
        })
    }
}
