//! The maximum likelihood estimate, and the Fisher information at a point.

use super::information::{Direction, first_dependent, whitened_jacobian};
use super::model::Curved;
use super::scoring::{Score, Scoring, score};
use super::starts::Starts;
use super::statistic::Rows;
use super::target::Target;
use crate::expression::Columns;
use crate::integration::{Mode, Summit, find_modes};
use crate::interface::Statistic;
use crate::numerics::small;
use crate::space::Domain;
use crate::{Error, Result, fail};

/// Newton steps with the exact gradient, which reach the digits that values alone cannot. The basis
/// whitens the Hessian, so a step is the gradient in its units. One that does not shrink it is undone.
fn polish(scoring: &Scoring, rows: &Rows, mode: &mut Mode) {
    let (dim, mut x, mut least) = (mode.x.len(), mode.x.clone(), 1e-3);
    for _ in 0..6 {
        let gradient = &scoring.at(rows, &x)[0].gradient;
        let slopes: Vec<f64> =
            mode.basis.chunks(dim).map(|column| small::dot(column, gradient)).collect();
        let length = small::dot(&slopes, &slopes).sqrt();
        if length >= 0.5 * least || length.is_nan() {
            return;
        }
        (least, mode.x) = (length, x.clone());
        mode.basis.chunks(dim).zip(slopes).for_each(|(column, slope)| {
            x.iter_mut().zip(column).for_each(|(x, step)| *x += slope * step)
        });
    }
}

impl Curved {
    pub(super) fn maximum_likelihood(
        &self,
        statistic: &Statistic,
        start: Option<&[f64]>,
    ) -> Result<Vec<f64>> {
        let (rows, prepared) = (self.rows(statistic), &**self.likelihood()?);
        let (target, starts) = (
            Target::new(self, prepared, &rows, true)?,
            Starts { model: self, prepared, rows: &rows },
        );
        let rough = match start {
            Some(start) => starts.local(start)?.ok_or_else(|| {
                Error::Invalid(
                    "the likelihood is zero, or not finite, at start; choose another".into(),
                )
            })?,
            None => {
                let hints = if prepared.dim() > 1 { starts.global(4)? } else { vec![] };
                find_modes(&target, hints)?
                    .into_iter()
                    .next()
                    .ok_or_else(|| self.why_nowhere(&rows))?
            }
        };
        let Summit { mut mode, pole } = Summit::near(&target, rough, "the MLE")?;
        if let Some((axis, upward)) = pole {
            fail!(
                Undefined,
                "the MLE does not exist: the likelihood grows without bound as {}. The model fits these data exactly; add data",
                prepared.axes[axis].escape(upward)
            );
        }
        if mode.x.iter().all(|x| x.is_finite()) {
            polish(&Scoring::new(self, prepared, false)?, &rows, &mut mode);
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
        score(tape, free.len(), Columns::one(u), rows, std::slice::from_mut(&mut found));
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
            let (free, generic) = (
                self.free_entries(),
                mode.x
                    .iter()
                    .zip(1..)
                    .map(|(x, k)| x.clamp(-20.0, 20.0) * (1.0 + 0.01 * f64::from(k))),
            );
            if let Some(k) = first_dependent(
                &self
                    .score_rows(rows, &prepared.charted.point(&generic.collect::<Vec<_>>()))?
                    .lower,
                free.len(),
            ) {
                fail!(
                    Undefined,
                    "the model is not identifiable: the Fisher metric is singular, since the data cannot see {}, or cannot tell it \
                     from the parameters before it. There may be too few distinct rows, or collinear covariates. So the default \
                     prior does not exist; remove a parameter, or give a proper prior",
                    self.space.labels[free[k].0]
                );
            }
            Ok(())
        };
        diagnose().err().unwrap_or_else(|| {
            Error::Invalid(
                "the prior is zero, or not a number, wherever the likelihood is positive".into(),
            )
        })
    }
}
