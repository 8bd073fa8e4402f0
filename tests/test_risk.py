"""Simulated risks against exact ones, brute force, and each other."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import curvexp as cx
import models
from curvexp import families as f
from support import reference

METHODS = ["mc", "qmc"]


def assert_agrees(found, expected):
    """Within four standard errors, of a number or of another estimate."""
    value, se = expected if isinstance(expected, tuple) else (expected, 0)
    assert np.isfinite([found.se, se]).all()
    assert abs(found.value - value) <= 4 * np.hypot(found.se, se) + 1e-12


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("case", reference("risk"))
def test_exact_risks(case, method):
    if case["model"] == "circle":
        sigma, prior = case["sigma"], None
        ways = [(cx.FisherCircle(sigma), 2), (models.circle(sigma), -3.1)]
        ways.append((cx.FisherSphere(2, sigma), [0.6, 0.8]))
    else:
        mean, prior = np.full(case["dim"], case["distance"] / case["dim"] ** 0.5), cx.priors.Stein()
        ways = [(cx.NormalMean(case["dim"]), mean)]
    exact = case["expect"]
    for model, u in ways:
        study = cx.risk(model, u, case["n"], list(exact), prior, method=method)
        for rule in exact:
            assert_agrees(study.estimate(rule), exact[rule])
        for first, second in itertools.permutations(exact, 2):
            assert_agrees(study.difference(first, second), exact[first] - exact[second])


@pytest.mark.parametrize("method", METHODS)
def test_standard_errors_match_the_spread_over_seeds(method):
    exact = reference("risk")[2]["expect"]
    studies = [
        cx.risk(cx.FisherCircle(), 0, 100, list(exact), None, 4096, method, seed)
        for seed in range(200)
    ]
    rows = [([study.estimate(rule) for study in studies], exact[rule]) for rule in exact]
    for a, b in itertools.combinations(exact, 2):
        rows.append(([study.difference(a, b) for study in studies], exact[a] - exact[b]))
    for found, truth in rows:
        values, errors = np.transpose(found)
        assert 0.8 < np.sqrt(np.mean((values - truth) ** 2) / np.mean(errors**2)) < 1.25
        assert np.mean(np.abs(values - truth) < 2 * errors) > 0.88


@pytest.mark.parametrize("make", [cx.FisherCircle, models.circle])
def test_sobol_points_resolve_a_difference_far_better(make):
    pair = ["mle", "extended"]
    errors = [cx.risk(make(), 0, 100, pair, method=how).difference(*pair).se for how in METHODS]
    assert errors[0] > 25 * errors[1]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("dim", "sigma", "n"),
    [(2, 1, 1), (2, 1, 10), (2, 30, 2), (2, 0.01, 3), (3, 1, 4), (7, 2, 50), (400, 1, 30)],
)
def test_averaged_losses_on_the_sphere_against_quadrature(dim, sigma, n, method):
    law = stats.ncx2(dim, n / sigma**2, scale=sigma**2 / n)
    nodes, weights = special.roots_legendre(300)
    lower, upper = np.sqrt([law.ppf(1e-17), law.isf(1e-17)])
    d = lower + (upper - lower) * (nodes + 1) / 2
    shares = weights * law.pdf(d**2) * d
    cosine = special.ive(dim / 2, n * d / sigma**2) / special.ive(dim / 2 - 1, n * d / sigma**2)
    mle, extended = np.average([1 - cosine, (1 - cosine**2) / 2], 1, shares) / sigma**2
    model, pair = cx.FisherSphere(dim, sigma), ["mle", "extended"]
    study = cx.risk(model, np.eye(dim)[0], n, pair, replicates=2**20, method=method)
    assert_agrees(study.estimate("mle"), mle)
    assert_agrees(study.difference(*pair), mle - extended)


@pytest.mark.parametrize(("dim", "distance"), [(3, 0), (3, 2), (40, 5), (5, 1e4)])
def test_averaged_losses_of_a_normal_mean_against_whole_ones(dim, distance):
    """A function among the rules makes every replicate draw its direction."""
    model, mean, prior = cx.NormalMean(dim), distance * np.eye(dim)[0], cx.priors.Stein()
    rules = {name: name for name in ("mle", "extended", "bayes", "empirical_bayes")}
    averaged = cx.risk(model, mean, 2, rules, prior)
    whole = cx.risk(model, mean, 2, rules | {"own": lambda mean, n: mean}, prior, 2**13)
    assert_agrees(averaged.estimate("mle"), dim / 4)
    for rule in rules:
        assert_agrees(averaged.estimate(rule), whole.estimate(rule))


def brute_force(model, u, n, prior, count, futures=16):
    """Each rule's loss from whole data sets and the public densities."""
    rng, truth = np.random.default_rng(1), model.density(u)
    data = truth.sample((count, n), rng=rng)
    post, y = (
        model.posterior(data, prior=prior, batch=True),
        truth.sample((count, futures), rng=rng),
    )
    plugins = {"mle": model.mle(data, batch=True).plugin(), "plugin": post.plugin()}
    losses = {rule: cx.kl_divergence(truth, density) for rule, density in plugins.items()}
    losses["extended"] = cx.kl_divergence(truth, post.extended_plugin())
    gaps = post.extended_plugin().logpdf(y) - post.predictive().logpdf(y)
    losses["bayes"] = losses["extended"] + gaps.mean(axis=1)
    return {rule: (loss.mean(), stats.sem(loss)) for rule, loss in losses.items()}


