//! Elementary functions on vectors, good to a few ulps over the whole range of doubles.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, FRAC_PI_4, LOG2_E, PI};

use super::simd::*;

/// Adding this rounds to an integer, and leaves that integer in the low bits.
const ROUNDER: f64 = 6755399441055744.0;
/// ln 2 in two parts. The first has trailing zeros, so that its small multiples are exact.
const LN_2: [f64; 2] = [0.6931471803691238, 1.9082149292705877e-10];

/// Taylor coefficients `sign^k / (first + stride k)!`.
const fn taylor<const N: usize>(first: usize, stride: usize, sign: f64) -> [f64; N] {
    let mut coefficients = [0.0; N];
    let (mut k, mut order, mut factorial, mut signed) = (0, 0, 1.0, 1.0);
    while k < N {
        while order < first + stride * k {
            order += 1;
            factorial *= order as f64;
        }
        coefficients[k] = signed / factorial;
        signed *= sign;
        k += 1;
    }
    coefficients
}

#[inline(always)]
fn to_bits<S: Simd>(x: V<S>) -> u64x8<S> {
    x.bitcast()
}

#[inline(always)]
fn from_bits<S: Simd>(bits: u64x8<S>) -> V<S> {
    bits.bitcast()
}

/// The whole number nearest to x, in the low bits of each word, and what is left of x.
#[inline(always)]
pub fn nearest_whole<S: Simd>(x: V<S>) -> ([u64; LANES], V<S>) {
    let rounded = x + ROUNDER;
    (to_bits(rounded).to_array(), x - (rounded - ROUNDER))
}

/// 2^k, from `ROUNDER + k`, for k from -1022 to 1023.
#[inline(always)]
fn power_of_two<S: Simd>(rounded: V<S>) -> V<S> {
    from_bits((to_bits(rounded) + 1023) << 52)
}

/// Splits x into k ln 2 + r with |r| <= ln(2) / 2, and returns `ROUNDER + k` and r.
#[inline(always)]
fn reduce<S: Simd>(x: V<S>) -> (V<S>, V<S>) {
    let rounded = x.mul_add(LOG2_E, ROUNDER);
    let k = rounded - ROUNDER;
    (rounded, k.mul_add(-LN_2[1], k.mul_add(-LN_2[0], x)))
}

/// e^r - 1 for |r| <= ln(2) / 2. Even and odd terms run side by side, to halve the latency.
#[inline(always)]
fn expm1_reduced<S: Simd>(r: V<S>) -> V<S> {
    let square = r * r;
    let even = polynomial(square, &const { taylor::<6>(2, 2, 1.0) });
    let odd = polynomial(square, &const { taylor::<6>(3, 2, 1.0) });
    odd.mul_add(r, even).mul_add(square, r)
}

#[inline(always)]
pub fn exp<S: Simd>(x: V<S>) -> V<S> {
    let ordinary = x.abs().simd_lt(708.0).all_true();
    let x = if ordinary { x } else { x.is_nan().select(x, x.clamp(-746.0, 710.0)) };
    let (rounded, r) = reduce(x);
    let growth = expm1_reduced(r);
    if ordinary {
        let scale = power_of_two(rounded);
        return growth.mul_add(scale, scale);
    }
    // 2^k is applied in two halves, since it may overflow or be subnormal.
    let half = (rounded - ROUNDER).mul_add(0.5, ROUNDER);
    (growth + 1.0) * power_of_two(half) * power_of_two(rounded - half + ROUNDER)
}

/// e^x to a relative 4e-13, for x below 709: a cheaper exponential for quadrature weights.
/// Below -700 it returns e^-700, which keeps sums free of subnormal numbers.
#[inline(always)]
pub fn exp_weight<S: Simd>(x: V<S>) -> V<S> {
    let x = x.max(-700.0);
    let rounded = x.mul_add(LOG2_E, ROUNDER);
    let r = (rounded - ROUNDER).mul_add(-std::f64::consts::LN_2, x);
    let square = r * r;
    let even = polynomial(square, &const { taylor::<6>(0, 2, 1.0) });
    let odd = polynomial(square, &const { taylor::<5>(1, 2, 1.0) });
    from_bits(to_bits(odd.mul_add(r, even)) + (to_bits(rounded) << 52))
}

#[inline(always)]
pub fn expm1<S: Simd>(x: V<S>) -> V<S> {
    let (rounded, r) = reduce(x.clamp(-50.0, 700.0));
    let scale = power_of_two(rounded);
    let value = expm1_reduced(r).mul_add(scale, scale - 1.0);
    let ordinary = x.simd_lt(700.0);
    if ordinary.all_true() { value } else { ordinary.select(value, exp(x)) }
}

