//! Posterior means to order 1/n, from the MLE and the geometry there.

mod batch;

use std::any::Any;
use std::sync::Arc;

use batch::Batch;

use super::field::LogPrior;
use super::interface::{Design, Geometry, Quantity, Shift};
use super::shifts::leaves_domain;
use super::sphere::scaled;
use crate::closed_form::regression::LinearModel;
use crate::curved::Curved;
use crate::interface::{
    Bayes, Densities, Density, EachDensity, EachPosterior, Estimate, Method, Model, Options,
    Posterior, Posteriors, Prediction, Statistic, Statistics,
};
use crate::numerics::small::dot;
use crate::{Error, Result, fail, require};

/// A model with a prior, whose posteriors are expansions.
pub struct Expansion {
    pub model: Arc<dyn Model>,
    pub geometry: Arc<dyn Geometry>,
    pub prior: Arc<LogPrior>,
}

impl Expansion {
    fn model_as<M: Any>(&self) -> Option<&M> {
        (&*self.model as &dyn Any).downcast_ref()
    }

    /// The covariates of the data.
    fn design(&self, statistic: &Statistic) -> Result<Design> {
        if let Some(linear) = self.model_as::<LinearModel>() {
            // Only the mean of z z' enters the expansion, so the rows of its factor can stand in.
            let (factor, dim) = (linear.factor(statistic)?, linear.design.inputs);
            let scale = (dim as f64 / statistic.n).sqrt();
            return Ok(Design::new(
                (0..dim).flat_map(|row| scaled(scale, &factor.row(row)[..dim])).collect(),
                dim,
            ));
        }
        let Some(curved) = self.model_as::<Curved>().filter(|curved| curved.covariates > 0) else {
            return Ok(Design::independent());
        };
        let records = statistic.summary.chunks(curved.record_length());
        Ok(Design {
            weights: records.clone().map(|record| record[0] / statistic.n).collect(),
            given: records
                .flat_map(|record| &record[record.len() - curved.covariates..])
                .copied()
                .collect(),
        })
    }
}

impl Bayes for Expansion {
    fn prior_name(&self) -> Option<&'static str> {
        self.prior.name
    }

    fn posterior(
        self: Arc<Self>,
        statistic: Statistic,
        options: &Options,
    ) -> Result<Arc<dyn Posterior>> {
        require!(
            options.rtol.is_none(),
            "an expansion has no tolerance to meet; leave out rtol=, and read error"
        );
        let about = |error: Error| error.within("method=\"expansion\" needs a regular MLE");
        let (u, design) = (
            self.model.mle(&statistic, options.start.as_deref()).map_err(about)?,
            self.design(&statistic)?,
        );
        let mean_shift =
            self.geometry.at(Quantity::MeanShift(&self.prior), &u, &design).map_err(about)?;
        Ok(Arc::new(Expanded { bayes: self, statistic, u, design, mean_shift }))
    }

    fn posteriors(
        self: Arc<Self>,
        statistics: Arc<Statistics>,
        options: &Options,
    ) -> Result<Arc<dyn Posteriors>> {
        let is_independent = self.model_as::<Curved>().is_some_and(|curved| curved.covariates == 0);
        if !is_independent || options.rtol.is_some() || statistics.count == 0 {
            let alone = |set| self.clone().posterior(statistics.get(set)?, options);
            return Ok(Arc::new(EachPosterior::new(statistics.count, alone)?));
        }
        Ok(Arc::new(Batch::new(self, statistics, options)?))
    }
}

struct Expanded {
    bayes: Arc<Expansion>,
    statistic: Statistic,
    /// The MLE.
    u: Vec<f64>,
    design: Design,
    mean_shift: Vec<f64>,
}

fn unavailable<T>(what: &str) -> Result<T> {
    fail!(
        Undefined,
        "method=\"expansion\" gives only u_mean, eta_mean, plugin() and extended_plugin(); for {what}, leave out method="
    )
}

impl Expanded {
    fn at(&self, quantity: Quantity) -> Result<Vec<f64>> {
        self.bayes.geometry.at(quantity, &self.u, &self.design)
    }

