"""Traces against NumPy, and their derivatives against SymPy."""

import math

import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import curvexp as cx
from curvexp import _core
from curvexp._trace import record
from models import REAL
from support import assert_close

POINTS = np.array([[0.31, 0.77], [0.58, 0.23], [0.92, 0.64]])
SETTINGS = settings(max_examples=60, deadline=None, derandomize=True, database=None)

NUMPY = """
    negative absolute sign floor ceil trunc rint square reciprocal sqrt cbrt exp exp2 expm1 log
    log2 log10 log1p deg2rad rad2deg sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh
    arccosh arctanh add subtract multiply divide floor_divide remainder fmod power maximum
    minimum copysign hypot arctan2 logaddexp
"""
SPECIAL = """
    expit log_expit logit gammaln gamma psi erf erfc erfinv ndtr log_ndtr ndtri i0 i1 i0e i1e
    exprel entr exp10 xlogy xlog1py betaln beta boxcox
"""
UFUNCS = [getattr(np, name) for name in NUMPY.split()]
UFUNCS += [getattr(special, name) for name in SPECIAL.split()]


def compiled(function, *shapes):
    return record(function, "f", shapes or [(), ()]).compile()


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_ufunc_and_its_derivatives(ufunc):
    points = np.random.default_rng(0).uniform(-1.3, 3.3, (40, ufunc.nin))
    traced = compiled(ufunc, *[()] * ufunc.nin)
    with np.errstate(all="ignore"):
        expected = ufunc(*points.T)
    keep = np.isfinite(expected) & ((points > 0).all(axis=1) | (ufunc is not special.beta))
    points = points[keep]
    assert_close(traced.evaluate(points), expected[keep], 1e-13)
    for _ in range(3):
        for k, step in enumerate(1e-6 * np.eye(ufunc.nin)):
            difference = (traced.evaluate(points + step) - traced.evaluate(points - step)) / 2e-6
            assert_close(traced.derivative(k).evaluate(points), difference, 1e-5)
        traced = traced.derivative(0)


# Each operation, on NumPy's terms and on SymPy's. All keep their arguments in range.
OPERATIONS = [
    (2, lambda m, a, b: a + b),
    (2, lambda m, a, b: a - b),
    (2, lambda m, a, b: a * b),
    (2, lambda m, a, b: a / (1 + b * b)),
    (2, lambda m, a, b: (1 + a**2) ** m.sin(b)),
    (1, lambda m, a: -a),
    (1, lambda m, a: 1 - a),
    (1, lambda m, a: a**3),
    (1, lambda m, a: m.exp(m.cos(a))),
    (1, lambda m, a: 1 - m.exp(-(a**2))),
    (1, lambda m, a: m.log(1 + a * a)),
    (1, lambda m, a: m.log(m.exp(m.sin(a)))),
    (1, lambda m, a: 1 / (1 + m.exp(m.tanh(a)))),
    (1, lambda m, a: m.sqrt(2 + m.sin(a))),
]


def expressions():
    leaves = st.sampled_from(["x", "y", "x", "y", 0, 1, -1, 2, 0.5])

    def extend(children):
        return st.sampled_from(OPERATIONS).flatmap(
            lambda operation: st.tuples(st.just(operation[1]), *[children] * operation[0])
        )

    return st.recursive(leaves, extend, max_leaves=8)


def evaluate(tree, module, **variables):
    if isinstance(tree, tuple):
        return tree[0](module, *(evaluate(child, module, **variables) for child in tree[1:]))
    return variables.get(
        tree, sympy.Rational(tree) if module is sympy and tree not in variables else tree
    )


@SETTINGS
@given(expressions(), st.lists(st.sampled_from([0, 1]), min_size=1, max_size=2))
def test_random_expressions(tree, orders):
    traced = compiled(lambda x, y: evaluate(tree, np, x=x, y=y))
    assert_close(traced.evaluate(POINTS), evaluate(tree, np, x=POINTS[:, 0], y=POINTS[:, 1]), 1e-11)
    symbols = sympy.symbols("x y", real=True)
    exact = evaluate(tree, sympy, x=symbols[0], y=symbols[1])
    for k in orders:
        traced, exact = traced.derivative(k), sympy.diff(exact, symbols[k])
    assert_close(traced.evaluate(POINTS), sympy.lambdify(symbols, exact, "numpy")(*POINTS.T), 1e-9)


@SETTINGS
@given(
    st.integers(0, 3),
    st.lists(
        st.floats()
        | st.tuples(
            st.sampled_from([*NUMPY.split(), "where", "?"]), st.lists(st.integers(0, 8), max_size=4)
        ),
        max_size=8,
    ),
    st.lists(st.integers(0, 8), max_size=3),
)
def test_a_malformed_program_is_refused_or_runs(inputs, steps, outputs):
    try:
        values = _core.Function(inputs, steps, outputs).derivative(0).evaluate(np.ones((2, inputs)))
    except ValueError:
        return
    assert values.shape == (2 * len(outputs),)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, v: np.where((v > 0.5) & (a < 0.6), v, -a),
        lambda a, v: np.arange(6.0).reshape(2, 3) @ v + a,
        lambda a, v: [v @ v, np.dot(v, [1, 2, 3]), v.sum(), np.mean(v), np.prod(v), np.max(v)],
        lambda a, v: np.concatenate([np.cumsum(v[::-1]), np.diff(v), [a]]),
        lambda a, v: np.exp(np.array([a, 2 * a])) / np.linalg.norm(v),
        lambda a, v: special.expit(np.stack([a, v[0]])),
        lambda a, v: np.linalg.inv(np.diag(v) + a * np.outer(v, v)),
        lambda a, v: np.linalg.solve(np.eye(3) + a, v),
        lambda a, v: a ** abs(np.subtract.outer(np.arange(3), np.arange(3))),
        lambda a, v: [np.clip(a, 0.4, 0.6), np.polyval(v, a), np.select([a < 0.4], [1], 2)],
        lambda a, v: np.append(
            np.exp(v) / np.exp(v).sum(keepdims=True), (-a) ** np.floor(5 * v[0])
        ),
    ],
)
def test_array_code(function):
    points = np.random.default_rng(1).random((6, 4))
    expected = [np.ravel(function(point[0], point[1:])) for point in points]
    assert_close(compiled(function, (), (3,)).evaluate(points).reshape(-1, 6).T, expected, 1e-12)


def assigning(u):
    mean = np.zeros(1)
    mean[0] = u
    return mean


@pytest.mark.parametrize(
    ("mean", "fix"),
    [
        (math.exp, "np.exp"),
        (lambda u: u if u > 0 else 0, "np.where"),
        (lambda u: max(u, 0), "np.maximum"),
        (assigning, "np.array"),
        (lambda u: special.jv(1, u), "jv"),
        (lambda u: u + np.random.default_rng().random(), "random"),
        (lambda u: u * 1j, "real number"),
    ],
)
def test_an_untraceable_function_shows_the_fix(mean, fix):
    with pytest.raises(TypeError, match=fix):
        cx.CurvedFamily(cx.families.Normal(var=1), lambda u: {"mean": mean(u)}, {"u": REAL})
