//! Tilting members to a target, on nodes that are refined until they resolve the tilt too.
//!
//! A search or a quadrature visits members that lie close together. Each takes over the nodes of the
//! one before if they serve it, and starts from the multipliers that the last tilt predicts.

use std::sync::Arc;

use super::integrands::Integrands;
use super::peaks::Peak;
use super::rule::{Factor, MAX_ROUNDS, Rule, normalize, unresolved};
use crate::numerics::elementary::log_sum_exp;
use crate::numerics::small::{long_dot, long_sum};
use crate::numerics::threads;
use crate::projection::solver::{Effort, FRAGILE};
use crate::projection::zeros::sorted;
use crate::projection::{Atoms, Solver, Target};
use crate::{Error, Result, fail};

/// Rounds of refinement after which a target that the nodes cannot reach is out of reach.
const MAX_MISSES: usize = 6;
/// Where the log density is this low, its rounding error spoils a tilt.
const DEEPEST: f64 = -1e13;

/// A member, and the closest distribution to it that meets the target.
#[derive(Clone)]
pub struct Tilted {
    pub rule: Rule,
    pub factor: Factor,
    pub divergence: f64,
    solver: Solver,
    /// The tilted weights of the nodes.
    weights: Vec<f64>,
}

fn cannot_be_tilted(entry: Option<usize>) -> Result<()> {
    fail!(
        Invalid,
        "the density cannot be tilted by this statistic: {} grows faster than logpdf falls, so a \
         vanishing mass far out would meet the target, as for the mean of a Cauchy. Use a statistic \
         that grows more slowly, such as LogRatios or Bins",
        entry.map_or("it".into(), |j| format!("entry {j}"))
    )
}

impl Tilted {
    pub fn new(integrands: &Arc<Integrands>, target: Target, u: &[f64]) -> Result<Self> {
        let zeros = vec![0.0; target.lower.len()];
        let mut tilted = Self {
            rule: Rule::new(integrands, u)?,
            factor: Factor { multipliers: zeros.clone(), origin: zeros, log_normalizer: 0.0 },
            divergence: 0.0,
            solver: Solver::new(Effort::Once),
            weights: vec![],
        };
        tilted.solve(target).map(|()| tilted)
    }

    /// The same for the member at `u`.
    pub fn moved(mut self, target: Target, u: &[f64]) -> Result<Self> {
        if self.weights.len() != self.rule.nodes.len() {
            self.solve(target)?;
        }
        let before = std::mem::take(&mut self.rule.log_weights);
        let is_served = self.rule.move_to(u);
        if !self.is_by_cells(target) {
            self.predict(before);
        }
        if !is_served {
            let [lower, centre, upper] = self.rule.rough_quantiles(&self.weights, [0.2, 0.5, 0.8]);
            self.rule = Rule::new(&self.rule.law.integrands, u)?;
            if upper > lower && self.rule.panels.admit(Peak { centre, scale: upper - lower }) {
                self.rule.resolve()?;
            }
        }
        self.solve(target).map(|()| self)
    }

    /// To first order, a change of the log weights moves the tilted mean of h by its covariance
    /// with h. The multipliers that undo this are exact, however far the move, if h is sufficient.
    fn predict(&mut self, mut terms: Vec<f64>) {
        let Some(entries) = self.rule.sampled_statistic() else { return };
        for ((term, after), weight) in
            terms.iter_mut().zip(&self.rule.log_weights).zip(&self.weights)
        {
            let change = after - *term;
            *term = if change.is_finite() { change * weight } else { 0.0 };
        }
        let mean = long_sum(&terms);
        terms.iter_mut().zip(&self.weights).for_each(|(term, weight)| *term -= mean * weight);
        let shifts: Vec<f64> =
            entries.sampled.columns.chunks(terms.len()).map(|h| long_dot(h, &terms)).collect();
        self.solver.anticipate(&shifts, &mut self.factor.multipliers);
    }

    /// The mean of h, unless the tilt was by cells.
    pub fn mean(&self) -> Vec<f64> {
        self.solver
            .mean()
            .iter()
            .zip(&self.factor.origin)
            .map(|(mean, origin)| mean + origin)
            .collect()
    }

    fn is_by_cells(&self, target: Target) -> bool {
        self.rule.law.integrands.edges.is_some() && target.is_exact()
    }

