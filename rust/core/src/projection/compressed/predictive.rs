//! The predictive density: the members, mixed over the posterior.

use std::sync::Arc;

use super::density::PointwiseDensity;
use super::posterior::CompressedPosterior;
use crate::expression::Columns;
use crate::families::Numeric;
use crate::inference::share_pilots;
use crate::integration::{LogDensity, Table};
use crate::interface::{Density, Model, Probability, Support};
use crate::numerics::elementary::ln_each;
use crate::numerics::{random, roots, threads};
use crate::{Error, Result, fail};

/// A distribution function needs absolute accuracy only. So if the posterior's own nodes serve the
/// bulk, their mixture is tabulated, and the far tails cost no integrals of their own.
pub(super) fn predictive(posterior: Arc<CompressedPosterior>) -> Result<Arc<dyn Density>> {
    let (model, parameters) = (posterior.model(), &posterior.parameters);
    let (support, table) = (model.support, &parameters.integral.table);
    let bulk = model.integrands.bulk(&parameters.charted.point(&table.centre))?;
    let is_served = posterior.mixture(table, &bulk)?.1.iter().all(|&accurate| accurate);
    if !is_served || posterior.target.has_breaks() {
        return Ok(Arc::new(Averaged { posterior, bulk: (bulk[2], bulk[3] - bulk[1]) }));
    }
    let (kept, tolerance) = (posterior.clone(), parameters.integral.tolerance);
    let mixture = Arc::new(move |points: &[f64], out: &mut [f64]| {
        let table = &kept.parameters.integral.table;
        kept.mixture(table, points).map(|(values, _)| out.copy_from_slice(&values))
    });
    let exact =
        Arc::new(move |points: &[f64], out: &mut [f64]| posterior.log_predictive(points, out));
    Ok(PointwiseDensity::shared(support, exact, move || {
        Numeric::new(support, tolerance, mixture.clone())
    }))
}

impl CompressedPosterior {
    /// The posterior mean of a probability, to the tolerance relative to itself. A kink of the
    /// function gets nodes made for it.
    fn positive_mean(&self, function: impl Fn(&[f64]) -> Result<Vec<f64>> + Sync) -> Result<f64> {
        let integral = &self.parameters.integral;
        let values = |nodes: &[f64], out: &mut [f64]| self.at_nodes(&function, nodes, out);
        let found = integral.table.expectations(&[0.0], &values)?[0];
        if integral.accepts(&found) {
            return Ok(found.mean);
        }
        let logs = |nodes: &[f64], out: &mut [f64]| values(nodes, out).map(|()| ln_each(out));
        Ok(integral.tilted(&self.target, &logs, 3.0)?.map_or(0.0, |(log, _)| log.exp().min(1.0)))
    }

    /// The log of the members' mixture over a table, at each point, with whether that is accurate.
    fn mixture(&self, table: &Table, points: &[f64]) -> Result<(Vec<f64>, Vec<bool>)> {
        let (charted, tolerance) = (&self.parameters.charted, self.parameters.integral.tolerance);
        let describe = |nodes: &[f64], out: &mut [f64]| {
            out.copy_from_slice(&charted.columns(nodes).0);
            Ok(())
        };
        let cases = Columns::by_item(points, 1);
        let found = table.reweighted(
            &self.model().by_observation,
            cases,
            charted.space.width(),
            0,
            &describe,
        )?;
        Ok(found.iter().map(|found| (found.mean, found.error <= tolerance)).unzip())
    }

