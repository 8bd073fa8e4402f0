//! The posterior of the strength and the noise, under any prior, with the direction integrated out.
//!
//! Let tau be the noise's precision and p = tau / (1 + strength) the precision along the spike. With
//! s_1 the largest eigenvalue, the likelihood averaged over directions is
//!
//! p^(n/2) exp(-p s_1 / 2) times tau^(n (dim - 1) / 2) exp(-tau rest / 2) times B(tau - p),
//!
//! where B is the [`Bingham`] constant. The first two factors are taken relative to their peaks, so
//! that their rounding grows with the root of n and not with n.

use rustc_hash::FxHashMap;

use super::bingham::Bingham;
use super::prior::{StrengthPrior, WINDOW, is_integrable};
use super::spectrum::{Spectrum, Update};
use crate::closed_form::peaks::{self, Hint, Window, tabulate};
use crate::integration::Tabulated;
use crate::numerics::elementary::{exp, expm1, largest, ln, ln1p, log_sum_exp, softplus};
use crate::numerics::simd::*;
use crate::numerics::special::stirling_rest;
use crate::numerics::threads;
use crate::{Result, fail, vectorized};

/// The powers of the strength and of the noise in a moment.
pub type Powers = (f64, f64);

/// A node of a rule for the posterior.
#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub strength: f64,
    pub noise: f64,
    /// ln(tau - p).
    pub ln_concentration: f64,
    pub weight: f64,
}

pub fn mean_of(nodes: &[Node], value: impl Fn(&Node) -> f64) -> f64 {
    nodes.iter().map(|node| node.weight * value(node)).sum()
}

/// The trapezoid rule for an unknown noise. Its weights are tilted.
#[derive(Default)]
struct NoiseRule {
    ln_taus: Vec<f64>,
    log_weights: Vec<f64>,
}

/// Whether the integral of this moment converges at large strength and at large noise.
pub fn has_moment(spectrum: &Spectrum, prior: &StrengthPrior, (strength, noise): Powers) -> bool {
    let (half_dof, others) = (0.5 * spectrum.dof, (spectrum.dim - 1) as f64);
    let shape = half_dof * (others + 1.0) - noise;
    // If the rows lie on a line, an unknown noise can shrink as the strength grows.
    let collapse = if spectrum.known_noise || spectrum.rest() > 0.0 {
        0.0
    } else {
        (shape - 0.5 * others).max(0.0)
    };
    (spectrum.known_noise || shape > 0.0)
        && is_integrable(prior.powers.1 + strength - half_dof + collapse)
}

pub struct Marginal<'a> {
    spectrum: &'a Spectrum,
    prior: &'a StrengthPrior,
    pub bingham: Bingham,
    /// The error allowed, which rises if rounding demands it.
    pub tolerance: f64,
    /// The error that rounding leaves in the density near its peak.
    floor: f64,
    /// The p at which the first factor peaks, if tau = 1 allows that.
    peak: f64,
    ln_peak: f64,
    rest: f64,
    /// What a further row adds to n, to s_1 and to the rest.
    added: [f64; 3],
    /// ln tau, if it is not integrated out.
    held: Option<f64>,
    /// The spacing of the trapezoid rule in ln(tau - p). Its nodes serve every strength.
    step: f64,
    /// ln B at those nodes, a vector at a time.
    lattice: FxHashMap<i64, Lanes>,
    /// Moments whose integrands the rule must resolve too.
    moments: &'a [Powers],
}

impl<'a> Marginal<'a> {
    /// With an update, the density is multiplied by that row's likelihood, but for (2 pi)^(-dim/2).
    pub fn new(
        spectrum: &'a Spectrum,
        prior: &'a StrengthPrior,
        update: Option<&Update>,
        tolerance: f64,
    ) -> Self {
        let shape = 0.5 * (spectrum.dof + 1.0) * spectrum.dim as f64;
        let floor = (3e-14 * (shape.sqrt() + spectrum.dim as f64)).max(1e-11);
        let peak = (spectrum.dof.max(1.0) / spectrum.top()).min(1.0);
        Self {
            spectrum,
            prior,
            bingham: Bingham::new(spectrum, update),
            tolerance: tolerance.max(floor),
            floor,
            peak,
            ln_peak: peak.ln(),
            rest: spectrum.rest(),
            added: update.map_or([0.0; 3], |update| [1.0, update.rise, update.rest]),
            held: spectrum.known_noise.then_some(0.0),
            // The rule's error for the log of a gamma variable is then below 1e-12.
            step: 0.8 / (shape + 3.0 * shape.sqrt() + 10.0).sqrt(),
            lattice: FxHashMap::default(),
            moments: &[],
        }
    }

