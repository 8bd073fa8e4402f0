//! Both tails of the gamma, beta and Student distributions. Invalid parameters give NaN.
//!
//! The tail on the far side of x from the mean comes from a continued fraction, and the other by
//! subtraction. Two regions need more. With a shape below one and x near zero the far tail may be
//! almost one, so a power series gives both. With large shapes and x near the mean the fraction is
//! slow, so a uniform expansion around the normal distribution takes over.

use std::f64::consts::TAU;

use super::gamma::{STIRLING, STIRLING_FROM, ln_factorial_small, stirling_rest};
use super::normal::normal_cdf;
use crate::numerics::elementary::{exp, expm1, ln};
use crate::numerics::simd::*;
use crate::vectorized;

/// The uniform expansion serves shapes from this size...
const LARGE_SHAPE: f64 = 50.0;
/// ...while the drop in log density is below this, which is four standard deviations.
const CENTRAL_DROP: f64 = 8.0;
/// A bound on every loop. The slowest fraction takes about a hundred terms.
const MAX_TERMS: u32 = 500;

/// The regularised incomplete gamma functions P(a, x) and Q(a, x), for a > 0 and x >= 0.
pub fn gamma_tails(a: f64, x: f64) -> (f64, f64) {
    Tails::of_gamma(&[[a, x]]).first()
}

/// [`gamma_tails`] at the arguments that each index gives.
pub fn gamma_tails_each(
    arguments: impl Fn(usize) -> [f64; 2],
    below: &mut [f64],
    above: &mut [f64],
) {
    each(arguments, Tails::of_gamma, below, above);
}

/// The regularised incomplete beta function I_x(a, b) and its complement, for a, b > 0.
/// The smaller of `x` and `one_minus_x` is taken as exact.
pub fn beta_tails(a: f64, b: f64, x: f64, one_minus_x: f64) -> (f64, f64) {
    Tails::of_beta(&[[a, b, x, one_minus_x]]).first()
}

/// [`beta_tails`] at the arguments that each index gives.
pub fn beta_tails_each(
    arguments: impl Fn(usize) -> [f64; 4],
    below: &mut [f64],
    above: &mut [f64],
) {
    each(arguments, Tails::of_beta, below, above);
}

/// The probabilities below and above t under Student's distribution, for dof > 0 up to infinity.
pub fn student_tails(dof: f64, t: f64) -> (f64, f64) {
    let mut far = [0.0];
    student_far_tails(dof, &[t], &mut far);
    if t < 0.0 { (far[0], 1.0 - far[0]) } else { (1.0 - far[0], far[0]) }
}