def one_parameter(family, embedding, domain=models.POSITIVE):
    return cx.CurvedFamily(family, embedding, {"u": domain})


@pytest.mark.parametrize(
    ("model", "u", "n", "prior"),
    [
        (cx.FisherSphere(4, 1.5), [0.5, 0.5, 0.5, 0.5], 5, None),
        (cx.NormalMean(1, 2), 1e9, 4, None),
        (cx.NormalMean(4, 2), [1, 2, 3, 4], 3, cx.priors.Stein(2)),
        (cx.SpikedCovariance(3, 2, 1), [2, 0, 0.6, 0.8], 8, None),
        (cx.SpikedCovariance(9, 1, 0), [4, *np.eye(9)[2]], 5, None),
        (cx.SpikedCovariance(4), [3, 0.5, 0.5, 0.5, 0.5, 2, 1, 2, 3, 4], 9, None),
        (models.normal_cv(), 3, 15, None),
        (models.nile(), 0.3, 6, None),
        (models.correlation(), 0.3, 40, cx.priors.Flat()),
        (one_parameter(f.Poisson(), lambda u: {"rate": u}), 4, 8, None),
        (one_parameter(f.Gamma(), lambda u: {"shape": u, "rate": u}), 2, 25, None),
    ],
)
def test_against_brute_force(model, u, n, prior):
    study = cx.risk(model, u, n, prior=prior, replicates=8192)
    for rule, expected in brute_force(model, u, n, prior, 600).items():
        assert_agrees(study.estimate(rule), expected)


@pytest.mark.parametrize("method", METHODS)
def test_counts_against_a_sum_over_every_data_set(method):
    model, n, u = models.linkage(), 6, 0.4
    counts = np.array([c for c in itertools.product(range(n + 1), repeat=4) if sum(c) == n])
    chances = stats.multinomial(n, np.array([2 + u, 1 - u, 1 - u, u]) / 4).pmf(counts)
    post = model.posterior(cx.Statistic(mean=counts[:, :3] / n, n=n), batch=True)
    exact = chances @ cx.kl_divergence(model.density(u), post.extended_plugin())
    study = cx.risk(model, u, n, ["extended", "bayes"], replicates=2**14, method=method)
    assert_agrees(study.estimate("extended"), exact)
    assert abs(study.difference("extended", "bayes").value) < 1e-5

    binomial = one_parameter(f.Binomial(3), lambda u: {"p": u}, (0, 1))
    p = (np.arange(3 * n + 1) + 0.5) / (3 * n + 1)
    losses = 3 * (special.rel_entr(u, p) + special.rel_entr(1 - u, 1 - p))
    study = cx.risk(binomial, u, n, "plugin", replicates=2**14, method=method)
    assert_agrees(study.estimate("plugin"), stats.binom(3 * n, u).pmf(range(3 * n + 1)) @ losses)


