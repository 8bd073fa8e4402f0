//! The Bayesian predictive densities of a normal response, at many rows of covariates.
//!
//! All rows share a few ever finer tables. Those that none serves, such as rows far from the data,
//! get tables made for one of their number. What underflows is left to [`Predictive`].

use std::sync::{Arc, OnceLock};

use super::along::{Along, common_level};
use super::curve::Curve;
use super::integrated::Integrated;
use super::mixture::{Case, Goal, LEAST, Mixture, Nodes};
use super::predictive::Predictive;
use crate::closed_form::regression::{Student, Students};
use crate::expression::Columns;
use crate::inference::{RUNGS, share_pilots};
use crate::interface::{Densities, Density, Failure, Probability, Support, elementwise};
use crate::numerics::special::StudentKernel;
use crate::numerics::threads;
use crate::{Result, cached, require};

/// The tolerance of a quantile's first search, on the rough table.
const ROUGH: f64 = 1e-3;

struct Shared {
    posterior: Arc<dyn Integrated>,
    given: Vec<f64>,
    kernel: StudentKernel,
    /// The mean and the standard deviation of each row's member at the main mode.
    members: Vec<(f64, f64)>,
    /// For each of the posterior's tables.
    tables: [OnceLock<Result<Option<Nodes>>>; RUNGS],
}

/// Some of the rows. As a [`Density`] it holds one.
pub(super) struct Band {
    shared: Arc<Shared>,
    rows: Vec<usize>,
}

impl Shared {
    fn mixture(&self) -> Mixture<'_> {
        Mixture { posterior: &*self.posterior, kernel: &self.kernel, given: &self.given }
    }

    fn row(&self, row: usize) -> &[f64] {
        let width = self.posterior.parts().0.covariates;
        &self.given[row * width..][..width]
    }

    fn alone(&self, row: usize) -> Result<Predictive> {
        Predictive::new(self.posterior.clone().whole()?, self.row(row))
    }

    fn table(&self, index: usize) -> Result<Option<&Nodes>> {
        let make = || {
            let table = self.posterior.parts().2.table(&*self.posterior.log_density()?, index)?;
            table.map(|table| self.mixture().nodes(table.clone())).transpose()
        };
        cached(&self.tables[index], make).map(Option::as_ref)
    }

    /// Answers the cases, and leaves an error of NaN in those that underflow.
    fn answer(&self, goal: Goal, cases: &mut [Case]) -> Result<()> {
        let (mixture, tolerance) = (self.mixture(), self.posterior.integral().tolerance);
        let mut pending: Vec<usize> = (0..cases.len()).filter(|&k| cases[k].error > 0.0).collect();
        for index in usize::from(goal != Goal::Quantile)..self.tables.len() {
            if let Some(nodes) = if pending.is_empty() { None } else { self.table(index)? } {
                let mut some: Vec<Case> = pending.iter().map(|&k| cases[k]).collect();
                mixture.settle(
                    nodes,
                    goal,
                    if index == 0 { ROUGH } else { tolerance },
                    &mut some,
                )?;
                pending.iter().zip(some).for_each(|(&k, case)| cases[k] = case);
                pending.retain(|&k| index == 0 || cases[k].error > tolerance);
            }
        }
        if pending.is_empty() {
            return Ok(());
        }
        // Tails on opposite sides need different nodes, so the side is among a case's columns.
        let left: Vec<Case> = pending.iter().map(|&k| cases[k]).collect();
        let describe = |case: &Case| [vec![case.side], mixture.inputs([case])].concat();
        let (columns, width) =
            (left.iter().flat_map(describe).collect::<Vec<_>>(), describe(&left[0]).len());
        let mut found = vec![0.0; 4 * left.len()];
        share_pilots(
            Columns::by_item(&columns, width),
            width,
            (0..left.len()).collect(),
            &mut found,
            |pilot, group| {
                let mut some: Vec<Case> = group.iter().map(|&k| left[k]).collect();
                let own = group.iter().position(|&k| k == pilot).expect("a pilot is in its group");
                // A quantile may move away from the point for which its table was made.
                for _ in 0..if goal == Goal::Quantile { 6 } else { 1 } {
                    let Some(nodes) = mixture.tilted(goal, &some[own])? else { break };
                    mixture.settle(&nodes, goal, tolerance, &mut some)?;
                    if some[own].error <= tolerance || some[own].error.is_nan() {
                        break;
                    }
                }
                let rows = some.iter().flat_map(|case| [case.y, case.side, case.value, case.error]);
                Ok((rows.collect(), some.iter().map(|case| case.error <= tolerance).collect()))
            },
        )?;
        for (&k, &[y, side, value, error]) in pending.iter().zip(found.as_chunks().0) {
            let error = if error <= tolerance { error } else { f64::NAN };
            cases[k] = Case { y, side, value, error, ..cases[k] };
        }
        Ok(())
    }
}

