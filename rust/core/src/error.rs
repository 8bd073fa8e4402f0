//! The ways a call can fail. Each kind is one Python exception.

use std::fmt;
use std::sync::OnceLock;

/// A failure, with a message that names the cause and what to do about it.
#[derive(Clone, Debug, PartialEq)]
pub enum Error {
    /// Malformed input, or input past a stated limit.
    Invalid(String),
    /// The posterior, or a prior that had to be normalised, has infinite mass.
    Improper(String),
    /// The requested estimate or moment does not exist.
    Undefined(String),
    /// The answer may exist, but was not reached to the tolerance.
    Convergence(String),
    /// No distribution meets the constraints.
    Infeasible(String),
    /// The host stopped the call: Ctrl-C, or an exception in a callback.
    Interrupted,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// The same failure, with `place` before its message.
    pub fn within(mut self, place: impl fmt::Display) -> Self {
        if let Self::Invalid(message)
        | Self::Improper(message)
        | Self::Undefined(message)
        | Self::Convergence(message)
        | Self::Infeasible(message) = &mut self
        {
            *message = format!("{place}: {message}");
        }
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid(message)
            | Self::Improper(message)
            | Self::Undefined(message)
            | Self::Convergence(message)
            | Self::Infeasible(message) => f.write_str(message),
            Self::Interrupted => f.write_str("interrupted"),
        }
    }
}

impl std::error::Error for Error {}

/// The outcome of `work`, which is kept for later calls unless it was interrupted. No lock is held
/// meanwhile, so the work may use the thread pool or call the host.
pub fn cached<T>(cell: &OnceLock<Result<T>>, work: impl FnOnce() -> Result<T>) -> Result<&T> {
    let outcome = match cell.get() {
        Some(outcome) => outcome,
        None => match work() {
            Err(Error::Interrupted) => return Err(Error::Interrupted),
            outcome => cell.get_or_init(|| outcome),
        },
    };
    outcome.as_ref().map_err(Error::clone)
}

/// Returns early with an [`Error`] of the given kind and a formatted message.
#[macro_export]
macro_rules! fail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::Error::$kind(format!($($message)+)))
    };
}

/// Returns [`Error::Invalid`] unless the condition holds, so a NaN fails it.
#[macro_export]
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            $crate::fail!(Invalid, $($message)+);
        }
    };
}
