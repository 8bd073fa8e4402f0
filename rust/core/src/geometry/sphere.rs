//! Normal coordinates on the unit sphere.

use crate::numerics::small::dot;

/// The chart about a unit vector. Its axes are the images of all coordinate axes but the first,
/// under the reflection that exchanges the first with the centre's line.
pub(super) struct Normal<'a>(pub &'a [f64]);

impl Normal<'_> {
    fn reflect(&self, vector: &mut [f64]) {
        let (w, sign) = (self.0, 1f64.copysign(self.0[0]));
        let share = (dot(w, vector) + sign * vector[0]) / (1.0 + w[0].abs());
        vector.iter_mut().zip(w).for_each(|(entry, w)| *entry -= share * w);
        vector[0] -= share * sign;
    }

    /// The tangent vector with these components.
    pub fn velocity(&self, step: &[f64]) -> Vec<f64> {
        let mut vector = [&[0.0], step].concat();
        self.reflect(&mut vector);
        vector
    }

    pub fn axis(&self, axis: usize) -> Vec<f64> {
        self.velocity(&unit(self.0.len() - 1, axis))
    }

    /// The components of a vector's tangent part.
    pub fn components(&self, vector: &[f64]) -> Vec<f64> {
        let mut vector = vector.to_vec();
        self.reflect(&mut vector);
        vector.split_off(1)
    }

    /// The end of the great circle's arc with these components.
    pub fn moved(&self, step: &[f64]) -> Vec<f64> {
        let angle = dot(step, step).sqrt();
        let (cos, sinc) = (angle.cos(), if angle == 0.0 { 1.0 } else { angle.sin() / angle });
        self.0.iter().zip(self.velocity(step)).map(|(w, v)| cos * w + sinc * v).collect()
    }
}

pub(super) fn unit(size: usize, axis: usize) -> Vec<f64> {
    (0..size).map(|k| f64::from(k == axis)).collect()
}

pub(super) fn scaled(factor: f64, vector: &[f64]) -> Vec<f64> {
    vector.iter().map(|entry| factor * entry).collect()
}

/// `origin + factor * step`.
pub(super) fn stepped(origin: &[f64], factor: f64, step: &[f64]) -> Vec<f64> {
    origin.iter().zip(step).map(|(origin, step)| origin + factor * step).collect()
}
