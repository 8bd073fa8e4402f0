//! Posteriors of many independent data sets, on shared nodes.

use std::sync::Arc;

use super::cases::Cases;
use super::integrals::{Failures, Integrator};
use super::pilot::Wanted;
use crate::Result;
use crate::curved::{CurvedBayes, CurvedPosterior};
use crate::expression::Columns;
use crate::families::Member;
use crate::integration::Accuracy;
use crate::interface::{
    Densities, EachDensity, Estimate, Failure, Model, Posterior, Posteriors, Prediction,
    Statistics, fill_missing_rows,
};
use crate::numerics::{small, threads};

pub struct Shared {
    integrator: Integrator,
    statistics: Arc<Statistics>,
    /// For each data set: its log mass, its error, and the mean summary or NaN.
    rows: Vec<f64>,
    failures: Failures,
}

/// The `width` results of each data set, one after another.
fn sweep(
    integrator: &Integrator,
    statistics: &Statistics,
    width: usize,
) -> Result<(Vec<f64>, Failures)> {
    let (model, count) = (&integrator.bayes.model, statistics.count);
    // On a line, pilots are so cheap that each part of a large batch has its own, and no thread waits.
    let is_split = model.space.dim() == 1 && count > 4096;
    let share = if is_split { count.div_ceil(2 * count.div_ceil(1 << 14)) } else { count };
    let mut rows = vec![0.0; count * width];
    let mut failures = vec![Failures::new(); count.div_ceil(share)];
    let parts = rows.chunks_mut(share * width).zip(&mut failures).enumerate();
    threads::for_each(parts, |(part, (rows, failures))| {
        let sets = part * share..count.min((part + 1) * share);
        let (valid, invalid): (Vec<_>, Vec<_>) = sets.partition(|&set| !statistics.n(set).is_nan());
        if !valid.is_empty() {
            let cases = Cases::of(model, statistics, &valid);
            let found = integrator.integrate(&cases, &mut rows[..valid.len() * width])?;
            failures.extend(found.into_iter().map(|(case, error)| (valid[case], error)));
        }
        // The results were packed, and make room for the invalid sets.
        for (case, set) in valid.iter().enumerate().rev().filter(|_| !invalid.is_empty()) {
            rows.copy_within(case * width..(case + 1) * width, (set - part * share) * width);
        }
        for set in invalid {
            rows[(set - part * share) * width..][..width].fill(f64::NAN);
            failures.extend(statistics.get(set).err().map(|error| (set, error)));
        }
        Ok(())
    })?;
    Ok((rows, failures.into_iter().flatten().collect()))
}

impl Shared {
    pub fn new(
        bayes: CurvedBayes,
        statistics: Arc<Statistics>,
        start: Option<Vec<f64>>,
        accuracy: Accuracy,
    ) -> Result<Self> {
        let width = 2 + bayes.model.compiled.sizes.summary();
        let integrator =
            Integrator::new(bayes, start, accuracy, Wanted { summaries: 1, parameters: false });
        let (rows, failures) = sweep(&integrator, &statistics, width)?;
        Ok(Self { integrator, statistics, rows, failures })
    }

    fn row(&self, set: usize) -> &[f64] {
        let length = self.rows.len() / self.count();
        &self.rows[set * length..][..length]
    }

    /// The first data set's that has one.
    fn any_posterior(&self) -> Result<Option<CurvedPosterior>> {
        let set = (0..self.count()).find(|set| !self.failures.contains_key(set));
        set.map(|set| self.integrator.alone(self.statistics.get(set)?)).transpose()
    }
}

impl Posteriors for Shared {
    fn count(&self) -> usize {
        self.statistics.count
    }

    fn get(&self, set: usize) -> Result<Arc<dyn Posterior>> {
        self.failures.get(&set).map_or_else(
            || Ok(Arc::new(self.integrator.alone(self.statistics.get(set)?)?) as _),
            |error| Err(error.clone()),
        )
    }

    fn failure(&self) -> Failure {
        self.failures.first_key_value().map(|(set, error)| (*set, error.clone()))
    }

    fn estimate(&self, which: Estimate, out: &mut [f64]) -> Result<Failure> {
        let (model, length) = (&*self.integrator.bayes.model, self.rows.len() / self.count());
        match which {
            Estimate::Error => {
                out.iter_mut().enumerate().for_each(|(set, out)| *out = self.row(set)[1])
            }
            Estimate::LogEvidence => {
                let log_prior_mass =
                    self.any_posterior()?.map_or(Ok(f64::NAN), |own| own.log_prior_mass())?;
                out.iter_mut().enumerate().for_each(|(set, out)| {
                    *out = self.row(set)[0] - log_prior_mass + self.statistics.log_base(set)
                });
            }
            Estimate::EtaMean => {
                const RUN: usize = 2048;
                let size = model.compiled.sizes.statistic;
                let runs = self.rows.chunks(RUN * length).zip(out.chunks_mut(RUN * size));
                threads::for_each(runs, |(rows, out)| {
                    let summaries = Columns::by_item(rows, length).skipping(2);
                    let etas = model.compiled.expectation()?.columns(summaries, &[]);
                    out.copy_from_slice(&small::transposed(&etas, size));
                    Ok(())
                })?;
            }
            Estimate::Mean => {
                let integrator = self.integrator.wanting(Wanted { summaries: 0, parameters: true });
                let width = model.space.width();
                let rows = sweep(&integrator, &self.statistics, 2 + width)?.0;
                out.chunks_mut(width)
                    .zip(rows.chunks(2 + width))
                    .for_each(|(out, row)| out.copy_from_slice(&row[2..]));
            }
            _ => out.fill(f64::NAN),
        }
        fill_missing_rows(self.count(), out, |set| self.get(set)?.estimate(which))
    }

    fn densities(
        self: Arc<Self>,
        kind: Prediction,
        _: Vec<f64>,
        _: usize,
    ) -> Result<Arc<dyn Densities>> {
        let model = self.integrator.bayes.model.clone();
        let (mut means, mut nearby) = (vec![], vec![]);
        if kind == Prediction::Plugin {
            means.resize(self.count() * model.space.width(), 0.0);
            self.estimate(Estimate::Mean, &mut means)?;
        } else if kind == Prediction::Extended
            && let Some(own) = self.any_posterior()?
        {
            nearby = own.members(&own.integral().table.centre, &[])?;
        }
        Ok(EachDensity::shared(self.count(), move |set| {
            let known = match kind {
                Prediction::Plugin => model
                    .density(&means[set * model.space.width()..][..model.space.width()], &[])
                    .ok(),
                Prediction::Extended if !self.row(set)[2].is_nan() => {
                    let member = model.compiled.member_with(&self.row(set)[2..], &nearby).ok();
                    member.map(|member| Arc::new(Member::new(model.compiled.clone(), member)) as _)
                }
                _ => None,
            };
            known.map_or_else(|| self.get(set)?.density(kind, &[]), Ok)
        }))
    }
}
