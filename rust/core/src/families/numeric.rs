//! Distribution functions, moments and draws of a density that is known only pointwise.

use std::f64::consts::PI;
use std::sync::Arc;

use crate::integration::{self, Axis, Integral, LogDensity, Mode, Pointwise, Survey, Tabulated};
use crate::interface::{Probability, Support};
use crate::numerics::elementary::{exp_shifted, largest};
use crate::numerics::random::{self, Rng};
use crate::numerics::small;
use crate::space::{Charted, Domain, Space};
use crate::{Error, Result, fail};

/// Evaluates a density, with NaN where it has no value to give. A search reaches absurdly far out.
pub fn tolerantly(log_density: &Pointwise, points: &[f64], out: &mut [f64]) -> Result<()> {
    match log_density(points, out) {
        Err(Error::Convergence(_)) if out.len() == 1 => out[0] = f64::NAN,
        Err(Error::Convergence(_)) => {
            let (half, width) = (out.len() / 2, points.len() / out.len());
            tolerantly(log_density, &points[..half * width], &mut out[..half])?;
            tolerantly(log_density, &points[half * width..], &mut out[half..])?;
        }
        outcome => outcome?,
    }
    Ok(())
}

/// A density of continuous observations, carried onto the axes of a chart.
pub struct SampleSpace<'a> {
    charted: Charted,
    log_density: Arc<Pointwise<'a>>,
}

impl<'a> SampleSpace<'a> {
    pub fn new(support: &[Support], log_density: Arc<Pointwise<'a>>) -> Result<Self> {
        let domain = |column: &Support| match *column {
            Support::Circle => Domain::Periodic { lower: -PI, upper: PI, cut: None },
            other => Domain::Interval(other.bounds().0, other.bounds().1),
        };
        let space = Space::new(
            support.iter().map(domain).collect(),
            vec!["the observation".into(); support.len()],
        )?;
        Ok(Self { charted: Charted::new(space)?, log_density })
    }

    /// The observations at some points, one after another, and the log Jacobian at each.
    pub fn observations(&self, points: &[f64]) -> (Vec<f64>, Vec<f64>) {
        let (columns, log_jacobians) = self.charted.columns(points);
        (small::transposed(&columns, self.dim()), log_jacobians)
    }

    /// A place to start a search from.
    pub fn hint(&self, observation: &[f64]) -> Mode {
        Mode::guess(&self.charted.axes, self.charted.space.coordinates(observation))
    }
}

impl LogDensity for SampleSpace<'_> {
    fn axes(&self) -> &[Axis] {
        &self.charted.axes
    }

    fn evaluate(&self, points: &[f64], out: &mut [f64]) -> Result<()> {
        let (observations, log_jacobians) = self.observations(points);
        tolerantly(&*self.log_density, &observations, out)?;
        out.iter_mut().zip(log_jacobians).for_each(|(value, log_jacobian)| *value += log_jacobian);
        Ok(())
    }

    fn has_breaks(&self) -> bool {
        false
    }
}

/// A normalised distribution of a scalar, tabulated.
#[expect(clippy::large_enum_variant, reason = "there is one for each density, never many together")]
pub enum Numeric {
    Continuous {
        density: SampleSpace<'static>,
        survey: Survey,
        table: Tabulated,
    },
    /// The probabilities from `first` on, with the mass up to and beyond each value.
    Discrete {
        first: f64,
        masses: Vec<f64>,
        tails: Vec<Probability>,
    },
}

/// Tails are accurate, in relative terms, down to this mass.
const LEAST_TAIL: f64 = 1e-20;

fn check_total(total: f64, tolerance: f64) -> Result<()> {
    if (total - 1.0).abs() > 1e-6 + 10.0 * tolerance || total.is_nan() {
        fail!(
            Invalid,
            "the density has a total mass of {total}, not 1; check its normalising constant and its support"
        );
    }
    Ok(())
}

impl Numeric {
    /// `tolerance` is the error of the density itself.
    pub fn new(
        support: Support,
        tolerance: f64,
        log_density: Arc<Pointwise<'static>>,
    ) -> Result<Self> {
        if support.is_discrete() {
            return Self::discrete(support.bounds(), tolerance, &*log_density);
        }
        let density = SampleSpace::new(&[support], log_density)?;
        let Some(survey) = Survey::new(&density, vec![])? else {
            fail!(Invalid, "the density is zero wherever it was tried")
        };
        let table = integration::marginal(
            &density,
            &survey,
            (4.0 * tolerance).max(1e-9),
            0,
            0.0,
            LEAST_TAIL,
        )?;
        check_total(table.log_mass.exp(), tolerance)?;
        Ok(Self::Continuous { density, survey, table })
    }

