//! Simulating a series.

use super::{Design, LinearModel};
use crate::numerics::random::{self, Rng};
use crate::numerics::small::dot;
use crate::numerics::threads;
use crate::{Result, require};

impl Design {
    /// Fills `paths` with the values that follow `history`, at a row of `given` each. There are N
    /// paths side by side, each with its own coefficients and sigma.
    pub(super) fn run<const N: usize>(
        self,
        (coef, sigma): (&[[f64; N]], [f64; N]),
        history: &[f64],
        given: &[f64],
        rng: &mut Rng,
        paths: &mut [[f64; N]],
    ) -> Result<()> {
        const RUN: usize = 4096;
        let intercept = if self.intercept { coef[0] } else { [0.0; N] };
        let (lags, inputs) = coef[self.first_lag()..].split_at(self.lags);
        for first in (0..paths.len()).step_by(RUN) {
            if first > 0 {
                threads::checkpoint()?;
            }
            let steps = first..paths.len().min(first + RUN);
            random::precise_normals(rng, paths[steps.clone()].as_flattened_mut());
            for step in steps {
                let mut sum = intercept;
                let mut add =
                    |coef: &[f64; N], x: [f64; N]| (0..N).for_each(|k| sum[k] += coef[k] * x[k]);
                add(&sigma, paths[step]);
                inputs
                    .iter()
                    .zip(&given[step * self.inputs..])
                    .for_each(|(coef, &z)| add(coef, [z; N]));
                // The latest value comes last, since the sum has to wait for it.
                for (lag, coef) in lags.iter().enumerate().rev() {
                    add(
                        coef,
                        if lag < step { paths[step - 1 - lag] } else { [history[lag - step]; N] },
                    );
                }
                paths[step] = sum;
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
        design.run(
            (coef.as_chunks().0, [sigma]),
            &history,
            given,
            &mut rng,
            path.as_chunks_mut().0,
        )?;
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
