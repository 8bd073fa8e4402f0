//! exp(-n D) in the place of a likelihood, as the integrators see it.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use super::many::Many;
use super::patches::{Patches, Project};
use super::projector::{Term, run_length};
use crate::expression::Columns;
use crate::inference::ParameterPosterior;
use crate::integration::{
    Climb, Integral, LogDensity, Mode, Scale, Scheme, Survey, axis_grid, spread_points,
};
use crate::interface::Options;
use crate::numerics::{small, threads};
use crate::space::Charted;
use crate::{Error, Result, fail};

/// How far below the mode, in logarithms, a density no longer counts.
const NEGLIGIBLE: f64 = 21.0;

/// The squared distance, in standard deviations, within which a node speaks for a point.
const NEAR: f64 = 100.0;

/// A quicker way to the log likelihood at many points. What it leaves goes to the [`Term`].
pub enum Bulk {
    Nothing,
    Many(Box<Many>),
    /// With the bounds. They are laid once the posterior's mode is known.
    Patches(Arc<Project>, Vec<f64>, OnceLock<Box<Patches>>),
}

type Failures = Vec<(Vec<f64>, Error)>;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Likelihood {
    /// The log likelihood. Each run of points starts from a copy of this.
    term: Mutex<Arc<dyn Term>>,
    bulk: Bulk,
    /// Points near which the mode is expected.
    landmarks: Vec<Vec<f64>>,
    charted: Arc<Charted>,
    /// The points where a term could not be found, until the integral has been checked. A search of
    /// the whole domain meets members that doubles cannot resolve, so a failure need not matter.
    failures: Mutex<Option<Failures>>,
}

/// Fails if the mass in each power of ten along an axis has settled to a level, or to a steady rise,
/// by the time that the terms give out. Their failure is then a symptom, and not the cause.
fn check_decay(density: &dyn LogDensity, mode: &Mode) -> Result<()> {
    const DECADES: u32 = 60;
    let open = density.axes().iter().enumerate().filter(|(_, axis)| axis.limit().is_finite());
    for ((k, axis), upward) in open.flat_map(|axis| [(axis, true), (axis, false)]) {
        let (mut x, mut masses) = (mode.x.clone(), vec![]);
        for log in (0..DECADES).map(|decade| f64::from(decade) * std::f64::consts::LN_10) {
            let (far, log_width) =
                if axis.scale == Scale::Linear { (log.exp(), log) } else { (log, 0.0) };
            x[k] = if upward { far } else { -far };
            let mut value = [0.0];
            density.evaluate(&x, &mut value)?;
            masses.push(value[0] + log_width);
            if !value[0].is_finite() {
                break;
            }
        }
        let [.., first, second, third, last] = masses[..] else { continue };
        // Towards a finite end, a rise must stop.
        let steepest = if axis.ends[usize::from(upward)].is_finite() { 1e-3 } else { f64::MAX };
        if last.is_nan()
            && (first - 2.0 * second + third).abs() < 1e-3
            && (-1e-3..steepest).contains(&(third - second))
            && third > mode.value - NEGLIGIBLE
        {
            fail!(
                Improper,
                "the posterior is improper: its mass keeps growing as {}, as far as it can be \
                 followed. Use a proper prior, bound the domain, or add data that inform {}",
                axis.escape(upward),
                axis.name
            );
        }
    }
    Ok(())
}

impl Likelihood {
    pub fn new(
        term: impl Term + 'static,
        bulk: Bulk,
        landmarks: Vec<Vec<f64>>,
        charted: Arc<Charted>,
    ) -> Self {
        let (term, failures) = (Arc::new(term), Mutex::new(Some(Vec::new())));
        Self { term: Mutex::new(term), bulk, landmarks, charted, failures }
    }

    /// Makes a peak the point that later runs start from, if it has a value. Its surroundings are
    /// visited first, so that what the term remembers serves those too.
    pub fn settle(&self, mode: &Mode) {
        let mut term = (**lock(&self.term)).fork();
        for step in mode.basis.chunks(mode.x.len()).filter(|_| mode.value.is_finite()) {
            for reach in [-4.0, 4.0] {
                let x: Vec<f64> =
                    mode.x.iter().zip(step).map(|(x, step)| x + reach * step).collect();
                term(&self.charted.point(&x)).ok();
            }
        }
        // The second visit takes up any refinement that the first made.
        if (0..2).all(|_| term(&self.charted.point(&mode.x)).is_ok()) {
            *lock(&self.term) = term.into();
        }
    }

