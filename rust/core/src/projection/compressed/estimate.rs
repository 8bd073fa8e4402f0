//! The minimum-divergence estimate.

use super::model::Compressed;
use crate::expression::Columns;
use crate::integration::{Axis, Climb, LogDensity, Mode, Summit, find_modes};
use crate::interface::Statistic;
use crate::projection::likelihood::Likelihood;
use crate::{Result, fail};

const NAME: &str = "the minimum-divergence estimate";

/// The likelihood alone, on the chart.
struct Fit<'a> {
    axes: Vec<Axis>,
    likelihood: &'a Likelihood,
}

impl LogDensity for Fit<'_> {
    fn axes(&self) -> &[Axis] {
        &self.axes
    }

    fn evaluate(&self, points: &[f64], out: &mut [f64]) -> Result<()> {
        out.fill(0.0);
        self.likelihood.add(Columns::by_column(points, out.len()), out)
    }

    fn has_breaks(&self) -> bool {
        false
    }

    fn cost(&self) -> usize {
        100_000
    }
}

pub fn estimate(
    model: &Compressed,
    statistic: &Statistic,
    start: Option<&[f64]>,
) -> Result<Vec<f64>> {
    let charted = model.charted.clone();
    let likelihood = model.likelihood(statistic, charted.clone(), false)?;
    let density = Fit { axes: model.axes(&charted), likelihood: &likelihood };
    let rough = match start.map(|u| Mode::guess(&density.axes, charted.space.coordinates(u))) {
        Some(start) => {
            likelihood.settle(&start);
            Climb { precision: 0.2, ..Climb::default() }.run(&density, start)?
        }
        None => find_modes(&density, likelihood.hints(&density, None)?)?.into_iter().next(),
    };
    let rough = rough.ok_or_else(|| likelihood.why_nowhere())?;
    likelihood.settle(&rough);
    let Summit { mode, pole } = Summit::near(&density, rough, NAME)?;
    if let Some((axis, upward)) = pole {
        let escape = density.axes[axis].escape(upward);
        fail!(Undefined, "{NAME} does not exist: the fit improves as {escape}");
    }
    likelihood.check_around(&mode, 0.4)?;
    Ok(charted.point(&mode.x))
}
