"""One conformance test for every family, against SciPy."""

import pickle
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from scipy import integrate, special, stats

import curvexp as cx
from curvexp import families as f
from models import POSITIVE, REAL
from support import assert_close


class Case(NamedTuple):
    """A curve through a family, with u in (0, 1), and the same in SciPy's terms."""

    family: f.Family
    embedding: Callable
    law: Callable
    statistic: Callable
    natural: Callable


class Pair:
    """A Poisson count beside an exponential time."""

    def __init__(self, u):
        self.count, self.time = stats.poisson(5 * u), stats.expon(scale=u)

    def logpdf(self, y):
        return self.count.logpmf(y[:, 0]) + self.time.logpdf(y[:, 1])


def products(x):
    return [x[:, 0] ** 2, x[:, 0] * x[:, 1], x[:, 1] ** 2]


def matrix(u):
    return np.array([[1 + u, u], [u, 2]])


def precision(u):
    return np.array([2, -u, 1 + u]) / (2 + 2 * u - u**2)


def quadratic(u):
    return precision(u) * [-0.5, -1, -0.5]


def linear(u):
    a, b, c = precision(u)
    return [a * u + b, b * u + c]


CASES = {
    "normal": Case(
        f.Normal(),
        lambda u: {"mean": 3 * u, "sd": u},
        lambda u: stats.norm(3 * u, u),
        lambda x: [x, x**2],
        lambda u: [3 / u, -0.5 / u**2],
    ),
    "normal, fixed variance": Case(
        f.Normal(var=4),
        lambda u: {"mean": u},
        lambda u: stats.norm(u, 2),
        lambda x: [x],
        lambda u: u / 4,
    ),
    "normal, fixed mean": Case(
        f.Normal(mean=1),
        lambda u: {"var": u},
        lambda u: stats.norm(1, u**0.5),
        lambda x: [(x - 1) ** 2],
        lambda u: -0.5 / u,
    ),
    "multivariate": Case(
        f.MultivariateNormal(2),
        lambda u: {"mean": [u, 1], "cov": matrix(u)},
        lambda u: stats.multivariate_normal([u, 1], matrix(u)),
        lambda x: [*x.T, *products(x)],
        lambda u: [*linear(u), *quadratic(u)],
    ),
    "multivariate, fixed mean": Case(
        f.MultivariateNormal(2, mean=0),
        lambda u: {"cov": matrix(u)},
        lambda u: stats.multivariate_normal([0, 0], matrix(u)),
        products,
        quadratic,
    ),
    "multivariate, fixed cov": Case(
        f.MultivariateNormal(2, cov=matrix(0.5)),
        lambda u: {"mean": [u, u**2]},
        lambda u: stats.multivariate_normal([u, u**2], matrix(0.5)),
        lambda x: [*x.T],
        lambda u: np.linalg.inv(matrix(0.5)) @ [u, u**2],
    ),
    "bernoulli": Case(
        f.Bernoulli(), lambda u: {"p": u}, stats.bernoulli, lambda x: [x], special.logit
    ),
    "binomial": Case(
        f.Binomial(12),
        lambda u: {"logit": 3 * u - 1},
        lambda u: stats.binom(12, special.expit(3 * u - 1)),
        lambda x: [x],
        lambda u: 3 * u - 1,
    ),
    "categorical": Case(
        f.Categorical(3),
        lambda u: {"p": [u**2, 2 * u * (1 - u), (1 - u) ** 2]},
        lambda u: stats.binom(2, 1 - u),
        lambda x: [x == 0, x == 1],
        lambda u: [2 * special.logit(u), np.log(2) + special.logit(u)],
    ),
    "poisson": Case(
        f.Poisson(),
        lambda u: {"rate": 20 * u},
        lambda u: stats.poisson(20 * u),
        lambda x: [x],
        lambda u: np.log(20 * u),
    ),
    "exponential": Case(
        f.Exponential(),
        lambda u: {"rate": u},
        lambda u: stats.expon(scale=1 / u),
        lambda x: [x],
        lambda u: -u,
    ),
    "gamma": Case(
        f.Gamma(),
        lambda u: {"shape": 0.5 + 4 * u, "rate": 1 + u},
        lambda u: stats.gamma(0.5 + 4 * u, scale=1 / (1 + u)),
        lambda x: [np.log(x), x],
        lambda u: [4 * u - 0.5, -1 - u],
    ),
    "gamma, fixed shape": Case(
        f.Gamma(shape=2.5),
        lambda u: {"rate": u},
        lambda u: stats.gamma(2.5, scale=1 / u),
        lambda x: [x],
        lambda u: -u,
    ),
    "beta": Case(
        f.Beta(),
        lambda u: {"a": 0.7 + 3 * u, "b": 2 - u},
        lambda u: stats.beta(0.7 + 3 * u, 2 - u),
        lambda x: [np.log(x), np.log1p(-x)],
        lambda u: [3 * u - 0.3, 1 - u],
    ),
    "von mises": Case(
        f.VonMises(),
        lambda u: {"direction": u, "concentration": 0.2 + 5 * u},
        lambda u: stats.vonmises(0.2 + 5 * u, u),
        lambda x: [np.cos(x), np.sin(x)],
        lambda u: [(0.2 + 5 * u) * np.cos(u), (0.2 + 5 * u) * np.sin(u)],
    ),
    "product": Case(
        f.Product(f.Poisson(), f.Exponential()),
        lambda u: [{"rate": 5 * u}, {"rate": 1 / u}],
        Pair,
        lambda x: [*x.T],
        lambda u: [np.log(5 * u), -1 / u],
    ),
    "custom": Case(
        f.Custom(
            lambda x: [x, 1 / x],
            lambda s, t: -2 * np.sqrt(s * t) - np.log(-2 * t) / 2,
            lambda x: -np.log(2 * np.pi * x**3) / 2,
            POSITIVE,
        ),
        lambda u: {"natural": [-1 / (0.2 + u) ** 2, -1]},
        lambda u: stats.invgauss((0.2 + u) / 2, scale=2),
        lambda x: [x, 1 / x],
        lambda u: [-1 / (0.2 + u) ** 2, -1],
    ),
    "custom, discrete": Case(
        f.Custom(
            lambda x: x, lambda t: -np.log1p(-np.exp(t)), lambda x: 0, POSITIVE, discrete=True
        ),
        lambda u: {"natural": np.log(0.9 * u)},
        lambda u: stats.geom(1 - 0.9 * u, loc=-1),
        lambda x: [x],
        lambda u: np.log(0.9 * u),
    ),
}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


