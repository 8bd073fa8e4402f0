//! The models of a normal's mean: the circle, the sphere and the whole space.

use std::sync::Arc;

use curvexp_core::closed_form::{FisherSphere, Location, NormalMean};
use curvexp_core::interface::{Density, EachDensity};
use pyo3::prelude::*;

use crate::density::Densities;
use crate::host::{Errors, Output, compute, exception};
use crate::model::{Model, each};
use crate::statistic::Statistics;

#[pyfunction]
fn fisher_circle(py: Python<'_>, sigma: f64) -> PyResult<Model> {
    compute(py, || Ok(Model(Arc::new(FisherSphere::circle(sigma)?))))
}

#[pyfunction]
fn fisher_sphere(py: Python<'_>, dim: usize, sigma: f64) -> PyResult<Model> {
    compute(py, || Ok(Model(Arc::new(FisherSphere::new(dim, sigma)?))))
}

#[pyfunction]
fn normal_mean(py: Python<'_>, dim: usize, sigma: f64) -> PyResult<Model> {
    compute(py, || Ok(Model(Arc::new(NormalMean::new(dim, sigma)?))))
}

#[pyfunction]
fn empirical_bayes(
    py: Python<'_>,
    dim: usize,
    sigma: f64,
    statistics: &Statistics,
    centre: Vec<f64>,
    errors: Errors,
) -> PyResult<Densities> {
    compute(py, || {
        let model = NormalMean::new(dim, sigma)?.toward(&centre)?;
        let sets = statistics.0.clone();
        let each = EachDensity::shared(sets.count, move |set| {
            Ok(Arc::new(model.empirical_bayes(&sets.get(set)?)) as Arc<dyn Density>)
        });
        Ok(Densities::new(each, 1, errors))
    })
}

/// For each data set, the two rows that stand in for it, or NaN if its spread is not known.
#[pyfunction]
fn location_stand_in<'py>(
    py: Python<'py>,
    dim: usize,
    sigma: f64,
    statistics: &Statistics,
) -> PyResult<Output<'py>> {
    let location = Location::new(dim, sigma).map_err(exception)?;
    each(py, statistics, 2 * dim, Errors::Mask, |_, statistic| location.stand_in(statistic))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(fisher_circle, module)?)?;
    module.add_function(wrap_pyfunction!(fisher_sphere, module)?)?;
    module.add_function(wrap_pyfunction!(location_stand_in, module)?)?;
    module.add_function(wrap_pyfunction!(normal_mean, module)?)?;
    module.add_function(wrap_pyfunction!(empirical_bayes, module)?)
}
