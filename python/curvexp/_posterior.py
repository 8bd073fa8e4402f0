"""Posteriors."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from . import _core, priors
from ._arrays import SINGLE, Array, Seed, Size, as_number, as_seed, as_size
from ._density import Density
from ._errors import CurvexpError
from ._plot import plot_curve
from ._statistic import Statistic

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ._model import Model

Options = tuple[str, float | None, list[float] | None]

_SHOWN = 12


class Posterior:
    """The result of ``model.posterior``.

    Results about the d parameters are flat, in declared order. With ``batch=True`` every shape
    gains a leading axis. A moment that does not exist raises ``UndefinedEstimateError`` when it is
    read.
    """

    def __init__(
        self, model: Model, statistic: Statistic, prior: priors.Prior | None, options: Options
    ) -> None:
        self._model, self._statistic, self._prior, self._options = model, statistic, prior, options
        self._written: object = prior
        self._batch = statistic._batch
        engine, own = self._engine()
        self._bayes = self._prepare(engine)
        self._core = self._bayes.posteriors(own, *options, self._batch.errors)

    def _engine(self) -> tuple[Model, _core.Statistics]:
        """The model that computes this posterior, and the data in its terms."""
        return self._model, self._statistic._core

    def _densities(self, kind: str, covariates: Array, rows: int) -> _core.Densities:
        return self._core.densities(kind, covariates, rows)

    def _prepare(self, engine: Model) -> _core.Bayes:
        if self._options[0] == "expansion":
            manifold = self._model._manifold
            return manifold.core.expansion(manifold.prior(self._prior))
        return engine._with_prior(self._prior)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._model, self._statistic, self._prior, self._options)

    def _estimate(self, name: str, *shape: int) -> Any:
        flat = self._core.estimate(name, math.prod(shape))
        return (
            flat if len(shape) == 1 and self._batch is SINGLE else self._batch.result(flat, *shape)
        )

    def _quantile(self, tail: float, upper: bool) -> Any:
        size = self._model._parameters.size
        return self._batch.result(self._core.quantile(tail, upper, size), size)

    @property
    def prior(self) -> Any:
        """The prior that was used: the one passed, or the model's default."""
        if self._written is not None:
            return self._written
        return getattr(priors, str(self._bayes.prior_name))()

    @property
    def method(self) -> str:
        """``"exact"``, ``"quadrature"``, ``"qmc"``, ``"laplace"`` or ``"expansion"``."""
        return self._core.method

    @property
    def error(self) -> Any:
        """The estimated error: absolute for log densities, relative to the spread for means."""
        return self._estimate("error")

    @property
    def u_mean(self) -> Any:
        """The mean, of shape ``(d,)``. For a periodic parameter, the circular mean."""
        return self._estimate("u_mean", self._model._parameters.size)

    @property
    def u_cov(self) -> Any:
        """The covariance, of shape ``(d, d)``. A periodic parameter is cut opposite its mean."""
        size = self._model._parameters.size
        return self._estimate("u_cov", size, size)

    @property
    def u_median(self) -> Any:
        """The median of each parameter, of shape ``(d,)``."""
        return self._quantile(0.5, False)

    @property
    def u_map(self) -> Any:
        """The highest point of the density of the declared parameters, of shape ``(d,)``.

        A peak among the mass is preferred to a pole at the end of a domain.
        """
        return self._estimate("u_map", self._model._parameters.size)

    @property
    def eta_mean(self) -> Any:
        """The mean of the family's expectation parameter, of shape ``(m,)``."""
        return self._estimate("eta_mean", *self._model._eta_shape(self._statistic))

    @property
    def log_evidence(self) -> Any:
        """The log density of the whole data under the normalised prior, which must be proper."""
        return self._estimate("log_evidence")

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """The lower and upper ends of each parameter's equal-tailed interval, each ``(d,)``."""
        if not 0 < as_number(level, "level") < 1:
            raise ValueError(f"level must lie strictly between 0 and 1, not {level}")
        tail = (1 - level) / 2
        return self._quantile(tail, False), self._quantile(tail, True)

    def sample(self, size: Size = None, *, rng: Seed = None) -> Any:
        """Independent draws of the parameters, of shape ``(size, d)``."""
        width = self._model._parameters.size
        shape = (*as_size(size, width), width)
        return self._batch.result(self._core.sample(as_seed(rng), math.prod(shape)), *shape)

    def _density(self, kind: str, given: ArrayLike | None) -> Density:
        covariates, rows = self._model._new_rows(given, self._statistic._columns)
        core = self._densities(kind, covariates, math.prod(rows))
        recipe = (Posterior._density, (self, kind, None if given is None else covariates))
        return Density(core, self._model._event, self._batch, rows, recipe)

    def predictive(self, *, given: ArrayLike | None = None) -> Density:
        """The Bayesian predictive density: the model's members, averaged over the posterior."""
        return self._density("predictive", given)

    def extended_plugin(self, *, given: ArrayLike | None = None) -> Density:
        """The full family's member at the posterior mean of eta (Okudo and Komaki)."""
        return self._density("extended_plugin", given)

    def plugin(self, *, given: ArrayLike | None = None) -> Density:
        """The model's member at the posterior mean of the parameters."""
        return self._density("plugin", given)

    def mean_curve(self, *, given: ArrayLike | None = None) -> Density:
        """The posterior distribution of the mean of a new observation, for each row of ``given``.

        Its ``interval`` is the pointwise band for the mean curve. That leaves out the noise: the
        band for a new observation is ``predictive(given=given).interval()``.

        For a numerical posterior its probabilities, and those that its quantiles leave, are within
        1e-3, and the latter within a tenth of their tail. Its ``pdf`` is within 1% of its peak.
        """
        return self._density("mean_curve", given)

    def plot(
        self,
        *,
        given: ArrayLike | None = None,
        level: float = 0.95,
        column: int | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw the data, the median curve, and the bands for the mean and for a new observation.

        It needs matplotlib, and returns the axes. The data are shown if the posterior was given
        them, and they hold up to 50,000 numbers with their covariates.

        Parameters
        ----------
        given : array_like, shape (rows,) or (rows, k)
            Where the bands are drawn. By default, over the range of the one covariate that varies.
        level : float
            The probability of each pointwise band.
        column : int
            The covariate on the horizontal axis, if several vary in ``given``.
        ax : matplotlib.axes.Axes
            By default, those of a new figure.
        """
        return plot_curve(self, given, level, column, ax)

    def __repr__(self) -> str:
        if self._batch.shape:
            return f"<Posterior of {self._batch.shape[0]} data sets, {self.method}>"
        head = f"Posterior from n = {self._statistic.n:g}, {self.method}, error {self.error:.0e}"
        try:
            lower, upper = self.interval(0.95)
            rows = zip(
                self._model._parameters.labels()[:_SHOWN], lower, self.u_median, upper, strict=False
            )
        except CurvexpError as error:
            return f"{head}\nno quantiles: {error}"
        lines = [
            f"{label:<14}{low:>14.6g}{mid:>14.6g}{high:>14.6g}" for label, low, mid, high in rows
        ]
        more = ["..."] if len(lower) > _SHOWN else []
        return "\n".join([head, f"{'':<14}{'2.5%':>14}{'median':>14}{'97.5%':>14}", *lines, *more])
