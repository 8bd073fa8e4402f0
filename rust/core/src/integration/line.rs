//! The trapezoid rule along one line, fitted to a peak.
//!
//! Nodes are equally spaced near the peak and spread out geometrically beyond four widths, so that
//! light and heavy tails both converge exponentially. The rule walks outwards until the density is
//! negligible, moves if the peak is not where it was expected, and halves its step until it is
//! accurate.

use std::f64::consts::PI;

use super::rule::Rule;
use crate::numerics::elementary::{exp_shifted, largest};
use crate::numerics::simd::*;
use crate::{Result, vectorized};

/// Where equal spacing gives way to geometric, in widths.
const KNEE: f64 = 4.0;
const MOST_NODES: usize = 4096;
/// Noise of one unit in the values can show as this much error, which no step removes.
const NOISE_SHOWN: f64 = 5.0;

/// What is expected of a peak.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Fit {
    pub centre: f64,
    pub width: f64,
    /// The spacing of nodes at the centre, in widths.
    pub step: f64,
}

/// A node. `value` is the log density, and `kept` whatever else its evaluation produced.
#[derive(Clone)]
pub(super) struct Node<T> {
    pub x: f64,
    pub weight: f64,
    pub value: f64,
    pub kept: T,
}

impl<T: Default> Node<T> {
    /// One that is still to be evaluated.
    pub fn at(x: f64, weight: f64) -> Self {
        Self { x, weight, value: 0.0, kept: T::default() }
    }
}

/// The relative error allowed, and the share of the largest term below which the walk may stop.
#[derive(Clone, Copy, Default)]
pub(super) struct Allowance {
    pub error: f64,
    pub log_cut: f64,
}

/// The density along a line.
pub(super) trait Line {
    type Kept: Default;

    /// Nodes worth evaluating at once.
    fn block(&self) -> usize;

    fn is_smooth(&self) -> bool;

    /// The range in which nodes may lie.
    fn window(&self) -> (f64, f64);

    /// Sets `value` and `kept` from `x` and `weight`.
    fn evaluate(&mut self, nodes: &mut [Node<Self::Kept>]) -> Result<()>;

    /// What a rule whose largest term has this logarithm must achieve.
    fn allowance(&self, log_term: f64) -> Allowance;

    /// The standard deviation of the rounding errors in the values around a peak.
    fn noise(&self, peak: &Node<Self::Kept>, width: f64) -> Result<f64>;
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Outcome {
    Converged,
    /// The nodes cover the peak, but do not resolve it.
    Unresolved,
    /// The density was not negligible at the edge of the window.
    Unbounded,
}

pub(super) struct Trapezoid<T> {
    pub fit: Fit,
    /// For a rule that goes round a circle, in equal steps.
    period: Option<f64>,
    /// The index of the first node.
    first: isize,
    pub nodes: Vec<Node<T>>,
    pub outcome: Outcome,
    pub log_mass: f64,
    /// Relative to the mass.
    pub error: f64,
    /// The rounding of the values, if the error was large enough for that to be measured.
    pub noise: f64,
    /// Peaks seen beyond the nodes that were kept.
    pub glimpsed: Vec<Fit>,
}

/// The centre and width of the parabola through three positions and values, of which the middle one
/// is the highest.
pub(super) fn vertex([left, middle, right]: [(f64, f64); 3]) -> (f64, f64) {
    let span = right.0 - left.0;
    let slopes =
        [(middle.1 - left.1) / (middle.0 - left.0), (right.1 - middle.1) / (right.0 - middle.0)];
    let curvature = 2.0 * (slopes[0] - slopes[1]) / span;
    if !(curvature.is_finite() && curvature > 0.0) {
        return (middle.0, span / if curvature == 0.0 { 1.0 } else { 16.0 });
    }
    let centre = (0.5 * (left.0 + middle.0) + slopes[0] / curvature).clamp(left.0, right.0);
    (centre, curvature.sqrt().recip().clamp(span / 200.0, 4.0 * span))
}

impl Fit {
    /// The peak among three nodes, of which the middle one is the highest.
    pub fn through<T>(nodes: [&Node<T>; 3], step: f64) -> Self {
        let (centre, width) = vertex(nodes.map(|node| (node.x, node.value)));
        Self { centre, width, step }
    }
}

impl<T: Default> Trapezoid<T> {
    fn empty(fit: Fit, period: Option<f64>) -> Self {
        let (nodes, glimpsed) = (Vec::new(), Vec::new());
        Self {
            fit,
            period,
            first: 0,
            nodes,
            outcome: Outcome::Converged,
            log_mass: f64::NEG_INFINITY,
            error: 0.0,
            noise: 0.0,
            glimpsed,
        }
    }

