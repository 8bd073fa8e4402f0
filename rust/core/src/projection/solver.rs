//! The dual of the projection onto a box of moments, by a proximal Newton method.
//!
//! Of the distributions with lower <= E h <= upper, the closest to a base distribution is the base
//! times exp(lambda . h - psi(lambda)). Its divergence is the maximum of the concave function
//!
//!   sum_j min(lambda_j lower_j, lambda_j upper_j) - psi(lambda).
//!
//! On the boundary of what the base can reach, the maximum is approached as lambda runs off, and
//! the iteration follows it until the moments are met.

use super::progress::Progress;
use super::step::Step;
use super::target::{Interval, Target, out_of_reach};
use crate::numerics::small::dot;
use crate::{Error, Result, fail, require};

/// A moment is met when it is this close, relative to the root mean square of its h.
const TOLERANCE: f64 = 1e-12;
/// Where huge multipliers blur the weights by more, that blur is the tolerance, up to this.
const HIGHEST_FLOOR: f64 = 1e-8;
const HASTY_FLOOR: f64 = 1e-11;
/// The most that the divergences of the primal and the dual may then differ, relative to 1 + D.
const DUALITY_GAP: f64 = 1e-9;
/// A target that is out of reach may be so by rounding alone. It is tried again with this much room,
/// relative to its size: first for the rounding of one number, then for that of a long sum.
const ROUNDING: [f64; 2] = [4.0 * f64::EPSILON, 2e-13];
/// So is a target whose last digit moves the divergence by more than this.
pub(super) const FRAGILE: f64 = 1e-4;
/// Past this divergence, or this many iterations, the target is suspected of being out of reach.
const SUSPECT_DIVERGENCE: f64 = 100.0;
const SUSPECT_ITERATIONS: usize = 30;
/// Far past this, rounding leaves nothing of the weights.
const GREATEST_DIVERGENCE: f64 = 1e14;
/// After a step this short, in standard deviations, the old covariance serves for another.
const SHORT_STEP: f64 = 2e-4;
/// Newton steps that are taken at once on the way to a boundary.
const STRIDE: f64 = 8.0;

/// Of h - origin, under a tilted distribution.
#[derive(Clone, Debug, Default)]
pub struct Moments {
    /// psi, which is zero when the multipliers are. Infinite if the tilt has no finite mass.
    pub log_normalizer: f64,
    pub mean: Vec<f64>,
    /// Row by row. Only the upper half is read.
    pub covariance: Vec<f64>,
}

impl Moments {
    /// The mean of (h_j - origin_j)^2.
    pub(super) fn square(&self, j: usize) -> f64 {
        self.covariance[j * self.mean.len() + j].max(0.0) + self.mean[j].powi(2)
    }
}

/// A probability distribution and a statistic h by which it can be tilted.
pub trait Tiltable {
    /// The point from which h is measured. One in or near the target keeps the most digits.
    fn origin(&self) -> &[f64];

    /// Fills `moments`, whose parts have the right lengths. Unless `covariance` is set, that part
    /// may be left as it is.
    fn moments(
        &mut self,
        multipliers: &[f64],
        covariance: bool,
        moments: &mut Moments,
    ) -> Result<()>;

    /// The supremum of direction . (h - origin) over the support, which may be infinite.
    fn reach(&mut self, direction: &[f64]) -> Result<f64>;
}

/// How long to try, which depends on what else the caller can do.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Effort {
    /// Only to the full tolerance, and for a few steps.
    Hasty,
    /// Without a second attempt at what did not converge.
    Once,
    #[default]
    Full,
}

/// Working space, which many projections can share.
#[derive(Clone, Default)]
pub struct Solver {
    effort: Effort,
    /// Calls of [`Tiltable::moments`] that are left to this attempt.
    budget: usize,
    bounds: Vec<Interval>,
    moments: Moments,
    step: Step,
    /// The end of a trial step, and the moments there.
    trial: Vec<f64>,
    trial_moments: Moments,
    /// The last direction that was tested for separating the target from the support.
    direction: Vec<f64>,
}

