//! What every model, posterior and density offers. The bindings see little else.

mod batch;
mod density;
pub mod elementwise;
mod model;
mod posterior;
mod prior;
mod statistic;

pub use batch::{Failure, fill_missing_rows, fill_rows};
pub use density::{Densities, Density, EachDensity, Probability, Support, quantiles_one_by_one};

pub use model::{Bayes, Model};
pub use posterior::{
    EachPosterior, Estimate, Method, Options, Posterior, Posteriors, Prediction, Scrambles,
};
pub use prior::{Callback, Marginal, Prior};
pub use statistic::{Data, Statistic, Statistics};
