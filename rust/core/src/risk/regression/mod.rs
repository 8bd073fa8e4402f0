//! Linear regression at a fixed design.
//!
//! A built-in rule is equivariant: its density at a row is one fixed density, moved to the fitted value
//! and scaled by the residual. So each is fitted once, to made-up data, and the risk does not depend
//! on the parameters. A replicate is the error of the fit and the residual sum of squares.

mod written;

use std::f64::consts::TAU;
use std::sync::Arc;

use faer::MatRef;

use written::{Noise, Source, Written};

use super::shifts::Shifter;
use super::{Design, Experiment, Rule, Truth, controlled, if_defined};
use crate::closed_form::regression::LinearModel;
use crate::interface::{
    Data, Densities, Density, EachDensity, Model, Options, Prediction, Statistic,
};
use crate::numerics::draws::Draws;
use crate::numerics::elementary::ln_each;
use crate::numerics::{random, small, threads};
use crate::{Result, require};

/// A rule's density at one row, for the made-up data.
struct Template {
    /// Over the residual sum of squares, or over sigma^2 if that is known. NaN if there is none.
    variance: f64,
    /// A Bayesian predictive density, and its centre.
    mixture: Option<(Arc<dyn Density>, f64)>,
}

pub struct Linear {
    /// For each row, the error of its fitted value from independent standard normals.
    loadings: Vec<Vec<f64>>,
    /// Of the residual, unless sigma is known.
    dof: Option<f64>,
    /// The root of what the templates' variances are divided by.
    unit: f64,
    /// For each rule and row. A user's rule has none.
    templates: Vec<Vec<Template>>,
    /// The rules that a user wrote, by their numbers.
    written: Vec<(usize, Written)>,
    source: Source,
    /// Observations at each row.
    copies: f64,
}

/// Data on the design that have a residual wherever real data would.
fn made_up(model: &LinearModel, design: &Design, rows: usize) -> Result<Statistic> {
    let (copies, mut rng) = ((design.n as usize / rows).min(2), random::stream(0, 0));
    let values: Vec<f64> =
        (0..copies * rows).map(|_| model.sigma.unwrap_or(1.0) * random::normal(&mut rng)).collect();
    let weights = vec![design.n / values.len() as f64; values.len()];
    let given = design.given.repeat(copies);
    model.summarize(Data {
        sets: 1,
        rows: values.len(),
        values: &values,
        weights: Some(&weights),
        given: &given,
    })
}

impl Linear {
    pub fn new(model: Arc<LinearModel>, design: Design) -> Result<Self> {
        require!(
            model.design.width() == model.design.inputs,
            "an autoregression has no fixed design, so no risk here; use NormalRegression"
        );
        let (width, given, rows) = (model.design.inputs, &design.given[..], design.rows);
        let Truth::Fixed(u) = &design.truth else {
            unreachable!("a regression has no proper prior")
        };
        model.densities(u, given, rows)?;
        let (source, mut written) = (Source::new(model.clone(), &design, u)?, Vec::new());
        let statistic = made_up(&model, &design, rows)?;
        let fit = model.mle(&statistic, None)?;
        let unit = model.sigma.unwrap_or_else(|| fit[width] * design.n.sqrt());
        let template = |(number, (rule, shifter)): (usize, (&Rule, Option<Shifter>))| {
            if !rule.is_equivariant() {
                written.extend(match rule {
                    Rule::Custom(estimator) => Some((number, Written::Custom(estimator.clone()))),
                    _ => shifter.map(|shifter| (number, Written::Shifted(shifter.into()))),
                });
                return Ok(vec![]);
            }
            let predict = |prior: &usize, kind| {
                let bayes = model.clone().with_prior(&design.priors[*prior])?;
                if_defined(
                    bayes
                        .posterior(statistic.clone(), &Options::default())?
                        .densities(kind, given, rows),
                )
            };
            let densities: Option<Arc<dyn Densities>> = match rule {
                Rule::Mle => Some(model.densities(&fit, given, rows)?),
                Rule::Plugin(prior) => predict(prior, Prediction::Plugin)?,
                Rule::Extended(prior) => predict(prior, Prediction::Extended)?,
                Rule::Bayes(prior) => predict(prior, Prediction::Bayes)?,
                _ => {
                    let members =
                        shifter.map(|shifter| shifter.densities(&fit)).transpose()?.flatten();
                    members.map(|members| {
                        EachDensity::shared(rows, move |row| Ok(members[row].clone()))
                    })
                }
            };
            let at = |row: usize| {
                let Some(densities) = &densities else {
                    return Ok(Template { variance: f64::NAN, mixture: None });
                };
                let density = densities.get(row)?;
                let variance = if_defined(density.variances())?
                    .map_or(f64::NAN, |found| found[0] / (unit * unit));
                let centre = small::dot(&fit[..width], &given[row * width..]);
                Ok(Template {
                    variance,
                    mixture: (!density.is_normal()).then_some((density, centre)),
                })
            };
            (0..rows).map(at).collect()
        };
        let templates = design
            .rules
            .iter()
            .zip(Shifter::all(model.clone(), &design)?)
            .enumerate()
            .map(template)
            .collect::<Result<_>>()?;
        // The fit has shown that the design has full rank.
        let basis = MatRef::from_row_major_slice(given, rows, width).qr().compute_thin_Q();
        let scale = (rows as f64 / design.n).sqrt();
        let loadings =
            (0..rows).map(|row| (0..width).map(|k| scale * basis[(row, k)]).collect()).collect();
        Ok(Self {
            loadings,
            dof: model.sigma.is_none().then_some(design.n - width as f64),
            unit,
            templates,
            written,
            source,
            copies: design.n / rows as f64,
        })
    }

