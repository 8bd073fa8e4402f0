//! y ~ N(slope z, sigma^2), when the means c of y z and r of z^2 are known only within bounds.

use std::sync::Arc;

use super::bounded::BoundedBayes;
use super::projector::{Projector, Term};
use super::target::Target;
use crate::curved::Curved;
use crate::expression::Function;
use crate::families::{Compiled, Normal};
use crate::interface::{Bayes, Prior, Support};
use crate::space::{Domain, Space};
use crate::{Result, fail};

pub struct Slope {
    /// The same regression on the general engine.
    model: Arc<Curved>,
    statistic: Function,
    variance: f64,
}

impl Slope {
    pub fn new(sigma: f64) -> Result<Self> {
        let variance = sigma * sigma;
        let family = Compiled::new(Arc::new(Normal::new(1, None, Some(vec![variance]))?));
        let line = Domain::Interval(f64::NEG_INFINITY, f64::INFINITY);
        let space = Space::new(vec![line], vec!["coef[0]".into()])?;
        let mean = Function::build(2, |_, both| Ok(vec![both[0] * both[1]]))?;
        let model = Arc::new(Curved::new(family, space, &mean, &[("mean".into(), 1)])?);
        let statistic = Function::build(2, |_, row| Ok(vec![row[0] * row[1], row[1].square()]))?;
        Ok(Self { model, statistic, variance })
    }

    /// The least of (slope r - c)^2 / (2 sigma^2 r). If the line c = slope r misses the box, c is on
    /// the nearer face, along which the least is at r = |c / slope|.
    fn project(&self, target: Target, u: &[f64]) -> Result<f64> {
        let ((least, most), margins) = (squares(target)?, self.margins(target, u)?);
        let c = match margins.iter().position(|&margin| margin < 0.0) {
            None => return Ok(0.0),
            Some(face) => [target.lower, target.upper][face][0],
        };
        let r = (c / u[0]).abs().clamp(least, most);
        Ok((u[0] * r - c).powi(2) / r / (2.0 * self.variance))
    }
}

/// The least and the greatest r.
fn squares(target: Target) -> Result<(f64, f64)> {
    if target.upper[1] <= 0.0 {
        fail!(
            Infeasible,
            "the mean of z^2 must be positive, but its upper bound is {}",
            target.upper[1]
        );
    }
    Ok((target.lower[1].max(f64::MIN_POSITIVE), target.upper[1].min(f64::MAX)))
}

impl Projector for Slope {
    fn space(&self) -> &Space {
        &self.model.space
    }

    fn statistic(&self) -> &Function {
        &self.statistic
    }

    fn support(&self) -> Vec<Support> {
        vec![Support::REAL; 2]
    }

    fn divergence(self: Arc<Self>, summary: Arc<[f64]>) -> Box<dyn Term> {
        Box::new(move |u: &[f64]| self.project(Target::of(&summary, 2), u))
    }

    fn reaches(&self, target: Target) -> bool {
        squares(target).is_ok()
    }

    fn margins(&self, target: Target, u: &[f64]) -> Result<Vec<f64>> {
        let (least, most) = squares(target)?;
        let (a, b) = (u[0] * least, u[0] * most);
        Ok(vec![a.max(b) - target.lower[0], target.upper[0] - a.min(b)])
    }

    fn bounded_bayes(self: Arc<Self>, prior: &Prior) -> Result<Arc<dyn Bayes>> {
        BoundedBayes::shared(self.clone(), self.model.clone(), prior)
    }
}
