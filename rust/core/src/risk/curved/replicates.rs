//! Drawing the statistics of many data sets, and new observations to score predictions on.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Members;
use crate::curved::Curved;
use crate::expression::Columns;
use crate::interface::{Data, Model, Statistics};
use crate::numerics::draws::Draws;
use crate::numerics::{small, threads};
use crate::risk::Truth;
use crate::{Result, require};

/// Observations held at a time, where the data themselves must be drawn.
const HELD: usize = 1 << 16;
const MAX_ROWS: f64 = 1e7;
/// The most parameters for which data sets share their nodes.
const SHARED_DIM: usize = 4;
/// New observations for each replicate, at the least.
const FUTURES: usize = 2;

pub struct Sampler {
    model: Arc<Curved>,
    truth: Truth,
    n: f64,
    pub given: Vec<f64>,
}

pub struct Replicates {
    pub truths: Members,
    /// Counts repeat, and each statistic is worked on once.
    pub distinct: Arc<Statistics>,
    /// For each replicate, the number of its statistic.
    pub sets: Vec<usize>,
}

/// A new observation for each replicate, at one row of the design.
pub struct Future {
    pub row: usize,
    /// One column after another.
    pub summaries: Vec<f64>,
    /// The observations and their log base measures. Empty if only the summaries were drawn.
    pub values: Vec<f64>,
    pub log_base: Vec<f64>,
}

/// The rows of a design. Independent data have one, which is empty.
pub fn rows_of<'a>(
    model: &Curved,
    given: &'a [f64],
) -> impl Iterator<Item = &'a [f64]> + Clone + use<'a> {
    let width = model.covariates;
    (0..given.len().checked_div(width).unwrap_or(1)).map(move |row| &given[row * width..][..width])
}

/// For each row of the data sets: its weight and then its summary, a column each.
pub fn by_row(model: &Curved, sets: &Statistics) -> Vec<Vec<f64>> {
    let sizes = model.compiled.sizes;
    if model.covariates == 0 {
        let n = (0..sets.count).map(|set| sets.n(set));
        return vec![n.chain(small::transposed(&sets.summaries, sets.count)).collect()];
    }
    let columns = small::transposed(&sets.summaries, sets.count);
    let record = |record: &[f64]| {
        let mut columns = record[..(1 + sizes.locations) * sets.count].to_vec();
        columns.resize((1 + sizes.summary()) * sets.count, 0.0);
        columns
    };
    columns.chunks(model.record_length() * sets.count).map(record).collect()
}

/// The distinct statistics, and the number of each of the given ones among them.
pub fn distinct(all: Statistics) -> (Statistics, Vec<usize>) {
    let (mut numbers, mut summaries) = (FxHashMap::<Vec<u64>, usize>::default(), Vec::new());
    let number = |set: usize| {
        let next = numbers.len();
        *numbers
            .entry(all.summary(set).iter().map(|value| value.to_bits()).collect())
            .or_insert_with(|| {
                summaries.extend_from_slice(all.summary(set));
                next
            })
    };
    let sets = (0..all.count).map(number).collect();
    (
        Statistics {
            count: numbers.len(),
            n: vec![all.n(0)],
            summaries: Arc::new(summaries),
            log_base: vec![0.0],
        },
        sets,
    )
}

impl Replicates {
    /// Columns over the distinct statistics, as columns over the replicates.
    pub fn expand(&self, columns: &[f64]) -> Vec<f64> {
        if self.distinct.count == self.sets.len() {
            return columns.to_vec();
        }
        columns
            .chunks(self.distinct.count)
            .flat_map(|column| self.sets.iter().map(|&set| column[set]))
            .collect()
    }

    /// A valid member at a row, which holds the family's fixed parameters.
    pub fn first_truth(&self, row: usize) -> Vec<f64> {
        self.truths[row].iter().step_by(self.sets.len()).copied().collect()
    }
}

impl Sampler {
    pub fn new(model: Arc<Curved>, truth: Truth, n: f64, given: Vec<f64>) -> Result<Self> {
        let sampler = Self { model, truth, n, given };
        require!(
            sampler.is_direct() || n <= MAX_ROWS,
            "n is {n}, but this model's data are drawn row by row, and the limit for that is {MAX_ROWS}"
        );
        Ok(sampler)
    }

    /// Whether the sufficient statistic is drawn, and not the data.
    fn is_direct(&self) -> bool {
        self.model.covariates == 0 && self.model.compiled.family.draws_summaries()
    }

    pub fn shares_nodes(&self) -> bool {
        self.model.covariates == 0 && self.model.space.dim() <= SHARED_DIM
    }

    pub fn is_discrete(&self, replicates: &Replicates) -> bool {
        self.model
            .compiled
            .family
            .support(&replicates.first_truth(0))
            .iter()
            .all(|support| support.is_discrete())
    }

    pub fn block(&self) -> usize {
        match self.model.covariates {
            0 if self.shares_nodes() => {
                ((1 << 18) / self.model.compiled.sizes.parameters).clamp(16, 8192)
            }
            _ => (HELD / (self.n as usize * self.model.covariates).max(1)).clamp(1, 256),
        }
    }

