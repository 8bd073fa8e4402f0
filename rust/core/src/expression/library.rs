//! Named functions, composed from the primitive operations.

use std::f64::consts::{FRAC_PI_2, LN_2, LN_10, PI};

use super::graph::{Expr, Operand};
use super::operation::{Binary, Unary};

macro_rules! methods {
    ($($method:ident: $operation:ident),*; $($pair_method:ident: $pair_operation:ident),*) => {
        $(pub fn $method(self) -> Self {
            self.unary(Unary::$operation)
        })*
        $(pub fn $pair_method(self, other: impl Operand<'g>) -> Self {
            self.binary(Binary::$pair_operation, other.on(self.graph))
        })*
    };
}

impl<'g> Expr<'g> {
    methods!(
        abs: Abs, floor: Floor, hold: Hold, sqrt: Sqrt, exp: Exp, expm1: Expm1, ln: Ln, ln1p: Ln1p,
        sin: Sin, cos: Cos, expit: Expit, softplus: Softplus, ln_gamma: LnGamma;
        absorb: Absorb, atan2: Atan2, less: Less, at_most: LessEqual, equals: Equal
    );

    pub fn exceeds(self, other: impl Operand<'g>) -> Self {
        other.on(self.graph).less(self)
    }

    pub fn at_least(self, other: impl Operand<'g>) -> Self {
        other.on(self.graph).at_most(self)
    }

    pub fn square(self) -> Self {
        self * self
    }

    /// NaN in `self` carries through, here and in [`Self::max`].
    pub fn min(self, other: impl Operand<'g>) -> Self {
        self.exceeds(other).select(other, self)
    }

    pub fn max(self, other: impl Operand<'g>) -> Self {
        self.less(other).select(other, self)
    }

    pub fn sign(self) -> Self {
        self.exceeds(0.0) - self.less(0.0)
    }

    /// r - 1 - ln r. Near one its error is that of r - 1, not that of the terms of a deviance.
    pub fn log_gap(self) -> Self {
        (self - 1.0) - self.ln()
    }

    /// ln Gamma(x) - (x ln x - x), or its derivative of this order.
    pub fn stirling_rest(self, order: u8) -> Self {
        self.unary(Unary::StirlingRest(order))
    }

    pub fn pow(self, exponent: impl Operand<'g>) -> Self {
        let exponent = exponent.on(self.graph);
        match exponent.value() {
            Some(0.0) => self.graph.constant(1.0),
            Some(0.5) => self.sqrt(),
            Some(1.0) => self,
            Some(p) if (2.0 * p).fract() == 0.0 && p.abs() <= 64.0 => match p {
                _ if p < 0.0 => 1.0 / self.pow(-p),
                _ if p % 2.0 == 0.0 => self.pow(p / 2.0).square(),
                _ => self * self.pow(p - 1.0),
            },
            _ => {
                // A negative base has a real power only at whole exponents.
                let odd = exponent - 2.0 * (0.5 * exponent).floor();
                let parity = odd.equals(odd.floor()).select(1.0 - 2.0 * odd.floor(), f64::NAN);
                exponent.absorb(self.abs().ln()).exp() * self.less(0.0).select(parity, 1.0)
            }
        }
    }

    /// The NumPy or SciPy ufunc of this name, or `None` if there is none for so many arguments.
    pub(super) fn call(name: &str, arguments: &[Self]) -> Option<Self> {
        match *arguments {
            [x] => x.call_unary(name),
            [a, b] => a.call_binary(name, b),
            [condition, a, b] if name == "where" => Some(condition.select(a, b)),
            _ => None,
        }
    }

