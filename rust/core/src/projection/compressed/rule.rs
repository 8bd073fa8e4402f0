//! A member as weighted nodes, which are refined until they serve whatever is integrated.

use std::sync::Arc;

use super::integrands::{FAINT, Integrands, Layout};
use super::panels::Panels;
use crate::expression::{Columns, Tape};
use crate::numerics::elementary::{exp_shifted, largest};
use crate::numerics::small::{self, long_dot};
use crate::{Result, fail, require};

pub const MAX_ROUNDS: usize = 80;

/// The factor exp(multipliers . (h - origin) - log_normalizer), which tilts a member.
#[derive(Clone)]
pub struct Factor {
    pub multipliers: Vec<f64>,
    pub origin: Vec<f64>,
    pub log_normalizer: f64,
}

impl Factor {
    /// Multiplies a density by it, given each entry of h at the same points.
    pub fn apply(&self, columns: &[f64], logs: &mut [f64]) {
        let entries = columns.chunks(logs.len().max(1)).zip(&self.multipliers).zip(&self.origin);
        for ((column, multiplier), origin) in entries {
            // The multiplier of an empty bin is infinite.
            let pairs = logs.iter_mut().zip(column).filter(|(_, h)| *h != origin);
            pairs.for_each(|(log, h)| *log += multiplier * (h - origin));
        }
        for log in logs {
            *log =
                if *log < f64::INFINITY { *log - self.log_normalizer } else { f64::NEG_INFINITY };
        }
    }
}

/// A member, perhaps tilted.
#[derive(Clone)]
pub struct Law {
    pub integrands: Arc<Integrands>,
    pub u: Vec<f64>,
    pub factor: Option<Factor>,
}

impl Law {
    /// The log density of the coordinate x. A value that is lost counts as no mass.
    pub fn logs(&self, x: &[f64]) -> Vec<f64> {
        let mut logs = self.integrands.logs(x, &self.u);
        if let Some(factor) = &self.factor {
            factor
                .apply(&self.integrands.statistic.columns(Columns::by_item(x, 1), &[]), &mut logs);
        }
        for log in &mut logs {
            *log = if *log < f64::INFINITY { *log } else { f64::NEG_INFINITY };
        }
        logs
    }
}

/// A tape's outputs at the nodes.
pub struct Sampled {
    /// One output after another.
    pub columns: Vec<f64>,
    /// The nodes where one overflows, with its value. The columns hold zero there.
    lost: Vec<(usize, f64)>,
}

/// The statistic at the nodes, which outlasts a change of the member.
pub struct Entries {
    pub sampled: Sampled,
    /// One node after another.
    pub rows: Vec<f64>,
    /// The least and the greatest of each entry.
    pub ranges: Vec<(f64, f64)>,
}

#[derive(Clone)]
pub struct Rule {
    pub law: Law,
    pub panels: Panels,
    /// The relative error that rounding leaves in the weights.
    pub noise: f64,
    has_breaks: bool,
    pub nodes: Vec<f64>,
    log_widths: Vec<f64>,
    pub log_weights: Vec<f64>,
    /// They sum to one.
    pub weights: Vec<f64>,
    entries: Option<Arc<Entries>>,
}

pub fn unresolved<T>() -> Result<T> {
    fail!(
        Convergence,
        "the density or its tilt was not resolved; it may have a pole, or be lost to rounding"
    )
}

impl Rule {
    /// Nodes that resolve the member at `u`.
    pub fn new(integrands: &Arc<Integrands>, u: &[f64]) -> Result<Self> {
        let (mut rule, mut mass) = Self::about_peaks(integrands, u, 0)?;
        // A missing share may be a narrow component, which lies between the points of the search
        // for peaks or between the nodes.
        for search in [Some(4), Some(8), None, None, None] {
            if mass >= 1.0 - 1e-9 - 100.0 * rule.noise {
                break;
            }
            if let Some(refinement) = search {
                (rule, mass) = Self::about_peaks(integrands, u, refinement)?;
            } else {
                rule.panels.split_all();
                rule.panels.refine();
                mass = rule.resolve()?;
            }
        }
        require!(
            (mass - 1.0).abs() <= 1e-6 + 100.0 * rule.noise,
            "the density has a total mass of {mass}, not 1; check logpdf's normalising constant, \
             the support, and discrete={}",
            if mass < 1.0 {
                ". If they are right, a component is too narrow to find; make its centre a parameter"
            } else {
                ""
            }
        );
        Ok(rule)
    }

