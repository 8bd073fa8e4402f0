//! Independent draws from a table.
//!
//! Many draws come by rejection, where a proposal fits. Otherwise they start from the nodes.
//! Nodes picked by weight already have the right distribution, to the table's accuracy, for any
//! smooth function. Each then takes its own few Metropolis steps. Those keep the density invariant,
//! and they move the draw off the grid.

mod rejection;

use rejection::Envelope;

use super::integral::Integral;
use super::log_density::{LogDensity, usable};
use super::table::Table;
use crate::numerics::elementary::ln_each;
use crate::numerics::simd::*;
use crate::numerics::{random, small, threads};
use crate::{Result, vectorized};

const BLOCK: usize = 1024;
const STEPS: usize = 24;

/// `count` draws, one after another.
pub fn draw(
    density: &dyn LogDensity,
    integral: &Integral,
    seed: u64,
    count: usize,
) -> Result<Vec<f64>> {
    let (Integral { survey, table, .. }, dim) = (integral, density.dim());
    if let Some(envelope) = Envelope::of(density, integral, count)? {
        let mut draws = vec![0.0; count * dim];
        return envelope.draw(seed, &mut draws).map(|()| draws);
    }
    let mut draws = pick(table, seed, count)?;
    threads::for_each(draws.chunks_mut(BLOCK * dim).zip(1..), |(draws, block)| {
        let mut rng = random::stream(seed, block);
        let count = draws.len() / dim;
        let mut current = small::transposed(draws, count);
        let (mut points, mut steps) = (current.clone(), vec![0.0; (dim + 1) * count]);
        let (mut values, mut heights) = (vec![0.0; count], vec![0.0; count]);
        density.evaluate(&current, &mut heights)?;
        heights.iter_mut().for_each(|height| *height = usable(*height));
        let modes = survey.main_modes();
        for step in 1..=STEPS {
            // Steps of several lengths suit necks and tails alike.
            let length = 3.5 * [1.2, 0.5, 0.15, 2.0][step % 4] / (dim as f64).sqrt();
            let basis = &modes[step / 4 % modes.len()].basis;
            random::uniforms(&mut rng, &mut steps);
            let (amounts, thresholds) = steps.split_at_mut(dim * count);
            ln_each(thresholds);
            vectorized!(simd => for (k, axis) in density.axes().iter().enumerate() {
                for at in (0..count).step_by(LANES) {
                    let lanes = |k: usize| k * count + at..(k + 1) * count;
                    let mut x = load(simd, &current[lanes(k)], 0.0);
                    for j in 0..dim {
                        x = (load(simd, &amounts[lanes(j)], 0.0) - 0.5).mul_add(length * basis[j * dim + k], x);
                    }
                    store(x, &mut points[lanes(k)]);
                    let threshold = load(simd, &thresholds[at..], 0.0);
                    store(x.abs().simd_le(axis.limit()).select(threshold, splat(x, f64::NAN)), &mut thresholds[at..]);
                }
            });
            density.evaluate(&points, &mut values)?;
            vectorized!(simd => for at in (0..count).step_by(LANES) {
                let (value, height) = (load(simd, &values[at..], 0.0), load(simd, &heights[at..], 0.0));
                let moves = value.simd_gt(height + load(simd, &thresholds[at..], 0.0)) & value.is_finite();
                store(moves.select(value, height), &mut heights[at..]);
                for k in 0..dim {
                    let lanes = k * count + at..(k + 1) * count;
                    let x = moves.select(load(simd, &points[lanes.clone()], 0.0), load(simd, &current[lanes.clone()], 0.0));
                    store(x, &mut current[lanes]);
                }
            });
        }
        draws.copy_from_slice(&small::transposed(&current, dim));
        Ok(())
    })?;
    Ok(draws)
}

/// Nodes picked independently by weight.
fn pick(table: &Table, seed: u64, count: usize) -> Result<Vec<f64>> {
    const CHUNK: usize = 256;
    let mut cumulative = table.weights(0..table.count());
    (1..cumulative.len()).for_each(|i| cumulative[i] += cumulative[i - 1]);
    let (mut rng, total, dim) =
        (random::stream(seed, 0), cumulative[table.count() - 1], table.dim());
    // The draws that fall in each chunk of nodes, so that each chunk is fetched once.
    let mut wanted = vec![Vec::new(); table.count().div_ceil(CHUNK)];
    for draw in 0..count {
        let level = total * random::uniform(&mut rng);
        let node = cumulative.partition_point(|&mass| mass < level).min(table.count() - 1);
        wanted[node / CHUNK].push((draw, node % CHUNK));
    }
    let mut draws = vec![0.0; count * dim];
    for (chunk, wanted) in wanted.iter().enumerate().filter(|(_, wanted)| !wanted.is_empty()) {
        threads::checkpoint()?;
        let points = table.points(chunk * CHUNK..table.count().min((chunk + 1) * CHUNK));
        for &(draw, node) in wanted {
            (0..dim).for_each(|k| draws[draw * dim + k] = points[k * (points.len() / dim) + node]);
        }
    }
    Ok(draws)
}
