//! Rewrites applied as nodes are made. Some save work; the rest keep digits that the expression
//! as written would cancel, such as those of `1 - exp(x)` near zero.

use super::graph::{Expr, Id, Node, Operand};
use super::operation::{Binary, Unary};

/// For a node confined to an interval: each finite end, and the node's exact distance from it.
pub(super) type Ends = [Option<(f64, Id)>; 2];

impl Node {
    pub(super) fn is_nonnegative(self, known: &[bool]) -> bool {
        use {Binary::*, Unary::*};
        let known = |id: Id| known[id as usize];
        match self {
            Self::Constant(bits) => f64::from_bits(bits) >= 0.0,
            Self::Unary(Abs | Sqrt | Exp | Expit | Softplus | Erfc | NormalCdf, _) => true,
            Self::Unary(Hold, a) => known(a),
            Self::Binary(Less | LessEqual | Equal, ..) => true,
            Self::Binary(Mul, a, b) if a == b => true,
            Self::Binary(Add | Mul | Div | Absorb, a, b) | Self::Select(_, a, b) => {
                known(a) && known(b)
            }
            _ => false,
        }
    }
}

impl<'g> Expr<'g> {
    /// The argument, if this node is `operation` applied to one.
    pub(super) fn argument_of(self, operation: Unary) -> Option<Self> {
        match self.node() {
            Node::Unary(found, a) if found == operation => Some(self.graph.handle(a)),
            _ => None,
        }
    }

    fn operands_of(self, operation: Binary) -> Option<(Self, Self)> {
        match self.node() {
            Node::Binary(found, a, b) if found == operation => {
                Some((self.graph.handle(a), self.graph.handle(b)))
            }
            _ => None,
        }
    }

    fn root_of_square(self) -> Option<Self> {
        self.operands_of(Binary::Mul).filter(|(a, b)| a == b).map(|(a, _)| a)
    }

    pub fn unary(self, operation: Unary) -> Self {
        if let Some(value) = self.value() {
            return self.graph.constant(operation.at(value));
        }
        let rewritten = match operation {
            Unary::Neg => self.argument_of(Unary::Neg),
            Unary::Abs => self.is_nonnegative().then_some(self),
            Unary::Sqrt => self.root_of_square().map(Self::abs),
            Unary::Ln => self.rewrite_ln(),
            Unary::Ln1p => match self.ends() {
                // Near -1, only the distance from that end keeps the digits of 1 + x.
                Some([Some((-1.0, above)), _]) => Some(self.less(-0.5).select(
                    self.graph.handle(above).ln(),
                    self.graph.intern(Node::Unary(operation, self.id)),
                )),
                _ => self.argument_of(Unary::Exp).map(Self::softplus),
            },
            _ => None,
        };
        let result =
            rewritten.unwrap_or_else(|| self.graph.intern(Node::Unary(operation, self.id)));
        if operation == Unary::Neg { self.carry_ends(result, -1.0, 0.0) } else { result }
    }

    /// Whether every operand is an exponential or a positive constant, whose logarithms are free.
    fn has_plain_log(self) -> bool {
        let is_plain = |id: Id| {
            let factor = self.graph.handle(id);
            factor.argument_of(Unary::Exp).is_some()
                || factor.value().is_some_and(|c| c > 0.0 && c.is_finite())
        };
        self.node().operands().all(is_plain)
    }

