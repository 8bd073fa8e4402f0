//! The rules that shift the MLE's plug-in, and every rule's risk to order 1 / n^2.

use std::sync::Arc;

use super::{Alpha, Beta, Design, Rule, Truth, downcast, unless_failed};
use crate::closed_form::{FisherSphere, NormalMean};
use crate::expression::{Columns, Function, Tape};
use crate::geometry::{self, Geometry, LogPrior, Orthogonal, Quantity, Shift};
use crate::interface::{Density, Model};
use crate::numerics::small;
use crate::{Result, fail, require};

enum Along {
    /// With the optimal orthogonal shift, in one straight line.
    Expansion(LogPrior),
    Prior(LogPrior, f64),
    Written(Tape),
}

pub struct Shifter {
    pub geometry: Arc<dyn Geometry>,
    pub rows: geometry::Design,
    n: f64,
    along: Along,
    /// The multiple of the optimal orthogonal shift, or the change of eta that takes its place.
    across: f64,
    change: Option<Tape>,
}

fn rows_of(design: &Design) -> geometry::Design {
    geometry::Design::new(design.given.clone(), design.rows)
}

fn compiled(alpha: &Function, width: usize) -> Result<Tape> {
    require!(
        alpha.inputs() == width && alpha.outputs() == width,
        "alpha must return {width} numbers, a shift for each entry of u"
    );
    Ok(Tape::new(alpha, width))
}

/// A written beta, for a design with this many entries of eta in all.
fn change_of_eta(beta: &Function, geometry: &dyn Geometry, rows: usize) -> Result<Tape> {
    let size = rows * geometry.statistic();
    require!(
        beta.outputs() == size,
        "beta must return {size} numbers, a change for each entry of eta{}, not {}",
        if rows > 1 { " at each row of given" } else { "" },
        beta.outputs()
    );
    Ok(Tape::new(beta, geometry.width()))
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
            let along = match rule {
                Rule::Expansion(own) => Along::Expansion(prior(own)?),
                Rule::Shifted(Alpha::Prior(own, times), _) => Along::Prior(prior(own)?, *times),
                Rule::Shifted(Alpha::Written(alpha), _) => {
                    Along::Written(compiled(alpha, geometry.width())?)
                }
                _ => return Ok(None),
            };
            let (across, change) = match rule {
                Rule::Shifted(_, Beta::Optimal(times)) => (*times, None),
                Rule::Shifted(_, Beta::Written(beta)) => {
                    (0.0, Some(change_of_eta(beta, &*geometry, design.rows)?))
                }
                _ => (1.0, None),
            };
            Ok(Some(Self { geometry, rows: rows_of(design), n: design.n, along, across, change }))
        };
        design.rules.iter().map(shifter).collect()
    }

    /// The points that these MLEs move to, one after another, and the shift that is left to make from
    /// there. A point is NaN where its move is undefined.
    pub fn moved(&self, fits: &[f64]) -> Result<(Vec<f64>, Shift<'_>)> {
        let (geometry, width) = (&*self.geometry, self.geometry.width());
        let (mut steps, times) = match &self.along {
            Along::Expansion(prior) => return Ok((fits.to_vec(), Shift::expansion(prior, self.n))),
            Along::Prior(prior, times) => {
                let mut steps = vec![0.0; fits.len() / width * geometry.dim()];
                geometry.compute(Quantity::ParallelShift(prior), fits, &self.rows, &mut steps)?;
                (steps, *times)
            }
            Along::Written(alpha) => {
                let velocities =
                    small::transposed(&alpha.columns(Columns::by_item(fits, width), &[]), width);
                let step = |(u, velocity)| {
                    geometry
                        .components(u, velocity)
                        .unwrap_or_else(|_| vec![f64::NAN; geometry.dim()])
                };
                (fits.chunks(width).zip(velocities.chunks(width)).flat_map(step).collect(), 1.0)
            }
        };
        let mut points = vec![f64::NAN; fits.len()];
        steps.iter_mut().for_each(|step| *step *= times / self.n);
        for ((u, step), out) in
            fits.chunks(width).zip(steps.chunks(geometry.dim())).zip(points.chunks_mut(width))
        {
            if step.iter().all(|step| step.is_finite()) {
                out.copy_from_slice(&geometry.moved(u, step)?);
            }
        }
        Ok((points, Shift { parallel: None, orthogonal: self.across / self.n }))
    }

    /// Whether [`Self::moved`] leaves out a change of eta, so that only [`Self::densities`] will do.
    pub fn changes_eta(&self) -> bool {
        self.change.is_some()
    }

    /// The density at each row for one MLE. There is none on the boundary, or outside the family.
    pub fn densities(&self, fit: &[f64]) -> Result<Option<Vec<Arc<dyn Density>>>> {
        let (geometry, (point, shift)) = (&*self.geometry, self.moved(fit)?);
        match &self.change {
            _ if point[0].is_nan() => Ok(None),
            None => unless_failed(geometry.members(&point, shift, &self.rows, &self.rows)),
            Some(beta) => {
                let change: Vec<f64> =
                    beta.at(fit, &[]).iter().map(|entry| entry / self.n).collect();
                let member =
                    |(row, change)| geometry.member_beside(&point, self.rows.row(row), change);
                let members =
                    || change.chunks(geometry.statistic()).enumerate().map(member).collect();
                unless_failed(
                    geometry.at(Quantity::LogJeffreys, &point, &self.rows).and_then(|_| members()),
                )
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
                let risk = |beta: Orthogonal| geometry::orthogonal_risk(&*geometry, u, beta, &rows);
                along
                    + match beta {
                        Beta::Optimal(times) => risk(Orthogonal::Multiple(*times))?,
                        Beta::Written(beta) => risk(Orthogonal::Change(
                            &change_of_eta(beta, &*geometry, design.rows)?.at(u, &[]),
                        ))?,
                    }
            }
            _ => f64::NAN,
        })
    };
    design.rules.iter().map(|rule| Ok(unless_failed(limit(rule))?.unwrap_or(f64::NAN))).collect()
}
