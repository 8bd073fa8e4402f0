//! The formulas that join the passes. Vectors and tensors are in the orthonormal frame.

use super::block::{Block, Table};
use super::tapes::{Part, Pass, triangle};
use crate::Result;
use crate::expression::Columns;
use crate::geometry::field::{Field, Form, LogPrior, prior_gain};
use crate::geometry::interface::{Quantity, Shift};

impl Block<'_> {
    /// A vector's components in the chart, from those in the frame.
    fn in_chart(&self, vector: impl Fn(usize, usize) -> f64) -> Table {
        let dim = self.geometry.dim;
        let vector = self.table(dim, vector);
        self.table(dim, |point, b| {
            (b..dim).map(|a| self.frame.at(point, triangle(a) + b) * vector.at(point, a)).sum()
        })
    }

    /// A function's slopes along the frame, and then the sum of its second derivatives along it.
    fn slopes(&self, field: &Field) -> Table {
        let (dim, width, count) = (self.geometry.dim, self.width(), self.count);
        let (mut lines, mut values) = (self.columns.clone(), vec![0.0; (dim + 1) * count]);
        for a in 0..dim {
            lines.truncate(width * count);
            lines.resize(2 * width * count, 0.0);
            for (at, &rate) in self.geometry.axes[..(a + 1) * width]
                .iter()
                .enumerate()
                .filter(|(_, rate)| **rate != 0.0)
            {
                let (shares, velocity) = (
                    &self.frame.values[(triangle(a) + at / width) * count..][..count],
                    &mut lines[(width + at % width) * count..],
                );
                velocity
                    .iter_mut()
                    .zip(shares)
                    .for_each(|(velocity, share)| *velocity += rate * share);
            }
            let found = field.along(Columns::by_column(&lines, count));
            values[a * count..][..count].copy_from_slice(&found[..count]);
            values[dim * count..]
                .iter_mut()
                .zip(&found[count..])
                .for_each(|(sum, bend)| *sum += bend);
        }
        Table { count, values }
    }

    /// The same for ln sqrt(det g) of a part, whose second derivative is
    /// tr(g^-1 g'') / 2 - tr(g^-1 g' g^-1 g') / 2. The last column is zero unless `bends`.
    fn volume(&mut self, part: Part, bends: bool) -> Result<Table> {
        let own = if part == Part::Whole {
            self.frame.values.clone()
        } else {
            self.frame_of(part)?.values
        };
        let (mut volume, start) =
            (self.averaged(Pass::Volume(part, bends), &own)?, self.geometry.dim * self.count);
        volume.values.resize(start + self.count, 0.0);
        if bends {
            for slopes in self.averaged(Pass::MetricSlopes(part), &own)?.values.chunks(self.count) {
                volume.values[start..]
                    .iter_mut()
                    .zip(slopes)
                    .for_each(|(sum, slope)| *sum -= 0.5 * slope * slope);
            }
        }
        Ok(volume)
    }

    /// The same for ln(prior / Jeffreys), and then the size of its parts.
    fn log_ratio(&mut self, prior: &LogPrior, bends: bool) -> Result<Table> {
        let dim = self.geometry.dim;
        let mut parts = match &prior.form {
            Form::FlatLogScale(field) => {
                vec![self.slopes(field), self.volume(Part::WithoutNoise, bends)?]
            }
            Form::Written(field) => vec![self.slopes(field)],
            _ => return Ok(self.table(dim + 2, |_, _| 0.0)),
        };
        let mut jeffreys = self.volume(Part::Whole, bends)?;
        jeffreys.values.iter_mut().for_each(|value| *value = -*value);
        parts.push(jeffreys);
        let entry = |part: &Table, point, k| match k {
            _ if k <= dim => part.at(point, k),
            _ => part.at(point, dim).abs() + self.sum(|a| part.at(point, a).powi(2)),
        };
        Ok(self.table(dim + 2, |point, k| parts.iter().map(|part| entry(part, point, k)).sum()))
    }

    /// A sum over the frame.
    fn sum(&self, term: impl Fn(usize) -> f64) -> f64 {
        (0..self.geometry.dim).map(term).sum()
    }

    fn traces(&self) -> Result<Traces> {
        Ok(Traces { table: self.averaged(Pass::Traces, &[])?, dim: self.geometry.dim })
    }

    /// Of a function with these [`Self::slopes`].
    fn laplacian(&self, slopes: &Table, traces: &Traces, point: usize) -> f64 {
        slopes.at(point, self.geometry.dim)
            - self.sum(|c| traces.riemannian(point, c) * slopes.at(point, c))
    }

    fn prior_gain(&mut self, prior: &LogPrior, traces: &Traces) -> Result<Table> {
        let (ratio, dim) = (self.log_ratio(prior, true)?, self.geometry.dim);
        Ok(self.table(2, |point, k| {
            let [gain, size] = prior_gain(
                self.sum(|a| ratio.at(point, a).powi(2)),
                self.laplacian(&ratio, traces, point),
            );
            [gain, size + ratio.at(point, dim + 1)][k]
        }))
    }

    /// A shift, as its components along the frame and a multiple of the trace of eta's second
    /// derivative. That trace is h plus g^ab Gm_ab^c along the frame.
    pub fn change(&mut self, shift: Shift) -> Result<Table> {
        let (traces, dim, half) = (self.traces()?, self.geometry.dim, 0.5 * shift.orthogonal);
        let parallel = shift
            .parallel
            .map(|(prior, multiple)| Ok((self.log_ratio(prior, false)?, multiple)))
            .transpose()?;
        Ok(self.table(dim + 1, |point, c| {
            let along = |(ratio, multiple): &(Table, f64)| {
                multiple * (ratio.at(point, c) + 0.5 * traces.skewness(point, c))
            };
            if c == dim {
                half
            } else {
                parallel.as_ref().map_or(0.0, along) - half * traces.mixture(point, c)
            }
        }))
    }

    fn eta(&mut self, shift: Shift, own: f64) -> Result<Table> {
        let inputs = [self.change(shift)?.values, vec![own; self.count]].concat();
        self.each_row(Pass::Eta, &inputs, self.geometry.model.compiled.sizes.statistic, self.design)
    }

    pub fn quantity(&mut self, quantity: Quantity) -> Result<Table> {
        let (dim, statistic) = (self.geometry.dim, self.geometry.model.compiled.sizes.statistic);
        let cube = dim.pow(3);
        if !matches!(
            quantity,
            Quantity::Factor
                | Quantity::LogJeffreys
                | Quantity::Metric
                | Quantity::Connections
                | Quantity::Axes
                | Quantity::TangentBasis
        ) {
            self.find_frame()?;
        }
        Ok(match quantity {
            Quantity::Factor => self.factor(Part::Whole)?,
            Quantity::Metric if self.knows_factor() => {
                self.factored(Part::Whole, Pass::FactoredMetric)?
            }
            Quantity::LogJeffreys => self.factored(Part::Whole, Pass::LogJeffreys)?,
            Quantity::Metric => self.unframed(Pass::Metric)?,
            Quantity::Connections => self.unframed(Pass::Connections)?,
            Quantity::ConnectionTrace => {
                let (traces, volume) = (self.traces()?, self.volume(Part::Whole, false)?);
                self.in_chart(|point, c| volume.at(point, c) - 0.5 * traces.skewness(point, c))
            }
            Quantity::Axes => self.table(self.geometry.axes.len(), |_, k| self.geometry.axes[k]),
            Quantity::TangentBasis => self.each_row(Pass::Tangents, &[], statistic, self.design)?,
            Quantity::MixtureCurvature => self.each_row(
                Pass::Curvature,
                self.unframed(Pass::Connections)?.columns(cube..2 * cube),
                statistic,
                self.design,
            )?,
            Quantity::EfronCurvature => {
                let squared = self.averaged(
                    Pass::Efron,
                    self.averaged(Pass::FramedConnections, &[])?.columns(0..cube),
                )?;
                self.table(1, |point, _| squared.at(point, 0).sqrt())
            }
            Quantity::OrthogonalShift => {
                self.eta(Shift { parallel: None, orthogonal: 1.0 }, 0.0)?
            }
            Quantity::Gains => {
                let norms =
                    self.averaged(Pass::Gains, self.traces()?.table.columns(dim..2 * dim))?;
                // In a categorical family the rest vanishes, and what is found for it is rounding.
                let rest = |point| {
                    if norms.at(point, 1) < 1e-14 * norms.at(point, 2) {
                        0.0
                    } else {
                        norms.at(point, 1)
                    }
                };
                self.table(2, |point, k| (norms.at(point, 0) + [0.0, rest(point)][k]) / 8.0)
            }
            Quantity::ParallelShift(prior) | Quantity::MeanShift(prior) => {
                let orthogonal = f64::from(matches!(quantity, Quantity::MeanShift(_)));
                let change = self.change(Shift { parallel: Some((prior, 1.0)), orthogonal })?;
                self.in_chart(|point, c| change.at(point, c))
            }
            Quantity::EtaMean(prior, n) => self.eta(Shift::expansion(prior, n), 1.0)?,
            Quantity::PriorGain(prior) => self.prior_gain(prior, &self.traces()?)?,
            Quantity::ParallelRisk(prior) => {
                // The risk is div T / 2 - |T|^2 / 8, less the prior's gain.
                let (traces, connections) =
                    (self.traces()?, self.averaged(Pass::FramedConnections, &[])?);
                let (gain, third) = (
                    self.prior_gain(prior, &traces)?,
                    self.averaged(Pass::Gains, traces.table.columns(dim..2 * dim))?,
                );
                self.table(1, |point, _| {
                    let squares: f64 = (0..cube)
                        .map(|k| {
                            connections.at(point, cube + k).powi(2)
                                - connections.at(point, k).powi(2)
                        })
                        .sum();
                    let divergence = third.at(point, 3)
                        - squares
                        - self.sum(|c| traces.riemannian(point, c) * traces.skewness(point, c));
                    0.5 * divergence
                        - self.sum(|c| traces.skewness(point, c).powi(2)) / 8.0
                        - gain.at(point, 0)
                })
            }
            Quantity::Laplacian(field) => {
                let (slopes, traces) = (self.slopes(field), self.traces()?);
                self.table(1, |point, _| self.laplacian(&slopes, &traces, point))
            }
        })
    }
}

/// g^ab Gamma_abc in the frame, for the e-connection and then the m-connection.
struct Traces {
    table: Table,
    dim: usize,
}

impl Traces {
    fn mixture(&self, point: usize, c: usize) -> f64 {
        self.table.at(point, self.dim + c)
    }

    /// T_c.
    fn skewness(&self, point: usize, c: usize) -> f64 {
        self.mixture(point, c) - self.table.at(point, c)
    }

    fn riemannian(&self, point: usize, c: usize) -> f64 {
        0.5 * (self.mixture(point, c) + self.table.at(point, c))
    }
}
