//! The distribution of each entry of the flat parameter vector, and its quantiles.

use std::sync::{Arc, OnceLock};

use super::ParameterPosterior;
use crate::integration::{self, Accuracy, Integral, LogDensity, Scale, Scheme, Tabulated};
use crate::interface::Probability;
use crate::numerics::threads;
use crate::space::{Charted, Domain, Placed};
use crate::{Result, cached, fail};

/// Marginal distributions are kept with their tails accurate down to this mass.
const KEPT_TAIL: f64 = 4e-3;

/// The distribution of one entry, as that of an axis of some chart.
pub(super) struct Marginal {
    charted: Arc<Charted>,
    axis: usize,
    /// The middle of the turn that an angle covers.
    centre: f64,
    pub law: Law,
}

pub(super) enum Law {
    Tabulated(Tabulated),
    /// Increasing values, each with the mass of the nodes up to it.
    Sampled(Vec<(f64, f64)>),
}

impl Law {
    fn quantile(&self, level: Probability) -> Result<f64> {
        let nodes = match self {
            Self::Tabulated(table) => return Ok(table.quantile(level.below, level.above)),
            Self::Sampled(nodes) => nodes,
        };
        let after = nodes.partition_point(|node| node.1 < level.below);
        let (Some(a), Some(b)) = (nodes[..after].last(), nodes.get(after)) else {
            fail!(
                Convergence,
                "a tail of {:.0e} lies beyond the points of this method; use a lower level",
                level.below.min(level.above)
            );
        };
        Ok(a.0 + (b.0 - a.0) * (level.below - a.1) / (b.1 - a.1))
    }
}

impl ParameterPosterior {
    pub(super) fn kept_marginals(&self, density: &dyn LogDensity) -> Result<&[Marginal]> {
        Ok(cached(&self.marginals, || self.marginals(density, KEPT_TAIL))?)
    }

    fn marginals(&self, density: &dyn LogDensity, least_tail: f64) -> Result<Vec<Marginal>> {
        let mut centres = vec![0.0; density.dim()];
        for ((placed, period), direction) in self.angles().iter().zip(self.directions(density)?) {
            centres[placed.axis] = if direction.is_nan() {
                placed.domain.bounds().0 + 0.5 * period
            } else {
                placed.domain.wrap(direction)
            };
        }
        let entries: Vec<(usize, Placed, usize)> = self
            .space()
            .placed()
            .enumerate()
            .flat_map(|(index, placed)| (0..placed.domain.width()).map(move |k| (index, placed, k)))
            .collect();
        let Integral { survey, scheme, tolerance, .. } = &self.integral;
        let one = |entry: usize| {
            let (index, Placed { domain, axis, .. }, first) = entries[entry];
            // Only the entry that is broken off a simplex first has an axis to itself.
            let (mut charted, centre) = (self.charted.clone(), centres[axis]);
            if first > 0 {
                let mut space = self.space().clone();
                space.domains[index] = Domain::Simplex { size: domain.width(), first };
                charted = Arc::new(Charted::new(space)?);
            }
            let tabulated = |density: &dyn LogDensity, survey| {
                integration::marginal(density, survey, *tolerance, axis, centre, least_tail)
                    .map(Law::Tabulated)
            };
            let law = match scheme {
                Scheme::Quadrature if first == 0 => tabulated(density, survey)?,
                Scheme::Quadrature => {
                    let (density, survey) = self.recharted(density, &charted)?;
                    tabulated(&density, &survey)?
                }
                _ => Law::Sampled(Vec::new()),
            };
            Ok(Marginal { charted, axis, centre, law })
        };
        let mut marginals = threads::map(entries.len(), one)?;
        if *scheme != Scheme::Quadrature {
            let laws = self.sampled(&marginals)?;
            marginals.iter_mut().zip(laws).for_each(|(marginal, law)| marginal.law = law);
        }
        Ok(marginals)
    }

    /// Each marginal's own coordinate at some points, one marginal after another.
    fn positions(&self, marginals: &[Marginal], points: &[f64]) -> Vec<f64> {
        let (count, entries) = (points.len() / self.charted.axes.len(), OnceLock::new());
        let mut positions = Vec::with_capacity(marginals.len() * count);
        for (entry, &Marginal { ref charted, axis, centre, .. }) in marginals.iter().enumerate() {
            if Arc::ptr_eq(charted, &self.charted) {
                let column = points[axis * count..][..count].iter();
                positions.extend(column.map(|&x| centre + charted.axes[axis].offset(centre, x)));
            } else {
                let shares =
                    &entries.get_or_init(|| self.charted.columns(points).0)[entry * count..];
                positions.extend(shares[..count].iter().map(|p| (p / (1.0 - p)).ln()));
            }
        }
        positions
    }

