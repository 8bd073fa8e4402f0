//! The posterior under the default prior, as a series of positive terms.
//!
//! With b = strength / (1 + strength) and a the eigenvalues over two, the likelihood averaged over
//! directions is (1 - b)^(n/2) times the sum of b^k d_k / (dim/2)_k, where d_k is the coefficient
//! of u^k in the product of (1 - a_j u)^(-1/2). Under a uniform b each power integrates to a beta
//! function, and an unknown noise adds a gamma function. About max a terms are needed.

use std::f64::consts::TAU;

use super::spectrum::Spectrum;
use crate::numerics::elementary::{exp, ln, ln1p};
use crate::numerics::simd::*;
use crate::numerics::special::stirling_rest;
use crate::vectorized;

/// Past this many terms, a contour integral is quicker.
const MAX_TERMS: f64 = 12_000.0;
/// Terms between two checks of the scale and of the remainder.
const STRIDE: usize = 8;

/// The weights of the terms, for one spectrum in each lane.
#[derive(Clone, Copy)]
struct Weights<S: Simd> {
    half_dim: f64,
    half_dof: f64,
    /// At least the largest a.
    top: V<S>,
    /// With an unknown noise, one over the sum of a.
    inverse_trace: Option<V<S>>,
}

impl<S: Simd> Weights<S> {
    /// For the spectrum with `rows` more rows, whose squared lengths sum to `added`.
    #[inline(always)]
    fn new(spectrum: &Spectrum, rows: f64, added: V<S>) -> Self {
        let trace = added + (spectrum.top() + spectrum.rest());
        Self {
            half_dim: 0.5 * spectrum.dim as f64,
            half_dof: 0.5 * (spectrum.dof + rows),
            top: (added + spectrum.top()) * 0.5,
            inverse_trace: if spectrum.known_noise {
                None
            } else {
                Some(splat(added, 2.0) / trace)
            },
        }
    }

    /// The shape of the gamma distribution of the noise's precision, in the first term.
    #[inline(always)]
    fn shape(&self) -> f64 {
        2.0 * self.half_dim * self.half_dof
    }

    /// The mean precision of the noise in term k, times `factor`.
    #[inline(always)]
    fn precision(&self, k: f64, factor: f64) -> V<S> {
        match self.inverse_trace {
            Some(inverse) => inverse * (factor * (self.shape() + k)),
            None => splat(self.top, factor),
        }
    }

    /// The weight of d_(k + 1) over that of d_k.
    #[inline(always)]
    fn step(&self, k: f64) -> V<S> {
        self.precision(k, (k + 1.0) / ((self.half_dim + k) * (self.half_dof + k + 2.0)))
    }

    /// A bound on the ratio of each term after number k to the one before.
    #[inline(always)]
    fn decay(&self, k: f64) -> V<S> {
        let now = self.top * self.precision(k, 1.0 / (self.half_dof + k + 2.0));
        match self.inverse_trace {
            Some(inverse) => now.max(self.top * inverse),
            None => now,
        }
    }

    /// Whether the series is short. Its terms fall at least as fast as the probabilities of a
    /// Poisson distribution or, with an unknown noise, of a negative binomial one.
    #[inline(always)]
    fn is_short(&self) -> mask64x8<S> {
        let dispersion = match self.inverse_trace {
            Some(inverse) => splat(inverse, 1.0) / (-self.top * inverse + 1.0).max(1e-9),
            None => splat(self.top, 1.0),
        };
        let mean = self.top * self.precision(0.0, 1.0) * dispersion;
        let peak = (mean - dispersion * self.half_dof).max(0.0);
        (peak + (mean * dispersion).sqrt() * 10.0 + dispersion * 40.0).simd_lt(MAX_TERMS)
    }
}

/// A sum of terms that may range far beyond the doubles. The recurrence runs in units of
/// e^`level`, and the sum in units of e^`peak`, the highest level so far.
struct Scaled<S: Simd> {
    level: V<S>,
    peak: V<S>,
    /// e^(level - peak).
    weight: V<S>,
    sum: V<S>,
}

impl<S: Simd> Scaled<S> {
    #[inline(always)]
    fn new(simd: S) -> Self {
        let zero = V::splat(simd, 0.0);
        Self { level: zero, peak: zero, weight: zero + 1.0, sum: zero }
    }

