//! Columns of random variables, one value for each replicate of a block.
//!
//! With Sobol points, each column inverts the next coordinate, and those past the last coordinate
//! are random. Either way, the values of one replicate are independent and exactly distributed.

use std::cell::RefCell;
use std::f64::consts::TAU;
use std::rc::Rc;

use rand::RngExt;
use rustc_hash::FxHashMap;

use super::elementary::{exp_shifted, ln, sin_cos};
use super::random::{self, Rng};
use super::roots;
use super::simd::*;
use super::sobol::Sobol;
use super::special::{beta_tails, gamma_tails, normal_cdf, normal_quantile, stirling_rest};
use crate::{Error, Result, vectorized};

pub struct Draws<'a> {
    pub rng: Rng,
    /// The points, the number of the block's first, and their unused coordinates.
    sobol: Option<(&'a Sobol, u64, std::ops::Range<usize>)>,
    /// While the tails are favoured, each replicate's importance weight.
    weights: Option<Vec<f64>>,
}

fn to_normals(levels: &mut [f64]) {
    vectorized!(simd => map(simd, levels, #[inline(always)] |level| normal_quantile(level)));
}

fn undrawable<E: std::fmt::Display>(cause: E) -> Error {
    Error::Invalid(format!("the sufficient statistic cannot be drawn: {cause}"))
}

impl<'a> Draws<'a> {
    pub fn random(rng: Rng) -> Self {
        Self { rng, sobol: None, weights: None }
    }

    /// Starts at point number `first` of a sequence with this many coordinates.
    pub fn sobol(rng: Rng, points: &'a Sobol, axes: usize, first: u64) -> Self {
        Self { rng, sobol: Some((points, first, 0..axes)), weights: None }
    }

    /// Writes the next coordinate, if one is left.
    fn coordinate(&mut self, out: &mut [f64]) -> bool {
        let Some((points, first, axes)) = &mut self.sobol else { return false };
        let Some(axis) = axes.next() else { return false };
        points.fill_nested(axis, *first, out);
        if let Some(weights) = &mut self.weights {
            const EDGE: f64 = f64::EPSILON / 2.0;
            vectorized!(_ => for (v, weight) in out.iter_mut().zip(weights) {
                *weight *= 6.0 * *v * (1.0 - *v);
                *v = (*v * *v * (3.0 - 2.0 * *v)).clamp(EDGE, 1.0 - EDGE);
            });
        }
        true
    }

    /// Makes some draws with Sobol points crowded into their tails, and returns the importance
    /// weights that undo that, unless the draws are random.
    ///
    /// A loss grows without bound at the ends of a coordinate, so the last cell of each leaves an
    /// error of order 1 / N. After the change u = 3 v^2 - 2 v^3 the integrand vanishes there, and
    /// the order is N^-1.5. Each coordinate adds to the weights' variance, so this suits only a few.
    pub fn favouring_tails<T>(
        &mut self,
        count: usize,
        draw: impl FnOnce(&mut Self) -> T,
    ) -> (T, Option<Vec<f64>>) {
        self.weights = self.sobol.as_ref().map(|_| vec![1.0; count]);
        (draw(self), self.weights.take())
    }

    /// Strictly between 0 and 1.
    pub fn uniforms(&mut self, out: &mut [f64]) {
        if !self.coordinate(out) {
            random::uniforms(&mut self.rng, out);
        }
    }

    pub fn normals(&mut self, out: &mut [f64]) {
        if self.coordinate(out) {
            return to_normals(out);
        }
        // Box and Muller's pairs cost half as much as quantiles.
        random::uniforms(&mut self.rng, out);
        let (pairs, rest) = out.as_chunks_mut::<{ 2 * LANES }>();
        vectorized!(simd => for pair in pairs {
            let (first, second) = pair.split_at_mut(LANES);
            let radius = (ln(load(simd, first, 0.5)) * -2.0).sqrt();
            let (sin, cos) = sin_cos(load(simd, second, 0.5) * TAU);
            store(radius * sin, first);
            store(radius * cos, second);
        });
        to_normals(rest);
    }

    /// With any degrees of freedom from one up, or zero.
    pub fn chi_squares(&mut self, dof: f64, out: &mut [f64]) -> Result<()> {
        if dof == 0.0 {
            out.fill(0.0);
        } else if self.coordinate(out) {
            to_normals(out);
            GammaQuantiles::of(0.5 * dof)?.apply(out);
            exp_shifted(out, -dof.ln());
        } else {
            let law = rand_distr::ChiSquared::new(dof).map_err(undrawable)?;
            out.fill_with(|| self.rng.sample(law));
        }
        Ok(())
    }

    /// Each with the rate that its index gives.
    pub fn poissons(&mut self, rate: impl Fn(usize) -> f64, out: &mut [f64]) -> Result<()> {
        let inverts = self.coordinate(out);
        for (index, out) in out.iter_mut().enumerate() {
            *out = match rate(index) {
                0.0 => 0.0,
                rate if inverts => {
                    let cdf = |count: f64| gamma_tails(count + 1.0, rate).1;
                    count_at(*out, cdf, (rate, rate), f64::INFINITY)?
                }
                rate => self.rng.sample(rand_distr::Poisson::new(rate).map_err(undrawable)?),
            };
        }
        Ok(())
    }

    /// Each with the trials and the probability that its index gives.
    pub fn binomials(&mut self, law: impl Fn(usize) -> (f64, f64), out: &mut [f64]) -> Result<()> {
        let inverts = self.coordinate(out);
        for (index, out) in out.iter_mut().enumerate() {
            *out = match law(index) {
                (trials, p) if trials == 0.0 || p <= 0.0 => 0.0,
                (trials, p) if p >= 1.0 => trials,
                (trials, p) if inverts => {
                    let cdf = |count: f64| match trials - count {
                        rest if rest > 0.0 => beta_tails(rest, count + 1.0, 1.0 - p, p).0,
                        _ => 1.0,
                    };
                    count_at(*out, cdf, (trials * p, trials * p * (1.0 - p)), trials)?
                }
                (trials, p) => {
                    let law = rand_distr::Binomial::new(trials as u64, p).map_err(undrawable)?;
                    self.rng.sample(law) as f64
                }
            };
        }
        Ok(())
    }
}

/// The quantile of a count, searched from its normal approximation.
fn count_at(level: f64, cdf: impl Fn(f64) -> f64, moments: (f64, f64), most: f64) -> Result<f64> {
    let mut score = [level];
    to_normals(&mut score);
    let start = (moments.0 + score[0] * moments.1.sqrt()).clamp(0.0, most);
    roots::first_integer(|count| Ok(cdf(count) >= level), start, 1.0, (0.0, most))
}

/// ln(x / shape) for a gamma variable x, as a function of its normal score. That is nearly straight,
/// so cubic pieces hold it to 1e-9.
struct GammaQuantiles(Vec<[f64; 2]>);

impl GammaQuantiles {
    /// Past the score of the most extreme Sobol coordinate.
    const REACH: f64 = 8.25;
    const STEP: f64 = 1.0 / 32.0;
    const KEPT: usize = 256;

    fn of(shape: f64) -> Result<Rc<Self>> {
        thread_local! {
            static MADE: RefCell<FxHashMap<u64, Rc<GammaQuantiles>>> = RefCell::default();
        }
        MADE.with_borrow_mut(|made| {
            if made.len() >= Self::KEPT {
                made.clear();
            }
            if let Some(known) = made.get(&shape.to_bits()) {
                return Ok(known.clone());
            }
            Ok(made.entry(shape.to_bits()).or_insert(Rc::new(Self::new(shape)?)).clone())
        })
    }

    /// The value, and the change over one step at its slope, for each knot.
    fn new(shape: f64) -> Result<Self> {
        let rest = vectorized!(simd => stirling_rest(V::splat(simd, shape))[0]);
        let (mut knots, mut guess) = (Vec::new(), 0.0);
        for knot in 0..=(2.0 * Self::REACH / Self::STEP) as usize {
            let score = knot as f64 * Self::STEP - Self::REACH;
            let tail = vectorized!(simd => normal_cdf(V::splat(simd, -score.abs()))[0]);
            let excess = |t: f64| {
                let (below, above) = gamma_tails(shape, shape * t.exp());
                Ok(if score < 0.0 { (below / tail).ln() } else { (tail / above).ln() })
            };
            let t = roots::increasing(excess, guess, 1e-3 / shape.sqrt(), (-700.0, 10.0))?;
            let log_density = shape * (t - t.exp_m1()) - rest;
            let change = Self::STEP * (-0.5 * score * score - log_density).exp() / TAU.sqrt();
            knots.push([t, change]);
            guess = t + change;
        }
        Ok(Self(knots))
    }

    fn apply(&self, scores: &mut [f64]) {
        for score in scores {
            let position = (*score + Self::REACH) / Self::STEP;
            let knot = position as usize;
            let ([from, early], [to, late]) = (self.0[knot], self.0[knot + 1]);
            let (s, rise) = (position - knot as f64, to - from);
            *score =
                from + s * (rise + (1.0 - s) * ((early - rise) * (1.0 - s) + (rise - late) * s));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gamma_quantiles_invert_the_distribution_function() {
        for shape in [0.5, 1.0, 4.5, 300.0, 1e9] {
            let levels = [1e-15, 1e-4, 0.3, 0.5, 0.77, 0.999];
            let mut logs = levels;
            to_normals(&mut logs);
            GammaQuantiles::new(shape).unwrap().apply(&mut logs);
            for (log, level) in logs.iter().zip(levels) {
                let found = gamma_tails(shape, shape * log.exp()).0;
                assert!((found / level - 1.0).abs() < 1e-8, "{shape}: {found} for {level}");
            }
        }
    }
}
