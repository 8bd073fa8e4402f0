//! Newton's method on the likelihood, with a climb in each lane.

use super::cases::{Cases, gather};
use crate::Result;
use crate::curved::Curved;
use crate::expression::{Cholesky, Columns, Expr, Tape};
use crate::integration::Scale;
use crate::numerics::threads;

const ITERATIONS: usize = 24;

/// How near a climb must come to its summit.
#[derive(Clone, Copy, PartialEq)]
pub enum Precision {
    /// To about this many standard deviations.
    Within(f64),
    Rounding,
}

/// How a climb stands, as a number on a tape.
const CLIMBING: f64 = 0.0;
const AT_SUMMIT: f64 = 1.0;
/// With under half the expected information in some direction. A likelihood passes through such a
/// summit whenever one peak splits in two.
const AT_FLAT_SUMMIT: f64 = 2.0;
const LOST: f64 = 3.0;

/// What the climbs of some cases found.
pub(super) struct Summits {
    /// The highest for each case, one axis after another.
    pub points: Vec<f64>,
    pub heights: Vec<f64>,
    /// The height of the highest climb that ended flat, and of the highest that reached no summit.
    pub flat: Vec<f64>,
    pub lost: Vec<f64>,
}

/// The log likelihood, its gradient, and the observed and the expected information as triangles. A
/// point is a row of a case and then coordinates.
fn derivatives(model: &Curved) -> Result<&Tape> {
    let (family, space) = (&*model.compiled.family, &model.space);
    let (dim, length) = (space.dim(), 1 + model.compiled.sizes.summary());
    model.batch.derivatives.get(length + dim, model.covariates, |graph, point, given| {
        let (weight, summary, x) = (point[0], &point[1..length], &point[length..]);
        let parameters = model.parameters(graph, &space.chart(graph, x).u, given);
        let value = family.log_likelihood(&parameters, summary);
        let gradient: Vec<_> = x.iter().map(|&x| graph.derivatives(&[value], x)[0]).collect();
        let mut outputs = vec![family.violation(&parameters).select(f64::NEG_INFINITY, value)];
        outputs.extend(&gradient);
        outputs.extend(
            (0..dim).flat_map(|i| graph.derivatives(&gradient[..=i], x[i])).map(|bend| -bend),
        );
        let whiten = |&x| family.whiten(&parameters, &|values| graph.derivatives(values, x));
        let whitened: Vec<_> = x.iter().map(whiten).collect();
        for (i, column) in whitened.iter().enumerate() {
            outputs.extend(whitened[..=i].iter().map(|other| graph.dot(column, other)));
        }
        Ok(outputs.into_iter().map(|output| weight * output).collect())
    })
}

/// The next state of a climb and how it stands, from its state and the [`derivatives`]. A state is
/// the coordinates, the step that led there, and the value and Newton's decrement before that step.
/// The row holds the most that the decrement may be at a summit, outright and as a share of the last.
fn step(model: &Curved) -> Result<&Tape> {
    let (dim, axes) = (model.space.dim(), model.space.axes());
    model.batch.step.get(3 * dim + 3 + dim * (dim + 1), 2, |graph, inputs, most| {
        let (x, last) = (&inputs[..dim], &inputs[dim..2 * dim]);
        let [before, earlier, value] = [0, 1, 2].map(|k| inputs[2 * dim + k]);
        let (gradient, triangles) = inputs[2 * dim + 3..].split_at(dim);
        let (observed, expected) = triangles.split_at(triangles.len() / 2);
        let factor = |entry: &dyn Fn(usize) -> _| {
            let at = |i: usize, j: usize| entry(i.max(j) * (i.max(j) + 1) / 2 + i.min(j));
            Cholesky::new(&(0..dim * dim).map(|k| at(k / dim, k % dim)).collect::<Vec<_>>(), dim)
        };
        // Where the likelihood is not concave, Fisher's scoring takes over.
        let is_concave = factor(&|k| observed[k]).is_positive();
        let root = factor(&|k| is_concave.select(observed[k], expected[k]));
        let proposed = if dim == 1 {
            vec![gradient[0] / is_concave.select(observed[0], expected[0])]
        } else {
            root.solve_both(gradient)
        };
        let decrement = is_concave.select(graph.dot(&proposed, gradient), f64::INFINITY);
        let rises = value.at_least(before - 1e-9 - 1e-13 * before.abs());

        // On the way to an edge the decrement shrinks too, but only by a constant factor.
        let is_short = |k: &usize| proposed[*k].abs().less(0.05);
        let is_still = graph.all((0..dim).map(|k| proposed[k].abs().at_most(1e-9 * x[k].abs())));
        let is_quick = decrement.less(most[0])
            * decrement.less(most[1] * earlier)
            * earlier.less(f64::INFINITY)
            * graph.all(
                (0..dim).filter(|&k| axes[k].scale == Scale::Logarithmic).map(|k| is_short(&k)),
            );
        let has_arrived = is_quick + is_still * decrement.less(1e-6);
        let is_firm = factor(&|k| observed[k] - 0.5 * expected[k]).is_positive();
        let standing = has_arrived.select(
            is_firm.select(AT_SUMMIT, AT_FLAT_SUMMIT),
            root.is_positive().select(CLIMBING, LOST),
        );

        // A step that overshot is halved.
        let steps: Vec<Expr> = (0..dim)
            .map(|k| {
                rises
                    .select(proposed[k].min(axes[k].widest()).max(-axes[k].widest()), 0.5 * last[k])
            })
            .collect();
        let moved = (0..dim).map(|k| x[k] + rises.select(steps[k], -steps[k]));
        let rest = [(value, before), (decrement, earlier), (standing, graph.constant(CLIMBING))];
        Ok(moved
            .chain(steps.iter().copied())
            .chain(rest.map(|(new, old)| rises.select(new, old)))
            .collect())
    })
}

