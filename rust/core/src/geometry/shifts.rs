//! The shifted densities p_(alpha, beta), and their risk.
//!
//! The rule moves the MLE by alpha / n along the model and by beta / n across it. To order 1 / n^2
//! its risk exceeds the MLE's by the sum of [`parallel_risk`] and [`orthogonal_risk`], over n^2.

use std::sync::Arc;

use super::interface::{Design, Geometry, Quantity, Shift, not_finite};
use super::sphere::{scaled, stepped, unit};
use crate::expression::{Columns, Function, Tape};
use crate::interface::Density;
use crate::numerics::small::{dot, transposed};
use crate::numerics::threads;
use crate::{Error, Result, require};

/// The most entries of eta for which an ancillary basis is found. The time goes as its cube.
const MAX_ETA: usize = 1500;

/// A shift beta, across the model.
#[derive(Clone, Copy)]
pub enum Orthogonal<'a> {
    /// This multiple of the optimal shift.
    Multiple(f64),
    /// A change of eta, for each row of the design.
    Change(&'a [f64]),
}

/// p_(alpha, beta) for n observations whose MLE is `u`, at each row of `new`. Alpha is a step in the
/// chart. A change of eta is known only at the design's own rows, which `new` must then be.
pub fn shifted(
    geometry: &dyn Geometry,
    u: &[f64],
    (alpha, beta): (&[f64], Orthogonal),
    n: f64,
    design: &Design,
    new: &Design,
) -> Result<Vec<Arc<dyn Density>>> {
    let moved = geometry.moved(u, &scaled(1.0 / n, alpha))?;
    geometry.at(Quantity::LogJeffreys, &moved, design).map_err(leaves_domain)?;
    match beta {
        Orthogonal::Multiple(multiple) => geometry.members(
            &moved,
            Shift { parallel: None, orthogonal: multiple / n },
            design,
            new,
        ),
        Orthogonal::Change(change) => {
            require!(
                design.given == new.given,
                "beta holds a change of eta for each row of the design, so there can be no other rows; leave out given="
            );
            whitened_across(geometry, u, change, design)?;
            let member = |(row, change)| {
                geometry.member_beside(&moved, design.row(row), &scaled(1.0 / n, change))
            };
            change.chunks(geometry.statistic()).enumerate().map(member).collect()
        }
    }
}

/// The failure of a shifted point, as that of the shift.
pub(super) fn leaves_domain(error: Error) -> Error {
    match error {
        Error::Interrupted => error,
        _ => Error::Undefined(format!(
            "the shift leaves the model, so n is too small for it: {error}"
        )),
    }
}

/// |alpha|^2 / 2 plus the e-divergence of alpha, at each of the points. `alpha` takes the flat
/// parameter vector, and gives its velocity. The result is a function of one point.
pub fn parallel_risk<'a>(
    geometry: &'a dyn Geometry,
    alpha: &Function,
    design: &'a Design,
) -> Result<impl Fn(&[f64]) -> Result<f64> + Sync + use<'a>> {
    let (dim, width) = (geometry.dim(), geometry.width());
    require!(
        alpha.inputs() == width && alpha.outputs() == width,
        "alpha must return {width} numbers, a shift for each entry of u"
    );
    let tape = Tape::build(width, width, |graph, velocity, u| {
        let values = alpha.apply(graph, u);
        Ok([graph.derivatives_along(&values, u, velocity), values].concat())
    })?;
    Ok(move |u: &[f64]| {
        let at = |quantity| geometry.at(quantity, u, design);
        let (metric, axes) = (at(Quantity::Metric)?, at(Quantity::Axes)?);
        let found = transposed(&tape.columns(Columns::by_item(&axes, width), u), 2 * width);
        let velocity = &found[width..2 * width];
        let alpha = geometry.components(u, velocity)?;
        let stray = axes
            .chunks(width)
            .zip(&alpha)
            .fold(velocity.to_vec(), |rest, (axis, share)| stepped(&rest, -share, axis));
        if !found.iter().all(|value| value.is_finite()) {
            return Err(not_finite(u));
        }
        require!(
            dot(&stray, &stray) <= 1e-10 * dot(velocity, velocity).max(1e-14),
            "alpha must be tangent to the domain: its entries for a simplex must sum to zero, and those for a direction be orthogonal to it"
        );
        let slopes = found
            .chunks(2 * width)
            .enumerate()
            .map(|(a, rates)| Ok(geometry.components(u, &rates[..width])?[a]));
        let partner = stepped(&at(Quantity::ConnectionTrace)?, 0.5, &alpha);
        Ok(slopes.sum::<Result<f64>>()?
            + metric
                .chunks(dim)
                .zip(&alpha)
                .map(|(row, alpha)| alpha * dot(row, &partner))
                .sum::<f64>())
    })
}

