//! The posterior of the noise parameter: a mixture of inverse chi-squares over the others.

use super::CollapsedPosterior;
use crate::curved::band::Integrated;
use crate::interface::{Probability, Support};
use crate::numerics::elementary::exp_shifted;
use crate::numerics::simd::LANES;
use crate::numerics::special::gamma_tails;
use crate::{Error, Result};

impl CollapsedPosterior {
    /// The noise's coordinate at which c^2 = (S + b) / nu, for each point.
    fn noise_coordinates(&self, points: &[f64]) -> Result<Vec<f64>> {
        let count = points.len() / self.others.integral.table.dim();
        Ok(self.completed(points)?[self.noise.axis * count..][..count].to_vec())
    }

    /// The noise parameter at one of its coordinates.
    fn noise_at(&self, coordinate: f64) -> f64 {
        let mut x = vec![0.0; self.bayes.prepared.dim()];
        x[self.noise.axis] = coordinate;
        self.bayes.prepared.charted.point(&x)[self.noise.entry]
    }

    /// The mean of a noise parameter on (0, inf). Given the others it is a power of nu / chi^2.
    /// With very many rows the gamma functions in that mean would cancel.
    pub(super) fn noise_mean(&self) -> Result<Option<f64>> {
        let (axis, half, power) =
            (&self.bayes.prepared.axes[self.noise.axis], 0.5 * self.dof(), 0.5 / self.noise.rate);
        if axis.ends != [0.0, f64::INFINITY] || half <= power || half > 1e3 {
            return Ok(None);
        }
        let feature = |points: &[f64], out: &mut [f64]| {
            out.copy_from_slice(&self.noise_coordinates(points)?);
            exp_shifted(out, libm::lgamma(half) - libm::lgamma(half - power) - power * half.ln());
            Ok(())
        };
        let name = |_| format!("the posterior mean of {}", axis.name);
        match self.others.integral.means(&self.marginal()?, 1, &feature, &name) {
            Err(Error::Convergence(_)) => Ok(None),
            mean => Ok(Some(mean?[0])),
        }
    }

    /// A quantile of the noise parameter, if the table is fine enough for it.
    pub(super) fn noise_quantile(&self, level: Probability) -> Result<Option<f64>> {
        let (integral, half, rate) = (&self.others.integral, 0.5 * self.dof(), self.noise.rate);
        let runs = integral.table.map_runs(|points, _| self.noise_coordinates(points))?;
        let (upper, mut is_accurate) = (level.above <= level.below, false);
        let tails = |x: f64| {
            let mut tail = 0.0;
            let errors = integral.table.errors(1, |run, items, add| {
                let term = |(weight, centre): (f64, &f64)| {
                    let (below, above) =
                        gamma_tails(half, half * (2.0 * rate * (centre - x)).exp());
                    [if weight > 1e-250 {
                        weight * if upper == (rate > 0.0) { below } else { above }
                    } else {
                        0.0
                    }; LANES]
                };
                let terms: Vec<_> =
                    integral.table.weights(items).into_iter().zip(&runs[run]).map(term).collect();
                tail += terms.iter().map(|term| term[0]).sum::<f64>();
                add(0, &terms);
            })?;
            is_accurate = errors[0][0] <= integral.tolerance * tail;
            Ok(if upper { Probability::above(tail) } else { Probability::below(tail) })
        };
        let bulk = || {
            Ok((self.noise_coordinates(&integral.table.centre)?[0], 0.5 / half.sqrt() / rate.abs()))
        };
        let x = Support::REAL.quantile(level, bulk, tails)?;
        Ok(is_accurate.then(|| self.noise_at(x)))
    }
}
