//! Adaptive quadrature, one axis inside another.
//!
//! Every line finds its own peaks, starting from those of its neighbours. So the nodes follow curved
//! ridges and funnels that no fixed grid would resolve.

mod nest;
mod peak;
mod pilot;
mod slice;

use super::beyond::Beyond;
use super::log_density::{LogDensity, Scale};
use super::rule::Rule;
use super::surrogate::Surrogate;
use super::survey::Survey;
use super::table::{Group, Nodes, Table};
use super::tabulated::Tabulated;
use crate::{Result, fail};
use nest::Nest;
use peak::Peak;
use slice::{Integrated, Slice};

pub const MAX_QUADRATURE_DIM: usize = 4;
/// The largest share of an integral that rounding may hide, in a tail that has settled to a power law.
const MOST_HIDDEN: f64 = 1e-5;

/// What a quadrature must achieve.
#[derive(Clone, Copy, Debug)]
pub struct Accuracy {
    /// The relative error of the integral, unless rounding sets a higher floor.
    pub tolerance: f64,
    /// How much further than the tolerance needs, in logarithms, the nodes reach into the tails.
    /// A margin lets the table serve integrands that lie off to one side.
    pub margin: f64,
}

/// What a table is for, which decides what a hard integral may cost.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    /// It keeps room for other integrands, whatever that costs.
    Shared,
    /// The same, but it is given up after this many evaluations.
    Optional(usize),
    /// It needs no such room, and this error will do if the tolerance is out of reach.
    Single(f64),
}

impl Accuracy {
    /// The share of the largest term at which the heaviest line stops.
    fn log_cut(self) -> f64 {
        self.tolerance.ln() - 7.0 - self.margin
    }

    /// A stand-in for a costly density, whose values are within `precision` wherever a factor that
    /// these nodes can serve may move its peak.
    pub(super) fn surrogate<'a>(
        self,
        density: &'a dyn LogDensity,
        survey: &Survey,
        precision: f64,
    ) -> Result<Option<Surrogate<'a>>> {
        let radius = |log_share: f64| (-2.0 * log_share).max(0.0).sqrt();
        let shift = radius(self.log_cut() - 2.0) - radius(precision.ln());
        Surrogate::fit(density, survey, precision, shift, 25usize.pow(density.dim() as u32))
    }
}

/// The axes from the outermost in. Those that tend to give a normal conditional go inside.
fn nesting(density: &dyn LogDensity, outermost: Option<usize>) -> Vec<usize> {
    let mut order: Vec<usize> = (0..density.dim()).rev().collect();
    let axes = density.axes();
    order.sort_by_key(|&k| {
        (
            Some(k) != outermost,
            matches!(axes[k].scale, Scale::Periodic(_)) || !axes[k].oscillates,
            axes[k].scale == Scale::Linear,
        )
    });
    order
}

fn seeds(survey: &Survey, order: &[usize]) -> Vec<Peak> {
    survey.main_modes().iter().map(|mode| Peak::of(mode, order)).collect()
}

