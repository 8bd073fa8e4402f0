//! The ridge of a density along one axis: at each distance, the top over all the other axes.

use super::climb::{Climb, Indices, Mode, Numbers};
use super::log_density::{LogDensity, Scale, usable, values_at};
use super::nested::MAX_QUADRATURE_DIM;
use super::noise::{diagonal, measured_noise};
use crate::Result;

/// A point on a ridge.
#[derive(Clone, Debug)]
pub struct Probe {
    pub x: Numbers,
    /// A step of about one standard deviation across the ridge. Empty if there is only one axis.
    pub across: Numbers,
    /// The logarithm of the quantity's distance: the coordinate's own on a logarithmic axis.
    pub reach: f64,
    /// The log of the marginal mass per unit of reach.
    pub log_mass: f64,
}

/// The slope between the last two of some probes, of the log of their mass times `factors`.
pub(super) fn last_slope(probes: &[Probe], factors: &[f64]) -> Option<f64> {
    let [.., a, b] = probes else { return None };
    let gain = if let [.., first, second] = factors { second.ln() - first.ln() } else { 0.0 };
    Some((b.log_mass - a.log_mass + gain) / (b.reach - a.reach))
}

/// The ridge through a mode along one axis.
pub(super) struct Ridge<'a> {
    pub density: &'a dyn LogDensity,
    pub mode: &'a Mode,
    pub axis: usize,
    pub sign: f64,
    pub others: Indices,
    pub floor: f64,
}

impl Ridge<'_> {
    pub fn is_linear(&self) -> bool {
        self.density.axes()[self.axis].scale == Scale::Linear
    }

    /// Distances from the mode. They multiply until the quantity grows by a large factor at each step.
    pub fn distances(&self) -> Vec<f64> {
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

    pub fn probe(&self, crest: &Mode, log_density: f64) -> Probe {
        let x = Numbers::from(&crest.x[..]);
        let distance = (x[self.axis] - self.mode.x[self.axis]).abs();
        let (reach, stretch) =
            if self.is_linear() { (distance.ln(), distance.ln()) } else { (distance, 0.0) };
        Probe { across: diagonal(&crest.basis, x.len()), x, reach, log_mass: log_density + stretch }
    }

    /// The top of the ridge at a distance, continued from the last two points on it. A rough one is
    /// within a twentieth of its fall from the last.
    pub fn crest(
        &self,
        distance: f64,
        before: &[f64],
        last: &Mode,
        is_rough: bool,
    ) -> Result<Mode> {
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
    pub fn sound_reach(
        &self,
        probes: &[Probe],
        before: &Mode,
        last: &Mode,
        far: f64,
    ) -> Result<f64> {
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
    pub fn spoiled_between(&self, before: &Mode, last: &Mode, next: &Mode) -> Result<bool> {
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
