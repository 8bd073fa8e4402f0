//! All that the posterior of the strength and the noise needs of the data.

use crate::Result;
use crate::numerics::roots;

/// The eigenvalues of a scatter matrix, in units of the noise variance or of an estimate of it.
#[derive(Clone, Debug)]
pub struct Spectrum {
    pub dim: usize,
    /// The number of rows, less one if the mean was estimated.
    pub dof: f64,
    /// At least one, falling. Those left out are zero.
    pub values: Vec<f64>,
    /// Whether the noise variance is known, and so is one.
    pub known_noise: bool,
}

/// What one more row does to a spectrum.
pub struct Update {
    /// The rise of the largest eigenvalue.
    pub rise: f64,
    /// The rise of the sum of the others.
    pub rest: f64,
    /// y_j^2 / (rise + gap_j) for each eigenvalue, and then for all the zero ones. They sum to one.
    pub shares: Vec<f64>,
}

impl Spectrum {
    pub fn top(&self) -> f64 {
        self.values[0]
    }

    /// The sum of all eigenvalues but the largest.
    pub fn rest(&self) -> f64 {
        self.values[1..].iter().sum()
    }

    /// How far each eigenvalue is below the largest, and then how far zero is.
    pub fn gaps(&self) -> impl Iterator<Item = f64> {
        self.values.iter().chain(&[0.0]).map(|value| self.top() - value)
    }

    /// Solves the secular equation for a row with these squared coordinates on the axes, followed by
    /// its squared distance from their span.
    pub fn update(&self, squares: &[f64]) -> Result<Update> {
        // With no part along the top axis, the root could sit on that axis's pole.
        let first = squares[0].max(1e-200);
        let shares = |rise: f64| {
            let squares = std::iter::once(&first).chain(&squares[1..]);
            squares.zip(self.gaps()).map(move |(square, gap)| square / (rise + gap))
        };
        let total = first + squares[1..].iter().sum::<f64>();
        let shortfall = |rise| Ok(1.0 / shares(rise).sum::<f64>() - 1.0);
        let rise = roots::increasing(shortfall, first, first.max(1e-3 * total), (first, total))?;
        let shares: Vec<f64> = shares(rise).collect();
        // This is |y|^2 - rise, which would cancel.
        let rest = shares.iter().zip(self.gaps()).map(|(share, gap)| share * gap).sum();
        Ok(Update { rise, rest, shares })
    }
}
