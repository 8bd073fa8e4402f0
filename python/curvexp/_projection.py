"""Estimation as projection: Pythagoras, and bounds in the place of a statistic."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from . import _core
from ._arrays import SINGLE, as_floats
from ._bounds import Bounds
from ._errors import UndefinedEstimateError
from ._parameters import Parameters
from ._posterior import Posterior
from ._statistic import Statistic
from .priors import _built

if TYPE_CHECKING:
    from ._model import Model


class Pythagoras(NamedTuple):
    """``inaccuracy = floor + divergence + remainder``, in nats per observation.

    With ``batch=True`` each has shape ``(sets,)``.

    Attributes
    ----------
    inaccuracy : float
        Kerridge's: minus the mean log density of the data under the member at ``u``.
    floor : float
        The inaccuracy of the data's projection. For independent data that is the full family's
        member with the data's statistic, and with covariates it is the MLE.
    divergence : float
        The KL divergence of the projection from the member at ``u``, averaged over the rows of
        covariates if there are any.
    remainder : float
        Zero to rounding, unless there are covariates and the natural parameter is curved in ``u``.
    """

    inaccuracy: Any
    floor: Any
    divergence: Any
    remainder: Any


def as_points(parameters: Parameters, u: Any) -> tuple[list[list[float]], tuple[int, ...]]:
    """One point or many, and the shape of their axis."""
    if not isinstance(u, Mapping) and not hasattr(u, "keys"):
        u = as_floats(u, "u")
        if u.ndim == 2 or (u.ndim == 1 and parameters.size == 1 < len(u)):
            return [parameters.point(row).tolist() for row in u], u.shape[:1]
    return [parameters.point(u).tolist()], ()


def as_box(model: Model, bounds: Bounds) -> list[float]:
    """The lower bounds on a model's statistic, and then the upper ones."""
    size = model._projector.size
    if bounds.lower.shape not in ((size,), () if size == 1 else None):
        raise ValueError(
            f"the bounds have shape {bounds.lower.shape}, and the statistic has shape ({size},); "
            "for bounds on each observation, pass model.statistic(bounds)"
        )
    return [*bounds.lower.flat, *bounds.upper.flat]


def enclose(
    model: Model, rows: Bounds, given: ArrayLike | Bounds | None, weights: ArrayLike | None
) -> Bounds:
    """Bounds on the statistic, from bounds on observations."""
    projector, sides = model._projector, []
    for side in ("lower", "upper"):
        data, counts, frequencies = model._observations(getattr(rows, side), weights, False)
        own = getattr(given, side) if isinstance(given, Bounds) else given
        covariates = model._data_rows(own, counts, None)[0]
        if covariates is not None:
            if not isinstance(given, Bounds) and not np.isfinite(covariates).all():
                raise ValueError(
                    "given must be finite; pass Bounds for covariates that are not known"
                )
            data = np.column_stack([data.ravel(), covariates.ravel()])
        sides.append(data)
    return Bounds._of(*projector.enclose(sides[0], sides[1], frequencies))


def bounded_statistic(model: Model, bounds: Bounds) -> Statistic:
    """Bounds as the core's posteriors take them."""
    if bounds.n is None:
        raise ValueError(
            "a posterior needs the number of observations: pass Bounds(lower, upper, n=...) on the "
            "statistic, or model.statistic(bounds) if the bounds are on each observation"
        )
    box = np.array(as_box(model, bounds))
    core = _core.Statistics(1, np.array([bounds.n]), box, np.array([math.nan]))
    return Statistic._of(model, core, SINGLE)


class BoundedPosterior(Posterior):
    """A posterior from ``Bounds``, in which ``exp(-n * divergence)`` stands for the likelihood."""

    def _prepare(self, engine: Model) -> _core.Bayes:
        return engine._projector.with_prior(_built(self._prior))

    @property
    def eta_mean(self) -> Any:
        """The mean of the expectation parameter, of shape ``(m,)``, for independent data."""
        if self._model._is_conditional:
            raise UndefinedEstimateError("eta_mean needs the covariates, which Bounds do not keep")
        return super().eta_mean

    @property
    def log_evidence(self) -> Any:
        """It is not defined, since bounds do not give the density of the data."""
        raise UndefinedEstimateError("Bounds do not give the density of the data, so no evidence")
