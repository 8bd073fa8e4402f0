//! Samples from N(mu, sigma^2 I) with sigma known, which the sphere and the normal mean share.
//!
//! A statistic's summary is the sample mean, and its log base is the log likelihood there.

use std::f64::consts::TAU;
use std::sync::Arc;

use super::normal::FactoredNormal;
use super::vectors::*;
use crate::interface::{Data, Failure, Statistic, Statistics};
use crate::numerics::threads;
use crate::{Error, Result, require, vectorized};

#[derive(Clone, Copy, Debug)]
pub struct Location {
    pub dim: usize,
    pub variance: f64,
}

impl Location {
    pub fn new(dim: usize, sigma: f64) -> Result<Self> {
        require!(dim > 0, "dim must be at least 1");
        require!(
            (1e-100..=1e100).contains(&sigma),
            "sigma is {sigma:e}, and the limits are 1e-100 and 1e100; rescale the data"
        );
        Ok(Self { dim, variance: sigma * sigma })
    }

    /// The log density at the mean.
    pub fn log_peak(&self) -> f64 {
        -0.5 * self.dim as f64 * (TAU * self.variance).ln()
    }

    pub fn member(&self, mean: Vec<f64>) -> FactoredNormal {
        FactoredNormal::isotropic(mean, self.variance)
    }

    pub fn summarize(&self, data: Data) -> Result<Statistic> {
        let (all, failure) = self.summarize_all(data)?;
        failure.map_or_else(|| all.get(0), |(_, error)| Err(error))
    }

    pub fn summarize_all(&self, data: Data) -> Result<(Statistics, Failure)> {
        let dim = self.dim;
        let mut means = vec![0.0; data.sets * dim];
        let mut log_base = vec![0.0; data.sets];
        let run = (32768 / (data.rows * dim).max(1)).max(1);
        let runs = means.chunks_mut(run * dim).zip(log_base.chunks_mut(run)).enumerate();
        threads::for_each(runs, |(number, (means, log_base))| {
            self.summarize_run(
                data.slice(number * run..number * run + log_base.len()),
                means,
                log_base,
            );
            Ok(())
        })?;
        let mut n = match data.weights {
            Some(weights) => weights.chunks(data.rows.max(1)).map(|set| set.iter().sum()).collect(),
            None => vec![data.rows as f64],
        };
        let mut failure = None;
        for set in (0..data.sets).filter(|&set| !log_base[set].is_finite()) {
            n.resize(data.sets, data.rows as f64);
            n[set] = f64::NAN;
            means[set * dim..][..dim].fill(f64::NAN);
            failure.get_or_insert_with(|| {
                let overflow = "the spread of the data overflows, in units of sigma; rescale them";
                let cause = data.slice(set..set + 1).checked_size().err();
                (set, cause.unwrap_or_else(|| Error::Invalid(overflow.into())))
            });
        }
        Ok((Statistics { count: data.sets, n, summaries: Arc::new(means), log_base }, failure))
    }

    /// Whatever is wrong with a data set leaves its log base infinite or NaN.
    fn summarize_run(&self, data: Data, means: &mut [f64], log_base: &mut [f64]) {
        let (dim, peak, precision) = (self.dim, self.log_peak(), 0.5 / self.variance);
        let mut drift = vec![0.0; if dim > 3 { dim } else { 0 }];
        vectorized!(_ => with_small!(dim => {
            for (set, log_base) in log_base.iter_mut().enumerate() {
                let values = &data.values[set * data.rows * dim..][..data.rows * dim];
                let out = &mut means[set * dim..][..dim];
                // Short rows are summed in registers.
                let (mut short, mut short_drift) = ([0.0; 3], [0.0; 3]);
                let (mean, drift) = match dim {
                    ..=3 => (&mut short[..dim], &mut short_drift[..dim]),
                    _ => (&mut *out, &mut drift[..dim]),
                };
                let (n, squares) = match data.weights {
                    None => moments(values, |_| 1.0, mean, drift),
                    Some(weights) => {
                        let weights = row(weights, data.rows, set);
                        moments(values, |i| if weights[i] < 0.0 { f64::NAN } else { weights[i] }, mean, drift)
                    }
                };
                if dim <= 3 {
                    out.copy_from_slice(&short[..dim]);
                }
                *log_base = n * peak - squares * precision;
            }
        }));
    }

