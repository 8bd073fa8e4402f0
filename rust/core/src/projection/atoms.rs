//! A distribution on finitely many atoms: a weighted sample, or the nodes of a quadrature rule.

use super::solver::{Moments, Tiltable};
use crate::numerics::elementary::{exp, exp_shifted};
use crate::numerics::simd::*;
use crate::numerics::threads;
use crate::numerics::triangle::{dot, padded_dot};
use crate::{Result, vectorized};

/// Atoms that are transposed at a time. Twenty columns of them fit in the first-level cache.
const BLOCK: usize = 128;
/// The least number of atoms that a thread takes, and the most parts that they are cut into.
const PART: usize = 64 * BLOCK;
const MAX_PARTS: usize = 32;

pub struct Atoms<'a> {
    rows: Rows<'a>,
    /// ln weight + multipliers . (h - origin) for each atom, at the last multipliers.
    exponents: &'a mut [f64],
    parts: Vec<Part>,
    log_total: f64,
}

#[derive(Clone, Copy)]
struct Rows<'a> {
    h: &'a [f64],
    origin: &'a [f64],
    log_weights: Option<&'a [f64]>,
}

/// The sums over a run of atoms.
#[derive(Clone, Default)]
struct Part {
    /// Of exp(exponent - top) x x', where x = (1, h - origin), padded to an even length.
    sums: Vec<f64>,
    top: f64,
    /// x for a block of atoms, column by column.
    block: Vec<f64>,
}

impl<'a> Atoms<'a> {
    /// `h` has a row for each atom, as long as `origin`. The weights sum to one, and are equal if
    /// there are none. `work` has a place for each atom.
    pub fn new(
        h: &'a [f64],
        log_weights: Option<&'a [f64]>,
        origin: &'a [f64],
        work: &'a mut [f64],
    ) -> Self {
        let parts = vec![Part::default(); work.len().div_ceil(part_length(work.len()))];
        Self { rows: Rows { h, origin, log_weights }, exponents: work, parts, log_total: 0.0 }
    }

    /// Leaves in `work` the tilted weights at the last multipliers, and returns the sum of their
    /// squares.
    pub fn into_weights(self) -> Result<f64> {
        let length = part_length(self.exponents.len());
        let mut squares = vec![0.0; self.parts.len()];
        threads::for_each(self.exponents.chunks_mut(length).zip(&mut squares), |(part, sum)| {
            exp_shifted(part, self.log_total);
            let (whole, rest) = part.split_at(part.len() / LANES * LANES);
            *sum = vectorized!(simd => padded_dot(simd, whole, whole)) + dot(rest, rest);
            Ok(())
        })?;
        Ok(squares.iter().sum())
    }
}

fn part_length(atoms: usize) -> usize {
    atoms.div_ceil(MAX_PARTS).max(PART).next_multiple_of(BLOCK)
}

impl Rows<'_> {
    fn width(&self) -> usize {
        (self.origin.len() + 1).next_multiple_of(2)
    }

    /// Fills the columns of h - origin for the atoms from `first` on, and their exponents. Returns
    /// the largest. The first column gets the exponents too, padded with minus infinity.
    #[inline(always)]
    fn transpose<S: Simd>(
        &self,
        simd: S,
        first: usize,
        multipliers: &[f64],
        exponents: &mut [f64],
        block: &mut [f64],
    ) -> f64 {
        let size = self.origin.len();
        let (leading, columns) = block.as_chunks_mut::<BLOCK>().0.split_at_mut(1);
        let (columns, multipliers) = (&mut columns[..size], &multipliers[..size]);
        let mut top = V::splat(simd, f64::NEG_INFINITY);
        for (group, out) in exponents.chunks_mut(LANES).enumerate().take(BLOCK / LANES) {
            let (at, last) = (group * LANES, out.len() - 1);
            let rows: [&[f64]; LANES] =
                std::array::from_fn(|i| &self.h[(first + at + i.min(last)) * size..][..size]);
            let mut exponent = match self.log_weights {
                Some(logs) => load(simd, &logs[first + at..][..out.len()], f64::NEG_INFINITY),
                None => load(simd, &[0.0; LANES][..out.len()], f64::NEG_INFINITY),
            };
            for j in 0..size {
                let x = V::from_fn(simd, |i| rows[i][j]) - self.origin[j];
                exponent = x.mul_add(multipliers[j], exponent);
                store(x, &mut columns[j][at..]);
            }
            top = top.max(exponent);
            store(exponent, &mut leading[0][at..]);
            store(exponent, out);
        }
        top.reduce_max()
    }

    /// Sums over the atoms from `first` on, one for each of `exponents`. Without `covariance`, only
    /// the first row of the sums is made.
    #[inline(always)]
    fn accumulate<S: Simd>(
        &self,
        simd: S,
        first: usize,
        (multipliers, covariance): (&[f64], bool),
        exponents: &mut [f64],
        Part { sums, top, block }: &mut Part,
    ) {
        let width = self.width();
        sums.clear();
        sums.resize(width * width, 0.0);
        block.resize(width * BLOCK, 0.0);
        *top = f64::MIN;
        for (exponents, first) in exponents.chunks_mut(BLOCK).zip((first..).step_by(BLOCK)) {
            let height = exponents.len().next_multiple_of(LANES);
            let highest = self.transpose(simd, first, multipliers, exponents, block);
            if highest > *top {
                let shrink = (*top - highest).exp();
                sums.iter_mut().for_each(|sum| *sum *= shrink);
                *top = highest;
            }
            let (leading, columns) = block.split_at_mut(BLOCK);
            let (leading, columns) =
                (&mut leading[..height], &mut columns[..multipliers.len() * BLOCK]);
            // For the covariance, each factor of a product carries the root of the weight.
            let (power, top) = (if covariance { 0.5 } else { 1.0 }, *top);
            let mut total = V::splat(simd, 0.0);
            for chunk in leading.as_chunks_mut().0 {
                let weight = exp((V::load_array_ref(simd, chunk) - top) * power);
                total += weight;
                weight.store_array(chunk);
            }
            if !covariance {
                sums[0] += total.reduce_sum();
                for (sum, column) in sums[1..].iter_mut().zip(columns.chunks_exact(BLOCK)) {
                    *sum += padded_dot(simd, leading, column);
                }
                continue;
            }
            for column in columns.chunks_exact_mut(BLOCK) {
                column.iter_mut().zip(&*leading).for_each(|(x, root)| *x *= root);
            }
            add_products(simd, block, height, sums);
        }
    }
}

