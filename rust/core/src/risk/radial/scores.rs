//! A sample mean from two draws: its error along the true mean's own line, and its error across.

use std::cell::Cell;

use super::Errors;
use crate::closed_form::Location;
use crate::numerics::draws::Draws;
use crate::numerics::simd::*;
use crate::{Result, vectorized};

thread_local! {
    /// Clearing new columns would cost a tenth of a replicate.
    static SPARE: Cell<[Vec<f64>; 2]> = Cell::default();
}

/// The true mean's distance from the centre, and the sample mean's standard deviation.
#[derive(Clone, Copy)]
pub struct Law {
    radius: f64,
    sd: f64,
    is_plane: bool,
}

/// In standard deviations. The error across is squared, except in the plane.
pub struct Scores {
    pub law: Law,
    pub along: Vec<f64>,
    pub across: Vec<f64>,
}

impl Law {
    /// The fields of [`Errors`], from those of [`Scores`].
    #[inline(always)]
    pub fn errors<S: Simd>(self, along: V<S>, across: V<S>) -> [V<S>; 3] {
        let Self { radius, sd, is_plane } = self;
        let (error, square) =
            (along * sd, if is_plane { across * across } else { across } * (sd * sd));
        let offset = error + radius;
        let length = offset.mul_add(offset, square).sqrt();
        let inverse = splat(length, 1.0) / length;
        let sine = inverse * radius;
        [length, error.mul_add(offset, square) * inverse, square * sine * sine]
    }
}

impl Scores {
    pub fn draw(
        location: Location,
        n: f64,
        radius: f64,
        draws: &mut Draws,
        count: usize,
    ) -> Result<Self> {
        let law = Law { radius, sd: (location.variance / n).sqrt(), is_plane: location.dim == 2 };
        let [mut along, mut across] = SPARE.take();
        along.resize(count, 0.0);
        across.resize(count, 0.0);
        draws.normals(&mut along);
        if law.is_plane {
            draws.normals(&mut across);
        } else {
            draws.chi_squares((location.dim - 1) as f64, &mut across)?;
        }
        Ok(Self { law, along, across })
    }

    pub fn errors(&self) -> Errors {
        let [mut distance, mut along, mut across] = [(); 3].map(|()| vec![0.0; self.along.len()]);
        let (law, columns) = (self.law, [&mut distance[..], &mut along, &mut across]);
        vectorized!(simd => update(simd, [&self.along, &self.across], columns, #[inline(always)] move |[along, across], _| {
            law.errors(along, across)
        }));
        Errors { distance, along, across }
    }
}

impl Drop for Scores {
    fn drop(&mut self) {
        SPARE.set([std::mem::take(&mut self.along), std::mem::take(&mut self.across)]);
    }
}
