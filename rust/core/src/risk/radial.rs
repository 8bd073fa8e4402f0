//! The sphere and the normal mean.
//!
//! Every built-in rule predicts with a mean on the line from its centre through the sample mean. So
//! its loss needs three numbers, and those come from two draws in any dimension.

use std::sync::Arc;

use super::shifts::Shifter;
use super::{Alpha, Design, Estimator, Experiment, Rule, Truth, needs_normal_mean};
use crate::closed_form::{
    FisherSphere, Location, NormalMean, Radial, Split, empirical_bayes_factor,
};
use crate::interface::Model;
use crate::numerics::draws::Draws;
use crate::numerics::elementary::ln1p;
use crate::numerics::simd::*;
use crate::numerics::small;
use crate::{Result, fail, require, vectorized};

enum Kind {
    /// The mean lies at `fixed + factor d + inverse / d` from the centre, if the sample's lies at d.
    Moved {
        fixed: f64,
        factor: f64,
        inverse: f64,
    },
    PosteriorMean,
    Bayes,
    EmpiricalBayes,
    Custom(Estimator),
}

type MeanAt = Box<dyn Fn(&[f64]) -> Result<Vec<f64>> + Send + Sync>;

pub struct OnLine<R> {
    location: Location,
    /// The sample size, for each replicate of a block.
    n: Vec<f64>,
    truth: Truth,
    /// The length of a point, and the mean that it names.
    width: usize,
    mean_at: MeanAt,
    rules: Vec<(Kind, R)>,
    /// The true mean's distance from the centre, if one number serves every rule and replicate.
    radius: Option<f64>,
}

/// Each sample mean's distance from the centre, and its error along that line and, squared, across.
struct Errors {
    distance: Vec<f64>,
    along: Vec<f64>,
    across: Vec<f64>,
}

const BLOCK: usize = 1024;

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

/// Applies a kernel to columns of one length.
#[inline(always)]
fn each<S: Simd, const N: usize>(
    simd: S,
    columns: [&[f64]; N],
    out: &mut [f64],
    kernel: impl Fn([V<S>; N]) -> V<S>,
) {
    for at in (0..out.len()).step_by(LANES) {
        let mut values = [V::splat(simd, 0.0); N];
        for k in 0..N {
            values[k] = load(simd, &columns[k][at..], 1.0);
        }
        store(kernel(values), &mut out[at..]);
    }
}

impl<R: Radial> OnLine<R> {
    fn new(
        design: Design,
        rules: Vec<(Kind, R)>,
        width: usize,
        mean_at: MeanAt,
        radius: Option<f64>,
    ) -> Result<Self> {
        if let Truth::Fixed(u) = &design.truth {
            mean_at(u)?;
        }
        let is_symmetric = rules.iter().all(|(kind, own)| {
            !matches!(kind, Kind::Custom(_)) && own.centre() == rules[0].1.centre()
        });
        Ok(Self {
            location: rules[0].1.location(),
            n: vec![design.n; BLOCK],
            truth: design.truth,
            width,
            mean_at,
            rules,
            radius: radius.filter(|_| is_symmetric),
        })
    }

    /// From the error along the true mean's own line, and the squared error across it.
    fn reduced(&self, radius: f64, draws: &mut Draws, count: usize) -> Result<Errors> {
        let (mut along, mut across, mut distance) =
            (vec![0.0; count], vec![0.0; count], vec![0.0; count]);
        let (variance, is_plane) = (self.location.variance / self.n[0], self.location.dim == 2);
        draws.normals(&mut along);
        if is_plane {
            draws.normals(&mut across);
        } else {
            draws.chi_squares((self.location.dim - 1) as f64, &mut across)?;
        }
        let sd = variance.sqrt();
        vectorized!(simd => for at in (0..count).step_by(LANES) {
            let (error, other) = (load(simd, &along[at..], 1.0) * sd, load(simd, &across[at..], 1.0));
            let square = if is_plane { other * other } else { other } * variance;
            let offset = error + radius;
            let length = offset.mul_add(offset, square).sqrt();
            let inverse = splat(length, 1.0) / length;
            let sine = inverse * radius;
            store(length, &mut distance[at..]);
            store(error.mul_add(offset, square) * inverse, &mut along[at..]);
            store(square * sine * sine, &mut across[at..]);
        });
        Ok(Errors { distance, along, across })
    }

