//! The von Mises-Fisher distribution, with density exp(kappa axis.w) / C(kappa) on the unit sphere.

use std::f64::consts::{LN_2, PI};

use super::peaks::{Hint, TOLERANCE, Window, distribution, tabulate};
use super::vectors::*;
use crate::integration::Tabulated;
use crate::interface::Probability;
use crate::numerics::elementary::{ln, sin_cos, softplus};
use crate::numerics::random::{self, Rng};
use crate::numerics::simd::*;
use crate::numerics::special::Bessel;
use crate::numerics::threads;
use crate::{Result, vectorized};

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
        self.ln_scaled_above_zero(kappa)
    }

    /// One copy for each instruction set. Inlined, it would put 100 KB into every kernel that uses it.
    #[inline(never)]
    fn ln_scaled_above_zero<S: Simd>(&self, kappa: V<S>) -> V<S> {
        kappa.simd.vectorize(
            #[inline(always)]
            || self.in_two_forms(kappa),
        )
    }

    #[inline(always)]
    fn in_two_forms<S: Simd>(&self, kappa: V<S>) -> V<S> {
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
            let (p, q) = (b * random::gamma(rng, 0.5 * others), random::gamma(rng, 0.5 * others));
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

    /// Beyond this concentration the spread is below the rounding of the axis.
    fn resolved_kappa(&self) -> f64 {
        self.kappa.min(1e30)
    }

    /// On the circle: the distribution of the angle from the axis.
    fn angle(&self) -> Result<Tabulated> {
        let kappa = self.resolved_kappa();
        let hint = Hint { centre: 0.0, width: (kappa + 1.0).sqrt().recip() };
        let log_density = |angle: f64| Ok(-2.0 * kappa * (0.5 * angle).sin().powi(2));
        distribution(log_density, &[hint], Window::Bounded(-PI, PI), TOLERANCE)
    }

    /// On the circle: the variance of the angle from the axis.
    pub fn angle_variance(&self) -> Result<f64> {
        if self.kappa > self.resolved_kappa() {
            return Ok(1.0 / self.kappa);
        }
        Ok(self.angle()?.nodes().map(|(angle, weight)| weight * angle * angle).sum())
    }

    /// On the circle: a quantile of the angle from the axis.
    pub fn angle_quantile(&self, level: Probability) -> Result<f64> {
        if level == Probability::HALF {
            return Ok(0.0);
        }
        Ok(self.angle()?.quantile(level.below, level.above))
    }

    /// A quantile of each coordinate. Given its angle t from a coordinate's own axis, the rest of w
    /// is a sphere of radius sin t in one dimension fewer, which integrates to that sphere's C.
    pub fn quantiles(&self, level: Probability) -> Result<Vec<f64>> {
        let (dim, kappa) = (self.axis.len(), self.resolved_kappa());
        let rest = Normalizer::new((dim - 1).max(2));
        let width = (kappa + dim as f64).sqrt().recip();
        // Roughly the length of the mean.
        let length = 2.0 * kappa / (dim as f64 + (2.0 * kappa).hypot(dim as f64));
        threads::map(dim, |j| {
            let cosine = self.axis[j].abs();
            let others = || {
                self.axis
                    .iter()
                    .enumerate()
                    .filter(|pair| pair.0 != j)
                    .map(|pair| pair.1 * pair.1)
                    .sum()
            };
            let sine = f64::sqrt(if cosine < 0.8 { 1.0 - cosine * cosine } else { others() });
            let own = sine.atan2(cosine);
            let log_density = |offsets: &[f64], out: &mut [f64]| {
                out.copy_from_slice(offsets);
                vectorized!(simd => map(simd, out, #[inline(always)] |offset| {
                    let (radius, half) = (sin_cos(offset + own).0.abs(), sin_cos(offset * 0.5).0);
                    let pull = radius * (kappa * sine);
                    let around = match dim {
                        2 => softplus(pull * -2.0),
                        _ => ln(radius).mul_add((dim - 2) as f64, rest.ln_scaled(pull)),
                    };
                    (half * half).mul_add(-2.0 * kappa, around)
                }));
                Ok(())
            };
            let hint = Hint {
                centre: (length * cosine).acos()
                    - (if length < 0.999 { own } else { cosine.acos() }),
                width,
            };
            let accuracy = (TOLERANCE, level.below.min(level.above));
            let (table, _) =
                tabulate(log_density, &[hint], Window::Bounded(-own, PI - own), accuracy)?;
            Ok(match self.axis[j] < 0.0 {
                true => -(own + table.quantile(level.below, level.above)).cos(),
                false => (own + table.quantile(level.above, level.below)).cos(),
            })
        })
    }
}
