//! Data, and what a model keeps of them.

use std::sync::Arc;

use super::batch::{Failure, fill_rows};
use crate::numerics::small::first_not_finite;
use crate::{Result, fail, require};

/// Data sets of equal size, one after another, each a run of rows.
#[derive(Clone, Copy)]
pub struct Data<'a> {
    pub sets: usize,
    pub rows: usize,
    pub values: &'a [f64],
    /// A frequency for every row of every set.
    pub weights: Option<&'a [f64]>,
    /// Covariates for every row of every set. Empty for independent data.
    pub given: &'a [f64],
}

impl<'a> Data<'a> {
    /// The sets in this range.
    pub fn slice(&self, sets: std::ops::Range<usize>) -> Self {
        let part = |all: &'a [f64]| {
            let share = all.len() / self.sets;
            &all[sets.start * share..sets.end * share]
        };
        Self {
            sets: sets.len(),
            rows: self.rows,
            values: part(self.values),
            weights: self.weights.map(part),
            given: part(self.given),
        }
    }

    /// Checks that a single set is finite and has usable weights, and returns its total weight.
    pub fn checked_size(&self) -> Result<f64> {
        require!(self.rows > 0, "the data have no rows");
        for (name, values) in [("the data", self.values), ("given", self.given)] {
            if let Some(at) = first_not_finite(values)? {
                let row = at / (values.len() / self.rows);
                fail!(
                    Invalid,
                    "row {row} of {name} holds {}; drop or replace that row",
                    values[at]
                );
            }
        }
        let Some(weights) = self.weights else { return Ok(self.rows as f64) };
        if let Some(row) = weights.iter().position(|w| !(w.is_finite() && *w >= 0.0)) {
            fail!(
                Invalid,
                "weights are frequencies, finite and not negative, but row {row} has {}",
                weights[row]
            );
        }
        let total: f64 = weights.iter().sum();
        require!(
            total > 0.0 && total.is_finite(),
            "the weights sum to {total}; the sum must be positive and finite"
        );
        Ok(total)
    }
}

/// All that a model needs of one data set.
#[derive(Clone, Debug, PartialEq)]
pub struct Statistic {
    /// The number of observations, or the sum of their weights.
    pub n: f64,
    /// Centred moments, in a layout that is the model's own.
    pub summary: Vec<f64>,
    /// The part of the log likelihood that no parameter touches. NaN if it is not known.
    pub log_base: f64,
}

impl Statistic {
    pub fn known_log_base(&self) -> Result<f64> {
        if self.log_base.is_nan() {
            fail!(
                Undefined,
                "a Statistic built by hand lacks the log base measure of the data, which this result \
                 needs; pass the data, or model.statistic(data)"
            );
        }
        Ok(self.log_base)
    }
}

/// The statistics of many data sets. A set that could not be summarised has an `n` of NaN.
#[derive(Clone, Debug)]
pub struct Statistics {
    pub count: usize,
    /// One for each set, or one for all.
    pub n: Vec<f64>,
    /// One after another, of equal length.
    pub summaries: Arc<Vec<f64>>,
    /// One for each set, or one for all.
    pub log_base: Vec<f64>,
}

impl Statistics {
    /// A copy of some means of the sufficient statistic, checked as it is made.
    pub fn of_means(count: usize, n: &[f64], means: &[f64]) -> Result<Self> {
        const RUN: usize = 2048;
        let mut summaries = Vec::with_capacity(means.len());
        for run in means.chunks(RUN) {
            if let Some(at) = first_not_finite(run)?.map(|at| summaries.len() + at) {
                fail!(
                    Invalid,
                    "mean must be finite, and entry {} is not",
                    at / (means.len() / count)
                );
            }
            summaries.extend_from_slice(run);
        }
        require!(n.iter().all(|&n| n > 0.0 && n.is_finite()), "n must be positive and finite");
        Ok(Self { count, n: n.to_vec(), summaries: Arc::new(summaries), log_base: vec![f64::NAN] })
    }

    pub fn n(&self, index: usize) -> f64 {
        self.n[index.min(self.n.len() - 1)]
    }

    pub fn log_base(&self, index: usize) -> f64 {
        self.log_base[index.min(self.log_base.len() - 1)]
    }

    pub fn summary(&self, index: usize) -> &[f64] {
        let width = self.summaries.len() / self.count;
        &self.summaries[index * width..][..width]
    }

    pub fn get(&self, index: usize) -> Result<Statistic> {
        require!(!self.n(index).is_nan(), "the data are not valid");
        Ok(Statistic {
            n: self.n(index),
            summary: self.summary(index).to_vec(),
            log_base: self.log_base(index),
        })
    }

    /// The first set that could not be summarised.
    pub fn failure(&self) -> Failure {
        let set = self.n.iter().position(|n| n.is_nan())?;
        Some((set, self.get(set).err()?))
    }

    /// Stacks statistics made in parallel by `make`.
    pub fn collect(
        count: usize,
        make: impl Fn(usize) -> Result<Statistic> + Sync,
    ) -> Result<(Self, Failure)> {
        let first = (0..count).find_map(|index| make(index).ok());
        let width = match first {
            Some(only) if count == 1 => return Ok((only.into(), None)),
            _ => first.map_or(0, |found| found.summary.len()),
        };
        let mut rows = vec![0.0; count * (width + 2)];
        let failure = fill_rows(count, &mut rows, |index, row| {
            let Statistic { n, summary, log_base } = make(index)?;
            require!(summary.len() == width, "the data sets of a batch must have one shape");
            row[..2].copy_from_slice(&[n, log_base]);
            row[2..].copy_from_slice(&summary);
            Ok(())
        })?;
        let rows = rows.chunks(width + 2);
        let stacked = Self {
            count,
            n: rows.clone().map(|row| row[0]).collect(),
            log_base: rows.clone().map(|row| row[1]).collect(),
            summaries: Arc::new(rows.flat_map(|row| &row[2..]).copied().collect()),
        };
        Ok((stacked, failure))
    }
}

impl From<Statistic> for Statistics {
    fn from(statistic: Statistic) -> Self {
        Self {
            count: 1,
            n: vec![statistic.n],
            summaries: Arc::new(statistic.summary),
            log_base: vec![statistic.log_base],
        }
    }
}
