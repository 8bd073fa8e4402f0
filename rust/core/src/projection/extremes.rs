//! The least and the greatest value of an entry of h, for observations that lie within bounds.
//!
//! It is extreme at the ends of an observation's interval, at a turning point or beside a jump. An
//! entry that reads two columns is their product, which is extreme at the corners.

use std::borrow::Cow;

use super::target::Target;
use super::zeros::{sorted, zeros};
use crate::expression::{Columns, Function, Tape};
use crate::integration::{Axis, Scale, axis_grid};
use crate::interface::Support;
use crate::{Result, vectorized};

/// It stands for an infinite end, at which h may be inf - inf.
const FAR: f64 = 1e100;
/// Up to this many turning points, every row is compared with each.
const FEW_TURNS: usize = 24;

/// Increasing places, and an entry's values there.
pub type Turns = (Vec<f64>, Vec<f64>);
/// The lower and the upper ends of one column, for some rows.
pub type Ends<'a> = [Cow<'a, [f64]>; 2];

enum Shape {
    Product,
    /// A centre, and the coefficients in the distance from it. Sums and squares are the commonest
    /// statistics, and cost less than a tape's copying.
    Quadratic(f64, [f64; 3]),
    /// With its slope and its switches, which change sign at its turns.
    General(Box<Tape>),
}

/// Lowers `least` and raises `most` to a value, unless that is NaN.
#[inline(always)]
fn widen((least, most): (&mut f64, &mut f64), value: f64) {
    (*least, *most) = (least.min(value), most.max(value));
}

/// One entry of h.
pub struct Entry {
    /// The columns that it reads, which are the inputs of its tape.
    columns: Vec<usize>,
    tape: Tape,
    shape: Shape,
    /// The places that a search of every magnitude found.
    turns: Turns,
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
    pub fn new(entry: &Function, support: &[Support]) -> Result<Self> {
        let mut columns: Vec<usize> = (0..support.len()).filter(|&k| entry.reads(k)).collect();
        columns.resize(columns.len().max(1), 0);
        let own = Function::build(columns.len(), |graph, y| {
            let input = |k: usize| y[columns.iter().position(|&read| read == k).unwrap_or(0)];
            Ok(entry.apply(graph, &(0..support.len()).map(input).collect::<Vec<_>>()))
        })?;
        let tape = Tape::new(&own, columns.len());
        let mut entry = Self { columns, tape, shape: Shape::Product, turns: Default::default() };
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
            let bend = slope.derivative(0)?;
            entry.shape = if own.has_breaks(1) || bend.reads(0) {
                Shape::General(Box::new(signs))
            } else {
                let at = |function: &Function, y: f64| Tape::new(function, 1).at(&[y], &[])[0];
                let centre = Some(-at(&slope, 0.0) / at(&bend, 0.0)).filter(|y| y.is_finite());
                let centre = centre.unwrap_or(0.0);
                Shape::Quadratic(
                    centre,
                    [at(&own, centre), at(&slope, centre), 0.5 * at(&bend, 0.0)],
                )
            };
        }
        Ok(entry)
    }

    fn with_heights(&self, places: Vec<f64>) -> Turns {
        let places = sorted(places);
        let heights = self.tape.columns(Columns::by_item(&places, 1), &[]);
        (places, heights)
    }

    /// Its turns, with those that a closer search among the observations finds.
    pub fn turns(&self, rows: Target, support: &[Support]) -> Result<Cow<'_, Turns>> {
        let Shape::General(signs) = &self.shape else { return Ok(Cow::Borrowed(&self.turns)) };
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

    /// The column that it equals, if it is no more than that.
    pub fn plain_column(&self) -> Option<usize> {
        matches!(self.shape, Shape::Quadratic(0.0, [0.0, 1.0, 0.0])).then(|| self.columns[0])
    }

    /// Writes its least and its greatest value in each row. `is_finite` says that no end is open.
    pub fn extremes(
        &self,
        (columns, is_finite): (&[Ends], bool),
        (turns, heights): &Turns,
        least: &mut [f64],
        most: &mut [f64],
    ) {
        let [lower, upper] = columns[self.columns[0]].each_ref().map(|side| &side[..]);
        match self.shape {
            Shape::Quadratic(centre, [a, b, c]) if is_finite => vectorized!(_ => {
                // Unlike min and max, these need not look for NaN.
                let lesser = |a: f64, b: f64| if a < b { a } else { b };
                let greater = |a: f64, b: f64| if a > b { a } else { b };
                let at = |y: f64| a + (y - centre) * (b + c * (y - centre));
                for (((least, most), &lower), &upper) in least.iter_mut().zip(most).zip(lower).zip(upper) {
                    let turn = at(lesser(greater(centre, lower), upper));
                    let (lower, upper) = (at(lower), at(upper));
                    *least = lesser(lesser(lower, upper), turn);
                    *most = greater(greater(lower, upper), turn);
                }
            }),
            _ => {
                self.at_corners(columns, is_finite, least, most);
                if turns.len() > FEW_TURNS {
                    for row in 0..least.len() {
                        let first = turns.partition_point(|&y| y < lower[row]);
                        let inside = &heights[first..turns.partition_point(|&y| y <= upper[row])];
                        inside.iter().for_each(|&h| widen((&mut least[row], &mut most[row]), h));
                    }
                    return;
                }
                vectorized!(_ => for (&turn, &height) in turns.iter().zip(heights) {
                    for ((range, &lower), &upper) in least.iter_mut().zip(&mut *most).zip(lower).zip(upper) {
                        widen(range, if (lower <= turn) & (turn <= upper) { height } else { f64::NAN });
                    }
                });
            }
        }
    }

    fn at_corners(&self, columns: &[Ends], is_finite: bool, least: &mut [f64], most: &mut [f64]) {
        let (mut points, mut values) = (Vec::new(), vec![0.0; least.len()]);
        least.fill(f64::INFINITY);
        most.fill(f64::NEG_INFINITY);
        for corner in 0..1 << self.columns.len() {
            points.clear();
            for (k, &column) in self.columns.iter().enumerate() {
                points.extend_from_slice(&columns[column][corner >> k & 1]);
            }
            for pass in 0..if is_finite { 1 } else { 2 } {
                if pass > 0 {
                    points.iter_mut().for_each(|y| *y = y.clamp(-FAR, FAR));
                }
                self.tape.columns_into(Columns::by_column(&points, values.len()), &[], &mut values);
                least
                    .iter_mut()
                    .zip(&mut *most)
                    .zip(&values)
                    .for_each(|(range, &h)| widen(range, h));
            }
        }
    }
}
