"""Expansions against exact posteriors, and the search for superharmonic priors."""

import pickle

import numpy as np
import pytest
from scipy import stats

import curvexp as cx
import models
from curvexp import families as f
from support import assert_close

SIZES = np.array([400, 1600])

# A model, a point, eta there, and a prior.
CASES = {
    "normal_cv": (models.normal_cv(), [1.5], [1.5, 4.5], None),
    "nile": (models.nile(), [2], [0.5, 2], {"u": stats.gamma(3)}),
    "linkage": (models.linkage(), [0.6], [0.65, 0.1, 0.1], cx.priors.Flat()),
    "spike2": (models.spike2(), [2, np.pi / 4], [2, 1, 2], cx.priors.UniformShrinkage()),
    "circle": (cx.FisherCircle(), [0], [1, 0], None),
    "sphere": (cx.FisherSphere(4), [0, 0, 1, 0], [0, 0, 1, 0], None),
    "spike": (cx.SpikedCovariance(3, 1, 0), [2, 1, 0, 0], [3, 0, 0, 1, 0, 1], None),
}


def order(errors):
    return np.log(errors[0] / errors[1]) / np.log(SIZES[1] / SIZES[0])


def both(model, x, **options):
    return model.posterior(x, method="expansion", **options), model.posterior(x, **options)


@pytest.mark.parametrize("off", [0, 1], ids=["on the model", "within n^-1/2"])
@pytest.mark.parametrize("name", CASES)
def test_the_error_falls_at_its_order(name, off):
    model, u, eta, prior = CASES[name]
    geo, errors = model.geometry(u), []
    for n in SIZES:
        mean = (
            eta + off * geo.ancillary_basis.T @ np.linspace(1, 2, len(geo.ancillary_basis)) / n**0.5
        )
        expansion, exact = both(model, cx.Statistic(mean=mean, n=n), prior=prior)
        errors.append(np.linalg.norm(expansion.eta_mean - exact.eta_mean))
        assert expansion.method == "expansion"
        # The divergence is half the squared error, in standard deviations of one observation.
        gap = cx.kl_divergence(exact.extended_plugin(), expansion.extended_plugin())
        assert np.sqrt(2 * n * max(gap, 0)) < expansion.error + 1e-6 < 0.5
        assert np.linalg.norm(expansion.u_mean - exact.u_mean) < 100 * n ** (off / 2 - 2)
    assert order(errors) == pytest.approx(2 - off / 2, abs=0.12)


@pytest.mark.parametrize("name", ["normal_cv", "circle", "spike"])
def test_corrections_to_the_density(name):
    model, u, eta, prior = CASES[name]
    geo, y = model.geometry(u), model.sample(u, 5, rng=0)
    posteriors = [model.posterior(cx.Statistic(mean=eta, n=n), prior=prior) for n in SIZES]
    for kind, term in [
        ("extended_plugin", geo.extended_correction),
        ("predictive", geo.bayes_correction),
    ]:
        gaps = [getattr(post, kind)().pdf(y) - model.density(u).pdf(y) for post in posteriors]
        errors = [
            np.linalg.norm(gap - term(y, prior) / n) for gap, n in zip(gaps, SIZES, strict=True)
        ]
        assert order(errors) == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("prior", [None, cx.priors.Jeffreys()])
@pytest.mark.parametrize("mean", [0, None])
@pytest.mark.parametrize("noise", [2, None])
def test_spike_with_unknown_noise_and_mean(noise, mean, prior):
    model = cx.SpikedCovariance(3, noise, mean)
    rows = np.vstack([np.eye(3), -np.eye(3)]) * np.sqrt([24, 6, 6])
    expansion, exact = both(model, rows, weights=np.full(6, 1e4), prior=prior)
    assert_close(expansion.eta_mean, exact.eta_mean, 1e-7)
    assert_close(expansion.u_mean, exact.u_mean, 1e-7)
    assert_close(expansion.extended_plugin().cov(), exact.extended_plugin().cov(), 1e-7)


def test_regressions():
    rng = np.random.default_rng(0)
    z = np.column_stack([np.ones(3000), rng.normal(size=3000)])
    y, new = z @ [1, 2] + rng.normal(size=3000), [[1, 0], [1, 4]]
    for prior in [None, cx.priors.Jeffreys()]:
        expansion, exact = both(cx.NormalRegression(2), y, given=z, prior=prior)
        assert_close(expansion.u_mean, exact.u_mean, 5e-6)
        assert_close(expansion.eta_mean, exact.eta_mean, 5e-6)
        assert_close(*(post.extended_plugin(given=new).var() for post in (expansion, exact)), 2e-5)
        assert expansion.prior == exact.prior

    model, z = models.logit_slope(), np.repeat([-1.0, 0.5, 2.0], 2)
    weights = 1000 * stats.bernoulli(1 / (1 + np.exp(-0.8 * z))).pmf([0, 1] * 3)
    expansion, exact = both(model, [0, 1] * 3, given=z, weights=weights)
    assert_close(expansion.eta_mean, exact.eta_mean, 5 / 3000**2)
    assert_close(expansion.plugin(given=3).mean(), exact.plugin(given=3).mean(), 1e-6)
    geo = model.geometry(0.8, given=z)
    gap = exact.predictive(given=3).pmf(1) - model.density(0.8, given=3).pmf(1)
    assert_close(3000 * gap, geo.bayes_correction(1, given=3), 2e-3)


