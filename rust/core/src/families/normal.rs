//! The normal family in any dimension, with the mean or the covariance fixed or neither.

mod draws;
mod layout;

use std::f64::consts::TAU;

use super::family::{Derive, Exprs, Family, Sizes};
use super::keys::Keys;
use crate::expression::{Cholesky, Columns, Expr, Graph, LazyTape, Unary};
use crate::interface::elementwise::{normal_quantiles, normal_tails};
use crate::interface::{Probability, Support};
use crate::numerics::draws::Draws;
use crate::numerics::random::Rng;
use crate::numerics::small;
use crate::{Result, require};

/// The parameters are those that are free of: the mean, then the covariance row by row.
pub struct Normal {
    dim: usize,
    mean: Option<Vec<f64>>,
    covariance: Option<Vec<f64>>,
    /// The summary of many draws, from a member and the factors of a standard one.
    colouring: LazyTape,
}

impl Normal {
    pub fn new(dim: usize, mean: Option<Vec<f64>>, covariance: Option<Vec<f64>>) -> Result<Self> {
        require!(
            mean.is_none() || covariance.is_none(),
            "fix the mean or the covariance of a normal family, not both"
        );
        require!(
            mean.as_ref().is_none_or(|mean| mean.len() == dim),
            "mean must hold {dim} numbers"
        );
        if let Some(matrix) = &covariance {
            require!(matrix.len() == dim * dim, "cov must have shape ({dim}, {dim})");
            let mirrors = |k: usize| {
                (matrix[k] - matrix[k % dim * dim + k / dim]).abs()
                    <= 1e-10 * (matrix[k / dim * (dim + 1)] * matrix[k % dim * (dim + 1)]).sqrt()
            };
            require!(
                (0..dim * dim).all(mirrors) && small::cholesky(&mut matrix.clone(), dim, 0.0),
                "cov must be symmetric and positive definite"
            );
        }
        Ok(Self { dim, mean, covariance, colouring: LazyTape::default() })
    }

    /// A summary's mean and covariance less those of a member, in that member's standard deviations.
    fn standardised<'g>(
        &self,
        summary: &[Expr<'g>],
        origin: &[Expr<'g>],
    ) -> (Exprs<'g>, Exprs<'g>) {
        let (centre, covariance) = self.unpack(origin);
        let (root, excess) = (
            Cholesky::new(&covariance, self.dim),
            difference(&self.symmetric(summary), &self.symmetric(&self.moments(origin))),
        );
        let z =
            root.solve(&difference(if self.mean.is_none() { summary } else { &centre }, &centre));
        (z, if excess.is_empty() { excess } else { root.whiten(&excess) })
    }

    fn inverse<'g>(&self, graph: &'g Graph, root: &Cholesky<'g>) -> Exprs<'g> {
        let unit =
            |k: usize| (0..self.dim).map(|i| graph.constant(f64::from(i == k))).collect::<Vec<_>>();
        (0..self.dim).flat_map(|k| root.solve_both(&unit(k))).collect()
    }

    /// (a - b)' Sigma^-1 (a - b).
    fn distance<'g>(&self, covariance: &[Expr<'g>], a: &[Expr<'g>], b: &[Expr<'g>]) -> Expr<'g> {
        let z = Cholesky::new(covariance, self.dim).solve(&difference(a, b));
        a[0].graph().dot(&z, &z)
    }

    /// Not zero unless a matrix is positive semidefinite, give or take `slack` on its diagonal.
    fn is_indefinite<'g>(&self, mut matrix: Exprs<'g>, slack: &[Expr<'g>]) -> Expr<'g> {
        matrix
            .iter_mut()
            .step_by(self.dim + 1)
            .zip(slack)
            .for_each(|(entry, &slack)| *entry = *entry + slack);
        Cholesky::new(&matrix, self.dim).is_positive().equals(0.0)
    }
}

