//! The sphere and the normal mean.
//!
//! Every built-in rule predicts with a mean on the line from its centre through the sample mean. So
//! its loss needs three numbers, and those come from two draws in any dimension.

mod averaged;
mod losses;
mod rules;
mod scores;

pub use rules::{in_space, on_sphere};

use super::{Design, Estimator, Experiment, Rule, Truth};
use crate::Result;
use crate::closed_form::{Location, Radial};
use crate::numerics::draws::Draws;
use crate::numerics::small;
use averaged::{Directions, Table};
use scores::Scores;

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
    /// Where plug-ins' losses are averaged over directions. Each rule may then have a table.
    directions: Option<Directions>,
    tables: Vec<Option<Table>>,
}

/// Each sample mean's distance from the centre, and its error along that line and, squared, across.
#[derive(Default)]
struct Errors {
    distance: Vec<f64>,
    along: Vec<f64>,
    across: Vec<f64>,
}

const BLOCK: usize = 4096;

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
        let radius = radius.filter(|_| is_symmetric);
        let location = rules[0].1.location();
        let mut line = Self {
            location,
            n: vec![design.n; BLOCK],
            truth: design.truth,
            width,
            mean_at,
            tables: rules.iter().map(|_| None).collect(),
            rules,
            radius,
            directions: radius.and_then(|radius| Directions::new(location, design.n, radius)),
        };
        if let Some(directions) = &line.directions {
            let errors = directions.errors_at_knots();
            let table = |(kind, rule): &(Kind, R)| {
                let mut losses = vec![0.0; errors.distance.len()];
                line.plugin(kind, rule, &errors, &mut losses);
                directions.table(&losses, design.n)
            };
            line.tables = line.rules.iter().map(table).collect();
        }
        Ok(line)
    }

    fn has_bayes(&self) -> bool {
        self.rules.iter().any(|(kind, _)| matches!(kind, Kind::Bayes))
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

    fn least_block(&self) -> usize {
        if self.radius.is_some() { BLOCK } else { 1 }
    }

    fn axes(&self) -> usize {
        if self.radius.is_some() {
            2 + 3 * usize::from(self.has_bayes())
        } else {
            3 + self.location.dim
        }
    }

    /// A plug-in's loss is a sum of squares, so it gains the square of a mean's rounding, and its
    /// product with a shrinkage of order 1 / n. A log density has terms that grow with every coordinate.
    fn rounding(&self, rule: &Rule) -> f64 {
        let Location { dim, variance } = self.location;
        let size = dim as f64 * (2.0 + self.n[0].ln() + variance.ln().abs());
        let tables = self.tables.iter().flatten().map(|table| table.error).fold(0.0, f64::max);
        let length = dim as f64 / self.n[0] + if R::FROM_MEAN { 0.0 } else { 1.0 / variance };
        tables
            + (2.0 * f64::EPSILON).powi(2) * length
            + 0.5 * f64::EPSILON * dim as f64 / self.n[0]
            + if rule.is_bayes() { f64::EPSILON * size } else { 0.0 }
    }

    /// A loss that a table holds is bounded.
    fn may_have_tail(&self, rule: usize) -> bool {
        self.tables[rule].is_none()
    }

    fn losses(&self, draws: &mut Draws, count: usize, out: &mut [f64]) -> Result<Vec<usize>> {
        let dim = self.location.dim;
        let draw = |radius| {
            draws.favouring_tails(|draws| {
                Scores::draw(self.location, self.n[0], radius, draws, count)
            })
        };
        let scores = self.radius.map(draw).transpose()?;
        if let (Some(directions), Some(scores)) = (&self.directions, &scores) {
            directions.look_up(&self.tables, scores, out);
        }
        if !self.has_bayes() && self.tables.iter().all(Option::is_some) {
            return Ok(vec![]);
        }
        let shared = scores.as_ref().map(Scores::errors);
        let (means, errors) =
            if shared.is_some() { Default::default() } else { self.whole(draws, count)? };
        // A new observation's noise: along the line, toward the true mean, and the rest, squared.
        let mut noise: [Vec<f64>; 3] = Default::default();
        if self.has_bayes() {
            noise = [(); 3].map(|()| vec![0.0; count]);
            noise[..dim.min(2)].iter_mut().for_each(|column| draws.normals(column));
            draws.chi_squares(dim.saturating_sub(2) as f64, &mut noise[2])?;
        }
        let mut averaged = None;
        for (((kind, rule), table), out) in
            self.rules.iter().zip(&self.tables).zip(out.chunks_mut(count))
        {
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
            match (table, &self.directions) {
                (Some(_), _) => {}
                (_, Some(directions)) => {
                    let errors =
                        averaged.get_or_insert_with(|| directions.errors(&errors.distance));
                    self.plugin(kind, rule, errors, out);
                }
                _ => self.plugin(kind, rule, errors, out),
            }
            if matches!(kind, Kind::Bayes) {
                self.add_bayes(rule, errors, &noise, out);
            }
        }
        Ok(vec![])
    }
}
