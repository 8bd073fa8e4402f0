//! Student's t distributions, of which the normal is the one with infinite degrees of freedom.

use std::f64::consts::TAU;
use std::sync::Arc;

use crate::integration::{Within, interpolate};
use crate::interface::{Densities, Density, Failure, Probability, Support};
use crate::numerics::elementary::{exp_shifted, ln, ln_each, ln1p};
use crate::numerics::random::{self, Rng};
use crate::numerics::simd::*;
use crate::numerics::special::{
    ln_gamma_half_step, normal_quantile, student_far_tails, student_tails,
};
use crate::numerics::threads;
use crate::{Result, fail, require, vectorized};

/// Results that a thread takes at a time.
const PART: usize = 4096;

/// The distribution with location 0 and scale 1.
#[derive(Clone, Copy)]
pub struct Student {
    pub dof: f64,
    log_peak: f64,
}

impl Student {
    pub fn new(dof: f64) -> Self {
        Self { dof, log_peak: ln_gamma_half_step(0.5 * dof) - 0.5 * TAU.ln() }
    }

    #[inline(always)]
    pub fn log_densities<S: Simd>(self, t: V<S>) -> V<S> {
        if self.dof.is_infinite() {
            return (t * -0.5).mul_add(t, self.log_peak);
        }
        let ratio = t.abs() * self.dof.sqrt().recip();
        let mut log = ln1p(ratio * ratio);
        let overflows = ratio.simd_gt(1e150);
        if overflows.any_true() {
            log = overflows.select(ln(ratio) * 2.0, log);
        }
        log.mul_add(-0.5 * (self.dof + 1.0), self.log_peak)
    }

    pub fn log_density(self, t: f64) -> f64 {
        vectorized!(simd => self.log_densities(V::splat(simd, t))[0])
    }

    pub fn tails(self, t: f64) -> Probability {
        student_tails(self.dof, t).into()
    }

    pub fn quantile(self, level: Probability) -> f64 {
        let (tail, sign) =
            if level.below < level.above { (level.below, -1.0) } else { (level.above, 1.0) };
        let z = vectorized!(simd => normal_quantile(V::splat(simd, tail))[0]).abs();
        if self.dof.is_infinite() || z == 0.0 || z.is_infinite() {
            return sign * z;
        }
        // The start equates the two log densities, roughly. The log of the tail is concave in
        // ln t, so Newton's method converges from anywhere.
        let exponent = z * z / (self.dof - 0.5).max(0.5 * self.dof);
        let mut t = (self.dof * exponent.exp_m1()).sqrt().min(1e150);
        for _ in 0..50 {
            let above = self.tails(t).above;
            let excess = (above / tail).ln();
            if !excess.is_finite() || excess.abs() < 1e-15 {
                break;
            }
            // Near the root, Halley's correction cubes the error instead of squaring it.
            let hazard = t * (self.log_density(t) - above.ln()).exp();
            let bend = 1.0 + hazard - (self.dof + 1.0) / (self.dof / (t * t) + 1.0);
            let correction = 0.5 * excess / hazard * bend;
            let step =
                excess / hazard / if correction.abs() < 0.1 { 1.0 + correction } else { 1.0 };
            t *= step.exp();
            if step.abs() < 3e-6 {
                break;
            }
        }
        sign * t
    }

    /// Draws of sqrt(dof / chi^2): the factor that turns standard normal draws into these.
    pub fn stretches(self, rng: &mut Rng, out: &mut [f64]) {
        if self.dof.is_infinite() {
            return out.fill(1.0);
        }
        random::gammas(rng, 0.5 * self.dof, out);
        out.iter_mut().for_each(|gamma| *gamma = (0.5 * self.dof / *gamma).sqrt());
    }

    /// One of [`Self::stretches`].
    pub fn stretch(self, rng: &mut Rng) -> f64 {
        let mut one = [0.0];
        self.stretches(rng, &mut one);
        one[0]
    }

    /// Fails unless `what`, which needs the moment of this order, exists.
    pub fn require_moment(self, order: usize, what: &str) -> Result<()> {
        if self.dof <= order as f64 {
            fail!(
                Undefined,
                "{what} does not exist: it needs more than {order} degrees of freedom, and the \
                 data leave {}; use quantiles, or more rows",
                self.dof
            );
        }
        Ok(())
    }
}

