//! Tilting a member of an exponential family by its own statistic, which stays in the family.

use std::sync::{Arc, OnceLock};

use super::bounded::BoundedBayes;
use super::likelihood::Bulk;
use super::many::{self, Many};
use super::projector::{Projector, Term};
use super::solver::{Effort, Moments, Solver, Tiltable};
use super::target::{Interval, Target};
use crate::curved::Curved;
use crate::expression::{Function, Tape};
use crate::interface::{Bayes, Prior, Support};
use crate::numerics::small::dot;
use crate::space::{Charted, Space};
use crate::{Error, Result, require};

/// The most entries of a statistic that is given by bounds.
const MAX_SIZE: usize = 64;
/// Past this divergence rounding loosens the solver's tolerance, and can hide a boundary.
const BLURRED: f64 = 1e3;
/// The relative error of a raw moment, with room for that of its sum.
const ROUNDING: f64 = 1e-13;
/// A spread below this share of a raw moment has fewer digits than the solver needs.
const BLUNT: f64 = 1e-9;

fn blurred() -> Error {
    Error::Invalid(
        "the bounds are on raw moments, whose rounding blurs the spread this far from zero; subtract \
         a typical value from the data"
            .into(),
    )
}

pub struct FamilyProjector {
    model: Arc<Curved>,
    statistic: Function,
    /// Eta, with a member as the point.
    expectation: Tape,
    /// The multipliers that carry the member in the row to the eta in the point.
    shift: Tape,
    /// With multipliers as the point and a member as the row: whether the tilt leaves the family,
    /// its divergence from the member, its eta and the covariance of its statistic.
    tilt: Tape,
}

impl FamilyProjector {
    pub fn new(model: Arc<Curved>) -> Result<Self> {
        let (family, sizes) = (&*model.compiled.family, model.compiled.sizes);
        require!(
            sizes.statistic <= MAX_SIZE,
            "the statistic has {} entries, and the limit under Bounds is {MAX_SIZE}",
            sizes.statistic
        );
        let statistic = Function::build(sizes.width, |graph, y| {
            let unknown = vec![graph.constant(f64::NAN); model.space.width()];
            let mut summary = family.observe(y, &model.parameters(graph, &unknown, &[])).0;
            summary.resize(sizes.summary(), graph.constant(0.0));
            Ok(family.expectation(&summary))
        })?;
        let expectation = Tape::build(sizes.parameters, 0, |_, member, _| {
            Ok(family.expectation(&family.moments(member)))
        })?;
        let shift = Tape::build(sizes.statistic, sizes.parameters, |_, eta, base| {
            let member = family.member(&family.summary(eta, base).0, base);
            let pairs = family.natural(&member).into_iter().zip(family.natural(base));
            Ok(pairs
                .map(|(to, from)| family.violation(&member).select(f64::NAN, to - from))
                .collect())
        })?;
        let tilt = Tape::build(sizes.statistic, sizes.parameters, |graph, multipliers, base| {
            let pairs = family.natural(base).into_iter().zip(multipliers);
            let theta: Vec<_> = pairs.map(|(theta, &multiplier)| theta + multiplier).collect();
            let member = family.with_natural(&theta, base);
            let eta = family.expectation(&family.moments(&member));
            let covariance = multipliers.iter().flat_map(|&m| graph.derivatives(&eta, m)).collect();
            let leading = vec![family.violation(&member), family.divergence(&member, base)];
            Ok([leading, eta, covariance].concat())
        })?;
        Ok(Self { model, statistic, expectation, shift, tilt })
    }

    /// The family's parameters at a point, and their eta.
    fn member(&self, u: &[f64]) -> Result<(Vec<f64>, Vec<f64>)> {
        let member = self.model.member_at(u, &[])?;
        let eta = self.expectation.at(&member, &[]);
        Ok((member, eta))
    }

