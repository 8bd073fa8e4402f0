//! The Poisson family.

use rand::RngExt;

use super::family::{Derive, Exprs, Family, Sizes, deviance, on_counts};
use super::keys::Keys;
use crate::expression::{Columns, Expr};
use crate::interface::Support;
use crate::numerics::draws::Draws;
use crate::numerics::random::Rng;
use crate::numerics::special;
use crate::{Result, fail};

/// The parameter is the rate. The likelihood is a deviance, so large counts do not cancel.
pub struct Poisson;

impl Family for Poisson {
    fn describe(&self) -> String {
        "Poisson()".into()
    }

    fn sizes(&self) -> Sizes {
        Sizes { width: 1, parameters: 1, locations: 1, spreads: 0, statistic: 1 }
    }

    fn support(&self, _: &[f64]) -> Vec<Support> {
        vec![Support::Integers(0.0, f64::INFINITY)]
    }

    fn parameters<'g>(&self, keys: &mut Keys<'g>) -> Result<Exprs<'g>> {
        keys.take("rate", 1)
    }

    fn constraint(&self) -> String {
        "rate must not be negative".into()
    }

    fn violation<'g>(&self, rate: &[Expr<'g>]) -> Expr<'g> {
        rate[0].less(0.0) + rate[0].exceeds(f64::MAX)
    }

    fn observe<'g>(&self, y: &[Expr<'g>], _: &[Expr<'g>]) -> (Exprs<'g>, Expr<'g>) {
        // The log probability of y at a rate of y.
        let saturated = y[0].exceeds(0.0).select(-y[0].stirling_rest(0) - y[0].ln(), 0.0);
        (y.to_vec(), on_counts(y[0], y[0].graph().constant(f64::MAX), saturated))
    }

    fn excess<'g>(&self, locations: &[Expr<'g>], centre: &[Expr<'g>]) -> (Exprs<'g>, Expr<'g>) {
        (vec![], -deviance(locations[0], centre[0]))
    }

    fn log_likelihood<'g>(&self, rate: &[Expr<'g>], summary: &[Expr<'g>]) -> Expr<'g> {
        -deviance(summary[0], rate[0])
    }

    fn moments<'g>(&self, rate: &[Expr<'g>]) -> Exprs<'g> {
        rate.to_vec()
    }

    fn member<'g>(&self, summary: &[Expr<'g>], _: &[Expr<'g>]) -> Exprs<'g> {
        summary.to_vec()
    }

    fn expectation<'g>(&self, summary: &[Expr<'g>]) -> Exprs<'g> {
        summary.to_vec()
    }

    fn summary<'g>(&self, eta: &[Expr<'g>], _: &[Expr<'g>]) -> (Exprs<'g>, Expr<'g>) {
        (eta.to_vec(), eta[0].less(0.0))
    }

    fn natural<'g>(&self, rate: &[Expr<'g>]) -> Exprs<'g> {
        vec![rate[0].ln()]
    }

    fn with_natural<'g>(&self, theta: &[Expr<'g>], _: &[Expr<'g>]) -> Exprs<'g> {
        vec![theta[0].exp()]
    }

    fn whiten<'g>(&self, rate: &[Expr<'g>], derive: Derive<'_, 'g>) -> Exprs<'g> {
        vec![rate[0].sqrt().absorb(derive(&self.natural(rate))[0])]
    }

    fn natural_about<'g>(&self, rate: &[Expr<'g>], origin: &[Expr<'g>]) -> Exprs<'g> {
        vec![origin[0].sqrt().absorb(rate[0].ln())]
    }

    fn expectation_about<'g>(&self, summary: &[Expr<'g>], origin: &[Expr<'g>]) -> Exprs<'g> {
        vec![(summary[0] - origin[0]).absorb(1.0 / origin[0].sqrt())]
    }

    fn divergence<'g>(&self, p: &[Expr<'g>], q: &[Expr<'g>]) -> Expr<'g> {
        deviance(p[0], q[0])
    }

    fn mean_and_covariance(
        &self,
        rate: &[f64],
        mean: &mut [f64],
        covariance: &mut [f64],
    ) -> Result<()> {
        (mean[0], covariance[0]) = (rate[0], rate[0]);
        Ok(())
    }

    fn sample(&self, rate: &[f64], rng: &mut Rng, out: &mut [f64]) -> Result<()> {
        match rand_distr::Poisson::new(rate[0]) {
            Ok(law) => out.fill_with(|| rng.sample(law)),
            Err(_) if rate[0] == 0.0 => out.fill(0.0),
            // Here the standard deviation is below a billionth of the rate.
            Err(_) if rate[0] > 1e18 => {
                out.fill_with(|| rate[0] + rate[0].sqrt() * crate::numerics::random::normal(rng))
            }
            Err(_) => fail!(Invalid, "{}", self.constraint()),
        }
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
        draws.poissons(|i| n * members.get(i, 0), out)?;
        out.iter_mut().for_each(|count| *count /= n);
        Ok(())
    }

    fn tails(&self, members: Columns, y: f64, below: &mut [f64], above: &mut [f64]) -> bool {
        // At most y events by a time is the next event coming after it.
        let arguments =
            |k| if y < 0.0 { [1.0, f64::INFINITY] } else { [y + 1.0, members.get(k, 0)] };
        special::gamma_tails_each(arguments, above, below);
        true
    }
}
