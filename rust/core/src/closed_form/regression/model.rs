//! The linear model and its likelihood.

use std::f64::consts::TAU;
use std::sync::Arc;

use super::Design;
use super::least_squares::LeastSquares;
use super::posterior::ScalePrior;
use super::student::{Student, Students};
use super::summary::Summary;
use crate::interface::{Bayes, Data, Densities, Density, Model, Prior, Statistic};
use crate::numerics::small::dot;
use crate::numerics::triangle::{Triangle, length};
use crate::{Error, Result, require};

/// y ~ N(z . coef, sigma^2). With lags, the likelihood is conditional on a series' first values.
#[derive(Clone, Copy)]
pub struct LinearModel {
    pub design: Design,
    /// `None` if it is a parameter.
    pub sigma: Option<f64>,
}

impl LinearModel {
    /// The factor R of the weighted rows (z, y): the residual sum of squares is |R (coef, -1)|^2.
    /// Its rows can stand in for the data, apart from their number.
    pub fn factor(&self, statistic: &Statistic) -> Result<Triangle> {
        if self.sigma.is_none() {
            // Moments that were given for a known sigma leave out the residual.
            statistic.known_log_base()?;
        }
        Ok(Summary::read(self.design, statistic)?.uncentred())
    }

    /// The rows (z, y) of that factor, scaled to have the data's likelihood when they share n equally.
    pub fn stand_in(&self, statistic: &Statistic) -> Result<Vec<f64>> {
        let (factor, size) = (self.factor(statistic)?, self.design.width() + 1);
        let scale = (size as f64 / statistic.n).sqrt();
        Ok((0..size).flat_map(|row| factor.row(row)).map(|entry| entry * scale).collect())
    }

    /// The mean of the sufficient statistic, from the means of y, and of its square if sigma is
    /// unknown, at each row that stands in for the data.
    pub fn pooled_eta(&self, statistic: &Statistic, by_row: &[f64]) -> Result<Vec<f64>> {
        let (width, moments) = (self.design.width(), 1 + usize::from(self.sigma.is_none()));
        let mut pooled = vec![0.0; width * (width + 3) / 2 + moments - 1];
        for (row, eta) in self.stand_in(statistic)?.chunks(width + 1).zip(by_row.chunks(moments)) {
            let z = &row[..width];
            let squares = (0..width).flat_map(|i| z[i..].iter().map(move |other| z[i] * other));
            let terms = z.iter().map(|z| z * eta[0]).chain(squares).chain(eta.get(1).copied());
            pooled.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term / (width + 1) as f64);
        }
        Ok(pooled)
    }

    /// The regressors that come before the covariates, for the observation that follows the data.
    pub fn leading(&self, statistic: &Statistic) -> Result<Vec<f64>> {
        self.design.leading(&Summary::read(self.design, statistic)?.history)
    }

    /// The statistic of `earlier` followed by `data`, which go on with its series.
    pub fn extend(&self, earlier: &Statistic, data: Data) -> Result<Statistic> {
        let history = Summary::read(self.design, earlier)?.history;
        self.merge(earlier, &self.summarize_after(&history, data)?)
    }

    /// The member at `u` for the observation that follows the data, at each row of covariates.
    pub fn next_members(
        &self,
        statistic: &Statistic,
        u: &[f64],
        given: &[f64],
        rows: usize,
    ) -> Result<Arc<dyn Densities>> {
        Ok(self.members(u, &self.leading(statistic)?, given, rows)?)
    }

    fn summarize_after(&self, history: &[f64], data: Data) -> Result<Statistic> {
        let (summary, n) = Summary::of_rows(self.design, history, data)?;
        summary.into_statistic(n, log_base(n))
    }

    pub(super) fn least_squares(
        &self,
        statistic: &Statistic,
        error: impl Fn(String) -> Error,
    ) -> Result<LeastSquares> {
        let factor = self.factor(statistic)?;
        LeastSquares::new(self.design, factor, statistic.n, self.sigma.is_none(), error)
    }

    /// The coefficients and sigma at a point.
    pub fn split<'a>(&self, u: &'a [f64]) -> Result<(&'a [f64], f64)> {
        let (coef, rest) = u.split_at(self.design.width());
        let sigma = self.sigma.unwrap_or_else(|| rest[0]);
        require!(sigma > 0.0, "sigma must be positive, not {sigma}");
        Ok((coef, sigma))
    }

    /// The members at `u` whose regressors are `leading`, then a row of `given`.
    pub(super) fn members(
        &self,
        u: &[f64],
        leading: &[f64],
        given: &[f64],
        rows: usize,
    ) -> Result<Arc<Students>> {
        let (coef, sigma) = self.split(u)?;
        let (shared, rest) = (dot(coef, leading), &coef[leading.len()..]);
        require!(
            given.len() == rows * rest.len(),
            "a row of given must hold {} numbers",
            rest.len()
        );
        let means = (0..rows).map(|row| shared + dot(rest, &given[row * rest.len()..])).collect();
        Students::new(Student::new(f64::INFINITY), means, vec![sigma; rows])
    }

    /// The length of the sufficient statistic.
    pub(super) fn statistic_size(&self) -> usize {
        let width = self.design.width();
        width * (width + 3) / 2 + usize::from(self.sigma.is_none())
    }
}

