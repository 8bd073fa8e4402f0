//! Priors on the strength. The direction is uniform, the noise has the density 1 / noise, and the
//! mean is flat.

use std::sync::OnceLock;

use super::shrinkage::Tables;
use crate::closed_form::peaks::{Hint, Window, summit, tabulate};
use crate::expression::{Columns, Tape};
use crate::integration::Tabulated;
use crate::interface::{Callback, Prior};
use crate::numerics::roots;
use crate::{Result, cached, fail, require};

/// The range of the coordinate, which is a logarithm or a logit of the strength.
pub const WINDOW: Window = Window::Line(340.0);
/// The spacing and the reach of a search for peaks, in that coordinate.
const GRID: (f64, i32) = (0.05, 1600);
const MAX_PEAKS: usize = 32;

enum Form {
    /// strength^a (1 + strength)^b.
    Powers(f64, f64),
    Written(Box<Tape>, Option<Callback>),
}

/// A log density near a pole or a zero at an end of its support. The strength there cannot hold its
/// distance d from that end, so the density is continued as a + b ln d + c d.
#[derive(Clone, Copy)]
struct End {
    /// The d below which that is used.
    within: f64,
    coefficients: [f64; 3],
}

pub struct StrengthPrior {
    pub name: Option<&'static str>,
    form: Form,
    pub support: (f64, f64),
    /// The power of the strength that the density follows toward zero, and toward infinity.
    pub powers: (f64, f64),
    /// Of a user's density, in the coordinate.
    peaks: Vec<Hint>,
    ends: [Option<End>; 2],
    log_mass: OnceLock<Result<f64>>,
    pub(super) moments: Tables,
}

impl StrengthPrior {
    pub fn new(prior: &Prior, dim: usize) -> Result<Self> {
        let (dim, whole) = (dim as f64, (0.0, f64::INFINITY));
        let written = |function: &crate::expression::Function, callback| {
            require!(function.inputs() == 1, "prior must be a density of strength alone");
            Ok(Form::Written(Box::new(Tape::new(function, 1)), callback))
        };
        let (name, form, (lower, upper)) = match prior {
            Prior::Default | Prior::UniformShrinkage => {
                (Some("UniformShrinkage"), Form::Powers(0.0, -2.0), whole)
            }
            Prior::Jeffreys => {
                (Some("Jeffreys"), Form::Powers(dim - 1.0, -0.5 * (dim + 1.0)), whole)
            }
            Prior::Flat => (Some("Flat"), Form::Powers(0.0, 0.0), whole),
            Prior::Function(function) => (None, written(function, None)?, whole),
            Prior::Independent(only) if only.len() == 1 => {
                (None, written(&only[0].function, only[0].callback.clone())?, only[0].support)
            }
            _ => fail!(
                Invalid,
                "prior must be UniformShrinkage(), Jeffreys(), Flat(), or a density of strength"
            ),
        };
        require!(upper > 0.0, "the prior of strength has no mass above zero");
        let support = (lower.max(0.0), upper);
        let mut made = Self {
            name,
            form,
            support,
            powers: (0.0, 0.0),
            peaks: Vec::new(),
            ends: [None; 2],
            log_mass: OnceLock::new(),
            moments: Tables::default(),
        };
        if let Form::Powers(a, b) = made.form {
            made.powers = (a, a + b);
        } else {
            if matches!(prior, Prior::Function(_)) {
                made.support = made.find_support()?;
            }
            made.powers = (
                made.power([1e-30, 1e-40], f64::INFINITY)?,
                made.power([1e30, 1e40], f64::NEG_INFINITY)?,
            );
            made.ends = [made.fit_end(made.support.0, 1.0)?, made.fit_end(made.support.1, -1.0)?];
            made.peaks = made.find_peaks()?;
        }
        // A distribution that loses nothing to the cut is normalised already.
        if made.is_default() || (matches!(prior, Prior::Independent(_)) && lower >= 0.0) {
            made.log_mass = OnceLock::from(Ok(0.0));
        }
        Ok(made)
    }

    pub fn is_default(&self) -> bool {
        self.name == Some("UniformShrinkage")
    }

    /// The slope of the log density between two far points, or `vanished` if it has none there.
    fn power(&self, strengths: [f64; 2], vanished: f64) -> Result<f64> {
        let mut values = [0.0; 2];
        self.log_density(&strengths, &mut values)?;
        let slope = (values[1] - values[0]) / (strengths[1] / strengths[0]).ln();
        let inside = self.support.0 < strengths[1] && strengths[1] < self.support.1;
        Ok(if inside && slope.is_finite() { slope } else { vanished })
    }