    /// Every replicate's true mean and its sample mean's error, row by row.
    fn whole(&self, draws: &mut Draws, count: usize) -> Result<(Vec<f64>, Vec<f64>)> {
        let (points, dim) = (self.truth.points(draws, count)?, self.location.dim);
        let means =
            points.chunks(self.width).map(&self.mean_at).collect::<Result<Vec<_>>>()?.concat();
        let mut errors = vec![0.0; dim * count];
        errors.chunks_mut(count).for_each(|column| draws.normals(column));
        let sd = (self.location.variance / self.n[0]).sqrt();
        errors.iter_mut().for_each(|error| *error *= sd);
        Ok((means.repeat(dim * count / means.len()), small::transposed(&errors, dim)))
    }

    fn about(centre: &[f64], means: &[f64], errors: &[f64]) -> Errors {
        let mut found = Errors { distance: vec![], along: vec![], across: vec![] };
        let mut line = centre.to_vec();
        for (mean, error) in means.chunks(centre.len()).zip(errors.chunks(centre.len())) {
            (0..line.len()).for_each(|j| line[j] = mean[j] - centre[j] + error[j]);
            let distance = small::dot(&line, &line).sqrt();
            let along = small::dot(&line, error) / distance;
            found.distance.push(distance);
            found.along.push(along);
            found.across.push((small::dot(error, error) - along * along).max(0.0));
        }
        found
    }

    /// The control is the normal with the predictive's mean and covariance, whose logarithms cancel.
    /// The new observation's noise is used with both signs.
    fn bayes(&self, rule: &R, errors: &Errors, noise: &[Vec<f64>; 3], out: &mut [f64]) {
        const STRETCH: f64 = 1.001;
        let (Errors { distance, along, across }, count) = (errors, out.len());
        let (Location { dim, variance }, n) = (self.location, &self.n[..count]);
        let [mut factor, mut further, mut normalizer] = [(); 3].map(|()| vec![0.0; count]);
        rule.shrinkage(n, distance, &mut factor);
        rule.shrinkage(n, &distance.iter().map(|d| STRETCH * d).collect::<Vec<_>>(), &mut further);
        rule.log_normalizer(n, distance, &mut normalizer);
        out.fill(self.location.log_peak() - 0.5 * dim as f64);
        let [mut y_along, mut y_across] = [(); 2].map(|()| vec![0.0; count]);
        for sd in [variance.sqrt(), -variance.sqrt()] {
            let origin = if R::FROM_MEAN { 0.0 } else { 1.0 };
            vectorized!(simd => {
                each(simd, [distance, along, &noise[0]], &mut y_along, #[inline(always)] |[d, along, z]| z * sd - along + d * origin);
                each(simd, [across, &noise[1], &noise[2]], &mut y_across, #[inline(always)] |[across, z, rest]| {
                    let first = z.mul_add(sd, across.sqrt());
                    first.mul_add(first, rest * variance)
                });
            });
            let mut log_bayes = normalizer.clone();
            rule.add_log_predictive(
                &Split { n, distance, along: &y_along, across: &y_across },
                &mut log_bayes,
            );
            let before = out.to_vec();
            let columns = [
                &distance[..],
                along,
                across,
                &factor,
                &further,
                &noise[0],
                &y_across,
                &log_bayes,
                &before,
            ];
            vectorized!(simd => each(simd, columns, out, #[inline(always)] |[d, along, across, factor, further, z, y_across, log_bayes, sum]| {
                // The posterior variance of the mean is sigma^2 / n times the Jacobian of its mean.
                let slope = (further * STRETCH - factor) * (1.0 / (STRETCH - 1.0));
                let (gap, step) = ((factor - 1.0).mul_add(d, along), z * sd);
                let on_line = (step * (gap + gap - step) + variance) / (slope.mul_add(variance / n[0], splat(d, variance)));
                let off_line = (across + (dim - 1) as f64 * variance - y_across) / (factor.mul_add(variance / n[0], splat(d, variance)));
                sum + (on_line + off_line) * 0.25 - log_bayes * 0.5
            }));
        }
    }

    fn plugin(&self, kind: &Kind, rule: &R, errors: &Errors, out: &mut [f64]) {
        let (Errors { distance, along, across }, count) = (errors, out.len());
        let (Location { dim, variance }, n) = (self.location, self.n[0]);
        let precision = 0.5 / variance;
        if let Kind::Moved { fixed, factor, inverse } = *kind {
            return vectorized!(simd => each(simd, [distance, along, across], out, #[inline(always)] |[d, along, across]| {
                let gap = d.mul_add(factor - 1.0, splat(d, fixed)) + if inverse == 0.0 { along } else { along + splat(d, inverse) / d };
                gap.mul_add(gap, across) * precision
            }));
        }
        let mut factor = vec![0.0; count];
        let widens = matches!(kind, Kind::EmpiricalBayes);
        if widens {
            (0..count).for_each(|i| {
                factor[i] = empirical_bayes_factor(dim, n * distance[i].powi(2) / variance)
            });
        } else {
            rule.shrinkage(&self.n[..count], distance, &mut factor);
        }
        vectorized!(simd => each(simd, [distance, along, across, &factor], out, #[inline(always)] |[d, along, across, factor]| {
            let gap = (factor - 1.0).mul_add(d, along);
            let (misfit, excess) = (gap.mul_add(gap, across) * precision, factor * (1.0 / n));
            if widens {
                (misfit - excess * (0.5 * dim as f64)) / (excess + 1.0) + ln1p(excess) * (0.5 * dim as f64)
            } else {
                misfit
            }
        }));
    }
}