def curve(case, embedding=None):
    return cx.CurvedFamily(case.family, embedding or case.embedding, {"u": (0, 1)})


def logpdf(law, y):
    return (law.logpmf if hasattr(law, "logpmf") else law.logpdf)(y)


def expectation(case, u, function):
    """The mean of a function of a scalar observation, by SciPy."""
    law = case.law(u)
    if hasattr(law, "pmf"):
        y = np.arange(400.0)[law.pmf(np.arange(400)) > 0]
        return law.pmf(y) @ function(y)
    ends = (-np.pi, np.pi) if isinstance(case.family, f.VonMises) else law.support()
    return integrate.quad(lambda y: law.pdf(y) * function(y), *ends, epsabs=1e-12, limit=200)[0]


def test_density_statistic_and_likelihood(case):
    model = curve(case)
    x = model.sample(0.4, 30, rng=0)
    assert_close(model.density(0.7).logpdf(x), logpdf(case.law(0.7), x), 1e-12)
    whole = model.statistic(x)
    assert_close(whole.mean, np.mean(case.statistic(x), axis=1), 1e-13)
    fit = model.mle(model.statistic(x[:7]) + model.statistic(x[7:]))
    assert_close(fit.log_likelihood, logpdf(case.law(fit.u[0]), x).sum(), 1e-12)
    assert all(fit.log_likelihood >= logpdf(case.law(u), x).sum() for u in np.arange(1, 20) / 20)
    assert_close(model.mle(cx.Statistic(mean=whole.mean, n=30)).u, fit.u, 1e-9)


def test_draws_have_the_stated_moments_and_information(case):
    model, count = curve(case), 40_000
    density, x = model.density(0.6), model.sample(0.6, count, rng=1)
    if not isinstance(case.family, f.VonMises):
        assert np.all(abs(x.mean(axis=0) - density.mean()) < 4.5 * density.std() / count**0.5)
        assert_close(np.cov(x.T) / density.var().max(), density.cov() / density.var().max(), 0.08)
    score = (logpdf(case.law(0.6 + 1e-6), x) - logpdf(case.law(0.6 - 1e-6), x)) / 2e-6
    assert abs(score.mean()) < 4.5 * score.std() / count**0.5
    fit = model.mle(x)
    assert fit.cov[0, 0] * count * score.var() == pytest.approx(1, abs=0.15)


