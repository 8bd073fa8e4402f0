//! From a function to a tape: stages, fused operations and registers.

use rustc_hash::FxHashMap;

use super::execute::{Instruction, Operation, WINDOW};
use super::{Kind, POINT, ROW, Register, Tape, WIDTH};
use crate::expression::function::Function;
use crate::expression::graph::Node;
use crate::expression::operation::{Binary, Unary};
use crate::numerics::simd::LANES;

/// An operation, which of its operands another makes, that other, and the instruction for both.
const FUSIONS: [(Binary, usize, Binary, Operation); 20] = {
    use Binary::{Absorb, Add, Div, Mul, Sub};
    [
        (Add, 0, Mul, Operation::MulAdd),
        (Add, 1, Mul, Operation::MulAdd),
        (Sub, 0, Mul, Operation::MulSub),
        (Sub, 1, Mul, Operation::SubMul),
        (Add, 0, Absorb, Operation::AbsorbAdd),
        (Add, 1, Absorb, Operation::AbsorbAdd),
        (Sub, 0, Absorb, Operation::AbsorbSub),
        (Sub, 1, Absorb, Operation::SubAbsorb),
        (Absorb, 0, Sub, Operation::DifferenceAbsorb),
        (Absorb, 1, Sub, Operation::DifferenceAbsorb),
        (Add, 0, Add, Operation::AddAdd),
        (Add, 1, Add, Operation::AddAdd),
        (Mul, 0, Mul, Operation::MulMul),
        (Mul, 1, Mul, Operation::MulMul),
        (Mul, 0, Add, Operation::AddMul),
        (Mul, 1, Add, Operation::AddMul),
        (Mul, 0, Sub, Operation::DifferenceMul),
        (Mul, 1, Sub, Operation::DifferenceMul),
        (Div, 0, Mul, Operation::MulDiv),
        (Div, 1, Add, Operation::OverSum),
    ]
};

/// For the first of each sine and cosine that have one angle, the other.
fn partners(nodes: &[Node]) -> FxHashMap<usize, usize> {
    let (mut firsts, mut partners) = (FxHashMap::default(), FxHashMap::default());
    for (id, node) in nodes.iter().enumerate() {
        if let Node::Unary(Unary::Sin | Unary::Cos, angle) = node {
            partners.extend(firsts.insert(angle, id).map(|first| (first, id)));
        }
    }
    partners
}

impl Tape {
    /// Compiles a function whose first `point_inputs` inputs come from the point.
    pub fn new(function: &Function, point_inputs: usize) -> Self {
        let shared = function.with_shared_logistics();
        let function = shared.as_ref().unwrap_or(function);
        let nodes = &function.nodes;
        let mut kinds: Vec<Kind> = Vec::with_capacity(nodes.len());
        let mut uses = vec![0u32; nodes.len()];
        // Outputs, and values that a later stage reads again and again, keep their registers.
        let mut pinned = vec![false; nodes.len()];
        for &node in nodes {
            let kind = match node {
                Node::Input(i) => [ROW, POINT][usize::from((i as usize) < point_inputs)],
                _ => node.operands().fold(0, |kind, operand| kind | kinds[operand as usize]),
            };
            for operand in node.operands().map(|id| id as usize) {
                uses[operand] += 1;
                pinned[operand] |= kinds[operand] != kind;
            }
            kinds.push(kind);
        }
        for &id in &function.outputs {
            uses[id as usize] += 1;
            pinned[id as usize] = true;
        }

        let mut plans: Vec<Option<(Operation, [u32; 3], usize)>> = Vec::with_capacity(nodes.len());
        for &node in nodes {
            // An operation with one use, in the same stage, is fused into the one that uses it.
            let fused = FUSIONS.iter().find_map(|&(outer, side, inner, operation)| {
                let Node::Binary(found, a, b) = node else { return None };
                let (id, other) = if side == 0 { (a as usize, b) } else { (b as usize, a) };
                match plans[id] {
                    Some((Operation::Binary(own), [a, b, _], _))
                        if (found, own) == (outer, inner) && uses[id] == 1 && !pinned[id] =>
                    {
                        plans[id] = None;
                        Some((operation, [a, b, other], 3))
                    }
                    _ => None,
                }
            });
            plans.push(fused.or(match node {
                Node::Input(_) | Node::Constant(_) => None,
                Node::Unary(operation, a) => Some((Operation::Unary(operation), [a; 3], 1)),
                Node::Binary(operation, a, b) => Some((Operation::Binary(operation), [a, b, b], 2)),
                Node::Select(a, b, c) => Some((Operation::Select, [a, b, c], 3)),
            }));
        }

        let mut tape = Self {
            constants: vec![],
            broadcasts: vec![],
            inputs: Default::default(),
            stages: Default::default(),
            outputs: vec![],
            vectors: 0,
            across: Default::default(),
        };
        let mut registers = vec![Register::default(); nodes.len()];
        // Where other stages find each value.
        let mut shared = registers.clone();
        let mut free: [Vec<u32>; 4] = Default::default();
        let (partners, mut made_early) = (partners(nodes), FxHashMap::default());
        for (id, (&node, plan)) in nodes.iter().zip(plans).enumerate() {
            let kind = kinds[id];
            for operand in plan.iter().flat_map(|(_, operands, count)| &operands[..*count]) {
                let operand = *operand as usize;
                uses[operand] -= 1;
                if uses[operand] == 0 && !pinned[operand] {
                    free[usize::from(kind)].push(registers[operand].start);
                }
            }
            let is_leaf = matches!(node, Node::Input(_) | Node::Constant(_));
            if uses[id] == 0 || (plan.is_none() && !is_leaf) {
                continue;
            }
            let mut allocate = || {
                free[usize::from(kind)].pop().unwrap_or_else(|| {
                    let start = tape.vectors as u32;
                    tape.vectors += if kind == 0 { 1 } else { WIDTH };
                    start
                })
            };
            let made = made_early.remove(&id);
            let start = made.unwrap_or_else(&mut allocate);
            let partner = partners
                .get(&id)
                .filter(|&&other| uses[other] > 0)
                .map(|&other| (other, allocate()));
            made_early.extend(partner);
            registers[id] = Register { start, kind: if kind == ROW { POINT } else { kind } };
            shared[id] = registers[id];
            if kind == ROW && pinned[id] {
                shared[id] = Register { start: tape.vectors as u32, kind };
                tape.broadcasts.push((start, shared[id].start));
                tape.vectors += WIDTH;
            }
            match (node, plan) {
                (Node::Constant(bits), _) => tape.constants.push((start, f64::from_bits(bits))),
                _ if made.is_some() => {}
                (_, Some((operation, operands, _))) => {
                    let source = if kind == ROW { &registers } else { &shared };
                    let operands = operands.map(|operand| source[operand as usize]);
                    let mut instruction = Instruction { operation, target: start, operands };
                    if let Some((_, other)) = partner {
                        let is_sine = matches!(node, Node::Unary(Unary::Sin, _));
                        instruction.operation = Operation::SinCos;
                        (instruction.target, instruction.operands[1].start) =
                            if is_sine { (start, other) } else { (other, start) };
                    }
                    tape.stages[usize::from(kind) - 1].push(instruction);
                }
                _ if kind == POINT => tape.inputs[0].push((id, start)),
                _ => tape.inputs[1].push((id - point_inputs, start)),
            }
        }
        tape.outputs = function.outputs.iter().map(|&id| shared[id as usize]).collect();
        tape.vectors += WINDOW / LANES;
        tape
    }
}
