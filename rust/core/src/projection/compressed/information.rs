//! The Fisher information of the whole observation, and of its statistic alone.

use super::model::Compressed;
use super::rule::Rule;
use crate::numerics::small::{self, dot, long_dot};
use crate::projection::Projector;
use crate::space::{Domain, Placed};
use crate::{Result, fail};

/// A column with less than this share of its length outside the span of others depends on them.
const DEPENDENT: f64 = 1e-9;

/// Makes the first `count` entries of some columns orthonormal, and carries the others along. Returns
/// the length that was left of each. A dependent one becomes zero. The second pass removes the
/// rounding of the first.
fn orthonormalize(columns: &mut [Vec<f64>], count: usize) -> Vec<f64> {
    let (inner, mut lengths) = (|a: &[f64], b: &[f64]| long_dot(&a[..count], &b[..count]), vec![]);
    for k in 0..columns.len() {
        let (done, rest) = columns.split_at_mut(k);
        let column = &mut rest[0];
        let whole = inner(column, column).sqrt();
        for unit in done.iter().chain(&*done) {
            let along = inner(unit, column);
            column.iter_mut().zip(unit).for_each(|(entry, unit)| *entry -= along * unit);
        }
        let left = Some(inner(column, column).sqrt()).filter(|&left| left > DEPENDENT * whole);
        let scale = left.map_or(0.0, f64::recip);
        column.iter_mut().for_each(|entry| *entry *= scale);
        lengths.push(left.unwrap_or(0.0));
    }
    lengths
}

impl Compressed {
    /// For each axis, how the flat vector moves: the last entry of a simplex makes room for the others.
    fn directions(&self) -> Vec<Vec<f64>> {
        let (space, width) = (self.space(), self.space().width());
        let of = |Placed { domain, entry, .. }| {
            let last = matches!(domain, Domain::Simplex { .. }).then_some(entry + domain.dim());
            let rate = move |k, i| f64::from(i == entry + k) - f64::from(Some(i) == last);
            (0..domain.dim()).map(move |k| (0..width).map(|i| rate(k, i)).collect())
        };
        space.placed().flat_map(of).collect()
    }

    /// The score along each direction, times the root of the weight, from those of the entries.
    fn weighted_scores(&self, entries: &[f64], roots: &[f64]) -> Vec<Vec<f64>> {
        let score = |direction: Vec<f64>| {
            let mut sum = vec![0.0; roots.len()];
            for (column, rate) in
                entries.chunks(roots.len()).zip(direction).filter(|pair| pair.1 != 0.0)
            {
                let terms = sum.iter_mut().zip(column).zip(roots);
                terms.for_each(|((sum, score), root)| *sum += rate * score * root);
            }
            sum
        };
        self.directions().into_iter().map(score).collect()
    }

    /// The log of Jeffreys' density of the declared parameters, for the uncompressed observation.
    pub(super) fn log_jeffreys(&self, rule: &mut Rule) -> Result<f64> {
        let entries = rule.columns(false, true)?.0;
        let roots: Vec<f64> = rule.weights.iter().map(|weight| weight.sqrt()).collect();
        let mut scores = self.weighted_scores(&entries, &roots);
        Ok(orthonormalize(&mut scores, roots.len()).iter().map(|length| length.ln()).sum())
    }

    /// The slope of the mean of h along a direction, by a central difference.
    fn eta_slope(&self, u: &[f64], direction: &[f64], step: f64) -> Result<Vec<f64>> {
        let at = |step: f64| {
            let moved: Vec<f64> = u.iter().zip(direction).map(|(u, d)| u + step * d).collect();
            self.rule(&moved)?.eta()
        };
        Ok(at(step)?.iter().zip(at(-step)?).map(|(up, down)| (up - down) / (2.0 * step)).collect())
    }

    /// The covariance of the estimate from n observations. The information that is kept is
    /// J' C^-1 J, where C is the covariance of h and J the slope of its mean.
    pub(super) fn inverse_information(&self, u: &[f64], n: f64) -> Result<Vec<f64>> {
        let mut rule = self.rule(u)?;
        let (columns, means) = rule.columns(true, true)?;
        let roots: Vec<f64> = rule.weights.iter().map(|weight| weight.sqrt()).collect();
        let (count, (statistic, entries)) =
            (roots.len(), columns.split_at(self.size() * roots.len()));
        let scores = self.weighted_scores(entries, &roots);
        let centred = |(column, mean): (&[f64], &f64)| {
            column.iter().zip(&roots).map(|(h, root)| (h - mean) * root).collect()
        };
        let mut basis: Vec<Vec<f64>> = statistic.chunks(count).zip(&means).map(centred).collect();
        for (score, direction) in scores.iter().zip(self.directions()) {
            // J is the covariance of h with the score, unless a jump of the density moves. That
            // carries mass of its own, and shows in a score whose mean is not zero.
            let length = dot(score, score).sqrt();
            let slopes = match dot(score, &roots).abs() > 1e-6 * length {
                true => self.eta_slope(u, &direction, 1e-5 / length)?,
                false => basis.iter().map(|column| dot(score, column)).collect(),
            };
            basis.iter_mut().zip(slopes).for_each(|(column, slope)| column.push(slope));
        }
        orthonormalize(&mut basis, count);
        let (dim, directions) = (scores.len(), self.directions());
        let mut lower = vec![0.0; dim * dim];
        for unit in &basis {
            let mut along: Vec<f64> = unit[count..].iter().map(|slope| n.sqrt() * slope).collect();
            small::add_outer(&mut lower, &mut along);
        }
        let is_seen = |k: usize| {
            lower[k * (dim + 1)].abs() > DEPENDENT * (n * dot(&scores[k], &scores[k])).sqrt()
        };
        if let Some(k) = (0..dim).find(|&k| !is_seen(k)) {
            fail!(
                Undefined,
                "the statistic says nothing more of {} at the estimate; add entries to it",
                self.charted.axes[k].name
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
