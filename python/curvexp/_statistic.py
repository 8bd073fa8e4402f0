"""Sufficient statistics."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from . import _core
from ._arrays import SINGLE, Array, Batch, Columns, Errors, as_floats

if TYPE_CHECKING:
    from ._model import Model

_MOST_PLOTTED = 50_000


class Statistic:
    """All that a model needs of a data set. It stands in for the data, and ``+`` pools two.

    ``model.statistic(x)`` makes one that keeps centred moments and the log base measure. One built
    by hand has neither, so it loses digits when the data are far from zero, and it gives no
    likelihood or evidence.

    Parameters
    ----------
    mean : array_like, shape (m,), or (sets, m) for a batch
        The mean of the sufficient statistic.
    n : float or array_like, shape (sets,)
        The number of observations.
    """

    __slots__ = ("_batch", "_columns", "_core", "_model", "_points", "_shape")
    _model: Model | None
    _batch: Batch
    _columns: Columns | None
    # A copy of the observations and covariates, if they are few enough to plot.
    _points: tuple[Array, Array] | None

    def __init__(self, mean: ArrayLike, n: ArrayLike) -> None:
        means, sizes = as_floats(mean, "mean"), as_floats(n, "n")
        if not means.size or means.ndim > 2 or sizes.shape not in ((), means.shape[:1]):
            raise ValueError(
                f"mean must have shape (m,) or (sets, m), and n shape () or (sets,), not "
                f"{means.shape} and {sizes.shape}"
            )
        # A vector of means is one data set or many, as the call that takes it decides.
        self._core = _core.Statistics.of_means(len(means) if means.ndim else 1, sizes, means)
        self._shape: tuple[int, ...] = means.shape
        self._model, self._batch, self._columns = None, Batch(sizes.shape, None), None
        self._points = None

    @classmethod
    def _of(
        cls, model: Model, core: _core.Statistics, batch: Batch, columns: Columns | None = None
    ) -> Statistic:
        self = object.__new__(cls)
        self._model, self._core, self._batch, self._shape = model, core, batch, ()
        self._columns, self._points = columns, None
        return self

    def _keep(self, data: Array, covariates: Array | None) -> None:
        given = np.empty(0) if covariates is None else covariates
        if data.size + given.size <= _MOST_PLOTTED:
            self._points = data.flatten(), given.flatten()

    @property
    def mean(self) -> Any:
        """The mean of the sufficient statistic: shape ``(m,)``, or ``(sets, m)``."""
        if self._model is None:
            return self._core.summaries.reshape(self._shape)
        width = self._model._statistic_size
        flat = self._model._core.statistic_mean(self._core, width, self._batch.errors)
        return self._batch.result(flat, width)

    @property
    def n(self) -> Any:
        """The number of observations or the sum of their weights: a float, or shape ``(sets,)``."""
        return self._batch.result(np.resize(self._core.n, self._batch.shape))

    def _for(self, model: Model, errors: Errors | None) -> Statistic:
        """This statistic in a model's own layout. ``errors`` is ``None`` without a batch."""
        if self._model is None:
            return self._restored(model, errors)
        if self._model is model and not errors and self._batch is SINGLE:
            return self
        if self._model is not model and self._model._statistic_kind != model._statistic_kind:
            raise ValueError(
                f"the statistic was made by {self._model!r}, whose family differs; pass the data, "
                "or Statistic(mean=..., n=...)"
            )
        if self._batch.shape and not errors:
            raise ValueError("the statistic holds many data sets; pass batch=True")
        if errors and not self._batch.shape:
            raise ValueError("the statistic holds one data set; leave out batch=True")
        own = Statistic._of(model, self._core, Batch(self._batch.shape, errors), self._columns)
        own._points = self._points
        return own

    def _restored(self, model: Model, errors: Errors | None) -> Statistic:
        width = model._statistic_size
        batch = Batch(self._shape[:1], errors) if errors else SINGLE
        found = self._shape[len(batch.shape) :]
        if (found or (1,)) != (width,) or (errors and not batch.shape):
            wanted = f"(sets, {width})" if errors else f"({width},), or pass batch=True"
            raise ValueError(f"the statistic's mean has shape {self._shape}; it must be {wanted}")
        means = self._core
        if not errors:
            if self._batch.shape:
                raise ValueError("the statistic has many values of n; pass batch=True")
            means = _core.Statistics.of_means(1, means.n, means.summaries)
        return Statistic._of(model, model._core.restore(means, errors), batch)

    def __add__(self, other: Statistic) -> Statistic:
        if not isinstance(other, Statistic):
            return NotImplemented
        owner = other if self._model is None else self
        if owner._model is None:
            if self._shape != other._shape:
                raise ValueError(f"the means have shapes {self._shape} and {other._shape}")
            n = self.n + other.n
            return Statistic(mean=((self.n * self.mean.T + other.n * other.mean.T) / n).T, n=n)
        model, batch = owner._model, owner._batch
        first, second = self._for(model, batch.errors), other._for(model, batch.errors)
        if first._batch != second._batch:
            raise ValueError("the two statistics hold different numbers of data sets")
        known = [part._columns for part in (first, second) if part._columns]
        named = [columns for columns in known if columns.names]
        if len({columns.width for columns in known}) > 1 or len(set(named)) > 1:
            found = " and ".join(str(columns.names or columns.width) for columns in known)
            raise ValueError(f"the two statistics have different covariates: {found}")
        core = model._core.merge(first._core, second._core, batch.errors)
        return Statistic._of(model, core, batch, next(iter(named + known), None))

    def update(
        self, x: ArrayLike, *, given: ArrayLike | None = None, weights: ArrayLike | None = None
    ) -> Statistic:
        """A new statistic that also holds these further rows. For a series, they continue it.

        The arguments are as for ``model.statistic``. This statistic is left as it is.
        """
        if self._model is None:
            raise TypeError("a Statistic built by hand has no model; use model.statistic(it) first")
        return self._model._update(self, x, given, weights)

    def __radd__(self, other: object) -> Statistic:
        # sum() starts from zero.
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __repr__(self) -> str:
        return f"Statistic(mean={self.mean!r}, n={self.n})"
