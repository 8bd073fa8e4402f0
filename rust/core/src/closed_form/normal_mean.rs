//! N(mu, sigma^2 I) with mu free, under the flat prior or Stein's.

use std::sync::Arc;

use super::location::{Location, location_statistics};
use super::normal::{FactoredNormal, standard_quantile};
use super::radial::{Radial, Split, map_sets};
use super::radial_posterior::Symmetric;
use super::stein::Stein;
use super::vectors::*;
use crate::interface::*;
use crate::numerics::elementary::ln1p;
use crate::numerics::random::Rng;
use crate::numerics::simd::*;
use crate::{Result, fail, require, vectorized};

#[derive(Clone)]
pub struct NormalMean {
    pub location: Location,
    /// `None` under the flat prior.
    pub stein: Option<Stein>,
    centre: Vec<f64>,
    prior_name: &'static str,
}

/// The positive-part James-Stein factor, from n |mean - centre|^2 / sigma^2.
pub fn empirical_bayes_factor(dim: usize, chi_squared: f64) -> f64 {
    if dim <= 2 { 1.0 } else { (1.0 - (dim - 2) as f64 / chi_squared).max(0.0) }
}

impl NormalMean {
    /// With the flat prior.
    pub fn new(dim: usize, sigma: f64) -> Result<Self> {
        let location = Location::new(dim, sigma)?;
        Ok(Self { location, stein: None, centre: vec![0.0; dim], prior_name: "Jeffreys" })
    }

    /// The same model under one of the priors that have a closed form.
    pub fn under(&self, prior: &Prior) -> Result<Self> {
        let dim = self.location.dim;
        let (stein, centre, prior_name) = match prior {
            Prior::Default | Prior::Jeffreys => (None, &[][..], "Jeffreys"),
            Prior::Flat => (None, &[][..], "Flat"),
            Prior::Stein(centre) => {
                require!(
                    dim >= 3,
                    "Stein's prior needs dim of at least 3, not {dim}; use the flat prior"
                );
                (Some(Stein::new(dim)), &centre[..], "Stein")
            }
            _ => fail!(Invalid, "prior has no closed form here; use Flat(), Jeffreys() or Stein()"),
        };
        Ok(Self { stein, prior_name, ..self.toward(centre)? })
    }

    /// The same model about another centre. An empty one is the origin, and a single number is
    /// repeated.
    pub fn toward(&self, centre: &[f64]) -> Result<Self> {
        let dim = self.location.dim;
        let centre = match *centre {
            [] => vec![0.0; dim],
            [all] => vec![all; dim],
            _ if centre.len() == dim => centre.to_vec(),
            _ => fail!(Invalid, "center must hold 1 or {dim} numbers, not {}", centre.len()),
        };
        Ok(Self { centre, ..*self })
    }

    /// The linear empirical Bayes density: the predictive density of the normal prior about
    /// the centre whose variance is fitted to the data.
    pub fn empirical_bayes(&self, statistic: &Statistic) -> FactoredNormal {
        let Location { dim, variance } = self.location;
        let (centre, Statistic { n, summary, .. }) = (&self.centre, statistic);
        let factor = empirical_bayes_factor(dim, n * squared_distance(summary, centre) / variance);
        let mean = summary.iter().zip(centre).map(|(x, c)| x + (factor - 1.0) * (x - c));
        FactoredNormal::isotropic(mean.collect(), variance * (1.0 + factor / n))
    }

    /// The argument x of [`Stein`].
    fn evidence_against_centre(&self, statistic: &Statistic) -> f64 {
        0.5 * statistic.n * squared_distance(&statistic.summary, &self.centre)
            / self.location.variance
    }

    fn quantiles(&self, statistic: &Statistic, level: Probability) -> Result<Vec<f64>> {
        let sd = (self.location.variance / statistic.n).sqrt();
        let means = &statistic.summary;
        let scores = match self.stein {
            None => vec![standard_quantile(level); means.len()],
            Some(stein) => {
                let z: Vec<f64> =
                    means.iter().zip(&self.centre).map(|(x, c)| (x - c) / sd).collect();
                stein.quantiles(&z, level)?
            }
        };
        Ok(means.iter().zip(scores).map(|(mean, score)| mean + sd * score).collect())
    }
}

impl Model for NormalMean {
    location_statistics!();

    fn mle(&self, statistic: &Statistic, _: Option<&[f64]>) -> Result<Vec<f64>> {
        Ok(statistic.summary.clone())
    }

    fn mle_all(
        self: Arc<Self>,
        sets: &Statistics,
        _: Option<&[f64]>,
        out: &mut [f64],
    ) -> Result<Failure> {
        match sets.summaries.len() == out.len() {
            true => out.copy_from_slice(&sets.summaries),
            false => out.fill(f64::NAN),
        }
        Ok(sets.failure())
    }

    fn covariance(&self, statistic: &Statistic, u: &[f64]) -> Result<Vec<f64>> {
        low_rank_matrix(u.len(), self.location.variance / statistic.n, &[], &[])
    }

