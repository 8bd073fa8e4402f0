//! The scatter matrix of a sample, kept as its eigenvalues and eigenvectors.
//!
//! A statistic's summary is the origin of the scatter, then k eigenvalues in falling order, then
//! their k unit vectors. k is at most the number of rows, so memory is that of the data.

use faer::{Mat, MatMut, MatRef};

use super::eigen::eigen;
use super::tridiagonal::{Eigen, interruptible, unsolved};
use crate::closed_form::vectors::*;
use crate::interface::{Data, Statistic};
use crate::{Result, fail, require};

/// A view of a summary.
#[derive(Clone, Copy)]
pub struct Scatter<'a> {
    /// The known mean, or else the sample's.
    pub origin: &'a [f64],
    /// The positive eigenvalues, or a single zero. All others are zero.
    pub values: &'a [f64],
    /// A unit row for each value.
    pub axes: &'a [f64],
}

/// The number of eigenvalues that a summary has room for.
fn room(summary: &[f64], dim: usize) -> usize {
    (summary.len() - dim) / (dim + 1)
}

impl<'a> Scatter<'a> {
    pub fn of(summary: &'a [f64], dim: usize) -> Self {
        let (origin, rest) = summary.split_at(dim);
        let (values, axes) = rest.split_at(room(summary, dim));
        let rank = values.partition_point(|&value| value > 0.0).max(1);
        Self { origin, values: &values[..rank], axes: &axes[..rank * dim] }
    }

    pub fn top_axis(&self) -> &'a [f64] {
        &self.axes[..self.origin.len()]
    }

    /// The sum of all eigenvalues but the largest.
    pub fn rest(&self) -> f64 {
        self.values[1..].iter().sum()
    }

    /// The top axis, or an error if the largest eigenvalue is repeated, to rounding.
    pub fn leading_axis(&self) -> Result<&'a [f64]> {
        if *self.values.get(1).unwrap_or(&0.0) >= self.values[0] * (1.0 - 1e-13) {
            fail!(
                Undefined,
                "the data's two largest eigenvalues are tied, so no one direction is the estimate; \
                 the posterior's extended_plugin, predictive and strength need none"
            );
        }
        Ok(self.top_axis())
    }
}

/// The statistic of data, about `mean` if that is known.
pub fn summarize(data: Data, dim: usize, mean: Option<&[f64]>) -> Result<Statistic> {
    let n = data.checked_size()?;
    let weight = |i: usize| data.weights.map_or(1.0, |weights| weights[i]);
    let x = |i: usize| row(data.values, dim, i);
    let mut rows = Vec::new();
    let origin = match mean {
        Some(mean) if data.weights.is_none() && mean.iter().all(|&m| m == 0.0) => {
            return statistic(n, mean, data.values);
        }
        Some(mean) => {
            rows.reserve(data.values.len());
            for i in 0..data.rows {
                let root = weight(i).sqrt();
                rows.extend(x(i).iter().zip(mean).map(|(x, mean)| root * (x - mean)));
            }
            mean.to_vec()
        }
        // A Householder reflection centres the data into one row fewer, so that the rank is exact.
        // Differences from a row of the data lose nothing, however far that is from zero.
        None => {
            let pivot =
                (0..data.rows).fold(0, |best, i| if weight(i) > weight(best) { i } else { best });
            let others = || (0..data.rows).filter(|&i| i != pivot);
            let mut offset = vec![0.0; dim];
            rows.reserve(data.values.len());
            for i in others() {
                rows.extend(x(i).iter().zip(x(pivot)).map(|(x, pivot)| x - pivot));
                add_scaled(&mut offset, weight(i) / n, &rows[rows.len() - dim..]);
            }
            let share = 1.0 / (1.0 + (weight(pivot) / n).sqrt());
            for (i, row) in others().zip(rows.chunks_mut(dim)) {
                let root = weight(i).sqrt();
                row.iter_mut()
                    .zip(&offset)
                    .for_each(|(x, offset)| *x = root * (*x - share * offset));
            }
            add_scaled(&mut offset, 1.0, x(pivot));
            offset
        }
    };
    statistic(n, &origin, &rows)
}

/// The statistic of two samples together.
pub fn merge(first: &Statistic, second: &Statistic, dim: usize) -> Result<Statistic> {
    let n = first.n + second.n;
    let mut origin = first.summary[..dim].to_vec();
    let gap: Vec<f64> = second.summary.iter().zip(&origin).map(|(to, from)| to - from).collect();
    add_scaled(&mut origin, second.n / n, &gap);
    let between = (first.n * (second.n / n)).sqrt();
    let mut rows: Vec<f64> = gap.iter().map(|gap| between * gap).collect();
    for summary in [&first.summary, &second.summary] {
        let (values, axes) = summary[dim..].split_at(room(summary, dim));
        for (value, axis) in values.iter().zip(axes.chunks(dim)) {
            rows.extend(axis.iter().map(|v| value.sqrt() * v));
        }
    }
    statistic(n, &origin, &rows)
}