/// Climbs for each of `runs`, a case, from the coordinates in `starts`, one axis after another.
pub(super) fn climb(
    cases: &Cases,
    mut runs: Vec<usize>,
    starts: &[f64],
    precision: Precision,
) -> Result<Summits> {
    let (derivatives, step) = (derivatives(&cases.model)?, step(&cases.model)?);
    let (dim, length) = (cases.model.space.dim(), cases.length());
    // The step that is taken squares the error, and the decrement is the square of that step.
    let most = match precision {
        Precision::Within(error) => [error.min(1e-4), 1e-2],
        Precision::Rounding => [1e-10, 1e-8],
    };
    let [heights, flat, lost] = [(); 3].map(|()| vec![f64::NEG_INFINITY; cases.count]);
    let mut summits = Summits { points: vec![0.0; dim * cases.count], heights, flat, lost };
    // The columns of a row of data, of the state, and of the derivatives.
    let mut columns =
        Vec::with_capacity((length + 2 * dim + 2 + derivatives.outputs()) * runs.len());
    columns.resize(length * runs.len(), 0.0);
    columns.extend_from_slice(starts);
    for initial in std::iter::repeat_n(0.0, dim).chain([f64::MIN / 2.0, 0.0]) {
        columns.resize(columns.len() + runs.len(), initial);
    }
    let (mut next, mut more, mut kept) = (Vec::new(), Vec::new(), Vec::new());
    for iteration in 1..=ITERATIONS {
        let (count, known) = (runs.len(), columns.len());
        columns.resize(known + derivatives.outputs() * count, 0.0);
        let (inputs, sums) = columns.split_at_mut(known);
        for row in 0..cases.rows {
            threads::checkpoint()?;
            for (input, column) in inputs.chunks_mut(count).zip(cases.row(row).chunks(cases.count))
            {
                input.iter_mut().zip(&runs).for_each(|(input, &case)| *input = column[case]);
            }
            let points = Columns::by_column(inputs, count);
            if row == 0 {
                derivatives.columns_into(points, cases.given(row), sums);
            } else {
                more.resize(sums.len(), 0.0);
                derivatives.columns_into(points, cases.given(row), &mut more);
                sums.iter_mut().zip(&more).for_each(|(sum, value)| *sum += value);
            }
        }
        next.resize(step.outputs() * count, 0.0);
        step.columns_into(Columns::by_column(&columns, count).skipping(length), &most, &mut next);
        let (state, standings) = next.split_at((2 * dim + 2) * count);

        // Those that go on come first, and no branch depends on which they are.
        kept.resize(count, 0);
        let (mut going, mut ended) = (0, count);
        for (run, &standing) in standings.iter().enumerate() {
            (kept[going], kept[ended - 1]) = (run, run);
            let goes_on = usize::from(standing == CLIMBING && iteration < ITERATIONS);
            (going, ended) = (going + goes_on, ended - (1 - goes_on));
        }
        for &run in &kept[going..] {
            let (case, height, standing) =
                (runs[run], state[2 * dim * count + run], standings[run]);
            if standing == CLIMBING || standing == LOST {
                summits.lost[case] = summits.lost[case].max(height);
                continue;
            }
            if standing == AT_FLAT_SUMMIT {
                summits.flat[case] = summits.flat[case].max(height);
            }
            // The last step gains half the decrement.
            let height = height + 0.5 * state[(2 * dim + 1) * count + run];
            if height > summits.heights[case] {
                summits.heights[case] = height;
                (0..dim)
                    .for_each(|k| summits.points[k * cases.count + case] = state[k * count + run]);
            }
        }
        if going == 0 {
            break;
        }
        columns.truncate(length * going);
        gather(state, count, &kept[..going], &mut columns);
        runs = kept[..going].iter().map(|&run| runs[run]).collect();
    }
    Ok(summits)
}
