"""Risk by simulation. Each peer draws the same number of replicates."""

import numba
import numpy as np
from scipy import special

import curvexp as cx
from harness import Case

MANY = 10**6
PAIR = ["mle", "extended"]


@numba.njit(fastmath=True)
def bessel_ratio(x):
    """I_1 / I_0 to 1e-7, from Abramowitz and Stegun 9.8.1 to 9.8.4."""
    # fmt: off
    if x < 3.75:
        t = (x / 3.75) ** 2
        i0 = 1 + t * (3.5156229 + t * (3.0899424 + t * (1.2067492 + t * (0.2659732 + t * (
            0.0360768 + t * 0.0045813)))))
        i1 = 0.5 + t * (0.87890594 + t * (0.51498869 + t * (0.15084934 + t * (0.02658733 + t * (
            0.00301532 + t * 0.00032411)))))
        return x * i1 / i0
    t = 3.75 / x
    i0 = 0.39894228 + t * (0.01328592 + t * (0.00225319 + t * (-0.00157565 + t * (0.00916281 + t * (
        -0.02057706 + t * (0.02635537 + t * (-0.01647633 + t * 0.00392377)))))))
    i1 = 0.39894228 + t * (-0.03988024 + t * (-0.00362018 + t * (0.00163801 + t * (
        -0.01031555 + t * (0.02282967 + t * (-0.02895312 + t * (0.01787654 - t * 0.00420059)))))))
    # fmt: on
    return i1 / i0


@numba.njit(fastmath=True)
def circle_numba(rng, n, count):
    """Like ours, these losses are averaged over the direction of the sample mean."""
    sd, mle, extended, squares = n**-0.5, 0.0, 0.0, 0.0
    for _ in range(count):
        x, y = 1 + sd * rng.standard_normal(), sd * rng.standard_normal()
        ratio = bessel_ratio(n * np.sqrt(x * x + y * y))
        first, second = 1 - ratio, 0.5 * (1 - ratio * ratio)
        mle, extended, squares = mle + first, extended + second, squares + (first - second) ** 2
    return mle / count, extended / count, squares / count


def circle_numpy(rng, n, count):
    x, y = rng.standard_normal((2, count)) / np.sqrt(n)
    length = np.sqrt((1 + x) ** 2 + y**2)
    ratio = special.i1e(n * length) / special.i0e(n * length)
    first, second = 1 - ratio, 0.5 * (1 - ratio**2)
    return first.mean(), second.mean(), (first - second).std()


def curve_numpy(rng, n, count):
    """In blocks that stay in the cache."""
    return np.mean([curve_block(rng, n, min(count, 4096)) for _ in range(0, count, 4096)], axis=0)


def curve_block(rng, n, count):
    """N(mu, mu^2) at mu = 1: the MLE by its formula, and the posterior on 64 nodes in log mu."""
    mean = 1 + rng.standard_normal(count) / np.sqrt(n)
    square = mean**2 + rng.chisquare(n - 1, count) / n
    mu = np.exp(np.linspace(-2.2, 2.8, 64))
    natural = n * np.stack([1 / mu, -0.5 / mu**2, -np.log(mu)])
    logs = np.column_stack([mean, square, np.ones(count)]) @ natural
    sums = np.exp(logs - logs.max(axis=1, keepdims=True)) @ np.column_stack([mu**0, mu, 2 * mu**2])
    first, second = sums[:, 1] / sums[:, 0], sums[:, 2] / sums[:, 0]
    fit = (np.sqrt(mean**2 + 4 * square) - mean) / 2
    losses = [
        0.5 * ((1 + (centre - 1) ** 2) / variance - 1 + np.log(variance))
        for centre, variance in [(fit, fit**2), (first, second - first**2)]
    ]
    return losses[0].mean(), losses[1].mean(), (losses[0] - losses[1]).std()


def spike_numpy(rng, dim, n, count):
    """The MLE's loss alone, from whole data sets at strength 2."""
    x = rng.standard_normal((count, n, dim))
    x[..., 0] *= np.sqrt(3)
    values, vectors = np.linalg.eigh(x.transpose(0, 2, 1) @ x / n)
    top = np.maximum(values[:, -1], 1)
    return np.mean(2 - (1 - 1 / top) * (1 + 2 * vectors[:, 0, -1] ** 2) + np.log(top / 3)) / 2


