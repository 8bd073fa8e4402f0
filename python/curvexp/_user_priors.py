"""Priors that users write, as values that can be compared, cached and pickled."""

import math
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from . import _core
from ._arrays import Array
from ._parameters import Parameters
from ._trace import Program, entries, record, verify
from .priors import Prior

type PriorLike = Prior | Callable[..., Any] | Mapping[str, Any] | None


@dataclass(frozen=True)
class Traced(Prior):
    """A log density of the parameters."""

    program: Program = field(repr=False)
    # The function and its parameters, for checking the trace when it is first compiled.
    source: tuple[Callable[..., Any], Parameters] | None = field(compare=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Traced, (self.program, None)

    def _build(self) -> _core.Prior:
        if self.source is None:
            return _core.Prior.function(self.program.compile())
        function, parameters = self.source
        shapes = list(parameters.shapes.values())
        compiled = verify(
            self.program, function, "prior", shapes, parameters.examples(), _one_value
        )
        return _core.Prior.function(compiled)


def _one_value(result: object) -> list[Any]:
    values = entries(result)
    if len(values) != 1:
        raise ValueError(f"prior must return one log density, not {len(values)}; sum the terms")
    return values


class _Factor(NamedTuple):
    """A constructor of ``_core.Marginal``, by name, and its arguments."""

    constructor: str
    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class _LogDensity:
    """The log density of a SciPy distribution that has no expression in the core."""

    family: Any
    arguments: tuple[float, ...]

    def __call__(self, values: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.ascontiguousarray(self.family.logpdf(values, *self.arguments), dtype=float)


@dataclass(frozen=True)
class Independent(Prior):
    """A product of SciPy distributions."""

    factors: tuple[_Factor, ...]

    def _build(self) -> _core.Prior:
        return _core.Prior.independent(
            [
                getattr(_core.Marginal, factor.constructor)(*factor.arguments)
                for factor in self.factors
            ]
        )


def _scalar_factors(frozen: Any, name: str, size: int) -> tuple[_Factor, ...]:
    from scipy import stats

    family = getattr(frozen, "dist", None)
    if not isinstance(family, stats.rv_continuous):
        raise TypeError(
            f"the prior of {name} must be a frozen continuous SciPy distribution, such as "
            f"scipy.stats.norm(0, 10), not {frozen!r}"
        )
    keys = [*(family.shapes or "").replace(",", " ").split(), "loc", "scale"]
    given = {"loc": 0, "scale": 1, **dict(zip(keys, frozen.args, strict=False)), **frozen.kwds}
    try:
        columns = [
            np.broadcast_to(v, size) for v in [*frozen.support(), *(given[key] for key in keys)]
        ]
    except ValueError:
        raise ValueError(
            f"the prior of {name} has arguments that do not fit its size, {size}"
        ) from None
    named = family.name in _core.NAMED_MARGINALS and type(family) is type(
        getattr(stats, family.name)
    )
    factors = []
    for lower, upper, *shapes, loc, scale in np.array(columns, dtype=float).T.tolist():
        if not (lower < upper and math.isfinite(loc) and math.isfinite(scale)):
            raise ValueError(
                f"the prior of {name} has arguments that {family.name} does not accept"
            )
        if named:
            factors.append(
                _Factor("named", (family.name, tuple(shapes), loc, scale, (lower, upper)))
            )
        else:
            logpdf = _LogDensity(family, (*shapes, loc, scale))
            factors.append(_Factor("called_back", (logpdf, (lower, upper))))
    return tuple(factors)


def _factors(frozen: Any, name: str, size: int, simplex: bool) -> tuple[_Factor, ...]:
    kind = type(frozen).__name__
    if kind == "dirichlet_frozen" and simplex:
        factor = _Factor("dirichlet", (tuple(frozen.alpha.tolist()),))
    elif kind == "multivariate_normal_frozen":
        moments = (tuple(frozen.mean.tolist()), tuple(frozen.cov.ravel().tolist()))
        factor = _Factor("multivariate_normal", moments)
    else:
        return _scalar_factors(frozen, name, size)
    if len(factor.arguments[0]) != size:
        raise ValueError(
            f"the prior of {name} has dimension {len(factor.arguments[0])}, not {size}"
        )
    return (factor,)


# Reading a frozen distribution takes longer than a posterior, so each is read once.
_READ: weakref.WeakKeyDictionary[Any, dict[tuple[int, bool], tuple[_Factor, ...]]]
_READ = weakref.WeakKeyDictionary()


def _independent(prior: Mapping[str, Any], parameters: Parameters) -> Independent:
    if prior.keys() != parameters.shapes.keys():
        raise ValueError(f"prior must have the keys {list(parameters.shapes)}, not {list(prior)}")
    factors: tuple[_Factor, ...] = ()
    for name, use in parameters.kinds.items():
        frozen = prior[name]
        try:
            factors += _READ[frozen][use]
        except KeyError, TypeError:
            read = _factors(frozen, name, *use)
            _READ.setdefault(frozen, {})[use] = read
            factors += read
    return Independent(factors)


def as_prior(prior: PriorLike, parameters: Parameters) -> Prior | None:
    """Any form of prior on these parameters. A function is traced anew, as it may have changed."""
    if prior is None or isinstance(prior, Prior):
        return prior
    if isinstance(prior, Mapping):
        return _independent(prior, parameters)
    if isinstance(prior, type) or hasattr(prior, "logpdf") or not callable(prior):
        raise TypeError(
            "prior must be a named prior such as priors.Flat(), a function that returns the log "
            f"density, or a dict from names to frozen SciPy distributions, not {prior!r}"
        )
    parameters.check_order(prior, "prior")
    program = record(prior, "prior", list(parameters.shapes.values()), _one_value)
    return Traced(program, (prior, parameters))
