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
use crate::expression::{Columns, Unary};
use crate::inference::RUNGS;
use crate::integration::{Expectation, Table};
use crate::interface::{Densities, Density, EachDensity, Failure, Probability, Support};
use crate::numerics::threads;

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
        let compiled = self.density.compiled();
        table.expectations(&vec![0.0; 1 + points.len()], &|nodes, out| {
            let count = nodes.len() / table.dim();
            let members = self.density.posterior.members(nodes, &self.density.given)?;
            let (members, mut other) = (Columns::by_column(&members, count), vec![0.0; count]);
            let (tails, densities) = out.split_at_mut(count);
            let (below, above) =
                if self.upper { (&mut other[..], tails) } else { (tails, &mut other[..]) };
            compiled.family.tails(members, y, below, above);
            for (&point, out) in points.iter().zip(densities.chunks_mut(count)) {
                compiled.log_density_by_member()?.columns_into(members, &[point], out);
            }
            Unary::Exp.apply(densities);
            Ok(())
        })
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
        let Some((log_tail, table)) = self.density.tail_table(y, self.upper)? else {
            return Ok(0.0);
        };
        own.drain(..own.len().saturating_sub(3));
        own.push((y, table));
        Ok(log_tail.exp())
    }

    /// Halley's steps from near the root, if the shared tables serve it. `scale` is a distance in
    /// which the density changes little.
    fn polished(&self, mut y: f64, scale: f64) -> Result<Option<f64>> {
        let (tolerance, side) =
            (self.density.posterior.integral().tolerance, if self.upper { -1.0 } else { 1.0 });
        let mut rung = 1;
        for _ in 0..2 * RUNGS {
            let Some(table) = self.table(rung)? else { break };
            let beside = y + side * 1e-4 * scale;
            let found = self.read(table, y, &[y, beside])?;
            let (tail, density) = (found[0].mean, found[1].mean);
            let (newton, slope) = (
                (self.wanted - tail) / density,
                (found[2].mean / density).ln() / (beside - y).abs(),
            );
            // The step, over the distance in which the tail or the density changes much.
            let reach = newton.abs() * (density / tail).max(slope.abs()).max(scale.recip());
            if reach >= 0.5 || !(reach + slope).is_finite() {
                break;
            }
            y += side * newton / (1.0 + 0.5 * slope * newton);
            if found[0].error > tolerance * tail {
                rung += 1;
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
        let root = |start: (f64, f64), tail: &mut dyn FnMut(f64) -> Result<f64>| {
            let tails = |y: f64| support.settles(y).map_or_else(Ok, |y| Ok(search.level(tail(y)?)));
            support.quantile(level, || Ok(start), tails)
        };
        let reach = -0.75 * Unary::NormalQuantile.at(wanted) * spread;
        let start = if upper {
            (mean + reach).min(0.2 * mean + 0.8 * bounds.1)
        } else {
            (mean - reach).max(0.2 * mean + 0.8 * bounds.0)
        };
        let mut start = (start, 0.2 * spread);
        if let (false, true, Some(rough)) = (support.is_discrete(), wanted > 1e-6, search.table(0)?)
        {
            let y = root(start, &mut |y| {
                let tail = search.read(rough, y, &[])?[0].mean;
                Ok(if (tail / wanted - 1.0).abs() < 1e-4 || tail.is_nan() { wanted } else { tail })
            })?;
            let scale = spread.min(y - bounds.0).min(bounds.1 - y);
            if let Some(y) = search.polished(y, scale)? {
                return Ok(y);
            }
            start.0 = y;
        }
        let mut own = Vec::new();
        root(start, &mut |y| search.tail(y, &mut own))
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
