"""Estimation from compressed statistics."""

import pickle

import numpy as np
import pytest
from scipy import integrate, special, stats

import curvexp as cx
from support import assert_close, reference

POSITIVE, LINE = (0, np.inf), (-np.inf, np.inf)
CASE = reference("compressed")[0]
DATA, ANCHORS = np.array(CASE["data"]), CASE["anchors"]


def cauchy(y, theta):
    return -np.log(np.pi) - np.log1p((y - theta) ** 2)


def student(y, theta):
    return np.log(2 / (np.pi * np.sqrt(3))) - 2 * np.log1p((y - theta) ** 2 / 3)


def normal(y, mean, sd=1.0):
    return -0.5 * ((y - mean) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))


def mixture(y, theta):
    return np.logaddexp(np.log(0.7) + normal(y, 0), np.log(0.3) + normal(y, theta, 0.5))


def laplace(y, theta):
    return -abs(y - theta) - np.log(2)


def uniform(y, theta):
    return np.where(y < theta, -np.log(theta), -np.inf)


def poisson(y, rate):
    return y * np.log(rate) - rate - special.gammaln(y + 1)


def location(logpdf, statistic, domain=(-10, 10)):
    return cx.CompressedModel(logpdf, {"theta": domain}, LINE, statistic)


CAUCHY = location(cauchy, cx.LogRatios(ANCHORS))


def test_reference():
    assert_close(CAUCHY.divergence(DATA, CASE["thetas"]), CASE["expect"]["divergence"], 1e-12)


def test_far_from_zero():
    model = location(cauchy, cx.LogRatios(np.add(ANCHORS, 1e6)), LINE)
    assert_close(model.posterior(DATA + 1e6).u_mean - 1e6, CAUCHY.posterior(DATA).u_mean, 1e-7)


@pytest.mark.parametrize("logpdf", [cauchy, student, mixture, laplace])
def test_log_ratios_are_exact_at_the_anchors(logpdf):
    model = location(logpdf, cx.LogRatios(ANCHORS))
    x = model.sample(0.7, 100, rng=0)
    gaps = model.divergence(x, ANCHORS) + [logpdf(x, theta).mean() for theta in ANCHORS]
    assert_close(gaps, gaps[0], 1e-11)
    assert_close(model.pythagoras(x, 2).remainder, 0, 1e-11)


@pytest.mark.parametrize(
    ("logpdf", "law", "discrete"),
    [
        (cauchy, stats.cauchy, False),
        (laplace, stats.laplace, False),
        (poisson, stats.poisson, True),
    ],
)
def test_bins_give_the_multinomial(logpdf, law, discrete):
    edges, x = np.array([1, 2, 3.5, 6, 15]), law(3).rvs(40, random_state=0)
    support = POSITIVE if discrete else LINE
    model = cx.CompressedModel(logpdf, {"t": (0, 9)}, support, cx.Bins(edges), discrete=discrete)
    counts = np.bincount(np.digitize(x, edges), minlength=6)
    for t in (0.5, 3, 8):
        cells = -np.diff([1, *law(t).sf(edges - 0.25 * discrete), 0])
        assert_close(model.divergence(x, t), special.rel_entr(counts / 40, cells).sum(), 1e-11)
    assert_close(model.tilted(x, 2).cdf(edges - 0.25 * discrete), counts.cumsum()[:-1] / 40, 1e-8)


@pytest.mark.parametrize("kind", ["normal", "poisson"])
def test_a_sufficient_statistic_gives_the_exact_posterior(kind):
    params = {"t": POSITIVE}
    if kind == "normal":
        exact = cx.CurvedFamily(cx.families.Normal(), lambda t: {"mean": t, "sd": t}, params)
        model = cx.CompressedModel(lambda y, t: normal(y, t, t), params, LINE, lambda y: [y, y**2])
    else:
        exact = cx.CurvedFamily(cx.families.Poisson(), lambda t: {"rate": t}, params)
        model = cx.CompressedModel(poisson, params, POSITIVE, lambda y: y, discrete=True)
    x, points = exact.sample(3, 12, rng=0), [0.01, 1, 30, 1e4]
    assert_close(model.divergence(x, points), exact.divergence(x, points), 1e-10)
    assert_close(model.mle(x).u, exact.mle(x).u, 1e-7)
    assert_close(model.mle(x).cov, exact.mle(x).cov, 1e-7)
    found, expected = model.posterior(x), exact.posterior(x)
    for result in (
        lambda post: post.u_mean,
        lambda post: post.interval(),
        lambda post: post.eta_mean,
        lambda post: post.predictive().logpdf([0, 3, 9]),
        lambda post: post.predictive().interval(0.9),
        lambda post: post.extended_plugin().logpdf([0, 3, 9]),
    ):
        assert_close(result(found), result(expected), 1e-8)