    /// Whether all that follows `term` is negligible, even when weighted by its index.
    #[inline(always)]
    fn is_complete(&self, term: V<S>, decay: V<S>) -> bool {
        let room = (-decay + 1.0).max(0.0);
        ((term * self.weight).simd_lt(self.sum * room * 1e-18) | term.simd_eq(0.0)).all_true()
    }

    /// If `term` is drifting out of range: the factors for the recurrence and for other sums.
    #[inline(always)]
    fn rescale(&mut self, term: V<S>) -> Option<(V<S>, V<S>)> {
        let drifting = term.simd_gt(1e100) | (term.simd_lt(1e-100) & term.simd_gt(0.0));
        if !drifting.any_true() {
            return None;
        }
        let size = drifting.select(term.max(1e-300), splat(term, 1.0));
        self.level += ln(size);
        let peak = self.peak.max(self.level);
        let shrink = exp(self.peak - peak);
        (self.peak, self.weight, self.sum) = (peak, exp(self.level - peak), self.sum * shrink);
        Some((splat(term, 1.0) / size, shrink))
    }

    #[inline(always)]
    fn log_bayes_factor(&self, weights: &Weights<S>) -> V<S> {
        ln(self.sum / (weights.half_dof + 1.0)) + self.peak
    }
}

/// Posterior means, in the spectrum's units. One that does not exist is not finite or not positive.
#[derive(Clone, Debug)]
pub struct Sums {
    /// Against no spike.
    pub log_bayes_factor: f64,
    pub strength: f64,
    pub noise: f64,
    /// Of noise times strength times w_j^2, for each eigenvalue and then for a zero one.
    pub excess: Vec<f64>,
}

/// The sums, unless the series is too long.
pub fn sums(spectrum: &Spectrum) -> Option<Sums> {
    vectorized!(simd => sums_with(simd, spectrum))
}

/// The lanes run over eigenvalues. q_j is the coefficient in the product over 1 - a_j u.
#[inline(always)]
fn sums_with<S: Simd>(simd: S, spectrum: &Spectrum) -> Option<Sums> {
    let zero = V::splat(simd, 0.0);
    let weights = Weights::new(spectrum, 0.0, zero);
    if !weights.is_short().all_true() {
        return None;
    }
    let (rank, values) = (spectrum.values.len(), &spectrum.values);
    // Each holds a, q and the sum for the excess. Spare lanes are zero eigenvalues.
    let mut state = Vec::with_capacity(rank / LANES + 1);
    for at in (0..=rank).step_by(LANES) {
        state.push([load(simd, &values[at..], 0.0) * 0.5, zero, zero]);
    }
    let (mut total, mut strength, mut noise) = (Scaled::new(simd), 0.0, 0.0);
    let (mut term, mut step, mut k) = (1.0, 0.0, 0.0);
    while k == 0.0 || !total.is_complete(zero + term, weights.decay(k)) {
        if let Some((factor, shrink)) = total.rescale(zero + term) {
            for [_, q, excess] in &mut state {
                (*q, *excess) = (*q * factor, *excess * shrink);
            }
            (term, strength, noise) = (term * factor[0], strength * shrink[0], noise * shrink[0]);
        }
        for _ in 0..STRIDE {
            let odds = total.weight[0] * (k + 1.0) / weights.half_dof;
            let variance =
                if spectrum.known_noise { 1.0 } else { 1.0 / weights.precision(k - 1.0, 1.0)[0] };
            total.sum += total.weight * term;
            strength += odds * term;
            noise += total.weight[0] * variance * term;
            let (share, mut sum) = (0.5 * odds * variance / (weights.half_dim + k), zero);
            for [a, q, excess] in &mut state {
                *q = (*a * step).mul_add(*q, term);
                *excess = q.mul_add(share, *excess);
                sum = q.mul_add(*a, sum);
            }
            step = weights.step(k)[0];
            k += 1.0;
            term = sum.reduce_sum() * (0.5 * step / k);
        }
    }
    let mut excess = vec![0.0; rank + 1];
    for (chunk, [_, _, sum]) in excess.chunks_mut(LANES).zip(&state) {
        store(*sum / total.sum, chunk);
    }
    let log_bayes_factor = total.log_bayes_factor(&weights)[0];
    Some(Sums {
        log_bayes_factor,
        strength: strength / total.sum[0],
        noise: noise / total.sum[0],
        excess,
    })
}

