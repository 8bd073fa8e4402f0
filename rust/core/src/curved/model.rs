//! A family, and the curve through it.

use std::sync::{Arc, OnceLock};

use super::noise::Noise;
use super::prior::Prepared;
use crate::expression::{Columns, Expr, Function, Graph, LazyTape, Tape};
use crate::families::{Compiled, Exprs, Keys, Member};
use crate::integration::{Axis, spread_points};
use crate::interface::{Bayes, Data, Density, Failure, Model, Prior, Statistic, Statistics};
use crate::space::{Charted, Space};
use crate::{Result, cached, fail, require};

pub struct Curved {
    pub compiled: Arc<Compiled>,
    pub space: Space,
    /// Numbers in a row of covariates. Zero for independent data.
    pub covariates: usize,
    /// The family's parameters, from the flat parameter vector and then a row of covariates.
    embedding: Function,
    /// Whether the user's function has kinks or jumps, and in which entries it oscillates.
    pub(super) has_breaks: bool,
    oscillates: Vec<bool>,
    pub(super) noise: OnceLock<Result<Option<Noise>>>,
    pub(super) known_noise: OnceLock<Result<bool>>,
    pub(super) concave: OnceLock<Result<bool>>,
    pub(super) likelihood: OnceLock<Result<Arc<Prepared>>>,
    pub(super) observe: LazyTape,
    pub(super) about: LazyTape,
    pub(super) restore: LazyTape,
    pub(super) declared: LazyTape,
    member: LazyTape,
    pub(super) batch: super::batch::Tapes,
}

impl Curved {
    /// `function` takes a row of covariates and then the flat parameter vector. `layout` names its
    /// outputs, and says how many each name has.
    pub fn new(
        compiled: Arc<Compiled>,
        space: Space,
        function: &Function,
        layout: &[(String, usize)],
    ) -> Result<Self> {
        let width = space.width();
        require!(
            function.inputs() >= width,
            "the embedding takes fewer numbers than the model has parameters"
        );
        let covariates = function.inputs() - width;
        let own = Function::build(width + covariates, |graph, inputs| {
            Ok(function.apply(graph, &[&inputs[width..], &inputs[..width]].concat()))
        })?;
        let embedding = Function::build(width + covariates, |graph, inputs| {
            let parameters =
                Keys::new(graph, layout, &own.apply(graph, inputs)).resolve(&*compiled.family)?;
            // The support and the base measure may follow the covariates, but never the parameters.
            let observed = compiled
                .family
                .observe(&vec![graph.constant(1.0); compiled.sizes.width], &parameters)
                .0;
            let moves =
                |&u: &Expr| graph.derivatives(&observed, u).iter().any(|rate| !rate.is_zero());
            require!(
                !inputs[..width].iter().any(moves),
                "\"trials\" may depend on the covariates, but not on the parameters"
            );
            Ok(parameters)
        })?;
        let model = Self {
            compiled,
            space,
            covariates,
            embedding,
            has_breaks: own.has_breaks(width),
            oscillates: (0..width).map(|entry| own.oscillates_in(entry)).collect(),
            noise: OnceLock::new(),
            known_noise: OnceLock::new(),
            concave: OnceLock::new(),
            likelihood: OnceLock::new(),
            observe: LazyTape::default(),
            about: LazyTape::default(),
            restore: LazyTape::default(),
            declared: LazyTape::default(),
            member: LazyTape::default(),
            batch: Default::default(),
        };
        Ok(model)
    }

    /// The family's parameters at a point, for a row of covariates.
    pub fn parameters<'g>(
        &self,
        graph: &'g Graph,
        u: &[Expr<'g>],
        given: &[Expr<'g>],
    ) -> Exprs<'g> {
        self.embedding.apply(graph, &[u, given].concat())
    }

