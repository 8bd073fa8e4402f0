//! What the geometry of a model must give.

use std::any::Any;
use std::sync::Arc;

use super::field::{Field, LogPrior};
use crate::expression::Columns;
use crate::interface::{Density, Failure, Prior, Statistic};
use crate::numerics::elementary::exp;
use crate::numerics::simd::*;
use crate::numerics::threads;
use crate::{Error, Result, require, vectorized};

/// The most numbers in a result, or in an array that leads to one.
const MAX_NUMBERS: usize = 1 << 28;

pub(super) fn check_size(numbers: usize, what: &str) -> Result<()> {
    require!(
        numbers <= MAX_NUMBERS,
        "{what} would hold {numbers} numbers, and the limit is {MAX_NUMBERS}; the gains and shifts need no such array"
    );
    Ok(())
}

/// The rows of covariates over which a conditional model is averaged.
#[derive(Clone, Debug)]
pub struct Design {
    /// Row by row.
    pub given: Vec<f64>,
    /// They sum to one.
    pub weights: Vec<f64>,
}

impl Design {
    /// Rows of equal weight. Independent data have one row, which is empty.
    pub fn new(given: Vec<f64>, rows: usize) -> Self {
        Self { given, weights: vec![1.0 / rows as f64; rows] }
    }

    pub fn independent() -> Self {
        Self::new(vec![], 1)
    }

    pub fn rows(&self) -> usize {
        self.weights.len()
    }

    pub fn row(&self, row: usize) -> &[f64] {
        let width = self.given.len() / self.rows();
        &self.given[row * width..][..width]
    }

    pub(super) fn columns(&self) -> Columns<'_> {
        match self.given.len() / self.rows() {
            0 => Columns::one(&[]),
            width => Columns::by_item(&self.given, width),
        }
    }
}

