"""Tilting a weighted sample."""

import numpy as np
from scipy import optimize, special

import curvexp as cx
from harness import Case


def newton(h, target, weights=None):
    """Newton's method on the dual, with full steps and one pass of BLAS for each product."""
    multipliers, scaled = np.zeros(h.shape[1]), np.empty_like(h)
    while True:
        p = h @ multipliers
        p -= p.max()
        np.exp(p, out=p)
        if weights is not None:
            p *= weights
        p /= p.sum()
        mean = p @ h
        if np.abs(mean - target).max() < 1e-10:
            return p
        np.multiply(h, np.sqrt(p)[:, None], out=scaled)
        multipliers += np.linalg.solve(scaled.T @ scaled - np.outer(mean, mean), target - mean)


def bounded_dual(h, lower):
    def dual(multipliers):
        exponents = h @ multipliers
        total = special.logsumexp(exponents)
        return total - multipliers @ lower, np.exp(exponents - total) @ h - lower

    options = {"jac": True, "bounds": [(0, None)] * len(lower), "tol": 1e-14}
    return optimize.minimize(dual, np.zeros(len(lower)), **options)


def moments(name, h, target, weights=None, speed_up=None):
    return Case(
        name,
        lambda: cx.tilt(h, target, weights),
        {"NumPy Newton": lambda: newton(h, target, weights)},
        target=speed_up,
        error=lambda: np.abs(cx.tilt(h, target, weights).weights @ h - target).max(),
        threads=len(h) > 10**5,
    )


def cases():
    rng = np.random.default_rng(0)
    for size, speed_up in [(5, 3), (20, 2)]:
        h, target = rng.normal(size=(10**6, size)), np.linspace(-0.2, 0.3, size)
        yield moments(f"Tilting 1e6 atoms to {size} moments", h, target, speed_up=speed_up)
    h, target = h[:, :5].copy(), np.linspace(-0.2, 0.3, 5)
    yield moments("Tilting 1e6 weighted atoms to 5 moments", h, target, rng.random(10**6))
    yield moments("Tilting 300 atoms to 5 moments", h[:300], target)
    for atoms in (300, 10**5):
        yield Case(
            f"Tilting {atoms} atoms to 5 lower bounds",
            lambda part=h[:atoms]: cx.tilt(part, cx.Bounds(target, None)),
            {"SciPy L-BFGS-B": lambda part=h[:atoms]: bounded_dual(part, target)},
        )
