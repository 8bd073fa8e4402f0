//! The geometry of N(mean, sigma^2 I), with the mean free or on the unit sphere.
//!
//! The full family is flat, so the metric is I / sigma^2 and the connections vanish. On the sphere
//! H_ab is -delta_ab times the mean.

use std::f64::consts::PI;
use std::sync::Arc;

use super::field::{Field, Form, LogPrior, prior_gain, vector_space};
use super::interface::{
    Correction, Design, Geometry, Quantity, Shift, each_observation, each_point,
};
use super::sphere::{Normal, scaled, stepped, unit};
use crate::closed_form::{FisherSphere, Location};
use crate::interface::{Density, Failure, Prior, Statistic};
use crate::numerics::small::dot;
use crate::space::{Domain, Space};
use crate::{Result, fail, require};

pub(super) struct Mean {
    location: Location,
    sphere: Option<FisherSphere>,
}

impl Mean {
    pub fn free(location: Location) -> Self {
        Self { location, sphere: None }
    }

    pub fn on_sphere(sphere: &FisherSphere) -> Self {
        Self { location: sphere.location, sphere: Some(sphere.clone()) }
    }

    /// Whether the parameter is a unit vector. Otherwise it is its own chart.
    fn is_direction(&self) -> bool {
        self.sphere.as_ref().is_some_and(|sphere| !sphere.by_angle)
    }

    /// The trace of H_ab, over minus the mean.
    fn bending(&self) -> f64 {
        if self.sphere.is_some() { self.dim() as f64 } else { 0.0 }
    }

    fn mean(&self, u: &[f64]) -> Result<Vec<f64>> {
        self.sphere.as_ref().map_or_else(|| Ok(u.to_vec()), |sphere| sphere.direction(u))
    }

    /// The change of the mean for a step in the chart.
    fn tangent(&self, mean: &[f64], step: &[f64]) -> Vec<f64> {
        match self.sphere {
            None => step.to_vec(),
            _ if self.is_direction() => Normal(mean).velocity(step),
            _ => scaled(step[0], &[-mean[1], mean[0]]),
        }
    }

    fn axis(&self, mean: &[f64], axis: usize) -> Vec<f64> {
        if self.is_direction() { Normal(mean).axis(axis) } else { unit(self.dim(), axis) }
    }

    /// A function's gradient and Laplacian, for the metric with sigma = 1.
    fn calculus(&self, field: &Field, u: &[f64], mean: &[f64]) -> Result<(Vec<f64>, f64)> {
        let (u, drift) = if self.is_direction() { (mean, -self.bending()) } else { (u, 0.0) };
        field.calculus(u, self.dim(), |axis| self.axis(mean, axis), &scaled(drift, u))
    }

    /// The same for the log of a prior.
    fn log_prior(&self, prior: &LogPrior, u: &[f64], mean: &[f64]) -> Result<(Vec<f64>, f64)> {
        prior.check_support(if self.is_direction() { mean } else { u })?;
        match &prior.form {
            Form::Written(field) => self.calculus(field, u, mean),
            Form::Stein(centre) => {
                let (offset, power) = (stepped(u, -1.0, centre), 2.0 - u.len() as f64);
                let squared = dot(&offset, &offset);
                if squared == 0.0 {
                    fail!(
                        Undefined,
                        "Stein's prior is infinite at its centre, and has no derivative there"
                    );
                }
                Ok((scaled(power / squared, &offset), -power * power / squared))
            }
            _ => Ok((vec![0.0; self.dim()], 0.0)),
        }
    }

    /// The change of eta that a shift makes.
    fn change(&self, u: &[f64], mean: &[f64], shift: Shift) -> Result<Vec<f64>> {
        let variance = self.location.variance;
        let orthogonal = scaled(-0.5 * shift.orthogonal * variance * self.bending(), mean);
        let Some((prior, multiple)) = shift.parallel else { return Ok(orthogonal) };
        Ok(stepped(
            &orthogonal,
            multiple * variance,
            &self.tangent(mean, &self.log_prior(prior, u, mean)?.0),
        ))
    }

    fn fill(&self, quantity: Quantity, u: &[f64], out: &mut [f64]) -> Result<()> {
        let (mean, dim, variance, bending) =
            (self.mean(u)?, self.dim(), self.location.variance, self.bending());
        let gain = |prior| {
            let (gradient, laplacian) = self.log_prior(prior, u, &mean)?;
            Ok(prior_gain(variance * dot(&gradient, &gradient), variance * laplacian))
        };
        match quantity {
            Quantity::LogJeffreys => out[0] = -0.5 * dim as f64 * variance.ln(),
            Quantity::Metric => out.iter_mut().step_by(dim + 1).for_each(|g| *g = 1.0 / variance),
            Quantity::Factor | Quantity::Connections | Quantity::ConnectionTrace => {}
            Quantity::Axes => out
                .chunks_mut(u.len())
                .enumerate()
                .for_each(|(a, out)| out.copy_from_slice(&self.axis(&mean, a))),
            Quantity::TangentBasis => out
                .chunks_mut(mean.len())
                .enumerate()
                .for_each(|(a, out)| out.copy_from_slice(&self.tangent(&mean, &unit(dim, a)))),
            Quantity::MixtureCurvature => {
                let diagonal = scaled(-bending.min(1.0), &mean);
                out.chunks_mut(mean.len())
                    .step_by(dim + 1)
                    .for_each(|out| out.copy_from_slice(&diagonal));
            }
            Quantity::EfronCurvature => out[0] = (variance * bending).sqrt(),
            Quantity::OrthogonalShift => out.copy_from_slice(&self.change(
                u,
                &mean,
                Shift { parallel: None, orthogonal: 1.0 },
            )?),
            Quantity::Gains => {
                out[0] = variance * bending * bending / 8.0;
                out[1] = out[0] + dim as f64 / 4.0;
            }
            Quantity::ParallelShift(prior) | Quantity::MeanShift(prior) => {
                out.copy_from_slice(&scaled(variance, &self.log_prior(prior, u, &mean)?.0))
            }
            Quantity::EtaMean(prior, n) => out.copy_from_slice(&stepped(
                &mean,
                1.0,
                &self.change(u, &mean, Shift::expansion(prior, n))?,
            )),
            Quantity::PriorGain(prior) => out.copy_from_slice(&gain(prior)?),
            Quantity::ParallelRisk(prior) => out[0] = 0.0 - gain(prior)?[0],
            Quantity::Laplacian(field) => out[0] = variance * self.calculus(field, u, &mean)?.1,
        }
        Ok(())
    }
}

