"""The closed-form models against the same models on the general engine."""

import pickle

import numpy as np
import pytest
from scipy import stats

import curvexp as cx
from support import assert_close

POINTS = [[0.3, -1.0], [2.5, 2.0], [-14.0, 9.0]]


def assert_same_predictions(found, expected):
    assert_close(found.eta_mean, expected.eta_mean, 1e-7)
    for kind in ("extended_plugin", "predictive"):
        assert_close(*(getattr(post, kind)().logpdf(POINTS) for post in (found, expected)), 1e-7)


@pytest.mark.parametrize(("n", "sigma"), [(1, 1.0), (10, 2.0), (800, 0.5)])
def test_the_circle(n, sigma):
    model = cx.FisherCircle(sigma)
    general = cx.CurvedFamily(
        cx.families.MultivariateNormal(2, cov=sigma**2),
        lambda omega: {"mean": [np.cos(omega), np.sin(omega)]},
        {"omega": cx.Periodic(-np.pi, np.pi)},
    )
    x = model.sample(1.0, n, rng=0)
    exact, integrated = model.posterior(x), general.posterior(x)
    assert_same_predictions(integrated, exact)
    for name in ("u_mean", "u_cov", "u_map", "u_median", "log_evidence"):
        assert_close(getattr(integrated, name), getattr(exact, name), 1e-7)
    assert_close(integrated.interval(0.9), exact.interval(0.9), 1e-7)


@pytest.mark.parametrize("noise", [1.0, None])
def test_the_spike_in_the_plane(noise):
    def embedding(strength, angle, variance=1.0):
        w = np.stack([np.cos(angle), np.sin(angle)])
        return {"cov": variance * (np.eye(2) + strength * w[:, None] * w)}

    def prior(strength, angle, variance=1.0):
        return -2 * np.log1p(strength) - np.log(variance)

    params = {"strength": (0, np.inf), "angle": cx.Periodic(0, np.pi)}
    params |= {} if noise else {"noise": (0, np.inf)}
    general = cx.CurvedFamily(cx.families.MultivariateNormal(2, mean=0), embedding, params)
    x = cx.SpikedCovariance(2, 1, 0).sample([3, 0.6, 0.8], 12, rng=0)
    exact = cx.SpikedCovariance(2, noise, 0).posterior(x)
    integrated = general.posterior(x, prior=prior)
    assert_same_predictions(integrated, exact)
    scalars = [0] if noise else [0, -1]
    for name in ("u_mean", "u_median", "u_map"):
        assert_close(getattr(integrated, name)[scalars], getattr(exact, name)[scalars], 1e-6)
    if noise:
        assert_close(integrated.log_evidence, exact.log_evidence, 1e-7)


def test_the_circle_takes_any_prior_and_method():
    model, prior = cx.FisherCircle(), {"omega": stats.vonmises(2.0)}
    x = model.sample(1.0, 5, rng=0)
    # A von Mises prior adds its pull to the sum of the data.
    conjugate = model.posterior(cx.Statistic(mean=x.mean(0) + np.array([0.4, 0]), n=5))
    post = model.posterior(x, prior=prior)
    assert_same_predictions(pickle.loads(pickle.dumps(post)), conjugate)
    assert_close(
        model.posterior(model.statistic(x), prior=prior).log_evidence, post.log_evidence, 1e-12
    )
    by_hand = model.statistic(cx.Statistic(mean=x.mean(0), n=5))
    assert_close(model.posterior(by_hand, prior=prior).eta_mean, post.eta_mean, 1e-12)
    assert model.posterior(x, method="quadrature").method == "quadrature"
    sets = model.statistic([x, x * np.nan], batch=True, errors="mask")
    masked = model.posterior(sets, prior=prior, batch=True, errors="mask").eta_mean
    assert masked.mask[:, 0].tolist() == [False, True]
    assert_close(masked[0], post.eta_mean, 1e-8)


def test_the_normal_mean_takes_any_prior():
    x, prior = np.array([[1.0, 2.0], [3.0, -1.0]]), {"mean": stats.norm(0, 1)}
    post = cx.NormalMean(2).posterior(x, prior=prior)
    assert_close(post.u_mean, x.sum(0) / 3, 1e-8)
    assert_close(
        post.log_evidence, stats.multivariate_normal(cov=np.eye(2) + 1).logpdf(x.T).sum(), 1e-8
    )
    with pytest.raises(ValueError, match="no closed form"):
        cx.NormalMean(1000).posterior(np.ones((1, 1000)), prior=prior)
