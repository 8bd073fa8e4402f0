//! Skewed multivariate t distributions, fitted to the modes of a posterior.

use std::f64::consts::{PI, TAU};

use super::climb::Mode;
use super::log_density::{Axis, Scale};
use crate::numerics::elementary::{ln, ln1p};
use crate::numerics::simd::*;
use crate::numerics::{small, special};
use crate::vectorized;

/// The skewing map is close to quadratic within this many widths, and straight beyond.
const KNEE: f64 = 3.0;

/// The law of `centre + L s(t)`. Here t is a multivariate t vector, and s skews each coordinate:
/// s(t) = t cosh e + (sqrt(KNEE^2 + t^2) - KNEE) sinh e.
#[derive(Clone, Debug)]
pub(super) struct Component {
    pub centre: Vec<f64>,
    lower: Vec<f64>,
    skews: Vec<f64>,
    /// An even number, so that the mixing variable has a closed-form distribution function.
    pub dof: u32,
}

/// The multiplier of a normal vector at this quantile, for a t vector: sqrt(dof / chi^2).
///
/// The chi-square comes from Wilson and Hilferty's cube as a start and Newton's method on its
/// distribution function.
fn radius(dof: u32, level: f64, normal: f64) -> f64 {
    let shape = f64::from(dof / 2);
    let cube = 1.0 - 1.0 / (9.0 * shape) + normal / (3.0 * shape.sqrt());
    let ln_gamma = libm::lgamma(shape);
    let mut x = (shape * cube.powi(3)).max(((level.ln() + ln_gamma + shape.ln()) / shape).exp());
    for _ in 0..20 {
        let slope = (shape * x.ln() - x - ln_gamma).exp();
        let (below, above) = special::gamma_tails(shape, x);
        let step = if level < 0.5 {
            (below / level).ln() * below
        } else {
            ((1.0 - level) / above).ln() * above
        } / slope;
        x *= (-step).exp();
        if step.abs() < 1e-4 {
            break;
        }
    }
    (shape / x).sqrt()
}

impl Component {
    pub fn at(mode: &Mode, dof: u32) -> Self {
        let dim = mode.x.len();
        Self {
            centre: mode.x.clone(),
            lower: mode.factor(&(0..dim).collect::<Vec<_>>()),
            skews: vec![0.0; dim],
            dof,
        }
    }

