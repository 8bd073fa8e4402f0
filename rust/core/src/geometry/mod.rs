//! The information geometry of a model: curvature, the shifts of predictive densities, and the risk
//! that each saves (Komaki 1996 and 2006; Okudo and Komaki).
//!
//! [`of`] gives a model's [`Geometry`]. Keep it, and each [`LogPrior`] that it makes, since they
//! hold what has been compiled. [`Geometry::compute`] gives any [`Quantity`] at many points.
//!
//! Write P for [`Quantity::ParallelRisk`], and E and B for the [`Quantity::Gains`]. Then n^2 times a
//! rule's risk exceeds that of the MLE's plug-in by
//!
//! | rule | excess |
//! |---|---|
//! | the plug-in at the MLE plus a prior's parallel shift | P |
//! | the same, plus c times the optimal orthogonal shift | P - c (2 - c) E |
//! | the extended plug-in, exact or by expansion | P - E |
//! | the Bayesian predictive density | P - B |
//! | the plug-in at the posterior mean of u | not covered: its shift depends on the chart |
//!
//! [`parallel_risk`] and [`orthogonal_risk`] give the two terms for shifts that a user chooses.

mod expansion;
mod field;
mod general;
mod interface;
mod location;
mod shifts;
mod sphere;
mod spike;
mod superharmonic;

use std::any::Any;
use std::sync::Arc;

pub use expansion::Expansion;
pub use field::{Field, LogPrior};
pub use general::General;
pub use interface::{Correction, Design, Geometry, Quantity, Shift};
pub use shifts::{
    Orthogonal, ancillary_basis, ancillary_size, orthogonal_risk, parallel_risk, shifted,
};
pub use superharmonic::{Verdict, check_superharmonic};

use crate::closed_form::regression::LinearModel;
use crate::closed_form::spike::SpikedCovariance;
use crate::closed_form::{FisherSphere, NormalMean};
use crate::curved::Curved;
use crate::interface::Model;
use crate::{Result, fail};

/// The geometry of a model, or an error if it has none.
pub fn of(model: Arc<dyn Model>) -> Result<Arc<dyn Geometry>> {
    let model = match (model as Arc<dyn Any + Send + Sync>).downcast::<Curved>() {
        Ok(curved) => return Ok(Arc::new(General::new(curved))),
        Err(other) => other,
    };
    Ok(if let Some(sphere) = model.downcast_ref::<FisherSphere>() {
        Arc::new(location::Mean::on_sphere(sphere))
    } else if let Some(mean) = model.downcast_ref::<NormalMean>() {
        Arc::new(location::Mean::free(mean.location))
    } else if let Some(spike) = model.downcast_ref::<SpikedCovariance>() {
        Arc::new(spike.clone())
    } else if let Some(linear) = model
        .downcast_ref::<LinearModel>()
        .filter(|linear| linear.design.lags == 0 && !linear.design.intercept)
    {
        Arc::new(General::regression(linear)?)
    } else if model.is::<LinearModel>() {
        fail!(
            Invalid,
            "a series has no geometry: the shifts and gains hold for a fixed design, and its lags move with the parameters; \
             for the geometry given the lags, use NormalRegression with them as given="
        )
    } else {
        fail!(
            Invalid,
            "this model has no geometry; write it as a CurvedFamily or a ConditionalFamily"
        )
    })
}