    fn rewrite_ln(self) -> Option<Self> {
        let operand = |id| self.graph.handle(id);
        let is_one = |id| operand(id).value() == Some(1.0);
        Some(match self.node() {
            Node::Unary(Unary::Exp, a) => operand(a),
            Node::Unary(Unary::Sqrt, a) => 0.5 * operand(a).ln(),
            Node::Unary(Unary::Expit, a) => -(-operand(a)).softplus(),
            Node::Unary(Unary::NormalCdf, a) => operand(a).unary(Unary::LnNormalCdf),
            Node::Binary(Binary::Mul, a, b) if a == b => 2.0 * operand(a).abs().ln(),
            Node::Binary(Binary::Mul, a, b) if self.has_plain_log() => {
                operand(a).ln() + operand(b).ln()
            }
            Node::Binary(Binary::Div, a, b) if self.has_plain_log() => {
                operand(a).ln() - operand(b).ln()
            }
            Node::Binary(Binary::Add, a, b) if is_one(a) => operand(b).ln1p(),
            Node::Binary(Binary::Sub, a, b) if is_one(a) => (-operand(b)).ln1p(),
            _ => return None,
        })
    }

    pub(super) fn binary(self, operation: Binary, other: Self) -> Self {
        use Binary::*;
        // Commutative operands go in one order, constants first, so that equal nodes are shared.
        let rank = |x: Self| (x.value().is_none(), x.id);
        let swap = matches!(operation, Add | Mul | Absorb | Equal) && rank(other) < rank(self);
        let (a, b) = if swap { (other, self) } else { (self, other) };
        let plain = || self.graph.intern(Node::Binary(operation, a.id, b.id));
        match (operation, a.value(), b.value()) {
            (_, Some(a), Some(b)) => self.graph.constant(operation.at(a, b)),
            (Add, Some(0.0), _) | (Mul, Some(1.0), _) => b,
            (Mul | Div, Some(0.0), _) | (Div, _, Some(1.0)) => a,
            (Sub, Some(0.0), _) | (Mul, Some(-1.0), _) => -b,
            (Sub, _, Some(c)) => a + -c,
            (Absorb, Some(c), _) if c.is_finite() => a * b,
            (LessEqual, Some(0.0), _) if b.is_nonnegative() => self.graph.constant(1.0),
            (Less, _, Some(0.0)) if a.is_nonnegative() => b,
            (Add, Some(c), _) => match (b.argument_of(Unary::Neg), b.argument_of(Unary::Exp)) {
                (Some(negated), _) => a - negated,
                (_, Some(exponent)) if c == -1.0 => exponent.expm1(),
                _ => b.carry_ends(plain(), 1.0, c),
            },
            (Sub, Some(c), _) => {
                b.subtracted_from(c).unwrap_or_else(|| b.carry_ends(plain(), -1.0, c))
            }
            (Mul, Some(c), _) => match b.argument_of(Unary::Neg).filter(|_| b.ends().is_none()) {
                Some(negated) => -c * negated,
                None => b.carry_ends(plain(), c, 0.0),
            },
            (Div, _, Some(c)) => a.carry_ends(plain(), 1.0 / c, 0.0),
            (Sub, ..) if a == b => self.graph.constant(0.0),
            (Mul, ..)
                if a == b
                    && let Some(square) = a.square_of_root() =>
            {
                square
            }
            // Signs move outwards, until a sum takes them up.
            _ => match (operation, a.argument_of(Unary::Neg), b.argument_of(Unary::Neg)) {
                (Add, _, Some(b)) => a - b,
                (Sub, _, Some(b)) => a + b,
                (Add, Some(a), _) => b - a,
                (Sub, Some(a), _) => -(a + b),
                (Mul | Div | Absorb, Some(a), _) => -a.binary(operation, b),
                (Mul | Div | Absorb, _, Some(b)) => -a.binary(operation, b),
                (Div, ..) => a.as_logistic(b).unwrap_or_else(plain),
                (Sub, ..) => a.as_log_odds(b).unwrap_or_else(plain),
                _ => plain(),
            },
        }
    }

    /// The square of a distance, or of a multiple of one, without the root that has no slope at zero.
    fn square_of_root(self) -> Option<Self> {
        let inside = |root: Self| root.argument_of(Unary::Sqrt).filter(|x| x.is_nonnegative());
        if let Some((a, b)) = self.operands_of(Binary::Mul) {
            return inside(b).map(|x| a * (a * x)).or_else(|| inside(a).map(|x| b * (b * x)));
        }
        match self.operands_of(Binary::Div) {
            Some((a, b)) => inside(a).map(|x| x / b / b),
            None => inside(self),
        }
    }

