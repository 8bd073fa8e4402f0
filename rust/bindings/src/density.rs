//! Densities. Points and results are stored density by density.

use std::sync::Arc;

use curvexp_core::inference::kl_divergence;
use curvexp_core::interface::{self, Failure};
use curvexp_core::numerics::small::first_not_finite;
use curvexp_core::{Result, fail};
use pyo3::prelude::*;

use crate::host::{Errors, Input, Output, compute_array};

#[pyclass(frozen, module = "curvexp._core")]
pub struct Densities {
    pub inner: Arc<dyn interface::Densities>,
    /// Densities for each data set.
    rows: usize,
    errors: Errors,
}

impl Densities {
    pub fn new(inner: Arc<dyn interface::Densities>, rows: usize, errors: Errors) -> Self {
        Self { inner, rows, errors }
    }

    pub fn fill<'py>(
        &self,
        py: Python<'py>,
        length: usize,
        work: impl FnOnce(&mut [f64]) -> Result<Failure> + Send,
    ) -> PyResult<Output<'py>> {
        compute_array(py, length, |out| {
            self.errors.check(work(out)?.map(|(index, error)| (index / self.rows, error)))
        })
    }
}

pub fn check_points(points: &[f64], width: usize) -> Result<()> {
    if first_not_finite(points)?.is_some()
        && let Some(first) = points.iter().position(|y| y.is_nan())
    {
        fail!(Invalid, "row {} of the points holds NaN", first / width);
    }
    Ok(())
}

#[pymethods]
impl Densities {
    fn log_density<'py>(
        &self,
        py: Python<'py>,
        points: Input<'py>,
        width: usize,
    ) -> PyResult<Output<'py>> {
        let points = points.as_slice()?;
        self.fill(py, points.len() / width.max(1), |out| {
            check_points(points, width)?;
            self.inner.log_density(points, out)
        })
    }

    /// The mass at or below each point, or above it if `upper`.
    fn tail<'py>(&self, py: Python<'py>, points: Input<'py>, upper: bool) -> PyResult<Output<'py>> {
        let points = points.as_slice()?;
        self.fill(py, points.len(), |out| {
            check_points(points, 1)?;
            self.inner.tail(points, upper, out)
        })
    }

    /// The points that leave these masses below them, or above them if `upper`.
    fn quantile<'py>(
        &self,
        py: Python<'py>,
        tails: Input<'py>,
        upper: bool,
    ) -> PyResult<Output<'py>> {
        let tails = tails.as_slice()?;
        self.fill(py, tails.len(), |out| self.inner.quantile(tails, upper, out))
    }

    /// For angles: the points that leave these masses below them, on the turn around the mean.
    fn centred_quantile<'py>(&self, py: Python<'py>, masses: Input<'py>) -> PyResult<Output<'py>> {
        let masses = masses.as_slice()?;
        self.fill(py, masses.len(), |out| self.inner.centred_quantile(masses, out))
    }

    /// For each density, the point that leaves this mass below it. Then those that leave it above.
    fn interval<'py>(&self, py: Python<'py>, tail: f64) -> PyResult<Output<'py>> {
        self.fill(py, 2 * self.inner.count(), |out| {
            let (lower, upper) = out.split_at_mut(self.inner.count());
            self.inner.interval(tail, lower, upper)
        })
    }

    /// KL(self || other), for each pair. Either may hold a single density.
    fn kl_divergence<'py>(&self, py: Python<'py>, other: &Self) -> PyResult<Output<'py>> {
        let (p, q) = (&self.inner, &other.inner);
        let larger = if q.count() > p.count() { other } else { self };
        let count = larger.inner.count();
        let one = |i: usize, out: &mut [f64]| {
            kl_divergence(&*p.get(i % p.count())?, &*q.get(i % q.count())?)
                .map(|found| out[0] = found)
        };
        larger.fill(py, count, |out| interface::fill_rows(count, out, one))
    }

    /// Whether observations are angles.
    fn is_circular(&self, py: Python<'_>) -> PyResult<bool> {
        crate::host::compute(py, || {
            let first = (0..self.inner.count()).find_map(|i| self.inner.get(i).ok());
            Ok(first.is_some_and(|density| density.support() == [interface::Support::Circle]))
        })
    }

    fn mean<'py>(&self, py: Python<'py>, width: usize) -> PyResult<Output<'py>> {
        self.fill(py, self.inner.count().saturating_mul(width), |out| self.inner.mean(out))
    }

    fn covariance<'py>(&self, py: Python<'py>, width: usize) -> PyResult<Output<'py>> {
        let length = self.inner.count().saturating_mul(width).saturating_mul(width);
        self.fill(py, length, |out| self.inner.covariance(out))
    }

    fn variances<'py>(&self, py: Python<'py>, width: usize) -> PyResult<Output<'py>> {
        let length = self.inner.count().saturating_mul(width);
        self.fill(py, length, |out| self.inner.variances(width, out))
    }

    /// `length` numbers from each density.
    fn sample<'py>(&self, py: Python<'py>, seed: u64, length: usize) -> PyResult<Output<'py>> {
        self.fill(py, self.inner.count().saturating_mul(length), |out| self.inner.sample(seed, out))
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Densities>()
}