/// Adds the inner products of the columns to the upper half of `sums`, two columns by two.
#[inline(always)]
fn add_products<S: Simd>(simd: S, block: &[f64], height: usize, sums: &mut [f64]) {
    let pairs = block.as_chunks::<LANES>().0.as_chunks::<{ BLOCK / LANES }>().0.as_chunks::<2>().0;
    let (width, groups) = (2 * pairs.len(), (height / LANES).min(BLOCK / LANES));
    for (i, left) in pairs.iter().enumerate() {
        for (j, right) in pairs.iter().enumerate().skip(i) {
            let mut tile = [[V::splat(simd, 0.0); 2]; 2];
            for group in 0..groups {
                for (tile, left) in tile.iter_mut().zip(left) {
                    let x = V::load_array_ref(simd, &left[group]);
                    for (sum, right) in tile.iter_mut().zip(right) {
                        *sum = x.mul_add(V::load_array_ref(simd, &right[group]), *sum);
                    }
                }
            }
            for (a, tile) in tile.iter().enumerate() {
                let out = &mut sums[(2 * i + a) * width + 2 * j..][..2];
                out[0] += tile[0].reduce_sum();
                out[1] += tile[1].reduce_sum();
            }
        }
    }
}

impl Tiltable for Atoms<'_> {
    fn origin(&self) -> &[f64] {
        self.rows.origin
    }

    fn moments(
        &mut self,
        multipliers: &[f64],
        covariance: bool,
        moments: &mut Moments,
    ) -> Result<()> {
        let (rows, atoms) = (self.rows, self.exponents.len());
        let length = part_length(atoms);
        let work = self.exponents.chunks_mut(length).zip(&mut self.parts).enumerate();
        threads::for_each(work, |(index, (exponents, part))| {
            let request = (multipliers, covariance);
            vectorized!(simd => rows.accumulate(simd, index * length, request, exponents, part));
            Ok(())
        })?;
        let Some((all, rest)) = self.parts.split_first_mut() else { return Ok(()) };
        for part in rest {
            let top = all.top.max(part.top);
            let (old, new) = ((all.top - top).exp(), (part.top - top).exp());
            all.sums
                .iter_mut()
                .zip(&part.sums)
                .for_each(|(sum, more)| *sum = old * *sum + new * more);
            all.top = top;
        }

        let (size, total) = (multipliers.len(), all.sums[0]);
        self.log_total = all.top + total.ln();
        let equal = if rows.log_weights.is_none() { atoms as f64 } else { 1.0 };
        moments.log_normalizer = all.top + (total / equal).ln();
        moments.mean.iter_mut().zip(&all.sums[1..]).for_each(|(mean, sum)| *mean = sum / total);
        if covariance {
            for (i, out) in moments.covariance.chunks_exact_mut(size).enumerate() {
                let sums = &all.sums[(i + 1) * rows.width() + 1..];
                for j in i..size {
                    out[j] = sums[j] / total - moments.mean[i] * moments.mean[j];
                }
            }
        }
        Ok(())
    }

    fn reach(&mut self, direction: &[f64]) -> Result<f64> {
        let Rows { h, origin, log_weights } = self.rows;
        let (atoms, size) = (self.exponents.len(), origin.len());
        let length = part_length(atoms);
        let tops = threads::map(self.parts.len(), |part| {
            let present = (part * length..atoms.min((part + 1) * length))
                .filter(|&i| log_weights.is_none_or(|logs| logs[i] > f64::NEG_INFINITY));
            let along = |i: usize| {
                let terms = h[i * size..].iter().zip(origin).zip(direction);
                terms.map(|((h, origin), d)| (h - origin) * d).sum::<f64>()
            };
            Ok(present.map(along).fold(f64::NEG_INFINITY, f64::max))
        })?;
        Ok(tops.into_iter().fold(f64::NEG_INFINITY, f64::max))
    }
}
