//! One line of a nested integral: its peaks, the rules that cover them, and the lines inside it.

mod marginal;
mod neighbours;
mod values;
mod walls;

use std::sync::Arc;

use smallvec::SmallVec;

use super::MAX_QUADRATURE_DIM as DIM;
use super::nest::Nest;
use super::peak::Peak;
use crate::Result;
use crate::integration::line::{Fit, Line, Node, Outcome, Trapezoid};
use crate::integration::log_density::Scale;
use crate::integration::panel::{self, Goal, Panel, Refined, WEIGHTS};
use crate::integration::rule::Rule;

type Peaks = SmallVec<Peak, 1>;
type Rules = SmallVec<Trapezoid<Inner>, 1>;
/// The line inside a node, unless the node is innermost or that line is empty.
pub(super) type Inner = Option<Arc<Integrated>>;

pub(super) struct Part {
    pub rule: Rule,
    pub nodes: Vec<Node<Inner>>,
}

pub(super) struct Integrated {
    pub parts: SmallVec<Part, 1>,
    /// The innermost nodes, in all.
    pub count: usize,
    pub log_mass: f64,
    /// Relative, and including that of the inner lines.
    pub error: f64,
    /// The rounding of the values at its peaks, where that was measured.
    noise: f64,
    /// The highest first.
    peaks: Peaks,
}

pub(super) struct Slice<'n, 'a> {
    nest: &'n mut Nest<'a>,
    level: usize,
    /// The log of the product of the outer weights.
    log_weight: f64,
    seeds: &'n [Peak],
    window: (f64, f64),
    /// The inner lines so far, by position.
    visited: Vec<(f64, Arc<Integrated>)>,
    /// The most that any of its rules has measured.
    noise: f64,
    /// The slope of the log density at each end of a logarithmic axis and its error, once it is needed.
    end_slopes: [Option<(f64, f64)>; 2],
    /// Peaks of inner lines that turned up where none was expected, with where they did.
    surprises: Vec<Peak>,
    /// Seeds that lie inside a rule, and are too narrow for its nodes to see.
    hidden: Vec<Fit>,
    /// The log of the mass that inner lines are known to miss.
    log_missed: f64,
}

/// Every few of a rule's nodes, and its last.
fn first_breaks(rule: &Trapezoid<Inner>) -> impl Iterator<Item = f64> {
    let stride = (2.5 / rule.fit.step).ceil() as usize;
    rule.nodes.iter().step_by(stride).chain(rule.nodes.last()).map(|node| node.x)
}

/// Halves the panels between some breaks on a line.
fn refine(
    line: &mut impl Line<Kept = Inner>,
    breaks: &[f64],
    goal: Goal,
) -> Result<Refined<Vec<Node<Inner>>>> {
    panel::refine(breaks, goal, |lower, upper| {
        let node = |(x, weight): (f64, &f64)| Node::at(x, 0.5 * (upper - lower) * weight);
        let mut nodes: Vec<_> =
            panel::nodes(lower, upper).into_iter().zip(&*WEIGHTS).map(node).collect();
        line.evaluate(&mut nodes)?;
        Ok(Panel::new(lower, upper, std::array::from_fn(|i| nodes[i].value), nodes))
    })
}

impl Integrated {
    /// Takes its mass from panels, which are `open` unless they go round a circle.
    fn set_panels(&mut self, refined: Refined<Vec<Node<Inner>>>, open: bool) {
        let count = refined.panels.len();
        (self.log_mass, self.error) = (refined.log_mass, refined.error);
        self.parts.extend(refined.panels.into_iter().enumerate().map(|(i, panel)| Part {
            rule: Rule::Panel { open: [open && i == 0, open && i + 1 == count] },
            nodes: panel.kept,
        }));
    }
}

impl<'n, 'a> Slice<'n, 'a> {
    pub fn outermost(nest: &'n mut Nest<'a>, seeds: &'n [Peak]) -> Self {
        Self::new(nest, 0, 0.0, seeds)
    }

    fn new(nest: &'n mut Nest<'a>, level: usize, log_weight: f64, seeds: &'n [Peak]) -> Self {
        let centre = seeds[0].fits[level].centre;
        let window = match nest.axis(level).scale {
            Scale::Periodic(period) => (centre - 0.5 * period, centre + 0.5 * period),
            // Past the limit of the axis, a power law is extended.
            Scale::Logarithmic => (-1e12, 1e12),
            Scale::Linear => (-nest.axis(level).limit(), nest.axis(level).limit()),
        };
        Self {
            end_slopes: nest.ends[level].map(|end| end.slope.map(|slope| (slope, 0.0))),
            nest,
            level,
            log_weight,
            seeds,
            window,
            visited: Vec::new(),
            noise: 0.0,
            surprises: Vec::new(),
            hidden: Vec::new(),
            log_missed: f64::NEG_INFINITY,
        }
    }

