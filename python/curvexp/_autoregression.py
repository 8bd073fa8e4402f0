"""Autoregression with normal noise, and its forecasts."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from . import _core
from ._arrays import (
    NO_COVARIATES,
    SINGLE,
    Array,
    Columns,
    Seed,
    Size,
    as_count,
    as_floats,
    as_number,
    as_seed,
    as_size,
)
from ._density import Density
from ._fit import Fit
from ._parameters import Domain, Vector
from ._plot import plot_series
from ._posterior import Posterior
from ._regression import MAX_REGRESSORS, LinearModel, NumericalPosterior
from ._statistic import Statistic

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class SeriesFit(Fit):
    """The result of ``Autoregression.mle``."""

    _model: Autoregression

    def plugin(self, *, given: ArrayLike | None = None) -> Density:
        """The member at the estimate for the series' next value, whose inputs are ``given``."""
        return self._next(given)

    def _next(self, given: ArrayLike | None) -> Density:
        inputs, rows = self._model._new_rows(given, self._statistic._columns)
        core = self._model._linear.next_members(
            self._statistic._core, self._u, inputs, math.prod(rows), self._batch.errors
        )
        recipe = (SeriesFit._next, (self, None if given is None else inputs))
        return Density(core, (), self._batch, rows, recipe)


class SeriesPosterior(Posterior):
    """The result of ``Autoregression.posterior``. Its densities are of the series' next value."""

    _model: Autoregression

    def forecast(
        self, steps: int, *, given: ArrayLike | None = None, rtol: float | None = None
    ) -> Density:
        """The Bayesian predictive density of each of the next values, as ``steps`` rows.

        Its ``sample(size)`` draws joint paths, of shape ``(size, steps)``, each at its own
        parameters. With nu degrees of freedom, the mean exists for fewer than nu steps and the
        variance for fewer than nu / 2; quantiles always do.

        Parameters
        ----------
        steps : int
            How far ahead, up to 4,096.
        given : array_like, shape (steps,) or (steps, inputs)
            The exogenous inputs at those steps, if the series has any.
        rtol : float
            The relative error of densities, tail probabilities and variances, and the error of
            means relative to the spread. Every result meets it, at 99% confidence, or raises
            ``ConvergenceError``. The first step is ``predictive()``. For order 1 the default is
            1e-8. Above that, and for a numerical posterior, it is 1e-3. That is divided
            by the root of a tail probability, or of a density's share of its peak, until it has
            widened 100 times.
        """
        count = as_count(steps, "steps", 1, _core.MAX_FORECAST_STEPS)
        return self._forecast(count, given, None if rtol is None else as_number(rtol, "rtol"))

    def _forecast(self, steps: int, given: ArrayLike | None, rtol: float | None) -> Density:
        inputs = self._model._inputs_for(steps, given, self._statistic._columns)
        recipe = (SeriesPosterior._forecast, (self, steps, None if given is None else inputs, rtol))
        core = self._model._linear.forecast(self._statistic._core, self._core, inputs, steps, rtol)
        return Density(core, (), self._batch, (steps,), recipe)

    def plot(
        self,
        *,
        given: ArrayLike | None = None,
        level: float = 0.95,
        column: int | None = None,
        ax: Axes | None = None,
        steps: int | None = None,
    ) -> Axes:
        """Draw the series, and the median and the band of its next ``steps`` values.

        ``given`` holds the exogenous inputs at those steps, and ``column`` is not used. By default
        there is a step for each row of ``given``, or ten. See ``Posterior.plot``.
        """
        count = (10 if given is None else len(np.atleast_1d(given))) if steps is None else steps
        return plot_series(self, self.forecast(count, given=given), level, ax)


class NumericalSeriesPosterior(NumericalPosterior, SeriesPosterior):
    """A series' posterior on the general engine."""

    _model: Autoregression


