//! The geometry of the spiked covariance, in any dimension.
//!
//! The axes are the strength, normal coordinates of the direction, and then the noise and the mean
//! where those are unknown. Everything invariant is worked out in the *log variances* along and
//! across the spike, in which the metric is diag(1, dim - 1) / 2. A known noise fixes the second.

use std::sync::Arc;

use super::field::{Field, Form, LogPrior, prior_gain};
use super::interface::{Design, Geometry, Quantity, Shift, check_size, each_point, leaves_family};
use super::sphere::{Normal, scaled, stepped, unit};
use crate::closed_form::FactoredNormal;
use crate::closed_form::spike::scatter::{self, Scatter};
use crate::closed_form::spike::{Spike, SpikedCovariance};
use crate::expression::{Columns, Function};
use crate::interface::{Density, Failure, Prior, Statistic};
use crate::numerics::small::dot;
use crate::space::{Domain, Space};
use crate::{Result, fail};

/// Components along and across the spike.
type Pair = [f64; 2];

struct Point<'a> {
    model: &'a SpikedCovariance,
    spike: Spike<'a>,
    /// 1 + strength.
    stretch: f64,
    /// The dimension across the spike.
    across: f64,
    /// One if the mean is unknown, else zero.
    free_mean: f64,
    /// The metric of each of the direction's axes.
    turning: f64,
    /// The inverse metric of the log variances.
    inverse: Pair,
}

/// The pairs i <= j, in the order of eta.
fn pairs(dim: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..dim).flat_map(move |i| (i..dim).map(move |j| (i, j)))
}

impl<'a> Point<'a> {
    fn new(model: &'a SpikedCovariance, u: &'a [f64]) -> Result<Self> {
        let spike = model.spike(u)?;
        if spike.strength == 0.0 {
            fail!(
                Undefined,
                "the metric is singular at strength 0, where the data say nothing of the direction"
            );
        }
        let (stretch, across) = (1.0 + spike.strength, (model.dim - 1) as f64);
        Ok(Self {
            model,
            stretch,
            across,
            free_mean: f64::from(model.mean.is_none()),
            turning: spike.strength * (spike.strength / stretch),
            inverse: [2.0, if model.noise.is_none() { 2.0 / across } else { 0.0 }],
            spike,
        })
    }

