//! Newton's method from values alone.
//!
//! Differences are taken along a basis that is whitened anew at each step, so scaling and
//! correlation cost nothing. A stencil and a line search are each one block of points.

use smallvec::SmallVec;

use super::log_density::{Axis, LogDensity, Scale, usable, values_at};
use crate::Result;
use crate::numerics::{small, threads};

/// A peak, with a normal approximation to it.
#[derive(Clone, Debug)]
pub struct Mode {
    pub x: Vec<f64>,
    pub value: f64,
    /// Uncorrelated steps of one standard deviation, one after another. With fewer steps than
    /// axes, the peak is one within their span.
    pub basis: Vec<f64>,
}

impl Mode {
    /// A starting point of unknown spread.
    pub fn guess(axes: &[Axis], x: Vec<f64>) -> Self {
        let dim = x.len();
        let mut basis = vec![0.0; dim * dim];
        for (k, axis) in axes.iter().enumerate() {
            basis[k * dim + k] = match axis.scale {
                Scale::Linear if x[k] != 0.0 => 0.03 * x[k].abs(),
                Scale::Linear | Scale::Logarithmic => 0.1,
                Scale::Periodic(period) => period / 64.0,
            };
        }
        Self { x, value: f64::NEG_INFINITY, basis }
    }

    /// The lower Cholesky factor of the covariance of these axes, in this order. It comes from
    /// rotating the basis, since the covariance itself would lose a narrow ridge to rounding.
    pub fn factor(&self, order: &[usize]) -> SmallVec<f64, 16> {
        let mut lower = SmallVec::from_elem(0.0, order.len() * order.len());
        let mut step: Numbers = SmallVec::from_elem(0.0, order.len());
        for column in self.basis.chunks(self.x.len()) {
            step.iter_mut().zip(order).for_each(|(entry, &axis)| *entry = column[axis]);
            small::add_outer(&mut lower, &mut step);
        }
        lower
    }

    /// Laplace's estimate of the log integral over these axes.
    pub fn log_mass(&self, axes: &[usize]) -> f64 {
        let volume = small::ln_determinant(&self.factor(axes), axes.len());
        self.value + volume + 0.5 * axes.len() as f64 * std::f64::consts::TAU.ln()
    }

    /// The standard deviation along an axis.
    pub fn spread(&self, axis: usize) -> f64 {
        let entries = self.basis.iter().skip(axis).step_by(self.x.len());
        entries.map(|entry| entry * entry).sum::<f64>().sqrt()
    }

    /// The Mahalanobis distance to a point.
    pub fn distance(&self, axes: &[Axis], x: &[f64]) -> f64 {
        let mut offset: Numbers = (0..x.len()).map(|k| axes[k].offset(self.x[k], x[k])).collect();
        if (0..x.len()).any(|k| offset[k].abs() > 100.0 * self.spread(k)) {
            return f64::INFINITY;
        }
        small::solve_lower(&self.factor(&(0..x.len()).collect::<Indices>()), &mut offset);
        small::dot(&offset, &offset).sqrt()
    }
}

/// The settings of a climb.
#[derive(Clone, Copy)]
pub struct Climb<'a> {
    /// The differencing step, in standard deviations.
    pub step: f64,
    /// It ends this close to the peak, in standard deviations.
    pub precision: f64,
    /// It ends once the peak is clearly below this value.
    pub floor: f64,
    /// It ends, with nothing, on reaching one of these.
    pub known: &'a [Mode],
    /// Whether to skip mixed differences, whose number grows as the square of the dimension.
    pub diagonal: bool,
    pub iterations: usize,
}

impl Default for Climb<'_> {
    fn default() -> Self {
        Self {
            step: 0.1,
            precision: 0.03,
            floor: f64::NEG_INFINITY,
            known: &[],
            diagonal: false,
            iterations: 300,
        }
    }
}

/// Multiples of the Newton step. The long ones cross exponential walls, where it falls short.
const LADDER: [f64; 16] =
    [1.0, 0.5, 0.25, 0.1, 0.03, 0.01, 2e-3, 2e-4, 1e-5, 1e-7, 1.5, 2.0, 4.0, 8.0, 20.0, 60.0];

/// The longest move along a logarithmic axis.
const LONGEST_MOVE: f64 = 20.0;

/// Scratch space, which for a few axes needs no allocation.
pub(super) type Numbers = SmallVec<f64, 4>;
pub(super) type Indices = SmallVec<usize, 4>;

/// A peak at zero that is narrower than this is a pole.
pub(super) const POLE: f64 = 1e-60;

/// A quadratic model, in the units of the basis.
struct Quadratic {
    gradient: Numbers,
    /// Minus the Hessian: its lower triangle.
    curvature: Numbers,
    /// The highest point of the stencil: its value, its column and its side.
    best: (f64, usize, f64),
}

