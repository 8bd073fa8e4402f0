//! From observations that are known within bounds, to bounds on the mean of their statistic.
//!
//! Each entry of h is extreme at the ends of an observation's interval, at a turning point or beside
//! a jump. An entry that reads two columns is their product, which is extreme at the corners.

use super::projector::Projector;
use super::solver::Target;
use super::zeros::{sorted, zeros};
use crate::expression::{Columns, Function, Tape};
use crate::integration::{Axis, Scale, axis_grid};
use crate::interface::{Data, Support};
use crate::numerics::threads;
use crate::{Result, fail, require};

/// Rows that a thread takes at a time.
const BLOCK: usize = 2048;
/// It stands for an infinite end, at which h may be inf - inf.
const FAR: f64 = 1e100;

/// The least interval of the support that holds these bounds.
fn cut(support: Support, lower: f64, upper: f64) -> (f64, f64) {
    match support {
        Support::Circle => (lower, upper),
        Support::Interval(least, most) => (lower.max(least), upper.min(most)),
        Support::Integers(least, most) => (lower.ceil().max(least), upper.floor().min(most)),
    }
}

/// Where a function of one number turns, and both sides of its jumps. They are sought between the
/// `ends` of the observations, on an even grid across those, and at every magnitude.
fn turning_points(h: &Function, support: Support, ends: &[(f64, f64)]) -> Result<Vec<f64>> {
    const STEPS: usize = 4096;
    let some = ends.iter().step_by(ends.len().div_ceil(STEPS));
    let mut grid: Vec<f64> = some.flat_map(|&(lower, upper)| [lower, upper]).collect();
    let finite = ends.iter().flat_map(|&(lower, upper)| [lower, upper]).filter(|y| y.is_finite());
    let (least, most) = (finite.clone().fold(FAR, f64::min), finite.fold(-FAR, f64::max));
    grid.extend((0..=STEPS).map(|k| least + (most - least) * (k as f64 / STEPS as f64)));
    grid.extend(axis_grid(&Axis::new("", Scale::Linear, [-FAR, FAR]), 2));
    let (lower, upper) = if support == Support::Circle { (-FAR, FAR) } else { support.bounds() };
    let grid = sorted(grid.iter().map(|y| y.clamp(lower.max(-FAR), upper.min(FAR))).collect());
    let mut found = Vec::new();
    for function in [h.derivative(0)?, h.switches(0)] {
        for y in zeros(&Tape::new(&function, 1), &grid, &[])? {
            let step = 1e-13 * y.abs() + 1e-300;
            found.extend(match support.is_discrete() {
                true => [y.round() - 1.0, y.round(), y.round() + 1.0],
                false => [y - step, y, y + step],
            });
        }
    }
    Ok(sorted(found))
}

/// The least and the greatest weighted sum of an entry of h, which reads two columns or one twice.
fn sums(
    tape: &Tape,
    [first, second]: [&[(f64, f64)]; 2],
    turns: &[f64],
    weights: Option<&[f64]>,
) -> Result<[f64; 2]> {
    let heights = tape.columns(Columns::by_column(&turns.repeat(2), turns.len()), &[]);
    let parts = threads::map(first.len().div_ceil(BLOCK), |part| {
        let rows = part * BLOCK..first.len().min((part + 1) * BLOCK);
        let corners = |row: usize| {
            let ((a, b), (c, d)) = (first[row], second[row]);
            let corners = [a, c, a, d, b, c, b, d];
            corners.into_iter().chain(corners.map(|y| y.clamp(-FAR, FAR)))
        };
        let corners: Vec<f64> = rows.clone().flat_map(corners).collect();
        let values = tape.columns(Columns::by_item(&corners, 2), &[]);
        let mut sums = [0.0; 2];
        for (row, values) in rows.zip(values.chunks(8)) {
            let (weight, (lower, upper)) = (weights.map_or(1.0, |all| all[row]), first[row]);
            let inside =
                turns.partition_point(|&y| y < lower)..turns.partition_point(|&y| y <= upper);
            let all = values.iter().chain(&heights[inside]).copied();
            let range = [all.clone().fold(f64::NAN, f64::min), all.fold(f64::NAN, f64::max)];
            require!(
                !range[0].is_nan(),
                "the statistic is not a number within the bounds of row {row}"
            );
            if weight > 0.0 {
                (0..2).for_each(|side| sums[side] += weight * range[side]);
            }
        }
        Ok(sums)
    })?;
    Ok([0, 1].map(|side| parts.iter().map(|sums| sums[side]).sum()))
}

/// The least box that holds the mean of h, as its lower bounds and then its upper ones, and the total
/// weight. `rows` bounds each observation, followed by its covariates.
pub fn enclose(
    projector: &dyn Projector,
    rows: Target,
    weights: Option<&[f64]>,
) -> Result<(Vec<f64>, f64)> {
    let (h, support) = (projector.statistic(), projector.support());
    let (width, count) = (support.len(), rows.lower.len() / support.len());
    let n = Data { sets: 1, rows: count, values: &[], weights, given: &[] }.checked_size()?;
    let mut columns = vec![Vec::with_capacity(count); width];
    for (at, (&lower, &upper)) in rows.lower.iter().zip(rows.upper).enumerate() {
        let (own, row) = (support[at % width], at / width);
        let (least, most) = cut(own, lower, upper);
        if least > most {
            fail!(
                Invalid,
                "row {row} of the data lies between {lower} and {upper}, outside the support: {own}"
            );
        }
        columns[at % width].push((least, most));
    }
    let mut bounds = vec![0.0; 2 * h.outputs()];
    for j in 0..h.outputs() {
        let entry = Function::build(width, |graph, y| Ok(vec![h.apply(graph, y)[j]]))?;
        let read: Vec<usize> = (0..width).filter(|&k| entry.reads(k)).collect();
        let pair = [read.first(), read.last()].map(|k| k.copied().unwrap_or(0));
        let tape = Tape::build(2, 0, |graph, both, _| {
            let y: Vec<_> = (0..width).map(|k| both[usize::from(k != pair[0])]).collect();
            Ok(entry.apply(graph, &y))
        })?;
        let turns = if pair[0] == pair[1] {
            let alone = Function::build(1, |graph, y| Ok(entry.apply(graph, &vec![y[0]; width])))?;
            turning_points(&alone, support[pair[0]], &columns[pair[0]])?
        } else {
            vec![]
        };
        let [least, most] = sums(&tape, pair.map(|k| &columns[k][..]), &turns, weights)?;
        (bounds[j], bounds[h.outputs() + j]) = (least / n, most / n);
    }
    Ok((bounds, n))
}
