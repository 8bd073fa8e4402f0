//! Draws of normal observations, and of the summary of many without the observations themselves.

use super::Normal;
use crate::expression::{Cholesky, Columns};
use crate::families::Family;
use crate::numerics::draws::Draws;
use crate::numerics::random::{self, Rng};
use crate::numerics::small;
use crate::{Result, require};

impl Normal {
    pub(super) fn draw(&self, parameters: &[f64], rng: &mut Rng, out: &mut [f64]) -> Result<()> {
        let ((mean, covariance), dim) = (self.unpack_values(parameters), self.dim);
        let mut root = smallvec::SmallVec::<f64, 16>::from(covariance);
        require!(small::cholesky(&mut root, dim, 0.0), "{}", self.constraint());
        random::precise_normals(rng, out);
        if let ([mean], [sd]) = (mean, &root[..]) {
            out.iter_mut().for_each(|z| *z = mean + sd * *z);
            return Ok(());
        }
        for draw in out.chunks_mut(dim) {
            (0..dim)
                .rev()
                .for_each(|i| draw[i] = mean[i] + small::dot(&root[i * dim..][..=i], draw));
        }
        Ok(())
    }

    /// See [`Family::draw_summaries`].
    pub(super) fn draw_many(
        &self,
        members: Columns,
        n: f64,
        draws: &mut Draws,
        out: &mut [f64],
    ) -> Result<()> {
        let (dim, count) = (self.dim, members.count());
        let (means, dof) = if self.mean.is_none() { (dim, n - 1.0) } else { (0, n) };
        // Bartlett's factor of a standard Wishart matrix is lower triangular, with at most dof columns.
        let rank = if self.covariance.is_none() { dof.min(dim as f64) as usize } else { 0 };
        let first = usize::from(means > 0);
        let mut vectors = vec![0.0; (first + rank) * dim * count];
        for (k, column) in vectors.chunks_mut(count).enumerate() {
            match (k / dim).checked_sub(first) {
                Some(j) if k % dim < j => {}
                Some(j) if k % dim == j && dof > 1.0 => {
                    draws.chi_squares(dof - j as f64, column)?;
                    column.iter_mut().for_each(|square| *square = square.sqrt());
                }
                _ => draws.normals(column),
            }
        }
        let tape = self.colouring.get(
            self.sizes().parameters + (1 + dim) * dim,
            1,
            |graph, inputs, n| {
                let (parameters, vectors) = inputs.split_at(self.sizes().parameters);
                let (mean, covariance) = self.unpack(parameters);
                let root = Cholesky::new(&covariance, dim);
                let colour = |z: &[_]| {
                    (0..dim)
                        .map(|i| graph.sum((0..=i).map(|j| root.entry(i, j) * z[j])))
                        .collect::<Vec<_>>()
                };
                let coloured: Vec<_> = vectors.chunks(dim).map(colour).collect();
                let product = |(i, j): (usize, usize)| {
                    graph.sum(coloured[first..first + dim].iter().map(|v| v[i] * v[j]))
                        * (1.0 / n[0])
                };
                let mean =
                    mean.iter().zip(&coloured[0]).map(|(&mean, &z)| mean + z * (1.0 / n[0].sqrt()));
                Ok(self.pack(mean.collect(), self.pairs().map(product).collect()))
            },
        )?;
        let mut inputs: Vec<f64> = (0..self.sizes().parameters)
            .flat_map(|k| (0..count).map(move |i| members.get(i, k)))
            .collect();
        inputs.append(&mut vectors);
        if self.covariance.is_none() {
            inputs.resize((self.sizes().parameters + (first + dim) * dim) * count, 0.0);
        }
        tape.columns_into(Columns::by_column(&inputs, count), &[n], out);
        Ok(())
    }
}
