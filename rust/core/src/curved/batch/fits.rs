//! The MLEs of many cases.
//!
//! The model's own global search fits a few pilots, whose MLEs tell where the others' are to be
//! sought. It also audits the answers, and takes over wherever the climbs leave a doubt.

use std::sync::Arc;

use super::cases::Cases;
use super::newton::{Precision, climb};
use super::scan::Scan;
use crate::curved::Curved;
use crate::expression::Columns;
use crate::integration::spread_points;
use crate::interface::{Failure, Model, Statistics, fill_missing_rows};
use crate::numerics::elementary::largest;
use crate::numerics::threads;
use crate::space::Charted;
use crate::{Error, Result};

/// The Hessian grows as the square of this.
const MAX_DIM: usize = 12;
/// Cases whose likelihoods at every point of a scan stay in the cache.
const PART: usize = 384;
/// Pilots that get the global search even if the climbs find their peak.
const SEARCHED: usize = 4;
/// Cases for each audit.
const AUDITED: usize = 4096;

pub struct Fitter {
    charted: Arc<Charted>,
    precision: Precision,
    /// For the first try, and then for a thorough one, unless that has the same.
    scans: Vec<Scan>,
}

/// The global search, or nothing if it finds no MLE.
fn search(cases: &Cases, case: usize) -> Result<Option<Vec<f64>>> {
    threads::checkpoint()?;
    match cases.model.mle(&cases.statistic(case), None) {
        Err(Error::Interrupted) => Err(Error::Interrupted),
        outcome => Ok(outcome.ok()),
    }
}

/// For each case, the plain peak that climbs from all over the domain reach, if they do. There is
/// nothing if they reach a second peak in any case. With several axes a scan is too sparse to find
/// every peak, so it serves only likelihoods that show no sign of having more.
fn sole_peaks(charted: &Charted, cases: &Cases) -> Result<Option<Vec<Option<Vec<f64>>>>> {
    const STARTS: usize = 48;
    let points = spread_points(&charted.axes, STARTS);
    let peaks = threads::map(cases.count, |case| {
        let copies = cases.select(&[case; STARTS]);
        let summits = climb(&copies, (0..STARTS).collect(), &points, Precision::Rounding)?;
        let top = largest(&summits.heights);
        let is_rival = |(&height, &flat): (&f64, &f64)| {
            (top - 30.0..top - 1e-3).contains(&height) && flat < height - 1.0
        };
        let is_peak = |&k: &usize| summits.heights[k] > top - 1e-3 && summits.flat[k] < top - 1.0;
        let point = |k: usize| summits.points[k..].iter().step_by(STARTS).copied().collect();
        let is_sole = !summits.heights.iter().zip(&summits.flat).any(is_rival);
        Ok(is_sole.then(|| (0..STARTS).find(is_peak).map(point)))
    })?;
    Ok(peaks.into_iter().collect())
}

impl Fitter {
    /// The pilots that pay for this many cases.
    pub fn pilots(cases: usize) -> usize {
        (cases / 16).clamp(4, 32)
    }

    /// There is none where only the global search can be trusted.
    pub fn new(pilots: &Cases, precision: Precision) -> Result<Option<Self>> {
        let (model, space) = (&pilots.model, &pilots.model.space);
        if space.dim() > MAX_DIM || !model.is_plain() {
            return Ok(None);
        }
        let charted = model.likelihood()?.charted.clone();
        let peaks = if space.dim() > 1 {
            sole_peaks(&charted, pilots)?
        } else {
            Some(vec![None; pilots.count])
        };
        let Some(peaks) = peaks else { return Ok(None) };
        let fits = threads::map(pilots.count, |case| match &peaks[case] {
            Some(peak) if case >= SEARCHED => Ok(Some(peak.clone())),
            _ => Ok(search(pilots, case)?.map(|u| space.coordinates(&u))),
        })?;
        let fits: Vec<_> = fits.into_iter().flatten().collect();
        if fits.is_empty() {
            return Ok(None);
        }
        let Some(near) = Scan::near(&charted, pilots, fits)? else { return Ok(None) };
        // The pilots of a simulation are like its cases. Those of a batch may be unlike the rest.
        let wide = (space.dim() == 1).then(|| near.widened(&charted));
        let near = (wide.is_none() || precision != Precision::Rounding).then_some(near);
        Ok(Some(Self { charted, precision, scans: near.into_iter().chain(wide).collect() }))
    }

