//! Fisher scoring with Levenberg-Marquardt damping, from many starts at once.
//!
//! Each run is a SIMD lane. Where one parameter only scales a normal's noise it is left out, and the
//! rest is least squares, whose path does not depend on that scale.

use smallvec::SmallVec;

use super::information::{axis_directions, whitened_jacobian};
use super::linear::project;
use super::model::Curved;
use super::prior::{Kind, Prepared};
use super::rows::Rows;
use super::totals::{Layout, Totals};
use crate::Result;
use crate::expression::{Columns, Tape};
use crate::integration::{Axis, Scale};
use crate::numerics::{small, threads};

/// The log likelihood at a point, its gradient, and the lower factor of the Fisher information.
#[derive(Clone, Default)]
pub(super) struct Score {
    pub value: f64,
    pub gradient: SmallVec<f64, 4>,
    pub lower: SmallVec<f64, 9>,
}

/// Fills a score for each point, from a tape whose outputs are a value, its gradient and a Jacobian.
pub(super) fn score(
    tape: &Tape,
    dim: usize,
    points: Columns,
    rows: &Rows,
    scores: &mut [Score],
) -> Result<()> {
    let layout = Layout { sums: 1 + dim, jacobian_start: 1 + dim, outputs: tape.outputs(), dim };
    Totals::each(tape, layout, points, rows, 1.0, |totals, block| {
        for (point, score) in scores[block.points.clone()].iter_mut().enumerate() {
            score.value = totals.sum(point, 0);
            score.gradient.resize(dim, 0.0);
            score.gradient.iter_mut().zip(1..).for_each(|(slope, k)| *slope = totals.sum(point, k));
            score.lower.resize(dim * dim, 0.0);
            totals.factor(point, &mut score.lower);
        }
    })
}

/// How a run is damped. No one way suits every problem, and lanes are free.
#[derive(Clone, Copy)]
pub(super) struct Damping {
    pub start: f64,
    /// The share of a parameter's largest scale so far that is kept at each step. Keeping it stops a
    /// parameter from running away once the data no longer see it.
    pub memory: f64,
    /// Whether steps are held back in proportion to each parameter's own size.
    pub relative: bool,
}

pub(super) struct Run {
    pub x: Vec<f64>,
    pub score: Score,
    /// How many runs have met here, this one included.
    pub arrivals: usize,
    style: Damping,
    damping: f64,
    growth: f64,
    scales: Vec<f64>,
    /// The gain that the last proposal promised.
    promised: f64,
    pub active: bool,
}

impl Run {
    pub fn new(x: Vec<f64>, style: Damping) -> Self {
        let score = Score { value: f64::NEG_INFINITY, ..Score::default() };
        Self {
            scales: vec![0.0; x.len()],
            x,
            score,
            arrivals: 1,
            style,
            damping: style.start,
            growth: 2.0,
            promised: 0.0,
            active: true,
        }
    }

    /// Writes the next point to try, with no damping of the `linear` axes. `work` has room for a
    /// square and two vectors.
    fn propose(&mut self, axes: &[Axis], linear: &[usize], work: &mut [f64], out: &mut Vec<f64>) {
        let dim = axes.len();
        let (lower, work) = work.split_at_mut(dim * dim);
        let (step, weights) = work.split_at_mut(dim);
        lower.copy_from_slice(&self.score.lower);
        weights.copy_from_slice(&self.scales);
        if self.style.relative {
            let size = |k: usize| {
                if axes[k].scale == Scale::Linear && self.x[k] != 0.0 {
                    self.x[k].abs()
                } else {
                    1.0
                }
            };
            let largest = (0..dim).map(|k| self.scales[k] * size(k)).fold(0.0, f64::max);
            (0..dim).for_each(|k| weights[k] = largest / size(k));
        }
        linear.iter().for_each(|&k| weights[k] *= 1e-7);
        for (k, weight) in weights.iter().enumerate() {
            step.fill(0.0);
            step[k] = (self.damping.sqrt() * weight).max(1e-140);
            small::add_outer(lower, step);
        }
        step.copy_from_slice(&self.score.gradient);
        small::solve_lower(lower, step);
        small::solve_transposed(lower, step);
        for ((step, axis), x) in step.iter_mut().zip(axes).zip(&self.x) {
            let longest = if axis.scale == Scale::Linear { f64::MAX } else { axis.widest() };
            *step = (x + step.clamp(-longest, longest)).clamp(-axis.limit(), axis.limit()) - x;
            out.push(x + *step);
        }
        self.promised =
            small::dot(step, &self.score.gradient) - 0.5 * self.score.squared_length(step);
    }

