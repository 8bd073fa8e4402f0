//! The gamma family. A fixed shape of one gives the exponential.

use super::family::{Derive, Exprs, Family, Sizes};
use super::keys::Keys;
use crate::expression::{Columns, Expr, Unary};
use crate::interface::{Probability, Support};
use crate::numerics::draws::Draws;
use crate::numerics::elementary::{exp, expm1};
use crate::numerics::random::{self, Rng};
use crate::numerics::simd::update;
use crate::numerics::special;
use crate::{Result, require, vectorized};

/// The parameters are the shape and the rate. The location is the mean, and with a free shape the
/// spread is ln(mean x) - mean(ln x).
pub struct Gamma {
    pub shape: Option<f64>,
}

/// The shape a at which ln a - digamma(a) equals `gap`: Newton's method in logarithms, in which the
/// two are nearly in proportion, from the root of a rational approximation.
fn shape_with_gap(gap: Expr<'_>) -> Expr<'_> {
    let start = 2.0 / (gap - 3.0 + ((gap - 3.0).square() + 24.0 * gap).sqrt());
    let start = gap.less(1e-4).select(0.5 / gap, start);
    (0..5).fold(start, |a, _| {
        let (found, slope) = (-a.stirling_rest(1), a * a.stirling_rest(2));
        a * ((found / gap).ln() * found / slope).exp()
    })
}

/// Both tails of the standard exponential distribution, at the points that `below` holds at first.
fn exponential_tails(below: &mut [f64], above: &mut [f64]) {
    vectorized!(simd => update(simd, [], [below, above], #[inline(always)] |[], [y, _]| [-expm1(-y), exp(-y)]));
}

impl Gamma {
    /// What applies of a value for the shape and one for the rate.
    fn free<'g>(&self, for_shape: Expr<'g>, for_rate: Expr<'g>) -> Exprs<'g> {
        if self.shape.is_some() { vec![for_rate] } else { vec![for_shape, for_rate] }
    }

    fn shape_or<'g>(&self, like: Expr<'g>, free: impl FnOnce() -> Expr<'g>) -> Expr<'g> {
        self.shape.map_or_else(free, |shape| like.graph().constant(shape))
    }
}

impl Family for Gamma {
    fn describe(&self) -> String {
        format!("Gamma(shape={:?})", self.shape)
    }

    fn sizes(&self) -> Sizes {
        let spreads = usize::from(self.shape.is_none());
        Sizes { width: 1, parameters: 2, locations: 1, spreads, statistic: 1 + spreads }
    }

    fn support(&self, _: &[f64]) -> Vec<Support> {
        vec![Support::Interval(0.0, f64::INFINITY)]
    }

    fn parameters<'g>(&self, keys: &mut Keys<'g>) -> Result<Exprs<'g>> {
        let graph = keys.graph();
        Ok(vec![
            self.shape.map_or_else(|| keys.one("shape"), |shape| Ok(graph.constant(shape)))?,
            keys.one("rate")?,
        ])
    }

    fn constraint(&self) -> String {
        if self.shape.is_some() {
            "rate must be positive"
        } else {
            "shape and rate must be positive"
        }
        .into()
    }

    fn violation<'g>(&self, parameters: &[Expr<'g>]) -> Expr<'g> {
        parameters[0].at_most(0.0) + parameters[1].at_most(0.0) + parameters[1].exceeds(f64::MAX)
    }

    fn observe<'g>(&self, y: &[Expr<'g>], _: &[Expr<'g>]) -> (Exprs<'g>, Expr<'g>) {
        let log_base = match self.shape {
            Some(1.0) => y[0].at_least(0.0).select(0.0, f64::NEG_INFINITY),
            Some(shape) => y[0]
                .exceeds(0.0)
                .select((shape - 1.0) * y[0].ln() - libm::lgamma(shape), f64::NEG_INFINITY),
            None => y[0].exceeds(0.0).select(-y[0].ln(), f64::NEG_INFINITY),
        };
        (y.to_vec(), log_base)
    }

    fn excess<'g>(&self, locations: &[Expr<'g>], centre: &[Expr<'g>]) -> (Exprs<'g>, Expr<'g>) {
        let gap = self.shape.is_none().then(|| (locations[0] / centre[0]).log_gap());
        (gap.into_iter().collect(), centre[0].graph().constant(0.0))
    }

    fn log_likelihood<'g>(&self, parameters: &[Expr<'g>], summary: &[Expr<'g>]) -> Expr<'g> {
        let (shape, rate) = (parameters[0], parameters[1]);
        match self.shape {
            Some(fixed) => fixed * rate.ln() - rate * summary[0],
            None => {
                -shape * ((summary[0] * (rate / shape)).log_gap() + summary[1])
                    - shape.stirling_rest(0)
            }
        }
    }

    fn moments<'g>(&self, parameters: &[Expr<'g>]) -> Exprs<'g> {
        self.free(-parameters[0].stirling_rest(1), parameters[0] / parameters[1])
            .into_iter()
            .rev()
            .collect()
    }

    fn member<'g>(&self, summary: &[Expr<'g>], _: &[Expr<'g>]) -> Exprs<'g> {
        let shape = self.shape_or(summary[0], || shape_with_gap(summary[1]));
        vec![shape, shape / summary[0]]
    }

    fn expectation<'g>(&self, summary: &[Expr<'g>]) -> Exprs<'g> {
        self.free(summary[0].ln() - summary[summary.len() - 1], summary[0])
    }

    fn summary<'g>(&self, eta: &[Expr<'g>], _: &[Expr<'g>]) -> (Exprs<'g>, Expr<'g>) {
        match *eta {
            [log, mean] => (
                vec![mean, (mean.ln() - log).max(0.0)],
                mean.at_most(0.0) + (mean.ln() - log).less(-1e-12),
            ),
            _ => (eta.to_vec(), eta[0].less(0.0)),
        }
    }

    fn natural<'g>(&self, parameters: &[Expr<'g>]) -> Exprs<'g> {
        self.free(parameters[0] - 1.0, -parameters[1])
    }

    fn with_natural<'g>(&self, theta: &[Expr<'g>], _: &[Expr<'g>]) -> Exprs<'g> {
        vec![self.shape_or(theta[0], || theta[0] + 1.0), -theta[theta.len() - 1]]
    }

    fn whiten<'g>(&self, parameters: &[Expr<'g>], derive: Derive<'_, 'g>) -> Exprs<'g> {
        // The shape and the log of the mean are orthogonal.
        let (shape, rate) = (parameters[0], parameters[1]);
        let rates = derive(&[shape, shape.ln() - rate.ln()]);
        self.free(shape.stirling_rest(2).sqrt() * rates[0], shape.sqrt() * rates[1])
    }

    fn natural_about<'g>(&self, parameters: &[Expr<'g>], origin: &[Expr<'g>]) -> Exprs<'g> {
        let (shape, rate) = (origin[0], origin[1]);
        self.free(
            shape.stirling_rest(2).sqrt() * parameters[0],
            shape.sqrt() * (parameters[0] / shape - parameters[1] / rate),
        )
    }

    fn expectation_about<'g>(&self, summary: &[Expr<'g>], origin: &[Expr<'g>]) -> Exprs<'g> {
        let (shape, ratio) = (origin[0], summary[0] * (origin[1] / origin[0]));
        let gap = -shape.stirling_rest(1) - summary[summary.len() - 1] - ratio.log_gap();
        self.free(gap / shape.stirling_rest(2).sqrt(), shape.sqrt() * (ratio - 1.0))
    }

    fn divergence<'g>(&self, p: &[Expr<'g>], q: &[Expr<'g>]) -> Expr<'g> {
        let shapes =
            q[0].stirling_rest(0) - p[0].stirling_rest(0) - (q[0] - p[0]) * p[0].stirling_rest(1);
        q[0] * (p[0] / p[1] * (q[1] / q[0])).log_gap() + shapes
    }

    fn mean_and_covariance(
        &self,
        parameters: &[f64],
        mean: &mut [f64],
        covariance: &mut [f64],
    ) -> Result<()> {
        mean[0] = parameters[0] / parameters[1];
        covariance[0] = mean[0] / parameters[1];
        Ok(())
    }

    fn sample(&self, parameters: &[f64], rng: &mut Rng, out: &mut [f64]) -> Result<()> {
        if parameters[0] == 1.0 {
            random::uniforms(rng, out);
            Unary::Ln.apply(out);
            out.iter_mut().for_each(|x| *x /= -parameters[1]);
            return Ok(());
        }
        require!(parameters[0] > 0.0, "{}", self.constraint());
        random::gammas(rng, parameters[0], out);
        out.iter_mut().for_each(|x| *x = (*x / parameters[1]).max(f64::MIN_POSITIVE));
        Ok(())
    }

    fn draws_summaries(&self) -> bool {
        self.shape == Some(1.0)
    }

    fn draw_summaries(
        &self,
        members: Columns,
        n: f64,
        draws: &mut Draws,
        out: &mut [f64],
    ) -> Result<()> {
        draws.chi_squares(2.0 * n, out)?;
        out.iter_mut().enumerate().for_each(|(i, mean)| *mean /= 2.0 * n * members.get(i, 1));
        Ok(())
    }

    fn tails(&self, members: Columns, y: f64, below: &mut [f64], above: &mut [f64]) -> bool {
        let scaled = |k| y.max(0.0) * members.get(k, 1);
        if self.shape != Some(1.0) {
            special::gamma_tails_each(|k| [members.get(k, 0), scaled(k)], below, above);
            return true;
        }
        below.iter_mut().enumerate().for_each(|(k, out)| *out = scaled(k));
        exponential_tails(below, above);
        true
    }

    fn member_tails(&self, parameters: &[f64], points: &[f64]) -> Option<Vec<Probability>> {
        (self.shape == Some(1.0)).then(|| {
            let mut below: Vec<f64> = points.iter().map(|y| y.max(0.0) * parameters[1]).collect();
            let mut above = vec![0.0; points.len()];
            exponential_tails(&mut below, &mut above);
            below.into_iter().zip(above).map(Probability::from).collect()
        })
    }

    fn quantiles(&self, parameters: &[f64], levels: &[Probability], out: &mut [f64]) -> bool {
        if self.shape != Some(1.0) {
            return false;
        }
        out.iter_mut().zip(levels).for_each(|(out, level)| *out = level.above);
        Unary::Ln.apply(out);
        // Near one, the mass above is rounded, and the mass below says by how much.
        for (out, &Probability { below, above }) in out.iter_mut().zip(levels) {
            let lost = if above > 0.5 { (below - (1.0 - above)) / above } else { 0.0 };
            *out = (lost - *out) / parameters[1];
        }
        true
    }
}
