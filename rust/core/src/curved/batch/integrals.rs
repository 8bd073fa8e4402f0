//! Posterior masses and means of many cases.
//!
//! A pilot is integrated with room to spare, and serves every case for which its nodes' own error
//! estimate passes. The rest get pilots of their own.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use super::cases::Cases;
use super::pilot::{Pilot, Wanted};
use super::scan::highest;
use crate::curved::{CurvedBayes, CurvedPosterior};
use crate::expression::Columns;
use crate::inference::share_pilots;
use crate::integration::{Accuracy, Scheme};
use crate::interface::Statistic;
use crate::numerics::threads;
use crate::{Error, Result};

/// The most pilots that are kept, and the most nodes among them.
const KEPT_PILOTS: usize = 256;
const KEPT_NODES: usize = 1 << 23;
/// The most cases that one unlucky pilot may leave to find their means alone.
const FEW: usize = 16;

/// The cases that have no posterior.
pub type Failures = BTreeMap<usize, Error>;

pub struct Integrator {
    pub bayes: CurvedBayes,
    start: Option<Vec<f64>>,
    accuracy: Accuracy,
    pub wanted: Wanted,
    /// Pilots that outlive a call.
    kept: Vec<Pilot>,
}

fn locked<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Integrator {
    pub fn new(
        bayes: CurvedBayes,
        start: Option<Vec<f64>>,
        accuracy: Accuracy,
        wanted: Wanted,
    ) -> Self {
        Self { bayes, start, accuracy, wanted, kept: vec![] }
    }

    /// The same, for other means.
    pub(super) fn wanting(&self, wanted: Wanted) -> Self {
        Self::new(self.bayes.clone(), self.start.clone(), self.accuracy, wanted)
    }

    pub(super) fn alone(&self, statistic: Statistic) -> Result<CurvedPosterior> {
        self.bayes.integrate(statistic, self.start.as_deref(), Scheme::Quadrature, self.accuracy)
    }

    /// Keeps the pilots that a sample needs, for later cases like it. If they are too many, those of
    /// the largest groups stay, whatever the order in which they arrive.
    pub fn prepare(&mut self, sample: &Cases) -> Result<()> {
        let made = Mutex::new((BTreeMap::new(), None));
        let mut results = vec![0.0; sample.count * self.wanted.layout(sample)[2]];
        let keep = |pilot: Pilot, case: usize, group: usize| {
            let ((pilots, first_dropped), rank) = (&mut *locked(&made), (Reverse(group), case));
            if first_dropped.is_none_or(|dropped| rank < dropped) {
                pilots.insert(rank, pilot);
            }
            let nodes = |pilot: &Pilot| pilot.posterior.integral().table.count();
            while pilots.len() > KEPT_PILOTS
                || pilots.values().map(nodes).sum::<usize>() > KEPT_NODES
            {
                *first_dropped = pilots.pop_last().map(|(rank, _)| rank);
            }
        };
        self.by_new_pilots(sample, (0..sample.count).collect(), &mut results, Some(&keep))?;
        self.kept = std::mem::take(&mut locked(&made).0).into_values().collect();
        Ok(())
    }

    /// Writes the [results](Wanted) of each case, one after another.
    pub fn integrate(&self, cases: &Cases, out: &mut [f64]) -> Result<Failures> {
        let pending = match self.kept.is_empty() {
            true => (0..cases.count).collect(),
            false => self.by_kept_pilots(cases, out)?,
        };
        self.by_new_pilots(cases, pending, out, None)
    }

    /// Tries each case on the pilot whose mode fits it best. Returns those that were not served.
    fn by_kept_pilots(&self, cases: &Cases, out: &mut [f64]) -> Result<Vec<usize>> {
        let modes: Vec<f64> = self.kept.iter().flat_map(|pilot| &pilot.mode).copied().collect();
        let mut values = Vec::new();
        cases.likelihoods(Columns::by_item(&modes, cases.model.space.width()), &mut values)?;
        let mut groups = vec![Vec::new(); self.kept.len()];
        for (case, best) in highest(&values, cases.count).1.into_iter().enumerate() {
            groups[best as usize].push(case);
        }
        let (width, mut pending) = (out.len() / cases.count, Vec::new());
        for (pilot, group) in self.kept.iter().zip(groups).filter(|pair| !pair.1.is_empty()) {
            threads::checkpoint()?;
            let (results, served) = pilot.serve(&cases.select(&group))?;
            for ((case, results), served) in
                group.into_iter().zip(results.chunks(width)).zip(served)
            {
                out[case * width..][..width].copy_from_slice(results);
                if !served {
                    pending.push(case);
                }
            }
        }
        Ok(pending)
    }

    /// `keep` is given each pilot, with the number of its case and the size of its group.
    fn by_new_pilots(
        &self,
        cases: &Cases,
        pending: Vec<usize>,
        out: &mut [f64],
        keep: Option<&(dyn Fn(Pilot, usize, usize) + Sync)>,
    ) -> Result<Failures> {
        let (width, failures) = (out.len() / cases.count, Mutex::new(Failures::new()));
        let work = |case: usize, group: &[usize]| {
            let twins = (0..group.len()).filter(|&k| cases.are_twins(group[k], case));
            let attempt = || {
                let pilot = self.pilot(&cases.select(&[case]), group.len(), keep.is_some())?;
                let (mut results, mut served) = pilot.serve(&cases.select(group))?;
                for k in twins.clone() {
                    pilot.complete(cases, group[k], &mut results[k * width..][..width])?;
                    served[k] = true;
                }
                if let (Some(keep), [true, true]) = (keep, pilot.expects) {
                    keep(pilot, case, group.len());
                }
                Ok((results, served))
            };
            attempt().or_else(|error: Error| {
                if error == Error::Interrupted {
                    return Err(error);
                }
                let mut served = vec![false; group.len()];
                for k in twins {
                    locked(&failures).insert(group[k], error.clone());
                    served[k] = true;
                }
                Ok((vec![f64::NAN; group.len() * width], served))
            })
        };
        share_pilots(cases.columns(), cases.rows * cases.length(), pending, out, work)?;
        Ok(std::mem::take(&mut *locked(&failures)))
    }

    /// For a group of this many cases.
    fn pilot(&self, own: &Cases, group: usize, is_kept: bool) -> Result<Pilot> {
        let is_shared = group > 2 || is_kept;
        let ample = Accuracy { tolerance: self.accuracy.tolerance * 1e-2, margin: 10.0 };
        let (start, scheme) = (self.start.as_deref(), Scheme::Quadrature);
        let roomy = is_shared.then(|| self.bayes.integrate(own.statistic(0), start, scheme, ample));
        let posterior = match roomy {
            None | Some(Err(Error::Convergence(_))) => self.alone(own.statistic(0))?,
            Some(outcome) => outcome?,
        };
        Pilot::new(posterior, own, self.wanted, self.accuracy.tolerance, group > FEW)
    }
}
