"""The public Bessel functions."""

import mpmath
import numpy as np
import pytest

import curvexp as cx
from support import assert_close, reference


def test_reference_values():
    for case in reference("bessel"):
        order, x, expect = case["order"], case["x"], case["expect"]
        assert_close(cx.special.log_bessel_i(order, x), expect["log_i"], 1e-12)
        assert cx.special.bessel_ratio(order, x) == pytest.approx(expect["ratio"], 1e-12, 0)


def test_random_orders_and_arguments_match_mpmath():
    rng = np.random.default_rng(0)
    orders, xs = 10 ** rng.uniform(-2, 3, 150), 10 ** rng.uniform(-6, 3.5, 150)
    with mpmath.workdps(30):
        values = [
            [mpmath.besseli(mpmath.mpf(order) + step, x) for step in (0, 1)]
            for order, x in zip(orders, xs, strict=True)
        ]
        logs = [float(mpmath.log(low)) for low, _ in values]
        ratios = [float(high / low) for low, high in values]
    assert_close(cx.special.log_bessel_i(orders, xs), logs, 1e-12)
    np.testing.assert_allclose(cx.special.bessel_ratio(orders, xs), ratios, 1e-12)


def test_high_order_does_not_underflow():
    assert_close(cx.special.log_bessel_i(499, 10), -1801.9563345517965, 1e-14)


def test_arguments_broadcast():
    orders, xs = np.array([[0], [2.5]]), [0.0, 1.0, np.inf]
    table = cx.special.bessel_ratio(orders, xs)
    assert table.shape == (2, 3)
    assert_close(table[1], cx.special.bessel_ratio(2.5, xs), 1e-14)
    assert table[:, ::2].tolist() == [[0, 1], [0, 1]]
    assert cx.special.log_bessel_i(1, []).shape == (0,)


@pytest.mark.parametrize(("order", "x"), [(-1, 1), (np.inf, 1), (1, [1, -1]), (1, np.nan)])
def test_bad_arguments_are_named(order, x):
    with pytest.raises(ValueError, match="must be"):
        cx.special.log_bessel_i(order, x)
