//! Running an experiment in parallel.
//!
//! Replicates are dealt to a fixed number of runs, each with its own scramble. A block's draws depend
//! on its runs and position alone, and blocks are merged in order, so threads change nothing.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::tally::{Count, Extremes, Moments, Tail};
use super::{Experiment, Rule, unless_failed};
use crate::numerics::draws::Draws;
use crate::numerics::sobol::Sobol;
use crate::numerics::{random, threads};
use crate::{Result, fail, require};

const RUNS: usize = 32;
/// Blocks whose results are held at one time.
const WAVE: usize = 1024;
/// The most Sobol coordinates. Each has a scramble to set up, and may have a table of quantiles.
const MAX_AXES: usize = 256;
/// The tail index below which the mean is taken to be infinite. It lies two standard errors above one.
const NO_MEAN: f64 = 1.19;
/// A tail in doubt is judged on up to this many times the replicates, and at most this many in all.
const PROBE_FACTOR: u64 = 32;
const MOST_PROBED: u64 = 1 << 16;
/// Where in each run the replicates start that serve only for that.
const FIRST_PROBE: u64 = 1 << 31;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sampling {
    Auto,
    Random,
    Sobol,
}

/// A study's results so far.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub replicates: u64,
    pub is_sobol: bool,
    /// Square, row by row: each risk on the diagonal, and elsewhere the row's less the column's.
    pub values: Vec<f64>,
    pub errors: Vec<f64>,
    /// For each rule, the replicates with an infinite loss, and those without a density.
    pub infinite: Vec<u64>,
    pub undefined: Vec<u64>,
    pub tail_index: Vec<f64>,
    /// Replicates whose MLE lay on the boundary.
    pub boundary: u64,
}

pub struct Simulation {
    experiment: Box<dyn Experiment>,
    rules: usize,
    /// For each rule. It is part of the standard errors.
    rounding: Vec<f64>,
    seed: u64,
    /// One for each run, or none.
    scrambles: Vec<Sobol>,
    replicates: u64,
    /// Further replicates, of which only the extremes are kept.
    probes: u64,
    /// For each run, and within it for each of [`pairs`].
    moments: Vec<Moments>,
    extremes: Vec<Extremes>,
    /// As last fitted to those.
    tails: Vec<Option<Tail>>,
    infinite: Vec<Count>,
    undefined: Vec<Count>,
    boundary: Count,
}

/// Replicates that are done together: `count` from each of some runs, from number `first` on.
struct Block {
    runs: Range<usize>,
    first: u64,
    count: usize,
}

impl Block {
    fn size(&self) -> usize {
        self.count * self.runs.len()
    }

    /// Counts itself as done. Only the calling thread tells of that.
    fn announce(&self, done: &AtomicU64, total: u64, progress: &Progress) -> Result<()> {
        let done = done.fetch_add(self.size() as u64, Relaxed) + self.size() as u64;
        rayon::current_thread_index().map_or_else(|| progress(done, total), |_| Ok(()))
    }
}

/// The pairs of rules with i <= j.
fn pairs(rules: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..rules).flat_map(move |i| (i..rules).map(move |j| (i, j)))
}

/// A run's part of this many replicates.
fn share(replicates: u64, run: usize) -> u64 {
    (replicates + (RUNS - 1 - run) as u64) / RUNS as u64
}

impl Simulation {
    /// The Sobol sequence of a run has 2^32 points.
    pub const MAX_REPLICATES: u64 = (RUNS as u64) << 32;

    pub fn new(experiment: Box<dyn Experiment>, rules: &[Rule], how: Sampling, seed: u64) -> Self {
        let rounding = rules.iter().map(|rule| experiment.rounding(rule)).collect();
        let rules = rules.len();
        let axes = experiment.axes().min(MAX_AXES);
        let uses_sobol = how == Sampling::Sobol || (how == Sampling::Auto && axes > 0);
        let scramble = |run| Sobol::new(axes, &mut random::stream(seed, u64::MAX - run as u64));
        let counters = || (0..rules).map(|_| Count::default()).collect();
        Self {
            scrambles: (0..if uses_sobol { RUNS } else { 0 }).map(scramble).collect(),
            experiment,
            rules,
            rounding,
            seed,
            replicates: 0,
            probes: 0,
            moments: vec![Moments::default(); RUNS * pairs(rules).count()],
            extremes: (0..rules).map(|_| Extremes::default()).collect(),
            tails: vec![None; rules],
            infinite: counters(),
            undefined: counters(),
            boundary: Count::default(),
        }
    }