impl Solver {
    pub fn new(effort: Effort) -> Self {
        Self { effort, ..Self::default() }
    }

    /// The divergence of the projection from the base. `multipliers` holds a start, such as zeros
    /// or the answer to a nearby problem, and receives the answer. The last call of
    /// [`Tiltable::moments`] is at that answer.
    pub fn solve(
        &mut self,
        base: &mut dyn Tiltable,
        target: Target,
        multipliers: &mut [f64],
    ) -> Result<f64> {
        let size = multipliers.len();
        target.check(size)?;
        for moments in [&mut self.moments, &mut self.trial_moments] {
            moments.mean.resize(size, 0.0);
            moments.covariance.resize(size * size, 0.0);
        }
        self.aim_at(target, base.origin(), |_, _| 0.0);
        self.direction.clear();
        let mut outcome = self.maximize(base, multipliers);
        // Columns far from zero that are dependent but for their rounding can be tilted by that
        // rounding. It shows in how much the divergence would change with the target's last digit.
        let pulls = self.bounds.iter().zip(&*multipliers).zip(base.origin());
        let pull: f64 = pulls.map(|((b, &m), origin)| (m * (origin + b.aim(m, 0.0))).abs()).sum();
        let mut is_fragile = outcome.is_ok() && f64::EPSILON * pull > FRAGILE;
        for rounding in ROUNDING {
            let has_failed = matches!(outcome, Err(Error::Infeasible(_)))
                || (matches!(outcome, Err(Error::Convergence(_))) && self.effort != Effort::Once);
            if !(has_failed || std::mem::take(&mut is_fragile)) {
                break;
            }
            let spreads: Vec<_> = (0..size).map(|j| self.moments.square(j).sqrt()).collect();
            self.aim_at(target, base.origin(), |j, bound| rounding * (spreads[j] + bound.abs()));
            multipliers.fill(0.0);
            outcome = self.check_direction(base).and_then(|()| self.maximize(base, multipliers));
        }
        outcome
    }

    /// Changes the last answer's multipliers into a start for a nearby base, which moves the tilted
    /// mean by `shifts`.
    pub fn anticipate(&mut self, shifts: &[f64], multipliers: &mut [f64]) {
        self.step.find(&self.moments, shifts, &self.bounds, multipliers);
        multipliers.iter_mut().zip(self.step.change()).for_each(|(m, change)| *m += change);
    }

    /// The mean of h - origin under the last projection.
    pub fn mean(&self) -> &[f64] {
        &self.moments.mean
    }

    fn aim_at(&mut self, target: Target, origin: &[f64], room: impl Fn(usize, f64) -> f64) {
        self.bounds.clear();
        self.bounds.extend(origin.iter().enumerate().map(|(j, origin)| Interval {
            lower: target.lower[j] - origin - room(j, target.lower[j]),
            upper: target.upper[j] - origin + room(j, target.upper[j]),
        }));
    }

    fn support(&self, multipliers: &[f64]) -> f64 {
        self.bounds.iter().zip(multipliers).map(|(bounds, &m)| bounds.support(m)).sum()
    }

