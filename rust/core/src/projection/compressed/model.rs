//! The model, its streaming statistic and its likelihood.

use std::sync::Arc;

use super::estimate::estimate;
use super::integrands::Integrands;
use super::member::Member;
use super::posterior::CompressedBayes;
use super::rule::Rule;
use super::tilting::Tilted;
use crate::expression::{Columns, Function, Tape};
use crate::integration::Axis;
use crate::interface::{Bayes, Data, Density, Model, Prior, Statistic, Support};
use crate::numerics::small;
use crate::numerics::threads;
use crate::projection::{Projector, Target, Term};
use crate::space::{Charted, Domain, Placed, Space};
use crate::{Error, Result, fail, require};

/// The most entries of a statistic.
const MAX_SIZE: usize = 128;
/// Observations that go through a tape at a time, and that a thread takes.
const BLOCK: usize = 1024;
const PART: usize = 32 * BLOCK;

/// What is kept of an observation.
pub enum Compression {
    Function(Arc<Function>),
    /// Indicators of the cells that these increasing edges cut the support into. Each holds its left end.
    Bins(Vec<f64>),
    /// ln s_v - ln s_w, where w is the first of these points and v each of the others.
    LogRatios(Vec<Vec<f64>>),
}

/// A clone shares everything, which lets a density or a likelihood keep its model.
#[derive(Clone)]
pub struct Compressed {
    pub(super) charted: Arc<Charted>,
    pub(super) support: Support,
    pub(super) integrands: Arc<Integrands>,
    /// Of an observation and then the flat parameter vector. Minus infinity outside the support.
    pub(super) log_density: Arc<Function>,
    /// The same, with observations as points.
    pub(super) by_observation: Arc<Tape>,
    /// The log density on the charts of the support and of the space. There signs are known, so a
    /// power of a positive number shows no kinks.
    on_charts: Arc<Function>,
    h: Arc<Function>,
    pub(super) observe: Arc<Tape>,
    anchors: Vec<Vec<f64>>,
}

impl Compression {
    /// The edges that cut the support, if the statistic is of bins.
    fn edges(&self, support: Support) -> Option<Vec<f64>> {
        let (Self::Bins(edges), (lower, upper)) = (self, support.bounds()) else { return None };
        let cuts = |&edge: &f64| {
            lower < edge && (edge < upper || (edge == upper && support.is_discrete()))
        };
        Some(edges.iter().copied().filter(cuts).collect())
    }

    fn function(&self, logpdf: &Function, support: Support) -> Result<Function> {
        Function::build(1, |graph, y| {
            Ok(match self {
                Self::Function(h) => h.apply(graph, y),
                Self::Bins(_) => {
                    let edges = self.edges(support).into_iter().flatten();
                    let below = edges.map(|edge| y[0].less(edge));
                    let below: Vec<_> = [graph.constant(0.0)]
                        .into_iter()
                        .chain(below)
                        .chain([graph.constant(1.0)])
                        .collect();
                    require!(
                        below.len() > 2,
                        "no edge of the bins lies inside the support, {support}"
                    );
                    below.windows(2).map(|pair| pair[1] - pair[0]).collect()
                }
                Self::LogRatios(anchors) => {
                    let at = |u: &[f64]| logpdf.apply(graph, &[y, &graph.constants(u)].concat())[0];
                    anchors[1..].iter().map(|u| at(u) - at(&anchors[0])).collect()
                }
            })
        })
    }
}

