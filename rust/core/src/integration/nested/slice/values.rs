//! The values along a line: of the density itself, or of the lines inside its nodes.

use std::rc::Rc;

use super::{DIM, Inner, Nest, Slice};
use crate::integration::line::{Allowance, Line, Node};
use crate::integration::log_density::usable;
use crate::integration::noise::noise;
use crate::numerics::threads;
use crate::{Result, fail};

const MOST_EVALUATIONS: usize = 40_000_000;

impl Slice<'_, '_> {
    /// Integrates the line inside a node.
    fn descend(&mut self, node: &mut Node<Inner>, x: f64) -> Result<()> {
        let seeds = self.expected(x);
        self.nest.outer[self.level] = x;
        let line =
            Slice::new(self.nest, self.level + 1, self.log_weight + node.weight.ln(), &seeds)
                .integrate()?;
        node.value = line.log_mass;
        node.kept = line.log_mass.is_finite().then(|| Rc::new(line));
        if let Some(line) = &node.kept {
            let at = self.visited.partition_point(|(position, _)| *position < x);
            if self.visited.get(at).is_some_and(|(position, _)| *position == x) {
                self.visited.remove(at);
            }
            self.visited.insert(at, (x, line.clone()));
        }
        Ok(())
    }

    /// Evaluates nodes, with those past an end of the axis moved back to it.
    fn evaluate_within(&mut self, nodes: &mut [Node<Inner>]) -> Result<()> {
        let (count, [(lowest, _), (highest, _)]) = (nodes.len(), self.nest.ends[self.level]);
        if count == 0 || !self.inner_levels().is_empty() {
            return nodes
                .iter_mut()
                .try_for_each(|node| self.descend(node, node.x.max(lowest).min(highest)));
        }
        let nest = &mut *self.nest;
        if (nest.evaluations + count) >> 12 != nest.evaluations >> 12 {
            threads::checkpoint()?;
        }
        nest.evaluations += count;
        if nest.evaluations > MOST_EVALUATIONS {
            fail!(
                Convergence,
                "quadrature did not converge in {MOST_EVALUATIONS} evaluations; raise rtol, or pass method=\"qmc\""
            );
        }
        nest.buffer.resize((nest.order.len() + 1) * count, 0.0);
        let (points, values) = nest.buffer.split_at_mut(nest.order.len() * count);
        (0..self.level)
            .for_each(|level| points[nest.order[level] * count..][..count].fill(nest.outer[level]));
        let own = &mut points[nest.order[self.level] * count..][..count];
        own.iter_mut().zip(&*nodes).for_each(|(x, node)| *x = node.x.max(lowest).min(highest));
        nest.density.evaluate(points, values)?;
        nodes.iter_mut().zip(values).for_each(|(node, value)| node.value = usable(*value));
        Ok(())
    }
}

impl Line for Slice<'_, '_> {
    type Kept = Inner;

    fn block(&self) -> usize {
        if self.inner_levels().is_empty() { 8 } else { 1 }
    }

    fn is_smooth(&self) -> bool {
        !self.nest.density.has_breaks()
    }

    fn window(&self) -> (f64, f64) {
        self.window
    }

    fn evaluate(&mut self, nodes: &mut [Node<Inner>]) -> Result<()> {
        self.evaluate_within(nodes)?;
        let [(lowest, _), (highest, _)] = self.nest.ends[self.level];
        for node in nodes
            .iter_mut()
            .filter(|node| (node.x < lowest || node.x > highest) && node.value.is_finite())
        {
            let (side, end) = if node.x > highest { (1, highest) } else { (0, lowest) };
            if self.end_slopes[side].is_none() {
                let mut inside = [Node {
                    x: end - 30f64.copysign(end),
                    weight: node.weight,
                    value: 0.0,
                    kept: None,
                }];
                self.evaluate_within(&mut inside)?;
                self.end_slopes[side] = Some(((node.value - inside[0].value) / 30.0).min(0.0));
            }
            node.value += self.end_slopes[side].unwrap_or(0.0) * (node.x - end).abs();
        }
        Ok(())
    }

    fn noise(&self, peak: &Node<Inner>, width: f64) -> Result<f64> {
        let Nest { density, order, outer, floor, .. } = &*self.nest;
        if !self.inner_levels().is_empty() {
            return Ok(peak.kept.as_ref().map_or(0.0, |inner| inner.noise));
        }
        let (mut x, mut step, own) = ([0.0; DIM], [0.0; DIM], order[self.level]);
        order.iter().zip(outer).for_each(|(&axis, &outer)| x[axis] = outer);
        (x[own], step[own]) = (peak.x, width);
        // The rounding at the mode is already in the tolerance.
        noise(*density, &x[..order.len()], &step[..order.len()])
            .map(|own| if own > 2.0 * floor { own } else { 0.0 })
    }

    fn allowance(&self, log_term: f64) -> Allowance {
        let nest = &*self.nest;
        let shortfall = (nest.log_tops[self.level] - self.log_weight - log_term).max(0.0);
        // The share of the tolerance that each level may use. The rest is room for other integrands.
        let share = 0.003;
        let error = (share * nest.accuracy.tolerance).max(0.25 * nest.floor)
            * (nest.leniency * shortfall).exp();
        Allowance {
            error: error.min(0.05),
            log_cut: (nest.log_cut() + 0.9 * shortfall).min((0.02 * error.min(0.05)).ln()),
        }
    }
}
