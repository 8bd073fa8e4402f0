//! A line whose density stops at a wall, where the model stops being valid.
//!
//! Against the logarithm of the distance to the wall, a jump and a pole are both exponential tails,
//! which the trapezoid rule takes in a few nodes. Jeffreys' prior has such a pole wherever a
//! probability reaches zero inside the declared domain.

use super::{Inner, Integrated, Part, Slice, first_breaks, refine};
use crate::Result;
use crate::integration::line::{Allowance, Fit, Line, Node, Outcome, Trapezoid};
use crate::integration::panel::Goal;

/// Nearer to a wall than this, relative to the coordinate, rounding shows and a power law is extended.
const NEAREST: f64 = 1e-10;
/// The distance, in logarithms, over which the slope of that law is measured.
const SPAN: f64 = 3.0;

/// Breaks for panels, as logarithms of the distance to a wall.
const BREAKS: [f64; 8] = [-2.0, -5.0, -10.0, -20.0, -35.0, -60.0, -150.0, -600.0];

/// A map from the whole line onto what lies between the walls.
#[derive(Clone, Copy)]
enum Chart {
    /// Far from a single wall it is straight, with this signed slope.
    Beside {
        wall: f64,
        unit: f64,
    },
    Between {
        lower: f64,
        upper: f64,
    },
}

impl Chart {
    /// The position at t, and the log of the slope there.
    fn at(self, t: f64) -> (f64, f64) {
        let small = (-t.abs()).exp();
        let rest = small.ln_1p();
        match self {
            Self::Beside { wall, unit } => {
                (wall + unit * (t.max(0.0) + rest), unit.abs().ln() + t.min(0.0) - rest)
            }
            Self::Between { lower, upper } => {
                let gap = (upper - lower) * small / (1.0 + small);
                let x = if t < 0.0 { lower + gap } else { upper - gap };
                (x, (upper - lower).ln() - t.abs() - 2.0 * rest)
            }
        }
    }

    fn inverse(self, x: f64) -> f64 {
        match self {
            Self::Beside { wall, unit } => {
                let distance = (x - wall) / unit;
                distance + (-(-distance).exp_m1()).ln()
            }
            Self::Between { lower, upper } => ((x - lower) / (upper - x)).ln(),
        }
    }

    /// The range of t in which the density is evaluated.
    fn ends(self) -> [f64; 2] {
        let end = |wall: f64, length: f64| (NEAREST * (1.0 + (wall / length).abs())).ln();
        match self {
            Self::Beside { wall, unit } => [end(wall, unit), f64::INFINITY],
            Self::Between { lower, upper } => {
                [end(lower, upper - lower), -end(upper, upper - lower)]
            }
        }
    }
}

struct Walled<'s, 'n, 'a> {
    slice: &'s mut Slice<'n, 'a>,
    chart: Chart,
    ends: [f64; 2],
    /// At each end, once it is needed.
    slopes: [Option<f64>; 2],
}

impl Walled<'_, '_, '_> {
    fn values(&mut self, positions: impl Iterator<Item = f64>) -> Result<Vec<f64>> {
        let (xs, log_slopes): (Vec<f64>, Vec<f64>) = positions.map(|t| self.chart.at(t)).unzip();
        let values = self.slice.values(&xs)?;
        Ok(values.into_iter().zip(log_slopes).map(|(value, slope)| value + slope).collect())
    }
}

