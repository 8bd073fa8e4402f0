//! Eigenvalues and eigenvectors of a symmetric matrix, by Householder's reduction to tridiagonal form.

use faer::MatRef;
use smallvec::SmallVec;

use super::tridiagonal::{Eigen, rows_per_item, store_rows, tridiagonal_eigen};
use crate::closed_form::vectors::{add_scaled, dot};
use crate::numerics::simd::*;
use crate::numerics::threads;
use crate::{Result, vectorized};

/// The least entries in a parallel band of one step of the reduction, and the most bands.
const BAND: usize = 1 << 16;
const MOST_BANDS: usize = 16;

/// Only the lower triangle is read.
pub fn eigen(matrix: MatRef<f64>) -> Result<Eigen> {
    let n = matrix.nrows();
    let (scale, stride) = (matrix.norm_max().max(f64::MIN_POSITIVE), n.next_multiple_of(LANES));
    // Each row is kept up to the end of the vector that holds its diagonal entry.
    let mut rows = vec![0.0; n * stride];
    for i in 0..n {
        for j in 0..n.min((i + 1).next_multiple_of(LANES)) {
            rows[i * stride + j] = matrix[(i.max(j), i.min(j))] * (1.0 / scale);
        }
    }
    let (diagonal, beside) = vectorized!(_ => tridiagonalize(&mut rows, n))?;
    let mut found = tridiagonal_eigen(diagonal, beside)?;
    threads::for_each(found.vectors.chunks_mut(rows_per_item(n) * n), |vectors| {
        vectorized!(simd => {
            let mut lanes = vec![V::splat(simd, 0.0); n];
            for vectors in vectors.chunks_mut(LANES * n) {
                gather(simd, vectors, n, #[inline(always)] |i, entries| lanes[i] = entries);
                reflect_back(&rows, &mut lanes);
                store_rows(&lanes, vectors);
            }
        });
        Ok(())
    })?;
    found.values.iter_mut().for_each(|value| *value *= scale);
    Ok(found)
}

/// Householder's reduction, from the last row up. Returns the diagonal, and the entry that joins
/// each row to the one before. Row k is left holding its reflection I - u u', as u.
#[inline(always)]
fn tridiagonalize(rows: &mut [f64], n: usize) -> Result<(Vec<f64>, Vec<f64>)> {
    let stride = rows.len() / n;
    let (mut diagonal, mut beside) = (vec![0.0; n], vec![0.0; n]);
    // The last reflection's update, v w' + w v', is subtracted in the pass that applies the next.
    let (mut v, mut w, mut images) = (vec![0.0; stride], vec![0.0; stride], Vec::new());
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
        sweep(above, [u, &v, &w], &mut images)?;
        w.copy_from_slice(&images[..stride]);
        for image in images.chunks(stride).skip(1) {
            add_scaled(&mut w[..k], 1.0, image);
        }
        let overlap = dot(&u[..k], &w);
        add_scaled(&mut w[..k], -0.5 * overlap, u);
        v.copy_from_slice(u);
    }
    Ok((diagonal, beside))
}

/// Subtracts v w' + w v' from some leading rows, and multiplies the result by u. Each band of the
/// triangle writes its share of that product to a row of `images`.
fn sweep(mut rows: &mut [f64], uvw: [&[f64]; 3], images: &mut Vec<f64>) -> Result<()> {
    let (stride, count) = (uvw[0].len(), rows.len() / uvw[0].len());
    let bands = (count * count / (2 * BAND)).clamp(1, MOST_BANDS);
    images.clear();
    images.resize(bands * stride, 0.0);
    let mut items = SmallVec::<_, 1>::new();
    for (band, image) in images.chunks_mut(stride).enumerate().rev() {
        let first = (count as f64 * (band as f64 / bands as f64).sqrt()) as usize / LANES * LANES;
        let own;
        (rows, own) = rows.split_at_mut(first * stride);
        items.push((first, own, image));
    }
    threads::for_each(items.into_iter(), |(first, rows, image)| {
        vectorized!(simd => for (pair, rows) in rows.chunks_mut(2 * stride).enumerate() {
            match rows.split_at_mut(stride) {
                (only, []) => sweep_rows(simd, first + 2 * pair, [only], uvw, image),
                (even, odd) => sweep_rows(simd, first + 2 * pair, [even, odd], uvw, image),
            }
        });
        Ok(())
    })
}

/// [`sweep`] for rows whose diagonal entries lie in one vector. An entry to the left of that stands
/// for its mirror image too.
#[inline(always)]
fn sweep_rows<S: Simd, const ROWS: usize>(
    simd: S,
    first: usize,
    rows: [&mut [f64]; ROWS],
    [u, v, w]: [&[f64]; 3],
    image: &mut [f64],
) {
    let (last, mut sums) = (first / LANES, [V::splat(simd, 0.0); ROWS]);
    let mut own = [[0.0; 3]; ROWS];
    for r in 0..ROWS {
        own[r] = [u[first + r], -v[first + r], -w[first + r]];
    }
    let us = &u.as_chunks::<LANES>().0[..=last];
    let (vs, ws) = (&v.as_chunks::<LANES>().0[..=last], &w.as_chunks::<LANES>().0[..=last]);
    let mirrors = &mut image.as_chunks_mut::<LANES>().0[..=last];
    for c in 0..last + 1 {
        let mut mirror = V::load_array_ref(simd, &mirrors[c]);
        for r in 0..ROWS {
            let entries = &mut rows[r].as_chunks_mut::<LANES>().0[c];
            let entry = V::load_array_ref(simd, &ws[c])
                .mul_add(own[r][1], V::load_array_ref(simd, entries));
            let entry = V::load_array_ref(simd, &vs[c]).mul_add(own[r][2], entry);
            entry.store_array(entries);
            sums[r] = entry.mul_add(V::load_array_ref(simd, &us[c]), sums[r]);
            mirror = entry.mul_add(own[r][0], mirror);
        }
        if c < last {
            mirror.store_array(&mut mirrors[c]);
        }
    }
    for r in 0..ROWS {
        image[first + r] += sums[r].reduce_sum();
    }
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
