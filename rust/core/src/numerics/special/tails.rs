//! Both tails of the gamma, beta and Student distributions. Invalid parameters give NaN.
//!
//! The tail on the far side of x from the mean comes from a continued fraction, and the other by
//! subtraction. Two regions need more. With a shape below one and x near zero the far tail may be
//! almost one, so a power series gives both. With large shapes and x near the mean the fraction is
//! slow, so a uniform expansion around the normal distribution takes over.

use std::f64::consts::TAU;

use super::gamma::{STIRLING, STIRLING_FROM, ln_factorial_small, stirling_rest};
use super::normal::normal_cdf;
use crate::numerics::simd::*;
use crate::vectorized;

/// The uniform expansion serves shapes from this size...
const LARGE_SHAPE: f64 = 50.0;
/// ...while the drop in log density is below this, which is four standard deviations.
const CENTRAL_DROP: f64 = 8.0;
/// A bound on every loop. The slowest fraction takes about a hundred terms.
const MAX_TERMS: u32 = 500;

const UNDEFINED: (f64, f64) = (f64::NAN, f64::NAN);

/// The regularised incomplete gamma functions P(a, x) and Q(a, x), for a > 0 and x >= 0.
pub fn gamma_tails(a: f64, x: f64) -> (f64, f64) {
    gamma_tail(a, x).map_or(UNDEFINED, Tail::both)
}

/// ln P(a, x), which stays finite where P underflows.
pub fn ln_gamma_lower(a: f64, x: f64) -> f64 {
    gamma_tail(a, x).map_or(f64::NAN, Tail::ln_lower)
}

/// The regularised incomplete beta function I_x(a, b) and its complement, for a, b > 0.
/// The smaller of `x` and `one_minus_x` is taken as exact.
pub fn beta_tails(a: f64, b: f64, x: f64, one_minus_x: f64) -> (f64, f64) {
    let inside = [x, one_minus_x].iter().all(|x| (0.0..=1.0).contains(x));
    if !(inside && a > 0.0 && b > 0.0 && (a + b).is_finite()) {
        return UNDEFINED;
    }
    if x <= one_minus_x { beta_tail(a, b, x) } else { beta_tail(b, a, one_minus_x).mirror() }.both()
}

/// The probabilities below and above t under Student's distribution, for dof > 0 up to infinity.
pub fn student_tails(dof: f64, t: f64) -> (f64, f64) {
    // The relative gap to the normal tail is t^4 / (4 dof), and both underflow past t = 39.
    if dof > 1e25 {
        return (normal_below(t), normal_below(-t));
    }
    // Before the square can overflow, the tail is already a pure power of t.
    let limit = 1e100 * dof.sqrt();
    let (size, decay) =
        if t.abs() > limit { (limit, (limit / t.abs()).powf(dof)) } else { (t.abs(), 1.0) };
    let total = dof + size * size;
    let far = 0.5 * decay * beta_tails(0.5 * dof, 0.5, dof / total, size * size / total).0;
    if t < 0.0 { (far, 1.0 - far) } else { (1.0 - far, far) }
}

/// One tail, as `factor` times exp(`log`).
#[derive(Clone, Copy)]
struct Tail {
    is_lower: bool,
    log: f64,
    factor: f64,
}

impl Tail {
    fn from_log(is_lower: bool, log: f64) -> Self {
        Self { is_lower, log, factor: 1.0 }
    }

    fn mirror(self) -> Self {
        Self { is_lower: !self.is_lower, ..self }
    }

    fn both(self) -> (f64, f64) {
        // The exponential alone could underflow where the product does not.
        let root = (0.5 * self.log).exp();
        let this = root * self.factor * root;
        let other = if self.factor == 1.0 { -self.log.exp_m1() } else { 1.0 - this };
        if self.is_lower { (this, other) } else { (other, this) }
    }

    fn ln_lower(self) -> f64 {
        if self.is_lower { self.log + self.factor.ln() } else { (-self.both().1).ln_1p() }
    }
}

fn gamma_tail(a: f64, x: f64) -> Option<Tail> {
    if !(a > 0.0 && a.is_finite() && x >= 0.0) {
        return None;
    }
    if x == 0.0 || x.is_infinite() {
        return Some(Tail::from_log(x == 0.0, f64::NEG_INFINITY));
    }
    if a < 1.0 && x <= 1.5 {
        return Some(Tail::from_log(true, a * x.ln() + ln_series(a, |_| -x)));
    }
    let (gap, is_lower) = ((a - x).abs(), x < a);
    let drop = deviance(a, x, x - a);
    let rest = vectorized!(simd => stirling_rest(V::splat(simd, a))[0]);
    let factor = if a >= LARGE_SHAPE && drop < CENTRAL_DROP {
        uniform_expansion(drop, a, if is_lower { -1.0 / a } else { 1.0 / a }, 0.0)
    } else if is_lower {
        // The limit of the beta fraction as b grows with b x fixed.
        reciprocal_fraction(a / (a + 1.0) * (gap + 1.0), |m| {
            let share = x / (a + 2.0 * m - 1.0);
            let last = (a + m) / (a + 2.0 * m + 1.0) * (gap + 1.0 + 2.0 * m);
            ((a + m - 1.0) * share * share * m, m + m * share + last)
        })
    } else {
        // Legendre's fraction.
        reciprocal_fraction(gap + 1.0, |m| (m * (a - m), gap + 1.0 + 2.0 * m))
    };
    Some(Tail { is_lower, log: -drop - rest, factor })
}

