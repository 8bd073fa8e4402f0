//! Ratios of gamma functions of a large count, as in the heavy tails of distributions on the integers.

use super::function::Function;
use super::graph::Expr;
use super::operation::Unary;
use crate::Result;

/// ln Gamma(x) - ln Gamma(z), given x - z. Stirling's leading terms are subtracted by hand.
fn ln_gamma_ratio<'g>(x: Expr<'g>, z: Expr<'g>, gap: Expr<'g>) -> Expr<'g> {
    let log_ratio = x.hold().less((0.5 * z).hold()).select((x / z).ln(), (gap / z).ln1p());
    let ratio = x.stirling_rest(0) - z.stirling_rest(0) + z * log_ratio + gap * (x.ln() - 1.0);
    x.hold().less((1e-300 * z).hold()).select(x.ln_gamma() - z.ln_gamma(), ratio)
}

impl Function {
    /// The same function, for a first input y that is not negative. If its terms ln Gamma(y + a)
    /// cancel as y grows, which would leave only their rounding, each is taken relative to ln y!.
    pub fn with_gamma_ratios(&self) -> Result<Self> {
        Self::build(self.inputs, |graph, inputs| {
            let (y, mut offsets) = (inputs[0], Vec::new());
            self.apply_with(graph, &[&[graph.constant(0.0)], &inputs[1..]].concat(), |f, x| {
                offsets.extend((f == Unary::LnGamma).then_some(x));
                x.unary(f)
            });
            let (mut offsets, mut ratios) = (offsets.into_iter(), Vec::new());
            let rewritten = self.apply_with(graph, inputs, |f, x| {
                let offset = if f == Unary::LnGamma { offsets.next() } else { None };
                match offset.filter(|_| graph.derivatives(&[x], y)[0].value() == Some(1.0)) {
                    None => x.unary(f),
                    Some(offset) => {
                        ratios.push(ln_gamma_ratio(x, y + 1.0, offset - 1.0));
                        ratios[ratios.len() - 1]
                    }
                }
            });
            let ones = vec![graph.constant(1.0); ratios.len()];
            let cancels =
                graph.derivatives_along(&rewritten, &ratios, &ones).iter().all(|d| d.is_zero());
            Ok(if cancels { rewritten } else { self.apply(graph, inputs) })
        })
    }
}