def normal_mle_risk(n, coefficients=1):
    dof = n - coefficients
    return 0.5 * ((n + coefficients) / (dof - 2) - 1 + special.digamma(dof / 2) + np.log(2 / n))


@pytest.mark.parametrize("n", [12, 10**6])
def test_a_normal_far_from_zero(n):
    study = cx.risk(models.location_scale(), [1e6, 3], n, "mle", replicates=2**13)
    assert_agrees(study.estimate("mle"), normal_mle_risk(n))


@pytest.mark.parametrize(("u", "n"), [(0.2, 4), (0, 5), (0.9, 3), (0, 12)])
def test_the_mle_is_the_global_one(u, n):
    """With few rows the likelihood of a correlation often has two modes."""

    def best_root(mean, n):
        squares, product = mean[:, :1] + mean[:, 2:], mean[:, 1:2]
        companion = np.tile(np.eye(3, k=-1), (len(mean), 1, 1))
        companion[:, 0] = np.hstack([product, 1 - squares, product])
        roots = np.linalg.eigvals(companion)
        is_real = (np.abs(roots.imag) < 1e-9) & (np.abs(roots) < 1)
        rho = np.where(is_real, roots.real, 0)
        misfit = np.log(1 - rho**2) + (squares - 2 * rho * product) / (1 - rho**2)
        best = np.take_along_axis(rho, np.where(is_real, misfit, np.inf).argmin(1)[:, None], 1)
        return np.hstack([np.ones_like(best), best, np.ones_like(best)])

    # One wrong mode in a replicate would add 1e-6 or more to the difference.
    study = cx.risk(models.correlation(), u, n, {"mle": "mle", "root": best_root})
    assert abs(study.difference("mle", "root").value) < 3e-7


@pytest.mark.parametrize(
    ("model", "u", "n"),
    [
        (models.normal_cv(), 1, 10),
        (models.normal_cv(), 1e6, 10**4),
        (models.circle(), 3, 2),
        (models.nile(), 2, 30),
        (one_parameter(f.Normal(var=1), lambda u: {"mean": u}, (0, 1)), 0.3, 9),
        (
            one_parameter(
                f.MultivariateNormal(2, cov=np.eye(2)), lambda u: {"mean": [u, u**2]}, models.REAL
            ),
            0.3,
            3,
        ),
    ],
)
def test_interpolated_losses_match_computed_ones(model, u, n):
    """A function among the rules makes every replicate be computed, from the same Sobol points."""
    rules = {"mle": "mle", "extended": "extended"}
    quick = cx.risk(model, u, n, rules, replicates=2**15)
    full = cx.risk(model, u, n, rules | {"own": lambda mean, n: mean}, replicates=2**15)
    assert quick.boundary == full.boundary
    for rule in rules:
        assert abs(quick.estimate(rule).value - full.estimate(rule).value) < 1e-5 / n**2


def test_an_mle_at_a_kink():
    def nearest(mean, n):
        t = np.maximum(np.abs(mean[:, 0]) + mean[:, 1], 0) / 2
        return np.column_stack([np.sign(mean[:, 0]) * t, t])

    family = f.MultivariateNormal(2, cov=np.eye(2))
    corner = one_parameter(family, lambda u: {"mean": [u, np.abs(u)]}, models.REAL)
    study = cx.risk(corner, 0.2, 5, {"mle": "mle", "nearest": nearest}, replicates=2048)
    assert abs(study.difference("mle", "nearest").value) < 1e-7


@pytest.mark.parametrize(
    ("model", "u", "options"),
    [
        (cx.FisherCircle(), 0, {}),
        (cx.FisherCircle(1e-6), 0, {}),
        (cx.NormalMean(50, 1e6), np.ones(50), {}),
        (cx.NormalRegression(1), [1, 3], {"given": [1, 2]}),
        (cx.SpikedCovariance(3, 1, 0), [2, 1, 0, 0], {}),
    ],
)
def test_rounding_is_not_taken_for_a_difference(model, u, options):
    study = cx.risk(model, u, 10**12, replicates=128, method="qmc", **options)
    for rule in ("extended", "bayes"):
        value, se = study.difference("mle", rule)
        assert abs(value) <= 4 * se + 1e-23


