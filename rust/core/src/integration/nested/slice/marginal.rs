//! The distribution along the outermost line.
//!
//! Each of its values costs an inner integral. Their logarithm is far smoother than they are, so
//! polynomials through the logarithms at a rule's nodes need few values more than the rule did.

use super::{Inner, Slice};
use crate::Result;
use crate::integration::line::{Line, Node, Outcome};
use crate::integration::log_density::Scale;
use crate::integration::panel::{self, Goal, Panel};
use crate::integration::tabulated::Tabulated;

/// The most nodes of one polynomial.
const STENCIL: usize = 16;
const MOST_ROUNDS: usize = 4;

/// Newton's form of the log density between two neighbouring nodes.
struct Polynomial {
    /// Each node with its divided difference, the nearest first.
    terms: Vec<(f64, f64)>,
    /// At the middle, where it is largest.
    error: f64,
}

impl Polynomial {
    /// Takes nodes in turn from each side, and stops where two terms in a row are least.
    fn after(nodes: &[Node<Inner>], index: usize) -> Self {
        let middle = 0.5 * (nodes[index].x + nodes[index + 1].x);
        let mut near: Vec<usize> =
            (index.saturating_sub(STENCIL)..nodes.len().min(index + STENCIL)).collect();
        near.sort_by_key(|&k| (2 * k).abs_diff(2 * index + 1));
        let mut terms: Vec<(f64, f64)> =
            near.iter().take(STENCIL).map(|&k| (nodes[k].x, nodes[k].value)).collect();
        // The unit keeps high differences within the range of doubles.
        let unit = terms[1].0 - terms[0].0;
        let (mut best, mut product, mut before) = ((2, f64::INFINITY), 1.0, f64::INFINITY);
        for order in 1..terms.len() {
            let (known, rest) = terms.split_at_mut(order);
            let (x, value) = known[order - 1];
            rest.iter_mut().for_each(|term| term.1 = (term.1 - value) * unit / (term.0 - x));
            product *= (middle - x) / unit;
            let size = (rest[0].1 * product).abs();
            if order > 3 && size + before < best.1 {
                best = (order + 1, size + before);
            }
            before = size;
        }
        terms.truncate(best.0);
        Self { terms, error: best.1 }
    }

    fn at(&self, x: f64) -> f64 {
        let rate = (self.terms[1].0 - self.terms[0].0).recip();
        self.terms.iter().rfold(0.0, |sum, (node, term)| sum * (x - node) * rate + term)
    }
}

impl Slice<'_, '_> {
    /// On a periodic axis it covers the turn around `centre`.
    pub fn tabulate(mut self, centre: f64, tolerance: f64, least_share: f64) -> Result<Tabulated> {
        if let Scale::Periodic(period) = self.nest.axis(0).scale {
            self.window = (centre - 0.5 * period, centre + 0.5 * period);
        }
        let mut rules = self.cover()?;
        for _ in 0..6 {
            if self.missed_a_branch()? {
                rules = self.cover()?;
            }
        }
        let is_costly = !self.inner_levels().is_empty();
        let most_panels = if is_costly { 400 } else { 4000 } + 8 * rules.len();
        let goal = Goal {
            tolerance,
            least_share,
            most_panels,
            slack: 1.0,
            has_kinks: self.nest.density.has_breaks(),
        };
        if let [rule] = &rules[..]
            && is_costly
            && self.is_smooth()
            && self.hidden.is_empty()
            && rule.outcome == Outcome::Converged
            && let Some(table) = self.interpolated(&rule.nodes, rule.log_mass, goal)?
        {
            return Ok(table);
        }
        Tabulated::from_panels(&self.panels(&rules, goal)?, tolerance)
    }

    /// Adds nodes until the polynomials meet the goal. There is nothing if they do not soon.
    fn interpolated(
        &mut self,
        nodes: &[Node<Inner>],
        log_mass: f64,
        goal: Goal,
    ) -> Result<Option<Tabulated>> {
        let mut nodes = nodes.to_vec();
        for round in 0..=MOST_ROUNDS {
            if nodes.iter().any(|node| !node.value.is_finite()) {
                break;
            }
            let pieces: Vec<_> =
                (1..nodes.len()).map(|k| Polynomial::after(&nodes, k - 1)).collect();
            let mass = |pair: &[Node<Inner>]| {
                let heights = [0, 1].map(|k| (pair[k].value - log_mass).exp());
                0.5 * (heights[0] + heights[1]) * (pair[1].x - pair[0].x)
            };
            let (total, mut below) = (nodes.windows(2).map(mass).sum::<f64>(), 0.0);
            let mut more = Vec::new();
            for (pair, piece) in nodes.windows(2).zip(&pieces) {
                let own = mass(pair);
                let side = (f64::min(below, total - below - own) + 0.1 * own).max(goal.least_share);
                if own * piece.error.exp_m1() > 0.25 * goal.tolerance * side {
                    let half = 0.5 * (pair[1].x - pair[0].x);
                    more.push(Node::at(pair[0].x + half, half));
                }
                below += own;
            }
            if more.is_empty() {
                let breaks: Vec<f64> = nodes.iter().map(|node| node.x).collect();
                let refined = panel::refine(&breaks, goal, |lower, upper| {
                    let piece = &pieces[breaks.partition_point(|&x| x <= lower) - 1];
                    Ok(Panel::new(
                        lower,
                        upper,
                        panel::nodes(lower, upper).map(|x| piece.at(x)),
                        (),
                    ))
                })?;
                return Tabulated::from_panels(&refined, goal.tolerance).map(Some);
            }
            if round < MOST_ROUNDS {
                self.evaluate(&mut more)?;
                nodes.append(&mut more);
                nodes.sort_by(|a, b| a.x.total_cmp(&b.x));
            }
        }
        Ok(None)
    }
}
