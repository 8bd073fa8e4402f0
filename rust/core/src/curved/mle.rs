//! The maximum likelihood estimate, and the Fisher information at a point.

use super::escape::check_attained;
use super::information::{Direction, first_dependent, whitened_jacobian};
use super::model::Curved;
use super::rows::Rows;
use super::scoring::{Score, Scoring, score};
use super::starts::{MOST_ROWS, Starts};
use super::target::Target;
use crate::expression::Columns;
use crate::integration::{Axis, LogDensity, LogFunction, Mode, Scale, Summit, find_modes};
use crate::interface::Statistic;
use crate::numerics::small;
use crate::space::Domain;
use crate::{Error, Result, fail};

/// Steps with the exact gradient, which reach the digits that values alone cannot. `step` gives the
/// next one and its squared length in deviations. One that does not shrink the next is undone.
fn polish(
    scoring: &Scoring,
    rows: &Rows,
    best: &mut [f64],
    step: impl Fn(&Score) -> (Vec<f64>, f64),
) -> Result<()> {
    let (mut x, mut least) = (best.to_vec(), 1e-6);
    for _ in 0..6 {
        let (step, squared) = step(&scoring.at(rows, &x)?[0]);
        if squared >= 0.25 * least || squared.is_nan() {
            break;
        }
        least = squared;
        best.copy_from_slice(&x);
        x.iter_mut().zip(step).for_each(|(x, step)| *x += step);
    }
    Ok(())
}

/// Newton's step, for a basis that whitens the Hessian of the log likelihood over `unit`.
fn newton_step(basis: &[f64], unit: f64, score: &Score) -> (Vec<f64>, f64) {
    let dim = score.gradient.len();
    let slopes: Vec<f64> =
        basis.chunks(dim).map(|column| small::dot(column, &score.gradient) / unit).collect();
    let step = |k| basis.chunks(dim).zip(&slopes).map(|(column, slope)| slope * column[k]).sum();
    ((0..dim).map(step).collect(), small::dot(&slopes, &slopes))
}

/// Fisher scoring's step. It is the better one in a thin, curved valley, where differences of values
/// give a poor Hessian.
fn scoring_step(unit: f64, score: &Score) -> (Vec<f64>, f64) {
    let mut step = score.gradient.to_vec();
    small::solve_lower(&score.lower, &mut step);
    let squared = small::dot(&step, &step) / unit;
    small::solve_transposed(&score.lower, &mut step);
    (step, squared)
}

/// The highest of some peaks, which come in falling order. A phase or a frequency repeats a peak
/// without end, and far out rounding lifts some of the copies, so the copy nearest zero is taken.
fn plainest<'a>(axes: &[Axis], peaks: &'a [Mode]) -> Option<&'a Mode> {
    let waves =
        || (0..axes.len()).filter(|&k| axes[k].oscillates && axes[k].scale == Scale::Linear);
    let is_sound = |peak: &&Mode| waves().all(|k| peak.x[k].abs() < 1e6 * peak.spread(k));
    let first = peaks.first()?;
    let best =
        peaks.iter().find(is_sound).filter(|peak| peak.value > first.value - 20.0).unwrap_or(first);
    let size = |peak: &Mode| waves().map(|k| peak.x[k].abs().ln_1p()).sum::<f64>();
    let copies = peaks.iter().filter(|peak| (peak.value - best.value).abs() < 1e-7);
    Some(copies.fold(best, |plain, peak| if size(peak) < size(plain) { peak } else { plain }))
}

