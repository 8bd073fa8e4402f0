//! The statistic of a linear model: a QR factor of its rows.

use std::ops::Range;

use super::Design;
use crate::interface::{Data, Statistic};
use crate::numerics::simd::LANES;
use crate::numerics::small::dot;
use crate::numerics::threads;
use crate::numerics::triangle::Triangle;
use crate::{Result, require};

/// Rows that are reflected at a time. A few dozen columns of them fit in the first-level cache.
const BLOCK: usize = 256;
/// The least number of rows that a thread takes, and the most parts that the rows are cut into.
const PART: usize = 64 * BLOCK;
const MAX_PARTS: usize = 64;
/// The share of a raw second moment that may be rounding error.
const MOMENT_ROUNDING: f64 = 1e-13;

pub struct Summary {
    /// One of the rows (z, y), so that data far from zero keep their digits. Raw moments cannot be
    /// moved, and have an origin of zero.
    origin: Vec<f64>,
    /// The factor of the rows (1, (z, y) - origin), each times the root of its weight.
    factor: Triangle,
    /// The last values of the series, the latest first. Those not yet seen are NaN.
    pub history: Vec<f64>,
}

impl Summary {
    pub fn read(design: Design, statistic: &Statistic) -> Result<Self> {
        let columns = design.width() + 1;
        let entries = (columns + 1).pow(2);
        require!(
            statistic.summary.len() == columns + entries + design.lags,
            "the statistic belongs to a model with other regressors"
        );
        let (origin, rest) = statistic.summary.split_at(columns);
        let (factor, history) = rest.split_at(entries);
        let factor = Triangle::from_entries(factor);
        Ok(Self { origin: origin.to_vec(), factor, history: history.to_vec() })
    }

    pub fn into_statistic(self, n: f64, log_base: f64) -> Result<Statistic> {
        require!(
            self.factor.entries().iter().all(|entry| entry.is_finite()),
            "the data are so large that their sums overflow; rescale them"
        );
        let summary = [&self.origin, self.factor.entries(), &self.history].concat();
        Ok(Statistic { n, summary, log_base })
    }

    /// The summary and the total weight of the rows that have all their lags. `history` holds the
    /// values that came before the data.
    pub fn of_rows(design: Design, history: &[f64], data: Data) -> Result<(Self, f64)> {
        data.checked_size()?;
        require!(
            data.values.len() == data.rows && data.given.len() == data.rows * design.inputs,
            "each of the {} rows needs one value and {} covariates",
            data.rows,
            design.inputs
        );
        let joined: Vec<f64>;
        let series = if design.lags == 0 {
            data.values
        } else {
            joined = history.iter().rev().chain(data.values).copied().collect();
            &joined
        };
        let rows = Rows { design, series, data };
        let first = history.iter().filter(|value| value.is_nan()).count().min(data.rows);
        let (n, heaviest) = match data.weights {
            None => ((data.rows - first) as f64, first),
            Some(weights) => (
                weights[first..].iter().sum(),
                (first..data.rows).max_by(|&a, &b| weights[a].total_cmp(&weights[b])).unwrap_or(0),
            ),
        };
        let columns = design.width() + 1;
        let mut origin = vec![0.0; columns];
        if n > 0.0 {
            for (j, out) in origin.chunks_mut(1).enumerate() {
                rows.read(j, heaviest, 0.0, out);
            }
        }
        let part = (data.rows / MAX_PARTS).max(PART).next_multiple_of(BLOCK);
        let factors = threads::map((data.rows - first).div_ceil(part), |index| {
            let start = first + index * part;
            rows.factor(&origin, start..data.rows.min(start + part))
        })?;
        let factor = factors.into_iter().reduce(|mut all, next| {
            all.absorb_columns(&next, 0..=columns);
            all
        });
        let factor = factor.unwrap_or_else(|| Triangle::zeros(columns + 1));
        let history = series.iter().rev().take(design.lags).copied().collect();
        Ok((Self { origin, factor, history }, n))
    }

    /// From the means of y z, of z_i z_j for i <= j and, if they go on, of y^2.
    pub fn of_moments(design: Design, mean: &[f64], n: f64) -> Result<Self> {
        let width = design.width();
        let (cross, rest) = mean.split_at(width);
        let (gram, square) = rest.split_at(width * (width + 1) / 2);
        // The first row and column belong to the ones, whose moments are not given.
        let moment = |i: usize, j: usize| match (i.checked_sub(1), j.wrapping_sub(1)) {
            (None, _) => 0.0,
            (Some(i), j) if j < width => n * gram[i * width - i * (i + 1) / 2 + j],
            (Some(i), _) if i < width => n * cross[i],
            _ => square.first().map_or(0.0, |square| n * square),
        };
        let mut possible = true;
        let mut factor = Triangle::default();
        factor.factorize(width + 2, moment, |j, left| {
            let is_given = j <= width || !square.is_empty();
            possible &= !is_given || left >= -MOMENT_ROUNDING.sqrt() * moment(j, j).abs();
            if left > MOMENT_ROUNDING * moment(j, j).abs() { left } else { 0.0 }
        });
        require!(
            possible,
            "no data have these moments: the statistic is the mean of y z, then of z_i z_j for \
             i <= j, then of y^2 if sigma is unknown"
        );
        Ok(Self { origin: vec![0.0; width + 1], factor, history: vec![f64::NAN; design.lags] })
    }

