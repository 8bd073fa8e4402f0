"""Many data sets at once."""

import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import special, stats

import curvexp as cx
import models
from curvexp import families as f
from models import POSITIVE
from support import ROOT, assert_close


def data(sets, n, spread=1.0):
    rng = np.random.default_rng(0)
    return rng.normal(1, 1, (sets, n)) * np.exp(spread * rng.normal(size=(sets, 1)))


@pytest.mark.parametrize(("n", "spread"), [(4, 0.1), (10, 6.0), (3000, 1.0)])
@pytest.mark.parametrize("make", [models.normal_cv, models.location_scale])
def test_a_batch_matches_its_members(make, n, spread):
    model, x = make(), data(60, n + 1, spread)
    post, alone = model.posterior(x, batch=True), [model.posterior(row) for row in x]
    scales = np.sqrt([np.diag(one.u_cov) for one in alone])
    assert_close((post.u_mean - [one.u_mean for one in alone]) / scales, 0, 2e-8)
    np.testing.assert_allclose(post.eta_mean, [one.eta_mean for one in alone], 1e-7)
    for kind in ("plugin", "extended_plugin", "predictive"):
        expected = [getattr(one, kind)().logpdf(row[:2]) for one, row in zip(alone, x, strict=True)]
        assert_close(getattr(post, kind)().logpdf(x[:, :2]), expected, 3e-8)
    assert post.error.shape == (60,)
    assert post.sample(3, rng=0).shape == (60, 3, len(model.names))


CURVES = [
    (f.Binomial(20), lambda u: {"p": u}),
    (f.Categorical(4), lambda u: {"p": [u / 2, 0 * u, 1 - u, u / 2]}),
    (f.Bernoulli(), lambda u: {"logit": 40 * u - 20}),
    (f.Poisson(), lambda u: {"rate": 9 * u}),
    (f.Gamma(), lambda u: {"shape": 1 + 5 * u, "rate": 2 - u}),
    (f.Beta(), lambda u: {"a": 1 + 5 * u, "b": 2 - u}),
    (f.VonMises(), lambda u: {"direction": 3 * u, "concentration": 5 * u}),
    (f.Normal(), lambda u: {"mean": 1e6 + u, "sd": u}),
    (f.MultivariateNormal(2), lambda u: {"mean": [u, u**2], "cov": [[1, u], [u, 1]]}),
    (f.Product(f.Normal(), f.Exponential()), lambda u: [{"mean": u, "var": u}, {"rate": u}]),
]


@pytest.mark.parametrize(("family", "embedding"), CURVES)
def test_every_family_shares_nodes_and_climbs(family, embedding):
    model = cx.CurvedFamily(family, embedding, {"u": (0, 1)})
    x = np.array([model.sample(u, 12, rng=k) for k, u in enumerate(np.linspace(0.2, 0.8, 40))])
    flat = cx.priors.Flat()
    post = model.posterior(x, prior=flat, batch=True)
    alone = [model.posterior(row, prior=flat) for row in x]
    for name in ("u_mean", "eta_mean", "log_evidence"):
        assert_close(getattr(post, name), [getattr(one, name) for one in alone], 3e-8)
    assert_close(model.mle(x, batch=True).u, [model.mle(row).u for row in x], 1e-8)


def test_the_better_of_two_modes_with_several_parameters():
    """Two samples with one mean and their own variances. The profile in that mean is exact."""
    model = cx.CurvedFamily(
        f.Product(f.Normal(), f.Normal()),
        lambda mu, a, b: [{"mean": mu, "sd": a}, {"mean": mu, "sd": b}],
        {"mu": models.REAL, "a": POSITIVE, "b": POSITIVE},
    )
    x = model.density([0, 1, 1]).sample((3000, 5), rng=0)
    means, variances = x.mean(axis=1)[..., None], x.var(axis=1)[..., None]
    mu = means[:, :1] + np.diff(means, axis=1) * np.linspace(0, 1, 201)
    profile = -2.5 * np.log(2 * np.pi * np.e * (variances + (mu - means) ** 2)).sum(axis=1)
    assert np.all(model.mle(x, batch=True).log_likelihood > profile.max(axis=1) - 1e-9)


@pytest.mark.parametrize(("make", "u"), [(models.circle, 3), (models.spike2, [2, 3])])
def test_circular_means(make, u):
    model = make()
    x = model.sample(u, 30 * 6, rng=0).reshape(30, 6, 2)
    expected = [model.posterior(row).u_mean for row in x]
    assert_close(model.posterior(x, batch=True).u_mean, expected, 1e-7)


