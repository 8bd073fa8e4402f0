//! Distributions of an observation.

use std::any::Any;
use std::f64::consts::{PI, TAU};
use std::sync::Arc;

use super::batch::{Failure, fill_rows};
use super::elementwise;
use crate::numerics::{roots, threads};
use crate::{Error, Result, fail};

/// The values that one column of an observation can take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Support {
    Interval(f64, f64),
    /// The whole numbers between two bounds, both included.
    Integers(f64, f64),
    /// Any angle. Distribution functions run from -pi to pi.
    Circle,
}

impl Support {
    pub const REAL: Self = Self::Interval(f64::NEG_INFINITY, f64::INFINITY);

    pub fn bounds(self) -> (f64, f64) {
        match self {
            Self::Interval(lower, upper) | Self::Integers(lower, upper) => (lower, upper),
            Self::Circle => (-PI, PI),
        }
    }

    /// The point at which a distribution function must be worked out, or its value if the support
    /// alone decides it.
    pub fn settles(self, y: f64) -> std::result::Result<f64, Probability> {
        let ((lower, upper), y) = (self.bounds(), if self.is_discrete() { y.floor() } else { y });
        if y < lower || (y == lower && (!self.is_discrete() || y.is_infinite())) {
            Err(Probability::below(0.0))
        } else if y >= upper {
            Err(Probability::above(0.0))
        } else {
            Ok(y)
        }
    }

    /// Searches a distribution function for a level, from a typical value and a spread.
    pub fn quantile(
        self,
        level: Probability,
        bulk: impl FnOnce() -> Result<(f64, f64)>,
        mut tails: impl FnMut(f64) -> Result<Probability>,
    ) -> Result<f64> {
        let (lower, upper) = self.bounds();
        if level.below <= 0.0 || level.above <= 0.0 {
            return Ok(if level.below <= 0.0 { lower } else { upper });
        }
        // The log of the smaller tail is close to straight, and keeps relative accuracy.
        let mut excess = |y: f64| {
            let found = tails(y)?;
            Ok(if level.below < 0.5 {
                (found.below / level.below).ln()
            } else {
                (level.above / found.above).ln()
            })
        };
        let (start, scale) = bulk()?;
        if self.is_discrete() {
            // A level that the distribution function meets exactly must not be lost to rounding.
            roots::first_integer(|y| Ok(excess(y)? >= -1e-13), start, scale, (lower, upper))
        } else {
            roots::increasing(excess, start, scale, (lower, upper))
        }
    }

    pub fn contains(self, y: f64) -> bool {
        let (lower, upper) = self.bounds();
        y.is_finite()
            && (self == Self::Circle || (lower..=upper).contains(&y))
            && (!self.is_discrete() || y == y.floor())
    }

    pub fn is_discrete(self) -> bool {
        matches!(self, Self::Integers(..))
    }
}

impl std::fmt::Display for Support {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Interval(lower, upper) => write!(f, "the numbers between {lower} and {upper}"),
            Self::Integers(lower, upper) => write!(f, "the whole numbers from {lower} to {upper}"),
            Self::Circle => f.write_str("the angles"),
        }
    }
}

/// The mass below a point, the point included, and the mass above it. Each keeps its own digits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Probability {
    pub below: f64,
    pub above: f64,
}

impl Probability {
    pub const HALF: Self = Self { below: 0.5, above: 0.5 };

    pub fn below(below: f64) -> Self {
        Self { below, above: 1.0 - below }
    }

    /// Whether this has less mass below it than `level`, by more than rounding.
    pub fn falls_short_of(self, level: Self) -> bool {
        if level.below < 0.5 {
            self.below < level.below * (1.0 - 1e-13)
        } else {
            self.above > level.above * (1.0 + 1e-13)
        }
    }

    pub fn above(above: f64) -> Self {
        Self { below: 1.0 - above, above }
    }
}

impl From<(f64, f64)> for Probability {
    fn from((below, above): (f64, f64)) -> Self {
        Self { below, above }
    }
}

