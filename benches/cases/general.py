"""Every other call on models that users write, small and large, beside plain NumPy and SciPy."""

import subprocess
import sys

import numpy as np
from scipy import integrate, optimize, special, stats

import curvexp as cx
from cases.engine import normal_cv
from curvexp import families as f
from harness import Case

POSITIVE = (0, np.inf)

# A curve in each family with u in (0, 1), and SciPy's member.
CURVES = [
    (f.Normal(), lambda u: {"mean": u, "sd": u}, lambda u: (stats.norm, u, u)),
    (f.Binomial(20), lambda u: {"p": u}, lambda u: (stats.binom, 20, u)),
    (f.Categorical(2), lambda u: {"p": [1 - u, u]}, lambda u: (stats.bernoulli, u)),
    (f.Poisson(), lambda u: {"rate": 9 * u}, lambda u: (stats.poisson, 9 * u)),
    (f.Exponential(), lambda u: {"rate": u}, lambda u: (stats.expon, 0, 1 / u)),
    (f.Gamma(), lambda u: {"shape": 1 + 5 * u, "rate": 1}, lambda u: (stats.gamma, 1 + 5 * u)),
    (f.Beta(), lambda u: {"a": 1 + 5 * u, "b": 2}, lambda u: (stats.beta, 1 + 5 * u, 2)),
    (
        f.VonMises(),
        lambda u: {"direction": 0, "concentration": 5 * u},
        lambda u: (stats.vonmises, 5 * u),
    ),
]


def family_cases(family, embedding, member):
    model = cx.CurvedFamily(family, embedding, {"u": (0, 1)})
    density, (law, *arguments) = model.density(0.4), member(0.4)
    logpdf = getattr(law, "logpmf", None) or law.logpdf
    rng, x = np.random.default_rng(0), model.sample(0.4, 25, rng=0)
    nodes, weights = special.roots_sh_legendre(64)

    def grid():
        return (
            special.softmax(logpdf(x[:, None], *member(nodes)[1:]).sum(axis=0) + np.log(weights))
            @ nodes
        )

    flat = cx.priors.Flat()
    yield Case(
        f"{family!r}: posterior mean",
        lambda: model.posterior(x, prior=flat).u_mean,
        {"SciPy grid": grid},
    )
    for size in (10, 100_000):
        y, q = density.sample(size, rng=1), rng.random(size)
        calls = {
            "logpdf": (lambda y=y: density.logpdf(y), lambda y=y: logpdf(y, *arguments)),
            "cdf": (lambda y=y: density.cdf(y), lambda y=y: law.cdf(y, *arguments)),
            "ppf": (lambda q=q: density.ppf(q), lambda q=q: law.ppf(q, *arguments)),
            "sample": (
                lambda size=size: density.sample(size, rng=rng),
                lambda size=size: law.rvs(*arguments, size=size, random_state=rng),
            ),
        }
        if law is stats.vonmises and size > 10:
            del calls["ppf"]  # SciPy takes minutes.
        for name, (ours, peer) in calls.items():
            yield Case(f"{family!r}: {name}, {size:,}", ours, {"SciPy": peer})


