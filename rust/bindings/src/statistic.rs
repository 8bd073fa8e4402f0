//! Statistics of one data set or many.

use std::sync::Arc;

use curvexp_core::numerics::small;
use curvexp_core::{interface, require};
use numpy::PyArray1;
use pyo3::prelude::*;

use crate::host::{Input, Output, compute};

#[pyclass(frozen, module = "curvexp._core")]
pub struct Statistics(pub Arc<interface::Statistics>);

#[pymethods]
impl Statistics {
    #[new]
    fn new(
        py: Python<'_>,
        count: usize,
        n: Input<'_>,
        summaries: Input<'_>,
        log_base: Input<'_>,
    ) -> PyResult<Self> {
        let (n, summaries, log_base) = (n.as_slice()?, summaries.as_slice()?, log_base.as_slice()?);
        compute(py, || {
            let fits = |values: &[f64]| values.len() == 1 || values.len() == count;
            require!(
                count > 0 && fits(n) && fits(log_base) && summaries.len().is_multiple_of(count),
                "the parts of a statistic have lengths that do not match"
            );
            let summaries = Arc::new(summaries.to_vec());
            Ok(Self(Arc::new(interface::Statistics {
                count,
                n: n.to_vec(),
                summaries,
                log_base: log_base.to_vec(),
            })))
        })
    }

    #[staticmethod]
    fn of_means(py: Python<'_>, count: usize, n: Input<'_>, means: Input<'_>) -> PyResult<Self> {
        let (n, means) = (n.as_slice()?, means.as_slice()?);
        compute(py, || Ok(Self(Arc::new(interface::Statistics::of_means(count, n, means)?))))
    }

    fn __getnewargs__<'py>(
        &self,
        py: Python<'py>,
    ) -> (usize, Output<'py>, Output<'py>, Output<'py>) {
        (self.0.count, self.n(py), self.summaries(py), PyArray1::from_slice(py, &self.0.log_base))
    }

    /// One for each data set, or one for all.
    #[getter]
    fn n<'py>(&self, py: Python<'py>) -> Output<'py> {
        PyArray1::from_slice(py, &self.0.n)
    }

    #[getter]
    fn summaries<'py>(&self, py: Python<'py>) -> Output<'py> {
        PyArray1::from_slice(py, &self.0.summaries)
    }
}

/// The flat index of the first value that is infinite or NaN.
#[pyfunction]
fn first_not_finite(py: Python<'_>, values: Input<'_>) -> PyResult<Option<usize>> {
    let values = values.as_slice()?;
    compute(py, || small::first_not_finite(values))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(first_not_finite, module)?)?;
    module.add_class::<Statistics>()
}