    fn chart(&self) -> Normal<'_> {
        Normal(&self.spike.direction)
    }

    fn inner(&self, a: Pair, b: Pair) -> f64 {
        self.inverse[0] * a[0] * b[0] + self.inverse[1] * a[1] * b[1]
    }

    fn raised(&self, covector: Pair) -> Pair {
        [0, 1].map(|k| self.inverse[k] * covector[k])
    }

    /// The gradient of the log of the volume element.
    fn volume(&self) -> Pair {
        let turning = self.across * (0.5 + 1.0 / self.spike.strength);
        [turning - 0.5 * self.free_mean, -turning - 0.5 * self.free_mean * self.across]
    }

    /// T_a.
    fn skewness(&self) -> Pair {
        [1.0, self.across].map(|count| 2.0 + self.across + self.free_mean * count)
    }

    /// The gradient and the Laplacian of ln(prior / Jeffreys).
    fn log_ratio(&self, prior: &LogPrior) -> Result<(Pair, f64)> {
        let (strength, stretch, volume) = (self.spike.strength, self.stretch, self.volume());
        prior.check_support(&[strength])?;
        let Form::Written(field) = &prior.form else { return Ok(([0.0; 2], 0.0)) };
        // The prior is a density of the difference of the log variances, which is ln(stretch).
        let found = field.along(Columns::one(&[strength, stretch]));
        let (slope, bend) = (found[0] + 1.0, found[1] + found[0] + self.across / self.turning);
        let gradient = [slope - volume[0], -slope - volume[1]];
        Ok((gradient, (self.inverse[0] + self.inverse[1]) * bend + self.inner(volume, gradient)))
    }

    fn parallel(&self, prior: &LogPrior) -> Result<Pair> {
        let (gradient, skewness) = (self.log_ratio(prior)?.0, self.skewness());
        Ok(self.raised([0, 1].map(|k| gradient[k] + 0.5 * skewness[k])))
    }

    /// Half the trace of the covariance's second derivative, relative to the noise across the spike.
    /// That is the orthogonal shift unless the noise is free to follow it.
    fn swelling(&self) -> f64 {
        self.stretch / self.spike.strength + self.free_mean
    }

    fn orthogonal(&self) -> f64 {
        if self.model.noise.is_some() { self.swelling() } else { 0.0 }
    }

    /// The relative changes of the two variances that a shift makes.
    fn change(&self, shift: Shift) -> Result<Pair> {
        let parallel = match shift.parallel {
            Some((prior, multiple)) => self.parallel(prior)?.map(|rate| multiple * rate),
            None => [0.0; 2],
        };
        Ok([parallel[0], parallel[1] + shift.orthogonal * self.orthogonal()])
    }

    /// Writes a vector of the log variances as a step in the chart.
    fn write_step(&self, rates: Pair, out: &mut [f64]) {
        out[0] = self.stretch * (rates[0] - rates[1]);
        if self.model.noise.is_none() {
            out[self.model.dim] = self.spike.noise * rates[1];
        }
    }

    /// The velocity of the flat parameter vector for a step in the chart.
    fn velocity(&self, step: &[f64]) -> Vec<f64> {
        let dim = self.model.dim;
        [&step[..1], &self.chart().velocity(&step[1..dim]), &step[dim..]].concat()
    }

    /// Each axis that changes the variances, with the rates of their logarithms.
    fn scalars(&self) -> Vec<(usize, Pair)> {
        let noise =
            self.model.noise.is_none().then(|| (self.model.dim, [1.0 / self.spike.noise; 2]));
        [(0, [1.0 / self.stretch, 0.0])].into_iter().chain(noise).collect()
    }

    /// Each axis of an unknown mean, with its entry of the mean.
    fn means(&self) -> impl Iterator<Item = (usize, usize)> + Clone + use<> {
        let count = if self.model.mean.is_none() { self.model.dim } else { 0 };
        (self.model.dim() - count..).zip(0..count)
    }

    /// An entry of the matrix with these eigenvalues.
    fn entry(&self, [along, across]: Pair, i: usize, j: usize) -> f64 {
        let w = &self.spike.direction;
        (along - across) * w[i] * w[j] + if i == j { across } else { 0.0 }
    }

    /// An entry of the covariance, with its eigenvalues multiplied by these factors.
    fn covariance(&self, factors: Pair, i: usize, j: usize) -> f64 {
        self.spike.noise * self.entry([self.stretch * factors[0], factors[1]], i, j)
    }

    /// The same for its inverse.
    fn precision(&self, factors: Pair, i: usize, j: usize) -> f64 {
        self.entry([factors[0] / self.stretch, factors[1]], i, j) / self.spike.noise
    }

    /// Writes the entries of eta that are products.
    fn write_products(&self, out: &mut [f64], entry: impl Fn(usize, usize) -> f64) {
        let products = &mut out[self.means().count()..];
        products.iter_mut().zip(pairs(self.model.dim)).for_each(|(out, (i, j))| *out = entry(i, j));
    }

    fn metric(&self, out: &mut [f64]) {
        let dim = self.model.dim();
        for (a, p) in self.scalars() {
            self.scalars().into_iter().for_each(|(b, q)| {
                out[a * dim + b] = 0.5 * (p[0] * q[0] + self.across * p[1] * q[1])
            });
        }
        (1..self.model.dim).for_each(|a| out[a * (dim + 1)] = self.turning);
        for (a, i) in self.means() {
            self.means().for_each(|(b, j)| out[a * dim + b] = self.precision([1.0; 2], i, j));
        }
    }

    fn connections(&self, out: &mut [f64]) {
        let (dim, scalars) = (self.model.dim(), self.scalars());
        let Spike { strength, noise, ref direction, .. } = self.spike;
        // Sets an entry of the m-connection, for both orders of its first indices, given T there.
        let mut set = |[a, b, c]: [usize; 3], mixture: f64, skewness: f64| {
            for at in [(a * dim + b) * dim + c, (b * dim + a) * dim + c] {
                (out[at], out[dim.pow(3) + at]) = (mixture - skewness, mixture);
            }
        };
        for &(c, r) in &scalars {
            for (&(a, p), &(b, q)) in
                scalars.iter().flat_map(|a| scalars.iter().map(move |b| (a, b)))
            {
                let mixture = if a == b { 0.0 } else { 0.5 * r[0] / (noise * self.stretch) };
                set([a, b, c], mixture, p[0] * q[0] * r[0] + self.across * p[1] * q[1] * r[1]);
            }
            let skewness = self.turning * (r[0] + r[1]);
            for a in 1..self.model.dim {
                set([a, a, c], strength * (r[1] - r[0] / self.stretch), skewness);
                set([a, c, a], self.turning / if c == 0 { strength } else { noise }, skewness);
            }
        }
        let mut with_means = |c: usize, skewness: &dyn Fn(usize, usize) -> f64| {
            for ((a, i), (b, j)) in self.means().flat_map(|a| self.means().map(move |b| (a, b))) {
                set([a, b, c], skewness(i, j), skewness(i, j));
                set([a, c, b], 0.0, skewness(i, j));
            }
        };
        scalars.iter().for_each(|&(c, rates)| with_means(c, &|i, j| self.precision(rates, i, j)));
        for c in 1..self.model.dim {
            let (axis, factor) = (self.chart().axis(c - 1), strength / (noise * self.stretch));
            with_means(c, &|i, j| factor * (direction[i] * axis[j] + axis[i] * direction[j]));
        }
    }

    fn tangent_basis(&self, out: &mut [f64]) {
        let Spike { strength, noise, ref direction, mean } = self.spike;
        let mut rows: Vec<_> = out.chunks_mut(self.model.statistic()).collect();
        for (a, rates) in self.scalars() {
            self.write_products(rows[a], |i, j| self.covariance(rates, i, j));
        }
        for (a, row) in rows[1..self.model.dim].iter_mut().enumerate() {
            let axis = self.chart().axis(a);
            self.write_products(row, |i, j| {
                noise * strength * (direction[i] * axis[j] + axis[i] * direction[j])
            });
        }
        for (a, k) in self.means() {
            rows[a][k] = 1.0;
            self.write_products(rows[a], |i, j| {
                f64::from(i == k) * mean[j] + f64::from(j == k) * mean[i]
            });
        }
    }

    /// Only the block of the covariance that lies across the spike leaves the model, and an unknown
    /// noise takes up its trace.
    fn mixture_curvature(&self, out: &mut [f64]) {
        let (dim, size, rows) = (self.model.dim(), self.model.statistic(), self.model.dim);
        let length = (self.spike.noise * self.spike.strength).sqrt();
        let turns: Vec<_> =
            (1..rows).map(|a| (a, scaled(length, &self.chart().axis(a - 1)))).collect();
        let projected = |k| (0..rows).map(|i| self.entry([0.0, 1.0], i, k)).collect();
        for group in [turns, self.means().map(|(a, k)| (a, projected(k))).collect()] {
            for ((a, p), (b, q)) in group.iter().flat_map(|a| group.iter().map(move |b| (a, b))) {
                let trace = self.inverse[1] * dot(p, q);
                self.write_products(&mut out[(a * dim + b) * size..][..size], |i, j| {
                    p[i] * q[j] + q[i] * p[j] - self.entry([0.0, trace], i, j)
                });
            }
        }
    }

    fn laplacian(&self, field: &Field) -> Result<f64> {
        let Spike { noise, ref direction, mean, strength } = self.spike;
        let (dim, rows, zero) = (self.model.dim(), self.model.dim, vec![0.0; self.model.dim]);
        let frame = |axis: usize| {
            let mut step = vec![0.0; dim];
            match axis {
                0 => self.write_step([self.inverse[0].sqrt(), 0.0], &mut step),
                _ if axis < rows => step[axis] = self.turning.sqrt().recip(),
                _ if axis == rows && self.model.noise.is_none() => {
                    self.write_step([0.0, self.inverse[1].sqrt()], &mut step)
                }
                _ => self.means().for_each(|(a, i)| {
                    step[a] =
                        noise.sqrt() * self.entry([self.stretch.sqrt(), 1.0], i, axis + rows - dim)
                }),
            }
            self.velocity(&step)
        };
        let ([along, across], volume) = (self.inverse, self.volume());
        let drift = self.model.point(
            self.stretch * (along * (1.0 + volume[0]) + across * (1.0 - volume[1])),
            &scaled(-self.across / self.turning, direction),
            noise * across * (1.0 + volume[1]),
            &zero,
        );
        Ok(field
            .calculus(&self.model.point(strength, direction, noise, mean), dim, frame, &drift)?
            .1)
    }

    fn fill(&self, quantity: Quantity, out: &mut [f64]) -> Result<()> {
        let (Spike { strength, noise, mean, .. }, across) = (&self.spike, self.across);
        let (volume, skewness, free_noise) =
            (self.volume(), self.skewness(), f64::from(self.model.noise.is_none()));
        let gain = |prior| {
            let (gradient, laplacian) = self.log_ratio(prior)?;
            let [gain, size] = prior_gain(self.inner(gradient, gradient), laplacian);
            Ok([gain, size + self.inner(volume, volume)])
        };
        match quantity {
            Quantity::LogJeffreys => {
                let variances = free_noise * (0.5 * across).ln()
                    - 2f64.ln()
                    - 2.0 * (strength.ln_1p() + free_noise * noise.ln());
                let mean = self.free_mean * (strength.ln_1p() + (across + 1.0) * noise.ln());
                out[0] = 0.5 * (variances + across * self.turning.ln() - mean);
            }
            Quantity::Metric => self.metric(out),
            Quantity::Connections => self.connections(out),
            Quantity::ConnectionTrace => self.write_step(
                self.raised([volume[0] - 1.0 - 0.5 * skewness[0], volume[1] - 0.5 * skewness[1]]),
                out,
            ),
            Quantity::Axes => out.chunks_mut(self.model.size()).enumerate().for_each(|(a, out)| {
                out.copy_from_slice(&self.velocity(&unit(self.model.dim(), a)))
            }),
            Quantity::TangentBasis => self.tangent_basis(out),
            Quantity::MixtureCurvature => self.mixture_curvature(out),
            Quantity::EfronCurvature => {
                out[0] = (across * (across + 1.0) - 2.0 * free_noise).sqrt() / strength
            }
            Quantity::OrthogonalShift => {
                self.write_products(out, |i, j| self.covariance([0.0, self.orthogonal()], i, j))
            }
            Quantity::Gains => {
                out[0] = across * self.orthogonal().powi(2) / 4.0;
                out[1] = out[0] + (2.0 * across + 3.0 + free_noise * (across + 2.0) / across) / 4.0;
            }
            Quantity::ParallelShift(prior) => self.write_step(self.parallel(prior)?, out),
            Quantity::MeanShift(prior) => {
                let parallel = self.parallel(prior)?;
                let along = self.free_mean - across / strength - self.inverse[1];
                self.write_step(
                    [parallel[0] - along, parallel[1] - free_noise * self.swelling()],
                    out,
                );
            }
            Quantity::EtaMean(prior, n) => {
                let factors = self.factors(Shift::expansion(prior, n))?;
                self.means().for_each(|(_, i)| out[i] = mean[i]);
                self.write_products(out, |i, j| {
                    self.covariance(factors, i, j) + self.free_mean * mean[i] * mean[j]
                });
            }
            Quantity::PriorGain(prior) => out.copy_from_slice(&gain(prior)?),
            Quantity::ParallelRisk(prior) => {
                out[0] = 0.5 * self.inner(volume, skewness)
                    - self.inner(skewness, skewness) / 8.0
                    - gain(prior)?[0]
            }
            Quantity::Laplacian(field) => out[0] = self.laplacian(field)?,
        }
        Ok(())
    }

    /// What a shift multiplies the two variances by.
    fn factors(&self, shift: Shift) -> Result<Pair> {
        let factors = self.change(shift)?.map(|change| 1.0 + change);
        if factors.iter().all(|&factor| factor > 0.0) {
            Ok(factors)
        } else {
            Err(leaves_family(POSITIVE))
        }
    }

    /// The changes of the mean and of the covariance, to first order, for a change of eta.
    fn centred(&self, change: &[f64]) -> (Vec<f64>, faer::Mat<f64>) {
        let (dim, mean) = (self.model.dim, self.spike.mean);
        let (first, products) = change.split_at(self.means().count());
        let mut matrix = faer::Mat::zeros(dim, dim);
        for ((i, j), product) in pairs(dim).zip(products) {
            let entry = product
                - if first.is_empty() { 0.0 } else { mean[i] * first[j] + first[i] * mean[j] };
            (matrix[(i, j)], matrix[(j, i)]) = (entry, entry);
        }
        (first.to_vec(), matrix)
    }

    /// Multiplies a vector by the covariance to the power -1/2.
    fn standardise(&self, vector: &[f64]) -> Vec<f64> {
        let w = &self.spike.direction;
        scaled(
            self.spike.noise.sqrt().recip(),
            &stepped(vector, (self.stretch.sqrt().recip() - 1.0) * dot(w, vector), w),
        )
    }
}

