//! The search of a whole domain for modes and heavy tails, before anything is integrated.

use super::climb::{Climb, Indices, Mode, POLE};
use super::design::{axis_grid, local_peaks, spread_points};
use super::line::vertex;
use super::log_density::{FAR_OUT, LogDensity, Scale, usable, values_at};
use super::narrow::narrow_mode;
use super::nested::MAX_QUADRATURE_DIM;
use super::noise::noise;
use super::pole::off_wall;
use super::tails::Tail;
use crate::{Result, fail};

/// A mode this far below the best, in log mass, is not integrated.
pub(super) const NEGLIGIBLE: f64 = 45.0;

/// A peak this far below the best is kept only if rounding cannot have made it.
const SLIGHT: f64 = 21.0;

const MAX_MODES: usize = 2000;

/// What is known of a density's shape.
#[derive(Clone, Debug)]
pub struct Survey {
    /// By decreasing mass. Those that are negligible come last.
    pub modes: Vec<Mode>,
    /// Laplace's estimate for each mode.
    pub log_masses: Vec<f64>,
    pub tails: Vec<Tail>,
    /// The error that rounding leaves in the log density, and so in its integrals.
    pub floor: f64,
}

struct Search<'a> {
    density: &'a dyn LogDensity,
    modes: Vec<Mode>,
    highest: f64,
}

/// The modes found by a search of the whole domain and from each hint, the highest first.
pub fn find_modes(density: &dyn LogDensity, hints: Vec<Mode>) -> Result<Vec<Mode>> {
    let Search { mut modes, highest, .. } = Search::new(density, hints)?;
    // Rough climbs cannot rank peaks of nearly equal height.
    let mut rivals: Vec<&mut Mode> =
        modes.iter_mut().filter(|mode| mode.value > highest - 0.5).collect();
    if rivals.len() > 1 {
        for mode in &mut rivals {
            let climb = Climb { step: 0.01, precision: 1e-4, ..Climb::default() };
            **mode = climb.run(density, mode.clone())?.unwrap_or(mode.clone());
        }
    }
    modes.sort_by(|a, b| b.value.total_cmp(&a.value));
    Ok(modes)
}

impl<'a> Search<'a> {
    fn new(density: &'a dyn LogDensity, hints: Vec<Mode>) -> Result<Self> {
        let mut search = Self { density, modes: Vec::new(), highest: f64::NEG_INFINITY };
        let first = hints.first().map(|hint| hint.x.clone());
        hints.into_iter().try_for_each(|hint| search.climb(hint))?;
        // A hint with no density may still be right in all but one coordinate.
        if let Some(x) = first.filter(|x| x.len() > 1 && search.modes.is_empty()) {
            (0..x.len()).try_for_each(|axis| search.scan_axis(&x, axis))?;
        }
        if density.dim() == 1 {
            search.scan_axis(&[0.0], 0)?;
        }
        if density.dim() > 1 || search.modes.is_empty() {
            search.scatter()?;
        }
        search.explore()?;
        Ok(search)
    }

