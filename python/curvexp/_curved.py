"""Models that users write."""

import contextlib
import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from . import _core
from ._arrays import as_floats
from ._covariates import ConditionalModel
from ._density import Density
from ._model import Model
from ._parameters import Domain, Parameters
from ._statistic import Statistic
from ._trace import Program, record, verify
from .families import Family


class _Embedding(NamedTuple):
    """A traced embedding, and the name and size of each key that it returns."""

    program: Program
    layout: tuple[tuple[str, int], ...]


def _checked(family: Family, params: Mapping[str, Domain]) -> Parameters:
    if not isinstance(family, Family):
        raise TypeError(f"family must be a family such as families.Normal(), not {family!r}")
    parameters = Parameters(params)
    free = parameters.size - sum(row[1] == "simplex" for row in parameters.specification())
    if free > _core.MAX_DIM:
        raise ValueError(f"the model has {free} free parameters, and the limit is {_core.MAX_DIM}")
    return parameters


def _traced(
    family: Family, function: Callable[..., Any], parameters: Parameters, *row: tuple[int, ...]
) -> _Embedding:
    """Trace an embedding. ``row`` is the shape of its covariates, if it takes any."""
    layout: list[tuple[str, int]] = []

    def flatten(result: Any) -> list[Any]:
        keys = family._keys(result)
        layout[:] = [(key, len(values)) for key, values in keys]
        return [value for _, values in keys for value in values]

    shapes = [*row, *parameters.shapes.values()]
    width = sum(map(math.prod, row))
    covariates = 0.3 + np.arange(1, 3 * width + 1).reshape(3, width) * 0.618034 % 1
    parameters.check_order(function, "embedding")
    program = record(function, "embedding", shapes, flatten)
    verify(
        program,
        function,
        "embedding",
        shapes,
        np.hstack([covariates, parameters.examples()]),
        flatten,
    )
    return _Embedding(program, tuple(layout))


class _Traced(Model):
    """A model on the general engine. It keeps the trace, not the function."""

    def _build(self, family: Family, parameters: Parameters, embedding: _Embedding) -> None:
        self._family, self._embedding = family, embedding
        domains = parameters.specification(), parameters.labels()
        core = _core.curved(family._core, *domains, embedding.program.compile(), embedding.layout)
        # Trials that the embedding gives are part of what a statistic keeps.
        has_trials = any(key.endswith("trials") for key, _ in embedding.layout)
        kind = (family, embedding.program.inputs - parameters.size, has_trials and embedding)
        size = family._core.statistic_size
        Model.__init__(
            self, core, parameters, event=family._event, statistic_size=size, statistic_kind=kind
        )

    def __getstate__(self) -> tuple[Any, ...]:
        return self._family, self._parameters, self._embedding

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._build(*state)

    @property
    def family(self) -> Family:
        """The full family, in which the extended plug-in lives."""
        return self._family

    def __repr__(self) -> str:
        name = "ConditionalFamily" if isinstance(self, ConditionalModel) else type(self).__name__
        return f"{name}({self._family!r}, params={self._parameters.domains})"


class CurvedFamily(_Traced):
    """Independent observations from a curve through an exponential family.

    Parameters
    ----------
    family : Family
        One of ``curvexp.families``.
    embedding : function
        Takes the parameters in the order of ``params``, and returns a dict of the family's
        parameters. It is traced once, here, so it may use NumPy but not ``math`` or ``if``. Where
        it leaves the family, the likelihood is zero.
    params : dict
        From each name to its domain: ``(lower, upper)``, ``Periodic``, ``Vector`` or ``Simplex``.

    Examples
    --------
    >>> curve = lambda mu: {"mean": mu, "var": mu**2}
    >>> model = CurvedFamily(families.Normal(), curve, {"mu": (0, np.inf)})
    >>> lower, upper = model.posterior([2.3, 3.3, -0.6, 0.8]).predictive().interval(0.95)
    """

    def __init__(
        self, family: Family, embedding: Callable[..., Any], params: Mapping[str, Domain]
    ) -> None:
        parameters = _checked(family, params)
        self._build(family, parameters, _traced(family, embedding, parameters))


