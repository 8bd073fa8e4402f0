"""The mean of a normal with known variance, and its shrinkage."""

from numpy.typing import ArrayLike

from . import _core
from ._arrays import Errors, as_count, as_number
from ._density import Density
from ._location import MAX_DIM, EmbeddedLocationModel
from ._parameters import Vector
from ._statistic import Statistic
from .priors import Flat, Jeffreys, Stein


class NormalMean(EmbeddedLocationModel):
    """Rows from ``N(mean, sigma**2 I)``, with ``mean`` free.

    The default prior is flat, and its predictive density is ``N(xbar, sigma**2 (1 + 1/n) I)``. For
    ``dim >= 3``, that of ``priors.Stein(center)`` is exact too, and has a lower KL risk at every
    mean (Komaki 2001). Any other prior is integrated as for a ``CurvedFamily``.

    Parameters
    ----------
    dim : int
        The length of a row, from 1 to a million.
    sigma : float
        The standard deviation of each coordinate.
    """

    _exact_priors = (Flat, Jeffreys, Stein)

    def __init__(self, dim: int, sigma: float = 1.0) -> None:
        dim, sigma = as_count(dim, "dim", 1, MAX_DIM), as_number(sigma, "sigma", positive=True)
        super().__init__(_core.normal_mean(dim, sigma), {"mean": Vector(dim)}, dim, sigma)

    def empirical_bayes(
        self,
        x: ArrayLike | Statistic,
        *,
        center: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        batch: bool = False,
        errors: Errors = "raise",
    ) -> Density:
        """The linear empirical Bayes density ``N(center + c z, sigma**2 (1 + c/n) I)``.

        Here ``z = xbar - center``, and ``c = max(0, 1 - (dim - 2) sigma**2 / (n |z|**2))``, or 1
        below three dimensions. ``center`` is a number or has shape ``(dim,)``, and its default is
        the origin. The other arguments are as for ``statistic``.
        """
        statistic = self._exact(x, None, weights, batch, errors)
        return self._empirical_bayes(statistic, () if center is None else Stein(center).center)

    def _empirical_bayes(self, statistic: Statistic, center: tuple[float, ...]) -> Density:
        batch = statistic._batch
        core = _core.empirical_bayes(self.dim, self.sigma, statistic._core, center, batch.errors)
        recipe = (NormalMean._empirical_bayes, (self, statistic, center))
        return Density(core, self._event, batch, (), recipe)
