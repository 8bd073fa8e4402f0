"""The normal mean under the flat prior and Stein's."""

import mpmath
import numpy as np
import pytest
from scipy import stats

import curvexp as cx
from support import assert_close, reference


def stein(mean, n=1, sigma=1.0, center=None):
    model = cx.NormalMean(len(mean), sigma)
    return model.posterior(cx.Statistic(mean=mean, n=n), prior=cx.priors.Stein(center))


@pytest.mark.parametrize("case", reference("stein"), ids=lambda case: case["dim"])
@pytest.mark.parametrize("shift", [0, 7.0])
def test_reference_values_about_any_centre(case, shift):
    center = shift * np.cos(np.arange(case["dim"]))
    post = stein(case["mean"] + center, case["n"], case["sigma"], center)
    for mean in (post.eta_mean, post.u_mean, post.extended_plugin().mean(), post.plugin().mean()):
        assert_close(mean - center, case["expect"]["extended_mean"], 1e-12)
    found = post.predictive().logpdf(case["points"] + center)
    assert_close(found, case["expect"]["bayes_logpdf"], 1e-12)


@pytest.mark.parametrize("dim", [3, 4, 51, 5000])
def test_shrinkage_matches_mpmath_at_every_distance(dim):
    a = dim / 2 - 1
    for x in [1e-9, a / 2, a, *(a + np.array([3, 8.9, 9.1]) * a**0.5 + 36), 1e7]:
        with mpmath.workdps(40):
            low, high = (
                1 - mpmath.gammainc(s, x, regularized=True)
                if x > s
                else mpmath.gammainc(s, 0, x, regularized=True)
                for s in (a, a + 1)
            )
            exact = float(1 - a * high / (x * low))
        mean = np.sqrt(2 * x) * np.eye(1, dim)[0]
        assert stein(mean).u_mean[0] / mean[0] == pytest.approx(exact, 1e-11, 0)


@pytest.mark.parametrize("mean", [[0, 0, 0], [1, -2, 0.5], [0.5] * 12, [30, 0, 1, 2]])
def test_draws_have_the_posterior_moments(mean):
    post = stein(mean, n=2, sigma=1.5)
    draws = post.sample(60_000, rng=0)
    assert_close(draws.mean(0) - post.u_mean, 0, 0.02)
    assert_close(np.cov(draws.T), post.u_cov, 0.03)
    assert_close(post.predictive().cov(), post.u_cov + 2.25 * np.eye(len(mean)), 1e-14)
    assert_close(np.cov(post.predictive().sample(60_000, rng=1).T), post.predictive().cov(), 0.06)


@pytest.mark.parametrize("mean", [[0, 0, 0], [1, -2, 0.5], [0.3] * 40, [12, 0, 1, 2]])
def test_quantiles_under_steins_prior(mean):
    a, x, (lower, upper) = len(mean) / 2 - 1, np.dot(mean, mean) / 2, stein(mean).interval(0.9)

    def mass(end):
        def weight(k):
            return (1 - k) ** (a - 1) * mpmath.exp(x * (k - 1))

        below = mpmath.quad(
            lambda k: weight(k) * mpmath.ncdf(end, k * mean[0], mpmath.sqrt(k)), [0, 0.5, 1]
        )
        return float(below / mpmath.quad(weight, [0, 0.5, 1]))

    with mpmath.workdps(22):
        assert_close([mass(lower[0]), mass(upper[0])], [0.05, 0.95], 1e-9)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_the_flat_prior(offset):
    x, y = np.random.default_rng(0).integers(-9, 9, size=(2, 4, 3))
    post = cx.NormalMean(3, 2).posterior(x + offset)
    expected = stats.norm.logpdf(y, x.mean(0), 5**0.5).sum(1)
    assert_close(post.predictive().logpdf(y + offset), expected, 1e-13)
    assert_close(post.u_cov, np.eye(3), 1e-15)
    assert_close(post.interval(0.9), stats.norm.interval(0.9, x.mean(0) + offset), 1e-14)
    with pytest.raises(cx.ImproperPosteriorError, match="infinite mass"):
        _ = post.log_evidence


def test_one_dimension_has_a_distribution_function():
    predictive, exact = cx.NormalMean(1).posterior([800]).predictive(), stats.norm(800, 2**0.5)
    y = np.array([790, 801.5])
    assert_close([predictive.logpdf(y), predictive.logpdf(y[:, None])], exact.logpdf(y), 1e-14)
    np.testing.assert_allclose(
        [predictive.cdf(y), predictive.sf(y)], [exact.cdf(y), exact.sf(y)], 1e-13
    )
    assert_close(predictive.interval(0.95), exact.interval(0.95), 1e-14)


@pytest.mark.parametrize(
    ("dim", "level", "factor"), [(6, 2, 5 / 6), (6, 0.1, 0), (6, 0, 0), (2, 0, 1)]
)
def test_empirical_bayes(dim, level, factor):
    density = cx.NormalMean(dim, 2).empirical_bayes(np.full((4, dim), level + 3), center=3)
    assert_close(density.mean(), 3 + factor * level, 1e-14)
    assert_close(density.var(), 4 + factor, 1e-14)


def test_bad_priors_are_named():
    with pytest.raises(ValueError, match="at least 3"):
        stein([1, 2])
    with pytest.raises(ValueError, match="center must hold"):
        stein([1, 2, 3], center=[0, 0])
    with pytest.raises(cx.UndefinedEstimateError, match="infinite at the centre"):
        _ = stein([1, 2, 3]).u_map
