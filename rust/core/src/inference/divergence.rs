//! The Kullback-Leibler divergence between any two densities.

use std::any::Any;
use std::sync::Arc;

use crate::families::{Member, SampleSpace, tolerantly};
use crate::integration::{Accuracy, Integral, Scheme, Survey};
use crate::interface::{Density, Support};
use crate::numerics::{small, threads};
use crate::{Error, Result, fail, require};

const MOST_TERMS: f64 = 2e7;

/// KL(p || q): in closed form within a family or between normals, else by sums and integrals.
pub fn kl_divergence(p: &dyn Density, q: &dyn Density) -> Result<f64> {
    let (support, other) = (p.support(), q.support());
    let matches =
        |(a, b): (&Support, &Support)| std::mem::discriminant(a) == std::mem::discriminant(b);
    require!(
        support.len() == other.len() && support.iter().zip(&other).all(matches),
        "the two densities are not on one sample space"
    );
    if support.iter().zip(&other).any(|(a, b)| {
        !a.is_discrete() && (a.bounds().0 < b.bounds().0 || a.bounds().1 > b.bounds().1)
    }) {
        return Ok(f64::INFINITY);
    }
    if let (Some(p), Some(q)) =
        ((p as &dyn Any).downcast_ref::<Member>(), (q as &dyn Any).downcast_ref::<Member>())
        && p.compiled.is_same_family(&q.compiled)
        && support == other
    {
        return Ok(p.compiled.divergence()?.at(&[&p.parameters[..], &q.parameters].concat(), &[])
            [0]
        .max(0.0));
    }
    if p.is_normal() && q.is_normal() {
        return between_normals(&(p.mean()?, p.covariance()?), &(q.mean()?, q.covariance()?));
    }
    numerically(p, q, &support)
        .map(|found| found.max(0.0))
        .map_err(|error| error.within("integrating over the observations"))
}

/// With M = Lq^-1 Lp, twice the divergence is |Lq^-1 (mean difference)|^2 + |M|^2 - dim - ln det M^2.
fn between_normals(p: &(Vec<f64>, Vec<f64>), q: &(Vec<f64>, Vec<f64>)) -> Result<f64> {
    let dim = p.0.len();
    let factor = |covariance: &[f64]| {
        let matrix = faer::MatRef::from_row_major_slice(covariance, dim, dim);
        matrix
            .llt(faer::Side::Lower)
            .map(|factor| factor.L().to_owned())
            .map_err(|_| Error::Invalid("a covariance is singular".into()))
    };
    let (from, to) = (factor(&p.1)?, factor(&q.1)?);
    let mut solved =
        faer::Mat::from_fn(
            dim,
            dim + 1,
            |i, j| if j < dim { from[(i, j)] } else { p.0[i] - q.0[i] },
        );
    to.solve_lower_triangular_in_place(&mut solved);
    let gaps: f64 = (0..dim)
        .map(|i| std::mem::take(&mut solved[(i, i)]).powi(2))
        .map(|ratio| ratio - 1.0 - ratio.ln())
        .sum();
    Ok(0.5 * (gaps + solved.squared_norm_l2()))
}

