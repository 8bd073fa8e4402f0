//! A smooth and costly function of one variable, at many points.

use super::panel::{self, PANEL_NODES};
use crate::Result;

/// With fewer points than this, each is evaluated directly.
const WORTHWHILE: usize = 4096;
/// The points start in this many cells of about equal share, so that no wide panel hides a feature.
const CELLS: usize = 32;

/// Writes a function's value at each of some numbers.
pub type Pointwise<'a> = dyn Fn(&[f64], &mut [f64]) -> Result<()> + Send + Sync + 'a;

/// What the tolerance of an interpolation is about.
#[derive(Clone, Copy, PartialEq)]
pub enum Within {
    Value,
    /// The value must be the true one at an argument that is this close.
    Argument,
}

/// Writes `function` at each point. Where many points lie close together they share a Chebyshev
/// series, which is halved until it meets the tolerance or has too few points to repay it.
pub fn interpolate(
    function: &Pointwise,
    points: &[f64],
    out: &mut [f64],
    tolerance: f64,
    within: Within,
) -> Result<()> {
    if points.len() < WORTHWHILE {
        return function(points, out);
    }
    let mut edges: Vec<f64> = points.iter().step_by(points.len() / 1024).copied().collect();
    edges.sort_by(f64::total_cmp);
    let edges: Vec<f64> = (1..CELLS).map(|k| edges[k * edges.len() / CELLS]).collect();
    let (mut cells, mut direct) = (vec![Vec::new(); CELLS], Vec::new());
    for (index, &x) in points.iter().enumerate() {
        if x.is_finite() {
            &mut cells[edges.partition_point(|&edge| edge < x)]
        } else {
            &mut direct
        }
        .push((index, x));
    }
    while !cells.is_empty() {
        direct.extend(cells.extract_if(.., |cell| cell.len() <= 3 * PANEL_NODES).flatten());
        let range = |cell: &Vec<(usize, f64)>| {
            cell.iter().fold((f64::MAX, f64::MIN), |(lower, upper), point| {
                (lower.min(point.1), upper.max(point.1))
            })
        };
        let ranges: Vec<(f64, f64)> = cells.iter().map(range).collect();
        let nodes: Vec<_> = ranges
            .iter()
            .map(|&(lower, upper)| panel::nodes(lower, upper).map(|x| x.clamp(lower, upper)))
            .collect();
        let mut values = nodes.clone();
        function(nodes.as_flattened(), values.as_flattened_mut())?;
        for ((cell, (lower, upper)), (nodes, values)) in
            std::mem::take(&mut cells).into_iter().zip(ranges).zip(nodes.iter().zip(values))
        {
            let slopes = (1..PANEL_NODES)
                .map(|k| ((values[k] - values[k - 1]) / (nodes[k] - nodes[k - 1])).abs());
            let unit = if within == Within::Value { 1.0 } else { slopes.fold(f64::MAX, f64::min) };
            let series = panel::coefficients(&values);
            let error: f64 =
                series[PANEL_NODES - 3..].iter().map(|coefficient| coefficient.abs()).sum();
            if values.iter().all(|value| *value == values[0])
                && (lower == upper || !values[0].is_finite())
            {
                cell.iter().for_each(|&(index, _)| out[index] = values[0]);
            } else if error.is_finite()
                && error <= tolerance * unit + 8.0 * f64::EPSILON * series[0].abs()
            {
                let mut found: Vec<f64> = cell
                    .iter()
                    .map(|point| (2.0 * point.1 - lower - upper) / (upper - lower))
                    .collect();
                panel::sum_series(&series, &mut found);
                cell.iter().zip(found).for_each(|(&(index, _), value)| out[index] = value);
            } else {
                let middle = (0.5 * lower + 0.5 * upper).min(upper.next_down());
                let (below, above): (Vec<_>, Vec<_>) =
                    cell.into_iter().partition(|point| point.1 <= middle);
                if below.is_empty() { direct.extend(above) } else { cells.extend([below, above]) }
            }
        }
    }
    let mut values = vec![0.0; direct.len()];
    function(&direct.iter().map(|point| point.1).collect::<Vec<_>>(), &mut values)?;
    direct.iter().zip(values).for_each(|(&(index, _), value)| out[index] = value);
    Ok(())
}
