//! A series' future values, as mixtures over nodes that come in layers.
//!
//! Values are measured from the last one seen, in a unit near the noise's scale.

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use super::LinearModel;
use super::lags::Lags;
use super::posterior::LinearPosterior;
use super::student::Student;
use crate::interface::{Posterior, Scrambles};
use crate::numerics::simd::*;
use crate::numerics::special::StudentKernel;
use crate::numerics::threads;
use crate::{Result, vectorized};

/// Independent rules, whose scatter gives the error.
pub const RULES: usize = 8;
/// Limits on all the nodes, and on their number times the steps.
const MAX_NODES: usize = 1 << 20;
const MAX_COMPONENTS: usize = 1 << 24;
/// A path that explodes past this many noise scales is shrunk, before its variance overflows. That
/// keeps its location in proportion to its scale, which is all that a nearer point can see.
pub const EXPLOSION: f64 = 1e100;

/// A constant, and the multiple of each of a node's coordinates that is added to it.
type Affine = (f64, Vec<f64>);

/// What drives a series, at a node.
pub struct Dynamics {
    /// The coefficient of each lag.
    pub lags: Vec<Affine>,
    /// At each step, the mean of the next value if the series had stayed at its last one.
    pub drifts: Vec<Affine>,
    /// At each step, what that mean gains from each standard normal that is integrated out, in
    /// units of sigma.
    pub loads: Vec<Vec<f64>>,
}

/// Nodes before they are followed into the future. Their coordinates come one after another.
pub struct Points {
    pub coordinates: Vec<f64>,
    pub sigmas: Vec<f64>,
    pub weights: Vec<f64>,
}

/// Nodes of one rule. Locations and scales are stored step by step.
pub struct Nodes {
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

enum Source {
    Exact(Lags),
    /// Weighted points of all the parameters, each of which gives a normal component.
    Numerical(LinearModel, Box<dyn Scrambles>),
}

impl Source {
    /// The nodes of each rule in the first layer. Each further layer doubles the total.
    fn first_nodes(&self) -> usize {
        match self {
            Self::Exact(_) => 32,
            Self::Numerical(_, scrambles) => scrambles.per_round(),
        }
    }
}

pub struct Mixture {
    /// The distribution of every component.
    pub student: Student,
    pub kernel: StudentKernel,
    pub layers: usize,
    pub origin: f64,
    pub unit: f64,
    source: Source,
    dynamics: Dynamics,
    /// For each layer, the nodes of each rule.
    made: Mutex<Vec<Arc<Vec<Nodes>>>>,
}

impl Mixture {
    /// `leading` are the next value's regressors but its covariates, of which `given` has a row
    /// for each step.
    pub fn new(
        model: LinearModel,
        posterior: Arc<dyn Posterior>,
        leading: &[f64],
        given: &[f64],
        steps: usize,
    ) -> Result<Self> {
        let design = model.design;
        let (lags, origin, mut z) = (
            design.first_lag()..design.first_input(),
            leading[design.first_lag()],
            leading.to_vec(),
        );
        let at_rest = |step: usize| {
            let row = [&z, &given[step * design.inputs..][..design.inputs]].concat();
            z[lags.clone()].rotate_right(1);
            z[lags.start] = origin;
            row
        };
        let regressors: Vec<Vec<f64>> = (0..steps).map(at_rest).collect();
        let (source, dynamics, unit, dof) = match (&*posterior as &dyn Any)
            .downcast_ref::<LinearPosterior>()
        {
            Some(exact) => {
                let (source, dynamics) = Lags::new(exact, &regressors, origin)?;
                (
                    Source::Exact(source),
                    dynamics,
                    exact.scale,
                    exact.student.dof + design.lags as f64,
                )
            }
            None => {
                let unit = model.split(&model.draws(&*posterior, 0, 1)?)?.1;
                let drift = |z: &Vec<f64>| (-origin / unit, z.iter().map(|z| z / unit).collect());
                let dynamics = Dynamics {
                    lags: lags
                        .map(|j| (0.0, (0..=j).map(|i| f64::from(i == j)).collect()))
                        .collect(),
                    drifts: regressors.iter().map(drift).collect(),
                    loads: vec![vec![]; steps],
                };
                (Source::Numerical(model, posterior.scrambles()?), dynamics, unit, f64::INFINITY)
            }
        };
        let nodes = MAX_NODES.min(MAX_COMPONENTS / steps);
        Ok(Self {
            student: Student::new(dof),
            kernel: StudentKernel::new(dof, 1e-14),
            layers: (nodes / (RULES * source.first_nodes())).max(1).ilog2() as usize + 1,
            origin,
            unit,
            source,
            dynamics,
            made: Mutex::default(),
        })
    }

