//! The spiked covariance.
//!
//! Up to a rotation that fixes the direction, the scatter is B'B with B bidiagonal. The built-in rules
//! are equivariant, so a replicate is stated in the scatter's eigenbasis, where it needs only the
//! eigenvalues and the first entry of each eigenvector. A user's rule gets real data.

use std::any::Any;
use std::f64::consts::TAU;
use std::sync::Arc;

use rand::RngExt;

use super::shifts::Shifter;
use super::{Design, Estimator, Experiment, Rule, Truth, controlled, if_defined};
use crate::closed_form::spike::scatter::Scatter;
use crate::closed_form::spike::{Spike, SpikedCovariance, tridiagonal_spectrum};
use crate::closed_form::{FactoredNormal, Projection};
use crate::interface::{Bayes, Data, Density, Model, Options, Posterior, Prediction, Statistic};
use crate::numerics::draws::Draws;
use crate::numerics::simd::LANES;
use crate::numerics::{small, threads};
use crate::{Result, require};

/// New observations for each replicate. The predictive density takes a vector of them at once.
const FUTURES: usize = LANES;
/// Past this, the scatter's small eigenvalues are lost in the rounding of the largest.
const STRONGEST: f64 = 1e10;

pub struct Spiked {
    model: Arc<SpikedCovariance>,
    design: Design,
    /// For each prior, if a rule needs its posterior.
    bayes: Vec<Option<Arc<dyn Bayes>>>,
    shifters: Vec<Option<Shifter>>,
    needs_data: bool,
}

/// `columns` columns of draws, turned into a row for each replicate.
fn by_replicate(
    columns: usize,
    count: usize,
    mut fill: impl FnMut(usize, &mut [f64]) -> Result<()>,
) -> Result<Vec<f64>> {
    let mut all = vec![0.0; columns * count];
    all.chunks_mut(count).enumerate().try_for_each(|(k, column)| fill(k, column))?;
    Ok(small::transposed(&all, columns))
}

/// A row of the spike's distribution with its covariance times `scale`, from standard normals.
fn colour(spike: &Spike, scale: f64, normals: &[f64]) -> Vec<f64> {
    let extra = ((1.0 + spike.strength).sqrt() - 1.0) * small::dot(&spike.direction, normals);
    let sd = (scale * spike.noise).sqrt();
    (0..normals.len())
        .map(|j| spike.mean[j] + sd * (normals[j] + extra * spike.direction[j]))
        .collect()
}

fn factored(density: Arc<dyn Density>) -> Arc<FactoredNormal> {
    let any: Arc<dyn Any + Send + Sync> = density;
    any.downcast().expect("a spike's plug-ins are factored normals")
}

fn divergence(truth: &Spike, normal: &FactoredNormal) -> f64 {
    let (dim, rank) = (truth.mean.len(), normal.variances.len());
    let offset = truth.mean.iter().zip(&normal.mean).map(|(a, b)| a - b);
    let reach = (truth.noise * truth.strength).sqrt();
    let mut parts = Projection::default();
    let points: Vec<f64> = truth.direction.iter().map(|w| reach * w).chain(offset).collect();
    parts.fill(&points, &vec![0.0; dim], normal.axes());
    // Each direction gives r - 1 - ln r for the noise's share r of its variance.
    let gap = |variance: f64| (truth.noise / variance - 1.0) - (truth.noise / variance).ln();
    let along = |(j, &variance): (usize, &f64)| {
        gap(variance) + (parts.along[j].powi(2) + parts.along[rank + j].powi(2)) / variance
    };
    let across = (dim - rank) as f64 * gap(normal.floor)
        + (parts.across[0] + parts.across[1]) / normal.floor;
    0.5 * (normal.variances.iter().enumerate().map(along).sum::<f64>() + across
        - truth.strength.ln_1p())
}