    pub fn axes(&self) -> usize {
        if self.is_direct() { (1 + FUTURES) * self.model.compiled.sizes.summary() } else { 0 }
    }

    pub fn rows(&self) -> impl Iterator<Item = &[f64]> + Clone {
        rows_of(&self.model, &self.given)
    }

    /// The members at some points, which are stored one after another.
    pub fn members(&self, points: &[f64]) -> Result<Members> {
        let (tape, points) =
            (self.model.members()?, Columns::by_item(points, self.model.space.width()));
        let at = |row| {
            let mut columns = tape.columns(points, row);
            (0..points.count())
                .filter(|&i| points.get(i, 0).is_nan())
                .for_each(|i| columns[i] = f64::NAN);
            columns
        };
        Ok(self.rows().map(at).collect())
    }

    /// `rows` observations for each of some replicates, cycling through the members' rows.
    fn observations(
        &self,
        truths: &[Vec<f64>],
        which: std::ops::Range<usize>,
        rows: usize,
        draws: &mut Draws,
    ) -> Result<Vec<f64>> {
        let (family, sizes) = (&self.model.compiled.family, self.model.compiled.sizes);
        let run = sizes.width * if truths.len() == 1 { rows } else { 1 };
        let (mut values, mut member) = (vec![0.0; which.len() * rows * sizes.width], Vec::new());
        for (replicate, values) in which.zip(values.chunks_mut(rows * sizes.width)) {
            for (out, columns) in values.chunks_mut(run).zip(truths.iter().cycle()) {
                member.clear();
                member
                    .extend(columns[replicate..].iter().step_by(columns.len() / sizes.parameters));
                family.sample(&member, &mut draws.rng, out)?;
            }
        }
        Ok(values)
    }

    /// The summaries of `n` observations for each replicate, one column after another.
    fn direct(&self, truths: &[f64], n: f64, draws: &mut Draws) -> Result<Vec<f64>> {
        let sizes = self.model.compiled.sizes;
        let count = truths.len() / sizes.parameters;
        let mut columns = vec![0.0; sizes.summary() * count];
        self.model.compiled.family.draw_summaries(
            Columns::by_column(truths, count),
            n,
            draws,
            &mut columns,
        )?;
        Ok(columns)
    }

    /// The same from drawn data, one replicate after another.
    fn summarized(&self, truths: &Members, count: usize, draws: &mut Draws) -> Result<Vec<f64>> {
        let (rows, mut summaries) = (self.n as usize, Vec::new());
        for first in (0..count).step_by(HELD.div_ceil(rows)) {
            threads::checkpoint()?;
            let some = first..count.min(first + HELD.div_ceil(rows));
            let values = self.observations(truths, some.clone(), rows, draws)?;
            let given = self.given.repeat(some.len() * rows / truths.len());
            let data =
                Data { sets: some.len(), rows, values: &values, weights: None, given: &given };
            match self.model.summarize_all(data)? {
                (_, Some((_, error))) => return Err(error),
                (statistics, None) => summaries.extend_from_slice(&statistics.summaries),
            }
        }
        Ok(summaries)
    }

    pub fn replicates(&self, draws: &mut Draws, count: usize) -> Result<Replicates> {
        let points = self.truth.points(draws, count)?;
        let mut truths = self.members(&points)?;
        if points.len() == self.model.space.width() {
            truths.iter_mut().for_each(|row| {
                *row = row.iter().map(|&entry| vec![entry; count]).collect::<Vec<_>>().concat()
            });
        }
        let summaries = match self.is_direct() {
            true => small::transposed(
                &self.direct(&truths[0], self.n, draws)?,
                self.model.compiled.sizes.summary(),
            ),
            false => self.summarized(&truths, count, draws)?,
        };
        let all = Statistics {
            count,
            n: vec![self.n],
            summaries: Arc::new(summaries),
            log_base: vec![0.0],
        };
        let mut replicates =
            Replicates { truths, distinct: Arc::new(all), sets: (0..count).collect() };
        if self.is_discrete(&replicates) {
            let (statistics, sets) = distinct((*replicates.distinct).clone());
            (replicates.distinct, replicates.sets) = (Arc::new(statistics), sets);
        }
        Ok(replicates)
    }

    /// The same number at every row.
    pub fn futures(&self, replicates: &Replicates, draws: &mut Draws) -> Result<Vec<Future>> {
        let (sizes, count, rows) =
            (self.model.compiled.sizes, replicates.sets.len(), replicates.truths.len());
        let future = |(row, given): (usize, &[f64])| {
            if self.is_direct() && self.shares_nodes() {
                let summaries = self.direct(&replicates.truths[row], 1.0, draws)?;
                return Ok(Future { row, summaries, values: vec![], log_base: vec![] });
            }
            let values = self.observations(&replicates.truths[row..=row], 0..count, 1, draws)?;
            let points: Vec<f64> =
                values.chunks(sizes.width).flat_map(|y| y.iter().chain(given)).copied().collect();
            let (mut summaries, log_base) = self.model.observed(&points, 0)?;
            summaries.resize(sizes.summary() * count, 0.0);
            Ok(Future { row, summaries, values, log_base })
        };
        self.rows().enumerate().cycle().take(FUTURES.next_multiple_of(rows)).map(future).collect()
    }
}
