import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, spatial, special

import curvexp as cx
from support import assert_close

DIE = np.arange(1, 7)


def assert_optimal(found, h, lower, upper, weights=None, tolerance=1e-10):
    """The Karush-Kuhn-Tucker conditions, which suffice in a convex problem."""
    old = np.ones(len(h)) / len(h) if weights is None else weights / weights.sum()
    mean, unit = found.weights @ h, np.abs(h).max(axis=0) + 1e-300
    held = np.where(found.multipliers > 0, lower, upper)
    aim = np.where(found.multipliers == 0, np.clip(mean, lower, upper), held)
    assert_close((mean - aim) / unit, 0, tolerance)
    assert_close((found.mean - mean) / unit, 0, tolerance)
    with np.errstate(divide="ignore"):
        tilted = special.softmax(np.log(old) + (h - mean) @ found.multipliers)
    assert_close(found.weights, tilted, 1e-8)
    assert_close(found.divergence, special.rel_entr(found.weights, old).sum(), 1e-8)
    assert_close(found.effective_sample_size, 1 / np.sum(found.weights**2), 1e-12)


@pytest.mark.parametrize(
    ("target", "divergence"),
    [
        (4.5, 0.17817837107422596),
        (cx.Bounds(4.5, 5), 0.17817837107422596),
        (cx.Bounds(4.5, None), 0.17817837107422596),
        (cx.Bounds(-np.inf, [2.5]), 0.17817837107422596),
        (cx.Bounds(3, 4), 0),
        (6, np.log(6)),
        (cx.Bounds(6, 8), np.log(6)),
    ],
)
def test_a_loaded_die(target, divergence):
    assert_close(cx.tilt(DIE, target).divergence, divergence, 1e-13)


def test_the_boundary_gives_the_limit():
    assert_close(cx.tilt(DIE, 6).weights, [0, 0, 0, 0, 0, 1], 1e-20)
    assert_close(cx.tilt(DIE, 5, [1, 1, 1, 1, 1, 0]).weights, [0, 0, 0, 0, 1, 0], 1e-20)
    edge = cx.tilt(np.column_stack([DIE, DIE**2]), [3.25, 10.75])
    assert_close(edge.weights, [0, 0, 0.75, 0.25, 0, 0], 1e-11)
    x = np.random.default_rng(0).normal(size=100_000)
    assert_close(cx.tilt(x, x.max()).divergence, np.log(len(x)), 1e-11)
    assert_close(cx.tilt([0.1, 0.3], 0.1 + 0.2).weights, [0, 1], 1e-11)


def test_a_face_with_an_atom_just_behind_it():
    h = np.random.default_rng(0).normal(size=(200, 3))
    hull, shares = spatial.ConvexHull(h), np.array([0.5, 0.3, 0.2])
    for face, plane in zip(hull.simplices, hull.equations, strict=True):
        behind = h[face].mean(axis=0) - 1e-5 * plane[:3]
        assert_close(cx.tilt([*h, behind], shares @ h[face]).weights[face], shares, 1e-7)


@pytest.mark.parametrize(
    ("h", "target", "weights"),
    [
        (DIE, 7, None),
        (DIE, 6 + 1e-9, None),
        (DIE, cx.Bounds(None, 0.5), None),
        (DIE, 5.5, [1, 1, 1, 1, 1, 0]),
        ([*DIE, 1e15], 0, None),
        (np.column_stack([DIE, DIE**2]), [3.5, 12.5 - 1e-8], None),
        (np.column_stack([DIE, 2 * DIE]), [4, 8 + 1e-8], None),
        (np.column_stack([DIE, DIE]), cx.Bounds([4, 1], [5, 3.9]), None),
        (np.column_stack([DIE, np.ones(6)]), [4, 2], None),
    ],
)
def test_outside_the_hull(h, target, weights):
    with pytest.raises(cx.InfeasibleError):
        cx.tilt(h, target, weights)


def test_dependent_moments_units_and_offsets_change_nothing():
    h = np.round(np.random.default_rng(0).normal(size=(500, 2)) * 1024) / 1024
    target = np.array([0.5, -0.25])
    expected = cx.tilt(h, target)
    mixing = np.array([[1, 1, 0, 0.3, 0, 0], [0, 0, 1, 0.7, 0, 0]])
    for change in (
        lambda x: x @ mixing + [0, 0, 0, 1, 1, 0],
        lambda x: x * [1e-100, 1e100],
        lambda x: x + 1e9,
    ):
        found = cx.tilt(change(h), change(target))
        assert_close(found.weights / expected.weights, 1, 1e-10)
        assert_close(found.divergence, expected.divergence, 1e-11)
    rounded = cx.tilt(h @ mixing + 1e9, target @ mixing + 1e9)
    assert_close(rounded.divergence, expected.divergence, 1e-5)


@pytest.mark.parametrize("power", [26, 30, 33])
def test_columns_that_are_almost_dependent(power):
    x = np.round(np.random.default_rng(0).normal(size=(2000, 3)) * 256) / 256
    mixing = np.array([[1, 0, 1], [0, 1, 1], [0, 0, 2.0**-power]])
    target = np.array([0.25, 0.125, 0.25])
    expected, moved = cx.tilt(x, target), target @ mixing
    for wanted in (moved, cx.Bounds(moved, moved + np.eye(3)[2])):
        found = cx.tilt(x @ mixing, wanted)
        assert_close(found.divergence, expected.divergence, 2.0 ** (power - 50))
        assert_close(found.weights @ x @ mixing, moved, 1e-10)


