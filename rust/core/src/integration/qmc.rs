//! Importance sampling on scrambled Sobol points.
//!
//! The proposal has a component for each mode, fitted by a few pilot runs. Sixteen independent
//! scrambles give the error, and the points double until it is small enough.

mod points;

pub use points::Generated;
use points::{BLOCK, REPLICATES, normalised};

use super::climb::Mode;
use super::log_density::{Axis, LogDensity, Scale};
use super::rule::Rule;
use super::survey::Survey;
use super::table::Table;
use crate::numerics::elementary::{exp_shifted, largest};
use crate::numerics::simd::*;
use crate::numerics::small;
use crate::{Result, fail, vectorized};

const MOST_POINTS: usize = 1 << 24;

/// Hill's estimate of the shape of the weights' Pareto tail. Above a half their variance is
/// infinite, and above about 0.7 the spread of the replicates means nothing.
fn tail_shape(log_weights: &[f64]) -> f64 {
    let mut top = log_weights.to_vec();
    let count = (log_weights.len() as f64).sqrt() as usize;
    let (above, threshold, _) = top.select_nth_unstable_by(count, |a, b| b.total_cmp(a));
    above.iter().map(|weight| weight - *threshold).sum::<f64>() / count as f64
}

/// The weighted sums over one block of a bounded stand-in for each coordinate, since the coordinate
/// itself may have no mean, and then of one.
struct Sums {
    /// The log of the weight that counts as one.
    log_unit: f64,
    /// Of the values, and of their magnitudes.
    pairs: Vec<[f64; 2]>,
}

impl Sums {
    fn new(
        axes: &[Axis],
        mode: &Mode,
        reaches: &[f64],
        points: &[f64],
        log_weights: &[f64],
    ) -> Self {
        let (log_unit, mut weights) = (largest(log_weights).max(f64::MIN), log_weights.to_vec());
        exp_shifted(&mut weights, log_unit);
        let mut pairs = Vec::with_capacity(axes.len() + 1);
        vectorized!(simd => for (k, column) in points.chunks(BLOCK).enumerate() {
            let (mut sum, mut size) = (V::splat(simd, 0.0), V::splat(simd, 0.0));
            for (x, weights) in column.chunks(LANES).zip(weights.chunks(LANES)) {

                let x = load(simd, x, 0.0);
                let offset = match axes[k].scale {
                    Scale::Periodic(_) => lanewise(x, |x| axes[k].offset(mode.x[k], x)),
                    _ => x - mode.x[k],
                };
                let term = offset.max(-reaches[k]).min(reaches[k]) * load(simd, weights, 0.0);
                (sum, size) = (sum + term, size + term.abs());
            }
            pairs.push([sum.reduce_sum(), size.reduce_sum()]);
        });
        pairs.push([weights.iter().sum(); 2]);
        Self { log_unit, pairs }
    }

    /// The worst error among the sums of all blocks, each relative to its magnitude.
    fn error(blocks: &[Self]) -> f64 {
        let top = blocks.iter().fold(f64::MIN, |top, block| top.max(block.log_unit));
        let units: Vec<f64> = blocks.iter().map(|block| (block.log_unit - top).exp()).collect();
        let error = |k: usize| {
            let (mut sums, mut size) = ([0.0; REPLICATES], 0.0);
            for (number, (block, unit)) in blocks.iter().zip(&units).enumerate() {
                sums[number % REPLICATES] += unit * block.pairs[k][0];
                size += unit * block.pairs[k][1];
            }
            vectorized!(simd => Rule::Replicates.reduce(simd, REPLICATES, #[inline(always)] |i| V::splat(simd, sums[i])).error[0])
                / size
        };
        (0..blocks[0].pairs.len())
            .map(error)
            .fold(0.0, |worst, error| if error > worst || error.is_nan() { error } else { worst })
    }
}

/// Integrates a density, until its integral and the mean of every coordinate meet the tolerance.
pub fn qmc(density: &dyn LogDensity, survey: &Survey, tolerance: f64) -> Result<Table> {
    let tolerance = tolerance.max(survey.floor);
    let mut generated = Generated::fitted(density, survey, tolerance)?;
    let mode = &survey.modes[0];
    let reaches: Vec<f64> = (0..density.dim()).map(|k| 10.0 * mode.spread(k)).collect();
    let (mut log_weights, mut sums) = (Vec::new(), Vec::new());
    let mut blocks =
        generated.round() * (4 * BLOCK / generated.per_round()).max(1).next_power_of_two();
    loop {
        let (weights, more) =
            generated.weighed(density, sums.len()..blocks, |points, weights| {
                Sums::new(density.axes(), mode, &reaches, points, weights)
            })?;
        log_weights.extend(weights);
        sums.extend(more);
        let error = Sums::error(&sums);
        let shape = tail_shape(&log_weights);
        if error <= 0.8 * tolerance && shape < 0.7 {
            return Ok(generated.into_table(log_weights, mode.x.clone(), error.max(survey.floor)));
        }
        // Even at the best rate, errors fall only as fast as the points grow.
        let count = log_weights.len();
        if 2 * count > MOST_POINTS
            || error.is_nan()
            || error * (count as f64 / MOST_POINTS as f64).powf(0.75) > tolerance
        {
            let effective =
                small::dot(&normalised(log_weights.clone()), &normalised(log_weights)).recip();
            fail!(
                Convergence,
                "importance sampling cannot reach rtol={tolerance:.0e}: {count} points are worth {effective:.0} draws, leave an \
                 error of {error:.1e}, and have weights with a Pareto tail of shape {shape:.2}. Raise rtol, or reparametrise so \
                 that the posterior is closer to normal"
            );
        }
        blocks *= if error > 4.0 * tolerance && 4 * count <= MOST_POINTS { 4 } else { 2 };
    }
}
