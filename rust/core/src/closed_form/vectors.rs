//! Sums, products and draws over rows of any length.

use faer::linalg::matmul::triangular::BlockStructure::{Rectangular, TriangularLower};
use faer::linalg::matmul::{matmul, triangular};
use faer::{Accum, Mat, MatMut, MatRef, Par};

use crate::numerics::random::{self, Rng};
pub use crate::numerics::small::{dot, sum_over};
use crate::numerics::threads;
use crate::{Result, require};

/// Evaluates an expression with `$dim` as a constant where it is small, so that loops over a row
/// unroll and loops over rows vectorise.
macro_rules! with_small {
    ($dim:ident => $body:expr) => {
        match $dim {
            2 => {
                let $dim = 2;
                $body
            }
            3 => {
                let $dim = 3;
                $body
            }
            _ => $body,
        }
    };
}
pub(super) use with_small;

/// One of the rows of this width.
#[inline(always)]
pub fn row(rows: &[f64], width: usize, index: usize) -> &[f64] {
    &rows[index * width..][..width]
}

#[inline(always)]
pub fn squared_distance(a: &[f64], b: &[f64]) -> f64 {
    sum_over(a, b, b, |a, b, _| (a - b) * (a - b))
}

/// Adds `factor` times `row` to `sum`.
#[inline(always)]
pub fn add_scaled(sum: &mut [f64], factor: f64, row: &[f64]) {
    let row = &row[..sum.len()];
    for i in 0..sum.len() {
        sum[i] += factor * row[i];
    }
}

/// A direction that the user gave, with its rounding removed.
pub fn unit_vector(direction: &[f64]) -> Result<Vec<f64>> {
    let length = dot(direction, direction).sqrt();
    require!(
        (length - 1.0).abs() < 1e-5,
        "direction must be a unit vector, but its length is {length}; divide it by that"
    );
    Ok(direction.iter().map(|value| value / length).collect())
}

/// `floor` times the identity, plus each excess times the outer square of its row of `axes`.
pub fn low_rank_matrix(dim: usize, floor: f64, excess: &[f64], axes: &[f64]) -> Result<Vec<f64>> {
    let mut matrix = vec![0.0; dim * dim];
    if !excess.is_empty() {
        let axes = MatRef::from_column_major_slice(axes, dim, excess.len());
        let scaled = Mat::from_fn(dim, excess.len(), |i, j| axes[(i, j)] * excess[j]);
        let out = MatMut::from_column_major_slice_mut(&mut matrix, dim, dim);
        product(out, scaled.as_ref(), axes.transpose(), true)?;
        // In tiles, since one side of the copy runs across rows.
        for (top, left) in
            (0..dim).step_by(32).flat_map(|i| (0..=i).step_by(32).map(move |j| (i, j)))
        {
            for i in top..dim.min(top + 32) {
                for j in left..i.min(left + 32) {
                    matrix[i * dim + j] = matrix[j * dim + i];
                }
            }
        }
    }
    matrix.iter_mut().step_by(dim + 1).for_each(|diagonal| *diagonal += floor);
    Ok(matrix)
}

/// Writes a product in parallel bands of columns, or only its lower triangle if it is `symmetric`.
pub fn product(
    mut out: MatMut<f64>,
    left: MatRef<f64>,
    right: MatRef<f64>,
    symmetric: bool,
) -> Result<()> {
    const BAND: usize = 240;
    let mut bands = Vec::new();
    while out.ncols() > 0 {
        let width = BAND.min(out.ncols());
        let band;
        (band, out) = out.split_at_col_mut(width);
        bands.push(band);
    }
    threads::for_each(bands.into_iter().enumerate(), |(number, band)| {
        let (start, width) = (number * BAND, band.ncols());
        let right = right.subcols(start, width);
        let whole_from = if symmetric { start + width } else { 0 };
        let (above, whole) = band.split_at_row_mut(whole_from);
        matmul(whole, Accum::Replace, left.get(whole_from.., ..), right, 1.0, Par::Seq);
        if symmetric {
            let (square, left) = (above.subrows_mut(start, width), left.subrows(start, width));
            triangular::matmul(
                square,
                TriangularLower,
                Accum::Replace,
                left,
                Rectangular,
                right,
                Rectangular,
                1.0,
                Par::Seq,
            );
        }
        Ok(())
    })
}

/// Fills each row of `out` with a draw, in parallel blocks that each have their own stream.
pub fn draw_rows(
    seed: u64,
    width: usize,
    out: &mut [f64],
    draw: impl Fn(&mut Rng, &mut [f64]) -> Result<()> + Sync,
) -> Result<()> {
    let rows = (4096 / width).max(4);
    threads::for_each(out.chunks_mut(rows * width).zip(0..u32::MAX), |(block, number)| {
        let mut rng = random::stream(seed, number.into());
        block.chunks_mut(width).try_for_each(|row| draw(&mut rng, row))
    })
}

/// Adds independent normal noise of this standard deviation to every entry.
pub fn add_noise(rng: &mut Rng, sd: f64, row: &mut [f64]) {
    row.iter_mut().for_each(|value| *value += sd * random::normal(rng));
}
