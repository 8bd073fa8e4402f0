//! The posterior of a curved model whose statistic is known only within bounds.

use std::sync::Arc;

use super::likelihood::Likelihood;
use super::projector::Projector;
use super::target::{Target, no_density, out_of_reach};
use crate::Result;
use crate::curved::{Curved, PriorOnly};
use crate::interface::{Bayes, Options, Posterior, Prior, Statistic};

pub struct BoundedBayes {
    projector: Arc<dyn Projector>,
    prior: PriorOnly,
}

impl BoundedBayes {
    pub fn shared(
        projector: Arc<dyn Projector>,
        model: Arc<Curved>,
        prior: &Prior,
    ) -> Result<Arc<dyn Bayes>> {
        Ok(Arc::new(Self { projector, prior: PriorOnly::new(model, prior)? }))
    }
}

impl Bayes for BoundedBayes {
    fn prior_name(&self) -> Option<&'static str> {
        self.prior.name()
    }

    fn posterior(
        self: Arc<Self>,
        bounds: Statistic,
        options: &Options,
    ) -> Result<Arc<dyn Posterior>> {
        let charted = self.prior.charted().clone();
        let size = self.projector.statistic().outputs();
        let target = Target::of(&bounds.summary, size);
        if !self.projector.reaches(target) {
            return Err(out_of_reach());
        }
        let bulk = self.projector.bulk(target, bounds.n, &charted)?;
        let mut divergence = self.projector.clone().divergence(bounds.summary.into());
        let term = move |u: &[f64]| match divergence(u)? {
            f64::INFINITY => Err(no_density()),
            divergence => Ok(-bounds.n * divergence),
        };
        let likelihood = Arc::new(Likelihood::new(term, bulk, vec![], charted));
        let kept = likelihood.clone();
        Ok(Arc::new(
            self.prior
                .posterior(Arc::new(move |points, out| kept.add(points, out)), |density| {
                    likelihood.integrate(density, options)
                })?,
        ))
    }
}
