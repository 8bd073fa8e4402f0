//! The Bingham distribution of the spike's direction: its normalising constant and its moments.
//!
//! At concentration c the density on the sphere is exp(-c sum of g_j w_j^2) / B(c), where g_j is half
//! the gap below the largest eigenvalue. B(c) is Gamma(dim / 2) / (2 pi i) times the integral of
//! e^z prod (z + c g_j)^(-1/2), up a path to the right of zero.
//!
//! The path is a hyperbola near the saddle. Within 45 degrees of the vertical there the integrand
//! cannot grow, whatever the gaps, so the midpoint rule converges at one known rate. A change of c
//! is a change of the scale of z, so nearby values of c share a path and its product. Small values
//! span many paths, so their constants come from a [`Taylor`] series.

use std::f64::consts::PI;

use rustc_hash::FxHashMap;

use super::spectrum::{Spectrum, Update};
use super::taylor::Taylor;
use crate::closed_form::vectors::sum_over;
use crate::numerics::elementary::{exp, ln, sin_cos};
use crate::numerics::simd::*;
use crate::vectorized;

/// The path crosses at the saddle of the integrand over z to this power, which keeps it a few
/// widths clear of the branch point at zero.
const CLEARANCE: f64 = 3.75;
/// The tangent of the asymptote's angle from the vertical: the middle of the safe sector.
const LEAN: f64 = 0.42;
/// The step in the hyperbola's parameter. The error is about exp(-2 pi (pi / 8) / STEP).
const STEP: f64 = 0.075;
const MAX_VECTORS: usize = 10;

#[derive(Clone, Copy)]
struct Complex<S: Simd>(V<S>, V<S>);

impl<S: Simd> Complex<S> {
    #[inline(always)]
    fn load(simd: S, [re, im]: &[[f64; LANES]; 2]) -> Self {
        Self(V::load_array_ref(simd, re), V::load_array_ref(simd, im))
    }

    #[inline(always)]
    fn to_arrays(self) -> [[f64; LANES]; 2] {
        [self.0.to_array(), self.1.to_array()]
    }

    #[inline(always)]
    fn times(self, other: Self) -> Self {
        Self(self.0.mul_sub(other.0, self.1 * other.1), self.0.mul_add(other.1, self.1 * other.0))
    }

    #[inline(always)]
    fn scaled(self, factor: V<S>) -> Self {
        Self(self.0 * factor, self.1 * factor)
    }

    #[inline(always)]
    fn squared_modulus(self) -> V<S> {
        self.0.mul_add(self.0, self.1 * self.1)
    }

    /// The number of modulus one with this argument, and the log of this modulus.
    #[inline(always)]
    fn polar(self) -> (Self, V<S>) {
        let square = self.squared_modulus();
        (self.scaled(splat(square, 1.0) / square.sqrt()), ln(square) * 0.5)
    }

    /// One over the principal square root of a number of modulus one.
    #[inline(always)]
    fn inverse_root(self) -> Self {
        let large = self.0.abs().mul_add(0.5, 0.5).sqrt();
        let small = self.1.abs() * 0.5 / large;
        let right = self.0.simd_ge(0.0);
        let height = right.select(small, large);
        Self(right.select(large, small), self.1.simd_lt(0.0).select(height, -height))
    }

    #[inline(always)]
    fn exp(self) -> Self {
        let (sin, cos) = sin_cos(self.1);
        Self(cos, sin).scaled(exp(self.0))
    }
}

/// A product of factors from the upper half plane, which counts its turns for the square root.
struct Product<S: Simd> {
    value: Complex<S>,
    log: V<S>,
    /// Minus one after an odd number of crossings of the negative axis.
    sign: V<S>,
}

impl<S: Simd> Product<S> {
    #[inline(always)]
    fn include(&mut self, factor: Complex<S>) {
        let next = self.value.times(factor);
        self.sign = (self.value.1.simd_ge(0.0) & next.1.simd_lt(0.0)).select(-self.sign, self.sign);
        self.value = next;
    }

