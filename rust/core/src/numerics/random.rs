//! Random streams. One stream per block of work makes results independent of the thread count.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_PI_4, LN_2};

use fearless_simd::{f32x16, i32x16};
use rand::{RngExt, SeedableRng};

use super::elementary::{exp, ln, sin_cos};
use super::simd::*;
use crate::vectorized;

/// Fewer draws than this do not repay seeding the lanes.
const FEW: usize = 64;

pub type Rng = rand_xoshiro::Xoshiro256PlusPlus;

/// The generator for block number `block` of the work that `seed` names.
pub fn stream(seed: u64, block: u64) -> Rng {
    let key: u64 = Rng::seed_from_u64(seed).random();
    Rng::seed_from_u64(key ^ block)
}

/// A uniform draw that is neither 0 nor 1.
pub fn uniform(rng: &mut Rng) -> f64 {
    rng.sample(rand::distr::Open01)
}

/// A generator of the same kind in each SIMD lane.
struct Lanes<S: Simd>([u64x8<S>; 4]);

impl<S: Simd> Lanes<S> {
    #[inline(always)]
    fn new(simd: S, rng: &mut Rng) -> Self {
        let mut state = [u64x8::splat(simd, 0); 4];
        for word in &mut state {
            *word = u64x8::load_array(simd, std::array::from_fn(|_| rng.random()));
        }
        Self(state)
    }

    #[inline(always)]
    fn bits(&mut self) -> u64x8<S> {
        let [a, b, c, d] = self.0;
        let (sum, c, d) = (a + d, c ^ a, d ^ b);
        self.0 = [a ^ d, b ^ c, c ^ (b << 17), (d << 45) | (d >> 19)];
        ((sum << 23) | (sum >> 41)) + a
    }
}

/// Many of [`uniform`].
pub fn uniforms(rng: &mut Rng, out: &mut [f64]) {
    vectorized!(simd => {
        let mut lanes = Lanes::new(simd, rng);
        for out in out.chunks_mut(LANES) {
            // The middle of a cell of width 2^-52.
            let above_one: V<_> = ((lanes.bits() >> 12) | 1f64.to_bits()).bitcast();
            store(above_one - (1.0 - f64::EPSILON / 2.0), out);
        }
    });
}

/// Many standard normals, by Box and Muller's method in single precision. They are never zero, and
/// reach 6.66. Summed over every bit pattern, the second and fourth moments are right to 1e-8 and
/// the eighth to 4e-7, which 1e15 draws could not detect.
pub fn normals(rng: &mut Rng, out: &mut [f64]) {
    const RUN: usize = 16;
    let (whole, rest) = out.as_chunks_mut::<{ 4 * LANES }>();
    let mut spare = [[0.0; 4 * LANES]];
    let wanted = usize::from(!rest.is_empty());
    vectorized!(simd => {
        let mut lanes = Lanes::new(simd, rng);
        let (mut bits, mut squares) = ([[[0; 2 * LANES]; 2]; RUN], [[0.0; 2 * LANES]; RUN]);
        // Three short loops keep their constants in registers, and overlap more iterations.
        for run in whole.chunks_mut(RUN).chain([&mut spare[..wanted]]) {
            for bits in bits[..run.len()].as_flattened_mut() {
                *bits = lanes.bits().bitcast::<i32x16<_>>().to_array();
            }
            for k in 0..run.len() {
                squares[k] = squared_radii(i32x16::load_array_ref(simd, &bits[k][0])).to_array();
            }
            for k in 0..run.len() {
                let radius = f32x16::load_array_ref(simd, &squares[k]).sqrt();
                let [x, y] = directions(i32x16::load_array_ref(simd, &bits[k][1]));
                let ((a, b), (c, d)) = ((x * radius).widen(), (y * radius).widen());
                store(a, &mut run[k]);
                store(b, &mut run[k][LANES..]);
                store(c, &mut run[k][2 * LANES..]);
                store(d, &mut run[k][3 * LANES..]);
            }
        }
    });
    rest.copy_from_slice(&spare[0][..rest.len()]);
}

#[inline(always)]
fn horner<S: Simd, const N: usize>(x: f32x16<S>, coefficients: [f32; N]) -> f32x16<S> {
    let mut sum = f32x16::splat(x.simd, coefficients[N - 1]);
    for k in (0..N - 1).rev() {
        sum = sum.mul_add(x, coefficients[k]);
    }
    sum
}

/// -2 ln u, with u uniform on 2^31 cells.
#[inline(always)]
fn squared_radii<S: Simd>(bits: i32x16<S>) -> f32x16<S> {
    const ROOT_HALF: i32 = FRAC_1_SQRT_2.to_bits() as i32;
    const CELL: f32 = 1.0 / (1u32 << 31) as f32;
    let cell: f32x16<S> = (bits & i32::MAX).to_float();
    let u = cell.mul_add(CELL, 0.5 * CELL).min(1.0 - f32::EPSILON / 2.0);
    // u = 2^k m with m within a factor of sqrt 2 of one, and ln m = 2 atanh(s).
    let shifted = u.bitcast::<i32x16<S>>() - ROOT_HALF;
    let k: f32x16<S> = (shifted >> 23).to_float();
    let m: f32x16<S> = ((shifted & ((1 << 23) - 1)) + ROOT_HALF).bitcast();
    let s = (m - 1.0) / (m + 1.0);
    let series = horner(s * s, [-4.0, -4.0 / 3.0, -4.0 / 5.0, -4.0 / 7.0]);
    k.mul_add(-2.0 * LN_2, s * series)
}

