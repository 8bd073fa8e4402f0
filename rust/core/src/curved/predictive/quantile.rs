//! Quantiles of a predictive density, and of those at many rows.
//!
//! A search takes each step on the roughest table that can tell on which side of the level it lies.
//! For counts that is nearly always the roughest of all. A continuous quantile then needs one pass
//! over an accurate table, which also gives the density and its slope.

use std::sync::Arc;

use super::Predictive;
use crate::Result;
use crate::curved::along::{Along, common_level};
use crate::curved::posterior::CurvedPosterior;
use crate::expression::Unary;
use crate::inference::RUNGS;
use crate::integration::{Expectation, Table};
use crate::interface::{Densities, Density, EachDensity, Failure, Probability, Support};
use crate::numerics::{roots, threads};

/// The tolerance of tables that only steer a search.
const ROUGH: f64 = 1e-2;

/// The search for the point that leaves a mass of `wanted` on one side.
struct Search<'a> {
    density: &'a Predictive,
    wanted: f64,
    upper: bool,
}

impl Search<'_> {
    fn table(&self, rung: usize) -> Result<Option<&Table>> {
        let posterior = &self.density.posterior;
        posterior.parameters.table(&posterior.target()?, rung)
    }

    fn level(&self, tail: f64) -> Probability {
        if self.upper { Probability::above(tail) } else { Probability::below(tail) }
    }

    /// The tail at y by one table, and then the density at each of some points.
    fn read(&self, table: &Table, y: f64, points: &[f64]) -> Result<Vec<Expectation>> {
        let unclamped = table.unclamped();
        let table = unclamped.as_ref().unwrap_or(table);
        table.expectations(&vec![0.0; 1 + points.len()], &|nodes, out| {
            let (tails, densities) = out.split_at_mut(nodes.len() / table.dim());
            let mut both = vec![0.0; 2 * tails.len()];
            self.density.member_tails(nodes, &[y], &mut both)?;
            tails.copy_from_slice(&both[usize::from(self.upper) * tails.len()..][..tails.len()]);
            if !points.is_empty() {
                self.density.member_log_densities(nodes, points, densities)?;
                Unary::Exp.apply(densities);
            }
            Ok(())
        })
    }

    /// The root to a few digits. Far out a tail falls as a power of the distance from a bound, or
    /// more slowly, so the search runs in the logarithm of that distance.
    fn roughly(
        &self,
        (start, step): (f64, f64),
        mut tail: impl FnMut(f64) -> Result<f64>,
    ) -> Result<f64> {
        let support = self.density.support()[0];
        let (lower, upper) = support.bounds();
        let (below, above) = (start - lower, upper - start);
        let (z, step, reach) = match (lower.is_finite(), upper.is_finite()) {
            (false, false) => (start, step, f64::INFINITY),
            (true, false) => (below.ln(), step / below, 700.0),
            (false, true) => (-above.ln(), step / above, 700.0),
            (true, true) => ((below / above).ln(), step / below + step / above, 700.0),
        };
        let position = |z: f64| match (lower.is_finite(), upper.is_finite()) {
            (false, false) => z,
            (true, false) => lower + z.exp(),
            (false, true) => upper - (-z).exp(),
            (true, true) => lower + (upper - lower) / (1.0 + (-z).exp()),
        };
        let excess = |z: f64| {
            let found = match support.settles(position(z)) {
                Ok(y) => tail(y)?,
                Err(certain) if self.upper => certain.above,
                Err(certain) => certain.below,
            };
            let excess = (found / self.wanted).ln() * if self.upper { -1.0 } else { 1.0 };
            Ok(if excess.abs() < 1e-4 || excess.is_nan() { 0.0 } else { excess })
        };
        let step = if reach.is_finite() { step.min(1.0) } else { step };
        roots::increasing(excess, z, step, (-reach, reach)).map(position)
    }

    /// The tail at y to a few digits, from the posterior's own table or from a rough one made for it.
    fn rough_tail(&self, y: f64) -> Result<f64> {
        let Expectation { mean, error, .. } =
            self.read(&self.density.posterior.integral().table, y, &[])?[0];
        if mean > 1e-280 && error <= (0.02 * (mean - self.wanted).abs().min(mean)).max(1e-5 * mean)
        {
            return Ok(mean);
        }
        let made =
            self.density.tail_table(y, self.upper, self.density.own_tolerance().max(ROUGH))?;
        Ok(made.map_or(0.0, |(log_tail, _)| log_tail.exp()))
    }

    /// The tail at y, with the accuracy that a search needs there. `own` holds the tables made for
    /// earlier steps that the shared ones did not serve, each with its y.
    fn tail(&self, y: f64, own: &mut Vec<(f64, Table)>) -> Result<f64> {
        let tolerance = self.density.posterior.integral().tolerance;
        let serves = |table: &Table, share: f64| -> Result<Option<f64>> {
            let Expectation { mean, error, .. } = self.read(table, y, &[])?[0];
            // A table understates its error if it misses most of a tail, or if the members' tails step
            // between its nodes. So the error must be a small share of the distance to the level.
            let rough = share * (mean - self.wanted).abs().min(mean);
            Ok((mean > 1e-280 && error <= rough.max(tolerance * mean)).then_some(mean))
        };
        // A table made for a tail holds every smaller tail, but may stop short of a larger one.
        let beyond = |made: &(f64, Table)| if self.upper { y - made.0 } else { made.0 - y };
        let inner = own
            .iter()
            .filter(|made| beyond(made) >= 0.0)
            .min_by(|a, b| beyond(a).total_cmp(&beyond(b)));
        if let Some((_, table)) = inner
            && let Some(tail) = serves(table, 1e-4)?
        {
            return Ok(tail);
        }
        for rung in 0..RUNGS {
            if let Some(table) = self.table(rung)?
                && let Some(tail) = serves(table, 0.02)?
            {
                return Ok(tail);
            }
        }
        let Some((log_tail, table)) =
            self.density.tail_table(y, self.upper, self.density.own_tolerance())?
        else {
            return Ok(0.0);
        };
        own.drain(..own.len().saturating_sub(3));
        own.push((y, table));
        Ok(log_tail.exp())
    }

    /// Halley's steps from near the root. They take the shared tables while those come close, and
    /// then one made for the root if `is_near` says that it is worth it.
    fn polished(&self, mut y: f64, spread: f64, is_near: bool) -> Result<Option<f64>> {
        let (tolerance, side) =
            (self.density.posterior.integral().tolerance, if self.upper { -1.0 } else { 1.0 });
        let (lower, upper) = self.density.support()[0].bounds();
        // A distance in which the density changes little.
        let scale = spread.min(y - lower).min(upper - y);
        let (mut rung, mut own) = (1, None);
        for _ in 0..2 * RUNGS {
            let table = match (self.table(rung)?, &mut own) {
                (Some(table), _) => table,
                (None, Some((_, table))) => &*table,
                (None, own) if is_near && scale > 0.0 => {
                    match self.density.tail_table(y, self.upper, self.density.own_tolerance())? {
                        Some(made) => &own.insert(made).1,
                        None => break,
                    }
                }
                _ => break,
            };
            let beside = y + side * 1e-4 * scale;
            let found = self.read(table, y, &[y, beside])?;
            let (tail, density, error) = (found[0].mean, found[1].mean, found[0].error);
            // The finer tables gain a few digits, and no more.
            if own.is_none() && !(..=1e5 * tolerance * tail).contains(&error) {
                rung = RUNGS;
                continue;
            }
            let (newton, slope) = (
                (self.wanted - tail) / density,
                (found[2].mean / density).ln() / (beside - y).abs(),
            );
            // The step, over the distance in which the tail or the density changes much.
            let reach = newton.abs() * (density / tail).max(slope.abs()).max(scale.recip());
            if reach >= 0.5 || !(reach + slope).is_finite() {
                break;
            }
            // A table has checked its own tail at the point that it was made for.
            let is_made_here = own.as_ref().is_some_and(|(log, _)| (tail.ln() - log).abs() < 1e-3);
            y += side * newton / (1.0 + 0.5 * slope * newton);
            if error > tolerance * tail && !is_made_here {
                (rung, own) = (rung + 1, None);
            } else if reach * reach * (reach + 1e-4) < 0.1 * tolerance {
                return Ok(Some(y));
            }
        }
        Ok(None)
    }
}

