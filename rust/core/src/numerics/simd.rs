//! Run-time SIMD dispatch, and loops over slices.
//!
//! A kernel is written once, as an `#[inline(always)]` function generic over `S: Simd`, and
//! entered through [`vectorized!`]. Whatever it calls on vectors must be inlined too, closures
//! included, or that part is compiled for the baseline instruction set.

use std::sync::LazyLock;

use fearless_simd::Level;
pub use fearless_simd::prelude::*;
pub use fearless_simd::{dispatch, f64x8, mask64x8, u64x8};

/// Doubles in one vector. On AVX2 that is two registers, which hides the latency of Horner's rule.
pub const LANES: usize = 8;

/// A vector of [`LANES`] doubles.
pub type V<S> = f64x8<S>;

/// The same in memory.
pub type Lanes = [f64; LANES];

/// The best instruction set of this CPU, or the baseline if `CURVEXP_SIMD=baseline`.
pub fn level() -> Level {
    static LEVEL: LazyLock<Level> = LazyLock::new(|| match std::env::var("CURVEXP_SIMD") {
        Ok(name) if name == "baseline" => Level::baseline(),
        _ => Level::new(),
    });
    *LEVEL
}

/// Evaluates an expression with `simd` bound to the token of [`level`].
#[macro_export]
macro_rules! vectorized {
    ($simd:pat => $body:expr) => {
        $crate::numerics::simd::dispatch!($crate::numerics::simd::level(), $simd => $body)
    };
}

/// `value` in every lane, for the instruction set of `like`.
#[inline(always)]
pub fn splat<S: Simd>(like: V<S>, value: f64) -> V<S> {
    V::splat(like.simd, value)
}

/// The first [`LANES`] values of a slice, with `padding` in lanes past its end.
#[inline(always)]
pub fn load<S: Simd>(simd: S, values: &[f64], padding: f64) -> V<S> {
    match values.first_chunk() {
        Some(chunk) => V::load_array_ref(simd, chunk),
        // Lane by lane, since a call to copy memory would spill every register of the loop around it.
        None => {
            let lane = |i: usize| values.get(i).copied().unwrap_or(padding);
            V::load_array(
                simd,
                [lane(0), lane(1), lane(2), lane(3), lane(4), lane(5), lane(6), padding],
            )
        }
    }
}

/// Writes as many lanes as fit at the start of `out`.
#[inline(always)]
pub fn store<S: Simd>(vector: V<S>, out: &mut [f64]) {
    match out.first_chunk_mut() {
        Some(chunk) => vector.store_array(chunk),
        None => {
            for (lane, &value) in vector.to_array()[..LANES - 1].iter().enumerate() {
                if let Some(slot) = out.get_mut(lane) {
                    *slot = value;
                }
            }
        }
    }
}

/// Replaces every value by a kernel's result. Spare lanes repeat a value, so that they take no
/// branch that the real ones do not.
#[inline(always)]
pub fn map<S: Simd>(simd: S, values: &mut [f64], mut kernel: impl FnMut(V<S>) -> V<S>) {
    for chunk in values.chunks_mut(LANES) {
        store(kernel(load(simd, chunk, chunk[0])), chunk);
    }
}

/// Whether no value is infinite or NaN.
pub fn all_finite(values: &[f64]) -> bool {
    crate::vectorized!(simd => {
        let mut bits = u64x8::splat(simd, 0);
        let (whole, rest) = values.as_chunks::<LANES>();
        for chunk in whole {
            bits |= (V::load_array_ref(simd, chunk) * 0.0).abs().bitcast::<u64x8<_>>();
        }
        bits.simd_eq(0).all_true() && rest.iter().all(|value| value.is_finite())
    })
}

/// Replaces some columns by a function of some others and of themselves. All have one length. The
/// kernel is compiled twice, so that the main loop has no test for a last, partial vector.
#[inline(always)]
pub fn update<S: Simd, const N: usize, const M: usize>(
    simd: S,
    inputs: [&[f64]; N],
    mut columns: [&mut [f64]; M],
    kernel: impl Fn([V<S>; N], [V<S>; M]) -> [V<S>; M],
) {
    let (whole, end) = (columns[0].len() / LANES, columns[0].len() / LANES * LANES);
    let (mut read, mut own) = ([V::splat(simd, 0.0); N], [V::splat(simd, 0.0); M]);
    let sources = inputs.map(|input| &input.as_chunks::<LANES>().0[..whole]);
    let targets = columns.each_mut().map(|column| &mut column.as_chunks_mut::<LANES>().0[..whole]);
    for at in 0..whole {
        for k in 0..N {
            read[k] = V::load_array_ref(simd, &sources[k][at]);
        }
        for k in 0..M {
            own[k] = V::load_array_ref(simd, &targets[k][at]);
        }
        own = kernel(read, own);
        for k in 0..M {
            own[k].store_array(&mut targets[k][at]);
        }
    }
    if end < columns[0].len() {
        for k in 0..N {
            read[k] = load(simd, &inputs[k][end..], inputs[k][end]);
        }
        for k in 0..M {
            own[k] = load(simd, &columns[k][end..], columns[k][end]);
        }
        own = kernel(read, own);
        for k in 0..M {
            store(own[k], &mut columns[k][end..]);
        }
    }
}

/// Passes each column of up to [`LANES`] rows, stored row by row, to `visit` with its index. Spare
/// lanes repeat the last row.
#[inline(always)]
pub fn gather<S: Simd>(simd: S, rows: &[f64], width: usize, mut visit: impl FnMut(usize, V<S>)) {
    let last = rows.len() - width;
    let mut lanes = [&rows[..width]; LANES];
    for (i, lane) in lanes.iter_mut().enumerate() {
        *lane = &rows[(i * width).min(last)..][..width];
    }
    let [a, b, c, d, e, f, g, h] = lanes;
    for j in 0..width {
        visit(j, V::load_array(simd, [a[j], b[j], c[j], d[j], e[j], f[j], g[j], h[j]]));
    }
}

/// Applies a scalar function lane by lane, for functions too rare to deserve a kernel.
#[inline(always)]
pub fn lanewise<S: Simd>(x: V<S>, function: impl Fn(f64) -> f64) -> V<S> {
    V::load_array(x.simd, x.to_array().map(function))
}

/// The polynomial with these coefficients, constant term first.
#[inline(always)]
pub fn polynomial<S: Simd>(x: V<S>, coefficients: &[f64]) -> V<S> {
    let (&leading, rest) = coefficients.split_last().expect("a polynomial has a coefficient");
    let mut sum = splat(x, leading);
    for &coefficient in rest.iter().rev() {
        sum = sum.mul_add(x, coefficient);
    }
    sum
}
