//! The distribution of a function under quasi-Monte Carlo points, from the weight on each side.
//!
//! It needs many more nodes than a series does, but copes with atoms, sharp edges and far tails.

use std::ops::Range;

use crate::integration::Table;
use crate::interface::Probability;
use crate::numerics::simd::*;
use crate::vectorized;

/// Nodes enough to say roughly where a quantile lies.
const PILOT: usize = 4096;

/// The function's value at each node of a table.
pub struct Counting<'a> {
    pub table: &'a Table,
    pub weights: &'a [f64],
    pub values: Vec<f64>,
}

impl Counting<'_> {
    /// Among some nodes, the weight of those at or below y, less a share of the weight of all.
    fn excess(&self, nodes: Range<usize>, y: f64, share: f64) -> f64 {
        vectorized!(simd => {
            let mut sum = V::splat(simd, 0.0);
            for (values, weights) in self.values[nodes.clone()].chunks(LANES).zip(self.weights[nodes.clone()].chunks(LANES)) {
                let count = load(simd, values, 0.0).simd_le(y).select(splat(sum, 1.0 - share), splat(sum, -share));
                sum += count * load(simd, weights, 0.0);
            }
            sum.reduce_sum()
        })
    }

    /// The mass at or below y, and its error.
    pub fn below(&self, y: f64) -> (f64, f64) {
        let mass = self.excess(0..self.values.len(), y, 0.0).min(1.0);
        // The weights are normalised, so only a departure from the mass adds to the error.
        (mass, self.table.sampling_error(|nodes| self.excess(nodes, y, mass)))
    }

    pub fn quantile(&self, level: Probability) -> f64 {
        let (side, tail) =
            if level.below < level.above { (1.0, level.below) } else { (-1.0, level.above) };
        let nodes =
            || self.values.iter().zip(self.weights).map(|(value, &weight)| (side * value, weight));
        let mut pilot: Vec<(f64, f64)> = nodes().take(PILOT).collect();
        let (total, margin) =
            (pilot.iter().map(|node| node.1).sum::<f64>(), (tail / PILOT as f64).sqrt());
        let [low, high] =
            [-margin, margin].map(|margin| select(&mut pilot, total * (tail + margin)));
        let (mut below, mut between) = (0.0, Vec::new());
        for (value, weight) in nodes() {
            below += weight * f64::from(value < low);
            if (value >= low) & (value <= high) {
                between.push((value, weight));
            }
        }
        if below >= tail || below + between.iter().map(|node| node.1).sum::<f64>() < tail {
            (below, between) = (0.0, nodes().collect());
        }
        side * select(&mut between, tail - below)
    }
}

/// The least value with this much weight at or below it.
fn select(mut nodes: &mut [(f64, f64)], mut weight: f64) -> f64 {
    while nodes.len() > 1 {
        let half = nodes.len() / 2;
        nodes.select_nth_unstable_by(half, |a, b| a.0.total_cmp(&b.0));
        let (first, second) = nodes.split_at_mut(half);
        let own: f64 = first.iter().map(|node| node.1).sum();
        (nodes, weight) = if own >= weight { (first, weight) } else { (second, weight - own) };
    }
    nodes[0].0
}