impl<R: Radial> Experiment for OnLine<R> {
    fn block(&self) -> usize {
        if self.radius.is_some() { BLOCK } else { ((1 << 18) / self.location.dim).clamp(1, BLOCK) }
    }

    fn axes(&self) -> usize {
        3 + if self.radius.is_some() { 2 } else { self.location.dim }
    }

    fn losses(&self, draws: &mut Draws, count: usize, out: &mut [f64]) -> Result<usize> {
        let dim = self.location.dim;
        let (shared, weights) = draws.favouring_tails(count, |draws| {
            self.radius.map(|radius| self.reduced(radius, draws, count))
        });
        let (weights, shared) = (weights.filter(|_| shared.is_some()), shared.transpose()?);
        let (means, errors) =
            if shared.is_some() { Default::default() } else { self.whole(draws, count)? };
        // A new observation's noise: along the line, toward the true mean, and the rest, squared.
        let mut noise: [Vec<f64>; 3] = Default::default();
        if self.rules.iter().any(|(kind, _)| matches!(kind, Kind::Bayes)) {
            noise = [(); 3].map(|()| vec![0.0; count]);
            noise[..dim.min(2)].iter_mut().for_each(|column| draws.normals(column));
            draws.chi_squares(dim.saturating_sub(2) as f64, &mut noise[2])?;
        }
        for ((kind, rule), out) in self.rules.iter().zip(out.chunks_mut(count)) {
            if let Kind::Custom(estimator) = kind {
                let found =
                    estimator(&means.iter().zip(&errors).map(|(a, b)| a + b).collect::<Vec<_>>())?;
                for ((out, found), mean) in
                    out.iter_mut().zip(found.chunks(dim)).zip(means.chunks(dim))
                {
                    *out = found.iter().zip(mean).map(|(a, b)| (a - b).powi(2)).sum::<f64>()
                        * (0.5 / self.location.variance);
                }
                continue;
            }
            let own;
            let errors = match &shared {
                Some(shared) => shared,
                None => {
                    own = Self::about(rule.centre(), &means, &errors);
                    &own
                }
            };
            match kind {
                Kind::Bayes => self.bayes(rule, errors, &noise, out),
                _ => self.plugin(kind, rule, errors, out),
            }
            if let Some(weights) = &weights {
                out.iter_mut().zip(weights).for_each(|(loss, weight)| *loss *= weight);
            }
        }
        Ok(0)
    }
}