/// A tail of the beta distribution at x <= 1/2.
fn beta_tail(a: f64, b: f64, x: f64) -> Tail {
    if x == 0.0 {
        return Tail::from_log(true, f64::NEG_INFINITY);
    }
    if a < 1.0 && b * x <= 1.5 {
        return Tail::from_log(true, ln_rising_power(a, b, x) + ln_series(a, |k| (k - b) * x));
    }
    let (total, y) = (a + b, 1.0 - x);
    // (a + b) x - a cancels near the mean, so neither the sum nor the product may be rounded.
    let lost = a.min(b) - (total - a.max(b));
    let excess = total.mul_add(x, -a) + lost * x;
    let drop = deviance(a, total * x, excess) + deviance(b, total * y, -excess);
    let rests = vectorized!(simd => stirling_rest(load(simd, &[a, b], total)).to_array());
    let log = rests[2] - rests[0] - rests[1] - drop;

    // An upper tail is the lower tail of 1 - x, with the shapes exchanged.
    let (is_lower, gap) = (excess < 0.0, excess.abs());
    let (a, b, x, y) = if is_lower { (a, b, x, y) } else { (b, a, y, x) };
    let factor = if a.min(b) >= LARGE_SHAPE && drop < CENTRAL_DROP {
        uniform_expansion(drop, a / total * b, 1.0 / b - 1.0 / a, 1.0 / total)
    } else {
        // The even part of the usual fraction. Written with the gap, as DiDonato and Morris do,
        // its denominators do not cancel at large shapes.
        reciprocal_fraction(a / (a + 1.0) * (gap + 1.0), |m| {
            let share = x / (a + (2.0 * m - 1.0));
            let middle = (b - m) * share * m;
            let last = (a + m) / (a + 2.0 * m + 1.0) * (gap + 1.0 + m * (1.0 + y));
            ((a + (m - 1.0)) * share * (total + (m - 1.0)) * middle, m + middle + last)
        })
    };
    Tail { is_lower, log, factor }
}

fn normal_below(z: f64) -> f64 {
    vectorized!(simd => normal_cdf(V::splat(simd, z))[0])
}

/// excess - a ln(x / a), given excess = x - a.
fn deviance(a: f64, x: f64, excess: f64) -> f64 {
    // ln(x / a) = 2 atanh(s), whose first term cancels against the excess.
    let s = 0.5 * excess / (a + 0.5 * excess);
    if s.abs() < 0.5 {
        let series = (1..28).rfold(0.0, |sum, k| (sum + 2.0 / f64::from(2 * k + 1)) * (s * s));
        return s * (excess - a * series);
    }
    excess - a * if (x / a).is_normal() { (x / a).ln() } else { x.ln() - a.ln() }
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

/// 1 / (first + a_1 / (b_1 + a_2 / (b_2 + ...))) by Steed's method, where `term(m)` is (a_m, b_m).
fn reciprocal_fraction(first: f64, term: impl Fn(f64) -> (f64, f64)) -> f64 {
    let (numerator, denominator) = term(1.0);
    let mut inverse = 1.0 / denominator;
    let mut change = numerator * inverse;
    let mut sum = first + change;
    for m in (2..MAX_TERMS).map(f64::from) {
        if change.abs() <= 1e-16 * sum.abs() {
            break;
        }
        let (numerator, denominator) = term(m);
        let carried = numerator * inverse;
        inverse = 1.0 / (denominator + carried);
        change *= -carried * inverse;
        sum += change;
    }
    1.0 / sum
}

/// The factor of a tail near the mean, by Temme's change of variable.
///
/// Let the log density drop by w^2 / 2 at v standard deviations from the mean, towards the tail.
/// Then v dv/dw = w (1 + skew sqrt(variance) v - bend v^2), and the density of w is proportional to
/// exp(-w^2 / 2) w / v. The Taylor series of w / v, whose radius is sqrt(4 pi) times the root of
/// the smaller shape, is integrated term by term.
fn uniform_expansion(drop: f64, variance: f64, skew: f64, bend: f64) -> f64 {
    const TERMS: usize = 18;
    let (w, skew) = ((2.0 * drop).sqrt(), skew * variance.sqrt());
    // The series of v / w, of its square and of its reciprocal.
    let [mut ratio, mut square, mut reciprocal] = [[1.0; TERMS]; 3];
    // exp(w^2 / 2) times the integrals of t^k exp(-t^2 / 2) from w, for two successive k.
    let mut moments = (normal_below(-w) * TAU.sqrt() * (0.5 * w * w).exp(), 1.0);
    let (mut sum, mut power) = (moments.0, 1.0);
    for k in 1..TERMS {
        let bent = if k > 1 { bend * square[k - 2] } else { 0.0 };
        square[k] = (skew * ratio[k - 1] - bent) * (2.0 / (k + 2) as f64);
        ratio[k] = 0.5 * (square[k] - (1..k).map(|i| ratio[i] * ratio[k - i]).sum::<f64>());
        reciprocal[k] = -(0..k).map(|i| reciprocal[i] * ratio[k - i]).sum::<f64>();
        sum += reciprocal[k] * moments.1;
        power *= w;
        moments = (moments.1, power + k as f64 * moments.0);
    }
    sum / variance.sqrt()
}
