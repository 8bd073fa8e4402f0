//! From observations that are known within bounds, to bounds on the mean of their statistic.

use std::borrow::Cow;
use std::ops::Range;

use super::extremes::{Ends, Entry};
use super::projector::Projector;
use super::target::Target;
use crate::expression::Function;
use crate::interface::{Data, Support};
use crate::numerics::small::{long_dot, long_sum};
use crate::numerics::threads;
use crate::{Result, fail};

/// Rows that are worked on at a time, and that a thread takes.
const BLOCK: usize = 512;
const PART: usize = 64 * BLOCK;

pub struct Enclosure {
    support: Vec<Support>,
    entries: Vec<Entry>,
}

/// The weighted sum of some values. One without weight leaves nothing, even if it is infinite.
pub(super) fn total(values: &[f64], weights: Option<&[f64]>) -> f64 {
    let Some(weights) = weights else { return long_sum(values) };
    Some(long_dot(values, weights)).filter(|sum| !sum.is_nan()).unwrap_or_else(|| {
        values.iter().zip(weights).filter(|(_, weight)| **weight > 0.0).map(|(h, w)| h * w).sum()
    })
}

impl Enclosure {
    pub fn new(projector: &dyn Projector) -> Result<Self> {
        let (h, support) = (projector.statistic(), projector.support());
        let entry = |j: usize| {
            let entry = Function::build(support.len(), |graph, y| Ok(vec![h.apply(graph, y)[j]]))?;
            Entry::new(&entry, &support)
        };
        let entries = (0..h.outputs()).map(entry).collect::<Result<_>>()?;
        Ok(Self { support, entries })
    }

    /// For some rows of a column, the least intervals of the support that hold their bounds.
    fn cut<'a>(&self, rows: Target<'a>, block: Range<usize>, column: usize) -> Result<Ends<'a>> {
        let (width, support) = (self.support.len(), self.support[column]);
        let given =
            [rows.lower, rows.upper].map(|side| &side[block.start * width..block.end * width]);
        let [mut lower, mut upper] = given.map(|side| match width {
            1 => Cow::Borrowed(side),
            _ => side[column..].iter().step_by(width).copied().collect(),
        });
        if support == Support::REAL || support == Support::Circle {
            return Ok([lower, upper]);
        }
        let (least, most) = support.bounds();
        for (row, (lower, upper)) in lower.to_mut().iter_mut().zip(upper.to_mut()).enumerate() {
            let inward = if support.is_discrete() {
                (lower.ceil(), upper.floor())
            } else {
                (*lower, *upper)
            };
            let cut = (inward.0.max(least), inward.1.min(most));
            if cut.0 > cut.1 {
                fail!(
                    Invalid,
                    "row {} of the data lies between {lower} and {upper}, outside the support: {support}",
                    block.start + row
                );
            }
            (*lower, *upper) = cut;
        }
        Ok([lower, upper])
    }

    /// The least box that holds the mean of h, as its lower bounds and then its upper ones, and the
    /// total weight. `rows` bounds each observation, followed by its covariates.
    pub fn enclose(&self, rows: Target, weights: Option<&[f64]>) -> Result<(Vec<f64>, f64)> {
        let (size, count) = (self.entries.len(), rows.lower.len() / self.support.len());
        let n = Data { sets: 1, rows: count, values: &[], weights, given: &[] }.checked_size()?;
        let turns = threads::map(size, |j| self.entries[j].turns(rows, &self.support))?;
        let parts = threads::map(count.div_ceil(PART), |part| {
            let (mut totals, mut extremes) = (vec![0.0; 2 * size], [[0.0; BLOCK]; 2]);
            for first in (part * PART..count.min((part + 1) * PART)).step_by(BLOCK) {
                let block = first..count.min(first + BLOCK);
                let weights = weights.map(|all| &all[block.clone()]);
                let columns = (0..self.support.len()).map(|k| self.cut(rows, block.clone(), k));
                let columns = columns.collect::<Result<Vec<_>>>()?;
                let sums: Vec<f64> = columns.iter().flatten().map(|side| long_sum(side)).collect();
                let is_finite = sums.iter().all(|sum| sum.is_finite());
                let [least, most] = extremes.each_mut().map(|side| &mut side[..block.len()]);
                for (j, (entry, turns)) in self.entries.iter().zip(&turns).enumerate() {
                    if let Some(k) = entry.plain_column().filter(|_| is_finite && weights.is_none())
                    {
                        totals[j] += sums[2 * k];
                        totals[size + j] += sums[2 * k + 1];
                        continue;
                    }
                    entry.extremes((&columns, is_finite), turns, least, most);
                    totals[j] += total(least, weights);
                    totals[size + j] += total(most, weights);
                    if !(totals[j] < f64::INFINITY && totals[size + j] > f64::NEG_INFINITY) {
                        let is_lost = |&k: &usize| least[k] > f64::MAX || most[k] < f64::MIN;
                        let row = first + (0..block.len()).find(is_lost).unwrap_or(0);
                        fail!(
                            Invalid,
                            "the statistic is not finite within the bounds of row {row}"
                        );
                    }
                }
            }
            Ok(totals)
        })?;
        let bounds: Vec<f64> =
            (0..2 * size).map(|k| parts.iter().map(|totals| totals[k]).sum::<f64>() / n).collect();
        Ok((bounds, n))
    }
}
