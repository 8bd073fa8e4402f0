"""The circle, the sphere and the Bessel functions."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special as jax_special
from scipy import special, stats

import curvexp as cx
from harness import Case

MANY = 10**6


def circle_mean(xbar, xp=np, functions=special):
    length = xp.sqrt(xbar[:, 0] ** 2 + xbar[:, 1] ** 2)
    return xbar * (functions.i1e(10 * length) / functions.i0e(10 * length) / length)[:, None]


def circle_predictive(total, y, xp=np, functions=special):
    before = xp.sqrt(total[..., 0] ** 2 + total[..., 1] ** 2)
    after = xp.sqrt((y[:, 0] + total[..., 0]) ** 2 + (y[:, 1] + total[..., 1]) ** 2)
    ratio = xp.log(functions.i0e(after) / functions.i0e(before)) + after - before
    return ratio - (y[:, 0] ** 2 + y[:, 1] ** 2 + 1) / 2 - np.log(2 * np.pi)


def peers(function, *arguments):
    """The function in SciPy, and compiled by JAX with its arguments already on the device."""
    compiled = jax.jit(lambda *held: function(*held, jnp, jax_special))
    held = [jnp.asarray(argument) for argument in arguments]
    compiled(*held).block_until_ready()
    return {
        "SciPy": lambda: function(*arguments),
        "JAX": lambda: compiled(*held).block_until_ready(),
    }


def compared(name, ours, others, **options):
    def error():
        return np.abs(ours() - others["SciPy"]()).max()

    return Case(name, ours, others, error=error, **options)


def circle_cases(rng):
    model = cx.FisherCircle()
    xbar = rng.normal([1, 0], 10**-0.5, (MANY, 2))
    y = rng.normal([1, 0], 1, (MANY, 2))
    statistic, means = cx.Statistic(mean=xbar, n=10), peers(circle_mean, xbar)
    yield compared(
        "Circle, posterior mean of eta, 1e6 statistics",
        lambda: model.posterior(statistic, batch=True).eta_mean,
        means,
        target=5,
        threads=True,
    )
    yield compared(
        "The same, with the Statistic built in the call",
        lambda: model.posterior(cx.Statistic(mean=xbar, n=10), batch=True).eta_mean,
        means,
        target=5,
    )
    one = cx.Statistic(mean=xbar[0], n=10)
    yield compared(
        "Circle, Bayesian predictive at 1e6 points",
        lambda: model.posterior(one).predictive().logpdf(y),
        peers(circle_predictive, 10 * xbar[0], y),
        target=5,
        threads=True,
    )
    yield compared(
        "Circle, Bayesian predictive of 1e6 statistics, a point each",
        lambda: model.posterior(statistic, batch=True).predictive().logpdf(y),
        peers(circle_predictive, 10 * xbar, y),
        threads=True,
    )
    yield compared(
        "Circle, extended plug-in of 1e6 statistics, a point each",
        lambda: model.posterior(statistic, batch=True).extended_plugin().logpdf(y),
        {"SciPy": lambda: -((y - circle_mean(xbar)) ** 2 @ [0.5, 0.5]) - np.log(2 * np.pi)},
        threads=True,
    )
    sets = y.reshape(-1, 10, 2)
    yield compared(
        "Circle, posterior mean of eta, 1e5 data sets of 10 rows",
        lambda: model.posterior(sets, batch=True).eta_mean,
        {"SciPy": lambda: circle_mean(np.einsum("ijk->ik", sets) / 10)},
        threads=True,
    )
    yield compared(
        "Circle, posterior mean of eta, one data set",
        lambda: model.posterior(sets[0]).eta_mean,
        {"SciPy": lambda: circle_mean(sets[:1].mean(1))},
    )
    few = cx.Statistic(mean=xbar[:100_000], n=10)
    yield compared(
        "Circle, MLE, 1e5 statistics",
        lambda: model.mle(few, batch=True).u[:, 0],
        {"SciPy": lambda: np.arctan2(xbar[:100_000, 1], xbar[:100_000, 0])},
    )
    post = model.posterior(cx.Statistic(mean=[0.9, 0], n=10))
    yield compared(
        "Circle, 95% interval",
        lambda: np.ravel(post.interval(0.95)),
        {"SciPy": lambda: stats.vonmises.interval(0.95, 9)},
    )


def cases():
    rng = np.random.default_rng(0)
    yield from circle_cases(rng)
    x = rng.uniform(0.1, 100, MANY)
    yield compared(
        "Bessel ratio of order 24, 1e6 points",
        lambda: cx.special.bessel_ratio(24, x),
        {"SciPy": lambda: special.ive(25, x) / special.ive(24, x)},
        target=20,
        threads=True,
    )
    yield compared(
        "Log Bessel of order 24, 1e5 points",
        lambda: cx.special.log_bessel_i(24, x[:100_000]),
        {"SciPy": lambda: np.log(special.ive(24, x[:100_000])) + x[:100_000]},
    )
    for dim, size in [(3, 10), (50, 10_000)]:
        axis = np.eye(dim)[0]
        post = cx.FisherSphere(dim).posterior(cx.Statistic(mean=axis, n=20))
        frozen = stats.vonmises_fisher(axis, 20)
        yield Case(
            f"Sphere in {dim} dimensions, {size} posterior draws",
            lambda post=post, size=size: post.sample(size, rng=rng),
            {"SciPy": lambda frozen=frozen, size=size: frozen.rvs(size, random_state=rng)},
        )
