//! Variable projection: the parameters in which a curve is linear follow the others exactly.
//!
//! That leaves a search in fewer dimensions, without the curved valleys along which an amplitude
//! must keep pace with a rate.

use super::model::Curved;
use super::prior::Prepared;
use super::scoring::Score;
use crate::expression::{Expr, Function};
use crate::integration::{Axis, Scale};
use crate::numerics::small;
use crate::{Result, cached};

impl Curved {
    /// Whether the natural parameter is linear in parameters that have no bounds, as in a GLM with
    /// its canonical link. The log likelihood is then concave, and any climb finds its only peak.
    pub(super) fn is_concave(&self) -> Result<bool> {
        let find = || {
            let width = self.space.width();
            let mut is_linear = !self.has_breaks
                && self.space.axes().iter().all(|axis| axis.scale == Scale::Linear);
            Function::build(width + self.covariates, |graph, inputs| {
                let (u, given) = inputs.split_at(width);
                let theta = self.compiled.family.natural(&self.parameters(graph, u, given));
                is_linear = is_linear
                    && u.iter().all(|&own| is_constant(&graph.derivatives(&theta, own), u));
                Ok(vec![])
            })?;
            Ok(is_linear)
        };
        cached(&self.concave, find).copied()
    }
}

/// Whether no value changes with any of the variables.
fn is_constant<'g>(values: &[Expr<'g>], variables: &[Expr<'g>]) -> bool {
    variables[0].graph().derivatives_askew(values, variables).iter().all(|rate| rate.is_zero())
}

/// A member as a sum of terms, each an amplitude times a shape.
pub(super) struct Terms {
    /// Axes of parameters in which the member is jointly linear. Each is the parameter or its log.
    pub linear: Vec<usize>,
    /// The distinct sets of other axes that shape a term.
    pub shapes: Vec<Vec<usize>>,
}

impl Prepared {
    pub(super) fn terms(&self, model: &Curved) -> Result<&Terms> {
        let find = || {
            let (width, noise, mut axes) = (model.space.width(), model.noise_entry()?, Vec::new());
            let mut shapes = Vec::new();
            Function::build(width + model.covariates, |graph, inputs| {
                let member = model.parameters(graph, &inputs[..width], &inputs[width..]);
                let mut chosen: Vec<Expr> = Vec::new();
                for placed in
                    self.charted.space.placed().filter(|placed| Some(placed.entry) != noise)
                {
                    let (axis, own) = (&self.axes[placed.axis], inputs[placed.entry]);
                    chosen.push(own);
                    if (axis.scale == Scale::Linear || axis.ends == [0.0, f64::INFINITY])
                        && is_constant(&graph.derivatives(&member, own), &chosen)
                    {
                        axes.push(placed.axis);
                    } else {
                        chosen.pop();
                    }
                }
                for &amplitude in &chosen {
                    let shape = graph.derivatives(&member, amplitude);
                    let shaping = self
                        .charted
                        .space
                        .placed()
                        .filter(|placed| !is_constant(&shape, &inputs[placed.entry..][..1]));
                    let own: Vec<usize> = shaping.map(|placed| placed.axis).collect();
                    if !own.is_empty() && !shapes.contains(&own) {
                        shapes.push(own);
                    }
                }
                Ok(vec![])
            })?;
            Ok(Terms { linear: axes, shapes })
        };
        cached(&self.terms, find)
    }
}

/// Moves the `linear` coordinates of a point to their least-squares values, given its score.
pub(super) fn project(axes: &[Axis], linear: &[usize], score: &Score, x: &mut [f64]) {
    let (dim, count) = (axes.len(), linear.len());
    let mut work = smallvec::SmallVec::<f64, 64>::from_elem(0.0, count * (count + 1));
    let (lower, step) = work.split_at_mut(count * count);
    for column in 0..dim {
        step.iter_mut().zip(linear).for_each(|(entry, &k)| *entry = score.lower[k * dim + column]);
        small::add_outer(lower, step);
    }
    // Terms that coincide leave a singular factor, and a slight ridge shares the fit between them.
    for (i, &k) in linear.iter().enumerate() {
        let row = &score.lower[k * dim..][..dim];
        step.fill(0.0);
        step[i] = (1e-7 * small::dot(row, row).sqrt()).max(1e-140);
        small::add_outer(lower, step);
    }
    step.iter_mut().zip(linear).for_each(|(entry, &k)| *entry = score.gradient[k]);
    small::solve_lower(lower, step);
    small::solve_transposed(lower, step);
    for (&step, &k) in step.iter().zip(linear).filter(|(step, _)| step.is_finite()) {
        let moved =
            x[k] + if axes[k].scale == Scale::Linear { step } else { step.max(-0.99).ln_1p() };
        x[k] = moved.clamp(-axes[k].limit(), axes[k].limit());
    }
}
