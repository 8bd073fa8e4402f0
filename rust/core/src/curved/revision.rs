//! Placing the terms of a curve, such as the peaks of a spectrum, one at a time.
//!
//! Few starts place all of them at once. So each in turn is tried in many new shapes, with every
//! amplitude fitted, as in matching pursuit.

use super::linear::Terms;
use super::rows::Rows;
use super::scoring::{Run, Scoring};
use super::starts::Starts;
use super::suggestions::suggestions;
use crate::Result;
use crate::numerics::simd::LANES;

/// New shapes for a term in each sweep.
const TRIALS: usize = 512;

impl Starts<'_> {
    /// Whether the model is a curve with several terms to shape.
    pub fn revises(&self) -> Result<bool> {
        Ok(self.model.covariates > 0
            && self.prepared.dim() > 4
            && self.prepared.terms(self.model)?.shapes.len() > 1)
    }

    /// Adds what sweeps reach from the best of the runs, and from `effort` fresh starts. The runs
    /// are in order, the best first.
    pub fn revise(
        &self,
        scoring: &Scoring,
        rows: &Rows,
        runs: &mut Vec<Run>,
        effort: usize,
    ) -> Result<()> {
        let (Terms { linear, shapes }, dim) =
            (self.prepared.terms(self.model)?, self.prepared.dim());
        let (projecting, mut round) = (scoring.projecting(linear), 0);
        let mut fresh = |count| {
            round += 1;
            suggestions(self.model, self.prepared, rows, count, round)
        };
        for restart in 0..=effort {
            let Some(best) = runs.first() else { break };
            let (mut base, mut value) = (best.x.clone(), best.score.value);
            if restart > 0 {
                let Some(run) = self.runs(&projecting, rows, fresh(4 * LANES), 2, &[4])?.pop()
                else {
                    continue;
                };
                (base, value) = (run.x, run.score.value);
            }
            // The sweep ends once every term has been tried in vain, or the best peak is met again.
            let mut in_vain = 0;
            for shape in shapes.iter().cycle().take(4 * shapes.len()) {
                let mut points = fresh(TRIALS);
                for (k, x) in
                    points.iter_mut().enumerate().filter(|(k, _)| !shape.contains(&(k % dim)))
                {
                    *x = base[k % dim];
                }
                let mut revised = self.runs(&projecting, rows, points, LANES, &[4, 0])?;
                projecting.climb(rows, &mut revised, 25, 1e-2, true)?;
                let unit = scoring.unit(rows, value);
                match revised.first().filter(|run| run.score.value > value + unit) {
                    Some(run) => (base, value, in_vain) = (run.x.clone(), run.score.value, 0),
                    None => in_vain += 1,
                }
                let is_known = restart > 0
                    && (value - runs[0].score.value).abs() < 0.1 * scoring.unit(rows, value);
                runs.extend(revised.into_iter().take(2));
                if in_vain == shapes.len() || is_known {
                    break;
                }
            }
            scoring.climb(rows, runs, 10, 1e-2, true)?;
            runs.truncate(16);
        }
        Ok(())
    }
}
