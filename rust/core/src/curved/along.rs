//! A band's quantile at many rows that lie along a curve, from its value at a few of them.
//!
//! Measured from the central member's mean, in its deviations, a quantile is a smooth and modest
//! function of a covariate. Two rational functions interpolate it, each through every other row that
//! is known. They serve a row only where they agree, there and at the known rows on either side, and where a third reproduces two known members
//! and the other covariates, which shows that no kink or narrow peak lies between the known rows.

use std::f64::consts::FRAC_PI_2;

use super::integrated::Integrated;
use crate::Result;
use crate::expression::{Columns, Unary};
use crate::interface::Probability;
use crate::numerics::rational::Rational;

/// Rows that each round works out in full. There must be twice as many left.
const SAMPLED: [usize; 6] = [32, 16, 16, 16, 32, 32];
/// More varying covariates than this are seldom on a curve.
const MOST_COLUMNS: usize = 12;

/// The continuous predictive densities at some rows.
pub(super) struct Along<'a> {
    pub posterior: &'a dyn Integrated,
    pub given: &'a [f64],
    /// The mean and the standard deviation of each row's member at the main mode.
    pub members: &'a [(f64, f64)],
    /// The ends of the support.
    pub bounds: (f64, f64),
}

impl Along<'_> {
    /// The covariates that vary, and then the family's parameters at a point beside the mode. That
    /// point shows a feature whose amplitude is zero at the mode itself. There are no columns if a
    /// feature could hide in another mode, or on the far side of a kink in the parameters.
    fn columns(&self) -> Result<Vec<Vec<f64>>> {
        let ((model, prepared, _), integral) = (self.posterior.parts(), self.posterior.integral());
        let (width, survey) = (model.covariates, &integral.survey);
        let varying = |values: &[f64], width: usize| {
            let column = |k: usize| values[k..].iter().step_by(width).copied().collect::<Vec<_>>();
            (0..width)
                .map(column)
                .filter(|own| own.iter().any(|x| *x != own[0]))
                .collect::<Vec<_>>()
        };
        let is_rival = |mass: &f64| (mass - survey.log_masses[0]).exp() > 1e-3 * integral.tolerance;
        let mut columns = varying(self.given, width);
        if model.has_breaks
            || survey.log_masses.get(1).is_some_and(is_rival)
            || !(1..=MOST_COLUMNS).contains(&columns.len())
        {
            return Ok(vec![]);
        }
        let mut beside = survey.modes[0].x.clone();
        for (k, step) in survey.modes[0].basis.chunks(beside.len()).enumerate() {
            beside.iter_mut().zip(step).for_each(|(x, step)| *x += step / (k as f64 + 2.0).sqrt());
        }
        let (tape, beside) = (prepared.members(model)?, self.posterior.padded(&beside));
        let mut members = vec![0.0; self.members.len() * tape.outputs()];
        tape.run(Columns::one(&beside), Columns::by_item(self.given, width), |block| {
            for (row, k) in
                block.rows.clone().flat_map(|row| (0..tape.outputs()).map(move |k| (row, k)))
            {
                block.copy(
                    k,
                    row - block.rows.start,
                    &mut members[row * tape.outputs() + k..][..1],
                );
            }
        });
        columns.extend(varying(&members, tape.outputs()));
        Ok(columns)
    }

    /// The quantile at each row. `direct` works it out for the rows that it is given.
    pub fn quantiles(
        &self,
        level: Probability,
        direct: impl Fn(&[usize]) -> Result<Vec<f64>>,
        out: &mut [f64],
    ) -> Result<()> {
        let tail = level.below.min(level.above);
        let columns =
            if tail > 0.0 && out.len() >= 2 * SAMPLED[0] { self.columns()? } else { vec![] };
        let (mut open, mut known): (Vec<usize>, Vec<usize>) =
            ((0..out.len()).collect(), Vec::new());
        let fill = |rows: &[usize], out: &mut [f64]| {
            direct(rows).map(|found| rows.iter().zip(found).for_each(|(&row, y)| out[row] = y))
        };
        if let Some(x) = columns.first() {
            open.sort_by(|&a, &b| x[a].total_cmp(&x[b]));
            for count in SAMPLED {
                if open.len() < 2 * count {
                    break;
                }
                let sample = take_spread(&mut open, count);
                fill(&sample, out)?;
                known.extend(sample);
                known.sort_by(|&a, &b| x[a].total_cmp(&x[b]));
                known.dedup_by_key(|row| x[*row]);
                open = self.interpolate(&columns, &known, open, tail, out);
            }
        }
        if open.is_empty() { Ok(()) } else { fill(&open, out) }
    }

    /// Fills the `open` rows from the `known` ones, and returns those where that is in doubt.
    fn interpolate(
        &self,
        columns: &[Vec<f64>],
        known: &[usize],
        open: Vec<usize>,
        tail: f64,
        out: &mut [f64],
    ) -> Vec<usize> {
        let (x, members, tolerance) =
            (&columns[0], self.members, self.posterior.integral().tolerance);
        let points: Vec<f64> = open.iter().chain(known).map(|&row| x[row]).collect();
        let through = |rows: &[usize], value: &dyn Fn(usize) -> f64, error: f64| {
            Rational::through(rows.iter().map(|&row| (x[row], value(row))), error).at(&points)
        };
        // The log of a normal's tail changes at less than this rate, in its deviations.
        let rate = 1.0 - Unary::NormalQuantile.at(tail);
        let standard = |row: usize| (out[row] - members[row].0) / members[row].1;
        let [first, second] = [0, 1].map(|parity| {
            let is_own = |k: &usize| k % 2 == parity || *k == 0 || k + 1 == known.len();
            let rows: Vec<usize> = (0..known.len()).filter(is_own).map(|k| known[k]).collect();
            through(&rows, &standard, 0.01 * tolerance / rate)
        });
        let mut is_served = vec![known.len() >= SAMPLED[0] / 2; open.len()];
        for (k, &row) in open.iter().enumerate() {
            let (mean, sd) = members[row];
            out[row] = mean + sd * 0.5 * (first[k] + second[k]);
            let room = (out[row] - self.bounds.0).min(self.bounds.1 - out[row]);
            let agree =
                |k: usize| (first[k] - second[k]).abs() * (rate + sd / room) <= 0.5 * tolerance;
            // Two curves in error may cross at any one row. At a known row, their gap is a true error.
            let next = open.len() + known.partition_point(|&other| x[other] < x[row]);
            let mut beside = (next - 1).max(open.len())..(next + 1).min(points.len());
            is_served[k] &= room > 0.0 && agree(k) && beside.all(agree);
        }
        let mut check = |value: &dyn Fn(usize) -> f64, unit: &dyn Fn(usize) -> f64| {
            let allowed = |row: usize| tolerance * unit(row) + 1e-14 * value(row).abs();
            let least = known.iter().map(|&row| allowed(row)).fold(f64::MAX, f64::min);
            for ((&row, found), is_served) in
                open.iter().zip(through(known, value, 0.1 * least)).zip(&mut is_served)
            {
                *is_served &= (found - value(row)).abs() <= allowed(row);
            }
        };
        check(&|row| members[row].0, &|row| members[row].1);
        check(&|row| members[row].1, &|row| members[row].1);
        for column in &columns[1..] {
            let range =
                known.iter().map(|&row| (column[row] - column[0]).abs()).fold(0.0, f64::max);
            check(&|row| column[row], &|_| range);
        }
        open.into_iter()
            .zip(is_served)
            .filter(|(_, is_served)| !is_served)
            .map(|(row, _)| row)
            .collect()
    }
}

/// Takes out the rows at Chebyshev's points of the list, which crowd towards both ends.
fn take_spread(rows: &mut Vec<usize>, count: usize) -> Vec<usize> {
    let spare = (rows.len() - count) as f64;
    let place = |k: usize| {
        k + (spare * (FRAC_PI_2 * k as f64 / (count - 1) as f64).sin().powi(2)).round() as usize
    };
    (0..count).rev().map(|k| rows.remove(place(k))).collect()
}

/// The level that a band asks for, if `tails` has the same one for each of its rows.
pub(super) fn common_level(tails: &[f64], upper: bool, rows: usize) -> Option<Probability> {
    let is_common = tails.len() == rows && tails.iter().all(|tail| *tail == tails[0]);
    is_common
        .then(|| if upper { Probability::above(tails[0]) } else { Probability::below(tails[0]) })
}
