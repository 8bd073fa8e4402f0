//! Predictive densities for several steps of a series.
//!
//! The first step is exact. For a later one, every result takes layers of the [`Mixture`] until its
//! own error meets the tolerance, so the accuracy is relative in the tails too.

use std::any::Any;
use std::sync::Arc;

use super::mixture::{Mixture, RULES};
use super::posterior::LinearPosterior;
use crate::interface::{Densities, Density, Posterior, Prediction, Probability, Support};
use crate::numerics::elementary::{exp, ln};
use crate::numerics::simd::*;
use crate::numerics::{random, roots, threads};
use crate::{Error, Result, fail, require, vectorized};

/// The error is this many standard errors of the rules: 99% for Student's t.
const CONFIDENCE: f64 = 3.5;
/// Paths that share a random stream.
const PATHS: usize = 256;

/// The future of one series.
pub struct Forecast {
    posterior: Arc<LinearPosterior>,
    given: Arc<[f64]>,
    mixture: Mixture,
    rtol: f64,
}

impl Forecast {
    /// `given` has a row of covariates for each step.
    pub fn new(
        posterior: Arc<dyn Posterior>,
        given: Arc<[f64]>,
        steps: usize,
        rtol: Option<f64>,
    ) -> Result<Arc<Self>> {
        let posterior: Arc<dyn Any + Send + Sync> = posterior;
        let Ok(posterior) = posterior.downcast::<LinearPosterior>() else {
            fail!(Invalid, "a forecast needs the exact posterior of an autoregression");
        };
        let design = posterior.model.design;
        require!(given.len() == steps * design.inputs, "given needs a row for each step");
        let mixture = Mixture::new(&posterior, &given, steps)?;
        let rtol = rtol.unwrap_or(if design.lags == 1 { 1e-8 } else { 1e-3 });
        Ok(Arc::new(Self { posterior, given, mixture, rtol }))
    }

    /// The density of the value that comes after `step` unseen ones.
    pub fn density(self: Arc<Self>, step: usize) -> Result<Arc<dyn Density>> {
        if step > 0 {
            return Ok(Arc::new(Ahead { forecast: self, step }));
        }
        let given = &self.given[..self.posterior.model.design.inputs];
        self.posterior.predict(Prediction::Bayes, given, 1)?.get(0)
    }

    /// Draws whole paths, each at its own parameters, and keeps their last steps, one in each of
    /// `kept`. There are `skipped` steps before those.
    pub fn paths<'a>(
        &self,
        seed: u64,
        skipped: usize,
        kept: impl Iterator<Item = &'a mut [f64]>,
    ) -> Result<()> {
        let LinearPosterior { model, history, fit, .. } = &*self.posterior;
        let mut steps: Vec<_> = kept.map(|draws| draws.chunks_mut(PATHS)).collect();
        let blocks = std::iter::from_fn(|| steps.iter_mut().map(Iterator::next).collect());
        threads::for_each(blocks.zip(0..), |(mut steps, block): (Vec<&mut [f64]>, u64)| {
            let mut rng = random::stream(seed, block);
            let (mut coef, mut path) = (fit.coef.clone(), vec![0.0; skipped + steps.len()]);
            for draw in 0..steps[0].len() {
                let sigma = self.posterior.draw(&mut rng, &mut coef);
                model.design.run((&coef, sigma), history, &self.given, &mut rng, &mut path)?;
                steps.iter_mut().zip(&path[skipped..]).for_each(|(out, &y)| out[draw] = y);
            }
            Ok(())
        })
    }
}

/// A step after the first.
struct Ahead {
    forecast: Arc<Forecast>,
    step: usize,
}

/// Weighted sums over the nodes of each rule.
struct Sums<const N: usize> {
    weights: [f64; RULES],
    terms: [[f64; N]; RULES],
}

impl<const N: usize> Sums<N> {
    const EMPTY: Self = Self { weights: [0.0; RULES], terms: [[0.0; N]; RULES] };

    fn averages(&self) -> [f64; N] {
        let total: f64 = self.weights.iter().sum();
        std::array::from_fn(|k| self.terms.iter().map(|terms| terms[k]).sum::<f64>() / total)
    }

