"""Random problems in every family, checked against a dense grid.

Each model is stated a second time here, in natural parameters and extended precision. Run this file
for the full study: ``python tests/random_problems.py [problems per family]``.
"""

import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

import curvexp as cx
from curvexp import families as f

POSITIVE, UNIT = (0, np.inf), (0, 1)


@dataclass
class Problem:
    model: cx.CurvedFamily
    truth: list[float]
    # Of the data: the statistic's columns, and the log base measure.
    statistic: Callable
    log_base: Callable
    # Of the parameters: theta, psi and eta. Entries on (0, 1) come with their complement.
    coordinates: Callable
    far_point: object
    log_jeffreys: Callable | None = None
    # Whether a power prior leaves a level ridge, too narrow for the grid, out to infinity.
    level_ridge: bool = False


def doubles(function):
    return lambda *arguments: function(*(np.asarray(a, float) for a in arguments))


gammaln, digamma, i0e, i1e = map(doubles, [special.gammaln, special.psi, special.i0e, special.i1e])


def curve(family, embedding, *domains):
    return cx.CurvedFamily(family, embedding, {f"u{k}": d for k, d in enumerate(domains)})


def normal(rng, scale):
    def coordinates(mean, var):
        return [mean / var, -0.5 / var], mean**2 / var / 2 + np.log(var) / 2, [mean, var + mean**2]

    parts = (lambda x: [x, x**2]), (lambda x: 0 * x - np.log(2 * np.pi) / 2)
    if rng.random() < 0.6:
        c = rng.uniform(0.05, 3)
        model = curve(f.Normal(), lambda u: {"mean": u, "sd": c * u}, POSITIVE)
        natural = lambda u: coordinates(u, (c * u) ** 2)  # noqa: E731
        return Problem(model, [scale], *parts, natural, -40 * scale, lambda u: -np.log(u))
    model = curve(f.Normal(), lambda u, v: {"mean": u, "var": u * v}, POSITIVE, POSITIVE)
    truth = [scale, scale * rng.uniform(0.01, 1)]
    return Problem(model, truth, *parts, lambda u, v: coordinates(u, u * v), 25 * scale, None, True)


def multivariate_normal(rng, scale):
    def coordinates(share, var=scale**2):
        (p, q), determinant = share, 4 * share[0] * share[1] * var**2
        theta = [-var / determinant / 2, (p - q) * var / determinant, -var / determinant / 2]
        return theta, np.log(determinant) / 2, [var + 0 * p, (p - q) * var, var + 0 * p]

    def embedding(p, var=scale**2):
        return {"cov": var * np.array([[1, 2 * p - 1], [2 * p - 1, 1]])}

    d = rng.integers(1, 3)
    return Problem(
        curve(f.MultivariateNormal(2, mean=0), embedding, *[UNIT, POSITIVE][:d]),
        [rng.uniform(0.02, 0.98), scale**2][:d],
        lambda x: [x[..., 0] ** 2, x[..., 0] * x[..., 1], x[..., 1] ** 2],
        lambda x: 0 * x[..., 0] - np.log(2 * np.pi),
        coordinates,
        [6 * scale, -5 * scale],
    )


def binomial(rng, scale, trials=None):
    trials = trials or int(rng.integers(2, 200))

    def coordinates(u):
        odds = (u / scale) ** 2
        return [np.log(odds)], trials * np.log1p(odds), [trials * odds / (1 + odds)]

    family = f.Bernoulli() if trials == 1 else f.Binomial(trials)
    return Problem(
        curve(family, lambda u: {"logit": 2 * np.log(u / scale)}, POSITIVE),
        [scale * np.exp(rng.normal())],
        lambda x: [x],
        lambda x: gammaln(trials + 1) - gammaln(x + 1) - gammaln(trials - x + 1),
        coordinates,
        trials,
        lambda u: -np.log1p((u / scale) ** 2),
    )


def bernoulli(rng, scale):
    return binomial(rng, scale, 1)


