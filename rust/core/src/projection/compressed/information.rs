//! The Fisher information of the whole observation, and of its statistic alone.

use super::model::Compressed;
use crate::numerics::small::{self, dot};
use crate::space::{Domain, Placed};
use crate::{Result, fail};

/// A column with less than this share of its length outside the span of others depends on them.
const DEPENDENT: f64 = 1e-9;

/// Makes columns orthonormal, and returns the length that was left of each. A dependent one becomes
/// zero. The second pass removes the rounding of the first.
fn orthonormalize(columns: &mut [Vec<f64>]) -> Vec<f64> {
    let mut lengths = Vec::new();
    for k in 0..columns.len() {
        let (done, rest) = columns.split_at_mut(k);
        let column = &mut rest[0];
        let whole = dot(column, column).sqrt();
        for unit in done.iter().chain(&*done) {
            let along = dot(unit, column);
            column.iter_mut().zip(unit).for_each(|(entry, unit)| *entry -= along * unit);
        }
        let left = Some(dot(column, column).sqrt()).filter(|&left| left > DEPENDENT * whole);
        column.iter_mut().for_each(|entry| *entry = left.map_or(0.0, |left| *entry / left));
        lengths.push(left.unwrap_or(0.0));
    }
    lengths
}

impl Compressed {
    /// For each axis, how the flat vector moves: the last entry of a simplex makes room for the others.
    fn directions(&self) -> Vec<Vec<f64>> {
        let of = |Placed { domain, entry, .. }| {
            let last = matches!(domain, Domain::Simplex { .. }).then_some(entry + domain.dim());
            let rate = move |k, i| f64::from(i == entry + k) - f64::from(Some(i) == last);
            (0..domain.dim()).map(move |k| (0..self.space.width()).map(|i| rate(k, i)).collect())
        };
        self.space.placed().flat_map(of).collect()
    }

    /// The statistic, if it is wanted, and the score along each direction. Their inner products are
    /// covariances, but for the scores' means, which are not zero if the support moves.
    fn weighted_columns(&self, u: &[f64], with_statistic: bool) -> Result<[Vec<Vec<f64>>; 2]> {
        let mut rule = self.integrands.rule(u)?;
        let (columns, means) = rule.centred(with_statistic, true)?;
        let roots: Vec<f64> = rule.weights.iter().map(|weight| weight.sqrt()).collect();
        let (first, count) = (means.len() - u.len(), roots.len());
        let weighted =
            |value: &dyn Fn(usize) -> f64| (0..count).map(|i| roots[i] * value(i)).collect();
        let score = |direction: &Vec<f64>| {
            let moving = || (first..).zip(direction).filter(|(_, rate)| **rate != 0.0);
            weighted(&|i| {
                moving().map(|(k, rate)| rate * (columns[k * count + i] + means[k])).sum()
            })
        };
        let statistic = (0..first).map(|j| weighted(&|i| columns[j * count + i])).collect();
        Ok([statistic, self.directions().iter().map(score).collect()])
    }

    /// The log of Jeffreys' density of the declared parameters, for the uncompressed observation.
    pub(super) fn log_jeffreys(&self, u: &[f64]) -> Result<f64> {
        let [_, mut scores] = self.weighted_columns(u, false)?;
        Ok(orthonormalize(&mut scores).iter().map(|length| length.ln()).sum())
    }

    /// The covariance of the estimate from n observations. What is left of the information is that
    /// of the scores' regression on h.
    pub(super) fn inverse_information(&self, u: &[f64], n: f64) -> Result<Vec<f64>> {
        let [mut basis, scores] = self.weighted_columns(u, true)?;
        orthonormalize(&mut basis);
        let (dim, directions) = (scores.len(), self.directions());
        let mut lower = vec![0.0; dim * dim];
        for unit in &basis {
            let mut along: Vec<f64> =
                scores.iter().map(|score| n.sqrt() * dot(unit, score)).collect();
            small::add_outer(&mut lower, &mut along);
        }
        let is_seen = |k: usize| {
            lower[k * (dim + 1)].abs() > DEPENDENT * (n * dot(&scores[k], &scores[k])).sqrt()
        };
        if let Some(k) = (0..dim).find(|&k| !is_seen(k)) {
            fail!(
                Undefined,
                "the statistic says nothing more of {} at the estimate; add entries to it",
                self.space.axes()[k].name
            );
        }
        let solved = |entry: usize| {
            let mut column: Vec<f64> =
                directions.iter().map(|direction| direction[entry]).collect();
            small::solve_lower(&lower, &mut column);
            column
        };
        let columns: Vec<Vec<f64>> = (0..u.len()).map(solved).collect();
        Ok(columns.iter().flat_map(|a| columns.iter().map(|b| dot(a, b))).collect())
    }
}