impl Climb<'_> {
    /// Climbs from `mode.x` within the span of `mode.basis`. There is no result if the start has no
    /// density, or if the climb meets a known mode.
    pub fn run(&self, density: &dyn LogDensity, mut mode: Mode) -> Result<Option<Mode>> {
        let (axes, dim) = (density.axes(), density.dim());
        let (mut stalls, mut leaps) = (0, if density.is_costly() { 0 } else { 3 });
        // Where the last step began, if it was taken without a look at its end.
        let mut leapt_from: Option<(Numbers, f64)> = None;
        for iteration in 0..self.iterations {
            if iteration % 8 == 7 {
                threads::checkpoint()?;
            }
            // Far from the peak the values are huge, and only a wide stencil rises above rounding.
            let step = if mode.value.is_finite() {
                self.step.max(1e-6 * mode.value.abs().sqrt())
            } else {
                self.step
            };
            let model = self.difference(density, &mut mode, step)?;
            if let Some((x, value)) = leapt_from.take().filter(|(_, value)| mode.value <= *value) {
                mode.x.copy_from_slice(&x);
                (mode.value, leaps) = (value, 0);
                continue;
            }
            let Some(model) = model else {
                if mode.value.is_finite() { continue } else { return Ok(None) }
            };
            let (_, column, side) = model.best;
            let neighbour: Numbers =
                (0..dim).map(|k| mode.x[k] + side * step * mode.basis[column * dim + k]).collect();
            let (mut direction, decrement, change) = whiten(axes, &mut mode.basis, &model);
            // The gain still to come can be told only where the density is concave.
            let is_concave =
                model.curvature.iter().step_by(model.gradient.len() + 1).all(|&bend| bend > 0.0);
            let floor = self.floor - if is_concave { 0.0 } else { 700.0 };
            let settled = change < 1.3 + 5.0 * self.precision && decrement < self.precision.powi(2);
            if (settled && model.best.0 <= mode.value + decrement)
                || (change < 4.0 && mode.value + 10.0 * decrement < floor)
            {
                break;
            }

            let reach =
                axes.iter().zip(&direction).filter(|(axis, _)| axis.scale == Scale::Logarithmic);
            let reach = reach.fold(0.0, |most: f64, (_, step)| most.max(step.abs())) / LONGEST_MOVE;
            direction.iter_mut().for_each(|step| *step /= reach.max(1.0));
            let position = |rung: usize, k: usize| {
                let multiple = LADDER[rung].min(1.0 / reach.min(1.0));
                (mode.x[k] + multiple * direction[k]).clamp(-axes[k].limit(), axes[k].limit())
            };
            // Where the quadratic looks sound, the next stencil is test enough of a full step.
            if leaps > 0
                && is_concave
                && (1e-3..4.0).contains(&decrement)
                && iteration + 2 < self.iterations
            {
                let next: Numbers = (0..dim).map(|k| position(0, k)).collect();
                (leapt_from, leaps) = (Some((Numbers::from(&mode.x[..]), mode.value)), leaps - 1);
                mode.x.copy_from_slice(&next);
                continue;
            }
            let mut values =
                values_at(density, if density.is_costly() { 1 } else { LADDER.len() }, position)?;
            // A full step that gains what the quadratic promised needs no rivals.
            let surprise = (values[0] - mode.value - 0.5 * decrement).abs();
            if density.is_costly() && surprise <= 0.1 * decrement + 1e-12 {
                // At the very top, rounding hides the gain.
                values[0] = values[0].max(mode.value.next_up());
            } else if density.is_costly() {
                values = values_at(density, LADDER.len(), position)?;
            }
            let rung = (0..values.len()).fold(0, |best, rung| {
                if usable(values[rung]) > usable(values[best]) { rung } else { best }
            });
            let gain = usable(values[rung]).max(model.best.0) - mode.value;
            if gain > 0.0 {
                let next: Numbers = match values[rung] >= model.best.0 {
                    true => (0..dim).map(|k| position(rung, k)).collect(),
                    false => neighbour,
                };
                mode.x.copy_from_slice(&next);
                mode.value += gain;
            }
            stalls = if gain > 0.01 * self.precision.min(0.03).powi(2) {
                0
            } else {
                stalls + if change < 1.5 { 4 } else { 1 }
            };
            if self.known.iter().any(|known| {
                mode.value <= known.value + 1e-3 && known.distance(axes, &mode.x) < 1.0
            }) {
                return Ok(None);
            }
            if stalls >= 8
                || (0..dim).any(|k| {
                    (1e-150..POLE).contains(&mode.spread(k)) && mode.x[k].abs() < 1e6 * POLE
                })
            {
                break;
            }
        }
        Ok(Some(mode))
    }

    /// Sets the value, and fits a quadratic around it. If the stencil reaches where there is no
    /// density, it shrinks the basis instead.
    fn difference(
        &self,
        density: &dyn LogDensity,
        mode: &mut Mode,
        step: f64,
    ) -> Result<Option<Quadratic>> {
        let dim = mode.x.len();
        let rank = mode.basis.len() / dim;
        let mut moves: SmallVec<(usize, Option<usize>), 10> =
            (0..rank).map(|i| (i, None)).collect();
        if !self.diagonal {
            moves.extend((0..rank).flat_map(|i| (0..i).map(move |j| (i, Some(j)))));
        }
        let mut values = values_at(density, 2 * moves.len() + 1, |point, k| {
            let Some(&(i, j)) = moves.get(point / 2) else { return mode.x[k] };
            let offset = mode.basis[i * dim + k] + j.map_or(0.0, |j| mode.basis[j * dim + k]);
            mode.x[k] + if point % 2 == 0 { step } else { -step } * offset
        })?;
        mode.value = usable(values[2 * moves.len()]);
        if !mode.value.is_finite() {
            return Ok(None);
        }
        let mut model = Quadratic {
            gradient: SmallVec::from_elem(0.0, rank),
            curvature: SmallVec::from_elem(0.0, rank * rank),
            best: (f64::NEG_INFINITY, 0, 0.0),
        };
        let mut fits = true;
        for (&(i, j), pair) in moves.iter().zip(values.as_chunks_mut::<2>().0) {
            let [up, down] = pair.map(usable);
            let bend = |up: f64, down: f64| (2.0 * mode.value - up - down) / (step * step);
            if let Some(j) = j {
                let mixed = 0.5
                    * (bend(up, down)
                        - model.curvature[i * rank + i]
                        - model.curvature[j * rank + j]);
                model.curvature[i * rank + j] = if mixed.is_finite() { mixed } else { 0.0 };
                continue;
            }
            let higher = up.max(down);
            if higher > model.best.0 {
                model.best = (higher, i, if up > down { 1.0 } else { -1.0 });
            }
            if up.min(down).is_finite() {
                model.gradient[i] = (up - down) / (2.0 * step);
                model.curvature[i * rank + i] = bend(up, down);
            } else if higher > mode.value - 3.0 {
                // Beside a wall, the finite side stands in for both.
                model.curvature[i * rank + i] = bend(higher, higher);
            } else {
                mode.basis[i * dim..][..dim].iter_mut().for_each(|entry| *entry *= 0.03);
                fits = false;
            }
        }
        Ok(fits.then_some(model))
    }
}