    /// Points that the posterior's own nodes do not serve get nodes made for them.
    fn log_predictive(&self, points: &[f64], out: &mut [f64]) -> Result<()> {
        let (values, accurate) = self.mixture(&self.parameters.integral.table, points)?;
        let mut pending = Vec::new();
        for (case, out) in out.iter_mut().enumerate() {
            *out = if accurate[case] { values[case] } else { f64::NEG_INFINITY };
            pending.extend(
                Some(case)
                    .filter(|_| !accurate[case] && self.model().support.contains(points[case])),
            );
        }
        share_pilots(Columns::by_item(points, 1), 1, pending, out, |pilot, group| {
            let (y, own): (f64, Vec<f64>) =
                (points[pilot], group.iter().map(|&case| points[case]).collect());
            let log_density = |nodes: &[f64], out: &mut [f64]| {
                self.target.bayes.by_member.columns_into(
                    Columns::by_column(nodes, out.len()),
                    &[y],
                    out,
                );
                Ok(())
            };
            let tilted = self.parameters.integral.tilted(&self.target, &log_density, 3.0);
            let (value, (mut values, mut accurate)) = match tilted {
                Ok(Some((value, table))) => (value, self.mixture(&table, &own)?),
                Ok(None) => (f64::NEG_INFINITY, (own.clone(), vec![false; own.len()])),
                Err(Error::Improper(_)) => {
                    fail!(Convergence, "the predictive density at {y} is too far out to compute")
                }
                Err(error) => {
                    return Err(error.within(format_args!("the predictive density at {y}")));
                }
            };
            (0..own.len())
                .filter(|&k| own[k] == y)
                .for_each(|k| (values[k], accurate[k]) = (value, true));
            Ok((values, accurate))
        })
    }
}

/// For a posterior with kinks, or members that are narrower than its nodes are close. Each result is
/// the posterior mean of the members' own.
struct Averaged {
    posterior: Arc<CompressedPosterior>,
    bulk: (f64, f64),
}

impl Density for Averaged {
    fn support(&self) -> Vec<Support> {
        vec![self.posterior.model().support]
    }

    fn log_density(&self, points: &[f64], out: &mut [f64]) -> Result<()> {
        self.posterior.log_predictive(points, out)
    }

    fn mean(&self) -> Result<Vec<f64>> {
        let mean = |u: &[f64]| self.posterior.model().density(u, &[])?.mean();
        self.posterior.means(mean, "the mean of the predictive distribution")
    }

    fn covariance(&self) -> Result<Vec<f64>> {
        let centre = self.mean()?[0];
        let square = |u: &[f64]| {
            let member = self.posterior.model().density(u, &[])?;
            Ok(vec![member.covariance()?[0] + (member.mean()?[0] - centre).powi(2)])
        };
        self.posterior.means(square, "the variance of the predictive distribution")
    }

    fn sample(&self, seed: u64, out: &mut [f64]) -> Result<()> {
        let (model, parameters) = (self.posterior.model(), &self.posterior.parameters);
        let mut draws = vec![0.0; out.len() * model.space.width()];
        parameters.sample(&self.posterior.target, seed, &mut draws)?;
        let pairs = out.iter_mut().zip(draws.chunks(model.space.width()));
        threads::for_each(pairs.zip(1 << 32..), |((out, u), stream)| {
            let level = random::uniform(&mut random::stream(seed, stream));
            let excess = |y: f64| Ok(model.tails(u, y)?.below - level);
            let ((start, scale), bounds) = (self.bulk, model.support.bounds());
            *out = match model.support.is_discrete() {
                true => roots::first_integer(|y| Ok(excess(y)? >= 0.0), start, scale, bounds)?,
                false => roots::increasing(excess, start, scale, bounds)?,
            };
            Ok(())
        })
    }

    fn tails(&self, points: &[f64]) -> Result<Vec<Probability>> {
        let one = |&y: &f64| {
            let is_upper = y > self.bulk.0;
            let tail = |u: &[f64]| {
                let found = self.posterior.model().tails(u, y)?;
                Ok(vec![if is_upper { found.above } else { found.below }])
            };
            let mass = self.posterior.positive_mean(tail)?;
            Ok(if is_upper { Probability::above(mass) } else { Probability::below(mass) })
        };
        points.iter().map(one).collect()
    }

    fn bulk(&self) -> Result<(f64, f64)> {
        Ok(self.bulk)
    }
}