impl Predictive {
    /// For a family with a formula for its members' tails.
    pub(super) fn search(&self, level: Probability) -> Result<f64> {
        let (wanted, upper) = (level.below.min(level.above), level.above <= level.below);
        let (search, support) = (Search { density: self, wanted, upper }, self.support()[0]);
        let (bounds, (mean, spread)) = (support.bounds(), self.bulk()?);
        let reach = -0.75 * Unary::NormalQuantile.at(wanted) * spread;
        let mut y = if upper {
            (mean + reach).min(0.2 * mean + 0.8 * bounds.1)
        } else {
            (mean - reach).max(0.2 * mean + 0.8 * bounds.0)
        };
        if !support.is_discrete() && wanted > 0.0 {
            if let (true, Some(rough)) = (wanted > 1e-6, search.table(0)?) {
                y = search
                    .roughly((y, 0.2 * spread), |y| Ok(search.read(rough, y, &[])?[0].mean))?;
                if let Some(y) = search.polished(y, spread, false)? {
                    return Ok(y);
                }
            }
            y = search.roughly((y, 0.2 * spread), |y| search.rough_tail(y))?;
            if let Some(y) = search.polished(y, spread, true)? {
                return Ok(y);
            }
        }
        let mut own = Vec::new();
        let tails = |y: f64| {
            support.settles(y).map_or_else(Ok, |y| Ok(search.level(search.tail(y, &mut own)?)))
        };
        support.quantile(level, || Ok((y, 0.2 * spread)), tails)
    }
}

/// The predictive densities at some rows of covariates.
pub struct Predictives {
    posterior: Arc<CurvedPosterior>,
    given: Vec<f64>,
    each: Arc<dyn Densities>,
}

impl Predictives {
    pub fn new(posterior: Arc<CurvedPosterior>, given: &[f64], rows: usize) -> Result<Self> {
        let each = EachDensity::for_rows(given, rows, |row| {
            Ok(Arc::new(Predictive::new(posterior.clone(), row)?))
        })?;
        Ok(Self { posterior, given: given.to_vec(), each })
    }
}

impl Densities for Predictives {
    fn count(&self) -> usize {
        self.each.count()
    }

    fn get(&self, index: usize) -> Result<Arc<dyn Density>> {
        self.each.get(index)
    }

    fn quantile(&self, tails: &[f64], upper: bool, out: &mut [f64]) -> Result<Failure> {
        let support = self.get(0)?.support()[0];
        let Some(level) = common_level(tails, upper, self.count())
            .filter(|_| matches!(support, Support::Interval(..)))
        else {
            return self.each.quantile(tails, upper, out);
        };
        let members = threads::map(self.count(), |row| self.get(row)?.bulk())?;
        let direct =
            |rows: &[usize]| threads::map(rows.len(), |k| self.get(rows[k])?.quantile(level));
        Along {
            posterior: &*self.posterior,
            given: &self.given,
            members: &members,
            bounds: support.bounds(),
        }
        .quantiles(level, direct, out)
        .map(|()| None)
    }
}
