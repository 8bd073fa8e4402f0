//! Columns of random variables, one value for each replicate of a block.
//!
//! With Sobol points, each column inverts the next coordinate, and those past the last coordinate
//! are random. Either way, the values of one replicate are independent and have their own law.

use std::cell::RefCell;
use std::rc::Rc;

use rand::RngExt;
use rustc_hash::FxHashMap;

use super::cubics::Cubics;
use super::elementary::exp;
use super::random::{self, Rng};
use super::roots;
use super::simd::*;
use super::sobol::Sobol;
use super::special::{beta_tails, gamma_tails, normal_cdf, normal_quantile};
use crate::{Error, Result, vectorized};

pub struct Draws<'a> {
    pub rng: Rng,
    /// The sequences that share a block equally, the number of their first point, and their unused
    /// coordinates.
    sobol: Option<(&'a [Sobol], u64, std::ops::Range<usize>)>,
    /// The normal scores of the columns to come, if they were chosen and not drawn.
    chosen: &'a [f64],
    favours_tails: bool,
    /// Each replicate's importance weight, or nothing if all are one.
    weights: Vec<f64>,
}

fn to_normals(levels: &mut [f64]) {
    vectorized!(simd => map(simd, levels, #[inline(always)] |level| normal_quantile(level)));
}

fn undrawable<E: std::fmt::Display>(cause: E) -> Error {
    Error::Invalid(format!("the sufficient statistic cannot be drawn: {cause}"))
}

impl<'a> Draws<'a> {
    pub fn random(rng: Rng) -> Self {
        Self { rng, sobol: None, chosen: &[], favours_tails: false, weights: vec![] }
    }

    /// Normal and chi-square columns that have these normal scores, one column after another.
    pub fn with_scores(scores: &'a [f64]) -> Self {
        Self { chosen: scores, ..Self::random(random::stream(0, 0)) }
    }

    /// Starts at point number `first` of some sequences with this many coordinates. Each fills an
    /// equal part of a column.
    pub fn sobol(rng: Rng, points: &'a [Sobol], axes: usize, first: u64) -> Self {
        Self { sobol: Some((points, first, 0..axes)), ..Self::random(rng) }
    }

    /// Writes the next coordinate, if one is left.
    fn coordinate(&mut self, out: &mut [f64]) -> bool {
        let Some((points, first, axes)) = &mut self.sobol else { return false };
        let Some(axis) = axes.next() else { return false };
        let share = out.len() / points.len();
        for (points, out) in points.iter().zip(out.chunks_mut(share)) {
            points.fill_nested(axis, *first, out);
        }
        if self.favours_tails {
            self.weights.resize(out.len(), 1.0);
            const EDGE: f64 = f64::EPSILON / 2.0;
            vectorized!(_ => for (v, weight) in out.iter_mut().zip(&mut self.weights) {
                *weight *= 6.0 * *v * (1.0 - *v);
                *v = (*v * *v * (3.0 - 2.0 * *v)).clamp(EDGE, 1.0 - EDGE);
            });
        }
        true
    }

    /// Writes the normal scores of the next column, unless it is random.
    fn scores(&mut self, out: &mut [f64]) -> bool {
        if let Some(chosen) = self.chosen.split_off(..out.len()) {
            out.copy_from_slice(chosen);
        } else if self.coordinate(out) {
            to_normals(out);
        } else {
            return false;
        }
        true
    }

    /// Makes some draws with Sobol points crowded into their tails. The [`Self::weights`] undo that.
    ///
    /// A loss grows without bound at the ends of a coordinate, so the last cell of each leaves an
    /// error of order 1 / N. After the change u = 3 v^2 - 2 v^3 the integrand vanishes there, and
    /// the order is N^-1.5. Each coordinate adds to the weights' variance, so this suits only a few.
    pub fn favouring_tails<T>(&mut self, draw: impl FnOnce(&mut Self) -> T) -> T {
        self.favours_tails = true;
        let drawn = draw(self);
        self.favours_tails = false;
        drawn
    }

    /// Each replicate's importance weight, or nothing if all are one.
    pub fn weights(&self) -> &[f64] {
        &self.weights
    }

    /// Strictly between 0 and 1.
    pub fn uniforms(&mut self, out: &mut [f64]) {
        if !self.coordinate(out) {
            random::uniforms(&mut self.rng, out);
        }
    }

    pub fn normals(&mut self, out: &mut [f64]) {
        if !self.scores(out) {
            random::normals(&mut self.rng, out);
        }
    }

    /// With any degrees of freedom from one up, or zero.
    pub fn chi_squares(&mut self, dof: f64, out: &mut [f64]) -> Result<()> {
        if dof == 0.0 {
            out.fill(0.0);
        } else if self.scores(out) {
            let logs = gamma_quantiles(0.5 * dof)?;
            vectorized!(simd => map(simd, out, #[inline(always)] |score| exp(logs.at(score)) * dof));
        } else {
            random::gammas(&mut self.rng, 0.5 * dof, out);
            out.iter_mut().for_each(|half| *half *= 2.0);
        }
        Ok(())
    }

    /// Each with the rate that its index gives.
    pub fn poissons(&mut self, rate: impl Fn(usize) -> f64, out: &mut [f64]) -> Result<()> {
        self.counts(|index| Count::Poisson(rate(index)), out)
    }

    /// Each with the trials and the probability that its index gives.
    pub fn binomials(&mut self, law: impl Fn(usize) -> (f64, f64), out: &mut [f64]) -> Result<()> {
        self.counts(|index| Count::Binomial(law(index)), out)
    }

    fn counts(&mut self, law: impl Fn(usize) -> Count, out: &mut [f64]) -> Result<()> {
        // Most replicates have the law and the neighbourhood of an earlier one.
        let (inverts, mut known) = (self.coordinate(out), FxHashMap::default());
        for (index, out) in out.iter_mut().enumerate() {
            let (law, level) = (law(index), *out);
            let (mean, variance, most) = law.shape();
            *out = if variance <= 0.0 || most == 0.0 {
                if most == 0.0 { 0.0 } else { mean.round() }
            } else if inverts {
                let reaches = |count: f64| {
                    let key = [mean, most, count].map(f64::to_bits);
                    Ok(*known.entry(key).or_insert_with(|| law.cdf(count)) >= level)
                };
                let mut score = [level];
                to_normals(&mut score);
                let start = (mean + score[0] * variance.sqrt()).clamp(0.0, most);
                roots::first_integer(reaches, start, 1.0, (0.0, most))?
            } else {
                law.draw(&mut self.rng)?
            };
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
enum Count {
    Poisson(f64),
    /// The trials and the probability.
    Binomial((f64, f64)),
}

impl Count {
    /// The mean, the variance and the largest value.
    fn shape(self) -> (f64, f64, f64) {
        match self {
            Self::Poisson(rate) => (rate, rate, f64::INFINITY),
            Self::Binomial((trials, p)) => (trials * p, trials * p * (1.0 - p), trials),
        }
    }

    fn cdf(self, count: f64) -> f64 {
        match self {
            Self::Poisson(rate) => gamma_tails(count + 1.0, rate).1,
            Self::Binomial((trials, _)) if count >= trials => 1.0,
            Self::Binomial((trials, p)) => beta_tails(trials - count, count + 1.0, 1.0 - p, p).0,
        }
    }

    fn draw(self, rng: &mut Rng) -> Result<f64> {
        Ok(match self {
            Self::Poisson(rate) => rng.sample(rand_distr::Poisson::new(rate).map_err(undrawable)?),
            Self::Binomial((trials, p)) => {
                rng.sample(rand_distr::Binomial::new(trials as u64, p).map_err(undrawable)?) as f64
            }
        })
    }
}

/// ln(x / shape) for a gamma variable x, as a function of its normal score. That is nearly straight,
/// so cubic pieces hold it to 1e-8.
fn gamma_quantiles(shape: f64) -> Result<Rc<Cubics>> {
    /// Past the score of the most extreme Sobol coordinate.
    const REACH: f64 = 8.25;
    const KEPT: usize = 256;
    thread_local! {
        static MADE: RefCell<FxHashMap<u64, Rc<Cubics>>> = RefCell::default();
    }
    if let Some(known) = MADE.with_borrow(|made| made.get(&shape.to_bits()).cloned()) {
        return Ok(known);
    }
    let mut logs: Vec<f64> = Vec::new();
    for score in Cubics::knots(-REACH, REACH) {
        let tail = vectorized!(simd => normal_cdf(V::splat(simd, -score.abs()))[0]);
        let excess = |t: f64| {
            let (below, above) = gamma_tails(shape, shape * t.exp());
            Ok(if score < 0.0 { (below / tail).ln() } else { (tail / above).ln() })
        };
        let guess = if let [.., a, b] = logs[..] { b + (b - a) } else { 0.0 };
        logs.push(roots::increasing(excess, guess, 1e-3 / shape.sqrt(), (-700.0, 10.0))?);
    }
    let cubics = Rc::new(Cubics::through(-REACH, REACH, &logs));
    MADE.with_borrow_mut(|made| {
        if made.len() >= KEPT {
            made.clear();
        }
        made.insert(shape.to_bits(), cubics.clone())
    });
    Ok(cubics)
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
            let cubics = gamma_quantiles(shape).unwrap();
            vectorized!(simd => map(simd, &mut logs, #[inline(always)] |score| cubics.at(score)));
            for (log, level) in logs.iter().zip(levels) {
                let found = gamma_tails(shape, shape * log.exp()).0;
                assert!((found / level - 1.0).abs() < 1e-8, "{shape}: {found} for {level}");
            }
        }
    }
}
