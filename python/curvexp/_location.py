"""What the models of a normal's mean share."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from . import _core
from ._bounds import Bounds
from ._curved import CurvedFamily
from ._model import Model
from ._parameters import Domain, Parameters
from ._posterior import Posterior
from ._statistic import Statistic
from ._user_priors import PriorLike
from .families import MultivariateNormal
from .priors import Prior

MAX_DIM = 10**6


class LocationModel(Model):
    """Rows from ``N(mean, sigma**2 I)``. The sufficient statistic is the row itself."""

    def __init__(
        self, core: _core.Model, params: Mapping[str, Domain], dim: int, sigma: float
    ) -> None:
        super().__init__(
            core,
            Parameters(params),
            event=(dim,),
            statistic_size=dim,
            statistic_kind=("location", dim, sigma),
        )
        self._dim, self._sigma = dim, sigma

    @property
    def dim(self) -> int:
        """The length of a row."""
        return self._dim

    @property
    def sigma(self) -> float:
        """The standard deviation of each coordinate."""
        return self._sigma

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.dim, self.sigma)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dim}, sigma={self.sigma})"


class EmbeddedLocationModel(LocationModel):
    """One that is also a ``CurvedFamily``, which serves where there is no closed form."""

    _exact_priors: ClassVar[tuple[type[Prior], ...]]

    @staticmethod
    def _mean(u: Any) -> Any:
        return u

    @cached_property
    def _general(self) -> CurvedFamily:
        if self._parameters.size > _core.MAX_DIM:
            raise ValueError(
                f"this prior or method has no closed form, and then the limit on dim is "
                f"{_core.MAX_DIM}; use priors.Flat() or priors.Stein(), and leave out method="
            )
        family = MultivariateNormal(self.dim, cov=self.sigma**2)
        return CurvedFamily(family, lambda u: {"mean": self._mean(u)}, self._parameters.domains)

    def _is_closed(self, prior: PriorLike) -> bool:
        return prior is None or isinstance(prior, self._exact_priors)

    def _serving(self, priors: Iterable[PriorLike]) -> Model:
        return self if all(map(self._is_closed, priors)) else self._general

    def posterior(
        self,
        x: ArrayLike | Statistic | Bounds,
        *,
        prior: PriorLike = None,
        method: str = "auto",
        **options: Any,
    ) -> Posterior:
        """The posterior, in closed form where there is one. See ``Model.posterior``."""
        if method in ("exact", "expansion") or (self._is_closed(prior) and method == "auto"):
            return super().posterior(x, prior=prior, method=method, **options)
        if isinstance(x, Statistic) and isinstance(x._model, LocationModel):
            keys = options.keys() & {"given", "weights", "batch", "errors"}
            x = self._converted(self.statistic(x, **{key: options[key] for key in keys}))
        return self._general.posterior(x, prior=prior, method=method, **options)

    def _converted(self, statistic: Statistic) -> Statistic:
        """For the general model: that of two weighted rows with the same mean and spread."""
        mean, n = np.ma.filled(statistic.mean, np.nan), np.ma.filled(statistic.n, np.nan)
        rows = _core.location_stand_in(self.dim, self.sigma, statistic._core)
        if np.isnan(rows).all() and np.isfinite(mean).all():
            return Statistic(mean=mean, n=n)
        rows, weights = rows.reshape(*n.shape, 2, self.dim), np.stack([n / 2, n / 2], -1)
        return self._general._summarize(rows, None, weights, statistic._batch.errors)
