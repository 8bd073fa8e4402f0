"""Posteriors of models that users write, against references and closed forms."""

import math

import numpy as np
import pytest
from scipy import integrate, special, stats

import curvexp as cx
import models
import random_problems
from curvexp import families as f
from models import POSITIVE, REAL
from support import assert_close, reference

X = np.array(reference("posterior")[0]["data"])


def location(embedding=lambda u: u, domain=REAL, var=1.0):
    return cx.CurvedFamily(f.Normal(var=var), lambda u: {"mean": embedding(u)}, {"u": domain})


def brute_force(log_density, lower, upper, count=400_001):
    """The nodes, weights and log mass of a midpoint rule."""
    u = lower + (upper - lower) * (np.arange(count) + 0.5) / count
    log_mass = special.logsumexp(values := log_density(u))
    return u, np.exp(values - log_mass), log_mass + np.log((upper - lower) / count)


@pytest.mark.parametrize("case", reference("posterior"), ids=lambda case: case["model"])
def test_reference(case):
    prior = cx.priors.Flat() if case["model"] in ("linkage", "correlation") else None
    post, expect = (
        getattr(models, case["model"])().posterior(case["data"], prior=prior),
        case["expect"],
    )
    assert post.method == "quadrature"
    assert post.error < 1e-8
    assert_close(post.u_mean, expect["u_mean"], 1e-8)
    assert_close(post.extended_plugin().logpdf(case["points"]), expect["extended_logpdf"], 1e-8)
    assert_close(post.predictive().logpdf(case["points"]), expect["bayes_logpdf"], 1e-8)
    if prior:
        assert_close(post.log_evidence, expect["log_evidence"], 1e-10)


@pytest.mark.parametrize("family", random_problems.FAMILIES, ids=lambda family: family.__name__)
def test_random_problems(family):
    for seed in range(4):
        outcome = random_problems.check(family, seed)[0]
        assert outcome.startswith(("within tolerance", "improper", "no mean")), (seed, outcome)


@pytest.mark.parametrize("d", [1, 3, 10])
def test_dirichlet(d):
    counts, alpha = np.arange(d + 1) * 3 % 7, np.linspace(0.6, 2, d + 1)
    model = cx.CurvedFamily(f.Categorical(d + 1), lambda p: {"p": p}, {"p": cx.Simplex(d + 1)})
    post = model.posterior(np.arange(d + 1), weights=counts, prior={"p": stats.dirichlet(alpha)})
    exact, tolerance = stats.dirichlet(alpha + counts), 1e-8 if d <= 4 else 1e-3
    spread, total = np.sqrt(exact.var()), exact.alpha.sum()
    assert post.method == ("quadrature" if d <= 4 else "qmc")
    assert_close((post.u_mean - exact.mean()) / spread, 0, tolerance)
    assert_close(post.predictive().logpmf(np.arange(d + 1)), np.log(exact.mean()), tolerance)
    covariance = (np.diag(exact.mean()) - np.outer(exact.mean(), exact.mean())) / (total + 1)
    assert_close((post.u_cov - covariance) / np.outer(spread, spread), 0, 10 * tolerance)
    assert_close(
        (post.u_median - stats.beta.median(exact.alpha, total - exact.alpha)) / spread,
        0,
        10 * tolerance,
    )
    log_beta = lambda a: special.gammaln(a).sum() - special.gammaln(a.sum())  # noqa: E731
    assert abs(post.log_evidence - (log_beta(exact.alpha) - log_beta(alpha))) < tolerance