def test_both_coordinate_maps(case):
    model = curve(case)
    x = model.sample(0.4, 10, rng=2)
    natural = curve(case, lambda u: {"natural": case.natural(u)})
    assert_close(natural.density(0.3).logpdf(x), model.density(0.3).logpdf(x), 1e-12)
    post = model.posterior(x, prior=cx.priors.Flat())
    eta, extended = post.eta_mean, post.extended_plugin()
    draws = np.array(case.statistic(extended.sample(40_000, rng=3)))
    assert np.all(abs(draws.mean(axis=1) - eta) < 4.5 * draws.std(axis=1) / 200)
    if isinstance(case.family, f.Custom):
        with pytest.raises(ValueError, match="natural"):
            curve(case, lambda u: {"expectation": eta})
    else:
        fixed = curve(case, lambda u: {"expectation": eta + 0 * u})
        assert_close(fixed.density(0.5).logpdf(x), extended.logpdf(x), 1e-10)


def test_divergence(case):
    model = curve(case)
    p, q = model.density(0.3), model.density(0.55)
    if model.family._event:
        x = p.sample(200_000, rng=4)
        ratios = p.logpdf(x) - q.logpdf(x)
        assert abs(cx.kl_divergence(p, q) - ratios.mean()) < 4.5 * ratios.std() / len(x) ** 0.5
    else:
        ratio = lambda y: logpdf(case.law(0.3), y) - logpdf(case.law(0.55), y)  # noqa: E731
        assert_close(cx.kl_divergence(p, q), expectation(case, 0.3, ratio), 1e-8)
    # A posterior that is sure of u predicts with that member, by the numerical route.
    near = model.posterior(p.sample(2, rng=5), prior={"u": stats.uniform(0.55 - 1e-6, 2e-6)})
    assert_close(cx.kl_divergence(p, near.predictive()), cx.kl_divergence(p, q), 1e-7)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if not case.family._event])
def test_distribution_functions(name):
    case = CASES[name]
    model, law, levels = curve(case), case.law(0.6), np.array([1e-9, 0.01, 0.3, 0.8, 0.999])
    density = model.density(0.6)
    y = density.ppf(levels)
    start = law.cdf(-np.pi) if name == "von mises" else 0
    np.testing.assert_allclose(density.cdf(y), law.cdf(y) - start, 1e-7, 1e-13)
    np.testing.assert_allclose(density.sf(y), law.sf(y) + start, 1e-7, 1e-13)
    if hasattr(law, "pmf"):
        np.testing.assert_array_equal(y, law.ppf(levels))
    else:
        np.testing.assert_allclose(density.cdf(y), levels, 1e-7)
    draws = density.sample(2000, rng=6)
    jitter = np.random.default_rng(0).random(2000) * density.pdf(draws) * hasattr(law, "pmf")
    assert stats.kstest(density.cdf(draws) - jitter, "uniform").pvalue > 1e-3


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if not case.family._event])
def test_predictive_is_a_distribution(name):
    case = CASES[name]
    model = curve(case)
    post = model.posterior(model.sample(0.5, 6, rng=7), prior={"u": stats.uniform(0.1, 0.8)})
    density, law = post.predictive(), case.law(0.5)
    median = density.median()
    if hasattr(law, "pmf"):
        y = np.arange(600.0)
        weights = np.ones(600)
        below = y <= median
    else:
        # Tanh-sinh nodes on each side of the median.
        ends = (
            (-np.pi, np.pi)
            if name == "von mises"
            else np.clip(law.support(), 1e-6 if name == "custom" else -1e4, 1e4)
        )
        t = np.arange(-300, 301) / 100
        share, slope = special.expit(np.pi * np.sinh(t)), np.pi * np.cosh(t) / 100
        y = np.concatenate([end + (median - end) * share for end in ends])
        weights = np.concatenate([abs(median - end) * share * share[::-1] * slope for end in ends])
        below = np.arange(len(y)) < len(t)
    mass = weights * density.pdf(y)
    assert_close([mass.sum(), mass[below].sum()], [1, density.cdf(median)], 3e-8)
    if name != "von mises":
        assert_close(mass @ y, density.mean(), 1e-7)
        assert_close(mass @ (y - mass @ y) ** 2, density.var(), 1e-7)
    draws = density.sample(4000, rng=8)
    assert abs(np.mean(draws <= median) - density.cdf(median)) < 0.036


