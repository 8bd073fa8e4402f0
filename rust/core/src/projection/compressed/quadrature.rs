//! A member as weighted atoms, which are refined until they serve its tilt too.

use super::panels::{Line, Panels};
use super::peaks::{Peak, peaks};
use crate::expression::{Columns, Function, LazyTape, Tape};
use crate::integration::axis_grid;
use crate::interface::{Probability, Support};
use crate::numerics::elementary::{exp_shifted, log_sum_exp};
use crate::numerics::{small, threads};
use crate::projection::zeros::{crossings, sorted, zeros};
use crate::projection::{Atoms, Solver, Target};
use crate::space::{Charted, Domain, Space};
use crate::{Error, Result, fail, require};

/// The log of a density, relative to its peak, below which the first panels stop.
const FAINT: f64 = -42.0;
const MAX_ROUNDS: usize = 80;
/// Rounds of refinement after which a target that the atoms cannot reach is out of reach.
const MAX_MISSES: usize = 6;
/// Where the log density is this low, its rounding error spoils a tilt.
const DEEPEST: f64 = -2e6;

/// The functions of a model, on a coordinate x that maps the whole line onto a continuous support.
/// On the integers x is the observation.
pub struct Integrands {
    line: Line,
    chart: Space,
    /// With x and then the flat parameter vector as inputs.
    log_density: Function,
    /// These have x as the point, and the flat parameter vector as the row.
    density: Tape,
    switches: Tape,
    scores: LazyTape,
    statistic: Tape,
    /// Where to look for peaks, and where the statistic has kinks, jumps and other features.
    grid: Vec<f64>,
    fine: Vec<f64>,
    /// The statistic on the fine grid, one entry after another.
    sampled: Vec<f64>,
    breaks: Vec<f64>,
    landmarks: Vec<Peak>,
}

/// A member on its present nodes.
pub struct Rule<'a> {
    integrands: &'a Integrands,
    u: &'a [f64],
    panels: Panels,
    /// The relative error that rounding the nodes leaves in the weights.
    noise: f64,
    nodes: Vec<f64>,
    log_weights: Vec<f64>,
    /// They sum to one.
    pub weights: Vec<f64>,
}

/// The member times exp(multipliers . (h - origin) - log_normalizer).
pub struct Tilted {
    pub multipliers: Vec<f64>,
    pub origin: Vec<f64>,
    pub log_normalizer: f64,
    pub divergence: f64,
}

impl Integrands {
    /// `log_density` takes an observation and then the flat parameter vector.
    pub fn new(
        log_density: &Function,
        h: &Function,
        support: Support,
        anchors: &[Vec<f64>],
    ) -> Result<Self> {
        let ((lower, upper), is_lattice) = (support.bounds(), support.is_discrete());
        let domain = if is_lattice { Support::REAL.bounds() } else { (lower, upper) };
        let chart = Space::new(vec![Domain::Interval(domain.0, domain.1)], vec!["y".into()])?;
        // Towards a finite end x is a logarithm, and y stays a normal double.
        let limit = |end: f64, other: f64, side: f64| match (
            is_lattice,
            end.is_finite(),
            other.is_finite(),
        ) {
            (true, ..) => (end + 0.5 * side).clamp(-1e60, 1e60),
            (false, true, _) => 700.0 * side,
            (false, false, true) => 150.0 * side,
            (false, false, false) => 1e60 * side,
        };
        let line = Line {
            limits: [limit(lower, upper, -1.0), limit(upper, lower, 1.0)],
            closed: [lower, upper].map(|end| is_lattice && end.is_finite()),
            is_lattice,
            interpolates: !(log_density.oscillates_in(0) || h.oscillates_in(0)),
        };
        let log_density = Function::build(log_density.inputs(), |graph, inputs| {
            let at = chart.chart(graph, &inputs[..1]);
            Ok(vec![
                log_density.apply(graph, &[&at.u, &inputs[1..]].concat())[0] + at.log_jacobians[0],
            ])
        })?;
        let h = Function::build(1, |graph, x| Ok(h.apply(graph, &chart.chart(graph, x).u)))?;
        let grid = [axis_grid(&chart.axes()[0], 0), line.limits.to_vec()].concat();
        let grid = sorted(grid.iter().map(|x| x.clamp(line.limits[0], line.limits[1])).collect());
        let fine: Vec<f64> = grid
            .windows(2)
            .flat_map(|x| (0..16).map(|k| x[0] + (x[1] - x[0]) * f64::from(k) / 16.0))
            .collect();
        let statistic = Tape::new(&h, 1);
        let mut integrands = Self {
            density: Tape::new(&log_density, 1),
            switches: Tape::new(&log_density.switches(0), 1),
            scores: LazyTape::default(),
            sampled: statistic.columns(Columns::by_item(&fine, 1), &[]),
            statistic,
            breaks: zeros(&Tape::new(&h.switches(0), 1), &fine, &[])?,
            landmarks: vec![],
            line,
            chart,
            log_density,
            grid,
            fine,
        };
        integrands.landmarks = anchors.iter().flat_map(|u| integrands.peaks(u).0).collect();
        Ok(integrands)
    }