@pytest.mark.parametrize("d", [1, 3, 10])
def test_normal_means(d):
    cov = 0.7 ** abs(np.subtract.outer(np.arange(d), np.arange(d)))
    model = cx.CurvedFamily(
        f.MultivariateNormal(d, cov=cov), lambda m: {"mean": m}, {"m": cx.Vector(d)}
    )
    x = model.sample(np.arange(d), 4, rng=0)
    post = model.posterior(x, prior={"m": stats.norm(1, 2)})
    variance = np.linalg.inv(4 * np.linalg.inv(cov) + np.eye(d) / 4)
    mean, tolerance = (
        variance @ (np.linalg.solve(cov, x.sum(axis=0)) + 0.25),
        1e-8 if d <= 4 else 1e-3,
    )
    assert_close((post.eta_mean - mean) / np.sqrt(np.diag(variance)), 0, tolerance)
    assert_close(post.u_map, mean, 1e-7)
    points = np.array([x[0], x[1] + 30])
    exact = stats.multivariate_normal(mean, cov + variance).logpdf(points)
    assert_close(post.predictive().logpdf(points) - exact, 0, tolerance)
    joint = stats.multivariate_normal(
        np.ones(4 * d), np.kron(np.eye(4), cov) + np.kron(np.ones((4, 4)), 4 * np.eye(d))
    )
    assert abs(post.log_evidence - joint.logpdf(x.ravel())) < tolerance


@pytest.mark.parametrize(
    ("counts", "shape"), [([3, 0, 7], 2.0), ([0, 0], 0.001), ([10**9] * 3, 1.0)]
)
def test_gamma_poisson(counts, shape):
    model = cx.CurvedFamily(f.Poisson(), lambda rate: {"rate": rate}, {"rate": POSITIVE})
    post = model.posterior(counts, prior={"rate": stats.gamma(shape, scale=1e3)})
    a, b = shape + sum(counts), 1e-3 + len(counts)
    assert abs(post.u_mean[0] - a / b) < 1e-8 * a**0.5 / b
    y = stats.nbinom(a, b / (b + 1)).ppf([0.01, 0.6, 0.99999])
    np.testing.assert_array_equal(post.predictive().ppf([0.01, 0.6, 0.99999]), y)
    np.testing.assert_allclose(post.predictive().sf(y), stats.nbinom(a, b / (b + 1)).sf(y), 1e-7)


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
@pytest.mark.parametrize("n", [2, 3, 10])
def test_student(n, scale):
    x = scale * X[:n]
    post, s = models.location_scale().posterior(x), x.std(ddof=1)
    assert post.prior == cx.priors.FlatLogScale()
    exact, y = stats.t(n - 1, x.mean(), s * (1 + 1 / n) ** 0.5), scale * np.array([0.3, -40, 1e6])
    assert_close(post.predictive().logpdf(y) - exact.logpdf(y), 0, 1e-8)
    np.testing.assert_allclose(post.predictive().sf(y), exact.sf(y), 1e-8)
    np.testing.assert_allclose(post.predictive().interval(0.99), exact.interval(0.99), 1e-8)
    for level in (0.9, 0.99999):
        lower, upper = post.interval(level)
        np.testing.assert_allclose(
            [lower[0], upper[0]], stats.t(n - 1, x.mean(), s / n**0.5).interval(level), 1e-7
        )
        np.testing.assert_allclose(
            [upper[1], lower[1]],
            s * np.sqrt((n - 1) / np.array(stats.chi2(n - 1).interval(level))),
            1e-7,
        )


def test_draws():
    post, s = models.location_scale().posterior(X[:5]), X[:5].std(ddof=1)
    mu, sigma = post.sample(20_000, rng=0).T
    assert len(np.unique(mu)) > 19_900
    assert stats.kstest((mu - X[:5].mean()) / sigma * 5**0.5, "norm").pvalue > 1e-3
    assert stats.kstest(4 * s**2 / sigma**2, stats.chi2(4).cdf).pvalue > 1e-3
    np.testing.assert_array_equal(post.sample(5, rng=1), post.sample(5, rng=1))


