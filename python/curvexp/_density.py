"""Densities of a new observation."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _core
from ._arrays import Array, Batch, Seed, Size, as_floats, as_probabilities, as_seed, as_size

Recipe = tuple[Callable[..., Any], tuple[Any, ...]]


class Density:
    """A distribution of one observation, used like a frozen SciPy distribution.

    An observation is a number, or a row of shape ``(dim,)``. Points may have any leading shape.

    One object can hold many densities. Those of a batch lead: points of shape ``(sets,)`` pair with
    the data sets, ``(sets, k)`` gives each its own k points, and ``(1, k)`` shares k points. Those
    for rows of ``given`` broadcast as in NumPy: points of shape ``(rows,)`` pair with the rows, and
    ``(k, 1)`` gives a result of shape ``(k, rows)``.
    """

    def __init__(
        self,
        core: _core.Densities,
        event: tuple[int, ...],
        batch: Batch,
        rows: tuple[int, ...],
        recipe: Recipe,
    ) -> None:
        self._core, self._event, self._batch, self._rows = core, event, batch, rows
        self._width = math.prod(event)
        self._recipe = recipe

    def __reduce__(self) -> Recipe:
        return self._recipe

    def __repr__(self) -> str:
        many = self._batch.shape + self._rows
        observation = f"rows of {self._width}" if self._event else "a scalar"
        return f"<Density of {observation}{f', shape {many}' if many else ''}>"

    def _at(self, points: Array, event: tuple[int, ...], work: Callable[[Array], Array]) -> Any:
        """Apply ``work`` to the points arranged density by density, and arrange its results."""
        if event == (1,) and points.shape[-1:] != event:
            event = ()
        lead = points.shape[: points.ndim - len(event)]
        if points.shape[len(lead) :] != event:
            raise ValueError(f"points must have shape (..., {self._width}), not {points.shape}")
        sets, rows = self._batch.shape, self._rows
        if not sets and (not rows or lead == rows):
            return self._batch.wrap(work(points).reshape(lead))
        if not sets and not points.ndim:
            return self._batch.wrap(work(np.full(rows, points)))
        inner = lead[1:] if sets else lead
        if sets and rows and len(lead) == 1:
            inner = lead
        try:
            shape = np.broadcast_shapes(inner, rows)
            padded = points.reshape(
                (-1,) * len(sets) + (1,) * (len(shape) - len(inner)) + inner + event
            )
            points = np.broadcast_to(padded, sets + shape + event)
        except ValueError:
            hint = (
                "; to share k points between the data sets, give them shape (1, k)" if sets else ""
            )
            raise ValueError(
                f"points of shape {lead} do not pair with densities of shape {sets + rows}{hint}"
            ) from None
        if not rows or rows == (1,):
            return self._batch.wrap(work(np.ascontiguousarray(points)).reshape(sets + shape))
        points = np.moveaxis(points, len(sets + shape) - 1, len(sets))
        values = work(np.ascontiguousarray(points)).reshape(sets + rows + shape[:-1])
        return self._batch.wrap(np.moveaxis(values, len(sets), -1))

    def _check_scalar(self) -> None:
        if self._width != 1:
            raise TypeError(f"observations are rows of {self._width}, and this needs a scalar")

    def logpdf(self, y: ArrayLike) -> Any:
        """The log density, or log probability, at ``y``: shape ``(...)`` or ``(..., dim)``."""
        return self._at(
            as_floats(y, "y"), self._event, lambda y: self._core.log_density(y, self._width)
        )

    def pdf(self, y: ArrayLike) -> Any:
        """The density, or probability, at ``y``: shape ``(...)`` or ``(..., dim)``."""
        return np.exp(self.logpdf(y))

    logpmf = logpdf
    pmf = pdf

    def cdf(self, y: ArrayLike) -> Any:
        """The probability of ``y`` or less, elementwise. For scalar observations."""
        self._check_scalar()
        return self._at(as_floats(y, "y"), (), lambda y: self._core.tail(y, False))

    def sf(self, y: ArrayLike) -> Any:
        """The probability of more than ``y``, accurate where ``1 - cdf(y)`` is not."""
        self._check_scalar()
        return self._at(as_floats(y, "y"), (), lambda y: self._core.tail(y, True))

    def ppf(self, q: ArrayLike) -> Any:
        """The least ``y`` with ``cdf(y) >= q``, elementwise. For scalar observations."""
        self._check_scalar()
        return self._at(as_probabilities(q, "q"), (), lambda q: self._core.quantile(q, False))

    def isf(self, q: ArrayLike) -> Any:
        """The least ``y`` with ``sf(y) <= q``, elementwise. For scalar observations."""
        self._check_scalar()
        return self._at(as_probabilities(q, "q"), (), lambda q: self._core.quantile(q, True))

    def median(self) -> Any:
        """The median of each density, shaped like ``mean()``. For scalar observations."""
        return self.ppf(0.5)

    def interval(self, level: ArrayLike = 0.95) -> tuple[Any, Any]:
        """The lower and upper ends of the equal-tailed interval of this probability.

        Each has the shape of ``ppf(level)``. For an angle the tails meet opposite its mean, so an
        end may lie beyond -pi or pi.
        """
        self._check_scalar()
        is_circular = self._core.is_circular()
        if type(level) is float and 0 <= level <= 1 and not is_circular:
            ends = self._core.interval((1 - level) / 2).reshape(2, *self._batch.shape, *self._rows)
            return self._batch.wrap(ends[0, ...]), self._batch.wrap(ends[1, ...])
        tail = (1 - as_probabilities(level, "level")) / 2
        if not is_circular:
            return self.ppf(tail), self.isf(tail)
        lower, upper = (
            self._at(as_floats(mass, "level"), (), self._core.centred_quantile)
            for mass in (tail, 1 - tail)
        )
        return lower, upper

    def mean(self) -> Any:
        """The mean: a number, or shape ``(dim,)``. For an angle, the circular mean."""
        return self._batch.result(self._core.mean(self._width), *self._rows, *self._event)

    def cov(self) -> Any:
        """The covariance, of shape ``(dim, dim)``."""
        flat = self._core.covariance(self._width)
        return self._batch.result(flat, *self._rows, self._width, self._width)

    def var(self) -> Any:
        """The variance: a number, or shape ``(dim,)``. For an angle, the circular variance."""
        return self._batch.result(self._core.variances(self._width), *self._rows, *self._event)

    def std(self) -> Any:
        """The square root of ``var()``: a number, or shape ``(dim,)``."""
        return np.sqrt(self.var())

    def sample(self, size: Size = None, *, rng: Seed = None) -> Any:
        """Independent draws, as floats: shape ``(size,)`` or ``(size, dim)``.

        A batch's axis comes before ``size``, and the axis of rows of ``given`` after it.
        """
        shape = as_size(size, self._width)
        sets = self._batch.shape
        flat = self._core.sample(as_seed(rng), math.prod(shape) * self._width)
        draws = flat.reshape(sets + self._rows + shape + self._event)
        if self._rows:
            draws = np.moveaxis(draws, len(sets), len(sets + shape))
        return self._batch.wrap(draws)


def kl_divergence(p: Density, q: Density) -> Any:
    """The Kullback-Leibler divergence ``E_p log(p / q)``, between densities on one sample space.

    It is in closed form within a family and between normals. Otherwise it is a sum or an integral,
    good to 1e-8 for up to 4 columns and to 1e-3 beyond. If ``p`` or ``q`` holds many densities, the
    other holds as many or just one, and the result has their shape.

    Raises ``ConvergenceError`` if more than the tolerance of ``p`` lies beyond what doubles hold.
    A gamma predictive from a handful of values, with its shape unknown, has such mass near zero.
    """
    if not (isinstance(p, Density) and isinstance(q, Density)):
        raise TypeError("p and q must be densities, such as model.density(u) or post.predictive()")
    shapes = [density._batch.shape + density._rows for density in (p, q)]
    if shapes[0] != shapes[1] and () not in shapes:
        raise ValueError(f"p and q hold densities of shapes {shapes[0]} and {shapes[1]}")
    many = p if shapes[0] else q
    return many._batch.result(p._core.kl_divergence(q._core), *many._rows)
