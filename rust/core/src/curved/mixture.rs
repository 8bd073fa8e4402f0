//! A mixture of normal or Student members over a table, for many new observations at once.
//!
//! Each observation is a SIMD lane. One pass over the nodes gives its tail, the error of that, and
//! three derivatives, so a quantile that is known roughly takes just one pass more.

use super::integrated::Integrated;
use crate::expression::{Block, Columns, Expr, Graph, Tape};
use crate::integration::LEAST_FACTOR;
use crate::integration::Table;
use crate::numerics::simd::*;
use crate::numerics::special::StudentKernel;
use crate::numerics::threads;
use crate::{Result, vectorized};

/// A tail or a density below this is close to underflow, and is not trusted.
pub(super) const LEAST: f64 = 1e-200;
/// Cases that a thread takes at a time, and those whose terms are in the cache together.
const SHARE: usize = 16;
const STEP: usize = 32;
/// Nodes that go through the kernel together.
const NODES: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Goal {
    Density,
    Tail,
    Quantile,
}

/// A question about one new observation.
#[derive(Clone, Copy)]
pub(super) struct Case {
    pub row: usize,
    pub y: f64,
    /// One for the tail below y, and minus one for the tail above.
    pub side: f64,
    /// The tail or the density that was found, or the tail that a quantile is to leave.
    pub value: f64,
    /// The width of the member at the main mode.
    pub scale: f64,
    /// The relative error of the tail or the density.
    pub error: f64,
}

/// A table, with its runs of nodes on all the axes if those cost a pass over the data.
pub(super) struct Nodes {
    table: Table,
    completed: Vec<Vec<f64>>,
}

pub(super) struct Mixture<'a> {
    pub posterior: &'a dyn Integrated,
    pub kernel: &'a StudentKernel,
    pub given: &'a [f64],
}

