//! A costly likelihood of two parameters under bounds, from interpolants.
//!
//! The likelihood has a kink wherever a moment meets or leaves a bound, so quadrature needs about a
//! million points. But on each face of the box, where some moments are held at a bound and the others
//! are free, the projection is smooth in the parameters. So each face gets a Chebyshev patch on each
//! cell of a lattice, once it is needed there. The right face at a point is the one whose multipliers
//! pull inwards and whose free moments lie within their bounds.

use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;

use super::target::Target;
use crate::expression::Columns;
use crate::integration::{LogDensity, PANEL_NODES as NODES, chebyshev_coefficients, panel_nodes};
use crate::numerics::small::long_dot;
use crate::numerics::threads;
use crate::space::Charted;
use crate::{Error, Result};

/// The most entries of the statistic. More would have too many faces.
pub const MAX_SIZE: usize = 4;
/// The posterior's breadth along an axis is measured where its log has fallen by this.
const FALL: f64 = 25.0;
/// Cells across that breadth, and on each side of the mode.
const CELLS: f64 = 4.0;
const REACH: f64 = 12.0;
/// A cell whose patch is too rough is quartered, until it has been so often.
const SPLITS: i32 = 2;

/// One projection of a member.
pub struct Projected {
    pub log_likelihood: f64,
    pub multipliers: Vec<f64>,
    pub mean: Vec<f64>,
}

/// Projects the members at some neighbouring points onto a box.
pub type Project = dyn Fn(Target, &[Vec<f64>]) -> Result<Vec<Projected>> + Send + Sync;

/// For each moment: one if it is held at its lower bound, minus one at its upper, and zero if free.
type Face = [i8; MAX_SIZE];
/// How often it has been quartered, and its place in the lattice of that size.
type Cell = (i32, [i32; 2]);
/// The coefficients of the log likelihood, and then of each multiplier or, if it is free, moment.
type Patch = Vec<[[f64; NODES]; NODES]>;

/// What has been worked out, with nothing where that failed.
type Kept<K, T> = Mutex<FxHashMap<K, Option<T>>>;

/// No lock is held during the work, whose result depends on the key alone.
fn kept<K: Eq + Hash, T: Clone>(
    all: &Kept<K, T>,
    key: K,
    work: impl FnOnce() -> Result<Option<T>>,
) -> Result<Option<T>> {
    let lock = || all.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(known) = lock().get(&key) {
        return Ok(known.clone());
    }
    let found = match work() {
        Err(Error::Interrupted) => return Err(Error::Interrupted),
        outcome => outcome.unwrap_or(None),
    };
    lock().insert(key, found.clone());
    Ok(found)
}

pub struct Patches {
    project: Arc<Project>,
    /// The lower bounds and then the upper ones.
    bounds: Vec<f64>,
    charted: Arc<Charted>,
    origin: [f64; 2],
    widths: [f64; 2],
    tolerance: f64,
    /// The face at the middle of each cell.
    middles: Kept<Cell, Face>,
    patches: Kept<(Cell, Face), Arc<Patch>>,
}

/// The distance along an axis over which a density is within [`FALL`] of its value at a mode.
fn breadth(density: &dyn LogDensity, mode: &[f64], axis: usize) -> Result<f64> {
    let at = |offset: f64| {
        let (mut x, mut value) = (mode.to_vec(), [0.0]);
        x[axis] += offset;
        density.evaluate(&x, &mut value).map(|()| value[0])
    };
    let (least, mut total) = (at(0.0)? - FALL, 0.0);
    for side in [-1.0, 1.0] {
        let (mut near, mut far) =
            (1e-12 * mode[axis].abs() + 1e-100, density.axes()[axis].widest());
        for _ in 0..12 {
            let middle = (near * far).sqrt();
            *(if at(side * middle)? > least { &mut near } else { &mut far }) = middle;
        }
        total += far;
    }
    Ok(total)
}

impl Patches {
    /// For the posterior `density`, around its mode. `tolerance` is for the log likelihood.
    pub fn new(
        (project, bounds): (Arc<Project>, Vec<f64>),
        charted: Arc<Charted>,
        density: &dyn LogDensity,
        mode: &[f64],
        tolerance: f64,
    ) -> Result<Self> {
        let widths = [breadth(density, mode, 0)? / CELLS, breadth(density, mode, 1)? / CELLS];
        let (origin, middles, patches) = ([mode[0], mode[1]], Kept::default(), Kept::default());
        Ok(Self { project, bounds, charted, origin, widths, tolerance, middles, patches })
    }

