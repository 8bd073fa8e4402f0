"""Tilting a weighted sample to given moments."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _core
from ._arrays import Array, as_floats
from ._bounds import Bounds, labels_of


@dataclass(frozen=True, eq=False)
class Tilt:
    """The result of ``tilt``.

    Attributes
    ----------
    weights : ndarray, shape (atoms,)
        The new weights, which sum to one. They are the old ones times ``exp(h @ multipliers)``,
        normalised.
    multipliers : ndarray, shape (r,)
        Positive where a lower bound holds a moment up, negative where an upper bound holds it down,
        and zero where its bounds are slack.
    mean : ndarray, shape (r,)
        The mean of ``h`` under the new weights.
    divergence : float
        The KL divergence of the new weights from the old, in nats.
    effective_sample_size : float
        Kish's, ``1 / sum(weights**2)``.
    """

    weights: Array
    multipliers: Array
    mean: Array
    divergence: float
    effective_sample_size: float

    def __repr__(self) -> str:
        return (
            f"<Tilt of {len(self.weights)} atoms, divergence {self.divergence:.6g}, "
            f"effective sample size {self.effective_sample_size:.6g}>"
        )


def _by_column(h: Any, target: Any) -> Any:
    """A target with labels, in the order of a DataFrame's columns. Bounds leave the others free."""
    labels = target._labels if isinstance(target, Bounds) else labels_of(target)
    columns = list(getattr(h, "columns", ()))
    if not labels or not columns:
        return target
    if unknown := [label for label in labels if label not in columns]:
        raise ValueError(f"target has the label {unknown[0]!r}, which is no column of h")
    if isinstance(target, Bounds):
        lower, upper = (dict(zip(labels, s, strict=True)) for s in (target.lower, target.upper))
        return Bounds({key: lower.get(key, -np.inf) for key in columns}, upper)
    if missing := [column for column in columns if column not in labels]:
        raise ValueError(f"target has no entry for the column {missing[0]!r}; drop it from h")
    return [target[column] for column in columns]


def tilt(h: ArrayLike, target: ArrayLike | Bounds, weights: ArrayLike | None = None) -> Tilt:
    """The distribution closest in KL to a weighted sample, among those with given moments.

    It minimises ``sum(p * log(p / weights))`` subject to ``p @ h == target``, or to bounds on
    ``p @ h``. This is entropy pooling, and calibration of survey weights by raking. A target on the
    boundary of the atoms' convex hull gives the limit of the answers inside it, and one outside it
    raises ``InfeasibleError``.

    Parameters
    ----------
    h : array_like, shape (atoms, r) or (atoms,)
        The statistic at each atom. Columns may have any units, and may be linearly dependent.
    target : array_like, shape (r,), or Bounds
        Its new mean. A bound that is a single number holds for every column. If ``h`` is a
        DataFrame, dicts and Series are matched to its columns by label.
    weights : array_like, shape (atoms,), optional
        The old weights, at any scale. They are equal by default, and a zero stays zero.

    Examples
    --------
    >>> round(tilt([1, 2, 3, 4, 5, 6], 4.5).divergence, 6)
    0.178178
    """
    values = as_floats(h, "h")
    if values.ndim not in (1, 2) or not values.size:
        raise ValueError(f"h must have shape (atoms, r) and not be empty, but is {values.shape}")
    atoms, size = len(values), values.size // len(values)
    target = _by_column(h, target)
    if isinstance(target, Bounds):
        lower, upper = target.lower, target.upper
        if not lower.ndim:
            lower, upper = np.full(size, lower), np.full(size, upper)
    else:
        lower = upper = np.atleast_1d(as_floats(target, "target"))
        if not np.isfinite(lower).all():
            raise ValueError(f"target must be finite, not {lower}; for an open side, use Bounds")
    if lower.shape != (size,):
        raise ValueError(f"target has shape {lower.shape}, but h has {size} columns")
    old = None if weights is None else as_floats(weights, "weights")
    if old is not None and old.shape not in ((atoms,), (atoms, 1)):
        raise ValueError(f"weights has shape {old.shape}, but h has {atoms} rows")
    return Tilt(*_core.tilt(values, old, lower, upper))
