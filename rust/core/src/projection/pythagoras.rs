//! Kerridge's inaccuracy K(r : s), minus the mean log density of the data, and its split
//!
//!   K(r : s_u) = K(r : s^) + D(s^ || s_u) + remainder.
//!
//! For independent data s^ is the full family's member that matches the statistic, and nothing
//! remains. With covariates it is the MLE, and D is averaged over the observed rows.

use std::any::Any;
use std::f64::consts::TAU;
use std::sync::Arc;

use super::compressed::Compressed;
use super::enclosure::total;
use super::projector::{divergences, projector};
use super::target::Target;
use crate::closed_form::regression::LinearModel;
use crate::closed_form::spike::SpikedCovariance;
use crate::closed_form::spike::scatter::Scatter;
use crate::closed_form::{FisherSphere, Location, NormalMean};
use crate::curved::Curved;
use crate::expression::Tape;
use crate::interface::{Data, Density, Model, Statistic};
use crate::numerics::small::dot;
use crate::numerics::threads;
use crate::{Error, Result, fail};

/// The floor K(r : s^) and the divergence at a point. The floor is NaN if the statistic lacks its
/// base measure.
type Split<'a> = Box<dyn Fn(&[f64]) -> Result<(f64, f64)> + Sync + 'a>;

/// The minimum-inaccuracy projection of one data set.
pub struct Projection<'a> {
    model: &'a dyn Model,
    statistic: &'a Statistic,
    split: Split<'a>,
}

impl<'a> Projection<'a> {
    pub fn new(shared: &'a Arc<dyn Model>, statistic: &'a Statistic) -> Result<Self> {
        let (model, any): (&dyn Model, &dyn Any) = (&**shared, &**shared);
        let split = if let Some(curved) = any.downcast_ref::<Curved>() {
            match curved.covariates {
                0 => independent(shared, curved, statistic),
                _ => conditional(curved, statistic)?,
            }
        } else if let Some(linear) = any.downcast_ref() {
            regression(linear, statistic)?
        } else if let Some(sphere) = any.downcast_ref::<FisherSphere>() {
            location(model, sphere.location, statistic)
        } else if let Some(normal) = any.downcast_ref::<NormalMean>() {
            location(model, normal.location, statistic)
        } else if let Some(model) = any.downcast_ref() {
            spike(model, statistic)
        } else {
            fail!(Invalid, "this model has no projection");
        };
        Ok(Self { model, statistic, split })
    }

    /// The divergence of one data set at each point.
    pub fn divergences(
        model: &Arc<dyn Model>,
        statistic: &Statistic,
        points: &[Vec<f64>],
    ) -> Result<Vec<f64>> {
        if (&**model as &dyn Any).is::<Compressed>() {
            return divergences(&projector(model.clone())?, &statistic.summary, points);
        }
        let split = Projection::new(model, statistic)?.split;
        threads::map(points.len(), |k| Ok(split(&points[k])?.1.max(0.0)))
    }

    /// The inaccuracy, the floor, the divergence and the remainder.
    pub fn pythagoras(&self, u: &[f64]) -> Result<[f64; 4]> {
        let inaccuracy = -self.model.log_likelihood(self.statistic, u)? / self.statistic.n;
        let (floor, divergence) = (self.split)(u)?;
        Ok(with_remainder(inaccuracy, floor, divergence.max(0.0)))
    }
}

/// Nothing remains of an infinite inaccuracy or divergence.
fn with_remainder(inaccuracy: f64, floor: f64, divergence: f64) -> [f64; 4] {
    let is_finite = inaccuracy < f64::INFINITY && divergence.is_finite();
    [inaccuracy, floor, divergence, if is_finite { inaccuracy - floor - divergence } else { 0.0 }]
}

impl Compressed {
    /// As [`Projection::pythagoras`]. It needs the data, since the statistic has lost their density.
    pub fn pythagoras(&self, data: Data, u: &[f64]) -> Result<[f64; 4]> {
        let Statistic { n, summary, .. } = self.summarize(data)?;
        let (tilted, _, divergence) = self.tilted(Target::of(&summary, self.size()), u)?;
        let mut logs = vec![0.0; data.rows];
        let mut inaccuracy = |density: Arc<dyn Density>| {
            density.log_density(data.values, &mut logs).map(|()| -total(&logs, data.weights) / n)
        };
        Ok(with_remainder(inaccuracy(self.density(u, &[])?)?, inaccuracy(tilted)?, divergence))
    }
}

