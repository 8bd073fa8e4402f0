//! A member, or its tilt, as a density.

use std::sync::OnceLock;

use super::cumulative::Cumulative;
use super::model::Compressed;
use super::rule::Rule;
use crate::expression::Columns;
use crate::interface::{Density, Probability, Support, elementwise};
use crate::numerics::{random, threads};
use crate::{Result, cached, fail};

/// Points that a thread takes at a time.
const PART: usize = 1 << 12;

pub struct Member {
    model: Compressed,
    u: Vec<f64>,
    /// The nodes on which it was tilted, if it was.
    tilted: Option<Rule>,
    cumulative: OnceLock<Result<Cumulative>>,
}

impl Member {
    pub fn new(model: &Compressed, u: &[f64], tilted: Option<Rule>) -> Self {
        Self { model: model.clone(), u: u.to_vec(), tilted, cumulative: OnceLock::new() }
    }

    fn rule(&self) -> Result<Rule> {
        let Some(mut rule) = self.tilted.clone() else { return self.model.rule(&self.u) };
        rule.resolve().map(|_| rule)
    }

    fn cumulative(&self) -> Result<&Cumulative> {
        cached(&self.cumulative, || Cumulative::new(self.rule()?, self.model.support))
    }

    fn moment(&self, centre: f64, power: i32) -> Result<f64> {
        match self.rule()?.moment((centre, self.bulk()?.1), power)? {
            Some(moment) => Ok(moment),
            None => fail!(
                Undefined,
                "the {} does not exist, or lies beyond what doubles can sum: the tails are too \
                 heavy. Quantiles do not need it",
                if power == 1 { "mean" } else { "variance" }
            ),
        }
    }
}

impl Density for Member {
    fn support(&self) -> Vec<Support> {
        vec![self.model.support]
    }

    fn log_density(&self, points: &[f64], out: &mut [f64]) -> Result<()> {
        let factor = self.tilted.as_ref().and_then(|rule| rule.law.factor.as_ref());
        threads::for_each(points.chunks(PART).zip(out.chunks_mut(PART)), |(points, out)| {
            let points = Columns::by_item(points, 1);
            self.model.by_observation.columns_into(points, &self.u, out);
            if let Some(factor) = factor {
                factor.apply(&self.model.observe.columns(points, &[]), out);
            }
            Ok(())
        })
    }

    fn mean(&self) -> Result<Vec<f64>> {
        let median = self.bulk()?.0;
        Ok(vec![median + self.moment(median, 1)?])
    }

    fn covariance(&self) -> Result<Vec<f64>> {
        Ok(vec![self.moment(self.mean()?[0], 2)?])
    }

    fn sample(&self, seed: u64, out: &mut [f64]) -> Result<()> {
        const BLOCK: usize = 1 << 18;
        self.cumulative()?;
        threads::for_each(out.chunks_mut(BLOCK).zip(0..), |(out, block)| {
            let mut rng = random::stream(seed, block);
            let levels: Vec<f64> = out.iter().map(|_| random::uniform(&mut rng)).collect();
            elementwise::quantile(self, &levels, false, out)
        })
    }

    fn tails(&self, points: &[f64]) -> Result<Vec<Probability>> {
        let cumulative = self.cumulative()?;
        Ok(points.iter().map(|&y| cumulative.tails(y)).collect())
    }

    fn bulk(&self) -> Result<(f64, f64)> {
        self.cumulative()?.bulk()
    }

    fn quantile(&self, level: Probability) -> Result<f64> {
        self.cumulative()?.quantile(level)
    }
}
