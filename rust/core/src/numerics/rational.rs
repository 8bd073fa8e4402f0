//! Rational interpolation by Thiele's continued fraction.

/// More terms than this add rounding faster than accuracy.
const MOST_TERMS: usize = 32;

/// a_0 + (x - x_0) / (a_1 + (x - x_1) / (a_2 + ...)).
pub struct Rational {
    /// Each x_k and a_k.
    terms: Vec<(f64, f64)>,
}

impl Rational {
    /// Takes up the worst of the points (x, y) in turn, which keeps the fraction stable, until all
    /// are within `error` of it. Each must have an x of its own.
    pub fn through(points: impl Iterator<Item = (f64, f64)>, error: f64) -> Self {
        let (mut xs, mut ys): (Vec<f64>, Vec<f64>) = points.unzip();
        let (mut inverse_differences, mut worst) = (ys.clone(), xs.len() / 2);
        let mut fraction = Self { terms: Vec::new() };
        loop {
            let (node, term) = (xs.swap_remove(worst), inverse_differences.swap_remove(worst));
            ys.swap_remove(worst);
            fraction.terms.push((node, term));
            inverse_differences
                .iter_mut()
                .zip(&xs)
                .for_each(|(own, x)| *own = (x - node) / (*own - term));
            let misses = fraction.at(&xs).into_iter().zip(&ys).map(|(found, y)| (found - y).abs());
            match misses.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)) {
                Some((index, miss)) if miss > error && fraction.terms.len() < MOST_TERMS => {
                    worst = index
                }
                _ => return fraction,
            }
        }
    }

    pub fn at(&self, points: &[f64]) -> Vec<f64> {
        let ((_, last), earlier) = self.terms.split_last().expect("a fraction has a term");
        let mut values = vec![*last; points.len()];
        for (node, term) in earlier.iter().rev() {
            values
                .iter_mut()
                .zip(points)
                .for_each(|(value, x)| *value = term + (x - node) / *value);
        }
        values
    }
}
