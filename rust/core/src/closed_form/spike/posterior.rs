//! The posterior of a spiked covariance.

use std::sync::{Arc, OnceLock};

use super::SpikedCovariance;
use super::entries::Entries;
use super::marginal::{Marginal, Node, Powers, has_moment, mean_of};
use super::predictive::Predictive;
use super::prior::{StrengthPrior, is_integrable};
use super::scatter::Scatter;
use super::series::{self, Sums};
use super::spectrum::Spectrum;
use crate::closed_form::FactoredNormal;
use crate::closed_form::peaks::{LEAST_TAIL, TOLERANCE, summit};
use crate::closed_form::vectors::*;
use crate::integration::Tabulated;
use crate::interface::*;
use crate::numerics::elementary::largest;
use crate::{Result, cached, fail, require};

/// The furthest that a row may lie from the mean, squared and over the noise variance.
pub(super) const FURTHEST: f64 = 1e120;

/// A statistic's summary, which lends its axes to the densities made from it.
struct Axes {
    summary: Vec<f64>,
    dim: usize,
}

impl AsRef<[f64]> for Axes {
    fn as_ref(&self) -> &[f64] {
        Scatter::of(&self.summary, self.dim).axes
    }
}

pub struct SpikePosterior {
    pub(super) model: Arc<SpikedCovariance>,
    pub(super) prior: Arc<StrengthPrior>,
    pub(super) n: f64,
    pub(super) spectrum: Spectrum,
    /// The variance that is one in the spectrum's units.
    pub(super) unit: f64,
    pub(super) tolerance: f64,
    entries: Entries,
    log_base: f64,
    axes: Arc<Axes>,
    sums: OnceLock<Result<Option<Sums>>>,
    integral: OnceLock<Result<(f64, f64)>>,
    /// The distribution of the prior's coordinate.
    table: OnceLock<Result<Tabulated>>,
    precision: OnceLock<Result<Tabulated>>,
    extended: OnceLock<Result<Arc<FactoredNormal>>>,
}

impl SpikePosterior {
    pub fn new(
        model: Arc<SpikedCovariance>,
        prior: Arc<StrengthPrior>,
        statistic: Statistic,
        rtol: Option<f64>,
    ) -> Result<Self> {
        let Statistic { n, summary, log_base } = statistic;
        let (dim, scatter) = (model.dim, Scatter::of(&summary, model.dim));
        let dof = if model.mean.is_none() { n - 1.0 } else { n };
        if model.noise.is_none() && scatter.values[0] == 0.0 {
            fail!(
                Improper,
                "the data show no spread, so the posterior has infinite mass as noise goes to 0; give \
                 noise=, or more rows"
            );
        }
        let least = f64::from(u8::from(model.mean.is_none()) + u8::from(model.noise.is_none()));
        require!(
            n >= least,
            "the weights sum to {n}, but are frequencies, and this model needs {least} rows"
        );
        let unit = model.noise.unwrap_or_else(|| match scatter.rest() {
            0.0 => scatter.values[0] / dof,
            rest => rest / (dof * (dim - 1) as f64),
        });
        let values: Vec<f64> = scatter.values.iter().map(|value| value / unit).collect();
        require!(
            values[0] < FURTHEST,
            "the data's sum of squares is over {FURTHEST:e} times the noise, which is the limit"
        );
        let spectrum = Spectrum { dim, dof, values, known_noise: model.noise.is_some() };
        if !is_integrable(-2.0 - prior.powers.0) {
            fail!(
                Improper,
                "the posterior has infinite mass as strength goes to 0; use a prior that is integrable there"
            );
        }
        if !has_moment(&spectrum, &prior, (0.0, 0.0)) {
            let remedy = match model.noise.is_none() && spectrum.rest() == 0.0 {
                true => {
                    "the rows lie on one line, so noise goes to 0 with it. Give noise=, or bound strength"
                }
                false => "so few rows need a prior with a lighter tail, such as the default",
            };
            fail!(Improper, "the posterior has infinite mass as strength goes to inf: {remedy}");
        }
        let axes = Arc::new(Axes { summary, dim });
        let (sums, integral, table, precision, extended) = Default::default();
        Ok(Self {
            model,
            prior,
            n,
            spectrum,
            unit,
            tolerance: rtol.map_or(TOLERANCE, |rtol| rtol.min(TOLERANCE)),
            entries: Entries::new(rtol),
            log_base,
            axes,
            sums,
            integral,
            table,
            precision,
            extended,
        })
    }

