//! The posterior distribution of a new observation's mean.
//!
//! Its distribution function is the integral of a jump, which quadrature cannot resolve. Where the
//! distribution is smooth, the posterior's own nodes give it as a [`Series`]. Elsewhere it comes from
//! [`Counting`] quasi-Monte Carlo points, whose number grows until their scrambles agree.

mod counting;
mod series;

use std::sync::{Arc, OnceLock};

use super::curve::Curve;
use super::integrated::Integrated;
use crate::inference::RUNGS;
use crate::integration::{Accuracy, Integral, Scheme, Table};
use crate::interface::{Densities, Density, EachDensity, Prediction, Probability, Support};
use crate::{Result, cached, fail, require};
use counting::Counting;
use series::Series;

/// At the default tolerance, finer tables are tried until a series has this bound on its error. The
/// error itself is about a tenth of that.
const AIM: f64 = 1e-4;
/// The most that the error of a quantile's tail may be, as a share of that tail.
const SHARE_OF_TAIL: f64 = 0.1;
/// The most that the error of the density may be, as a share of its peak.
const SHARE_OF_PEAK: f64 = 0.01;
/// The most numbers that are kept for one table.
const MOST_NUMBERS: usize = 1 << 25;
/// The weight of the nodes that a series leaves out, and of those that set its scale.
const NEGLIGIBLE: f64 = 1e-8;
const BULK: f64 = 0.9;
/// More modes than this can make a comb, which a series would take for aliasing.
const MOST_MODES: usize = 4;

/// Weights, and the flat parameter vectors that have them, one entry after another.
struct Nodes {
    weights: Vec<f64>,
    parameters: Vec<f64>,
}

/// A table's nodes by falling weight, with how many of the first hold the bulk of it.
type Ranked = (Nodes, usize);

/// What the rows share.
struct Shared {
    posterior: Arc<dyn Integrated>,
    /// The absolute error of a probability.
    tolerance: f64,
    /// The nodes of each of the posterior's tables.
    own: [OnceLock<Result<Option<Ranked>>>; RUNGS],
    /// Ever larger sets of quasi-Monte Carlo points.
    rungs: [OnceLock<Result<(Table, Nodes)>>; 8],
}

pub(super) struct MeanCurve {
    shared: Arc<Shared>,
    given: Vec<f64>,
    /// From each of the posterior's tables.
    series: [OnceLock<Result<Series>>; RUNGS],
}

impl Shared {
    fn curve(&self) -> Curve<'_> {
        Curve { posterior: &*self.posterior }
    }

    fn own(&self, rung: usize) -> Result<Option<&Ranked>> {
        let make = || {
            let posterior = &self.posterior;
            let Some(table) = posterior.parts().2.table(&*posterior.log_density()?, rung)? else {
                return Ok(None);
            };
            let (points, weights) =
                (table.points(0..table.count()), table.weights(0..table.count()));
            let mut order: Vec<usize> = (0..weights.len()).collect();
            order.sort_by(|&a, &b| weights[b].total_cmp(&weights[a]));
            let needed = |left_out: f64| {
                let mut sum = 0.0;
                let is_needed = |&node: &usize| {
                    sum += weights[node];
                    sum > left_out
                };
                order.iter().rposition(is_needed).map_or(order.len(), |last| last + 1)
            };
            let kept = &order[..needed(NEGLIGIBLE)];
            let picked = |values: &[f64]| kept.iter().map(|&node| values[node]).collect::<Vec<_>>();
            let points: Vec<f64> = points.chunks(weights.len()).flat_map(picked).collect();
            let nodes =
                Nodes { weights: picked(&weights), parameters: self.curve().parameters(&points) };
            Ok(Some((nodes, needed(1.0 - BULK))))
        };
        cached(&self.own[rung], make).map(Option::as_ref)
    }

    fn rung(&self, rung: usize) -> Result<&(Table, Nodes)> {
        let make = || {
            let posterior = &self.posterior;
            let integral = posterior.integral();
            let table = if rung == 0 && integral.scheme == Scheme::Qmc {
                integral.table.clone()
            } else {
                let tolerance = if rung == 0 {
                    3.0 * self.tolerance
                } else {
                    0.5 * self.rung(rung - 1)?.0.error
                };
                let accuracy = Accuracy { tolerance, margin: 0.0 };
                Integral::new(
                    &*posterior.log_density()?,
                    integral.survey.clone(),
                    Scheme::Qmc,
                    accuracy,
                )?
                .table
            };
            if table.count() * table.dim() > MOST_NUMBERS {
                fail!(
                    Convergence,
                    "it needs more points than can be kept; pass a larger rtol to posterior"
                );
            }
            let (points, weights) =
                (table.points(0..table.count()), table.weights(0..table.count()));
            Ok((table, Nodes { weights, parameters: self.curve().parameters(&points) }))
        };
        cached(&self.rungs[rung], make).map_err(|error| error.within("the mean curve"))
    }
}

