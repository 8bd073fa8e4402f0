//! A family's expressions, compiled as they are needed.

use std::sync::{Arc, OnceLock};

use super::family::{Exprs, Family, Sizes};
use crate::Result;
use crate::expression::{Columns, Expr, LazyTape, Tape};
use crate::numerics::small::sum_over;

pub struct Compiled {
    pub family: Arc<dyn Family>,
    pub sizes: Sizes,
    description: OnceLock<String>,
    log_density: LazyTape,
    log_density_by_member: LazyTape,
    log_likelihood: LazyTape,
    log_likelihood_by_member: LazyTape,
    violation: LazyTape,
    excess: LazyTape,
    recentred: LazyTape,
    expectation: LazyTape,
    member: LazyTape,
    divergence: LazyTape,
}

/// The log density of one observation.
pub(super) fn log_density<'g>(
    family: &dyn Family,
    y: &[Expr<'g>],
    parameters: &[Expr<'g>],
) -> Expr<'g> {
    let (mut summary, log_base) = family.observe(y, parameters);
    summary.resize(family.sizes().summary(), log_base.graph().constant(0.0));
    let value = family.log_likelihood(parameters, &summary) + log_base;
    // Outside the support, or at infinity, the likelihood may be NaN.
    value.equals(value).select(value, f64::NEG_INFINITY)
}

/// The statistics of consecutive groups of items.
#[derive(Default)]
pub struct Pooled {
    pub n: Vec<f64>,
    /// One group after another.
    pub summaries: Vec<f64>,
    pub log_base: Vec<f64>,
}

impl Pooled {
    pub fn joined(parts: Vec<Self>) -> Self {
        let join =
            |field: fn(&Self) -> &[f64]| parts.iter().map(field).collect::<Vec<_>>().concat();
        Self {
            n: join(|part| &part.n),
            summaries: join(|part| &part.summaries),
            log_base: join(|part| &part.log_base),
        }
    }
}

impl Compiled {
    pub fn new(family: Arc<dyn Family>) -> Arc<Self> {
        let lazy = LazyTape::default;
        Arc::new(Self {
            sizes: family.sizes(),
            family,
            description: OnceLock::new(),
            log_density: lazy(),
            log_density_by_member: lazy(),
            log_likelihood: lazy(),
            log_likelihood_by_member: lazy(),
            violation: lazy(),
            excess: lazy(),
            recentred: lazy(),
            expectation: lazy(),
            member: lazy(),
            divergence: lazy(),
        })
    }

    pub fn is_same_family(&self, other: &Self) -> bool {
        let description = |compiled: &Self| {
            compiled.description.get_or_init(|| compiled.family.describe()).clone()
        };
        std::ptr::eq(self, other) || description(self) == description(other)
    }

    /// The log density, with observations as points and members as rows.
    pub fn log_density(&self) -> Result<&Tape> {
        self.log_density.get(self.sizes.width, self.sizes.parameters, |_, y, parameters| {
            Ok(vec![log_density(&*self.family, y, parameters)])
        })
    }

    /// The log density, with members as points and observations as rows.
    pub fn log_density_by_member(&self) -> Result<&Tape> {
        self.log_density_by_member.get(
            self.sizes.parameters,
            self.sizes.width,
            |_, parameters, y| Ok(vec![log_density(&*self.family, y, parameters)]),
        )
    }

    /// The log likelihood less its base measure, with a size and a summary as points and members as rows.
    pub fn log_likelihood(&self) -> Result<&Tape> {
        self.log_likelihood.get(
            1 + self.sizes.summary(),
            self.sizes.parameters,
            |_, data, parameters| {
                Ok(vec![data[0] * self.family.log_likelihood(parameters, &data[1..])])
            },
        )
    }

    /// The same, with members as points.
    pub fn log_likelihood_by_member(&self) -> Result<&Tape> {
        self.log_likelihood_by_member.get(
            self.sizes.parameters,
            1 + self.sizes.summary(),
            |_, parameters, data| {
                Ok(vec![data[0] * self.family.log_likelihood(parameters, &data[1..])])
            },
        )
    }

    /// [`Family::violation`], with members as points.
    pub fn violation(&self) -> Result<&Tape> {
        self.violation.get(self.sizes.parameters, 0, |_, parameters, _| {
            Ok(vec![self.family.violation(parameters)])
        })
    }

    pub fn is_valid(&self, parameters: &[f64]) -> Result<bool> {
        let tape = self.violation()?;
        Ok(parameters.iter().all(|value| value.is_finite()) && tape.at(parameters, &[])[0] == 0.0)
    }

    /// Eta, with summaries as points.
    pub fn expectation(&self) -> Result<&Tape> {
        self.expectation
            .get(self.sizes.summary(), 0, |_, summary, _| Ok(self.family.expectation(summary)))
    }

    /// KL(p || q), with p then q as points.
    pub fn divergence(&self) -> Result<&Tape> {
        let count = self.sizes.parameters;
        self.divergence.get(2 * count, 0, |_, both, _| {
            Ok(vec![self.family.divergence(&both[..count], &both[count..])])
        })
    }