/// The log predictive density of each point, in the spectrum's units, or NaN where its series is too
/// long. A point is a row of `squares`: see [`Spectrum::update`].
pub fn log_predictive(
    spectrum: &Spectrum,
    log_bayes_factor: f64,
    squares: &[f64],
    out: &mut [f64],
) {
    let width = spectrum.values.len() + 1;
    vectorized!(simd => {
        let mut state = Vec::with_capacity(width);
        for (rows, out) in squares.chunks(LANES * width).zip(out.chunks_mut(LANES)) {
            let (mut length, zero) = (V::splat(simd, 0.0), V::splat(simd, 0.0));
            state.clear();
            for j in 0..width {
                let mut square = [0.0; LANES];
                for lane in 0..out.len() {
                    square[lane] = rows[lane * width + j];
                }
                let square = V::load_array(simd, square);
                length += square;
                state.push([square * 0.5, zero, zero]);
            }
            let short = Weights::new(spectrum, 1.0, length).is_short();
            let mut value = zero + f64::NAN;
            if short.any_true() {
                for [half_square, ..] in &mut state {
                    *half_square = short.select(*half_square, zero);
                }
                let weights = Weights::new(spectrum, 1.0, short.select(length, zero));
                let gain = updated_log_bayes_factor(spectrum, &weights, &mut state) - log_bayes_factor;
                value = short.select(gain + spherical_log_predictive(spectrum, length), value);
            }
            store(value, out);
        }
    });
}

/// The lanes run over points. With h_j half a point's squared coordinates, the product gains
/// phi^(-1/2), where phi = 1 - sum of h_j u / (1 - a_j u). Its logarithmic derivative gives
/// 2k d_k as the sum of p_j, where p_j = (a_j d + h_j e_j) / (1 - a_j u) and
/// e_j = d / (phi (1 - a_j u)). Each of `state` holds h, e and p.
#[inline(always)]
fn updated_log_bayes_factor<S: Simd>(
    spectrum: &Spectrum,
    weights: &Weights<S>,
    state: &mut [[V<S>; 3]],
) -> V<S> {
    let zero = splat(weights.top, 0.0);
    let mut total = Scaled::new(zero.simd);
    // `quotient` is the coefficient of d / phi.
    let (mut term, mut quotient, mut step, mut k) = (zero + 1.0, zero + 1.0, zero, 0.0);
    while k == 0.0 || !total.is_complete(term, weights.decay(k)) {
        if let Some((factor, _)) = total.rescale(term) {
            for [_, e, p] in &mut *state {
                (*e, *p) = (*e * factor, *p * factor);
            }
            (term, quotient) = (term * factor, quotient * factor);
        }
        for _ in 0..STRIDE {
            total.sum = term.mul_add(total.weight, total.sum);
            let (mut sum, mut feedback) = (zero, zero);
            for j in 0..state.len() {
                let ([h, e, p], a) = (&mut state[j], 0.5 * spectrum.values.get(j).unwrap_or(&0.0));
                *e = (*e * step).mul_add(a, quotient);
                let own = *e * *h;
                *p = p.mul_add(step, term).mul_add(a, own);
                sum += *p;
                feedback += own;
            }
            step = weights.step(k);
            k += 1.0;
            term = sum * (step * (0.5 / k));
            quotient = feedback.mul_add(step, term);
        }
    }
    total.log_bayes_factor(weights)
}

/// The log predictive density without a spike, from a point's squared length: normal, or Student's.
#[inline(always)]
fn spherical_log_predictive<S: Simd>(spectrum: &Spectrum, length: V<S>) -> V<S> {
    let half_dim = 0.5 * spectrum.dim as f64;
    if spectrum.known_noise {
        return length.mul_add(-0.5, -half_dim * TAU.ln());
    }
    let (shape, trace) = (half_dim * spectrum.dof, spectrum.top() + spectrum.rest());
    // Gamma(shape + dim / 2) / Gamma(shape), with Stirling's leading terms cancelled by hand.
    let rests =
        stirling_rest(splat(length, shape + half_dim)) - stirling_rest(splat(length, shape));
    let scale = (shape + half_dim) / (0.5 * TAU * trace);
    let constant = shape * (half_dim / shape).ln_1p() + half_dim * (scale.ln() - 1.0);
    ln1p(length / trace).mul_add(-(shape + half_dim), rests + constant)
}
