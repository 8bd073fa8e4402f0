//! Simulating a series.

use super::{Design, LinearModel};
use crate::numerics::random::{self, Rng};
use crate::numerics::small::dot;
use crate::numerics::threads;
use crate::{Result, require};

impl Design {
    /// Fills `path` with the values that follow `history`, at a row of `given` each.
    pub(super) fn run(
        self,
        (coef, sigma): (&[f64], f64),
        history: &[f64],
        given: &[f64],
        rng: &mut Rng,
        path: &mut [f64],
    ) -> Result<()> {
        let intercept = if self.intercept { coef[0] } else { 0.0 };
        let (lags, inputs) = coef[self.first_lag()..].split_at(self.lags);
        for step in 0..path.len() {
            let recent = step.min(self.lags);
            let carried = (0..recent).fold(dot(&lags[recent..], history), |sum, lag| {
                sum + lags[lag] * path[step - 1 - lag]
            });
            let driven = intercept + dot(inputs, &given[step * self.inputs..]);
            path[step] = carried + (driven + sigma * random::normal(rng));
            if step % 4096 == 4095 {
                threads::checkpoint()?;
            }
        }
        Ok(())
    }
}

impl LinearModel {
    /// Fills `path` with a series at the point `u`. Without a `history`, the latest value first, it
    /// starts in the stationary distribution for covariates of zero, or else from zeros.
    pub fn simulate(
        &self,
        u: &[f64],
        history: Option<&[f64]>,
        given: &[f64],
        seed: u64,
        path: &mut [f64],
    ) -> Result<()> {
        let design = self.design;
        require!(given.len() == path.len() * design.inputs, "given needs a row for each value");
        let (coef, sigma) = self.split(u)?;
        let mut rng = random::stream(seed, 0);
        let history = history.map_or_else(
            || {
                let lags = &coef[design.first_lag()..design.first_input()];
                let intercept = if design.intercept { coef[0] } else { 0.0 };
                let mean = intercept / (1.0 - lags.iter().sum::<f64>());
                match stationary_draw(lags, &mut rng) {
                    Some(draw) => draw.iter().map(|x| mean + sigma * x).collect(),
                    None => vec![0.0; design.lags],
                }
            },
            <[f64]>::to_vec,
        );
        design.run((coef, sigma), &history, given, &mut rng, path)?;
        require!(
            path.iter().all(|y| y.is_finite()),
            "the series explodes and overflows at these coefficients; draw fewer values"
        );
        Ok(())
    }
}

/// As many successive values as there are lags, of the stationary series with mean zero and unit
/// noise, if there is one.
///
/// Levinson's recursion, run downwards, gives the best predictor of each lower order and its
/// variance. The series is stationary if every partial autocorrelation is inside (-1, 1).
fn stationary_draw(lags: &[f64], rng: &mut Rng) -> Option<Vec<f64>> {
    let mut predictors = vec![(lags.to_vec(), 1.0)];
    while let Some((higher, variance)) = predictors.last()
        && let Some((partial, rest)) = higher.split_last()
    {
        let left = 1.0 - partial * partial;
        if left <= 0.0 {
            return None;
        }
        let lower = rest.iter().zip(rest.iter().rev()).map(|(a, b)| (a + partial * b) / left);
        predictors.push((lower.collect(), variance / left));
    }
    let mut draw = Vec::with_capacity(lags.len());
    for (predictor, variance) in predictors[1..].iter().rev() {
        draw.insert(0, dot(predictor, &draw) + f64::sqrt(*variance) * random::normal(rng));
    }
    Some(draw)
}
