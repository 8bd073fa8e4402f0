//! Families, and the curved models in them.

use std::sync::Arc;

use curvexp_core::curved::Curved;
use curvexp_core::families::{self, Compiled};
use curvexp_core::interface::Support;
use curvexp_core::space::{self, Domain, Space};
use pyo3::prelude::*;

use crate::function::Function;
use crate::host::compute;
use crate::model::Model;
use crate::statistic::Statistics;

#[pyclass(frozen, module = "curvexp._core")]
pub struct Family(Arc<Compiled>);

impl Family {
    fn of(family: impl families::Family + 'static) -> Self {
        Self(Compiled::new(Arc::new(family)))
    }
}

#[pymethods]
impl Family {
    #[staticmethod]
    fn normal(
        py: Python<'_>,
        dim: usize,
        mean: Option<Vec<f64>>,
        covariance: Option<Vec<f64>>,
    ) -> PyResult<Self> {
        compute(py, || families::Normal::new(dim, mean, covariance)).map(Self::of)
    }

    #[staticmethod]
    fn binomial(trials: Option<f64>) -> Self {
        Self::of(families::Binomial { trials })
    }

    #[staticmethod]
    fn categorical(labels: usize) -> Self {
        Self::of(families::Categorical { labels })
    }

    #[staticmethod]
    fn poisson() -> Self {
        Self::of(families::Poisson)
    }

    #[staticmethod]
    fn gamma(shape: Option<f64>) -> Self {
        Self::of(families::Gamma { shape })
    }

    #[staticmethod]
    fn beta() -> Self {
        Self::of(families::Beta)
    }

    #[staticmethod]
    fn von_mises() -> Self {
        Self::of(families::VonMises)
    }

    #[staticmethod]
    fn product(factors: Vec<Py<Self>>) -> Self {
        Self::of(families::Product::new(
            factors.iter().map(|factor| factor.get().0.family.clone()).collect(),
        ))
    }

    #[staticmethod]
    fn custom(
        py: Python<'_>,
        statistic: &Function,
        log_partition: &Function,
        log_base: &Function,
        bounds: (f64, f64),
        discrete: bool,
    ) -> PyResult<Self> {
        let support =
            if discrete { Support::Integers } else { Support::Interval }(bounds.0, bounds.1);
        compute(py, || {
            families::Custom::new(
                statistic.0.clone(),
                &log_partition.0,
                log_base.0.clone(),
                support,
            )
        })
        .map(Self::of)
    }

    /// Columns of an observation.
    #[getter]
    fn width(&self) -> usize {
        self.0.sizes.width
    }

    #[getter]
    fn statistic_size(&self) -> usize {
        self.0.sizes.statistic
    }
}

/// A parameter's name, kind, size and bounds.
pub type Specification = (String, String, usize, f64, f64);

pub fn space(
    specification: Vec<Specification>,
    labels: Vec<String>,
) -> curvexp_core::Result<Space> {
    let domains = |(_, kind, size, lower, upper): Specification| match kind.as_str() {
        "simplex" => vec![Domain::Simplex { size, first: 0 }],
        "periodic" => vec![Domain::Periodic { lower, upper, cut: None }],
        _ => vec![Domain::Interval(lower, upper); size],
    };
    Space::new(specification.into_iter().flat_map(domains).collect(), labels)
}

#[pyfunction]
fn curved(
    py: Python<'_>,
    family: &Family,
    specification: Vec<Specification>,
    labels: Vec<String>,
    embedding: &Function,
    layout: Vec<(String, usize)>,
) -> PyResult<Model> {
    compute(py, || {
        let model =
            Curved::new(family.0.clone(), space(specification, labels)?, &embedding.0, &layout)?;
        Ok(Model(Arc::new(model)))
    })
}

/// The general engine's model behind a Python one.
pub fn as_curved(model: &Model) -> PyResult<Arc<Curved>> {
    let any: Arc<dyn std::any::Any + Send + Sync> = model.0.clone();
    any.downcast().map_err(|_| pyo3::exceptions::PyTypeError::new_err("not a curved model"))
}

/// The observations in each data set of a conditional model.
#[pyfunction]
fn records(model: &Model, statistics: &Statistics) -> PyResult<usize> {
    Ok(statistics.0.summary(0).len() / as_curved(model)?.record_length())
}

/// The entry of the flat parameter vector that only scales a normal's noise.
#[pyfunction]
fn noise_entry(py: Python<'_>, model: &Model) -> PyResult<Option<usize>> {
    let model = as_curved(model)?;
    compute(py, || model.noise_entry())
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("MAX_DIM", space::MAX_DIM)?;
    module.add_class::<Family>()?;
    module.add_function(wrap_pyfunction!(noise_entry, module)?)?;
    module.add_function(wrap_pyfunction!(records, module)?)?;
    module.add_function(wrap_pyfunction!(curved, module)?)
}
