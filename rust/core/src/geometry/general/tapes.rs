//! The passes over the rows of a design, as expressions of one row.
//!
//! Whatever averages over the rows, as the model's orthonormal frame does, is an input from an
//! earlier pass.

use super::General;
use super::jets::{Jets, Vectors, combination, difference};
use crate::Result;
use crate::curved::Noise;
use crate::expression::{Expr, Function, Graph, Tape};
use crate::families::Exprs;

/// A tape's point is u, then the frame if it has one, and then the inputs named here.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Pass {
    /// No frame. Whether the member is invalid, or infinity at a corner, then the whitened Jacobian.
    Jacobian(Part),
    /// No frame. Takes a part's [factor](super::block::Block::factor), and gives its frame.
    Frame(Part),
    /// No frame. These two take the whole model's factor.
    LogJeffreys,
    FactoredMetric,
    /// No frame.
    Metric,
    /// No frame.
    Connections,
    /// The connections in the frame.
    FramedConnections,
    /// g^ab Gamma_abc, for the e- and the m-connection.
    Traces,
    /// Takes a frame for the part. The slopes of the log of its volume element, and if asked the sum
    /// of their own slopes but for the term that [`Pass::MetricSlopes`] gives.
    Volume(Part, bool),
    /// Takes a frame for the part. Each derivative of its metric.
    MetricSlopes(Part),
    /// Takes g^ab Gm_abc. |h|^2, the squared norm of the rest of the Bayesian shift, the size of
    /// that one's terms, and the part of div T that has third derivatives.
    Gains,
    /// Takes the e-connection in the frame.
    Efron,
    /// No frame. For each row.
    Tangents,
    /// Takes the m-connection. For each row.
    Curvature,
    /// Takes a [`Jets::change`], and a multiple of eta to add to it. For each row.
    Eta,
    /// Takes a [`Jets::change`]. The family's parameters, and whether they are invalid. For each row.
    Member,
    /// No frame. Takes a change of eta. As for [`Pass::Member`], and then the rounding error of eta.
    Beside,
    /// No frame. The whitened derivatives with respect to each entry of theta.
    Root,
    /// Takes a [`Jets::change`]. All this is the row, with the covariates, and the point is y.
    Corrections,
    /// No frame. Takes a summary.
    Misfit,
}

/// The model, or what is left of it when its noise scale is held at one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Part {
    Whole,
    WithoutNoise,
}

/// The entries of a triangular frame: the first axis's share of the first vector, then the first two
/// axes' shares of the second, and so on.
pub(super) fn triangle(dim: usize) -> usize {
    dim * (dim + 1) / 2
}

/// The vectors of a triangular frame over some axes.
fn framed<'g>(graph: &'g Graph, frame: &[Expr<'g>], axes: &[Exprs<'g>]) -> Vectors<'g> {
    (0..axes.len())
        .map(|a| combination(graph, &frame[triangle(a)..triangle(a + 1)], axes))
        .collect()
}