    fn climb(&mut self, start: Mode) -> Result<()> {
        let axes = self.density.axes();
        let is_near = |known: &Mode, x: &[f64]| known.distance(axes, x) < 1.0;
        if self
            .modes
            .iter()
            .any(|known| is_near(known, &start.x) && start.value <= known.value + 1.0)
        {
            return Ok(());
        }
        let climb = Climb {
            precision: 0.3,
            known: &self.modes,
            floor: self.highest - 1000.0,
            ..Climb::default()
        };
        if let Some(mut mode) = climb.run(self.density, start.clone())? {
            let collapsed: Vec<usize> =
                (0..axes.len()).filter(|&k| mode.spread(k) < POLE).collect();
            if let [axis] = collapsed[..] {
                let values = self.along(&mode.x, axis, &[1e-40, 1e-20, -1e-40, -1e-20])?;
                if values
                    .chunks(2)
                    .any(|pair| pair[0] - pair[1] > 0.999 * 1e20f64.ln() && pair[1].is_finite())
                {
                    fail!(
                        Improper,
                        "the posterior is improper: it has a pole of infinite mass at {} = 0; check the prior",
                        axes[axis].name
                    );
                }
            }
            // A pole of finite mass is left to the panels, which halve their way into it.
            if !collapsed.is_empty() {
                mode = Mode {
                    value: values_at(self.density, 1, |_, k| start.x[k])
                        .map(|found| usable(found[0]))?,
                    ..start
                };
            }
            if mode.value == f64::NEG_INFINITY {
                return Ok(());
            }
            if let Some(inside) = off_wall(self.density, &mode)? {
                let covers = |known: &Mode| {
                    known.value > inside.value - 3.0 && inside.distance(axes, &known.x) < 8.0
                };
                if self.modes.iter().any(covers) {
                    return Ok(());
                }
                mode = inside;
            }
            if self.modes.iter().any(|known| is_near(known, &mode.x) && mode.value <= known.value) {
                return Ok(());
            }
            // Far out in a heavy tail, rounding makes bumps without number.
            if mode.value < self.highest - SLIGHT
                && noise(self.density, &mode.x, &mode.basis)? > 1e-4 + 1e-13 * mode.value.abs()
            {
                return Ok(());
            }
            self.modes.retain(|known| known.value > mode.value || !is_near(&mode, &known.x));
            self.highest = self.highest.max(mode.value);
            self.modes.push(mode);
        }
        if self.modes.len() > MAX_MODES {
            fail!(
                Convergence,
                "the posterior has more than {MAX_MODES} modes; narrow the domain or the prior"
            );
        }
        Ok(())
    }

    /// Climbs from the peaks of the density along one axis through `x`, at these positions.
    fn scan(&mut self, x: &[f64], axis: usize, positions: &[f64], values: &[f64]) -> Result<()> {
        let axes = self.density.axes();
        let most = match (axes.len(), axes[axis].oscillates) {
            (1, _) => usize::MAX,
            (..=MAX_QUADRATURE_DIM, true) => 64,
            _ => 4,
        };
        for peak in local_peaks(values).into_iter().take(most) {
            let (left, right) = (peak.saturating_sub(1), (peak + 1).min(positions.len() - 1));
            // Along the only axis, a parabola cannot rise by much more than it fell to a neighbour.
            let gain = 2.0 * (values[peak] - usable(values[left]).min(usable(values[right])));
            let brackets = |known: &Mode| {
                let from_peak = axes[axis].offset(positions[peak], known.x[axis]);
                (0..x.len()).all(|k| k == axis || known.x[k] == x[k])
                    && known.value >= values[peak] - 1e-3
                    && (positions[left] - positions[peak]..=positions[right] - positions[peak])
                        .contains(&from_peak)
            };
            let hopeless = axes.len() == 1
                && axes[0].oscillates
                && values[peak] + gain < self.highest - 2.0 * NEGLIGIBLE;
            if hopeless || self.modes.iter().any(brackets) {
                continue;
            }
            let mut start = Mode::guess(axes, x.to_vec());
            (start.x[axis], start.value) = (positions[peak], values[peak]);
            let span = positions[right] - positions[left];
            let bend = 2.0 * values[peak] - values[left] - values[right];
            start.basis[axis * x.len() + axis] =
                0.5 * span / if bend.is_finite() { bend.clamp(1.0, 1e8).sqrt() } else { 2.0 };
            // Where the scan nearly resolves the peak, the vertex of a parabola saves a step.
            if bend < 30.0 && left < peak && peak < right {
                let node = |i: usize| (positions[i], values[i]);
                start.x[axis] = vertex([left, peak, right].map(node)).0;
            }
            self.climb(start)?;
            if !axes[axis].oscillates {
                let narrow =
                    narrow_mode(self.density, &self.modes, (x, axis), (positions, values), peak)?;
                self.modes.extend(narrow);
            }
        }
        Ok(())
    }

    fn along(&self, x: &[f64], axis: usize, positions: &[f64]) -> Result<Vec<f64>> {
        values_at(self.density, positions.len(), |i, k| if k == axis { positions[i] } else { x[k] })
    }