    fn inner_levels(&self) -> std::ops::Range<usize> {
        self.level + 1..self.nest.order.len()
    }

    /// A rule for each peak that an earlier rule does not already resolve.
    fn cover(&mut self) -> Result<Rules> {
        let (level, axis) = (self.level, self.nest.axis(self.level));
        let middle = if let Scale::Periodic(_) = axis.scale {
            0.5 * (self.window.0 + self.window.1)
        } else {
            0.0
        };
        let mut pending: SmallVec<Fit, 2> =
            self.seeds.iter().rev().map(|seed| seed.fits[level]).collect();
        let mut rules = Rules::new();
        let spacing_at = |rule: &Trapezoid<Inner>, x: f64| {
            let after = rule.nodes.partition_point(|node| node.x < x);
            rule.nodes.get(after).filter(|_| after > 0).map(|node| node.weight)
        };
        let resolves = |rule: &Trapezoid<Inner>, fit: &Fit| {
            spacing_at(rule, fit.centre).is_some_and(|spacing| spacing < 1.5 * fit.width)
        };
        for _ in 0..pending.len() + 16 {
            let Some(mut fit) = pending.pop() else { break };
            fit.centre = middle + axis.offset(middle, fit.centre);
            fit.width =
                fit.width.clamp(1e-300, axis.widest()).max(8.0 * f64::EPSILON * fit.centre.abs());
            if rules.iter().any(|rule| resolves(rule, &fit)) {
                continue;
            }
            let mut rule = Trapezoid::around(self, fit)?;
            self.noise = self.noise.max(rule.noise);
            pending.extend(rule.glimpsed.drain(..));
            if rule.nodes.is_empty() {
                continue;
            }
            // A stale guess leads back to a peak that is already covered.
            let peaks = if rules.is_empty() {
                SmallVec::new()
            } else {
                self.peaks_of(&rule.nodes, fit.step)
            };
            let repeats = |known: &Trapezoid<Inner>| {
                peaks.first().is_some_and(|peak| resolves(known, &peak.1.fits[level]))
                    && rule.log_mass < known.log_mass + 1e-3
            };
            if !rules.iter().any(repeats) {
                rules.push(rule);
            }
        }
        rules.sort_by(|a, b| a.nodes[0].x.total_cmp(&b.nodes[0].x));
        if self.seeds.len() > 1 {
            let is_hidden = |fit: &Fit| {
                let spacings = rules.iter().filter_map(|rule| spacing_at(rule, fit.centre));
                spacings.reduce(f64::min).is_some_and(|spacing| spacing > 2.0 * fit.width)
            };
            self.hidden =
                self.seeds.iter().map(|seed| seed.fits[level]).filter(is_hidden).collect();
        }
        Ok(rules)
    }

    /// Halves panels over all that the rules cover, with the rules' own nodes as first breaks.
    fn panels(
        &mut self,
        rules: &[Trapezoid<Inner>],
        goal: Goal,
    ) -> Result<Refined<Vec<Node<Inner>>>> {
        let mut breaks: Vec<f64> = rules.iter().flat_map(first_breaks).collect();
        // A break on a hidden peak shows it to both panels, which then halve their way to it.
        let span = breaks
            .iter()
            .fold((f64::MAX, f64::MIN), |(least, most), &x| (least.min(x), most.max(x)));
        let around = |fit: &Fit| [-8.0, 0.0, 8.0].map(|widths| fit.centre + widths * fit.width);
        breaks.extend(self.hidden.iter().flat_map(around).filter(|&x| span.0 < x && x < span.1));
        if self.goes_round(rules) {
            breaks.retain(|x| (self.window.0..self.window.1).contains(x));
            breaks.extend(
                (0..=4)
                    .map(|k| self.window.0 + (self.window.1 - self.window.0) * f64::from(k) / 4.0),
            );
        }
        breaks.sort_by(f64::total_cmp);
        breaks.dedup();
        refine(self, &breaks, goal)
    }

    fn goes_round(&self, rules: &[Trapezoid<Inner>]) -> bool {
        let reaches_round = |rule: &Trapezoid<Inner>| {
            rule.outcome == Outcome::Unbounded
                || rule.rule(true) == Rule::Trapezoid { open: false, smooth: true }
        };
        matches!(self.nest.axis(self.level).scale, Scale::Periodic(_))
            && rules.iter().any(reaches_round)
    }

    pub fn integrate(mut self) -> Result<Integrated> {
        let mut line = self.integrate_once()?;
        for attempt in 0.. {
            if !self.missed_a_branch()? {
                if self.log_missed.is_finite() {
                    line.error += (self.log_missed - line.log_mass).exp();
                }
                break;
            }
            line = self.integrate_once()?;
            if attempt == 6 {
                line.error = line.error.max(1.0);
                break;
            }
        }
        Ok(line)
    }

