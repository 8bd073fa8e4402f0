//! Any model on the general engine. With covariates, a loss is averaged over the design's rows.

mod posteriors;
mod replicates;
mod surface;

use std::any::Any;
use std::sync::Arc;

use posteriors::{Found, Posteriors};
use replicates::{Future, Replicates, Sampler};
use surface::Surface;

use super::shifts::Shifter;
use super::{Design, Estimator, Experiment, Rule, controlled, if_defined, unless_failed};
use crate::Result;
use crate::curved::{Cases, Curved, Fitter, Precision};
use crate::expression::{Columns, LazyTape, Tape};
use crate::families::Member;
use crate::geometry;
use crate::interface::{Density, Model};
use crate::numerics::draws::Draws;
use crate::numerics::{small, threads};
use crate::space::Domain;

/// For each row of the design, the family's parameters in each replicate, one parameter after
/// another. They are NaN where there is no member.
type Members = Vec<Vec<f64>>;

pub struct General {
    model: Arc<Curved>,
    sampler: Sampler,
    rules: Vec<Rule>,
    posteriors: Vec<Posteriors>,
    shifters: Vec<Option<Shifter>>,
    fitter: Option<Fitter>,
    surface: Option<Surface>,
    /// For each entry of u. An angle has none.
    bounds: Vec<[f64; 2]>,
    /// KL(p, q), with p then q as points.
    loss: Tape,
    score: LazyTape,
    summary: LazyTape,
}

fn member(density: Arc<dyn Density>) -> Arc<Member> {
    let any: Arc<dyn Any + Send + Sync> = density;
    any.downcast().expect("a plug-in is a member of the family")
}

