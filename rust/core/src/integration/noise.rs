//! Measuring the rounding errors of a log density.

use super::climb::Numbers;
use super::log_density::{LogDensity, values_at};
use crate::Result;

/// A step of unit length that has an equal part of each step of a basis.
pub(super) fn diagonal(steps: &[f64], dim: usize) -> Numbers {
    if steps.is_empty() {
        return Numbers::new();
    }
    let norm = ((steps.len() / dim) as f64).sqrt();
    (0..dim).map(|k| steps.iter().skip(k).step_by(dim).sum::<f64>() / norm).collect()
}

/// The standard deviation of the rounding errors of the log density near a peak, from eighth
/// differences. The quieter of two windows counts, since a kink in one would pass for noise.
pub(super) fn noise(density: &dyn LogDensity, x: &[f64], steps: &[f64]) -> Result<f64> {
    let mut noise = measured_noise(density, x, steps)?.unwrap_or(0.0);
    if !density.has_breaks() || noise <= 1e-13 {
        return Ok(noise);
    }
    // Both windows may hold a kink, and along a plateau a step may be far too long. Others that lie
    // nearer are then far quieter.
    let (direction, mut share) = (diagonal(steps, x.len()), 0.7);
    for _ in 0..60 {
        let at = values_at(density, 3, |i, k| x[k] + (i as f64 - 1.0) * share * direction[k])?;
        if !(30.0..f64::INFINITY).contains(&(at[1] - at[0].min(at[2]))) {
            break;
        }
        share *= 0.1;
    }
    for share in [share, 0.6 * share] {
        let nearer: Vec<f64> = steps.iter().map(|step| share * step).collect();
        let other = measured_noise(density, x, &nearer)?;
        noise = other.filter(|&other| other < 1e-2 * noise).unwrap_or(noise);
    }
    Ok(noise)
}

/// [`noise`], or nothing if both windows have holes.
pub(super) fn measured_noise(
    density: &dyn LogDensity,
    x: &[f64],
    steps: &[f64],
) -> Result<Option<f64>> {
    const WINDOW: usize = 12;
    let direction = diagonal(steps, x.len());
    let offset =
        |i: usize| (0.6 + 0.00731 * (i % WINDOW) as f64) * if i < WINDOW { 1.0 } else { -1.0 };
    let mut values = values_at(density, 2 * WINDOW, |i, k| x[k] + offset(i) * direction[k])?;
    let levels = values.chunks_mut(WINDOW).map(|window| {
        for order in 1..=8 {
            (0..WINDOW - order).for_each(|i| window[i] = window[i + 1] - window[i]);
        }
        // 12870 is the sum of the squared coefficients of an eighth difference.
        (window[..WINDOW - 8].iter().map(|d| d * d).sum::<f64>() / (12870.0 * (WINDOW - 8) as f64))
            .sqrt()
    });
    Ok(levels.filter(|level| level.is_finite()).reduce(f64::min))
}
