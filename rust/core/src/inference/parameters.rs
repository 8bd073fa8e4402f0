//! What a numerical posterior says of the parameters themselves.

mod marginals;

use std::f64::consts::TAU;
use std::sync::{Arc, OnceLock};

use self::marginals::{Law, Marginal};
use crate::integration::{
    self, Accuracy, Features, Integral, LogDensity, LogFunction, MAX_QUADRATURE_DIM, Mode, Scheme,
    Summit, Survey, Table, Tilted, find_modes,
};
use crate::interface::{Method, Options};
use crate::numerics::small;
use crate::space::{Charted, Domain, Placed, Space};
use crate::{Result, cached, fail, require};

/// The tables that predictions share: a rough one to search on, the posterior's own, and finer ones.
pub const RUNGS: usize = 4;

/// Every method takes the log density from which this was made.
pub struct ParameterPosterior {
    pub charted: Arc<Charted>,
    pub integral: Integral,
    mean: OnceLock<Result<Vec<f64>>>,
    marginals: OnceLock<Result<Vec<Marginal>>>,
    tables: [OnceLock<Result<Option<Table>>>; RUNGS],
}

impl ParameterPosterior {
    /// The scheme that the options ask for, and its accuracy.
    pub fn plan(options: &Options, dim: usize) -> Result<(Scheme, Accuracy)> {
        let scheme = match options.method {
            Method::Auto => Scheme::for_dim(dim),
            Method::Quadrature => {
                require!(
                    dim <= MAX_QUADRATURE_DIM,
                    "quadrature takes up to {MAX_QUADRATURE_DIM} parameters, and the model has {dim}; use method=\"qmc\""
                );
                Scheme::Quadrature
            }
            Method::Qmc => Scheme::Qmc,
            Method::Laplace => Scheme::Laplace,
            other => {
                fail!(Invalid, "this model has no method {:?}; use method=\"auto\"", other.name())
            }
        };
        Ok((
            scheme,
            Accuracy { tolerance: options.rtol.unwrap_or(scheme.default_tolerance()), margin: 0.0 },
        ))
    }

    pub fn new(charted: Arc<Charted>, integral: Integral) -> Self {
        Self {
            charted,
            integral,
            mean: OnceLock::new(),
            marginals: OnceLock::new(),
            tables: Default::default(),
        }
    }

    /// One of the [`RUNGS`]. Only quadrature has any but its own, and only where it converges.
    pub fn table(&self, density: &dyn LogDensity, rung: usize) -> Result<Option<&Table>> {
        let (tolerance, margin) = match rung {
            1 => return Ok(Some(&self.integral.table)),
            _ if self.integral.scheme != Scheme::Quadrature => return Ok(None),
            0 => (0.1, 0.0),
            2 => (1e-2 * self.integral.tolerance, 3.0),
            // The finest has ten times the nodes.
            3 if self.integral.table.count() < 100_000 => (1e-5 * self.integral.tolerance, 8.0),
            _ => return Ok(None),
        };
        let make = || self.integral.retabled(density, Accuracy { tolerance, margin });
        cached(&self.tables[rung], make).map(Option::as_ref)
    }

    /// [`Integral::means`], for functions like many others. Moments gather their mass further out
    /// than the posterior does, so the finer tables are tried before any is made for these alone.
    pub fn shared_means(
        &self,
        density: &dyn LogDensity,
        width: usize,
        features: &Features,
        name: &dyn Fn(usize) -> String,
    ) -> Result<Vec<f64>> {
        self.integral
            .means_from(density, width, features, name, &|attempt| self.table(density, 1 + attempt))
    }

    pub fn method(&self) -> Method {
        match self.integral.scheme {
            Scheme::Quadrature => Method::Quadrature,
            Scheme::Qmc => Method::Qmc,
            Scheme::Laplace => Method::Laplace,
        }
    }

    fn space(&self) -> &Space {
        &self.charted.space
    }

    fn angles(&self) -> Vec<(Placed, f64)> {
        let period = |placed: Placed| {
            matches!(placed.domain, Domain::Periodic { .. })
                .then(|| (placed, placed.domain.bounds().1 - placed.domain.bounds().0))
        };
        self.space().placed().filter_map(period).collect()
    }

    /// The circular mean of each periodic axis, as a coordinate, or NaN where there is none.
    fn directions(&self, density: &dyn LogDensity) -> Result<Vec<f64>> {
        let (angles, centre) = (self.angles(), &self.integral.table.centre);
        if angles.is_empty() {
            return Ok(vec![]);
        }
        let features = |points: &[f64], out: &mut [f64]| {
            let count = points.len() / centre.len();
            for ((placed, period), out) in angles.iter().zip(out.chunks_mut(2 * count)) {
                for (i, x) in points[placed.axis * count..][..count].iter().enumerate() {
                    let (sin, cos) = (0.5 * TAU * (x - centre[placed.axis]) / period).sin_cos();
                    (out[i], out[count + i]) = (2.0 * sin * cos, 2.0 * sin * sin);
                }
            }
            Ok(())
        };
        let means = self
            .integral
            .means(density, 2 * angles.len(), &features, &|_| "a circular mean".into())?;
        let direction = |((placed, period), pair): (&(Placed, f64), &[f64])| match pair[0]
            .hypot(1.0 - pair[1])
            > 10.0 * self.integral.tolerance
        {
            true => centre[placed.axis] + period / TAU * pair[0].atan2(1.0 - pair[1]),
            false => f64::NAN,
        };
        Ok(angles.iter().zip(means.chunks(2)).map(direction).collect())
    }

