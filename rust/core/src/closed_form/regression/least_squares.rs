//! The least-squares fit, and the reasons why there may be none.

use super::Design;
use crate::numerics::simd::*;
use crate::numerics::small::dot;
use crate::numerics::threads;
use crate::numerics::triangle::{Triangle, length};
use crate::{Error, Result, require, vectorized};

/// A column is a combination of others if what is left of it is below this share of their sizes.
const ROUNDING: f64 = 32.0 * f64::EPSILON;
/// New rows that a thread takes at a time.
const PART: usize = 4096;

pub struct LeastSquares {
    /// The factor of the rows (z, y). Its leading block R has R'R = Z'Z.
    pub factor: Triangle,
    pub coef: Vec<f64>,
    /// The root of the residual sum of squares, or zero if that is only rounding error.
    pub residual: f64,
}

impl LeastSquares {
    /// Fails with `error(cause)` if the data do not determine the coefficients, or the noise when
    /// `needs_noise`.
    pub fn new(
        design: Design,
        factor: Triangle,
        n: f64,
        needs_noise: bool,
        error: impl Fn(String) -> Error,
    ) -> Result<Self> {
        let width = design.width();
        let (mut sizes, mut coef) = (Vec::with_capacity(width + 1), Vec::new());
        let mut residual = 0.0;
        for j in 0..=width {
            coef = factor.column(j);
            sizes.push(length(&coef));
            coef.pop();
            factor.solve(&mut coef);
            let terms: f64 = coef.iter().zip(&sizes).map(|(c, size)| (c * size).abs()).sum();
            residual = factor.row(j)[j];
            if residual > ROUNDING * (sizes[j] + terms) {
                continue;
            }
            residual = 0.0;
            if j == width && !needs_noise {
                break;
            }
            return Err(error(if n < (width + usize::from(needs_noise)) as f64 {
                too_few_rows(design, n, width + usize::from(needs_noise))
            } else if j == width {
                "the fit is perfect, so sigma is drawn to zero; pass a known sigma, or more data"
                    .into()
            } else {
                collinear(design, &coef, &sizes)
            }));
        }
        Ok(Self { factor, coef, residual })
    }

    /// The rows of R^-1, whose inner products make up (Z'Z)^-1.
    pub fn inverse_rows(&self) -> impl Iterator<Item = Vec<f64>> {
        (0..self.coef.len()).map(|j| {
            let mut row = vec![0.0; self.coef.len()];
            row[j] = 1.0;
            self.factor.solve_transposed(&mut row);
            row
        })
    }

    /// sigma^2 (Z'Z)^-1, bordered by the variance of sigma if that is a parameter.
    pub fn covariance(&self, sigma: f64, sigma_variance: Option<f64>) -> Vec<f64> {
        let size = self.coef.len() + usize::from(sigma_variance.is_some());
        let mut rows: Vec<_> = self.inverse_rows().collect();
        rows.iter_mut().flatten().for_each(|entry| *entry *= sigma);
        let mut out = vec![0.0; size * size];
        for (i, row) in rows.iter().enumerate() {
            for (j, other) in rows[..=i].iter().enumerate() {
                let entry = dot(&row[i..], &other[i..]);
                (out[i * size + j], out[j * size + i]) = (entry, entry);
            }
        }
        if let Some(variance) = sigma_variance {
            out[size * size - 1] = variance;
        }
        out
    }

    /// The fitted value z . coef of each row z, which is `leading` and then a row of `given`, and
    /// `scale` times the root of `noise` plus its leverage z'(Z'Z)^-1 z = |R'^-1 z|^2.
    pub fn predict(
        &self,
        (leading, given, rows): (&[f64], &[f64], usize),
        scale: f64,
        noise: f64,
    ) -> Result<[Vec<f64>; 2]> {
        /// Columns that are solved together, in registers.
        const BAND: usize = 4;
        let (width, inputs) = (self.coef.len(), self.coef.len() - leading.len());
        require!(given.len() == rows * inputs, "a row of given must hold {inputs} numbers");
        // For each band, its rows of -R down to the diagonal, where the reciprocals are.
        let entry = |i: usize, j: usize| match j {
            _ if i > j || j >= width => 0.0,
            _ if i == j => self.factor.row(i)[j].recip(),
            _ => -self.factor.row(i)[j],
        };
        let mut bands: Vec<[f64; BAND]> = Vec::new();
        for first in (0..width).step_by(BAND) {
            bands.extend((0..first + BAND).map(|i| std::array::from_fn(|k| entry(i, first + k))));
        }
        let (mut fits, mut spreads) = (vec![0.0; rows], vec![0.0; rows]);
        let parts = fits.chunks_mut(PART).zip(spreads.chunks_mut(PART)).enumerate();
        threads::for_each(parts, |(part, (fits, spreads))| {
            vectorized!(simd => {
                let mut z = vec![V::splat(simd, 0.0); width.next_multiple_of(BAND)];
                for at in (0..fits.len()).step_by(LANES) {
                    for (j, &value) in leading.iter().enumerate() {
                        z[j] = V::splat(simd, value);
                    }
                    let count = LANES.min(fits.len() - at);
                    let group = &given[(part * PART + at) * inputs..][..count * inputs];
                    gather(simd, group, inputs, #[inline(always)] |j, x| z[leading.len() + j] = x);
                    let (mut fit, mut squares) = (V::splat(simd, 0.0), V::splat(simd, noise));
                    for (j, &coef) in self.coef.iter().enumerate() {
                        fit = z[j].mul_add(coef, fit);
                    }
                    let mut rest = &bands[..];
                    for first in (0..width).step_by(BAND) {
                        let (above, corner) = (&rest[..first], &rest[first..][..BAND]);
                        let (solved, open) = z.split_at_mut(first);
                        let mut own = [open[0], open[1], open[2], open[3]];
                        for i in 0..first {
                            for k in 0..BAND {
                                own[k] = solved[i].mul_add(above[i][k], own[k]);
                            }
                        }
                        for i in 0..BAND {
                            if first + i < width {
                                open[i] = own[i] * corner[i][i];
                                squares = open[i].mul_add(open[i], squares);
                                for k in i + 1..BAND {
                                    own[k] = open[i].mul_add(corner[i][k], own[k]);
                                }
                            }
                        }
                        rest = &rest[first + BAND..];
                    }
                    store(fit, &mut fits[at..]);
                    store(squares.sqrt() * scale, &mut spreads[at..]);
                }
            });
            Ok(())
        })?;
        Ok([fits, spreads])
    }
}

pub fn too_few_rows(design: Design, n: f64, needed: usize) -> String {
    let after = match design.lags {
        0 => String::new(),
        lags => format!(" after the first {lags} of a series"),
    };
    format!(
        "too few rows: there are {n}{after}, and {} coefficients need {needed}; add rows or drop \
         regressors",
        design.width()
    )
}

/// Names the column that follows `coef`, and the earlier ones of which it is that combination.
fn collinear(design: Design, coef: &[f64], sizes: &[f64]) -> String {
    let column = coef.len();
    let others: Vec<_> = (0..column)
        .filter(|&j| (coef[j] * sizes[j]).abs() > 1e-10 * sizes[column])
        .map(|j| design.name(j))
        .collect();
    let relation = match others.len() {
        0 => "zero in every row".into(),
        1..=8 => format!("collinear with {}", others.join(", ")),
        count => format!("collinear with {count} earlier columns"),
    };
    format!(
        "{} is {relation}, so the data cannot tell its coefficient; drop it",
        design.name(column)
    )
}
