//! Models whose members can be projected onto a box of moments.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use super::compressed::Compressed;
use super::family::FamilyProjector;
use super::likelihood::Bulk;
use super::regression::Slope;
use super::target::Target;
use super::zeros::{crossings, sorted};
use crate::closed_form::regression::LinearModel;
use crate::curved::Curved;
use crate::expression::Function;
use crate::integration::{Scale, axis_grid};
use crate::interface::{Bayes, Model, Prior, Support};
use crate::numerics::threads;
use crate::space::{Charted, Space};
use crate::{Error, Result, fail, require};

/// A function of the flat parameter vector. It may remember its last point, to start from.
pub trait Term: FnMut(&[f64]) -> Result<f64> + Send + Sync {
    fn fork(&self) -> Box<dyn Term>;
}

impl<F: FnMut(&[f64]) -> Result<f64> + Clone + Send + Sync + 'static> Term for F {
    fn fork(&self) -> Box<dyn Term> {
        Box::new(self.clone())
    }
}

impl Clone for Box<dyn Term> {
    fn clone(&self) -> Self {
        (**self).fork()
    }
}

/// How many of some points are taken in a row, each starting from the last. It depends on their
/// number alone, so the results do not depend on the threads.
pub fn run_length(points: usize) -> usize {
    points.div_ceil(2).clamp(9, 24)
}

pub trait Projector: Send + Sync {
    fn space(&self) -> &Space;

    /// The statistic h, as a function of an observation and then its covariates.
    fn statistic(&self) -> &Function;

    /// For each input of h.
    fn support(&self) -> Vec<Support>;

    /// D(R || s_u) as a function of u, where R holds the distributions whose mean of h meets a
    /// target. `summary` is as for [`Target::of`].
    fn divergence(self: Arc<Self>, summary: Arc<[f64]>) -> Box<dyn Term>;

    /// Whether any distribution on the support meets the target.
    fn reaches(&self, target: Target) -> bool;

    /// Continuous functions of u. The divergence is zero where none of them is negative.
    fn margins(&self, target: Target, u: &[f64]) -> Result<Vec<f64>>;

    /// Points near which the data are expected.
    fn landmarks(&self, _target: Target) -> Result<Vec<Vec<f64>>> {
        Ok(vec![])
    }

    /// -n D at many points of a chart at once, for a model that can do so.
    fn bulk(&self, _: Target, _n: f64, _: &Charted) -> Result<Bulk> {
        Ok(Bulk::Nothing)
    }

    /// Its posteriors take a statistic whose summary is the lower bounds and then the upper ones.
    fn bounded_bayes(self: Arc<Self>, prior: &Prior) -> Result<Arc<dyn Bayes>>;
}

/// The projector of a model, or an error if it takes no bounds.
pub fn projector(model: Arc<dyn Model>) -> Result<Arc<dyn Projector>> {
    let any: Arc<dyn Any + Send + Sync> = model;
    if let Ok(compressed) = any.clone().downcast::<Compressed>() {
        return Ok(compressed);
    }
    if let Some(&LinearModel { design, sigma: Some(sigma) }) = any.downcast_ref()
        && (design.inputs, design.width()) == (1, 1)
    {
        return Ok(Arc::new(Slope::new(sigma)?));
    }
    match any.downcast::<Curved>() {
        Ok(curved) if curved.covariates == 0 => Ok(Arc::new(FamilyProjector::new(curved)?)),
        _ => fail!(
            Invalid,
            "Bounds stand in for the statistic of a CurvedFamily, a CompressedModel, or \
             NormalRegression(1, sigma=...) with a known sigma; this model needs its data"
        ),
    }
}

/// The divergence at each point. It is infinite where the member cannot be tilted to a target that
/// other distributions meet, as when its support is smaller.
pub fn divergences(
    projector: &Arc<dyn Projector>,
    summary: &[f64],
    points: &[Vec<f64>],
) -> Result<Vec<f64>> {
    let (fresh, is_reached) = (projector.clone().divergence(summary.into()), OnceLock::new());
    let reaches = || projector.reaches(Target::of(summary, projector.statistic().outputs()));
    let (mut out, length) = (vec![0.0; points.len()], run_length(points.len()));
    threads::for_each(points.chunks(length).zip(out.chunks_mut(length)), |(points, out)| {
        let mut term = fresh.clone();
        for (k, (u, out)) in points.iter().zip(out).enumerate() {
            let mut outcome = term(u);
            // The answer must not depend on the other points.
            if k > 0 && outcome.as_ref().is_err_and(|error| *error != Error::Interrupted) {
                term = fresh.clone();
                outcome = term(u);
            }
            *out = match outcome {
                Err(Error::Infeasible(_)) if *is_reached.get_or_init(reaches) => f64::INFINITY,
                outcome => outcome?,
            };
        }
        Ok(())
    })?;
    Ok(out)
}

