//! The Bayesian predictive density: the model's members, mixed over the posterior.
//!
//! The posterior's own nodes serve most points. Far into a tail the mixture is carried by parameters
//! that those nodes miss. The table notices, and such points get nodes made for them, so that
//! accuracy is relative everywhere.

mod quantile;

use std::sync::{Arc, OnceLock};

pub(super) use quantile::Predictives;

use super::posterior::CurvedPosterior;
use crate::expression::Columns;
use crate::families::{Compiled, Numeric};
use crate::inference::share_pilots;
use crate::integration::{Beyond, Features, LEAST_FACTOR, Table, continued};
use crate::interface::{Density, Probability, Support};
use crate::numerics::{random, small, threads};
use crate::{Error, Result, cached, fail, require};

pub(super) struct Predictive {
    posterior: Arc<CurvedPosterior>,
    given: Vec<f64>,
    /// The member at the main mode.
    nearby: Vec<f64>,
    numeric: OnceLock<Result<Numeric>>,
}

impl Predictive {
    pub fn new(posterior: Arc<CurvedPosterior>, given: &[f64]) -> Result<Self> {
        let nearby = posterior.members(&posterior.integral().table.centre, given)?;
        let compiled = &posterior.model.compiled;
        require!(
            compiled.is_valid(&nearby)?,
            "at these covariates the embedding leaves the family: {}",
            compiled.family.constraint()
        );
        Ok(Self { posterior, given: given.to_vec(), nearby, numeric: OnceLock::new() })
    }

    fn compiled(&self) -> &Compiled {
        &self.posterior.model.compiled
    }

    /// Nodes made for the posterior times a factor, and the log of the factor's mean.
    fn tilted(
        &self,
        log_factor: &Features,
        y: &[f64],
        tolerance: f64,
    ) -> Result<Option<(f64, Table)>> {
        let target = self.posterior.target()?;
        match self.posterior.integral().tilted_within(&target, log_factor, tolerance) {
            Err(Error::Improper(_)) => fail!(
                Convergence,
                "the predictive density at {y:?} is infinite, or too far out to compute"
            ),
            outcome => outcome
                .map_err(|error| error.within(format_args!("the predictive density at {y:?}"))),
        }
    }

    /// The tolerance of nodes that are made for one point, with room for the points near it.
    fn own_tolerance(&self) -> f64 {
        self.posterior.integral().tightened(3.0)
    }

    /// Each member's log density at every point, one point after another.
    fn member_log_densities(&self, nodes: &[f64], points: &[f64], out: &mut [f64]) -> Result<()> {
        let (axes, width) = (&self.posterior.prepared.axes, self.compiled().sizes.width);
        let within = |nodes: &[f64], out: &mut [f64]| {
            let (members, count) =
                (self.posterior.members(nodes, &self.given)?, nodes.len() / axes.len());
            let tape = self.compiled().log_density_by_member()?;
            for (point, out) in points.chunks(width).zip(out.chunks_mut(count)) {
                tape.columns_into(Columns::by_column(&members, count), point, out);
            }
            Ok(())
        };
        continued(axes, &within, nodes, out)
    }

    /// The log density at each point by one table, with whether that is accurate.
    fn log_density_by(&self, table: &Table, points: &[f64]) -> Result<(Vec<f64>, Vec<bool>)> {
        let sizes = self.compiled().sizes;
        let describe = |nodes: &[f64], out: &mut [f64]| {
            self.posterior.members(nodes, &self.given).map(|members| out.copy_from_slice(&members))
        };
        let found = match table.unclamped() {
            // Members past the limits have no parameters that doubles can hold.
            Some(table) => table.log_means(points.len() / sizes.width, &|cases, nodes, out| {
                let points = &points[cases.start * sizes.width..cases.end * sizes.width];
                self.member_log_densities(nodes, points, out)
            })?,
            None => table.reweighted(
                self.compiled().log_density()?,
                Columns::by_item(points, sizes.width),
                sizes.parameters,
                &describe,
            )?,
        };
        Ok(found
            .iter()
            .map(|found| (found.mean, found.error <= self.posterior.integral().tolerance))
            .unzip())
    }

