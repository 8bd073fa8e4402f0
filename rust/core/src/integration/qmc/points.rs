//! The points of importance sampling: a fitted proposal, on scrambles of Sobol points.

use std::ops::Range;
use std::sync::Arc;

use crate::integration::log_density::{Axis, LogDensity, usable};
use crate::integration::proposal::Component;
use crate::integration::rule::Rule;
use crate::integration::survey::Survey;
use crate::integration::table::{Group, Nodes, Table};
use crate::numerics::elementary::{exp_shifted, largest, log_sum_exp};
use crate::numerics::sobol::Sobol;
use crate::numerics::{random, threads};
use crate::{Result, fail};

pub(super) const REPLICATES: usize = 16;
/// Consecutive points of one scramble and one component.
pub(super) const BLOCK: usize = 256;
const MOST_COMPONENTS: usize = 16;
/// The most coordinates that are kept, rather than made again for each use.
const MOST_KEPT: usize = 1 << 22;

/// An endless list of points. Blocks go round the scrambles, and within them round the slots.
pub struct Generated {
    axes: Vec<Axis>,
    components: Vec<Component>,
    /// The component of each slot. Those with more mass have more slots.
    slots: Vec<usize>,
    /// For each slot and replicate.
    scrambles: Vec<Sobol>,
    /// The points of the first blocks.
    kept: Vec<Vec<f64>>,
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
        Self { axes: axes.to_vec(), components, slots, scrambles, kept: vec![] }
    }

    /// Blocks in one round of the scrambles.
    pub(super) fn round(&self) -> usize {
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
            let points = match self.kept.get(block) {
                Some(points) => points,
                None => &self.block(block, None),
            };
            for (all, column) in columns.chunks_mut(items.len()).zip(points.chunks(BLOCK)) {
                all[place * BLOCK..][..BLOCK].copy_from_slice(column);
            }
        }
        columns
    }

    pub(super) fn into_table(
        self,
        mut log_weights: Vec<f64>,
        centre: Vec<f64>,
        error: f64,
    ) -> Table {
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

    /// The points of a block, and their log importance weights.
    fn weighed_block(&self, density: &dyn LogDensity, block: usize) -> Result<[Vec<f64>; 2]> {
        let (mut proposal, is_alone) = (vec![0.0; BLOCK], self.components.len() == 1);
        let mut points = self.block(block, is_alone.then_some(&mut proposal));
        let own = points.split_off(points.len() - BLOCK);
        if !is_alone {
            proposal = mixed(&self.log_parts(&points, BLOCK), BLOCK);
        }
        let mut weights = vec![0.0; BLOCK];
        density.evaluate(&points, &mut weights)?;
        for ((weight, proposal), own) in weights.iter_mut().zip(proposal).zip(own) {
            *weight = usable(*weight - proposal + own);
        }
        Ok([points, weights])
    }

    /// The log importance weights of the next blocks, and what `study` makes of each block's points
    /// and log weights.
    pub(super) fn weighed<T: Send>(
        &mut self,
        density: &dyn LogDensity,
        blocks: Range<usize>,
        study: impl Fn(&[f64], &[f64]) -> T + Sync,
    ) -> Result<(Vec<f64>, Vec<T>)> {
        let found = threads::map(blocks.len(), |k| {
            let [points, weights] = self.weighed_block(density, blocks.start + k)?;
            let is_kept = (blocks.start + k) * points.len() < MOST_KEPT;
            Ok((study(&points, &weights), weights, is_kept.then_some(points)))
        })?;
        let (mut all, mut studies) = (Vec::with_capacity(blocks.len() * BLOCK), Vec::new());
        for (study, weights, points) in found {
            studies.push(study);
            all.extend(weights);
            self.kept.extend(points);
        }
        Ok((all, studies))
    }

    /// The points of one scramble that represent every component.
    pub fn per_round(&self) -> usize {
        self.slots.len() * BLOCK
    }

    /// A range of whole rounds of one scramble: the points, one axis after another, and their log weights.
    pub fn scramble(
        &self,
        density: &dyn LogDensity,
        number: usize,
        items: Range<usize>,
    ) -> Result<[Vec<f64>; 2]> {
        let blocks = (items.start / BLOCK..items.end / BLOCK)
            .map(|k| self.weighed_block(density, k * REPLICATES + number))
            .collect::<Result<Vec<_>>>()?;
        let column = |k: usize| blocks.iter().flat_map(move |[all, _]| &all[k * BLOCK..][..BLOCK]);
        Ok([
            (0..self.axes.len()).flat_map(column).copied().collect(),
            blocks.iter().flat_map(|[_, weights]| weights).copied().collect(),
        ])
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
pub(super) fn normalised(mut log_weights: Vec<f64>) -> Vec<f64> {
    let log_total = log_sum_exp(&log_weights);
    exp_shifted(&mut log_weights, log_total);
    log_weights
}

/// The fourth moment of the weights, which shows a light tail sooner than their variance does.
fn roughness(log_weights: &[f64]) -> f64 {
    let (count, weights) = (log_weights.len() as f64, normalised(log_weights.to_vec()));
    weights.iter().map(|weight| (weight * count).powi(4)).sum::<f64>() / count
}

impl Generated {
    /// Fits the components to pilot runs, with lighter tails for as long as that does not hurt.
    pub fn fitted(density: &dyn LogDensity, survey: &Survey, tolerance: f64) -> Result<Self> {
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
            let mut pilot = Self::new(axes, components.clone(), &log_masses, seed);
            let blocks = pilot.round()
                * (axes.len().div_ceil(8) / pilot.slots.len()).max(1).next_power_of_two();
            let (count, log_weights) =
                (blocks * BLOCK, pilot.weighed(density, 0..blocks, |_, _| ())?.0);
            let roughness = roughness(&log_weights);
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
            let parts = if components.len() > 1 {
                pilot.log_parts(&points, count)
            } else {
                vec![0.0; count]
            };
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
        let (least, mut components, log_masses) = best.expect("the first pilot run is kept");
        // Pilot runs understate the roughness where tails are too heavy for them, so a t has the benefit.
        let powers = survey.tails.iter().filter_map(|tail| tail.power(axes));
        if let Some(dof) = powers.reduce(f64::min).filter(|&dof| dof < 4.5) {
            let plain: Vec<_> = components.iter().map(|own| own.plain(dof.max(1.0))).collect();
            let mut pilot = Self::new(axes, plain.clone(), &log_masses, 9);
            if roughness(&pilot.weighed(density, 0..pilot.round(), |_, _| ())?.0) < 2.0 * least {
                components = plain;
            }
        }
        Ok(Self::new(axes, components, &log_masses, 0))
    }
}
