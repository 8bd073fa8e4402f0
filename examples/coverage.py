"""How often 95% intervals hold the next observation: the MLE's plug-in and the Bayesian predictive.

Each replicate draws a small sample, and scores an interval by the probability that the truth gives
it. The plug-in is scored on the samples that have an MLE, and the predictive on all.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats

import curvexp as cx


class Coverage(NamedTuple):
    plugin: float
    predictive: float
    without_mle: int
    without_posterior: int


def coverage(model, samples, truth, given=None, new=None):
    """``truth`` is the distribution of the next observation, for every sample."""
    scores, missing = [], []
    options = {"given": given, "batch": True, "errors": "mask"}
    for density in (
        model.mle(samples, **options).plugin(given=new),
        model.posterior(samples, **options).predictive(given=new),
    ):
        lower, upper = (np.ma.filled(end, np.nan) for end in density.interval(0.95))
        scores.append(float(np.nanmean(truth.cdf(upper) - truth.cdf(lower))))
        missing.append(int(np.isnan(upper - lower).sum()))
    return Coverage(*scores, *missing)


def autoregression(replicates):
    """AR(1) with 12 points."""
    model, rng = cx.Autoregression(1), np.random.default_rng(0)
    u = {"intercept": 0.0, "coef": 0.6, "sigma": 1.0}
    series = np.array([model.sample(u, 12, rng=rng) for _ in range(replicates)])
    return coverage(model, series, stats.norm(u["coef"] * series[:, -1], u["sigma"]))


def michaelis_menten(replicates):
    """Eight rates, at concentrations that barely reach saturation."""
    model = cx.ConditionalFamily(
        cx.families.Normal(),
        lambda x, top, half, sigma: {"mean": top * x / (half + x), "sd": sigma},
        {"Vm": (0, np.inf), "K": (0, np.inf), "sigma": (0, np.inf)},
    )
    u, x, new = [10.0, 4.0, 1.0], np.repeat([0.5, 1.5, 3.0, 6.0], 2), 4.0
    truth = model.density(u, given=new)
    samples = model.density(u, given=x).sample(replicates, rng=0)
    return coverage(model, samples, stats.norm(truth.mean(), truth.std()), x, new)


if __name__ == "__main__":
    print(f"{'':18}{'samples':>9}{'plug-in':>9}{'Bayes':>9}{'no MLE':>9}{'no posterior':>14}")
    for study, count in (autoregression, 20_000), (michaelis_menten, 2_000):
        row = "{:9.1%}{:9.1%}{:9}{:14}".format(*study(count))
        print(f"{study.__name__:18}{count:9}{row}")