class Autoregression(LinearModel):
    """``x[t] ~ N(intercept + coef @ [x[t-1], ..., x[t-order]], sigma**2)``, in closed form.

    The data are one series, of shape ``(n,)``. The likelihood is conditional on its first ``order``
    values, so ``statistic.n`` is ``n - order``, and stationarity is not imposed. The priors are
    those of ``NormalRegression``. ``statistic.update(more)`` continues a series. ``first + second``
    pools two separate ones, and predictions then continue the second.

    ``given=``, of shape ``(n,)`` or ``(n, inputs)``, holds exogenous inputs. Row t enters the mean
    of ``x[t]``, through the parameter ``input_coef``, which comes between ``coef`` and ``sigma``.

    Parameters
    ----------
    order : int
        The number of lags, up to 1,000.
    intercept : bool
        Whether the mean has a constant term.
    sigma : float, optional
        The standard deviation of the noise. If it is left out, it is the last parameter.
    inputs : int
        The number of exogenous inputs. Data tell it through ``given``, so it is only needed for
        ``names``, ``density`` and a ``Statistic`` built by hand.

    Examples
    --------
    >>> post = Autoregression(1).posterior([2.4, 2.4, 2.2, 2.1, 1.5, 2.3, 2.3, 2.5, 2.0])
    >>> lower, upper = post.forecast(3).interval(0.95)
    >>> lower.shape
    (3,)
    """

    _fit_type = SeriesFit
    _posterior_type = SeriesPosterior
    _numerical_type = NumericalSeriesPosterior

    def __init__(
        self, order: int, intercept: bool = True, sigma: float | None = None, *, inputs: int = 0
    ) -> None:
        if intercept not in (True, False):
            raise TypeError(f"intercept must be True or False, not {intercept!r}")
        self._order, self._intercept = as_count(order, "order", 1, MAX_REGRESSORS), bool(intercept)
        self._inputs = as_count(inputs, "the number of inputs", 0, MAX_REGRESSORS)
        coefficients: dict[str, Domain] = {"intercept": (-math.inf, math.inf)} if intercept else {}
        coefficients["coef"] = Vector(self._order)
        if self._inputs:
            coefficients["input_coef"] = Vector(self._inputs)
        super().__init__((self._intercept, self._order, self._inputs), coefficients, sigma)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self._order, self._intercept, self._sigma, self._inputs)

    def __repr__(self) -> str:
        inputs = f", inputs={self._inputs}" if self._inputs else ""
        options = f"intercept={self._intercept}, sigma={self._sigma}{inputs}"
        return f"Autoregression({self._order}, {options})"

    def _with_inputs(self, inputs: int) -> Autoregression:
        """This model, or the one with these inputs if it declares none."""
        if self._inputs or not inputs:
            return self
        return Autoregression(self._order, self._intercept, self._sigma, inputs=inputs)

    def _suited_to(self, x: ArrayLike | Statistic, given: ArrayLike | None) -> Autoregression:
        if isinstance(x, Statistic):
            return self._with_inputs(getattr(x._model, "_inputs", 0))
        if given is None:
            return self
        shape = as_floats(given, "given").shape
        is_one = len(shape) < 2 or shape == as_floats(x, "the data").shape[:2]
        return self._with_inputs(1 if is_one else shape[-1])

    def _read(self, given: ArrayLike | None, known: Columns | None) -> tuple[Array, int | None]:
        if not self._inputs:
            raise TypeError("this series has no exogenous inputs; leave out given=")
        return super()._read(given, known)

    def _data_rows(
        self, given: ArrayLike | None, counts: tuple[int, int], known: Columns | None
    ) -> tuple[Array | None, Columns | None]:
        if given is None and not self._inputs:
            return None, None
        return super()._data_rows(given, counts, known)

    def _new_rows(
        self, given: ArrayLike | None, known: Columns | None
    ) -> tuple[Array, tuple[int, ...]]:
        if given is None and not self._inputs:
            return NO_COVARIATES, ()
        return super()._new_rows(given, known)

    def _inputs_for(self, steps: int, given: ArrayLike | None, known: Columns | None) -> Array:
        inputs, rows = self._new_rows(given, known)
        if self._inputs and math.prod(rows) != steps:
            raise ValueError(f"given needs a row for each of {steps} steps, not {math.prod(rows)}")
        return inputs

    def _update(
        self, earlier: Statistic, x: ArrayLike, given: ArrayLike | None, weights: ArrayLike | None
    ) -> Statistic:
        errors = earlier._batch.errors
        data, counts, frequencies = self._observations(
            x, weights, bool(errors), earlier._batch.shape
        )
        inputs, columns = self._data_rows(given, counts, earlier._columns)
        core = self._linear.extend(earlier._core, data, frequencies, inputs, errors)
        return Statistic._of(self, core, earlier._batch, columns)

    def _history(self, history: ArrayLike) -> Array:
        """The last values of a series, the latest first."""
        values = np.atleast_1d(as_floats(history, "history"))
        if values.ndim > 1 or len(values) < self._order or not np.isfinite(values).all():
            raise ValueError(f"history must be a series of at least {self._order} finite values")
        return values[::-1][: self._order]

    def density(
        self, u: Any, *, given: ArrayLike | None = None, history: ArrayLike | None = None
    ) -> Density:
        """The member at ``u`` for the value that follows the series ``history``.

        ``given`` holds that value's exogenous inputs, or rows of alternatives for them.
        """
        if history is None:
            raise TypeError("the next value depends on the series so far; pass it as history=")
        inputs, rows = self._new_rows(given, None)
        lags = np.tile(self._history(history), (math.prod(rows), 1))
        regressors = np.hstack([lags, inputs.reshape(len(lags), self._inputs)])
        return self._member(self._parameters.point(u).copy(), regressors, rows)

    def _member(self, u: Array, regressors: Array, rows: tuple[int, ...]) -> Density:
        core = self._core.densities(u, regressors, (1, len(regressors)), None)
        return Density(
            core, (), SINGLE, rows, (Autoregression._member, (self, u, regressors, rows))
        )

    def sample(
        self,
        u: Any,
        n: Size = None,
        *,
        given: ArrayLike | None = None,
        history: ArrayLike | None = None,
        rng: Seed = None,
    ) -> Any:
        """Draw a series at ``u``, of shape ``(n,)``, or with a value for each row of ``given``.

        It continues the series ``history``. Without one it starts in the stationary distribution
        for inputs of zero or, if there is none, from zeros.
        """
        shape = () if given is None else np.atleast_1d(as_floats(given, "given")).shape
        model = self._with_inputs(math.prod(shape[1:]) if shape else 0)
        size = shape[:1] if n is None else as_size(n, 1)
        if len(size) != 1:
            raise TypeError(f"n must be the length of the series, not {n!r}")
        inputs = model._inputs_for(size[0], given, None)
        start = None if history is None else self._history(history).tolist()
        point = model._parameters.point(u).tolist()
        return model._linear.simulate(point, start, inputs, as_seed(rng), size[0])


def _rebuild(order: int, intercept: bool, sigma: float | None, inputs: int) -> Autoregression:
    return Autoregression(order, intercept, sigma, inputs=inputs)
