//! Where a panel's one kink lies, so that it can be cut out in a step instead of many halvings.
//!
//! The last Chebyshev coefficients of a function with a kink at t are those of (x - t)^p for x > t,
//! and zero before, with p the order of the derivative that jumps. Their pattern gives t.

use std::f64::consts::PI;
use std::sync::LazyLock;

use super::panel::{self, PANEL_NODES, Values};
use crate::numerics::elementary::ln_each;
use crate::numerics::simd::*;
use crate::numerics::small::dot;
use crate::vectorized;

/// The coefficients that are compared.
const LAST: usize = 6;
/// Positions that are tried, equally spaced in angle like the nodes.
const POSITIONS: usize = 384;
/// The least cosine between the coefficients and a pattern.
const MATCH: f64 = 0.995;

fn position(step: f64) -> f64 {
    -(PI * (step / POSITIONS as f64).clamp(0.0, 1.0)).cos()
}

/// The last coefficients, scaled to length one, and their length.
fn pattern(values: &Values) -> ([f64; LAST], f64) {
    let last = &panel::coefficients(values)[PANEL_NODES - LAST..];
    let length = dot(last, last).sqrt();
    (std::array::from_fn(|k| last[k] / length), length)
}

/// For p = 1, 2 and 3 in turn, the pattern at each position, with a position in each lane.
static PATTERNS: LazyLock<Vec<[Lanes; LAST]>> = LazyLock::new(|| {
    let mut patterns = vec![[[0.0; LANES]; LAST]; 3 * POSITIONS / LANES];
    for index in 0..3 * POSITIONS {
        let (kink, power) = (position((index % POSITIONS) as f64 + 0.5), 1 + index / POSITIONS);
        let (own, _) =
            pattern(&panel::nodes(-1.0, 1.0).map(|x| (x - kink).max(0.0).powi(power as i32)));
        (0..LAST).for_each(|k| patterns[index / LANES][k][index % LANES] = own[k]);
    }
    patterns
});

/// A short part of (-1, 1) that holds the kink of a density with these values, if it has just one.
/// `roughness` is the panel's relative error.
pub(super) fn bracket(mut values: Values, roughness: f64) -> Option<[f64; 2]> {
    ln_each(&mut values);
    let (own, length) = pattern(&values);
    // Those of a smooth function fall much faster, or are too small to be the cause of the error.
    let is_kinked = own[LAST - 2].hypot(own[LAST - 1]) > 0.1 && length > 0.01 * roughness;
    if !is_kinked {
        return None;
    }
    let (mut best, mut found) = (MATCH, None);
    vectorized!(simd => for (vector, patterns) in PATTERNS.iter().enumerate() {
        let mut cosines = V::splat(simd, 0.0);
        for k in 0..LAST {
            cosines = V::load_array_ref(simd, &patterns[k]).mul_add(own[k], cosines);
        }
        if cosines.abs().simd_gt(best).any_true() {
            for (index, cosine) in (vector * LANES..).zip(cosines.abs().to_array()) {
                if cosine > best {
                    (best, found) = (cosine, Some((index % POSITIONS) as f64 + 0.5));
                }
            }
        }
    });
    // Between an end and the next node, every position has the same pattern.
    let (step, cell) = (found?, (POSITIONS / (PANEL_NODES - 1)) as f64);
    let lower = if step < cell + 1.0 { 0.0 } else { (step - 1.0).min(POSITIONS as f64 - cell) };
    let upper =
        if step > POSITIONS as f64 - cell - 1.0 { f64::MAX } else { (step + 1.0).max(cell) };
    Some([position(lower), position(upper)])
}
