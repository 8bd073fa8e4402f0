//! The posterior under a prior that is flat in the coefficients and a power of sigma.
//!
//! With the prior sigma^-a, k coefficients and a residual sum of squares S, let nu = n - k + a - 1.
//! Then S / sigma^2 is chi-squared with nu degrees of freedom, and given sigma the coefficients are
//! N(least squares, sigma^2 (Z'Z)^-1). A known sigma is the case of infinite nu.

use std::sync::Arc;

use super::LinearModel;
use super::least_squares::{LeastSquares, too_few_rows};
use super::student::{Student, Students};
use super::summary::Summary;
use crate::closed_form::require_exact;
use crate::interface::{
    Bayes, Densities, Density, Estimate, Method, Model, Options, Posterior, Prediction, Prior,
    Probability, Statistic,
};
use crate::numerics::random;
use crate::numerics::special::{gamma_tails, ln_gamma_half_step};
use crate::numerics::triangle::length;
use crate::numerics::{roots, small, threads};
use crate::{Error, Result, fail};

/// Draws that share a random stream.
const DRAWS: usize = 256;

/// A linear model with the prior sigma^-power.
pub struct ScalePrior {
    model: LinearModel,
    name: &'static str,
    power: f64,
}

impl ScalePrior {
    pub fn new(model: LinearModel, prior: &Prior) -> Result<Self> {
        let (name, power) = match (prior, model.sigma) {
            (Prior::Default | Prior::FlatLogScale, None) => ("FlatLogScale", 1),
            (Prior::Default | Prior::Jeffreys, _) => ("Jeffreys", model.design.width() + 1),
            (Prior::Flat, _) => ("Flat", 0),
            (Prior::FlatLogScale, _) => {
                fail!(Invalid, "FlatLogScale is a prior on sigma, which is known; use Flat()")
            }
            _ => fail!(
                Invalid,
                "a linear model has a closed form under FlatLogScale(), Jeffreys() and Flat(); \
                 for another prior, use method=\"auto\""
            ),
        };
        Ok(Self { model, name, power: power as f64 })
    }
}

impl Bayes for ScalePrior {
    fn prior_name(&self) -> Option<&'static str> {
        Some(self.name)
    }

    fn posterior(
        self: Arc<Self>,
        statistic: Statistic,
        options: &Options,
    ) -> Result<Arc<dyn Posterior>> {
        require_exact(options)?;
        let Self { model, power, .. } = *self;
        let improper = |cause| Error::Improper(format!("the posterior is improper: {cause}"));
        let fit = model.least_squares(&statistic, improper)?;
        let used = model.design.width() as f64 + 1.0 - power;
        let (dof, scale) = match model.sigma {
            Some(sigma) => (f64::INFINITY, sigma),
            None => (statistic.n - used, fit.residual / (statistic.n - used).sqrt()),
        };
        if dof <= 0.0 {
            return Err(improper(too_few_rows(model.design, statistic.n, used as usize + 1)));
        }
        let history = Summary::read(model.design, &statistic)?.history;
        let student = Student::new(dof);
        Ok(Arc::new(LinearPosterior { model, statistic, history, power, fit, student, scale }))
    }
}

pub struct LinearPosterior {
    pub model: LinearModel,
    statistic: Statistic,
    history: Vec<f64>,
    power: f64,
    pub fit: LeastSquares,
    /// The t distribution with nu degrees of freedom.
    pub student: Student,
    /// sqrt(S / nu), or the known sigma.
    pub scale: f64,
}

impl LinearPosterior {
    /// The flat parameter vector with these coefficients and, if it is unknown, this sigma.
    fn point(&self, mut coef: Vec<f64>, sigma: impl FnOnce() -> Result<f64>) -> Result<Vec<f64>> {
        if self.model.sigma.is_none() {
            coef.push(sigma()?);
        }
        Ok(coef)
    }

    fn mean(&self) -> Result<Vec<f64>> {
        self.student.require_moment(1, "the posterior mean")?;
        let dof = self.student.dof - 1.0;
        let sigma = || Ok(self.fit.residual / dof.sqrt() * (-ln_gamma_half_step(0.5 * dof)).exp());
        self.point(self.fit.coef.clone(), sigma)
    }

    /// The root of the posterior mean of sigma^2, which `what` needs.
    fn root_mean_square(&self, what: &str) -> Result<f64> {
        self.student.require_moment(2, what)?;
        Ok(self.scale / (1.0 - 2.0 / self.student.dof).sqrt())
    }

    fn covariance(&self) -> Result<Vec<f64>> {
        let sigma = self.root_mean_square("the posterior covariance")?;
        // (E sigma)^2 / E sigma^2 is close to one, so the variance comes from its logarithm.
        let log_ratio = 2.0 * ln_gamma_half_step(0.5 * self.student.dof - 1.0);
        let variance = -sigma * sigma * log_ratio.exp_m1();
        Ok(self.fit.covariance(sigma, self.model.sigma.is_none().then_some(variance)))
    }

