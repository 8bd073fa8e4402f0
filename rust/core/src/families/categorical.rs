//! The categorical family, on the labels 0 to k - 1.

use super::family::{Derive, Exprs, Family, Sizes, deviance, on_counts};
use super::keys::Keys;
use crate::Result;
use crate::expression::{Columns, Expr};
use crate::interface::Support;
use crate::numerics::draws::Draws;
use crate::numerics::random::{self, Rng};

/// The parameters are all k probabilities, and the locations all k frequencies.
pub struct Categorical {
    pub labels: usize,
}

impl Family for Categorical {
    fn describe(&self) -> String {
        format!("Categorical({})", self.labels)
    }

    fn sizes(&self) -> Sizes {
        Sizes {
            width: 1,
            parameters: self.labels,
            locations: self.labels,
            spreads: 0,
            statistic: self.labels - 1,
        }
    }

    fn support(&self, _: &[f64]) -> Vec<Support> {
        vec![Support::Integers(0.0, (self.labels - 1) as f64)]
    }

    fn parameters<'g>(&self, keys: &mut Keys<'g>) -> Result<Exprs<'g>> {
        keys.take("p", self.labels)
    }

    fn constraint(&self) -> String {
        "the entries of p must not be negative, and must sum to 1".into()
    }

    fn violation<'g>(&self, p: &[Expr<'g>]) -> Expr<'g> {
        let graph = p[0].graph();
        graph.sum(p.iter().map(|p| p.less(0.0)))
            + (graph.sum(p.iter().copied()) - 1.0).abs().exceeds(1e-7)
    }

    fn observe<'g>(&self, y: &[Expr<'g>], _: &[Expr<'g>]) -> (Exprs<'g>, Expr<'g>) {
        let last = y[0].graph().constant((self.labels - 1) as f64);
        (
            (0..self.labels).map(|label| y[0].equals(label as f64)).collect(),
            on_counts(y[0], last, 0.0 * last),
        )
    }

    fn log_likelihood<'g>(&self, p: &[Expr<'g>], summary: &[Expr<'g>]) -> Expr<'g> {
        p[0].graph().sum(summary.iter().zip(p).map(|(frequency, p)| frequency.absorb(p.ln())))
    }

    fn moments<'g>(&self, p: &[Expr<'g>]) -> Exprs<'g> {
        p.to_vec()
    }

    fn member<'g>(&self, summary: &[Expr<'g>], _: &[Expr<'g>]) -> Exprs<'g> {
        summary.to_vec()
    }

    fn expectation<'g>(&self, summary: &[Expr<'g>]) -> Exprs<'g> {
        summary[..self.labels - 1].to_vec()
    }

    fn summary<'g>(&self, eta: &[Expr<'g>], _: &[Expr<'g>]) -> (Exprs<'g>, Expr<'g>) {
        let graph = eta[0].graph();
        let last = 1.0 - graph.sum(eta.iter().copied());
        let impossible = graph.sum(eta.iter().map(|share| share.less(0.0))) + last.less(-1e-12);
        ([eta, &[last.abs().less(1e-15).select(0.0, last)]].concat(), impossible)
    }

    fn natural<'g>(&self, p: &[Expr<'g>]) -> Exprs<'g> {
        p[..self.labels - 1].iter().map(|own| own.ln() - p[self.labels - 1].ln()).collect()
    }

    fn with_natural<'g>(&self, theta: &[Expr<'g>], _: &[Expr<'g>]) -> Exprs<'g> {
        let zero = theta[0].graph().constant(0.0);
        let top = theta.iter().fold(zero, |top, &theta| top.max(theta)).hold();
        let shifted = || theta.iter().chain([&zero]).map(|&theta| theta - top);
        let log_total = zero.graph().sum(shifted().map(Expr::exp)).ln();
        shifted().map(|theta| (theta - log_total).exp()).collect()
    }

    fn whiten<'g>(&self, p: &[Expr<'g>], derive: Derive<'_, 'g>) -> Exprs<'g> {
        let rates = derive(&p.iter().map(|p| p.ln()).collect::<Vec<_>>());
        p.iter().zip(rates).map(|(p, rate)| p.sqrt().absorb(rate)).collect()
    }

    fn natural_about<'g>(&self, p: &[Expr<'g>], origin: &[Expr<'g>]) -> Exprs<'g> {
        let mean = p[0].graph().sum(origin.iter().zip(p).map(|(origin, p)| origin.absorb(p.ln())));
        origin.iter().zip(p).map(|(origin, p)| origin.sqrt().absorb(p.ln() - mean)).collect()
    }

    fn expectation_about<'g>(&self, summary: &[Expr<'g>], origin: &[Expr<'g>]) -> Exprs<'g> {
        summary.iter().zip(origin).map(|(&share, &p)| (share - p).absorb(1.0 / p.sqrt())).collect()
    }

    fn divergence<'g>(&self, p: &[Expr<'g>], q: &[Expr<'g>]) -> Expr<'g> {
        p[0].graph().sum(p.iter().zip(q).map(|(&p, &q)| deviance(p, q)))
    }

    fn mean_and_covariance(
        &self,
        p: &[f64],
        mean: &mut [f64],
        covariance: &mut [f64],
    ) -> Result<()> {
        mean[0] = p.iter().enumerate().map(|(label, p)| label as f64 * p).sum();
        covariance[0] =
            p.iter().enumerate().map(|(label, p)| (label as f64 - mean[0]).powi(2) * p).sum();
        Ok(())
    }

    fn sample(&self, p: &[f64], rng: &mut Rng, out: &mut [f64]) -> Result<()> {
        let running = p.iter().scan(0.0, |total, p| {
            *total += p;
            Some(*total)
        });
        let cumulative: smallvec::SmallVec<f64, 16> = running.collect();
        out.fill_with(|| {
            let level = random::uniform(rng) * cumulative[self.labels - 1];
            cumulative.partition_point(|&total| total < level) as f64
        });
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
        // Each label's count is binomial, given the counts before it.
        let mut left = vec![n; members.count()];
        let (columns, last) = out.split_at_mut((self.labels - 1) * members.count());
        for (label, counts) in columns.chunks_mut(members.count()).enumerate() {
            let rest = |i: usize| (label..self.labels).map(|k| members.get(i, k)).sum::<f64>();
            draws.binomials(|i| (left[i], members.get(i, label) / rest(i)), counts)?;
            left.iter_mut().zip(&*counts).for_each(|(left, count)| *left -= count);
        }
        last.copy_from_slice(&left);
        out.iter_mut().for_each(|count| *count /= n);
        Ok(())
    }

    fn tails(&self, members: Columns, y: f64, below: &mut [f64], above: &mut [f64]) -> bool {
        let split = ((y + 1.0) as usize).min(self.labels);
        for (k, (below, above)) in below.iter_mut().zip(above).enumerate() {
            let masses = [0..split, split..self.labels]
                .map(|labels| labels.fold(0.0, |total, label| total + members.get(k, label)));
            [*below, *above] = masses.map(|mass| mass / (masses[0] + masses[1]));
        }
        true
    }
}
