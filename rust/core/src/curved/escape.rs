//! A climb that ended only because doubles did, on its way to a likelihood's supremum at infinity.

use super::rows::Rows;
use super::scoring::Scoring;
use crate::integration::{FAR_OUT, Scale};
use crate::numerics::small;
use crate::{Result, fail};

/// Fails if `x` is such an end. `unit` is the value that amounts to one in log likelihood.
pub(super) fn check_attained(scoring: &Scoring, rows: &Rows, x: &[f64], unit: f64) -> Result<()> {
    let (axes, dim, score) = (scoring.axes, x.len(), scoring.at(rows, x)?.swap_remove(0));
    let largest = |scale: Scale, size: &dyn Fn(usize) -> f64| {
        (0..dim).filter(|&k| axes[k].scale == scale).max_by(|&a, &b| size(a).total_cmp(&size(b)))
    };

    // A ridge that narrows as it rises is lost once the rounding of the coordinates spans it.
    // The noise of a normal has a sharper test of its own, on the residuals.
    if let Some(k) = largest(Scale::Logarithmic, &|k| x[k].abs())
        && scoring.model.noise()?.is_none()
        && x[k].abs() > FAR_OUT
        && f64::EPSILON.powi(2) * scoring.magnitude(x, &score) > 1e-4 * unit
    {
        fail!(
            Undefined,
            "the MLE does not exist: the likelihood grows as {}, until rounding hides it. The model fits these data exactly, \
             as when they are all equal; add data",
            axes[k].escape(x[k] > 0.0)
        );
    }

    // The part of x that the metric G cannot see is (G + D)^-1 D x, for a slight ridge D in relative
    // terms. Separated data stay level when that part is doubled, and fall when it is reversed.
    let ridge = |k: usize| match axes[k].scale {
        Scale::Linear => (1e-3 * unit.sqrt() / x[k].abs()).min(1e140),
        _ => 1e-140,
    };
    let mut lower = score.lower;
    for k in 0..dim {
        let mut row: Vec<f64> = (0..dim).map(|j| if j == k { ridge(k) } else { 0.0 }).collect();
        small::add_outer(&mut lower, &mut row);
    }
    let mut unseen: Vec<f64> = (0..dim).map(|k| ridge(k) * (ridge(k) * x[k])).collect();
    small::solve_lower(&lower, &mut unseen);
    small::solve_transposed(&lower, &mut unseen);
    let moved = |times: f64| x.iter().zip(&unseen).map(move |(x, part)| x + times * part);
    let ends = scoring.at(rows, &moved(1.0).chain(moved(-2.0)).collect::<Vec<_>>())?;
    if ends[0].value > score.value - 1e-5 * unit
        && ends[1].value < score.value - 0.5 * unit
        && let Some(k) = largest(Scale::Linear, &|k| unseen[k].abs() * ridge(k))
    {
        fail!(
            Undefined,
            "the MLE does not exist: the fit improves, or stays level, as {} and others follow. The data are separated; bound the \
             domain, or use a posterior with a prior that holds it back",
            axes[k].escape(unseen[k] > 0.0)
        );
    }
    Ok(())
}
