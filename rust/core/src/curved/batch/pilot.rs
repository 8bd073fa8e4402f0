//! One data set's nodes, serving others.
//!
//! A log likelihood is linear in the sufficient statistic. So another data set's posterior is the
//! pilot's times the exponential of a linear form, and costs a product, an exponential and a product
//! for each node. The form is measured from the member at the pilot's mode, where nothing cancels.

use std::f64::consts::TAU;

use super::cases::Cases;
use crate::curved::{Curved, CurvedPosterior};
use crate::expression::{Columns, Tape};
use crate::integration::{Tilt, Tilts};
use crate::numerics::{small, threads};
use crate::space::Domain;
use crate::{Result, fail};

/// The means to be found. A case's *results* are its log mass and the error of that, then these
/// means or NaN, and then the log predictive density of each future, less its base measure.
#[derive(Clone, Copy, Default)]
pub struct Wanted {
    /// The predictive summary at this many of the first rows.
    pub summaries: usize,
    /// The flat parameter vector.
    pub parameters: bool,
}

impl Wanted {
    /// Where among the results the parameters begin, and the futures, and where they end.
    pub fn layout(self, cases: &Cases) -> [usize; 3] {
        let parameters = 2 + self.summaries * cases.model.compiled.sizes.summary();
        let futures = parameters + usize::from(self.parameters) * cases.model.space.width();
        [parameters, futures, futures + cases.futures.len()]
    }
}

pub(super) struct Pilot {
    pub posterior: CurvedPosterior,
    wanted: Wanted,
    tolerance: f64,
    /// The flat parameter vector at the main mode.
    pub mode: Vec<f64>,
    /// For each row of the data: its covariates, and the row of [`coordinates`].
    anchors: Vec<(Vec<f64>, Vec<f64>)>,
    /// The entries of the flat parameter vector that are angles, with their periods.
    angles: Vec<(usize, f64)>,
    /// The pilot's own [`coordinates`] for each row.
    own: Vec<Vec<f64>>,
    /// Whether a case is served only with its summaries, and with its parameters. Otherwise they are NaN.
    pub expects: [bool; 2],
}

/// The log likelihood of a summary and its gradient in that summary, with members as points.
fn slopes(model: &Curved) -> Result<&Tape> {
    let sizes = model.compiled.sizes;
    model.batch.slopes.get(sizes.parameters, sizes.summary(), |graph, member, summary| {
        let value = model.compiled.family.log_likelihood(member, summary);
        let gradient = summary.iter().map(|&entry| graph.derivatives(&[value], entry)[0]);
        Ok([value].into_iter().chain(gradient).collect())
    })
}

/// What multiplies each of the [`slopes`] for a row of a case, then its log likelihood at the mode,
/// and how far the linear form misses it at a probe. It does miss if the mode's member is so near the
/// edge of its family that the slopes are lost.
///
/// The tape's row is the mode's summary, the two members, and the rise of each slope between them.
fn coordinates(model: &Curved) -> Result<&Tape> {
    let (family, sizes) = (&*model.compiled.family, model.compiled.sizes);
    let (size, locations) = (sizes.summary(), sizes.locations);
    model.batch.coordinates.get(1 + size, 2 * (size + sizes.parameters) + 1, |graph, case, row| {
        let (weight, summary) = (case[0], &case[1..]);
        let (origin, (members, rises)) = (&row[..size], row[size..].split_at(2 * sizes.parameters));
        let excess = family.excess(&summary[..locations], &origin[..locations]).0;
        let mut outputs = vec![weight];
        for k in 0..size {
            let gap = summary[k] - origin[k];
            outputs.push(weight * k.checked_sub(locations).map_or(gap, |j| gap + excess[j]));
        }
        let [mode, probe] = [0, sizes.parameters].map(|start| {
            weight * family.log_likelihood(&members[start..][..sizes.parameters], summary)
        });
        let miss = (probe - mode - graph.dot(&outputs, rises)).abs();
        outputs.extend([mode, (miss - 1e-14 * (mode.abs() + probe.abs())).max(0.0)]);
        Ok(outputs)
    })
}

