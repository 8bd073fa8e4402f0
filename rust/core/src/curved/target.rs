//! The log posterior of one data set, as the integrators see it.

use super::model::Curved;
use super::prior::Prepared;
use super::rows::Rows;
use super::totals::{Layout, Totals};
use crate::Result;
use crate::expression::{Block, Columns, Tape};
use crate::inference::add_callbacks;
use crate::integration::{Axis, LogDensity};
use crate::interface::Callback;
use crate::numerics::simd::LANES;
use crate::numerics::threads;

/// Instructions, over all points and rows, that are worth a second thread.
const WORTH_A_THREAD: usize = 1 << 20;

/// Adds, at points of the chart, a log likelihood that takes the place of the data's.
pub type StandIn = dyn Fn(Columns, &mut [f64]) -> Result<()> + Send + Sync;

pub struct Target<'a> {
    prepared: &'a Prepared,
    tape: &'a Tape,
    layout: Option<Layout>,
    callbacks: &'a [(usize, Callback)],
    rows: &'a Rows,
    stand_in: Option<&'a StandIn>,
}

impl<'a> Target<'a> {
    /// Without the likelihood, it is the prior for these rows' covariates.
    pub(super) fn new(
        model: &Curved,
        prepared: &'a Prepared,
        rows: &'a Rows,
        with_likelihood: bool,
    ) -> Result<Self> {
        let (tape, layout) = prepared.target(model, with_likelihood)?;
        Ok(Self { prepared, tape, layout, callbacks: &prepared.callbacks, rows, stand_in: None })
    }

    /// Minus half the residual sum of squares of a normal model.
    pub(super) fn misfit(model: &Curved, prepared: &'a Prepared, rows: &'a Rows) -> Result<Self> {
        let (tape, layout) = prepared.misfit(model)?;
        Ok(Self { prepared, tape, layout: Some(layout), callbacks: &[], rows, stand_in: None })
    }

    /// The posterior, under the rows' likelihood unless another stands in for it.
    pub(super) fn with(
        model: &Curved,
        prepared: &'a Prepared,
        rows: &'a Rows,
        stand_in: Option<&'a StandIn>,
    ) -> Result<Self> {
        Ok(Self { stand_in, ..Self::new(model, prepared, rows, stand_in.is_none())? })
    }

    fn evaluate_some(&self, points: Columns, out: &mut [f64]) -> Result<()> {
        let (count, callbacks) = (out.len(), self.callbacks);
        let mut arguments = vec![0.0; callbacks.len() * count];
        let mut finish = |totals: Option<&Totals>, block: &Block| {
            let out = &mut out[block.points.clone()];
            block.copy(1, 0, out);
            totals.into_iter().for_each(|totals| totals.add_log_density(out));
            for k in 0..callbacks.len() {
                block.copy(2 + k, 0, &mut arguments[k * count..][block.points.clone()]);
            }
        };
        match self.layout {
            Some(layout) => Totals::each(
                self.tape,
                layout,
                points,
                self.rows,
                self.rows.total.recip(),
                |totals, block| finish(Some(totals), block),
            )?,
            None => self.tape.run(points, self.rows.columns(), |block| finish(None, block)),
        }
        add_callbacks(callbacks, &mut arguments, out)?;
        self.stand_in.map_or(Ok(()), |add| add(points, out))
    }
}

impl LogDensity for Target<'_> {
    fn axes(&self) -> &[Axis] {
        &self.prepared.axes
    }

    fn evaluate(&self, points: &[f64], out: &mut [f64]) -> Result<()> {
        let points = Columns::by_column(points, out.len());
        if self.cost() * out.len() < WORTH_A_THREAD || out.len() < LANES {
            return if out.is_empty() { Ok(()) } else { self.evaluate_some(points, out) };
        }
        let share = out.len().div_ceil(2).next_multiple_of(LANES).min(Block::POINTS);
        threads::for_each(out.chunks_mut(share).enumerate(), |(part, out)| {
            self.evaluate_some(points.slice(part * share..part * share + out.len()), out)
        })
    }

    fn cost(&self) -> usize {
        self.tape.cost(self.rows.count())
            + self.rows.count() * self.layout.map_or(0, |layout| layout.dim.pow(2))
    }

    fn has_breaks(&self) -> bool {
        self.prepared.has_breaks || self.stand_in.is_some()
    }
}