    #[inline(always)]
    fn normalize(&mut self) {
        let (unit, log) = self.value.polar();
        (self.value, self.log) = (unit, self.log + log);
    }
}

/// Vectors of complex numbers.
type Nodes = Vec<[[f64; LANES]; 2]>;

/// The upper half of a path.
struct Path {
    concentration: f64,
    /// Where it crosses the real axis.
    crossing: f64,
    /// ln of what has been divided out of the terms.
    log_scale: f64,
    /// z less the crossing.
    offsets: Nodes,
    /// The integrand times dz. The integral is the sum of their imaginary parts.
    terms: Nodes,
}

impl Path {
    /// Visits each vector of terms at `stretch` times the path's concentration, and returns their sum.
    #[inline(always)]
    fn stretched<S: Simd>(
        &self,
        simd: S,
        stretch: f64,
        mut visit: impl FnMut(usize, Complex<S>),
    ) -> f64 {
        let mut sum = V::splat(simd, 0.0);
        for i in 0..self.terms.len() {
            let growth =
                Complex::load(simd, &self.offsets[i]).scaled(V::splat(simd, stretch - 1.0));
            let term = Complex::load(simd, &self.terms[i]).times(growth.exp());
            visit(i, term);
            sum += term.1;
        }
        sum.reduce_sum()
    }
}

pub struct Bingham {
    dim: usize,
    /// g for each eigenvalue, and then for the zero ones.
    gaps: Vec<f64>,
    /// Those of an [`Update`], or none.
    shares: Vec<f64>,
    ln_gamma: f64,
    /// The spacing of the paths in ln c.
    spacing: f64,
    paths: FxHashMap<i64, Path>,
    /// An update has none.
    taylor: Option<Taylor>,
}

/// Weighted sums over concentrations of means under the distribution.
pub struct Moments {
    /// Of w_j^2, for each eigenvalue and then for a zero one.
    pub squares: Vec<f64>,
    /// Of |w_1|.
    pub cosine: f64,
}

impl Bingham {
    pub fn new(spectrum: &Spectrum, update: Option<&Update>) -> Self {
        let (half_dim, rise) =
            (0.5 * spectrum.dim as f64, update.map_or(0.0, |update| update.rise));
        Self {
            dim: spectrum.dim,
            gaps: spectrum.gaps().map(|gap| 0.5 * (gap + rise)).collect(),
            shares: update.map_or(Vec::new(), |update| update.shares.clone()),
            ln_gamma: libm::lgamma(half_dim),
            // The root is the greatest width that a saddle can have.
            spacing: 0.5 / (half_dim + CLEARANCE).sqrt(),
            paths: FxHashMap::default(),
            taylor: update.is_none().then(|| Taylor::new(spectrum)),
        }
    }

    /// The key of the path that serves ln c, which is laid if it is new, and ln c less the path's.
    fn locate(&mut self, ln_c: f64) -> (i64, f64) {
        // Below this the distribution is uniform for any gaps within the limits.
        let ln_c = ln_c.max(-700.0);
        let key = (ln_c / self.spacing).round() as i64;
        let own = key as f64 * self.spacing;
        if !self.paths.contains_key(&key) {
            let path = vectorized!(simd => self.lay(simd, own.exp()));
            self.paths.insert(key, path);
        }
        (key, ln_c - own)
    }

    /// Replaces each ln c by ln B.
    pub fn ln_constants(&mut self, values: &mut [f64]) {
        for values in values.chunks_mut(LANES) {
            let near = match &mut self.taylor {
                Some(taylor) => {
                    vectorized!(simd => taylor.ln_constant(exp(load(simd, values, values[0]))).to_array())
                }
                None => [f64::NAN; LANES],
            };
            for (value, near) in values.iter_mut().zip(near) {
                *value = if near.is_nan() { self.integrate(*value) } else { near };
            }
        }
    }

