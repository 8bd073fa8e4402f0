//! How functions of the observation behave towards an end of the line.

use std::f64::consts::LN_10;

use crate::Result;
use crate::expression::Function;

/// How many powers of ten before the end a function's growth is read. The long stretch sees past
/// oscillations, and the short one past a constant that hides the growth until late.
const DECADES: [f64; 3] = [15.0, 1.0, 0.0];
/// The least difference of two powers that counts.
const FASTER: f64 = 0.1;
/// The shares of the way to the end at which a function is tested for being a straight line.
pub const STRETCH: [f64; 3] = [0.6, 0.8, 1.0];

/// The power of the observation that a function grows like, over each stretch. It is free of units.
#[derive(Clone, Copy)]
pub struct Growth([f64; 2]);

impl Growth {
    /// The coordinates at which to read it.
    pub fn probes(end: f64, is_logarithmic: bool) -> [f64; 3] {
        DECADES.map(|decades| match is_logarithmic {
            true => end - (decades * LN_10).copysign(end),
            false => end / 10f64.powf(decades),
        })
    }

    pub fn of(values: &[f64]) -> Self {
        Self([0, 1].map(|k| match values[k + 1].abs() {
            0.0 => f64::NEG_INFINITY,
            f64::INFINITY => f64::INFINITY,
            size => (size / values[k].abs()).log10() / (DECADES[k] - DECADES[k + 1]),
        }))
    }

    pub fn exceeds(self, other: Self) -> bool {
        (0..2).all(|k| self.0[k] > other.0[k] + FASTER)
    }
}

/// Whether values along the [`STRETCH`] lie on a line, but for their rounding and that of `size`.
pub fn is_straight(values: &[f64], size: f64) -> bool {
    let bend = values[0] - 2.0 * values[1] + values[2];
    bend.is_finite() && bend.abs() <= 1e-14 * (values[0].abs() + values[2].abs() + size)
}

/// The function, continued as a straight line in its first input past each of these ends. On a
/// logarithmic coordinate that follows a power law to where the observation is no longer a double.
pub fn continued(function: &Function, ends: &[f64]) -> Result<Function> {
    Function::build(function.inputs(), |graph, inputs| {
        let at = |x: f64| function.apply(graph, &[&[graph.constant(x)], &inputs[1..]].concat());
        let (x, mut values) = (inputs[0], function.apply(graph, inputs));
        for &end in ends {
            let (start, is_within) =
                (STRETCH[0] * end, if end < 0.0 { x.at_least(end) } else { x.at_most(end) });
            for ((value, first), last) in values.iter_mut().zip(at(start)).zip(at(end)) {
                let slope = (last - first) / (end - start);
                *value = is_within.select(*value, last + slope * (x - end));
            }
        }
        Ok(values)
    })
}
