//! The MLEs of many data sets from one design, by Newton's method with a data set in each lane.
//!
//! Starts are shared: the MLEs of some pilots, and whichever points of a scan of the whole domain
//! come near a pilot's maximum. A data set climbs from each start that is high and beats its
//! neighbours. It goes to the model's own global search unless every climb ends at a strict maximum.

use std::sync::Arc;

use super::replicates::by_row;
use crate::curved::Curved;
use crate::expression::{Cholesky, Columns, Tape};
use crate::integration::{axis_grid, spread_points};
use crate::interface::{Model, Statistics};
use crate::numerics::simd::*;
use crate::numerics::{small, threads};
use crate::risk::if_defined;
use crate::space::Charted;
use crate::{Result, vectorized};

/// The Hessian grows as the square of this.
const MAX_DIM: usize = 12;
const MAX_STARTS: usize = 128;
/// Data sets whose likelihoods at every start stay in the cache.
const PART: usize = 512;
const ITERATIONS: usize = 24;
/// How far below its best start, in log likelihood, a data set still climbs from another.
const CONTENDER: f64 = 4.0;
/// How far below every pilot's maximum a point is of no use as a start.
const HOPELESS: f64 = 12.0;

pub struct Newton {
    model: Arc<Curved>,
    /// Absent where only the global search can be trusted.
    climber: Option<Climber>,
}

struct Climber {
    model: Arc<Curved>,
    charted: Charted,
    /// The covariates of each row of the data.
    given: Vec<Vec<f64>>,
    /// The log likelihood, its gradient, and the observed and expected information as triangles. A
    /// point is coordinates, a weight and a summary.
    derivatives: Tape,
    /// From those: Newton's step and twice the gain that it promises, or where the likelihood is not
    /// concave, Fisher's step and infinity.
    step: Tape,
    /// Coordinates, one axis after another.
    starts: Vec<f64>,
    neighbours: Vec<Vec<usize>>,
}

/// A climb, whose coordinates are kept apart.
#[derive(Clone, Copy)]
struct Run {
    set: usize,
    value: f64,
    decrement: f64,
}

/// The global search. A row is NaN where there is no MLE.
fn search(model: &Curved, sets: &Statistics, set: usize) -> Result<Vec<f64>> {
    threads::checkpoint()?;
    Ok(if_defined(model.mle(&sets.get(set)?, None))?
        .unwrap_or_else(|| vec![f64::NAN; model.space.width()]))
}

/// The points that are nearer to one than any third is to both: the relative neighbourhood graph.
fn neighbours(distances: &[Vec<f64>]) -> Vec<Vec<usize>> {
    let all = 0..distances.len();
    let touch = |i: usize, j: usize| {
        i != j && all.clone().all(|k| distances[i][k].max(distances[j][k]) >= distances[i][j])
    };
    all.clone().map(|i| all.clone().filter(|&j| touch(i, j)).collect()).collect()
}

impl Newton {
    pub fn new(model: Arc<Curved>, pilots: &Statistics) -> Result<Self> {
        let suits = model.space.dim() <= MAX_DIM && model.is_plain();
        let climber = suits.then(|| Climber::new(model.clone(), pilots)).transpose()?;
        Ok(Self { model, climber: climber.filter(|climber| !climber.starts.is_empty()) })
    }

    /// The flat parameter vectors, one after another.
    pub fn estimates(&self, sets: &Statistics) -> Result<Vec<f64>> {
        let (model, width) = (&*self.model, self.model.space.width());
        let mut found = match &self.climber {
            Some(climber) => {
                let length = sets.summary(0).len();
                let part = |summaries: &[f64]| {
                    climber.climb(&Statistics {
                        count: summaries.len() / length,
                        summaries: Arc::new(summaries.to_vec()),
                        ..sets.clone()
                    })
                };
                sets.summaries.chunks(PART * length).map(part).collect::<Result<Vec<_>>>()?.concat()
            }
            None => vec![f64::NAN; sets.count * width],
        };
        // One answer of each block is audited, in case the starts miss a mode.
        if let Some(set) = found.chunks(width).position(|u| !u[0].is_nan()) {
            let (statistic, sure) = (sets.get(set)?, search(model, sets, set)?);
            let value = |u: &[f64]| model.log_likelihood(&statistic, u);
            if sure[0].is_nan() || value(&sure)? > value(&found[set * width..][..width])? + 1e-4 {
                found.fill(f64::NAN);
            }
        }
        for (set, u) in found.chunks_mut(width).enumerate().filter(|(_, u)| u[0].is_nan()) {
            u.copy_from_slice(&search(model, sets, set)?);
        }
        Ok(found)
    }
}

