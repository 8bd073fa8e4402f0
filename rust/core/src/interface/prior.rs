//! Priors, as the user names them. Each model decides which it accepts.

use std::f64::consts::{PI, TAU};
use std::sync::Arc;

use crate::expression::{Cholesky, Expr, Function, Unary};
use crate::{Result, fail, require};

#[derive(Clone)]
pub enum Prior {
    /// The model's choice.
    Default,
    Jeffreys,
    /// Flat in the log of a normal's noise scale, times Jeffreys for the rest.
    FlatLogScale,
    /// Constant in the declared coordinates.
    Flat,
    /// |mean - centre|^(2 - dim). An empty centre is the origin, and a single number is repeated.
    Stein(Vec<f64>),
    /// (1 + strength)^-2.
    UniformShrinkage,
    /// A log density of the flat parameter vector, up to a constant.
    Function(Arc<Function>),
    /// Independent distributions, each for the next entries of the flat parameter vector.
    Independent(Vec<Marginal>),
}

/// A log density that only the host can compute. It replaces each value by its image.
pub type Callback = Arc<dyn Fn(&mut [f64]) -> Result<()> + Send + Sync>;

/// The distribution of one number, or of a vector whose entries share a support. Its log density
/// is `function` plus `callback`.
#[derive(Clone)]
pub struct Marginal {
    pub support: (f64, f64),
    pub function: Arc<Function>,
    pub callback: Option<Callback>,
}

impl Marginal {
    /// The SciPy distributions that have an expression.
    pub const NAMES: [&str; 13] = [
        "norm",
        "uniform",
        "lognorm",
        "gamma",
        "invgamma",
        "expon",
        "beta",
        "t",
        "cauchy",
        "halfnorm",
        "halfcauchy",
        "loguniform",
        "vonmises",
    ];

    /// One of [`Self::NAMES`], with SciPy's parameters.
    pub fn named(
        name: &str,
        shapes: &[f64],
        loc: f64,
        scale: f64,
        support: (f64, f64),
    ) -> Result<Self> {
        let function = Function::build(1, |_, u| {
            match standard_log_density(name, shapes, (u[0] - loc) / scale) {
                Some(value) => Ok(vec![value - scale.ln()]),
                None => fail!(
                    Invalid,
                    "there is no distribution {name} with {} shape parameters",
                    shapes.len()
                ),
            }
        })?;
        Ok(Self { support, function: Arc::new(function), callback: None })
    }

    pub fn dirichlet(alpha: &[f64]) -> Result<Self> {
        let constant =
            libm::lgamma(alpha.iter().sum()) - alpha.iter().map(|&a| libm::lgamma(a)).sum::<f64>();
        let function = Function::build(alpha.len(), |graph, p| {
            Ok(vec![graph.sum(p.iter().zip(alpha).map(|(p, a)| (a - 1.0) * p.ln())) + constant])
        })?;
        Ok(Self { support: (0.0, 1.0), function: Arc::new(function), callback: None })
    }

    pub fn multivariate_normal(mean: &[f64], covariance: &[f64]) -> Result<Self> {
        let dim = mean.len();
        require!(covariance.len() == dim * dim, "the prior's covariance does not match its mean");
        let function = Function::build(dim, |graph, u| {
            let root = Cholesky::new(&graph.constants(covariance), dim);
            require!(root.is_positive().value() == Some(1.0), "the prior's covariance is singular");
            let z = root.solve(&u.iter().zip(mean).map(|(&u, &mean)| u - mean).collect::<Vec<_>>());
            Ok(vec![-0.5 * (graph.dot(&z, &z) + root.ln_determinant() + dim as f64 * TAU.ln())])
        })?;
        Ok(Self {
            support: (f64::NEG_INFINITY, f64::INFINITY),
            function: Arc::new(function),
            callback: None,
        })
    }

    pub fn called_back(callback: Callback, support: (f64, f64)) -> Result<Self> {
        let function = Arc::new(Function::build(1, |graph, _| Ok(vec![graph.constant(0.0)]))?);
        Ok(Self { support, function, callback: Some(callback) })
    }
}

fn standard_log_density<'g>(name: &str, shapes: &[f64], z: Expr<'g>) -> Option<Expr<'g>> {
    let ln_gamma = libm::lgamma;
    let normal = || -0.5 * z.square() - 0.5 * TAU.ln();
    let cauchy = || -z.square().ln1p() - PI.ln();
    Some(match (name, shapes) {
        ("norm", []) => normal(),
        ("halfnorm", []) => normal() + 2f64.ln(),
        ("cauchy", []) => cauchy(),
        ("halfcauchy", []) => cauchy() + 2f64.ln(),
        ("uniform", []) => z.graph().constant(0.0),
        ("expon", []) => -z,
        ("lognorm", &[s]) => -0.5 * (z.ln() / s).square() - z.ln() - (s * TAU.sqrt()).ln(),
        ("gamma", &[a]) => (a - 1.0) * z.ln() - z - ln_gamma(a),
        ("invgamma", &[a]) => -(a + 1.0) * z.ln() - 1.0 / z - ln_gamma(a),
        ("beta", &[a, b]) => {
            (a - 1.0) * z.ln()
                + (b - 1.0) * (1.0 - z).ln()
                + (ln_gamma(a + b) - ln_gamma(a) - ln_gamma(b))
        }
        ("t", &[f64::INFINITY]) => normal(),
        ("t", &[dof]) => {
            let constant =
                ln_gamma(0.5 * (dof + 1.0)) - ln_gamma(0.5 * dof) - 0.5 * (dof * PI).ln();
            constant - 0.5 * (dof + 1.0) * (z.square() / dof).ln1p()
        }
        ("loguniform", &[a, b]) => -z.ln() - (b / a).ln().ln(),
        ("vonmises", &[kappa]) => {
            -2.0 * kappa * (0.5 * z).sin().square() - (Unary::LnBesselScaled.at(kappa) + TAU.ln())
        }
        _ => return None,
    })
}