    pub fn mean(&self, density: &dyn LogDensity) -> Result<Vec<f64>> {
        let compute = || {
            let angles = self.angles();
            let features = |points: &[f64], out: &mut [f64]| {
                out.copy_from_slice(&self.charted.columns(points).0);
                let count = points.len() / density.dim();
                angles
                    .iter()
                    .for_each(|(placed, _)| out[placed.entry * count..][..count].fill(0.0));
                Ok(())
            };
            let name =
                |entry: usize| format!("the posterior mean of {}", self.space().labels[entry]);
            let mut mean = self.integral.means(density, self.space().width(), &features, &name)?;
            for ((placed, _), direction) in angles.iter().zip(self.directions(density)?) {
                if direction.is_nan() {
                    fail!(
                        Undefined,
                        "{} does not exist: the posterior favours no direction",
                        name(placed.entry)
                    );
                }
                mean[placed.entry] = placed.domain.wrap(direction);
            }
            Ok(mean)
        };
        cached(&self.mean, compute).cloned()
    }

    /// The same density on the axes of another chart of the space, with its survey.
    fn recharted<'a>(
        &'a self,
        density: &'a dyn LogDensity,
        other: &'a Charted,
    ) -> Result<(impl LogDensity + 'a, Survey)> {
        let forth = |points: &[f64]| converted(&self.charted, other, points);
        let back = |points: &[f64]| converted(other, &self.charted, points);
        let function = move |points: &[f64], out: &mut [f64]| {
            let (own, log_jacobians) = back(points);
            density.evaluate(&own, out)?;
            out.iter_mut()
                .zip(log_jacobians)
                .zip(self.charted.columns(&own).1)
                .for_each(|((value, new), old)| *value += new - old);
            Ok(())
        };
        let recharted =
            LogFunction { axes: other.axes.clone(), has_breaks: density.has_breaks(), function };
        let hints = self
            .integral
            .survey
            .main_modes()
            .iter()
            .map(|mode| Mode::guess(&other.axes, forth(&mode.x).0))
            .collect();
        match Survey::new(&recharted, hints)? {
            Some(survey) => Ok((recharted, survey)),
            None => fail!(Convergence, "the posterior was lost in a change of coordinates"),
        }
    }

    pub fn covariance(&self, density: &dyn LogDensity) -> Result<Vec<f64>> {
        self.covariance_with(density, None)
    }

    /// The covariance of the parameters and, after them, of a function with a name and a known mean.
    pub fn covariance_with(
        &self,
        density: &dyn LogDensity,
        further: Option<(&Features, &str, f64)>,
    ) -> Result<Vec<f64>> {
        let (mut mean, angles, mut labels) =
            (self.mean(density)?, self.angles(), self.space().labels.clone());
        mean.extend(further.map(|(.., mean)| mean));
        labels.extend(further.map(|(_, name, _)| name.into()));
        let width = mean.len();
        let pairs: Vec<(usize, usize)> = (0..width)
            .map(|i| (i, i))
            .chain((0..width).flat_map(|i| (0..i).map(move |j| (i, j))))
            .collect();
        let moments = |charted: &Charted, integral: Option<&Integral>, density: &dyn LogDensity| {
            let features = |points: &[f64], out: &mut [f64]| {
                let (count, mut offsets) =
                    (points.len() / density.dim(), charted.columns(points).0);
                if let Some((function, ..)) = further {
                    let is_own = charted.space.domains == self.space().domains;
                    let own =
                        if is_own { points } else { &converted(charted, &self.charted, points).0 };
                    offsets.resize(width * count, 0.0);
                    function(own, &mut offsets[(width - 1) * count..])?;
                }
                offsets
                    .chunks_mut(count)
                    .zip(&mean)
                    .for_each(|(column, mean)| column.iter_mut().for_each(|u| *u -= mean));
                for (placed, period) in &angles {
                    offsets[placed.entry * count..][..count]
                        .iter_mut()
                        .for_each(|offset| *offset -= period * (*offset / period).round());
                }
                for (&(i, j), out) in pairs.iter().zip(out.chunks_mut(count)) {
                    out.iter_mut()
                        .zip(&offsets[i * count..])
                        .zip(&offsets[j * count..])
                        .for_each(|((out, a), b)| *out = a * b);
                }
                Ok(())
            };
            let name = |k: usize| format!("the posterior variance of {}", labels[pairs[k].0]);
            match integral {
                Some(integral) => integral.means(density, pairs.len(), &features, &name),
                None => self.shared_means(density, pairs.len(), &features, &name),
            }
        };
        let found = match self.integral.scheme {
            // An angle's offset jumps opposite its mean, so that is where its axis must end.
            Scheme::Quadrature if !angles.is_empty() => {
                let mut space = self.space().clone();
                for (domain, placed) in space.domains.iter_mut().zip(self.space().placed()) {
                    if let Domain::Periodic { lower, upper, cut } = domain {
                        *cut = Some(mean[placed.entry] - 0.5 * (*upper - *lower));
                    }
                }
                let charted = Charted::new(space)?;
                let (density, survey) = self.recharted(density, &charted)?;
                let accuracy = Accuracy { tolerance: self.integral.tolerance, margin: 4.0 };
                moments(
                    &charted,
                    Some(&Integral::new(&density, survey, Scheme::Quadrature, accuracy)?),
                    &density,
                )?
            }
            // Second moments of a sample are several times noisier than its means.
            Scheme::Qmc => moments(
                &self.charted,
                Some(&Integral {
                    tolerance: 10.0 * self.integral.tolerance,
                    ..self.integral.clone()
                }),
                density,
            )?,
            _ => moments(&self.charted, None, density)?,
        };
        let mut covariance = vec![0.0; width * width];
        for (&(i, j), value) in pairs.iter().zip(found) {
            (covariance[i * width + j], covariance[j * width + i]) = (value, value);
        }
        Ok(covariance)
    }

    /// The highest point of the density of the declared parameters.
    pub fn mode(&self, density: &dyn LogDensity) -> Result<Vec<f64>> {
        posterior_mode(&self.charted, density, self.integral.survey.main_modes())
    }

    /// Draws on the axes, one axis after another.
    pub fn draw(&self, density: &dyn LogDensity, seed: u64, count: usize) -> Result<Vec<f64>> {
        if density.dim() == 1
            && self.integral.scheme == Scheme::Quadrature
            && let Law::Tabulated(law) = &self.kept_marginals(density)?[0].law
        {
            let (mut draws, limit) = (vec![0.0; count], density.axes()[0].limit());
            law.draw(seed, &mut draws)?;
            draws.iter_mut().for_each(|x| *x = x.clamp(-limit, limit));
            return Ok(draws);
        }
        Ok(small::transposed(&integration::draw(density, &self.integral, seed, count)?, count))
    }

    pub fn sample(&self, density: &dyn LogDensity, seed: u64, out: &mut [f64]) -> Result<()> {
        let width = self.space().width();
        out.copy_from_slice(&small::transposed(
            &self.charted.columns(&self.draw(density, seed, out.len() / width)?).0,
            width,
        ));
        Ok(())
    }
}

