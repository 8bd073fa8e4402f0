//! Chebyshev panels, halved until a density is resolved. They cope with kinks, jumps and peaks of
//! very different widths, and they interpolate.

use std::f64::consts::PI;
use std::ops::{Add, Mul, Sub};
use std::sync::LazyLock;

use super::kink;
use crate::Result;
use crate::numerics::simd::map;
use crate::numerics::small::dot;

pub const PANEL_NODES: usize = 17;
const DEGREE: usize = PANEL_NODES - 1;

pub(super) type Values = [f64; PANEL_NODES];

fn angle(node: usize) -> f64 {
    PI * (DEGREE - node) as f64 / DEGREE as f64
}

/// Increasing from -1 to 1. The ends are included, so no jump can hide between panels.
static NODES: LazyLock<Values> = LazyLock::new(|| std::array::from_fn(|node| angle(node).cos()));

/// Row k gives the k-th Chebyshev coefficient from the values at the nodes.
static TRANSFORM: LazyLock<[Values; PANEL_NODES]> = LazyLock::new(|| {
    let halved = |index: usize| if index.is_multiple_of(DEGREE) { 0.5 } else { 1.0 };
    let entry = |k: usize, node| {
        2.0 / DEGREE as f64 * halved(k) * halved(node) * (k as f64 * angle(node)).cos()
    };
    std::array::from_fn(|k| std::array::from_fn(|node| entry(k, node)))
});

/// The Clenshaw-Curtis weights on (-1, 1).
pub(super) static WEIGHTS: LazyLock<Values> = LazyLock::new(|| {
    let weight = |node: usize| {
        (0..PANEL_NODES).step_by(2).map(|k| TRANSFORM[k][node] * 2.0 / (1.0 - (k * k) as f64)).sum()
    };
    std::array::from_fn(weight)
});

/// The last two coefficients, from values that already carry their weights.
pub(super) static NULL_RULES: LazyLock<[Values; 2]> = LazyLock::new(|| {
    [DEGREE - 1, DEGREE].map(|k| std::array::from_fn(|node| TRANSFORM[k][node] / WEIGHTS[node]))
});

/// The nodes of a panel.
pub fn nodes(lower: f64, upper: f64) -> Values {
    NODES.map(|t| 0.5 * (lower * (1.0 - t) + upper * (1.0 + t)))
}

/// The Chebyshev coefficients of the polynomial through values at the nodes.
pub fn coefficients(values: &Values) -> Values {
    TRANSFORM.each_ref().map(|row| dot(row, values))
}

/// The sum of a Chebyshev series at t, by Clenshaw's recurrence, for a number or a vector.
#[inline(always)]
pub(super) fn series<T>(coefficients: &[f64], t: T) -> T
where
    T: Copy + Add<f64, Output = T> + Sub<Output = T> + Mul<Output = T> + Mul<f64, Output = T>,
{
    let (twice, mut next, mut after) = (t * 2.0, t * 0.0, t * 0.0);
    for &coefficient in coefficients[1..].iter().rev() {
        (next, after) = (twice * next - (after + -coefficient), next);
    }
    t * next - after + coefficients[0]
}

