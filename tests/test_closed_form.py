"""What all the closed-form models of independent rows do alike."""

import pickle

import numpy as np
import pandas as pd
import pytest

import curvexp as cx
from support import assert_close

SETTINGS = [
    (cx.FisherCircle(0.7), None),
    (cx.FisherSphere(3), None),
    (cx.FisherSphere(11, 2.0), None),
    (cx.NormalMean(2), None),
    (cx.NormalMean(9, 0.5), cx.priors.Stein(0.3)),
    (cx.SpikedCovariance(3, 1, 0), None),
    (cx.SpikedCovariance(8, None, 0.5), None),
    (cx.SpikedCovariance(4, 0.5), None),
    (cx.SpikedCovariance(9), None),
]
pytestmark = pytest.mark.parametrize(("model", "prior"), SETTINGS, ids=repr)


def rows(model, *shape):
    return np.random.default_rng(len(shape)).normal(0.4, 1, (*shape, model.dim))


def results(model, x, prior, **options):
    """Numbers that between them use all of a statistic."""
    post, y = model.posterior(x, prior=prior, **options), np.linspace(-1, 2, model.dim)
    fit = model.mle(x, **options)
    return [*post.eta_mean, post.predictive().logpdf(y), *fit.u, fit.log_likelihood]


def test_statistics_merge_and_weights_repeat(model, prior):
    x, counts = rows(model, 6), [2, 0, 1, 3, 1, 1]
    whole = results(model, np.repeat(x, counts, axis=0), prior)
    assert_close(results(model, x, prior, weights=counts), whole, 1e-11)
    pooled = sum(model.statistic([row]) for row in np.repeat(x, counts, axis=0))
    assert_close(results(model, pooled, prior), whole, 1e-11)


def test_a_statistic_built_by_hand(model, prior):
    made = model.statistic(rows(model, 7))
    by_hand = cx.Statistic(mean=made.mean, n=7)
    expected = model.posterior(made, prior=prior).eta_mean
    assert_close(model.posterior(by_hand, prior=prior).eta_mean, expected, 1e-11)
    with pytest.raises(cx.UndefinedEstimateError, match="built by hand"):
        _ = model.mle(by_hand).log_likelihood


def test_layouts(model, prior):
    x = np.round(4 * rows(model, 5))
    expected = results(model, x, prior)
    for held in (np.asfortranarray(x), x.astype(int), x.astype("f4"), x.tolist(), pd.DataFrame(x)):
        assert results(model, held, prior) == expected


@pytest.mark.parametrize("points", [1, 3, 70])
def test_a_batch_equals_its_data_sets(model, prior, points):
    x, y = rows(model, 270, 6), rows(model, 270, points) * 2
    weights = np.random.default_rng(0).uniform(1, 2, (270, 6))
    batch = model.posterior(x, prior=prior, weights=weights, batch=True)
    singles = {i: model.posterior(x[i], prior=prior, weights=weights[i]) for i in (0, 85, 256, 269)}
    for name in ("eta_mean", "u_mean"):
        assert_close(
            getattr(batch, name)[list(singles)], [getattr(s, name) for s in singles.values()], 1e-13
        )
    for kind in ("plugin", "extended_plugin", "predictive"):
        found = getattr(batch, kind)().logpdf(y)
        for index, single in singles.items():
            assert_close(found[index], getattr(single, kind)().logpdf(y[index]), 1e-12)


def test_bad_data_sets_raise_or_are_masked(model, prior):
    x = rows(model, 4, 6)
    x[2, 1, 0] = np.inf
    with pytest.raises(ValueError, match="data set 2: row 1 of the data holds inf"):
        model.posterior(x, prior=prior, batch=True)
    post = model.posterior(x, prior=prior, batch=True, errors="mask")
    y = np.ones((4, model.dim))
    densities = [post.plugin(), post.extended_plugin(), post.predictive()]
    for result in [post.eta_mean, post.u_mean, *(density.logpdf(y) for density in densities)]:
        assert result.mask.reshape(4, -1).all(1).tolist() == [False, False, True, False]
    statistic = model.statistic(x * np.nan, batch=True, errors="mask")
    assert model.posterior(
        statistic + statistic, prior=prior, batch=True, errors="mask"
    ).eta_mean.mask.all()
    for weights in ([1, -1, 1, 1, 1, 1], [0] * 6, [np.inf] * 6):
        with pytest.raises(ValueError, match="weights"):
            model.statistic(x[0], weights=weights)


def test_points_at_infinity_have_no_density(model, prior):
    post = model.posterior(rows(model, 6), prior=prior)
    y = np.ones((3, model.dim))
    y[:2, 0] = np.inf, -np.inf
    for density in (post.plugin(), post.extended_plugin(), post.predictive()):
        assert np.isneginf(density.logpdf(y)).tolist() == [True, True, False]
        assert density.logpdf(y[:0]).shape == (0,)


def test_pickling(model, prior):
    x = rows(model, 6)
    post = model.posterior(x, prior=prior)
    held = (model, model.statistic(x), post, post.predictive(), model.mle(x))
    copy, statistic, copied_post, predictive, fit = pickle.loads(pickle.dumps(held))
    assert results(copy, statistic, prior) == results(model, x, prior)
    assert (copied_post.sample(3, rng=0) == post.sample(3, rng=0)).all()
    assert (predictive.logpdf(x) == post.predictive().logpdf(x)).all()
    assert (fit.u == model.mle(x).u).all()
