//! Models whose posteriors are known exactly.

// Loops over short rows use indices. `zip` is not always inlined, and then costs more than the row.
#![allow(clippy::needless_range_loop)]

mod location;
mod normal;
mod normal_mean;
mod peaks;
mod radial;
mod radial_posterior;
pub mod regression;
mod sphere;
pub mod spike;
mod stein;
mod vectors;
mod von_mises_fisher;

pub use location::Location;
pub use normal::{FactoredNormal, Projection};
pub use normal_mean::{NormalMean, empirical_bayes_factor};
pub use radial::{Radial, Split};
pub use sphere::FisherSphere;
pub use stein::Stein;
pub use von_mises_fisher::Normalizer;

use crate::interface::{Method, Options};
use crate::{Result, require};

/// Refuses every method but the closed form.
fn require_exact(options: &Options) -> Result<()> {
    require!(
        matches!(options.method, Method::Auto | Method::Exact),
        "method is {:?}, but this model's posterior is exact; leave out method=",
        options.method.name()
    );
    Ok(())
}
