//! The step of the outermost line, which has no neighbour to learn it from.
//!
//! A step that is a little too long doubles the cost of the whole integral. The density along the
//! ridge's tangent costs next to nothing, and is about as smooth as the marginal density.

use super::nest::Nest;
use super::peak::Peak;
use crate::Result;
use crate::integration::line::{Allowance, Line, Node, Outcome, Trapezoid};
use crate::integration::log_density::{usable, values_at};

struct Tangent<'n, 'a> {
    nest: &'n Nest<'a>,
    peak: &'n Peak,
}

impl Line for Tangent<'_, '_> {
    type Kept = ();

    fn block(&self) -> usize {
        8
    }

    fn is_smooth(&self) -> bool {
        !self.nest.density.has_breaks()
    }

    fn window(&self) -> (f64, f64) {
        (-self.nest.axis(0).limit(), self.nest.axis(0).limit())
    }

    fn evaluate(&mut self, nodes: &mut [Node<()>]) -> Result<()> {
        let (order, Peak { fits, slopes }) = (self.nest.order, self.peak);
        let values = values_at(self.nest.density, nodes.len(), |i, axis| {
            let level = order.iter().position(|&k| k == axis).unwrap_or(0);
            let slope = if level == 0 { 1.0 } else { slopes[0][level] };
            fits[level].centre + slope * (nodes[i].x - fits[0].centre)
        })?;
        nodes.iter_mut().zip(values).for_each(|(node, value)| node.value = usable(value));
        Ok(())
    }

    fn allowance(&self, _: f64) -> Allowance {
        Allowance { error: f64::INFINITY, ..self.nest.allowance(0.0) }
    }

    fn noise(&self, _: &Node<()>, _: f64) -> Result<f64> {
        Ok(0.0)
    }
}

/// A step that should just converge, or the usual one if that converges or is far from it.
pub(super) fn step(nest: &Nest, peak: &Peak) -> Result<f64> {
    let (usual, allowed) = (peak.fits[0].step, nest.allowance(0.0).error);
    let rule = Trapezoid::around(&mut Tangent { nest, peak }, peak.fits[0])?;
    let step = rule.next_step(allowed);
    let is_close =
        rule.outcome == Outcome::Converged && (allowed..allowed.powf(0.7)).contains(&rule.error);
    Ok(if is_close { step } else { usual })
}
