//! The losses of rules whose mean lies on the line from the centre through the sample mean.

use super::{Errors, Kind, OnLine};
use crate::closed_form::{Location, Radial, Split, empirical_bayes_factor};
use crate::numerics::elementary::ln1p;
use crate::numerics::simd::*;
use crate::vectorized;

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
    /// Adds the Bayesian predictive's loss less the extended plug-in's.
    ///
    /// The control is the normal with the predictive's mean and covariance, whose logarithms cancel.
    /// The new observation's noise is used with both signs.
    pub(super) fn add_bayes(
        &self,
        rule: &R,
        errors: &Errors,
        noise: &[Vec<f64>; 3],
        out: &mut [f64],
    ) {
        const STRETCH: f64 = 1.001;
        let (Errors { distance, along, across }, count) = (errors, out.len());
        let (Location { dim, variance }, n) = (self.location, &self.n[..count]);
        let [mut factor, mut further, mut normalizer] = [(); 3].map(|()| vec![0.0; count]);
        rule.shrinkage(n, distance, &mut factor);
        rule.shrinkage(n, &distance.iter().map(|d| STRETCH * d).collect::<Vec<_>>(), &mut further);
        rule.log_normalizer(n, distance, &mut normalizer);
        let (constant, precision) = (self.location.log_peak() - 0.5 * dim as f64, 0.5 / variance);
        vectorized!(simd => update(simd, [distance, along, across, &factor], [out], #[inline(always)] |[d, along, across, factor], [sum]| {
            let gap = (factor - 1.0).mul_add(d, along);
            [sum - gap.mul_add(gap, across) * precision + constant]
        }));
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
            let columns =
                [&distance[..], along, across, &factor, &further, &noise[0], &y_across, &log_bayes];
            vectorized!(simd => update(simd, columns, [out], #[inline(always)] |[d, along, across, factor, further, z, y_across, log_bayes], [sum]| {
                // The posterior variance of the mean is sigma^2 / n times the Jacobian of its mean.
                let slope = (further * STRETCH - factor) * (1.0 / (STRETCH - 1.0));
                let (gap, step) = ((factor - 1.0).mul_add(d, along), z * sd);
                let on_line = (step * (gap + gap - step) + variance) / (slope.mul_add(variance / n[0], splat(d, variance)));
                let off_line = (across + (dim - 1) as f64 * variance - y_across) / (factor.mul_add(variance / n[0], splat(d, variance)));
                [sum + (on_line + off_line) * 0.25 - log_bayes * 0.5]
            }));
        }
    }

    /// For the Bayesian predictive, this is the extended plug-in's loss.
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