const POSITIVE: &str = "the covariance must be positive definite";

impl Geometry for SpikedCovariance {
    fn dim(&self) -> usize {
        self.size() - 1
    }

    fn width(&self) -> usize {
        self.size()
    }

    fn statistic(&self) -> usize {
        self.dim * (self.dim + if self.mean.is_none() { 3 } else { 1 }) / 2
    }

    /// A prior is a density of the strength, times 1 / noise.
    fn prior(&self, prior: &Prior) -> Result<LogPrior> {
        let space =
            Space::new(vec![Domain::Interval(0.0, f64::INFINITY)], vec!["strength".into()])?;
        let (dim, is_plain) = (self.dim as f64, self.noise.is_some() && self.mean.is_some());
        let jeffreys = || {
            Function::build(1, |_, u| {
                Ok(vec![(dim - 1.0) * u[0].ln() - 0.5 * (dim + 1.0) * u[0].ln1p()])
            })
        };
        let made = match prior {
            Prior::Default => LogPrior {
                name: Some("UniformShrinkage"),
                ..LogPrior::written(&space, &Prior::UniformShrinkage)?
            },
            Prior::Jeffreys if is_plain => {
                LogPrior { name: Some("Jeffreys"), form: Form::Jeffreys, space, rest: vec![] }
            }
            Prior::Jeffreys => LogPrior::written(&space, &Prior::Function(Arc::new(jeffreys()?)))?,
            _ => LogPrior::written(&space, prior)?,
        };
        Ok(LogPrior {
            rest: self.point(1.0, &unit(self.dim, 0), 1.0, &vec![0.0; self.dim]).split_off(1),
            ..made
        })
    }

