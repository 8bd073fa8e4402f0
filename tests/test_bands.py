"""Bands for new observations and for the mean, against closed forms and brute force."""

import pickle

import numpy as np
import pytest
from scipy import special, stats

import curvexp as cx
from curvexp import families as f
from models import POSITIVE, REAL
from support import assert_close

T = np.arange(7.0)
Y = np.array([1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 6.8])
Z = np.column_stack([np.ones(7), T])
NEW = np.array([-1.0, 0.5, 3.0, 7.0, 40.0])
NEW_Z = np.column_stack([np.ones(5), NEW])

SPELLINGS = {
    "sd": (lambda s: {"sd": s}, POSITIVE),
    "var": (lambda s: {"var": s}, POSITIVE),
    "precision": (lambda s: {"var": 1 / s}, POSITIVE),
    "log": (lambda s: {"sd": np.exp(s)}, REAL),
    "multiple": (lambda s: {"sd": 3 / np.sqrt(s)}, POSITIVE),
    "odds": (lambda s: {"sd": s / (1 - s)}, (0, 1)),
}


def line(spelling="sd"):
    noise, domain = SPELLINGS[spelling]
    params = {"a": REAL, "s": domain, "b": REAL}
    return cx.ConditionalFamily(
        f.Normal(), lambda t, a, s, b: {"mean": a + b * t, **noise(s)}, params
    )


def classical(noise=1.0, extra_dof=0.0, extra_squares=0.0):
    coef, squares = np.linalg.lstsq(Z, Y)[:2]
    leverage, dof = np.sum(NEW_Z * np.linalg.solve(Z.T @ Z, NEW_Z.T).T, 1), 5 + extra_dof
    return stats.t(dof, NEW_Z @ coef, np.sqrt((squares + extra_squares) / dof * (noise + leverage)))


def assert_same(found, exact):
    points = exact.ppf([[0.02], [0.4], [0.9]])
    assert_close(found.logpdf(points), exact.logpdf(points), 1e-8)
    np.testing.assert_allclose(found.cdf(points), exact.cdf(points), 1e-8)
    np.testing.assert_allclose(exact.cdf(found.ppf(0.025)), 0.025, 1e-8)
    np.testing.assert_allclose(exact.sf(found.isf(0.025)), 0.025, 1e-8)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_straight_line_gives_the_classical_interval(spelling):
    post = line(spelling).posterior(Y, given=T)
    assert post.prior == cx.priors.FlatLogScale()
    assert_close(
        post.predictive(given=NEW[:4]).interval(), np.array(classical().interval(0.95))[:, :4], 1e-8
    )


@pytest.mark.parametrize(
    ("spelling", "prior", "dof", "squares"),
    [
        ("sd", None, 0, 0),
        ("sd", cx.priors.Jeffreys(), 2, 0),
        ("sd", cx.priors.Flat(), -1, 0),
        ("var", lambda a, s, b: -2.3 * np.log(s) - 0.4 / s, 2.6, 0.8),
        ("precision", lambda a, s, b: np.log(s) - 1e6 * s, 4, 2e6),
    ],
)
def test_conjugate_priors(spelling, prior, dof, squares):
    post = line(spelling).posterior(Y, given=T, prior=prior)
    assert_same(post.predictive(given=NEW), classical(1, dof, squares))


def test_parameters_follow_the_closed_form():
    post, exact = line().posterior(Y, given=T), cx.NormalRegression(2).posterior(Y, given=Z)
    assert_close(post.u_mean[[0, 2, 1]], exact.u_mean, 1e-8)
    assert_close(post.u_median[[0, 2, 1]], exact.u_median, 1e-8)
    assert_close(np.array(post.interval())[:, [0, 2, 1]], exact.interval(), 1e-8)
    assert_close(post.u_cov.diagonal()[[0, 2, 1]], exact.u_cov.diagonal(), 1e-8)
    draws = post.sample(4000, rng=1)[:, [0, 2, 1]].T
    for found, expected in zip(draws, exact.sample(4000, rng=2).T, strict=True):
        assert stats.ks_2samp(found, expected).pvalue > 0.01
    precision, squares = line("precision").posterior(Y, given=T), np.linalg.lstsq(Z, Y)[1][0]
    assert_close(precision.u_mean[1], 5 / squares, 1e-8)
    assert_close(precision.interval()[0][1], stats.chi2(5).ppf(0.025) / squares, 1e-8)
    assert_close(post.predictive(given=NEW[:2]).var(), classical().var()[:2], 1e-8)


