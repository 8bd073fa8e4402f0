//! Many members of a family, projected onto one box at once, with a member in each SIMD lane.
//!
//! The projection minimises KL(p || base) over the members p whose eta lies in the box. Around p,
//! a change v of eta adds lambda . v + v' C^-1 v / 2, where C is the covariance of p's statistic and
//! lambda is its theta less the base's. Newton's method minimises that over the box, starting from one
//! member inside it. There are no safeguards: whatever does not settle is left to the solver.

use super::target::{Interval, Target};
use crate::curved::Curved;
use crate::expression::{Block, Columns, Tape};
use crate::numerics::simd::*;
use crate::space::Space;
use crate::{Result, vectorized};

/// The most entries of the statistic.
pub const MAX_SIZE: usize = 20;
/// The error allowed in n D.
const TOLERANCE: f64 = 1e-12;
const MAX_STEPS: usize = 24;
/// The longest step, in standard deviations. A normal's precision stays positive within 0.7.
const LONGEST: f64 = 0.6;

pub struct Many {
    bounds: Vec<Interval>,
    n: f64,
    /// At points of the chart: the member's parameters and its theta. Then one if its eta lies in
    /// the box, zero if not, and NaN if there is no member.
    bases: Tape,
    /// From a base's parameters and a theta: eta, and C row by row. They are NaN if there is no member.
    moments: Tape,
    /// From the same, the divergence from the base.
    divergence: Tape,
    /// Theta, and then the moments, of the member inside the box.
    start: Vec<f64>,
}

/// Newton's step for one vector of members.
struct Step<S: Simd> {
    multipliers: Vec<V<S>>,
    /// Eta, and C row by row.
    moments: Vec<V<S>>,
    /// One where a moment is held at its lower bound, minus one at its upper, and zero if it is free.
    sides: Vec<V<S>>,
    /// Of theta, and of eta.
    change: Vec<V<S>>,
    shift: Vec<V<S>>,
    matrix: Vec<V<S>>,
}

impl<S: Simd> Step<S> {
    #[inline(always)]
    fn new(zero: V<S>, size: usize) -> Self {
        Self {
            multipliers: vec![zero; size],
            moments: vec![zero; size + size * size],
            sides: vec![zero; size],
            change: vec![zero; size],
            shift: vec![zero; size],
            matrix: vec![zero; size * size],
        }
    }

    /// The step that takes each held moment to its bound, and each free one's multiplier to zero.
    #[inline(always)]
    fn solve(&mut self, bounds: &[Interval]) {
        let (size, zero) = (bounds.len(), splat(self.sides[0], 0.0));
        let ((eta, covariance), matrix) = (self.moments.split_at(size), &mut self.matrix[..]);
        let change = &mut self.change[..size];
        for i in 0..size {
            let is_free = self.sides[i].simd_eq(0.0);
            let aim =
                self.sides[i].simd_gt(0.0).select(zero + bounds[i].lower, zero + bounds[i].upper);
            change[i] = is_free.select(-self.multipliers[i], aim - eta[i]);
            for j in 0..size {
                matrix[i * size + j] =
                    is_free.select(zero + f64::from(i == j), covariance[i * size + j]);
            }
        }
        // Every leading minor is one of C's, so elimination needs no pivots.
        for i in 0..size {
            matrix[i * size + i] = 1.0 / matrix[i * size + i];
            for below in i + 1..size {
                let factor = -matrix[below * size + i] * matrix[i * size + i];
                for j in i + 1..size {
                    matrix[below * size + j] =
                        factor.mul_add(matrix[i * size + j], matrix[below * size + j]);
                }
                change[below] = factor.mul_add(change[i], change[below]);
            }
        }
        for i in (0..size).rev() {
            for j in i + 1..size {
                change[i] -= matrix[i * size + j] * change[j];
            }
            change[i] *= matrix[i * size + i];
        }
        for i in 0..size {
            self.shift[i] = zero;
            for j in 0..size {
                self.shift[i] = covariance[i * size + j].mul_add(change[j], self.shift[i]);
            }
        }
    }