    fn maximize(&mut self, base: &mut dyn Tiltable, multipliers: &mut [f64]) -> Result<f64> {
        multipliers.iter_mut().zip(&self.bounds).for_each(|(m, bounds)| *m = bounds.allowed(*m));
        base.moments(multipliers, true, &mut self.moments)?;
        let start = self.support(multipliers) - self.moments.log_normalizer;
        if start.is_nan() || start < -1.0 {
            // Zero, where the dual is zero, is the better start.
            multipliers.fill(0.0);
            base.moments(multipliers, true, &mut self.moments)?;
        }
        require!(
            (0..multipliers.len()).all(|j| self.moments.square(j).is_finite()),
            "the statistic has no finite mean and variance, so it cannot be tilted; rescale or bound it"
        );

        let (mut last_decrement, mut was_short) = (f64::INFINITY, false);
        let mut long_stride = STRIDE;
        let mut progress = Progress::default();
        let is_hasty = self.effort == Effort::Hasty;
        self.budget = 4 * multipliers.len()
            + match self.effort {
                Effort::Hasty => 60,
                Effort::Once => 400,
                Effort::Full => 1500,
            };
        for iteration in 0.. {
            let divergence = self.support(multipliers) - self.moments.log_normalizer;
            let floor = if is_hasty { HASTY_FLOOR } else { HIGHEST_FLOOR };
            let floor = floor.min(f64::EPSILON * self.exponent_size(multipliers));
            if let Some(divergence) = self.solution(multipliers, floor) {
                return Ok(divergence);
            }
            self.step.find(&self.moments, &[], &self.bounds, multipliers);
            let decrement = self.gain(multipliers);
            let ratio = decrement / last_decrement;
            let volume =
                (0..multipliers.len()).map(|j| self.moments.square(j).max(1e-300).ln()).sum();
            if self.budget == 0
                || divergence > GREATEST_DIVERGENCE
                || progress.has_stalled(
                    divergence,
                    self.noise(multipliers),
                    [decrement.ln(), volume],
                )
            {
                break;
            }
            if divergence > SUSPECT_DIVERGENCE || iteration > SUSPECT_ITERATIONS {
                self.check_reach(base, multipliers)?;
            }
            // Towards a boundary each Newton step takes the same share, 1 - 1/e, of what is left.
            // Once the curvature that way is lost in the damping it takes almost none.
            let strode = if (0.7..1.1).contains(&ratio) {
                let strode = self.stride(base, multipliers, long_stride)?;
                long_stride =
                    if strode { 4.0 * long_stride } else { STRIDE.max(0.25 * long_stride) };
                strode
            } else {
                (0.33..0.41).contains(&ratio) && self.stride(base, multipliers, STRIDE)?
            };
            was_short = !strode && !was_short && decrement < SHORT_STEP.powi(2) && ratio < 1e-2;
            if !strode && !self.search(base, multipliers, decrement, !was_short)? {
                break;
            }
            multipliers.copy_from_slice(&self.trial);
            std::mem::swap(&mut self.moments, &mut self.trial_moments);
            if strode {
                progress.stalls = 0;
            }
            last_decrement = if strode { f64::INFINITY } else { decrement };
        }
        self.check_reach(base, multipliers)?;
        // The base's own rounding may be what stopped it.
        if let Some(divergence) = self.solution(multipliers, HIGHEST_FLOOR).filter(|_| !is_hasty) {
            base.moments(multipliers, true, &mut self.moments)?;
            return Ok(divergence);
        }
        fail!(
            Convergence,
            "the tilt did not meet the target; it may lie just outside what the statistic can \
             average to, or the moments may be almost dependent, so drop one or give Bounds"
        )
    }

    /// The typical size of the terms of multipliers . (h - origin), which sets its rounding error.
    fn exponent_size(&self, multipliers: &[f64]) -> f64 {
        multipliers.iter().enumerate().map(|(j, m)| m.abs() * self.moments.square(j).sqrt()).sum()
    }

    /// A bound on the rounding error of the dual.
    fn noise(&self, multipliers: &[f64]) -> f64 {
        1e-14 * (1.0 + self.moments.log_normalizer.abs() + self.exponent_size(multipliers))
    }

    /// The divergence, if the moments are met to the tolerance or to a higher `floor`.
    fn solution(&self, multipliers: &[f64], floor: f64) -> Option<f64> {
        let divergence = self.support(multipliers) - self.moments.log_normalizer;
        // Far into the base's tail, its log weights are as large as the divergence, and as blurred.
        // A residual costs only its square.
        let blur = (4.0 * f64::EPSILON * divergence).min(1e-2);
        let mut gap = 0.0;
        for (j, (&multiplier, &mean)) in multipliers.iter().zip(self.mean()).enumerate() {
            let residual = mean - self.bounds[j].aim(multiplier, mean);
            if residual.abs() > TOLERANCE.max(floor).max(blur) * self.moments.square(j).sqrt() {
                return None;
            }
            gap += multiplier * residual;
        }
        let is_tilted = multipliers.iter().any(|&m| m != 0.0);
        (gap.abs() <= DUALITY_GAP.max(100.0 * floor) * (1.0 + divergence.abs()))
            .then_some(if is_tilted { divergence.max(0.0) } else { 0.0 })
    }

