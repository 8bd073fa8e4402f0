//! Normal distributions whose covariance is a multiple of the identity but along a few axes.

use std::f64::consts::TAU;
use std::sync::Arc;

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};

use super::vectors::*;
use crate::interface::elementwise::{normal_quantiles, normal_tails};
use crate::interface::{Density, Probability, Support};

use crate::Result;

use crate::numerics::{random, threads};

#[derive(Clone)]
pub struct FactoredNormal {
    pub mean: Vec<f64>,
    /// The variance across all the axes.
    pub floor: f64,
    /// The variance along each axis.
    pub variances: Vec<f64>,
    /// Orthonormal rows.
    pub axes: Arc<dyn AsRef<[f64]> + Send + Sync>,
}

/// Points in the frame of some orthonormal axes.
#[derive(Default)]
pub struct Projection {
    /// For each point, its coordinate on each axis.
    pub along: Vec<f64>,
    /// For each point, its squared distance from the span of the axes.
    pub across: Vec<f64>,
    /// For each point, its part outside that span, if the axes leave any.
    pub residuals: Vec<f64>,
}

impl Projection {
    /// Projects the rows of `points`, taken from `origin`. The distance from the span comes from the
    /// residual itself, since a difference of squares would cancel under a strong spike.
    pub fn fill(&mut self, points: &[f64], origin: &[f64], axes: &[f64]) {
        let dim = origin.len();
        let (count, rank) = (points.len() / dim, axes.len() / dim);
        self.residuals.clear();
        for point in points.chunks(dim) {
            self.residuals.extend(point.iter().zip(origin).map(|(y, origin)| y - origin));
        }
        self.along.resize(count * rank, 0.0);
        let axes = MatRef::from_column_major_slice(axes, dim, rank);
        let mut along = MatMut::from_column_major_slice_mut(&mut self.along, rank, count);
        let residuals = MatMut::from_column_major_slice_mut(&mut self.residuals, dim, count);
        matmul(&mut along, Accum::Replace, axes.transpose(), &residuals, 1.0, Par::Seq);
        self.across.clear();
        if rank < dim {
            matmul(residuals, Accum::Add, axes, &along, -1.0, Par::Seq);
            self.across.extend(self.residuals.chunks(dim).map(|row| dot(row, row)));
        }
        self.across.resize(count, 0.0);
    }
}

impl FactoredNormal {
    pub fn isotropic(mean: Vec<f64>, variance: f64) -> Self {
        Self { mean, floor: variance, variances: Vec::new(), axes: Arc::new([]) }
    }

    pub fn axes(&self) -> &[f64] {
        (*self.axes).as_ref()
    }

    fn excess(&self) -> Vec<f64> {
        self.variances.iter().map(|variance| variance - self.floor).collect()
    }

    /// The inverse of the covariance, row by row.
    pub fn precision(&self) -> Result<Vec<f64>> {
        let excess: Vec<f64> =
            self.variances.iter().map(|own| 1.0 / own - 1.0 / self.floor).collect();
        low_rank_matrix(self.mean.len(), 1.0 / self.floor, &excess, self.axes())
    }

    pub fn ln_determinant(&self) -> f64 {
        let flat = (self.mean.len() - self.variances.len()) as f64;
        flat * self.floor.ln() + self.variances.iter().map(|variance| variance.ln()).sum::<f64>()
    }

    /// The squared Mahalanobis distance of each point from the mean.
    fn distances(&self, projection: &mut Projection, points: &[f64], out: &mut [f64]) {
        let (dim, rank) = (self.mean.len(), self.variances.len());
        let precision = 1.0 / self.floor;
        if rank == 0 {
            return crate::vectorized!(_ => with_small!(dim => {
                for i in 0..out.len() {
                    out[i] = squared_distance(row(points, dim, i), &self.mean) * precision;
                }
            }));
        }
        projection.fill(points, &self.mean, self.axes());
        let precisions: Vec<f64> = self.variances.iter().map(|variance| 1.0 / variance).collect();
        let rows = projection.along.chunks(rank).zip(&projection.across);
        for (out, (along, across)) in out.iter_mut().zip(rows) {
            *out = across * precision + sum_over(along, &precisions, along, |c, p, _| c * c * p);
        }
    }
}

impl Density for FactoredNormal {
    fn support(&self) -> Vec<Support> {
        vec![Support::REAL; self.mean.len()]
    }

    fn is_normal(&self) -> bool {
        true
    }

    fn log_density(&self, points: &[f64], out: &mut [f64]) -> Result<()> {
        let dim = self.mean.len();
        let constant = -0.5 * (dim as f64 * TAU.ln() + self.ln_determinant());
        let rows = (16384 / dim).max(32);
        let blocks = points.chunks(rows * dim).zip(out.chunks_mut(rows));
        threads::for_each_with(blocks, Projection::default, |projection, (points, out)| {
            self.distances(projection, points, out);
            for out in out {
                // Only an infinite point gives NaN.
                *out = if out.is_nan() { f64::NEG_INFINITY } else { constant - 0.5 * *out };
            }
            Ok(())
        })
    }

    fn mean(&self) -> Result<Vec<f64>> {
        Ok(self.mean.clone())
    }

    fn covariance(&self) -> Result<Vec<f64>> {
        low_rank_matrix(self.mean.len(), self.floor, &self.excess(), self.axes())
    }

    fn variances(&self) -> Result<Vec<f64>> {
        let mut diagonal = vec![self.floor; self.mean.len()];
        for (excess, axis) in self.excess().iter().zip(self.axes().chunks(self.mean.len())) {
            diagonal.iter_mut().zip(axis).for_each(|(sum, v)| *sum += excess * v * v);
        }
        Ok(diagonal)
    }

    fn sample(&self, seed: u64, out: &mut [f64]) -> Result<()> {
        let (dim, sd) = (self.mean.len(), self.floor.sqrt());
        // No variance is below the floor, so the axes add independent noise of their own.
        let extra: Vec<f64> = self.excess().iter().map(|excess| excess.max(0.0).sqrt()).collect();
        draw_rows(seed, dim, out, |rng, row| {
            row.copy_from_slice(&self.mean);
            add_noise(rng, sd, row);
            for (extra, axis) in extra.iter().zip(self.axes().chunks(dim)) {
                add_scaled(row, extra * random::normal(rng), axis);
            }
            Ok(())
        })
    }

    fn tails(&self, points: &[f64]) -> Result<Vec<Probability>> {
        Ok(normal_tails(self.bulk()?, points))
    }

    fn quantile(&self, level: Probability) -> Result<f64> {
        let (mean, sd) = self.bulk()?;
        Ok(mean + sd * standard_quantile(level))
    }

    fn quantiles(&self, levels: &[Probability], out: &mut [f64]) -> Result<()> {
        normal_quantiles(self.bulk()?, levels, out);
        Ok(())
    }
}

/// A quantile of the standard normal distribution, from the smaller tail.
pub fn standard_quantile(level: Probability) -> f64 {
    let mut z = [0.0];
    normal_quantiles((0.0, 1.0), &[level], &mut z);
    z[0]
}
