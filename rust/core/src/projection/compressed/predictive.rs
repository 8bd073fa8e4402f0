//! The predictive density: the members, mixed over the posterior.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::cumulative::Cumulative;
use super::posterior::CompressedPosterior;
use crate::expression::Columns;
use crate::families::Numeric;
use crate::inference::share_pilots;
use crate::integration::Table;
use crate::interface::{Density, Model, Probability, Support};
use crate::numerics::elementary::ln_each;
use crate::numerics::{random, threads};
use crate::{Error, Result, cached, fail};

/// The most members whose distribution functions are kept.
const KEPT_MEMBERS: usize = 1 << 15;

impl CompressedPosterior {
    /// The posterior mean of a probability, to the tolerance relative to itself. A kink of the
    /// function gets nodes made for it.
    fn positive_mean(&self, function: impl Fn(&[f64]) -> Result<Vec<f64>> + Sync) -> Result<f64> {
        let integral = &self.parameters.integral;
        let values = |nodes: &[f64], out: &mut [f64]| self.at_nodes(&function, nodes, out);
        let found = integral.table.expectations(&[0.0], &values)?[0];
        if integral.accepts(&found) || found.error < 1e-4 * integral.tolerance {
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
            if !accurate[case] && self.model().support.contains(points[case]) {
                pending.push(case);
            }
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

pub struct Predictive {
    posterior: Arc<CompressedPosterior>,
    bulk: (f64, f64),
    /// By the bits of their parameters. Each tail is a posterior mean of theirs.
    members: Mutex<HashMap<Vec<u64>, Arc<Cumulative>>>,
    table: OnceLock<Result<Option<Numeric>>>,
}

impl Predictive {
    pub(super) fn new(posterior: Arc<CompressedPosterior>) -> Result<Self> {
        let parameters = &posterior.parameters;
        let centre = parameters.charted.point(&parameters.integral.table.centre);
        let bulk = posterior.model().density(&centre, &[])?.bulk()?;
        Ok(Self { posterior, bulk, members: Mutex::default(), table: OnceLock::new() })
    }

    fn cumulative(&self, u: &[f64]) -> Result<Cumulative> {
        Cumulative::new(self.posterior.model().rule(u)?, self.posterior.model().support)
    }

    fn member(&self, u: &[f64]) -> Result<Arc<Cumulative>> {
        let key: Vec<u64> = u.iter().map(|entry| entry.to_bits()).collect();
        let members = || self.members.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(member) = members().get(&key) {
            return Ok(member.clone());
        }
        let (member, mut members) = (Arc::new(self.cumulative(u)?), members());
        if members.len() < KEPT_MEMBERS {
            members.insert(key, member.clone());
        }
        Ok(member)
    }

    /// A distribution function needs absolute accuracy only. So if the posterior's own nodes serve
    /// the bulk, their mixture can be tabulated, which spares summing over each member. That takes
    /// a smooth density whose mass lies within the table's range, and on the integers a light tail.
    fn table(&self) -> Result<Option<&Numeric>> {
        let tabulate = || {
            let (posterior, support) = (self.posterior.clone(), self.support()[0]);
            let ((centre, spread), integral) = (self.bulk, &self.posterior.parameters.integral);
            let probes = [-3.0, -0.5, 0.0, 0.5, 3.0].map(|k| centre + k * spread);
            let probes = probes.map(|y| if support.is_discrete() { y.round() } else { y });
            let probes: Vec<f64> = probes.into_iter().filter(|&y| support.contains(y)).collect();
            let is_served = !posterior.mixture(&integral.table, &probes)?.1.contains(&false);
            let far = posterior.mixture(&integral.table, &[centre - 2e4, centre + 2e4])?.0;
            let is_wide = support.is_discrete() && far.iter().any(|&log| log > -60.0);
            if !is_served || is_wide || posterior.model().has_breaks() {
                return Ok(None);
            }
            let far_mass = |u: &[f64]| Ok(vec![posterior.model().integrands.far_mass(u)]);
            let masses = |nodes: &[f64], out: &mut [f64]| posterior.at_nodes(&far_mass, nodes, out);
            if integral.table.expectations(&[0.0], &masses)?[0].mean > integral.tolerance {
                return Ok(None);
            }
            let mixture = move |points: &[f64], out: &mut [f64]| {
                let table = &posterior.parameters.integral.table;
                posterior.mixture(table, points).map(|(values, _)| out.copy_from_slice(&values))
            };
            match Numeric::new(support, integral.tolerance, Arc::new(mixture)) {
                // Beside a finite end of the support, doubles may be too coarse for a table.
                Err(Error::Convergence(_)) => Ok(None),
                outcome => outcome.map(Some),
            }
        };
        cached(&self.table, tabulate).map(Option::as_ref)
    }
}

impl Density for Predictive {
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
        if let Some(table) = self.table()? {
            table.sample(&mut random::stream(seed, 0), out);
            return Ok(());
        }
        let parameters = &self.posterior.parameters;
        let width = parameters.charted.space.width();
        let mut draws = vec![0.0; out.len() * width];
        parameters.sample(&self.posterior.target, seed, &mut draws)?;
        let pairs = out.iter_mut().zip(draws.chunks(width));
        threads::for_each(pairs.zip(1 << 32..), |((out, u), stream)| {
            let level = Probability::below(random::uniform(&mut random::stream(seed, stream)));
            self.cumulative(u)?.quantile(level).map(|y| *out = y)
        })
    }

    fn tails(&self, points: &[f64]) -> Result<Vec<Probability>> {
        let (support, table) = (self.support()[0], self.table()?);
        let inside = |y: f64| {
            if let Some(table) = table {
                return Ok(table.tails(y));
            }
            let is_upper = y > self.bulk.0;
            let tail = |u: &[f64]| {
                let found = self.member(u)?.tails(y);
                Ok(vec![if is_upper { found.above } else { found.below }])
            };
            let mass = self.posterior.positive_mean(tail)?;
            Ok(if is_upper { Probability::above(mass) } else { Probability::below(mass) })
        };
        points.iter().map(|&y| support.settles(y).map_or_else(Ok, inside)).collect()
    }

    fn bulk(&self) -> Result<(f64, f64)> {
        Ok(self.bulk)
    }
}
