//! Following a ridge outwards, to learn whether the mass and the moments are finite.
//!
//! At each distance along an axis the other coordinates are climbed, and Laplace's method gives the
//! marginal density. Against the logarithm of the quantity, a power law is then a straight line.

use super::climb::{Climb, Indices, Mode};
use super::log_density::{Axis, LogDensity, Scale, usable, values_at};
use super::nested::MAX_QUADRATURE_DIM;
use crate::Result;

/// How far below the peak, in logarithms, a density underflows.
const UNDERFLOW: f64 = 745.0;

type Point = smallvec::SmallVec<[f64; MAX_QUADRATURE_DIM]>;

/// A point on a ridge.
#[derive(Clone, Debug)]
pub struct Probe {
    pub x: Point,
    /// A step of about one standard deviation across the ridge. Empty if there is only one axis.
    pub across: Point,
    /// The logarithm of the quantity's distance: the coordinate's own on a logarithmic axis.
    pub reach: f64,
    /// The log of the marginal mass per unit of reach.
    pub log_mass: f64,
}

/// One end of one axis.
#[derive(Clone, Debug)]
pub struct Tail {
    pub axis: usize,
    pub upward: bool,
    /// Those that can be trusted, from the mode outwards.
    pub probes: Vec<Probe>,
    pub(super) ending: Ending,
    /// How far past the last probe, in reach, the ridge keeps its slope before rounding spoils it.
    sound: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Ending {
    /// The density underflowed.
    Underflow,
    /// The density stopped at a wall.
    Wall,
    /// The axis reached its limit.
    Limit,
    /// Rounding spoiled the density after its slope had settled.
    Rounding,
}

/// A step of unit length that has an equal part of each step of a basis.
fn diagonal(steps: &[f64], dim: usize) -> Point {
    if steps.is_empty() {
        return Point::new();
    }
    let norm = ((steps.len() / dim) as f64).sqrt();
    (0..dim).map(|k| steps.iter().skip(k).step_by(dim).sum::<f64>() / norm).collect()
}

/// The standard deviation of the rounding errors of the log density near a peak, from eighth
/// differences. The quieter of two windows counts, since a kink in one would pass for noise.
pub(super) fn noise(density: &dyn LogDensity, x: &[f64], steps: &[f64]) -> Result<f64> {
    Ok(measured_noise(density, x, steps)?.unwrap_or(0.0))
}

/// [`noise`], or nothing if both windows have holes.
fn measured_noise(density: &dyn LogDensity, x: &[f64], steps: &[f64]) -> Result<Option<f64>> {
    const WINDOW: usize = 12;
    let direction = diagonal(steps, x.len());
    let offset =
        |i: usize| (0.6 + 0.00731 * (i % WINDOW) as f64) * if i < WINDOW { 1.0 } else { -1.0 };
    let mut values = values_at(density, 2 * WINDOW, |i, k| x[k] + offset(i) * direction[k])?;
    let levels = values.chunks_mut(WINDOW).map(|window| {
        for order in 1..=8 {
            (0..WINDOW - order).for_each(|i| window[i] = window[i + 1] - window[i]);
        }
        // 12870 is the sum of the squared coefficients of an eighth difference.
        (window[..WINDOW - 8].iter().map(|d| d * d).sum::<f64>() / (12870.0 * (WINDOW - 8) as f64))
            .sqrt()
    });
    Ok(levels.filter(|level| level.is_finite()).reduce(f64::min))
}

/// The ridge through a mode along one axis.
struct Ridge<'a> {
    density: &'a dyn LogDensity,
    mode: &'a Mode,
    axis: usize,
    sign: f64,
    others: Indices,
    floor: f64,
}

