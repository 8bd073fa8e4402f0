"""Fisher's circle and sphere."""

import math
from typing import Any

import numpy as np

from . import _core
from ._arrays import as_count, as_number
from ._location import MAX_DIM, EmbeddedLocationModel, LocationModel
from ._parameters import Periodic, Vector
from .priors import Flat, Jeffreys


class FisherCircle(EmbeddedLocationModel):
    """Fisher's circle: rows from ``N((cos omega, sin omega), sigma**2 I)``.

    The parameter is ``omega``, periodic on ``(-pi, pi)``. Under the default uniform prior its
    posterior is von Mises with concentration ``kappa = n |xbar| / sigma**2``, and the posterior
    mean of eta is ``I_1(kappa) / I_0(kappa)`` times ``xbar / |xbar|``. Any other prior is
    integrated as for a ``CurvedFamily``.

    Parameters
    ----------
    sigma : float
        The standard deviation of each coordinate.

    Examples
    --------
    >>> post = FisherCircle().posterior([[0.9, 0.3], [1.4, -0.1]])
    >>> post.eta_mean.round(3)
    array([0.739, 0.064])
    """

    _exact_priors = (Flat, Jeffreys)

    @staticmethod
    def _mean(u: Any) -> Any:
        return [np.cos(u), np.sin(u)]

    def __init__(self, sigma: float = 1.0) -> None:
        sigma = as_number(sigma, "sigma", positive=True)
        params = {"omega": Periodic(-math.pi, math.pi)}
        super().__init__(_core.fisher_circle(sigma), params, 2, sigma)

    def __reduce__(self) -> tuple[Any, ...]:
        return FisherCircle, (self.sigma,)

    def __repr__(self) -> str:
        return f"FisherCircle(sigma={self.sigma})"


class FisherSphere(LocationModel):
    """Fisher's sphere: rows from ``N(direction, sigma**2 I)``, with ``direction`` a unit vector.

    The prior is uniform, and the posterior is von Mises-Fisher with concentration
    ``kappa = n |xbar| / sigma**2``. Its ``u_mean`` is the mean direction ``xbar / |xbar|``, and its
    ``eta_mean`` is that times ``I_(dim/2)(kappa) / I_(dim/2 - 1)(kappa)``.

    Parameters
    ----------
    dim : int
        The length of a row, from 2 to a million.
    sigma : float
        The standard deviation of each coordinate.
    """

    def __init__(self, dim: int, sigma: float = 1.0) -> None:
        dim, sigma = as_count(dim, "dim", 2, MAX_DIM), as_number(sigma, "sigma", positive=True)
        params = {"direction": Vector(dim, -1, 1)}
        super().__init__(_core.fisher_sphere(dim, sigma), params, dim, sigma)