    /// Nodes that resolve the peaks which a search of this refinement finds, and their mass.
    fn about_peaks(
        integrands: &Arc<Integrands>,
        u: &[f64],
        refinement: u32,
    ) -> Result<(Self, f64)> {
        let Layout { panels, noise, has_breaks } = integrands.layout(u, refinement)?;
        let mut rule = Self {
            law: Law { integrands: integrands.clone(), u: u.to_vec(), factor: None },
            panels,
            noise,
            has_breaks,
            nodes: vec![],
            log_widths: vec![],
            log_weights: vec![],
            weights: vec![],
            entries: None,
        };
        rule.resolve().map(|mass| (rule, mass))
    }

    /// Becomes the member at `u`, on the same nodes. Returns whether they serve it: that they find
    /// all of its mass shows that no part of it lies unseen.
    pub fn move_to(&mut self, u: &[f64]) -> bool {
        self.law.u.copy_from_slice(u);
        let error = self.weigh().abs();
        !self.has_breaks
            && error <= 1e-13 + 10.0 * self.noise
            && self.panels.can_cover(self.law.integrands.line(u).0)
    }

    /// Sets the weights, and returns the log of the mass that they were divided by.
    fn weigh(&mut self) -> f64 {
        self.log_weights = self.law.logs(&self.nodes);
        self.log_weights.iter_mut().zip(&self.log_widths).for_each(|(log, width)| *log += width);
        self.weights.clone_from(&self.log_weights);
        let log_mass = normalize(&mut self.weights);
        self.log_weights.iter_mut().for_each(|log| *log -= log_mass);
        log_mass
    }

    /// Refines the panels until they resolve the member, and returns its mass.
    pub fn resolve(&mut self) -> Result<f64> {
        self.entries = None;
        for _ in 0..MAX_ROUNDS {
            (self.nodes, self.log_widths) = self.panels.nodes()?;
            let log_mass = self.weigh();
            require!(log_mass.is_finite(), "logpdf is -inf or not a number at almost every y");
            self.panels.inspect(&self.weights, |_| self.noise);
            if self.panels.escapes {
                fail!(
                    Convergence,
                    "the density has mass beyond what doubles can hold, or has no finite mass"
                );
            }
            if !self.panels.refine() {
                return Ok(log_mass.exp());
            }
        }
        unresolved()
    }

    fn sample(&self, tape: &Tape) -> Sampled {
        let mut columns = tape.columns(Columns::by_item(&self.nodes, 1), &self.law.u);
        let (is_usable, mut lost) = (|value: &f64| value.abs() < 1e130, Vec::new());
        if !columns.iter().fold(true, |all, value| all & is_usable(value)) {
            for (at, value) in columns.iter_mut().enumerate().filter(|(_, x)| !is_usable(x)) {
                lost.push((at % self.nodes.len(), std::mem::take(value)));
            }
        }
        Sampled { columns, lost }
    }

    /// Drops the nodes at which a function overflows, if they have no weight to speak of.
    fn drop_lost(&mut self, sampled: &Sampled, name: &str) -> Result<()> {
        for &(node, value) in &sampled.lost {
            require!(
                self.log_weights[node] < FAINT,
                "{name} is {value} where the density is positive; it must be finite on the whole support"
            );
            (self.weights[node], self.log_weights[node]) = (0.0, f64::NEG_INFINITY);
        }
        Ok(())
    }

