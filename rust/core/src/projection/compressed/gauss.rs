//! Gauss's rules for an interval, and for a run of integers.

use std::f64::consts::PI;
use std::sync::LazyLock;

pub const ORDER: usize = 16;

/// Gauss's rule on (-1, 1) for evenly spaced points, or in the limit for the interval itself.
#[derive(Clone, Copy, Default)]
pub struct Gauss {
    pub nodes: [f64; ORDER],
    pub weights: [f64; ORDER],
    /// The orthogonal polynomials of the two highest degrees that the nodes can see.
    pub highest: [[f64; ORDER]; 2],
}

impl Gauss {
    /// Newton's method on Gram's polynomials, which are Legendre's for infinitely many points.
    pub fn new(points: f64, mut nodes: [f64; ORDER]) -> Self {
        let link = |k: f64| k * ((1.0 - (k / points).powi(2)) / (4.0 * k * k - 1.0).abs()).sqrt();
        let links: [f64; ORDER + 1] = std::array::from_fn(|k| link(k as f64));
        let mut rule = Self::default();
        for _ in 0..6 {
            let (mut before, mut last, mut squares) = ([0.0; ORDER], [1.0; ORDER], [0.0; ORDER]);
            for k in 0..ORDER {
                rule.highest = [before, last].map(|p| p.map(|p| p * (2.0 * ORDER as f64).sqrt()));
                squares = std::array::from_fn(|i| squares[i] + last[i] * last[i]);
                let next = |i: usize| (nodes[i] * last[i] - links[k] * before[i]) / links[k + 1];
                (before, last) = (last, std::array::from_fn(next));
            }
            (rule.nodes, rule.weights) = (nodes, squares.map(|sum| 2.0 / sum));
            // At a root, Christoffel and Darboux's identity gives the slope.
            nodes =
                std::array::from_fn(|i| nodes[i] - last[i] * links[ORDER] * before[i] / squares[i]);
        }
        rule
    }
}

pub static LEGENDRE: LazyLock<Gauss> = LazyLock::new(|| {
    let guess = |i: usize| -(PI * (i as f64 + 0.75) / (ORDER as f64 + 0.5)).cos();
    Gauss::new(f64::INFINITY, std::array::from_fn(guess))
});
