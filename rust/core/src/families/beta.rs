//! The beta family.

use rand::RngExt;

use super::family::{Derive, Exprs, Family, Sizes};
use super::keys::Keys;
use crate::expression::{Cholesky, Columns, Expr};
use crate::interface::Support;
use crate::numerics::random::{self, Rng};
use crate::numerics::special;
use crate::{Error, Result};

/// The parameters are a and b. The locations are the means of x and of 1 - x, and each has the spread
/// ln(mean) - mean(ln), as in the gamma family.
pub struct Beta;

/// The Fisher metric in the coordinates ln(a + b) and ln(a / b), in which it does not cancel.
fn metric<'g>(a: Expr<'g>, b: Expr<'g>) -> Cholesky<'g> {
    let total = a + b;
    let [for_a, for_b, for_total] = [a, b, total].map(|x| x.square() * x.stirling_rest(2));
    let (mean, rest) = (a / total, b / total);
    let mixed = for_a * rest - for_b * mean;
    Cholesky::new(
        &[
            for_a + for_b - for_total,
            mixed,
            mixed,
            for_a * rest.square() + for_b * mean.square() + a * rest,
        ],
        2,
    )
}

impl Family for Beta {
    fn describe(&self) -> String {
        "Beta()".into()
    }

    fn sizes(&self) -> Sizes {
        Sizes { width: 1, parameters: 2, locations: 2, spreads: 2, statistic: 2 }
    }

    fn support(&self, _: &[f64]) -> Vec<Support> {
        vec![Support::Interval(0.0, 1.0)]
    }

