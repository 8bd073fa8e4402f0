"""Fits to many rows, which fill the SIMD lanes with rows rather than points."""

import numpy as np
import pytest
from scipy import optimize, special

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