    /// Not zero where the embedding takes the root of a zero that moves with u, as at the centre of a
    /// distance. The chain rule gives it no second derivatives there.
    pub fn corner<'g>(&self, graph: &'g Graph, u: &[Expr<'g>], given: &[Expr<'g>]) -> Expr<'g> {
        let radicands = self.embedding.radicands().apply(graph, &[u, given].concat());
        let bends = graph.derivatives_askew(&graph.derivatives_askew(&radicands, u), u);
        graph.sum(
            radicands.iter().zip(bends).map(|(x, bend)| x.equals(0.0) * bend.abs().exceeds(0.0)),
        )
    }

    /// Whether the embedding has no kinks, and oscillates only in angles.
    pub fn is_plain(&self) -> bool {
        let is_angle = |axis: &Axis| matches!(axis.scale, crate::integration::Scale::Periodic(_));
        !self.has_breaks
            && self.axes(&self.space).iter().all(|axis| !axis.oscillates || is_angle(axis))
    }

    /// The axes of a chart of this model's space, or of a part of it.
    pub(super) fn axes(&self, space: &Space) -> Vec<Axis> {
        let mut axes = space.axes();
        space
            .placed()
            .for_each(|placed| axes[placed.axis].oscillates = self.oscillates[placed.entry]);
        axes
    }

    /// The family's parameters, with flat parameter vectors as points and covariates as rows.
    pub fn members(&self) -> Result<&Tape> {
        self.member.get(self.space.width(), self.covariates, |graph, u, given| {
            Ok(self.parameters(graph, u, given))
        })
    }

    /// The family's parameters at one point, or an error if they name no member.
    pub fn member_at(&self, u: &[f64], given: &[f64]) -> Result<Vec<f64>> {
        self.space.check(u)?;
        let parameters = self.members()?.at(u, given);
        let constraint = || self.compiled.family.constraint();
        require!(
            self.compiled.is_valid(&parameters)?,
            "at u = {u:?} the embedding leaves the family: {}",
            constraint()
        );
        Ok(parameters)
    }

    /// The likelihood alone, on the axes of the model's own chart.
    pub(super) fn likelihood(&self) -> Result<&Arc<Prepared>> {
        cached(&self.likelihood, || Prepared::new(self, None).map(Arc::new))
    }

    /// Fails if no point tried gives a member of the family at this row of covariates.
    pub fn check_reaches_family(&self, given: &[f64]) -> Result<()> {
        const COUNT: usize = 256;
        let charted = Charted::new(self.space.clone())?;
        let points = charted.columns(&spread_points(&charted.axes, COUNT)).0;
        let members = self.members()?.columns(Columns::by_column(&points, COUNT), given);
        let member = |k: usize| members.iter().skip(k).step_by(COUNT).copied().collect::<Vec<_>>();
        for k in 0..COUNT {
            if self.compiled.is_valid(&member(k))? {
                return Ok(());
            }
        }
        fail!(
            Invalid,
            "the embedding is outside the family at every point tried: {}, but it gave {:?}",
            self.compiled.family.constraint(),
            member(0)
        )
    }
}

impl Model for Curved {
    fn summarize(&self, data: Data) -> Result<Statistic> {
        self.statistic(data)
    }

    fn summarize_all(&self, data: Data) -> Result<(Statistics, Failure)> {
        self.statistics(data)
    }

    fn restore(&self, mean: &[f64], n: f64) -> Result<Statistic> {
        let means = Statistic { n, summary: mean.to_vec(), log_base: f64::NAN };
        match self.restored(&means.into())? {
            (_, Some((_, error))) => Err(error),
            (statistics, None) => statistics.get(0),
        }
    }

    fn restore_all(&self, means: &Statistics) -> Result<(Statistics, Failure)> {
        self.restored(means)
    }

    fn statistic_mean(&self, statistic: &Statistic) -> Result<Vec<f64>> {
        self.mean_of(statistic)
    }

    fn merge(&self, first: &Statistic, second: &Statistic) -> Result<Statistic> {
        self.merged(first, second)
    }

    fn mle(&self, statistic: &Statistic, start: Option<&[f64]>) -> Result<Vec<f64>> {
        self.maximum_likelihood(statistic, start)
    }

    fn mle_all(
        self: Arc<Self>,
        statistics: &Statistics,
        start: Option<&[f64]>,
        out: &mut [f64],
    ) -> Result<Failure> {
        super::batch::fit_all(&self, statistics, start, out)
    }

    fn covariance(&self, statistic: &Statistic, u: &[f64]) -> Result<Vec<f64>> {
        self.inverse_information(statistic, u)
    }

    fn log_likelihood(&self, statistic: &Statistic, u: &[f64]) -> Result<f64> {
        Ok(statistic.known_log_base()? + self.declared_score(statistic, u)?.value)
    }

    fn density(&self, u: &[f64], given: &[f64]) -> Result<Arc<dyn Density>> {
        Ok(Arc::new(Member::new(self.compiled.clone(), self.member_at(u, given)?)))
    }

    fn with_prior(self: Arc<Self>, prior: &Prior) -> Result<Arc<dyn Bayes>> {
        let prepared = Arc::new(Prepared::new(&self, Some(prior))?);
        Ok(Arc::new(super::posterior::CurvedBayes { model: self, prepared }))
    }
}