    /// The log of the first two factors, and of the tilt.
    #[inline(always)]
    fn ln_factors<S: Simd>(&self, strength: V<S>, ln_stretch: V<S>, ln_tau: V<S>) -> V<S> {
        let (Spectrum { dof, dim, .. }, [rows, rise, rest]) = (self.spectrum, self.added);
        let t = ln_tau - (ln_stretch + self.ln_peak);
        let volume = ln_tau.mul_add((dim - 1) as f64, t);
        let mut sum = volume * *dof - expm1(t) * (self.peak * self.spectrum.top());
        sum -= expm1(ln_tau) * self.rest;
        if rows > 0.0 {
            sum += volume + self.ln_peak - exp(t) * (rise * self.peak) - exp(ln_tau) * rest;
        }
        sum.mul_add(0.5, self.ln_tilt(strength, ln_tau))
    }

    /// The log of the factor by which the rule is fitted to the moments.
    #[inline(always)]
    fn ln_tilt<S: Simd>(&self, strength: V<S>, ln_tau: V<S>) -> V<S> {
        let mut sum = splat(strength, 0.0);
        for &(p, q) in self.moments {
            sum += softplus(ln(strength * self.peak) * p - ln_tau * q - sum);
        }
        sum
    }

    /// Fills `rule` with that for an unknown noise, at one strength.
    fn noise_rule(&mut self, strength: f64, rule: &mut NoiseRule) -> Result<()> {
        let (ln_stretch, ln_share) = (strength.ln_1p(), -strength.recip().ln_1p());
        let [rows, rise, rest] = self.added;
        let sum = self.rest + rest + (self.spectrum.top() + rise) / (1.0 + strength);
        let guess = ((self.spectrum.dof + rows) * self.spectrum.dim as f64 / sum).ln();
        let start = ((guess + ln_share) / self.step / LANES as f64).floor() as i64;
        let (step, mut top) = (self.step, f64::NEG_INFINITY);
        rule.ln_taus.clear();
        rule.log_weights.clear();
        for (mut vector, stride, end) in [(start, -1, 0), (start + 1, 1, LANES - 1)] {
            loop {
                let mut ln_cs = [0.0; LANES];
                for (node, ln_c) in (vector * LANES as i64..).zip(&mut ln_cs) {
                    *ln_c = node as f64 * step;
                }
                let constants = *self.lattice.entry(vector).or_insert_with(|| {
                    let mut values = ln_cs;
                    self.bingham.ln_constants(&mut values);
                    values.map(|value| value + step.ln())
                });
                let [ln_taus, values] = vectorized!(simd => {
                    let ln_tau = V::load_array(simd, ln_cs) - ln_share;
                    let own = self.ln_factors(V::splat(simd, strength), V::splat(simd, ln_stretch), ln_tau);
                    [ln_tau.to_array(), (own + V::load_array(simd, constants)).to_array()]
                });
                rule.ln_taus.extend(ln_taus);
                rule.log_weights.extend(values);
                top = top.max(largest(&values));
                if values[end].is_nan() || values[end] <= top - 28.0 {
                    break;
                }
                if ln_taus[0] < -690.0 {
                    fail!(
                        Convergence,
                        "the tail of the noise's posterior falls too slowly to integrate; more rows are needed"
                    );
                }
                vector += stride;
            }
        }
        Ok(())
    }

