"""Calibrated predictions from small samples, without MCMC."""

from . import families, priors, rules, special
from ._autoregression import Autoregression
from ._bounds import Bounds
from ._compressed import Bins, CompressedModel, LogRatios, TiltedDensity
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
from ._geometry import Geometry, Superharmonic
from ._model import Model
from ._normal_mean import NormalMean
from ._parameters import Periodic, Simplex, Vector
from ._posterior import Posterior
from ._projection import Pythagoras
from ._regression import NormalRegression
from ._risk import bayes_risk, risk
from ._risk_grid import RiskGrid, risk_grid
from ._sphere import FisherCircle, FisherSphere
from ._spike import SpikedCovariance, SpikePosterior
from ._statistic import Statistic
from ._study import Estimate, RiskStudy
from ._tilt import Tilt, tilt

__all__ = [
    "Autoregression",
    "Bins",
    "Bounds",
    "CompressedModel",
    "ConditionalFamily",
    "ConvergenceError",
    "CurvedFamily",
    "CurvexpError",
    "Density",
    "Estimate",
    "FisherCircle",
    "FisherSphere",
    "Fit",
    "Geometry",
    "ImproperPosteriorError",
    "InfeasibleError",
    "LogRatios",
    "Model",
    "NormalMean",
    "NormalRegression",
    "Periodic",
    "Posterior",
    "Pythagoras",
    "RiskGrid",
    "RiskStudy",
    "Simplex",
    "SpikePosterior",
    "SpikedCovariance",
    "Statistic",
    "Superharmonic",
    "Tilt",
    "TiltedDensity",
    "UndefinedEstimateError",
    "Vector",
    "__version__",
    "bayes_risk",
    "families",
    "kl_divergence",
    "priors",
    "risk",
    "risk_grid",
    "rules",
    "special",
    "tilt",
]
