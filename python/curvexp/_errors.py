"""The exceptions. Malformed input is a plain ``ValueError`` or ``TypeError``."""


class CurvexpError(Exception):
    """The input is well formed, but there is no answer to return."""


class ImproperPosteriorError(CurvexpError):
    """The posterior, or a prior that had to be normalised, has infinite mass."""


class UndefinedEstimateError(CurvexpError):
    """The requested estimate or moment does not exist."""


class ConvergenceError(CurvexpError):
    """An integral or a search did not reach its tolerance."""


class InfeasibleError(CurvexpError):
    """No distribution meets the constraints."""