/// The mass of p and its share of the divergence, over the continuous columns with the rest fixed.
fn over_continuous(
    p: &dyn Density,
    q: &dyn Density,
    support: &[Support],
    fixed: &[f64],
    spans: &[f64],
) -> Result<(f64, f64)> {
    let free: Vec<usize> = (0..support.len()).filter(|&k| !support[k].is_discrete()).collect();
    let logs = |density: &dyn Density, points: &[f64], out: &mut [f64]| {
        let mut rows = fixed.repeat(out.len());
        for (row, point) in rows.chunks_mut(fixed.len()).zip(points.chunks(free.len())) {
            free.iter().zip(point).for_each(|(&k, &y)| row[k] = y);
        }
        // Each far point of a mixture costs an integral, and a search tries hundreds of them.
        let is_far = |row: &[f64]| {
            free.len() > 1
                && density.tolerance().is_some()
                && free.iter().any(|&k| (row[k] - fixed[k]).abs() > 300.0 * spans[k])
        };
        let far: Vec<bool> = rows.chunks(fixed.len()).map(is_far).collect();
        rows.chunks_mut(fixed.len())
            .zip(&far)
            .filter(|(_, far)| **far)
            .for_each(|(row, _)| row.copy_from_slice(fixed));
        tolerantly(&|rows, out| density.log_density(rows, out), &rows, out)?;
        out.iter_mut().zip(far).filter(|(_, far)| *far).for_each(|(out, _)| *out = f64::NAN);
        Ok(())
    };
    let own_support: Vec<Support> = free.iter().map(|&k| support[k]).collect();
    let space = SampleSpace::new(
        &own_support,
        Arc::new(|points: &[f64], out: &mut [f64]| logs(p, points, out)),
    )?;
    let hint = space.hint(&free.iter().map(|&k| fixed[k]).collect::<Vec<_>>());
    let Some(survey) = Survey::new(&space, vec![hint])? else { return Ok((0.0, 0.0)) };
    let scheme = Scheme::for_dim(free.len());
    let integral = Integral::new(
        &space,
        survey,
        scheme,
        Accuracy { tolerance: scheme.default_tolerance(), margin: 2.0 },
    )?;
    let log_ratio = |points: &[f64], out: &mut [f64]| {
        let (observations, mut others) = (space.observations(points).0, out.to_vec());
        logs(p, &observations, out)?;
        logs(q, &observations, &mut others)?;
        out.iter_mut()
            .zip(others)
            .for_each(|(own, other)| *own = if own.is_finite() { *own - other } else { 0.0 });
        Ok(())
    };
    let mass = integral.table.log_mass.exp();
    let integral = Integral { least_spread: 1.0, ..integral };
    match integral.means(&space, 1, &log_ratio, &|_| "the divergence".into()) {
        Err(Error::Undefined(_)) => Ok((mass, f64::INFINITY)),
        found => found.map(|found| (mass, mass * found[0])),
    }
}

/// Sums over a box of the discrete columns, which grows until it holds all the mass of p.
fn numerically(p: &dyn Density, q: &dyn Density, support: &[Support]) -> Result<f64> {
    let width = support.len();
    let mut draws = vec![0.0; 16 * width];
    p.sample(0, &mut draws)?;
    let columns = small::transposed(&draws, 16);
    let span = |draws: &[f64]| draws.iter().map(|y| (y - draws[0]).abs()).fold(0.0, f64::max);
    let spans: Vec<f64> = columns.chunks(16).map(span).collect();
    let mut previous = f64::NAN;
    for reach in (1..).map(|power| 2f64.powi(power)) {
        let range = |(column, draws): (&Support, &[f64])| {
            let (least, most) = draws
                .iter()
                .fold((f64::MAX, f64::MIN), |(least, most), &y| (least.min(y), most.max(y)));
            let (margin, (lower, upper)) = (reach * (most - least + 2.0), column.bounds());
            if column.is_discrete() {
                ((least - margin).max(lower), (most + margin).min(upper))
            } else {
                (draws[0], draws[0])
            }
        };
        let ranges: Vec<(f64, f64)> = support.iter().zip(columns.chunks(16)).map(range).collect();
        let count: f64 = ranges.iter().map(|(first, last)| last - first + 1.0).product();
        if count * width as f64 > MOST_TERMS {
            break;
        }
        let row = |mut index: usize| {
            ranges.iter().map(move |(first, last)| {
                let length = (last - first) as usize + 1;
                let digit = index % length;
                index /= length;
                first + digit as f64
            })
        };
        let rows: Vec<f64> = (0..count as usize).flat_map(row).collect();
        let terms = if support.iter().all(|column| column.is_discrete()) {
            let (mut own, mut other) = (vec![0.0; count as usize], vec![0.0; count as usize]);
            p.log_density(&rows, &mut own)?;
            q.log_density(&rows, &mut other)?;
            own.into_iter()
                .zip(other)
                .filter(|(own, _)| own.exp() > 0.0)
                .map(|(own, other)| (own.exp(), own.exp() * (own - other)))
                .collect()
        } else {
            threads::map(count as usize, |k| {
                over_continuous(p, q, support, &rows[k * width..][..width], &spans)
            })?
        };
        let (mass, total) =
            terms.iter().fold((0.0, 0.0), |sum, term| (sum.0 + term.0, sum.1 + term.1));
        let is_whole = ranges
            .iter()
            .zip(support)
            .all(|(range, column)| !column.is_discrete() || *range == column.bounds());
        if is_whole
            || total == f64::INFINITY
            || (mass > 0.99 && (total - previous).abs() <= 1e-10 * total.max(1e-3))
        {
            return Ok(total);
        }
        previous = total;
    }
    fail!(Convergence, "the divergence needs a sum of more than {MOST_TERMS:e} terms")
}
