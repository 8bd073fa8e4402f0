//! Where the climbs to many MLEs start.
//!
//! A scan is a graph of points at which every case's likelihood is found. A case climbs from its best
//! point, from each other that beats its neighbours, and from each *rival*: one so high that a
//! higher peak could hide beside it, although it is no neighbour of the best.

use super::cases::Cases;
use crate::expression::Columns;
use crate::integration::{Scale, axis_grid, spread_points};
use crate::numerics::simd::*;
use crate::numerics::small;
use crate::space::Charted;
use crate::{Result, vectorized};

const MAX_POINTS: usize = 128;
/// The least distance between points, in standard deviations.
const SPACING: f64 = 0.7;
/// How far below every pilot's maximum, in log likelihood, a point is of no use.
const HOPELESS: f64 = 6.0;

pub(super) struct Scan {
    /// The coordinates of each point.
    pub points: Vec<Vec<f64>>,
    /// The flat parameter vectors, one entry after another.
    entries: Vec<f64>,
    neighbours: Vec<Vec<usize>>,
    /// How far below its best point a case still climbs from a peak, and how far above that point a
    /// summit may lie before the scan counts as too coarse for the case.
    pub reach: f64,
}

/// The largest of each case's values, and the number of its point.
pub(super) fn highest(values: &[f64], count: usize) -> (Vec<f64>, Vec<f64>) {
    let (mut top, mut best) = (vec![f64::NEG_INFINITY; count], vec![0.0; count]);
    vectorized!(simd => for (point, values) in values.chunks(count).enumerate() {
        update(simd, [values], [&mut top, &mut best], #[inline(always)] move |[value], [top, best]| {
            let rises = value.simd_gt(top);
            [rises.select(value, top), rises.select(splat(value, point as f64), best)]
        });
    });
    (top, best)
}

/// The points that are nearer to one than any third is to both: the relative neighbourhood graph.
fn nearest(distances: &[Vec<f64>]) -> Vec<Vec<usize>> {
    let all = 0..distances.len();
    let touch = |i: usize, j: usize| {
        i != j && all.clone().all(|k| distances[i][k].max(distances[j][k]) >= distances[i][j])
    };
    all.clone().map(|i| all.clone().filter(|&j| touch(i, j)).collect()).collect()
}

impl Scan {
    fn new(
        charted: &Charted,
        points: Vec<Vec<f64>>,
        neighbours: Vec<Vec<usize>>,
        reach: f64,
    ) -> Self {
        let entries = charted.columns(&small::transposed(&points.concat(), points.len())).0;
        Self { points, entries, neighbours, reach }
    }

    /// Positions on the only axis, each joined to the next.
    fn chain(charted: &Charted, mut positions: Vec<f64>, reach: f64) -> Self {
        let period =
            if let Scale::Periodic(period) = charted.axes[0].scale { Some(period) } else { None };
        positions.iter_mut().for_each(|x| *x = period.map_or(*x, |period| x.rem_euclid(period)));
        positions.sort_by(f64::total_cmp);
        positions.dedup();
        let count = positions.len();
        let beside = |k: usize| {
            let joined = [((k + count - 1) % count, k > 0), ((k + 1) % count, k + 1 < count)];
            joined
                .into_iter()
                .filter(|pair| pair.1 || period.is_some())
                .map(|pair| pair.0)
                .collect()
        };
        let points = positions.into_iter().map(|x| vec![x]).collect();
        Self::new(charted, points, (0..count).map(beside).collect(), reach)
    }