/// With the metric U'DU, the frame is the columns of U^-1 D^-1/2.
fn frame_of<'g>(graph: &'g Graph, dim: usize, factor: &[Expr<'g>]) -> Exprs<'g> {
    let mut outputs = vec![];
    for a in 0..dim {
        let mut vector = vec![1.0 / factor[triangle(a) + a].sqrt(); a + 1];
        for b in (0..a).rev() {
            vector[b] = -graph.sum((b + 1..=a).map(|c| factor[triangle(c) + b] * vector[c]));
        }
        outputs.extend(vector);
    }
    outputs
}

/// The entry of U'DU for two axes.
fn metric_of<'g>(graph: &'g Graph, factor: &[Expr<'g>], a: usize, b: usize) -> Expr<'g> {
    let upper =
        |c: usize, a: usize| if c == a { graph.constant(1.0) } else { factor[triangle(a) + c] };
    let (a, b) = (a.min(b), a.max(b));
    graph.sum((0..=a).map(|c| factor[triangle(c) + c] * upper(c, a) * upper(c, b)))
}

impl General {
    pub(super) fn part_dim(&self, part: Part) -> usize {
        self.dim - usize::from(part == Part::WithoutNoise)
    }

    /// Whether a pass takes the frame, and how many inputs follow that.
    fn inputs(&self, pass: Pass) -> (bool, usize) {
        let (dim, sizes) = (self.dim, self.model.compiled.sizes);
        match pass {
            Pass::Jacobian(_) | Pass::Metric | Pass::Connections | Pass::Tangents | Pass::Root => {
                (false, 0)
            }
            Pass::Frame(part) => (false, triangle(self.part_dim(part))),
            Pass::LogJeffreys | Pass::FactoredMetric => (false, triangle(dim)),
            Pass::Beside => (false, sizes.statistic),
            Pass::Misfit => (false, sizes.summary()),
            Pass::FramedConnections | Pass::Traces => (true, 0),
            Pass::Volume(part, _) | Pass::MetricSlopes(part) => {
                (true, triangle(self.part_dim(part)))
            }
            Pass::Gains => (true, dim),
            Pass::Efron | Pass::Curvature => (true, dim.pow(3)),
            Pass::Member | Pass::Corrections => (true, dim + 1),
            Pass::Eta => (true, dim + 2),
        }
    }

    pub(super) fn compile(&self, pass: Pass, is_hasty: bool) -> Result<Tape> {
        let (model, (has_frame, extra)) = (&*self.model, self.inputs(pass));
        let (width, frame) = (model.space.width(), if has_frame { triangle(self.dim) } else { 0 });
        let observed = if pass == Pass::Corrections { model.compiled.sizes.width } else { 0 };
        let inputs = observed + width + frame + extra + model.covariates;
        // The origin has a copy of u to itself while the derivatives are taken. The two are then made
        // one, so that their difference folds to zero and the rest is shared.
        let apart = Function::build(inputs + width, |graph, mut all| {
            let [y, u, frame, extra, given, origin] =
                [observed, width, frame, extra, model.covariates, width]
                    .map(|count| all.split_off(..count).unwrap_or_default());
            let axes: Vectors = self.axes.chunks(width).map(|axis| graph.constants(axis)).collect();
            let jets = Jets {
                graph,
                family: &*model.compiled.family,
                u,
                velocities: if has_frame { framed(graph, frame, &axes) } else { axes.clone() },
                parameters: model.parameters(graph, u, given),
                origin: model.parameters(graph, origin, given),
            };
            self.outputs(pass, jets, axes, [frame, extra, given, y])
        })?;
        let mut whole = Function::build(inputs, |graph, all| {
            Ok(apart.apply(graph, &[all, &all[observed..][..width]].concat()))
        })?;
        if is_hasty {
            whole = whole.hasty()?;
        }
        Ok(Tape::new(&whole, if observed > 0 { observed } else { inputs - model.covariates }))
    }

    /// The whitened tangents of a part of the model: along its axes, or along a frame over them.
    fn part_tangents<'g>(
        &self,
        part: Part,
        jets: &Jets<'_, 'g>,
        mut axes: Vectors<'g>,
        frame: &[Expr<'g>],
        given: &[Expr<'g>],
    ) -> Result<Vectors<'g>> {
        let (graph, mut u) = (jets.graph, jets.u.to_vec());
        if let (Part::WithoutNoise, Some(Noise { entry, axis, unit, .. })) =
            (part, self.noise(part)?)
        {
            u[entry] = graph.constant(unit);
            axes.remove(axis);
        }
        let velocities = if frame.is_empty() { axes } else { framed(graph, frame, &axes) };
        Ok(Jets {
            velocities,
            parameters: self.model.parameters(graph, &u, given),
            origin: vec![],
            ..*jets
        }
        .whitened())
    }

    fn noise(&self, part: Part) -> Result<Option<Noise>> {
        if part == Part::Whole { Ok(None) } else { self.model.noise() }
    }

    fn outputs<'g>(
        &self,
        pass: Pass,
        jets: Jets<'_, 'g>,
        axes: Vectors<'g>,
        [frame, extra, given, y]: [&[Expr<'g>]; 4],
    ) -> Result<Exprs<'g>> {
        let (graph, family, dim) = (jets.graph, jets.family, self.dim);
        Ok(match pass {
            Pass::Jacobian(part) => {
                let columns = self.part_tangents(part, &jets, axes, &[], given)?;
                let rows = (0..columns.first().map_or(0, Vec::len))
                    .map(|i| columns.iter().map(|column| column[i]).collect::<Exprs>());
                let entries = rows.filter(|row| !row.iter().all(|entry| entry.is_zero())).flatten();
                let corner = self.model.corner(graph, jets.u, given);
                [corner.select(f64::INFINITY, family.violation(&jets.parameters))]
                    .into_iter()
                    .chain(entries)
                    .collect()
            }
            Pass::Frame(part) => frame_of(graph, self.part_dim(part), extra),
            Pass::LogJeffreys => {
                vec![0.5 * graph.sum((0..dim).map(|a| extra[triangle(a) + a].ln()))]
            }
            Pass::FactoredMetric => {
                (0..dim * dim).map(|k| metric_of(graph, extra, k / dim, k % dim)).collect()
            }
            Pass::Metric => jets.project(&jets.whitened(), &jets.whitened())?,
            Pass::Connections | Pass::FramedConnections => jets.project(
                &[jets.second(&jets.theta())?, jets.second(&jets.eta())?].concat(),
                &jets.tangents(),
            )?,
            Pass::Traces => jets
                .project(&[jets.trace(&jets.theta()), jets.trace(&jets.eta())], &jets.tangents())?,
            Pass::Volume(part, bends) => {
                let half_trace =
                    [0.5 * jets
                        .norm(&self.part_tangents(part, &jets, axes, extra, given)?.concat())];
                [
                    jets.first(&half_trace).concat(),
                    if bends { jets.trace(&half_trace) } else { vec![] },
                ]
                .concat()
            }
            Pass::MetricSlopes(part) => {
                let tangents = self.part_tangents(part, &jets, axes, extra, given)?;
                jets.first(&jets.project(&tangents, &tangents)?).concat()
            }
            Pass::Gains => jets.gains(extra)?,
            Pass::Efron => {
                let (tangents, second) = (jets.tangents(), jets.second(&jets.theta())?);
                let squared = |(vector, connection): (&Exprs<'g>, _)| {
                    graph
                        .check_size()
                        .map(|()| jets.norm(&jets.without(vector, connection, &tangents)))
                };
                vec![graph.sum(
                    second.iter().zip(extra.chunks(dim)).map(squared).collect::<Result<Exprs>>()?,
                )]
            }
            Pass::Tangents => jets.first(&jets.plain_eta()).concat(),
            Pass::Curvature => {
                let (eta, share) = (jets.plain_eta(), |a, c| {
                    if a <= c { frame[triangle(c) + a] } else { graph.constant(0.0) }
                });
                let tangents = jets.first(&eta);
                let raised: Vectors = (0..dim)
                    .map(|a| {
                        jets.combine(&(0..dim).map(|c| share(a, c)).collect::<Exprs>(), &tangents)
                    })
                    .collect();
                let jets = Jets { velocities: axes, ..jets };
                let normal = |(vector, connection): (&Exprs<'g>, _)| {
                    graph.check_size().map(|()| jets.without(vector, connection, &raised))
                };
                jets.second(&eta)?
                    .iter()
                    .zip(extra.chunks(dim))
                    .map(normal)
                    .collect::<Result<Vectors>>()?
                    .concat()
            }
            Pass::Eta => {
                let eta = jets.plain_eta();
                jets.change(&eta, &extra[..=dim])
                    .into_iter()
                    .zip(eta)
                    .map(|(change, eta)| change + extra[dim + 1] * eta)
                    .collect()
            }
            Pass::Member => {
                let locations = family.sizes().locations;
                let centre = &family.moments(&jets.origin)[..locations];
                let about = self.model.compiled.moments_about(&jets.parameters, centre);
                let mut summary: Exprs = jets
                    .change(&about, extra)
                    .into_iter()
                    .zip(about)
                    .map(|(change, own)| own + change)
                    .collect();
                let spreads = difference(
                    &summary[locations..],
                    &family.excess(&summary[..locations], centre).0,
                );
                summary.splice(locations.., spreads);
                jets.member(&summary)
            }
            Pass::Beside => {
                let eta = jets.plain_eta();
                let (summary, impossible) = family.summary(
                    &eta.iter().zip(extra).map(|(&eta, &change)| eta + change).collect::<Exprs>(),
                    &jets.origin,
                );
                let mut outputs = jets.member(&summary);
                outputs[family.sizes().parameters] =
                    outputs[family.sizes().parameters] + impossible;
                outputs.push(jets.norm(
                    &family.expectation_about(&family.summary(&eta, &jets.origin).0, &jets.origin),
                ));
                outputs
            }
            Pass::Root => {
                let size = family.sizes().statistic;
                let columns = Function::build(size + jets.origin.len(), |graph, inputs| {
                    let (theta, fixed) = inputs.split_at(size);
                    let member = family.with_natural(theta, fixed);
                    Ok(theta
                        .iter()
                        .flat_map(|&entry| {
                            family.whiten(&member, &|values| graph.derivatives(values, entry))
                        })
                        .collect())
                })?;
                columns.apply(graph, &[family.natural(&jets.origin), jets.origin].concat())
            }
            Pass::Corrections => jets.corrections(extra, y),
            Pass::Misfit => vec![jets.norm(&family.expectation_about(extra, &jets.origin)).sqrt()],
        })
    }
}