/// Integrates a density of up to [`MAX_QUADRATURE_DIM`] axes.
pub(super) fn quadrature(
    density: &dyn LogDensity,
    survey: &Survey,
    accuracy: Accuracy,
    purpose: Purpose,
) -> Result<Table> {
    let order = nesting(density, None);
    let tolerance = accuracy.tolerance.max(survey.floor);
    let mut nest = Nest { purpose, ..Nest::new(density, &order, accuracy, survey) };
    let mut seeds = seeds(survey, &order);
    if let [seed] = &mut seeds[..]
        && order.len() > 2
    {
        seed.fits[0].step = pilot::step(&nest, seed)?;
    }
    let whole = Slice::outermost(&mut nest, &seeds).integrate()?;
    for tail in &survey.tails {
        let share = (tail.log_mass_in_doubt() - whole.log_mass).exp();
        if share
            > if tail.is_anchored(&survey.tails) { MOST_HIDDEN.max(tolerance) } else { tolerance }
        {
            fail!(
                Convergence,
                "a share of {share:.0e} of the posterior lies so far out, as {}, that doubles cannot follow its density; use a prior with a lighter tail",
                density.axes()[tail.axis].escape(tail.upward)
            );
        }
    }
    let will_do = if let Purpose::Single(error) = purpose { error } else { 0.0 };
    if !(whole.error <= tolerance.max(will_do) && whole.log_mass.is_finite()) {
        fail!(
            Convergence,
            "quadrature reached an error of {:.1e}, not {tolerance:.1e}. The density may have a pole or many jumps; raise rtol, or reparametrise",
            whole.error
        );
    }

    let sentinels: Vec<_> = survey.sentinels(whole.log_mass + accuracy.log_cut() - 1.0).collect();
    let (start, count) = (whole.count, whole.count + sentinels.len());
    let mut flat = Flattened {
        order: &order,
        points: vec![0.0; order.len() * count],
        log_weights: Vec::with_capacity(count),
        levels: vec![Vec::new(); order.len()],
        items: vec![0; order.len()],
    };
    flat.add(&whole, &mut [0.0; MAX_QUADRATURE_DIM], 0, -whole.log_mass, 0);
    let Flattened { mut points, mut log_weights, mut levels, .. } = flat;
    for (x, log_mass) in sentinels {
        points.chunks_mut(count).zip(x).for_each(|(column, &x)| column[log_weights.len()] = x);
        log_weights.push(log_mass - whole.log_mass);
    }
    levels.reverse();
    if count > start {
        levels[0].push(Group { rule: Rule::Sentinels, items: start..count, parent: 0 });
    }
    let mut unclamped = None;
    if nest.is_continued
        && let Some(beyond) = Beyond::of(density.axes(), &points)
    {
        unclamped = Some((density.axes().to_vec(), std::mem::replace(&mut points, beyond.clamped)));
    }
    let (centre, error) = (survey.modes[0].x.clone(), whole.error.max(survey.floor));
    let nodes = Nodes::Stored(points);
    let mut table = Table::new(nodes, log_weights, levels, centre, whole.log_mass, error);
    table.beyond = unclamped.map(std::sync::Arc::new);
    Ok(table)
}

/// The distribution of one coordinate, with each tail accurate down to a mass of `least_tail`.
/// On a periodic axis it covers the turn centred on `centre`.
pub fn marginal(
    density: &dyn LogDensity,
    survey: &Survey,
    tolerance: f64,
    axis: usize,
    centre: f64,
    least_tail: f64,
) -> Result<Tabulated> {
    let order = nesting(density, Some(axis));
    let accuracy = Accuracy { tolerance, margin: -least_tail.ln() - 2.0 };
    // A tail is all at its own distance, where a shifted peak has half its mass nearer.
    let surrogate = Accuracy { margin: 1.6 * accuracy.margin, ..accuracy }
        .surrogate(density, survey, tolerance)?;
    let density = surrogate.as_ref().map_or(density, |surrogate| surrogate);
    // Its tails are wanted too, so the light lines keep their room however long it takes.
    let mut nest =
        Nest { purpose: Purpose::Shared, ..Nest::new(density, &order, accuracy, survey) };
    let tolerance = tolerance.max(4.0 * survey.floor);
    Slice::outermost(&mut nest, &seeds(survey, &order)).tabulate(centre, tolerance, least_tail)
}

/// The tree of lines, laid out for a [`Table`].
struct Flattened<'a> {
    order: &'a [usize],
    /// One axis after another.
    points: Vec<f64>,
    log_weights: Vec<f64>,
    levels: Vec<Vec<Group>>,
    /// Nodes so far at each level.
    items: Vec<usize>,
}

impl Flattened<'_> {
    fn add(
        &mut self,
        line: &Integrated,
        x: &mut [f64; MAX_QUADRATURE_DIM],
        level: usize,
        log_weight: f64,
        parent: usize,
    ) {
        for part in &line.parts {
            let start = self.items[level];
            self.items[level] += part.nodes.len();
            self.levels[level].push(Group {
                rule: part.rule,
                items: start..self.items[level],
                parent,
            });
            if level + 1 < self.order.len() {
                for (item, node) in (start..).zip(&part.nodes) {
                    let Some(inner) = &node.kept else { continue };
                    x[level] = node.x;
                    self.add(
                        inner,
                        x,
                        level + 1,
                        log_weight + node.weight.ln() + (node.value - inner.log_mass),
                        item,
                    );
                }
                continue;
            }
            let count = self.points.len() / self.order.len();
            for (outer, &axis) in self.order[..level].iter().enumerate() {
                self.points[axis * count..][start..self.items[level]].fill(x[outer]);
            }
            let own = &mut self.points[self.order[level] * count + start..];
            own.iter_mut().zip(&part.nodes).for_each(|(x, node)| *x = node.x);
            self.log_weights.extend(part.nodes.iter().map(|node| node.weight));
            crate::numerics::elementary::ln_each(&mut self.log_weights[start..]);
            self.log_weights[start..]
                .iter_mut()
                .zip(&part.nodes)
                .for_each(|(weight, node)| *weight += log_weight + node.value);
        }
    }
}