    pub(super) fn scatter(&self) -> Scatter<'_> {
        Scatter::of(&self.axes.summary, self.axes.dim)
    }

    /// The factor by which not knowing the mean widens a prediction.
    pub(super) fn widening(&self) -> f64 {
        if self.model.mean.is_none() { 1.0 + 1.0 / self.n } else { 1.0 }
    }

    pub(super) fn marginal(&self) -> Marginal<'_> {
        Marginal::new(&self.spectrum, &self.prior, None, self.tolerance)
    }

    /// The results of the series, where that serves.
    pub(super) fn sums(&self) -> Result<Option<&Sums>> {
        let serves = self.prior.is_default() || self.tolerance >= TOLERANCE;
        let make = || if serves { series::sums(&self.spectrum, &self.prior) } else { Ok(None) };
        cached(&self.sums, make).map(Option::as_ref)
    }

    /// The log of the marginal density's integral, and its error.
    pub(super) fn integral(&self) -> Result<(f64, f64)> {
        cached(&self.integral, || {
            let mut marginal = self.marginal();
            Ok((marginal.tabulate(1.0)?.log_mass, marginal.tolerance))
        })
        .copied()
    }

    pub(super) fn table(&self) -> Result<&Tabulated> {
        cached(&self.table, || self.marginal().tabulate(LEAST_TAIL))
    }

    /// Fails unless these moments exist. `what` needs them.
    pub(super) fn require_moments(&self, what: &str, moments: &[Powers]) -> Result<()> {
        if let Some(missing) =
            moments.iter().find(|&&powers| !has_moment(&self.spectrum, &self.prior, powers))
        {
            fail!(
                Undefined,
                "{what} does not exist: with n = {}, the posterior's tail in {} is too heavy. Use \
                 quantiles and the predictive density, more rows, or a prior with a lighter tail",
                self.n,
                if missing.0 > 0.0 { "strength" } else { "noise" }
            );
        }
        Ok(())
    }

    pub fn log_bayes_factor(&self) -> Result<f64> {
        match self.sums()? {
            Some(sums) => Ok(sums.log_mass - self.prior.log_mass()?),
            None => self.marginal().log_bayes_factor(self.integral()?.0),
        }
    }

    fn log_evidence(&self) -> Result<f64> {
        if self.model.noise.is_none() || self.model.mean.is_none() {
            fail!(
                Improper,
                "the prior of an unknown noise or mean has infinite mass, so there is no evidence; \
                 log_bayes_factor compares with no spike, or give noise= and mean="
            );
        }
        let log_base = Statistic { n: self.n, summary: Vec::new(), log_base: self.log_base }
            .known_log_base()?;
        // The Bayes factor and the evidence for no spike cancel as the spike grows, but the series
        // serves only small ones.
        let standard = match self.sums()? {
            Some(_) => {
                self.log_bayes_factor()? - 0.5 * (self.spectrum.top() + self.spectrum.rest())
            }
            None => self.marginal().log_evidence(self.integral()?.0)?,
        };
        Ok(log_base + standard
            - 0.5 * self.n * self.model.dim as f64 * (std::f64::consts::TAU * self.unit).ln())
    }

    /// The normal with the posterior mean of the covariance, widened if the mean is unknown.
    pub fn extended(&self) -> Result<Arc<FactoredNormal>> {
        const MOMENTS: [Powers; 2] = [(0.0, 1.0), (1.0, 1.0)];
        self.require_moments("the posterior mean of the covariance", &MOMENTS)?;
        let make = || {
            let (noise, excess) = match self.sums()? {
                Some(sums) => (sums.noise, sums.excess.clone()),
                None => {
                    let mut marginal = self.marginal();
                    let nodes = marginal.nodes(&MOMENTS)?;
                    let mixture = nodes.iter().map(|node| {
                        (node.ln_concentration, node.weight * node.noise * node.strength)
                    });
                    (mean_of(&nodes, |node| node.noise), marginal.bingham.moments(mixture).squares)
                }
            };
            let scale = self.unit * self.widening();
            let mut variances: Vec<f64> =
                excess.iter().map(|excess| scale * (noise + excess)).collect();
            let rank = self.spectrum.values.len();
            let floor = variances[rank.min(self.model.dim - 1)];
            variances.truncate(rank);
            Ok(Arc::new(FactoredNormal {
                mean: self.scatter().origin.to_vec(),
                floor,
                variances,
                axes: self.axes.clone(),
            }))
        };
        cached(&self.extended, make).cloned()
    }

    pub(super) fn strength_mean(&self) -> Result<f64> {
        self.require_moments("the mean of strength", &[(1.0, 0.0)])?;
        match self.sums()? {
            Some(sums) => Ok(sums.strength),
            None => Ok(mean_of(&self.marginal().nodes(&[(1.0, 0.0)])?, |node| node.strength)),
        }
    }

    pub(super) fn strength_quantile(&self, level: Probability) -> Result<f64> {
        Ok(self.prior.strength(self.table()?.quantile(level.below, level.above)).0)
    }

    fn mean(&self) -> Result<Vec<f64>> {
        let strength = self.strength_mean()?;
        self.require_moments("the mean of noise", &[(0.0, 1.0)])?;
        let noise = match self.sums()? {
            Some(sums) => sums.noise,
            None if self.spectrum.known_noise => 1.0,
            None => mean_of(&self.marginal().nodes(&[(0.0, 1.0)])?, |node| node.noise),
        };
        let scatter = self.scatter();
        Ok(self.model.point(strength, scatter.leading_axis()?, self.unit * noise, scatter.origin))
    }

    fn mode(&self) -> Result<Vec<f64>> {
        let (top, rest, count) =
            (self.spectrum.top(), self.spectrum.rest(), self.n * self.model.dim as f64 + 2.0);
        let sum_of_squares = |strength: f64| rest + top / (1.0 + strength);
        let profile = |points: &[f64]| {
            let strengths: Vec<f64> = points.iter().map(|&x| self.prior.strength(x).0).collect();
            let mut values = vec![0.0; points.len()];
            self.prior.log_density(&strengths, &mut values)?;
            for (value, strength) in values.iter_mut().zip(strengths) {
                let misfit = if self.spectrum.known_noise {
                    top / (1.0 + strength)
                } else {
                    count * sum_of_squares(strength).ln()
                };
                *value -= 0.5 * (self.n * strength.ln_1p() + misfit);
            }
            Ok(values)
        };
        let grid = StrengthPrior::grid();
        let values = profile(&grid)?;
        let highest = largest(&values);
        let is_highest = |value: &f64| *value >= highest - 1e-14 * highest.abs();
        let strength = match values.iter().position(|&value| value == highest) {
            _ if is_highest(&values[0]) => self.prior.support.0,
            Some(i) if !is_highest(&values[grid.len() - 1]) => {
                self.prior
                    .strength(summit(
                        |x| Ok(profile(&[x])?[0]),
                        grid[i],
                        [grid[i - 1], grid[i + 1]],
                    )?)
                    .0
            }
            _ if self.prior.support.1.is_finite() => self.prior.support.1,
            _ => fail!(
                Undefined,
                "the posterior density keeps rising as strength goes to inf; use u_median"
            ),
        };
        let scatter = self.scatter();
        let axis = if strength > 0.0 { scatter.leading_axis()? } else { scatter.top_axis() };
        Ok(self.model.point(
            strength,
            axis,
            self.unit * sum_of_squares(strength) / count,
            scatter.origin,
        ))
    }

    /// The direction's sign is that which puts it on the side of the leading axis.
    fn covariance(&self) -> Result<Vec<f64>> {
        const MOMENTS: [Powers; 2] = [(2.0, 0.0), (0.0, 2.0)];
        self.require_moments("the covariance of the parameters", &MOMENTS)?;
        let (mut marginal, scatter, dim) = (self.marginal(), self.scatter(), self.model.dim);
        let nodes = marginal.nodes(&MOMENTS)?;
        let (strength, noise) =
            (mean_of(&nodes, |node| node.strength), mean_of(&nodes, |node| node.noise));
        let offsets = |node: &Node| [node.strength - strength, self.unit * (node.noise - noise)];
        let mut weighted = |factor: &dyn Fn(&Node) -> f64| {
            marginal.bingham.moments(
                nodes.iter().map(|node| (node.ln_concentration, node.weight * factor(node))),
            )
        };
        let mut direction = weighted(&|_| 1.0);
        let with_axis = [0, 1].map(|i| weighted(&|node| offsets(node)[i]).cosine);
        let floor = direction.squares[scatter.values.len().min(dim - 1)];
        direction.squares[0] = (direction.squares[0] - direction.cosine.powi(2)).max(0.0);
        let excess: Vec<f64> =
            direction.squares[..scatter.values.len()].iter().map(|square| square - floor).collect();
        let mean = match self.model.mean {
            Some(_) => Vec::new(),
            None => {
                self.extended()?.covariance()?.iter().map(|entry| entry / (self.n + 1.0)).collect()
            }
        };
        let scalars = [0, 1]
            .map(|i| [0, 1].map(|j| mean_of(&nodes, |node| offsets(node)[i] * offsets(node)[j])));
        let across =
            with_axis.map(|factor| scatter.top_axis().iter().map(|v| factor * v).collect());
        Ok(self.model.block_matrix(
            scalars,
            across,
            &low_rank_matrix(dim, floor, &excess, scatter.axes)?,
            &mean,
        ))
    }

    fn quantiles(&self, level: Probability) -> Result<Vec<f64>> {
        let strength = self.strength_quantile(level)?;
        let mut noise = self.unit;
        if self.model.noise.is_none() {
            let precision = cached(&self.precision, || self.marginal().tabulate_precision())?;
            noise *= (-precision.quantile(level.above, level.below)).exp();
        }
        let (direction, mean) = self.entries.quantiles(self, level)?;
        Ok(self.model.point(strength, &direction, noise, &mean))
    }
}

