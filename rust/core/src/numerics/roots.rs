//! Roots of monotone functions of one variable, at any scale.

use crate::{Result, fail};

/// Doubles as integers in the same order, so that bisection halves the doubles that remain.
fn ordinal(x: f64) -> i64 {
    let bits = x.to_bits() as i64;
    if bits < 0 { i64::MIN - bits } else { bits }
}

fn from_ordinal(ordinal: i64) -> f64 {
    f64::from_bits(if ordinal < 0 { i64::MIN - ordinal } else { ordinal } as u64)
}

/// A point and the function's value there.
type Sample = (f64, f64);

/// Walks from `start` in growing steps until the sign changes. A bound where it has not is
/// returned twice.
fn bracket(
    function: &mut impl FnMut(f64) -> Result<f64>,
    start: f64,
    scale: f64,
    (lower, upper): (f64, f64),
) -> Result<(Sample, Sample)> {
    let (lower, upper) = (lower.max(f64::MIN), upper.min(f64::MAX));
    let mut sample = |x: f64| match function(x)? {
        value if value.is_nan() => fail!(Convergence, "a search for a root met NaN at {x:e}"),
        value => Ok((x, value)),
    };
    let mut near = sample(if start.is_nan() { 0.0 } else { start }.clamp(lower, upper))?;
    let rising = near.1 < 0.0;
    let mut step = scale.max(4.0 * f64::EPSILON * near.0.abs()).max(f64::MIN_POSITIVE);
    for round in 0i32.. {
        let x = if rising { near.0 + step } else { near.0 - step }.clamp(lower, upper);
        if x == near.0 {
            break;
        }
        let far = sample(x)?;
        if (far.1 < 0.0) != rising {
            return Ok(if rising { (near, far) } else { (far, near) });
        }
        near = far;
        step *= 2f64.powi(1 + round / 3);
    }
    Ok((near, near))
}

/// Where an increasing function crosses zero, or the bound at which it has not yet done so.
/// `scale` is the first step from `start`. A value within 1e-14 of zero counts as a root.
pub fn increasing(
    mut function: impl FnMut(f64) -> Result<f64>,
    start: f64,
    scale: f64,
    bounds: (f64, f64),
) -> Result<f64> {
    let (mut low, mut high) = bracket(&mut function, start, scale, bounds)?;
    let (mut last, mut before) = (high, low);
    let mut slow_steps = 0;
    loop {
        let best = if -low.1 < high.1 { low } else { high };
        let doubles = i128::from(ordinal(high.0)) - i128::from(ordinal(low.0));
        if best.1.abs() <= 1e-14 || doubles <= 2 {
            return Ok(best.0);
        }
        // Secant steps, with bisection of the interval and then of its doubles when they stall.
        let secant = last.0 - last.1 * (last.0 - before.0) / (last.1 - before.1);
        let proposal = match slow_steps % 4 {
            0 | 1 if low.0 < secant && secant < high.0 => secant,
            3 => from_ordinal((i128::from(ordinal(low.0)) + doubles / 2) as i64),
            _ => 0.5 * low.0 + 0.5 * high.0,
        };
        let next = (proposal, function(proposal)?);
        slow_steps = if next.1.abs() < 0.25 * best.1.abs() { 0 } else { slow_steps + 1 };
        *(if next.1 < 0.0 { &mut low } else { &mut high }) = next;
        (before, last) = (last, next);
    }
}

/// The least whole number at which a condition holds, if it then holds at all greater ones.
pub fn first_integer(
    mut holds: impl FnMut(f64) -> Result<bool>,
    start: f64,
    scale: f64,
    bounds: (f64, f64),
) -> Result<f64> {
    let mut sign = |x: f64| Ok(if holds(x)? { 1.0 } else { -1.0 });
    let ((mut low, _), (mut high, _)) =
        bracket(&mut sign, start.round(), scale.ceil().max(1.0), bounds)?;
    loop {
        let middle = (0.5 * low + 0.5 * high).floor();
        if middle <= low || middle >= high {
            return Ok(high);
        }
        *(if sign(middle)? < 0.0 { &mut low } else { &mut high }) = middle;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn roots_are_found_at_any_scale() {
        for power in [-200, -8, 0, 9, 250] {
            let root = 3.7 * 10f64.powi(power);
            let found =
                increasing(|x| Ok((x / root).ln()), 1.0, 1.0, (0.0, f64::INFINITY)).unwrap();
            assert!((found / root - 1.0).abs() < 2e-14, "{found:e} for {root:e}");
        }
    }

    #[test]
    fn the_first_integer_is_exact() {
        for answer in [0.0, 1.0, 17.0, 1e12] {
            let found = first_integer(|k| Ok(k >= answer), 5.0, 2.0, (0.0, f64::INFINITY));
            assert_eq!(found, Ok(answer));
        }
    }
}
