//! Tilting a weighted sample to given moments.

use super::atoms::Atoms;
use super::solver::{Effort, Solver};
use super::target::Target;
use super::whitened::tilt_whitened;
use crate::interface::Data;
use crate::numerics::elementary::{ln, log_sum_exp};
use crate::numerics::simd::map;
use crate::{Error, Result, fail, require, vectorized};

const MAX_MOMENTS: usize = 2000;
/// A large sample starts from the answer for one atom in this many. It is prime, so that few
/// periodic layouts hide from it.
const THINNING: usize = 23;
const LEAST_THINNED: usize = 2000;
/// The spreads whose squares, and sums of those, are ordinary doubles.
const SPREADS: std::ops::Range<f64> = 1e-140..1e140;

#[derive(Default)]
pub struct Tilt {
    pub multipliers: Vec<f64>,
    pub divergence: f64,
    /// The mean of h under the new weights.
    pub mean: Vec<f64>,
    /// Kish's: one over the sum of the squared weights.
    pub effective_size: f64,
}

/// Fills `out` with the weights, closest in KL to `weights`, under which the mean of the rows of `h`
/// meets the target.
pub fn tilt(h: &[f64], weights: Option<&[f64]>, target: Target, out: &mut [f64]) -> Result<Tilt> {
    let (atoms, size) = (out.len(), target.lower.len());
    require!(size <= MAX_MOMENTS, "h has {size} columns, and the limit is {MAX_MOMENTS}");
    require!(
        size > 0 && h.len() == atoms * size && weights.is_none_or(|all| all.len() == atoms),
        "h needs a row for each atom and a column for each entry of the target"
    );
    target.check(size)?;
    let total = Data { sets: 1, rows: atoms, values: &[], weights, given: &[] }.checked_size()?;
    let log_weights = weights.map(|weights| {
        let (mut logs, log_total) = (weights.to_vec(), total.ln());
        vectorized!(simd => map(simd, &mut logs, #[inline(always)] |weight| ln(weight) - log_total));
        logs
    });
    let log_weights = log_weights.as_deref();
    let origin = origin(h, weights, target);

    let mut solver = Solver::new(Effort::Hasty);
    let mut multipliers = thinned_start(h, log_weights, &origin, target, &mut solver)?;
    let mut base = Atoms::new(h, log_weights, &origin, out);
    // A value that is not finite spoils the first sums, so h is only searched after a failure.
    let divergence = match solver.solve(&mut base, target, &mut multipliers) {
        Err(Error::Interrupted) => return Err(Error::Interrupted),
        Err(error) => {
            explain(h, weights, target)?;
            if !matches!(error, Error::Convergence(_)) {
                return Err(error);
            }
            if let Some(found) = tilt_whitened(h, log_weights, target, &multipliers, out)? {
                return Ok(found);
            }
            (solver, base) = (Solver::default(), Atoms::new(h, log_weights, &origin, out));
            multipliers.fill(0.0);
            solver.solve(&mut base, target, &mut multipliers)?
        }
        Ok(divergence) => divergence,
    };
    let mean = solver.mean().iter().zip(&origin).map(|(mean, origin)| mean + origin).collect();
    Ok(Tilt { multipliers, divergence, mean, effective_size: base.into_weights()?.recip() })
}

/// The point of the target that is nearest to a typical atom: the median of a few heavy ones.
fn origin(h: &[f64], weights: Option<&[f64]>, target: Target) -> Vec<f64> {
    let size = target.lower.len();
    if target.is_exact() {
        return target.lower.to_vec();
    }
    let atoms = h.len() / size;
    let heaviest = match weights {
        None => 0,
        Some(all) => (0..atoms).max_by(|&a, &b| all[a].total_cmp(&all[b])).unwrap_or(0),
    };
    let present = |&i: &usize| weights.is_none_or(|all| all[i] > 0.0);
    let few: Vec<_> =
        (0..atoms).step_by(atoms.div_ceil(8)).filter(present).chain([heaviest]).collect();
    let median = |j: usize| {
        let mut values: Vec<_> = few.iter().map(|i| h[i * size + j]).collect();
        values.sort_by(f64::total_cmp);
        values[values.len() / 2].max(target.lower[j]).min(target.upper[j])
    };
    (0..size).map(median).collect()
}

/// The multipliers for a thinned sample, or zeros if it is too small or cannot meet the target.
fn thinned_start(
    h: &[f64],
    log_weights: Option<&[f64]>,
    origin: &[f64],
    target: Target,
    solver: &mut Solver,
) -> Result<Vec<f64>> {
    let size = origin.len();
    let mut multipliers = vec![0.0; size];
    let count = (h.len() / size).div_ceil(THINNING);
    if count < LEAST_THINNED.max(50 * size) {
        return Ok(multipliers);
    }
    let mut thinned = Vec::with_capacity(count * size);
    h.chunks_exact(size).step_by(THINNING).for_each(|row| thinned.extend_from_slice(row));
    let logs = log_weights.map(|logs| {
        let mut logs: Vec<_> = logs.iter().step_by(THINNING).copied().collect();
        let total = log_sum_exp(&logs);
        logs.iter_mut().for_each(|log| *log -= total);
        logs
    });
    let mut work = vec![0.0; count];
    let mut base = Atoms::new(&thinned, logs.as_deref(), origin, &mut work);
    match solver.solve(&mut base, target, &mut multipliers) {
        Ok(_) => {}
        Err(Error::Interrupted) => return Err(Error::Interrupted),
        Err(_) => multipliers.fill(0.0),
    }
    Ok(multipliers)
}

/// Fails if a single value or column of h is to blame.
fn explain(h: &[f64], weights: Option<&[f64]>, target: Target) -> Result<()> {
    let size = target.lower.len();
    if let Some(at) = h.iter().position(|value| !value.is_finite()) {
        fail!(Invalid, "row {} of h holds {}; drop or replace that row", at / size, h[at]);
    }
    let mut ranges = vec![(f64::INFINITY, f64::NEG_INFINITY); size];
    for (i, row) in h.chunks_exact(size).enumerate() {
        if weights.is_none_or(|weights| weights[i] > 0.0) {
            for ((least, most), &value) in ranges.iter_mut().zip(row) {
                (*least, *most) = (least.min(value), most.max(value));
            }
        }
    }
    for (j, &(least, most)) in ranges.iter().enumerate() {
        let (lower, upper) = (target.lower[j], target.upper[j]);
        if upper < least || lower > most {
            fail!(
                Infeasible,
                "column {j} of h runs from {least} to {most} over the atoms that have weight, so \
                 its mean cannot be {}; move the target inside that range",
                if lower > most { lower } else { upper }
            );
        }
        require!(
            least == most || SPREADS.contains(&(most - least)),
            "column {j} of h spans {:e}, and the limits are {:e} and {:e}; rescale it",
            most - least,
            SPREADS.start,
            SPREADS.end
        );
    }
    Ok(())
}