impl Band {
    pub fn new(posterior: Arc<dyn Integrated>, given: &[f64]) -> Result<Self> {
        let kernel = StudentKernel::new(posterior.dof(), 1e-2 * posterior.integral().tolerance);
        let members =
            Mixture { posterior: &*posterior, kernel: &kernel, given }.central_members()?;
        let bad = members.iter().position(|(mean, sd)| !(mean.is_finite() && sd.is_normal()));
        require!(
            bad.is_none(),
            "at row {} of given the embedding leaves the family: the mean must be finite, and the variance positive",
            bad.unwrap_or(0)
        );
        let rows = (0..members.len()).collect();
        let shared = Shared {
            posterior,
            given: given.to_vec(),
            kernel,
            members,
            tables: Default::default(),
        };
        Ok(Self { shared: Arc::new(shared), rows })
    }

    fn some(&self, indices: &[usize]) -> Self {
        Self { shared: self.shared.clone(), rows: indices.iter().map(|&k| self.rows[k]).collect() }
    }

    /// The mean at each row if `order` is one, and the variance if it is two.
    fn moments(&self, order: usize) -> Result<Vec<f64>> {
        let shared = &self.shared;
        if shared.posterior.dof().is_finite() {
            let given: Vec<f64> =
                self.rows.iter().flat_map(|&row| shared.row(row)).copied().collect();
            return Curve { posterior: &*shared.posterior }.predictive_moments(&given, order);
        }
        threads::map(self.rows.len(), |k| {
            let density = shared.alone(self.rows[k])?;
            Ok(if order == 1 { density.mean() } else { density.covariance() }?[0])
        })
    }

    /// Answers `count` questions, as many for each row. `ask` starts one from its index and its
    /// row's member. Then `read` takes an answer, or `alone` works out those that underflow.
    fn each<T>(
        &self,
        (goal, count): (Goal, usize),
        ask: impl Fn(usize, Case) -> Case,
        read: impl Fn(&Case) -> T,
        alone: impl Fn(&Predictive, &[usize]) -> Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        let share = (count / self.rows.len()).max(1);
        let start = |k: usize| {
            let row = self.rows[k / share];
            let (y, scale) = self.shared.members[row];
            ask(k, Case { row, y, side: 1.0, value: 0.0, scale, error: f64::INFINITY })
        };
        let mut cases: Vec<Case> = (0..count).map(start).collect();
        self.shared.answer(goal, &mut cases)?;
        let mut answers: Vec<T> = cases.iter().map(read).collect();
        let left: Vec<usize> = (0..count).filter(|&k| cases[k].error.is_nan()).collect();
        for some in left.chunk_by(|a, b| a / share == b / share) {
            let found = alone(&self.shared.alone(cases[some[0]].row)?, some)?;
            some.iter().zip(found).for_each(|(&k, answer)| answers[k] = answer);
        }
        Ok(answers)
    }

    /// The case at a point, on the side away from its member's mean. An infinite one is settled.
    fn at(y: f64, member: Case) -> Case {
        let error = if y.is_finite() { member.error } else { 0.0 };
        Case { y, side: if y > member.y { -1.0 } else { 1.0 }, error, ..member }
    }
}

impl Density for Band {
    fn support(&self) -> Vec<Support> {
        vec![Support::REAL]
    }

    fn tolerance(&self) -> Option<f64> {
        Some(self.shared.posterior.integral().tolerance)
    }

    fn log_density(&self, points: &[f64], out: &mut [f64]) -> Result<()> {
        let alone = |density: &Predictive, some: &[usize]| {
            let mut out = vec![0.0; some.len()];
            density
                .log_density(&some.iter().map(|&k| points[k]).collect::<Vec<_>>(), &mut out)
                .map(|()| out)
        };
        let ask = |k: usize, member| Self::at(points[k], member);
        out.copy_from_slice(&self.each(
            (Goal::Density, points.len()),
            ask,
            |case| case.value.ln(),
            alone,
        )?);
        Ok(())
    }

    fn mean(&self) -> Result<Vec<f64>> {
        self.moments(1)
    }

    fn covariance(&self) -> Result<Vec<f64>> {
        self.moments(2)
    }

