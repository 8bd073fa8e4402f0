//! The public special functions.

use curvexp_core::numerics::special;
use pyo3::prelude::*;

use crate::host::{Input, Output, compute_array};

#[pyfunction]
fn log_bessel_i<'py>(py: Python<'py>, orders: Input<'py>, x: Input<'py>) -> PyResult<Output<'py>> {
    let (orders, x) = (orders.as_slice()?, x.as_slice()?);
    compute_array(py, x.len(), |out| special::log_bessel_i(orders, x, out))
}

#[pyfunction]
fn bessel_ratio<'py>(py: Python<'py>, orders: Input<'py>, x: Input<'py>) -> PyResult<Output<'py>> {
    let (orders, x) = (orders.as_slice()?, x.as_slice()?);
    compute_array(py, x.len(), |out| special::bessel_ratio(orders, x, out))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(log_bessel_i, module)?)?;
    module.add_function(wrap_pyfunction!(bessel_ratio, module)?)
}
