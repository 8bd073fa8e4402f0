//! The modified Bessel function of the first kind at a fixed order.

use std::f64::consts::LN_2;

use super::debye::{self, Point, Series};
use super::gamma::ln_factorial;
use super::{LN_SQRT_TAU, bessel_zero, unscale};
use crate::numerics::elementary::{ln, ln1p};
use crate::numerics::simd::*;

/// Below this argument [`ln_power_series`] holds for every order.
pub const SERIES_BELOW: f64 = 4.0;

/// ln of the sum of (x^2 / 4)^k / (k! (order + 1)_k).
#[inline(always)]
pub fn ln_power_series<S: Simd>(order: V<S>, x: V<S>) -> V<S> {
    // Horner's rule, with the sum held as a fraction so that there is one division. Each step is
    // scaled by 1 / (order + 1), or the denominator would overflow at large orders.
    let scale = splat(x, 1.0) / (order + 1.0);
    let first = x * x * 0.25 * scale;
    let (mut numerator, mut denominator) = (splat(x, 1.0), splat(x, 1.0));
    for k in (2..16).rev() {
        let k = f64::from(k);
        denominator *= scale.mul_add(k * (k - 1.0), k);
        numerator = numerator.mul_add(first, denominator);
    }
    ln1p(first * numerator / denominator)
}

/// order ln(x / 2), which is zero at order zero for any x.
#[inline(always)]
pub fn ln_leading_power<S: Simd>(order: V<S>, x: V<S>) -> V<S> {
    order.simd_eq(0.0).select(order, order * (ln(x) - LN_2))
}

/// A series of Debye's at one order, as a polynomial in p.
#[derive(Clone, Debug)]
struct Collapsed {
    coefficients: [f64; 3 * debye::TERMS + 3],
    len: usize,
}

impl Collapsed {
    fn new(series: &Series, terms: usize, order: f64) -> Self {
        let mut coefficients = [0.0; _];
        let (mut weight, inverse) = (1.0, 1.0 / order);
        for (k, row) in series[..terms].iter().enumerate() {
            for (j, coefficient) in row[..=k].iter().enumerate() {
                coefficients[k + 2 * j] += weight * coefficient;
            }
            weight *= inverse;
        }
        Self { coefficients, len: (3 * terms - 2).next_multiple_of(4) }
    }

    /// Replaces f(p) by (f(1) - f(p)) / (1 - p), and returns f(1).
    fn deflate(&mut self) -> f64 {
        let coefficients = self.coefficients[..self.len].iter_mut();
        coefficients.rfold(0.0, |sum, coefficient| sum + std::mem::replace(coefficient, sum))
    }

    /// Four interleaved Horner sums, since one of this length would be bound by latency.
    #[inline(always)]
    fn at<S: Simd>(&self, p: V<S>) -> V<S> {
        let square = p * p;
        let (fourth, mut sums) = (square * square, [splat(p, 0.0); 4]);
        for group in self.coefficients[..self.len].as_chunks::<4>().0.iter().rev() {
            sums = [
                sums[0].mul_add(fourth, group[0]),
                sums[1].mul_add(fourth, group[1]),
                sums[2].mul_add(fourth, group[2]),
                sums[3].mul_add(fourth, group[3]),
            ];
        }
        sums[3].mul_add(p, sums[2]).mul_add(square, sums[1].mul_add(p, sums[0]))
    }
}

/// The function I of one order, for arguments from zero to infinity. Negative ones give NaN.
#[derive(Clone, Debug)]
pub struct Bessel {
    order: f64,
    /// How far above the order Debye's expansion is taken.
    steps: u32,
    /// G(p).
    slope: Collapsed,
    /// (L(1) - L(p)) / (1 - p), which keeps relative accuracy as x goes to zero.
    correction_chord: Collapsed,
    /// L(1).
    correction_at_one: f64,
    /// ln Gamma(order + 1).
    ln_factorial: f64,
}

#[inline(always)]
fn checked<S: Simd>(x: V<S>) -> V<S> {
    x.simd_lt(0.0).select(splat(x, f64::NAN), x)
}

impl Bessel {
    /// Prepares an order. If it is negative or not finite, every value is NaN.
    pub fn new(order: f64) -> Self {
        let order = if order >= 0.0 && order.is_finite() { order } else { f64::NAN };
        let (steps, terms) = debye::plan(order);
        let raised = order + f64::from(steps);
        let mut correction_chord = Collapsed::new(&debye::CORRECTION, terms, raised);
        Self {
            order,
            steps,
            slope: Collapsed::new(&debye::SLOPE, terms, raised),
            correction_at_one: correction_chord.deflate(),
            correction_chord,
            ln_factorial: crate::vectorized!(simd => ln_factorial(V::splat(simd, order))[0]),
        }
    }

