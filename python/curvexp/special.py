"""Modified Bessel functions of the first kind, to 1e-12 at any order and argument."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _core
from ._arrays import Array, as_floats

__all__ = ["bessel_ratio", "log_bessel_i"]


def _broadcast(kernel: Callable[[Array, Array], Array], order: ArrayLike, x: ArrayLike) -> Any:
    orders, points = as_floats(order, "order"), as_floats(x, "x")
    shape = np.broadcast_shapes(orders.shape, points.shape)
    if orders.size != 1:
        orders = np.ascontiguousarray(np.broadcast_to(orders, shape))
        points = np.ascontiguousarray(np.broadcast_to(points, shape))
    return kernel(orders, points).reshape(shape)[()]


def log_bessel_i(order: ArrayLike, x: ArrayLike) -> Any:
    """``log I_order(x)``, for ``order >= 0`` and ``x >= 0``. The two broadcast together."""
    return _broadcast(_core.log_bessel_i, order, x)


def bessel_ratio(order: ArrayLike, x: ArrayLike) -> Any:
    """``I_(order + 1)(x) / I_order(x)``, for ``order >= 0`` and ``x >= 0``. The two broadcast."""
    return _broadcast(_core.bessel_ratio, order, x)