    /// For each cell of an axis's grid, whether the finest scan could tell its peaks apart. Where it
    /// could not, as for a phase of 1e9, more points would only find aliases.
    fn resolvable(&self, x: &[f64], axis: usize, finest: u32) -> Result<Vec<bool>> {
        const WINDOW: usize = 16;
        let grid = axis_grid(&self.density.axes()[axis], 0);
        let window = |cell: &[f64]| {
            let (from, step) = (cell[0], (cell[1] - cell[0]) / f64::from(1 << finest));
            // Uneven steps, so that no frequency can pass for a slow one.
            (0..WINDOW).map(move |k| from + step * 0.3 * (k as f64).powf(1.2))
        };
        let values = self.along(x, axis, &grid.windows(2).flat_map(window).collect::<Vec<_>>())?;
        Ok(values.chunks(WINDOW).map(|values| local_peaks(values).len() < 5).collect())
    }

    /// Scans the whole of an axis. One that oscillates is refined until no new peaks appear.
    fn scan_axis(&mut self, x: &[f64], axis: usize) -> Result<()> {
        let kind = &self.density.axes()[axis];
        let is_thorough =
            x.len() <= MAX_QUADRATURE_DIM && !matches!(kind.scale, Scale::Periodic(_));
        let finest = if is_thorough { 10 } else { 6 };
        let resolvable = if kind.oscillates { self.resolvable(x, axis, finest)? } else { vec![] };
        let mut peaks = 0;
        for refinement in (0..=finest).step_by(2) {
            let mut positions = axis_grid(kind, refinement);
            if refinement > 0 {
                let is_kept = |&(i, _): &(usize, &f64)| {
                    i % (1 << refinement) == 0 || resolvable[i >> refinement]
                };
                positions = positions.iter().enumerate().filter(is_kept).map(|(_, &x)| x).collect();
            }
            let values = self.along(x, axis, &positions)?;
            let found = if kind.oscillates { local_peaks(&values).len() } else { peaks };
            if found == peaks || refinement == finest {
                return self.scan(x, axis, &positions, &values);
            }
            peaks = found;
        }
        Ok(())
    }

    /// Scans an axis at distances from a mode that grow by half each time. That finds neighbours
    /// which the fixed grid is too coarse to tell apart.
    fn scan_around(&mut self, mode: &Mode, axis: usize) -> Result<()> {
        let centre = mode.x[axis];
        let spread = mode.spread(axis);
        let farthest = match self.density.axes()[axis].scale {
            Scale::Linear => (8.0 * centre.abs()).max(1e3 * spread).min(1e60),
            Scale::Logarithmic => 4.0 + centre.abs() / 2.0,
            Scale::Periodic(period) => period / 8.0,
        };
        let nearest = (2.0 * spread).max(1e-15 * farthest).max(1e-300);
        let distances: smallvec::SmallVec<f64, 32> =
            std::iter::successors(Some(nearest), |d| Some(1.5 * d))
                .take_while(|&d| d < farthest)
                .collect();
        let below = distances.iter().rev().map(|d| centre - d);
        let positions: Vec<f64> =
            below.chain([centre]).chain(distances.iter().map(|d| centre + d)).collect();
        let values = self.along(&mode.x, axis, &positions)?;
        self.scan(&mode.x, axis, &positions, &values)
    }

