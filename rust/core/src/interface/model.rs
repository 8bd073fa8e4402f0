//! Models, and models with a prior.

use std::any::Any;
use std::sync::Arc;

use super::batch::{Failure, fill_rows};
use super::density::{Densities, Density, EachDensity};
use super::posterior::{EachPosterior, Options, Posterior, Posteriors};
use super::prior::Prior;
use super::statistic::{Data, Statistic, Statistics};
use crate::Result;

/// A parametric model. A point `u` is the flat parameter vector, and has the right length.
pub trait Model: Any + Send + Sync {
    /// The statistic of a single data set, or an error that names its first bad row.
    fn summarize(&self, data: Data) -> Result<Statistic>;

    fn summarize_all(&self, data: Data) -> Result<(Statistics, Failure)> {
        Statistics::collect(data.sets, |set| self.summarize(data.slice(set..set + 1)))
    }

    /// The statistic of `n` observations whose sufficient statistic has this mean. Both are
    /// finite, and `n` is positive.
    fn restore(&self, mean: &[f64], n: f64) -> Result<Statistic>;

    /// [`Self::restore`] for statistics whose summaries are such means.
    fn restore_all(&self, means: &Statistics) -> Result<(Statistics, Failure)> {
        Statistics::collect(means.count, |set| self.restore(means.summary(set), means.n(set)))
    }

    /// The mean of the sufficient statistic.
    fn statistic_mean(&self, statistic: &Statistic) -> Result<Vec<f64>>;

    /// The statistic of two data sets together.
    fn merge(&self, first: &Statistic, second: &Statistic) -> Result<Statistic>;

    /// The maximum likelihood estimate: a local one from `start`, else the global one.
    fn mle(&self, statistic: &Statistic, start: Option<&[f64]>) -> Result<Vec<f64>>;

    /// [`Self::mle`] for each data set, a row of `out` each.
    fn mle_all(
        self: Arc<Self>,
        statistics: &Statistics,
        start: Option<&[f64]>,
        out: &mut [f64],
    ) -> Result<Failure> {
        fill_rows(statistics.count, out, |set, row| {
            self.mle(&statistics.get(set)?, start).map(|u| row.copy_from_slice(&u))
        })
    }

    /// The inverse of the sample's Fisher information at `u`, row by row.
    fn covariance(&self, statistic: &Statistic, u: &[f64]) -> Result<Vec<f64>>;

    fn log_likelihood(&self, statistic: &Statistic, u: &[f64]) -> Result<f64>;

    /// The member at `u`, or an error if that is outside the domain. `given` is one row of
    /// covariates, or empty.
    fn density(&self, u: &[f64], given: &[f64]) -> Result<Arc<dyn Density>>;

    /// [`Self::density`] for each of `rows` rows of `given`.
    fn densities(&self, u: &[f64], given: &[f64], rows: usize) -> Result<Arc<dyn Densities>> {
        EachDensity::for_rows(given, rows, |row| self.density(u, row))
    }

    /// Prepares whatever posteriors under this prior have in common.
    fn with_prior(self: Arc<Self>, prior: &Prior) -> Result<Arc<dyn Bayes>>;
}

/// A model together with a prior.
pub trait Bayes: Any + Send + Sync {
    /// The prior in use, with [`Prior::Default`] resolved: a class name in `curvexp.priors`, or
    /// `None` for one that the user wrote.
    fn prior_name(&self) -> Option<&'static str>;

    fn posterior(
        self: Arc<Self>,
        statistic: Statistic,
        options: &Options,
    ) -> Result<Arc<dyn Posterior>>;

    fn posteriors(
        self: Arc<Self>,
        statistics: Arc<Statistics>,
        options: &Options,
    ) -> Result<Arc<dyn Posteriors>> {
        let one = |set| self.clone().posterior(statistics.get(set)?, options);
        Ok(Arc::new(EachPosterior::new(statistics.count, one)?))
    }
}
