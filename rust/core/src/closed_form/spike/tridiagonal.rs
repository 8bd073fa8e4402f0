//! Eigenvalues and eigenvectors of a symmetric tridiagonal matrix.
//!
//! A Gram matrix rarely has close eigenvalues. Each vector of its tridiagonal form then costs O(n)
//! by a twisted factorisation (Parlett and Dhillon 1997), with one eigenvalue in each lane. Divide
//! and conquer serves for the rest. Throughout, `beside` joins each row to the one before.

use faer::diag::{Diag, DiagRef};
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd;
use faer::{MatMut, Par};

use crate::closed_form::vectors::{add_scaled, dot, row};
use crate::numerics::simd::*;
use crate::numerics::threads;
use crate::{Error, Result, vectorized};

/// Vectors are made orthogonal explicitly where their eigenvalues are within this share of the norm.
const CLOSE: f64 = 1e-4;
/// With more such neighbours than this on average, divide and conquer is quicker.
const MOST_CLOSE: usize = 64;
/// A decomposition up to this size takes milliseconds, so it need not heed Ctrl-C.
const BRIEF: usize = 300;

pub struct Eigen {
    /// Falling.
    pub values: Vec<f64>,
    /// A unit row for each.
    pub vectors: Vec<f64>,
}

pub fn unsolved<E>(_: E) -> Error {
    Error::Convergence("the eigenvalues of the data's scatter did not converge".into())
}

/// Runs one of faer's decompositions, which have no checkpoints, on a matrix of this size.
pub fn interruptible<T: Send + 'static>(
    size: usize,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if size <= BRIEF { work() } else { threads::detached(work)? }
}

/// How many vectors of this length make one parallel item.
pub fn rows_per_item(n: usize) -> usize {
    LANES * ((1 << 17) / (n * n)).max(1)
}

/// Writes the vector in each lane as a row, for as many rows as there are.
#[inline(always)]
pub fn store_rows<S: Simd>(lanes: &[V<S>], rows: &mut [f64]) {
    let (n, count) = (lanes.len(), rows.len() / lanes.len());
    for i in 0..n {
        let entries = lanes[i].to_array();
        for lane in 0..count {
            rows[lane * n + i] = entries[lane];
        }
    }
}

/// For a matrix whose norm is about one or more.
pub fn tridiagonal_eigen(diagonal: Vec<f64>, beside: Vec<f64>) -> Result<Eigen> {
    if let Some(values) = tridiagonal_values(diagonal.clone(), &beside)?
        && let Some(vectors) = separated_vectors(&diagonal, &beside, &values)?
    {
        return Ok(Eigen { values, vectors });
    }
    interruptible(diagonal.len(), move || divide_and_conquer(&diagonal, &beside))
}

fn divide_and_conquer(diagonal: &[f64], beside: &[f64]) -> Result<Eigen> {
    let n = diagonal.len();
    let (mut values, mut vectors) = (Diag::zeros(n), vec![0.0; n * n]);
    let wanted = evd::ComputeEigenvectors::Yes;
    let mut scratch = MemBuffer::new(evd::self_adjoint_evd_scratch::<f64>(
        n,
        wanted,
        Par::Seq,
        Default::default(),
    ));
    evd::tridiagonal_self_adjoint_evd(
        DiagRef::from_slice(diagonal),
        DiagRef::from_slice(&[&beside[1..], &[0.0]].concat()),
        values.as_mut(),
        Some(MatMut::from_column_major_slice_mut(&mut vectors, n, n)),
        Par::Seq,
        MemStack::new(&mut scratch),
        Default::default(),
    )
    .map_err(unsolved)?;
    Ok(Eigen {
        values: values.column_vector().iter().rev().copied().collect(),
        vectors: vectors.rchunks(n).flatten().copied().collect(),
    })
}

/// The vectors, unless eigenvalues are too close to tell them apart.
fn separated_vectors(diagonal: &[f64], beside: &[f64], values: &[f64]) -> Result<Option<Vec<f64>>> {
    let n = values.len();
    let norm = values[0].abs().max(values[n - 1].abs());
    let close = |j: usize| (0..j).rev().take_while(move |&i| values[i] - values[j] <= CLOSE * norm);
    if (0..n).flat_map(close).count() > MOST_CLOSE * n {
        return Ok(None);
    }
    let (mut vectors, rows) = (vec![0.0; n * n], rows_per_item(n));
    threads::for_each(
        values.chunks(rows).zip(vectors.chunks_mut(rows * n)),
        |(values, vectors)| {
            vectorized!(simd => {
                let (mut work, mut lanes) = (vec![[V::splat(simd, 0.0); 2]; n], vec![V::splat(simd, 0.0); n]);
                for (values, vectors) in values.chunks(LANES).zip(vectors.chunks_mut(LANES * n)) {
                    let residual = twisted_vectors(diagonal, beside, load(simd, values, values[0]), &mut work, &mut lanes);
                    store_rows(&lanes, vectors);
                    if !residual.simd_le(1e-13 * norm).all_true() {
                        vectors[0] = f64::NAN;
                    }
                }
            });
            Ok(())
        },
    )?;
    vectorized!(_ => {
        for j in 0..n {
            if j % 256 == 255 {
                threads::checkpoint()?;
            }
            let (earlier, own) = vectors[..(j + 1) * n].split_at_mut(j * n);
            if own[0].is_nan() {
                return Ok(None);
            }
            for i in close(j) {
                // Below this overlap, removing it leaves the length at one to rounding.
                let overlap = dot(own, row(earlier, n, i));
                if overlap.abs() > 1e-8 {
                    return Ok(None);
                }
                add_scaled(own, -overlap, row(earlier, n, i));
            }
        }
        Ok(Some(vectors))
    })
}