    /// Integrates the peak nearest to what `fit` expects.
    pub fn around(line: &mut impl Line<Kept = T>, mut fit: Fit) -> Result<Self> {
        for attempt in 0.. {
            let mut rule = Self::empty(fit, None);
            let Some((peak, allowance)) = rule.walk(line)? else { return Ok(rule) };
            if rule.outcome == Outcome::Unbounded
                || rule.assess(line.is_smooth()) <= allowance.error
            {
                return Ok(rule);
            }
            let around = [peak - 1, peak, peak + 1].map(|i| &rule.nodes[i]);
            let drops = [0, 2].map(|i| around[1].value - around[i].value);
            let off_centre = (rule.first + peak as isize).abs() as f64 * fit.step > KNEE;
            let (least, most) = (drops[0].min(drops[1]), drops[0].max(drops[1]));
            let beside_wall = (least < 1.0 && most > 30.0 && attempt > 1)
                || (least < 3.0 && most.is_infinite() && attempt > 0);
            if attempt == 24
                || beside_wall
                || !(off_centre && attempt < 6 || drops[0] + drops[1] > 4.0)
            {
                rule.resolve(line, allowance.error, 2)?;
                return Ok(rule);
            }
            fit = Fit::through(around, fit.step.min(0.6));
        }
        unreachable!("the last attempt returns")
    }

    /// Integrates round a whole circle, with peaks at least `fit.width` wide.
    pub fn round(line: &mut impl Line<Kept = T>, fit: Fit, period: f64) -> Result<Self> {
        let count = ((period / (fit.width * fit.step) / 8.0).ceil() as isize).max(2) * 8;
        let mut rule =
            Self::empty(Fit { step: period / count as f64 / fit.width, ..fit }, Some(period));
        rule.first = -count / 2;
        rule.nodes = rule.make(line, -count / 2, 1, count as usize)?;
        let allowance = line.allowance(rule.log_term(rule.peak()));
        rule.assess(line.is_smooth());
        rule.resolve(line, allowance.error, 3)?;
        Ok(rule)
    }

    pub fn rule(&self, smooth: bool) -> Rule {
        Rule::Trapezoid { open: self.period.is_none(), smooth }
    }

    /// The step that would just have met this tolerance, as a guess for a similar line.
    pub fn next_step(&self, tolerance: f64) -> f64 {
        if NOISE_SHOWN * self.noise > self.error {
            return self.fit.step.max(0.5);
        }
        let ratio = self.error.max(1e-18).ln() / tolerance.min(1e-3).ln();
        (self.fit.step * (0.88 * ratio).clamp(0.7, 1.15)).clamp(0.08, 1.0)
    }

    fn log_term(&self, index: usize) -> f64 {
        self.nodes[index].value + self.nodes[index].weight.ln()
    }

    fn peak(&self) -> usize {
        let top = self
            .nodes
            .iter()
            .fold(f64::NEG_INFINITY, |top, node| if node.value > top { node.value } else { top });
        self.nodes.iter().position(|node| node.value == top).unwrap_or(0)
    }

    /// [`Self::place`], with the nodes evaluated.
    fn make(
        &self,
        line: &mut impl Line<Kept = T>,
        first: isize,
        stride: isize,
        count: usize,
    ) -> Result<Vec<Node<T>>> {
        let mut nodes = self.place(line.window(), first, stride, count);
        line.evaluate(&mut nodes).map(|()| nodes)
    }

    /// The nodes `first`, `first + stride` and so on, as far as they are inside the window.
    fn place(
        &self,
        (lowest, highest): (f64, f64),
        first: isize,
        stride: isize,
        count: usize,
    ) -> Vec<Node<T>> {
        let Fit { centre, width, step } = self.fit;
        let (mut growth, ratio) =
            ((first as f64 * step / KNEE).exp(), (stride as f64 * step / KNEE).exp());
        let (mut decay, inverse_ratio) = (growth.recip(), ratio.recip());
        let node = |i: usize| {
            let (offset, stretch) = match self.period {
                Some(_) => ((first + i as isize * stride) as f64 * step, 1.0),
                None => (0.5 * KNEE * (growth - decay), 0.5 * (growth + decay)),
            };
            (growth, decay) = (growth * ratio, decay * inverse_ratio);
            Node::at(centre + width * offset, width * step * stretch)
        };
        let mut nodes: Vec<Node<T>> = (0..count).map(node).collect();
        let inside = |node: &Node<T>| (lowest..=highest).contains(&node.x);
        if self.period.is_none() && !nodes.first().into_iter().chain(nodes.last()).all(inside) {
            nodes.retain(inside);
        }
        nodes
    }

