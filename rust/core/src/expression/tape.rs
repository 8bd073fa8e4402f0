//! A function compiled to run over every pair of a point and a row.
//!
//! A tape's first inputs come from a *point* and the rest from a *row*: parameters and data, say.
//! Points fill the SIMD lanes. Work that depends on only one of the two is not repeated for the
//! other, and when the points are few, several rows share a pass over the instructions. For a single
//! point, the rows can fill the lanes instead.

mod compile;
mod execute;

use std::cell::RefCell;
use std::ops::Range;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::columns::Columns;
use super::function::Function;
use super::graph::{Expr, Graph};
use crate::numerics::simd::*;
use crate::{Result, vectorized};
use execute::{Instruction, execute};

/// Vectors in a register. Sixteen amortise the dispatch, and thirty such registers fit in L1.
const WIDTH: usize = 16;

/// What a value depends on, as two bits. Zero is a constant.
type Kind = u8;
const POINT: Kind = 1;
const ROW: Kind = 2;
const BOTH: Kind = 3;

#[derive(Clone, Copy, Default)]
struct Register {
    /// In vectors, from the start of the scratch space.
    start: u32,
    kind: Kind,
}

pub struct Tape {
    constants: Vec<(u32, f64)>,
    /// The inputs that are used, by their column, for points and for rows.
    inputs: [Vec<(usize, u32)>; 2],
    /// Rows are first computed across lanes. These registers are then spread, a row to a vector.
    broadcasts: Vec<(u32, u32)>,
    /// The instructions that depend on the point, on the row, and on both.
    stages: [Vec<Instruction>; 3],
    outputs: Vec<Register>,
    vectors: usize,
    /// The last stage and the outputs, reading the rows in their lanes, before they are spread.
    across: OnceLock<Box<(Vec<Instruction>, Vec<Register>)>>,
}

/// The outputs for a run of points and a run of rows.
pub struct Block<'a> {
    pub points: Range<usize>,
    pub rows: Range<usize>,
    outputs: &'a [Register],
    registers: &'a [[f64; LANES]],
}

impl Block<'_> {
    /// The most points in a block.
    pub const POINTS: usize = WIDTH * LANES;

    /// Vectors needed to hold the points.
    #[inline(always)]
    pub fn vectors(&self) -> usize {
        self.points.len().div_ceil(LANES)
    }

    /// One vector of points of an output. `row` and `vector` count from the start of the block.
    #[inline(always)]
    pub fn vector<S: Simd>(&self, simd: S, output: usize, row: usize, vector: usize) -> V<S> {
        let Register { start, kind } = self.outputs[output];
        V::load_array_ref(
            simd,
            &self.registers[start as usize + position(kind, row, vector, self.vectors())],
        )
    }

    /// Copies an output's value at each point of the block. `row` counts from the block's start.
    pub fn copy(&self, output: usize, row: usize, out: &mut [f64]) {
        let Register { start, kind } = self.outputs[output];
        let values = self.registers[start as usize + position(kind, row, 0, self.vectors())..]
            .as_flattened();
        if kind & POINT == 0 {
            out.fill(values[0])
        } else {
            out.copy_from_slice(&values[..out.len()])
        }
    }
}

/// Where in a register of this kind the value for a row and a vector of points lies.
#[inline(always)]
const fn position(kind: Kind, row: usize, vector: usize, vectors: usize) -> usize {
    let by_row = if kind & POINT == 0 { 1 } else { vectors };
    (kind & POINT) as usize * vector + (kind & ROW != 0) as usize * by_row * row
}

thread_local! {
    /// Spare scratch spaces. There can be several, since a visitor may run another tape.
    static SPARE: RefCell<Vec<Vec<f64>>> = const { RefCell::new(Vec::new()) };
}