    fn fit_end(&self, end: f64, inward: f64) -> Result<Option<End>> {
        let within = 1e-5 * end.min(self.support.1 - self.support.0);
        if end == 0.0 || end.is_infinite() {
            return Ok(None);
        }
        let strengths = [1.0, 2.0, 4.0].map(|multiple| end + inward * multiple * within);
        let (d, mut values) = (strengths.map(|strength| (strength - end).abs()), [0.0; 3]);
        self.log_density(&strengths, &mut values)?;
        let chord = |f: [f64; 3], i: usize| (f[i + 1] - f[i]) / (d[i + 1] - d[i]);
        let logs = d.map(f64::ln);
        let b = (chord(values, 0) - chord(values, 1)) / (chord(logs, 0) - chord(logs, 1));
        let c = chord(values, 0) - b * chord(logs, 0);
        let coefficients = [values[0] - b * logs[0] - c * d[0], b, c];
        Ok((1e-3..1e3).contains(&b.abs()).then_some(End { within, coefficients }))
    }

    /// Coordinates for a search of the whole domain.
    pub fn grid() -> Vec<f64> {
        (-GRID.1..=GRID.1).map(|k| f64::from(k) * GRID.0).collect()
    }

    /// The range outside which a function's density is zero. Its ends then need no resolving.
    fn find_support(&self) -> Result<(f64, f64)> {
        let grid = Self::grid();
        let mut values = vec![0.0; grid.len()];
        let strengths = self.in_coordinate(&grid, &mut values)?;
        let is_positive = |value: &f64| *value != f64::NEG_INFINITY;
        let (Some(first), Some(last)) =
            (values.iter().position(is_positive), values.iter().rposition(is_positive))
        else {
            fail!(
                Invalid,
                "the prior's density is zero at every strength tried; give a narrow range as scipy.stats.uniform"
            );
        };
        let edge = |low: usize, inside: f64| {
            let sign = |strength: f64| {
                let mut value = [0.0];
                self.log_density(&[strength], &mut value)?;
                Ok(if is_positive(&value[0]) { inside } else { -inside })
            };
            let bounds = (strengths[low], strengths[low + 1]);
            roots::increasing(sign, bounds.0, bounds.1 - bounds.0, bounds)
        };
        // A root may be two doubles from the jump.
        let lower = if first > 0 { edge(first - 1, 1.0)? * (1.0 + 1e-15) } else { 0.0 };
        Ok((
            lower,
            if last + 1 < grid.len() { edge(last, -1.0)? * (1.0 - 1e-15) } else { f64::INFINITY },
        ))
    }

    fn find_peaks(&self) -> Result<Vec<Hint>> {
        let grid = Self::grid();
        let mut values = vec![0.0; grid.len()];
        let strengths = self.in_coordinate(&grid, &mut values)?;
        if let Some(at) =
            values.iter().position(|value| value.is_nan()).filter(|&at| grid[at].abs() < 20.0)
        {
            fail!(Invalid, "the prior's log density is NaN at strength {:e}", strengths[at]);
        }
        let is_peak = |&i: &usize| values[i] > values[i - 1] + 1e-9 && values[i] >= values[i + 1];
        let mut peaks: Vec<usize> = (1..grid.len() - 1).filter(is_peak).collect();
        peaks.sort_by(|&a, &b| values[b].total_cmp(&values[a]));
        let at = |x: f64| {
            let mut value = [0.0];
            self.in_coordinate(&[x], &mut value).map(|_| value[0])
        };
        let hint = |&i: &usize| {
            let bend = 2.0 * values[i] - values[i - 1] - values[i + 1];
            let width = if bend.is_finite() { GRID.0 / bend.sqrt() } else { GRID.0 };
            let centre = if width < GRID.0 {
                summit(at, grid[i], [grid[i - 1], grid[i + 1]])?
            } else {
                grid[i]
            };
            Ok(Hint { centre, width: width.min(1.0) })
        };
        peaks.iter().take(MAX_PEAKS).map(hint).collect()
    }

