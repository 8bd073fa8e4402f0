//! The von Mises-Fisher distribution, with density exp(kappa axis.w) / C(kappa) on the unit sphere.

use std::f64::consts::LN_2;

use super::vectors::*;
use crate::interface::Probability;
use crate::numerics::elementary::ln;
use crate::numerics::random::{self, Rng};
use crate::numerics::simd::*;
use crate::numerics::special::Bessel;
use crate::{Result, fail, vectorized};

/// C(kappa), the mean of exp(kappa w_1) over the unit sphere in some dimension.
#[derive(Clone, Debug)]
pub struct Normalizer {
    /// Of order dim / 2 - 1. Its ratio is the length of the mean.
    pub bessel: Bessel,
    order: f64,
    /// ln(2^order Gamma(order + 1)).
    constant: f64,
}

impl Normalizer {
    pub fn new(dim: usize) -> Self {
        let order = 0.5 * dim as f64 - 1.0;
        Self {
            bessel: Bessel::new(order),
            order,
            constant: order * LN_2 + libm::lgamma(order + 1.0),
        }
    }

    /// ln C(kappa) - kappa.
    #[inline(always)]
    pub fn ln_scaled<S: Simd>(&self, kappa: V<S>) -> V<S> {
        if self.order == 0.0 {
            return self.bessel.ln_i_scaled(kappa);
        }
        // The first form cancels by kappa, and the second by order ln(order).
        let near = kappa.simd_lt(1000.0 + 10.0 * self.order);
        let mut value = kappa;
        if near.any_true() {
            value = self.bessel.ln_i_normalized(kappa) - kappa;
        }
        if !near.all_true() {
            let far =
                ln(kappa).mul_add(-self.order, self.bessel.ln_i_scaled(kappa) + self.constant);
            value = near.select(value, far);
        }
        value
    }
}

#[derive(Clone, Debug)]
pub struct VonMisesFisher {
    /// A unit vector.
    pub axis: Vec<f64>,
    pub kappa: f64,
}

impl VonMisesFisher {
    /// The variance across the axis, and the variance along it.
    pub fn variances(&self, normalizer: &Normalizer) -> (f64, f64) {
        let (across, shortfall) = vectorized!(simd => {
            let kappa = V::splat(simd, self.kappa);
            (normalizer.bessel.ratio_over_x(kappa)[0], normalizer.bessel.ratio_complement(kappa)[0])
        });
        let others = (self.axis.len() - 1) as f64;
        // The derivative of the mean's length. Its two terms cancel by kappa, so far out it is
        // taken from the expansion in 1 / kappa.
        let along = if self.kappa < 1e5 * others {
            shortfall * (2.0 - shortfall) - others * across
        } else {
            0.5 * others / self.kappa / self.kappa * (1.0 - 0.5 * (others - 2.0) / self.kappa)
        };
        (across, along)
    }

    /// One less the cosine between a draw and the axis, by Wood's rejection method (1994), written
    /// so that nothing cancels at high concentration.
    fn draw_versine(&self, rng: &mut Rng) -> f64 {
        let others = (self.axis.len() - 1) as f64;
        let b = others / (2.0 * self.kappa + others.hypot(2.0 * self.kappa));
        let best = 2.0 * b / (1.0 + b);
        if b == 0.0 {
            return 0.0;
        }
        loop {
            let (p, q) = (b * gamma(rng, 0.5 * others), gamma(rng, 0.5 * others));
            let versine = 2.0 * p / (p + q);
            let envelope = (best + versine - best * versine) / (best * (2.0 - best));
            if self.kappa * (best - versine) + others * envelope.ln() >= random::uniform(rng).ln() {
                return versine;
            }
        }
    }

    pub fn draw(&self, rng: &mut Rng, out: &mut [f64]) {
        let versine = self.draw_versine(rng);
        out.fill(0.0);
        add_noise(rng, 1.0, out);
        // Twice, since in the plane one projection can leave little but its own rounding.
        for _ in 0..2 {
            add_scaled(out, -dot(out, &self.axis), &self.axis);
        }
        let scale = (versine * (2.0 - versine) / dot(out, out)).sqrt();
        for (out, axis) in out.iter_mut().zip(&self.axis) {
            *out = scale * *out + (1.0 - versine) * axis;
        }
    }

    /// On the circle: the variance of the angle from the axis.
    pub fn angle_variance(&self) -> Result<f64> {
        fail!(Convergence, "the variance of the angle is not available")
    }

    /// On the circle: a quantile of the angle from the axis.
    pub fn angle_quantile(&self, _level: Probability) -> Result<f64> {
        fail!(Convergence, "the quantiles of the angle are not available")
    }

    /// A quantile of each coordinate.
    pub fn quantiles(&self, _level: Probability) -> Result<Vec<f64>> {
        fail!(Convergence, "the quantiles of the direction are not available")
    }
}