    /// Whether every average has an error below `rtol` times its size, or times `floor`.
    fn meet(&self, rtol: f64, floor: f64) -> bool {
        self.averages().iter().enumerate().all(|(k, average)| {
            let size = average.abs().max(floor).max(f64::MIN_POSITIVE);
            let gaps =
                self.terms.iter().zip(self.weights).map(|(t, w)| (t[k] / w - average) / size);
            let variance = gaps.map(|gap| gap * gap).sum::<f64>() / (RULES * (RULES - 1)) as f64;
            CONFIDENCE * variance.sqrt() <= rtol
        })
    }
}

/// Weighted sums over some components, from their weights, locations and scales.
trait Term<const N: usize>: Fn(&[f64], &[f64], &[f64]) -> [f64; N] {}
impl<const N: usize, F: Fn(&[f64], &[f64], &[f64]) -> [f64; N]> Term<N> for F {}

/// The [`Term`] of a function of one component's location and scale.
fn each<const N: usize>(function: impl Fn(f64, f64) -> [f64; N]) -> impl Term<N> {
    move |weights: &[f64], locations: &[f64], scales: &[f64]| {
        let mut sums = [0.0; N];
        for ((weight, &location), &scale) in weights.iter().zip(locations).zip(scales) {
            sums.iter_mut().zip(function(location, scale)).for_each(|(sum, x)| *sum += weight * x);
        }
        sums
    }
}

impl Ahead {
    fn mixture(&self) -> &Mixture {
        &self.forecast.mixture
    }

    /// The origin and the unit of the mixture.
    fn frame(&self) -> (f64, f64) {
        (self.forecast.posterior.history[0], self.forecast.posterior.scale)
    }

    fn standardized(&self, y: f64) -> f64 {
        let (origin, unit) = self.frame();
        (y - origin) / unit
    }

    fn add<const N: usize>(
        &self,
        layer: usize,
        term: &impl Term<N>,
        sums: &mut Sums<N>,
    ) -> Result<()> {
        for nodes in self.mixture().layer(layer)?.iter() {
            let (locations, scales) = nodes.at(self.step);
            let found = term(&nodes.weights, locations, scales);
            sums.terms[nodes.rule].iter_mut().zip(found).for_each(|(sum, x)| *sum += x);
            sums.weights[nodes.rule] += nodes.weights.iter().sum::<f64>();
        }
        threads::checkpoint()
    }

    /// The averages to the tolerance, from at least `least` layers, and the number of layers taken.
    fn average<const N: usize>(
        &self,
        what: &str,
        (least, floor): (usize, f64),
        term: impl Term<N>,
    ) -> Result<([f64; N], usize)> {
        let mut sums = Sums::EMPTY;
        for layer in 0..self.mixture().layers {
            self.add(layer, &term, &mut sums)?;
            if layer + 1 >= least && sums.meet(self.forecast.rtol, floor) {
                return Ok((sums.averages(), layer + 1));
            }
        }
        Err(Error::Convergence(format!(
            "{what} of the forecast {} steps ahead did not reach rtol = {:e}; pass a larger rtol, \
             or use sample",
            self.step + 1,
            self.forecast.rtol
        )))
    }

    /// The averages over a fixed number of layers, whatever their error.
    fn rough<const N: usize>(&self, layers: usize, term: impl Term<N>) -> Result<[f64; N]> {
        let mut sums = Sums::EMPTY;
        (0..layers).try_for_each(|layer| self.add(layer, &term, &mut sums))?;
        Ok(sums.averages())
    }

    fn masses(&self, x: f64) -> impl Term<2> {
        let student = self.mixture().student;
        each(move |location, scale| {
            let found = student.tails((x - location) / scale);
            [found.below, found.above]
        })
    }

    /// A typical location and scale. The components are weighted by precision, since the plain
    /// averages may not exist.
    fn typical(&self) -> Result<(f64, f64)> {
        let [weighted, precision] = self.rough(1, each(|m, s| [m / (s * s), 1.0 / (s * s)]))?;
        Ok((weighted / precision, precision.sqrt().recip()))
    }