    /// Where the product of this density and a factor may have peaks. The factor has one at
    /// `strength`, with a standard deviation of `spread`, and of at least `least` in the coordinate.
    pub fn hints(&self, strength: f64, spread: f64, least: f64) -> Vec<Hint> {
        let centre = self.coordinate(strength);
        let width = (self.coordinate(strength + spread) - centre).max(least).min(1.0);
        let own = if centre.is_finite() {
            Hint { centre, width }
        } else {
            Hint { centre: 0.0, width: 1.0 }
        };
        // A broad prior needs no scan of its own.
        let narrow = self.peaks.iter().filter(|peak| peak.width < 0.5 || self.peaks.len() > 1);
        narrow.copied().chain([own]).collect()
    }

    /// The strength at a coordinate, and the log of its derivative. It stays off the support's ends,
    /// where the density may have a pole.
    pub fn strength(&self, x: f64) -> (f64, f64) {
        let (lower, upper) = self.support;
        if upper.is_infinite() {
            return ((lower + x.exp()).max(lower.next_up()), x);
        }
        let odds = (-x.abs()).exp();
        let part = (upper - lower) * odds / (1.0 + odds);
        let strength = if x < 0.0 {
            (lower + part).max(lower.next_up())
        } else {
            (upper - part).min(upper.next_down())
        };
        (strength, (upper - lower).ln() - x.abs() - 2.0 * odds.ln_1p())
    }

    /// The coordinate of a strength. It is infinite outside the support.
    pub fn coordinate(&self, strength: f64) -> f64 {
        let (lower, upper) = self.support;
        let room = if upper.is_infinite() { 1.0 } else { (upper - strength).max(0.0) };
        (strength - lower).max(0.0).ln() - room.ln()
    }

    /// Up to a constant.
    pub fn log_density(&self, strengths: &[f64], out: &mut [f64]) -> Result<()> {
        match &self.form {
            Form::Powers(a, b) => {
                for (out, strength) in out.iter_mut().zip(strengths) {
                    *out = b * strength.ln_1p() + if *a == 0.0 { 0.0 } else { a * strength.ln() };
                }
            }
            Form::Written(tape, callback) => {
                tape.columns_into(Columns::by_item(strengths, 1), &[], out);
                if let Some(callback) = callback {
                    let mut values = strengths.to_vec();
                    callback(&mut values)?;
                    out.iter_mut().zip(values).for_each(|(out, value)| *out += value);
                }
            }
        }
        Ok(())
    }

    /// Writes the log density of the coordinate, and returns the strengths.
    pub fn in_coordinate(&self, points: &[f64], out: &mut [f64]) -> Result<Vec<f64>> {
        let (strengths, slopes): (Vec<f64>, Vec<f64>) =
            points.iter().map(|&x| self.strength(x)).unzip();
        self.log_density(&strengths, out)?;
        for i in 0..out.len() {
            let upper = points[i] > 0.0 && self.support.1.is_finite();
            if let Some(End { within, coefficients: [a, b, c] }) = self.ends[usize::from(upper)] {
                // The derivative is d (1 - d / width) for a logit, and d for a logarithm.
                let odds = if self.support.1.is_finite() { (-points[i].abs()).exp() } else { 0.0 };
                let ln_d = slopes[i] + odds.ln_1p();
                out[i] = if ln_d.exp() < within { a + b * ln_d + c * ln_d.exp() } else { out[i] };
            }
            out[i] += slopes[i];
        }
        Ok(strengths)
    }

    /// The log of the density's integral.
    pub fn log_mass(&self) -> Result<f64> {
        if !(is_integrable(-2.0 - self.powers.0) && is_integrable(self.powers.1)) {
            fail!(
                Improper,
                "the prior of strength has infinite mass, so there is no evidence or Bayes factor; \
                 use a proper prior, such as the default"
            );
        }
        cached(&self.log_mass, || Ok(self.tabulated(1.0)?.log_mass)).copied()
    }

    /// The distribution of the coordinate, if the prior is proper.
    pub fn distribution(&self) -> Result<Tabulated> {
        self.log_mass().and_then(|_| self.tabulated(1e-12))
    }

    fn tabulated(&self, least_tail: f64) -> Result<Tabulated> {
        let hints = [&self.peaks[..], &[Hint { centre: 0.0, width: 1.0 }]].concat();
        let density = |points: &[f64], out: &mut [f64]| self.in_coordinate(points, out).map(drop);
        Ok(tabulate(density, &hints, WINDOW, (1e-10, least_tail))?.0)
    }
}

/// Whether this power has a finite integral toward infinity. A measured power carries rounding.
pub fn is_integrable(power: f64) -> bool {
    power < -1.0 - 1e-9
}
