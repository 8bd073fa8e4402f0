//! A statistic as the weighted rows that the tapes read.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::model::Curved;
use crate::Result;
use crate::expression::Columns;
use crate::interface::Statistic;
use crate::numerics::small;

/// Weighted rows. Each is a summary without spreads, and then covariates. Independent data have one
/// row: their whole summary, and then their number.
pub struct Rows {
    pub weights: Vec<f64>,
    pub total: f64,
    /// One column after another.
    values: Vec<f64>,
}

/// The sets of rows with equal covariates, in the order of their first rows.
pub(super) fn replicates<I: Iterator<Item = f64>>(
    count: usize,
    given: impl Fn(usize) -> I,
) -> Vec<SmallVec<usize, 2>> {
    let mut sets: Vec<SmallVec<usize, 2>> = Vec::with_capacity(count);
    let mut places = FxHashMap::with_capacity_and_hasher(count, Default::default());
    for row in 0..count {
        let key: SmallVec<u64, 2> = given(row).map(f64::to_bits).collect();
        let place = *places.entry(key).or_insert(sets.len());
        sets.resize(sets.len().max(place + 1), SmallVec::new());
        sets[place].push(row);
    }
    sets
}

impl Rows {
    pub fn count(&self) -> usize {
        self.weights.len()
    }

    pub fn columns(&self) -> Columns<'_> {
        Columns::by_column(&self.values, self.count())
    }

    pub fn column(&self, index: usize) -> &[f64] {
        &self.values[index * self.count()..][..self.count()]
    }

    /// One row for each set with equal covariates, with its total weight and its mean `locations`.
    /// There is nothing if all rows differ.
    pub fn pooled(&self, locations: usize) -> Option<Self> {
        let width = self.values.len() / self.count();
        let sets =
            replicates(self.count(), |row| (locations..width).map(move |k| self.column(k)[row]));
        if sets.len() == self.count() {
            return None;
        }
        let weights: Vec<f64> =
            sets.iter().map(|set| set.iter().map(|&row| self.weights[row]).sum()).collect();
        let mut values = Vec::with_capacity(width * sets.len());
        for column in self.values.chunks(self.count()) {
            values.extend(sets.iter().zip(&weights).map(|(set, weight)| {
                // Measured from the least, so that equal values give exactly their own mean.
                let (least, most) = set.iter().fold((f64::MAX, f64::MIN), |(least, most), &row| {
                    (least.min(column[row]), most.max(column[row]))
                });
                let sum: f64 =
                    set.iter().map(|&row| self.weights[row] * (column[row] - least)).sum();
                (least + sum / weight).min(most)
            }));
        }
        Some(Self { weights, total: self.total, values })
    }

    /// About `count` rows from all parts of the data, with the same total weight.
    pub fn thinned(&self, count: usize) -> Self {
        let picks: Vec<usize> = (0..count)
            .map(|k| ((k as f64 * 0.6180339887498949).fract() * self.count() as f64) as usize)
            .collect();
        let scale = self.total / picks.iter().map(|&row| self.weights[row]).sum::<f64>();
        let values = self
            .values
            .chunks(self.count())
            .flat_map(|column| picks.iter().map(|&row| column[row]))
            .collect();
        Self {
            weights: picks.iter().map(|&row| scale * self.weights[row]).collect(),
            total: self.total,
            values,
        }
    }
}

impl Curved {
    /// The covariates of a statistic's rows, one row after another.
    pub(super) fn covariates_of(&self, statistic: &Statistic) -> Vec<f64> {
        let start = 1 + self.row_summary();
        let records = statistic.summary.chunks(start + self.covariates);
        records.flat_map(|record| record.iter().skip(start)).copied().collect()
    }

    /// Numbers of a row before its covariates.
    pub(super) fn row_summary(&self) -> usize {
        if self.covariates == 0 {
            self.compiled.sizes.summary()
        } else {
            self.compiled.sizes.locations
        }
    }

    /// Numbers that dependent data keep for each observation.
    pub fn record_length(&self) -> usize {
        1 + self.row_summary() + self.covariates
    }

    pub fn rows(&self, statistic: &Statistic) -> Rows {
        if self.covariates == 0 {
            return Rows {
                weights: vec![statistic.n],
                total: statistic.n,
                values: [&statistic.summary[..], &[statistic.n]].concat(),
            };
        }
        let length = self.record_length();
        let records = || statistic.summary.chunks_exact(length).filter(|record| record[0] > 0.0);
        let weights: Vec<f64> = records().map(|record| record[0]).collect();
        let mut values = vec![0.0; (length - 1) * weights.len()];
        for (row, record) in records().enumerate() {
            (1..length).for_each(|k| values[(k - 1) * weights.len() + row] = record[k]);
        }
        Rows { weights, total: statistic.n, values }
    }

    pub(super) fn mean_of(&self, statistic: &Statistic) -> Result<Vec<f64>> {
        let rows = self.rows(statistic);
        let mut summaries = rows.values[..self.row_summary() * rows.count()].to_vec();
        summaries.resize(self.compiled.sizes.summary() * rows.count(), 0.0);
        let etas =
            self.compiled.expectation()?.columns(Columns::by_column(&summaries, rows.count()), &[]);
        let shares: Vec<f64> = rows.weights.iter().map(|weight| weight / rows.total).collect();
        Ok(etas.chunks(rows.count()).map(|column| small::dot(column, &shares)).collect())
    }
}
