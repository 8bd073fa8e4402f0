"""Pictures of data with their bands."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array, as_count

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ._density import Density
    from ._posterior import Posterior

_GRID = 100


def _check(posterior: Posterior) -> None:
    if not posterior._model._is_plotted or posterior._model._event or posterior._batch.shape:
        raise TypeError("plot is for one data set of scalars that depend on covariates or on time")


def _draw(
    ax: Axes | None,
    data: tuple[Array, Array] | None,
    x: Array,
    bands: dict[str, Density],
    level: float,
) -> Axes:
    """The bands, the widest first, with the median of the last."""
    from matplotlib import pyplot

    ends = {label: density.interval(level) for label, density in bands.items()}
    median = list(bands.values())[-1].median()
    ax = pyplot.subplots()[1] if ax is None else ax
    colour = ax.plot(x, median, label="median")[0].get_color()
    for alpha, (label, (lower, upper)) in zip((0.15, 0.35), ends.items(), strict=False):
        text = f"{100 * level:g}% for {label}"
        ax.fill_between(x, lower, upper, color=colour, alpha=alpha, linewidth=0, label=text)
    if data is not None:
        ax.plot(*data, "o", color="black", markersize=4, label="data")
    ax.legend()
    return ax


def _abscissa(rows: Array, column: int | None) -> int:
    if column is not None:
        return as_count(column, "column", 0, rows.shape[1] - 1)
    varying = np.flatnonzero(np.ptp(rows, axis=0))
    if len(varying) != 1:
        raise ValueError(
            f"{len(varying)} covariates vary, and plot draws against one; pass the rows of the "
            "curve as given=, and the one for the horizontal axis as column="
        )
    return int(varying[0])


def plot_curve(
    posterior: Posterior, given: ArrayLike | None, level: float, column: int | None, ax: Axes | None
) -> Axes:
    """See ``Posterior.plot``."""
    _check(posterior)
    points, columns = posterior._statistic._points, posterior._statistic._columns
    seen = None if points is None else points[1].reshape(len(points[0]), -1)
    if given is not None:
        values, shape = posterior._model._new_rows(given, columns)
        rows = values.reshape((shape or (1,))[0], -1)
        column = _abscissa(rows, column)
        rows = rows[np.argsort(rows[:, column])]
    elif seen is not None:
        column, rows = _abscissa(seen, None), np.linspace(seen.min(0), seen.max(0), _GRID)
    else:
        raise TypeError("this posterior does not hold its data; pass the rows to draw as given=")
    bands = {
        "a new observation": posterior.predictive(given=rows),
        "the mean": posterior.mean_curve(given=rows),
    }
    data = None if points is None or seen is None else (seen[:, column], points[0])
    ax = _draw(ax, data, rows[:, column], bands, level)
    if columns and columns.names:
        ax.set_xlabel(columns.names[column])
    return ax


def plot_series(posterior: Posterior, forecast: Density, level: float, ax: Axes | None) -> Axes:
    """See ``SeriesPosterior.plot``."""
    _check(posterior)
    points = posterior._statistic._points
    data = None if points is None else (np.arange(1.0 - len(points[0]), 1), points[0])
    ax = _draw(ax, data, np.arange(1.0, forecast._rows[0] + 1), {"a new value": forecast}, level)
    ax.set_xlabel("steps after the last value")
    return ax
