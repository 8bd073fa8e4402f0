//! The mean of a new observation as a function of the parameters, and its posterior moments.

use super::integrated::Integrated;
use crate::closed_form::regression::Student;
use crate::expression::Columns;
use crate::numerics::{small, threads};
use crate::{Error, Result};

/// Rows of covariates whose moments are found together.
const ROWS_AT_A_TIME: usize = 16;

pub(super) struct Curve<'a> {
    pub posterior: &'a dyn Integrated,
}

impl Curve<'_> {
    /// The flat parameter vectors at points of the posterior's axes, one entry after another.
    pub fn parameters(&self, points: &[f64]) -> Vec<f64> {
        self.posterior.parts().1.charted.columns(&self.posterior.padded(points)).0
    }

    /// The mean at each of those vectors, for one row of covariates.
    pub fn values(&self, parameters: &[f64], given: &[f64]) -> Result<Vec<f64>> {
        let (model, prepared, _) = self.posterior.parts();
        let (family, width) = (&model.compiled.family, model.space.width());
        let points = Columns::by_column(parameters, parameters.len() / width);
        // Where y is a sufficient statistic, its mean is an expression.
        let tape = prepared.means.get(width, model.covariates + 1, |graph, u, row| {
            let member = model.parameters(graph, u, &row[1..]);
            let locations = family.observe(&row[..1], &member).0;
            let own = locations.iter().position(|&location| (location - row[0]).is_zero());
            Ok(own.map(|k| family.moments(&member)[k]).into_iter().collect())
        })?;
        if tape.outputs() == 1 {
            return Ok(tape.columns(points, &[&[0.0], given].concat()));
        }
        let mean = |member: &[f64]| {
            let mut mean = [0.0];
            match family.mean_and_covariance(member, &mut mean, &mut [0.0]) {
                Err(Error::Interrupted) => Err(Error::Interrupted),
                outcome => Ok(outcome.map_or(f64::NAN, |()| mean[0])),
            }
        };
        let size = model.compiled.sizes.parameters;
        small::transposed(&model.members()?.columns(points, given), size)
            .chunks(size)
            .map(mean)
            .collect()
    }

    /// At each row of `given`, the posterior mean of the curve if `order` is one, and its variance
    /// if that is two.
    pub fn moments(&self, given: &[f64], order: usize) -> Result<Vec<f64>> {
        let (width, posterior) = (self.posterior.parts().0.covariates, self.posterior.parts().2);
        let (density, parts) = (
            self.posterior.log_density()?,
            given.chunks(ROWS_AT_A_TIME * width).collect::<Vec<_>>(),
        );
        let about = |rows: &[f64], centres: Option<&[f64]>| {
            let features = |points: &[f64], out: &mut [f64]| {
                let (parameters, count) = (self.parameters(points), points.len() / density.dim());
                for (k, (row, out)) in rows.chunks(width).zip(out.chunks_mut(count)).enumerate() {
                    out.copy_from_slice(&self.values(&parameters, row)?);
                    if let Some(centres) = centres {
                        out.iter_mut().for_each(|value| *value = (*value - centres[k]).powi(2));
                    }
                }
                Ok(())
            };
            let name = |k: usize| {
                let moment = if centres.is_none() { "mean" } else { "variance" };
                format!("the posterior {moment} of the curve at {:?}", &rows[k * width..][..width])
            };
            posterior.shared_means(&*density, rows.len() / width, &features, &name)
        };
        let some = |part: usize| {
            let means = about(parts[part], None)?;
            if order == 1 { Ok(means) } else { about(parts[part], Some(&means)) }
        };
        Ok(threads::map(parts.len(), some)?.concat())
    }

    /// The same for a new observation, if the noise is integrated out. No other parameter moves the
    /// variance then, so each row's is a multiple of that at the main mode.
    pub fn predictive_moments(&self, given: &[f64], order: usize) -> Result<Vec<f64>> {
        let posterior = self.posterior;
        let (model, prepared, _) = posterior.parts();
        let name = [
            "the mean of the predictive distribution",
            "the variance of the predictive distribution",
        ];
        Student::new(posterior.dof()).require_moment(order, name[order - 1])?;
        let mut moments = self.moments(given, order)?;
        if let Some(ratio) = posterior.noise_ratio().filter(|_| order == 2).transpose()? {
            let (tape, centre) = (
                prepared.members(model)?,
                posterior.completed(&posterior.integral().table.centre)?,
            );
            for (variance, row) in moments.iter_mut().zip(given.chunks(model.covariates)) {
                *variance += ratio * tape.at(&centre, row)[1];
            }
        }
        Ok(moments)
    }
}