    fn compute(
        &self,
        quantity: Quantity,
        points: &[f64],
        _: &Design,
        out: &mut [f64],
    ) -> Result<Failure> {
        each_point(points, self.size(), out, |u, out| Point::new(self, u)?.fill(quantity, out))
    }

    fn moved(&self, u: &[f64], step: &[f64]) -> Result<Vec<f64>> {
        let direction = Normal(&self.spike(u)?.direction).moved(&step[1..self.dim]);
        Ok([vec![u[0] + step[0]], direction, stepped(&u[self.dim + 1..], 1.0, &step[self.dim..])]
            .concat())
    }

    fn components(&self, u: &[f64], velocity: &[f64]) -> Result<Vec<f64>> {
        let turn = Normal(&self.spike(u)?.direction).components(&velocity[1..=self.dim]);
        Ok([&velocity[..1], &turn, &velocity[self.dim + 1..]].concat())
    }

    fn whiten(&self, u: &[f64], _: &Design, changes: &[f64]) -> Result<Vec<f64>> {
        let point = Point::new(self, u)?;
        let whiten = |change: &[f64]| {
            let (mean, matrix) = point.centred(change);
            let half: Vec<_> =
                (0..self.dim).map(|j| point.standardise(matrix.col_as_slice(j))).collect();
            let whole: Vec<_> = (0..self.dim)
                .map(|i| {
                    point.standardise(&half.iter().map(|column| column[i]).collect::<Vec<_>>())
                })
                .collect();
            let entries = pairs(self.dim)
                .map(|(i, j)| whole[i][j] * if i == j { 0.5f64.sqrt() } else { 1.0 });
            point.standardise(&mean).into_iter().chain(entries).collect::<Vec<_>>()
        };
        Ok(changes.chunks(self.statistic()).flat_map(whiten).collect())
    }