impl Posterior for SpikePosterior {
    fn method(&self) -> Method {
        Method::Exact
    }

    fn estimate(&self, which: Estimate) -> Result<Vec<f64>> {
        match which {
            Estimate::Mean => self.mean(),
            Estimate::Covariance => self.covariance(),
            Estimate::Mode => self.mode(),
            Estimate::Quantile(level) => self.quantiles(level),
            Estimate::EtaMean => {
                let extended = self.extended()?;
                Ok(self.model.expectation(&extended.mean, &extended.covariance()?))
            }
            Estimate::LogEvidence => Ok(vec![self.log_evidence()?]),
            Estimate::Error => Ok(vec![match self.sums()? {
                Some(_) if self.prior.is_default() => 0.0,
                Some(_) => TOLERANCE,
                None => self.integral()?.1,
            }]),
        }
    }

    fn sample(&self, seed: u64, out: &mut [f64]) -> Result<()> {
        self.draw_rows(seed, self.model.size(), out, |scales, direction, stream, row| {
            let (head, tail) = row.split_at_mut(1 + direction.len());
            head[0] = scales.strength;
            head[1..].copy_from_slice(direction);
            let (noise, mean) = tail.split_at_mut(usize::from(self.model.noise.is_none()));
            noise.fill(scales.noise);
            if !mean.is_empty() {
                self.draw_about_origin((scales, direction), 1.0 / self.n, stream, mean);
            }
        })
    }

    fn density(self: Arc<Self>, kind: Prediction, _: &[f64]) -> Result<Arc<dyn Density>> {
        match kind {
            Prediction::Plugin => self.model.density(&self.mean()?, &[]),
            Prediction::Extended => Ok(self.extended()?),
            Prediction::Bayes => Ok(Arc::new(Predictive(self))),
            Prediction::Mean => Prediction::no_mean_curve(),
        }
    }
}
