//! Integrals of a density that is known only through its logarithm, on blocks of points.
//!
//! A [`Survey`] finds the modes and follows the tails. A rule then turns it into a [`Table`] of
//! weighted nodes, which can estimate its own error for any further integrand.

mod beyond;
mod climb;
mod design;
mod integral;
mod interpolation;
mod kink;
mod laplace;
mod line;
mod log_density;
mod narrow;
mod nested;
mod noise;
mod panel;
mod pole;
mod proposal;
mod qmc;
mod ridge;
mod rule;
mod sampling;
mod summit;
mod surrogate;
mod survey;
mod table;
mod tabulated;
mod tails;

pub use beyond::{Beyond, continued};
pub use climb::{Climb, Mode};
pub use design::{axis_grid, local_peaks, spread_points};
pub use integral::{Integral, LEAST_FACTOR, Scheme};
pub use interpolation::{Pointwise, Within, interpolate};
pub use log_density::{Axis, FAR_OUT, LogDensity, LogFunction, Scale, Tilted};
pub use nested::{Accuracy, MAX_QUADRATURE_DIM, marginal};
pub use panel::{PANEL_NODES, coefficients as chebyshev_coefficients, nodes as panel_nodes};
pub use qmc::Generated;
pub use sampling::draw;
pub use summit::Summit;
pub use survey::{Survey, find_modes};
pub use table::{Expectation, Features, Table, Tilt, Tilts};
pub use tabulated::Tabulated;
pub use tails::Tail;
