//! Drawing the statistics of many data sets, and new observations to score predictions on.

use std::sync::Arc;

use super::Members;
use crate::curved::{Cases, Curved};
use crate::expression::Columns;
use crate::interface::{Data, Model, Statistics};
use crate::numerics::draws::Draws;
use crate::numerics::sobol::Sobol;
use crate::numerics::{random, threads};
use crate::risk::{Design, Rule, Truth};
use crate::{Result, require};

/// Numbers held at a time, of observations or of the rows of a block.
const HELD: usize = 1 << 18;
const MAX_ROWS: f64 = 1e7;
/// New observations for each replicate, at the least.
const FUTURES: usize = 2;

pub struct Sampler {
    model: Arc<Curved>,
    truth: Truth,
    n: f64,
    pub given: Arc<[f64]>,
    /// Of the design. Independent data have one, which is empty.
    rows: usize,
    /// Whether the sufficient statistic is drawn, and not the data.
    is_direct: bool,
    is_discrete: bool,
    /// The normal scores that make a data set, if its law is fixed and nothing else does.
    pub scores: Option<usize>,
    favours_tails: bool,
}

/// The cases of some replicates. Counts repeat, and each is worked on once.
pub struct Distinct {
    pub cases: Cases,
    /// For each replicate, the number of its case, unless each has its own.
    numbers: Option<Vec<usize>>,
}

pub struct Replicates {
    pub count: usize,
    pub truths: Members,
    pub sets: Distinct,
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

impl Distinct {
    fn new(cases: Cases, repeat: bool) -> Self {
        match repeat.then(|| cases.distinct()) {
            Some((cases, numbers)) => Self { cases, numbers: Some(numbers) },
            None => Self { cases, numbers: None },
        }
    }

    /// The same, with each replicate's futures as part of its case.
    pub fn foreseeing(&self, futures: &[Future]) -> Self {
        let all = self.numbers.as_ref().map(|numbers| self.cases.select(numbers));
        let mut all = all.unwrap_or_else(|| self.cases.clone());
        futures.iter().for_each(|future| all.foresee(future.row, &future.summaries));
        Self::new(all, self.numbers.is_some())
    }

    /// The case of a replicate.
    pub fn number(&self, replicate: usize) -> usize {
        self.numbers.as_ref().map_or(replicate, |numbers| numbers[replicate])
    }

    /// Columns over the cases, as columns over the replicates.
    pub fn expand(&self, columns: Vec<f64>) -> Vec<f64> {
        let Some(numbers) = &self.numbers else { return columns };
        let mut all = Vec::with_capacity(columns.len() / self.cases.count * numbers.len());
        for column in columns.chunks(self.cases.count) {
            all.extend(numbers.iter().map(|&case| column[case]));
        }
        all
    }
}

impl Replicates {
    /// A valid member at a row, which holds the family's fixed parameters.
    pub fn first_truth(&self, row: usize) -> Vec<f64> {
        self.truths[row].iter().step_by(self.count).copied().collect()
    }
}

impl Sampler {
    pub fn new(model: Arc<Curved>, design: Design) -> Result<Self> {
        let Design { truth, n, given, rows, rules, .. } = design;
        let (family, sizes) = (&model.compiled.family, model.compiled.sizes);
        // With covariates, a statistic has no room for the spread of the copies of a row.
        let is_direct = family.draws_summaries()
            && (model.covariates == 0 || sizes.spreads == 0 || n == rows as f64);
        require!(
            is_direct || n <= MAX_ROWS,
            "n is {n}, but this model's data are drawn row by row, and the limit for that is {MAX_ROWS}"
        );
        let support = family.support(&vec![f64::NAN; sizes.parameters]);
        let counts = support.iter().filter(|column| column.is_discrete()).count();
        let is_smooth = is_direct && counts == 0 && matches!(truth, Truth::Fixed(_));
        let scores = is_smooth.then_some(rows * sizes.summary());
        // In a small sample, the weights would hide a heavy tail that the study must report. They
        // would also multiply the noise of the futures, which no longer cancels in one coordinate.
        let favours_tails = scores.is_some_and(|scores| scores <= 3)
            && n >= 30.0
            && !rules.iter().any(Rule::is_bayes);
        let is_discrete = counts == support.len();
        let sampler = Self {
            model,
            truth,
            n,
            given: given.into(),
            rows,
            is_direct,
            is_discrete,
            scores,
            favours_tails,
        };
        if let Truth::Fixed(u) = &sampler.truth {
            sampler.rows().try_for_each(|row| sampler.model.member_at(u, row).map(drop))?;
        }
        Ok(sampler)
    }

    /// The rows of a case.
    fn case_rows(&self) -> usize {
        if self.is_direct || self.model.covariates == 0 { self.rows } else { self.n as usize }
    }

    /// Whether one replicate's nodes can serve others. With covariates, they must be few, and no
    /// data set may have modes where the others have none.
    pub fn shares_nodes(&self) -> bool {
        match self.model.covariates {
            0 => self.model.space.dim() <= 4,
            _ => self.model.space.dim() <= 3 && self.case_rows() <= 256 && self.model.is_plain(),
        }
    }

