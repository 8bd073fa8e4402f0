"""Linear regression and autoregression."""

import numpy as np
from scipy import signal, special

import curvexp as cx
from harness import Case


def least_squares(y, z):
    """The coefficients, the inverse of the triangular factor, the noise scale and its freedom."""
    factor = np.linalg.qr(np.column_stack([z, y]), mode="r")
    inverse, dof = np.linalg.inv(factor[:-1, :-1]), len(y) - z.shape[1]
    return inverse @ factor[:-1, -1], inverse, abs(factor[-1, -1]) / dof**0.5, dof


def predictive(fit, new):
    coef, inverse, scale, dof = fit
    whitened = new @ inverse
    return new @ coef, scale * np.sqrt(1 + np.einsum("ij,ij->i", whitened, whitened)), dof


def band(fit, new):
    mean, scale, dof = predictive(fit, new)
    reach = special.stdtrit(dof, 0.975) * scale
    return mean - reach, mean + reach


def log_density(fit, new, y):
    mean, scale, dof = predictive(fit, new)
    peak = -special.betaln(dof / 2, 0.5) - np.log(dof) / 2
    return peak - np.log(scale) - (dof + 1) / 2 * np.log1p(((y - mean) / scale) ** 2 / dof)


def cdf(fit, new, y):
    mean, scale, dof = predictive(fit, new)
    return special.stdtr(dof, (y - mean) / scale)


def lagged(x, order):
    windows = np.lib.stride_tricks.sliding_window_view(x[:-1], order)
    return x[order:], np.column_stack([np.ones(len(windows)), windows[:, ::-1]])


def paths(x, order, steps, count):
    rng = np.random.default_rng(0)
    coef, inverse, scale, dof = least_squares(*lagged(x, order))
    sigma = scale * np.sqrt(dof / rng.chisquare(dof, count))
    u = coef[:, None] + sigma * (inverse @ rng.normal(size=(order + 1, count)))
    path = list(x[-order:])
    for _ in range(steps):
        mean = u[0] + sum(u[lag] * path[-lag] for lag in range(1, order + 1))
        path.append(mean + sigma * rng.normal(size=count))
    return np.array(path[order:])


def compared(name, ours, numpy, **options):
    def error():
        return np.abs(np.subtract(ours(), numpy())).max()

    return Case(name, ours, {"NumPy": numpy}, error=error, **options)


def regression_cases(rng, rows, dim):
    z = rng.normal(size=(rows, dim))
    y = z.sum(axis=1) + rng.normal(size=rows)
    model, size, options = cx.NormalRegression(dim), f"{rows} x {dim}", {"threads": rows > 10**4}
    yield compared(
        f"Regression posterior, {size}",
        lambda: model.posterior(y, given=z).u_mean[:-1],
        lambda: least_squares(y, z)[0],
        **options,
    )
    post, fit = model.posterior(y[:50], given=z[:50]), least_squares(y[:50], z[:50])
    for name, ours, numpy in [
        ("band", lambda: post.predictive(given=z).interval(), lambda: band(fit, z)),
        ("logpdf", lambda: post.predictive(given=z).logpdf(y), lambda: log_density(fit, z, y)),
        ("cdf", lambda: post.predictive(given=z).cdf(y), lambda: cdf(fit, z, y)),
    ]:
        yield compared(f"Regression predictive {name}, {size}", ours, numpy, **options)


def series_cases(rng, order):
    model, u = cx.Autoregression(order), [1, *[0.6 / order] * order, 1]
    x = model.sample(u, 10**6, rng=rng)
    yield Case(
        f"AR({order}), drawing 1e6 values",
        lambda: model.sample(u, 10**6, rng=0),
        {"SciPy": lambda: signal.lfilter([1], [1, *np.negative(u[1:-1])], rng.normal(1, 1, 10**6))},
    )
    for series in (x[:50], x):
        yield compared(
            f"AR({order}) posterior, {len(series)} values",
            lambda series=series: model.posterior(series).u_mean[:-1],
            lambda series=series: least_squares(*lagged(series, order))[0],
        )
    # The peer's tail probabilities have a relative error of 2e-2.
    yield compared(
        f"AR({order}) band, 12 steps ahead, beside 1e5 paths",
        lambda: model.posterior(x[:50]).forecast(12).interval(),
        lambda: np.quantile(paths(x[:50], order, 12, 10**5), [0.025, 0.975], axis=1),
    )
    yield Case(
        f"AR({order}), 1e5 paths of 12 steps",
        lambda: model.posterior(x[:50]).forecast(12).sample(10**5, rng=0),
        {"NumPy": lambda: paths(x[:50], order, 12, 10**5)},
    )


def cases():
    rng = np.random.default_rng(0)
    for rows, dim in [(12, 2), (10**6, 5), (10**5, 30)]:
        yield from regression_cases(rng, rows, dim)
    for order in (1, 4):
        yield from series_cases(rng, order)
