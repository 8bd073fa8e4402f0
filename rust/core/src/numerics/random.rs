//! Random streams. One stream per block of work makes results independent of the thread count.

use rand::{RngExt, SeedableRng};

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

pub fn normal(rng: &mut Rng) -> f64 {
    rng.sample(rand_distr::StandardNormal)
}

pub fn exponential(rng: &mut Rng) -> f64 {
    rng.sample(rand_distr::Exp1)
}
