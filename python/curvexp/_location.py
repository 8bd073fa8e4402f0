"""What the models of a normal's mean share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from . import _core
from ._model import Model
from ._parameters import Domain, Parameters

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
