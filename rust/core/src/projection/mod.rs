//! Information projections: the closest distribution, in KL, whose moments lie in a box.
//!
//! One [`Solver`] tilts a weighted sample, a member of a family, and any density of a scalar. The
//! divergence that it leaves stands in for the likelihood when only averages, or bounds, are known.

mod atoms;
mod bounded;
mod compressed;
mod enclosure;
mod extremes;
mod family;
mod likelihood;
mod many;
mod patches;
mod progress;
mod projector;
mod pythagoras;
mod regression;
mod solver;
mod step;
mod target;
mod tilt;
mod whitened;
mod zeros;

pub use atoms::Atoms;
pub use compressed::{Compressed, Compression};
pub use enclosure::Enclosure;
pub use projector::{Projector, Term, consistent_set, divergences, projector};
pub use pythagoras::Projection;
pub use solver::Solver;
pub use target::Target;
pub use tilt::{Tilt, tilt};
