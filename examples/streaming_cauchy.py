"""Ten million Cauchy draws, streamed through seven numbers.

The Cauchy has no sufficient statistic short of the whole sample. Six log likelihood ratios and a
count lose almost nothing. The draws are kept here only to compare with the full-data estimate.
"""

import numpy as np

import curvexp as cx

THETA, CHUNKS, CHUNK = 0.7, 100, 100_000


def logpdf(y, theta):
    return -np.log(np.pi) - np.log1p((y - theta) ** 2)


def full_data_estimate(chunks, theta):
    """The MLE by Fisher scoring, which reads every draw at each step. The information is 1/2."""
    for _ in range(3):
        scores = [np.mean(2 * (y - theta) / (1 + (y - theta) ** 2)) for y in chunks]
        theta += 2 * np.mean(scores)
    return theta


model = cx.CompressedModel(
    logpdf,
    params={"theta": (-10, 10)},
    support=(-np.inf, np.inf),
    statistic=cx.LogRatios([-3, -2, -1, 0, 1, 2, 3]),
)
rng = np.random.default_rng(0)
chunks = [THETA + rng.standard_cauchy(CHUNK) for _ in range(CHUNKS)]

seen = model.statistic(chunks[0])
for chunk in chunks[1:]:
    seen = seen.update(chunk)

fit, post = model.mle(seen), model.posterior(seen)
full, error = full_data_estimate(chunks, np.median(chunks[0])), np.sqrt(2 / seen.n)
(lower,), (upper,) = post.interval(0.95)
print(f"{seen.n:.0f} draws, kept as {seen.mean.size + 1} numbers")
print(f"compressed estimate  {fit.u[0]:.6f} +- {np.sqrt(fit.cov[0, 0]):.6f}")
print(f"full-data MLE        {full:.6f} +- {error:.6f}")
print(f"they differ by {abs(fit.u[0] - full) / error:.3f} standard errors")
print(f"information kept     {error**2 / fit.cov[0, 0]:.2%}")
print(f"95% posterior interval ({lower:.6f}, {upper:.6f})")