@pytest.mark.parametrize(
    "law",
    [
        *(
            stats.norm(1, 2),
            stats.uniform(0.2, 1),
            stats.lognorm(0.7, scale=2),
            stats.gamma(2.5, 0.1, 3),
        ),
        *(
            stats.invgamma(3, scale=2),
            stats.expon(scale=2),
            stats.beta(2, 3, 0, 4),
            stats.t(3, 1, 2),
        ),
        *(stats.cauchy(1), stats.halfnorm(scale=2), stats.halfcauchy(), stats.loguniform(0.1, 9)),
        *(
            stats.vonmises(2, 1),
            stats.laplace(1.2),
            stats.weibull_min(2, scale=2),
            stats.triang(0.3, 0, 3),
        ),
    ],
    ids=lambda law: law.dist.name,
)
def test_scipy_priors_are_cut_and_renormalised(law):
    post = location(domain=(0.1, 3), var=4).posterior(X, prior={"u": law})
    lower, upper = np.clip(law.support(), 0.1, 3)

    def log_joint(u):
        return stats.norm.logpdf(X[:, None], u, 2).sum(axis=0) + law.logpdf(u)

    u, weights, log_mass = brute_force(log_joint, lower, upper, 100_001)
    assert_close(post.u_mean, weights @ u, 1e-8)
    assert abs(post.log_evidence - log_mass + np.log(law.cdf(3) - law.cdf(0.1))) < 1e-8


def test_function_priors_may_jump_and_may_change():
    edge = 1.5

    def prior(u):
        return np.where(u < edge, 0, -np.inf)

    model = location(domain=(-5, 5), var=4)
    for edge in (1.5, 0.25):
        exact = stats.truncnorm(*(np.array([-5, edge]) - X.mean()) / 0.4**0.5, X.mean(), 0.4**0.5)
        post = model.posterior(X, prior=prior)
        assert_close([post.u_mean[0], post.u_median[0]], [exact.mean(), exact.median()], 1e-8)


@pytest.mark.parametrize(
    ("mean", "lower", "upper", "x", "var"),
    [
        (lambda u: u**2, -3, 2.5, 4.0, 1e-4),
        (lambda u: (u - 1) * (u - 1.1) * (u - 1.3), -10, 10, 0.0, 1e-8),
        (lambda u: np.sin(40 * u) + u / 50, 0, 10, 0.4, 1e-3),
        (lambda u: abs(u), -2, 3, 0.3, 0.1),
    ],
)
def test_several_modes_and_kinks(mean, lower, upper, x, var):
    post = location(mean, (lower, upper), var).posterior([x], prior=cx.priors.Flat())
    u, weights, log_mass = brute_force(
        lambda u: stats.norm.logpdf(x, mean(u), var**0.5), lower, upper
    )
    assert abs(post.log_evidence - log_mass + np.log(upper - lower)) < 1e-8
    assert_close(post.u_mean, weights @ u, 1e-8)


@pytest.mark.parametrize(
    "mean",
    [
        lambda a, b: a**2 + b**2,
        lambda a, b: a * b,
        lambda a, b: a - 3 * b**2,
        lambda a, b: b - 3 * a**2,
    ],
    ids=["ring", "hyperbola", "banana", "banana turned"],
)
def test_curved_ridges(mean):
    model = cx.CurvedFamily(
        f.Normal(var=0.01), lambda a, b: {"mean": mean(a, b)}, {"a": REAL, "b": REAL}
    )
    post = model.posterior([1.0], prior={"a": stats.norm(0.5), "b": stats.norm(0.3)})
    a, b = np.meshgrid(*[np.linspace(-7, 7, 2001)] * 2, sparse=True)
    joint = np.exp(-((a - 0.5) ** 2 + (b - 0.3) ** 2 + (1 - mean(a, b)) ** 2 / 0.01) / 2)
    assert abs(post.log_evidence - np.log(joint.sum() * 0.007**2 / 0.1 / (2 * np.pi) ** 1.5)) < 1e-8
    assert_close(post.u_mean, [(joint * u).sum() / joint.sum() for u in (a, b)], 1e-8)


def test_a_periodic_parameter():
    x = [[np.cos(3.0), np.sin(3.0)], [np.cos(3.4), np.sin(3.4)]]
    post, kappa = models.circle().posterior(x), 2 * np.cos(0.2)
    law = stats.vonmises(kappa)
    assert_close(post.u_mean, 3.2 - 2 * np.pi, 1e-8)
    assert_close(post.u_cov, integrate.quad(lambda t: t * t * law.pdf(t), -np.pi, np.pi)[0], 1e-8)
    assert_close(np.ravel(post.interval(0.9)) - post.u_mean, law.interval(0.9), 1e-7)


