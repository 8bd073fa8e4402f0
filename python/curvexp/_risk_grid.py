"""Risk over a grid of points and sample sizes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array, Seed
from ._model import Model
from ._progress import Progress
from ._risk import DEFAULT_RULES, Plan, Rules, plan
from ._study import Estimate, RiskStudy
from ._user_priors import PriorLike

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future


class RiskGrid:
    """A ``RiskStudy`` for each point and sample size: ``grid[point, size]``, by position.

    Attributes
    ----------
    points : ndarray, shape (points, d)
    sizes : ndarray, shape (sizes,)
    rules : list of str
    """

    def __init__(self, studies: list[list[RiskStudy]]) -> None:
        self._studies, self.rules = studies, studies[0][0].rules
        self.points: Array = np.array([row[0]._plan.u for row in studies])
        self.sizes = np.array([study.n for study in studies[0]])

    def __getitem__(self, index: tuple[int, int]) -> RiskStudy:
        return self._studies[index[0]][index[1]]

    def _each(self, method: str, *rules: str) -> Array:
        return np.array([[getattr(one, method)(*rules) for one in row] for row in self._studies])

    def estimate(self, rule: str) -> Estimate:
        """The risk of one rule. Both fields have shape ``(points, sizes)``."""
        return Estimate(*np.moveaxis(self._each("estimate", rule), -1, 0))

    def difference(self, first: str, second: str) -> Estimate:
        """The first risk minus the second. Both fields have shape ``(points, sizes)``."""
        return Estimate(*np.moveaxis(self._each("difference", first, second), -1, 0))

    def limit(self, first: str, second: str) -> Array:
        """What ``n**2`` times the difference tends to, of shape ``(points,)``."""
        return np.array([row[0].limit(first, second) for row in self._studies])

    def _coordinates(self) -> dict[str, Array]:
        """The entries that tell the points apart, or all of them if they are few."""
        names, varies = self[0, 0]._plan.model.names, np.ptp(self.points, axis=0) > 0
        return {
            name: self.points[:, k] for k, name in enumerate(names) if varies[k] or len(names) <= 8
        }

    def to_frame(self, baseline: str | None = None) -> Any:
        """A DataFrame with a row for each point, size and rule, as in ``RiskStudy.to_frame``."""
        import pandas

        coordinates, records = self._coordinates(), []
        for point, row in enumerate(self._studies):
            for study in row:
                place, found = {"point": point, "n": study.n}, study._records(baseline)
                for name, column in coordinates.items():
                    is_taken = name in place or name in found[0]
                    place[f"u_{name}" if is_taken else name] = column[point]
                records += [place | record for record in found]
        return pandas.DataFrame(records)

    def _abscissa(self) -> tuple[str, Array]:
        """The one entry in which the points differ, or else their number."""
        moving = [pair for pair in self._coordinates().items() if np.ptp(pair[1]) > 0]
        return (
            moving[0] if len(moving) == 1 else ("point", np.arange(len(self.points), dtype=float))
        )

    def plot(
        self,
        first: str | None = None,
        second: str | None = None,
        *,
        against: str | None = None,
        ax: Any = None,
    ) -> Any:
        """Draw ``n**2`` times the first risk minus the second, and return the Matplotlib axes.

        A band spans two standard errors on each side. A dashed line is the limit for large ``n``,
        where that is known. An infinite risk leaves a gap.

        Parameters
        ----------
        first, second : str
            By default, the grid's first rule and each of the others. A lone rule's risk is drawn
            times ``n``.
        against : {"n", "point"}
            The horizontal axis. By default, whichever has more values.
        """
        from matplotlib import pyplot

        against = against or ("n" if len(self.sizes) >= len(self.points) else "point")
        if against not in ("n", "point"):
            raise ValueError(f'against must be "n" or "point", not {against!r}')
        first = self.rules[0] if first is None else first
        others = [rule for rule in self.rules if rule != first] if second is None else [second]
        axes = [self._abscissa(), ("n", self.sizes)]
        (name, x), (other_name, levels) = axes[::-1] if against == "n" else axes
        order = np.argsort(x)
        ax = pyplot.subplots()[1] if ax is None else ax
        for rule in others or [first]:
            if others:
                found = np.array(self.difference(first, rule)) * self.sizes**2.0
                limit = self.limit(first, rule)[:, None].repeat(len(self.sizes), 1)
            else:
                found = np.array(self.estimate(rule)) * self.sizes
                limit = np.full(found.shape[1:], np.nan)
            curves = np.stack([*found, limit])
            curves = np.where(np.isfinite(curves), curves, np.nan)
            curves = curves.transpose((1, 0, 2) if against == "n" else (2, 0, 1))[..., order]
            for level, (value, se, theory) in zip(levels, curves, strict=True):
                label = f"{rule}, {other_name} = {level:g}" if len(levels) > 1 else rule
                colour = ax.plot(x[order], value, marker=".", label=label)[0].get_color()
                ax.fill_between(
                    x[order], value - 2 * se, value + 2 * se, color=colour, alpha=0.2, lw=0
                )
                if np.isfinite(theory).any():
                    ax.plot(x[order], theory, "--", color=colour, lw=1)
        ax.set(xlabel=name, xscale="log" if against == "n" else "linear")
        if against == "n" and x.max() < 100 * x.min():
            ax.set_xticks([], minor=True)
            ax.set_xticks(x[order][:: len(x) // 8 + 1], map(str, x[order][:: len(x) // 8 + 1]))
        ax.set_ylabel(f"$n^2$ (risk saved over {first})" if others else "$n$ (risk)")
        ax.legend()
        return ax

    def __repr__(self) -> str:
        return (
            f"RiskGrid({len(self.points)} points, sizes={self.sizes.tolist()}, rules={self.rules})"
        )


def _listed(values: Any, name: str) -> list[Any]:
    if hasattr(values, "columns"):
        values = values.to_dict("records")
    is_one = isinstance(values, Mapping) or not isinstance(values, Iterable)
    found = [values] if is_one else list(values)
    if not found:
        raise ValueError(f"{name} is empty")
    return found


def risk_grid(
    model: Model,
    points: Any,
    sizes: Iterable[int] | int | None = None,
    rules: Rules = DEFAULT_RULES,
    prior: PriorLike = None,
    replicates: int | None = None,
    method: str = "auto",
    rng: Seed = 0,
    *,
    given: ArrayLike | None = None,
    se: float | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> RiskGrid:
    """``risk`` at each of ``points`` and ``sizes``.

    Every cell uses the one seed, so it equals the single study, and curves come out smooth.

    Parameters
    ----------
    points : sequence of points, or DataFrame
    sizes : sequence of int
    executor : concurrent.futures.Executor
        Runs each cell as a task, for instance on Dask by ``client.get_executor()``. The numbers do
        not change. The other arguments are as for ``risk``.
    """
    planned = plan(model, rules, prior, given, (method, replicates, se, rng))
    counts = _listed(sizes, "sizes")
    cells = [planned.at(u, n) for u in _listed(points, "points") for n in counts]
    futures: list[Future[RiskStudy]] = []
    studies: list[RiskStudy] = []
    try:
        if executor is not None:
            futures.extend(executor.submit(Plan.run, cell) for cell in cells)
        with Progress(progress, " cells") as bar:

            def tell(done: int, total: int) -> None:
                bar(len(studies) + 100 * done // total / 100, len(cells))

            for index, cell in enumerate(cells):
                own = tell if bar.shown else None
                studies.append(futures[index].result() if futures else cell.run(own))
                bar(index + 1, len(cells))
    finally:
        for future in futures[len(studies) :]:
            future.cancel()
    return RiskGrid([studies[at : at + len(counts)] for at in range(0, len(cells), len(counts))])
