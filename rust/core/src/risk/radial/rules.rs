//! Each rule of the sphere and the normal mean, as a move along the line.

use std::sync::Arc;

use super::{Kind, OnLine};
use crate::closed_form::{FisherSphere, NormalMean, Radial};
use crate::interface::Model;
use crate::risk::shifts::Shifter;
use crate::risk::{Alpha, Design, Rule, Truth, needs_normal_mean};
use crate::{Result, fail, require};

/// How far a shift moves the first coordinate of the mean, which is `first` at the MLE.
fn displacement(shifter: &Shifter, fit: &[f64], first: f64) -> Result<f64> {
    match shifter.densities(fit)? {
        Some(densities) => Ok(densities[0].mean()?[0] - first),
        None => fail!(
            Invalid,
            "the centre is too far from zero for a shift of order 1 / n; centre the model"
        ),
    }
}

/// A shift that is not symmetric, as a function of the sample means.
fn as_estimator(model: Arc<dyn Model>, shifter: Shifter, n: f64) -> Kind {
    Kind::Custom(Arc::new(move |means| {
        let dim = shifter.geometry.statistic();
        let estimate = |mean: &[f64]| {
            let densities = shifter.densities(&model.mle(&model.restore(mean, n)?, None)?)?;
            densities.map_or(Ok(vec![f64::NAN; dim]), |densities| densities[0].mean())
        };
        Ok(means.chunks(dim).map(estimate).collect::<Result<Vec<_>>>()?.concat())
    }))
}

pub fn on_sphere(model: Arc<FisherSphere>, design: Design) -> Result<OnLine<FisherSphere>> {
    for prior in &design.priors {
        model.clone().with_prior(prior)?;
    }
    let width = if model.by_angle { 1 } else { model.location.dim };
    let rule = |(rule, shifter): (&Rule, Option<Shifter>)| {
        let at = |fixed| Kind::Moved { fixed, factor: 0.0, inverse: 0.0 };
        let kind = match (rule, shifter) {
            (_, Some(shifter)) if !rule.is_equivariant() => {
                as_estimator(model.clone(), shifter, design.n)
            }
            (_, Some(shifter)) => {
                let pole: Vec<f64> =
                    (0..width).map(|k| f64::from(k == 0 && !model.by_angle)).collect();
                at(displacement(&shifter, &pole, 0.0)?)
            }
            (Rule::Extended(_), _) => Kind::PosteriorMean,
            (Rule::Bayes(_), _) => Kind::Bayes,
            (Rule::EmpiricalBayes(_), _) => return Err(needs_normal_mean()),
            (Rule::Custom(estimator), _) => Kind::Custom(estimator.clone()),
            _ => at(1.0),
        };
        Ok((kind, (*model).clone()))
    };
    let rules = design
        .rules
        .iter()
        .zip(Shifter::all(model.clone(), &design)?)
        .map(rule)
        .collect::<Result<_>>()?;
    OnLine::new(design, rules, width, Box::new(move |u| model.direction(u)), Some(1.0))
}

pub fn in_space(model: Arc<NormalMean>, design: Design) -> Result<OnLine<NormalMean>> {
    let rule = |(rule, shifter): (&Rule, Option<Shifter>)| {
        let own = match rule {
            Rule::Plugin(prior)
            | Rule::Extended(prior)
            | Rule::Bayes(prior)
            | Rule::Expansion(prior)
            | Rule::Shifted(Alpha::Prior(prior, _), _) => model.under(&design.priors[*prior])?,
            Rule::EmpiricalBayes(centre) => model.toward(centre)?,
            _ => (*model).clone(),
        };
        let moved = |inverse| Kind::Moved { fixed: 0.0, factor: 1.0, inverse };
        let kind = match (rule, shifter) {
            (_, Some(shifter)) if !rule.is_equivariant() => {
                as_estimator(model.clone(), shifter, design.n)
            }
            // The gradient of a power's logarithm falls as one over the distance.
            (_, Some(shifter)) => {
                let mut fit = own.centre().to_vec();
                fit[0] += (model.location.variance / design.n).sqrt();
                moved(displacement(&shifter, &fit, fit[0])? * (fit[0] - own.centre()[0]))
            }
            (Rule::Plugin(_) | Rule::Extended(_), _) => Kind::PosteriorMean,
            (Rule::Bayes(_), _) => Kind::Bayes,
            (Rule::EmpiricalBayes(_), _) => Kind::EmpiricalBayes,
            (Rule::Custom(estimator), _) => Kind::Custom(estimator.clone()),
            _ => moved(0.0),
        };
        Ok((kind, own))
    };
    let shifters = Shifter::all(model.clone(), &design)?;
    let mut rules: Vec<(Kind, NormalMean)> =
        design.rules.iter().zip(shifters).map(rule).collect::<Result<_>>()?;
    // A rule that does not shrink can take any centre, so it takes another's.
    let shrinks = |(kind, own): &(Kind, NormalMean)| {
        own.stein.is_some() || matches!(kind, Kind::EmpiricalBayes)
    };
    let centre = rules.iter().find(|rule| shrinks(rule)).map(|(_, own)| own.centre().to_vec());
    for rule in rules.iter_mut().filter(|rule| !shrinks(rule)) {
        rule.1 = rule.1.toward(centre.as_deref().unwrap_or(&[]))?;
    }
    let radius = match &design.truth {
        Truth::Fixed(mean) => Some(rules[0].1.line(mean).0),
        Truth::Drawn(_) => None,
    };
    require!(
        radius.is_none_or(|radius| radius < 1e150),
        "the mean is over 1e150 from the centre, which is the limit"
    );
    OnLine::new(design, rules, model.location.dim, Box::new(|u| Ok(u.to_vec())), radius)
}
