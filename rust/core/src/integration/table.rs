//! Weighted nodes that can integrate any function, and say how well.

mod reweighting;

use std::ops::Range;
use std::sync::Arc;

pub use reweighting::{Tilt, Tilts};

use super::log_density::Axis;
use super::qmc::Generated;
use super::rule::{Reduced, Rule};
use crate::numerics::elementary::exp_shifted;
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
    /// The axes and the nodes' true coordinates, if some lie past a limit. In `nodes` they sit on it.
    pub(super) beyond: Option<Arc<(Vec<Axis>, Vec<f64>)>>,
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

    fn clear(&mut self) {
        self.sums.clear();
        (self.size, self.error) = Default::default();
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
        Self { nodes, beyond: None, log_weights, levels, runs, centre, log_mass, error }
    }

    pub fn count(&self) -> usize {
        self.log_weights.len()
    }

    pub fn dim(&self) -> usize {
        self.centre.len()
    }

    /// This table with its true coordinates, if some lie past a limit, for functions that are
    /// [`super::continued`] there.
    pub fn unclamped(&self) -> Option<Self> {
        let nodes = Nodes::Stored(self.beyond.as_ref()?.1.clone());
        Some(Self { nodes, beyond: None, ..self.clone() })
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
        let shifts = self.unclamped().as_ref().unwrap_or(&self).map_runs(|points, weights| {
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

    /// [`Self::finish`], without a call where there is a single rule.
    #[inline(always)]
    fn total<S: Simd>(&self, simd: S, partial: &Partial) -> [V<S>; 3] {
        let [sum, size, error] = match (self.levels.len(), &partial.sums[..]) {
            (1, &[sum]) => [sum, partial.size, partial.error],
            _ => self.finish(partial),
        };
        [V::load_array(simd, sum), V::load_array(simd, size), V::load_array(simd, error)]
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
                self.reduce_run(run, terms, &mut partials[vector])
            });
        }
        Ok(partials.iter().map(|partial| self.finish(partial)[2]).collect())
    }

    /// The error of a weighted sum over quasi-Monte Carlo points, from its part in each range of nodes.
    pub fn sampling_error(&self, part: impl Fn(Range<usize>) -> f64) -> f64 {
        let sums = self.levels[0].iter().map(|group| [part(group.items.clone()); LANES]).collect();
        self.finish(&Partial { sums, ..Partial::default() })[2][0]
    }

    /// Adds one run's weighted terms to a partial sum.
    fn reduce_run(&self, run: &Range<usize>, terms: &[Lanes], partial: &mut Partial) {
        let start = self.items(run).start;
        vectorized!(simd => for group in &self.levels[0][run.clone()] {
            let terms = &terms[group.items.start - start..group.items.end - start];
            partial.push(simd, group.rule.reduce(simd, terms.len(), #[inline(always)] |i| V::load_array_ref(simd, &terms[i])));
        });
    }
}
