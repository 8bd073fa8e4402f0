"""Curves and GLMs on the general engine."""

from functools import partial

import numpy as np
from scipy import optimize, special, stats

import curvexp as cx
from harness import Case

POSITIVE, REAL = (0, np.inf), (-np.inf, np.inf)
LEVELS = np.array([[0.025], [0.975]])
SIGMA, CENTRES = 10.0, np.log([200.0, 0.1])


def curve(x, top, half):
    return top * x / (half + x)


def rates(rows, distinct=False):
    x = np.resize(np.repeat([0.02, 0.06, 0.11, 0.22, 0.56, 1.1], 2), rows)
    if distinct:
        x = np.geomspace(0.02, 1.1, rows)
    return x, curve(x, 212, 0.064) + SIGMA * np.random.default_rng(0).normal(size=rows)


def fitted_by_grid(x, y, size=24, reach=7.0):
    """The posterior mean of the fitted values, on a grid whitened at the mode in logarithms."""
    centre = CENTRES
    for _ in range(6):
        top, half = np.exp(centre)
        mean = curve(x, top, half)
        jacobian = np.stack([mean, -mean * half / (half + x)]) / SIGMA
        precision = jacobian @ jacobian.T + np.eye(2)
        centre = centre + np.linalg.solve(
            precision, jacobian @ (y - mean) / SIGMA + CENTRES - centre
        )
    axis = np.linspace(-reach, reach, size)
    grid = np.stack([np.repeat(axis, size), np.tile(axis, size)])
    logs = centre[:, None] + np.linalg.cholesky(np.linalg.inv(precision)) @ grid
    means = curve(x[:, None], *np.exp(logs))
    squares = ((y[:, None] - means) ** 2).sum(0) / SIGMA**2 + ((logs.T - CENTRES) ** 2).sum(1)
    weights = np.exp(-0.5 * (squares - squares.min()))
    return means @ weights / weights.sum()


def band_by_nuts(x, y, new, draws=1000):
    """One compiled program: 500 steps of warm-up, the draws, and a new observation for each."""
    import jax
    from jax import numpy as jnp
    from numpyro.infer.hmc import hmc

    def potential(logs):
        top, half, sigma = jnp.exp(logs)
        mean = curve(x, top, half)
        jacobian = jnp.stack([mean, mean * half / (half + x)])
        (a, b), (_, c) = jacobian @ jacobian.T
        misfit = 0.5 * jnp.sum((y - mean) ** 2) / sigma**2 + len(y) * logs[2]
        return misfit - 0.5 * jnp.log(a * c - b * b)

    start, step = hmc(potential, algo="NUTS")

    @jax.jit
    def observations(key):
        state = start(jnp.log(jnp.array([212, 0.064, SIGMA])), 500, dense_mass=True, rng_key=key)
        chain = jax.lax.scan(lambda now, _: (step(now), now.z), state, length=500 + draws)[1]
        top, half, sigma = jnp.exp(chain[500:]).T
        return curve(new[:, None], top, half) + sigma * jax.random.normal(key, (len(new), draws))

    key = jax.random.key(0)
    return lambda: np.quantile(np.asarray(observations(key)), [0.025, 0.975], axis=1)


def linearised_band(x, y, new):
    (top, half), cov = optimize.curve_fit(curve, x, y, [200, 0.1])
    mean, dof = curve(new, top, half), len(y) - 2
    jacobian = np.stack([mean / top, -mean / (half + new)])
    reach = special.stdtrit(dof, 0.975) * np.sqrt(np.sum(jacobian * (cov @ jacobian), 0))
    return mean - reach, mean + reach


def dots(a, b):
    return np.einsum("ij,ij->i", a, b)[:, None]


def grid_posterior(x, y, outer, inner):
    """The posterior with the noise integrated out, on a grid that is tuned by hand to this model.

    It is whitened at the fit and stretched into the tails. Each row has one value of ``half``, and
    the curve is linear in ``top``, so the data are read once for each row.
    """
    fit, cov = optimize.curve_fit(curve, x, y, [200, 0.1])
    (a, _), (b, c) = np.linalg.cholesky((cov / np.outer(fit, fit))[::-1, ::-1])
    knee = np.sqrt(len(y))
    s, t = np.linspace(-6, 6, outer)[:, None] / knee, np.linspace(-6, 6, inner) / knee
    half = fit[1] * np.exp(a * knee * np.sinh(s))
    top = fit[0] * np.exp(knee * (b * np.sinh(s) + c * np.sinh(t)))
    shape = x / (half + x)
    slope = shape - shape * shape
    norm, cross = dots(shape, shape), dots(shape, slope)
    best = (shape @ y)[:, None] / norm
    squares = y @ y + norm * ((top - best) ** 2 - best**2)
    prior = top**2 * np.sqrt(norm * dots(slope, slope) - cross**2)
    weights = special.softmax(
        np.log(prior * np.cosh(s) * np.cosh(t)) - len(y) / 2 * np.log(squares)
    )
    return top, half, np.sqrt(squares / len(y)), weights


