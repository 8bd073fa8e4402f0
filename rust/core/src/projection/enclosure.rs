//! From observations that are known within bounds, to bounds on the mean of their statistic.
//!
//! Each entry of h is extreme at the ends of an observation's interval, at a turning point or beside
//! a jump. An entry that reads two columns is their product, which is extreme at the corners.

use std::borrow::Cow;
use std::ops::Range;

use smallvec::SmallVec;

use super::projector::Projector;
use super::target::Target;
use super::zeros::{sorted, zeros};
use crate::expression::{Columns, Function, Tape};
use crate::integration::{Axis, Scale, axis_grid};
use crate::interface::{Data, Support};
use crate::numerics::simd::*;
use crate::numerics::small::long_sum;
use crate::numerics::threads;
use crate::{Result, fail, vectorized};

/// Rows that go through a tape at a time, and that a thread takes.
const BLOCK: usize = 512;
const PART: usize = 64 * BLOCK;
/// It stands for an infinite end, at which h may be inf - inf.
const FAR: f64 = 1e100;
/// Up to this many turning points, every row is compared with each.
const FEW_TURNS: usize = 12;

/// One entry of h.
struct Entry {
    /// The columns that it reads, which are the inputs of its tape.
    columns: Vec<usize>,
    tape: Tape,
    /// Its slope and its switches, if it reads one column and is not a quadratic.
    signs: Option<Tape>,
    /// The places that a search of every magnitude found, and its values there.
    turns: (Vec<f64>, Vec<f64>),
}

pub struct Enclosure {
    support: Vec<Support>,
    entries: Vec<Entry>,
}

/// Where the outputs of `signs` change sign on a grid, and both sides of those places.
fn turning_points(signs: &Tape, support: Support, grid: Vec<f64>) -> Result<Vec<f64>> {
    let (lower, upper) = if support == Support::Circle { (-FAR, FAR) } else { support.bounds() };
    let grid = sorted(grid.iter().map(|y| y.clamp(lower.max(-FAR), upper.min(FAR))).collect());
    let around = |y: f64| match (support.is_discrete(), 1e-13 * y.abs() + 1e-300) {
        (true, _) => [y.round() - 1.0, y.round(), y.round() + 1.0],
        (false, step) => [y - step, y, y + step],
    };
    Ok(zeros(signs, &grid, &[])?.into_iter().flat_map(around).collect())
}

/// Some of the ends of the observations in a column, and an even grid across all of them.
fn grid_among(rows: Target, column: usize, support: &[Support]) -> Vec<f64> {
    const STEPS: usize = 4096;
    let width = support.len();
    let ends = |stride: usize| {
        let side = |side| <[f64]>::iter(side).skip(column).step_by(width * stride).copied();
        side(rows.lower).chain(side(rows.upper)).filter(|y| y.is_finite())
    };
    let range = ends(1).map(|y| (y, y)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    // An open end on the circle covers a whole turn beyond the other.
    let margin = if support[column] == Support::Circle { std::f64::consts::TAU } else { 0.0 };
    let (least, most) = range.map_or((-margin, margin), |(a, b)| (a - margin, b + margin));
    let even = (0..=STEPS).map(|k| least + (most - least) * (k as f64 / STEPS as f64));
    even.chain(ends((rows.lower.len() / width).div_ceil(STEPS))).collect()
}

impl Entry {
    fn new(entry: &Function, support: &[Support]) -> Result<Self> {
        let mut columns: Vec<usize> = (0..support.len()).filter(|&k| entry.reads(k)).collect();
        columns.resize(columns.len().max(1), 0);
        let own = Function::build(columns.len(), |graph, y| {
            let input = |k: usize| y[columns.iter().position(|&read| read == k).unwrap_or(0)];
            Ok(entry.apply(graph, &(0..support.len()).map(input).collect::<Vec<_>>()))
        })?;
        let tape = Tape::new(&own, columns.len());
        let mut entry = Self { columns, tape, signs: None, turns: Default::default() };
        if let [column] = entry.columns[..] {
            let (slope, switches) = (own.derivative(0)?, own.switches(0));
            let signs = Tape::build(1, 0, |graph, y, _| {
                Ok([slope.apply(graph, y), switches.apply(graph, y)].concat())
            })?;
            // On the circle they repeat without end, so only those near the observations are sought.
            if support[column] != Support::Circle {
                let grid = axis_grid(&Axis::new("", Scale::Linear, [-FAR, FAR]), 2);
                entry.turns = entry.with_heights(turning_points(&signs, support[column], grid)?);
            }
            let is_quadratic = !own.has_breaks(1) && !slope.derivative(0)?.reads(0);
            entry.signs = (!is_quadratic).then_some(signs);
        }
        Ok(entry)
    }

    fn with_heights(&self, places: Vec<f64>) -> (Vec<f64>, Vec<f64>) {
        let places = sorted(places);
        let heights = self.tape.columns(Columns::by_item(&places, 1), &[]);
        (places, heights)
    }

    /// Its turns, with those that a closer search among the observations finds.
    fn turns(&self, rows: Target, support: &[Support]) -> Result<Cow<'_, (Vec<f64>, Vec<f64>)>> {
        let Some(signs) = &self.signs else { return Ok(Cow::Borrowed(&self.turns)) };
        let (column, mut places) = (self.columns[0], self.turns.0.clone());
        let grid = grid_among(rows, column, support);
        let is_new = |y: &f64| {
            let next = places.partition_point(|known| known < y);
            let near = &places[next.saturating_sub(1)..places.len().min(next + 1)];
            near.iter().all(|known| (known - y).abs() > 1e-14 * y.abs())
        };
        let mut found = turning_points(signs, support[column], grid)?;
        found.retain(is_new);
        places.append(&mut found);
        Ok(Cow::Owned(self.with_heights(places)))
    }

    /// Writes its values at the corners of each row's box, one corner after another.
    fn corners(&self, sides: &[[&[f64]; 2]], out: &mut Vec<f64>) {
        let count = sides[0][0].len();
        let mut evaluate = |points: &[f64]| {
            let first = out.len();
            out.resize(first + count, 0.0);
            self.tape.columns_into(Columns::by_column(points, count), &[], &mut out[first..]);
        };
        match self.columns[..] {
            [a, b] => (0..4).for_each(|k| evaluate(&[sides[a][k / 2], sides[b][k % 2]].concat())),
            _ => sides[self.columns[0]].into_iter().for_each(evaluate),
        }
    }
}