def posterior_cases():
    model = normal_cv()
    x, big = model.sample(2, 12, rng=0), model.sample(2, 10**6, rng=0)
    post = model.posterior(x)
    mu = np.exp(np.linspace(-1.5, 3.5, 96))

    def weights(log_prior=0):
        return special.softmax(
            -((x[:, None] / mu - 1) ** 2).sum(axis=0) / 2 - len(x) * np.log(mu) + log_prior
        )

    def cdf(y):
        return special.ndtr(np.asarray(y)[..., None] / mu - 1) @ weights()

    def logpdf(y):
        return np.log(np.exp(-((y[:, None] / mu - 1) ** 2) / 2) @ (weights() / mu))

    def cost(t):
        return np.sum((x * np.exp(-t) - 1) ** 2) / 2 + len(x) * t

    def median():
        total = lambda end: integrate.quad(lambda t: np.exp(10 - cost(t)), -3, end)[0]  # noqa: E731
        half = total(6) / 2
        return optimize.brentq(lambda end: total(end) - half, -1, 3)

    predictive = post.predictive()
    yield Case(
        "statistic, 1e6 rows",
        lambda: model.statistic(big),
        {"NumPy": lambda: (np.isfinite(big).all(), big.mean(), big.var())},
    )
    yield Case("MLE", lambda: model.mle(x), {"SciPy": lambda: optimize.minimize_scalar(cost)})
    yield Case("posterior median", lambda: model.posterior(x).u_median, {"SciPy": median})
    yield Case(
        "predictive interval",
        predictive.interval,
        {
            "SciPy": lambda: [
                optimize.brentq(lambda y, q=q: cdf(y) - q, -50, 50) for q in (0.025, 0.975)
            ]
        },
    )
    for size in (10, 100_000):
        y = predictive.sample(size, rng=1)
        yield Case(
            f"predictive logpdf, {size:,}",
            lambda y=y: predictive.logpdf(y),
            {"NumPy grid": lambda y=y: logpdf(y)},
        )
        yield Case(
            f"predictive cdf, {size:,}",
            lambda y=y: predictive.cdf(y),
            {"NumPy grid": lambda y=y: cdf(y)},
        )

        def inverse(size=size):
            t = np.linspace(-1.5, 3.5, 20_000)
            mass = np.cumsum(
                np.exp(-((x[:, None] * np.exp(-t) - 1) ** 2).sum(axis=0) / 2 - len(x) * t)
            )
            return np.exp(np.interp(np.random.default_rng(0).random(size), mass / mass[-1], t))

        yield Case(
            f"posterior draws, {size:,}",
            lambda size=size: post.sample(size, rng=0),
            {"NumPy inversion": inverse},
        )
    for law in (stats.lognorm(1), stats.weibull_min(2, scale=3)):
        yield Case(
            f"posterior mean, {law.dist.name} prior",
            lambda law=law: model.posterior(x, prior={"mu": law}).u_mean,
            {
                "SciPy quad": lambda law=law: integrate.quad_vec(
                    lambda t: np.exp(t * np.arange(1, 3) - cost(t) + law.logpdf(np.exp(t))), -3, 6
                )
            },
        )


def dimension_cases(d):
    """Poisson rates that share a background, so that no closed form applies."""
    counts = np.random.default_rng(d).poisson(40, (5, d))
    model = cx.CurvedFamily(
        f.Product(*[f.Poisson()] * d),
        lambda u: [{"rate": own + u.mean()} for own in u],
        {"u": cx.Vector(d, 0)},
    )
    prior, totals = {"u": stats.lognorm(0.5, scale=20)}, counts.sum(axis=0)

    def log_posterior(t):
        rates = np.exp(t) + np.exp(t).mean(axis=-1, keepdims=True)
        return (
            np.log(rates) @ totals
            - 5 * rates.sum(axis=-1)
            - 2 * ((t - np.log(20)) ** 2).sum(axis=-1)
        )

    def baseline():
        fit = optimize.minimize(lambda t: -log_posterior(t), np.full(d, 3.0))
        if d <= 4:
            z = np.stack(np.meshgrid(*[np.linspace(-9, 7, 27)] * d), axis=-1).reshape(-1, d)
            log_proposal = 0
        else:
            z = special.ndtri(stats.qmc.Sobol(d, seed=0).random(2 ** (17 if d <= 10 else 20))) * 1.1
            log_proposal = -((z / 1.1) ** 2).sum(axis=1) / 2
        t = fit.x + z @ np.linalg.cholesky(fit.hess_inv).T
        return special.softmax(log_posterior(t) - log_proposal) @ np.exp(t)

    peer = "NumPy grid" if d <= 4 else "SciPy Sobol"
    yield Case(
        f"posterior mean, d = {d}",
        lambda: model.posterior(counts, prior=prior).u_mean,
        {f"{peer}, unchecked": baseline},
    )


def cases():
    run = lambda code: lambda: subprocess.run([sys.executable, "-c", code], check=True)  # noqa: E731
    yield Case(
        "start Python, import NumPy and curvexp",
        run("import numpy, curvexp"),
        {"NumPy alone": run("import numpy")},
    )
    yield from posterior_cases()
    for d in (3, 4, 10, 50):
        yield from dimension_cases(d)
    for curve in CURVES:
        yield from family_cases(*curve)
