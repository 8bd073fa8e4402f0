//! The posterior of the noise parameter: a mixture of inverse chi-squares over the others.

use super::CollapsedPosterior;
use crate::Result;
use crate::curved::integrated::Integrated;
use crate::expression::Unary;
use crate::inference::RUNGS;
use crate::integration::{Scale, Table};
use crate::interface::{Probability, Support};
use crate::numerics::elementary::exp_shifted;
use crate::numerics::simd::LANES;
use crate::numerics::special::gamma_tails_each;

/// How the noise parameter follows from its coordinate x, where that leaves moments in closed form.
#[derive(Clone, Copy)]
pub(super) enum Spelling {
    /// It is e^x, and so this power of the variance.
    Power(f64),
    /// It is x, and so this multiple of the log of the variance, give or take a constant.
    Logarithm(f64),
}

impl CollapsedPosterior {
    /// The noise's coordinate at which c^2 = (S + b) / nu, for each point.
    fn noise_coordinates(&self, points: &[f64]) -> Result<Vec<f64>> {
        let count = points.len() / self.others.integral.table.dim();
        Ok(self.completed(points)?[self.noise.axis * count..][..count].to_vec())
    }

    /// The spelling, if the moment of this order exists given the other parameters.
    pub(super) fn spelling(&self, order: f64) -> Option<Spelling> {
        let (axis, power) = (&self.bayes.prepared.axes[self.noise.axis], 0.5 / self.noise.rate);
        match axis.scale {
            Scale::Linear => Some(Spelling::Logarithm(power)),
            _ if axis.ends == [0.0, f64::INFINITY] && order * power < 0.5 * self.dof() => {
                Some(Spelling::Power(power))
            }
            _ => None,
        }
    }

    /// ln E (nu / chi^2)^power. Stirling's leading terms are taken out, since they would cancel.
    fn log_moment(&self, power: f64) -> f64 {
        let (half, rest) = (0.5 * self.dof(), |x| Unary::StirlingRest(0).at(x));
        (half - power) * (-power / half).ln_1p() + power + (rest(half - power) - rest(half))
    }

    /// Writes the mean of the noise parameter, given the others at each point.
    pub(super) fn conditional_means(
        &self,
        spelling: Spelling,
        points: &[f64],
        out: &mut [f64],
    ) -> Result<()> {
        out.copy_from_slice(&self.noise_coordinates(points)?);
        match spelling {
            Spelling::Power(power) => exp_shifted(out, -self.log_moment(power)),
            Spelling::Logarithm(multiple) => {
                let shift = multiple * Unary::StirlingRest(1).at(0.5 * self.dof());
                out.iter_mut().for_each(|x| *x -= shift);
            }
        }
        Ok(())
    }

    /// The variance of the noise parameter, from the mean and the variance of its conditional mean.
    pub(super) fn noise_variance(&self, spelling: Spelling, mean: f64, variance: f64) -> f64 {
        variance
            + match spelling {
                Spelling::Power(power) => {
                    (variance + mean * mean)
                        * (self.log_moment(2.0 * power) - 2.0 * self.log_moment(power)).exp_m1()
                }
                Spelling::Logarithm(multiple) => {
                    multiple * multiple * Unary::Polygamma(1).at(0.5 * self.dof())
                }
            }
    }

    pub(super) fn noise_mean(&self, spelling: Spelling) -> Result<f64> {
        let name =
            |_| format!("the posterior mean of {}", self.bayes.prepared.axes[self.noise.axis].name);
        let feature =
            |points: &[f64], out: &mut [f64]| self.conditional_means(spelling, points, out);
        Ok(self.others.integral.means(&self.marginal()?, 1, &feature, &name)?[0])
    }

    /// The posterior mean of c^2, over its value at the main mode. It needs nu > 2.
    pub(super) fn variance_ratio(&self) -> Result<f64> {
        let (integral, rate) = (&self.others.integral, 2.0 * self.noise.rate);
        let centre = self.noise_coordinates(&integral.table.centre)?[0];
        let feature = |points: &[f64], out: &mut [f64]| {
            out.iter_mut()
                .zip(self.noise_coordinates(points)?)
                .for_each(|(out, x)| *out = rate * (x - centre));
            exp_shifted(out, -self.log_moment(1.0));
            Ok(())
        };
        let name = |_| "the posterior mean of the noise's variance".into();
        Ok(integral.means(&self.marginal()?, 1, &feature, &name)?[0])
    }

    /// A quantile of the noise parameter, if one of the shared tables is fine enough for it.
    pub(super) fn noise_quantile(&self, level: Probability) -> Result<Option<f64>> {
        let (rate, mut x) = (self.noise.rate, vec![0.0; self.bayes.prepared.dim()]);
        let centre = self.noise_coordinates(&self.others.integral.table.centre)?[0];
        let mut start = (centre, (2.0 * self.dof()).sqrt().recip() / rate.abs());
        for rung in 0..RUNGS {
            if let Some(table) = self.others.table(&self.marginal()?, rung)? {
                let (root, is_accurate) = self.noise_root(table, level, start)?;
                if is_accurate {
                    x[self.noise.axis] = root;
                    return Ok(Some(self.bayes.prepared.charted.point(&x)[self.noise.entry]));
                }
                start = (root, 0.01 * start.1);
            }
        }
        Ok(None)
    }

    /// The coordinate of a quantile by one table, with whether that is accurate.
    fn noise_root(
        &self,
        table: &Table,
        level: Probability,
        start: (f64, f64),
    ) -> Result<(f64, bool)> {
        let (half, rate, tolerance) =
            (0.5 * self.dof(), self.noise.rate, self.others.integral.tolerance);
        let runs = table.map_runs(|points, _| self.noise_coordinates(points))?;
        let (upper, mut is_accurate) = (level.above <= level.below, false);
        let tails = |x: f64| {
            let mut tail = 0.0;
            let errors = table.errors(1, |run, items, add| {
                let [mut below, mut above] = [(); 2].map(|()| vec![0.0; items.len()]);
                let mut ratios: Vec<f64> =
                    runs[run].iter().map(|centre| 2.0 * rate * (centre - x)).collect();
                Unary::Exp.apply(&mut ratios);
                gamma_tails_each(|k| [half, half * ratios[k]], &mut below, &mut above);
                let term = |(weight, mass): (f64, f64)| {
                    [if weight > 1e-250 { weight * mass } else { 0.0 }; LANES]
                };
                let masses = if upper == (rate > 0.0) { below } else { above };
                let terms: Vec<_> =
                    table.weights(items).into_iter().zip(masses).map(term).collect();
                tail += terms.iter().map(|term| term[0]).sum::<f64>();
                add(0, &terms);
            })?;
            is_accurate = errors[0][0] <= tolerance * tail;
            let found = if upper { Probability::above(tail) } else { Probability::below(tail) };
            Ok(if (tail / level.below.min(level.above) - 1.0).abs() < 0.1 * tolerance {
                level
            } else {
                found
            })
        };
        let root = Support::REAL.quantile(level, || Ok(start), tails)?;
        Ok((root, is_accurate))
    }
}
