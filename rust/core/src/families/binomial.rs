//! The binomial family. One trial gives the Bernoulli.

use rand::RngExt;

use super::family::{Derive, Exprs, Family, Sizes, deviance, on_counts};
use super::keys::Keys;
use crate::expression::{Columns, Expr};
use crate::interface::Support;
use crate::numerics::draws::Draws;
use crate::numerics::random::Rng;
use crate::numerics::special;
use crate::{Error, Result};

/// The parameters are p, 1 - p and the trials. The locations count successes and failures. Keeping
/// both complements keeps the digits of either when it is small.
pub struct Binomial {
    /// `None` if the embedding gives them.
    pub trials: Option<f64>,
}

impl Family for Binomial {
    fn describe(&self) -> String {
        format!("Binomial(trials={:?})", self.trials)
    }

    fn sizes(&self) -> Sizes {
        Sizes { width: 1, parameters: 3, locations: 2, spreads: 0, statistic: 1 }
    }

    fn support(&self, parameters: &[f64]) -> Vec<Support> {
        vec![Support::Integers(0.0, parameters[2])]
    }

    fn parameters<'g>(&self, keys: &mut Keys<'g>) -> Result<Exprs<'g>> {
        let fixed = self.fixed(keys)?;
        match keys.optional("logit", 1)? {
            Some(logit) => Ok(self.with_natural(&logit, &fixed)),
            None => keys.one("p").map(|p| vec![p, 1.0 - p, fixed[2]]),
        }
    }

    fn fixed<'g>(&self, keys: &mut Keys<'g>) -> Result<Exprs<'g>> {
        let graph = keys.graph();
        let trials =
            self.trials.map_or_else(|| keys.one("trials"), |trials| Ok(graph.constant(trials)))?;
        Ok(vec![graph.constant(f64::NAN), graph.constant(f64::NAN), trials])
    }

    fn constraint(&self) -> String {
        "p must lie between 0 and 1, and trials must be a whole number".into()
    }

    fn violation<'g>(&self, parameters: &[Expr<'g>]) -> Expr<'g> {
        let trials = parameters[2];
        parameters[0].less(0.0)
            + parameters[1].less(0.0)
            + (trials.less(0.0) + trials.floor().less(trials))
    }

    fn observe<'g>(&self, y: &[Expr<'g>], fixed: &[Expr<'g>]) -> (Exprs<'g>, Expr<'g>) {
        let (y, trials) = (y[0], fixed[2]);
        let ln_factorial = |k: Expr<'g>| (k + 1.0).ln_gamma();
        let ways = if self.trials == Some(1.0) {
            0.0 * y
        } else {
            ln_factorial(trials) - ln_factorial(y) - ln_factorial(trials - y)
        };
        (vec![y, trials - y], on_counts(y, trials, ways))
    }

    fn log_likelihood<'g>(&self, parameters: &[Expr<'g>], summary: &[Expr<'g>]) -> Expr<'g> {
        summary[0].absorb(parameters[0].ln()) + summary[1].absorb(parameters[1].ln())
    }

    fn moments<'g>(&self, parameters: &[Expr<'g>]) -> Exprs<'g> {
        vec![parameters[2] * parameters[0], parameters[2] * parameters[1]]
    }

    fn member<'g>(&self, summary: &[Expr<'g>], fixed: &[Expr<'g>]) -> Exprs<'g> {
        let share = |count: Expr<'g>| fixed[2].equals(0.0).select(0.5, count / fixed[2]);
        vec![share(summary[0]), share(summary[1]), fixed[2]]
    }

    fn expectation<'g>(&self, summary: &[Expr<'g>]) -> Exprs<'g> {
        vec![summary[0]]
    }

    fn summary<'g>(&self, eta: &[Expr<'g>], fixed: &[Expr<'g>]) -> (Exprs<'g>, Expr<'g>) {
        (vec![eta[0], fixed[2] - eta[0]], eta[0].less(0.0) + eta[0].exceeds(fixed[2]))
    }

    fn natural<'g>(&self, parameters: &[Expr<'g>]) -> Exprs<'g> {
        vec![parameters[0].ln() - parameters[1].ln()]
    }

    fn with_natural<'g>(&self, theta: &[Expr<'g>], fixed: &[Expr<'g>]) -> Exprs<'g> {
        vec![theta[0].expit(), (-theta[0]).expit(), fixed[2]]
    }

    fn whiten<'g>(&self, parameters: &[Expr<'g>], derive: Derive<'_, 'g>) -> Exprs<'g> {
        vec![
            (parameters[0] * parameters[1] * parameters[2])
                .sqrt()
                .absorb(derive(&self.natural(parameters))[0]),
        ]
    }

    fn natural_about<'g>(&self, parameters: &[Expr<'g>], origin: &[Expr<'g>]) -> Exprs<'g> {
        vec![(origin[0] * origin[1] * origin[2]).sqrt().absorb(self.natural(parameters)[0])]
    }

    fn expectation_about<'g>(&self, summary: &[Expr<'g>], origin: &[Expr<'g>]) -> Exprs<'g> {
        let residual = summary[0] * origin[1] - summary[1] * origin[0];
        vec![residual.absorb(1.0 / (origin[0] * origin[1] * origin[2]).sqrt())]
    }

    fn divergence<'g>(&self, p: &[Expr<'g>], q: &[Expr<'g>]) -> Expr<'g> {
        p[2] * (deviance(p[0], q[0]) + deviance(p[1], q[1]))
    }

    fn mean_and_covariance(
        &self,
        parameters: &[f64],
        mean: &mut [f64],
        covariance: &mut [f64],
    ) -> Result<()> {
        mean[0] = parameters[2] * parameters[0];
        covariance[0] = mean[0] * parameters[1];
        Ok(())
    }

    fn sample(&self, parameters: &[f64], rng: &mut Rng, out: &mut [f64]) -> Result<()> {
        let law = rand_distr::Binomial::new(parameters[2] as u64, parameters[0].min(1.0))
            .map_err(|_| Error::Invalid(self.constraint()))?;
        out.fill_with(|| rng.sample(law) as f64);
        Ok(())
    }

    fn draws_summaries(&self) -> bool {
        true
    }

    fn draw_summaries(
        &self,
        members: Columns,
        n: f64,
        draws: &mut Draws,
        out: &mut [f64],
    ) -> Result<()> {
        let (successes, failures) = out.split_at_mut(members.count());
        draws.binomials(|i| (n * members.get(i, 2), members.get(i, 0)), successes)?;
        for (i, (successes, failures)) in successes.iter_mut().zip(failures).enumerate() {
            (*successes, *failures) = (*successes / n, (n * members.get(i, 2) - *successes) / n);
        }
        Ok(())
    }

    fn tails(&self, members: Columns, y: f64, below: &mut [f64], above: &mut [f64]) -> bool {
        let arguments = |k| match members.get(k, 2) {
            _ if y < 0.0 => [1.0, 1.0, 0.0, 1.0],
            trials if y >= trials => [1.0, 1.0, 1.0, 0.0],
            trials => [trials - y, y + 1.0, members.get(k, 1), members.get(k, 0)],
        };
        special::beta_tails_each(arguments, below, above);
        true
    }
}
