//! Expression graphs: built once, differentiated symbolically, and run over blocks of points.
//!
//! Users' functions, the families and the priors are all stated as [`Expr`]s. A [`Function`] is a
//! finished graph, and a [`Tape`] is a function compiled for SIMD evaluation.

mod columns;
mod derivative;
mod function;
mod gamma_ratio;
mod graph;
mod library;
mod matrix;
mod operation;
mod simplify;
mod tape;

pub use columns::Columns;
pub use derivative::bessel_ratio_slope;
pub use function::{Function, MAX_STEPS, Step};
pub use graph::{Expr, Graph};
pub use matrix::Cholesky;
pub use operation::Unary;
pub use tape::{Block, LazyTape, Tape};
