"""The information geometry of a model."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from . import _core
from ._arrays import SINGLE, Array, Batch, Columns, as_floats, as_number
from ._density import Density
from ._trace import compiled
from ._user_priors import PriorLike
from .priors import _remembering

if TYPE_CHECKING:
    from ._model import Model


class _lazy:
    """A cached property without a lock, which before Python 3.12 costs as much as a metric."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, owner: Any, _: type | None = None) -> Any:
        if owner is None:
            return self
        value = self._compute(owner)
        setattr(owner, self._name, value)
        return value


class Superharmonic(NamedTuple):
    """The result of ``model.check_superharmonic``. It is true if the condition ``holds``."""

    holds: bool
    """Whether no point with a negative ``prior_gain`` was found. That is evidence, not proof."""
    witness: Array | None
    """Such a point, flat and in declared order, or ``None``."""
    gain: float | None
    """The ``prior_gain`` at the witness."""
    dominates: bool
    """Whether the condition holds and the gain is positive somewhere, as it is not for Jeffreys."""
    points: int
    """How many points were examined."""

    def __bool__(self) -> bool:
        return self.holds


class Manifold:
    """A model's compiled geometry, and the priors that it has prepared."""

    def __init__(self, model: _core.Model) -> None:
        self.core = _core.Geometry(model)
        self.dim, self.statistic_size = self.core.dim, self.core.statistic_size
        self.prior = _remembering(self.core.prior)


def check_superharmonic(model: Model, prior: PriorLike, given: ArrayLike | None) -> Superharmonic:
    covariates, rows = model._new_rows(given, None)
    manifold = model._manifold
    found, gains, points = manifold.core.check_superharmonic(
        manifold.prior(model._as_prior(prior)), covariates, math.prod(rows)
    )
    if found is None:
        return Superharmonic(True, None, None, gains, points)
    return Superharmonic(False, np.array(found[0]), found[1], False, points)


def _design(model: Model, given: ArrayLike | None) -> tuple[Array, tuple[int, ...], Columns | None]:
    """The covariates, the shape of the axis that their rows make, and their columns."""
    covariates, rows = model._new_rows(given, None)
    table = given if rows else covariates.reshape(1, -1)
    return covariates.copy(), rows, model._data_rows(table, (1, math.prod(rows)), None)[1]


