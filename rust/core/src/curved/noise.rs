//! Finding a parameter that does nothing but scale a normal's noise.

use super::model::Curved;
use crate::expression::{Columns, Expr, Function, Graph, Tape};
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

fn moves<'g>(graph: &'g Graph, values: &[Expr<'g>], variable: Expr<'g>) -> bool {
    graph.derivatives(values, variable).iter().any(|rate| !rate.is_zero())
}

impl Curved {
    pub(crate) fn noise(&self) -> Result<Option<Noise>> {
        cached(&self.noise, || self.find_noise()).copied()
    }

    /// The entry of the flat vector that only scales the noise.
    pub fn noise_entry(&self) -> Result<Option<usize>> {
        Ok(self.noise()?.map(|noise| noise.entry))
    }

    /// Whether this is a curve with normal noise that no parameter moves.
    pub(super) fn has_known_noise(&self) -> Result<bool> {
        let (family, width) = (&self.compiled.family, self.space.width());
        let find = || {
            let mut is_known = false;
            if self.covariates > 0 && family.is_normal() {
                Function::build(width + self.covariates, |graph, inputs| {
                    let parameters = self.parameters(graph, &inputs[..width], &inputs[width..]);
                    let own: Vec<Expr> =
                        family.variances().iter().map(|&k| parameters[k]).collect();
                    is_known = !inputs[..width].iter().any(|&u| moves(graph, &own, u));
                    Ok(vec![])
                })?;
            }
            Ok(is_known)
        };
        cached(&self.known_noise, find).copied()
    }

    /// Whether the domain of the noise parameter lets the noise vanish.
    pub(super) fn can_vanish(&self, noise: Noise) -> Result<bool> {
        let placed = self.space.placed().find(|placed| placed.entry == noise.entry);
        let (lower, upper) = placed.expect("the noise is a parameter").domain.bounds();
        let tape = Tape::build(1, 0, |graph, u, _| Ok(vec![self.log_noise(graph, noise, u[0])?]))?;
        Ok([lower, 0f64.clamp(lower, upper), upper]
            .iter()
            .any(|&end| tape.at(&[end], &[])[0] == f64::NEG_INFINITY))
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
                let is_shared = (0..width).any(|k| k != entry && moves(graph, &own, inputs[k]));
                is_separable = is_absent && self.compiled.family.is_normal() && !is_shared;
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
            let values = [trials[entry * TRIALS + 1], trials[entry * TRIALS + 2], 1.0];
            let [first, second, at_one] = values.map(|value| {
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
                let unit = if is_regular(&at_one, example) && at_one[example] > 0.0 {
                    1.0
                } else {
                    values[0]
                };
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
