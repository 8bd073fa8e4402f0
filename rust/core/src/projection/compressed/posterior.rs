//! The posterior under exp(-n D).

use std::sync::Arc;

use super::model::{Compressed, no_likelihood};
use super::predictive::Predictive;
use crate::expression::{Columns, Tape};
use crate::inference::{ParameterPosterior, UserPrior, add_callbacks};
use crate::integration::{Axis, LogDensity};
use crate::interface::{
    Bayes, Callback, Density, Estimate, Method, Model, Options, Posterior, Prediction, Prior,
    Statistic, fill_rows,
};
use crate::numerics::small;
use crate::projection::Projector;
use crate::projection::likelihood::Likelihood;
use crate::space::Charted;
use crate::{Result, require};

pub struct CompressedBayes {
    model: Arc<Compressed>,
    charted: Arc<Charted>,
    axes: Vec<Axis>,
    is_jeffreys: bool,
    /// At points of the chart: the log Jacobian plus a user's prior, then the callbacks' arguments.
    prior: Tape,
    callbacks: Vec<(usize, Callback)>,
    has_breaks: bool,
    /// The log density, with points of the chart as points and an observation as the row.
    pub(super) by_member: Tape,
}

impl CompressedBayes {
    pub fn new(model: Arc<Compressed>, prior: &Prior) -> Result<Self> {
        require!(
            !matches!(prior, Prior::FlatLogScale),
            "FlatLogScale is for a normal's noise; write the prior as a function of the parameters"
        );
        let own = UserPrior::new(model.space(), prior)?;
        let space = own.as_ref().map_or(model.space(), |own| &own.space).clone();
        let callbacks = own.as_ref().map_or(vec![], UserPrior::callbacks);
        let prior = Tape::build(space.dim(), 0, |graph, x, _| {
            let chart = space.chart(graph, x);
            let terms = own.iter().map(|own| own.log_density(graph, &chart.u));
            let total = graph.sum(terms.chain(chart.log_jacobians.iter().copied()));
            Ok([total]
                .into_iter()
                .chain(callbacks.iter().map(|(entry, _)| chart.u[*entry]))
                .collect())
        })?;
        let by_member = Tape::build(space.dim(), 1, |graph, x, y| {
            Ok(model.log_density.apply(graph, &[y, &space.chart(graph, x).u].concat()))
        })?;
        let charted = Arc::new(Charted::new(space)?);
        Ok(Self {
            axes: model.axes(&charted),
            is_jeffreys: own.is_none(),
            has_breaks: own.is_some_and(|own| own.has_breaks()) || model.has_breaks(),
            model,
            charted,
            prior,
            callbacks,
            by_member,
        })
    }
}

impl Bayes for CompressedBayes {
    fn prior_name(&self) -> Option<&'static str> {
        self.is_jeffreys.then_some("Jeffreys")
    }

    fn posterior(
        self: Arc<Self>,
        statistic: Statistic,
        options: &Options,
    ) -> Result<Arc<dyn Posterior>> {
        let is_bounded = statistic.summary.len() > self.model.size();
        let likelihood =
            self.model.likelihood(&statistic, self.charted.clone(), self.is_jeffreys)?;
        let target = Target { bayes: self, likelihood, is_bounded };
        let integral = target.likelihood.integrate(&target, options)?;
        let parameters = ParameterPosterior::new(target.bayes.charted.clone(), integral);
        Ok(Arc::new(CompressedPosterior { target, parameters }))
    }
}

pub(super) struct Target {
    pub bayes: Arc<CompressedBayes>,
    likelihood: Likelihood,
    is_bounded: bool,
}

impl LogDensity for Target {
    fn axes(&self) -> &[Axis] {
        &self.bayes.axes
    }

    fn evaluate(&self, points: &[f64], out: &mut [f64]) -> Result<()> {
        let (bayes, points) = (&*self.bayes, Columns::by_column(points, out.len()));
        let mut columns = bayes.prior.columns(points, &[]);
        out.copy_from_slice(&columns[..out.len()]);
        add_callbacks(&bayes.callbacks, &mut columns[out.len()..], out)?;
        self.likelihood.add(points, out)
    }

    fn has_breaks(&self) -> bool {
        self.bayes.has_breaks || self.is_bounded
    }

    fn cost(&self) -> usize {
        100_000
    }
}

pub(super) struct CompressedPosterior {
    pub target: Target,
    pub parameters: ParameterPosterior,
}

impl CompressedPosterior {
    pub(super) fn model(&self) -> &Compressed {
        &self.target.bayes.model
    }

    /// The posterior means of functions of the flat parameter vector.
    pub(super) fn means(
        &self,
        function: impl Fn(&[f64]) -> Result<Vec<f64>> + Sync,
        name: &str,
    ) -> Result<Vec<f64>> {
        let integral = &self.parameters.integral;
        let width = function(&self.parameters.charted.point(&integral.table.centre))?.len();
        let features = |nodes: &[f64], out: &mut [f64]| self.at_nodes(&function, nodes, out);
        integral.means(&self.target, width, &features, &|_| name.into())
    }

    /// Writes those functions at points of the chart, with NaN where they cannot be found.
    pub(super) fn at_nodes(
        &self,
        function: &(impl Fn(&[f64]) -> Result<Vec<f64>> + Sync),
        nodes: &[f64],
        out: &mut [f64],
    ) -> Result<()> {
        let dim = self.target.dim();
        let (points, count) = (small::transposed(nodes, dim), nodes.len() / dim);
        let mut rows = vec![0.0; out.len()];
        fill_rows(count, &mut rows, |k, row| {
            let u = self.parameters.charted.point(&points[k * dim..][..dim]);
            function(&u).map(|found| row.copy_from_slice(&found))
        })?;
        out.copy_from_slice(&small::transposed(&rows, count.max(1)));
        Ok(())
    }

    fn eta_mean(&self) -> Result<Vec<f64>> {
        self.means(|u| self.model().rule(u)?.eta(), "the posterior mean of eta")
    }
}

impl Posterior for CompressedPosterior {
    fn method(&self) -> Method {
        self.parameters.method()
    }

    fn estimate(&self, which: Estimate) -> Result<Vec<f64>> {
        let (parameters, target) = (&self.parameters, &self.target);
        match which {
            Estimate::LogEvidence => Err(no_likelihood()),
            Estimate::EtaMean => self.eta_mean(),
            Estimate::Error => Ok(vec![parameters.integral.table.error]),
            Estimate::Quantile(level) => parameters.quantile(target, level),
            Estimate::Mode => parameters.mode(target),
            Estimate::Covariance => parameters.covariance(target),
            Estimate::Mean => parameters.mean(target),
        }
    }

    fn sample(&self, seed: u64, out: &mut [f64]) -> Result<()> {
        self.parameters.sample(&self.target, seed, out)
    }

    fn density(self: Arc<Self>, kind: Prediction, _: &[f64]) -> Result<Arc<dyn Density>> {
        match kind {
            Prediction::Plugin => self.model().density(&self.estimate(Estimate::Mean)?, &[]),
            // The approximating family plays the part of the full one.
            Prediction::Extended => {
                let (u, eta) = (self.estimate(Estimate::Mean)?, self.eta_mean()?);
                Ok(self.model().tilted(crate::projection::Target::of(&eta, eta.len()), &u)?.0)
            }
            Prediction::Bayes => Ok(Arc::new(Predictive::new(self)?)),
            Prediction::Mean => Prediction::no_mean_curve(),
        }
    }
}