    /// Extends each end until it is negligible and falling. Returns the index of the highest node
    /// and what the rule must achieve, or nothing if no density was found.
    fn walk(&mut self, line: &mut impl Line<Kept = T>) -> Result<Option<(usize, Allowance)>> {
        let block = line.block();
        let (lowest, highest) = line.window();
        self.fit.centre = self.fit.centre.clamp(lowest, highest);
        // The first block reaches about ten widths each way.
        let half =
            if block == 1 { 0 } else { ((7.0 / self.fit.step / 4.0).ceil() as isize * 4).min(64) };
        let start = self.make(line, -half, 1, (2 * half as usize).max(1))?;
        let index = |node: &Node<T>| {
            ((node.x - self.fit.centre) / (KNEE * self.fit.width)).asinh() * KNEE / self.fit.step
        };
        self.first = if start.len() >= 2 * half as usize {
            -half
        } else {
            start.first().map_or(0.0, index).round() as isize
        };
        self.nodes = start;
        if self.nodes.is_empty() {
            return Ok(None);
        }
        let mut peak = self.peak();
        let (mut top, mut cut) = (self.nodes[peak].value, f64::NAN);
        let mut allowance = Allowance::default();
        let mut blocked = [false; 2];
        loop {
            let count = self.nodes.len();
            if cut.is_nan() {
                let log_term = self.log_term(peak);
                allowance = line.allowance(log_term);
                cut = log_term + allowance.log_cut;
            }
            let unfinished = |end: usize, inner: usize| match top > f64::NEG_INFINITY {
                true => {
                    count < 3
                        || self.log_term(end) > cut
                        || self.nodes[end].value > self.nodes[inner].value
                }
                false => count < if block == 1 { 9 } else { 96 },
            };
            let wanted =
                [unfinished(0, 1.min(count - 1)), unfinished(count - 1, count.saturating_sub(2))];
            if !wanted.iter().zip(blocked).any(|(&wanted, blocked)| wanted && !blocked)
                || count > MOST_NODES
            {
                if wanted.contains(&true)
                    && top > f64::NEG_INFINITY
                    && (self.log_term(0).max(self.log_term(count - 1)) > cut || count < 3)
                {
                    self.outcome = Outcome::Unbounded;
                }
                break;
            }
            let length = if block == 1 { 1 } else { (count / 4).next_multiple_of(block).min(64) };
            // Both ends grow in one call, which a line may share between threads.
            let mut grow = |side: usize, next: isize, stride: isize| {
                let length = if wanted[side] && !blocked[side] { length } else { return vec![] };
                let more = self.place((lowest, highest), next, stride, length);
                blocked[side] = more.len() < length;
                more
            };
            let mut more = grow(0, self.first - 1, -1);
            let below = more.len();
            more.append(&mut grow(1, self.first + count as isize, 1));
            line.evaluate(&mut more)?;
            more[..below].reverse();
            self.nodes.extend(more.drain(below..));
            self.nodes.splice(..0, more);
            (self.first, peak) = (self.first - below as isize, peak + below);
            for at in (0..below).chain(below + count..self.nodes.len()) {
                if self.nodes[at].value > top {
                    (top, cut, peak) = (self.nodes[at].value, f64::NAN, at);
                }
            }
        }
        if top == f64::NEG_INFINITY {
            self.nodes.clear();
            return Ok(None);
        }
        if self.outcome == Outcome::Unbounded {
            self.assess(false);
            self.error = 1.0;
            return Ok(Some((peak, allowance)));
        }
        let peak = peak - self.trim(peak, cut);
        Ok(Some((peak.clamp(1, self.nodes.len() - 2), allowance)))
    }

