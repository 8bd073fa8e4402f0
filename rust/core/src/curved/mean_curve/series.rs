//! The distribution of a function under weighted nodes, from its Chebyshev moments.
//!
//! The function is carried to an angle between zero and pi. The cosines of that angle's multiples
//! are smooth integrands, and their means are the Fourier coefficients of its density. They fall for
//! as long as the nodes resolve them, and then rise again by aliasing. So the series is cut where
//! they are least, and their size there bounds its error.

use std::f64::consts::PI;

use crate::interface::Probability;
use crate::numerics::elementary::ln;
use crate::numerics::roots;
use crate::numerics::simd::*;
use crate::{Result, vectorized};

const TERMS: usize = 48;
/// Coefficients pass through zero, so this many in a row must be small.
const WINDOW: usize = 6;
/// A quarter turn from the middle lies this many deviations of the heaviest nodes away.
const REACH: f64 = 4.5;
/// Vectors that go through the recurrence together, since each step waits on the last.
const STRANDS: usize = 4;

/// Bounds that the values keep to. Their logarithmic distances take out the skew that a bound causes.
#[derive(Clone, Copy)]
struct Link {
    lower: f64,
    upper: f64,
}

impl Link {
    /// Zero is a bound of values that all have one sign, and so is the upper end of the support.
    fn of((least, most): (f64, f64), end: f64) -> Self {
        let is_near = |distance: f64| (0.0..10.0 * (most - least)).contains(&distance);
        let upper = [0.0, end].into_iter().find(|bound| is_near(bound - most) && bound.is_finite());
        Self {
            lower: if is_near(least) { 0.0 } else { f64::NEG_INFINITY },
            upper: upper.unwrap_or(f64::INFINITY),
        }
    }

