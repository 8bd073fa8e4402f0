//! Linear regression and autoregression with normal noise.
//!
//! Both are y ~ N(z . coef, sigma^2). A [`Design`] says what z holds, and the flat parameter
//! vector is coef, then sigma if it is unknown.

mod ahead;
mod design;
mod forecast;
mod horizon;
mod lags;
mod least_squares;
mod mixture;
mod model;
mod posterior;
mod series;
mod student;
mod summary;

pub use design::Design;
pub use horizon::Forecasts;
pub use model::LinearModel;
pub(crate) use student::{Student, Students};
