//! The posterior distribution of a new observation's mean.
//!
//! Its distribution function is the integral of a jump, which quadrature cannot resolve. So it is
//! read from weighted quasi-Monte Carlo points, whose number grows until their scrambles agree.

use std::sync::{Arc, OnceLock};

use super::band::Integrated;
use crate::expression::Columns;
use crate::integration::{self, Accuracy, Integral, Scheme, Table};
use crate::interface::{Densities, Density, EachDensity, Prediction, Probability, Support};
use crate::numerics::simd::*;
use crate::numerics::small;
use crate::{Error, Result, cached, fail, require, vectorized};

/// The most that the error of a quantile's tail may be, as a share of that tail.
const SHARE_OF_TAIL: f64 = 0.1;
/// The most coordinates that are kept.
const MOST_NUMBERS: usize = 1 << 25;

/// A table, with its weights and its nodes on all the axes.
struct Points {
    table: Table,
    weights: Vec<f64>,
    nodes: Vec<f64>,
}

/// What the rows share.
struct Shared {
    posterior: Arc<dyn Integrated>,
    /// The absolute error of a probability.
    tolerance: f64,
    /// Ever larger sets of points.
    rungs: [OnceLock<Result<Points>>; 8],
    /// For moments, which gather their mass further out than the posterior does.
    wide: OnceLock<Result<Integral>>,
}

pub(super) struct MeanCurve {
    shared: Arc<Shared>,
    given: Vec<f64>,
}

impl Shared {
    fn points(&self, rung: usize) -> Result<&Points> {
        let make = || {
            let integral = self.posterior.parts().2;
            let table = if rung == 0 && integral.scheme == Scheme::Qmc {
                integral.table.clone()
            } else {
                let tolerance = if rung == 0 {
                    3.0 * self.tolerance
                } else {
                    0.5 * self.points(rung - 1)?.table.error
                };
                let (density, accuracy) =
                    (self.posterior.log_density()?, Accuracy { tolerance, margin: 0.0 });
                Integral::new(&*density, integral.survey.clone(), Scheme::Qmc, accuracy)?.table
            };
            if table.count() * table.dim() > MOST_NUMBERS {
                fail!(
                    Convergence,
                    "it needs more points than can be kept; pass a larger rtol to posterior"
                );
            }
            let runs = table.map_runs(|points, _| Ok(self.posterior.padded(points)))?;
            let dim = self.posterior.parts().1.dim();
            let column = |k: usize| {
                runs.iter().flat_map(move |run| &run[k * run.len() / dim..][..run.len() / dim])
            };
            Ok(Points {
                weights: table.weights(0..table.count()),
                nodes: (0..dim).flat_map(column).copied().collect(),
                table,
            })
        };
        cached(&self.rungs[rung], make)
    }
}

impl Points {
    /// The mass at or below each point, with its error, given the value at each node.
    fn masses(&self, values: &[f64], points: &[f64]) -> Result<Vec<(f64, f64)>> {
        let (mut found, mut terms) = (Vec::new(), Vec::new());
        for some in points.chunks(LANES) {
            let masses = vectorized!(simd => {
                let (bounds, zero) = (load(simd, some, some[0]), V::splat(simd, 0.0));
                let mut sum = zero;
                for (&value, &weight) in values.iter().zip(&self.weights) {
                    sum += bounds.simd_ge(value).select(splat(zero, weight), zero);
                }
                sum.to_array()
            });
            // The weights are normalised, so only a departure from the mass adds to the error.
            let errors = self.table.errors(1, |_, items, add| {
                terms.resize(items.len(), [0.0; LANES]);
                vectorized!(simd => {
                    let (bounds, masses) = (load(simd, some, some[0]), V::load_array(simd, masses));
                    for ((term, &value), &weight) in terms.iter_mut().zip(&values[items.clone()]).zip(&self.weights[items.clone()]) {
                        *term = (bounds.simd_ge(value).select(-masses + 1.0, -masses) * weight).to_array();
                    }
                });
                add(0, &terms);
            })?;
            found.extend((0..some.len()).map(|k| (masses[k].min(1.0), errors[0][k])));
        }
        Ok(found)
    }