/// Points of one chart on the axes of another of the same space, and the first's log Jacobians.
fn converted(from: &Charted, to: &Charted, points: &[f64]) -> (Vec<f64>, Vec<f64>) {
    let (count, (columns, log_jacobians)) = (points.len() / from.axes.len(), from.columns(points));
    let rows: Vec<f64> = small::transposed(&columns, from.space.width())
        .chunks(from.space.width())
        .flat_map(|u| to.space.coordinates(u))
        .collect();
    let mut converted = small::transposed(&rows, count);
    for (placed, _) in from
        .space
        .placed()
        .zip(&to.space.domains)
        .filter(|(placed, domain)| placed.domain == **domain)
    {
        let same = placed.axis * count..(placed.axis + placed.domain.dim()) * count;
        converted[same.clone()].copy_from_slice(&points[same]);
    }
    (converted, log_jacobians)
}

/// The highest point of the density of the declared parameters, given the modes on the chart's axes.
pub fn posterior_mode(
    charted: &Charted,
    density: &dyn LogDensity,
    modes: &[Mode],
) -> Result<Vec<f64>> {
    let log_factor = |points: &[f64], out: &mut [f64]| {
        out.iter_mut()
            .zip(charted.columns(points).1)
            .for_each(|(out, log_jacobian)| *out = -log_jacobian);
        Ok(())
    };
    let declared = Tilted { base: density, log_factor: &log_factor };
    let hints = modes.iter().map(|mode| Mode { value: f64::NEG_INFINITY, ..mode.clone() });
    let Some(best) = find_modes(&declared, hints.collect())?.into_iter().next() else {
        fail!(Convergence, "the posterior mode was not found")
    };
    let Summit { mut mode, pole } = Summit::near(&declared, best, "the posterior mode")?;
    if let Some((axis, upward)) = pole {
        // A pole at an end of the domain says nothing of where the mass is, so a peak in its midst wins.
        match Summit::local(&declared, modes[0].clone())? {
            Some(peak) => mode = peak,
            None if Summit::settles(&declared, &mode, axis)? => {}
            None => fail!(
                Undefined,
                "the posterior mode does not exist: the density has no peak, and rises without bound as {} for a range of the other parameters. Use u_median",
                density.axes()[axis].escape(upward)
            ),
        }
    }
    Ok(charted.point(&mode.x))
}