    /// The tolerance that these nodes meet at a modest cost.
    pub fn default_tolerance(&self) -> f64 {
        match self.source {
            Source::Exact(_) if self.dynamics.lags.len() == 1 => 1e-8,
            _ => 1e-3,
        }
    }

    /// The nodes that a layer adds to those before it. They are made when first needed.
    pub fn layer(&self, layer: usize) -> Result<Arc<Vec<Nodes>>> {
        let mut made = self.made.lock().unwrap_or_else(PoisonError::into_inner);
        while made.len() <= layer {
            let end = self.source.first_nodes() << made.len();
            let nodes = if made.is_empty() { 0 } else { end / 2 }..end;
            made.push(Arc::new(threads::map(RULES, |rule| {
                self.follow(self.points(rule, nodes.clone())?)
            })?));
        }
        Ok(made[layer].clone())
    }

    fn points(&self, rule: usize, nodes: Range<usize>) -> Result<Points> {
        let (model, scrambles) = match &self.source {
            Source::Exact(lags) => return Ok(lags.points(rule, nodes)),
            Source::Numerical(model, scrambles) => (model, scrambles),
        };
        let (count, [mut coordinates, weights]) = (nodes.len(), scrambles.points(rule, nodes)?);
        let mut sigmas = coordinates.split_off(model.design.width() * count);
        sigmas.resize(count, self.unit);
        sigmas.iter_mut().for_each(|sigma| *sigma /= self.unit);
        Ok(Points { coordinates, sigmas, weights })
    }

    /// Works out each node's location and scale at every step.
    fn follow(&self, Points { coordinates, sigmas, weights }: Points) -> Result<Nodes> {
        #[inline(always)]
        fn value<S: Simd>(
            simd: S,
            (constant, slopes): &Affine,
            columns: &[f64],
            count: usize,
        ) -> V<S> {
            let mut sum = V::splat(simd, *constant);
            for (&slope, column) in slopes.iter().zip(columns.chunks(count)) {
                sum = load(simd, column, 0.0).mul_add(slope, sum);
            }
            sum
        }
        let Dynamics { lags, drifts, loads } = &self.dynamics;
        let (count, steps, others) = (weights.len(), drifts.len(), loads[0].len());
        let mut nodes = Nodes {
            weights,
            locations: vec![0.0; count * steps],
            scales: vec![0.0; count * steps],
        };
        vectorized!(simd => {
            // One recursion carries the response to each load, the response to the first noise term,
            // and the location. Each has a row, in which time runs leftwards.
            let (zero, span) = (V::splat(simd, 0.0), steps + lags.len());
            let (mut own, mut states) = (vec![zero; lags.len()], vec![zero; (others + 2) * span]);
            for at in (0..count).step_by(LANES) {
                threads::checkpoint()?;
                for (own, lag) in own.iter_mut().zip(lags) {
                    *own = value(simd, lag, &coordinates[at..], count);
                }
                let (sigma, mut noise) = (load(simd, &sigmas[at..], 0.0), zero);
                for (step, (drift, loads)) in drifts.iter().zip(loads).enumerate() {
                    let (now, mut loaded, mut location) = (steps - 1 - step, zero, zero);
                    for (k, row) in states.chunks_exact_mut(span).enumerate() {
                        let mut state = match loads.get(k) {
                            Some(&load) => splat(zero, load),
                            None if k == others => splat(zero, f64::from(step == 0)),
                            None => value(simd, drift, &coordinates[at..], count),
                        };
                        for (lag, earlier) in own.iter().zip(&row[now + 1..]) {
                            state = lag.mul_add(*earlier, state);
                        }
                        row[now] = state;
                        match k.cmp(&others) {
                            std::cmp::Ordering::Less => loaded += state * state,
                            std::cmp::Ordering::Equal => noise += state * state,
                            std::cmp::Ordering::Greater => location = state,
                        }
                    }
                    let spread = (noise + loaded).sqrt();
                    store(location, &mut nodes.locations[step * count + at..]);
                    store(sigma * spread, &mut nodes.scales[step * count + at..]);
                    let size = location.abs().max(spread);
                    if size.simd_gt(EXPLOSION).any_true() {
                        let shrink = (EXPLOSION / size).min(1.0);
                        for row in states.chunks_exact_mut(span) {
                            for state in &mut row[now..steps.min(now + lags.len())] {
                                *state *= shrink;
                            }
                        }
                        noise *= shrink * shrink;
                    }
                }
            }
            Ok(())
        })?;
        Ok(nodes)
    }
}

impl LinearModel {
    /// Flat parameter vectors from a posterior, one after another.
    pub(super) fn draws(
        &self,
        posterior: &dyn Posterior,
        seed: u64,
        count: usize,
    ) -> Result<Vec<f64>> {
        let mut draws =
            vec![0.0; count * (self.design.width() + usize::from(self.sigma.is_none()))];
        posterior.sample(seed, &mut draws).map(|()| draws)
    }
}
