"""Pythagoras' relation, and bounds in the place of a statistic."""

import pickle

import numpy as np
import pytest
from scipy import integrate, optimize, stats

import curvexp as cx
import models
from support import assert_close

POSITIVE, LINE = (0, np.inf), (-np.inf, np.inf)
NILE = cx.CurvedFamily(cx.families.Normal(), lambda mu: {"mean": mu, "sd": mu}, {"mu": POSITIVE})
COUNTS = cx.CurvedFamily(cx.families.Poisson(), lambda rate: {"rate": rate}, {"rate": POSITIVE})
SLOPE = cx.NormalRegression(1, sigma=1)


def curve(family, embedding):
    return cx.CurvedFamily(family, embedding, {"t": (0, 1)})


CURVES = [
    curve(cx.families.Normal(), lambda t: {"mean": t, "sd": t}),
    curve(cx.families.Poisson(), lambda t: {"rate": 5 * t}),
    curve(cx.families.Binomial(4), lambda t: {"p": t}),
    curve(cx.families.Gamma(), lambda t: {"shape": 5 * t, "rate": 1 / t}),
    curve(cx.families.Beta(), lambda t: {"a": 4 * t, "b": 1 / t}),
    curve(cx.families.VonMises(), lambda t: {"direction": t, "concentration": 3 * t}),
    curve(cx.families.Categorical(3), lambda t: {"p": [t**2, 2 * t * (1 - t), (1 - t) ** 2]}),
    curve(cx.families.MultivariateNormal(2), lambda t: {"mean": [t, t], "cov": [[1, t], [t, 1]]}),
]
BUILT_IN = [
    (cx.FisherCircle(0.7), 1.0),
    (cx.FisherSphere(3), [0.6, 0, 0.8]),
    (cx.NormalMean(2, 3.0), [1, 2]),
    (cx.SpikedCovariance(2), [2, 0.6, 0.8, 1.5, 1, -1]),
]


def normal_kl(mean, sd, other_mean, other_sd):
    return np.log(other_sd / sd) + (sd**2 + (mean - other_mean) ** 2) / (2 * other_sd**2) - 0.5


@pytest.mark.parametrize(("model", "u"), [(model, 0.6) for model in CURVES] + BUILT_IN)
def test_independent_data_leave_no_remainder(model, u):
    x = model.sample(u, 30, rng=1)
    split = model.pythagoras(x, u)
    assert_close(split.inaccuracy, -model.density(u).logpdf(x).mean(), 1e-12)
    assert_close(split.floor + split.divergence, split.inaccuracy, 1e-11)
    assert_close(split.remainder, 0, 1e-11)
    best = model.pythagoras(x, model.mle(x).u)
    assert_close(best.floor, split.floor, 1e-11)
    assert 0 <= best.divergence <= split.divergence
    by_hand = cx.Statistic(mean=model.statistic(x).mean, n=30)
    assert_close(model.divergence(by_hand, u), split.divergence, 1e-10)


def test_the_projection_is_the_matching_normal():
    x = NILE.sample(2, (3, 8), rng=0)
    expected = normal_kl(x.mean(1), x.std(1), 3, 3)
    assert_close(NILE.pythagoras(x, 3, batch=True).divergence, expected, 1e-13)
    assert_close(NILE.divergence(x, [1, 3], batch=True)[:, 1], expected, 1e-13)
    assert NILE.pythagoras([2.0], 3)[1:] == (-np.inf, np.inf, 0)
    assert_close(COUNTS.divergence([0, 0], 3), 3, 1e-12)


