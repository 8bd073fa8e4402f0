"""Inputs on which libraries commonly fail, across every model they apply to."""

import multiprocessing
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import curvexp as cx
import models
from curvexp import families as f
from models import POSITIVE, REAL
from support import assert_close, public_data

SCALARS = np.array([3.0, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8])
PAIRS = np.column_stack([SCALARS, SCALARS[::-1] - 4])
GIVEN = np.arange(12.0)


def line():
    params = {"a": REAL, "sigma": POSITIVE}
    return cx.ConditionalFamily(
        f.Normal(), lambda z, a, sigma: {"mean": a * z, "sd": sigma}, params
    )


# Each model, with data that it accepts and their covariates.
MODELS = {
    "curved": (models.normal_cv, SCALARS, None),
    "curved rows": (models.spike2, PAIRS, None),
    "conditional": (line, SCALARS, GIVEN),
    "circle": (cx.FisherCircle, PAIRS, None),
    "sphere": (lambda: cx.FisherSphere(2), PAIRS, None),
    "normal mean": (lambda: cx.NormalMean(2), PAIRS, None),
    "spike": (lambda: cx.SpikedCovariance(2), PAIRS, None),
    "regression": (lambda: cx.NormalRegression(1), SCALARS, GIVEN),
    "autoregression": (lambda: cx.Autoregression(1), SCALARS, None),
}


@pytest.fixture(params=MODELS)
def problem(request):
    make, x, given = MODELS[request.param]
    return make(), x, given


def layouts(x):
    frozen = x.copy()
    frozen.flags.writeable = False
    yield from (np.asfortranarray(x), np.repeat(x, 2, axis=0)[::2], x[::-1].copy()[::-1], frozen)
    yield from (x.astype(dtype) for dtype in (np.int16, np.float32, ">f8", object))
    yield from (x.tolist(), pd.DataFrame(x), pd.DataFrame(x).convert_dtypes(), np.ma.array(x))
    yield from (pd.Series(x), x[:, None], tuple(x)) if x.ndim == 1 else ()


def test_layouts(problem):
    model, x, given = problem
    expected = model.posterior(x, given=given).eta_mean
    for layout in layouts(x):
        np.testing.assert_array_equal(model.posterior(layout, given=given).eta_mean, expected)
    for layout in () if given is None else layouts(given):
        assert_close(model.posterior(x, given=layout).eta_mean, expected, 1e-12)


def test_values_that_are_not_data(problem):
    model, x, given = problem
    for value in (np.nan, np.inf, None, "3"):
        spoiled = x.astype(object)
        spoiled[5] = spoiled[8] = value
        with pytest.raises((ValueError, TypeError), match="row 5"):
            model.posterior(spoiled, given=given)
    with pytest.raises(ValueError, match="row 5"):
        model.posterior(np.ma.masked_equal(x, 9), given=given)
    with pytest.raises(TypeError, match="real numbers"):
        model.posterior(x + 1j, given=given)
    with pytest.raises(ValueError, match="no rows"):
        model.posterior(x[:0], given=given)
    with pytest.raises(ValueError, match="shape"):
        model.posterior(np.ones((12, 3)), given=given)


@pytest.mark.parametrize(
    ("family", "keys", "bad"),
    [
        (f.Poisson(), ["rate"], 0.5),
        (f.Poisson(), ["rate"], -1),
        (f.Binomial(3), ["p"], 4),
        (f.Exponential(), ["rate"], -1e-9),
        (f.Gamma(), ["shape", "rate"], 0),
    ],
)
def test_values_outside_the_support(family, keys, bad):
    model = cx.CurvedFamily(family, lambda u: dict.fromkeys(keys, u), {"u": (0, 1)})
    with pytest.raises(ValueError, match=r"row 2.*support"):
        model.posterior([1, 2, bad, bad])
    assert model.posterior([1, 2]).predictive().logpdf(bad) == -np.inf


def test_pickling(problem):
    model, x, given = problem
    new = None if given is None else given[:1]
    copy = lambda thing: pickle.loads(pickle.dumps(thing))  # noqa: E731
    fresh, post = copy(model), model.posterior(x, given=given)
    statistic = copy(model.statistic(x, given=given))
    for again in (fresh.posterior(x, given=given), copy(model).posterior(statistic), copy(post)):
        np.testing.assert_array_equal(again.eta_mean, post.eta_mean)
    assert copy(post.prior) == post.prior
    for density in (post.predictive(given=new), post.extended_plugin(given=new)):
        np.testing.assert_array_equal(copy(density).logpdf(x[0]), density.logpdf(x[0]))


def test_many_points(problem):
    model, x, given = problem
    density = model.posterior(x, given=given).predictive(given=None if given is None else 2.0)
    count = 10**6 if x.ndim == 1 and given is None else 20_000
    points = density.sample(1000, rng=0)[np.arange(count) % 1000]
    tracemalloc.start()
    values = density.logpdf(points)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * points.nbytes + 10**5
    assert_close(values[-5:] - [density.logpdf(y) for y in points[-5:]], 0, 2e-8)