class _Bound(_Traced, ConditionalModel):
    """A conditional model, traced for one shape of covariates."""

    def _build(self, family: Family, parameters: Parameters, embedding: _Embedding) -> None:
        super()._build(family, parameters, embedding)
        self._covariate_width = embedding.program.inputs - parameters.size

    def _eta_shape(self, statistic: Statistic) -> tuple[int, ...]:
        return _core.records(self._core, statistic._core), self._statistic_size

    @cached_property
    def _noise(self) -> tuple[int, str, float] | None:
        """The entry and the name of a parameter that only scales the noise, and a value for it."""
        entry = _core.noise_entry(self._core)
        if entry is None:
            return None
        return entry, self.names[entry], float(self._parameters.examples()[0, entry])

    def _start(self, start: Any) -> list[float] | None:
        """A start may leave out the noise."""
        if start is not None and self._noise:
            entry, name, value = self._noise
            if hasattr(start, "keys") and {*start.keys(), name} == set(self._parameters.shapes):
                start = {name: value, **dict(start)}
            elif not isinstance(start, Mapping):
                start = as_floats(start, "start")
                if start.size == self._parameters.size - 1:
                    start = start.ravel().tolist()
                    start.insert(entry, value)
        return super()._start(start)


class ConditionalFamily(ConditionalModel):
    """Observations whose member of a family depends on covariates: regression curves and GLMs.

    Parameters
    ----------
    family, params
        As for ``CurvedFamily``.
    embedding : function
        Takes one row of covariates and then the parameters. The row is a number if ``given`` has
        shape ``(n,)``, and has shape ``(k,)`` if ``given`` has shape ``(n, k)``. It is traced when
        covariates of a new shape are first seen.

    Notes
    -----
    A posterior's ``eta_mean`` has shape ``(n, m)``: a row for each observation. ``start`` may leave
    out a parameter that only scales a normal's noise.

    Examples
    --------
    >>> line = lambda t, a, b, sigma: {"mean": a + b * t, "sd": sigma}
    >>> params = {"a": (-np.inf, np.inf), "b": (-np.inf, np.inf), "sigma": (0, np.inf)}
    >>> model = ConditionalFamily(families.Normal(), line, params)
    >>> post = model.posterior([0.1, 0.9, 2.2, 2.8], given=[0, 1, 2, 3])
    >>> round(float(post.predictive(given=4).median()), 2)
    3.85
    """

    def __init__(
        self, family: Family, embedding: Callable[..., Any], params: Mapping[str, Domain]
    ) -> None:
        if not callable(embedding):
            raise TypeError(f"embedding must be a function, not {embedding!r}")
        self._family, self._function = family, embedding
        self._parameters = _checked(family, params)
        self._bound: dict[tuple[int, ...], _Bound] = {}

    family = _Traced.family
    __repr__ = _Traced.__repr__

    def __getstate__(self) -> tuple[Any, ...]:
        import cloudpickle

        return self._family, self._parameters, self._bound, cloudpickle.dumps(self._function)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        import pickle

        self._family, self._parameters, self._bound = state[:3]
        self._function = pickle.loads(state[3])

    @property
    def _projector(self) -> _core.Projector:
        raise ValueError(
            "a ConditionalFamily needs its data; of the models with covariates, only "
            "NormalRegression(1, sigma=...) takes Bounds"
        )

    def _for_row(self, shape: tuple[int, ...]) -> _Bound:
        if shape not in self._bound:
            try:
                embedding = _traced(self._family, self._function, self._parameters, shape)
            except (IndexError, ValueError) as error:
                raise ValueError(
                    f"the embedding fails on covariates of shape {shape}: {error}"
                ) from error
            bound = object.__new__(_Bound)
            bound._build(self._family, self._parameters, embedding)
            self._bound[shape] = bound
        return self._bound[shape]

    def _covariate_shape(self, given: ArrayLike | None) -> tuple[int, ...]:
        return self._read(given, None)[0].shape

    def _suited_to(self, x: ArrayLike | Statistic, given: ArrayLike | None) -> Model:
        if isinstance(x, Statistic):
            if x._columns is None:
                raise ValueError("a conditional model needs its rows; pass the data and given=")
            return self._for_row(x._columns.shape)
        shape, data = self._covariate_shape(given), as_floats(x, "the data").shape
        # In a batch, a number for each row of each data set also makes a matrix.
        is_batch = len(data) > 1 + len(self._family._event) and data[1] > 1
        return self._for_row(
            () if len(shape) < 2 or (is_batch and shape == data[:2]) else shape[-1:]
        )

    def _at(self, given: ArrayLike | None) -> _Bound:
        """The model for new covariates. A vector is many rows if the embedding takes a number."""
        shape = self._covariate_shape(given)
        if len(shape) == 1:
            with contextlib.suppress(TypeError, ValueError):
                return self._for_row(())
        return self._for_row(shape[-1:])

    def density(self, u: Any, *, given: ArrayLike | None = None) -> Density:
        return self._at(given).density(u, given=given)