impl General {
    pub fn new(model: Arc<Curved>, design: Design) -> Result<Self> {
        let shifters = Shifter::all(model.clone(), &design)?;
        let (family, sizes) = (&*model.compiled.family, model.compiled.sizes);
        let posteriors =
            (0..design.priors.len()).map(|prior| Posteriors::new(&model, &design, prior));
        let mut posteriors = posteriors.collect::<Result<Vec<_>>>()?;
        let (rules, n, replicates) = (design.rules.clone(), design.n, design.replicates as usize);
        let sampler = Sampler::new(model.clone(), design)?;
        posteriors
            .iter_mut()
            .try_for_each(|posteriors| posteriors.prepare(&sampler, replicates))?;
        // An error in an MLE scales a loss, and risks differ by about 1 / n of themselves.
        // One parameter needs fewer pilots, since a scan of its whole range stands behind them.
        let pilots =
            Fitter::pilots(if model.space.dim() == 1 { replicates / 8 } else { replicates });
        let fitter = match rules.iter().any(Rule::needs_mle) && sampler.block() >= 4 {
            true => Fitter::new(&sampler.sample(pilots)?, Precision::Within(1e-5 / n))?,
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
        let ends = |&domain: &Domain| match domain {
            Domain::Periodic { .. } => vec![[f64::NAN; 2]],
            _ => vec![domain.bounds().into(); domain.width()],
        };
        let bounds = model.space.domains.iter().flat_map(ends).collect();
        let mut general = Self {
            model,
            sampler,
            rules,
            posteriors,
            shifters,
            fitter,
            surface: None,
            bounds,
            loss,
            score: LazyTape::default(),
            summary: LazyTape::default(),
        };
        general.surface = general.surface(n, replicates)?;
        Ok(general)
    }

    /// Where every loss is a function of two scores. A user's function sees each data set itself.
    fn surface(&self, n: f64, replicates: usize) -> Result<Option<Surface>> {
        if self.sampler.scores.is_none_or(|scores| scores > 2)
            || replicates < Surface::LEAST_REPLICATES
            || self.rules.iter().any(|rule| matches!(rule, Rule::Bayes(_) | Rule::Custom(_)))
        {
            return Ok(None);
        }
        let nodes = |scores: &[f64]| {
            let (mut losses, boundary) = self.at_scores(scores)?;
            boundary.into_iter().for_each(|node| losses[node] = f64::NAN);
            Ok(losses)
        };
        // The outer nodes are data that no replicate may meet, so their failure is not the study's.
        unless_failed(Surface::new((1e-4 / (n * n)).max(1e-15), nodes))
    }

    /// [`Self::computed`] at two columns of scores.
    fn at_scores(&self, scores: &[f64]) -> Result<(Vec<f64>, Vec<usize>)> {
        let count = scores.len() / 2;
        let mut losses = vec![0.0; self.rules.len() * count];
        let boundary = self.computed(&mut Draws::with_scores(scores), count, &mut losses)?;
        Ok((losses, boundary))
    }

    /// The log likelihood, with a member and then a summary as points.
    fn score(&self) -> Result<&Tape> {
        let (family, sizes) = (&*self.model.compiled.family, self.model.compiled.sizes);
        self.score.get(sizes.parameters + sizes.summary(), 0, |_, both, _| {
            Ok(vec![family.log_likelihood(&both[..sizes.parameters], &both[sizes.parameters..])])
        })
    }

    /// The summary with an eta, with a member as the row.
    fn summary(&self) -> Result<&Tape> {
        let (family, sizes) = (&*self.model.compiled.family, self.model.compiled.sizes);
        self.summary.get(sizes.statistic, sizes.parameters, |_, eta, nearby| {
            let (summary, impossible) = family.summary(eta, nearby);
            Ok(summary.into_iter().map(|entry| impossible.select(f64::NAN, entry)).collect())
        })
    }

    fn paired(tape: &Tape, first: &[f64], second: &[f64], count: usize) -> Vec<f64> {
        tape.columns(Columns::by_column(&[first, second].concat(), count), &[])
    }

    /// The MLEs, one after another, with NaN where there is none.
    fn fits(&self, cases: &Cases) -> Result<Vec<f64>> {
        let width = self.model.space.width();
        let mut fits = match &self.fitter {
            Some(fitter) => fitter.estimates(cases)?,
            None => vec![f64::NAN; cases.count * width],
        };
        for (case, u) in fits.chunks_mut(width).enumerate().filter(|(_, u)| u[0].is_nan()) {
            threads::checkpoint()?;
            if let Some(found) = if_defined(self.model.mle(&cases.statistic(case), None))? {
                u.copy_from_slice(&found);
            }
        }
        Ok(fits)
    }

    /// Writes the loss of each replicate's members.
    fn divergences(&self, replicates: &Replicates, members: &Members, out: &mut [f64]) {
        out.fill(0.0);
        for (p, q) in replicates.truths.iter().zip(members) {
            let losses = Self::paired(&self.loss, p, q, out.len());
            let share = (members.len() as f64).recip();
            out.iter_mut().zip(losses).for_each(|(out, loss)| *out += loss * share);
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
    ) -> Result<()> {
        let (count, ordinary, score) = (out.len(), self.model.space.dim() as f64, self.score()?);
        out.fill(0.0);
        for (future, log_bayes) in futures.iter().zip(log_bayes) {
            let (p, q) = (&replicates.truths[future.row], &extended[future.row]);
            let divergence = Self::paired(&self.loss, p, q, count);
            let [own, control] =
                [p, q].map(|member| Self::paired(score, member, &future.summaries, count));
            for i in 0..count {
                out[i] += controlled([own[i], control[i], log_bayes[i]], divergence[i], ordinary)
                    / futures.len() as f64;
            }
        }
        Ok(())
    }

    /// The members whose etas are these, for each data set and within it for each row of the design.
    fn members_with(&self, replicates: &Replicates, etas: &[f64]) -> Result<Members> {
        let (size, rows) = (self.model.compiled.sizes.statistic, replicates.truths.len());
        let member = |row: usize| {
            let nearby = replicates.first_truth(row);
            let etas = Columns::by_item(etas, rows * size).skipping(row * size);
            let summaries = self.summary()?.columns(etas, &nearby);
            self.model.compiled.members_with(Columns::by_column(&summaries, etas.count()), &nearby)
        };
        (0..rows).map(member).collect()
    }

    /// A user's rule sees the mean statistic at each row of the design.
    fn custom(&self, estimator: &Estimator, replicates: &Replicates) -> Result<Members> {
        let (cases, compiled) = (&replicates.sets.cases, &self.model.compiled);
        let (size, rows) = (compiled.sizes.statistic, replicates.truths.len());
        let mut means = vec![0.0; rows * size * cases.count];
        for row in 0..cases.rows {
            let summaries = Columns::by_column(cases.row(row), cases.count).skipping(1);
            let etas = compiled.expectation()?.columns(summaries, &[]);
            let sums = &mut means[row % rows * size * cases.count..];
            sums.iter_mut()
                .zip(etas)
                .for_each(|(sum, eta)| *sum += eta / (cases.rows / rows) as f64);
        }
        self.members_with(replicates, &estimator(&small::transposed(&means, rows * size))?)
    }

    fn shifted(&self, shifter: &Shifter, fits: &[f64]) -> Result<Members> {
        let geometry: &geometry::General = (&*shifter.geometry as &dyn Any)
            .downcast_ref()
            .expect("the general engine has one geometry");
        let (rows, width) = (&shifter.rows, self.model.space.width());
        let (count, size) = (fits.len() / width, self.model.compiled.sizes.parameters);
        let mut members = vec![f64::NAN; count * rows.rows() * size];
        if shifter.changes_eta() {
            for (fit, out) in fits.chunks(width).zip(members.chunks_mut(rows.rows() * size)) {
                threads::checkpoint()?;
                for (density, out) in
                    shifter.densities(fit)?.into_iter().flatten().zip(out.chunks_mut(size))
                {
                    out.copy_from_slice(&member(density).parameters);
                }
            }
        } else {
            let (points, shift) = shifter.moved(fits)?;
            geometry.shifted_parameters(&points, shift, rows, rows, &mut members)?;
        }
        Ok(small::transposed(&members, count).chunks(size * count).map(<[f64]>::to_vec).collect())
    }

    fn is_on_boundary(&self, u: &[f64]) -> bool {
        u.iter().zip(&self.bounds).any(|(u, bounds)| bounds.contains(u))
    }

    /// [`Experiment::losses`], with each replicate fitted and integrated.
    fn computed(&self, draws: &mut Draws, count: usize, out: &mut [f64]) -> Result<Vec<usize>> {
        let (replicates, width) =
            (self.sampler.replicates(draws, count)?, self.model.space.width());
        let futures = match self.rules.iter().any(Rule::is_bayes) {
            true => self.sampler.futures(&replicates, draws)?,
            false => vec![],
        };
        let sets = &replicates.sets;
        let needs_mle = self.rules.iter().any(Rule::needs_mle);
        let fits = if needs_mle { self.fits(&sets.cases)? } else { vec![] };
        let expand = |members: Members| members.into_iter().map(|row| sets.expand(row)).collect();
        let found = self
            .posteriors
            .iter()
            .map(|posteriors| posteriors.of(&self.sampler, &replicates, &futures));
        let found = found.collect::<Result<Vec<_>>>()?;
        for ((rule, shifter), out) in
            self.rules.iter().zip(&self.shifters).zip(out.chunks_mut(count))
        {
            let members = match (rule, shifter) {
                (_, Some(shifter)) => &expand(self.shifted(shifter, &fits)?),
                (Rule::Plugin(prior), _) => &found[*prior].plugin,
                (Rule::Extended(prior), _) => &found[*prior].extended,
                (Rule::Custom(estimator), _) => &expand(self.custom(estimator, &replicates)?),
                (Rule::Bayes(prior), _) => {
                    let Found { extended, log_bayes, .. } = &found[*prior];
                    self.bayes(&replicates, extended, &futures, log_bayes, out)?;
                    continue;
                }
                _ => &expand(self.sampler.members(&fits)?),
            };
            self.divergences(&replicates, members, out);
        }
        let is_edge = |&i: &usize| self.is_on_boundary(&fits[sets.number(i) * width..][..width]);
        Ok((0..if needs_mle { count } else { 0 }).filter(is_edge).collect())
    }
}

impl Experiment for General {
    fn block(&self) -> usize {
        self.sampler.block() * if self.surface.is_some() { 2 } else { 1 }
    }

    fn least_block(&self) -> usize {
        if self.model.covariates == 0 && self.model.space.dim() <= 2 {
            self.sampler.block() / 2
        } else {
            1
        }
    }

    fn axes(&self) -> usize {
        let has_futures = self.rules.iter().any(Rule::is_bayes);
        self.sampler.scores.filter(|_| !has_futures).unwrap_or_else(|| self.sampler.axes())
    }

    fn losses(&self, draws: &mut Draws, count: usize, out: &mut [f64]) -> Result<Vec<usize>> {
        let (Some(surface), Some(used)) = (&self.surface, self.sampler.scores) else {
            return self.computed(draws, count, out);
        };
        let mut scores = vec![0.0; 2 * count];
        self.sampler.drawing(draws, |draws| {
            scores.chunks_mut(count).take(used).for_each(|column| draws.normals(column))
        });
        let missed = surface.interpolate(&scores, out);
        if missed.is_empty() {
            return Ok(vec![]);
        }
        let rest = scores.chunks(count).flat_map(|column| missed.iter().map(|&i| column[i]));
        let (losses, boundary) = self.at_scores(&rest.collect::<Vec<_>>())?;
        for (out, losses) in out.chunks_mut(count).zip(losses.chunks(missed.len())) {
            missed.iter().zip(losses).for_each(|(&i, &loss)| out[i] = loss);
        }
        Ok(boundary.into_iter().map(|k| missed[k]).collect())
    }
}