impl Curved {
    pub(super) fn maximum_likelihood(
        &self,
        statistic: &Statistic,
        start: Option<&[f64]>,
    ) -> Result<Vec<f64>> {
        let (rows, prepared) = (self.rows(statistic), &**self.likelihood()?);
        let (starts, scoring) =
            (Starts { model: self, prepared, rows: &rows }, Scoring::new(self, prepared, true)?);
        let has_known_noise = scoring.is_least_squares && scoring.left_out.is_none();

        let is_concave = self.covariates > 0 && self.is_concave()?;
        let zeros = vec![0.0; prepared.dim()];
        if let Some(start) = start.or(is_concave.then_some(&zeros)).filter(|_| self.covariates > 0)
            && let Some(x) = starts.direct(start)?
        {
            return Ok(prepared.charted.point(&x));
        }
        let finished = |peak: &Mode| {
            let score = scoring.at(&rows, &peak.x)?.swap_remove(0);
            let x = starts.regular_peak(&scoring, peak.x.clone(), score)?;
            Ok::<_, Error>(x.map(|x| prepared.charted.point(&x)))
        };
        let only = match start {
            Some(start) => Some(starts.local(start)?.ok_or_else(|| {
                Error::Invalid(
                    "the likelihood is zero, or not finite, at start; choose another".into(),
                )
            })?),
            None if is_concave => starts.only_peak()?,
            None => None,
        };
        if let Some(peak) = &only
            && let Some(u) = finished(peak)?
        {
            return Ok(u);
        }
        let is_global = only.is_none();
        let mut peaks = match only {
            Some(peak) => vec![peak],
            None if prepared.dim() > 1 || has_known_noise => starts.global(4)?,
            None => vec![],
        };
        if let (Some(cause), Some(noise)) = (starts.exact_fit(&peaks)?, self.noise()?)
            && self.can_vanish(noise)?
        {
            fail!(
                Undefined,
                "the MLE does not exist: {cause}. The likelihood grows without bound as the noise vanishes; add data, or fix {}",
                self.space.labels[noise.entry]
            );
        }
        // A known noise does not move the peak, and may be far from the size of the residuals. In
        // its place goes that size, or what keeps an exact fit's peak well above rounding.
        let (target, unit) = match peaks.first_mut().filter(|_| has_known_noise) {
            Some(peak) => {
                let score = &scoring.at(&rows, &peak.x)?[0];
                let own = scoring.unit(&rows, score.value);
                let unit = Some(own.max(1e-16 * scoring.magnitude(&peak.x, score)))
                    .filter(|&unit| unit > 1e-280)
                    .unwrap_or(1.0);
                peak.basis.iter_mut().for_each(|entry| *entry *= (unit / own).sqrt().min(1e9));
                (Target::misfit(self, prepared, &rows)?, unit)
            }
            None => (Target::new(self, prepared, &rows, true)?, 1.0),
        };
        let function = |points: &[f64], out: &mut [f64]| {
            target.evaluate(points, out).map(|()| out.iter_mut().for_each(|value| *value /= unit))
        };
        let target =
            LogFunction { axes: prepared.axes.clone(), has_breaks: target.has_breaks(), function };
        // Scans cost a pass over the rows for each point. The peaks of a smooth curve with many rows,
        // or with several terms, are left to the climbs from many starts.
        let is_scanned = || {
            Ok::<_, Error>(!self.is_plain() || (rows.count() <= MOST_ROWS && !starts.revises()?))
        };
        if is_global && (peaks.is_empty() || is_scanned()?) {
            peaks = find_modes(&target, peaks)?;
        }
        let rough =
            plainest(&prepared.axes, &peaks).cloned().ok_or_else(|| self.why_nowhere(&rows))?;
        if is_global && let Some(u) = finished(&rough)? {
            return Ok(u);
        }
        // Along a ridge that is level, rounding alone can make a peak.
        if self.covariates > 0
            && let Some(cause) = self.blindness(&rows, &rough.x)?
        {
            fail!(Undefined, "the MLE is not unique: {cause}. Remove a parameter, or add data");
        }
        let Summit { mut mode, pole } = Summit::near(&target, rough, "the MLE")?;
        if let Some((axis, upward)) = pole {
            fail!(
                Undefined,
                "the MLE does not exist: the likelihood grows without bound as {}. The model fits these data exactly; add data",
                prepared.axes[axis].escape(upward)
            );
        }
        if mode.x.iter().all(|x| x.is_finite()) {
            let scoring = Scoring::new(self, prepared, false)?;
            polish(&scoring, &rows, &mut mode.x, |score| newton_step(&mode.basis, unit, score))?;
            polish(&scoring, &rows, &mut mode.x, |score| scoring_step(unit, score))?;
            let scoring = Scoring::new(self, prepared, has_known_noise)?;
            check_attained(&scoring, &rows, &mode.x, unit)?;
        }
        Ok(prepared.charted.point(&mode.x))
    }

    /// The entries of the flat vector that are free, each with the one that makes room for it.
    fn free_entries(&self) -> Vec<(usize, Option<usize>)> {
        let of = |placed: crate::space::Placed| {
            let last = matches!(placed.domain, Domain::Simplex { .. })
                .then_some(placed.entry + placed.domain.dim());
            (0..placed.domain.dim()).map(move |k| (placed.entry + k, last))
        };
        self.space.placed().flat_map(of).collect()
    }

    /// The score in the declared parameters. The gradient is left at zero.
    pub(super) fn declared_score(&self, statistic: &Statistic, u: &[f64]) -> Result<Score> {
        self.space.check(u)?;
        self.score_rows(&self.rows(statistic), u)
    }

    fn score_rows(&self, rows: &Rows, u: &[f64]) -> Result<Score> {
        let (family, free) = (&*self.compiled.family, self.free_entries());
        let tape = self.declared.get(
            self.space.width(),
            self.row_summary() + self.covariates,
            |graph, u, row| {
                let (summary, given) = self.split_row(graph, row);
                let parameters = self.parameters(graph, u, given);
                let directions: Vec<_> = free
                    .iter()
                    .map(|&(entry, last)| Direction {
                        rising: u[entry],
                        falling: last.map(|last| u[last]),
                    })
                    .collect();
                let value = family
                    .violation(&parameters)
                    .select(f64::NEG_INFINITY, family.log_likelihood(&parameters, &summary));
                Ok([
                    vec![value],
                    vec![graph.constant(0.0); free.len()],
                    whitened_jacobian(graph, family, &parameters, &directions)?,
                ]
                .concat())
            },
        )?;
        let mut found = Score::default();
        score(tape, free.len(), Columns::one(u), rows, std::slice::from_mut(&mut found))?;
        Ok(found)
    }

