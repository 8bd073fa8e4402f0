//! What a band needs of a posterior, whether or not its noise is integrated out.

use std::sync::Arc;

use super::model::Curved;
use super::posterior::CurvedPosterior;
use super::prior::Prepared;
use crate::Result;
use crate::inference::ParameterPosterior;
use crate::integration::{Integral, LogDensity};

/// A posterior on all of a model's axes, or on all but that of the noise.
pub(super) trait Integrated: Send + Sync {
    fn parts(&self) -> (&Curved, &Prepared, &ParameterPosterior);

    fn integral(&self) -> &Integral {
        &self.parts().2.integral
    }

    /// The density that was integrated.
    fn log_density(&self) -> Result<Box<dyn LogDensity + '_>>;

    /// The degrees of freedom that an unknown noise leaves to each member.
    fn dof(&self) -> f64 {
        f64::INFINITY
    }

    /// Points on all the axes, with any noise.
    fn padded(&self, points: &[f64]) -> Vec<f64> {
        points.to_vec()
    }

    /// Points on all the axes, with the noise that scales each one's member.
    fn completed(&self, points: &[f64]) -> Result<Vec<f64>> {
        Ok(points.to_vec())
    }

    /// With the noise integrated out: its posterior mean variance, over that at the main mode.
    fn noise_ratio(&self) -> Option<Result<f64>> {
        None
    }

    fn whole(self: Arc<Self>) -> Result<Arc<CurvedPosterior>>;
}
