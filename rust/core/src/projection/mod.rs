//! Information projections: the closest distribution, in KL, whose moments lie in a box.
//!
//! One [`Solver`] tilts a weighted sample, a member of a family, and any density of a scalar. The
//! divergence that it leaves stands in for the likelihood when only averages, or bounds, are known.

mod atoms;
mod bounded;
mod compressed;
mod enclosure;
mod family;
mod likelihood;
mod projector;
mod pythagoras;
mod regression;
mod solver;
mod step;
mod tilt;
mod zeros;

pub use atoms::Atoms;
pub use compressed::{Compressed, Compression};
pub use enclosure::enclose;
pub use projector::{Projector, consistent_set, projector};
pub use pythagoras::Projection;
pub use solver::{Moments, Solver, Target, Tiltable};
pub use tilt::{Tilt, tilt};
