//! Sums over the rows of a tape's outputs, and the Fisher information as a triangular factor.
//!
//! The metric is W'W for the whitened Jacobian W. Forming that product loses a ridge once its width
//! falls to 1e-8, so rows of W are rotated into a factor instead, by Gentleman's square-root-free
//! rotations, in every lane at once.

use super::rows::Rows;
use crate::expression::{Block, Columns, Tape};
use crate::numerics::elementary::ln;
use crate::numerics::simd::*;
use crate::numerics::threads;
use crate::{Result, vectorized};

/// A pivot this far below its column's norm, in squares, is mostly rounding.
pub(crate) const TRUSTED: f64 = 1e-23;

/// Rows that one thread takes at a time, when they fill the lanes.
const SHARE: usize = 1 << 13;

/// Where things are among a tape's outputs: first those to be summed, and last the Jacobian.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub sums: usize,
    pub jacobian_start: usize,
    pub outputs: usize,
    /// Columns of the Jacobian.
    pub dim: usize,
}

/// Whether so few points are quicker one at a time, with the rows in the lanes.
fn goes_across(points: usize, rows: usize) -> bool {
    points > 0 && points * (rows / LANES + 24) < rows
}

/// The weight of a block's row, or the weights of a vector of rows.
#[inline(always)]
fn weight_of<S: Simd, const ACROSS: bool>(simd: S, weights: &[f64], row: usize) -> V<S> {
    if ACROSS { load(simd, &weights[row * LANES..], 0.0) } else { V::splat(simd, weights[row]) }
}

/// Rotates a weighted row, which is spoiled, into a square with D on its diagonal and U above it.
/// The entries before `first` count as zero.
#[inline(always)]
fn rotate<S: Simd>(mut weight: V<S>, first: usize, entries: &mut [Lanes], square: &mut [Lanes]) {
    let (simd, dim) = (weight.simd, entries.len());
    for j in first..dim {
        let factor = &mut square[j * dim..][..dim];
        let (entry, old) =
            (V::load_array_ref(simd, &entries[j]), V::load_array_ref(simd, &factor[j]));
        let pivot = (entry * weight).mul_add(entry, old);
        factor[j] = pivot.to_array();
        if j + 1 == dim {
            break;
        }
        let empty = pivot.simd_lt(1e-300);
        let inverse = empty.select(splat(pivot, 0.0), 1.0 / pivot);
        let (cos, sin) = (empty.select(splat(pivot, 1.0), old * inverse), entry * weight * inverse);
        weight *= cos;
        for k in j + 1..dim {
            let (value, above) =
                (V::load_array_ref(simd, &entries[k]), V::load_array_ref(simd, &factor[k]));
            entries[k] = (-entry).mul_add(above, value).to_array();
            factor[k] = cos.mul_add(above, sin * value).to_array();
        }
    }
}

/// The running totals for one block of points.
pub(crate) struct Totals {
    layout: Layout,
    /// For each vector of points: the sums, their recent parts, the squared norms of the Jacobian's
    /// columns, and a square that has D on its diagonal and U above it, for the metric U'DU.
    state: Vec<Lanes>,
    stride: usize,
}

impl Totals {
    pub fn new(layout: Layout, points: usize) -> Self {
        let stride = 2 * layout.sums + 2 * layout.dim + layout.dim * layout.dim;
        Self {
            layout,
            state: vec![[0.0; LANES]; stride * points.min(Block::POINTS).div_ceil(LANES)],
            stride,
        }
    }

    /// Visits the totals over all rows for each block of points, beside the outputs that no row moves.
    /// The metric's weights are those of the rows times `unit`.
    #[inline(always)]
    pub fn each(
        tape: &Tape,
        layout: Layout,
        points: Columns,
        rows: &Rows,
        unit: f64,
        visit: impl FnMut(&Self, &Block),
    ) -> Result<()> {
        Self::each_over(tape, layout, points, (rows.columns(), &rows.weights), unit, visit)
    }

