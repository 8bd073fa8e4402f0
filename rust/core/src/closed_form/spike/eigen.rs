//! Eigenvalues and eigenvectors of a symmetric matrix.
//!
//! A Gram matrix rarely has close eigenvalues. Each vector of its tridiagonal form then costs O(n)
//! by a twisted factorisation (Parlett and Dhillon 1997), with one eigenvalue in each lane. That
//! takes half the time of divide and conquer, which serves for the rest.

use faer::{MatRef, Side};

use crate::closed_form::vectors::{add_scaled, dot, row};
use crate::numerics::simd::*;
use crate::{Error, Result, vectorized};

/// Larger matrices leave the cache, and are left to divide and conquer.
const LARGEST: usize = 600;
/// Vectors are made orthogonal explicitly where their eigenvalues are within this share of the norm.
const CLOSE: f64 = 1e-4;

pub struct Eigen {
    /// Falling.
    pub values: Vec<f64>,
    /// A unit row for each.
    pub vectors: Vec<f64>,
}

pub fn unsolved<E>(_: E) -> Error {
    Error::Convergence("the eigenvalues of the data's scatter did not converge".into())
}

/// Only the lower triangle is read.
pub fn eigen(matrix: MatRef<f64>) -> Result<Eigen> {
    let n = matrix.nrows();
    let (scale, stride) = (matrix.norm_max().max(f64::MIN_POSITIVE), n.next_multiple_of(LANES));
    let scaled = || {
        let mut rows = vec![0.0; n * stride];
        for j in 0..n {
            for i in j..n {
                let entry = matrix[(i, j)] * (1.0 / scale);
                (rows[i * stride + j], rows[j * stride + i]) = (entry, entry);
            }
        }
        rows
    };
    let quick = if n <= LARGEST { vectorized!(simd => separated(simd, scaled(), n)) } else { None };
    let mut found = match quick {
        Some(found) => found,
        None => {
            let rows = scaled();
            let matrix = MatRef::from_column_major_slice_with_stride(&rows, n, n, stride);
            let all = matrix.self_adjoint_eigen(Side::Lower).map_err(unsolved)?;
            let values = all.S().column_vector().iter().rev().copied().collect();
            Eigen {
                values,
                vectors: (0..n).rev().flat_map(|j| all.U().col(j).iter()).copied().collect(),
            }
        }
    };
    found.values.iter_mut().for_each(|value| *value *= scale);
    Ok(found)
}

