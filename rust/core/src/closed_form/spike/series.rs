//! The posterior as a series of positive terms.
//!
//! With b = strength / (1 + strength) and a the eigenvalues over two, the likelihood averaged over
//! directions is (1 - b)^(n/2) times the sum of b^k d_k / (dim/2)_k, where d_k is the coefficient
//! of u^k in the product of (1 - a_j u)^(-1/2). Each power integrates to a moment of the
//! [`Shrinkage`], and an unknown noise adds a gamma function. About max a terms are needed.

use std::f64::consts::TAU;

use super::prior::{StrengthPrior, is_integrable};
use super::shrinkage::Shrinkage;
use super::spectrum::Spectrum;
use crate::numerics::elementary::{exp, ln, ln1p};
use crate::numerics::simd::*;
use crate::numerics::special::stirling_rest;
use crate::{Result, vectorized};

/// Past this many terms, a contour integral is quicker.
const MAX_TERMS: f64 = 12_000.0;
/// Terms between two checks of the scale and of the remainder.
const STRIDE: usize = 8;

/// The weights of the terms, for one spectrum in each lane.
#[derive(Clone, Copy)]
struct Weights<S: Simd> {
    half_dim: f64,
    half_dof: f64,
    /// M_(k + 1) / M_k is at most (k + 1) / (k + 1 + this).
    lead: f64,
    /// At least the largest a.
    top: V<S>,
    /// With an unknown noise, one over the sum of a.
    inverse_trace: Option<V<S>>,
}

