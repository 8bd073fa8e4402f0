//! One table for many cases, such as data sets or new observations, with a case in each lane.

use super::{Expectation, Features, Nodes, Partial, Table};
use crate::expression::{Block, Columns, Tape};
use crate::integration::continued;
use crate::numerics::elementary::{exp_shifted, exp_weight, ln};
use crate::numerics::simd::*;
use crate::numerics::threads;
use crate::{Result, vectorized};

/// A factor for each case, whose logarithm is linear in some functions of the node. Each term is the
/// number of a function, and its coefficient in every case.
pub type Tilt<'a> = Vec<(usize, &'a [f64])>;

/// [`Features`] of which there is one for each of a range of cases.
type Cases<'a> = dyn Fn(std::ops::Range<usize>, &[f64], &mut [f64]) -> Result<()> + Sync + 'a;

/// What is asked of the density times a [`Tilt`].
#[derive(Clone)]
pub struct Tilts<'a> {
    pub cases: usize,
    pub tilt: Tilt<'a>,
    /// Further factors, each of which is applied alone on top of the first.
    pub further: Vec<Tilt<'a>>,
    /// Writes the functions that the tilts name, and then those whose means are wanted.
    pub describe: &'a Features<'a>,
    pub functions: usize,
    pub features: usize,
}

impl Tilts<'_> {
    fn sums(&self) -> usize {
        1 + self.further.len() + self.features
    }
}

/// One run of nodes, ready for any vector of cases.
struct Described {
    start: usize,
    log_weights: Vec<f64>,
    /// For each tilt: its functions, one node after another.
    slopes: Vec<Vec<f64>>,
    /// One after another.
    features: Vec<f64>,
}

/// A term of a sum from its logarithm. One that overflows belongs to a case far outside the nodes.
#[inline(always)]
fn term<S: Simd>(log: V<S>) -> Lanes {
    exp_weight(log.simd_gt(-700.0).select(log.min(600.0), splat(log, -700.0))).to_array()
}

impl Table {
    /// The log of a reweighted mass, and its absolute error.
    #[inline(always)]
    fn log_mass<S: Simd>(&self, [mass, _, error]: [V<S>; 3]) -> [V<S>; 2] {
        // A likelihood can sharpen the integrand in a way that a moment does not, so the estimate
        // of a quadrature rule gets a margin. That of replicates holds for any integrand.
        let (log, margin) =
            (ln(mass), if matches!(self.nodes, Nodes::Stored(_)) { 4.0 } else { 1.0 });
        [log, log.abs().simd_lt(500.0).select(error * margin / mass, splat(log, f64::INFINITY))]
    }

    /// The most cases to take at a time, since each keeps its sums for every group of nodes.
    pub fn capacity(&self, sums: usize) -> usize {
        ((1 << 21) / (self.levels[0].len() * sums)).next_multiple_of(LANES).clamp(LANES, 1024)
    }

    /// For each case, the log of the mean of a likelihood, with its absolute error.
    ///
    /// `log_likelihood` takes a case as its point and a node's `inputs` numbers as its row, which
    /// `describe` writes.
    pub fn reweighted(
        &self,
        log_likelihood: &Tape,
        cases: Columns,
        inputs: usize,
        describe: &Features,
    ) -> Result<Vec<Expectation>> {
        let mut origin = vec![0.0; inputs];
        describe(&self.centre, &mut origin)?;
        let (share, mut out) = (self.capacity(4), vec![Expectation::default(); cases.count()]);
        threads::for_each(out.chunks_mut(share).enumerate(), |(part, out)| {
            let cases = cases.slice(part * share..part * share + out.len());
            // Each case is scaled by its likelihood at the centre.
            let shifts = log_likelihood.columns(cases, &origin);
            let mut partials = vec![Partial::default(); out.len().div_ceil(LANES)];
            let mut terms: Vec<Lanes> = Vec::new();
            for run in &self.runs {
                threads::checkpoint()?;
                let (items, count) = (self.items(run), self.items(run).len());
                let mut described = vec![0.0; inputs * count];
                describe(&self.points(items.clone()), &mut described)?;
                // Few cases at a time, so that their terms stay in the cache.
                let step = (1024 / count).clamp(4, Block::POINTS / LANES).min(partials.len());
                terms.resize(step * count, [0.0; LANES]);
                for (first, partials) in (0..).step_by(step * LANES).zip(partials.chunks_mut(step))
                {
                    let some = first..out.len().min(first + step * LANES);
                    let nodes = Columns::by_column(&described, count);
                    log_likelihood.run(cases.slice(some.clone()), nodes, |block| {
                        weigh(
                            block,
                            &self.log_weights[items.clone()],
                            &shifts[some.clone()],
                            &mut terms,
                        );
                    });
                    for (partial, terms) in partials.iter_mut().zip(terms.chunks(count)) {
                        self.reduce_run(run, terms, partial);
                    }
                }
            }
            vectorized!(simd => for (vector, out) in out.chunks_mut(LANES).enumerate() {
                let [log, error] = self.log_mass(self.total(simd, &partials[vector]));
                for (lane, (out, shift)) in out.iter_mut().zip(&shifts[vector * LANES..]).enumerate() {
                    let error = if shift.is_finite() { error[lane] } else { f64::INFINITY };
                    *out = Expectation { mean: shift + log[lane], spread: 1.0, error };
                }
            });
            Ok(())
        })?;
        Ok(out)
    }

