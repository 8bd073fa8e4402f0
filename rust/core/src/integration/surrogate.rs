//! A polynomial that stands in for a costly log density around its only peak.
//!
//! With many rows a log posterior is nearly quadratic, so a few hundred values settle it, where a
//! rule would ask for thousands. The polynomial is Newton's interpolant on products of Leja nodes.
//! Its total degree rises until it agrees with the density at points that it was not fitted to.

use std::sync::LazyLock;

use super::log_density::{Axis, LogDensity, values_at};
use super::survey::Survey;
use crate::numerics::simd::*;
use crate::numerics::{random, small};
use crate::{Result, vectorized};

const MOST_DEGREE: usize = 24;
const MOST_TERMS: usize = 20_000;

/// In deviations. Each node is as far from the earlier ones as a normal weight allows.
static NODES: LazyLock<Vec<f64>> = LazyLock::new(|| {
    let mut nodes = vec![0.0];
    while nodes.len() <= MOST_DEGREE {
        let merit =
            |z: &f64| nodes.iter().map(|node| (z - node).abs().ln()).sum::<f64>() - z * z / 5.0;
        let grid = (-150..=150).map(|k| f64::from(k) / 10.0);
        nodes.extend(grid.max_by(|a, b| merit(a).total_cmp(&merit(b))));
    }
    nodes
});

/// The product of an earlier term and one more factor, z[axis] - NODES[power - 1].
#[derive(Clone, Copy)]
struct Term {
    parent: usize,
    /// No factor of the parent has a later axis.
    axis: usize,
    power: usize,
    coefficient: f64,
}

pub(super) struct Surrogate<'a> {
    exact: &'a dyn LogDensity,
    centre: Vec<f64>,
    /// The factor of the covariance, which turns whitened coordinates z into offsets.
    lower: Vec<f64>,
    /// By rising degree. The first is the constant.
    terms: Vec<Term>,
    degree: usize,
    /// How far, in deviations, a factor may move the peak.
    shift: f64,
    /// The largest error found, scaled to the bulk of the mass.
    pub error: f64,
}

/// The number of terms up to a total degree.
fn count_terms(dim: usize, degree: f64) -> f64 {
    (1..=dim).map(|k| 1.0 + degree / k as f64).product()
}

impl<'a> Surrogate<'a> {
    /// One that is within `tolerance` for the density, and for any tilt that moves its peak by up to
    /// `shift` deviations. There is none unless it is much cheaper than `expected` exact values.
    pub fn fit(
        exact: &'a dyn LogDensity,
        survey: &Survey,
        tolerance: f64,
        shift: f64,
        expected: usize,
    ) -> Result<Option<Self>> {
        let (dim, [mode]) = (exact.dim(), survey.main_modes()) else { return Ok(None) };
        let tolerance = tolerance.max(survey.floor);
        let budget = (expected / 4).min(exact.cost() / 3).min(MOST_TERMS) as f64;
        if exact.has_breaks() || exact.cost() < 1500 || budget < count_terms(dim, 3.0).max(40.0) {
            return Ok(None);
        }
        let mut own = Self {
            exact,
            centre: mode.x.clone(),
            lower: mode.factor(&(0..dim).collect::<Vec<_>>()).to_vec(),
            terms: vec![Term { parent: 0, axis: 0, power: 0, coefficient: 0.0 }],
            degree: 0,
            shift,
            error: f64::INFINITY,
        };
        let trials = own.trials(survey);
        let (mut values, mut errors) =
            (own.exact_at(&[&trials[..], &vec![0.0; dim]].concat())?, Vec::new());
        own.terms[0].coefficient = values.pop().unwrap_or(f64::NAN);
        // It is trusted beyond its trials on the grounds that the density falls much as a normal does.
        let top = own.terms[0].coefficient;
        if !trials
            .chunks(dim)
            .zip(&values)
            .all(|(z, value)| top - value > 0.3 * small::dot(z, z) - 2.0)
        {
            return Ok(None);
        }
        // Past the bulk, an error counts by the mass there, but it never passes if it nears one.
        let weight = |z: &[f64], value: f64| {
            let radius = small::dot(z, z).min(2.0 * (top - value)).max(0.0).sqrt();
            let beyond = (radius - shift).max(0.0).powi(2) - dim as f64 - 1.0;
            (-0.4 * beyond).exp().clamp(tolerance, 1.0)
        };
        while own.degree < MOST_DEGREE
            && count_terms(dim, own.degree as f64 + 1.0) <= budget
            && own.raise()?
        {
            let found = own.polynomial_at(&trials);
            let weighted = trials
                .chunks(dim)
                .zip(found)
                .zip(&values)
                .map(|((z, found), value)| weight(z, *value) * (found - value).abs());
            own.error = weighted
                .fold(0.0, |most, error| if error <= most { most } else { error.min(f64::MAX) });
            if own.error < 0.3 * tolerance {
                return Ok(Some(own));
            }
            errors.push(own.error);
            if let [_, .., earlier, _, now] = errors[..] {
                let more = 2.0 * (now / (0.3 * tolerance)).ln() / (earlier / now).ln();
                if now >= earlier || count_terms(dim, own.degree as f64 + more) > 1.5 * budget {
                    break;
                }
            }
        }
        Ok(None)
    }