@pytest.mark.parametrize(
    "yule",
    [
        lambda y, rho: np.log(rho) + special.betaln(y, rho + 1),
        lambda y, rho: (
            special.gammaln(y) + np.log(rho * special.gamma(rho + 1)) - special.gammaln(rho + 1 + y)
        ),
    ],
)
def test_a_heavy_tail_on_the_integers(yule):
    model = cx.CompressedModel(yule, {"rho": POSITIVE}, (1, np.inf), cx.Bins([3]), discrete=True)
    for rho in (0.6, 1, 4):
        law, member = stats.yulesimon(rho), model.density(rho)
        expected = special.rel_entr(0.5, [law.cdf(2), law.sf(2)]).sum()
        assert_close(model.divergence([1, 5], rho), expected, 1e-12)
        assert_close(member.sf([1, 700, 1e4]) / law.sf([1, 700, 1e4]), 1, 1e-9)
        assert_close(member.ppf([0.3, 0.97]), law.ppf([0.3, 0.97]), 0)
    assert_close(member.mean(), 4 / 3, 1e-11)


@pytest.mark.parametrize(
    ("logpdf", "support", "law"),
    [
        (cauchy, LINE, stats.cauchy(0.7)),
        (laplace, LINE, stats.laplace(0.7)),
        (uniform, POSITIVE, stats.uniform(0, 0.7)),
        (lambda y, t: np.where(y > t, t - y, -np.inf), LINE, stats.expon(0.7)),
        (lambda y, t: np.log(t) + (t - 1) * np.log1p(-y), (0, 1), stats.beta(1, 0.7)),
        (
            lambda y, t: np.log(2 * np.minimum(y / t, (1 - y) / (1 - t))),
            (0, 1),
            stats.triang(0.7),
        ),
    ],
)
def test_members_are_whole_densities(logpdf, support, law):
    member = cx.CompressedModel(logpdf, {"t": (0, 1)}, support, np.tanh).density(0.7)
    levels = np.array([1e-5, 0.1, 0.5, 0.8, 0.999])
    assert_close(member.ppf(levels), law.ppf(levels), 1e-9)
    assert_close(member.cdf(law.ppf(levels)) / levels, 1, 1e-9)
    assert stats.kstest(member.sample(5000, rng=0), law.cdf).pvalue > 1e-3
    if logpdf is cauchy:
        with pytest.raises(cx.UndefinedEstimateError, match="mean"):
            member.mean()
    else:
        assert_close([member.mean(), member.var()], [law.mean(), law.var()], 1e-10)


def test_a_support_that_moves():
    model = cx.CompressedModel(uniform, {"t": POSITIVE}, POSITIVE, lambda y: y)
    fit = model.mle([1, 2, 1.5])
    assert_close([fit.u[0], fit.cov[0, 0]], [3, 4 * (9 / 12) / 3], 1e-6)
    assert model.divergence([1, 2, 1.5], [1, 3])[0] == np.inf


def test_far_into_the_tail():
    far = np.array([12, 1e2, 1e4, 1e6])
    mean, bins = location(normal, lambda y: y, LINE), location(normal, cx.Bins([0, 1]), LINE)
    assert_close([mean.divergence([0], t) for t in far], far**2 / 2, 1e-11)
    assert_close(mean.divergence([0], far), far**2 / 2, 1e-11)
    assert_close(bins.divergence([-1], far), -special.log_ndtr(-far), 1e-11)


@pytest.mark.parametrize("logpdf", [cauchy, mixture, laplace])
def test_a_divergence_does_not_depend_on_the_other_points(logpdf):
    model, points = location(logpdf, cx.LogRatios(ANCHORS)), np.r_[np.linspace(-2, 3, 30), 9, -9]
    x = model.sample(0.7, 100, rng=0)
    assert_close(model.divergence(x, points), [model.divergence(x, t) for t in points], 1e-11)