fn difference<'g>(a: &[Expr<'g>], b: &[Expr<'g>]) -> Exprs<'g> {
    a.iter().zip(b).map(|(&a, &b)| a - b).collect()
}

impl Family for Normal {
    fn describe(&self) -> String {
        format!("Normal(dim={}, mean={:?}, cov={:?})", self.dim, self.mean, self.covariance)
    }

    fn sizes(&self) -> Sizes {
        let (means, pairs) = (if self.mean.is_none() { self.dim } else { 0 }, self.pairs().count());
        // About a fixed mean, the products are plain means themselves.
        let spreads = if self.mean.is_none() { pairs } else { 0 };
        let parameters = means + if pairs > 0 { self.dim * self.dim } else { 0 };
        Sizes {
            width: self.dim,
            parameters,
            locations: means + pairs - spreads,
            spreads,
            statistic: means + pairs,
        }
    }

    fn support(&self, _: &[f64]) -> Vec<Support> {
        vec![Support::REAL; self.dim]
    }

    fn parameters<'g>(&self, keys: &mut Keys<'g>) -> Result<Exprs<'g>> {
        let mean = if self.mean.is_none() { keys.take("mean", self.dim)? } else { vec![] };
        let covariance = if self.covariance.is_some() {
            vec![]
        } else if self.dim > 1 {
            keys.take("cov", self.dim * self.dim)?
        } else if let Some(sd) = keys.optional("sd", 1)? {
            // A negative standard deviation stays invalid.
            vec![sd[0] * sd[0].abs()]
        } else {
            keys.optional("cov", 1)?.map_or_else(|| keys.take("var", 1), Ok)?
        };
        Ok([mean, covariance].concat())
    }

    fn constraint(&self) -> String {
        if self.dim == 1 {
            "the variance must be positive"
        } else {
            "cov must be symmetric and positive definite"
        }
        .into()
    }

    fn violation<'g>(&self, parameters: &[Expr<'g>]) -> Expr<'g> {
        let (graph, (_, matrix), dim) = (parameters[0].graph(), self.unpack(parameters), self.dim);
        let lopsided = |(i, j): (usize, usize)| {
            let gap = matrix[i * dim + j] - matrix[j * dim + i];
            if gap.is_zero() {
                gap
            } else {
                gap.square().exceeds(1e-16 * matrix[i * dim + i] * matrix[j * dim + j])
            }
        };
        graph.sum(self.pairs().map(lopsided)) + Cholesky::new(&matrix, dim).is_not_positive()
    }

    fn observe<'g>(&self, y: &[Expr<'g>], _: &[Expr<'g>]) -> (Exprs<'g>, Expr<'g>) {
        let graph = y[0].graph();
        let locations = self
            .mean
            .as_ref()
            .map_or(y.to_vec(), |mean| self.outer(&difference(y, &graph.constants(mean))));
        let volume = self.covariance.as_ref().map_or(graph.constant(0.0), |fixed| {
            Cholesky::new(&graph.constants(fixed), self.dim).ln_determinant()
        });
        (locations, -0.5 * (volume + self.dim as f64 * TAU.ln()))
    }

    fn excess<'g>(&self, locations: &[Expr<'g>], centre: &[Expr<'g>]) -> (Exprs<'g>, Expr<'g>) {
        let graph = centre[0].graph();
        match (&self.mean, &self.covariance) {
            (Some(_), _) => (vec![], graph.constant(0.0)),
            (_, Some(fixed)) => {
                (vec![], -0.5 * self.distance(&graph.constants(fixed), locations, centre))
            }
            _ => (self.outer(&difference(locations, centre)), graph.constant(0.0)),
        }
    }

    fn log_likelihood<'g>(&self, parameters: &[Expr<'g>], summary: &[Expr<'g>]) -> Expr<'g> {
        let (graph, (mean, covariance)) = (summary[0].graph(), self.unpack(parameters));
        if let Some(&[variance]) = self.covariance.as_deref() {
            return (summary[0] - mean[0]).square() * (-0.5 / variance);
        }
        let residual = if self.mean.is_none() {
            self.distance(&covariance, &summary[..self.dim], &mean)
        } else {
            graph.constant(0.0)
        };
        if self.covariance.is_some() {
            return -0.5 * residual;
        }
        let root = Cholesky::new(&covariance, self.dim);
        if self.dim == 1 && self.mean.is_none() {
            return ((summary[0] - mean[0]).square() + summary[1]) * (-0.5 / covariance[0])
                - 0.5 * root.ln_determinant();
        }
        let trace =
            graph.sum(root.whiten(&self.symmetric(summary)).into_iter().step_by(self.dim + 1));
        -0.5 * (residual + trace + root.ln_determinant())
    }

    fn moments<'g>(&self, parameters: &[Expr<'g>]) -> Exprs<'g> {
        let (mean, covariance) = self.unpack(parameters);
        self.pack(mean, self.triangle(&covariance))
    }

    fn member<'g>(&self, summary: &[Expr<'g>], _: &[Expr<'g>]) -> Exprs<'g> {
        self.pack(summary[..self.dim].to_vec(), self.symmetric(summary))
    }

    fn expectation<'g>(&self, summary: &[Expr<'g>]) -> Exprs<'g> {
        let (locations, spreads) = summary.split_at(self.sizes().locations);
        let products =
            spreads.iter().zip(self.outer(locations)).map(|(&spread, square)| spread + square);
        locations.iter().copied().chain(products).collect()
    }

    fn summary<'g>(&self, eta: &[Expr<'g>], _: &[Expr<'g>]) -> (Exprs<'g>, Expr<'g>) {
        let (locations, products) = eta.split_at(self.sizes().locations);
        let mut summary =
            [locations.to_vec(), difference(products, &self.outer(locations))].concat();
        if self.covariance.is_some() {
            return (summary, eta[0].graph().constant(0.0));
        }
        let slack: Exprs = self
            .symmetric(eta)
            .iter()
            .step_by(self.dim + 1)
            .map(|square| 1e-12 * square.abs() + 1e-300)
            .collect();
        let impossible = self.is_indefinite(self.symmetric(&summary), &slack);
        // A variance that rounding took just below zero is zero.
        let start = summary.len() - self.pairs().count();
        for (entry, _) in summary[start..].iter_mut().zip(self.pairs()).filter(|(_, (i, j))| i == j)
        {
            *entry = entry.max(0.0);
        }
        (summary, impossible)
    }

    fn natural<'g>(&self, parameters: &[Expr<'g>]) -> Exprs<'g> {
        let (mean, covariance) = self.unpack(parameters);
        let root = Cholesky::new(&covariance, self.dim);
        let precision =
            if self.covariance.is_none() { self.inverse(mean[0].graph(), &root) } else { vec![] };
        let quadratic = self
            .pairs()
            .map(|(i, j)| if i == j { -0.5 } else { -1.0 } * precision[i * self.dim + j]);
        self.pack(root.solve_both(&mean), quadratic.collect())
    }

    fn with_natural<'g>(&self, theta: &[Expr<'g>], _: &[Expr<'g>]) -> Exprs<'g> {
        let graph = theta[0].graph();
        let covariance =
            self.covariance.as_ref().map(|fixed| graph.constants(fixed)).unwrap_or_else(|| {
                let entries = self.symmetric(theta).into_iter().enumerate();
                let precision: Exprs = entries
                    .map(|(k, entry)| if k % (self.dim + 1) == 0 { -2.0 } else { -1.0 } * entry)
                    .collect();
                if self.dim == 1 {
                    vec![1.0 / precision[0]]
                } else {
                    self.inverse(graph, &Cholesky::new(&precision, self.dim))
                }
            });
        self.pack(
            covariance.chunks(self.dim).map(|row| graph.dot(row, theta)).collect(),
            covariance,
        )
    }

    fn whiten<'g>(&self, parameters: &[Expr<'g>], derive: Derive<'_, 'g>) -> Exprs<'g> {
        let ((mean, covariance), dim) = (self.unpack(parameters), self.dim);
        let root = Cholesky::new(&covariance, dim);
        let relative = match (dim, &self.covariance) {
            (_, Some(_)) => vec![],
            (1, _) => derive(&[covariance[0].ln()]),
            _ => root.whiten(&derive(&covariance)),
        };
        self.pack(root.solve(&derive(&mean)), self.orthonormal(|i, j| relative[i * dim + j]))
    }

    fn natural_about<'g>(&self, parameters: &[Expr<'g>], origin: &[Expr<'g>]) -> Exprs<'g> {
        let (z, excess) = self.standardised(&self.moments(parameters), origin);
        if excess.is_empty() {
            return z;
        }
        // The precision is I - E + E^2 - E^3 to third order. The excess E vanishes at the origin, so
        // its derivatives there fold to a few products.
        let (graph, dim) = (z[0].graph(), self.dim);
        let excess =
            self.symmetric(&self.pairs().map(|(i, j)| excess[i * dim + j]).collect::<Exprs>());
        let mut change: Exprs = excess.iter().map(|&entry| -entry).collect();
        for _ in 0..2 {
            let entry = |(i, j): (usize, usize)| {
                -(excess[i * dim + j] + graph.dot(&excess[i * dim..][..dim], &change[j * dim..]))
            };
            change = self.symmetric(&self.pairs().map(entry).collect::<Exprs>());
        }
        let linear = change.chunks(dim).zip(&z).map(|(row, &own)| own + graph.dot(row, &z));
        self.pack(linear.collect(), self.orthonormal(|i, j| -change[i * dim + j]))
    }

    fn expectation_about<'g>(&self, summary: &[Expr<'g>], origin: &[Expr<'g>]) -> Exprs<'g> {
        let (z, excess) = self.standardised(summary, origin);
        self.pack(z.clone(), self.orthonormal(|i, j| excess[i * self.dim + j] + z[i] * z[j]))
    }

    fn divergence<'g>(&self, p: &[Expr<'g>], q: &[Expr<'g>]) -> Expr<'g> {
        let (graph, (p, q)) = (p[0].graph(), (self.unpack(p), self.unpack(q)));
        // With M = Lq^-1 Lp, the covariances give the sum of M_ij^2 - 1 - ln M_ii^2 on the diagonal.
        let (from, to) = (Cholesky::new(&p.1, self.dim), Cholesky::new(&q.1, self.dim));
        let column = |j: usize| to.solve(&from.column(j));
        let columns: Vec<_> =
            (0..self.dim).filter(|_| self.covariance.is_none()).map(column).collect();
        let terms = self.pairs().map(|(j, i)| {
            if i == j { columns[j][i].square().log_gap() } else { columns[j][i].square() }
        });
        0.5 * (graph.sum(terms) + self.distance(&q.1, &p.0, &q.0))
    }

    fn variances(&self) -> Vec<usize> {
        (if self.mean.is_none() { self.dim } else { 0 }..self.sizes().parameters).collect()
    }

    fn is_normal(&self) -> bool {
        true
    }

    fn mean_and_covariance(
        &self,
        parameters: &[f64],
        mean: &mut [f64],
        covariance: &mut [f64],
    ) -> Result<()> {
        let own = self.unpack_values(parameters);
        mean.copy_from_slice(own.0);
        covariance.copy_from_slice(own.1);
        Ok(())
    }

    fn sample(&self, parameters: &[f64], rng: &mut Rng, out: &mut [f64]) -> Result<()> {
        self.draw(parameters, rng, out)
    }

    fn draws_summaries(&self) -> bool {
        true
    }

    fn draw_summaries(
        &self,
        members: Columns,
        n: f64,
        draws: &mut Draws,
        out: &mut [f64],
    ) -> Result<()> {
        self.draw_many(members, n, draws, out)
    }

    fn tails(&self, members: Columns, y: f64, below: &mut [f64], above: &mut [f64]) -> bool {
        for (k, z) in below.iter_mut().enumerate() {
            let mean = self.mean.as_ref().map_or_else(|| members.get(k, 0), |mean| mean[0]);
            let variance = self
                .covariance
                .as_ref()
                .map_or_else(|| members.get(k, usize::from(self.mean.is_none())), |fixed| fixed[0]);
            *z = (y - mean) / variance.sqrt();
        }
        above.iter_mut().zip(&*below).for_each(|(out, z)| *out = -z.abs());
        Unary::NormalCdf.apply(above);
        for (below, above) in below.iter_mut().zip(above) {
            (*below, *above) =
                if *below < 0.0 { (*above, 1.0 - *above) } else { (1.0 - *above, *above) };
        }
        true
    }

    fn member_tails(&self, parameters: &[f64], points: &[f64]) -> Option<Vec<Probability>> {
        let (mean, covariance) = self.unpack_values(parameters);
        Some(normal_tails((mean[0], covariance[0].sqrt()), points))
    }

    fn quantiles(&self, parameters: &[f64], levels: &[Probability], out: &mut [f64]) -> bool {
        let (mean, covariance) = self.unpack_values(parameters);
        normal_quantiles((mean[0], covariance[0].sqrt()), levels, out);
        self.dim == 1
    }
}
