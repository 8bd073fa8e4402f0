//! A distribution on finitely many atoms: a weighted sample, or the nodes of a quadrature rule.

use fearless_simd::f64x4;

use super::solver::{Moments, Tiltable};
use crate::numerics::elementary::{exp, exp_shifted};
use crate::numerics::simd::*;
use crate::numerics::small::dot;
use crate::numerics::small::padded_dot;
use crate::numerics::threads;
use crate::{Result, vectorized};

/// Atoms that are transposed at a time. Twenty columns of them fit in the first-level cache.
const BLOCK: usize = 128;
const GROUPS: usize = BLOCK / LANES;
const TILE: usize = 3;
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

/// Aligned, so that no load straddles two cache lines.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Column([f64; BLOCK]);

impl Column {
    #[inline(always)]
    fn get<S: Simd>(&self, simd: S, group: usize) -> V<S> {
        V::load_array_ref(simd, &self.0.as_chunks().0[group])
    }

    #[inline(always)]
    fn set<S: Simd>(&mut self, group: usize, values: V<S>) {
        values.store_array(&mut self.0.as_chunks_mut().0[group]);
    }

    #[inline(always)]
    fn half<S: Simd>(&self, simd: S, index: usize) -> f64x4<S> {
        f64x4::load_array_ref(simd, &self.0.as_chunks().0[index])
    }
}

/// The sums over a run of atoms.
#[derive(Clone, Default)]
struct Part {
    /// Of exp(exponent - top) x x', where x = (1, h - origin), padded to whole tiles.
    sums: Vec<f64>,
    top: f64,
    /// x for a block of atoms, column by column.
    block: Vec<Column>,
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
        (self.origin.len() + 1).next_multiple_of(TILE)
    }

    /// Fills the columns after the first with h - origin for the atoms from `first` on. The first
    /// gets their exponents, padded with minus infinity, as does `exponents`. Returns the largest.
    #[inline(always)]
    fn transpose<S: Simd>(
        &self,
        simd: S,
        first: usize,
        multipliers: &[f64],
        exponents: &mut [f64],
        block: &mut [Column],
    ) -> f64 {
        let size = self.origin.len();
        let (leading, columns) = block.split_at_mut(1);
        let (columns, multipliers) = (&mut columns[..size], &multipliers[..size]);
        let mut top = V::splat(simd, f64::NEG_INFINITY);
        for group in 0..exponents.len().div_ceil(LANES).min(GROUPS) {
            let (at, count) = (first + group * LANES, LANES.min(exponents.len() - group * LANES));
            let logs = self.log_weights.map_or(&[0.0; LANES][..], |logs| &logs[at..]);
            let mut exponent = load(simd, &logs[..count], f64::NEG_INFINITY);
            gather(
                simd,
                &self.h[at * size..][..count * size],
                size,
                #[inline(always)]
                |j, h| {
                    let x = h - self.origin[j];
                    exponent = x.mul_add(multipliers[j], exponent);
                    columns[j].set(group, x);
                },
            );
            top = top.max(exponent);
            leading[0].set(group, exponent);
            store(exponent, &mut exponents[group * LANES..]);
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
        block.resize(width, Column([0.0; BLOCK]));
        *top = f64::MIN;
        for (index, exponents) in exponents.chunks_mut(BLOCK).enumerate() {
            let groups = exponents.len().div_ceil(LANES).min(GROUPS);
            let highest =
                self.transpose(simd, first + index * BLOCK, multipliers, exponents, block);
            if highest > *top {
                let shrink = (*top - highest).exp();
                sums.iter_mut().for_each(|sum| *sum *= shrink);
                *top = highest;
            }
            // For the covariance, each factor of a product carries the root of the weight.
            let (power, top) = (if covariance { 0.5 } else { 1.0 }, *top);
            let (leading, columns) = block.split_at_mut(1);
            let (leading, columns) = (&mut leading[0], &mut columns[..multipliers.len()]);
            let mut total = V::splat(simd, 0.0);
            for group in 0..groups {
                let weight = exp((leading.get(simd, group) - top) * power);
                total += weight;
                leading.set(group, weight);
            }
            if covariance {
                for column in columns {
                    for group in 0..groups {
                        column.set(group, column.get(simd, group) * leading.get(simd, group));
                    }
                }
                add_products(simd, block, groups, sums);
            } else {
                sums[0] += total.reduce_sum();
                for (j, column) in columns.iter().enumerate() {
                    sums[j + 1] += padded_dot(simd, &leading.0[..groups * LANES], &column.0);
                }
            }
        }
    }
}

/// Adds the inner products of the columns to the upper half of `sums`, three columns by three. With
/// half a vector at a time, the nine sums and their operands fit the registers of AVX2.
#[inline(always)]
fn add_products<S: Simd>(simd: S, block: &[Column], groups: usize, sums: &mut [f64]) {
    let tiles = block.as_chunks::<TILE>().0;
    for i in 0..tiles.len() {
        for j in i..tiles.len() {
            let mut tile = [[f64x4::splat(simd, 0.0); TILE]; TILE];
            for half in 0..2 * groups.min(GROUPS) {
                for a in 0..TILE {
                    let x = tiles[i][a].half(simd, half);
                    for b in 0..TILE {
                        tile[a][b] = x.mul_add(tiles[j][b].half(simd, half), tile[a][b]);
                    }
                }
            }
            for a in 0..TILE {
                let out = &mut sums[(TILE * i + a) * block.len() + TILE * j..][..TILE];
                for b in 0..TILE {
                    out[b] += tile[a][b].reduce_sum();
                }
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