impl MeanCurve {
    pub fn for_rows(
        posterior: Arc<dyn Integrated>,
        given: &[f64],
        rows: usize,
    ) -> Result<Arc<dyn Densities>> {
        let (model, integral) = (posterior.parts().0, posterior.integral());
        if model.covariates == 0 || model.compiled.sizes.width > 1 {
            return Prediction::no_mean_curve();
        }
        let least =
            if integral.scheme == Scheme::Qmc { 0.0 } else { Scheme::Qmc.default_tolerance() };
        let tolerance = integral.tolerance.clamp(least, 0.1);
        let centre = Curve { posterior: &*posterior }.parameters(&integral.table.centre);
        let shared = Arc::new(Shared {
            posterior,
            tolerance,
            own: Default::default(),
            rungs: Default::default(),
        });
        EachDensity::for_rows(given, rows, |row| {
            require!(
                shared.curve().values(&centre, row)?[0].is_finite(),
                "at these covariates the mean is not finite"
            );
            Ok(Arc::new(Self {
                shared: shared.clone(),
                given: row.to_vec(),
                series: Default::default(),
            }))
        })
    }

    /// The upper end of an observation's support, which bounds its mean too.
    fn upper_end(&self) -> Result<f64> {
        let posterior = &self.shared.posterior;
        let (model, prepared, _) = posterior.parts();
        let member = prepared
            .members(model)?
            .at(&posterior.padded(&posterior.integral().table.centre), &self.given);
        Ok(model.compiled.family.support(&member)[0].bounds().1)
    }

    /// A series from the posterior's own tables, with no more than this error. Finer tables resolve
    /// heavy tails but not an edge, and with more than two axes they cost more than counting does.
    fn series(&self, allowed: f64) -> Result<Option<&Series>> {
        let (model, _, parameters) = self.shared.posterior.parts();
        let Integral { scheme, survey, table, tolerance, .. } = &parameters.integral;
        let is_comb = survey
            .log_masses
            .get(MOST_MODES)
            .is_some_and(|mass| *mass > survey.log_masses[0] - 10.0);
        if *scheme != Scheme::Quadrature || is_comb {
            return Ok(None);
        }
        let aim = allowed.min(AIM * tolerance / Scheme::Quadrature.default_tolerance());
        let mut best: Option<&Series> = None;
        for rung in 1..if model.has_breaks || table.dim() > 2 { 2 } else { RUNGS } {
            let Some((nodes, heaviest)) = self.shared.own(rung)? else { break };
            let series = cached(&self.series[rung], || {
                let values = self.shared.curve().values(&nodes.parameters, &self.given)?;
                Ok(Series::new(values, &nodes.weights, *heaviest, self.upper_end()?))
            })?;
            if series.error + table.error <= best.map_or(allowed, |best| best.error) {
                best = Some(series);
            }
            if series.error + table.error <= aim {
                break;
            }
        }
        Ok(best)
    }