impl Mixture<'_> {
    /// (y - mean) / sd and 1 / sd, for a case that is y and then its covariates. If `by_node` the
    /// nodes are the tape's points, and otherwise its rows.
    fn standardiser(&self, by_node: bool) -> Result<&Tape> {
        let (model, prepared, _) = self.posterior.parts();
        let (mut mean, mut variance) = ([0.0], [0.0]);
        let unknown = vec![f64::NAN; model.compiled.sizes.parameters];
        model.compiled.family.mean_and_covariance(&unknown, &mut mean, &mut variance)?;
        fn or_fixed<'g>(graph: &'g Graph, free: Expr<'g>, fixed: f64) -> Expr<'g> {
            if fixed.is_nan() { free } else { graph.constant(fixed) }
        }
        let (dim, width) = (prepared.dim(), 1 + model.covariates);
        let (points, rows) = if by_node { (dim, width) } else { (width, dim) };
        prepared.standardisers[usize::from(by_node)].get(points, rows, |graph, point, row| {
            let (x, case) = if by_node { (point, row) } else { (row, point) };
            let member = model.parameters(graph, &prepared.chart(graph, x).u, &case[1..]);
            let inverse = 1.0 / or_fixed(graph, member[member.len() - 1], variance[0]).sqrt();
            Ok(vec![(case[0] - or_fixed(graph, member[0], mean[0])) * inverse, inverse])
        })
    }

    /// Each case's y and covariates.
    pub fn inputs<'c>(&self, cases: impl IntoIterator<Item = &'c Case>) -> Vec<f64> {
        let (width, mut inputs) = (self.posterior.parts().0.covariates, Vec::new());
        for case in cases {
            inputs.push(case.y);
            inputs.extend_from_slice(&self.given[case.row * width..][..width]);
        }
        inputs
    }

    /// The mean and the standard deviation of the member at the main mode, for each row.
    pub fn central_members(&self) -> Result<Vec<(f64, f64)>> {
        let (model, integral) = (self.posterior.parts().0, self.posterior.integral());
        let rows = self.given.chunks(model.covariates);
        let inputs: Vec<f64> = rows.flat_map(|row| [0.0].iter().chain(row)).copied().collect();
        let found = self.standardiser(false)?.columns(
            Columns::by_item(&inputs, 1 + model.covariates),
            &self.posterior.completed(&integral.table.centre)?,
        );
        let (ratios, inverses) = found.split_at(found.len() / 2);
        Ok(ratios
            .iter()
            .zip(inverses)
            .map(|(t, inverse)| (-t / inverse, inverse.recip()))
            .collect())
    }

    pub fn nodes(&self, table: Table) -> Result<Nodes> {
        let completed = match self.posterior.dof().is_finite() {
            true => table.map_runs(|points, _| self.posterior.completed(points))?,
            false => vec![],
        };
        Ok(Nodes { table, completed })
    }

    /// Nodes made for one case. There are none if all its terms underflow.
    pub fn tilted(&self, goal: Goal, case: &Case) -> Result<Option<Nodes>> {
        let (tape, input) = (self.standardiser(true)?, self.inputs([case]));
        let log_term = |points: &[f64], out: &mut [f64]| {
            let completed = self.posterior.completed(points)?;
            let found = tape.columns(Columns::by_column(&completed, out.len()), &input);
            let (ratios, inverses) = found.split_at(out.len());
            vectorized!(simd => for at in (0..out.len()).step_by(LANES) {
                let [[tail, density, ..]] = self.kernel.at([load(simd, &ratios[at..], 0.0) * case.side]);
                let term = if goal == Goal::Density { density * load(simd, &inverses[at..], 1.0) } else { tail };
                store(crate::numerics::elementary::ln(term).max(LEAST_FACTOR), &mut out[at..]);
            });
            Ok(())
        };
        let tilted =
            self.posterior.integral().tilted(&*self.posterior.log_density()?, &log_term, 10.0)?;
        tilted
            .filter(|(log_mean, _)| *log_mean > LEAST_FACTOR + 1.0)
            .map(|(_, table)| self.nodes(table))
            .transpose()
    }

    /// For each case: the tail, its three derivatives towards the bulk in units of the case's
    /// scale, and the error of the tail, or of the first derivative if that is the goal.
    fn sums(&self, nodes: &Nodes, goal: Goal, cases: &[&Case]) -> Result<Vec<[f64; 5]>> {
        let (tape, inputs) = (self.standardiser(false)?, self.inputs(cases.iter().copied()));
        let inputs = Columns::by_item(&inputs, inputs.len() / cases.len());
        let lanes = |field: fn(&Case) -> f64| -> Vec<Lanes> {
            let vector = |some: &[&Case]| std::array::from_fn(|k| field(some[k % some.len()]));
            cases.chunks(LANES).map(vector).collect()
        };
        let (sides, scales) = (lanes(|case| case.side), lanes(|case| case.scale));
        let (mut totals, mut terms) = (vec![[[0.0; LANES]; 4]; sides.len()], Vec::new());
        let errors = nodes.table.errors(sides.len(), |run, items, add| {
            let (weights, own) = (nodes.table.weights(items.clone()), nodes.completed.get(run));
            let plain = if own.is_none() { nodes.table.points(items) } else { vec![] };
            let points = Columns::by_column(own.unwrap_or(&plain), weights.len());
            terms.resize(STEP.min(cases.len()).div_ceil(LANES) * weights.len(), [0.0; LANES]);
            for first in (0..cases.len()).step_by(STEP) {
                let (some, at) =
                    (inputs.slice(first..cases.len().min(first + STEP)), first / LANES);
                tape.run(some, points, |block| {
                    let units = (&sides[at..], &scales[at..]);
                    self.weigh(block, &weights, units, goal, &mut totals[at..], &mut terms);
                });
                (at..)
                    .zip(terms.chunks(weights.len()).take(some.count().div_ceil(LANES)))
                    .for_each(|(vector, terms)| add(vector, terms));
            }
        })?;
        let of = |k: usize| {
            let [a, b, c, d] = totals[k / LANES].map(|total| total[k % LANES]);
            [a, b, c, d, errors[k / LANES][k % LANES]]
        };
        Ok((0..cases.len()).map(of).collect())
    }

    /// Adds a block's nodes to the totals, and stores the terms whose error is wanted.
    fn weigh(
        &self,
        block: &Block,
        weights: &[f64],
        (sides, scales): (&[Lanes], &[Lanes]),
        goal: Goal,
        totals: &mut [[Lanes; 4]],
        terms: &mut [Lanes],
    ) {
        vectorized!(simd => for (vector, terms) in terms.chunks_mut(weights.len()).take(block.vectors()).enumerate() {
            let (side, scale) = (V::load_array_ref(simd, &sides[vector]), V::load_array_ref(simd, &scales[vector]));
            let mut sums = [V::splat(simd, 0.0); 4];
            for first in (0..block.rows.len()).step_by(NODES) {
                let mut ratios = [side; NODES];
                for (row, ratio) in (first..block.rows.len()).zip(&mut ratios) {
                    *ratio *= block.vector(simd, 0, row, vector);
                }
                for (row, [tail, density, slope, bend]) in (first..block.rows.len()).zip(self.kernel.at(ratios)) {
                    let node = block.rows.start + row;
                    // A member may overflow where there is no mass to speak of.
                    if weights[node] < 1e-250 {
                        terms[node] = [0.0; LANES];
                        continue;
                    }
                    let rate = block.vector(simd, 1, row, vector) * scale;
                    let weighted = rate * weights[node];
                    let (tail, density) = (tail * weights[node], density * weighted);
                    terms[node] = if goal == Goal::Density { density } else { tail }.to_array();
                    sums = [
                        sums[0] + tail,
                        sums[1] + density,
                        slope.mul_add(weighted * rate, sums[2]),
                        (bend * rate).mul_add(weighted * rate, sums[3]),
                    ];
                }
            }
            for (total, sum) in totals[vector].iter_mut().zip(sums) {
                *total = (V::load_array_ref(simd, total) + sum).to_array();
            }
        });
    }

    /// Answers each case by these nodes. A quantile's own search ends within `tolerance`.
    pub fn settle(
        &self,
        nodes: &Nodes,
        goal: Goal,
        tolerance: f64,
        cases: &mut [Case],
    ) -> Result<()> {
        threads::for_each(cases.chunks_mut(SHARE), |cases| {
            let mut brackets = vec![(f64::NEG_INFINITY, f64::INFINITY); cases.len()];
            let mut open: Vec<usize> = (0..cases.len()).collect();
            for round in 0..200 {
                let found =
                    self.sums(nodes, goal, &open.iter().map(|&k| &cases[k]).collect::<Vec<_>>())?;
                let mut found = found.into_iter();
                open.retain(|&k| {
                    let (case, sums) = (&mut cases[k], found.next().expect("each has its sums"));
                    let own = sums[usize::from(goal == Goal::Density)];
                    case.error = if own > LEAST { sums[4] / own } else { f64::NAN };
                    match goal {
                        Goal::Density => case.value = own / case.scale,
                        // Only the smaller tail keeps its digits.
                        Goal::Tail if own > 0.75 && round == 0 => case.side = -case.side,
                        Goal::Tail => case.value = own,
                        Goal::Quantile => return case.advance(sums, &mut brackets[k], tolerance),
                    }
                    goal == Goal::Tail && own > 0.75 && round == 0
                });
                if open.is_empty() {
                    break;
                }
            }
            open.into_iter().for_each(|k| cases[k].error = f64::NAN);
            Ok(())
        })
    }
}

