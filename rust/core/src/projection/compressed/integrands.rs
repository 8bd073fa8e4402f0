//! A model's functions of the observation, and where on the line their features lie.

use super::ends::{Growth, STRETCH, continued, is_straight};
use super::panels::{Line, Panels};
use super::peaks::{Peak, peaks};
use crate::expression::{Columns, Function, LazyTape, Tape};
use crate::integration::{Scale, axis_grid};
use crate::interface::Support;
use crate::numerics::small;
use crate::projection::zeros::{crossings, sorted, zeros};
use crate::projection::{Atoms, Solver, Target};
use crate::space::{Charted, Domain, Space};
use crate::{Result, fail};

/// The log of a density, relative to its peak, below which the first panels stop.
pub const FAINT: f64 = -42.0;
/// A member whose log density is above this where doubles run out is followed on, as far as this.
const LINGERS: f64 = -80.0;
const FARTHEST: f64 = 1e12;

/// They are stated on a coordinate x that maps the whole line onto a continuous support. On the
/// integers x is the observation.
pub struct Integrands {
    line: Line,
    chart: Charted,
    /// With x and then the flat parameter vector as inputs.
    log_density: Function,
    /// These have x as the point, and the flat parameter vector as the row.
    density: Tape,
    switches: Tape,
    scores: LazyTape,
    pub statistic: Tape,
    /// Where to look for peaks, and where the statistic has kinks, jumps and other features.
    grid: Vec<f64>,
    fine: Vec<f64>,
    /// The statistic on the fine grid, one entry after another.
    sampled: Vec<f64>,
    breaks: Vec<f64>,
    landmarks: Vec<Peak>,
    leaders: Vec<Leader>,
    /// The ends of the line at which x is a logarithm, and the statistic is straight in it.
    straight_ends: Vec<f64>,
    /// If the statistic indicates bins, the x at which each after the first starts.
    pub edges: Option<Vec<f64>>,
}

/// An entry of the statistic that outgrows the others at one end of the line.
struct Leader {
    entry: usize,
    is_positive: bool,
    probes: [f64; 3],
    growth: Growth,
}

/// The first panels for a member.
pub struct Layout {
    pub panels: Panels,
    /// The relative error that rounding the nodes leaves in the density.
    pub noise: f64,
    /// Whether the density has kinks or jumps of its own, at which panels end.
    pub has_breaks: bool,
}

/// Increasing points that cover the line.
fn covering(chart: &Space, line: Line, refinement: u32) -> Vec<f64> {
    let grid = [axis_grid(&chart.axes()[0], 0), line.limits.to_vec()].concat();
    let grid = sorted(grid.iter().map(|x| x.clamp(line.limits[0], line.limits[1])).collect());
    let parts = 1 << refinement;
    let divided = grid.windows(2).flat_map(|x| {
        (0..parts).map(move |k| x[0] + (x[1] - x[0]) * f64::from(k) / f64::from(parts))
    });
    divided.chain([line.limits[1]]).collect()
}