impl Compressed {
    /// `logpdf` takes an observation and then the flat parameter vector.
    pub fn new(
        logpdf: &Function,
        space: Space,
        support: Support,
        compression: Compression,
    ) -> Result<Self> {
        require!(logpdf.outputs() == 1, "logpdf must return one number, not {}", logpdf.outputs());
        let anchors = if let Compression::LogRatios(anchors) = &compression {
            anchors.clone()
        } else {
            vec![]
        };
        for (k, anchor) in anchors.iter().enumerate() {
            space.check(anchor).map_err(|error| error.within(format_args!("anchor {k}")))?;
        }
        let logpdf = &match support {
            Support::Integers(0.0.., f64::INFINITY) => logpdf.with_gamma_ratios()?,
            _ => logpdf.clone(),
        };
        let h = compression.function(logpdf, support)?;
        require!(
            (1..=MAX_SIZE).contains(&h.outputs()),
            "the statistic has {} entries, and must have from 1 to {MAX_SIZE}",
            h.outputs()
        );
        let log_density = Function::build(logpdf.inputs(), |graph, inputs| {
            let (y, value, (lower, upper)) =
                (inputs[0], logpdf.apply(graph, inputs)[0], support.bounds());
            let whole =
                if support.is_discrete() { y.equals(y.floor()) } else { graph.constant(1.0) };
            let inside = graph.all([
                y.at_least(lower),
                y.at_most(upper),
                y.abs().less(f64::INFINITY),
                whole,
                value.equals(value),
            ]);
            Ok(vec![inside.select(value, f64::NEG_INFINITY)])
        })?;
        let on_charts = Function::build(1 + space.dim(), |graph, x| {
            let y = if support.bounds().0 >= 0.0 { x[0].exp() } else { x[0] };
            let mut u = space.chart(graph, &x[1..]).u;
            for Placed { domain, entry, axis } in space.placed() {
                if let Domain::Periodic { .. } = domain {
                    u[entry] = x[1 + axis];
                }
            }
            Ok(logpdf.apply(graph, &[vec![y], u].concat()))
        })?;
        let edges = compression.edges(support);
        Ok(Self {
            on_charts: Arc::new(on_charts),
            integrands: Arc::new(Integrands::new(logpdf, &h, support, &anchors, edges.as_deref())?),
            by_observation: Arc::new(Tape::new(&log_density, 1)),
            log_density: Arc::new(log_density),
            observe: Arc::new(Tape::new(&h, 1)),
            h: Arc::new(h),
            charted: Arc::new(Charted::new(space)?),
            support,
            anchors,
        })
    }

    pub fn size(&self) -> usize {
        self.h.outputs()
    }

    /// The axes of a chart of this model's space, or of a part of it.
    pub(super) fn axes(&self, charted: &Charted) -> Vec<Axis> {
        let mut axes = charted.axes.clone();
        for (k, axis) in axes.iter_mut().enumerate() {
            axis.oscillates = self.on_charts.oscillates_in(1 + k);
        }
        axes
    }

    /// Whether the density has kinks or jumps.
    pub(super) fn has_breaks(&self) -> bool {
        self.on_charts.has_breaks(self.on_charts.inputs())
    }

    pub(super) fn rule(&self, u: &[f64]) -> Result<Rule> {
        Rule::new(&self.integrands, u)
    }

    /// The tilt of the member at `u`, from that of a neighbour if there is one.
    pub(super) fn tilt(
        &self,
        neighbour: Option<Tilted>,
        target: Target,
        u: &[f64],
    ) -> Result<Tilted> {
        self.space().check(u)?;
        match neighbour {
            Some(neighbour) => neighbour.moved(target, u),
            None => Tilted::new(&self.integrands, target, u),
        }
    }

    /// The approximating family's member that meets the target, its multipliers and its divergence.
    pub fn tilted(&self, target: Target, u: &[f64]) -> Result<(Arc<dyn Density>, Vec<f64>, f64)> {
        let tilted = self.tilt(None, target, u)?;
        let (multipliers, divergence) = (tilted.factor.multipliers.clone(), tilted.divergence);
        Ok((Arc::new(Member::new(self, u, Some(tilted.into_rule()))), multipliers, divergence))
    }

    /// The weighted sums of h over some rows.
    fn sums(&self, data: Data, rows: std::ops::Range<usize>) -> Result<Vec<f64>> {
        let (mut sums, mut columns) = (vec![0.0; self.size()], vec![0.0; self.size() * BLOCK]);
        let ((lower, upper), is_discrete) = (self.support.bounds(), self.support.is_discrete());
        for first in rows.clone().step_by(BLOCK) {
            let block = first..rows.end.min(first + BLOCK);
            let values = &data.values[block.clone()];
            let is_inside = values.iter().fold(true, |all, &y| all & (lower <= y) & (y <= upper));
            if (!is_inside || is_discrete)
                && let Some(at) = values.iter().position(|&y| !self.support.contains(y))
            {
                fail!(
                    Invalid,
                    "row {} of the data is {}, outside the support: {}",
                    first + at,
                    values[at],
                    self.support
                );
            }
            let columns = &mut columns[..self.size() * values.len()];
            self.observe.columns_into(Columns::by_item(values, 1), &[], columns);
            let weights = data.weights.map_or(&[1.0; BLOCK][..values.len()], |all| &all[block]);
            for (sum, column) in sums.iter_mut().zip(columns.chunks(values.len())) {
                *sum += small::dot(column, weights);
                if !sum.is_finite() {
                    let at = column.iter().position(|h| !h.is_finite()).unwrap_or(0);
                    fail!(
                        Invalid,
                        "the statistic is {} at row {} of the data; it must be finite",
                        column[at],
                        first + at
                    );
                }
            }
        }
        Ok(sums)
    }
}

