"""Pythagoras, compressed statistics and bounds."""

import numpy as np
from scipy import optimize, stats

import curvexp as cx
from harness import Case

ANCHORS = np.array([-2.0, 0, 1, 3])
ANGLES, WIDTHS = np.polynomial.legendre.leggauss(200)


def cauchy(y, theta):
    return -np.log(np.pi) - np.log1p((y - theta) ** 2)


def ratios(y):
    return cauchy(y, ANCHORS[1:, None]) - cauchy(y, ANCHORS[0])


def divergence(mean, theta):
    """Newton's method on fixed nodes that were chosen for the Cauchy, without an error estimate."""
    h, multipliers = ratios(theta + np.tan(np.pi / 2 * ANGLES)).T - mean, np.zeros(3)
    while True:
        p = WIDTHS / 2 * np.exp(h @ multipliers)
        gradient = p @ h
        if np.abs(gradient).max() < 1e-11 * p.sum():
            return -np.log(p.sum())
        multipliers -= np.linalg.solve((h.T * p) @ h, gradient)


def grid_mean(divergence_at, n, grid):
    weights = np.exp([-n * divergence_at(theta) for theta in grid])
    return weights @ grid / weights.sum()


def box_divergence(box, mu):
    def kl(m):
        variance = m[1] - m[0] ** 2
        return (np.log(mu**2 / variance) + (variance + (m[0] - mu) ** 2) / mu**2 - 1) / 2

    sides = list(zip(box.lower, box.upper, strict=True))
    return optimize.minimize(kl, (box.lower + box.upper) / 2, bounds=sides, tol=1e-12).fun


def location_scale_mean(box):
    """On a grid made for this box, good to 1e-5. Each point bisects for the best first moment."""
    mean, sd = np.meshgrid(np.linspace(-2, 6, 300), np.geomspace(0.7, 9, 300))
    lower, upper = (np.full_like(sd, side[0]) for side in (box.lower, box.upper))
    for _ in range(16):
        m = (lower + upper) / 2
        variance = np.clip(sd**2, box.lower[1] - m**2, box.upper[1] - m**2)
        rises = m * sd**2 > mean * variance
        lower, upper = np.where(rises, lower, m), np.where(rises, m, upper)
    twice = np.log(sd**2 / variance) + (variance + (m - mean) ** 2) / sd**2
    weights = np.exp(-box.n / 2 * twice)
    return np.array([np.average(u, weights=weights) for u in (mean, sd)])


def compressed_cases(rng):
    model = cx.CompressedModel(cauchy, {"t": (-10, 10)}, (-np.inf, np.inf), cx.LogRatios(ANCHORS))
    for n in (100, 10**6):
        y = 0.7 + rng.standard_cauchy(n)
        yield Case(
            f"Compressing {n} Cauchy draws",
            lambda y=y: model.statistic(y),
            {"NumPy": lambda y=y: ratios(y).mean(1)},
            threads=n > 100,
        )
    seen = model.statistic(y[:200])
    mean, grid = seen.mean, np.linspace(-0.5, 2, 60)
    yield Case(
        "Compressed divergence at 60 points",
        lambda: model.divergence(seen, grid),
        {"NumPy, fixed nodes": lambda: [divergence(mean, theta) for theta in grid]},
        error=lambda: abs(model.divergence(seen, 2) - divergence(mean, 2)),
        threads=True,
    )
    yield Case(
        "Tilted member",
        lambda: model.tilted(seen, 2),
        {"NumPy, fixed nodes": lambda: divergence(mean, 2)},
    )
    yield Case(
        "Minimum-divergence estimate from a start",
        lambda: model.mle(seen, start=0),
        {"SciPy Brent": lambda: optimize.minimize_scalar(lambda t: divergence(mean, t), (0, 1))},
    )
    yield Case(
        "Compressed posterior mean",
        lambda: model.posterior(seen).u_mean,
        {"NumPy, given the grid": lambda: grid_mean(lambda t: divergence(mean, t), 200, grid)},
    )


def cases():
    rng = np.random.default_rng(0)
    yield from compressed_cases(rng)
    model = cx.CurvedFamily(
        cx.families.Normal(), lambda mu: {"mean": mu, "sd": mu}, {"mu": (0, np.inf)}
    )
    for n in (10, 10**6):
        x = rng.normal(2, 2, n)
        yield Case(
            f"Pythagoras on {n} rows",
            lambda x=x: model.pythagoras(x, 3),
            {"SciPy": lambda x=x: (stats.norm.logpdf(x, 3, 3).mean(), np.log(x.var()))},
        )
        rows = cx.Bounds(x - 0.5, x + 0.5)
        yield Case(
            f"Enclosing the statistic of {n} bounded rows",
            lambda rows=rows: model.statistic(rows),
            {
                "NumPy, by hand": lambda a=rows.lower, b=rows.upper: [
                    side.mean() for side in (a, b, np.clip(0, a, b) ** 2, np.maximum(a**2, b**2))
                ]
            },
        )
    box, grid = cx.Bounds([1.5, 7], [2.5, 9], 12), np.linspace(0.8, 6, 100)
    yield Case(
        "Divergence from a box",
        lambda: model.divergence(box, 3),
        {"SciPy L-BFGS-B": lambda: box_divergence(box, 3)},
        error=lambda: abs(model.divergence(box, 3) - box_divergence(box, 3)),
    )
    yield Case(
        "Consistent set of a box",
        lambda: model.consistent_set(box),
        {"SciPy on a grid": lambda: [box_divergence(box, mu) < 1e-9 for mu in grid]},
    )
    yield Case(
        "Posterior mean from a box",
        lambda: model.posterior(box, prior=cx.priors.Flat()).u_mean,
        {"SciPy on a grid": lambda: grid_mean(lambda mu: box_divergence(box, mu), 12, grid)},
    )
    free = cx.CurvedFamily(
        cx.families.Normal(),
        lambda mean, sd: {"mean": mean, "sd": sd},
        {"mean": (-np.inf, np.inf), "sd": (0, np.inf)},
    )
    narrow = cx.Bounds([1.9, 7], [2.1, 8], 20)
    yield Case(
        "Posterior mean of two parameters from a box, rtol = 1e-5",
        lambda: free.posterior(narrow, rtol=1e-5).u_mean,
        {"NumPy on a grid": lambda: location_scale_mean(narrow)},
        error=lambda: np.abs(free.posterior(narrow).u_mean - location_scale_mean(narrow)).max(),
    )
