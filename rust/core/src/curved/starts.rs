//! Peaks of the likelihood, as hints for the search of a posterior or for the MLE.

use super::information::first_dependent;

use super::model::Curved;
use super::prior::{Kind, Prepared};
use super::rows::Rows;
use super::scoring::{Damping, Run, Score, Scoring};
use super::suggestions::suggestions;
use super::target::Target;
use crate::integration::{LogDensity, Mode, Scale, axis_grid, local_peaks, spread_points};
use crate::numerics::simd::LANES;
use crate::numerics::small;
use crate::{Result, fail};

/// Rows enough to tell good starts from bad ones.
pub(super) const MOST_ROWS: usize = 2000;

/// Up to this many rows, a pass over them costs less than the bookkeeping around it.
const FEW_ROWS: usize = 256;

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
    /// The first runs from the best `lanes` of these points, with each of the `styles` in turn.
    pub(super) fn runs(
        &self,
        scoring: &Scoring,
        rows: &Rows,
        mut points: Vec<f64>,
        lanes: usize,
        styles: &[usize],
    ) -> Result<Vec<Run>> {
        let dim = self.prepared.dim();
        let mut scores = vec![Score::default(); points.len() / dim];
        scoring.settle(rows, &mut points, &mut scores)?;
        // The plainest point always runs. A point where the data see no parameter is a last resort.
        let rank = |(k, score): (usize, &Score)| {
            let seen = score.lower.iter().step_by(dim + 1).filter(|pivot| **pivot > 1e-100).count();
            score.value.is_finite().then_some(((k > 0, seen < scoring.free()), score.value, k))
        };
        let mut order: Vec<_> = scores.iter().enumerate().filter_map(rank).collect();
        order.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)));
        let run = |(&(.., k), &style): (&(_, _, usize), &usize)| {
            let x = &points[k * dim..][..dim];
            let mut run = Run::new(x.to_vec(), STYLES[style]);
            run.judge(x, &mut scores[k], 0.0);
            run
        };
        Ok(order.iter().take(lanes).zip(styles.iter().cycle()).map(run).collect())
    }

    /// A spread of `plain` points, and then `suggested` ones.
    fn points(&self, rows: &Rows, plain: usize, suggested: usize) -> Vec<f64> {
        let mut points =
            small::transposed(&spread_points(&self.prepared.axes, plain), self.prepared.dim());
        points.extend(suggestions(self.model, self.prepared, rows, suggested, 0));
        points
    }

    fn is_rugged(&self) -> bool {
        self.prepared.axes.iter().any(|axis| axis.oscillates && axis.limit().is_finite())
    }

    /// The peak of a smooth likelihood in one or two parameters, if half of the runs reach it within
    /// a few steps and no other comes close. The survey of a posterior follows every ridge from
    /// there, so the runs that are still crossing plateaus need not be waited for.
    fn agreed(&self, scoring: &Scoring) -> Result<Option<Mode>> {
        let rows = self.rows;
        if scoring.free() > 2
            || self.is_rugged()
            || self.model.has_breaks
            || rows.count() > MOST_ROWS
        {
            return Ok(None);
        }
        let mut runs =
            self.runs(scoring, rows, self.points(rows, LANES, 2 * LANES), LANES, &[6])?;
        for steps in [3, 1, 1, 1, 2] {
            scoring.climb(rows, &mut runs, steps, 1e-2, true)?;
            let Some((best, others)) = runs.split_first() else { break };
            if others.iter().any(|run| run.arrivals > 1 || !run.active) {
                break;
            }
            if 2 * best.arrivals >= LANES {
                return self.mode(scoring, best).map(Some);
            }
        }
        Ok(None)
    }

    /// Climbs from many points. `effort` multiplies their number.
    pub fn global(&self, effort: usize) -> Result<Vec<Mode>> {
        let scoring = Scoring::new(self.model, self.prepared, true)?;
        let thinned = (self.rows.count() > MOST_ROWS).then(|| self.rows.thinned(MOST_ROWS));
        let (rows, free, rugged) =
            (thinned.as_ref().unwrap_or(self.rows), scoring.free(), self.is_rugged());
        let most = if self.prepared.dim() > 12 { 8 } else { 48 };
        // The terms of a sum are placed better by revising them than by more starts.
        let lanes = if self.revises()? { 1 } else { effort }
            * if rugged { 96 } else { [1, 4, 8, 24, 32].get(free).copied().unwrap_or(most) };
        let points = self.points(rows, 2 * lanes, if free > 2 { 14 } else { 4 } * lanes);
        let (steps, kept) = (effort * (10 + 5 * free.min(6)), if rugged { 32 } else { 8 });
        let best_runs = |scoring: &Scoring, lanes: usize, steps: usize| -> Result<Vec<Run>> {
            let mut runs = self.runs(scoring, rows, points.clone(), lanes, &[4, 0, 6, 5])?;
            scoring.climb(rows, &mut runs, steps, 1e-2, true)?;
            runs.truncate(kept);
            Ok(runs)
        };
        let mut runs = best_runs(&scoring, lanes, steps)?;
        // Projection finds what plain steps cannot, but can also merge terms that they keep apart.
        let linear = if scoring.is_least_squares && (free > 2 || effort > 1) {
            &self.prepared.terms(self.model)?.linear[..]
        } else {
            &[]
        };
        if (1..free).contains(&linear.len()) {
            runs.extend(best_runs(&scoring.projecting(linear), lanes.div_ceil(2), steps / 2)?);
            scoring.climb(rows, &mut runs, 0, 1e-2, true)?;
        }
        if self.revises()? {
            self.revise(&scoring, rows, &mut runs, effort)?;
        }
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
        let mut hints = Vec::new();
        if self.prepared.dim() > 1 {
            let agreed = self.agreed(&Scoring::new(self.model, self.prepared, true)?)?;
            hints = agreed.map_or_else(|| self.global(1), |mode| Ok(vec![mode]))?;
        }
        // Where the metric is singular, rounding alone would make a prior of it.
        if let (Kind::Jeffreys | Kind::FlatLogScale(_), 1.., Some(peak)) =
            (&self.prepared.kind, self.model.covariates, hints.first())
        {
            self.model.check_identifiable(self.rows, &peak.x)?;
        }
        if let (Kind::User(_), 1.., Some(peak)) =
            (&self.prepared.kind, self.model.covariates, hints.first())
            && self.is_on_level_line(&peak.x)?
            && let Some(cause) = self.model.blindness(self.rows, &vec![1.0; peak.x.len()])?
        {
            fail!(
                Improper,
                "the posterior is improper: {cause}. Remove a parameter, or give a proper prior"
            );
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

    /// Whether neither the likelihood nor the prior changes along some endless straight line through
    /// `x`. Far out, rounding would hide that from a survey.
    fn is_on_level_line(&self, x: &[f64]) -> Result<bool> {
        let (scoring, dim) = (Scoring::new(self.model, self.prepared, true)?, x.len());
        let Score { value, mut lower, .. } = scoring.at(self.rows, x)?.swap_remove(0);
        scoring.left_out.into_iter().for_each(|axis| lower[axis * (dim + 1)] = 1.0);
        let Some(last) = first_dependent(&lower, dim) else { return Ok(false) };
        // The null vector of the metric, among the axes up to the first dependent one.
        (last..dim).for_each(|k| lower[k * (dim + 1)] = 1.0);
        let mut line: Vec<f64> = (0..dim).map(|k| f64::from(k == last)).collect();
        small::solve_transposed(&lower, &mut line);
        let along = |distance: f64| {
            let moved = |(k, x): (usize, &f64)| {
                x + distance * line[k] * f64::from(self.prepared.axes[k].scale == Scale::Linear)
            };
            x.iter().enumerate().map(moved).collect::<Vec<_>>()
        };
        let mut priors = [0.0; 2];
        let ends = small::transposed(&[x, &along(1e60)].concat(), 2);
        Target::new(self.model, self.prepared, self.rows, false)?.evaluate(&ends, &mut priors)?;
        let far = scoring.at(self.rows, &along(1e4 * (1.0 + x[last].abs())))?[0].value;
        Ok(self.prepared.axes[last].scale == Scale::Linear
            && priors[1] >= priors[0] - 1e-6
            && (far - value).abs() < 1e-3 * scoring.unit(self.rows, value))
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
            || !peaks.iter().zip(scoring.at(rows, &points)?).any(is_exact)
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
        self.climbed(start, &STYLES)
    }

    /// The peak of a concave likelihood on unbounded axes, which needs little damping.
    pub fn only_peak(&self) -> Result<Option<Mode>> {
        self.climbed(&vec![0.0; self.prepared.dim()], &STYLES[4..5])
    }

    /// The end of a climb from a point of the space, if it soon reaches a regular peak. With few rows,
    /// runs in every style cost no more than one does, and they must all agree.
    pub fn direct(&self, start: &[f64]) -> Result<Option<Vec<f64>>> {
        self.model.space.check(start).map_err(|error| error.within("start"))?;
        let (scoring, is_concave) =
            (Scoring::new(self.model, self.prepared, true)?, self.model.is_concave()?);
        let reach = if is_concave { self.prepared.dim() as f64 } else { 1.0 };
        let approach = |rows: &Rows, x: Vec<f64>| -> Result<Option<Run>> {
            let styles =
                if is_concave || rows.count() > FEW_ROWS { &STYLES[4..5] } else { &STYLES };
            let mut runs: Vec<Run> =
                styles.iter().map(|&style| Run::new(x.clone(), style)).collect();
            for _ in 0..40 {
                scoring.climb(rows, &mut runs, 1, 1e-3, true)?;
                match &runs[..] {
                    [run] if scoring.is_near_peak(rows, &run.score, reach) => return Ok(runs.pop()),
                    [_, ..] if runs.iter().any(|run| run.active) => {}
                    _ => break,
                }
            }
            Ok(None)
        };
        let mut x = self.prepared.charted.space.coordinates(start);
        // With only one peak to find, some of the rows can lead the way.
        let few = MOST_ROWS.max(200 * x.len());
        if is_concave
            && self.rows.count() > 4 * few
            && let Some(run) = approach(&self.rows.thinned(few), x.clone())?
        {
            x = run.x;
        }
        approach(self.rows, x)?
            .map_or(Ok(None), |run| self.regular_peak(&scoring, run.x, run.score))
    }

    fn climbed(&self, start: &[f64], styles: &[Damping]) -> Result<Option<Mode>> {
        self.model.space.check(start).map_err(|error| error.within("start"))?;
        let scoring = Scoring::new(self.model, self.prepared, true)?;
        let x = self.prepared.charted.space.coordinates(start);
        let mut runs: Vec<Run> = styles.iter().map(|&style| Run::new(x.clone(), style)).collect();
        scoring.climb(self.rows, &mut runs, 5000, 1e-12, false)?;
        let best = runs.iter().map(|run| run.score.value).fold(f64::NEG_INFINITY, f64::max);
        let earliest =
            runs.iter().find(|run| run.score.value >= best - 1e-4 * scoring.unit(self.rows, best));
        earliest.map(|run| self.mode(&scoring, run)).transpose()
    }

    /// The coordinate of the noise that suits a least-squares value best, if that has a closed form.
    pub fn best_noise(&self, x: &[f64], value: f64) -> Result<Option<f64>> {
        let (Some(noise), Some(form)) = (self.model.noise()?, self.prepared.conjugate(self.model)?)
        else {
            return Ok(None);
        };
        let mut u = self.prepared.charted.point(x);
        u[noise.entry] = noise.unit;
        let at_unit = self.prepared.charted.space.coordinates(&u)[form.axis];
        let best = at_unit + 0.5 * (-2.0 * value / self.rows.total).ln() / form.rate;
        // A prior with a scale of its own may hold the noise elsewhere.
        Ok((form.b == 0.0 && best.abs() < 0.9 * self.prepared.axes[form.axis].limit())
            .then_some(best))
    }

    /// The best coordinate of the noise on the grid of its axis.
    fn scanned_noise(&self, x: &[f64], axis: usize) -> Result<f64> {
        let grid = axis_grid(&self.prepared.axes[axis], 0);
        let column =
            |k: usize| grid.iter().map(move |&position| if k == axis { position } else { x[k] });
        let points: Vec<f64> = (0..x.len()).flat_map(column).collect();
        let mut values = vec![0.0; grid.len()];
        Target::new(self.model, self.prepared, self.rows, true)?.evaluate(&points, &mut values)?;
        Ok(local_peaks(&values).first().map_or(0.0, |&peak| grid[peak]))
    }

    /// The end of a run, with the noise put back and a basis from the Fisher information.
    fn mode(&self, scoring: &Scoring, run: &Run) -> Result<Mode> {
        let (axes, dim) = (&self.prepared.axes, self.prepared.dim());
        let mut mode = Mode::guess(axes, run.x.clone());
        let mut lower = run.score.lower.clone();
        let spread = scoring.unit(self.rows, run.score.value).sqrt();
        lower.iter_mut().for_each(|entry| *entry /= spread);
        if let Some(axis) = scoring.left_out {
            mode.x[axis] = match self.best_noise(&run.x, run.score.value)? {
                Some(position) => position,
                None => self.scanned_noise(&run.x, axis)?,
            };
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