    /// The flat parameter vectors, one after another, with NaN for each case that is in doubt.
    pub fn estimates(&self, cases: &Cases) -> Result<Vec<f64>> {
        let width = cases.model.space.width();
        let mut found = vec![f64::NAN; cases.count * width];
        let (mut pending, mut values): (Vec<usize>, _) = ((0..cases.count).collect(), Vec::new());
        // With several axes a scan is too sparse to show every peak, so only the thorough try will do.
        let tries = [(&self.scans[0], false), (&self.scans[self.scans.len() - 1], true)];
        for &(scan, thorough) in &tries[usize::from(self.charted.axes.len() > 1)..] {
            for part in std::mem::take(&mut pending).chunks(PART) {
                let (entries, is_sure) =
                    self.attempt(&cases.select(part), scan, thorough, &mut values)?;
                for (k, &case) in part.iter().enumerate() {
                    if is_sure[k] {
                        (0..width)
                            .for_each(|j| found[case * width + j] = entries[j * part.len() + k]);
                    } else {
                        pending.push(case);
                    }
                }
            }
        }
        if let Some(case) = found.chunks(width).position(|u| !u[0].is_nan()) {
            let Some(sure) = search(cases, case)? else { return Ok(vec![f64::NAN; found.len()]) };
            let both = [&sure, &found[case * width..][..width]].concat();
            cases.select(&[case]).likelihoods(Columns::by_item(&both, width), &mut values)?;
            if values[0] - values[1] > 1e-6 + 1e-12 * values[0].abs() {
                found.fill(f64::NAN);
            }
        }
        Ok(found)
    }

    /// The highest summit of each case, one entry after another, and whether it is sure to be the MLE.
    fn attempt(
        &self,
        cases: &Cases,
        scan: &Scan,
        thorough: bool,
        values: &mut Vec<f64>,
    ) -> Result<(Vec<f64>, Vec<bool>)> {
        let (runs, starts, tops) = scan.launch(cases, thorough, values)?;
        let column = |k: usize| starts.iter().map(move |&start| scan.points[start][k]);
        let coordinates: Vec<f64> = (0..self.charted.axes.len()).flat_map(column).collect();
        let summits = climb(cases, runs, &coordinates, self.precision)?;
        let is_sure = |case: usize| {
            let height = summits.heights[case];
            height.is_finite()
                & (height - tops[case] < scan.reach)
                & (summits.lost[case] < height - 1.0)
                & (thorough | (summits.flat[case] < height - 1.0))
        };
        Ok((self.charted.columns(&summits.points).0, (0..cases.count).map(is_sure).collect()))
    }
}

/// The valid data sets that have the covariates of the first such.
fn of_one_design(model: &Curved, statistics: &Statistics) -> Vec<usize> {
    let mut sets: Vec<usize> =
        (0..statistics.count).filter(|&set| !statistics.n(set).is_nan()).collect();
    if let (Some(&first), 1..) = (sets.first(), model.covariates) {
        let given = |set: usize| {
            let records = statistics.summary(set).chunks(model.record_length());
            records.map(|record| &record[record.len() - model.covariates..])
        };
        sets.retain(|&set| given(set).eq(given(first)));
    }
    sets
}

/// [`Model::mle_all`]. The data sets that are left in doubt get new pilots, while that pays.
pub fn fit_all(
    model: &Arc<Curved>,
    statistics: &Statistics,
    start: Option<&[f64]>,
    out: &mut [f64],
) -> Result<Failure> {
    let width = model.space.width();
    out.fill(f64::NAN);
    let mut pending = if start.is_none() { of_one_design(model, statistics) } else { vec![] };
    while pending.len() >= 16 {
        let (count, pilots) = (pending.len(), Fitter::pilots(pending.len()));
        let picks: Vec<usize> = (0..pilots).map(|k| pending[k * count / pilots]).collect();
        let pilots = Cases::of(model, statistics, &picks);
        let Some(fitter) = Fitter::new(&pilots, Precision::Rounding)? else { break };
        let parts: Vec<&[usize]> =
            pending.chunks(count.div_ceil(2 * count.div_ceil(2 * AUDITED))).collect();
        let found = threads::map(parts.len(), |k| {
            fitter.estimates(&Cases::of(model, statistics, parts[k]))
        })?;
        for (&set, u) in pending.iter().zip(found.iter().flat_map(|part| part.chunks(width))) {
            out[set * width..][..width].copy_from_slice(u);
        }
        pending.retain(|&set| out[set * width].is_nan());
        if count - pending.len() < (3 * picks.len()).max(count / 32) {
            break;
        }
    }
    fill_missing_rows(statistics.count, out, |set| model.mle(&statistics.get(set)?, start))
}
