//! The sphere and the normal mean.
//!
//! Every built-in rule predicts with a mean on the line from its centre through the sample mean. So
//! its loss needs three numbers, and those come from two draws in any dimension.

mod losses;
mod rules;

use std::cell::Cell;

pub use rules::{in_space, on_sphere};

use super::{Design, Estimator, Experiment, Rule, Truth};
use crate::closed_form::{Location, Radial};
use crate::numerics::draws::Draws;
use crate::numerics::simd::*;
use crate::numerics::small;
use crate::{Result, vectorized};
use losses::Shrinkage;

enum Kind {
    /// The mean lies at `fixed + factor d + inverse / d` from the centre, if the sample's lies at d.
    Moved {
        fixed: f64,
        factor: f64,
        inverse: f64,
    },
    /// With a table of its shrinkage, where one is accurate.
    PosteriorMean(Option<Shrinkage>),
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
#[derive(Default)]
struct Errors {
    distance: Vec<f64>,
    along: Vec<f64>,
    across: Vec<f64>,
}

const BLOCK: usize = 2048;

thread_local! {
    /// Clearing new columns would cost a tenth of a replicate.
    static SPARE: Cell<Errors> = Cell::default();
}

impl<R: Radial> OnLine<R> {
    fn new(
        design: Design,
        mut rules: Vec<(Kind, R)>,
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
        let radius = radius.filter(|_| is_symmetric);
        for (kind, own) in &mut rules {
            if let (Kind::PosteriorMean(table), Some(radius)) = (kind, radius) {
                *table = Shrinkage::new(own, design.n, radius);
            }
        }
        Ok(Self {
            location: rules[0].1.location(),
            n: vec![design.n; BLOCK],
            truth: design.truth,
            width,
            mean_at,
            rules,
            radius,
        })
    }

    /// From the error along the true mean's own line, and the squared error across it.
    fn reduced(&self, radius: f64, draws: &mut Draws, count: usize) -> Result<Errors> {
        let mut errors = SPARE.take();
        let Errors { distance, along, across } = &mut errors;
        [&mut *distance, along, across].into_iter().for_each(|column| column.resize(count, 0.0));
        let (sd, is_plane) = ((self.location.variance / self.n[0]).sqrt(), self.location.dim == 2);
        draws.normals(along);
        if is_plane {
            draws.normals(across);
        } else {
            draws.chi_squares((self.location.dim - 1) as f64, across)?;
        }
        vectorized!(simd => update(simd, [], [distance, along, across], #[inline(always)] move |[], [_, z, other]| {
            let (error, square) = (z * sd, if is_plane { other * other } else { other } * (sd * sd));
            let offset = error + radius;
            let length = offset.mul_add(offset, square).sqrt();
            let inverse = splat(length, 1.0) / length;
            let sine = inverse * radius;
            [length, error.mul_add(offset, square) * inverse, square * sine * sine]
        }));
        Ok(errors)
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
        let mut found = Errors::default();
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
}

impl<R: Radial> Experiment for OnLine<R> {
    fn block(&self) -> usize {
        if self.radius.is_some() { BLOCK } else { ((1 << 18) / self.location.dim).clamp(1, BLOCK) }
    }

    fn axes(&self) -> usize {
        3 + if self.radius.is_some() { 2 } else { self.location.dim }
    }

    /// A plug-in's loss is a sum of squares. A log density has terms that grow with every coordinate.
    fn rounding(&self, rule: &Rule) -> f64 {
        let Location { dim, variance } = self.location;
        let size = dim as f64 * (2.0 + self.n[0].ln() + variance.ln().abs());
        if rule.is_bayes() { f64::EPSILON * size } else { 0.0 }
    }

    fn losses(&self, draws: &mut Draws, count: usize, out: &mut [f64]) -> Result<Vec<usize>> {
        let dim = self.location.dim;
        let reduced = |radius| draws.favouring_tails(|draws| self.reduced(radius, draws, count));
        let shared = self.radius.map(reduced).transpose()?;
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
        }
        SPARE.set(shared.unwrap_or_default());
        Ok(vec![])
    }
}