    /// Each member's mass on both sides of every point: below the first, above it, and so on.
    fn member_tails(&self, nodes: &[f64], points: &[f64], out: &mut [f64]) -> Result<()> {
        let axes = &self.posterior.prepared.axes;
        let within = |nodes: &[f64], out: &mut [f64]| {
            let (members, count) =
                (self.posterior.members(nodes, &self.given)?, nodes.len() / axes.len());
            for (&y, both) in points.iter().zip(out.chunks_mut(2 * count)) {
                let (below, above) = both.split_at_mut(count);
                self.compiled().family.tails(Columns::by_column(&members, count), y, below, above);
            }
            Ok(())
        };
        let Some(beyond) = Beyond::of(axes, nodes) else { return within(nodes, out) };
        let (count, moved) = (nodes.len() / axes.len(), beyond.moved.len());
        let inside = beyond.evaluate(axes.len(), &within, out)?;
        // Past a limit the tail that falls is a power law, and the other gains what it loses.
        for (both, inside) in out.chunks_mut(2 * count).zip(inside.chunks(2 * moved)) {
            for (k, &(i, strides)) in beyond.moved.iter().enumerate() {
                let ratios = [both[i] / inside[k], both[count + i] / inside[moved + k]];
                let side = usize::from(ratios[1] < 1.0);
                let kept = ratios[side].min(1.0).powf(strides);
                both[(1 - side) * count + i] += both[side * count + i] * (1.0 - kept);
                both[side * count + i] *= kept;
            }
        }
        Ok(())
    }

    /// Both tails at each point by one table, with whether they are accurate.
    fn tails_by(&self, table: &Table, points: &[f64]) -> Result<(Vec<f64>, Vec<bool>)> {
        let unclamped = table.unclamped();
        let table = unclamped.as_ref().unwrap_or(table);
        let parts = threads::map(points.len().div_ceil(64), |part| {
            let points = &points[64 * part..points.len().min(64 * part + 64)];
            table.expectations(&vec![0.0; 2 * points.len()], &|nodes, out| {
                self.member_tails(nodes, points, out)
            })
        })?;
        let (mut tails, mut accurate) = (Vec::new(), Vec::new());
        for pair in parts.concat().chunks(2) {
            let smaller = &pair[usize::from(pair[1].mean < pair[0].mean)];
            let level =
                if pair[1].mean < pair[0].mean { Probability::above } else { Probability::below }(
                    smaller.mean,
                );
            tails.extend([level.below, level.above]);
            accurate.push(
                smaller.error <= self.posterior.integral().tolerance * smaller.mean
                    && smaller.mean > 1e-280,
            );
        }
        Ok((tails, accurate))
    }

    /// Nodes made for the smaller tail at one point, and that tail.
    fn tail_table(&self, y: f64, upper: bool, tolerance: f64) -> Result<Option<(f64, Table)>> {
        let log_tail = |nodes: &[f64], out: &mut [f64]| {
            let mut both = vec![0.0; 2 * out.len()];
            self.member_tails(nodes, &[y], &mut both)?;
            out.iter_mut()
                .zip(&both[usize::from(upper) * both.len() / 2..])
                .for_each(|(out, tail)| *out = tail.ln().max(LEAST_FACTOR));
            Ok(())
        };
        self.tilted(&log_tail, &[y], tolerance)
    }

    /// A tabulation of the density, if the family has no formula for its distribution function.
    fn numeric(&self) -> Result<Option<&Numeric>> {
        require!(
            self.compiled().sizes.width == 1,
            "only the density of a scalar has a distribution function"
        );
        if self.compiled().family.tails(Columns::one(&self.nearby), 0.0, &mut [], &mut []) {
            return Ok(None);
        }
        let tabulate = || {
            let copy = Self::new(self.posterior.clone(), &self.given)?;
            Numeric::new(
                self.support()[0],
                self.posterior.integral().tolerance,
                Arc::new(move |points: &[f64], out: &mut [f64]| copy.log_density(points, out)),
            )
        };
        cached(&self.numeric, tabulate).map(Some)
    }

