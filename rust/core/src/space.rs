//! Parameter domains, and the chart that maps the whole of each axis onto them.

use crate::expression::{Columns, Expr, Graph, Tape};
use crate::integration::{Axis, Scale};
use crate::{Result, fail, require};

/// The most free parameters of a model on the general engine.
pub const MAX_DIM: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Domain {
    Interval(f64, f64),
    /// With a `cut`, the chart covers the one turn that starts there, as it would an interval.
    Periodic {
        lower: f64,
        upper: f64,
        cut: Option<f64>,
    },
    /// The chart breaks a stick, starting with the entry `first`.
    Simplex {
        size: usize,
        first: usize,
    },
}

impl Domain {
    /// Entries of the flat parameter vector.
    pub fn width(self) -> usize {
        if let Self::Simplex { size, .. } = self { size } else { 1 }
    }

    pub fn dim(self) -> usize {
        if let Self::Simplex { size, .. } = self { size - 1 } else { 1 }
    }

    pub fn bounds(self) -> (f64, f64) {
        match self {
            Self::Interval(lower, upper) | Self::Periodic { lower, upper, .. } => (lower, upper),
            Self::Simplex { .. } => (0.0, 1.0),
        }
    }

    /// An angle brought into the declared turn. Other values are left alone.
    pub fn wrap(self, u: f64) -> f64 {
        match self {
            Self::Periodic { lower, upper, .. } if !(lower..upper).contains(&u) => {
                lower + (u - lower).rem_euclid(upper - lower)
            }
            _ => u,
        }
    }
}

/// A domain, with the first entry of the flat vector and the first axis that belong to it.
#[derive(Clone, Copy)]
pub struct Placed {
    pub domain: Domain,
    pub entry: usize,
    pub axis: usize,
}

#[derive(Clone, Debug)]
pub struct Space {
    pub domains: Vec<Domain>,
    /// For each entry of the flat vector.
    pub labels: Vec<String>,
}

/// A point of the space as a function of the axes.
pub struct Chart<'g> {
    pub u: Vec<Expr<'g>>,
    /// For each domain.
    pub log_jacobians: Vec<Expr<'g>>,
}

/// The point of an interval at coordinate x, and the log of its derivative. Where the interval holds
/// zero, x = 0 maps there, so that small values keep their relative accuracy.
fn stretch(x: Expr<'_>, lower: f64, upper: f64) -> (Expr<'_>, Expr<'_>) {
    match (lower.is_finite(), upper.is_finite()) {
        (false, false) => (x, x.graph().constant(0.0)),
        (true, false) => {
            let scale = if lower < 0.0 { -lower } else { 1.0 };
            let above = scale * x.exp();
            let u = if lower < 0.0 { scale * x.expm1() } else { lower + above };
            (u.with_ends([Some((lower, above)), None]), x + scale.ln())
        }
        (false, true) => {
            let (mirrored, log_slope) = stretch(-x, -upper, f64::INFINITY);
            (-mirrored, log_slope)
        }
        (true, true) => {
            let logit = x + origin(lower, upper);
            let [above, below] = [logit, -logit].map(|t| (upper - lower) * t.expit());
            let u = match () {
                () if lower >= 0.0 => lower + above,
                () if upper <= 0.0 => upper - below,
                () => -lower / (upper - lower) * x.expm1() * below,
            };
            (
                u.with_ends([Some((lower, above)), Some((upper, below))]),
                (above * (-logit).expit()).ln(),
            )
        }
    }
}

/// The logit of the share of a bounded interval at x = 0.
fn origin(lower: f64, upper: f64) -> f64 {
    if lower < 0.0 && upper > 0.0 { (-lower / upper).ln() } else { 0.0 }
}