def test_known_noise():
    model = cx.ConditionalFamily(
        f.Normal(var=0.25), lambda z, b: {"mean": z @ b}, {"b": cx.Vector(2)}
    )
    exact = cx.NormalRegression(2, sigma=0.5).posterior(Y, given=Z).predictive(given=NEW_Z)
    found = model.posterior(Y, given=Z).predictive(given=NEW_Z)
    assert_same(found, exact)
    assert_close(found.logpdf(-60.0), exact.logpdf(-60.0), 1e-8)


def test_far_tails_and_ends():
    found, exact = line().posterior(Y, given=T).predictive(given=NEW), classical()
    np.testing.assert_allclose(exact.sf(found.isf(1e-12)), 1e-12, 1e-8)
    assert_close(found.logpdf(1e5), exact.logpdf(1e5), 1e-8)
    assert (found.ppf([[0], [1]]) == [[-np.inf], [np.inf]]).all()
    assert (found.cdf([[-np.inf], [np.inf]]) == [[0], [1]]).all()
    assert (found.pdf(np.inf) == 0).all()


@pytest.mark.parametrize(("offset", "unit"), [(1e6, 1), (0, 1e-12), (0, 1e12)])
def test_offsets_and_units(offset, unit):
    band = line().posterior(offset + unit * Y, given=T).predictive(given=NEW).interval()
    assert_close((np.array(band) - offset) / unit, classical().interval(0.95), 1e-7)


def test_weights_and_a_noise_that_grows():
    model = cx.ConditionalFamily(
        f.Normal(), lambda t, b, s: {"mean": b * t, "sd": s * t}, {"b": REAL, "s": POSITIVE}
    )
    weights, ratios = T + 0.5, Y / (T + 1)
    n, mean = weights.sum(), np.average(ratios, weights=weights)
    scale = np.sqrt(weights @ (ratios - mean) ** 2 / (n - 1) * (1 + 1 / n))
    post = model.posterior(Y, given=T + 1, weights=weights)
    assert_same(post.predictive(given=NEW[1:]), stats.t(n - 1, mean * NEW[1:], scale * NEW[1:]))
    with pytest.raises(ValueError, match="row 1 of given"):
        post.predictive(given=[1.0, 0.0])


@pytest.mark.parametrize("noise", [stats.halfcauchy(0, 1), stats.lognorm(1)])
def test_a_curve_against_a_grid(noise):
    model = cx.ConditionalFamily(
        f.Normal(), lambda t, p, s: {"mean": (t + 1) ** p, "sd": s}, {"p": REAL, "s": POSITIVE}
    )
    post = model.posterior(Y, given=T, prior={"p": stats.norm(1, 1), "s": noise})
    p, s = np.meshgrid(np.linspace(-5, 3, 3001), np.exp(np.linspace(-4, 5, 120)))
    log_weights = stats.norm(1, 1).logpdf(p) + noise.logpdf(s) + np.log(s)
    log_weights += sum(stats.norm.logpdf(y, (t + 1) ** p, s) for t, y in zip(T, Y, strict=True))
    weights = special.softmax(log_weights)
    upper = post.predictive(given=9.0).isf(0.025)
    assert np.sum(weights * special.ndtr((10**p - upper) / s)) == pytest.approx(0.025, 1e-7)


