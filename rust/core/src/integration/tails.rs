//! Following a ridge outwards, to learn whether the mass and the moments are finite.
//!
//! At each distance along an axis the other coordinates are climbed, and Laplace's method gives the
//! marginal density. Against the logarithm of the quantity, a power law is then a straight line.

use super::climb::{Indices, Mode};
use super::log_density::{Axis, LogDensity, Scale, values_at};
use super::ridge::{Probe, Ridge, last_slope};
use crate::Result;

/// How far below the peak, in logarithms, a density underflows.
const UNDERFLOW: f64 = 745.0;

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
