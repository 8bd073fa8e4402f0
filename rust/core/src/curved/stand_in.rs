//! A curved model's priors and predictions, under a likelihood that comes from elsewhere.

use std::sync::Arc;

use super::model::Curved;
use super::posterior::{CurvedBayes, CurvedPosterior};
use super::prior::Prepared;
use super::target::{StandIn, Target};
use crate::Result;
use crate::inference::ParameterPosterior;
use crate::integration::{Integral, LogDensity};
use crate::interface::{Bayes, Prior, Statistic};
use crate::space::Charted;

pub struct PriorOnly(CurvedBayes);

impl PriorOnly {
    pub fn new(model: Arc<Curved>, prior: &Prior) -> Result<Self> {
        Ok(Self(CurvedBayes { prepared: Arc::new(Prepared::new(&model, Some(prior))?), model }))
    }

    pub fn name(&self) -> Option<&'static str> {
        self.0.prior_name()
    }

    pub fn charted(&self) -> &Arc<Charted> {
        &self.0.prepared.charted
    }

    /// The prior times `stand_in`. A prior that depends on covariates takes them to be ones.
    pub fn posterior(
        &self,
        stand_in: Arc<StandIn>,
        integrate: impl FnOnce(&dyn LogDensity) -> Result<Integral>,
    ) -> Result<CurvedPosterior> {
        let CurvedBayes { model, prepared } = self.0.clone();
        let length = model.record_length() - usize::from(model.covariates == 0);
        let statistic = Statistic { n: 1.0, summary: vec![1.0; length], log_base: f64::NAN };
        let rows = model.rows(&statistic);
        let integral = integrate(&Target::with(&model, &prepared, &rows, Some(&*stand_in))?)?;
        let parameters = ParameterPosterior::new(prepared.charted.clone(), integral);
        Ok(CurvedPosterior {
            model,
            prepared,
            statistic,
            rows,
            stand_in: Some(stand_in),
            parameters,
        })
    }
}