def test_the_mean_curve():
    curve, exact = line().posterior(Y, given=T).mean_curve(given=NEW), classical(noise=0)
    levels = np.array([[0.001], [0.025], [0.5], [0.975]])
    assert_close(exact.cdf(curve.ppf(levels)), levels, 1e-3)
    np.testing.assert_allclose(exact.cdf(curve.ppf(0.001)), 0.001, 0.1)
    assert_close(curve.cdf(exact.ppf(levels)), levels, 1e-3)
    assert_close([curve.mean(), curve.var()], exact.stats(), 1e-8)
    assert stats.kstest(exact.cdf(curve.sample(2000, rng=0)).ravel(), "uniform").pvalue > 0.01
    points = exact.ppf(levels)
    assert_close(
        curve.pdf(points) / exact.pdf(exact.mean()),
        exact.pdf(points) / exact.pdf(exact.mean()),
        1e-3,
    )


@pytest.mark.parametrize("rows", [4, 8])
def test_a_mean_curve_with_heavy_tails(rows):
    model = cx.ConditionalFamily(
        f.Normal(),
        lambda t, a, b, s: {"mean": a + b * t, "sd": s},
        {"a": REAL, "b": REAL, "s": POSITIVE},
    )
    t, y, new = np.arange(rows), np.resize(Y, rows), np.array([0.0, 1.0, 9.0])
    exact = cx.NormalRegression(2).posterior(y, given=np.vander(t, 2))
    post = model.posterior(y, given=t)
    lower = post.mean_curve(given=new).ppf(0.025)
    assert_close(exact.mean_curve(given=np.vander(new, 2)).cdf(lower), np.full(3, 0.025), 1e-3)


def test_a_skewed_mean_curve():
    counts = cx.ConditionalFamily(f.Poisson(), lambda t, b: {"rate": b**t}, {"b": POSITIVE})
    curve = counts.posterior([1, 0, 2], given=np.ones(3)).mean_curve(given=[1.0, 8.0])
    exact, levels = (
        stats.gengamma(3.5, [1, 1 / 8], scale=[1 / 3, 3.0**-8]),
        [[0.025], [0.5], [0.99]],
    )
    assert_close(exact.cdf(curve.ppf(levels)), levels, 1e-4)
    np.testing.assert_allclose(curve.pdf(exact.median()), exact.pdf(exact.median()), 1e-2)
    assert (curve.cdf(-1.0) == 0).all()


def test_a_mean_with_an_atom():
    model = cx.ConditionalFamily(
        f.Normal(var=1), lambda t, b: {"mean": np.maximum(b + t, 0)}, {"b": (-20, 20)}
    )
    curve = model.posterior([50.0], given=[50.0], prior=cx.priors.Flat()).mean_curve(given=0.5)
    assert curve.ppf(0.1) == 0
    assert_close(curve.cdf([0, 1]), special.ndtr([-0.5, 0.5]), 1e-3)
    assert_close(special.ndtr(curve.ppf(0.975) - 0.5), 0.975, 1e-3)
    with pytest.raises(cx.ConvergenceError, match="atom"):
        curve.pdf(1.0)


@pytest.mark.parametrize(
    "feature",
    [
        lambda t: np.sqrt(t + 1),
        lambda t: np.abs(t - 2.7),
        lambda t: t + 3 * np.exp(-(((t - 4.5) / 0.01) ** 2)),
        lambda t: t + np.sin(9 * t),
    ],
)
def test_a_band_on_a_grid_is_exact_between_its_samples(feature):
    model = cx.ConditionalFamily(
        f.Normal(),
        lambda t, a, b, s: {"mean": a + b * feature(t), "sd": s},
        {"a": REAL, "b": REAL, "s": POSITIVE},
    )
    grid = np.linspace(-0.9, 9, 331)
    z, new = (np.column_stack([np.ones(len(t)), feature(t)]) for t in (T, grid))
    exact = cx.NormalRegression(2).posterior(Y, given=z).predictive(given=new)
    lower, upper = model.posterior(Y, given=T).predictive(given=grid).interval()
    np.testing.assert_allclose([exact.cdf(lower), exact.sf(upper)], 0.025, 1e-8)