    /// The mean, and the covariance if it is wanted.
    fn moments(&self, with_covariance: bool) -> Result<(Vec<f64>, Vec<f64>)> {
        let (family, sizes) = (&self.compiled().family, self.compiled().sizes);
        let (width, pairs) = (sizes.width, if with_covariance { sizes.width.pow(2) } else { 0 });
        let (mut centre, mut unused) = (vec![0.0; width], vec![0.0; width * width]);
        family.mean_and_covariance(&self.nearby, &mut centre, &mut unused)?;
        let angles: Vec<usize> = self
            .support()
            .iter()
            .enumerate()
            .filter(|(_, column)| **column == Support::Circle)
            .map(|(k, _)| k)
            .collect();
        let features = |nodes: &[f64], out: &mut [f64]| {
            let members =
                small::transposed(&self.posterior.members(nodes, &self.given)?, sizes.parameters);
            let (count, mut row) =
                (members.len() / sizes.parameters, vec![0.0; width + width * width]);
            for (node, member) in members.chunks(sizes.parameters).enumerate() {
                let (offset, second) = row.split_at_mut(width);
                match family.mean_and_covariance(member, offset, second) {
                    Err(Error::Interrupted) => return Err(Error::Interrupted),
                    Err(_) => offset.fill(f64::NAN),
                    Ok(()) => {
                        offset.iter_mut().zip(&centre).for_each(|(mean, centre)| *mean -= centre)
                    }
                }
                angles.iter().for_each(|&k| offset[k] = offset[k].sin());
                second
                    .iter_mut()
                    .enumerate()
                    .for_each(|(k, entry)| *entry += offset[k / width] * offset[k % width]);
                (0..width + pairs).for_each(|k| out[k * count + node] = row[k]);
            }
            Ok(())
        };
        let name = |_| {
            format!(
                "the {} of the predictive distribution",
                if with_covariance { "variance" } else { "mean" }
            )
        };
        let mut mean = self.posterior.integral().means(
            &self.posterior.target()?,
            width + pairs,
            &features,
            &name,
        )?;
        let mut covariance = mean.split_off(width);
        covariance
            .iter_mut()
            .enumerate()
            .for_each(|(k, entry)| *entry -= mean[k / width] * mean[k % width]);
        mean.iter_mut().zip(&centre).for_each(|(offset, centre)| *offset += centre);
        // An angle's circular moments are its sufficient statistic, which the extended plug-in shares.
        if !angles.is_empty() {
            let extended = self.posterior.extended(&self.given, 1)?.swap_remove(0);
            let (own_mean, own_covariance) = (extended.mean()?, extended.covariance()?);
            for k in angles {
                mean[k] = own_mean[k];
                covariance
                    .get_mut(k * (width + 1))
                    .into_iter()
                    .for_each(|entry| *entry = own_covariance[k * (width + 1)]);
            }
        }
        Ok((mean, covariance))
    }
}

impl Density for Predictive {
    fn support(&self) -> Vec<Support> {
        self.compiled().family.support(&self.nearby)
    }

    fn tolerance(&self) -> Option<f64> {
        Some(self.posterior.integral().tolerance)
    }

    fn log_density(&self, points: &[f64], out: &mut [f64]) -> Result<()> {
        let (support, width) = (self.support(), self.compiled().sizes.width);
        let (values, accurate) = self.log_density_by(&self.posterior.integral().table, points)?;
        out.copy_from_slice(&values);
        let row = |case: usize| &points[case * width..][..width];
        let mut pending: Vec<usize> = (0..out.len()).filter(|&case| !accurate[case]).collect();
        pending.iter().for_each(|&case| out[case] = f64::NEG_INFINITY);
        pending
            .retain(|&case| row(case).iter().zip(&support).all(|(&y, column)| column.contains(y)));
        share_pilots(Columns::by_item(points, width), width, pending, out, |pilot, group| {
            let log_density =
                |nodes: &[f64], out: &mut [f64]| self.member_log_densities(nodes, row(pilot), out);
            let made = self.tilted(&log_density, row(pilot), self.own_tolerance())?;
            let (own, (mut values, mut accurate)) = match made {
                Some((own, table)) => (
                    own,
                    self.log_density_by(
                        &table,
                        &group.iter().flat_map(|&case| row(case)).copied().collect::<Vec<_>>(),
                    )?,
                ),
                None => (f64::NEG_INFINITY, (vec![0.0; group.len()], vec![false; group.len()])),
            };
            for (k, _) in group.iter().enumerate().filter(|(_, case)| row(**case) == row(pilot)) {
                (values[k], accurate[k]) = (own, true);
            }
            Ok((values, accurate))
        })
    }

