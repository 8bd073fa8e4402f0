//! The primitive operations, and their kernels.

use std::sync::LazyLock;

use crate::numerics::elementary as el;
use crate::numerics::simd::*;
use crate::numerics::special::{self, Bessel};
use crate::vectorized;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    Neg,
    Abs,
    Floor,
    /// The identity, with a derivative of zero.
    Hold,
    Sqrt,
    Exp,
    Expm1,
    Ln,
    Ln1p,
    Sin,
    Cos,
    Asinh,
    Tanh,
    Expit,
    Softplus,
    LnGamma,
    Polygamma(u8),
    /// A derivative of ln Gamma(x) - (x ln x - x).
    StirlingRest(u8),
    Erf,
    Erfc,
    NormalCdf,
    LnNormalCdf,
    NormalQuantile,
    /// ln I_0(x) - x, for x >= 0.
    LnBesselScaled,
    /// I_1(x) / (x I_0(x)).
    BesselRatioOverX,
    /// 1 - I_1(x) / I_0(x).
    BesselComplement,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    /// A product in which zero absorbs infinity and NaN, as in 0 ln 0 and the chain rule.
    Absorb,
    Atan2,
    Less,
    LessEqual,
    Equal,
}

static ORDER_ZERO: LazyLock<Bessel> = LazyLock::new(|| Bessel::new(0.0));

impl Unary {
    /// Replaces every value by its image.
    pub fn apply(self, values: &mut [f64]) {
        macro_rules! each {
            ($x:ident => $image:expr) => {
                vectorized!(simd => map(simd, values, #[inline(always)] |$x| $image))
            };
        }
        match self {
            Self::Neg => each!(x => -x),
            Self::Abs => each!(x => x.abs()),
            Self::Floor => each!(x => x.floor()),
            Self::Hold => {}
            Self::Sqrt => each!(x => x.sqrt()),
            Self::Exp => each!(x => el::exp(x)),
            Self::Expm1 => each!(x => el::expm1(x)),
            Self::Ln => each!(x => el::ln(x)),
            Self::Ln1p => each!(x => el::ln1p(x)),
            Self::Sin => each!(x => el::sin_cos(x).0),
            Self::Cos => each!(x => el::sin_cos(x).1),
            Self::Asinh => values.iter_mut().for_each(|x| *x = libm::asinh(*x)),
            Self::Tanh => each!(x => el::tanh(x)),
            Self::Expit => each!(x => el::expit(x)),
            Self::Softplus => each!(x => el::softplus(x)),
            Self::LnGamma => each!(x => special::ln_gamma(x)),
            Self::Polygamma(order) => each!(x => special::polygamma(order.into(), x)),
            Self::StirlingRest(0) => each!(x => special::stirling_rest(x)),
            Self::StirlingRest(order) => {
                each!(x => special::stirling_rest_derivative(order.into(), x))
            }
            Self::Erf => each!(x => special::erf(x)),
            Self::Erfc => each!(x => special::erfc(x)),
            Self::NormalCdf => each!(x => special::normal_cdf(x)),
            Self::LnNormalCdf => each!(x => special::ln_normal_cdf(x)),
            Self::NormalQuantile => each!(x => special::normal_quantile(x)),
            Self::LnBesselScaled => each!(x => ORDER_ZERO.ln_i_scaled(x)),
            Self::BesselRatioOverX => each!(x => ORDER_ZERO.ratio_over_x(x)),
            Self::BesselComplement => each!(x => ORDER_ZERO.ratio_complement(x)),
        }
    }

    /// The image of one number.
    pub fn at(self, x: f64) -> f64 {
        let mut values = [x; LANES];
        self.apply(&mut values);
        values[0]
    }
}

impl Binary {
    #[inline(always)]
    pub fn kernel<S: Simd>(self, a: V<S>, b: V<S>) -> V<S> {
        let (zero, one) = (splat(a, 0.0), splat(a, 1.0));
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::Absorb => (a.simd_eq(zero) | b.simd_eq(zero)).select(zero, a * b),
            Self::Atan2 => el::atan2(a, b),
            Self::Less => a.simd_lt(b).select(one, zero),
            Self::LessEqual => a.simd_le(b).select(one, zero),
            Self::Equal => a.simd_eq(b).select(one, zero),
        }
    }

    pub fn at(self, a: f64, b: f64) -> f64 {
        vectorized!(simd => self.kernel(V::splat(simd, a), V::splat(simd, b))[0])
    }
}