    fn quantile(&self, level: Probability) -> Result<Vec<f64>> {
        let reach = self.scale * self.student.quantile(level);
        let rows = self.fit.coef.iter().zip(self.fit.inverse_rows());
        self.point(rows.map(|(coef, row)| coef + reach * length(&row)).collect(), || {
            // x = S / (2 sigma^2) is a gamma variable, and falls as sigma rises.
            let shape = 0.5 * self.student.dof;
            let excess = |x| {
                let (below, above) = gamma_tails(shape, x);
                Ok(if level.above < 0.5 { below / level.above } else { level.below / above }.ln())
            };
            let x = roots::increasing(excess, shape, shape.sqrt(), (0.0, f64::INFINITY))?;
            Ok(self.fit.residual / (2.0 * x).sqrt())
        })
    }

    /// The expected statistic of new observations at the regressors of the data. By the normal
    /// equations it is that of the data, except for the mean of y^2.
    fn eta_mean(&self) -> Result<Vec<f64>> {
        let sigma = self.root_mean_square("the posterior mean of eta")?;
        let mut mean = self.model.statistic_mean(&self.statistic)?;
        if let (None, Some(square)) = (self.model.sigma, mean.last_mut()) {
            let (n, width) = (self.statistic.n, self.fit.coef.len() as f64);
            *square += sigma * sigma * (1.0 + width / n) - self.fit.residual.powi(2) / n;
        }
        Ok(mean)
    }

    /// A density for the next observation, at each of `rows` rows of covariates.
    fn predict(&self, kind: Prediction, given: &[f64], rows: usize) -> Result<Arc<Students>> {
        let leading = self.model.design.leading(&self.history)?;
        // The variance is scale^2 (noise + leverage).
        let (student, scale, noise) = match kind {
            Prediction::Bayes => (self.student, self.scale, 1.0),
            Prediction::Mean => (self.student, self.scale, 0.0),
            Prediction::Extended if self.model.sigma.is_none() => {
                (Student::new(f64::INFINITY), self.root_mean_square("the extended plug-in")?, 1.0)
            }
            // With a known sigma the family has that variance too, and the two plug-ins agree.
            Prediction::Plugin | Prediction::Extended => {
                return self.model.members(&self.mean()?, &leading, given, rows);
            }
        };
        let [locations, scales] = self.fit.predict((&leading, given, rows), scale, noise)?;
        Students::new(student, locations, scales)
    }
}

impl Posterior for LinearPosterior {
    fn method(&self) -> Method {
        Method::Exact
    }

    fn estimate(&self, which: Estimate) -> Result<Vec<f64>> {
        match which {
            Estimate::Mean => self.mean(),
            Estimate::Covariance => self.covariance(),
            Estimate::Mode => self.point(self.fit.coef.clone(), || {
                Ok(self.fit.residual / (self.statistic.n + self.power).sqrt())
            }),
            Estimate::Quantile(level) => self.quantile(level),
            Estimate::EtaMean => self.eta_mean(),
            Estimate::LogEvidence => fail!(
                Improper,
                "the prior is flat in the coefficients and so improper, which leaves no evidence; \
                 use a proper prior"
            ),
            Estimate::Error => Ok(vec![0.0]),
        }
    }

    fn sample(&self, seed: u64, out: &mut [f64]) -> Result<()> {
        let width = self.fit.coef.len();
        let size = width + usize::from(self.model.sigma.is_none());
        threads::for_each(out.chunks_mut(DRAWS * size).zip(0..), |(out, block)| {
            // One parameter after another, so that back substitution runs along the draws.
            let (mut rng, count) = (random::stream(seed, block), out.len() / size);
            let mut columns = vec![0.0; (width + 1) * count];
            let (coefs, sigmas) = columns.split_at_mut(width * count);
            self.student.stretches(&mut rng, sigmas);
            sigmas.iter_mut().for_each(|sigma| *sigma *= self.scale);
            random::precise_normals(&mut rng, coefs);
            self.fit.factor.solve_each(coefs, count);
            for (coefs, centre) in coefs.chunks_mut(count).zip(&self.fit.coef) {
                coefs
                    .iter_mut()
                    .zip(&*sigmas)
                    .for_each(|(coef, sigma)| *coef = centre + sigma * *coef);
            }
            small::transpose_into(&columns[..out.len()], size, out);
            Ok(())
        })
    }

    fn density(self: Arc<Self>, kind: Prediction, given: &[f64]) -> Result<Arc<dyn Density>> {
        Ok(self.predict(kind, given, 1)?)
    }

    fn densities(
        self: Arc<Self>,
        kind: Prediction,
        given: &[f64],
        rows: usize,
    ) -> Result<Arc<dyn Densities>> {
        Ok(self.predict(kind, given, rows)?)
    }
}