impl Line for Walled<'_, '_, '_> {
    type Kept = Inner;

    fn block(&self) -> usize {
        self.slice.block()
    }

    fn is_smooth(&self) -> bool {
        self.slice.is_smooth()
    }

    fn window(&self) -> (f64, f64) {
        (-1e6, 1e6)
    }

    fn evaluate(&mut self, nodes: &mut [Node<Inner>]) -> Result<()> {
        let [lowest, highest] = self.ends;
        let values = self.values(nodes.iter().map(|node| node.x.clamp(lowest, highest)))?;
        for (node, value) in nodes.iter_mut().zip(values) {
            let (side, end) = (usize::from(node.x > highest), node.x.clamp(lowest, highest));
            if node.x != end && self.slopes[side].is_none() {
                let inside = self.values([end - SPAN.copysign(end)].into_iter())?[0];
                self.slopes[side] = Some(((value - inside) / SPAN).min(0.0));
            }
            node.value = value + self.slopes[side].unwrap_or(0.0) * (node.x - end).abs();
        }
        Ok(())
    }

    fn allowance(&self, log_term: f64) -> Allowance {
        self.slice.allowance(log_term)
    }

    /// Rounding is largest at the ends, and counts by their share of the mass.
    fn noise(&self, _: &Node<Inner>, _: f64) -> Result<f64> {
        let share = |(slope, end): (&Option<f64>, f64)| Some(((*slope)? * end.abs()).exp());
        Ok(self.slopes.iter().zip(self.ends).filter_map(share).sum::<f64>() * 1e-16 / NEAREST)
    }
}

impl Slice<'_, '_> {
    fn values(&mut self, positions: &[f64]) -> Result<Vec<f64>> {
        let mut nodes: Vec<_> = positions.iter().map(|&x| Node::at(x, 1.0)).collect();
        self.evaluate(&mut nodes)?;
        Ok(nodes.iter().map(|node| node.value).collect())
    }

    /// The last position with a density, between one that has it and one that has not.
    fn wall(&mut self, mut inside: f64, mut outside: f64) -> Result<f64> {
        const PARTS: usize = 17;
        let grain = 1e-17 * (outside - inside).abs();
        while (outside - inside).abs() > grain.max(f64::EPSILON * inside.abs()) {
            let step = (outside - inside) / PARTS as f64;
            let positions: [f64; PARTS - 1] =
                std::array::from_fn(|k| inside + step * (k + 1) as f64);
            let count = self.values(&positions)?.iter().take_while(|v| v.is_finite()).count();
            inside = positions[..count].last().copied().unwrap_or(inside);
            outside = positions.get(count).copied().unwrap_or(outside);
        }
        Ok(inside)
    }