impl<S: Simd> Weights<S> {
    /// For the spectrum with `rows` more rows, whose squared lengths sum to `added`.
    #[inline(always)]
    fn new(spectrum: &Spectrum, prior: &StrengthPrior, rows: f64, added: V<S>) -> Self {
        let half_dof = 0.5 * (spectrum.dof + rows);
        let trace = added + (spectrum.top() + spectrum.rest());
        Self {
            half_dim: 0.5 * spectrum.dim as f64,
            half_dof,
            lead: if prior.is_default() { half_dof + 1.0 } else { 0.0 },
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
    fn step(&self, shrinkage: &Shrinkage, k: f64) -> V<S> {
        self.precision(k, shrinkage.ratio(k, self.half_dim + k))
    }

    /// A bound on the ratio of each term after number k to the one before.
    #[inline(always)]
    fn decay(&self, k: f64) -> V<S> {
        let now = self.top * self.precision(k, 1.0 / (self.lead + k + 1.0));
        match self.inverse_trace {
            Some(inverse) => now.max(self.top * inverse),
            None => now,
        }
    }

    /// A bound on the number of terms. They fall at least as fast as the probabilities of a
    /// Poisson distribution or, with an unknown noise, of a negative binomial one.
    #[inline(always)]
    fn length(&self) -> V<S> {
        let dispersion = match self.inverse_trace {
            Some(inverse) => splat(inverse, 1.0) / (-self.top * inverse + 1.0).max(1e-9),
            None => splat(self.top, 1.0),
        };
        let mean = self.top * self.precision(0.0, 1.0) * dispersion;
        let peak = (mean - dispersion * self.lead).max(0.0);
        peak + (mean * dispersion).sqrt() * 10.0 + dispersion * 40.0
    }

    /// The moments that the longest of the series needs, with (1 - b) to this much less power.
    #[inline(always)]
    fn shrinkage(&self, prior: &StrengthPrior, less: f64) -> Result<Option<Shrinkage>> {
        let length = self.length().to_array().into_iter().fold(0.0, f64::max);
        if length < MAX_TERMS {
            Shrinkage::new(prior, self.half_dof - less, length as usize)
        } else {
            Ok(None)
        }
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
    fn log_mass(&self, shrinkage: &Shrinkage) -> V<S> {
        ln(self.sum) + self.peak + shrinkage.log_mass()
    }
}

/// Posterior means, in the spectrum's units. One that does not exist is not finite or not positive.
#[derive(Clone, Debug)]
pub struct Sums {
    /// The log Bayes factor against no spike, plus the log of the prior's mass.
    pub log_mass: f64,
    pub strength: f64,
    pub noise: f64,
    /// Of noise times strength times w_j^2, for each eigenvalue and then for a zero one.
    pub excess: Vec<f64>,
}

/// The sums, unless the series is too long.
pub fn sums(spectrum: &Spectrum, prior: &StrengthPrior) -> Result<Option<Sums>> {
    vectorized!(simd => {
        let weights = Weights::new(spectrum, prior, 0.0, V::splat(simd, 0.0));
        let Some(own) = weights.shrinkage(prior, 0.0)? else { return Ok(None) };
        let has_mean = is_integrable(prior.powers.1 + 1.0 - weights.half_dof);
        let heavier = if has_mean { weights.shrinkage(prior, 1.0)? } else { Some(Shrinkage::Uniform(f64::NAN)) };
        let Some(heavier) = heavier else { return Ok(None) };
        Ok(Some(sums_with(spectrum, &weights, &own, &heavier)))
    })
}

/// The lanes run over eigenvalues. q_j is the coefficient in the product over 1 - a_j u. The strength
/// is b / (1 - b), so its means need the moments of a `heavier` tail too.
#[inline(always)]
fn sums_with<S: Simd>(
    spectrum: &Spectrum,
    weights: &Weights<S>,
    shrinkage: &Shrinkage,
    heavier: &Shrinkage,
) -> Sums {
    let (simd, zero) = (weights.top.simd, splat(weights.top, 0.0));
    let (rank, values) = (spectrum.values.len(), &spectrum.values);
    // Each holds a, q and the sum for the excess. Spare lanes are zero eigenvalues.
    let mut state = Vec::with_capacity(rank / LANES + 1);
    for at in (0..=rank).step_by(LANES) {
        state.push([load(simd, &values[at..], 0.0) * 0.5, zero, zero]);
    }
    let (mut total, mut strength, mut noise) = (Scaled::new(simd), 0.0, 0.0);
    let (mut term, mut step, mut k) = (1.0, 0.0, 0.0);
    // The mean strength in term k. Under the default prior it is k + 1 times the first.
    let first = (heavier.log_mass() - shrinkage.log_mass()).exp() * heavier.ratio(0.0, 1.0);
    let mut own = first;
    while k == 0.0 || !total.is_complete(zero + term, weights.decay(k)) {
        if let Some((factor, shrink)) = total.rescale(zero + term) {
            for [_, q, excess] in &mut state {
                (*q, *excess) = (*q * factor, *excess * shrink);
            }
            (term, strength, noise) = (term * factor[0], strength * shrink[0], noise * shrink[0]);
        }
        for _ in 0..STRIDE {
            let odds = total.weight[0] * own;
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
            step = weights.step(shrinkage, k)[0];
            own = match shrinkage {
                Shrinkage::Uniform(_) => (k + 2.0) * first,
                _ => own * heavier.ratio(k + 1.0, shrinkage.ratio(k, 1.0)),
            };
            k += 1.0;
            term = sum.reduce_sum() * (0.5 * step / k);
        }
    }
    let mut excess = vec![0.0; rank + 1];
    for (chunk, [_, _, sum]) in excess.chunks_mut(LANES).zip(&state) {
        store(*sum / total.sum, chunk);
    }
    Sums {
        log_mass: total.log_mass(shrinkage)[0],
        strength: strength / total.sum[0],
        noise: noise / total.sum[0],
        excess,
    }
}

/// The log predictive density of each point, in the spectrum's units, or NaN where its series is too
/// long. A point is a row of `squares`: see [`Spectrum::update`].
pub fn log_predictive(
    spectrum: &Spectrum,
    prior: &StrengthPrior,
    log_mass: f64,
    squares: &[f64],
    out: &mut [f64],
) -> Result<()> {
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
            let short = Weights::new(spectrum, prior, 1.0, length).length().simd_lt(MAX_TERMS);
            let weights = Weights::new(spectrum, prior, 1.0, short.select(length, zero));
            let mut value = zero + f64::NAN;
            if short.any_true() && let Some(shrinkage) = weights.shrinkage(prior, 0.0)? {
                for [half_square, ..] in &mut state {
                    *half_square = short.select(*half_square, zero);
                }
                let gain = updated_log_mass(spectrum, &weights, &shrinkage, &mut state) - log_mass;
                value = short.select(gain + spherical_log_predictive(spectrum, length), value);
            }
            store(value, out);
        }
        Ok(())
    })
}

/// The lanes run over points. With h_j half a point's squared coordinates, the product gains
/// phi^(-1/2), where phi = 1 - sum of h_j u / (1 - a_j u). Its logarithmic derivative gives
/// 2k d_k as the sum of p_j, where p_j = (a_j d + h_j e_j) / (1 - a_j u) and
/// e_j = d / (phi (1 - a_j u)). Each of `state` holds h, e and p.
#[inline(always)]
fn updated_log_mass<S: Simd>(
    spectrum: &Spectrum,
    weights: &Weights<S>,
    shrinkage: &Shrinkage,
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
            step = weights.step(shrinkage, k);
            k += 1.0;
            term = sum * (step * (0.5 / k));
            quotient = feedback.mul_add(step, term);
        }
    }
    total.log_mass(shrinkage)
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
