"""The normal mean under Stein's prior."""

import numpy as np
from scipy import special

import curvexp as cx
from harness import Case

N = 4


def posterior_mean(xbar):
    a, x = xbar.shape[-1] / 2 - 1, N * np.einsum("...i,...i", xbar, xbar) / 2
    return xbar * (1 - a * special.gammainc(a + 1, x) / (x * special.gammainc(a, x)))[..., None]


def log_predictive(xbar, y):
    dim = len(xbar)

    def log_marginal(z, n):
        square = np.einsum("...i,...i", z, z)
        return np.log(special.gammainc(dim / 2 - 1, n * square / 2)) - (dim / 2 - 1) * np.log(
            square
        )

    gap, variance = y - xbar, 1 + 1 / N
    flat = -(np.einsum("ij,ij->i", gap, gap) / variance + dim * np.log(2 * np.pi * variance)) / 2
    return flat + log_marginal(xbar + gap / (N + 1), N + 1) - log_marginal(xbar, N)


def empirical_bayes(xbar, y):
    factor = max(0, 1 - (len(xbar) - 2) / (N * xbar @ xbar))
    gap, variance = y - factor * xbar, 1 + factor / N
    return (
        -(np.einsum("ij,ij->i", gap, gap) / variance + len(xbar) * np.log(2 * np.pi * variance)) / 2
    )


def sized(dim, count):
    model, prior = cx.NormalMean(dim), cx.priors.Stein()
    means, y = np.random.default_rng(0).normal(0.5, 1, (2, count, dim))
    one, many = cx.Statistic(mean=means[0], n=N), cx.Statistic(mean=means, n=N)
    for name, ours, peer in [
        (
            "posterior mean",
            lambda: model.posterior(many, prior=prior, batch=True).eta_mean,
            lambda: posterior_mean(means),
        ),
        (
            "predictive",
            lambda: model.posterior(one, prior=prior).predictive().logpdf(y),
            lambda: log_predictive(means[0], y),
        ),
        (
            "empirical Bayes",
            lambda: model.empirical_bayes(one).logpdf(y),
            lambda: empirical_bayes(means[0], y),
        ),
    ]:
        yield Case(
            f"Stein, d = {dim}, {name}, {count:,} rows",
            ours,
            {"SciPy": peer},
            error=lambda ours=ours, peer=peer: np.abs(ours() - peer()).max(),
            threads=count > 1,
        )


def cases():
    yield from sized(5, 1)
    yield from sized(10, 100_000)