    /// [`Self::each`], for any rows and their weights.
    #[inline(always)]
    pub fn each_over(
        tape: &Tape,
        layout: Layout,
        points: Columns,
        (rows, weights): (Columns, &[f64]),
        unit: f64,
        mut visit: impl FnMut(&Self, &Block),
    ) -> Result<()> {
        let mut totals = Self::new(layout, points.count());
        let across = goes_across(points.count(), rows.count());
        if across {
            totals.add_across(tape, points, (rows, weights), unit)?;
        }
        let end = if across { 1 } else { rows.count() };
        tape.run(points, rows.slice(0..end), |block| {
            if !across {
                totals.add(block, weights, unit);
            }
            if block.rows.end == end {
                visit(&totals, block);
            }
        });
        Ok(())
    }

    /// Adds all rows to a vector of points. Each point runs alone, with an eighth of the rows in
    /// each lane, and those parts are then merged in a fixed order.
    fn add_across(
        &mut self,
        tape: &Tape,
        points: Columns,
        (rows, weights): (Columns, &[f64]),
        unit: f64,
    ) -> Result<()> {
        let (layout @ Layout { sums, dim, .. }, count) = (self.layout, points.count());
        let alone = |point: usize, first: usize| {
            let (mut part, some) = (Self::new(layout, 1), first..rows.count().min(first + SHARE));
            let weights = &weights[some.clone()];
            tape.run_across(points.slice(point..point + 1), rows.slice(some), &mut |block| {
                part.accumulate::<true>(block, weights, unit)
            });
            part
        };
        let share =
            |k: usize| Ok((0..count).map(|point| alone(point, k * SHARE)).collect::<Vec<_>>());
        for parts in threads::map(rows.count().div_ceil(SHARE), share)? {
            let (head, square) = self.state.split_at_mut(2 * sums + 2 * dim);
            let (totals, entries) = head.split_at_mut(2 * sums + dim);
            for (point, part) in parts.iter().enumerate() {
                for (total, lanes) in totals.iter_mut().zip(&part.state) {
                    total[point] += lanes.iter().sum::<f64>();
                }
            }
            // Row j of a part's U, with the weight D_j, stands for all that it has seen.
            vectorized!(simd => for index in 0..LANES * dim {
                let (lane, j, mut weight) = (index / dim, index % dim, [0.0; LANES]);
                for (point, part) in parts.iter().enumerate() {
                    let row = &part.state[2 * sums + 2 * dim + j * dim..][..dim];
                    weight[point] = row[j][lane];
                    for k in j..dim {
                        entries[k][point] = if k == j { 1.0 } else { row[k][lane] };
                    }
                }
                rotate(V::load_array(simd, weight), j, entries, square);
            });
        }
        Ok(())
    }

    /// Adds the rows of a block. The metric's weights are `weights` times `unit`.
    pub fn add(&mut self, block: &Block, weights: &[f64], unit: f64) {
        if block.rows.start == 0 && block.points.start > 0 {
            self.state.fill([0.0; LANES]);
        }
        self.accumulate::<false>(block, weights, unit);
    }