    /// A member's summary with its spreads measured about `centre`. Unlike the summary itself, this
    /// can be averaged over members.
    pub fn moments_about<'g>(&self, parameters: &[Expr<'g>], centre: &[Expr<'g>]) -> Exprs<'g> {
        let mut summary = self.family.moments(parameters);
        let excess = self.family.excess(&summary[..self.sizes.locations], centre).0;
        summary[self.sizes.locations..]
            .iter_mut()
            .zip(excess)
            .for_each(|(spread, excess)| *spread = *spread + excess);
        summary
    }

    /// The summary, from an average of [`Self::moments_about`] and then its centre, as points.
    pub fn recentred(&self) -> Result<&Tape> {
        let Sizes { locations, .. } = self.sizes;
        self.recentred.get(self.sizes.summary() + locations, 0, |_, inputs, _| {
            let (average, centre) = inputs.split_at(self.sizes.summary());
            let spreads = average[locations..]
                .iter()
                .zip(self.family.excess(&average[..locations], centre).0);
            Ok(average[..locations]
                .iter()
                .copied()
                .chain(spreads.map(|(&spread, excess)| spread - excess))
                .collect())
        })
    }

    /// The members with some summaries, one parameter after another, and NaN where there is none.
    /// `nearby` is any valid member that shares their fixed parameters.
    pub fn members_with(&self, summaries: Columns, nearby: &[f64]) -> Result<Vec<f64>> {
        let tape =
            self.member.get(self.sizes.summary(), nearby.len(), |graph, summary, nearby| {
                let member = self.family.member(summary, nearby);
                let reached = self.family.expectation(&self.family.moments(&member));
                let wanted = self.family.expectation(summary);
                let scale = graph.sum(wanted.iter().chain(summary).map(|entry| entry.abs()));
                let misses = reached
                    .iter()
                    .zip(wanted)
                    .map(|(&a, b)| (a - b).abs().exceeds(1e-9 * scale + 1e-15));
                let is_member = (graph.sum(misses) + self.family.violation(&member)).equals(0.0)
                    * graph.all(member.iter().map(|entry| entry.abs().less(f64::INFINITY)));
                Ok(member.iter().map(|&entry| is_member.select(entry, f64::NAN)).collect())
            })?;
        Ok(tape.columns(summaries, nearby))
    }

    /// The member with a summary, or an error if there is none.
    pub fn member_with(&self, summary: &[f64], nearby: &[f64]) -> Result<Vec<f64>> {
        let member = self.members_with(Columns::one(summary), nearby)?;
        if member[0].is_nan() {
            crate::fail!(
                Undefined,
                "no member of the family has the expectation parameter {:?}: {}",
                self.expectation()?.at(summary, &[]),
                self.family.constraint()
            );
        }
        Ok(member)
    }

    /// [`Family::excess`], with locations and then a centre as points.
    pub fn excess(&self) -> Result<&Tape> {
        let locations = self.sizes.locations;
        self.excess.get(2 * locations, 0, |_, both, _| {
            let (spreads, log_base) = self.family.excess(&both[..locations], &both[locations..]);
            Ok([spreads, vec![log_base]].concat())
        })
    }

    /// Pools each run of `length` items. `columns` holds every item's first location, then every
    /// item's second, and so on, with or without spreads. Each item's `log_base` is per unit weight.
    pub fn pool(
        &self,
        columns: &[f64],
        log_base: &[f64],
        weights: &[f64],
        length: usize,
        out: &mut Pooled,
    ) -> Result<()> {
        let (Sizes { locations, spreads, .. }, count) = (self.sizes, weights.len());
        let (width, start) = (self.sizes.summary(), out.n.len());
        out.n.extend(weights.chunks(length).map(|weights| weights.iter().sum::<f64>()));
        out.summaries.resize(out.n.len() * width, 0.0);
        let (totals, summaries) = (&out.n[start..], &mut out.summaries[start * width..]);

        let mut inputs = Vec::with_capacity(2 * locations * count);
        inputs.extend_from_slice(&columns[..locations * count]);
        for (k, column) in columns.chunks(count).take(locations).enumerate() {
            for (group, (values, weights)) in
                column.chunks(length).zip(weights.chunks(length)).enumerate()
            {
                // Measured from one of the values, so that equal values give exactly their own mean.
                let origin = values[weights.iter().position(|&weight| weight > 0.0).unwrap_or(0)];
                let centre = origin
                    + weighted_sum(values, origin, weights) / totals[group].max(f64::MIN_POSITIVE);
                summaries[group * width + k] = centre;
                inputs.extend(std::iter::repeat_n(centre, values.len()));
            }
        }
        let mut excess = self.excess()?.columns(Columns::by_column(&inputs, count), &[]);
        excess
            .iter_mut()
            .zip(&columns[locations * count..])
            .for_each(|(excess, own)| *excess += own);
        for ((excess, own), &weight) in
            excess[spreads * count..].iter_mut().zip(log_base).zip(weights)
        {
            *excess = if weight > 0.0 { *excess + own } else { 0.0 };
        }
        for (k, column) in excess.chunks(count).enumerate() {
            let sums = column
                .chunks(length)
                .zip(weights.chunks(length))
                .map(|(values, weights)| weighted_sum(values, 0.0, weights));
            if k == spreads {
                out.log_base.extend(sums);
            } else {
                sums.enumerate().for_each(|(group, sum)| {
                    summaries[group * width + locations + k] =
                        sum / totals[group].max(f64::MIN_POSITIVE)
                });
            }
        }
        Ok(())
    }
}

/// The sum of weight times (value - origin).
fn weighted_sum(values: &[f64], origin: f64, weights: &[f64]) -> f64 {
    sum_over(values, weights, weights, |value, weight, _| weight * (value - origin))
}