    fn mean(&self) -> Result<Vec<f64>> {
        let geometry = &*self.bayes.geometry;
        let mean = geometry.moved(&self.u, &scaled(1.0 / self.statistic.n, &self.mean_shift))?;
        geometry.at(Quantity::LogJeffreys, &mean, &self.design).map_err(leaves_domain).map(|_| mean)
    }

    fn extended(&self, new: &Design) -> Result<Vec<Arc<dyn Density>>> {
        let shift = Shift::expansion(&self.bayes.prior, self.statistic.n);
        self.bayes.geometry.members(&self.u, shift, &self.design, new)
    }

    fn eta_mean(&self) -> Result<Vec<f64>> {
        let Some(linear) = self.bayes.model_as::<LinearModel>() else {
            self.extended(&self.design)?;
            return self.at(Quantity::EtaMean(&self.bayes.prior, self.statistic.n));
        };
        // A regression's statistic is the mean of y z, z z' and y^2.
        let (eta, dim) = (
            self.at(Quantity::EtaMean(&self.bayes.prior, self.statistic.n))?,
            linear.design.inputs,
        );
        let (mut mean, rows) =
            (linear.statistic_mean(&self.statistic)?, eta.chunks(eta.len() / dim).enumerate());
        for (k, mean) in mean[..dim].iter_mut().enumerate() {
            *mean = rows.clone().map(|(row, eta)| eta[0] * self.design.row(row)[k]).sum::<f64>()
                / dim as f64;
        }
        if let (None, Some(square)) = (linear.sigma, mean.last_mut()) {
            *square = rows.map(|(_, eta)| eta[1]).sum::<f64>() / dim as f64;
        }
        Ok(mean)
    }

    /// The size of the terms that are left out, relative to the posterior's spread. With k the
    /// scale of the model's curvatures and the prior's slopes, the term that is kept has the size
    /// k / sqrt(n). The next are smaller by k^2 / n, and by k times the statistic's distance.
    fn error(&self) -> Result<f64> {
        let (prior, n) = (&*self.bayes.prior, self.statistic.n);
        let efron = self.at(Quantity::EfronCurvature)?;
        let squared = 8.0 * self.at(Quantity::Gains)?[0]
            + dot(&efron, &efron)
            + self.at(Quantity::PriorGain(prior))?[1]
            + 2.0 * self.at(Quantity::ParallelRisk(prior))?[0].abs();
        let misfit = self.bayes.geometry.misfit(&self.statistic, &self.u)?;
        Ok((squared / n).sqrt() * (squared / n + squared.sqrt() * misfit))
    }
}

impl Posterior for Expanded {
    fn method(&self) -> Method {
        Method::Expansion
    }

    fn estimate(&self, which: Estimate) -> Result<Vec<f64>> {
        match which {
            Estimate::Mean => self.mean(),
            Estimate::EtaMean => self.eta_mean(),
            Estimate::Error => Ok(vec![self.error()?]),
            Estimate::Covariance => unavailable("u_cov"),
            Estimate::Mode => unavailable("u_map"),
            Estimate::Quantile(_) => unavailable("quantiles"),
            Estimate::LogEvidence => unavailable("the evidence"),
        }
    }

    fn sample(&self, _: u64, _: &mut [f64]) -> Result<()> {
        unavailable("draws")
    }

    fn density(self: Arc<Self>, kind: Prediction, given: &[f64]) -> Result<Arc<dyn Density>> {
        self.densities(kind, given, 1)?.get(0)
    }

    fn densities(
        self: Arc<Self>,
        kind: Prediction,
        given: &[f64],
        rows: usize,
    ) -> Result<Arc<dyn Densities>> {
        match kind {
            Prediction::Plugin => self.bayes.model.densities(&self.mean()?, given, rows),
            Prediction::Extended => {
                let members = self.extended(&Design::new(given.to_vec(), rows))?;
                Ok(EachDensity::shared(rows, move |row| Ok(members[row].clone())))
            }
            Prediction::Bayes => unavailable(
                "the predictive density, whose expansion can be negative (see bayes_correction in geometry)",
            ),
            Prediction::Mean => unavailable("the mean curve"),
        }
    }
}
