"""Likelihoods whose supremum lies at infinity, and posteriors that a smooth rule would misjudge."""

import numpy as np
import pytest
from scipy import special, stats

import curvexp as cx
from curvexp import families as f
from models import POSITIVE, REAL

PAIR = {"a": POSITIVE, "b": POSITIVE}
GAMMA = cx.CurvedFamily(f.Gamma(), lambda a, b: {"shape": a, "rate": b}, PAIR)
BETA = cx.CurvedFamily(f.Beta(), lambda a, b: {"a": a, "b": b}, PAIR)
GAMMA_CURVE = cx.ConditionalFamily(
    f.Gamma(),
    lambda x, a, b, c: {"shape": a, "rate": np.exp(b + c * x)},
    {"a": POSITIVE, "b": REAL, "c": REAL},
)


def linear(size):
    return cx.ConditionalFamily(
        f.Normal(var=1), lambda z, b: {"mean": z @ b}, {"b": cx.Vector(size)}
    )


@pytest.mark.parametrize(
    ("model", "x", "given"),
    [
        (GAMMA, [2], None),
        (GAMMA, [1e-5] * 3, None),
        (GAMMA, [1.7] * 20, None),
        (BETA, [0.3, 0.3], None),
        (BETA, [0.71] * 20, None),
        (GAMMA_CURVE, [1, 2, 4], [0, 1, 2]),
    ],
)
def test_data_without_scatter_have_no_estimate_and_no_posterior(model, x, given):
    for start in None, np.ones(len(model.names)):
        with pytest.raises(cx.UndefinedEstimateError, match="exactly"):
            model.mle(x, start, given=given)
    with pytest.raises(cx.ImproperPosteriorError, match="goes to inf"):
        model.posterior(x, given=given)


def test_a_tied_set_of_a_batch_is_masked():
    data = np.random.default_rng(0).gamma(3, size=(20, 8))
    data[7] = 1.5
    for found in (
        GAMMA.mle(data, batch=True, errors="mask").u,
        GAMMA.posterior(data, batch=True, errors="mask").u_mean,
    ):
        assert np.flatnonzero(found.mask.any(axis=1)).tolist() == [7]


def test_data_with_a_slight_scatter_keep_their_estimate():
    x = 1 + 1e-9 * np.arange(5)
    assert GAMMA.mle(x).u[0] == pytest.approx(x.mean() ** 2 / x.var(), rel=1e-6)


@pytest.mark.parametrize("link", [special.expit, special.ndtr])
@pytest.mark.parametrize("rows", [30, 200, 3000])
def test_a_reference_group_without_events_has_no_estimate(link, rows):
    model = cx.ConditionalFamily(
        f.Bernoulli(), lambda z, b: {"p": link(z @ b)}, {"b": cx.Vector(3)}
    )
    for seed in range(4):
        rng = np.random.default_rng(seed)
        is_treated = rng.random(rows) < 0.7
        z = np.column_stack([np.ones(rows), is_treated, rng.normal(size=rows)])
        y = is_treated & (rng.random(rows) < 0.4)
        for start in None, [0, 0, 0]:
            with pytest.raises(cx.UndefinedEstimateError):
                model.mle(y, start, given=z)


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("distance", [1, 2, 3, 4.5])
@pytest.mark.parametrize(("width", "share"), [(1e-2, 0.5), (1e-2, 0.02), (1e-4, 1e-5)])
def test_a_spike_at_zero_counts_beside_the_slab(size, distance, width, share):
    z = np.random.default_rng(0).normal(size=(10, size)) + 1
    sd = np.sqrt(np.linalg.inv(z.T @ z)[-1, -1])
    y = z @ [*np.ones(size - 1), distance * sd]
    scales, shares = sd * np.array([width, 3]), np.array([share, 1 - share])

    def prior(b):
        parts = np.log(shares / scales)
        return np.logaddexp(*(parts[k] - (b[-1] / scales[k]) ** 2 / 2 for k in (0, 1)))

    weights = shares * stats.norm.pdf(distance * sd, 0, np.hypot(scales, sd))
    shrinkage = scales**2 / (scales**2 + sd**2)
    parts = stats.norm(distance * sd * shrinkage, sd * np.sqrt(shrinkage))
    post = linear(size).posterior(y, given=z, prior=prior)
    assert post.u_mean[-1] == pytest.approx(
        np.average(parts.mean(), weights=weights), abs=1e-8 * sd
    )
    below = np.average(parts.cdf(post.u_median[-1]), weights=weights)
    assert below == pytest.approx(0.5, abs=1e-8)


@pytest.mark.parametrize("distance", [5, 8, 14, 30])
def test_the_tails_of_a_positive_slope_on_many_rows(distance):
    x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    x -= x.mean()
    sd = (x @ x) ** -0.5
    y = noise + x * (distance * sd - (x @ noise) * sd**2)
    model = cx.ConditionalFamily(
        f.Normal(var=1), lambda x, a, b: {"mean": a + b * x}, {"a": REAL, "b": POSITIVE}
    )
    post = model.posterior(y, given=x, prior=cx.priors.Flat())
    exact = stats.truncnorm(-distance, np.inf, distance * sd, sd)
    for tail in 0.025, 5e-4, 1e-6:
        assert exact.cdf(post.interval(1 - 2 * tail)[0][1]) == pytest.approx(tail, rel=1e-8)


def test_the_quantiles_of_a_line_under_a_laplace_prior():
    x, noise = np.random.default_rng(0).normal(size=(2, 10))
    y, scale = 0.4 * x + noise, 0.4
    model = cx.ConditionalFamily(
        f.Normal(var=1), lambda x, a, b: {"mean": a + b * x}, {"a": REAL, "b": REAL}
    )
    post = model.posterior(y, given=x, prior=lambda a, b: -abs(b) / scale)
    centred = x - x.mean()
    slope, sd = centred @ y / (centred @ centred), (centred @ centred) ** -0.5

    def mass(side, up_to):
        """Of the half on one side of zero, from its far end to a point."""
        centre = slope - side * sd**2 / scale
        return np.exp(-side * slope / scale) * special.ndtr(side * (centre - up_to) / sd)

    lower, upper = (end[1] for end in post.interval(0.998))
    tails = np.array([mass(-1, lower), mass(1, upper)]) / (mass(-1, 0) + mass(1, 0))
    np.testing.assert_allclose(tails, 1e-3, rtol=1e-8)