    /// Turns uniform points into draws. The last column of `uniform` drives the radius.
    pub fn transform(&self, uniform: &mut [f64], points: &mut [f64]) {
        let dim = self.centre.len();
        let count = points.len() / dim;
        let levels = uniform[dim * count..].to_vec();
        vectorized!(simd => map(simd, uniform, #[inline(always)] |u| special::normal_quantile(u)));
        let (normals, radii) = uniform.split_at_mut(dim * count);
        radii
            .iter_mut()
            .zip(levels)
            .for_each(|(normal, level)| *normal = radius(self.dof, level, *normal));
        vectorized!(simd => {
            let mut skewed = vec![V::splat(simd, 0.0); dim];
            let shapes: Vec<(f64, f64)> = self.skews.iter().map(|skew| (skew.cosh(), skew.sinh())).collect();
            for first in (0..count).step_by(LANES) {
                let radius = load(simd, &radii[first..], 1.0);
                for (k, &(cosh, sinh)) in shapes.iter().enumerate() {
                    let t = load(simd, &normals[k * count + first..(k + 1) * count], 0.0) * radius;
                    skewed[k] = t * cosh + (t.mul_add(t, KNEE * KNEE).sqrt() - KNEE) * sinh;
                    let mut x = V::splat(simd, 0.0);
                    for (entry, &factor) in skewed.iter().zip(&self.lower[k * dim..][..=k]) {
                        x = entry.mul_add(factor, x);
                    }
                    store(x + self.centre[k], &mut points[k * count + first..(k + 1) * count]);
                }
            }
        });
    }

    /// L^-1 (x - centre) for each point, one axis after another.
    fn whiten(&self, axes: &[Axis], points: &[f64]) -> Vec<f64> {
        let dim = self.centre.len();
        let count = points.len() / dim;
        let mut whitened = points.to_vec();
        for (k, column) in whitened.chunks_mut(count).enumerate() {
            column.iter_mut().for_each(|x| *x = axes[k].offset(self.centre[k], *x));
        }
        vectorized!(simd => {
            let mut solved = vec![V::splat(simd, 0.0); dim];
            for first in (0..count).step_by(LANES) {
                for k in 0..dim {
                    let lanes = &mut whitened[k * count + first..(k + 1) * count];
                    let mut rest = load(simd, lanes, 0.0);
                    for (entry, &factor) in solved.iter().zip(&self.lower[k * dim..][..k]) {
                        rest = entry.mul_add(-factor, rest);
                    }
                    solved[k] = rest / self.lower[k * dim + k];
                    store(solved[k], lanes);
                }
            }
        });
        whitened
    }

    /// Whether a draw lies within half a turn of the centre on every periodic axis. Others are
    /// given no weight, so that the density of the rest needs no sum over turns.
    pub fn is_within_turn(&self, axes: &[Axis], point: impl Fn(usize) -> f64) -> bool {
        axes.iter().enumerate().all(|(k, axis)| match axis.scale {
            Scale::Periodic(period) => (point(k) - self.centre[k]).abs() < 0.5 * period,
            _ => point(k).abs() <= axis.limit(),
        })
    }

    pub fn log_density(&self, axes: &[Axis], points: &[f64], out: &mut [f64]) {
        let (dim, count, dof) = (self.centre.len(), out.len(), f64::from(self.dof));
        let whitened = self.whiten(axes, points);
        let power = 0.5 * (dof + dim as f64);
        let constant = libm::lgamma(power)
            - libm::lgamma(0.5 * dof)
            - 0.5 * dim as f64 * (dof * PI).ln()
            - small::ln_determinant(&self.lower, dim);
        let shapes: Vec<(f64, f64)> =
            self.skews.iter().map(|skew| (skew.cosh(), skew.sinh())).collect();
        vectorized!(simd => for first in (0..count).step_by(LANES) {
            let (mut squares, mut jacobian) = (V::splat(simd, 0.0), V::splat(simd, 1.0));
            for (k, &(cosh, sinh)) in shapes.iter().enumerate() {
                let s = load(simd, &whitened[k * count + first..(k + 1) * count], 0.0) + KNEE * sinh;
                let root = s.mul_add(s, KNEE * KNEE).sqrt();
                let t = s * cosh - root * sinh;
                squares = t.mul_add(t, squares);
                jacobian *= cosh - s / root * sinh;
            }
            store(ln(jacobian) - ln1p(squares / dof) * power + constant, &mut out[first..]);
        });
    }

    /// Moves towards the mean, covariance and skewness of weighted points. With few effective points
    /// it moves little. The weights sum to one.
    pub fn refit(&mut self, axes: &[Axis], points: &[f64], weights: &[f64]) {
        let (dim, count) = (self.centre.len(), weights.len());
        let effective = small::dot(weights, weights).recip();
        let trust = effective / (effective + 2.0 * dim as f64 + 10.0);
        let mut z = self.whiten(axes, points);
        let means: Vec<f64> = z.chunks(count).map(|column| small::dot(column, weights)).collect();
        z.chunks_mut(count)
            .zip(&means)
            .for_each(|(column, mean)| column.iter_mut().for_each(|z| *z -= mean));
        // A proposal a little wider than its target keeps the weights bounded.
        let shrink = (1.0 - 2.0 / f64::from(self.dof)).powf(0.7);
        let mut update = vec![0.0; dim * dim];
        for (i, column) in z.chunks(count).enumerate() {
            let weighted: Vec<f64> =
                column.iter().zip(weights).map(|(z, weight)| z * weight).collect();
            for (j, other) in z.chunks(count).enumerate().take(i + 1) {
                update[i * dim + j] = trust * shrink * inner_product(&weighted, other)
                    + if i == j { 1.0 - trust } else { 0.0 };
            }
        }
        if !small::cholesky(&mut update, dim, 0.0) {
            return;
        }
        let old = self.lower.clone();
        for i in 0..dim {
            self.centre[i] += trust.sqrt() * small::dot(&old[i * dim..][..dim], &means);
            (0..=i).for_each(|j| {
                self.lower[i * dim + j] =
                    (j..=i).map(|k| old[i * dim + k] * update[k * dim + j]).sum()
            });
        }
        // For small e, s(t) has a skewness of about 0.8 e and a mean of about 0.16 e.
        let third = |column: &[f64]| {
            column
                .iter()
                .zip(weights)
                .map(|(z, weight)| weight * z.clamp(-5.0, 5.0).powi(3))
                .sum::<f64>()
        };
        let reliable = effective / (effective + 500.0);
        self.skews = self
            .whiten(axes, points)
            .chunks(count)
            .map(|column| (reliable * third(column) / 0.8).clamp(-0.9, 0.9))
            .collect();
        for i in 0..dim {
            self.centre[i] -= TAU.recip() * small::dot(&self.lower[i * dim..][..dim], &self.skews);
        }
    }
}

fn inner_product(a: &[f64], b: &[f64]) -> f64 {
    vectorized!(simd => {
        let mut sum = V::splat(simd, 0.0);
        for (a, b) in a.chunks(LANES).zip(b.chunks(LANES)) {
            sum = load(simd, a, 0.0).mul_add(load(simd, b, 0.0), sum);
        }
        sum.reduce_sum()
    })
}
