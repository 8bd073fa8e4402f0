//! The Bingham constant at a small concentration, from its power series.
//!
//! With a the eigenvalues over two, B(c) is exp(-c max a) times the sum of c^k d_k / (dim/2)_k. The
//! d_k are those of the [`series`](super::series), and every term is positive.

use super::spectrum::Spectrum;
use crate::closed_form::vectors::sum_over;
use crate::numerics::elementary::ln;
use crate::numerics::simd::*;

/// The greatest c max a. The series is in powers of twice the share of this, so that neither its
/// coefficients nor the powers leave the doubles.
const REACH: f64 = 400.0;

pub struct Taylor {
    half_dim: f64,
    /// max a.
    top: f64,
    /// Each a, in the units of the series.
    rates: Vec<f64>,
    /// For each, the last coefficient of the product over 1 - a_j u.
    quotients: Vec<f64>,
    coefficients: Vec<f64>,
}

impl Taylor {
    pub fn new(spectrum: &Spectrum) -> Self {
        let top = spectrum.top().max(f64::MIN_POSITIVE);
        Self {
            half_dim: 0.5 * spectrum.dim as f64,
            top: 0.5 * top,
            rates: spectrum.values.iter().map(|value| value / top * (0.5 * REACH)).collect(),
            quotients: vec![1.0; spectrum.values.len()],
            coefficients: vec![1.0],
        }
    }

    /// ln B, or NaN where c is too large.
    #[inline(always)]
    pub fn ln_constant<S: Simd>(&mut self, c: V<S>) -> V<S> {
        let is_near = (c * self.top).simd_le(REACH);
        let mean = is_near.select(c * self.top, splat(c, 0.0));
        // The terms fall at least as fast as the probabilities of a Poisson distribution.
        let largest = mean.to_array().into_iter().fold(0.0, f64::max);
        let count = (largest + 9.0 * largest.sqrt()) as usize + 20;
        while self.coefficients.len() < count && self.coefficients.last() > Some(&1e-280) {
            let (k, rates) = (self.coefficients.len() as f64, &self.rates);
            let step = 1.0 / (self.half_dim + k - 1.0);
            let next = sum_over(rates, &self.quotients, rates, |a, q, _| a * q) * (0.5 * step / k);
            for (q, a) in self.quotients.iter_mut().zip(rates) {
                *q = next + a * step * *q;
            }
            self.coefficients.push(next);
        }
        let coefficients = &self.coefficients[..count.min(self.coefficients.len())];
        let sum = polynomial(mean * (2.0 / REACH), coefficients);
        is_near.select(ln(sum) - mean, splat(c, f64::NAN))
    }
}
