//! The log-gamma function, and what is left of it after Stirling's leading terms.

use super::{LN_SQRT_TAU, at_most, fitted, rational};
use crate::numerics::elementary::ln;
use crate::numerics::simd::*;

/// Stirling's series is good to rounding error from here on.
pub const STIRLING_FROM: f64 = 10.0;

/// B_2k / (2k (2k - 1)), the coefficient of x^(1 - 2k) in Stirling's series, from k = 1.
pub const STIRLING: [f64; 9] = [
    1.0 / 12.0,
    -1.0 / 360.0,
    1.0 / 1260.0,
    -1.0 / 1680.0,
    1.0 / 1188.0,
    -691.0 / 360360.0,
    1.0 / 156.0,
    -3617.0 / 122400.0,
    43867.0 / 244188.0,
];

/// ln Gamma(x) - (x - 1/2) ln x + x, for large x.
#[inline(always)]
fn stirling_series<S: Simd>(x: V<S>) -> V<S> {
    let inverse = splat(x, 1.0) / x;
    polynomial(inverse * inverse, &STIRLING[..7]).mul_add(inverse, LN_SQRT_TAU)
}

/// ln Gamma(1 + x) for x from 0 to 9, with relative accuracy at both zeros.
#[inline(always)]
pub fn ln_factorial_small<S: Simd>(x: V<S>) -> V<S> {
    x * (x - 1.0) * rational(x, fitted::LN_GAMMA)
}

/// ln Gamma(1 + x) for x >= 0, without rounding 1 + x where that would matter.
#[inline(always)]
pub fn ln_factorial<S: Simd>(x: V<S>) -> V<S> {
    branch!(
        x.simd_lt(STIRLING_FROM - 1.0),
        ln_factorial_small(x),
        (x + 0.5).mul_add(ln(x) - 1.0, stirling_series(x) + 0.5),
    )
}

/// ln Gamma(x) below [`STIRLING_FROM`], given ln x.
#[inline(always)]
fn ln_gamma_small<S: Simd>(x: V<S>, log: V<S>) -> V<S> {
    let below_one = x.simd_lt(1.0);
    ln_factorial_small(below_one.select(x, x - 1.0)) - below_one.select(log, splat(x, 0.0))
}

/// ln |Gamma(x)|.
#[inline(always)]
pub fn ln_gamma<S: Simd>(x: V<S>) -> V<S> {
    let log = ln(x);
    let value = branch!(
        x.simd_lt(STIRLING_FROM),
        ln_gamma_small(x, log),
        (x - 0.5).mul_add(log - 1.0, stirling_series(x) - 0.5),
    );
    branch!(x.simd_le(0.0), lanewise(x, libm::lgamma), value)
}

/// ln Gamma(x) - (x ln x - x) for x >= 0, which tends to ln sqrt(2 pi / x). Around its zero, near
/// x = 6.4, the error is absolute.
#[inline(always)]
pub fn stirling_rest<S: Simd>(x: V<S>) -> V<S> {
    let log = ln(x);
    branch!(
        x.simd_lt(STIRLING_FROM),
        // The limit keeps x ln x from being 0 times infinity.
        x.mul_add(at_most(-log, f64::MAX) + 1.0, ln_gamma_small(x, log)),
        log.mul_add(-0.5, stirling_series(x)),
    )
}
