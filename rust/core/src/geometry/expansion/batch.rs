//! The expansions of a curved family's data sets, which share each pass over the geometry.

use std::any::Any;
use std::sync::Arc;

use super::{Expanded, Expansion};
use crate::Result;
use crate::geometry::sphere::scaled;
use crate::geometry::{Design, General, Geometry, Quantity, Shift};
use crate::interface::{
    Bayes, Estimate, Failure, Options, Posterior, Posteriors, Statistics, fill_missing_rows,
};

pub struct Batch {
    bayes: Arc<Expansion>,
    statistics: Arc<Statistics>,
    options: Options,
    /// The MLEs and the shifts to the posterior means, which are NaN where there is none.
    fits: Vec<f64>,
    shifts: Vec<f64>,
    failure: Failure,
}

impl Batch {
    pub fn new(
        bayes: Arc<Expansion>,
        statistics: Arc<Statistics>,
        options: &Options,
    ) -> Result<Self> {
        let (count, geometry) = (statistics.count, &*bayes.geometry);
        let (mut fits, mut shifts) =
            (vec![0.0; count * geometry.width()], vec![0.0; count * geometry.dim()]);
        bayes.model.clone().mle_all(&statistics, options.start.as_deref(), &mut fits)?;
        let failed = geometry.compute(
            Quantity::MeanShift(&bayes.prior),
            &fits,
            &Design::independent(),
            &mut shifts,
        )?;
        let alone = |set| bayes.clone().posterior(statistics.get(set)?, options);
        let failure = failed.map(|(set, error)| (set, alone(set).err().unwrap_or(error)));
        Ok(Self { bayes, statistics, options: options.clone(), fits, shifts, failure })
    }

    fn means(&self, out: &mut [f64]) -> Result<()> {
        let geometry = &*self.bayes.geometry;
        let rows = self.fits.chunks(geometry.width()).zip(self.shifts.chunks(geometry.dim()));
        for (set, (out, (u, shift))) in out.chunks_mut(geometry.width()).zip(rows).enumerate() {
            out.copy_from_slice(&geometry.moved(u, &scaled(1.0 / self.statistics.n(set), shift))?);
        }
        let mut volumes = vec![0.0; self.count()];
        geometry.compute(Quantity::LogJeffreys, out, &Design::independent(), &mut volumes)?;
        let rows = out.chunks_mut(geometry.width()).zip(volumes);
        rows.filter(|(_, volume)| volume.is_nan()).for_each(|(out, _)| out.fill(f64::NAN));
        Ok(())
    }

    /// For the data sets of each size in turn.
    fn eta_means(&self, out: &mut [f64]) -> Result<()> {
        let geometry: &General = (&*self.bayes.geometry as &dyn Any)
            .downcast_ref()
            .expect("a curved family has the general geometry");
        let (prior, design) = (&*self.bayes.prior, Design::independent());
        let (sizes, width) = (geometry.model.compiled.sizes, geometry.width());
        let size = |set: &usize| self.statistics.n(*set);
        let mut sets: Vec<usize> = (0..self.count()).collect();
        sets.sort_by(|a, b| size(a).total_cmp(&size(b)));
        for sets in sets.chunk_by(|a, b| size(a) == size(b)) {
            let fits: Vec<f64> =
                sets.iter().flat_map(|set| &self.fits[set * width..][..width]).copied().collect();
            let [mut etas, mut members] =
                [sizes.statistic, sizes.parameters].map(|size| vec![0.0; sets.len() * size]);
            let n = size(&sets[0]);
            geometry.compute(Quantity::EtaMean(prior, n), &fits, &design, &mut etas)?;
            geometry.shifted_parameters(
                &fits,
                Shift::expansion(prior, n),
                &design,
                &design,
                &mut members,
            )?;
            for (k, (set, eta)) in sets.iter().zip(etas.chunks(sizes.statistic)).enumerate() {
                if !members[k * sizes.parameters].is_nan() {
                    out[set * eta.len()..][..eta.len()].copy_from_slice(eta);
                }
            }
        }
        Ok(())
    }
}

impl Posteriors for Batch {
    fn count(&self) -> usize {
        self.statistics.count
    }

    fn get(&self, set: usize) -> Result<Arc<dyn Posterior>> {
        let (bayes, statistic) = (self.bayes.clone(), self.statistics.get(set)?);
        let row = |all: &[f64]| {
            all[set * (all.len() / self.count())..][..all.len() / self.count()].to_vec()
        };
        let (u, mean_shift) = (row(&self.fits), row(&self.shifts));
        if mean_shift[0].is_nan() {
            return bayes.posterior(statistic, &self.options);
        }
        Ok(Arc::new(Expanded { bayes, statistic, u, design: Design::independent(), mean_shift }))
    }

    fn failure(&self) -> Failure {
        self.failure.clone()
    }

    fn estimate(&self, which: Estimate, out: &mut [f64]) -> Result<Failure> {
        out.fill(f64::NAN);
        match which {
            Estimate::Mean => self.means(out)?,
            Estimate::EtaMean => self.eta_means(out)?,
            _ => {}
        }
        fill_missing_rows(self.count(), out, |set| self.get(set)?.estimate(which))
    }
}