/// One distribution. Points and draws are rows, as wide as its support.
pub trait Density: Any + Send + Sync {
    fn support(&self) -> Vec<Support>;

    /// The error of the log density, if each value costs an integral.
    fn tolerance(&self) -> Option<f64> {
        None
    }

    /// Whether the mean and the covariance say all there is to say.
    fn is_normal(&self) -> bool {
        false
    }

    /// Whether a quantile or a tail costs less than interpolating it would.
    fn has_quantile_formula(&self) -> bool {
        self.is_normal()
    }

    /// Minus infinity outside the support. The points hold no NaN, but may be infinite.
    fn log_density(&self, points: &[f64], out: &mut [f64]) -> Result<()>;

    fn mean(&self) -> Result<Vec<f64>>;

    /// Row by row.
    fn covariance(&self) -> Result<Vec<f64>>;

    /// The diagonal of the covariance.
    fn variances(&self) -> Result<Vec<f64>> {
        let covariance = self.covariance()?;
        Ok(covariance.iter().step_by(covariance.len().isqrt() + 1).copied().collect())
    }

    fn sample(&self, seed: u64, out: &mut [f64]) -> Result<()>;

    /// For scalar observations: the mass on each side of every point.
    fn tails(&self, _points: &[f64]) -> Result<Vec<Probability>> {
        fail!(Invalid, "only the density of a scalar has a distribution function")
    }

    /// For scalar observations: a typical value and a spread, to start a search from.
    fn bulk(&self) -> Result<(f64, f64)> {
        Ok((self.mean()?[0], self.covariance()?[0].sqrt()))
    }

    /// For scalar observations: the least point with at least this much mass at or below it.
    fn quantile(&self, level: Probability) -> Result<f64> {
        self.support()[0].quantile(level, || self.bulk(), |y| Ok(self.tails(&[y])?[0]))
    }

    /// [`Self::quantile`] at many levels.
    fn quantiles(&self, levels: &[Probability], out: &mut [f64]) -> Result<()> {
        quantiles_one_by_one(self, levels, out)
    }
}

pub fn quantiles_one_by_one(
    density: &(impl Density + ?Sized),
    levels: &[Probability],
    out: &mut [f64],
) -> Result<()> {
    threads::for_each(levels.chunks(32).zip(out.chunks_mut(32)), |(levels, out)| {
        levels
            .iter()
            .zip(out)
            .try_for_each(|(&level, out)| density.quantile(level).map(|y| *out = y))
    })
}

/// Many densities on one sample space: one for each data set of a batch, or each row of covariates.
///
/// Points and results are stored density by density, with the same number for each.
pub trait Densities: Any + Send + Sync {
    fn count(&self) -> usize;

    fn get(&self, index: usize) -> Result<Arc<dyn Density>>;

    fn log_density(&self, points: &[f64], out: &mut [f64]) -> Result<Failure> {
        let share = points.len() / self.count();
        fill_rows(self.count(), out, |i, out| {
            elementwise::log_density(&*self.get(i)?, &points[i * share..][..share], out)
        })
    }

    fn mean(&self, out: &mut [f64]) -> Result<Failure> {
        fill_rows(self.count(), out, |i, out| {
            self.get(i)?.mean().map(|mean| out.copy_from_slice(&mean))
        })
    }

    fn covariance(&self, out: &mut [f64]) -> Result<Failure> {
        fill_rows(self.count(), out, |i, out| {
            self.get(i)?.covariance().map(|found| out.copy_from_slice(&found))
        })
    }

    /// The diagonal of each covariance, which is `width` long.
    fn variances(&self, width: usize, out: &mut [f64]) -> Result<Failure> {
        if width == 1 {
            return self.covariance(out);
        }
        fill_rows(self.count(), out, |i, out| {
            self.get(i)?.variances().map(|found| out.copy_from_slice(&found))
        })
    }

    /// The mass at or below each point, or above it if `upper`.
    fn tail(&self, points: &[f64], upper: bool, out: &mut [f64]) -> Result<Failure> {
        let share = points.len() / self.count();
        fill_rows(self.count(), out, |i, out| {
            elementwise::tail(&*self.get(i)?, &points[i * share..][..share], upper, out)
        })
    }

