//! A climb that ends in a pole on a wall, where the model stops being valid.

use super::climb::{Indices, Mode};
use super::log_density::{LogDensity, Scale, usable, values_at};
use crate::Result;

/// If a mode is such a pole, the point beside it that has the most mass around it. The pole itself
/// has none, and its width and its rounding say nothing of the density.
pub(super) fn off_wall(density: &dyn LogDensity, mode: &Mode) -> Result<Option<Mode>> {
    const STEPS: [f64; 4] = [-1e-6, -1e-4, 1e-6, 1e-4];
    const RUNGS: usize = 20;
    let (axes, dim) = (density.axes(), mode.x.len());
    let size = |k: usize| mode.x[k].abs().max(f64::from(axes[k].scale != Scale::Linear));
    let lower = mode.factor(&(0..dim).collect::<Indices>());
    if (0..dim).all(|k| lower[k * (dim + 1)] > 1e-6 * size(k)) {
        return Ok(None);
    }
    let values = values_at(density, 4 * dim, |i, k| {
        mode.x[k] + if k == i / 4 { STEPS[i % 4] * size(k) } else { 0.0 }
    })?;
    // Away from the wall an integrable pole falls by a few units over two powers of ten.
    let falls = |side: &[f64]| (0.5..10.0).contains(&(side[0] - side[1]));
    let away = |(k, values): (usize, &[f64])| match values.split_at(2) {
        (below, above) if falls(below) && !above[0].is_finite() => -size(k),
        (below, above) if falls(above) && !below[0].is_finite() => size(k),
        _ => 0.0,
    };
    let direction: Vec<f64> = values.chunks(4).enumerate().map(away).collect();
    if direction.iter().all(|step| *step == 0.0) {
        return Ok(None);
    }
    let distance = |rung: usize| 0.5f64.powi(rung as i32);
    let values = values_at(density, RUNGS, |rung, k| mode.x[k] + distance(rung) * direction[k])?;
    let mass = |rung: usize| usable(values[rung]) + distance(rung).ln();
    let best = (0..RUNGS).fold(0, |best, rung| if mass(rung) > mass(best) { rung } else { best });
    let x = mode.x.iter().zip(&direction).map(|(x, step)| x + distance(best) * step).collect();
    let mut inside = Mode { value: values[best], ..Mode::guess(axes, x) };
    for (k, step) in direction.iter().enumerate() {
        let spread = if *step == 0.0 { mode.spread(k) } else { 0.7 * distance(best) * step.abs() };
        inside.basis[k * (dim + 1)] = spread;
    }
    Ok(Some(inside))
}