/// Changes the basis so that the model's curvature, made positive if need be, is the identity.
/// Returns the Newton step, its squared length, and the largest factor by which a step changed.
fn whiten(axes: &[Axis], basis: &mut [f64], model: &Quadratic) -> (Numbers, f64, f64) {
    let (dim, rank) = (axes.len(), model.gradient.len());
    let mut gradient = model.gradient.clone();
    let stretch: Numbers = (0..rank)
        .map(|i| model.curvature[i * rank + i].abs().clamp(1e-4, 1e300).sqrt().recip())
        .collect();
    let mut lower: Numbers = SmallVec::from_elem(0.0, rank * rank);
    let mut damping = 0.0;
    loop {
        for i in 0..rank {
            for j in 0..=i {
                lower[i * rank + j] = Some(model.curvature[i * rank + j] * stretch[i] * stretch[j])
                    .filter(|entry| !entry.is_nan())
                    .map_or(0.0, |entry| entry.clamp(-2.0, 2.0));
            }
            lower[i * rank + i] += damping;
        }

        if small::cholesky(&mut lower, rank, (0.25 * damping).max(1e-5)) {
            break;
        }
        damping = (4.0 * damping).max(1e-4);
    }
    gradient.iter_mut().zip(&stretch).for_each(|(slope, stretch)| *slope *= stretch);
    small::solve_lower(&lower, &mut gradient);

    let mut direction: Numbers = SmallVec::from_elem(0.0, dim);
    let mut row: Numbers = SmallVec::from_elem(0.0, rank);
    for k in 0..dim {
        (0..rank).for_each(|i| row[i] = basis[i * dim + k] * stretch[i]);
        small::solve_lower(&lower, &mut row);
        (0..rank).for_each(|i| basis[i * dim + k] = row[i]);
        direction[k] = small::dot(&row, &gradient);
    }
    let mut change: f64 = 1.0;
    for (i, column) in basis.chunks_mut(dim).enumerate() {
        let excess = column
            .iter()
            .zip(axes)
            .fold(1.0, |most: f64, (entry, axis)| most.max(entry.abs() / axis.widest()));
        column.iter_mut().for_each(|entry| *entry /= excess);
        let factor = stretch[i] / lower[i * rank + i] / excess;
        change = change.max(factor).max(1.0 / factor);
    }
    (direction, small::dot(&gradient, &gradient), change)
}