fn floor_at(model: &dyn Model, statistic: &Statistic, mle: &[f64]) -> Result<f64> {
    let known = !statistic.log_base.is_nan();
    Ok(if known { -model.log_likelihood(statistic, mle)? / statistic.n } else { f64::NAN })
}

fn independent<'a>(
    shared: &'a Arc<dyn Model>,
    model: &'a Curved,
    statistic: &'a Statistic,
) -> Split<'a> {
    let compiled = &model.compiled;
    let base = statistic.log_base / statistic.n;
    let score = move |member: &[f64]| -> Result<f64> {
        Ok(compiled.log_likelihood()?.at(&[&[1.0], &statistic.summary[..]].concat(), member)[0])
    };
    Box::new(move |u| {
        let member = model.member_at(u, &[])?;
        match compiled.member_with(&statistic.summary, &member) {
            Ok(matching) => {
                let floor = -base - score(&matching)?;
                Ok((floor, compiled.divergence()?.at(&[matching, member].concat(), &[])[0]))
            }
            // Data without spread are matched only by a point mass.
            Err(Error::Undefined(_))
                if compiled.sizes.spreads > 0 || compiled.family.is_normal() =>
            {
                Ok((f64::NEG_INFINITY, f64::INFINITY))
            }
            // Other data on the boundary are matched by a limit of members.
            Err(Error::Undefined(_)) => {
                let eta = model.statistic_mean(statistic)?;
                let divergence = divergences(&projector(shared.clone())?, &eta, &[u.to_vec()])?[0];
                Ok((-base - score(&member)? - divergence, divergence))
            }
            Err(error) => Err(error),
        }
    })
}

fn conditional<'a>(model: &'a Curved, statistic: &'a Statistic) -> Result<Split<'a>> {
    let (mle, rows) = (model.mle(statistic, None)?, model.rows(statistic));
    let floor = floor_at(model, statistic, &mle)?;
    let (sizes, width) = (model.compiled.sizes, mle.len());
    let family = &*model.compiled.family;
    let tape = Tape::build(model.covariates, 2 * width, |graph, given, both| {
        let [p, q] = [&both[..width], &both[width..]].map(|u| model.parameters(graph, u, given));
        Ok(vec![family.violation(&q).select(f64::INFINITY, family.divergence(&p, &q))])
    })?;
    let split = move |u: &[f64]| {
        model.space.check(u)?;
        let each = tape.columns(rows.columns().skipping(sizes.locations), &[&mle, u].concat());
        Ok((floor, dot(&each, &rows.weights) / rows.total))
    };
    Ok(Box::new(split))
}

fn regression<'a>(model: &'a LinearModel, statistic: &'a Statistic) -> Result<Split<'a>> {
    let (mle, factor) = (model.mle(statistic, None)?, model.factor(statistic)?);
    let floor = floor_at(model, statistic, &mle)?;
    let split = move |u: &[f64]| {
        let ((best, least), (coef, sigma)) = (model.split(&mle)?, model.split(u)?);
        let change: Vec<f64> = coef.iter().zip(best).map(|(a, b)| (a - b) / sigma).collect();
        let shifts = (0..change.len()).map(|i| dot(&factor.row(i)[..change.len()], &change));
        let log_ratio = 2.0 * (least / sigma).ln();
        let noise = log_ratio.exp_m1() - log_ratio;
        Ok((floor, 0.5 * (shifts.map(|shift| shift * shift).sum::<f64>() / statistic.n + noise)))
    };
    Ok(Box::new(split))
}

fn location<'a>(model: &'a dyn Model, location: Location, statistic: &'a Statistic) -> Split<'a> {
    let split = move |u: &[f64]| {
        let mean = model.density(u, &[])?.mean()?;
        let squares = mean.iter().zip(&statistic.summary).map(|(a, b)| (a - b).powi(2));
        Ok((-statistic.log_base / statistic.n, 0.5 * squares.sum::<f64>() / location.variance))
    };
    Box::new(split)
}

/// The floor is the entropy of the normal with the sample's covariance.
fn spike<'a>(model: &'a SpikedCovariance, statistic: &Statistic) -> Split<'a> {
    let (values, dim) = (Scatter::of(&statistic.summary, model.dim).values, model.dim as f64);
    let volume: f64 = values.iter().map(|value| (value / statistic.n).ln()).sum();
    let floor = match values.len() == model.dim {
        true => 0.5 * (dim * (1.0 + TAU.ln()) + volume),
        false => f64::NEG_INFINITY,
    };
    let bare = Statistic { log_base: 0.0, ..statistic.clone() };
    Box::new(move |u| Ok((floor, -model.log_likelihood(&bare, u)? / bare.n - floor)))
}
