//! A scalar family that the user states through its statistic, log partition function and base measure.

use std::sync::Arc;

use super::family::{Derive, Exprs, Family, Sizes};
use super::keys::Keys;
use super::numeric::Numeric;
use crate::expression::{Cholesky, Columns, Expr, Function, Graph, Tape};
use crate::interface::Support;
use crate::numerics::random::Rng;
use crate::{Result, require};

/// The parameters are theta, and the locations eta.
pub struct Custom {
    statistic: Arc<Function>,
    log_base: Arc<Function>,
    /// The log partition function, its gradient, and its Hessian row by row.
    cumulants: Function,
    support: Support,
    log_density: Option<Arc<Tape>>,
}

impl Custom {
    pub fn new(
        statistic: Arc<Function>,
        log_partition: &Function,
        log_base: Arc<Function>,
        support: Support,
    ) -> Result<Self> {
        let size = statistic.outputs();
        require!(
            (1..=20).contains(&size),
            "the statistic has {size} entries, and must have from 1 to 20"
        );
        require!(
            log_partition.outputs() == 1 && log_base.outputs() == 1,
            "log_partition and log_base must each return one number"
        );
        let cumulants = Function::build(size, |graph, theta| {
            let psi = log_partition.apply(graph, theta);
            let gradient: Exprs =
                theta.iter().map(|&theta| graph.derivatives(&psi, theta)[0]).collect();
            let hessian =
                theta.iter().flat_map(|&theta| graph.derivatives(&gradient, theta)).collect();
            Ok([psi, gradient, hessian].concat())
        })?;
        let mut family = Self { statistic, log_base, cumulants, support, log_density: None };
        family.log_density = Some(Arc::new(Tape::build(1, size, |_, y, theta| {
            Ok(vec![super::compiled::log_density(&family, y, theta)])
        })?));
        Ok(family)
    }

    /// Psi, eta and the factored covariance of the statistic.
    fn cumulants<'g>(&self, theta: &[Expr<'g>]) -> (Expr<'g>, Exprs<'g>, Cholesky<'g>) {
        let all = self.cumulants.apply(theta[0].graph(), theta);
        (all[0], all[1..=theta.len()].to_vec(), Cholesky::new(&all[1 + theta.len()..], theta.len()))
    }

    fn numeric(&self, theta: &[f64]) -> Result<Numeric> {
        let (tape, theta) =
            (self.log_density.clone().expect("set by the constructor"), theta.to_vec());
        let log_density = move |y: &[f64], out: &mut [f64]| {
            tape.columns_into(Columns::by_item(y, 1), &theta, out);
            Ok(())
        };
        Numeric::new(self.support, 0.0, Arc::new(log_density))
    }
}

impl Family for Custom {
    fn describe(&self) -> String {
        use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
        let text =
            format!("{:?}", (&self.statistic, &self.log_base, &self.cumulants, self.support));
        format!("Custom({:x})", BuildHasherDefault::<DefaultHasher>::default().hash_one(text))
    }

    fn sizes(&self) -> Sizes {
        let size = self.statistic.outputs();
        Sizes { width: 1, parameters: size, locations: size, spreads: 0, statistic: size }
    }

    fn support(&self, _: &[f64]) -> Vec<Support> {
        vec![self.support]
    }

