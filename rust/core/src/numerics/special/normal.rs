//! The error function and the standard normal distribution.

use std::f64::consts::FRAC_1_SQRT_2;

use super::{at_most, fitted, rational};
use crate::numerics::elementary::{exp, ln, ln1p};
use crate::numerics::simd::*;

/// exp(-rate x^2) for x >= 0 and a rate of 1 or 1/2. Rounding the square would cost x^2 ulps, so x
/// is split into a head of 26 bits, whose square is exact, and a rest.
#[inline(always)]
fn gaussian<S: Simd>(x: V<S>, rate: f64) -> V<S> {
    let x = at_most(x, 40.0);
    let head: V<S> = (x.bitcast::<u64x8<S>>() & (u64::MAX << 27)).bitcast();
    let rest = (head - x) * (head + x) * rate;
    exp(head * head * -rate) * polynomial(rest, &[1.0, 1.0, 0.5, 1.0 / 6.0])
}

/// exp(x^2) erfc(x) for x >= 0. It is held constant past 1e17, before its polynomials overflow:
/// there its logarithm is below an ulp of x^2.
#[inline(always)]
fn erfc_scaled<S: Simd>(x: V<S>) -> V<S> {
    rational(at_most(x, 1e17), fitted::ERFC_SCALED)
}

/// The normal probability above z >= 0.
#[inline(always)]
fn upper_tail<S: Simd>(z: V<S>) -> V<S> {
    erfc_scaled(z * FRAC_1_SQRT_2) * 0.5 * gaussian(z, 0.5)
}

#[inline(always)]
pub fn erf<S: Simd>(x: V<S>) -> V<S> {
    let size = x.abs();
    branch!(
        size.simd_lt(1.0),
        x * polynomial(x * x, fitted::ERF),
        (erfc(at_most(size, 6.0)) - 1.0).copysign(x),
    )
}

/// 1 - erf(x).
#[inline(always)]
pub fn erfc<S: Simd>(x: V<S>) -> V<S> {
    let tail = erfc_scaled(x.abs()) * gaussian(x.abs(), 1.0);
    x.simd_lt(0.0).select(-tail + 2.0, tail)
}

#[inline(always)]
pub fn normal_cdf<S: Simd>(x: V<S>) -> V<S> {
    let tail = upper_tail(x.abs());
    x.simd_gt(0.0).select(-tail + 1.0, tail)
}

/// ln of [`normal_cdf`], with relative accuracy in both tails.
#[inline(always)]
pub fn ln_normal_cdf<S: Simd>(x: V<S>) -> V<S> {
    let scaled = erfc_scaled(x.abs() * FRAC_1_SQRT_2) * 0.5;
    branch!(
        x.simd_gt(0.0),
        ln1p(-scaled * gaussian(x.abs(), 0.5)),
        (x * -0.5).mul_add(x, ln(scaled)),
    )
}

/// The inverse of [`normal_cdf`]: infinite at 0 and 1, and NaN beyond them.
#[inline(always)]
pub fn normal_quantile<S: Simd>(p: V<S>) -> V<S> {
    // In this variable one fit covers all but 6e-5 of the mass, so random lanes seldom part ways.
    let w = -ln(p * 4.0 * (-p + 1.0));
    let offset = p - 0.5;
    branch!(w.simd_lt(9.0), offset * rational(w, fitted::QUANTILE_BODY), {
        let size = rational(w.sqrt() - 3.0, fitted::QUANTILE_TAIL);
        w.is_finite().select(size, w).copysign(offset)
    })
}