    /// Beyond this radius the density itself is asked.
    fn reach(&self) -> f64 {
        (self.centre.len() as f64).sqrt() + self.shift + 11.0
    }

    /// Whitened points to test, one after another: at all radii in random directions, and on the ridges.
    fn trials(&self, survey: &Survey) -> Vec<f64> {
        let (dim, count) = (self.centre.len(), if self.centre.len() > 2 { 96 } else { 28 });
        let mut trials = vec![0.0; count * dim];
        random::normals(&mut random::stream(0, 0), &mut trials);
        for (k, z) in trials.chunks_mut(dim).enumerate() {
            let radius =
                (dim as f64).sqrt() + self.shift - 1.0 + 8.0 * (k as f64 / count as f64).powi(2);
            let scale = radius / small::dot(z, z).sqrt();
            z.iter_mut().for_each(|z| *z *= scale);
        }
        for probe in survey.tails.iter().filter_map(|tail| tail.probes.first()) {
            let mut z: Vec<f64> =
                (0..dim).map(|k| self.axes()[k].offset(self.centre[k], probe.x[k])).collect();
            small::solve_lower(&self.lower, &mut z);
            let length = small::dot(&z, &z).sqrt();
            for radius in [4.0, 6.0, 8.0] {
                trials.extend(z.iter().map(|z| z * (radius + self.shift - 1.0) / length));
            }
        }
        trials
    }

    /// Adds the terms of the next degree. Each vanishes at the nodes of all the others so far, so its
    /// coefficient is what is left to fit at its own. Returns whether the density was finite there.
    fn raise(&mut self) -> Result<bool> {
        let (dim, known) = (self.centre.len(), self.terms.len());
        let first = if self.degree == 0 {
            0
        } else {
            count_terms(dim, self.degree as f64 - 1.0).round() as usize
        };
        let mut fresh = Vec::new();
        for (parent, last) in self.terms.iter().enumerate().skip(first) {
            let power = |axis| 1 + if axis == last.axis { last.power } else { 0 };
            fresh.extend((last.axis..dim).map(|axis| Term {
                parent,
                axis,
                power: power(axis),
                coefficient: 1.0,
            }));
        }
        let mut nodes = vec![0.0; fresh.len() * dim];
        for (term, z) in fresh.iter_mut().zip(nodes.chunks_mut(dim)) {
            let (mut factor, mut axis) = (*term, dim);
            while factor.power > 0 {
                if factor.axis != axis {
                    (axis, z[factor.axis]) = (factor.axis, NODES[factor.power]);
                }
                term.coefficient /= z[axis] - NODES[factor.power - 1];
                factor = self.terms[factor.parent];
            }
        }
        for ((term, value), fitted) in
            fresh.iter_mut().zip(self.exact_at(&nodes)?).zip(self.polynomial_at(&nodes))
        {
            term.coefficient *= value - fitted;
        }
        self.terms.extend(fresh);
        self.degree += 1;
        Ok(self.terms[known..].iter().all(|term| term.coefficient.is_finite()))
    }

