//! The geometry of the spiked covariance, in any dimension.
//!
//! The axes are the strength, normal coordinates of the direction, and then the noise and the mean
//! where those are unknown.

mod point;
mod tensors;

use std::sync::Arc;

use point::{POSITIVE, Point, pairs};

use super::field::{Form, LogPrior};
use super::interface::{
    Correction, Design, Geometry, Quantity, Shift, check_size, each_observation, each_point,
    leaves_family,
};
use super::sphere::{Normal, stepped, unit};
use crate::Result;
use crate::closed_form::FactoredNormal;
use crate::closed_form::spike::scatter::{self, Scatter};
use crate::closed_form::spike::{Spike, SpikedCovariance};
use crate::expression::Function;
use crate::interface::{Density, Failure, Prior, Statistic};
use crate::space::{Domain, Space};

impl Geometry for SpikedCovariance {
    fn dim(&self) -> usize {
        self.size() - 1
    }

    fn width(&self) -> usize {
        self.size()
    }

    fn statistic(&self) -> usize {
        self.dim * (self.dim + if self.mean.is_none() { 3 } else { 1 }) / 2
    }

    /// A prior is a density of the strength, times 1 / noise.
    fn prior(&self, prior: &Prior) -> Result<LogPrior> {
        let space =
            Space::new(vec![Domain::Interval(0.0, f64::INFINITY)], vec!["strength".into()])?;
        let (dim, is_plain) = (self.dim as f64, self.noise.is_some() && self.mean.is_some());
        let jeffreys = || {
            Function::build(1, |_, u| {
                Ok(vec![(dim - 1.0) * u[0].ln() - 0.5 * (dim + 1.0) * u[0].ln1p()])
            })
        };
        let made = match prior {
            Prior::Default => LogPrior {
                name: Some("UniformShrinkage"),
                ..LogPrior::written(&space, &Prior::UniformShrinkage)?
            },
            Prior::Jeffreys if is_plain => {
                LogPrior { name: Some("Jeffreys"), form: Form::Jeffreys, space, rest: vec![] }
            }
            Prior::Jeffreys => LogPrior::written(&space, &Prior::Function(Arc::new(jeffreys()?)))?,
            _ => LogPrior::written(&space, prior)?,
        };
        Ok(LogPrior {
            rest: self.point(1.0, &unit(self.dim, 0), 1.0, &vec![0.0; self.dim]).split_off(1),
            ..made
        })
    }

    fn compute(
        &self,
        quantity: Quantity,
        points: &[f64],
        _: &Design,
        out: &mut [f64],
    ) -> Result<Failure> {
        each_point(points, self.size(), out, |u, out| Point::new(self, u)?.fill(quantity, out))
    }

    fn moved(&self, u: &[f64], step: &[f64]) -> Result<Vec<f64>> {
        let direction = Normal(&self.spike(u)?.direction).moved(&step[1..self.dim]);
        Ok([vec![u[0] + step[0]], direction, stepped(&u[self.dim + 1..], 1.0, &step[self.dim..])]
            .concat())
    }

    fn components(&self, u: &[f64], velocity: &[f64]) -> Result<Vec<f64>> {
        let turn = Normal(&self.spike(u)?.direction).components(&velocity[1..=self.dim]);
        Ok([&velocity[..1], &turn, &velocity[self.dim + 1..]].concat())
    }

    fn whiten(&self, u: &[f64], _: &Design, changes: &[f64]) -> Result<Vec<f64>> {
        let point = Point::new(self, u)?;
        let whiten = |change: &[f64]| {
            let (mean, matrix) = point.centred(change);
            let half: Vec<_> =
                (0..self.dim).map(|j| point.standardise(matrix.col_as_slice(j))).collect();
            let whole: Vec<_> = (0..self.dim)
                .map(|i| {
                    point.standardise(&half.iter().map(|column| column[i]).collect::<Vec<_>>())
                })
                .collect();
            let entries = pairs(self.dim)
                .map(|(i, j)| whole[i][j] * if i == j { 0.5f64.sqrt() } else { 1.0 });
            point.standardise(&mean).into_iter().chain(entries).collect::<Vec<_>>()
        };
        Ok(changes.chunks(self.statistic()).flat_map(whiten).collect())
    }

    fn members(
        &self,
        u: &[f64],
        shift: Shift,
        _: &Design,
        _: &Design,
    ) -> Result<Vec<Arc<dyn Density>>> {
        let point = Point::new(self, u)?;
        let ([along, across], Spike { noise, direction, mean, .. }) =
            (point.factors(shift)?, point.spike);
        let variances = vec![noise * point.stretch * along];
        Ok(vec![Arc::new(FactoredNormal {
            mean: mean.to_vec(),
            floor: noise * across,
            variances,
            axes: Arc::new(direction),
        })])
    }

    fn member_beside(&self, u: &[f64], _: &[f64], change: &[f64]) -> Result<Arc<dyn Density>> {
        check_size(self.dim * self.dim, "the covariance")?;
        let point = Point::new(self, u)?;
        let (mut step, matrix) = point.centred(change);
        step.resize(self.dim, 0.0);
        let covariance = faer::Mat::from_fn(self.dim, self.dim, |i, j| {
            point.covariance([1.0; 2], i, j) + matrix[(i, j)] - step[i] * step[j]
        });
        let (mean, trace) = (
            stepped(point.spike.mean, 1.0, &step),
            point.spike.noise * (point.stretch + point.across),
        );
        let summary = scatter::from_moments(1.0, &mean, covariance, trace)
            .map_err(|_| leaves_family(POSITIVE))?
            .summary;
        let Scatter { values, axes, .. } = Scatter::of(&summary, self.dim);
        match values.get(self.dim - 1) {
            Some(&floor) if floor > 0.0 => Ok(Arc::new(FactoredNormal {
                mean,
                floor,
                variances: values.to_vec(),
                axes: Arc::new(axes.to_vec()),
            })),
            _ => Err(leaves_family(POSITIVE)),
        }
    }

    fn corrections(
        &self,
        u: &[f64],
        Correction { prior, is_bayes, .. }: Correction,
        y: &[f64],
        out: &mut [f64],
    ) -> Result<()> {
        let point = Point::new(self, u)?;
        let (change, k, w) =
            (point.change(Shift::expansion(prior, 1.0))?, point.across, &point.spike.direction);
        let Spike { noise, mean, .. } = point.spike;
        each_observation((y, self.dim), is_bayes, out, |y| {
            let length: f64 = (0..y.len()).map(|i| w[i] * (y[i] - mean[i])).sum();
            let rest: f64 = (0..y.len()).map(|i| (y[i] - mean[i] - length * w[i]).powi(2)).sum();
            let (along, across) = (length * length / (noise * point.stretch), rest / noise);
            // The Hermite polynomials of degree four in the squared scores, which no normal can follow.
            let quartic = 0.5 * (along * (along - 6.0) + 3.0)
                + (along - 1.0) * (across - k)
                + 0.25 * point.inverse[1] * (across * across - (k + 2.0) * (2.0 * across - k));
            let extended = 0.5 * (change[0] * (along - 1.0) + change[1] * (across - k));
            [extended, extended + 0.5 * quartic]
        })
    }

    fn misfit(&self, statistic: &Statistic, u: &[f64]) -> Result<f64> {
        let (values, unit) =
            (Scatter::of(&statistic.summary, self.dim).values, statistic.n * self.spike(u)?.noise);
        let squares: f64 = values[1..].iter().map(|value| (value / unit - 1.0).powi(2)).sum();
        Ok((0.5 * (squares + (self.dim - values.len()) as f64)).sqrt())
    }
}
