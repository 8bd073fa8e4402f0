//! exp(-n D) in the place of a likelihood, as the integrators see it.

use std::sync::{Arc, Mutex, PoisonError};

use super::projector::Projector;
use super::solver::Target;
use crate::expression::Columns;
use crate::inference::ParameterPosterior;
use crate::integration::{Integral, LogDensity, Mode, Survey, Table, axis_grid, spread_points};
use crate::interface::{Options, Statistic};
use crate::numerics::{small, threads};
use crate::space::Charted;
use crate::{Error, Result};

/// Points that a thread takes at a time.
const SHARE: usize = 4;
/// A node with this much weight shows that the posterior reaches it.
const REACHED: f64 = 1e-10;

type Failures = Vec<(Vec<f64>, Error)>;

pub struct Likelihood {
    projector: Arc<dyn Projector>,
    statistic: Statistic,
    charted: Arc<Charted>,
    /// The points where a term could not be found, until the integral has been checked. A search of
    /// the whole domain meets members that doubles cannot resolve, so a failure need not matter.
    failures: Mutex<Option<Failures>>,
}

impl Likelihood {
    pub fn new(projector: Arc<dyn Projector>, statistic: Statistic, charted: Arc<Charted>) -> Self {
        Self { projector, statistic, charted, failures: Mutex::new(Some(Vec::new())) }
    }

