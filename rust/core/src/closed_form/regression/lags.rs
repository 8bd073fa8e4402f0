//! The nodes over which a forecast from the exact posterior is mixed.
//!
//! Given the p coefficients of the lags, a future value is linear in the other coefficients and in
//! the noise. These and sigma integrate out, and leave a t distribution with nu + p degrees of
//! freedom. What remains is an integral in p dimensions. Its first axes are turned to where forecasts
//! are most sensitive, and are sampled with heavier tails than the posterior's. The weights then
//! vanish at the ends of the unit interval, so for p = 1 the trapezoid rule converges at a high
//! order. Otherwise the points are Sobol's.

use std::ops::Range;

use super::mixture::{Dynamics, EXPLOSION, Points, RULES};
use super::posterior::LinearPosterior;
use super::student::Student;
use crate::numerics::elementary::{exp, expm1, ln};
use crate::numerics::random;
use crate::numerics::simd::*;
use crate::numerics::small::dot;
use crate::numerics::sobol::Sobol;
use crate::numerics::special::normal_quantile;
use crate::numerics::triangle::{Triangle, length};
use crate::{Result, require, vectorized};

/// The axes that are sampled with heavy tails.
const HEAVY_AXES: usize = 2;

/// The whitened coefficients of the lags, which have a multivariate t distribution.
pub struct Lags {
    /// Each coordinate, given those before it, is a t again.
    conditionals: Vec<Student>,
    scrambles: Vec<Sobol>,
}

impl Lags {
    /// `regressors` are those of a series that stays at its last value, at each step.
    pub fn new(
        posterior: &LinearPosterior,
        regressors: &[Vec<f64>],
        last: f64,
    ) -> Result<(Self, Dynamics)> {
        let (design, fit, unit) = (posterior.model.design, &posterior.fit, posterior.scale);
        let (width, order) = (design.width(), design.lags);
        require!(
            (1..=Sobol::MAX_DIM).contains(&order),
            "a forecast needs from 1 to {} lags",
            Sobol::MAX_DIM
        );
        let (lags, others) = (design.first_lag()..design.first_input(), width - order);
        let columns = (0..width).filter(|j| !lags.contains(j)).chain(lags.clone());
        let mut reordered = Triangle::zeros(width);
        reordered.absorb_columns(&fit.factor, columns.clone());
        // The factor of the lags, given nothing else.
        let mut factor = Triangle::zeros(order);
        for i in 0..order {
            let row = &reordered.row(others + i)[others..];
            factor.row_mut(i).iter_mut().zip(row).for_each(|(out, r)| *out = r / unit);
        }
        // R'^-1 z with the lags last, which does not cancel for data far from zero.
        let whiten = |z: &Vec<f64>| {
            let mut row: Vec<_> = columns.clone().map(|j| z[j]).collect();
            reordered.solve_transposed(&mut row);
            row
        };
        let whitened: Vec<Vec<f64>> = regressors.iter().map(whiten).collect();

        // The sum of the coefficients sets the persistence, and the regressors set the locations.
        let mut persistence = vec![1.0; order];
        factor.solve_transposed(&mut persistence);
        let sensitive = whitened.iter().take(order).map(|z| z[others..].to_vec());
        let mut axes = basis(order, std::iter::once(persistence).chain(sensitive));
        let drift = |(z, whitened): (&Vec<f64>, &Vec<f64>)| {
            (
                (dot(z, &fit.coef) - last) / unit,
                axes.iter().map(|axis| dot(axis, &whitened[others..])).collect(),
            )
        };
        let drifts = regressors.iter().zip(&whitened).map(drift).collect();
        axes.iter_mut().for_each(|axis| factor.solve(axis));
        let lag = |(i, &centre): (usize, &f64)| (centre, axes.iter().map(|axis| axis[i]).collect());
        let dynamics = Dynamics {
            lags: fit.coef[lags].iter().enumerate().map(lag).collect(),
            drifts,
            loads: whitened.iter().map(|z| z[..others].to_vec()).collect(),
        };
        let scrambled = if order > 1 { RULES as u64 } else { 0 };
        let lags = Self {
            conditionals: (0..order)
                .map(|j| Student::new(posterior.student.dof + j as f64))
                .collect(),
            scrambles: (0..scrambled)
                .map(|rule| Sobol::new(order, &mut random::stream(0, rule)))
                .collect(),
        };
        Ok((lags, dynamics))
    }

