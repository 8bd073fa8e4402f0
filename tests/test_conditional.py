"""Posteriors of conditional models: reference values, published ones, and bad data."""

import pickle
import runpy

import numpy as np
import pytest
from scipy import optimize, special, stats

import curvexp as cx
import models
from curvexp import families as f
from models import POSITIVE, REAL
from support import ROOT, assert_close, public_data, reference

T = np.arange(7.0)
Y = np.array([1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 6.8])


def linear(size):
    params = {"b": cx.Vector(size), "sigma": POSITIVE}
    return cx.ConditionalFamily(f.Normal(), lambda z, b, s: {"mean": z @ b, "sd": s}, params)


def logistic(size):
    return cx.ConditionalFamily(
        f.Bernoulli(), lambda z, b: {"logit": z @ b}, {"b": cx.Vector(size)}
    )


def with_ones(*columns):
    return np.column_stack([np.ones(len(columns[0])), *columns])


@pytest.mark.parametrize("case", reference("conditional"), ids=lambda case: case["model"])
def test_reference_values(case):
    prior = (lambda a, b, sigma: -np.log(sigma)) if case["model"] == "saturation" else None
    post = getattr(models, case["model"])().posterior(
        case["data"], given=case["given"], prior=prior
    )
    new, points = case["new_given"], case["points"]
    found = {
        "u_mean": post.u_mean,
        "extended_logpdf": post.extended_plugin(given=new).logpdf(points),
        "bayes_logpdf": post.predictive(given=new).logpdf(points),
        "bayes_cdf": post.predictive(given=new).cdf(points),
    }
    for name, expected in case["expect"].items():
        assert_close(found[name], expected, 1e-7)


def assert_within_monte_carlo_error(found, name):
    published = public_data("posteriordb/reference")
    published = published[published.posterior.str.startswith(name)]
    assert (abs(found - published["mean"]) < 4 * published.mcse_mean).all()


def test_kilpisjarvi():
    data = public_data("posteriordb/kilpisjarvi_mod")

    def prior(b, sigma):
        return -0.5 * ((b[0] - 9.31290322580645) / 100) ** 2 - 0.5 * (30 * b[1]) ** 2

    for model in linear(2), cx.NormalRegression(2):
        post = model.posterior(data.y, given=with_ones(data.x), prior=prior)
        assert_within_monte_carlo_error(post.u_mean, "kilpisjarvi")


def test_kidiq():
    data = public_data("posteriordb/kidiq")
    for model in linear(2), cx.NormalRegression(2):
        post = model.posterior(
            data.kid_score,
            given=with_ones(data.mom_iq),
            prior=lambda b, sigma: -np.log1p((sigma / 2.5) ** 2),
        )
        assert_within_monte_carlo_error(post.u_mean, "kidiq")


def test_eight_schools():
    data = public_data("posteriordb/eight_schools")
    model = cx.ConditionalFamily(
        f.Normal(),
        lambda se, mu, tau: {"mean": mu, "var": tau**2 + se**2},
        {"mu": REAL, "tau": POSITIVE},
    )
    prior = {"mu": stats.norm(0, 5), "tau": stats.cauchy(0, 5)}
    post = model.posterior(data.y, given=data.sigma, prior=prior)
    assert_within_monte_carlo_error(post.u_mean, "eight_schools")


def test_autoregression_of_order_five():
    wide = stats.norm(0, 10)
    prior = {"intercept": wide, "coef": wide, "sigma": stats.cauchy(0, 2.5)}
    post = cx.Autoregression(5).posterior(public_data("posteriordb/arK").y, prior=prior)
    assert_within_monte_carlo_error(post.u_mean, "arK")


def test_puromycin_needs_no_prior_and_no_start():
    data = public_data("classic/puromycin").query("state == 'treated'")
    model = cx.ConditionalFamily(
        f.Normal(),
        lambda x, top, half, sigma: {"mean": top * x / (half + x), "sd": sigma},
        {"Vm": POSITIVE, "K": POSITIVE, "sigma": POSITIVE},
    )
    np.testing.assert_allclose(
        model.mle(data.rate, given=data.conc).u[:2], [212.6837, 0.064121], 1e-5
    )
    post = model.posterior(data.rate, given=data.conc)
    lower, upper = post.predictive(given=data.conc).interval()
    low, high = post.mean_curve(given=data.conc).interval()
    assert ((lower < low) & (low < high) & (high < upper)).all()
    assert ((lower < data.rate) & (data.rate < upper)).sum() >= 11
    assert abs(post.u_median[0] - 212.7) < 1
    with pytest.raises(cx.UndefinedEstimateError, match="does not exist"):
        _ = post.u_mean


