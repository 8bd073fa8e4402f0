"""Posteriors of two to five observations, whose tails, poles and walls hold real mass."""

import itertools

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import curvexp as cx
from curvexp import families as f
from models import POSITIVE, REAL, abo
from support import assert_close

GAMMA = cx.CurvedFamily(
    f.Gamma(), lambda a, b: {"shape": a, "rate": b}, {"a": POSITIVE, "b": POSITIVE}
)


def shapes(x):
    """Nodes and weights for a gamma's shape. Given it, the rate is a gamma too."""
    a, n = np.exp(np.linspace(-30, 8, 1500)), len(x)
    logs = 0.5 * np.log(a * special.polygamma(1, a) - 1) + np.log(a)
    logs += special.gammaln(n * a) - n * special.gammaln(a) + a * np.log(x / x.sum()).sum()
    return a, special.softmax(logs)


@pytest.mark.parametrize("x", [[1, 2], [1, 2, 4], [3e8, 1e9, 4e9], [1e-5, 0.01, 2, 4, 0.3]])
def test_a_gamma_whose_rate_underflows(x):
    x = np.array(x, float)
    (a, weights), n, total = shapes(x), len(x), x.sum()
    post = GAMMA.posterior(x)
    np.testing.assert_allclose(post.u_mean, weights @ a * np.array([1, n / total]), 1e-8)
    lower = post.interval(0.99)[0][1]
    assert weights @ special.gammainc(n * a, total * lower) == pytest.approx(0.005, 1e-8)

    predictive, y = post.predictive(), total * np.array([[1e-30], [1e-3], [0.4], [30], [1e9]])
    exact = stats.betaprime(a, n * a, scale=total)
    assert_close(predictive.logpdf(y[:, 0]), np.log(exact.pdf(y) @ weights), 1e-8)
    np.testing.assert_allclose(predictive.cdf(y[:, 0]), exact.cdf(y) @ weights, 1e-8)
    np.testing.assert_allclose(predictive.sf(y[:, 0]), exact.sf(y) @ weights, 1e-8)
    assert exact.cdf(predictive.ppf(0.025)) @ weights == pytest.approx(0.025, 1e-8)

    y = x.mean() * np.exp(np.linspace(-12, 3.5, 300))
    truth = stats.gamma(3, scale=x.mean() / 3)
    log_ratio = truth.logpdf(y) - np.log(exact.pdf(y[:, None]) @ weights)
    found = cx.kl_divergence(GAMMA.density([3, 3 / x.mean()]), predictive)
    assert found == pytest.approx(np.average(log_ratio, weights=y * truth.pdf(y)), 1e-8)


def test_a_batch_of_such_gammas():
    data = GAMMA.sample([2, 1], 36, rng=0).reshape(12, 3)
    expected = [weights @ a for a, weights in map(shapes, data)]
    np.testing.assert_allclose(GAMMA.posterior(data, batch=True).u_mean[:, 0], expected, 1e-8)


def test_the_mode_is_a_peak_rather_than_a_pole():
    x = np.array([1, 2, 4, 3.0])

    def cost(u):
        prior = 0.5 * np.log(u[0] * special.polygamma(1, u[0]) - 1) - np.log(u[1])
        return -prior - stats.gamma.logpdf(x, u[0], scale=1 / u[1]).sum()

    peak = optimize.minimize(cost, [1.5, 0.5], method="Nelder-Mead", tol=1e-10).x
    np.testing.assert_allclose(GAMMA.posterior(x).u_map, peak, 1e-6)
    with pytest.raises(cx.UndefinedEstimateError, match="without bound as b goes to 0"):
        GAMMA.posterior(x[:3]).u_map  # noqa: B018


def abo_by_corners(counts, size=160):
    """The region is two triangles. On each, a product rule crowds towards every edge."""
    t = np.linspace(-3.8, 3.8, size)
    s, rest = special.expit([np.pi * np.sinh(t), -np.pi * np.sinh(t)])
    side = s * rest * np.cosh(t)
    # The larger frequency is `big`, and the wall 2 - 2 big - small = 0 is where `out` is one.
    (out, gap), ratio = (s[:, None], rest[:, None]), s[None, :]
    big = 2 * out / (2 + ratio)
    small, r = ratio * big, 1 - (1 + ratio) * big
    common, rare = big * (2 * gap + big * rest), small * 2 * gap
    cells = np.array(np.broadcast_arrays(common, rare, 2 * big * small, r * r))
    rows = np.array([[r, -big], [-small, r], [small, big]]) / np.sqrt(cells[:3, None])
    rows = [*rows, (1, 1)]
    determinant = sum((a * d - b * c) ** 2 for (a, b), (c, d) in itertools.combinations(rows, 2))
    prior = np.sqrt(determinant) * big / (2 + ratio) * np.outer(side, side)
    total = 0
    for order, u in ([0, 1, 2, 3], (big, small)), ([1, 0, 2, 3], (small, big)):
        weights = prior * np.prod(cells[order] ** np.reshape(counts, (4, 1, 1)), axis=0)
        total += np.array([np.sum(weights * value) for value in (1, *u)])
    return total[1:] / total[0]


