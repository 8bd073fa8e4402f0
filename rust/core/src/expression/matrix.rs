//! Matrices of expressions. Entries that are constant or zero fold away, so structure is free.

use super::graph::Expr;

/// The lower triangular L with L L' equal to a symmetric matrix.
pub struct Cholesky<'g> {
    dim: usize,
    /// L below the diagonal, and the squares of L's diagonal on it, row by row.
    entries: Vec<Expr<'g>>,
}

impl<'g> Cholesky<'g> {
    /// Factors a matrix stored row by row, of which only the lower triangle is read.
    pub fn new(matrix: &[Expr<'g>], dim: usize) -> Self {
        let mut entries = matrix.to_vec();
        for j in 0..dim {
            let filled: Vec<usize> = (0..j).filter(|&k| !entries[j * dim + k].is_zero()).collect();
            for i in j..dim {
                let products = filled.iter().map(|&k| entries[i * dim + k] * entries[j * dim + k]);
                let rest = products.fold(entries[i * dim + j], |rest, product| rest - product);
                entries[i * dim + j] = if i == j || rest.is_zero() {
                    rest
                } else {
                    rest / entries[j * dim + j].sqrt()
                };
            }
        }
        Self { dim, entries }
    }

    fn pivots(&self) -> impl Iterator<Item = Expr<'g>> {
        self.entries.iter().step_by(self.dim + 1).copied()
    }

    /// The entry of L in this row and column, for `column <= row`.
    pub fn entry(&self, row: usize, column: usize) -> Expr<'g> {
        let entry = self.entries[row * self.dim + column];
        if row == column { entry.sqrt() } else { entry }
    }

    pub fn column(&self, column: usize) -> Vec<Expr<'g>> {
        let zero = self.entries[0].graph().constant(0.0);
        (0..self.dim).map(|row| if row < column { zero } else { self.entry(row, column) }).collect()
    }

    /// One where the matrix is positive definite.
    pub fn is_positive(&self) -> Expr<'g> {
        self.entries[0].graph().all(self.pivots().map(|pivot| pivot.exceeds(0.0)))
    }

    /// Not zero where the matrix certainly is not: NaN gives zero here too.
    pub fn is_not_positive(&self) -> Expr<'g> {
        self.entries[0].graph().sum(self.pivots().map(|pivot| pivot.at_most(0.0)))
    }

    /// Of the matrix, not of L.
    pub fn ln_determinant(&self) -> Expr<'g> {
        self.entries[0].graph().sum(self.pivots().map(Expr::ln))
    }

    /// L' v.
    pub fn transposed_times(&self, vector: &[Expr<'g>]) -> Vec<Expr<'g>> {
        let graph = vector[0].graph();
        (0..self.dim)
            .map(|j| graph.sum((j..self.dim).map(|i| self.entry(i, j) * vector[i])))
            .collect()
    }

    /// L^-1 v.
    pub fn solve(&self, vector: &[Expr<'g>]) -> Vec<Expr<'g>> {
        let mut x = vector.to_vec();
        for i in 0..self.dim {
            let known = (0..i).filter(|&k| !self.entry(i, k).is_zero());
            x[i] = known.fold(x[i], |rest, k| rest - self.entry(i, k) * x[k])
                * (1.0 / self.entry(i, i));
        }
        x
    }

    /// (L L')^-1 v.
    pub fn solve_both(&self, vector: &[Expr<'g>]) -> Vec<Expr<'g>> {
        let mut x = self.solve(vector);
        for i in (0..self.dim).rev() {
            let known = (i + 1..self.dim).filter(|&k| !self.entry(k, i).is_zero());
            x[i] = known.fold(x[i], |rest, k| rest - self.entry(k, i) * x[k])
                * (1.0 / self.entry(i, i));
        }
        x
    }

    /// L^-1 M L^-T for a symmetric M, row by row.
    pub fn whiten(&self, matrix: &[Expr<'g>]) -> Vec<Expr<'g>> {
        let half: Vec<_> = matrix.chunks(self.dim).map(|row| self.solve(row)).collect();
        (0..self.dim)
            .flat_map(|j| self.solve(&half.iter().map(|row| row[j]).collect::<Vec<_>>()))
            .collect()
    }
}