def test_dugongs():
    data = public_data("classic/dugongs")
    model = cx.ConditionalFamily(
        f.Normal(),
        lambda age, alpha, beta, gamma, tau: {"mean": alpha - beta * gamma**age, "var": 1 / tau},
        {"alpha": (0, 100), "beta": (0, 100), "gamma": (0.5, 1), "tau": POSITIVE},
    )
    post = model.posterior(
        data.length, given=data.age, prior=lambda a, b, g, tau: -0.999 * np.log(tau) - 0.001 * tau
    )
    np.testing.assert_allclose(post.u_mean[:3], [2.655, 0.975, 0.863], atol=0.003)


def test_beetles_have_trials_in_each_row():
    data = public_data("classic/beetles")
    model = cx.ConditionalFamily(
        f.Binomial(),
        lambda z, a, b: {"logit": a + b * z[0], "trials": z[1]},
        {"a": REAL, "b": REAL},
    )
    given = data[["log10_dose", "n"]]
    np.testing.assert_allclose(model.mle(data.killed, given=given).u, [-60.717, 34.270], atol=1e-3)
    predictive = model.posterior(data.killed, given=given).predictive(given=[1.8, 20])
    masses = predictive.pmf(np.arange(21))
    assert_close(masses.sum(), 1, 1e-8)
    assert (
        predictive.ppf([0.1, 0.9]).tolist() == np.searchsorted(masses.cumsum(), [0.1, 0.9]).tolist()
    )


def test_challenger():
    data = public_data("classic/challenger")
    fit = logistic(2).mle(data.Fail == "yes", given=with_ones(data.Temperature))
    np.testing.assert_allclose(fit.u, [15.0429, -0.2322], atol=1e-4)


def test_endometrial_has_a_posterior_mode_and_no_mle():
    data = public_data("classic/endometrial")
    model, z = logistic(4), with_ones(data.NV, data.PI, data.EH)
    with pytest.raises(cx.UndefinedEstimateError, match=r"b\[1\] goes to inf.*separated"):
        model.mle(data.HG, given=z)
    firth = [3.77456, 2.92927, -0.03475, -2.60416]
    np.testing.assert_allclose(model.posterior(data.HG, given=z).u_map, firth, atol=1e-5)


def test_an_offset_gives_the_negative_binomial():
    model = cx.ConditionalFamily(
        f.Poisson(), lambda exposure, b: {"rate": np.exp(b + np.log(exposure))}, {"b": REAL}
    )
    post = model.posterior([3, 0, 9], given=[1.0, 0.5, 4.0])
    new = np.array([0.1, 2.0, 300.0])
    predictive, exact = post.predictive(given=new), stats.nbinom(12.5, 5.5 / (5.5 + new))
    assert_close(predictive.logpmf([1, 4, 600]), exact.logpmf([1, 4, 600]), 1e-8)
    for level in 0.025, 0.6, 1 - 1e-9:
        assert predictive.ppf(level).tolist() == exact.ppf(level).tolist()
    curve, rate = post.mean_curve(given=new), stats.gamma(12.5, scale=new / 5.5)
    assert_close(rate.cdf(curve.interval()), [[0.025], [0.975]], 1e-3)
    assert_close([curve.mean(), curve.var()], rate.stats(), 1e-8)


@pytest.mark.parametrize("level", [1e-12, 0.025, 0.5])
def test_exponential_quantiles_are_those_of_a_lomax(level):
    model = cx.ConditionalFamily(f.Exponential(), lambda z, r: {"rate": r * z}, {"r": POSITIVE})
    predictive = model.posterior(Y, given=T + 1).predictive(given=2.0)
    exact = stats.lomax(7, scale=Y @ (T + 1) / 2)
    np.testing.assert_allclose(predictive.isf(level), exact.isf(level), 1e-8)
    np.testing.assert_allclose(predictive.ppf(level), exact.ppf(level), 1e-8)


def test_a_mean_that_is_no_sufficient_statistic():
    model = cx.ConditionalFamily(f.Beta(), lambda z, a: {"a": a * z, "b": 1.0}, {"a": POSITIVE})
    y = special.expit(Y - 3)
    shape = stats.gamma(7, scale=-1 / (np.log(y) @ (T + 1)))
    found = model.posterior(y, given=T + 1).mean_curve(given=2.0).cdf(0.4)
    assert_close(found, shape.cdf(0.4 / 0.6 / 2), 1e-3)


