//! A point of the model, and all that does not depend on the chart.
//!
//! That is worked out in the *log variances* along and across the spike, in which the metric is
//! diag(1, dim - 1) / 2. A known noise fixes the second.

use crate::closed_form::spike::{Spike, SpikedCovariance};
use crate::expression::Columns;
use crate::geometry::field::{Field, Form, LogPrior, prior_gain};
use crate::geometry::interface::{Geometry, Quantity, Shift, leaves_family};
use crate::geometry::sphere::{Normal, scaled, stepped, unit};
use crate::numerics::small::dot;
use crate::{Result, fail};

/// Components along and across the spike.
pub(super) type Pair = [f64; 2];

pub(super) struct Point<'a> {
    pub model: &'a SpikedCovariance,
    pub spike: Spike<'a>,
    /// 1 + strength.
    pub stretch: f64,
    /// The dimension across the spike.
    pub across: f64,
    /// One if the mean is unknown, else zero.
    free_mean: f64,
    /// The metric of each of the direction's axes.
    pub turning: f64,
    /// The inverse metric of the log variances.
    pub inverse: Pair,
}

/// The pairs i <= j, in the order of eta.
pub(super) fn pairs(dim: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..dim).flat_map(move |i| (i..dim).map(move |j| (i, j)))
}

impl<'a> Point<'a> {
    pub fn new(model: &'a SpikedCovariance, u: &'a [f64]) -> Result<Self> {
        let spike = model.spike(u)?;
        if spike.strength == 0.0 {
            fail!(
                Undefined,
                "the metric is singular at strength 0, where the data say nothing of the direction"
            );
        }
        let (stretch, across) = (1.0 + spike.strength, (model.dim - 1) as f64);
        Ok(Self {
            model,
            stretch,
            across,
            free_mean: f64::from(model.mean.is_none()),
            turning: spike.strength * (spike.strength / stretch),
            inverse: [2.0, if model.noise.is_none() { 2.0 / across } else { 0.0 }],
            spike,
        })
    }