def test_dependent_data():
    rng = np.random.default_rng(0)
    z, y = rng.normal(size=(20, 2)), rng.normal(size=20)
    for model, u in [(cx.NormalRegression(2), [1, -1, 2]), (cx.NormalRegression(2, 2), [1, -1])]:
        best, split = np.append(model.mle(y, given=z).u, 2), model.pythagoras(y, u, given=z)
        assert_close(split.divergence, normal_kl(z @ best[:2], best[2], z @ u[:2], 2).mean(), 1e-13)
        assert_close(split.remainder, 0, 1e-13)
    split = cx.Autoregression(1).pythagoras(y, [0.1, 0.5, 2])
    assert_close(split.inaccuracy, -stats.norm.logpdf(y[1:], 0.1 + 0.5 * y[:-1], 2).mean(), 1e-13)
    assert_close(split.remainder, 0, 1e-13)

    counts, z = rng.poisson(2, 20), rng.uniform(1, 2, 20)
    for rate, is_linear in [(lambda z, b: np.exp(b * z), True), (lambda z, b: z + b, False)]:
        model = cx.ConditionalFamily(
            cx.families.Poisson(), lambda z, b, rate=rate: {"rate": rate(z, b)}, {"b": (-0.9, 9)}
        )
        p, q = rate(z, model.mle(counts, given=z).u[0]), rate(z, 1.5)
        split = model.pythagoras(counts, 1.5, given=z)
        assert_close(split.divergence, np.mean(p * np.log(p / q) - p + q), 1e-12)
        assert_close(split.floor, -stats.poisson.logpmf(counts, p).mean(), 1e-12)
        assert (abs(split.remainder) < 1e-9) == is_linear


@pytest.mark.parametrize("model", CURVES)
def test_a_larger_set_never_has_a_larger_divergence(model):
    statistic, points = model.statistic(model.sample(0.6, 40, rng=2)), [0.05, 0.3, 0.6, 0.95]
    mean, room = statistic.mean, np.random.default_rng(0).random((2, len(statistic.mean)))
    boxes = [cx.Bounds(mean - k * room[0], mean + k * room[1]) for k in (0, 0.02, 0.2, 1, np.inf)]
    found = np.array([model.divergence(box, points) for box in boxes])
    assert_close(found[0], model.divergence(statistic, points), 1e-9)
    assert (np.diff(found, axis=0) <= 1e-10).all()
    assert (found[-1] == 0).all()


@pytest.mark.parametrize("model", CURVES)
def test_bounded_observations_enclose_the_statistic(model):
    x, rng = model.sample(0.6, 10, rng=3), np.random.default_rng(0)
    other = model.sample(0.6, 10, rng=4)
    box = model.statistic(cx.Bounds(np.minimum(x, other), np.maximum(x, other)))
    for _ in range(20):
        mean = model.statistic(np.where(rng.random(x.shape) < 0.5, x, other)).mean
        assert (box.lower - 1e-12 <= mean).all()
        assert (mean <= box.upper + 1e-12).all()
    exact = model.statistic(cx.Bounds(x, x))
    assert_close([exact.lower, exact.upper], model.statistic(x).mean, 1e-12)


def test_an_enclosure_sees_turning_points_and_open_ends():
    box = NILE.statistic(cx.Bounds([-1, 2], [3, np.inf]), weights=[3, 1])
    assert box == cx.Bounds([-0.25, 1], [np.inf, np.inf], n=4)
    box = SLOPE.statistic(cx.Bounds([1], [2]), given=cx.Bounds([-1], [3]))
    assert box == cx.Bounds([-2, 0], [6, 9], n=1)
    assert SLOPE.statistic(cx.Bounds([1], [2]), given=[-2]) == cx.Bounds([-4, 4], [-2, 4], n=1)


@pytest.mark.parametrize("h", [np.square, np.sin, np.floor, lambda y: np.exp(-((y - 3) ** 2))])
def test_an_enclosure_of_many_rows_against_a_grid(h):
    model = cx.CompressedModel(lambda y, t: -abs(y - t) - np.log(2), {"t": LINE}, LINE, h)
    rng = np.random.default_rng(0)
    lower, weights = 10 * rng.normal(size=1100), rng.integers(3, size=1100)
    box = model.statistic(cx.Bounds(lower, lower + 2), weights=weights)
    values = h(lower + np.linspace(0, 2, 1001)[:, None])
    expected = np.average([values.min(0), values.max(0)], axis=1, weights=weights)
    assert_close([box.lower[0], box.upper[0]], expected, 1e-6)


def test_a_member_on_the_boundary_is_infinitely_far():
    coin = curve(cx.families.Bernoulli(), lambda t: {"p": t})
    assert coin.divergence(cx.Bounds(0.3, 0.4), [0, 0.35, 1]).tolist() == [np.inf, 0, np.inf]