    /// [`Self::reweighted`], for likelihoods that no tape gives. `logs` writes those of a range of
    /// cases at some nodes, one case after another.
    pub fn log_means(&self, cases: usize, logs: &Cases) -> Result<Vec<Expectation>> {
        const SHARE: usize = 64;
        let some = |part: usize| {
            let cases = part * SHARE..cases.min((part + 1) * SHARE);
            let mut shifts = vec![0.0; cases.len()];
            logs(cases.clone(), &self.centre, &mut shifts)?;
            let found = self.expectations(&vec![0.0; cases.len()], &|nodes, out| {
                logs(cases.clone(), nodes, out)?;
                let columns = out.chunks_mut(nodes.len() / self.dim()).zip(&shifts);
                columns.for_each(|(column, &shift)| exp_shifted(column, shift));
                Ok(())
            })?;
            let log_mean = |(found, shift): (&Expectation, &f64)| {
                vectorized!(simd => {
                    let [mass, error] = [V::splat(simd, found.mean), V::splat(simd, found.error)];
                    let [log, error] = self.log_mass([mass, mass, error]);
                    Expectation { mean: shift + log[0], spread: 1.0, error: error[0] }
                })
            };
            Ok(found.iter().zip(&shifts).map(log_mean).collect::<Vec<_>>())
        };
        Ok(threads::map(cases.div_ceil(SHARE), some)?.concat())
    }

