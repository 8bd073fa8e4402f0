//! Full exponential families, each stated once as expressions, and their members.

mod beta;
mod binomial;
mod categorical;
mod compiled;
mod custom;
mod family;
mod gamma;
mod keys;
mod member;
mod normal;
mod numeric;
mod poisson;
mod product;
mod von_mises;

pub use beta::Beta;
pub use binomial::Binomial;
pub use categorical::Categorical;
pub use compiled::{Compiled, Pooled};
pub use custom::Custom;
pub use family::{Exprs, Family, Sizes};
pub use gamma::Gamma;
pub use keys::Keys;
pub use member::Member;
pub use normal::Normal;
pub use numeric::{Numeric, SampleSpace, tolerantly};
pub use poisson::Poisson;
pub use product::Product;
pub use von_mises::VonMises;
