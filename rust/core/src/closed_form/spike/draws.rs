//! Exact draws of the direction and the noise, given the strength.

use faer::MatRef;

use super::posterior::SpikePosterior;
use super::spectrum::Spectrum;
use crate::Result;
use crate::closed_form::vectors::*;
use crate::interface::Probability;
use crate::numerics::random::{self, Rng};
use crate::numerics::{roots, threads};

/// The draws behind the quantiles of the direction and of the mean.
const QUANTILE_DRAWS: usize = 1 << 13;

pub struct Draw {
    pub strength: f64,
    /// In the data's units.
    pub noise: f64,
    /// The direction's coordinate on each axis, and then its distance from their span.
    pub coordinates: Vec<f64>,
}

/// Draws the direction's coordinates, and returns a draw of the noise in the spectrum's units.
///
/// With Q the sum of a_j w_j^2, the density of w is exp(-Q), or (1 + Q)^-N with an unknown noise.
/// Proposals are angular Gaussian, (1 + beta Q)^(-dim/2), after Kent, Ganeiber and Mardia (2018).
fn direction(spectrum: &Spectrum, strength: f64, rng: &mut Rng, out: &mut [f64]) -> Result<f64> {
    let (rank, half_dim) = (spectrum.values.len(), 0.5 * spectrum.dim as f64);
    let (zeros, shape) = ((spectrum.dim - rank) as f64, half_dim * spectrum.dof);
    let (rate, base, spare) = match spectrum.known_noise {
        true => (1.0, 0.0, 1.0),
        false => {
            (0.5 * (spectrum.rest() + spectrum.top() / (1.0 + strength)), 1.0, shape - half_dim)
        }
    };
    let a: Vec<f64> =
        spectrum.gaps().map(|gap| 0.5 * gap * (strength / (1.0 + strength)) / rate).collect();
    // The beta that rejects least is `base` plus this.
    let imbalance = |excess: f64| {
        let variance = |a: f64| 1.0 / (1.0 + (base + excess) * a);
        let trace = sum_over(&a[..rank], &a, &a, |a, _, _| variance(a)) + zeros * variance(a[rank]);
        Ok(((excess * trace / (2.0 * spare)).ln() * 100.0).trunc())
    };
    let bounds = (spare / half_dim, 2.0 * spare);
    let excess =
        if spare > 0.0 { roots::increasing(imbalance, bounds.0, bounds.0, bounds)? } else { 0.0 };
    let beta = base + excess;
    let log_ratio = |q: f64| {
        half_dim * (beta * q).ln_1p() - if spectrum.known_noise { q } else { shape * q.ln_1p() }
    };
    let bound = if spare > 0.0 { log_ratio((half_dim * excess / spare - 1.0) / beta) } else { 0.0 };
    let spreads: Vec<f64> = a.iter().map(|a| (1.0 + beta * a).sqrt().recip()).collect();
    loop {
        for j in 0..rank {
            out[j] = spreads[j] * random::normal(rng);
        }
        out[rank] = if zeros > 0.0 {
            spreads[rank] * (2.0 * random::gamma(rng, 0.5 * zeros)).sqrt()
        } else {
            0.0
        };
        let square = dot(out, out);
        let q = sum_over(out, &a, &a, |w, a, _| a * w * w) / square;
        if random::uniform(rng).ln() <= log_ratio(q) - bound {
            out.iter_mut().for_each(|w| *w /= square.sqrt());
            out[0] = out[0].abs();
            return Ok(if spectrum.known_noise {
                1.0
            } else {
                rate * (1.0 + q) / random::gamma(rng, shape)
            });
        }
    }
}

impl SpikePosterior {
    pub(super) fn draw_strength(&self, rng: &mut Rng) -> Result<f64> {
        self.strength_quantile(Probability::below(random::uniform(rng)))
    }

    fn draw(&self, rng: &mut Rng) -> Result<Draw> {
        let strength = self.draw_strength(rng)?;
        let mut coordinates = vec![0.0; self.spectrum.values.len() + 1];
        let noise = self.unit * direction(&self.spectrum, strength, rng, &mut coordinates)?;
        Ok(Draw { strength, noise, coordinates })
    }