    pub fn chart(&self) -> Normal<'_> {
        Normal(&self.spike.direction)
    }

    pub fn inner(&self, a: Pair, b: Pair) -> f64 {
        self.inverse[0] * a[0] * b[0] + self.inverse[1] * a[1] * b[1]
    }

    pub fn raised(&self, covector: Pair) -> Pair {
        [0, 1].map(|k| self.inverse[k] * covector[k])
    }

    /// The gradient of the log of the volume element.
    pub fn volume(&self) -> Pair {
        let turning = self.across * (0.5 + 1.0 / self.spike.strength);
        [turning - 0.5 * self.free_mean, -turning - 0.5 * self.free_mean * self.across]
    }

    /// T_a.
    pub fn skewness(&self) -> Pair {
        [1.0, self.across].map(|count| 2.0 + self.across + self.free_mean * count)
    }

    /// The gradient and the Laplacian of ln(prior / Jeffreys).
    pub fn log_ratio(&self, prior: &LogPrior) -> Result<(Pair, f64)> {
        let (strength, stretch, volume) = (self.spike.strength, self.stretch, self.volume());
        prior.check_support(&[strength])?;
        let Form::Written(field) = &prior.form else { return Ok(([0.0; 2], 0.0)) };
        // The prior is a density of the difference of the log variances, which is ln(stretch).
        let found = field.along(Columns::one(&[strength, stretch]));
        let (slope, bend) = (found[0] + 1.0, found[1] + found[0] + self.across / self.turning);
        let gradient = [slope - volume[0], -slope - volume[1]];
        Ok((gradient, (self.inverse[0] + self.inverse[1]) * bend + self.inner(volume, gradient)))
    }

    pub fn parallel(&self, prior: &LogPrior) -> Result<Pair> {
        let (gradient, skewness) = (self.log_ratio(prior)?.0, self.skewness());
        Ok(self.raised([0, 1].map(|k| gradient[k] + 0.5 * skewness[k])))
    }

    /// Half the trace of the covariance's second derivative, relative to the noise across the spike.
    /// That is the orthogonal shift unless the noise is free to follow it.
    fn swelling(&self) -> f64 {
        self.stretch / self.spike.strength + self.free_mean
    }

    pub fn orthogonal(&self) -> f64 {
        if self.model.noise.is_some() { self.swelling() } else { 0.0 }
    }

    /// The relative changes of the two variances that a shift makes.
    pub fn change(&self, shift: Shift) -> Result<Pair> {
        let parallel = match shift.parallel {
            Some((prior, multiple)) => self.parallel(prior)?.map(|rate| multiple * rate),
            None => [0.0; 2],
        };
        Ok([parallel[0], parallel[1] + shift.orthogonal * self.orthogonal()])
    }

    /// Writes a vector of the log variances as a step in the chart.
    fn write_step(&self, rates: Pair, out: &mut [f64]) {
        out[0] = self.stretch * (rates[0] - rates[1]);
        if self.model.noise.is_none() {
            out[self.model.dim] = self.spike.noise * rates[1];
        }
    }

    /// The velocity of the flat parameter vector for a step in the chart.
    pub fn velocity(&self, step: &[f64]) -> Vec<f64> {
        let dim = self.model.dim;
        [&step[..1], &self.chart().velocity(&step[1..dim]), &step[dim..]].concat()
    }

    pub fn laplacian(&self, field: &Field) -> Result<f64> {
        let Spike { noise, ref direction, mean, strength } = self.spike;
        let (dim, rows, zero) = (self.model.dim(), self.model.dim, vec![0.0; self.model.dim]);
        let frame = |axis: usize| {
            let mut step = vec![0.0; dim];
            match axis {
                0 => self.write_step([self.inverse[0].sqrt(), 0.0], &mut step),
                _ if axis < rows => step[axis] = self.turning.sqrt().recip(),
                _ if axis == rows && self.model.noise.is_none() => {
                    self.write_step([0.0, self.inverse[1].sqrt()], &mut step)
                }
                _ => self.means().for_each(|(a, i)| {
                    step[a] =
                        noise.sqrt() * self.entry([self.stretch.sqrt(), 1.0], i, axis + rows - dim)
                }),
            }
            self.velocity(&step)
        };
        let ([along, across], volume) = (self.inverse, self.volume());
        let drift = self.model.point(
            self.stretch * (along * (1.0 + volume[0]) + across * (1.0 - volume[1])),
            &scaled(-self.across / self.turning, direction),
            noise * across * (1.0 + volume[1]),
            &zero,
        );
        Ok(field
            .calculus(&self.model.point(strength, direction, noise, mean), dim, frame, &drift)?
            .1)
    }

    pub fn fill(&self, quantity: Quantity, out: &mut [f64]) -> Result<()> {
        let (Spike { strength, noise, mean, .. }, across) = (&self.spike, self.across);
        let (volume, skewness, free_noise) =
            (self.volume(), self.skewness(), f64::from(self.model.noise.is_none()));
        let gain = |prior| {
            let (gradient, laplacian) = self.log_ratio(prior)?;
            let [gain, size] = prior_gain(self.inner(gradient, gradient), laplacian);
            Ok([gain, size + self.inner(volume, volume)])
        };
        match quantity {
            Quantity::Factor | Quantity::LogJeffreys => {
                let variances = free_noise * (0.5 * across).ln()
                    - 2f64.ln()
                    - 2.0 * (strength.ln_1p() + free_noise * noise.ln());
                let mean = self.free_mean * (strength.ln_1p() + (across + 1.0) * noise.ln());
                out[0] = 0.5 * (variances + across * self.turning.ln() - mean);
            }
            Quantity::Metric => self.metric(out),
            Quantity::Connections => self.connections(out),
            Quantity::ConnectionTrace => self.write_step(
                self.raised([volume[0] - 1.0 - 0.5 * skewness[0], volume[1] - 0.5 * skewness[1]]),
                out,
            ),
            Quantity::Axes => out.chunks_mut(self.model.size()).enumerate().for_each(|(a, out)| {
                out.copy_from_slice(&self.velocity(&unit(self.model.dim(), a)))
            }),
            Quantity::TangentBasis => self.tangent_basis(out),
            Quantity::MixtureCurvature => self.mixture_curvature(out),
            Quantity::EfronCurvature => {
                out[0] = (across * (across + 1.0) - 2.0 * free_noise).sqrt() / strength
            }
            Quantity::OrthogonalShift => {
                self.write_products(out, |i, j| self.covariance([0.0, self.orthogonal()], i, j))
            }
            Quantity::Gains => {
                out[0] = across * self.orthogonal().powi(2) / 4.0;
                out[1] = out[0] + (2.0 * across + 3.0 + free_noise * (across + 2.0) / across) / 4.0;
            }
            Quantity::ParallelShift(prior) => self.write_step(self.parallel(prior)?, out),
            Quantity::MeanShift(prior) => {
                let parallel = self.parallel(prior)?;
                let along = self.free_mean - across / strength - self.inverse[1];
                self.write_step(
                    [parallel[0] - along, parallel[1] - free_noise * self.swelling()],
                    out,
                );
            }
            Quantity::EtaMean(prior, n) => {
                let factors = self.factors(Shift::expansion(prior, n))?;
                self.means().for_each(|(_, i)| out[i] = mean[i]);
                self.write_products(out, |i, j| {
                    self.covariance(factors, i, j) + self.free_mean * mean[i] * mean[j]
                });
            }
            Quantity::PriorGain(prior) => out.copy_from_slice(&gain(prior)?),
            Quantity::ParallelRisk(prior) => {
                out[0] = 0.5 * self.inner(volume, skewness)
                    - self.inner(skewness, skewness) / 8.0
                    - gain(prior)?[0]
            }
            Quantity::Laplacian(field) => out[0] = self.laplacian(field)?,
        }
        Ok(())
    }

    /// What a shift multiplies the two variances by.
    pub fn factors(&self, shift: Shift) -> Result<Pair> {
        let factors = self.change(shift)?.map(|change| 1.0 + change);
        if factors.iter().all(|&factor| factor > 0.0) {
            Ok(factors)
        } else {
            Err(leaves_family(POSITIVE))
        }
    }

    /// The changes of the mean and of the covariance, to first order, for a change of eta.
    pub fn centred(&self, change: &[f64]) -> (Vec<f64>, faer::Mat<f64>) {
        let (dim, mean) = (self.model.dim, self.spike.mean);
        let (first, products) = change.split_at(self.means().count());
        let mut matrix = faer::Mat::zeros(dim, dim);
        for ((i, j), product) in pairs(dim).zip(products) {
            let entry = product
                - if first.is_empty() { 0.0 } else { mean[i] * first[j] + first[i] * mean[j] };
            (matrix[(i, j)], matrix[(j, i)]) = (entry, entry);
        }
        (first.to_vec(), matrix)
    }

    /// Multiplies a vector by the covariance to the power -1/2.
    pub fn standardise(&self, vector: &[f64]) -> Vec<f64> {
        let w = &self.spike.direction;
        scaled(
            self.spike.noise.sqrt().recip(),
            &stepped(vector, (self.stretch.sqrt().recip() - 1.0) * dot(w, vector), w),
        )
    }
}

pub(super) const POSITIVE: &str = "the covariance must be positive definite";
