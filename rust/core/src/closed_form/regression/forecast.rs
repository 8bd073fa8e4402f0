//! The future of one series: its density at each step, and joint paths.

use std::any::Any;
use std::sync::Arc;

use rand::RngExt;

use super::LinearModel;
use super::ahead::Ahead;
use super::mixture::Mixture;
use super::posterior::LinearPosterior;
use super::student::Student;
use crate::interface::{Density, Posterior, Prediction, Statistic};
use crate::numerics::simd::LANES;
use crate::numerics::{random, threads};
use crate::{Result, require};

/// Paths that share a random stream.
const PATHS: usize = 4096;

pub struct Forecast {
    model: LinearModel,
    posterior: Arc<dyn Posterior>,
    /// The next value's regressors, but for its covariates.
    leading: Vec<f64>,
    given: Arc<[f64]>,
    /// The degrees of freedom of an exact posterior. For any other, those of the flat prior's.
    student: Student,
    is_exact: bool,
    pub mixture: Mixture,
    pub rtol: f64,
}

impl Forecast {
    /// `given` has a row of covariates for each step.
    pub fn new(
        (model, statistic): (LinearModel, &Statistic),
        posterior: Arc<dyn Posterior>,
        given: Arc<[f64]>,
        steps: usize,
        rtol: Option<f64>,
    ) -> Result<Arc<Self>> {
        require!(given.len() == steps * model.design.inputs, "given needs a row for each step");
        let exact =
            (&*posterior as &dyn Any).downcast_ref::<LinearPosterior>().map(|exact| exact.student);
        let dof =
            model.sigma.map_or(statistic.n - model.design.width() as f64 - 1.0, |_| f64::INFINITY);
        let leading = model.leading(statistic)?;
        let mixture = Mixture::new(model, posterior.clone(), &leading, &given, steps)?;
        let (student, is_exact) =
            (exact.unwrap_or_else(|| Student::new(dof.max(0.0))), exact.is_some());
        let rtol = rtol.unwrap_or(mixture.default_tolerance());
        Ok(Arc::new(Self { model, posterior, leading, given, student, is_exact, mixture, rtol }))
    }

    /// Whether the nodes are those of a sampling rule, rather than the trapezoid's.
    pub fn is_sampled(&self) -> bool {
        !self.is_exact || self.model.design.lags > 1
    }

    /// The density of the value that comes after `step` unseen ones.
    pub fn density(self: Arc<Self>, step: usize) -> Result<Arc<dyn Density>> {
        if step > 0 {
            return Ok(Arc::new(Ahead { forecast: self, step }));
        }
        // The general engine takes all the regressors as its covariates.
        let leading = if self.is_exact { &[][..] } else { &self.leading };
        self.posterior.clone().density(
            Prediction::Bayes,
            &[leading, &self.given[..self.model.design.inputs]].concat(),
        )
    }

    /// Fails unless the mean (order 1) or the variance (order 2) exists this many steps ahead. The
    /// mean is a polynomial in the coefficients, whose degree rises by one with each step.
    pub fn require_moment(&self, order: usize, steps: usize) -> Result<()> {
        let name = if order == 1 { "mean" } else { "variance" };
        let proviso =
            if self.is_exact { "" } else { " cannot be trusted, since under a flat prior it" };
        self.student
            .require_moment(order * steps, &format!("the {name} {steps} steps ahead{proviso}"))
    }

    /// Draws whole paths, each at its own parameters, and keeps their last steps, one in each of
    /// `kept`. There are `skipped` steps before those.
    pub fn paths<'a>(
        &self,
        seed: u64,
        skipped: usize,
        kept: impl Iterator<Item = &'a mut [f64]>,
    ) -> Result<()> {
        let (design, history) = (self.model.design, &self.leading[self.model.design.first_lag()..]);
        let mut steps: Vec<_> = kept.map(|draws| draws.chunks_mut(PATHS)).collect();
        let blocks = std::iter::from_fn(|| steps.iter_mut().map(Iterator::next).collect());
        threads::for_each(blocks.zip(0..), |(mut steps, block): (Vec<&mut [f64]>, u64)| {
            let (mut rng, count) = (random::stream(seed, block), steps[0].len());
            let draws = self.model.draws(&*self.posterior, rng.random(), count)?;
            let mut paths = vec![[0.0; LANES]; skipped + steps.len()];
            let (mut coefs, mut sigmas) = (vec![[0.0; LANES]; design.width()], [0.0; LANES]);
            let size = draws.len() / count;
            for (first, draws) in (0..).step_by(LANES).zip(draws.chunks(LANES * size)) {
                for (lane, u) in draws.chunks(size).enumerate() {
                    let coef;
                    (coef, sigmas[lane]) = self.model.split(u)?;
                    coefs.iter_mut().zip(coef).for_each(|(lanes, &coef)| lanes[lane] = coef);
                }
                design.run((&coefs, sigmas), history, &self.given, &mut rng, &mut paths)?;
                for (out, values) in steps.iter_mut().zip(&paths[skipped..]) {
                    out[first..].iter_mut().zip(values).for_each(|(out, &y)| *out = y);
                }
            }
            Ok(())
        })
    }
}