@pytest.mark.parametrize("x", [[0, 0, 3], [0, 0, 2], [0, 1, 3], [2, 2, 2], [0, 0, 0], [0, 1, 2]])
def test_a_pole_where_a_probability_reaches_zero(x):
    expected = abo_by_corners(np.bincount(x, minlength=4))
    assert_close(abo().posterior(x).u_mean, expected, 1e-8)


@pytest.mark.parametrize("between", [0.3, 30])
def test_a_variance_component_whose_mean_barely_exists(between):
    model = cx.CurvedFamily(
        f.MultivariateNormal(3),
        lambda m, a, b: {"mean": m * np.ones(3), "cov": a * np.ones((3, 3)) + b * np.eye(3)},
        {"m": REAL, "a": POSITIVE, "b": POSITIVE},
    )
    x = model.sample([1, between, 1], 3, rng=3)
    outer, inner = 4.5 * x.mean(axis=1).var(), 4.5 * x.var(axis=1).mean()

    def moment(total, within):
        """Of b + 3 a and of b. The first is an inverse gamma, cut off below at the second."""

        def integrand(log):
            b, shape = np.exp(log), 1.5 - total
            cut = special.gamma(shape) * outer**-shape * special.gammainc(shape, outer / b)
            return b ** (within - 3) * np.exp(-inner / b) * cut

        return integrate.quad(integrand, -6, 30, epsabs=0, epsrel=1e-12)[0]

    total, b = moment(1, 0) / moment(0, 0), moment(0, 1) / moment(0, 0)
    np.testing.assert_allclose(model.posterior(x).u_mean, [x.mean(), (total - b) / 3, b], 1e-8)


def test_a_mean_that_outgrows_the_tails():
    model = cx.ConditionalFamily(
        f.Poisson(), lambda t, a, b: {"rate": np.exp(a + b * t)}, {"a": REAL, "b": REAL}
    )
    post = model.posterior([1, 0, 2, 1, 3, 2, 5, 4], given=np.arange(8))
    # A row at t adds a count there, and past 45.5 that leaves the slope no upper bound.
    assert np.isfinite(post.predictive(given=40).mean())
    for t in 50, 60, 100, 200, -120:
        with pytest.raises(cx.UndefinedEstimateError, match="does not exist"):
            post.predictive(given=t).mean()


def test_a_mean_curve_with_one_spare_row():
    model = cx.ConditionalFamily(
        f.Normal(),
        lambda t, a, b, s: {"mean": a + b * t, "sd": s},
        {"a": REAL, "b": REAL, "s": POSITIVE},
    )
    t, y, new = np.arange(3.0), [1, 2.3, 2.9], np.array([0.5, 5.0])
    exact = cx.NormalRegression(2).posterior(y, given=np.vander(t, 2))
    band = model.posterior(y, given=t).mean_curve(given=new).interval()
    assert_close(exact.mean_curve(given=np.vander(new, 2)).cdf(band).T, [[0.025, 0.975]] * 2, 1e-3)


def test_a_far_quantile_far_from_the_data():
    """A small shape leaves members whose tails are steps among the nodes."""
    model = cx.ConditionalFamily(
        f.Gamma(),
        lambda t, b, k: {"shape": k, "rate": k / np.exp(b * t)},
        {"b": REAL, "k": POSITIVE},
    )
    t = np.arange(1.0, 9)
    y = model.sample([0.2, 5], given=t, rng=0)
    found = (
        model.posterior(y, given=t, prior=lambda b, k: -np.log(k)).predictive(given=40).ppf(1e-6)
    )
    b, k = np.linspace(-3, 5, 4001)[:, None], np.exp(np.linspace(-5, 5, 120))
    logs = sum(
        stats.gamma.logpdf(own, k, scale=np.exp(b * at) / k) for at, own in zip(t, y, strict=True)
    )
    below = special.gammainc(k, found * k / np.exp(40 * b))
    assert np.sum(special.softmax(logs) * below) == pytest.approx(1e-6, 1e-4)
