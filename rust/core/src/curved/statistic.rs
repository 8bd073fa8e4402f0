//! From data to statistics.
//!
//! Independent data keep one summary. Dependent data keep a record for each observation: its weight,
//! its locations and its covariates.

use std::ops::Range;
use std::sync::Arc;

use super::model::Curved;
use crate::expression::{Columns, Tape};
use crate::families::{Pooled, Sizes};
use crate::interface::{Data, Failure, Statistic, Statistics};
use crate::numerics::simd::all_finite;
use crate::numerics::{small, threads};
use crate::{Result, fail, require};

/// Observations pooled at a time, so that their columns stay in the cache.
const CHUNK: usize = 2048;

/// Copies to the start of `target`. A single number, the usual case, is not worth a call.
#[inline(always)]
fn copy_few(source: &[f64], target: &mut [f64]) {
    match source {
        &[only] => target[0] = only,
        _ => target[..source.len()].copy_from_slice(source),
    }
}

impl Curved {
    /// The locations and the log base measure, with an observation and its covariates as a point.
    fn observer(&self) -> Result<&Tape> {
        let width = self.compiled.sizes.width;
        self.observe.get(width + self.covariates, 0, |graph, inputs, _| {
            let unknown = vec![graph.constant(f64::NAN); self.space.width()];
            let (locations, log_base) = self
                .compiled
                .family
                .observe(&inputs[..width], &self.parameters(graph, &unknown, &inputs[width..]));
            Ok([locations, vec![log_base]].concat())
        })
    }

    /// The columns of locations, and the log base measures, of observations from row `first` on.
    pub fn observed(&self, points: &[f64], first: usize) -> Result<(Vec<f64>, Vec<f64>)> {
        let (width, length) =
            (self.compiled.sizes.width, self.compiled.sizes.width + self.covariates);
        let mut columns = self.observer()?.columns(Columns::by_item(points, length), &[]);
        let log_base = columns.split_off(columns.len() - points.len() / length);
        if !all_finite(&log_base) {
            let row = log_base.iter().position(|value| !value.is_finite()).unwrap_or(0);
            let (y, given) = points[row * length..][..length].split_at(width);
            let support = self
                .compiled
                .family
                .support(&self.members()?.at(&vec![f64::NAN; self.space.width()], given));
            let support: Vec<String> = support.iter().map(ToString::to_string).collect();
            fail!(
                Invalid,
                "row {} of the data is {y:?}, outside the family's support: {}",
                first + row,
                support.join("; ")
            );
        }
        Ok((columns, log_base))
    }

    /// Pools consecutive sets of `length` observations.
    fn pooled(
        &self,
        values: &[f64],
        weights: Option<&[f64]>,
        first: usize,
        length: usize,
    ) -> Result<Pooled> {
        let (columns, log_base) = self.observed(values, first)?;
        let (ones, mut pooled) =
            (vec![1.0; if weights.is_some() { 0 } else { log_base.len() }], Pooled::default());
        self.compiled.pool(&columns, &log_base, weights.unwrap_or(&ones), length, &mut pooled)?;
        Ok(pooled)
    }