    /// The value with this much weight beyond it, found by selection.
    fn quantile(&self, values: &[f64], level: Probability) -> f64 {
        let (side, mut tail) =
            if level.below < level.above { (1.0, level.below) } else { (-1.0, level.above) };
        let mut all: Vec<(f64, f64)> = values
            .iter()
            .zip(&self.weights)
            .map(|(value, &weight)| (side * value, weight))
            .collect();
        let (mut rest, mut share) = (&mut all[..], (4.0 * tail).min(0.5));
        while rest.len() > 1 {
            let cut = ((share * rest.len() as f64) as usize).max(1);
            rest.select_nth_unstable_by(cut, |a, b| a.0.total_cmp(&b.0));
            let (first, second) = rest.split_at_mut(cut);
            let mass: f64 = first.iter().map(|node| node.1).sum();
            (rest, tail, share) =
                if mass >= tail { (first, tail, 0.5) } else { (second, tail - mass, 0.5) };
        }
        side * rest[0].0
    }
}

impl MeanCurve {
    pub fn for_rows(
        posterior: Arc<dyn Integrated>,
        given: &[f64],
        rows: usize,
    ) -> Result<Arc<dyn Densities>> {
        let (model, _, integral) = posterior.parts();
        if model.covariates == 0 || model.compiled.sizes.width > 1 {
            return Prediction::no_mean_curve();
        }
        let least =
            if integral.scheme == Scheme::Qmc { 0.0 } else { Scheme::Qmc.default_tolerance() };
        let (tolerance, centre) =
            (integral.tolerance.clamp(least, 0.1), posterior.padded(&integral.table.centre));
        let shared = Arc::new(Shared {
            posterior,
            tolerance,
            rungs: Default::default(),
            wide: OnceLock::new(),
        });
        EachDensity::for_rows(given, rows, |row| {
            let curve = Self { shared: shared.clone(), given: row.to_vec() };
            require!(
                curve.values(&centre)?[0].is_finite(),
                "at these covariates the mean is not finite"
            );
            Ok(Arc::new(curve))
        })
    }

    /// The mean of the member at each point of all the axes.
    fn values(&self, points: &[f64]) -> Result<Vec<f64>> {
        let (model, prepared, _) = self.shared.posterior.parts();
        let (family, points) =
            (&model.compiled.family, Columns::by_column(points, points.len() / prepared.dim()));
        // Where y is a sufficient statistic, its mean is an expression.
        let tape = prepared.means.get(prepared.dim(), model.covariates + 1, |graph, x, row| {
            let member = model.parameters(graph, &prepared.chart(graph, x).u, &row[1..]);
            let own = family
                .observe(&row[..1], &member)
                .0
                .iter()
                .position(|&location| (location - row[0]).is_zero());
            Ok(own.map(|k| family.moments(&member)[k]).into_iter().collect())
        })?;
        if tape.outputs() == 1 {
            return Ok(tape.columns(points, &[&[0.0], &self.given[..]].concat()));
        }
        let size = model.compiled.sizes.parameters;
        let mean = |member: &[f64]| {
            let mut mean = [0.0];
            match family.mean_and_covariance(member, &mut mean, &mut [0.0]) {
                Err(Error::Interrupted) => Err(Error::Interrupted),
                outcome => Ok(outcome.map_or(f64::NAN, |()| mean[0])),
            }
        };
        small::transposed(&prepared.members(model)?.columns(points, &self.given), size)
            .chunks(size)
            .map(mean)
            .collect()
    }

