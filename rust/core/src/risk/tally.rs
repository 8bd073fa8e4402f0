//! What is kept of the losses: moments, and the largest few.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use crate::numerics::elementary::{ln_each, log_sum_exp};
use crate::numerics::simd::*;
use crate::vectorized;

#[derive(Clone, Copy, Debug, Default)]
pub struct Moments {
    pub count: f64,
    pub mean: f64,
    /// The sum of squares about the mean.
    pub squares: f64,
}

impl Moments {
    /// Of `first` less `second`, or of `first` alone. Sums are taken about one of the values.
    pub fn of(first: &[f64], second: Option<&[f64]>) -> Self {
        let origin = first[0] - second.map_or(0.0, |second| second[0]);
        let (sum, squares) = vectorized!(simd => match second {
            None => power_sums(simd, [first], #[inline(always)] |[value]| value - origin),
            Some(second) => {
                power_sums(simd, [first, second], #[inline(always)] |[a, b]| a - b - origin)
            }
        });
        let count = first.len() as f64;
        Self { count, mean: origin + sum / count, squares: (squares - sum * sum / count).max(0.0) }
    }

    pub fn merged(self, other: Self) -> Self {
        let (count, gap) = (self.count + other.count, other.mean - self.mean);
        let share = other.count / count.max(1.0);
        let squares = self.squares + other.squares + gap * gap * self.count * share;
        Self { count, mean: self.mean + gap * share, squares }
    }

    pub fn standard_error(self) -> f64 {
        (self.squares / (self.count - 1.0) / self.count).sqrt()
    }
}

/// The sum of a function of some columns, and of its square. It must be zero in the first row.
#[inline(always)]
fn power_sums<S: Simd, const N: usize>(
    simd: S,
    columns: [&[f64]; N],
    term: impl Fn([V<S>; N]) -> V<S>,
) -> (f64, f64) {
    let zero = V::splat(simd, 0.0);
    let (mut sums, mut squares, mut values) = ([zero; 2], [zero; 2], [zero; N]);
    let whole = columns[0].len() / LANES;
    let vectors = columns.map(|column| &column.as_chunks::<LANES>().0[..whole]);
    #[expect(clippy::needless_range_loop, reason = "adapters are not always inlined into a kernel")]
    for at in 0..whole {
        for k in 0..N {
            values[k] = V::load_array_ref(simd, &vectors[k][at]);
        }
        let value = term(values);
        // Two sums take turns, which hides the latency of the addition.
        (sums, squares) =
            ([sums[1], sums[0] + value], [squares[1], value.mul_add(value, squares[0])]);
    }
    for k in 0..N {
        values[k] = load(simd, &columns[k][whole * LANES..], columns[k][0]);
    }
    let value = term(values);
    (
        (sums[0] + sums[1] + value).reduce_sum(),
        value.mul_add(value, squares[0] + squares[1]).reduce_sum(),
    )
}

/// How many replicates have some property, each counted by its importance weight. It is kept in
/// fixed point, so that the order of arrival does not matter.
#[derive(Default)]
pub struct Count(AtomicU64);

impl Count {
    const UNIT: f64 = (1 << 20) as f64;

    /// `weights` is empty if all are one.
    pub fn add(&self, replicates: impl Iterator<Item = usize>, weights: &[f64]) {
        let total: f64 = replicates.map(|i| weights.get(i).unwrap_or(&1.0)).sum();
        self.0.fetch_add((total * Self::UNIT).ceil() as u64, Relaxed);
    }

    /// At least one if any was seen.
    pub fn get(&self) -> u64 {
        let total = self.0.load(Relaxed);
        ((total as f64 / Self::UNIT).round() as u64).max(total.min(1))
    }
}

/// The largest finite losses in size, and a bound below which none is wanted. Which they are does
/// not depend on the order of arrival. Positive numbers are kept as bits, which have their order.
#[derive(Default)]
pub struct Extremes(Mutex<(f64, Vec<u64>)>);

/// Estimates of 1 / a, for a tail that falls as loss^-a.
#[derive(Clone, Copy)]
pub struct Tail {
    /// That of a generalised Pareto fit, and about its standard error.
    shape: f64,
    noise: f64,
    /// Hill's, which is too high but half as noisy.
    hill: f64,
}

impl Tail {
    /// The power a, if it is seen to leave no variance, and else infinity. The mean exists if a > 1,
    /// and the variance if a > 2.
    pub fn index(self) -> f64 {
        // With many losses, the bar falls below 1/2, where the variance is infinite already.
        if self.shape > 0.4 + 1.33 * self.noise { self.shape.recip() } else { f64::INFINITY }
    }

    /// Whether more replicates might show that it leaves no variance.
    pub fn is_in_doubt(self) -> bool {
        self.shape > 0.5 || self.hill > 0.5 + 1.3 * self.noise
    }
}

impl Extremes {
    const KEPT: usize = 1024;

    pub fn add(&self, losses: &[f64]) {
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (least, mut found) = (lock().0, Vec::with_capacity(64));
        let (vectors, rest) = losses.as_chunks::<LANES>();
        vectorized!(simd => for vector in vectors {
            let mut lanes = V::load_array_ref(simd, vector).abs().simd_gt(least).to_bitmask();
            while lanes != 0 {
                found.push(vector[lanes.trailing_zeros() as usize].abs().to_bits());
                lanes &= lanes - 1;
            }
        });
        found
            .extend(rest.iter().filter(|loss| loss.abs() > least).map(|loss| loss.abs().to_bits()));
        found.retain(|&size| size != f64::INFINITY.to_bits());
        if found.is_empty() {
            return;
        }
        let (least, kept) = &mut *lock();
        kept.append(&mut found);
        if kept.len() > 3 * Self::KEPT / 2 {
            let surplus = kept.len() - (Self::KEPT + 1);
            *least = f64::from_bits(*kept.select_nth_unstable(surplus).1);
            kept.drain(..surplus);
        }
    }

    /// There is none if the tail is plainly light.
    pub fn tail(&self, replicates: f64) -> Option<Tail> {
        let mut sizes = self.0.lock().unwrap_or_else(PoisonError::into_inner).1.clone();
        let depth = ((3.0 * replicates.sqrt()).min(0.2 * replicates) as usize).min(Self::KEPT);
        if depth < 16 || sizes.len() <= depth {
            return None;
        }
        sizes.sort_unstable();
        let sizes: Vec<f64> = sizes.into_iter().rev().map(f64::from_bits).collect();
        // Hill's estimate errs upwards, so it clears most tails cheaply. Further out, it clears a rare
        // jump to a bounded loss. Counts, whose losses repeat, have no tail to fit.
        let hill = |count: usize| {
            sizes[..count].iter().map(|size| (size / sizes[count]).ln()).sum::<f64>() / count as f64
        };
        let is_steep =
            |part: usize| hill(depth / part) < 0.45 * (1.0 - 3.0 / ((depth / part) as f64).sqrt());
        let ties = sizes[..=depth].windows(2).filter(|pair| pair[0] == pair[1]).count();
        if 2 * ties > depth || [16, 4, 1].into_iter().any(is_steep) {
            return None;
        }
        let shape = pareto_shape(
            &sizes[..depth].iter().map(|size| size - sizes[depth]).collect::<Vec<_>>(),
        );
        Some(Tail { shape, noise: 1.5 / (depth as f64).sqrt(), hill: hill(depth) })
    }
}

/// The shape of a generalised Pareto distribution fitted to falling excesses, as Zhang and Stephens
/// (2009) do: the profile likelihood weighs a grid of shape over scale. Unlike Hill's estimate, it is
/// not misled by the logarithm and the constant that a divergence subtracts from its leading term.
fn pareto_shape(excesses: &[f64]) -> f64 {
    const GRID: usize = 40;
    let count = excesses.len() as f64;
    let shape = |ratio: f64| {
        let mut logs: Vec<f64> = excesses.iter().map(|excess| 1.0 + ratio * excess).collect();
        ln_each(&mut logs);
        logs.iter().sum::<f64>() / count
    };
    let quartile = excesses[3 * excesses.len() / 4];
    let ratio = |k: usize| {
        ((GRID as f64 / (k as f64 + 0.5)).sqrt() - 1.0) / (3.0 * quartile) - 1.0 / excesses[0]
    };
    let profile = |k: usize| {
        let shape = shape(ratio(k));
        count * ((ratio(k) / shape).ln() - shape)
    };
    let logs: Vec<f64> = (0..GRID).map(profile).collect();
    let total = log_sum_exp(&logs);
    shape(logs.iter().enumerate().map(|(k, log)| ratio(k) * (log - total).exp()).sum())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numerics::random::{exponential, stream};

    fn index_of(transform: impl Fn(f64) -> f64) -> f64 {
        let (extremes, mut rng) = (Extremes::default(), stream(3, 0));
        let losses: Vec<f64> = (0..65536).map(|_| transform(exponential(&mut rng))).collect();
        losses.chunks(1000).for_each(|block| extremes.add(block));
        extremes.tail(65536.0).map_or(f64::INFINITY, Tail::index)
    }

    #[test]
    fn powers_are_told_from_light_tails_and_jumps() {
        for power in [0.5, 1.0, 1.5] {
            assert!((index_of(|e| (e / power).exp()) / power - 1.0).abs() < 0.25);
        }
        assert!(index_of(|e| e) > 4.0);
        assert!(index_of(|e| if e > 6.0 { 1e3 + e } else { e }) > 4.0);
    }
}