    /// ln B along a path, from ln c.
    fn integrate(&mut self, ln_c: f64) -> f64 {
        let (key, shift) = self.locate(ln_c);
        let (path, growth) = (&self.paths[&key], shift.exp_m1());
        let sum =
            vectorized!(simd => path.stretched(simd, 1.0 + growth, #[inline(always)] |_, _| ()));
        path.log_scale + growth * path.crossing + (1.0 - 0.5 * self.dim as f64) * shift + sum.ln()
    }

    /// The moments, summed over pairs of ln c and a weight. For w_j^2 the integrand gains
    /// 1 / 2 (z + c g_j), and for |w_1| it gains 1 / sqrt(pi z).
    pub fn moments(&mut self, mixture: impl Iterator<Item = (f64, f64)>) -> Moments {
        let mut located: Vec<_> =
            mixture.map(|(ln_c, weight)| (self.locate(ln_c), weight)).collect();
        located.sort_by_key(|((key, _), _)| *key);
        let mut found = Moments { squares: vec![0.0; self.gaps.len()], cosine: 0.0 };
        vectorized!(simd => for group in located.chunk_by(|a, b| a.0.0 == b.0.0) {
            let (path, zero) = (&self.paths[&group[0].0.0], V::splat(simd, 0.0));
            let mut sums = [[Complex(zero, zero); 2]; MAX_VECTORS];
            for &((_, shift), weight) in group {
                let (stretch, mut terms) = (shift.exp(), [Complex(zero, zero); MAX_VECTORS]);
                let share = weight / path.stretched(simd, stretch, #[inline(always)] |i, term| terms[i] = term);
                for i in 0..path.terms.len() {
                    for (power, factor) in [0.5 / stretch, 1.0 / (PI * stretch).sqrt()].into_iter().enumerate() {
                        let (sum, term) = (sums[i][power], terms[i].scaled(zero + share * factor));
                        sums[i][power] = Complex(sum.0 + term.0, sum.1 + term.1);
                    }
                }
            }
            for i in 0..path.terms.len() {
                let ([square, cosine], offset) = (sums[i], Complex::load(simd, &path.offsets[i]));
                let (unit, log) = Complex(offset.0 + path.crossing, offset.1).polar();
                found.cosine += (cosine.times(unit.inverse_root()).1 * exp(log * -0.5)).reduce_sum();
                for j in 0..self.gaps.len() {
                    let inverse = 1.0 / (path.crossing + path.concentration * self.gaps[j]);
                    let pole = Complex(offset.0.mul_add(inverse, 1.0), offset.1 * -inverse);
                    found.squares[j] += inverse * (square.times(pole).1 / pole.squared_modulus()).reduce_sum();
                }
            }
        });
        found
    }

    /// The crossing and the width of the saddle, with one over the crossing plus each c g_j.
    #[inline(always)]
    fn saddle(&self, c: f64, inverses: &mut [f64]) -> (f64, f64) {
        let rank = self.gaps.len() - 1;
        let half_zeros = 0.5 * (self.dim - rank) as f64;
        let mut z = CLEARANCE;
        loop {
            for j in 0..=rank {
                inverses[j] = 1.0 / (z + c * self.gaps[j]);
            }
            let (own, last) = (&inverses[..rank], inverses[rank]);
            let slope =
                0.5 * sum_over(own, own, own, |d, _, _| d) + half_zeros * last + CLEARANCE / z;
            let bend = 0.5 * sum_over(own, own, own, |d, _, _| d * d)
                + half_zeros * last * last
                + CLEARANCE / (z * z);
            // Newton's method on one over the slope, which is concave, rises steadily to the root.
            let (step, width) = (slope * (slope - 1.0) / bend, 1.0 / bend.sqrt());
            if step > 0.05 * width {
                z += step;
            } else {
                return (z, width);
            }
        }
    }

    #[inline(always)]
    fn lay<S: Simd>(&self, simd: S, c: f64) -> Path {
        let rank = self.gaps.len() - 1;
        let zeros = self.dim - rank;
        let mut inverses = vec![0.0; rank + 1];
        let (crossing, width) = self.saddle(c, &mut inverses);
        let reach = (2.0 * crossing).min(7.0 * width);
        let (zero, one) = (V::splat(simd, 0.0), V::splat(simd, 1.0));
        let mut logs = zero;
        for chunk in inverses[..rank].chunks(LANES) {
            logs += ln(load(simd, chunk, 1.0));
        }
        // An update multiplies the product by z times the sum of share_j / (z + c g_j).
        let secular = sum_over(&self.shares, &inverses, &inverses, |share, d, _| share * d);
        let updated = if self.shares.is_empty() { 0.0 } else { (crossing * secular).ln() };
        let log_product = updated - logs.reduce_sum() - zeros as f64 * inverses[rank].ln();
        let log_scale = self.ln_gamma + crossing - 0.5 * log_product + (reach * STEP / PI).ln();
        let mut path =
            Path { concentration: c, crossing, log_scale, offsets: Vec::new(), terms: Vec::new() };

        let mut parameter = V::load_array(simd, [0.5, 1.5, 2.5, 3.5, 4.5, 5.5, 6.5, 7.5]) * STEP;
        while path.terms.len() < MAX_VECTORS {
            let rising = exp(parameter) * 0.5;
            let falling = (one * 0.25) / rising;
            let (sinh, cosh) = (rising - falling, rising + falling);
            let offset = Complex((cosh - 1.0) * (-LEAN * reach), sinh * reach);
            let mut product = Product { value: Complex(one, zero), log: zero, sign: one };
            for chunk in inverses[..rank].chunks(32) {
                for &inverse in chunk {
                    product.include(Complex(offset.0.mul_add(inverse, 1.0), offset.1 * inverse));
                }
                product.normalize();
            }
            if !self.shares.is_empty() {
                product.include(self.secular(offset, c, crossing, &inverses, secular));
                product.normalize();
            }
            let mut phase = product.value.inverse_root().scaled(product.sign);
            if zeros > 0 {
                let last = inverses[rank];
                let (unit, log) = Complex(offset.0.mul_add(last, 1.0), offset.1 * last).polar();
                product.log = log.mul_add(zeros as f64, product.log);
                let mut power = unit.inverse_root();
                for bit in 0..=zeros.ilog2() {
                    phase = if zeros >> bit & 1 == 1 { phase.times(power) } else { phase };
                    power = power.times(power);
                }
            }
            let growth = Complex(product.log.mul_add(-0.5, offset.0), offset.1).exp();
            let term = growth.times(phase).times(Complex(sinh * -LEAN, cosh));
            path.offsets.push(offset.to_arrays());
            path.terms.push(term.to_arrays());
            if term.squared_modulus()[LANES - 1] < 1e-32 {
                break;
            }
            parameter += LANES as f64 * STEP;
        }
        path
    }

    /// The update's factor, over its value at the crossing. Its imaginary part is written as a sum of
    /// positive terms, since the count of turns relies on its sign.
    #[inline(always)]
    fn secular<S: Simd>(
        &self,
        offset: Complex<S>,
        c: f64,
        crossing: f64,
        inverses: &[f64],
        total: f64,
    ) -> Complex<S> {
        let z = Complex(offset.0 + crossing, offset.1);
        let (mut near, mut far) = (splat(z.0, 0.0), splat(z.0, 0.0));
        for j in 0..inverses.len() {
            let d = inverses[j];
            let pole = Complex(offset.0.mul_add(d, 1.0), offset.1 * d);
            let share = splat(z.0, self.shares[j] * d / total) / pole.squared_modulus();
            near = share.mul_add(d / crossing, near);
            far = share.mul_add(c * self.gaps[j] * d / crossing, far);
        }
        Complex(z.squared_modulus().mul_add(near, z.0 * far), z.1 * far)
    }
}
