//! The highest point of a density, which may lie at the end of an axis or not exist.

use super::climb::{Climb, Mode};
use super::log_density::{Axis, FAR_OUT, LogDensity, Scale, usable, values_at};
use super::nested::MAX_QUADRATURE_DIM;
use super::noise::noise;
use crate::{Result, fail};

/// The highest point. Coordinates that lie at a finite end of their axis are infinite.
pub struct Summit {
    pub mode: Mode,
    /// An axis along which the density rises without bound towards such an end, and that end.
    pub pole: Option<(usize, bool)>,
}

/// The best that the other coordinates can do with one moved to `position`.
fn profile(density: &dyn LogDensity, from: &Mode, axis: usize, position: f64) -> Result<f64> {
    let dim = from.x.len();
    let mut starts = vec![from.x.clone(); 4];
    let order: Vec<usize> = [axis].into_iter().chain((0..dim).filter(|&k| k != axis)).collect();
    let lower = from.factor(&order);
    // The others stay, follow the local ridge, or grow or shrink in proportion.
    for (i, &k) in order.iter().enumerate() {
        starts[1][k] += lower[i * dim] / lower[0] * (position - from.x[axis]);
        if density.axes()[k].scale == Scale::Linear && from.x[axis] != 0.0 {
            starts[2][k] *= position / from.x[axis];
            starts[3][k] /= position / from.x[axis];
        }
    }
    starts.iter_mut().for_each(|x| x[axis] = position);
    let values = values_at(density, 4, |i, k| starts[i][k])?;
    let best =
        (0..4).fold(0, |best, i| if usable(values[i]) > usable(values[best]) { i } else { best });
    if dim == 1 || values[best] >= from.value {
        return Ok(values[best]);
    }
    let mut start = Mode::guess(density.axes(), starts.swap_remove(best));
    start.basis.drain(axis * dim..(axis + 1) * dim);
    let climb = Climb {
        step: 1e-3,
        precision: 1e-5,
        iterations: 40,
        diagonal: dim > 3 * MAX_QUADRATURE_DIM,
        ..Climb::default()
    };
    Ok(climb.run(density, start)?.map_or(values[best], |top| top.value))
}

/// The end of a careful climb.
struct Top {
    mode: Mode,
    rounding: f64,
    /// The values a short step away, on both sides along each step of the basis.
    sides: Vec<f64>,
    /// Whether those fall as the basis says they should.
    is_curved: bool,
}

impl Top {
    fn near(density: &dyn LogDensity, rough: Mode) -> Result<Self> {
        let dim = density.dim();
        let coarse = Climb { step: 0.01, precision: 1e-3, ..Climb::default() };
        let mut mode = coarse.run(density, rough.clone())?.unwrap_or(rough);
        let rounding = noise(
            density,
            &mode.x,
            &mode.basis.iter().map(|entry| 0.1 * entry).collect::<Vec<_>>(),
        )?
        .clamp(2e-16 * mode.value.abs().max(1.0), 1e-3);
        // Rounding spoils a second difference below this step, and bias a first one above it.
        let step = (1e3 * rounding.sqrt()).clamp(1e-4, 0.3).min(30.0 * rounding.cbrt());
        let fine = Climb { step, precision: 0.1 * step * step, iterations: 60, ..Climb::default() };
        mode = fine.run(density, mode.clone())?.unwrap_or(mode);

        let sides = values_at(density, 2 * dim, |i, k| {
            mode.x[k] + [step, -step][i % 2] * mode.basis[i / 2 * dim + k]
        })?;
        let expected = 0.5 * step * step;
        let is_curved =
            sides.iter().all(|side| (0.3..3.0).contains(&((mode.value - side) / expected)));
        Ok(Self { mode, rounding, sides, is_curved })
    }

    /// Whether it is curved, and narrower than this share of the widest that a peak can be.
    fn is_peak(&self, axes: &[Axis], share: f64) -> bool {
        let is_wide = |(k, axis): (usize, &Axis)| {
            self.mode.spread(k) > share * axis.widest()
                || (axis.scale == Scale::Linear
                    && self.mode.spread(k) > 10.0 * self.mode.x[k].abs())
        };
        self.is_curved && !axes.iter().enumerate().any(is_wide)
    }
}

impl Summit {
    /// The peak inside the domain to which a rough mode leads, however high the density is elsewhere.
    pub fn local(density: &dyn LogDensity, rough: Mode) -> Result<Option<Mode>> {
        let top = Top::near(density, rough)?;
        Ok(top.is_peak(density.axes(), 1.5).then_some(top.mode))
    }

