//! The von Mises family.

use std::f64::consts::{PI, TAU};

use super::family::{Derive, Exprs, Family, Sizes};
use super::keys::Keys;
use crate::Result;
use crate::expression::{Expr, Unary, bessel_ratio_slope};
use crate::interface::Support;
use crate::numerics::random::{self, Rng};

/// The parameters are the direction and the concentration. The locations are the mean cosine and
/// sine, and the spread is the mean squared distance of the unit vectors from them, 1 - R^2.
pub struct VonMises;

/// The mean resultant length A, and 1 - A.
fn resultant(concentration: Expr<'_>) -> (Expr<'_>, Expr<'_>) {
    (
        concentration * concentration.unary(Unary::BesselRatioOverX),
        concentration.unary(Unary::BesselComplement),
    )
}

fn wrap(angle: f64) -> f64 {
    angle - TAU * (angle / TAU).round()
}

impl Family for VonMises {
    fn describe(&self) -> String {
        "VonMises()".into()
    }

    fn sizes(&self) -> Sizes {
        Sizes { width: 1, parameters: 2, locations: 2, spreads: 1, statistic: 2 }
    }

    fn support(&self, _: &[f64]) -> Vec<Support> {
        vec![Support::Circle]
    }

    fn parameters<'g>(&self, keys: &mut Keys<'g>) -> Result<Exprs<'g>> {
        Ok(vec![keys.one("direction")?, keys.one("concentration")?])
    }

    fn constraint(&self) -> String {
        "concentration must not be negative".into()
    }

    fn violation<'g>(&self, parameters: &[Expr<'g>]) -> Expr<'g> {
        parameters[1].less(0.0)
    }

    fn observe<'g>(&self, y: &[Expr<'g>], _: &[Expr<'g>]) -> (Exprs<'g>, Expr<'g>) {
        (vec![y[0].cos(), y[0].sin()], y[0].graph().constant(-TAU.ln()))
    }

    fn excess<'g>(&self, locations: &[Expr<'g>], centre: &[Expr<'g>]) -> (Exprs<'g>, Expr<'g>) {
        (
            vec![(locations[0] - centre[0]).square() + (locations[1] - centre[1]).square()],
            centre[0].graph().constant(0.0),
        )
    }

    fn log_likelihood<'g>(&self, parameters: &[Expr<'g>], summary: &[Expr<'g>]) -> Expr<'g> {
        let distance = self.excess(summary, &[parameters[0].cos(), parameters[0].sin()]).0[0];
        -0.5 * parameters[1] * (distance + summary[2]) - parameters[1].unary(Unary::LnBesselScaled)
    }

    fn moments<'g>(&self, parameters: &[Expr<'g>]) -> Exprs<'g> {
        let (length, shortfall) = resultant(parameters[1]);
        vec![length * parameters[0].cos(), length * parameters[0].sin(), shortfall * (1.0 + length)]
    }

    /// Newton's method on the logit of A against the log of the concentration, which is nearly straight.
    fn member<'g>(&self, summary: &[Expr<'g>], _: &[Expr<'g>]) -> Exprs<'g> {
        let length = (summary[0].square() + summary[1].square()).sqrt();
        let odds = length * (1.0 + length) / summary[2];
        let concentration = (0..5).fold(length * (1.0 + summary[2]) / summary[2], |kappa, _| {
            let (found, shortfall) = resultant(kappa);
            kappa
                * ((odds * shortfall / found).ln() * found * shortfall
                    / (kappa * bessel_ratio_slope(kappa)))
                .exp()
        });
        vec![summary[1].atan2(summary[0]), length.equals(0.0).select(0.0, concentration)]
    }

    fn expectation<'g>(&self, summary: &[Expr<'g>]) -> Exprs<'g> {
        summary[..2].to_vec()
    }

    fn summary<'g>(&self, eta: &[Expr<'g>], _: &[Expr<'g>]) -> (Exprs<'g>, Expr<'g>) {
        let spread = 1.0 - (eta[0].square() + eta[1].square());
        (vec![eta[0], eta[1], spread.max(0.0)], spread.less(-1e-12))
    }

    fn natural<'g>(&self, parameters: &[Expr<'g>]) -> Exprs<'g> {
        vec![parameters[1] * parameters[0].cos(), parameters[1] * parameters[0].sin()]
    }

    fn with_natural<'g>(&self, theta: &[Expr<'g>], _: &[Expr<'g>]) -> Exprs<'g> {
        vec![theta[1].atan2(theta[0]), (theta[0].square() + theta[1].square()).sqrt()]
    }

    fn whiten<'g>(&self, parameters: &[Expr<'g>], derive: Derive<'_, 'g>) -> Exprs<'g> {
        let (concentration, rates) = (parameters[1], derive(parameters));
        vec![
            (concentration * resultant(concentration).0).sqrt() * rates[0],
            bessel_ratio_slope(concentration).sqrt() * rates[1],
        ]
    }

    fn natural_about<'g>(&self, parameters: &[Expr<'g>], origin: &[Expr<'g>]) -> Exprs<'g> {
        let (turn, concentration) = (parameters[0] - origin[0], parameters[1]);
        vec![
            origin[1].unary(Unary::BesselRatioOverX).sqrt() * concentration * turn.sin(),
            bessel_ratio_slope(origin[1]).sqrt() * concentration * turn.cos(),
        ]
    }

    fn expectation_about<'g>(&self, summary: &[Expr<'g>], origin: &[Expr<'g>]) -> Exprs<'g> {
        let (cos, sin, concentration) = (origin[0].cos(), origin[0].sin(), origin[1]);
        let shortfall = 0.5 * (self.excess(summary, &[cos, sin]).0[0] + summary[2]);
        vec![
            (summary[1] * cos - summary[0] * sin)
                / concentration.unary(Unary::BesselRatioOverX).sqrt(),
            (resultant(concentration).1 - shortfall) / bessel_ratio_slope(concentration).sqrt(),
        ]
    }

    fn divergence<'g>(&self, p: &[Expr<'g>], q: &[Expr<'g>]) -> Expr<'g> {
        let (length, shortfall) = resultant(p[1]);
        let concentrations = q[1].unary(Unary::LnBesselScaled) - p[1].unary(Unary::LnBesselScaled)
            + (q[1] - p[1]) * shortfall;
        2.0 * q[1] * length * (0.5 * (p[0] - q[0])).sin().square() + concentrations
    }

    /// The circular mean and variance.
    fn mean_and_covariance(
        &self,
        parameters: &[f64],
        mean: &mut [f64],
        covariance: &mut [f64],
    ) -> Result<()> {
        (mean[0], covariance[0]) = (wrap(parameters[0]), Unary::BesselComplement.at(parameters[1]));
        Ok(())
    }

    /// Rejection from a uniform, or from the normal that the bound 1 - cos x >= 2 (x / pi)^2 gives.
    fn sample(&self, parameters: &[f64], rng: &mut Rng, out: &mut [f64]) -> Result<()> {
        let kappa = parameters[1];
        crate::require!((0.0..f64::INFINITY).contains(&kappa), "{}", self.constraint());
        out.fill_with(|| {
            loop {
                let (x, envelope) = if kappa < 0.5 {
                    (PI * (2.0 * random::uniform(rng) - 1.0), 0.0)
                } else {
                    let z = random::normal(rng);
                    (z * PI / (2.0 * kappa.sqrt()), 0.5 * z * z)
                };
                if x.abs() <= PI
                    && random::exponential(rng) > 2.0 * kappa * (0.5 * x).sin().powi(2) - envelope
                {
                    break wrap(parameters[0] + x);
                }
            }
        });
        Ok(())
    }
}
