//! Where a normal's mean and covariance lie among its parameters and in its summary.

use std::f64::consts::FRAC_1_SQRT_2;

use super::Normal;
use crate::expression::Expr;
use crate::families::Exprs;

impl Normal {
    /// The mean and the covariance, fixed or not.
    pub(super) fn unpack<'g>(&self, parameters: &[Expr<'g>]) -> (Exprs<'g>, Exprs<'g>) {
        let graph = parameters[0].graph();
        match (&self.mean, &self.covariance) {
            (Some(mean), _) => (graph.constants(mean), parameters.to_vec()),
            (_, Some(covariance)) => (parameters.to_vec(), graph.constants(covariance)),
            _ => (parameters[..self.dim].to_vec(), parameters[self.dim..].to_vec()),
        }
    }

    pub(super) fn unpack_values<'a>(&'a self, parameters: &'a [f64]) -> (&'a [f64], &'a [f64]) {
        let covariance = self
            .covariance
            .as_deref()
            .unwrap_or_else(|| &parameters[parameters.len() - self.dim * self.dim..]);
        (self.mean.as_deref().unwrap_or_else(|| &parameters[..self.dim]), covariance)
    }

    /// What is free of a vector and a matrix, or of a vector and a triangle.
    pub(super) fn pack<'g>(&self, vector: Exprs<'g>, matrix: Exprs<'g>) -> Exprs<'g> {
        let vector = vector.into_iter().filter(|_| self.mean.is_none());
        vector.chain(matrix.into_iter().filter(|_| self.covariance.is_none())).collect()
    }

    /// The pairs i <= j.
    pub(super) fn pairs(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        let dim = if self.covariance.is_none() { self.dim } else { 0 };
        (0..dim).flat_map(move |i| (i..dim).map(move |j| (i, j)))
    }

    pub(super) fn triangle<'g>(&self, matrix: &[Expr<'g>]) -> Exprs<'g> {
        self.pairs().map(|(i, j)| matrix[j * self.dim + i]).collect()
    }

    /// The symmetric matrix whose triangle ends a summary. Empty if the covariance is fixed.
    pub(super) fn symmetric<'g>(&self, summary: &[Expr<'g>]) -> Exprs<'g> {
        let triangle = &summary[summary.len() - self.pairs().count()..];
        let mut matrix =
            vec![summary[0]; if triangle.is_empty() { 0 } else { self.dim * self.dim }];
        for ((i, j), &entry) in self.pairs().zip(triangle) {
            (matrix[i * self.dim + j], matrix[j * self.dim + i]) = (entry, entry);
        }
        matrix
    }

    pub(super) fn outer<'g>(&self, vector: &[Expr<'g>]) -> Exprs<'g> {
        self.pairs().map(|(i, j)| vector[i] * vector[j]).collect()
    }

    /// The coordinates of a symmetric matrix that are orthonormal for half the trace of a product.
    pub(super) fn orthonormal<'g>(&self, entry: impl Fn(usize, usize) -> Expr<'g>) -> Exprs<'g> {
        self.pairs().map(|(i, j)| if i == j { FRAC_1_SQRT_2 } else { 1.0 } * entry(i, j)).collect()
    }
}