impl Climber {
    fn new(model: Arc<Curved>, pilots: &Statistics) -> Result<Self> {
        let (family, space) = (&*model.compiled.family, &model.space);
        let (dim, size) = (space.dim(), model.compiled.sizes.summary());
        let derivatives = Tape::build(dim + 1 + size, model.covariates, |graph, point, given| {
            let x = &point[..dim];
            let parameters = model.parameters(graph, &space.chart(graph, x).u, given);
            let value = point[dim] * family.log_likelihood(&parameters, &point[dim + 1..]);
            let gradient: Vec<_> = x.iter().map(|&x| graph.derivatives(&[value], x)[0]).collect();
            let mut outputs =
                [&[family.violation(&parameters).select(f64::NEG_INFINITY, value)], &gradient[..]]
                    .concat();
            outputs.extend(
                (0..dim).flat_map(|i| graph.derivatives(&gradient[..=i], x[i])).map(|bend| -bend),
            );
            let whitened: Vec<_> = x
                .iter()
                .map(|&x| family.whiten(&parameters, &|values| graph.derivatives(values, x)))
                .collect();
            for (i, column) in whitened.iter().enumerate() {
                outputs.extend(
                    whitened[..=i].iter().map(|other| point[dim] * graph.dot(column, other)),
                );
            }
            Ok(outputs)
        })?;
        let step = Tape::build(derivatives.outputs(), 0, |graph, found, _| {
            let (gradient, triangles) = found[1..].split_at(dim);
            let [(newton, is_concave), (scoring, is_seen)] =
                [0, triangles.len() / 2].map(|start| {
                    let entry = |i: usize, j: usize| {
                        triangles[start + i.max(j) * (i.max(j) + 1) / 2 + i.min(j)]
                    };
                    let root = Cholesky::new(
                        &(0..dim * dim).map(|k| entry(k / dim, k % dim)).collect::<Vec<_>>(),
                        dim,
                    );
                    (root.solve_both(gradient), root.is_positive())
                });
            let mut step: Vec<_> = newton
                .iter()
                .zip(scoring)
                .map(|(&newton, scoring)| is_concave.select(newton, scoring))
                .collect();
            step.push(
                is_concave
                    .select(graph.dot(&newton, gradient), is_seen.select(f64::INFINITY, f64::NAN)),
            );
            Ok(step)
        })?;
        let given = match model.covariates {
            0 => vec![vec![]],
            width => pilots
                .summary(0)
                .chunks(model.record_length())
                .map(|record| record[record.len() - width..].to_vec())
                .collect(),
        };
        let charted = Charted::new(space.clone())?;
        let mut climber = Self {
            model: model.clone(),
            charted,
            given,
            derivatives,
            step,
            starts: vec![],
            neighbours: vec![],
        };
        climber.choose_starts(pilots)?;
        Ok(climber)
    }

