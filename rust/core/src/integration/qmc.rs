//! Importance sampling on scrambled Sobol points.
//!
//! The proposal has a component for each mode, fitted by a few pilot runs. Sixteen independent
//! scrambles give the error, and the points double until it is small enough.

use std::ops::Range;
use std::sync::Arc;

use super::climb::Mode;
use super::log_density::{Axis, LogDensity, Scale, usable};
use super::proposal::Component;
use super::rule::Rule;
use super::survey::Survey;
use super::table::{Group, Nodes, Table};
use crate::numerics::elementary::{exp_shifted, largest, log_sum_exp};
use crate::numerics::simd::*;
use crate::numerics::sobol::Sobol;
use crate::numerics::{random, small, threads};
use crate::{Result, fail, vectorized};

const REPLICATES: usize = 16;
/// Consecutive points of one scramble and one component.
const BLOCK: usize = 256;
const MOST_POINTS: usize = 1 << 24;
const MOST_COMPONENTS: usize = 16;

/// An endless list of points. Blocks go round the scrambles, and within them round the slots.
pub(super) struct Generated {
    axes: Vec<Axis>,
    components: Vec<Component>,
    /// The component of each slot. Those with more mass have more slots.
    slots: Vec<usize>,
    /// For each slot and replicate.
    scrambles: Vec<Sobol>,
}

impl Generated {
    fn new(axes: &[Axis], components: Vec<Component>, log_masses: &[f64], seed: u64) -> Self {
        let top = largest(log_masses);
        let share = |log_mass: f64| {
            if components.len() == 1 {
                1
            } else {
                1 << (3.0 + (log_mass - top) / 2f64.ln()).round().max(0.0) as u32
            }
        };
        let slots: Vec<usize> =
            log_masses.iter().enumerate().flat_map(|(k, &mass)| vec![k; share(mass)]).collect();
        let mut rng = random::stream(seed, 0);
        let scrambles =
            (0..slots.len() * REPLICATES).map(|_| Sobol::new(axes.len() + 1, &mut rng)).collect();
        Self { axes: axes.to_vec(), components, slots, scrambles }
    }

    /// Blocks in one round of the scrambles.
    fn round(&self) -> usize {
        self.scrambles.len()
    }

    /// The points of a block, one axis after another, and then a log weight for each.
    fn block(&self, block: usize, log_density: Option<&mut [f64]>) -> Vec<f64> {
        let (dim, scramble) = (self.axes.len(), block % self.round());
        let mut drawn = vec![0.0; (dim + 1) * BLOCK];
        // The radius matters most, so it takes the first Sobol coordinate.
        for (k, column) in drawn.chunks_mut(BLOCK).enumerate() {
            self.scrambles[scramble].fill(
                (k + 1) % (dim + 1),
                (block / self.round() * BLOCK) as u64,
                column,
            );
        }
        self.components[self.slots[scramble / REPLICATES]].transform(
            &self.axes,
            &mut drawn,
            log_density,
        );
        drawn
    }

    /// The points in a range of whole blocks, one axis after another.
    pub fn points(&self, items: Range<usize>) -> Vec<f64> {
        let mut columns = vec![0.0; self.axes.len() * items.len()];
        for (place, block) in (items.start / BLOCK..items.end / BLOCK).enumerate() {
            for (all, column) in
                columns.chunks_mut(items.len()).zip(self.block(block, None).chunks(BLOCK))
            {
                all[place * BLOCK..][..BLOCK].copy_from_slice(column);
            }
        }
        columns
    }

    fn into_table(self, mut log_weights: Vec<f64>, centre: Vec<f64>, error: f64) -> Table {
        let group = |block: usize| Group {
            rule: Rule::Plain,
            items: block * BLOCK..(block + 1) * BLOCK,
            parent: block % REPLICATES,
        };
        let levels = vec![
            (0..log_weights.len() / BLOCK).map(group).collect(),
            vec![Group { rule: Rule::Replicates, items: 0..REPLICATES, parent: 0 }],
        ];
        let log_total = log_sum_exp(&log_weights);
        let log_mass = log_total - (log_weights.len() as f64).ln();
        log_weights.iter_mut().for_each(|weight| *weight -= log_total);
        Table::new(Nodes::Generated(Arc::new(self)), log_weights, levels, centre, log_mass, error)
    }

    /// Each component's log density at the points, times its share of the slots.
    fn log_parts(&self, points: &[f64], count: usize) -> Vec<f64> {
        let mut parts = vec![0.0; self.components.len() * count];
        for (k, (component, part)) in
            self.components.iter().zip(parts.chunks_mut(count)).enumerate()
        {
            component.log_density(&self.axes, points, part);
            let log_share = (self.slots.iter().filter(|&&slot| slot == k).count() as f64
                / self.slots.len() as f64)
                .ln();
            part.iter_mut().for_each(|value| *value += log_share);
        }
        parts
    }

