//! The modified Bessel function of order zero, from fits in x^2 and in 1 / x.

use super::{fitted, rational, unscale};
use crate::numerics::elementary::ln;
use crate::numerics::simd::*;

/// Where the far fits start, and where the near ones end.
const OVERLAP: (f64, f64) = (12.0, 20.0);

/// The lanes that take the near fit. Thanks to the overlap, one fit serves most vectors.
#[inline(always)]
fn is_near<S: Simd>(x: V<S>) -> mask64x8<S> {
    x.simd_lt(if x.simd_lt(OVERLAP.0).any_true() { OVERLAP.1 } else { OVERLAP.0 })
}

/// ln I_0(x), and ln I_0(x) - x.
#[inline(always)]
pub fn logs<S: Simd>(x: V<S>) -> (V<S>, V<S>) {
    let (near, square) = (is_near(x), x * x);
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
    let near = is_near(x);
    let mut found = [x; 3];
    if near.any_true() {
        let fit = rational(x * x, fitted::RATIO0_NEAR);
        found = [x * fit, fit, -(x * fit) + 1.0];
    }
    if !near.all_true() {
        let inverse = splat(x, 1.0) / x;
        let fit = inverse * rational(inverse, fitted::RATIO0_FAR);
        let far = [-fit + 1.0, (-fit + 1.0) * inverse, fit];
        for k in 0..3 {
            found[k] = near.select(found[k], far[k]);
        }
    }
    found
}