    fn target(&self) -> Target<'_> {
        Target::of(&self.statistic.summary, self.projector.statistic().outputs())
    }

    /// Adds -n D at points of the chart.
    pub fn add(&self, points: Columns, out: &mut [f64]) -> Result<()> {
        let target = self.target();
        self.add_term(
            points,
            out,
            |u| Ok(-self.statistic.n * self.projector.divergence(target, u)?),
        )
    }

    /// Adds a function of the flat parameter vector, wherever the density is not yet zero.
    pub fn add_term(
        &self,
        points: Columns,
        out: &mut [f64],
        term: impl Fn(&[f64]) -> Result<f64> + Sync,
    ) -> Result<()> {
        threads::for_each(out.chunks_mut(SHARE).enumerate(), |(part, out)| {
            for (at, out) in (part * SHARE..).zip(out).filter(|(_, out)| out.is_finite()) {
                let x: Vec<f64> = (0..self.charted.axes.len()).map(|k| points.get(at, k)).collect();
                *out += match term(&self.charted.point(&x)) {
                    Ok(value) => value,
                    Err(Error::Interrupted) => return Err(Error::Interrupted),
                    Err(error) => {
                        let is_zero = matches!(error, Error::Infeasible(_));
                        self.record()
                            .iter_mut()
                            .for_each(|all| all.push((x.clone(), error.clone())));
                        if is_zero { f64::NEG_INFINITY } else { f64::NAN }
                    }
                };
            }
            threads::checkpoint()
        })
    }

    fn record(&self) -> std::sync::MutexGuard<'_, Option<Failures>> {
        self.failures.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The failure at the plainest point among those that count.
    fn failure(&self, counts: impl Fn(&[f64], &Error) -> bool) -> Option<Error> {
        let record = self.record();
        let size = |x: &[f64]| small::dot(x, x);
        let (x, error) = record.iter().flatten().filter(|(x, error)| counts(x, error)).min_by(
            |(a, _), (b, _)| {
                size(a).total_cmp(&size(b)).then(a.partial_cmp(b).unwrap_or(0.cmp(&0)))
            },
        )?;
        Some(error.clone().within(format_args!("at u = {:?}", self.charted.point(x))))
    }

    /// Why a search found no point with any density.
    pub fn why_nowhere(&self) -> Error {
        self.failure(|_, _| true).unwrap_or_else(|| {
            Error::Invalid(
                "the posterior is zero wherever it was tried; check the prior, or give start="
                    .into(),
            )
        })
    }

    /// The best of a few points, which spares the search from trying thousands.
    pub fn hints(&self, density: &dyn LogDensity, start: Option<&[f64]>) -> Result<Vec<Mode>> {
        let (axes, space) = (density.axes(), &self.charted.space);
        let landmarks = self.projector.landmarks(self.target())?;
        let known = start
            .into_iter()
            .chain(landmarks.iter().map(Vec::as_slice))
            .flat_map(|u| space.coordinates(u));
        let spread = |count| small::transposed(&spread_points(axes, count), axes.len());
        let wide = if axes.len() == 1 { axis_grid(&axes[0], 0) } else { spread(128) };
        for points in [known.chain(spread(16)).collect(), wide] {
            let mut values = vec![0.0; points.len() / axes.len()];
            density.evaluate(&small::transposed(&points, values.len()), &mut values)?;
            let guess = |(x, value): (&[f64], f64)| Mode { value, ..Mode::guess(axes, x.to_vec()) };
            let mut hints: Vec<Mode> = points.chunks(axes.len()).zip(values).map(guess).collect();
            hints.retain(|hint| hint.value.is_finite());
            hints.sort_by(|a, b| b.value.total_cmp(&a.value));
            hints.truncate(3);
            if !hints.is_empty() {
                hints.extend(start.map(|u| Mode::guess(axes, space.coordinates(u))));
                return Ok(hints);
            }
        }
        Err(self.why_nowhere())
    }

    /// Fails if a term is unknown between these corners, where the density was taken to be zero.
    pub fn check_between(&self, corners: &[(f64, f64)]) -> Result<()> {
        let is_near = |x: &[f64], error: &Error| {
            let within = |(x, &(least, most)): (&f64, _)| (least..=most).contains(x);
            !matches!(error, Error::Infeasible(_)) && x.iter().zip(corners).all(within)
        };
        self.failure(is_near).map_or(Ok(()), Err)
    }

    /// [`Self::check_between`] the ends of a few standard deviations about a mode.
    pub fn check_around(&self, mode: &Mode) -> Result<()> {
        let reach = |k| (mode.x[k] - 4.0 * mode.spread(k), mode.x[k] + 4.0 * mode.spread(k));
        self.check_between(&(0..mode.x.len()).map(reach).collect::<Vec<_>>())
    }

    /// Integrates a density of which this likelihood is a factor.
    pub fn integrate(&self, density: &dyn LogDensity, options: &Options) -> Result<Integral> {
        let (scheme, accuracy) = ParameterPosterior::plan(options, density.dim())?;
        let hints = self.hints(density, options.start.as_deref())?;
        let survey = Survey::new(density, hints)?.ok_or_else(|| self.why_nowhere())?;
        let best = survey.modes[0].clone();
        let integral = Integral::new(density, survey, scheme, accuracy).or_else(|error| {
            if error != Error::Interrupted {
                self.check_around(&best)?;
            }
            Err(error)
        })?;
        self.check_between(&extent(&integral.table)?)?;
        *self.record() = None;
        Ok(integral)
    }
}

/// For each axis, a little more than the range of the nodes that have weight.
fn extent(table: &Table) -> Result<Vec<(f64, f64)>> {
    let mut ranges: Vec<(f64, f64)> = table.centre.iter().map(|&x| (x, x)).collect();
    for (points, weights) in
        table.map_runs(|points, weights| Ok((points.to_vec(), weights.to_vec())))?
    {
        for ((least, most), column) in ranges.iter_mut().zip(points.chunks(weights.len())) {
            for (&x, _) in column.iter().zip(&weights).filter(|(_, weight)| **weight > REACHED) {
                (*least, *most) = (least.min(x), most.max(x));
            }
        }
    }
    let widened =
        |(least, most): (f64, f64)| (least - 0.02 * (most - least), most + 0.02 * (most - least));
    Ok(ranges.into_iter().map(widened).collect())
}
