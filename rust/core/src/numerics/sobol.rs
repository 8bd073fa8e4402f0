//! Scrambled Sobol points, in Gray-code order, with Joe and Kuo's direction numbers.

use std::sync::LazyLock;

use rand::RngExt;
use sobol::params::JoeKuoD6;

use super::random::Rng;

/// The most coordinates that a point can have.
pub const MAX_DIM: usize = 1000;

/// Bits in the index of a point.
const INDEX_BITS: usize = 32;
/// Bits in a coordinate: the mantissa of a double.
const DIGITS: usize = 52;

/// The direction numbers of each axis, as binary fractions.
static DIRECTIONS: LazyLock<Vec<[u32; INDEX_BITS]>> = LazyLock::new(|| {
    let van_der_corput = std::array::from_fn(|k| 1 << (31 - k));
    let table = JoeKuoD6::standard().dim_params;
    let others = table.iter().map(|axis| directions(axis.a, &axis.m));
    std::iter::once(van_der_corput).chain(others).collect()
});

/// Extends the initial numbers by the recurrence of a primitive polynomial, whose coefficients
/// other than the first and last are the bits of `inner`.
fn directions(inner: u32, initial: &[u32]) -> [u32; INDEX_BITS] {
    let degree = initial.len();
    let mut numbers = [0; INDEX_BITS];
    for (k, &number) in initial.iter().enumerate() {
        numbers[k] = number << (31 - k);
    }
    for k in degree..INDEX_BITS {
        let oldest = numbers[k - degree];
        numbers[k] = (1..degree).fold(oldest ^ (oldest >> degree), |sum, lag| {
            sum ^ (numbers[k - lag] * ((inner >> (degree - 1 - lag)) & 1))
        });
    }
    numbers
}

#[derive(Clone, Debug)]
struct Axis {
    directions: [u64; INDEX_BITS],
    shift: u64,
}

impl Axis {
    /// Multiplies by a random unit lower triangular bit matrix, which keeps the net property.
    fn scrambled(plain: &[u32; INDEX_BITS], rng: &mut Rng) -> Self {
        let mut directions = [0; INDEX_BITS];
        for digit in 0..INDEX_BITS {
            let column = (rng.random::<u64>() | (1 << 63)) >> (64 - DIGITS + digit);
            // Direction number k has no digit past the kth.
            for (direction, number) in directions[digit..].iter_mut().zip(&plain[digit..]) {
                *direction ^= column & u64::from((number >> (31 - digit)) & 1).wrapping_neg();
            }
        }
        Self { directions, shift: rng.random::<u64>() >> (64 - DIGITS) }
    }
}

/// One randomisation of the Sobol sequence: a linear matrix scramble and a digital shift.
#[derive(Clone, Debug)]
pub struct Sobol {
    axes: Vec<Axis>,
}

impl Sobol {
    /// The most coordinates that a point can have.
    pub const MAX_DIM: usize = MAX_DIM;

    /// Draws an independent scramble. Panics if `dim` exceeds [`MAX_DIM`].
    pub fn new(dim: usize, rng: &mut Rng) -> Self {
        assert!(dim <= MAX_DIM, "Sobol points have at most {MAX_DIM} coordinates, not {dim}");
        Self { axes: DIRECTIONS[..dim].iter().map(|plain| Axis::scrambled(plain, rng)).collect() }
    }

    /// Writes coordinate `axis` of points `start`, `start + 1`, ..., each strictly inside (0, 1).
    /// The sequence repeats after 2^32 points.
    pub fn fill(&self, axis: usize, start: u64, out: &mut [f64]) {
        let Axis { directions, shift } = &self.axes[axis];
        let mut index = start as u32;
        let gray = index ^ (index >> 1);
        // The digits are the mantissa of a double between 1 and 2.
        let mut bits = (0..INDEX_BITS)
            .filter(|k| (gray >> k) & 1 == 1)
            .fold(1f64.to_bits() | shift, |bits, k| bits ^ directions[k]);
        for value in out {
            // The middle of a cell of width 2^-52, exactly.
            *value = f64::from_bits(bits) - (1.0 - f64::EPSILON / 2.0);
            index = index.wrapping_add(1);
            bits ^= directions[(index | (1 << 31)).trailing_zeros() as usize];
        }
    }

    /// [`Self::fill`], with each digit also flipped by a hash of those before it, as in Owen's nested
    /// scramble. The variance is the same. But under a linear scramble it comes from rare large
    /// errors, which a few scrambles would miss, and under this one the errors are nearly normal.
    pub fn fill_nested(&self, axis: usize, start: u64, out: &mut [f64]) {
        const REST: usize = DIGITS - INDEX_BITS;
        const HALF_CELL: f64 = f64::EPSILON / 2.0;
        self.fill(axis, start, out);
        let seed = self.axes[axis].directions[0] ^ self.axes[axis].shift.rotate_left(13);
        let (offset, factor) = (seed as u32, (seed >> REST) as u32 | 1);
        crate::vectorized!(_ => for value in out {
            let bits = (*value + (1.0 - HALF_CELL)).to_bits();
            // Sums and products carry only upwards, so the digits are reversed (Laine and Karras).
            let mut digits = ((bits >> REST) as u32).reverse_bits();
            digits ^= digits.wrapping_mul(0x3d20_adea);
            digits = digits.wrapping_add(offset).wrapping_mul(factor);
            digits ^= digits.wrapping_mul(0x0552_6c56);
            digits ^= digits.wrapping_mul(0x53a2_2864);
            let kept = bits & !(u64::from(u32::MAX) << REST);
            *value = f64::from_bits(kept | u64::from(digits.reverse_bits()) << REST) - (1.0 - HALF_CELL);
        });
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::numerics::random::stream;

    fn coordinates(points: &Sobol, axis: usize, start: u64, count: usize) -> Vec<f64> {
        let mut values = vec![0.0; count];
        points.fill(axis, start, &mut values);
        values
    }

    #[test]
    fn directions_match_the_sobol_crate() {
        let expected = sobol::Sobol::<u32>::init_direction_vals(MAX_DIM, 32, &JoeKuoD6::standard());
        assert_eq!(DIRECTIONS.len(), MAX_DIM);
        assert!(DIRECTIONS.iter().zip(expected).all(|(ours, theirs)| ours[..] == theirs[..]));
    }

    #[test]
    fn scrambled_points_form_a_net() {
        let points = Sobol::new(2, &mut stream(1, 0));
        let [x, y] = [0, 1].map(|axis| coordinates(&points, axis, 3 << 10, 1024));
        for split in 0..=10 {
            let cell = |value: f64, bits: i32| (value * 2f64.powi(bits)) as u32;
            let cells = x.iter().zip(&y).map(|(&x, &y)| (cell(x, split), cell(y, 10 - split)));
            assert_eq!(cells.collect::<HashSet<_>>().len(), 1024);
        }
    }

    #[test]
    fn any_start_continues_the_sequence() {
        let points = Sobol::new(MAX_DIM, &mut stream(2, 0));
        for start in [0, (1 << 31) - 50, (1 << 32) - 100] {
            let values = coordinates(&points, MAX_DIM - 1, start, 100);
            assert_eq!(values[77..], coordinates(&points, MAX_DIM - 1, start + 77, 23));
            assert!(values.iter().all(|&value| 0.0 < value && value < 1.0));
        }
    }
}
