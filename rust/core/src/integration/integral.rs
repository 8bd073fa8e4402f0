//! A finished integral, and the means of functions under it.

use smallvec::SmallVec;

use super::beyond::continued;
use super::climb::Mode;
use super::log_density::{LogDensity, Tilted};
use super::nested::{Accuracy, Purpose, quadrature};
use super::surrogate::Surrogate;
use super::survey::Survey;
use super::table::{Expectation, Features, Table};
use super::tails::{Ending, Tail};
use super::{laplace, qmc};
use crate::{Error, Result, fail};

/// The log of a factor that has underflowed. Were it minus infinity, a tilted table would lose the
/// weights of such nodes, and with them the sign that it stops short of another factor.
pub const LEAST_FACTOR: f64 = -1000.0;

const WITHOUT_A_MEAN: &str = "Quantiles and the predictive density do not need it; more data or a prior with a lighter tail would give one";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scheme {
    Quadrature,
    Qmc,
    Laplace,
}

impl Scheme {
    /// The scheme that controls its error in this many dimensions.
    pub fn for_dim(dim: usize) -> Self {
        if dim <= super::MAX_QUADRATURE_DIM { Self::Quadrature } else { Self::Qmc }
    }

    pub fn default_tolerance(self) -> f64 {
        if self == Self::Qmc { 1e-3 } else { 1e-8 }
    }
}

/// The first of some functions whose mean is infinite, with the tail that makes it so.
type Divergence<'a> = Option<(usize, &'a Tail)>;

#[derive(Clone)]
pub struct Integral {
    pub survey: Survey,
    pub table: Table,
    pub scheme: Scheme,
    /// The tolerance that was asked for, or the floor that rounding sets if that is higher.
    pub tolerance: f64,
    /// A function's spread counts as at least this, for one whose error matters in absolute terms.
    pub least_spread: f64,
}

impl Integral {
    pub fn new(
        density: &dyn LogDensity,
        survey: Survey,
        scheme: Scheme,
        accuracy: Accuracy,
    ) -> Result<Self> {
        Self::for_use(density, survey, scheme, accuracy, Purpose::Shared, accuracy.tolerance)
    }

    /// The values of the density need be no better than `precision`, however fine the rule.
    fn for_use(
        density: &dyn LogDensity,
        survey: Survey,
        scheme: Scheme,
        accuracy: Accuracy,
        purpose: Purpose,
        precision: f64,
    ) -> Result<Self> {
        // Below this, the rules' own rounding shows.
        let accuracy = Accuracy { tolerance: accuracy.tolerance.max(1e-13), ..accuracy };
        let surrogate = match scheme {
            Scheme::Quadrature => accuracy.surrogate(density, &survey, precision)?,
            Scheme::Qmc => Surrogate::fit(density, &survey, precision, 1.0, 50_000)?,
            Scheme::Laplace => None,
        };
        let density = surrogate.as_ref().map_or(density, |surrogate| surrogate);
        let mut table = match scheme {
            Scheme::Quadrature => quadrature(density, &survey, accuracy, purpose)?,
            Scheme::Qmc => qmc::qmc(density, &survey, accuracy.tolerance)?,
            Scheme::Laplace => laplace::laplace(density, &survey)?,
        };
        table.error = table.error.max(surrogate.map_or(0.0, |surrogate| surrogate.error));
        Ok(Self {
            tolerance: accuracy.tolerance.max(survey.floor),
            survey,
            table,
            scheme,
            least_spread: 0.0,
        })
    }

    /// Quadrature's table for another accuracy, unless it does not converge at a modest cost.
    pub fn retabled(&self, density: &dyn LogDensity, accuracy: Accuracy) -> Result<Option<Table>> {
        let purpose = Purpose::Optional(30 * self.table.count() + 300_000);
        match Self::for_use(
            density,
            self.survey.clone(),
            Scheme::Quadrature,
            accuracy,
            purpose,
            self.tolerance.max(accuracy.tolerance),
        ) {
            Err(Error::Convergence(_)) => Ok(None),
            integral => Ok(Some(integral?.table)),
        }
    }

    /// Surveys and integrates at the default accuracy. There is nothing if the density is zero.
    pub fn of(density: &dyn LogDensity, hints: Vec<Mode>) -> Result<Option<Self>> {
        let scheme = Scheme::for_dim(density.dim());
        let accuracy = Accuracy { tolerance: scheme.default_tolerance(), margin: 0.0 };
        Survey::new(density, hints)?
            .map(|survey| Self::new(density, survey, scheme, accuracy))
            .transpose()
    }

