//! The geometry of any curved or conditional family, by exact differentiation.

mod block;
mod jets;
mod quantities;
mod tapes;

use std::sync::{Arc, OnceLock};

use block::{Block, Table};
use tapes::{Part, Pass};

use super::field::{Field, Form, LogPrior, vector_space};
use super::interface::{Correction, Design, Geometry, Quantity, Shift, correct, leaves_family};
use crate::closed_form::regression::LinearModel;
use crate::curved::Curved;
use crate::expression::{Columns, Function, Tape};
use crate::families::{Compiled, Member, Normal};
use crate::interface::{Density, Failure, Prior, Statistic};
use crate::numerics::{small, threads};
use crate::space::{Domain, Placed, Space};
use crate::{Result, cached, fail, require};

pub struct General {
    pub model: Arc<Curved>,
    dim: usize,
    /// The velocity of the flat parameter vector along each axis, row by row.
    axes: Vec<f64>,
    /// For each entry. An angle has none.
    bounds: Vec<(f64, f64)>,
    /// Careful, and [hasty](Function::hasty).
    tapes: Vec<(Pass, [OnceLock<Result<Tape>>; 2])>,
}

impl General {
    pub fn new(model: Arc<Curved>) -> Self {
        let (width, mut axes, mut bounds) = (model.space.width(), vec![], vec![]);
        for Placed { domain, entry, .. } in model.space.placed() {
            let last = (domain.width() > 1).then(|| entry + domain.dim());
            for own in entry..entry + domain.dim() {
                axes.extend((0..width).map(|k| f64::from(k == own) - f64::from(Some(k) == last)));
            }
            let is_angle = matches!(domain, Domain::Periodic { .. });
            bounds.extend(vec![
                if is_angle {
                    (f64::NEG_INFINITY, f64::INFINITY)
                } else {
                    domain.bounds()
                };
                domain.width()
            ]);
        }
        let tapes = Pass::all().map(|pass| (pass, Default::default())).collect();
        Self { dim: model.space.dim(), model, axes, bounds, tapes }
    }

    /// A linear regression, as the conditional model in which each row has a normal of its own.
    pub(super) fn regression(linear: &LinearModel) -> Result<Self> {
        let dim = linear.design.inputs;
        let Space { mut domains, mut labels } =
            vector_space("coef", dim, Domain::Interval(f64::NEG_INFINITY, f64::INFINITY));
        let mut layout = vec![("mean".to_owned(), 1)];
        if linear.sigma.is_none() {
            domains.push(Domain::Interval(0.0, f64::INFINITY));
            labels.push("sigma".into());
            layout.push(("sd".into(), 1));
        }
        let space = Space::new(domains, labels).map_err(|error| error.within("the geometry"))?;
        let embedding = Function::build(dim + space.width(), |graph, inputs| {
            Ok([&[graph.dot(&inputs[..dim], &inputs[dim..])], &inputs[2 * dim..]].concat())
        })?;
        let family = Normal::new(1, None, linear.sigma.map(|sigma| vec![sigma * sigma]))?;
        Ok(Self::new(Arc::new(Curved::new(
            Compiled::new(Arc::new(family)),
            space,
            &embedding,
            &layout,
        )?)))
    }

    fn tape(&self, pass: Pass) -> Result<&Tape> {
        self.compiled(pass, false)
    }

    fn compiled(&self, pass: Pass, is_hasty: bool) -> Result<&Tape> {
        let (_, cells) =
            self.tapes.iter().find(|(own, _)| *own == pass).expect("every pass is listed");
        cached(&cells[usize::from(is_hasty)], || self.compile(pass, is_hasty))
    }

    fn check_design(&self, design: &Design) -> Result<()> {
        require!(
            design.given.len() == design.rows() * self.model.covariates,
            "given must have {} columns",
            self.model.covariates
        );
        Ok(())
    }

    /// Fills a row of `out` for each point, a block of points at a time.
    fn blocks(
        &self,
        (points, factors): (&[f64], &[f64]),
        design: &Design,
        prior: Option<&LogPrior>,
        out: &mut [f64],
        work: impl Fn(&mut Block) -> Result<Table> + Sync,
    ) -> Result<Failure> {
        self.check_design(design)?;
        let (width, count) = (self.width(), points.len() / self.width());
        let kept = factors.len() / count.max(1);
        let one = |first: usize, points: &[f64], out: &mut [f64]| {
            let factors = &factors[first * kept..][..points.len() / width * kept];
            Block::new(self, design, (points, factors), prior).fill(out, &work)
        };
        if count <= 1 {
            return if count == 0 { Ok(None) } else { one(0, points, out) };
        }
        // A block's tables should stay in the cache.
        let size = out.len() / count;
        let run = (16384 / (size + self.dim.pow(3)).max(design.rows() / 4))
            .clamp(8, 256)
            .next_multiple_of(8);
        let mut failures = vec![None; count.div_ceil(run)];
        let blocks = points.chunks(run * width).zip(out.chunks_mut(run * size)).zip(&mut failures);
        threads::for_each(blocks.enumerate(), |(block, ((points, out), failure))| {
            one(block * run, points, out).map(|found| *failure = found)
        })?;
        Ok(failures.into_iter().enumerate().find_map(|(block, failure)| {
            failure.map(|(point, error)| (block * run + point, error))
        }))
    }

