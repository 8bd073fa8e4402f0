//! Checks against libm, identities, and tables computed with mpmath at 50 digits or more.

use std::f64::consts::{FRAC_1_PI, PI};

use super::*;
use crate::{Error, vectorized};

const INF: f64 = f64::INFINITY;

/// A kernel's values at a list of points, which share vectors and so mix branches.
macro_rules! at {
    ($points:expr, $x:ident => $kernel:expr) => {{
        let mut values: Vec<f64> = $points.to_vec();
        vectorized!(simd => map(simd, &mut values, #[inline(always)] |$x| $kernel));
        values
    }};
}

#[track_caller]
fn assert_close(values: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(values.len(), expected.len());
    for (index, (&value, &expected)) in values.iter().zip(expected).enumerate() {
        let error = (value - expected).abs();
        let close = error.is_finite() && error <= tolerance * expected.abs() + 1e-307;
        let same = value == expected || (value.is_nan() && expected.is_nan());
        assert!(close || same, "entry {index} is {value:e}, not {expected:e}");
    }
}

/// Every magnitude, a fine grid near zero, and the special values.
fn arguments() -> Vec<f64> {
    let magnitudes = (-323..=308).map(|k| 10f64.powf(f64::from(k)));
    let grid = (0..800).map(|k| f64::from(k) * 0.0537);
    [0.0, INF, f64::NAN, f64::MAX].into_iter().chain(magnitudes).chain(grid).collect()
}

/// Each method of [`Bessel`], in the order of their definitions.
fn bessel_values(order: f64, points: &[f64]) -> [Vec<f64>; 6] {
    let bessel = Bessel::new(order);
    [
        at!(points, x => bessel.ln_i(x)),
        at!(points, x => bessel.ln_i_scaled(x)),
        at!(points, x => bessel.ln_i_normalized(x)),
        at!(points, x => bessel.ratio(x)),
        at!(points, x => bessel.ratio_over_x(x)),
        at!(points, x => bessel.ratio_complement(x)),
    ]
}

#[test]
fn kernels_match_libm() {
    let points: Vec<f64> = arguments().into_iter().flat_map(|x| [x, -x]).collect();
    let expected = |f: fn(f64) -> f64| points.iter().map(|&x| f(x)).collect::<Vec<_>>();
    assert_close(&at!(points, x => ln_gamma(x)), &expected(libm::lgamma), 1e-14);
    assert_close(&at!(points, x => erf(x)), &expected(libm::erf), 1e-14);
    assert_close(&at!(points, x => erfc(x)), &expected(libm::erfc), 1e-14);
}

#[test]
fn normal_tails_keep_relative_accuracy() {
    let table = [
        [-1e+30, 0.0, -5.000000000000001e+59],
        [-36.7, 3.651529302803418e-295, -677.9674563663302],
        [-0.3, 0.3820885778110474, -0.9621028181688507],
        [2.1, 0.9821355794371834, -0.01802591555772774],
        [30.3, 1.0, -5.731723503315496e-202],
    ];
    let points = table.map(|row| row[0]);
    assert_close(&at!(points, x => normal_cdf(x)), &table.map(|row| row[1]), 1e-14);
    assert_close(&at!(points, x => ln_normal_cdf(x)), &table.map(|row| row[2]), 1e-14);
    assert_close(&at!([-INF, INF, f64::NAN], x => ln_normal_cdf(x)), &[-INF, 0.0, f64::NAN], 0.0);
}

#[test]
fn the_quantile_inverts_the_distribution() {
    let points: Vec<f64> = (-370..20).map(|k| f64::from(k) / 10.0 + 0.05).collect();
    assert_close(&at!(points, x => normal_quantile(normal_cdf(x))), &points, 2e-14);
    let edges = at!([0.0, 0.5, 1.0, -0.1, 1.1], p => normal_quantile(p));
    assert_close(&edges, &[-INF, 0.0, INF, f64::NAN, f64::NAN], 0.0);
}

#[test]
fn gamma_derivatives_match_mpmath() {
    let table = [
        [0.0, 1e-09, 20.72326585809246, -1000000000.5772156],
        [0.0, 1.4616321449, 0.7853779382603365, -6.615230062364537e-11],
        [0.0, 1000000000000.0, -12.896572024759518, 27.63102111592805],
        [1.0, 0.3, -2.2985514178741973, 12.245364546107732],
        [1.0, 9.5, -0.053553922203545615, 0.11099728846909904],
        [1.0, 1000000000000.0, -5.000000000000833e-13, 1.0000000000005e-12],
        [2.0, 3.3, 0.05047123881075879, -0.12375118526494272],
        [3.0, 50.0, -8.079989337596932e-06, 1.6486398720682052e-05],
        [8.0, 0.01, 5.0328e+19, -4.031999999999999e+22],
        [8.0, 16.5, 4.955650434012584e-07, -1.1598845144840425e-06],
    ];
    for [order, x, rest, psi] in table {
        assert_close(&at!([x], x => stirling_rest_derivative(order as u32, x)), &[rest], 2e-14);
        assert_close(&at!([x], x => polygamma(order as u32, x)), &[psi], 1e-14);
    }
}

#[test]
fn gamma_derivatives_have_their_limits_and_reflections() {
    let edges = [0.0, 1e-320, INF, f64::NAN];
    assert_close(&at!([0.0, INF], x => stirling_rest(x)), &[INF, -INF], 0.0);
    for (order, pole) in [(1, -INF), (2, INF), (5, -INF)] {
        let rests = at!(edges, x => stirling_rest_derivative(order, x));
        assert_close(&rests, &[pole, pole, 0.0, f64::NAN], 0.0);
        let limit = if order == 1 { INF } else { 0.0 };
        let values = at!(edges, x => polygamma(order - 1, x));
        assert_close(&values, &[pole, pole, limit, f64::NAN], 0.0);
    }
    let steps =
        at!([-0.25, -2.1, -7.6], x => (polygamma(2, x + 1.0) - polygamma(2, x)) * x * x * x);
    assert_close(&steps, &[2.0; 3], 1e-10);
    assert_close(&at!([-0.5], x => polygamma(1, x)), &[PI * PI / 2.0 + 4.0], 1e-14);
}

#[test]
fn bessel_matches_mpmath() {
    let table = [
        [0.0, 1e-08, 2.5e-17, -9.999999975e-09, 2.5e-17, 5e-09, 0.5, 0.999999995],
        [
            0.0,
            11.0,
            8.894051579910439,
            -2.1059484200895615,
            8.894051579910439,
            0.953401773100842,
            0.0866728884637129,
            0.04659822689915801,
        ],
        [
            0.0,
            13.0,
            10.808605896710523,
            -2.1913941032894764,
            10.808605896710523,
            0.9607336987472925,
            0.07390259221133019,
            0.03926630125270748,
        ],
        [
            1e-09,
            1e-08,
            -1.8536612235433246e-08,
            -2.8536612235433246e-08,
            2.4999999975000002e-17,
            4.999999995e-09,
            0.4999999995,
            0.999999995,
        ],
        [
            0.5,
            3.0,
            1.5292734930923129,
            -1.4707265069076871,
            1.2057587014029856,
            0.6716364899803559,
            0.22387882999345193,
            0.32836351001964414,
        ],
        [
            1.0,
            4.5,
            2.7336674432444528,
            -1.7663325567555475,
            1.9227372270281238,
            0.6914915372064486,
            0.15366478604587747,
            0.30850846279355143,
        ],
        [7.3, 1e+300, 1e+300, -346.30670248231155, 1e+300, 1.0, 1e-300, 7.799999999999999e-300],
        [
            16.0,
            20.0,
            11.350973832979808,
            -8.649026167020192,
            5.181472451155749,
            0.46553075910501807,
            0.023276537955250903,
            0.5344692408949819,
        ],
        [
            24.0,
            1e-05,
            -347.7304728908355,
            -347.7304828908355,
            9.99999999999981e-13,
            1.9999999999999231e-07,
            0.01999999999999923,
            0.9999998,
        ],
        [
            24.0,
            2000000000.0,
            1999999988.3728547,
            -11.627145185895351,
            1999999545.799204,
            0.9999999877500001,
            4.99999993875e-10,
            1.224999992803125e-08,
        ],
        [
            499.0,
            750.0,
            585.119319556022,
            -164.880680443978,
            232.69908295852088,
            0.5353159659554855,
            0.0007137546212739806,
            0.46468403404451447,
        ],
        [
            1000000000.0,
            3000000000.0,
            2834827498.074903,
            -165172501.92509684,
            1429362401.2473102,
            0.7207592199061265,
            2.4025307330204214e-10,
            0.27924078009387354,
        ],
    ];
    for row in table {
        assert_close(&bessel_values(row[0], &row[1..2]).concat(), &row[2..], 2e-13);
    }
    let column = |k: usize| table.map(|row| row[k]);
    let mut out = column(0);
    log_bessel_i(&column(0), &column(1), &mut out).unwrap();
    assert_close(&out, &column(2), 2e-13);
    bessel_ratio(&column(0), &column(1), &mut out).unwrap();
    assert_close(&out, &column(5), 2e-13);
}

#[test]
fn bessel_has_its_limits_and_recurrence() {
    let points = arguments();
    for order in [0.0, 0.5, 15.5, 24.0, 1e9] {
        let values = bessel_values(order, &points);
        let at_zero = if order == 0.0 { 0.0 } else { -INF };
        let expected = [at_zero, at_zero, 0.0, 0.0, 0.5 / (order + 1.0), 1.0];
        assert_close(&values.each_ref().map(|v| v[0]), &expected, 1e-14);
        assert_close(&values.each_ref().map(|v| v[1]), &[INF, -INF, INF, 1.0, 0.0, 0.0], 0.0);
        assert!(values.iter().all(|v| v[2].is_nan() && v[3..].iter().all(|v| !v.is_nan())));

        let above = Bessel::new(order + 1.0);
        let expected = at!(points, x => x.mul_add(above.ratio(x), 2.0 * order + 2.0).recip());
        assert_close(&values[4], &expected, 1e-13);

        let (orders, mut out) = (vec![order; points.len() - 3], vec![0.0; points.len() - 3]);
        log_bessel_i(&orders, &points[3..], &mut out).unwrap();
        assert_close(&out, &values[0][3..], 1e-11);
    }
}

#[test]
fn slices_name_the_first_bad_value() {
    let (mut x, mut out) = (vec![1.0; 50_000], vec![0.0; 50_000]);
    (x[20_000], x[40_000]) = (-2.0, f64::NAN);
    let Err(Error::Invalid(message)) = bessel_ratio(&[1.0], &x, &mut out) else { panic!() };
    assert!(message.ends_with("-2 at index 20000"), "{message}");
    assert!(log_bessel_i(&[f64::NAN], &[], &mut []).is_err());
    assert!(log_bessel_i(&[1.0, 2.0], &[1.0], &mut [0.0]).is_err());
}

#[test]
fn gamma_tails_match_mpmath() {
    let table = [
        [1e-08, 0.7, 0.9999999962623115, 3.737688460803991e-09],
        [1e-08, 1.6, 0.9999999991369166, 8.630833489211599e-10],
        [3.5, 2.0, 0.22022259152428408, 0.779777408475716],
        [50.0, 77.0, 0.9995734684248381, 0.00042653157516193095],
        [50.0, 25.0, 6.953305247616099e-06, 0.9999930466947524],
        [10000.0, 7000.0, 9.711672437705851e-249, 1.0],
        [10000.0, 1000.0, 0.0, 1.0],
        [1000000000000000.0, 1000000030000000.0, 0.828609144694181, 0.17139085530581893],
        [1000000000000000.0, 1000000500000000.0, 1.0, 1.2984576183670727e-56],
    ];
    for row in table {
        let (lower, upper) = gamma_tails(row[0], row[1]);
        assert_close(&[lower, upper], &row[2..], 3e-13);
    }
    assert_eq!([gamma_tails(2.0, 0.0), gamma_tails(2.0, INF)], [(0.0, 1.0), (1.0, 0.0)]);
    assert_eq!(gamma_tails(2.0, f64::MAX), (1.0, 0.0));
    assert!(gamma_tails(0.0, 1.0).0.is_nan() && gamma_tails(1.0, f64::NAN).1.is_nan());
}

#[test]
fn beta_tails_match_mpmath() {
    let table = [
        [1e-08, 1e-08, 0.3, 0.4999999957635108, 0.5000000042364893],
        [1e-08, 1000000000000000.0, 1e-15, 0.9999999978061607, 2.1938393664027063e-09],
        [3.0, 1e-08, 0.4, 3.0825624113239597e-10, 0.9999999996917438],
        [2.5, 7.0, 0.6, 0.9846864959371708, 0.015313504062829147],
        [60.0, 900.0, 0.05, 0.04712097315908174, 0.9528790268409183],
        [5.0, 1000000000000000.0, 9e-15, 0.9450363585048971, 0.054963641495102945],
        [
            1000000000000000.0,
            3000000000000000.0,
            0.25000001,
            0.9279364815394644,
            0.07206351846053555,
        ],
        [1000000000000000.0, 3000000000000000.0, 0.2499999, 1.28710891785722e-48, 1.0],
    ];
    for [a, b, x, lower, upper] in table {
        assert_close(&<[f64; 2]>::from(beta_tails(a, b, x, 1.0 - x)), &[lower, upper], 3e-13);
        assert_close(&<[f64; 2]>::from(beta_tails(b, a, 1.0 - x, x)), &[upper, lower], 3e-13);
    }
}

#[test]
fn student_tails_span_cauchy_to_normal() {
    for t in arguments() {
        let far = FRAC_1_PI * (1.0 / t).atan();
        assert_close(&<[f64; 2]>::from(student_tails(1.0, -t)), &[far, 1.0 - far], 1e-13);
        let normal = at!([-t], x => normal_cdf(x))[0];
        assert_close(&[student_tails(1e22, t).1, student_tails(INF, t).1], &[normal; 2], 1e-12);
    }
}
