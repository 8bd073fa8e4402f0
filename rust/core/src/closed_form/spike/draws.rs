//! Exact draws from the posterior: the strength by inversion, and then the direction by rejection.
//!
//! With Q the sum of a_j w_j^2, the density of w is exp(-Q), or (1 + Q)^-N with an unknown noise.
//! Proposals are angular Gaussian, (1 + beta Q)^(-dim/2), after Kent, Ganeiber and Mardia (2018).

use std::collections::hash_map::Entry;

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use rustc_hash::FxHashMap;

use super::posterior::SpikePosterior;
use crate::closed_form::normal::Projection;
use crate::closed_form::vectors::*;
use crate::numerics::random::{self, Rng};
use crate::numerics::{roots, threads};
use crate::{Result, vectorized};

/// A random stream that makes its normal draws in bulk.
pub struct Stream {
    pub rng: Rng,
    normals: Vec<f64>,
    used: usize,
}

impl Stream {
    /// It is independent of the strengths that are drawn with the same seed.
    pub fn new(seed: u64, block: usize) -> Self {
        Self { rng: random::stream(!seed, block as u64), normals: Vec::new(), used: 0 }
    }

    #[inline(always)]
    pub fn normals(&mut self, count: usize) -> &[f64] {
        if self.used + count > self.normals.len() {
            self.normals.resize(count * (1024 / count).max(1), 0.0);
            random::normals(&mut self.rng, &mut self.normals);
            self.used = 0;
        }
        self.used += count;
        &self.normals[self.used - count..self.used]
    }
}

#[derive(Clone, Copy)]
pub struct Scales {
    pub strength: f64,
    /// In the data's units.
    pub noise: f64,
}

#[derive(Default)]
pub struct Draws {
    pub scales: Vec<Scales>,
    /// For each draw, the direction's coordinate on each axis, and then its distance from their span.
    pub coordinates: Vec<f64>,
}

/// The proposal for a range of concentrations. Its precisions are 1 + `rate` times each gap.
struct Envelope {
    rate: f64,
    spreads: Vec<f64>,
}

pub struct Sampler<'a> {
    posterior: &'a SpikePosterior,
    gaps: Vec<f64>,
    /// The spacing of the envelopes, in the log of a_j over its gap.
    spacing: f64,
    envelopes: FxHashMap<i64, Envelope>,
}

impl<'a> Sampler<'a> {
    pub fn new(posterior: &'a SpikePosterior) -> Self {
        let (gaps, dim) = (posterior.spectrum.gaps().collect(), posterior.spectrum.dim as f64);
        Self { posterior, gaps, spacing: 1.0 / dim.sqrt(), envelopes: FxHashMap::default() }
    }

    /// The envelope that rejects least where a is `scale` times the gaps.
    fn envelope(posterior: &SpikePosterior, gaps: &[f64], scale: f64) -> Result<Envelope> {
        let (spectrum, rank) = (&posterior.spectrum, gaps.len() - 1);
        let (half_dim, zeros) = (0.5 * spectrum.dim as f64, (spectrum.dim - rank) as f64);
        let (base, spare) =
            if spectrum.known_noise { (0.0, 1.0) } else { (1.0, half_dim * (spectrum.dof - 1.0)) };
        // Beta is `base` plus this.
        let imbalance = |excess: f64| {
            let variance = |gap: f64| 1.0 / (1.0 + (base + excess) * scale * gap);
            let own = sum_over(&gaps[..rank], gaps, gaps, |gap, _, _| variance(gap));
            let trace = own + zeros * variance(gaps[rank]);
            Ok(((excess * trace / (2.0 * spare)).ln() * 100.0).trunc())
        };
        let bounds = (spare / half_dim, 2.0 * spare);
        let excess = if spare > 0.0 {
            roots::increasing(imbalance, bounds.0, bounds.0, bounds)?
        } else {
            0.0
        };
        let rate = (base + excess) * scale;
        let spreads = gaps.iter().map(|gap| (1.0 + rate * gap).sqrt().recip()).collect();
        Ok(Envelope { rate, spreads })
    }

