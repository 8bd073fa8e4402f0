//! Gauss-Legendre panels on a line, which split and spread until some integrands are resolved.
//!
//! Far from the centre the nodes are even in t = asinh((x - centre) / scale), where a power law
//! decays exponentially. On the integers a panel ends at halves and is summed term by term, unless
//! it is wide enough for a Gauss rule of its own.

use std::f64::consts::PI;
use std::sync::LazyLock;

use super::peaks::Peak;
use crate::numerics::elementary::{exp_shifted, ln_each};
use crate::numerics::small::dot;
use crate::projection::zeros::sorted;
use crate::{Result, fail};

const ORDER: usize = 16;
/// The error of a panel, and the mass beyond the last, as shares of the whole.
const TOLERANCE: f64 = 1e-13;
const WIDEST_SUM: f64 = 128.0;
/// The sum over a resolved panel this wide is its integral: they differ by f' / 24 at the ends.
const INTEGRAL: f64 = 1e8;
const MAX_NODES: usize = 1 << 16;
const MAX_PANELS: usize = 1024;

/// Gauss's rule on (-1, 1) for evenly spaced points, or in the limit for the interval itself.
#[derive(Clone, Copy, Default)]
struct Gauss {
    nodes: [f64; ORDER],
    weights: [f64; ORDER],
    /// The orthogonal polynomials of the two highest degrees that the nodes can see.
    highest: [[f64; ORDER]; 2],
}

impl Gauss {
    /// Newton's method on Gram's polynomials, which are Legendre's for infinitely many points.
    fn new(points: f64, mut nodes: [f64; ORDER]) -> Self {
        let link = |k: f64| k * ((1.0 - (k / points).powi(2)) / (4.0 * k * k - 1.0).abs()).sqrt();
        let links: [f64; ORDER + 1] = std::array::from_fn(|k| link(k as f64));
        let mut rule = Self::default();
        for _ in 0..6 {
            let (mut before, mut last, mut squares) = ([0.0; ORDER], [1.0; ORDER], [0.0; ORDER]);
            for k in 0..ORDER {
                rule.highest = [before, last].map(|p| p.map(|p| p * (2.0 * ORDER as f64).sqrt()));
                squares = std::array::from_fn(|i| squares[i] + last[i] * last[i]);
                let next = |i: usize| (nodes[i] * last[i] - links[k] * before[i]) / links[k + 1];
                (before, last) = (last, std::array::from_fn(next));
            }
            (rule.nodes, rule.weights) = (nodes, squares.map(|sum| 2.0 / sum));
            // At a root, Christoffel and Darboux's identity gives the slope.
            nodes =
                std::array::from_fn(|i| nodes[i] - last[i] * links[ORDER] * before[i] / squares[i]);
        }
        rule
    }
}

static LEGENDRE: LazyLock<Gauss> = LazyLock::new(|| {
    let guess = |i: usize| -(PI * (i as f64 + 0.75) / (ORDER as f64 + 0.5)).cos();
    Gauss::new(f64::INFINITY, std::array::from_fn(guess))
});

/// What is integrated over.
#[derive(Clone, Copy)]
pub struct Line {
    pub limits: [f64; 2],
    /// Whether each limit is the end of the support, and not just of what doubles can hold.
    pub closed: [bool; 2],
    pub is_lattice: bool,
    /// Whether the integrands mean anything between the integers.
    pub interpolates: bool,
}

pub struct Panels {
    line: Line,
    peak: Peak,
    ends: Vec<f64>,
    /// The first node of each panel, and then their count.
    starts: Vec<usize>,
    rules: Vec<Gauss>,
    /// What [`Self::inspect`] has asked for: how many parts to make of each panel, and more panels
    /// on each side.
    parts: Vec<usize>,
    open: [bool; 2],
    /// Further ends that it has asked for.
    cuts: Vec<f64>,
}

impl Panels {
    /// Panels about a peak. `is_faint` tells at which of some points the density is negligible.
    pub fn new(line: Line, peak: Peak, is_faint: impl Fn(&[f64]) -> Vec<bool>) -> Self {
        const LADDER: [f64; 13] =
            [1.0, 2.0, 3.0, 4.5, 7.0, 11.0, 17.0, 26.0, 38.0, 54.0, 80.0, 110.0, 150.0];
        let mut panels = Self {
            line,
            peak,
            ends: vec![],
            starts: vec![],
            rules: vec![],
            parts: vec![],
            cuts: vec![],
            open: [false; 2],
        };
        let mut ends = vec![panels.snapped(peak.centre)];
        for side in [-1.0, 1.0] {
            let rungs = LADDER.map(|t| panels.snapped(panels.at(side * t)));
            let last = is_faint(&rungs).iter().rposition(|faint| !faint).map_or(0, |last| last + 1);
            ends.extend(rungs.iter().take(last + 1));
        }
        ends.extend(
            [-1.0, 1.0]
                .map(|side| panels.snapped(peak.centre + side))
                .iter()
                .filter(|_| line.is_lattice),
        );
        panels.ends = sorted(ends);
        panels
    }