    /// The log density of the prior's coordinate, up to a constant.
    pub fn log_density(&mut self, points: &[f64], out: &mut [f64]) -> Result<()> {
        threads::checkpoint()?;
        let strengths = self.prior.in_coordinate(points, out)?;
        let Some(ln_tau) = self.held else {
            let mut rule = NoiseRule::default();
            for (out, strength) in out.iter_mut().zip(strengths).filter(|(out, _)| out.is_finite())
            {
                self.noise_rule(strength, &mut rule)?;
                *out += log_sum_exp(&rule.log_weights);
            }
            return Ok(());
        };
        let mut constants = strengths.clone();
        vectorized!(simd => map(simd, &mut constants, #[inline(always)] |strength| ln_tau - ln1p(1.0 / strength)));
        self.bingham.ln_constants(&mut constants);
        vectorized!(simd => update(simd, [&strengths, &constants], [out], #[inline(always)] |[strength, constant], [out]| {
            [out + constant + self.ln_factors(strength, ln1p(strength), V::splat(simd, ln_tau))]
        }));
        Ok(())
    }

    /// Around the peak of the likelihood if the direction were known.
    fn hints(&self) -> Vec<Hint> {
        let [rows, rise, rest] = self.added;
        let (n, top) = ((self.spectrum.dof + rows).max(1.0), self.spectrum.top() + rise);
        let pooled = n * (self.spectrum.dim - 1) as f64 / (self.rest + rest);
        let tau = self.held.map_or(if pooled.is_finite() { pooled } else { 1.0 }, f64::exp);
        let spread = (2.0 / n).sqrt();
        let strength = (tau * top / n - 1.0).max(spread);
        self.prior.hints(strength, spread * (1.0 + strength), spread)
    }

    /// The distribution of the prior's coordinate.
    pub fn tabulate(&mut self, least_tail: f64) -> Result<Tabulated> {
        // Rounding grows with the slope of the density, so the tails have more of it.
        let tolerance =
            if least_tail < 1.0 { self.tolerance.max(50.0 * self.floor) } else { self.tolerance };
        let (hints, accuracy) = (self.hints(), (tolerance, least_tail));
        let (table, tolerance) =
            tabulate(|points, out| self.log_density(points, out), &hints, WINDOW, accuracy)?;
        self.tolerance = tolerance;
        Ok(table)
    }

    /// The distribution of ln tau.
    pub fn tabulate_precision(mut self) -> Result<Tabulated> {
        let tolerance = self.tolerance.max(10.0 * self.floor);
        let hint = Hint { centre: 0.0, width: 1.25 * self.step };
        let log_density = |ln_tau| {
            (self.held, self.tolerance) = (Some(ln_tau), tolerance);
            Ok(self.tabulate(1.0)?.log_mass)
        };
        peaks::distribution(log_density, &[hint], Window::Line(100.0), 100.0 * tolerance)
    }

    /// A rule that is accurate for these moments, with weights that sum to one.
    pub fn nodes(&mut self, moments: &'a [Powers]) -> Result<Vec<Node>> {
        self.moments = moments;
        let (mut nodes, mut rule) = (Vec::new(), NoiseRule::default());
        for (x, weight) in self.tabulate(1.0)?.nodes().filter(|node| node.1 > 1e-20) {
            let strength = self.prior.strength(x).0;
            match self.held {
                Some(ln_tau) => rule = NoiseRule { ln_taus: vec![ln_tau], log_weights: vec![0.0] },
                None => self.noise_rule(strength, &mut rule)?,
            }
            let (total, ln_share) = (log_sum_exp(&rule.log_weights), -strength.recip().ln_1p());
            let NoiseRule { ln_taus, log_weights: shares } = &mut rule;
            vectorized!(simd => update(simd, [ln_taus], [shares], #[inline(always)] |[ln_tau], [log_weight]| {
                [exp(log_weight - total - self.ln_tilt(V::splat(simd, strength), ln_tau))]
            }));
            nodes.extend(ln_taus.iter().zip(&*shares).map(|(ln_tau, share)| Node {
                strength,
                noise: (-ln_tau).exp(),
                ln_concentration: ln_tau + ln_share,
                weight: weight * share,
            }));
        }
        self.moments = &[];
        nodes.retain(|node| node.weight > 0.0);
        let total: f64 = nodes.iter().map(|node| node.weight).sum();
        nodes.iter_mut().for_each(|node| node.weight /= total);
        Ok(nodes)
    }

    /// With a known noise: the log evidence but for its power of 2 pi, from the log of the density's
    /// integral.
    pub fn log_evidence(&self, log_mass: f64) -> Result<f64> {
        let peaks = self.spectrum.dof * self.ln_peak - self.peak * self.spectrum.top() - self.rest;
        Ok(log_mass - self.prior.log_mass()? + 0.5 * peaks)
    }

    /// The log Bayes factor against no spike, from the log of the density's integral.
    pub fn log_bayes_factor(&self, log_mass: f64) -> Result<f64> {
        let (Spectrum { dof, dim, known_noise, .. }, top) = (self.spectrum, self.spectrum.top());
        let at_unit_noise = log_mass - self.prior.log_mass()?
            + 0.5 * (dof * self.ln_peak + (1.0 - self.peak) * top);
        if *known_noise {
            return Ok(at_unit_noise);
        }
        // Without a spike the noise integrates to Gamma(shape) (trace / 2)^-shape.
        let (shape, half_trace) = (0.5 * dof * *dim as f64, 0.5 * (top + self.rest));
        let stirling = vectorized!(simd => stirling_rest(V::splat(simd, shape))[0]);
        Ok(at_unit_noise + shape * (half_trace / shape).ln() + (shape - half_trace) - stirling)
    }
}
