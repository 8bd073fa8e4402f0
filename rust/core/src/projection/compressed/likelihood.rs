//! exp(-n D) for a compressed model. Jeffreys' density can go with it, since it shares the nodes.

use std::sync::{Arc, OnceLock};

use super::model::Compressed;
use super::tilting::Tilted;
use crate::Result;
use crate::interface::Statistic;
use crate::projection::likelihood::{Bulk, Likelihood};
use crate::projection::patches::{self, Projected};
use crate::projection::target::{no_density, out_of_reach};
use crate::projection::{Projector, Target};
use crate::space::Charted;

impl Compressed {
    fn log_term(&self, tilted: &mut Tilted, n: f64, with_jeffreys: bool) -> Result<f64> {
        let prior = if with_jeffreys { self.log_jeffreys(&mut tilted.rule)? } else { 0.0 };
        Ok(prior - n * tilted.divergence)
    }

    /// Patches serve two parameters under a few bounds. Bins sum to one, so have no smooth faces.
    fn patches(&self, statistic: &Statistic, with_jeffreys: bool) -> Bulk {
        let (model, n, size) = (self.clone(), statistic.n, self.size());
        let is_suited = self.space().dim() == 2 && size <= patches::MAX_SIZE;
        if !is_suited || statistic.summary.len() == size || self.integrands.edges.is_some() {
            return Bulk::Nothing;
        }
        let project = move |target: Target, points: &[Vec<f64>]| {
            let mut last = None;
            let project = |u: &Vec<f64>| {
                let neighbour = last.take();
                let tilted = last.insert(model.tilt(neighbour, target, u)?);
                let (multipliers, mean) = (tilted.factor.multipliers.clone(), tilted.mean());
                let log_likelihood = model.log_term(tilted, n, with_jeffreys)?;
                Ok(Projected { log_likelihood, multipliers, mean })
            };
            points.iter().map(project).collect()
        };
        Bulk::Patches(Arc::new(project), statistic.summary.clone(), OnceLock::new())
    }

    /// On a chart.
    pub(super) fn likelihood(
        &self,
        statistic: &Statistic,
        charted: Arc<Charted>,
        with_jeffreys: bool,
    ) -> Result<Likelihood> {
        let landmarks = self.landmarks(Target::of(&statistic.summary, self.size()))?;
        let shared = Arc::new((self.clone(), statistic.clone(), OnceLock::new()));
        let mut last = None;
        let term = move |u: &[f64]| {
            let (model, Statistic { n, summary, .. }, is_reached) = &*shared;
            let target = Target::of(summary, model.size());
            let mut tilted = model.tilt(last.take(), target, u).map_err(|error| {
                let is_singular =
                    error == out_of_reach() && *is_reached.get_or_init(|| model.reaches(target));
                if is_singular { no_density() } else { error }
            })?;
            let value = model.log_term(&mut tilted, *n, with_jeffreys)?;
            last = Some(tilted);
            Ok(value)
        };
        Ok(Likelihood::new(term, self.patches(statistic, with_jeffreys), landmarks, charted))
    }
}
