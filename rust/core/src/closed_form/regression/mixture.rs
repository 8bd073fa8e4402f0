//! A series' future values, as mixtures over the coefficients of its lags.
//!
//! Given those p coefficients, a future value is linear in the other coefficients and in the
//! noise. These and sigma integrate out, and leave a t distribution with nu + p degrees of freedom.
//! What remains is an integral in p dimensions. Its first axes are turned to where forecasts are
//! most sensitive, and are sampled with heavier tails than the posterior's. The weights then vanish
//! at the ends of the unit interval, so for p = 1 the trapezoid rule converges at a high order.
//! Otherwise the points are Sobol's.

use std::sync::{Arc, Mutex, PoisonError};

use super::posterior::LinearPosterior;
use super::student::Student;
use crate::interface::Probability;
use crate::numerics::sobol::Sobol;
use crate::numerics::triangle::{Triangle, dot, length};
use crate::numerics::{random, threads};
use crate::{Result, require};

/// Independent rules, whose scatter gives the error.
pub const RULES: usize = 8;
/// The nodes of each rule in the first layer. Each further layer doubles the total.
const FIRST_NODES: usize = 32;
/// Limits on all the nodes, and on their number times the steps.
const MAX_NODES: usize = 1 << 20;
const MAX_COMPONENTS: usize = 1 << 24;
/// The axes that are sampled with heavy tails.
const HEAVY_AXES: usize = 2;
/// Nodes that a thread takes at a time.
const PART: usize = 128;
/// A path that explodes past this many noise scales is shrunk, before its variance overflows. That
/// keeps its location in proportion to its scale, which is all that a nearer point can see.
const EXPLOSION: f64 = 1e100;

/// Nodes of one rule. Locations and scales are stored step by step, in the units of [`Mixture`].
pub struct Nodes {
    pub rule: usize,
    pub weights: Vec<f64>,
    locations: Vec<f64>,
    scales: Vec<f64>,
}

impl Nodes {
    /// The locations and scales of the components at a step.
    pub fn at(&self, step: usize) -> (&[f64], &[f64]) {
        let count = self.weights.len();
        (&self.locations[step * count..][..count], &self.scales[step * count..][..count])
    }
}

/// Values are measured from the last one seen, in units of the posterior's noise scale.
pub struct Mixture {
    /// The distribution of every component.
    pub student: Student,
    pub layers: usize,
    dof: f64,
    /// The least-squares coefficients of the lags, and their factor given nothing else.
    centre: Vec<f64>,
    factor: Triangle,
    /// For each step, at the regressors z of a series that stays at its last value: the fitted
    /// value, and R'^-1 z with the lags last. Neither cancels for data far from zero.
    drifts: Vec<f64>,
    whitened: Vec<Vec<f64>>,
    /// The directions of the cube's axes among the whitened coefficients of the lags.
    axes: Vec<Vec<f64>>,
    scrambles: Vec<Sobol>,
    made: Mutex<Vec<Arc<Vec<Nodes>>>>,
}

