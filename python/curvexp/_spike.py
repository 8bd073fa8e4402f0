"""The spiked covariance model."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from . import _core
from ._arrays import Array, as_count, as_floats, as_number
from ._bounds import Bounds
from ._density import Density
from ._model import Model
from ._parameters import Domain, Parameters, Vector
from ._posterior import Posterior
from ._statistic import Statistic
from ._trace import required_arguments
from ._user_priors import PriorLike
from .priors import Prior

MAX_DIM = 10_000
_POSITIVE = (0, math.inf)


class CovarianceFactors(NamedTuple):
    """The covariance ``floor * I + axes.T @ diag(variances - floor) @ axes``."""

    floor: float
    """The variance in every direction orthogonal to the axes."""
    variances: Array
    """The variance along each axis, falling: shape ``(k,)``, where k is the rank of the data."""
    axes: Array
    """Orthonormal rows, of shape ``(k, dim)``."""


class SpikePosterior(Posterior):
    """The posterior of a ``SpikedCovariance``.

    The sign of the direction is arbitrary, so it is taken on the side of the data's leading axis,
    and ``u_mean`` holds that axis. The quantiles of ``strength`` and ``noise`` are exact. Those of
    ``direction`` and ``mean`` come from fixed draws, until the standard error of a level p is
    ``1e-3 * sqrt(p * (1 - p))``. A larger ``rtol`` takes the place of that 1e-3, and is quicker.

    A Bayes factor is a number, or has shape ``(sets,)`` with ``batch=True``.
    """

    @property
    def log_bayes_factor(self) -> Any:
        """The log of the evidence for a spike over that for none. Its prior must be proper.

        An unknown noise or mean has the same prior on both sides, so its constant cancels.
        """
        return self._batch.result(_core.spike_log_bayes_factor(self._core))

    @property
    def bayes_factor(self) -> Any:
        """The exponential of ``log_bayes_factor``, which is infinite where that passes 709."""
        with np.errstate(over="ignore"):
            return np.exp(self.log_bayes_factor)

    @property
    def strength(self) -> Density:
        """The posterior distribution of the strength alone, as a density of a scalar."""
        core = _core.spike_strength(self._core)
        return Density(core, (), self._batch, (), (getattr, (self, "strength")))

    def factors(self) -> CovarianceFactors:
        """The covariance of ``extended_plugin()``, without forming it. For a single data set."""
        if self._batch.shape:
            raise ValueError("the rank may differ between data sets; leave out batch=True")
        floor, variances, axes = _core.spike_factors(self._core)
        return CovarianceFactors(floor, variances, axes.reshape(len(variances), -1))


def _of_strength(prior: Callable[..., Any], count: int) -> Callable[..., Any]:
    """A log density of the strength alone, from one that may list all ``count`` parameters."""
    if required_arguments(prior) != count:
        return prior

    def alone(strength: Any) -> Any:
        try:
            return prior(strength, *[None] * (count - 1))
        except (TypeError, AttributeError) as error:
            raise TypeError(f"it may depend on strength alone ({error})") from error

    return alone


class SpikedCovariance(Model):
    """Rows from ``N(mean, noise * (I + strength * outer(direction, direction)))``.

    The posterior is exact for any number of rows, and costs about one eigendecomposition. The flat
    parameter vector is ``strength``, the unit vector ``direction``, and then ``noise`` and ``mean``
    where those are unknown.

    ``prior=`` is a prior on ``strength`` alone, by default ``priors.UniformShrinkage()``. The
    direction is uniform, an unknown noise has the density ``1 / noise``, and an unknown mean is
    flat.

    Parameters
    ----------
    dim : int
        The length of a row, from 2 to 10,000.
    noise : float, optional
        The variance across the spike, if it is known.
    mean : float or array_like, shape (dim,), optional
        The mean, if it is known.

    Examples
    --------
    >>> model = SpikedCovariance(50, noise=1, mean=0)
    >>> x = model.sample({"strength": 9, "direction": np.eye(50)[0]}, 20, rng=0)
    >>> model.posterior(x).extended_plugin().cov().shape
    (50, 50)
    """

    _posterior_type = SpikePosterior

    def __init__(self, dim: int, noise: float | None = None, mean: ArrayLike | None = None) -> None:
        dim = as_count(dim, "dim", 2, MAX_DIM)
        params: dict[str, Domain] = {"strength": _POSITIVE, "direction": Vector(dim, -1, 1)}
        origin = None
        if noise is None:
            params["noise"] = _POSITIVE
        else:
            noise = as_number(noise, "noise", positive=True)
        if mean is None:
            params["mean"] = Vector(dim)
        else:
            given = as_floats(mean, "mean")
            if given.shape not in ((), (dim,)):
                raise ValueError(f"mean must be a number or have shape ({dim},), not {given.shape}")
            origin = tuple(np.broadcast_to(given, dim).tolist())
        super().__init__(
            _core.spiked_covariance(dim, noise, origin),
            Parameters(params),
            event=(dim,),
            statistic_size=dim * (dim + 1) // 2 + (dim if origin is None else 0),
            statistic_kind=("scatter", dim, origin),
        )
        self._prior_parameters = Parameters({"strength": _POSITIVE})
        self._dim, self._noise, self._mean = dim, noise, origin

    @property
    def dim(self) -> int:
        """The length of a row."""
        return self._dim

    @property
    def noise(self) -> float | None:
        """The variance across the spike, or ``None`` if it is unknown."""
        return self._noise

    @property
    def mean(self) -> Array | None:
        """The mean, of shape ``(dim,)``, or ``None`` if it is unknown."""
        return None if self._mean is None else np.array(self._mean)

    def posterior(
        self, x: ArrayLike | Statistic | Bounds, *, prior: PriorLike = None, **options: Any
    ) -> SpikePosterior:
        """The exact posterior. The arguments are those of ``Model.posterior``.

        A function given as ``prior`` takes ``strength`` alone, or takes every parameter and uses
        only that one.
        """
        return cast("SpikePosterior", super().posterior(x, prior=prior, **options))

    def _as_prior(self, prior: PriorLike) -> Prior | None:
        count = len(self._parameters.shapes)
        return super()._as_prior(_of_strength(prior, count) if callable(prior) else prior)

    def __reduce__(self) -> tuple[Any, ...]:
        return SpikedCovariance, (self.dim, self.noise, self._mean)

    def __repr__(self) -> str:
        mean = self._mean[0] if self._mean and len(set(self._mean)) == 1 else self.mean
        return f"SpikedCovariance({self.dim}, noise={self.noise}, mean={mean!r})"