    /// Two rows that, with half the weight each, have this mean and spread. They stand in for the data.
    pub fn stand_in(&self, statistic: &Statistic) -> Result<Vec<f64>> {
        let misfit = self.log_peak() - statistic.known_log_base()? / statistic.n;
        let step = (2.0 * self.variance * misfit.max(0.0)).sqrt();
        let mut rows = statistic.summary.repeat(2);
        rows[0] -= step;
        rows[self.dim] += step;
        Ok(rows)
    }

    pub fn restore(&self, mean: &[f64], n: f64) -> Statistic {
        Statistic { n, summary: mean.to_vec(), log_base: f64::NAN }
    }

    pub fn merge(&self, first: &Statistic, second: &Statistic) -> Statistic {
        let n = first.n + second.n;
        let share = second.n / n;
        let pairs = first.summary.iter().zip(&second.summary);
        let between = first.n * share * squared_distance(&first.summary, &second.summary);
        Statistic {
            n,
            summary: pairs.map(|(a, b)| a + share * (b - a)).collect(),
            log_base: first.log_base + second.log_base - 0.5 * between / self.variance,
        }
    }

    pub fn log_likelihood(&self, statistic: &Statistic, mean: &[f64]) -> Result<f64> {
        let misfit = statistic.n * squared_distance(&statistic.summary, mean) / self.variance;
        Ok(statistic.known_log_base()? - 0.5 * misfit)
    }
}

/// Writes the weighted mean of the rows to `mean`, which starts at zero, and returns the total
/// weight and the sum of squares about the mean. The second pass removes the rounding of the first.
#[inline(always)]
fn moments(
    values: &[f64],
    weight: impl Fn(usize) -> f64,
    mean: &mut [f64],
    drift: &mut [f64],
) -> (f64, f64) {
    let (dim, rows) = (mean.len(), values.len() / mean.len());
    let (mut n, mut squares) = (0.0, 0.0);
    for i in 0..rows {
        n += weight(i);
        add_scaled(mean, weight(i), row(values, dim, i));
    }
    let inverse = 1.0 / n;
    mean.iter_mut().for_each(|mean| *mean *= inverse);
    drift.fill(0.0);
    for i in 0..rows {
        let (row, weight) = (row(values, dim, i), weight(i));
        for j in 0..dim {
            drift[j] += weight * (row[j] - mean[j]);
        }
        squares += sum_over(row, mean, mean, |x, mean, _| weight * (x - mean) * (x - mean));
    }
    add_scaled(mean, inverse, drift);
    (n, squares - dot(drift, drift) * inverse)
}

/// The methods of [`Model`](crate::interface::Model) that only need the field `location`.
macro_rules! location_statistics {
    () => {
        fn summarize(&self, data: Data) -> Result<Statistic> {
            self.location.summarize(data)
        }

        fn summarize_all(&self, data: Data) -> Result<(Statistics, Failure)> {
            self.location.summarize_all(data)
        }

        fn restore(&self, mean: &[f64], n: f64) -> Result<Statistic> {
            Ok(self.location.restore(mean, n))
        }

        fn restore_all(&self, means: &Statistics) -> Result<(Statistics, Failure)> {
            Ok((means.clone(), None))
        }

        fn statistic_mean(&self, statistic: &Statistic) -> Result<Vec<f64>> {
            Ok(statistic.summary.clone())
        }

        fn merge(&self, first: &Statistic, second: &Statistic) -> Result<Statistic> {
            Ok(self.location.merge(first, second))
        }
    };
}
pub(super) use location_statistics;
