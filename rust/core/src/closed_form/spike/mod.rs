//! The spiked covariance model, N(mean, noise (I + strength w w')) with w a unit vector.
//!
//! The posterior needs one eigendecomposition of the scatter. After that, means and predictions
//! have a [`series`] unless the spike is strong, and there is always a [`marginal`] density of the
//! strength from contour integrals.

mod bingham;
mod draws;
mod eigen;
mod entries;
mod marginal;
mod posterior;
mod predictive;
pub mod prior;
pub mod scatter;
mod series;
mod shrinkage;
mod spectrum;
mod strength;
mod taylor;
mod tridiagonal;

use std::f64::consts::TAU;
use std::sync::Arc;

pub use posterior::SpikePosterior;
use prior::StrengthPrior;
use scatter::Scatter;
pub use strength::Strength;
pub use tridiagonal::tridiagonal_spectrum;

use super::normal::Projection;
use super::vectors::*;
use super::{FactoredNormal, require_exact};
use crate::interface::*;
use crate::{Result, fail, require};

/// The flat parameter vector is the strength and the direction, then the noise and the mean where
/// those are unknown.
#[derive(Clone, Debug)]
pub struct SpikedCovariance {
    pub dim: usize,
    pub noise: Option<f64>,
    pub mean: Option<Vec<f64>>,
}

/// A point of the model, with the known parameters filled in.
pub struct Spike<'a> {
    pub strength: f64,
    pub direction: Vec<f64>,
    pub noise: f64,
    pub mean: &'a [f64],
}

impl SpikedCovariance {
    pub fn new(dim: usize, noise: Option<f64>, mean: Option<Vec<f64>>) -> Result<Self> {
        require!(dim >= 2, "dim must be at least 2, not {dim}");
        require!(
            noise.is_none_or(|noise| (1e-280..=1e280).contains(&noise)),
            "noise must lie between 1e-280 and 1e280"
        );
        require!(
            mean.as_ref()
                .is_none_or(|mean| mean.len() == dim && mean.iter().all(|m| m.is_finite())),
            "mean must hold {dim} finite numbers"
        );
        Ok(Self { dim, noise, mean })
    }

    /// The length of the flat parameter vector.
    pub fn size(&self) -> usize {
        1 + self.dim
            + usize::from(self.noise.is_none())
            + if self.mean.is_none() { self.dim } else { 0 }
    }

    /// The flat parameter vector, which leaves out what is known.
    pub fn point(&self, strength: f64, direction: &[f64], noise: f64, mean: &[f64]) -> Vec<f64> {
        let mut u = [&[strength], direction].concat();
        u.extend(self.noise.is_none().then_some(noise));
        u.extend(if self.mean.is_none() { mean } else { &[] });
        u
    }

    /// The parts of a flat parameter vector, or an error if it is outside the domain.
    pub fn spike<'a>(&'a self, u: &'a [f64]) -> Result<Spike<'a>> {
        let (strength, noise) = (u[0], self.noise.unwrap_or_else(|| u[1 + self.dim]));
        require!(strength >= 0.0, "strength must not be negative, but is {strength}");
        require!(noise > 0.0, "noise must be positive, but is {noise}");
        let mean = self.mean.as_deref().unwrap_or(&u[u.len() - self.dim..]);
        Ok(Spike { strength, direction: unit_vector(&u[1..=self.dim])?, noise, mean })
    }

    /// The mean of the sufficient statistic, from that of a row and its covariance: x if the mean is
    /// unknown, and then the products x_i x_j for i <= j, about the mean if that is known.
    fn expectation(&self, mean: &[f64], covariance: &[f64]) -> Vec<f64> {
        let free = self.mean.is_none();
        let mut eta = if free { mean.to_vec() } else { Vec::new() };
        eta.reserve(self.dim * (self.dim + 1) / 2);
        for (i, row) in covariance.chunks(self.dim).enumerate() {
            eta.extend(
                (i..self.dim).map(|j| if free { row[j] + mean[i] * mean[j] } else { row[j] }),
            );
        }
        eta
    }

    /// A covariance of the flat parameter vector: among the strength and the noise, of each of those
    /// with the direction (or empty), of the direction, and of an unknown mean.
    fn block_matrix(
        &self,
        scalars: [[f64; 2]; 2],
        across: [Vec<f64>; 2],
        direction: &[f64],
        mean: &[f64],
    ) -> Vec<f64> {
        let (dim, size) = (self.dim, self.size());
        let mut matrix = vec![0.0; size * size];
        let places = &[0, 1 + dim][..1 + usize::from(self.noise.is_none())];
        for (i, &place) in places.iter().enumerate() {
            places
                .iter()
                .zip(scalars[i])
                .for_each(|(other, entry)| matrix[place * size + other] = entry);
            for (j, &entry) in across[i].iter().enumerate() {
                (matrix[place * size + 1 + j], matrix[(1 + j) * size + place]) = (entry, entry);
            }
        }
        for (start, block) in [(1, direction), (size - dim, mean)] {
            for (i, row) in block.chunks(dim).enumerate() {
                matrix[(start + i) * size + start..][..dim].copy_from_slice(row);
            }
        }
        matrix
    }
}

impl Model for SpikedCovariance {
    fn summarize(&self, data: Data) -> Result<Statistic> {
        scatter::summarize(data, self.dim, self.mean.as_deref())
    }