    fn members(
        &self,
        u: &[f64],
        shift: Shift,
        _: &Design,
        _: &Design,
    ) -> Result<Vec<Arc<dyn Density>>> {
        let point = Point::new(self, u)?;
        let ([along, across], Spike { noise, direction, mean, .. }) =
            (point.factors(shift)?, point.spike);
        let variances = vec![noise * point.stretch * along];
        Ok(vec![Arc::new(FactoredNormal {
            mean: mean.to_vec(),
            floor: noise * across,
            variances,
            axes: Arc::new(direction),
        })])
    }

    fn member_beside(&self, u: &[f64], _: &[f64], change: &[f64]) -> Result<Arc<dyn Density>> {
        check_size(self.dim * self.dim, "the covariance")?;
        let point = Point::new(self, u)?;
        let (mut step, matrix) = point.centred(change);
        step.resize(self.dim, 0.0);
        let covariance = faer::Mat::from_fn(self.dim, self.dim, |i, j| {
            point.covariance([1.0; 2], i, j) + matrix[(i, j)] - step[i] * step[j]
        });
        let (mean, trace) = (
            stepped(point.spike.mean, 1.0, &step),
            point.spike.noise * (point.stretch + point.across),
        );
        let summary = scatter::from_moments(1.0, &mean, covariance, trace)
            .map_err(|_| leaves_family(POSITIVE))?
            .summary;
        let Scatter { values, axes, .. } = Scatter::of(&summary, self.dim);
        match values.get(self.dim - 1) {
            Some(&floor) if floor > 0.0 => Ok(Arc::new(FactoredNormal {
                mean,
                floor,
                variances: values.to_vec(),
                axes: Arc::new(axes.to_vec()),
            })),
            _ => Err(leaves_family(POSITIVE)),
        }
    }

