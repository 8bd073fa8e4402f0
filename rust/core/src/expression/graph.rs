//! A graph that shares equal subexpressions, and the handles that build it.

use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Neg, Sub};

use rustc_hash::FxHashMap;

use super::operation::{Binary, Unary};
use super::simplify::Ends;

pub(super) type Id = u32;

/// Operands always have smaller ids than the nodes that use them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Node {
    Input(u32),
    /// The bits of a double.
    Constant(u64),
    Unary(Unary, Id),
    Binary(Binary, Id, Id),
    /// The second operand where the first is not zero, else the third.
    Select(Id, Id, Id),
}

impl Node {
    pub fn operands(self) -> impl Iterator<Item = Id> {
        let (ids, count) = match self {
            Self::Input(_) | Self::Constant(_) => ([0; 3], 0),
            Self::Unary(_, a) => ([a, 0, 0], 1),
            Self::Binary(_, a, b) => ([a, b, 0], 2),
            Self::Select(a, b, c) => ([a, b, c], 3),
        };
        ids.into_iter().take(count)
    }
}

/// Marks the nodes on which `outputs` depend.
pub(super) fn needed(nodes: &[Node], outputs: impl Iterator<Item = Id>) -> Vec<bool> {
    let mut needed = vec![false; nodes.len()];
    outputs.for_each(|id| needed[id as usize] = true);
    for (id, node) in nodes.iter().enumerate().rev() {
        if needed[id] {
            node.operands().for_each(|operand| needed[operand as usize] = true);
        }
    }
    needed
}

#[derive(Default)]
pub(super) struct Store {
    pub nodes: Vec<Node>,
    /// Whether each node is known never to be negative.
    pub nonnegative: Vec<bool>,
    pub ends: FxHashMap<Id, Ends>,
    ids: FxHashMap<Node, Id>,
}

#[derive(Default)]
pub struct Graph(pub(super) RefCell<Store>);

/// A node of a [`Graph`]. Arithmetic on expressions adds nodes to that graph.
#[derive(Clone, Copy)]
pub struct Expr<'g> {
    pub(super) graph: &'g Graph,
    pub(super) id: Id,
}

impl Graph {
    pub(super) fn intern(&self, node: Node) -> Expr<'_> {
        let Store { nodes, nonnegative, ids, .. } = &mut *self.0.borrow_mut();
        let id = *ids.entry(node).or_insert_with(|| {
            nonnegative.push(node.is_nonnegative(nonnegative));
            nodes.push(node);
            nodes.len() as Id - 1
        });
        self.handle(id)
    }

    pub(super) fn handle(&self, id: Id) -> Expr<'_> {
        Expr { graph: self, id }
    }

    /// Fails once the graph has grown past the limit, so that a builder can stop early.
    pub fn check_size(&self) -> crate::Result<()> {
        const LIMIT: usize = 5_000_000;
        let size = self.0.borrow().nodes.len();
        crate::require!(
            size <= LIMIT,
            "the model and its derivatives need more than {LIMIT} operations, which is the limit"
        );
        Ok(())
    }

    pub fn constant(&self, value: f64) -> Expr<'_> {
        self.intern(Node::Constant((value + 0.0).to_bits()))
    }

    pub fn constants(&self, values: &[f64]) -> Vec<Expr<'_>> {
        values.iter().map(|&value| self.constant(value)).collect()
    }

    pub fn sum<'g>(&'g self, terms: impl IntoIterator<Item = Expr<'g>>) -> Expr<'g> {
        terms.into_iter().fold(self.constant(0.0), Add::add)
    }

    pub fn dot<'g>(&'g self, a: &[Expr<'g>], b: &[Expr<'g>]) -> Expr<'g> {
        self.sum(a.iter().zip(b).map(|(&a, &b)| a * b))
    }

    /// One where every condition holds, else zero.
    pub fn all<'g>(&'g self, conditions: impl IntoIterator<Item = Expr<'g>>) -> Expr<'g> {
        conditions.into_iter().fold(self.constant(1.0), Mul::mul)
    }
}

/// An expression, or a number that becomes one.
pub trait Operand<'g>: Copy {
    fn on(self, graph: &'g Graph) -> Expr<'g>;
}

impl<'g> Operand<'g> for Expr<'g> {
    fn on(self, _: &'g Graph) -> Self {
        self
    }
}

impl<'g> Operand<'g> for f64 {
    fn on(self, graph: &'g Graph) -> Expr<'g> {
        graph.constant(self)
    }
}

impl<'g> Expr<'g> {
    pub fn graph(self) -> &'g Graph {
        self.graph
    }

    pub(super) fn node(self) -> Node {
        self.graph.0.borrow().nodes[self.id as usize]
    }

    /// The value, if this is a constant.
    pub fn value(self) -> Option<f64> {
        match self.node() {
            Node::Constant(bits) => Some(f64::from_bits(bits)),
            _ => None,
        }
    }

    pub fn is_zero(self) -> bool {
        self.value() == Some(0.0)
    }

    pub fn is_nonnegative(self) -> bool {
        self.graph.0.borrow().nonnegative[self.id as usize]
    }
}

impl PartialEq for Expr<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

macro_rules! arithmetic {
    ($($operation:ident $method:ident),*) => {$(
        impl<'g, T: Operand<'g>> $operation<T> for Expr<'g> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.binary(Binary::$operation, other.on(self.graph))
            }
        }

        impl<'g> $operation<Expr<'g>> for f64 {
            type Output = Expr<'g>;
            fn $method(self, other: Expr<'g>) -> Expr<'g> {
                self.on(other.graph).binary(Binary::$operation, other)
            }
        }
    )*};
}

arithmetic!(Add add, Sub sub, Mul mul, Div div);

impl Neg for Expr<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}
