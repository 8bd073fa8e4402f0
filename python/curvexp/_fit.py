"""Maximum likelihood estimates."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from ._arrays import Array
from ._density import Density
from ._statistic import Statistic

if TYPE_CHECKING:
    from ._model import Model


class Fit:
    """The result of ``model.mle``. With ``batch=True`` every shape gains a leading axis."""

    def __init__(self, model: Model, statistic: Statistic, u: Array) -> None:
        self._model, self._statistic, self._u = model, statistic, u
        self._batch = statistic._batch

    @property
    def u(self) -> Any:
        """The estimate, flat and in declared order: shape ``(d,)``."""
        return self._batch.result(self._u.copy(), self._model._parameters.size)

    @property
    def cov(self) -> Any:
        """The inverse of the sample's Fisher information at the estimate: shape ``(d, d)``."""
        size = self._model._parameters.size
        flat = self._model._core.covariance(self._statistic._core, self._u, self._batch.errors)
        return self._batch.result(flat, size, size)

    @property
    def log_likelihood(self) -> Any:
        """The log density of the whole data at the estimate."""
        core = self._model._core
        return self._batch.result(
            core.log_likelihood(self._statistic._core, self._u, self._batch.errors)
        )

    def plugin(self, *, given: ArrayLike | None = None) -> Density:
        """The model's member at the estimate, for each row of ``given`` if it has covariates."""
        return self._model._members(self._u, given, self._batch, self._statistic._columns)

    def __repr__(self) -> str:
        if self._batch.shape:
            return f"<Fit of {self._batch.shape[0]} data sets>"
        pairs = zip(self._model._parameters.labels()[:12], self._u, strict=False)
        more = ", ..." if len(self._u) > 12 else ""
        return f"<Fit {', '.join(f'{label}={value:.6g}' for label, value in pairs)}{more}>"