/// |beta|^2 / 2 - h . beta / 2.
pub fn orthogonal_risk(
    geometry: &dyn Geometry,
    u: &[f64],
    beta: Orthogonal,
    design: &Design,
) -> Result<f64> {
    match beta {
        Orthogonal::Multiple(c) => Ok(c * (c - 2.0) * geometry.at(Quantity::Gains, u, design)?[0]),
        Orthogonal::Change(change) => {
            let (beta, optimal) = whitened_across(geometry, u, change, design)?;
            Ok(0.5 * dot(&beta, &beta) - dot(&optimal, &beta))
        }
    }
}

/// A change of eta and the optimal shift, whitened, or an error if the first is partly tangent.
fn whitened_across(
    geometry: &dyn Geometry,
    u: &[f64],
    change: &[f64],
    design: &Design,
) -> Result<(Vec<f64>, Vec<f64>)> {
    let at = |quantity| geometry.at(quantity, u, design);
    let all = geometry.whiten(
        u,
        design,
        &[change, &at(Quantity::OrthogonalShift)?, &at(Quantity::TangentBasis)?].concat(),
    )?;
    let (beta, rest) = all.split_at(change.len());
    let (optimal, tangents) = rest.split_at(change.len());
    // The optimal shift of a flat model is rounding, in no particular direction.
    let slack = 1e-6 * dot(beta, beta).sqrt() + 1e-10;
    require!(
        tangents
            .chunks(change.len())
            .all(|tangent| dot(beta, tangent).abs() <= slack * dot(tangent, tangent).sqrt()),
        "beta must be orthogonal to the model; combine the rows of ancillary_basis, and give a shift along the model as alpha"
    );
    Ok((beta.to_vec(), optimal.to_vec()))
}

/// The numbers in an [`ancillary_basis`], or an error if they are too many.
pub fn ancillary_size(geometry: &dyn Geometry, design: &Design) -> Result<usize> {
    let size = geometry.statistic() * design.rows();
    require!(
        size <= MAX_ETA,
        "eta has {size} entries, and the limit for an ancillary basis is {MAX_ETA}"
    );
    Ok(size * size.saturating_sub(geometry.dim()))
}

/// Changes of eta, one after another, that are orthonormal and orthogonal to the model.
pub fn ancillary_basis(geometry: &dyn Geometry, u: &[f64], design: &Design) -> Result<Vec<f64>> {
    let (dim, size) = (geometry.dim(), geometry.statistic() * design.rows());
    ancillary_size(geometry, design)?;
    let whitened_units =
        geometry.whiten(u, design, &(0..size).flat_map(|i| unit(size, i)).collect::<Vec<_>>())?;
    let tangents = geometry.whiten(u, design, &geometry.at(Quantity::TangentBasis, u, design)?)?;
    threads::checkpoint()?;
    let complete = faer::MatRef::from_column_major_slice(&tangents, size, dim).qr().compute_Q();
    let whitening =
        faer::MatRef::from_column_major_slice(&whitened_units, size, size).partial_piv_lu();
    let basis = faer::linalg::solvers::Solve::solve(&whitening, complete.subcols(dim, size - dim));
    Ok((0..size - dim).flat_map(|k| basis.col_as_slice(k)).copied().collect())
}