impl Mixture {
    pub fn new(posterior: &LinearPosterior, given: &[f64], steps: usize) -> Result<Self> {
        let (design, fit) = (posterior.model.design, &posterior.fit);
        let (width, order) = (design.width(), design.lags);
        require!(
            (1..=Sobol::MAX_DIM).contains(&order),
            "a forecast needs from 1 to {} lags",
            Sobol::MAX_DIM
        );
        let lags = design.first_lag()..design.first_input();
        let columns = (0..width).filter(|j| !lags.contains(j)).chain(lags.clone());
        let mut reordered = Triangle::zeros(width);
        reordered.absorb_columns(&fit.factor, columns.clone());
        let mut factor = Triangle::zeros(order);
        for i in 0..order {
            let row = &reordered.row(width - order + i)[width - order..];
            factor.row_mut(i).iter_mut().zip(row).for_each(|(out, r)| *out = r / posterior.scale);
        }

        let last = posterior.history[0];
        let mut z = design.leading(&posterior.history)?;
        let (mut drifts, mut whitened) = (Vec::new(), Vec::new());
        for step in 0..steps {
            z.truncate(design.first_input());
            z.extend(&given[step * design.inputs..][..design.inputs]);
            drifts.push((dot(&z, &fit.coef) - last) / posterior.scale);
            let mut row: Vec<_> = columns.clone().map(|j| z[j]).collect();
            reordered.solve_transposed(&mut row);
            whitened.push(row);
            z[lags.clone()].rotate_right(1);
            z[lags.start] = last;
        }

        // The sum of the coefficients sets the persistence, and the regressors set the locations.
        let mut persistence = vec![1.0; order];
        factor.solve_transposed(&mut persistence);
        let regressors = whitened.iter().take(order).map(|z| z[width - order..].to_vec());
        let axes = basis(order, std::iter::once(persistence).chain(regressors));

        let scrambled = if order > 1 { RULES as u64 } else { 0 };
        let nodes = MAX_NODES.min(MAX_COMPONENTS / steps);
        Ok(Self {
            student: Student::new(posterior.student.dof + order as f64),
            layers: (nodes / (RULES * FIRST_NODES)).max(1).ilog2() as usize + 1,
            dof: posterior.student.dof,
            centre: fit.coef[lags].to_vec(),
            factor,
            drifts,
            whitened,
            axes,
            scrambles: (0..scrambled)
                .map(|r| Sobol::new(order, &mut random::stream(0, r)))
                .collect(),
            made: Mutex::default(),
        })
    }

    /// The nodes that a layer adds to those before it. They are made when first needed.
    pub fn layer(&self, layer: usize) -> Result<Arc<Vec<Nodes>>> {
        let mut made = self.made.lock().unwrap_or_else(PoisonError::into_inner);
        while made.len() <= layer {
            let end = FIRST_NODES << made.len();
            let start = if made.is_empty() { 0 } else { end / 2 };
            let count = PART.min(end - start);
            let parts = threads::map(RULES * (end - start) / count, |part| {
                Ok(self.nodes(part % RULES, start + part / RULES * count, count))
            })?;
            made.push(Arc::new(parts));
        }
        Ok(made[layer].clone())
    }

    /// The points of a rule in the unit cube, axis by axis.
    fn points(&self, rule: usize, start: usize, count: usize) -> Vec<f64> {
        let mut points = vec![0.0; self.centre.len() * count];
        if let Some(sobol) = self.scrambles.get(rule) {
            for (axis, out) in points.chunks_mut(count).enumerate() {
                sobol.fill(axis, start as u64, out);
            }
        } else {
            // Van der Corput's points are evenly spaced at each power of two. Shifts that are
            // elevenths stay spread over that spacing, however often it is halved.
            let shift = (rule + 1) as f64 / 11.0;
            for (out, index) in points.iter_mut().zip(start as u32..) {
                *out = (f64::from(index.reverse_bits()) / 2f64.powi(32) + shift).fract();
            }
        }
        points
    }