    /// Adds the log likelihood at points of the chart, wherever the density is not yet zero.
    pub fn add(&self, points: Columns, out: &mut [f64]) -> Result<()> {
        let known = match &self.bulk {
            Bulk::Many(many) => Some(many.log_likelihoods(points)),
            Bulk::Patches(.., laid) => {
                laid.get().map(|own| own.log_likelihoods(points)).transpose()?
            }
            Bulk::Nothing => None,
        };
        let mut left = Vec::new();
        for (at, out) in out.iter_mut().enumerate().filter(|(_, out)| out.is_finite()) {
            match known.as_ref().map(|known| known[at]).filter(|value| !value.is_nan()) {
                Some(value) => *out += value,
                None => left.push((at, out)),
            }
        }
        let (start, length) = (lock(&self.term).clone(), run_length(left.len()));
        threads::for_each(left.chunks_mut(length), |run| {
            let mut term = (*start).fork();
            for &mut (at, &mut ref mut out) in run {
                let x: Vec<f64> = (0..self.charted.axes.len()).map(|k| points.get(at, k)).collect();
                *out += match term(&self.charted.point(&x)) {
                    Ok(value) => value,
                    Err(Error::Interrupted) => return Err(Error::Interrupted),
                    Err(error) => {
                        let is_zero = matches!(error, Error::Infeasible(_));
                        if let Some(all) = &mut *lock(&self.failures) {
                            all.push((x, error));
                        }
                        term = (*start).fork();
                        if is_zero { f64::NEG_INFINITY } else { f64::NAN }
                    }
                };
            }
            threads::checkpoint()
        })
    }

