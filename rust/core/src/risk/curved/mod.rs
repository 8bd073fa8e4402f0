//! Any model on the general engine. With covariates, a loss is averaged over the design's rows.

mod newton;
mod posteriors;
mod replicates;

use std::any::Any;
use std::sync::Arc;

use newton::Newton;
use posteriors::{Found, Needs, Posteriors};
use replicates::{Future, Replicates, Sampler};

use super::shifts::Shifter;
use super::{Design, Estimator, Experiment, Rule, Truth, controlled};
use crate::Result;
use crate::curved::Curved;
use crate::expression::{Columns, Tape};
use crate::geometry;
use crate::interface::{Model, Statistics};
use crate::numerics::draws::Draws;
use crate::numerics::{random, small};
use crate::space::Domain;

/// Data sets whose MLEs tell where the others' are to be sought.
const PILOTS: usize = 32;

/// For each row of the design, the family's parameters in each replicate, one parameter after
/// another. They are NaN where there is no member.
type Members = Vec<Vec<f64>>;

pub struct General {
    model: Arc<Curved>,
    sampler: Sampler,
    rules: Vec<Rule>,
    posteriors: Vec<Posteriors>,
    shifters: Vec<Option<Shifter>>,
    /// If any rule needs the MLE.
    newton: Option<Newton>,
    /// KL(p, q), with p then q as points.
    loss: Tape,
    /// The log likelihood, with a member and then a summary as points.
    score: Tape,
    /// The summary with an eta, with a member as the row.
    summary: Tape,
}

impl General {
    pub fn new(model: Arc<Curved>, design: Design) -> Result<Self> {
        let shifters = Shifter::all(model.clone(), &design)?;
        let Design { truth, n, given, priors, rules, .. } = design;
        let (family, sizes) = (&*model.compiled.family, model.compiled.sizes);
        if let Truth::Fixed(u) = &truth {
            for row in replicates::rows_of(&model, &given) {
                model.density(u, row)?;
            }
        }
        let sampler = Sampler::new(model.clone(), truth, n, given)?;
        let posteriors = priors
            .iter()
            .enumerate()
            .map(|(k, prior)| Posteriors::new(&model, prior, Needs::of(&rules, k), n));
        let posteriors = posteriors.collect::<Result<_>>()?;
        let newton = match rules.iter().any(Rule::needs_mle) {
            true => {
                let pilots = sampler.replicates(
                    &mut Draws::random(random::stream(0, 0)),
                    PILOTS.min(sampler.block()),
                )?;
                Some(Newton::new(model.clone(), &pilots.distinct)?)
            }
            false => None,
        };
        let loss = Tape::build(2 * sizes.parameters, 0, |graph, both, _| {
            let (p, q) = both.split_at(sizes.parameters);
            let divergence = family.divergence(p, q);
            // A limit of members that is not one, such as a variance of zero, is infinitely far.
            let is_finite = divergence.equals(divergence) * family.violation(q).equals(0.0);
            let exists = graph.all(q.iter().map(|&entry| entry.equals(entry)));
            Ok(vec![exists.select(is_finite.select(divergence, f64::INFINITY), f64::NAN)])
        })?;
        let score = Tape::build(sizes.parameters + sizes.summary(), 0, |_, both, _| {
            Ok(vec![family.log_likelihood(&both[..sizes.parameters], &both[sizes.parameters..])])
        })?;
        let summary = Tape::build(sizes.statistic, sizes.parameters, |_, eta, nearby| {
            let (summary, impossible) = family.summary(eta, nearby);
            Ok(summary.into_iter().map(|entry| impossible.select(f64::NAN, entry)).collect())
        })?;
        Ok(Self { model, sampler, rules, posteriors, shifters, newton, loss, score, summary })
    }

    fn paired(tape: &Tape, first: &[f64], second: &[f64], count: usize) -> Vec<f64> {
        tape.columns(Columns::by_column(&[first, second].concat(), count), &[])
    }

    /// Writes the loss of each replicate's members.
    fn divergences(&self, replicates: &Replicates, members: &Members, out: &mut [f64]) {
        out.fill(0.0);
        for (p, q) in replicates.truths.iter().zip(members) {
            let losses = Self::paired(&self.loss, p, &replicates.expand(q), out.len());
            out.iter_mut().zip(losses).for_each(|(out, loss)| *out += loss / members.len() as f64);
        }
    }

    /// Writes an estimate of the Bayesian predictive's loss, with the extended plug-in as its control.
    fn bayes(
        &self,
        replicates: &Replicates,
        extended: &Members,
        futures: &[Future],
        log_bayes: &[Vec<f64>],
        out: &mut [f64],
    ) {
        let (count, ordinary) = (out.len(), self.model.space.dim() as f64);
        out.fill(0.0);
        for (future, log_bayes) in futures.iter().zip(log_bayes) {
            let (p, q) =
                (&replicates.truths[future.row], &replicates.expand(&extended[future.row]));
            let divergence = Self::paired(&self.loss, p, q, count);
            let [own, control] =
                [p, q].map(|member| Self::paired(&self.score, member, &future.summaries, count));
            for i in 0..count {
                out[i] += controlled([own[i], control[i], log_bayes[i]], divergence[i], ordinary)
                    / futures.len() as f64;
            }
        }
    }

