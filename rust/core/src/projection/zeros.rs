//! Where functions of one variable change sign.

use crate::Result;
use crate::expression::{Columns, Tape};
use crate::numerics::roots;

/// A root between each two neighbours of an increasing `grid` whose `values` differ in sign.
pub fn crossings(
    grid: &[f64],
    values: &[f64],
    function: impl Fn(f64) -> Result<f64>,
) -> Result<Vec<f64>> {
    let mut found = Vec::new();
    for (x, y) in grid.windows(2).zip(values.windows(2)) {
        if !((y[0] < 0.0 && y[1] >= 0.0) || (y[0] >= 0.0 && y[1] < 0.0)) {
            continue;
        }
        // In units of the smaller end, so that the root's accuracy does not depend on the units.
        let unit = y[0].abs().min(y[1].abs()).min(f64::MAX).copysign(y[1] - y[0]);
        found.push(if unit == 0.0 {
            x[usize::from(y[1] == 0.0)]
        } else {
            roots::increasing(|x| Ok(function(x)? / unit), x[0], x[1] - x[0], (x[0], x[1]))?
        });
    }
    Ok(found)
}

/// The [`crossings`] of every output of a tape, in increasing order.
pub fn zeros(tape: &Tape, grid: &[f64], row: &[f64]) -> Result<Vec<f64>> {
    let mut found = Vec::new();
    if tape.outputs() > 0 {
        let columns = tape.columns(Columns::by_item(grid, 1), row);
        for (output, values) in columns.chunks(grid.len()).enumerate() {
            found.extend(crossings(grid, values, |x| Ok(tape.at(&[x], row)[output]))?);
        }
    }
    Ok(sorted(found))
}

/// The distinct values, in increasing order.
pub fn sorted(mut values: Vec<f64>) -> Vec<f64> {
    values.sort_by(f64::total_cmp);
    values.dedup();
    values
}
