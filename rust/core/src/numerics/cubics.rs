//! A smooth function on an interval, as cubic pieces between equally spaced knots.

use fearless_simd::f64x4;

use super::elementary::nearest_whole;
use super::simd::*;

/// A power of two, so that a mask bounds an index. The pieces fill half of the first-level cache.
const PIECES: usize = 512;

pub struct Cubics {
    /// The middle of the first piece, and the pieces in a unit of length.
    start: f64,
    density: f64,
    /// Coefficients, constant term first, in the offset from a piece's middle.
    pieces: Box<[[f64; 4]; PIECES]>,
}

impl Cubics {
    /// Where the values of a function on an interval are needed. One knot lies past each end.
    pub fn knots(lower: f64, upper: f64) -> Vec<f64> {
        let step = (upper - lower) / PIECES as f64;
        (0..PIECES + 3).map(|k| lower + step * (k as f64 - 1.0)).collect()
    }

    /// From the values at the [`Self::knots`]. Each piece passes through the four nearest, and so
    /// errs most at its middle, by 3/128 of their fourth difference.
    pub fn through(lower: f64, upper: f64, values: &[f64]) -> Self {
        let piece = |k: usize| {
            let [a, b, c, d] = [0, 1, 2, 3].map(|j| values[k + j]);
            let (bend, twist) = (((a - b) + (d - c)) / 4.0, ((d - a) - 3.0 * (c - b)) / 6.0);
            [0.5 * (b + c) - 0.25 * bend, (c - b) - 0.25 * twist, bend, twist]
        };
        let density = PIECES as f64 / (upper - lower);
        Self { start: lower + 0.5 / density, density, pieces: Box::new(std::array::from_fn(piece)) }
    }

    /// For x inside the interval.
    #[inline(always)]
    pub fn at<S: Simd>(&self, x: V<S>) -> V<S> {
        let (numbers, offset) = nearest_whole((x - self.start) * self.density);
        // Each piece is loaded whole, and two rounds of shuffles sort the coefficients by power.
        let mut pairs = [x; 4];
        for k in 0..4 {
            let first = &self.pieces[numbers[2 * k] as usize % PIECES];
            let second = &self.pieces[numbers[2 * k + 1] as usize % PIECES];
            pairs[k] =
                f64x4::load_array_ref(x.simd, first).combine(f64x4::load_array_ref(x.simd, second));
        }
        let (low, high) = (pairs[0].deinterleave(pairs[1]), pairs[2].deinterleave(pairs[3]));
        let ((a, c), (b, d)) = (low.0.deinterleave(high.0), low.1.deinterleave(high.1));
        d.mul_add(offset, c).mul_add(offset, b).mul_add(offset, a)
    }
}