    /// The means that [`Self::of_moments`] takes, that of y^2 included.
    pub fn moments(&self, n: f64) -> Vec<f64> {
        let factor = self.uncentred();
        let width = factor.size() - 1;
        let columns: Vec<_> = (0..=width).map(|j| factor.column(j)).collect();
        let cross = (0..width).map(|i| (i, width));
        let gram = (0..width).flat_map(|i| (i..width).map(move |j| (i, j)));
        let pairs = cross.chain(gram).chain([(width, width)]);
        pairs.map(|(i, j)| dot(&columns[i], &columns[j]) / n).collect()
    }

    /// The factor about another origin. Only its first row, which holds the means, differs.
    fn about(&self, origin: &[f64]) -> Triangle {
        let mut factor = self.factor.clone();
        let (root_n, means) = factor.row_mut(0).split_at_mut(1);
        for ((mean, old), new) in means.iter_mut().zip(&self.origin).zip(origin) {
            *mean += root_n[0] * (old - new);
        }
        factor
    }

    /// The factor of the rows (z, y) themselves.
    pub fn uncentred(&self) -> Triangle {
        let columns = self.origin.len();
        let mut factor = Triangle::zeros(columns);
        factor.absorb_columns(&self.about(&vec![0.0; columns]), 1..=columns);
        factor
    }

    /// The rows of both. The series that goes on is the later one.
    pub fn merge(&self, later: &Self) -> Self {
        let is_empty = |part: &Self| part.factor.entries().iter().all(|&entry| entry == 0.0);
        let is_fixed = later.origin.iter().all(|&value| value == 0.0) && !is_empty(later);
        let origin = if is_fixed || is_empty(self) { &later.origin } else { &self.origin };
        let mut factor = self.about(origin);
        factor.absorb_columns(&later.about(origin), 0..=origin.len());
        Self { origin: origin.clone(), factor, history: later.history.clone() }
    }
}

/// The rows (z, y) of a data set.
struct Rows<'a> {
    design: Design,
    /// As many earlier values as there are lags, then the data.
    series: &'a [f64],
    data: Data<'a>,
}

impl Rows<'_> {
    /// Fills `out` with a column from row `start` on, less `origin`.
    fn read(&self, column: usize, start: usize, origin: f64, out: &mut [f64]) {
        let Design { lags, inputs, .. } = self.design;
        if column < self.design.first_lag() {
            out.fill(1.0 - origin);
        } else if (self.design.first_input()..self.design.width()).contains(&column) {
            let input = column - self.design.first_input();
            let rows = self.data.given[start * inputs..].chunks_exact(inputs);
            out.iter_mut().zip(rows).for_each(|(out, row)| *out = row[input] - origin);
        } else {
            let is_response = column == self.design.width();
            let lag = if is_response { 0 } else { column - self.design.first_lag() + 1 };
            let values = &self.series[start + lags - lag..];
            out.iter_mut().zip(values).for_each(|(out, value)| *out = value - origin);
        }
    }

    fn factor(&self, origin: &[f64], rows: Range<usize>) -> Result<Triangle> {
        let mut factor = Triangle::zeros(origin.len() + 1);
        let mut block = Vec::new();
        for start in rows.clone().step_by(BLOCK) {
            let count = BLOCK.min(rows.end - start);
            let height = count.next_multiple_of(LANES);
            if count < BLOCK {
                block.clear();
            }
            block.resize(height * factor.size(), 0.0);
            let (roots, columns) = block.split_at_mut(height);
            match self.data.weights {
                None => roots[..count].fill(1.0),
                Some(weights) => {
                    let weights = &weights[start..][..count];
                    roots.iter_mut().zip(weights).for_each(|(root, weight)| *root = weight.sqrt());
                }
            }
            for (j, column) in columns.chunks_exact_mut(height).enumerate() {
                self.read(j, start, origin[j], &mut column[..count]);
                if self.data.weights.is_some() {
                    column.iter_mut().zip(&*roots).for_each(|(x, root)| *x *= root);
                }
            }
            factor.absorb(&mut block);
            if start > rows.start {
                threads::checkpoint()?;
            }
        }
        Ok(factor)
    }
}
