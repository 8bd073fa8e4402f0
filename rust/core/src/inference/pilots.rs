//! Sharing tables between similar cases.
//!
//! A table made for one case, the pilot, is tried on all of them. Those that it does not serve are
//! split in two, and each half gets a pilot of its own. The outcome depends on the cases alone.

use crate::Result;
use crate::expression::Columns;
use crate::numerics::threads;

/// The case that is most central in every column, among an evenly spaced few.
fn central(cases: Columns, columns: usize, group: &[usize]) -> usize {
    let few: Vec<usize> = group.iter().step_by(group.len().div_ceil(24)).copied().collect();
    let imbalance = |case: usize, column: usize| {
        few.iter()
            .map(|&other| cases.get(other, column).total_cmp(&cases.get(case, column)) as i32)
            .sum::<i32>()
            .pow(2)
    };
    few.iter()
        .copied()
        .min_by_key(|&case| (0..columns).map(|column| imbalance(case, column)).sum::<i32>())
        .unwrap_or(group[0])
}

/// Splits a group on each side of its pilot, in the column where that is most even.
fn split(cases: Columns, columns: usize, pilot: usize, group: Vec<usize>) -> [Vec<usize>; 2] {
    let is_below = |case: usize, column: usize| cases.get(case, column) < cases.get(pilot, column);
    let below = |column: usize| group.iter().filter(|&&case| is_below(case, column)).count();
    let column =
        (0..columns).min_by_key(|&column| (2 * below(column)).abs_diff(group.len())).unwrap_or(0);
    let (mut first, mut second): (Vec<usize>, Vec<usize>) =
        group.iter().partition(|&&case| is_below(case, column));
    // Halving regardless bounds the depth when pilots serve nobody.
    if first.len().min(second.len()) < group.len() / 8 && group.len() > 8 {
        first.append(&mut second);
        first.select_nth_unstable_by(group.len() / 2, |&a, &b| {
            cases.get(a, column).total_cmp(&cases.get(b, column)).then(a.cmp(&b))
        });
        second = first.split_off(group.len() / 2);
    }
    [first, second]
}

/// Fills a row of `out` for each of the `pending` cases, which have this many columns.
///
/// `work(pilot, group)` returns a row for each case of the group, with whether that row is final.
/// The pilot's own row always is.
pub fn share_pilots(
    cases: Columns,
    columns: usize,
    pending: Vec<usize>,
    out: &mut [f64],
    work: impl Fn(usize, &[usize]) -> Result<(Vec<f64>, Vec<bool>)> + Sync,
) -> Result<()> {
    let width = out.len() / cases.count().max(1);
    let mut groups = vec![pending];
    loop {
        groups.retain(|group| !group.is_empty());
        if groups.is_empty() {
            return Ok(());
        }
        let attempts = threads::map(groups.len(), |k| {
            let pilot = central(cases, columns, &groups[k]);
            Ok((pilot, work(pilot, &groups[k])?))
        })?;
        for (group, (pilot, (rows, served))) in
            std::mem::take(&mut groups).into_iter().zip(attempts)
        {
            let mut rest = Vec::new();
            for ((case, row), served) in group.into_iter().zip(rows.chunks(width)).zip(served) {
                if served || case == pilot {
                    out[case * width..][..width].copy_from_slice(row)
                } else {
                    rest.push(case)
                }
            }
            groups.extend(split(cases, columns, pilot, rest));
        }
    }
}