impl Pilot {
    /// `own` holds the one case whose posterior this is. If the nodes do not resolve its means, a pilot
    /// gives up those of every case, unless it `insists` that some other pilot try.
    pub fn new(
        posterior: CurvedPosterior,
        own: &Cases,
        wanted: Wanted,
        tolerance: f64,
        insists: bool,
    ) -> Result<Self> {
        let (model, integral) = (&*own.model, posterior.integral());
        let (centre, dim) = (&integral.table.centre, integral.table.dim());
        let basis = &integral.survey.modes[0].basis;
        let probe = |k: usize| centre[k] + 0.3 * basis.iter().skip(k).step_by(dim).sum::<f64>();
        let both: Vec<f64> = (0..dim).flat_map(|k| [centre[k], probe(k)]).collect();
        let anchor = |row: usize| {
            let (given, members) = (own.given(row), posterior.members(&both, own.given(row))?);
            let about = [&posterior.centre(given)?, given].concat();
            let summary = posterior.prepared.moments(model)?.at(centre, &about);
            let slopes = slopes(model)?.columns(Columns::by_column(&members, 2), &summary);
            let rises = slopes.chunks(2).map(|pair| pair[1] - pair[0]).collect();
            Ok((
                given.to_vec(),
                [summary, small::transposed(&members, members.len() / 2), rises].concat(),
            ))
        };
        let anchors: Vec<_> = (0..own.rows).map(anchor).collect::<Result<_>>()?;
        let tape = coordinates(model)?;
        let angles = model.space.placed().filter_map(|placed| match placed.domain {
            Domain::Periodic { lower, upper, .. } => Some((placed.entry, upper - lower)),
            _ => None,
        });
        let mut pilot = Self {
            mode: posterior.prepared.charted.point(centre),
            own: (0..own.rows).map(|row| tape.at(own.row(row), &anchors[row].1)).collect(),
            angles: angles.filter(|_| wanted.parameters).collect(),
            expects: [true; 2],
            tolerance: tolerance.max(integral.survey.floor),
            posterior,
            wanted,
            anchors,
        };
        let results = pilot.serve_some(own)?.0;
        let [parameters, futures, _] = wanted.layout(own);
        // Which directions exist depends on the data set, and not on its tails.
        let is_angle = |k: usize| pilot.angles.iter().any(|angle| parameters + angle.0 == k);
        let has = |range: std::ops::Range<usize>| {
            insists || range.filter(|&k| !is_angle(k)).all(|k| !results[k].is_nan())
        };
        pilot.expects = [
            has(2..parameters) && pilot.has_means(0)?,
            has(parameters..futures) && pilot.has_means(1)?,
        ];
        Ok(pilot)
    }

    /// The numbers of functions whose means give the summaries, and the parameters.
    fn features(&self) -> [usize; 2] {
        let parameters = usize::from(self.wanted.parameters) * self.mode.len() + self.angles.len();
        [self.wanted.summaries * self.posterior.model.compiled.sizes.summary(), parameters]
    }

    /// Writes one kind of [`Self::features`]. An angle gives way to the sine of its distance from the
    /// mode, and one less the cosine follows all the entries.
    fn describe(&self, kind: usize, nodes: &[f64], out: &mut [f64]) -> Result<()> {
        let CurvedPosterior { model, prepared, .. } = &self.posterior;
        let (sizes, count) = (model.compiled.sizes, nodes.len() / prepared.dim());
        if kind == 0 {
            for ((given, anchor), out) in
                self.anchors.iter().zip(out.chunks_mut(sizes.summary() * count))
            {
                let row = [&anchor[..sizes.locations], given].concat();
                prepared.moments(model)?.columns_into(Columns::by_column(nodes, count), &row, out);
            }
        } else if self.wanted.parameters {
            let (entries, versines) = out.split_at_mut(self.mode.len() * count);
            entries.copy_from_slice(&prepared.charted.columns(nodes).0);
            for (&(entry, period), versines) in self.angles.iter().zip(versines.chunks_mut(count)) {
                for (angle, versine) in entries[entry * count..].iter_mut().zip(versines) {
                    let (sin, cos) = (0.5 * TAU * (*angle - self.mode[entry]) / period).sin_cos();
                    (*angle, *versine) = (2.0 * sin * cos, 2.0 * sin * sin);
                }
            }
        }
        Ok(())
    }

    /// Whether the tails allow a kind of features to have means.
    fn has_means(&self, kind: usize) -> Result<bool> {
        let (integral, width) = (self.posterior.integral(), self.features()[kind]);
        let features = |nodes: &[f64], out: &mut [f64]| self.describe(kind, nodes, out);
        Ok(width == 0 || integral.origins(width, &features)?.1.is_none())
    }