    /// The log importance weights of a range of blocks, and what `study` makes of each block's points
    /// and log weights.
    fn weighed<T: Send>(
        &self,
        density: &dyn LogDensity,
        blocks: Range<usize>,
        study: impl Fn(&[f64], &[f64]) -> T + Sync,
    ) -> Result<(Vec<f64>, Vec<T>)> {
        let mut all = vec![0.0; blocks.len() * BLOCK];
        let mut studies: Vec<Option<T>> = blocks.clone().map(|_| None).collect();
        threads::for_each(
            all.chunks_mut(BLOCK).zip(&mut studies).zip(blocks),
            |((out, found), block)| {
                let (mut proposal, is_alone) = (vec![0.0; BLOCK], self.components.len() == 1);
                let drawn = self.block(block, is_alone.then_some(&mut proposal));
                let (points, own) = drawn.split_at(drawn.len() - BLOCK);
                if !is_alone {
                    proposal = mixed(&self.log_parts(points, BLOCK), BLOCK);
                }
                density.evaluate(points, out)?;
                for ((weight, proposal), own) in out.iter_mut().zip(proposal).zip(own) {
                    *weight = usable(*weight - proposal + own);
                }
                *found = Some(study(points, out));
                Ok(())
            },
        )?;
        Ok((all, studies.into_iter().flatten().collect()))
    }
}

/// For each point, the log of the sum over components.
fn mixed(log_parts: &[f64], count: usize) -> Vec<f64> {
    if log_parts.len() == count {
        return log_parts.to_vec();
    }
    (0..count)
        .map(|i| log_sum_exp(&log_parts.iter().skip(i).step_by(count).copied().collect::<Vec<_>>()))
        .collect()
}

/// Weights that sum to one.
fn normalised(mut log_weights: Vec<f64>) -> Vec<f64> {
    let log_total = log_sum_exp(&log_weights);
    exp_shifted(&mut log_weights, log_total);
    log_weights
}

/// Fits the components to pilot runs, with lighter tails for as long as that does not hurt.
fn fitted(density: &dyn LogDensity, survey: &Survey, tolerance: f64) -> Result<Generated> {
    let axes = density.axes();
    let matter = survey
        .log_masses
        .partition_point(|mass| *mass > survey.log_masses[0] + tolerance.ln() - 7.0);
    if matter > MOST_COMPONENTS {
        fail!(
            Convergence,
            "the posterior has {matter} modes, and importance sampling covers up to {MOST_COMPONENTS}; bound or order the parameters"
        );
    }
    let mut components: Vec<Component> = survey.modes[..matter]
        .iter()
        .map(|mode| Component::at(density, mode, 8.0))
        .collect::<Result<_>>()?;
    let mut log_masses = survey.log_masses[..matter].to_vec();
    let mut best: Option<(f64, Vec<Component>, Vec<f64>)> = None;
    for (seed, next_dof) in (1..).zip([8.0, 5.0, 8.0, 16.0, 40.0, 120.0, 500.0, 0.0]) {
        let pilot = Generated::new(axes, components.clone(), &log_masses, seed);
        let blocks =
            pilot.round() * (axes.len().div_ceil(8) / pilot.slots.len()).max(1).next_power_of_two();
        let (count, log_weights) =
            (blocks * BLOCK, pilot.weighed(density, 0..blocks, |_, _| ())?.0);
        let weights = normalised(log_weights.clone());
        // The fourth moment of the weights shows a light tail sooner than their variance does.
        let roughness = weights.iter().map(|weight| (weight * count as f64).powi(4)).sum::<f64>()
            / count as f64;
        match &best {
            Some((least, ..)) if roughness >= *least || roughness.is_nan() => {
                if seed > 4 {
                    break;
                }
            }
            _ => best = Some((roughness.min(f64::MAX), components.clone(), log_masses.clone())),
        }
        if next_dof == 0.0 || roughness.is_nan() {
            break;
        }
        let points = pilot.points(0..count);
        let parts =
            if components.len() > 1 { pilot.log_parts(&points, count) } else { vec![0.0; count] };
        let total = mixed(&parts, count);
        for ((component, log_mass), part) in
            components.iter_mut().zip(&mut log_masses).zip(parts.chunks(count))
        {
            let own: Vec<f64> =
                (0..count).map(|i| usable(log_weights[i] + part[i] - total[i])).collect();
            *log_mass = log_sum_exp(&own).max(f64::MIN);
            component.refit(axes, &points, &normalised(own), next_dof);
        }
    }
    let (_, components, log_masses) = best.expect("the first pilot run is kept");
    Ok(Generated::new(axes, components, &log_masses, 0))
}

