//! The spiked covariance model, and what its posterior has beyond the others.

use std::any::Any;
use std::sync::Arc;

use curvexp_core::closed_form::spike::{SpikePosterior, SpikedCovariance, Strength};
use curvexp_core::interface::{self, Density, EachDensity, fill_rows};
use curvexp_core::{Error, Result};
use numpy::PyArray1;
use pyo3::prelude::*;

use crate::density::Densities;
use crate::host::{Output, compute, compute_array};
use crate::model::Model;
use crate::posterior::Posteriors;

fn posterior(all: &dyn interface::Posteriors, set: usize) -> Result<Arc<SpikePosterior>> {
    let any: Arc<dyn Any + Send + Sync> = all.get(set)?;
    any.downcast().map_err(|_| Error::Invalid("the posterior is not a spiked covariance's".into()))
}

#[pyfunction]
fn spiked_covariance(
    py: Python<'_>,
    dim: usize,
    noise: Option<f64>,
    mean: Option<Vec<f64>>,
) -> PyResult<Model> {
    compute(py, || Ok(Model(Arc::new(SpikedCovariance::new(dim, noise, mean)?))))
}

#[pyfunction]
fn spike_log_bayes_factor<'py>(py: Python<'py>, posteriors: &Posteriors) -> PyResult<Output<'py>> {
    let Posteriors { inner, errors } = posteriors;
    let fill = |set, out: &mut [f64]| {
        posterior(&**inner, set)?.log_bayes_factor().map(|found| out[0] = found)
    };
    compute_array(py, inner.count(), |out| errors.check(fill_rows(inner.count(), out, fill)?))
}

#[pyfunction]
fn spike_strength(posteriors: &Posteriors) -> Densities {
    let all = posteriors.inner.clone();
    let each = EachDensity::shared(all.count(), move |set| {
        Ok(Arc::new(Strength(posterior(&*all, set)?)) as Arc<dyn Density>)
    });
    Densities::new(each, 1, posteriors.errors)
}

/// The first extended plug-in's variance across its axes, its variances along them, and the axes.
#[pyfunction]
fn spike_factors<'py>(
    py: Python<'py>,
    posteriors: &Posteriors,
) -> PyResult<(f64, Output<'py>, Output<'py>)> {
    let normal = compute(py, || posterior(&*posteriors.inner, 0)?.extended())?;
    Ok((
        normal.floor,
        PyArray1::from_slice(py, &normal.variances),
        PyArray1::from_slice(py, normal.axes()),
    ))
}

/// The inverse of the first extended plug-in's covariance.
#[pyfunction]
fn spike_precision<'py>(py: Python<'py>, posteriors: &Posteriors) -> PyResult<Output<'py>> {
    let matrix = compute(py, || posterior(&*posteriors.inner, 0)?.extended()?.precision())?;
    Ok(PyArray1::from_vec(py, matrix))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(spiked_covariance, module)?)?;
    module.add_function(wrap_pyfunction!(spike_log_bayes_factor, module)?)?;
    module.add_function(wrap_pyfunction!(spike_precision, module)?)?;
    module.add_function(wrap_pyfunction!(spike_strength, module)?)?;
    module.add_function(wrap_pyfunction!(spike_factors, module)?)
}
