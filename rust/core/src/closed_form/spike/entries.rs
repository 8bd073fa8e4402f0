//! The quantiles of each entry of the direction and of the mean.
//!
//! An entry mixes every axis and is folded by the sign of the leading one, so its law has no
//! one-dimensional formula. It is estimated from draws, until the measured error is small enough.
//! Two identities make each draw count for many. The posterior is symmetric in the sign of each
//! coordinate, so the signs of a few groups of axes take every value. And given a draw, an entry of
//! the mean is normal, so its distribution function is averaged.

use std::sync::{Mutex, PoisonError};

use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatRef, Par};

use super::draws::{Draws, Sampler, Stream};
use super::posterior::SpikePosterior;
use crate::closed_form::vectors::row;
use crate::interface::Probability;
use crate::numerics::simd::*;
use crate::numerics::special::normal_cdf;
use crate::numerics::{random, threads};
use crate::{Result, fail, vectorized};

/// The standard error of a level p, over the root of p (1 - p): that of a million plain draws.
const TOLERANCE: f64 = 1e-3;
/// Below this tail, that error is over a tenth of it.
const LEAST_TAIL: f64 = 0.99e-4;
const GROUPS: usize = 5;
const SIGNS: usize = 1 << GROUPS;
/// Draws in a block, in a round of the searches, and whose strengths are made at once.
const BLOCK: usize = 256;
const ROUND: usize = 8 * BLOCK;
const POOL: usize = 8 * ROUND;
const MOST_DRAWS: usize = 1 << 24;
/// Entries in one parallel item.
const ENTRIES: usize = 32;

/// The search for the point that has a given tail below it.
#[derive(Clone, Default)]
struct Search {
    /// Equally spaced trial points.
    points: Lanes,
    /// Over the draws so far: the sum of their estimates of the mass below each, and of its square.
    sums: Lanes,
    squares: Lanes,
    draws: f64,
    found: Option<f64>,
}

impl Search {
    fn between(lower: f64, upper: f64) -> Self {
        let step = ((upper - lower) / (LANES - 1) as f64).max(f64::EPSILON * lower.abs() + 1e-300);
        Self { points: std::array::from_fn(|k| lower + k as f64 * step), ..Self::default() }
    }

    /// From a few plain draws.
    fn start(mut values: Vec<f64>, tail: f64) -> Self {
        values.sort_unstable_by(f64::total_cmp);
        let rank = tail * values.len() as f64;
        let [lower, upper] = [-2.5, 2.5].map(|z| values[(rank + z * (rank + 1.0).sqrt()) as usize]);
        Self::between(lower, upper)
    }

    /// Adds a block. `estimate` gives one draw's estimate of the mass below some points.
    #[inline(always)]
    fn add<S: Simd>(&mut self, simd: S, estimate: impl Fn(usize, V<S>) -> V<S>) {
        let points = V::load_array(simd, self.points);
        let (mut sums, mut squares) =
            (V::load_array(simd, self.sums), V::load_array(simd, self.squares));
        for draw in 0..BLOCK {
            let mass = estimate(draw, points);
            (sums, squares) = (sums + mass, mass.mul_add(mass, squares));
        }
        (self.sums, self.squares) = (sums.to_array(), squares.to_array());
        self.draws += BLOCK as f64;
    }

    /// Ends the search, or moves its points and starts afresh, or leaves it to gather more draws.
    fn review(&mut self, tail: f64, tolerance: f64) {
        let (points, masses) = (self.points, self.sums.map(|sum| sum / self.draws));
        let (first, last) = (points[0], points[LANES - 1]);
        let above = masses.partition_point(|&mass| mass < tail);
        if above == 0 || above == LANES {
            let reach = 3.0 * (last - first);
            *self = match above {
                0 => Self::between(first - reach, last),
                _ => Self::between(first, last + reach),
            };
            return;
        }
        let gap = masses[above] - masses[above - 1];
        let between =
            |f: Lanes| f[above] + (tail - masses[above]) / gap * (f[above] - f[above - 1]);
        let variance = (between(self.squares) / self.draws - tail * tail).max(0.0);
        let error = (variance / self.draws).sqrt();
        let allowed = tolerance * (tail * (1.0 - tail)).sqrt();
        // A straight line between two points errs by about gap^2 / (8 tail).
        let is_fine = gap * gap <= 2.0 * allowed * tail;
        let is_sharp = last - first <= 16.0 * f64::EPSILON * first.abs() + 1e-298;
        if is_sharp || (is_fine && error <= allowed && self.draws * tail >= 10.0) {
            self.found = Some(between(points));
        } else if !is_fine {
            let lower = masses.partition_point(|&mass| mass < tail - 3.0 * error).max(1) - 1;
            let upper = masses.partition_point(|&mass| mass < tail + 3.0 * error).min(LANES - 1);
            if upper - lower <= LANES / 2 {
                *self = Self::between(points[lower], points[upper]);
            }
        }
    }
}