@pytest.mark.parametrize("amplitude", [lambda b: b, lambda b: np.maximum(b - 1, 0)])
def test_a_band_shows_a_peak_that_is_absent_at_the_mode(amplitude):
    def mean(t, a, b):
        return {"mean": a + amplitude(b) * np.exp(-(((t - 4.5) / 0.002) ** 2))}

    model = cx.ConditionalFamily(f.Normal(var=1), mean, {"a": REAL, "b": REAL})
    post = model.posterior(Y, given=T, prior={"a": stats.norm(0, 9), "b": stats.norm()})
    grid = np.linspace(-0.9, 9, 331)
    band = post.predictive(given=grid).ppf(0.975)
    assert_close(band[180], post.predictive(given=grid[180]).ppf(0.975), 1e-7)
    assert band[180] > band[179] + 0.01


def test_bands_of_other_families():
    grid, exposures = np.geomspace(0.1, 300, 100), T + 1
    waits = cx.ConditionalFamily(f.Exponential(), lambda t, b: {"rate": b / t}, {"b": POSITIVE})
    band = waits.posterior(Y, given=exposures).predictive(given=grid)
    exact = stats.lomax(7, scale=grid * np.sum(Y / exposures))
    np.testing.assert_allclose(band.interval(), exact.interval(0.95), 1e-8)
    np.testing.assert_allclose(exact.sf(band.isf(1e-9)), 1e-9, 1e-8)
    counts = cx.ConditionalFamily(f.Poisson(), lambda t, b: {"rate": b * t}, {"b": POSITIVE})
    band = counts.posterior(T, given=exposures).predictive(given=grid)
    exact = stats.nbinom(T.sum() + 0.5, exposures.sum() / (exposures.sum() + grid))
    np.testing.assert_array_equal(band.interval(), exact.interval(0.95))


def test_a_mean_that_is_known():
    model = cx.ConditionalFamily(f.Normal(var=1), lambda t, b: {"mean": b * t}, {"b": REAL})
    assert model.posterior(Y, given=T).mean_curve(given=0.0).interval() == (0, 0)


@pytest.mark.parametrize(
    ("spelling", "noise"),
    [("var", stats.invgamma(3, scale=0.4)), ("precision", stats.gamma(2, scale=5)), ("log", None)],
)
def test_a_noise_in_closed_form_follows_the_joint_integral(spelling, noise):
    spelled, domain = SPELLINGS[spelling]
    prior = {"s": noise, "p": stats.norm(1, 1)} if noise else lambda s, p: -0.5 * (p - 1) ** 2

    def posterior(tilt):
        model = cx.ConditionalFamily(
            f.Normal(),
            lambda t, s, p: {"mean": (t + 1) ** p, **spelled(s + tilt * np.tanh(p) ** 2)},
            {"s": domain, "p": REAL},
        )
        return model.posterior(Y, given=T, prior=prior)

    # A variance that another parameter moves, however little, is not integrated out.
    found, joint = posterior(0), posterior(1e-14)
    for name in "u_mean", "u_cov", "u_map", "eta_mean", *["log_evidence"] * bool(noise):
        np.testing.assert_allclose(getattr(found, name), getattr(joint, name), 1e-6)
    extended = [post.extended_plugin(given=[1.0, 3.0]).logpdf(4.0) for post in (found, joint)]
    assert_close(*extended, 1e-8)
    predictive = found.predictive(given=3.0)
    assert stats.kstest(predictive.sample(20_000, rng=0), predictive.cdf).pvalue > 0.01