impl Integrands {
    /// `log_density` takes an observation and then the flat parameter vector.
    pub fn new(
        log_density: &Function,
        h: &Function,
        support: Support,
        anchors: &[Vec<f64>],
        edges: Option<&[f64]>,
    ) -> Result<Self> {
        let ((lower, upper), is_lattice) = (support.bounds(), support.is_discrete());
        let domain = if is_lattice { Support::REAL.bounds() } else { (lower, upper) };
        let chart = Space::new(vec![Domain::Interval(domain.0, domain.1)], vec!["y".into()])?;
        // Towards a finite end x is a logarithm, and y stays a normal double.
        let limit = |end: f64, other: f64, side: f64| match () {
            () if is_lattice => (end + 0.5 * side).clamp(-1e60, 1e60),
            () if end.is_finite() => 700.0 * side,
            () if other.is_finite() => 150.0 * side,
            () => 1e60 * side,
        };
        let on_chart = |function: &Function, is_density: bool| {
            Function::build(function.inputs(), |graph, inputs| {
                let at = chart.chart(graph, &inputs[..1]);
                // Knowing the sign of a count spares its powers a test of parity, which oscillates.
                let y = if is_lattice && lower > 0.0 { at.u[0].abs() } else { at.u[0] };
                let values = function.apply(graph, &[&[y], &inputs[1..]].concat());
                Ok(if is_density { vec![values[0] + at.log_jacobians[0]] } else { values })
            })
        };
        let (log_density, h) = (on_chart(log_density, true)?, on_chart(h, false)?);
        let line = Line {
            limits: [limit(lower, upper, -1.0), limit(upper, lower, 1.0)],
            closed: [lower, upper].map(|end| is_lattice && end.is_finite()),
            is_lattice,
            interpolates: !(log_density.oscillates_in(0) || h.oscillates_in(0)),
        };
        let (grid, fine) = (covering(&chart, line, 0), covering(&chart, line, 4));
        let is_logarithmic = chart.axes()[0].scale == Scale::Logarithmic;
        let statistic = Tape::new(&h, 1);
        let entries = |x: &[f64]| statistic.columns(Columns::by_item(x, 1), &[]);
        let start = |&y: &f64| if is_lattice { y.ceil() - 0.5 } else { chart.coordinates(&[y])[0] };
        let edges: Option<Vec<f64>> = edges.map(|edges| edges.iter().map(start).collect());
        let leader = |side: usize| {
            let probes = Growth::probes(line.limits[side], is_logarithmic);
            let far = entries(&probes);
            let all: Vec<Growth> = far.chunks(probes.len()).map(Growth::of).collect();
            let leads = |&j: &usize| (0..all.len()).all(|k| k == j || all[j].exceeds(all[k]));
            let entry = (0..all.len()).find(leads).filter(|_| !line.closed[side])?;
            let is_positive = far[(entry + 1) * probes.len() - 1] > 0.0;
            Some(Leader { entry, is_positive, probes, growth: all[entry] })
        };
        let runs_straight = |end: &f64| {
            // An entry that dies away is straight on the scale of its values in the middle.
            let values = entries(&[&STRETCH.map(|share| share * end)[..], &[0.5]].concat());
            is_logarithmic && values.chunks(4).all(|entry| is_straight(entry, entry[3].abs()))
        };
        let straight_ends: Vec<f64> = line.limits.into_iter().filter(runs_straight).collect();
        let switches = Tape::new(&log_density.switches(0), 1);
        let log_density = continued(&log_density, &straight_ends)?;
        let mut integrands = Self {
            leaders: (0..2).filter_map(leader).collect(),
            density: Tape::new(&log_density, 1),
            switches,
            scores: LazyTape::default(),
            sampled: entries(&fine),
            statistic: Tape::new(&continued(&h, &straight_ends)?, 1),
            straight_ends,
            breaks: match &edges {
                Some(edges) => edges.clone(),
                None => zeros(&Tape::new(&h.switches(0), 1), &fine, &[])?,
            },
            landmarks: vec![],
            chart: Charted::new(chart)?,
            edges,
            line,
            log_density,
            grid,
            fine,
        };
        integrands.landmarks = anchors.iter().flat_map(|u| integrands.peaks(u, 0).0).collect();
        Ok(integrands)
    }

    pub fn observations(&self, x: &[f64]) -> Vec<f64> {
        self.chart.columns(x).0
    }

    pub fn coordinate(&self, y: f64) -> f64 {
        self.chart.space.coordinates(&[y])[0]
    }

    /// The log density of x under the member at `u`.
    pub fn logs(&self, x: &[f64], u: &[f64]) -> Vec<f64> {
        self.density.columns(Columns::by_item(x, 1), u)
    }

    /// The derivatives of the log density by each entry of the flat parameter vector.
    pub fn scores(&self) -> Result<&Tape> {
        self.scores.get(1, self.log_density.inputs() - 1, |graph, x, u| {
            let log = self.log_density.apply(graph, &[x, u].concat());
            Ok(u.iter().flat_map(|&entry| graph.derivatives(&log, entry)).collect())
        })
    }