def test_the_spike_on_both_engines():
    rules, prior = ["extended", "bayes"], cx.priors.UniformShrinkage()
    closed = cx.risk(cx.SpikedCovariance(2, 1, 0), [2, 1, 0], 20, rules, replicates=4096)
    general = cx.risk(models.spike2(), [2, 1], 20, rules, prior, 1024)
    for rule in rules:
        assert_agrees(general.estimate(rule), closed.estimate(rule))


def test_regression():
    z = np.linspace(-1, 2, 6)
    design = np.column_stack([np.ones(6), z])
    study = cx.risk(cx.NormalRegression(2), [1, 2, 3], 18, given=design)
    assert_agrees(study.estimate("mle"), normal_mle_risk(18, 2))
    # The t predictive's risk is the entropy of its pivot, plus the mean log of its scale.
    leverage = np.diag(design @ np.linalg.pinv(design)) / 3
    log_scale = 0.5 * (special.digamma(8) - np.log(8) + np.log1p(leverage).mean())
    exact = stats.t(16).entropy() + log_scale - stats.norm.entropy()
    assert_agrees(study.estimate("bayes"), exact)

    params = {"a": models.REAL, "b": models.REAL}
    general = cx.ConditionalFamily(f.Normal(var=4), lambda z, a, b: {"mean": a + b * z}, params)
    known = cx.risk(cx.NormalRegression(2, sigma=2), [1, 2], given=design)
    written = cx.risk(general, [1, 2], given=z, replicates=256)
    assert_agrees(known.estimate("mle"), 1 / 6)
    assert_agrees(known.estimate("bayes"), 0.5 * np.log1p(3 * leverage).mean())
    for rule in known.rules:
        assert_agrees(written.estimate(rule), known.estimate(rule))


@pytest.mark.parametrize("sigma", [None, 2])
def test_a_regression_takes_a_function(sigma):
    design = np.column_stack([np.ones(6), np.linspace(-1, 2, 6)])

    def least_squares(mean, n):
        fitted = mean[..., 0] @ design @ np.linalg.pinv(design)
        if sigma:
            return fitted[..., None]
        variance = np.mean(mean[..., 1] - fitted**2, axis=1, keepdims=True)
        return np.stack([fitted, fitted**2 + variance], axis=-1)

    rules = {"mle": "mle", "own": least_squares, "bayes": "bayes"}
    model, u = cx.NormalRegression(2, sigma), [1, 2, 3][: 2 if sigma else 3]
    study = cx.risk(model, u, 18, rules, given=design, replicates=8192)
    assert abs(study.difference("mle", "own").value) < 1e-12
    assert_agrees(study.estimate("bayes"), cx.risk(model, u, 18, given=design).estimate("bayes"))


@pytest.mark.parametrize(
    ("family", "embedding", "u", "copies"),
    [
        (f.Poisson(), lambda z, a, b: {"rate": np.exp(a + b * z)}, [2, 0.5], 2),
        (f.Normal(), lambda z, a, b: {"mean": a * z, "sd": np.exp(b)}, [2, 0.5], 4),
    ],
)
def test_a_design_against_brute_force(family, embedding, u, copies):
    model = cx.ConditionalFamily(family, embedding, {"a": models.REAL, "b": models.REAL})
    z, losses = np.array([-1, 0.5, 1, 2]), []
    truth, rows = model.density(u, given=z), np.tile(z, copies)
    for y in model.density(u, given=rows).sample(200, rng=0):
        post = model.posterior(y, given=rows)
        densities = [model.mle(y, given=rows).plugin, post.plugin, post.extended_plugin]
        losses.append([cx.kl_divergence(truth, make(given=z)).mean() for make in densities])
    study = cx.risk(model, u, len(rows), given=z, replicates=4096)
    mle, plugin, extended = np.transpose(losses)
    assert_agrees(study.estimate("mle"), (mle.mean(), stats.sem(mle)))
    for rule, gap in [("mle", mle - extended), ("plugin", plugin - extended)]:
        assert_agrees(study.difference(rule, "extended"), (gap.mean(), stats.sem(gap)))
    assert study.estimate("bayes").value < study.estimate("mle").value