#[derive(Default)]
struct Block {
    draws: Draws,
    /// For each draw and each choice of signs, one coordinate of the part outside the axes' span.
    outside: Vec<[f64; SIGNS]>,
    /// For each draw, a standard normal.
    normals: Vec<f64>,
}

impl Block {
    fn fill(&mut self, draws: Draws, zeros: usize, stream: &mut Stream) {
        self.outside.resize(BLOCK, [0.0; SIGNS]);
        let lengths =
            draws.coordinates.chunks(draws.coordinates.len() / BLOCK).flat_map(<[f64]>::last);
        for (outside, length) in self.outside.iter_mut().zip(lengths).filter(|_| zeros > 0) {
            let others = if zeros > 1 {
                2.0 * random::gamma(&mut stream.rng, 0.5 * (zeros - 1) as f64)
            } else {
                0.0
            };
            for (w, z) in outside.iter_mut().zip(stream.normals(SIGNS)) {
                *w = length * z / (z * z + others).sqrt();
            }
        }
        (self.draws, self.normals) = (draws, stream.normals(BLOCK).to_vec());
    }
}

/// One entry of the direction and of the mean.
struct Entry {
    index: usize,
    /// For the lower tail, and for that of the entry's negative.
    direction: [Search; 2],
    /// For the lower tail, from the origin. The upper one is its mirror image.
    mean: Search,
}

impl Entry {
    fn searches(&mut self) -> impl Iterator<Item = &mut Search> {
        self.direction.iter_mut().chain([&mut self.mean]).filter(|search| search.found.is_none())
    }

    /// `parts` holds the entry's part from the leading axis, and then from each group, for each
    /// draw. `outside` is the length of its part outside the axes' span, and `n` counts the rows.
    #[inline(always)]
    fn add<S: Simd>(
        &mut self,
        simd: S,
        block: &Block,
        parts: &[&[f64]],
        [outside, n, tail]: [f64; 3],
    ) {
        let plain =
            |k: usize| parts.iter().fold(outside * block.outside[k][0], |w, part| w + part[k]);
        let sd = |k: usize| {
            let scales = block.draws.scales[k];
            (scales.noise / n * (1.0 + scales.strength * plain(k).powi(2))).sqrt()
        };
        for (search, side) in self.direction.iter_mut().zip([1.0, -1.0]) {
            if search.found.is_some() {
                continue;
            }
            if search.points == [0.0; LANES] {
                *search = Search::start((0..BLOCK).map(|k| side * plain(k)).collect(), tail);
            }
            // The first three groups vary across the lanes of one vector.
            let signs =
                |bit: usize| std::array::from_fn(|lane| 1.0 - (2 * (lane >> bit & 1)) as f64);
            let signs = [0, 1, 2].map(signs);
            search.add(
                simd,
                #[inline(always)]
                |k, points| {
                    let mut inner = V::splat(simd, side * parts[0][k]);
                    for group in 0..3 {
                        inner =
                            V::load_array(simd, signs[group]).mul_add(parts[1 + group][k], inner);
                    }
                    let (a, b, mut counts) = (parts[4][k], parts[5][k], [V::splat(simd, 0.0); 2]);
                    let mut values = [[0.0; LANES]; 4];
                    for (i, outer) in [a + b, a - b, b - a, -a - b].into_iter().enumerate() {
                        let own = load(simd, &block.outside[k][i * LANES..], 0.0);
                        values[i] = own.mul_add(outside, inner + outer).to_array();
                    }
                    let (one, zero) = (V::splat(simd, 1.0), V::splat(simd, 0.0));
                    for &value in values.as_flattened() {
                        counts = [counts[1], counts[0] + points.simd_ge(value).select(one, zero)];
                    }
                    (counts[0] + counts[1]) * (1.0 / SIGNS as f64)
                },
            );
        }
        if self.mean.found.is_none() {
            if self.mean.points == [0.0; LANES] {
                self.mean =
                    Search::start((0..BLOCK).map(|k| sd(k) * block.normals[k]).collect(), tail);
            }
            let precisions: Vec<f64> = (0..BLOCK).map(|k| 1.0 / sd(k)).collect();
            self.mean.add(
                simd,
                #[inline(always)]
                |k, points| normal_cdf(points * precisions[k]),
            );
        }
    }
}

