//! Following a ridge outwards, to learn whether the mass and the moments are finite.
//!
//! At each distance along an axis the other coordinates are climbed, and Laplace's method gives the
//! marginal density. Against the logarithm of the quantity, a power law is then a straight line.

use super::beyond::STRIDE;
use super::climb::{Indices, Mode, Numbers};
use super::log_density::{Axis, LogDensity, Scale, values_at};
use super::ridge::{Probe, Ridge, last_slope};
use crate::Result;

/// How far below the peak, in logarithms, a density underflows.
const UNDERFLOW: f64 = 745.0;

/// Where a power law is anchored, as a share of the way to where rounding spoils it. Rounding and the
/// departure from the law are both small there.
const ANCHOR: f64 = 0.7;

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
    /// The axis reached its limit before the slope had settled, but given the other coordinates the
    /// density is a power law there.
    Continued,
    /// Rounding spoiled the density after its slope had settled.
    Rounding,
    /// The same, with so much mass beyond that the power law is extended from nearer in.
    Anchored,
}

/// The slope, if the last three probes lie on a line.
fn settled_slope(probes: &[Probe]) -> Option<f64> {
    let (now, earlier) = (last_slope(probes, &[])?, last_slope(&probes[..probes.len() - 1], &[])?);
    let span = probes[probes.len() - 1].reach - probes[probes.len() - 3].reach;
    (span >= 2.0 && (now - earlier).abs() < 0.05 * now.abs().max(1.0)).then_some(now)
}

/// The relative change of the slope over the last three probes, up to one.
fn change_of_slope(probes: &[Probe]) -> f64 {
    let slopes = last_slope(probes, &[])
        .and_then(|now| last_slope(&probes[..probes.len() - 1], &[]).map(|earlier| (now, earlier)));
    slopes.map_or(1.0, |(now, earlier)| (1.0 - earlier / now).abs().min(1.0))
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
        if let Some(last) = tail.probes.last().filter(|_| !ridge.is_linear()) {
            let (change, log_mass) = (change_of_slope(&tail.probes), floor + UNDERFLOW);
            let is_heavy = |depth: f64| tail.log_mass_in_doubt() > log_mass - depth;
            let is_at_limit = last.x[axis].abs() > 0.999 * density.axes()[axis].limit();
            tail.ending = match tail.ending {
                Ending::Limit
                    if dim > 1
                        && is_at_limit
                        && is_heavy(36.0)
                        && density.continues(&last.x, axis)? =>
                {
                    Ending::Continued
                }
                // Each line checks the law, so it need not have settled if there is no other way.
                Ending::Rounding
                    if change < 0.3 && is_heavy(if change < 0.03 { 25.0 } else { 20.5 }) =>
                {
                    Ending::Anchored
                }
                other => other,
            };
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
            // Such a tail falls as a power of the reach, which must be steeper than its reciprocal.
            _ if self.ending == Ending::Continued && count > 1 => {
                let [a, b] = [count - 2, count - 1].map(|k| self.probes[k].reach);
                1.1 * (b / a).ln() / (b - a)
            }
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

    /// On a linear axis, the degrees of freedom of a t distribution with such a tail.
    pub(super) fn power(&self, axes: &[Axis]) -> Option<f64> {
        let slope = settled_slope(&self.probes).filter(|_| axes[self.axis].scale == Scale::Linear);
        slope.map(|slope| -slope)
    }

    /// For an anchored tail, how far its anchor lies inside the last probe, in reach.
    fn anchor(&self, last: &Probe) -> f64 {
        last.reach - ANCHOR * (last.reach + self.sound)
    }

    /// How a rule treats this end of its axis.
    pub(super) fn end(&self, axis: &Axis) -> End {
        let sign = if self.upward { 1.0 } else { -1.0 };
        match (self.ending, self.probes.last(), last_slope(&self.probes, &[])) {
            (Ending::Continued, ..) => End::at(sign * f64::INFINITY),
            (Ending::Anchored, Some(last), _) => End {
                span: 0.15 * (last.reach + self.sound),
                is_anchor: true,
                ..End::at(last.x[self.axis] - sign * self.anchor(last))
            },
            (Ending::Rounding, Some(last), slope @ Some(_)) if axis.scale == Scale::Logarithmic => {
                End { slope, ..End::at(last.x[self.axis] + sign * self.sound) }
            }
            _ => End::at(sign * axis.limit()),
        }
    }

    /// The log of the mass whose nodes sit at the end of the axis, though it lies further out, and
    /// two points that show whether a function still moves there.
    pub(super) fn clamped(&self) -> Option<(f64, [Numbers; 2])> {
        let ([.., before, last], slope) = (&self.probes[..], last_slope(&self.probes, &[])?) else {
            return None;
        };
        let (mut log_mass, mut inside) = (last.log_mass - slope.abs().ln(), before.x.clone());
        match self.ending {
            Ending::Limit => {}
            Ending::Anchored => log_mass -= slope * self.anchor(last),
            Ending::Continued => {
                inside.clone_from(&last.x);
                inside[self.axis] = before.x[self.axis];
            }
            _ => return None,
        }
        Some((log_mass, [inside, last.x.clone()]))
    }

    /// Whether this ridge runs out along an anchored tail, its own or another's. Rules then follow
    /// it, and only a feature that rounding hides could make them wrong.
    pub(super) fn is_anchored(&self, tails: &[Self]) -> bool {
        let runs_along = |other: &Self| {
            let gap = self.probes.last()?.x[other.axis] - other.probes.last()?.x[other.axis];
            Some(if other.upward { -gap } else { gap } < 0.5 * other.probes.last()?.reach)
        };
        tails
            .iter()
            .any(|other| other.ending == Ending::Anchored && runs_along(other) == Some(true))
    }

    /// The log of the mass that no rule can be sure of: all that lies where rounding has spoiled the
    /// density, and past the limit of the axis, as much as its slope is still in doubt.
    pub(super) fn log_mass_in_doubt(&self) -> f64 {
        let (Some(last), Some(slope)) = (self.probes.last(), last_slope(&self.probes, &[])) else {
            return f64::NEG_INFINITY;
        };
        let (log_mass, change) = (last.log_mass - slope.abs().ln(), change_of_slope(&self.probes));
        match self.ending {
            Ending::Rounding | Ending::Anchored => log_mass + slope * self.sound,
            // A ridge that is climbed has a slope good to a few digits, and that much change is noise.
            Ending::Limit if last.x.len() == 1 || change >= 1e-2 => log_mass + change.ln(),
            _ => f64::NEG_INFINITY,
        }
    }
}

/// The last position on an axis at which a rule evaluates the density. Past it a power law is extended.
#[derive(Clone, Copy)]
pub(super) struct End {
    pub position: f64,
    /// That of the logarithm, if the survey has set it. Otherwise each line measures it over `span`.
    pub slope: Option<f64>,
    pub span: f64,
    /// Whether the law holds enough mass for its error to count.
    pub is_anchor: bool,
}

impl End {
    pub fn at(position: f64) -> Self {
        Self { position, slope: None, span: STRIDE, is_anchor: false }
    }
}