    /// 1 / (1 + e^x) and e^x / (1 + e^x), as logistic functions.
    fn as_logistic(self, denominator: Self) -> Option<Self> {
        let (one, power) = denominator.operands_of(Binary::Add)?;
        let exponent = power.argument_of(Unary::Exp).filter(|_| one.value() == Some(1.0))?;
        (self == one).then(|| (-exponent).expit()).or((self == power).then(|| exponent.expit()))
    }

    /// ln(1 + e^x) - ln(1 + e^-x), which is x.
    fn as_log_odds(self, other: Self) -> Option<Self> {
        let (x, y) = (self.argument_of(Unary::Softplus)?, other.argument_of(Unary::Softplus)?);
        (-x == y).then_some(x)
    }

    /// `constant - self`, where a form that does not cancel is known.
    fn subtracted_from(self, constant: f64) -> Option<Self> {
        if let Some(root) = self.root_of_square().filter(|root| root.ends().is_some()) {
            let edge = constant.sqrt();
            return (edge * edge == constant).then(|| (edge - root) * (edge + root));
        }
        let operand = |id| self.graph.handle(id);
        match self.node() {
            _ if constant != 1.0 => None,
            Node::Unary(Unary::Exp, a) => Some(-operand(a).expm1()),
            Node::Unary(Unary::Erf, a) => Some(operand(a).unary(Unary::Erfc)),
            Node::Unary(f @ (Unary::Expit | Unary::NormalCdf), a) => Some((-operand(a)).unary(f)),
            Node::Unary(Unary::Neg, a) => Some(operand(a).argument_of(Unary::Expm1)?.exp()),
            _ => None,
        }
    }

    fn ends(self) -> Option<Ends> {
        self.graph.0.borrow().ends.get(&self.id).copied()
    }

    /// Records that this lies `distance` from a lower and an upper end. An affine function of it
    /// that vanishes at an end, such as `1 - p`, is then computed from that distance.
    pub fn with_ends(self, ends: [Option<(f64, Self)>; 2]) -> Self {
        let ends = ends.map(|end| end.map(|(position, distance)| (position, distance.id)));
        self.graph.0.borrow_mut().ends.insert(self.id, ends);
        self
    }

    /// Passes this node's ends on to `image`, which is `slope * self + offset`.
    fn carry_ends(self, image: Self, slope: f64, offset: f64) -> Self {
        let Some(ends) = self.ends().filter(|_| slope.is_finite() && offset.is_finite()) else {
            return image;
        };
        let graph = self.graph;
        let stretch = graph.constant(slope.abs());
        let mut ends = ends.map(|end| {
            end.map(|(position, distance)| {
                let stretched = || graph.intern(Node::Binary(Binary::Mul, stretch.id, distance));
                let distance =
                    if slope.abs() == 1.0 { graph.handle(distance) } else { stretched() };
                (slope * position + offset, distance)
            })
        });
        if slope < 0.0 {
            ends.reverse();
        }
        let exact = match ends {
            [Some((0.0, above)), _] => above,
            [_, Some((0.0, below))] => graph.intern(Node::Unary(Unary::Neg, below.id)),
            _ => image,
        };
        exact.with_ends(ends)
    }

    /// `chosen` where this is not zero, else `other`.
    pub fn select(self, chosen: impl Operand<'g>, other: impl Operand<'g>) -> Self {
        let (chosen, other) = (chosen.on(self.graph), other.on(self.graph));
        match self.value() {
            Some(0.0) => other,
            None if chosen != other => {
                self.graph.intern(Node::Select(self.id, chosen.id, other.id))
            }
            _ => chosen,
        }
    }
}
