//! Proposals for importance sampling, each fitted to one mode.
//!
//! A draw is x = mode + L s(t). L whitens the mode. Each coordinate of s carries a standard normal
//! to the density's own slice along that axis, which makes a product of skewed or heavy-tailed
//! factors exactly normal. What is left is taken up by t, a multivariate t vector whose centre and
//! shape come from pilot runs.

use std::f64::consts::{PI, TAU};

use super::climb::Mode;
use super::log_density::{Axis, LogDensity, Scale, usable, values_at};
use crate::numerics::elementary::{ln, ln_each, ln1p};
use crate::numerics::simd::*;
use crate::numerics::{small, special};
use crate::{Result, vectorized};

/// An increasing, piecewise linear map, with knots at equal steps from -REACH to REACH.
#[derive(Clone, Debug)]
struct Warp {
    knots: [f64; KNOTS],
}

const KNOTS: usize = 81;
const REACH: f64 = 5.0;
const KNOT_STEP: f64 = 2.0 * REACH / (KNOTS - 1) as f64;

impl Warp {
    fn identity() -> Self {
        Self { knots: std::array::from_fn(|k| k as f64 * KNOT_STEP - REACH) }
    }

    /// Matches quantiles with a slice, given its log density at increasing positions.
    fn fitted(positions: &[f64], mut values: Vec<f64>) -> Self {
        // Only the peak in the middle counts, and a floor under it keeps walls from cutting the map.
        let middle = positions.len() / 2;
        (middle + 1..values.len())
            .for_each(|i| values[i] = usable(values[i]).min(values[i - 1] + 0.05));
        (0..middle).rev().for_each(|i| values[i] = usable(values[i]).min(values[i + 1] + 0.05));
        let heights: Vec<f64> = values
            .iter()
            .zip(positions)
            .map(|(value, z)| (value - values[middle]).max(-2.0 * z * z - 2.0).exp())
            .collect();
        let masses: Vec<f64> = (1..positions.len())
            .map(|i| (positions[i] - positions[i - 1]) * (heights[i] * heights[i - 1]).sqrt())
            .collect();
        let total: f64 = masses.iter().sum();
        let mut scores: Vec<f64> =
            (0..positions.len()).map(|i| masses[..i].iter().sum::<f64>() / total).collect();
        let mut upper: Vec<f64> =
            (0..positions.len()).map(|i| masses[i..].iter().sum::<f64>() / total).collect();
        [&mut scores, &mut upper]
            .into_iter()
            .for_each(|tails| crate::expression::Unary::NormalQuantile.apply(tails));
        scores.iter_mut().zip(upper).for_each(|(score, upper)| {
            *score = if upper < 0.0 { -upper } else { *score }.clamp(-40.0, 40.0)
        });
        let knot = |k: usize| {
            let score = k as f64 * KNOT_STEP - REACH;
            let after = scores.partition_point(|&known| known < score).clamp(1, scores.len() - 1);
            positions[after - 1]
                + (positions[after] - positions[after - 1]) * (score - scores[after - 1])
                    / (scores[after] - scores[after - 1])
        };
        let knots: [f64; KNOTS] = std::array::from_fn(knot);
        let increases = knots.windows(2).all(|pair| pair[1] > pair[0]);
        if increases { Self { knots } } else { Self::identity() }
    }

    /// Replaces each t by its image, and multiplies its stretch by the slope there.
    fn forward(&self, values: &mut [f64], stretch: &mut [f64]) {
        vectorized!(simd => for (values, stretch) in values.chunks_mut(LANES).zip(stretch.chunks_mut(LANES)) {
            let position = load(simd, values, 0.0).mul_add(1.0 / KNOT_STEP, REACH / KNOT_STEP);
            let piece = position.floor().max(0.0).min((KNOTS - 2) as f64);
            // Adding 2^52 leaves a whole number in the low bits.
            let index = (piece + (1u64 << 52) as f64).to_array();
            let (mut left, mut right) = ([0.0; LANES], [0.0; LANES]);
            for lane in 0..LANES {
                let k = usize::from(index[lane].to_bits() as u8).min(KNOTS - 2);
                (left[lane], right[lane]) = (self.knots[k], self.knots[k + 1]);
            }
            let (left, right) = (V::load_array(simd, left), V::load_array(simd, right));
            store((right - left).mul_add(position - piece, left), values);
            store(load(simd, stretch, 0.0) * (right - left) * (1.0 / KNOT_STEP), stretch);
        });
    }