@pytest.mark.parametrize("sigma", [None, 0.5])
def test_a_numerical_linear_model_follows_the_closed_form(sigma):
    cases = [
        (cx.NormalRegression(2, sigma), Y, Z, NEW_Z),
        (cx.Autoregression(1, sigma=sigma), np.tile(Y, 2), None, None),
    ]
    for model, y, given, new in cases:
        exact = model.posterior(y, given=given)
        post = model.posterior(model.statistic(y, given=given), method="quadrature")
        post = pickle.loads(pickle.dumps(post))
        assert post.method == "quadrature"
        assert_close(post.u_mean, exact.u_mean, 1e-8)
        assert_close(post.eta_mean, exact.eta_mean, 1e-8)
        assert_close(
            post.predictive(given=new).interval(), exact.predictive(given=new).interval(), 1e-8
        )


def test_a_linear_model_with_a_normal_prior():
    data, prior = np.stack([Y, -Y]), {"coef": stats.norm(0, 2)}
    post = cx.NormalRegression(2, sigma=0.5).posterior(data, given=Z, prior=prior, batch=True)
    marginal = stats.multivariate_normal(cov=0.25 * np.eye(7) + 4 * Z @ Z.T)
    assert_close(post.log_evidence, marginal.logpdf(data), 1e-8)
    assert_close(post.u_mean, 4 * np.linalg.solve(marginal.cov, data.T).T @ Z, 1e-8)


def test_plots():
    pytest.importorskip("matplotlib")
    from matplotlib.figure import Figure

    for post in line().posterior(Y, given=T), cx.NormalRegression(2).posterior(Y, given=Z):
        ax = post.plot(ax=Figure().subplots())
        outer, inner = (band.get_paths()[0].get_extents() for band in ax.collections)
        assert outer.y0 < inner.y0 < inner.y1 < outer.y1
        assert (ax.lines[-1].get_xydata() == np.column_stack([T, Y])).all()
    ax = cx.Autoregression(1).posterior(Y).plot(ax=Figure().subplots(), steps=3)
    assert ax.lines[0].get_xdata().tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="2 covariates vary"):
        cx.NormalRegression(2).posterior(Y, given=np.column_stack([T, T**2])).plot()
    with pytest.raises(TypeError, match="covariates"):
        cx.NormalMean(1).posterior(Y[:, None]).plot()


@pytest.mark.parametrize(("rows", "distinct"), [(3000, 3000), (200, 5)])
def test_many_rows_and_replicates_follow_the_closed_form(rows, distinct):
    t = np.resize(np.linspace(0, 6, distinct), rows)
    y = 11 + 2 * t + np.random.default_rng(0).normal(size=rows)
    model = cx.ConditionalFamily(
        f.Normal(),
        lambda t, a, b, s: {"mean": a + b * t, "sd": s},
        {"a": POSITIVE, "b": POSITIVE, "s": POSITIVE},
    )
    post = model.posterior(y, given=t)
    exact = cx.NormalRegression(2).posterior(y, given=np.vander(t, 2, True))
    spreads = np.sqrt(exact.u_cov.diagonal())
    assert_close((post.u_mean - exact.u_mean) / spreads, np.zeros(3), 1e-8)
    assert_close((np.array(post.interval()) - exact.interval()) / spreads, np.zeros((2, 3)), 1e-8)
    assert_same(post.predictive(given=NEW), exact.predictive(given=NEW_Z))


def test_many_draws_have_the_marginals_and_the_covariance():
    post = line().posterior(np.tile(Y, 2), given=np.arange(14.0))
    draws = post.sample(200_000, rng=0)
    for level in 0.5, 0.99, 0.9998:
        lower, upper = post.interval(level)
        expected = len(draws) * (1 - level) / 2
        counts = np.array([(draws < lower).sum(axis=0), (draws > upper).sum(axis=0)])
        assert abs(counts - expected).max() < 4 * np.sqrt(expected)
    np.testing.assert_allclose(np.cov(draws.T)[0, [0, 2]], post.u_cov[0, [0, 2]], 0.02)