impl Spiked {
    pub fn new(model: Arc<SpikedCovariance>, design: Design) -> Result<Self> {
        if let Truth::Fixed(u) = &design.truth {
            let strength = model.spike(u)?.strength;
            require!(
                strength <= STRONGEST,
                "strength is {strength:e}, and the limit for a risk is {STRONGEST:e}"
            );
        }
        let needs_data = design.rules.iter().any(|rule| !rule.is_equivariant());
        require!(
            !needs_data || (model.dim <= 1000 && design.n * model.dim as f64 <= 1e8),
            "a user's rule needs whole data sets, which are limited to 1,000 columns and 1e8 numbers"
        );
        let bayes = |(k, prior)| {
            let uses = |rule: &Rule| matches!(*rule, Rule::Plugin(own) | Rule::Extended(own) | Rule::Bayes(own) if own == k);
            design.rules.iter().any(uses).then(|| model.clone().with_prior(prior)).transpose()
        };
        let bayes = design.priors.iter().enumerate().map(bayes).collect::<Result<_>>()?;
        let shifters = Shifter::all(model.clone(), &design)?;
        Ok(Self { model, design, bayes, shifters, needs_data })
    }

    fn dof(&self) -> f64 {
        self.design.n - f64::from(self.model.mean.is_none())
    }

    /// The number of entries of B, read along the diagonal and the one above in turn.
    fn entries(&self) -> usize {
        (2.0 * self.dof()).min(2.0 * self.model.dim as f64 - 1.0) as usize
    }

    /// The statistic from the squares of B's entries at strength zero. It turns the true direction
    /// into the eigenbasis.
    fn rotated(&self, truth: &mut Spike, squares: &[f64], normals: &[f64]) -> Result<Statistic> {
        let (dim, size) = (self.model.dim, squares.len() / 2 + 1);
        let square = |k: usize| match squares.get(k) {
            Some(square) if k == 0 => square * (1.0 + truth.strength),
            found => found.copied().unwrap_or(0.0),
        };
        let diagonal =
            (0..size).map(|j| square(2 * j) + if j > 0 { square(2 * j - 1) } else { 0.0 });
        let beside = (0..size)
            .map(|j| if j > 0 { (square(2 * j - 2) * square(2 * j - 1)).sqrt() } else { 0.0 });
        let (values, first) = tridiagonal_spectrum(diagonal.collect(), beside.collect())?;
        truth.direction = first;
        truth.direction.resize(dim, 0.0);

        let rank = squares.len().div_ceil(2).max(1);
        let mut summary = if normals.is_empty() {
            truth.mean.to_vec()
        } else {
            colour(truth, 1.0 / self.design.n, normals)
        };
        summary.extend(values[..rank].iter().map(|value| truth.noise * value.max(0.0)));
        summary.resize(dim + rank * (1 + dim), 0.0);
        summary[dim + rank..].iter_mut().step_by(dim + 1).for_each(|entry| *entry = 1.0);
        Ok(Statistic { n: self.design.n, summary, log_base: f64::NAN })
    }

    fn observed(&self, u: &[f64], seed: u64) -> Result<Statistic> {
        let rows = self.design.n as usize;
        let mut values = vec![0.0; rows * self.model.dim];
        self.model.density(u, &[])?.sample(seed, &mut values)?;
        self.model.summarize(Data { sets: 1, rows, values: &values, weights: None, given: &[] })
    }

