//! The trapezoid rule along one line, fitted to a peak.
//!
//! Nodes are equally spaced near the peak and spread out geometrically beyond four widths, so that
//! light and heavy tails both converge exponentially. The rule walks outwards until the density is
//! negligible, moves if the peak is not where it was expected, and halves its step until it is
//! accurate.

use std::collections::VecDeque;
use std::f64::consts::PI;

use super::rule::Rule;
use crate::numerics::elementary::{exp_shifted, largest};
use crate::numerics::simd::*;
use crate::{Result, vectorized};

/// Where equal spacing gives way to geometric, in widths.
const KNEE: f64 = 4.0;
const MOST_NODES: usize = 4096;

/// What is expected of a peak.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Fit {
    pub centre: f64,
    pub width: f64,
    /// The spacing of nodes at the centre, in widths.
    pub step: f64,
}

/// A node. `value` is the log density, and `kept` whatever else its evaluation produced.
pub(super) struct Node<T> {
    pub x: f64,
    pub weight: f64,
    pub value: f64,
    pub kept: T,
}

/// The relative error allowed, and the share of the largest term below which the walk may stop.
#[derive(Clone, Copy)]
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
    pub nodes: VecDeque<Node<T>>,
    pub outcome: Outcome,
    pub log_mass: f64,
    /// Relative to the mass.
    pub error: f64,
    /// Peaks seen beyond the nodes that were kept.
    pub glimpsed: Vec<Fit>,
}

/// The peak of the parabola through three nodes, of which the middle one is the highest.
pub(super) fn vertex<T>([left, middle, right]: [&Node<T>; 3], step: f64) -> Fit {
    let span = right.x - left.x;
    let slopes = [
        (middle.value - left.value) / (middle.x - left.x),
        (right.value - middle.value) / (right.x - middle.x),
    ];
    let curvature = 2.0 * (slopes[0] - slopes[1]) / span;
    if !(curvature.is_finite() && curvature > 0.0) {
        return Fit {
            centre: middle.x,
            width: span / if curvature == 0.0 { 1.0 } else { 16.0 },
            step,
        };
    }
    let centre = (0.5 * (left.x + middle.x) + slopes[0] / curvature).clamp(left.x, right.x);
    Fit { centre, width: curvature.sqrt().recip().clamp(span / 200.0, 4.0 * span), step }
}

impl<T: Default> Trapezoid<T> {
    fn empty(fit: Fit, period: Option<f64>) -> Self {
        let (nodes, glimpsed) = (VecDeque::new(), Vec::new());
        Self {
            fit,
            period,
            first: 0,
            nodes,
            outcome: Outcome::Converged,
            log_mass: f64::NEG_INFINITY,
            error: 0.0,
            glimpsed,
        }
    }

    /// Integrates the peak nearest to what `fit` expects.
    pub fn around(line: &mut impl Line<Kept = T>, mut fit: Fit) -> Result<Self> {
        for attempt in 0.. {
            let mut rule = Self::empty(fit, None);
            let Some(peak) = rule.walk(line)? else { return Ok(rule) };
            let allowance = line.allowance(rule.log_term(peak));
            if rule.outcome == Outcome::Unbounded
                || rule.assess(line.is_smooth()) <= allowance.error
            {
                return Ok(rule);
            }
            let around = [peak - 1, peak, peak + 1].map(|i| &rule.nodes[i]);
            let drops = [0, 2].map(|i| around[1].value - around[i].value);
            let off_centre = (rule.first + peak as isize).abs() as f64 * fit.step > KNEE;
            let beside_wall =
                drops[0].min(drops[1]) < 1.0 && drops[0].max(drops[1]) > 30.0 && attempt > 1;
            if attempt == 24
                || beside_wall
                || !(off_centre && attempt < 6 || drops[0] + drops[1] > 4.0)
            {
                rule.resolve(line, allowance.error, 2)?;
                return Ok(rule);
            }
            fit = vertex(around, fit.step.min(0.6));
        }
        unreachable!("the last attempt returns")
    }

    /// Integrates round a whole circle, with peaks at least `fit.width` wide.
    pub fn round(line: &mut impl Line<Kept = T>, fit: Fit, period: f64) -> Result<Self> {
        let count = ((period / (fit.width * fit.step) / 8.0).ceil() as isize).max(2) * 8;
        let mut rule =
            Self::empty(Fit { step: period / count as f64 / fit.width, ..fit }, Some(period));
        rule.first = -count / 2;
        rule.nodes = rule.make(line, -count / 2, 1, count as usize)?.into();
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
        let ratio = self.error.max(1e-18).ln() / tolerance.min(1e-3).ln();
        (self.fit.step * (0.88 * ratio).clamp(0.7, 1.15)).clamp(0.08, 1.0)
    }

    fn log_term(&self, index: usize) -> f64 {
        self.nodes[index].value + self.nodes[index].weight.ln()
    }

    fn peak(&self) -> usize {
        let values = self.nodes.iter().map(|node| node.value).enumerate();
        values
            .fold(
                (0, f64::NEG_INFINITY),
                |best, (i, value)| if value > best.1 { (i, value) } else { best },
            )
            .0
    }

