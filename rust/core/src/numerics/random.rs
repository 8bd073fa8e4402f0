//! Random streams. One stream per block of work makes results independent of the thread count.

use rand::{RngExt, SeedableRng};

use super::simd::*;
use crate::vectorized;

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

/// Many of [`uniform`], from a generator of the same kind in each SIMD lane.
pub fn uniforms(rng: &mut Rng, out: &mut [f64]) {
    let seeds: [[u64; LANES]; 4] = std::array::from_fn(|_| std::array::from_fn(|_| rng.random()));
    vectorized!(simd => {
        let (mut a, mut b) = (u64x8::load_array(simd, seeds[0]), u64x8::load_array(simd, seeds[1]));
        let (mut c, mut d) = (u64x8::load_array(simd, seeds[2]), u64x8::load_array(simd, seeds[3]));
        for out in out.chunks_mut(LANES) {
            let (sum, carried) = (a + d, b << 17);
            let bits = ((sum << 23) | (sum >> 41)) + a;
            (c, d) = (c ^ a, d ^ b);
            (b, a) = (b ^ c, a ^ d);
            (c, d) = (c ^ carried, (d << 45) | (d >> 19));
            // The middle of a cell of width 2^-52.
            let above_one: V<_> = ((bits >> 12) | 1f64.to_bits()).bitcast();
            store(above_one - (1.0 - f64::EPSILON / 2.0), out);
        }
    });
}

pub fn normal(rng: &mut Rng) -> f64 {
    rng.sample(rand_distr::StandardNormal)
}

pub fn exponential(rng: &mut Rng) -> f64 {
    rng.sample(rand_distr::Exp1)
}