/// Hill's estimate of the shape of the weights' Pareto tail. Above a half their variance is
/// infinite, and above about 0.7 the spread of the replicates means nothing.
fn tail_shape(log_weights: &[f64]) -> f64 {
    let mut top = log_weights.to_vec();
    let count = (log_weights.len() as f64).sqrt() as usize;
    let (above, threshold, _) = top.select_nth_unstable_by(count, |a, b| b.total_cmp(a));
    above.iter().map(|weight| weight - *threshold).sum::<f64>() / count as f64
}

/// The weighted sums over one block of a bounded stand-in for each coordinate, since the coordinate
/// itself may have no mean, and then of one.
struct Sums {
    /// The log of the weight that counts as one.
    log_unit: f64,
    /// Of the values, and of their magnitudes.
    pairs: Vec<[f64; 2]>,
}

impl Sums {
    fn new(
        axes: &[Axis],
        mode: &Mode,
        reaches: &[f64],
        points: &[f64],
        log_weights: &[f64],
    ) -> Self {
        let (log_unit, mut weights) = (largest(log_weights).max(f64::MIN), log_weights.to_vec());
        exp_shifted(&mut weights, log_unit);
        let mut pairs = Vec::with_capacity(axes.len() + 1);
        vectorized!(simd => for (k, column) in points.chunks(BLOCK).enumerate() {
            let (mut sum, mut size) = (V::splat(simd, 0.0), V::splat(simd, 0.0));
            for (x, weights) in column.chunks(LANES).zip(weights.chunks(LANES)) {

                let x = load(simd, x, 0.0);
                let offset = match axes[k].scale {
                    Scale::Periodic(_) => lanewise(x, |x| axes[k].offset(mode.x[k], x)),
                    _ => x - mode.x[k],
                };
                let term = offset.max(-reaches[k]).min(reaches[k]) * load(simd, weights, 0.0);
                (sum, size) = (sum + term, size + term.abs());
            }
            pairs.push([sum.reduce_sum(), size.reduce_sum()]);
        });
        pairs.push([weights.iter().sum(); 2]);
        Self { log_unit, pairs }
    }

    /// The worst error among the sums of all blocks, each relative to its magnitude.
    fn error(blocks: &[Self]) -> f64 {
        let top = blocks.iter().fold(f64::MIN, |top, block| top.max(block.log_unit));
        let units: Vec<f64> = blocks.iter().map(|block| (block.log_unit - top).exp()).collect();
        let error = |k: usize| {
            let (mut sums, mut size) = ([0.0; REPLICATES], 0.0);
            for (number, (block, unit)) in blocks.iter().zip(&units).enumerate() {
                sums[number % REPLICATES] += unit * block.pairs[k][0];
                size += unit * block.pairs[k][1];
            }
            vectorized!(simd => Rule::Replicates.reduce(simd, REPLICATES, #[inline(always)] |i| V::splat(simd, sums[i])).error[0])
                / size
        };
        (0..blocks[0].pairs.len())
            .map(error)
            .fold(0.0, |worst, error| if error > worst || error.is_nan() { error } else { worst })
    }
}

/// Integrates a density, until its integral and the mean of every coordinate meet the tolerance.
pub fn qmc(density: &dyn LogDensity, survey: &Survey, tolerance: f64) -> Result<Table> {
    let tolerance = tolerance.max(survey.floor);
    let generated = fitted(density, survey, tolerance)?;
    let mode = &survey.modes[0];
    let reaches: Vec<f64> = (0..density.dim()).map(|k| 10.0 * mode.spread(k)).collect();
    let (mut log_weights, mut sums) = (Vec::new(), Vec::new());
    let mut blocks = generated.round() * (4 / generated.slots.len()).max(1).next_power_of_two();
    loop {
        let (weights, more) =
            generated.weighed(density, sums.len()..blocks, |points, weights| {
                Sums::new(density.axes(), mode, &reaches, points, weights)
            })?;
        log_weights.extend(weights);
        sums.extend(more);
        let error = Sums::error(&sums);
        let shape = tail_shape(&log_weights);
        if error <= 0.8 * tolerance && shape < 0.7 {
            return Ok(generated.into_table(log_weights, mode.x.clone(), error.max(survey.floor)));
        }
        // Even at the best rate, errors fall only as fast as the points grow.
        let count = log_weights.len();
        if 2 * count > MOST_POINTS
            || error.is_nan()
            || error * (count as f64 / MOST_POINTS as f64).powf(0.75) > tolerance
        {
            let effective =
                small::dot(&normalised(log_weights.clone()), &normalised(log_weights)).recip();
            fail!(
                Convergence,
                "importance sampling cannot reach rtol={tolerance:.0e}: {count} points are worth {effective:.0} draws, leave an \
                 error of {error:.1e}, and have weights with a Pareto tail of shape {shape:.2}. Raise rtol, or reparametrise so \
                 that the posterior is closer to normal"
            );
        }
        blocks *= if error > 4.0 * tolerance && 4 * count <= MOST_POINTS { 4 } else { 2 };
    }
}
