"""Linear regression with normal noise."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from . import _core
from ._arrays import Array, as_count, as_number
from ._covariates import ConditionalModel
from ._curved import ConditionalFamily
from ._model import Model
from ._parameters import Domain, Parameters, Vector
from ._posterior import Posterior
from ._user_priors import PriorLike
from .families import Normal
from .priors import Flat, FlatLogScale, Jeffreys

MAX_REGRESSORS = 1000


class NumericalPosterior(Posterior):
    """A linear model's posterior on the general engine.

    The rows of the data's QR factor stand in for the data. Weighted to the same total and scaled to
    match, they have the same likelihood, however many observations there were.
    """

    _model: LinearModel

    def _engine(self) -> tuple[Model, _core.Statistics]:
        general, size = self._model._general, self._model._regressors + 1
        n = self._statistic._core.n
        rows = self._model._linear.stand_in(self._statistic._core, self._batch.errors)
        rows = rows.reshape(-1, size, size)
        if not self._batch.shape and n[0] == 0:
            raise ValueError("the series is too short for any value to have all its lags")
        weights = np.broadcast_to(n[:, None] / size, rows.shape[:2])
        y, weights, z = (np.ascontiguousarray(a) for a in (rows[..., -1], weights, rows[..., :-1]))
        return general, general._core.summarize(y, (len(y), size), weights, z, self._batch.errors)

    def _densities(self, kind: str, covariates: Array, rows: int) -> _core.Densities:
        if self._batch.shape and self._model._lags:
            raise ValueError(
                "under this prior or method, a series is predicted alone; leave out batch=True"
            )
        leading = self._model._linear.leading(self._statistic._core)
        inputs = covariates.reshape(rows, covariates.size // rows)
        return super()._densities(kind, np.hstack([np.tile(leading, (rows, 1)), inputs]), rows)

    @property
    def eta_mean(self) -> Any:
        """The mean of the sufficient statistic at the regressors of the data, of shape ``(m,)``."""
        model, width = self._model, self._model._statistic_size
        by_row = self._core.estimate(
            "eta_mean", (model._regressors + 1) * model._general._statistic_size
        )
        eta = model._linear.pooled_eta(self._statistic._core, by_row, width, self._batch.errors)
        return self._batch.result(eta, width)


class LinearModel(ConditionalModel):
    """What a regression and an autoregression share."""

    _numerical_type: type[Posterior] = NumericalPosterior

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
        self._lags, self._regressors = design[1], sum(design)
        width = self._regressors
        noise: dict[str, Domain] = {"sigma": (0, math.inf)} if sigma is None else {}
        super().__init__(
            self._linear.model(),
            Parameters(coefficients | noise),
            event=(),
            statistic_size=width * (width + 3) // 2 + len(noise),
            statistic_kind=(LinearModel, design),
        )

    @cached_property
    def _general(self) -> Model:
        """The same model as a curve in its regressors."""
        if self._parameters.size > _core.MAX_DIM:
            raise ValueError(
                f"this prior or method has no closed form, and then the limit is {_core.MAX_DIM} "
                "parameters; use the default prior, and leave out method="
            )

        def embedding(z: Any, *u: Any) -> dict[str, Any]:
            flat = [entry for part in u for entry in (part if np.ndim(part) else [part])]
            mean = {"mean": sum(z[j] * flat[j] for j in range(self._regressors))}
            return mean if self._sigma else mean | {"sd": flat[-1]}

        family = Normal(var=self._sigma**2) if self._sigma else Normal()
        general = ConditionalFamily(family, embedding, self._parameters.domains)
        return general._for_row((self._regressors,))

    def _posterior_for(self, prior: PriorLike, method: str) -> type[Posterior]:
        closed = prior is None or isinstance(prior, Flat | FlatLogScale | Jeffreys)
        is_exact = method in ("exact", "expansion") or (closed and method == "auto")
        return self._posterior_type if is_exact else self._numerical_type


class NormalRegression(LinearModel):
    """``y ~ N(z @ coef, sigma**2)``, in closed form. The rows ``z`` are passed as ``given=``.

    No intercept is added: include a column of ones. The default prior is flat in ``coef`` and in
    ``log(sigma)``, which gives the classical t intervals. ``Jeffreys()`` and ``Flat()`` are exact
    too. Any other prior is integrated numerically, for up to 50 parameters.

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