    fn solve(&mut self, target: Target) -> Result<()> {
        let (law, size) = (&self.rule.law, target.lower.len());
        let moves = law.integrands.free_moves(&law.u);
        // Under any multiplier but zero, an entry that moves freely both ways has infinite mass.
        let loose = match moves[..] {
            [(j, first), (k, second)] if j == k && first != second => Some(j),
            _ => None,
        };
        if let Some(j) = loose.filter(|&j| target.lower[j] == target.upper[j]) {
            return cannot_be_tilted(Some(j));
        }
        let mut bounds = [target.lower, target.upper].concat();
        for &(j, is_raised) in &moves {
            let (at, side) = if is_raised { (j, -1.0) } else { (size + j, 1.0) };
            bounds[at] = side * f64::INFINITY;
        }
        self.refine(if moves.is_empty() { target } else { Target::of(&bounds, size) })?;
        let is_idle = size == 1 && !moves.is_empty() && self.factor.multipliers[0] == 0.0;
        if let Some(j) = loose.or(is_idle.then_some(0))
            && !self.meets(target, j, loose.is_some())?
        {
            return cannot_be_tilted(Some(j));
        }
        if f64::EPSILON * self.pull() > FRAGILE * (1.0 + 1e-3 * self.divergence) {
            fail!(
                Convergence,
                "the last digit of the statistic decides the divergence: its data have no spread \
                 that it can show. Add data, or subtract a typical value from them"
            );
        }
        Ok(())
    }

    /// Whether the mean of an entry lies within its bounds. One that is unbounded `both_ways` has no
    /// mean unless its terms die away.
    fn meets(&mut self, target: Target, j: usize, both_ways: bool) -> Result<bool> {
        let (entries, count) = (self.rule.statistic()?, self.weights.len());
        let column = &entries.sampled.columns[j * count..][..count];
        let terms = column.iter().zip(&self.weights).map(|(h, weight)| (h * weight).abs());
        let terms: Vec<f64> = terms.filter(|&term| term > 0.0).collect();
        let (mean, room) = (long_dot(column, &self.weights), 1e-9 * long_sum(&terms));
        let is_unbounded = target.lower[j].is_infinite() && target.upper[j].is_infinite();
        let has_mean =
            !both_ways || terms.first().into_iter().chain(terms.last()).all(|&t| t < room);
        Ok(is_unbounded
            || (has_mean && (target.lower[j] - room..=target.upper[j] + room).contains(&mean)))
    }

    /// Tilts and refines by turns.
    fn refine(&mut self, target: Target) -> Result<()> {
        let by_cells = self.is_by_cells(target);
        let (mut is_covered, mut misses) = (self.rule.law.integrands.edges.is_some(), 0);
        for _ in 0..MAX_ROUNDS {
            let outcome = if by_cells {
                self.tilt_cells(target.lower)
            } else {
                let entries = self.rule.statistic()?;
                self.factor.origin = target.nearest(&self.rule.means(&entries.sampled.columns));
                let mut ranges = entries.ranges.iter().zip(&self.factor.origin);
                let is_spanned = ranges.all(|(range, mean)| (range.0..=range.1).contains(mean));
                if !is_covered && (misses > 0 || !is_spanned) {
                    self.cover()?;
                    is_covered = true;
                    continue;
                }
                self.tilt_nodes(target)
            };
            let panels = &mut self.rule.panels;
            match &outcome {
                Ok(()) if panels.escapes => return cannot_be_tilted(None),
                Ok(()) => {}
                // The nodes nearest to the target show where there are too few to reach it.
                Err(error @ (Error::Infeasible(_) | Error::Convergence(_)))
                    if !by_cells && misses < MAX_MISSES =>
                {
                    panels.inspect(&self.weights, |_| 1.0);
                    panels.split_heavy(&self.weights);
                    self.factor.multipliers.fill(0.0);
                    // A failure to converge takes far longer than a proof that the target is out of reach.
                    misses += if matches!(error, Error::Infeasible(_)) { 1 } else { 3 };
                }
                Err(_) => return outcome,
            }
            if !panels.refine() && (is_covered || outcome.is_ok()) {
                return outcome;
            }
            threads::checkpoint()?;
            self.rule.resolve()?;
        }
        unresolved()
    }