    /// Evaluates the nodes `first`, `first + stride` and so on, as far as they are inside the window.
    fn make(
        &self,
        line: &mut impl Line<Kept = T>,
        first: isize,
        stride: isize,
        count: usize,
    ) -> Result<Vec<Node<T>>> {
        let Fit { centre, width, step } = self.fit;
        let (lowest, highest) = line.window();
        let (mut growth, ratio) =
            ((first as f64 * step / KNEE).exp(), (stride as f64 * step / KNEE).exp());
        let (mut decay, inverse_ratio) = (growth.recip(), ratio.recip());
        let mut nodes = Vec::with_capacity(if count > 16 { 2 * count } else { count });
        for index in (0..count as isize).map(|i| first + i * stride) {
            let (offset, stretch) = match self.period {
                Some(_) => (index as f64 * step, 1.0),
                None => (0.5 * KNEE * (growth - decay), 0.5 * (growth + decay)),
            };
            (growth, decay) = (growth * ratio, decay * inverse_ratio);
            let x = centre + width * offset;
            if self.period.is_some() || (lowest..=highest).contains(&x) {
                nodes.push(Node {
                    x,
                    weight: width * step * stretch,
                    value: 0.0,
                    kept: T::default(),
                });
            }
        }
        line.evaluate(&mut nodes)?;
        Ok(nodes)
    }

    /// Extends each end until it is negligible and falling. Returns the index of the highest node,
    /// or nothing if no density was found.
    fn walk(&mut self, line: &mut impl Line<Kept = T>) -> Result<Option<usize>> {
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
        self.nodes = start.into();
        let mut top = self.nodes.iter().fold(f64::NEG_INFINITY, |top, node| top.max(node.value));
        let mut cut = f64::NAN;
        let mut blocked = [false; 2];
        while !self.nodes.is_empty() {
            let count = self.nodes.len();
            if cut.is_nan() {
                let log_term = self.log_term(self.peak());
                cut = log_term + line.allowance(log_term).log_cut;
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
            let open = [0, 1].map(|side| wanted[side] && !blocked[side]);
            for side in (0..2).filter(|&side| open[side]) {
                let next =
                    if side == 0 { self.first - 1 } else { self.first + self.nodes.len() as isize };
                let more = self.make(line, next, if side == 0 { -1 } else { 1 }, length)?;
                blocked[side] = more.len() < length;
                for node in more {
                    if node.value > top {
                        (top, cut) = (node.value, f64::NAN);
                    }
                    if side == 0 {
                        self.first -= 1;
                        self.nodes.push_front(node);
                    } else {
                        self.nodes.push_back(node);
                    }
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
            return Ok(Some(self.peak()));
        }
        self.trim(cut);
        Ok(Some(self.peak().clamp(1, self.nodes.len() - 2)))
    }

    /// Drops the negligible nodes at each end but one, and notes any peak among them.
    fn trim(&mut self, cut: f64) {
        let count = self.nodes.len();
        let least = cut - self.nodes[0].weight.max(self.nodes[count - 1].weight).ln();
        let matters = |&i: &usize| self.nodes[i].value > least && self.log_term(i) > cut;
        let peak = self.peak();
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
                self.glimpsed.push(vertex(around, self.fit.step));
            }
        }
        self.nodes.truncate(end);
        self.nodes.drain(..start);
        self.first += start as isize;
    }

    /// Halves the step until the error is allowed, at most this often.
    fn resolve(
        &mut self,
        line: &mut impl Line<Kept = T>,
        allowed: f64,
        halvings: usize,
    ) -> Result<()> {
        for halving in 0.. {
            if self.error <= allowed {
                break;
            }
            if halving == halvings || self.nodes.len() > MOST_NODES {
                self.outcome = Outcome::Unresolved;
                break;
            }
            self.fit.step /= 2.0;
            self.first *= 2;
            let count = self.nodes.len() - usize::from(self.period.is_none());
            let mut between = self.make(line, self.first + 1, 2, count)?.into_iter();
            for node in std::mem::replace(&mut self.nodes, VecDeque::with_capacity(2 * count + 1)) {
                self.nodes.push_back(Node { weight: node.weight / 2.0, ..node });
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
        for (window, near) in logs.windows(5).zip(terms.windows(5)) {
            let bend = |i: usize| window[i - 1] - 2.0 * window[i] + window[i + 1];
            let (second, fourth) = (bend(2).abs(), (bend(1) - 2.0 * bend(2) + bend(3)).abs());
            if !second.is_finite() {
                error += near[2];
            } else if fourth > second.max(1.0)
                && fourth.is_finite()
                && bend(1) * bend(3) > 0.0
                && bend(2) * bend(1) < 0.0
            {
                error += 0.2 * near[1].min(near[3]).max(near[2]);
            } else if second > 0.8 && near[2] > 1e-3 * error {
                error += 2.0 * near[2] * (-2.0 * PI * PI / second).exp();
            }
        }
        // The same at the two nodes next to the ends, where a wall may stand.
        for i in [1, count.saturating_sub(2)].into_iter().filter(|_| count >= 3) {
            let second = (logs[i - 1] - 2.0 * logs[i] + logs[i + 1]).abs().min(f64::MAX);
            error += terms[i] * (-2.0 * PI * PI / second).exp();
        }
        (self.log_mass, self.error) =
            if mass > 0.0 { (top + mass.ln(), error / mass) } else { (f64::NEG_INFINITY, 0.0) };
        self.error
    }
}