def test_pickling(case):
    model = curve(case)
    x = model.sample(0.6, 12, rng=9)
    post = model.posterior(x, prior=lambda u: np.log(u))
    for thing, read in [
        (model, lambda model: model.posterior(x).u_mean),
        (model.statistic(x), lambda statistic: model.posterior(statistic).u_mean),
        (post, lambda post: post.eta_mean),
        (post.predictive(), lambda density: density.logpdf(x)),
        (model.mle(x).plugin(), lambda density: density.logpdf(x)),
    ]:
        np.testing.assert_array_equal(read(pickle.loads(pickle.dumps(thing))), read(thing))


@pytest.mark.parametrize("size", [1e-3, 0.05, 1, 40, 1e6])
def test_expectation_coordinates_at_any_concentration(size):
    a, b = size, 3 * size + 0.01
    for family, keys, eta in [
        (f.Gamma(), {"shape": a, "rate": b}, [special.psi(a) - np.log(b), a / b]),
        (f.Beta(), {"a": a, "b": b}, special.psi([a, b]) - special.psi(a + b)),
        (f.VonMises(), {"direction": 0, "concentration": a}, [special.i1e(a) / special.i0e(a), 0]),
    ]:
        p, q = (
            cx.CurvedFamily(family, lambda u, own=own: own, {"u": REAL}).density(0)
            for own in (keys, {"expectation": eta})
        )
        assert cx.kl_divergence(p, q) < 1e-12


@pytest.mark.parametrize("shape", [0.05, 0.9, 1.5, 40, 1e7, 1e18])
def test_many_gamma_draws_follow_their_law(shape):
    model = cx.CurvedFamily(f.Gamma(), lambda u: {"shape": shape, "rate": u}, {"u": (0, np.inf)})
    law = stats.gamma(shape) if shape < 1e6 else stats.norm(shape - 1 / 3, shape**0.5)
    assert stats.kstest(2 * model.sample(2, 200_001, rng=0), law.cdf).pvalue > 1e-3


def test_many_normal_draws_follow_their_law_and_are_independent():
    model = cx.CurvedFamily(f.Normal(var=1), lambda u: {"mean": u}, {"u": REAL})
    z = model.sample(0, 2**19 + 77, rng=0)
    assert stats.kstest(z, "norm").pvalue > 1e-3
    for values in (z, z**2 - 1):
        lagged = np.fft.irfft(np.abs(np.fft.rfft(values, 2**20)) ** 2)[:20_000]
        assert np.abs(lagged[1:] / lagged[0]).max() < 5.5 / len(z) ** 0.5


def test_many_points_may_include_the_ends_of_the_support():
    pair = {"a": POSITIVE, "b": POSITIVE}
    beta = cx.CurvedFamily(f.Beta(), lambda a, b: {"a": a, "b": b}, pair).density([2, 4])
    y = np.linspace(0, 1, 5000)
    np.testing.assert_allclose(beta.cdf(y), stats.beta.cdf(y, 2, 4), rtol=1e-8)
    gamma = cx.CurvedFamily(f.Gamma(), lambda a: {"shape": a, "rate": a * a}, {"a": POSITIVE})
    predictive = gamma.posterior(gamma.sample(2, 12, rng=1)).predictive()
    for method in predictive.pdf, predictive.cdf, predictive.sf:
        np.testing.assert_allclose(method(5 * y)[1::50], method(5 * y[1::50]), rtol=1e-7)


@pytest.mark.parametrize("u", [[0, 2], [3, 50], [-3.1, 5]])
def test_the_whole_interval_of_an_angle_is_a_turn_around_its_mean(u):
    params = {"a": cx.Periodic(-np.pi, np.pi), "k": POSITIVE}
    model = cx.CurvedFamily(f.VonMises(), lambda a, k: {"direction": a, "concentration": k}, params)
    np.testing.assert_allclose(model.density(u).interval(1), [u[0] - np.pi, u[0] + np.pi])