    pub fn block(&self) -> usize {
        let numbers = self.case_rows() * self.model.compiled.sizes.parameters;
        (HELD / numbers).clamp(1, if self.shares_nodes() { 4096 } else { 256 })
    }

    pub fn axes(&self) -> usize {
        let draws = self.rows + FUTURES.next_multiple_of(self.rows);
        usize::from(self.is_direct) * draws * self.model.compiled.sizes.summary()
    }

    pub fn rows(&self) -> impl Iterator<Item = &[f64]> + Clone {
        let width = self.model.covariates;
        (0..self.rows).map(move |row| &self.given[row * width..][..width])
    }

    /// The members at some points, which are stored one after another.
    pub fn members(&self, points: &[f64]) -> Result<Members> {
        let (tape, width) = (self.model.members()?, self.model.space.width());
        let at = |row| {
            let mut columns = tape.columns(Columns::by_item(points, width), row);
            for (first, u) in columns.iter_mut().zip(points.iter().step_by(width)) {
                *first = if u.is_nan() { f64::NAN } else { *first };
            }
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

    /// Appends the summaries of `n` observations for each replicate, one column after another.
    fn summaries(
        &self,
        truths: &[f64],
        n: f64,
        draws: &mut Draws,
        out: &mut Vec<f64>,
    ) -> Result<()> {
        let (compiled, start) = (&self.model.compiled, out.len());
        let members = Columns::by_column(truths, truths.len() / compiled.sizes.parameters);
        out.resize(start + compiled.sizes.summary() * members.count(), 0.0);
        compiled.family.draw_summaries(members, n, draws, &mut out[start..])
    }

    fn direct(&self, truths: &Members, count: usize, draws: &mut Draws) -> Result<Cases> {
        let (copies, size) = (self.n / self.rows as f64, self.model.compiled.sizes.summary());
        let draw = |draws: &mut Draws| {
            let mut columns = Vec::with_capacity(self.rows * (1 + size) * count);
            for truths in truths {
                columns.resize(columns.len() + count, copies);
                self.summaries(truths, copies, draws, &mut columns)?;
            }
            Ok(Cases::new(self.model.clone(), self.given.clone(), count, columns))
        };
        self.drawing(draws, draw)
    }

    /// Makes the draws of the data, and not those of the futures.
    pub fn drawing<T>(&self, draws: &mut Draws, draw: impl FnOnce(&mut Draws) -> T) -> T {
        if self.favours_tails { draws.favouring_tails(draw) } else { draw(draws) }
    }

    fn observed(&self, truths: &Members, count: usize, draws: &mut Draws) -> Result<Cases> {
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
        let (n, summaries, log_base) = (vec![self.n], Arc::new(summaries), vec![0.0]);
        let all = Statistics { count, n, summaries, log_base };
        Ok(Cases::of(&self.model, &all, &(0..count).collect::<Vec<_>>()))
    }

    pub fn replicates(&self, draws: &mut Draws, count: usize) -> Result<Replicates> {
        let points = self.truth.points(draws, count)?;
        let mut truths = self.members(&points)?;
        if points.len() == self.model.space.width() {
            for row in &mut truths {
                for entry in std::mem::replace(row, Vec::with_capacity(row.len() * count)) {
                    row.resize(row.len() + count, entry);
                }
            }
        }
        let cases = match self.is_direct {
            true => self.direct(&truths, count, draws)?,
            false => self.observed(&truths, count, draws)?,
        };
        Ok(Replicates { count, truths, sets: Distinct::new(cases, self.is_discrete) })
    }

    /// Cases to prepare on, which are the same in every study. They cover the tails well.
    pub fn sample(&self, count: usize) -> Result<Cases> {
        let (mut rng, axes) = (random::stream(0, 0), self.axes().min(8));
        let points = [Sobol::new(axes, &mut rng)];
        let mut draws = Draws::sobol(rng, &points, axes, 0);
        Ok(self.replicates(&mut draws, count.min(self.block()))?.sets.cases)
    }

    /// The same number at every row.
    pub fn futures(&self, replicates: &Replicates, draws: &mut Draws) -> Result<Vec<Future>> {
        let (sizes, count) = (self.model.compiled.sizes, replicates.count);
        let future = |(row, given): (usize, &[f64])| {
            if self.is_direct && self.shares_nodes() {
                let mut summaries = Vec::new();
                self.summaries(&replicates.truths[row], 1.0, draws, &mut summaries)?;
                return Ok(Future { row, summaries, values: vec![], log_base: vec![] });
            }
            let values = self.observations(&replicates.truths[row..=row], 0..count, 1, draws)?;
            let points: Vec<f64> =
                values.chunks(sizes.width).flat_map(|y| y.iter().chain(given)).copied().collect();
            let (mut summaries, log_base) = self.model.observed(&points, 0)?;
            summaries.resize(sizes.summary() * count, 0.0);
            Ok(Future { row, summaries, values, log_base })
        };
        self.rows()
            .enumerate()
            .cycle()
            .take(FUTURES.next_multiple_of(self.rows))
            .map(future)
            .collect()
    }
}