/// Coordinates that cover the only axis, closest together around each landmark.
fn scan(landmarks: &[Vec<f64>], charted: &Charted) -> Vec<f64> {
    let axis = &charted.axes[0];
    let mut grid = axis_grid(axis, 3);
    if let Scale::Periodic(period) = axis.scale {
        let steps = grid.len() as f64;
        return (0..=grid.len()).map(|k| axis.ends[0] + period * (k as f64 / steps)).collect();
    }
    // Sparser points go on to the largest and the smallest doubles.
    for log in (0..29).map(|k| 48.0 * 1.1f64.powi(k)) {
        let far = if axis.scale == Scale::Linear { log.exp() } else { log };
        grid.extend([-far, far]);
    }
    for landmark in landmarks {
        let centre = charted.space.coordinates(landmark)[0];
        let distances = (0..40).map(|k| centre.abs() * 0.5f64.powi(k));
        grid.extend(distances.flat_map(|distance| [centre - distance, centre + distance]));
    }
    sorted(grid)
}

/// The intervals of a single parameter on which the divergence is zero, each as its two ends.
pub fn consistent_set(projector: &dyn Projector, target: Target) -> Result<Vec<f64>> {
    let space = projector.space();
    require!(
        space.width() == 1,
        "the set is found for one parameter, and the model has {}; test points with divergence",
        space.width()
    );
    let charted = Charted::new(space.clone())?;
    let margins = |x: f64| projector.margins(target, &charted.point(&[x]));
    let scanned = scan(&projector.landmarks(target)?, &charted);
    let outcomes = threads::map(scanned.len(), |k| match margins(scanned[k]) {
        Err(Error::Interrupted) => Err(Error::Interrupted),
        outcome => Ok(outcome),
    })?;
    let known = scanned.iter().zip(&outcomes).filter_map(|(&x, row)| Some((x, row.as_ref().ok()?)));
    let (grid, rows): (Vec<f64>, Vec<&Vec<f64>>) =
        known.filter(|(_, row)| !row.iter().any(|margin| margin.is_nan())).unzip();
    if grid.is_empty() {
        return outcomes[outcomes.len() / 2].clone().map(|_| vec![]);
    }

    // Each face of the box is crossed on its own, so a set narrower than the grid is still found.
    let (first, last) = (grid[0], grid[grid.len() - 1]);
    let mut cuts = vec![first, last];
    for face in 0..rows[0].len() {
        let values: Vec<f64> = rows.iter().map(|row| row[face]).collect();
        cuts.extend(crossings(&grid, &values, |x| Ok(margins(x)?[face]))?);
    }
    let cuts = sorted(cuts);
    let is_inside = |x: f64| match margins(x) {
        Err(Error::Interrupted) => Err(Error::Interrupted),
        outcome => Ok(outcome.is_ok_and(|all| all.iter().all(|&margin| margin >= 0.0))),
    };
    // A lone point, as under an exact statistic, meets each face on one of its two sides.
    let is_touching = |x: f64| -> Result<bool> {
        let step = 1e-10 * if charted.axes[0].scale == Scale::Linear { x.abs() } else { 1.0 };
        let sides = [margins(x - step - 1e-300)?, margins(x + step + 1e-300)?];
        Ok(sides[0].iter().zip(&sides[1]).all(|(a, b)| a.max(*b) >= 0.0))
    };
    let mut intervals: Vec<[f64; 2]> = Vec::new();
    for pair in cuts.windows(2) {
        let between =
            grid.partition_point(|&x| x <= pair[0])..grid.partition_point(|&x| x < pair[1]);
        let middle = match between.len() {
            0..3 => pair[0].midpoint(pair[1]),
            count => grid[between.start + count / 2],
        };
        let end = match is_inside(middle)? {
            true => pair[1],
            false if pair[0] != first && is_touching(pair[0])? => pair[0],
            false => continue,
        };
        match intervals.last_mut() {
            Some(previous) if pair[0] - previous[1] <= 2e-10 * pair[0].abs() => previous[1] = end,
            _ => intervals.push([pair[0], end]),
        }
    }
    let [lower, upper] = charted.axes[0].ends;
    let value = |&x: &f64| match x {
        _ if x == first => lower,
        _ if x == last => upper,
        _ => charted.point(&[x])[0],
    };
    Ok(intervals.iter().flatten().map(value).collect())
}