    /// The blocks that take the replicates from one number to another.
    fn blocks(&self, before: u64, after: u64) -> impl Iterator<Item = Block> + use<> {
        let size = self.experiment.block() as u64;
        let most = share(after, 0) - share(before, RUNS - 1);
        // Short runs share a block, if they are alike. Two blocks remain, for two threads.
        let together = match (before | after).is_multiple_of(RUNS as u64) {
            true => (self.experiment.least_block() / most.max(1) as usize).clamp(1, RUNS / 2),
            false => 1,
        };
        let together = 1 << together.ilog2();
        (0..most.div_ceil(size)).flat_map(move |step| {
            (0..RUNS).step_by(together).filter_map(move |run| {
                let first = share(before, run) + step * size;
                let count = share(after, run).saturating_sub(first).min(size) as usize;
                (count > 0).then_some(Block { runs: run..run + together, first, count })
            })
        })
    }

    /// Writes each rule's weighted losses and keeps their extremes. Returns the draws, and the
    /// replicates whose MLE lay on the boundary.
    fn simulate(&self, block: &Block, losses: &mut Vec<f64>) -> Result<(Draws<'_>, Vec<usize>)> {
        let (count, axes) = (block.size(), self.experiment.axes().min(MAX_AXES));
        let rng = random::stream(self.seed, block.first * RUNS as u64 + block.runs.start as u64);
        let mut draws = match self.scrambles.get(block.runs.clone()) {
            Some(points) => Draws::sobol(rng, points, axes, block.first),
            None => Draws::random(rng),
        };
        losses.resize(count * self.rules, 0.0);
        let boundary = self.experiment.losses(&mut draws, count, losses)?;
        for (rule, losses) in losses.chunks_mut(count).enumerate() {
            losses.iter_mut().zip(draws.weights()).for_each(|(loss, weight)| *loss *= weight);
            if self.experiment.may_have_tail(rule) {
                self.extremes[rule].add(losses);
            }
        }
        Ok((draws, boundary))
    }

    /// The moments of a block, in the order of [`Self::moments`].
    fn tally(&self, block: &Block, losses: &mut Vec<f64>) -> Result<Vec<Moments>> {
        let (draws, boundary) = self.simulate(block, losses)?;
        let (weights, count) = (draws.weights(), losses.len() / self.rules);
        self.boundary.add(boundary.into_iter(), weights);
        let mut found = Vec::with_capacity(block.runs.len() * self.moments.len() / RUNS);
        for start in (0..count).step_by(block.count) {
            let own = start..start + block.count;
            let of = |rule: usize| &losses[rule * count..][own.clone()];
            for (i, j) in pairs(self.rules) {
                let moments = Moments::of(of(i), (i != j).then(|| of(j)));
                if i == j && !moments.mean.is_finite() {
                    let loss = |k: &usize| losses[i * count + k];
                    self.infinite[i].add(own.clone().filter(|k| loss(k).is_infinite()), weights);
                    self.undefined[i].add(own.clone().filter(|k| loss(k).is_nan()), weights);
                }
                found.push(moments);
            }
        }
        Ok(found)
    }

    /// Goes on to this many replicates in all. `progress` is told how many are done, and of how many,
    /// on the calling thread.
    pub fn extend(&mut self, replicates: u64, progress: &Progress) -> Result<()> {
        require!(
            self.scrambles.is_empty() || replicates >= RUNS as u64,
            "Sobol points need at least {RUNS} replicates, one for each scramble"
        );
        let mut blocks = self.blocks(self.replicates, replicates).map(|block| (block, Vec::new()));
        let done = AtomicU64::new(self.replicates);
        loop {
            let mut wave: Vec<_> = blocks.by_ref().take(WAVE).collect();
            if wave.is_empty() {
                self.replicates = replicates;
                return self.probe_tails(progress);
            }
            threads::for_each_with(wave.iter_mut(), Vec::new, |losses, (block, out)| {
                *out = self.tally(block, losses).map_err(|e| e.within("in a replicate"))?;
                block.announce(&done, replicates, progress)
            })?;
            for (block, found) in wave {
                let start = block.runs.start * self.moments.len() / RUNS;
                let totals = self.moments[start..].iter_mut();
                totals.zip(found).for_each(|(all, more)| *all = all.merged(more));
            }
        }
    }

