//! Independent draws from a table.
//!
//! Nodes picked by weight already have the right distribution, to the table's accuracy, for any
//! smooth function. Each then takes its own few Metropolis steps. Those keep the density invariant,
//! and they move the draw off the grid.

use super::log_density::{LogDensity, usable};
use super::survey::Survey;
use super::table::Table;
use crate::Result;
use crate::numerics::{random, threads};

const BLOCK: usize = 1024;
const STEPS: usize = 24;

/// `count` draws, one after another.
pub fn draw(
    density: &dyn LogDensity,
    survey: &Survey,
    table: &Table,
    seed: u64,
    count: usize,
) -> Result<Vec<f64>> {
    let dim = table.dim();
    let mut draws = pick(table, seed, count)?;
    threads::for_each(draws.chunks_mut(BLOCK * dim).zip(1..), |(draws, block)| {
        let mut rng = random::stream(seed, block);
        let count = draws.len() / dim;
        let (mut points, mut values) = (vec![0.0; dim * count], vec![0.0; count]);
        let mut current = vec![f64::NEG_INFINITY; count];
        let modes = survey.main_modes();
        for step in 0..=STEPS {
            // The first pass only evaluates. Steps of several lengths suit necks and tails alike.
            let length =
                if step == 0 { 0.0 } else { [1.2, 0.5, 0.15, 2.0][step % 4] / (dim as f64).sqrt() };
            let basis = &modes[step / 4 % modes.len()].basis;
            for (i, draw) in draws.chunks(dim).enumerate() {
                (0..dim).for_each(|k| points[k * count + i] = draw[k]);
                for column in basis.chunks(dim) {
                    let amount = length * (3.5 * random::uniform(&mut rng) - 1.75);
                    (0..dim).for_each(|k| points[k * count + i] += amount * column[k]);
                }
            }
            density.evaluate(&points, &mut values)?;
            for (i, draw) in draws.chunks_mut(dim).enumerate() {
                let inside =
                    (0..dim).all(|k| points[k * count + i].abs() <= density.axes()[k].limit());
                if inside && usable(values[i]) > current[i] - random::exponential(&mut rng) {
                    current[i] = values[i];
                    (0..dim).for_each(|k| draw[k] = points[k * count + i]);
                }
            }
        }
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