    fn parameters<'g>(&self, keys: &mut Keys<'g>) -> Result<Exprs<'g>> {
        keys.take("natural", self.statistic.outputs())
    }

    fn constraint(&self) -> String {
        "log_partition must be finite and convex at the natural parameter".into()
    }

    fn violation<'g>(&self, theta: &[Expr<'g>]) -> Expr<'g> {
        let (psi, _, covariance) = self.cumulants(theta);
        psi.abs().less(f64::INFINITY).equals(0.0) + covariance.entry(0, 0).at_least(0.0).equals(0.0)
    }

    fn observe<'g>(&self, y: &[Expr<'g>], _: &[Expr<'g>]) -> (Exprs<'g>, Expr<'g>) {
        let (graph, (lower, upper)): (&Graph, _) = (y[0].graph(), self.support.bounds());
        let whole = if self.support.is_discrete() {
            y[0].equals(y[0].floor())
        } else {
            graph.constant(1.0)
        };
        let statistic = self.statistic.apply(graph, y);
        let finite = graph.all(statistic.iter().map(|entry| entry.abs().less(f64::INFINITY)));
        let inside = y[0].at_least(lower) * y[0].at_most(upper) * whole * finite;
        (statistic, inside.select(self.log_base.apply(graph, y)[0], f64::NEG_INFINITY))
    }

    fn log_likelihood<'g>(&self, theta: &[Expr<'g>], summary: &[Expr<'g>]) -> Expr<'g> {
        theta[0].graph().dot(theta, summary) - self.cumulants(theta).0
    }

    fn moments<'g>(&self, theta: &[Expr<'g>]) -> Exprs<'g> {
        self.cumulants(theta).1
    }

    /// Damped Newton steps from `start`, which must be a valid theta. Each is short in the Fisher
    /// metric, and is cut further if it leaves the family.
    fn member<'g>(&self, eta: &[Expr<'g>], start: &[Expr<'g>]) -> Exprs<'g> {
        let graph = eta[0].graph();
        (0..30).fold(start.to_vec(), |theta, _| {
            let (_, fitted, covariance) = self.cumulants(&theta);
            let residual: Exprs =
                eta.iter().zip(fitted).map(|(&eta, fitted)| eta - fitted).collect();
            let step = covariance.solve_both(&residual);
            let length = 1.0 / (1.0 + graph.dot(&step, &residual).abs().sqrt());
            let moved = |share: Expr<'g>| {
                theta
                    .iter()
                    .zip(&step)
                    .map(|(&theta, &step)| theta + share * step)
                    .collect::<Exprs>()
            };
            moved(self.violation(&moved(length)).select(0.1 * length, length))
        })
    }

    fn expectation<'g>(&self, summary: &[Expr<'g>]) -> Exprs<'g> {
        summary.to_vec()
    }

    fn summary<'g>(&self, eta: &[Expr<'g>], _: &[Expr<'g>]) -> (Exprs<'g>, Expr<'g>) {
        (eta.to_vec(), eta[0].graph().constant(0.0))
    }

    fn natural<'g>(&self, theta: &[Expr<'g>]) -> Exprs<'g> {
        theta.to_vec()
    }

    fn with_natural<'g>(&self, theta: &[Expr<'g>], _: &[Expr<'g>]) -> Exprs<'g> {
        theta.to_vec()
    }

    fn whiten<'g>(&self, theta: &[Expr<'g>], derive: Derive<'_, 'g>) -> Exprs<'g> {
        self.cumulants(theta).2.transposed_times(&derive(theta))
    }

    fn natural_about<'g>(&self, theta: &[Expr<'g>], origin: &[Expr<'g>]) -> Exprs<'g> {
        self.cumulants(origin).2.transposed_times(theta)
    }

    fn expectation_about<'g>(&self, summary: &[Expr<'g>], origin: &[Expr<'g>]) -> Exprs<'g> {
        let (_, eta, covariance) = self.cumulants(origin);
        covariance.solve(&summary.iter().zip(eta).map(|(&own, eta)| own - eta).collect::<Exprs>())
    }

    fn mean_and_covariance(
        &self,
        theta: &[f64],
        mean: &mut [f64],
        covariance: &mut [f64],
    ) -> Result<()> {
        (mean[0], covariance[0]) = self.numeric(theta)?.mean_and_variance()?;
        Ok(())
    }

    fn sample(&self, theta: &[f64], rng: &mut Rng, out: &mut [f64]) -> Result<()> {
        self.numeric(theta)?.sample(rng, out);
        Ok(())
    }
}