impl Geometry for Mean {
    fn dim(&self) -> usize {
        self.location.dim - usize::from(self.sphere.is_some())
    }

    fn width(&self) -> usize {
        self.dim() + usize::from(self.is_direction())
    }

    fn statistic(&self) -> usize {
        self.location.dim
    }

    fn prior(&self, prior: &Prior) -> Result<LogPrior> {
        let (width, line) = (self.width(), Domain::Interval(f64::NEG_INFINITY, f64::INFINITY));
        let space = |size| match self.sphere {
            None => vector_space("mean", size, line),
            _ if self.is_direction() => vector_space("direction", size, line),
            _ => Space {
                domains: vec![Domain::Periodic { lower: -PI, upper: PI, cut: None }],
                labels: vec!["omega".into()],
            },
        };
        let (name, form, rest) = match prior {
            Prior::Default | Prior::Jeffreys | Prior::Flat => {
                ("Jeffreys", Form::Jeffreys, vec![0.0; width - 1])
            }
            Prior::Stein(centre) if self.sphere.is_none() && width >= 3 => {
                require!(
                    centre.len() <= 1 || centre.len() == width,
                    "center must hold 1 or {width} numbers, not {}",
                    centre.len()
                );
                let centre: Vec<f64> = (0..width)
                    .map(|k| centre.get(k).or(centre.first()).copied().unwrap_or(0.0))
                    .collect();
                let rest = centre[1..].to_vec();
                ("Stein", Form::Stein(centre), rest)
            }
            _ => return LogPrior::written(&space(width), prior),
        };
        Ok(LogPrior { name: Some(name), form, space: space(1), rest })
    }

    fn compute(
        &self,
        quantity: Quantity,
        points: &[f64],
        _: &Design,
        out: &mut [f64],
    ) -> Result<Failure> {
        each_point(points, self.width(), out, |u, out| self.fill(quantity, u, out))
    }

    fn nearest(&self, u: &mut [f64]) {
        if self.is_direction() {
            u.copy_from_slice(&scaled(1.0 / dot(u, u).sqrt(), u));
        }
    }

    fn moved(&self, u: &[f64], step: &[f64]) -> Result<Vec<f64>> {
        Ok(match self.sphere {
            None => stepped(u, 1.0, step),
            _ if self.is_direction() => Normal(&self.mean(u)?).moved(step),
            _ => vec![Domain::Periodic { lower: -PI, upper: PI, cut: None }.wrap(u[0] + step[0])],
        })
    }

    fn components(&self, u: &[f64], velocity: &[f64]) -> Result<Vec<f64>> {
        Ok(if self.is_direction() {
            Normal(&self.mean(u)?).components(velocity)
        } else {
            velocity.to_vec()
        })
    }

    fn whiten(&self, _: &[f64], _: &Design, changes: &[f64]) -> Result<Vec<f64>> {
        Ok(scaled(self.location.variance.sqrt().recip(), changes))
    }

    fn members(
        &self,
        u: &[f64],
        shift: Shift,
        _: &Design,
        _: &Design,
    ) -> Result<Vec<Arc<dyn Density>>> {
        Ok(vec![self.member_beside(u, &[], &self.change(u, &self.mean(u)?, shift)?)?])
    }

    fn member_beside(&self, u: &[f64], _: &[f64], change: &[f64]) -> Result<Arc<dyn Density>> {
        let mean = stepped(&self.mean(u)?, 1.0, change);
        if !mean.iter().all(|entry| entry.is_finite()) {
            return Err(super::interface::not_finite(u));
        }
        Ok(Arc::new(self.location.member(mean)))
    }

    fn corrections(
        &self,
        u: &[f64],
        Correction { prior, is_bayes, .. }: Correction,
        y: &[f64],
        out: &mut [f64],
    ) -> Result<()> {
        let (mean, variance) = (self.mean(u)?, self.location.variance);
        let change = self.change(u, &mean, Shift::expansion(prior, 1.0))?;
        let (precision, dim, on_sphere) =
            (1.0 / variance, self.dim() as f64, self.bending().min(1.0));
        each_observation((y, mean.len()), is_bayes, out, |y| {
            let (mut score, mut squares, mut radial) = (0.0, 0.0, 0.0);
            for (i, residual) in (0..y.len()).map(|i| (i, y[i] - mean[i])) {
                score += change[i] * residual;
                squares += residual * residual;
                radial += on_sphere * mean[i] * residual;
            }
            let extended = score * precision;
            [extended, extended + 0.5 * ((squares - radial * radial) * precision - dim)]
        })
    }

    fn misfit(&self, statistic: &Statistic, u: &[f64]) -> Result<f64> {
        let residual = stepped(&statistic.summary, -1.0, &self.mean(u)?);
        Ok((dot(&residual, &residual) / self.location.variance).sqrt())
    }
}