class Geometry:
    """The result of ``model.geometry``. Each quantity is computed when it is first read.

    All are for one observation. The indices ``a``, ``b`` and ``c`` run over the d ``axes``, and
    ``i`` over the m entries of eta. With ``batch=True`` every shape gains a leading axis. For a
    conditional model, each row of ``given`` has its own eta, so ``m`` stands for ``(rows, m)``, and
    inner products are averaged over the rows.

    A quantity whose shape is not stated is a number.

    A gain is ``n**2`` times the KL risk saved with n observations. A shift is n times the change.
    """

    _given: Array | None = None
    _rows: tuple[int, ...] = ()
    _columns: Columns | None = None

    def __init__(self, model: Model, points: Array, given: ArrayLike | None, batch: Batch) -> None:
        count, manifold = 1, model._manifold
        if given is not None or model._is_conditional:
            self._given, self._rows, self._columns = _design(model, given)
            count = math.prod(self._rows)
        self._model, self._batch, self._dim = model, batch, manifold.dim
        self._core = manifold.core.at(points, self._given, count, batch.errors)

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self._model, self._core.points(), self._given, self._batch
        return Geometry, arguments, {"_columns": self._columns}

    def __repr__(self) -> str:
        if self._batch.shape:
            return f"<Geometry of {self._model!r} at {self._batch.shape[0]} points>"
        return f"<Geometry of {self._model!r} at u = {np.array2string(self.u, threshold=12)}>"

    @property
    def _eta(self) -> tuple[int, ...]:
        return (*self._rows, self._model._manifold.statistic_size)

    def _read(self, name: str, shape: tuple[int, ...] = ()) -> Any:
        if shape and self._batch is SINGLE:
            return self._core.read(name).reshape(shape)
        return self._batch.result(self._core.read(name), *shape)

    def _prior(self, prior: PriorLike) -> _core.LogPrior:
        return self._model._manifold.prior(self._model._as_prior(prior))

    def _traced(self, function: Callable[..., Any], name: str) -> _core.Function:
        return compiled(function, name, self._model._parameters)

    @property
    def u(self) -> Any:
        """The point, flat and in declared order: shape ``(len(model.names),)``."""
        return self._batch.result(self._core.points(), self._model._parameters.size)

    @_lazy
    def axes(self) -> Any:
        """The velocity of ``u`` along each axis of the chart, of shape ``(d, len(u))``.

        The axes are the declared parameters. A ``Simplex`` has its first ``size - 1`` entries, and
        the unit ``direction`` of a built-in model has normal coordinates.
        """
        return self._read("axes", (self._dim, self._model._parameters.size))

    @_lazy
    def metric(self) -> Any:
        """The Fisher metric ``g[a, b]``, of shape ``(d, d)``."""
        return self._read("metric", (self._dim, self._dim))

    @_lazy
    def log_jeffreys(self) -> Any:
        """The log of ``jeffreys``, which does not overflow in many dimensions."""
        return self._read("log_jeffreys")

    @_lazy
    def jeffreys(self) -> Any:
        """The Jeffreys density ``sqrt(det(g))``."""
        return np.exp(self.log_jeffreys)

    def _connections(self) -> None:
        """Both come from one pass."""
        both = self._read("connections", (2, self._dim, self._dim, self._dim))
        both = both.swapaxes(0, 1) if both.ndim == 5 else both
        self.e_connection, self.m_connection = both[0], both[1]

    @_lazy
    def e_connection(self) -> Any:
        """``(d_a d_b theta) . (d_c eta)``, indexed ``[a, b, c]``: shape ``(d, d, d)``."""
        self._connections()
        return self.e_connection

    @_lazy
    def m_connection(self) -> Any:
        """``(d_a d_b eta) . (d_c theta)``, indexed ``[a, b, c]``: shape ``(d, d, d)``."""
        self._connections()
        return self.m_connection

    @_lazy
    def skewness(self) -> Any:
        """The third moments of the scores, ``m_connection - e_connection``: shape ``(d, d, d)``."""
        return self.m_connection - self.e_connection

    def alpha_connection(self, alpha: float) -> Any:
        """Amari's connection, of shape ``(d, d, d)``: e at 1, Levi-Civita's at 0, and m at -1."""
        share = (1 + as_number(alpha, "alpha")) / 2
        return share * self.e_connection + (1 - share) * self.m_connection

    @_lazy
    def tangent_basis(self) -> Any:
        """The derivatives ``d_a eta``, of shape ``(d, m)``."""
        return self._read("tangent_basis", (self._dim, *self._eta))

    @_lazy
    def ancillary_basis(self) -> Any:
        """Changes of eta that are orthogonal to the model, of shape ``(m - d, m)``.

        They are orthonormal in the Fisher metric of the full family. The limit on m is 1,500.
        """
        count = math.prod(self._eta) - self._dim
        return self._batch.result(self._core.ancillary_basis(), count, *self._eta)

    @_lazy
    def mixture_curvature(self) -> Any:
        """``H[a, b, i] = d_a d_b eta_i - Gm_ab^c d_c eta_i``, of shape ``(d, d, m)``."""
        return self._read("mixture_curvature", (self._dim, self._dim, *self._eta))

    @_lazy
    def efron_curvature(self) -> Any:
        """The norm of the exponential embedding curvature. It is zero for an exponential family."""
        return self._read("efron_curvature")

    @_lazy
    def orthogonal_shift(self) -> Any:
        """The optimal shift of eta across the model, ``g^ab H_ab / 2``, of shape ``(m,)``."""
        return self._read("orthogonal_shift", self._eta)

    @_lazy
    def _gains(self) -> Array:
        return self._core.read("gains").reshape(-1, 2)

    @_lazy
    def extended_gain(self) -> Any:
        """The extended plug-in's gain over the plug-in with the same parallel shift.

        That is not its gain over the MLE's plug-in, which is this less ``parallel_risk(prior)``.
        """
        return self._batch.result(self._gains[:, 0].copy())

    @_lazy
    def bayes_gain(self) -> Any:
        """The Bayesian predictive density's gain over the plug-in with the same parallel shift."""
        return self._batch.result(self._gains[:, 1].copy())

    @_lazy
    def shift_cosine(self) -> Any:
        """The cosine between those two shifts, ``sqrt(extended_gain / bayes_gain)``.

        It is 1 where the shifts are equal, even if both vanish.
        """
        extended, bayes = self._gains.T
        ratio = np.divide(extended, bayes, out=np.ones_like(bayes), where=extended != bayes)
        return self._batch.result(np.sqrt(ratio))

    def parallel_shift(self, prior: PriorLike = None) -> Any:
        """``alpha^a = g^ab (d_b log(prior / jeffreys) + T_b / 2)``, of shape ``(d,)``.

        ``prior`` is as for ``posterior``, here and in the other methods, with the same default.
        """
        return self._batch.result(self._core.under("parallel_shift", self._prior(prior)), self._dim)

    def prior_gain(self, prior: PriorLike = None) -> Any:
        """The prior's gain over Jeffreys': ``-2 laplacian(f) / f``, ``f = sqrt(prior / jeffreys)``.

        It is the same for extended plug-ins as for Bayesian predictive densities.
        """
        return self._batch.result(self._core.under("prior_gain", self._prior(prior))[::2].copy())

    def parallel_risk(self, prior: PriorLike = None) -> Any:
        """``n**2`` times the risk that the prior's parallel shift adds to the MLE's plug-in.

        Less ``extended_gain`` it is the extended plug-in's excess over the MLE's plug-in, and less
        ``bayes_gain`` that of the Bayesian predictive density.
        """
        return self._batch.result(self._core.under("parallel_risk", self._prior(prior)))

    def laplacian(self, f: Callable[..., Any]) -> Any:
        """The Laplace-Beltrami operator on ``f``, which takes the parameters in declared order."""
        return self._batch.result(self._core.laplacian(self._traced(f, "f")))

    def _for_each(self, values: Array, name: str, *shapes: tuple[int, ...]) -> Array:
        """Values of one of these shapes, for each point of a batch or shared by all."""
        if not np.isfinite(values).all():
            raise ValueError(f"{name} must be finite")
        for shape in shapes:
            if values.shape in (shape, self._batch.shape + shape):
                return np.broadcast_to(values, self._batch.shape + shape).copy()
        raise ValueError(f"{name} must have shape {shapes[0]}, not {values.shape}")

    def _beta(self, beta: ArrayLike) -> tuple[Array, bool]:
        values = as_floats(np.ma.filled(beta, 0), "beta")
        if not values.ndim:
            return self._for_each(values, "beta", ()), True
        return self._for_each(values, "beta", self._eta), False

    def shift_risk(self, alpha: Callable[..., Any] | None = None, beta: ArrayLike = 0) -> Any:
        """``n**2`` times the risk of the rule ``shifted``, less that of the MLE's plug-in.

        That is ``|alpha|**2 / 2 + div_e(alpha) + |beta|**2 / 2 - beta . orthogonal_shift``.

        Parameters
        ----------
        alpha : function, optional
            Takes the parameters, and returns a shift for each entry of ``u``. It is a function
            because its derivatives count. For a prior's shift, add ``parallel_risk(prior)``.
        beta : float or array_like, shape (m,)
            As for ``shifted``.
        """
        risk = self._core.beta_risk(*self._beta(beta))
        if alpha is not None:
            risk += self._core.alpha_risk(self._traced(alpha, "alpha"))
        return self._batch.result(risk)

    def _new_rows(self, given: ArrayLike | None) -> tuple[Array, tuple[int, ...]]:
        if given is None and self._given is not None:
            return self._given, self._rows
        return self._model._new_rows(given, self._columns)

    def shifted(
        self,
        n: float,
        alpha: ArrayLike | Callable[..., Any] | None = None,
        beta: ArrayLike = 0,
        *,
        given: ArrayLike | None = None,
    ) -> Density:
        """The full family's member at ``eta(u + alpha / n) + beta / n``, where ``u`` is the MLE.

        Raises ``UndefinedEstimateError`` if that leaves the domain or the family.

        Parameters
        ----------
        n : float
            The number of observations.
        alpha : array_like, shape (d,), or function
            The shift along the model, such as ``parallel_shift(prior)``, or a function as for
            ``shift_risk``.
        beta : float or array_like, shape (m,)
            The shift across it: a multiple of ``orthogonal_shift``, so that 1 is optimal, or a
            change of eta in the span of ``ancillary_basis``.
        given : array_like, optional
            The covariates of new observations. The default is the geometry's own rows.
        """
        size = self._model._parameters.size
        if callable(alpha):
            flat = self._traced(alpha, "alpha").evaluate(self._core.points())
            found = flat.reshape(-1, *self._batch.shape).T
            alpha = np.where(
                np.isnan(self._core.read("log_jeffreys")).reshape(*self._batch.shape, 1), 0, found
            )
        values = as_floats(
            np.zeros(self._dim) if alpha is None else np.ma.filled(alpha, 0), "alpha"
        )
        steps = self._for_each(np.atleast_1d(values), "alpha", (self._dim,), (size,))
        n, across = as_number(n, "n", positive=True), self._beta(beta)
        covariates, rows = self._new_rows(given)
        return self._shifted(n, steps, across, covariates.copy(), rows)

    def _shifted(
        self, n: float, alpha: Array, beta: tuple[Array, bool], given: Array, rows: tuple[int, ...]
    ) -> Density:
        core = self._core.shifted(n, alpha, beta, given, math.prod(rows))
        recipe = (Geometry._shifted, (self, n, alpha, beta, given, rows))
        return Density(core, self._model._event, self._batch, rows, recipe)

    @_lazy
    def _plugin(self) -> Density:
        return self._model._members(self.u, self._given, SINGLE)

    def _correction(
        self, is_bayes: bool, y: ArrayLike, prior: PriorLike, given: ArrayLike | None
    ) -> Any:
        if self._batch.shape:
            raise ValueError("a correction is for a single point; leave out batch=True")
        covariates, prepared = self._new_rows(given)[0], self._prior(prior)
        plugin = self._plugin if given is None else self._model._members(self.u, covariates, SINGLE)

        def correction(y: Array) -> Array:
            return self._core.corrections(
                (prepared, is_bayes), plugin._core, y, plugin._width, covariates
            )

        return plugin._at(as_floats(y, "y"), plugin._event, correction)

    def extended_correction(
        self, y: ArrayLike, prior: PriorLike = None, *, given: ArrayLike | None = None
    ) -> Any:
        """n times the extended plug-in density less the plug-in density, where ``u`` is the MLE.

        This is the leading term, and integrates to zero. The plug-in density plus this over n can
        be negative, so it is not a density. ``y`` is as for ``Density.pdf``, and ``given`` as for
        ``shifted``.
        """
        return self._correction(False, y, prior, given)

    def bayes_correction(
        self, y: ArrayLike, prior: PriorLike = None, *, given: ArrayLike | None = None
    ) -> Any:
        """As ``extended_correction``, for the Bayesian predictive density (Komaki 1996)."""
        return self._correction(True, y, prior, given)