    /// Tries the images of a mode under the usual symmetries: changes of sign, half turns, and
    /// exchanges of parameters.
    fn try_images(&mut self, mode: &Mode) -> Result<()> {
        let (axes, dim) = (self.density.axes(), mode.x.len());
        let flip = |x: &mut [f64], k: usize| {
            x[k] = if let Scale::Periodic(period) = axes[k].scale {
                x[k] + period / 2.0
            } else {
                -x[k]
            };
        };
        let mut images = vec![mode.x.clone()];
        (0..dim).for_each(|k| flip(&mut images[0], k));
        let mut push = |change: &dyn Fn(&mut [f64])| {
            images.push(mode.x.clone());
            change(images.last_mut().expect("one was just pushed"));
        };
        for i in 0..dim.min(12) {
            for j in 0..i {
                push(&|x| [i, j].into_iter().for_each(|k| flip(x, k)));
                // Components of a sum are exchanged as runs of parameters, or as interleaved pairs.
                for run in 1..=(i - j).min(dim - i) {
                    push(&|x| (0..run).for_each(|k| x.swap(i + k, j + k)));
                }
                for shift in (i - j + 1)..dim.saturating_sub(i) {
                    push(&|x| [0, shift].into_iter().for_each(|k| x.swap(i + k, j + k)));
                }
            }
        }
        images.retain(|x| x.iter().zip(axes).all(|(x, axis)| x.abs() < axis.limit()));
        let values = values_at(self.density, images.len(), |i, k| images[i][k])?;
        for (x, value) in images.into_iter().zip(values) {
            if value > mode.value - NEGLIGIBLE && mode.distance(axes, &x) > 10.0 {
                self.climb(Mode { value, ..Mode::guess(axes, x) })?;
            }
        }
        Ok(())
    }

    /// Climbs from the best of a spread of points: from many if there is little else to go on.
    fn scatter(&mut self) -> Result<()> {
        let axes = self.density.axes();
        let count = if self.modes.is_empty() { 2048 } else { 32 };
        let points = spread_points(axes, count);
        let mut values = vec![0.0; count];
        self.density.evaluate(&points, &mut values)?;
        let mut order: Vec<usize> =
            (0..count).filter(|&i| usable(values[i]) > self.highest - 10.0).collect();
        order.sort_by(|&a, &b| values[b].total_cmp(&values[a]));
        for i in order.into_iter().take(if axes.len() <= MAX_QUADRATURE_DIM { 8 } else { 2 }) {
            let x = points.iter().skip(i).step_by(count).copied().collect();
            self.climb(Mode { value: values[i], ..Mode::guess(axes, x) })?;
        }
        Ok(())
    }

    /// Looks around each mode that matters, the highest first, new ones included.
    fn explore(&mut self) -> Result<()> {
        let dim = self.density.dim();
        let mut explored: Vec<Vec<f64>> = Vec::new();
        while explored.len() < if dim <= MAX_QUADRATURE_DIM { 12 } else { 6 } {
            let fresh = self.modes.iter().filter(|mode| {
                mode.value > self.highest - NEGLIGIBLE && !explored.contains(&mode.x)
            });
            let Some(mode) = fresh.max_by(|a, b| a.value.total_cmp(&b.value)).cloned() else {
                break;
            };
            for axis in 0..dim {
                self.scan_around(&mode, axis)?;
                if dim > 1 {
                    self.scan_axis(&mode.x, axis)?;
                }
            }
            if dim > 1 {
                self.try_images(&mode)?;
            }
            explored.push(mode.x);
        }
        Ok(())
    }

    /// Sorts the modes by mass, and returns the masses.
    fn rank(&mut self) -> Vec<f64> {
        let all: Indices = (0..self.density.dim()).collect();
        let mut ranked: Vec<_> =
            self.modes.drain(..).map(|mode| (usable(mode.log_mass(&all)), mode)).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let masses;
        (masses, self.modes) = ranked.into_iter().unzip();
        masses
    }

    fn follow_tails(&self) -> Result<Vec<Tail>> {
        let (axes, best) = (self.density.axes(), &self.modes[0]);
        let mut tails = Vec::new();
        for (k, axis) in axes.iter().enumerate().filter(|(_, axis)| axis.limit().is_finite()) {
            for upward in [true, false] {
                let escaped = if upward { best.x[k] } else { -best.x[k] } > 0.9 * axis.limit();
                if escaped && best.spread(k) < 1.0 && best.x[k].abs() < 0.97 * axis.limit() {
                    fail!(
                        Convergence,
                        "the posterior of {} lies beyond magnitudes of 1e-58 to 1e58, which are the limits; rescale it",
                        axis.name
                    );
                }
                let tail =
                    if escaped { None } else { Some(Tail::follow(self.density, best, k, upward)?) };
                // A peak far out, with no density beyond it, is only where rounding took over.
                let is_cut_off = |tail: &Tail| {
                    let is_far = axis.scale == Scale::Logarithmic
                        && best.x[k] * if upward { 1.0 } else { -1.0 } > FAR_OUT;
                    is_far && tail.probes.is_empty()
                };
                if tail.as_ref().is_some_and(is_cut_off)
                    && noise(self.density, &best.x, &best.basis)? > 1e-6
                {
                    fail!(
                        Improper,
                        "the posterior is improper: its density rises as {}, until rounding hides it. The model may fit these \
                         data exactly, as when they are all equal; add data, or use a proper prior",
                        axis.escape(upward)
                    );
                }
                match tail.filter(|tail| !tail.diverges(&[])) {
                    Some(tail) => tails.push(tail),
                    None => fail!(
                        Improper,
                        "the posterior is improper: its mass is infinite as {}. Use a proper prior, \
                         bound the domain, or add data that inform {}",
                        axis.escape(upward),
                        axis.name
                    ),
                }
            }
        }
        Ok(tails)
    }
}

