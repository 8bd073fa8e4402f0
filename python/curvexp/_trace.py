"""Tracing a NumPy function into a program for the core."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _core
from ._arrays import Array
from ._parameters import Parameters
from ._symbols import Recorder, Step, Symbol, SymbolArray, UntraceableError


class Program(NamedTuple):
    """A traced function. Unlike the function, it can be compared and pickled."""

    inputs: int
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]

    def compile(self) -> _core.Function:
        return _core.Function(*self)


def entries(value: object) -> list[Any]:
    """The numbers and symbols of a value of any shape, row by row."""
    if isinstance(value, Symbol | float | int):
        return [value]
    return list(np.asarray(value, dtype=object).flat)


def _split(flat: Any, shapes: Iterable[tuple[int, ...]]) -> list[Any]:
    arguments, start = [], 0
    for shape in shapes:
        end = start + math.prod(shape)
        arguments.append(flat[start:end].reshape(shape) if shape else flat[start])
        start = end
    return arguments


def record(
    function: Callable[..., Any],
    name: str,
    shapes: Sequence[tuple[int, ...]],
    flatten: Callable[[Any], list[Any]] = entries,
) -> Program:
    """Run ``function`` on symbols of these shapes. ``flatten`` lists the entries of its result."""
    if not callable(function):
        raise TypeError(f"{name} must be a function, not {function!r}")
    recorder = Recorder(sum(map(math.prod, shapes)))
    symbols = np.empty(recorder.inputs, dtype=object)
    symbols[:] = [Symbol(recorder, number) for number in range(recorder.inputs)]
    try:
        result = function(*_split(symbols.view(SymbolArray), shapes))
    except (TypeError, ValueError) as error:
        # NumPy reports a failed conversion as its own error, with ours as the cause.
        cause = error.__cause__ if isinstance(error.__cause__, UntraceableError) else error
        if isinstance(cause, ValueError):
            raise
        hint = (
            ""
            if isinstance(cause, UntraceableError)
            else (
                f". It is called with {len(shapes)} arguments, and may use arithmetic, NumPy and "
                "scipy.special ufuncs, np.where, indexing and @. Join parameters with "
                "np.stack([...]) before passing them to scipy.special"
            )
        )
        raise TypeError(f"{name} cannot be traced: {cause}{hint}") from error
    try:
        outputs = tuple(map(recorder.number, flatten(result)))
    except UntraceableError as error:
        raise TypeError(f"{name} cannot be traced: {error}") from None
    return Program(recorder.inputs, tuple(recorder.steps), outputs)


def verify(
    program: Program,
    function: Callable[..., Any],
    name: str,
    shapes: Sequence[tuple[int, ...]],
    examples: Array,
    flatten: Callable[[Any], list[Any]] = entries,
) -> _core.Function:
    """Compile a program, and compare it with the function itself at each row of ``examples``.

    The core rewrites forms that cancel, so one disagreement may be NumPy's rounding. An output that
    disagrees wherever both are finite belongs to a function that is random or inspects its input.
    """
    try:
        compiled = program.compile()
    except ValueError as error:
        raise TypeError(f"{name} cannot be traced: {error}") from None
    traced = compiled.evaluate(examples).reshape(-1, len(examples)).T
    with np.errstate(all="ignore"):
        direct = np.array(
            [flatten(function(*_split(row.copy(), shapes))) for row in examples], float
        )
        gaps = abs(traced - direct) - 1e-6 * abs(direct) if direct.shape == traced.shape else None
    if gaps is None or ((gaps > 1e-12).any(axis=0) & ~(gaps <= 1e-12).any(axis=0)).any():
        raise TypeError(
            f"{name} cannot be traced: its value on numbers differs from its trace. It must depend "
            "on its arguments alone, without random draws, saved state or tests of their type"
        )
    return compiled


def trace(
    function: Callable[..., Any],
    name: str,
    shapes: Sequence[tuple[int, ...]],
    examples: Array,
    flatten: Callable[[Any], list[Any]] = entries,
) -> Program:
    """Record a function, and verify the record."""
    program = record(function, name, shapes, flatten)
    verify(program, function, name, shapes, examples, flatten)
    return program


def compiled(function: Callable[..., Any], name: str, parameters: Parameters) -> _core.Function:
    """A function of these parameters, recorded, verified and ready for the core."""
    shapes = list(parameters.shapes.values())
    return verify(record(function, name, shapes), function, name, shapes, parameters.examples())


def required_arguments(function: Any) -> int | None:
    """How many arguments a plain function or a method needs, or ``None`` for another callable."""
    code = getattr(function, "__code__", None)
    if code is None:
        return None
    return int(code.co_argcount) - len(function.__defaults__ or ()) - hasattr(function, "__self__")
