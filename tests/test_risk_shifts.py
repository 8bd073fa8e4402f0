"""Shifted rules, and simulated risks against their limits."""

import pickle

import numpy as np
import pytest

import curvexp as cx
import models
from curvexp.rules import Shifted

RULES = {name: name for name in ["mle", "parallel", "extended", "expansion", "bayes"]}
RULES |= {"half": Shifted(0.5, 0.5), "across": Shifted(0, 3)}
DESIGN = np.column_stack([np.ones(5), np.arange(5)])


def assert_tends_to_its_limit(study, first, second):
    value, se = np.multiply(study.difference(first, second), study.n**2)
    limit = study.limit(first, second)
    assert se < 0.25 * max(1, abs(limit))
    assert abs(value - limit) < 4 * se + 0.05 * max(abs(limit), 0.1)


@pytest.mark.parametrize(
    ("model", "u", "options"),
    [
        (cx.FisherCircle(2), 1, {}),
        (cx.FisherSphere(4), [0, 0.6, 0, 0.8], {}),
        (cx.NormalMean(5, 0.5), [1, 0, 2, 0, 0], {"prior": cx.priors.Stein(0.5)}),
        (cx.SpikedCovariance(2, 1, 0), [2, 0.6, 0.8], {}),
        (cx.SpikedCovariance(3), [3, 0, 0.6, 0.8, 2, 1, 1, 1], {}),
        (cx.NormalRegression(2), [1, 2, 3], {"given": DESIGN, "n": 1500, "replicates": 2**20}),
        (models.nile(), 2, {"replicates": 2**15}),
        (models.circle(), 1, {"prior": lambda omega: np.cos(omega), "replicates": 2**15}),
    ],
)
def test_risks_tend_to_their_limits(model, u, options):
    study = cx.risk(model, u, rules=RULES, **{"n": 300, "replicates": 2**14} | options)
    for rule in RULES:
        assert_tends_to_its_limit(study, "mle", rule)


def test_published_limits():
    circle = cx.risk(cx.FisherCircle(3), 0, 10, replicates=2)
    assert circle.limit("mle", "extended") == pytest.approx(9 / 8)
    assert circle.limit("plugin", "bayes") == pytest.approx(11 / 8)
    rules = ["mle", "plugin", "parallel", "extended"]
    spike = cx.risk(cx.SpikedCovariance(2, 1, 0), [2, 1, 0], 10, rules, replicates=2)
    assert spike.limit("parallel", "extended") == pytest.approx(9 / 16)
    assert spike.limit("extended", "mle") == pytest.approx(27 / 16)
    assert np.isnan(spike.limit("mle", "plugin"))


@pytest.mark.parametrize(
    ("model", "u", "alpha"),
    [
        (cx.FisherCircle(), 0.5, lambda omega: 2 * np.sin(omega)),
        (models.circle(), 0.5, lambda omega: 2 * np.sin(omega)),
        (cx.NormalMean(2), [1, 0.5], lambda mean: -3 * mean),
        (models.normal_cv(), 2, lambda mu: 2 * mu),
    ],
)
def test_a_written_shift(model, u, alpha):
    study = cx.risk(model, u, 300, {"mle": "mle", "own": Shifted(alpha)}, replicates=2**15)
    assert_tends_to_its_limit(study, "mle", "own")
    assert pickle.loads(pickle.dumps(study)).limit("mle", "own") == study.limit("mle", "own")


@pytest.mark.parametrize("make", [cx.FisherCircle, models.circle])
def test_a_written_change_of_eta(make):
    rules = {
        "mle": "mle",
        "optimal": Shifted(0, 1),
        "same": Shifted(0, lambda omega: [-np.cos(omega) / 2, -np.sin(omega) / 2]),
        "own": Shifted(0, lambda omega: [np.cos(omega) ** 2, np.sin(omega) * np.cos(omega)]),
    }
    study = cx.risk(make(), 0.5, 300, rules, replicates=2**13)
    assert abs(study.difference("optimal", "same").value) < 1e-14
    assert_tends_to_its_limit(study, "mle", "own")
    with pytest.raises(ValueError, match="beta must return 2 numbers"):
        cx.risk(make(), 0.5, 300, {"own": Shifted(0, lambda omega: omega)})


def test_a_written_shift_of_a_regression():
    rules = {"mle": "mle", "own": Shifted(lambda coef, sigma: [*-coef, 2 * sigma], 0)}
    study = cx.risk(cx.NormalRegression(2), [1, 2, 3], 300, rules, given=DESIGN, replicates=2**14)
    assert_tends_to_its_limit(study, "mle", "own")


@pytest.mark.parametrize(
    ("model", "u"), [(cx.SpikedCovariance(2, 1, 0), [0.3, 1, 0]), (models.linkage(), 0.2)]
)
def test_a_shift_at_a_boundary_mle_is_counted(model, u):
    study = cx.risk(model, u, 8, ["parallel", "expansion", "extended"], replicates=2048)
    assert min(study.undefined["parallel"], study.undefined["expansion"]) >= study.boundary > 0
    assert study.estimate("parallel").value == np.inf
    assert np.isfinite(study.estimate("extended")).all()


@pytest.mark.parametrize("against", ["n", "point"])
def test_a_plot_has_bands_and_limits(against):
    from matplotlib.figure import Figure

    rules = ["mle", "extended", "bayes"]
    grid = cx.risk_grid(models.nile(), [2, 1, 3], [20, 40], rules, replicates=1024)
    ax = grid.plot("mle", "bayes", against=against, ax=Figure().subplots())
    solid, dashed = ax.lines[::2], ax.lines[1::2]
    assert len(solid) == len(dashed) == len(ax.collections) == (3 if against == "n" else 2)
    expected = grid.difference("mle", "bayes").value * grid.sizes**2
    expected = expected if against == "n" else expected[[1, 0, 2]].T
    np.testing.assert_allclose([line.get_ydata() for line in solid], expected)
    np.testing.assert_allclose(dashed[0].get_ydata(), grid.limit("mle", "bayes")[0])