/// The falling eigenvalues of a positive semidefinite tridiagonal matrix, and the size of the first
/// entry of each eigenvector.
pub fn tridiagonal_spectrum(
    mut diagonal: Vec<f64>,
    mut beside: Vec<f64>,
) -> Result<(Vec<f64>, Vec<f64>)> {
    let (n, scale) = (diagonal.len(), diagonal.iter().fold(f64::MIN_POSITIVE, |a, &b| a.max(b)));
    if n == 1 {
        return Ok((diagonal, vec![1.0]));
    }
    diagonal.iter_mut().chain(&mut beside).for_each(|entry| *entry /= scale);
    let values = tridiagonal_values(diagonal.clone(), &beside)?.ok_or_else(|| unsolved(()))?;
    let mut first = vec![0.0; n];
    vectorized!(simd => {
        let (mut work, mut lanes) = (vec![[V::splat(simd, 0.0); 2]; n], vec![V::splat(simd, 0.0); n]);
        for at in (0..n).step_by(LANES) {
            twisted_vectors(&diagonal, &beside, load(simd, &values[at..], values[at]), &mut work, &mut lanes);
            store(lanes[0].abs(), &mut first[at..]);
        }
    });
    Ok((values.iter().map(|value| value * scale).collect(), first))
}

/// The eigenvalues, falling, by the QL iteration without square roots of Pal, Walker and Kahan.
/// Many tied ones can stall it.
fn tridiagonal_values(mut d: Vec<f64>, beside: &[f64]) -> Result<Option<Vec<f64>>> {
    let n = d.len();
    let mut squares: Vec<f64> = beside[1..].iter().map(|e| e * e).chain([0.0]).collect();
    let mut sweeps = 0..30 * n;
    for low in 0..n {
        while squares[low] > 1e-34 {
            let Some(sweep) = sweeps.next() else { return Ok(None) };
            if sweep % 512 == 511 {
                threads::checkpoint()?;
            }
            let high = low + squares[low..].iter().take_while(|&&square| square > 1e-34).count();
            let root = squares[low].sqrt();
            let slope = (d[low + 1] - d[low]) / (2.0 * root);
            let shift = d[low] - root / (slope + (slope * slope + 1.0).sqrt().copysign(slope));
            let (mut cosine, mut sine, mut gamma) = (1.0, 0.0, d[high] - shift);
            let mut p = gamma * gamma;
            for i in (low..high).rev() {
                let (square, before) = (squares[i], (cosine, gamma));
                let sum = p + square;
                squares[i + 1] = sine * sum;
                (cosine, sine) = (p / sum, square / sum);
                gamma = cosine * (d[i] - shift) - sine * before.1;
                d[i + 1] = before.1 + (d[i] - gamma);
                p = if p > 1e-250 { gamma * gamma * (sum / p) } else { before.0 * square };
            }
            (squares[low], d[low]) = (sine * p, shift + gamma);
        }
    }
    d.sort_unstable_by(|a, b| b.total_cmp(a));
    Ok(Some(d))
}

/// Writes the unit eigenvector for the eigenvalue in each lane, and returns its residual. The matrix
/// is factored from both ends, and the two meet at the row where the vector is largest.
#[inline(always)]
fn twisted_vectors<S: Simd>(
    diagonal: &[f64],
    beside: &[f64],
    shifts: V<S>,
    ratios: &mut [[V<S>; 2]],
    z: &mut [V<S>],
) -> V<S> {
    let (n, zero) = (diagonal.len(), splat(shifts, 0.0));
    // Each of `ratios` holds z_(i-1) / z_i if the rows above hold, and z_(i+1) / z_i if those below do.
    (ratios[0][0], ratios[n - 1][1]) = (zero, zero);
    for i in 1..n {
        let j = n - i;
        ratios[i][0] =
            ratio(beside[i], ratios[i - 1][0].mul_add(beside[i - 1], -shifts + diagonal[i - 1]));
        let next = if j + 1 < n { beside[j + 1] } else { 0.0 };
        ratios[j - 1][1] = ratio(beside[j], ratios[j][1].mul_add(next, -shifts + diagonal[j]));
    }
    let (mut least, mut twist) = (zero + f64::INFINITY, zero);
    for i in 0..n {
        let next = if i + 1 < n { beside[i + 1] } else { 0.0 };
        let misfit = ratios[i][1]
            .mul_add(next, ratios[i][0].mul_add(beside[i], -shifts + diagonal[i]))
            .abs();
        let better = misfit.simd_lt(least);
        (least, twist) = (better.select(misfit, least), better.select(zero + i as f64, twist));
    }
    let mut carried = zero;
    for i in 0..n {
        z[i] = twist.simd_eq(i as f64).select(zero + 1.0, carried);
        carried = z[i] * ratios[i][1];
    }
    let mut square = zero;
    for i in (0..n).rev() {
        z[i] = twist.simd_gt(i as f64).select(carried, z[i]);
        carried = z[i] * ratios[i][0];
        square = z[i].mul_add(z[i], square);
    }
    let inverse = (zero + 1.0) / square.sqrt();
    for entry in z {
        *entry *= inverse;
    }
    square.is_finite().select(least * inverse, square)
}

/// Minus `entry` over a pivot. A zero pivot is moved by far less than its rounding.
#[inline(always)]
fn ratio<S: Simd>(entry: f64, pivot: V<S>) -> V<S> {
    splat(pivot, -entry) / pivot.abs().simd_lt(1e-40).select(splat(pivot, 1e-40), pivot)
}
