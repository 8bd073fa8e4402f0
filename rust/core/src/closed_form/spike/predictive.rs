//! The Bayesian predictive density of a spiked covariance.

use std::f64::consts::TAU;
use std::sync::Arc;

use super::marginal::Marginal;
use super::posterior::{FURTHEST, SpikePosterior};
use super::series;
use crate::closed_form::normal::Projection;
use crate::closed_form::vectors::row;
use crate::interface::{Density, Support};
use crate::numerics::threads;
use crate::{Result, require};

/// Points in one parallel item.
const BLOCK: usize = 64;

/// The evidence with a new row over the evidence without it. The row changes the scatter by rank one,
/// so its coordinates on the scatter's axes are all that is needed.
pub struct Predictive(pub Arc<SpikePosterior>);

impl Predictive {
    /// By contour integrals, on paths that follow the point however far out it lies.
    fn integrated(&self, squares: &[f64]) -> Result<f64> {
        let SpikePosterior { spectrum, prior, tolerance, .. } = &*self.0;
        let update = spectrum.update(squares)?;
        let with = Marginal::new(spectrum, prior, Some(&update), *tolerance).tabulate(1.0)?;
        Ok(with.log_mass - self.0.integral()?.0 - 0.5 * spectrum.dim as f64 * TAU.ln())
    }
}

impl Density for Predictive {
    fn support(&self) -> Vec<Support> {
        vec![Support::REAL; self.0.model.dim]
    }

    fn log_density(&self, points: &[f64], out: &mut [f64]) -> Result<()> {
        let (posterior, scatter) = (&*self.0, self.0.scatter());
        let (dim, rank) = (posterior.model.dim, scatter.values.len());
        let precision = 1.0 / (posterior.unit * posterior.widening());
        let sums = posterior.sums()?;
        let blocks = points.chunks(BLOCK * dim).zip(out.chunks_mut(BLOCK)).enumerate();
        threads::for_each_with(blocks, Projection::default, |projection, (block, (points, out))| {
            projection.fill(points, scatter.origin, scatter.axes);
            let mut squares = Vec::with_capacity(out.len() * (rank + 1));
            for i in 0..out.len() {
                squares.extend(row(&projection.along, rank, i).iter().map(|c| c * c * precision));
                squares.push(projection.across[i] * precision);
            }
            match sums {
                Some(sums) => {
                    let SpikePosterior { spectrum, prior, .. } = posterior;
                    series::log_predictive(spectrum, prior, sums.log_mass, &squares, out)?
                }
                None => out.fill(f64::NAN),
            }
            for i in 0..out.len() {
                if out[i].is_nan() && row(points, dim, i).iter().any(|y| y.is_infinite()) {
                    out[i] = f64::NEG_INFINITY;
                } else if out[i].is_nan() {
                    let squares = row(&squares, rank + 1, i);
                    require!(
                        squares.iter().sum::<f64>() < FURTHEST,
                        "row {} of the points is over {:e} standard deviations out, which is the limit",
                        block * BLOCK + i,
                        FURTHEST.sqrt()
                    );
                    out[i] = self.integrated(squares)?;
                }
                out[i] += 0.5 * dim as f64 * precision.ln();
            }
            Ok(())
        })
    }

    fn mean(&self) -> Result<Vec<f64>> {
        self.0.require_moments("the predictive mean", &[(0.0, 0.5), (0.5, 0.5)])?;
        Ok(self.0.scatter().origin.to_vec())
    }

    fn covariance(&self) -> Result<Vec<f64>> {
        self.0.extended()?.covariance()
    }

    fn variances(&self) -> Result<Vec<f64>> {
        self.0.extended()?.variances()
    }

    fn sample(&self, seed: u64, out: &mut [f64]) -> Result<()> {
        self.0.draw_rows(seed, self.0.model.dim, out, |scales, direction, stream, row| {
            self.0.draw_about_origin((scales, direction), self.0.widening(), stream, row)
        })
    }
}