@pytest.mark.parametrize(("n", "spread"), [(3, 0.1), (10, 6.0), (3000, 1.0)])
def test_mles_have_their_closed_forms(n, spread):
    x = data(500, n, spread)
    mean, square = x.mean(axis=1), (x**2).mean(axis=1)
    root = (np.sqrt(mean**2 + 4 * square) - mean) / 2
    np.testing.assert_allclose(models.normal_cv().mle(x, batch=True).u[:, 0], root, 1e-12)
    fits = models.location_scale().mle(x, batch=True).u
    assert_close((fits - np.column_stack([mean, x.std(axis=1)])) / fits[:, 1:], 0, 1e-11)


def test_mles_with_covariates_and_without_an_estimate():
    model, z = models.logit_slope(), np.array([-1, 0.5, 1, 2, -3])
    y = model.density(0.7, given=z).sample(200, rng=0)
    fits = model.mle(y, given=z, batch=True, errors="mask").u
    separated = np.abs(((2 * y - 1) * np.sign(z)).sum(axis=1)) == len(z)
    assert list(fits.mask[:, 0]) == list(separated)
    assert_close((y - special.expit(fits.data * z))[~separated] @ z, 0, 1e-12)
    with pytest.raises(cx.UndefinedEstimateError, match=f"data set {separated.argmax()}"):
        model.mle(y, given=z, batch=True)


def test_expansions_match_their_members():
    model = models.spike2()
    x = model.sample([0.7, 1], 40 * 30, rng=0).reshape(40, 30, 2)
    weights = np.ones((40, 30)) + np.arange(40)[:, None] % 3
    post = model.posterior(x, weights=weights, method="expansion", batch=True, errors="mask")
    for name in ("u_mean", "eta_mean"):
        for row, own, found in zip(x, weights, getattr(post, name), strict=True):
            try:
                expected = getattr(model.posterior(row, weights=own, method="expansion"), name)
            except cx.UndefinedEstimateError:
                assert found.mask.all()
            else:
                assert_close(found.filled(np.nan), expected, 1e-9)


def test_evidence_weights_and_several_modes():
    model = models.correlation()
    x = (
        np.random.default_rng(1).normal(size=(200, 6, 2))
        * np.geomspace(0.1, 1.5, 200)[:, None, None]
    )
    weights = np.random.default_rng(2).integers(1, 4, (200, 6))
    prior = {"u": stats.uniform(-1, 2)}
    post = model.posterior(x, weights=weights, prior=prior, batch=True)
    alone = [
        model.posterior(np.repeat(row, w, axis=0), prior=prior)
        for row, w in zip(x, weights, strict=True)
    ]
    assert_close(post.log_evidence - [one.log_evidence for one in alone], 0, 2e-8)
    assert_close(post.u_mean, [one.u_mean for one in alone], 1e-8)


def test_a_bad_data_set_is_named_or_masked():
    model = cx.CurvedFamily(cx.families.Poisson(), lambda u: {"rate": u}, {"u": POSITIVE})
    x = np.random.default_rng(3).poisson(4, (40, 3)) + 1.0
    x[17] = 0
    with pytest.raises(cx.ImproperPosteriorError, match="data set 17"):
        model.posterior(x, prior=lambda u: -np.log(u), batch=True)
    x[30, 1] = -1
    with pytest.raises(ValueError, match="data set 30: row 1"):
        model.posterior(x, batch=True)
    post = model.posterior(x, prior=lambda u: -np.log(u), batch=True, errors="mask")
    for result in (post.u_mean[:, 0], post.predictive().mean(), post.extended_plugin().mean()):
        assert list(np.flatnonzero(result.mask)) == [17, 30]
        assert_close(result.compressed(), np.delete(x, [17, 30], axis=0).mean(axis=1), 1e-8)


def test_a_missing_moment_blocks_nothing_else():
    post = models.normal_cv().posterior(data(30, 2), batch=True)
    assert np.isfinite(post.predictive().logpdf(1.0)).all()
    with pytest.raises(cx.UndefinedEstimateError, match="data set 0"):
        _ = post.eta_mean


def test_results_do_not_depend_on_the_threads():
    script = (
        "import models, test_batch; x = test_batch.data(5000, 6);"
        "post = models.normal_cv().posterior(x, batch=True);"
        "print(post.eta_mean.tobytes().hex());"
        "z = [0.5, 1, 2, 4, 8, 16.0]; y = [2, 3.2, 5.3, 6.5, 8.2, 8.8];"
        "prior = lambda a, b, s: -s;"
        "post = models.saturation().posterior(y, given=z, prior=prior);"
        "print(post.u_mean.tobytes().hex(), post.interval()[0].tobytes().hex())"
    )
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", script],
            cwd=ROOT / "tests",
            env={**os.environ, "RAYON_NUM_THREADS": threads},
        )
        for threads in "13"
    }
    assert len(outputs) == 1
