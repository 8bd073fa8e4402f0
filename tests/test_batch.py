"""Many data sets at once."""

import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

import curvexp as cx
import models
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
        "print(post.eta_mean.tobytes().hex())"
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