    /// Finds the step, by changing the first side that is wrong until none is (Murty's rule).
    /// Returns its squared length, or NaN if the sides did not settle.
    #[inline(always)]
    fn find(&mut self, bounds: &[Interval]) -> V<S> {
        let zero = splat(self.sides[0], 0.0);
        let mut changed = zero;
        for _ in 0..4 * bounds.len() + 2 {
            self.solve(bounds);
            changed = zero;
            for (j, &Interval { lower, upper }) in
                bounds.iter().enumerate().filter(|(_, b)| b.lower < b.upper)
            {
                let (side, eta) = (self.sides[j], self.moments[j] + self.shift[j]);
                let missed = eta
                    .simd_lt(lower)
                    .select(zero + 1.0, eta.simd_gt(upper).select(zero - 1.0, zero));
                let held =
                    ((self.multipliers[j] + self.change[j]) * side).simd_lt(0.0).select(zero, side);
                self.sides[j] =
                    changed.simd_eq(0.0).select(side.simd_eq(0.0).select(missed, held), side);
                changed += (self.sides[j] - side).abs();
            }
            if changed.simd_eq(0.0).all_true() {
                break;
            }
        }
        let mut square = changed.simd_eq(0.0).select(zero, zero + f64::NAN);
        for j in 0..bounds.len() {
            square = self.change[j].mul_add(self.shift[j], square);
        }
        square.abs()
    }
}

/// One vector of a column, where each column has so many.
#[inline(always)]
fn at<S: Simd>(
    columns: &[Lanes],
    column: usize,
    (simd, vector, vectors): (S, usize, usize),
) -> V<S> {
    V::load_array_ref(simd, &columns[column * vectors + vector])
}

impl Many {
    /// `multipliers` tilt the member with the parameters `base` into the box.
    pub fn new(
        model: &Curved,
        space: &Space,
        target: Target,
        n: f64,
        (multipliers, base): (&[f64], &[f64]),
    ) -> Result<Self> {
        let (family, size, width) = (&*model.compiled.family, multipliers.len(), base.len());
        let interval = |j: usize| Interval { lower: target.lower[j], upper: target.upper[j] };
        let bounds: Vec<_> = (0..size).map(interval).collect();
        let bases = Tape::build(space.dim(), 0, |graph, x, _| {
            let base = model.parameters(graph, &space.chart(graph, x).u, &[]);
            let pairs = family.expectation(&family.moments(&base)).into_iter().zip(&bounds);
            let inside =
                graph.all(pairs.flat_map(|(eta, b)| [eta.at_least(b.lower), eta.at_most(b.upper)]));
            let (theta, inside) =
                (family.natural(&base), family.violation(&base).select(f64::NAN, inside));
            Ok([base, theta, vec![inside]].concat())
        })?;
        let moments = Tape::build(width + size, 0, |graph, inputs, _| {
            let (base, theta) = inputs.split_at(width);
            let member = family.with_natural(theta, base);
            let mut eta = family.expectation(&family.moments(&member));
            let rows: Vec<_> = theta.iter().map(|&own| graph.derivatives(&eta, own)).collect();
            eta.iter_mut().for_each(|eta| *eta = family.violation(&member).select(f64::NAN, *eta));
            eta.extend(
                (0..size * size)
                    .map(|at| (at / size, at % size))
                    .map(|(i, j)| rows[i.min(j)][i.max(j)]),
            );
            Ok(eta)
        })?;
        let divergence = Tape::build(width + size, 0, |_, inputs, _| {
            let (base, theta) = inputs.split_at(width);
            Ok(vec![family.divergence(&family.with_natural(theta, base), base)])
        })?;
        let natural = Tape::build(width, 0, |_, base, _| Ok(family.natural(base)))?.at(base, &[]);
        let mut start: Vec<f64> = natural.iter().zip(multipliers).map(|(a, b)| a + b).collect();
        start.extend(moments.at(&[base, &start].concat(), &[]));
        Ok(Self { bounds, n, bases, moments, divergence, start })
    }

    /// -n D at points of the chart, or NaN.
    pub fn log_likelihoods(&self, points: Columns) -> Vec<f64> {
        let mut out = vec![0.0; points.count()];
        for (block, out) in out.chunks_mut(Block::POINTS).enumerate() {
            let points = points.slice(block * Block::POINTS..block * Block::POINTS + out.len());
            vectorized!(simd => self.project(simd, points, out));
        }
        out
    }