    /// Replaces each image by its t, and multiplies its stretch by the slope there.
    fn backward(&self, values: &mut [f64], stretch: &mut [f64]) {
        // Bisections in step, so that none waits for its own loads.
        for (values, stretch) in values.chunks_mut(LANES).zip(stretch.chunks_mut(LANES)) {
            let mut pieces = [0; LANES];
            for half in [40, 20, 10, 5, 2, 1, 1] {
                for (k, s) in pieces.iter_mut().zip(&*values) {
                    *k += half * usize::from(self.knots[(*k + half).min(KNOTS - 1)] <= *s);
                }
            }
            for ((s, stretch), k) in values.iter_mut().zip(stretch).zip(pieces) {
                let slope = (self.knots[k + 1] - self.knots[k]) * KNOT_STEP.recip();
                *s = k as f64 * KNOT_STEP - REACH + (*s - self.knots[k]) / slope;
                *stretch *= slope;
            }
        }
    }
}

/// The map v to centre + L v. Points are stored one axis after another.
#[derive(Clone, Debug)]
struct Affine {
    centre: Vec<f64>,
    lower: Vec<f64>,
}

impl Affine {
    /// Applies the map in place.
    fn apply(&self, points: &mut [f64]) {
        const ROWS: usize = 4;
        let (dim, count) = (self.centre.len(), points.len() / self.centre.len());
        vectorized!(simd => {
            let mut known = vec![V::splat(simd, 0.0); dim];
            for first in (0..count).step_by(LANES) {
                for (known, column) in known.iter_mut().zip(points.chunks(count)) {
                    *known = load(simd, &column[first..], 0.0);
                }
                // Several rows at a time, so that no sum waits for its own last term.
                for top in (0..dim).step_by(ROWS) {
                    let end = dim.min(top + ROWS);
                    let row = |k: usize| &self.lower[(top + k).min(dim - 1) * dim..][..end];
                    let (rows, mut sums) = ([row(0), row(1), row(2), row(3)], [V::splat(simd, 0.0); ROWS]);
                    for (j, known) in known[..end].iter().enumerate() {
                        for k in 0..ROWS {
                            sums[k] = known.mul_add(rows[k][j], sums[k]);
                        }
                    }
                    for (k, sum) in (top..end).zip(sums) {
                        store(sum + self.centre[k], &mut points[k * count + first..(k + 1) * count]);
                    }
                }
            }
        });
    }

    /// Applies its inverse, to points from which the centre is already taken.
    fn undo(&self, points: &mut [f64]) {
        let dim = self.centre.len();
        let mut columns: Vec<f64> = (0..dim * dim).map(|k| f64::from(k % (dim + 1) == 0)).collect();
        columns.chunks_mut(dim).for_each(|column| small::solve_lower(&self.lower, column));
        Self { centre: vec![0.0; dim], lower: small::transposed(&columns, dim) }.apply(points);
    }

    fn ln_determinant(&self) -> f64 {
        small::ln_determinant(&self.lower, self.centre.len())
    }
}

#[derive(Clone, Debug)]
pub(super) struct Component {
    frame: Affine,
    warps: Vec<Warp>,
    shape: Affine,
    dof: f64,
}

impl Component {
    pub fn at(density: &dyn LogDensity, mode: &Mode, dof: f64) -> Result<Self> {
        let dim = mode.x.len();
        let frame = Affine {
            centre: mode.x.clone(),
            lower: mode.factor(&(0..dim).collect::<Vec<_>>()).to_vec(),
        };
        let positions: Vec<f64> =
            (-100..=100).map(|k| 2.0 * (f64::from(k) / 18.0).sinh()).collect();
        let warp = |j: usize| {
            let along = |i: usize, k: usize| mode.x[k] + positions[i] * frame.lower[k * dim + j];
            let ranges: Vec<_> =
                density.axes().iter().zip(&mode.x).map(|(axis, &x)| reach(axis, x)).collect();
            let mut values = values_at(density, positions.len(), |i, k| {
                along(i, k).clamp(ranges[k].0, ranges[k].1)
            })?;
            for (_, value) in values.iter_mut().enumerate().filter(|(i, _)| {
                (0..dim).any(|k| !(ranges[k].0..ranges[k].1).contains(&along(*i, k)))
            }) {
                *value = f64::NEG_INFINITY;
            }
            Ok(Warp::fitted(&positions, values))
        };
        let warps = (0..dim).map(warp).collect::<Result<_>>()?;
        let identity = (0..dim * dim).map(|k| f64::from(k % (dim + 1) == 0)).collect();
        Ok(Self { frame, warps, shape: Affine { centre: vec![0.0; dim], lower: identity }, dof })
    }

