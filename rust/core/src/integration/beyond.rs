//! Points past the limit of a logarithmic axis, where a power law is continued in place of doubles.
//!
//! A gamma's rate is the usual case. Given the shape its density is a power, but the smaller the
//! shape the flatter that is, so a small sample leaves real mass at rates that no double can hold.

use super::log_density::{Axis, Scale};
use super::table::Features;
use crate::Result;

/// The distance over which a slope is measured.
pub(super) const STRIDE: f64 = 30.0;

/// Some points, of which at least one lies past a limit. Points come one axis after another.
pub struct Beyond {
    /// All of them, moved back to the limits.
    pub clamped: Vec<f64>,
    /// The index of each that was moved, and by how many strides.
    pub moved: Vec<(usize, f64)>,
    /// Those alone, a stride further back.
    pub inside: Vec<f64>,
}

impl Beyond {
    pub fn of(axes: &[Axis], points: &[f64]) -> Option<Self> {
        let count = (points.len() / axes.len()).max(1);
        let limit = |axis: &Axis| {
            if axis.scale == Scale::Logarithmic { axis.limit() } else { f64::INFINITY }
        };
        let columns = || points.chunks(count).zip(axes.iter().map(limit));
        let exceeds = |(column, limit): (&[f64], f64)| {
            column.iter().fold(false, |found, x| found | (x.abs() > limit))
        };
        if !columns().any(exceeds) {
            return None;
        }
        let clamped: Vec<f64> = columns()
            .flat_map(|(column, limit)| column.iter().map(move |x| x.clamp(-limit, limit)))
            .collect();
        let excess = |i: usize, k: usize| points[k * count + i] - clamped[k * count + i];
        let strides =
            |i: usize| (0..axes.len()).map(|k| excess(i, k).abs()).fold(0.0, f64::max) / STRIDE;
        let moved: Vec<_> =
            (0..count).map(|i| (i, strides(i))).filter(|(_, strides)| *strides > 0.0).collect();
        let mut inside = Vec::with_capacity(axes.len() * moved.len());
        for k in 0..axes.len() {
            inside
                .extend(moved.iter().map(|&(i, far)| clamped[k * count + i] - excess(i, k) / far));
        }
        Some(Self { clamped, moved, inside })
    }

    /// Writes functions at the clamped points, and returns them at those inside.
    pub fn evaluate(&self, dim: usize, functions: &Features, out: &mut [f64]) -> Result<Vec<f64>> {
        let mut inside = vec![0.0; out.len() / (self.clamped.len() / dim) * self.moved.len()];
        functions(&self.clamped, out)?;
        functions(&self.inside, &mut inside).map(|()| inside)
    }
}

/// Writes functions that are straight past the limits, as the logarithm of a power law is.
pub fn continued(
    axes: &[Axis],
    functions: &Features,
    points: &[f64],
    out: &mut [f64],
) -> Result<()> {
    let Some(beyond) = Beyond::of(axes, points) else { return functions(points, out) };
    let inside = beyond.evaluate(axes.len(), functions, out)?;
    let columns = out.chunks_mut(points.len() / axes.len()).zip(inside.chunks(beyond.moved.len()));
    for (out, inside) in columns {
        for (&(i, strides), inside) in beyond.moved.iter().zip(inside) {
            out[i] += if out[i].is_finite() { (out[i] - inside) * strides } else { 0.0 };
        }
    }
    Ok(())
}
