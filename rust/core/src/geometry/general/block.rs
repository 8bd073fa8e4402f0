//! A block of points, and the passes over it.

use super::General;
use super::tapes::{Part, Pass, triangle};
use crate::curved::{Layout, TRUSTED, Totals};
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
#[derive(Clone)]
pub(super) struct Faults {
    failed: Vec<bool>,
    first: Failure,
}

impl Faults {
    fn none(count: usize) -> Self {
        Self { failed: vec![false; count], first: None }
    }

    pub fn add(&mut self, point: usize, error: impl FnOnce() -> Error) {
        if !std::mem::replace(&mut self.failed[point], true)
            && self.first.as_ref().is_none_or(|(first, _)| point < *first)
        {
            self.first = Some((point, error()));
        }
    }
}

fn singular(u: &[f64], label: &str) -> Error {
    Error::Undefined(format!(
        "the metric is singular at u = {u:?}: {label} is not identifiable there, since it changes the density only as earlier parameters do, or not at all"
    ))
}

pub(super) struct Block<'a> {
    pub geometry: &'a General,
    pub design: &'a Design,
    points: &'a [f64],
    /// The same, one entry after another.
    pub columns: Vec<f64>,
    /// The [`Self::factor`] of each point in turn, if that is known.
    factors: &'a [f64],
    pub count: usize,
    /// An orthonormal frame, once it has been found.
    pub frame: Table,
    pub faults: Faults,
    /// Whether the passes take the tapes that may give NaN where a zero should have absorbed it.
    is_hasty: bool,
}

impl<'a> Block<'a> {
    pub fn new(
        geometry: &'a General,
        design: &'a Design,
        (points, factors): (&'a [f64], &'a [f64]),
        prior: Option<&LogPrior>,
    ) -> Self {
        let space = &geometry.model.space;
        let count = points.len() / space.width();
        let mut faults = Faults::none(count);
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
            factors,
            count,
            frame: Table { count, values: vec![] },
            faults,
            is_hasty: true,
        }
    }

    fn tape(&self, pass: Pass) -> Result<&'a Tape> {
        self.geometry.compiled(pass, self.is_hasty)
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
            if weights.len() > 1 {
                threads::checkpoint()?;
            }
            let points = inputs.slice(first..count.min(first + step));
            let rows = (self.design.columns(), &weights[..]);
            Totals::each_over(tape, layout, points, rows, 1.0, |totals, block| {
                for (number, column) in values.chunks_mut(count).enumerate() {
                    let own = first + block.points.start..first + block.points.end;
                    totals.copy(number, &mut column[own]);
                }
            })?;
        }
        Ok(Table { count, values })
    }

    fn averaged_from(&self, pass: Pass, inputs: &[f64]) -> Result<Table> {
        let (count, columns) = (self.count, Columns::by_column(inputs, self.count));
        let tape = self.tape(pass)?;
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
        let (tape, count, rows) = (self.tape(pass)?, self.count, design.rows());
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

    pub fn knows_factor(&self) -> bool {
        !self.factors.is_empty()
    }

    /// A part's metric as U'DU: each column of U in turn, down to the diagonal, where D stands. It
    /// comes from the whitened Jacobian, and so keeps a narrow ridge that the metric would lose.
    pub fn factor(&mut self, part: Part) -> Result<Table> {
        let (model, dim, count) = (&*self.geometry.model, self.geometry.part_dim(part), self.count);
        if part == Part::Whole && self.knows_factor() {
            return Ok(Table { count, values: small::transposed(self.factors, count) });
        }
        let tape = self.tape(Pass::Jacobian(part))?;
        let layout = Layout { sums: 1, jacobian_start: 1, outputs: tape.outputs(), dim };
        let totals = self.totals(tape, Columns::by_column(&self.columns, count), layout)?;
        let column = |k: usize| totals.columns(k..k + 1);
        let entry = |b: usize, a: usize| column(1 + dim + b * dim + a);
        let adds = |(pivot, norm): (&f64, &f64)| *pivot > TRUSTED * norm;
        let is_regular = column(0).iter().fold(true, |all, &invalid| all & (invalid == 0.0))
            && (0..dim).all(|a| {
                entry(a, a).iter().zip(column(1 + a)).fold(true, |all, pair| all & adds(pair))
            });
        for point in 0..if is_regular { 0 } else { count } {
            let (u, entries) =
                (self.u(point), |Placed { domain, entry, .. }| entry..entry + Domain::dim(domain));
            if column(0)[point] == f64::INFINITY {
                self.faults.add(point, || {
                    Error::Undefined(format!(
                        "at u = {u:?} the embedding takes the square root of zero, and cannot be differentiated; move u slightly, or write a \
                         squared distance without the root"
                    ))
                });
            } else if column(0)[point] != 0.0 {
                let constraint = || model.compiled.family.constraint();
                self.faults.add(point, || {
                    Error::Invalid(format!(
                        "at u = {u:?} the embedding leaves the family: {}",
                        constraint()
                    ))
                });
            } else if let Some(axis) =
                (0..dim).find(|&a| !adds((&entry(a, a)[point], &column(1 + a)[point])))
            {
                let has_norms = (1..=dim).all(|norm| column(norm)[point].is_finite());
                self.faults.add(point, || match model.space.placed().flat_map(entries).nth(axis) {
                    Some(entry) if has_norms => singular(u, &model.space.labels[entry]),
                    _ => not_finite(u),
                });
            }
        }
        let columns = (0..dim).flat_map(|a| (0..=a).map(move |b| (b, a))).map(|(b, a)| entry(b, a));
        Ok(Table { count, values: columns.collect::<Vec<_>>().concat() })
    }

    /// The outputs of a pass that takes a part's factor.
    pub fn factored(&mut self, part: Part, pass: Pass) -> Result<Table> {
        let (factor, count) = (self.factor(part)?, self.count);
        let inputs = [&self.columns[..], &factor.values].concat();
        Ok(Table {
            count,
            values: self.tape(pass)?.columns(Columns::by_column(&inputs, count), &[]),
        })
    }

    pub fn frame_of(&mut self, part: Part) -> Result<Table> {
        self.factored(part, Pass::Frame(part))
    }

    pub fn find_frame(&mut self) -> Result<()> {
        self.frame_of(Part::Whole).map(|frame| self.frame = frame)
    }

    /// Writes a row of `work` for each point, or NaN where it fails. That is tried in haste, and
    /// again with care if any point fails that lies inside the domain.
    pub fn fill(
        mut self,
        out: &mut [f64],
        work: impl Fn(&mut Self) -> Result<Table>,
    ) -> Result<Failure> {
        let outside = self.faults.first.is_some().then(|| self.faults.clone());
        self.attempt(out, &work)?;
        if self.faults.first.is_some() {
            let outside = outside.unwrap_or_else(|| Faults::none(self.count));
            if self.faults.failed != outside.failed {
                (self.faults, self.is_hasty) = (outside, false);
                self.attempt(out, &work)?;
            }
        }
        Ok(self.faults.first)
    }

    fn attempt(
        &mut self,
        out: &mut [f64],
        work: impl Fn(&mut Self) -> Result<Table>,
    ) -> Result<()> {
        let table = work(self)?;
        let width = table.width();
        small::transpose_into(&table.values, width, out);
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
        Ok(())
    }
}
