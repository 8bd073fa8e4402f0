//! Results for many data sets, of which some may fail.

use std::sync::{Mutex, PoisonError};

use crate::numerics::threads;
use crate::{Error, Result};

/// The first item of a batch that failed, by index. The results of every failed item are NaN.
pub type Failure = Option<(usize, Error)>;

/// Fills `out`, which has one row for each of `count` items, in parallel.
pub fn fill_rows(
    count: usize,
    out: &mut [f64],
    fill: impl Fn(usize, &mut [f64]) -> Result<()> + Sync,
) -> Result<Failure> {
    if out.is_empty() {
        return Ok(None);
    }
    let width = out.len() / count;
    // Items range from nanoseconds to seconds. A fixed number of runs suits both.
    let run = count.div_ceil(256);
    let first: Mutex<Failure> = Mutex::new(None);
    threads::for_each(out.chunks_mut(run * width).enumerate(), |(number, rows)| {
        for (index, row) in (number * run..).zip(rows.chunks_mut(width)) {
            match fill(index, row) {
                Ok(()) => {}
                Err(Error::Interrupted) => return Err(Error::Interrupted),
                Err(error) => {
                    row.fill(f64::NAN);
                    let mut first = first.lock().unwrap_or_else(PoisonError::into_inner);
                    if first.as_ref().is_none_or(|(earliest, _)| index < *earliest) {
                        *first = Some((index, error));
                    }
                }
            }
            if index % 16 == 15 {
                threads::checkpoint()?;
            }
        }
        Ok(())
    })?;
    Ok(first.into_inner().unwrap_or_else(PoisonError::into_inner))
}

/// [`fill_rows`] for the rows that hold NaN.
pub fn fill_missing_rows(
    count: usize,
    out: &mut [f64],
    find: impl Fn(usize) -> Result<Vec<f64>> + Sync,
) -> Result<Failure> {
    if !out.iter().fold(false, |any, value| any | value.is_nan()) {
        return Ok(None);
    }
    let width = out.len() / count;
    let is_missing = |item: &usize| out[item * width..][..width].iter().any(|value| value.is_nan());
    let missing: Vec<usize> = (0..count).filter(is_missing).collect();
    let mut rows = vec![0.0; missing.len() * width];
    let fill =
        |k: usize, row: &mut [f64]| find(missing[k]).map(|found| row.copy_from_slice(&found));
    let failure = fill_rows(missing.len(), &mut rows, fill)?;
    for (item, row) in missing.iter().zip(rows.chunks(width)) {
        out[item * width..][..width].copy_from_slice(row);
    }
    Ok(failure.map(|(k, error)| (missing[k], error)))
}
