//! The derivatives of one member of the family, and the invariants that they make.
//!
//! Theta and eta are taken about the member at the point itself, in a frame that is orthonormal
//! there, so every inner product of the full family is a dot product. Derivatives are taken along a
//! frame that is orthonormal for the model, so g^ab contracts by a plain sum.

use crate::Result;
use crate::expression::{Expr, Graph};
use crate::families::{Exprs, Family};

/// Vectors of the full family, by one index or two.
pub(super) type Vectors<'g> = Vec<Exprs<'g>>;

/// The derivatives of the member along some velocities of u.
pub(super) struct Jets<'a, 'g> {
    pub graph: &'g Graph,
    pub family: &'a dyn Family,
    pub u: &'a [Expr<'g>],
    pub velocities: Vectors<'g>,
    pub parameters: Exprs<'g>,
    /// The same member, as a constant.
    pub origin: Exprs<'g>,
}

impl<'g> Jets<'_, 'g> {
    pub fn derive(&self, values: &[Expr<'g>], a: usize) -> Exprs<'g> {
        self.graph.derivatives_along(values, self.u, &self.velocities[a])
    }

    pub fn first(&self, values: &[Expr<'g>]) -> Vectors<'g> {
        (0..self.velocities.len()).map(|a| self.derive(values, a)).collect()
    }

    /// `[a, b]`.
    pub fn second(&self, values: &[Expr<'g>]) -> Result<Vectors<'g>> {
        let (first, dim, size) = (self.first(values), self.velocities.len(), values.len());
        let lower = (0..dim)
            .map(|a| self.graph.check_size().map(|()| self.derive(&first[..=a].concat(), a)))
            .collect::<Result<Vectors>>()?;
        Ok(square(dim).map(|(a, b)| lower[a.max(b)][a.min(b) * size..][..size].to_vec()).collect())
    }

    /// The sum over a of the second derivative along a.
    pub fn trace(&self, values: &[Expr<'g>]) -> Exprs<'g> {
        let bends: Vectors =
            self.first(values).iter().enumerate().map(|(a, first)| self.derive(first, a)).collect();
        self.combine(&vec![self.graph.constant(1.0); bends.len()], &bends)
    }

    pub fn combine(&self, factors: &[Expr<'g>], vectors: &[Exprs<'g>]) -> Exprs<'g> {
        combination(self.graph, factors, vectors)
    }

    /// What is left of a vector without these multiples of the tangents.
    pub fn without(
        &self,
        vector: &[Expr<'g>],
        factors: &[Expr<'g>],
        tangents: &[Exprs<'g>],
    ) -> Exprs<'g> {
        difference(vector, &self.combine(factors, tangents))
    }

    /// The change of an affine function of eta under a shift. That has components along the frame,
    /// and then a multiple of the trace of the second derivative.
    pub fn change(&self, values: &[Expr<'g>], shift: &[Expr<'g>]) -> Exprs<'g> {
        self.combine(shift, &[self.first(values), vec![self.trace(values)]].concat())
    }

    pub fn theta(&self) -> Exprs<'g> {
        self.family.natural_about(&self.parameters, &self.origin)
    }

    pub fn eta(&self) -> Exprs<'g> {
        self.family.expectation_about(&self.family.moments(&self.parameters), &self.origin)
    }

    /// Eta itself, as the user knows it.
    pub fn plain_eta(&self) -> Exprs<'g> {
        self.family.expectation(&self.family.moments(&self.parameters))
    }

    /// The derivatives of eta, which at the origin are also those of theta.
    pub fn tangents(&self) -> Vectors<'g> {
        self.first(&self.eta())
    }

    /// The same in a frame that moves with the point, so that their products can be differentiated.
    pub fn whitened(&self) -> Vectors<'g> {
        (0..self.velocities.len())
            .map(|a| self.family.whiten(&self.parameters, &|values| self.derive(values, a)))
            .collect()
    }

    /// Each vector's inner product with each tangent.
    pub fn project(&self, vectors: &[Exprs<'g>], tangents: &[Exprs<'g>]) -> Result<Exprs<'g>> {
        let one = |vector: &Exprs<'g>| {
            self.graph
                .check_size()
                .map(|()| tangents.iter().map(|tangent| self.graph.dot(vector, tangent)).collect())
        };
        Ok(vectors.iter().map(one).collect::<Result<Vectors>>()?.concat())
    }

    pub fn norm(&self, vector: &[Expr<'g>]) -> Expr<'g> {
        self.graph.dot(vector, vector)
    }

    /// Over the density, the Bayesian shift is h / 2 plus half a polynomial of degree two in the
    /// scores. With k3 and k4 the cumulants of the scores, that has the squared norm
    /// k4_aabb + 2 g_ab g_ab - |k3_aa.|^2. Both come from eta being the gradient of psi:
    /// eta_ab = theta_ab + k3_ab., and eta_aab = theta_aab + k3(theta_aa, b) + 2 k3(theta_ab, a) + k4_aab.
    pub fn gains(&self, mixture: &[Expr<'g>]) -> Result<Exprs<'g>> {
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
    pub fn member(&self, summary: &[Expr<'g>]) -> Exprs<'g> {
        let mut member = self.family.member(summary, &self.origin);
        let is_reached = self.norm(&self.family.expectation_about(summary, &member)).less(1e-14);
        member.push(self.family.violation(&member) + is_reached.equals(0.0));
        member
    }

    /// The score of y in the full family gives that of any shift. The Bayesian predictive density
    /// has the second derivative of the density where the extended plug-in has that of eta.
    pub fn corrections(&self, shift: &[Expr<'g>], y: &[Expr<'g>]) -> Exprs<'g> {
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

pub(super) fn difference<'g>(a: &[Expr<'g>], b: &[Expr<'g>]) -> Exprs<'g> {
    a.iter().zip(b).map(|(&a, &b)| a - b).collect()
}

pub(super) fn combination<'g>(
    graph: &'g Graph,
    factors: &[Expr<'g>],
    vectors: &[Exprs<'g>],
) -> Exprs<'g> {
    (0..vectors[0].len())
        .map(|i| graph.sum(factors.iter().zip(vectors).map(|(&factor, vector)| factor * vector[i])))
        .collect()
}
