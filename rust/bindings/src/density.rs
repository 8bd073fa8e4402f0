//! Densities. Points and results are stored density by density.

use std::sync::Arc;

use curvexp_core::interface::{self, Density, EachDensity, Failure, Probability, fill_rows};
use curvexp_core::numerics::threads;
use curvexp_core::{Error, Result, require};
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
    /// Without a batch the densities are made at once, so that one that does not exist is an error
    /// here, and so that each keeps what it has worked out between calls.
    pub fn new(
        mut inner: Arc<dyn interface::Densities>,
        rows: usize,
        errors: Errors,
    ) -> Result<Self> {
        if errors == Errors::Single {
            let place = |row, error: Error| {
                if rows > 1 { error.within(format_args!("row {row} of given")) } else { error }
            };
            let made = threads::map(inner.count(), |row| {
                inner.get(row).map_err(|error| place(row, error))
            })?;
            inner = EachDensity::shared(made.len(), move |row| Ok(made[row].clone()));
        }
        Ok(Self { inner, rows, errors })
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

    /// `share` results from each density.
    fn each<'py>(
        &self,
        py: Python<'py>,
        share: usize,
        work: impl Fn(usize, &dyn Density, &mut [f64]) -> Result<()> + Sync,
    ) -> PyResult<Output<'py>> {
        let count = self.inner.count();
        self.fill(py, count.saturating_mul(share), |out| {
            fill_rows(count, out, |i, out| work(i, &*self.inner.get(i)?, out))
        })
    }
}

fn check_points(points: &[f64], width: usize) -> Result<()> {
    let first = || points.iter().position(|y| y.is_nan()).unwrap_or(0) / width;
    require!(
        !points.iter().fold(false, |bad, y| bad | y.is_nan()),
        "row {} of the points holds NaN",
        first()
    );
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
        check_points(points, 1).map_err(crate::host::exception)?;
        let share = points.len() / self.inner.count();
        self.each(py, share, |i, density, out| {
            for (out, found) in out.iter_mut().zip(density.tails(&points[i * share..][..share])?) {
                *out = if upper { found.above } else { found.below };
            }
            Ok(())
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
        let share = tails.len() / self.inner.count();
        let level = if upper { Probability::above } else { Probability::below };
        self.each(py, share, |i, density, out| {
            let levels: Vec<_> =
                tails[i * share..][..share].iter().map(|&tail| level(tail)).collect();
            density.quantiles(&levels, out)
        })
    }

    fn mean<'py>(&self, py: Python<'py>, width: usize) -> PyResult<Output<'py>> {
        self.fill(py, self.inner.count().saturating_mul(width), |out| self.inner.mean(out))
    }

    fn covariance<'py>(&self, py: Python<'py>, width: usize) -> PyResult<Output<'py>> {
        self.each(py, width.saturating_mul(width), |_, density, out| {
            density.covariance().map(|found| out.copy_from_slice(&found))
        })
    }

    /// `length` numbers from each density.
    fn sample<'py>(&self, py: Python<'py>, seed: u64, length: usize) -> PyResult<Output<'py>> {
        self.each(py, length, |i, density, out| density.sample(seed.wrapping_add(i as u64), out))
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Densities>()
}
