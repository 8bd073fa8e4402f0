//! Stein's prior |mu|^(2 - dim) as a scale mixture of normals.
//!
//! Let z ~ N(mu, v I), a = dim / 2 - 1 and x = |z|^2 / 2v. Given a factor k between 0 and 1, the
//! posterior of mu is N(k z, k v I), and k has a density proportional to (1 - k)^(a - 1) e^(x k).
//! Under Beta(1, a) the mean of e^(x k) is Kummer's series S(x), the sum of x^j / (a + 1)_j. It is
//! also Gamma(a + 1) x^-a e^x P(a, x), with P the regularised incomplete gamma function.

use super::normal::standard_quantile;
use super::peaks::{Hint, TOLERANCE, Window, distribution};
use crate::interface::Probability;
use crate::numerics::elementary::ln;
use crate::numerics::random::{self, Rng};
use crate::numerics::simd::*;
use crate::numerics::small::dot;
use crate::numerics::special::normal_cdf;
use crate::numerics::{roots, threads};
use crate::{Result, vectorized};

#[derive(Clone, Copy, Debug)]
pub struct Stein {
    /// dim / 2 - 1.
    pub shape: f64,
    /// From here on P(a, x) is one to rounding.
    saturated: f64,
    ln_factorial: f64,
}

impl Stein {
    /// For three dimensions or more.
    pub fn new(dim: usize) -> Self {
        let shape = 0.5 * dim as f64 - 1.0;
        Self {
            shape,
            saturated: shape + 9.0 * shape.sqrt() + 36.0,
            ln_factorial: libm::lgamma(shape + 1.0),
        }
    }

    /// S and its first two derivatives, where `near`. All terms are positive.
    #[inline(always)]
    fn series<S: Simd>(&self, x: V<S>, near: mask64x8<S>) -> [V<S>; 3] {
        let zero = splat(x, 0.0);
        let x = near.select(x, zero);
        let first = 1.0 / (self.shape + 1.0);
        // Term j of S, over x^2.
        let (mut term, mut j) = (splat(x, first / (self.shape + 2.0)), 2.0);
        let mut tails = [zero; 3];
        loop {
            for _ in 0..8 {
                tails = [
                    tails[0] + term,
                    term.mul_add(j, tails[1]),
                    term.mul_add(j * (j - 1.0), tails[2]),
                ];
                j += 1.0;
                term *= x * (1.0 / (self.shape + j));
            }
            if !term.simd_gt(tails[0] * 1e-19).any_true() {
                let sum = x.mul_add(tails[0], first).mul_add(x, 1.0);
                return [sum, x.mul_add(tails[1], first), tails[2]];
            }
        }
    }

    /// ln S(x) - x: the log marginal density of z, up to a constant and the factor v^-a.
    #[inline(always)]
    pub fn ln_marginal<S: Simd>(&self, x: V<S>) -> V<S> {
        let near = x.simd_lt(self.saturated);
        let log = ln(near.select(self.series(x, near)[0], x));
        near.select(log - x, log.mul_add(-self.shape, self.ln_factorial))
    }

    /// The posterior mean and variance of k.
    #[inline(always)]
    pub fn factor<S: Simd>(&self, x: V<S>) -> (V<S>, V<S>) {
        let near = x.simd_lt(self.saturated);
        let [sum, slope, bend] = self.series(x, near);
        let (mean, lost) = (slope / sum, splat(x, self.shape) / x);
        (near.select(mean, -lost + 1.0), near.select(bend / sum - mean * mean, lost / x))
    }

    /// A quantile of (mu - z) / sqrt v for each coordinate, given z / sqrt v. Each is a mixture of
    /// normals over k.
    pub fn quantiles(&self, z: &[f64], level: Probability) -> Result<Vec<f64>> {
        let (a, x) = (self.shape, (0.5 * dot(z, z)).min(1e100));
        let parts = |logit: f64| (1.0 / (1.0 + (-logit).exp()), 1.0 / (1.0 + logit.exp()));
        let sum = x + a + 1.0;
        let loss = 2.0 * a / (sum + (sum * sum - 4.0 * a * x).sqrt());
        let bend = loss * (1.0 - loss) * (sum - 2.0 * x * loss);
        let hint = Hint { centre: (1.0 / loss - 1.0).ln(), width: bend.sqrt().recip().min(1.0) };
        let log_density = |logit: f64| {
            let (k, here) = parts(logit);
            Ok(a * (here / loss).ln() + k.ln() - x * (here - loss))
        };
        let table = distribution(log_density, &[hint], Window::Line(340.0), TOLERANCE)?;
        let (mut weights, mut losses, mut precisions) = (Vec::new(), Vec::new(), Vec::new());
        for (logit, weight) in table.nodes().filter(|node| node.1 > 1e-18) {
            let (k, loss) = parts(logit);
            weights.push(weight);
            losses.push(loss);
            precisions.push(k.sqrt().recip());
        }
        // The smaller tail keeps its digits, and the upper one is the lower one's mirror image.
        let (tail, side) =
            if level.below <= level.above { (level.below, 1.0) } else { (level.above, -1.0) };
        let start = (1.0 - loss).sqrt() * standard_quantile(Probability::below(tail));
        threads::map(z.len(), |j| {
            let z = side * z[j];
            let excess = |t: f64| {
                let mass = vectorized!(simd => {
                    let mut sum = V::splat(simd, 0.0);
                    for at in (0..weights.len()).step_by(LANES) {
                        let score = load(simd, &losses[at..], 0.0).mul_add(z, t) * load(simd, &precisions[at..], 0.0);
                        sum = normal_cdf(score).mul_add(load(simd, &weights[at..], 0.0), sum);
                    }
                    sum.reduce_sum()
                });
                Ok((mass / tail).ln())
            };
            Ok(side * roots::increasing(excess, start - loss * z, 0.1, (f64::MIN, f64::MAX))?)
        })
    }

    /// A posterior draw of 1 - k, which is a gamma variable of rate x cut at one.
    pub fn draw_loss(&self, x: f64, rng: &mut Rng) -> f64 {
        let a = self.shape;
        loop {
            if x > a - 0.5 * a.sqrt() {
                let loss = random::gamma(rng, a) / x;
                if loss < 1.0 {
                    return loss;
                }
            } else {
                // The cut would reject too much, so propose from the tangent power law.
                let log = random::uniform(rng).ln() / (a - x);
                if x * (log - log.exp_m1()) >= random::uniform(rng).ln() {
                    return log.exp();
                }
            }
        }
    }
}