def categorical(rng, scale):
    def cells(p, q, r=0.5, s=0.5):
        return [p * p, 2 * p * q * r, 2 * p * q * s, q * q]

    def coordinates(*shares):
        p = np.broadcast_arrays(*cells(*(side for share in shares for side in share)))
        return [np.log(own / p[3]) for own in p[:3]], -np.log(p[3]), p[:3]

    def embedding(*shares):
        return {"p": cells(*(side for share in shares for side in (share, 1 - share)))}

    d = rng.integers(1, 3)
    return Problem(
        curve(f.Categorical(4), embedding, *[UNIT] * d),
        list(rng.beta(0.7, 0.7, d).clip(0.01, 0.99)),
        lambda x: [x == label for label in range(3)],
        lambda x: 0 * x,
        coordinates,
        3,
        (lambda u: -np.log(u[0] * u[1]) / 2) if d == 1 else None,
    )


def poisson(rng, scale):
    rate, background = 10 ** rng.uniform(-2, 3), rng.choice([0, 0.5])

    def coordinates(u):
        mean = background + u / scale
        return [np.log(mean)], mean, [mean]

    return Problem(
        curve(f.Poisson(), lambda u: {"rate": background + u / scale}, POSITIVE),
        [rate * scale],
        lambda x: [x],
        lambda x: -gammaln(x + 1),
        coordinates,
        round(3 * rate + 30),
        lambda u: -np.log(background + u / scale) / 2,
    )


def exponential(rng, scale):
    power = rng.choice([-1, 1, 0.5, 2])
    return Problem(
        curve(f.Exponential(), lambda u: {"rate": u**power}, POSITIVE),
        [scale],
        lambda x: [x],
        lambda x: 0 * x,
        lambda u: ([-(u**power)], -power * np.log(u), [u**-power]),
        200 / scale**power,
        lambda u: -np.log(u),
    )


def gamma(rng, scale):
    def coordinates(a, mean=None):
        rate = a * a / scale if mean is None else a / mean
        return [a - 1, -rate], gammaln(a) - a * np.log(rate), [digamma(a) - np.log(rate), a / rate]

    def embedding(a, mean=None):
        return {"shape": a, "rate": a * a / scale if mean is None else a / mean}

    shape, d = 10 ** rng.uniform(-0.5, 1.5), rng.integers(1, 3)
    model, truth = curve(f.Gamma(), embedding, *[POSITIVE] * d), [shape, scale / shape][:d]
    return Problem(model, truth, lambda x: [np.log(x), x], lambda x: 0 * x, coordinates, 9 * scale)


def beta(rng, scale):
    def coordinates(a, b=None):
        b = 1 + np.sqrt(a) if b is None else b
        eta = [digamma(a) - digamma(a + b), digamma(b) - digamma(a + b)]
        return [a - 1, b - 1], doubles(special.betaln)(a, b), eta

    def embedding(a, b=None):
        return {"a": a, "b": 1 + np.sqrt(a) if b is None else b}

    d = rng.integers(1, 3)
    model, truth = curve(f.Beta(), embedding, *[POSITIVE] * d), 10 ** rng.uniform(-0.3, 1.3, d)
    statistic = lambda x: [np.log(x), np.log1p(-x)]  # noqa: E731
    return Problem(model, list(truth), statistic, lambda x: 0 * x, coordinates, 1 - 1e-6)


def von_mises(rng, scale):
    def coordinates(u):
        kappa, angle = u / scale, np.arctan(u / scale)
        unit = np.array([np.cos(angle), np.sin(angle)])
        return kappa * unit, np.log(i0e(kappa)) + kappa, i1e(kappa) / i0e(kappa) * unit

    def embedding(u):
        return {"direction": np.arctan(u / scale), "concentration": u / scale}

    return Problem(
        curve(f.VonMises(), embedding, POSITIVE),
        [scale * 10 ** rng.uniform(-1, 2)],
        lambda x: [np.cos(x), np.sin(x)],
        lambda x: 0 * x - np.log(2 * np.pi),
        coordinates,
        -1.5,
    )


def product(rng, scale):
    def coordinates(u, v):
        return [-u * v, -v / u], -2 * np.log(v) + 0 * u, [1 / (u * v), u / v]

    family = f.Product(f.Exponential(), f.Exponential())
    return Problem(
        curve(family, lambda u, v: [{"rate": u * v}, {"rate": v / u}], POSITIVE, POSITIVE),
        [scale, 10 ** rng.uniform(-2, 2)],
        lambda x: [x[..., 0], x[..., 1]],
        lambda x: 0 * x[..., 0],
        coordinates,
        [50 / scale, scale / 50],
        lambda u, v: -np.log(u * v),
    )