    fn choose_starts(&mut self, pilots: &Statistics) -> Result<()> {
        let (axes, dim) = (&self.charted.axes, self.charted.axes.len());
        let fits = threads::map(pilots.count, |set| search(&self.model, pilots, set))?;
        let mut pool: Vec<Vec<f64>> = fits
            .iter()
            .filter(|u| !u[0].is_nan())
            .map(|u| self.model.space.coordinates(u))
            .collect();
        let scan = if dim == 1 {
            axis_grid(&axes[0], 2)
        } else {
            small::transposed(&spread_points(axes, 1024), dim)
        };
        let mut scan: Vec<Vec<f64>> = scan.chunks(dim).map(<[f64]>::to_vec).collect();
        // Of points that fit alike, the first is kept, and a plain one is the easiest to climb from.
        scan.sort_by(|a, b| small::dot(a, a).total_cmp(&small::dot(b, b)));
        pool.append(&mut scan);

        let values = self.likelihoods(
            &small::transposed(&pool.concat(), pool.len()),
            &by_row(&self.model, pilots),
        )?;
        let top = |set: usize| {
            values[set..].iter().step_by(pilots.count).fold(f64::NEG_INFINITY, |a, &b| a.max(b))
        };
        let tops: Vec<f64> = (0..pilots.count).map(top).collect();
        // A point's profile is its distance from each pilot's maximum, in standard deviations.
        let distance = |a: &[f64], b: &[f64]| {
            (a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f64>() / a.len() as f64).sqrt()
        };
        let (mut starts, mut profiles) = (Vec::new(), Vec::<Vec<f64>>::new());
        for (point, values) in pool.iter().zip(values.chunks(pilots.count)) {
            let profile: Vec<f64> = values
                .iter()
                .zip(&tops)
                .map(|(value, top)| (2.0 * (top - value).min(4.0 * HOPELESS)).sqrt())
                .collect();
            let is_new = || profiles.iter().all(|other| distance(&profile, other) > 0.9);
            if profiles.len() < MAX_STARTS
                && profile.iter().any(|&score| score * score < 2.0 * HOPELESS)
                && is_new()
            {
                starts.extend(point);
                profiles.push(profile);
            }
        }
        let distances: Vec<Vec<f64>> =
            profiles.iter().map(|a| profiles.iter().map(|b| distance(a, b)).collect()).collect();
        (self.starts, self.neighbours) =
            (small::transposed(&starts, profiles.len()), neighbours(&distances));
        Ok(())
    }

    /// The log likelihood of every data set, one point after another.
    fn likelihoods(&self, points: &[f64], data: &[Vec<f64>]) -> Result<Vec<f64>> {
        let (compiled, count) = (&self.model.compiled, points.len() / self.charted.axes.len());
        let (u, sets) =
            (self.charted.columns(points).0, data[0].len() / (1 + compiled.sizes.summary()));
        let mut values = vec![0.0; count * sets];
        for (columns, given) in data.iter().zip(&self.given) {
            threads::checkpoint()?;
            let members = self.model.members()?.columns(Columns::by_column(&u, count), given);
            let members = Columns::by_column(&members, count);
            compiled.log_likelihood()?.run(Columns::by_column(columns, sets), members, |block| {
                vectorized!(simd => for (row, point) in block.rows.clone().enumerate() {
                    let sums = &mut values[point * sets..][block.points.clone()];
                    for (vector, sums) in sums.chunks_mut(LANES).enumerate() {
                        store(load(simd, sums, 0.0) + block.vector(simd, 0, row, vector), sums);
                    }
                });
            });
            let violations = compiled.violation()?.columns(members, &[]);
            values
                .chunks_mut(sets)
                .zip(violations)
                .filter(|(_, flag)| *flag != 0.0)
                .for_each(|(row, _)| row.fill(f64::NEG_INFINITY));
        }
        Ok(values)
    }

    /// The climbs to make, and their coordinates one after another.
    fn launch(&self, data: &[Vec<f64>], count: usize) -> Result<(Vec<Run>, Vec<f64>)> {
        let values = self.likelihoods(&self.starts, data)?;
        let mut least = vec![f64::NEG_INFINITY; count];
        for row in values.chunks(count) {
            least.iter_mut().zip(row).for_each(|(least, value)| {
                *least = if value - CONTENDER > *least { value - CONTENDER } else { *least }
            });
        }
        let (mut runs, mut points, mut bar) =
            (Vec::with_capacity(count), Vec::new(), least.clone());
        for (start, (row, neighbours)) in values.chunks(count).zip(&self.neighbours).enumerate() {
            bar.copy_from_slice(&least);
            for other in neighbours {
                bar.iter_mut()
                    .zip(&values[other * count..])
                    .for_each(|(bar, &value)| *bar = if value > *bar { value } else { *bar });
            }
            let point: Vec<f64> =
                self.starts[start..].iter().step_by(self.neighbours.len()).copied().collect();
            for set in 0..count {
                if row[set] >= bar[set] {
                    runs.push(Run { set, value: f64::NEG_INFINITY, decrement: 0.0 });
                    point.iter().for_each(|&x| points.push(x));
                }
            }
        }
        Ok((runs, points))
    }

