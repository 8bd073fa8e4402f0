"""Parameters: their domains, their names, and points in their space."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._arrays import Array, as_count, as_floats

_LARGEST_VECTOR = 10**7


def _check_bounds(lower: object, upper: object, name: str) -> tuple[float, float]:
    bounds = as_floats([lower, upper], name)
    if bounds.shape != (2,) or not bounds[0] < bounds[1]:
        raise ValueError(f"{name} needs two numbers with lower < upper, not {lower} and {upper}")
    return float(bounds[0]), float(bounds[1])


@dataclass(frozen=True)
class Periodic:
    """The domain of an angle or a phase: ``upper`` is the same point as ``lower``."""

    lower: float
    upper: float

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, _check_bounds(self.lower, self.upper, "Periodic"))):
            raise ValueError("the bounds of Periodic must be finite")


@dataclass(frozen=True)
class Vector:
    """The domain of a parameter of shape ``(size,)``, with every entry between two bounds."""

    size: int
    lower: float = -math.inf
    upper: float = math.inf

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", as_count(self.size, "size", 1, _LARGEST_VECTOR))
        _check_bounds(self.lower, self.upper, "Vector")


@dataclass(frozen=True)
class Simplex:
    """The domain of ``size`` positive numbers that sum to one.

    Points and results hold all ``size`` entries. Densities are of the first ``size - 1``.
    """

    size: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", as_count(self.size, "size", 2, _LARGEST_VECTOR))


type Domain = tuple[float, float] | Periodic | Vector | Simplex


class Parameters:
    """Named domains, in the order of the flat parameter vector."""

    def __init__(self, params: Mapping[str, Domain]) -> None:
        if not isinstance(params, Mapping) or not all(isinstance(name, str) for name in params):
            raise TypeError(
                "params must be a dict from names to domains, as in {'mu': (0, np.inf)}"
            )
        if not params:
            raise ValueError("params is empty; a model needs a parameter")
        self.domains = {name: self._checked(name, domain) for name, domain in params.items()}
        self.shapes: dict[str, tuple[int, ...]] = {
            name: (domain.size,) if isinstance(domain, Vector | Simplex) else ()
            for name, domain in self.domains.items()
        }
        # The count of each one's entries, and whether they lie on a simplex.
        self.kinds = {
            name: (math.prod(shape), isinstance(self.domains[name], Simplex))
            for name, shape in self.shapes.items()
        }
        self.size = sum(map(math.prod, self.shapes.values()))

    @staticmethod
    def _checked(name: str, domain: Any) -> Domain:
        if isinstance(domain, Periodic | Vector | Simplex):
            return domain
        if not isinstance(domain, tuple | list | np.ndarray) or len(domain) != 2:
            raise TypeError(
                f"the domain of {name} must be (lower, upper), Periodic, Vector or Simplex, "
                f"not {domain!r}"
            )
        return _check_bounds(domain[0], domain[1], f"the domain of {name}")

    def check_order(self, function: object, name: str) -> None:
        """Arguments go by position, so the declared names in another order are surely a slip."""
        code = getattr(function, "__code__", None)
        names = list(code.co_varnames[: code.co_argcount][-len(self.shapes) :]) if code else []
        if names != list(self.shapes) and set(names) == self.shapes.keys():
            raise TypeError(f"{name} takes {names}, but they are passed as {list(self.shapes)}")

    def labels(self) -> list[str]:
        """A name for each entry of the flat vector."""
        return [
            name + "".join(f"[{i}]" for i in index)
            for name, shape in self.shapes.items()
            for index in np.ndindex(shape)
        ]

    def specification(self) -> list[tuple[str, str, int, float, float]]:
        """For the core: the name, kind, size and bounds of each parameter."""
        rows = []
        for name, domain in self.domains.items():
            if isinstance(domain, Simplex):
                rows.append((name, "simplex", domain.size, 0.0, 1.0))
            elif isinstance(domain, Vector):
                rows.append((name, "vector", domain.size, domain.lower, domain.upper))
            elif isinstance(domain, Periodic):
                rows.append((name, "periodic", 1, domain.lower, domain.upper))
            else:
                rows.append((name, "interval", 1, *domain))
        return rows

    def examples(self) -> Array:
        """A few unremarkable points inside the domain, of shape ``(3, size)``."""
        rows = []
        for row in range(3):
            point: list[float] = []
            for _, kind, size, lower, upper in self.specification():
                start = 7 * row + len(point) + 1
                shares = [0.2 + 0.6 * (0.618034 * k % 1) for k in range(start, start + size)]
                if kind == "simplex":
                    point += [share / sum(shares) for share in shares]
                elif upper - lower < math.inf:
                    point += [lower + share * (upper - lower) for share in shares]
                elif upper < math.inf:
                    point += [upper - share for share in shares]
                else:
                    point += [(lower if lower > -math.inf else 0) + share for share in shares]
            rows.append(point)
        return np.array(rows)

    def points(self, u: Any) -> Array:
        """Many points, of shape ``(count, size)``, from rows or from a column for each name."""
        if isinstance(u, Mapping) or (hasattr(u, "keys") and set(u.keys()) == set(self.shapes)):
            if set(u.keys()) != set(self.shapes):
                raise ValueError(f"u must have the keys {list(self.shapes)}, not {list(u)}")
            columns = [as_floats(u[key], f"u[{key!r}]") for key in self.shapes]
            count = len(np.atleast_1d(columns[0]))
            for column, (key, shape) in zip(columns, self.shapes.items(), strict=True):
                if column.shape != (count, *shape):
                    raise ValueError(
                        f"u[{key!r}] must have shape {(count, *shape)}, not {column.shape}"
                    )
            u = np.column_stack(columns)
        elif isinstance(u, list | tuple) and u and isinstance(u[0], Mapping):
            u = [self.point(point) for point in u]
        rows = as_floats(u, "u")
        if rows.ndim == 1 and self.size == 1:
            rows = rows[:, None]
        if rows.ndim != 2 or rows.shape[1] != self.size or not len(rows):
            raise ValueError(f"u must have shape (points, {self.size}), not {rows.shape}")
        return rows

    def point(self, u: object, name: str = "u") -> Array:
        """The flat vector of a mapping by name, a flat sequence, or a number."""
        if hasattr(u, "keys") and (isinstance(u, Mapping) or set(u.keys()) == set(self.shapes)):
            given: dict[str, object] = dict(u)  # type: ignore[call-overload]
            if given.keys() != self.shapes.keys():
                raise ValueError(
                    f"{name} must have the keys {list(self.shapes)}, not {list(given)}"
                )
            parts = [as_floats(given[key], f"{name}[{key!r}]").ravel() for key in self.shapes]
            for part, (key, shape) in zip(parts, self.shapes.items(), strict=True):
                if part.size != math.prod(shape):
                    raise ValueError(f"{name}[{key!r}] must have shape {shape}, not {part.shape}")
            flat = np.concatenate(parts)
        else:
            flat = as_floats(u, name)
            flat = flat if flat.ndim else flat.reshape(1)
        if flat.shape != (self.size,):
            raise ValueError(
                f"{name} must hold {self.size} numbers, for {', '.join(self.shapes)}, "
                f"but has shape {flat.shape}"
            )
        # For a few numbers, NumPy's test would cost more than the work that follows.
        if not (
            all(map(math.isfinite, flat.tolist())) if self.size < 32 else np.isfinite(flat).all()
        ):
            raise ValueError(f"{name} must be finite, not {flat}")
        return flat