def test_an_entry_that_outgrows_the_density_is_only_an_upper_bound():
    model = location(laplace, lambda y: [y, y**2])
    wide, mean_alone = cx.Statistic(mean=[0.5, 9], n=30), location(laplace, lambda y: y)
    assert_close(model.divergence(wide, [0, 1]), mean_alone.divergence([0.5], [0, 1]), 1e-12)
    assert_close(model.posterior(wide).u_mean, 0.5, 1e-8)
    assert model.divergence(cx.Statistic(mean=[0.5, 1], n=30), 0.5) > 0.05
    assert_close(location(student, lambda y: [y, y**2]).divergence(wide, 0.5), 0, 1e-12)
    with pytest.raises(ValueError, match="cannot be tilted"):
        location(laplace, np.square).divergence([3], 0)


def test_a_statistic_without_spread_has_no_posterior():
    for estimate in (CAUCHY.posterior, CAUCHY.mle):
        with pytest.raises(cx.InfeasibleError, match="point mass"):
            estimate([0.3])


@pytest.mark.parametrize("x", [[1, 2], [-1, -2]])
def test_data_in_one_open_bin_have_no_posterior(x):
    model = location(normal, cx.Bins([0]), LINE)
    with pytest.raises(cx.ImproperPosteriorError, match=r"goes to -?inf"):
        model.posterior(x)
    assert model.posterior(x, prior={"theta": stats.norm()}).u_mean * x[0] > 0


@pytest.mark.parametrize("unit", [1e-15, 1e-6, 1e5, 1e15])
def test_units_do_not_matter(unit):
    params, x = {"mean": LINE, "sd": POSITIVE}, np.array([3.1, 5.2, 4.7, 12, 7.8, 26, 1.5, 6.4])
    model = cx.CompressedModel(normal, params, LINE, lambda y: [y, y**2])
    assert_close(model.divergence([-3 * unit, 3 * unit], [0, unit]), 4 - np.log(3), 1e-11)
    assert_close(model.mle(x * unit).u / unit, [x.mean(), x.std()], 1e-7)
    scale = cx.CompressedModel(lambda y, sd: normal(y, 0, sd), {"sd": POSITIVE}, LINE, np.square)
    exact = np.sqrt(x @ x / stats.chi2(8).isf([0.05, 0.95]))
    assert_close(np.ravel(scale.posterior(x * unit).interval(0.9)) / unit, exact, 1e-8)
    wide = location(lambda y, t: laplace(y / t, 0) - np.log(t), np.square, POSITIVE)
    with pytest.raises(ValueError, match="cannot be tilted"):
        wide.divergence([3 * unit], unit)
    short = cx.CompressedModel(uniform, {"t": POSITIVE}, POSITIVE, lambda y: [y, y**2])
    assert short.divergence(x * unit, unit) == np.inf


@pytest.mark.parametrize("n", [2, 4, 20])
def test_a_pareto_index_whose_members_reach_past_the_doubles(n):
    model = cx.CompressedModel(
        lambda y, a: np.log(a) - (a + 1) * np.log(y), {"a": POSITIVE}, (1, np.inf), np.log
    )
    x = stats.pareto(1.16).rvs(n, random_state=0)
    post, exact = model.posterior(x), stats.gamma(n, scale=1 / np.log(x).sum())
    assert_close(post.u_mean, exact.mean(), 1e-8)
    assert_close(np.ravel(post.interval(0.9)), exact.interval(0.9), 1e-8)
    assert_close(model.density(0.01).sf([2, 1e200]), [2**-0.01, 0.01], 1e-10)
    with pytest.raises(cx.UndefinedEstimateError, match="mean"):
        model.density(0.4).mean()