/// The weighted sums of the least and the greatest of each row's `values`, one of which follows
/// another, and of the heights of the turns within its `ends`.
fn sums(
    values: &[f64],
    [lower, upper]: [&[f64]; 2],
    (turns, heights): (&[f64], &[f64]),
    weights: &[f64],
) -> [f64; 2] {
    let count = weights.len();
    let corners: SmallVec<[&[f64]; 8]> = values.chunks(count).collect();
    vectorized!(simd => {
        let mut sums = [V::splat(simd, 0.0); 2];
        for first in (0..count).step_by(LANES) {
            let mut least = V::splat(simd, f64::INFINITY);
            let mut most = -least;
            for corner in &corners {
                let value = load(simd, &corner[first..], 0.0);
                least = value.simd_lt(least).select(value, least);
                most = value.simd_gt(most).select(value, most);
            }
            for (&turn, &height) in turns.iter().zip(heights) {
                let is_inside = load(simd, &lower[first..], 0.0).simd_le(turn)
                    & load(simd, &upper[first..], 0.0).simd_ge(turn);
                let height = V::splat(simd, height);
                least = (is_inside & height.simd_lt(least)).select(height, least);
                most = (is_inside & height.simd_gt(most)).select(height, most);
            }
            // A row without weight leaves nothing, even if it is unbounded.
            let weight = load(simd, &weights[first..], 0.0);
            let is_absent = weight.simd_eq(0.0);
            sums[0] = is_absent.select(sums[0], least.mul_add(weight, sums[0]));
            sums[1] = is_absent.select(sums[1], most.mul_add(weight, sums[1]));
        }
        [sums[0].reduce_sum(), sums[1].reduce_sum()]
    })
}

impl Enclosure {
    pub fn new(projector: &dyn Projector) -> Result<Self> {
        let (h, support) = (projector.statistic(), projector.support());
        let entry = |j: usize| {
            let entry = Function::build(support.len(), |graph, y| Ok(vec![h.apply(graph, y)[j]]))?;
            Entry::new(&entry, &support)
        };
        let entries = (0..h.outputs()).map(entry).collect::<Result<_>>()?;
        Ok(Self { support, entries })
    }

