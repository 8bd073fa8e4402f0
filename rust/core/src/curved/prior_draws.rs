//! Draws from a proper prior.

use super::posterior::CurvedBayes;
use super::target::Target;
use crate::integration::{Integral, draw};
use crate::interface::Statistic;
use crate::numerics::small;
use crate::{Result, fail};

impl CurvedBayes {
    /// A function from a seed and a count to that many flat parameter vectors, one after another.
    /// `given` holds the rows of covariates, on which the prior may depend.
    pub fn prior_sampler(
        &self,
        given: &[f64],
    ) -> Result<impl Fn(u64, usize) -> Result<Vec<f64>> + use<>> {
        let Self { model, prepared } = self.clone();
        // The prior reads no observations, so any will do.
        let blank = vec![1.0; model.row_summary()];
        let summary = match model.covariates {
            0 => blank,
            width => {
                given.chunks(width).flat_map(|row| [&[1.0], &blank[..], row].concat()).collect()
            }
        };
        let n = given.len().checked_div(model.covariates).unwrap_or(1) as f64;
        let rows = model.rows(&Statistic { n, summary, log_base: f64::NAN });
        let Some(integral) = Integral::of(&Target::new(&model, &prepared, &rows, false)?, vec![])?
        else {
            fail!(Invalid, "the prior is zero, or not a number, at every point tried");
        };
        Ok(move |seed, count| {
            let target = Target::new(&model, &prepared, &rows, false)?;
            let points = draw(&target, &integral, seed, count)?;
            let columns = prepared.charted.columns(&small::transposed(&points, count)).0;
            Ok(small::transposed(&columns, model.space.width()))
        })
    }
}
