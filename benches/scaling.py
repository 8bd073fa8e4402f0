"""Time and memory at a usual size and at ten times that, as a Markdown table.

    python benches/scaling.py [text in the names of the rows]

Each call runs once, on one thread, in a new process. Memory is the rise of that process's peak
over its size with the inputs in place. It reads /proc, so it needs Linux.
"""

import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import curvexp as cx
from curvexp import families as f
from harness import duration

POSITIVE = (0, np.inf)
RNG = np.random.default_rng(0)
NORMAL = cx.CurvedFamily(f.Normal(), lambda mu: {"mean": mu, "var": mu**2}, {"mu": POSITIVE})
CURVE = cx.ConditionalFamily(
    f.Normal(),
    lambda x, top, half, sigma: {"mean": top * x / (half + x), "sd": sigma},
    {"top": POSITIVE, "half": POSITIVE, "sigma": POSITIVE},
)
LOGISTIC = cx.ConditionalFamily(f.Bernoulli(), lambda z, b: {"logit": z @ b}, {"b": cx.Vector(2)})


def rates(rows):
    x = RNG.uniform(0.02, 1.1, rows)
    return x, 212 * x / (0.064 + x) + RNG.normal(0, 10, rows)


def observations(n):
    x = RNG.normal(2, 2, n)
    return lambda: NORMAL.posterior(x).eta_mean


def risk_size(n):
    return lambda: cx.risk(NORMAL, 2, n, rules=["mle", "extended"], replicates=2**16, rng=0)


def replicates(count):
    return lambda: cx.risk(NORMAL, 2, 10, rules=["mle", "extended"], replicates=count, rng=0)


def curve_rows(rows):
    (x, y), new = rates(rows), np.linspace(0.01, 1.2, 200)
    return lambda: CURVE.posterior(y, given=x).predictive(given=new).interval()


def logistic_rows(rows):
    z = RNG.normal(size=(rows, 2))
    y = LOGISTIC.sample([1, -0.5], given=z, rng=0)
    return lambda: LOGISTIC.posterior(y, given=z).u_mean


def regression_rows(rows, dim=5):
    z, y = RNG.normal(size=(rows, dim)), RNG.normal(size=rows)
    return lambda: cx.NormalRegression(dim).posterior(y, given=z).u_mean


def series(length):
    x = RNG.normal(size=length)
    return lambda: cx.Autoregression(3).posterior(x).predictive().interval()


def atoms(count, moments=5):
    h = RNG.normal(size=(count, moments))
    return lambda: cx.tilt(h, np.full(moments, 0.1)).weights


def streamed(count):
    model = cx.CompressedModel(
        lambda y, theta: -np.log(np.pi * (1 + (y - theta) ** 2)),
        {"theta": (-10, 10)},
        (-np.inf, np.inf),
        cx.LogRatios([-2, 0, 1, 3]),
    )
    y = RNG.standard_cauchy(count)
    return lambda: model.posterior(y).u_mean


def density_points(count):
    predictive, y = NORMAL.posterior(RNG.normal(2, 2, 10)).predictive(), RNG.normal(2, 2, count)
    return lambda: (predictive.logpdf(y), predictive.cdf(y))


def band_points(count):
    x, y = rates(12)
    post, new = CURVE.posterior(y, given=x), RNG.uniform(0.01, 1.2, count)
    return lambda: post.predictive(given=new).interval()


def geometry_points(count):
    points = RNG.uniform(1, 3, count)
    return lambda: NORMAL.geometry(points, batch=True).bayes_gain


def draws(count):
    x, y = rates(12)
    post = CURVE.posterior(y, given=x)
    return lambda: post.sample(count, rng=0)


def batch(sets):
    x = RNG.normal(2, 2, (sets, 10))
    return lambda: NORMAL.posterior(x, batch=True).eta_mean


def batch_mle(sets):
    x = RNG.normal(2, 2, (sets, 10))
    return lambda: NORMAL.mle(x, batch=True).u


def curve_batch(sets):
    x = rates(30)[0]
    y = 212 * x / (0.064 + x) + RNG.normal(0, 10, (sets, 30))
    return lambda: CURVE.posterior(y, given=x, batch=True).predictive(given=0.5).interval()


def parameters(d):
    model = cx.CurvedFamily(
        f.Product(*[f.Poisson()] * d),
        lambda u: [{"rate": own + u.mean()} for own in u],
        {"u": cx.Vector(d, 0)},
    )
    counts = RNG.poisson(40, (20, d))
    return lambda: model.posterior(counts, prior=cx.priors.Flat()).u_mean


def spike(dim):
    x = RNG.normal(size=(100, dim))
    return lambda: cx.SpikedCovariance(dim).posterior(x).extended_plugin().logpdf(x)


def sphere(dim):
    x = RNG.normal(size=(100, dim))
    return lambda: cx.FisherSphere(dim).posterior(x).predictive().logpdf(x)


CASES = {
    "n: posterior mean": (observations, 10**6),
    "n: risk": (risk_size, 100),
    "replicates: risk": (replicates, 10**6),
    "rows: curve, fit and band": (curve_rows, 10**4),
    "rows: logistic regression": (logistic_rows, 10**4),
    "rows: linear regression": (regression_rows, 10**6),
    "rows: autoregression": (series, 10**6),
    "rows: tilting": (atoms, 10**6),
    "rows: compressed posterior": (streamed, 10**6),
    "points: predictive density and cdf": (density_points, 10**6),
    "points: band": (band_points, 2000),
    "points: geometry": (geometry_points, 10**5),
    "points: posterior draws": (draws, 10**5),
    "batch: posterior mean": (batch, 10**5),
    "batch: MLE": (batch_mle, 10**5),
    "batch: curves": (curve_batch, 100),
    "dimension: parameters, by importance sampling": (parameters, 5),
    "dimension: spike, 100 rows": (spike, 1000),
    "dimension: sphere": (sphere, 10**4),
    "dimension: regressors, 1e4 rows": (lambda dim: regression_rows(10**4, dim), 30),
    "dimension: moments, 1e5 atoms": (lambda moments: atoms(10**5, moments), 10),
}


def megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def measure(name, factor):
    prepare, size = CASES[name]
    call = prepare(size * factor)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = megabytes("VmRSS"), time.perf_counter()
    call()
    return time.perf_counter() - start, megabytes("VmHWM") - before


if __name__ == "__main__":
    os.environ.update(RAYON_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    print("| work | size | time | at 10x | memory, MB | at 10x |\n|---|---|---|---|---|---|")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in (name for name in CASES if "".join(sys.argv[1:]) in name):
            times, memories = zip(*pool.map(measure, [name] * 2, [1, 10]), strict=True)
            cells = [f"{CASES[name][1]:,}", *map(duration, times), *(f"{m:.0f}" for m in memories)]
            print("|", " | ".join([name, *cells]), "|", flush=True)