    /// The divergence at a point. `last` is the eta of the projection at a nearby one, if any, and
    /// receives this one's.
    fn project(
        &self,
        target: Target,
        u: &[f64],
        (solver, last): &mut (Solver, Vec<f64>),
    ) -> Result<f64> {
        let (base, eta) = self.member(u)?;
        let origin = target.nearest(&eta);
        if target.is_point(ROUNDING) && self.loses_spread(&origin, &base, ROUNDING) {
            self.check_spread(&eta, &origin, &base)?;
        }
        if origin == eta {
            return Ok(0.0);
        }
        // A member in the box is a start that is good however far away the base lies.
        let starts = [std::mem::take(last), origin.clone(), target.middle(&origin)];
        let starts = starts.iter().filter(|eta| !eta.is_empty());
        let mut multipliers = starts
            .map(|eta| self.shift.at(eta, &base))
            .find(|shift| shift.iter().all(|entry| entry.is_finite()))
            .unwrap_or_else(|| vec![0.0; eta.len()]);
        let mut member = TiltedMember { tilt: &self.tilt, base: &base, origin: &origin };
        target.check(eta.len())?;
        let outcome = solver.solve(&mut member, target, &mut multipliers);
        if matches!(outcome, Err(Error::Infeasible(_))) {
            // That verdict leaves no multipliers, so pull straight towards the box.
            multipliers = origin.iter().zip(&eta).map(|(to, from)| to - from).collect();
        }
        // The solver may even settle there, on a spread that is only rounding.
        if self.only_touches(target, &multipliers, &member, solver.mean()) {
            self.check_spread(&eta, &origin, &base)?;
            return Ok(f64::INFINITY);
        }
        let divergence = outcome?;
        last.extend(solver.mean().iter().zip(&origin).map(|(mean, origin)| mean + origin));
        Ok(divergence)
    }

    /// Whether changing these raw moments by a share of themselves could leave them no member.
    fn loses_spread(&self, eta: &[f64], base: &[f64], share: f64) -> bool {
        [1.0 + share, 1.0 - share].iter().any(|factor| {
            let nudged: Vec<f64> = eta.iter().map(|own| own * factor).collect();
            !self.shift.at(&nudged, base).iter().all(|shift| shift.is_finite())
        })
    }

    /// For a box that shows no spread. That says nothing if a member beside it would show none either.
    fn check_spread(&self, eta: &[f64], corner: &[f64], base: &[f64]) -> Result<()> {
        let is_beside =
            eta.iter().zip(corner).all(|(own, corner)| (own - corner).abs() <= 1e-4 * corner.abs());
        if is_beside && self.loses_spread(eta, base, ROUNDING) { Err(blurred()) } else { Ok(()) }
    }

    /// Whether the box is almost a point, with so little spread that the solver is bound to fail.
    fn is_blunt(&self, target: Target, u: &[f64]) -> bool {
        let is_blunt = |(base, _): (Vec<f64>, _)| self.loses_spread(target.lower, &base, BLUNT);
        target.is_point(BLUNT) && self.member(u).is_ok_and(is_blunt)
    }

    fn ordinary_point(&self) -> Result<Vec<f64>> {
        let charted = Charted::new(self.space().clone())?;
        Ok(charted.point(&vec![0.1; charted.axes.len()]))
    }

    /// The divergence at an ordinary point. All members but those on the family's boundary share one
    /// support, so it tells whether the target is out of reach, or infinitely far, for them all.
    fn project_plainly(&self, target: Target) -> Result<f64> {
        self.project(target, &self.ordinary_point()?, &mut Default::default())
    }

    /// The multipliers that carry an ordinary member into the box, to its middle if a member lies
    /// there, and the parameters of that ordinary member.
    fn way_inside(&self, target: Target) -> Option<(Vec<f64>, Vec<f64>)> {
        let (u, mut state) = (self.ordinary_point().ok()?, Default::default());
        let (base, eta) = self.member(&u).ok()?;
        self.project(target, &u, &mut state).ok();
        let nearest = if state.1.is_empty() { target.nearest(&eta) } else { state.1 };
        let mut inside = [target.middle(&nearest), nearest].into_iter();
        let eta = inside.find(|eta| !self.loses_spread(eta, &base, BLUNT))?;
        Some((self.shift.at(&eta, &base), base))
    }

    /// Whether the corner of the box that the multipliers pull towards lies, to rounding, on the
    /// boundary of the members' means. In a continuous family no density has such a mean. `mean` is
    /// the solver's.
    fn only_touches(
        &self,
        target: Target,
        pulls: &[f64],
        member: &TiltedMember,
        mean: &[f64],
    ) -> bool {
        let is_member = |inward: f64| {
            let entry = |(j, &pull): (usize, &f64)| {
                let bound = Interval { lower: target.lower[j], upper: target.upper[j] };
                let corner = bound.aim(pull, member.origin[j] + mean[j]);
                let step = if corner == 0.0 { 1e-150 } else { 4.0 * f64::EPSILON * corner };
                if pull == 0.0 { corner } else { corner + inward * step.copysign(pull) }
            };
            let eta: Vec<f64> = pulls.iter().enumerate().map(entry).collect();
            self.shift.at(&eta, member.base).iter().all(|shift| shift.is_finite())
        };
        !is_member(1.0) && is_member(-1.0) && !self.support().iter().any(|y| y.is_discrete())
    }
}

