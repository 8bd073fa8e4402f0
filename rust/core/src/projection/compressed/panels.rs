//! Gauss-Legendre panels on a line, which split and spread until some integrands are resolved.
//!
//! Far from the centre the nodes are even in t = asinh((x - centre) / scale), where a power law
//! decays exponentially. On the integers a panel ends at halves and is summed term by term, unless
//! it is wide enough for a Gauss rule of its own.

use std::sync::Arc;

use super::gauss::{Gauss, LEGENDRE, ORDER};
use super::peaks::Peak;
use crate::numerics::elementary::{exp_shifted, ln_each};
use crate::numerics::simd::*;
use crate::numerics::small::long_sum;
use crate::projection::zeros::sorted;
use crate::{Result, fail, vectorized};

/// The error of a panel, and the mass beyond the last, as shares of the whole.
const TOLERANCE: f64 = 1e-13;
/// For a distribution function: the error as a share of the panel itself, or else of the whole.
const TAIL_TOLERANCE: [f64; 2] = [1e-12, 1e-28];
const WIDEST_SUM: f64 = 128.0;
/// The sum over a resolved panel this wide is its integral: they differ by f' / 24 at the ends.
const INTEGRAL: f64 = 1e8;
const MAX_NODES: usize = 1 << 16;
const MAX_PANELS: usize = 1024;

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

#[derive(Clone)]
pub struct Panels {
    line: Line,
    peak: Peak,
    ends: Vec<f64>,
    /// The first node of each panel, and then their count.
    starts: Vec<usize>,
    /// Those that are not Legendre's.
    rules: Vec<Option<Arc<Gauss>>>,
    keeps_tails: bool,
    /// What [`Self::inspect`] has asked for: how many parts to make of each panel, and more panels
    /// on each side.
    parts: Vec<usize>,
    open: [bool; 2],
    /// Further ends that it has asked for.
    cuts: Vec<f64>,
    /// Whether an integrand still has mass where doubles run out.
    pub escapes: bool,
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
            keeps_tails: false,
            escapes: false,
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

    fn sums(&self, width: f64) -> bool {
        self.line.is_lattice && (width <= WIDEST_SUM || !self.line.interpolates)
    }

    fn is_sum(&self, panel: usize) -> bool {
        self.sums(self.ends[panel + 1] - self.ends[panel])
    }

    /// The width of the main peak.
    pub fn scale(&self) -> f64 {
        self.peak.scale
    }

    /// Whether they can spread over all of this line.
    pub fn can_cover(&self, line: Line) -> bool {
        self.line.limits[0] <= line.limits[0] && line.limits[1] <= self.line.limits[1]
    }

    pub fn ends(&self) -> &[f64] {
        &self.ends
    }

    /// From now on, asks for each tail to be accurate relative to itself.
    pub fn keep_tails(&mut self) {
        self.keeps_tails = true;
    }

    /// Ends panels at these kinks and jumps, and has one on both sides of each. On the integers,
    /// each also gets a panel of its own.
    pub fn cut(&mut self, places: &[f64]) {
        let offsets: &[f64] = if self.line.is_lattice { &[-1.0, 0.0, 1.0] } else { &[0.0] };
        let mut ends = self.ends.clone();
        for &x in places {
            ends.extend(offsets.iter().map(|offset| self.snapped(x + offset)));
            if x <= self.ends[0] || x >= self.ends[self.ends.len() - 1] {
                let side = (x - self.peak.centre).signum();
                ends.push(self.snapped(x + side * self.peak.scale.max(1e-6 * x.abs())));
            }
        }
        self.ends = sorted(ends);
    }

    /// Covers another peak, with panels that widen away from it until they meet the present ones.
    /// Returns whether any were needed.
    pub fn admit(&mut self, peak: Peak) -> bool {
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
        let count = self.ends.len();
        more.append(&mut self.ends);
        self.ends = sorted(more);
        self.ends.len() > count
    }

    /// Appends the nodes and widths of one panel, whose ends have these angles. Returns its rule,
    /// unless that is Legendre's.
    fn place(
        &self,
        [left, right]: [f64; 2],
        [from, to]: [f64; 2],
        (nodes, widths): &mut (Vec<f64>, Vec<f64>),
    ) -> Option<Arc<Gauss>> {
        let width = right - left;
        if self.sums(width) {
            nodes.extend((0..width as usize).map(|k| left + 0.5 + k as f64));
            widths.resize(nodes.len(), 1.0);
            return None;
        }
        let gram = (self.line.is_lattice && width < INTEGRAL)
            .then(|| Arc::new(Gauss::new(width, LEGENDRE.nodes)));
        let rule = gram.as_deref().unwrap_or(&LEGENDRE);
        if gram.is_some() || to - from < 0.5 {
            nodes.extend(rule.nodes.map(|node| left + 0.5 * width * (1.0 + node)));
            widths.extend(rule.weights.map(|weight| 0.5 * width * weight));
        } else {
            let mut rising = rule.nodes.map(|node| from + 0.5 * (to - from) * (1.0 + node));
            exp_shifted(&mut rising, 0.0);
            let (Peak { centre, scale }, falling) = (self.peak, rising.map(f64::recip));
            nodes.extend((0..ORDER).map(|k| centre + 0.5 * scale * (rising[k] - falling[k])));
            let unit = 0.25 * scale * (to - from);
            widths.extend((0..ORDER).map(|k| unit * (rising[k] + falling[k]) * rule.weights[k]));
        }
        gram
    }

