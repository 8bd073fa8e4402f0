//! The Fisher information of a member along the directions of a model, as a whitened Jacobian.

use super::totals::TRUSTED;
use crate::Result;
use crate::expression::{Expr, Graph};
use crate::families::{Exprs, Family};

/// One variable rises at unit rate. On a simplex, another falls to make room.
#[derive(Clone, Copy)]
pub(super) struct Direction<'g> {
    pub rising: Expr<'g>,
    pub falling: Option<Expr<'g>>,
}

impl<'g> Direction<'g> {
    pub fn derive(self, values: &[Expr<'g>]) -> Exprs<'g> {
        let (graph, variables) = (
            self.rising.graph(),
            [self.rising].into_iter().chain(self.falling).collect::<Vec<_>>(),
        );
        graph.derivatives_along(values, &variables, &graph.constants(&[1.0, -1.0]))
    }
}

/// The direction of each axis but one.
pub(super) fn axis_directions<'g>(x: &[Expr<'g>], skipped: Option<usize>) -> Vec<Direction<'g>> {
    let kept = x.iter().enumerate().filter(|(axis, _)| Some(*axis) != skipped);
    kept.map(|(_, &rising)| Direction { rising, falling: None }).collect()
}

/// The whitened Jacobian of a member along each direction, row by row, without rows that are zero.
pub(super) fn whitened_jacobian<'g>(
    graph: &'g Graph,
    family: &dyn Family,
    parameters: &[Expr<'g>],
    directions: &[Direction<'g>],
) -> Result<Exprs<'g>> {
    let columns = directions
        .iter()
        .map(|direction| {
            graph
                .check_size()
                .map(|()| family.whiten(parameters, &|values| direction.derive(values)))
        })
        .collect::<Result<Vec<_>>>()?;
    let rows = (0..columns.first().map_or(0, Vec::len))
        .map(|i| columns.iter().map(|column| column[i]).collect::<Vec<_>>());
    Ok(rows.filter(|row| !row.iter().all(|entry| entry.is_zero())).flatten().collect())
}

/// The first parameter that adds nothing to those before it, given the metric's lower factor.
pub(super) fn first_dependent(lower: &[f64], dim: usize) -> Option<usize> {
    (0..dim).find(|&k| {
        let row = &lower[k * dim..][..=k];
        let trusted = row[k].powi(2) > TRUSTED * crate::numerics::small::dot(row, row);
        !trusted
    })
}
