//! How a line learns where its peaks are from the lines beside it.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{DIM, Inner, Peak, Peaks, Slice};
use crate::Result;
use crate::integration::line::{Fit, Line, Node};
use crate::numerics::elementary::log_sum_exp;

impl Slice<'_, '_> {
    /// Where the line inside the node at `x` is expected to have peaks.
    pub(super) fn expected(&self, x: f64) -> Peaks {
        let (level, axis) = (self.level, self.nest.axis(self.level));
        let after = self.visited.partition_point(|(position, _)| *position < x);
        let mut near: SmallVec<_, 4> = self.visited
            [after.saturating_sub(2)..self.visited.len().min(after + 2)]
            .iter()
            .collect();
        near.sort_by(|a, b| (a.0 - x).abs().total_cmp(&(b.0 - x).abs()));
        let mut peaks: Peaks = match near[..] {
            [(first, line), (second, before), ..]
                if line.peaks.len() == 1
                    && before.peaks.len() == 1
                    && (x - first).abs() < 4.0 * (first - second).abs() =>
            {
                [line.peaks[0].continued(
                    &before.peaks[0],
                    self.inner_levels(),
                    (x - first) / (first - second),
                )]
                .into()
            }
            [(first, line)] if self.seeds.len() == 1 => line
                .peaks
                .iter()
                .map(|peak| Peak { slopes: self.seeds[0].slopes, ..*peak }.moved(level, x - first))
                .collect(),
            [(_, line), ..] => line.peaks.clone(),
            [] => Peaks::new(),
        };
        let mut add = |peak: Peak| {
            let offset = |level, from, to| self.nest.axis(level).offset(from, to);
            if !peaks.iter().any(|known| known.covers(&peak, self.inner_levels(), offset)) {
                peaks.push(peak);
            }
        };
        // Between two lines, a peak of either may matter.
        if let (Some(below), Some(above)) = (self.visited[..after].last(), self.visited.get(after))
            && below.1.peaks.len().max(above.1.peaks.len()) > 1
        {
            below.1.peaks.iter().chain(&above.1.peaks).for_each(|&peak| add(peak));
        }
        if self.seeds.len() + self.surprises.len() > 1 || near.is_empty() {
            for (rank, seed) in self.seeds.iter().chain(&self.surprises).enumerate() {
                let offset = axis.offset(seed.fits[level].centre, x);
                if offset.abs() < 7.0 * seed.fits[level].width || (rank == 0 && near.is_empty()) {
                    add(seed.moved(level, offset));
                }
            }
        }
        peaks
    }

    /// The peaks among nodes in order, each with its log density, the highest first.
    pub(super) fn peaks_of(&self, nodes: &[Node<Inner>], step: f64) -> SmallVec<(f64, Peak), 1> {
        let mut found = SmallVec::<(f64, Peak), 1>::new();
        let last = nodes.len().saturating_sub(1);
        let top = nodes.iter().fold(f64::NEG_INFINITY, |top, node| top.max(node.value));
        for (i, node) in nodes.iter().enumerate() {
            let (left, right) = (&nodes[i.saturating_sub(1)], &nodes[(i + 1).min(last)]);
            if node.value < left.value || node.value < right.value {
                continue;
            }
            let inside = 0 < i && i < last && left.x < node.x && node.x < right.x;
            let is_peak = inside
                && node.value > left.value
                && node.value >= right.value
                && node.value - left.value.min(right.value) > 1e-3 + 6.0 * self.noise;
            if !(is_peak || node.value == top && found.iter().all(|peak| peak.0 < top))
                || node.value == f64::NEG_INFINITY
            {
                continue;
            }
            let fit = if inside {
                Fit::through([left, node, right], step)
            } else {
                Fit { centre: node.x, width: node.weight / step, step }
            };
            let innermost = [Peak::default()];
            for mut peak in
                node.kept.as_ref().map_or(&innermost[..], |line| &line.peaks).iter().copied()
            {
                if let (Some(below), Some(above)) = (&left.kept, &right.kept) {
                    let single =
                        below.peaks.len() == 1 && above.peaks.len() == 1 && right.x > left.x;
                    for level in self.inner_levels() {
                        let shift = self.nest.axis(level).offset(
                            below.peaks[0].fits[level].centre,
                            above.peaks[0].fits[level].centre,
                        );
                        peak.slopes[self.level][level] =
                            if single { shift / (right.x - left.x) } else { 0.0 };
                    }
                }
                peak = peak.moved(self.level, fit.centre - node.x);
                peak.fits[self.level] = fit;
                found.push((node.value, peak));
            }
        }
        found.sort_by(|a, b| b.0.total_cmp(&a.0));
        found
    }

    /// Tries each inner line with the peaks that a neighbour has and it lacks. Returns whether to
    /// start again, with those as surprises. After one such start, a branch that holds too little
    /// for another is followed from line to line, and counts as error.
    pub(super) fn missed_a_branch(&mut self) -> Result<bool> {
        self.log_missed = f64::NEG_INFINITY;
        let log_top = self.nest.log_tops[self.level] - self.log_weight;
        let log_slight = log_top + (0.3 * self.nest.accuracy.tolerance).ln();
        let (mut after, mut mended) = (0, Vec::new());
        while after + 1 < self.visited.len() {
            after += 1;
            let [below, above] = [after - 1, after].map(|k| self.visited[k].1.peaks.len());
            let (rich, poor) = if below > above { (after - 1, after) } else { (after, after - 1) };
            if below == above || mended.contains(&poor) {
                continue;
            }
            let (spacing, (x, line)) =
                (self.visited[after].0 - self.visited[after - 1].0, self.visited[poor].clone());
            let seeds: Peaks =
                line.peaks.iter().chain(&self.visited[rich].1.peaks).copied().collect();
            self.nest.outer[self.level] = x;
            let again =
                Slice::new(self.nest, self.level + 1, self.log_weight + spacing.ln(), &seeds)
                    .integrate()?;
            let (allowed, gain) = (
                self.allowance(again.log_mass + spacing.ln()).error,
                again.log_mass - line.log_mass,
            );
            let has_missed = gain > 4.0 * (allowed + again.error + line.error);
            if !has_missed {
                continue;
            }
            let log_missed = again.log_mass + (-(-gain).exp_m1() * spacing).ln();
            self.log_missed = log_sum_exp(&[self.log_missed, log_missed]);
            if !self.surprises.is_empty() && self.log_missed < log_slight {
                self.visited[poor].1 = Arc::new(again);
                mended.push(poor);
                after = poor.saturating_sub(1);
                continue;
            }
            self.surprises.extend(again.peaks.iter().map(|&peak| {
                let mut peak = peak;
                peak.fits[self.level] = Fit { centre: x, width: spacing, step: 0.5 };
                peak.slopes[self.level] = [0.0; DIM];
                peak
            }));
            self.visited = vec![(x, Arc::new(again))];
            return Ok(true);
        }
        Ok(false)
    }
}