    fn log_likelihood(&self, statistic: &Statistic, u: &[f64]) -> Result<f64> {
        self.location.log_likelihood(statistic, u)
    }

    fn density(&self, u: &[f64], _: &[f64]) -> Result<Arc<dyn Density>> {
        require!(u.iter().all(|u| u.is_finite()), "mean must be finite");
        Ok(Arc::new(self.location.member(u.to_vec())))
    }

    fn with_prior(self: Arc<Self>, prior: &Prior) -> Result<Arc<dyn Bayes>> {
        Ok(Arc::new(Symmetric(Arc::new(self.under(prior)?))))
    }
}

impl Radial for NormalMean {
    const FROM_MEAN: bool = true;

    fn location(&self) -> Location {
        self.location
    }

    fn centre(&self) -> &[f64] {
        &self.centre
    }

    fn prior_name(&self) -> &'static str {
        self.prior_name
    }

    fn shrinkage(&self, n: &[f64], distance: &[f64], out: &mut [f64]) {
        let Some(stein) = self.stein else { return out.fill(1.0) };
        let precision = 0.5 / self.location.variance;
        vectorized!(simd => map_sets(simd, n, distance, out, #[inline(always)] |n, distance| {
            stein.factor(distance * precision * distance * n).0
        }));
    }

    fn log_normalizer(&self, n: &[f64], distance: &[f64], out: &mut [f64]) {
        let (peak, precision) = (self.location.log_peak(), 0.5 / self.location.variance);
        vectorized!(simd => map_sets(simd, n, distance, out, #[inline(always)] |n, distance| {
            let widening = ln1p(splat(n, 1.0) / n);
            match self.stein {
                None => widening.mul_add(-0.5 * self.location.dim as f64, peak),
                // The marginals' factors v^-a cancel all but one power of the widening.
                Some(stein) => -(widening + stein.ln_marginal(distance * precision * distance * n)) + peak,
            }
        }));
    }

    /// The flat prior's normal, times the marginal density of the mean that includes the point.
    fn add_log_predictive(&self, split: &Split, out: &mut [f64]) {
        let precision = 0.5 / self.location.variance;
        let Split { n, distance, along, across } = split;
        vectorized!(simd => update(simd, [n, distance, along, across], [out], #[inline(always)] |[n, distance, along, across], [log]| {
            let share = splat(n, precision) / (n + 1.0);
            let flat = -along.mul_add(along, across) * (n * share);
            let Some(stein) = self.stein else { return [log + flat] };
            let sum = distance.mul_add(n + 1.0, along);
            [log + (flat + stein.ln_marginal(sum.mul_add(sum, across) * share))]
        }));
    }

    fn estimate(&self, statistic: &Statistic, which: Estimate) -> Result<Vec<f64>> {
        Ok(match which {
            Estimate::Mean | Estimate::EtaMean => self.posterior_mean(statistic),
            Estimate::Covariance => {
                let (floor, excess, axis) = self.spread(statistic);
                low_rank_matrix(axis.len(), floor, &[excess], &axis)?
            }
            Estimate::Mode if self.stein.is_some() => fail!(
                Undefined,
                "under Stein's prior the density is infinite at the centre, whatever the data; use u_mean"
            ),
            Estimate::Mode => statistic.summary.clone(),
            Estimate::Quantile(level) => self.quantiles(statistic, level)?,
            Estimate::LogEvidence => fail!(
                Improper,
                "the prior of mean has infinite mass, so there is no evidence; give a proper prior"
            ),
            Estimate::Error => vec![0.0],
        })
    }

    fn plugin_mean(&self, statistic: &Statistic) -> Result<Vec<f64>> {
        Ok(self.posterior_mean(statistic))
    }

    fn spread(&self, statistic: &Statistic) -> (f64, f64, Vec<f64>) {
        let (distance, axis) = self.line(&statistic.summary);
        let x = self.evidence_against_centre(statistic);
        let (mean, variance) = self.stein.map_or((1.0, 0.0), |stein| {
            vectorized!(simd => {
                let (mean, variance) = stein.factor(V::splat(simd, x));
                (mean[0], variance[0])
            })
        });
        (mean * self.location.variance / statistic.n, variance * distance * distance, axis)
    }

    fn sampler(&self, statistic: &Statistic) -> impl Fn(&mut Rng, &mut [f64]) + Sync {
        let (x, variance) =
            (self.evidence_against_centre(statistic), self.location.variance / statistic.n);
        move |rng, out| {
            let loss = self.stein.map_or(0.0, |stein| stein.draw_loss(x, rng));
            for ((out, mean), centre) in out.iter_mut().zip(&statistic.summary).zip(&self.centre) {
                *out = mean - loss * (mean - centre);
            }
            add_noise(rng, (variance * (1.0 - loss)).sqrt(), out);
        }
    }

    fn sample(&self, statistic: &Statistic, seed: u64, out: &mut [f64]) -> Result<()> {
        let draw = self.sampler(statistic);
        draw_rows(seed, self.location.dim, out, |rng, row| {
            draw(rng, row);
            Ok(())
        })
    }
}
