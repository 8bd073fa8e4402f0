//! Where to look for modes when nothing is known of their position or scale.

use std::sync::LazyLock;

use super::log_density::{Axis, Scale, usable};
use crate::numerics::random;
use crate::numerics::sobol::Sobol;

/// The most axes of any integral.
pub(super) const MAX_DIM: usize = 64;

/// Logarithms of magnitudes from 1e-20 to 1e20, closest together near one.
static LOGARITHMS: LazyLock<Vec<f64>> =
    LazyLock::new(|| (-31..=31).map(|k| 4.0 * (f64::from(k) / 9.9).sinh()).collect());

static LINEAR: LazyLock<Vec<f64>> = LazyLock::new(|| {
    let magnitudes = LOGARITHMS.iter().map(|log| log.exp());
    magnitudes.clone().rev().map(|x| -x).chain([0.0]).chain(magnitudes).collect()
});

/// Increasing positions that cover an axis. Each `refinement` doubles their number.
pub fn axis_grid(axis: &Axis, refinement: u32) -> Vec<f64> {
    let coarse = match axis.scale {
        Scale::Linear => LINEAR.clone(),
        Scale::Logarithmic => LOGARITHMS.clone(),
        Scale::Periodic(period) => (-1..=33).map(|k| period * f64::from(k) / 32.0).collect(),
    };
    if refinement == 0 {
        return coarse;
    }
    let parts = 1 << refinement;
    let divide = |pair: &[f64]| {
        let (from, to) = (pair[0], pair[1]);
        (0..parts).map(move |k| from + (to - from) * f64::from(k) / f64::from(parts))
    };
    coarse.windows(2).flat_map(divide).collect()
}

/// Points spread over all axes, one axis after another. Half have magnitudes within a factor of
/// about 30 of one, and the rest reach 1e-10 and 1e10. The first is the plainest.
pub fn spread_points(axes: &[Axis], count: usize) -> Vec<f64> {
    static SOBOL: LazyLock<Sobol> =
        LazyLock::new(|| Sobol::new(MAX_DIM, &mut random::stream(0, 0)));
    let mut points = vec![0.0; axes.len() * count];
    for (k, (axis, column)) in axes.iter().zip(points.chunks_mut(count)).enumerate() {
        SOBOL.fill(k, 0, column);
        for (index, x) in column.iter_mut().enumerate() {
            let reach = [3.5, 23.0, 3.5, 10.0][index / 2 % 4];
            let centred = |share: f64| if index == 0 { 0.0 } else { reach * (2.0 * share - 1.0) };
            *x = match axis.scale {
                Scale::Logarithmic => centred(*x),
                Scale::Periodic(period) => period * *x,
                Scale::Linear if *x < 0.375 && index > 0 => -centred(*x / 0.375).exp(),
                Scale::Linear => centred((*x - 0.375) / 0.625).exp(),
            };
        }
    }
    points
}

/// The indices of local maxima that stand out from rounding, the highest first.
pub fn local_peaks(values: &[f64]) -> Vec<usize> {
    let mut peaks = Vec::new();
    // The highest point since the last descent, and the lowest since the last peak.
    let (mut top, mut bottom) = (None::<usize>, f64::NEG_INFINITY);
    for (index, value) in values.iter().map(|&value| usable(value)).enumerate() {
        let margin = |level: f64| 1e-3 + 1e-9 * level.abs();
        match top {
            Some(peak) if value > values[peak] => top = Some(index),
            Some(peak) if value < values[peak] - margin(values[peak]) => {
                peaks.push(peak);
                (top, bottom) = (None, value);
            }
            None if value - margin(value) > bottom => top = Some(index),
            None => bottom = bottom.min(value),
            Some(_) => {}
        }
    }
    peaks.extend(top);
    peaks.sort_by(|&a, &b| values[b].total_cmp(&values[a]));
    peaks
}
