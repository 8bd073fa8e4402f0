//! The model, its streaming statistic and its minimum-divergence estimate.

use std::sync::Arc;

use super::density::{Piecewise, PointwiseDensity};
use super::posterior::CompressedBayes;
use super::quadrature::{Integrands, Tilted};
use crate::expression::{Columns, Function, Tape};
use crate::families::{Numeric, Pointwise, weighted_sum};
use crate::integration::{Axis, Climb, LogFunction, Mode, Summit, find_modes};
use crate::interface::{Bayes, Data, Density, Model, Prior, Probability, Statistic, Support};
use crate::numerics::threads;
use crate::projection::likelihood::Likelihood;
use crate::projection::{Projector, Target};
use crate::space::{Charted, Space};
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
    pub(super) space: Space,
    pub(super) support: Support,
    pub(super) integrands: Arc<Integrands>,
    /// Of an observation and then the flat parameter vector. Minus infinity outside the support.
    pub(super) log_density: Arc<Function>,
    /// The same, with observations as points.
    pub(super) by_observation: Arc<Tape>,
    h: Arc<Function>,
    observe: Arc<Tape>,
    anchors: Vec<Vec<f64>>,
    is_partition: bool,
    /// Whether the density has kinks or jumps.
    pub(super) has_breaks: bool,
}

