//! Modified Bessel functions over slices, where each argument may have its own order.

use super::bessel::{Bessel, SERIES_BELOW, ln_leading_power, ln_power_series};
use super::debye::{self, CORRECTION, Point, SLOPE};
use super::gamma::ln_factorial;
use super::unscale;
use crate::numerics::elementary::ln;
use crate::numerics::simd::*;
use crate::numerics::threads;
use crate::{Result, require, vectorized};

/// Arguments in one parallel item.
const BLOCK: usize = 1 << 14;

/// Writes ln I_order(x). There is one order, or one for each argument.
pub fn log_bessel_i(orders: &[f64], x: &[f64], out: &mut [f64]) -> Result<()> {
    evaluate::<false>(orders, x, out)
}

/// Writes I_(order + 1)(x) / I_order(x). There is one order, or one for each argument.
pub fn bessel_ratio(orders: &[f64], x: &[f64], out: &mut [f64]) -> Result<()> {
    evaluate::<true>(orders, x, out)
}

fn evaluate<const RATIO: bool>(orders: &[f64], x: &[f64], out: &mut [f64]) -> Result<()> {
    let count = x.len();
    require!(
        orders.len() == 1 || orders.len() == count,
        "got {} orders for {count} arguments; give one order, or one for each",
        orders.len()
    );
    require!(out.len() == count, "got room for {} results, but {count} arguments", out.len());
    let shared = match *orders {
        [order] => Some(check(orders, &[], 0).map(|()| Bessel::new(order))?),
        _ => None,
    };
    threads::for_each(
        x.chunks(BLOCK).zip(out.chunks_mut(BLOCK)).enumerate(),
        |(block, (x, out))| {
            let start = block * BLOCK;
            let orders = if shared.is_some() { &[] } else { &orders[start..][..x.len()] };
            check(orders, x, start)?;
            match &shared {
                Some(bessel) => fill_shared::<RATIO>(bessel, x, out),
                None => fill_varying::<RATIO>(orders, x, out),
            }
            Ok(())
        },
    )
}

/// Names the first bad value of a block that begins at index `start`.
fn check(orders: &[f64], x: &[f64], start: usize) -> Result<()> {
    let within = |values: &[f64], top: f64| {
        values.iter().fold(true, |all, &value| all & (value >= 0.0) & (value <= top))
    };
    if within(orders, f64::MAX) && within(x, f64::INFINITY) {
        return Ok(());
    }
    for (offset, index) in (start..start + orders.len().max(x.len())).enumerate() {
        if let Some(&order) = orders.get(offset) {
            require!(
                within(&[order], f64::MAX),
                "the order must be finite and non-negative, but is {order} at index {index}"
            );
        }
        if let Some(&x) = x.get(offset) {
            require!(x >= 0.0, "the argument must be non-negative, but is {x} at index {index}");
        }
    }
    Ok(())
}

fn fill_shared<const RATIO: bool>(bessel: &Bessel, x: &[f64], out: &mut [f64]) {
    vectorized!(simd => for start in (0..x.len()).step_by(LANES) {
        let x = load(simd, &x[start..], x[start]);
        store(if RATIO { bessel.ratio(x) } else { bessel.ln_i(x) }, &mut out[start..]);
    });
}

fn fill_varying<const RATIO: bool>(orders: &[f64], x: &[f64], out: &mut [f64]) {
    vectorized!(simd => for start in (0..x.len()).step_by(LANES) {
        let order = load(simd, &orders[start..], orders[start]);
        store(varying::<_, RATIO>(order, load(simd, &x[start..], x[start])), &mut out[start..]);
    });
}

/// All lanes take the steps and terms that the lowest order needs; more of either do no harm.
#[inline(always)]
fn varying<S: Simd, const RATIO: bool>(order: V<S>, x: V<S>) -> V<S> {
    let (steps, terms) = debye::plan(order.reduce_min());
    let point = Point::new(order + f64::from(steps), x);
    let slope = if RATIO || steps > 0 { point.sum(&SLOPE, terms) } else { splat(x, 0.0) };
    if RATIO {
        return point.ratios(slope, steps)[0];
    }
    branch!(
        x.simd_lt(SERIES_BELOW),
        ln_power_series(order, x) + (ln_leading_power(order, x) - ln_factorial(order)),
        {
            let reduced = point.ln_reduced(slope, point.sum(&CORRECTION, terms), steps);
            unscale(ln(point.s).mul_add(order, reduced), x)
        },
    )
}
