//! A regression's rules that a user wrote. They need not be equivariant, so they get real data.

use std::sync::Arc;

use crate::Result;
use crate::closed_form::regression::LinearModel;
use crate::interface::{Data, Model};
use crate::numerics::draws::Draws;
use crate::numerics::{small, threads};
use crate::risk::shifts::Shifter;
use crate::risk::{Design, Estimator, if_defined};

pub enum Written {
    Custom(Estimator),
    Shifted(Box<Shifter>),
}

/// The model at its true point.
pub struct Source {
    model: Arc<LinearModel>,
    given: Vec<f64>,
    /// At each row of the design.
    means: Vec<f64>,
    sigma: f64,
    /// Observations at each row.
    copies: f64,
}

/// In units of the true sigma. Each holds one row of the design after another.
pub struct Noise {
    /// The standard score of the mean at a row.
    pub scores: Vec<f64>,
    /// The sum of squares about that mean.
    pub squares: Vec<f64>,
}

impl Source {
    pub fn new(model: Arc<LinearModel>, design: &Design, u: &[f64]) -> Result<Self> {
        let (coef, sigma) = model.split(u)?;
        let means = design.given.chunks(coef.len()).map(|row| small::dot(row, coef)).collect();
        let copies = design.n / design.rows as f64;
        Ok(Self { model, given: design.given.clone(), means, sigma, copies })
    }

    pub fn noise(&self, draws: &mut Draws, count: usize) -> Result<Noise> {
        let [mut scores, mut squares] = [(); 2].map(|()| vec![0.0; self.means.len() * count]);
        scores.chunks_mut(count).for_each(|column| draws.normals(column));
        for column in squares.chunks_mut(count).filter(|_| self.model.sigma.is_none()) {
            draws.chi_squares(self.copies - 1.0, column)?;
        }
        Ok(Noise { scores, squares })
    }

    /// The mean and the variance of one replicate's observations at each row.
    fn moments(&self, noise: &Noise, replicate: usize) -> impl Iterator<Item = (f64, f64)> {
        let count = noise.scores.len() / self.means.len();
        self.means.iter().zip((replicate..).step_by(count)).map(|(mean, at)| {
            let variance = self.sigma * self.sigma / self.copies;
            (mean + variance.sqrt() * noise.scores[at], variance * noise.squares[at])
        })
    }

    /// The mean and the variance of a shifted density at each row, if it exists.
    fn shifted(
        &self,
        shifter: &Shifter,
        noise: &Noise,
        replicate: usize,
    ) -> Result<Vec<(f64, f64)>> {
        // Two observations at each row, with half of its weight each, have the same statistic.
        let side = |sign: f64| {
            self.moments(noise, replicate)
                .map(move |(mean, variance)| mean + sign * variance.sqrt())
        };
        let values: Vec<f64> = side(1.0).chain(side(-1.0)).collect();
        let (weights, given) = (vec![0.5 * self.copies; values.len()], self.given.repeat(2));
        let data = Data {
            sets: 1,
            rows: values.len(),
            values: &values,
            weights: Some(&weights),
            given: &given,
        };
        let fit = if_defined(self.model.mle(&self.model.summarize(data)?, None))?;
        match fit.map(|fit| shifter.densities(&fit)).transpose()?.flatten() {
            Some(rows) => {
                rows.iter().map(|row| Ok((row.mean()?[0], row.variances()?[0]))).collect()
            }
            None => Ok(vec![(f64::NAN, f64::NAN); self.means.len()]),
        }
    }

    pub fn losses(&self, rule: &Written, noise: &Noise, out: &mut [f64]) -> Result<()> {
        let mut normals = Vec::with_capacity(noise.scores.len());
        match rule {
            Written::Shifted(shifter) => {
                for replicate in 0..out.len() {
                    threads::checkpoint()?;
                    normals.extend(self.shifted(shifter, noise, replicate)?);
                }
            }
            Written::Custom(estimator) => {
                let size = if self.model.sigma.is_some() { 1 } else { 2 };
                let moments = (0..out.len()).flat_map(|replicate| self.moments(noise, replicate));
                let etas = moments.flat_map(|(mean, variance)| {
                    [mean, mean * mean + variance].into_iter().take(size)
                });
                normals.extend(estimator(&etas.collect::<Vec<_>>())?.chunks(size).map(|eta| {
                    match *eta {
                        [mean, square] => (mean, square - mean * mean),
                        _ => (eta[0], self.sigma * self.sigma),
                    }
                }));
            }
        }
        for (out, normals) in out.iter_mut().zip(normals.chunks(self.means.len())) {
            let divergence = |(&(mean, variance), truth): (&(f64, f64), &f64)| match self.sigma
                * self.sigma
                / variance
            {
                f64::INFINITY => f64::INFINITY,
                ratio => 0.5 * ((ratio - 1.0) - ratio.ln() + (mean - truth).powi(2) / variance),
            };
            *out =
                normals.iter().zip(&self.means).map(divergence).sum::<f64>() / normals.len() as f64;
        }
        Ok(())
    }
}