    fn mean(&self) -> Result<Vec<f64>> {
        Ok(self.moments(false)?.0)
    }

    fn covariance(&self) -> Result<Vec<f64>> {
        Ok(self.moments(true)?.1)
    }

    fn sample(&self, seed: u64, out: &mut [f64]) -> Result<()> {
        const BLOCK: usize = 4096;
        let sizes = self.compiled().sizes;
        if let Some(numeric) = if sizes.width == 1 { self.numeric()? } else { None } {
            numeric.sample(&mut random::stream(seed, 0), out);
            return Ok(());
        }
        let draws = self.posterior.parameters.draw(
            &self.posterior.target()?,
            seed,
            out.len() / sizes.width,
        )?;
        let members =
            small::transposed(&self.posterior.members(&draws, &self.given)?, sizes.parameters);
        threads::for_each(
            out.chunks_mut(BLOCK * sizes.width)
                .zip(members.chunks(BLOCK * sizes.parameters))
                .zip(1 << 32..),
            |((out, members), block)| {
                let mut rng = random::stream(seed, block);
                out.chunks_mut(sizes.width).zip(members.chunks(sizes.parameters)).try_for_each(
                    |(out, member)| self.compiled().family.sample(member, &mut rng, out),
                )
            },
        )
    }

    fn tails(&self, points: &[f64]) -> Result<Vec<Probability>> {
        let (numeric, support) = (self.numeric()?, self.support()[0]);
        let open: Vec<f64> = points.iter().filter_map(|&y| support.settles(y).ok()).collect();
        let mut tails = Vec::new();
        if let Some(numeric) = numeric {
            tails.extend(
                open.iter().map(|&y| numeric.tails(y)).flat_map(|level| [level.below, level.above]),
            );
        } else {
            let (rough, accurate) = self.tails_by(&self.posterior.integral().table, &open)?;
            tails = rough.clone();
            share_pilots(
                Columns::by_item(&open, 1),
                1,
                (0..open.len()).filter(|&case| !accurate[case]).collect(),
                &mut tails,
                |pilot, group| {
                    let upper = rough[2 * pilot + 1] < rough[2 * pilot];
                    let (own, (mut values, mut accurate)) =
                        match self.tail_table(open[pilot], upper, self.own_tolerance())? {
                            Some((own, table)) if group.len() > 1 => (
                                own.exp(),
                                self.tails_by(
                                    &table,
                                    &group.iter().map(|&case| open[case]).collect::<Vec<_>>(),
                                )?,
                            ),
                            found => (
                                found.map_or(0.0, |(own, _)| own.exp()),
                                (vec![0.0; 2 * group.len()], vec![false; group.len()]),
                            ),
                        };
                    let level =
                        if upper { Probability::above(own) } else { Probability::below(own) };
                    // Beyond a tail of zero, every tail is zero.
                    let shares =
                        |y: f64| y == open[pilot] || (own == 0.0 && (y > open[pilot]) == upper);
                    for (k, _) in group.iter().enumerate().filter(|(_, case)| shares(open[**case]))
                    {
                        (values[2 * k], values[2 * k + 1], accurate[k]) =
                            (level.below, level.above, true);
                    }
                    Ok((values, accurate))
                },
            )?;
        }
        let mut found = tails.chunks(2).map(|pair| Probability::from((pair[0], pair[1])));
        Ok(points
            .iter()
            .map(|&y| {
                support
                    .settles(y)
                    .err()
                    .or_else(|| found.next())
                    .expect("each open point has its tails")
            })
            .collect())
    }

    fn quantile(&self, level: Probability) -> Result<f64> {
        match self.numeric()? {
            Some(_) => {
                self.support()[0].quantile(level, || self.bulk(), |y| Ok(self.tails(&[y])?[0]))
            }
            None => self.search(level),
        }
    }

    fn bulk(&self) -> Result<(f64, f64)> {
        if let Some(numeric) = self.numeric()? {
            return Ok(numeric.bulk());
        }
        let (mut mean, mut variance) = ([0.0], [0.0]);
        self.compiled().family.mean_and_covariance(&self.nearby, &mut mean, &mut variance)?;
        Ok((mean[0], 1.5 * variance[0].sqrt()))
    }
}