@pytest.mark.parametrize(("shape", "n"), [(1, 3), (0.5, 5), (0.3, 20), (0.02, 10)])
def test_a_gamma_shape_whose_members_reach_past_the_doubles(shape, n):
    params = {"a": POSITIVE}
    model = cx.CompressedModel(
        lambda y, a: (a - 1) * np.log(y) - y - special.gammaln(a), params, POSITIVE, np.log
    )
    exact = cx.CurvedFamily(cx.families.Gamma(), lambda a: {"shape": a, "rate": 1.0}, params)
    x = stats.gamma(shape).rvs(n, random_state=0)
    found, expected = model.posterior(x), exact.posterior(x)
    assert_close(found.u_mean, expected.u_mean, 1e-8)
    assert_close(found.interval(), expected.interval(), 1e-8)
    assert_close(found.predictive().cdf([0.1, 2]), expected.predictive().cdf([0.1, 2]), 1e-8)


@pytest.mark.parametrize("u", [10, 20, 45])
def test_a_narrow_component_far_from_the_parameters(u):
    def logpdf(y, u):
        return np.logaddexp(np.log(0.9) + normal(y, 0), np.log(0.1) + normal(y, 2 * u, 0.1))

    assert_close(location(logpdf, np.tanh, POSITIVE).density(u).mean(), 0.2 * u, 1e-10)


def test_an_entry_that_outgrows_the_density_both_ways_cannot_be_tilted():
    for logpdf, box in [
        (cauchy, (1, 2)),
        (cauchy, (-1, 1)),
        (cauchy, (1, None)),
        (student, (1, 2)),
    ]:
        with pytest.raises(ValueError, match="cannot be tilted"):
            location(logpdf, lambda y: y).divergence(cx.Bounds(*box), 0)
    assert location(student, lambda y: y).divergence(cx.Bounds(1, 2), 1.5) == 0
    cubic = location(normal, lambda y: [y, y**2, y**3])
    with pytest.raises(ValueError, match=r"cannot be tilted.*entry 2"):
        cubic.divergence([-1, 0, 0.2, 2], 0)
    assert_close(cubic.divergence(cx.Bounds([1, 2, 0], [1, 2, 9]), 0), 0.5, 1e-11)


def test_two_parameters():
    def gamma(y, a, b):
        return a * np.log(b) - special.gammaln(a) + (a - 1) * np.log(y) - b * y

    params = {"a": POSITIVE, "b": POSITIVE}
    model = cx.CompressedModel(gamma, params, POSITIVE, lambda y: [np.log(y), y])
    exact = cx.CurvedFamily(cx.families.Gamma(), lambda a, b: {"shape": a, "rate": b}, params)
    x = exact.sample([2.5, 3], 20, rng=0)
    found, expected = model.posterior(x), exact.posterior(x)
    assert_close(found.u_mean, expected.u_mean, 1e-7)
    assert_close(found.predictive().interval(0.9), expected.predictive().interval(0.9), 1e-7)


def test_a_larger_set_never_has_a_larger_divergence():
    points = [-3, 0, 0.6, 4]
    fewer = location(cauchy, cx.LogRatios(ANCHORS[:3]))
    assert (fewer.divergence(DATA, points) <= CAUCHY.divergence(DATA, points)).all()
    boxes = [CAUCHY.statistic(cx.Bounds(DATA - k, DATA + k)) for k in (0, 0.01, 0.3, np.inf)]
    found = np.array([CAUCHY.divergence(box, points) for box in boxes])
    assert_close(found[0], CAUCHY.divergence(DATA, points), 1e-11)
    assert (np.diff(found, axis=0) <= 0).all()
    ((lower, upper),) = CAUCHY.consistent_set(boxes[2])
    assert (CAUCHY.divergence(boxes[2], [lower + 1e-6, upper - 1e-6]) == 0).all()
    assert (CAUCHY.divergence(boxes[2], [lower - 1e-4, upper + 1e-4]) > 0).all()
    assert CAUCHY.posterior(boxes[2]).u_cov > CAUCHY.posterior(DATA).u_cov


def test_the_tilted_member_meets_the_statistic():
    tilted = pickle.loads(pickle.dumps(CAUCHY.tilted(DATA, 2)))
    for anchor, mean in zip(ANCHORS[1:], CAUCHY.statistic(DATA).mean, strict=True):
        found = integrate.quad(
            lambda y, a=anchor: (cauchy(y, a) - cauchy(y, -2)) * tilted.pdf(y), *LINE
        )
        assert_close(found[0], mean, 1e-8)
    assert_close(tilted.divergence, CAUCHY.divergence(DATA, 2), 1e-14)


