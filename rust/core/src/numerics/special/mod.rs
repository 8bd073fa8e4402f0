//! Special functions.
//!
//! Those of a vector are kernels in the sense of [`simd`](super::simd): they take every double,
//! pass NaN on, and skip a branch that no lane needs. The tail probabilities take numbers or slices.

/// `mask.select(yes, no)`, without evaluating a side that no lane takes.
macro_rules! branch {
    ($mask:expr, $yes:expr, $no:expr $(,)?) => {{
        let mask = $mask;
        let yes = if mask.any_true() { Some($yes) } else { None };
        match yes {
            Some(yes) if mask.all_true() => yes,
            _ => {
                let no = $no;
                if let Some(yes) = yes { mask.select(yes, no) } else { no }
            }
        }
    }};
}

mod bessel;
mod bessel_slices;
mod bessel_zero;
mod debye;
mod fitted;
mod gamma;
mod normal;
mod polygamma;
mod student;
mod tails;
#[cfg(test)]
mod tests;

pub use bessel::Bessel;
pub use bessel_slices::{bessel_ratio, log_bessel_i};
pub use gamma::{ln_gamma, stirling_rest};
pub use normal::{erf, erfc, ln_normal_cdf, normal_cdf, normal_quantile};
pub use polygamma::{polygamma, stirling_rest_derivative};
pub use student::{StudentKernel, ln_gamma_half_step};
pub use tails::{
    beta_tails, beta_tails_each, gamma_tails, gamma_tails_each, student_far_tails, student_tails,
};

use super::simd::*;

/// ln sqrt(2 pi).
const LN_SQRT_TAU: f64 = 0.9189385332046728;

/// The quotient of two polynomials.
#[inline(always)]
fn rational<S: Simd>(x: V<S>, [numerator, denominator]: [&[f64]; 2]) -> V<S> {
    polynomial(x, numerator) / polynomial(x, denominator)
}

/// The smaller of x and `limit`. Unlike `min`, it keeps a NaN on every instruction set.
#[inline(always)]
fn at_most<S: Simd>(x: V<S>, limit: f64) -> V<S> {
    x.simd_gt(limit).select(splat(x, limit), x)
}

/// ln I(x) from ln I(x) - x. The limit keeps the sum infinite, not NaN, at infinity.
#[inline(always)]
fn unscale<S: Simd>(scaled: V<S>, x: V<S>) -> V<S> {
    x - at_most(-scaled, f64::MAX)
}