def custom(rng, scale):
    rayleigh = f.Custom(lambda x: x**2, lambda t: -np.log(-2 * t[0]), np.log, POSITIVE)
    return Problem(
        curve(rayleigh, lambda u: {"natural": -0.5 / u**2}, POSITIVE),
        [scale],
        lambda x: [x**2],
        np.log,
        lambda u: ([-0.5 / u**2], 2 * np.log(u), [2 * u**2]),
        30 * scale,
        lambda u: -np.log(u),
    )


FAMILIES = [normal, multivariate_normal, bernoulli, binomial, categorical, poisson, exponential]
FAMILIES += [gamma, beta, von_mises, product, custom]


def choose_prior(rng, problem, units):
    """The prior, its log density on the grid, and whether that is normalised."""
    kind = rng.choice(
        ["lognorm", "halfcauchy", "power"] + ["jeffreys"] * bool(problem.log_jeffreys)
    )
    if kind == "jeffreys":
        return cx.priors.Jeffreys(), problem.log_jeffreys, False
    if kind == "power":
        power = rng.choice([-1.5, -1, -0.5, 0])

        def log_density(*u):
            return sum(power * np.log(own[0] if isinstance(own, tuple) else own) for own in u)

        return log_density, log_density, False
    laws, terms = [], []
    for truth, unit in zip(problem.truth, units, strict=True):
        centre, (a, b) = truth * np.exp(2 * rng.normal()), rng.uniform(0.5, 3, 2)
        if unit:
            laws.append(stats.beta(a, b))
            terms.append(
                lambda u, a=a, b=b: np.log(u[0] ** (a - 1) * u[1] ** (b - 1) / special.beta(a, b))
            )
        else:
            laws.append(
                stats.lognorm(a, scale=centre)
                if kind == "lognorm"
                else stats.halfcauchy(scale=centre)
            )
            terms.append(doubles(laws[-1].logpdf))
    prior = {f"u{k}": law for k, law in enumerate(laws)}
    return prior, lambda *u: sum(term(own) for term, own in zip(terms, u, strict=True)), True


class Grid:
    """The posterior on a product of grids in log or logit, dense near the truth, out to e^100."""

    def __init__(self, problem, x, units, log_prior, count):
        self.problem, self.u, log_volume, axes = problem, [], 0, []
        width = 3 / np.sqrt(len(x))
        for k, (truth, unit) in enumerate(zip(problem.truth, units, strict=True)):
            t = np.linspace(-1, 1, count, dtype=np.longdouble) * np.arcsinh(100 / width)
            t = t.reshape([-1 if j == k else 1 for j in range(len(units))])
            axes.append((special.logit(truth) if unit else np.log(truth)) + width * np.sinh(t))
            own = np.exp(axes[-1])
            self.u.append((own / (1 + own), 1 / (1 + own)) if unit else own)
            stretch = own / (1 + own) ** 2 if unit else own
            log_volume = log_volume + np.log(stretch * width * np.cosh(t) * (t.flat[1] - t.flat[0]))
        self.theta, self.psi, self.eta = problem.coordinates(*self.u)
        self.log_terms = self.log_likelihood(x) + log_prior(*self.u) + log_volume
        self.log_mass = self.log_sum(self.log_terms)
        self.weights = np.nan_to_num(np.exp(self.log_terms - self.log_mass))
        self.weights /= self.weights.sum()

    def log_likelihood(self, x):
        x = np.asarray(x, np.longdouble)
        totals = [np.sum(column, dtype=np.longdouble) for column in self.problem.statistic(x)]
        linear = sum(theta * total for theta, total in zip(self.theta, totals, strict=True))
        return linear - len(x) * self.psi + np.sum(self.problem.log_base(x))

    @staticmethod
    def log_sum(terms):
        top = np.nanmax(terms)
        return top + np.log(np.nansum(np.exp(terms - top)))

    def reaches_edge(self, values=1):
        """Whether the edge of the grid holds a noticeable share of an integral."""
        terms = np.nan_to_num(abs(self.weights * values))
        return terms.sum() - terms[(slice(2, -2),) * terms.ndim].sum() > 1e-10 * terms.sum()

    def diverges(self, values=1):
        """Whether an integral is still growing where the grid ends, however thin its tail."""
        terms = np.nan_to_num(abs(self.weights * values))
        for axis in range(terms.ndim):
            line = np.moveaxis(terms, axis, 0).reshape(len(terms), -1).sum(axis=1)
            if line[0] > 0.99 * line[1] or line[-1] > 0.99 * line[-2]:
                return True
        return self.reaches_edge(values)

    def moments(self, values):
        """A function's mean, and its mean distance from that."""
        mean = np.nansum(self.weights * values)
        return mean, np.nansum(self.weights * abs(values - mean))

    def log_predictive(self, y):
        return self.log_sum(self.log_terms + self.log_likelihood([y])) - self.log_mass


