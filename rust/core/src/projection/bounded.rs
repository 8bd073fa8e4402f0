//! The posterior of a curved model whose statistic is known only within bounds.

use std::sync::Arc;

use super::likelihood::Likelihood;
use super::projector::Projector;
use super::solver::Target;
use crate::curved::{Curved, PriorOnly};
use crate::interface::{Bayes, Options, Posterior, Prior, Statistic};
use crate::{Error, Result};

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
        // All members share one support, so any of them shows whether the box is out of reach.
        let target = Target::of(&bounds.summary, self.projector.statistic().outputs());
        let plain = charted.point(&vec![0.1; charted.axes.len()]);
        if let Err(error @ Error::Infeasible(_)) = self.projector.divergence(target, &plain) {
            return Err(error);
        }
        let likelihood = Arc::new(Likelihood::new(self.projector.clone(), bounds, charted));
        let kept = likelihood.clone();
        Ok(Arc::new(
            self.prior
                .posterior(Arc::new(move |points, out| kept.add(points, out)), |density| {
                    likelihood.integrate(density, options)
                })?,
        ))
    }
}