/// The inverse of [`stretch`].
fn unstretch(u: f64, lower: f64, upper: f64) -> f64 {
    match (lower.is_finite(), upper.is_finite()) {
        (false, false) => u,
        (true, false) if lower < 0.0 => (u / -lower).ln_1p(),
        (true, false) => (u - lower).ln(),
        (false, true) => -unstretch(-u, -upper, f64::INFINITY),
        (true, true) if lower < 0.0 && upper > 0.0 => (u / -lower).ln_1p() - (u / -upper).ln_1p(),
        (true, true) => ((u - lower) / (upper - u)).ln(),
    }
}

/// The entries of a simplex, from the logits of the shares broken off in turn.
fn break_stick<'g>(graph: &'g Graph, x: &[Expr<'g>], first: usize) -> (Vec<Expr<'g>>, Expr<'g>) {
    let (mut taken, mut rest, mut log_jacobian) =
        (graph.constant(0.0), graph.constant(1.0), graph.constant(0.0));
    let mut entries = Vec::new();
    for &logit in x {
        let (piece, left) = (rest * logit.expit(), rest * (-logit).expit());
        log_jacobian = log_jacobian + (piece * (-logit).expit()).ln();
        entries.push(piece.with_ends([Some((0.0, piece)), Some((1.0, taken + left))]));
        (taken, rest) = (taken + piece, left);
    }
    entries.push(rest.with_ends([Some((0.0, rest)), Some((1.0, taken))]));
    entries.rotate_right(first);
    (entries, log_jacobian)
}

impl Space {
    pub fn new(domains: Vec<Domain>, labels: Vec<String>) -> Result<Self> {
        let space = Self { domains, labels };
        require!(
            space.dim() <= MAX_DIM,
            "the model has {} free parameters, and the limit is {MAX_DIM}",
            space.dim()
        );
        Ok(space)
    }

    pub fn dim(&self) -> usize {
        self.domains.iter().map(|domain| domain.dim()).sum()
    }

    pub fn width(&self) -> usize {
        self.labels.len()
    }

