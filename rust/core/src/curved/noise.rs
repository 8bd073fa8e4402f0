//! Finding a parameter that does nothing but scale a normal's noise.

use super::model::Curved;
use crate::expression::{Columns, Expr, Graph, Tape};
use crate::integration::{Axis, Scale, spread_points};
use crate::space::{Charted, Domain};
use crate::{Result, cached};

/// A parameter that is absent from the mean, and multiplies every variance by one factor c^2.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Noise {
    pub entry: usize,
    pub axis: usize,
    /// The value at which c is taken to be one.
    pub unit: f64,
    /// Whether the other parameters enter the mean alone, so that they are fitted by least squares.
    pub is_separable: bool,
    /// Other parameters and covariates at which the variance is finite and positive.
    example: usize,
}

const TRIALS: usize = 96;

impl Curved {
    pub(crate) fn noise(&self) -> Result<Option<Noise>> {
        cached(&self.noise, || self.find_noise()).copied()
    }

    /// Points of the domain and rows of covariates, one column after another. Covariates take all
    /// magnitudes, and the small whole numbers that label groups.
    fn trials(&self) -> Result<Vec<f64>> {
        let charted = Charted::new(self.space.clone())?;
        let mut x = spread_points(&charted.axes, TRIALS);
        x.iter_mut().for_each(|x| *x = (*x / 2.0).tanh() * 2.0);
        let mut columns = charted.columns(&x).0;
        let spread = spread_points(
            &vec![Axis::new("", Scale::Linear, [0.0; 2]); self.covariates.min(32)],
            TRIALS,
        );
        let covariate = |k: usize| {
            if k % 3 == 1 { ((k / 3 + k / TRIALS) % 5) as f64 } else { spread[k % spread.len()] }
        };
        columns.extend((0..self.covariates * TRIALS).map(covariate));
        Ok(columns)
    }

    fn find_noise(&self) -> Result<Option<Noise>> {
        let (variances, width) = (self.compiled.family.variances(), self.space.width());
        if variances.is_empty() {
            return Ok(None);
        }
        for placed in
            self.space.placed().filter(|placed| matches!(placed.domain, Domain::Interval(..)))
        {
            let (entry, mut is_absent, mut is_separable) = (placed.entry, false, false);
            // Every variance, and then the rate of its logarithm.
            let tape = Tape::build(width + self.covariates, 0, |graph, inputs, _| {
                let parameters = self.parameters(graph, &inputs[..width], &inputs[width..]);
                let rates = graph.derivatives(&parameters, inputs[entry]);
                is_absent = rates
                    .iter()
                    .enumerate()
                    .all(|(k, rate)| rate.is_zero() || variances.contains(&k));
                let own: Vec<Expr> = variances.iter().map(|&k| parameters[k]).collect();
                let moves = |k: usize| {
                    k != entry
                        && graph.derivatives(&own, inputs[k]).iter().any(|rate| !rate.is_zero())
                };
                is_separable =
                    is_absent && self.compiled.family.is_normal() && !(0..width).any(moves);
                Ok(if is_absent {
                    own.iter()
                        .copied()
                        .chain(variances.iter().map(|&k| rates[k] / parameters[k]))
                        .collect()
                } else {
                    vec![]
                })
            })?;
            if !is_absent {
                continue;
            }
            let mut trials = self.trials()?;
            let values = [trials[entry * TRIALS + 1], trials[entry * TRIALS + 2], 0.0];
            let [first, second, at_zero] = values.map(|value| {
                trials[entry * TRIALS..][..TRIALS].fill(value);
                tape.columns(Columns::by_column(&trials, TRIALS), &[])
            });
            let is_regular =
                |found: &[f64], k: usize| found[k].is_normal() && found[k].abs().ln().abs() < 300.0;
            let Some(example) = (0..TRIALS).find(|&k| is_regular(&first, k) && first[k] > 0.0)
            else {
                continue;
            };
            let is_common = |found: &[f64]| {
                let rates = &found[found.len() / 2..];
                let agrees = |k: usize| {
                    !is_regular(found, k) || (rates[k] / rates[example] - 1.0).abs() < 1e-9
                };
                rates[example].is_normal() && (0..rates.len()).all(agrees)
            };
            if is_common(&first) && is_common(&second) {
                let unit = if is_regular(&at_zero, example) { 0.0 } else { 1.0 };
                return Ok(Some(Noise { entry, axis: placed.axis, unit, is_separable, example }));
            }
        }
        Ok(None)
    }

    /// ln c, up to a constant, at this value of the noise parameter.
    pub(crate) fn log_noise<'g>(
        &self,
        graph: &'g Graph,
        noise: Noise,
        value: Expr<'g>,
    ) -> Result<Expr<'g>> {
        let mut inputs = graph.constants(
            &self.trials()?.into_iter().skip(noise.example).step_by(TRIALS).collect::<Vec<_>>(),
        );
        inputs[noise.entry] = value;
        let (u, given) = inputs.split_at(self.space.width());
        Ok(0.5 * self.parameters(graph, u, given)[self.compiled.family.variances()[0]].ln())
    }
}