    /// A few losses cannot tell a long tail from one that leaves no variance. So more are drawn while
    /// a tail is in doubt. They enter no average, since stopping on what they show would bias it.
    fn probe_tails(&mut self, progress: &Progress) -> Result<()> {
        let most = MOST_PROBED.min(PROBE_FACTOR * self.replicates);
        loop {
            let total = self.replicates + self.probes;
            self.tails = self.extremes.iter().map(|all| all.tail(total as f64)).collect();
            let is_in_doubt = |rule: usize| {
                self.infinite[rule].get() + self.undefined[rule].get() == 0
                    && self.tails[rule].is_some_and(Tail::is_in_doubt)
            };
            if 2 * total > most || !(0..self.rules).any(is_in_doubt) {
                return Ok(());
            }
            let more = ((4 * total).min(most) - total).next_multiple_of(RUNS as u64);
            let before = FIRST_PROBE * RUNS as u64 + self.probes;
            let blocks: Vec<Block> = self.blocks(before, before + more).collect();
            let done = AtomicU64::new(total);
            // These replicates were not asked for, so their failure is not the study's.
            threads::for_each_with(blocks.iter(), Vec::new, |losses, block| {
                unless_failed(self.simulate(block, losses))?;
                block.announce(&done, total + more, progress)
            })?;
            self.probes += more;
        }
    }

    /// Doubles the replicates until no finite standard error is above `target`.
    pub fn reach(&mut self, target: f64, most: u64, progress: &Progress) -> Result<()> {
        let mut next = most.min(4096);
        loop {
            self.extend(next, progress)?;
            let errors = self.report().errors.into_iter().filter(|error| error.is_finite());
            let excess = errors.fold(0.0, f64::max) / target;
            if excess <= 1.0 {
                return Ok(());
            }
            // Half of the least that could do: the error falls as 1 / sqrt N, or at best as N^-1.5.
            let needed =
                0.5 * next as f64 * excess.powf(if self.scrambles.is_empty() { 2.0 } else { 0.67 });
            if next == most || needed > most as f64 {
                fail!(
                    Convergence,
                    "the standard error is {:.1e} after {next} replicates, and will not reach {target:.1e} \
                     within {most}; raise se or replicates",
                    excess * target
                );
            }
            next = most.min(2 * next);
        }
    }

    pub fn report(&self) -> Report {
        let (rules, is_sobol) = (self.rules, !self.scrambles.is_empty());
        let read = |counts: &[Count]| counts.iter().map(|n| n.get().min(self.replicates)).collect();
        let mut report = Report {
            replicates: self.replicates,
            is_sobol,
            values: vec![0.0; rules * rules],
            errors: vec![0.0; rules * rules],
            infinite: read(&self.infinite),
            undefined: read(&self.undefined),
            tail_index: self
                .tails
                .iter()
                .map(|tail| tail.map_or(f64::INFINITY, Tail::index))
                .collect(),
            boundary: self.boundary.get().min(self.replicates),
        };
        // Infinity for a rule whose risk is infinite, and else zero.
        let overflow = |rule: usize| match report.infinite[rule] + report.undefined[rule] {
            0 if report.tail_index[rule] > NO_MEAN => 0.0,
            _ => f64::INFINITY,
        };
        for (pair, (i, j)) in pairs(rules).enumerate() {
            let runs = self.moments[pair..].iter().step_by(self.moments.len() / RUNS).copied();
            let all = runs.clone().fold(Moments::default(), Moments::merged);
            let means = runs.map(|run| Moments { count: 1.0, mean: run.mean, squares: 0.0 });
            let sample =
                if is_sobol { means.fold(Moments::default(), Moments::merged) } else { all };
            let (value, error) = match overflow(i) - if i == j { 0.0 } else { overflow(j) } {
                0.0 if report.tail_index[i].min(report.tail_index[j]).is_infinite() => (
                    all.mean,
                    sample.standard_error().hypot(self.rounding[i].max(self.rounding[j])),
                ),
                0.0 => (all.mean, f64::INFINITY),
                infinite => (infinite, f64::INFINITY),
            };
            (report.values[j * rules + i], report.errors[j * rules + i]) = (-value, error);
            (report.values[i * rules + j], report.errors[i * rules + j]) = (value, error);
        }
        report
    }
}

pub type Progress<'a> = dyn Fn(u64, u64) -> Result<()> + Sync + 'a;
