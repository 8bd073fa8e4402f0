//! The tensors in the chart, written into arrays of zeros.

use super::point::{Pair, Point, pairs};
use crate::closed_form::spike::Spike;
use crate::geometry::interface::Geometry;
use crate::geometry::sphere::scaled;
use crate::numerics::small::dot;

impl Point<'_> {
    /// Each axis that changes the variances, with the rates of their logarithms.
    pub fn scalars(&self) -> Vec<(usize, Pair)> {
        let noise =
            self.model.noise.is_none().then(|| (self.model.dim, [1.0 / self.spike.noise; 2]));
        [(0, [1.0 / self.stretch, 0.0])].into_iter().chain(noise).collect()
    }

    /// Each axis of an unknown mean, with its entry of the mean.
    pub fn means(&self) -> impl Iterator<Item = (usize, usize)> + Clone + use<> {
        let count = if self.model.mean.is_none() { self.model.dim } else { 0 };
        (self.model.dim() - count..).zip(0..count)
    }

    /// An entry of the matrix with these eigenvalues.
    pub fn entry(&self, [along, across]: Pair, i: usize, j: usize) -> f64 {
        let w = &self.spike.direction;
        (along - across) * w[i] * w[j] + if i == j { across } else { 0.0 }
    }

    /// An entry of the covariance, with its eigenvalues multiplied by these factors.
    pub fn covariance(&self, factors: Pair, i: usize, j: usize) -> f64 {
        self.spike.noise * self.entry([self.stretch * factors[0], factors[1]], i, j)
    }

    /// The same for its inverse.
    pub fn precision(&self, factors: Pair, i: usize, j: usize) -> f64 {
        self.entry([factors[0] / self.stretch, factors[1]], i, j) / self.spike.noise
    }

    /// Writes the entries of eta that are products.
    pub fn write_products(&self, out: &mut [f64], entry: impl Fn(usize, usize) -> f64) {
        let products = &mut out[self.means().count()..];
        products.iter_mut().zip(pairs(self.model.dim)).for_each(|(out, (i, j))| *out = entry(i, j));
    }

    pub fn metric(&self, out: &mut [f64]) {
        let dim = self.model.dim();
        for (a, p) in self.scalars() {
            self.scalars().into_iter().for_each(|(b, q)| {
                out[a * dim + b] = 0.5 * (p[0] * q[0] + self.across * p[1] * q[1])
            });
        }
        (1..self.model.dim).for_each(|a| out[a * (dim + 1)] = self.turning);
        for (a, i) in self.means() {
            self.means().for_each(|(b, j)| out[a * dim + b] = self.precision([1.0; 2], i, j));
        }
    }

    pub fn connections(&self, out: &mut [f64]) {
        let (dim, scalars) = (self.model.dim(), self.scalars());
        let Spike { strength, noise, ref direction, .. } = self.spike;
        // Sets an entry of the m-connection, for both orders of its first indices, given T there.
        let mut set = |[a, b, c]: [usize; 3], mixture: f64, skewness: f64| {
            for at in [(a * dim + b) * dim + c, (b * dim + a) * dim + c] {
                (out[at], out[dim.pow(3) + at]) = (mixture - skewness, mixture);
            }
        };
        for &(c, r) in &scalars {
            for (&(a, p), &(b, q)) in
                scalars.iter().flat_map(|a| scalars.iter().map(move |b| (a, b)))
            {
                let mixture = if a == b { 0.0 } else { 0.5 * r[0] / (noise * self.stretch) };
                set([a, b, c], mixture, p[0] * q[0] * r[0] + self.across * p[1] * q[1] * r[1]);
            }
            let skewness = self.turning * (r[0] + r[1]);
            for a in 1..self.model.dim {
                set([a, a, c], strength * (r[1] - r[0] / self.stretch), skewness);
                set([a, c, a], self.turning / if c == 0 { strength } else { noise }, skewness);
            }
        }
        let mut with_means = |c: usize, skewness: &dyn Fn(usize, usize) -> f64| {
            for ((a, i), (b, j)) in self.means().flat_map(|a| self.means().map(move |b| (a, b))) {
                set([a, b, c], skewness(i, j), skewness(i, j));
                set([a, c, b], 0.0, skewness(i, j));
            }
        };
        scalars.iter().for_each(|&(c, rates)| with_means(c, &|i, j| self.precision(rates, i, j)));
        for c in 1..self.model.dim {
            let (axis, factor) = (self.chart().axis(c - 1), strength / (noise * self.stretch));
            with_means(c, &|i, j| factor * (direction[i] * axis[j] + axis[i] * direction[j]));
        }
    }

    pub fn tangent_basis(&self, out: &mut [f64]) {
        let Spike { strength, noise, ref direction, mean } = self.spike;
        let mut rows: Vec<_> = out.chunks_mut(self.model.statistic()).collect();
        for (a, rates) in self.scalars() {
            self.write_products(rows[a], |i, j| self.covariance(rates, i, j));
        }
        for (a, row) in rows[1..self.model.dim].iter_mut().enumerate() {
            let axis = self.chart().axis(a);
            self.write_products(row, |i, j| {
                noise * strength * (direction[i] * axis[j] + axis[i] * direction[j])
            });
        }
        for (a, k) in self.means() {
            rows[a][k] = 1.0;
            self.write_products(rows[a], |i, j| {
                f64::from(i == k) * mean[j] + f64::from(j == k) * mean[i]
            });
        }
    }

    /// Only the block of the covariance that lies across the spike leaves the model, and an unknown
    /// noise takes up its trace.
    pub fn mixture_curvature(&self, out: &mut [f64]) {
        let (dim, size, rows) = (self.model.dim(), self.model.statistic(), self.model.dim);
        let length = (self.spike.noise * self.spike.strength).sqrt();
        let turns: Vec<_> =
            (1..rows).map(|a| (a, scaled(length, &self.chart().axis(a - 1)))).collect();
        let projected = |k| (0..rows).map(|i| self.entry([0.0, 1.0], i, k)).collect();
        for group in [turns, self.means().map(|(a, k)| (a, projected(k))).collect()] {
            for ((a, p), (b, q)) in group.iter().flat_map(|a| group.iter().map(move |b| (a, b))) {
                let trace = self.inverse[1] * dot(p, q);
                self.write_products(&mut out[(a * dim + b) * size..][..size], |i, j| {
                    p[i] * q[j] + q[i] * p[j] - self.entry([0.0, trace], i, j)
                });
            }
        }
    }
}