/// Replaces each t by the sum of a series there.
pub(super) fn sum_series(coefficients: &Values, points: &mut [f64]) {
    crate::vectorized!(simd => map(simd, points, #[inline(always)] |t| series(coefficients, t)));
}

/// A density on one interval, with whatever the caller keeps for its nodes.
pub(super) struct Panel<T> {
    pub lower: f64,
    pub upper: f64,
    /// The largest log density at a node.
    pub top: f64,
    /// The density at the nodes, relative to `top`.
    pub values: Values,
    pub kept: T,
    /// Relative to `top`, like the error of the interpolant's integral.
    mass: f64,
    error: f64,
    /// Halvings in a row that left both halves as rough as before, which is the mark of rounding.
    futile: u8,
}

impl<T> Panel<T> {
    pub fn new(lower: f64, upper: f64, mut values: Values, kept: T) -> Self {
        let top = crate::numerics::elementary::largest(&values).max(f64::MIN);
        crate::numerics::elementary::exp_shifted(&mut values, top);
        let half = 0.5 * (upper - lower);
        let last: f64 = TRANSFORM[DEGREE - 2..].iter().map(|row| dot(row, &values).abs()).sum();
        Self {
            lower,
            upper,
            top,
            values,
            kept,
            mass: half * dot(&*WEIGHTS, &values),
            error: half * last,
            futile: 0,
        }
    }

    /// The ends of the panel, and between them those of a short part that holds its only kink.
    fn around_kink(&self) -> Option<[f64; 4]> {
        let (lower, upper) = (self.lower, self.upper);
        let is_wide = upper - lower > 1e4 * f64::EPSILON * upper.abs().max(1e-280);
        let [first, last] = (is_wide && self.futile == 0)
            .then(|| kink::bracket(self.values, self.error / self.mass))??;
        Some([-1.0, first, last, 1.0].map(|t| 0.5 * (lower * (1.0 - t) + upper * (1.0 + t))))
    }
}

/// When to stop halving.
#[derive(Clone, Copy)]
pub(super) struct Goal {
    /// The error allowed, relative to the smaller of the masses on each side of a panel.
    pub tolerance: f64,
    /// That mass counts as at least this share of the whole. One asks only for the total.
    pub least_share: f64,
    pub most_panels: usize,
    /// The tolerance grows by this factor once a quarter of those are used.
    pub slack: f64,
    /// Whether kinks are likely enough to look for.
    pub has_kinks: bool,
}

/// Panels in order, with the log of their mass and its relative error.
pub(super) struct Refined<T> {
    pub panels: Vec<Panel<T>>,
    pub log_mass: f64,
    pub error: f64,
}

/// Starts with a panel between each pair of `breaks`, and halves the worst until the goal is met or
/// nothing more can be done.
pub(super) fn refine<T>(
    breaks: &[f64],
    goal: Goal,
    mut make: impl FnMut(f64, f64) -> Result<Panel<T>>,
) -> Result<Refined<T>> {
    let mut panels =
        breaks.windows(2).map(|pair| make(pair[0], pair[1])).collect::<Result<Vec<_>>>()?;
    loop {
        let top = panels.iter().fold(f64::MIN, |top, panel| top.max(panel.top));
        let scales: Vec<f64> = panels.iter().map(|panel| (panel.top - top).exp()).collect();
        let masses = || panels.iter().zip(&scales).map(|(panel, scale)| panel.mass * scale);
        let mut errors: Vec<f64> = masses()
            .rev()
            .scan(0.0, |above, mass| Some(std::mem::replace(above, *above + mass)))
            .collect();
        errors.reverse();
        let (total, mut below) = (masses().sum::<f64>(), 0.0);
        for (((error, panel), scale), mass) in
            errors.iter_mut().zip(&panels).zip(&scales).zip(masses())
        {
            let side = (error.min(below) + 0.1 * mass).max(goal.least_share * total);
            *error = panel.error * scale / side.max(1e-300);
            below += mass;
        }
        // A tail's error comes from the few panels nearest to it, and the total's from them all.
        let (sum, most) =
            (errors.iter().sum::<f64>(), crate::numerics::elementary::largest(&errors));
        let error = if goal.least_share < 1.0 { sum.min(2.0 * most) } else { sum };
        // Kinks that lie close together look like rounding until they are parted.
        let divisible = |panel: &Panel<T>| {
            panel.futile < if goal.has_kinks { 5 } else { 2 }
                && panel.upper - panel.lower > 16.0 * f64::EPSILON * panel.upper.abs().max(1e-290)
        };
        let worst = errors
            .iter()
            .zip(&panels)
            .filter(|(_, panel)| divisible(panel))
            .fold(0.0, |worst: f64, (error, _)| worst.max(*error));
        let slack = if 4 * panels.len() > goal.most_panels { goal.slack } else { 1.0 };
        if error <= slack * goal.tolerance
            || panels.len() >= goal.most_panels
            || worst <= 1e-3 * goal.tolerance / panels.len() as f64
        {
            return Ok(Refined { log_mass: top + total.ln(), error, panels });
        }
        for (panel, error) in std::mem::take(&mut panels).into_iter().zip(errors) {
            if error >= 0.3 * worst && divisible(&panel) {
                if goal.has_kinks
                    && let Some(cuts) = panel.around_kink()
                {
                    for pair in cuts.windows(2).filter(|pair| pair[0] < pair[1]) {
                        panels.push(make(pair[0], pair[1])?);
                    }
                    continue;
                }
                let middle = 0.5 * (panel.lower + panel.upper);
                let halves = [make(panel.lower, middle)?, make(middle, panel.upper)?];
                let roughness = |panel: &Panel<T>| panel.error / panel.mass;
                let is_futile = roughness(&panel) < 1e-3
                    && halves.iter().all(|half| roughness(half) > 0.15 * roughness(&panel));
                panels.extend(halves.map(|half| Panel {
                    futile: if is_futile { panel.futile + 1 } else { 0 },
                    ..half
                }));
            } else {
                panels.push(panel);
            }
        }
    }
}
