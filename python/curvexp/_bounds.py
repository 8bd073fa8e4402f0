"""Numbers that are known only within bounds."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ._arrays import Array, as_floats, as_number

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class Bounds:
    """A box: each entry of a vector lies between its two bounds, both included.

    Parameters
    ----------
    lower, upper : array_like or None
        They broadcast to one shape. An infinite entry leaves that side open, and ``None`` leaves
        it open for every entry. Equal bounds fix an entry.
    n : float, optional
        The number of observations, when the box holds the mean of their statistic.
    """

    lower: Array
    upper: Array
    n: float | None

    def __init__(
        self, lower: ArrayLike | None, upper: ArrayLike | None, n: float | None = None
    ) -> None:
        low = as_floats(-np.inf if lower is None else lower, "lower")
        high = as_floats(np.inf if upper is None else upper, "upper")
        try:
            self.lower, self.upper = (side.copy() for side in np.broadcast_arrays(low, high))
        except ValueError:
            raise ValueError(
                f"lower has shape {low.shape} and upper {high.shape}; they must broadcast"
            ) from None
        valid = (self.lower <= self.upper) & (self.lower < np.inf) & (self.upper > -np.inf)
        if not valid.all():
            at = np.flatnonzero(~valid)[0]
            raise ValueError(
                f"entry {at} of the bounds, from {self.lower.flat[at]} to {self.upper.flat[at]}, "
                "holds no finite number; Bounds needs lower <= upper, without NaN"
            )
        self.n = None if n is None else as_number(n, "n", positive=True)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Bounds):
            return NotImplemented
        same = np.array_equal(self.lower, other.lower) and np.array_equal(self.upper, other.upper)
        return same and self.n == other.n

    def __repr__(self) -> str:
        size = "" if self.n is None else f", n={self.n:g}"
        return f"Bounds({self.lower!r}, {self.upper!r}{size})"
