//! Where the mass of a density on a line lies, at any position and scale.

use crate::integration::local_peaks;

/// Writes a log density at many points.
pub type Logs<'a> = dyn Fn(&[f64]) -> Vec<f64> + 'a;

const MAX_PEAKS: usize = 8;

#[derive(Clone, Copy)]
pub struct Peak {
    pub centre: f64,
    /// Within a factor of two, the distance over which the density falls by e^(1/2).
    pub scale: f64,
}

/// The highest peaks that show on an increasing grid, the highest first.
pub fn peaks(logs: &Logs, grid: &[f64]) -> Vec<Peak> {
    let values = logs(grid);
    let mut found: Vec<(f64, Peak)> = local_peaks(&values)
        .iter()
        .take(MAX_PEAKS)
        .map(|&at| zoom(logs, grid, &values, at))
        .collect();
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    found.into_iter().map(|(_, peak)| peak).collect()
}

/// Narrows the bracket about a point until its neighbours are nearly as high, or outside the support.
fn zoom(logs: &Logs, grid: &[f64], values: &[f64], mut at: usize) -> (f64, Peak) {
    const PARTS: usize = 8;
    let (mut grid, mut values, mut gap) = (grid.to_vec(), values.to_vec(), 0.0);
    for _ in 0..24 {
        let sides = [at.saturating_sub(1), (at + 1).min(grid.len() - 1)];
        let falls = sides.map(|side| values[at] - values[side]);
        let (centre, [left, right]) = (grid[at], sides.map(|side| grid[side]));
        gap = (centre - left).max(right - centre);
        if falls.iter().all(|&fall| !(1.0..f64::INFINITY).contains(&fall))
            && falls[0].min(falls[1]) < 1.0
        {
            break;
        }
        let divide = |from: f64, to: f64| {
            (0..PARTS).map(move |k| from + (to - from) * (k as f64 / PARTS as f64))
        };
        grid = divide(left, centre).chain(divide(centre, right)).chain([right]).collect();
        grid.dedup();
        values = logs(&grid);
        let start = grid.iter().position(|&x| x == centre).unwrap_or(0);
        at = (0..grid.len()).fold(start, |best, k| if values[k] > values[best] { k } else { best });
    }
    let (centre, height) = (grid[at], values[at]);
    let mut scale = (0.25 * gap).max(f64::MIN_POSITIVE);
    for _ in 0..16 {
        let distances: Vec<f64> = (1..=16).map(|k| scale * f64::from(1 << k)).collect();
        let sides: Vec<f64> = distances.iter().flat_map(|d| [centre - d, centre + d]).collect();
        let heights = logs(&sides);
        let holds =
            heights.chunks(2).take_while(|pair| pair[0].max(pair[1]) > height - 0.5).count();
        scale *= f64::from(1 << holds);
        if holds < distances.len() {
            break;
        }
    }
    (height, Peak { centre, scale: 2.0 * scale })
}