def test_faint_atoms_and_outliers():
    x = np.linspace(-35, 35, 701)
    found = cx.tilt(np.column_stack([x, x**2]), [25, 625.25], np.exp(-(x**2) / 2))
    assert_close(found.divergence, (625.25 - 1) / 2 + np.log(2), 1e-12)
    assert_close(cx.tilt([*DIE, 1e15], 2.5).divergence, 0.17817837107422596 + np.log(7 / 6), 1e-12)


def random_problem(rng):
    atoms, size = rng.integers(2, 60), rng.integers(1, 9)
    h = [rng.normal, rng.standard_exponential, lambda size: rng.integers(3, size=size)][
        rng.integers(3)
    ](size=(atoms, size))
    if rng.random() < 0.3:
        h = h @ rng.integers(-1, 2, size=(size, size + 2))
    h = h * 10.0 ** rng.integers(-6, 6, size=h.shape[1])
    weights = rng.random(atoms) ** rng.choice([1, 30]) * (rng.random(atoms) < 0.9)
    weights[0] += 1e-3
    mixture = rng.dirichlet(np.full(atoms, rng.choice([0.05, 1]))) * (weights > 0)
    mixture[0] += 1e-9
    centre = mixture @ h / mixture.sum()
    widths = rng.choice([0, 0.1, np.inf], size=(2, h.shape[1])) * (h.std(axis=0) + 1e-9)
    widths[:, rng.random(h.shape[1]) < rng.random()] = 0
    return h, centre - widths[0], centre + widths[1], weights


def test_random_problems_are_solved_and_a_larger_box_is_no_farther():
    rng = np.random.default_rng(0)
    for _ in range(500):
        h, lower, upper, weights = random_problem(rng)
        found = cx.tilt(h, cx.Bounds(lower, upper), weights)
        assert_optimal(found, h, lower, upper, weights)
        wider = cx.tilt(h, cx.Bounds(lower - 0.1 * h.std(axis=0), upper), weights)
        assert wider.divergence <= found.divergence + 1e-9


def test_feasibility_agrees_with_linear_programming():
    rng = np.random.default_rng(1)
    for _ in range(150):
        h, target = rng.normal(size=(12, 4)), 0.6 * rng.normal(size=4)
        program = optimize.linprog(np.zeros(12), A_eq=[*h.T, np.ones(12)], b_eq=[*target, 1])
        if program.success:
            assert_optimal(cx.tilt(h, target), h, target, target)
        else:
            with pytest.raises(cx.InfeasibleError):
                cx.tilt(h, target)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_large_sample(weighted):
    rng = np.random.default_rng(2)
    h, weights = rng.normal(size=(100_003, 6)), rng.random(100_003) if weighted else None
    lower, upper = np.array([[0.3, 0.3, -1, -np.inf, 0, 0], [0.3, 1, 1, -0.2, 0, np.inf]])
    assert_optimal(cx.tilt(h, cx.Bounds(lower, upper), weights), h, lower, upper, weights)


def test_frames_and_pickles():
    frame = pd.DataFrame({"x": DIE, "even": DIE % 2 == 0})
    found = cx.tilt(frame, {"even": 0.4, "x": 4})
    assert_close(found.mean, [4, 0.4], 1e-11)
    series = pd.Series({"even": 0.4, "x": 4})
    assert_close(cx.tilt(frame, cx.Bounds(series, series[::-1])).mean, [4, 0.4], 1e-11)
    assert_close(cx.tilt(frame, cx.Bounds(None, {"even": 0.4})).mean, [3.4, 0.4], 1e-11)
    assert_close(cx.tilt(frame, cx.Bounds(None, [None, 0.4])).mean, [3.4, 0.4], 1e-11)
    with pytest.raises(ValueError, match="'odd'"):
        cx.tilt(frame, pd.Series({"odd": 0.4, "x": 4}))
    assert (pickle.loads(pickle.dumps(found)).weights == found.weights).all()
    bounds = cx.Bounds([0, 1], None, n=5)
    assert pickle.loads(pickle.dumps(bounds)) == bounds


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cx.tilt([1, np.nan, 3], 2), "row 1 of h"),
        (lambda: cx.tilt([1, 3, np.inf], cx.Bounds(0, 9), [1, 1, 0]), "row 2 of h"),
        (lambda: cx.tilt([], 2), "empty"),
        (lambda: cx.tilt(DIE, [1, 2]), "1 columns"),
        (lambda: cx.tilt(DIE, np.nan), "finite"),
        (lambda: cx.tilt(DIE, 3, [1, 1]), "6 rows"),
        (lambda: cx.tilt(DIE, 3, DIE - 2), "row 0"),
        (lambda: cx.tilt(DIE, 3, 0 * DIE), "sum"),
        (lambda: cx.tilt(DIE * 1e200, 3e200), "rescale"),
        (lambda: cx.tilt(DIE * 1e-200, 3e-200), "rescale"),
        (lambda: cx.tilt(np.ones((2, 10_000)), np.ones(10_000)), "limit"),
        (lambda: cx.Bounds([0, 2], 1), "entry 1"),
        (lambda: cx.Bounds(0, 1, n=0), "positive"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