def test_bounds_against_direct_minimisation():
    def least(function, box):
        sides = list(zip(box.lower, box.upper, strict=True))
        start = (box.lower + box.upper) / 2
        return optimize.minimize(function, start, bounds=sides, tol=1e-15).fun

    box = cx.Bounds([1.5, 7], [2.5, 9])
    for mu in (0.5, 1.6, 2, 3, 30):
        direct = least(lambda m, mu=mu: normal_kl(m[0], np.sqrt(m[1] - m[0] ** 2), mu, mu), box)
        assert_close(NILE.divergence(box, mu), direct, 1e-8)
    assert_close(NILE.consistent_set(box), [[np.sqrt(3.5), np.sqrt(4.5)]], 1e-12)
    for box in (cx.Bounds([1, 0.5], [2, 3]), cx.Bounds([-2, 0.5], [1, 3])):
        for t in (-9, -1, 0, 0.2, 1, 5):
            direct = least(lambda m, t=t: (t - m[0] / m[1]) ** 2 * m[1] / 2, box)
            assert_close(SLOPE.divergence(box, t), direct, 1e-8)
    assert_close(SLOPE.consistent_set(box), [[-4, 2]], 1e-12)


def test_consistent_sets_of_every_shape():
    square = cx.CurvedFamily(cx.families.Normal(var=1), lambda t: {"mean": t**2}, {"t": LINE})
    assert_close(square.consistent_set(cx.Bounds(1, 4)), [[-2, -1], [1, 2]], 1e-12)
    assert square.consistent_set(cx.Bounds(-2, -1)).shape == (0, 2)
    assert_close(COUNTS.consistent_set(cx.Bounds(3, 3)), [[3, 3]], 1e-9)
    assert COUNTS.consistent_set(cx.Bounds(0, None)).tolist() == [[0, np.inf]]


@pytest.mark.parametrize("size", [1e-200, 1e-30, 1e21, 1e200])
def test_consistent_sets_of_any_size(size):
    assert_close(COUNTS.consistent_set(cx.Bounds(size, 2 * size)) / size, [[1, 2]], 1e-12)
    box = cx.Bounds([-2 * size, 1], [-size, 1])
    assert_close(SLOPE.consistent_set(box) / size, [[-2, -1]], 1e-12)


def test_a_box_that_only_a_point_mass_meets():
    boxes = [NILE.statistic(cx.Bounds([y], [y])) for y in (2, 0.1, 0, -3e4)]
    for box in [*boxes, cx.Bounds([2, 1], [3, 4], n=5), cx.Bounds([-3, 1], [-2, 4], n=5)]:
        assert (NILE.divergence(box, np.geomspace(1e-8, 1e3, 40)) == np.inf).all()
        with pytest.raises(cx.InfeasibleError, match="point mass"):
            NILE.posterior(box)
    assert_close(NILE.divergence(cx.Bounds([2, 1], [3, 4.01]), 1), normal_kl(2, 0.1, 1, 1), 1e-9)
    with pytest.raises(cx.InfeasibleError, match="convex hull"):
        NILE.divergence(cx.Bounds([2, 1], [3, 3.99]), 1)


@pytest.mark.parametrize(
    ("model", "box", "prior", "edges"),
    [
        (NILE, cx.Bounds([1.5, 7], [2.5, 9], 12), lambda t: 1 / t, [0.3, 1.87, 2.12, 5, 80]),
        (COUNTS, cx.Bounds(2, 3, 50), lambda t: t**-0.5, [0.5, 2, 3, 7]),
        (SLOPE, cx.Bounds([1, 1], [2, 1.5], 1e4), lambda t: 1, [0.5, 2 / 3, 1, 1.9, 2, 2.1]),
    ],
)
def test_posterior_under_bounds(model, box, prior, edges):
    def moment(function):
        def weighted(t):
            return function(t) * prior(t) * np.exp(-box.n * model.divergence(box, t))

        return integrate.quad(weighted, edges[0], edges[-1], points=edges, epsabs=1e-11)[0]

    post, given = pickle.loads(pickle.dumps(model.posterior(box))), 2 if model is SLOPE else None
    total = moment(lambda t: 1)
    assert_close(post.u_mean, moment(lambda t: t) / total, 1e-8)
    expected = moment(lambda t: model.density(t, given=given).pdf(3)) / total
    assert_close(post.predictive(given=given).pdf(3), expected, 1e-8)


