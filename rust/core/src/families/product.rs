//! Independent families side by side.

use std::ops::Range;
use std::sync::Arc;

use super::family::{Derive, Exprs, Family, Sizes};
use super::keys::Keys;
use crate::Result;
use crate::expression::{Columns, Expr};
use crate::interface::Support;
use crate::numerics::draws::Draws;
use crate::numerics::random::Rng;

/// A factor, and its share of each kind of vector.
struct Factor {
    family: Arc<dyn Family>,
    columns: Range<usize>,
    parameters: Range<usize>,
    locations: Range<usize>,
    /// Counted from the end of all the locations.
    spreads: Range<usize>,
    statistic: Range<usize>,
}

pub struct Product {
    factors: Vec<Factor>,
    sizes: Sizes,
}

impl Product {
    pub fn new(families: Vec<Arc<dyn Family>>) -> Self {
        let mut sizes = Sizes::default();
        let next = |total: &mut usize, size: usize| std::mem::replace(total, *total + size)..*total;
        let place = |family: Arc<dyn Family>| {
            let own = family.sizes();
            Factor {
                family,
                columns: next(&mut sizes.width, own.width),
                parameters: next(&mut sizes.parameters, own.parameters),
                locations: next(&mut sizes.locations, own.locations),
                spreads: next(&mut sizes.spreads, own.spreads),
                statistic: next(&mut sizes.statistic, own.statistic),
            }
        };
        Self { factors: families.into_iter().map(place).collect(), sizes }
    }

    fn join<T>(&self, part: impl Fn(&Factor) -> Vec<T>) -> Vec<T> {
        self.factors.iter().flat_map(part).collect()
    }

    fn total<'g>(&self, part: impl Fn(&Factor) -> Expr<'g>) -> Expr<'g> {
        self.factors.iter().map(part).reduce(|a, b| a + b).expect("a product has a factor")
    }

    /// Joins the factors' vectors, and sums their numbers.
    fn join_and_total<'g>(
        &self,
        part: impl Fn(&Factor) -> (Exprs<'g>, Expr<'g>),
    ) -> (Exprs<'g>, Expr<'g>) {
        (self.join(|factor| part(factor).0), self.total(|factor| part(factor).1))
    }

    fn own_summary<'g>(&self, factor: &Factor, summary: &[Expr<'g>]) -> Exprs<'g> {
        [
            &summary[factor.locations.clone()],
            &summary[self.sizes.locations..][factor.spreads.clone()],
        ]
        .concat()
    }

    /// Joins the factors' summaries, with all the locations first.
    fn join_summaries<'g>(&self, part: impl Fn(&Factor) -> Exprs<'g>) -> Exprs<'g> {
        let locations = self.join(|factor| part(factor)[..factor.locations.len()].to_vec());
        [locations, self.join(|factor| part(factor).split_off(factor.locations.len()))].concat()
    }
}

impl Factor {
    fn own<'a, T>(&self, parameters: &'a [T]) -> &'a [T] {
        &parameters[self.parameters.clone()]
    }
}

impl Family for Product {
    fn describe(&self) -> String {
        format!("Product({})", self.join(|factor| vec![factor.family.describe()]).join(", "))
    }

    fn sizes(&self) -> Sizes {
        self.sizes
    }

    fn support(&self, parameters: &[f64]) -> Vec<Support> {
        self.join(|factor| factor.family.support(factor.own(parameters)))
    }