def check(family, seed):
    """Solve one problem. Returns what happened, and the worst error as a share of that allowed."""
    rng = np.random.default_rng([seed, FAMILIES.index(family)])
    problem = family(rng, 10 ** rng.uniform(-8, 8))
    model, units = problem.model, [d == UNIT for d in problem.model._parameters.domains.values()]
    n = round(2 * 5e5 ** (rng.random() ** 2))
    x = model.sample(problem.truth, n + 1, rng=rng)
    x, points = x[:-1], [x[-1], problem.far_point]
    prior, log_prior, normalised = choose_prior(rng, problem, units)
    with np.errstate(all="ignore"):
        counts = (2001, 4001) if len(units) == 1 else (301, 451)
        coarse, grid = (Grid(problem, x, units, log_prior, count) for count in counts)
        is_improper = grid.diverges() or (problem.level_ridge and not normalised)
        try:
            post = model.posterior(x, prior=prior)
        except cx.ImproperPosteriorError:
            return ("improper" if is_improper else "wrongly improper"), 0.0
        if grid.reaches_edge():
            return "mass beyond the grid", 0.0

        try:
            log_densities = post.predictive().logpdf(points)
        except cx.ConvergenceError:
            # A far point can bring up a divergent tail that underflows in the posterior itself.
            if is_improper:
                return "improper below underflow", 0.0
            raise

        # Each error, with the grid's own, in the units of the tolerance.
        errors = [
            (found - grid.log_predictive(y), coarse.log_predictive(y) - grid.log_predictive(y))
            for y, found in zip(points, log_densities, strict=True)
        ]
        if normalised:
            # The base measure is in doubles here, and its rounding repeats in every row.
            own = abs(coarse.log_mass - grid.log_mass) + 1e-13 * abs(np.sum(problem.log_base(x)))
            errors.append((post.log_evidence - grid.log_mass, own))
        outcome = "within tolerance"
        entries = lambda g: [u[0] if isinstance(u, tuple) else u for u in g.u]  # noqa: E731
        for name, functions in [("u_mean", entries), ("eta_mean", lambda g: g.eta)]:
            try:
                means = getattr(post, name)
            except cx.UndefinedEstimateError:
                if not any(map(grid.diverges, functions(grid))):
                    return "wrongly no mean", 0.0
                outcome = "no mean"
                continue
            if any(map(grid.reaches_edge, functions(grid))):
                return "mean beyond the grid", 0.0
            for found, fine, rough in zip(means, functions(grid), functions(coarse), strict=True):
                mean, spread = grid.moments(fine)
                spread += 1e-7 * abs(mean)
                errors.append(((found - mean) / spread, (coarse.moments(rough)[0] - mean) / spread))
    tolerance = max(1e-8, post.error)
    if max(abs(own) for _, own in errors) > tolerance:
        outcome += ", on a grid that limits the check"
    worst = max(float(abs(error) / (tolerance + abs(own))) for error, own in errors)
    return (outcome if worst <= 1 else "outside tolerance"), worst


if __name__ == "__main__":
    problems = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    for family in FAMILIES:
        counts, worst = Counter(), 0.0
        for seed in range(problems):
            try:
                outcome, error = check(family, seed)
            except cx.CurvexpError as failure:
                outcome, error = f"seed {seed}: {failure}", 0.0
            if outcome.startswith(("wrongly", "outside", "mass", "mean")):
                outcome = f"seed {seed}: {outcome}"
            counts[outcome] += 1
            worst = max(worst, error)
        print(
            f"{family.__name__}: worst error {worst:.2f} of that allowed; {dict(counts)}",
            flush=True,
        )
