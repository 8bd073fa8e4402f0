"""Models whose observations depend on covariates."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _core
from ._arrays import Array, Columns, Seed, Size, as_floats, as_size, per_row
from ._model import Model


def _names(given: object) -> tuple[str, ...] | None:
    """The labels of a DataFrame's columns, if they are distinct strings."""
    if not hasattr(given, "columns"):
        return None
    labels = tuple(given.columns)
    named = all(isinstance(label, str) for label in labels) and len(set(labels)) == len(labels)
    return labels if labels and named else None


def _in_order(given: Any, known: Columns | None) -> Any:
    """A DataFrame, or one of its rows, with its columns in the order of the data's."""
    if known is None or known.names is None:
        return given
    found = _names(given)
    if found is None:
        is_row = hasattr(given, "keys") and set(given.keys()) == set(known.names)
        return np.transpose([given[name] for name in known.names]) if is_row else given
    if not set(known.names) <= set(found):
        raise ValueError(f"given has the columns {found}, but the data had {known.names}")
    return given if found == known.names else given[list(known.names)]


class ConditionalModel(Model):
    """The base of the models that take ``given=``."""

    _is_plotted = True
    _is_conditional = True
    # The number of covariates in a row, or None if the data decide.
    _covariate_width: int | None = None

    def _read(self, given: ArrayLike | None, known: Columns | None) -> tuple[Array, int | None]:
        """The covariates as an array, and how many a row must have."""
        if given is None:
            raise TypeError("this model needs covariates; pass them as given=")
        width = self._covariate_width if known is None else known.width
        return as_floats(_in_order(given, known), "given"), width

    def _data_rows(
        self, given: ArrayLike | None, counts: tuple[int, int], known: Columns | None
    ) -> tuple[Array | None, Columns | None]:
        values, width = self._read(given, known)
        if counts[1] == 1 and values.ndim < 2 and values.size == width:
            values = values.reshape(1, -1)
        # In a batch, a number for each row of each data set also makes a matrix.
        per_set = values.shape == counts and counts[0] > 1 and width in (None, 1)
        row = () if values.ndim < 2 or per_set else values.shape[-1:]
        columns = Columns(row, None if per_set else _names(given))
        if columns.width == 0 or width not in (None, columns.width):
            raise ValueError(
                f"given must have shape ({counts[1]}, {width or 'k'}), a row of covariates for "
                f"each observation, not {values.shape}"
            )
        return per_row(values, "given", counts, row), known or columns

    def _new_rows(
        self, given: ArrayLike | None, known: Columns | None
    ) -> tuple[Array, tuple[int, ...]]:
        values, width = self._read(given, known)
        if values.ndim == 2:
            rows, found = values.shape[:1], values.shape[1]
        elif width in (None, 1):
            rows, found = values.shape, 1
        else:
            rows, found = (), values.size
        if values.ndim > 2 or not values.size or width not in (None, found):
            raise ValueError(
                f"given must have shape (rows, {width or 'k'}) or be a single row, "
                f"but has shape {values.shape}"
            )
        if (at := _core.first_not_finite(values)) is not None:
            raise ValueError(f"row {at // found} of given holds {values.flat[at]}")
        return values, rows

    def sample(
        self, u: Any, n: Size = None, *, given: ArrayLike | None = None, rng: Seed = None
    ) -> Any:
        """Draw a data set at the point ``u``: an observation for each row of ``given``.

        ``n`` may be left out. With a single row of covariates it is the number of draws. For many
        draws at each of many rows, use ``density(u, given=given).sample(size)``.
        """
        density = self.density(u, given=given)
        if not density._rows:
            return density.sample(n, rng=rng)
        if n is not None and as_size(n, 1) != density._rows:
            raise ValueError(f"n is {n}, but given has {density._rows[0]} rows; leave out n")
        return density.sample(rng=rng)
