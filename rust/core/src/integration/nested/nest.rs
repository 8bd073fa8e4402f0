//! The state that the lines of one nested integral share.

use super::{Accuracy, MAX_QUADRATURE_DIM as DIM};
use crate::integration::log_density::{Axis, LogDensity};
use crate::integration::survey::Survey;

pub(super) struct Nest<'a> {
    pub density: &'a dyn LogDensity,
    pub order: &'a [usize],
    pub accuracy: Accuracy,
    pub floor: f64,
    /// For each level and side, the last position at which the density is evaluated. Past it a power
    /// law is extended, with this slope if the survey has set one.
    pub ends: [[(f64, Option<f64>); 2]; DIM],
    /// Lines with a smaller term than the largest are allowed errors that grow as this power.
    pub leniency: f64,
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
        let mut ends = [[(0.0, None); 2]; DIM];
        for (ends, &axis) in ends.iter_mut().zip(order) {
            let limit = density.axes()[axis].limit();
            *ends = [(-limit, None), (limit, None)];
            for tail in survey.tails.iter().filter(|tail| tail.axis == axis) {
                if let Some((position, slope)) = tail.spoiled_from(density.axes()) {
                    ends[usize::from(tail.upward)] = (position, Some(slope));
                }
            }
        }
        let leniency = 0.55 / (1.0 + 0.2 * accuracy.margin.max(0.0));
        Self {
            density,
            order,
            accuracy,
            floor: survey.floor,
            ends,
            leniency,
            log_tops: [f64::NEG_INFINITY; DIM],
            outer: [0.0; DIM],
            evaluations: 0,
            buffer: Vec::new(),
        }
    }

    /// The share of the largest term at which the heaviest line stops.
    pub fn log_cut(&self) -> f64 {
        self.accuracy.tolerance.ln() - 7.0 - self.accuracy.margin
    }

    pub fn axis(&self, level: usize) -> &'a Axis {
        &self.density.axes()[self.order[level]]
    }
}
