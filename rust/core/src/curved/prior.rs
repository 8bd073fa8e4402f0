//! A model's tapes under one prior, on the axes of the space that the prior leaves.

use std::sync::{Arc, OnceLock};

use super::collapsed::Conjugate;
use super::information::{axis_directions, whitened_jacobian};
use super::linear::Terms;
use super::model::Curved;
use super::noise::Noise;
use super::totals::Layout;
use crate::expression::{Expr, Graph, LazyTape, Tape};
use crate::families::Exprs;
use crate::inference::UserPrior;
use crate::integration::Axis;
use crate::interface::{Callback, Prior};
use crate::space::{Chart, Charted};
use crate::{Result, cached, fail};

pub(super) enum Kind {
    /// No prior and no Jacobian: the likelihood itself.
    None,
    Jeffreys,
    FlatLogScale(Noise),
    User(UserPrior),
}

pub struct Prepared {
    pub(super) kind: Kind,
    pub charted: Arc<Charted>,
    pub(super) axes: Vec<Axis>,
    pub(super) callbacks: Vec<(usize, Callback)>,
    pub(super) has_breaks: bool,
    /// For independent data, under a prior that comes from the metric.
    pub(super) log_mass: OnceLock<Result<f64>>,
    /// The prior alone, and with the likelihood.
    targets: [LazyTape; 2],
    pub(super) scoring: [[LazyTape; 2]; 2],
    pub(super) terms: OnceLock<Result<Terms>>,
    without_noise: OnceLock<Result<Arc<Charted>>>,
    misfit: LazyTape,
    conjugate: OnceLock<Result<Option<Conjugate>>>,
    pub(super) standardisers: [LazyTape; 2],
    pub(super) means: LazyTape,
    members: LazyTape,
    moments: LazyTape,
}

impl Prepared {
    pub(super) fn new(model: &Curved, prior: Option<&Prior>) -> Result<Self> {
        let kind = match prior {
            None => Kind::None,
            Some(Prior::Jeffreys) => Kind::Jeffreys,
            Some(Prior::Default) => model.noise()?.map_or(Kind::Jeffreys, Kind::FlatLogScale),
            Some(prior) => match (UserPrior::new(&model.space, prior)?, prior) {
                (Some(own), _) => Kind::User(own),
                _ => match model.noise()? {
                    Some(noise) => Kind::FlatLogScale(noise),
                    None => fail!(
                        Invalid,
                        "FlatLogScale needs a parameter that only scales a normal's noise, and the model has none"
                    ),
                },
            },
        };
        let (space, callbacks, has_breaks) = match &kind {
            Kind::User(own) => (own.space.clone(), own.callbacks(), own.has_breaks()),
            _ => (model.space.clone(), vec![], false),
        };
        Ok(Self {
            kind,
            axes: model.axes(&space),
            charted: Arc::new(Charted::new(space)?),
            callbacks,
            has_breaks: has_breaks || model.has_breaks,
            log_mass: OnceLock::new(),
            targets: Default::default(),
            scoring: Default::default(),
            terms: OnceLock::new(),
            without_noise: OnceLock::new(),
            misfit: LazyTape::default(),
            conjugate: OnceLock::new(),
            standardisers: Default::default(),
            means: LazyTape::default(),
            members: LazyTape::default(),
            moments: LazyTape::default(),
        })
    }

    pub(super) fn dim(&self) -> usize {
        self.axes.len()
    }