/// A point of the unit circle. It starts within an eighth of a turn of the first axis, and the two
/// lowest bits reflect it into any of the four such arcs.
#[inline(always)]
fn directions<S: Simd>(bits: i32x16<S>) -> [f32x16<S>; 2] {
    let angle = (bits | 1).to_float::<f32x16<S>>() * (FRAC_PI_4 / (1u32 << 31) as f32);
    let square = angle * angle;
    let sin = angle * horner(square, [1.0, -1.0 / 6.0, 1.0 / 120.0, -1.0 / 5040.0, 1.0 / 362880.0]);
    let cos = horner(square, [1.0, -0.5, 1.0 / 24.0, -1.0 / 720.0, 1.0 / 40320.0]);
    let cos: f32x16<S> = (cos.bitcast::<i32x16<S>>() ^ (bits << 31)).bitcast();
    let stays = (bits & 2).simd_eq(0);
    [stays.select(cos, sin), stays.select(sin, cos)]
}

pub fn normal(rng: &mut Rng) -> f64 {
    rng.sample(rand_distr::StandardNormal)
}

/// Many of [`normal`]. Unlike [`normals`], these have every digit, and so can be shown to users.
pub fn precise_normals(rng: &mut Rng, out: &mut [f64]) {
    let pairs = if out.len() < FEW { 0 } else { out.len() / 2 };
    let (paired, rest) = out.split_at_mut(2 * pairs);
    for run in paired.chunks_mut(2048) {
        uniforms(rng, run);
        let (radii, angles) = run.split_at_mut(run.len() / 2);
        vectorized!(simd => {
            map(simd, radii, #[inline(always)] |level| (ln(level) * -2.0).sqrt());
            update(simd, [], [radii, angles], #[inline(always)] |[], [radius, share]| {
                let (sin, cos) = sin_cos(share * std::f64::consts::TAU);
                [radius * cos, radius * sin]
            });
        });
    }
    rest.fill_with(|| normal(rng));
}

pub fn exponential(rng: &mut Rng) -> f64 {
    rng.sample(rand_distr::Exp1)
}

/// A draw from the gamma distribution of rate one, or NaN unless the shape is positive.
pub fn gamma(rng: &mut Rng, shape: f64) -> f64 {
    rand_distr::Gamma::new(shape, 1.0).map_or(f64::NAN, |law| rng.sample(law))
}

/// Many of [`gamma`], by Marsaglia and Tsang's method with its test done in lanes.
pub fn gammas(rng: &mut Rng, shape: f64, out: &mut [f64]) {
    const RUN: usize = 256;
    if out.len() < FEW || !(shape > 0.0 && shape.is_finite()) {
        return out.fill_with(|| gamma(rng, shape));
    }
    let d = shape + f64::from(shape < 1.0) - 1.0 / 3.0;
    let (slope, mut filled) = (1.0 / (3.0 * d.sqrt()), 0);
    let (mut tries, mut levels) = ([0.0; RUN], [0.0; RUN]);
    while filled < out.len() {
        let count = RUN.min(out.len() - filled);
        let (tries, levels) = (&mut tries[..count], &mut levels[..count]);
        precise_normals(rng, tries);
        uniforms(rng, levels);
        vectorized!(simd => {
            map(simd, levels, #[inline(always)] |level| ln(level));
            update(simd, [levels], [tries], #[inline(always)] |[log], [z]| {
                // With v = (1 + t)^3, the log of the chance is z^2 / 2 + d (1 - v + ln v). Its terms
                // cancel to the fourth order in t, so for small t a series takes over.
                let t = z * slope;
                let (root, square) = (t + 1.0, t * t);
                let rest = t.abs().simd_lt(1e-3).select(
                    square * square * polynomial(t, &[-0.25, 0.2, -1.0 / 6.0]),
                    ln(root) - t * polynomial(t, &[1.0, -0.5, 1.0 / 3.0]),
                );
                [log.simd_lt(rest * 3.0 * d).select(root * root * root * d, splat(z, 0.0))]
            });
        });
        for &value in &*tries {
            out[filled] = value;
            filled += usize::from(value > 0.0);
        }
    }
    // A draw of the shape above, times a uniform one to the power 1 / shape.
    for out in out.chunks_mut(RUN).filter(|_| shape < 1.0) {
        uniforms(rng, &mut levels);
        vectorized!(simd => update(simd, [&levels], [out], #[inline(always)] |[level], [value]| {
            [value * exp(ln(level) / shape)]
        }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numerics::special::normal_cdf;

    #[test]
    fn normals_follow_their_law_and_pairs_are_independent() {
        const CELLS: usize = 32;
        let mut levels = vec![0.0; (1 << 21) + 5];
        normals(&mut stream(0, 0), &mut levels);
        assert!(levels.iter().all(|&z| z != 0.0));
        vectorized!(simd => map(simd, &mut levels, #[inline(always)] |z| normal_cdf(z)));
        let mut counts = [0.0; CELLS * CELLS];
        for (first, second) in
            levels.as_chunks::<{ 4 * LANES }>().0.iter().map(|run| run.split_at(2 * LANES))
        {
            for (a, b) in first.iter().zip(second) {
                counts[(a * CELLS as f64) as usize * CELLS + (b * CELLS as f64) as usize] += 1.0;
            }
        }
        let pearson: f64 = counts.iter().map(|count: &f64| (count - 1024.0).powi(2) / 1024.0).sum();
        assert!((pearson - 1023.0).abs() < 4.0 * 2046f64.sqrt(), "{pearson}");
    }
}