    /// Takes the trial point if it is better, and adjusts the damping as Nielsen does.
    pub fn judge(&mut self, x: &[f64], trial: &mut Score, negligible: f64) {
        let gain = trial.value - self.score.value;
        let is_first = self.score.gradient.is_empty();
        if gain > 0.0 && trial.gradient.iter().chain(&trial.lower).all(|value| value.is_finite()) {
            std::mem::swap(&mut self.score, trial);
            self.x.copy_from_slice(x);
            for (scale, row) in self.scales.iter_mut().zip(self.score.lower.chunks(x.len())) {
                *scale = small::dot(row, row).sqrt().max(self.style.memory * *scale);
            }
            if !is_first {
                let agreement = (gain / self.promised.abs()).min(1.0);
                self.active = gain.max(self.promised) > negligible
                    || (self.damping > 1e-9 && agreement > 0.9);
                (self.damping, self.growth) = (
                    (self.damping * (1.0 - (2.0 * agreement - 1.0).powi(3)).max(0.1)).max(1e-30),
                    2.0,
                );
            }
        } else {
            (self.damping, self.growth) =
                (self.damping.max(1e-14) * self.growth, 2.0 * self.growth);
            self.active =
                !is_first && self.growth < 1e6 && !(0.0..=negligible).contains(&self.promised);
        }
    }
}

impl Score {
    /// Of a step, in the Fisher metric.
    fn squared_length(&self, step: &[f64]) -> f64 {
        let dim = step.len();
        (0..dim)
            .map(|j| (j..dim).map(|i| self.lower[i * dim + j] * step[i]).sum::<f64>().powi(2))
            .sum()
    }
}

#[derive(Clone, Copy)]
pub(super) struct Scoring<'a> {
    pub model: &'a Curved,
    prepared: &'a Prepared,
    pub axes: &'a [Axis],
    /// Whether values are minus half the sum of squares, whose own size sets the scale.
    pub is_least_squares: bool,
    /// The axis of the noise, if it is left out.
    pub left_out: Option<usize>,
    /// Axes that are fitted exactly at every point, by variable projection.
    linear: &'a [usize],
}

impl<'a> Scoring<'a> {
    pub fn new(model: &'a Curved, prepared: &'a Prepared, least_squares: bool) -> Result<Self> {
        let noise = model.noise()?.filter(|noise| least_squares && noise.is_separable);
        // Where the peak alone is sought, a known noise is as irrelevant as an unknown one.
        let is_least_squares = noise.is_some()
            || (least_squares && matches!(prepared.kind, Kind::None) && model.has_known_noise()?);
        Ok(Self {
            model,
            prepared,
            axes: &prepared.axes,
            is_least_squares,
            left_out: noise.map(|noise| noise.axis),
            linear: &[],
        })
    }

