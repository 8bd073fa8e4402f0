"""Calibrated predictions from small samples, without MCMC."""

from . import families, priors, special
from ._autoregression import Autoregression
from ._bounds import Bounds
from ._core import __version__
from ._curved import ConditionalFamily, CurvedFamily
from ._density import Density, kl_divergence
from ._errors import (
    ConvergenceError,
    CurvexpError,
    ImproperPosteriorError,
    InfeasibleError,
    UndefinedEstimateError,
)
from ._fit import Fit
from ._model import Model
from ._normal_mean import NormalMean
from ._parameters import Periodic, Simplex, Vector
from ._posterior import Posterior
from ._regression import NormalRegression
from ._sphere import FisherCircle, FisherSphere
from ._spike import SpikedCovariance, SpikePosterior
from ._statistic import Statistic
from ._tilt import Tilt, tilt

__all__ = [
    "Autoregression",
    "Bounds",
    "ConditionalFamily",
    "ConvergenceError",
    "CurvedFamily",
    "CurvexpError",
    "Density",
    "FisherCircle",
    "FisherSphere",
    "Fit",
    "ImproperPosteriorError",
    "InfeasibleError",
    "Model",
    "NormalMean",
    "NormalRegression",
    "Periodic",
    "Posterior",
    "Simplex",
    "SpikePosterior",
    "SpikedCovariance",
    "Statistic",
    "Tilt",
    "UndefinedEstimateError",
    "Vector",
    "__version__",
    "families",
    "kl_divergence",
    "priors",
    "special",
    "tilt",
]