    /// Pools one run of observations without storing their columns. There is nothing if a row is bad.
    ///
    /// The spreads are summed about the mean of the first few rows, and then moved to the true mean.
    /// Where that would cancel digits, they are summed again.
    fn streamed(&self, values: &[f64], weights: Option<&[f64]>) -> Result<Option<Pooled>> {
        const GLIMPSE: usize = 128;
        let (family, Sizes { width, locations, .. }) = (&self.compiled.family, self.compiled.sizes);
        // The offsets of the locations from a centre, then the spreads and log base measure about it.
        let about = self.about.get(width, locations, |graph, y, centre| {
            let unknown = vec![graph.constant(f64::NAN); self.space.width()];
            let (own, log_base) = family.observe(y, &self.parameters(graph, &unknown, &[]));
            let (spreads, excess) = family.excess(&own, centre);
            let offsets = own.iter().zip(centre).map(|(&own, &centre)| own - centre);
            Ok(offsets.chain(spreads).chain([log_base + excess]).collect())
        })?;
        let points = Columns::by_item(values, width);
        let means = |rows: Range<usize>, centre: &[f64]| {
            let weights = weights.map(|all| &all[rows.clone()]);
            let n = weights.map_or(rows.len() as f64, |weights| weights.iter().sum());
            let mut means = about.sums(points.slice(rows), centre, weights);
            means.iter_mut().for_each(|sum| *sum /= n);
            means.iter_mut().zip(centre).for_each(|(mean, centre)| *mean += centre);
            (n, means)
        };
        // Measured from one of the values, so that equal values give exactly their own mean.
        let first =
            weights.and_then(|all| all.iter().position(|&weight| weight > 0.0)).unwrap_or(0);
        let origin = about.at(&values[first * width..][..width], &vec![0.0; locations]);
        let (all, few) = (0..points.count(), first..points.count().min(first + GLIMPSE));
        let centre = &means(few.clone(), &origin[..locations]).1[..locations];
        let (n, mut summary) = means(all.clone(), centre);
        if few.end < all.end {
            let (mean, rest) = summary.split_at_mut(locations);
            let excess = self.compiled.excess()?.at(&[mean, centre].concat(), &[]);
            if rest.iter().zip(&excess).all(|(sum, excess)| excess.abs() <= 0.5 * sum.abs()) {
                rest.iter_mut().zip(excess).for_each(|(sum, excess)| *sum -= excess);
            } else {
                summary = means(all, mean).1;
            }
        }
        let log_base = vec![n * summary.pop().unwrap_or(f64::NAN)];
        let is_sound = summary.iter().chain(&log_base).all(|value| value.is_finite());
        Ok(is_sound.then(|| Pooled { n: vec![n], summaries: summary, log_base }))
    }

    fn pool_statistics(&self, parts: Pooled) -> Result<Statistic> {
        let mut whole = Pooled::default();
        let log_base: Vec<f64> =
            parts.log_base.iter().zip(&parts.n).map(|(total, n)| total / n).collect();
        self.compiled.pool(
            &small::transposed(&parts.summaries, parts.n.len()),
            &log_base,
            &parts.n,
            parts.n.len(),
            &mut whole,
        )?;
        Ok(Statistic { n: whole.n[0], summary: whole.summaries, log_base: whole.log_base[0] })
    }

    /// A record for each observation.
    fn recorded(&self, data: Data, n: f64) -> Result<Statistic> {
        let (width, length) = (self.compiled.sizes.width, self.record_length());
        let (mut summary, covariates) = (vec![0.0; data.rows * length], self.covariates);
        let mut log_bases = vec![0.0; data.rows.div_ceil(CHUNK)];
        let parts = summary.chunks_mut(CHUNK * length).zip(&mut log_bases).enumerate();
        threads::for_each(parts, |(part, (records, total))| {
            let (first, count) = (part * CHUNK, records.len() / length);
            let values = data.values[first * width..].chunks_exact(width);
            let given = || data.given[first * covariates..].chunks_exact(covariates);
            let mut points = vec![0.0; count * (width + covariates)];
            for ((point, y), z) in
                points.chunks_exact_mut(width + covariates).zip(values).zip(given())
            {
                copy_few(y, point);
                copy_few(z, &mut point[width..]);
            }
            let (columns, log_base) = self.observed(&points, first)?;
            let weights = data.weights.map(|all| &all[first..first + count]);
            for ((row, record), z) in records.chunks_exact_mut(length).enumerate().zip(given()) {
                record[0] = weights.map_or(1.0, |weights| weights[row]);
                (1..length - covariates).for_each(|k| record[k] = columns[(k - 1) * count + row]);
                copy_few(z, &mut record[length - covariates..]);
            }
            *total = weights.map_or_else(
                || small::long_sum(&log_base),
                |weights| small::long_dot(weights, &log_base),
            );
            Ok(())
        })?;
        Ok(Statistic { n, summary, log_base: log_bases.iter().sum() })
    }