    #[inline(always)]
    fn project<S: Simd>(&self, simd: S, points: Columns, out: &mut [f64]) {
        let (size, vectors) = (self.bounds.len(), out.len().div_ceil(LANES));
        let (width, zero) = (self.bases.outputs() - size - 1, V::splat(simd, 0.0));
        let evaluate = |tape: &Tape, points: Columns, columns: &mut [Lanes]| {
            tape.run(points, Columns::one(&[]), |block| {
                for (output, column) in columns.chunks_mut(vectors).enumerate() {
                    for (vector, lanes) in column.iter_mut().enumerate() {
                        *lanes = block.vector(simd, output, 0, vector).to_array();
                    }
                }
            })
        };
        // Each of these holds columns of whole vectors. `members` is the input of the tapes.
        let heights = [width + size + 1, width + size, size + size * size, size, 1, 1];
        let mut space = vec![[0.0; LANES]; heights.iter().sum::<usize>() * vectors];
        let mut rest = &mut space[..];
        let [bases, members, moments, sides, squares, corrections] =
            heights.map(|height| rest.split_off_mut(..height * vectors).expect("there is room"));
        evaluate(&self.bases, points, bases);
        members[..width * vectors].copy_from_slice(&bases[..width * vectors]);
        let starts =
            members[width * vectors..].chunks_mut(vectors).chain(moments.chunks_mut(vectors));
        starts.zip(&self.start).for_each(|(column, &value)| column.fill([value; LANES]));

        let (mut step, tolerance) = (Step::new(zero, size), TOLERANCE / self.n);
        for round in 0..MAX_STEPS {
            let mut is_over = round > 0;
            // Theta is moved only if another round follows, so the changes wait in `moments`.
            for vector in 0..vectors {
                let place = (simd, vector, vectors);
                for (j, bounds) in self.bounds.iter().enumerate() {
                    step.multipliers[j] =
                        at(members, width + j, place) - at(bases, width + j, place);
                    let [lower, upper] = [bounds.lower.is_finite(), bounds.upper.is_finite()];
                    let pull = step.multipliers[j]
                        .simd_gt(0.0)
                        .select(zero + f64::from(lower), zero - f64::from(upper));
                    step.sides[j] = if round == 0 { pull } else { at(sides, j, place) };
                }
                for (k, moment) in step.moments[..size + size * size].iter_mut().enumerate() {
                    *moment = at(moments, k, place);
                }
                let square = step.find(&self.bounds);
                let length = (LONGEST / square.sqrt()).min(1.0);
                let mut correction = square * 0.5;
                for j in 0..size {
                    correction = step.multipliers[j].mul_add(step.shift[j], correction);
                    sides[j * vectors + vector] = step.sides[j].to_array();
                    moments[j * vectors + vector] = (step.change[j] * length).to_array();
                }
                // The quadratic errs by the step's cube times the skewness, which the ratio of this
                // step to the square of the last one measures.
                let fourth = square * square;
                let is_settled = square.simd_le(1e-3 * tolerance)
                    | ((fourth * square).simd_le(tolerance * tolerance)
                        & fourth.simd_le(at(squares, 0, place) * tolerance));
                let is_wanted =
                    at(bases, width + size, place).simd_eq(0.0) & square.simd_lt(f64::INFINITY);
                is_over &= (is_settled | !is_wanted).all_true();
                squares[vector] = square.to_array();
                corrections[vector] = is_settled.select(correction, zero + f64::NAN).to_array();
            }
            if is_over || round + 1 == MAX_STEPS {
                break;
            }
            let thetas = members[width * vectors..].as_flattened_mut();
            thetas
                .iter_mut()
                .zip(moments.as_flattened())
                .for_each(|(theta, change)| *theta += change);
            evaluate(
                &self.moments,
                Columns::by_column(members.as_flattened(), vectors * LANES),
                moments,
            );
        }
        evaluate(
            &self.divergence,
            Columns::by_column(members.as_flattened(), vectors * LANES),
            squares,
        );
        for (vector, out) in out.chunks_mut(LANES).enumerate() {
            let place = (simd, vector, vectors);
            let (inside, divergence) =
                (at(bases, width + size, place), at(squares, 0, place) + at(corrections, 0, place));
            let outside = divergence.is_finite().select(divergence * -self.n, zero + f64::NAN);
            store(inside.simd_eq(1.0).select(zero, outside + inside), out);
        }
    }
}