    fn exact_at(&self, whitened: &[f64]) -> Result<Vec<f64>> {
        let dim = self.centre.len();
        values_at(self.exact, whitened.len() / dim, |i, k| {
            self.centre[k] + small::dot(&self.lower[k * dim..][..=k], &whitened[i * dim..])
        })
    }

    fn polynomial_at(&self, whitened: &[f64]) -> Vec<f64> {
        let mut values = vec![0.0; whitened.len() / self.centre.len()];
        self.polynomial(&small::transposed(whitened, values.len()), &mut values);
        values
    }

    /// The polynomial at whitened points, one axis after another.
    fn polynomial(&self, columns: &[f64], out: &mut [f64]) {
        let (count, degree, nodes) = (out.len(), self.degree, &NODES[..self.degree]);
        let mut factors = vec![[0.0; LANES]; self.centre.len() * degree];
        // Those of the last degree are no term's parent.
        let mut products = vec![[1.0; LANES]; self.terms[self.terms.len() - 1].parent + 1];
        vectorized!(simd => for (vector, out) in out.chunks_mut(LANES).enumerate() {
            for (axis, column) in columns.chunks(count).enumerate() {
                let z = load(simd, &column[vector * LANES..], 0.0);
                for (power, &node) in nodes.iter().enumerate() {
                    factors[axis * degree + power] = (z - node).to_array();
                }
            }
            let mut sums = [V::splat(simd, 0.0); 2];
            for (index, term) in self.terms.iter().enumerate().skip(1) {
                let product = V::load_array_ref(simd, &products[term.parent]) * V::load_array_ref(simd, &factors[term.axis * degree + term.power - 1]);
                sums = [sums[1], product.mul_add(term.coefficient, sums[0])];
                if let Some(kept) = products.get_mut(index) {
                    *kept = product.to_array();
                }
            }
            store(sums[0] + sums[1] + self.terms[0].coefficient, out);
        });
    }
}

impl LogDensity for Surrogate<'_> {
    fn axes(&self) -> &[Axis] {
        self.exact.axes()
    }

    fn evaluate(&self, points: &[f64], out: &mut [f64]) -> Result<()> {
        let (dim, count) = (self.centre.len(), out.len());
        let (mut whitened, mut squares) = (vec![0.0; points.len()], vec![0.0; count]);
        for (k, axis) in self.axes().iter().enumerate() {
            let (earlier, own) = whitened[..(k + 1) * count].split_at_mut(k * count);
            own.iter_mut()
                .zip(&points[k * count..])
                .for_each(|(z, &x)| *z = axis.offset(self.centre[k], x));
            for j in 0..k {
                own.iter_mut()
                    .zip(&earlier[j * count..])
                    .for_each(|(z, other)| *z -= self.lower[k * dim + j] * other);
            }
            for (z, square) in own.iter_mut().zip(&mut squares) {
                *z /= self.lower[k * dim + k];
                *square += *z * *z;
            }
        }
        if count > 0 {
            self.polynomial(&whitened, out);
        }
        // Outside its trials, a polynomial is trusted only while it keeps falling much as a normal does.
        let is_trusted = |i: usize| {
            let fall = self.terms[0].coefficient - out[i];
            squares[i] < self.reach().powi(2)
                && (0.2 * squares[i] - 2.0..squares[i] + 2.0).contains(&fall)
        };
        let others: Vec<usize> = (0..count).filter(|&i| !is_trusted(i)).collect();
        let values = values_at(self.exact, others.len(), |i, k| points[k * count + others[i]])?;
        others.into_iter().zip(values).for_each(|(i, value)| out[i] = value);
        Ok(())
    }

    fn has_breaks(&self) -> bool {
        false
    }

    fn cost(&self) -> usize {
        self.terms.len() / 2
    }
}