/// Shifted and scaled copies of one distribution. A scale of zero is a point mass.
///
/// As a [`Density`] it holds one copy.
pub struct Students {
    standard: Student,
    locations: Vec<f64>,
    scales: Vec<f64>,
}

impl Students {
    pub fn new(standard: Student, locations: Vec<f64>, scales: Vec<f64>) -> Result<Arc<Self>> {
        let parts = locations.chunks(8 * PART).zip(scales.chunks(8 * PART)).enumerate();
        threads::for_each(parts, |(part, (locations, scales))| {
            let overflows = |i: &usize| !(locations[*i] + scales[*i]).is_finite();
            require!(
                all_finite(locations) && all_finite(scales),
                "the prediction at row {} of given overflows; that row is too far from the data",
                8 * PART * part + (0..scales.len()).find(overflows).unwrap_or(0)
            );
            Ok(())
        })?;
        Ok(Arc::new(Self { standard, locations, scales }))
    }

    /// Cuts `out`, which has as many results for each copy, into parts for the threads. `work` gets
    /// the index of a part's first result, and the location and scale that belong to each.
    fn in_parts(
        &self,
        out: &mut [f64],
        work: impl Fn(usize, &[f64], &[f64], &mut [f64]) + Sync,
    ) -> Result<Failure> {
        let share = out.len() / self.locations.len();
        threads::for_each(out.chunks_mut(PART).enumerate(), |(part, out)| {
            let (start, end) = (part * PART, part * PART + out.len());
            if share == 1 {
                work(start, &self.locations[start..end], &self.scales[start..end], out);
                return Ok(());
            }
            let repeated = |values: &[f64]| {
                let mut all = Vec::with_capacity(end - start);
                for (copy, &value) in
                    (start / share..end.div_ceil(share)).zip(&values[start / share..])
                {
                    all.resize(end.min((copy + 1) * share) - start, value);
                }
                all
            };
            work(start, &repeated(&self.locations), &repeated(&self.scales), out);
            Ok(())
        })?;
        Ok(None)
    }

    fn tails_at(&self, y: f64, location: f64, scale: f64) -> Probability {
        if scale == 0.0 {
            return Probability::below(f64::from(y >= location));
        }
        self.standard.tails((y - location) / scale)
    }
}

/// Replaces each t by location + scale t, which for a point mass is the location even if t is infinite.
fn shift(points: &mut [f64], locations: &[f64], scales: &[f64]) {
    vectorized!(simd => update(simd, [locations, scales], [points], #[inline(always)] |[location, scale], [t]| {
        [scale.simd_eq(0.0).select(location, location + scale * t)]
    }));
}

impl Densities for Students {
    fn count(&self) -> usize {
        self.locations.len()
    }

    fn get(&self, index: usize) -> Result<Arc<dyn Density>> {
        Ok(Self::new(self.standard, vec![self.locations[index]], vec![self.scales[index]])?)
    }

    fn log_density(&self, points: &[f64], out: &mut [f64]) -> Result<Failure> {
        self.in_parts(out, |start, locations, scales, out| {
            vectorized!(simd => {
                for at in (0..out.len()).step_by(LANES) {
                    let gap = load(simd, &points[start + at..], 0.0) - load(simd, &locations[at..], 0.0);
                    let scale = load(simd, &scales[at..], 1.0);
                    let spread = self.standard.log_densities(gap / scale) - ln(scale);
                    let infinity = splat(gap, f64::INFINITY);
                    let point = gap.simd_eq(0.0).select(infinity, -infinity);
                    store(scale.simd_eq(0.0).select(point, spread), &mut out[at..]);
                }
            });
        })
    }

    fn mean(&self, out: &mut [f64]) -> Result<Failure> {
        self.standard.require_moment(1, "the mean")?;
        out.copy_from_slice(&self.locations);
        Ok(None)
    }

    fn covariance(&self, out: &mut [f64]) -> Result<Failure> {
        self.standard.require_moment(2, "the variance")?;
        let variance = 1.0 / (1.0 - 2.0 / self.standard.dof);
        out.iter_mut().zip(&self.scales).for_each(|(out, scale)| *out = variance * scale * scale);
        Ok(None)
    }

