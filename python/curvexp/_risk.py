"""The Kullback-Leibler risk of predictive densities, by simulation."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from . import _core
from ._arrays import Array, Seed, as_count, as_number, as_seed
from ._curved import ConditionalFamily
from ._model import Model
from ._progress import Progress
from ._regression import NormalRegression
from ._study import RiskStudy
from ._user_priors import PriorLike
from .priors import Prior, _built
from .rules import _NAMED, Custom, Rule, _Context, _WithPrior

type RuleLike = str | Rule | Callable[[Array, int], Any]
type Rules = str | Iterable[str] | Mapping[str, RuleLike]

DEFAULT_RULES = ("mle", "plugin", "extended", "bayes")
_MAX_RULES, _MAX_N = 32, 10**12
_DEFAULT_REPLICATES, _MOST_FOR_A_TARGET = 2**16, 2**30


class Plan(NamedTuple):
    """A study before it is run. It is checked, and can be pickled."""

    model: Model
    # The true point, or None if it is drawn from the prior.
    u: Array | None
    n: int
    prior: Prior | None
    # Each with its own prior filled in.
    rules: dict[str, Rule]
    given: Array
    rows: tuple[int, ...]
    effort: tuple[str, int, float | None, int]

    def at(self, u: Any, n: Any) -> Plan:
        """The same study at another point and size."""
        return self._replace(u=self.model._parameters.point(u).copy(), n=_size(n, self.rows))

    def compile(self) -> _core.Study:
        model, size = self.model, self.model._statistic_size
        if isinstance(model, NormalRegression):
            # A rule sees each row's own statistic: y, and its square if sigma is unknown.
            size = 1 if model._sigma else 2
        shape = (*self.rows, size)
        # Rules under one prior share its posteriors.
        priors: dict[Any, int] = {}
        rules = []
        for rule in self.rules.values():
            number = (
                priors.setdefault(rule.prior, len(priors)) if isinstance(rule, _WithPrior) else 0
            )
            rules.append(rule._build(_Context(model._parameters, self.n, shape, number)))
        return _core.Study(
            model._core,
            None if self.u is None else self.u.tolist(),
            _built(self.prior),
            (self.n, self.given.ravel().tolist(), math.prod(self.rows)),
            [_built(prior) for prior in priors],
            rules,
        )

    def run(self, tell: Callable[[int, int], None] | None = None) -> RiskStudy:
        """``tell`` hears from time to time how many replicates are done, and of how many."""
        return RiskStudy(self, self.compile().run(*self.effort, tell))

    def watch(self, progress: bool | None) -> RiskStudy:
        """Run under a progress bar."""
        with Progress(progress, " replicates") as bar:
            study = self.run(bar if bar.shown else None)
            bar.finish(study.replicates)
        return study


def _size(n: Any, rows: tuple[int, ...]) -> int:
    if not rows:
        return as_count(n, "n", 1, _MAX_N)
    size = rows[0] if n is None else as_count(n, "n", 1, _MAX_N)
    if size % rows[0]:
        raise ValueError(f"n is {size}, but must be a multiple of the {rows[0]} rows of given")
    return size


def _rule(rule: RuleLike, model: Model, prior: Prior | None) -> Rule:
    if isinstance(rule, str):
        if rule not in _NAMED:
            raise ValueError(f"there is no rule {rule!r}; the names are {list(_NAMED)}")
        rule = _NAMED[rule]
    if isinstance(rule, _WithPrior):
        own = prior if rule.prior is None else model._as_prior(rule.prior)
        return dataclasses.replace(rule, prior=own)
    if isinstance(rule, Rule):
        return rule
    if isinstance(rule, type) or not callable(rule):
        raise TypeError(
            f"a rule must be a name, an object such as rules.Bayes(), or a function, not {rule!r}"
        )
    return Custom(rule)


def _labelled(rules: Rules) -> Mapping[str, RuleLike]:
    if not isinstance(rules, Mapping):
        names = (
            list(rules) if isinstance(rules, Iterable) and not isinstance(rules, str) else [rules]
        )
        if not all(isinstance(name, str) for name in names):
            raise TypeError("rules must be a list of names, or a dict from labels to rules")
        rules = {name: name for name in names}
    as_count(len(rules), "the number of rules", 1, _MAX_RULES)
    return rules


def plan(
    model: Model,
    rules: Rules,
    prior: PriorLike,
    given: ArrayLike | None,
    effort: tuple[str, int | None, float | None, Seed],
) -> Plan:
    """Check everything but the point and the size."""
    if not isinstance(model, Model):
        raise TypeError(f"model must be a model such as FisherCircle(), not {model!r}")
    method, replicates, se, rng = effort
    if method not in ("auto", "mc", "qmc"):
        raise ValueError(f'method must be "auto", "mc" or "qmc", not {method!r}')
    target = None if se is None else as_number(se, "se", positive=True)
    if replicates is None:
        replicates = _DEFAULT_REPLICATES if target is None else _MOST_FOR_A_TARGET
    count = as_count(replicates, "replicates", 2, _core.MAX_REPLICATES)
    if method == "auto" and count < 1024:
        method = "mc"
    if isinstance(model, ConditionalFamily):
        model = model._at(given)
    covariates, rows = model._new_rows(given, None)
    shared = model._as_prior(prior)
    resolved = {label: _rule(rule, model, shared) for label, rule in _labelled(rules).items()}
    priors = [rule.prior for rule in resolved.values() if isinstance(rule, _WithPrior)]
    return Plan(
        model._serving([shared, *priors]),
        None,
        0,
        shared,
        resolved,
        covariates.copy(),
        rows or (1,) * (given is not None),
        (method, count, target, as_seed(rng)),
    )


def risk(
    model: Model,
    u: Any,
    n: int | None = None,
    rules: Rules = DEFAULT_RULES,
    prior: PriorLike = None,
    replicates: int | None = None,
    method: str = "auto",
    rng: Seed = 0,
    *,
    given: ArrayLike | None = None,
    se: float | None = None,
    progress: bool | None = None,
) -> RiskStudy:
    """The mean of ``KL(p_u || prediction)`` over data sets drawn at ``u``, for each rule.

    Every rule sees the same data, so a difference is far more precise than the risks themselves.
    The same ``rng`` gives the same numbers on any number of threads.

    Parameters
    ----------
    model, u
        The model, and the point that the data come from.
    n : int
        The size of a data set. With ``given`` it is a multiple of the rows, and may be left out.
    rules : list or dict
        Names, or a dict from labels to names, ``curvexp.rules`` objects or functions.
    prior : Prior, function or dict
        For the rules that have none of their own, as in ``Model.posterior``.
    replicates : int
        The number of data sets, by default 65,536. Powers of two suit Sobol points best.
    method : {"auto", "mc", "qmc"}
        Random draws, or scrambled Sobol points. ``"auto"`` takes the points wherever the sufficient
        statistic is drawn directly.
    given : array_like, shape (rows,) or (rows, k)
        The fixed design of a conditional model. A loss is averaged over its rows.
    se : float
        Go on until every risk and difference has at most this standard error. ``replicates`` is
        then the most to draw, by default ``2**30``.
    progress : bool
        Whether to show a bar. By default a long run does, on a terminal or in a notebook.

    Examples
    --------
    >>> from curvexp import FisherCircle
    >>> study = risk(FisherCircle(), 0.0, 100, ["mle", "extended"])
    >>> round(100**2 * study.difference("mle", "extended").value, 2)
    0.13
    """
    return plan(model, rules, prior, given, (method, replicates, se, rng)).at(u, n).watch(progress)


def bayes_risk(
    model: Model,
    prior: PriorLike = None,
    n: int | None = None,
    rules: Rules = DEFAULT_RULES,
    replicates: int | None = None,
    method: str = "auto",
    rng: Seed = 0,
    *,
    given: ArrayLike | None = None,
    se: float | None = None,
    progress: bool | None = None,
) -> RiskStudy:
    """The risk averaged over a proper ``prior``, from which each replicate draws its own ``u``.

    Rules without a prior use this one too. Raises ``ImproperPosteriorError`` if it has infinite
    mass. The other arguments are as for ``risk``.
    """
    planned = plan(model, rules, prior, given, (method, replicates, se, rng))
    return planned._replace(n=_size(n, planned.rows)).watch(progress)
