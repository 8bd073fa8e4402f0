//! The predictive density of a series at a step after the first.
//!
//! Every result takes layers of the [`Mixture`] until its own error meets the tolerance. For the
//! trapezoid rule that is relative however far out the result lies. For a sampling rule it widens in
//! the tails, as the error does.

use std::sync::Arc;

use super::forecast::Forecast;
use super::mixture::{Mixture, RULES};
use crate::interface::{Density, Probability, Support};
use crate::numerics::elementary::{exp, ln};
use crate::numerics::simd::*;
use crate::numerics::{roots, threads};
use crate::{Error, Result, vectorized};

/// The error is this many standard errors of the rules: 99% for Student's t.
const CONFIDENCE: f64 = 3.5;
/// The most by which the tolerance widens in the tails.
const WIDEST: f64 = 100.0;

pub struct Ahead {
    pub forecast: Arc<Forecast>,
    pub step: usize,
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

    /// Whether every average has an error below the `tolerance` for its index and its value.
    fn meet(&self, tolerance: impl Fn(usize, f64) -> f64) -> bool {
        self.averages().iter().enumerate().all(|(k, average)| {
            let size = tolerance(k, *average).max(f64::MIN_POSITIVE);
            let gaps =
                self.terms.iter().zip(self.weights).map(|(t, w)| (t[k] / w - average) / size);
            let variance = gaps.map(|gap| gap * gap).sum::<f64>() / (RULES * (RULES - 1)) as f64;
            CONFIDENCE * variance.sqrt() <= 1.0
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
        (self.mixture().origin, self.mixture().unit)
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
        for (rule, nodes) in self.mixture().layer(layer)?.iter().enumerate() {
            let (locations, scales) = nodes.at(self.step);
            let found = term(&nodes.weights, locations, scales);
            sums.terms[rule].iter_mut().zip(found).for_each(|(sum, x)| *sum += x);
            sums.weights[rule] += nodes.weights.iter().sum::<f64>();
        }
        threads::checkpoint()
    }

    /// The averages, each to within `rtol` times `error` of it, and the number of layers that this
    /// took, which is at least `least`.
    fn average<const N: usize>(
        &self,
        what: &str,
        least: usize,
        error: impl Fn(usize, f64) -> f64,
        term: impl Term<N>,
    ) -> Result<([f64; N], usize)> {
        let mut sums = Sums::EMPTY;
        for layer in 0..self.mixture().layers {
            self.add(layer, &term, &mut sums)?;
            if layer + 1 >= least && sums.meet(|k, average| self.forecast.rtol * error(k, average))
            {
                return Ok((sums.averages(), layer + 1));
            }
        }
        Err(self.unmet(what))
    }

    fn unmet(&self, what: &str) -> Error {
        Error::Convergence(format!(
            "{what} of the forecast {} steps ahead did not reach rtol = {:e}; pass a larger rtol, \
             or use sample",
            self.step + 1,
            self.forecast.rtol
        ))
    }

    /// The averages over a fixed number of layers, whatever their error.
    fn rough<const N: usize>(&self, layers: usize, term: impl Term<N>) -> Result<[f64; N]> {
        let mut sums = Sums::EMPTY;
        (0..layers).try_for_each(|layer| self.add(layer, &term, &mut sums))?;
        Ok(sums.averages())
    }

    /// The error, for an `rtol` of one, that is allowed in a value whose greatest is `peak`.
    fn allowance(&self, value: f64, peak: f64) -> f64 {
        value
            * if self.forecast.is_sampled() {
                (peak / value).sqrt().clamp(1.0, WIDEST)
            } else {
                1.0
            }
    }

    /// [`Self::masses`], and the layers that they took. The density only steers, so any will do.
    fn tails_at(&self, x: f64, least: usize) -> Result<([f64; 3], usize)> {
        let error = |k, mass| if k < 2 { self.allowance(mass, 1.0) } else { f64::INFINITY };
        self.average("a tail", least, error, self.masses(x))
    }

    /// The masses below and above x, and the density there.
    fn masses(&self, x: f64) -> impl Term<3> {
        const VECTORS: usize = 4;
        let kernel = &self.mixture().kernel;
        move |weights: &[f64], locations: &[f64], scales: &[f64]| {
            vectorized!(simd => {
                let zero = V::splat(simd, 0.0);
                let mut sums = [zero; 3];
                for first in (0..weights.len()).step_by(VECTORS * LANES) {
                    let [mut t, mut far, mut rates] = [[zero; VECTORS]; 3];
                    for k in 0..VECTORS {
                        rates[k] = 1.0 / load(simd, &scales[first + k * LANES..], 1.0);
                        t[k] = (x - load(simd, &locations[first + k * LANES..], 0.0)) * rates[k];
                        far[k] = -t[k].abs();
                    }
                    for (k, [beyond, density, ..]) in kernel.at(far).into_iter().enumerate() {
                        let (weight, is_left) = (load(simd, &weights[first + k * LANES..], 0.0), t[k].simd_lt(0.0));
                        sums[0] += weight * is_left.select(beyond, 1.0 - beyond);
                        sums[1] += weight * is_left.select(1.0 - beyond, beyond);
                        sums[2] += weight * density * rates[k];
                    }
                }
                [sums[0].reduce_sum(), sums[1].reduce_sum(), sums[2].reduce_sum()]
            })
        }
    }

    /// A typical location and scale. The components are weighted by precision, since the plain
    /// averages may not exist.
    fn typical(&self) -> Result<(f64, f64)> {
        let [weighted, precision] = self.rough(1, each(|m, s| [m / (s * s), 1.0 / (s * s)]))?;
        Ok((weighted / precision, precision.sqrt().recip()))
    }

    /// `scale` is that of a typical component.
    fn log_density_at(&self, x: f64, scale: f64) -> Result<f64> {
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
        let peak = (self.mixture().student.log_density(0.0) - top).exp() / scale;
        let error = |_, density| self.allowance(density, peak);
        Ok(top + self.average("the density", 1, error, term)?.0[0].ln())
    }

    /// The mean, in the units of the mixture.
    fn standard_mean(&self) -> Result<f64> {
        self.forecast.require_moment(1, self.step + 1)?;
        let (_, scale) = self.typical()?;
        Ok(self.average("the mean", 1, |_, _| scale, each(|location, _| [location]))?.0[0])
    }
}

impl Density for Ahead {
    fn support(&self) -> Vec<Support> {
        vec![Support::REAL]
    }

    fn log_density(&self, points: &[f64], out: &mut [f64]) -> Result<()> {
        let (log_unit, (_, scale)) = (self.frame().1.ln(), self.typical()?);
        threads::for_each(points.chunks(32).zip(out.chunks_mut(32)), |(points, out)| {
            for (&y, out) in points.iter().zip(out) {
                *out = self.log_density_at(self.standardized(y), scale)? - log_unit;
            }
            Ok(())
        })
    }

    fn mean(&self) -> Result<Vec<f64>> {
        let (origin, unit) = self.frame();
        Ok(vec![origin + unit * self.standard_mean()?])
    }

    fn covariance(&self) -> Result<Vec<f64>> {
        self.forecast.require_moment(2, self.step + 1)?;
        let mean = self.standard_mean()?;
        let variance = 1.0 / (1.0 - 2.0 / self.mixture().student.dof);
        let term = each(|location, scale| [(location - mean).powi(2) + variance * scale * scale]);
        Ok(vec![
            self.frame().1.powi(2)
                * self.average("the variance", 1, |_, variance| variance, term)?.0[0],
        ])
    }

    fn sample(&self, seed: u64, out: &mut [f64]) -> Result<()> {
        self.forecast.paths(seed, self.step, std::iter::once(out))
    }

    fn tails(&self, points: &[f64]) -> Result<Vec<Probability>> {
        threads::map(points.len(), |i| {
            if let Err(certain) = Support::REAL.settles(points[i]) {
                return Ok(certain);
            }
            let ([below, above, _], _) = self.tails_at(self.standardized(points[i]), 1)?;
            Ok(Probability { below, above })
        })
    }

    fn bulk(&self) -> Result<(f64, f64)> {
        let ((origin, unit), (location, scale)) = (self.frame(), self.typical()?);
        Ok((origin + unit * location, unit * scale))
    }

    /// A search sees a fixed number of layers, so that no point that it merely visits has to
    /// converge. When its root then takes more layers, a Newton step usually corrects it.
    fn quantile(&self, level: Probability) -> Result<f64> {
        let ((origin, unit), (location, scale)) = (self.frame(), self.typical()?);
        let mut x = location + scale * self.mixture().student.quantile(level);
        if x.is_infinite() {
            return Ok(x);
        }
        let (side, wanted, sign) =
            if level.below < 0.5 { (0, level.below, 1.0) } else { (1, level.above, -1.0) };
        let excess = |masses: [f64; 3]| sign * (masses[side] / wanted).ln();
        let (mut layers, mut miss, close) = (1, f64::INFINITY, self.forecast.rtol);
        for round in 0..2 * self.mixture().layers {
            if miss.abs() > 0.05 || round > 3 {
                let rough = |x| {
                    let excess = excess(self.rough(layers, self.masses(x))?);
                    Ok(if excess.abs() < 0.1 * close { 0.0 } else { excess })
                };
                let reach = 0.1 * (scale + (x - location).abs());
                x = roots::increasing(rough, x, reach, Support::REAL.bounds())?;
            }
            let masses;
            (masses, layers) = self.tails_at(x, layers)?;
            miss = excess(masses);
            let step = miss * masses[side] / masses[2];
            if step.abs() < 0.1 * (scale + (x - location).abs()) {
                x -= step;
            }
            if miss.abs() < close {
                return Ok(origin + unit * x);
            }
        }
        Err(self.unmet("a quantile"))
    }
}
