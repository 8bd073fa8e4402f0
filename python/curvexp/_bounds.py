"""Numbers that are known only within bounds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array, as_floats, as_number


def labels_of(values: Any) -> list[Any] | None:
    """The keys of a dict, or the index of a Series unless that only counts its entries."""
    if not (isinstance(values, Mapping) or (hasattr(values, "keys") and np.ndim(values) == 1)):
        return None
    return None if type(values.keys()).__name__ == "RangeIndex" else list(values.keys())


def _side(values: Any, name: str, open_end: float, labels: list[Any] | None) -> Array:
    """One side's numbers, in the order of ``labels`` if it has labels of its own."""
    own = labels_of(values)
    if own is not None and (own != labels or isinstance(values, Mapping)):
        values = [values.get(label) for label in labels or ()]
    if isinstance(values, list | tuple):
        values = [open_end if entry is None else entry for entry in values]
    return as_floats(open_end if values is None else values, name)


class Bounds:
    """A box: each entry of a vector lies between its two bounds, both included.

    Parameters
    ----------
    lower, upper : array_like, dict or None
        They broadcast to one shape. An entry that is infinite or ``None`` leaves its side open, as
        ``None`` does for every entry. Equal bounds fix an entry. Dicts and Series are paired by
        label, and ``tilt`` matches those labels to a DataFrame's columns.
    n : float, optional
        The number of observations, when the box holds the mean of their statistic.
    """

    lower: Array
    upper: Array
    n: float | None
    _labels: list[Any] | None

    def __init__(
        self,
        lower: ArrayLike | Mapping[Any, float] | None,
        upper: ArrayLike | Mapping[Any, float] | None,
        n: float | None = None,
    ) -> None:
        first, second = labels_of(lower), labels_of(upper)
        self._labels = first or second
        if first and second and first != second:
            self._labels = list(dict.fromkeys(first + second))
        low = _side(lower, "lower", -np.inf, self._labels)
        high = _side(upper, "upper", np.inf, self._labels)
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

    @classmethod
    def _of(cls, box: list[float], n: float) -> Bounds:
        """From lower bounds and then upper ones, which are known to be in order."""
        self = object.__new__(cls)
        self.lower, self.upper = np.array(box[: len(box) // 2]), np.array(box[len(box) // 2 :])
        self.n, self._labels = n, None
        return self

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Bounds):
            return NotImplemented
        same = np.array_equal(self.lower, other.lower) and np.array_equal(self.upper, other.upper)
        return same and self.n == other.n

    def __repr__(self) -> str:
        size = "" if self.n is None else f", n={self.n:g}"
        return f"Bounds({self.lower!r}, {self.upper!r}{size})"