/// The statistic whose scatter is n times `moments`, of which the lower triangle is read. `size` is
/// the trace before centring, which sets the rounding error.
pub fn from_moments(n: f64, origin: &[f64], moments: Mat<f64>, size: f64) -> Result<Statistic> {
    let dim = origin.len();
    require!(
        size.is_finite() && moments.is_all_finite(),
        "the statistic's mean overflows; rescale the data"
    );
    let Eigen { mut values, vectors } = eigen(moments.as_ref())?;
    require!(
        values[dim - 1] >= -1e-9 * size,
        "the statistic's mean is not that of any data: its covariance has the eigenvalue {:e}",
        values[dim - 1]
    );
    for value in &mut values {
        *value = if *value > 4.0 * f64::EPSILON * size { n * *value } else { 0.0 };
    }
    let summary = assemble(origin, &values, copy(square(&vectors)))?;
    Ok(Statistic { n, summary, log_base: f64::NAN })
}

fn statistic(n: f64, origin: &[f64], rows: &[f64]) -> Result<Statistic> {
    Ok(Statistic { n, summary: decompose(origin, rows)?, log_base: 0.0 })
}

/// The vectors of an [`Eigen`], as columns.
fn square(vectors: &[f64]) -> MatRef<'_, f64> {
    MatRef::from_column_major_slice(vectors, vectors.len().isqrt(), vectors.len().isqrt())
}

/// The summary of the scatter of these rows.
fn decompose(origin: &[f64], rows: &[f64]) -> Result<Vec<f64>> {
    let (dim, count) = (origin.len(), rows.len() / origin.len());
    let size = dim.min(count);
    if rows.iter().all(|&x| x == 0.0) {
        return assemble(
            origin,
            &vec![0.0; size.max(1)],
            copy(Mat::identity(dim, size.max(1)).as_ref()),
        );
    }
    let columns = MatRef::from_column_major_slice(rows, dim, count);
    let short = if count < dim { columns.transpose() } else { columns };
    let mut gram = Mat::zeros(size, size);
    product(gram.as_mut(), short, short.transpose(), true)?;
    let trace = gram.diagonal().column_vector().sum();
    require!(
        (1e-280..1e280).contains(&trace),
        "the sum of squares of the data is outside the limits 1e-280 and 1e280; rescale them"
    );
    let Eigen { mut values, mut vectors } = eigen(gram.as_ref())?;
    // Squaring leaves an error of epsilon times the largest eigenvalue in each of the others. Their
    // sum must survive that, and so must each one whose axis is found by dividing by its root.
    if count >= dim && values[1..].iter().sum::<f64>() > 1e-5 * values[0] {
        let noise = 4.0 * f64::EPSILON * values[0];
        values.iter_mut().filter(|value| **value < noise).for_each(|value| *value = 0.0);
        return assemble(origin, &values, copy(square(&vectors)));
    }
    if count < dim && values[size - 1] > 1e-6 * values[0] {
        for (vector, value) in vectors.chunks_mut(size).zip(&values) {
            let factor = value.sqrt().recip();
            vector.iter_mut().for_each(|entry| *entry *= factor);
        }
        return assemble(origin, &values, |axes| product(axes, columns, square(&vectors), false));
    }
    let scaled = columns * faer::Scale(1.0 / trace.sqrt());
    let found = interruptible(size, move || scaled.thin_svd().map_err(unsolved))?;
    let noise = 8.0 * f64::EPSILON * (dim.max(count) as f64).sqrt();
    for (value, &root) in values.iter_mut().zip(found.S().column_vector().iter()) {
        *value = if root > noise { root * root * trace } else { 0.0 };
    }
    assemble(origin, &values, copy(found.U()))
}

fn copy(from: MatRef<f64>) -> impl FnOnce(MatMut<f64>) -> Result<()> {
    move |mut to| {
        to.copy_from(from);
        Ok(())
    }
}

/// Lays out a summary. `write` gets the axes as the columns of a matrix.
fn assemble(
    origin: &[f64],
    values: &[f64],
    write: impl FnOnce(MatMut<f64>) -> Result<()>,
) -> Result<Vec<f64>> {
    require!(values[0].is_finite(), "the sum of squares of the data overflows; rescale them");
    let (dim, size) = (origin.len(), values.len());
    let mut summary = vec![0.0; dim + size * (dim + 1)];
    summary[..dim].copy_from_slice(origin);
    summary[dim..][..size].copy_from_slice(values);
    let axes = &mut summary[dim + size..];
    write(MatMut::from_column_major_slice_mut(axes, dim, size))?;
    // The sign of the leading axis is arbitrary, so its largest entry is made positive.
    let top = &mut axes[..dim];
    let largest = top.iter().fold(0.0, |best: f64, &v| if v.abs() > best.abs() { v } else { best });
    top.iter_mut().for_each(|v| *v *= largest.signum());
    Ok(summary)
}
