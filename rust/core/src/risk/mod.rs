//! The Kullback-Leibler risk of competing predictive densities, by Monte Carlo.
//!
//! An [`Experiment`] turns a block of draws into each rule's losses, and is all that knows the
//! model. A [`Simulation`] runs blocks in parallel and keeps their moments and largest losses.

mod curved;
mod radial;
mod regression;
mod shifts;
mod simulation;
mod spike;
mod tally;
mod truth;

use std::any::Any;
use std::sync::Arc;

pub use shifts::limits;
pub use simulation::{Report, Sampling, Simulation};
pub use truth::Truth;

use crate::closed_form::regression::LinearModel;
use crate::closed_form::spike::SpikedCovariance;
use crate::closed_form::{FisherSphere, NormalMean};
use crate::curved::Curved;
use crate::expression::Function;
use crate::interface::{Model, Prior};
use crate::numerics::draws::Draws;
use crate::{Error, Result, fail};

/// A user's estimates of eta, from the means of the sufficient statistic. Both are row by row.
pub type Estimator = Arc<dyn Fn(&[f64]) -> Result<Vec<f64>> + Send + Sync>;

/// A way to predict. A number names one of the design's priors.
#[derive(Clone)]
pub enum Rule {
    Mle,
    /// The model's member at the posterior mean of u.
    Plugin(usize),
    Extended(usize),
    Bayes(usize),
    /// The extended plug-in, to order 1 / n.
    Expansion(usize),
    /// The MLE moved by alpha / n along the model, and by beta / n across it.
    Shifted(Alpha, Beta),
    /// About this centre.
    EmpiricalBayes(Vec<f64>),
    Custom(Estimator),
}

#[derive(Clone)]
pub enum Alpha {
    /// A prior's parallel shift, times a number.
    Prior(usize, f64),
    /// From the flat parameter vector to its velocity.
    Written(Arc<Function>),
}

#[derive(Clone)]
pub enum Beta {
    /// The optimal orthogonal shift, times a number.
    Optimal(f64),
    /// From the flat parameter vector to a change of eta at each row of the design.
    Written(Arc<Function>),
}

impl Rule {
    /// Whether it shares the model's symmetries, as a user's own may not.
    fn is_equivariant(&self) -> bool {
        !matches!(
            self,
            Self::Custom(_)
                | Self::Shifted(Alpha::Written(_), _)
                | Self::Shifted(_, Beta::Written(_))
        )
    }

    fn is_bayes(&self) -> bool {
        matches!(self, Self::Bayes(_))
    }

    fn needs_mle(&self) -> bool {
        matches!(self, Self::Mle | Self::Expansion(_) | Self::Shifted(..))
    }
}

/// What is to be compared, and on which data.
pub struct Design {
    pub truth: Truth,
    /// A whole number. With covariates, it is a multiple of their rows.
    pub n: f64,
    /// Rows of covariates, and their number. Independent data have one, which is empty.
    pub given: Vec<f64>,
    pub rows: usize,
    /// The most that may be drawn, which tells how much preparation will pay.
    pub replicates: u64,
    pub priors: Vec<Prior>,
    pub rules: Vec<Rule>,
}

/// Statistic in, loss out.
pub trait Experiment: Send + Sync {
    /// The replicates that are best done together.
    fn block(&self) -> usize;

    /// The replicates below which a block's fixed cost outweighs theirs.
    fn least_block(&self) -> usize {
        1
    }

    /// The Sobol coordinates that a replicate can use.
    fn axes(&self) -> usize;

    /// The bias that rounding may leave in a rule's losses, which no number of replicates removes.
    fn rounding(&self, rule: &Rule) -> f64 {
        f64::EPSILON * if rule.is_bayes() { 32.0 } else { 4.0 }
    }

    /// False if the losses of the rule with this number are known to have a variance.
    fn may_have_tail(&self, _rule: usize) -> bool {
        true
    }

    /// Writes each rule's losses, one rule after another, with NaN where a rule gives no density. A
    /// loss may be replaced by an unbiased estimate. Returns the replicates whose MLE lay on the
    /// boundary.
    fn losses(&self, draws: &mut Draws, count: usize, out: &mut [f64]) -> Result<Vec<usize>>;
}

fn downcast<M: Model>(model: &Arc<dyn Model>) -> Option<Arc<M>> {
    let any: Arc<dyn Any + Send + Sync> = model.clone();
    any.downcast().ok()
}

/// The experiment that suits a model.
pub fn experiment(model: &Arc<dyn Model>, design: Design) -> Result<Box<dyn Experiment>> {
    Ok(if let Some(sphere) = downcast::<FisherSphere>(model) {
        Box::new(radial::on_sphere(sphere, design)?)
    } else if let Some(normal) = downcast::<NormalMean>(model) {
        Box::new(radial::in_space(normal, design)?)
    } else if design.rules.iter().any(|rule| matches!(rule, Rule::EmpiricalBayes(_))) {
        return Err(needs_normal_mean());
    } else if let Some(curved) = downcast::<Curved>(model) {
        Box::new(curved::General::new(curved, design)?)
    } else if let Some(spike) = downcast::<SpikedCovariance>(model) {
        Box::new(spike::Spiked::new(spike, design)?)
    } else if let Some(linear) = downcast::<LinearModel>(model) {
        Box::new(regression::Linear::new(linear, design)?)
    } else {
        fail!(Invalid, "this model has no risk; write it as a CurvedFamily")
    })
}

fn needs_normal_mean() -> Error {
    Error::Invalid(
        "the empirical Bayes rule is for NormalMean, beside flat and Stein priors only".into(),
    )
}

/// An estimate, or nothing if it does not exist. Every other failure stays one.
fn if_defined<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::Undefined(_)) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// A result, or nothing if it failed for any cause but an interrupt.
fn unless_failed<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::Interrupted) => Err(Error::Interrupted),
        outcome => Ok(outcome.ok()),
    }
}

/// An unbiased estimate of the Bayesian predictive's loss, from the mean log densities of some
/// draws under the truth p, a control q and the predictive. `divergence` is KL(p, q), or NaN.
///
/// The loss is KL(p, q) + E ln(q / bayes) for any q, and the second term is small if q is near the
/// predictive. But a light-tailed q can be far worse than a mixture, and would make the variance
/// infinite. So its weight fades past an `ordinary` loss, which adds no bias, since y plays no part.
fn controlled([truth, control, bayes]: [f64; 3], divergence: f64, ordinary: f64) -> f64 {
    let weight = if divergence <= ordinary { 1.0 } else { (ordinary / divergence).powi(4) };
    truth - bayes + if weight > 0.0 { weight * (divergence - (truth - control)) } else { 0.0 }
}
