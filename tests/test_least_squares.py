"""Fits of curves: NIST's reference sets, data like its others, and data that have no fit."""

import numpy as np
import pytest
from numpy import cos, exp, pi, sin
from scipy import optimize

import curvexp as cx
from models import POSITIVE
from support import public_data


def exponentials(x, b):
    return b[0] * exp(-b[1] * x) + b[2] * exp(-b[3] * x) + b[4] * exp(-b[5] * x)


def peaks(x, b):
    bumps = (b[k] * exp(-((x - b[k + 1]) ** 2) / b[k + 2] ** 2) for k in (2, 5))
    return b[0] * exp(-b[1] * x) + sum(bumps)


def cubics(x, b):
    above = b[0] + b[1] * x + b[2] * x**2 + b[3] * x**3
    return above / (1 + b[4] * x + b[5] * x**2 + b[6] * x**3)


def cycles(x, b):
    waves = (12, b[1], b[2]), b[3:6], b[6:9]
    return b[0] + sum(c * cos(2 * pi * x / t) + s * sin(2 * pi * x / t) for t, c, s in waves)


def rise(x, b):
    return b[0] * (1 - exp(-b[1] * x))


def chwirut(x, b):
    return exp(-b[0] * x) / (b[1] + b[2] * x)


CERTIFIED = {
    "BoxBOD": rise,
    "Chwirut2": chwirut,
    "DanWood": lambda x, b: b[0] * x ** b[1],
    "ENSO": cycles,
    "Eckerle4": lambda x, b: b[0] / b[1] * exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Gauss1": peaks,
    "Kirby2": lambda x, b: (b[0] + b[1] * x + b[2] * x**2) / (1 + b[3] * x + b[4] * x**2),
    "Lanczos3": exponentials,
    "MGH10": lambda x, b: b[0] * exp(b[1] / (x + b[2])),
    "MGH17": lambda x, b: b[0] + b[1] * exp(-x * b[3]) + b[2] * exp(-x * b[4]),
    "Misra1a": rise,
    "Nelson": lambda x, b: b[0] - b[1] * x[0] * exp(-b[2] * x[1]),
    "Rat42": lambda x, b: b[0] / (1 + exp(b[1] - b[2] * x)),
    "Thurber": cubics,
}

PRESSURES = np.linspace(77, 760, 14)
DECAYS = [0.0951, 1, 0.8607, 3, 1.5576, 5]
DECAY_STARTS = [1.2, 0.3, 5.6, 5.5, 6.5, 7.6], [0.5, 0.7, 3.6, 4.2, 4, 6.3]

# The curve, its covariates, the noise, the truth, and two starts.
SIMULATED = {
    "Misra1b": (
        lambda x, b: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
        *(PRESSURES, 0.08, [338, 3.9e-4], [500, 1e-4], [300, 2e-4]),
    ),
    "Misra1c": (
        lambda x, b: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
        *(PRESSURES, 0.06, [636, 2.08e-4], [500, 1e-4], [600, 2e-4]),
    ),
    "Misra1d": (
        lambda x, b: b[0] * b[1] * x * (1 + b[1] * x) ** -1,
        *(PRESSURES, 0.07, [437, 3.02e-4], [500, 1e-4], [450, 3e-4]),
    ),
    "Chwirut1": (
        *(chwirut, np.linspace(0.5, 6, 214), 3.4, [0.19, 6.13e-3, 1.05e-2]),
        *([0.1, 0.01, 0.02], [0.15, 0.008, 0.01]),
    ),
    "Lanczos1": (exponentials, np.arange(24) / 20, 9e-14, DECAYS, *DECAY_STARTS),
    "Lanczos2": (exponentials, np.arange(24) / 20, 1e-6, DECAYS, *DECAY_STARTS),
    "Gauss2": (
        *(peaks, np.arange(1.0, 251), 2.3, [99, 0.011, 101.9, 107, 23.6, 72, 153.3, 19.5]),
        *([96, 0.009, 103, 106, 18, 72, 151, 18], [98, 0.0105, 103, 105, 20, 73, 150, 20]),
    ),
    "Gauss3": (
        *(peaks, np.arange(1.0, 251), 2.3, [98.9, 0.011, 100.7, 111.6, 23.3, 73.7, 147.8, 19.7]),
        *([94.9, 0.009, 90.1, 113, 20, 73.8, 140, 20], [96, 0.0096, 80, 110, 25, 74, 139, 25]),
    ),
    "Hahn1": (
        *(cubics, np.geomspace(14, 850, 236), 0.08),
        [
            1.0776351733,
            -0.12269296921,
            4.086375e-3,
            -1.426266e-6,
            -5.76099e-3,
            2.40537e-4,
            -1.2314e-7,
        ],
        [10, -1, 0.05, -1e-5, -0.05, 1e-3, -1e-6],
        [1, -0.1, 0.005, -1e-6, -0.005, 1e-4, -1e-7],
    ),
    "MGH09": (
        lambda x, b: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
        1 / np.array([0.25, 0.5, 1, 2, 4, 6, 8, 10, 12, 14, 16]),
        *(0.003, [0.193, 0.191, 0.123, 0.136], [25, 39, 41.5, 39], [0.25, 0.39, 0.415, 0.39]),
    ),
    "Roszman1": (
        lambda x, b: b[0] - b[1] * x - np.arctan(b[2] / (x - b[3])) / pi,
        *(-np.geomspace(4868, 464, 25), 0.005, [0.202, -6.2e-6, 1204, -181]),
        *([0.1, -1e-5, 1000, -100], [0.2, -5e-6, 1200, -150]),
    ),
    "Rat43": (
        lambda x, b: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
        *(np.arange(1.0, 16), 15, [700, 5.28, 0.76, 1.28], [100, 10, 1, 1], [700, 5, 0.75, 1.3]),
    ),
    "Bennett5": (
        lambda x, b: b[0] * (b[1] + x) ** (-1 / b[2]),
        *(np.linspace(7.4, 12.3, 154), 1.9e-3, [-2523.5, 46.74, 0.932]),
        *([-2000, 50, 0.8], [-1500, 45, 0.85]),
    ),
}


