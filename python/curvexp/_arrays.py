"""Turning what users hold into what the core takes, and its flat results into arrays."""

import math
import operator
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]
type Seed = int | np.random.Generator | np.random.SeedSequence | None
type Size = int | Sequence[int] | None
type Errors = Literal["raise", "mask"]


_FLOAT = np.dtype(np.float64)


def as_floats(values: object, name: str) -> Array:
    """A C-contiguous float64 array of the same shape, copied only if it has to be."""
    if type(values) is np.ndarray:
        if values.dtype is _FLOAT and (flags := values.flags).c_contiguous and flags.aligned:
            return values
    else:
        if isinstance(values, np.ndarray) and np.ma.is_masked(values):
            row = np.argwhere(np.atleast_1d(np.ma.getmask(values)))[0][0]
            raise ValueError(f"row {row} of {name} is masked; drop the masked rows")
        try:
            values = np.asarray(values)
        except ValueError as error:
            raise ValueError(f"the rows of {name} differ in length") from error
    if values.dtype.kind == "O":
        for index, value in np.ndenumerate(values):
            if isinstance(value, str | bytes | complex) or not hasattr(value, "__float__"):
                place = f"row {index[0]} of {name}" if index else name
                raise TypeError(f"{place} holds {value!r}, which is not a real number")
    elif values.dtype.kind not in "fiub":
        raise TypeError(f"{name} must hold real numbers, not {values.dtype}")
    floats = np.asarray(values, dtype=np.float64, order="C")
    return floats if floats.flags.aligned else floats.copy()


def as_number(value: object, name: str, *, positive: bool = False) -> float:
    """One finite number."""
    array = as_floats(value, name)
    if array.ndim or not math.isfinite(array) or (positive and array <= 0):
        kind = "a positive" if positive else "a"
        raise ValueError(f"{name} must be {kind} finite number, not {value!r}")
    return float(array)


def as_count(value: Any, name: str, least: int, limit: int) -> int:
    """A whole number from ``least`` to ``limit``."""
    whole = isinstance(value, float) and value.is_integer()
    try:
        count = int(value) if whole else operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {value!r}") from None
    if count < least:
        raise ValueError(f"{name} must be at least {least}, not {count}")
    if count > limit:
        raise ValueError(f"{name} is {count}, and the limit is {limit}")
    return count


def as_size(size: Size, width: int) -> tuple[int, ...]:
    """The leading shape of an array of draws, each ``width`` long."""
    parts = () if size is None else size if isinstance(size, Sequence) else (size,)
    shape = tuple(as_count(part, "size", 0, 2**31) for part in parts)
    as_count(math.prod(shape) * width, "the count of numbers to draw", 0, 2**31)
    return shape


def check_errors(errors: str, batch: bool) -> None:
    if errors != "raise" and not (errors == "mask" and batch):
        raise ValueError(f'errors must be "raise", or "mask" with batch=True, not {errors!r}')


def as_seed(rng: Seed) -> int:
    """A seed for the core's generator, drawn from NumPy's."""
    return int(np.random.default_rng(rng).integers(2**63))


def as_probabilities(values: object, name: str) -> Array:
    array = as_floats(values, name)
    if not ((array >= 0) & (array <= 1)).all():
        raise ValueError(f"{name} must lie between 0 and 1")
    return array


def as_rows(x: object, shape: tuple[int, ...], batch: bool) -> tuple[Array, tuple[int, int]]:
    """Data whose observations have this shape, with the counts of data sets and of rows."""
    data = as_floats(x, "the data")
    if not batch and data.ndim and data.size and data.shape[1:] == shape:
        return data, (1, len(data))
    lead = 2 if batch else 1
    found = data.shape[lead:]
    scalars = found in ((), (1,)) and shape in ((), (1,))
    if data.size == 0:
        raise ValueError(f"the data have no rows: their shape is {data.shape}")
    if data.ndim < lead or not (found == shape or scalars):
        wanted = ", ".join(["sets"] * batch + ["n", *map(str, shape)])
        hint = (
            ""
            if batch or data.ndim <= lead + len(shape)
            else "; for many data sets, pass batch=True"
        )
        raise ValueError(f"the data must have shape ({wanted}), not {data.shape}{hint}")
    return data, (data.shape[0] if batch else 1, data.shape[lead - 1])


def per_row(values: Array, name: str, counts: tuple[int, int], tail: tuple[int, ...] = ()) -> Array:
    """Values for each row of the data, repeated for each data set if they are shared."""
    if values.shape not in ((counts[1], *tail), (*counts, *tail)):
        raise ValueError(f"{name} has shape {values.shape}, but the data have {counts[1]} rows")
    if counts[0] == 1:
        return values.reshape((*counts, *tail))
    return np.ascontiguousarray(np.broadcast_to(values, (*counts, *tail)))


class Columns(NamedTuple):
    """The covariates of a data set: the shape of one row, and a DataFrame's labels."""

    shape: tuple[int, ...]
    names: tuple[str, ...] | None

    @property
    def width(self) -> int:
        return math.prod(self.shape)


class Batch(NamedTuple):
    """The leading axis of many data sets, or its absence."""

    shape: tuple[int, ...]
    errors: Errors | None

    def wrap(self, values: Array) -> Any:
        """A result as the user gets it: masked where a data set failed, or a bare number."""
        if self.errors == "mask":
            return np.ma.masked_array(values, np.isnan(values))
        return values if values.ndim else values[()]

    def result(self, flat: Array, *shape: int) -> Any:
        if self.errors is None and len(shape) == 1 and not self.shape:
            return flat
        return self.wrap(flat.reshape(self.shape + shape))


SINGLE = Batch((), None)
NO_COVARIATES = np.empty(0)
