//! Many data sets from one design, with a data set in each SIMD lane.

mod cases;
mod fits;
mod integrals;
mod newton;
mod pilot;
mod posteriors;
mod scan;

pub use cases::Cases;
pub use fits::{Fitter, fit_all};
pub use integrals::Integrator;
pub use newton::Precision;
pub use pilot::Wanted;
pub use posteriors::Shared;

use crate::expression::LazyTape;

/// A model's tapes for batches.
#[derive(Default)]
pub(super) struct Tapes {
    slopes: LazyTape,
    coordinates: LazyTape,
    derivatives: LazyTape,
    step: LazyTape,
}
