"""Fisher's circle and sphere."""

import mpmath
import numpy as np
import pytest
from scipy import integrate, stats

import curvexp as cx
from support import assert_close, reference


def from_mean(model, mean, n, **options):
    return model.posterior(cx.Statistic(mean=mean, n=n), **options)


@pytest.mark.parametrize("case", reference("sphere"), ids=lambda case: f"{case['dim']}-{case['n']}")
def test_reference_values(case):
    models = [cx.FisherSphere(case["dim"], case["sigma"])]
    if case["dim"] == 2:
        models.append(cx.FisherCircle(case["sigma"]))
    for model in models:
        post = from_mean(model, case["mean"], case["n"])
        assert_close(post.eta_mean, case["expect"]["extended_mean"], 1e-12)
        assert_close(post.extended_plugin().mean(), case["expect"]["extended_mean"], 1e-12)
        assert_close(
            post.predictive().logpdf(case["points"]), case["expect"]["bayes_logpdf"], 1e-11
        )


def test_high_concentration():
    post = from_mean(cx.FisherCircle(), [1, 0], 800)
    assert_close(post.eta_mean, [0.9993748044428813, 0], 1e-15)
    assert_close(post.predictive().logpdf([-40, 0]), -842.31222218496, 1e-14)


def test_zero_concentration():
    model, x = cx.FisherCircle(), [[1, 0], [-1, 0]]
    post = model.posterior(x)
    assert post.eta_mean.tolist() == [0, 0]
    assert_close(post.predictive().logpdf([1, 0]), -2.601962707902167, 1e-14)
    assert_close(post.predictive().logpdf([0, 0]), -np.log(2 * np.pi) - 0.5, 1e-14)
    for undefined in (lambda: model.mle(x), lambda: post.u_mean, post.plugin):
        with pytest.raises(cx.UndefinedEstimateError, match="every direction"):
            undefined()


@pytest.mark.parametrize(("dim", "sigma", "n"), [(2, 1e-6, 1), (3, 1e-3, 1e9), (40, 0.01, 3)])
def test_the_predictive_keeps_its_digits_when_the_noise_is_small(dim, sigma, n):
    rng = np.random.default_rng(dim)
    mean, y = np.eye(dim)[0] + sigma * rng.normal(size=(2, dim))
    with mpmath.workdps(50):
        variance, order = mpmath.mpf(sigma) ** 2, dim / 2 - 1
        total, point = n * mpmath.matrix(mean), mpmath.matrix(y)
        after, before = (mpmath.norm(s) / variance for s in (total + point, total))
        ratio = mpmath.besseli(order, after) / mpmath.besseli(order, before)
        exact = (
            mpmath.log(ratio * (before / after) ** order)
            - (mpmath.norm(point) ** 2 + 1) / (2 * variance)
            - dim / 2 * mpmath.log(2 * mpmath.pi * variance)
        )
    found = from_mean(cx.FisherSphere(dim, sigma), mean, n).predictive().logpdf(y)
    assert_close(found, float(exact), 1e-10)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_the_direction_of_an_extreme_mean(scale):
    post = from_mean(cx.FisherSphere(2), [3 * scale, 4 * scale], 1)
    assert_close(post.u_mean, [0.6, 0.8], 1e-15)
    np.testing.assert_allclose(post.eta_mean, min(2.5 * scale, 1) * post.u_mean, 1e-14)


