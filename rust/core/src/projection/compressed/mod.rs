//! Any density s_u of a scalar, estimated from the mean of a statistic h that need not be sufficient.
//!
//! The member is tilted to s_u exp(lambda . h - psi), whose mean of h is the data's. The divergence
//! of that tilt from s_u, times -n, takes the place of the log likelihood.

mod cumulative;
mod ends;
mod estimate;
mod gauss;
mod information;
mod integrands;
mod likelihood;
mod member;
mod model;
mod panels;
mod peaks;
mod posterior;
mod predictive;
mod rule;
mod tilting;

pub use model::{Compressed, Compression};
