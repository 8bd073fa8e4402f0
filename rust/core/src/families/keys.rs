//! The dict that an embedding returns.

use super::family::{Exprs, Family};
use crate::expression::{Expr, Graph};
use crate::{Result, fail, require};

/// Named values. Those of a product's factors have names like `1.rate`.
pub struct Keys<'g> {
    graph: &'g Graph,
    entries: Vec<(String, Exprs<'g>)>,
}

impl<'g> Keys<'g> {
    /// Splits `values` among the names, by their sizes.
    pub fn new(graph: &'g Graph, layout: &[(String, usize)], values: &[Expr<'g>]) -> Self {
        let mut rest = values.iter().copied();
        let entries = layout
            .iter()
            .map(|(name, size)| (name.clone(), rest.by_ref().take(*size).collect()))
            .collect();
        Self { graph, entries }
    }

    pub fn graph(&self) -> &'g Graph {
        self.graph
    }

    /// Removes a key, if it is there.
    pub fn optional(&mut self, name: &str, size: usize) -> Result<Option<Exprs<'g>>> {
        let Some(index) = self.entries.iter().position(|(known, _)| known == name) else {
            return Ok(None);
        };
        let values = self.entries.remove(index).1;
        require!(
            values.len() == size,
            "{name:?} must hold {size} numbers, but the embedding gave {}",
            values.len()
        );
        Ok(Some(values))
    }

    pub fn take(&mut self, name: &str, size: usize) -> Result<Exprs<'g>> {
        match self.optional(name, size)? {
            Some(values) => Ok(values),
            None => fail!(
                Invalid,
                "the embedding must return {name:?}, but its other keys are {:?}",
                self.names()
            ),
        }
    }

    pub fn one(&mut self, name: &str) -> Result<Expr<'g>> {
        Ok(self.take(name, 1)?[0])
    }

    fn names(&self) -> Vec<&str> {
        self.entries.iter().map(|(name, _)| name.as_str()).collect()
    }

    /// Removes the keys of one factor of a product.
    pub fn factor(&mut self, index: usize) -> Self {
        let prefix = format!("{index}.");
        let own = self.entries.extract_if(.., |(name, _)| name.starts_with(&prefix));
        Self {
            graph: self.graph,
            entries: own.map(|(name, values)| (name[prefix.len()..].to_owned(), values)).collect(),
        }
    }

    /// The family's usual parameters, from its own keys or from either set of coordinates.
    pub fn resolve(mut self, family: &dyn Family) -> Result<Exprs<'g>> {
        let size = family.sizes().statistic;
        let parameters = if let Some(theta) = self.optional("natural", size)? {
            family.with_natural(&theta, &family.fixed(&mut self)?)
        } else if let Some(eta) = self.optional("expectation", size)? {
            let fixed = family.fixed(&mut self)?;
            let parameters = family.member(&family.summary(&eta, &fixed).0, &fixed);
            require!(
                parameters.iter().all(|parameter| !parameter.value().is_some_and(f64::is_nan)),
                "{} cannot be given by this \"expectation\"; return \"natural\" instead",
                family.describe()
            );
            parameters
        } else {
            family.parameters(&mut self)?
        };
        require!(
            self.entries.is_empty(),
            "the embedding returned {:?}, which the family fixes or does not have",
            self.names()
        );
        Ok(parameters)
    }
}