    /// The t distribution that has the curvature of this one's mode, for tails that no warp tames.
    pub fn plain(&self, dof: f64) -> Self {
        let dim = self.warps.len();
        let scale = (1.0 + dim as f64 / dof).sqrt();
        let lower = (0..dim * dim).map(|k| scale * f64::from(k % (dim + 1) == 0)).collect();
        let shape = Affine { centre: vec![0.0; dim], lower };
        Self { frame: self.frame.clone(), warps: vec![Warp::identity(); dim], shape, dof }
    }

    /// Turns uniform points into draws in place. A further last column drives the radius, and
    /// becomes a log weight: minus infinity for a draw that must not count. If there is a place for
    /// their log densities, they are found on the way.
    pub fn transform(
        &self,
        axes: &[Axis],
        uniform: &mut [f64],
        mut log_density: Option<&mut [f64]>,
    ) {
        let (dim, count) = (axes.len(), uniform.len() / (axes.len() + 1));
        vectorized!(simd => map(simd, uniform, #[inline(always)] |u| special::normal_quantile(u)));
        let (points, radial) = uniform.split_at_mut(dim * count);
        // The cube of a normal is nearly the gamma variable that a t vector needs (Marsaglia and
        // Tsang, 2000). The ratio of their densities goes into the weight.
        let shape = 0.5 * self.dof;
        let (scale, spread) = (shape - 1.0 / 3.0, (9.0 * shape - 3.0).sqrt().recip());
        let constant = (shape - 0.5) * scale.ln() - scale + 0.5 * TAU.ln() - libm::lgamma(shape);
        vectorized!(simd => for first in (0..count).step_by(LANES) {
            let z = load(simd, &radial[first..], 0.0);
            let root = z.mul_add(spread, 1.0).max(1e-3);
            let cube = root * root * root;
            let log_weight = z * z * 0.5 + (ln(cube) - cube + 1.0) * scale + constant;
            store(root.simd_gt(1e-3).select(log_weight, splat(z, f64::NEG_INFINITY)), &mut radial[first..]);
            let radius = (shape / scale / cube).sqrt();
            for k in 0..dim {
                let lanes = &mut points[k * count + first..(k + 1) * count];
                store(load(simd, lanes, 0.0) * radius, lanes);
            }
        });
        if let Some(out) = &mut log_density {
            self.standard_log_density(points, out);
        }
        self.shape.apply(points);
        let mut stretch = vec![1.0; count];
        for (column, warp) in points.chunks_mut(count).zip(&self.warps) {
            warp.forward(column, &mut stretch);
        }
        if let Some(out) = log_density {
            ln_each(&mut stretch);
            out.iter_mut().zip(stretch).for_each(|(out, stretch)| *out -= stretch);
        }
        self.frame.apply(points);
        for (k, column) in points.chunks_mut(count).enumerate() {
            let (lowest, highest) = reach(&axes[k], self.frame.centre[k]);
            if column.iter().fold(true, |inside, &x| inside & (lowest <= x) & (x < highest)) {
                continue;
            }
            for (x, log_weight) in
                column.iter_mut().zip(&mut *radial).filter(|(x, _)| !(lowest..highest).contains(x))
            {
                (*x, *log_weight) = (self.frame.centre[k], f64::NEG_INFINITY);
            }
        }
    }

    /// The t vector of each point, and the log of the warps' stretch there.
    fn unwarp(&self, axes: &[Axis], points: &[f64]) -> (Vec<f64>, Vec<f64>) {
        let (count, mut t) = (points.len() / axes.len(), points.to_vec());
        for (k, column) in t.chunks_mut(count).enumerate() {
            column.iter_mut().for_each(|x| *x = axes[k].offset(self.frame.centre[k], *x));
        }
        self.frame.undo(&mut t);
        let mut stretch = vec![1.0; count];
        for (column, warp) in t.chunks_mut(count).zip(&self.warps) {
            warp.backward(column, &mut stretch);
        }
        ln_each(&mut stretch);
        (t, stretch)
    }

    fn standardise(&self, t: &mut [f64]) {
        let count = t.len() / self.warps.len();
        t.chunks_mut(count)
            .zip(&self.shape.centre)
            .for_each(|(column, centre)| column.iter_mut().for_each(|t| *t -= centre));
        self.shape.undo(t);
    }

    pub fn log_density(&self, axes: &[Axis], points: &[f64], out: &mut [f64]) {
        let (mut t, log_stretch) = self.unwarp(axes, points);
        self.standardise(&mut t);
        self.standard_log_density(&t, out);
        out.iter_mut().zip(log_stretch).for_each(|(out, stretch)| *out -= stretch);
    }

    /// The log density of the draws that these standard t vectors give, but for the warps' stretch.
    fn standard_log_density(&self, t: &[f64], out: &mut [f64]) {
        let (dim, count) = (self.warps.len(), out.len());
        let power = 0.5 * (self.dof + dim as f64);
        let constant = libm::lgamma(power)
            - libm::lgamma(0.5 * self.dof)
            - 0.5 * dim as f64 * (self.dof * PI).ln()
            - self.frame.ln_determinant()
            - self.shape.ln_determinant();
        vectorized!(simd => for first in (0..count).step_by(LANES) {
            let mut squares = V::splat(simd, 0.0);
            for k in 0..dim {
                let z = load(simd, &t[k * count + first..(k + 1) * count], 0.0);
                squares = z.mul_add(z, squares);
            }
            store(constant - ln1p(squares / self.dof)  * power, &mut out[first..]);
        });
    }

    /// Takes the mean and covariance of t from weighted points, for new degrees of freedom. Changes
    /// no larger than their own noise are shrunk away. The weights sum to one.
    pub fn refit(&mut self, axes: &[Axis], points: &[f64], weights: &[f64], dof: f64) {
        let (dim, count, noise) = (axes.len(), weights.len(), small::dot(weights, weights));
        let mut z = self.unwarp(axes, points).0;
        self.standardise(&mut z);
        let means: Vec<f64> = z.chunks(count).map(|column| small::dot(column, weights)).collect();
        z.chunks_mut(count)
            .zip(&means)
            .for_each(|(column, mean)| column.iter_mut().for_each(|z| *z -= mean));
        let mut update = vec![0.0; dim * dim];
        for (i, column) in z.chunks(count).enumerate() {
            let weighted: Vec<f64> =
                column.iter().zip(weights).map(|(z, weight)| z * weight).collect();
            z.chunks(count)
                .take(i + 1)
                .enumerate()
                .for_each(|(j, other)| update[i * dim + j] = small::long_dot(&weighted, other));
        }
        let level = update.iter().step_by(dim + 1).sum::<f64>() / dim as f64;
        let departure = |k: usize| update[k] / level - f64::from(k.is_multiple_of(dim + 1));
        let signal: f64 = (0..dim * dim).map(|k| departure(k).powi(2)).sum();
        let trust = (1.0 - 0.3 * noise * (dim * (dim + 1)) as f64 / signal.max(1e-300))
            .clamp(0.0, 1.0 / (1.0 + noise * dim as f64));
        // A proposal a little wider than its target keeps the weights bounded.
        let scale = level.clamp(0.25, 16.0) * (1.0 - 2.0 / dof).powf(0.6);
        let mut update: Vec<f64> = (0..dim * dim)
            .map(|k| scale * (f64::from(k % (dim + 1) == 0) + trust * departure(k)))
            .collect();
        if small::cholesky(&mut update, dim, 0.0) {
            let old = self.shape.lower.clone();
            for i in 0..dim {
                self.shape.centre[i] +=
                    small::dot(&old[i * dim..][..dim], &means) / (1.0 + noise * dim as f64);
                (0..=i).for_each(|j| {
                    self.shape.lower[i * dim + j] =
                        (j..=i).map(|k| old[i * dim + k] * update[k * dim + j]).sum()
                });
            }
            self.dof = dof;
        }
    }
}

/// The range of an axis in which draws count. On a periodic one that is the turn around the centre,
/// so that their density needs no sum over turns.
fn reach(axis: &Axis, centre: f64) -> (f64, f64) {
    match axis.scale {
        Scale::Periodic(period) => (centre - 0.5 * period, centre + 0.5 * period),
        _ => (-axis.limit(), axis.limit()),
    }
}