    /// If `ACROSS`, each row of the block is a vector of rows.
    fn accumulate<const ACROSS: bool>(&mut self, block: &Block, weights: &[f64], unit: f64) {
        let Layout { sums, jacobian_start, outputs, dim } = self.layout;
        let per_row = if ACROSS { LANES } else { 1 };
        // Summing in two stages keeps the rounding of a long sum small.
        let flush = block.rows.end.is_multiple_of(Block::POINTS)
            || block.rows.end * per_row >= weights.len();
        let (weights, rows) = (&weights[block.rows.start * per_row..], block.rows.len());
        vectorized!(simd => for (vector, state) in self.state.chunks_mut(self.stride).take(block.vectors()).enumerate() {
            let (totals, state) = state.split_at_mut(sums);
            let (recent, state) = state.split_at_mut(sums);
            for (output, (total, recent)) in totals.iter_mut().zip(recent).enumerate() {
                let mut sum = V::load_array_ref(simd, recent);
                for row in 0..rows {
                    let (mut value, weight) = (block.vector(simd, output, row, vector), weight_of::<_, ACROSS>(simd, weights, row));
                    if ACROSS && weights.len() < (row + 1) * LANES {
                        value = weight.simd_eq(0.0).select(weight, value);
                    }
                    sum = value.mul_add(weight, sum);
                }
                *recent = if flush { [0.0; LANES] } else { sum.to_array() };
                if flush {
                    *total = (V::load_array_ref(simd, total) + sum).to_array();
                }
            }
            let (norms, state) = state.split_at_mut(dim);
            let (entries, square) = state.split_at_mut(dim);
            for row in 0..if dim > 0 { rows } else { 0 } {
                let (weight, mut first) = (weight_of::<_, ACROSS>(simd, weights, row) * unit, jacobian_start);
                while first < outputs {
                    for k in 0..dim {
                        let value = block.vector(simd, first + k, row, vector);
                        entries[k] = value.to_array();
                        norms[k] = (value * weight).mul_add(value, V::load_array_ref(simd, &norms[k])).to_array();
                    }
                    rotate(weight, 0, entries, square);
                    first += dim;
                }
            }
        });
    }

    fn at(&self, point: usize, index: usize) -> f64 {
        self.state[point / LANES * self.stride + index][point % LANES]
    }

    /// `point` counts from the start of the block.
    pub fn sum(&self, point: usize, output: usize) -> f64 {
        self.at(point, output)
    }

    /// Copies one number of each point. They run through the sums, the squared norms of the
    /// Jacobian's columns, and the square that has D on its diagonal and U above it.
    pub fn copy(&self, number: usize, out: &mut [f64]) {
        let Layout { sums, dim, .. } = self.layout;
        let index = number
            + if number < sums { 0 } else { sums }
            + if number < sums + dim { 0 } else { dim };
        let (whole, rest) = out.as_chunks_mut::<LANES>();
        (0..whole.len())
            .for_each(|vector| whole[vector] = self.state[vector * self.stride + index]);
        (0..rest.len()).for_each(|lane| rest[lane] = self.at(whole.len() * LANES + lane, index));
    }

    /// Adds the first sum and half the log determinant of the metric, or NaN where rounding has
    /// spoiled that, to the value of each point.
    pub fn add_log_density(&self, out: &mut [f64]) {
        let Layout { sums, dim, .. } = self.layout;
        vectorized!(simd => for (out, state) in out.chunks_mut(LANES).zip(self.state.chunks(self.stride)) {
            let mut value = V::load_array_ref(simd, &state[0]) + load(simd, out, 0.0);
            let impossible = value.simd_eq(f64::NEG_INFINITY);
            for k in 0..dim {
                let pivot = V::load_array_ref(simd, &state[2 * sums + 2 * dim + k * (dim + 1)]);
                let spoiled = pivot.simd_lt(V::load_array_ref(simd, &state[2 * sums + k]) * TRUSTED);
                value += spoiled.select(splat(pivot, f64::NAN), ln(pivot) * 0.5);
            }
            store(impossible.select(splat(value, f64::NEG_INFINITY), value), out);
        });
    }

    /// Writes the lower Cholesky factor of the metric at one point.
    pub fn factor(&self, point: usize, lower: &mut [f64]) {
        let Layout { sums, dim, .. } = self.layout;
        for j in 0..dim {
            let start = 2 * sums + 2 * dim + j * dim;
            let pivot = self.at(point, start + j).sqrt();
            (j..dim).for_each(|i| {
                lower[i * dim + j] = if i == j { pivot } else { pivot * self.at(point, start + i) }
            });
        }
    }
}
