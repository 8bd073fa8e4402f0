//! Weighted nodes that can integrate any function, and say how well.

use std::ops::Range;
use std::sync::Arc;

use super::qmc::Generated;
use super::rule::{Lanes, Reduced, Rule};
use crate::expression::{Block, Columns, Tape};
use crate::numerics::elementary::{exp_shifted, exp_weight};
use crate::numerics::simd::*;
use crate::numerics::threads;
use crate::{Result, vectorized};

/// Nodes handled at a time, give or take one group.
const RUN: usize = 2048;

#[derive(Clone)]
pub(super) enum Nodes {
    /// One axis after another.
    Stored(Vec<f64>),
    /// Too many to keep, and cheap to make again.
    Generated(Arc<Generated>),
}

/// Items that form one rule. Their sum is part of the item `parent` of the next level.
#[derive(Clone)]
pub(super) struct Group {
    pub rule: Rule,
    pub items: Range<usize>,
    pub parent: usize,
}

#[derive(Clone)]
pub struct Table {
    nodes: Nodes,
    /// The weights sum to one.
    log_weights: Vec<f64>,
    /// The groups of nodes, then the groups of their sums, and so on.
    levels: Vec<Vec<Group>>,
    /// Consecutive groups of the first level.
    runs: Vec<Range<usize>>,
    /// The main mode.
    pub centre: Vec<f64>,
    /// The log of the density's integral.
    pub log_mass: f64,
    /// The relative error of that integral.
    pub error: f64,
}

/// The mean of a function.
#[derive(Clone, Copy, Debug, Default)]
pub struct Expectation {
    pub mean: f64,
    /// The mean distance of the function from its origin.
    pub spread: f64,
    pub error: f64,
}

/// Writes functions of some points, one function after another. The points come one axis after another.
pub type Features<'a> = dyn Fn(&[f64], &mut [f64]) -> Result<()> + Sync + 'a;

/// The sums over each group of the first level, for one vector of integrands.
#[derive(Clone, Default)]
struct Partial {
    sums: Vec<Lanes>,
    size: Lanes,
    error: Lanes,
}

impl Partial {
    #[inline(always)]
    fn push<S: Simd>(&mut self, simd: S, reduced: Reduced<S>) {
        self.sums.push(reduced.sum.to_array());
        self.size = (V::load_array(simd, self.size) + reduced.size).to_array();
        self.error = (V::load_array(simd, self.error) + reduced.error).to_array();
    }

    fn append(&mut self, other: Self) {
        self.sums.extend(other.sums);
        (0..LANES).for_each(|lane| self.size[lane] += other.size[lane]);
        (0..LANES).for_each(|lane| self.error[lane] += other.error[lane]);
    }
}

impl Table {
    pub(super) fn new(
        nodes: Nodes,
        log_weights: Vec<f64>,
        levels: Vec<Vec<Group>>,
        centre: Vec<f64>,
        log_mass: f64,
        error: f64,
    ) -> Self {
        let mut runs: Vec<Range<usize>> = Vec::new();
        for (index, group) in levels[0].iter().enumerate() {
            match runs.last_mut() {
                Some(run) if group.items.end - levels[0][run.start].items.start <= RUN => {
                    run.end = index + 1
                }
                _ => runs.push(index..index + 1),
            }
        }
        Self { nodes, log_weights, levels, runs, centre, log_mass, error }
    }

    pub fn count(&self) -> usize {
        self.log_weights.len()
    }

    pub fn dim(&self) -> usize {
        self.centre.len()
    }

    fn items(&self, run: &Range<usize>) -> Range<usize> {
        self.levels[0][run.start].items.start..self.levels[0][run.end - 1].items.end
    }

    /// Some of the nodes, one axis after another.
    pub fn points(&self, items: Range<usize>) -> Vec<f64> {
        match &self.nodes {
            Nodes::Stored(all) => {
                let mut points = Vec::with_capacity(items.len() * self.dim());
                all.chunks(self.count())
                    .for_each(|column| points.extend_from_slice(&column[items.clone()]));
                points
            }
            Nodes::Generated(generated) => generated.points(items),
        }
    }

