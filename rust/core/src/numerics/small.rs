//! In-place linear algebra for matrices too small to repay a library call. All are row by row.

use super::simd::*;
use super::threads;
use crate::Result;

/// Overwrites a symmetric matrix, read from its lower triangle, with its lower Cholesky factor.
/// Returns false, leaving it spoiled, if a squared pivot is not above `least`.
pub fn cholesky(matrix: &mut [f64], dim: usize, least: f64) -> bool {
    for i in 0..dim {
        for j in 0..=i {
            let rest = matrix[i * dim + j] - dot(&matrix[i * dim..][..j], &matrix[j * dim..][..j]);
            if j < i {
                matrix[i * dim + j] = rest / matrix[j * dim + j];
            } else if rest > least {
                matrix[i * dim + i] = rest.sqrt();
            } else {
                return false;
            }
        }
        matrix[i * dim + i + 1..(i + 1) * dim].fill(0.0);
    }
    true
}

/// Overwrites v with L^-1 v.
pub fn solve_lower(lower: &[f64], vector: &mut [f64]) {
    let dim = vector.len();
    for i in 0..dim {
        vector[i] = (vector[i] - dot(&lower[i * dim..][..i], &vector[..i])) / lower[i * dim + i];
    }
}

/// Overwrites v with L^-T v.
pub fn solve_transposed(lower: &[f64], vector: &mut [f64]) {
    let dim = vector.len();
    for i in (0..dim).rev() {
        vector[i] /= lower[i * dim + i];
        for j in 0..i {
            vector[j] -= lower[i * dim + j] * vector[i];
        }
    }
}

/// Turns L into the lower factor of L L' + v v', by rotations. That spoils v.
pub fn add_outer(lower: &mut [f64], vector: &mut [f64]) {
    let dim = vector.len();
    for j in 0..dim {
        let (pivot, entry) = (lower[j * dim + j], vector[j]);
        if entry == 0.0 {
            continue;
        }
        let squared = pivot * pivot + entry * entry;
        let length = if squared.is_normal() { squared.sqrt() } else { pivot.hypot(entry) };
        let (cos, sin) = (pivot / length, entry / length);
        for i in j..dim {
            let (a, b) = (lower[i * dim + j], vector[i]);
            (lower[i * dim + j], vector[i]) = (cos * a + sin * b, cos * b - sin * a);
        }
    }
}

/// ln det L.
pub fn ln_determinant(lower: &[f64], dim: usize) -> f64 {
    lower.iter().step_by(dim + 1).map(|pivot| pivot.ln()).sum()
}

/// The transpose of a matrix with this many rows.
pub fn transposed(matrix: &[f64], rows: usize) -> Vec<f64> {
    let mut out = vec![0.0; matrix.len()];
    transpose_into(matrix, rows, &mut out);
    out
}

/// [`transposed`], into `out`.
pub fn transpose_into(matrix: &[f64], rows: usize, out: &mut [f64]) {
    /// Some neighbouring rows, each of which becomes a column. Returns their number.
    fn band<const N: usize>(band: &[f64], rows: usize, first: usize, out: &mut [f64]) -> usize {
        let columns = out.len() / rows;
        let mut sources = [band; N];
        (0..N).for_each(|k| sources[k] = &band[k * columns..][..columns]);
        for column in 0..columns {
            let mut entries = [0.0; N];
            (0..N).for_each(|k| entries[k] = sources[k][column]);
            out[column * rows + first..][..N].copy_from_slice(&entries);
        }
        N
    }
    let columns = matrix.len() / rows.max(1);
    if rows <= 1 || columns <= 1 {
        return out.copy_from_slice(matrix);
    }
    if columns < 8 && rows > columns {
        for (column, out) in out.chunks_exact_mut(rows).enumerate() {
            out.iter_mut()
                .zip(matrix.chunks_exact(columns))
                .for_each(|(out, row)| *out = row[column]);
        }
        return;
    }
    let mut first = 0;
    while first < rows {
        let rest = &matrix[first * columns..];
        first += match rows - first {
            8.. => band::<8>(rest, rows, first, out),
            4.. => band::<4>(rest, rows, first, out),
            2.. => band::<2>(rest, rows, first, out),
            _ => band::<1>(rest, rows, first, out),
        };
    }
}