struct TiltedMember<'a> {
    tilt: &'a Tape,
    base: &'a [f64],
    origin: &'a [f64],
}

impl TiltedMember<'_> {
    /// The tape's outputs from the divergence on, unless the tilt has no finite mass.
    fn at(&self, multipliers: &[f64]) -> Option<Vec<f64>> {
        let mut outputs = self.tilt.at(multipliers, self.base);
        let eta = &mut outputs[2..2 + multipliers.len()];
        eta.iter_mut().zip(self.origin).for_each(|(eta, origin)| *eta -= origin);
        let is_finite = eta.iter().all(|eta| eta.is_finite());
        (outputs.remove(0) == 0.0 && is_finite).then_some(outputs)
    }
}

impl Tiltable for TiltedMember<'_> {
    fn origin(&self) -> &[f64] {
        self.origin
    }

    fn moments(&mut self, multipliers: &[f64], _: bool, moments: &mut Moments) -> Result<()> {
        match self.at(multipliers).filter(|all| all.iter().all(|value| value.is_finite())) {
            None => {
                moments.log_normalizer = f64::INFINITY;
                moments.mean.fill(f64::NAN);
            }
            Some(outputs) => {
                let (mean, covariance) = outputs[1..].split_at(multipliers.len());
                moments.log_normalizer = dot(multipliers, mean) - outputs[0];
                moments.mean.copy_from_slice(mean);
                moments.covariance.copy_from_slice(covariance);
            }
        }
        Ok(())
    }

    /// The limit of the mean as the tilt runs off in that direction.
    fn reach(&mut self, direction: &[f64]) -> Result<f64> {
        let stretch = 1e60 / direction.iter().fold(1e-200, |most: f64, d| most.max(d.abs()));
        let far: Vec<f64> = direction.iter().map(|d| d * stretch).collect();
        Ok(self.at(&far).map_or(f64::INFINITY, |outputs| {
            let terms = direction.iter().zip(&outputs[1..]).zip(self.origin);
            terms.map(|((d, x), origin)| d * x + 1e-14 * (d * (x + origin)).abs()).sum()
        }))
    }
}

impl Projector for FamilyProjector {
    fn space(&self) -> &Space {
        &self.model.space
    }

    fn statistic(&self) -> &Function {
        &self.statistic
    }

    fn support(&self) -> Vec<Support> {
        let unknown = vec![f64::NAN; self.model.space.width()];
        let fixed = self.model.members().map(|tape| tape.at(&unknown, &[]));
        fixed.map_or(vec![], |fixed| self.model.compiled.family.support(&fixed))
    }

    fn divergence(self: Arc<Self>, summary: Arc<[f64]>) -> Box<dyn Term> {
        let mut last = (Solver::new(Effort::Once), vec![]);
        let is_singular = Arc::new(OnceLock::new());
        Box::new(move |u: &[f64]| {
            let target = Target::of(&summary, self.statistic.outputs());
            let check = || self.project_plainly(target) == Ok(f64::INFINITY);
            let outcome = self.project(target, u, &mut last);
            let is_doubtful = matches!(outcome, Err(Error::Convergence(_)) | Ok(BLURRED..));
            match outcome {
                _ if is_doubtful && *is_singular.get_or_init(check) => Ok(f64::INFINITY),
                Err(Error::Convergence(_)) if self.is_blunt(target, u) => Err(blurred()),
                outcome => outcome,
            }
        })
    }

    fn reaches(&self, target: Target) -> bool {
        !matches!(self.project_plainly(target), Err(Error::Infeasible(_)))
    }

    fn margins(&self, target: Target, u: &[f64]) -> Result<Vec<f64>> {
        Ok(target.margins(&self.member(u)?.1))
    }

    fn bulk(&self, target: Target, n: f64, charted: &Charted) -> Result<Bulk> {
        let is_small = target.lower.len() <= many::MAX_SIZE;
        let Some((multipliers, base)) = self.way_inside(target).filter(|_| is_small) else {
            return Ok(Bulk::Nothing);
        };
        let many = Many::new(&self.model, &charted.space, target, n, (&multipliers, &base))?;
        Ok(Bulk::Many(Box::new(many)))
    }

    fn bounded_bayes(self: Arc<Self>, prior: &Prior) -> Result<Arc<dyn Bayes>> {
        BoundedBayes::shared(self.clone(), self.model.clone(), prior)
    }
}
