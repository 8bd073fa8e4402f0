//! Data sets that share their covariates, as columns.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::Result;
use crate::curved::Curved;
use crate::expression::Columns;
use crate::interface::{Statistic, Statistics};
use crate::numerics::{small, threads};

/// Each row of a case is a weight and then a summary. Independent data have one row.
#[derive(Clone)]
pub struct Cases {
    pub model: Arc<Curved>,
    pub count: usize,
    /// Rows of covariates. The data cycle through them.
    given: Arc<[f64]>,
    /// Rows of data.
    pub rows: usize,
    /// Further rows are new observations, each at the covariates of this row of the data.
    pub futures: Vec<usize>,
    /// The columns of every row in turn.
    columns: Vec<f64>,
}

/// Appends some entries of every column.
pub(super) fn gather(columns: &[f64], count: usize, picks: &[usize], out: &mut Vec<f64>) {
    for column in columns.chunks(count) {
        out.extend(picks.iter().map(|&pick| column[pick]));
    }
}

impl Cases {
    pub fn new(model: Arc<Curved>, given: Arc<[f64]>, count: usize, columns: Vec<f64>) -> Self {
        let rows = columns.len() / (count * (1 + model.compiled.sizes.summary()));
        Self { model, count, given, rows, futures: vec![], columns }
    }

    /// Some statistics, which must all have the covariates of the first. There is at least one.
    pub fn of(model: &Arc<Curved>, statistics: &Statistics, sets: &[usize]) -> Self {
        let (size, count) = (model.compiled.sizes.summary(), sets.len());
        let width = statistics.summaries.len() / statistics.count;
        let entry = |k: usize| sets.iter().map(move |&set| statistics.summaries[set * width + k]);
        let (mut columns, mut given) = (Vec::with_capacity(count * (1 + width)), Vec::new());
        if model.covariates == 0 {
            columns.extend(sets.iter().map(|&set| statistics.n(set)));
            (0..size).for_each(|k| columns.extend(entry(k)));
        } else {
            let (length, kept) = (model.record_length(), 1 + model.row_summary());
            for (row, record) in statistics.summary(sets[0]).chunks(length).enumerate() {
                (0..kept).for_each(|k| columns.extend(entry(row * length + k)));
                columns.resize((row + 1) * (1 + size) * count, 0.0);
                given.extend(&record[kept..]);
            }
        }
        Self::new(model.clone(), given.into(), count, columns)
    }

    /// Numbers in a row.
    pub fn length(&self) -> usize {
        1 + self.model.compiled.sizes.summary()
    }

    /// The columns of one row, of data or beyond.
    pub fn row(&self, row: usize) -> &[f64] {
        &self.columns[row * self.length() * self.count..][..self.length() * self.count]
    }

    /// The covariates of a row of data.
    pub fn given(&self, row: usize) -> &[f64] {
        let width = self.model.covariates;
        &self.given[(row * width).checked_rem(self.given.len()).unwrap_or(0)..][..width]
    }

    pub(super) fn columns(&self) -> Columns<'_> {
        Columns::by_column(&self.columns, self.count)
    }

    /// Adds a new observation to each case, from the columns of its summary.
    pub fn foresee(&mut self, row: usize, summaries: &[f64]) {
        self.futures.push(row);
        self.columns.resize(self.columns.len() + self.count, 1.0);
        self.columns.extend_from_slice(summaries);
    }

    fn with(&self, count: usize, columns: Vec<f64>) -> Self {
        let (model, given, futures) =
            (self.model.clone(), self.given.clone(), self.futures.clone());
        Self { model, count, given, rows: self.rows, futures, columns }
    }

    pub fn select(&self, picks: &[usize]) -> Self {
        let mut columns = Vec::with_capacity(self.columns.len() / self.count * picks.len());
        gather(&self.columns, self.count, picks, &mut columns);
        self.with(picks.len(), columns)
    }

    pub(super) fn slice(&self, range: Range<usize>) -> Self {
        let parts: Vec<_> =
            self.columns.chunks(self.count).map(|all| &all[range.clone()]).collect();
        self.with(range.len(), parts.concat())
    }

    /// The distinct cases, and the number of each of these among them.
    pub fn distinct(&self) -> (Self, Vec<usize>) {
        let width = self.columns.len() / self.count;
        let bits: Vec<u64> =
            small::transposed(&self.columns, width).into_iter().map(f64::to_bits).collect();
        let (mut known, mut firsts) = (FxHashMap::default(), Vec::new());
        let number = |(case, key)| {
            *known.entry(key).or_insert_with(|| {
                firsts.push(case);
                firsts.len() - 1
            })
        };
        let numbers = bits.chunks(width).enumerate().map(number).collect();
        (self.select(&firsts), numbers)
    }

    /// Whether two cases have the same data.
    pub(super) fn are_twins(&self, a: usize, b: usize) -> bool {
        let at = |case: usize, column: usize| self.columns[column * self.count + case];
        (0..self.rows * self.length()).all(|column| at(a, column) == at(b, column))
    }

    /// The data of one case, without their base measure.
    pub fn statistic(&self, case: usize) -> Statistic {
        let (mut n, mut summary) = (0.0, Vec::new());
        for row in 0..self.rows {
            let entries = self.row(row)[case..].iter().step_by(self.count);
            n += self.row(row)[case];
            let kept = entries.take(1 + self.model.row_summary());
            summary
                .extend(kept.skip(usize::from(self.model.covariates == 0)).chain(self.given(row)));
        }
        Statistic { n, summary, log_base: 0.0 }
    }

    /// The log likelihood of every case at each flat parameter vector in turn.
    pub(super) fn likelihoods(&self, points: Columns, values: &mut Vec<f64>) -> Result<()> {
        let (compiled, count) = (&self.model.compiled, self.count);
        values.resize(points.count() * count, 0.0);
        for row in 0..self.rows {
            threads::checkpoint()?;
            let members = self.model.members()?.columns(points, self.given(row));
            let members = Columns::by_column(&members, points.count());
            let mut found = [0.0; crate::expression::Block::POINTS];
            let data = Columns::by_column(self.row(row), count);
            compiled.log_likelihood()?.run(data, members, |block| {
                for (at, point) in block.rows.clone().enumerate() {
                    let sums = &mut values[point * count..][block.points.clone()];
                    if row == 0 {
                        block.copy(0, at, sums);
                    } else {
                        block.copy(0, at, &mut found[..sums.len()]);
                        sums.iter_mut().zip(&found).for_each(|(sum, value)| *sum += value);
                    }
                }
            });
            let violations = compiled.violation()?.columns(members, &[]);
            for (values, _) in values.chunks_mut(count).zip(violations).filter(|pair| pair.1 != 0.0)
            {
                values.fill(f64::NEG_INFINITY);
            }
        }
        Ok(())
    }
}