def predictive_by_grid(x, y, new):
    """Newton's method on a mixture of t distributions. Its tails are good to 0.3%, unchecked."""
    dof, size = len(y), 16 if len(y) < 100 else 9
    top, half, scales, weights = np.broadcast_arrays(*grid_posterior(x, y, size, size))
    kept = weights > 1e-8
    means, scales, weights = curve(new[:, None], top[kept], half[kept]), scales[kept], weights[kept]
    centre = means @ weights
    spread = np.sqrt((means - centre[:, None]) ** 2 @ weights + scales**2 @ weights)
    ends = centre + special.stdtrit(dof, LEVELS) * spread
    constant = special.poch(dof / 2, 0.5) / np.sqrt(np.pi * dof)
    z = (ends[..., None] - means) / scales
    density = (1 + z * z / dof) ** (-(dof + 1) / 2) @ (constant * weights / scales)
    return ends - (special.stdtr(dof, z) @ weights - LEVELS) / density


def mean_curve_by_grid(x, y, new):
    """Each row's distribution function of ``top``, mixed. Its tails are good to 1%, unchecked."""
    top, half, _, weights = grid_posterior(x, y, 32, 128)
    below, shapes = np.cumsum(weights, axis=1) - weights / 2, new / (half + new)
    totals = [np.sum(weights * top**power, axis=1) @ shapes**power for power in (1, 2)]
    points = totals[0] + np.linspace(-2.3, 2.3, 6)[:, None] * np.sqrt(totals[1] - totals[0] ** 2)
    masses = sum(np.interp(points / s, *row) for s, *row in zip(shapes, top, below, strict=True))
    powers = special.ndtri(masses).T[..., None] ** np.arange(6)
    coefficients = np.linalg.solve(powers, points.T[..., None])[..., 0]
    return special.ndtri(LEVELS) ** np.arange(6) @ coefficients.T


def logistic_by_newton(z, y):
    b = np.zeros(z.shape[1])
    for _ in range(7):
        p = special.expit(z @ b)
        b += np.linalg.solve((z.T * (p * (1 - p))) @ z, z.T @ (y - p))
    return b


def cases():
    known = cx.ConditionalFamily(
        cx.families.Normal(var=SIGMA**2),
        lambda x, top, half: {"mean": curve(x, top, half)},
        {"Vm": POSITIVE, "K": POSITIVE},
    )
    model = cx.ConditionalFamily(
        cx.families.Normal(),
        lambda x, top, half, sigma: {"mean": curve(x, top, half), "sd": sigma},
        {"Vm": POSITIVE, "K": POSITIVE, "sigma": POSITIVE},
    )
    prior = {"Vm": stats.lognorm(1, scale=200), "K": stats.lognorm(1, scale=0.1)}
    (x, y), new = rates(12), np.linspace(0.01, 1.2, 200)

    def posterior():
        return known.posterior(y, given=x, prior=prior)

    for name, fitted in [
        ("eta_mean", lambda: posterior().eta_mean[:, 0]),
        ("extended_plugin", lambda: posterior().extended_plugin(given=x).mean()),
    ]:
        yield Case(
            f"Michaelis-Menten, 12 rows, known noise, fitted values by {name}",
            fitted,
            {"NumPy grid": lambda: fitted_by_grid(x, y)},
            target=3,
            error=lambda fitted=fitted: abs(fitted() / fitted_by_grid(x, y, 200, 14) - 1).max(),
        )

    def band(**options):
        return np.array(model.posterior(y, given=x, **options).predictive(given=new).interval())

    yield Case(
        "Michaelis-Menten, 12 rows, unknown noise, fit and 200-point band",
        band,
        {"NUTS, 1,000 draws": band_by_nuts(x, y, new)},
        target=10,
        error=lambda: abs(band() - band(rtol=1e-11)).max() / SIGMA,
    )
    for rows in 12, 1_000, 100_000:
        # Equal covariates are pooled, which would hide the cost of many rows.
        x, y = rates(rows, distinct=rows > 12)
        for kind, peer in ("predictive", predictive_by_grid), ("mean_curve", mean_curve_by_grid):

            def ours(x=x, y=y, kind=kind):
                return getattr(model.posterior(y, given=x), kind)(given=new).interval()

            name = f"Michaelis-Menten, {rows:,} rows, fit and {kind} band"
            yield Case(name, ours, {"NumPy grid, unchecked": partial(peer, x, y, new)})
        floor = {"the floor: curve_fit, linearised": partial(linearised_band, x, y, new)}
        yield Case(f"{name}, beside an approximation", ours, floor)
        x, y = rates(rows)
        yield Case(
            f"Michaelis-Menten, {rows:,} rows, MLE from a start",
            lambda x=x, y=y: model.mle(y, [200, 0.1], given=x),
            {"curve_fit": lambda x=x, y=y: optimize.curve_fit(curve, x, y, [200, 0.1])},
        )
    for rows, size in (50, 3), (100_000, 3), (1_000, 20), (100_000, 20):
        logistic = cx.ConditionalFamily(
            cx.families.Bernoulli(), lambda z, b: {"logit": z @ b}, {"b": cx.Vector(size)}
        )
        rng = np.random.default_rng(0)
        z = rng.normal(size=(rows, size))
        y = 1.0 * (rng.random(rows) < special.expit(z[:, :2] @ [1, -0.5]))
        yield Case(
            f"Logistic regression, {rows:,} rows of {size}, global MLE",
            partial(logistic.mle, y, given=z),
            {"NumPy Newton": partial(logistic_by_newton, z, y)},
        )
