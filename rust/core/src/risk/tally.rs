//! What is kept of the losses: moments, and the largest few.

use std::sync::{Mutex, PoisonError};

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
        let (sum, squares) = vectorized!(simd => {
            let (mut sum, mut squares) = (V::splat(simd, 0.0), V::splat(simd, 0.0));
            for at in (0..first.len()).step_by(LANES) {
                let mut value = load(simd, &first[at..], first[0]);
                if let Some(second) = second {
                    value -= load(simd, &second[at..], second[0]);
                }
                value = value - origin;
                (sum, squares) = (sum + value, value.mul_add(value, squares));
            }
            (sum.to_array().iter().sum::<f64>(), squares.to_array().iter().sum::<f64>())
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

/// The largest finite losses in size. Which they are does not depend on the order of arrival.
#[derive(Default)]
pub struct Extremes(Mutex<(f64, Vec<f64>)>);

impl Extremes {
    const KEPT: usize = 1024;

    pub fn add(&self, losses: &[f64]) {
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (least, mut found) = (lock().0, Vec::new());
        vectorized!(simd => for chunk in losses.chunks(LANES) {
            if load(simd, chunk, 0.0).abs().simd_gt(least).any_true() {
                found.extend(chunk.iter().map(|loss| loss.abs()).filter(|&size| size > least && size.is_finite()));
            }
        });
        if found.is_empty() {
            return;
        }
        let (least, kept) = &mut *lock();
        kept.append(&mut found);
        if kept.len() > 3 * Self::KEPT / 2 {
            *least = *kept.select_nth_unstable_by(Self::KEPT, |a, b| b.total_cmp(a)).1;
            kept.truncate(Self::KEPT + 1);
        }
    }

    /// The power a in a tail that falls as loss^-a, or infinity if the tail is not seen to be one.
    /// The mean exists if a > 1, and the variance if a > 2.
    pub fn tail_index(&self, replicates: f64) -> f64 {
        let mut sizes = self.0.lock().unwrap_or_else(PoisonError::into_inner).1.clone();
        sizes.sort_unstable_by(|a, b| b.total_cmp(a));
        let depth = ((3.0 * replicates.sqrt()).min(0.2 * replicates) as usize).min(Self::KEPT);
        if depth < 16 || sizes.len() <= depth {
            return f64::INFINITY;
        }
        let log_moment = |depth: usize, power: i32| {
            let logs = sizes[..depth].iter().map(|size| (size / sizes[depth]).ln().powi(power));
            logs.sum::<f64>() / depth as f64
        };
        // Hill's estimate of 1 / a is precise, but takes an exponential tail for a power. That of
        // Dekkers, Einmahl and de Haan does not, and must be three standard errors above zero.
        let hill = log_moment(depth, 1);
        let moment = hill + 1.0 - 0.5 / (1.0 - hill * hill / log_moment(depth, 2));
        let noise = (depth as f64).sqrt().recip();
        // A power holds further out too. A rare jump to a bounded loss does not.
        let persists = |part: usize| {
            log_moment(depth / part, 1) > 0.8 * hill * (1.0 - 3.0 * noise * (part as f64).sqrt())
        };
        let is_power =
            moment > (3.0 * noise).max(0.8 * hill - 3.0 * noise) && persists(4) && persists(16);
        if is_power { hill.recip() } else { f64::INFINITY }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numerics::random::{exponential, stream};

    fn index_of(transform: impl Fn(f64) -> f64) -> f64 {
        let (extremes, mut rng) = (Extremes::default(), stream(3, 0));
        let losses: Vec<f64> = (0..65536).map(|_| transform(exponential(&mut rng))).collect();
        losses.chunks(1000).for_each(|block| extremes.add(block));
        extremes.tail_index(65536.0)
    }

    #[test]
    fn powers_are_told_from_light_tails_and_jumps() {
        for power in [0.5, 1.0, 1.5, 3.0] {
            assert!((index_of(|e| (e / power).exp()) / power - 1.0).abs() < 0.12);
        }
        assert!(index_of(|e| e) > 4.0);
        assert!(index_of(|e| if e > 6.0 { 1e3 + e } else { e }) > 4.0);
    }
}