def test_the_circle_against_a_grid():
    model = cx.FisherCircle(1.5)
    x = model.sample(3.0, 6, rng=1)
    fit, post = model.mle(x), model.posterior(x)
    angles = np.linspace(-np.pi, np.pi, 400, endpoint=False)
    means = np.c_[np.cos(angles), np.sin(angles)]
    likelihood = stats.norm.pdf(x, means[:, None], 1.5).prod(axis=(1, 2))
    weights = likelihood / likelihood.sum()
    assert_close(post.log_evidence, np.log(likelihood.mean()), 1e-13)
    assert_close(post.eta_mean, weights @ means, 1e-13)
    assert_close(
        post.predictive().cov(), np.cov(means.T, aweights=weights, ddof=0) + 2.25 * np.eye(2), 1e-13
    )
    assert_close([post.u_mean, post.u_map, fit.u], np.arctan2(*x.mean(0)[::-1]), 1e-14)
    assert_close(fit.log_likelihood, fit.plugin().logpdf(x).sum(), 1e-13)
    assert_close(fit.cov, 2.25 / 6, 1e-15)
    assert (post.method, post.error, post.prior) == ("exact", 0, cx.priors.Jeffreys())


@pytest.mark.parametrize(("dim", "n"), [(2, 0.3), (3, 5), (10, 40), (4, 1e12)])
def test_draws_have_the_posterior_moments(dim, n):
    post = from_mean(cx.FisherSphere(dim), np.linspace(-1, 0.5, dim), n)
    draws, spread = post.sample(40_000, rng=0), np.trace(post.u_cov) / (dim - 1)
    assert_close(np.linalg.norm(draws, axis=1), 1, 1e-14)
    assert_close((draws.mean(0) - post.eta_mean) / spread**0.5, 0, 0.03)
    assert_close(np.cov(draws.T) / spread, post.u_cov / spread, 0.03)
    predictive = post.predictive()
    assert_close(np.cov(predictive.sample(40_000, rng=1).T), predictive.cov(), 0.04)
    assert_close(predictive.var(), np.diag(predictive.cov()), 1e-14)


def test_angles_are_drawn_from_von_mises():
    draws = from_mean(cx.FisherCircle(), [0.8, 0], 3).sample(20_000, rng=0)
    assert stats.kstest(draws[:, 0], stats.vonmises(2.4).cdf).pvalue > 0.01


@pytest.mark.parametrize("kappa", [0, 0.5, 9, 1e6])
def test_the_spread_of_the_angle(kappa):
    post = from_mean(cx.FisherCircle(), [0, kappa], 1)
    end, centre = min(np.pi, 12 / (kappa + 1e-9) ** 0.5), np.pi / 2 if kappa else 0

    def integral(power, upper):
        return integrate.quad(
            lambda t: t**power * np.exp(-2 * kappa * np.sin(t / 2) ** 2), -end, upper, epsabs=0
        )[0]

    ends = np.ravel([*post.interval(0.9), post.u_median]) - centre
    assert_close([integral(0, upper) / integral(0, end) for upper in ends], [0.05, 0.95, 0.5], 1e-9)
    assert post.u_cov[0, 0] == pytest.approx(integral(2, end) / integral(0, end), 1e-9)


@pytest.mark.parametrize("dim", [2, 3, 30])
@pytest.mark.parametrize("n", [1e-9, 6, 1e10])
def test_quantiles_of_the_direction(dim, n):
    for mean in (np.linspace(-1, 0.5, dim), np.eye(dim)[0]):
        post = from_mean(cx.FisherSphere(dim), mean, n)
        draws = post.sample(20_000, rng=0)
        assert_close([(draws < end).mean(0) for end in post.interval(0.8)], [[0.1], [0.9]], 0.01)
    if dim == 3:
        # Along the axis the coordinate is an exponential variable, cut to (-1, 1).
        assert_close(post.u_median[0], 1 + np.log1p(np.expm1(-2 * n) / 2) / n, 1e-9)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="unit vector"):
        cx.FisherSphere(3).density([1, 1, 0])
    with pytest.raises(ValueError, match="limit"):
        cx.FisherSphere(10**9)
    with pytest.raises(ValueError, match="sigma"):
        cx.FisherCircle(0)
    with pytest.raises(ValueError, match="uniform on the sphere"):
        cx.FisherSphere(3).posterior(np.eye(3), prior=cx.priors.Stein())
    with pytest.raises(ValueError, match="exact"):
        cx.FisherSphere(3).posterior(np.eye(3), method="qmc")