def test_a_logit_against_a_sum_over_every_data_set():
    model, z = models.logit_slope(), np.array([-1, 0.5, 1, 2])
    truth, exact = model.density(0.7, given=z), 0
    for y in itertools.product([0, 1], repeat=4):
        losses = cx.kl_divergence(truth, model.posterior(y, given=z).predictive(given=z))
        exact += truth.pmf(y).prod() * losses.mean()
    study = cx.risk(model, 0.7, given=z, replicates=2048)
    assert_agrees(study.estimate("bayes"), exact)
    assert study.estimate("mle").value == np.inf
    assert study.undefined["mle"] > 0


def test_rules_with_their_own_priors_and_functions():
    model, mean, n = cx.NormalMean(6), np.arange(6) / 4, 2

    def james_stein(xbar, n):
        return xbar * np.maximum(0, 1 - 4 / (n * (xbar**2).sum(axis=1, keepdims=True)))

    rules = {
        "flat": "bayes",
        "near": cx.rules.Bayes(cx.priors.Stein(mean)),
        "far": cx.rules.Bayes(cx.priors.Stein()),
        "empirical": cx.rules.EmpiricalBayes(),
        "james_stein": james_stein,
    }
    study = cx.risk(model, mean, n, rules, replicates=2**14)
    assert_agrees(study.estimate("flat"), 3 * np.log1p(1 / n))
    assert_agrees(study.estimate("near"), np.log1p(1 / n))
    alone = cx.risk(model, mean, n, "bayes", cx.priors.Stein())
    assert_agrees(study.estimate("far"), alone.estimate("bayes"))
    data = model.density(mean).sample((4000, n), rng=0)
    losses = cx.kl_divergence(model.density(mean), model.empirical_bayes(data, batch=True))
    assert_agrees(study.estimate("empirical"), (losses.mean(), stats.sem(losses)))
    losses = 0.5 * ((james_stein(data.mean(axis=1), n) - mean) ** 2).sum(axis=1)
    assert_agrees(study.estimate("james_stein"), (losses.mean(), stats.sem(losses)))


def test_a_function_of_the_spikes_scatter():
    """The sample covariance has the risk of an inverse Wishart matrix."""
    dim, n = 3, 20
    rules = {"sample": lambda mean, n: mean, "mle": "mle"}
    model, u = cx.SpikedCovariance(dim, 1, 0), [2, 0.6, 0, 0.8]
    study = cx.risk(model, u, n, rules, replicates=4096)
    logs = special.digamma((n - np.arange(dim)) / 2) + np.log(2 / n)
    assert_agrees(study.estimate("sample"), 0.5 * (dim * n / (n - dim - 1) - dim + logs.sum()))
    assert_agrees(study.estimate("mle"), cx.risk(model, u, n, "mle", None, 4096).estimate("mle"))


def test_bayes_risks():
    study = cx.bayes_risk(cx.NormalMean(1), {"mean": stats.norm(5, 2)}, 3, replicates=4096)
    variance = 1 / (3 + 1 / 4)
    assert_agrees(study.estimate("mle"), 1 / 6)
    assert_agrees(study.estimate("extended"), variance / 2)
    assert_agrees(study.estimate("bayes"), np.log1p(variance) / 2)

    east = {"east": lambda mean, n: 0 * mean + [1, 0]}
    assert_agrees(cx.bayes_risk(cx.FisherCircle(), n=2, rules=east).estimate("east"), 1)

    spike = cx.bayes_risk(cx.SpikedCovariance(5, 1, 0), n=10, replicates=4096)
    for worse, better in [("mle", "extended"), ("plugin", "extended"), ("extended", "bayes")]:
        saving = spike.difference(worse, better)
        assert saving.value > 4 * saving.se


@pytest.mark.parametrize(
    ("model", "prior"),
    [
        (cx.NormalMean(3), None),
        (models.normal_cv(), None),
        (cx.SpikedCovariance(3, 1, 0), cx.priors.Flat()),
    ],
)
def test_an_improper_prior_has_no_bayes_risk(model, prior):
    with pytest.raises(cx.ImproperPosteriorError, match="cannot be drawn"):
        cx.bayes_risk(model, prior, 10)
