import pickle

import numpy as np
import pytest
from scipy import integrate, linalg, stats

import curvexp as cx
from support import assert_close, public_data

MODEL = cx.Autoregression(2)
SERIES = MODEL.sample([1, 0.5, 0.3, 0.7], 30, rng=0)
INPUTS = np.random.default_rng(1).normal(size=(34, 2))


def test_the_interval_for_the_next_hormone_level():
    post = cx.Autoregression(1).posterior(public_data("classic/lh").iloc[:12, -1])
    assert_close(post.predictive().interval(0.95), (1.13082871, 2.82012670), 1e-8)


def test_it_is_a_regression_on_lags_and_inputs():
    x, weights = SERIES, np.arange(30) % 3
    z = np.column_stack([np.ones(29), x[1:], x[:-1], INPUTS[2:31]])
    regression, options = cx.NormalRegression(5), {"given": z[:-1], "weights": weights[2:]}
    for call, density in [("posterior", "predictive"), ("mle", "plugin")]:
        found = getattr(MODEL, call)(x, given=INPUTS[:30], weights=weights)
        expected = getattr(regression, call)(x[2:], **options)
        assert_close(
            getattr(found, density)(given=INPUTS[30]).interval(),
            getattr(expected, density)(given=z[-1]).interval(),
            1e-12,
        )
    member = MODEL.density([1, 2, 3, 4], history=x)
    assert_close([member.mean(), member.std()], [1 + 2 * x[-1] + 3 * x[-2], 4], 1e-14)


def test_update_continues_a_series_and_addition_pools():
    statistic = MODEL.statistic(SERIES[:1], given=INPUTS[:1])
    for piece in np.split(np.arange(1, 30), [1, 2, 10]):
        statistic = statistic.update(SERIES[piece], given=INPUTS[piece])
    found, expected = MODEL.posterior(statistic), MODEL.posterior(SERIES, given=INPUTS[:30])
    assert_close(*(post.predictive(given=INPUTS).interval() for post in (found, expected)), 1e-12)

    pooled = MODEL.statistic(SERIES[:12]) + MODEL.statistic(SERIES[12:])
    broken = MODEL.posterior(SERIES, weights=~np.isin(np.arange(30), [12, 13]))
    assert pooled.n == 26
    assert_close(
        MODEL.posterior(pooled).predictive().interval(), broken.predictive().interval(), 1e-12
    )


@pytest.mark.parametrize(("n", "sigma"), [(4, None), (12, None), (30, None), (12, 0.7)])
def test_two_steps_follow_from_the_chain_rule(n, sigma):
    model = cx.Autoregression(1, sigma=sigma)
    post = model.posterior(SERIES[:n])
    forecast, points = post.forecast(2), np.array([-3, 4.5, 9])

    def integrand(level):
        value = post.predictive().ppf(level)
        second = model.posterior([*SERIES[:n], value]).predictive()
        return np.array([second.pdf(points), second.cdf(points)])

    pdf, cdf = integrate.quad_vec(integrand, 0, 1, epsrel=1e-11)[0]
    np.testing.assert_allclose(forecast.pdf(points[:, None])[1:, 1], pdf[1:], 1e-8)
    np.testing.assert_allclose(forecast.cdf(points[:, None])[1:, 1], cdf[1:], 1e-8)
    assert forecast.logpdf(4)[0] == post.predictive().logpdf(4)


@pytest.mark.parametrize("order", [1, 2, 4])
def test_forecasts_agree_with_simulating_the_posterior(order):
    post = cx.Autoregression(order).posterior(SERIES, given=INPUTS[:30])
    forecast = post.forecast(4, given=INPUTS[30:])
    u, rng = post.sample(200_000, rng=0).T, np.random.default_rng(1)
    path = list(SERIES)
    for inputs in INPUTS[30:]:
        mean = u[0] + sum(u[lag] * path[-lag] for lag in range(1, order + 1)) + inputs @ u[-3:-1]
        path.append(rng.normal(mean, u[-1]))
    expected = np.transpose(path[30:])
    levels = np.array([[0.025], [0.5], [0.9]])
    quantiles = forecast.ppf(levels)
    assert_close((expected[:, None] < quantiles).mean(axis=0), levels, 4e-3)
    assert_close(forecast.cdf(quantiles) / levels, 1, 2e-3)
    assert_close(forecast.mean(), expected.mean(axis=0), 3e-3)
    assert_close(forecast.var(), expected.var(axis=0), 2e-2)
    assert_close(np.cov(forecast.sample(200_000, rng=2).T), np.cov(expected.T), 2e-2)