    fn sample(&self, seed: u64, out: &mut [f64]) -> Result<()> {
        let posterior = &self.shared.posterior;
        if posterior.dof().is_infinite() {
            return self.shared.alone(self.rows[0])?.sample(seed, out);
        }
        let (model, prepared, others) = posterior.parts();
        let draws =
            posterior.completed(&others.draw(&*posterior.log_density()?, seed, out.len())?)?;
        let members = prepared
            .members(model)?
            .columns(Columns::by_column(&draws, out.len()), self.shared.row(self.rows[0]));
        let (means, variances) = members.split_at(out.len());
        let scales = variances.iter().map(|variance| variance.sqrt()).collect();
        Densities::sample(
            &*Students::new(Student::new(posterior.dof()), means.to_vec(), scales)?,
            !seed,
            out,
        )
        .map(drop)
    }

    fn tails(&self, points: &[f64]) -> Result<Vec<Probability>> {
        self.each(
            (Goal::Tail, points.len()),
            |k, member| Self::at(points[k], member),
            |case| {
                if case.side > 0.0 {
                    Probability::below(case.value)
                } else {
                    Probability::above(case.value)
                }
            },
            |density, some| density.tails(&some.iter().map(|&k| points[k]).collect::<Vec<_>>()),
        )
    }

    fn bulk(&self) -> Result<(f64, f64)> {
        Ok(self.shared.members[self.rows[0]])
    }

    fn quantile(&self, level: Probability) -> Result<f64> {
        let mut out = [0.0];
        self.quantiles(&[level], &mut out).map(|()| out[0])
    }

    fn quantiles(&self, levels: &[Probability], out: &mut [f64]) -> Result<()> {
        // A band asks for one level at every row.
        let (student, known) =
            (Student::new(self.shared.posterior.dof()), std::cell::Cell::new((0.5, 0.0)));
        let ask = |k: usize, member: Case| {
            let Probability { below, above } = levels[k];
            let (side, value) = if below < above { (1.0, below) } else { (-1.0, above) };
            if value != known.get().0 {
                known.set((value, student.quantile(Probability::below(value))));
            }
            let error = match () {
                () if value == 0.0 => 0.0,
                () if value < LEAST => f64::NAN,
                () => member.error,
            };
            // The parameters' spread widens the mixture beyond its central member.
            Case {
                y: member.y + 1.1 * side * known.get().1 * member.scale,
                side,
                value,
                error,
                ..member
            }
        };
        let alone = |density: &Predictive, some: &[usize]| {
            some.iter().map(|&k| density.quantile(levels[k])).collect()
        };
        out.copy_from_slice(&self.each(
            (Goal::Quantile, levels.len()),
            ask,
            |case| case.y,
            alone,
        )?);
        Ok(())
    }
}

impl Densities for Band {
    fn count(&self) -> usize {
        self.rows.len()
    }

    fn get(&self, index: usize) -> Result<Arc<dyn Density>> {
        Ok(Arc::new(self.some(&[index])))
    }

    fn log_density(&self, points: &[f64], out: &mut [f64]) -> Result<Failure> {
        if self.count() == 1 {
            return elementwise::log_density(self, points, out).map(|()| None);
        }
        Density::log_density(self, points, out).map(|()| None)
    }

    fn mean(&self, out: &mut [f64]) -> Result<Failure> {
        out.copy_from_slice(&self.moments(1)?);
        Ok(None)
    }

    fn covariance(&self, out: &mut [f64]) -> Result<Failure> {
        out.copy_from_slice(&self.moments(2)?);
        Ok(None)
    }

    fn tail(&self, points: &[f64], upper: bool, out: &mut [f64]) -> Result<Failure> {
        if self.count() == 1 {
            return elementwise::tail(self, points, upper, out).map(|()| None);
        }
        for (out, found) in out.iter_mut().zip(self.tails(points)?) {
            *out = if upper { found.above } else { found.below };
        }
        Ok(None)
    }

    fn quantile(&self, tails: &[f64], upper: bool, out: &mut [f64]) -> Result<Failure> {
        if self.count() == 1 {
            return elementwise::quantile(self, tails, upper, out).map(|()| None);
        }
        if let Some(level) = common_level(tails, upper, self.count()) {
            let Shared { posterior, given, members, .. } = &*self.shared;
            let direct = |rows: &[usize]| {
                let mut found = vec![0.0; rows.len()];
                self.some(rows).quantiles(&vec![level; rows.len()], &mut found).map(|()| found)
            };
            let along =
                Along { posterior: &**posterior, given, members, bounds: Support::REAL.bounds() };
            return along.quantiles(level, direct, out).map(|()| None);
        }
        let level = if upper { Probability::above } else { Probability::below };
        self.quantiles(&tails.iter().copied().map(level).collect::<Vec<_>>(), out).map(|()| None)
    }
}