@pytest.mark.parametrize(("logpdf", "law"), [(cauchy, stats.cauchy), (laplace, stats.laplace)])
def test_posterior_against_a_grid(logpdf, law):
    model = location(logpdf, lambda y: [np.tanh(y), y > 1])
    post = pickle.loads(pickle.dumps(model.posterior(DATA, prior={"theta": stats.norm(0, 2)})))
    grid = np.linspace(-0.5, 1.7, 2001)
    weights = stats.norm(0, 2).pdf(grid) * np.exp(-200 * model.divergence(DATA, grid))
    weights /= weights.sum()
    assert_close(post.u_mean, weights @ grid, 1e-8)
    assert_close(post.predictive().pdf(3), weights @ law(grid).pdf(3), 1e-8)
    assert_close(post.predictive().cdf(0.5), weights @ law(grid).cdf(0.5), 1e-8)
    assert stats.kstest(post.predictive().sample(200, rng=0), law(post.u_mean).cdf).pvalue > 1e-3


def test_statistics_stream():
    seen = CAUCHY.statistic(DATA[:50]).update(DATA[50:120]) + CAUCHY.statistic(DATA[120:])
    direct = [np.mean(cauchy(DATA, anchor) - cauchy(DATA, -2)) for anchor in ANCHORS[1:]]
    assert_close(pickle.loads(pickle.dumps(seen)).mean, direct, 1e-14)
    assert seen.n == 200
    weighted = CAUCHY.statistic([1, 2, 3], weights=[2, 0, 1])
    assert_close(weighted.mean, CAUCHY.statistic([1, 1, 3]).mean, 1e-14)


def test_dependent_moments_and_mixed_units():
    plain = location(cauchy, lambda y: [np.tanh(y), np.arctan(y)])
    mixed = location(cauchy, lambda y: [1e9 * np.tanh(y), 1e-9 * np.arctan(y), np.tanh(y) + 5])
    assert_close(mixed.divergence(DATA, [0, 2]), plain.divergence(DATA, [0, 2]), 1e-10)


def test_the_hull_and_its_boundary():
    model = location(cauchy, lambda y: y > 0)
    assert_close(model.divergence([1, 2], 0), np.log(2), 1e-10)
    with pytest.raises(cx.InfeasibleError):
        model.divergence(cx.Statistic(mean=1.5, n=3), 0)
    squares = location(normal, lambda y: [y, y**2])
    assert squares.divergence([1.3], 0) == np.inf
    with pytest.raises(cx.InfeasibleError):
        squares.divergence(cx.Statistic(mean=[1, 0.5], n=3), 0)


def test_bad_input():
    for logpdf in (cauchy, student):
        with pytest.raises(ValueError, match="cannot be tilted"):
            location(logpdf, lambda y: y).posterior(DATA)
    for logpdf in (lambda y, theta: stats.cauchy.logpdf(y, theta), stats.cauchy.logpdf):
        with pytest.raises(TypeError, match="write the formula out"):
            location(logpdf, np.tanh)
    with pytest.raises(ValueError, match="total mass"):
        location(lambda y, theta: -((y - theta) ** 2), np.tanh).divergence(DATA, 0)
    with pytest.raises(ValueError, match="row 1"):
        cx.CompressedModel(poisson, {"t": POSITIVE}, POSITIVE, np.sqrt, discrete=True).mle([1, 2.5])
    with pytest.raises(ValueError, match="increasing"):
        cx.Bins([1, 0])
    with pytest.raises(ValueError, match="anchor 1"):
        location(cauchy, cx.LogRatios([0, 20]))


def test_two_parameters_under_bounds_agree_with_the_same_family():
    params = {"mean": (-np.inf, np.inf), "sd": (0, np.inf)}
    family = cx.CurvedFamily(cx.families.Normal(), lambda m, s: {"mean": m, "sd": s}, params)
    compressed = cx.CompressedModel(
        lambda y, m, s: -(((y - m) / s) ** 2 + np.log(2 * np.pi)) / 2 - np.log(s),
        params,
        (-np.inf, np.inf),
        lambda y: [y, y**2],
    )
    box, prior = cx.Bounds([1.9, 7], [2.1, 8], 200), cx.priors.Jeffreys()
    assert_close(
        *(model.posterior(box, prior=prior).u_mean for model in (compressed, family)), 1e-9
    )