    fn at(&self, t: f64) -> f64 {
        self.peak.centre + self.peak.scale * t.sinh()
    }

    fn angle(&self, x: f64) -> f64 {
        ((x - self.peak.centre) / self.peak.scale).asinh()
    }

    fn snapped(&self, x: f64) -> f64 {
        let x = if self.line.is_lattice { x.floor() + 0.5 } else { x };
        x.clamp(self.line.limits[0], self.line.limits[1])
    }

    fn is_sum(&self, panel: usize) -> bool {
        let width = self.ends[panel + 1] - self.ends[panel];
        self.line.is_lattice && (width <= WIDEST_SUM || !self.line.interpolates)
    }

    /// Ends panels at these kinks and jumps. On the integers, each gets a panel of its own.
    pub fn cut(&mut self, places: &[f64]) {
        let offsets: &[f64] = if self.line.is_lattice { &[-1.0, 0.0, 1.0] } else { &[0.0] };
        let more = places.iter().flat_map(|x| offsets.iter().map(move |offset| x + offset));
        self.ends =
            sorted(more.map(|x| self.snapped(x)).chain(self.ends.iter().copied()).collect());
    }

    /// Covers another peak, with panels that widen away from it until they meet the present ones.
    pub fn admit(&mut self, peak: Peak) {
        let mut more = Vec::new();
        for side in [-1.0, 1.0] {
            for rung in 0..40 {
                let distance = peak.scale * 4f64.powi(rung);
                let x = self.snapped(peak.centre + side * distance);
                let next = self.ends.partition_point(|&end| end < x);
                let is_needed = match next > 0 && next < self.ends.len() {
                    true => self.ends[next] - self.ends[next - 1] > 6.0 * distance,
                    false => rung < 2,
                };
                if !is_needed {
                    break;
                }
                more.push(x);
            }
        }
        more.append(&mut self.ends);
        self.ends = sorted(more);
    }

    /// The nodes and the logs of their widths.
    pub fn nodes(&mut self) -> Result<(Vec<f64>, Vec<f64>)> {
        let count = self.ends.len() - 1;
        let (mut nodes, mut widths) =
            (Vec::with_capacity(count * ORDER), Vec::with_capacity(count * ORDER));
        self.starts.clear();
        self.rules.clear();
        for (panel, pair) in self.ends.windows(2).enumerate() {
            self.starts.push(nodes.len());
            let (width, [from, to]) =
                (pair[1] - pair[0], [pair[0], pair[1]].map(|x| self.angle(x)));
            let more = if self.is_sum(panel) { width } else { ORDER as f64 };
            if nodes.len() as f64 + more > MAX_NODES as f64 || count > MAX_PANELS {
                fail!(
                    Convergence,
                    "the density and the statistic are not resolved by {MAX_PANELS} panels or \
                     {MAX_NODES} terms; they may oscillate, have a pole, or be lost to rounding"
                );
            }
            let is_gram = self.line.is_lattice && !self.is_sum(panel) && width < INTEGRAL;
            let rule = if is_gram { Gauss::new(width, LEGENDRE.nodes) } else { *LEGENDRE };
            self.rules.push(rule);
            if self.is_sum(panel) {
                nodes.extend((0..width as usize).map(|k| pair[0] + 0.5 + k as f64));
                widths.resize(nodes.len(), 1.0);
            } else if is_gram || to - from < 0.5 {
                nodes.extend(rule.nodes.map(|node| pair[0] + 0.5 * width * (1.0 + node)));
                widths.extend(rule.weights.map(|weight| 0.5 * width * weight));
            } else {
                let mut rising = rule.nodes.map(|node| from + 0.5 * (to - from) * (1.0 + node));
                exp_shifted(&mut rising, 0.0);
                let Peak { centre, scale } = self.peak;
                nodes.extend(rising.map(|e| centre + 0.5 * scale * (e - 1.0 / e)));
                let width =
                    |(e, weight): (&f64, f64)| 0.25 * scale * (e + 1.0 / e) * (to - from) * weight;
                widths.extend(rising.iter().zip(rule.weights).map(width));
            }
        }
        self.starts.push(nodes.len());
        (self.parts, self.open) = (vec![1; count], [false; 2]);
        ln_each(&mut widths);
        Ok((nodes, widths))
    }