    /// For some rows of a column, the least intervals of the support that hold their bounds.
    fn cut<'a>(
        &self,
        rows: Target<'a>,
        block: Range<usize>,
        column: usize,
    ) -> Result<[Cow<'a, [f64]>; 2]> {
        let (width, support) = (self.support.len(), self.support[column]);
        let given =
            [rows.lower, rows.upper].map(|side| &side[block.start * width..block.end * width]);
        let [mut lower, mut upper] = given.map(|side| match width {
            1 => Cow::Borrowed(side),
            _ => side[column..].iter().step_by(width).copied().collect(),
        });
        if support == Support::REAL || support == Support::Circle {
            return Ok([lower, upper]);
        }
        let (least, most) = support.bounds();
        for (row, (lower, upper)) in lower.to_mut().iter_mut().zip(upper.to_mut()).enumerate() {
            let inward = if support.is_discrete() {
                (lower.ceil(), upper.floor())
            } else {
                (*lower, *upper)
            };
            let cut = (inward.0.max(least), inward.1.min(most));
            if cut.0 > cut.1 {
                fail!(
                    Invalid,
                    "row {} of the data lies between {lower} and {upper}, outside the support: {support}",
                    block.start + row
                );
            }
            (*lower, *upper) = cut;
        }
        Ok([lower, upper])
    }

    /// The least box that holds the mean of h, as its lower bounds and then its upper ones, and the
    /// total weight. `rows` bounds each observation, followed by its covariates.
    pub fn enclose(&self, rows: Target, weights: Option<&[f64]>) -> Result<(Vec<f64>, f64)> {
        let (size, count) = (self.entries.len(), rows.lower.len() / self.support.len());
        let n = Data { sets: 1, rows: count, values: &[], weights, given: &[] }.checked_size()?;
        let turns = threads::map(size, |j| self.entries[j].turns(rows, &self.support))?;
        let parts = threads::map(count.div_ceil(PART), |part| {
            let (mut totals, mut values) = (vec![0.0; 2 * size], Vec::new());
            for first in (part * PART..count.min((part + 1) * PART)).step_by(BLOCK) {
                let block = first..count.min(first + BLOCK);
                let weights =
                    weights.map_or(&[1.0; BLOCK][..block.len()], |all| &all[block.clone()]);
                let cut = (0..self.support.len()).map(|k| self.cut(rows, block.clone(), k));
                let cut = cut.collect::<Result<Vec<_>>>()?;
                let sides: Vec<[&[f64]; 2]> = cut.iter().map(|[a, b]| [&**a, &**b]).collect();
                let near = finite(&sides);
                for (j, (entry, turns)) in self.entries.iter().zip(&turns).enumerate() {
                    values.clear();
                    entry.corners(&sides, &mut values);
                    if let Some(near) = &near {
                        let near: Vec<_> = near.iter().map(|[a, b]| [&a[..], &b[..]]).collect();
                        entry.corners(&near, &mut values);
                    }
                    let (ends, mut turns) = (sides[entry.columns[0]], (&turns.0[..], &turns.1[..]));
                    if turns.0.len() > FEW_TURNS {
                        append_extremes(std::mem::take(&mut turns), ends, &mut values);
                    }
                    let [least, most] = sums(&values, ends, turns, weights);
                    if !(least < f64::INFINITY && most > f64::NEG_INFINITY) {
                        let is_lost = |&row: &usize| {
                            !values[row..].iter().step_by(block.len()).any(|h| h.is_finite())
                        };
                        let row = first + (0..block.len()).find(is_lost).unwrap_or(0);
                        fail!(
                            Invalid,
                            "the statistic is not finite within the bounds of row {row}"
                        );
                    }
                    (totals[j], totals[size + j]) = (totals[j] + least, totals[size + j] + most);
                }
            }
            Ok(totals)
        })?;
        let bounds: Vec<f64> =
            (0..2 * size).map(|k| parts.iter().map(|totals| totals[k]).sum::<f64>() / n).collect();
        Ok((bounds, n))
    }
}

/// The same sides with [`FAR`] for each infinite end, if there is one.
fn finite(sides: &[[&[f64]; 2]]) -> Option<Vec<[Vec<f64>; 2]>> {
    let is_finite = |side: &&[f64]| long_sum(side).is_finite();
    let near = |side: &[f64]| side.iter().map(|y| y.clamp(-FAR, FAR)).collect();
    (!sides.iter().flatten().all(is_finite)).then(|| sides.iter().map(|s| s.map(near)).collect())
}

/// Appends, as two more corners, the lowest and the highest of the turns within each row's ends.
fn append_extremes((turns, heights): (&[f64], &[f64]), ends: [&[f64]; 2], values: &mut Vec<f64>) {
    let (first, count) = (values.len(), ends[0].len());
    values.resize(first + 2 * count, f64::NAN);
    for (row, (lower, upper)) in ends[0].iter().zip(ends[1]).enumerate() {
        let inside = turns.partition_point(|y| y < lower)..turns.partition_point(|y| y <= upper);
        let heights = heights[inside].iter().copied();
        values[first + row] = heights.clone().fold(f64::NAN, f64::min);
        values[first + count + row] = heights.fold(f64::NAN, f64::max);
    }
}