/// The logarithm of a positive normal number, plus `shift` times ln 2.
#[inline(always)]
fn ln_normal<S: Simd>(x: V<S>, shift: V<S>) -> V<S> {
    const ATANH: [f64; 10] = {
        let (mut coefficients, mut k) = ([0.0; 10], 0);
        while k < 10 {
            coefficients[k] = 2.0 / (2 * k + 3) as f64;
            k += 1;
        }
        coefficients
    };
    // x = 2^k (1 + f), with 1 + f between 1 / sqrt 2 and sqrt 2.
    let bits = to_bits(x) + (1f64.to_bits() - FRAC_1_SQRT_2.to_bits());
    let k = from_bits((bits >> 52) + ROUNDER.to_bits()) - (ROUNDER + 1023.0) + shift;
    let f = from_bits((bits & ((1 << 52) - 1)) + FRAC_1_SQRT_2.to_bits()) - 1.0;
    // ln(1 + f) = 2 atanh(s), and 2 s = f - s f.
    let s = f / (f + 2.0);
    let square = s * s;
    let log = s.mul_add(polynomial(square, &ATANH).mul_sub(square, f), f);
    k.mul_add(LN_2[0], k.mul_add(LN_2[1], log))
}

#[inline(always)]
pub fn ln<S: Simd>(x: V<S>) -> V<S> {
    let zero = splat(x, 0.0);
    if (x.simd_ge(f64::MIN_POSITIVE) & x.simd_le(f64::MAX)).all_true() {
        return ln_normal(x, zero);
    }
    let tiny = x.simd_lt(f64::MIN_POSITIVE);
    let scaled = tiny.select(x * (1u64 << 60) as f64, x);
    let log = ln_normal(scaled, tiny.select(splat(x, -60.0), zero));
    let outside = x.simd_eq(0.0).select(splat(x, f64::NEG_INFINITY), splat(x, f64::NAN));
    x.simd_gt(0.0).select(x.simd_le(f64::MAX).select(log, x), outside)
}

#[inline(always)]
pub fn ln1p<S: Simd>(x: V<S>) -> V<S> {
    let sum = x + 1.0;
    // What rounding 1 + x lost comes back to first order.
    let lost = (x - (sum - 1.0)) / sum;
    ln(sum) + lost.is_finite().select(lost, splat(x, 0.0))
}

/// The logistic function, 1 / (1 + e^-x).
#[inline(always)]
pub fn expit<S: Simd>(x: V<S>) -> V<S> {
    let small = exp(-x.abs());
    x.simd_lt(0.0).select(small, splat(x, 1.0)) / (small + 1.0)
}

/// ln(1 + e^x).
#[inline(always)]
pub fn softplus<S: Simd>(x: V<S>) -> V<S> {
    x.simd_gt(0.0).select(x, splat(x, 0.0)) + ln1p(exp(-x.abs()))
}

#[inline(always)]
pub fn tanh<S: Simd>(x: V<S>) -> V<S> {
    let drop = expm1(x.abs() * -2.0);
    (drop / (drop + 2.0)).copysign(x)
}

#[inline(always)]
pub fn sin_cos<S: Simd>(x: V<S>) -> (V<S>, V<S>) {
    /// pi / 2 in three parts. The first two have 33 bits, so multiples below 2^20 are exact.
    const QUARTER_TURN: [f64; 3] =
        [1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21];
    let is_small = x.abs().simd_lt(1e6).all_true();
    if !is_small && !x.abs().simd_lt(1e14).all_true() {
        return (lanewise(x, f64::sin), lanewise(x, f64::cos));
    }
    let rounded = x.mul_add(FRAC_2_PI, ROUNDER);
    let k = rounded - ROUNDER;
    let mut r = x;
    if is_small {
        r = k.mul_add(-QUARTER_TURN[1], k.mul_add(-QUARTER_TURN[0], r));
    } else {
        // A larger multiple is split into pieces of 20 bits.
        let upper = (k + ROUNDER * 2f64.powi(40)) - ROUNDER * 2f64.powi(40);
        let middle = ((k - upper) + ROUNDER * 2f64.powi(20)) - ROUNDER * 2f64.powi(20);
        for part in [QUARTER_TURN[0], QUARTER_TURN[1]] {
            r = (k - upper - middle).mul_add(-part, middle.mul_add(-part, upper.mul_add(-part, r)));
        }
    }
    r = k.mul_add(-QUARTER_TURN[2], r);
    let square = r * r;
    let sin = r * polynomial(square, &const { taylor::<9>(1, 2, -1.0) });
    let cos = polynomial(square, &const { taylor::<9>(0, 2, -1.0) });
    let quadrant = to_bits(rounded);
    let even = (quadrant & 1).simd_eq(0);
    (
        from_bits(to_bits(even.select(sin, cos)) ^ ((quadrant & 2) << 62)),
        from_bits(to_bits(even.select(cos, sin)) ^ (((quadrant + 1) & 2) << 62)),
    )
}

