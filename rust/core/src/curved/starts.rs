//! Peaks of the likelihood, as hints for the search of a posterior or for the MLE.

use super::model::Curved;
use super::prior::{Kind, Prepared};
use super::scoring::{Damping, Run, Score, Scoring};
use super::statistic::Rows;
use super::target::Target;
use crate::Result;
use crate::integration::{LogDensity, Mode, axis_grid, local_peaks, spread_points};
use crate::numerics::{random, small};

/// Rows enough to tell good starts from bad ones.
const MOST_ROWS: usize = 2000;

/// The ways of damping a search from a given start. The earliest wins a tie, so the most cautious,
/// which stays nearest to the start, come first.
const STYLES: [Damping; 8] = {
    const fn style(start: f64, memory: f64, relative: bool) -> Damping {
        Damping { start, memory, relative }
    }
    [
        style(1.0, 1.0, false),
        style(1.0, 1.0, true),
        style(100.0, 0.9, false),
        style(1e4, 0.5, true),
        style(1e-3, 1.0, false),
        style(1e-3, 0.5, true),
        style(0.1, 0.0, false),
        style(1e-7, 0.9, false),
    ]
};

pub(super) struct Starts<'a> {
    pub model: &'a Curved,
    pub prepared: &'a Prepared,
    pub rows: &'a Rows,
}