    /// Widens a window about the likeliest value until its ends are negligible and it holds all the mass.
    fn discrete(
        (lower, upper): (f64, f64),
        tolerance: f64,
        log_density: &Pointwise,
    ) -> Result<Self> {
        let at = |values: &[f64]| {
            let mut logs = vec![0.0; values.len()];
            tolerantly(log_density, values, &mut logs).map(|()| logs)
        };
        let (mut centre, mut reach) = (0f64.clamp(lower, upper), 1e15);
        while reach > 16.0 {
            let offsets = std::iter::successors(Some(1.0), |offset| Some(1.5 * offset))
                .take_while(|&offset| offset < reach);
            let tried: Vec<f64> = offsets
                .flat_map(|offset| [offset, -offset])
                .chain([0.0])
                .map(|offset| (centre + offset).round().clamp(lower, upper))
                .collect();
            let logs = at(&tried)?;
            let top = largest(&logs);
            let best =
                logs.iter().rposition(|&log| log == top).map_or(centre, |index| tried[index]);
            (centre, reach) = (best, (best - centre).abs().min(0.7 * reach));
        }
        for reach in (5..24).map(|power| f64::from(1 << power)) {
            let (first, last) = ((centre - reach).max(lower), (centre + reach).min(upper));
            let mut masses =
                at(&(0..=(last - first) as usize).map(|k| first + k as f64).collect::<Vec<_>>())?;
            exp_shifted(&mut masses, 0.0);
            let total: f64 = masses.iter().sum();
            let closed = (first == lower || masses[0] * reach < LEAST_TAIL)
                && (last == upper || masses[masses.len() - 1] * reach < LEAST_TAIL);
            if !closed
                || (total < 1.0 - 1e-6 - 10.0 * tolerance
                    && reach < 1e5
                    && (first, last) != (lower, upper))
            {
                continue;
            }
            check_total(total, tolerance)?;
            masses.iter_mut().for_each(|mass| *mass /= total);
            let mut tails = vec![Probability::below(1.0); masses.len()];
            (1..masses.len()).rev().for_each(|k| tails[k - 1].above = tails[k].above + masses[k]);
            (0..masses.len()).for_each(|k| {
                tails[k].below = (masses[k] + if k > 0 { tails[k - 1].below } else { 0.0 }).min(1.0)
            });
            return Ok(Self::Discrete { first, masses, tails });
        }
        fail!(
            Convergence,
            "the distribution is spread over more than 16 million whole numbers, which is too many to sum"
        )
    }

    pub fn tails(&self, y: f64) -> Probability {
        match self {
            Self::Continuous { density, table, .. } => {
                match density.charted.space.domains[0].bounds() {
                    (lower, _) if y <= lower => Probability::below(0.0),
                    (_, upper) if y >= upper => Probability::above(0.0),
                    _ => table.tails(density.charted.space.coordinates(&[y])[0]).into(),
                }
            }
            Self::Discrete { first, .. } if y < *first => Probability::below(0.0),
            Self::Discrete { first, tails, .. } => {
                tails[((y - first) as usize).min(tails.len() - 1)]
            }
        }
    }

    /// The quantile at each level, strictly between zero and one.
    pub fn quantiles(&self, levels: impl Iterator<Item = Probability>) -> Vec<f64> {
        match self {
            Self::Continuous { density, table, .. } => {
                let x: Vec<f64> =
                    levels.map(|level| table.quantile(level.below, level.above)).collect();
                density.observations(&x).0
            }
            Self::Discrete { first, tails, .. } => levels
                .map(|level| {
                    first + tails.partition_point(|tail| tail.falls_short_of(level)) as f64
                })
                .collect(),
        }
    }

    /// The median, and the distance between the quartiles.
    pub fn bulk(&self) -> (f64, f64) {
        let quartiles = self.quantiles([0.25, 0.5, 0.75].into_iter().map(Probability::below));
        (quartiles[1], quartiles[2] - quartiles[0])
    }

    pub fn sample(&self, rng: &mut Rng, out: &mut [f64]) {
        out.copy_from_slice(
            &self.quantiles((0..out.len()).map(|_| Probability::below(random::uniform(rng)))),
        );
    }

    pub fn mean(&self) -> Result<f64> {
        self.powers(1).map(|(centre, powers)| centre + powers[0])
    }

    pub fn mean_and_variance(&self) -> Result<(f64, f64)> {
        self.powers(2).map(|(centre, powers)| (centre + powers[0], powers[1] - powers[0].powi(2)))
    }

    /// The median, and at least the first `count` of two moments about it.
    fn powers(&self, count: usize) -> Result<(f64, Vec<f64>)> {
        let centre = self.bulk().0;
        let powers = match self {
            Self::Continuous { density, survey, .. } => {
                let accuracy = integration::Accuracy { tolerance: 1e-10, margin: 4.0 };
                let integral = Integral::new(
                    density,
                    survey.clone(),
                    integration::Scheme::Quadrature,
                    accuracy,
                )?;
                let features = |points: &[f64], out: &mut [f64]| {
                    for (k, y) in density.observations(points).0.into_iter().enumerate() {
                        (0..count).for_each(|p| {
                            out[p * points.len() + k] = (y - centre).powi(1 + p as i32)
                        });
                    }
                    Ok(())
                };
                integral
                    .means(density, count, &features, &|k| ["the mean", "the variance"][k].into())?
            }
            Self::Discrete { first, masses, .. } => [1, 2]
                .map(|power| {
                    masses
                        .iter()
                        .enumerate()
                        .map(|(k, mass)| (first + k as f64 - centre).powi(power) * mass)
                        .sum()
                })
                .to_vec(),
        };
        Ok((centre, powers))
    }
}