def test_a_posterior_of_two_parameters_under_bounds():
    def divergence(mean, sd):
        """At each first moment, the best variance is the member's, cut to the box."""

        def at(m):
            return normal_kl(m, np.clip(sd**2, 7 - m**2, 8 - m**2) ** 0.5, mean, sd)

        lower, upper = np.full_like(sd, 1.9), np.full_like(sd, 2.1)
        for _ in range(40):
            middle = (lower + upper) / 2
            rises = at(middle + 1e-7) > at(middle - 1e-7)
            lower, upper = np.where(rises, lower, middle), np.where(rises, middle, upper)
        return at(lower)

    mean, sd = np.meshgrid(np.linspace(-0.5, 4.5, 201), np.geomspace(0.9, 5, 201))
    mass = np.exp(-100 * divergence(mean, sd))
    post = models.location_scale().posterior(cx.Bounds([1.9, 7], [2.1, 8], 100))
    assert_close(post.u_mean, [np.average(u, weights=mass) for u in (mean, sd)], 2e-6)
    assert post.error < 1e-8


@pytest.mark.parametrize("model", CURVES)
@pytest.mark.parametrize("width", [0, 0.01, 0.1])
def test_a_posterior_agrees_with_the_divergence(model, width):
    mean = model.statistic(model.sample(0.6, 40, rng=2)).mean
    upper = np.append(mean[:-1] + width, np.inf if width == 0.1 else mean[-1] + width)
    box, t = cx.Bounds(mean - width, upper, 40), (np.arange(1000) + 0.5) / 1000
    expected = np.average(t, weights=np.exp(-40 * model.divergence(box, t)))
    assert_close(model.posterior(box, prior=cx.priors.Flat()).u_mean, expected, 1e-6)


def test_bounds_that_allow_data_without_spread():
    box = cx.Bounds([0.97, 3.05], [1.13, 3.45], 20)
    model = cx.CurvedFamily(
        cx.families.Gamma(), lambda a, b: {"shape": a, "rate": b}, {"a": POSITIVE, "b": POSITIVE}
    )
    with pytest.raises(cx.CurvexpError, match="improper"):
        model.posterior(box)


def test_bad_bounds():
    with pytest.raises(cx.InfeasibleError):
        NILE.divergence(cx.Bounds([2, 0], [3, 1]), 1)
    with pytest.raises(cx.InfeasibleError):
        COUNTS.posterior(cx.Bounds(-2, -1, 5))
    with pytest.raises(ValueError, match="number of observations"):
        NILE.posterior(cx.Bounds([1, 5], [2, 6]))
    with pytest.raises(ValueError, match="shape"):
        NILE.divergence(cx.Bounds([1, 2, 3], 4), 1)
    with pytest.raises(ValueError, match="row 1"):
        COUNTS.statistic(cx.Bounds([1, 2.2], [2, 2.8]))
    with pytest.raises(ValueError, match="known sigma"):
        cx.NormalRegression(1).divergence(cx.Bounds([1, 1, 1], 2), [1, 1])
    with pytest.raises(TypeError, match="consistent_set"):
        NILE.mle(cx.Bounds([1, 5], [2, 6], 3))


@pytest.mark.parametrize("origin", [1e7, 1e9, 1e12])
@pytest.mark.parametrize("offset", [2, 5])
def test_bounds_whose_spread_is_lost_to_rounding_are_refused(origin, offset):
    model, x = models.location_scale(), origin + np.arange(5.0)
    with pytest.raises(ValueError, match="subtract a typical value"):
        model.divergence(model.statistic(cx.Bounds(x, x)), [origin + offset, 1.5])


@pytest.mark.parametrize("origin", [1e6, 2e6, 3e6])
def test_a_blurred_spread_is_named_wherever_the_member_lies(origin):
    model, x = models.location_scale(), origin + np.array([0.1, 1.3, 2, 3.3, 4])
    with pytest.raises(ValueError, match="subtract a typical value"):
        model.divergence(model.statistic(cx.Bounds(x, x)), [[0, 1], [origin + 1e3, 1.5]])