/// The angle of the point (x, y).
#[inline(always)]
pub fn atan2<S: Simd>(y: V<S>, x: V<S>) -> V<S> {
    const ATAN: [f64; 12] = {
        let (mut coefficients, mut k) = ([0.0; 12], 0);
        while k < 12 {
            coefficients[k] = if k % 2 == 0 { 1.0 } else { -1.0 } / (2 * k + 1) as f64;
            k += 1;
        }
        coefficients
    };
    /// atan(0.4).
    const MIDDLE: f64 = 0.3805063771123649;
    let size = x.abs() + y.abs();
    if !(size.simd_gt(1e-290) & size.simd_lt(1e290)).all_true() {
        return V::from_fn(x.simd, |lane| y[lane].atan2(x[lane]));
    }
    // In the first octant, turn back by the angle whose tangent is 0, 0.4 or 1, which leaves a tangent
    // of at most 0.21.
    let (small, large) = (x.abs().min(y.abs()), x.abs().max(y.abs()));
    let (is_low, is_high) = (small.simd_lt(large * 0.2), small.simd_gt(large * 0.66));
    let tangent = is_high.select(splat(x, 1.0), is_low.select(splat(x, 0.0), splat(x, 0.4)));
    let turn = is_high.select(splat(x, FRAC_PI_4), is_low.select(splat(x, 0.0), splat(x, MIDDLE)));
    let rest = (-tangent).mul_add(large, small) / tangent.mul_add(small, large);
    let angle = rest.mul_add(polynomial(rest * rest, &ATAN), turn);
    let angle = y.abs().simd_gt(x.abs()).select(-angle + FRAC_PI_2, angle);
    x.simd_lt(0.0).select(-angle + PI, angle).copysign(y)
}

/// Replaces each value v by e^(v - shift).
pub fn exp_shifted(values: &mut [f64], shift: f64) {
    crate::vectorized!(simd => map(simd, values, #[inline(always)] |x| exp(x - shift)));
}

/// Replaces each value by its logarithm.
pub fn ln_each(values: &mut [f64]) {
    crate::vectorized!(simd => map(simd, values, #[inline(always)] |x| ln(x)));
}

/// The largest value, ignoring NaN. Minus infinity if there is none.
pub fn largest(values: &[f64]) -> f64 {
    let higher = |top: f64, value: f64| if value > top { value } else { top };
    // Separate lanes keep the comparisons from waiting for each other.
    let (chunks, rest) = values.as_chunks::<4>();
    let mut tops = [f64::NEG_INFINITY; 4];
    chunks.iter().for_each(|chunk| tops = std::array::from_fn(|k| higher(tops[k], chunk[k])));
    tops.iter().chain(rest).copied().fold(f64::NEG_INFINITY, higher)
}

/// ln of the sum of e^v.
pub fn log_sum_exp(values: &[f64]) -> f64 {
    let top = largest(values);
    if !top.is_finite() {
        return top;
    }
    let sum = crate::vectorized!(simd => {
        let mut sum = V::splat(simd, 0.0);
        for chunk in values.chunks(LANES) {
            sum += exp(load(simd, chunk, f64::NEG_INFINITY) - top);
        }
        sum.reduce_sum()
    });
    top + sum.ln()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vectorized;

    /// Every magnitude of either sign, a fine grid near zero, and the special values.
    fn arguments() -> Vec<f64> {
        let magnitudes = (-3230..3080).map(|k| 10f64.powf(f64::from(k) / 10.0));
        let grid = (0..8000).map(|k| f64::from(k) * 0.0937);
        let special = [f64::INFINITY, f64::NAN, 1.0, 709.7];
        magnitudes.chain(grid).chain(special).flat_map(|x| [x, -x]).collect()
    }

    macro_rules! agrees {
        ($name:ident, $x:ident => $kernel:expr, $reference:expr) => {
            #[test]
            fn $name() {
                let mut values = arguments();
                vectorized!(simd => map(simd, &mut values, #[inline(always)] |$x| $kernel));
                for ($x, value) in arguments().into_iter().zip(values) {
                    let expected: f64 = $reference;
                    let close = (value - expected).abs() <= 1e-15 * expected.abs() + 1e-308;
                    let same = value == expected || (value.is_nan() && expected.is_nan());
                    assert!(close || same, "at {:e}: {value:e}, not {expected:e}", $x);
                }
            }
        };
    }

    agrees!(exp_matches_libm, x => exp(x), x.exp());
    agrees!(expm1_matches_libm, x => expm1(x), x.exp_m1());
    agrees!(ln_matches_libm, x => ln(x), x.ln());
    agrees!(ln1p_matches_libm, x => ln1p(x), x.ln_1p());
    agrees!(tanh_matches_libm, x => tanh(x), x.tanh());
    agrees!(sin_matches_libm, x => sin_cos(x).0, x.sin());
    agrees!(cos_matches_libm, x => sin_cos(x).1, x.cos());
    agrees!(atan2_matches_libm, x => atan2(x, -x * 0.01 + 3.0), x.atan2(-x * 0.01 + 3.0));
    agrees!(expit_matches_libm, x => expit(x), 1.0 / (1.0 + (-x).exp()));

    #[test]
    fn exp_weight_meets_its_bound() {
        let grid: Vec<f64> = (-70000..70000).map(|k| f64::from(k) / 100.0).collect();
        let mut values = grid.clone();
        vectorized!(simd => map(simd, &mut values, #[inline(always)] |x| exp_weight(x)));
        for (x, value) in grid.into_iter().zip(values) {
            assert!((value / x.exp() - 1.0).abs() < 4e-13, "at {x}");
        }
    }
}
