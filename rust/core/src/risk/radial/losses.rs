//! The losses of rules whose mean lies on the line from the centre through the sample mean.

use super::{Errors, Kind, OnLine};
use crate::closed_form::{Location, Radial, Split, empirical_bayes_factor};
use crate::numerics::cubics::Cubics;
use crate::numerics::elementary::ln1p;
use crate::numerics::simd::*;
use crate::vectorized;

/// How far the posterior mean lies beyond the sample's, over the distances that the draws can reach.
pub struct Shrinkage(Cubics);

impl Shrinkage {
    /// There is none unless it errs by only rounding, or by 1e-6 of a shift of order 1 / n. Inside the
    /// true mean's radius, an error counts in proportion to the draws' density.
    pub fn new(rule: &impl Radial, n: f64, radius: f64) -> Option<Self> {
        let Location { dim, variance } = rule.location();
        // No normal draw is beyond 8.3. A chi variable is beyond its root mean square by 9.2 with a
        // probability below 1e-18.
        let sd = (variance / n).sqrt();
        let lower = (radius - 8.3 * sd).max(0.0);
        let upper = (radius + 8.3 * sd).hypot(sd * (9.2 + (dim as f64).sqrt()));
        // The factor is an even function of the distance.
        let knots = Cubics::knots(lower, upper);
        let distances: Vec<f64> = knots.iter().map(|knot| knot.abs()).collect();
        let mut moves = vec![0.0; knots.len()];
        rule.shrinkage(&vec![n; knots.len()], &distances, &mut moves);
        moves.iter_mut().zip(&knots).for_each(|(factor, knot)| *factor = (*factor - 1.0) * knot);
        let is_accurate = |(v, &distance): (&[f64], &f64)| {
            let fourth = (v[0] + v[4]) - 4.0 * (v[1] + v[3]) + 6.0 * v[2];
            let error = 3.0 / 128.0 * fourth.abs() - 4.0 * f64::EPSILON * (distance + v[2].abs());
            error * (-0.5 * ((radius - distance).max(0.0) / sd).powi(2)).exp()
                < 1e-6 * sd / n.sqrt()
        };
        (upper - lower > 1e-9 * upper && moves.windows(5).zip(&knots[2..]).all(is_accurate))
            .then(|| Self(Cubics::through(lower, upper, &moves)))
    }
}

/// Writes a function of some columns.
#[inline(always)]
fn each<S: Simd, const N: usize>(
    simd: S,
    columns: [&[f64]; N],
    out: &mut [f64],
    kernel: impl Fn([V<S>; N]) -> V<S>,
) {
    update(
        simd,
        columns,
        [out],
        #[inline(always)]
        |values, _| [kernel(values)],
    );
}

impl<R: Radial> OnLine<R> {
    /// The control is the normal with the predictive's mean and covariance, whose logarithms cancel.
    /// The new observation's noise is used with both signs.
    pub(super) fn bayes(&self, rule: &R, errors: &Errors, noise: &[Vec<f64>; 3], out: &mut [f64]) {
        const STRETCH: f64 = 1.001;
        let (Errors { distance, along, across }, count) = (errors, out.len());
        let (Location { dim, variance }, n) = (self.location, &self.n[..count]);
        let [mut factor, mut further, mut normalizer] = [(); 3].map(|()| vec![0.0; count]);
        rule.shrinkage(n, distance, &mut factor);
        rule.shrinkage(n, &distance.iter().map(|d| STRETCH * d).collect::<Vec<_>>(), &mut further);
        rule.log_normalizer(n, distance, &mut normalizer);
        out.fill(self.location.log_peak() - 0.5 * dim as f64);
        let [mut y_along, mut y_across] = [(); 2].map(|()| vec![0.0; count]);
        for sd in [variance.sqrt(), -variance.sqrt()] {
            let origin = if R::FROM_MEAN { 0.0 } else { 1.0 };
            vectorized!(simd => {
                each(simd, [distance, along, &noise[0]], &mut y_along, #[inline(always)] |[d, along, z]| z * sd - along + d * origin);
                each(simd, [across, &noise[1], &noise[2]], &mut y_across, #[inline(always)] |[across, z, rest]| {
                    let first = z.mul_add(sd, across.sqrt());
                    first.mul_add(first, rest * variance)
                });
            });
            let mut log_bayes = normalizer.clone();
            rule.add_log_predictive(
                &Split { n, distance, along: &y_along, across: &y_across },
                &mut log_bayes,
            );
            let before = out.to_vec();
            let columns = [
                &distance[..],
                along,
                across,
                &factor,
                &further,
                &noise[0],
                &y_across,
                &log_bayes,
                &before,
            ];
            vectorized!(simd => each(simd, columns, out, #[inline(always)] |[d, along, across, factor, further, z, y_across, log_bayes, sum]| {
                // The posterior variance of the mean is sigma^2 / n times the Jacobian of its mean.
                let slope = (further * STRETCH - factor) * (1.0 / (STRETCH - 1.0));
                let (gap, step) = ((factor - 1.0).mul_add(d, along), z * sd);
                let on_line = (step * (gap + gap - step) + variance) / (slope.mul_add(variance / n[0], splat(d, variance)));
                let off_line = (across + (dim - 1) as f64 * variance - y_across) / (factor.mul_add(variance / n[0], splat(d, variance)));
                sum + (on_line + off_line) * 0.25 - log_bayes * 0.5
            }));
        }
    }

    pub(super) fn plugin(&self, kind: &Kind, rule: &R, errors: &Errors, out: &mut [f64]) {
        let (Errors { distance, along, across }, count) = (errors, out.len());
        let (Location { dim, variance }, n) = (self.location, self.n[0]);
        let precision = 0.5 / variance;
        if let Kind::Moved { fixed, factor, inverse } = *kind {
            return vectorized!(simd => each(simd, [distance, along, across], out, #[inline(always)] move |[d, along, across]| {
                let gap = d.mul_add(factor - 1.0, splat(d, fixed)) + if inverse == 0.0 { along } else { along + splat(d, inverse) / d };
                gap.mul_add(gap, across) * precision
            }));
        }
        if let Kind::PosteriorMean(Some(Shrinkage(table))) = kind {
            return vectorized!(simd => each(simd, [distance, along, across], out, #[inline(always)] move |[d, along, across]| {
                let gap = table.at(d) + along;
                gap.mul_add(gap, across) * precision
            }));
        }
        let mut factor = vec![0.0; count];
        let widens = matches!(kind, Kind::EmpiricalBayes);
        if widens {
            (0..count).for_each(|i| {
                factor[i] = empirical_bayes_factor(dim, n * distance[i].powi(2) / variance)
            });
        } else {
            rule.shrinkage(&self.n[..count], distance, &mut factor);
        }
        vectorized!(simd => each(simd, [distance, along, across, &factor], out, #[inline(always)] |[d, along, across, factor]| {
            let gap = (factor - 1.0).mul_add(d, along);
            let (misfit, excess) = (gap.mul_add(gap, across) * precision, factor * (1.0 / n));
            if widens {
                (misfit - excess * (0.5 * dim as f64)) / (excess + 1.0) + ln1p(excess) * (0.5 * dim as f64)
            } else {
                misfit
            }
        }));
    }
}
