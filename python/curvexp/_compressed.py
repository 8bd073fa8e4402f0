"""Estimation from a few averages of data that are not kept."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _core
from ._arrays import SINGLE, Array, Errors, as_floats, check_errors
from ._bounds import Bounds
from ._density import Density
from ._model import Model
from ._parameters import Domain, Parameters
from ._projection import Pythagoras, as_box
from ._statistic import Statistic
from ._trace import Program, trace

# A traced statistic, the edges of bins, or the anchors of log ratios.
_Kept = Program | tuple[float, ...] | tuple[tuple[float, ...], ...]

_SCIPY_HINT = (
    ". The methods of scipy.stats cannot be traced, so write the formula out: for "
    "stats.cauchy.logpdf(y, theta), that is -np.log(np.pi) - np.log1p((y - theta) ** 2)"
)


class Bins:
    """A histogram as the statistic of a ``CompressedModel``. Its likelihood is the multinomial's.

    The k edges inside the support cut it into k + 1 bins, and other edges are ignored. A bin holds
    its left edge. The statistic's mean is the share of the data in each bin.

    Parameters
    ----------
    edges : array_like, shape (k,)
        Increasing numbers.
    """

    def __init__(self, edges: ArrayLike) -> None:
        self.edges: Array = np.atleast_1d(as_floats(edges, "edges")).copy()
        steps = self.edges[1:] > self.edges[:-1]
        if self.edges.ndim > 1 or not steps.all() or np.isnan(self.edges).any():
            raise ValueError(f"edges must be a list of increasing numbers, not {self.edges}")

    def __repr__(self) -> str:
        return f"Bins({self.edges.tolist()})"


class LogRatios:
    """Log likelihood ratios as the statistic of a ``CompressedModel``.

    Entry j is ``logpdf(y, *anchors[j + 1]) - logpdf(y, *anchors[0])``. The compressed likelihood
    is then exact at the anchors, up to one constant factor, and close to exact between them.

    Parameters
    ----------
    anchors : sequence of points
        Two or more, spread over the values that the parameters may take.
    """

    def __init__(self, anchors: Any) -> None:
        if isinstance(anchors, Mapping) or not np.iterable(anchors):
            raise TypeError(f"anchors must be a list of points, not {anchors!r}")
        self.anchors: list[Any] = list(np.asarray(anchors) if hasattr(anchors, "iloc") else anchors)
        if len(self.anchors) < 2:
            raise ValueError(f"a ratio needs at least two anchors, not {len(self.anchors)}")

    def __repr__(self) -> str:
        return f"LogRatios({self.anchors})"


class TiltedDensity(Density):
    """From ``CompressedModel.tilted``: a member times ``exp(multipliers @ h(y))``, normalised.

    Attributes
    ----------
    multipliers : ndarray, shape (m,)
        Minus infinity for an empty bin.
    divergence : float
        Its KL divergence from the member.
    """

    multipliers: Array
    divergence: float


def _trace_logpdf(logpdf: Callable[..., Any], parameters: Parameters, ys: Array) -> Program:
    shapes = [(), *parameters.shapes.values()]
    try:
        return trace(logpdf, "logpdf", shapes, np.hstack([ys, parameters.examples()]))
    except (TypeError, ValueError, IndexError) as error:
        owner = type(getattr(logpdf, "__self__", None)).__module__
        if not (owner.startswith("scipy.stats") or _passes_through_scipy_stats(error)):
            raise
        raise TypeError(f"logpdf cannot be traced{_SCIPY_HINT}") from error


def _passes_through_scipy_stats(error: BaseException | None) -> bool:
    import traceback

    while error is not None:
        frames = traceback.walk_tb(error.__traceback__)
        if any(
            frame.f_globals.get("__name__", "").startswith("scipy.stats") for frame, _ in frames
        ):
            return True
        error = error.__cause__
    return False


class CompressedModel(Model):
    """Any density of a scalar, estimated from the mean of a statistic that need not be sufficient.

    Of the distributions with that mean, the closest to the member s_u is its tilt
    ``s_u(y) exp(multipliers @ h(y))``. With D its divergence from s_u, ``exp(-n D)`` stands for the
    likelihood, so ``mle`` is the minimum-divergence estimate. Statistics add, and ``update`` takes
    further data, so a stream needs constant memory. The default prior is Jeffreys' for ``logpdf``.

    Parameters
    ----------
    logpdf : function
        ``logpdf(y, *u)``, normalised. It is traced, so it may use NumPy and ``scipy.special``, but
        not ``scipy.stats``, ``math`` or ``if``.
    params : dict
        From each name to its domain, as for ``CurvedFamily``.
    support : (lower, upper)
        Where ``y`` lies.
    statistic : function, Bins or LogRatios
        A function ``h(y)`` returns a number or a list of up to 128, and is traced too.
    discrete : bool
        Whether ``y`` takes only the whole numbers of its support.

    Examples
    --------
    >>> model = CompressedModel(
    ...     lambda y, theta: -np.log(np.pi) - np.log1p((y - theta) ** 2),
    ...     {"theta": (-10, 10)}, (-np.inf, np.inf), LogRatios([-2, 0, 1, 3]),
    ... )
    >>> seen = model.statistic([0.3, 32.9, 1.2]).update([-0.3, 1.0])
    >>> lower, upper = model.posterior(seen).interval(0.95)
    """

    def __init__(
        self,
        logpdf: Callable[..., Any],
        params: Mapping[str, Domain],
        support: tuple[float, float],
        statistic: Callable[..., Any] | Bins | LogRatios,
        *,
        discrete: bool = False,
    ) -> None:
        parameters, domain = Parameters(params), Parameters({"support": support})
        _, kind, _, lower, upper = domain.specification()[0]
        whole = all(end.is_integer() for end in (lower, upper) if math.isfinite(end))
        if kind != "interval" or (discrete and not whole):
            raise ValueError(f"support must be two numbers, whole if discrete, not {support}")
        ys = np.round(domain.examples()) if discrete else domain.examples()
        kept: _Kept
        if isinstance(statistic, Bins):
            kept = tuple(statistic.edges.tolist())
        elif isinstance(statistic, LogRatios):
            kept = tuple(
                tuple(parameters.point(u, "an anchor").tolist()) for u in statistic.anchors
            )
        elif callable(statistic):
            kept = trace(statistic, "statistic", [()], ys)
        else:
            raise TypeError(f"statistic must be a function, Bins or LogRatios, not {statistic!r}")
        program = _trace_logpdf(logpdf, parameters, ys)
        self.__setstate__((program, parameters, (lower, upper), bool(discrete), kept))

    def __getstate__(self) -> tuple[Any, ...]:
        return self._state

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        logpdf, parameters, support, discrete, kept = self._state = state
        core, size = _core.compressed(
            logpdf.compile(),
            (parameters.specification(), parameters.labels()),
            support,
            discrete,
            kept.compile() if isinstance(kept, Program) else kept,
        )
        is_ratio = not isinstance(kept, Program) and isinstance(kept[0], tuple)
        kind = ("compressed", kept, support, discrete, is_ratio and logpdf)
        super().__init__(core, parameters, event=(), statistic_size=size, statistic_kind=kind)

    def __repr__(self) -> str:
        return f"CompressedModel(params={self._parameters.domains}, support={self._state[2]})"

    def tilted(self, statistic: ArrayLike | Statistic | Bounds, u: Any) -> TiltedDensity:
        """The closest density to the member at ``u`` whose mean of h is the statistic's.

        ``statistic`` is data of shape ``(n,)``, a ``Statistic``, or ``Bounds`` of shape ``(m,)``.
        """
        if not isinstance(statistic, Bounds):
            mean = self.statistic(statistic).mean
            statistic = Bounds(mean, mean)
        point = self._parameters.point(u).tolist()
        core, multipliers, divergence = _core.tilted_member(
            self._core, as_box(self, statistic), point
        )
        recipe = (CompressedModel.tilted, (self, statistic, point))
        density = TiltedDensity(core, (), SINGLE, (), recipe)
        density.multipliers, density.divergence = np.array(multipliers), divergence
        return density

    def pythagoras(
        self,
        x: ArrayLike | Statistic,
        u: Any,
        *,
        given: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        batch: bool = False,
        errors: Errors = "raise",
    ) -> Pythagoras:
        """As ``Model.pythagoras``, for one data set. The projection is ``tilted(x, u)``."""
        if batch or isinstance(x, Statistic | Bounds):
            raise TypeError(
                "the inaccuracy needs the data themselves, one set at a time; use divergence"
            )
        check_errors(errors, batch)
        self._new_rows(given, None)
        data, _, frequencies = self._observations(x, weights, False)
        point = self._parameters.point(u).tolist()
        return Pythagoras(*_core.compressed_pythagoras(self._core, data, frequencies, point))
