//! Functions of the parameters that the geometry differentiates, priors among them.

use crate::expression::{Columns, Expr, Function, Graph, Tape};
use crate::inference::UserPrior;
use crate::interface::Prior;
use crate::numerics::threads;
use crate::space::{Domain, Space};
use crate::{Result, fail, require};

/// A number that depends on the flat parameter vector.
pub struct Field(Tape);

impl Field {
    pub fn new(function: &Function) -> Result<Self> {
        require!(function.outputs() == 1, "the function must return one number");
        Self::build(function.inputs(), |graph, u| Ok(function.apply(graph, u)[0]))
    }

    pub(super) fn build(
        width: usize,
        body: impl for<'g> FnOnce(&'g Graph, &[Expr<'g>]) -> Result<Expr<'g>>,
    ) -> Result<Self> {
        let tape = Tape::build(2 * width, 0, |graph, inputs, _| {
            let (u, velocity) = inputs.split_at(width);
            let value = body(graph, u)?;
            let slope = graph.derivatives_along(&[value], u, velocity)[0];
            let bend = graph.derivatives_along(&[slope], u, velocity)[0];
            // The derivatives of a logarithm are finite where it does not exist.
            let exists = value.abs().less(f64::INFINITY);
            Ok(vec![exists.select(slope, f64::NAN), exists.select(bend, f64::NAN)])
        });
        tape.map(Self)
    }

    /// The first derivatives and then the second along lines, each given by a point and a velocity.
    pub(super) fn along(&self, lines: Columns) -> Vec<f64> {
        self.0.columns(lines, &[])
    }

    /// The slopes along the `dim` velocities of an orthonormal frame, and the Laplacian. `drift` is
    /// the Laplacian of each entry of the flat vector.
    pub(super) fn calculus(
        &self,
        u: &[f64],
        dim: usize,
        frame: impl Fn(usize) -> Vec<f64>,
        drift: &[f64],
    ) -> Result<(Vec<f64>, f64)> {
        const LINES: usize = 32;
        let (mut slopes, mut laplacian) =
            (Vec::with_capacity(dim), self.along(Columns::one(&[u, drift].concat()))[0]);
        for first in (0..dim).step_by(LINES) {
            threads::checkpoint()?;
            let lines: Vec<f64> =
                (first..dim.min(first + LINES)).flat_map(|a| [u, &frame(a)].concat()).collect();
            let found = self.along(Columns::by_item(&lines, 2 * u.len()));
            let (first, second) = found.split_at(found.len() / 2);
            slopes.extend(first);
            laplacian += second.iter().sum::<f64>();
        }
        Ok((slopes, laplacian))
    }
}

pub(super) enum Form {
    Jeffreys,
    /// The log density of a normal's noise scale, which multiplies Jeffreys' for the rest.
    FlatLogScale(Field),
    /// The centre, with an entry for each parameter.
    Stein(Vec<f64>),
    Written(Field),
}

/// A prior, as one [`super::Geometry`] has prepared it.
pub struct LogPrior {
    /// As [`crate::interface::Bayes::prior_name`] gives it.
    pub name: Option<&'static str>,
    pub(super) form: Form,
    /// The support of the leading entries of the flat vector, on which alone its gain depends.
    pub(super) space: Space,
    /// Any valid values for the other entries.
    pub(super) rest: Vec<f64>,
}

impl LogPrior {
    /// A prior that is a plain function of the whole of a space.
    pub(super) fn written(space: &Space, prior: &Prior) -> Result<Self> {
        let Some(own) = UserPrior::new(space, prior)? else {
            fail!(
                Invalid,
                "FlatLogScale needs a parameter that only scales a normal's noise, and the model has none"
            );
        };
        if let Some((entry, _)) = own.callbacks().first() {
            fail!(
                Invalid,
                "the SciPy prior of {} has no expression here, so it cannot be differentiated; write its log density as a function of the parameters",
                space.labels[*entry]
            );
        }
        let field = Field::build(space.width(), |graph, u| Ok(own.log_density(graph, u)))?;
        Ok(Self { name: None, form: Form::Written(field), space: own.space, rest: vec![] })
    }

    pub(super) fn check_support(&self, u: &[f64]) -> Result<()> {
        match self.form {
            Form::Written(_) => {
                self.space.check(u).map_err(|error| error.within("the prior is zero there"))
            }
            _ => Ok(()),
        }
    }
}

/// The space of one vector, of any size.
pub(super) fn vector_space(name: &str, size: usize, domain: Domain) -> Space {
    Space {
        domains: vec![domain; size],
        labels: (0..size).map(|k| format!("{name}[{k}]")).collect(),
    }
}

/// ln(prior / Jeffreys) has this squared gradient and this Laplacian. Writes the prior's gain, which
/// is -2 Laplacian(f) / f for the root f of that ratio, and the size of its terms.
pub(super) fn prior_gain(squared_gradient: f64, laplacian: f64) -> [f64; 2] {
    [0.0 - (laplacian + 0.5 * squared_gradient), laplacian.abs() + 0.5 * squared_gradient]
}
