//! The parameters that the data come from.

use std::any::Any;
use std::f64::consts::TAU;
use std::sync::Arc;

use rand::RngExt;

use super::downcast;
use crate::closed_form::FisherSphere;
use crate::closed_form::spike::SpikedCovariance;
use crate::closed_form::spike::prior::StrengthPrior;
use crate::curved::{Curved, CurvedBayes};
use crate::interface::{Model, Prior};
use crate::numerics::draws::Draws;
use crate::numerics::{random, small};
use crate::{Error, Result, fail};

type Sampler = Box<dyn Fn(&mut Draws, usize) -> Result<Vec<f64>> + Send + Sync>;

pub enum Truth {
    Fixed(Vec<f64>),
    /// Anew for each replicate.
    Drawn(Sampler),
}

fn uniform_direction(dim: usize, draws: &mut Draws) -> Vec<f64> {
    let normals: Vec<f64> = (0..dim).map(|_| random::normal(&mut draws.rng)).collect();
    let length = small::dot(&normals, &normals).sqrt();
    normals.iter().map(|entry| entry / length).collect()
}

fn uniforms(draws: &mut Draws, count: usize) -> Vec<f64> {
    let mut levels = vec![0.0; count];
    draws.uniforms(&mut levels);
    levels
}

fn as_improper(error: Error) -> Error {
    match error {
        Error::Improper(_) => Error::Improper(
            "the prior has infinite mass, so u cannot be drawn from it; give a proper prior, or \
             bound the domain"
                .into(),
        ),
        other => other,
    }
}

impl Truth {
    /// Draws from a proper prior. With covariates, that may depend on their rows, `given`.
    pub fn drawn(model: &Arc<dyn Model>, prior: &Prior, given: &[f64]) -> Result<Self> {
        let bayes: Arc<dyn Any + Send + Sync> = model.clone().with_prior(prior)?;
        Ok(Self::Drawn(if let Some(sphere) = downcast::<FisherSphere>(model) {
            Box::new(move |draws, count| {
                let point = |_| match sphere.by_angle {
                    true => vec![TAU * random::uniform(&mut draws.rng)],
                    false => uniform_direction(sphere.location.dim, draws),
                };
                Ok((0..count).flat_map(point).collect())
            })
        } else if let Some(spike) = downcast::<SpikedCovariance>(model) {
            // An unknown noise and mean have no proper prior, but no rule's risk depends on them.
            let prior = StrengthPrior::new(prior, spike.dim)?;
            let (table, origin) =
                (prior.distribution().map_err(as_improper)?, vec![0.0; spike.dim]);
            Box::new(move |draws, count| {
                let levels = uniforms(draws, count);
                let point = |level: f64| {
                    let strength = prior.strength(table.quantile(level, 1.0 - level)).0;
                    spike.point(strength, &uniform_direction(spike.dim, draws), 1.0, &origin)
                };
                Ok(levels.into_iter().flat_map(point).collect())
            })
        } else if let (Some(_), Ok(bayes)) =
            (downcast::<Curved>(model), bayes.downcast::<CurvedBayes>())
        {
            let sample = bayes.prior_sampler(given).map_err(as_improper)?;
            Box::new(move |draws, count| sample(draws.rng.random(), count))
        } else {
            fail!(
                Improper,
                "every prior of this model has infinite mass, so u cannot be drawn; write it as a \
                 CurvedFamily or a ConditionalFamily, with a proper prior"
            )
        }))
    }

    /// The flat parameter vector of each replicate, one after another, or one for all.
    pub fn points(&self, draws: &mut Draws, count: usize) -> Result<Vec<f64>> {
        match self {
            Self::Fixed(u) => Ok(u.clone()),
            Self::Drawn(sample) => sample(draws, count),
        }
    }
}
