//! Differentiation, as new nodes of the same graph. Derivatives of any order follow by repeating it.

use std::f64::consts::{FRAC_2_SQRT_PI, TAU};

use super::graph::{Expr, Graph, Node, needed};
use super::operation::{Binary, Unary};

impl Graph {
    /// The derivative of each output with respect to `variable`.
    pub fn derivatives<'g>(&'g self, outputs: &[Expr<'g>], variable: Expr<'g>) -> Vec<Expr<'g>> {
        self.derivatives_along(outputs, &[variable], &[self.constant(1.0)])
    }

    /// The rate of change of each output along one direction in which all `variables` move. Their
    /// speeds are unequal, so that the rates along different variables do not cancel.
    pub fn derivatives_askew<'g>(
        &'g self,
        outputs: &[Expr<'g>],
        variables: &[Expr<'g>],
    ) -> Vec<Expr<'g>> {
        let speeds: Vec<f64> = (0..variables.len()).map(|k| (k as f64 + 2.0).ln()).collect();
        self.derivatives_along(outputs, variables, &self.constants(&speeds))
    }

    /// The rate of change of each output when each of `variables` moves at its `velocity`. Any
    /// node can be a variable: what lies beneath it is then ignored.
    pub fn derivatives_along<'g>(
        &'g self,
        outputs: &[Expr<'g>],
        variables: &[Expr<'g>],
        velocity: &[Expr<'g>],
    ) -> Vec<Expr<'g>> {
        let zero = self.constant(0.0);
        let mut pending = {
            let end = outputs.iter().map(|output| output.id as usize + 1).max().unwrap_or(0);
            needed(&self.0.borrow().nodes[..end], outputs.iter().map(|output| output.id))
        };
        let mut rates = vec![zero; pending.len()];
        for (variable, &rate) in variables.iter().zip(velocity) {
            if let Some(flag) = pending.get_mut(variable.id as usize) {
                *flag = false;
                rates[variable.id as usize] = rate;
            }
        }
        for id in (0..pending.len()).filter(|&id| pending[id]) {
            let value = self.handle(id as u32);
            let node = value.node();
            if node.operands().all(|operand| rates[operand as usize] == zero) {
                continue;
            }
            let pair = |operand: u32| (self.handle(operand), rates[operand as usize]);
            rates[id] = match node {
                Node::Input(_) | Node::Constant(_) => zero,
                Node::Unary(operation, a) => slope(operation, pair(a).0, value).absorb(pair(a).1),
                Node::Binary(operation, a, b) => rate(operation, pair(a), pair(b), value),
                Node::Select(condition, a, b) => pair(condition).0.select(pair(a).1, pair(b).1),
            };
        }
        outputs.iter().map(|output| rates[output.id as usize]).collect()
    }

    /// The derivatives of one output with respect to some inputs. Working back from the output
    /// shares all but the last step between them.
    pub fn gradient<'g>(&'g self, output: Expr<'g>, inputs: &[Expr<'g>]) -> Vec<Expr<'g>> {
        let (zero, count) = (self.constant(0.0), output.id as usize + 1);
        let mut moves = vec![false; count];
        for (id, node) in self.0.borrow().nodes[..count].iter().enumerate() {
            let is_input = matches!(node, Node::Input(_))
                && inputs.iter().any(|input| input.id as usize == id);
            moves[id] = is_input || node.operands().any(|operand| moves[operand as usize]);
        }
        let mut pulls = vec![zero; count];
        pulls[count - 1] = self.constant(1.0);
        for id in (0..count).rev().filter(|&id| moves[id]) {
            let (value, pull) = (self.handle(id as u32), pulls[id]);
            let of = |operand: u32| self.handle(operand);
            let parts = match value.node() {
                _ if pull == zero => continue,
                Node::Input(_) | Node::Constant(_) => continue,
                Node::Unary(operation, a) => {
                    [(a, slope(operation, of(a), value).absorb(pull)), (a, zero)]
                }
                Node::Binary(operation, a, b) if a == b => {
                    [(a, rate(operation, (of(a), pull), (of(a), pull), value)), (a, zero)]
                }
                Node::Binary(operation, a, b) => [
                    (a, rate(operation, (of(a), pull), (of(b), zero), value)),
                    (b, rate(operation, (of(a), zero), (of(b), pull), value)),
                ],
                Node::Select(condition, a, b) => {
                    [(a, of(condition).select(pull, zero)), (b, of(condition).select(zero, pull))]
                }
            };
            parts.into_iter().for_each(|(operand, part)| {
                pulls[operand as usize] = pulls[operand as usize] + part
            });
        }
        inputs.iter().map(|input| pulls.get(input.id as usize).copied().unwrap_or(zero)).collect()
    }
}

