//! Starting values from the sizes of the data, so that a search does not depend on their units.

use super::model::Curved;
use super::prior::Prepared;
use super::rows::Rows;
use crate::numerics::random;

/// Points at which each parameter has a size that the data suggest: that of a response or a
/// covariate, of a covariate's range, or of their ratios. One point after another. After the first
/// `round`, the sizes are mostly those that shape a single term of a curve: places, widths and rates.
pub(super) fn suggestions(
    model: &Curved,
    prepared: &Prepared,
    rows: &Rows,
    count: usize,
    round: u64,
) -> Vec<f64> {
    let space = &prepared.charted.space;
    let mut rng = random::stream(0, round);
    let mut uniform = || random::uniform(&mut rng);
    let mut points = Vec::with_capacity(count * space.dim());
    let mut u = vec![0.0; space.width()];
    for _ in 0..count {
        for u in &mut u {
            let mut pick = |first: usize, columns: usize| {
                let column = rows.column(first + (uniform() * columns as f64) as usize);
                [(); 2].map(|()| column[(uniform() * column.len() as f64) as usize])
            };
            let y = pick(0, model.row_summary());
            let z = if model.covariates > 0 {
                pick(model.row_summary(), model.covariates)
            } else {
                [y[0].abs().sqrt(), 0.0]
            };
            let (span, wobble) = ((z[0] - z[1]).abs(), 0.3 + 1.7 * uniform());
            let sizes = [
                y[0],
                y[0] * wobble,
                z[0],
                z[0],
                span * wobble / 2.0,
                wobble / span,
                4.0 * wobble / span,
                y[0] / span,
                wobble,
                wobble,
                1.0 / y[0],
                y[0] * y[0],
            ];
            let mut size = sizes[(uniform() * sizes.len() as f64) as usize];
            if round > 0 && uniform() < 0.85 {
                let width = span * 0.01f64.powf(uniform());
                let shapes = [
                    z[0],
                    z[0],
                    z[0],
                    z[0],
                    width,
                    width,
                    width,
                    1.0 / width,
                    1.0 / width,
                    width * width,
                    1.0 / (width * width),
                ];
                size = shapes[(uniform() * shapes.len() as f64) as usize];
            }
            let size = if size.is_normal() { size } else { wobble };
            *u = if uniform() < 0.15 { -size } else { size };
        }
        for placed in space.placed() {
            let (lower, upper) = placed.domain.bounds();
            for u in &mut u[placed.entry..][..placed.domain.width()] {
                let inside = if (upper - lower).is_finite() {
                    lower + uniform() * (upper - lower)
                } else if lower.is_finite() {
                    lower + u.abs()
                } else {
                    upper - u.abs()
                };
                *u = [*u, -*u].into_iter().find(|&u| lower < u && u < upper).unwrap_or(inside);
            }
        }
        points.extend(
            space
                .coordinates(&u)
                .iter()
                .zip(&prepared.axes)
                .map(|(x, axis)| x.clamp(-axis.limit(), axis.limit())),
        );
    }
    points
}
