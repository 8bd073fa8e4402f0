//! Fisher's circle and sphere: N(w, sigma^2 I) with w a unit vector.
//!
//! Under the uniform prior the posterior of w is von Mises-Fisher about the sample mean, with
//! concentration kappa = n |mean| / sigma^2.

use std::sync::Arc;

use super::location::{Location, location_statistics};
use super::radial::{Radial, Split, map_sets};
use super::radial_posterior::Symmetric;
use super::vectors::*;
use super::von_mises_fisher::{Normalizer, VonMisesFisher};
use crate::interface::*;
use crate::numerics::elementary::atan2;
use crate::numerics::random::Rng;
use crate::numerics::simd::*;
use crate::numerics::threads;
use crate::{Result, fail, require, vectorized};

#[derive(Clone)]
pub struct FisherSphere {
    pub location: Location,
    /// Whether the parameter is the angle of w in the plane, and not w itself.
    pub by_angle: bool,
    normalizer: Normalizer,
    origin: Vec<f64>,
    prior_name: &'static str,
}

impl FisherSphere {
    pub fn new(dim: usize, sigma: f64) -> Result<Self> {
        require!(dim >= 2, "dim must be at least 2, not {dim}");
        Ok(Self {
            location: Location::new(dim, sigma)?,
            by_angle: false,
            normalizer: Normalizer::new(dim),
            origin: vec![0.0; dim],
            prior_name: "Jeffreys",
        })
    }

    pub fn circle(sigma: f64) -> Result<Self> {
        Ok(Self { by_angle: true, ..Self::new(2, sigma)? })
    }

    /// The unit vector that a point of the parameter space names.
    pub fn direction(&self, u: &[f64]) -> Result<Vec<f64>> {
        if self.by_angle { Ok(vec![u[0].cos(), u[0].sin()]) } else { unit_vector(u) }
    }

    fn point(&self, direction: Vec<f64>) -> Vec<f64> {
        if self.by_angle { vec![direction[1].atan2(direction[0])] } else { direction }
    }

    /// The posterior of w. If it is uniform, its axis is the first coordinate's.
    pub fn von_mises_fisher(&self, statistic: &Statistic) -> VonMisesFisher {
        let (distance, mut axis) = self.line(&statistic.summary);
        if distance == 0.0 {
            axis[0] = 1.0;
        }
        VonMisesFisher { axis, kappa: statistic.n * distance / self.location.variance }
    }

    fn log_evidence(&self, statistic: &Statistic) -> Result<f64> {
        let posterior = self.von_mises_fisher(statistic);
        let occam =
            vectorized!(simd => self.normalizer.ln_scaled(V::splat(simd, posterior.kappa))[0]);
        Ok(self.location.log_likelihood(statistic, &posterior.axis)? + occam)
    }
}

impl Model for FisherSphere {
    location_statistics!();

    fn mle(&self, statistic: &Statistic, _: Option<&[f64]>) -> Result<Vec<f64>> {
        Ok(self.point(self.plugin_mean(statistic)?))
    }

    fn mle_all(
        self: Arc<Self>,
        sets: &Statistics,
        _: Option<&[f64]>,
        out: &mut [f64],
    ) -> Result<Failure> {
        const RUN: usize = 4096;
        let (dim, width) = (self.location.dim, out.len() / sets.count.max(1));
        let runs = sets.summaries.chunks(RUN * dim).zip(out.chunks_mut(RUN * width.max(1)));
        threads::for_each(runs, |(means, out)| {
            if self.by_angle {
                vectorized!(simd => for (means, out) in means.chunks(2 * LANES).zip(out.chunks_mut(LANES)) {
                    let second = load(simd, means.get(LANES..).unwrap_or(&[]), 1.0);
                    let (x, y) = load(simd, means, 1.0).deinterleave(second);
                    store((x.abs() + y.abs()).simd_gt(0.0).select(atan2(y, x), splat(x, f64::NAN)), out);
                });
                return Ok(());
            }
            let mut lengths = vec![0.0; out.len() / dim];
            self.distances(means, &mut lengths);
            for ((u, mean), length) in out.chunks_mut(dim).zip(means.chunks(dim)).zip(lengths) {
                u.iter_mut().zip(mean).for_each(|(u, mean)| *u = mean / length);
            }
            Ok(())
        })?;
        fill_missing_rows(sets.count, out, |set| self.mle(&sets.get(set)?, None))
    }

    fn covariance(&self, statistic: &Statistic, u: &[f64]) -> Result<Vec<f64>> {
        let variance = self.location.variance / statistic.n;
        if self.by_angle {
            return Ok(vec![variance]);
        }
        low_rank_matrix(u.len(), variance, &[-variance], &self.direction(u)?)
    }

    fn log_likelihood(&self, statistic: &Statistic, u: &[f64]) -> Result<f64> {
        self.location.log_likelihood(statistic, &self.direction(u)?)
    }

    fn density(&self, u: &[f64], _: &[f64]) -> Result<Arc<dyn Density>> {
        Ok(Arc::new(self.location.member(self.direction(u)?)))
    }

    fn with_prior(self: Arc<Self>, prior: &Prior) -> Result<Arc<dyn Bayes>> {
        let prior_name = match prior {
            Prior::Default | Prior::Jeffreys => "Jeffreys",
            Prior::Flat => "Flat",
            _ => fail!(
                Invalid,
                "only the prior that is uniform on the sphere, the default, has a closed form; for another, \
                 write the model in angles as a CurvedFamily"
            ),
        };
        Ok(Arc::new(Symmetric(Arc::new(Self { prior_name, ..(*self).clone() }))))
    }
}

