//! Draws by rejection from a fitted proposal, under a bound that a table's nodes give.

use crate::Result;
use crate::integration::integral::{Integral, Scheme};
use crate::integration::log_density::{LogDensity, usable};
use crate::integration::proposal::Component;
use crate::numerics::elementary::ln_each;
use crate::numerics::{random, threads};

/// Proposals at a time, and draws that share a random stream.
const TRIES: usize = 256;
const BLOCK: usize = 4096;
/// The most nodes of a sampling rule that are looked at.
const MOST_NODES: usize = 1 << 15;
/// The most tries for each draw at which this beats Metropolis steps.
const MOST_TRIES: f64 = 12.0;
/// Room for the ratio to be larger between the nodes than on them.
const LOG_MARGIN: f64 = 0.15;

pub(super) struct Envelope<'a> {
    density: &'a dyn LogDensity,
    proposal: Component,
    /// The log of the density over the proposal's is below this.
    bound: f64,
}

impl<'a> Envelope<'a> {
    /// There is none if the draws are too few to repay it, or if it would reject too many.
    pub fn of(
        density: &'a dyn LogDensity,
        integral: &Integral,
        draws: usize,
    ) -> Result<Option<Self>> {
        let Integral { survey, table, scheme, .. } = integral;
        let count =
            if *scheme == Scheme::Qmc { table.count().min(MOST_NODES) } else { table.count() };
        if *scheme == Scheme::Laplace || draws < 500 + count / 3 {
            return Ok(None);
        }
        let (axes, points, mut weights) =
            (density.axes(), table.points(0..count), table.weights(0..count));
        let total: f64 = weights.iter().sum();
        weights.iter_mut().for_each(|weight| *weight /= total);
        let dof = 4.0 + axes.len() as f64;
        let mut proposal = Component::at(density, &survey.modes[0], dof)?;
        proposal.refit(axes, &points, &weights, dof);
        let [mut values, mut logs] = [(); 2].map(|()| vec![0.0; count]);
        density.evaluate(&points, &mut values)?;
        proposal.log_density(axes, &points, &mut logs);
        let ratios = values.iter().zip(logs).map(|(value, log)| usable(value - log));
        let mut nodes: Vec<(f64, f64)> = ratios.zip(weights).collect();
        nodes.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        // Mass above the bound is drawn too seldom. There is no more of it than the table's own
        // error, or than one set of draws in a hundred would meet.
        let mut spare = (0.1 * table.error).max(0.01 / draws as f64);
        let highest = nodes.iter().find(|(_, weight)| {
            spare -= weight;
            spare < 0.0
        });
        let bound = highest.map_or(f64::NAN, |(ratio, _)| ratio + LOG_MARGIN);
        let tries = (bound - table.log_mass).exp();
        Ok((1.0..MOST_TRIES).contains(&tries).then_some(Self { density, proposal, bound }))
    }

    /// Fills `out` with draws, one after another.
    pub fn draw(&self, seed: u64, out: &mut [f64]) -> Result<()> {
        let (axes, dim) = (self.density.axes(), self.density.dim());
        threads::for_each(out.chunks_mut(BLOCK * dim).zip(1..), |(out, block)| {
            let (mut rng, mut open) = (random::stream(seed, block), out.chunks_mut(dim));
            let mut drawn = vec![0.0; (dim + 1) * TRIES];
            let [mut values, mut logs, mut levels] = [[0.0; TRIES]; 3];
            while open.len() > 0 {
                threads::checkpoint()?;
                random::uniforms(&mut rng, &mut drawn);
                random::uniforms(&mut rng, &mut levels);
                ln_each(&mut levels);
                self.proposal.transform(axes, &mut drawn, Some(&mut logs));
                let (points, log_weights) = drawn.split_at(dim * TRIES);
                self.density.evaluate(points, &mut values)?;
                let is_kept = |&i: &usize| {
                    usable(values[i] - logs[i] + log_weights[i]) > self.bound + levels[i]
                };
                for (i, draw) in (0..TRIES).filter(is_kept).zip(&mut open) {
                    draw.iter_mut().enumerate().for_each(|(k, x)| *x = points[k * TRIES + i]);
                }
            }
            Ok(())
        })
    }
}