    /// Asks for more nodes where an integrand needs them. `terms` are its weighted values, which are
    /// not negative and have this relative `noise`.
    pub fn inspect(&mut self, terms: &[f64], noise: f64) {
        let allowed = TOLERANCE * terms.iter().sum::<f64>();
        for panel in 0..self.parts.len() {
            let terms = &terms[self.starts[panel]..self.starts[panel + 1]];
            let mass: f64 = terms.iter().sum();
            if mass <= allowed || self.is_sum(panel) {
                continue;
            }
            // The rule is exact to twice the degree of these coefficients, so its error is their square.
            let share =
                self.rules[panel].highest.iter().map(|p| dot(p, terms).abs()).sum::<f64>() / mass;
            if mass * share * share > allowed && share > 100.0 * noise {
                self.parts[panel] = self.parts[panel].max(if share > 0.1 { 4 } else { 2 });
            }
        }
        // Mass that runs on from a narrow panel into a wide one can die out before its first node.
        for (panel, ends) in self.ends.windows(3).enumerate() {
            let next = self.starts[panel + 1];
            for (own, other, [near, far], neighbour) in [
                (terms[next - 1], terms[next], [ends[0], ends[2]], panel + 1),
                (terms[next], terms[next - 1], [ends[2], ends[0]], panel),
            ] {
                let step = match self.line.is_lattice {
                    true => WIDEST_SUM.copysign(far - near),
                    false => 4.0 * (ends[1] - near),
                };
                let is_wide = (far - ends[1]) / step > 1.1 && !self.is_sum(neighbour);
                if own > allowed && other < 0.01 * own && is_wide {
                    self.cuts.push(ends[1] + step);
                }
            }
        }
        for (open, edge) in self.open.iter_mut().zip([terms[0], terms[terms.len() - 1]]) {
            *open |= 1e4 * edge > allowed;
        }
    }

    /// Asks for every panel to be split.
    pub fn split_all(&mut self) {
        self.parts.fill(4);
    }

    /// Asks for more nodes on both sides of those that hold most of the `weights`.
    pub fn split_heavy(&mut self, weights: &[f64]) {
        for node in (0..weights.len()).filter(|&node| weights[node] > 0.02) {
            for near in [node.saturating_sub(1), node, (node + 1).min(weights.len() - 1)] {
                self.parts[self.starts.partition_point(|&start| start <= near) - 1] = 4;
            }
        }
    }

    /// Whether an integrand still has mass where doubles run out.
    pub fn escapes(&self) -> bool {
        let ends = [self.ends[0], self.ends[self.ends.len() - 1]];
        (0..2).any(|side| {
            self.open[side] && !self.line.closed[side] && ends[side] == self.line.limits[side]
        })
    }

    /// Does what was asked for. Returns false if that changes nothing.
    pub fn refine(&mut self) -> bool {
        let mut ends = self.ends.clone();
        ends.append(&mut self.cuts);
        for (panel, &parts) in self.parts.iter().enumerate() {
            let (left, right) = (self.ends[panel], self.ends[panel + 1]);
            if parts == 1 || self.is_sum(panel) || right - left < 1e-13 * left.abs() {
                continue;
            }
            let (from, to) = (self.angle(left), self.angle(right));
            ends.extend((1..parts).map(|k| k as f64 / parts as f64).map(|share| match to - from {
                ..0.5 => self.snapped(left + share * (right - left)),
                span => self.snapped(self.at(from + share * span)),
            }));
        }
        let outermost = [(-1.0, self.ends[0]), (1.0, self.ends[self.ends.len() - 1])];
        for ((side, end), _) in outermost.into_iter().zip(self.open).filter(|(_, open)| *open) {
            // A sum's cost is its width, so panels that must be summed spread more slowly.
            let t = self.angle(end).abs();
            let next = if self.line.is_lattice && !self.line.interpolates {
                t + 0.7
            } else {
                1.4 * t + 0.5
            };
            let least = if self.line.is_lattice { end + 8.0 * side } else { end };
            ends.push(self.snapped(side * (side * self.at(side * next)).max(side * least)));
        }
        let count = self.ends.len();
        self.ends = sorted(ends);
        self.ends.len() > count
    }
}