    /// A draw, with its direction written in the data's coordinates.
    pub(super) fn draw_with_direction(&self, rng: &mut Rng, out: &mut [f64]) -> Result<Draw> {
        let (draw, axes) = (self.draw(rng)?, self.scatter().axes.chunks(out.len()));
        let outside = draw.coordinates[axes.len()];
        out.fill(0.0);
        if outside > 0.0 {
            add_noise(rng, 1.0, out);
            axes.clone().for_each(|axis| add_scaled(out, -dot(out, axis), axis));
            let scale = outside / dot(out, out).sqrt();
            out.iter_mut().for_each(|w| *w *= scale);
        }
        axes.zip(&draw.coordinates).for_each(|(axis, &along)| add_scaled(out, along, axis));
        Ok(draw)
    }

    /// Replaces a direction by a normal draw about the origin, with `scale` times the draw's covariance.
    pub(super) fn scatter_about_origin(
        &self,
        draw: &Draw,
        scale: f64,
        rng: &mut Rng,
        row: &mut [f64],
    ) {
        let sd = (scale * draw.noise).sqrt();
        let along = sd * draw.strength.sqrt() * random::normal(rng);
        row.iter_mut().for_each(|w| *w *= along);
        add_noise(rng, sd, row);
        add_scaled(row, 1.0, self.scatter().origin);
    }

    /// For each coordinate, a quantile of the direction and one of the mean, from fixed draws. One
    /// coordinate of a uniform vector outside the axes' span stands in for each in turn.
    pub(super) fn sampled_quantiles(&self, level: Probability) -> Result<Vec<[f64; 2]>> {
        let (scatter, dim, rank) = (self.scatter(), self.spectrum.dim, self.spectrum.values.len());
        let width = rank + 3;
        let mut draws = vec![0.0; QUANTILE_DRAWS * width];
        draw_rows(0, width, &mut draws, |rng, row| {
            let Draw { strength, noise, coordinates } = self.draw(rng)?;
            row[..=rank].copy_from_slice(&coordinates);
            let first = random::normal(rng);
            let others = if dim > rank + 1 {
                2.0 * random::gamma(rng, 0.5 * (dim - rank - 1) as f64)
            } else {
                0.0
            };
            row[rank] *= first / (first * first + others).sqrt();
            let sd = (noise / self.n).sqrt();
            row[rank + 1] = sd * strength.sqrt() * random::normal(rng);
            row[rank + 2] = sd * random::normal(rng);
            Ok(())
        })?;
        let coordinates =
            MatRef::from_row_major_slice(&draws, QUANTILE_DRAWS, width).subcols(0, rank);
        let axes = MatRef::from_row_major_slice(scatter.axes, rank, dim);
        let order = ((level.below * QUANTILE_DRAWS as f64) as usize).min(QUANTILE_DRAWS - 1);
        let select = |values: &mut [f64]| *values.select_nth_unstable_by(order, f64::total_cmp).1;
        let mut found = vec![[0.0; 2]; dim];
        threads::for_each(found.chunks_mut(32).enumerate(), |(block, found)| {
            let axes = axes.subcols(32 * block, found.len());
            let (mut inside, mut means) = (coordinates * axes, vec![0.0; QUANTILE_DRAWS]);
            for (i, found) in found.iter_mut().enumerate() {
                let outside = (1.0 - axes.col(i).squared_norm_l2()).max(0.0).sqrt();
                let w = inside.col_as_slice_mut(i);
                for k in 0..QUANTILE_DRAWS {
                    let extra = &row(&draws, width, k)[rank..];
                    w[k] += outside * extra[0];
                    means[k] = w[k] * extra[1] + extra[2];
                }
                *found = [select(w), scatter.origin[32 * block + i] + select(&mut means)];
            }
            Ok(())
        })?;
        Ok(found)
    }
}