/// The falling eigenvalues of a positive semidefinite tridiagonal matrix, and the size of the first
/// entry of each eigenvector. `beside` joins each row to the one before.
pub fn tridiagonal_spectrum(
    mut diagonal: Vec<f64>,
    mut beside: Vec<f64>,
) -> Result<(Vec<f64>, Vec<f64>)> {
    let (n, scale) = (diagonal.len(), diagonal.iter().fold(f64::MIN_POSITIVE, |a, &b| a.max(b)));
    if n == 1 {
        return Ok((diagonal, vec![1.0]));
    }
    diagonal.iter_mut().chain(&mut beside).for_each(|entry| *entry /= scale);
    let values = tridiagonal_values(diagonal.clone(), &beside).ok_or_else(|| unsolved(()))?;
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

/// The decomposition of padded rows, unless eigenvalues are too close to tell their vectors apart.
#[inline(always)]
fn separated<S: Simd>(simd: S, mut rows: Vec<f64>, n: usize) -> Option<Eigen> {
    let (diagonal, beside) = tridiagonalize(simd, &mut rows, n);
    let values = tridiagonal_values(diagonal.clone(), &beside)?;
    let norm = values[0].abs().max(values[n - 1].abs());
    let mut vectors = vec![0.0; n * n];
    let mut work = vec![[V::splat(simd, 0.0); 2]; n];
    let mut lanes = vec![V::splat(simd, 0.0); n];
    for first in (0..n).step_by(LANES) {
        let shifts = load(simd, &values[first..], values[first]);
        let residual = twisted_vectors(&diagonal, &beside, shifts, &mut work, &mut lanes);
        if !residual.simd_le(1e-13 * norm).all_true() {
            return None;
        }
        reflect_back(&rows, &mut lanes);
        for i in 0..n {
            let entries = lanes[i].to_array();
            for lane in 0..LANES.min(n - first) {
                vectors[(first + lane) * n + i] = entries[lane];
            }
        }
    }
    for j in 1..n {
        let (earlier, own) = vectors[..(j + 1) * n].split_at_mut(j * n);
        for i in (0..j).rev().take_while(|&i| values[i] - values[j] <= CLOSE * norm) {
            // Below this overlap, removing it leaves the length at one to rounding.
            let overlap = dot(own, row(earlier, n, i));
            if overlap.abs() > 1e-8 {
                return None;
            }
            add_scaled(own, -overlap, row(earlier, n, i));
        }
    }
    Some(Eigen { values, vectors })
}

/// Householder's reduction, from the last row up. Returns the diagonal, and the entry that joins
/// each row to the one before. Row k is left holding its reflection I - u u', as u.
#[inline(always)]
fn tridiagonalize<S: Simd>(simd: S, rows: &mut [f64], n: usize) -> (Vec<f64>, Vec<f64>) {
    let stride = rows.len() / n;
    let (mut diagonal, mut beside) = (vec![0.0; n], vec![0.0; n]);
    // The last reflection's update, v w' + w v', is subtracted in the pass that applies the next.
    let (mut v, mut w, mut image) = (vec![0.0; stride], vec![0.0; stride], vec![0.0; stride]);
    for k in (0..n).rev() {
        let (above, u) = rows[..(k + 1) * stride].split_at_mut(k * stride);
        add_scaled(&mut u[..=k], -v[k], &w);
        add_scaled(&mut u[..=k], -w[k], &v);
        diagonal[k] = u[k];
        u[k..].fill(0.0);
        let square = dot(&u[..k], u);
        if square > 1e-200 {
            beside[k] = -square.sqrt().copysign(u[k - 1]);
            let factor = (square - beside[k] * u[k - 1]).sqrt().recip();
            u[k - 1] -= beside[k];
            u[..k].iter_mut().for_each(|entry| *entry *= factor);
        } else {
            u.fill(0.0);
        }
        let count = k.div_ceil(LANES);
        let [us, vs, ws] = [&*u, &v, &w].map(|all| &all.as_chunks::<LANES>().0[..count]);
        for i in 0..k {
            let entries = &mut above[i * stride..].as_chunks_mut::<LANES>().0[..count];
            let (own_v, own_w, mut sum) =
                (V::splat(simd, -v[i]), V::splat(simd, -w[i]), V::splat(simd, 0.0));
            for c in 0..count {
                let entry = V::load_array_ref(simd, &ws[c])
                    .mul_add(own_v, V::load_array_ref(simd, &entries[c]));
                let entry = V::load_array_ref(simd, &vs[c]).mul_add(own_w, entry);
                entry.store_array(&mut entries[c]);
                sum = entry.mul_add(V::load_array_ref(simd, &us[c]), sum);
            }
            image[i] = sum.reduce_sum();
        }
        let overlap = dot(&u[..k], &image);
        add_scaled(&mut image[..k], -0.5 * overlap, u);
        v.copy_from_slice(u);
        std::mem::swap(&mut w, &mut image);
    }
    (diagonal, beside)
}

/// The eigenvalues, falling, by the QL iteration without square roots of Pal, Walker and Kahan.
#[inline(always)]
fn tridiagonal_values(mut d: Vec<f64>, beside: &[f64]) -> Option<Vec<f64>> {
    let n = d.len();
    let mut squares: Vec<f64> = beside[1..].iter().map(|e| e * e).chain([0.0]).collect();
    let mut sweeps = 0..30 * n;
    for low in 0..n {
        while squares[low] > 1e-34 {
            sweeps.next()?;
            let high = low + squares[low..].iter().position(|&square| square <= 1e-34)?;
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
    Some(d)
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

/// Applies the reflections of [`tridiagonalize`] to the vector in each lane.
#[inline(always)]
fn reflect_back<S: Simd>(rows: &[f64], z: &mut [V<S>]) {
    let (n, zero) = (z.len(), splat(z[0], 0.0));
    let (stride, mut overlap) = (rows.len() / n, zero);
    // One pass applies a reflection and finds the overlap with the next. Row 0 holds zeros.
    for k in 0..n {
        let (u, next) = (&rows[k * stride..][..=k], &rows[(k + 1) % n * stride..][..=k]);
        let (z, mut sums) = (&mut z[..=k], [zero; 2]);
        for i in 0..k + 1 {
            z[i] = overlap.mul_add(u[i], z[i]);
            sums = [sums[1], z[i].mul_add(next[i], sums[0])];
        }
        overlap = -(sums[0] + sums[1]);
    }
}

#[cfg(test)]
mod tests {
    use faer::Mat;

    use super::*;
    use crate::numerics::random;

    #[test]
    fn vectors_are_orthonormal_and_rebuild_the_matrix() {
        for seed in 0..600 {
            let mut rng = random::stream(seed, 0);
            let (n, count) = (1 + seed as usize % 41, 1 + seed as usize % 67);
            let mut entry = |i: usize, j: usize| match (seed % 6, random::normal(&mut rng)) {
                (0, draw) => draw.round(),
                (1, draw) => draw * 0.3f64.powi(i as i32),
                (2, draw) => f64::from(i == j) + 1e-9 * draw,
                (3, _) => f64::from(i.abs_diff(j) <= 1),
                (4, draw) if j == 0 => 300.0 * draw,
                (_, draw) => draw,
            };
            let rows = Mat::from_fn(n, count, &mut entry);
            let matrix = &rows * rows.transpose();
            let Eigen { values, vectors } = eigen(matrix.as_ref()).unwrap();
            let vectors = MatRef::from_column_major_slice(&vectors, n, n);
            let images = Mat::from_fn(n, n, |i, j| vectors[(i, j)] * values[j]);
            assert!((&matrix * vectors - images).norm_max() <= 2e-13 * values[0], "seed {seed}");
            let overlaps = vectors.transpose() * vectors - Mat::<f64>::identity(n, n);
            assert!(overlaps.norm_max() < 2e-11, "seed {seed}");
            assert!(values.is_sorted_by(|a, b| a >= b));
        }
    }
}
