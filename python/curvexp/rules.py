"""Ways to predict, for ``risk`` to compare.

A rule without a ``prior`` takes the study's. The names ``"mle"``, ``"plugin"``, ``"parallel"``,
``"extended"``, ``"expansion"``, ``"bayes"`` and ``"empirical_bayes"`` stand for such rules.
"""

from __future__ import annotations

import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import _core
from ._arrays import Array, as_floats
from .priors import Stein

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ._user_priors import PriorLike

__all__ = ["MLE", "Bayes", "Custom", "EmpiricalBayes", "Extended", "Plugin", "Rule"]


class _Context(NamedTuple):
    """What a rule needs of its study: the sample size, the shape of eta, and its prior's number."""

    n: int
    eta_shape: tuple[int, ...]
    prior: int


class Rule(ABC):
    """The base of the rules."""

    @abstractmethod
    def _build(self, context: _Context) -> _core.Rule: ...


@dataclass(frozen=True)
class MLE(Rule):
    """The model's member at the maximum likelihood estimate."""

    def _build(self, context: _Context) -> _core.Rule:
        return _core.Rule.mle()


@dataclass(frozen=True)
class _WithPrior(Rule):
    prior: PriorLike = None


@dataclass(frozen=True)
class Plugin(_WithPrior):
    """The model's member at the posterior mean of the parameters, under ``prior``."""

    def _build(self, context: _Context) -> _core.Rule:
        return _core.Rule.plugin(context.prior)


@dataclass(frozen=True)
class Extended(_WithPrior):
    """The full family's member at the posterior mean of eta, under ``prior``."""

    def _build(self, context: _Context) -> _core.Rule:
        return _core.Rule.extended(context.prior)


@dataclass(frozen=True)
class Bayes(_WithPrior):
    """The Bayesian predictive density, under ``prior``."""

    def _build(self, context: _Context) -> _core.Rule:
        return _core.Rule.bayes(context.prior)


@dataclass(frozen=True, init=False)
class EmpiricalBayes(Rule):
    """The density of ``NormalMean.empirical_bayes``. ``center`` has shape () or (dim,)."""

    center: tuple[float, ...]

    def __init__(self, center: ArrayLike | None = None) -> None:
        object.__setattr__(self, "center", Stein(center).center)

    def _build(self, context: _Context) -> _core.Rule:
        return _core.Rule.empirical_bayes(self.center)


class _Portable:
    """Pickles by value, so that a lambda can go to another process."""

    def __getstate__(self) -> bytes:
        import cloudpickle

        return bytes(cloudpickle.dumps(vars(self)))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))


def _vectorised(
    function: Callable[[Array], Any], name: str, takes: tuple[int, ...], gives: tuple[int, ...]
) -> Callable[[Array], Array]:
    """A function of many replicates, as the core calls it: flat, and checked."""

    def call(flat: Array) -> Array:
        values = flat.reshape(-1, *takes)
        found = as_floats(function(values), f"the result of {name}")
        wanted = (len(values), *gives)
        if found.shape != wanted and (gives[-1] != 1 or found.shape != wanted[:-1]):
            raise ValueError(f"{name} must return shape {wanted}, not {found.shape}")
        return np.ravel(found)

    return call


@dataclass(frozen=True)
class Custom(_Portable, Rule):
    """The full family's member at your own estimate of eta.

    Parameters
    ----------
    function : function
        ``function(mean, n)`` takes the mean of the sufficient statistic for many data sets, of
        shape ``(sets, m)``, and returns estimates of that shape. With covariates the shape is
        ``(sets, rows, m)``. An estimate that is NaN, or that no member has, counts as undefined.

    Examples
    --------
    >>> halfway = Custom(lambda mean, n: 0.5 * mean)
    """

    function: Callable[[Array, int], Any]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"function must be a function of (mean, n), not {self.function!r}")

    def _build(self, context: _Context) -> _core.Rule:
        def estimate(mean: Array) -> Any:
            return self.function(mean, context.n)

        shape = context.eta_shape
        return _core.Rule.custom(_vectorised(estimate, "a Custom rule", shape, shape))


_NAMED: dict[str, Rule] = {
    "mle": MLE(),
    "plugin": Plugin(),
    "extended": Extended(),
    "bayes": Bayes(),
    "empirical_bayes": EmpiricalBayes(),
}