    /// For each entry of h, a few places where it passes through this mean. A distribution with
    /// that mean has mass on both sides of one.
    pub fn passes(&self, mean: &[f64]) -> Vec<Vec<f64>> {
        let of = |(j, column): (usize, &[f64])| {
            let excess: Vec<f64> = column.iter().map(|h| h - mean[j]).collect();
            let at = |x: f64| Ok(self.statistic.at(&[x], &[])[j] - mean[j]);
            let mut found = crossings(&self.fine, &excess, at).unwrap_or_default();
            found.sort_by(|a, b| a.abs().total_cmp(&b.abs()));
            found.truncate(4);
            found
        };
        self.sampled.chunks(self.fine.len()).enumerate().map(of).collect()
    }

    /// A vanishing mass far out moves the mean of an entry that outgrows both the log density and
    /// every other entry, at no cost. Returns each such entry, and whether its mean is raised.
    pub fn free_moves(&self, u: &[f64]) -> Vec<(usize, bool)> {
        let is_free =
            |leader: &&Leader| leader.growth.exceeds(Growth::of(&self.logs(&leader.probes, u)));
        self.leaders
            .iter()
            .filter(is_free)
            .map(|leader| (leader.entry, leader.is_positive))
            .collect()
    }

    /// The line for the member at `u`, which goes on where a power law still has mass at its end.
    /// With it comes the error that the rounding of that power leaves in the mass.
    pub fn line(&self, u: &[f64]) -> (Line, f64) {
        let (mut line, mut noise) = (self.line, 0.0);
        for &end in &self.straight_ends {
            let logs = self.logs(&STRETCH.map(|share| share * end), u);
            let decay = (logs[0] - logs[2]) / ((1.0 - STRETCH[0]) * end.abs());
            if logs[2] > LINGERS && decay * FARTHEST > 1.0 && is_straight(&logs, end.abs()) {
                line.limits[usize::from(end > 0.0)] = FARTHEST.copysign(end);
                noise += f64::EPSILON / decay;
            }
        }
        (line, noise)
    }

    /// Roughly the mass of a member beyond the coordinates that a general integrator visits.
    pub fn far_mass(&self, u: &[f64]) -> f64 {
        let limit = self.chart.axes[0].limit();
        let past = |end: &f64| limit * self.logs(&[limit.copysign(*end)], u)[0].exp();
        self.straight_ends.iter().map(past).filter(|mass| *mass > 0.0).sum()
    }

    /// Whether some distribution on the support meets the target, as shown by one on a few points.
    pub fn reaches(&self, target: Target) -> bool {
        let origin = target.nearest(&vec![0.0; target.lower.len()]);
        let passes = self.passes(&origin).concat();
        // Each entry's unit is its size where the others meet the target.
        let met: Vec<Vec<f64>> = passes.iter().map(|&x| self.statistic.at(&[x], &[])).collect();
        let unit = |j: usize| {
            let sizes = met.iter().map(|row| row[j].abs());
            Some(sizes.fold(origin[j].abs(), f64::max)).filter(|&unit| unit > 0.0).unwrap_or(1e100)
        };
        let units: Vec<f64> = (0..origin.len()).map(unit).collect();
        let mut x = [&passes[..], &self.breaks, &self.fine].concat();
        if self.line.is_lattice {
            x = x.iter().flat_map(|x| [x.floor(), x.ceil()]).collect();
            x.retain(|x| (self.line.limits[0]..self.line.limits[1]).contains(x));
        }
        let columns = self.statistic.columns(Columns::by_item(&x, 1), &[]);
        let is_near = |row: &&[f64]| row.iter().zip(&units).all(|(h, unit)| h.abs() < 1e6 * unit);
        let rows = small::transposed(&columns, origin.len());
        let rows: Vec<f64> = rows.chunks(origin.len()).filter(is_near).flatten().copied().collect();
        let (mut work, mut multipliers) =
            (vec![0.0; rows.len() / origin.len()], vec![0.0; origin.len()]);
        !rows.is_empty() && {
            let mut atoms = Atoms::new(&rows, None, &origin, &mut work);
            Solver::default().solve(&mut atoms, target, &mut multipliers).is_ok()
        }
    }