    fn target(&self) -> Target<'_> {
        Target::of(&self.bounds, self.bounds.len() / 2)
    }

    /// The parameters at these shares of the way across a cell.
    fn point(&self, (splits, place): Cell, shares: [f64; 2]) -> Vec<f64> {
        let offset = |k: usize| (f64::from(place[k]) + shares[k]) * 0.5f64.powi(splits);
        self.charted.point(&[0, 1].map(|k| self.origin[k] + self.widths[k] * offset(k)))
    }

    fn middle_face(&self, cell: Cell) -> Result<Option<Face>> {
        let (target, mut face) = (self.target(), Face::default());
        let found = (self.project)(target, &[self.point(cell, [0.5; 2])])?;
        for (j, &multiplier) in found[0].multipliers.iter().enumerate() {
            let is_lower = multiplier > 0.0 || target.lower[j] == target.upper[j];
            face[j] = if is_lower { 1 } else { -i8::from(multiplier < 0.0) };
        }
        Ok(Some(face))
    }

    /// The patch of a face on a cell, unless it is too rough.
    fn patch(&self, cell: Cell, face: Face) -> Result<Option<Arc<Patch>>> {
        let (target, shares) = (self.target(), panel_nodes(0.0, 1.0));
        let ends = |j: usize| match face[j] {
            0 => (f64::NEG_INFINITY, f64::INFINITY),
            1 => (target.lower[j], target.lower[j]),
            _ => (target.upper[j], target.upper[j]),
        };
        let (lower, upper): (Vec<f64>, Vec<f64>) = (0..target.lower.len()).map(ends).unzip();
        let rows = threads::map(NODES, |i| {
            let points = shares.map(|share| self.point(cell, [shares[i], share]));
            (self.project)(Target { lower: &lower, upper: &upper }, &points)
        })?;
        let mut patch = Patch::new();
        for output in 0..=lower.len() {
            let value = |at: &Projected| match output.checked_sub(1) {
                None => at.log_likelihood,
                Some(j) if face[j] == 0 => at.mean[j],
                Some(j) => at.multipliers[j],
            };
            let across: [_; NODES] = std::array::from_fn(|i| {
                chebyshev_coefficients(&std::array::from_fn(|j| value(&rows[i][j])))
            });
            let series: [_; NODES] =
                std::array::from_fn(|j| chebyshev_coefficients(&across.map(|row| row[j])));
            let sum_from = |degree: usize| -> f64 {
                let terms = series.as_flattened().iter().enumerate();
                terms
                    .filter(|(at, _)| (at / NODES).max(at % NODES) >= degree)
                    .map(|(_, c)| c.abs())
                    .sum()
            };
            // The wrong face costs only the square of the error in what decides it.
            let allowed = if output == 0 { self.tolerance } else { 1e-7 * sum_from(1) };
            let is_resolved = sum_from(NODES - 2) <= allowed + 1e-13 * series[0][0].abs();
            if !is_resolved {
                return Ok(None);
            }
            patch.push(series);
        }
        Ok(Some(Arc::new(patch)))
    }

    /// The log likelihood from the patches of one cell. Each round changes the first side that is wrong.
    fn within(&self, cell: Cell, shares: [f64; 2]) -> Result<Option<f64>> {
        let Some(mut face) = kept(&self.middles, cell, || self.middle_face(cell))? else {
            return Ok(None);
        };
        let [first, second] = shares.map(|share| {
            let mut polynomials = [1.0; NODES];
            polynomials[1] = 2.0 * share - 1.0;
            for k in 2..NODES {
                polynomials[k] = 2.0 * polynomials[1] * polynomials[k - 1] - polynomials[k - 2];
            }
            polynomials
        });
        let (mut basis, Target { lower, upper }) = ([first; NODES], self.target());
        for (row, factor) in basis.iter_mut().zip(second) {
            row.iter_mut().for_each(|entry| *entry *= factor);
        }
        for _ in 0..4 * lower.len() + 2 {
            let Some(patch) = kept(&self.patches, (cell, face), || self.patch(cell, face))? else {
                break;
            };
            let value =
                |output: usize| long_dot(patch[output].as_flattened(), basis.as_flattened());
            let right_side = |j: usize| match (face[j], value(1 + j)) {
                (0, mean) => i8::from(mean < lower[j]) - i8::from(mean > upper[j]),
                (side, pull) if lower[j] == upper[j] || pull * f64::from(side) >= 0.0 => side,
                _ => 0,
            };
            match (0..lower.len()).map(|j| (j, right_side(j))).find(|&(j, side)| side != face[j]) {
                Some((j, side)) => face[j] = side,
                None => return Ok(Some(value(0))),
            }
        }
        Ok(None)
    }

    /// At points of the chart, with NaN where no patch serves.
    pub fn log_likelihoods(&self, points: Columns) -> Result<Vec<f64>> {
        let at = |point: usize| {
            let offsets = [0, 1].map(|k| (points.get(point, k) - self.origin[k]) / self.widths[k]);
            for splits in (0..=SPLITS).filter(|_| offsets.iter().all(|offset| offset.abs() < REACH))
            {
                let places = offsets.map(|offset| offset * 2f64.powi(splits));
                let cell = (splits, places.map(|place| place.floor() as i32));
                if let Some(value) = self.within(cell, places.map(|place| place - place.floor()))? {
                    return Ok(value);
                }
            }
            Ok(f64::NAN)
        };
        (0..points.count()).map(at).collect()
    }
}