    fn call_unary(self, name: &str) -> Option<Self> {
        let x = self;
        let bessel_scaled = || x.abs().unary(Unary::LnBesselScaled).exp();
        let bessel_ratio = || x * x.abs().unary(Unary::BesselRatioOverX);
        let arcsin = || x.atan2(((1.0 - x) * (1.0 + x)).sqrt());
        Some(match name {
            "positive" | "conjugate" => x,
            "negative" => -x,
            "absolute" | "fabs" => x.abs(),
            "sign" => x.sign(),
            "floor" => x.floor(),
            "ceil" => -(-x).floor(),
            "trunc" => x.sign() * x.abs().floor(),
            "rint" => {
                let up = (x + 0.5).floor();
                (up - x).equals(0.5).select(2.0 * (0.5 * up).floor(), up)
            }
            "logical_not" | "invert" => x.equals(0.0),
            "isnan" => 1.0 - x.equals(x),
            "isfinite" => x.abs().less(f64::INFINITY),
            "square" => x.square(),
            "reciprocal" => 1.0 / x,
            "sqrt" => x.sqrt(),
            "cbrt" => x.sign() * x.abs().pow(1.0 / 3.0),
            "exp" => x.exp(),
            "exp2" => (LN_2 * x).exp(),
            "exp10" => (LN_10 * x).exp(),
            "expm1" => x.expm1(),
            "exprel" => x
                .abs()
                .less(1e-4)
                .select(1.0 + x * (0.5 + x * (1.0 / 6.0 + x / 24.0)), x.expm1() / x),
            "log" => x.ln(),
            "log2" => x.ln() / LN_2,
            "log10" => x.ln() / LN_10,
            "log1p" => x.ln1p(),
            "deg2rad" | "radians" => x * (PI / 180.0),
            "rad2deg" | "degrees" => x * (180.0 / PI),
            "sin" => x.sin(),
            "cos" => x.cos(),
            "tan" => x.sin() / x.cos(),
            "arcsin" => arcsin(),
            "arccos" => FRAC_PI_2 - arcsin(),
            "arctan" => x.atan2(1.0),
            "sinh" => 0.5 * (x.expm1() - (-x).expm1()),
            "cosh" => 0.5 * (x.exp() + (-x).exp()),
            "tanh" => x.unary(Unary::Tanh),
            "arcsinh" => x.unary(Unary::Asinh),
            "arccosh" => ((x - 1.0).sqrt() * (x + 1.0).sqrt()).unary(Unary::Asinh),
            "arctanh" => 0.5 * (2.0 * x / (1.0 - x)).ln1p(),
            "expit" => x.expit(),
            "log_expit" => -(-x).softplus(),
            "logit" => x.ln() - (1.0 - x).ln(),
            "gammaln" => x.ln_gamma(),
            "loggamma" => x.less(0.0).select(f64::NAN, x.ln_gamma()),
            "gamma" => x.ln_gamma().exp() * x.less(0.0).select((PI * x).sin().sign(), 1.0),
            "psi" => x.unary(Unary::Polygamma(0)),
            "erf" => x.unary(Unary::Erf),
            "erfc" => x.unary(Unary::Erfc),
            "ndtr" => x.unary(Unary::NormalCdf),
            "log_ndtr" => x.unary(Unary::LnNormalCdf),
            "ndtri" => x.unary(Unary::NormalQuantile),
            "erfinv" => -(0.5 * (1.0 - x)).unary(Unary::NormalQuantile) / 2f64.sqrt(),
            "i0e" => bessel_scaled(),
            "i1e" => bessel_scaled() * bessel_ratio(),
            "i0" => (x.abs().unary(Unary::LnBesselScaled) + x.abs()).exp(),
            "i1" => bessel_scaled() * bessel_ratio() * x.abs().exp(),
            "entr" => -x.absorb(x.ln()),
            _ => return None,
        })
    }

    fn call_binary(self, name: &str, b: Self) -> Option<Self> {
        let a = self;
        let ln_beta = || a.ln_gamma() + b.ln_gamma() - (a + b).ln_gamma();
        let is_false = |x: Self| x.equals(0.0);
        Some(match name {
            "add" => a + b,
            "subtract" => a - b,
            "multiply" => a * b,
            "divide" => a / b,
            "floor_divide" => (a / b).floor(),
            "remainder" => a - b * (a / b).floor(),
            "fmod" => a - b * (a / b).call_unary("trunc")?,
            "power" | "float_power" => a.pow(b),
            "maximum" | "fmax" => a.max(b),
            "minimum" | "fmin" => a.min(b),
            "copysign" => b.less(0.0).select(-a.abs(), a.abs()),
            "heaviside" => a.equals(0.0).select(b, a.exceeds(0.0)),
            "hypot" => (a.square() + b.square()).sqrt(),
            "arctan2" => a.atan2(b),
            "logaddexp" => {
                a.hold().less(b.hold()).select(b + (a - b).softplus(), a + (b - a).softplus())
            }
            "less" => a.less(b),
            "less_equal" => a.at_most(b),
            "greater" => a.exceeds(b),
            "greater_equal" => a.at_least(b),
            "equal" => a.equals(b),
            "not_equal" => is_false(a.equals(b)),
            "logical_and" | "bitwise_and" => is_false(is_false(a) + is_false(b)),
            "logical_or" | "bitwise_or" => is_false(is_false(a) * is_false(b)),
            "logical_xor" | "bitwise_xor" => is_false(is_false(a).equals(is_false(b))),
            "xlogy" => a.absorb(b.ln()),
            "xlog1py" => a.absorb(b.ln1p()),
            "betaln" => ln_beta(),
            "beta" => ln_beta().exp(),
            "boxcox" => a.ln() * (b * a.ln()).call_unary("exprel")?,
            _ => return None,
        })
    }
}