    /// The laws among the nodes. The first nodes place the bins, which narrow towards each tail.
    fn sampled(&self, marginals: &[Marginal]) -> Result<Vec<Law>> {
        const RUN: usize = 2048;
        const PARTS: usize = 16;
        let table = &self.integral.table;
        let few = table.count().min(8 * RUN);
        let mut first = self.positions(marginals, &table.points(0..few));
        let thinned = |column: &mut [f64]| -> Vec<f64> {
            column.sort_unstable_by(f64::total_cmp);
            let ranks = std::iter::successors(Some(0), |&rank| {
                Some(rank + 1 + rank.min(few - rank) / 50).filter(|&next| next < few)
            });
            ranks.map(|rank| column[rank]).collect()
        };
        let edges: Vec<Vec<f64>> = first.chunks_mut(few).map(thinned).collect();
        let parts = threads::map(PARTS, |part| {
            let mut bins: Vec<Vec<f64>> =
                edges.iter().map(|edges| vec![0.0; edges.len() + 1]).collect();
            for start in (part * RUN..table.count()).step_by(PARTS * RUN) {
                threads::checkpoint()?;
                let items = start..table.count().min(start + RUN);
                let (weights, positions) =
                    (table.weights(items.clone()), self.positions(marginals, &table.points(items)));
                for ((bins, edges), column) in
                    bins.iter_mut().zip(&edges).zip(positions.chunks(weights.len()))
                {
                    for (x, weight) in column.iter().zip(&weights) {
                        // A node on an edge gives half its weight to each side.
                        let bin = edges.partition_point(|edge| edge < x);
                        bins[bin] += 0.5 * weight;
                        bins[bin + usize::from(edges.get(bin) == Some(x))] += 0.5 * weight;
                    }
                }
            }
            Ok(bins)
        })?;
        let law = |(entry, edges): (usize, &Vec<f64>)| {
            let cumulated = edges.iter().enumerate().scan(0.0, |below, (bin, &edge)| {
                *below += parts.iter().map(|part| part[entry][bin]).sum::<f64>();
                Some((edge, *below))
            });
            Law::Sampled(cumulated.collect())
        };
        Ok(edges.iter().enumerate().map(law).collect())
    }

    /// The level to look up for each marginal, so that the tail beyond its quantile is that of `level`
    /// within the error allowed. More points are drawn if the posterior's own cannot show that.
    fn checked_levels(
        &self,
        density: &dyn LogDensity,
        marginals: &[Marginal],
        level: Probability,
    ) -> Result<Vec<Probability>> {
        let (tail, is_upper) = (level.below.min(level.above), level.above < level.below);
        let Integral { survey, scheme, tolerance, table, .. } = &self.integral;
        let allowed = (10.0 * tolerance * tail.sqrt()).min(0.2 * tail);
        let ends = marginals
            .iter()
            .map(|marginal| marginal.law.quantile(level))
            .collect::<Result<Vec<_>>>()?;
        let beyond = |points: &[f64], out: &mut [f64]| {
            let (positions, count) = (self.positions(marginals, points), out.len() / ends.len());
            for ((out, column), end) in
                out.chunks_mut(count).zip(positions.chunks(count)).zip(&ends)
            {
                out.iter_mut()
                    .zip(column)
                    .for_each(|(out, x)| *out = f64::from((x > end) == is_upper));
            }
            Ok(())
        };
        let origins = vec![0.0; ends.len()];
        let mut found = table.expectations(&origins, &beyond)?;
        for tightening in [2.5, 6.0, f64::INFINITY] {
            let error = found.iter().fold(0.0, |worst: f64, found| worst.max(found.error));
            if error <= allowed {
                break;
            }
            if error > 8.0 * allowed || tightening.is_infinite() {
                fail!(
                    Convergence,
                    "a tail of {tail:.0e} is known only to {error:.0e} from the points of this method; use a lower level"
                );
            }
            let accuracy = Accuracy { tolerance: table.error / tightening, margin: 0.0 };
            found = Integral::new(density, survey.clone(), *scheme, accuracy)?
                .table
                .expectations(&origins, &beyond)?;
        }
        let side = if is_upper { Probability::above } else { Probability::below };
        Ok(found.iter().map(|found| side(tail * tail / found.mean)).collect())
    }

    /// Each entry's quantile. Those of an angle run on from its mean, so that intervals are in order.
    pub fn quantile(&self, density: &dyn LogDensity, level: Probability) -> Result<Vec<f64>> {
        let (tail, scheme, deeper) =
            (level.below.min(level.above), self.integral.scheme, OnceLock::new());
        let marginals = match tail < KEPT_TAIL && scheme == Scheme::Quadrature {
            true => cached(&deeper, || self.marginals(density, tail))?,
            false => self.kept_marginals(density)?,
        };
        let levels = match scheme {
            Scheme::Qmc => self.checked_levels(density, marginals, level)?,
            _ => vec![level; marginals.len()],
        };
        let quantile = |(entry, (marginal, level)): (usize, (&Marginal, Probability))| {
            let Marginal { charted, axis, law, .. } = marginal;
            let mut x = vec![0.0; density.dim()];
            x[*axis] = law.quantile(level)?;
            let is_angle = matches!(charted.axes[*axis].scale, Scale::Periodic(_));
            Ok(if is_angle && tail < 0.5 { x[*axis] } else { charted.point(&x)[entry] })
        };
        marginals.iter().zip(levels).enumerate().map(quantile).collect()
    }
}