    fn corrections(
        &self,
        u: &[f64],
        prior: &LogPrior,
        _: &Design,
        _: &Design,
        y: &[f64],
        out: &mut [f64],
    ) -> Result<()> {
        let point = Point::new(self, u)?;
        let (change, k, w) =
            (point.change(Shift::expansion(prior, 1.0))?, point.across, &point.spike.direction);
        for (y, out) in y.chunks(self.dim).zip(out.chunks_mut(2)) {
            let z = point.standardise(&stepped(y, -1.0, point.spike.mean));
            let rest = stepped(&z, -dot(w, &z), w);
            let (along, across) = (dot(w, &z).powi(2), dot(&rest, &rest));
            // The Hermite polynomials of degree four in the squared scores, which no normal can follow.
            let quartic = 0.5 * (along * (along - 6.0) + 3.0)
                + (along - 1.0) * (across - k)
                + 0.25 * point.inverse[1] * (across * across - (k + 2.0) * (2.0 * across - k));
            out[0] = 0.5 * (change[0] * (along - 1.0) + change[1] * (across - k));
            out[1] = out[0] + 0.5 * quartic;
        }
        Ok(())
    }

    fn misfit(&self, statistic: &Statistic, u: &[f64]) -> Result<f64> {
        let (values, unit) =
            (Scatter::of(&statistic.summary, self.dim).values, statistic.n * self.spike(u)?.noise);
        let squares: f64 = values[1..].iter().map(|value| (value / unit - 1.0).powi(2)).sum();
        Ok((0.5 * (squares + (self.dim - values.len()) as f64)).sqrt())
    }
}
