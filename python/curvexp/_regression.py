"""Linear regression with normal noise."""

from __future__ import annotations

import math
from typing import Any

from . import _core
from ._arrays import as_count, as_number
from ._covariates import ConditionalModel
from ._parameters import Domain, Parameters, Vector

MAX_REGRESSORS = 1000


class LinearModel(ConditionalModel):
    """What a regression and an autoregression share."""

    def __init__(
        self,
        design: tuple[bool, int, int],
        coefficients: dict[str, Domain],
        sigma: float | None,
    ) -> None:
        """``design`` tells whether there is an intercept, and counts the lags and covariates."""
        self._sigma = None if sigma is None else as_number(sigma, "sigma", positive=True)
        self._linear = _core.LinearModel(*design, self._sigma)
        self._covariate_width = design[2]
        width = sum(design)
        noise: dict[str, Domain] = {"sigma": (0, math.inf)} if sigma is None else {}
        super().__init__(
            self._linear.model(),
            Parameters(coefficients | noise),
            event=(),
            statistic_size=width * (width + 3) // 2 + len(noise),
            statistic_kind=(LinearModel, design),
        )


class NormalRegression(LinearModel):
    """``y ~ N(z @ coef, sigma**2)``, in closed form. The rows ``z`` are passed as ``given=``.

    No intercept is added: include a column of ones. The default prior is flat in ``coef`` and in
    ``log(sigma)``, which gives the classical t intervals. ``Jeffreys()`` and ``Flat()`` work too.

    The sufficient statistic is ``y * z``, then ``z[i] * z[j]`` for i <= j, then ``y**2`` if
    ``sigma`` is unknown. It is kept as a QR factor.

    Parameters
    ----------
    dim : int
        The number of covariates, up to 1,000. The parameter ``coef`` has shape ``(dim,)``.
    sigma : float, optional
        The standard deviation of the noise. If it is left out, it is the last parameter.

    Examples
    --------
    >>> z = [[1, 0], [1, 1], [1, 2], [1, 3]]
    >>> post = NormalRegression(2).posterior([0.1, 0.9, 2.2, 2.8], given=z)
    >>> round(float(post.predictive(given=[1, 4]).median()), 2)
    3.85
    """

    def __init__(self, dim: int, sigma: float | None = None) -> None:
        self._dim = as_count(dim, "dim", 1, MAX_REGRESSORS)
        super().__init__((False, 0, self._dim), {"coef": Vector(self._dim)}, sigma)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._dim, self._sigma)

    def __repr__(self) -> str:
        return f"NormalRegression({self._dim}, sigma={self._sigma})"