    pub fn placed(&self) -> impl Iterator<Item = Placed> + '_ {
        self.domains.iter().scan((0, 0), |(entry, axis), &domain| {
            let placed = Placed { domain, entry: *entry, axis: *axis };
            (*entry, *axis) = (*entry + domain.width(), *axis + domain.dim());
            Some(placed)
        })
    }

    pub fn axes(&self) -> Vec<Axis> {
        let axes = |Placed { domain, entry, .. }| {
            let (lower, upper) = domain.bounds();
            (0..domain.dim()).map(move |k| {
                let (scale, offset) = match domain {
                    Domain::Interval(f64::NEG_INFINITY, f64::INFINITY) => (Scale::Linear, 0),
                    Domain::Periodic { cut: None, .. } => (Scale::Periodic(upper - lower), 0),
                    Domain::Simplex { size, first } => (Scale::Logarithmic, (first + k) % size),
                    _ => (Scale::Logarithmic, 0),
                };
                Axis::new(&self.labels[entry + offset], scale, [lower, upper])
            })
        };
        self.placed().flat_map(axes).collect()
    }

    pub fn chart<'g>(&self, graph: &'g Graph, x: &[Expr<'g>]) -> Chart<'g> {
        let mut chart = Chart { u: Vec::new(), log_jacobians: Vec::new() };
        for Placed { domain, axis, .. } in self.placed() {
            let (entries, log_jacobian) = match domain {
                Domain::Interval(lower, upper) => {
                    let (u, log_slope) = stretch(x[axis], lower, upper);
                    (vec![u], log_slope)
                }
                Domain::Periodic { lower, upper, cut } => {
                    let period = upper - lower;
                    let (angle, log_slope) = cut.map_or((x[axis], graph.constant(0.0)), |cut| {
                        stretch(x[axis], cut, cut + period)
                    });
                    (vec![angle - period * ((angle - lower) / period).floor()], log_slope)
                }
                Domain::Simplex { size, first } => {
                    break_stick(graph, &x[axis..axis + size - 1], first)
                }
            };
            chart.u.extend(entries);
            chart.log_jacobians.push(log_jacobian);
        }
        chart
    }

    /// The coordinates of a point. One on or past a bound is moved just inside.
    pub fn coordinates(&self, u: &[f64]) -> Vec<f64> {
        let inside =
            |u: f64, lower: f64, upper: f64| match unstretch(u.clamp(lower, upper), lower, upper) {
                x if x.is_infinite() => 20f64.copysign(x),
                x => x,
            };
        let mut x = Vec::with_capacity(self.dim());
        for Placed { domain, entry, .. } in self.placed() {
            match domain {
                Domain::Interval(lower, upper) => x.push(inside(u[entry], lower, upper)),
                Domain::Periodic { cut: None, .. } => x.push(u[entry]),
                Domain::Periodic { lower, upper, cut: Some(cut) } => {
                    x.push(inside(
                        cut + (u[entry] - cut).rem_euclid(upper - lower),
                        cut,
                        cut + upper - lower,
                    ));
                }
                Domain::Simplex { size, first } => {
                    let share = |k: usize| {
                        Some(u[entry + (first + k) % size])
                            .filter(|&share| share > 0.0)
                            .unwrap_or(1e-9)
                    };
                    x.extend(
                        (0..size - 1)
                            .map(|k| (share(k) / (k + 1..size).map(share).sum::<f64>()).ln()),
                    );
                }
            }
        }
        x
    }

    /// Checks that a point lies in the closure of the domain.
    pub fn check(&self, u: &[f64]) -> Result<()> {
        for Placed { domain, entry, .. } in self.placed() {
            let ((lower, upper), entries) = (domain.bounds(), &u[entry..entry + domain.width()]);
            let is_angle = matches!(domain, Domain::Periodic { .. });
            if let Some(k) = entries
                .iter()
                .position(|u| !(u.is_finite() && (is_angle || (lower..=upper).contains(u))))
            {
                fail!(
                    Invalid,
                    "{} is {}, outside its domain ({lower}, {upper})",
                    self.labels[entry + k],
                    entries[k]
                );
            }
            let total: f64 = entries.iter().sum();
            require!(
                domain.width() == 1 || (total - 1.0).abs() < 1e-6,
                "the entries from {} on sum to {total}, not 1",
                self.labels[entry]
            );
        }
        Ok(())
    }
}

/// A space with its chart compiled.
pub struct Charted {
    pub space: Space,
    pub axes: Vec<Axis>,
    tape: Tape,
}

impl Charted {
    pub fn new(space: Space) -> Result<Self> {
        let tape = Tape::build(space.dim(), 0, |graph, x, _| {
            let chart = space.chart(graph, x);
            Ok([chart.u, vec![graph.sum(chart.log_jacobians)]].concat())
        })?;
        Ok(Self { axes: space.axes(), space, tape })
    }

    /// Each entry of the flat vector at every point, one entry after another, and the log Jacobians.
    pub fn columns(&self, points: &[f64]) -> (Vec<f64>, Vec<f64>) {
        let count = points.len() / self.axes.len();
        let mut columns = self.tape.columns(Columns::by_column(points, count), &[]);
        let log_jacobians = columns.split_off(self.space.width() * count);
        (columns, log_jacobians)
    }

    /// The flat vector at one point. An infinite coordinate gives the end of its domain.
    pub fn point(&self, x: &[f64]) -> Vec<f64> {
        let mut u = self.columns(x).0;
        for Placed { domain, entry, axis } in self.space.placed() {
            match domain {
                Domain::Interval(lower, upper) if x[axis].is_infinite() => {
                    u[entry] = if x[axis] < 0.0 { lower } else { upper }
                }
                // Rounding can carry the chart just past an end.
                Domain::Interval(lower, upper) => u[entry] = u[entry].clamp(lower, upper),
                _ => u[entry] = domain.wrap(u[entry]),
            }
        }
        u
    }
}