    /// Draws a direction's coordinates, and returns a draw of the noise in the spectrum's units.
    #[inline(always)]
    fn direction(&mut self, strength: f64, stream: &mut Stream, out: &mut [f64]) -> Result<f64> {
        let (spectrum, gaps, rank) = (&self.posterior.spectrum, &self.gaps[..], out.len() - 1);
        let (half_dim, zeros) = (0.5 * spectrum.dim as f64, (spectrum.dim - rank) as f64);
        let (is_known, shape) = (spectrum.known_noise, half_dim * spectrum.dof);
        let half_sum = if is_known {
            1.0
        } else {
            0.5 * (spectrum.rest() + spectrum.top() / (1.0 + strength))
        };
        let scale = 0.5 * strength / (1.0 + strength) / half_sum;
        let key = (scale.ln() / self.spacing).round();
        let Envelope { rate, spreads } = match self.envelopes.entry(key as i64) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                new.insert(Self::envelope(self.posterior, gaps, (key * self.spacing).exp())?)
            }
        };
        let beta = *rate / scale;
        let log_ratio =
            |q: f64| half_dim * (beta * q).ln_1p() - if is_known { q } else { shape * q.ln_1p() };
        let peak = match is_known {
            true => half_dim - 1.0 / beta,
            false => (half_dim - shape / beta) / (shape - half_dim),
        };
        let bound = log_ratio(peak.max(0.0).min(scale * gaps[rank]));
        loop {
            let (normals, spreads) = (stream.normals(rank), &spreads[..=rank]);
            for j in 0..rank {
                out[j] = spreads[j] * normals[j];
            }
            let outside =
                if zeros > 0.0 { random::gamma(&mut stream.rng, 0.5 * zeros) } else { 0.0 };
            out[rank] = spreads[rank] * (2.0 * outside).sqrt();
            let square = dot(out, out);
            let q = scale * sum_over(out, gaps, gaps, |w, gap, _| gap * w * w) / square;
            if random::exponential(&mut stream.rng) >= bound - log_ratio(q) {
                let inverse = square.sqrt().recip();
                out.iter_mut().for_each(|w| *w *= inverse);
                out[0] = out[0].abs();
                let precision =
                    if is_known { 1.0 + q } else { random::gamma(&mut stream.rng, shape) };
                return Ok(half_sum * (1.0 + q) / precision);
            }
        }
    }

    /// A draw for each of some strengths.
    pub fn draws(&mut self, strengths: &[f64], stream: &mut Stream) -> Result<Draws> {
        let width = self.gaps.len();
        let mut coordinates = vec![0.0; strengths.len() * width];
        let mut scales = Vec::with_capacity(strengths.len());
        vectorized!(_ => {
            for (&strength, out) in strengths.iter().zip(coordinates.chunks_mut(width)) {
                let noise = self.posterior.unit * self.direction(strength, stream, out)?;
                scales.push(Scales { strength, noise });
            }
            Ok(())
        })?;
        Ok(Draws { scales, coordinates })
    }
}

impl SpikePosterior {
    pub(super) fn draw_strengths(&self, seed: u64, out: &mut [f64]) -> Result<()> {
        self.table()?.draw(seed, out)?;
        out.iter_mut().for_each(|x| *x = self.prior.strength(*x).0);
        Ok(())
    }

    /// The directions of some draws in the data's coordinates, a row for each.
    fn directions(&self, draws: &Draws, stream: &mut Stream) -> Vec<f64> {
        let (axes, dim, rank) = (self.scatter().axes, self.model.dim, self.spectrum.values.len());
        let count = draws.scales.len();
        let mut rows = if rank < dim {
            let mut projection = Projection::default();
            projection.fill(stream.normals(count * dim), &vec![0.0; dim], axes);
            for (i, outside) in projection.residuals.chunks_mut(dim).enumerate() {
                let scale =
                    row(&draws.coordinates, rank + 1, i)[rank] / projection.across[i].sqrt();
                outside.iter_mut().for_each(|w| *w *= scale);
            }
            projection.residuals
        } else {
            vec![0.0; count * dim]
        };
        matmul(
            MatMut::from_column_major_slice_mut(&mut rows, dim, count),
            Accum::Add,
            MatRef::from_column_major_slice(axes, dim, rank),
            MatRef::from_column_major_slice(&draws.coordinates, rank + 1, count).subrows(0, rank),
            1.0,
            Par::Seq,
        );
        rows
    }

    /// Calls `write` with a draw's scales, its direction, a stream and one row of `out`.
    pub(super) fn draw_rows(
        &self,
        seed: u64,
        width: usize,
        out: &mut [f64],
        write: impl Fn(Scales, &[f64], &mut Stream, &mut [f64]) + Sync,
    ) -> Result<()> {
        let (dim, mut strengths) = (self.model.dim, vec![0.0; out.len() / width]);
        self.draw_strengths(seed, &mut strengths)?;
        let rows = (8192 / dim).clamp(32, 512);
        let blocks = strengths.chunks(rows).zip(out.chunks_mut(rows * width)).enumerate();
        threads::for_each_with(
            blocks,
            || Sampler::new(self),
            |sampler, (block, (strengths, out))| {
                let mut stream = Stream::new(seed, block);
                let draws = sampler.draws(strengths, &mut stream)?;
                let directions = self.directions(&draws, &mut stream);
                for (i, out) in out.chunks_mut(width).enumerate() {
                    write(draws.scales[i], row(&directions, dim, i), &mut stream, out);
                }
                Ok(())
            },
        )
    }

    /// A normal draw about the origin, with `factor` times the covariance of a draw.
    pub(super) fn draw_about_origin(
        &self,
        (scales, direction): (Scales, &[f64]),
        factor: f64,
        stream: &mut Stream,
        out: &mut [f64],
    ) {
        let (sd, normals) = ((factor * scales.noise).sqrt(), stream.normals(out.len() + 1));
        let (along, origin) = (scales.strength.sqrt() * normals[out.len()], self.scatter().origin);
        for j in 0..out.len() {
            out[j] = origin[j] + sd * (along * direction[j] + normals[j]);
        }
    }
}
