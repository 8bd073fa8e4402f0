//! The modified Bessel function of order zero, from fits in x^2 and in 1 / x.

use super::{at_most, fitted, rational};
use crate::numerics::elementary::ln;
use crate::numerics::simd::*;

/// Where the two fits meet.
const JOIN: f64 = 12.0;

/// ln I_0(x), and ln I_0(x) - x.
#[inline(always)]
pub fn logs<S: Simd>(x: V<S>) -> (V<S>, V<S>) {
    let (near, square) = (x.simd_lt(JOIN), x * x);
    // Both sides share one logarithm: of I_0 near zero, and of x far from it.
    let growth = branch!(near, square * polynomial(square, fitted::I0_NEAR), x);
    let sum = growth + 1.0;
    let log = ln(near.select(sum, x));
    // What rounding the sum lost matters only while the logarithm is small.
    let whole = growth.simd_lt(1.0).select(log + (growth - (sum - 1.0)), log);
    if near.all_true() {
        return (whole, whole - x);
    }
    let scaled = log.mul_add(-0.5, polynomial(splat(x, 1.0) / x, fitted::LN_I0_FAR));
    (near.select(whole, x - at_most(-scaled, f64::MAX)), near.select(whole - x, scaled))
}

/// I_1 / I_0, the same over x, and one less the same.
#[inline(always)]
pub fn ratios<S: Simd>(x: V<S>) -> [V<S>; 3] {
    let (near, inverse) = (x.simd_lt(JOIN), splat(x, 1.0) / x);
    let fit = branch!(
        near,
        rational(x * x, fitted::RATIO0_NEAR),
        inverse * rational(inverse, fitted::RATIO0_FAR),
    );
    let (small, large) = (x * fit, -fit + 1.0);
    [near.select(small, large), near.select(fit, large * inverse), near.select(-small + 1.0, fit)]
}
