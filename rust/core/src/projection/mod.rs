//! Information projections: the closest distribution, in KL, whose moments lie in a box.

mod atoms;
mod solver;
mod step;
mod tilt;

pub use atoms::Atoms;
pub use solver::{Moments, Solver, Target, Tiltable};
pub use tilt::{Tilt, tilt};