    fn nodes(&self, rule: usize, start: usize, count: usize) -> Nodes {
        let (order, steps) = (self.centre.len(), self.drifts.len());
        let points = self.points(rule, start, count);
        let heavy = if order == 1 { (self.dof / 12.0).min(1.0) } else { (self.dof / 2.0).min(3.0) };
        let heavy = Student::new(heavy);
        let conditionals: Vec<_> = (0..order).map(|j| Student::new(self.dof + j as f64)).collect();
        let mut nodes = Nodes {
            rule,
            weights: vec![0.0; count],
            locations: vec![0.0; count * steps],
            scales: vec![0.0; count * steps],
        };
        let (mut w, mut lags, mut states) = (vec![0.0; order], vec![0.0; order], Vec::new());
        for node in 0..count {
            // Each coordinate of a multivariate t, given those before it, is a t again.
            let (mut square, mut log_weight) = (0.0, 0.0);
            w.fill(0.0);
            for (j, conditional) in conditionals.iter().enumerate() {
                let level = Probability::below(points[j * count + node]);
                let t = if j < HEAVY_AXES { &heavy } else { conditional }.quantile(level);
                if j < HEAVY_AXES {
                    log_weight += conditional.log_density(t) - heavy.log_density(t);
                }
                let reach = t * ((1.0 + square / self.dof) / (1.0 + j as f64 / self.dof)).sqrt();
                square += reach * reach;
                w.iter_mut().zip(&self.axes[j]).for_each(|(w, axis)| *w += reach * axis);
            }
            // A node too far out to compute with has no weight, and sits at the centre.
            if square < EXPLOSION {
                nodes.weights[node] = f64::exp(log_weight);
            } else {
                w.fill(0.0);
            }
            lags.copy_from_slice(&w);
            self.factor.solve(&mut lags);
            lags.iter_mut().zip(&self.centre).for_each(|(lag, centre)| *lag += centre);
            self.follow(&w, &lags, &mut states, |step, location, scale| {
                nodes.locations[step * count + node] = location;
                nodes.scales[step * count + node] = scale;
            });
        }
        nodes
    }

    /// Reports the location and scale at each step, given the coefficients `lags`, which are `w`
    /// when whitened. `states` is scratch space.
    fn follow(
        &self,
        w: &[f64],
        lags: &[f64],
        states: &mut Vec<f64>,
        mut report: impl FnMut(usize, f64, f64),
    ) {
        let (order, others) = (lags.len(), self.whitened[0].len() - lags.len());
        let sigma = ((1.0 + dot(w, w) / self.dof) / (1.0 + order as f64 / self.dof)).sqrt();
        // One recursion carries the response to each other whitened coefficient, the response to
        // the first noise term, and the location. Each has a row, in which time runs leftwards.
        let span = self.drifts.len() + order;
        states.clear();
        states.resize((others + 2) * span, 0.0);
        let mut noise = 0.0;
        for (step, (drift, z)) in self.drifts.iter().zip(&self.whitened).enumerate() {
            let now = self.drifts.len() - 1 - step;
            let forces = [f64::from(step == 0), drift + dot(w, &z[others..])];
            for (row, force) in states.chunks_exact_mut(span).zip(z[..others].iter().chain(&forces))
            {
                row[now] = force + dot(lags, &row[now + 1..]);
            }
            let latest = |row: usize| states[row * span + now];
            noise += latest(others).powi(2);
            let spread = (noise + (0..others).map(|j| latest(j).powi(2)).sum::<f64>()).sqrt();
            let location = latest(others + 1);
            report(step, location, sigma * spread);
            let shrink = EXPLOSION / length(&[location, spread]);
            if shrink < 1.0 {
                for row in states.chunks_exact_mut(span) {
                    row[now..][..order].iter_mut().for_each(|state| *state *= shrink);
                }
                noise *= shrink * shrink;
            }
        }
    }
}

/// An orthonormal basis that takes up these directions in turn, by Gram and Schmidt.
fn basis(dim: usize, directions: impl Iterator<Item = Vec<f64>>) -> Vec<Vec<f64>> {
    let units = (0..dim).map(|i| (0..dim).map(|j| f64::from(i == j)).collect());
    let mut axes: Vec<Vec<f64>> = Vec::new();
    for mut direction in directions.chain(units) {
        let before = length(&direction);
        for axis in &axes {
            let share = dot(axis, &direction);
            direction.iter_mut().zip(axis).for_each(|(x, axis)| *x -= share * axis);
        }
        let left = length(&direction);
        if left > 1e-3 * before && axes.len() < dim {
            axes.push(direction.iter().map(|x| x / left).collect());
        }
    }
    axes
}
