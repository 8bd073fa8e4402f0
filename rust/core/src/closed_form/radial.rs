//! Posteriors of a normal's mean under a prior that is symmetric about a centre.
//!
//! The posterior mean then lies on the line from the centre through the sample mean, and the
//! predictive density sees a point only through its parts along and across that line. So one
//! driver serves every such prior, for one data set or a million.

use super::location::Location;
use super::vectors::*;
use crate::interface::{Estimate, Statistic, Statistics};
use crate::numerics::random::Rng;
use crate::numerics::simd::*;
use crate::numerics::threads;
use crate::{Result, vectorized};

/// Rows whose intermediate values stay in the first-level cache.
const BLOCK: usize = 256;

/// Points, each split about the line of its data set. The slices have one length.
pub struct Split<'a> {
    /// The size of the data set.
    pub n: &'a [f64],
    /// From the centre to the sample mean.
    pub distance: &'a [f64],
    /// The coordinate along the line: see [`Radial::FROM_MEAN`].
    pub along: &'a [f64],
    /// The squared distance from the line.
    pub across: &'a [f64],
}

/// A model with a symmetric prior. Its kernels take the size of each data set and the distance of
/// its mean from the centre.
pub trait Radial: Send + Sync + 'static {
    /// Whether points are measured from the sample mean, and not from the centre. That keeps the
    /// digits of data that lie far from it.
    const FROM_MEAN: bool;

    fn location(&self) -> Location;

    fn centre(&self) -> &[f64];

    fn prior_name(&self) -> &'static str;

    /// The posterior mean's distance from the centre, over the sample mean's.
    fn shrinkage(&self, n: &[f64], distance: &[f64], out: &mut [f64]);

    /// The part of the log predictive density that does not depend on the point.
    fn log_normalizer(&self, n: &[f64], distance: &[f64], out: &mut [f64]);

    /// Adds the rest of the log predictive density to `out`.
    fn add_log_predictive(&self, split: &Split, out: &mut [f64]);

    fn estimate(&self, statistic: &Statistic, which: Estimate) -> Result<Vec<f64>>;

    /// The mean of the model's member at the posterior mean of the parameters.
    fn plugin_mean(&self, statistic: &Statistic) -> Result<Vec<f64>>;

    /// The posterior covariance of the mean: a multiple of the identity, and an excess along a
    /// unit vector.
    fn spread(&self, statistic: &Statistic) -> (f64, f64, Vec<f64>);

    /// A function that fills a row with a posterior draw of the mean.
    fn sampler(&self, statistic: &Statistic) -> impl Fn(&mut Rng, &mut [f64]) + Sync;

    /// Posterior draws of the parameters.
    fn sample(&self, statistic: &Statistic, seed: u64, out: &mut [f64]) -> Result<()>;

    /// The distance of each row of `means` from the centre.
    fn distances(&self, means: &[f64], out: &mut [f64]) {
        let (dim, centre) = (self.location().dim, self.centre());
        let ordinary = |distance: f64| (distance > 1e-140) & (distance < 1e140);
        let all_ordinary = vectorized!(simd => {
            with_small!(dim => for i in 0..out.len() {
                out[i] = squared_distance(row(means, dim, i), centre);
            });
            map(simd, out, #[inline(always)] |square| square.sqrt());
            let mut all = true;
            for &distance in &*out {
                all &= ordinary(distance);
            }
            all
        });
        if !all_ordinary {
            for (out, mean) in
                out.iter_mut().zip(means.chunks(dim)).filter(|pair| !ordinary(*pair.0))
            {
                *out = mean.iter().zip(centre).fold(0.0, |sum, (x, c)| f64::hypot(sum, x - c));
            }
        }
    }

    /// The distance of one mean from the centre, and the unit vector toward it, or zero.
    fn line(&self, mean: &[f64]) -> (f64, Vec<f64>) {
        let mut distance = [0.0];
        self.distances(mean, &mut distance);
        let length = if distance[0] > 0.0 { distance[0] } else { 1.0 };
        (distance[0], mean.iter().zip(self.centre()).map(|(x, c)| (x - c) / length).collect())
    }

    /// The posterior mean for each row of `means`. There is one `n` for each, or one for all.
    fn posterior_means(&self, n: &[f64], means: &[f64], out: &mut [f64]) {
        let (dim, centre) = (self.location().dim, self.centre());
        let (mut sizes, mut distance, mut factor) = ([n[0]; BLOCK], [0.0; BLOCK], [0.0; BLOCK]);
        let blocks = means.chunks(BLOCK * dim).zip(out.chunks_mut(BLOCK * dim));
        for (block, (means, out)) in blocks.enumerate() {
            let count = means.len() / dim;
            if n.len() > 1 {
                sizes[..count].copy_from_slice(&n[block * BLOCK..][..count]);
            }
            self.distances(means, &mut distance[..count]);
            self.shrinkage(&sizes[..count], &distance[..count], &mut factor[..count]);
            vectorized!(_ => with_small!(dim => {
                let centre = &centre[..dim];
                for i in 0..count {
                    let (x, out, factor) = (row(means, dim, i), &mut out[i * dim..][..dim], factor[i]);
                    for j in 0..dim {
                        let offset = x[j] - centre[j];
                        out[j] = if Self::FROM_MEAN { x[j] + (factor - 1.0) * offset } else { centre[j] + factor * offset };
                    }
                }
            }));
        }
    }

    fn posterior_mean(&self, statistic: &Statistic) -> Vec<f64> {
        let mut mean = vec![0.0; statistic.summary.len()];
        self.posterior_means(&[statistic.n], &statistic.summary, &mut mean);
        mean
    }

    /// The log of the Bayesian predictive density, or else of the extended plug-in, with the same
    /// number of points for each data set.
    fn log_densities(
        &self,
        sets: &Statistics,
        bayes: bool,
        points: &[f64],
        out: &mut [f64],
    ) -> Result<()> {
        let dim = self.location().dim;
        let (share, run) = (out.len() / sets.count, run_length(dim));
        let runs = points.chunks(run * dim).zip(out.chunks_mut(run)).enumerate();
        threads::for_each_with(runs, Scratch::new, |scratch, (number, (points, out))| {
            let blocks = points.chunks(BLOCK * dim).zip(out.chunks_mut(BLOCK));
            for (first, (points, out)) in (number * run..).step_by(BLOCK).zip(blocks) {
                scratch.log_densities(self, sets, bayes, (first, share), points, out);
            }
            Ok(())
        })
    }
}