    fn apply(self, values: &mut [f64]) {
        vectorized!(simd => match (self.lower.is_finite(), self.upper.is_finite()) {
            (false, false) => {}
            (true, false) => map(simd, values, #[inline(always)] |y| ln(y)),
            (false, true) => map(simd, values, #[inline(always)] |y| -ln(self.upper - y)),
            (true, true) => map(simd, values, #[inline(always)] |y| ln(y / (self.upper - y))),
        });
    }

    fn invert(self, z: f64) -> f64 {
        match (self.lower.is_finite(), self.upper.is_finite()) {
            (false, false) => z,
            (true, false) => z.exp(),
            (false, true) => self.upper - (-z).exp(),
            (true, true) => self.upper / (1.0 + (-z).exp()),
        }
    }

    fn slope(self, y: f64) -> f64 {
        let slope = 1.0 / (y - self.lower) + 1.0 / (self.upper - y);
        if slope == 0.0 { 1.0 } else { slope }
    }
}

pub struct Series {
    link: Link,
    /// The cotangent of the angle is (link - centre) / scale. A scale of zero is a point mass.
    centre: f64,
    scale: f64,
    /// From the first multiple on.
    coefficients: Vec<f64>,
    /// Of a probability, and roughly of the density as a share of its peak. It may be NaN.
    pub error: f64,
}

impl Series {
    /// The first `heaviest` nodes hold most of the weight. `end` is the upper end of the support.
    pub fn new(mut values: Vec<f64>, weights: &[f64], heaviest: usize, end: f64) -> Self {
        let range = vectorized!(simd => {
            let (mut least, mut most) = (V::splat(simd, values[0]), V::splat(simd, values[0]));
            for some in values.chunks(LANES) {
                let some = load(simd, some, some[0]);
                (least, most) = (least.min(some), most.max(some));
            }
            (least.reduce_min(), most.reduce_max())
        });
        let link = Link::of(range, end);
        if values.iter().all(|value| *value == values[0]) {
            return Self { link, centre: values[0], scale: 0.0, coefficients: vec![], error: 0.0 };
        }
        link.apply(&mut values);
        let mean = |term: &dyn Fn(f64) -> f64| {
            let terms =
                values.iter().zip(&weights[..heaviest]).map(|(&z, weight)| weight * term(z));
            terms.sum::<f64>() / weights[..heaviest].iter().sum::<f64>()
        };
        let centre = mean(&|z| z);
        let scale = REACH * mean(&|z| (z - centre).powi(2)).sqrt();
        let moments = moments(&values, weights, centre, scale);
        let size = |start: usize| {
            moments[start..start + WINDOW]
                .iter()
                .map(|c| c.abs())
                .max_by(f64::total_cmp)
                .unwrap_or(f64::NAN)
        };
        let start = (0..=TERMS - WINDOW).min_by(|&a, &b| size(a).total_cmp(&size(b))).unwrap_or(0);
        let error = if scale.is_normal() { size(start) } else { f64::NAN };
        Self { link, centre, scale, coefficients: moments[..start + WINDOW / 2].to_vec(), error }
    }

    /// The offset of the link from its centre, for a point within the bounds.
    fn offset(&self, y: f64) -> f64 {
        let mut z = [y];
        self.link.apply(&mut z);
        z[0] - self.centre
    }

    /// The sum of `term(k, sin k angle, cos k angle)` times each coefficient.
    fn sum(&self, angle: f64, term: impl Fn(f64, f64, f64) -> f64) -> f64 {
        let (turn, mut sin, mut cos) = (angle.sin_cos(), 0.0, 1.0);
        let next = |(k, coefficient): (i32, &f64)| {
            (sin, cos) = (sin * turn.1 + cos * turn.0, cos * turn.1 - sin * turn.0);
            coefficient * term(f64::from(k), sin, cos)
        };
        (1..).zip(&self.coefficients).map(next).sum()
    }

    /// The mass at smaller angles, which is at greater values.
    fn above(&self, angle: f64) -> f64 {
        ((angle + 2.0 * self.sum(angle, |k, sin, _| sin / k)) / PI).clamp(0.0, 1.0)
    }

    pub fn tails(&self, y: f64) -> Probability {
        if self.scale == 0.0 {
            Probability::below(f64::from(y >= self.centre))
        } else if y <= self.link.lower || y >= self.link.upper {
            Probability::below(f64::from(y >= self.link.upper))
        } else {
            Probability::above(self.above(self.scale.atan2(self.offset(y))))
        }
    }

    /// It is zero wherever it is smaller than its error.
    pub fn density(&self, y: f64) -> f64 {
        if self.scale == 0.0 || y <= self.link.lower || y >= self.link.upper {
            return if self.scale == 0.0 && y == self.centre { f64::INFINITY } else { 0.0 };
        }
        let angle = self.scale.atan2(self.offset(y));
        let height = 1.0 + 2.0 * self.sum(angle, |_, _, cos| cos);
        if height < 4.0 * self.error {
            0.0
        } else {
            height / PI * angle.sin().powi(2) / self.scale * self.link.slope(y)
        }
    }

    pub fn quantile(&self, level: Probability) -> Result<f64> {
        if self.scale == 0.0 {
            return Ok(self.centre);
        }
        let angle = roots::increasing(
            |angle| Ok(self.above(angle) - level.above),
            0.5 * PI,
            0.3,
            (0.0, PI),
        )?;
        Ok(self.link.invert(self.centre + self.scale / angle.tan()))
    }
}

/// The weighted sums of cos(k angle), by Chebyshev's recurrence.
fn moments(values: &[f64], weights: &[f64], centre: f64, scale: f64) -> [f64; TERMS] {
    vectorized!(simd => {
        let zero = V::splat(simd, 0.0);
        let mut sums = [zero; TERMS];
        for (values, weights) in values.chunks(STRANDS * LANES).zip(weights.chunks(STRANDS * LANES)) {
            let [mut twice, mut before, mut now] = [[zero; STRANDS]; 3];
            for (k, (values, weights)) in values.chunks(LANES).zip(weights.chunks(LANES)).enumerate() {
                let z = (load(simd, values, centre) - centre) * scale.recip();
                let z = z.abs().simd_gt(1e100).select(splat(z, 1e100).copysign(z), z);
                let cos = z / z.mul_add(z, 1.0).sqrt();
                before[k] = load(simd, weights, 0.0);
                (twice[k], now[k]) = (cos + cos, cos * before[k]);
            }
            for [odd, even] in sums.as_chunks_mut().0 {
                *odd += (now[0] + now[1]) + (now[2] + now[3]);
                for k in 0..STRANDS {
                    before[k] = twice[k].mul_sub(now[k], before[k]);
                    now[k] = twice[k].mul_sub(before[k], now[k]);
                }
                *even += (before[0] + before[1]) + (before[2] + before[3]);
            }
        }
        let mut totals = [0.0; TERMS];
        for (total, sum) in totals.iter_mut().zip(sums) {
            *total = sum.reduce_sum();
        }
        totals
    })
}
