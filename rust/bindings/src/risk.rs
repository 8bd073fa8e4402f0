//! Risk studies.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use curvexp_core::risk::{self, Alpha, Beta, Design, Sampling, Simulation, Truth};
use curvexp_core::{Result, interface};
use numpy::PyArray1;
use pyo3::prelude::*;

use crate::function::Function;
use crate::host::{Input, compute, interrupt};
use crate::model::Model;
use crate::prior::Prior;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

#[pyclass(frozen, module = "curvexp._core")]
pub struct Rule(risk::Rule);

#[derive(FromPyObject)]
enum Shift {
    Multiple(f64),
    Written(Py<Function>),
}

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
    fn expansion(prior: usize) -> Self {
        Self(risk::Rule::Expansion(prior))
    }

    #[staticmethod]
    fn shifted(prior: usize, alpha: Shift, beta: Shift) -> Self {
        let alpha = match alpha {
            Shift::Multiple(times) => Alpha::Prior(prior, times),
            Shift::Written(function) => Alpha::Written(function.get().0.clone()),
        };
        let beta = match beta {
            Shift::Multiple(times) => Beta::Optimal(times),
            Shift::Written(function) => Beta::Written(function.get().0.clone()),
        };
        Self(risk::Rule::Shifted(alpha, beta))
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

/// A study before it is run.
#[pyclass(frozen, module = "curvexp._core")]
pub struct Study {
    model: Arc<dyn interface::Model>,
    /// Without it, each replicate draws its own from `prior`.
    point: Option<Vec<f64>>,
    prior: interface::Prior,
    /// The sample size, the covariates and their rows.
    data: (f64, Vec<f64>, usize),
    priors: Vec<interface::Prior>,
    rules: Vec<risk::Rule>,
}

impl Study {
    fn design(&self, replicates: u64) -> Result<Design> {
        let (n, given, rows) = self.data.clone();
        let truth = match &self.point {
            Some(u) => Truth::Fixed(u.clone()),
            None => Truth::drawn(&self.model, &self.prior, &given)?,
        };
        let (priors, rules) = (self.priors.clone(), self.rules.clone());
        Ok(Design { truth, n, given, rows, replicates, priors, rules })
    }
}

#[pymethods]
impl Study {
    #[new]
    fn new(
        model: &Model,
        point: Option<Vec<f64>>,
        prior: &Prior,
        data: (f64, Vec<f64>, usize),
        priors: Vec<Py<Prior>>,
        rules: Vec<Py<Rule>>,
    ) -> Self {
        let priors = priors.iter().map(|prior| prior.get().0.clone()).collect();
        let rules = rules.iter().map(|rule| rule.get().0.clone()).collect();
        Self { model: model.0.clone(), point, prior: prior.0.clone(), data, priors, rules }
    }

    fn limits(&self, py: Python<'_>) -> PyResult<Vec<f64>> {
        compute(py, || risk::limits(&self.model, &self.design(0)?))
    }

    /// With a `target` standard error, `replicates` is the most to draw.
    fn run(
        &self,
        py: Python<'_>,
        method: &str,
        replicates: u64,
        target: Option<f64>,
        seed: u64,
        progress: Option<Py<PyAny>>,
    ) -> PyResult<Report> {
        let sampling = match method {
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
        compute(py, || {
            let experiment = risk::experiment(&self.model, self.design(replicates)?)?;
            let mut simulation = Simulation::new(experiment, &self.rules, sampling, seed);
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
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("MAX_REPLICATES", Simulation::MAX_REPLICATES)?;
    module.add_class::<Rule>()?;
    module.add_class::<Study>()
}