    /// [`Geometry::members`] for many points at once, in parallel. For each point, and within it for
    /// each row of `new`, writes the parameters of the model's family. They are NaN for a point that
    /// has no geometry, or whose shift leaves the family, and the first such point is reported.
    pub fn shifted_parameters(
        &self,
        points: &[f64],
        shift: Shift,
        design: &Design,
        new: &Design,
        out: &mut [f64],
    ) -> Result<Failure> {
        self.check_design(new)?;
        let size = self.model.compiled.sizes.parameters;
        self.blocks((points, &[]), design, shift.parallel.map(|(prior, _)| prior), out, |block| {
            block.find_frame()?;
            let change = block.change(shift)?;
            let Table { count, values } =
                block.each_row(Pass::Member, &change.values, size + 1, new)?;
            let rows = values.chunks((size + 1) * count);
            for invalid in rows.clone().map(|row| &row[size * count..]) {
                let is_smooth = |point: usize| {
                    change.values[point..].iter().step_by(count).all(|value| value.is_finite())
                };
                for point in (0..count).filter(|&point| invalid[point] != 0.0) {
                    let u = block.u(point);
                    block.faults.add(point, || {
                        if is_smooth(point) {
                            leaves_family(&self.model.compiled.family.constraint())
                        } else {
                            super::interface::not_finite(u)
                        }
                    });
                }
            }
            Ok(Table {
                count,
                values: rows.flat_map(|row| &row[..size * count]).copied().collect(),
            })
        })
    }

    fn member(&self, parameters: &[f64]) -> Arc<dyn Density> {
        Arc::new(Member::new(self.model.compiled.clone(), parameters.to_vec()))
    }
}

impl Pass {
    fn all() -> impl Iterator<Item = Self> {
        use Pass::*;
        let of_part = |part| {
            [
                Jacobian(part),
                Frame(part),
                Volume(part, false),
                Volume(part, true),
                MetricSlopes(part),
            ]
        };
        [
            LogJeffreys,
            FactoredMetric,
            Metric,
            Connections,
            FramedConnections,
            Traces,
            Gains,
            Efron,
            Tangents,
            Curvature,
            Eta,
            Member,
            Beside,
            Root,
            Corrections,
            Misfit,
        ]
        .into_iter()
        .chain([Part::Whole, Part::WithoutNoise].into_iter().flat_map(of_part))
    }
}

impl Geometry for General {
    fn dim(&self) -> usize {
        self.dim
    }

    fn width(&self) -> usize {
        self.bounds.len()
    }

    fn statistic(&self) -> usize {
        self.model.compiled.sizes.statistic
    }

    fn prior(&self, prior: &Prior) -> Result<LogPrior> {
        let model = &*self.model;
        let noise = if matches!(prior, Prior::Default | Prior::FlatLogScale) {
            model.noise()?
        } else {
            None
        };
        let (name, form) = match (prior, noise) {
            (_, Some(noise)) => {
                let field = Field::build(self.width(), |graph, u| {
                    let own = u[noise.entry];
                    Ok(graph.derivatives(&[model.log_noise(graph, noise, own)?], own)[0].abs().ln())
                })?;
                ("FlatLogScale", Form::FlatLogScale(field))
            }
            (Prior::Default | Prior::Jeffreys, _) => ("Jeffreys", Form::Jeffreys),
            _ => return LogPrior::written(&model.space, prior),
        };
        Ok(LogPrior { name: Some(name), form, space: model.space.clone(), rest: vec![] })
    }

    fn compute(
        &self,
        quantity: Quantity,
        points: &[f64],
        design: &Design,
        out: &mut [f64],
    ) -> Result<Failure> {
        self.compute_from(quantity, (points, &[]), design, out)
    }

    fn factor_size(&self) -> usize {
        tapes::triangle(self.dim)
    }

    fn compute_from(
        &self,
        quantity: Quantity,
        known: (&[f64], &[f64]),
        design: &Design,
        out: &mut [f64],
    ) -> Result<Failure> {
        self.blocks(known, design, quantity.prior(), out, |block| block.quantity(quantity))
    }