    fn tail(&self, points: &[f64], upper: bool, out: &mut [f64]) -> Result<Failure> {
        // The side that is wanted becomes the upper one. At a point mass, the lower side has it.
        let (sign, at_mass) = if upper { (1.0, f64::INFINITY) } else { (-1.0, f64::NEG_INFINITY) };
        self.in_parts(out, |start, locations, scales, out| {
            for (i, out) in out.iter_mut().enumerate() {
                let gap = points[start + i] - locations[i];
                *out =
                    if gap == 0.0 && scales[i] == 0.0 { at_mass } else { sign * gap / scales[i] };
            }
        })?;
        threads::for_each(out.chunks_mut(1 << 16), |out| {
            let sizes: Vec<f64> = out.iter().map(|t| t.abs()).collect();
            let mut logs = vec![0.0; out.len()];
            let log_tails = |sizes: &[f64], logs: &mut [f64]| {
                student_far_tails(self.standard.dof, sizes, logs);
                ln_each(logs);
                Ok(())
            };
            interpolate(&log_tails, &sizes, &mut logs, 1e-13, Within::Value)?;
            exp_shifted(&mut logs, 0.0);
            out.iter_mut()
                .zip(logs)
                .for_each(|(t, tail)| *t = if *t < 0.0 { 1.0 - tail } else { tail });
            Ok(())
        })?;
        Ok(None)
    }

    fn quantile(&self, tails: &[f64], upper: bool, out: &mut [f64]) -> Result<Failure> {
        let sign = if upper { -1.0 } else { 1.0 };
        self.in_parts(out, |start, locations, scales, out| {
            // Rows often ask for the same level.
            let (mut known, mut t) = (f64::NAN, 0.0);
            for (out, &tail) in out.iter_mut().zip(&tails[start..]) {
                if tail != known {
                    (known, t) = (tail, self.standard.quantile(Probability::below(tail)));
                }
                *out = sign * t;
            }
            shift(out, locations, scales);
        })
    }

    fn interval(&self, tail: f64, lower: &mut [f64], upper: &mut [f64]) -> Result<Failure> {
        let t = self.standard.quantile(Probability::below(tail));
        for (t, ends) in [(t, lower), (-t, upper)] {
            self.in_parts(ends, |_, locations, scales, out| {
                out.fill(t);
                shift(out, locations, scales);
            })?;
        }
        Ok(None)
    }

    fn sample(&self, seed: u64, out: &mut [f64]) -> Result<Failure> {
        self.in_parts(out, |start, locations, scales, out| {
            let mut rng = random::stream(seed, start as u64);
            self.standard.stretches(&mut rng, out);
            out.iter_mut().for_each(|t| *t *= random::normal(&mut rng));
            shift(out, locations, scales);
        })
    }
}

impl Density for Students {
    fn support(&self) -> Vec<Support> {
        vec![Support::REAL]
    }

    fn is_normal(&self) -> bool {
        self.standard.dof.is_infinite()
    }

    fn log_density(&self, points: &[f64], out: &mut [f64]) -> Result<()> {
        Densities::log_density(self, points, out).map(drop)
    }

    fn mean(&self) -> Result<Vec<f64>> {
        let mut out = vec![0.0];
        Densities::mean(self, &mut out).map(|_| out)
    }

    fn covariance(&self) -> Result<Vec<f64>> {
        let mut out = vec![0.0];
        Densities::covariance(self, &mut out).map(|_| out)
    }

    fn sample(&self, seed: u64, out: &mut [f64]) -> Result<()> {
        Densities::sample(self, seed, out).map(drop)
    }

    fn tails(&self, points: &[f64]) -> Result<Vec<Probability>> {
        Ok(points.iter().map(|&y| self.tails_at(y, self.locations[0], self.scales[0])).collect())
    }

    fn bulk(&self) -> Result<(f64, f64)> {
        Ok((self.locations[0], self.scales[0]))
    }

    fn quantile(&self, level: Probability) -> Result<f64> {
        let mut t = [self.standard.quantile(level)];
        shift(&mut t, &self.locations, &self.scales);
        Ok(t[0])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_invert_the_tails() {
        for dof in [0.3, 1.0, 2.0, 7.5, 60.0, 1e4, 1e12, f64::INFINITY] {
            let student = Student::new(dof);
            for tail in [0.5 - 1e-12, 0.4, 0.025, 1e-9, 1e-80] {
                let found = student.tails(student.quantile(Probability::below(tail))).below;
                assert!((found / tail - 1.0).abs() < 1e-12, "{found:e} for {tail:e} at {dof}");
            }
        }
    }
}
