//! Laplace's method, as a table of nodes.
//!
//! The fully exponential approximation to a mean (Tierney, Kass and Kadane, 1989) is, to its own
//! order of n^-2, the mean under the normal approximation moved by half the gradient of the log
//! determinant of its covariance. One set of nodes with that mean and covariance serves all functions.

use super::climb::{Climb, Mode};
use super::log_density::{LogDensity, usable, values_at};
use super::rule::Rule;
use super::survey::Survey;
use super::table::{Group, Nodes, Table};
use crate::Result;
use crate::numerics::elementary::{exp_shifted, log_sum_exp};
use crate::numerics::simd::map;
use crate::numerics::sobol::Sobol;
use crate::numerics::{random, small, special};

/// Standard normal points, one axis after another, whose first three moments are exact.
fn normal_points(dim: usize, count: usize) -> Vec<f64> {
    let sobol = Sobol::new(dim, &mut random::stream(0, 0));
    let mut points = vec![0.0; dim * count];
    for k in 0..dim {
        let (earlier, rest) = points.split_at_mut(k * count);
        let (half, mirror) = rest[..count].split_at_mut(count / 2);
        sobol.fill(k, 0, half);
        crate::vectorized!(simd => map(simd, half, #[inline(always)] |u| special::normal_quantile(u)));
        for other in earlier.chunks(count) {
            let overlap = small::dot(half, other) / half.len() as f64;
            half.iter_mut().zip(other).for_each(|(z, other)| *z -= overlap * other);
        }
        let length = (small::dot(half, half) / half.len() as f64).sqrt();
        half.iter_mut()
            .zip(mirror)
            .for_each(|(z, mirror)| (*z, *mirror) = (*z / length, -*z / length));
    }
    points
}

/// The mean's offset from the mode, in units of the basis: half the third derivatives f_ijj, summed over j.
fn skew_shift(density: &dyn LogDensity, mode: &Mode, step: f64) -> Result<Vec<f64>> {
    let dim = mode.x.len();
    let coefficient = |i: usize| {
        // A second difference along each j, on each side of the mode along i.
        let values = values_at(density, 6 * dim, |point, k| {
            let (j, across, side) =
                (point / 6, (point % 3) as f64 - 1.0, if point % 6 < 3 { 1.0 } else { -1.0 });
            mode.x[k] + step * (side * mode.basis[i * dim + k] + across * mode.basis[j * dim + k])
        })?;
        let third: f64 =
            values.chunks(6).map(|v| (v[0] - 2.0 * v[1] + v[2]) - (v[3] - 2.0 * v[4] + v[5])).sum();
        Ok(if third.is_finite() { third / (4.0 * step.powi(3)) } else { 0.0 })
    };
    (0..dim).map(coefficient).collect()
}

/// Approximates each mode by a normal. The error is estimated by weighting the nodes with the
/// density itself, and is reported but not controlled.
pub fn laplace(density: &dyn LogDensity, survey: &Survey) -> Result<Table> {
    let dim = density.dim();
    let count = (32 * dim).next_power_of_two().max(256);
    let (z, all) = (normal_points(dim, count), (0..dim).collect::<Vec<_>>());
    let step = (1e3 * survey.floor).powf(0.25).clamp(2e-3, 0.3);
    let (mut columns, mut log_weights, mut errors) =
        (vec![Vec::new(); dim], Vec::new(), Vec::new());
    for rough in survey.main_modes() {
        let climb = Climb { step, precision: step * step, ..Climb::default() };
        let mode = climb.run(density, rough.clone())?.unwrap_or(rough.clone());
        let shift = skew_shift(density, &mode, 4.0 * step)?;
        let coordinate = |i: usize, k: usize| {
            let limit = density.axes()[k].limit();
            (mode.x[k]
                + (0..dim)
                    .map(|j| (z[j * count + i] + shift[j]) * mode.basis[j * dim + k])
                    .sum::<f64>())
            .clamp(-limit, limit)
        };
        columns
            .iter_mut()
            .enumerate()
            .for_each(|(k, column)| column.extend((0..count).map(|i| coordinate(i, k))));
        let log_mass = mode.log_mass(&all);
        log_weights.resize(log_weights.len() + count, log_mass - (count as f64).ln());

        let mut ratios = values_at(density, count, coordinate)?;
        for (i, ratio) in ratios.iter_mut().enumerate() {
            *ratio = usable(*ratio) - mode.value
                + 0.5 * z.iter().skip(i).step_by(count).map(|z| z * z).sum::<f64>();
        }
        let log_total = log_sum_exp(&ratios);
        exp_shifted(&mut ratios, log_total);
        let drift =
            z.chunks(count).map(|column| small::dot(column, &ratios).abs()).fold(0.0, f64::max);
        errors.push((log_mass, (log_total - (count as f64).ln()).abs().max(drift)));
    }
    let log_mass = log_sum_exp(&log_weights);
    log_weights.iter_mut().for_each(|weight| *weight -= log_mass);
    let error = errors
        .iter()
        .map(|(mass, error)| (mass - log_mass).exp() * error)
        .sum::<f64>()
        .max(survey.floor);
    let groups = (0..errors.len())
        .map(|k| Group { rule: Rule::Plain, items: k * count..(k + 1) * count, parent: 0 })
        .collect();
    Ok(Table::new(
        Nodes::Stored(columns.concat()),
        log_weights,
        vec![groups],
        survey.modes[0].x.clone(),
        log_mass,
        error,
    ))
}