    /// The derivatives' columns for these runs, summed over the rows of the data.
    fn evaluate(&self, runs: &[Run], points: &[f64], data: &[Vec<f64>], count: usize) -> Vec<f64> {
        let (mut inputs, mut sums) = (small::transposed(points, runs.len()), Vec::new());
        for (columns, given) in data.iter().zip(&self.given) {
            inputs.truncate(points.len());
            columns
                .chunks(count)
                .for_each(|column| inputs.extend(runs.iter().map(|run| column[run.set])));
            let found = self.derivatives.columns(Columns::by_column(&inputs, runs.len()), given);
            if sums.is_empty() {
                sums = found;
            } else {
                sums.iter_mut().zip(found).for_each(|(sum, value)| *sum += value);
            }
        }
        sums
    }

    /// The flat parameter vectors, with NaN for a data set that has a climb which did not verify.
    fn climb(&self, sets: &Statistics) -> Result<Vec<f64>> {
        let (axes, data) = (&self.charted.axes, by_row(&self.model, sets));
        let (dim, longest) =
            (axes.len(), axes.iter().map(|axis| axis.widest()).collect::<Vec<_>>());
        let (mut runs, mut points) = self.launch(&data, sets.count)?;
        let mut steps = vec![0.0; points.len()];
        // A height of NaN, once set, stays.
        let (mut heights, mut summits) =
            (vec![f64::NEG_INFINITY; sets.count], vec![0.0; dim * sets.count]);
        for _ in 0..ITERATIONS {
            threads::checkpoint()?;
            let (count, mut kept) = (runs.len(), 0);
            if count == 0 {
                break;
            }
            let found = self.evaluate(&runs, &points, &data, sets.count);
            let proposed = self.step.columns(Columns::by_column(&found, count), &[]);
            for i in 0..count {
                let (Run { set, value: before, decrement: earlier }, value) = (runs[i], found[i]);
                let decrement = proposed[dim * count + i];
                let rises = value >= before - 1e-9 - 1e-13 * before.abs();
                let mut is_still = true;
                for k in 0..dim {
                    // A step that overshot is halved.
                    let (x, last) = (points[i * dim + k], steps[i * dim + k]);
                    let (from, step) = if rises {
                        (x, proposed[k * count + i].clamp(-longest[k], longest[k]))
                    } else {
                        (x - last, 0.5 * last)
                    };
                    is_still &= step.abs() <= 1e-9 * x.abs();
                    (points[kept * dim + k], steps[kept * dim + k]) = (from + step, step);
                }
                // On the way to an edge the decrement shrinks too, but only by a constant factor.
                if rises
                    && decrement < 1e-6
                    && ((decrement < 1e-2 * earlier && earlier.is_finite()) || is_still)
                {
                    if value > heights[set] {
                        heights[set] = value;
                        (0..dim)
                            .for_each(|k| summits[k * sets.count + set] = points[kept * dim + k]);
                    }
                } else if rises && decrement.is_nan() {
                    heights[set] = f64::NAN;
                } else {
                    runs[kept] = if rises { Run { set, value, decrement } } else { runs[i] };
                    kept += 1;
                }
            }
            runs.truncate(kept);
            points.truncate(kept * dim);
        }
        runs.iter().for_each(|run| heights[run.set] = f64::NAN);
        let mut u = small::transposed(&self.charted.columns(&summits).0, self.model.space.width());
        for (u, _) in u
            .chunks_mut(self.model.space.width())
            .zip(heights)
            .filter(|(_, height)| !height.is_finite())
        {
            u.fill(f64::NAN);
        }
        Ok(u)
    }
}
