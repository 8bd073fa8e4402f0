"""Full exponential families.

A model is a curve through one of these, and its extended plug-in density is a member. An argument
of a constructor fixes that parameter. An embedding returns a dict of the others, by the keys that
each class lists, or ``{"natural": theta}``, or ``{"expectation": eta}``. Eta is the mean of the
statistic, and theta its coefficient in the log density.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _core
from ._arrays import as_count, as_floats, as_number
from ._parameters import Parameters
from ._trace import Program, entries, required_arguments, trace

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Custom",
    "Exponential",
    "Family",
    "Gamma",
    "MultivariateNormal",
    "Normal",
    "Poisson",
    "Product",
    "VonMises",
]

_MOST_COLUMNS = 1000


class Family:
    """The base of the families. They are immutable, and equal if they are the same family."""

    def __init__(self, kind: str, *arguments: Any, text: str = "", rows: bool = False) -> None:
        self._recipe, self._text = (kind, arguments), f"{type(self).__name__}({text})"
        self._core: _core.Family = getattr(_core.Family, kind)(*map(self._compiled, arguments))
        self._event = (self._core.width,) if rows else ()

    @classmethod
    def _compiled(cls, argument: Any) -> Any:
        if isinstance(argument, Program):
            return argument.compile()
        is_factors = isinstance(argument, tuple) and isinstance(argument[0], Family)
        return [factor._core for factor in argument] if is_factors else argument

    def _keys(self, result: Any) -> list[tuple[str, list[Any]]]:
        """The names and entries of what an embedding returned."""
        if not isinstance(result, Mapping) or not all(isinstance(key, str) for key in result):
            raise TypeError(f"the embedding must return a dict of the parameters of {self!r}")
        return [(key, entries(value)) for key, value in result.items()]

    def __getstate__(self) -> tuple[Any, ...]:
        return self._recipe, self._text, self._event

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Family.__init__(self, state[0][0], *state[0][1])
        self._text, self._event = state[1:]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Family) and self._recipe == other._recipe

    def __hash__(self) -> int:
        return hash(self._recipe)

    def __repr__(self) -> str:
        return self._text


def _fixed(**arguments: Any) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in arguments.items() if value is not None)


class Normal(Family):
    """Keys: ``mean``, and ``var`` or ``sd``. The statistic is ``(x, x**2)``.

    With the variance fixed the statistic is ``x``, and with the mean fixed ``(x - mean)**2``.
    """

    def __init__(
        self, *, mean: float | None = None, var: float | None = None, sd: float | None = None
    ) -> None:
        text = _fixed(mean=mean, var=var, sd=sd)
        if sd is not None:
            if var is not None:
                raise ValueError("give var or sd, not both")
            var = as_number(sd, "sd", positive=True) ** 2
        location = None if mean is None else (as_number(mean, "mean"),)
        spread = None if var is None else (as_number(var, "var", positive=True),)
        super().__init__("normal", 1, location, spread, text=text)


class MultivariateNormal(Family):
    """Keys: ``mean``, of shape ``(dim,)``, and ``cov``, of shape ``(dim, dim)``.

    The statistic is ``x``, then ``x[i] * x[j]`` for ``i <= j``. With ``cov`` fixed it is ``x``
    alone, and with ``mean`` fixed the products of ``x - mean`` alone. A number as ``mean`` is
    repeated, and a number as ``cov`` multiplies the identity. ``dim`` is at most 50, or 500 with
    ``cov`` fixed.
    """

    def __init__(
        self, dim: int, *, mean: ArrayLike | None = None, cov: ArrayLike | None = None
    ) -> None:
        dim = as_count(dim, "dim", 1, 50 if cov is None else 500)
        fixed: list[tuple[float, ...] | None] = []
        for name, value, unit in [("mean", mean, np.ones(dim)), ("cov", cov, np.eye(dim))]:
            array = unit if value is None else as_floats(value, name)
            if array.shape not in ((), unit.shape) or not np.isfinite(array).all():
                raise ValueError(f"{name} must be finite, and a number or of shape {unit.shape}")
            array = array if array.ndim else array * unit
            fixed.append(None if value is None else tuple(array.ravel().tolist()))
        text = str(dim) + ", mean=..." * (mean is not None) + ", cov=..." * (cov is not None)
        super().__init__("normal", dim, *fixed, text=text, rows=True)


class Binomial(Family):
    """Keys: ``p`` or ``logit``, and ``trials`` if that is not fixed. The statistic is ``x``."""

    def __init__(self, trials: int | None = None) -> None:
        count = None if trials is None else as_count(trials, "trials", 1, 2**53)
        super().__init__("binomial", count, text=_fixed(trials=count))


class Bernoulli(Family):
    """Keys: ``p`` or ``logit``. Observations are 0 or 1, and the statistic is ``x``."""

    def __init__(self) -> None:
        super().__init__("binomial", 1)


class Categorical(Family):
    """Key: ``p``, of shape ``(k,)``, which sums to one.

    Observations are the labels 0 to ``k - 1``; for counts, pass the labels once with ``weights=``.
    The statistic is the indicators of the first ``k - 1`` labels.
    """

    def __init__(self, k: int) -> None:
        super().__init__("categorical", as_count(k, "k", 2, _MOST_COLUMNS), text=str(k))


class Poisson(Family):
    """Key: ``rate``. The statistic is ``x``."""

    def __init__(self) -> None:
        super().__init__("poisson")


class Exponential(Family):
    """Key: ``rate``. The statistic is ``x``."""

    def __init__(self) -> None:
        super().__init__("gamma", 1.0)


class Gamma(Family):
    """Keys: ``shape`` and ``rate``. The statistic is ``(log x, x)``.

    Theta is ``(shape - 1, -rate)``. With the shape fixed the statistic is ``x``.
    """

    def __init__(self, *, shape: float | None = None) -> None:
        fixed = None if shape is None else as_number(shape, "shape", positive=True)
        super().__init__("gamma", fixed, text=_fixed(shape=shape))


class Beta(Family):
    """Keys: ``a`` and ``b``. The statistic is ``(log x, log(1 - x))``.

    Theta is ``(a - 1, b - 1)``.
    """

    def __init__(self) -> None:
        super().__init__("beta")


class VonMises(Family):
    """Keys: ``direction`` and ``concentration``. The statistic is ``(cos x, sin x)``.

    Observations are angles in radians. Draws and distribution functions run from -pi to pi.
    """

    def __init__(self) -> None:
        super().__init__("von_mises")


class Product(Family):
    """Independent families. An observation is a row with the factors' side by side.

    The embedding returns a list with a dict for each factor. The statistic is the factors', in
    order.
    """

    def __init__(self, *factors: Family) -> None:
        if not factors or not all(isinstance(factor, Family) for factor in factors):
            raise TypeError(
                "Product takes one or more families, as in Product(Poisson(), Normal())"
            )
        as_count(
            sum(factor._core.width for factor in factors), "the width of a row", 1, _MOST_COLUMNS
        )
        super().__init__("product", factors, text=", ".join(map(repr, factors)), rows=True)

    def _keys(self, result: Any) -> list[tuple[str, list[Any]]]:
        if isinstance(result, Mapping) and result.keys() & {"natural", "expectation"}:
            return super()._keys(result)
        factors = self._recipe[1][0]
        if not isinstance(result, list | tuple) or len(result) != len(factors):
            raise TypeError(
                f"the embedding must return a list of {len(factors)} dicts, one a factor"
            )
        return [
            (f"{index}.{key}", values)
            for index, (factor, own) in enumerate(zip(factors, result, strict=True))
            for key, values in factor._keys(own)
        ]


class Custom(Family):
    """A scalar's density ``exp(theta @ statistic(x) - log_partition(theta) + log_base(x))``.

    Key: ``natural``. The functions are traced like an embedding. Draws and distribution functions
    come from numerical inversion.

    Parameters
    ----------
    statistic : function
        Of a number. Returns a number, or a sequence of m numbers.
    log_partition : function
        Of theta, as one argument of shape ``(m,)`` or as m arguments. It must be NaN or infinite
        outside the family.
    log_base : function
        Of a number.
    support : (lower, upper)
    discrete : bool
        Whether observations are the whole numbers of the support, its ends included.
    """

    def __init__(
        self,
        statistic: Callable[..., Any],
        log_partition: Callable[..., Any],
        log_base: Callable[..., Any],
        support: tuple[float, float],
        *,
        discrete: bool = False,
    ) -> None:
        domain = Parameters({"support": support})
        bounds, xs = domain.specification()[0][3:], domain.examples()
        if discrete and any(math.isfinite(bound) and not bound.is_integer() for bound in bounds):
            raise ValueError(f"a discrete support must end at whole numbers, not {support}")
        own = trace(statistic, "statistic", [()], xs)
        size = len(own.outputs)
        spread = required_arguments(log_partition) == size > 1
        thetas = np.outer([0.3, -0.4, -0.7], np.linspace(1.0, size, size))
        partition = trace(
            log_partition, "log_partition", [()] * size if spread else [(size,)], thetas
        )
        base = trace(log_base, "log_base", [()], xs)
        super().__init__("custom", own, partition, base, bounds, discrete, text="...")