    /// The results of each case, one after another, and whether they are final.
    pub fn serve(&self, cases: &Cases) -> Result<(Vec<f64>, Vec<bool>)> {
        let share = self.posterior.integral().table.capacity(self.wanted.layout(cases)[2]);
        if cases.count <= share {
            return self.serve_some(cases);
        }
        let part =
            |k: usize| self.serve_some(&cases.slice(k * share..cases.count.min((k + 1) * share)));
        let (results, served): (Vec<_>, Vec<_>) =
            threads::map(cases.count.div_ceil(share), part)?.into_iter().unzip();
        Ok((results.concat(), served.concat()))
    }

    /// Makes final the results of a case that has the pilot's own data. Its means may stay NaN.
    pub fn complete(&self, cases: &Cases, case: usize, results: &mut [f64]) -> Result<()> {
        let (integral, compiled) = (self.posterior.integral(), &cases.model.compiled);
        results[..2].copy_from_slice(&[integral.table.log_mass, integral.table.error]);
        let futures = (cases.rows..).zip(&cases.futures);
        let logs = results[self.wanted.layout(cases)[1]..].iter_mut();
        for (log, (row, &source)) in logs.zip(futures).filter(|(log, _)| log.is_nan()) {
            let future: Vec<f64> =
                cases.row(row)[case..].iter().step_by(cases.count).copied().collect();
            let likelihood = |nodes: &[f64], out: &mut [f64]| {
                let members = self.posterior.members(nodes, cases.given(source))?;
                let members = Columns::by_column(&members, out.len());
                compiled.log_likelihood_by_member()?.columns_into(members, &future, out);
                Ok(())
            };
            match integral.tilted(&self.posterior.target()?, &likelihood, 1.0) {
                Ok(found) => *log = found.map_or(f64::NEG_INFINITY, |(log, _)| log),
                Err(crate::Error::Improper(_)) => {
                    fail!(Convergence, "the predictive density is infinite at a new observation")
                }
                Err(error) => return Err(error.within("the predictive density")),
            }
        }
        Ok(())
    }

    /// The [`coordinates`] of every row. For the data they are taken less the pilot's own.
    fn linearised(&self, cases: &Cases) -> Result<Vec<Vec<f64>>> {
        let (tape, count) = (coordinates(&cases.model)?, cases.count);
        let row = |(row, source): (usize, usize)| {
            let mut columns =
                tape.columns(Columns::by_column(cases.row(row), count), &self.anchors[source].1);
            let own = self.own.get(row).map_or(&[][..], |own| &own[..=cases.length()]);
            for (column, own) in columns.chunks_mut(count).zip(own) {
                column.iter_mut().for_each(|value| *value -= own);
            }
            columns
        };
        Ok((0..cases.rows).chain(cases.futures.iter().copied()).enumerate().map(row).collect())
    }

    /// The sums of [`Table::tilted`](crate::integration::Table::tilted), for linearised cases.
    fn sums(&self, cases: &Cases, rows: &[Vec<f64>]) -> Result<Vec<f64>> {
        let (model, count, length) = (&*cases.model, cases.count, cases.length());
        let terms = |row: usize, source: usize| {
            let terms = (source * length..).zip(rows[row].chunks(count).take(length));
            terms.filter(|(_, column)| column.iter().any(|&value| value != 0.0))
        };
        let describe = |nodes: &[f64], out: &mut [f64]| {
            let count = nodes.len() / self.posterior.prepared.dim();
            let (functions, features) = out.split_at_mut(cases.rows * length * count);
            for ((given, anchor), out) in
                self.anchors.iter().zip(functions.chunks_mut(length * count))
            {
                let members = self.posterior.members(nodes, given)?;
                slopes(model)?.columns_into(
                    Columns::by_column(&members, count),
                    &anchor[..length - 1],
                    out,
                );
            }
            let (summaries, parameters) = features.split_at_mut(self.features()[0] * count);
            self.describe(0, nodes, summaries)?;
            self.describe(1, nodes, parameters)
        };
        let future = |(row, &source)| terms(row, source).collect::<Tilt>();
        self.posterior.integral().table.tilted(&Tilts {
            cases: count,
            tilt: (0..cases.rows).flat_map(|row| terms(row, row)).collect(),
            further: (cases.rows..).zip(&cases.futures).map(future).collect(),
            describe: &describe,
            functions: cases.rows * length,
            features: self.features().iter().sum(),
        })
    }

