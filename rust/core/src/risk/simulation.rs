//! Running an experiment in parallel.
//!
//! Replicates are dealt to a fixed number of runs, each with its own scramble. A block's draws depend
//! on its run and position alone, and blocks are merged in order, so threads change nothing.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::tally::{Count, Extremes, Moments};
use super::{Experiment, Rule};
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
    /// For each run, and within it for each of [`pairs`].
    moments: Vec<Moments>,
    extremes: Vec<Extremes>,
    infinite: Vec<Count>,
    undefined: Vec<Count>,
    boundary: Count,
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
            moments: vec![Moments::default(); RUNS * pairs(rules).count()],
            extremes: (0..rules).map(|_| Extremes::default()).collect(),
            infinite: counters(),
            undefined: counters(),
            boundary: Count::default(),
        }
    }

    /// The moments of one block, which starts at replicate `first` of its run.
    fn block(&self, run: usize, first: u64, losses: &mut [f64]) -> Result<Vec<Moments>> {
        let (count, axes) = (losses.len() / self.rules, self.experiment.axes().min(MAX_AXES));
        let rng = random::stream(self.seed, first * RUNS as u64 + run as u64);
        let mut draws = match self.scrambles.get(run) {
            Some(points) => Draws::sobol(rng, points, axes, first),
            None => Draws::random(rng),
        };
        let boundary = self.experiment.losses(&mut draws, count, losses)?;
        let weights = draws.weights();
        self.boundary.add(boundary.into_iter(), weights);
        for losses in losses.chunks_mut(count) {
            losses.iter_mut().zip(weights).for_each(|(loss, weight)| *loss *= weight);
        }
        let of = |rule: usize| &losses[rule * count..][..count];
        let pair = |(i, j): (usize, usize)| {
            let moments = Moments::of(of(i), (i != j).then(|| of(j)));
            if i == j {
                self.extremes[i].add(of(i));
            }
            if i == j && !moments.mean.is_finite() {
                self.infinite[i].add((0..count).filter(|&k| of(i)[k].is_infinite()), weights);
                self.undefined[i].add((0..count).filter(|&k| of(i)[k].is_nan()), weights);
            }
            moments
        };
        Ok(pairs(self.rules).map(pair).collect())
    }

    /// Goes on to this many replicates in all. `progress` is told how many are done, and of how many,
    /// on the calling thread.
    pub fn extend(&mut self, replicates: u64, progress: &Progress) -> Result<()> {
        require!(
            self.scrambles.is_empty() || replicates >= RUNS as u64,
            "Sobol points need at least {RUNS} replicates, one for each scramble"
        );
        let (size, before) = (self.experiment.block() as u64, self.replicates);
        let steps = (share(replicates, 0) - share(before, RUNS - 1)).div_ceil(size);
        let mut blocks = (0..steps).flat_map(|step| {
            (0..RUNS).filter_map(move |run| {
                let first = share(before, run) + step * size;
                let count = share(replicates, run).saturating_sub(first).min(size);
                (count > 0).then_some((run, first, count as usize, Vec::new()))
            })
        });
        let done = AtomicU64::new(before);
        loop {
            let mut wave: Vec<_> = blocks.by_ref().take(WAVE).collect();
            if wave.is_empty() {
                self.replicates = replicates;
                return Ok(());
            }
            threads::for_each_with(
                wave.iter_mut(),
                Vec::new,
                |losses, (run, first, count, out)| {
                    losses.resize(*count * self.rules, 0.0);
                    *out =
                        self.block(*run, *first, losses).map_err(|e| e.within("in a replicate"))?;
                    let done = done.fetch_add(*count as u64, Relaxed) + *count as u64;
                    rayon::current_thread_index()
                        .map_or_else(|| progress(done, replicates), |_| Ok(()))
                },
            )?;
            for (run, _, _, found) in wave {
                let totals = &mut self.moments[run * found.len()..];
                totals.iter_mut().zip(found).for_each(|(all, more)| *all = all.merged(more));
            }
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
                .extremes
                .iter()
                .map(|e| e.tail_index(self.replicates as f64))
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