    /// A control variate with mean zero. To order 1 / n, ln(bayes / extended) is a sum of Hermite
    /// polynomials of degree four in the new row, standardised by the extended plug-in. This is their
    /// mean over the points, less their exact mean under the truth.
    fn quartic_noise(&self, truth: &Spike, extended: &FactoredNormal, points: &[f64]) -> f64 {
        let (dim, k) = (self.model.dim, (self.model.dim - 1) as f64);
        let (axis, top) = (&extended.axes()[..dim], extended.variances[0]);
        let unseen = (dim - extended.variances.len()) as f64;
        let rest = (extended.variances[1..].iter().sum::<f64>() + unseen * extended.floor) / k;
        let free_noise = if self.model.noise.is_none() { 0.5 / k } else { 0.0 };
        // In the squared lengths along and across the leading axis.
        let quartic = |a: f64, b: f64| {
            0.5 * (a * (a - 6.0) + 3.0)
                + (a - 1.0) * (b - k)
                + free_noise * (b * b - (k + 2.0) * (2.0 * b - k))
        };
        let products = |x: &[f64], y: &[f64]| {
            let along = small::dot(x, axis) * small::dot(y, axis);
            (along / top, (small::dot(x, y) - along) / rest)
        };
        let centred =
            |y: &[f64]| y.iter().zip(&extended.mean).map(|(y, mean)| y - mean).collect::<Vec<_>>();
        let at_point = |y: Vec<f64>| {
            let (a, b) = products(&y, &y);
            quartic(a, b)
        };
        let sampled = points.chunks(dim).map(centred).map(at_point).sum::<f64>() / FUTURES as f64;

        // A row is the offset, plus the spike times a standard normal, plus noise.
        let spike: Vec<f64> =
            truth.direction.iter().map(|w| (truth.noise * truth.strength).sqrt() * w).collect();
        let offset = centred(truth.mean);
        let (ss, so, oo) =
            (products(&spike, &spike), products(&spike, &offset), products(&offset, &offset));
        let (along, noise) = (truth.noise / top + ss.0, truth.noise / rest);
        let (mean_a, mean_b) = (along + oo.0, k * noise + ss.1 + oo.1);
        let variance_a = 2.0 * along * (along + 2.0 * oo.0);
        let variance_b =
            2.0 * (noise * (k * noise + 2.0 * ss.1 + 2.0 * oo.1) + ss.1 * ss.1) + 4.0 * so.1 * so.1;
        let covariance = 2.0 * ss.0 * ss.1 + 4.0 * so.0 * so.1;
        let exact =
            quartic(mean_a, mean_b) + 0.5 * variance_a + covariance + free_noise * variance_b;
        // In a small sample, or under a poor fit, the logarithm flattens the quartic.
        let misfit = (0.5 * mean_a.max(mean_b / k)).max(1.0);
        0.5 * (sampled - exact) / ((self.design.n + 8.0 + k) * misfit * misfit)
    }

    fn bayes_loss(
        &self,
        truth: &Spike,
        posterior: Arc<dyn Posterior>,
        normals: &[f64],
    ) -> Result<f64> {
        let dim = self.model.dim as f64;
        let points: Vec<f64> =
            normals.chunks(self.model.dim).flat_map(|z| colour(truth, 1.0, z)).collect();
        let mean_log = |density: &dyn Density| {
            let mut logs = [0.0; FUTURES];
            density
                .log_density(&points, &mut logs)
                .map(|()| logs.iter().sum::<f64>() / FUTURES as f64)
        };
        let own = -0.5
            * (small::dot(normals, normals) / FUTURES as f64
                + dim * (TAU * truth.noise).ln()
                + truth.strength.ln_1p());
        let bayes = mean_log(&*posterior.clone().density(Prediction::Bayes, &[])?)?;
        Ok(match if_defined(posterior.density(Prediction::Extended, &[]))? {
            Some(control) => {
                let control = factored(control);
                controlled([own, mean_log(&*control)?, bayes], divergence(truth, &control), dim)
                    + self.quartic_noise(truth, &control, &points)
            }
            None => own - bayes,
        })
    }

    /// The losses of a user's rule. An estimate is the statistic of some data, if it is valid at all.
    fn custom(
        &self,
        estimator: &Estimator,
        replicates: &[(Spike, Statistic)],
        out: &mut [f64],
    ) -> Result<()> {
        let means = replicates.iter().map(|(_, statistic)| self.model.statistic_mean(statistic));
        let (etas, dim) =
            (estimator(&means.collect::<Result<Vec<_>>>()?.concat())?, self.model.dim);
        for ((out, eta), (truth, _)) in
            out.iter_mut().zip(etas.chunks(etas.len() / replicates.len())).zip(replicates)
        {
            *out = match self.model.restore(eta, 1.0) {
                Ok(Statistic { summary, .. }) => match Scatter::of(&summary, dim) {
                    scatter if scatter.values.len() < dim => f64::INFINITY,
                    scatter => {
                        let (mean, variances) = (scatter.origin.to_vec(), scatter.values.to_vec());
                        let axes = Arc::new(scatter.axes.to_vec());
                        divergence(truth, &FactoredNormal { mean, floor: 1.0, variances, axes })
                    }
                },
                Err(_) => f64::NAN,
            };
        }
        Ok(())
    }
}