@pytest.mark.parametrize(
    ("y", "z", "cause"),
    [
        (2 + 0.3 * T, with_ones(T), "fits these data exactly"),
        (2 + 0.3 * T, with_ones(T + 1e6), "fits these data exactly"),
        (0 * T, with_ones(T), "fits these data exactly"),
        (Y[:2], with_ones(T[:2]), "too few rows"),
        (Y[:2], with_ones(T[:2], np.sqrt(T[:2] + 1)), "too few rows"),
        (Y, with_ones(T, 1 - 0.7 * T), "collinear"),
        (Y, with_ones(T, 0 * T), "collinear"),
    ],
)
def test_data_that_settle_nothing(y, z, cause):
    model = linear(z.shape[1])
    for start in None, np.ones(z.shape[1]):
        with pytest.raises(cx.UndefinedEstimateError, match=cause):
            model.mle(y, start, given=z)
    for prior in None, cx.priors.Flat():
        with pytest.raises(cx.CurvexpError, match=cause):
            model.posterior(y, given=z, prior=prior)


@pytest.mark.parametrize(
    ("family", "member"),
    [
        (f.Normal(var=0.3), lambda m: {"mean": m}),
        (f.Poisson(), lambda m: {"rate": np.exp(m)}),
        (f.Binomial(5), lambda m: {"logit": m}),
        (f.Exponential(), lambda m: {"rate": np.exp(m)}),
        (f.Gamma(), lambda m: {"shape": np.exp(m), "rate": 2}),
        (f.Beta(), lambda m: {"a": np.exp(m), "b": 2}),
        (f.VonMises(), lambda m: {"direction": np.tanh(m), "concentration": 3}),
    ],
)
def test_replicates_are_pooled_exactly(family, member):
    model = cx.ConditionalFamily(family, lambda z, b: member(b * z[0]), {"b": (-3, 3)})
    t, weights = np.tile([-1, 0.5, 1], 4), np.arange(1, 13) / 5
    same, distinct = np.column_stack([t, 0 * t]), np.column_stack([t, np.arange(12)])
    y = model.sample(0.7, given=same, rng=0)
    found, exact = (model.posterior(y, given=z, weights=weights) for z in (same, distinct))
    for name in "u_mean", "u_cov", "eta_mean", "log_evidence":
        np.testing.assert_allclose(getattr(found, name), getattr(exact, name), 1e-8)


def test_a_proper_prior_settles_collinear_covariates():
    model = cx.ConditionalFamily(f.Normal(var=1), lambda z, b: {"mean": z @ b}, {"b": cx.Vector(2)})
    z = np.column_stack([T, 2 * T])
    post = model.posterior(Y, given=z, prior=lambda b: -0.5e-6 * (b @ b))
    np.testing.assert_allclose(post.u_cov, np.linalg.inv(z.T @ z + 1e-6 * np.eye(2)), 1e-6)
    with pytest.raises(cx.ImproperPosteriorError, match="collinear"):
        model.posterior(Y, given=z, prior=cx.priors.Flat())


@pytest.mark.parametrize("data", [[0.0], [2.5], [1e9] * 3])
def test_a_normal_sample_without_spread_has_no_mle(data):
    with pytest.raises(cx.UndefinedEstimateError, match="does not exist"):
        models.location_scale().mle(data)


def test_an_exact_fit_is_an_estimate_if_the_noise_cannot_vanish():
    def line(t, a, b, sigma=1.0):
        return {"mean": a + b * t, "sd": sigma}

    for noise in {}, {"sigma": (0.1, 10)}:
        model = cx.ConditionalFamily(f.Normal(), line, {"a": REAL, "b": REAL, **noise})
        assert_close(model.mle(2 + 0.3 * T, given=T).u, [2, 0.3, 0.1][: 2 + len(noise)], 1e-8)


@pytest.mark.parametrize("t", [[1, 2, 3, 4, 5, 6], [1, 2, 3, 3, 5, 6]], ids=["complete", "quasi"])
def test_separation(t):
    model, y, z = logistic(2), [0, 0, 0, 1, 1, 1], with_ones(t)
    for start in None, [0, 0]:
        with pytest.raises(cx.UndefinedEstimateError, match="separated"):
            model.mle(y, start, given=z)
    with pytest.raises(cx.ImproperPosteriorError, match="separated"):
        model.posterior(y, given=z, prior=cx.priors.Flat())
    assert 0.5 < model.posterior(y, given=z).predictive(given=[1, 5]).pmf(1) < 1