def test_a_forecast_meets_its_tolerance_or_raises():
    post = MODEL.posterior(SERIES)
    points = np.array([[2], [5], [8]])
    found, expected = post.forecast(3).pdf(points), post.forecast(3, rtol=3e-5).pdf(points)
    assert_close((found - expected) / np.sqrt(expected * expected.max(axis=0)), 0, 1e-3)
    with pytest.raises(cx.ConvergenceError, match="rtol"):
        post.forecast(2, rtol=1e-13).logpdf(5)
    short = cx.Autoregression(1).posterior(SERIES[:6])
    assert np.isfinite(short.forecast(200, rtol=1e-4).logpdf(5)).all()
    with pytest.raises(cx.UndefinedEstimateError, match="3 steps ahead"):
        short.forecast(3).mean()
    assert post.forecast(2).cdf([[-np.inf], [np.inf]]).tolist() == [[0, 0], [1, 1]]
    assert np.isneginf(post.forecast(2).logpdf(np.inf)).all()


def test_a_series_far_from_zero_has_the_same_forecast():
    model, x = cx.Autoregression(1), np.round(SERIES * 64) / 64
    found = np.array(model.posterior(x + 1e9).forecast(6).interval()) - 1e9
    assert_close(found, model.posterior(x).forecast(6).interval(), 1e-5)


def test_simulation_starts_in_the_stationary_distribution():
    rng = np.random.default_rng(0)
    starts = np.array([MODEL.sample([1, 1.2, -0.5, 2], 2, rng=rng) for _ in range(8000)])
    expected = linalg.solve_discrete_lyapunov([[1.2, -0.5], [1, 0]], np.diag([4.0, 0]))
    assert_close(starts.mean(axis=0), 1 / 0.3, 0.04)
    assert_close(np.cov(starts.T), expected, 0.05)


def test_bayesian_intervals_cover_where_the_plug_in_does_not():
    model, rng = cx.Autoregression(1), np.random.default_rng(0)
    x = np.array([model.sample([0, 0.5, 1], 13, rng=rng) for _ in range(6000)])
    post, fit = model.posterior(x[:, :12], batch=True), model.mle(x[:, :12], batch=True)
    for density, rate in [(post.predictive(), 0.95), (fit.plugin(), 0.86)]:
        lower, upper = density.interval(0.95)
        assert np.mean((lower < x[:, 12]) & (x[:, 12] < upper)) == pytest.approx(rate, abs=0.015)


def test_batches_and_pickles():
    x = SERIES.reshape(2, 15)
    statistic = MODEL.statistic(x[:, :9], batch=True).update(x[:, 9:])
    forecast = MODEL.posterior(statistic, batch=True).forecast(3)
    assert_close(forecast.median()[1], MODEL.posterior(x[1]).forecast(3).median(), 1e-6)
    draws = forecast.sample(2000, rng=0)
    assert stats.kstest(forecast.cdf(draws[:, :40])[0, :, 2], "uniform").pvalue > 0.01
    for density in (
        forecast,
        MODEL.posterior(SERIES, given=INPUTS[:30, 0]).forecast(2, given=[1, 2]),
        MODEL.mle(SERIES).plugin(),
        MODEL.density([1, 0, 0, 1], history=SERIES),
    ):
        assert np.all(pickle.loads(pickle.dumps(density)).logpdf(4) == density.logpdf(4))


def test_bad_input():
    post, driven = MODEL.posterior(SERIES), MODEL.posterior(SERIES, given=INPUTS[:30])
    by_hand = cx.Statistic(mean=MODEL.statistic(SERIES).mean, n=28)
    for call, error, message in [
        (lambda: MODEL.posterior(SERIES[:2]), cx.ImproperPosteriorError, "too few rows"),
        (lambda: MODEL.posterior(SERIES[:5]), cx.ImproperPosteriorError, "too few rows"),
        (lambda: MODEL.posterior(np.full(9, 0.1)), cx.ImproperPosteriorError, "lag 1 is collinear"),
        (lambda: MODEL.posterior(SERIES, given=INPUTS), ValueError, "30 rows"),
        (lambda: MODEL.posterior(by_hand).predictive(), ValueError, "last 2 values"),
        (lambda: post.predictive(given=1), TypeError, "no exogenous"),
        (lambda: post.forecast(10**9), ValueError, "limit"),
        (lambda: driven.forecast(3), TypeError, "given="),
        (lambda: driven.forecast(3, given=INPUTS[:2]), ValueError, "3 steps"),
        (lambda: MODEL.sample([0, 9, 9, 1], 1000), ValueError, "explodes"),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize("sigma", [None, 0.7])
def test_a_forecast_under_a_written_prior(sigma):
    model, options = cx.Autoregression(1, False, sigma), {"given": INPUTS[:30, 0]}
    exact = model.posterior(SERIES, prior=cx.priors.Flat(), **options).forecast(
        4, given=INPUTS[30:, 0]
    )
    post = model.posterior(SERIES, prior=lambda coef, *_: 0 * coef[0], **options)
    found = pickle.loads(pickle.dumps(post.forecast(4, given=INPUTS[30:, 0])))
    np.testing.assert_allclose(exact.cdf(found.ppf(0.1)), 0.1, 1e-3 / 0.1**0.5)
    assert_close((found.mean() - exact.mean()) / exact.std(), np.zeros(4), 1e-3)
    assert stats.kstest(exact.cdf(found.sample(2000, rng=0))[:, -1], "uniform").pvalue > 0.01