    /// When the target is out of reach, the multipliers run off in a direction that proves it.
    fn check_reach(&mut self, base: &mut dyn Tiltable, multipliers: &[f64]) -> Result<()> {
        for direction in [multipliers, self.step.change()] {
            self.direction.clear();
            self.direction.extend(self.bounds.iter().zip(direction).map(|(b, &d)| b.allowed(d)));
            self.check_direction(base)?;
        }
        Ok(())
    }

    /// Fails if all of the target lies farther along the direction than any of the support.
    fn check_direction(&self, base: &mut dyn Tiltable) -> Result<()> {
        if self.direction.is_empty()
            || self.support(&self.direction) <= base.reach(&self.direction)?
        {
            return Ok(());
        }
        Err(out_of_reach())
    }

    /// The rise of the dual over the whole step, if psi were linear. Each moment is taken on its
    /// own, so that a small rise is not lost.
    fn gain(&self, multipliers: &[f64]) -> f64 {
        let terms = self.bounds.iter().zip(multipliers).zip(self.step.change()).zip(self.mean());
        let gains = terms.map(|(((bounds, &from), &change), &mean)| {
            let (old, new) = (bounds.aim(from, mean), bounds.aim(from + change, mean));
            change * (new - mean) + from * (new - old)
        });
        gains.sum()
    }

    /// Moves the trial point to `length` steps on. Returns the dual's rise, and how much its slope
    /// along the step has fallen.
    fn visit(
        &mut self,
        base: &mut dyn Tiltable,
        multipliers: &[f64],
        length: f64,
        covariance: bool,
    ) -> Result<(f64, f64)> {
        self.budget = self.budget.saturating_sub(1);
        let change = self.step.change();
        self.trial.clear();
        self.trial.extend(multipliers.iter().zip(change).map(|(m, d)| m + length * d));
        if !covariance {
            self.trial_moments.covariance.copy_from_slice(&self.moments.covariance);
        }
        base.moments(&self.trial, covariance, &mut self.trial_moments)?;
        let rise = self.support(&self.trial)
            - self.support(multipliers)
            - (self.trial_moments.log_normalizer - self.moments.log_normalizer);
        Ok((rise, dot(change, &self.trial_moments.mean) - dot(change, self.mean())))
    }

    /// Tries several steps at once. They stand if the dual is still rising at their end.
    fn stride(&mut self, base: &mut dyn Tiltable, multipliers: &[f64], steps: f64) -> Result<bool> {
        let mut ends = self.bounds.iter().zip(multipliers).zip(self.step.change());
        if ends.any(|((bounds, &m), d)| bounds.aim(m, 0.0) != bounds.aim(m + steps * d, 0.0)) {
            return Ok(false);
        }
        let (rise, fall) = self.visit(base, multipliers, steps, true)?;
        Ok(rise.is_finite() && fall <= self.gain(multipliers))
    }

    /// Shortens the step until the dual rises by a fair share of `gain`, or gives up.
    fn search(
        &mut self,
        base: &mut dyn Tiltable,
        multipliers: &[f64],
        gain: f64,
        covariance: bool,
    ) -> Result<bool> {
        let noise = self.noise(multipliers);
        let mut length = 1.0;
        for attempt in 0..100 {
            let (rise, fall) = self.visit(base, multipliers, length, covariance || attempt > 0)?;
            if rise >= 0.1 * length * gain - noise {
                return Ok(true);
            }
            // Where the tangents at the two ends cross. That halves the step for a parabola, and
            // finds the corner where a faint atom takes over, however far the step overshot it.
            let crossing = (rise + length * (fall - gain)) / fall;
            length = if crossing.is_finite() {
                crossing.clamp(1e-12 * length, 0.5 * length)
            } else {
                length * 0.25f64.powi(1 + attempt / 4)
            };
        }
        Ok(false)
    }
}
