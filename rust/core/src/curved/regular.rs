//! Newton's method on the exact gradient, for a peak of the likelihood that is plainly one.
//!
//! Such a peak is interior, has a regular metric and a Hessian not far from it, and draws the steps
//! in quickly. Any other is declined, and left to [`crate::integration::Summit`].

use super::information::first_dependent;
use super::rows::Rows;
use super::scoring::{Score, Scoring};
use super::starts::Starts;
use crate::Result;
use crate::integration::Scale;
use crate::numerics::small;

/// The step of a difference of gradients, in deviations.
const STEP: f64 = 1e-5;

/// Coordinates in which the Fisher metric at a point is the identity.
struct Whitening {
    lower: Vec<f64>,
    /// The axis of a noise that is left out. No step moves along it.
    idle: Option<usize>,
    /// The value that amounts to one in log likelihood.
    unit: f64,
}

impl Whitening {
    fn new(scoring: &Scoring, rows: &Rows, score: &Score) -> Option<Self> {
        let (dim, unit) = (score.gradient.len(), scoring.unit(rows, score.value));
        let mut lower: Vec<f64> = score.lower.iter().map(|entry| entry / unit.sqrt()).collect();
        scoring.left_out.into_iter().for_each(|axis| lower[axis * (dim + 1)] = 1.0);
        let is_regular = score.value.is_finite() && first_dependent(&lower, dim).is_none();
        is_regular.then_some(Self { lower, idle: scoring.left_out, unit })
    }

    fn slope(&self, gradient: &[f64]) -> Vec<f64> {
        let mut slope: Vec<f64> = gradient.iter().map(|entry| entry / self.unit).collect();
        small::solve_lower(&self.lower, &mut slope);
        slope
    }

    /// The standard deviation along an axis.
    fn spread(&self, axis: usize) -> f64 {
        let mut unit: Vec<f64> =
            (0..self.lower.len().isqrt()).map(|k| f64::from(k == axis)).collect();
        small::solve_lower(&self.lower, &mut unit);
        small::dot(&unit, &unit).sqrt()
    }

    /// The move along the axes that a whitened step makes.
    fn step(&self, mut whitened: Vec<f64>) -> Vec<f64> {
        self.idle.into_iter().for_each(|axis| whitened[axis] = 0.0);
        small::solve_transposed(&self.lower, &mut whitened);
        whitened
    }
}

impl Scoring<'_> {
    /// Whether the squared length of a step of Fisher scoring, in deviations, is below `reach`.
    pub fn is_near_peak(&self, rows: &Rows, score: &Score, reach: f64) -> bool {
        let slope = Whitening::new(self, rows, score).map(|frame| frame.slope(&score.gradient));
        slope.is_some_and(|slope| small::dot(&slope, &slope) < reach)
    }
}