    fn parameters<'g>(&self, keys: &mut Keys<'g>) -> Result<Exprs<'g>> {
        let resolve = |(index, factor): (usize, &Factor)| {
            keys.factor(index)
                .resolve(&*factor.family)
                .map_err(|error| error.within(format_args!("factor {index}")))
        };
        Ok(self.factors.iter().enumerate().map(resolve).collect::<Result<Vec<_>>>()?.concat())
    }

    fn fixed<'g>(&self, keys: &mut Keys<'g>) -> Result<Exprs<'g>> {
        Ok(self
            .factors
            .iter()
            .map(|factor| factor.family.fixed(keys))
            .collect::<Result<Vec<_>>>()?
            .concat())
    }

    fn constraint(&self) -> String {
        let mut constraints = self.join(|factor| vec![factor.family.constraint()]);
        constraints.dedup();
        constraints.join("; ")
    }

    fn violation<'g>(&self, parameters: &[Expr<'g>]) -> Expr<'g> {
        self.total(|factor| factor.family.violation(factor.own(parameters)))
    }

    fn observe<'g>(&self, y: &[Expr<'g>], fixed: &[Expr<'g>]) -> (Exprs<'g>, Expr<'g>) {
        self.join_and_total(|factor| {
            factor.family.observe(&y[factor.columns.clone()], factor.own(fixed))
        })
    }

    fn excess<'g>(&self, locations: &[Expr<'g>], centre: &[Expr<'g>]) -> (Exprs<'g>, Expr<'g>) {
        self.join_and_total(|factor| {
            factor
                .family
                .excess(&locations[factor.locations.clone()], &centre[factor.locations.clone()])
        })
    }

    fn log_likelihood<'g>(&self, parameters: &[Expr<'g>], summary: &[Expr<'g>]) -> Expr<'g> {
        self.total(|factor| {
            factor.family.log_likelihood(factor.own(parameters), &self.own_summary(factor, summary))
        })
    }

    fn moments<'g>(&self, parameters: &[Expr<'g>]) -> Exprs<'g> {
        self.join_summaries(|factor| factor.family.moments(factor.own(parameters)))
    }

    fn member<'g>(&self, summary: &[Expr<'g>], fixed: &[Expr<'g>]) -> Exprs<'g> {
        self.join(|factor| {
            factor.family.member(&self.own_summary(factor, summary), factor.own(fixed))
        })
    }

    fn expectation<'g>(&self, summary: &[Expr<'g>]) -> Exprs<'g> {
        self.join(|factor| factor.family.expectation(&self.own_summary(factor, summary)))
    }

    fn summary<'g>(&self, eta: &[Expr<'g>], fixed: &[Expr<'g>]) -> (Exprs<'g>, Expr<'g>) {
        let part = |factor: &Factor| {
            factor.family.summary(&eta[factor.statistic.clone()], factor.own(fixed))
        };
        (self.join_summaries(|factor| part(factor).0), self.total(|factor| part(factor).1))
    }

    fn natural<'g>(&self, parameters: &[Expr<'g>]) -> Exprs<'g> {
        self.join(|factor| factor.family.natural(factor.own(parameters)))
    }

    fn with_natural<'g>(&self, theta: &[Expr<'g>], fixed: &[Expr<'g>]) -> Exprs<'g> {
        self.join(|factor| {
            factor.family.with_natural(&theta[factor.statistic.clone()], factor.own(fixed))
        })
    }

    fn whiten<'g>(&self, parameters: &[Expr<'g>], derive: Derive<'_, 'g>) -> Exprs<'g> {
        self.join(|factor| factor.family.whiten(factor.own(parameters), derive))
    }

    fn natural_about<'g>(&self, parameters: &[Expr<'g>], origin: &[Expr<'g>]) -> Exprs<'g> {
        self.join(|factor| factor.family.natural_about(factor.own(parameters), factor.own(origin)))
    }

    fn expectation_about<'g>(&self, summary: &[Expr<'g>], origin: &[Expr<'g>]) -> Exprs<'g> {
        self.join(|factor| {
            factor.family.expectation_about(&self.own_summary(factor, summary), factor.own(origin))
        })
    }

    fn divergence<'g>(&self, p: &[Expr<'g>], q: &[Expr<'g>]) -> Expr<'g> {
        self.total(|factor| factor.family.divergence(factor.own(p), factor.own(q)))
    }

    fn variances(&self) -> Vec<usize> {
        self.join(|factor| {
            factor.family.variances().iter().map(|k| k + factor.parameters.start).collect()
        })
    }

    fn is_normal(&self) -> bool {
        self.factors.iter().all(|factor| factor.family.is_normal())
    }

    fn mean_and_covariance(
        &self,
        parameters: &[f64],
        mean: &mut [f64],
        covariance: &mut [f64],
    ) -> Result<()> {
        covariance.fill(0.0);
        for factor in &self.factors {
            let (columns, mut block) = (&factor.columns, vec![0.0; factor.columns.len().pow(2)]);
            factor.family.mean_and_covariance(
                factor.own(parameters),
                &mut mean[columns.clone()],
                &mut block,
            )?;
            for (row, own) in covariance
                .chunks_mut(self.sizes.width)
                .skip(columns.start)
                .zip(block.chunks(columns.len()))
            {
                row[columns.clone()].copy_from_slice(own);
            }
        }
        Ok(())
    }

    fn sample(&self, parameters: &[f64], rng: &mut Rng, out: &mut [f64]) -> Result<()> {
        for factor in &self.factors {
            let mut draws = vec![0.0; out.len() / self.sizes.width * factor.columns.len()];
            factor.family.sample(factor.own(parameters), rng, &mut draws)?;
            for (row, own) in
                out.chunks_mut(self.sizes.width).zip(draws.chunks(factor.columns.len()))
            {
                row[factor.columns.clone()].copy_from_slice(own);
            }
        }
        Ok(())
    }

    fn draws_summaries(&self) -> bool {
        self.factors.iter().all(|factor| factor.family.draws_summaries())
    }

    fn draw_summaries(
        &self,
        members: Columns,
        n: f64,
        draws: &mut Draws,
        out: &mut [f64],
    ) -> Result<()> {
        let count = members.count();
        let (locations, spreads) = out.split_at_mut(self.sizes.locations * count);
        for factor in &self.factors {
            let mut own = vec![0.0; factor.family.sizes().summary() * count];
            factor.family.draw_summaries(
                members.skipping(factor.parameters.start),
                n,
                draws,
                &mut own,
            )?;
            let (first, second) = own.split_at(factor.locations.len() * count);
            locations[factor.locations.start * count..][..first.len()].copy_from_slice(first);
            spreads[factor.spreads.start * count..][..second.len()].copy_from_slice(second);
        }
        Ok(())
    }

    fn tails(&self, members: Columns, y: f64, below: &mut [f64], above: &mut [f64]) -> bool {
        self.factors.len() == 1 && self.factors[0].family.tails(members, y, below, above)
    }
}
