//! Instructions, and the loops that run them over registers.

use std::cell::Cell;

use super::{BOTH, Kind, Register, WIDTH, position};
use crate::expression::operation::{Binary, Unary};
use crate::numerics::elementary::sin_cos;
use crate::numerics::simd::*;
use crate::vectorized;

#[derive(Clone, Copy)]
pub(super) enum Operation {
    Unary(Unary),
    Binary(Binary),
    Select,
    /// The sine and the cosine of the first operand. The second names the register for the cosine.
    SinCos,
    /// a b + c, a b - c and c - a b.
    MulAdd,
    MulSub,
    SubMul,
    /// (a + b) + c, (a b) c, (a + b) c, (a - b) c, a b / c and c / (a + b). They save a store.
    AddAdd,
    MulMul,
    AddMul,
    DifferenceMul,
    MulDiv,
    OverSum,
    /// Like the first three, with [`Binary::Absorb`] for the product, and then a - b absorbed with c.
    AbsorbAdd,
    AbsorbSub,
    SubAbsorb,
    DifferenceAbsorb,
}

#[derive(Clone, Copy)]
pub(super) struct Instruction {
    pub operation: Operation,
    pub target: u32,
    pub operands: [Register; 3],
}

/// The numbers that an operand may be read from. Any offset of one byte falls within them, so the
/// innermost loops need no check. The scratch space is padded by as much.
pub(super) const WINDOW: usize = 256 + LANES;

/// By the number of vectors of points and the kind of an operand: its offset, in numbers, at each
/// step of a loop over a register of both.
static OFFSETS: [[[u8; WIDTH]; 4]; WIDTH] = {
    let (mut table, mut index) = ([[[0; WIDTH]; 4]; WIDTH], 0);
    while index < 4 * WIDTH * WIDTH {
        let (vectors, kind, step) = (index / (4 * WIDTH) + 1, index / WIDTH % 4, index % WIDTH);
        table[vectors - 1][kind][step] =
            (LANES * position(kind as Kind, step / vectors, step % vectors, vectors)) as u8;
        index += 1;
    }
    table
};

/// Runs one stage over `rows` by `vectors` vectors.
pub(super) fn execute(
    stage: &[Instruction],
    registers: &mut [[f64; LANES]],
    rows: usize,
    vectors: usize,
) {
    if stage.is_empty() {
        return;
    }
    let (count, offsets) = ((rows * vectors).min(WIDTH), &OFFSETS[vectors - 1]);
    vectorized!(simd => for instruction in stage {
        combine(simd, instruction, Cell::from_mut(registers.as_flattened_mut()).as_slice_of_cells(), offsets, count);
        if let Operation::Unary(operation) = instruction.operation {
            operation.apply(registers[instruction.target as usize..][..count].as_flattened_mut());
        }
    });
}

#[inline(always)]
fn read<S: Simd>(simd: S, window: &[Cell<f64>; WINDOW], offset: u8) -> V<S> {
    let mut lanes = [0.0; LANES];
    for lane in 0..LANES {
        lanes[lane] = window[usize::from(offset) + lane].get();
    }
    V::load_array(simd, lanes)
}

#[inline(always)]
fn write<S: Simd>(value: V<S>, slot: &[Cell<f64>; LANES]) {
    let value = value.to_array();
    for lane in 0..LANES {
        slot[lane].set(value[lane]);
    }
}

/// Runs one instruction, whose target may be among its operands. A unary operation works in place,
/// so its operand is only moved there.
#[inline(always)]
fn combine<S: Simd>(
    simd: S,
    instruction: &Instruction,
    numbers: &[Cell<f64>],
    offsets: &[[u8; WIDTH]; 4],
    count: usize,
) {
    let window = |start: u32| {
        numbers[LANES * start as usize..].first_chunk::<WINDOW>().expect("registers are padded")
    };
    let target = &window(instruction.target).as_chunks::<LANES>().0[..count];
    macro_rules! each {
        ($($name:ident = $k:literal),* => $value:expr) => {{
            $(let $name = instruction.operands[$k];
            let $name = (window($name.start), &offsets[usize::from($name.kind & BOTH)][..count]);)*
            for (i, slot) in target.iter().enumerate() {
                $(let $name = read(simd, $name.0, $name.1[i]);)*
                write($value, slot);
            }
        }};
    }
    macro_rules! binary {
        ($operation:expr, $($name:ident),*) => {
            match $operation {
                $(Binary::$name => each!(a = 0, b = 1 => Binary::$name.kernel(a, b)),)*
            }
        };
    }
    match instruction.operation {
        Operation::Binary(operation) => {
            binary!(operation, Add, Sub, Mul, Div, Absorb, Atan2, Less, LessEqual, Equal)
        }
        Operation::Select => each!(a = 0, b = 1, c = 2 => a.simd_eq(0.0).select(c, b)),
        Operation::SinCos => {
            let mut cosines = window(instruction.operands[1].start).as_chunks::<LANES>().0.iter();
            each!(a = 0 => {
                let (sin, cos) = sin_cos(a);
                write(cos, cosines.next().expect("a window holds a register"));
                sin
            })
        }
        Operation::MulAdd => each!(a = 0, b = 1, c = 2 => a.mul_add(b, c)),
        Operation::MulSub => each!(a = 0, b = 1, c = 2 => a.mul_sub(b, c)),
        Operation::SubMul => each!(a = 0, b = 1, c = 2 => (-a).mul_add(b, c)),
        Operation::AddAdd => each!(a = 0, b = 1, c = 2 => a + b + c),
        Operation::MulMul => each!(a = 0, b = 1, c = 2 => a * b * c),
        Operation::AddMul => each!(a = 0, b = 1, c = 2 => (a + b) * c),
        Operation::DifferenceMul => each!(a = 0, b = 1, c = 2 => (a - b) * c),
        Operation::MulDiv => each!(a = 0, b = 1, c = 2 => a * b / c),
        Operation::OverSum => each!(a = 0, b = 1, c = 2 => c / (a + b)),
        Operation::AbsorbAdd => each!(a = 0, b = 1, c = 2 => Binary::Absorb.kernel(a, b) + c),
        Operation::AbsorbSub => each!(a = 0, b = 1, c = 2 => Binary::Absorb.kernel(a, b) - c),
        Operation::SubAbsorb => each!(a = 0, b = 1, c = 2 => c - Binary::Absorb.kernel(a, b)),
        Operation::DifferenceAbsorb => {
            each!(a = 0, b = 1, c = 2 => Binary::Absorb.kernel(a - b, c))
        }
        Operation::Unary(_) if instruction.operands[0].start == instruction.target => {}
        Operation::Unary(_) => each!(a = 0 => a),
    }
}