impl Compression {
    fn function(&self, logpdf: &Function, support: Support) -> Result<Function> {
        let (lower, upper) = support.bounds();
        Function::build(1, |graph, y| {
            Ok(match self {
                Self::Function(h) => h.apply(graph, y),
                Self::Bins(edges) => {
                    let cuts = |&&edge: &&f64| {
                        lower < edge && (edge < upper || (edge == upper && support.is_discrete()))
                    };
                    let below = edges.iter().filter(cuts).map(|&edge| y[0].less(edge));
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
        Ok(Self {
            integrands: Arc::new(Integrands::new(logpdf, &h, support, &anchors)?),
            by_observation: Arc::new(Tape::new(&log_density, 1)),
            log_density: Arc::new(log_density),
            observe: Arc::new(Tape::new(&h, 1)),
            h: Arc::new(h),
            is_partition: matches!(compression, Compression::Bins(_)),
            has_breaks: logpdf.has_breaks(logpdf.inputs()),
            space,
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
        for placed in charted.space.placed() {
            axes[placed.axis].oscillates = self.log_density.oscillates_in(1 + placed.entry);
        }
        axes
    }

    fn tilt(&self, target: Target, u: &[f64]) -> Result<Tilted> {
        self.space.check(u)?;
        self.integrands.rule(u)?.tilt(target, self.is_partition)
    }

    pub(super) fn tails(&self, u: &[f64], y: f64) -> Result<Probability> {
        self.support.settles(y).map_or_else(Ok, |y| self.integrands.tails(u, y))
    }

    /// The density that a tape gives at this row.
    fn pointwise(&self, tape: Arc<Tape>, row: Vec<f64>) -> Arc<dyn Density> {
        let log_density: Arc<Pointwise> = Arc::new(move |points: &[f64], out: &mut [f64]| {
            threads::for_each(points.chunks(PART).zip(out.chunks_mut(PART)), |(points, out)| {
                tape.columns_into(Columns::by_item(points, 1), &row, out);
                Ok(())
            })
        });
        let (support, has_breaks, kept) = (self.support, self.has_breaks, log_density.clone());
        PointwiseDensity::shared(support, log_density, move || {
            Numeric::with_breaks(support, 0.0, has_breaks, kept.clone())
        })
    }

    /// The approximating family's member that meets the target, its multipliers and its divergence.
    pub fn tilted(&self, target: Target, u: &[f64]) -> Result<(Arc<dyn Density>, Vec<f64>, f64)> {
        let Tilted { multipliers, origin, log_normalizer, divergence } = self.tilt(target, u)?;
        let function = Function::build(1, |graph, y| {
            let base = self.log_density.apply(graph, &[y, &graph.constants(u)].concat())[0];
            let terms = self.h.apply(graph, y).into_iter().zip(&origin).zip(&multipliers);
            let value = base + graph.sum(terms.map(|((h, &origin), &m)| (h - origin).absorb(m)))
                - log_normalizer;
            Ok(vec![value.less(f64::INFINITY).select(value, f64::NEG_INFINITY)])
        })?;
        let mut density = self.pointwise(Arc::new(Tape::new(&function, 1)), vec![]);
        if self.h.has_breaks(1) && !self.support.is_discrete() {
            density = Arc::new(Piecewise::new(density, &function)?);
        }
        Ok((density, multipliers, divergence))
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
                *sum += weighted_sum(column, 0.0, weights);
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
        let total: f64 = if self.is_partition { mean.iter().sum() } else { 1.0 };
        if self.is_partition
            && (mean.iter().any(|&share| share < 0.0) || (total - 1.0).abs() > 1e-9)
        {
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
        const NAME: &str = "the minimum-divergence estimate";
        let charted = Arc::new(Charted::new(self.space.clone())?);
        let likelihood =
            Likelihood::new(Arc::new(self.clone()), statistic.clone(), charted.clone());
        let function = |points: &[f64], out: &mut [f64]| {
            out.fill(0.0);
            likelihood.add(Columns::by_column(points, out.len()), out)
        };
        let density = LogFunction { axes: self.axes(&charted), has_breaks: false, function };
        let rough = match start {
            Some(start) => Climb::default()
                .run(&density, Mode::guess(&density.axes, self.space.coordinates(start)))?,
            None => find_modes(&density, likelihood.hints(&density, None)?)?.into_iter().next(),
        };
        let rough = rough.ok_or_else(|| likelihood.why_nowhere())?;
        let Summit { mode, pole } = Summit::near(&density, rough, NAME)?;
        if let Some((axis, upward)) = pole {
            fail!(
                Undefined,
                "{NAME} does not exist: the fit improves as {}",
                density.axes[axis].escape(upward)
            );
        }
        if mode.x.iter().all(|x| x.is_finite()) {
            likelihood.check_around(&Mode {
                basis: mode.basis.iter().map(|step| 0.1 * step).collect(),
                ..mode.clone()
            })?;
        }
        Ok(charted.point(&mode.x))
    }

    fn covariance(&self, statistic: &Statistic, u: &[f64]) -> Result<Vec<f64>> {
        self.inverse_information(u, statistic.n)
    }

    fn log_likelihood(&self, _: &Statistic, _: &[f64]) -> Result<f64> {
        Err(no_likelihood())
    }

    fn density(&self, u: &[f64], _: &[f64]) -> Result<Arc<dyn Density>> {
        self.space.check(u)?;
        Ok(self.pointwise(self.by_observation.clone(), u.to_vec()))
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
        &self.space
    }

    fn statistic(&self) -> &Function {
        &self.h
    }

    fn support(&self) -> Vec<Support> {
        vec![self.support]
    }

    fn divergence(&self, target: Target, u: &[f64]) -> Result<f64> {
        Ok(self.tilt(target, u)?.divergence)
    }

    fn margins(&self, target: Target, u: &[f64]) -> Result<Vec<f64>> {
        Ok(target.margins(&self.integrands.rule(u)?.centred(true, false)?.1))
    }

    /// The anchors, or else points at which one parameter is a typical observation.
    fn landmarks(&self, target: Target) -> Result<Vec<Vec<f64>>> {
        if !self.anchors.is_empty() {
            return Ok(self.anchors.clone());
        }
        let plain = Charted::new(self.space.clone())?.point(&vec![0.0; self.space.dim()]);
        let typical = self.integrands.typical(&target.nearest(&vec![0.0; self.size()]))?;
        let with = |k: usize, y: f64| [&plain[..k], &[y], &plain[k + 1..]].concat();
        let points = (0..plain.len().min(4)).flat_map(|k| typical.iter().map(move |&y| with(k, y)));
        Ok(points.filter(|u| self.space.check(u).is_ok()).collect())
    }

    fn bounded_bayes(self: Arc<Self>, prior: &Prior) -> Result<Arc<dyn Bayes>> {
        self.with_prior(prior)
    }
}