    /// The relative error of the tilted weights, whose logs are differences of large terms.
    fn noise(&self) -> f64 {
        let floored: Vec<f64> =
            self.rule.log_weights.iter().map(|&log| if log > -1e300 { log } else { 0.0 }).collect();
        self.rule.noise + f64::EPSILON * (long_dot(&floored, &self.weights).abs() + self.pull())
    }

    /// How much the divergence changes with a relative change of the target.
    fn pull(&self) -> f64 {
        let pulls = self.factor.multipliers.iter().zip(&self.factor.origin);
        pulls.filter(|(_, x)| **x != 0.0).map(|(m, x)| (m * x).abs()).sum()
    }

    /// Tilts the present nodes, and inspects the result.
    fn tilt_nodes(&mut self, target: Target) -> Result<()> {
        let entries = self.rule.statistic()?;
        let Factor { multipliers, origin, log_normalizer } = &mut self.factor;
        self.weights.resize(self.rule.nodes.len(), 0.0);
        let mut atoms =
            Atoms::new(&entries.rows, Some(&self.rule.log_weights), origin, &mut self.weights);
        let outcome = self.solver.solve(&mut atoms, target, multipliers);
        *log_normalizer = normalize(&mut self.weights);
        self.divergence = outcome?;
        let (noise, panels) = (self.noise(), &mut self.rule.panels);
        let (Factor { multipliers, origin, .. }, count) = (&self.factor, self.weights.len());
        // An entry whose bounds are slack must be resolved, but may have an infinite variance.
        let is_slack = |j: usize| multipliers[j] == 0.0 && target.lower[j] < target.upper[j];
        for (j, column) in entries.sampled.columns.chunks(count).enumerate() {
            let escapes = panels.escapes;
            panels.inspect_squares(&self.weights, column, &origin[j..], noise);
            panels.escapes &= escapes || !is_slack(j);
        }
        panels.inspect(&self.weights, |_| noise);
        Ok(())
    }

    /// The same for the frequencies of bins, each of which is multiplied by its own factor.
    fn tilt_cells(&mut self, frequencies: &[f64]) -> Result<()> {
        let Rule { law, nodes, log_weights, .. } = &self.rule;
        let mut ends = law.integrands.edges.iter().flatten();
        self.weights.clone_from(log_weights);
        let (mut first, mut divergence) = (0, 0.0);
        for (bin, &frequency) in frequencies.iter().enumerate() {
            let end = ends.next().map_or(nodes.len(), |&x| nodes.partition_point(|&node| node < x));
            let inside = &mut self.weights[std::mem::replace(&mut first, end)..end];
            let mut multiplier = f64::NEG_INFINITY;
            if frequency > 0.0 {
                multiplier = frequency.ln() - log_sum_exp(inside);
                if !multiplier.is_finite() {
                    fail!(Infeasible, "bin {bin} holds data, and the density has no mass there");
                }
                divergence += frequency * multiplier;
            }
            inside.iter_mut().for_each(|log| *log += multiplier);
            self.factor.multipliers[bin] = multiplier;
        }
        normalize(&mut self.weights);
        self.divergence = divergence.max(0.0);
        let noise = self.noise();
        self.rule.panels.inspect(&self.weights, |_| noise);
        Ok(())
    }

    /// Puts nodes around the places where h passes through the target, however far out they lie.
    fn cover(&mut self) -> Result<()> {
        let law = &self.rule.law;
        let passes = law.integrands.passes(&self.factor.origin);
        let is_lost = |places: &Vec<f64>| {
            let logs = law.logs(places);
            logs.iter().any(|log| log.is_finite()) && logs.iter().all(|&log| log < DEEPEST)
        };
        if passes.iter().any(is_lost) {
            fail!(
                Convergence,
                "the statistic lies more than {:e} nats into this member's tail, where rounding \
                 spoils the tilt",
                -DEEPEST
            );
        }
        let places = sorted(passes.concat());
        for &centre in &places {
            let gaps = places.iter().map(|other| (other - centre).abs());
            let gaps = gaps.filter(|&gap| gap > 1e-9 * centre.abs());
            let scale =
                gaps.fold(0.25 * centre.abs().max(1e-3 * self.rule.panels.scale()), f64::min);
            self.rule.panels.admit(Peak { centre, scale });
        }
        self.rule.resolve().map(drop)
    }

    /// The tilted density on nodes of its own.
    pub fn into_rule(mut self) -> Rule {
        self.rule.noise = self.noise();
        self.rule.law.factor = Some(self.factor);
        self.rule
    }
}
