//! Times the special functions. Each iteration takes 1,000 points, so a microsecond in the report
//! is a nanosecond a point.

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use curvexp_core::numerics::random::{stream, uniform};
use curvexp_core::numerics::simd::map;
use curvexp_core::numerics::sobol::Sobol;
use curvexp_core::numerics::special::*;
use curvexp_core::vectorized;

const POINTS: usize = 1000;

/// Unsorted draws, so that the lanes of a vector take different branches.
fn draws(seed: u64, low: f64, high: f64) -> Vec<f64> {
    let mut rng = stream(seed, 0);
    (0..POINTS).map(|_| low + (high - low) * uniform(&mut rng)).collect()
}

macro_rules! time_kernel {
    ($criterion:ident, $name:expr, $low:expr, $high:expr, $x:ident => $kernel:expr) => {
        let (points, mut values) = (draws(0, $low, $high), vec![0.0; POINTS]);
        $criterion.bench_function($name, |bencher| {
            bencher.iter(|| {
                values.copy_from_slice(&points);
                vectorized!(simd => map(simd, black_box(&mut values), #[inline(always)] |$x| $kernel));
            })
        });
    };
}

fn kernels(c: &mut Criterion) {
    time_kernel!(c, "ln_gamma", 0.0, 20.0, x => ln_gamma(x));
    time_kernel!(c, "stirling_rest", 0.0, 20.0, x => stirling_rest(x));
    time_kernel!(c, "stirling_rest_derivative", 0.0, 20.0, x => stirling_rest_derivative(1, x));
    time_kernel!(c, "digamma", 0.0, 20.0, x => polygamma(0, x));
    time_kernel!(c, "trigamma", 0.0, 20.0, x => polygamma(1, x));
    time_kernel!(c, "erf", -3.0, 3.0, x => erf(x));
    time_kernel!(c, "normal_cdf", -6.0, 6.0, x => normal_cdf(x));
    time_kernel!(c, "ln_normal_cdf", -6.0, 6.0, x => ln_normal_cdf(x));
    time_kernel!(c, "normal_quantile", 0.0, 1.0, p => normal_quantile(p));
}

fn bessel(c: &mut Criterion) {
    for order in [0.0, 0.5, 24.0] {
        let bessel = Bessel::new(black_box(order));
        let name = |method| format!("bessel/{order}/{method}");
        time_kernel!(c, &name("ratio_over_x"), 0.0, 30.0, x => bessel.ratio_over_x(x));
        time_kernel!(c, &name("ln_i_scaled"), 0.0, 30.0, x => bessel.ln_i_scaled(x));
        time_kernel!(c, &name("ln_i_normalized"), 0.0, 30.0, x => bessel.ln_i_normalized(x));
    }
    let (orders, x, mut out) = (draws(1, 0.0, 50.0), draws(2, 0.0, 50.0), vec![0.0; POINTS]);
    c.bench_function("bessel/new", |b| {
        b.iter(|| orders.iter().for_each(|&order| _ = black_box(Bessel::new(order))))
    });
    c.bench_function("bessel/varying/ratio", |b| b.iter(|| bessel_ratio(&orders, &x, &mut out)));
    c.bench_function("bessel/varying/log", |b| b.iter(|| log_bessel_i(&orders, &x, &mut out)));
}

fn tails(c: &mut Criterion) {
    let offsets = draws(0, -3.0, 3.0);
    let mut time = |name: String, tails: &dyn Fn(f64) -> (f64, f64)| {
        c.bench_function(&name, |b| b.iter(|| offsets.iter().map(|&z| tails(z).0).sum::<f64>()));
    };
    for a in [10.0f64, 1e9] {
        time(format!("gamma_tails/{a}"), &|z| gamma_tails(a, a + z * a.sqrt()));
        time(format!("beta_tails/{a}"), &|z| {
            let offset = z / (8.0 * a).sqrt();
            beta_tails(a, a, 0.5 + offset, 0.5 - offset)
        });
        time(format!("student_tails/{a}"), &|z| student_tails(a, z));
    }
}

fn sobol(c: &mut Criterion) {
    let (mut rng, mut out) = (stream(0, 0), vec![0.0; POINTS]);
    c.bench_function("sobol/new", |b| b.iter(|| Sobol::new(POINTS, &mut rng)));
    let points = Sobol::new(4, &mut rng);
    c.bench_function("sobol/fill", |b| b.iter(|| points.fill(3, 12345, black_box(&mut out))));
}

criterion_group!(benches, kernels, bessel, tails, sobol);
criterion_main!(benches);
