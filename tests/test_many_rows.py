"""Fits to many rows, which fill the SIMD lanes with rows rather than points."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import curvexp as cx
from curvexp import families as f
from models import POSITIVE

SIZES = [9, 61, 257, 1003, 8192, 20_001]


def saturating(x, top, half):
    return top * x / (half + x)


def newton(z, y, weights, mean, variance):
    b = np.zeros(z.shape[1])
    for _ in range(40):
        information = (z.T * weights * variance(z @ b)) @ z
        b += np.linalg.solve(information, z.T @ (weights * (y - mean(z @ b))))
    return b, np.linalg.inv(information)


@pytest.mark.parametrize("rows", SIZES)
@pytest.mark.parametrize("noise", ["sd", "var", "bounded"])
def test_a_weighted_curve_matches_scipy(rows, noise):
    rng = np.random.default_rng(rows)
    x, weights = rng.uniform(0.02, 1.1, rows), rng.integers(1, 4, rows)
    y = saturating(x, 212, 0.064) + 10 * rng.normal(size=rows)
    model = cx.ConditionalFamily(
        f.Normal(),
        lambda x, a, b, s: {"mean": saturating(x, a, b), "var" if noise == "var" else "sd": s},
        {"a": POSITIVE, "b": POSITIVE, "s": (0, 100) if noise == "bounded" else POSITIVE},
    )

    def gradient(u):
        mean = saturating(x, *u)
        return np.stack([mean, mean / (u[1] + x)]) @ (weights * (y - mean))

    expected = optimize.root(gradient, [212, 0.064], tol=1e-14).x
    variance = np.average((y - saturating(x, *expected)) ** 2, weights=weights)
    expected = [*expected, variance if noise == "var" else variance**0.5]
    for start in [150, 0.2], None:
        found = model.mle(y, start, given=x, weights=weights).u
        np.testing.assert_allclose(found, expected, rtol=1e-10)


@pytest.mark.parametrize("rows", SIZES[1:])
@pytest.mark.parametrize("size", [1, 3, 9])
@pytest.mark.parametrize("link", ["logit", "log"])
def test_a_glm_and_its_covariance_match_newtons_method(rows, size, link):
    rng = np.random.default_rng([rows, size])
    z, weights = rng.normal(size=(rows, size)), rng.uniform(0.5, 2, rows)
    linear = z[:, 0] / 2
    if link == "logit":
        family, embedding = f.Bernoulli(), lambda z, b: {"logit": z @ b}
        y, forms = rng.random(rows) < special.expit(linear), (special.expit, logistic_variance)
    else:
        family, embedding = f.Poisson(), lambda z, b: {"rate": np.exp(z @ b)}
        y, forms = rng.poisson(np.exp(linear)), (np.exp, np.exp)
    model = cx.ConditionalFamily(family, embedding, {"b": cx.Vector(size)})
    fit, (expected, cov) = model.mle(y, given=z, weights=weights), newton(z, y, weights, *forms)
    np.testing.assert_allclose(fit.u, expected, rtol=0, atol=1e-10)
    np.testing.assert_allclose(fit.cov, cov, rtol=0, atol=1e-9 * cov.max())


def logistic_variance(logit):
    return special.expit(logit) * special.expit(-logit)


@pytest.mark.parametrize("start", [None, [0, 1, 0], [0, 1, 15], [0, 1, 60]])
def test_one_separated_column_among_many_rows_has_no_estimate(start):
    rng = np.random.default_rng(0)
    x, is_rare = rng.normal(size=20_000), np.arange(20_000) % 1000 == 0
    y = is_rare | (rng.random(len(x)) < special.expit(x))
    model = cx.ConditionalFamily(f.Bernoulli(), lambda z, b: {"logit": z @ b}, {"b": cx.Vector(3)})
    with pytest.raises(cx.UndefinedEstimateError, match=r"b\[2\]"):
        model.mle(y, start, given=np.column_stack([np.ones_like(x), x, is_rare]))


def test_a_start_on_a_saddle_is_not_returned():
    angles = np.linspace(0, 2 * np.pi, 1000, endpoint=False)
    model = cx.ConditionalFamily(
        f.Normal(var=1), lambda t, phase: {"mean": np.cos(t - phase)}, {"phase": (-10, 10)}
    )
    phase = model.mle(-np.cos(angles) + 0.1 * np.cos(2 * angles), 0.0, given=angles).u[0]
    assert np.cos(phase) == pytest.approx(-1, abs=1e-12)


def test_an_impossible_last_row_makes_the_likelihood_zero():
    model = cx.ConditionalFamily(f.Poisson(), lambda x, a: {"rate": a - x}, {"a": POSITIVE})
    x = np.append(np.zeros(1024), 5.0)
    with pytest.raises(ValueError, match="likelihood is zero"):
        model.mle(np.ones(1025), 2.0, given=x)


@pytest.mark.parametrize(
    ("size", "rows", "rtol"), [(2, 3000, 1e-8), (3, 1500, 1e-8), (5, 1000, 1e-3)]
)
def test_a_posterior_of_many_rows_matches_gauss_hermite(size, rows, rtol):
    """With so many rows, a polynomial stands in for the log posterior near its peak."""
    rng = np.random.default_rng(size)
    z = rng.normal(size=(rows, size)) + 0.5
    y = rng.random(rows) < special.expit(z[:, 0] - 0.5 * z[:, 1])
    model = cx.ConditionalFamily(
        f.Bernoulli(), lambda z, b: {"logit": z @ b}, {"b": cx.Vector(size)}
    )
    post = model.posterior(y, given=z, prior=cx.priors.Flat())

    centre, cov = newton(z, y, np.ones(rows), special.expit, logistic_variance)
    nodes, masses = np.polynomial.hermite_e.hermegauss(16 if size < 4 else 5)
    index = np.indices([len(nodes)] * size).reshape(size, -1)
    b = centre[:, None] + np.linalg.cholesky(cov) @ nodes[index]
    logs = special.log_expit((2 * y - 1)[:, None] * (z @ b)).sum(0)
    weights = special.softmax(logs + (0.5 * nodes**2 + np.log(masses))[index].sum(0))

    spread = np.sqrt(np.diag(cov))
    np.testing.assert_allclose(post.u_mean / spread, b @ weights / spread, rtol=0, atol=rtol)
    expected = np.cov(b, aweights=weights, bias=True)
    np.testing.assert_allclose(post.u_cov, expected, rtol=0, atol=10 * rtol * cov.max())
    # The further rows move the peak by a fraction of a deviation, and by more than one.
    for new in np.ones(size), -20 * np.eye(size)[0]:
        found = post.predictive(given=new).logpdf(1)
        assert found == pytest.approx(np.log(special.expit(new @ b) @ weights), abs=5 * rtol)


def test_replicates_of_a_curve_count_as_separate_rows_do():
    rng = np.random.default_rng(0)
    x = np.repeat([0.02, 0.06, 0.11, 0.22, 0.56, 1.1], 5)
    y = saturating(x, 212, 0.064) + 10 * rng.normal(size=len(x))
    model = cx.ConditionalFamily(
        f.Normal(),
        lambda z, a, b, s: {"mean": saturating(z[0], a, b), "sd": s},
        {"a": POSITIVE, "b": POSITIVE, "s": POSITIVE},
    )
    prior = {
        "a": stats.lognorm(1, scale=200),
        "b": stats.lognorm(1, scale=0.1),
        "s": stats.invgamma(2, scale=5),
    }
    for chosen in None, prior:
        # A column that the curve ignores keeps the rows apart.
        same, apart = (
            model.posterior(y, given=np.column_stack([x, label]), prior=chosen)
            for label in (0 * x, np.arange(len(x)))
        )
        np.testing.assert_allclose(same.interval(), apart.interval(), rtol=1e-8)
        bands = [post.predictive(given=[0.5, 0]).interval() for post in (same, apart)]
        np.testing.assert_allclose(*bands, rtol=1e-8)


def bump(x, height, place, width):
    return height * np.exp(-(((x - place) / width) ** 2))


@pytest.mark.parametrize("seed", range(4))
def test_every_term_of_a_spectrum_is_found_without_a_start(seed):
    def curve(x, b):
        return b[0] + bump(x, *b[1:4]) + bump(x, *b[4:7]) + bump(x, *b[7:])

    rng = np.random.default_rng(seed)
    span, height = 10 ** rng.uniform(-3, 4, 2)
    truth = np.array([0.3, 1, 0.2, 0.03, 0.5, 0.5, 0.07, 1.4, 0.8, 0.04]) * rng.uniform(
        0.9, 1.1, 10
    )
    truth *= [height, *[height, span, span] * 3]
    x = rng.uniform(0, span, 150)
    y = curve(x, truth) + 0.03 * height * rng.normal(size=len(x))
    model = cx.ConditionalFamily(
        f.Normal(var=1), lambda x, b: {"mean": curve(x, b)}, {"b": cx.Vector(10)}
    )
    least = optimize.least_squares(lambda c: (curve(x, truth * c) - y) / height, np.ones(10)).cost
    residuals = (curve(x, model.mle(y, given=x).u) - y) / height
    assert residuals @ residuals / 2 == pytest.approx(least, rel=1e-6)