def test_far_from_zero_in_a_batch_and_pickled():
    model, x = models.location_scale(), np.random.default_rng(0).integers(-99, 99, (3, 40)) / 64
    near, far = (model.posterior(x + shift, method="expansion", batch=True) for shift in (0, 1e9))
    assert_close(near.extended_plugin().var(), x.var(axis=1) * (1 + 4 / 40), 1e-13)
    assert_close(far.extended_plugin().var(), near.extended_plugin().var(), 1e-12)
    assert_close(far.error, near.error, 1e-6)
    assert np.array_equal(pickle.loads(pickle.dumps(far)).u_mean, far.u_mean)


def test_what_an_expansion_refuses():
    post = models.normal_cv().posterior([1.2, 0.3, 2.9, 1.8], method="expansion")
    assert "expansion" in repr(post)
    for call in [post.predictive, post.interval, post.sample, lambda: post.log_evidence]:
        with pytest.raises(cx.UndefinedEstimateError, match="leave out method="):
            call()
    with pytest.raises(cx.UndefinedEstimateError, match=r"regular MLE.*boundary"):
        models.linkage().posterior([0, 0, 3], method="expansion")
    weak = cx.SpikedCovariance(2, 1, 0).posterior(
        cx.Statistic(mean=[1.1, 0, 1], n=5), method="expansion"
    )
    for call in [weak.extended_plugin, lambda: weak.eta_mean]:
        with pytest.raises(cx.UndefinedEstimateError, match="leaves the family"):
            call()
    with pytest.raises(cx.UndefinedEstimateError, match="leaves the model"):
        weak.plugin()


def free_mean(dim, sigma):
    family = f.MultivariateNormal(dim, cov=sigma**2)
    return cx.CurvedFamily(family, lambda mean: {"mean": mean}, {"mean": cx.Vector(dim)})


@pytest.mark.parametrize("make", [cx.NormalMean, free_mean])
@pytest.mark.parametrize("dim", [3, 4, 10])
def test_steins_prior_is_superharmonic(make, dim):
    model, u = make(dim, 2.0), np.arange(dim) - 0.5
    gain = model.geometry(u).prior_gain(cx.priors.Stein())
    assert_close(gain, (dim - 2) ** 2 * 4 / (2 * u @ u), 1e-13)
    assert model.check_superharmonic(cx.priors.Stein()).dominates
    # The root of this power is harmonic, and the next is too steep.
    edge = model.check_superharmonic(lambda mean: (2 - dim) * np.log(mean @ mean))
    assert (edge.holds, edge.dominates) == (True, False)
    assert not model.check_superharmonic(lambda mean: (1.99 - dim) * np.log(mean @ mean))


def test_one_over_sigma_beats_jeffreys():
    model = models.location_scale()
    for prior in [None, lambda mu, sigma: -np.log(sigma)]:
        assert_close(
            model.geometry([[0, 1], [1e9, 1e-3]], batch=True).prior_gain(prior), 0.25, 1e-13
        )
        assert model.check_superharmonic(prior).dominates
    assert not model.check_superharmonic(cx.priors.Jeffreys()).dominates
    assert model.check_superharmonic(cx.priors.Flat()).holds
    z = np.column_stack([np.ones(5), np.arange(5)])
    assert cx.NormalRegression(2).check_superharmonic(given=z).dominates


def test_witnesses():
    def dent(mean):
        return -np.log(1 + mean @ mean) / 2 - 0.02 * np.exp(-4 * np.sum((mean - 1.5) ** 2))

    for model, prior in [
        (cx.SpikedCovariance(2, 1, 0), None),
        (models.spike2(), cx.priors.UniformShrinkage()),
        (cx.FisherSphere(3), lambda w: w[0]),
        (cx.FisherCircle(), {"omega": stats.vonmises(1)}),
        (models.normal_cv(), {"mu": stats.uniform(2, 1)}),
        (cx.NormalMean(3), dent),
    ]:
        found = pickle.loads(pickle.dumps(model.check_superharmonic(prior)))
        assert not found.holds
        assert model.geometry(found.witness).prior_gain(prior) == pytest.approx(found.gain)
        assert found.gain < 0
    assert cx.SpikedCovariance(3, 1, 0).check_superharmonic().holds
    assert cx.SpikedCovariance(500, 1, 0).check_superharmonic().dominates
    assert cx.NormalMean(10**5).check_superharmonic(cx.priors.Stein(1)).dominates
