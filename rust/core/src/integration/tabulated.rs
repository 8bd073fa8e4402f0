//! A distribution on the line, stored as piecewise Chebyshev series.

use super::interpolation::{Within, interpolate};
use super::log_density::usable;
use super::panel::{self, Goal, PANEL_NODES, Panel, Refined};
use crate::numerics::elementary::ln;
use crate::numerics::simd::map;
use crate::numerics::{random, threads};
use crate::{Result, fail, vectorized};

/// The density on one panel, and its integral from the panel's lower end, as series on (-1, 1).
#[derive(Clone, Debug)]
struct Piece {
    lower: f64,
    upper: f64,
    density: [f64; PANEL_NODES],
    integral: [f64; PANEL_NODES + 1],
    mass: f64,
    /// The mass outside the panel, on each side.
    below: f64,
    above: f64,
}

/// Distribution functions and quantiles, each at the cost of a few polynomials.
#[derive(Clone, Debug)]
pub struct Tabulated {
    pieces: Vec<Piece>,
    /// The log of the integral of the density as it was given.
    pub log_mass: f64,
}

impl Tabulated {
    /// Tabulates the density whose logarithm `log_density(points, out)` writes, between the first and
    /// last of `breaks`. These increase, and lie close enough that no peak hides between the 17
    /// nodes of an interval. Each tail has a relative error of `tolerance` down to `least_tail`.
    pub fn new(
        mut log_density: impl FnMut(&[f64], &mut [f64]) -> Result<()>,
        breaks: &[f64],
        tolerance: f64,
        least_tail: f64,
    ) -> Result<Self> {
        let goal = Goal {
            tolerance,
            least_share: least_tail,
            most_panels: 2000,
            slack: 1.0,
            has_kinks: false,
        };
        let refined = panel::refine(breaks, goal, |lower, upper| {
            let mut values = [0.0; PANEL_NODES];
            log_density(&panel::nodes(lower, upper), &mut values)?;
            Ok(Panel::new(lower, upper, values.map(usable), ()))
        })?;
        Self::from_panels(&refined, tolerance)
    }

    pub(super) fn from_panels<T>(refined: &Refined<T>, tolerance: f64) -> Result<Self> {
        if !(refined.error <= tolerance && refined.log_mass.is_finite()) {
            fail!(
                Convergence,
                "a distribution function reached an error of {:.1e}, not {tolerance:.1e}",
                refined.error
            );
        }
        let mut below = 0.0;
        let piece = |panel: &Panel<T>| {
            let scale = 0.5 * (panel.upper - panel.lower) * (panel.top - refined.log_mass).exp();
            let density = panel::coefficients(&panel.values).map(|c| c * scale);
            let at = |k: usize| density.get(k).map_or(0.0, |c| if k == 0 { 2.0 * c } else { *c });
            let mut integral = std::array::from_fn(|k| {
                if k == 0 { 0.0 } else { (at(k - 1) - at(k + 1)) / (2 * k) as f64 }
            });
            integral[0] = -panel::series(&integral, -1.0);
            let mass = panel::series(&integral, 1.0);
            let piece = Piece {
                lower: panel.lower,
                upper: panel.upper,
                density,
                integral,
                mass,
                below,
                above: 0.0,
            };
            below += mass;
            piece
        };
        let mut pieces: Vec<Piece> = refined.panels.iter().map(piece).collect();
        for i in (1..pieces.len()).rev() {
            pieces[i - 1].above = pieces[i].above + pieces[i].mass;
        }
        Ok(Self { pieces, log_mass: refined.log_mass })
    }

    /// The points and weights of a rule for means under the distribution.
    pub fn nodes(&self) -> impl Iterator<Item = (f64, f64)> + use<> {
        let standard = panel::nodes(-1.0, 1.0);
        let rule = |piece: &Piece| {
            let points = panel::nodes(piece.lower, piece.upper);
            let weight = |i: usize| panel::WEIGHTS[i] * panel::series(&piece.density, standard[i]);
            std::array::from_fn::<_, PANEL_NODES, _>(|i| (points[i], weight(i)))
        };
        self.pieces.iter().flat_map(rule).collect::<Vec<_>>().into_iter()
    }

    /// The mass below and above a point.
    pub fn tails(&self, x: f64) -> (f64, f64) {
        let piece = &self.pieces
            [self.pieces.partition_point(|piece| piece.upper < x).min(self.pieces.len() - 1)];
        let t =
            ((2.0 * x - piece.lower - piece.upper) / (piece.upper - piece.lower)).clamp(-1.0, 1.0);
        let part = if t == -1.0 {
            0.0
        } else {
            panel::series(&piece.integral, t).min(piece.mass).max(0.0)
        };
        ((piece.below + part).min(1.0), (piece.above + (piece.mass - part)).min(1.0))
    }

    /// Fills `out` with independent draws, by inversion. Against the log odds the quantiles are
    /// smooth, so many draws can share an interpolant.
    pub fn draw(&self, seed: u64, out: &mut [f64]) -> Result<()> {
        threads::for_each(out.chunks_mut(1 << 16).zip(0..u32::MAX), |(out, block)| {
            let mut log_odds = vec![0.0; out.len()];
            random::uniforms(&mut random::stream(seed, block.into()), &mut log_odds);
            vectorized!(simd => map(simd, &mut log_odds, #[inline(always)] |u| ln(u / (1.0 - u))));
            let quantiles = |log_odds: &[f64], out: &mut [f64]| {
                for (out, odds) in out.iter_mut().zip(log_odds.iter().map(|log| log.exp())) {
                    *out = self.quantile(odds / (1.0 + odds), 1.0 / (1.0 + odds));
                }
                Ok(())
            };
            interpolate(&quantiles, &log_odds, out, 1e-8, Within::Argument)
        })
    }

    /// The point with these masses on each side. They sum to one, and the smaller is the one used.
    pub fn quantile(&self, below: f64, above: f64) -> f64 {
        let index = self.pieces.partition_point(|piece| {
            if below < above { piece.below + piece.mass < below } else { piece.above > above }
        });
        let piece = &self.pieces[index.min(self.pieces.len() - 1)];
        let part =
            if below < above { below - piece.below } else { piece.mass - (above - piece.above) };
        let (mut low, mut high, mut t) =
            (-1.0, 1.0, (2.0 * part / piece.mass - 1.0).clamp(-1.0, 1.0));
        for _ in 0..60 {
            let excess = panel::series(&piece.integral, t) - part;
            *(if excess < 0.0 { &mut low } else { &mut high }) = t;
            let step = excess / panel::series(&piece.density, t);
            let newton = (low..=high).contains(&(t - step));
            t = if newton { t - step } else { 0.5 * (low + high) };
            if newton && step.abs() < 1e-8 {
                break;
            }
        }
        0.5 * (piece.lower * (1.0 - t) + piece.upper * (1.0 + t))
    }
}
