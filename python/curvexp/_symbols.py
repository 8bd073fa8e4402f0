"""Stand-ins for numbers and arrays that record what NumPy is asked to do with them."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from . import _core

Step = float | tuple[str, tuple[int, ...]]


class UntraceableError(TypeError):
    """Something was done to a symbol that needs its value."""


class Recorder:
    """The steps of one trace. Values are numbered from the inputs on."""

    def __init__(self, inputs: int) -> None:
        self.inputs = inputs
        self.steps: list[Step] = []

    def _append(self, step: Step) -> int:
        number = self.inputs + len(self.steps)
        if number >= _core.MAX_STEPS:
            raise ValueError(f"the function has more than {number} operations, which is the limit")
        self.steps.append(step)
        return number

    def number(self, value: Any) -> int:
        if isinstance(value, Symbol):
            if value.recorder is not self:
                raise UntraceableError("it kept a parameter from an earlier call")
            return value.number
        if isinstance(value, str | complex) or not hasattr(value, "__float__"):
            raise UntraceableError(f"it used {value!r}, which is not a real number")
        return self._append(float(value))

    def call(self, name: str, *arguments: Any) -> Symbol:
        return Symbol(self, self._append((name, tuple(map(self.number, arguments)))))


def _plain(value: Any) -> Any:
    """An ordinary array of objects, on which NumPy calls Python's operators."""
    return np.asarray(value, dtype=object)


def _wrapped(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype == object:
        return value.view(SymbolArray) if value.ndim else value.item()
    if isinstance(value, tuple | list):
        return type(value)(map(_wrapped, value))
    return value


@functools.cache
def _recording(function: Any, arity: int) -> np.ufunc:
    """A ufunc on objects that records ``function``, or calls it where it meets no symbol."""

    def record(*arguments: Any) -> Any:
        for argument in arguments:
            if isinstance(argument, Symbol):
                return argument.recorder.call(function.__name__, *arguments)
        return np.asarray(function(*arguments)).item()

    ufunc: np.ufunc = np.frompyfunc(record, arity, 1)
    return ufunc


def _solve(matrix: Any, right: Any) -> Any:
    """Gauss-Jordan elimination. It cannot pivot, which suits positive definite matrices."""
    size = len(matrix)
    rows = np.column_stack([_plain(matrix), _plain(right)])
    for k in range(size):
        rows[k] = rows[k] / _plain(rows[k, k])
        others = np.arange(size) != k
        rows[others] -= np.outer(rows[others, k], rows[k])
    return rows[:, size:].reshape(np.shape(_plain(right)))


def _norm(x: Any, *, axis: int | None = None) -> Any:
    return np.sqrt(np.sum(np.square(x), axis=axis))


def _clip(x: Any, a_min: Any = None, a_max: Any = None) -> Any:
    x = x if a_min is None else np.maximum(x, a_min)
    return x if a_max is None else np.minimum(x, a_max)


def _select(conditions: Any, choices: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(conditions, choices, strict=True))):
        default = np.where(condition, choice, default)
    return default


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.where: lambda *arguments: _recording(np.where, 3)(*map(_plain, arguments)),
    np.clip: _clip,
    np.select: _select,
    np.linalg.norm: _norm,
    np.linalg.solve: _solve,
    np.linalg.inv: lambda matrix: _solve(matrix, np.eye(len(matrix))),
}


class _Intercepts:
    """NumPy's two override protocols."""

    __slots__ = ()

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, /, *inputs: Any, **options: Any) -> Any:
        target = options.pop("out", None)
        options.pop("dtype", None)
        if ufunc.signature is None:
            ufunc = _recording(ufunc, ufunc.nin)
        if method == "reduce" and options.get("axis", 0) is None:
            shape = (1,) * np.ndim(inputs[0]) if options.get("keepdims") else ()
            return _wrapped(_plain(ufunc.reduce(_plain(inputs[0]).ravel())).reshape(shape))
        result = _wrapped(getattr(ufunc, method)(*map(_plain, inputs), **options))
        if target is None:
            return result
        if target[0].dtype != object:
            raise UntraceableError(
                "it updates an array of floats in place; write x = x + y, not x += y"
            )
        target[0][...] = result
        return _wrapped(target[0])

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return _wrapped(_FUNCTIONS.get(function, function._implementation)(*arguments, **options))


class SymbolArray(_Intercepts, np.ndarray):
    """An array of symbols and numbers."""


def _operator(ufunc: np.ufunc, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Symbol, *others: Any) -> Any:
        arguments = (*others, self) if reflected else (self, *others)
        if others and isinstance(others[0], np.ndarray | list | tuple):
            return ufunc(*arguments)
        return self.recorder.call(ufunc.__name__, *arguments)

    return method


def _operators(ufunc: np.ufunc) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _operator(ufunc), _operator(ufunc, reflected=True)


class Symbol(_Intercepts):
    """A number whose value is not known yet."""

    __slots__ = ("number", "recorder")
    shape = ()
    ndim = 0

    def __init__(self, recorder: Recorder, number: int) -> None:
        self.recorder = recorder
        self.number = number

    __add__, __radd__ = _operators(np.add)
    __sub__, __rsub__ = _operators(np.subtract)
    __mul__, __rmul__ = _operators(np.multiply)
    __truediv__, __rtruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__ = _operators(np.remainder)
    __pow__, __rpow__ = _operators(np.power)
    __and__, __rand__ = _operators(np.logical_and)
    __or__, __ror__ = _operators(np.logical_or)
    __xor__, __rxor__ = _operators(np.logical_xor)
    __lt__, __gt__ = _operators(np.less)
    __le__, __ge__ = _operators(np.less_equal)
    __eq__ = _operator(np.equal)
    __ne__ = _operator(np.not_equal)
    __neg__ = _operator(np.negative)
    __pos__ = _operator(np.positive)
    __abs__ = _operator(np.absolute)
    __invert__ = _operator(np.logical_not)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        # On an ordinary array of objects, np.exp calls each element's `exp` method.
        ufunc = vars(np).get(name)
        if not isinstance(ufunc, np.ufunc):
            raise AttributeError(name)
        return functools.partial(_operator(ufunc), self)

    def __bool__(self) -> NoReturn:
        raise UntraceableError(
            "it branches on a parameter, with `if`, `and`, `or`, `min` or `max`; write "
            "np.where(condition, a, b), & and |, np.minimum or np.maximum instead. Methods of "
            "scipy.stats branch too: write out the formula, or pass a prior as a dict of them"
        )

    def __float__(self) -> NoReturn:
        raise UntraceableError(
            "it turns a parameter into a Python float; write np.exp for math.exp and so on, and "
            "build arrays with np.array([...]) without a dtype rather than by assignment"
        )

    def __index__(self) -> NoReturn:
        raise UntraceableError(
            "it uses a parameter or covariate as an integer; to pick an entry of b, write "
            "np.where(z == 0, b[0], b[1]) or b @ (z == np.arange(len(b)))"
        )

    __int__ = __index__
