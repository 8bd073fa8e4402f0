//! What a family must state.

use super::keys::Keys;
use crate::Result;
use crate::expression::{Columns, Expr};
use crate::interface::{Probability, Support};
use crate::numerics::draws::Draws;
use crate::numerics::random::Rng;

pub type Exprs<'g> = Vec<Expr<'g>>;

/// Differentiates expressions along one direction.
pub type Derive<'a, 'g> = &'a dyn Fn(&[Expr<'g>]) -> Exprs<'g>;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sizes {
    /// Columns of an observation.
    pub width: usize,
    pub parameters: usize,
    pub locations: usize,
    pub spreads: usize,
    /// Entries of the sufficient statistic, and so of theta and eta.
    pub statistic: usize,
}

impl Sizes {
    pub fn summary(self) -> usize {
        self.locations + self.spreads
    }
}

/// A full exponential family, in its usual parameters.
///
/// Data enter through a *summary*, which is the mean of the sufficient statistic in a centred form:
/// *locations*, which are plain means, and then *spreads*, which are mean Bregman divergences from
/// those locations, such as a variance. So nothing cancels when the data lie far from zero. A member
/// has a summary too, and mixing members pools their summaries just as merging data sets does.
pub trait Family: Send + Sync {
    /// Two families with the same description are the same.
    fn describe(&self) -> String;

    fn sizes(&self) -> Sizes;

    /// For each column.
    fn support(&self, parameters: &[f64]) -> Vec<Support>;

    /// The usual parameters, from the keys that an embedding returned.
    fn parameters<'g>(&self, keys: &mut Keys<'g>) -> Result<Exprs<'g>>;

    /// The parameters with everything unknown but what the family or the keys fix, such as a number
    /// of trials. That is all that [`Self::member`] and [`Self::with_natural`] read of theirs.
    fn fixed<'g>(&self, keys: &mut Keys<'g>) -> Result<Exprs<'g>> {
        Ok(vec![keys.graph().constant(f64::NAN); self.sizes().parameters])
    }

    /// What the parameters must satisfy, in words.
    fn constraint(&self) -> String;

    /// Not zero where the parameters certainly violate that.
    fn violation<'g>(&self, parameters: &[Expr<'g>]) -> Expr<'g>;

    /// The locations of one observation, and its log base measure, which is minus infinity outside
    /// the support.
    fn observe<'g>(&self, y: &[Expr<'g>], fixed: &[Expr<'g>]) -> (Exprs<'g>, Expr<'g>);

    /// What measuring from `centre` instead of from `locations` adds to the spreads, and to the log
    /// base measure.
    fn excess<'g>(&self, locations: &[Expr<'g>], _centre: &[Expr<'g>]) -> (Exprs<'g>, Expr<'g>) {
        (vec![], locations[0].graph().constant(0.0))
    }

    /// The mean log density of data with this summary, less their log base measure.
    fn log_likelihood<'g>(&self, parameters: &[Expr<'g>], summary: &[Expr<'g>]) -> Expr<'g>;

    /// The summary of a member.
    fn moments<'g>(&self, parameters: &[Expr<'g>]) -> Exprs<'g>;

    /// The member with this summary.
    fn member<'g>(&self, summary: &[Expr<'g>], fixed: &[Expr<'g>]) -> Exprs<'g>;

    /// Eta, from a summary.
    fn expectation<'g>(&self, summary: &[Expr<'g>]) -> Exprs<'g>;

    /// The summary with this eta, and a value that is not zero if no data could give it.
    fn summary<'g>(&self, eta: &[Expr<'g>], fixed: &[Expr<'g>]) -> (Exprs<'g>, Expr<'g>);

    fn natural<'g>(&self, parameters: &[Expr<'g>]) -> Exprs<'g>;

    fn with_natural<'g>(&self, theta: &[Expr<'g>], fixed: &[Expr<'g>]) -> Exprs<'g>;

    /// A tangent vector in a frame that is orthonormal for the Fisher metric.
    fn whiten<'g>(&self, parameters: &[Expr<'g>], derive: Derive<'_, 'g>) -> Exprs<'g>;

    /// Theta, up to a constant, in the frame that [`Self::whiten`] has at the member `origin`. It
    /// need only be right to third order about that.
    fn natural_about<'g>(&self, parameters: &[Expr<'g>], origin: &[Expr<'g>]) -> Exprs<'g>;

    /// Eta less that of `origin`, in the same frame. These two are dual affine coordinates of the
    /// family, as theta and eta are, but keep their digits when the origin is far from zero.
    fn expectation_about<'g>(&self, summary: &[Expr<'g>], origin: &[Expr<'g>]) -> Exprs<'g>;

    /// KL(p || q).
    fn divergence<'g>(&self, p: &[Expr<'g>], q: &[Expr<'g>]) -> Expr<'g> {
        let summary = self.moments(p);
        self.log_likelihood(p, &summary) - self.log_likelihood(q, &summary)
    }

    /// Which parameters are entries of a normal's covariance.
    fn variances(&self) -> Vec<usize> {
        vec![]
    }

    fn is_normal(&self) -> bool {
        false
    }

    /// Writes the mean of an observation, and its covariance row by row.
    fn mean_and_covariance(
        &self,
        parameters: &[f64],
        mean: &mut [f64],
        covariance: &mut [f64],
    ) -> Result<()>;

    /// Fills `out` with draws, one after another.
    fn sample(&self, parameters: &[f64], rng: &mut Rng, out: &mut [f64]) -> Result<()>;

    /// Whether the summary of many observations can be drawn without them.
    fn draws_summaries(&self) -> bool {
        false
    }

    /// Writes the summary of `n` draws from each member, one column after another, if the family
    /// [`Self::draws_summaries`].
    fn draw_summaries(
        &self,
        _members: Columns,
        _n: f64,
        _draws: &mut Draws,
        _out: &mut [f64],
    ) -> Result<()> {
        crate::fail!(Invalid, "the sufficient statistic of {} has no known law", self.describe())
    }

    /// Writes each member's mass at or below `y`, and above it. Returns false if the family has no
    /// formula for that. `y` is finite, and a whole number in a discrete family.
    fn tails(&self, _members: Columns, _y: f64, _below: &mut [f64], _above: &mut [f64]) -> bool {
        false
    }

    /// One member's tails at many points, if the family has an elementary formula for them.
    fn member_tails(&self, _parameters: &[f64], _points: &[f64]) -> Option<Vec<Probability>> {
        None
    }

    /// Writes one member's quantiles. Returns false if the family has no formula for them.
    fn quantiles(&self, _parameters: &[f64], _levels: &[Probability], _out: &mut [f64]) -> bool {
        false
    }
}

/// `log_base` where `y` is a whole number from zero to `most`, else minus infinity.
pub(super) fn on_counts<'g>(y: Expr<'g>, most: Expr<'g>, log_base: Expr<'g>) -> Expr<'g> {
    (y.at_least(0.0) * y.at_most(most) * y.equals(y.floor())).select(log_base, f64::NEG_INFINITY)
}

/// The Poisson deviance, a ln(a / b) - a + b. Sums of these give every divergence between counts.
pub(super) fn deviance<'g>(a: Expr<'g>, b: Expr<'g>) -> Expr<'g> {
    a.exceeds(0.0).select(a * (b / a).log_gap(), b)
}