def test_collinear_covariates_in_a_logistic_model():
    y, z = [0, 1, 0, 0, 1, 1, 1], with_ones(T, 2 * T + 1)
    for fit in logistic(3).mle, logistic(3).posterior:
        with pytest.raises(cx.UndefinedEstimateError, match="collinear"):
            fit(y, given=z)


def test_lengths_that_differ():
    with pytest.raises(ValueError, match=r"given.*7"):
        linear(2).posterior(Y, given=with_ones(T[:5]))


def test_results_survive_pickling():
    post = linear(2).posterior(Y, given=with_ones(T))
    for density in post.predictive(given=[[1, 8]]), post.mean_curve(given=[[1, 8]]):
        assert pickle.loads(pickle.dumps(density)).interval() == density.interval()


def test_the_predictive_covers_where_the_plug_in_does_not():
    example = runpy.run_path(str(ROOT / "examples" / "coverage.py"))
    for study, replicates in ("autoregression", 2000), ("michaelis_menten", 150):
        found = example[study](replicates)
        assert found.plugin < 0.9
        assert abs(found.predictive - 0.95) < 0.03
        assert found.without_mle < 0.2 * replicates
        assert found.without_posterior == 0


@pytest.mark.parametrize("exposure", [1e2, 5e4, 1e6])
def test_quantiles_of_counts_far_sharper_than_the_posterior(exposure):
    model = cx.ConditionalFamily(f.Poisson(), lambda z, a: {"rate": a * z}, {"a": POSITIVE})
    found = model.posterior([3], given=[1.0]).predictive(given=exposure)
    exact, levels = stats.nbinom(3.5, 1 / (1 + exposure)), [0.025, 0.3, 0.5, 0.975]
    np.testing.assert_allclose(found.ppf(levels), exact.ppf(levels), 0, 1e-7 * exposure)
    counts = exact.ppf(np.linspace(0.01, 0.99, 25))
    np.testing.assert_allclose(found.cdf(counts), exact.cdf(counts), 1e-7)


def test_a_narrow_peak_far_from_zero_is_identifiable():
    def curve(x, height, centre, width, base):
        return base + height * np.exp(-(((x - centre) / width) ** 2))

    model = cx.ConditionalFamily(
        f.Normal(var=4), lambda x, b: {"mean": curve(x, *b)}, {"b": cx.Vector(4)}
    )
    x, truth = np.linspace(6500, 6600, 120), [40, 6563, 2, 100]
    y = model.sample(truth, given=x, rng=0)
    expected = optimize.curve_fit(curve, x, y, truth, xtol=1e-14, ftol=1e-14)[0]
    np.testing.assert_allclose(model.mle(y, truth, given=x).u, expected, 1e-6)


def test_a_free_phase_is_not_sought_where_rounding_helps_the_fit():
    model = cx.ConditionalFamily(
        f.Normal(var=0.01),
        lambda x, a, phase: {"mean": a * np.cos(2500 * x + phase)},
        {"a": POSITIVE, "phase": REAL},
    )
    x = np.linspace(0, 0.02, 40)
    y = model.sample([2, 0.5], given=x, rng=0)
    basis = np.column_stack([np.cos(2500 * x), -np.sin(2500 * x)])
    amplitude = np.linalg.lstsq(basis, y, rcond=None)[0] @ [1, 1j]
    a, phase = model.mle(y, given=x).u
    assert abs(a * np.exp(1j * phase) - amplitude) < 1e-7


@pytest.mark.parametrize("height", [0, 3])
def test_a_batch_finds_the_highest_of_many_peaks(height):
    model = cx.ConditionalFamily(
        f.Normal(var=1),
        lambda x, a, b: {"mean": a * np.exp(-((x - b) ** 2))},
        {"a": REAL, "b": (0, 12)},
    )
    x = np.linspace(0, 12, 25)
    data = np.random.default_rng(3).normal(height * np.exp(-((x - 5) ** 2)), 1, (200, 25))
    shapes = np.exp(-((x - np.linspace(0, 12, 2001)[:, None]) ** 2))
    gains = ((data @ shapes.T) ** 2 / (shapes**2).sum(1)).max(1) / 2
    found = model.mle(data, given=x, batch=True).log_likelihood
    assert np.all(found > gains + stats.norm.logpdf(data).sum(1) - 1e-9)