impl Tape {
    /// Compiles the function that `body` makes from a point's inputs and a row's.
    pub fn build(
        point_inputs: usize,
        row_inputs: usize,
        body: impl for<'g> FnOnce(&'g Graph, &[Expr<'g>], &[Expr<'g>]) -> Result<Vec<Expr<'g>>>,
    ) -> Result<Self> {
        let function = Function::build(point_inputs + row_inputs, |graph, inputs| {
            body(graph, &inputs[..point_inputs], &inputs[point_inputs..])
        })?;
        Ok(Self::new(&function, point_inputs))
    }

    pub fn outputs(&self) -> usize {
        self.outputs.len()
    }

    /// Instructions run for each point with so many rows: a measure of cost.
    pub fn cost(&self, rows: usize) -> usize {
        self.stages[0].len() + rows * (1 + self.stages[2].len())
    }

    /// Visits the outputs at every pair, block by block. All rows come before the next points.
    pub fn run(&self, points: Columns, rows: Columns, mut visit: impl FnMut(&Block)) {
        self.run_blocks(points, rows, &mut visit);
    }

    /// Visits the outputs at one point, with the rows in the lanes. Each "row" of a block is then a
    /// vector of rows, whose spare lanes repeat an earlier one.
    pub fn run_across(&self, point: Columns, rows: Columns, visit: &mut dyn FnMut(&Block)) {
        let (stage, outputs) = &**self.across.get_or_init(|| {
            let sources: FxHashMap<u32, u32> =
                self.broadcasts.iter().map(|&(source, target)| (target, source)).collect();
            let unspread = |register: Register| Register {
                start: sources.get(&register.start).copied().unwrap_or(register.start),
                ..register
            };
            let stage = self.stages[2]
                .iter()
                .map(|own| Instruction { operands: own.operands.map(unspread), ..*own });
            Box::new((stage.collect(), self.outputs.iter().copied().map(unspread).collect()))
        });
        self.with_registers(|registers| {
            self.run_alone(0, point, registers);
            for first in (0..rows.count).step_by(Block::POINTS) {
                let some = rows.slice(first..rows.count.min(first + Block::POINTS));
                let vectors = self.run_alone(1, some, registers);
                execute(stage, registers, vectors, 1);
                let rows = first / LANES..first / LANES + vectors;
                visit(&Block { points: 0..LANES, rows, outputs, registers });
            }
        });
    }

    /// Lends scratch space that holds the constants.
    #[inline(always)]
    fn with_registers(&self, work: impl FnOnce(&mut [Lanes])) {
        let mut scratch = SPARE.with_borrow_mut(Vec::pop).unwrap_or_default();
        scratch.resize(scratch.len().max((self.vectors + 1) * LANES), 0.0);
        let aligned = scratch.as_ptr().align_offset(size_of::<Lanes>());
        let registers = scratch[aligned..].as_chunks_mut::<LANES>().0;
        for &(start, value) in &self.constants {
            registers[start as usize] = [value; LANES];
        }
        work(registers);
        SPARE.with_borrow_mut(|spare| spare.push(scratch));
    }

    fn run_blocks(&self, points: Columns, rows: Columns, visit: &mut dyn FnMut(&Block)) {
        self.with_registers(|registers| {
            for first in (0..points.count).step_by(Block::POINTS) {
                let some_points = first..points.count.min(first + Block::POINTS);
                let vectors = self.run_alone(0, points.slice(some_points.clone()), registers);
                for first_row in (0..rows.count).step_by(Block::POINTS) {
                    let end = rows.count.min(first_row + Block::POINTS);
                    if first == 0 || rows.count > Block::POINTS {
                        self.run_alone(1, rows.slice(first_row..end), registers);
                    }
                    for start in (first_row..end).step_by(WIDTH / vectors) {
                        let some_rows = start..end.min(start + WIDTH / vectors);
                        for &(source, target) in &self.broadcasts {
                            for (vector, lane) in (target as usize..)
                                .zip(start - first_row..some_rows.end - first_row)
                            {
                                registers[vector] = [registers[source as usize + lane / LANES]
                                    [lane % LANES];
                                    LANES];
                            }
                        }
                        execute(&self.stages[2], registers, some_rows.len(), vectors);
                        visit(&Block {
                            points: some_points.clone(),
                            rows: some_rows,
                            outputs: &self.outputs,
                            registers,
                        });
                    }
                }
            }
        });
    }

    /// Loads points (stage 0) or rows (stage 1) into lanes, and computes what depends on them alone.
    /// Returns the number of vectors that they fill.
    fn run_alone(&self, stage: usize, items: Columns, registers: &mut [[f64; LANES]]) -> usize {
        let vectors = items.count.div_ceil(LANES);
        for &(column, start) in &self.inputs[stage] {
            let source = &items.values[column * items.column_stride..];
            registers[start as usize + vectors - 1] = [source[0]; LANES];
            let lanes = &mut registers[start as usize..].as_flattened_mut()[..items.count];
            if items.item_stride == 1 && items.count > 1 {
                lanes.copy_from_slice(&source[..items.count]);
            } else {
                lanes
                    .iter_mut()
                    .zip(source.iter().step_by(items.item_stride))
                    .for_each(|(to, from)| *to = *from);
            }
        }
        execute(&self.stages[stage], registers, 1, vectors);
        vectors
    }

    /// The outputs at each point with one row, a whole output after another.
    pub fn columns_into(&self, points: Columns, row: &[f64], out: &mut [f64]) {
        self.run(points, Columns::one(row), |block| {
            for (output, column) in out.chunks_exact_mut(points.count).enumerate() {
                block.copy(output, 0, &mut column[block.points.clone()]);
            }
        });
    }

    /// [`Self::columns_into`] a new vector.
    pub fn columns(&self, points: Columns, row: &[f64]) -> Vec<f64> {
        let mut out = vec![0.0; points.count * self.outputs()];
        self.columns_into(points, row, &mut out);
        out
    }

    /// The sum of each output over the points, with one row.
    pub fn sums(&self, points: Columns, row: &[f64], weights: Option<&[f64]>) -> Vec<f64> {
        let mut sums = vec![[0.0; LANES]; self.outputs()];
        self.run(points, Columns::one(row), |block| {
            let is_plain = weights.is_none() && block.points.len() == Block::POINTS;
            let weights = weights.map_or(&[1.0; Block::POINTS][..block.points.len()], |all| &all[block.points.clone()]);
            let (whole, rest) = weights.as_chunks::<LANES>();
            vectorized!(simd => for (output, total) in sums.iter_mut().enumerate() {
                let Register { start, kind } = block.outputs[output];
                let (values, stride) = (&block.registers[start as usize..][..WIDTH], usize::from(kind & POINT));
                let mut sums = [V::splat(simd, 0.0); 2];
                if is_plain && stride == 0 {
                    sums[0] = V::load_array_ref(simd, &values[0]) * WIDTH as f64;
                } else if is_plain {
                    for value in values {
                        sums = [sums[1], sums[0] + V::load_array_ref(simd, value)];
                    }
                } else {
                    sums[0] = block.vector(simd, output, 0, block.vectors() - 1) * load(simd, rest, 0.0);
                    for (vector, weights) in whole.iter().enumerate() {
                        let value = V::load_array_ref(simd, &values[vector * stride % WIDTH]);
                        sums = [sums[1], value.mul_add(V::load_array_ref(simd, weights), sums[0])];
                    }
                }
                *total = (V::load_array_ref(simd, total) + (sums[0] + sums[1])).to_array();
            });
        });
        sums.iter().map(|lanes| lanes.iter().sum()).collect()
    }

    /// The outputs at one point and one row.
    pub fn at(&self, point: &[f64], row: &[f64]) -> Vec<f64> {
        self.columns(Columns::one(point), row)
    }
}

/// A tape that is compiled when it is first needed.
#[derive(Default)]
pub struct LazyTape(OnceLock<Result<Tape>>);

impl LazyTape {
    /// The tape, from [`Tape::build`] with these arguments if it does not exist yet.
    pub fn get(
        &self,
        point_inputs: usize,
        row_inputs: usize,
        body: impl for<'g> FnOnce(&'g Graph, &[Expr<'g>], &[Expr<'g>]) -> Result<Vec<Expr<'g>>>,
    ) -> Result<&Tape> {
        crate::cached(&self.0, || Tape::build(point_inputs, row_inputs, body))
    }
}