/// Gives some entries a round of draws.
fn add_round(posterior: &SpikePosterior, entries: &mut [&mut Entry], blocks: &[Block], tail: f64) {
    let (dim, rank) = (posterior.model.dim, posterior.spectrum.values.len());
    let all = posterior.scatter().axes;
    let axes = Mat::from_fn(rank, entries.len(), |j, i| row(all, dim, j)[entries[i].index]);
    let start = |part: usize| if part == 0 { 0 } else { 1 + (rank - 1) * (part - 1) / GROUPS };
    let mut parts = vec![Mat::zeros(BLOCK, entries.len()); 1 + GROUPS];
    for block in blocks {
        let coordinates = MatRef::from_row_major_slice(&block.draws.coordinates, BLOCK, rank + 1);
        for (part, out) in parts.iter_mut().enumerate() {
            let own = start(part)..start(part + 1);
            let (left, right) = (coordinates.get(.., own.clone()), axes.get(own, ..));
            matmul(out, Accum::Replace, left, right, 1.0, Par::Seq);
        }
        for (i, entry) in entries.iter_mut().enumerate() {
            let outside = (1.0 - axes.col(i).squared_norm_l2()).max(0.0).sqrt();
            let own: [_; 1 + GROUPS] = std::array::from_fn(|part| parts[part].col_as_slice(i));
            vectorized!(simd => entry.add(simd, block, &own, [outside, posterior.n, tail]));
        }
    }
}

/// The result of each of an [`Entry`]'s searches.
type Found = [f64; 3];

/// Runs the searches of every entry to their end.
fn search(posterior: &SpikePosterior, tail: f64, tolerance: f64) -> Result<Vec<Found>> {
    let (dim, rank) = (posterior.model.dim, posterior.spectrum.values.len());
    let unless = |is_known: bool| Search { found: is_known.then_some(0.0), ..Search::default() };
    let new = |index| Entry {
        index,
        direction: [unless(false), unless(tail == 0.5)],
        mean: unless(tail == 0.5 || posterior.model.mean.is_some()),
    };
    let (mut entries, mut strengths) = ((0..dim).map(new).collect::<Vec<_>>(), vec![0.0; POOL]);
    let mut samplers: Vec<_> = (0..ROUND / BLOCK).map(|_| Sampler::new(posterior)).collect();
    let mut blocks: Vec<_> = samplers.iter().map(|_| Block::default()).collect();
    for drawn in (0..MOST_DRAWS).step_by(ROUND) {
        let mut open: Vec<_> = entries.iter_mut().collect();
        open.retain_mut(|entry| entry.searches().next().is_some());
        if open.is_empty() {
            let found = |Entry { direction: [lower, upper], mean, .. }: &Entry| {
                [lower, upper, mean].map(|search| search.found.unwrap_or(f64::NAN))
            };
            return Ok(entries.iter().map(found).collect());
        }
        if drawn % POOL == 0 {
            posterior.draw_strengths(drawn as u64, &mut strengths)?;
        }
        threads::for_each(
            samplers.iter_mut().zip(&mut blocks).enumerate(),
            |(k, (sampler, block))| {
                let mut stream = Stream::new(drawn as u64, k);
                let draws =
                    sampler.draws(row(&strengths[drawn % POOL..], BLOCK, k), &mut stream)?;
                block.fill(draws, dim - rank, &mut stream);
                Ok(())
            },
        )?;
        threads::for_each(open.chunks_mut(ENTRIES), |entries| {
            add_round(posterior, entries, &blocks, tail);
            let searches = entries.iter_mut().flat_map(|entry| entry.searches());
            searches.for_each(|search| search.review(tail, tolerance));
            Ok(())
        })?;
    }
    fail!(
        Convergence,
        "the quantiles of direction did not settle; use sample, or strength.interval"
    )
}

/// Both ends of an interval come from one search, so the last is kept with its tail.
pub struct Entries {
    tolerance: f64,
    last: Mutex<Option<(f64, Vec<Found>)>>,
}

impl Entries {
    pub fn new(rtol: Option<f64>) -> Self {
        let tolerance = rtol.map_or(TOLERANCE, |rtol| rtol.max(TOLERANCE));
        Self { tolerance, last: Mutex::default() }
    }

    /// The quantiles of the entries of the direction, and of the mean.
    pub fn quantiles(
        &self,
        posterior: &SpikePosterior,
        level: Probability,
    ) -> Result<(Vec<f64>, Vec<f64>)> {
        let (tail, is_upper) = (level.below.min(level.above), level.above < level.below);
        if tail < LEAST_TAIL {
            fail!(
                Convergence,
                "the quantiles of direction come from draws, which do not resolve a tail of {tail:.0e}; \
                 use a level of at most 0.9998, or strength.interval"
            );
        }
        let last = || self.last.lock().unwrap_or_else(PoisonError::into_inner);
        let known = last().clone().filter(|last| last.0 == tail);
        let entries = match known {
            Some((_, entries)) => entries,
            None => search(posterior, tail, self.tolerance)?,
        };
        *last() = Some((tail, entries.clone()));
        let side = if is_upper { -1.0 } else { 1.0 };
        let both = |(found, origin): (&Found, &f64)| {
            (side * found[usize::from(is_upper)], origin + side * found[2])
        };
        Ok(entries.iter().zip(posterior.scatter().origin).map(both).unzip())
    }
}
