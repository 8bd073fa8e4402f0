//! Priors that are plain functions of the parameters.

use std::sync::{Arc, OnceLock};

use crate::expression::{Columns, Expr, Function, Graph, Tape};
use crate::integration::{Integral, LogFunction};
use crate::interface::{Callback, Marginal, Prior};
use crate::space::{Chart, Domain, Space};
use crate::{Error, Result, cached, fail, require};

/// A density of some consecutive domains.
struct Factor {
    domains: std::ops::Range<usize>,
    entries: std::ops::Range<usize>,
    /// Each function takes the next entries.
    parts: Vec<Marginal>,
    /// The log of its mass, where that is known without an integral.
    log_mass: Option<f64>,
}

pub struct UserPrior {
    /// The model's space, cut to the prior's support.
    pub space: Space,
    factors: Vec<Factor>,
    log_mass: OnceLock<Result<f64>>,
}

const WHOLE_LINE: (f64, f64) = (f64::NEG_INFINITY, f64::INFINITY);

impl UserPrior {
    /// There is none for the priors that come from the Fisher metric.
    pub fn new(space: &Space, prior: &Prior) -> Result<Option<Self>> {
        let width = space.width();
        let joint = |function: Arc<Function>, log_mass| {
            require!(
                function.inputs() == width,
                "the prior takes {} numbers, but the model has {width}",
                function.inputs()
            );
            let parts = vec![Marginal { support: WHOLE_LINE, function, callback: None }];
            Ok(vec![Factor { domains: 0..space.domains.len(), entries: 0..width, parts, log_mass }])
        };
        let mut space = space.clone();
        let factors = match prior {
            Prior::Default | Prior::Jeffreys | Prior::FlatLogScale => return Ok(None),
            Prior::Function(function) => joint(function.clone(), None)?,
            Prior::Flat => {
                let log_volume = |domain: &Domain| match *domain {
                    Domain::Simplex { size, .. } => -libm::lgamma(size as f64),
                    other => (other.bounds().1 - other.bounds().0).ln(),
                };
                joint(
                    Arc::new(Function::build(width, |graph, _| Ok(vec![graph.constant(0.0)]))?),
                    Some(space.domains.iter().map(log_volume).sum()),
                )?
            }
            Prior::Stein(centre) => {
                require!(
                    width >= 3,
                    "Stein's prior needs at least 3 parameters, and the model has {width}"
                );
                require!(
                    centre.len() <= 1 || centre.len() == width,
                    "the centre of Stein's prior must hold 1 or {width} numbers"
                );
                let function = Function::build(width, |graph, u| {
                    let offsets: Vec<_> = (0..width)
                        .map(|k| u[k] - centre.get(k).or(centre.first()).copied().unwrap_or(0.0))
                        .collect();
                    Ok(vec![(1.0 - 0.5 * width as f64) * graph.dot(&offsets, &offsets).ln()])
                })?;
                joint(Arc::new(function), None)?
            }
            Prior::UniformShrinkage => {
                let Some(strength) = space.labels.iter().position(|label| label == "strength")
                else {
                    fail!(
                        Invalid,
                        "UniformShrinkage is a prior for a parameter named strength, and the model has none"
                    );
                };
                joint(
                    Arc::new(Function::build(width, |_, u| Ok(vec![-2.0 * u[strength].ln1p()]))?),
                    None,
                )?
            }
            Prior::Independent(marginals) => independent(&mut space, marginals)?,
        };
        Ok(Some(Self { space, factors, log_mass: OnceLock::new() }))
    }

