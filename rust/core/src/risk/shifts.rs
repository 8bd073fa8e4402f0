//! The rules that shift the MLE's plug-in, and every rule's risk to order 1 / n^2.

use std::sync::Arc;

use super::{Alpha, Design, Rule, Truth, downcast};
use crate::closed_form::{FisherSphere, NormalMean};
use crate::expression::{Columns, Function, Tape};
use crate::geometry::{self, Geometry, LogPrior, Orthogonal, Quantity, Shift};
use crate::interface::{Density, Model};
use crate::numerics::small;
use crate::{Error, Result, fail, require};

enum Move {
    Expansion(LogPrior),
    /// Along the model, and then by a multiple of the optimal orthogonal shift.
    Prior(LogPrior, f64, f64),
    Written(Tape, f64),
}

pub struct Shifter {
    pub geometry: Arc<dyn Geometry>,
    pub rows: geometry::Design,
    n: f64,
    how: Move,
}

fn rows_of(design: &Design) -> geometry::Design {
    geometry::Design::new(design.given.clone(), design.rows)
}

/// A result, or nothing where the geometry has none: on the boundary, say, or outside the family.
fn if_regular<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::Interrupted) => Err(Error::Interrupted),
        outcome => Ok(outcome.ok()),
    }
}

fn compiled(alpha: &Function, width: usize) -> Result<Tape> {
    require!(
        alpha.inputs() == width && alpha.outputs() == width,
        "alpha must return {width} numbers, a shift for each entry of u"
    );
    Ok(Tape::new(alpha, width))
}

impl Shifter {
    /// For each rule that is a shift.
    pub fn all(model: Arc<dyn Model>, design: &Design) -> Result<Vec<Option<Self>>> {
        let is_shift = |rule: &Rule| matches!(rule, Rule::Expansion(_) | Rule::Shifted(..));
        let geometry =
            design.rules.iter().any(is_shift).then(|| geometry::of(model)).transpose()?;
        let shifter = |rule: &Rule| {
            let Some(geometry) = geometry.clone() else { return Ok(None) };
            let prior = |prior: &usize| geometry.prior(&design.priors[*prior]);
            let how = match rule {
                Rule::Expansion(own) => Move::Expansion(prior(own)?),
                Rule::Shifted(Alpha::Prior(own, times), beta) => {
                    Move::Prior(prior(own)?, *times, *beta)
                }
                Rule::Shifted(Alpha::Written(alpha), beta) => {
                    Move::Written(compiled(alpha, geometry.width())?, *beta)
                }
                _ => return Ok(None),
            };
            Ok(Some(Self { geometry, rows: rows_of(design), n: design.n, how }))
        };
        design.rules.iter().map(shifter).collect()
    }

    /// The points that these MLEs move to, one after another, and the shift that is left to make from
    /// there. A point is NaN where its move is undefined.
    pub fn moved(&self, fits: &[f64]) -> Result<(Vec<f64>, Shift<'_>)> {
        let (geometry, width) = (&*self.geometry, self.geometry.width());
        let (steps, times, beta) = match &self.how {
            Move::Expansion(prior) => return Ok((fits.to_vec(), Shift::expansion(prior, self.n))),
            Move::Prior(prior, times, beta) => {
                let mut steps = vec![0.0; fits.len() / width * geometry.dim()];
                geometry.compute(Quantity::ParallelShift(prior), fits, &self.rows, &mut steps)?;
                (steps, *times, beta)
            }
            Move::Written(alpha, beta) => {
                let velocities =
                    small::transposed(&alpha.columns(Columns::by_item(fits, width), &[]), width);
                let step = |(u, velocity)| {
                    geometry
                        .components(u, velocity)
                        .unwrap_or_else(|_| vec![f64::NAN; geometry.dim()])
                };
                (
                    fits.chunks(width).zip(velocities.chunks(width)).flat_map(step).collect(),
                    1.0,
                    beta,
                )
            }
        };
        let (mut steps, mut points) = (steps, vec![f64::NAN; fits.len()]);
        steps.iter_mut().for_each(|step| *step *= times / self.n);
        for ((u, step), out) in
            fits.chunks(width).zip(steps.chunks(geometry.dim())).zip(points.chunks_mut(width))
        {
            if step.iter().all(|step| step.is_finite()) {
                out.copy_from_slice(&geometry.moved(u, step)?);
            }
        }
        Ok((points, Shift { parallel: None, orthogonal: beta / self.n }))
    }

    /// The density at each row for one MLE, if there is one.
    pub fn densities(&self, fit: &[f64]) -> Result<Option<Vec<Arc<dyn Density>>>> {
        match self.moved(fit)? {
            (point, _) if point[0].is_nan() => Ok(None),
            (point, shift) => {
                if_regular(self.geometry.members(&point, shift, &self.rows, &self.rows))
            }
        }
    }
}

/// For each rule, the limit of n^2 times its risk less the MLE's. NaN where that is not known.
pub fn limits(model: &Arc<dyn Model>, design: &Design) -> Result<Vec<f64>> {
    let Truth::Fixed(u) = &design.truth else {
        fail!(Invalid, "the limit is known at a point, and not for a Bayes risk")
    };
    let (geometry, rows) = (geometry::of(model.clone())?, rows_of(design));
    let at = |quantity: Quantity| geometry.at(quantity, u, &rows);
    // Elsewhere, the posterior mean of u has a shift that depends on the chart.
    let is_location =
        downcast::<FisherSphere>(model).is_some() || downcast::<NormalMean>(model).is_some();
    let parallel = |prior: &usize, times: f64| -> Result<f64> {
        let prior = geometry.prior(&design.priors[*prior])?;
        let risk = at(Quantity::ParallelRisk(&prior))?[0];
        if times == 1.0 {
            return Ok(risk);
        }
        // The risk is |alpha|^2 / 2 plus a term that is linear in alpha.
        let (alpha, metric) = (at(Quantity::ParallelShift(&prior))?, at(Quantity::Metric)?);
        let squared: f64 = metric
            .chunks(alpha.len())
            .zip(&alpha)
            .map(|(row, own)| own * small::dot(row, &alpha))
            .sum();
        Ok(times * risk + 0.5 * times * (times - 1.0) * squared)
    };
    let limit = |rule: &Rule| {
        Ok(match rule {
            Rule::Mle => 0.0,
            Rule::Plugin(prior) if is_location => parallel(prior, 1.0)?,
            Rule::Extended(prior) | Rule::Expansion(prior) => {
                parallel(prior, 1.0)? - at(Quantity::Gains)?[0]
            }
            Rule::Bayes(prior) => parallel(prior, 1.0)? - at(Quantity::Gains)?[1],
            Rule::Shifted(alpha, beta) => {
                let along = match alpha {
                    Alpha::Prior(prior, times) => parallel(prior, *times)?,
                    Alpha::Written(alpha) => geometry::parallel_risk(&*geometry, alpha, &rows)?(u)?,
                };
                along
                    + geometry::orthogonal_risk(&*geometry, u, Orthogonal::Multiple(*beta), &rows)?
            }
            _ => f64::NAN,
        })
    };
    design.rules.iter().map(|rule| Ok(if_regular(limit(rule))?.unwrap_or(f64::NAN))).collect()
}
