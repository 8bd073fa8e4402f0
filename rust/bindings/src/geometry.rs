//! The geometry of a model, and of some points in it.

use std::sync::Arc;

use curvexp_core::geometry::{self, Correction, Design, Expansion, Field, Orthogonal, Quantity};
use curvexp_core::interface::{self, EachDensity, Failure, fill_rows};
use curvexp_core::numerics::threads;
use curvexp_core::{Error, Result};
use numpy::PyArrayMethods;
use pyo3::prelude::*;

use crate::density::{Densities, check_points};
use crate::function::Function;
use crate::host::{Errors, Input, Output, compute, compute_array, exception};
use crate::model::Model;
use crate::posterior::Bayes;
use crate::prior::Prior;

#[pyclass(frozen, module = "curvexp._core")]
pub struct Geometry {
    model: Arc<dyn interface::Model>,
    pub inner: Arc<dyn geometry::Geometry>,
}

#[pyclass(frozen, module = "curvexp._core")]
pub struct LogPrior(pub Arc<geometry::LogPrior>);

/// Points that have been checked. Those that failed, and are masked, hold NaN.
#[pyclass(frozen, module = "curvexp._core")]
pub struct Points {
    geometry: Arc<dyn geometry::Geometry>,
    points: Vec<f64>,
    factors: Vec<f64>,
    design: Design,
    errors: Errors,
}

fn check(errors: Errors, failure: Failure) -> Result<()> {
    match (errors, failure) {
        (Errors::Raise, Some((index, error))) => Err(error.within(format_args!("point {index}"))),
        (_, failure) => errors.check(failure),
    }
}

/// A witness with its gain, whether the gain was ever positive, and the count of points.
type Verdict = (Option<(Vec<f64>, f64)>, bool, usize);

#[pymethods]
impl Geometry {
    #[new]
    fn new(py: Python<'_>, model: &Model) -> PyResult<Self> {
        compute(py, || Ok(Self { model: model.0.clone(), inner: geometry::of(model.0.clone())? }))
    }

    #[getter]
    fn dim(&self) -> usize {
        self.inner.dim()
    }

    #[getter]
    fn statistic_size(&self) -> usize {
        self.inner.statistic()
    }

    fn prior(&self, py: Python<'_>, prior: &Prior) -> PyResult<LogPrior> {
        compute(py, || Ok(LogPrior(Arc::new(self.inner.prior(&prior.0)?))))
    }

    fn expansion(&self, prior: &LogPrior) -> Bayes {
        Bayes(Arc::new(Expansion {
            model: self.model.clone(),
            geometry: self.inner.clone(),
            prior: prior.0.clone(),
        }))
    }

    fn check_superharmonic(
        &self,
        py: Python<'_>,
        prior: &LogPrior,
        given: Input<'_>,
        rows: usize,
    ) -> PyResult<Verdict> {
        let design = Design::new(given.to_vec()?, rows);
        let found = compute(py, || geometry::check_superharmonic(&*self.inner, &prior.0, &design))?;
        Ok((found.witness, found.gains, found.points))
    }

    fn at(
        &self,
        py: Python<'_>,
        points: Input<'_>,
        given: Option<Input<'_>>,
        rows: usize,
        errors: Errors,
    ) -> PyResult<Points> {
        let mut points = points.to_vec()?;
        let design = Design::new(given.map_or(Ok(vec![]), |given| given.to_vec())?, rows);
        compute(py, || {
            let (factors, failure) = self.inner.check(&mut points, &design)?;
            check(errors, failure)?;
            Ok(Points { geometry: self.inner.clone(), points, factors, design, errors })
        })
    }
}

impl Points {
    fn count(&self) -> usize {
        self.points.len() / self.geometry.width()
    }

    fn point(&self, index: usize) -> &[f64] {
        &self.points[index * self.geometry.width()..][..self.geometry.width()]
    }

    fn quantity<'py>(&self, py: Python<'py>, quantity: Quantity) -> PyResult<Output<'py>> {
        let size = self.geometry.size(quantity, &self.design).map_err(exception)?;
        compute_array(py, size.saturating_mul(self.count()), |out| {
            let known = (&self.points[..], &self.factors[..]);
            check(self.errors, self.geometry.compute_from(quantity, known, &self.design, out)?)
        })
    }

    /// `size` numbers for each point.
    fn each(
        &self,
        out: &mut [f64],
        work: impl Fn(usize, &[f64]) -> Result<Vec<f64>> + Sync,
    ) -> Result<()> {
        let fill = |index, row: &mut [f64]| {
            work(index, self.point(index)).map(|found| row.copy_from_slice(&found))
        };
        check(self.errors, fill_rows(self.count(), out, fill)?)
    }

    /// A point's share of `beta`, which holds a multiple or a change of eta for each.
    fn beta<'a>(&self, beta: &'a [f64], is_multiple: bool, index: usize) -> Orthogonal<'a> {
        let size = beta.len() / self.count();
        if is_multiple {
            Orthogonal::Multiple(beta[index])
        } else {
            Orthogonal::Change(&beta[index * size..][..size])
        }
    }
}