impl Ridge<'_> {
    fn is_linear(&self) -> bool {
        self.density.axes()[self.axis].scale == Scale::Linear
    }

    /// Distances from the mode. They multiply until the quantity grows by a large factor at each step.
    fn distances(&self) -> Vec<f64> {
        let room = self.density.axes()[self.axis].limit() - self.sign * self.mode.x[self.axis];
        let first = 6.0 * self.mode.spread(self.axis);
        let mut distances = Vec::with_capacity(16);
        distances.push(
            if self.is_linear() { first } else { first.min(4.0) }.max(1e-300).min(0.5 * room),
        );
        while let Some(&last) = distances.last().filter(|&&last| last < room) {
            let next = if self.is_linear() {
                last * (last / distances[0]).powf(0.6).max(3.0)
            } else {
                last + (3.0 * last).min((0.8 * last).max(4.0))
            };
            distances.push(if next > 0.85 * room { room } else { next });
        }
        distances
    }

    fn probe(&self, crest: &Mode, log_density: f64) -> Probe {
        let x = Point::from_slice(&crest.x);
        let distance = (x[self.axis] - self.mode.x[self.axis]).abs();
        let (reach, stretch) =
            if self.is_linear() { (distance.ln(), distance.ln()) } else { (distance, 0.0) };
        Probe { across: diagonal(&crest.basis, x.len()), x, reach, log_mass: log_density + stretch }
    }

    /// The top of the ridge at a distance, continued from the last two points on it. A rough one is
    /// within a twentieth of its fall from the last.
    fn crest(&self, distance: f64, before: &[f64], last: &Mode, is_rough: bool) -> Result<Mode> {
        let (axes, axis, dim) = (self.density.axes(), self.axis, last.x.len());
        let position = self.mode.x[axis] + self.sign * distance;
        let straight = (position - last.x[axis]) / (last.x[axis] - before[axis]);
        let from_mode = |x: f64| (x - self.mode.x[axis]).abs();
        let logarithmic = match self.is_linear() {
            true => {
                (distance / from_mode(last.x[axis])).ln()
                    / (from_mode(last.x[axis]) / from_mode(before[axis])).ln()
            }
            false => straight,
        };
        // Each other coordinate may stay, follow in a straight line, or follow as a power.
        let guess = |kind: usize, k: usize| {
            let (a, b) = (before[k], last.x[k]);
            let x = match (kind, axes[k].scale) {
                _ if k == axis => position,
                (0, _) => b,
                (1, _) => b + (b - a) * straight,
                (_, Scale::Linear) if a * b > 0.0 => b * (b / a).powf(logarithmic),
                _ => b + (b - a) * logarithmic,
            };
            x.clamp(-axes[k].limit(), axes[k].limit())
        };
        let values = values_at(self.density, 3, guess)?;
        let kind =
            (0..3).fold(
                0,
                |best, kind| if usable(values[kind]) > usable(values[best]) { kind } else { best },
            );
        let value = if values.iter().any(|value| value.is_nan()) && !values[kind].is_finite() {
            f64::NAN
        } else {
            values[kind]
        };
        let start = Mode {
            x: (0..dim).map(|k| guess(kind, k)).collect(),
            value,
            basis: last.basis.clone(),
        };
        if dim == 1 || !value.is_finite() {
            return Ok(start);
        }
        let diagonal = dim > MAX_QUADRATURE_DIM;
        let climb = Climb {
            precision: if is_rough { 0.7 } else { 0.1 },
            floor: if is_rough { last.value.max(self.floor) } else { self.floor },
            diagonal,
            iterations: if diagonal { 12 } else { 40 },
            ..Climb::default()
        };
        Ok(climb.run(self.density, start.clone())?.unwrap_or(start))
    }

    /// How far past the last of the probes their line holds, on the way to a spoiled distance.
    fn sound_reach(&self, probes: &[Probe], before: &Mode, last: &Mode, far: f64) -> Result<f64> {
        let (Some(end), Some(slope)) = (probes.last(), last_slope(probes, &[])) else {
            return Ok(0.0);
        };
        let span = if self.is_linear() { far.ln() } else { far } - end.reach;
        for extra in (1..8).rev().map(|eighth| span * f64::from(eighth) / 8.0) {
            let distance =
                if self.is_linear() { (end.reach + extra).exp() } else { end.reach + extra };
            let crest = self.crest(distance, &before.x, last, false)?;
            let found = self.probe(&crest, crest.log_mass(&self.others)).log_mass;
            if (found - end.log_mass - slope * extra).abs()
                < 0.1 + 0.05 * extra * slope.abs().max(1.0)
            {
                return Ok(extra);
            }
        }
        Ok(0.0)
    }

    /// Whether rounding has spoiled the density somewhere between two crests.
    fn spoiled_between(&self, before: &Mode, last: &Mode, next: &Mode) -> Result<bool> {
        let distance = |crest: &Mode| (crest.x[self.axis] - self.mode.x[self.axis]).abs();
        let (near, far) = (distance(last), distance(next));
        for share in [0.25, 0.5, 0.75, 1.0] {
            let between = if self.is_linear() {
                near * (far / near).powf(share)
            } else {
                near + share * (far - near)
            };
            let crest = self.crest(between, &before.x, last, false)?;
            // Rounding may swallow every step across the ridge, so there is a short one along it too.
            let (mut steps, dim) = (crest.basis.clone(), crest.x.len());
            let along = if self.is_linear() { 0.5 * between } else { 1.0 }
                * if dim == 1 { 1.0 } else { 1e-4 };
            steps.extend((0..dim).map(|k| if k == self.axis { along } else { 0.0 }));
            let rounding = 1e-4 + 1e-13 * crest.value.abs();
            // Holes on both sides of a crest are rounding too, as when a covariance turns singular.
            let found = measured_noise(self.density, &crest.x, &steps)?;
            if crest.value.is_nan()
                || found.map_or(crest.value.is_finite(), |found| found > rounding)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// The slope between the last two of some probes, of the log of their mass times `factors`.
fn last_slope(probes: &[Probe], factors: &[f64]) -> Option<f64> {
    let [.., a, b] = probes else { return None };
    let gain = if let [.., first, second] = factors { second.ln() - first.ln() } else { 0.0 };
    Some((b.log_mass - a.log_mass + gain) / (b.reach - a.reach))
}

/// The slope, if the last three probes lie on a line.
fn settled_slope(probes: &[Probe]) -> Option<f64> {
    let (now, earlier) = (last_slope(probes, &[])?, last_slope(&probes[..probes.len() - 1], &[])?);
    let span = probes[probes.len() - 1].reach - probes[probes.len() - 3].reach;
    (span >= 2.0 && (now - earlier).abs() < 0.05 * now.abs().max(1.0)).then_some(now)
}

impl Tail {
    pub(super) fn follow(
        density: &dyn LogDensity,
        mode: &Mode,
        axis: usize,
        upward: bool,
    ) -> Result<Self> {
        let dim = density.dim();
        let others: Indices = (0..dim).filter(|&k| k != axis).collect();
        let order: Indices = [axis].into_iter().chain(others.iter().copied()).collect();
        let lower = mode.factor(&order);
        let place = |k: usize| if k == axis { 0 } else { k + usize::from(k < axis) };
        let column = |j: usize| (0..dim).map(move |k| (place(k), j));
        let sign = if upward { 1.0 } else { -1.0 };
        let ridge = Ridge { density, mode, axis, sign, others, floor: mode.value - UNDERFLOW };

        let along = column(0).zip(&mode.x).map(|((i, j), x)| x - sign * lower[i * dim + j]);
        let basis = (1..dim).flat_map(column).map(|(i, j)| lower[i * dim + j]).collect();
        let mut before = Mode { x: along.collect(), value: mode.value, basis: vec![] };
        let mut last = Mode { x: mode.x.clone(), value: mode.value, basis };
        let floor = mode.log_mass(&order) - UNDERFLOW;
        let distances = ridge.distances();
        let position = |i: usize| mode.x[axis] + sign * distances[i];
        // With nothing to climb, the whole ridge is one block of points.
        let direct = if dim == 1 {
            values_at(density, distances.len(), |i, _| position(i))?
        } else {
            vec![]
        };

        let mut tail = Self {
            axis,
            upward,
            probes: Vec::with_capacity(distances.len()),
            ending: Ending::Limit,
            sound: 0.0,
        };
        let mut crest = last.clone();
        for (i, &distance) in distances.iter().enumerate() {
            let settled = settled_slope(&tail.probes);
            let is_shallow = last_slope(&tail.probes, &[]).is_some_and(|slope| slope > -6.0);
            match direct.get(i) {
                Some(&value) => (crest.x[0], crest.value) = (position(i), value),
                // Only a slope that is shallow, or has begun to settle, needs more than a rough crest.
                None => {
                    crest =
                        ridge.crest(distance, &before.x, &last, !is_shallow && settled.is_none())?
                }
            }
            let marginal = if dim == 1 { crest.value } else { crest.log_mass(&ridge.others) };
            tail.probes.push(ridge.probe(&crest, marginal));
            let levels_off = last_slope(&tail.probes[..i], &[])
                .zip(last_slope(&tail.probes, &[]))
                .is_some_and(|(earlier, now)| {
                    earlier < -1.5
                        && now > earlier + 1.0
                        && tail.probes[i].reach > tail.probes[0].reach + 25.0
                });
            let keeps_slope = |slope: f64| {
                last_slope(&tail.probes, &[])
                    .is_some_and(|now| (now - slope).abs() < 0.05 * slope.abs().max(1.0))
            };

            if ridge.others.iter().any(|&k| crest.x[k].abs() > 0.97 * density.axes()[k].limit())
                && i >= 2
            {
                // Another coordinate has reached its limit, and the ridge goes on without us.
                tail.ending = Ending::Limit;
            } else if (marginal.is_nan()
                && is_shallow
                && tail.probes[i - 1].reach > tail.probes[0].reach + 6.0)
                || ((settled.is_some_and(|slope| !keeps_slope(slope)) || levels_off)
                    && ridge.spoiled_between(&before, &last, &crest)?)
            {
                // A power law that bends is either a real feature, such as a wide prior, or rounding.
                tail.ending = Ending::Rounding;
                tail.sound = ridge.sound_reach(&tail.probes[..i], &before, &last, distance)?;
            } else if !marginal.is_finite() {
                tail.ending = Ending::Wall;
            } else if tail.probes[i].log_mass < floor {
                tail.ending = Ending::Underflow;
                break;
            } else {
                (before, last, crest) = (last, crest, before);
                continue;
            }
            tail.probes.pop();
            break;
        }
        Ok(tail)
    }

    /// Whether the integral of a function diverges here, given its magnitude at the last few probes.
    /// With no values, whether the mass does.
    pub fn diverges(&self, magnitudes: &[f64]) -> bool {
        let count = self.probes.len();
        let slope = last_slope(&self.probes, magnitudes);
        // The slope is known as well as the log masses are, which is best where nothing is climbed.
        let margin = match self.probes.first() {
            Some(probe) if probe.x.len() == 1 && self.ending == Ending::Limit => 1e-6,
            _ if self.ending == Ending::Limit && count > 2 => {
                let slopes = [count, count - 1].map(|end| last_slope(&self.probes[..end], &[]));
                slopes[0]
                    .zip(slopes[1])
                    .map_or(0.02, |(a, b)| (3e-4 + 3.0 * (a - b).abs()).min(0.02))
            }
            _ => 0.02,
        };
        match self.ending {
            Ending::Wall => false,
            // A function that overflows where the density underflows beats only a power law.
            Ending::Underflow if magnitudes.last() == Some(&f64::INFINITY) => {
                let overflows = magnitudes.iter().filter(|value| value.is_infinite()).count();
                settled_slope(&self.probes).is_some()
                    || self.probes[count - overflows].log_mass > self.probes[0].log_mass - 600.0
            }
            _ => {
                magnitudes.last() == Some(&f64::INFINITY)
                    || slope.is_some_and(|slope| slope > -margin)
            }
        }
    }

    /// Where rounding spoils the density on a logarithmic axis, and the slope that it had until then.
    pub(super) fn spoiled_from(&self, axes: &[Axis]) -> Option<(f64, f64)> {
        let (last, slope) = (self.probes.last()?, last_slope(&self.probes, &[])?);
        let position = last.x[self.axis] + if self.upward { self.sound } else { -self.sound };
        (self.ending == Ending::Rounding && axes[self.axis].scale == Scale::Logarithmic)
            .then_some((position, slope))
    }

    /// The log of the mass past the limit of the axis, where functions are taken to stop changing.
    pub(super) fn log_mass_past_limit(&self) -> f64 {
        match (self.ending, self.probes.last(), last_slope(&self.probes, &[])) {
            (Ending::Limit, Some(last), Some(slope)) => last.log_mass - slope.abs().ln(),
            _ => f64::NEG_INFINITY,
        }
    }

    /// The log of the mass that no rule can be sure of: all that lies where rounding has spoiled the
    /// density, and past the limit of the axis, as much as its slope is still in doubt.
    pub(super) fn log_mass_in_doubt(&self) -> f64 {
        match (self.ending, self.probes.split_last(), last_slope(&self.probes, &[])) {
            (Ending::Rounding, Some((last, _)), Some(slope)) => {
                last.log_mass + slope * self.sound - slope.abs().ln()
            }
            (Ending::Limit, Some((last, earlier)), Some(slope)) => {
                let change = last_slope(earlier, &[])
                    .map_or(1.0, |earlier| (1.0 - earlier / slope).abs().min(1.0));
                // A ridge that is climbed has a slope good to a few digits, and that much change is noise.
                last.log_mass - slope.abs().ln()
                    + if last.x.len() > 1 && change < 1e-2 {
                        f64::NEG_INFINITY
                    } else {
                        change.ln()
                    }
            }
            _ => f64::NEG_INFINITY,
        }
    }
}