impl Starts<'_> {
    /// Points at which each parameter has a size that the data suggest: that of a response or a
    /// covariate, of a covariate's range, or of their ratios. One point after another.
    fn suggested(&self, rows: &Rows, count: usize) -> Vec<f64> {
        let (model, space) = (self.model, &self.prepared.charted.space);
        let mut rng = random::stream(0, 0);
        let mut uniform = || random::uniform(&mut rng);
        let mut points = Vec::with_capacity(count * space.dim());
        let mut u = vec![0.0; space.width()];
        for _ in 0..count {
            for u in &mut u {
                let mut pick = |first: usize, columns: usize| {
                    let column = rows.column(first + (uniform() * columns as f64) as usize);
                    [(); 2].map(|()| column[(uniform() * column.len() as f64) as usize])
                };
                let y = pick(0, model.row_summary());
                let z = if model.covariates > 0 {
                    pick(model.row_summary(), model.covariates)
                } else {
                    [y[0].abs().sqrt(), 0.0]
                };
                let (span, wobble) = ((z[0] - z[1]).abs(), 0.3 + 1.7 * uniform());
                let sizes = [
                    y[0],
                    y[0] * wobble,
                    z[0],
                    z[0],
                    span * wobble / 2.0,
                    wobble / span,
                    4.0 * wobble / span,
                    y[0] / span,
                    wobble,
                    wobble,
                    1.0 / y[0],
                    y[0] * y[0],
                ];
                let size = Some(sizes[(uniform() * sizes.len() as f64) as usize])
                    .filter(|size| size.is_normal())
                    .unwrap_or(wobble);
                *u = if uniform() < 0.15 { -size } else { size };
            }
            for placed in space.placed() {
                let (lower, upper) = placed.domain.bounds();
                for u in &mut u[placed.entry..][..placed.domain.width()] {
                    let inside = if (upper - lower).is_finite() {
                        lower + uniform() * (upper - lower)
                    } else if lower.is_finite() {
                        lower + u.abs()
                    } else {
                        upper - u.abs()
                    };
                    *u = [*u, -*u].into_iter().find(|&u| lower < u && u < upper).unwrap_or(inside);
                }
            }
            points.extend(
                space
                    .coordinates(&u)
                    .iter()
                    .zip(&self.prepared.axes)
                    .map(|(x, axis)| x.clamp(-axis.limit(), axis.limit())),
            );
        }
        points
    }

    /// Climbs from many points. `effort` multiplies their number.
    pub fn global(&self, effort: usize) -> Result<Vec<Mode>> {
        let (axes, dim) = (&self.prepared.axes, self.prepared.dim());
        let scoring = Scoring::new(self.model, self.prepared, true)?;
        let thinned = (self.rows.count() > MOST_ROWS).then(|| self.rows.thinned(MOST_ROWS));
        let rows = thinned.as_ref().unwrap_or(self.rows);
        let free = dim - usize::from(scoring.left_out.is_some());
        let rugged = axes.iter().any(|axis| axis.oscillates && axis.limit().is_finite());
        let lanes = effort
            * if rugged {
                96
            } else {
                [1, 4, 8, 24, 32].get(free).copied().unwrap_or(if dim > 12 { 8 } else { 48 })
            };
        let mut points = small::transposed(&spread_points(axes, 2 * lanes), dim);
        points.extend(self.suggested(rows, if free > 2 { 14 } else { 4 } * lanes));
        let scores = scoring.at(rows, &points);
        let mut order: Vec<usize> =
            (0..scores.len()).filter(|&k| scores[k].value.is_finite()).collect();
        // The plainest point always runs. A point where the data see no parameter is a last resort.
        let is_blind = |k: usize| {
            scores[k].lower.iter().step_by(dim + 1).filter(|pivot| **pivot > 1e-100).count() < free
        };
        order.sort_by(|&a, &b| {
            (a > 0, is_blind(a))
                .cmp(&(b > 0, is_blind(b)))
                .then(scores[b].value.total_cmp(&scores[a].value))
        });
        let run = |(rank, &k): (usize, &usize)| {
            Run::new(points[k * dim..][..dim].to_vec(), STYLES[[4, 0, 6, 5][rank % 4]])
        };
        let mut runs: Vec<Run> = order.iter().take(lanes).enumerate().map(run).collect();
        scoring.climb(rows, &mut runs, effort * (10 + 5 * free.min(6)), 1e-2, true)?;
        runs.truncate(if rugged { 32 } else { 8 });
        if thinned.is_some() {
            runs = runs.into_iter().map(|run| Run::new(run.x, STYLES[4])).collect();
        }
        let best = runs.first().map_or(0.0, |run| run.score.value);
        runs.retain(|run| {
            thinned.is_some()
                || run.score.value > best - 100.0 * scoring.unit(rows, best)
                || free > 2
        });
        scoring.climb(self.rows, &mut runs, 40 * effort * free.min(6), 1e-2, true)?;
        let best = runs.first().map_or(0.0, |run| run.score.value);
        runs.iter()
            .filter(|run| run.score.value > best - 100.0 * scoring.unit(self.rows, best))
            .map(|run| self.mode(&scoring, run))
            .collect()
    }

    /// Where the search of a posterior begins.
    pub fn hints(&self, start: Option<&[f64]>) -> Result<Vec<Mode>> {
        let mut hints = if self.prepared.dim() > 1 { self.global(1)? } else { vec![] };
        // Where the metric is singular, rounding alone would make a prior of it.
        if let (Kind::Jeffreys | Kind::FlatLogScale(_), 1.., Some(peak)) =
            (&self.prepared.kind, self.model.covariates, hints.first())
        {
            self.model.check_identifiable(self.rows, &peak.x)?;
        }
        if let Some(start) = start {
            hints.extend(self.local(start)?);
            hints.push(Mode::guess(
                &self.prepared.axes,
                self.prepared.charted.space.coordinates(start),
            ));
        }
        Ok(hints)
    }

    /// Says so if the noise is unknown and one of these peaks leaves no residuals but rounding.
    pub fn exact_fit(&self, peaks: &[Mode]) -> Result<Option<String>> {
        let (model, rows) = (self.model, self.rows);
        let scoring = Scoring::new(model, self.prepared, true)?;
        let mut spreads =
            (model.compiled.sizes.locations..model.row_summary()).flat_map(|k| rows.column(k));
        let points: Vec<f64> = peaks.iter().flat_map(|peak| &peak.x).copied().collect();
        let is_exact = |(peak, score): (&Mode, Score)| {
            let rounding = (4.0 * f64::EPSILON).powi(2) * scoring.magnitude(&peak.x, &score);
            -2.0 * score.value <= rounding && rounding.is_finite()
        };
        if scoring.left_out.is_none()
            || spreads.any(|&spread| spread != 0.0)
            || !peaks.iter().zip(scoring.at(rows, &points)).any(is_exact)
        {
            return Ok(None);
        }
        let (count, free) = (
            if model.covariates > 0 { rows.count() as f64 } else { rows.total },
            self.prepared.dim() - 1,
        );
        Ok(Some(if count <= free as f64 {
            format!(
                "there are too few rows ({count}, for {free} in the mean and the noise besides), so the model fits them exactly"
            )
        } else {
            "the model fits these data exactly, which leaves no noise".into()
        }))
    }

    /// Climbs from one point of the space.
    pub fn local(&self, start: &[f64]) -> Result<Option<Mode>> {
        self.model.space.check(start).map_err(|error| error.within("start"))?;
        let scoring = Scoring::new(self.model, self.prepared, true)?;
        let x = self.prepared.charted.space.coordinates(start);
        let mut runs: Vec<Run> = STYLES.iter().map(|&style| Run::new(x.clone(), style)).collect();
        scoring.climb(self.rows, &mut runs, 5000, 1e-12, false)?;
        let best = runs.iter().map(|run| run.score.value).fold(f64::NEG_INFINITY, f64::max);
        let earliest =
            runs.iter().find(|run| run.score.value >= best - 1e-4 * scoring.unit(self.rows, best));
        earliest.map(|run| self.mode(&scoring, run)).transpose()
    }

    /// The end of a run, with the noise put back and a basis from the Fisher information.
    fn mode(&self, scoring: &Scoring, run: &Run) -> Result<Mode> {
        let (axes, dim) = (&self.prepared.axes, self.prepared.dim());
        let mut mode = Mode::guess(axes, run.x.clone());
        let mut lower = run.score.lower.clone();
        let spread = scoring.unit(self.rows, run.score.value).sqrt();
        lower.iter_mut().for_each(|entry| *entry /= spread);
        if let Some(axis) = scoring.left_out {
            let grid = axis_grid(&axes[axis], 0);
            let points: Vec<f64> = (0..dim)
                .flat_map(|k| {
                    grid.iter().map(move |&position| if k == axis { position } else { run.x[k] })
                })
                .collect();
            let mut values = vec![0.0; grid.len()];
            Target::new(self.model, self.prepared, self.rows, true)?
                .evaluate(&points, &mut values)?;
            mode.x[axis] = local_peaks(&values).first().map_or(0.0, |&peak| grid[peak]);
            lower[axis * dim + axis] = (2.0 * self.rows.total).sqrt();
        }
        // A direction that the data do not see is given the width of a guess.
        for k in 0..dim {
            let mut step = vec![0.0; dim];
            step[k] = 1.0 / axes[k].widest().min(1e6 * mode.basis[k * dim + k].max(1.0));
            small::add_outer(&mut lower, &mut step);
        }
        for (k, column) in mode.basis.chunks_mut(dim).enumerate() {
            column.iter_mut().enumerate().for_each(|(i, entry)| *entry = f64::from(i == k));
            small::solve_transposed(&lower, column);
        }
        Ok(mode)
    }
}
