"""What every model can do."""

import math
from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from . import _core
from ._arrays import (
    NO_COVARIATES,
    SINGLE,
    Array,
    Batch,
    Columns,
    Errors,
    Seed,
    Size,
    as_floats,
    as_number,
    as_rows,
    check_errors,
    per_row,
)
from ._bounds import Bounds
from ._density import Density
from ._fit import Fit
from ._geometry import Geometry, Manifold, Superharmonic, check_superharmonic
from ._parameters import Parameters
from ._posterior import Posterior
from ._projection import (
    BoundedPosterior,
    Pythagoras,
    as_box,
    as_points,
    bounded_statistic,
    enclose,
)
from ._statistic import Statistic
from ._user_priors import PriorLike, as_prior
from .priors import Prior, _remembering


class Model:
    """The base of every model.

    Data are rows, of shape ``(n,)`` or ``(n, dim)``, or a ``Statistic``. A point ``u`` is a mapping
    by name, a flat sequence in declared order, or a number if there is one parameter.
    """

    # Whether a posterior can show its data, which statistics then keep.
    _is_plotted = False
    _is_conditional = False
    _fit_type: type[Fit] = Fit
    _posterior_type: type[Posterior] = Posterior

    def __init__(
        self,
        core: _core.Model,
        parameters: Parameters,
        *,
        event: tuple[int, ...],
        statistic_size: int,
        statistic_kind: Hashable,
    ) -> None:
        """``event`` is an observation's shape. One ``statistic_kind`` shares statistics."""
        self._core, self._parameters, self._event = core, parameters, event
        self._statistic_size, self._statistic_kind = statistic_size, statistic_kind
        # The parameters that a user's own prior is about.
        self._prior_parameters = parameters
        self._with_prior = _remembering(core.with_prior)

    @cached_property
    def _manifold(self) -> Manifold:
        return Manifold(self._core)

    def _at(self, given: ArrayLike | None) -> Model:
        """The model for new covariates, for one whose parameters depend on them."""
        return self

    def _as_prior(self, prior: PriorLike) -> Prior | None:
        return as_prior(prior, self._prior_parameters)

    def _serving(self, priors: Iterable[PriorLike]) -> Model:
        """The model that can work under all these priors."""
        return self

    def _posterior_for(self, prior: PriorLike, method: str) -> type[Posterior]:
        return self._posterior_type

    @cached_property
    def _projector(self) -> _core.Projector:
        return _core.Projector(self._core)

    def _eta_shape(self, statistic: Statistic) -> tuple[int, ...]:
        return (self._statistic_size,)

    def _data_rows(
        self, given: ArrayLike | None, counts: tuple[int, int], known: Columns | None
    ) -> tuple[Array | None, Columns | None]:
        """The covariates for every row of every data set. ``known`` are those of earlier data."""
        if given is not None:
            self._new_rows(given, known)
        return None, None

    def _new_rows(
        self, given: ArrayLike | None, known: Columns | None
    ) -> tuple[Array, tuple[int, ...]]:
        """The covariates of new observations, and the shape of the axis that they make."""
        if given is not None:
            raise TypeError(f"{type(self).__name__} has no covariates; leave out given=")
        return NO_COVARIATES, ()

    def _members(
        self, u: Array, given: ArrayLike | None, batch: Batch, known: Columns | None = None
    ) -> Density:
        covariates, rows = self._new_rows(given, known)
        counts = (math.prod(batch.shape), math.prod(rows))
        core = self._core.densities(u, covariates, counts, batch.errors)
        recipe = (Model._members, (self, u, None if given is None else covariates, batch, known))
        return Density(core, self._event, batch, rows, recipe)

    def _suited_to(self, x: ArrayLike | Statistic, given: ArrayLike | None) -> Model:
        """The model that serves these data, for one whose parameters depend on the covariates."""
        return self

    def _observations(
        self, x: ArrayLike, weights: ArrayLike | None, batch: bool, sets: tuple[int, ...] = ()
    ) -> tuple[Array, tuple[int, int], Array | None]:
        """The data, their counts of sets and rows, and their weights. ``sets`` is the count due."""
        data, counts = as_rows(x, self._event, batch)
        if sets and sets != counts[:1]:
            raise ValueError(f"the statistic holds {sets[0]} data sets, and the data {counts[0]}")
        if weights is None:
            return data, counts, None
        return data, counts, per_row(as_floats(weights, "weights"), "weights", counts)

    def _summarize(
        self,
        x: ArrayLike,
        given: ArrayLike | None,
        weights: ArrayLike | None,
        errors: Errors | None,
        known: Columns | None = None,
    ) -> Statistic:
        """The statistic of data. ``errors`` is ``None`` without a batch."""
        data, counts, frequencies = self._observations(x, weights, errors is not None)
        covariates, columns = self._data_rows(given, counts, known)
        core = self._core.summarize(data, counts, frequencies, covariates, errors)
        batch = Batch(counts[:1], errors) if errors else SINGLE
        statistic = Statistic._of(self, core, batch, columns)
        if self._is_plotted and not errors:
            statistic._keep(data, covariates)
        return statistic

    def _update(
        self, earlier: Statistic, x: ArrayLike, given: ArrayLike | None, weights: ArrayLike | None
    ) -> Statistic:
        return earlier + self._summarize(x, given, weights, earlier._batch.errors, earlier._columns)

    @property
    def names(self) -> list[str]:
        """The name of each entry of the flat parameter vector."""
        return self._parameters.labels()

    @overload
    def statistic(
        self,
        x: ArrayLike | Statistic,
        *,
        given: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        batch: bool = False,
        errors: Errors = "raise",
    ) -> Statistic: ...

    @overload
    def statistic(
        self,
        x: ArrayLike | Bounds,
        *,
        given: ArrayLike | Bounds | None = None,
        weights: ArrayLike | None = None,
    ) -> Statistic | Bounds: ...

    def statistic(
        self,
        x: ArrayLike | Statistic | Bounds,
        *,
        given: Any = None,
        weights: ArrayLike | None = None,
        batch: bool = False,
        errors: Errors = "raise",
    ) -> Statistic | Bounds:
        """Reduce data to a statistic, which can stand in for them and be added to others.

        Parameters
        ----------
        x : array_like, shape (n,) or (n, dim)
            The observations. If they, or ``given``, are ``Bounds`` of that shape, the result is
            the least ``Bounds`` that hold the mean of the statistic.
        given : array_like, shape (n,) or (n, k)
            Their covariates, for a conditional model.
        weights : array_like, shape (n,)
            How often each row was observed.
        batch : bool
            Whether ``x`` has a leading axis of many data sets. Every result then has it too.
            ``given`` and ``weights`` may have that axis or be shared.
        errors : {"raise", "mask"}
            In a batch, whether a data set without an answer raises, with its index, or is masked.
        """
        if not (isinstance(x, Bounds) or isinstance(given, Bounds)) or isinstance(x, Statistic):
            return self._reduced(x, given, weights, batch, errors)
        check_errors(errors, batch)
        bounds = x if isinstance(x, Bounds) else Bounds(x, x)
        if batch or (bounds.n is not None and not (given is None and weights is None)):
            raise TypeError("Bounds take no batch=, and once they have n, no given= or weights=")
        return enclose(self, bounds, given, weights) if bounds.n is None else bounds

    def _reduced(
        self, x: ArrayLike | Statistic, given: Any, weights: Any, batch: bool, errors: Errors
    ) -> Statistic:
        """The statistic of data that are known exactly."""
        if errors != "raise":
            check_errors(errors, batch)
        model, policy = self._suited_to(x, given), errors if batch else None
        if not isinstance(x, Statistic):
            return model._summarize(x, given, weights, policy)
        if weights is not None or given is not None:
            raise TypeError("a Statistic already includes the weights and covariates of its data")
        return x._for(model, policy)

    def posterior(
        self,
        x: ArrayLike | Statistic | Bounds,
        *,
        prior: PriorLike = None,
        method: str = "auto",
        rtol: float | None = None,
        start: Any = None,
        given: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        batch: bool = False,
        errors: Errors = "raise",
    ) -> Posterior:
        """The posterior of the parameters. Raises ``ImproperPosteriorError`` if there is none.

        Parameters
        ----------
        x, given, weights, batch, errors
            As for ``statistic``. ``x`` may also be ``Bounds(lower, upper, n)`` on the statistic.
        prior : Prior, function or dict
            One of ``curvexp.priors``, a function of the parameters that returns the log density,
            or a dict from each name to a frozen SciPy distribution. ``Posterior.prior`` tells which
            default was used.
        method : {"auto", "exact", "quadrature", "qmc", "laplace", "expansion"}
            ``"auto"`` takes a closed form if there is one, adaptive quadrature for up to 4
            parameters, and quasi-Monte Carlo for up to 50. It meets ``rtol`` or raises.
            ``"expansion"`` gives the means to order 1/n, from the MLE and the geometry there.
        rtol : float
            Absolute for log densities, and relative to the posterior's spread for means. The
            default is 1e-8 for quadrature and 1e-3 for quasi-Monte Carlo.
        start : point
            A hint at where a mode lies. The whole domain is searched regardless.
        """
        if isinstance(x, Bounds) or isinstance(given, Bounds):
            known: Any = x
            if not isinstance(x, Bounds) or x.n is not None or given is not None:
                known = self.statistic(
                    known, given=given, weights=weights, batch=batch, errors=errors
                )
            statistic, kind = bounded_statistic(self, known), BoundedPosterior
        else:
            statistic, kind = self._reduced(x, given, weights, batch, errors), None
        model = statistic._model or self
        options = (
            method,
            None if rtol is None else as_number(rtol, "rtol"),
            None if start is None else model._start(start),
        )
        own = None if prior is None else model._as_prior(prior)
        posterior = (kind or model._posterior_for(prior, method))(model, statistic, own, options)
        posterior._written = prior
        return posterior

    def mle(
        self,
        x: ArrayLike | Statistic,
        start: Any = None,
        *,
        given: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        batch: bool = False,
        errors: Errors = "raise",
    ) -> Fit:
        """The maximum likelihood estimate. Raises ``UndefinedEstimateError`` if there is none.

        With ``start`` the search is local, and without it global. The estimate may lie on a finite
        bound of the domain. The other arguments are as for ``statistic``.
        """
        statistic = self._exact(x, given, weights, batch, errors)
        model = statistic._model or self
        size = model._parameters.size
        u = model._core.mle(statistic._core, model._start(start), size, statistic._batch.errors)
        return model._fit_type(model, statistic, u)

    def geometry(
        self,
        u: Any,
        *,
        given: ArrayLike | None = None,
        batch: bool = False,
        errors: Errors = "raise",
    ) -> Geometry:
        """The information geometry at the point ``u``: curvatures, shifts and gains.

        Raises ``ValueError`` outside the domain, and ``UndefinedEstimateError`` on its boundary or
        where the metric is singular.

        Parameters
        ----------
        given : array_like, shape (rows,) or (rows, k)
            The design of a conditional model, over whose rows the geometry is averaged.
        batch : bool
            Whether ``u`` holds many points: rows of shape ``(points, d)``, or columns by name.
        errors : {"raise", "mask"}
            In a batch, whether a point without a geometry raises, with its index, or is masked.
        """
        if errors != "raise":
            check_errors(errors, batch)
        model = self._at(given) if self._is_conditional else self
        if not batch:
            return Geometry(model, model._parameters.point(u), given, SINGLE)
        points = model._parameters.points(u)
        return Geometry(model, points, given, Batch(points.shape[:1], errors))

    def check_superharmonic(
        self, prior: PriorLike = None, *, given: ArrayLike | None = None
    ) -> Superharmonic:
        """Search the prior's support for a point where ``prior_gain`` is negative.

        If there is none, ``sqrt(prior / jeffreys)`` is superharmonic, and to order ``1 / n**2`` the
        prior predicts no worse than Jeffreys' anywhere. A witness disproves that. A pass is only
        numerical evidence: the search tries up to 65,536 points, with magnitudes from 1e-10 to
        1e10, and then descends from the worst. The arguments are as for ``posterior`` and
        ``geometry``.
        """
        return check_superharmonic(self._at(given), prior, given)

    def _exact(
        self, x: Any, given: Any, weights: ArrayLike | None, batch: bool, errors: Errors
    ) -> Statistic:
        if isinstance(x, Bounds) or isinstance(given, Bounds):
            raise TypeError(
                "Bounds give no single projection; use consistent_set, divergence or posterior"
            )
        return self._reduced(x, given, weights, batch, errors)

    def pythagoras(
        self,
        x: ArrayLike | Statistic,
        u: Any,
        *,
        given: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        batch: bool = False,
        errors: Errors = "raise",
    ) -> Pythagoras:
        """Split minus the mean log likelihood at ``u`` into a floor, a divergence and a remainder.

        Where nothing remains, the likelihood is proportional to ``exp(-n * divergence)``. The
        other arguments are as for ``statistic``.
        """
        statistic = self._exact(x, given, weights, batch, errors)
        model, sets = statistic._model or self, statistic._batch
        point = model._parameters.point(u).tolist()
        parts = _core.pythagoras(model._core, statistic._core, point, sets.errors).reshape(-1, 4)
        return Pythagoras(*map(sets.result, parts.T))

    def divergence(
        self,
        statistic: ArrayLike | Statistic | Bounds,
        u: Any,
        *,
        given: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        batch: bool = False,
        errors: Errors = "raise",
    ) -> Any:
        """The least KL divergence from the member at ``u``, of a distribution with this mean.

        Parameters
        ----------
        statistic : Statistic, Bounds or array_like
            A statistic, bounds of shape ``(m,)`` on its mean, or data. With covariates the result
            is the divergence of the MLE from ``u``, averaged over their rows.
        u : point, or array_like of shape (k, d)
            With k points the result has shape ``(k,)``. If d is 1 they may have that shape too.
        given, weights, batch, errors
            As for ``statistic``.
        """
        if isinstance(statistic, Bounds):
            if batch or given is not None or weights is not None:
                raise TypeError("for bounds on each observation, pass model.statistic(bounds, ...)")
            projector, (points, shape) = self._projector, as_points(self._parameters, u)
            found = projector.divergence(as_box(self, statistic), points)
            return SINGLE.result(np.array(found), *shape)
        known = self._exact(statistic, given, weights, batch, errors)
        model, sets = known._model or self, known._batch
        points, shape = as_points(model._parameters, u)
        return sets.result(_core.divergence(model._core, known._core, points, sets.errors), *shape)

    def consistent_set(self, bounds: Bounds) -> Array:
        """The values of a single parameter at divergence zero from bounds on the statistic.

        Returns the ends of k intervals in increasing order, with shape ``(k, 2)``. There are
        none if no member's mean of the statistic lies within the bounds.
        """
        if not isinstance(bounds, Bounds):
            raise TypeError(f"bounds must be Bounds(lower, upper), not {type(bounds).__name__}")
        return np.reshape(self._projector.consistent_set(as_box(self, bounds)), (-1, 2))

    def _start(self, start: Any) -> list[float] | None:
        return None if start is None else self._parameters.point(start, "start").tolist()

    def density(self, u: Any, *, given: ArrayLike | None = None) -> Density:
        """The model's member at the point ``u``, for each row of ``given`` if it has covariates."""
        return self._members(self._parameters.point(u).copy(), given, SINGLE)

    def sample(
        self, u: Any, n: Size = None, *, given: ArrayLike | None = None, rng: Seed = None
    ) -> Any:
        """Draw ``n`` observations at the point ``u``: shape ``(n,)`` or ``(n, dim)``."""
        return self.density(u, given=given).sample(n, rng=rng)
