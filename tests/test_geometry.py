"""The geometry, against reference values, the talk's formulas and its own identities."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import curvexp as cx
import models
from curvexp import families as f
from models import POSITIVE, REAL
from support import assert_close, reference

SHRINKAGE = cx.priors.UniformShrinkage()
TENSORS = ["metric", "e_connection", "m_connection", "skewness", "jeffreys"]
INVARIANTS = ["extended_gain", "bayes_gain", "efron_curvature", "shift_cosine"]


def custom():
    """The inverse Gaussian family."""
    return f.Custom(
        lambda x: [x, 1 / x],
        lambda t: -2 * np.sqrt(t[0] * t[1]) - np.log(-2 * t[1]) / 2,
        lambda x: -np.log(2 * np.pi * x**3) / 2,
        POSITIVE,
    )


# A family, and a surface through it for parameters between 0.5 and 1.5.
SURFACES = {
    "normal": (
        f.MultivariateNormal(2),
        lambda a, b: {"mean": [a * b, np.sin(b)], "cov": [[a + 1, b / 3], [b / 3, a * b + 1]]},
    ),
    "categorical": (
        f.Categorical(5),
        lambda a, b: {"p": np.array([1, a, b, a * a, a * b**3]) / (1 + a + b + a * a + a * b**3)},
    ),
    "gamma": (
        f.Product(f.Gamma(), f.Exponential()),
        lambda a, b: [{"shape": a + b * b, "rate": a * b}, {"rate": np.exp(a - b)}],
    ),
    "beta": (
        f.Product(f.Beta(), f.Poisson()),
        lambda a, b: [{"a": a * a + b, "b": 1 + b / a}, {"rate": a * b}],
    ),
    "von mises": (
        f.Product(f.VonMises(), f.VonMises(), f.Binomial(3)),
        lambda a, b: [
            {"direction": a * b, "concentration": 1 + a * a},
            {"direction": b * b, "concentration": 2.0},
            {"logit": a / b},
        ],
    ),
    "custom": (
        f.Product(custom(), f.Normal(var=2.0)),
        lambda a, b: [{"natural": [-a * b, -a - b * b]}, {"mean": a / b}],
    ),
}
POINTS = np.random.default_rng(0).uniform(0.6, 1.4, (5, 2))


def surface(name):
    return cx.CurvedFamily(*SURFACES[name], {"a": POSITIVE, "b": POSITIVE})


def slopes(function, u, step=1e-3):
    """Central differences of fourth order, with the axis of the derivative first."""
    pairs = [(8, 1), (-8, -1), (-1, 2), (1, -2)]
    along = [sum(w * function(u + k * step * e) for w, k in pairs) for e in np.eye(len(u))]
    return np.array(along) / (12 * step)


def built_in(name, u):
    if name == "circle":
        return cx.FisherCircle().geometry(u)
    return cx.SpikedCovariance(2, noise=1, mean=0).geometry([u[0], np.cos(u[1]), np.sin(u[1])])


@pytest.mark.parametrize("case", reference("geometry"), ids=lambda case: case["model"])
def test_reference(case):
    name, expect = case["model"], dict(case["expect"])
    squared = expect.pop("efron_curvature_squared")
    found = [getattr(models, name)().geometry(case["u"])]
    for geo in found + ([built_in(name, case["u"])] if name in ("circle", "spike2") else []):
        assert_close(geo.efron_curvature**2, squared, 1e-12)
        for key, value in expect.items():
            assert np.shape(getattr(geo, key)) == np.shape(value)
            assert_close(getattr(geo, key), value, 1e-12)


@pytest.mark.parametrize("case", reference("spike_prior"))
def test_reference_prior_gain(case):
    dim, strength, gain = case["dim"], case["strength"], case["expect"]["prior_gain"]
    geo = cx.SpikedCovariance(dim, noise=1, mean=0).geometry([strength, *np.eye(dim)[1]])
    assert_close(geo.prior_gain(), gain, 1e-12)
    if dim < 20:
        model, u, area = spike_in_a_chart(geo, dim, 1, 0)
        general = model.geometry(u).prior_gain(lambda s, t: area(t) - 2 * np.log1p(s))
        assert_close(general, gain, 1e-10)


@pytest.mark.parametrize("make", [cx.FisherCircle, models.circle])
@pytest.mark.parametrize("sigma", [0.1, 1, 3])
def test_circle(make, sigma):
    geo, w = make(sigma).geometry(0.4), np.array([np.cos(0.4), np.sin(0.4)])
    assert_close(geo.extended_gain, sigma**2 / 8, 1e-13)
    assert_close(geo.bayes_gain, (sigma**2 + 2) / 8, 1e-13)
    assert_close(geo.shift_cosine, np.sqrt(sigma**2 / (sigma**2 + 2)), 1e-13)
    assert_close(geo.mixture_curvature, -w, 1e-13)
    assert_close(geo.orthogonal_shift, -(sigma**2) * w / 2, 1e-13)
    assert_close(geo.parallel_shift(), 0, 1e-13)
    assert_close(abs(geo.ancillary_basis), sigma * w, 1e-13)
    y = np.array([[0.3, -0.2], [1.0, 0.5]])
    shift = -(y - w) @ w / 2 * stats.multivariate_normal(w, sigma**2).pdf(y)
    assert_close(geo.extended_correction(y), shift, 1e-12)


@pytest.mark.parametrize("make", [models.spike2().geometry, lambda u: built_in("spike2", u)])
@pytest.mark.parametrize("strength", [0.01, 2, 50])
def test_spike_in_two_dimensions(make, strength):
    geo, a = make([strength, 0.7]), 1 + strength
    assert_close(geo.metric, np.diag([1 / (2 * a**2), strength**2 / a]), 1e-12)
    mixture = np.zeros((2, 2, 2))
    mixture[1, 1, 0], mixture[[0, 1], [1, 0], 1] = -strength / a**2, strength / a
    assert_close(geo.m_connection, mixture, 1e-12)
    assert_close(geo.extended_gain, (a / strength) ** 2 / 4, 1e-11)
    assert_close(geo.bayes_gain, ((a / strength) ** 2 + 5) / 4, 1e-11)
    y, across = np.array([0.4, -1.1]), np.array([-np.sin(0.7), np.cos(0.7)])
    shift = geo.extended_correction(y, SHRINKAGE)
    alpha, w = geo.parallel_shift(SHRINKAGE)[0], across[::-1] * [1, -1]
    relative = a / (2 * strength) * ((y @ across) ** 2 - 1) + alpha * ((y @ w) ** 2 / a - 1) / (
        2 * a
    )
    assert_close(shift, relative * geo.shifted(1).pdf(y), 1e-11)
    if strength == 2:
        assert_close(geo.parallel_risk(SHRINKAGE) - geo.extended_gain, 27 / 16, 1e-12)


def spike_in_a_chart(geo, dim, noise, mean):
    """The spike as a CurvedFamily, whose direction is projected from the tangent plane at a point.

    That chart agrees with normal coordinates to second order. Also gives the point in it, and the
    log of the sphere's area element.
    """
    centre, axes = geo.u[1 : dim + 1], geo.axes[1:dim, 1 : dim + 1]

    def embedding(strength, turn, *rest):
        w = (centre + turn @ axes) / np.sqrt(1 + turn @ turn)
        cov = (rest[0] if noise is None else noise) * (np.eye(dim) + strength * np.outer(w, w))
        return {"cov": cov} | ({"mean": rest[-1]} if mean is None else {})

    params = {"strength": POSITIVE, "turn": cx.Vector(dim - 1)}
    params |= {"noise": POSITIVE} if noise is None else {}
    params |= {"mean": cx.Vector(dim)} if mean is None else {}
    model = cx.CurvedFamily(f.MultivariateNormal(dim, mean=mean), embedding, params)
    u = [geo.u[0], *np.zeros(dim - 1), *geo.u[dim + 1 :]]
    return model, u, lambda turn: -dim / 2 * np.log1p(turn @ turn)


def assert_same(geo, general, prior, general_prior, y):
    arrays = ["tangent_basis", "mixture_curvature", "orthogonal_shift"]
    for name in TENSORS + INVARIANTS + arrays:
        assert_close(getattr(geo, name), getattr(general, name), 1e-10)
    for name in ["parallel_shift", "prior_gain", "parallel_risk"]:
        assert_close(getattr(geo, name)(prior), getattr(general, name)(general_prior), 1e-10)
    for name in ["extended_correction", "bayes_correction"]:
        ratio = getattr(geo, name)(y, prior) / getattr(general, name)(y, general_prior)
        assert_close(ratio, 1, 1e-9)
    basis = geo.ancillary_basis
    assert_close(basis.T @ basis, general.ancillary_basis.T @ general.ancillary_basis, 1e-9)
    for beta in [0.7, basis.sum(axis=0)]:
        assert_close(geo.shift_risk(beta=beta), general.shift_risk(beta=beta), 1e-10)
        densities = [each.shifted(50, beta=beta).logpdf(y) for each in (geo, general)]
        assert_close(*densities, 1e-10)


@pytest.mark.parametrize("mean", [0.5, None])
@pytest.mark.parametrize("noise", [1.7, None])
def test_spike_against_the_general_engine(noise, mean):
    rest = ([0.8] if noise is None else []) + ([0.3, -1, 2] if mean is None else [])
    geo = cx.SpikedCovariance(3, noise, mean).geometry([1.3, -2 / 7, 3 / 7, 6 / 7, *rest])
    model, u, area = spike_in_a_chart(geo, 3, noise, mean)
    general = model.geometry(u)

    def prior(strength, turn, *rest):
        return area(turn) - strength**2 - (np.log(rest[0]) if noise is None else 0)

    assert_same(geo, general, lambda strength: -(strength**2), prior, [[0.1, 1, 2], [-1, 0, 1]])

    def function(strength, w, *rest):
        return np.exp(
            strength * w[0] + w[1] * w[2] + strength * sum(np.sum(x**2) for x in rest) / 9
        )

    def in_chart(strength, turn, *rest):
        w = (geo.u[1:4] + turn @ geo.axes[1:3, 1:4]) / np.sqrt(1 + turn @ turn)
        return function(strength, w, *rest)

    assert_close(geo.laplacian(function), general.laplacian(in_chart), 1e-10)

    def alpha(size):
        return lambda s, _, *rest: [s**2, *np.zeros(size), *np.hstack([0, *rest])[1:] * s]

    assert_close(geo.shift_risk(alpha(3)), general.shift_risk(alpha(2)), 1e-10)


def test_sphere_and_normal_mean_against_the_general_engine():
    family, y = f.MultivariateNormal(3, cov=0.49), [[0.1, 1, 2], [-1, 0, 1]]
    geo = cx.FisherSphere(3, 0.7).geometry([-2 / 7, 3 / 7, 6 / 7])

    def direction(turn):
        return (geo.u + turn @ geo.axes) / np.sqrt(1 + turn @ turn)

    def prior(w):
        return w[0] * w[1] + w[2]

    model = cx.CurvedFamily(family, lambda t: {"mean": direction(t)}, {"turn": cx.Vector(2)})
    in_chart = lambda turn: prior(direction(turn)) - 1.5 * np.log1p(turn @ turn)  # noqa: E731
    assert_same(geo, model.geometry([0, 0]), prior, in_chart, y)
    assert_close(geo.laplacian(lambda w: w[0]), -2 * 0.49 * geo.u[0], 1e-13)
    assert_close(geo.shifted(1, [0.3, 0.4]).mean() @ geo.u, np.cos(0.5), 1e-14)

    model, u = cx.CurvedFamily(family, lambda m: {"mean": m}, {"mean": cx.Vector(3)}), [1, 2, -1]
    for each in [cx.priors.Stein(0.5), prior]:
        assert_same(cx.NormalMean(3, 0.7).geometry(u), model.geometry(u), each, each, y)


def test_built_in_models_in_many_dimensions():
    dim = 10_000
    w = np.full(dim, dim**-0.5)
    spike = cx.SpikedCovariance(dim, noise=1, mean=0).geometry([3, *w])
    assert_close(spike.extended_gain, (dim - 1) * (4 / 3) ** 2 / 4, 1e-13)
    assert_close(spike.bayes_gain - spike.extended_gain, (2 * dim + 1) / 4, 1e-13)
    assert spike.parallel_shift().shape == (dim,)
    assert np.isfinite(spike.shifted(1e6, spike.parallel_shift(), 1).logpdf(w))
    assert_close(cx.FisherSphere(dim).geometry(w).orthogonal_shift, -(dim - 1) * w / 2, 1e-13)
    for name in ["e_connection", "mixture_curvature", "tangent_basis", "ancillary_basis"]:
        with pytest.raises(ValueError, match="limit"):
            getattr(spike, name)


@pytest.mark.parametrize("name", SURFACES)
def test_identities(name):
    model = surface(name)
    batch = model.geometry(POINTS, batch=True)
    for k, u in enumerate(POINTS):
        geo = model.geometry(u)
        for key in TENSORS + INVARIANTS + ["orthogonal_shift", "mixture_curvature"]:
            assert_close(getattr(batch, key)[k], getattr(geo, key), 1e-13)
        # The connections are dual, and the skewness is symmetric.
        dual = geo.e_connection + geo.m_connection.transpose(0, 2, 1)
        assert_close(slopes(lambda v: model.geometry(v).metric, u), dual, 1e-8)
        assert_close(geo.skewness, geo.skewness.transpose(2, 0, 1), 1e-11)
        # The curvature is what the connection leaves of eta's second derivative.
        inverse, tangents = np.linalg.inv(geo.metric), geo.tangent_basis
        second = slopes(lambda v: model.geometry(v).tangent_basis, u)
        assert_close(second - geo.m_connection @ inverse @ tangents, geo.mixture_curvature, 1e-7)
        shift = np.einsum("ab,abi", inverse, geo.mixture_curvature) / 2
        assert_close(geo.orthogonal_shift, shift, 1e-11)
        # The shift is orthogonal to the model, and its length gives the gain.
        shares, residual, *_ = np.linalg.lstsq(geo.ancillary_basis.T, shift)
        assert residual < 1e-20
        assert_close(shares @ shares / 2, geo.extended_gain, 1e-11)
        assert_close(geo.shift_risk(beta=shift), -geo.extended_gain, 1e-11)


@pytest.mark.parametrize("name", SURFACES)
def test_shifts_are_orthogonal_by_pythagoras(name):
    model, u, n = surface(name), POINTS[0], 1e4
    geo, centre = model.geometry(u), model.density(u)
    for beta, squared in [(1, 2 * geo.extended_gain), (geo.ancillary_basis[0], 1)]:
        shifted = geo.shifted(n, beta=beta)
        assert_close(2 * n**2 * cx.kl_divergence(shifted, centre) / squared, 1, 2e-3)
        gradient = slopes(lambda v, p=shifted: cx.kl_divergence(p, model.density(v)), u)
        assert_close(n * gradient, 0, 1e-5)


@pytest.mark.parametrize("name", SURFACES)
def test_reparametrisation(name):
    family, embedding = SURFACES[name]

    def old(s, t):
        return np.exp(s), np.exp(s) * t**3

    def prior(a, b):
        return np.sin(a) - a * b**2

    def new_prior(s, t):
        return prior(*old(s, t)) + 2 * s + 2 * np.log(t)

    other = cx.CurvedFamily(family, lambda s, t: embedding(*old(s, t)), {"s": REAL, "t": POSITIVE})
    a, b = POINTS.T
    new = other.geometry({"s": np.log(a), "t": np.cbrt(b / a)}, batch=True)
    geo = surface(name).geometry(POINTS, batch=True)
    for key in [*INVARIANTS, "orthogonal_shift"]:
        assert_close(getattr(new, key), getattr(geo, key), 1e-10)
    assert_close(new.prior_gain(new_prior), geo.prior_gain(prior), 1e-10)
    assert_close(new.parallel_risk(new_prior), geo.parallel_risk(prior), 1e-10)
    assert_close(new.laplacian(lambda s, t: prior(*old(s, t))), geo.laplacian(prior), 1e-10)
    assert_close(new.parallel_shift(new_prior)[:, 0] * a, geo.parallel_shift(prior)[:, 0], 1e-10)


@pytest.mark.parametrize("name", SURFACES)
def test_parallel_risk_is_the_talks_formula(name):
    model, u = surface(name), POINTS[1]
    geo, prior = model.geometry(u), {"a": stats.gamma(3), "b": stats.lognorm(0.5)}

    def formula(alpha):
        trace = np.einsum("acb,ab", geo.e_connection, np.linalg.inv(geo.metric))
        return alpha(u) @ (geo.metric @ alpha(u) / 2 + trace) + np.trace(slopes(alpha, u))

    shift = formula(lambda v: model.geometry(v).parallel_shift(prior))
    assert_close(geo.parallel_risk(prior), shift, 1e-7)
    own = formula(lambda v: np.array([v[0] * v[1], np.sin(v[0])]))
    assert_close(geo.shift_risk(lambda a, b: [a * b, np.sin(a)]), own, 1e-9)


SCALARS = [
    (f.Gamma(), lambda u: {"shape": 9 + u * u, "rate": np.exp(u)}, np.arange(1, 6000) / 200),
    (f.Beta(), lambda u: {"a": 9 + u * u, "b": 9 * np.exp(u)}, np.arange(1, 2000) / 2000),
    (f.VonMises(), lambda u: {"direction": u, "concentration": u * u}, np.arange(64) * np.pi / 32),
    (f.Poisson(), lambda u: {"rate": u * u}, np.arange(40.0)),
    (f.Binomial(5), lambda u: {"p": u / 2}, np.arange(6.0)),
]


@pytest.mark.parametrize(("family", "embedding", "grid"), SCALARS)
def test_gains_are_norms_of_the_corrections(family, embedding, grid):
    model = cx.CurvedFamily(family, embedding, {"u": (0, 2)})
    geo, density, step = model.geometry(1.2), model.density(1.2).pdf(grid), grid[1] - grid[0]
    tangent = slopes(lambda u: model.density(u).pdf(grid), np.array([1.2]))[0]
    assert_close(geo.metric, step * np.sum(tangent**2 / density), 1e-8)
    for correction, gain in [
        (geo.extended_correction, geo.extended_gain),
        (geo.bayes_correction, geo.bayes_gain),
    ]:
        across = correction(grid) - geo.parallel_shift()[0] * tangent
        assert_close(step * np.sum(across * tangent / density), 0, 1e-8)
        assert_close(step * np.sum(across**2 / density) / 2, gain, 1e-8)


def test_a_simplex_has_its_first_entries_as_axes():
    def embedding(w):
        return {
            "p": [
                w[0] ** 2 + 2 * w[0] * w[2],
                w[1] ** 2 + 2 * w[1] * w[2],
                2 * w[0] * w[1],
                w[2] ** 2,
            ]
        }

    model = cx.CurvedFamily(f.Categorical(4), embedding, {"w": cx.Simplex(3)})
    geo, plain = model.geometry([0.25, 0.1, 0.65]), models.abo().geometry([0.25, 0.1])
    prior = {"w": stats.dirichlet([2, 3, 4])}
    assert_same(geo, plain, prior, lambda p, q: np.log(p * q**2 * (1 - p - q) ** 3), [0, 3])
    assert geo.shift_cosine == 1
    with pytest.raises(ValueError, match="sum to zero"):
        geo.shift_risk(lambda w: w)


def test_a_design_is_a_product_of_its_rows():
    z, u = np.array([0.5, 1, 3, 9]), [4, 2, 0.7]
    family = f.Product(*[f.Normal()] * 4)
    whole = cx.CurvedFamily(
        family,
        lambda a, b, sigma: [{"mean": a * x / (b + x), "sd": sigma} for x in z],
        {"a": (0, 100), "b": (0, 20), "sigma": POSITIVE},
    ).geometry(u)
    geo = models.saturation().geometry(u, given=z)
    assert geo.orthogonal_shift.shape == (4, 2)
    assert_close(4 * geo.m_connection, whole.m_connection, 1e-12)
    assert_close(geo.mixture_curvature.reshape(3, 3, 8), whole.mixture_curvature, 1e-12)
    assert_close(geo.orthogonal_shift.ravel() / 4, whole.orthogonal_shift, 1e-12)
    assert_close(geo.extended_gain / 4, whole.extended_gain, 1e-12)
    assert_close(geo.efron_curvature / 2, whole.efron_curvature, 1e-12)
    for prior in [None, lambda a, b, sigma: -np.log(a * sigma)]:
        assert_close(geo.parallel_risk(prior) / 4, whole.parallel_risk(prior), 1e-11)
    written = geo.prior_gain(lambda a, b, s: np.log(a / s) + np.log(volume(z, b)) / 2)
    assert_close(geo.prior_gain(), written, 1e-10)
    assert_close(geo.shift_risk(beta=geo.orthogonal_shift), -geo.extended_gain, 1e-12)
    repeated = models.saturation().geometry([u] * 150, given=np.tile(z, 70), batch=True)
    assert_close(repeated.bayes_gain, geo.bayes_gain, 1e-12)


def volume(z, b):
    first, second = z / (b + z), z / (b + z) ** 2
    return (first @ first) * (second @ second) - (first @ second) ** 2


def test_regression_gains_follow_the_leverages():
    z = np.column_stack([np.ones(9), np.linspace(0, 2, 9) ** 2])
    leverage = 9 * np.diag(z @ np.linalg.pinv(z))
    for offset in [0, 1e6]:
        frame = pd.DataFrame(z + np.array([0, offset]), columns=["one", "z"])
        known = cx.NormalRegression(2, sigma=3).geometry([1, 2], given=frame)
        assert_close(known.bayes_gain, np.mean(leverage**2) / 4, 1e-8)
        free = cx.NormalRegression(2).geometry([1, 2, 3], given=frame)
        assert_close(free.extended_gain, np.var(leverage) / 4, 1e-8)
        swapped = free.shifted(9, beta=1, given=frame[["z", "one"]])
        assert_close(swapped.var(), 9 * (1 + (leverage - 2) / 9), 1e-8)


@pytest.mark.parametrize(("offset", "unit"), [(1e9, 1), (0, 1e-8), (1e-2, 1e-8), (0, 1e30)])
def test_far_from_zero_and_in_odd_units(offset, unit):
    def embedding(u):
        return {"mean": offset + u, "sd": u}

    geo = cx.CurvedFamily(f.Normal(), embedding, {"u": POSITIVE}).geometry(1.5 * unit)
    plain = models.normal_cv().geometry(1.5)
    for name in INVARIANTS:
        assert_close(getattr(geo, name), getattr(plain, name), 1e-13)
    assert_close(geo.e_connection * unit**3, plain.e_connection, 1e-13)
    assert_close(geo.parallel_risk(cx.priors.Flat()), plain.parallel_risk(cx.priors.Flat()), 1e-13)
    # The shifted mean is rounded, and the variance is measured about it.
    floor = 1e-13 + np.spacing(offset) / unit
    assert_close(geo.shifted(5, beta=1).var() / unit**2, plain.shifted(5, beta=1).var(), floor)


def test_points_without_a_geometry():
    with pytest.raises(ValueError, match="mu is -1, outside its domain"):
        models.normal_cv().geometry(-1)
    with pytest.raises(ValueError, match="leaves the family"):
        models.abo().geometry([0.9, 0.9])
    with pytest.raises(ValueError, match="unit vector"):
        cx.FisherSphere(3).geometry([1, 1, 0])
    for make in [models.spike2().geometry, lambda u: built_in("spike2", u)]:
        with pytest.raises(
            cx.UndefinedEstimateError, match=r"strength.*singular|singular.*strength"
        ):
            make([0, 1])
    product = cx.CurvedFamily(f.Normal(var=1), lambda a, b: {"mean": a * b}, {"a": REAL, "b": REAL})
    with pytest.raises(cx.UndefinedEstimateError, match="b is not identifiable"):
        product.geometry([1.3, 0.7])
    with pytest.raises(ValueError, match="no geometry"):
        cx.Autoregression(1).geometry([0, 0.5, 1])
    with pytest.raises(TypeError, match="given="):
        models.saturation().geometry([1, 1, 1])


@pytest.mark.parametrize(
    ("model", "good"), [(models.spike2(), [2, 1]), (cx.SpikedCovariance(2, 1, 0), [2, 1, 0])]
)
def test_a_batch_names_or_masks_its_bad_points(model, good):
    points = np.tile(np.array(good, float), (2000, 1))
    points[[700, 1500, 1600], 0] = 0, -1, np.nan
    with pytest.raises(cx.UndefinedEstimateError, match="point 700"):
        model.geometry(points, batch=True)
    geo = model.geometry(points, batch=True, errors="mask")
    shifted = geo.shifted(50, geo.parallel_shift(), geo.orthogonal_shift)
    for found in [geo.metric[:, 0, 0], geo.shift_cosine, geo.prior_gain(), shifted.var()[:, 0]]:
        assert np.flatnonzero(found.mask).tolist() == [700, 1500, 1600]


def test_bad_priors_and_shifts():
    geo = models.normal_cv().geometry(1.5)
    with pytest.raises(ValueError, match="mu has no expression"):
        geo.prior_gain({"mu": stats.weibull_min(2)})
    with pytest.raises(ValueError, match="prior is zero"):
        geo.parallel_shift({"mu": stats.uniform(2, 1)})
    with pytest.raises(cx.UndefinedEstimateError, match="not finite"):
        geo.parallel_shift(lambda mu: np.log(mu - 2))
    with pytest.raises(ValueError, match="one number"):
        geo.laplacian(lambda mu: [mu, mu])
    with pytest.raises(ValueError, match="orthogonal to the model"):
        geo.shifted(10, beta=geo.tangent_basis[0])
    with pytest.raises(cx.UndefinedEstimateError, match="leaves the model"):
        geo.shifted(1, -2)
    with pytest.raises(cx.UndefinedEstimateError, match="leaves the family"):
        geo.shifted(1, beta=-100)
    assert geo.shifted(10, lambda mu: 2 * mu).mean() == pytest.approx(1.8)


def test_pickling():
    z = [0.5, 1, 3, 9]
    for geo in [
        surface("beta").geometry(POINTS, batch=True),
        models.saturation().geometry([4, 2, 1], given=z),
        built_in("spike2", [2, 1]),
    ]:
        copy, shifted = pickle.loads(pickle.dumps((geo, geo.shifted(30, beta=1))))
        assert np.array_equal(copy.bayes_gain, geo.bayes_gain)
        assert np.array_equal(shifted.mean(), geo.shifted(30, beta=1).mean())
        assert repr(copy) == repr(geo)


def test_a_zero_absorbs_an_infinite_slope():
    """At a dose of zero, dose ** power has derivatives of zero, made of zero times infinity."""
    model = cx.ConditionalFamily(
        cx.families.Normal(var=1),
        lambda dose, scale, power: {"mean": scale * dose**power},
        {"scale": (0, np.inf), "power": (0, np.inf)},
    )
    doses, points = np.arange(4.0), [[2, 0.5], [-1, 1], [1, 3]]
    both = [model.geometry(points, given=z, batch=True, errors="mask") for z in (doses, doses[1:])]
    assert both[0].log_jeffreys.mask.tolist() == [False, True, False]
    assert np.ma.allclose(4 * both[0].m_connection, 3 * both[1].m_connection)


def test_a_distance_of_zero_is_squared_away_or_refused():
    z = np.array([(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1)])

    def gain(profile):
        model = cx.ConditionalFamily(
            f.Normal(var=1),
            lambda z, a, b: {"mean": 5 * profile(z[0] - a, z[1] - b)},
            {"a": REAL, "b": REAL},
        )
        return model.geometry([0, 0], given=z).extended_gain

    expected = gain(lambda x, y: np.exp(-(x * x + y * y) / 4))
    assert gain(lambda x, y: np.exp(-(np.hypot(x, y) ** 2) / 4)) == pytest.approx(expected)
    assert gain(lambda x, y: np.exp(-((np.hypot(x, y) / 2) ** 2))) == pytest.approx(expected)
    with pytest.raises(cx.UndefinedEstimateError, match="square root of zero"):
        gain(lambda x, y: np.cos(np.hypot(x, y)))