/// Rows in one parallel item.
pub fn run_length(dim: usize) -> usize {
    (32768 / dim).max(1)
}

/// The values of a block: first by data set, and then by point.
struct Scratch {
    sets: [[f64; BLOCK]; 4],
    points: [[f64; BLOCK]; 4],
}

impl Scratch {
    fn new() -> Self {
        Self { sets: [[0.0; BLOCK]; 4], points: [[0.0; BLOCK]; 4] }
    }

    /// One block of points, which starts at number `first` of those that come `share` to a set.
    fn log_densities<R: Radial + ?Sized>(
        &mut self,
        rule: &R,
        sets: &Statistics,
        bayes: bool,
        (first, share): (usize, usize),
        points: &[f64],
        out: &mut [f64],
    ) {
        let (location, centre) = (rule.location(), rule.centre());
        let (dim, count, lowest) = (location.dim, out.len(), first / share);
        let spanned = (first + count - 1) / share + 1 - lowest;
        let means = &sets.summaries[lowest * dim..][..spanned * dim];
        let [set_n, set_distance, inverse, value] =
            self.sets.each_mut().map(|all| &mut all[..spanned]);
        match sets.n[..] {
            [n] => set_n.fill(n),
            _ => set_n.copy_from_slice(&sets.n[lowest..][..spanned]),
        }
        rule.distances(means, set_distance);
        for (inverse, &distance) in inverse.iter_mut().zip(&*set_distance) {
            *inverse = if distance < 1e-290 { 0.0 } else { 1.0 / distance };
        }
        if bayes {
            rule.log_normalizer(set_n, set_distance, value);
        } else {
            rule.shrinkage(set_n, set_distance, value);
        }

        let [n, distance, along, across] = self.points.each_mut().map(|all| &mut all[..count]);
        vectorized!(_ => with_small!(dim => {
            let centre = &centre[..dim];
            if share == 1 {
                for i in 0..count {
                    let (y, mean) = (row(points, dim, i), row(means, dim, i));
                    (along[i], across[i]) = split_point::<R>(y, mean, centre, inverse[i]);
                }
                n.copy_from_slice(set_n);
                distance.copy_from_slice(set_distance);
                out.copy_from_slice(value);
            } else {
                for set in 0..spanned {
                    let mean = row(means, dim, set);
                    let start = ((lowest + set) * share).saturating_sub(first);
                    let own = start..count.min((lowest + set + 1) * share - first);
                    for i in own.clone() {
                        let y = row(points, dim, i);
                        (along[i], across[i]) = split_point::<R>(y, mean, centre, inverse[set]);
                    }
                    n[own.clone()].fill(set_n[set]);
                    distance[own.clone()].fill(set_distance[set]);
                    out[own].fill(value[set]);
                }
            }
        }));

        if bayes {
            rule.add_log_predictive(&Split { n, distance, along, across }, out);
        } else {
            let (peak, precision) = (location.log_peak(), 0.5 / location.variance);
            for i in 0..count {
                let gap = along[i] - (out[i] - if R::FROM_MEAN { 1.0 } else { 0.0 }) * distance[i];
                out[i] = peak - (gap * gap + across[i]) * precision;
            }
        }
        // NaN marks a data set that failed. Otherwise it comes from a point at infinity.
        vectorized!(simd => for at in (0..count).step_by(LANES) {
            let value = load(simd, &out[at..], 0.0);
            if value.is_nan().any_true() {
                let nothing = load(simd, &n[at..], 0.0) * f64::NEG_INFINITY;
                store(value.is_nan().select(nothing, value), &mut out[at..]);
            }
        });
    }
}

/// The coordinate of `y` along the line, and its squared distance from it. `inverse` is one over
/// the distance of the mean from the centre, or zero.
#[inline(always)]
fn split_point<R: Radial + ?Sized>(
    y: &[f64],
    mean: &[f64],
    centre: &[f64],
    inverse: f64,
) -> (f64, f64) {
    let offset = |y: f64, x: f64, c: f64| y - if R::FROM_MEAN { x } else { c };
    let along = sum_over(y, mean, centre, |y, x, c| offset(y, x, c) * ((x - c) * inverse));
    let across = sum_over(y, mean, centre, |y, x, c| {
        (offset(y, x, c) - along * ((x - c) * inverse)).powi(2)
    });
    (along, across)
}

/// Applies a kernel of the sample size and the distance to slices of one length.
#[inline(always)]
pub fn map_sets<S: Simd>(
    simd: S,
    n: &[f64],
    distance: &[f64],
    out: &mut [f64],
    kernel: impl Fn(V<S>, V<S>) -> V<S>,
) {
    update(
        simd,
        [n, distance],
        [out],
        #[inline(always)]
        |[n, distance], _| [kernel(n, distance)],
    );
}
