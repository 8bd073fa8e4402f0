"""Fit the approximations of the special functions, and write them to special/fitted.rs.

Run `python scripts/fit_special.py`, then `cargo fmt`. Needs mpmath.
"""

from pathlib import Path

import mpmath as mp

mp.mp.dps = 80
TARGET = Path(__file__).parents[1] / "rust/core/src/numerics/special/fitted.rs"
NODES = 90


def chebyshev(low, high, warp=lambda u: u):
    """Chebyshev nodes of an interval, each passed through `warp`."""
    halves = (mp.sinpi(mp.mpf(2 * k + 1) / (4 * NODES)) ** 2 for k in range(NODES))
    return [warp(low + (high - low) * half) for half in halves]


def least_squares(nodes, values, top, bottom):
    """P / Q of the given degrees with Q(0) = 1, by Sanathanan and Koerner's reweighting."""
    q = [1]
    for _ in range(4 if bottom else 1):
        weights = [1 / (f * mp.polyval(q[::-1], x)) for x, f in zip(nodes, values, strict=True)]
        rows = list(zip(nodes, values, weights, strict=True))
        columns = [[w * x**k for x, _, w in rows] for k in range(top + 1)]
        columns += [[-w * f * x**k for x, f, w in rows] for k in range(1, bottom + 1)]
        columns.append([w * f for _, f, w in rows])
        norms = [mp.norm(column) for column in columns]
        *columns, target = [
            [v / norm for v in column] for column, norm in zip(columns, norms, strict=True)
        ]
        gram = mp.matrix([[mp.fdot(a, b) for a in columns] for b in columns])
        solution = mp.lu_solve(gram, [mp.fdot(a, target) for a in columns])
        solution = [c * norms[-1] / norm for c, norm in zip(solution, norms[:-1], strict=True)]
        p, q = solution[: top + 1], [1, *solution[top + 1 :]]
    return [float(c) for c in p], [float(c) for c in q]


def fit(name, meaning, function, nodes, top, bottom, tolerance=1e-15):
    """Rust source for the first fit, from these degrees upwards, that meets the tolerance."""
    values = [function(x) for x in nodes]
    while True:
        p, q = least_squares(nodes, values, top, bottom)
        fitted = (mp.polyval(p[::-1], x) / mp.polyval(q[::-1], x) for x in nodes)
        error = float(max(abs(g / f - 1) for g, f in zip(fitted, values, strict=True)))
        if error < tolerance:
            break
        if top > 20:
            raise ArithmeticError(f"{name} stalls at {error:.0e}")
        top, bottom = top + 1, bottom and bottom + 1
    print(f"{name}: degrees {top} and {bottom}, error {error:.1e}")
    kind, value = ("[&[f64]; 2]", f"[&{p}, &{q}]") if bottom else ("&[f64]", f"&{p}")
    return f"/// {meaning}. Relative error {error:.0e}.\npub const {name}: {kind} = {value};\n"


def quantile(w):
    """The normal quantile at the p above 1/2 that has -ln(4 p (1 - p)) = w, and p - 1/2."""
    offset = mp.sqrt(-mp.expm1(-w)) / 2
    ln_tail = -w - mp.log(2 + 4 * offset)
    return mp.findroot(lambda z: mp.log(mp.ncdf(-z)) - ln_tail, mp.sqrt(1.6 * w)), offset


def main():
    root = mp.findroot(mp.digamma, 1.5)
    parts = [
        "//! Written by `scripts/fit_special.py`. Coefficients start at the constant term,"
        " and a pair\n//! is a numerator and a denominator.\n\n"
        "#![allow(clippy::approx_constant)]\n",
        "/// The positive zero of digamma, in two parts.\n"
        f"pub const DIGAMMA_ZERO: [f64; 2] = {[float(root), float(root - float(root))]};\n",
        fit(
            "LN_GAMMA",
            "ln Gamma(1 + x) / (x (x - 1)), for x from 0 to 9",
            lambda x: mp.loggamma(1 + x) / (x * (x - 1)),
            chebyshev(0, mp.log(10), mp.expm1),
            8,
            8,
        ),
        fit(
            "DIGAMMA",
            "digamma(1 + x) / (1 + x - zero), for x from 0 to 9",
            lambda x: mp.digamma(1 + x) / (1 + x - root),
            chebyshev(0, mp.log(10), mp.expm1),
            7,
            7,
        ),
        fit(
            "ERF",
            "erf(x) / x in x^2, for x up to 1",
            lambda y: mp.erf(mp.sqrt(y)) / mp.sqrt(y),
            chebyshev(0, 1),
            10,
            0,
        ),
        fit(
            "ERFC_SCALED",
            "exp(x^2) erfc(x), for x from 0 to infinity",
            lambda x: mp.exp(x * x) * mp.erfc(x),
            chebyshev(0, 1, lambda u: 3 * u / (1 - u)),
            9,
            10,
        ),
        fit(
            "QUANTILE_BODY",
            "The normal quantile over p - 1/2, in w = -ln(4 p (1 - p)) up to 9",
            lambda w: mp.fdiv(*quantile(w)),
            chebyshev(0, 9),
            7,
            7,
            4e-15,
        ),
        fit(
            "QUANTILE_TAIL",
            "The size of the normal quantile, in sqrt(w) - 3, for w from 9 to 745",
            lambda s: quantile((s + 3) ** 2)[0],
            chebyshev(mp.log(3), mp.log(27.3), lambda u: mp.exp(u) - 3),
            9,
            8,
            4e-15,
        ),
        fit(
            "LN_I0_NEAR",
            "ln I_0(x) / x^2 in x^2, for x up to 20",
            lambda y: mp.log(mp.besseli(0, mp.sqrt(y))) / y,
            chebyshev(0, mp.log(1 + mp.mpf(400) / 6), lambda u: 6 * mp.expm1(u)),
            8,
            8,
            2e-14,
        ),
        fit(
            "LN_I0_FAR",
            "ln(I_0(x) sqrt x) - x in 1 / x, for x from 12",
            lambda t: mp.log(mp.besseli(0, 1 / t) / mp.sqrt(t)) - 1 / t,
            chebyshev(0, mp.mpf(1) / 12),
            7,
            0,
            2e-14,
        ),
        fit(
            "RATIO0_NEAR",
            "I_1(x) / (x I_0(x)) in x^2, for x up to 20",
            lambda y: mp.besseli(1, mp.sqrt(y)) / mp.besseli(0, mp.sqrt(y)) / mp.sqrt(y),
            chebyshev(0, 400),
            5,
            5,
            2e-15,
        ),
        fit(
            "RATIO0_FAR",
            "x (1 - I_1(x) / I_0(x)) in 1 / x, for x from 12",
            lambda t: (1 - mp.besseli(1, 1 / t) / mp.besseli(0, 1 / t)) / t,
            chebyshev(0, mp.mpf(1) / 12),
            4,
            4,
            5e-14,
        ),
    ]
    TARGET.write_text("\n".join(parts))


if __name__ == "__main__":
    main()
