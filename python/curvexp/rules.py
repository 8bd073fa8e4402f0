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
from numpy.typing import ArrayLike

from . import _core
from ._arrays import Array, as_floats, as_number
from ._parameters import Parameters
from ._trace import compiled
from .priors import Stein

if TYPE_CHECKING:
    from ._user_priors import PriorLike

__all__ = [
    "MLE",
    "Bayes",
    "Custom",
    "EmpiricalBayes",
    "Expansion",
    "Extended",
    "Parallel",
    "Plugin",
    "Rule",
    "Shifted",
]

type _Shift = float | Callable[..., Any]


class _Context(NamedTuple):
    """What a rule needs of its study. ``prior`` is the number of its own."""

    parameters: Parameters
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
class Parallel(_WithPrior):
    """The model's member at the MLE plus the parallel shift of ``prior``, over n.

    It is the baseline of ``extended_gain`` and ``bayes_gain``.
    """

    def _build(self, context: _Context) -> _core.Rule:
        return _core.Rule.shifted(context.prior, 1, 0)


@dataclass(frozen=True)
class Expansion(_WithPrior):
    """The extended plug-in under ``prior``, to order 1/n, as ``method="expansion"`` gives it."""

    def _build(self, context: _Context) -> _core.Rule:
        return _core.Rule.expansion(context.prior)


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


@dataclass(frozen=True, init=False)
class Shifted(_Portable, _WithPrior):
    """The full family's member at ``eta(u + alpha / n) + beta / n``, where ``u`` is the MLE.

    Parameters
    ----------
    alpha : float or function
        A multiple of the parallel shift of ``prior``, or a function of the parameters that returns
        a shift for each entry of ``u``.
    beta : float or function
        A multiple of the optimal orthogonal shift, or a function of the parameters that returns a
        change of eta, of shape ``(m,)``, or ``(rows, m)`` with covariates. A study knows its limit
        only if that change is orthogonal to the model.
    """

    alpha: _Shift = 1.0
    beta: _Shift = 1.0

    def __init__(self, alpha: _Shift = 1.0, beta: _Shift = 1.0, prior: PriorLike = None) -> None:
        for name, shift in [("alpha", alpha), ("beta", beta)]:
            vars(self)[name] = shift if callable(shift) else as_number(shift, name)
        vars(self)["prior"] = prior

    def _build(self, context: _Context) -> _core.Rule:
        def traced(shift: _Shift, name: str) -> float | _core.Function:
            return compiled(shift, name, context.parameters) if callable(shift) else shift

        alpha, beta = traced(self.alpha, "alpha"), traced(self.beta, "beta")
        return _core.Rule.shifted(context.prior, alpha, beta)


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
        def estimate(flat: Array) -> Array:
            mean = flat.reshape(-1, *context.eta_shape)
            found = as_floats(self.function(mean, context.n), "the result of a Custom rule")
            if found.shape != mean.shape and (*found.shape, 1) != mean.shape:
                raise ValueError(f"a Custom rule must return shape {mean.shape}, not {found.shape}")
            return np.ravel(found)

        return _core.Rule.custom(estimate)


_NAMED: dict[str, Rule] = {
    "mle": MLE(),
    "plugin": Plugin(),
    "parallel": Parallel(),
    "extended": Extended(),
    "expansion": Expansion(),
    "bayes": Bayes(),
    "empirical_bayes": EmpiricalBayes(),
}
