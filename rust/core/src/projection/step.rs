//! The Newton step for a box of moments: the dual's maximum when psi is replaced by a quadratic.
//!
//! An active-set method. A moment is either held at one of its bounds, by a multiplier of the
//! matching sign, or free, with a multiplier of zero.

use super::solver::Moments;
use super::target::Interval;
use crate::numerics::triangle::Triangle;

/// The share of a second moment that is added to its variance: a little more than its rounding
/// error. It leaves the fixed point alone, and gives dependent moments a step.
const DAMPING: f64 = 1e-14;

#[derive(Clone, Default)]
pub struct Step {
    change: Vec<f64>,
    /// The held moments, each with the sign of its multiplier.
    held: Vec<(usize, f64)>,
    damping: Vec<f64>,
    /// The means that the quadratic predicts after the change.
    predicted: Vec<f64>,
    update: Vec<f64>,
    factor: Triangle,
}

impl Step {
    /// The change of the multipliers.
    pub fn change(&self) -> &[f64] {
        &self.change
    }

    /// The means are taken to lie `shifts` from those in `moments`, if any are given.
    pub fn find(
        &mut self,
        moments: &Moments,
        shifts: &[f64],
        bounds: &[Interval],
        multipliers: &[f64],
    ) {
        let size = bounds.len();
        self.change.clear();
        self.change.resize(size, 0.0);
        self.predicted.clone_from(&moments.mean);
        self.predicted.iter_mut().zip(shifts).for_each(|(mean, shift)| *mean += shift);
        self.damping.clear();
        self.held.clear();
        for (j, (&mean, &multiplier)) in moments.mean.iter().zip(multipliers).enumerate() {
            let square = moments.square(j).max((bounds[j].aim(multiplier, mean) - mean).powi(2));
            self.damping.push(if square > 0.0 {
                (DAMPING * square).max(f64::MIN_POSITIVE)
            } else {
                1.0
            });
            if multiplier != 0.0 || bounds[j].lower == bounds[j].upper {
                self.held.push((j, multiplier.signum()));
            }
        }
        // Each round raises the quadratic or frees a moment, so stopping early still gives ascent.
        for round in 0..4 * size + 8 {
            if !self.advance(moments, bounds, multipliers) {
                continue;
            }
            let count = self.held.len();
            for (j, (bounds, &mean)) in bounds.iter().zip(&self.predicted).enumerate() {
                let miss = bounds.aim(0.0, mean) - mean;
                let is_free = self.held[..count].iter().all(|&(held, _)| held != j);
                // Without a margin, rounding would hold and free one moment for ever.
                let margin = if round == 0 { 0.0 } else { 1e-14 * moments.square(j).sqrt() };
                if is_free && miss.abs() > margin {
                    self.held.push((j, miss.signum()));
                }
            }
            if self.held.len() == count {
                break;
            }
        }
    }

    /// Moves towards the point where every held moment is at its bound. Returns false if a
    /// multiplier reaches zero first, and frees that moment.
    fn advance(&mut self, moments: &Moments, bounds: &[Interval], multipliers: &[f64]) -> bool {
        let Self { change, held, damping, predicted, update, factor } = self;
        let curvature = |i: usize, j: usize| {
            let covariance = moments.covariance[i.min(j) * bounds.len() + i.max(j)];
            if i == j { covariance.max(0.0) + damping[i] } else { covariance }
        };
        // The covariance is at most rounding short of semidefinite. A pivot below the damping has
        // only that rounding left in it.
        factor.factorize(
            held.len(),
            |a, b| curvature(held[a].0, held[b].0),
            |a, left| left.abs().max(damping[held[a].0]),
        );
        update.clear();
        update.extend(held.iter().map(|&(j, sign)| bounds[j].aim(sign, 0.0) - predicted[j]));
        factor.solve_transposed(update);
        factor.solve(update);

        let room = |(j, sign): (usize, f64), update: f64, change: &[f64]| {
            let is_blocked = bounds[j].lower < bounds[j].upper && update * sign < 0.0;
            if is_blocked { ((multipliers[j] + change[j]) / update).abs() } else { f64::INFINITY }
        };
        let length =
            held.iter().zip(&*update).map(|(&h, &u)| room(h, u, change)).fold(1.0, f64::min);
        let count = held.len();
        let mut updates = update.iter();
        held.retain(|&(j, sign)| {
            let update = *updates.next().expect("every held moment has an update");
            let stays = room((j, sign), update, change) > length;
            change[j] = if stays { change[j] + length * update } else { -multipliers[j] };
            for (i, mean) in predicted.iter_mut().enumerate() {
                *mean += curvature(i, j) * (length * update);
            }
            stays
        });
        held.len() == count
    }
}
