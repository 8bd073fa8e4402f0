//! A block of points, and the passes over it.

use super::General;
use super::tapes::{Part, Pass, triangle};
use crate::curved::{Layout, Totals};
use crate::expression::{Columns, Tape};
use crate::geometry::field::LogPrior;
use crate::geometry::interface::{Design, not_finite};
use crate::interface::Failure;
use crate::numerics::simd::all_finite;
use crate::numerics::{small, threads};
use crate::space::{Domain, Placed, Space};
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

    #[inline]
    pub fn at(&self, point: usize, column: usize) -> f64 {
        self.values[column * self.count + point]
    }

    pub fn columns(&self, columns: std::ops::Range<usize>) -> &[f64] {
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
    pub geometry: &'a General,
    pub design: &'a Design,
    points: &'a [f64],
    /// The same, one entry after another.
    pub columns: Vec<f64>,
    pub count: usize,
    /// An orthonormal frame, once it has been found.
    pub frame: Table,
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
        let columns = small::transposed(points, count);
        let is_inside = |space: &Space| {
            space.placed().all(|Placed { domain, entry, .. }| {
                let (lower, upper) = if let Domain::Periodic { .. } = domain {
                    (f64::NEG_INFINITY, f64::INFINITY)
                } else {
                    domain.bounds()
                };
                domain.width() == 1
                    && columns[entry * count..][..count]
                        .iter()
                        .fold(true, |all, &u| all & (lower < u) & (u < upper))
            })
        };
        let check = |u: &[f64]| {
            space.check(u)?;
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
        if !(is_inside(space) && prior.is_none_or(|prior| is_inside(&prior.space))) {
            for (point, u) in points.chunks_exact(space.width()).enumerate() {
                if let Err(error) = check(u) {
                    faults.add(point, || error);
                }
            }
        }
        Self {
            geometry,
            design,
            points,
            columns,
            count,
            frame: Table { count, values: vec![] },
            faults,
        }
    }

    pub fn width(&self) -> usize {
        self.points.len() / self.count
    }

    pub fn u(&self, point: usize) -> &'a [f64] {
        &self.points[point * self.width()..][..self.width()]
    }

    pub fn table(&self, width: usize, entry: impl Fn(usize, usize) -> f64) -> Table {
        Table::new(self.count, width, entry)
    }

    /// The inputs of a pass that takes the frame.
    pub fn inputs(&self, extra: &[f64]) -> Vec<f64> {
        [&self.columns, &self.frame.values, extra].concat()
    }

    /// Sums the rows, and gives the numbers of [`Totals::copy`].
    fn totals(&self, tape: &Tape, inputs: Columns, layout: Layout) -> Result<Table> {
        let (weights, step, count) =
            (&self.design.weights, (PAIRS / self.design.rows()).max(8), self.count);
        let mut values = vec![0.0; (layout.sums + 2 * triangle(layout.dim)) * count];
        for first in (0..count).step_by(step) {
            let mut totals = Totals::new(layout, count.min(step));
            if weights.len() > 1 {
                threads::checkpoint()?;
            }
            tape.run(
                inputs.slice(first..count.min(first + step)),
                self.design.columns(),
                |block| {
                    totals.add(block, weights, 1.0);
                    if block.rows.end == weights.len() {
                        for (number, column) in values.chunks_mut(count).enumerate() {
                            totals.copy(number, &mut column[first..][block.points.clone()]);
                        }
                    }
                },
            );
        }
        Ok(Table { count, values })
    }

    /// The average for a single point, whose many rows fill the lanes and the threads instead.
    fn averaged_by_rows(&self, pass: Pass, inputs: &[f64]) -> Result<Table> {
        const RUN: usize = 1024;
        let (tape, weights) = (self.geometry.oriented(pass, true)?, &self.design.weights);
        let parts = threads::map(weights.len().div_ceil(RUN), |part| {
            let rows = part * RUN..weights.len().min((part + 1) * RUN);
            Ok(tape.sums(self.design.columns().slice(rows.clone()), inputs, Some(&weights[rows])))
        })?;
        Ok(self.table(tape.outputs(), |_, output| parts.iter().map(|sums| sums[output]).sum()))
    }

    fn averaged_from(&self, pass: Pass, inputs: &[f64]) -> Result<Table> {
        let (count, columns) = (self.count, Columns::by_column(inputs, self.count));
        if count == 1 && self.design.rows() > 1 {
            return self.averaged_by_rows(pass, inputs);
        }
        let tape = self.geometry.tape(pass)?;
        if self.design.rows() == 1 {
            return Ok(Table { count, values: tape.columns(columns, &self.design.given) });
        }
        let sums = tape.outputs();
        self.totals(tape, columns, Layout { sums, jacobian_start: sums, outputs: sums, dim: 0 })
    }

    /// The outputs of a pass that takes the frame, averaged over the design.
    pub fn averaged(&self, pass: Pass, extra: &[f64]) -> Result<Table> {
        self.averaged_from(pass, &self.inputs(extra))
    }

    /// The same for a pass that takes u alone.
    pub fn unframed(&self, pass: Pass) -> Result<Table> {
        self.averaged_from(pass, &self.columns)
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

    /// The log of a part's volume element, and its orthonormal frame. They come from a QR factor of
    /// the whitened Jacobian, which keeps a narrow ridge that the metric itself would lose.
    pub fn factor(&mut self, part: Part) -> Result<Table> {
        let (model, dim, count) = (&*self.geometry.model, self.geometry.part_dim(part), self.count);
        let tape = self.geometry.tape(Pass::Jacobian(part))?;
        let layout = Layout { sums: 1, jacobian_start: 1, outputs: tape.outputs(), dim };
        let totals = self.totals(tape, Columns::by_column(&self.columns, count), layout)?;
        let inputs = [&self.columns, &totals.values[count..]].concat();
        let mut values =
            self.geometry.tape(Pass::Frame(part))?.columns(Columns::by_column(&inputs, count), &[]);
        for point in
            (0..count).filter(|&point| totals.at(point, 0) != 0.0 || values[point] < dim as f64)
        {
            let (u, entries) =
                (self.u(point), |Placed { domain, entry, .. }| entry..entry + Domain::dim(domain));
            let has_norms = || (1..=dim).all(|norm| totals.at(point, norm).is_finite());
            self.faults.add(point, || match model.space.placed().flat_map(entries).nth(values[point] as usize) {
                _ if totals.at(point, 0) != 0.0 => Error::Invalid(format!("at u = {u:?} the embedding leaves the family: {}", model.compiled.family.constraint())),
                Some(entry) if has_norms() => Error::Undefined(format!(
                    "the metric is singular at u = {u:?}: {} is not identifiable there, since it changes the density only as earlier parameters do, or not at all",
                    model.space.labels[entry]
                )),
                _ => not_finite(u),
            });
        }
        values.drain(..count);
        Ok(Table { count, values })
    }

    pub fn frame_of(&mut self, part: Part) -> Result<Table> {
        Ok(Table { count: self.count, values: self.factor(part)?.values.split_off(self.count) })
    }

    pub fn find_frame(&mut self) -> Result<()> {
        self.frame_of(Part::Whole).map(|frame| self.frame = frame)
    }

    /// Writes a row for each point, or NaN where it has failed.
    pub fn finish(mut self, table: &Table, out: &mut [f64]) -> Failure {
        let width = table.width();
        for (point, row) in out.chunks_exact_mut(width).enumerate() {
            (0..width).for_each(|k| row[k] = table.at(point, k));
        }
        if self.faults.first.is_some() || !all_finite(&table.values) {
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
