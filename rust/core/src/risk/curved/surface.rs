//! Losses as a function of two normal scores, interpolated between the nodes of a grid.
//!
//! Where a data set is made from two scores, thousands of replicates fall among the same few nodes. A
//! loss is smooth there, except near an edge, a pole or a change of mode. Differences of the nodes'
//! losses find those places, and the replicates that fall in them are left to be computed.

use crate::numerics::simd::*;
use crate::numerics::threads;
use crate::{Result, vectorized};

/// Nodes along each score, which are centred on zero, and their distance.
const SIDE: usize = 76;
const STEP: f64 = 0.125;
/// A cell is interpolated from [`LANES`] nodes in each direction. This many precede its own first.
const BEFORE: usize = LANES / 2 - 1;
const EIGHTH_DIFFERENCE: [f64; 9] = [1.0, -8.0, 28.0, -56.0, 70.0, -56.0, 28.0, -8.0, 1.0];
/// The error in the middle of a cell, for each unit of that difference.
const REMAINDER: f64 = 35.0 / 32768.0;

/// Lagrange's polynomials in the offset from a cell's middle, with a node in each lane and the
/// constant term first.
const BASIS: [[f64; LANES]; LANES] = {
    let (mut basis, mut node) = ([[0.0; LANES]; LANES], 0);
    while node < LANES {
        basis[0][node] = 1.0;
        let mut other = 0;
        while other < LANES {
            let (root, gap) = (other as f64 - BEFORE as f64 - 0.5, node as f64 - other as f64);
            let mut power = LANES;
            while other != node && power > 0 {
                power -= 1;
                let lower = if power > 0 { basis[power - 1][node] } else { 0.0 };
                basis[power][node] = (lower - root * basis[power][node]) / gap;
            }
            other += 1;
        }
        node += 1;
    }
    basis
};

pub struct Surface {
    /// For each rule, row by row. The first score names the row.
    losses: Vec<Vec<f64>>,
    /// For each cell, by its first node.
    is_smooth: Vec<bool>,
}

#[inline(always)]
fn weights<S: Simd>(simd: S, offset: f64) -> V<S> {
    let mut sum = V::load_array(simd, BASIS[LANES - 1]);
    for power in (0..LANES - 1).rev() {
        sum = sum.mul_add(offset, V::load_array(simd, BASIS[power]));
    }
    sum
}

impl Surface {
    /// Fewer replicates do not pay for the nodes.
    pub const LEAST_REPLICATES: usize = 2 * SIDE * SIDE;

    /// `losses` takes two columns of scores and gives a column for each rule, with NaN wherever a
    /// replicate must be seen in full.
    pub fn new(tolerance: f64, losses: impl Fn(&[f64]) -> Result<Vec<f64>> + Sync) -> Result<Self> {
        const PART: usize = SIDE * SIDE / 4;
        let score = |k: usize| (k as f64 - 0.5 * (SIDE - 1) as f64) * STEP;
        let parts = threads::map(SIDE * SIDE / PART, |part| {
            let nodes = part * PART..(part + 1) * PART;
            let rows = nodes.clone().map(|node| score(node / SIDE));
            losses(&rows.chain(nodes.map(|node| score(node % SIDE))).collect::<Vec<_>>())
        })?;
        let of = |rule: usize| {
            parts.iter().map(|part| &part[rule * PART..][..PART]).collect::<Vec<_>>().concat()
        };
        let losses: Vec<Vec<f64>> = (0..parts[0].len() / PART).map(of).collect();

        let inner = |margin: usize| {
            let range = move || margin..SIDE - margin;
            range().flat_map(move |row| range().map(move |column| row * SIDE + column))
        };
        let mut is_calm = vec![false; SIDE * SIDE];
        for node in inner(4) {
            let difference = |losses: &[f64], stride: usize| {
                let term = |k: usize| EIGHTH_DIFFERENCE[k] * losses[node + k * stride - 4 * stride];
                (0..9).map(term).sum::<f64>().abs()
            };
            let error =
                |losses: &[f64]| REMAINDER * (difference(losses, 1) + difference(losses, SIDE));
            is_calm[node] = losses.iter().all(|losses| error(losses) <= tolerance);
        }
        // The differences at four by four nodes see any break that runs through a cell's own nodes.
        let mut is_smooth = vec![false; SIDE * SIDE];
        for node in inner(4) {
            is_smooth[node] =
                (0..4).all(|k| is_calm[node + k * SIDE - SIDE - 1..][..4] == [true; 4]);
        }
        Ok(Self { losses, is_smooth })
    }

    /// Writes each rule's losses at two columns of scores. Returns the replicates that it left out.
    pub fn interpolate(&self, scores: &[f64], out: &mut [f64]) -> Vec<usize> {
        let (count, mut missed) = (scores.len() / 2, Vec::new());
        let place = |score: f64| {
            let position = score * (1.0 / STEP) + 0.5 * (SIDE - 1) as f64;
            let cell = (position as i32).clamp(0, SIDE as i32 - 1);
            (cell as usize, position - f64::from(cell) - 0.5)
        };
        vectorized!(simd => for replicate in 0..count {
            let ((row, down), (column, along)) = (place(scores[replicate]), place(scores[count + replicate]));
            if !self.is_smooth[row * SIDE + column] {
                missed.push(replicate);
                continue;
            }
            let (down, along) = (weights(simd, down).to_array(), weights(simd, along));
            let mut is_finite = true;
            for (rule, losses) in self.losses.iter().enumerate() {
                let nodes = &losses[(row - BEFORE) * SIDE + column - BEFORE..][..(LANES - 1) * SIDE + LANES];
                let mut sum = V::splat(simd, 0.0);
                for k in 0..LANES {
                    sum = load(simd, &nodes[k * SIDE..], 0.0).mul_add(down[k], sum);
                }
                let loss = (sum * along).reduce_sum();
                out[rule * count + replicate] = loss;
                is_finite &= loss.is_finite();
            }
            if !is_finite {
                missed.push(replicate);
            }
        });
        missed
    }
}
