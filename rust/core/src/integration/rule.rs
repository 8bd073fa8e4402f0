//! The error of a one-dimensional rule, estimated from its own weighted values.

use super::panel::{NULL_RULES, PANEL_NODES};
use crate::numerics::simd::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Rule {
    /// Equal steps in some variable. It is `open` if it stops where the density became negligible,
    /// rather than going round a circle, and `smooth` if the density has no kink or jump.
    Trapezoid { open: bool, smooth: bool },
    /// Clenshaw-Curtis, with a flag for each end beyond which the density was negligible.
    Panel { open: [bool; 2] },
    /// Independent estimates of equal weight.
    Replicates,
    /// Part of a larger rule, with no error of its own.
    Plain,
    /// Points that add nothing, and that are wholly error if they are not negligible.
    Sentinels,
}

/// A sum, the sum of magnitudes, and the estimated error.
#[derive(Clone, Copy)]
pub(super) struct Reduced<S: Simd> {
    pub sum: V<S>,
    pub size: V<S>,
    pub error: V<S>,
}

/// Standard errors in the reported error of replicates: the 99% point of t with 15 degrees of freedom.
const STANDARD_ERRORS: f64 = 2.95;

impl Rule {
    /// Reduces `count` weighted values, which `value` gives by index.
    #[inline(always)]
    pub fn reduce<S: Simd>(
        self,
        simd: S,
        count: usize,
        value: impl Fn(usize) -> V<S>,
    ) -> Reduced<S> {
        let zero = V::splat(simd, 0.0);
        // Sums over each residue of the index modulo eight.
        let (mut residues, mut size) = ([zero; 8], zero);
        for (mut index, residue) in residues.iter_mut().enumerate() {
            let (mut sum, mut magnitude) = (zero, zero);
            while index < count {
                let term = value(index);
                (sum, magnitude, index) = (sum + term, magnitude + term.abs(), index + 8);
            }
            (*residue, size) = (sum, size + magnitude);
        }
        let [a, b, c, d, e, f, g, h] = residues;
        let sum = ((a + e) + (c + g)) + ((b + f) + (d + h));
        let error = match self {
            Self::Plain => zero,
            Self::Sentinels => return Reduced { sum: zero, size: zero, error: size },
            Self::Trapezoid { open, smooth } => {
                let edges = if open { value(0).abs() + value(count - 1).abs() } else { zero };
                aliasing(residues, size, smooth) + edges
            }
            Self::Panel { open } => {
                let mut nulls = [zero; 2];
                for (null, weights) in nulls.iter_mut().zip(&*NULL_RULES) {
                    for (index, &weight) in weights.iter().enumerate() {
                        *null = value(index).mul_add(weight, *null);
                    }
                }
                // An end node has 1/500 of the panel's weight. What lies beyond may have a fifth.
                let left = if open[0] { value(0).abs() } else { zero };
                let right = if open[1] { value(PANEL_NODES - 1).abs() } else { zero };
                (nulls[0].abs() + nulls[1].abs()) * 0.1 + (left + right) * 100.0
            }
            Self::Replicates => {
                let (mean, mut squares) = (sum / count as f64, zero);
                for index in 0..count {
                    squares += (value(index) - mean) * (value(index) - mean);
                }
                (squares * (count as f64 / (count - 1) as f64)).sqrt() * STANDARD_ERRORS
            }
        };
        Reduced { sum, size, error }
    }
}

/// The error of a trapezoid rule is the integrand's Fourier transform at 2 pi per step. The values
/// give that transform at a half, three quarters and the whole of pi. Its logarithm falls along a
/// straight line for a function analytic in a strip, and faster for a normal curve, so extending
/// the line through each pair errs on the safe side.
#[inline(always)]
fn aliasing<S: Simd>([a, b, c, d, e, f, g, h]: [V<S>; 8], size: V<S>, smooth: bool) -> V<S> {
    // Relative to the size, so that squares neither overflow nor underflow.
    let unit = 1.0 / size.max(1e-300);
    let (cos, sin) = (((a + e) - (c + g)) * unit, ((b + f) - (d + h)) * unit);
    let half = cos * cos + sin * sin;
    let whole = ((((a + e) + (c + g)) - ((b + f) + (d + h))) * unit).abs();
    let (odd_1, odd_3) =
        ((b - f) * std::f64::consts::FRAC_1_SQRT_2, (d - h) * std::f64::consts::FRAC_1_SQRT_2);
    let (cos, sin) = (((a - e) - odd_1 + odd_3) * unit, (odd_1 + odd_3 - (c - g)) * unit);
    let three_quarters = cos * cos + sin * sin;
    if !smooth {
        return size * three_quarters.sqrt().max(whole);
    }
    // The transform of a moment passes through zero, so a half counts as at least its neighbours' mean.
    let (cos, sin) = (((a - e) + odd_1 - odd_3) * unit, (odd_1 + odd_3 + (c - g)) * unit);
    let half = half.max(((cos * cos + sin * sin) * three_quarters).sqrt());
    let first = (three_quarters / half.max(1e-300)).min(1.0);
    let second = (whole * whole / three_quarters.max(1e-300)).min(1.0);
    let extended = ((three_quarters * first).sqrt() * first * first).max(whole * second * second);
    size * (extended * 4.0).max(whole * whole)
}
