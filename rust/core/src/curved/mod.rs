//! The general engine: any curve through any family, with or without covariates.
//!
//! Independent data are the conditional case with one row, whose weight is the sample size.

mod along;
mod band;
mod batch;
mod collapsed;
mod curve;
mod escape;
mod information;
mod integrated;
mod linear;
mod mean_curve;
mod mixture;
mod mle;
mod model;
mod noise;
mod posterior;
mod predictive;
mod prior;
mod prior_draws;
mod regular;
mod revision;
mod rows;
mod scoring;
mod scrambles;
mod stand_in;
mod starts;
mod statistic;
mod suggestions;
mod target;
mod totals;

pub(crate) use batch::{Cases, Fitter, Integrator, Precision, Wanted};
pub use model::Curved;
pub(crate) use noise::Noise;
pub use posterior::{CurvedBayes, CurvedPosterior};
pub use rows::Rows;
pub use stand_in::PriorOnly;
pub(crate) use totals::{Layout, TRUSTED, Totals};