    fn integrate_once(&mut self) -> Result<Integrated> {
        let mut rules = self.cover()?;
        if let (true, Scale::Periodic(period)) =
            (self.goes_round(&rules), self.nest.axis(self.level).scale)
        {
            let narrowest = rules
                .iter()
                .map(|rule| rule.fit.width)
                .chain(self.seeds.iter().map(|seed| seed.fits[self.level].width))
                .fold(period, f64::min);
            if narrowest > period / 200.0 {
                let fit = Fit {
                    centre: 0.5 * (self.window.0 + self.window.1),
                    width: narrowest,
                    step: 0.5,
                };
                rules = [Trapezoid::round(self, fit, period)?].into();
                self.noise = self.noise.max(rules[0].noise);
            }
        }
        let log_term =
            rules.iter().fold(f64::NEG_INFINITY, |top, rule| top.max(rule.log_mass)) - 1.5;
        let allowed = self.allowance(log_term).error;
        let overlap = rules
            .windows(2)
            .any(|pair| pair[0].nodes.last().is_some_and(|last| last.x > pair[1].nodes[0].x));
        let unbounded =
            !self.goes_round(&rules) && rules.iter().any(|rule| rule.outcome == Outcome::Unbounded);
        let mut line = Integrated {
            parts: SmallVec::new(),
            count: 0,
            log_mass: f64::NEG_INFINITY,
            error: 0.0,
            noise: self.noise,
            peaks: Peaks::new(),
        };
        let mut peaks = SmallVec::<(f64, Peak), 1>::new();
        // A rule that is fitted to the edge of a plateau has tiny weights there, and so took itself
        // to be allowed far more error than its mass is.
        let is_rough = |rule: &Trapezoid<Inner>| {
            let error = rule.error * (rule.log_mass - log_term - 1.5).exp();
            rule.outcome != Outcome::Converged
                || (!self.is_smooth() && error > 5.0 * allowed.max(self.noise))
        };
        let is_unresolved =
            !unbounded && (overlap || !self.hidden.is_empty() || rules.iter().any(is_rough));
        let most_panels = if self.inner_levels().is_empty() { 400 } else { 150 } + 8 * rules.len();
        // Around a singularity the outermost line gives up most of its room for other integrands.
        let slack = if self.level == 0 && self.noise < allowed { 30.0 } else { 1.0 };
        let goal = Goal {
            tolerance: allowed.max(self.noise),
            least_share: 1.0,
            most_panels,
            slack,
            has_kinks: !self.is_smooth(),
        };
        if is_unresolved
            && self.hidden.is_empty()
            && self.inner_levels().is_empty()
            && !self.goes_round(&rules)
            && let Some(nodes) =
                self.within_walls(&rules, Goal { tolerance: allowed, ..goal }, &mut line)?
        {
            peaks = self.peaks_of(&nodes, 0.5);
        } else if is_unresolved {
            line.set_panels(self.panels(&rules, goal)?, !self.goes_round(&rules));
            rules.iter().for_each(|rule| peaks.extend(self.peaks_of(&rule.nodes, 0.5)));
        } else {
            line.log_mass = match &rules[..] {
                [only] => only.log_mass,
                _ => crate::numerics::elementary::log_sum_exp(
                    &rules.iter().map(|rule| rule.log_mass).collect::<Vec<_>>(),
                ),
            };
            for rule in rules {
                line.error += rule.error * (rule.log_mass - line.log_mass).exp();
                let step = rule.next_step(allowed);
                peaks.extend(self.peaks_of(&rule.nodes, step));
                line.parts.push(Part { rule: rule.rule(self.is_smooth()), nodes: rule.nodes });
            }
        }
        let [lowest, highest] = self.nest.ends[self.level].map(|end| end.position);
        let own = usize::from(self.inner_levels().is_empty());
        for node in line.parts.iter_mut().flat_map(|part| &mut part.nodes) {
            let (side, end) = (usize::from(node.x > highest), node.x.clamp(lowest, highest));
            let error = node.kept.as_ref().map_or(0.0, |inner| inner.error)
                + self.end_slopes[side].map_or(0.0, |(_, error)| error * (node.x - end).abs());
            if error > 0.0 {
                line.error += error * node.weight * (node.value - line.log_mass).exp();
            }
            node.x = end;
            line.count += node.kept.as_ref().map_or(own, |inner| inner.count);
        }
        peaks.sort_by(|a, b| b.0.total_cmp(&a.0));
        let lowest = peaks.first().map_or(0.0, |peak| peak.0) + self.nest.accuracy.log_cut() - 20.0;
        line.peaks = peaks
            .into_iter()
            .take_while(|peak| peak.0 >= lowest)
            .take(64)
            .map(|peak| peak.1)
            .collect();
        if line.peaks.is_empty() {
            line.log_mass = f64::NEG_INFINITY;
        }
        let top = &mut self.nest.log_tops[self.level];
        *top = top.max(self.log_weight + log_term);
        Ok(line)
    }
}
