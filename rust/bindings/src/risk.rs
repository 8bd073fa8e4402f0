//! Risk studies.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use curvexp_core::risk::{self, Design, Sampling, Simulation, Truth};
use numpy::PyArray1;
use pyo3::prelude::*;

use crate::host::{Input, compute, interrupt};
use crate::model::Model;
use crate::prior::Prior;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

#[pyclass(frozen, module = "curvexp._core")]
pub struct Rule(risk::Rule);

#[pymethods]
impl Rule {
    #[staticmethod]
    fn mle() -> Self {
        Self(risk::Rule::Mle)
    }

    #[staticmethod]
    fn plugin(prior: usize) -> Self {
        Self(risk::Rule::Plugin(prior))
    }

    #[staticmethod]
    fn extended(prior: usize) -> Self {
        Self(risk::Rule::Extended(prior))
    }

    #[staticmethod]
    fn bayes(prior: usize) -> Self {
        Self(risk::Rule::Bayes(prior))
    }

    #[staticmethod]
    fn empirical_bayes(centre: Vec<f64>) -> Self {
        Self(risk::Rule::EmpiricalBayes(centre))
    }

    /// `function` maps a float64 vector to another of the same length.
    #[staticmethod]
    fn custom(function: Py<PyAny>) -> Self {
        Self(risk::Rule::Custom(estimator(function)))
    }
}

fn estimator(function: Py<PyAny>) -> risk::Estimator {
    Arc::new(move |values| {
        Python::attach(|py| {
            let found = function.bind(py).call1((PyArray1::from_slice(py, values),))?;
            Ok(found.extract::<Input>()?.as_slice()?.to_vec())
        })
        .map_err(interrupt)
    })
}

/// The fields of a [`risk::Report`], in their order.
type Report = (u64, bool, Vec<f64>, Vec<f64>, Vec<u64>, Vec<u64>, Vec<f64>, u64);

/// `truth` is a point or a prior, and `data` the sample size and the covariates. `effort` is the
/// method, the replicates, the target standard error and the seed.
#[pyfunction]
fn simulate_risk(
    model: &Model,
    truth: &Bound<'_, PyAny>,
    data: (f64, Input<'_>),
    priors: Vec<Py<Prior>>,
    rules: Vec<Py<Rule>>,
    effort: (String, u64, Option<f64>, u64),
    progress: Option<Py<PyAny>>,
) -> PyResult<Report> {
    let ((n, given), (method, replicates, target, seed)) = (data, effort);
    let given = given.as_slice()?.to_vec();
    let (prior, point) = match truth.cast::<Prior>() {
        Ok(prior) => (Some(prior.get().0.clone()), vec![]),
        Err(_) => (None, truth.extract::<Input>()?.as_slice()?.to_vec()),
    };
    let priors = priors.iter().map(|prior| prior.get().0.clone()).collect();
    let rules: Vec<_> = rules.iter().map(|rule| rule.get().0.clone()).collect();
    let sampling = match method.as_str() {
        "mc" => Sampling::Random,
        "qmc" => Sampling::Sobol,
        _ => Sampling::Auto,
    };
    let last = Mutex::new(Instant::now());
    let tell = |done, total| {
        let Some(progress) = &progress else { return Ok(()) };
        let mut last = last.lock().unwrap_or_else(PoisonError::into_inner);
        if last.elapsed() < PROGRESS_INTERVAL {
            return Ok(());
        }
        *last = Instant::now();
        Python::attach(|py| progress.call1(py, (done, total)).map(drop)).map_err(interrupt)
    };
    compute(truth.py(), || {
        let truth = prior
            .map_or(Ok(Truth::Fixed(point)), |prior| Truth::drawn(&model.0, &prior, &given))?;
        let count = rules.len();
        let experiment = risk::experiment(&model.0, Design { truth, n, given, priors, rules })?;
        let mut simulation = Simulation::new(experiment, count, sampling, seed);
        match target {
            Some(target) => simulation.reach(target, replicates, &tell)?,
            None => simulation.extend(replicates, &tell)?,
        }
        let r = simulation.report();
        Ok((
            r.replicates,
            r.is_sobol,
            r.values,
            r.errors,
            r.infinite,
            r.undefined,
            r.tail_index,
            r.boundary,
        ))
    })
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("MAX_REPLICATES", Simulation::MAX_REPLICATES)?;
    module.add_class::<Rule>()?;
    module.add_function(wrap_pyfunction!(simulate_risk, module)?)
}
