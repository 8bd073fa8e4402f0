//! In-place linear algebra for matrices too small to repay a library call. All are row by row.

use super::simd::*;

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
    let columns = matrix.len() / rows.max(1);
    if rows <= 1 || columns <= 1 {
        return matrix.to_vec();
    }
    let mut out = vec![0.0; matrix.len()];
    // The inner loop runs along the longer side.
    if rows < columns {
        for row in 0..rows {
            for column in 0..columns {
                out[column * rows + row] = matrix[row * columns + column];
            }
        }
    } else {
        for column in 0..columns {
            for row in 0..rows {
                out[column * rows + row] = matrix[row * columns + column];
            }
        }
    }
    out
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
    crate::vectorized!(simd => {
        let mut sum = V::splat(simd, 0.0);
        for chunk in values.chunks(LANES) {
            sum += load(simd, chunk, 0.0);
        }
        sum.reduce_sum()
    })
}

#[inline]
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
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