    /// The nodes, and the logs of their widths, for a part of one panel.
    pub fn part(&self, left: f64, right: f64) -> (Vec<f64>, Vec<f64>) {
        let mut found = Default::default();
        self.place([left, right], [self.angle(left), self.angle(right)], &mut found);
        ln_each(&mut found.1);
        found
    }

    /// The same for all the panels.
    pub fn nodes(&mut self) -> Result<(Vec<f64>, Vec<f64>)> {
        let count = self.ends.len() - 1;
        let mut found = (Vec::with_capacity(count * ORDER), Vec::with_capacity(count * ORDER));
        self.starts.clear();
        self.rules.clear();
        let mut from = self.angle(self.ends[0]);
        for panel in 0..count {
            let (left, right) = (self.ends[panel], self.ends[panel + 1]);
            let more = if self.is_sum(panel) { right - left } else { ORDER as f64 };
            if found.0.len() as f64 + more > MAX_NODES as f64 || count > MAX_PANELS {
                fail!(
                    Convergence,
                    "the density and the statistic are not resolved by {MAX_PANELS} panels or \
                     {MAX_NODES} terms; they may oscillate, have a pole, or be lost to rounding"
                );
            }
            self.starts.push(found.0.len());
            let to = self.angle(right);
            self.rules.push(self.place([left, right], [from, to], &mut found));
            from = to;
        }
        self.starts.push(found.0.len());
        self.parts = vec![1; count];
        ln_each(&mut found.1);
        Ok(found)
    }

    /// The sum of some terms over each panel.
    pub fn masses(&self, terms: &[f64]) -> Vec<f64> {
        self.starts.windows(2).map(|pair| terms[pair[0]..pair[1]].iter().sum()).collect()
    }

    /// [`Self::inspect`]s the weights times the square of each column's distance from its origin.
    pub fn inspect_squares(
        &mut self,
        weights: &[f64],
        columns: &[f64],
        origin: &[f64],
        noise: f64,
    ) {
        let mut terms = vec![0.0; weights.len()];
        for (column, origin) in columns.chunks(weights.len()).zip(origin) {
            for ((term, value), weight) in terms.iter_mut().zip(column).zip(weights) {
                *term = weight * (value - origin) * (value - origin);
            }
            self.inspect(&terms, |total| noise + f64::EPSILON * origin.abs() / total.sqrt());
        }
    }

    /// Asks for more nodes where an integrand needs them. `terms` are its weighted values, which are
    /// not negative. `noise` gives their relative error from their sum.
    pub fn inspect(&mut self, terms: &[f64], noise: impl Fn(f64) -> f64) {
        let total = long_sum(terms);
        self.escapes |= !total.is_finite();
        let [own, whole] = if self.keeps_tails { TAIL_TOLERANCE } else { [0.0, TOLERANCE] };
        self.inspect_within(terms, own, whole * total, noise(total));
        for (side, node, end) in [(0, 0, 0), (1, terms.len() - 1, self.ends.len() - 1)] {
            let is_last = self.ends[end] == self.line.limits[side] && !self.line.closed[side];
            self.open[side] |= 1e4 * terms[node] > whole * total;
            self.escapes |= is_last && 1e4 * terms[node] > TOLERANCE * total;
        }
    }

    /// A panel's error may be the share `own` of its mass, or else `allowed`.
    fn inspect_within(&mut self, terms: &[f64], own: f64, allowed: f64, noise: f64) {
        let legendre = &*LEGENDRE;
        vectorized!(simd => for panel in 0..self.parts.len() {
            if self.is_sum(panel) {
                continue;
            }
            let terms = &terms[self.starts[panel]..][..ORDER];
            let (first, second) = (load(simd, terms, 0.0), load(simd, &terms[LANES..], 0.0));
            let mass = (first + second).reduce_sum();
            if mass <= allowed {
                continue;
            }
            // The rule is exact to twice the degree of these coefficients, so its error is their square.
            let mut share = 0.0;
            for p in &self.rules[panel].as_deref().unwrap_or(legendre).highest {
                let products = first * load(simd, p, 0.0) + second * load(simd, &p[LANES..], 0.0);
                share += products.reduce_sum().abs();
            }
            share /= mass;
            if mass * share * share > allowed.max(own * mass) && share > 100.0 * noise {
                self.parts[panel] = self.parts[panel].max(if share > 0.1 { 4 } else { 2 });
            }
        });
        // Mass that runs on from a narrow panel into a wide one can die out before its first node.
        for (panel, ends) in self.ends.windows(3).enumerate() {
            let next = self.starts[panel + 1];
            for (own, other, [near, far], neighbour) in [
                (terms[next - 1], terms[next], [ends[0], ends[2]], panel + 1),
                (terms[next], terms[next - 1], [ends[2], ends[0]], panel),
            ] {
                if own <= allowed || other >= 0.01 * own {
                    continue;
                }
                let step = match self.line.is_lattice {
                    true => WIDEST_SUM.copysign(far - near),
                    false => 4.0 * (ends[1] - near),
                };
                if (far - ends[1]) / step > 1.1 && !self.is_sum(neighbour) {
                    self.cuts.push(ends[1] + step);
                }
            }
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

    /// Does what was asked for. Returns false if that changes nothing.
    pub fn refine(&mut self) -> bool {
        let open = std::mem::take(&mut self.open);
        self.escapes = false;
        if self.cuts.is_empty() && open == [false; 2] && self.parts.iter().all(|&parts| parts == 1)
        {
            return false;
        }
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
        for ((side, end), _) in outermost.into_iter().zip(open).filter(|(_, open)| *open) {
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
        self.parts.fill(1);
        self.ends = sorted(ends);
        self.ends.len() > count
    }
}
