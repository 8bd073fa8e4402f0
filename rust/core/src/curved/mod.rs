//! The general engine: any curve through any family, with or without covariates.
//!
//! Independent data are the conditional case with one row, whose weight is the sample size.

mod batch;
mod information;
mod mle;
mod model;
mod noise;
mod posterior;
mod predictive;
mod prior;
mod scoring;
mod stand_in;
mod starts;
mod statistic;
mod target;

pub use model::Curved;
pub use posterior::CurvedPosterior;
pub use prior::Prepared;
pub use stand_in::PriorOnly;
pub use statistic::Rows;
