"""Twenty models of kinds that people fit, in awkward units, under default settings.

Each is checked against a dense grid, on which the default prior comes from complex-step derivatives
and an unknown noise is integrated out in closed form.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from scipy import special, stats

import curvexp as cx
from curvexp import families as f


class Case(NamedTuple):
    noise: str
    curve: Callable
    z: np.ndarray
    truth: list
    bounds: list
    # The normal's sd, the binomial's trials, the gamma's shape or the von Mises concentration.
    size: float = 1.0


def expit(t):
    return 1 / (1 + np.exp(-t))


line, ratio = np.linspace, np.geomspace
CASES = {
    "logistic growth": Case(
        "unknown",
        lambda t, k, mid: k * expit((t - mid) / 6),
        line(1990, 2030, 11),
        [4e7, 2012],
        [(1e6, 1e9), (1950, 2100)],
        2e6,
    ),
    "gompertz": Case(
        "unknown",
        lambda t, a, r: a * np.exp(-5 * np.exp(-r * t)),
        line(0, 4e5, 12),
        [3e-6, 2e-5],
        [(0, 1e-4), (1e-6, 1e-3)],
        1e-7,
    ),
    "von bertalanffy": Case(
        "normal",
        lambda t, s, k: s * (1 - np.exp(-k * t)),
        line(30, 4000, 9),
        [820, 7e-4],
        [(100, 1e4), (1e-5, 1e-2)],
        30,
    ),
    "hill": Case(
        "unknown",
        lambda c, ec, h: 100 * c**h / (ec**h + c**h),
        ratio(1e-10, 1e-6, 10),
        [2e-8, 1.3],
        [(1e-11, 1e-5), (0.2, 6)],
        5,
    ),
    "emax": Case(
        "normal",
        lambda d, e0, top, ed: e0 + top * d / (ed + d),
        np.repeat([0, 5e3, 2e4, 1e5, 4e5], 3),
        [-0.02, 0.3, 3e4],
        [(-1, 1), (0.01, 2), (1e3, 5e5)],
        0.01,
    ),
    "quantal dose-response": Case(
        "binomial",
        lambda d, ld, s: expit(s * np.log(d / ld)),
        ratio(1e-7, 1e-4, 6),
        [4e-6, 1.2],
        [(1e-8, 1e-3), (0.1, 8)],
        12,
    ),
    "one-hit": Case(
        "binomial", lambda d, r: 1 - np.exp(-r * d), ratio(1e5, 1e9, 5), [3e-8], [(1e-12, 1e-6)], 4
    ),
    "decay over background": Case(
        "poisson",
        lambda t, n, tau: 2 + n * np.exp(-t / tau),
        line(0, 2e-8, 15),
        [40, 4e-9],
        [(1, 1e3), (1e-10, 1e-7)],
    ),
    "sum of two decays": Case(
        "normal",
        lambda t, a, b: np.exp(-a * t) + np.exp(-b * t),
        line(1e-4, 6e-3, 14),
        [300, 2500],
        [(10, 1e3), (1e3, 2e4)],
        0.02,
    ),
    "oral absorption": Case(
        "gamma",
        lambda t, c, ke: c * (np.exp(-ke * t) - np.exp(-t / 2e3)),
        ratio(900, 8e4, 9),
        [6e-6, 4e-5],
        [(1e-7, 1e-3), (1e-6, 3e-4)],
        30,
    ),
    "arrhenius": Case(
        "gamma",
        lambda t, a, e: np.exp(a - e / (8.314 * t)),
        line(220, 520, 7),
        [28, 9e4],
        [(-20, 100), (0, 3e5)],
        10,
    ),
    "allometry": Case(
        "gamma",
        lambda m, a, b: a * m**b,
        ratio(1e-3, 1e7, 9),
        [0.018, 0.75],
        [(1e-4, 1), (0, 2)],
        8,
    ),
    "spectral line": Case(
        "unknown",
        lambda v, h, c: h / (1 + ((v - c) / 3e6) ** 2),
        1.42e9 + line(-2e7, 2e7, 25),
        [5e-26, 1.421e9],
        [(1e-26, 1e-24), (1.40e9, 1.44e9)],
        3e-27,
    ),
    "gaussian peak": Case(
        "poisson",
        lambda e, n, c: 1 + n * np.exp(-(((e - c) / 900) ** 2)),
        line(6.58e5, 6.66e5, 20),
        [60, 6.617e5],
        [(5, 500), (6.58e5, 6.66e5)],
    ),
    "variance components": Case(
        "variance",
        lambda m, between, within: between + within / m,
        np.tile([1, 2, 5, 20.0], 8),
        [2e-12, 9e-12],
        [(0, 1e-9), (0, 1e-9)],
    ),
    "variance power law": Case(
        "variance", lambda x, c, p: c * x**p, ratio(10, 1e6, 16), [3e4, 1.4], [(1, 1e9), (0, 3)]
    ),
    "daily phase": Case(
        "unknown",
        lambda t, a, phase: a * np.cos(t / 13751 - phase),
        line(0, 8e4, 10),
        [4e-3, 3.0],
        [(0, 0.1), cx.Periodic(-np.pi, np.pi)],
        1e-3,
    ),
    "frequency": Case(
        "normal",
        lambda t, w: np.sin(w * t),
        1e-6 * np.array([0.3, 1.1, 1.7, 3.2, 4.1, 5.9]),
        [7e6],
        [(0, 3e7)],
        0.5,
    ),
    "drifting direction": Case(
        "von mises",
        lambda t, start, drift: start + drift * t,
        line(0, 3e7, 8),
        [-3.0, 4e-8],
        [cx.Periodic(-np.pi, np.pi), (-2e-7, 2e-7)],
        6,
    ),
    "stock and recruitment": Case(
        "gamma",
        lambda s, a, b: a * s * np.exp(-b * s),
        line(2e5, 5e6, 12),
        [4.5, 6e-7],
        [(0.1, 100), (0, 1e-5)],
        5,
    ),
}


def describe(case):
    """The family, its keys at a mean m, its log density, and its information about m."""
    s = case.size
    return {
        "unknown": (f.Normal(), lambda m, sd: {"mean": m, "sd": sd}, None, lambda m: 1),
        "normal": (
            f.Normal(sd=s),
            lambda m: {"mean": m},
            lambda y, m: -(((y - m) / s) ** 2) / 2 - np.log(s * np.sqrt(2 * np.pi)),
            lambda m: 1,
        ),
        "variance": (
            f.Normal(mean=0),
            lambda m: {"var": m},
            lambda y, m: -(y * y / m + np.log(2 * np.pi * m)) / 2,
            lambda m: m**-2,
        ),
        "binomial": (
            s >= 1 and f.Binomial(int(s)),
            lambda m: {"p": m},
            lambda y, m: stats.binom.logpmf(y, s, m),
            lambda m: np.where(m < 1 - 1e-15, 1 / (m * (1 - m) + 1e-300), 0),
        ),
        "poisson": (
            f.Poisson(),
            lambda m: {"rate": m},
            lambda y, m: y * np.log(m) - m - special.gammaln(y + 1),
            lambda m: 1 / m,
        ),
        "gamma": (
            f.Gamma(shape=s),
            lambda m: {"rate": s / m},
            lambda y, m: s * np.log(s * y / m) - s * y / m - np.log(y) - special.gammaln(s),
            lambda m: m**-2,
        ),
        "von mises": (
            f.VonMises(),
            lambda m: {"direction": m, "concentration": s},
            lambda y, m: s * np.cos(y - m) - np.log(2 * np.pi * special.i0(s)),
            lambda m: 1,
        ),
    }[case.noise]


def grid(case, post, count):
    """Nodes and log volumes: even round a circle, else in the logit and dense near the peak."""
    lower, upper = post.interval(0.5)
    axes = []
    for k, domain in enumerate(case.bounds):
        if isinstance(domain, cx.Periodic):
            axes.append((np.linspace(-np.pi, np.pi, count, endpoint=False), np.ones(count)))
            continue
        a, b = domain
        ends = special.logit((np.array([lower[k], upper[k]]) - a) / (b - a))
        width = 1.5 * (ends[1] - ends[0])
        t = np.linspace(-1, 1, count) * np.arcsinh(32 / width)
        x = ends.mean() + width * np.sinh(t)
        axes.append((a + (b - a) * expit(x), expit(x) * expit(-x) * np.cosh(t)))
    u, volumes = (np.meshgrid(*part, indexing="ij") for part in zip(*axes, strict=True))
    return [own.ravel() for own in u], np.log(volumes).sum(axis=0).ravel()


def brute_force(case, y, new, post, count):
    """The posterior mean and spread of each parameter, the predictive density, and the best fit."""
    (u, log_volume), (_, _, log_density, information) = grid(case, post, count), describe(case)
    z, steps = case.z[:, None], [1e-30 * abs(own) for own in case.truth]
    mean = case.curve(z, *u)
    # Gram-Schmidt on the whitened Jacobian gives the root of the metric's determinant.
    log_prior, columns = 0, []
    for k, step in enumerate(steps):
        column = case.curve(z, *u[:k], u[k] + 1j * step, *u[k + 1 :]).imag / step
        column = column * np.sqrt(information(mean))
        for other in columns:
            column = column - other * (other * column).sum(axis=0)
        length = np.sqrt((column**2).sum(axis=0)) + 1e-300
        log_prior, columns = log_prior + np.log(length), [*columns, column / length]
    if case.noise == "unknown":
        squares = ((y[:, None] - mean) ** 2).sum(axis=0)
        fit = -len(y) / 2 * (np.log(2 * np.pi * squares / len(y)) + 1)
        ahead = stats.t.logpdf(new[1], len(y), case.curve(new[0], *u), np.sqrt(squares / len(y)))
    else:
        fit, ahead = (
            log_density(y[:, None], mean).sum(axis=0),
            log_density(new[1], case.curve(new[0], *u)),
        )
    log_weights = special.log_softmax(fit + log_prior + log_volume)
    weights = np.exp(log_weights)
    means = [
        np.angle(weights @ np.exp(1j * own)) if isinstance(domain, cx.Periodic) else weights @ own
        for own, domain in zip(u, case.bounds, strict=True)
    ]
    spreads = [np.sqrt(weights @ (own - mean) ** 2) for own, mean in zip(u, means, strict=True)]
    return (
        np.array([*means, special.logsumexp(log_weights + ahead)]),
        np.array([*spreads, 1]),
        fit.max(),
    )


@pytest.mark.parametrize("name", CASES)
def test_field_model(name):
    case = CASES[name]
    family, keys, *_ = describe(case)
    d, noise = len(case.truth), [case.size] * (case.noise == "unknown")
    domains = case.bounds + [(0, np.inf)] * len(noise)
    model = cx.ConditionalFamily(
        family,
        lambda z, *u: keys(case.curve(z, *u[:d]), *u[d:]),
        {f"u{k}": domain for k, domain in enumerate(domains)},
    )
    y = model.sample(case.truth + noise, given=case.z, rng=1)
    new = case.z[2], model.sample(case.truth + noise, given=case.z[2], rng=2)
    post = model.posterior(y, given=case.z)
    found = [*post.u_mean[:d], post.predictive(given=new[0]).logpdf(new[1])]

    counts = {1: (20_000, 30_000), 2: (280, 400), 3: (60, 80)}[d]
    with np.errstate(all="ignore"):
        (rough, *_), (expected, spread, best) = (brute_force(case, y, new, post, c) for c in counts)
    own_error = abs(rough - expected) / spread
    assert own_error.max() < 1e-6
    assert np.all(abs(found - expected) / spread < max(1e-8, post.error) + own_error)
    assert model.mle(y, given=case.z).log_likelihood > best - 1e-9