    /// Tries ever more points, until `attempt` has an answer. It gets up to this many tries.
    fn refined<T>(
        &self,
        rungs: usize,
        attempt: impl Fn(Counting) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        for rung in 0..rungs.min(self.shared.rungs.len()) {
            let (table, Nodes { weights, parameters }) = self.shared.rung(rung)?;
            let values = self.shared.curve().values(parameters, &self.given)?;
            let lost: f64 = values
                .iter()
                .zip(weights)
                .filter(|(value, _)| value.is_nan())
                .map(|(_, weight)| weight)
                .sum();
            require!(
                lost < 1e-3 * self.shared.tolerance,
                "at these covariates the mean is not a number for {lost:.0e} of the posterior"
            );
            if let Some(answer) = attempt(Counting { table, weights, values })? {
                return Ok(Some(answer));
            }
        }
        Ok(None)
    }

    fn counted<T>(&self, attempt: impl Fn(Counting) -> Option<T>) -> Result<T> {
        match self.refined(usize::MAX, |counting| Ok(attempt(counting)))? {
            Some(answer) => Ok(answer),
            None => fail!(
                Convergence,
                "the mean curve did not reach its accuracy; use a lower level, or pass a larger rtol to posterior"
            ),
        }
    }
}

impl Density for MeanCurve {
    fn support(&self) -> Vec<Support> {
        vec![Support::REAL]
    }

    fn log_density(&self, points: &[f64], out: &mut [f64]) -> Result<()> {
        let mut fill = |series: &Series| {
            out.iter_mut().zip(points).for_each(|(out, &y)| *out = series.density(y).ln())
        };
        if let Some(series) = self.series(SHARE_OF_PEAK)? {
            fill(series);
            return Ok(());
        }
        let sampled = self.refined(3, |Counting { weights, values, .. }| {
            let series = Series::new(values, weights, 64, self.upper_end()?);
            Ok(Some(series).filter(|series| series.error <= SHARE_OF_PEAK))
        })?;
        match sampled {
            Some(series) => fill(&series),
            None => fail!(
                Convergence,
                "the mean at {:?} has an atom, an edge or narrow peaks, which leave no smooth pdf; use cdf, ppf, interval or sample",
                self.given
            ),
        }
        Ok(())
    }

    fn mean(&self) -> Result<Vec<f64>> {
        self.shared.curve().moments(&self.given, 1)
    }

    fn covariance(&self) -> Result<Vec<f64>> {
        self.shared.curve().moments(&self.given, 2)
    }

    fn sample(&self, seed: u64, out: &mut [f64]) -> Result<()> {
        let (curve, posterior) = (self.shared.curve(), &self.shared.posterior);
        let draws = posterior.parts().2.draw(&*posterior.log_density()?, seed, out.len())?;
        out.copy_from_slice(&curve.values(&curve.parameters(&draws), &self.given)?);
        Ok(())
    }

    fn tails(&self, points: &[f64]) -> Result<Vec<Probability>> {
        let tolerance = self.shared.tolerance;
        if let Some(series) = self.series(tolerance)? {
            return Ok(points.iter().map(|&y| series.tails(y)).collect());
        }
        self.counted(|counting| {
            let accepted = |(mass, error)| (error <= tolerance).then(|| Probability::below(mass));
            points.iter().map(|&y| accepted(counting.below(y))).collect()
        })
    }

    fn quantile(&self, level: Probability) -> Result<f64> {
        let tail = level.below.min(level.above);
        require!(
            tail >= 1e-5,
            "the mean curve's quantiles reach tails of 1e-5, not {tail:.0e}; use a lower level"
        );
        let allowed = self.shared.tolerance.min(SHARE_OF_TAIL * tail);
        match self.series(allowed)? {
            Some(series) => series.quantile(level),
            None => self.counted(|counting| {
                Some(counting.quantile(level)).filter(|&y| counting.below(y).1 <= allowed)
            }),
        }
    }
}