impl Case {
    /// Moves y towards its quantile, within a bracket on side times y. Returns whether to go on.
    fn advance(&mut self, sums: [f64; 5], (low, high): &mut (f64, f64), tolerance: f64) -> bool {
        let ([tail, density, slope, bend, _], z) = (sums, self.side * self.y);
        if tail.is_nan() {
            return false;
        }
        *(if tail < self.value { &mut *low } else { &mut *high }) = z;
        let (newton, a, b) = ((self.value - tail) / density, slope / density, bend / density);
        // Newton's step, over the distance in which the tail or the density changes much.
        let reach = newton.abs() * (density / tail).max(a.abs()).max(b.abs().sqrt());
        let step = if reach < 0.5 {
            // The reversion of Taylor's series, which leaves a relative error near reach^4 / 4.
            newton * (1.0 + newton * (newton * (0.5 * a * a - b / 6.0) - 0.5 * a))
        } else {
            (self.value / tail).ln() * tail / density
        };
        let (next, middle) = (z + step * self.scale, 0.5 * *low + 0.5 * *high);
        let is_close = reach.powi(4) < 0.02 * tolerance || next == z;
        let farthest = 30.0 * self.scale + 30.0 * z.abs();
        self.y = self.side
            * match () {
                () if is_close || (*low < next && next < *high && (next - z).abs() < farthest) => {
                    next
                }
                () if middle.is_finite() => middle,
                () => z + farthest.copysign(self.value - tail),
            };
        !is_close && self.y != self.side * z
    }
}