    /// Drops the negligible nodes at each end but one, and notes any peak among them. Returns how
    /// many were dropped at the start.
    fn trim(&mut self, peak: usize, cut: f64) -> usize {
        let count = self.nodes.len();
        let least = cut - self.nodes[0].weight.max(self.nodes[count - 1].weight).ln();
        let matters = |&i: &usize| self.nodes[i].value > least && self.log_term(i) > cut;
        let start = (0..peak).find(matters).unwrap_or(peak).saturating_sub(1).min(count - 3);
        let end = ((peak + 1..count).rfind(matters).unwrap_or(peak) + 2).clamp(start + 3, count);
        for i in (1..start).chain(end..count - 1) {
            let around = [i - 1, i, i + 1].map(|i| &self.nodes[i]);
            let lowest = around[0].value.min(around[2].value);
            // A parabola rises above its highest node by less than it falls to a neighbour.
            if around[1].value > around[0].value.max(around[2].value)
                && lowest.is_finite()
                && self.log_term(i) + (around[1].value - lowest) > cut
            {
                self.glimpsed.push(Fit::through(around, self.fit.step));
            }
        }
        self.nodes.truncate(end);
        self.nodes.drain(..start);
        self.first += start as isize;
        start
    }

    /// Halves the step until the error is allowed or is that of rounding, at most this often.
    fn resolve(
        &mut self,
        line: &mut impl Line<Kept = T>,
        allowed: f64,
        halvings: usize,
    ) -> Result<()> {
        if self.error > allowed {
            self.noise = line.noise(&self.nodes[self.peak()], self.fit.width)?;
        }
        let mut before = self.error;
        for halving in 0.. {
            if self.error <= allowed.max(NOISE_SHOWN * self.noise) {
                break;
            }
            // An error that falls exponentially earns two more, which cost less than starting again.
            let is_falling = halving < halvings + 2 && self.error < 0.02 * before;
            before = self.error;
            if (halving >= halvings && !is_falling) || self.nodes.len() > MOST_NODES {
                self.outcome = Outcome::Unresolved;
                break;
            }
            self.fit.step /= 2.0;
            self.first *= 2;
            let count = self.nodes.len() - usize::from(self.period.is_none());
            let mut between = self.make(line, self.first + 1, 2, count)?.into_iter();
            for node in std::mem::replace(&mut self.nodes, Vec::with_capacity(2 * count + 1)) {
                self.nodes.push(Node { weight: node.weight / 2.0, ..node });
                self.nodes.extend(between.next());
            }
            self.assess(line.is_smooth());
        }
        Ok(())
    }

    /// Sets the mass and its relative error, and returns that error.
    fn assess(&mut self, smooth: bool) -> f64 {
        let count = self.nodes.len();
        let mut buffer: Vec<f64> = Vec::with_capacity(2 * count);
        buffer.extend(self.nodes.iter().map(|node| node.value));
        buffer.extend_from_within(..);
        let (logs, terms) = buffer.split_at_mut(count);
        let top = largest(logs);
        exp_shifted(terms, top);
        terms.iter_mut().zip(&self.nodes).for_each(|(term, node)| *term *= node.weight);
        let rule = self.rule(smooth);
        let (mass, mut error) = vectorized!(simd => {
            let reduced = rule.reduce(simd, count, #[inline(always)] |i| V::splat(simd, terms[i]));
            (reduced.sum[0], reduced.error[0])
        });
        // A sharp feature with little mass hides under the bulk's transform, but shows in the
        // differences of the logarithm. A peak of second difference b has an error of e^(-2 pi^2 / b).
        let bend = |i: usize| logs[i - 1] - 2.0 * logs[i] + logs[i + 1];
        for i in 2..count.saturating_sub(2) {
            let (own, second) = (bend(i), bend(i).abs());
            if !second.is_finite() {
                error += terms[i];
                continue;
            }
            let (before, after) = (bend(i - 1), bend(i + 1));
            let fourth = (before - 2.0 * own + after).abs();
            if own * before < 0.0
                && before * after > 0.0
                && fourth > second.max(1.0)
                && fourth.is_finite()
            {
                error += 0.2 * terms[i - 1].min(terms[i + 1]).max(terms[i]);
            } else if second > 0.8 && terms[i] > 1e-3 * error {
                error += 2.0 * terms[i] * (-2.0 * PI * PI / second).exp();
            }
        }
        // The same at the two nodes next to the ends, where a wall may stand.
        for i in [1, count.saturating_sub(2)].into_iter().filter(|_| count >= 3) {
            let second = bend(i).abs().min(f64::MAX);
            error += terms[i] * (-2.0 * PI * PI / second).exp();
        }
        (self.log_mass, self.error) =
            if mass > 0.0 { (top + mass.ln(), error / mass) } else { (f64::NEG_INFINITY, 0.0) };
        self.error
    }
}
