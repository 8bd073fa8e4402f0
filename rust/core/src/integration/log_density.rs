//! What an integrator sees.

use std::sync::Arc;

use super::beyond::{STRIDE, continued};
use super::table::Features;
use crate::Result;

/// A coordinate this large on a logarithmic axis is within 1e-9 of the end, or beyond 1e9.
pub const FAR_OUT: f64 = 20.0;

/// How a coordinate relates to the quantity behind it, which sets where modes and tails are sought.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scale {
    /// The quantity itself, on the whole line, at any magnitude.
    Linear,
    /// A logarithm or a logit, so that power laws are straight lines.
    Logarithmic,
    Periodic(f64),
}

#[derive(Clone, Debug)]
pub struct Axis {
    pub scale: Scale,
    /// Whether the density may have many modes along it, as for a frequency.
    pub oscillates: bool,
    pub name: Arc<str>,
    /// The values that the quantity approaches as the coordinate falls and rises.
    pub ends: [f64; 2],
}

impl Axis {
    pub fn new(name: &str, scale: Scale, ends: [f64; 2]) -> Self {
        Self { scale, oscillates: false, name: name.into(), ends }
    }

    /// The largest coordinate at which the density is evaluated. Fourth powers stay finite there.
    pub fn limit(&self) -> f64 {
        match self.scale {
            Scale::Linear => 1e60,
            Scale::Logarithmic => 150.0,
            Scale::Periodic(_) => f64::INFINITY,
        }
    }

    /// The widest that a peak is taken to be.
    pub fn widest(&self) -> f64 {
        match self.scale {
            Scale::Linear => 1e58,
            Scale::Logarithmic => 3.0,
            Scale::Periodic(period) => period / 4.0,
        }
    }

    /// `to - from`, by the shorter way round.
    pub fn offset(&self, from: f64, to: f64) -> f64 {
        match self.scale {
            Scale::Periodic(period) => (to - from) - period * ((to - from) / period).round(),
            _ => to - from,
        }
    }

    /// "x goes to inf", for a message.
    pub fn escape(&self, upward: bool) -> String {
        format!("{} goes to {}", self.name, self.ends[usize::from(upward)])
    }
}

/// The logarithm of a density, up to a constant.
pub trait LogDensity: Sync {
    fn axes(&self) -> &[Axis];

    /// `points` holds the first coordinate of every point, then the second, and so on. A value of
    /// NaN means that rounding has destroyed it.
    fn evaluate(&self, points: &[f64], out: &mut [f64]) -> Result<()>;

    /// Whether it is a power law that falls towards the limit of an axis, on which `x` lies.
    fn continues(&self, x: &[f64], axis: usize) -> Result<bool> {
        let mut points: Vec<f64> = x.iter().flat_map(|&x| [x; 3]).collect();
        (1..3).for_each(|k| points[3 * axis + k] -= (STRIDE * k as f64).copysign(x[axis]));
        let mut values = [0.0; 3];
        self.evaluate(&points, &mut values)?;
        let [end, near, far] = values;
        Ok((end - 2.0 * near + far).abs() < 1e-9 * (near - end))
    }

    /// [`Self::evaluate`], for points that may lie past a limit where it [`Self::continues`].
    fn evaluate_beyond(&self, points: &[f64], out: &mut [f64]) -> Result<()> {
        continued(self.axes(), &|points, out| self.evaluate(points, out), points, out)
    }

    /// Whether it may have kinks or jumps, which rules out extrapolating an error estimate.
    fn has_breaks(&self) -> bool;

    /// About how many operations a point takes. Zero stands for a few.
    fn cost(&self) -> usize {
        0
    }

    /// Whether each point costs far more than a call does, so that none is tried on the off chance.
    fn is_costly(&self) -> bool {
        self.cost() > 10_000
    }

    fn dim(&self) -> usize {
        self.axes().len()
    }
}

/// The values at `count` points, whose coordinates come from `coordinate(point, axis)`.
pub(super) fn values_at(
    density: &dyn LogDensity,
    count: usize,
    coordinate: impl Fn(usize, usize) -> f64,
) -> Result<Vec<f64>> {
    let mut values = Vec::with_capacity(count * (1 + density.dim()));
    values.resize(count, 0.0);
    for axis in 0..density.dim() {
        values.extend((0..count).map(|point| coordinate(point, axis)));
    }
    if count > 0 {
        let (out, points) = values.split_at_mut(count);
        density.evaluate(points, out)?;
    }
    values.truncate(count);
    Ok(values)
}

/// A value that cannot be trusted, or a pole, counts as no mass.
pub(super) fn usable(value: f64) -> f64 {
    if value < f64::INFINITY { value } else { f64::NEG_INFINITY }
}

/// A log density given by a function with the signature of [`LogDensity::evaluate`].
pub struct LogFunction<F> {
    pub axes: Vec<Axis>,
    pub has_breaks: bool,
    pub function: F,
}

impl<F: Fn(&[f64], &mut [f64]) -> Result<()> + Sync> LogDensity for LogFunction<F> {
    fn axes(&self) -> &[Axis] {
        &self.axes
    }

    fn evaluate(&self, points: &[f64], out: &mut [f64]) -> Result<()> {
        (self.function)(points, out)
    }

    fn has_breaks(&self) -> bool {
        self.has_breaks
    }
}

/// A density times a factor, whose logarithm `log_factor` writes, past the limits of the axes too.
pub struct Tilted<'a> {
    pub base: &'a dyn LogDensity,
    pub log_factor: &'a Features<'a>,
}

impl Tilted<'_> {
    fn add_factor(&self, points: &[f64], out: &mut [f64]) -> Result<()> {
        let mut factors = vec![0.0; out.len()];
        (self.log_factor)(points, &mut factors)?;
        for (value, factor) in out.iter_mut().zip(factors) {
            *value += if *value == f64::NEG_INFINITY { 0.0 } else { factor };
        }
        Ok(())
    }
}

impl LogDensity for Tilted<'_> {
    fn axes(&self) -> &[Axis] {
        self.base.axes()
    }

    fn evaluate(&self, points: &[f64], out: &mut [f64]) -> Result<()> {
        self.base.evaluate(points, out)?;
        self.add_factor(points, out)
    }

    fn continues(&self, x: &[f64], axis: usize) -> Result<bool> {
        self.base.continues(x, axis)
    }

    fn evaluate_beyond(&self, points: &[f64], out: &mut [f64]) -> Result<()> {
        self.base.evaluate_beyond(points, out)?;
        self.add_factor(points, out)
    }

    fn has_breaks(&self) -> bool {
        self.base.has_breaks()
    }

    fn cost(&self) -> usize {
        self.base.cost()
    }
}