def with_free_noise(curve, size):
    params = {"b": cx.Vector(size), "sigma": POSITIVE}
    return cx.ConditionalFamily(
        cx.families.Normal(), lambda x, b, sigma: {"mean": curve(x, b), "sd": sigma}, params
    )


def fits(curve, x, y, starts):
    """The estimates from each start, with the noise treated in each way."""
    size = len(starts[0])
    free = with_free_noise(curve, size)
    fixed = cx.ConditionalFamily(
        cx.families.Normal(var=1), lambda x, b: {"mean": curve(x, b)}, {"b": cx.Vector(size)}
    )
    for start in starts:
        yield free.mle(y, [*start, 1.0], given=x).u[:size]
        yield free.mle(y, {"b": start}, given=x).u[:size]
        yield fixed.mle(y, start, given=x).u


def nist(name):
    data = public_data(f"nist/{name}")
    values = public_data("nist/certified_parameters").query("dataset == @name")
    x, y = (data[["x1", "x2"]], np.log(data.y)) if name == "Nelson" else (data.x, data.y)
    return x, y, values


@pytest.mark.parametrize("name", CERTIFIED)
def test_certified_estimates(name):
    x, y, values = nist(name)
    for found in fits(CERTIFIED[name], x, y, [values.start1.values, values.start2.values]):
        np.testing.assert_allclose(found, values.certified, 2e-8)


@pytest.mark.parametrize("name", CERTIFIED)
def test_certified_deviations(name):
    x, y, values = nist(name)
    fit = with_free_noise(CERTIFIED[name], len(values)).mle(y, [*values.start2, 1e-9], given=x)
    variances = np.diag(fit.cov)[:-1] * len(y) / (len(y) - len(values))
    np.testing.assert_allclose(np.sqrt(variances), values.certified_sd, 1e-6)


@pytest.mark.parametrize("name", sorted(CERTIFIED.keys() - {"ENSO"}))
def test_certified_residuals_without_a_start(name):
    x, y, values = nist(name)
    sigma = with_free_noise(CERTIFIED[name], len(values)).mle(y, given=x).u[-1]
    squares = public_data("nist/certified_summary").set_index("dataset").rss[name]
    assert len(y) * sigma**2 == pytest.approx(squares, 1e-7)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", SIMULATED)
def test_far_starts_reach_what_scipy_finds_from_the_truth(name, seed):
    curve, x, noise, truth, *starts = SIMULATED[name]
    y = curve(x, truth) + noise * np.random.default_rng(seed).normal(size=len(x))
    tight = dict.fromkeys(["xtol", "ftol", "gtol"], 1e-15)
    # In units of the truth, since SciPy's steps for derivatives are not relative.
    ones = np.ones(len(truth))
    best = optimize.least_squares(
        lambda b: curve(x, b * truth) - y, ones, "cs", method="lm", **tight
    )
    for found in fits(curve, x, y, starts):
        np.testing.assert_allclose(found, best.x * truth, 1e-6)


ORDINARY = {
    "saturation": (lambda x, b: b[0] * x / (b[1] + x), [2, 0.2]),
    "decay": (lambda x, b: b[0] * exp(-b[1] * x) + b[2], [2, 4, 0.5]),
    "sigmoid": (lambda x, b: b[0] / (1 + exp(-(x - b[1]) / b[2])), [2, 0.5, 0.08]),
    "hill": (lambda x, b: b[0] + b[1] / (1 + (b[2] / x) ** b[3]), [0.3, 2, 0.4, 3]),
    "peak": (lambda x, b: b[0] * exp(-(((x - b[1]) / b[2]) ** 2)) + b[3], [2, 0.6, 0.1, 1]),
    "power": (lambda x, b: b[0] * x ** b[1], [2, 1.7]),
    "gompertz": (lambda x, b: b[0] * exp(-b[1] * exp(-b[2] * x)), [2, 5, 6]),
}


@pytest.mark.parametrize("units", [(1, 1), (1e-9, 1e7), (1e6, 1e-12), (1e-4, 1e-6), (1e5, 1e9)])
@pytest.mark.parametrize("name", ORDINARY)
def test_a_global_fit_does_not_depend_on_units(name, units):
    curve, truth = ORDINARY[name]
    x = np.linspace(0.04, 1, 25)
    y = curve(x, truth) + 0.05 * np.random.default_rng(0).normal(size=25)
    best = optimize.least_squares(lambda b: curve(x, b) - y, truth)
    fit = with_free_noise(curve, len(truth)).mle(y * units[1], given=x * units[0])
    assert fit.u[-1] / units[1] == pytest.approx(np.sqrt(2 * best.cost / 25), 1e-6)
