//! Priors.

use std::sync::Arc;

use curvexp_core::interface;
use numpy::PyArray1;
use pyo3::prelude::*;

use crate::function::Function;
use crate::host::{Input, compute, exception, interrupt};

#[pyclass(frozen, module = "curvexp._core")]
pub struct Marginal(interface::Marginal);

#[pymethods]
impl Marginal {
    #[staticmethod]
    fn named(
        py: Python<'_>,
        name: &str,
        shapes: Vec<f64>,
        loc: f64,
        scale: f64,
        support: (f64, f64),
    ) -> PyResult<Self> {
        compute(py, || interface::Marginal::named(name, &shapes, loc, scale, support)).map(Self)
    }

    #[staticmethod]
    fn dirichlet(py: Python<'_>, alpha: Vec<f64>) -> PyResult<Self> {
        compute(py, || interface::Marginal::dirichlet(&alpha)).map(Self)
    }

    #[staticmethod]
    fn multivariate_normal(py: Python<'_>, mean: Vec<f64>, covariance: Vec<f64>) -> PyResult<Self> {
        compute(py, || interface::Marginal::multivariate_normal(&mean, &covariance)).map(Self)
    }

    /// `logpdf` maps a float64 vector to another of the same length.
    #[staticmethod]
    fn called_back(logpdf: Py<PyAny>, support: (f64, f64)) -> PyResult<Self> {
        let callback = move |values: &mut [f64]| {
            Python::attach(|py| {
                let images = logpdf.bind(py).call1((PyArray1::from_slice(py, values),))?;
                values.copy_from_slice(images.extract::<Input>()?.as_slice()?);
                Ok(())
            })
            .map_err(interrupt)
        };
        interface::Marginal::called_back(Arc::new(callback), support).map(Self).map_err(exception)
    }
}

#[pyclass(frozen, module = "curvexp._core")]
pub struct Prior(pub interface::Prior);

#[pymethods]
impl Prior {
    #[staticmethod]
    fn default() -> Self {
        Self(interface::Prior::Default)
    }

    #[staticmethod]
    fn jeffreys() -> Self {
        Self(interface::Prior::Jeffreys)
    }

    #[staticmethod]
    fn flat_log_scale() -> Self {
        Self(interface::Prior::FlatLogScale)
    }

    #[staticmethod]
    fn flat() -> Self {
        Self(interface::Prior::Flat)
    }

    #[staticmethod]
    fn stein(centre: Vec<f64>) -> Self {
        Self(interface::Prior::Stein(centre))
    }

    #[staticmethod]
    fn uniform_shrinkage() -> Self {
        Self(interface::Prior::UniformShrinkage)
    }

    #[staticmethod]
    fn function(log_density: &Function) -> Self {
        Self(interface::Prior::Function(log_density.0.clone()))
    }

    #[staticmethod]
    fn independent(marginals: Vec<Py<Marginal>>) -> Self {
        Self(interface::Prior::Independent(
            marginals.iter().map(|marginal| marginal.get().0.clone()).collect(),
        ))
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("NAMED_MARGINALS", interface::Marginal::NAMES)?;
    module.add_class::<Marginal>()?;
    module.add_class::<Prior>()
}
