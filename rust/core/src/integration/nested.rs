//! Adaptive quadrature, one axis inside another.
//!
//! Every line finds its own peaks, starting from those of its neighbours. So the nodes follow curved
//! ridges and funnels that no fixed grid would resolve.

mod nest;
mod peak;
mod slice;

use super::log_density::{LogDensity, Scale};
use super::rule::Rule;
use super::survey::Survey;
use super::table::{Group, Nodes, Table};
use super::tabulated::Tabulated;
use crate::{Result, fail};
use nest::Nest;
use peak::Peak;
use slice::{Integrated, Slice};

pub const MAX_QUADRATURE_DIM: usize = 4;

/// What a quadrature must achieve.
#[derive(Clone, Copy, Debug)]
pub struct Accuracy {
    /// The relative error of the integral, unless rounding sets a higher floor.
    pub tolerance: f64,
    /// How much further than the tolerance needs, in logarithms, the nodes reach into the tails.
    /// A margin lets the table serve integrands that lie off to one side.
    pub margin: f64,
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
pub fn quadrature(density: &dyn LogDensity, survey: &Survey, accuracy: Accuracy) -> Result<Table> {
    let order = nesting(density, None);
    let tolerance = accuracy.tolerance.max(survey.floor);
    let mut nest = Nest::new(density, &order, accuracy, survey);
    let whole = Slice::outermost(&mut nest, &seeds(survey, &order)).integrate()?;
    let beyond =
        survey.tails.iter().map(|tail| (tail, (tail.log_mass_in_doubt() - whole.log_mass).exp()));
    if let Some((tail, share)) = beyond.into_iter().find(|(_, share)| *share > tolerance) {
        fail!(
            Convergence,
            "a share of {share:.0e} of the posterior lies so far out, as {}, that doubles cannot follow its density; use a prior with a lighter tail",
            density.axes()[tail.axis].escape(tail.upward)
        );
    }
    if !(whole.error <= tolerance && whole.log_mass.is_finite()) {
        fail!(
            Convergence,
            "quadrature reached an error of {:.1e}, not {tolerance:.1e}. The density may have a pole or many jumps; raise rtol, or reparametrise",
            whole.error
        );
    }

    let mut flat = Flattened {
        order: &order,
        columns: order.iter().map(|_| Vec::with_capacity(nest.evaluations + 32)).collect(),
        log_weights: Vec::with_capacity(nest.evaluations + 32),
        levels: vec![Vec::new(); order.len()],
        items: vec![0; order.len()],
    };
    flat.add(&whole, &mut [0.0; MAX_QUADRATURE_DIM], 0, -whole.log_mass, 0);
    let start = flat.log_weights.len();
    for (x, log_mass) in survey.sentinels(whole.log_mass + nest.log_cut() - 1.0) {
        flat.columns.iter_mut().zip(x).for_each(|(column, &x)| column.push(x));
        flat.log_weights.push(log_mass - whole.log_mass);
    }
    flat.levels.reverse();
    if flat.log_weights.len() > start {
        flat.levels[0].push(Group {
            rule: Rule::Sentinels,
            items: start..flat.log_weights.len(),
            parent: 0,
        });
    }
    let nodes = Nodes::Stored(flat.columns.concat());
    Ok(Table::new(
        nodes,
        flat.log_weights,
        flat.levels,
        survey.modes[0].x.clone(),
        whole.log_mass,
        whole.error.max(survey.floor),
    ))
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
    let mut nest =
        Nest::new(density, &order, Accuracy { tolerance, margin: -least_tail.ln() - 2.0 }, survey);
    let tolerance = tolerance.max(4.0 * survey.floor);
    let refined = Slice::outermost(&mut nest, &seeds(survey, &order))
        .tabulate(centre, tolerance, least_tail)?;
    Tabulated::from_panels(&refined, tolerance)
}

/// The tree of lines, laid out for a [`Table`].
struct Flattened<'a> {
    order: &'a [usize],
    columns: Vec<Vec<f64>>,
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
            (0..level).for_each(|outer| {
                self.columns[self.order[outer]].resize(self.items[level], x[outer])
            });
            self.columns[self.order[level]].extend(part.nodes.iter().map(|node| node.x));
            self.log_weights.extend(part.nodes.iter().map(|node| node.weight));
            crate::numerics::elementary::ln_each(&mut self.log_weights[start..]);
            self.log_weights[start..]
                .iter_mut()
                .zip(&part.nodes)
                .for_each(|(weight, node)| *weight += log_weight + node.value);
        }
    }
}
