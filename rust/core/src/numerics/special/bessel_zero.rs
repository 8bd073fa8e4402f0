//! The modified Bessel function of order zero, from fits in x^2 and in 1 / x.

use super::{fitted, rational, unscale};
use crate::numerics::elementary::ln;
use crate::numerics::simd::*;

/// Where the two fits meet.
const JOIN: f64 = 12.0;

/// ln I_0(x), and ln I_0(x) - x.
#[inline(always)]
pub fn logs<S: Simd>(x: V<S>) -> (V<S>, V<S>) {
    let (near, square) = (x.simd_lt(JOIN), x * x);
    let fit = branch!(
        near,
        square * rational(square, fitted::LN_I0_NEAR),
        ln(x).mul_add(-0.5, polynomial(splat(x, 1.0) / x, fitted::LN_I0_FAR)),
    );
    (near.select(fit, unscale(fit, x)), near.select(fit - x, fit))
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