    /// Integrates an innermost line whose rough rules met a wall, if that suits it. Returns nodes
    /// that show its peaks. All nodes are on this line, with the chart's slope in their values.
    pub(super) fn within_walls(
        &mut self,
        rough: &[Trapezoid<Inner>],
        goal: Goal,
        found: &mut Integrated,
    ) -> Result<Option<Vec<Node<Inner>>>> {
        let mut nodes: Vec<&Node<Inner>> = rough.iter().flat_map(|rule| &rule.nodes).collect();
        nodes.sort_by(|a, b| a.x.total_cmp(&b.x));
        let has_density = |node: &&Node<Inner>| node.value.is_finite();
        let (Some(first), Some(last)) =
            (nodes.iter().position(has_density), nodes.iter().rposition(has_density))
        else {
            return Ok(None);
        };
        let lower = nodes[..first].last().map(|node| self.wall(nodes[first].x, node.x));
        let upper = nodes.get(last + 1).map(|node| self.wall(nodes[last].x, node.x));
        let walls = (lower.transpose()?, upper.transpose()?);
        // Rounding makes holes and bumps next to a wall.
        let is_clear = |x: f64| {
            [walls.0, walls.1].iter().flatten().all(|wall| (x - wall).abs() > NEAREST * wall.abs())
        };
        let own = &nodes[first..=last];
        if own.len() == nodes.len() || own.iter().any(|node| !has_density(node) && is_clear(node.x))
        {
            return Ok(None);
        }
        let mass = |pair: &[&Node<Inner>]| {
            (pair[1].x - pair[0].x) * (pair[0].value.min(pair[1].value) - rough[0].log_mass).exp()
        };
        let mean = |term: &dyn Fn(f64) -> f64| {
            let terms = own.windows(2).map(|pair| mass(pair) * term(0.5 * (pair[0].x + pair[1].x)));
            terms.sum::<f64>() / own.windows(2).map(mass).sum::<f64>()
        };
        let centre = mean(&|x| x);
        let spread = mean(&|x| (x - centre).abs());
        let chart = match walls {
            (Some(lower), Some(upper)) => Chart::Between { lower, upper },
            (Some(wall), _) => Chart::Beside { wall, unit: 2.0 * spread },
            (_, Some(wall)) => Chart::Beside { wall, unit: -2.0 * spread },
            _ => return Ok(None),
        };
        let (ends, t) = (chart.ends(), chart.inverse(centre));
        // The power law must be measured well within the width of the peak.
        if !(ends[0] < -15.0 && ends[1] > 15.0 && t.is_finite()) {
            return Ok(None);
        }
        let fit = Fit { centre: t, width: (spread / chart.at(t).1.exp()).min(1.5), step: 0.3 };
        let mut line = Walled { slice: self, chart, ends, slopes: [None; 2] };
        let rule = Trapezoid::around(&mut line, fit)?;
        let placed = |t: f64| chart.at(t.clamp(ends[0], ends[1])).0;
        let mut nodes = rule.nodes.clone();
        nodes.iter_mut().for_each(|node| node.x = placed(node.x));
        if matches!(walls, (None, Some(_))) {
            nodes.reverse();
        }
        if nodes.is_empty() || rule.outcome == Outcome::Unbounded {
            return Ok(None);
        }
        found.noise = 5.0 * rule.noise;
        // The rule may have stopped in a valley, or stepped over a peak.
        let is_outside = |node: &&Node<Inner>| {
            !(nodes[0].x..=nodes[nodes.len() - 1].x).contains(&node.x)
                && is_clear(node.x)
                && node.weight * (node.value - rule.log_mass).exp() > 0.01 * goal.tolerance
        };
        let is_missed = |three: &[Node<Inner>]| {
            let sides = [three[0].value, three[2].value];
            let is_peak = sides.iter().all(|side| side.is_finite() && three[1].value > *side);
            is_peak && is_clear(three[1].x) && {
                let fit = Fit::through([&three[0], &three[1], &three[2]], 0.0);
                let after = nodes.partition_point(|node| node.x < fit.centre);
                let around = nodes[..after].last().zip(nodes.get(after));
                around.is_some_and(|(a, b)| b.x - a.x > 1.5 * fit.width)
            }
        };
        let misses = own.iter().any(is_outside)
            || rough.iter().any(|rough| rough.nodes.windows(3).any(is_missed));
        if rule.outcome == Outcome::Converged && !misses {
            (found.log_mass, found.error) = (rule.log_mass, rule.error);
            found.parts.push(Part { rule: rule.rule(line.is_smooth()), nodes: nodes.clone() });
            return Ok(Some(nodes));
        }
        let mut breaks: Vec<f64> = first_breaks(&rule).collect();
        if misses {
            let known = rough.iter().flat_map(first_breaks).chain([own[0].x, own[own.len() - 1].x]);
            breaks.extend(
                known.map(|x| chart.inverse(x)).filter(|t| (-10.0..ends[1] - 10.0).contains(t)),
            );
            breaks
                .extend(BREAKS.iter().flat_map(|&t| [t, if ends[1].is_finite() { -t } else { t }]));
        }
        breaks.sort_by(f64::total_cmp);
        breaks.dedup();
        let goal = Goal { tolerance: goal.tolerance.max(found.noise), ..goal };
        found.set_panels(refine(&mut line, &breaks, goal)?, true);
        let all = found.parts.iter_mut().flat_map(|part| &mut part.nodes);
        let moved = |node: &mut Node<Inner>| {
            node.x = placed(node.x);
            node.clone()
        };
        let all: Vec<_> = all.map(moved).collect();
        if misses {
            nodes = all;
            nodes.sort_by(|a, b| a.x.total_cmp(&b.x).then(b.value.total_cmp(&a.value)));
            nodes.dedup_by(|a, b| (a.x - b.x).abs() < 1e-13 * b.x.abs());
        }
        Ok(Some(nodes))
    }
}