    /// The peaks of a member, and its kinks and jumps.
    fn peaks(&self, u: &[f64], refinement: u32) -> (Vec<Peak>, Vec<f64>) {
        let [least, most] = self.line.limits;
        // A narrow component is most likely to lie at one of the parameters.
        let own = u.iter().map(|&y| self.coordinate(y)).filter(|x| (least..most).contains(x));
        let mut grid = match refinement {
            0 => self.grid.clone(),
            _ => covering(&self.chart.space, self.line, refinement),
        };
        own.for_each(|x| grid.insert(grid.partition_point(|&other| other < x), x));
        let breaks = zeros(&self.switches, &grid, u).unwrap_or_default();
        grid.extend(breaks.windows(2).map(|pair| pair[0].midpoint(pair[1])));
        let whole = |x: f64| {
            if self.line.is_lattice { x.round().clamp(least + 0.5, most - 0.5) } else { x }
        };
        grid.iter_mut().for_each(|x| *x = whole(*x));
        let logs = |x: &[f64]| {
            let mut logs = self.logs(&x.iter().map(|&x| whole(x)).collect::<Vec<_>>(), u);
            for (log, x) in logs.iter_mut().zip(x) {
                if !(log.is_finite() && (least..=most).contains(x)) {
                    *log = f64::NEG_INFINITY;
                }
            }
            logs
        };
        (peaks(&logs, &sorted(grid)), breaks)
    }

    /// Panels that cover the peaks of the member at `u`, and end at every kink and jump. Each
    /// `refinement` doubles the points at which those are sought.
    pub fn layout(&self, u: &[f64], refinement: u32) -> Result<Layout> {
        let (peaks, breaks) = self.peaks(u, refinement);
        let (line, tail_noise) = self.line(u);
        let Some(&(mut main)) = peaks.first() else {
            fail!(Invalid, "logpdf is -inf or not a number at every y that was tried");
        };
        if self.line.is_lattice {
            main = Peak { centre: main.centre.round(), scale: main.scale.max(1.0) };
        }
        if line.limits != self.line.limits {
            // So slow a tail makes the peak look wide, however sharp its other side.
            main.scale = main.scale.min(1.0);
        }
        // The log probability of a count y is a difference of terms as large as y ln y.
        let size = main.centre.abs();
        let terms = if self.line.is_lattice { size * size.ln_1p() } else { size / main.scale };
        let noise = f64::EPSILON * (1.0 + terms);
        if noise > 1e-5 {
            fail!(
                Convergence,
                "logpdf is highest near y = {:e}, where doubles cannot resolve it. If the data lie \
                 there, subtract a typical value from them; if not, its terms cancel there, so \
                 rewrite it or bound the support",
                self.observations(&[main.centre])[0]
            );
        }
        let height = self.logs(&[main.centre], u)[0];
        let mut panels = Panels::new(line, main, |x| {
            let inward = |x: &f64| match self.line.is_lattice {
                true => x - 0.5f64.copysign(x - main.centre),
                false => *x,
            };
            let logs = self.logs(&x.iter().map(inward).collect::<Vec<_>>(), u);
            let spreads = x.iter().map(|x| ((x - main.centre).abs() / main.scale).ln());
            let is_faint =
                |(log, spread): (&f64, f64)| !(FAINT..).contains(&(log - height + spread));
            logs.iter().zip(spreads).map(is_faint).collect()
        });
        panels.cut(&[&breaks[..], &self.breaks].concat());
        // Rounding far out in a tail can pass for a peak.
        let is_real = |peak: &&Peak| {
            self.logs(&[peak.centre], u)[0] - height + (peak.scale / main.scale).ln() > FAINT
                && peak.scale > 1e-11 * peak.centre.abs()
        };
        for &peak in peaks[1..].iter().filter(is_real).chain(&self.landmarks) {
            panels.admit(peak);
        }
        Ok(Layout { panels, noise: noise + tail_noise, has_breaks: !breaks.is_empty() })
    }
}