impl Survey {
    /// Searches the whole domain, and from each hint. There is no survey if the density is zero or
    /// spoiled wherever it was tried, and an error if its mass is infinite.
    pub fn new(density: &dyn LogDensity, hints: Vec<Mode>) -> Result<Option<Self>> {
        let mut search = Search::new(density, hints)?;
        if search.modes.is_empty() {
            return Ok(None);
        }
        let mut log_masses = search.rank();
        let tails = search.follow_tails()?;

        // A ridge that rises again leads to another mode. So may one that is just past where a rule
        // would stop, with a valley between its probes. A single axis has been scanned closely.
        for pair in tails.iter().flat_map(|tail| tail.probes.windows(2)) {
            let depth = log_masses[0] - pair[1].log_mass;
            let lingers = density.dim() > 1 && (22.0..36.0).contains(&depth);
            if lingers || (pair[1].log_mass > pair[0].log_mass && depth < NEGLIGIBLE) {
                search.climb(Mode::guess(density.axes(), pair[1].x.to_vec()))?;
                log_masses = search.rank();
            }
        }
        let best = &search.modes[0];
        // The rounding of the coordinates and of the value sets a floor, which a measurement may miss.
        let mut floor = f64::EPSILON * best.value.abs();
        for (k, axis) in density.axes().iter().enumerate() {
            let size = best.x[k].abs().max(if axis.scale == Scale::Linear { 0.0 } else { 1.0 });
            let grain = f64::EPSILON * size;
            floor = floor.max(1.5 * grain / best.spread(k));
            if best.spread(k) < 30.0 * grain {
                fail!(
                    Convergence,
                    "the posterior of {} is narrower than doubles can resolve; subtract a typical value from it, and from the data",
                    axis.name
                );
            }
        }
        let floor = floor.max(4.0 * noise(density, &best.x, &best.basis)?);
        if floor > 0.06 + 100.0 * f64::EPSILON * best.value.abs() {
            fail!(
                Convergence,
                "rounding leaves an error of {floor:.1e} in the log posterior; centre or rescale the data and the parameters"
            );
        }
        Ok(Some(Self { modes: search.modes, log_masses, tails, floor }))
    }

    /// The modes that have a share of the mass.
    pub fn main_modes(&self) -> &[Mode] {
        &self.modes
            [..self.log_masses.partition_point(|&mass| mass >= self.log_masses[0] - NEGLIGIBLE)]
    }

    /// Points outside the region that a rule covers, each with the log of the mass it stands for.
    /// An integrand that is large at one of them is not served by that rule.
    pub(super) fn sentinels(&self, below: f64) -> impl Iterator<Item = (&[f64], f64)> {
        // A small mode moves as the integrand tilts it, so it may gain more than its own point does.
        let minor = self.modes.iter().zip(&self.log_masses).skip(self.main_modes().len());
        let probes = self
            .tails
            .iter()
            .flat_map(|tail| &tail.probes)
            .filter(move |probe| probe.log_mass < below);
        minor
            .map(|(mode, mass)| (&mode.x[..], mass + 15.0))
            .chain(probes.map(|probe| (&probe.x[..], probe.log_mass)))
    }
}
