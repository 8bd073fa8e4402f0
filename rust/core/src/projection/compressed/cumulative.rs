//! A member's distribution function: whole panels are summed once, and a part of one on demand.

use super::panels::Panels;
use super::rule::{Law, Rule};
use crate::interface::{Probability, Support};
use crate::numerics::elementary::log_sum_exp;
use crate::numerics::roots;
use crate::{Result, fail};

/// The panels stop where less mass than this is left.
const LEAST_TAIL: f64 = 1e-25;

pub struct Cumulative {
    law: Law,
    support: Support,
    panels: Panels,
    log_mass: f64,
    /// At each end of a panel.
    tails: Vec<Probability>,
}

impl Cumulative {
    pub fn new(mut rule: Rule, support: Support) -> Result<Self> {
        rule.panels.keep_tails();
        let log_mass = rule.resolve()?.ln();
        let masses = rule.panels.masses(&rule.weights);
        let mut tails = vec![Probability { below: 0.0, above: 0.0 }; masses.len() + 1];
        for (k, mass) in masses.iter().enumerate() {
            tails[k + 1].below = tails[k].below + mass;
        }
        for (k, mass) in masses.iter().enumerate().rev() {
            tails[k].above = tails[k + 1].above + mass;
        }
        Ok(Self { law: rule.law, support, panels: rule.panels, log_mass, tails })
    }

    /// The mass on each side of a coordinate. The smaller is summed, from its own end of the panel.
    fn at(&self, x: f64) -> Probability {
        let ends = self.panels.ends();
        let next = ends.partition_point(|&end| end < x);
        if next == 0 || next == ends.len() {
            return if next == 0 { Probability::below(0.0) } else { Probability::above(0.0) };
        }
        let between = |left: f64, right: f64| {
            let (nodes, mut logs) = self.panels.part(left, right);
            logs.iter_mut().zip(self.law.logs(&nodes)).for_each(|(width, log)| *width += log);
            (log_sum_exp(&logs) - self.log_mass).exp()
        };
        let (below, above) = (self.tails[next - 1].below, self.tails[next].above);
        match below < above {
            true => Probability::below((below + between(ends[next - 1], x)).min(1.0)),
            false => Probability::above((above + between(x, ends[next])).min(1.0)),
        }
    }

    pub fn tails(&self, y: f64) -> Probability {
        let half = if self.support.is_discrete() { 0.5 } else { 0.0 };
        let inside = |y: f64| self.at(self.law.integrands.coordinate(y) + half);
        self.support.settles(y).map_or_else(|certain| certain, inside)
    }

    /// The least observation with this much mass at or below it.
    pub fn quantile(&self, level: Probability) -> Result<f64> {
        if level.below <= 0.0 || level.above <= 0.0 {
            let (lower, upper) = self.support.bounds();
            return Ok(if level.below <= 0.0 { lower } else { upper });
        }
        if level.below.min(level.above) < LEAST_TAIL {
            fail!(
                Convergence,
                "quantiles of this density reach tails of {LEAST_TAIL:e}, and no less"
            );
        }
        let ends = self.panels.ends();
        let next = self.tails.partition_point(|tail| tail.falls_short_of(level));
        let next = next.clamp(1, ends.len() - 1);
        let (left, right) = (ends[next - 1], ends[next]);
        if self.support.is_discrete() {
            let holds = |y: f64| Ok(!self.at(y + 0.5).falls_short_of(level));
            return roots::first_integer(holds, left + 0.5, 1.0, (left + 0.5, right - 0.5));
        }
        let excess = |x: f64| {
            Ok(match self.at(x) {
                found if level.below < 0.5 => found.below / level.below - 1.0,
                found => 1.0 - found.above / level.above,
            })
        };
        let x = roots::increasing(excess, left, right - left, (left, right))?;
        Ok(self.law.integrands.observations(&[x])[0])
    }

    /// The median, and the distance between the quartiles.
    pub fn bulk(&self) -> Result<(f64, f64)> {
        let quantile = |below: f64| self.quantile(Probability::below(below));
        let (lower, upper) = (quantile(0.25)?, quantile(0.75)?);
        Ok((quantile(0.5)?, if upper > lower { upper - lower } else { 1.0 }))
    }
}
