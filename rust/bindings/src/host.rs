//! Running the core without the GIL, and turning its failures into exceptions.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, PoisonError};

use curvexp_core::interface::Failure;
use curvexp_core::numerics::threads;
use curvexp_core::{Error, Result};
use numpy::{PyArray1, PyArrayMethods, PyReadonlyArrayDyn};
use pyo3::exceptions::{PyKeyboardInterrupt, PyValueError};
use pyo3::prelude::*;

pyo3::import_exception!(curvexp._errors, CurvexpError);
pyo3::import_exception!(curvexp._errors, ImproperPosteriorError);
pyo3::import_exception!(curvexp._errors, UndefinedEstimateError);
pyo3::import_exception!(curvexp._errors, ConvergenceError);
pyo3::import_exception!(curvexp._errors, InfeasibleError);

pub type Input<'py> = PyReadonlyArrayDyn<'py, f64>;
pub type Output<'py> = Bound<'py, PyArray1<f64>>;

/// The numbers of an array that may be absent.
pub fn optional<'a>(input: &'a Option<Input<'_>>) -> PyResult<Option<&'a [f64]>> {
    Ok(input.as_ref().map(|input| input.as_slice()).transpose()?)
}

/// The exception of a signal handler or a callback, on its way out through the core.
static PENDING: Mutex<Option<PyErr>> = Mutex::new(None);

/// Holds an exception until the core has unwound.
pub fn interrupt(exception: PyErr) -> Error {
    *PENDING.lock().unwrap_or_else(PoisonError::into_inner) = Some(exception);
    Error::Interrupted
}

pub fn install() {
    threads::poll_with(|| Python::attach(|py| py.check_signals().map_err(interrupt).is_err()));
}

pub fn exception(error: Error) -> PyErr {
    match error {
        Error::Invalid(message) => PyValueError::new_err(message),
        Error::Improper(message) => ImproperPosteriorError::new_err(message),
        Error::Undefined(message) => UndefinedEstimateError::new_err(message),
        Error::Convergence(message) => ConvergenceError::new_err(message),
        Error::Infeasible(message) => InfeasibleError::new_err(message),
        Error::Interrupted => {
            let pending = PENDING.lock().unwrap_or_else(PoisonError::into_inner).take();
            pending.unwrap_or_else(|| PyKeyboardInterrupt::new_err(()))
        }
    }
}

/// Runs the core without the GIL. A panic, which is always a bug, becomes an ordinary exception.
pub fn compute<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    match py.detach(|| catch_unwind(AssertUnwindSafe(work))) {
        Ok(outcome) => outcome.map_err(exception),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("unknown");
            Err(CurvexpError::new_err(format!("a bug in curvexp, please report it: {text}")))
        }
    }
}

/// [`compute`] into a new array of this length, which NumPy allocates. The work must write all of it.
pub fn compute_array<'py>(
    py: Python<'py>,
    length: usize,
    work: impl FnOnce(&mut [f64]) -> Result<()> + Send,
) -> PyResult<Output<'py>> {
    const LIMIT: usize = 1 << 31;
    if length > LIMIT {
        return Err(PyValueError::new_err(format!(
            "the result would hold more than {LIMIT} numbers, which is the limit"
        )));
    }
    // Clearing an array that outgrows the cache would cost as much as a light kernel.
    let array: Output = match length {
        ..65536 => PyArray1::zeros(py, length, false),
        _ => py.import("numpy")?.call_method1("empty", (length,))?.cast_into()?,
    };
    let mut view = array.readwrite();
    let out = view.as_slice_mut()?;
    compute(py, || work(out))?;
    drop(view);
    Ok(array)
}

/// What to do when an item of a batch fails.
#[derive(Clone, Copy, PartialEq)]
pub enum Errors {
    /// There is no batch: Python's `None`.
    Single,
    Raise,
    Mask,
}

impl FromPyObject<'_, '_> for Errors {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(match object.extract::<Option<&str>>()? {
            None => Self::Single,
            Some("mask") => Self::Mask,
            Some(_) => Self::Raise,
        })
    }
}

impl Errors {
    pub fn check(self, failure: Failure) -> Result<()> {
        match (self, failure) {
            (Self::Single, Some((_, error))) => Err(error),
            (Self::Raise, Some((index, error))) => {
                Err(error.within(format_args!("data set {index}")))
            }
            _ => Ok(()),
        }
    }
}
