//! Weighted quasi-Monte Carlo points of a posterior, on all of a model's axes.

use std::ops::Range;
use std::sync::Arc;

use super::integrated::Integrated;
use super::target::Target;
use crate::Result;
use crate::integration::{Generated, Scheme, Survey};
use crate::interface::Scrambles;
use crate::numerics::elementary::exp_shifted;

pub(super) struct Weighted<P> {
    posterior: Arc<P>,
    /// Its log density on all the axes.
    target: fn(&P) -> Result<Target<'_>>,
    generated: Generated,
    log_mass: f64,
}

impl<P: Integrated + 'static> Weighted<P> {
    pub fn boxed(
        posterior: Arc<P>,
        target: fn(&P) -> Result<Target<'_>>,
        survey: &Survey,
    ) -> Result<Box<dyn Scrambles>> {
        let tolerance = Scheme::Qmc.default_tolerance();
        let generated = Generated::fitted(&target(&posterior)?, survey, tolerance)?;
        Ok(Box::new(Self { posterior, target, generated, log_mass: survey.log_masses[0] }))
    }
}

impl<P: Integrated> Scrambles for Weighted<P> {
    fn per_round(&self) -> usize {
        self.generated.per_round()
    }

    fn points(&self, list: usize, items: Range<usize>) -> Result<[Vec<f64>; 2]> {
        let target = (self.target)(&self.posterior)?;
        let [points, mut weights] = self.generated.scramble(&target, list, items)?;
        exp_shifted(&mut weights, self.log_mass);
        Ok([self.posterior.parts().1.charted.columns(&points).0, weights])
    }
}
