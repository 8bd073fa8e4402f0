//! Sums over the rows of a tape's outputs, and the Fisher information as a triangular factor.
//!
//! The metric is W'W for the whitened Jacobian W. Forming that product loses a ridge once its width
//! falls to 1e-8, so rows of W are rotated into a factor instead, by Gentleman's square-root-free
//! rotations, in every lane at once.

use crate::expression::{Block, Expr, Graph};
use crate::families::{Exprs, Family};
use crate::numerics::elementary::ln;
use crate::numerics::simd::*;
use crate::{Result, vectorized};

/// A pivot this far below its column's norm, in squares, is mostly rounding.
pub(crate) const TRUSTED: f64 = 1e-23;

/// One variable rises at unit rate. On a simplex, another falls to make room.
#[derive(Clone, Copy)]
pub(super) struct Direction<'g> {
    pub rising: Expr<'g>,
    pub falling: Option<Expr<'g>>,
}

impl<'g> Direction<'g> {
    pub fn derive(self, values: &[Expr<'g>]) -> Exprs<'g> {
        let (graph, variables) = (
            self.rising.graph(),
            [self.rising].into_iter().chain(self.falling).collect::<Vec<_>>(),
        );
        graph.derivatives_along(values, &variables, &graph.constants(&[1.0, -1.0]))
    }
}

/// The direction of each axis but one.
pub(super) fn axis_directions<'g>(x: &[Expr<'g>], skipped: Option<usize>) -> Vec<Direction<'g>> {
    let kept = x.iter().enumerate().filter(|(axis, _)| Some(*axis) != skipped);
    kept.map(|(_, &rising)| Direction { rising, falling: None }).collect()
}

/// The whitened Jacobian of a member along each direction, row by row, without rows that are zero.
pub(super) fn whitened_jacobian<'g>(
    graph: &'g Graph,
    family: &dyn Family,
    parameters: &[Expr<'g>],
    directions: &[Direction<'g>],
) -> Result<Exprs<'g>> {
    let columns = directions
        .iter()
        .map(|direction| {
            graph
                .check_size()
                .map(|()| family.whiten(parameters, &|values| direction.derive(values)))
        })
        .collect::<Result<Vec<_>>>()?;
    let rows = (0..columns.first().map_or(0, Vec::len))
        .map(|i| columns.iter().map(|column| column[i]).collect::<Vec<_>>());
    Ok(rows.filter(|row| !row.iter().all(|entry| entry.is_zero())).flatten().collect())
}

/// Where things are among a tape's outputs: first those to be summed, and last the Jacobian.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub sums: usize,
    pub jacobian_start: usize,
    pub outputs: usize,
    /// Columns of the Jacobian.
    pub dim: usize,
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

    /// Adds the rows of a block. The metric's weights are `weights` times `unit`.
    pub fn add(&mut self, block: &Block, weights: &[f64], unit: f64) {
        let Layout { sums, jacobian_start, outputs, dim } = self.layout;
        if block.rows.start == 0 && block.points.start > 0 {
            self.state.fill([0.0; LANES]);
        }
        // Summing in two stages keeps the rounding of a long sum small.
        let flush = block.rows.end.is_multiple_of(Block::POINTS) || block.rows.end == weights.len();
        let weights = &weights[block.rows.clone()];
        vectorized!(simd => for (vector, state) in self.state.chunks_mut(self.stride).take(block.vectors()).enumerate() {

            let (totals, state) = state.split_at_mut(sums);
            let (recent, state) = state.split_at_mut(sums);
            for (output, (total, recent)) in totals.iter_mut().zip(recent).enumerate() {
                let mut sum = V::load_array_ref(simd, recent);
                for (row, &weight) in weights.iter().enumerate() {
                    sum = block.vector(simd, output, row, vector).mul_add(weight, sum);
                }
                *recent = if flush { [0.0; LANES] } else { sum.to_array() };
                if flush {
                    *total = (V::load_array_ref(simd, total) + sum).to_array();
                }
            }
            let (norms, state) = state.split_at_mut(dim);
            let (entries, square) = state.split_at_mut(dim);
            for (row, &weight) in weights.iter().enumerate().filter(|_| dim > 0) {
                for first in (jacobian_start..outputs).step_by(dim) {
                    let mut weight = V::splat(simd, weight * unit);
                    for (k, (entry, norm)) in entries.iter_mut().zip(&mut *norms).enumerate() {
                        let value = block.vector(simd, first + k, row, vector);
                        (*entry, *norm) = (value.to_array(), (value * weight).mul_add(value, V::load_array_ref(simd, norm)).to_array());
                    }
                    for (j, factor) in square.chunks_exact_mut(dim).enumerate() {
                        let (entry, old) = (V::load_array_ref(simd, &entries[j]), V::load_array_ref(simd, &factor[j]));
                        let pivot = (entry * weight).mul_add(entry, old);
                        factor[j] = pivot.to_array();
                        if j + 1 == dim {
                            break;
                        }
                        let empty = pivot.simd_lt(1e-300);
                        let inverse = empty.select(splat(pivot, 0.0), 1.0 / pivot);
                        let (cos, sin) = (empty.select(splat(pivot, 1.0), old * inverse), entry * weight * inverse);
                        weight *= cos;
                        for (later, upper) in entries[j + 1..].iter_mut().zip(&mut factor[j + 1..]) {
                            let (value, above) = (V::load_array_ref(simd, later), V::load_array_ref(simd, upper));
                            (*later, *upper) = ((-entry).mul_add(above, value).to_array(), cos.mul_add(above, sin * value).to_array());
                        }
                    }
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

/// The first parameter that adds nothing to those before it, given the metric's lower factor.
pub(super) fn first_dependent(lower: &[f64], dim: usize) -> Option<usize> {
    (0..dim).find(|&k| {
        let row = &lower[k * dim..][..=k];
        let trusted = row[k].powi(2) > TRUSTED * crate::numerics::small::dot(row, row);
        !trusted
    })
}