    fn restore(&self, eta: &[f64], n: f64) -> Result<Statistic> {
        let dim = self.dim;
        let (first, products) = eta.split_at(if self.mean.is_none() { dim } else { 0 });
        let product = |i: usize, j: usize| products[j * (2 * dim - j - 1) / 2 + i];
        let moments = faer::Mat::from_fn(dim, dim, |i, j| match first {
            _ if i < j => 0.0,
            [] => product(i, j),
            _ => product(i, j) - first[i] * first[j],
        });
        let size = (0..dim).map(|i| product(i, i)).sum();
        scatter::from_moments(n, self.mean.as_deref().unwrap_or(first), moments, size)
    }

    fn statistic_mean(&self, statistic: &Statistic) -> Result<Vec<f64>> {
        let scatter = Scatter::of(&statistic.summary, self.dim);
        let variances: Vec<f64> = scatter.values.iter().map(|value| value / statistic.n).collect();
        Ok(self.expectation(
            scatter.origin,
            &low_rank_matrix(self.dim, 0.0, &variances, scatter.axes)?,
        ))
    }

    fn merge(&self, first: &Statistic, second: &Statistic) -> Result<Statistic> {
        let log_base = first.log_base + second.log_base;
        Ok(Statistic { log_base, ..scatter::merge(first, second, self.dim)? })
    }

    fn mle(&self, statistic: &Statistic, _: Option<&[f64]>) -> Result<Vec<f64>> {
        let (scatter, n) = (Scatter::of(&statistic.summary, self.dim), statistic.n);
        let noise = self.noise.unwrap_or_else(|| scatter.rest() / (n * (self.dim - 1) as f64));
        if noise == 0.0 {
            fail!(
                Undefined,
                "the rows lie on one line, so the likelihood grows without bound as noise goes to 0; \
                 give noise=, or more rows"
            );
        }
        let strength = (scatter.values[0] / (n * noise) - 1.0).max(0.0);
        // Without a spike every direction names the same density.
        let axis = if strength > 1e-12 { scatter.leading_axis()? } else { scatter.top_axis() };
        Ok(self.point(strength, axis, noise, scatter.origin))
    }

    fn covariance(&self, statistic: &Statistic, u: &[f64]) -> Result<Vec<f64>> {
        let (Spike { strength, direction, noise, .. }, n) = (self.spike(u)?, statistic.n);
        if strength == 0.0 {
            fail!(
                Undefined,
                "at strength 0 the data say nothing of the direction, so the Fisher information is singular"
            );
        }
        // The logs of the variances along and across the spike are estimated independently.
        let (stretch, along) = (1.0 + strength, 2.0 / n);
        let across = if self.noise.is_none() { along / (self.dim - 1) as f64 } else { 0.0 };
        let mixed = -stretch * noise * across;
        let scalars =
            [[stretch * stretch * (along + across), mixed], [mixed, noise * noise * across]];
        let turning = stretch / (n * strength * strength);
        let mean = match self.mean {
            Some(_) => Vec::new(),
            None => low_rank_matrix(self.dim, noise / n, &[noise * strength / n], &direction)?,
        };
        Ok(self.block_matrix(
            scalars,
            Default::default(),
            &low_rank_matrix(self.dim, turning, &[-turning], &direction)?,
            &mean,
        ))
    }

    fn log_likelihood(&self, statistic: &Statistic, u: &[f64]) -> Result<f64> {
        let (Spike { strength, direction, noise, mean }, n) = (self.spike(u)?, statistic.n);
        let scatter = Scatter::of(&statistic.summary, self.dim);
        let mut projection = Projection::default();
        let mut misfit = |rows: &[f64], origin: &[f64], weights: &[f64]| {
            projection.fill(rows, origin, &direction);
            sum_over(weights, &projection.along, &projection.across, |weight, along, across| {
                weight * (across + along * along / (1.0 + strength))
            })
        };
        let squares = misfit(scatter.axes, &vec![0.0; self.dim], scatter.values)
            + misfit(scatter.origin, mean, &[n]);
        let volume = self.dim as f64 * (TAU * noise).ln() + strength.ln_1p();
        Ok(statistic.known_log_base()? - 0.5 * (n * volume + squares / noise))
    }

    fn density(&self, u: &[f64], _: &[f64]) -> Result<Arc<dyn Density>> {
        let Spike { strength, direction, noise, mean } = self.spike(u)?;
        let variances = vec![noise * (1.0 + strength)];
        Ok(Arc::new(FactoredNormal {
            mean: mean.to_vec(),
            floor: noise,
            variances,
            axes: Arc::new(direction),
        }))
    }

    fn with_prior(self: Arc<Self>, prior: &Prior) -> Result<Arc<dyn Bayes>> {
        Ok(Arc::new(SpikeBayes {
            prior: Arc::new(StrengthPrior::new(prior, self.dim)?),
            model: self,
        }))
    }
}

pub struct SpikeBayes {
    pub model: Arc<SpikedCovariance>,
    pub prior: Arc<StrengthPrior>,
}

impl Bayes for SpikeBayes {
    fn prior_name(&self) -> Option<&'static str> {
        self.prior.name
    }

    fn posterior(
        self: Arc<Self>,
        statistic: Statistic,
        options: &Options,
    ) -> Result<Arc<dyn Posterior>> {
        require_exact(options)?;
        Ok(Arc::new(SpikePosterior::new(
            self.model.clone(),
            self.prior.clone(),
            statistic,
            options.rtol,
        )?))
    }
}
