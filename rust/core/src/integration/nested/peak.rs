//! The guesses that one line passes to the next.

use super::MAX_QUADRATURE_DIM as DIM;
use crate::integration::climb::Mode;
use crate::integration::line::Fit;

/// A peak in the levels from some line inwards.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Peak {
    /// For each level, given those outside it.
    pub fits: [Fit; DIM],
    /// `slopes[outer][inner]` is how fast the inner centre moves with the outer coordinate.
    pub slopes: [[f64; DIM]; DIM],
}

impl Peak {
    pub fn of(mode: &Mode, order: &[usize]) -> Self {
        let (dim, lower) = (order.len(), mode.factor(order));
        // A single line has no neighbour to learn its step from, and a fine one is cheaper than two tries.
        let (mut peak, step) = (Self::default(), if dim == 1 { 0.36 } else { 0.55 });
        for (level, &axis) in order.iter().enumerate() {
            let width = lower[level * dim + level];
            peak.fits[level] = Fit { centre: mode.x[axis], width, step };
            (level + 1..dim)
                .for_each(|inner| peak.slopes[level][inner] = lower[inner * dim + level] / width);
        }
        peak
    }

    /// The peak of the inner levels when this level's coordinate has moved by `offset`.
    pub fn moved(mut self, level: usize, offset: f64) -> Self {
        (level + 1..DIM)
            .for_each(|inner| self.fits[inner].centre += self.slopes[level][inner] * offset);
        self
    }

    /// Continues the path from `before` through this peak, by `ratio` times that step.
    pub fn continued(mut self, before: &Self, levels: std::ops::Range<usize>, ratio: f64) -> Self {
        for level in levels {
            let (fit, earlier) = (&mut self.fits[level], before.fits[level]);
            fit.centre += (fit.centre - earlier.centre) * ratio;
            let growth = (fit.width / earlier.width).powf(ratio);
            fit.width *= if growth.is_finite() { growth.clamp(0.02, 50.0) } else { 1.0 };
        }
        self
    }

    /// Whether a line fitted to this peak also finds `other`. `offset(level, from, to)` measures.
    pub fn covers(
        &self,
        other: &Self,
        levels: std::ops::Range<usize>,
        offset: impl Fn(usize, f64, f64) -> f64,
    ) -> bool {
        let mut own = *self;
        levels.into_iter().all(|level| {
            let (fit, theirs) = (own.fits[level], other.fits[level]);
            let distance = offset(level, fit.centre, theirs.centre);
            own = own.moved(level, distance);
            distance.abs() < 2.5 * fit.width && theirs.width > 0.2 * fit.width
        })
    }
}
