"""Named priors.

``prior=`` also takes a function of the parameters that returns the log density, or a dict from each
parameter's name to a frozen SciPy distribution.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from . import _core
from ._arrays import as_floats

__all__ = ["Flat", "FlatLogScale", "Jeffreys", "Prior", "Stein", "UniformShrinkage"]


class Prior(ABC):
    """The base of the named priors."""

    @abstractmethod
    def _build(self) -> _core.Prior: ...


def _built(prior: Prior | None) -> _core.Prior:
    """The core's form of a prior. ``None`` is the model's default."""
    return _core.Prior.default() if prior is None else prior._build()


def _remembering[T](prepare: Callable[[_core.Prior], T]) -> Callable[[Prior | None], T]:
    """Applies ``prepare`` to the core's form of a prior, and keeps the last few results."""
    return functools.lru_cache(32)(lambda prior: prepare(_built(prior)))


@dataclass(frozen=True)
class Jeffreys(Prior):
    """The square root of the determinant of the Fisher metric. It is the same in every chart."""

    def _build(self) -> _core.Prior:
        return _core.Prior.jeffreys()


@dataclass(frozen=True)
class FlatLogScale(Prior):
    """Flat in the log of a normal's noise scale, times Jeffreys for the other parameters.

    It is the default where a parameter is absent from a normal's mean and multiplies every standard
    deviation by one factor. Linear models then give the classical t intervals.
    """

    def _build(self) -> _core.Prior:
        return _core.Prior.flat_log_scale()


@dataclass(frozen=True)
class Flat(Prior):
    """Constant in the declared parameters."""

    def _build(self) -> _core.Prior:
        return _core.Prior.flat()


@dataclass(frozen=True, init=False)
class Stein(Prior):
    """Stein's harmonic prior, ``|u - center| ** (2 - d)``, for d >= 3 parameters.

    ``center`` is a number or has shape ``(d,)``. The default is the origin.
    """

    center: tuple[float, ...]

    def __init__(self, center: ArrayLike | None = None) -> None:
        point = as_floats([] if center is None else center, "center")
        if point.ndim > 1 or not np.isfinite(point).all():
            raise ValueError(f"center must be a finite number or vector, not {center!r}")
        object.__setattr__(self, "center", tuple(point.ravel().tolist()))

    def _build(self) -> _core.Prior:
        return _core.Prior.stein(self.center)


@dataclass(frozen=True)
class UniformShrinkage(Prior):
    """``(1 + strength) ** -2``, under which ``strength / (1 + strength)`` is uniform."""

    def _build(self) -> _core.Prior:
        return _core.Prior.uniform_shrinkage()
