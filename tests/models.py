"""The models of the reference files."""

import numpy as np

import curvexp as cx
from curvexp import families as f

POSITIVE, REAL = (0, np.inf), (-np.inf, np.inf)
ANGLE = cx.Periodic(-np.pi, np.pi)


def circle(sigma=1.0):
    family = f.MultivariateNormal(2, cov=sigma**2)
    return cx.CurvedFamily(family, lambda u: {"mean": [np.cos(u), np.sin(u)]}, {"omega": ANGLE})


def spike2():
    def embedding(strength, phi):
        w = np.array([np.cos(phi), np.sin(phi)])
        return {"cov": np.eye(2) + strength * np.outer(w, w)}

    params = {"strength": POSITIVE, "phi": cx.Periodic(0, np.pi)}
    return cx.CurvedFamily(f.MultivariateNormal(2, mean=0), embedding, params)


def normal_cv():
    return cx.CurvedFamily(f.Normal(), lambda mu: {"mean": mu, "var": mu**2}, {"mu": POSITIVE})


def location_scale():
    params = {"mu": REAL, "sigma": POSITIVE}
    return cx.CurvedFamily(f.Normal(), lambda mu, sigma: {"mean": mu, "sd": sigma}, params)


def nile():
    family = f.Product(f.Exponential(), f.Exponential())
    return cx.CurvedFamily(family, lambda u: [{"rate": u}, {"rate": 1 / u}], {"u": POSITIVE})


def correlation():
    family = f.MultivariateNormal(2, mean=0)
    return cx.CurvedFamily(family, lambda u: {"cov": [[1, u], [u, 1]]}, {"u": (-1, 1)})


def linkage():
    def embedding(u):
        return {"p": np.array([2 + u, 1 - u, 1 - u, u]) / 4}

    return cx.CurvedFamily(f.Categorical(4), embedding, {"u": (0, 1)})


def abo():
    def embedding(p, q):
        r = 1 - p - q
        return {"p": [p**2 + 2 * p * r, q**2 + 2 * q * r, 2 * p * q, r**2]}

    return cx.CurvedFamily(f.Categorical(4), embedding, {"p": (0, 1), "q": (0, 1)})


def saturation():
    params = {"a": (0, 100), "b": (0, 20), "sigma": POSITIVE}
    return cx.ConditionalFamily(
        f.Normal(), lambda z, a, b, sigma: {"mean": a * z / (b + z), "sd": sigma}, params
    )


def logit_slope():
    return cx.ConditionalFamily(f.Bernoulli(), lambda z, u: {"logit": u * z}, {"u": REAL})
