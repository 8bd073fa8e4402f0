//! Posteriors, one at a time and in batches.

use std::any::Any;
use std::sync::Arc;

use super::batch::{Failure, fill_rows};
use super::density::{Densities, Density, EachDensity, Probability};
use crate::numerics::threads;
use crate::{Error, Result, fail};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Method {
    #[default]
    Auto,
    Exact,
    Quadrature,
    Qmc,
    Laplace,
    Expansion,
}

impl Method {
    const NAMES: [(Self, &str); 6] = [
        (Self::Auto, "auto"),
        (Self::Exact, "exact"),
        (Self::Quadrature, "quadrature"),
        (Self::Qmc, "qmc"),
        (Self::Laplace, "laplace"),
        (Self::Expansion, "expansion"),
    ];

    pub fn named(name: &str) -> Result<Self> {
        match Self::NAMES.iter().find(|(_, known)| *known == name) {
            Some((method, _)) => Ok(*method),
            None => fail!(
                Invalid,
                "method is {name:?}; choose one of {:?}",
                Self::NAMES.map(|(_, name)| name)
            ),
        }
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }
}

/// How a posterior is to be computed.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub method: Method,
    /// `None` is the method's default.
    pub rtol: Option<f64>,
    /// A point near a mode, as a hint.
    pub start: Option<Vec<f64>>,
}

/// The numbers that a posterior reports. Those about parameters follow the flat parameter vector.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Estimate {
    Mean,
    Covariance,
    /// In the declared coordinates.
    Mode,
    /// Of each parameter's marginal distribution.
    Quantile(Probability),
    EtaMean,
    LogEvidence,
    /// The estimated error of the integrals, or zero for a closed form.
    Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prediction {
    /// The model's member at the posterior mean of u.
    Plugin,
    /// The family's member at the posterior mean of eta.
    Extended,
    Bayes,
    /// The posterior distribution of a new observation's mean. A model that lacks it returns
    /// [`Prediction::no_mean_curve`].
    Mean,
}

impl Prediction {
    pub fn no_mean_curve<T>() -> Result<T> {
        fail!(
            Invalid,
            "mean_curve is for a scalar observation that depends on covariates; for this model, \
             use interval, eta_mean or sample"
        )
    }
}

/// Endless lists of weighted points that each represent a posterior, independently of the others.
pub trait Scrambles: Send + Sync {
    /// Points are taken in multiples of this.
    fn per_round(&self) -> usize;

    /// Some flat parameter vectors of one of the first 16 lists, one entry after another, and their
    /// weights, which are near one.
    fn points(&self, list: usize, items: std::ops::Range<usize>) -> Result<[Vec<f64>; 2]>;
}

pub trait Posterior: Any + Send + Sync {
    fn method(&self) -> Method;

    fn estimate(&self, which: Estimate) -> Result<Vec<f64>>;

    /// Fills `out` with independent draws of the flat parameter vector, one after another.
    fn sample(&self, seed: u64, out: &mut [f64]) -> Result<()>;

    /// Points whose averages converge faster than those of draws do.
    fn scrambles(self: Arc<Self>) -> Result<Box<dyn Scrambles>> {
        fail!(Invalid, "this posterior has no quasi-Monte Carlo points; use method=\"auto\"")
    }

    /// A density for a new observation. `given` is one row of covariates, or empty.
    fn density(self: Arc<Self>, kind: Prediction, given: &[f64]) -> Result<Arc<dyn Density>>;

    /// [`Self::density`] for each of `rows` rows of `given`.
    fn densities(
        self: Arc<Self>,
        kind: Prediction,
        given: &[f64],
        rows: usize,
    ) -> Result<Arc<dyn Densities>> {
        EachDensity::for_rows(given, rows, |row| self.clone().density(kind, row))
    }
}

/// The posteriors of many data sets. A model overrides what it can do faster in bulk.
pub trait Posteriors: Any + Send + Sync {
    fn count(&self) -> usize;

    fn get(&self, index: usize) -> Result<Arc<dyn Posterior>>;

    /// The first data set that has no posterior.
    fn failure(&self) -> Failure;

    /// Fills one row of `out` for each data set.
    fn estimate(&self, which: Estimate, out: &mut [f64]) -> Result<Failure> {
        fill_rows(self.count(), out, |i, out| {
            self.get(i)?.estimate(which).map(|row| out.copy_from_slice(&row))
        })
    }

    /// A density for each data set and, within it, for each of `rows` rows of `given`.
    fn densities(
        self: Arc<Self>,
        kind: Prediction,
        given: Vec<f64>,
        rows: usize,
    ) -> Result<Arc<dyn Densities>> {
        let width = given.len() / rows;
        Ok(EachDensity::shared(self.count() * rows, move |i| {
            self.get(i / rows)?.density(kind, &given[i % rows * width..][..width])
        }))
    }
}

/// Posteriors that were computed one by one.
pub struct EachPosterior(pub Vec<Result<Arc<dyn Posterior>>>);

impl EachPosterior {
    /// Computes them in parallel.
    pub fn new(
        count: usize,
        make: impl Fn(usize) -> Result<Arc<dyn Posterior>> + Sync,
    ) -> Result<Self> {
        let outcomes = threads::map(count, |index| match make(index) {
            Err(Error::Interrupted) => Err(Error::Interrupted),
            outcome => Ok(outcome),
        })?;
        Ok(Self(outcomes))
    }
}

impl Posteriors for EachPosterior {
    fn count(&self) -> usize {
        self.0.len()
    }

    fn get(&self, index: usize) -> Result<Arc<dyn Posterior>> {
        self.0[index].clone()
    }

    fn failure(&self) -> Failure {
        self.0
            .iter()
            .enumerate()
            .find_map(|(index, outcome)| Some((index, outcome.as_ref().err()?.clone())))
    }
}