#[pymethods]
impl Points {
    fn points<'py>(&self, py: Python<'py>) -> Output<'py> {
        numpy::PyArray1::from_slice(py, &self.points)
    }

    fn read<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Output<'py>> {
        let quantity = match name {
            "log_jeffreys" => Quantity::LogJeffreys,
            "metric" => Quantity::Metric,
            "connections" => Quantity::Connections,
            "axes" => Quantity::Axes,
            "tangent_basis" => Quantity::TangentBasis,
            "mixture_curvature" => Quantity::MixtureCurvature,
            "efron_curvature" => Quantity::EfronCurvature,
            "orthogonal_shift" => Quantity::OrthogonalShift,
            "gains" => Quantity::Gains,
            _ => return Err(pyo3::exceptions::PyKeyError::new_err(name.to_owned())),
        };
        self.quantity(py, quantity)
    }

    fn under<'py>(&self, py: Python<'py>, name: &str, prior: &LogPrior) -> PyResult<Output<'py>> {
        let quantity = match name {
            "parallel_shift" => Quantity::ParallelShift,
            "prior_gain" => Quantity::PriorGain,
            "parallel_risk" => Quantity::ParallelRisk,
            _ => return Err(pyo3::exceptions::PyKeyError::new_err(name.to_owned())),
        };
        self.quantity(py, quantity(&prior.0))
    }

    fn laplacian<'py>(&self, py: Python<'py>, function: &Function) -> PyResult<Output<'py>> {
        self.quantity(py, Quantity::Laplacian(&compute(py, || Field::new(&function.0))?))
    }

    fn ancillary_basis<'py>(&self, py: Python<'py>) -> PyResult<Output<'py>> {
        let size = geometry::ancillary_size(&*self.geometry, &self.design).map_err(exception)?;
        compute_array(py, size.saturating_mul(self.count()), |out| {
            self.each(out, |_, u| geometry::ancillary_basis(&*self.geometry, u, &self.design))
        })
    }

    fn alpha_risk<'py>(&self, py: Python<'py>, alpha: &Function) -> PyResult<Output<'py>> {
        compute_array(py, self.count(), |out| {
            let risk = geometry::parallel_risk(&*self.geometry, &alpha.0, &self.design)?;
            self.each(out, |_, u| Ok(vec![risk(u)?]))
        })
    }

    fn beta_risk<'py>(
        &self,
        py: Python<'py>,
        beta: Input<'py>,
        is_multiple: bool,
    ) -> PyResult<Output<'py>> {
        let beta = beta.as_slice()?;
        compute_array(py, self.count(), |out| {
            self.each(out, |index, u| {
                Ok(vec![geometry::orthogonal_risk(
                    &*self.geometry,
                    u,
                    self.beta(beta, is_multiple, index),
                    &self.design,
                )?])
            })
        })
    }

    /// `alpha` holds, for each point, a step in the chart or a velocity of the flat vector.
    fn shifted(
        &self,
        py: Python<'_>,
        n: f64,
        alpha: Input<'_>,
        beta: (Input<'_>, bool),
        given: Input<'_>,
        rows: usize,
    ) -> PyResult<Densities> {
        let (alpha, is_multiple, beta) = (alpha.as_slice()?, beta.1, beta.0.as_slice()?);
        let (new, size) = (Design::new(given.to_vec()?, rows), alpha.len() / self.count());
        let one = |index: usize| {
            let (u, alpha) = (self.point(index), &alpha[index * size..][..size]);
            let alpha = if size == self.geometry.dim() {
                alpha.to_vec()
            } else {
                self.geometry.components(u, alpha)?
            };
            geometry::shifted(
                &*self.geometry,
                u,
                (&alpha, self.beta(beta, is_multiple, index)),
                n,
                &self.design,
                &new,
            )
        };
        compute(py, || {
            let members = threads::map(self.count(), |index| match one(index) {
                Err(Error::Interrupted) => Err(Error::Interrupted),
                outcome => Ok(outcome),
            })?;
            check(
                self.errors,
                members
                    .iter()
                    .enumerate()
                    .find_map(|(index, made)| Some((index, made.as_ref().err()?.clone()))),
            )?;
            let each = move |i: usize| {
                Ok(members[i / rows].as_ref().map_err(Error::clone)?[i % rows].clone())
            };
            Ok(Densities::new(EachDensity::shared(self.count() * rows, each), rows, self.errors))
        })
    }

    /// `plugins` has a density for each row of `given`, which takes its share of `y`.
    fn corrections<'py>(
        &self,
        py: Python<'py>,
        kind: (PyRef<'_, LogPrior>, bool),
        plugins: &Densities,
        y: Input<'py>,
        width: usize,
        given: Input<'py>,
    ) -> PyResult<Output<'py>> {
        let (y, new) = (y.as_slice()?, Design::new(given.to_vec()?, plugins.inner.count()));
        let correction =
            Correction { prior: &kind.0.0, is_bayes: kind.1, design: &self.design, new: &new };
        plugins.fill(py, y.len() / width, |out| {
            check_points(y, width)?;
            let failure = plugins.inner.log_density(y, out)?;
            self.geometry.corrections(&self.points, correction, y, out).map(|()| failure)
        })
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Geometry>()?;
    module.add_class::<LogPrior>()?;
    module.add_class::<Points>()
}