    /// The pilots' MLEs, of which there is one at least, and whichever points of the whole domain
    /// come near a pilot's maximum. There is nothing if no likelihood is finite.
    pub fn near(
        charted: &Charted,
        pilots: &Cases,
        mut pool: Vec<Vec<f64>>,
    ) -> Result<Option<Self>> {
        let (axes, dim) = (&charted.axes, charted.axes.len());
        let whole = match dim {
            1 => axis_grid(&axes[0], 2),
            _ => small::transposed(&spread_points(axes, 1024), dim),
        };
        let mut whole: Vec<Vec<f64>> = whole.chunks(dim).map(<[f64]>::to_vec).collect();
        // Of points that fit alike, the first is kept, and a plain one is the easiest to climb from.
        whole.sort_by(|a, b| small::dot(a, a).total_cmp(&small::dot(b, b)));
        pool.append(&mut whole);
        let (pool, mut values) = (Self::new(charted, pool, vec![], 0.0), Vec::new());
        pool.likelihoods(pilots, &mut values)?;
        let tops = highest(&values, pilots.count).0;

        // A point's profile is its distance from each pilot's maximum, in standard deviations.
        let distance = |a: &[f64], b: &[f64]| {
            (a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f64>() / a.len() as f64).sqrt()
        };
        let (mut points, mut profiles) = (Vec::new(), Vec::<Vec<f64>>::new());
        for (point, values) in pool.points.into_iter().zip(values.chunks(pilots.count)) {
            let drops = values.iter().zip(&tops).map(|(value, top)| top - value);
            if profiles.len() < MAX_POINTS && drops.clone().any(|drop| drop < HOPELESS) {
                let profile: Vec<f64> = drops.map(|drop| (2.0 * drop.min(50.0)).sqrt()).collect();
                if profiles.iter().all(|other| distance(&profile, other) > SPACING) {
                    points.push(point);
                    profiles.push(profile);
                }
            }
        }
        let reach = 4.0 + 2.0 * dim as f64;
        let from = |a: &Vec<f64>| profiles.iter().map(|b| distance(a, b)).collect();
        Ok((!points.is_empty()).then(|| match dim {
            1 => Self::chain(charted, points.concat(), reach),
            _ => Self::new(
                charted,
                points,
                nearest(&profiles.iter().map(from).collect::<Vec<_>>()),
                reach,
            ),
        }))
    }

    /// With the whole of the only axis added, more finely than the search for one MLE scans it.
    pub fn widened(&self, charted: &Charted) -> Self {
        let positions = [self.points.concat(), axis_grid(&charted.axes[0], 1)].concat();
        Self::chain(charted, positions, f64::INFINITY)
    }

    fn likelihoods(&self, cases: &Cases, values: &mut Vec<f64>) -> Result<()> {
        cases.likelihoods(Columns::by_column(&self.entries, self.points.len()), values)
    }

    /// The climbs to make, as cases and their points, and each case's best value. If it is `thorough`,
    /// every point within one of that is a rival, or with several axes every point within reach.
    pub fn launch(
        &self,
        cases: &Cases,
        thorough: bool,
        values: &mut Vec<f64>,
    ) -> Result<(Vec<usize>, Vec<usize>, Vec<f64>)> {
        let count = cases.count;
        self.likelihoods(cases, values)?;
        let (tops, best) = highest(values, count);
        let mut runs: Vec<usize> = (0..count).collect();
        let mut starts: Vec<usize> = best.iter().map(|&point| point as usize).collect();
        // A peak with four times the expected information falls by this over half the spacing.
        let slack = match (thorough, self.points[0].len()) {
            (false, _) => 0.5 * SPACING * SPACING,
            (true, 1) => 1.0,
            _ => self.reach,
        };
        let reach = self.reach;
        let mut bars = vec![0.0; count];
        vectorized!(simd => for (point, neighbours) in self.neighbours.iter().enumerate() {
            let of = |point: usize| &values[point * count..][..count];
            bars.fill(f64::NEG_INFINITY);
            for pair in neighbours.chunks(2) {
                let pair = [of(pair[0]), of(pair[pair.len() - 1])];
                update(simd, pair, [&mut bars], #[inline(always)] |[a, b], [bar]| [bar.max(a.max(b))]);
            }
            let (own, zero) = (of(point), V::splat(simd, 0.0));
            update(simd, [own, &tops, &best], [&mut bars], #[inline(always)] move |[value, top, best], [bar]| {
                let is_peak = value.simd_gt(bar) & value.simd_gt(top - reach);
                let is_high = value.simd_gt(top - slack);
                let is_rival = if thorough { is_high } else { is_high & bar.simd_lt(top) };
                [((is_peak | is_rival) & !best.simd_eq(point as f64)).select(zero + 1.0, zero)]
            });
            if bars.iter().fold(0, |any, flag| any | flag.to_bits()) != 0 {
                runs.extend((0..count).filter(|&case| bars[case] != 0.0));
                starts.resize(runs.len(), point);
            }
        });
        Ok((runs, starts, tops))
    }
}
