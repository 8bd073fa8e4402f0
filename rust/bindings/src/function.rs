//! Traced functions.

use std::sync::Arc;

use curvexp_core::expression::{self, Columns, Step, Tape};
use curvexp_core::require;
use pyo3::prelude::*;
use pyo3::types::PyFloat;

use crate::host::{Input, Output, compute, compute_array};

#[pyclass(frozen, module = "curvexp._core")]
pub struct Function(pub Arc<expression::Function>);

#[pymethods]
impl Function {
    #[new]
    fn new(
        py: Python<'_>,
        inputs: usize,
        steps: Vec<Bound<'_, PyAny>>,
        outputs: Vec<usize>,
    ) -> PyResult<Self> {
        let convert = |step: &Bound<'_, PyAny>| match step.cast::<PyFloat>() {
            Ok(constant) => Ok(Step::Constant(constant.value())),
            Err(_) => step.extract().map(|(name, arguments)| Step::Call(name, arguments)),
        };
        let steps = steps.iter().map(convert).collect::<PyResult<Vec<_>>>()?;
        compute(py, || expression::Function::from_steps(inputs, &steps, &outputs))
            .map(|made| Self(Arc::new(made)))
    }

    /// Each output in turn, at every row of `points`.
    fn evaluate<'py>(&self, py: Python<'py>, points: Input<'py>) -> PyResult<Output<'py>> {
        let (points, inputs) = (points.as_slice()?, self.0.inputs());
        compute_array(py, points.len() / inputs.max(1) * self.0.outputs(), |out| {
            require!(inputs > 0, "the function has no inputs");
            Tape::new(&self.0, inputs).columns_into(Columns::by_item(points, inputs), &[], out);
            Ok(())
        })
    }

    /// The derivative of every output with respect to one input.
    fn derivative(&self, py: Python<'_>, input: usize) -> PyResult<Self> {
        compute(py, || self.0.derivative(input)).map(|made| Self(Arc::new(made)))
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("MAX_STEPS", expression::MAX_STEPS)?;
    module.add_class::<Function>()
}