/// The smaller of [`student_tails`] at each point.
pub fn student_far_tails(dof: f64, points: &[f64], out: &mut [f64]) {
    // The relative gap to the normal tail is t^4 / (4 dof), and both underflow past t = 39.
    if dof > 1e25 {
        return vectorized!(simd => update(simd, [points], [out], #[inline(always)] |[t], _| [normal_cdf(-t.abs())]));
    }
    // Before the square can overflow, the tail is already a pure power of t.
    let limit = 1e100 * dof.sqrt();
    for (points, out) in points.chunks(LANES).zip(out.chunks_mut(LANES)) {
        let arguments = |k: usize| {
            let square = if points[k].abs() > limit { limit } else { points[k] }.powi(2);
            [0.5 * dof, 0.5, dof / (dof + square), square / (dof + square)]
        };
        beta_tails_each(arguments, out, &mut [0.0; LANES]);
        for (far, t) in out.iter_mut().zip(points) {
            *far *= if t.abs() > limit { 0.5 * (limit / t.abs()).powf(dof) } else { 0.5 };
        }
    }
}

fn each<const N: usize>(
    arguments: impl Fn(usize) -> [f64; N],
    tails: fn(&[[f64; N]]) -> Tails,
    below: &mut [f64],
    above: &mut [f64],
) {
    for (vector, (below, above)) in below.chunks_mut(LANES).zip(above.chunks_mut(LANES)).enumerate()
    {
        let some: [_; LANES] =
            std::array::from_fn(|lane| arguments(vector * LANES + lane.min(below.len() - 1)));
        tails(&some[..below.len()]).write(below, above);
    }
}

/// One tail in each lane, as `factor` times exp(`log`).
struct Tails {
    is_lower: [bool; LANES],
    log: [f64; LANES],
    factor: [f64; LANES],
}

impl Tails {
    fn write(&self, below: &mut [f64], above: &mut [f64]) {
        vectorized!(simd => {
            let (log, factor) = (V::load_array(simd, self.log), V::load_array(simd, self.factor));
            // The exponential alone could underflow where the product does not.
            let root = exp(log * 0.5);
            let this = root * factor * root;
            let other = branch!(factor.simd_eq(1.0), -expm1(log), -this + 1.0);
            let is_lower = V::load_array(simd, self.is_lower.map(f64::from)).simd_eq(1.0);
            store(is_lower.select(this, other), below);
            store(is_lower.select(other, this), above);
        });
    }

    fn first(&self) -> (f64, f64) {
        let (mut below, mut above) = ([0.0; LANES], [0.0; LANES]);
        self.write(&mut below, &mut above);
        (below[0], above[0])
    }

    /// Replaces the tails of the lanes whose lower one is known by its logarithm.
    fn with(mut self, known: [Option<f64>; LANES]) -> Self {
        for (lane, log) in known.into_iter().enumerate() {
            if let Some(log) = log {
                (self.is_lower[lane], self.log[lane], self.factor[lane]) = (true, log, 1.0);
            }
        }
        self
    }

    fn of_gamma(arguments: &[[f64; 2]]) -> Self {
        // A lane that is spare, or known by other means, gets a fraction that ends at once.
        let (mut shapes, mut points, mut known) = ([1.0; LANES], [4.0; LANES], [None; LANES]);
        for (lane, &[a, x]) in arguments.iter().enumerate() {
            match x {
                _ if !(a > 0.0 && a.is_finite() && x >= 0.0) => known[lane] = Some(f64::NAN),
                0.0 => known[lane] = Some(f64::NEG_INFINITY),
                f64::INFINITY => known[lane] = Some(0.0),
                ..=1.5 if a < 1.0 => known[lane] = Some(a * x.ln() + ln_series(a, |_| -x)),
                _ => (shapes[lane], points[lane]) = (a, x),
            }
        }
        let [log, factor] = vectorized!(simd => {
            let [log, factor] = gamma_tail(V::load_array(simd, shapes), V::load_array(simd, points));
            [log.to_array(), factor.to_array()]
        });
        let is_lower = std::array::from_fn(|lane| points[lane] < shapes[lane]);
        Self { is_lower, log, factor }.with(known)
    }

    fn of_beta(arguments: &[[f64; 4]]) -> Self {
        let [mut first, mut second] = [[1.0; LANES]; 2];
        let (mut points, mut excess) = ([0.125; LANES], [-0.75; LANES]);
        let (mut known, mut is_mirrored) = ([None; LANES], [false; LANES]);
        for (lane, &[a, b, x, y]) in arguments.iter().enumerate() {
            let inside = [x, y].iter().all(|x| (0.0..=1.0).contains(x));
            is_mirrored[lane] = y < x;
            let (a, b, x, total) = if y < x { (b, a, y, a + b) } else { (a, b, x, a + b) };
            if !(inside && a > 0.0 && b > 0.0 && total.is_finite()) {
                known[lane] = Some(f64::NAN);
            } else if x == 0.0 {
                known[lane] = Some(f64::NEG_INFINITY);
            } else if a < 1.0 && b * x <= 1.5 {
                known[lane] = Some(ln_rising_power(a, b, x) + ln_series(a, |k| (k - b) * x));
            } else {
                // (a + b) x - a cancels near the mean, so neither the sum nor the product may be rounded.
                let lost = a.min(b) - (total - a.max(b));
                (first[lane], second[lane], points[lane]) = (a, b, x);
                excess[lane] = total.mul_add(x, -a) + lost * x;
            }
        }
        let [log, factor] = vectorized!(simd => {
            let (a, b) = (V::load_array(simd, first), V::load_array(simd, second));
            let [log, factor] = beta_tail(a, b, V::load_array(simd, points), V::load_array(simd, excess));
            [log.to_array(), factor.to_array()]
        });
        let mut tails =
            Self { is_lower: excess.map(|excess| excess < 0.0), log, factor }.with(known);
        tails.is_lower.iter_mut().zip(is_mirrored).for_each(|(side, flips)| *side ^= flips);
        tails
    }
}

/// The logarithm and the factor of the gamma distribution's far tail.
#[inline(always)]
fn gamma_tail<S: Simd>(a: V<S>, x: V<S>) -> [V<S>; 2] {
    let (gap, is_lower, drop) = ((a - x).abs(), x.simd_lt(a), deviance(a, x, x - a));
    let is_central = a.simd_ge(LARGE_SHAPE) & drop.simd_lt(CENTRAL_DROP);
    let factor = branch!(
        is_central,
        uniform_expansion(drop, a, (1.0 / a).copysign(x - a), splat(a, 0.0)),
        reciprocal_fraction(
            is_lower.select(a / (a + 1.0), splat(a, 1.0)) * (gap + 1.0),
            is_central,
            #[inline(always)]
            |m| {
                // Above the mean, Legendre's fraction.
                let upper = [(a - m) * m, gap + (1.0 + 2.0 * m)];
                if !is_lower.any_true() {
                    return upper;
                }
                // Below it, the limit of the beta fraction as b grows with b x fixed.
                let share = x / (a + (2.0 * m - 1.0));
                let last = (a + m) / (a + (2.0 * m + 1.0)) * upper[1];
                [
                    is_lower.select((a + (m - 1.0)) * share * share * m, upper[0]),
                    is_lower.select(share.mul_add(m, last + m), upper[1]),
                ]
            },
        ),
    );
    [-drop - stirling_rest(a), factor]
}

/// The same for the beta distribution at x <= 1/2, given excess = (a + b) x - a.
#[inline(always)]
fn beta_tail<S: Simd>(a: V<S>, b: V<S>, x: V<S>, excess: V<S>) -> [V<S>; 2] {
    let (total, y) = (a + b, -x + 1.0);
    let drop = deviance(a, total * x, excess) + deviance(b, total * y, -excess);
    let log = stirling_rest(total) - stirling_rest(a) - stirling_rest(b) - drop;

    // An upper tail is the lower tail of 1 - x, with the shapes exchanged.
    let (is_lower, gap) = (excess.simd_lt(0.0), excess.abs());
    let (a, b) = (is_lower.select(a, b), is_lower.select(b, a));
    let (x, y) = (is_lower.select(x, y), is_lower.select(y, x));
    let is_central = a.min(b).simd_ge(LARGE_SHAPE) & drop.simd_lt(CENTRAL_DROP);
    let factor = branch!(
        is_central,
        uniform_expansion(drop, a / total * b, 1.0 / b - 1.0 / a, 1.0 / total),
        // The even part of the usual fraction. Written with the gap, as DiDonato and Morris do,
        // its denominators do not cancel at large shapes.
        reciprocal_fraction(
            a / (a + 1.0) * (gap + 1.0),
            is_central,
            #[inline(always)]
            |m| {
                let share = x / (a + (2.0 * m - 1.0));
                let middle = (b - m) * share * m;
                let last = (a + m) / (a + (2.0 * m + 1.0)) * (y + 1.0).mul_add(m, gap + 1.0);
                [(a + (m - 1.0)) * share * (total + (m - 1.0)) * middle, middle + last + m]
            },
        ),
    );
    [log, factor]
}

/// excess - a ln(x / a), given excess = x - a.
#[inline(always)]
fn deviance<S: Simd>(a: V<S>, x: V<S>, excess: V<S>) -> V<S> {
    const ATANH: [[f64; 14]; 2] = {
        let (mut coefficients, mut k) = ([[0.0; 14]; 2], 0);
        while k < 28 {
            coefficients[k % 2][k / 2] = 2.0 / (2 * k + 3) as f64;
            k += 1;
        }
        coefficients
    };
    // ln(x / a) = 2 atanh(s), whose first term cancels against the excess.
    let s = excess * 0.5 / excess.mul_add(0.5, a);
    let (square, fourth) = (s * s, (s * s) * (s * s));
    branch!(
        s.abs().simd_lt(0.5),
        {
            let series =
                polynomial(fourth, &ATANH[1]).mul_add(square, polynomial(fourth, &ATANH[0]));
            s * (excess - a * (series * square))
        },
        {
            let ratio = x / a;
            let is_normal = ratio.simd_ge(f64::MIN_POSITIVE) & ratio.simd_le(f64::MAX);
            excess - a * branch!(is_normal, ln(ratio), ln(x) - ln(a))
        },
    )
}

/// ln((1 + a sum of t_k / (a + k)) / Gamma(1 + a)), where t_k = t_(k-1) step(k) / k and t_0 = 1.
/// For small a the error is a multiple of a, as is the upper tail.
fn ln_series(a: f64, step: impl Fn(f64) -> f64) -> f64 {
    let (mut term, mut sum) = (1.0, 0.0);
    for k in (1..MAX_TERMS).map(f64::from) {
        term *= step(k) / k;
        sum += term / (a + k);
        if term.abs() < 1e-17 {
            break;
        }
    }
    (a * sum).ln_1p() - vectorized!(simd => ln_factorial_small(V::splat(simd, a))[0])
}

/// ln(x^a Gamma(b + a) / Gamma(b)) for a < 1, with an error that is a multiple of a.
fn ln_rising_power(a: f64, mut b: f64, x: f64) -> f64 {
    // The product of 1 + a / b over the steps up to Stirling's range, less one.
    let mut growth = 0.0;
    while b < STIRLING_FROM {
        growth += (1.0 + growth) * (a / b);
        b += 1.0;
    }
    // Stirling's series is u P(u^2) at u = 1 / b. Horner's rule also gives P's divided difference.
    let (u, v) = (1.0 / b, 1.0 / (b + a));
    let (value, chord) = STIRLING.iter().rfold((0.0, 0.0), |(value, chord), coefficient| {
        (value * u * u + coefficient, chord * v * v + value)
    });
    let series = -a * u * v * (value + v * (u + v) * chord);
    let log = if x.is_normal() { (x * (a + b)).ln() } else { x.ln() + (a + b).ln() };
    a * (log - 1.0) + (b - 0.5) * (a / b).ln_1p() + series - growth.ln_1p()
}

/// 1 / (first + a_1 / (b_1 + a_2 / (b_2 + ...))) by Steed's method, where `term(m)` is [a_m, b_m].
/// It does not wait for the lanes that are `done`.
#[inline(always)]
fn reciprocal_fraction<S: Simd>(
    first: V<S>,
    mut done: mask64x8<S>,
    term: impl Fn(f64) -> [V<S>; 2],
) -> V<S> {
    let [numerator, denominator] = term(1.0);
    let mut inverse = 1.0 / denominator;
    let mut change = numerator * inverse;
    let mut sum = first + change;
    for m in (2..MAX_TERMS).map(f64::from) {
        done |= change.abs().simd_le(sum.abs() * 1e-16);
        if done.all_true() {
            break;
        }
        let [numerator, denominator] = term(m);
        let carried = numerator * inverse;
        inverse = 1.0 / (denominator + carried);
        change *= -carried * inverse;
        sum = done.select(sum, sum + change);
    }
    1.0 / sum
}

/// The factor of a tail near the mean, by Temme's change of variable.
///
/// Let the log density drop by w^2 / 2 at v standard deviations from the mean, towards the tail.
/// Then v dv/dw = w (1 + skew sqrt(variance) v - bend v^2), and the density of w is proportional to
/// exp(-w^2 / 2) w / v. The Taylor series of w / v, whose radius is sqrt(4 pi) times the root of
/// the smaller shape, is integrated term by term.
#[inline(always)]
fn uniform_expansion<S: Simd>(drop: V<S>, variance: V<S>, skew: V<S>, bend: V<S>) -> V<S> {
    const TERMS: usize = 18;
    let (w, skew, one) = ((drop * 2.0).sqrt(), skew * variance.sqrt(), splat(drop, 1.0));
    // The series of v / w, of its square and of its reciprocal.
    let [mut ratio, mut square, mut reciprocal] = [[one; TERMS]; 3];
    // exp(w^2 / 2) times the integrals of t^k exp(-t^2 / 2) from w, for two successive k.
    let mut moments = (normal_cdf(-w) * TAU.sqrt() * exp(w * w * 0.5), one);
    let (mut sum, mut power) = (moments.0, one);
    for k in 1..TERMS {
        let bent = if k > 1 { bend * square[k - 2] } else { splat(w, 0.0) };
        square[k] = (skew * ratio[k - 1] - bent) * (2.0 / (k + 2) as f64);
        let (mut twice, mut carried) = (square[k], splat(w, 0.0));
        for i in 1..k {
            twice = (-ratio[i]).mul_add(ratio[k - i], twice);
            carried = reciprocal[i].mul_add(ratio[k - i], carried);
        }
        ratio[k] = twice * 0.5;
        reciprocal[k] = -(ratio[k] + carried);
        sum += reciprocal[k] * moments.1;
        power *= w;
        moments = (moments.1, moments.0.mul_add(k as f64, power));
    }
    sum / variance.sqrt()
}
