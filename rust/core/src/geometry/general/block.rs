//! The passes over a block of points, and the formulas that join them.

use super::General;
use super::tapes::{Part, Pass, triangle};
use crate::curved::{Layout, Totals, first_dependent};
use crate::expression::{Columns, Tape};
use crate::geometry::field::{Field, Form, LogPrior, prior_gain};
use crate::geometry::interface::{Design, Quantity, Shift, not_finite};
use crate::interface::Failure;
use crate::numerics::{small, threads};
use crate::space::{Domain, Placed};
use crate::{Error, Result, fail};

/// Pairs of a point and a row between checks for Ctrl-C.
const PAIRS: usize = 1 << 20;

/// Numbers for each point of a block, stored one whole column after another.
pub(super) struct Table {
    pub count: usize,
    pub values: Vec<f64>,
}

impl Table {
    fn new(count: usize, width: usize, entry: impl Fn(usize, usize) -> f64) -> Self {
        let mut values = Vec::with_capacity(count * width);
        (0..width).for_each(|k| values.extend((0..count).map(|point| entry(point, k))));
        Self { count, values }
    }

    fn at(&self, point: usize, column: usize) -> f64 {
        self.values[column * self.count + point]
    }

    fn columns(&self, columns: std::ops::Range<usize>) -> &[f64] {
        &self.values[columns.start * self.count..columns.end * self.count]
    }

    fn width(&self) -> usize {
        self.values.len() / self.count
    }
}

/// Which points have failed, and why the first did.
pub(super) struct Faults {
    failed: Vec<bool>,
    first: Failure,
}

impl Faults {
    pub fn add(&mut self, point: usize, error: impl FnOnce() -> Error) {
        if !std::mem::replace(&mut self.failed[point], true)
            && self.first.as_ref().is_none_or(|(first, _)| point < *first)
        {
            self.first = Some((point, error()));
        }
    }
}

pub(super) struct Block<'a> {
    geometry: &'a General,
    design: &'a Design,
    points: &'a [f64],
    count: usize,
    /// An orthonormal frame, once it has been found.
    frame: Table,
    pub faults: Faults,
}

impl<'a> Block<'a> {
    pub fn new(
        geometry: &'a General,
        design: &'a Design,
        points: &'a [f64],
        prior: Option<&LogPrior>,
    ) -> Self {
        let space = &geometry.model.space;
        let count = points.len() / space.width();
        let mut faults = Faults { failed: vec![false; count], first: None };
        let is_inside = |u: &[f64]| {
            u.iter().zip(&geometry.bounds).all(|(&u, &(lower, upper))| lower < u && u < upper)
        };
        let check = |u: &[f64]| {
            if !is_inside(u) || geometry.dim < u.len() {
                space.check(u)?;
            }
            if let Some(k) = u
                .iter()
                .zip(&geometry.bounds)
                .position(|(u, (lower, upper))| u == lower || u == upper)
            {
                fail!(
                    Undefined,
                    "{} is {}, on the boundary of its domain, where the metric may be singular; the geometry needs a point inside",
                    space.labels[k],
                    u[k]
                );
            }
            prior.map_or(Ok(()), |prior| prior.check_support(u))
        };
        for (point, u) in points.chunks_exact(space.width()).enumerate() {
            if let Err(error) = check(u) {
                faults.add(point, || error);
            }
        }
        Self { geometry, design, points, count, frame: Table { count, values: vec![] }, faults }
    }

    fn width(&self) -> usize {
        self.points.len() / self.count
    }

