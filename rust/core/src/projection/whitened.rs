//! Tilting by columns that are almost dependent.
//!
//! Their covariance squares their condition number, and so loses any direction that is eight digits
//! smaller than the others. A QR factor keeps it, and gives columns that are orthogonal.

use super::atoms::Atoms;
use super::solver::Solver;
use super::target::Target;
use super::tilt::Tilt;
use crate::numerics::simd::LANES;
use crate::numerics::triangle::{Triangle, length};
use crate::{Error, Result};

/// A column with less than this share of its length outside the span of others has only rounding there.
const DEPENDENT: f64 = 1e-14;
/// The most that a moment may miss its target, relative to its root mean square about that.
const TOLERANCE: f64 = 1e-10;

/// The R of the QR decomposition of some rows. A dependent column has an infinite pivot, so that
/// solving leaves it out.
fn factor(rows: &[f64], size: usize) -> Triangle {
    const HEIGHT: usize = 16 * LANES;
    let (mut factor, mut block) = (Triangle::zeros(size), vec![0.0; HEIGHT * size]);
    for rows in rows.chunks(HEIGHT * size) {
        block.fill(0.0);
        rows.iter().enumerate().for_each(|(at, &x)| block[at % size * HEIGHT + at / size] = x);
        factor.absorb(&mut block);
    }
    for j in 0..size {
        if factor.row(j)[j] <= DEPENDENT * length(&factor.column(j)) {
            factor.row_mut(j)[j] = f64::INFINITY;
        }
    }
    factor
}

/// Holds each moment at the bound that its `rough` multiplier pulls towards. There is no result
/// unless that proves to be the answer.
pub fn tilt_whitened(
    h: &[f64],
    log_weights: Option<&[f64]>,
    target: Target,
    rough: &[f64],
    out: &mut [f64],
) -> Result<Option<Tilt>> {
    let (size, Target { lower, upper }) = (rough.len(), target);
    let held: Vec<usize> = (0..size).filter(|&j| rough[j] != 0.0 || lower[j] == upper[j]).collect();
    if held.is_empty() {
        return Ok(None);
    }
    let aim = |j: usize| if rough[j] > 0.0 { lower[j] } else { upper[j] };
    let mut rows = Vec::with_capacity(held.len() * out.len());
    h.chunks(size).for_each(|row| rows.extend(held.iter().map(|&j| row[j] - aim(j))));
    let factor = factor(&rows, held.len());
    rows.chunks_mut(held.len()).for_each(|row| factor.solve_transposed(row));

    let (zeros, mut found) = (vec![0.0; held.len()], vec![0.0; held.len()]);
    let mut base = Atoms::new(&rows, log_weights, &zeros, out);
    let whitened = Target::of(&zeros, zeros.len());
    let divergence = match Solver::default().solve(&mut base, whitened, &mut found) {
        Err(Error::Interrupted) => return Err(Error::Interrupted),
        Err(_) => return Ok(None),
        Ok(divergence) => divergence,
    };
    let effective_size = base.into_weights()?.recip();
    factor.solve(&mut found);
    let mut multipliers = vec![0.0; size];
    held.iter().zip(found).for_each(|(&j, multiplier)| multipliers[j] = multiplier);

    let origin = target.nearest(&h[..size]);
    let (mut offsets, mut squares) = (vec![0.0; size], vec![0.0; size]);
    for (row, weight) in h.chunks(size).zip(&*out) {
        for j in 0..size {
            offsets[j] += weight * (row[j] - origin[j]);
            squares[j] += weight * (row[j] - origin[j]).powi(2);
        }
    }
    let is_met = |j: usize| {
        let room = TOLERANCE * squares[j].sqrt();
        (lower[j] - origin[j] - room..=upper[j] - origin[j] + room).contains(&offsets[j])
            && (lower[j] == upper[j] || multipliers[j] * rough[j] >= 0.0)
    };
    let mean = offsets.iter().zip(&origin).map(|(offset, origin)| offset + origin).collect();
    Ok((0..size).all(is_met).then_some(Tilt { multipliers, divergence, mean, effective_size }))
}
