//! Linear regression, and what only a series has.

use std::sync::Arc;

use curvexp_core::closed_form::regression::{self, Design, Forecasts};
use curvexp_core::interface::{self, Data, EachDensity};
use pyo3::prelude::*;

use crate::density::Densities;
use crate::host::{Errors, Input, Output, compute, compute_array, optional};
use crate::model::{Model, each};
use crate::posterior::Posteriors;
use crate::statistic::Statistics;

#[pyclass(frozen, module = "curvexp._core")]
pub struct LinearModel(regression::LinearModel);

#[pymethods]
impl LinearModel {
    #[new]
    fn new(intercept: bool, lags: usize, inputs: usize, sigma: Option<f64>) -> Self {
        Self(regression::LinearModel { design: Design { intercept, lags, inputs }, sigma })
    }

    fn model(&self) -> Model {
        Model(Arc::new(self.0))
    }

    /// For each data set, the rows (z, y) that stand in for it.
    fn stand_in<'py>(
        &self,
        py: Python<'py>,
        statistics: &Statistics,
        errors: Errors,
    ) -> PyResult<Output<'py>> {
        let size = self.0.design.width() + 1;
        each(py, statistics, size * size, errors, |_, statistic| self.0.stand_in(statistic))
    }

    /// For each data set, eta from its value at each of those rows.
    fn pooled_eta<'py>(
        &self,
        py: Python<'py>,
        statistics: &Statistics,
        by_row: Input<'py>,
        width: usize,
        errors: Errors,
    ) -> PyResult<Output<'py>> {
        let by_row = by_row.as_slice()?;
        let share = by_row.len() / statistics.0.count;
        each(py, statistics, width, errors, |set, statistic| {
            self.0.pooled_eta(statistic, &by_row[set * share..][..share])
        })
    }

    /// The one and the lags that come before the covariates, after the first data set.
    fn leading(&self, py: Python<'_>, statistics: &Statistics) -> PyResult<Vec<f64>> {
        compute(py, || self.0.leading(&statistics.0.get(0)?))
    }

    /// Continues each series with as many further values.
    fn extend(
        &self,
        py: Python<'_>,
        earlier: &Statistics,
        values: Input<'_>,
        weights: Option<Input<'_>>,
        given: Option<Input<'_>>,
        errors: Errors,
    ) -> PyResult<Statistics> {
        let (sets, values) = (earlier.0.count, values.as_slice()?);
        let data = Data {
            sets,
            rows: values.len() / sets,
            values,
            weights: optional(&weights)?,
            given: optional(&given)?.unwrap_or_default(),
        };
        let extend = |set| self.0.extend(&earlier.0.get(set)?, data.slice(set..set + 1));
        compute(py, || {
            let (statistics, failure) = interface::Statistics::collect(sets, extend)?;
            errors.check(failure).map(|()| Statistics(Arc::new(statistics)))
        })
    }

    /// For each series, the members at its own point for the next value, at `rows` rows of `given`.
    fn next_members(
        &self,
        py: Python<'_>,
        statistics: &Statistics,
        u: Input<'_>,
        given: Input<'_>,
        rows: usize,
        errors: Errors,
    ) -> PyResult<Densities> {
        let (model, statistics) = (self.0, statistics.0.clone());
        let (u, given) = (u.as_slice()?.to_vec(), given.as_slice()?.to_vec());
        compute(py, || {
            let (size, width) = (u.len() / statistics.count, given.len() / rows);
            let inner = match errors {
                Errors::Single => model.next_members(&statistics.get(0)?, &u, &given, rows)?,
                _ => EachDensity::shared(statistics.count * rows, move |i| {
                    let (u, row) =
                        (&u[i / rows * size..][..size], &given[i % rows * width..][..width]);
                    model.next_members(&statistics.get(i / rows)?, u, row, 1)?.get(0)
                }),
            };
            Ok(Densities::new(inner, rows, errors))
        })
    }

    /// A density for each series and each step ahead.
    fn forecast(
        &self,
        py: Python<'_>,
        statistics: &Statistics,
        posteriors: &Posteriors,
        given: Input<'_>,
        steps: usize,
        rtol: Option<f64>,
    ) -> PyResult<Densities> {
        let (data, given) = ((self.0, statistics.0.clone()), given.as_slice()?);
        let forecasts =
            compute(py, || Forecasts::new(data, posteriors.inner.clone(), given, steps, rtol))?;
        Ok(Densities::new(Arc::new(forecasts), steps, posteriors.errors))
    }

    fn simulate<'py>(
        &self,
        py: Python<'py>,
        u: Vec<f64>,
        history: Option<Vec<f64>>,
        given: Input<'py>,
        seed: u64,
        length: usize,
    ) -> PyResult<Output<'py>> {
        let given = given.as_slice()?;
        compute_array(py, length, |out| self.0.simulate(&u, history.as_deref(), given, seed, out))
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("MAX_FORECAST_STEPS", Forecasts::MAX_STEPS)?;
    module.add_class::<LinearModel>()
}