    fn log_density_at(&self, x: f64) -> Result<f64> {
        #[inline(always)]
        fn logs<S: Simd>(simd: S, at: (&Mixture, f64), parts: [&[f64]; 3]) -> V<S> {
            let [weight, location, scale] = parts;
            let scale = load(simd, scale, 1.0);
            let t = (load(simd, location, 0.0) - at.1) / scale;
            at.0.student.log_densities(t) + ln(load(simd, weight, 0.0) / scale)
        }
        let at = (self.mixture(), x);
        let mut top = f64::NEG_INFINITY;
        for nodes in self.mixture().layer(0)?.iter() {
            let (locations, scales) = nodes.at(self.step);
            vectorized!(simd => for i in (0..scales.len()).step_by(LANES) {
                let parts = [&nodes.weights[i..], &locations[i..], &scales[i..]];
                top = top.max(logs(simd, at, parts).reduce_max());
            });
        }
        if top == f64::NEG_INFINITY {
            return Ok(top);
        }
        let term = |weights: &[f64], locations: &[f64], scales: &[f64]| {
            vectorized!(simd => {
                let mut sum = V::splat(simd, 0.0);
                for i in (0..scales.len()).step_by(LANES) {
                    sum += exp(logs(simd, at, [&weights[i..], &locations[i..], &scales[i..]]) - top);
                }
                [sum.reduce_sum()]
            })
        };
        Ok(top + self.average("the density", (1, 0.0), term)?.0[0].ln())
    }

    /// The mean, in the units of the mixture. It is a polynomial in the coefficients, of a degree
    /// that rises by one with each step.
    fn standard_mean(&self) -> Result<f64> {
        let what = format!("the mean {} steps ahead", self.step + 1);
        self.forecast.posterior.student.require_moment(self.step + 1, &what)?;
        Ok(self.average("the mean", (1, self.typical()?.1), each(|location, _| [location]))?.0[0])
    }
}

impl Density for Ahead {
    fn support(&self) -> Vec<Support> {
        vec![Support::REAL]
    }

    fn log_density(&self, points: &[f64], out: &mut [f64]) -> Result<()> {
        let log_unit = self.frame().1.ln();
        threads::for_each(points.chunks(32).zip(out.chunks_mut(32)), |(points, out)| {
            for (&y, out) in points.iter().zip(out) {
                *out = self.log_density_at(self.standardized(y))? - log_unit;
            }
            Ok(())
        })
    }

    fn mean(&self) -> Result<Vec<f64>> {
        let (origin, unit) = self.frame();
        Ok(vec![origin + unit * self.standard_mean()?])
    }

    fn covariance(&self) -> Result<Vec<f64>> {
        let what = format!("the variance {} steps ahead", self.step + 1);
        self.forecast.posterior.student.require_moment(2 * (self.step + 1), &what)?;
        let mean = self.standard_mean()?;
        let variance = 1.0 / (1.0 - 2.0 / self.mixture().student.dof);
        let term = each(|location, scale| [(location - mean).powi(2) + variance * scale * scale]);
        Ok(vec![self.frame().1.powi(2) * self.average("the variance", (1, 0.0), term)?.0[0]])
    }

    fn sample(&self, seed: u64, out: &mut [f64]) -> Result<()> {
        self.forecast.paths(seed, self.step, std::iter::once(out))
    }

    fn tails(&self, points: &[f64]) -> Result<Vec<Probability>> {
        threads::map(points.len(), |i| {
            let masses = self.masses(self.standardized(points[i]));
            let ([below, above], _) = self.average("a tail", (1, 0.0), masses)?;
            Ok(Probability { below, above })
        })
    }

    fn bulk(&self) -> Result<(f64, f64)> {
        let ((origin, unit), (location, scale)) = (self.frame(), self.typical()?);
        Ok((origin + unit * location, unit * scale))
    }

    /// The search sees a fixed number of layers, so that its function is smooth and no point that it
    /// merely visits has to converge. It is repeated if the tail at the root needs more.
    fn quantile(&self, level: Probability) -> Result<f64> {
        let (location, scale) = self.typical()?;
        let mut x = location + scale * self.mixture().student.quantile(level);
        let (mut layers, mut reach) = (1, 0.3 * scale);
        while x.is_finite() {
            let excess = |x| {
                let [below, above] = self.rough(layers, self.masses(x))?;
                let ratio =
                    if level.below < 0.5 { below / level.below } else { level.above / above };
                // Anything well inside the tolerance is a root.
                Ok(if ratio.ln().abs() < 1e-3 * self.forecast.rtol { 0.0 } else { ratio.ln() })
            };
            x = roots::increasing(excess, x, reach, Support::REAL.bounds())?;
            let (_, needed) = self.average("a quantile", (layers, 0.0), self.masses(x))?;
            if needed == layers {
                break;
            }
            (layers, reach) = (needed, 0.02 * scale);
        }
        let (origin, unit) = self.frame();
        Ok(origin + unit * x)
    }
}
