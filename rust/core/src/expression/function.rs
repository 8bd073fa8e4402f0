//! A finished graph, with numbered inputs and outputs.

use super::graph::{Expr, Graph, Id, Node, needed};
use super::operation::{Binary, Unary};
use crate::{Result, fail, require};

/// The most operations that a user's function may have.
pub const MAX_STEPS: usize = 200_000;

/// One line of a traced program. Values are numbered from the inputs on.
pub enum Step {
    Constant(f64),
    /// A NumPy or SciPy ufunc, by name, and the numbers of its arguments.
    Call(String, Vec<usize>),
}

#[derive(Clone, Debug)]
pub struct Function {
    pub(super) inputs: usize,
    /// The inputs first, then only what the outputs need.
    pub(super) nodes: Vec<Node>,
    pub(super) outputs: Vec<Id>,
}

impl Function {
    /// The function whose outputs `body` makes from its inputs.
    pub fn build(
        inputs: usize,
        body: impl for<'g> FnOnce(&'g Graph, &[Expr<'g>]) -> Result<Vec<Expr<'g>>>,
    ) -> Result<Self> {
        let graph = Graph::default();
        let variables: Vec<_> = (0..inputs as u32).map(|i| graph.intern(Node::Input(i))).collect();
        let outputs: Vec<Id> = body(&graph, &variables)?.iter().map(|output| output.id).collect();
        graph.check_size()?;
        let all = graph.0.into_inner().nodes;
        let keep = needed(&all, outputs.iter().copied().chain(0..inputs as Id));
        let mut renumbered = vec![0; all.len()];
        let mut nodes = Vec::new();
        for (id, &node) in all.iter().enumerate().filter(|(id, _)| keep[*id]) {
            let new = |id: Id| renumbered[id as usize];
            nodes.push(match node {
                Node::Unary(operation, a) => Node::Unary(operation, new(a)),
                Node::Binary(operation, a, b) => Node::Binary(operation, new(a), new(b)),
                Node::Select(a, b, c) => Node::Select(new(a), new(b), new(c)),
                leaf => leaf,
            });
            renumbered[id] = nodes.len() as Id - 1;
        }
        Ok(Self {
            inputs,
            nodes,
            outputs: outputs.iter().map(|&id| renumbered[id as usize]).collect(),
        })
    }

    /// The function that a tracer recorded. Any malformed program is an error.
    pub fn from_steps(inputs: usize, steps: &[Step], outputs: &[usize]) -> Result<Self> {
        require!(
            inputs.saturating_add(steps.len()) <= MAX_STEPS,
            "the function has more than {MAX_STEPS} operations, which is the limit"
        );
        Self::build(inputs, |graph, variables| {
            fn fetch<'g>(values: &[Expr<'g>], numbers: &[usize]) -> Result<Vec<Expr<'g>>> {
                require!(
                    numbers.iter().all(|&i| i < values.len()),
                    "a value is used before it is made"
                );
                Ok(numbers.iter().map(|&i| values[i]).collect())
            }
            let mut values = variables.to_vec();
            for step in steps {
                values.push(match step {
                    Step::Constant(value) => graph.constant(*value),
                    Step::Call(name, numbers) => {
                        match Expr::call(name, &fetch(&values, numbers)?) {
                            Some(value) => value,
                            None => fail!(
                                Invalid,
                                "{name} is not among the functions that can be traced"
                            ),
                        }
                    }
                });
            }
            fetch(&values, outputs)
        })
    }

    pub fn inputs(&self) -> usize {
        self.inputs
    }

    pub fn outputs(&self) -> usize {
        self.outputs.len()
    }

    /// The outputs at `arguments`, as expressions of another graph.
    pub fn apply<'g>(&self, graph: &'g Graph, arguments: &[Expr<'g>]) -> Vec<Expr<'g>> {
        self.apply_with(graph, arguments, |operation, a| a.unary(operation))
    }

    /// [`Self::apply`], with `unary` in the place of each operation on one value.
    pub(super) fn apply_with<'g>(
        &self,
        graph: &'g Graph,
        arguments: &[Expr<'g>],
        mut unary: impl FnMut(Unary, Expr<'g>) -> Expr<'g>,
    ) -> Vec<Expr<'g>> {
        let mut values: Vec<Expr<'g>> = Vec::with_capacity(self.nodes.len());
        for &node in &self.nodes {
            let value = |id: Id| values[id as usize];
            values.push(match node {
                Node::Input(i) => arguments[i as usize],
                Node::Constant(_) => graph.intern(node),
                Node::Unary(operation, a) => unary(operation, value(a)),
                Node::Binary(operation, a, b) => value(a).binary(operation, value(b)),
                Node::Select(a, b, c) => value(a).select(value(b), value(c)),
            });
        }
        self.outputs.iter().map(|&id| values[id as usize]).collect()
    }

    /// The same function, in which the logistic functions of x and of -x share one exponential and
    /// one logarithm. There is none if it has too few to gain by that. It is not to be differentiated.
    pub(super) fn with_shared_logistics(&self) -> Option<Self> {
        let is_logistic =
            |node: &&Node| matches!(node, Node::Unary(Unary::Expit | Unary::Softplus, _));
        self.nodes.iter().filter(is_logistic).nth(1)?;
        let shared = Self::build(self.inputs, |graph, inputs| {
            Ok(self.apply_with(graph, inputs, |operation, x| {
                if !matches!(operation, Unary::Expit | Unary::Softplus) {
                    return x.unary(operation);
                }
                let (base, is_negated) =
                    x.argument_of(Unary::Neg).map_or((x, false), |base| (base, true));
                let (size, is_below) = (base.abs(), base.less(0.0));
                let (small, side) = ((-size).exp(), |negative, positive| {
                    if is_negated {
                        is_below.select(positive, negative)
                    } else {
                        is_below.select(negative, positive)
                    }
                });
                // Interned as they stand, since the rewrites would put the logistic functions back.
                let larger = graph.intern(Node::Binary(
                    Binary::Div,
                    graph.constant(1.0).id,
                    (1.0 + small).id,
                ));
                match operation {
                    Unary::Expit => side(small * larger, larger),
                    _ => {
                        side(graph.constant(0.0), size)
                            + graph.intern(Node::Unary(Unary::Ln1p, small.id))
                    }
                }
            }))
        });
        shared.ok()
    }

    /// The same function with plain products in the place of those in which zero absorbs. They cost
    /// less, and each output is either right or NaN, since a product that decides a choice is kept.
    pub fn hasty(&self) -> Result<Self> {
        let choices = self.nodes.iter().zip(0..).filter_map(|(node, id)| match *node {
            Node::Binary(Binary::Less | Binary::LessEqual | Binary::Equal, ..) => Some(id),
            Node::Select(condition, ..) => Some(condition),
            _ => None,
        });
        let (decides, mut plain) = (needed(&self.nodes, choices), self.clone());
        for (node, _) in plain.nodes.iter_mut().zip(decides).filter(|(_, decides)| !decides) {
            if let Node::Binary(operation @ Binary::Absorb, ..) = node {
                *operation = Binary::Mul;
            }
        }
        Self::build(self.inputs, |graph, inputs| Ok(plain.apply(graph, inputs)))
    }

    /// The derivative of every output with respect to one input.
    pub fn derivative(&self, input: usize) -> Result<Self> {
        require!(input < self.inputs, "the function has no input {input}");
        Self::build(self.inputs, |graph, inputs| {
            Ok(graph.derivatives(&self.apply(graph, inputs), inputs[input]))
        })
    }

    /// Marks the nodes that depend on an input for which `moves` holds.
    fn moving(&self, moves: impl Fn(usize) -> bool) -> Vec<bool> {
        let mut moving = Vec::with_capacity(self.nodes.len());
        for (id, node) in self.nodes.iter().enumerate() {
            let inherited = node.operands().any(|operand| moving[operand as usize]);
            moving.push(inherited || (id < self.inputs && moves(id)));
        }
        moving
    }

    /// A comparison of held values chooses between two forms of one smooth function.
    fn is_seamless(&self, node: Node) -> bool {
        node.operands().any(|id| matches!(self.nodes[id as usize], Node::Unary(Unary::Hold, _)))
    }

    /// Whether the outputs can have a kink or a jump as the first `inputs` inputs move.
    pub fn has_breaks(&self, inputs: usize) -> bool {
        let moving = self.moving(|input| input < inputs);
        self.nodes.iter().zip(moving).any(|(node, moving)| {
            use Binary::{Atan2, Equal, Less, LessEqual};
            moving
                && !self.is_seamless(*node)
                && matches!(
                    node,
                    Node::Unary(Unary::Abs | Unary::Floor, _)
                        | Node::Binary(Less | LessEqual | Equal | Atan2, ..)
                )
        })
    }

    /// The function whose outputs change sign wherever this one compares two values, or takes a
    /// magnitude, that move with `input`. Its zeros are the places of kinks and jumps.
    pub fn switches(&self, input: usize) -> Self {
        use Binary::{Equal, Less, LessEqual, Sub};
        let mut switches = Self { outputs: Vec::new(), ..self.clone() };
        for (&node, moving) in self.nodes.iter().zip(self.moving(|i| i == input)) {
            match node {
                Node::Unary(Unary::Abs, a) if moving => switches.outputs.push(a),
                Node::Binary(Less | LessEqual | Equal, a, b)
                    if moving && !self.is_seamless(node) =>
                {
                    switches.outputs.push(switches.nodes.len() as Id);
                    switches.nodes.push(Node::Binary(Sub, a, b));
                }
                _ => {}
            }
        }
        switches
    }

    /// The function whose outputs are the arguments of this one's square roots.
    pub fn radicands(&self) -> Self {
        let argument =
            |node: &Node| if let Node::Unary(Unary::Sqrt, a) = *node { Some(a) } else { None };
        Self { outputs: self.nodes.iter().filter_map(argument).collect(), ..self.clone() }
    }

    /// Whether any output depends on this input.
    pub fn reads(&self, input: usize) -> bool {
        let moving = self.moving(|i| i == input);
        self.outputs.iter().any(|&id| moving[id as usize])
    }

    /// Whether this input is inside a sine, a cosine or a remainder.
    pub fn oscillates_in(&self, input: usize) -> bool {
        let moving = self.moving(|i| i == input);
        self.nodes.iter().zip(moving).any(|(node, moving)| {
            moving && matches!(node, Node::Unary(Unary::Sin | Unary::Cos | Unary::Floor, _))
        })
    }
}
