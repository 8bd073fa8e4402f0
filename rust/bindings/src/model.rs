//! Any model. Each method takes one data set or a batch, and `width` is the length of its result
//! for one.

use std::sync::Arc;

use curvexp_core::Result;
use curvexp_core::interface::{self, Data, EachDensity, Failure, Statistic, fill_rows};
use pyo3::prelude::*;

use crate::density::Densities;
use crate::host::{Errors, Input, Output, compute, compute_array, optional};
use crate::posterior::Bayes;
use crate::prior::Prior;
use crate::statistic::Statistics;

#[pyclass(frozen, module = "curvexp._core")]
pub struct Model(pub Arc<dyn interface::Model>);

fn checked(
    errors: Errors,
    (statistics, failure): (interface::Statistics, Failure),
) -> Result<Statistics> {
    errors.check(failure)?;
    Ok(Statistics(Arc::new(statistics)))
}

/// A row of results for each data set.
pub fn each<'py>(
    py: Python<'py>,
    statistics: &Statistics,
    width: usize,
    errors: Errors,
    work: impl Fn(usize, &Statistic) -> Result<Vec<f64>> + Sync,
) -> PyResult<Output<'py>> {
    let count = statistics.0.count;
    let fill = |set, row: &mut [f64]| {
        work(set, &statistics.0.get(set)?).map(|found| row.copy_from_slice(&found))
    };
    compute_array(py, count.saturating_mul(width), |out| errors.check(fill_rows(count, out, fill)?))
}

#[pymethods]
impl Model {
    fn summarize(
        &self,
        py: Python<'_>,
        values: Input<'_>,
        shape: (usize, usize),
        weights: Option<Input<'_>>,
        given: Option<Input<'_>>,
        errors: Errors,
    ) -> PyResult<Statistics> {
        let data = Data {
            sets: shape.0,
            rows: shape.1,
            values: values.as_slice()?,
            weights: optional(&weights)?,
            given: optional(&given)?.unwrap_or_default(),
        };
        compute(py, || match errors {
            Errors::Single => Ok(Statistics(Arc::new(self.0.summarize(data)?.into()))),
            _ => checked(errors, self.0.summarize_all(data)?),
        })
    }

    fn restore(&self, py: Python<'_>, means: &Statistics, errors: Errors) -> PyResult<Statistics> {
        compute(py, || checked(errors, self.0.restore_all(&means.0)?))
    }

    fn merge(
        &self,
        py: Python<'_>,
        first: &Statistics,
        second: &Statistics,
        errors: Errors,
    ) -> PyResult<Statistics> {
        let merge = |set| self.0.merge(&first.0.get(set)?, &second.0.get(set)?);
        compute(py, || checked(errors, interface::Statistics::collect(first.0.count, merge)?))
    }

    fn statistic_mean<'py>(
        &self,
        py: Python<'py>,
        statistics: &Statistics,
        width: usize,
        errors: Errors,
    ) -> PyResult<Output<'py>> {
        each(py, statistics, width, errors, |_, statistic| self.0.statistic_mean(statistic))
    }

    fn mle<'py>(
        &self,
        py: Python<'py>,
        statistics: &Statistics,
        start: Option<Vec<f64>>,
        width: usize,
        errors: Errors,
    ) -> PyResult<Output<'py>> {
        compute_array(py, statistics.0.count.saturating_mul(width), |out| {
            errors.check(self.0.clone().mle_all(&statistics.0, start.as_deref(), out)?)
        })
    }

    fn covariance<'py>(
        &self,
        py: Python<'py>,
        statistics: &Statistics,
        u: Input<'py>,
        errors: Errors,
    ) -> PyResult<Output<'py>> {
        let u = u.as_slice()?;
        let size = u.len() / statistics.0.count;
        each(py, statistics, size * size, errors, |set, statistic| {
            self.0.covariance(statistic, &u[set * size..][..size])
        })
    }

    fn log_likelihood<'py>(
        &self,
        py: Python<'py>,
        statistics: &Statistics,
        u: Input<'py>,
        errors: Errors,
    ) -> PyResult<Output<'py>> {
        let u = u.as_slice()?;
        let size = u.len() / statistics.0.count;
        each(py, statistics, 1, errors, |set, statistic| {
            Ok(vec![self.0.log_likelihood(statistic, &u[set * size..][..size])?])
        })
    }

    /// The member at each of `shape.0` points and, within it, each of `shape.1` rows of `given`.
    fn densities(
        &self,
        py: Python<'_>,
        u: Input<'_>,
        given: Input<'_>,
        shape: (usize, usize),
        errors: Errors,
    ) -> PyResult<Densities> {
        let (u, given) = (u.as_slice()?, given.as_slice()?);
        let (sets, rows) = shape;
        compute(py, || {
            if errors == Errors::Single {
                return Ok(Densities::new(self.0.densities(u, given, rows)?, rows, errors));
            }
            let (model, u, given) = (self.0.clone(), u.to_vec(), given.to_vec());
            let (size, width) = (u.len() / sets, given.len() / rows);
            let make = move |i| {
                model.density(&u[i / rows * size..][..size], &given[i % rows * width..][..width])
            };
            Ok(Densities::new(EachDensity::shared(sets * rows, make), rows, errors))
        })
    }

    fn with_prior(&self, py: Python<'_>, prior: &Prior) -> PyResult<Bayes> {
        compute(py, || self.0.clone().with_prior(&prior.0)).map(Bayes)
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Model>()
}