    fn serve_some(&self, cases: &Cases) -> Result<(Vec<f64>, Vec<bool>)> {
        let (integral, count, length) = (self.posterior.integral(), cases.count, cases.length());
        let tolerance = self.tolerance;
        let rows = self.linearised(cases)?;
        let sums = self.sums(cases, &rows)?;
        let sums: Vec<(&[f64], &[f64])> =
            sums.chunks(2 * count).map(|pair| pair.split_at(count)).collect();
        let column = |row: usize, k: usize| &rows[row][k * count..][..count];
        let [parameters, futures, width] = self.wanted.layout(cases);
        let mut out = vec![0.0; width * count];

        let [mut log_mass, mut misses, mut surplus] =
            [sums[0].0.to_vec(), vec![0.0; count], vec![0.0; count]];
        for row in 0..cases.rows {
            for (sums, k) in [(&mut surplus, 0), (&mut log_mass, length), (&mut misses, length + 1)]
            {
                sums.iter_mut().zip(column(row, k)).for_each(|(sum, value)| *sum += value);
            }
        }
        // Smaller samples have heavier tails, which the pilot's survey says nothing about.
        let least = (30.0 - self.posterior.statistic.n).min(0.0);
        let has_mass = |i: usize| {
            (sums[0].1[i] + misses[i] <= tolerance)
                & log_mass[i].is_finite()
                & (surplus[i] >= least)
        };
        let has_mass: Vec<bool> = (0..count).map(has_mass).collect();
        for i in 0..count {
            out[i] = log_mass[i] + integral.table.log_mass;
            out[count + i] = sums[0].1[i].max(integral.survey.floor);
        }
        let mut served = has_mass.clone();
        let mut settle = |is_good: &[bool], is_due: bool, columns: &mut [f64]| {
            for i in (0..count).filter(|&i| !(is_due && is_good[i])) {
                served[i] &= !is_due;
                columns.iter_mut().skip(i).step_by(count).for_each(|value| *value = f64::NAN);
            }
        };
        let kinds = sums[1 + cases.futures.len()..].split_at(self.features()[0]);
        for (kind, (means, range)) in
            [(kinds.0, 2..parameters), (kinds.1, parameters..futures)].into_iter().enumerate()
        {
            let (mut is_good, out) =
                (has_mass.clone(), &mut out[range.start * count..range.end * count]);
            // Spreads are measured from the pilot's mode, which may be several deviations away.
            for (_, errors) in means {
                is_good
                    .iter_mut()
                    .zip(*errors)
                    .for_each(|(good, &error)| *good &= error <= 0.25 * tolerance);
            }
            out.chunks_mut(count).zip(means).for_each(|(out, (mean, _))| out.copy_from_slice(mean));
            if kind == 0 {
                self.recentre(count, out)?;
            } else {
                self.directions(&means[out.len() / count..], out);
            }
            settle(&is_good, self.expects[kind], out);
        }
        for ((row, out), (log, error)) in
            (cases.rows..).zip(out[futures * count..].chunks_mut(count)).zip(&sums[1..])
        {
            let (at_mode, misses) = (column(row, length), column(row, length + 1));
            (0..count).for_each(|i| out[i] = log[i] - sums[0].0[i] + at_mode[i]);
            let is_good =
                |i: usize| has_mass[i] & (error[i] + misses[i] <= tolerance) & out[i].is_finite();
            settle(&(0..count).map(is_good).collect::<Vec<_>>(), true, out);
        }
        Ok((small::transposed(&out, width), served))
    }

    /// Turns mean moments about the mode's locations into summaries.
    fn recentre(&self, count: usize, means: &mut [f64]) -> Result<()> {
        let compiled = &self.posterior.model.compiled;
        for ((_, anchor), means) in
            self.anchors.iter().zip(means.chunks_mut(compiled.sizes.summary() * count))
        {
            let mut inputs = means.to_vec();
            anchor[..compiled.sizes.locations]
                .iter()
                .for_each(|&centre| inputs.resize(inputs.len() + count, centre));
            compiled.recentred()?.columns_into(Columns::by_column(&inputs, count), &[], means);
        }
        Ok(())
    }

    /// Turns the angles' mean sines into circular means, or NaN where no direction stands out.
    fn directions(&self, versines: &[(&[f64], &[f64])], means: &mut [f64]) {
        for (&(entry, period), (versines, _)) in self.angles.iter().zip(versines) {
            let mut placed = self.posterior.model.space.placed();
            let domain =
                placed.find(|placed| placed.entry == entry).expect("an angle has a domain").domain;
            for (mean, versine) in means[entry * versines.len()..].iter_mut().zip(*versines) {
                let angle = self.mode[entry] + period / TAU * mean.atan2(1.0 - versine);
                let is_clear =
                    mean.powi(2) + (1.0 - versine).powi(2) > (10.0 * self.tolerance).powi(2);
                *mean = if is_clear { domain.wrap(angle) } else { f64::NAN };
            }
        }
    }
}