impl Radial for FisherSphere {
    const FROM_MEAN: bool = false;

    fn location(&self) -> Location {
        self.location
    }

    fn centre(&self) -> &[f64] {
        &self.origin
    }

    fn prior_name(&self) -> &'static str {
        self.prior_name
    }

    fn shrinkage(&self, n: &[f64], distance: &[f64], out: &mut [f64]) {
        let precision = 1.0 / self.location.variance;
        vectorized!(simd => map_sets(simd, n, distance, out, #[inline(always)] |n, distance| {
            let kappa = n * precision * distance;
            let factor = self.normalizer.bessel.ratio_over_x(kappa) * (n * precision);
            let certain = kappa.simd_gt(1e300);
            if certain.any_true() { certain.select(splat(n, 1.0) / distance, factor) } else { factor }
        }));
    }

    fn log_normalizer(&self, n: &[f64], distance: &[f64], out: &mut [f64]) {
        let (peak, precision) = (self.location.log_peak(), 1.0 / self.location.variance);
        vectorized!(simd => map_sets(simd, n, distance, out, #[inline(always)] |n, distance| {
            -self.normalizer.ln_scaled(n * precision * distance) + peak
        }));
    }

    /// With s the sum of the data, the density is a constant times exp(-(|y|^2 + 1) / 2 sigma^2)
    /// C(|s + y| / sigma^2) / C(|s| / sigma^2). Less the scaled logs of C, sigma^2 times the exponent
    /// is -(|y| - 1)^2 / 2 - (|y| + |s| - |s + y|): two terms of one sign.
    fn add_log_predictive(&self, split: &Split, out: &mut [f64]) {
        let precision = 1.0 / self.location.variance;
        let (Split { n, distance, along, across }, mut kappas) = (split, vec![0.0; out.len()]);
        // Two short loops overlap more of their roots and divisions than one long one.
        vectorized!(simd => update(simd, [n, distance, along, across], [out, &mut kappas], #[inline(always)] move |[n, distance, along, across], [log, _]| {
            let sum = n * distance;
            let length = along.mul_add(along, across).sqrt();
            let updated = (sum + along).mul_add(sum + along, across).sqrt();
            // The triangle's defect is 2 |s| (|y| - along) / perimeter, and ahead of the origin
            // |y| - along is across / (|y| + along).
            let (ahead, outer) = (along.simd_gt(0.0), length + along.abs());
            let divisor = (length + sum + updated) * ahead.select(outer, splat(n, 1.0));
            let defect = (sum + sum) / (divisor + f64::MIN_POSITIVE) * ahead.select(across, outer);
            let exponent = (length - 1.0).mul_add((length - 1.0) * 0.5, defect);
            [exponent.mul_add(-precision, log), updated * precision]
        }));
        vectorized!(simd => update(simd, [&kappas], [out], #[inline(always)] |[kappa], [log]| {
            [log + self.normalizer.ln_scaled(kappa)]
        }));
    }

    fn estimate(&self, statistic: &Statistic, which: Estimate) -> Result<Vec<f64>> {
        let posterior = || self.von_mises_fisher(statistic);
        Ok(match which {
            Estimate::Mean | Estimate::Mode => self.mle(statistic, None)?,
            Estimate::Covariance if self.by_angle => vec![posterior().angle_variance()?],
            Estimate::Covariance => {
                let (floor, excess, axis) = self.spread(statistic);
                low_rank_matrix(axis.len(), floor, &[excess], &axis)?
            }
            Estimate::Quantile(level) if self.by_angle => {
                let posterior = posterior();
                vec![posterior.angle_quantile(level)? + self.point(posterior.axis)[0]]
            }
            Estimate::Quantile(level) => posterior().quantiles(level)?,
            Estimate::EtaMean => self.posterior_mean(statistic),
            Estimate::LogEvidence => vec![self.log_evidence(statistic)?],
            Estimate::Error => vec![0.0],
        })
    }

    fn plugin_mean(&self, statistic: &Statistic) -> Result<Vec<f64>> {
        let (distance, axis) = self.line(&statistic.summary);
        if distance == 0.0 {
            fail!(
                Undefined,
                "the sample mean is zero, so every direction fits equally well and none is the \
                 estimate; the posterior's extended_plugin and predictive need none"
            );
        }
        Ok(axis)
    }

    fn spread(&self, statistic: &Statistic) -> (f64, f64, Vec<f64>) {
        let posterior = self.von_mises_fisher(statistic);
        let (across, along) = posterior.variances(&self.normalizer);
        (across, along - across, posterior.axis)
    }

    fn sampler(&self, statistic: &Statistic) -> impl Fn(&mut Rng, &mut [f64]) + Sync {
        let posterior = self.von_mises_fisher(statistic);
        move |rng, out| posterior.draw(rng, out)
    }

    fn sample(&self, statistic: &Statistic, seed: u64, out: &mut [f64]) -> Result<()> {
        let posterior = self.von_mises_fisher(statistic);
        draw_rows(seed, if self.by_angle { 1 } else { self.location.dim }, out, |rng, row| {
            if self.by_angle {
                let mut w = [0.0; 2];
                posterior.draw(rng, &mut w);
                row[0] = w[1].atan2(w[0]);
            } else {
                posterior.draw(rng, row);
            }
            Ok(())
        })
    }
}