    /// The log density at a point, less the callbacks.
    pub fn log_density<'g>(&self, graph: &'g Graph, u: &[Expr<'g>]) -> Expr<'g> {
        graph.sum(
            self.factors.iter().map(|factor| factor.log_density(graph, &u[factor.entries.clone()])),
        )
    }

    /// The functions to add to the log density, each with its entry of the flat vector.
    pub fn callbacks(&self) -> Vec<(usize, Callback)> {
        let of = |factor: &Factor| {
            factor
                .callbacks()
                .into_iter()
                .map(|(k, callback)| (factor.entries.start + k, callback))
                .collect::<Vec<_>>()
        };
        self.factors.iter().flat_map(of).collect()
    }

    pub fn has_breaks(&self) -> bool {
        self.factors.iter().any(Factor::has_breaks)
    }

    /// The log of the prior's integral over the space.
    pub fn log_mass(&self) -> Result<f64> {
        let total = || {
            self.factors
                .iter()
                .map(|factor| factor.log_mass.map_or_else(|| factor.integrate(&self.space), Ok))
                .sum()
        };
        normaliser(cached(&self.log_mass, total).copied())
    }
}

/// The log mass of a prior, with its failures told as those of the evidence.
pub fn normaliser(log_mass: Result<f64>) -> Result<f64> {
    match log_mass {
        Err(Error::Improper(_)) | Ok(f64::INFINITY) => {
            fail!(
                Improper,
                "the prior is improper, so the evidence is not defined; use a proper prior, or bound the domain"
            )
        }
        other => other.map_err(|error| error.within("normalising the prior")),
    }
}

/// Matches marginals with domains, and cuts each domain to its marginal's support.
fn independent(space: &mut Space, marginals: &[Marginal]) -> Result<Vec<Factor>> {
    let (mut factors, mut marginals) = (Vec::new(), marginals.iter());
    let (mut domain, mut entry) = (0, 0);
    while domain < space.domains.len() {
        let mut factor = Factor {
            domains: domain..domain,
            entries: entry..entry,
            parts: vec![],
            log_mass: Some(0.0),
        };
        let mut covered = entry;
        while factor.parts.is_empty() || covered != entry {
            if covered >= entry
                && domain < space.domains.len()
                && (covered > entry || factor.domains.is_empty())
            {
                entry += space.domains[domain].width();
                domain += 1;
                factor.domains.end = domain;
            } else if let Some(marginal) = marginals.next().filter(|_| covered < entry) {
                covered += marginal.function.inputs();
                factor.parts.push(marginal.clone());
            } else {
                fail!(Invalid, "the prior does not match the model's parameters");
            }
        }
        factor.entries.end = entry;
        let (least, most) = factor.parts[0].support;
        for own in &mut space.domains[factor.domains.clone()] {
            let (lower, upper) = own.bounds();
            let is_whole = match *own {
                Domain::Simplex { .. } => factor.parts.len() == 1 && (least, most) == (0.0, 1.0),
                _ => lower <= least && most <= upper,
            };
            factor.log_mass = factor.log_mass.filter(|_| is_whole);
            if !matches!(own, Domain::Simplex { .. }) && (least > lower || most < upper) {
                let name = &space.labels[factor.entries.start];
                require!(
                    least < upper && most > lower,
                    "the prior of {name} has no mass in its domain ({lower}, {upper})"
                );
                *own = Domain::Interval(lower.max(least), upper.min(most));
            }
        }
        factors.push(factor);
    }
    Ok(factors)
}

impl Factor {
    fn log_density<'g>(&self, graph: &'g Graph, mut u: &[Expr<'g>]) -> Expr<'g> {
        let several = self.parts.len() > 1;
        graph.sum(self.parts.iter().map(|part| {
            let own = u.split_off(..part.function.inputs()).expect("the parts cover the entries");
            let value = part.function.apply(graph, own)[0];
            // The entries of a simplex cannot be cut one by one.
            if several {
                (own[0].less(part.support.0) + own[0].exceeds(part.support.1))
                    .select(f64::NEG_INFINITY, value)
            } else {
                value
            }
        }))
    }

    fn callbacks(&self) -> Vec<(usize, Callback)> {
        self.parts
            .iter()
            .enumerate()
            .filter_map(|(k, part)| Some((k, part.callback.clone()?)))
            .collect()
    }

    fn has_breaks(&self) -> bool {
        self.parts
            .iter()
            .any(|part| part.callback.is_some() || part.function.has_breaks(part.function.inputs()))
    }

    fn integrate(&self, whole: &Space) -> Result<f64> {
        let space = Space::new(
            whole.domains[self.domains.clone()].to_vec(),
            whole.labels[self.entries.clone()].to_vec(),
        )?;
        let callbacks = self.callbacks();
        let tape = Tape::build(space.dim(), 0, |graph, x, _| {
            let Chart { u, log_jacobians } = space.chart(graph, x);
            let log_density = self.log_density(graph, &u) + graph.sum(log_jacobians);
            Ok([log_density].into_iter().chain(callbacks.iter().map(|(k, _)| u[*k])).collect())
        })?;
        let function = |points: &[f64], out: &mut [f64]| {
            let mut columns = tape.columns(Columns::by_column(points, out.len()), &[]);
            out.copy_from_slice(&columns[..out.len()]);
            add_callbacks(&callbacks, &mut columns[out.len()..], out)
        };
        match Integral::of(
            &LogFunction { axes: space.axes(), has_breaks: self.has_breaks(), function },
            vec![],
        )? {
            Some(integral) => Ok(integral.table.log_mass),
            None => fail!(Invalid, "the prior is zero wherever it was tried"),
        }
    }
}

/// Adds each callback's value at its column of `arguments`.
pub fn add_callbacks(
    callbacks: &[(usize, Callback)],
    arguments: &mut [f64],
    out: &mut [f64],
) -> Result<()> {
    for ((_, callback), values) in callbacks.iter().zip(arguments.chunks_mut(out.len().max(1))) {
        callback(values)?;
        out.iter_mut().zip(values).for_each(|(sum, value)| *sum += *value);
    }
    Ok(())
}
