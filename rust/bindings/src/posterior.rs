//! Posteriors of one data set or many.

use std::sync::Arc;

use curvexp_core::interface::{
    self, EachPosterior, Estimate, Method, Options, Prediction, Probability, fill_rows,
};
use curvexp_core::{fail, require};
use pyo3::prelude::*;

use crate::density::Densities;
use crate::host::{Errors, Input, Output, compute, compute_array};
use crate::statistic::Statistics;

#[pyclass(frozen, module = "curvexp._core")]
pub struct Bayes(pub Arc<dyn interface::Bayes>);

#[pymethods]
impl Bayes {
    #[getter]
    fn prior_name(&self) -> Option<&'static str> {
        self.0.prior_name()
    }

    fn posteriors(
        &self,
        py: Python<'_>,
        statistics: &Statistics,
        method: &str,
        rtol: Option<f64>,
        start: Option<Vec<f64>>,
        errors: Errors,
    ) -> PyResult<Posteriors> {
        compute(py, || {
            require!(
                rtol.is_none_or(|rtol| rtol > 0.0 && rtol < 1.0),
                "rtol must lie between 0 and 1"
            );
            let options = Options { method: Method::named(method)?, rtol, start };
            let inner = match errors {
                Errors::Single => Arc::new(EachPosterior(vec![
                    self.0.clone().posterior(statistics.0.get(0)?, &options),
                ])),
                _ => self.0.clone().posteriors(statistics.0.clone(), &options)?,
            };
            errors.check(inner.failure())?;
            Ok(Posteriors { inner, errors })
        })
    }
}

#[pyclass(frozen, module = "curvexp._core")]
pub struct Posteriors {
    pub inner: Arc<dyn interface::Posteriors>,
    pub errors: Errors,
}

impl Posteriors {
    fn rows<'py>(&self, py: Python<'py>, which: Estimate, width: usize) -> PyResult<Output<'py>> {
        let length = self.inner.count().saturating_mul(width);
        compute_array(py, length, |out| self.errors.check(self.inner.estimate(which, out)?))
    }
}

#[pymethods]
impl Posteriors {
    /// The method of the first data set that has a posterior.
    #[getter]
    fn method(&self, py: Python<'_>) -> PyResult<&'static str> {
        compute(py, || {
            let first = (0..self.inner.count()).find_map(|set| self.inner.get(set).ok());
            Ok(first.map_or(Method::Auto, |posterior| posterior.method()).name())
        })
    }

    fn estimate<'py>(&self, py: Python<'py>, name: &str, width: usize) -> PyResult<Output<'py>> {
        let which = match name {
            "u_mean" => Estimate::Mean,
            "u_cov" => Estimate::Covariance,
            "u_map" => Estimate::Mode,
            "eta_mean" => Estimate::EtaMean,
            "log_evidence" => Estimate::LogEvidence,
            "error" => Estimate::Error,
            _ => return Err(pyo3::exceptions::PyKeyError::new_err(name.to_owned())),
        };
        self.rows(py, which, width)
    }

    /// The quantile that leaves `tail` below it, or above it if `upper`.
    fn quantile<'py>(
        &self,
        py: Python<'py>,
        tail: f64,
        upper: bool,
        width: usize,
    ) -> PyResult<Output<'py>> {
        let level = if upper { Probability::above(tail) } else { Probability::below(tail) };
        self.rows(py, Estimate::Quantile(level), width)
    }

    /// `length` numbers for each data set.
    fn sample<'py>(&self, py: Python<'py>, seed: u64, length: usize) -> PyResult<Output<'py>> {
        let count = self.inner.count();
        let draw =
            |set, out: &mut [f64]| self.inner.get(set)?.sample(seed.wrapping_add(set as u64), out);
        compute_array(py, count.saturating_mul(length), |out| {
            self.errors.check(fill_rows(count, out, draw)?)
        })
    }

    fn densities(
        &self,
        py: Python<'_>,
        kind: &str,
        given: Input<'_>,
        rows: usize,
    ) -> PyResult<Densities> {
        let given = given.as_slice()?;
        compute(py, || {
            let kind = match kind {
                "plugin" => Prediction::Plugin,
                "extended_plugin" => Prediction::Extended,
                "predictive" => Prediction::Bayes,
                "mean_curve" => Prediction::Mean,
                _ => fail!(Invalid, "there is no density {kind}"),
            };
            let inner = match self.errors {
                Errors::Single => self.inner.get(0)?.densities(kind, given, rows)?,
                _ => self.inner.clone().densities(kind, given.to_vec(), rows)?,
            };
            Ok(Densities::new(inner, rows, self.errors))
        })
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Bayes>()?;
    module.add_class::<Posteriors>()
}