    /// Of some failures, that at the plainest point.
    fn plainest<'a>(&self, failures: impl Iterator<Item = &'a (Vec<f64>, Error)>) -> Option<Error> {
        let size = |x: &[f64]| small::dot(x, x);
        let (x, error) = failures.min_by(|(a, _), (b, _)| {
            size(a).total_cmp(&size(b)).then(a.partial_cmp(b).unwrap_or(0.cmp(&0)))
        })?;
        Some(error.clone().within(format_args!("at u = {:?}", self.charted.point(x))))
    }

    /// Why a search found no point with any density.
    pub fn why_nowhere(&self) -> Error {
        self.plainest(lock(&self.failures).iter().flatten()).unwrap_or_else(|| {
            Error::Invalid(
                "the posterior is zero wherever it was tried; check the prior, or give start="
                    .into(),
            )
        })
    }

    /// The best of a few points, which spares the search from trying thousands.
    pub fn hints(&self, density: &dyn LogDensity, start: Option<&[f64]>) -> Result<Vec<Mode>> {
        let (axes, space) = (density.axes(), &self.charted.space);
        let known = start
            .into_iter()
            .chain(self.landmarks.iter().map(Vec::as_slice))
            .flat_map(|u| space.coordinates(u));
        let spread = |count| small::transposed(&spread_points(axes, count), axes.len());
        let wide = if axes.len() == 1 { axis_grid(&axes[0], 0) } else { spread(128) };
        // A single axis is scanned in any case, so one hint is enough.
        let (few, kept) = if axes.len() == 1 { (2, 1) } else { (16, 3) };
        for points in [known.chain(spread(few)).collect(), wide] {
            let mut values = vec![0.0; points.len() / axes.len()];
            density.evaluate(&small::transposed(&points, values.len()), &mut values)?;
            let guess = |(x, value): (&[f64], f64)| Mode { value, ..Mode::guess(axes, x.to_vec()) };
            let mut hints: Vec<Mode> = points.chunks(axes.len()).zip(values).map(guess).collect();
            hints.retain(|hint| hint.value.is_finite());
            hints.sort_by(|a, b| b.value.total_cmp(&a.value));
            hints.truncate(kept);
            if let Some(best) = hints.first_mut() {
                self.settle(&Mode::guess(axes, best.x.clone()));
                let climb = Climb { precision: 0.2, ..Climb::default() };
                if let Some(mode) = climb.run(density, best.clone())? {
                    self.settle(&mode);
                    *best = Mode { value: f64::NEG_INFINITY, ..mode };
                }
                hints.extend(start.map(|u| Mode::guess(axes, space.coordinates(u))));
                return Ok(hints);
            }
        }
        Err(self.why_nowhere())
    }

    /// Fails if a term is unknown within so many standard deviations of a mode.
    pub fn check_around(&self, mode: &Mode, reach: f64) -> Result<()> {
        let counts = |(x, error): &&(Vec<f64>, Error)| {
            !matches!(error, Error::Infeasible(_)) && mode.distance(&self.charted.axes, x) <= reach
        };
        self.plainest(lock(&self.failures).iter().flatten().filter(counts)).map_or(Ok(()), Err)
    }

    /// Fails if the search for a peak has ended where the terms give out.
    fn check_peak(&self, mode: &Mode) -> Result<()> {
        match self.check_around(mode, 2.0) {
            Err(Error::Convergence(_)) => fail!(
                Convergence,
                "the posterior rises towards u = {:?}, where rounding hides the divergence. It may be \
                 improper, as when bounds allow data without spread: use a proper prior, narrow the \
                 bounds, or bound the domain",
                self.charted.point(&mode.x)
            ),
            outcome => outcome,
        }
    }

    /// Fails if the density was taken to be zero, for want of a term, beside a node where it matters.
    fn check_among(&self, density: &dyn LogDensity, integral: &Integral) -> Result<()> {
        let Some(failures) = lock(&self.failures).take() else { return Ok(()) };
        let (table, best) = (&integral.table, &integral.survey.modes[0]);
        let (dim, axes, mut near) = (table.dim(), density.axes(), Failures::new());
        let spreads: Vec<f64> = (0..dim).map(|k| best.spread(k)).collect();
        let runs = table.map_runs(|points, weights| {
            let rows = small::transposed(points, dim);
            let nodes = rows.chunks(dim).zip(weights).filter(|(_, weight)| **weight > 0.0);
            Ok(nodes.flat_map(|(node, _)| node).copied().collect::<Vec<_>>())
        })?;
        for (x, error) in failures.into_iter().filter(|f| !matches!(f.1, Error::Infeasible(_))) {
            threads::checkpoint()?;
            let distance = |node: &[f64]| {
                (0..dim).map(|k| (axes[k].offset(node[k], x[k]) / spreads[k]).powi(2)).sum::<f64>()
            };
            let nodes = runs.iter().flat_map(|run| run.chunks(dim)).map(|at| (distance(at), at));
            let mut value = [f64::NEG_INFINITY];
            if let Some((..NEAR, node)) = nodes.min_by(|a, b| a.0.total_cmp(&b.0)) {
                density.evaluate(node, &mut value)?;
            }
            if value[0] > best.value - NEGLIGIBLE {
                near.push((x, error));
            }
        }
        self.plainest(near.iter()).map_or(Ok(()), Err)
    }

    /// Integrates a density of which this likelihood is a factor.
    pub fn integrate(&self, density: &dyn LogDensity, options: &Options) -> Result<Integral> {
        let (scheme, accuracy) = ParameterPosterior::plan(options, density.dim())?;
        let hints = self.hints(density, options.start.as_deref())?;
        let survey = Survey::new(density, hints)?.ok_or_else(|| self.why_nowhere())?;
        let best = survey.modes[0].clone();
        self.settle(&best);
        let outcome = self.check_peak(&best).and_then(|()| {
            if let (Bulk::Patches(project, bounds, laid), Scheme::Quadrature) = (&self.bulk, scheme)
            {
                let tolerance = (0.1 * accuracy.tolerance).max(10.0 * survey.floor);
                let source = (project.clone(), bounds.clone());
                let patches =
                    Patches::new(source, self.charted.clone(), density, &best.x, tolerance)?;
                laid.get_or_init(|| Box::new(patches));
            }
            match Integral::new(density, survey, scheme, accuracy) {
                Ok(integral) => self.check_among(density, &integral).map(|()| integral),
                Err(Error::Interrupted) => Err(Error::Interrupted),
                Err(error) => self.check_around(&best, 4.0).and(Err(error)),
            }
        });
        if matches!(outcome, Err(Error::Convergence(_) | Error::Invalid(_))) {
            check_decay(density, &best)?;
        }
        outcome
    }
}