    /// The members whose etas are these, for each data set and within it for each row of the design.
    fn members_with(&self, replicates: &Replicates, etas: &[f64]) -> Result<Members> {
        let (size, rows) = (self.model.compiled.sizes.statistic, replicates.truths.len());
        let member = |row: usize| {
            let nearby = replicates.first_truth(row);
            let etas = Columns::by_item(etas, rows * size).skipping(row * size);
            let summaries = self.summary.columns(etas, &nearby);
            self.model.compiled.members_with(Columns::by_column(&summaries, etas.count()), &nearby)
        };
        (0..rows).map(member).collect()
    }

    /// A user's rule sees the mean statistic at each row of the design.
    fn custom(&self, estimator: &Estimator, replicates: &Replicates) -> Result<Members> {
        let (sets, compiled): (&Statistics, _) = (&replicates.distinct, &self.model.compiled);
        let (size, rows) = (compiled.sizes.statistic, replicates.truths.len());
        let data = replicates::by_row(&self.model, sets);
        let mut means = vec![0.0; rows * size * sets.count];
        for (row, columns) in data.iter().enumerate() {
            let etas = compiled
                .expectation()?
                .columns(Columns::by_column(columns, sets.count).skipping(1), &[]);
            let sums = &mut means[row % rows * size * sets.count..];
            sums.iter_mut()
                .zip(etas)
                .for_each(|(sum, eta)| *sum += eta / (data.len() / rows) as f64);
        }
        self.members_with(replicates, &estimator(&small::transposed(&means, rows * size))?)
    }

    fn shifted(&self, shifter: &Shifter, fits: &[f64]) -> Result<Members> {
        let geometry: &geometry::General = (&*shifter.geometry as &dyn Any)
            .downcast_ref()
            .expect("the general engine has one geometry");
        let ((points, shift), rows) = (shifter.moved(fits)?, &shifter.rows);
        let (count, size) =
            (fits.len() / self.model.space.width(), self.model.compiled.sizes.parameters);
        let mut members = vec![0.0; count * rows.rows() * size];
        geometry.shifted_parameters(&points, shift, rows, rows, &mut members)?;
        Ok(small::transposed(&members, count).chunks(size * count).map(<[f64]>::to_vec).collect())
    }

    fn is_on_boundary(&self, u: &[f64]) -> bool {
        self.model.space.placed().any(|placed| {
            let ((lower, upper), entries) =
                (placed.domain.bounds(), &u[placed.entry..][..placed.domain.width()]);
            !matches!(placed.domain, Domain::Periodic { .. })
                && entries.iter().any(|&u| u == lower || u == upper)
        })
    }
}

impl Experiment for General {
    fn block(&self) -> usize {
        self.sampler.block()
    }

    fn axes(&self) -> usize {
        self.sampler.axes()
    }

    fn losses(&self, draws: &mut Draws, count: usize, out: &mut [f64]) -> Result<usize> {
        let (replicates, width) =
            (self.sampler.replicates(draws, count)?, self.model.space.width());
        let futures = match self.rules.iter().any(|rule| matches!(rule, Rule::Bayes(_))) {
            true => self.sampler.futures(&replicates, draws)?,
            false => vec![],
        };
        let fits = self
            .newton
            .as_ref()
            .map_or(Ok(vec![]), |newton| newton.estimates(&replicates.distinct))?;
        let found = self
            .posteriors
            .iter()
            .map(|posteriors| posteriors.of(&self.sampler, &replicates, &futures));
        let found = found.collect::<Result<Vec<_>>>()?;
        for ((rule, shifter), out) in
            self.rules.iter().zip(&self.shifters).zip(out.chunks_mut(count))
        {
            let members = match (rule, shifter) {
                (_, Some(shifter)) => &self.shifted(shifter, &fits)?,
                (Rule::Plugin(prior), _) => &self.sampler.members(&found[*prior].means)?,
                (Rule::Extended(prior), _) => &found[*prior].extended,
                (Rule::Custom(estimator), _) => &self.custom(estimator, &replicates)?,
                (Rule::Bayes(prior), _) => {
                    let Found { extended, log_bayes, .. } = &found[*prior];
                    self.bayes(&replicates, extended, &futures, log_bayes, out);
                    continue;
                }
                _ => &self.sampler.members(&fits)?,
            };
            self.divergences(&replicates, members, out);
        }
        let is_edge = |set: usize| {
            fits.get(set * width..(set + 1) * width).is_some_and(|u| self.is_on_boundary(u))
        };
        Ok(replicates.sets.iter().filter(|&&set| is_edge(set)).count())
    }
}