impl Starts<'_> {
    /// The lower factor of minus the whitened Hessian, if that is well away from singular. A concave
    /// model's Hessian is its metric, so one direction is enough to show that no plateau is near,
    /// and that is in doubt only where a spread exceeds its coordinate.
    fn curvature(
        &self,
        scoring: &Scoring,
        frame: &Whitening,
        x: &[f64],
        slope: &[f64],
    ) -> Result<Option<Vec<f64>>> {
        let (dim, is_concave) = (x.len(), self.model.is_concave()?);
        let directions = if is_concave {
            usize::from((0..dim).any(|k| frame.spread(k) > 3.0 * x[k].abs()))
        } else {
            dim
        };
        let moving: Vec<usize> =
            (0..directions).filter(|&j| is_concave || Some(j) != frame.idle).collect();
        let mut points = Vec::with_capacity(dim * moving.len());
        for &j in &moving {
            let step =
                frame.step((0..dim).map(|k| STEP * f64::from(is_concave || k == j)).collect());
            points.extend(x.iter().zip(step).map(|(x, step)| x + step));
        }
        let mut matrix: Vec<f64> = (0..dim * dim).map(|k| f64::from(k % (dim + 1) == 0)).collect();
        for (&j, found) in moving.iter().zip(scoring.slopes(self.rows, &points)?.chunks(dim + 1)) {
            let moved = frame.slope(&found[1..]);
            let bends = (0..dim)
                .filter(|&k| Some(k) != frame.idle)
                .map(|k| (k, (slope[k] - moved[k]) / STEP));
            if !found[0].is_finite()
                || (is_concave && !bends.clone().all(|(_, bend)| (bend - 1.0).abs() < 0.01))
            {
                return Ok(None);
            }
            bends.filter(|_| !is_concave).for_each(|(k, bend)| matrix[j * dim + k] = bend);
        }
        // Rounding, and a kink within the step, show as a want of symmetry or as a huge entry.
        let is_sound = (0..dim * dim).all(|k| {
            matrix[k].abs() < 20.0 && (matrix[k] - matrix[k % dim * dim + k / dim]).abs() < 0.01
        });
        Ok((is_sound && small::cholesky(&mut matrix, dim, 0.05)).then_some(matrix))
    }

    /// Whether a peak with this metric is clear of rounding, and too narrow to be a plateau.
    fn is_distinct(&self, scoring: &Scoring, frame: &Whitening, x: &[f64], score: &Score) -> bool {
        let widest = |k: usize| match scoring.axes[k].scale {
            Scale::Linear => 1e3 * x[k].abs(),
            _ => 0.3 * scoring.axes[k].widest(),
        };
        scoring.magnitude(x, score) < 1e16 * frame.unit
            && (0..x.len()).all(|k| Some(k) == frame.idle || frame.spread(k) < widest(k))
    }

    /// The peak beside `x`, whose score is given, to rounding or to 1e-12 of the deviation that a
    /// single row would leave. There is nothing unless it is regular.
    pub fn regular_peak(
        &self,
        scoring: &Scoring,
        mut x: Vec<f64>,
        mut score: Score,
    ) -> Result<Option<Vec<f64>>> {
        if self.model.has_breaks || self.model.covariates == 0 {
            return Ok(None);
        }
        let dim = x.len() as f64;
        let (mut last, tolerance) =
            (4.0 * dim.sqrt(), 1e-12 * self.rows.total.clamp(1.0, 1e6).sqrt());
        'refresh: for _ in 0..8 {
            let Some(frame) = Whitening::new(scoring, self.rows, &score)
                .filter(|frame| self.is_distinct(scoring, frame, &x, &score))
            else {
                break;
            };
            let (mut value, mut slope) = (score.value, frame.slope(&score.gradient));
            let Some(curvature) = self.curvature(scoring, &frame, &x, &slope)? else { break };
            for reuse in 0.. {
                let mut step = slope.clone();
                small::solve_lower(&curvature, &mut step);
                small::solve_transposed(&curvature, &mut step);
                let length = small::dot(&step, &step).sqrt();
                let ratio = length / last;
                // The rounding of the coordinates leaves this many deviations.
                let grain = f64::EPSILON * (scoring.magnitude(&x, &score) / frame.unit).sqrt();
                if ratio.is_nan()
                    || !value.is_finite()
                    || (ratio > 0.5 && length > 30.0 * grain + tolerance)
                {
                    break 'refresh;
                }
                value += 0.5 * frame.unit * small::dot(&step, &slope);
                x.iter_mut().zip(frame.step(step)).for_each(|(x, step)| *x += step);
                if length * if reuse > 0 { ratio.min(1.0) } else { 1.0 } < grain + tolerance
                    || ratio > 0.5
                {
                    let Some(axis) = frame.idle else { return Ok(Some(x)) };
                    return Ok(self.best_noise(&x, value)?.map(|noise| {
                        x[axis] = noise;
                        x
                    }));
                }
                last = length;
                // The Hessian changes over a step by about the step's share of the square root of n. The
                // more axes, the more slow steps a new one must save.
                if length * length > 1e-4 * dim * dim * self.rows.total
                    || (reuse > 0 && ratio > (0.005 * dim).min(0.1))
                {
                    break;
                }
                let found = scoring.slopes(self.rows, &x)?;
                (value, slope) = (found[0], frame.slope(&found[1..]));
            }
            score = scoring.at(self.rows, &x)?.swap_remove(0);
        }
        Ok(None)
    }
}