impl Experiment for Spiked {
    fn block(&self) -> usize {
        ((1 << 18) / self.model.dim.pow(2)).clamp(1, 256)
    }

    fn axes(&self) -> usize {
        if self.needs_data { 0 } else { 1 + self.entries() + (1 + FUTURES) * self.model.dim }
    }

    /// The predictive density is a ratio of two contour integrals.
    fn rounding(&self, rule: &Rule) -> f64 {
        if rule.is_bayes() { 1e-11 } else { f64::EPSILON * self.model.dim as f64 }
    }

    fn losses(&self, draws: &mut Draws, count: usize, out: &mut [f64]) -> Result<Vec<usize>> {
        let (model, Design { truth, rules, .. }) = (&*self.model, &self.design);
        let (dim, points) = (model.dim, truth.points(draws, count)?);
        let entries = if self.needs_data { 0 } else { self.entries() };
        let squares = by_replicate(entries, count, |k, column| {
            let dof = if k % 2 == 0 { self.dof() } else { (dim - 1) as f64 };
            draws.chi_squares(dof - (k / 2) as f64, column)
        })?;
        let offsets = if model.mean.is_none() { dim } else { 0 };
        let futures = if rules.iter().any(Rule::is_bayes) { FUTURES * dim } else { 0 };
        let normals = by_replicate(offsets + futures, count, |_, column| {
            draws.normals(column);
            Ok(())
        })?;
        let (mut boundary, mut kept) = (Vec::new(), Vec::new());
        for (i, u) in points.chunks(model.size()).cycle().take(count).enumerate() {
            threads::checkpoint()?;
            let (offset, future) =
                normals[i * (offsets + futures)..][..offsets + futures].split_at(offsets);
            let mut truth = model.spike(u)?;
            let statistic = match self.needs_data {
                true => self.observed(u, draws.rng.random())?,
                false => self.rotated(&mut truth, &squares[i * entries..][..entries], offset)?,
            };
            let infer = |bayes: &Option<Arc<dyn Bayes>>| {
                bayes
                    .clone()
                    .map(|bayes| bayes.posterior(statistic.clone(), &Options::default()))
                    .transpose()
            };
            let posteriors = self.bayes.iter().map(infer).collect::<Result<Vec<_>>>()?;
            let posterior =
                |prior: usize| posteriors[prior].clone().expect("a rule's prior has a posterior");
            let fit = if_defined(model.mle(&statistic, None))?;
            boundary.extend(fit.as_ref().is_some_and(|u| u[0] == 0.0).then_some(i));
            for ((rule, shifter), out) in
                rules.iter().zip(&self.shifters).zip(out.chunks_mut(count))
            {
                let density = match *rule {
                    Rule::Mle => fit.as_ref().map(|u| model.density(u, &[])).transpose()?,
                    Rule::Plugin(prior) => {
                        if_defined(posterior(prior).density(Prediction::Plugin, &[]))?
                    }
                    Rule::Extended(prior) => {
                        if_defined(posterior(prior).density(Prediction::Extended, &[]))?
                    }
                    Rule::Bayes(prior) => {
                        out[i] = self.bayes_loss(&truth, posterior(prior), future)?;
                        continue;
                    }
                    _ => match (shifter, &fit) {
                        (Some(shifter), Some(fit)) => {
                            shifter.densities(fit)?.and_then(|mut rows| rows.pop())
                        }
                        _ => None,
                    },
                };
                out[i] = density.map_or(f64::NAN, |density| divergence(&truth, &factored(density)));
            }
            kept.extend(self.needs_data.then_some((truth, statistic)));
        }
        for (rule, out) in rules.iter().zip(out.chunks_mut(count)) {
            if let Rule::Custom(estimator) = rule {
                self.custom(estimator, &kept, out)?;
            }
        }
        Ok(boundary)
    }
}
