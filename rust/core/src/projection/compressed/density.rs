//! A density of a scalar that is known only pointwise.

use std::sync::{Arc, OnceLock};

use super::quadrature::Integrands;
use crate::expression::Function;
use crate::families::{Numeric, Pointwise};
use crate::interface::{Density, Probability, Support};
use crate::numerics::{random, threads};
use crate::{Result, cached};

type Tabulate = dyn Fn() -> Result<Numeric> + Send + Sync;

pub struct PointwiseDensity {
    support: Support,
    log_density: Arc<Pointwise<'static>>,
    tabulate: Box<Tabulate>,
    numeric: OnceLock<Result<Numeric>>,
}

impl PointwiseDensity {
    /// `tabulate` gives everything but the density itself, and is called when that is first needed.
    pub fn shared(
        support: Support,
        log_density: Arc<Pointwise<'static>>,
        tabulate: impl Fn() -> Result<Numeric> + Send + Sync + 'static,
    ) -> Arc<dyn Density> {
        Arc::new(Self {
            support,
            log_density,
            tabulate: Box::new(tabulate),
            numeric: OnceLock::new(),
        })
    }

    fn numeric(&self) -> Result<&Numeric> {
        cached(&self.numeric, &self.tabulate)
    }
}

impl Density for PointwiseDensity {
    fn support(&self) -> Vec<Support> {
        vec![self.support]
    }

    fn log_density(&self, points: &[f64], out: &mut [f64]) -> Result<()> {
        (self.log_density)(points, out)
    }

    fn mean(&self) -> Result<Vec<f64>> {
        Ok(vec![self.numeric()?.mean()?])
    }

    fn covariance(&self) -> Result<Vec<f64>> {
        Ok(vec![self.numeric()?.mean_and_variance()?.1])
    }

    fn sample(&self, seed: u64, out: &mut [f64]) -> Result<()> {
        const BLOCK: usize = 1 << 14;
        let numeric = self.numeric()?;
        threads::for_each(out.chunks_mut(BLOCK).zip(0..), |(out, block)| {
            numeric.sample(&mut random::stream(seed, block), out);
            Ok(())
        })
    }

    fn tails(&self, points: &[f64]) -> Result<Vec<Probability>> {
        let numeric = self.numeric()?;
        let one =
            |&y: &f64| self.support.settles(y).map_or_else(|certain| certain, |y| numeric.tails(y));
        Ok(points.iter().map(one).collect())
    }

    fn bulk(&self) -> Result<(f64, f64)> {
        Ok(self.numeric()?.bulk())
    }
}

/// A density with jumps, which no smooth table follows. Each tail is summed between them.
pub struct Piecewise {
    pointwise: Arc<dyn Density>,
    /// Of the density, with the observation as the statistic.
    integrands: Integrands,
}

impl Piecewise {
    pub fn new(pointwise: Arc<dyn Density>, log_density: &Function) -> Result<Self> {
        let identity = Function::build(1, |_, y| Ok(y.to_vec()))?;
        let integrands = Integrands::new(log_density, &identity, pointwise.support()[0], &[])?;
        Ok(Self { pointwise, integrands })
    }
}

impl Density for Piecewise {
    fn support(&self) -> Vec<Support> {
        self.pointwise.support()
    }

    fn log_density(&self, points: &[f64], out: &mut [f64]) -> Result<()> {
        self.pointwise.log_density(points, out)
    }

    fn mean(&self) -> Result<Vec<f64>> {
        Ok(self.integrands.rule(&[])?.centred(true, false)?.1)
    }

    fn covariance(&self) -> Result<Vec<f64>> {
        let mut rule = self.integrands.rule(&[])?;
        let offsets = rule.centred(true, false)?.0;
        Ok(vec![offsets.iter().zip(&rule.weights).map(|(y, weight)| weight * y * y).sum()])
    }

    fn sample(&self, seed: u64, out: &mut [f64]) -> Result<()> {
        let mut rng = random::stream(seed, 0);
        let level = |_| Probability::below(random::uniform(&mut rng));
        self.quantiles(&(0..out.len()).map(level).collect::<Vec<_>>(), out)
    }

    fn tails(&self, points: &[f64]) -> Result<Vec<Probability>> {
        let support = self.support()[0];
        threads::map(points.len(), |k| {
            support.settles(points[k]).map_or_else(Ok, |y| self.integrands.tails(&[], y))
        })
    }

    fn bulk(&self) -> Result<(f64, f64)> {
        self.integrands.bulk(&[]).map(|bulk| (bulk[2], bulk[3] - bulk[1]))
    }
}
