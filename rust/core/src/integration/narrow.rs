//! A narrow peak on the flank of a wide one, as under a spike-and-slab prior.
//!
//! A climb from it steps over its valley and ends at the wide peak, and so would a rule. It is kept
//! where the scan saw it, as a mode of its own.

use super::climb::{Climb, Indices, Mode};
use super::log_density::LogDensity;
use super::noise::noise;
use crate::Result;

/// The distance from a scan's peak to where it has fallen half way to its valley, or by a half. Of
/// the two sides, the nearer counts. There is none unless the values rise again on one side.
fn half_width(positions: &[f64], values: &[f64], peak: usize) -> Option<f64> {
    let side = |step: isize| {
        std::iter::successors(Some(peak), move |k| {
            k.checked_add_signed(step).filter(|&k| k < values.len())
        })
    };
    let depth = |step| {
        let mut lowest = values[peak];
        let rises = side(step).any(|k| {
            lowest = lowest.min(values[k]);
            values[k] > lowest + 1e-3
        });
        rises.then_some(values[peak] - lowest)
    };
    let level =
        values[peak] - 0.5 * [-1, 1].into_iter().filter_map(depth).reduce(f64::min)?.min(1.0);
    let distance = |step| {
        side(step).find(|&k| values[k] < level).map(|k| (positions[k] - positions[peak]).abs())
    };
    [-1, 1].into_iter().filter_map(distance).reduce(f64::min)
}

/// The mode at a peak of a scan along `axis` through `from`, if it is far narrower than the known
/// mode beside it, and is not known itself.
pub(super) fn narrow_mode(
    density: &dyn LogDensity,
    known: &[Mode],
    (from, axis): (&[f64], usize),
    (positions, values): (&[f64], &[f64]),
    peak: usize,
) -> Result<Option<Mode>> {
    let (axes, dim) = (density.axes(), from.len());
    let Some(width) = half_width(positions, values, peak) else { return Ok(None) };
    let distance = |mode: &Mode| axes[axis].offset(mode.x[axis], positions[peak]).abs();
    let order: Indices = (0..dim).filter(|&k| k != axis).chain([axis]).collect();
    let is_wider = |mode: &Mode| mode.factor(&order)[dim * dim - 1] > 3.0 * width;
    let beside =
        known.iter().find(|mode| distance(mode) < 10.0 * mode.spread(axis) && is_wider(mode));
    let Some(wide) = beside
        .filter(|_| !known.iter().any(|mode| distance(mode) < 2.0 * width && !is_wider(mode)))
    else {
        return Ok(None);
    };
    let mut mode = Mode { value: values[peak], ..Mode::guess(axes, from.to_vec()) };
    mode.x[axis] = positions[peak];
    mode.basis.drain(axis * dim..(axis + 1) * dim);
    if dim > 1 {
        mode = Climb::default().run(density, mode.clone())?.unwrap_or(mode);
    }
    mode.basis.extend((0..dim).map(|k| if k == axis { 0.7 * width } else { 0.0 }));
    let matters = mode.value > wide.value - 30.0 && noise(density, &mode.x, &mode.basis)? < 1e-5;
    Ok(matters.then_some(mode))
}