def test_laplace_means_have_errors_of_second_order():
    model, errors = models.normal_cv(), []
    for n in (50, 200):
        statistic = cx.Statistic(mean=[1.0, 2.4], n=n)
        rough, exact = model.posterior(statistic, method="laplace"), model.posterior(statistic)
        errors.append(abs(rough.eta_mean - exact.eta_mean))
        assert rough.method == "laplace"
        assert abs(rough.u_mean - exact.u_mean) / exact.u_cov[0] ** 0.5 < rough.error < 0.02
    assert_close(np.log(errors[0] / errors[1]) / np.log(4), 2, 0.1)


def test_importance_sampling_meets_its_tolerance_or_says_so():
    model = models.location_scale()
    exact = model.posterior(X)
    for rtol in (1e-2, 3e-4):
        post = model.posterior(X, method="qmc", rtol=rtol)
        assert post.error < rtol
        assert_close((post.u_mean - exact.u_mean) / np.sqrt(np.diag(exact.u_cov)), 0, rtol)
    with pytest.raises(cx.ConvergenceError, match="Pareto"):
        model.posterior(X, method="qmc", rtol=1e-12)


def test_textbook_estimates():
    assert_close(models.linkage().mle([0, 1, 2, 3], weights=[125, 18, 20, 34]).u, 0.6268215, 1e-7)
    assert_close(models.abo().mle([0, 1, 2, 3], weights=[186, 38, 13, 284]).u, [0.214, 0.05], 5e-4)
    fit = models.normal_cv().mle(X)
    assert_close(fit.u, (np.sqrt(X.mean() ** 2 + 4 * np.mean(X**2)) - X.mean()) / 2, 1e-13)
    assert_close(fit.cov, fit.u**2 / 30, 1e-13)


def test_mass_and_estimates_at_a_boundary():
    model = cx.CurvedFamily(f.Bernoulli(), lambda p: {"p": p}, {"p": (0, 1)})
    post, fit = model.posterior([1], weights=[1e6]), model.mle([1, 1])
    assert_close(post.predictive().logpmf(0), np.log(0.5 / (1e6 + 1)), 1e-9)
    assert post.u_map == fit.u == 1
    with pytest.raises(cx.UndefinedEstimateError, match="edge"):
        _ = fit.cov


def test_a_direction_of_unknown_concentration():
    model = cx.CurvedFamily(
        f.VonMises(),
        lambda t, k: {"direction": t, "concentration": k},
        {"t": models.ANGLE, "k": POSITIVE},
    )
    x = np.array([6.1, 0.2, 0.1, 5.9])
    assert_close(model.posterior(x).u_mean[0], np.angle(np.exp(1j * x).sum()), 1e-8)
    assert_close(
        model.density([3.1, 20]).interval(0.9), stats.vonmises(20, 3.1).interval(0.9), 1e-6
    )


@pytest.mark.parametrize("x", [0, 10])
def test_a_prior_with_poles_at_both_ends(x):
    model = cx.CurvedFamily(f.Binomial(10), lambda p: {"p": p}, {"p": (0, 1)})
    assert_close(
        model.posterior([x, x], prior={"p": stats.beta(0.1, 0.1)}).u_mean,
        (2 * x + 0.1) / 20.2,
        1e-9,
    )


def test_a_pole_inside_the_domain():
    with pytest.raises(cx.ImproperPosteriorError, match="u = 0"):
        location().posterior([1.0], prior=lambda u: -np.log(abs(u)))
    post = location().posterior([1.0], prior=lambda u: -np.log(abs(u)) / 2)
    t, weights, _ = brute_force(lambda t: stats.norm.logpdf(t * abs(t), 1), -4, 4)
    assert_close(post.u_mean, weights @ (t * abs(t)), 1e-8)


def test_parameters_named_out_of_order():
    with pytest.raises(TypeError, match="passed as"):
        models.location_scale().posterior(X, prior=lambda sigma, mu: -np.log(sigma))


def test_the_mle_tells_nearly_equal_peaks_apart():
    statistic = cx.Statistic(mean=[0.114977, -0.001185, 0.332257], n=4)
    assert models.correlation().mle(statistic).u < 0


