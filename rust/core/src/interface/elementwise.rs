//! One density of a scalar at many points or levels, at far less than the cost of each alone.

use super::density::{Density, Probability, Support};
use crate::Result;
use crate::expression::Unary;
use crate::integration::{Pointwise, Within, interpolate};
use crate::numerics::threads;

/// The accuracy of interpolating a density that has no error of its own.
const CLOSED_FORM: f64 = 1e-12;

/// A function at each point, from a table of the whole numbers that they span if that is shorter.
fn by_table(function: &Pointwise, points: &[f64], out: &mut [f64]) -> Result<()> {
    let (first, last) =
        points.iter().fold((f64::MAX, f64::MIN), |(first, last), &y| (first.min(y), last.max(y)));
    let length = last - first + 1.0;
    if !(1.0..0.5 * points.len() as f64).contains(&length)
        || points.iter().any(|y| y.fract() != 0.0)
    {
        return function(points, out);
    }
    let mut table = vec![0.0; length as usize];
    function(&(0..table.len()).map(|k| first + k as f64).collect::<Vec<_>>(), &mut table)?;
    out.iter_mut().zip(points).for_each(|(out, y)| *out = table[(y - first) as usize]);
    Ok(())
}

pub fn log_density(density: &dyn Density, points: &[f64], out: &mut [f64]) -> Result<()> {
    let direct = |points: &[f64], out: &mut [f64]| density.log_density(points, out);
    match density.tolerance().filter(|_| points.len() == out.len()) {
        Some(_) if density.support()[0].is_discrete() => by_table(&direct, points, out),
        Some(tolerance) => interpolate(&direct, points, out, 0.3 * tolerance, Within::Value),
        None => direct(points, out),
    }
}

/// The mass at or below each point, or above it if `upper`.
pub fn tail(density: &dyn Density, points: &[f64], upper: bool, out: &mut [f64]) -> Result<()> {
    let with = |points: &[f64], out: &mut [f64], read: fn(f64, f64) -> f64| {
        for (out, found) in out.iter_mut().zip(density.tails(points)?) {
            *out =
                if upper { read(found.above, found.below) } else { read(found.below, found.above) };
        }
        Ok(())
    };
    let direct = |points: &[f64], out: &mut [f64]| with(points, out, |wanted, _| wanted);
    if points.len() < 256 || density.has_quantile_formula() {
        // In runs that stay in the cache.
        let runs = points.chunks(4096).zip(out.chunks_mut(4096));
        return threads::for_each(runs, |(points, out)| direct(points, out));
    }
    if density.support()[0].is_discrete() {
        return by_table(&direct, points, out);
    }
    // The logit keeps the relative accuracy of both tails.
    let logit = |points: &[f64], out: &mut [f64]| {
        with(points, out, |wanted, other| wanted.ln() - other.ln())
    };
    interpolate(
        &logit,
        points,
        out,
        density.tolerance().map_or(CLOSED_FORM, |own| 0.3 * own),
        Within::Value,
    )?;
    Unary::Expit.apply(out);
    Ok(())
}

/// The points that leave these masses below them, or above them if `upper`.
pub fn quantile(density: &dyn Density, tails: &[f64], upper: bool, out: &mut [f64]) -> Result<()> {
    let level =
        |near: f64, far: f64| Probability::from(if upper { (far, near) } else { (near, far) });
    let levels = || tails.iter().map(|&tail| level(tail, 1.0 - tail));
    if tails.len() < 256 || density.has_quantile_formula() {
        return density.quantiles(&levels().collect::<Vec<_>>(), out);
    }
    if let Support::Integers(..) = density.support()[0] {
        let (least, most) = tails
            .iter()
            .fold((1f64, 0f64), |(least, most), &tail| (least.min(tail), most.max(tail)));
        let ends = [
            density.quantile(level(least, 1.0 - least))?,
            density.quantile(level(most, 1.0 - most))?,
        ];
        let (first, length) = (ends[0].min(ends[1]), (ends[0] - ends[1]).abs() + 1.0);
        if length > 4.0 * tails.len() as f64 || least == 0.0 || most == 1.0 {
            return density.quantiles(&levels().collect::<Vec<_>>(), out);
        }
        let table =
            density.tails(&(0..length as usize).map(|k| first + k as f64).collect::<Vec<_>>())?;
        out.iter_mut().zip(levels()).for_each(|(out, level)| {
            *out = first + table.partition_point(|found| found.falls_short_of(level)) as f64
        });
        return Ok(());
    }
    let mut logits: Vec<f64> = tails.iter().map(|tail| tail / (1.0 - tail)).collect();
    Unary::Ln.apply(&mut logits);
    let direct = |logits: &[f64], out: &mut [f64]| {
        let levels: Vec<_> = logits
            .iter()
            .map(|logit| level(1.0 / (1.0 + (-logit).exp()), 1.0 / (1.0 + logit.exp())))
            .collect();
        density.quantiles(&levels, out)
    };
    interpolate(
        &direct,
        &logits,
        out,
        density.tolerance().map_or(CLOSED_FORM, |own| 0.3 * own),
        Within::Argument,
    )
}

/// Both tails of a normal distribution at each point.
pub fn normal_tails((mean, sd): (f64, f64), points: &[f64]) -> Vec<Probability> {
    let mut smaller: Vec<f64> = points.iter().map(|y| -((y - mean) / sd).abs()).collect();
    Unary::NormalCdf.apply(&mut smaller);
    smaller
        .into_iter()
        .zip(points)
        .map(
            |(tail, &y)| if y < mean { Probability::below(tail) } else { Probability::above(tail) },
        )
        .collect()
}

/// The quantiles of a normal distribution, each from its smaller tail.
pub fn normal_quantiles((mean, sd): (f64, f64), levels: &[Probability], out: &mut [f64]) {
    out.iter_mut().zip(levels).for_each(|(out, level)| *out = level.below.min(level.above));
    Unary::NormalQuantile.apply(out);
    out.iter_mut()
        .zip(levels)
        .for_each(|(z, level)| *z = mean + sd * z.copysign(level.below - level.above));
}
