//! The state that the lines of one nested integral share.

use super::{Accuracy, MAX_QUADRATURE_DIM as DIM, Purpose};
use crate::integration::line::Allowance;
use crate::integration::log_density::{Axis, LogDensity};
use crate::integration::survey::Survey;
use crate::integration::tails::{End, Ending};

/// Evaluations that make an integral long, unless it has so many axes that they are usual.
const LONG: usize = 100_000;

#[derive(Clone)]
pub(super) struct Nest<'a> {
    pub density: &'a dyn LogDensity,
    pub order: &'a [usize],
    pub accuracy: Accuracy,
    pub floor: f64,
    pub purpose: Purpose,
    /// For each level and side.
    pub ends: [[End; 2]; DIM],
    /// Whether the density itself is continued past the limit of some axis.
    pub is_continued: bool,
    /// The largest term so far at each level, as a share of the whole integral.
    pub log_tops: [f64; DIM],
    /// The coordinates of the lines outside the present one.
    pub outer: [f64; DIM],
    pub evaluations: usize,
    pub buffer: Vec<f64>,
}

impl<'a> Nest<'a> {
    pub fn new(
        density: &'a dyn LogDensity,
        order: &'a [usize],
        accuracy: Accuracy,
        survey: &Survey,
    ) -> Self {
        let mut ends = [[End::at(0.0); 2]; DIM];
        for (ends, &axis) in ends.iter_mut().zip(order) {
            let limit = density.axes()[axis].limit();
            *ends = [End::at(-limit), End::at(limit)];
            for tail in survey.tails.iter().filter(|tail| tail.axis == axis) {
                ends[usize::from(tail.upward)] = tail.end(&density.axes()[axis]);
            }
        }
        Self {
            density,
            order,
            accuracy,
            floor: survey.floor,
            purpose: Purpose::Single(0.0),
            ends,
            is_continued: survey.tails.iter().any(|tail| tail.ending == Ending::Continued),
            log_tops: [f64::NEG_INFINITY; DIM],
            outer: [0.0; DIM],
            evaluations: 0,
            buffer: Vec::new(),
        }
    }

    /// What a line must achieve if its largest term is this far below the largest so far, in logarithms.
    pub fn allowance(&self, shortfall: f64) -> Allowance {
        let Accuracy { tolerance, margin } = self.accuracy;
        // Each level uses a small share of the tolerance, which leaves room for other integrands, and
        // lighter lines get errors that grow as a power. A long integral with one use saves that room.
        let is_long = matches!(self.purpose, Purpose::Single(_))
            && self.evaluations > LONG.max(1 << (5 * self.order.len() + 1));
        let (share, power) =
            if is_long { (0.02, 0.8) } else { (0.003, 0.55 / (1.0 + 0.2 * margin.max(0.0))) };
        let error =
            ((share * tolerance).max(0.25 * self.floor) * (power * shortfall).exp()).min(0.05);
        let log_cut = (self.accuracy.log_cut() + 0.9 * shortfall).min((0.02 * error).ln());
        Allowance { error, log_cut }
    }

    pub fn axis(&self, level: usize) -> &'a Axis {
        &self.density.axes()[self.order[level]]
    }
}
