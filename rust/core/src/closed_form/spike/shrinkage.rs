//! The moments of the shrinkage b = strength / (1 + strength), through which a prior enters the
//! [`series`](super::series): M_k is the integral of b^k (1 - b)^power under the prior.
//!
//! They depend on the data through the number of rows alone, so they are kept for later data sets.

use std::sync::{Arc, Mutex, PoisonError};

use super::prior::{StrengthPrior, WINDOW};
use crate::closed_form::peaks::{TOLERANCE, tabulate};
use crate::numerics::elementary::ln1p;
use crate::numerics::simd::*;
use crate::numerics::threads;
use crate::{Error, Result, fail, vectorized};

/// Tables that a prior keeps. One number of rows needs three.
const KEPT: usize = 12;
/// The tail that a rule resolves, for the sake of the moments that follow its own.
const LEAST_TAIL: f64 = 1e-6;

pub enum Shrinkage {
    /// Under the default prior b is uniform, and M_k is a beta function of this power.
    Uniform(f64),
    /// Moments past this many count as zero.
    Tabled(Arc<Table>, usize),
}

impl Shrinkage {
    /// The first `count` moments, unless they cannot be found to the tolerance.
    pub fn new(prior: &StrengthPrior, power: f64, count: usize) -> Result<Option<Self>> {
        if prior.is_default() {
            return Ok(Some(Self::Uniform(power)));
        }
        let kept = || prior.moments.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = kept().iter().find(|table| table.power == power).cloned();
        let table = match known {
            Some(table) if table.ratios.len() >= count || table.rule.is_none() => table,
            // No lock is held meanwhile, since the prior may call the host.
            _ => {
                let known =
                    known.map_or_else(|| Table::new(prior, power), |own| Ok((*own).clone()));
                let (table, mut kept) = (Arc::new(known?.extended(prior, count)?), kept());
                kept.retain(|other| other.power != power);
                kept.insert(0, table.clone());
                kept.truncate(KEPT);
                table
            }
        };
        Ok((table.ratios.len() >= count).then_some(Self::Tabled(table, count)))
    }

    /// ln M_0.
    pub fn log_mass(&self) -> f64 {
        match self {
            Self::Uniform(power) => -power.ln_1p(),
            Self::Tabled(table, _) => table.log_mass,
        }
    }

    /// M_(k + 1) / M_k, over `divisor`.
    #[inline(always)]
    pub fn ratio(&self, k: f64, divisor: f64) -> f64 {
        match self {
            Self::Uniform(power) => (k + 1.0) / (divisor * (power + k + 2.0)),
            Self::Tabled(table, count) => {
                table.ratios[..*count].get(k as usize).map_or(0.0, |ratio| ratio / divisor)
            }
        }
    }
}

/// A prior's tables, the latest first.
#[derive(Default)]
pub struct Tables(Mutex<Vec<Arc<Table>>>);

#[derive(Clone)]
pub struct Table {
    power: f64,
    log_mass: f64,
    ratios: Vec<f64>,
    /// For the next moment, unless that is out of reach.
    rule: Option<Rule>,
}

/// Nodes for the integrand of one moment.
#[derive(Clone)]
struct Rule {
    log_mass: f64,
    shrinkages: Vec<f64>,
    /// They sum to one.
    weights: Vec<f64>,
}

/// Nothing in the place of a failure to converge, which the contour integrals may not share.
fn if_converged<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::Convergence(_)) => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl Rule {
    fn new(prior: &StrengthPrior, power: f64, k: f64) -> Result<Self> {
        threads::checkpoint()?;
        let log_density = |points: &[f64], out: &mut [f64]| {
            let strengths = prior.in_coordinate(points, out)?;
            vectorized!(simd => update(simd, [&strengths], [out], #[inline(always)] |[strength], [out]| {
                [out - ln1p(strength) * power - ln1p(1.0 / strength) * k]
            }));
            Ok(())
        };
        let (strength, width) = ((k + 1.0) / power.max(1.0), Self::width(power, k));
        let hints = prior.hints(strength, width * strength, width);
        let (table, tolerance) = tabulate(log_density, &hints, WINDOW, (TOLERANCE, LEAST_TAIL))?;
        if tolerance > TOLERANCE {
            fail!(Convergence, "rounding blurs the prior's moments");
        }
        let shrinkage = |x: f64| 1.0 / (1.0 + 1.0 / prior.strength(x).0);
        let (shrinkages, weights) = table.nodes().map(|(x, weight)| (shrinkage(x), weight)).unzip();
        Ok(Self { log_mass: table.log_mass, shrinkages, weights })
    }

    /// The standard deviation of ln strength under a broad prior.
    fn width(power: f64, k: f64) -> f64 {
        (1.0 / (k + 1.0) + 1.0 / power.max(1.0)).sqrt()
    }

    /// The ratios of so many moments in a row.
    fn ratios(&self, count: usize) -> Vec<f64> {
        let (mut weights, mut ratios) = (self.weights.clone(), Vec::with_capacity(count));
        vectorized!(simd => for _ in 0..count {
            let (scale, mut sum) = (1.0 / ratios.last().unwrap_or(&1.0), V::splat(simd, 0.0));
            for (weights, b) in weights.chunks_mut(LANES).zip(self.shrinkages.chunks(LANES)) {
                // The floor keeps out subnormal numbers.
                let weight = (load(simd, weights, 0.0) * scale * load(simd, b, 0.0)).max(1e-150);
                store(weight, weights);
                sum += weight;
            }
            ratios.push(sum.reduce_sum());
        });
        ratios
    }
}

impl Table {
    fn new(prior: &StrengthPrior, power: f64) -> Result<Self> {
        let rule = if_converged(Rule::new(prior, power, 0.0))?;
        let log_mass = rule.as_ref().map_or(f64::NAN, |rule| rule.log_mass);
        Ok(Self { power, log_mass, ratios: Vec::new(), rule })
    }

    /// A rule serves the moments that follow its own, while their mass stays among its nodes. That
    /// mass only moves outwards, so if the last of them agrees with a rule of its own, all do.
    fn extended(mut self, prior: &StrengthPrior, count: usize) -> Result<Self> {
        while let Some(rule) = self.rule.take_if(|_| self.ratios.len() < count) {
            let k = self.ratios.len() as f64;
            let mut ratios =
                rule.ratios(8 + (4.0 * (k + 1.0) * Rule::width(self.power, k)) as usize);
            while !ratios.is_empty() {
                let next = if_converged(Rule::new(prior, self.power, k + ratios.len() as f64))?;
                let expected = rule.log_mass + ratios.iter().map(|ratio| ratio.ln()).sum::<f64>();
                self.rule = next.filter(|next| (next.log_mass - expected).abs() < 0.1 * TOLERANCE);
                if self.rule.is_some() {
                    break;
                }
                ratios.truncate(ratios.len() / 2);
            }
            self.ratios.extend(ratios);
        }
        Ok(self)
    }
}