    pub(super) fn inverse_information(&self, statistic: &Statistic, u: &[f64]) -> Result<Vec<f64>> {
        let (lower, free, width) =
            (self.declared_score(statistic, u)?.lower, self.free_entries(), u.len());
        for placed in
            self.space.placed().filter(|placed| !matches!(placed.domain, Domain::Periodic { .. }))
        {
            let (bounds, entries) =
                (placed.domain.bounds(), placed.entry..placed.entry + placed.domain.width());
            if let Some(entry) =
                entries.into_iter().find(|&entry| u[entry] == bounds.0 || u[entry] == bounds.1)
            {
                fail!(
                    Undefined,
                    "the estimate of {} lies on the edge of its domain, where it has no normal approximation; use the posterior",
                    self.space.labels[entry]
                );
            }
        }
        if let Some(k) = first_dependent(&lower, free.len()) {
            fail!(
                Undefined,
                "the Fisher information is singular at the estimate: the data say nothing more of {}",
                self.space.labels[free[k].0]
            );
        }
        // With J the map from the free entries to all of them, the covariance is (L^-1 J')' (L^-1 J').
        let solved = |entry: usize| {
            let mut column: Vec<f64> = free
                .iter()
                .map(|&(own, last)| f64::from(own == entry) - f64::from(last == Some(entry)))
                .collect();
            small::solve_lower(&lower, &mut column);
            column
        };
        let columns: Vec<Vec<f64>> = (0..width).map(solved).collect();
        Ok((0..width * width)
            .map(|k| small::dot(&columns[k / width], &columns[k % width]))
            .collect())
    }

    /// Says which parameter the data cannot tell from the others, if that is so at and near `x`, on
    /// the model's own axes, and at ordinary points.
    pub(super) fn blindness(&self, rows: &Rows, x: &[f64]) -> Result<Option<String>> {
        let (charted, free) = (&self.likelihood()?.charted, self.free_entries());
        let (mut last, mut tried) = (0, 0);
        let trials = [
            (f64::MAX, 0.0, 0.0),
            (f64::MAX, 0.0, 0.01),
            (20.0, 0.0, 0.01),
            (0.0, 0.3, 0.01),
            (0.0, 1e-4, 0.01),
        ];
        for (limit, shift, stretch) in trials {
            let generic = |(x, k): (&f64, i32)| {
                (x.clamp(-limit, limit) + shift) * (1.0 + stretch * f64::from(k))
            };
            let score = self.score_rows(
                rows,
                &charted.point(&x.iter().zip(1..).map(generic).collect::<Vec<_>>()),
            )?;
            if score.lower.iter().all(|entry| entry.is_finite()) {
                let Some(dependent) = first_dependent(&score.lower, free.len()) else {
                    return Ok(None);
                };
                (last, tried) = (last.max(dependent), tried + 1);
            }
        }
        let means = free.len() - usize::from(self.noise()?.is_some());
        let cause = match self.covariates {
            0 => String::new(),
            _ if rows.count() < means && rows.total < means as f64 + 0.5 => {
                format!(". There are too few rows: {} for {means} parameters", rows.count())
            }
            _ => ". The covariates may be collinear, or take too few distinct values".into(),
        };
        Ok((tried > 0).then(|| format!(
            "the model is not identifiable: the Fisher metric is singular, since the data cannot see {}, or cannot tell it from the parameters before it{cause}",
            self.space.labels[free[last].0]
        )))
    }

    /// Fails if [`Self::blindness`] leaves no prior that comes from the metric.
    pub(super) fn check_identifiable(&self, rows: &Rows, x: &[f64]) -> Result<()> {
        if let Some(cause) = self.blindness(rows, x)? {
            fail!(
                Undefined,
                "{cause}. So the default prior does not exist; remove a parameter, or give a proper prior"
            );
        }
        Ok(())
    }

    /// Why a search found no point with any density.
    pub(super) fn why_nowhere(&self, rows: &Rows) -> Error {
        let diagnose = || -> Result<()> {
            for row in 0..rows.count().min(1000) {
                let given: Vec<f64> = (0..self.covariates)
                    .map(|k| rows.column(self.row_summary() + k)[row])
                    .collect();
                self.check_reaches_family(&given).map_err(|error| {
                    if self.covariates > 0 {
                        error.within(format_args!("row {row} of given"))
                    } else {
                        error
                    }
                })?;
            }
            let prepared = self.likelihood()?;
            let Some(mode) =
                find_modes(&Target::new(self, prepared, rows, true)?, vec![])?.into_iter().next()
            else {
                fail!(
                    Invalid,
                    "the data have probability zero under the model, at every point tried"
                );
            };
            self.check_identifiable(rows, &mode.x)
        };
        diagnose().err().unwrap_or_else(|| {
            Error::Invalid(
                "the prior is zero, or not a number, wherever the likelihood is positive".into(),
            )
        })
    }
}