def regression_numpy(rng, design, count):
    """The MLE's loss alone."""
    noise = rng.standard_normal((count, len(design)))
    basis = np.linalg.qr(design)[0]
    errors = noise @ basis @ basis.T
    variance = np.mean((noise - errors) ** 2, axis=1)
    return np.mean((1 + np.mean(errors**2, axis=1)) / variance - 1 + np.log(variance)) / 2


def spread(method):
    """The root mean square error of the circle's difference at n = 100, over seeds."""
    studies = [cx.risk(cx.FisherCircle(), 0, 100, PAIR, method=method, rng=k) for k in range(40)]
    exact = 0.0050384813376670385 - 0.005025654401602885
    return np.sqrt(np.mean([(study.difference(*PAIR).value - exact) ** 2 for study in studies]))


def cases():
    rng, circle = np.random.default_rng(0), cx.FisherCircle()
    circle_numba(rng, 10, 1)

    def on_circle():
        return cx.risk(circle, 0, 10, PAIR, replicates=MANY, method="mc")

    yield Case(
        "Circle risk, MLE and extended, n = 10, 1e6 random replicates",
        on_circle,
        {
            "Numba": lambda: circle_numba(rng, 10, MANY),
            "NumPy": lambda: circle_numpy(rng, 10, MANY),
        },
        target=8,
        error=lambda: abs(on_circle().estimate("extended").value - 0.05349420368748801),
        threads=True,
    )
    sobol = spread("qmc")
    yield Case(
        "Circle risk difference, n = 100, 65,536 replicates: "
        f"error {spread('mc') / sobol:.0f}x below random draws (target 25x)",
        lambda: cx.risk(circle, 0, 100, PAIR),
        {"random draws": lambda: cx.risk(circle, 0, 100, PAIR, method="mc")},
        error=lambda: sobol,
        threads=True,
    )
    curve = cx.CurvedFamily(
        cx.families.Normal(), lambda mu: {"mean": mu, "var": mu**2}, {"mu": (0, np.inf)}
    )
    yield Case(
        "Risk of N(mu, mu^2), MLE and extended, n = 10, 2^20 replicates",
        lambda: cx.risk(curve, 1, 10, PAIR, replicates=2**20),
        {"NumPy": lambda: curve_numpy(rng, 10, 2**20)},
        target=4,
        threads=True,
    )
    yield Case(
        "The same, 16,384 replicates",
        lambda: cx.risk(curve, 1, 10, PAIR, replicates=2**14),
        {"NumPy": lambda: curve_numpy(rng, 10, 2**14)},
    )
    yield Case(
        "The same, 1,024 replicates, each fitted and integrated",
        lambda: cx.risk(curve, 1, 10, PAIR, replicates=1024),
        {"NumPy": lambda: curve_numpy(rng, 10, 1024)},
    )
    for dim, n, count in [(5, 20, 2**13), (80, 320, 2**8)]:
        model, u = cx.SpikedCovariance(dim, 1, 0), [2, *np.eye(dim)[0]]
        yield Case(
            f"Spike risk, MLE and extended, l = {dim}, n = {n}, {count} replicates",
            lambda m=model, u=u, n=n, count=count: cx.risk(m, u, n, PAIR, replicates=count),
            {"NumPy, MLE alone": lambda shape=(dim, n, count): spike_numpy(rng, *shape)},
            threads=dim == 80,
        )
    design = rng.standard_normal((30, 3))
    yield Case(
        "Regression risk, MLE and extended, 30 rows, 65,536 replicates",
        lambda: cx.risk(cx.NormalRegression(3), np.ones(4), rules=PAIR, given=design),
        {"NumPy, MLE alone": lambda: regression_numpy(rng, design, 2**16)},
    )
    yield Case(
        "Bayes risk on the circle, 65,536 replicates",
        lambda: cx.bayes_risk(circle, n=10, rules=PAIR),
        {"NumPy": lambda: circle_numpy(rng, 10, 2**16)},
    )
    sizes = [2**k for k in range(8)]
    yield Case(
        "Risk grid on the circle, 8 sizes of 65,536 replicates",
        lambda: cx.risk_grid(circle, [0], sizes, PAIR),
        {"Numba": lambda: [circle_numba(rng, n, 2**16) for n in sizes]},
    )
