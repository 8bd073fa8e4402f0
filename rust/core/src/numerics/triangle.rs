//! Upper triangular factors: QR of rows that stream past, and Cholesky of semidefinite matrices.

use super::simd::*;
use super::small::{dot, padded_dot};
use crate::vectorized;

/// The Euclidean length, in any units.
pub fn length(values: &[f64]) -> f64 {
    length_from_squares(values, dot(values, values))
}

/// The root of a sum of squares, which is summed again at another scale if it left the range.
#[inline(always)]
fn length_from_squares(values: &[f64], squares: f64) -> f64 {
    if (1e-280..1e280).contains(&squares) {
        return squares.sqrt();
    }
    if values.iter().fold(true, |zero, &value| zero & (value == 0.0)) {
        return 0.0;
    }
    let unit = 2f64.powi(if squares < 1.0 { -600 } else { 600 });
    unit * values.iter().map(|value| (value / unit).powi(2)).sum::<f64>().sqrt()
}

/// A square upper triangular matrix R, with no negative number on its diagonal.
#[derive(Clone, Debug, Default)]
pub struct Triangle {
    size: usize,
    entries: Vec<f64>,
}

impl Triangle {
    pub fn zeros(size: usize) -> Self {
        Self { size, entries: vec![0.0; size * size] }
    }

    /// From the result of [`Self::entries`].
    pub fn from_entries(entries: &[f64]) -> Self {
        Self { size: entries.len().isqrt(), entries: entries.to_vec() }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// The whole square, row by row.
    pub fn entries(&self) -> &[f64] {
        &self.entries
    }

    #[inline]
    pub fn row(&self, i: usize) -> &[f64] {
        &self.entries[i * self.size..][..self.size]
    }

    #[inline]
    pub fn row_mut(&mut self, i: usize) -> &mut [f64] {
        &mut self.entries[i * self.size..][..self.size]
    }

    /// Column `j`, down to the diagonal.
    pub fn column(&self, j: usize) -> Vec<f64> {
        (0..=j).map(|i| self.row(i)[j]).collect()
    }

    /// Becomes the factor of its own rows and those of `block`, by Householder reflections.
    ///
    /// `block` is stored column by column, each padded with zeros to a multiple of [`LANES`]. It
    /// is overwritten.
    pub fn absorb(&mut self, block: &mut [f64]) {
        let height = block.len() / self.size;
        vectorized!(simd => {
            for j in 0..self.size {
                let (pivot, rest) = block[j * height..].split_at_mut(height);
                let below = length_from_squares(pivot, padded_dot(simd, pivot, pivot));
                if below < f64::MIN_POSITIVE {
                    continue;
                }
                let row = &mut self.row_mut(j)[j..];
                let whole = length(&[row[0], below]);
                // The reflection is I - tau v v', with v = (1, pivot / (row[0] + whole)). It sends
                // the column to -whole, so the row changes sign as well.
                let (tau, scale) = (1.0 + row[0] / whole, 1.0 / (row[0] + whole));
                map(simd, pivot, #[inline(always)] |x| x * scale);
                row[0] = whole;
                for l in 1..row.len() {
                    let column = &mut rest[(l - 1) * height..][..height];
                    let share = tau * (row[l] + padded_dot(simd, pivot, column));
                    row[l] = share - row[l];
                    let (column, pivot) = (column.as_chunks_mut().0, pivot.as_chunks().0);
                    for i in 0..column.len().min(pivot.len()) {
                        let x = V::load_array_ref(simd, &column[i]);
                        let v = V::load_array_ref(simd, &pivot[i]);
                        v.mul_add(-share, x).store_array(&mut column[i]);
                    }
                }
            }
        });
    }

    /// [`Self::absorb`] for the given columns of another factor, one for each of its own.
    pub fn absorb_columns(&mut self, other: &Self, columns: impl Iterator<Item = usize>) {
        let height = other.size.next_multiple_of(LANES);
        let mut block = vec![0.0; height * self.size];
        for (out, j) in block.chunks_exact_mut(height).zip(columns) {
            out[..=j].iter_mut().enumerate().for_each(|(i, out)| *out = other.row(i)[j]);
        }
        self.absorb(&mut block);
    }

    /// Becomes the Cholesky factor of the symmetric matrix whose upper half is `entry(i, j)`.
    ///
    /// `pivot(j, left)` is the square to put on the diagonal when `left` remains of entry (j, j).
    /// Where that is zero, so is the whole row.
    pub fn factorize(
        &mut self,
        size: usize,
        entry: impl Fn(usize, usize) -> f64,
        mut pivot: impl FnMut(usize, f64) -> f64,
    ) {
        self.size = size;
        self.entries.clear();
        self.entries.resize(size * size, 0.0);
        for j in 0..size {
            let (done, rest) = self.entries.split_at_mut(j * size);
            let row = &mut rest[j..size];
            row.iter_mut().zip(j..).for_each(|(out, l)| *out = entry(j, l));
            for above in done.chunks_exact(size) {
                row.iter_mut().zip(&above[j..]).for_each(|(out, x)| *out -= above[j] * x);
            }
            let root = pivot(j, row[0]).sqrt();
            let scale = if root > 0.0 { 1.0 / root } else { 0.0 };
            row.iter_mut().for_each(|out| *out *= scale);
            row[0] = root;
        }
    }

    /// Replaces x by R^-1 x, for the leading block of R that is as large as x.
    pub fn solve(&self, x: &mut [f64]) {
        for i in (0..x.len()).rev() {
            x[i] = (x[i] - dot(&self.row(i)[i + 1..], &x[i + 1..])) / self.row(i)[i];
        }
    }

    /// [`Self::solve`] for `count` vectors, stored one entry after another.
    pub fn solve_each(&self, entries: &mut [f64], count: usize) {
        vectorized!(_ => for i in (0..entries.len() / count).rev() {
            let ((own, later), row) = (entries[i * count..].split_at_mut(count), &self.row(i)[i..]);
            for (known, factor) in later.chunks_exact(count).zip(&row[1..]) {
                (0..count).for_each(|k| own[k] -= factor * known[k]);
            }
            own.iter_mut().for_each(|x| *x /= row[0]);
        });
    }

    /// Replaces x by R'^-1 x, for the leading block of R that is as large as x.
    pub fn solve_transposed(&self, x: &mut [f64]) {
        for i in 0..x.len() {
            let found = x[i] / self.row(i)[i];
            x[i] = found;
            x[i + 1..].iter_mut().zip(&self.row(i)[i + 1..]).for_each(|(x, r)| *x -= found * r);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numerics::random::{normal, stream};

    #[test]
    fn streamed_rows_give_the_cholesky_factor_in_any_units() {
        let mut rng = stream(1, 0);
        let columns: Vec<Vec<f64>> =
            (0..3).map(|_| (0..32).map(|_| normal(&mut rng)).collect()).collect();
        let mut expected = Triangle::default();
        expected.factorize(3, |i, j| dot(&columns[i], &columns[j]), |_, left| left);

        let units = [1e-200, 1.0, 1e250];
        let mut found = Triangle::zeros(3);
        for rows in [0..8, 8..32] {
            let part = |j: usize| columns[j][rows.clone()].iter().map(move |x| x * units[j]);
            found.absorb(&mut (0..3).flat_map(part).collect::<Vec<_>>());
        }
        for (at, (found, expected)) in found.entries().iter().zip(expected.entries()).enumerate() {
            assert!((found / units[at % 3] - expected).abs() < 1e-13);
        }
    }
}
