//! What a row of regressors holds.

use crate::{Result, require};

/// The regressors, in order: a one, the previous values with the latest first, and the covariates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Design {
    pub intercept: bool,
    pub lags: usize,
    pub inputs: usize,
}

impl Design {
    /// The number of regressors.
    pub fn width(self) -> usize {
        self.first_input() + self.inputs
    }

    pub(super) fn first_lag(self) -> usize {
        usize::from(self.intercept)
    }

    pub(super) fn first_input(self) -> usize {
        self.first_lag() + self.lags
    }

    /// A regressor, as a message names it.
    pub(super) fn name(self, column: usize) -> String {
        if column < self.first_lag() {
            "the intercept".into()
        } else if column < self.first_input() {
            format!("lag {}", column - self.first_lag() + 1)
        } else {
            format!("column {} of given", column - self.first_input())
        }
    }

    /// The regressors that come before the covariates, for the value that follows `history`.
    pub(super) fn leading(self, history: &[f64]) -> Result<Vec<f64>> {
        require!(
            history.iter().all(|value| !value.is_nan()),
            "the statistic does not hold the last {} values of a series, which a prediction \
             needs; add them with statistic.update(values)",
            self.lags
        );
        Ok(self.intercept.then_some(1.0).into_iter().chain(history.iter().copied()).collect())
    }
}
