//! Debye's expansion of the modified Bessel function, and the recurrence down to lower orders.
//!
//! At order m, with r = sqrt(m^2 + x^2), p = m / r and s = x / r, uniformly in x,
//!
//! ```text
//! ln I_m(x)     = r + m ln(s / (1 + p)) - ln sqrt(2 pi r) + L(p),
//! I_(m+1) / I_m = s (1 / (1 + p) - G(p) / r),        G = 1/2 + p L'.
//! ```
//!
//! Bessel's equation becomes G = 1/2 + p (p ((1 - p^2) G)' + (1 - p^2) G^2) / (2 m), which gives
//! the series of G and L in 1 / m term by term.

use super::LN_SQRT_TAU;
use crate::numerics::elementary::ln;
use crate::numerics::simd::*;

/// The least order at which the expansion is used.
const LEAST_ORDER: f64 = 16.0;

/// The most powers of 1 / m that any order needs, counting the zeroth.
pub const TERMS: usize = 15;

/// Entry `[k][j]` is the coefficient of p^(k + 2 j) / m^k, for j up to k.
pub type Series = [[f64; TERMS]; TERMS];

/// The series of G.
pub static SLOPE: Series = {
    let mut series = [[0.0; TERMS]; TERMS];
    series[0][0] = 0.5;
    let mut k = 0;
    while k + 1 < TERMS {
        let mut j = 0;
        while j <= k {
            let (mut square, mut index) = (0.0, 0);
            while index < (k + 1) * (j + 1) {
                let (row, column) = (index / (j + 1), index % (j + 1));
                square += series[row][column] * series[k - row][j - column];
                index += 1;
            }
            let power = (k + 2 * j) as f64;
            series[k + 1][j] += 0.5 * (power * series[k][j] + square);
            series[k + 1][j + 1] -= 0.5 * ((power + 2.0) * series[k][j] + square);
            j += 1;
        }
        k += 1;
    }
    series
};

/// The series of L.
pub static CORRECTION: Series = {
    let (mut series, mut index) = ([[0.0; TERMS]; TERMS], TERMS);
    while index < TERMS * TERMS {
        let (k, j) = (index / TERMS, index % TERMS);
        series[k][j] = SLOPE[k][j] / (k + 2 * j) as f64;
        index += 1;
    }
    series
};

/// For an order, the number of steps up to [`LEAST_ORDER`], and of terms that leave an error
/// below 1e-14 there.
pub fn plan(order: f64) -> (u32, usize) {
    const ENOUGH: [(f64, usize); 6] =
        [(1e5, 3), (2e3, 4), (200.0, 6), (50.0, 8), (30.0, 10), (22.0, 12)];
    let terms = ENOUGH.iter().find(|(least, _)| order >= *least).map_or(TERMS, |entry| entry.1);
    ((LEAST_ORDER - order.max(0.0)).ceil() as u32, terms)
}

/// An argument, in the variables of the expansion at order m.
#[derive(Clone, Copy)]
pub struct Point<S: Simd> {
    pub m: V<S>,
    pub r: V<S>,
    pub inverse: V<S>,
    pub p: V<S>,
    pub s: V<S>,
}

impl<S: Simd> Point<S> {
    #[inline(always)]
    pub fn new(m: V<S>, x: V<S>) -> Self {
        let one = splat(x, 1.0);
        let mut r = x.mul_add(x, m * m).sqrt();
        if r.is_infinite().any_true() {
            let (m, x) = (m * 1e-160, x * 1e-160);
            r = r.is_infinite().select(x.mul_add(x, m * m).sqrt() * 1e160, r);
            r = (r.is_infinite() & x.is_finite()).select(splat(x, f64::MAX), r);
        }
        let inverse = one / r;
        Self { m, r, inverse, p: m * inverse, s: x.simd_eq(r).select(one, x * inverse) }
    }

    /// Sums a series whose order differs from lane to lane.
    #[inline(always)]
    pub fn sum(self, series: &Series, terms: usize) -> V<S> {
        let (square, mut sum) = (self.p * self.p, splat(self.p, 0.0));
        for k in (0..terms).rev() {
            sum = sum.mul_add(self.inverse, polynomial(square, &series[k][..=k]));
        }
        sum
    }

    /// r - x, without cancellation.
    #[inline(always)]
    pub fn gap(self) -> V<S> {
        self.m * self.p / (self.s + 1.0)
    }

    /// Y_k, Y_(k+1) and Y_k - s Y_(k+1) at k = m - steps, where Y_k = s^(m - k) I_k / I_m, given G.
    ///
    /// The recurrence of Y adds positive terms and stays near one for any x. The difference has a
    /// recurrence of its own, since it would cancel at large x.
    #[inline(always)]
    fn descend(self, slope: V<S>, steps: u32) -> [V<S>; 3] {
        let Self { m, inverse, p, s, .. } = self;
        let (lead, drop) = (splat(p, 1.0) / (p + 1.0), slope * inverse);
        let (mut value, mut above) = (splat(p, 1.0), lead - drop);
        let mut difference = (p * p / (s + 1.0) + p).mul_add(lead, s * drop);
        let (square, mut order) = (s * s, m);
        let twice_inverse = inverse + inverse;
        for _ in 0..steps {
            let weight = order * twice_inverse;
            difference = weight.mul_sub(value, s * difference);
            (value, above) = (weight.mul_add(value, square * above), value);
            order -= 1.0;
        }
        [value, above, difference]
    }

    /// I_(k+1) / I_k at k = m - steps, the same over x, and one less the same, given G.
    #[inline(always)]
    pub fn ratios(self, slope: V<S>, steps: u32) -> [V<S>; 3] {
        let [value, mut above, mut difference] = self.descend(slope, steps);
        if steps > 0 {
            (above, difference) = (above / value, difference / value);
        }
        [super::at_most(above * self.s, 1.0), above * self.inverse, difference]
    }

    /// ln I_k - x - k ln s at k = m - steps, given G and L. Its terms are as large as m, so the
    /// error is some ulps of m.
    #[inline(always)]
    pub fn ln_reduced(self, slope: V<S>, correction: V<S>, steps: u32) -> V<S> {
        let [value, ..] = self.descend(slope, steps);
        self.gap() - self.m * ln(self.p + 1.0)
            + ln(value * self.inverse.sqrt())
            + (correction - LN_SQRT_TAU)
    }
}