    fn logs(&self, x: &[f64], u: &[f64]) -> Vec<f64> {
        self.density.columns(Columns::by_item(x, 1), u)
    }

    /// For each entry of h, a few places where it passes through this mean. A distribution with
    /// that mean has mass on both sides of one.
    fn passes(&self, mean: &[f64]) -> Vec<Vec<f64>> {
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

    /// An observation near which data with this mean of h may lie, for each of its first entries.
    pub fn typical(&self, mean: &[f64]) -> Result<Vec<f64>> {
        let x: Vec<f64> = self.passes(mean).into_iter().flatten().take(4).collect();
        Ok(Charted::new(self.chart.clone())?.columns(&x).0)
    }

    /// Roughly the member's outer percentiles, its quartiles and its median, in order.
    pub fn bulk(&self, u: &[f64]) -> Result<Vec<f64>> {
        let rule = self.rule(u)?;
        let quantile = |mut level: f64| {
            let reached = rule.weights.iter().position(|weight| {
                level -= weight;
                level <= 0.0
            });
            let x = rule.nodes[reached.unwrap_or(0)];
            if self.line.is_lattice { x.round() } else { x }
        };
        Ok(Charted::new(self.chart.clone())?
            .columns(&[0.01, 0.25, 0.5, 0.75, 0.99].map(quantile))
            .0)
    }

    /// The mass of the member at `u` on each side of an observation inside the support.
    pub fn tails(&self, u: &[f64], y: f64) -> Result<Probability> {
        let (mut rule, x) = (self.rule(u)?, self.chart.coordinates(&[y])[0]);
        rule.panels.cut(&[x]);
        rule.resolve()?;
        let (below, above) = rule.weights.split_at(rule.nodes.partition_point(|&node| node <= x));
        Ok(Probability { below: below.iter().sum(), above: above.iter().sum() })
    }

    /// The peaks of a member, and its kinks and jumps.
    fn peaks(&self, u: &[f64]) -> (Vec<Peak>, Vec<f64>) {
        let [least, most] = self.line.limits;
        // A narrow component is most likely to lie at one of the parameters.
        let own = u
            .iter()
            .map(|&entry| self.chart.coordinates(&[entry])[0])
            .filter(|x| (least..most).contains(x));
        let grid = sorted(own.chain(self.grid.iter().copied()).collect());
        let breaks = zeros(&self.switches, &grid, u).unwrap_or_default();
        let between = breaks.windows(2).map(|pair| pair[0].midpoint(pair[1]));
        let mut grid: Vec<f64> = between.chain(grid).collect();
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

    /// Nodes that resolve the member at `u`.
    pub fn rule<'a>(&'a self, u: &'a [f64]) -> Result<Rule<'a>> {
        let (peaks, breaks) = self.peaks(u);
        let Some(&(mut main)) = peaks.first() else {
            fail!(Invalid, "logpdf is -inf or not a number at every y that was tried");
        };
        if self.line.is_lattice {
            main = Peak { centre: main.centre.round(), scale: main.scale.max(1.0) };
        }
        // The log probability of a count y is a difference of terms as large as y ln y.
        let size = main.centre.abs();
        let terms = if self.line.is_lattice { size * size.ln_1p() } else { size / main.scale };
        let noise = f64::EPSILON * (1.0 + terms);
        if noise > 1e-5 {
            fail!(
                Convergence,
                "the density lies too far from zero for doubles to resolve it; subtract a typical value from the data"
            );
        }
        let height = self.logs(&[main.centre], u)[0];
        let mut panels = Panels::new(self.line, main, |x| {
            let spreads = x.iter().map(|x| ((x - main.centre).abs() / main.scale).ln());
            let inward: Vec<f64> =
                x.iter()
                    .map(|x| {
                        if self.line.is_lattice { x - 0.5f64.copysign(x - main.centre) } else { *x }
                    })
                    .collect();
            self.logs(&inward, u)
                .iter()
                .zip(spreads)
                .map(|(log, spread)| !(FAINT..).contains(&(log - height + spread)))
                .collect()
        });
        panels.cut(&[&breaks[..], &self.breaks].concat());
        // Rounding far out in a tail can pass for a peak.
        let is_real = |peak: &&Peak| {
            self.logs(&[peak.centre], u)[0] - height + (peak.scale / main.scale).ln() > FAINT
                && peak.scale > 1e-11 * peak.centre.abs()
        };
        peaks[1..]
            .iter()
            .filter(is_real)
            .chain(&self.landmarks)
            .for_each(|&peak| panels.admit(peak));
        let mut rule = Rule {
            integrands: self,
            u,
            panels,
            noise,
            nodes: vec![],
            log_weights: vec![],
            weights: vec![],
        };
        for _ in 0..3 {
            let mass = rule.resolve()?;
            if (mass - 1.0).abs() <= 1e-9 + 100.0 * noise {
                return Ok(rule);
            }
            // A missing share may be a narrow component that lies between the nodes.
            rule.panels.split_all();
            if mass > 1.0 || !rule.panels.refine() {
                break;
            }
        }
        let mass = rule.resolve()?;
        require!(
            (mass - 1.0).abs() <= 1e-6 + 100.0 * noise,
            "the density has a total mass of {mass}, not 1; check logpdf's normalising constant, \
             the support, and discrete="
        );
        Ok(rule)
    }
}

fn unresolved<T>() -> Result<T> {
    fail!(
        Convergence,
        "the tilted density was not resolved; it may have a pole, or be lost to rounding"
    )
}

impl Rule<'_> {
    /// Refines the panels until they resolve the member, and returns its mass.
    fn resolve(&mut self) -> Result<f64> {
        for _ in 0..MAX_ROUNDS {
            (self.nodes, self.log_weights) = self.panels.nodes()?;
            for (weight, log) in
                self.log_weights.iter_mut().zip(self.integrands.logs(&self.nodes, self.u))
            {
                *weight = if log < f64::INFINITY { *weight + log } else { f64::NEG_INFINITY };
            }
            let log_mass = log_sum_exp(&self.log_weights);
            require!(log_mass.is_finite(), "logpdf is -inf or not a number at almost every y");
            self.log_weights.iter_mut().for_each(|log| *log -= log_mass);
            self.weights.clone_from(&self.log_weights);
            exp_shifted(&mut self.weights, 0.0);
            self.panels.inspect(&self.weights, self.noise);
            if self.panels.escapes() {
                fail!(
                    Convergence,
                    "the density has mass beyond what doubles can hold, or has no finite mass"
                );
            }
            if !self.panels.refine() {
                return Ok(log_mass.exp());
            }
        }
        unresolved()
    }

    /// A tape's outputs at the nodes, one output after another. A node where they overflow is
    /// dropped, if it has no weight to speak of.
    fn columns(&mut self, tape: &Tape, row: &[f64], name: &str) -> Result<Vec<f64>> {
        let (count, mut columns) =
            (self.nodes.len(), tape.columns(Columns::by_item(&self.nodes, 1), row));
        let is_usable = |value: &f64| value.abs() < 1e130;
        if !columns.iter().fold(true, |all, value| all & is_usable(value)) {
            for (at, value) in columns.iter_mut().enumerate().filter(|(_, value)| !is_usable(value))
            {
                require!(
                    self.log_weights[at % count] < FAINT,
                    "{name} is {value} where the density is positive; it must be finite on the whole support"
                );
                (*value, self.weights[at % count], self.log_weights[at % count]) =
                    (0.0, 0.0, f64::NEG_INFINITY);
            }
        }
        Ok(columns)
    }

    fn statistic(&mut self) -> Result<Vec<f64>> {
        self.columns(&self.integrands.statistic, &[], "the statistic")
    }

    fn means(&self, columns: &[f64]) -> Vec<f64> {
        columns.chunks(self.nodes.len()).map(|column| small::dot(column, &self.weights)).collect()
    }

    /// Inspects the weights times the square of each column's distance from its origin.
    fn inspect(&mut self, weights: &[f64], columns: &[f64], origin: &[f64], noise: f64) {
        let mut terms = vec![0.0; weights.len()];
        for (column, origin) in columns.chunks(weights.len()).zip(origin) {
            for ((term, value), weight) in terms.iter_mut().zip(column).zip(weights) {
                *term = weight * (value - origin) * (value - origin);
            }
            let spread = terms.iter().sum::<f64>().sqrt();
            self.panels.inspect(&terms, noise + f64::EPSILON * origin.abs() / spread);
        }
    }

    /// The statistic, and then the scores if they are wanted, each less its mean, on nodes that
    /// resolve their squares. Also those means.
    pub fn centred(
        &mut self,
        with_statistic: bool,
        with_scores: bool,
    ) -> Result<(Vec<f64>, Vec<f64>)> {
        let integrands = self.integrands;
        for _ in 0..MAX_ROUNDS {
            let mut columns = if with_statistic { self.statistic()? } else { vec![] };
            if with_scores {
                let tape = integrands.scores.get(1, self.u.len(), |graph, x, u| {
                    let log = integrands.log_density.apply(graph, &[x, u].concat());
                    Ok(u.iter().flat_map(|&entry| graph.derivatives(&log, entry)).collect())
                })?;
                columns.extend(self.columns(tape, self.u, "the derivative of logpdf")?);
            }
            let means = self.means(&columns);
            self.inspect(&self.weights.clone(), &columns, &means, self.noise);
            require!(
                !self.panels.escapes(),
                "the statistic or the score has no finite variance under this density"
            );
            if !self.panels.refine() {
                for (column, mean) in columns.chunks_mut(self.nodes.len()).zip(&means) {
                    column.iter_mut().for_each(|value| *value -= mean);
                }
                return Ok((columns, means));
            }
            self.resolve()?;
        }
        unresolved()
    }

    /// The tilt to the frequencies of cells, which multiplies each cell by its own factor.
    fn tilt_cells(
        &self,
        cells: &[f64],
        frequencies: &[f64],
        exponents: &mut [f64],
    ) -> Result<Tilted> {
        let (mut multipliers, mut divergence) = (Vec::new(), 0.0);
        exponents.fill(f64::NEG_INFINITY);
        for (column, &frequency) in cells.chunks(self.nodes.len()).zip(frequencies) {
            let inside = || (0..column.len()).filter(|&node| column[node] > 0.0);
            let log_mass =
                log_sum_exp(&inside().map(|node| self.log_weights[node]).collect::<Vec<_>>());
            let multiplier =
                if frequency > 0.0 { frequency.ln() - log_mass } else { f64::NEG_INFINITY };
            if frequency > 0.0 && !multiplier.is_finite() {
                exponents.copy_from_slice(&self.log_weights);
                fail!(
                    Infeasible,
                    "bin {} holds data, and the density has no mass there",
                    multipliers.len()
                );
            }
            inside().for_each(|node| exponents[node] = self.log_weights[node] + multiplier);
            divergence += if frequency > 0.0 { frequency * multiplier } else { 0.0 };
            multipliers.push(multiplier);
        }
        let origin = vec![0.0; multipliers.len()];
        Ok(Tilted { multipliers, origin, log_normalizer: 0.0, divergence: divergence.max(0.0) })
    }

    /// Puts nodes around the places where h passes through `mean`, however far out they lie.
    fn cover(&mut self, mean: &[f64]) -> Result<()> {
        let passes = self.integrands.passes(mean);
        let is_lost = |places: &Vec<f64>| {
            let logs = self.integrands.logs(places, self.u);
            logs.iter().any(|log| log.is_finite()) && logs.iter().all(|&log| log < DEEPEST)
        };
        if passes.iter().any(is_lost) {
            fail!(
                Convergence,
                "the statistic lies so far out in this member's tail that rounding spoils the tilt"
            );
        }
        let places = sorted(passes.concat());
        for &centre in &places {
            let gaps = places
                .iter()
                .map(|other| (other - centre).abs())
                .filter(|&gap| gap > 1e-9 * centre.abs());
            let scale = gaps.fold(0.25 * centre.abs().max(1e-3), f64::min);
            self.panels.admit(Peak { centre, scale });
        }
        self.resolve().map(drop)
    }

    /// The closest distribution that meets the target. `is_partition` says that h indicates cells.
    pub fn tilt(&mut self, target: Target, is_partition: bool) -> Result<Tilted> {
        let (mut solver, mut misses) = (Solver::default(), 0);
        let (by_cells, mut is_covered) = (is_partition && target.is_exact(), is_partition);
        let mut multipliers = vec![0.0; target.lower.len()];
        for _ in 0..MAX_ROUNDS {
            threads::checkpoint()?;
            let columns = self.statistic()?;
            let origin = target.nearest(&self.means(&columns));
            let is_spanned = |(column, mean): (&[f64], &f64)| {
                column.iter().any(|h| h <= mean) && column.iter().any(|h| h >= mean)
            };
            if !(is_covered
                || (misses == 0 && columns.chunks(self.nodes.len()).zip(&origin).all(is_spanned)))
            {
                self.cover(&origin)?;
                is_covered = true;
                continue;
            }
            let mut weights = vec![0.0; self.nodes.len()];
            let outcome = if by_cells {
                self.tilt_cells(&columns, target.lower, &mut weights)
            } else {
                let rows = small::transposed(&columns, origin.len());
                let mut atoms = Atoms::new(&rows, Some(&self.log_weights), &origin, &mut weights);
                solver.solve(&mut atoms, target, &mut multipliers).map(|divergence| Tilted {
                    multipliers: multipliers.clone(),
                    origin: origin.clone(),
                    log_normalizer: 0.0,
                    divergence,
                })
            };
            let log_normalizer = log_sum_exp(&weights);
            exp_shifted(&mut weights, log_normalizer);
            let depth: f64 =
                weights.iter().zip(&self.log_weights).map(|(w, log)| w * log.max(f64::MIN)).sum();
            let pull: f64 =
                multipliers.iter().zip(&origin).map(|(m, origin)| (m * origin).abs()).sum();
            let noise = self.noise + f64::EPSILON * (depth.abs() + pull);
            match &outcome {
                Ok(_) if by_cells => self.panels.inspect(&weights, noise),
                Ok(_) => {
                    self.panels.inspect(&weights, noise);
                    self.inspect(&weights, &columns, &origin, noise);
                }
                // The atoms nearest to the target show where the nodes are too few to reach it.
                Err(Error::Infeasible(_) | Error::Convergence(_)) if misses < MAX_MISSES => {
                    self.panels.inspect(&weights, 1.0);
                    self.panels.split_heavy(&weights);
                    multipliers.fill(0.0);
                    // A failure to converge takes far longer than a proof that the target is out of reach.
                    misses += if matches!(outcome, Err(Error::Infeasible(_))) { 1 } else { 3 };
                }
                Err(_) => return outcome,
            }
            require!(
                outcome.is_err() || !self.panels.escapes(),
                "the density cannot be tilted by this statistic: its tail is too heavy, so a \
                 vanishing mass far out would meet the target, as for the mean of a Cauchy. Use a \
                 statistic that grows more slowly, such as LogRatios or Bins"
            );
            if !self.panels.refine() && (is_covered || outcome.is_ok()) {
                return outcome.map(|tilted| Tilted { log_normalizer, ..tilted });
            }
            self.resolve()?;
        }
        unresolved()
    }
}
