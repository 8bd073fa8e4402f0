//! Information projections.

use curvexp_core::projection::{self, Target};
use numpy::PyArray1;
use pyo3::prelude::*;

use crate::host::{Input, Output, compute_array};

/// The weights, the multipliers, the mean of h, the divergence and the effective sample size.
#[pyfunction]
fn tilt<'py>(
    py: Python<'py>,
    h: Input<'py>,
    weights: Option<Input<'py>>,
    lower: Input<'py>,
    upper: Input<'py>,
) -> PyResult<(Output<'py>, Output<'py>, Output<'py>, f64, f64)> {
    let (h, target) =
        (h.as_slice()?, Target { lower: lower.as_slice()?, upper: upper.as_slice()? });
    let weights = weights.as_ref().map(|weights| weights.as_slice()).transpose()?;
    let mut found = projection::Tilt::default();
    let tilted = compute_array(py, h.len() / target.lower.len().max(1), |out| {
        projection::tilt(h, weights, target, out).map(|tilt| found = tilt)
    })?;
    let [multipliers, mean] = [found.multipliers, found.mean].map(|v| PyArray1::from_vec(py, v));
    Ok((tilted, multipliers, mean, found.divergence, found.effective_size))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(tilt, module)?)
}