    pub fn weights(&self, items: Range<usize>) -> Vec<f64> {
        let mut weights = self.log_weights[items].to_vec();
        exp_shifted(&mut weights, 0.0);
        weights
    }

    /// Calls `work` in parallel on runs of nodes, with their points and weights.
    pub fn map_runs<T: Send>(
        &self,
        work: impl Fn(&[f64], &[f64]) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        threads::map(self.runs.len(), |run| {
            let items = self.items(&self.runs[run]);
            work(&self.points(items.clone()), &self.weights(items))
        })
    }

    /// Divides the weights by a factor, so that a table made for a tilted density serves the plain one.
    pub fn untilted(mut self, log_factor: &Features, log_mass: f64) -> Result<Self> {
        let shifts = self.map_runs(|points, weights| {
            let mut factors = vec![0.0; weights.len()];
            log_factor(points, &mut factors).map(|()| factors)
        })?;
        for (weight, factor) in self.log_weights.iter_mut().zip(shifts.concat()) {
            *weight = super::log_density::usable(*weight - factor + (self.log_mass - log_mass));
        }
        self.log_mass = log_mass;
        Ok(self)
    }

    /// Sums up through the levels. Returns the total, the sum of magnitudes and the error.
    fn finish(&self, partial: &Partial) -> [Lanes; 3] {
        vectorized!(simd => {
            let mut error = V::load_array(simd, partial.error);
            let mut reduced: Vec<Lanes> = Vec::new();
            for (below, groups) in self.levels.iter().zip(&self.levels[1..]) {
                let mut items = vec![V::splat(simd, 0.0); groups.last().map_or(0, |group| group.items.end)];
                for (group, sum) in below.iter().zip(if reduced.is_empty() { &partial.sums } else { &reduced }) {
                    items[group.parent] += V::load_array_ref(simd, sum);
                }
                reduced.clear();
                for group in groups {
                    let values = &items[group.items.clone()];
                    let found = group.rule.reduce(simd, values.len(), #[inline(always)] |i| values[i]);
                    reduced.push(found.sum.to_array());
                    error += found.error;
                }
            }
            let mut sum = V::splat(simd, 0.0);
            for part in if reduced.is_empty() { &partial.sums } else { &reduced } {
                sum += V::load_array_ref(simd, part);
            }
            [sum.to_array(), partial.size, error.to_array()]
        })
    }

    /// The mean of each function. `origins` holds a value near which each lies, which is subtracted
    /// first, so that errors are relative to the spread about it.
    pub fn expectations(&self, origins: &[f64], features: &Features) -> Result<Vec<Expectation>> {
        let width = origins.len();
        let by_run = threads::map(self.runs.len(), |run| {
            let items = self.items(&self.runs[run]);
            let (count, weights) = (items.len(), self.weights(items.clone()));
            let mut values = vec![0.0; width * count];
            features(&self.points(items.clone()), &mut values)?;
            let mut terms = vec![[0.0; LANES]; count];
            let octet = |(columns, origins): (&[f64], &[f64])| {
                vectorized!(simd => {
                    let origin = load(simd, origins, origins[origins.len() - 1]);
                    gather(simd, columns, count, #[inline(always)] |node, value| {
                        // A function may overflow where there is no mass to speak of.
                        let term = (value - origin) * weights[node];
                        terms[node] = if weights[node] > 1e-250 { term } else { value.is_finite().select(term, splat(term, 0.0)) }.to_array();
                    });
                });
                let mut partial = Partial::default();
                vectorized!(simd => for group in &self.levels[0][self.runs[run].clone()] {
                    let terms = &terms[group.items.start - items.start..][..group.items.len()];
                    partial.push(simd, group.rule.reduce(simd, terms.len(), #[inline(always)] |i| V::load_array_ref(simd, &terms[i])));
                });
                partial
            };
            Ok(values
                .chunks(LANES * count)
                .zip(origins.chunks(LANES))
                .map(octet)
                .collect::<Vec<_>>())
        })?;
        let join = |mut all: Vec<Partial>, run: Vec<Partial>| {
            all.iter_mut().zip(run).for_each(|(all, run)| all.append(run));
            all
        };
        let partials = by_run.into_iter().reduce(join).unwrap_or_default();
        let finished = partials.iter().map(|partial| self.finish(partial));
        let lanes = finished.flat_map(|[sum, size, error]| {
            (0..LANES).map(move |lane| (sum[lane], size[lane], error[lane]))
        });
        Ok(lanes
            .zip(origins)
            .map(|((sum, spread, error), origin)| Expectation { mean: origin + sum, spread, error })
            .collect())
    }

    /// The errors of several vectors of sums. `fill` gets the number and the nodes of each run in
    /// turn, and passes every vector's index and weighted terms to its last argument.
    pub fn errors(
        &self,
        vectors: usize,
        mut fill: impl FnMut(usize, Range<usize>, &mut dyn FnMut(usize, &[Lanes])),
    ) -> Result<Vec<Lanes>> {
        let mut partials = vec![Partial::default(); vectors];
        for (number, run) in self.runs.iter().enumerate() {
            threads::checkpoint()?;
            fill(number, self.items(run), &mut |vector, terms| {
                self.reduce_run(run, terms, &[], &mut partials[vector..=vector])
            });
        }
        Ok(partials.iter().map(|partial| self.finish(partial)[2]).collect())
    }

    /// For each case, such as a data set or a new observation, reweights the nodes by a likelihood.
    ///
    /// `log_likelihood` takes a case as its point and a node's `inputs` numbers as its row, which
    /// `describe` writes, followed by `features` functions whose means are wanted. Returns for each
    /// case the log of the mean likelihood, with its absolute error, and then the features' means.
    pub fn reweighted(
        &self,
        log_likelihood: &Tape,
        cases: Columns,
        inputs: usize,
        features: usize,
        describe: &Features,
    ) -> Result<Vec<Expectation>> {
        // Each case keeps a sum for every group of nodes until the last run is done.
        let share = ((1 << 19) / (self.levels[0].len() * (1 + features)))
            .next_multiple_of(LANES)
            .clamp(LANES, 512);
        let mut out = vec![Expectation::default(); cases.count() * (1 + features)];
        threads::for_each(out.chunks_mut(share * (1 + features)).enumerate(), |(part, out)| {
            let some = cases.slice(part * share..cases.count().min((part + 1) * share));
            self.reweight_some(log_likelihood, some, inputs, features, describe)
                .map(|found| out.copy_from_slice(&found))
        })?;
        Ok(out)
    }

    fn reweight_some(
        &self,
        log_likelihood: &Tape,
        cases: Columns,
        inputs: usize,
        features: usize,
        describe: &Features,
    ) -> Result<Vec<Expectation>> {
        let mut origin = vec![0.0; inputs + features];
        describe(&self.centre, &mut origin)?;
        // Each case is scaled by its likelihood at the centre. One that overflows lies far outside.
        let shifts = log_likelihood.columns(cases, &origin[..inputs]);
        let width = 1 + features;
        let mut partials = vec![Partial::default(); cases.count().div_ceil(LANES) * width];
        let mut terms: Vec<Lanes> = Vec::new();
        let mut out = Vec::with_capacity(cases.count() * width);
        for (number, run) in self.runs.iter().enumerate() {
            threads::checkpoint()?;
            let items = self.items(run);
            let count = items.len();
            let mut described = vec![0.0; (inputs + features) * count];
            describe(&self.points(items.clone()), &mut described)?;
            for (column, origin) in described.chunks_mut(count).zip(&origin).skip(inputs) {
                column.iter_mut().for_each(|value| {
                    *value = if value.is_finite() { *value - origin } else { 0.0 }
                });
            }
            let log_weights = &self.log_weights[items.clone()];
            // Few cases at a time, so that their terms stay in the cache.
            let step = LANES * (1024 / count).clamp(4, Block::POINTS / LANES);
            terms.resize(step.min(cases.count()).div_ceil(LANES) * count, [0.0; LANES]);
            for first in (0..cases.count()).step_by(step) {
                let some = cases.slice(first..cases.count().min(first + step));
                log_likelihood.run(some, Columns::by_column(&described, count), |block| {
                    weigh(block, log_weights, &shifts[first..first + some.count()], &mut terms);
                });
                let targets = partials[first / LANES * width..]
                    .chunks_mut(width)
                    .take(some.count().div_ceil(LANES));
                for (vector, (partials, terms)) in targets.zip(terms.chunks(count)).enumerate() {
                    self.reduce_run(run, terms, &described[inputs * count..], partials);
                    if number + 1 == self.runs.len() {
                        let shifts = &shifts[first + vector * LANES..];
                        self.conclude(
                            partials,
                            &shifts[..shifts.len().min(LANES)],
                            &origin[inputs..],
                            &mut out,
                        );
                    }
                }
            }
        }
        Ok(out)
    }

    /// Adds one run's weights, and their products with each feature, to the partial sums.
    fn reduce_run(
        &self,
        run: &Range<usize>,
        terms: &[Lanes],
        features: &[f64],
        partials: &mut [Partial],
    ) {
        let start = self.items(run).start;
        vectorized!(simd => for group in &self.levels[0][run.clone()] {
            let range = group.items.start - start..group.items.end - start;
            let weights = &terms[range.clone()];
            partials[0].push(simd, group.rule.reduce(simd, weights.len(), #[inline(always)] |i| V::load_array_ref(simd, &weights[i])));
            for (partial, column) in partials[1..].iter_mut().zip(features.chunks(terms.len())) {
                let values = &column[range.clone()];
                partial.push(simd, group.rule.reduce(simd, weights.len(), #[inline(always)] |i| V::load_array_ref(simd, &weights[i]) * values[i]));
            }
        });
    }

    /// Turns the partial sums of one vector of cases into their results.
    fn conclude(
        &self,
        partials: &mut [Partial],
        shifts: &[f64],
        origins: &[f64],
        out: &mut Vec<Expectation>,
    ) {
        let (start, width) = (out.len(), partials.len());
        out.resize(start + shifts.len() * width, Expectation::default());
        let [mass, _, mass_error] = self.finish(&std::mem::take(&mut partials[0]));
        let mut log_mass = mass;
        crate::numerics::elementary::ln_each(&mut log_mass);
        for (lane, shift) in shifts.iter().enumerate() {
            let in_range = log_mass[lane].abs() < 500.0 && shift.is_finite();
            // A likelihood can sharpen the integrand in a way that a moment does not, so it gets a margin.
            let error = if in_range { 4.0 * mass_error[lane] / mass[lane] } else { f64::INFINITY };
            out[start + lane * width] =
                Expectation { mean: shift + log_mass[lane], spread: 1.0, error };
        }
        for (feature, origin) in origins.iter().enumerate() {
            let [sum, size, error] = self.finish(&std::mem::take(&mut partials[1 + feature]));
            for lane in 0..shifts.len() {
                let unit = mass[lane].recip();
                out[start + lane * width + 1 + feature] = Expectation {
                    mean: origin + sum[lane] * unit,
                    spread: size[lane] * unit,
                    error: error[lane] * unit,
                };
            }
        }
    }
}

/// Stores the weight times the likelihood of each node of a block, a vector of cases after another.
fn weigh(block: &Block, log_weights: &[f64], shifts: &[f64], terms: &mut [Lanes]) {
    vectorized!(simd => for (vector, terms) in terms.chunks_mut(log_weights.len()).take(block.vectors()).enumerate() {
        let shift = load(simd, &shifts[vector * LANES..], 0.0);
        for (row, node) in block.rows.clone().enumerate() {
            let log_term = block.vector(simd, 0, row, vector) + (log_weights[node] - shift);
            terms[node] = exp_weight(log_term.simd_gt(-700.0).select(log_term.min(600.0), splat(shift, -700.0))).to_array();
        }
    });
}