    /// Tries ever more points, until `attempt` has an answer.
    fn refined<T>(&self, attempt: impl Fn(&Points, &[f64]) -> Result<Option<T>>) -> Result<T> {
        for rung in 0..self.shared.rungs.len() {
            let points =
                self.shared.points(rung).map_err(|error| error.within("the mean curve"))?;
            let values = self.values(&points.nodes)?;
            let lost: f64 = values
                .iter()
                .zip(&points.weights)
                .filter(|(value, _)| value.is_nan())
                .map(|(_, weight)| weight)
                .sum();
            require!(
                lost < 1e-3 * self.shared.tolerance,
                "at these covariates the mean is not a number for {lost:.0e} of the posterior"
            );
            if let Some(answer) = attempt(points, &values)? {
                return Ok(answer);
            }
        }
        fail!(
            Convergence,
            "the mean curve did not reach its accuracy; use a lower level, or pass a larger rtol to posterior"
        )
    }

    /// The posterior mean of a power of the distance from `centre`.
    fn moment(&self, centre: f64, power: i32, name: &str) -> Result<f64> {
        let posterior = &self.shared.posterior;
        let (density, integral) = (posterior.log_density()?, posterior.parts().2);
        let widen = || {
            let accuracy = Accuracy { tolerance: 1e-2 * integral.tolerance, margin: 14.0 };
            match Integral::new(&*density, integral.survey.clone(), Scheme::Quadrature, accuracy) {
                Err(Error::Convergence(_)) => Ok(integral.clone()),
                wide => Ok(Integral { tolerance: integral.tolerance, ..wide? }),
            }
        };
        let wide = if integral.scheme == Scheme::Quadrature {
            cached(&self.shared.wide, widen)?
        } else {
            integral
        };
        let feature = |points: &[f64], out: &mut [f64]| {
            let values = self.values(&posterior.padded(points))?;
            out.iter_mut().zip(values).for_each(|(out, value)| *out = (value - centre).powi(power));
            Ok(())
        };
        let name = |_| format!("the posterior {name} of the curve");
        Ok(wide.means(&*density, 1, &feature, &name)?[0])
    }
}

impl Density for MeanCurve {
    fn support(&self) -> Vec<Support> {
        vec![Support::REAL]
    }

    fn log_density(&self, _: &[f64], _: &mut [f64]) -> Result<()> {
        fail!(
            Invalid,
            "the mean curve of a numerical posterior has no pdf; use cdf, ppf, interval or sample"
        )
    }

    fn mean(&self) -> Result<Vec<f64>> {
        Ok(vec![self.moment(0.0, 1, "mean")?])
    }

    fn covariance(&self) -> Result<Vec<f64>> {
        Ok(vec![self.moment(self.mean()?[0], 2, "variance")?])
    }

    fn sample(&self, seed: u64, out: &mut [f64]) -> Result<()> {
        let (posterior, integral) = (&self.shared.posterior, self.shared.posterior.parts().2);
        let draws = integration::draw(
            &*posterior.log_density()?,
            &integral.survey,
            &integral.table,
            seed,
            out.len(),
        )?;
        out.copy_from_slice(
            &self.values(&posterior.padded(&small::transposed(&draws, out.len())))?,
        );
        Ok(())
    }

    fn tails(&self, ys: &[f64]) -> Result<Vec<Probability>> {
        self.refined(|points, values| {
            let accepted =
                |(mass, error)| (error <= self.shared.tolerance).then(|| Probability::below(mass));
            Ok(points.masses(values, ys)?.into_iter().map(accepted).collect())
        })
    }

    fn quantile(&self, level: Probability) -> Result<f64> {
        let tail = level.below.min(level.above);
        require!(
            tail >= 1e-5,
            "the mean curve's quantiles reach tails of 1e-5, not {tail:.0e}; use a lower level"
        );
        self.refined(|points, values| {
            let y = points.quantile(values, level);
            Ok((points.masses(values, &[y])?[0].1
                <= self.shared.tolerance.min(SHARE_OF_TAIL * tail))
            .then_some(y))
        })
    }
}