/// A function of the point. Indices a, b and c run over the d axes of the chart. Index i runs over
/// the entries of eta, for each row of the design in turn. All is per observation.
#[derive(Clone, Copy)]
pub enum Quantity<'a> {
    /// What [`Geometry::compute_from`] takes. It fails wherever a point has no geometry.
    Factor,
    /// ln sqrt(det g).
    LogJeffreys,
    /// `[a, b]`. This and the connections exist where the metric is singular, and do not fail there.
    Metric,
    /// The e-connection and then the m-connection, each `[a, b, c]` with all indices lower.
    Connections,
    /// `[a]`: g^ab times the trace of the e-connection, Gamma_bc^c.
    ConnectionTrace,
    /// `[a, entry]`: the velocity of the flat parameter vector along each axis.
    Axes,
    /// `[a, i]`: the derivatives of eta.
    TangentBasis,
    /// `[a, b, i]`: H_ab, the part of eta's second derivative that is orthogonal to the model.
    MixtureCurvature,
    /// The norm of the same for theta.
    EfronCurvature,
    /// `[i]`: h / 2, where h = g^ab H_ab.
    OrthogonalShift,
    /// The extended gain, and then the Bayes gain.
    Gains,
    /// `[a]`: alpha^a = g^ab (d_b ln(prior / Jeffreys) + T_b / 2).
    ParallelShift(&'a LogPrior),
    /// `[a]`: n times the shift from the MLE to the posterior mean of u, alpha^a - g^bc Gm_bc^a / 2.
    MeanShift(&'a LogPrior),
    /// `[i]`: the posterior mean of eta from so many observations whose MLE is the point, to order 1/n.
    EtaMean(&'a LogPrior, f64),
    /// -2 Laplacian(f) / f for f = sqrt(prior / Jeffreys), and then the sum of its terms' sizes.
    PriorGain(&'a LogPrior),
    /// |alpha|^2 / 2 plus the e-divergence of alpha, for the prior's parallel shift.
    ParallelRisk(&'a LogPrior),
    /// The Laplace-Beltrami operator, applied to a function of the flat parameter vector.
    Laplacian(&'a Field),
}

impl<'a> Quantity<'a> {
    pub(super) fn prior(self) -> Option<&'a LogPrior> {
        match self {
            Self::ParallelShift(prior)
            | Self::MeanShift(prior)
            | Self::EtaMean(prior, _)
            | Self::PriorGain(prior)
            | Self::ParallelRisk(prior) => Some(prior),
            _ => None,
        }
    }
}

/// A move from eta(u), along a straight line in eta.
#[derive(Clone, Copy)]
pub struct Shift<'a> {
    /// The prior whose parallel shift is taken, and the multiple of it.
    pub parallel: Option<(&'a LogPrior, f64)>,
    /// The multiple of the optimal orthogonal shift.
    pub orthogonal: f64,
}

impl<'a> Shift<'a> {
    /// From the MLE's plug-in to the extended plug-in, to order 1/n.
    pub fn expansion(prior: &'a LogPrior, n: f64) -> Self {
        Self { parallel: Some((prior, 1.0 / n)), orthogonal: 1.0 / n }
    }
}

/// The term of order 1/n in a predictive density.
#[derive(Clone, Copy)]
pub struct Correction<'a> {
    pub prior: &'a LogPrior,
    /// Whether it is the Bayesian predictive density's, or else the extended plug-in's.
    pub is_bayes: bool,
    /// The covariates of the data, and of the new observations.
    pub design: &'a Design,
    pub new: &'a Design,
}

/// A point `u` is the model's flat parameter vector. The chart about it has the declared parameters
/// as its axes, less the last entry of a simplex, and with normal coordinates for a unit vector.
pub trait Geometry: Any + Send + Sync {
    /// Axes of the chart.
    fn dim(&self) -> usize;

    /// Entries of the flat parameter vector.
    fn width(&self) -> usize;

    /// Entries of eta, for one row of a design.
    fn statistic(&self) -> usize;

    /// Prepares the prior that the model's posteriors mean by this one.
    fn prior(&self, prior: &Prior) -> Result<LogPrior>;

    /// Writes [`size`](#method.size) numbers for each of the points, which are stored one after
    /// another, in parallel. They are NaN for a point that is outside the domain or the prior's
    /// support, is on the boundary, or has a singular metric. The first such point is reported.
    fn compute(
        &self,
        quantity: Quantity,
        points: &[f64],
        design: &Design,
        out: &mut [f64],
    ) -> Result<Failure>;

    /// Entries of [`Quantity::Factor`].
    fn factor_size(&self) -> usize {
        1
    }

    /// [`Self::compute`], for points whose [`Quantity::Factor`] is known, unless `factors` is empty.
    fn compute_from(
        &self,
        quantity: Quantity,
        (points, _factors): (&[f64], &[f64]),
        design: &Design,
        out: &mut [f64],
    ) -> Result<Failure> {
        self.compute(quantity, points, design, out)
    }

    /// Scales a vector of the prior's space, where the model needs a unit vector.
    fn nearest(&self, _u: &mut [f64]) {}

    /// The point with these coordinates in the chart about `u`. It may be outside the domain.
    fn moved(&self, u: &[f64], step: &[f64]) -> Result<Vec<f64>>;

    /// The components in the chart of a velocity of the flat parameter vector.
    fn components(&self, u: &[f64], velocity: &[f64]) -> Result<Vec<f64>>;

    /// Changes of eta, one after another, in coordinates that are orthonormal for the full family.
    fn whiten(&self, u: &[f64], design: &Design, changes: &[f64]) -> Result<Vec<f64>>;

    /// The full family's member after a shift from `u`, for each row of `new`.
    fn members(
        &self,
        u: &[f64],
        shift: Shift,
        design: &Design,
        new: &Design,
    ) -> Result<Vec<Arc<dyn Density>>>;

    /// The full family's member at eta(u) + `change`, for one row of covariates.
    fn member_beside(&self, u: &[f64], given: &[f64], change: &[f64]) -> Result<Arc<dyn Density>>;

    /// Turns the log of the plug-in density at `u`, which `out` holds for each observation of `y`,
    /// into its correction. Each new row in turn has an equal share of them.
    fn corrections(
        &self,
        u: &[f64],
        correction: Correction,
        y: &[f64],
        out: &mut [f64],
    ) -> Result<()>;

    /// How far the statistic lies from its MLE `u`, in standard deviations of one observation.
    fn misfit(&self, statistic: &Statistic, u: &[f64]) -> Result<f64>;
}

impl dyn Geometry {
    /// The numbers that a quantity has at each point, or an error if they are too many.
    pub fn size(&self, quantity: Quantity, design: &Design) -> Result<usize> {
        use Quantity::*;
        let (dim, eta) = (self.dim(), self.statistic() * design.rows());
        let size = match quantity {
            LogJeffreys | EfronCurvature | ParallelRisk(_) | Laplacian(_) => 1,
            Factor => self.factor_size(),
            Gains | PriorGain(_) => 2,
            ConnectionTrace | ParallelShift(_) | MeanShift(_) => dim,
            OrthogonalShift | EtaMean(..) => eta,
            Metric => dim * dim,
            Axes => dim * self.width(),
            TangentBasis => dim.saturating_mul(eta),
            Connections => (2 * dim * dim).saturating_mul(dim),
            MixtureCurvature => (dim * dim).saturating_mul(eta),
        };
        check_size(size, "the result").map(|()| size)
    }

    /// Sets each point that has no geometry to NaN. Returns the factors, or none if they are too many
    /// to keep.
    pub fn check(&self, points: &mut [f64], design: &Design) -> Result<(Vec<f64>, Failure)> {
        let (width, count) = (self.width(), points.len() / self.width());
        let is_kept = count * self.factor_size() <= 1 << 24;
        let quantity = if is_kept { Quantity::Factor } else { Quantity::LogJeffreys };
        let size = self.size(quantity, design)?;
        let mut found = vec![0.0; count * size];
        let failure = self.compute(quantity, points, design, &mut found)?;
        if failure.is_some() {
            let rows = points.chunks_mut(width).zip(found.chunks(size));
            rows.filter(|(_, found)| found[0].is_nan()).for_each(|(u, _)| u.fill(f64::NAN));
        }
        Ok((if is_kept { found } else { vec![] }, failure))
    }

    /// A quantity at one point.
    pub fn at(&self, quantity: Quantity, u: &[f64], design: &Design) -> Result<Vec<f64>> {
        let mut out = vec![0.0; self.size(quantity, design)?];
        self.compute(quantity, u, design, &mut out)?.map_or(Ok(out), |(_, error)| Err(error))
    }
}

pub(super) fn leaves_family(constraint: &str) -> Error {
    Error::Undefined(format!(
        "the shift leaves the family ({constraint}): n is too small for an expansion here; use the exact posterior, or more data"
    ))
}

pub(super) fn not_finite(u: &[f64]) -> Error {
    Error::Undefined(format!(
        "the derivatives are not finite at u = {:?}: the model, the prior or the function is not smooth there, or overflows",
        &u[..u.len().min(12)]
    ))
}

/// [`Geometry::compute`] from a formula for one point, which finds its row of `out` full of zeros.
pub(super) fn each_point(
    points: &[f64],
    width: usize,
    out: &mut [f64],
    fill: impl Fn(&[f64], &mut [f64]) -> Result<()> + Sync,
) -> Result<Failure> {
    crate::interface::fill_rows(points.len() / width, out, |index, out| {
        let u = &points[index * width..][..width];
        require!(u.iter().all(|u| u.is_finite()), "u must be finite");
        out.fill(0.0);
        fill(u, out)?;
        if out.iter().all(|value| value.is_finite()) { Ok(()) } else { Err(not_finite(u)) }
    })
}

/// Replaces each log density by the density times its `relative` correction.
pub(super) fn correct(logs: &mut [f64], relative: &[f64]) {
    vectorized!(simd => update(simd, [relative], [logs], #[inline(always)] |[relative], [log]| {
        let density = exp(log);
        [density.simd_eq(0.0).select(density, density * relative)]
    }));
}

/// [`Geometry::corrections`] from a formula for one observation. It gives the extended plug-in's and
/// the Bayesian predictive's, over the plug-in density.
pub(super) fn each_observation(
    (y, width): (&[f64], usize),
    is_bayes: bool,
    out: &mut [f64],
    pair: impl Fn(&[f64]) -> [f64; 2] + Sync,
) -> Result<()> {
    let run = (8192 / width).max(1);
    threads::for_each(y.chunks(run * width).zip(out.chunks_mut(run)), |(y, out)| {
        correct(
            out,
            &y.chunks_exact(width).map(|y| pair(y)[usize::from(is_bayes)]).collect::<Vec<_>>(),
        );
        Ok(())
    })
}