/// The inner product of two slices of one length, which is a multiple of [`LANES`].
#[inline(always)]
pub fn padded_dot<S: Simd>(simd: S, a: &[f64], b: &[f64]) -> f64 {
    let (a, b) = (a.as_chunks().0, b[..a.len()].as_chunks().0);
    let mut sums = [V::splat(simd, 0.0); 2];
    for i in 0..a.len().min(b.len()) {
        // Two sums take turns, which hides the latency of the addition.
        let (a, b) = (V::load_array_ref(simd, &a[i]), V::load_array_ref(simd, &b[i]));
        sums = [sums[1], a.mul_add(b, sums[0])];
    }
    (sums[0] + sums[1]).reduce_sum()
}

/// [`dot`] for vectors long enough to repay SIMD.
pub fn long_dot(a: &[f64], b: &[f64]) -> f64 {
    let whole = a.len() / LANES * LANES;
    crate::vectorized!(simd => padded_dot(simd, &a[..whole], b)) + dot(&a[whole..], &b[whole..])
}

/// The sum of a vector that is long enough to repay SIMD.
pub fn long_sum(values: &[f64]) -> f64 {
    crate::vectorized!(_ => sum_over(values, values, values, |value, _, _| value))
}

/// The index of the first value that is infinite or NaN, sought in parallel.
pub fn first_not_finite(values: &[f64]) -> Result<Option<usize>> {
    const RUN: usize = 1 << 16;
    let is_sound = match values.len().div_ceil(RUN) {
        ..=4 => all_finite(values),
        runs => {
            let run = |k: usize| Ok(all_finite(&values[k * RUN..values.len().min((k + 1) * RUN)]));
            !threads::map(runs, run)?.contains(&false)
        }
    };
    Ok(if is_sound { None } else { values.iter().position(|value| !value.is_finite()) })
}

/// The sum of `term` over the entries of three slices of one length, in interleaved parts.
#[inline(always)]
pub fn sum_over(a: &[f64], b: &[f64], c: &[f64], term: impl Fn(f64, f64, f64) -> f64) -> f64 {
    let (b, c) = (&b[..a.len()], &c[..a.len()]);
    let whole = a.len() / LANES * LANES;
    let mut sum = -0.0;
    if whole > 0 {
        let mut parts = [0.0; LANES];
        for at in (0..whole / LANES).map(|vector| vector * LANES) {
            let (a, b, c) = (&a[at..][..LANES], &b[at..][..LANES], &c[at..][..LANES]);
            for lane in 0..LANES {
                parts[lane] += term(a[lane], b[lane], c[lane]);
            }
        }
        sum = parts.iter().sum();
    }
    for i in whole..a.len() {
        sum += term(a[i], b[i], c[i]);
    }
    sum
}

/// The inner product, as far as the shorter slice goes.
#[inline(always)]
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    sum_over(&a[..a.len().min(b.len())], b, b, |a, b, _| a * b)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotations_and_cholesky_give_one_factor() {
        let vectors = [[1.0, -2.0, 0.5], [0.0, 3.0, 1.0], [2.0, 1.0, -1.0], [0.3, 0.0, 4.0]];
        let mut gram: Vec<f64> =
            (0..9).map(|k| vectors.iter().map(|v| v[k / 3] * v[k % 3]).sum()).collect();
        let first_column = [gram[0], gram[3], gram[6]];
        assert!(cholesky(&mut gram, 3, 0.0));
        let mut rotated = [0.0; 9];
        vectors.into_iter().for_each(|mut vector| add_outer(&mut rotated, &mut vector));
        assert!(gram.iter().zip(rotated).all(|(a, b)| (a - b).abs() < 1e-14));

        let mut unit = first_column;
        solve_lower(&gram, &mut unit);
        solve_transposed(&gram, &mut unit);
        assert!(unit.iter().zip([1.0, 0.0, 0.0]).all(|(a, b)| (a - b).abs() < 1e-14));
    }
}