    pub(super) fn chart<'g>(&self, graph: &'g Graph, x: &[Expr<'g>]) -> Chart<'g> {
        self.charted.space.chart(graph, x)
    }

    /// The tape of a [`super::target::Target`], with coordinates as points. Its outputs are the log
    /// likelihood per unit weight, the prior's plain term, the callbacks' arguments and the Jacobian.
    /// There is no layout for a single row whose metric is at most a number: all is then in the
    /// second output, and the row ends with its weight.
    pub(super) fn target(
        &self,
        model: &Curved,
        with_likelihood: bool,
    ) -> Result<(&Tape, Option<Layout>)> {
        let dim = match self.kind {
            Kind::Jeffreys => self.dim(),
            Kind::FlatLogScale(_) => self.dim() - 1,
            _ => 0,
        };
        let (is_whole, jacobian_start) =
            (model.covariates == 0 && dim < 2, 2 + self.callbacks.len());
        let family = &*model.compiled.family;
        let tape = self.targets[usize::from(with_likelihood)].get(
            self.dim(),
            model.row_summary() + model.covariates.max(1),
            |graph, x, row| {
                let (row, weight) = row.split_at(model.row_summary() + model.covariates);
                let (Chart { mut u, log_jacobians }, (summary, given)) =
                    (self.chart(graph, x), model.split_row(graph, row));
                let parameters = model.parameters(graph, &u, given);
                let log_likelihood = if with_likelihood {
                    family.log_likelihood(&parameters, &summary)
                } else {
                    graph.constant(0.0)
                };
                let mut outputs =
                    vec![family.violation(&parameters).select(f64::NEG_INFINITY, log_likelihood)];
                match &self.kind {
                    Kind::None => outputs.push(graph.constant(0.0)),
                    Kind::User(own) => {
                        outputs.push(own.log_density(graph, &u) + graph.sum(log_jacobians));
                        outputs.extend(self.callbacks.iter().map(|(entry, _)| u[*entry]));
                    }
                    Kind::Jeffreys => {
                        outputs.push(graph.constant(0.0));
                        outputs.extend(whitened_jacobian(
                            graph,
                            family,
                            &parameters,
                            &axis_directions(x, None),
                        )?);
                    }
                    Kind::FlatLogScale(noise) => {
                        let log_noise = model.log_noise(graph, *noise, u[noise.entry])?;
                        outputs.push(graph.derivatives(&[log_noise], x[noise.axis])[0].abs().ln());
                        u[noise.entry] = graph.constant(noise.unit);
                        outputs.extend(whitened_jacobian(
                            graph,
                            family,
                            &model.parameters(graph, &u, given),
                            &axis_directions(x, Some(noise.axis)),
                        )?);
                    }
                }
                if is_whole {
                    let plain = weight[0] * outputs[0] + outputs[1];
                    let jacobian = outputs.split_off(jacobian_start);
                    let whole = if dim == 0 {
                        plain
                    } else {
                        plain + 0.5 * graph.dot(&jacobian, &jacobian).ln()
                    };
                    outputs[..2].fill(plain.equals(f64::NEG_INFINITY).select(plain, whole));
                }
                Ok(outputs)
            },
        )?;
        Ok((
            tape,
            (!is_whole).then_some(Layout { sums: 1, jacobian_start, outputs: tape.outputs(), dim }),
        ))
    }

    /// The form of the prior on the noise, if it is conjugate.
    pub(super) fn conjugate(&self, model: &Curved) -> Result<Option<Conjugate>> {
        cached(&self.conjugate, || Conjugate::find(model, self)).copied()
    }

    /// The space of the other parameters, given the entry of the noise.
    pub(super) fn without_noise(&self, entry: usize) -> Result<&Arc<Charted>> {
        cached(&self.without_noise, || {
            let mut space = self.charted.space.clone();
            let before = space.placed().take_while(|placed| placed.entry < entry).count();
            space.domains.remove(before);
            space.labels.remove(entry);
            Charted::new(space).map(Arc::new)
        })
    }

    /// Like [`Self::target`], with [`Curved::misfit`] for the likelihood and with no prior.
    pub(super) fn misfit(&self, model: &Curved) -> Result<(&Tape, Layout)> {
        let tape = self.misfit.get(
            self.dim(),
            model.row_summary() + model.covariates,
            |graph, x, row| {
                let (summary, given) = model.split_row(graph, row);
                let parameters = model.parameters(graph, &self.chart(graph, x).u, given);
                let violation = model.compiled.family.violation(&parameters);
                Ok(vec![
                    violation.select(f64::NEG_INFINITY, model.misfit(&parameters, &summary)),
                    graph.constant(0.0),
                ])
            },
        )?;
        Ok((tape, Layout { sums: 1, jacobian_start: 2, outputs: 2, dim: 0 }))
    }

    /// The family's parameters, with coordinates as points and covariates as rows.
    pub fn members(&self, model: &Curved) -> Result<&Tape> {
        self.members.get(self.dim(), model.covariates, |graph, x, given| {
            Ok(model.parameters(graph, &self.chart(graph, x).u, given))
        })
    }

    /// A member's summary about a centre, with coordinates as points. A row is the centre and then
    /// the covariates.
    pub fn moments(&self, model: &Curved) -> Result<&Tape> {
        let locations = model.compiled.sizes.locations;
        self.moments.get(self.dim(), locations + model.covariates, |graph, x, row| {
            let parameters = model.parameters(graph, &self.chart(graph, x).u, &row[locations..]);
            Ok(model.compiled.moments_about(&parameters, &row[..locations]))
        })
    }
}

impl Curved {
    /// Minus half the squared distance of a row from a normal member's mean, in its deviations.
    pub(super) fn misfit<'g>(&self, parameters: &[Expr<'g>], summary: &[Expr<'g>]) -> Expr<'g> {
        let (family, locations) = (&*self.compiled.family, self.compiled.sizes.locations);
        if (self.compiled.sizes.width, parameters.len()) == (1, 2) {
            return (summary[0] - parameters[0]).square() * (-0.5 / parameters[1]);
        }
        let centred = [&summary[..locations], &family.moments(parameters)[locations..]].concat();
        -family.divergence(&family.member(&centred, parameters), parameters)
    }

    /// The whole summary of a row, and its covariates.
    pub(super) fn split_row<'a, 'g>(
        &self,
        graph: &'g Graph,
        row: &'a [Expr<'g>],
    ) -> (Exprs<'g>, &'a [Expr<'g>]) {
        let (mut summary, given) = (row[..self.row_summary()].to_vec(), &row[self.row_summary()..]);
        summary.resize(self.compiled.sizes.summary(), graph.constant(0.0));
        (summary, given)
    }
}
