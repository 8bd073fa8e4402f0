//! A polynomial that stands in for a costly log density.
//!
//! Many rows make each value costly, and they also make the log density nearly quadratic over all
//! that a rule covers. A Chebyshev series then needs far fewer values than the rule has nodes.

use std::f64::consts::PI;

use super::log_density::{Axis, LogDensity, Scale, values_at};
use super::survey::Survey;
use crate::Result;
use crate::numerics::simd::*;
use crate::numerics::small;
use crate::vectorized;

const FIRST_DEGREE: usize = 6;
const MOST_DEGREE: usize = 18;

/// A series on a box around the mode, beyond which the density is negligible and keeps falling.
pub(super) struct Surrogate<'a> {
    axes: &'a [Axis],
    centre: &'a [f64],
    /// The lower triangle that carries the cube of side two onto the box.
    frame: Vec<f64>,
    degree: usize,
    /// The last axis varies fastest.
    coefficients: Vec<f64>,
    /// The value at the mode, which the series leaves out.
    top: f64,
}

impl<'a> Surrogate<'a> {
    /// One that is accurate wherever the density is less than `depth` below its peak, if that is
    /// possible and worth it.
    pub fn of(
        density: &'a dyn LogDensity,
        survey: &'a Survey,
        tolerance: f64,
        depth: f64,
    ) -> Result<Option<Self>> {
        let (axes, dim, mode) = (density.axes(), density.dim(), &survey.modes[0]);
        let is_worth = |degree: usize| density.cost() > 4000 + 20 * (degree + 1).pow(dim as u32);
        if dim == 1 || !is_worth(8) || density.has_breaks() || survey.main_modes().len() > 1 {
            return Ok(None);
        }
        let radius = 1.15 * (2.0 * depth).sqrt();
        let fits = |(k, axis): (usize, &Axis)| match axis.scale {
            Scale::Periodic(period) => 4.0 * radius * mode.spread(k) < period,
            _ => mode.x[k].abs() + 2.0 * radius * mode.spread(k) < axis.limit(),
        };
        if !axes.iter().enumerate().all(fits) {
            return Ok(None);
        }
        let frame = mode.factor(&(0..dim).collect::<Vec<_>>()).iter().map(|x| radius * x).collect();
        let (centre, top) = (&mode.x[..], mode.value);
        let mut own = Self { axes, centre, frame, degree: FIRST_DEGREE, coefficients: vec![], top };
        let allowed = (0.03 * tolerance).max(survey.floor);
        while own.degree <= MOST_DEGREE && is_worth(own.degree) && own.fit(density, depth)? {
            let [before, last] = [3, 1].map(|back| own.size_from(own.degree - back));
            // The terms fall geometrically, and those left out are a step on from the last.
            let fall = (last / before).min(1.0);
            if last * fall.sqrt() <= allowed {
                return Ok(Some(own));
            }
            let steps = (allowed / last).ln() / fall.min(0.99).ln();
            own.degree += 2 * steps.clamp(1.0, 100.0).ceil() as usize;
        }
        Ok(None)
    }

    /// The place of an entry of the grid, or of the series, along each axis.
    fn digits(&self, entry: usize) -> impl Iterator<Item = usize> + use<> {
        let size = self.degree + 1;
        (0..self.axes.len() as u32).rev().map(move |power| entry / size.pow(power) % size)
    }

    /// Interpolates on a grid. Returns whether the density is negligible all over its faces.
    fn fit(&mut self, density: &dyn LogDensity, depth: f64) -> Result<bool> {
        let (dim, degree, size) = (self.axes.len(), self.degree, self.degree + 1);
        let cos: Vec<f64> =
            (0..2 * degree).map(|k| (PI * k as f64 / degree as f64).cos()).collect();
        let mut values = values_at(density, size.pow(dim as u32), |entry, k| {
            let steps = self.digits(entry).zip(&self.frame[k * dim..][..=k]);
            self.centre[k] + steps.map(|(digit, step)| cos[digit] * step).sum::<f64>()
        })?;
        values.iter_mut().for_each(|value| *value -= self.top);
        let is_sound = |(entry, value): (usize, &f64)| {
            value.is_finite() && (*value < -depth || self.digits(entry).all(|k| k % degree > 0))
        };
        if !values.iter().enumerate().all(is_sound) {
            return Ok(false);
        }
        let halved = |k: usize| if k.is_multiple_of(degree) { 0.5 } else { 1.0 };
        let entry = |k: usize, node: usize| {
            2.0 / degree as f64 * halved(k) * halved(node) * cos[k * node % (2 * degree)]
        };
        let transform: Vec<f64> = (0..size * size).map(|at| entry(at / size, at % size)).collect();
        // Each pass transforms the fastest axis and makes it the slowest.
        for _ in 0..dim {
            let along = |row| values.chunks(size).map(move |line| small::dot(row, line));
            values = transform.chunks(size).flat_map(along).collect();
        }
        self.coefficients = values;
        Ok(true)
    }

    /// The largest term whose degree along some axis is at least this.
    fn size_from(&self, degree: usize) -> f64 {
        let terms = self.coefficients.iter().enumerate();
        terms
            .filter(|(entry, _)| self.digits(*entry).any(|own| own >= degree))
            .fold(0.0, |most, (_, term)| term.abs().max(most))
    }
}

impl LogDensity for Surrogate<'_> {
    fn axes(&self) -> &[Axis] {
        self.axes
    }

    fn evaluate(&self, points: &[f64], out: &mut [f64]) -> Result<()> {
        let (dim, count, size) = (self.axes.len(), out.len(), self.degree + 1);
        vectorized!(simd => {
            let zero = V::splat(simd, 0.0);
            let (mut t, mut basis) = (vec![zero; dim], vec![zero; dim * size]);
            let mut sums = vec![zero; self.coefficients.len() / size];
            for first in (0..count).step_by(LANES) {
                let mut excess = zero;
                for (k, basis) in basis.chunks_mut(size).enumerate() {
                    let x = load(simd, &points[k * count + first..(k + 1) * count], self.centre[k]);
                    let mut offset = match self.axes[k].scale {
                        Scale::Periodic(_) => lanewise(x, |x| self.axes[k].offset(self.centre[k], x)),
                        _ => x - self.centre[k],
                    };
                    for (&earlier, &entry) in t.iter().zip(&self.frame[k * dim..][..k]) {
                        offset -= earlier * entry;
                    }
                    t[k] = offset / self.frame[k * dim + k];
                    (basis[0], basis[1]) = (splat(x, 1.0), t[k].max(-1.0).min(1.0));
                    excess += (t[k] - basis[1]).abs();
                    for j in 2..size {
                        basis[j] = (basis[1] + basis[1]).mul_sub(basis[j - 1], basis[j - 2]);
                    }
                }
                for (sum, line) in sums.iter_mut().zip(self.coefficients.chunks(size)) {
                    *sum = zero;
                    for (basis, &term) in basis[(dim - 1) * size..].iter().zip(line) {
                        *sum = basis.mul_add(term, *sum);
                    }
                }
                for k in (0..dim - 1).rev() {
                    for line in 0..size.pow(k as u32) {
                        let mut sum = zero;
                        for (basis, &term) in basis[k * size..][..size].iter().zip(&sums[line * size..]) {
                            sum = basis.mul_add(term, sum);
                        }
                        sums[line] = sum;
                    }
                }
                store(sums[0] - excess * 80.0 + self.top, &mut out[first..]);
            }
        });
        Ok(())
    }

    fn has_breaks(&self) -> bool {
        false
    }
}