def test_many_points_agree_with_few():
    density, levels = models.normal_cv().posterior(X).predictive(), np.linspace(1e-6, 0.999, 20_000)
    y = density.ppf(levels)
    np.testing.assert_allclose(density.cdf(y), levels, 2e-8)
    np.testing.assert_allclose(density.cdf(y[::999]), levels[::999], 2e-8)
    assert_close(density.logpdf(y)[::999], density.logpdf(y[::999]), 1e-8)


def test_a_covariance_that_rounds_to_singular_far_along_a_ridge():
    outcome = random_problems.check(random_problems.multivariate_normal, 154)[0]
    assert outcome == "within tolerance"


def test_means_of_plain_normal_samples_always_converge():
    model, rng = models.location_scale(), np.random.default_rng(0)
    for x in rng.normal(1, 1, (300, 11)) * np.exp(6 * rng.normal(size=(300, 1))):
        # Under the default prior sigma^2 is inverse gamma, and mu is normal given it.
        variance = 11 * x.var() / 8
        expected = [x.mean(), x.mean() ** 2 + variance * 12 / 11]
        np.testing.assert_allclose(model.posterior(x).eta_mean, expected, 1e-8, 1e-8 * x.std())


def test_the_mode_may_be_a_pole_on_the_edge():
    model = cx.CurvedFamily(cx.families.Categorical(3), lambda p: {"p": p}, {"p": cx.Simplex(3)})
    assert model.posterior([0, 1, 2], weights=[7, 5, 0]).u_map[2] == 0
    assert model.posterior([0, 1, 2], weights=[9, 0, 3]).u_map[1] == 0


@pytest.mark.parametrize("seed", range(4))
def test_a_heavy_tail_that_runs_into_rounding(seed):
    # With three rows the tail still has mass where the covariance turns singular in doubles.
    exact, jeffreys = cx.SpikedCovariance(2, noise=1, mean=0), cx.priors.Jeffreys()
    x = exact.sample([8, 0.6, 0.8], 3, rng=seed)
    expected = exact.posterior(x, prior=jeffreys).strength.ppf(0.5)
    np.testing.assert_allclose(models.spike2().posterior(x).u_median[0], expected, 1e-7)


@pytest.mark.parametrize("arrange", [np.sort, np.copy, lambda x: np.r_[np.full(200, 1e-200), x]])
def test_a_long_statistic_keeps_its_digits_in_any_order(arrange):
    x = arrange(np.random.default_rng(0).gamma(3, 1e5, 30_000))
    model = cx.CurvedFamily(
        cx.families.Gamma(), lambda a: {"shape": a, "rate": 1e-5}, {"a": (0, np.inf)}
    )
    expected = [math.fsum(np.log(x)) / len(x), math.fsum(x) / len(x)]
    np.testing.assert_allclose(model.statistic(x).mean, expected, 1e-13)
    fit = model.mle(x)
    assert_close(fit.log_likelihood, math.fsum(stats.gamma.logpdf(x, *fit.u, scale=1e5)), 1e-6)


def test_draws_of_one_parameter_follow_the_posterior():
    model = cx.CurvedFamily(cx.families.Poisson(), lambda u: {"rate": u}, {"u": (0, np.inf)})
    draws = model.posterior([0, 0, 1]).sample(200_000, rng=0)[:, 0]
    assert stats.kstest(draws, stats.gamma(1.5, scale=1 / 3).cdf).pvalue > 0.01
    assert len(np.unique(draws)) == len(draws)


@pytest.mark.parametrize("level", [0.2, 0.95, 0.998])
def test_quantiles_by_importance_sampling_leave_their_stated_tails(level):
    counts = np.array([0, 1, 3, 9, 20, 2, 5])
    model = cx.CurvedFamily(f.Categorical(7), lambda p: {"p": p}, {"p": cx.Simplex(7)})
    lower, upper = model.posterior(np.arange(7), weights=counts).interval(level)
    exact, tail = stats.beta(counts + 0.5, counts.sum() - counts + 3), (1 - level) / 2
    allowed = min(1e-2 * np.sqrt(tail), tail / 5)
    np.testing.assert_allclose([exact.cdf(lower), exact.sf(upper)], tail, 0, allowed)