    /// Whether the best values of the finite coordinates stop moving on the way to a pole on this axis.
    pub fn settles(density: &dyn LogDensity, pole: &Mode, axis: usize) -> Result<bool> {
        let is_free = |k: &usize| pole.x[*k].is_finite();
        let (dim, free) = (pole.x.len(), (0..pole.x.len()).filter(is_free).collect::<Vec<_>>());
        let crest = |reach: f64| {
            let place = |&x: &f64| if x.is_finite() { x } else { FAR_OUT.copysign(x) };
            let mut start = Mode::guess(density.axes(), pole.x.iter().map(place).collect());
            start.x[axis] *= reach;
            start.basis =
                free.iter().flat_map(|k| &start.basis[k * dim..][..dim]).copied().collect();
            if free.is_empty() { Ok(None) } else { Climb::default().run(density, start) }
        };
        Ok(crest(0.7)?.zip(crest(1.4)?).is_none_or(|(near, far)| {
            free.iter().all(|&k| (near.x[k] - far.x[k]).abs() < 0.3 * near.spread(k))
        }))
    }

    /// Refines a rough mode. `what` names the estimate, for the error if the density keeps its
    /// height all the way to an infinite end.
    pub fn near(density: &dyn LogDensity, rough: Mode, what: &str) -> Result<Self> {
        let (axes, dim, top) = (density.axes(), density.dim(), Top::near(density, rough)?);
        if top.is_peak(axes, 0.3) {
            return Ok(Self { mode: top.mode, pole: None });
        }
        let Top { mut mode, rounding, sides, is_curved } = top;
        let level = mode.value - 1e-11 - 30.0 * rounding.min(1e-9 * mode.value.abs().max(1.0));
        let (mut ends, mut pole) = (Vec::new(), None);
        for (k, axis) in axes.iter().enumerate() {
            let x = mode.x[k];
            let positions = match axis.scale {
                Scale::Logarithmic => [x - 3.0, x + 3.0],
                // Near zero a doubling is too short to show anything, and the spread takes over.
                Scale::Linear if mode.spread(k) > x.abs() && is_curved => {
                    [x - mode.spread(k), x + mode.spread(k)]
                }
                // A climb to a kink at zero ends a rounding error away from it.
                Scale::Linear if x.abs() < 1e-7 => [-1.0, 1.0],
                Scale::Linear => [(2.0 * x).min(0.5 * x), (2.0 * x).max(0.5 * x)],
                Scale::Periodic(period) => [x - period / 7.0, x + period / 7.0],
            };
            let mut heights = [
                profile(density, &mode, k, positions[0])?,
                profile(density, &mode, k, positions[1])?,
            ];
            // Far along a logarithmic axis both sides are level, and only the outer one counts.
            let mut holds = heights.map(|height| height >= level);
            // A climb towards a pole at the end of the domain stops where rounding spoils the density.
            let outer = usize::from(x > 0.0);
            if axis.scale == Scale::Logarithmic && x.abs() > FAR_OUT && !heights[outer].is_finite()
            {
                (heights[outer], holds[outer]) = (2.0 * mode.value - heights[1 - outer], true);
            }
            let upward = if holds[0] == holds[1] { x > 0.0 } else { holds[1] };
            if !holds[usize::from(upward)] {
                continue;
            }
            let at_bound =
                axis.scale == Scale::Logarithmic && axis.ends[usize::from(upward)].is_finite();
            if at_bound
                && profile(density, &mode, k, x.clamp(-3.0, 3.0) + if upward { -3.0 } else { 3.0 })?
                    < level
            {
                ends.push((k, if upward { f64::INFINITY } else { f64::NEG_INFINITY }));
                pole = pole
                    .or((heights[usize::from(upward)] > mode.value + 1e-3).then_some((k, upward)));
            } else if at_bound || matches!(axis.scale, Scale::Periodic(_)) {
                fail!(
                    Undefined,
                    "{what} is not unique: every value of {} does equally well",
                    axis.name
                );
            } else {
                fail!(
                    Undefined,
                    "{what} does not exist: the fit improves, or stays level, as {}. The data are separated, or cannot tell the \
                     parameters apart; bound the domain, or use a posterior with a prior that holds it back",
                    axis.escape(upward)
                );
            }
        }
        if dim > 1 && ends.is_empty() && sides.iter().any(|side| !side.is_finite()) {
            fail!(
                Convergence,
                "{what} lies where the model stops being valid; declare that edge as the end of a parameter's domain"
            );
        }
        ends.into_iter().for_each(|(k, end)| mode.x[k] = end);
        Ok(Self { mode, pole })
    }
}
