//! The parts of a numerical posterior that do not depend on where its likelihood comes from.

mod divergence;
mod parameters;
mod pilots;
mod prior;

pub use divergence::kl_divergence;
pub use parameters::{ParameterPosterior, RUNGS, posterior_mode};
pub use pilots::share_pilots;
pub use prior::{UserPrior, add_callbacks, normaliser};
