//! One member of a family, as a density.

use std::sync::{Arc, OnceLock};

use super::compiled::Compiled;
use super::numeric::Numeric;
use crate::expression::Columns;
use crate::interface::{Density, Probability, Support, quantiles_one_by_one};
use crate::numerics::{random, threads};
use crate::{Result, require};

/// Points or draws handled by one thread at a time.
const BLOCK: usize = 1 << 14;

pub struct Member {
    pub compiled: Arc<Compiled>,
    pub parameters: Vec<f64>,
    numeric: OnceLock<Result<Numeric>>,
}

impl Member {
    /// The parameters must be valid.
    pub fn new(compiled: Arc<Compiled>, parameters: Vec<f64>) -> Self {
        Self { compiled, parameters, numeric: OnceLock::new() }
    }

    fn moments(&self) -> Result<(Vec<f64>, Vec<f64>)> {
        let width = self.compiled.sizes.width;
        let (mut mean, mut covariance) = (vec![0.0; width], vec![0.0; width * width]);
        self.compiled.family.mean_and_covariance(&self.parameters, &mut mean, &mut covariance)?;
        Ok((mean, covariance))
    }

    /// A tabulation, if the family has no formula for its distribution function.
    fn numeric(&self) -> Result<Option<&Numeric>> {
        require!(
            self.compiled.sizes.width == 1,
            "only the density of a scalar has a distribution function"
        );
        if self.compiled.family.tails(Columns::one(&self.parameters), 0.0, &mut [], &mut []) {
            return Ok(None);
        }
        let tabulate = || {
            let copy = Self::new(self.compiled.clone(), self.parameters.clone());
            Numeric::new(
                self.support()[0],
                0.0,
                Arc::new(move |points: &[f64], out: &mut [f64]| copy.log_density(points, out)),
            )
        };
        crate::cached(&self.numeric, tabulate).map(Some)
    }
}

impl Density for Member {
    fn support(&self) -> Vec<Support> {
        self.compiled.family.support(&self.parameters)
    }

    fn is_normal(&self) -> bool {
        self.compiled.family.is_normal()
    }

    fn has_quantile_formula(&self) -> bool {
        self.compiled.family.quantiles(&self.parameters, &[], &mut [])
    }

    fn log_density(&self, points: &[f64], out: &mut [f64]) -> Result<()> {
        let (tape, width) = (self.compiled.log_density()?, self.compiled.sizes.width);
        threads::for_each(
            points.chunks(BLOCK * width).zip(out.chunks_mut(BLOCK)),
            |(points, out)| {
                tape.columns_into(Columns::by_item(points, width), &self.parameters, out);
                Ok(())
            },
        )
    }

    fn mean(&self) -> Result<Vec<f64>> {
        Ok(self.moments()?.0)
    }

    fn covariance(&self) -> Result<Vec<f64>> {
        Ok(self.moments()?.1)
    }

    fn sample(&self, seed: u64, out: &mut [f64]) -> Result<()> {
        let blocks = out.chunks_mut(BLOCK * self.compiled.sizes.width).zip(0..);
        threads::for_each(blocks, |(out, block)| {
            self.compiled.family.sample(&self.parameters, &mut random::stream(seed, block), out)
        })
    }

    fn tails(&self, points: &[f64]) -> Result<Vec<Probability>> {
        let (numeric, support) = (self.numeric()?, self.support()[0]);
        if let Some(tails) = self.compiled.family.member_tails(&self.parameters, points) {
            return Ok(tails);
        }
        let one = |y: f64| match (support.settles(y), numeric) {
            (Err(certain), _) => certain,
            (Ok(y), Some(numeric)) => numeric.tails(y),
            (Ok(y), None) => {
                let (mut below, mut above) = ([0.0], [0.0]);
                self.compiled.family.tails(
                    Columns::one(&self.parameters),
                    y,
                    &mut below,
                    &mut above,
                );
                (below[0], above[0]).into()
            }
        };
        let mut all = vec![Probability::HALF; points.len()];
        threads::for_each(
            points.chunks(BLOCK / 8).zip(all.chunks_mut(BLOCK / 8)),
            |(points, out)| {
                points.iter().zip(out).for_each(|(&y, out)| *out = one(y));
                Ok(())
            },
        )?;
        Ok(all)
    }

    fn quantiles(&self, levels: &[Probability], out: &mut [f64]) -> Result<()> {
        if self.compiled.family.quantiles(&self.parameters, levels, out) {
            return Ok(());
        }
        quantiles_one_by_one(self, levels, out)
    }

    fn bulk(&self) -> Result<(f64, f64)> {
        match self.numeric()? {
            Some(numeric) => Ok(numeric.bulk()),
            None => self.moments().map(|(mean, covariance)| (mean[0], covariance[0].sqrt())),
        }
    }
}
