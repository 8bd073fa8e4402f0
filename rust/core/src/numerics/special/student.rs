//! The tail and the density of one Student distribution, at many points.
//!
//! With f the density and q = 1 / (1 + t^2 / dof), the tail beyond t > 0 is f / (q t) times
//! 2F1(1/2, 1; dof / 2 + 1; -dof / t^2). That factor runs smoothly from zero to one, whatever the
//! degrees of freedom, so a short polynomial gives the tail with relative accuracy everywhere.

use std::f64::consts::{PI, TAU};

use super::student_tails;
use crate::numerics::elementary::{exp, ln1p};
use crate::numerics::simd::*;

/// Points at which the factor is interpolated.
const NODES: usize = 40;

/// ln(Gamma(x + 1/2) / (Gamma(x) sqrt(x))), with relative accuracy as it falls to zero.
pub fn ln_gamma_half_step(x: f64) -> f64 {
    if x < 25.0 {
        return libm::lgamma(x + 0.5) - libm::lgamma(x) - 0.5 * x.ln();
    }
    // The difference of two Stirling series.
    let series = [-1.0 / 8.0, 1.0 / 192.0, -1.0 / 640.0, 17.0 / 14336.0, -31.0 / 18432.0];
    series.iter().rfold(0.0, |sum, term| sum / (x * x) + term) / x
}

/// Infinite degrees of freedom give the normal distribution.
pub struct StudentKernel {
    dof: f64,
    inverse_dof: f64,
    peak: f64,
    /// dof - 1, if that is a small whole number, so that powers of q are products.
    whole_power: Option<u32>,
    /// The polynomial is in (t - knee) / (t + knee). Its highest coefficient comes first.
    knee: f64,
    coefficients: Vec<f64>,
}

impl StudentKernel {
    /// Tails have about this relative error.
    pub fn new(dof: f64, error: f64) -> Self {
        let (peak, knee) = (ln_gamma_half_step(0.5 * dof).exp() / TAU.sqrt(), dof.sqrt().min(3.5));
        let factor = |t: f64| {
            if t > 30.0 {
                let ratio = |k: f64| (2.0 * k - 1.0) / (1.0 + 2.0 * k / dof) / (t * t);
                return (1..12).rfold(1.0, |sum, k| 1.0 - ratio(f64::from(k)) * sum);
            }
            let drop = if dof.is_finite() { (dof - 1.0) * (t * t / dof).ln_1p() } else { t * t };
            t * student_tails(dof, t).1 * (0.5 * drop).exp() / peak
        };
        // Chebyshev's series, by the recurrence of its polynomials at the nodes and in powers.
        let nodes: [f64; NODES] =
            std::array::from_fn(|i| (PI * (i as f64 + 0.5) / NODES as f64).cos());
        let values =
            nodes.map(|v| knee * (1.0 + v) / (1.0 - v)).map(|t| factor(t) * (1.0 + knee / t));
        let unit = |k: usize| std::array::from_fn::<_, NODES, _>(|i| f64::from(i == k));
        let (mut at_nodes, mut in_powers) = (([1.0; NODES], nodes), (unit(0), unit(1)));
        let (mut powers, mut length, mut last) = ([0.0; NODES], 0, 1.0f64);
        while length < NODES {
            let share = if length == 0 { 1.0 } else { 2.0 } / NODES as f64;
            let term = share * crate::numerics::small::dot(&at_nodes.0, &values);
            if term.abs().max(0.1 * last.abs()) < error.max(1e-15) {
                break;
            }
            powers.iter_mut().zip(in_powers.0).for_each(|(sum, power)| *sum += term * power);
            let next = std::array::from_fn(|i| 2.0 * nodes[i] * at_nodes.1[i] - at_nodes.0[i]);
            let raised = |i: usize| i.checked_sub(1).map_or(0.0, |below| 2.0 * in_powers.1[below]);
            in_powers = (in_powers.1, std::array::from_fn(|i| raised(i) - in_powers.0[i]));
            (at_nodes, length, last) = ((at_nodes.1, next), length + 1, term);
        }
        let coefficients = powers[..length].iter().rev().copied().collect();
        let whole_power = (dof.fract() == 0.0 && dof <= 256.0).then(|| dof as u32 - 1);
        Self { dof, inverse_dof: dof.recip(), peak, whole_power, knee, coefficients }
    }

    /// For each vector: the mass below t, the density, and the density's first two derivatives.
    /// Every step is taken for all the vectors in turn, since one alone would wait on its results.
    #[inline(always)]
    pub fn at<S: Simd, const N: usize>(&self, mut t: [V<S>; N]) -> [[V<S>; 4]; N] {
        let (zero, one) = (splat(t[0], 0.0), splat(t[0], 1.0));
        let [mut q, mut inverse, mut v, mut power] = [[one; N]; 4];
        for k in 0..N {
            t[k] = t[k].abs().simd_gt(1e70).select((one * 1e70).copysign(t[k]), t[k]);
            // One division gives two reciprocals.
            let stretch = (t[k] * t[k]).mul_add(self.inverse_dof, 1.0);
            let shifted = t[k].abs() + self.knee;
            let both = 1.0 / (stretch * shifted);
            (q[k], inverse[k]) = (both * shifted, both * stretch);
            v[k] = (t[k].abs() - self.knee) * inverse[k];
            power[k] = match self.whole_power {
                Some(halves) if halves % 2 == 1 => q[k].sqrt(),
                Some(_) => one,
                None if self.dof.is_infinite() => exp(t[k] * t[k] * -0.5),
                None => exp(ln1p(t[k] * t[k] * self.inverse_dof) * (0.5 - 0.5 * self.dof)),
            };
        }
        let mut factor = [zero; N];
        for &coefficient in &self.coefficients {
            for k in 0..N {
                factor[k] = factor[k].mul_add(v[k], coefficient);
            }
        }
        let (mut base, mut left) = (q, self.whole_power.unwrap_or(0) / 2);
        while left > 0 {
            for k in 0..N {
                if left % 2 == 1 {
                    power[k] *= base[k];
                }
                base[k] *= base[k];
            }
            left /= 2;
        }
        let mut out = [[zero; 4]; N];
        for k in 0..N {
            let (t, q, power) = (t[k], q[k], power[k] * self.peak);
            let (beyond, density) = (factor[k] * (power * inverse[k]), power * q);
            let falling = density * q * (1.0 + self.inverse_dof);
            let bend = (t * t).mul_add(1.0 + 2.0 * self.inverse_dof, -1.0) * q;
            out[k] = [
                t.simd_gt(0.0).select(one - beyond, beyond),
                density,
                -t * falling,
                falling * bend,
            ];
        }
        out
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tails_agree_with_the_continued_fraction() {
        for dof in [0.3, 1.0, 2.0, 7.5, 12.0, 61.0, 1e4, 1e12, f64::INFINITY] {
            let kernel = StudentKernel::new(dof, 1e-14);
            for t in [-1e4, -35.0, -8.0, -2.0, -0.3, 0.0, 1.0, 50.0] {
                let found = crate::vectorized!(simd => kernel.at([V::splat(simd, t)])[0][0][0]);
                let exact = student_tails(dof, t).0;
                assert!((found - exact).abs() <= 1e-12 * exact + 1e-300, "{dof}, {t}: {found:e}");
            }
        }
    }
}