    /// Returns a pair of columns over the cases for each sum. For the first tilt, and then for each
    /// further one, that is the log of the factor's mean and its absolute error, with every factor
    /// scaled to one at the centre. For each feature it is the mean under the first tilt, and its
    /// error relative to its spread about the centre.
    pub fn tilted(&self, tilts: &Tilts) -> Result<Vec<f64>> {
        if let (Some((axes, _)), Some(table)) = (self.beyond.as_deref(), self.unclamped()) {
            let describe =
                &|points: &[f64], out: &mut [f64]| continued(axes, tilts.describe, points, out);
            return table.tilted(&Tilts { describe, ..tilts.clone() });
        }
        let (count, sums) = (tilts.cases, tilts.sums());
        let mut origins = vec![0.0; tilts.functions + tilts.features];
        (tilts.describe)(&self.centre, &mut origins)?;
        // With a single run, each vector of cases is finished before the next begins.
        let held = if self.runs.len() == 1 { 1 } else { count.div_ceil(LANES) };
        let mut partials = vec![Partial::default(); held * sums];
        let longest = self.levels[0].iter().map(|group| group.items.len()).max().unwrap_or(0);
        let [mut logs, mut more, mut terms] = [(); 3].map(|()| vec![[0.0; LANES]; longest]);
        let mut coefficients: Vec<Vec<Lanes>> = vec![vec![]; 1 + tilts.further.len()];
        let mut out = vec![0.0; 2 * sums * count];
        for (number, run) in self.runs.iter().enumerate() {
            threads::checkpoint()?;
            let Some(nodes) = self.described(self.items(run), tilts, &origins)? else {
                return Ok(vec![f64::NAN; out.len()]);
            };
            vectorized!(simd => for first in (0..count).step_by(LANES) {
                let partials = &mut partials[first / LANES % held * sums..][..sums];
                for (own, tilt) in coefficients.iter_mut().zip([&tilts.tilt].into_iter().chain(&tilts.further)) {
                    own.clear();
                    for (_, column) in tilt {
                        own.push(load(simd, &column[first..], 0.0).to_array());
                    }
                }
                for group in &self.levels[0][run.clone()] {
                    let (start, length) = (group.items.start - nodes.start, group.items.len());
                    let (logs, terms) = (&mut logs[..length], &mut terms[..length]);
                    for (log, &own) in logs.iter_mut().zip(&nodes.log_weights[start..]) {
                        *log = [own; LANES];
                    }
                    for (k, coefficients) in coefficients.iter().enumerate() {
                        let (logs, terms) = if k == 0 { (&mut *logs, &mut *terms) } else {
                            more[..length].copy_from_slice(logs);
                            (&mut more[..length], &mut *terms)
                        };
                        add_products(simd, coefficients, &nodes.slopes[k][start * coefficients.len()..], logs);
                        for (out, log) in terms.iter_mut().zip(&*logs) {
                            *out = term(V::load_array_ref(simd, log));
                        }
                        partials[k].push(simd, group.rule.reduce(simd, length, #[inline(always)] |i| V::load_array_ref(simd, &terms[i])));
                        for feature in 0..if k == 0 { tilts.features } else { 0 } {
                            let values = &nodes.features[feature * nodes.log_weights.len() + start..][..length];
                            let reduced = group.rule.reduce(simd, length, #[inline(always)] |i| V::load_array_ref(simd, &terms[i]) * values[i]);
                            partials[sums - tilts.features + feature].push(simd, reduced);
                        }
                    }
                }
                if number + 1 == self.runs.len() {
                    self.conclude(simd, partials, &origins[tilts.functions..], first, &mut out);
                }
            });
        }
        Ok(out)
    }

    /// Measures every function from its origin. There is nothing if a tilt's function is not finite
    /// at a node that matters.
    fn described(
        &self,
        items: std::ops::Range<usize>,
        tilts: &Tilts,
        origins: &[f64],
    ) -> Result<Option<Described>> {
        let (count, mut log_weights) = (items.len(), self.log_weights[items.clone()].to_vec());
        let mut values = vec![0.0; origins.len() * count];
        (tilts.describe)(&self.points(items.clone()), &mut values)?;
        for (column, origin) in values.chunks_mut(count).zip(origins) {
            column.iter_mut().for_each(|value| *value -= origin);
        }
        for (at, value) in values.iter_mut().enumerate().filter(|(_, value)| !value.is_finite()) {
            *value = 0.0;
            if at < tilts.functions * count {
                if log_weights[at % count] > -70.0 {
                    return Ok(None);
                }
                log_weights[at % count] = f64::NEG_INFINITY;
            }
        }
        let by_node = |tilt: &Tilt| {
            let mut slopes = Vec::with_capacity(count * tilt.len());
            for node in 0..count {
                slopes.extend(tilt.iter().map(|(function, _)| values[function * count + node]));
            }
            slopes
        };
        let slopes = [&tilts.tilt].into_iter().chain(&tilts.further).map(by_node).collect();
        let features = values.split_off(tilts.functions * count);
        Ok(Some(Described { start: items.start, log_weights, slopes, features }))
    }

    /// Writes the results of the vector of cases from `first` on, and clears its partial sums.
    #[inline(always)]
    fn conclude<S: Simd>(
        &self,
        simd: S,
        partials: &mut [Partial],
        origins: &[f64],
        first: usize,
        out: &mut [f64],
    ) {
        let (count, masses) = (out.len() / (2 * partials.len()), partials.len() - origins.len());
        let mut unit = V::splat(simd, 0.0);
        for (k, partial) in partials.iter_mut().enumerate() {
            let [sum, size, error] = self.total(simd, partial);
            if k == 0 {
                unit = 1.0 / sum;
            }
            let pair = if k < masses {
                self.log_mass([sum, size, error])
            } else {
                let mean = sum.mul_add(unit, origins[k - masses]);
                let beyond_rounding = error * unit - mean.abs() * (4.0 * f64::EPSILON);
                [mean, beyond_rounding / (size * unit + 1e-300)]
            };
            for (column, value) in (2 * k..).zip(pair) {
                store(value, &mut out[column * count + first..(column + 1) * count]);
            }
            partial.clear();
        }
    }
}

/// Adds to each node's logarithm its slopes times their coefficients, two of them at a time.
#[inline(always)]
fn add_products<S: Simd>(simd: S, coefficients: &[Lanes], slopes: &[f64], logs: &mut [Lanes]) {
    for (pair, first) in coefficients.chunks(2).zip((0..).step_by(2)) {
        let (a, last) = (V::load_array_ref(simd, &pair[0]), first + pair.len() - 1);
        let b = V::load_array(simd, *pair.get(1).unwrap_or(&[0.0; LANES]));
        for (log, slopes) in logs.iter_mut().zip(slopes.chunks_exact(coefficients.len())) {
            *log = a
                .mul_add(slopes[first], b.mul_add(slopes[last], V::load_array_ref(simd, log)))
                .to_array();
        }
    }
}

/// Stores the weight times the likelihood of each node of a block, a vector of cases after another.
fn weigh(block: &Block, log_weights: &[f64], shifts: &[f64], terms: &mut [Lanes]) {
    vectorized!(simd => for (vector, terms) in terms.chunks_mut(log_weights.len()).take(block.vectors()).enumerate() {
        let shift = load(simd, &shifts[vector * LANES..], 0.0);
        for (row, node) in block.rows.clone().enumerate() {
            terms[node] = term(block.vector(simd, 0, row, vector) + (log_weights[node] - shift));
        }
    });
}