impl Model for Compressed {
    fn summarize(&self, data: Data) -> Result<Statistic> {
        let n = data.checked_size()?;
        let parts = threads::map(data.rows.div_ceil(PART), |part| {
            self.sums(data, part * PART..data.rows.min((part + 1) * PART))
        })?;
        let mean = |j: usize| parts.iter().map(|sums| sums[j]).sum::<f64>() / n;
        Ok(Statistic { n, summary: (0..self.size()).map(mean).collect(), log_base: f64::NAN })
    }

    fn restore(&self, mean: &[f64], n: f64) -> Result<Statistic> {
        let is_partition = self.integrands.edges.is_some();
        let total: f64 = if is_partition { mean.iter().sum() } else { 1.0 };
        if is_partition && (mean.iter().any(|&share| share < 0.0) || (total - 1.0).abs() > 1e-9) {
            fail!(
                Infeasible,
                "the shares of the bins must not be negative and must sum to 1, but are {mean:?}"
            );
        }
        Ok(Statistic {
            n,
            summary: mean.iter().map(|entry| entry / total).collect(),
            log_base: f64::NAN,
        })
    }

    fn statistic_mean(&self, statistic: &Statistic) -> Result<Vec<f64>> {
        Ok(statistic.summary.clone())
    }

    fn merge(&self, first: &Statistic, second: &Statistic) -> Result<Statistic> {
        let n = first.n + second.n;
        let pairs = first.summary.iter().zip(&second.summary);
        Ok(Statistic {
            n,
            summary: pairs.map(|(a, b)| a + second.n / n * (b - a)).collect(),
            log_base: f64::NAN,
        })
    }

    fn mle(&self, statistic: &Statistic, start: Option<&[f64]>) -> Result<Vec<f64>> {
        estimate(self, statistic, start)
    }

    fn covariance(&self, statistic: &Statistic, u: &[f64]) -> Result<Vec<f64>> {
        self.inverse_information(u, statistic.n)
    }

    fn log_likelihood(&self, _: &Statistic, _: &[f64]) -> Result<f64> {
        Err(no_likelihood())
    }

    fn density(&self, u: &[f64], _: &[f64]) -> Result<Arc<dyn Density>> {
        self.space().check(u)?;
        Ok(Arc::new(Member::new(self, u, None)))
    }

    fn with_prior(self: Arc<Self>, prior: &Prior) -> Result<Arc<dyn Bayes>> {
        Ok(Arc::new(CompressedBayes::new(self, prior)?))
    }
}

pub(super) fn no_likelihood() -> Error {
    Error::Undefined(
        "a compressed statistic does not give the density of the data, only its approximation up to \
         a constant factor; use -n * model.divergence(statistic, u)"
            .into(),
    )
}

impl Projector for Compressed {
    fn space(&self) -> &Space {
        &self.charted.space
    }

    fn statistic(&self) -> &Function {
        &self.h
    }

    fn support(&self) -> Vec<Support> {
        vec![self.support]
    }

    fn divergence(self: Arc<Self>, summary: Arc<[f64]>) -> Box<dyn Term> {
        let mut last = None;
        Box::new(move |u: &[f64]| {
            let tilted = self.tilt(last.take(), Target::of(&summary, self.size()), u)?;
            Ok(last.insert(tilted).divergence)
        })
    }

    fn reaches(&self, target: Target) -> bool {
        self.integrands.reaches(target)
    }

    fn margins(&self, target: Target, u: &[f64]) -> Result<Vec<f64>> {
        Ok(target.margins(&self.rule(u)?.eta()?))
    }

    /// The anchors, or else points at which one parameter is a typical observation.
    fn landmarks(&self, target: Target) -> Result<Vec<Vec<f64>>> {
        if !self.anchors.is_empty() {
            return Ok(self.anchors.clone());
        }
        let plain = self.charted.point(&vec![0.0; self.space().dim()]);
        let passes = self.integrands.passes(&target.nearest(&vec![0.0; self.size()])).concat();
        let typical = self.integrands.observations(&passes[..passes.len().min(4)]);
        let with = |k: usize, y: f64| [&plain[..k], &[y], &plain[k + 1..]].concat();
        let points = (0..plain.len().min(4)).flat_map(|k| typical.iter().map(move |&y| with(k, y)));
        Ok(points.filter(|u| self.space().check(u).is_ok()).collect())
    }

    fn bounded_bayes(self: Arc<Self>, prior: &Prior) -> Result<Arc<dyn Bayes>> {
        self.with_prior(prior)
    }
}
