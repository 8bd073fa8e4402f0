//! Recognising a conjugate prior on the noise, however it was written.

use crate::Result;
use crate::curved::model::Curved;
use crate::curved::prior::{Kind, Prepared};
use crate::expression::{Columns, Tape};
use crate::integration::{Mode, spread_points};
use crate::numerics::small;

/// A prior on the noise of the form c^-a exp(-b / 2c^2) in ln c.
#[derive(Clone, Copy)]
pub struct Conjugate {
    pub entry: usize,
    pub axis: usize,
    /// Along that axis, ln c = rate (x - origin).
    pub rate: f64,
    pub origin: f64,
    pub a: f64,
    pub b: f64,
}

impl Conjugate {
    /// Reads a and b off the prior's slope, and checks that form over 50 powers of ten.
    pub fn find(model: &Curved, prepared: &Prepared) -> Result<Option<Self>> {
        const COUNT: usize = 49;
        let (sizes, dim) = (model.compiled.sizes, prepared.dim());
        let suits = model.covariates > 0 && dim > 1 && (sizes.width, sizes.parameters) == (1, 2);
        let Some(noise) = model.noise()?.filter(|noise| suits && noise.is_separable) else {
            return Ok(None);
        };
        let is_opaque = prepared.callbacks.iter().any(|(entry, _)| *entry == noise.entry);
        let (axis, mut has_breaks) = (noise.axis, false);
        let tape = Tape::build(dim, 0, |graph, x, _| {
            let chart = prepared.chart(graph, x);
            let log_prior = match &prepared.kind {
                Kind::User(own) => {
                    has_breaks = own.has_breaks();
                    own.log_density(graph, &chart.u) + graph.sum(chart.log_jacobians)
                }
                _ => graph.constant(0.0),
            };
            let log_noise = model.log_noise(graph, noise, chart.u[noise.entry])?;
            Ok(graph.derivatives(&[log_noise, log_prior], x[axis]))
        })?;
        let mut points = spread_points(&prepared.axes, COUNT);
        let positions: [f64; COUNT] = std::array::from_fn(|k| 2.5 * k as f64 - 60.0);
        points[axis * COUNT..][..COUNT].copy_from_slice(&positions);
        let found = tape.columns(Columns::by_column(&points, COUNT), &[]);
        let (rates, rate) = (&found[..COUNT], found[COUNT / 2]);
        // In ln c, the slope of the log prior is b / c^2 - a.
        let slope = |k: usize| found[COUNT + k] / rate;
        let precision = |k: usize| (-2.0 * rate * positions[k]).exp();
        let (least, most) = if rate > 0.0 { (0, COUNT - 1) } else { (COUNT - 1, 0) };
        let (a, rise) = (-slope(most), slope(least) - slope(most));
        let b = if rise.abs() < 1e-10 { 0.0 } else { rise / precision(least) };
        let conforms = |k: usize| {
            (rates[k] / rate - 1.0).abs() < 1e-12
                && (slope(k) + a - b * precision(k)).abs() < 1e-10 * (1.0 + slope(k).abs())
        };
        if is_opaque || has_breaks || b < 0.0 || !(0..COUNT).all(conforms) {
            return Ok(None);
        }
        // Each parameter of the mean gives Jeffreys' prior a factor of 1 / c.
        let a = if matches!(prepared.kind, Kind::Jeffreys) { (dim - 1) as f64 } else { a };
        let a = if (a - a.round()).abs() < 1e-12 { a.round() } else { a };
        let (origin, b) = if b > 0.0 { (0.5 * b.ln() / rate, 1.0) } else { (0.0, 0.0) };
        Ok(Some(Self { entry: noise.entry, axis, rate, origin, a, b }))
    }

    /// Points of the other axes, with the noise put at c = 1.
    pub fn padded(self, points: &[f64], count: usize) -> Vec<f64> {
        let (before, after) = points.split_at(self.axis * count);
        [before, &vec![self.origin; count], after].concat()
    }

    /// A mode of all the axes, seen along the others.
    pub fn projected(self, mut mode: Mode) -> Mode {
        let others: Vec<usize> = (0..mode.x.len()).filter(|&k| k != self.axis).collect();
        mode.basis = small::transposed(&mode.factor(&others), others.len());
        mode.x.remove(self.axis);
        mode
    }
}
