"""Models that users write: the headline rows."""

import itertools

import numpy as np
from scipy import integrate

import curvexp as cx
from harness import Case


def normal_cv(offset=0.0):
    def embedding(mu):
        return {"mean": mu, "var": (1 + offset) * mu**2}

    return cx.CurvedFamily(cx.families.Normal(), embedding, {"mu": (0, np.inf)})


NODES = np.linspace(-7, 13, 64)


def grid(mean, square, n):
    """The posterior mean of eta on 64 nodes in log mu, placed by the closed-form MLE."""
    mean, square = np.asarray(mean)[..., None], np.asarray(square)[..., None]
    t = np.log((np.sqrt(mean**2 + 4 * square) - mean) / 2) + NODES / np.sqrt(3 * n)
    inverse = np.exp(-t)
    log_weights = n * (inverse * (mean - 0.5 * square * inverse) - t)
    weights = np.exp(log_weights - log_weights.max(axis=-1, keepdims=True))
    first = weights / inverse
    moments = np.stack([first.sum(axis=-1), 2 * (first / inverse).sum(axis=-1)], axis=-1)
    return moments / weights.sum(axis=-1, keepdims=True)


def error(found, x):
    """Against SciPy's adaptive quadrature, relative to the posterior's spread."""
    n, mean, square = len(x), x.mean(), np.mean(x**2)

    def powers(mu):
        return mu ** (np.arange(5) - n - 1) * np.exp(n * (mean / mu - square / mu**2 / 2))

    m = integrate.quad_vec(powers, 0, np.inf, epsabs=0, epsrel=1e-13)[0]
    m /= m[0]
    return np.max(
        abs(found - [m[1], 2 * m[2]]) / np.sqrt([m[2] - m[1] ** 2, 4 * (m[4] - m[2] ** 2)])
    )


def first_jax_result(x, offset):
    import jax
    import jax.numpy as jnp

    def log_posterior(t):
        return jax.scipy.stats.norm.logpdf(x, jnp.exp(t), jnp.exp(t) * (1 + offset) ** 0.5).sum()

    @jax.jit
    def eta_mean():
        slope, bend = jax.grad(log_posterior), jax.grad(jax.grad(log_posterior))
        mode = jax.lax.fori_loop(0, 20, lambda _, t: t - slope(t) / bend(t), 0.0)
        t = mode + NODES / jnp.sqrt(-bend(mode))
        weights = jax.nn.softmax(jax.vmap(log_posterior)(t))
        return jnp.array([weights @ jnp.exp(t), (2 + offset) * weights @ jnp.exp(2 * t)])

    return np.asarray(eta_mean())


def cases():
    model = normal_cv()
    data = np.random.default_rng(7).normal(2, 2, (10_000, 10))
    x = data[0]
    mean, square = x.mean(), np.mean(x**2)
    yield Case(
        "N(mu, mu^2), n = 10, posterior mean of eta",
        lambda: model.posterior(x).eta_mean,
        {"NumPy grid": lambda: grid(mean, square, 10)},
        target=2.5,
        error=lambda: error(model.posterior(x).eta_mean, x),
    )
    one = model.statistic(x)
    yield Case(
        "The same, given the statistic as the peer is",
        lambda: model.posterior(one).eta_mean,
        {"NumPy grid": lambda: grid(mean, square, 10)},
        target=2.5,
    )
    means, squares = data.mean(axis=1), np.mean(data**2, axis=1)
    statistic = model.statistic(data, batch=True)
    yield Case(
        "The same, batch of 1e4",
        lambda: model.posterior(statistic, batch=True).eta_mean,
        {"NumPy grid": lambda: grid(means, squares, 10)},
        target=3,
        error=lambda: max(
            map(error, model.posterior(statistic, batch=True).eta_mean[:50], data[:50], strict=True)
        ),
        threads=True,
    )
    many = np.random.default_rng(8).normal(2, 2, (200_000, 10))
    yield Case(
        "The same, batch of 2e5, from the data",
        lambda: model.posterior(many, batch=True).eta_mean,
        {"NumPy grid": lambda: grid(many.mean(axis=1), np.mean(many**2, axis=1), 10)},
        threads=True,
    )
    # Each call defines a new model, so that no cache can answer.
    offsets = (k * 1e-9 for k in itertools.count())
    yield Case(
        "Defining a small model, to its first result",
        lambda: normal_cv(next(offsets)).posterior(x).eta_mean,
        {"JAX": lambda: first_jax_result(x, next(offsets))},
        target=50,
    )