    /// Some points of a rule in the unit cube, axis by axis.
    fn cube(&self, rule: usize, nodes: Range<usize>) -> Vec<f64> {
        let mut points = vec![0.0; self.conditionals.len() * nodes.len()];
        if let Some(sobol) = self.scrambles.get(rule) {
            for (axis, out) in points.chunks_mut(nodes.len()).enumerate() {
                sobol.fill(axis, nodes.start as u64, out);
            }
        } else {
            // Van der Corput's points are evenly spaced at each power of two. Shifts that are
            // elevenths stay spread over that spacing, however often it is halved.
            let shift = (rule + 1) as f64 / 11.0;
            for (out, index) in points.iter_mut().zip(nodes.start as u32..) {
                *out = (f64::from(index.reverse_bits()) / 2f64.powi(32) + shift).fract();
            }
        }
        points
    }

    pub fn points(&self, rule: usize, nodes: Range<usize>) -> Points {
        let (order, dof, count) = (self.conditionals.len(), self.conditionals[0].dof, nodes.len());
        let heavy = if order == 1 { (dof / 12.0).min(1.0) } else { (dof / 2.0).min(3.0) };
        let mut points = Points {
            coordinates: self.cube(rule, nodes),
            sigmas: vec![0.0; count],
            weights: vec![0.0; count],
        };
        vectorized!(simd => for at in (0..count).step_by(LANES) {
            let zero = V::splat(simd, 0.0);
            let (mut square, mut log_weight) = (zero, zero);
            for (j, (conditional, column)) in self.conditionals.iter().zip(points.coordinates.chunks_mut(count)).enumerate() {
                let z = normal_quantile(load(simd, &column[at..], 0.5));
                let (t, log_slope) = stretched(z, if j < HEAVY_AXES { heavy } else { conditional.dof });
                log_weight += conditional.log_densities(t) + log_slope + z.mul_add(z, 2.0) * 0.5;
                let reach = t * ((square / dof + 1.0) / (1.0 + j as f64 / dof)).sqrt();
                square += reach * reach;
                store(reach, &mut column[at..]);
            }
            // A node too far out to compute with has no weight, and sits at the centre.
            let is_near = square.simd_lt(EXPLOSION);
            for column in points.coordinates.chunks_mut(count) {
                store(is_near.select(load(simd, &column[at..], 0.0), zero), &mut column[at..]);
            }
            store(is_near.select(exp(log_weight), zero), &mut points.weights[at..]);
            let variance = (is_near.select(square, zero) / dof + 1.0) / (1.0 + order as f64 / dof);
            store(variance.sqrt(), &mut points.sigmas[at..]);
        });
        points
    }
}

/// A function of a normal variable that is close to a t with these degrees of freedom, and a little
/// heavier in its tails, with the log of its slope. It costs far less than the quantile function.
#[inline(always)]
fn stretched<S: Simd>(z: V<S>, dof: f64) -> (V<S>, V<S>) {
    let dof = dof.min(1e20);
    let fewer = (dof - 0.5).max(0.5 * dof);
    let exponent = (z * z / fewer).max(1e-30);
    let ratio = (expm1(exponent) / exponent * (dof / fewer)).sqrt();
    (z * ratio, exponent - ln(ratio * (fewer / dof)))
}

/// An orthonormal basis that takes up these directions in turn, by Gram and Schmidt.
fn basis(dim: usize, directions: impl Iterator<Item = Vec<f64>>) -> Vec<Vec<f64>> {
    let units = (0..dim).map(|i| (0..dim).map(|j| f64::from(i == j)).collect());
    let mut axes: Vec<Vec<f64>> = Vec::new();
    for mut direction in directions.chain(units) {
        let before = length(&direction);
        for axis in &axes {
            let share = dot(axis, &direction);
            direction.iter_mut().zip(axis).for_each(|(x, axis)| *x -= share * axis);
        }
        let left = length(&direction);
        if left > 1e-3 * before && axes.len() < dim {
            axes.push(direction.iter().map(|x| x / left).collect());
        }
    }
    axes
}
