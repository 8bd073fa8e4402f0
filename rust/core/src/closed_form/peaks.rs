//! Densities on a line whose peaks are roughly known, so that no survey is needed.

use crate::integration::Tabulated;
use crate::numerics::elementary::largest;
use crate::{Result, fail};

/// The relative error of an integral, unless a smaller one is asked for.
pub const TOLERANCE: f64 = 1e-9;
/// The smallest tail that a distribution function resolves.
pub const LEAST_TAIL: f64 = 1e-13;

/// Where a peak is expected, and its standard deviation.
#[derive(Clone, Copy, Debug)]
pub struct Hint {
    pub centre: f64,
    pub width: f64,
}

/// The range of the variable.
#[derive(Clone, Copy, Debug)]
pub enum Window {
    Bounded(f64, f64),
    /// The whole line, of which only the part within this distance of zero can be computed.
    Line(f64),
}

/// Tabulates a density, with each tail good to `tolerance` down to `least_tail`, and returns the
/// tolerance that rounding allowed. The scan runs from each hint to both ends in growing steps, and
/// closes in on every peak that it passes.
pub fn tabulate(
    mut log_density: impl FnMut(&[f64], &mut [f64]) -> Result<()>,
    hints: &[Hint],
    window: Window,
    (tolerance, least_tail): (f64, f64),
) -> Result<(Tabulated, f64)> {
    let (lower, upper) = match window {
        Window::Bounded(lower, upper) => (lower, upper),
        Window::Line(limit) => (-limit, limit),
    };
    let mut fresh = vec![lower, upper];
    for hint in hints {
        let (centre, mut offset) = (hint.centre.clamp(lower, upper), 0.0);
        let width = hint.width.max(1e-13 * centre.abs()).max(1e-300);
        while offset < upper - lower {
            fresh.extend(
                [centre - offset, centre + offset].iter().filter(|x| (lower..upper).contains(x)),
            );
            offset += if offset < 4.0 * width {
                2.5 * width
            } else if offset < 40.0 * width {
                0.6 * offset
            } else {
                2.0 * offset
            };
        }
    }
    let depth = 34.0 - least_tail.ln();
    let (mut scan, mut top) = (Vec::<(f64, f64)>::new(), f64::NEG_INFINITY);
    for _ in 0..50 {
        let mut values = vec![0.0; fresh.len()];
        log_density(&fresh, &mut values)?;
        values
            .iter_mut()
            .filter(|value| !value.is_finite())
            .for_each(|value| *value = f64::NEG_INFINITY);
        top = top.max(largest(&values));
        scan.extend(fresh.drain(..).zip(values));
        scan.sort_by(|a, b| a.0.total_cmp(&b.0));
        scan.dedup_by_key(|point| point.0);
        for around in scan.windows(3).filter(|around| around[1].1 >= around[0].1.max(around[2].1)) {
            // A parabola rises above its highest point by less than it falls to a neighbour.
            let fall = around[1].1 - around[0].1.min(around[2].1);
            if fall > 12.0 + 1e-13 * top.abs() && around[1].1 + 2.0 * fall > top - depth {
                fresh.extend([0, 2].map(|side| 0.5 * (around[side].0 + around[1].0)));
            }
        }
        if fresh.is_empty() {
            break;
        }
    }
    let matters = |point: &(f64, f64)| point.1 >= top - depth && point.1.is_finite();
    let (Some(first), Some(last)) = (scan.iter().position(matters), scan.iter().rposition(matters))
    else {
        fail!(
            Convergence,
            "no point was found where the posterior density is positive and finite; check the prior"
        );
    };
    if matches!(window, Window::Line(_)) && scan[0].1.max(scan[scan.len() - 1].1) > top - 26.0 {
        fail!(
            Convergence,
            "a tail of the posterior falls too slowly to integrate; use a prior with a lighter tail"
        );
    }
    let breaks: Vec<f64> = scan[first.saturating_sub(1)..scan.len().min(last + 2)]
        .iter()
        .map(|point| point.0)
        .collect();
    let tolerance = tolerance.max(200.0 * f64::EPSILON * top.abs());
    Ok((Tabulated::new(log_density, &breaks, tolerance, least_tail)?, tolerance))
}

/// [`tabulate`] for quantiles, from a function of one point.
pub fn distribution(
    mut log_density: impl FnMut(f64) -> Result<f64>,
    hints: &[Hint],
    window: Window,
    tolerance: f64,
) -> Result<Tabulated> {
    let each = |points: &[f64], out: &mut [f64]| {
        points.iter().zip(out).try_for_each(|(&x, out)| log_density(x).map(|value| *out = value))
    };
    Ok(tabulate(each, hints, window, (tolerance, LEAST_TAIL))?.0)
}

/// The highest point between two bounds, by golden section.
pub fn summit(
    mut function: impl FnMut(f64) -> Result<f64>,
    mut best: f64,
    mut bounds: [f64; 2],
) -> Result<f64> {
    let mut top = function(best)?;
    for _ in 0..45 {
        let wider = usize::from(bounds[1] - best > best - bounds[0]);
        let trial = best + 0.382 * (bounds[wider] - best);
        let value = function(trial)?;
        if value > top {
            (bounds[1 - wider], best, top) = (best, trial, value);
        } else {
            bounds[wider] = trial;
        }
    }
    Ok(best)
}
