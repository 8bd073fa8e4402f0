//! Information projections.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use curvexp_core::interface::{Data, EachDensity, Support};
use curvexp_core::projection::{self, Compressed, Compression, Enclosure, Projection, Target};
use curvexp_core::{Error, Result, cached};
use numpy::PyArray1;
use pyo3::prelude::*;

use crate::curved::{Specification, space};
use crate::density::Densities;
use crate::function::Function;
use crate::host::{Errors, Input, Output, compute, compute_array, optional};
use crate::model::{Model, each};
use crate::posterior::Bayes;
use crate::prior::Prior;
use crate::statistic::Statistics;

/// The weights, the multipliers, the mean of h, the divergence and the effective sample size.
#[pyfunction]
fn tilt<'py>(
    py: Python<'py>,
    h: Input<'py>,
    weights: Option<Input<'py>>,
    lower: Input<'py>,
    upper: Input<'py>,
) -> PyResult<(Output<'py>, Output<'py>, Output<'py>, f64, f64)> {
    let (h, target) =
        (h.as_slice()?, Target { lower: lower.as_slice()?, upper: upper.as_slice()? });
    let weights = optional(&weights)?;
    let mut found = projection::Tilt::default();
    let tilted = compute_array(py, h.len() / target.lower.len().max(1), |out| {
        projection::tilt(h, weights, target, out).map(|tilt| found = tilt)
    })?;
    let [multipliers, mean] = [found.multipliers, found.mean].map(|v| PyArray1::from_vec(py, v));
    Ok((tilted, multipliers, mean, found.divergence, found.effective_size))
}

/// The inaccuracy, floor, divergence and remainder of each data set.
#[pyfunction]
fn pythagoras<'py>(
    py: Python<'py>,
    model: &Model,
    statistics: &Statistics,
    u: Vec<f64>,
    errors: Errors,
) -> PyResult<Output<'py>> {
    each(py, statistics, 4, errors, |_, statistic| {
        Ok(Projection::new(&model.0, statistic)?.pythagoras(&u)?.to_vec())
    })
}

/// The divergence of each data set at each point.
#[pyfunction]
fn divergence<'py>(
    py: Python<'py>,
    model: &Model,
    statistics: &Statistics,
    points: Vec<Vec<f64>>,
    errors: Errors,
) -> PyResult<Output<'py>> {
    each(py, statistics, points.len(), errors, |_, statistic| {
        Projection::divergences(&model.0, statistic, &points)
    })
}

/// A model under bounds. `bounds` are the lower ones on its statistic, and then the upper ones.
#[pyclass(frozen, module = "curvexp._core")]
struct Projector(Arc<dyn projection::Projector>, OnceLock<Result<Enclosure>>);

impl Projector {
    fn target<'a>(&self, bounds: &'a [f64]) -> Target<'a> {
        Target::of(bounds, self.size())
    }
}

#[pymethods]
impl Projector {
    #[new]
    fn new(py: Python<'_>, model: &Model) -> PyResult<Self> {
        compute(py, || projection::projector(model.0.clone()))
            .map(|core| Self(core, OnceLock::new()))
    }

    /// Entries of the statistic.
    #[getter]
    fn size(&self) -> usize {
        self.0.statistic().outputs()
    }

    fn divergence(
        &self,
        py: Python<'_>,
        bounds: Vec<f64>,
        points: Vec<Vec<f64>>,
    ) -> PyResult<Vec<f64>> {
        compute(py, || projection::divergences(&self.0, &bounds, &points))
    }

    fn consistent_set(&self, py: Python<'_>, bounds: Vec<f64>) -> PyResult<Vec<f64>> {
        compute(py, || projection::consistent_set(&*self.0, self.target(&bounds)))
    }

    /// The bounds and the total weight, from bounds on rows.
    fn enclose(
        &self,
        py: Python<'_>,
        lower: Input<'_>,
        upper: Input<'_>,
        weights: Option<Input<'_>>,
    ) -> PyResult<(Vec<f64>, f64)> {
        let rows = Target { lower: lower.as_slice()?, upper: upper.as_slice()? };
        let weights = optional(&weights)?;
        compute(py, || cached(&self.1, || Enclosure::new(&*self.0))?.enclose(rows, weights))
    }

    fn with_prior(&self, py: Python<'_>, prior: &Prior) -> PyResult<Bayes> {
        compute(py, || self.0.clone().bounded_bayes(&prior.0)).map(Bayes)
    }
}

#[derive(FromPyObject)]
enum Kept {
    Function(Py<Function>),
    Edges(Vec<f64>),
    Anchors(Vec<Vec<f64>>),
}

/// The model, and the length of its statistic.
#[pyfunction]
fn compressed(
    py: Python<'_>,
    logpdf: &Function,
    domains: (Vec<Specification>, Vec<String>),
    bounds: (f64, f64),
    discrete: bool,
    statistic: Kept,
) -> PyResult<(Model, usize)> {
    let support = if discrete { Support::Integers } else { Support::Interval }(bounds.0, bounds.1);
    let compression = match statistic {
        Kept::Function(h) => Compression::Function(h.get().0.clone()),
        Kept::Edges(edges) => Compression::Bins(edges),
        Kept::Anchors(anchors) => Compression::LogRatios(anchors),
    };
    let model = compute(py, || {
        Compressed::new(&logpdf.0, space(domains.0, domains.1)?, support, compression)
    })?;
    let size = model.size();
    Ok((Model(Arc::new(model)), size))
}

fn as_compressed(model: &Model) -> Result<&Compressed> {
    let any: &dyn Any = &*model.0;
    any.downcast_ref().ok_or_else(|| Error::Invalid("not a compressed model".into()))
}

/// The inaccuracy, floor, divergence and remainder of one data set under a compressed model.
#[pyfunction]
fn compressed_pythagoras(
    py: Python<'_>,
    model: &Model,
    values: Input<'_>,
    weights: Option<Input<'_>>,
    u: Vec<f64>,
) -> PyResult<[f64; 4]> {
    let values = values.as_slice()?;
    let weights = optional(&weights)?;
    let data = Data { sets: 1, rows: values.len(), values, weights, given: &[] };
    compute(py, || as_compressed(model)?.pythagoras(data, &u))
}

/// The tilted member of a compressed model, its multipliers and its divergence.
#[pyfunction]
fn tilted_member(
    py: Python<'_>,
    model: &Model,
    bounds: Vec<f64>,
    u: Vec<f64>,
) -> PyResult<(Densities, Vec<f64>, f64)> {
    compute(py, || {
        let model = as_compressed(model)?;
        let (density, multipliers, divergence) =
            model.tilted(Target::of(&bounds, model.size()), &u)?;
        let one = EachDensity::shared(1, move |_| Ok(density.clone()));
        Ok((Densities::new(one, 1, Errors::Single), multipliers, divergence))
    })
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Projector>()?;
    module.add_function(wrap_pyfunction!(compressed, module)?)?;
    module.add_function(wrap_pyfunction!(compressed_pythagoras, module)?)?;
    module.add_function(wrap_pyfunction!(divergence, module)?)?;
    module.add_function(wrap_pyfunction!(pythagoras, module)?)?;
    module.add_function(wrap_pyfunction!(tilted_member, module)?)?;
    module.add_function(wrap_pyfunction!(tilt, module)?)
}