    /// The standard scores of the fit, one after another, and the residual sum of squares if sigma is
    /// unknown.
    fn fitted(&self, noise: &Noise, count: usize) -> (Vec<f64>, Vec<f64>) {
        let (mut scores, mut squares) =
            (vec![0.0; self.loadings[0].len() * count], vec![0.0; count]);
        for (row, loadings) in self.loadings.iter().enumerate() {
            let (own, within) = (&noise.scores[row * count..], &noise.squares[row * count..]);
            (0..count).for_each(|i| squares[i] += own[i] * own[i] + within[i]);
            for (loading, scores) in loadings.iter().zip(scores.chunks_mut(count)) {
                let weight = loading * self.copies.sqrt();
                scores.iter_mut().zip(own).for_each(|(score, own)| *score += weight * own);
            }
        }
        for scores in scores.chunks(count) {
            squares.iter_mut().zip(scores).for_each(|(squares, score)| *squares -= score * score);
        }
        (scores, if self.dof.is_some() { squares } else { vec![1.0; count] })
    }

    /// The same, drawn directly.
    fn drawn(&self, draws: &mut Draws, count: usize) -> Result<(Vec<f64>, Vec<f64>)> {
        let (mut scores, mut squares) =
            (vec![0.0; self.loadings[0].len() * count], vec![1.0; count]);
        self.dof.map_or(Ok(()), |dof| draws.chi_squares(dof, &mut squares))?;
        scores.chunks_mut(count).for_each(|column| draws.normals(column));
        Ok((scores, squares))
    }
}

impl Experiment for Linear {
    fn block(&self) -> usize {
        if self.written.is_empty() { 512 } else { ((1 << 18) / self.loadings.len()).clamp(1, 512) }
    }

    fn axes(&self) -> usize {
        1 + self.loadings[0].len() + self.loadings.len()
    }

    /// Everything is in units of the true sigma, and measured from the true mean.
    fn losses(&self, draws: &mut Draws, count: usize, out: &mut [f64]) -> Result<Vec<usize>> {
        let noise =
            (!self.written.is_empty()).then(|| self.source.noise(draws, count)).transpose()?;
        let (scores, squares) = match &noise {
            Some(noise) => self.fitted(noise, count),
            None => self.drawn(draws, count)?,
        };
        let (mut logs, inverses) =
            (squares.clone(), squares.iter().map(|s| s.recip()).collect::<Vec<_>>());
        ln_each(&mut logs);
        let [mut errors, mut y, mut points, mut log_bayes] = [(); 4].map(|()| vec![0.0; count]);
        let share = (self.loadings.len() as f64).recip();
        out.fill(0.0);
        for ((number, rule), noise) in self.written.iter().zip(noise.iter().cycle()) {
            self.source.losses(rule, noise, &mut out[number * count..][..count])?;
        }
        for (row, loadings) in self.loadings.iter().enumerate() {
            threads::checkpoint()?;
            errors.fill(0.0);
            for (loading, scores) in loadings.iter().zip(scores.chunks(count)) {
                errors.iter_mut().zip(scores).for_each(|(error, score)| *error += loading * score);
            }
            if self.templates.iter().filter_map(|own| own.get(row)).any(|own| own.mixture.is_some())
            {
                draws.normals(&mut y);
            }
            for (templates, out) in self.templates.iter().zip(out.chunks_mut(count)) {
                let Some(Template { variance, mixture }) = templates.get(row) else { continue };
                let (precision, log_variance) = (variance.recip(), variance.ln());
                // Minus the log density, less its constant, at this mean squared distance.
                let surprise = |i: usize, square: f64| {
                    0.5 * (square * precision * inverses[i] + log_variance + logs[i])
                };
                let divergence = |i: usize| surprise(i, 1.0 + errors[i] * errors[i]) - 0.5;
                let Some((density, centre)) = mixture else {
                    (0..count).for_each(|i| out[i] += share * divergence(i));
                    continue;
                };
                (0..count).for_each(|i| {
                    points[i] = centre + self.unit * (y[i] - errors[i]) * inverses[i].sqrt()
                });
                density.log_density(&points, &mut log_bayes)?;
                let constant = self.unit.ln() + 0.5 * TAU.ln();
                for i in 0..count {
                    let control = -surprise(i, (y[i] - errors[i]).powi(2));
                    let log_densities =
                        [-0.5 * y[i] * y[i], control, log_bayes[i] + constant - 0.5 * logs[i]];
                    out[i] += share * controlled(log_densities, divergence(i), 1.0);
                }
            }
        }
        Ok(vec![])
    }
}