    /// ln I(x).
    #[inline(always)]
    pub fn ln_i<S: Simd>(&self, x: V<S>) -> V<S> {
        self.logs(checked(x)).0
    }

    /// ln I(x) - x.
    #[inline(always)]
    pub fn ln_i_scaled<S: Simd>(&self, x: V<S>) -> V<S> {
        self.logs(checked(x)).1
    }

    /// ln(Gamma(order + 1) (x / 2)^-order I(x)), which is x^2 / (4 order + 4) near zero.
    #[inline(always)]
    pub fn ln_i_normalized<S: Simd>(&self, x: V<S>) -> V<S> {
        let x = checked(x);
        if self.order == 0.0 {
            return bessel_zero::logs(x).0;
        }
        let value = if self.steps > 0 {
            branch!(x.simd_lt(SERIES_BELOW), ln_power_series(splat(x, self.order), x), {
                let point = self.point(x);
                let power = ln(point.r * 0.5) * self.order;
                self.ln_reduced(point) - power + self.ln_factorial + x
            })
        } else {
            // The expansion less its value at zero. Every term is a multiple of r - order.
            let Point { m, inverse, p, s, .. } = self.point(x);
            let rise = x * s / (p + 1.0);
            let relative = rise * (1.0 / self.order);
            let correction = rise * inverse * self.correction_chord.at(p);
            rise - m * ln1p(relative * 0.5) - ln1p(relative).mul_add(0.5, correction)
        };
        x.is_infinite().select(x + self.order, value)
    }

    /// I_(order + 1)(x) / I_order(x).
    #[inline(always)]
    pub fn ratio<S: Simd>(&self, x: V<S>) -> V<S> {
        self.ratios(checked(x))[0]
    }

    /// [`ratio`](Self::ratio) over x, which is 1 / (2 order + 2) at zero.
    #[inline(always)]
    pub fn ratio_over_x<S: Simd>(&self, x: V<S>) -> V<S> {
        self.ratios(checked(x))[1]
    }

    /// One less [`ratio`](Self::ratio), with relative accuracy at large x.
    #[inline(always)]
    pub fn ratio_complement<S: Simd>(&self, x: V<S>) -> V<S> {
        self.ratios(checked(x))[2]
    }

    #[inline(always)]
    fn point<S: Simd>(&self, x: V<S>) -> Point<S> {
        Point::new(splat(x, self.order + f64::from(self.steps)), x)
    }

    /// L(p).
    #[inline(always)]
    fn correction<S: Simd>(&self, p: V<S>) -> V<S> {
        (p - 1.0).mul_add(self.correction_chord.at(p), self.correction_at_one)
    }

    #[inline(always)]
    fn ln_reduced<S: Simd>(&self, point: Point<S>) -> V<S> {
        point.ln_reduced(self.slope.at(point.p), self.correction(point.p), self.steps)
    }

    /// The three forms of the ratio. Inlining drops the two that a caller ignores.
    #[inline(always)]
    fn ratios<S: Simd>(&self, x: V<S>) -> [V<S>; 3] {
        if self.order == 0.0 {
            return bessel_zero::ratios(x);
        }
        let point = self.point(x);
        point.ratios(self.slope.at(point.p), self.steps)
    }

    /// ln I(x), and ln I(x) - x.
    #[inline(always)]
    fn logs<S: Simd>(&self, x: V<S>) -> (V<S>, V<S>) {
        if self.order == 0.0 {
            return bessel_zero::logs(x);
        }
        // At large orders the series only guards the division by x.
        let near = x.simd_lt(if self.steps > 0 { SERIES_BELOW } else { 1e-100 });
        let order = splat(x, self.order);
        let value = branch!(
            near,
            ln_power_series(order, x) + (ln_leading_power(order, x) - self.ln_factorial),
            self.ln_scaled_far(x),
        );
        (near.select(value, unscale(value, x)), near.select(value - x, value))
    }

    #[inline(always)]
    fn ln_scaled_far<S: Simd>(&self, x: V<S>) -> V<S> {
        let point = self.point(x);
        if self.steps > 0 {
            return ln(point.s).mul_add(self.order, self.ln_reduced(point));
        }
        // (1 + p) / s = 1 + (m + r - x) / x, and the one would swamp the rest at large x.
        let gap = point.gap();
        let exponent = gap - point.m * ln1p((point.m + gap) / x);
        exponent + ln(point.r).mul_add(-0.5, self.correction(point.p) - LN_SQRT_TAU)
    }
}