    /// Integrates the density times a factor afresh, for a factor that this table does not serve.
    /// Returns the log mean of the factor, and a table of the plain density with nodes that suit the
    /// factor and those like it. There is nothing if the factor is zero.
    pub fn tilted(
        &self,
        density: &dyn LogDensity,
        log_factor: &Features,
        tightening: f64,
    ) -> Result<Option<(f64, Table)>> {
        let factor =
            |points: &[f64], out: &mut [f64]| continued(density.axes(), log_factor, points, out);
        self.tilted_within(density, &factor, self.tightened(tightening))
    }

    /// Room to spare costs quadrature a few nodes, and sampling its square in points.
    pub fn tightened(&self, tightening: f64) -> f64 {
        self.tolerance / if self.scheme == Scheme::Qmc { tightening.min(1.3) } else { tightening }
    }

    /// [`Self::tilted`], for a factor that takes points past the limits of the axes as they are.
    pub fn tilted_within(
        &self,
        density: &dyn LogDensity,
        log_factor: &Features,
        tolerance: f64,
    ) -> Result<Option<(f64, Table)>> {
        let tilted = Tilted { base: density, log_factor };
        let table = |survey| self.table_for(&tilted, survey, tolerance);
        self.survey_of(&tilted)?.map(table).transpose()
    }

    fn survey_of(&self, tilted: &Tilted) -> Result<Option<Survey>> {
        let hint = |mode: &Mode| Mode { value: f64::NEG_INFINITY, ..mode.clone() };
        Survey::new(tilted, self.survey.modes.iter().take(64).map(hint).collect())
    }

    fn table_for(&self, tilted: &Tilted, survey: Survey, tolerance: f64) -> Result<(f64, Table)> {
        let table = Self::for_use(
            tilted,
            survey,
            self.scheme,
            Accuracy { tolerance, margin: 3.0 },
            Purpose::Single(0.1 * self.tolerance),
            self.tolerance,
        )?
        .table;
        let log_mass = self.table.log_mass;
        Ok((table.log_mass - log_mass, table.untilted(tilted.log_factor, log_mass)?))
    }

    /// The value of each function at the main mode, and whether any has no mean.
    pub fn origins(&self, width: usize, features: &Features) -> Result<(Vec<f64>, Divergence<'_>)> {
        let tails = || {
            self.survey
                .tails
                .iter()
                .map(|tail| (tail, &tail.probes[tail.probes.len().saturating_sub(4)..]))
        };
        // Each probe is read on both sides of its ridge, where a function may be larger than on it.
        let sides = if self.table.dim() == 1 { &[0.0][..] } else { &[-1.0, 1.0] };
        let count = 1 + sides.len() * tails().map(|(_, probes)| probes.len()).sum::<usize>();
        let mut points = Vec::with_capacity(count * self.table.dim());
        for (k, &centre) in self.table.centre.iter().enumerate() {
            points.push(centre);
            for probe in tails().flat_map(|(_, probes)| probes) {
                points.extend(
                    sides
                        .iter()
                        .map(|side| probe.x[k] + side * probe.across.get(k).unwrap_or(&0.0)),
                );
            }
        }
        let mut values = vec![0.0; width * count];
        features(&points, &mut values)?;
        let diverging = values.chunks(count).enumerate().find_map(|(feature, values)| {
            let (origin, mut rest) = (values[0], values[1..].chunks(sides.len()));
            let magnitude = |both: &[f64]| {
                let largest =
                    both.iter().map(|value| (value - origin).abs()).fold(f64::NAN, f64::max);
                largest + 1e-300 + 1e-14 * origin.abs()
            };
            let (tail, _) = tails().find(|(tail, probes)| {
                let own: SmallVec<f64, 4> =
                    rest.by_ref().take(probes.len()).map(magnitude).collect();
                tail.diverges(&own)
            })?;
            Some((feature, tail))
        });
        Ok((values.into_iter().step_by(count).collect(), diverging))
    }

    /// Whether a mean is as accurate as it has to be.
    pub fn accepts(&self, found: &Expectation) -> bool {
        found.mean.is_finite()
            && found.error
                <= (self.tolerance + 8.0 * self.survey.floor) * found.spread.max(self.least_spread)
                    + 4.0 * f64::EPSILON * found.mean.abs()
    }

    /// The means of `width` functions, each to the tolerance relative to its spread. `name` says
    /// what a function is, for the error if its mean is infinite.
    pub fn means(
        &self,
        density: &dyn LogDensity,
        width: usize,
        features: &Features,
        name: &dyn Fn(usize) -> String,
    ) -> Result<Vec<f64>> {
        self.means_from(density, width, features, name, &|_| Ok(None))
    }