    pub fn u(&self, point: usize) -> &'a [f64] {
        &self.points[point * self.width()..][..self.width()]
    }

    fn table(&self, width: usize, entry: impl Fn(usize, usize) -> f64) -> Table {
        Table::new(self.count, width, entry)
    }

    /// The inputs of a pass that takes the frame.
    pub fn inputs(&self, extra: &[f64]) -> Vec<f64> {
        [&small::transposed(self.points, self.count), &self.frame.values, extra].concat()
    }

    /// Visits each point once its rows have been summed.
    fn totals(
        &self,
        tape: &Tape,
        inputs: Columns,
        layout: Layout,
        mut visit: impl FnMut(usize, &Totals, usize),
    ) -> Result<()> {
        let (weights, step) = (&self.design.weights, (PAIRS / self.design.rows()).max(8));
        for first in (0..self.count).step_by(step) {
            let (some, mut totals) =
                (first..self.count.min(first + step), Totals::new(layout, self.count.min(step)));
            if weights.len() > 1 {
                threads::checkpoint()?;
            }
            tape.run(inputs.slice(some), self.design.columns(), |block| {
                totals.add(block, weights, 1.0);
                if block.rows.end == weights.len() {
                    block
                        .points
                        .clone()
                        .enumerate()
                        .for_each(|(own, point)| visit(first + point, &totals, own));
                }
            });
        }
        Ok(())
    }

    fn averaged_from(&self, pass: Pass, inputs: Columns) -> Result<Table> {
        let (tape, count) = (self.geometry.tape(pass)?, self.count);
        if self.design.rows() == 1 {
            return Ok(Table { count, values: tape.columns(inputs, &self.design.given) });
        }
        let (sums, mut values) = (tape.outputs(), vec![0.0; tape.outputs() * count]);
        let layout = Layout { sums, jacobian_start: sums, outputs: sums, dim: 0 };
        self.totals(tape, inputs, layout, |point, totals, own| {
            (0..sums).for_each(|k| values[k * count + point] = totals.sum(own, k))
        })?;
        Ok(Table { count, values })
    }

    /// The outputs of a pass that takes the frame, averaged over the design.
    fn averaged(&self, pass: Pass, extra: &[f64]) -> Result<Table> {
        self.averaged_from(pass, Columns::by_column(&self.inputs(extra), self.count))
    }

    /// The same for a pass that takes u alone.
    fn unframed(&self, pass: Pass) -> Result<Table> {
        self.averaged_from(pass, Columns::by_item(self.points, self.width()))
    }

    /// The outputs at every row. Each run of `size` outputs comes for all rows before the next.
    pub fn each_row(
        &self,
        pass: Pass,
        extra: &[f64],
        size: usize,
        design: &Design,
    ) -> Result<Table> {
        let (tape, count, rows) = (self.geometry.tape(pass)?, self.count, design.rows());
        let mut values = vec![0.0; tape.outputs() * rows * count];
        tape.run(Columns::by_column(&self.inputs(extra), count), design.columns(), |block| {
            for (output, row) in (0..tape.outputs())
                .flat_map(|output| block.rows.clone().map(move |row| (output, row)))
            {
                let column = (output / size * rows + row) * size + output % size;
                block.copy(
                    output,
                    row - block.rows.start,
                    &mut values[column * count..][block.points.clone()],
                );
            }
        });
        Ok(Table { count, values })
    }

    /// Visits the lower Cholesky factor of a part's metric at each point. It comes from a QR factor
    /// of the whitened Jacobian, which keeps a narrow ridge that the metric itself would lose.
    fn factors(&mut self, part: Part, mut visit: impl FnMut(usize, &[f64])) -> Result<()> {
        let (model, dim, tape) = (
            &*self.geometry.model,
            self.geometry.part_dim(part),
            self.geometry.tape(Pass::Jacobian(part))?,
        );
        let (mut lower, mut failed) = (vec![0.0; dim * dim], vec![]);
        let layout = Layout { sums: 1, jacobian_start: 1, outputs: tape.outputs(), dim };
        self.totals(
            tape,
            Columns::by_item(self.points, self.width()),
            layout,
            |point, totals, own| {
                totals.factor(own, &mut lower);
                let (is_member, dependent) =
                    (totals.sum(own, 0) == 0.0, first_dependent(&lower, dim));
                if !is_member || dependent.is_some() {
                    failed.push((
                        point,
                        is_member,
                        dependent.filter(|_| lower.iter().all(|entry| entry.is_finite())),
                    ));
                }
                visit(point, &lower);
            },
        )?;
        for (point, is_member, dependent) in failed {
            let u = self.u(point);
            let entries = |Placed { domain, entry, .. }| entry..entry + Domain::dim(domain);
            self.faults.add(point, || match dependent.and_then(|axis| model.space.placed().flat_map(entries).nth(axis)) {
                _ if !is_member => Error::Invalid(format!("at u = {u:?} the embedding leaves the family: {}", model.compiled.family.constraint())),
                None => not_finite(u),
                Some(entry) => Error::Undefined(format!(
                    "the metric is singular at u = {u:?}: {} is not identifiable there, since it changes the density only as earlier parameters do, or not at all",
                    model.space.labels[entry]
                )),
            });
        }
        Ok(())
    }

    /// The columns of L^-T.
    fn frame_of(&mut self, part: Part) -> Result<Table> {
        let (dim, count) = (self.geometry.part_dim(part), self.count);
        let mut values = vec![0.0; triangle(dim) * count];
        self.factors(part, |point, lower| {
            for a in 0..dim {
                let at = |b: usize| (triangle(a) + b) * count + point;
                for b in (0..=a).rev() {
                    let known: f64 = (b + 1..=a).map(|c| lower[c * dim + b] * values[at(c)]).sum();
                    values[at(b)] = (f64::from(a == b) - known) / lower[b * dim + b];
                }
            }
        })?;
        Ok(Table { count, values })
    }

    pub fn find_frame(&mut self) -> Result<()> {
        self.frame_of(Part::Whole).map(|frame| self.frame = frame)
    }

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
        let (mut lines, mut values) =
            (small::transposed(self.points, count), vec![0.0; (dim + 1) * count]);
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
        let (dim, count, statistic) =
            (self.geometry.dim, self.count, self.geometry.model.compiled.sizes.statistic);
        let cube = dim.pow(3);
        if !matches!(
            quantity,
            Quantity::LogJeffreys
                | Quantity::Metric
                | Quantity::Connections
                | Quantity::Axes
                | Quantity::TangentBasis
        ) {
            self.find_frame()?;
        }
        Ok(match quantity {
            Quantity::LogJeffreys => {
                let mut values = vec![0.0; count];
                self.factors(Part::Whole, |point, lower| {
                    values[point] = small::ln_determinant(lower, dim)
                })?;
                Table { count, values }
            }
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

    /// Writes a row for each point, or NaN where it has failed.
    pub fn finish(mut self, table: &Table, out: &mut [f64]) -> Failure {
        let width = table.width();
        for (k, column) in table.values.chunks_exact(self.count).enumerate() {
            out[k..].iter_mut().step_by(width).zip(column).for_each(|(out, value)| *out = *value);
        }
        if self.faults.first.is_some()
            || table.values.iter().fold(false, |bad, value| bad | !value.is_finite())
        {
            for (point, row) in out.chunks_mut(width).enumerate() {
                if !row.iter().all(|value| value.is_finite()) {
                    let u = self.u(point);
                    self.faults.add(point, || not_finite(u));
                }
                if self.faults.failed[point] {
                    row.fill(f64::NAN);
                }
            }
        }
        self.faults.first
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