    fn moved(&self, u: &[f64], step: &[f64]) -> Result<Vec<f64>> {
        let mut u = u.to_vec();
        for (axis, step) in self.axes.chunks(self.width()).zip(step) {
            u.iter_mut().zip(axis).for_each(|(u, rate)| *u += step * rate);
        }
        self.model
            .space
            .placed()
            .for_each(|placed| u[placed.entry] = placed.domain.wrap(u[placed.entry]));
        Ok(u)
    }

    fn components(&self, _: &[f64], velocity: &[f64]) -> Result<Vec<f64>> {
        Ok(self
            .model
            .space
            .placed()
            .flat_map(|placed| &velocity[placed.entry..][..placed.domain.dim()])
            .copied()
            .collect())
    }

    fn whiten(&self, u: &[f64], design: &Design, changes: &[f64]) -> Result<Vec<f64>> {
        let (size, mut whitened) = (self.statistic(), changes.to_vec());
        for (row, weight) in design.weights.iter().enumerate() {
            // The Cholesky factor of the statistic's covariance, from a root that is not square.
            let (mut root, mut lower) = (
                small::transposed(&self.tape(Pass::Root)?.at(u, design.row(row)), size),
                vec![0.0; size * size],
            );
            root.chunks_mut(size).for_each(|vector| small::add_outer(&mut lower, vector));
            for change in whitened.chunks_mut(size).skip(row).step_by(design.rows()) {
                small::solve_lower(&lower, change);
                change.iter_mut().for_each(|entry| *entry *= weight.sqrt());
            }
        }
        if !whitened.iter().all(|entry| entry.is_finite()) {
            fail!(
                Undefined,
                "the member at u = {u:?} is on the edge of the family, where the statistic has no spread"
            );
        }
        Ok(whitened)
    }

    fn members(
        &self,
        u: &[f64],
        shift: Shift,
        design: &Design,
        new: &Design,
    ) -> Result<Vec<Arc<dyn Density>>> {
        let size = self.model.compiled.sizes.parameters;
        let mut parameters = vec![0.0; size * new.rows()];
        match self.shifted_parameters(u, shift, design, new, &mut parameters)? {
            Some((_, error)) => Err(error),
            None => Ok(parameters.chunks(size).map(|parameters| self.member(parameters)).collect()),
        }
    }

    fn member_beside(&self, u: &[f64], given: &[f64], change: &[f64]) -> Result<Arc<dyn Density>> {
        let (found, size) = (
            self.tape(Pass::Beside)?.at(&[u, change].concat(), given),
            self.model.compiled.sizes.parameters,
        );
        require!(
            found[size + 1] < 1e-16,
            "the member is so far from zero that eta cannot hold its spread; give beta as a multiple of the optimal shift, or centre the model"
        );
        if found[size] == 0.0 {
            Ok(self.member(&found[..size]))
        } else {
            Err(leaves_family(&self.model.compiled.family.constraint()))
        }
    }

    fn corrections(
        &self,
        u: &[f64],
        Correction { prior, is_bayes, design, new }: Correction,
        y: &[f64],
        out: &mut [f64],
    ) -> Result<()> {
        self.check_design(new)?;
        let mut inputs = vec![0.0; u.len() + tapes::triangle(self.dim) + self.dim + 1];
        let failure = self.blocks((u, &[]), design, Some(prior), &mut inputs, |block| {
            block.find_frame()?;
            let change = block.change(Shift::expansion(prior, 1.0))?;
            Ok(Table { count: 1, values: block.inputs(&change.values) })
        })?;
        failure.map_or(Ok(()), |(_, error)| Err(error))?;
        let (tape, width, share) = (
            self.tape(Pass::Corrections)?,
            self.model.compiled.sizes.width,
            (out.len() / new.rows()).max(1),
        );
        let rows = y.chunks(share * width).zip(out.chunks_mut(share)).enumerate();
        let runs = rows.flat_map(|(row, (y, out))| {
            y.chunks(4096 * width).zip(out.chunks_mut(4096)).map(move |run| (row, run))
        });
        threads::for_each(runs, |(row, (y, out))| {
            let row = [&inputs, new.row(row)].concat();
            let both = tape.columns(Columns::by_item(y, width), &row);
            correct(out, &both[usize::from(is_bayes) * out.len()..]);
            Ok(())
        })
    }

    /// With covariates the residuals do not shrink, but their average does, as this.
    fn misfit(&self, statistic: &Statistic, u: &[f64]) -> Result<f64> {
        if self.model.covariates > 0 {
            return Ok(statistic.n.sqrt().recip());
        }
        Ok(self.tape(Pass::Misfit)?.at(&[u, &statistic.summary].concat(), &[])[0])
    }
}