    pub fn statistic(&mut self) -> Result<Arc<Entries>> {
        let entries = self.entries.take().unwrap_or_else(|| {
            let (tape, count) = (&self.law.integrands.statistic, self.nodes.len());
            let sampled = self.sample(tape);
            let range = |column: &[f64]| {
                (column.iter().fold(f64::MAX, |a, &b| if b < a { b } else { a }), largest(column))
            };
            Arc::new(Entries {
                rows: small::transposed(&sampled.columns, tape.outputs()),
                ranges: sampled.columns.chunks(count).map(range).collect(),
                sampled,
            })
        });
        self.drop_lost(&entries.sampled, "the statistic")?;
        Ok(self.entries.insert(entries).clone())
    }

    /// The statistic, if it has been sampled at the present nodes.
    pub fn sampled_statistic(&self) -> Option<&Entries> {
        self.entries.as_deref()
    }

    pub fn means(&self, columns: &[f64]) -> Vec<f64> {
        columns.chunks(self.nodes.len()).map(|column| long_dot(column, &self.weights)).collect()
    }

    /// Some columns and their means, on nodes that resolve their variances. There is nothing if a
    /// variance is infinite.
    fn resolved(
        &mut self,
        columns: impl Fn(&mut Self) -> Result<Vec<f64>>,
    ) -> Result<Option<(Vec<f64>, Vec<f64>)>> {
        for _ in 0..MAX_ROUNDS {
            let columns = columns(self)?;
            let means = self.means(&columns);
            self.panels.inspect_squares(&self.weights, &columns, &means, self.noise);
            if self.panels.escapes {
                return Ok(None);
            }
            if !self.panels.refine() {
                return Ok(Some((columns, means)));
            }
            self.resolve()?;
        }
        unresolved()
    }

    /// The statistic and then the scores, as far as each is wanted, and their means.
    pub fn columns(&mut self, statistic: bool, scores: bool) -> Result<(Vec<f64>, Vec<f64>)> {
        let found = self.resolved(|rule| {
            let mut columns =
                if statistic { rule.statistic()?.sampled.columns.clone() } else { vec![] };
            if scores {
                let sampled = rule.sample(rule.law.integrands.scores()?);
                rule.drop_lost(&sampled, "the derivative of logpdf")?;
                columns.extend(sampled.columns);
            }
            Ok(columns)
        })?;
        let Some(found) = found else {
            fail!(
                Invalid,
                "the density's tail is too heavy to sum the variance of the statistic or of the score, \
                 which may be infinite; bound the domain away from such tails"
            );
        };
        Ok(found)
    }

    /// The mean of h.
    pub fn eta(&mut self) -> Result<Vec<f64>> {
        Ok(self.columns(true, false)?.1)
    }

    /// The mean of (y - centre)^power, for a power of one or two, unless the tails are too heavy.
    pub fn moment(&mut self, (centre, scale): (f64, f64), power: i32) -> Result<Option<f64>> {
        let offsets = |rule: &Self| {
            rule.law.integrands.observations(&rule.nodes).into_iter().map(|y| y - centre)
        };
        // The square of this is smooth, and as large as the power.
        let root = |offset: f64| offset.hypot(scale).powf(0.5 * f64::from(power));
        let found = self.resolved(|rule| Ok(offsets(rule).map(root).collect()))?;
        let terms = offsets(self).zip(&self.weights).map(|(offset, w)| w * offset.powi(power));
        Ok(found.map(|_| terms.sum()))
    }

    /// The coordinates of the nodes at which some weights add up to these levels.
    pub fn rough_quantiles<const N: usize>(&self, weights: &[f64], levels: [f64; N]) -> [f64; N] {
        levels.map(|mut level| {
            let reached = weights.iter().position(|weight| {
                level -= weight;
                level <= 0.0
            });
            self.nodes[reached.unwrap_or(0)]
        })
    }
}

/// Turns logarithms into weights that sum to one, and returns the log of their former sum.
pub fn normalize(logs: &mut [f64]) -> f64 {
    let top = largest(logs);
    exp_shifted(logs, top);
    let total = small::long_sum(logs);
    let scale = total.recip();
    logs.iter_mut().for_each(|weight| *weight *= scale);
    top + total.ln()
}
