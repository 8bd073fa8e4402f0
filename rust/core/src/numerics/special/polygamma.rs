//! Derivatives of the log-gamma function.

use std::f64::consts::PI;

use super::fitted::{DIGAMMA, DIGAMMA_ZERO};
use super::gamma::{STIRLING, STIRLING_FROM, stirling_rest};
use super::rational;
use crate::numerics::elementary::ln;
use crate::numerics::simd::*;

/// Factorials overflow past this order, and the result is then NaN.
const MAX_ORDER: u32 = 170;

#[inline(always)]
fn power<S: Simd>(x: V<S>, exponent: u32) -> V<S> {
    let mut product = if exponent == 0 { splat(x, 1.0) } else { x };
    for _ in 1..exponent {
        product *= x;
    }
    product
}

/// (-1)^n (n - 1)!, the factor that turns the sum of (x + j)^-n into derivative n of ln Gamma.
#[inline(always)]
fn signed_factorial(n: u32) -> f64 {
    (1..n).fold(-1.0, |product, k| product * -f64::from(k))
}

/// The sum of (x + j)^-n over j >= 0 less the integral of t^-n from x, for x >= n + 9, by Euler
/// and Maclaurin's formula.
#[inline(always)]
fn excess<S: Simd>(n: u32, inverse: V<S>) -> V<S> {
    let (mut coefficients, mut binomial) = (STIRLING, f64::from(n));
    for (k, coefficient) in coefficients.iter_mut().enumerate() {
        *coefficient *= binomial;
        let j = (2 * k + 1) as f64;
        binomial *= (f64::from(n) + j) * (f64::from(n) + j + 1.0) * (1.0 / (j * (j + 1.0)));
    }
    polynomial(inverse * inverse, &coefficients).mul_add(inverse, 0.5) * power(inverse, n)
}

/// Steps each lane up to a point y where [`excess`] holds. Returns 1 / y, and the sum of
/// (x + j)^-n over j >= 0 less the integral of t^-n from y. Needs x >= 0 or NaN.
#[inline(always)]
fn climb<S: Simd>(n: u32, x: V<S>) -> (V<S>, V<S>) {
    let (one, mut y, mut sum) = (splat(x, 1.0), x, splat(x, 0.0));
    loop {
        let inverse = one / y;
        let low = y.simd_lt(STIRLING_FROM - 1.0 + f64::from(n));
        if !low.any_true() {
            return (inverse, sum + excess(n, inverse));
        }
        sum = low.select(sum + power(inverse, n), sum);
        y = low.select(y + 1.0, y);
    }
}

/// Derivative number `order` of [`stirling_rest`], for x >= 0 and orders up to 170:
/// digamma(x) - ln x, then trigamma(x) - 1 / x, and so on.
#[inline(always)]
pub fn stirling_rest_derivative<S: Simd>(order: u32, x: V<S>) -> V<S> {
    if order == 0 {
        return stirling_rest(x);
    } else if order > MAX_ORDER {
        return splat(x, f64::NAN);
    }
    let x = x.simd_lt(0.0).select(splat(x, f64::NAN), x.abs());
    let (far, sum) = climb(order, x);
    let near = splat(x, 1.0) / x;
    // The integral of t^-order over the steps taken. The sum exceeds it even when both overflow.
    let integral = branch!(
        near.simd_gt(far) & sum.is_finite(),
        match order {
            1 => ln(near / far).min(710.0),
            _ => (power(near, order - 1) - power(far, order - 1)) / f64::from(order - 1),
        },
        splat(x, 0.0),
    );
    (sum - integral) * signed_factorial(order)
}

#[inline(always)]
fn digamma_small<S: Simd>(x: V<S>) -> V<S> {
    // Below one, digamma(x) = digamma(1 + x) - 1 / x.
    let below_one = x.simd_lt(1.0);
    let offset = below_one.select(x, x - 1.0);
    let value = (offset - (DIGAMMA_ZERO[0] - 1.0) - DIGAMMA_ZERO[1]) * rational(offset, DIGAMMA);
    branch!(below_one, value - splat(x, 1.0) / x, value)
}

/// Derivative number `order` of pi cot(pi x), which is a polynomial in the cotangent.
fn cotangent_derivative(order: u32, x: f64) -> f64 {
    let offset = x - x.round();
    if offset == 0.0 {
        // The two sides of a pole agree in sign only at odd orders.
        return if order % 2 == 1 { f64::NEG_INFINITY } else { f64::NAN };
    }
    let cotangent = match offset.abs() < 0.25 {
        true => 1.0 / (PI * offset).tan(),
        false => (PI * (0.5f64.copysign(offset) - offset)).tan(),
    };
    let mut coefficients = vec![0.0, PI];
    for _ in 0..order {
        let mut next = vec![0.0; coefficients.len() + 1];
        for (k, coefficient) in coefficients.iter().enumerate().skip(1) {
            let term = -PI * k as f64 * coefficient;
            next[k - 1] += term;
            next[k + 1] += term;
        }
        coefficients = next;
    }
    coefficients.into_iter().rev().reduce(|sum, term| sum * cotangent + term).unwrap_or(0.0)
}

/// Derivative number `order` of digamma, for orders up to 169. At zero it is the limit from above.
#[inline(always)]
pub fn polygamma<S: Simd>(order: u32, x: V<S>) -> V<S> {
    if order >= MAX_ORDER {
        return splat(x, f64::NAN);
    }
    let negative = x.simd_lt(0.0);
    let y = negative.select(-x + 1.0, x.abs());
    let value = if order == 0 {
        branch!(y.simd_lt(STIRLING_FROM), digamma_small(y), ln(y) - excess(1, splat(x, 1.0) / y))
    } else {
        let (far, sum) = climb(order + 1, y);
        power(far, order).mul_add(1.0 / f64::from(order), sum) * signed_factorial(order + 1)
    };
    let sign = if order % 2 == 1 { -1.0 } else { 1.0 };
    branch!(negative, value * sign - lanewise(x, |x| cotangent_derivative(order, x)), value)
}