fn log_base(n: f64) -> f64 {
    -0.5 * n * TAU.ln()
}

fn no_estimate(cause: String) -> Error {
    Error::Undefined(format!("there is no maximum likelihood estimate: {cause}"))
}

impl Model for LinearModel {
    fn summarize(&self, data: Data) -> Result<Statistic> {
        self.summarize_after(&vec![f64::NAN; self.design.lags], data)
    }

    fn restore(&self, mean: &[f64], n: f64) -> Result<Statistic> {
        let size = self.statistic_size();
        require!(mean.len() == size, "the statistic's mean must hold {size} numbers");
        let log_base = if self.sigma.is_none() { log_base(n) } else { f64::NAN };
        Summary::of_moments(self.design, mean, n)?.into_statistic(n, log_base)
    }

    fn statistic_mean(&self, statistic: &Statistic) -> Result<Vec<f64>> {
        require!(statistic.n > 0.0, "the series is too short for any value to have all its lags");
        let mut moments = Summary::read(self.design, statistic)?.moments(statistic.n);
        moments.truncate(self.statistic_size());
        Ok(moments)
    }

    fn merge(&self, first: &Statistic, second: &Statistic) -> Result<Statistic> {
        let both = Summary::read(self.design, first)?.merge(&Summary::read(self.design, second)?);
        both.into_statistic(first.n + second.n, first.log_base + second.log_base)
    }

    fn mle(&self, statistic: &Statistic, _start: Option<&[f64]>) -> Result<Vec<f64>> {
        let LeastSquares { mut coef, residual, .. } = self.least_squares(statistic, no_estimate)?;
        coef.extend(self.sigma.is_none().then(|| residual / statistic.n.sqrt()));
        Ok(coef)
    }

    fn covariance(&self, statistic: &Statistic, u: &[f64]) -> Result<Vec<f64>> {
        let fit = self.least_squares(statistic, no_estimate)?;
        let (_, sigma) = self.split(u)?;
        Ok(fit.covariance(sigma, self.sigma.is_none().then(|| 0.5 * sigma * sigma / statistic.n)))
    }

    fn log_likelihood(&self, statistic: &Statistic, u: &[f64]) -> Result<f64> {
        let factor = self.factor(statistic)?;
        let (coef, sigma) = self.split(u)?;
        let rows = (0..factor.size()).map(|i| factor.row(i));
        let residuals: Vec<_> = rows.map(|row| dot(row, coef) - row[coef.len()]).collect();
        let misfit = (length(&residuals) / sigma).powi(2);
        Ok(statistic.known_log_base()? - statistic.n * sigma.ln() - 0.5 * misfit)
    }

    /// `given` holds the lags, then the covariates.
    fn density(&self, u: &[f64], given: &[f64]) -> Result<Arc<dyn Density>> {
        Ok(self.members(u, &self.design.leading(&[])?, given, 1)?)
    }

    fn densities(&self, u: &[f64], given: &[f64], rows: usize) -> Result<Arc<dyn Densities>> {
        Ok(self.members(u, &self.design.leading(&[])?, given, rows)?)
    }

    fn with_prior(self: Arc<Self>, prior: &Prior) -> Result<Arc<dyn Bayes>> {
        Ok(Arc::new(ScalePrior::new(*self, prior)?))
    }
}
