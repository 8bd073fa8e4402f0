"""A covariance estimator for scikit-learn, which this module imports."""

from typing import Any, Self

import numpy as np

from . import _core
from ._arrays import Array
from ._errors import CurvexpError
from ._spike import SpikedCovariance
from ._user_priors import PriorLike

try:
    from sklearn.covariance import EmpiricalCovariance
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "curvexp.sklearn needs scikit-learn 1.6 or later: pip install 'curvexp[sklearn]'"
    ) from error

from numpy.typing import ArrayLike

__all__ = ["BayesSpikedCovariance"]


class BayesSpikedCovariance(EmpiricalCovariance):  # type: ignore[misc]
    """The posterior mean of a covariance with one spike: the extended plug-in's covariance.

    It is positive definite for any number of rows, and there is nothing to tune.

    Parameters
    ----------
    store_precision : bool
        Whether ``precision_`` is offered.
    assume_centered : bool
        Whether the mean is known to be zero. Otherwise it is estimated, and the covariance gains a
        factor ``1 + 1 / n_samples`` for that.
    noise : float, optional
        The variance across the spike, if it is known.
    prior : Prior, function or dict, optional
        The prior of the strength, as for ``SpikedCovariance``.

    Attributes
    ----------
    location_ : ndarray, shape (n_features,)
    covariance_, precision_ : ndarray, shape (n_features, n_features)
        Formed when first read. ``score`` and ``mahalanobis`` need neither.
    posterior_ : SpikePosterior
        For the Bayesian predictive density, the strength and the Bayes factor.
    """

    def __init__(
        self,
        *,
        store_precision: bool = True,
        assume_centered: bool = False,
        noise: float | None = None,
        prior: PriorLike = None,
    ) -> None:
        super().__init__(store_precision=store_precision, assume_centered=assume_centered)
        self.noise = noise
        self.prior = prior

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Fit to rows of shape ``(n_samples, n_features)``. ``y`` is ignored."""
        rows = validate_data(self, X, dtype=np.float64, ensure_min_features=2)
        model = SpikedCovariance(rows.shape[1], self.noise, 0 if self.assume_centered else None)
        try:
            posterior = model.posterior(rows, prior=self.prior)
            self.location_ = posterior.extended_plugin().mean()
        except CurvexpError as error:
            # Model selection expects a ValueError from data that cannot be fitted.
            raise ValueError(f"no estimate from n_samples={len(rows)}: {error}") from error
        self.posterior_ = posterior
        self._covariance: Array | None = None
        self._precision: Array | None = None
        return self

    @property
    def covariance_(self) -> Array:
        """The estimate, of shape ``(n_features, n_features)``."""
        check_is_fitted(self)
        if self._covariance is None:
            self._covariance = self.posterior_.extended_plugin().cov()
        return self._covariance

    @property
    def precision_(self) -> Array | None:
        """The inverse of ``covariance_``, or ``None`` without ``store_precision``."""
        return self.get_precision() if self.store_precision else None

    def get_precision(self) -> Array:
        """The inverse of ``covariance_``, of shape ``(n_features, n_features)``."""
        check_is_fitted(self)
        if self._precision is None:
            flat = _core.spike_precision(self.posterior_._core)
            self._precision = flat.reshape(len(self.location_), -1)
        return self._precision

    def _log_densities(self, X: ArrayLike) -> Any:
        check_is_fitted(self)
        rows = validate_data(self, X, dtype=np.float64, reset=False)
        return self.posterior_.extended_plugin().logpdf(rows)

    def score(self, X_test: ArrayLike, y: object = None) -> float:
        """The mean log density of the rows under ``N(location_, covariance_)``."""
        return float(self._log_densities(X_test).mean())

    def mahalanobis(self, X: ArrayLike) -> Array:
        """The squared Mahalanobis distance of each row, of shape ``(n_samples,)``."""
        values = self._log_densities(X)
        peak = self.posterior_.extended_plugin().logpdf(self.location_)
        return np.asarray(2 * (peak - values))
