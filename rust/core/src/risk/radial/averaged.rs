//! A plug-in's loss, averaged over the direction of the sample mean.
//!
//! Let the true mean lie at r from the centre, and the sample mean at d. Given d, the direction is von
//! Mises-Fisher with concentration n r d / sigma^2, and a loss is linear in its cosine. So the mean
//! cosine can stand in, which leaves a function of d alone with the same mean and far less variance.

use fearless_simd::f64x2;

use super::Errors;
use super::scores::Scores;
use crate::closed_form::{Location, Normalizer};
use crate::numerics::elementary::{exp_shifted, ln, log_sum_exp, nearest_whole};
use crate::numerics::simd::*;
use crate::numerics::small::{dot, sum_over};
use crate::vectorized;

/// Of a table. It is a power of two, so that a mask bounds an index.
const PIECES: usize = 512;

/// The law of the sample mean about the centre.
pub struct Directions {
    normalizer: Normalizer,
    radius: f64,
    /// n r / sigma^2.
    rate: f64,
    /// Equally spaced over the distances that the draws can reach, and the share of the draws that
    /// falls near each.
    knots: Vec<f64>,
    shares: Vec<f64>,
}

/// An averaged loss as a function of the distance, in straight pieces that are right on average.
pub struct Table {
    /// The value at the middle of each, and its rise.
    pieces: Box<[[f64; 2]; PIECES]>,
    /// A bound on the bias that it leaves.
    pub error: f64,
}

impl Directions {
    /// There are none on a line, or where a distance is too long to hold the digits of an error.
    pub fn new(Location { dim, variance }: Location, n: f64, radius: f64) -> Option<Self> {
        let (sd, across) = ((variance / n).sqrt(), ((dim - 1) as f64).sqrt());
        if dim == 1 || radius > 1e6 * sd {
            return None;
        }
        // No normal draw is beyond 8.3. A chi variable is 9.2 from the root of its degrees of freedom
        // with a probability below 1e-18.
        let reach = |side: f64| {
            (radius + side * 8.3 * sd).max(0.0).hypot(sd * (across + side * 9.2).max(0.0))
        };
        let (lower, step) = (reach(-1.0), (reach(1.0) - reach(-1.0)) / PIECES as f64);
        let knots: Vec<f64> = (0..=PIECES).map(|k| lower + step * k as f64).collect();
        let (normalizer, rate) = (Normalizer::new(dim), radius / sd / sd);
        let mut shares = knots.clone();
        vectorized!(simd => map(simd, &mut shares, #[inline(always)] |d| {
            let score = (d - radius) * (1.0 / sd);
            ln(d).mul_add((dim - 1) as f64, normalizer.ln_scaled(d * rate) - score * score * 0.5)
        }));
        let total = log_sum_exp(&shares);
        exp_shifted(&mut shares, total);
        Some(Self { normalizer, radius, rate, knots, shares })
    }

    /// The mean errors at these distances.
    pub fn errors(&self, distance: &[f64]) -> Errors {
        let [mut along, mut across] = [(); 2].map(|()| vec![0.0; distance.len()]);
        vectorized!(simd => update(simd, [distance], [&mut along, &mut across], #[inline(always)] |[d], _| {
            let shortfall = self.normalizer.bessel.ratio_complement(d * self.rate) * self.radius;
            [d - self.radius + shortfall, shortfall * (2.0 * self.radius - shortfall)]
        }));
        Errors { distance: distance.to_vec(), along, across }
    }

    pub fn errors_at_knots(&self) -> Errors {
        self.errors(&self.knots)
    }

    /// From the losses at the knots. There is none unless its bias is below 1e-7 of a gain, which is
    /// about 1 / n of a risk.
    ///
    /// Joining values by straight lines smooths them with a triangular kernel. With D for the second
    /// difference, 1 - D / 12 + D^2 / 90 undoes that, and what remains is well below the last term.
    pub fn table(&self, losses: &[f64], n: f64) -> Option<Table> {
        let differences = |v: &[f64]| {
            let mut all = vec![0.0; v.len()];
            (1..PIECES).for_each(|k| all[k] = (v[k - 1] - v[k]) + (v[k + 1] - v[k]));
            all[0] = 3.0 * (all[1] - all[2]) + all[3];
            all
        };
        let second = differences(losses);
        let fourth = differences(&second);
        let error =
            sum_over(&fourth, &self.shares, &fourth, |term, share, _| term.abs() * share) / 500.0;
        let value = |k: usize| losses[k] - second[k] / 12.0 + fourth[k] / 90.0;
        let piece = |k: usize| [0.5 * (value(k) + value(k + 1)), value(k + 1) - value(k)];
        (error < 1e-7 / n * dot(losses, &self.shares))
            .then(|| Table { pieces: Box::new(std::array::from_fn(piece)), error })
    }

    /// Writes the losses of each rule that has a table, in that rule's part of `out`.
    pub fn look_up(&self, tables: &[Option<Table>], scores: &Scores, out: &mut [f64]) {
        let (Scores { law, along, across }, count) = (scores, scores.along.len());
        let (law, along, across) = (*law, &along[..], &across[..count]);
        let density = PIECES as f64 / (self.knots[PIECES] - self.knots[0]);
        let start = self.knots[0] + 0.5 / density;
        let parts = tables.iter().zip(out.chunks_mut(count));
        let mut parts: Vec<_> =
            parts.filter_map(|(table, out)| Some((&*table.as_ref()?.pieces, out))).collect();
        let parts = &mut parts[..];
        vectorized!(simd => {
            // Each root is taken two vectors ahead, so that the loads hide it.
            let mut positions = [V::splat(simd, 0.0); 2];
            for vector in 0..count.div_ceil(LANES) + 2 {
                let (position, at) = (positions[0], (vector * LANES).min(count));
                let [distance, ..] = law.errors(load(simd, &along[at..], 0.0), load(simd, &across[at..], 0.0));
                positions = [positions[1], (distance - start) * density];
                if vector >= 2 {
                    let (numbers, offset) = nearest_whole(position);
                    for (pieces, out) in &mut *parts {
                        store(along_pieces(pieces, numbers, offset), &mut out[(vector - 2) * LANES..]);
                    }
                }
            }
        });
    }
}

/// The values at some offsets from the middles of the pieces with these numbers.
#[inline(always)]
fn along_pieces<S: Simd>(pieces: &[[f64; 2]; PIECES], numbers: [u64; LANES], offset: V<S>) -> V<S> {
    let mut found = [f64x2::splat(offset.simd, 0.0); LANES];
    for k in 0..LANES {
        found[k] = f64x2::load_array_ref(offset.simd, &pieces[numbers[k] as usize % PIECES]);
    }
    let [a, b, c, d, e, f, g, h] = found;
    let [a, b, c, d] = [a.interleave(b), c.interleave(d), e.interleave(f), g.interleave(h)];
    let middle = a.0.combine(b.0).combine(c.0.combine(d.0));
    a.1.combine(b.1).combine(c.1.combine(d.1)).mul_add(offset, middle)
}