def batch_means(_=None):
    x = np.random.default_rng(0).normal(1, 1, (3000, 5))
    return models.normal_cv().posterior(x, batch=True).eta_mean


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_fork():
    expected = batch_means()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(batch_means).get(60), expected)


@pytest.mark.parametrize("make", [models.circle, cx.FisherCircle])
def test_extreme_concentrations(make):
    post = make().posterior(cx.Statistic(mean=[1, 0], n=800))
    assert_close(post.extended_plugin().mean(), [0.9993748044428813, 0], 1e-10)
    assert abs(post.predictive().logpdf([-40, 0]) + 842.31222218496) < 1e-8
    post = make().posterior([[1, 0], [-1, 0]])
    assert_close(post.extended_plugin().mean(), 0, 1e-10)
    assert abs(post.predictive().logpdf([1, 0]) + 2.601962707902167) < 1e-8
    with pytest.raises(cx.UndefinedEstimateError):
        make().mle([[1, 0], [-1, 0]])


def test_a_narrow_peak_far_away():
    model = cx.CurvedFamily(f.Normal(var=1), lambda u: {"mean": u}, {"u": REAL})
    y = np.array([800, 790, 0.0])
    for each, points in [(model, y), (cx.NormalMean(1), y[:, None])]:
        found = each.posterior([800], prior=cx.priors.Flat()).predictive().logpdf(points)
        assert_close(found - stats.norm(800, 2**0.5).logpdf(y), 0, 1e-8)


def test_data_far_from_zero():
    near, far = (models.location_scale().posterior(SCALARS + shift) for shift in (0, 1e9))
    assert far.error < 1e-6
    assert_close(far.u_cov, near.u_cov, 1e-6)
    assert_close(far.extended_plugin().var(), near.extended_plugin().var(), 1e-6)
    assert_close(far.predictive().logpdf(1e9 + 7), near.predictive().logpdf(7), 1e-6)
    assert_close(models.location_scale().mle(SCALARS + 1e9).u[1], SCALARS.std(), 1e-9)


def test_an_improper_posterior():
    table = public_data("classic/bod")
    model = cx.ConditionalFamily(
        f.Normal(),
        lambda t, a, b, sigma: {"mean": a * (1 - np.exp(-b * t)), "sd": sigma},
        dict.fromkeys(["a", "b", "sigma"], POSITIVE),
    )
    with pytest.raises(cx.ImproperPosteriorError, match=r"as [ab] goes to"):
        model.posterior(table.demand, given=table.Time, prior=cx.priors.Flat())


def test_an_improper_tail_far_below_the_peak():
    model = cx.CurvedFamily(f.Normal(var=1), lambda u: {"mean": 20 * np.tanh(u)}, {"u": REAL})
    with pytest.raises(cx.ImproperPosteriorError, match="u goes to"):
        model.posterior([0.0], prior=cx.priors.Flat())
    assert_close(model.posterior([0.0], prior={"u": stats.norm(0, 1e6)}).u_mean, 0, 1e-9)


def test_a_moment_that_does_not_exist():
    post = models.normal_cv().posterior([1.0, 2.5])
    assert np.isfinite(
        [post.predictive().logpdf(2), post.u_mean[0], *post.predictive().interval()]
    ).all()
    for read in (post.extended_plugin, post.predictive().var, lambda: post.u_cov):
        with pytest.raises(cx.UndefinedEstimateError, match="mu goes to inf"):
            read()
    with pytest.raises(cx.ImproperPosteriorError, match="prior is improper"):
        _ = post.log_evidence


def test_a_parameter_that_the_data_cannot_see():
    model = cx.CurvedFamily(f.Normal(var=1), lambda a, b: {"mean": a * b}, {"a": REAL, "b": REAL})
    with pytest.raises(cx.UndefinedEstimateError, match="not identifiable"):
        model.posterior(SCALARS)


def test_an_embedding_that_misses_the_family():
    with pytest.raises(ValueError, match="sum to 1"):
        cx.CurvedFamily(f.Categorical(2), lambda u: {"p": [u, 2]}, {"u": (0, 1)}).posterior([0])
    with pytest.raises(ValueError, match='"var"'):
        cx.CurvedFamily(f.Normal(), lambda u: {"mean": u, "variance": 1}, {"u": REAL})


def deep(u):
    for _ in range(10**6):
        u = u + 1
    return {"mean": u}


@pytest.mark.parametrize(
    "make",
    [
        lambda: cx.CurvedFamily(
            f.Normal(var=1), lambda u: {"mean": u[0]}, {"u": cx.Vector(10_000)}
        ),
        lambda: cx.CurvedFamily(f.Normal(var=1), deep, {"u": REAL}),
        lambda: f.MultivariateNormal(10**9),
        lambda: f.Categorical(10**9),
        lambda: cx.FisherSphere(10**9),
        lambda: cx.NormalMean(10**9),
        lambda: cx.SpikedCovariance(10**9),
        lambda: cx.NormalRegression(10**9),
        lambda: models.normal_cv().sample(1, 10**12),
    ],
)
def test_absurd_sizes(make):
    with pytest.raises(ValueError, match="limit"):
        make()