    /// A tape of the value, the gradient and the Jacobian. Without the Jacobian, a log likelihood is
    /// spared too: its place only shows whether the point is valid.
    fn tape(&self, with_metric: bool) -> Result<&'a Tape> {
        let (model, family) = (self.model, &*self.model.compiled.family);
        self.prepared.scoring[usize::from(self.is_least_squares)][usize::from(with_metric)].get(
            self.axes.len(),
            model.row_summary() + model.covariates,
            |graph, x, row| {
                let (mut u, (summary, given)) =
                    (self.prepared.chart(graph, x).u, model.split_row(graph, row));
                if let Some(noise) = model.noise()?.filter(|_| self.left_out.is_some()) {
                    u[noise.entry] = graph.constant(noise.unit);
                }
                let parameters = model.parameters(graph, &u, given);
                let value = if self.is_least_squares {
                    model.misfit(&parameters, &summary)
                } else {
                    family.log_likelihood(&parameters, &summary)
                };
                let shown =
                    if with_metric || self.is_least_squares { value } else { graph.constant(0.0) };
                let mut outputs =
                    vec![family.violation(&parameters).select(f64::NEG_INFINITY, shown)];
                outputs.extend(graph.gradient(value, x));
                if with_metric {
                    outputs.extend(whitened_jacobian(
                        graph,
                        family,
                        &parameters,
                        &axis_directions(x, None),
                    )?);
                }
                Ok(outputs)
            },
        )
    }

    /// The number of axes that are searched.
    pub fn free(&self) -> usize {
        self.axes.len() - usize::from(self.left_out.is_some())
    }

    pub fn projecting(self, linear: &'a [usize]) -> Self {
        Self { linear, ..self }
    }

    /// The score at each point, stored one point after another.
    pub fn at(&self, rows: &Rows, points: &[f64]) -> Result<Vec<Score>> {
        let dim = self.axes.len();
        let mut scores = vec![Score::default(); points.len() / dim];
        score(self.tape(true)?, dim, Columns::by_item(points, dim), rows, &mut scores)?;
        Ok(scores)
    }

    /// For each point, the first output of the tape without a metric, and then the gradient.
    pub fn slopes(&self, rows: &Rows, points: &[f64]) -> Result<Vec<f64>> {
        let (dim, mut found) = (self.axes.len(), Vec::new());
        let layout = Layout { sums: 1 + dim, jacobian_start: 0, outputs: 0, dim: 0 };
        Totals::each(
            self.tape(false)?,
            layout,
            Columns::by_item(points, dim),
            rows,
            1.0,
            |totals, block| {
                for point in 0..block.points.len() {
                    found.extend((0..=dim).map(|k| totals.sum(point, k)));
                }
            },
        )?;
        Ok(found)
    }

    /// Fits the linear axes of each point, and scores it.
    pub fn settle(&self, rows: &Rows, points: &mut [f64], scores: &mut [Score]) -> Result<()> {
        let dim = self.axes.len();
        score(self.tape(true)?, dim, Columns::by_item(points, dim), rows, scores)?;
        if !self.linear.is_empty() {
            points
                .chunks_mut(dim)
                .zip(&*scores)
                .for_each(|(x, own)| project(self.axes, self.linear, own, x));
            score(self.tape(true)?, dim, Columns::by_item(points, dim), rows, scores)?;
        }
        Ok(())
    }

    /// What a change of one in the log likelihood amounts to, near a point of this value.
    pub fn unit(&self, rows: &Rows, value: f64) -> f64 {
        if self.is_least_squares { (-2.0 * value / rows.total).max(1e-300) } else { 1.0 }
    }

    /// The sum of squares that a relative change of one in each parameter would leave.
    pub fn magnitude(&self, x: &[f64], score: &Score) -> f64 {
        let of = |((axis, x), row): ((&Axis, &f64), &[f64])| {
            let size = if axis.scale == Scale::Linear { x.abs() } else { x.abs().max(1.0) };
            size * size * small::dot(row, row)
        };
        self.axes.iter().zip(x).zip(score.lower.chunks(x.len())).map(of).sum()
    }

    /// Advances the runs until each gains less than `precision` in log likelihood. If `merge`, a run
    /// is dropped once it comes within a standard deviation of a better one.
    pub fn climb(
        &self,
        rows: &Rows,
        runs: &mut Vec<Run>,
        iterations: usize,
        precision: f64,
        merge: bool,
    ) -> Result<()> {
        let dim = self.axes.len();
        let (mut points, mut work) = (Vec::new(), vec![0.0; dim * dim + 2 * dim]);
        let mut trials = vec![Score::default(); runs.len()];
        for iteration in 0..iterations {
            points.clear();
            for run in runs.iter_mut().filter(|run| run.active) {
                if run.score.gradient.is_empty() {
                    points.extend(&run.x)
                } else {
                    run.propose(self.axes, self.linear, &mut work, &mut points)
                }
            }
            if points.is_empty() {
                break;
            }
            threads::checkpoint()?;
            self.settle(rows, &mut points, &mut trials)?;
            for ((run, x), trial) in
                runs.iter_mut().filter(|run| run.active).zip(points.chunks(dim)).zip(&mut trials)
            {
                let negligible = (precision * self.unit(rows, run.score.value))
                    .max(2e-16 * run.score.value.abs());
                run.judge(x, trial, negligible);
            }
            if merge && iteration % 3 == 2 {
                self.merge(rows, runs, &mut work[..dim]);
            }
        }
        runs.retain(|run| run.score.value.is_finite());
        if merge {
            self.merge(rows, runs, &mut work[..dim]);
        }
        Ok(())
    }

    /// Sorts the runs, the best first, and drops those that repeat a better one.
    fn merge(&self, rows: &Rows, runs: &mut Vec<Run>, offset: &mut [f64]) {
        runs.retain(|run| run.score.value.is_finite());
        runs.sort_by(|a, b| b.score.value.total_cmp(&a.score.value));
        for later in (1..runs.len()).rev() {
            let mut repeats = |better: &Run| {
                let unit = self.unit(rows, better.score.value);
                offset.iter_mut().enumerate().for_each(|(k, offset)| {
                    *offset = self.axes[k].offset(better.x[k], runs[later].x[k])
                });
                better.score.squared_length(offset) < 4.0 * unit
                    && better.score.value - runs[later].score.value < 4.0 * unit
            };
            if let Some(better) = runs[..later].iter().take(4).position(&mut repeats) {
                runs[better].arrivals += runs.remove(later).arrivals;
            }
        }
    }
}