    /// The points that leave these masses below them, or above them if `upper`.
    fn quantile(&self, tails: &[f64], upper: bool, out: &mut [f64]) -> Result<Failure> {
        let share = tails.len() / self.count();
        fill_rows(self.count(), out, |i, out| {
            elementwise::quantile(&*self.get(i)?, &tails[i * share..][..share], upper, out)
        })
    }

    /// For each density, the points that leave this mass below and above them.
    fn interval(&self, tail: f64, lower: &mut [f64], upper: &mut [f64]) -> Result<Failure> {
        let tails = vec![tail; self.count()];
        Ok(self.quantile(&tails, false, lower)?.or(self.quantile(&tails, true, upper)?))
    }

    /// For angles: the points that leave these masses below them, on the turn around the mean.
    fn centred_quantile(&self, masses: &[f64], out: &mut [f64]) -> Result<Failure> {
        let (share, zeros) = (masses.len() / self.count(), vec![0.0; self.count()]);
        let (mut means, mut offsets) = (zeros.clone(), zeros);
        let failure = self.mean(&mut means)?;
        // A density that has failed is asked about any point at all.
        let turned = |x: f64, turn: f64| x.rem_euclid(turn).max(0.0);
        let cuts: Vec<f64> = means.iter().map(|&mean| turned(mean, TAU) - PI).collect();
        let failure = failure.or(self.tail(&cuts, false, &mut offsets)?);
        let level = |(k, mass): (usize, &f64)| turned(offsets[k / share] + mass, 1.0);
        let levels: Vec<f64> = masses.iter().enumerate().map(level).collect();
        let failure = failure.or(self.quantile(&levels, false, out)?);
        for (k, y) in out.iter_mut().enumerate() {
            let start = means[k / share] - PI;
            // Where there is hardly any mass, rounding can carry a point across the cut.
            *y = start
                + match (masses[k], (*y - start).rem_euclid(TAU)) {
                    (_, turn) if turn.is_nan() => turn,
                    (mass, turn) if mass == 0.0 || (mass < 1e-6 && turn > 1.5 * PI) => 0.0,
                    (mass, turn) if mass == 1.0 || (mass > 1.0 - 1e-6 && turn < 0.5 * PI) => TAU,
                    (_, turn) => turn,
                };
        }
        Ok(failure)
    }

    fn sample(&self, seed: u64, out: &mut [f64]) -> Result<Failure> {
        fill_rows(self.count(), out, |i, out| self.get(i)?.sample(seed.wrapping_add(i as u64), out))
    }
}

/// Densities that a function makes as they are needed.
pub struct EachDensity<F> {
    count: usize,
    make: F,
}

impl EachDensity<()> {
    /// A density for each row of `given`. They are made at once, so that one that does not exist
    /// is an error here, and so that each keeps what it has worked out between calls.
    pub fn for_rows(
        given: &[f64],
        rows: usize,
        make: impl Fn(&[f64]) -> Result<Arc<dyn Density>> + Sync,
    ) -> Result<Arc<dyn Densities>> {
        let width = given.len() / rows;
        let place = |row, error: Error| {
            if rows > 1 { error.within(format_args!("row {row} of given")) } else { error }
        };
        let made = threads::map(rows, |row| {
            make(&given[row * width..][..width]).map_err(|error| place(row, error))
        })?;
        Ok(EachDensity::shared(rows, move |row| Ok(made[row].clone())))
    }
}

impl<F: Fn(usize) -> Result<Arc<dyn Density>> + Send + Sync + 'static> EachDensity<F> {
    pub fn shared(count: usize, make: F) -> Arc<dyn Densities> {
        Arc::new(Self { count, make })
    }
}

impl<F: Fn(usize) -> Result<Arc<dyn Density>> + Send + Sync + 'static> Densities
    for EachDensity<F>
{
    fn count(&self) -> usize {
        self.count
    }

    fn get(&self, index: usize) -> Result<Arc<dyn Density>> {
        (self.make)(index)
    }
}
