//! The marginal posterior of the strength, as a density.

use std::sync::Arc;

use super::marginal::mean_of;
use super::posterior::SpikePosterior;
use crate::Result;
use crate::interface::{Density, Probability, Support};
use crate::numerics::threads;

/// Points in one parallel item.
const BLOCK: usize = 1024;

pub struct Strength(pub Arc<SpikePosterior>);

impl Density for Strength {
    fn support(&self) -> Vec<Support> {
        vec![Support::Interval(self.0.prior.support.0, self.0.prior.support.1)]
    }

    fn log_density(&self, points: &[f64], out: &mut [f64]) -> Result<()> {
        let (prior, log_mass) = (&self.0.prior, self.0.integral()?.0);
        let blocks = points.chunks(BLOCK).zip(out.chunks_mut(BLOCK));
        threads::for_each_with(
            blocks,
            || self.0.marginal(),
            |marginal, (points, out)| {
                let coordinates: Vec<f64> = points
                    .iter()
                    .map(|&strength| prior.coordinate(strength).clamp(-600.0, 600.0))
                    .collect();
                marginal.log_density(&coordinates, out)?;
                for i in 0..out.len() {
                    let inside =
                        (prior.support.0..=prior.support.1.min(f64::MAX)).contains(&points[i]);
                    out[i] = if inside {
                        out[i] - prior.strength(coordinates[i]).1 - log_mass
                    } else {
                        f64::NEG_INFINITY
                    };
                }
                Ok(())
            },
        )
    }

    fn mean(&self) -> Result<Vec<f64>> {
        Ok(vec![self.0.strength_mean()?])
    }

    fn covariance(&self) -> Result<Vec<f64>> {
        self.0.require_moments("the variance of strength", &[(2.0, 0.0)])?;
        let nodes = self.0.marginal().nodes(&[(2.0, 0.0)])?;
        let mean = mean_of(&nodes, |node| node.strength);
        Ok(vec![mean_of(&nodes, |node| (node.strength - mean).powi(2))])
    }

    fn sample(&self, seed: u64, out: &mut [f64]) -> Result<()> {
        self.0.draw_strengths(seed, out)
    }

    fn tails(&self, points: &[f64]) -> Result<Vec<Probability>> {
        let table = self.0.table()?;
        Ok(points
            .iter()
            .map(|&strength| table.tails(self.0.prior.coordinate(strength)).into())
            .collect())
    }

    fn quantile(&self, level: Probability) -> Result<f64> {
        match level {
            Probability { below: 0.0, .. } => Ok(self.0.prior.support.0),
            Probability { above: 0.0, .. } => Ok(self.0.prior.support.1),
            _ => self.0.strength_quantile(level),
        }
    }
}
