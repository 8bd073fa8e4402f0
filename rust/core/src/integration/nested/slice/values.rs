//! The values along a line: of the density itself, or of the lines inside its nodes.

use std::sync::Arc;

use super::{DIM, Inner, Integrated, Nest, Peak, Slice};
use crate::integration::beyond::Beyond;
use crate::integration::line::{Allowance, Line, Node};
use crate::integration::log_density::usable;
use crate::integration::nested::Purpose;
use crate::integration::noise::noise;
use crate::integration::tails::End;
use crate::numerics::threads;
use crate::{Result, fail};

const MOST_EVALUATIONS: usize = 40_000_000;
/// The most lines that are integrated side by side.
const TOGETHER: usize = 8;

impl Slice<'_, '_> {
    /// Integrates the lines inside some nodes. Those of the outermost line are worth a thread each
    /// if they have lines inside them in turn, and then learn only from the lines before them all.
    fn descend(&mut self, nodes: &mut [Node<Inner>]) -> Result<()> {
        let (level, log_weight) = (self.level, self.log_weight);
        let [lowest, highest] = self.nest.ends[level].map(|end| end.position);
        let inside = |nest: &mut Nest, node: &Node<Inner>, seeds: &[Peak]| {
            nest.outer[level] = node.x.clamp(lowest, highest);
            Slice::new(nest, level + 1, log_weight + node.weight.ln(), seeds).integrate()
        };
        let together = if level == 0 && self.nest.order.len() > 2 { TOGETHER } else { 1 };
        for nodes in nodes.chunks_mut(together) {
            if let [node] = nodes {
                let seeds = self.expected(node.x.clamp(lowest, highest));
                let line = inside(self.nest, node, &seeds)?;
                self.keep(node, line);
                continue;
            }
            let start = self.nest.evaluations;
            let found = threads::map(nodes.len(), |k| {
                let (mut nest, x) = (self.nest.clone(), nodes[k].x.clamp(lowest, highest));
                Ok((inside(&mut nest, &nodes[k], &self.expected(x))?, nest))
            })?;
            for (node, (line, nest)) in nodes.iter_mut().zip(found) {
                self.nest.evaluations += nest.evaluations - start;
                let tops = self.nest.log_tops.iter_mut().zip(nest.log_tops);
                tops.for_each(|(top, found)| *top = top.max(found));
                self.keep(node, line);
            }
        }
        Ok(())
    }

    fn keep(&mut self, node: &mut Node<Inner>, line: Integrated) {
        let [lowest, highest] = self.nest.ends[self.level].map(|end| end.position);
        let x = node.x.clamp(lowest, highest);
        node.value = line.log_mass;
        node.kept = line.log_mass.is_finite().then(|| Arc::new(line));
        if let Some(line) = &node.kept {
            let at = self.visited.partition_point(|(position, _)| *position < x);
            if self.visited.get(at).is_some_and(|(position, _)| *position == x) {
                self.visited.remove(at);
            }
            self.visited.insert(at, (x, line.clone()));
        }
    }

    /// The slope of the log density towards an end, where it has this value, and the slope's error.
    fn slope_at(&mut self, side: usize, value: f64, weight: f64) -> Result<(f64, f64)> {
        let End { position, span, is_anchor, .. } = self.nest.ends[self.level][side];
        let inside = |k: u8| Node::at(position + [span, -span][side] * f64::from(k), weight);
        let mut nodes: Vec<_> = (1..=1 + u8::from(is_anchor)).map(inside).collect();
        self.evaluate_within(&mut nodes)?;
        let slope = (value - nodes[0].value) / span;
        let earlier = nodes.get(1).map_or(slope, |far| (nodes[0].value - far.value) / span);
        Ok((slope.min(0.0), (slope - earlier).abs().min(1.0)))
    }

    /// Evaluates nodes, with those past an end of the axis moved back to it.
    fn evaluate_within(&mut self, nodes: &mut [Node<Inner>]) -> Result<()> {
        let (count, ends) = (nodes.len(), self.nest.ends[self.level]);
        if count == 0 || !self.inner_levels().is_empty() {
            return self.descend(nodes);
        }
        let nest = &mut *self.nest;
        if (nest.evaluations + count) >> 12 != nest.evaluations >> 12 {
            threads::checkpoint()?;
        }
        nest.evaluations += count;
        let is_spent = matches!(nest.purpose, Purpose::Optional(most) if nest.evaluations > most);
        if is_spent || nest.evaluations > MOST_EVALUATIONS {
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
        own.iter_mut()
            .zip(&*nodes)
            .for_each(|(x, node)| *x = node.x.max(ends[0].position).min(ends[1].position));
        match nest.is_continued {
            true => nest.density.evaluate_beyond(points, values)?,
            false => nest.density.evaluate(points, values)?,
        }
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
        let [lowest, highest] = self.nest.ends[self.level].map(|end| end.position);
        for node in nodes
            .iter_mut()
            .filter(|node| (node.x < lowest || node.x > highest) && node.value.is_finite())
        {
            let (side, end) = if node.x > highest { (1, highest) } else { (0, lowest) };
            let (slope, error) = match self.end_slopes[side] {
                Some(known) => known,
                None => self.slope_at(side, node.value, node.weight)?,
            };
            self.end_slopes[side] = Some((slope, error));
            node.value += slope * (node.x - end).abs();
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
        if Beyond::of(density.axes(), &x[..order.len()]).is_some() {
            return Ok(0.0);
        }
        // The rounding at the mode is already in the tolerance.
        noise(*density, &x[..order.len()], &step[..order.len()])
            .map(|own| if own > 2.0 * floor { own } else { 0.0 })
    }

    fn allowance(&self, log_term: f64) -> Allowance {
        self.nest.allowance((self.nest.log_tops[self.level] - self.log_weight - log_term).max(0.0))
    }
}