    /// The same, where `finer` has tables to try after this one, numbered from one.
    pub fn means_from<'t>(
        &self,
        density: &dyn LogDensity,
        width: usize,
        features: &Features,
        name: &dyn Fn(usize) -> String,
        finer: &dyn Fn(usize) -> Result<Option<&'t Table>>,
    ) -> Result<Vec<f64>> {
        let (origins, diverging) = self.origins(width, features)?;
        if let Some((feature, tail)) = diverging {
            fail!(
                Undefined,
                "{} does not exist: the tail as {} is too heavy. {WITHOUT_A_MEAN}",
                name(feature),
                density.axes()[tail.axis].escape(tail.upward)
            );
        }
        let mut found = self.table.expectations(&origins, features)?;
        for attempt in 1.. {
            let is_served = found.iter().all(|found| self.accepts(found));
            let Some(table) = (if is_served { None } else { finer(attempt)? }) else { break };
            found = table.expectations(&origins, features)?;
        }
        // Nodes past the end of an axis sit on it, which is an error for a function that still moves.
        for tail in &self.survey.tails {
            let Some((log_mass, [a, b])) = tail.clamped() else { continue };
            let share = (log_mass - self.table.log_mass).exp();
            if share < 1e-16 {
                continue;
            }
            let mut ends = vec![0.0; 2 * width];
            features(&a.iter().zip(&b).flat_map(|(&a, &b)| [a, b]).collect::<Vec<_>>(), &mut ends)?;
            for (k, (found, ends)) in found.iter_mut().zip(ends.chunks(2)).enumerate() {
                let error = share * (ends[1] - ends[0]).abs();
                found.error += error;
                // Nodes made for the function would not continue it either.
                if tail.ending == Ending::Continued
                    && !self.accepts(&Expectation { error, ..*found })
                {
                    fail!(
                        Convergence,
                        "{} depends on where {}, further than doubles reach; raise rtol, or use a prior with a lighter tail",
                        name(k),
                        density.axes()[tail.axis].escape(tail.upward)
                    );
                }
            }
        }
        for attempt in 1.. {
            let failing: Vec<usize> = (0..width).filter(|&k| !self.accepts(&found[k])).collect();
            let Some(&first) = failing.first() else { break };
            let shortfall = failing
                .iter()
                .map(|&k| found[k].error / found[k].spread / self.tolerance)
                .fold(1.0, f64::max);
            if attempt == 4 || !origins[first].is_finite() {
                fail!(
                    Convergence,
                    "{} reached an error of {:.1e}, not {:.1e}; raise rtol",
                    name(first),
                    shortfall * self.tolerance,
                    self.tolerance
                );
            }
            // Nodes for the density times a smooth envelope of the functions serve them all.
            let envelope = |points: &[f64], out: &mut [f64]| {
                let mut values = vec![0.0; width * out.len()];
                features(points, &mut values)?;
                let scaled = |k: usize, i: usize| {
                    (values[k * (values.len() / width) + i] - origins[k])
                        / (8.0 * found[k].spread.clamp(1e-300, 1e300))
                };
                for (i, out) in out.iter_mut().enumerate() {
                    *out = failing
                        .iter()
                        .fold(1.0, |length: f64, &k| {
                            length.hypot(scaled(k, i) / (failing.len() as f64).sqrt())
                        })
                        .ln();
                }
                Ok(())
            };
            let tightening = if self.scheme == Scheme::Qmc {
                (1.3 * shortfall).min(2.0).powi(attempt)
            } else {
                0.15 * 25f64.powi(attempt)
            };
            let log_factor = &|points: &[f64], out: &mut [f64]| {
                continued(density.axes(), &envelope, points, out)
            };
            let tilted = Tilted { base: density, log_factor };
            let survey = match self.survey_of(&tilted) {
                Err(Error::Improper(_)) => None,
                outcome => outcome.map_err(|error| error.within(name(first)))?,
            };
            // A function that outgrows the density draws the peak out to where it overflows.
            let mut peak = vec![f64::INFINITY; width];
            if let Some(survey) = &survey {
                features(&survey.modes[0].x, &mut peak)?;
            }
            let overflowing =
                failing.iter().find(|&&k| peak[k].abs() > 1e250f64.max(1e10 * origins[k].abs()));
            let (Some(survey), None) = (survey, overflowing) else {
                fail!(
                    Undefined,
                    "{} does not exist: it grows faster than the posterior's tails fall. {WITHOUT_A_MEAN}",
                    name(*overflowing.unwrap_or(&first))
                )
            };
            let (_, table) = self
                .table_for(&tilted, survey, self.tolerance / tightening)
                .map_err(|error| error.within(name(first)))?;
            let again = table.expectations(&origins, features)?;
            for k in failing {
                // An estimate from one rule leaps where the function's transform passes through zero.
                // Two rules that were both fitted to it then say more by how well they agree.
                let compares = self.scheme == Scheme::Quadrature && attempt > 1;
                let bound = ((again[k].mean - found[k].mean).abs() + 0.01 * again[k].error)
                    .min(again[k].error);
                found[k] = Expectation {
                    error: if compares { bound } else { again[k].error },
                    ..again[k]
                };
            }
        }
        Ok(found.iter().map(|found| found.mean).collect())
    }
}