    pub(super) fn statistic(&self, data: Data) -> Result<Statistic> {
        // Pooling shows whether plain rows are finite, so those are checked only if it fails.
        let is_plain = self.covariates == 0 && data.weights.is_none() && data.rows > 0;
        let n = if is_plain { data.rows as f64 } else { data.checked_size()? };
        let width = self.compiled.sizes.width;
        require!(
            data.given.len() == data.rows * self.covariates,
            "given must have {} columns",
            self.covariates
        );
        let statistic = if self.covariates > 0 {
            self.recorded(data, n)?
        } else {
            let step = (4 * CHUNK / self.compiled.sizes.summary().div_ceil(4)).max(128);
            let part = |k: usize| {
                let rows = k * step..data.rows.min((k + 1) * step);
                let values = &data.values[rows.start * width..rows.end * width];
                let weights = data.weights.map(|all| &all[rows.clone()]);
                match self.streamed(values, weights)? {
                    Some(pooled) => Ok(pooled),
                    None => {
                        if !all_finite(values) {
                            data.checked_size()?;
                        }
                        self.pooled(values, weights, rows.start, rows.len())
                    }
                }
            };
            let parts = if data.rows <= step {
                part(0)?
            } else {
                Pooled::joined(threads::map(data.rows.div_ceil(step), part)?)
            };
            match parts.n[..] {
                [_] => Statistic { n, summary: parts.summaries, log_base: parts.log_base[0] },
                _ => self.pool_statistics(parts)?,
            }
        };
        require!(
            all_finite(&statistic.summary),
            "the data are too large for their moments to be held; rescale them"
        );
        Ok(statistic)
    }

    /// Short data sets go through the tapes together. If any is bad, each is done alone.
    pub(super) fn statistics(&self, data: Data) -> Result<(Statistics, Failure)> {
        let step = CHUNK / data.rows.max(1);
        if self.covariates == 0 && step > 1 {
            let part = |k: usize| {
                let some = data.slice(k * step..data.sets.min((k + 1) * step));
                Data { sets: 1, rows: some.sets * some.rows, ..some }.checked_size()?;
                self.pooled(some.values, some.weights, 0, data.rows)
            };
            let pooled = threads::map(data.sets.div_ceil(step), part).map(Pooled::joined);
            if matches!(pooled, Err(crate::Error::Interrupted)) {
                return Err(crate::Error::Interrupted);
            }
            if let Ok(Pooled { n, summaries, log_base }) = pooled
                && n.iter().all(|&n| n > 0.0)
                && summaries.iter().all(|value| value.is_finite())
            {
                return Ok((
                    Statistics { count: data.sets, n, summaries: Arc::new(summaries), log_base },
                    None,
                ));
            }
        }
        Statistics::collect(data.sets, |set| self.statistic(data.slice(set..set + 1)))
    }

    pub(super) fn restored(&self, means: &Statistics) -> Result<(Statistics, Failure)> {
        require!(
            self.covariates == 0,
            "a conditional model needs its rows, not only a mean; pass the data and given="
        );
        let size = self.compiled.sizes.statistic;
        let tape = self.restore.get(size, 0, |graph, eta, _| {
            let fixed =
                self.parameters(graph, &vec![graph.constant(f64::NAN); self.space.width()], &[]);
            let (summary, impossible) = self.compiled.family.summary(eta, &fixed);
            Ok([summary, vec![impossible]].concat())
        })?;
        let mut columns = tape.columns(Columns::by_item(&means.summaries, size), &[]);
        let impossible = columns.split_off(columns.len() - means.count);
        let mut restored = Statistics {
            summaries: Arc::new(small::transposed(&columns, tape.outputs() - 1)),
            ..means.clone()
        };
        let first = impossible.iter().position(|&flag| flag != 0.0);
        if first.is_some() {
            restored.n = impossible
                .iter()
                .enumerate()
                .map(|(set, &flag)| if flag == 0.0 { means.n(set) } else { f64::NAN })
                .collect();
        }
        let error = |set| {
            crate::Error::Invalid(format!(
                "no data from this family have a statistic with the mean {:?}",
                means.summary(set)
            ))
        };
        Ok((restored, first.map(|set| (set, error(set)))))
    }

    pub(super) fn merged(&self, first: &Statistic, second: &Statistic) -> Result<Statistic> {
        let summaries = [&first.summary[..], &second.summary].concat();
        if self.covariates > 0 {
            return Ok(Statistic {
                n: first.n + second.n,
                summary: summaries,
                log_base: first.log_base + second.log_base,
            });
        }
        self.pool_statistics(Pooled {
            n: vec![first.n, second.n],
            summaries,
            log_base: vec![first.log_base, second.log_base],
        })
    }
}
