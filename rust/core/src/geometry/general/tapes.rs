//! The expressions of the geometry, for one row of covariates.
//!
//! Theta and eta are taken about the member at the point itself, in a frame that is orthonormal
//! there, so every inner product of the full family is a dot product. Derivatives are taken along a
//! frame that is orthonormal for the model, so g^ab contracts by a plain sum. Whatever averages over
//! the rows, as that frame does, is an input from an earlier pass.

use super::General;
use crate::Result;
use crate::curved::Noise;
use crate::expression::{Expr, Function, Graph, Tape};
use crate::families::{Exprs, Family};

/// A tape's point is u, then the frame if it has one, and then the inputs named here.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Pass {
    /// No frame. Whether the member is invalid, then the whitened Jacobian.
    Jacobian(Part),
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

/// Vectors of the full family, by one index or two.
type Vectors<'g> = Vec<Exprs<'g>>;

/// The derivatives of the member along some velocities of u.
struct Jets<'a, 'g> {
    graph: &'g Graph,
    family: &'a dyn Family,
    u: &'a [Expr<'g>],
    velocities: Vectors<'g>,
    parameters: Exprs<'g>,
    /// The same member, as a constant.
    origin: Exprs<'g>,
}

impl<'g> Jets<'_, 'g> {
    fn derive(&self, values: &[Expr<'g>], a: usize) -> Exprs<'g> {
        self.graph.derivatives_along(values, self.u, &self.velocities[a])
    }

    fn first(&self, values: &[Expr<'g>]) -> Vectors<'g> {
        (0..self.velocities.len()).map(|a| self.derive(values, a)).collect()
    }

    /// `[a, b]`.
    fn second(&self, values: &[Expr<'g>]) -> Result<Vectors<'g>> {
        let (first, dim, size) = (self.first(values), self.velocities.len(), values.len());
        let lower = (0..dim)
            .map(|a| self.graph.check_size().map(|()| self.derive(&first[..=a].concat(), a)))
            .collect::<Result<Vectors>>()?;
        Ok(square(dim).map(|(a, b)| lower[a.max(b)][a.min(b) * size..][..size].to_vec()).collect())
    }

    /// The sum over a of the second derivative along a.
    fn trace(&self, values: &[Expr<'g>]) -> Exprs<'g> {
        let bends: Vectors =
            self.first(values).iter().enumerate().map(|(a, first)| self.derive(first, a)).collect();
        self.combine(&vec![self.graph.constant(1.0); bends.len()], &bends)
    }

    fn combine(&self, factors: &[Expr<'g>], vectors: &[Exprs<'g>]) -> Exprs<'g> {
        combination(self.graph, factors, vectors)
    }

    /// What is left of a vector without these multiples of the tangents.
    fn without(
        &self,
        vector: &[Expr<'g>],
        factors: &[Expr<'g>],
        tangents: &[Exprs<'g>],
    ) -> Exprs<'g> {
        difference(vector, &self.combine(factors, tangents))
    }

    /// The change of an affine function of eta under a shift. That has components along the frame,
    /// and then a multiple of the trace of the second derivative.
    fn change(&self, values: &[Expr<'g>], shift: &[Expr<'g>]) -> Exprs<'g> {
        self.combine(shift, &[self.first(values), vec![self.trace(values)]].concat())
    }

    fn theta(&self) -> Exprs<'g> {
        self.family.natural_about(&self.parameters, &self.origin)
    }

    fn eta(&self) -> Exprs<'g> {
        self.family.expectation_about(&self.family.moments(&self.parameters), &self.origin)
    }

    /// Eta itself, as the user knows it.
    fn plain_eta(&self) -> Exprs<'g> {
        self.family.expectation(&self.family.moments(&self.parameters))
    }

    /// The whitened derivatives. At the origin they are those of both theta and eta.
    fn tangents(&self) -> Vectors<'g> {
        (0..self.velocities.len())
            .map(|a| self.family.whiten(&self.parameters, &|values| self.derive(values, a)))
            .collect()
    }

    /// Each vector's inner product with each tangent.
    fn project(&self, vectors: &[Exprs<'g>], tangents: &[Exprs<'g>]) -> Result<Exprs<'g>> {
        let one = |vector: &Exprs<'g>| {
            self.graph
                .check_size()
                .map(|()| tangents.iter().map(|tangent| self.graph.dot(vector, tangent)).collect())
        };
        Ok(vectors.iter().map(one).collect::<Result<Vectors>>()?.concat())
    }

    fn norm(&self, vector: &[Expr<'g>]) -> Expr<'g> {
        self.graph.dot(vector, vector)
    }

    /// Over the density, the Bayesian shift is h / 2 plus half a polynomial of degree two in the
    /// scores. With k3 and k4 the cumulants of the scores, that has the squared norm
    /// k4_aabb + 2 g_ab g_ab - |k3_aa.|^2. Both come from eta being the gradient of psi:
    /// eta_ab = theta_ab + k3_ab., and eta_aab = theta_aab + k3(theta_aa, b) + 2 k3(theta_ab, a) + k4_aab.
    fn gains(&self, mixture: &[Expr<'g>]) -> Result<Exprs<'g>> {
        let (graph, theta, eta, tangents) = (self.graph, self.theta(), self.eta(), self.tangents());
        let (gap, h) =
            (difference(&eta, &theta), self.without(&self.trace(&eta), mixture, &tangents));
        let skew = self.trace(&gap);
        let third = graph.dot(&self.first(&skew).concat(), &tangents.concat());
        let terms = [
            third,
            -graph.dot(&self.trace(&theta), &skew),
            -2.0 * graph.dot(&self.second(&theta)?.concat(), &self.second(&gap)?.concat()),
            2.0 * self.norm(&self.project(&tangents, &tangents)?),
            -self.norm(&skew),
        ];
        Ok(vec![self.norm(&h), graph.sum(terms), graph.sum(terms.map(Expr::abs)), third])
    }

    /// The member with a summary, and whether there is none.
    fn member(&self, summary: &[Expr<'g>]) -> Exprs<'g> {
        let mut member = self.family.member(summary, &self.origin);
        let is_reached = self.norm(&self.family.expectation_about(summary, &member)).less(1e-14);
        member.push(self.family.violation(&member) + is_reached.equals(0.0));
        member
    }

    /// The score of y in the full family gives that of any shift. The Bayesian predictive density
    /// has the second derivative of the density where the extended plug-in has that of eta.
    fn corrections(&self, shift: &[Expr<'g>], y: &[Expr<'g>]) -> Exprs<'g> {
        let (graph, tangents, half) = (self.graph, self.tangents(), shift[shift.len() - 1]);
        let mut summary = self.family.observe(y, &self.origin).0;
        summary.resize(self.family.sizes().summary(), graph.constant(0.0));
        let score = self.family.expectation_about(&summary, &self.origin);
        let squares = graph.sum(
            tangents.iter().map(|tangent| graph.dot(tangent, &score).square() - self.norm(tangent)),
        );
        let along = |values: Exprs<'g>| graph.dot(&self.change(&values, shift), &score);
        vec![along(self.eta()), along(self.theta()) + half * squares]
    }
}

fn square(dim: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..dim).flat_map(move |a| (0..dim).map(move |b| (a, b)))
}

fn difference<'g>(a: &[Expr<'g>], b: &[Expr<'g>]) -> Exprs<'g> {
    a.iter().zip(b).map(|(&a, &b)| a - b).collect()
}

fn combination<'g>(graph: &'g Graph, factors: &[Expr<'g>], vectors: &[Exprs<'g>]) -> Exprs<'g> {
    (0..vectors[0].len())
        .map(|i| graph.sum(factors.iter().zip(vectors).map(|(&factor, vector)| factor * vector[i])))
        .collect()
}

/// The vectors of a triangular frame over some axes.
fn framed<'g>(graph: &'g Graph, frame: &[Expr<'g>], axes: &[Exprs<'g>]) -> Vectors<'g> {
    (0..axes.len())
        .map(|a| combination(graph, &frame[triangle(a)..triangle(a + 1)], axes))
        .collect()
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

    pub(super) fn compile(&self, pass: Pass) -> Result<Tape> {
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
        let whole = Function::build(inputs, |graph, all| {
            Ok(apart.apply(graph, &[all, &all[observed..][..width]].concat()))
        })?;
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
        .tangents())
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
                [family.violation(&jets.parameters)].into_iter().chain(entries).collect()
            }
            Pass::Metric => jets.project(&jets.tangents(), &jets.tangents())?,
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
