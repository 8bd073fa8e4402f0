//! The search for a point where sqrt(prior / Jeffreys) is not superharmonic.

use super::field::LogPrior;
use super::interface::{Design, Geometry, Quantity};
use crate::integration::{Axis, Scale, spread_points};
use crate::numerics::{random, small};
use crate::space::{Charted, Space};
use crate::{Result, fail};

/// The fewest and the most points that are spread over the domain. The count falls as their cost rises.
const POINTS: (usize, usize) = (64, 1 << 16);
/// Local searches, the rounds of each, and the trials in a round.
const STARTS: usize = 8;
const ROUNDS: usize = 24;
const TRIALS: usize = 16;
/// A gain below this share of its terms may be rounding.
const ROUNDING: f64 = 1e-8;

pub struct Verdict {
    /// A point where the prior's gain is negative, and that gain. None if none was found.
    pub witness: Option<(Vec<f64>, f64)>,
    /// Whether the gain was positive anywhere.
    pub gains: bool,
    /// The points at which it was found.
    pub points: usize,
}

#[derive(Clone)]
struct Trial {
    x: Vec<f64>,
    gain: f64,
    /// The gain over the size of its terms, or NaN if there is none.
    share: f64,
}

struct Search<'a> {
    geometry: &'a dyn Geometry,
    prior: &'a LogPrior,
    design: &'a Design,
    charted: Charted,
}

impl Search<'_> {
    /// The flat parameter vectors at some coordinates, both stored point by point.
    fn points(&self, x: &[f64]) -> Vec<f64> {
        let (dim, width) = (self.charted.axes.len(), self.charted.space.width());
        let leading =
            small::transposed(&self.charted.columns(&small::transposed(x, x.len() / dim)).0, width);
        let mut points: Vec<f64> = leading
            .chunks(width)
            .flat_map(|own| own.iter().chain(&self.prior.rest))
            .copied()
            .collect();
        points.chunks_mut(self.geometry.width()).for_each(|u| self.geometry.nearest(u));
        points
    }

    fn trials(&self, x: &[f64]) -> Result<Vec<Trial>> {
        let dim = self.charted.axes.len();
        let (run, mut out) = ((1 << 20) / self.geometry.width() + 1, vec![0.0; 2 * x.len() / dim]);
        for (x, out) in x.chunks(run * dim).zip(out.chunks_mut(2 * run)) {
            self.geometry.compute(
                Quantity::PriorGain(self.prior),
                &self.points(x),
                self.design,
                out,
            )?;
        }
        let trial = |(x, found): (&[f64], &[f64])| Trial {
            x: x.to_vec(),
            gain: found[0],
            share: found[0] / found[1].max(f64::MIN_POSITIVE),
        };
        Ok(x.chunks(dim).zip(out.chunks(2)).map(trial).collect())
    }

    /// Random neighbours. On a linear axis their distance is in proportion to the coordinate.
    fn around(&self, x: &[f64], radius: f64, rng: &mut random::Rng) -> Result<Vec<Trial>> {
        let moved = |(x, axis): (&f64, &Axis)| {
            let unit = if matches!(axis.scale, Scale::Linear) { x.abs() } else { 1.0 };
            x + radius * unit * random::normal(rng)
        };
        self.trials(
            &x.iter()
                .zip(&self.charted.axes)
                .cycle()
                .take(TRIALS * x.len())
                .map(moved)
                .collect::<Vec<_>>(),
        )
    }

    /// Whether the gain has this sign beyond doubt. Rounding that the size of the terms does not
    /// show, as on a narrow ridge, changes from a point to its nearest neighbours.
    fn is_certain(&self, trial: &Trial, sign: f64) -> Result<bool> {
        let agrees = |other: &Trial| (other.gain / trial.gain - 1.0).abs() < 1e-3;
        Ok(sign * trial.share > ROUNDING
            && self.around(&trial.x, 1e-11, &mut random::stream(1, 0))?.iter().all(agrees))
    }

    /// The certain trial with this sign that is nearest the middle of the domain.
    fn plainest<'t>(&self, trials: &'t [Trial], sign: f64) -> Result<Option<&'t Trial>> {
        let oddness = |(x, axis): (&f64, &Axis)| match axis.scale {
            Scale::Linear => x.abs().ln().abs(),
            Scale::Logarithmic => x.abs(),
            Scale::Periodic(_) => 0.0,
        };
        let mut ranked: Vec<(f64, &Trial)> = trials
            .iter()
            .filter(|trial| sign * trial.share > ROUNDING)
            .map(|trial| (trial.x.iter().zip(&self.charted.axes).map(oddness).sum(), trial))
            .collect();
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        for (_, trial) in ranked {
            if self.is_certain(trial, sign)? {
                return Ok(Some(trial));
            }
        }
        Ok(None)
    }
}

/// Points whose coordinates are all of one size, which points that are spread axis by axis seldom
/// are. That size runs from 0.01 to 100 on a linear axis.
fn clouds(axes: &[Axis], count: usize) -> Vec<f64> {
    let (mut rng, mut x) = (random::stream(2, 0), Vec::with_capacity(count * axes.len()));
    for size in (0..count).map(|k| 100f64.powf(2.0 * k as f64 / count as f64 - 1.0)) {
        x.extend(axes.iter().map(|axis| match axis.scale {
            Scale::Linear => size * random::normal(&mut rng),
            Scale::Logarithmic => 2.0 * random::normal(&mut rng),
            Scale::Periodic(period) => period * random::uniform(&mut rng),
        }));
    }
    x
}

/// Scans the prior's support, and then descends from the points that come nearest to failing.
pub fn check_superharmonic(
    geometry: &dyn Geometry,
    prior: &LogPrior,
    design: &Design,
) -> Result<Verdict> {
    let Space { domains, labels } = prior.space.clone();
    let search =
        Search { geometry, prior, design, charted: Charted::new(Space::new(domains, labels)?)? };
    let axes = &search.charted.axes;
    let cost = (geometry.width() * axes.len()).saturating_mul(design.rows());
    let count = ((1 << 22) / cost).clamp(POINTS.0, POINTS.1);
    let mut trials = search.trials(
        &[small::transposed(&spread_points(axes, count / 2), axes.len()), clouds(axes, count / 2)]
            .concat(),
    )?;
    trials.retain(|trial| !trial.share.is_nan());
    if trials.is_empty() {
        let u = search.points(&spread_points(axes, 1));
        let cause = geometry.at(Quantity::PriorGain(prior), &u, design).err();
        fail!(
            Undefined,
            "the prior's gain exists at no point tried: {}",
            cause.map_or(String::new(), |error| error.to_string())
        );
    }
    if search.plainest(&trials, -1.0)?.is_none() && count > POINTS.0 {
        trials.sort_unstable_by(|a, b| a.share.total_cmp(&b.share));
        let starts: Vec<Trial> =
            trials.iter().filter(|trial| trial.share > ROUNDING).take(STARTS).cloned().collect();
        for (mut best, stream) in starts.into_iter().zip(0..) {
            let mut rng = random::stream(0, stream);
            for round in 0..ROUNDS {
                let near = search.around(&best.x, 0.75f64.powi(round as i32), &mut rng)?;
                for trial in near.into_iter().filter(|trial| !trial.share.is_nan()) {
                    best = if trial.share < best.share { trial.clone() } else { best };
                    trials.push(trial);
                }
            }
        }
    }
    Ok(Verdict {
        witness: search.plainest(&trials, -1.0)?.map(|trial| (search.points(&trial.x), trial.gain)),
        gains: search.plainest(&trials, 1.0)?.is_some(),
        points: trials.len(),
    })
}