    fn parameters<'g>(&self, keys: &mut Keys<'g>) -> Result<Exprs<'g>> {
        Ok(vec![keys.one("a")?, keys.one("b")?])
    }

    fn constraint(&self) -> String {
        "a and b must be positive".into()
    }

    fn violation<'g>(&self, parameters: &[Expr<'g>]) -> Expr<'g> {
        parameters[0].at_most(0.0) + parameters[1].at_most(0.0)
    }

    fn observe<'g>(&self, y: &[Expr<'g>], _: &[Expr<'g>]) -> (Exprs<'g>, Expr<'g>) {
        let product = y[0] * (1.0 - y[0]);
        (vec![y[0], 1.0 - y[0]], product.exceeds(0.0).select(-product.ln(), f64::NEG_INFINITY))
    }

    fn excess<'g>(&self, locations: &[Expr<'g>], centre: &[Expr<'g>]) -> (Exprs<'g>, Expr<'g>) {
        (
            (0..2).map(|k| (locations[k] / centre[k]).log_gap()).collect(),
            centre[0].graph().constant(0.0),
        )
    }

    fn log_likelihood<'g>(&self, parameters: &[Expr<'g>], summary: &[Expr<'g>]) -> Expr<'g> {
        let total = parameters[0] + parameters[1];
        let misfit = |k: usize| {
            parameters[k] * ((summary[k] * (total / parameters[k])).log_gap() + summary[2 + k])
        };
        total.stirling_rest(0)
            - parameters[0].stirling_rest(0)
            - parameters[1].stirling_rest(0)
            - misfit(0)
            - misfit(1)
    }

    fn moments<'g>(&self, parameters: &[Expr<'g>]) -> Exprs<'g> {
        let total = parameters[0] + parameters[1];
        let gaps = parameters.iter().map(|own| total.stirling_rest(1) - own.stirling_rest(1));
        parameters.iter().map(|&own| own / total).chain(gaps).collect()
    }

    /// Fisher scoring in the coordinates of [`metric`], from the answer for a large total.
    fn member<'g>(&self, summary: &[Expr<'g>], _: &[Expr<'g>]) -> Exprs<'g> {
        let mut total = 0.5 / (summary[0] * summary[2] + summary[1] * summary[3]);
        let mut odds = summary[0] / summary[1];
        let split = |total: Expr<'g>, odds: Expr<'g>| {
            vec![total * odds / (1.0 + odds), total / (1.0 + odds)]
        };
        for _ in 0..16 {
            let parameters = split(total, odds);
            let fitted = self.moments(&parameters);
            let [a, b] = [0, 1].map(|k| {
                parameters[k] * ((summary[k] / fitted[k]).ln() - summary[2 + k] + fitted[2 + k])
            });
            let step = metric(parameters[0], parameters[1])
                .solve_both(&[a + b, a * fitted[1] - b * fitted[0]]);
            let damping = 1.0 / (1.0 + step[0].square() + step[1].square()).sqrt();
            (total, odds) = (total * (step[0] * damping).exp(), odds * (step[1] * damping).exp());
        }
        split(total, odds)
    }

    fn expectation<'g>(&self, summary: &[Expr<'g>]) -> Exprs<'g> {
        (0..2).map(|k| summary[k].ln() - summary[2 + k]).collect()
    }

    /// The means are not part of eta, and any pair that sums to one gives the same likelihood.
    fn summary<'g>(&self, eta: &[Expr<'g>], _: &[Expr<'g>]) -> (Exprs<'g>, Expr<'g>) {
        let geometric = [eta[0].exp(), eta[1].exp()];
        let missing = 1.0 - geometric[0] - geometric[1];
        let half = 0.5 * missing.max(0.0);
        let gaps = [0, 1].map(|k| (half.ln() - eta[k]).softplus());
        (vec![geometric[0] + half, geometric[1] + half, gaps[0], gaps[1]], missing.less(-1e-12))
    }

    fn natural<'g>(&self, parameters: &[Expr<'g>]) -> Exprs<'g> {
        parameters.iter().map(|&own| own - 1.0).collect()
    }

    fn with_natural<'g>(&self, theta: &[Expr<'g>], _: &[Expr<'g>]) -> Exprs<'g> {
        theta.iter().map(|&own| own + 1.0).collect()
    }

    fn whiten<'g>(&self, parameters: &[Expr<'g>], derive: Derive<'_, 'g>) -> Exprs<'g> {
        let (a, b) = (parameters[0], parameters[1]);
        metric(a, b).transposed_times(&derive(&[(a + b).ln(), a.ln() - b.ln()]))
    }

    fn natural_about<'g>(&self, parameters: &[Expr<'g>], origin: &[Expr<'g>]) -> Exprs<'g> {
        let ([a, b], total) = ([0, 1].map(|k| parameters[k] / origin[k]), origin[0] + origin[1]);
        metric(origin[0], origin[1])
            .transposed_times(&[(parameters[0] + parameters[1]) / total, a - b])
    }

    fn expectation_about<'g>(&self, summary: &[Expr<'g>], origin: &[Expr<'g>]) -> Exprs<'g> {
        let own = self.moments(origin);
        let ratios = [0, 1].map(|k| summary[k] / own[k]);
        // The parts that are linear in the means cancel in the score of the total, and are left out.
        let [a, b] =
            [0, 1].map(|k| origin[k] * (own[2 + k] - summary[2 + k] - ratios[k].log_gap()));
        let linear = origin[0] * own[1] * (ratios[0] - ratios[1]);
        metric(origin[0], origin[1]).solve(&[a + b, linear + a * own[1] - b * own[0]])
    }

    fn mean_and_covariance(
        &self,
        parameters: &[f64],
        mean: &mut [f64],
        covariance: &mut [f64],
    ) -> Result<()> {
        let total = parameters[0] + parameters[1];
        mean[0] = parameters[0] / total;
        covariance[0] = mean[0] * parameters[1] / total / (total + 1.0);
        Ok(())
    }

    fn sample(&self, parameters: &[f64], rng: &mut Rng, out: &mut [f64]) -> Result<()> {
        let (a, b, invalid) = (parameters[0], parameters[1], || Error::Invalid(self.constraint()));
        // A ratio of gamma variables is the quicker way, but with two small shapes both underflow.
        if a.max(b) >= 1.0 && a.min(b) > 0.0 {
            let mut others = vec![0.0; out.len()];
            random::gammas(rng, a, out);
            random::gammas(rng, b, &mut others);
            out.iter_mut().zip(others).for_each(|(x, other)| *x /= *x + other);
        } else {
            let law = rand_distr::Beta::new(a, b).map_err(|_| invalid())?;
            out.fill_with(|| rng.sample(law));
        }
        out.iter_mut().for_each(|x| *x = x.clamp(f64::MIN_POSITIVE, 1f64.next_down()));
        Ok(())
    }

    fn tails(&self, members: Columns, y: f64, below: &mut [f64], above: &mut [f64]) -> bool {
        let y = y.clamp(0.0, 1.0);
        special::beta_tails_each(
            |k| [members.get(k, 0), members.get(k, 1), y, 1.0 - y],
            below,
            above,
        );
        true
    }
}