/// f'(x), given x and f(x).
fn slope<'g>(operation: Unary, x: Expr<'g>, f: Expr<'g>) -> Expr<'g> {
    let ln_normal = |z: Expr<'g>| -0.5 * z.square() - 0.5 * TAU.ln();
    let bell = || FRAC_2_SQRT_PI * (-x.square()).exp();
    match operation {
        Unary::Neg => x.graph().constant(-1.0),
        Unary::Floor | Unary::Hold => x.graph().constant(0.0),
        Unary::Abs => x.less(0.0).select(-1.0, 1.0),
        Unary::Sqrt => 0.5 / f,
        Unary::Exp => f,
        Unary::Expm1 => x.exp(),
        Unary::Ln => 1.0 / x,
        Unary::Ln1p => 1.0 / (1.0 + x),
        Unary::Sin => x.cos(),
        Unary::Cos => -x.sin(),
        Unary::Asinh => 1.0 / (1.0 + x.square()).sqrt(),
        Unary::Tanh => 4.0 * (2.0 * x).expit() * (-2.0 * x).expit(),
        Unary::Expit => f * (-x).expit(),
        Unary::Softplus => x.expit(),
        Unary::LnGamma => x.unary(Unary::Polygamma(0)),
        Unary::Polygamma(order) => x.unary(Unary::Polygamma(order + 1)),
        Unary::StirlingRest(order) => x.stirling_rest(order + 1),
        Unary::Erf => bell(),
        Unary::Erfc => -bell(),
        Unary::NormalCdf => ln_normal(x).exp(),
        Unary::LnNormalCdf => (ln_normal(x) - f).exp(),
        Unary::NormalQuantile => (-ln_normal(f)).exp(),
        Unary::LnBesselScaled => -x.unary(Unary::BesselComplement),
        Unary::BesselRatioOverX => {
            // The closed form cancels near zero, where the series takes over.
            let s = x.square();
            let series =
                x * (-1.0 / 8.0 + s * (1.0 / 24.0 + s * (-11.0 / 1024.0 + s * (19.0 / 7680.0))));
            x.less(0.03).select(series, (bessel_ratio_slope(x) - f) / x)
        }
        Unary::BesselComplement => -bessel_ratio_slope(x),
    }
}

/// The derivative of A = I_1 / I_0, which is 1 - A^2 - A / x. That cancels to 1 / (2 x^2) for large
/// x, where the asymptotic series takes over.
pub fn bessel_ratio_slope(x: Expr<'_>) -> Expr<'_> {
    let complement = x.unary(Unary::BesselComplement);
    let closed = complement * (2.0 - complement) - x.unary(Unary::BesselRatioOverX);
    let t = 1.0 / x;
    let series =
        [25.0 / 32.0, 3.0 / 8.0, 0.25, 0.5].iter().fold(65.0 / 32.0 * t, |sum, &c| (sum + c) * t);
    x.exceeds(1000.0).select(series * t, closed)
}

/// The rate of f(a, b), given each operand with its own rate.
fn rate<'g>(
    operation: Binary,
    (a, da): (Expr<'g>, Expr<'g>),
    (b, db): (Expr<'g>, Expr<'g>),
    f: Expr<'g>,
) -> Expr<'g> {
    match operation {
        Binary::Add => da + db,
        Binary::Sub => da - db,
        Binary::Mul if a == b => 2.0 * a.absorb(da),
        Binary::Mul | Binary::Absorb => da.absorb(b) + a.absorb(db),
        Binary::Div => (da - f.absorb(db)).absorb(1.0 / b),
        Binary::Atan2 => (b * da - a * db) / (a.square() + b.square()),
        Binary::Less | Binary::LessEqual | Binary::Equal => a.graph().constant(0.0),
    }
}
