//! The box in which the mean of a statistic must lie.

use crate::{Error, Result, require};

/// Bounds on the mean of h. They may be equal, or infinite on their own side.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub lower: &'a [f64],
    pub upper: &'a [f64],
}

impl<'a> Target<'a> {
    /// From a mean of this size, or from lower bounds and then upper ones.
    pub fn of(summary: &'a [f64], size: usize) -> Self {
        Self { lower: &summary[..size], upper: &summary[summary.len() - size..] }
    }

    pub fn is_exact(self) -> bool {
        self.lower == self.upper
    }

    /// Whether each side is no longer than this share of its distance from zero.
    pub fn is_point(self, share: f64) -> bool {
        let mut sides = self.lower.iter().zip(self.upper);
        sides.all(|(lower, upper)| {
            upper - lower <= share * lower.abs().min(upper.abs()).min(f64::MAX)
        })
    }

    /// The point of the box that is nearest to `mean`.
    pub fn nearest(self, mean: &[f64]) -> Vec<f64> {
        mean.iter().enumerate().map(|(j, x)| x.max(self.lower[j]).min(self.upper[j])).collect()
    }

    /// The middle of the box. On a side that is open, it is as `otherwise`.
    pub fn middle(self, otherwise: &[f64]) -> Vec<f64> {
        let middle =
            |j: usize| Some(self.lower[j].midpoint(self.upper[j])).filter(|x| x.is_finite());
        otherwise.iter().enumerate().map(|(j, &x)| middle(j).unwrap_or(x)).collect()
    }

    /// How far `mean` lies inside each face of the box.
    pub fn margins(self, mean: &[f64]) -> Vec<f64> {
        mean.iter().enumerate().flat_map(|(j, x)| [x - self.lower[j], self.upper[j] - x]).collect()
    }

    pub fn check(self, size: usize) -> Result<()> {
        require!(
            self.lower.len() == size && self.upper.len() == size,
            "the target must have an entry for each of the {size} moments"
        );
        for (j, (&lower, &upper)) in self.lower.iter().zip(self.upper).enumerate() {
            require!(
                lower <= upper && lower < f64::INFINITY && upper > f64::NEG_INFINITY,
                "entry {j} of the target, from {lower} to {upper}, holds no finite number"
            );
        }
        Ok(())
    }
}

pub(super) fn out_of_reach() -> Error {
    Error::Infeasible(
        "no distribution on this support has these moments: the target lies outside the convex \
         hull of h; move the target, or widen it with Bounds"
            .into(),
    )
}

/// For a target that is within reach, but at an infinite divergence.
pub(super) fn no_density() -> Error {
    Error::Infeasible(
        "the likelihood is zero, since no density on the member's support has this statistic. Only a \
         point mass has that of one observation, or of equal ones: add data, or widen it with Bounds. \
         If the data differ but lie far from zero, subtract a typical value from them"
            .into(),
    )
}

/// The bounds on one moment, measured from the origin.
#[derive(Clone, Copy)]
pub(super) struct Interval {
    pub lower: f64,
    pub upper: f64,
}

impl Interval {
    /// The bound that a multiplier of this sign holds the moment to, or else the nearest point.
    pub fn aim(self, multiplier: f64, mean: f64) -> f64 {
        match multiplier {
            0.0 => mean.max(self.lower).min(self.upper),
            _ if multiplier > 0.0 => self.lower,
            _ => self.upper,
        }
    }

    /// The least value of multiplier x for x in the interval.
    pub fn support(self, multiplier: f64) -> f64 {
        multiplier * self.aim(multiplier, 0.0)
    }

    /// The multiplier, or zero if it pulls towards a bound that is infinite.
    pub fn allowed(self, multiplier: f64) -> f64 {
        if self.support(multiplier).is_finite() { multiplier } else { 0.0 }
    }
}
