"""The spiked covariance's results in vectorised NumPy and SciPy, as peers for ``cases/spike.py``.

They sum the series of positive terms to a length that suits the data, and check nothing. Leading
axes are data sets. ``prior`` is a frozen distribution of the strength, or ``None`` for the default.
"""

import functools
import math

import numpy as np
from scipy import special


def decompose(x):
    """The falling eigenvalues of the scatter that are not zero, and their axes as columns."""
    transposed = np.swapaxes(x, -1, -2)
    is_tall = x.shape[-2] >= x.shape[-1]
    values, vectors = np.linalg.eigh(transposed @ x if is_tall else x @ transposed)
    keep = slice(None, None if values.min() > 1e-9 else 0, -1)
    values, vectors = values[..., keep], vectors[..., keep]
    return values, vectors if is_tall else transposed @ (vectors / np.sqrt(values)[..., None, :])


@functools.lru_cache(32)
def log_moments(prior, power, count):
    """The log of the prior mean of b^k (1 - b)^power, where b is strength / (1 + strength)."""
    k = np.arange(count)
    if prior is None:
        return special.betaln(k + 1, power + 1)
    strength = np.exp(np.arange(-20, 10, 0.1))
    weights = 0.1 * strength * prior.pdf(strength) * (1 + strength) ** -power
    return np.log((strength / (1 + strength)) ** k[:, None] @ weights)


def series(values, dim, n, is_noise_known):
    """Each term of the likelihood's series in b, and the parts that the eigenvalues add to it."""
    trace = values.sum(-1, keepdims=True)
    mean = values.max() / 2 if is_noise_known else n * dim / 2 * (values / trace).max()
    dispersion = 1 if is_noise_known else 1 / (1 - (values / trace).max())
    k = np.arange(math.ceil(dispersion * (mean + 7 * mean**0.5)))
    steps = 1 / (dim / 2 + k) * (1 if is_noise_known else n * dim / 2 + k)
    a = np.moveaxis(values / 2 if is_noise_known else values / trace, -1, 0).copy()
    terms, parts = np.ones((len(k), *a.shape[1:])), np.ones((len(k), *a.shape))
    for i in k[1:]:
        carried = a * (steps[i - 1] * parts[i - 1])
        terms[i] = carried.sum(0) / (2 * i)
        parts[i] = carried + terms[i]
    return terms, parts


def extended(x, prior=None, is_known=True):
    """The variances of the extended plug-in along the axes, the variance across them, the axes."""
    n, dim = x.shape[-2:]
    values, axes = decompose(x if is_known else x - x.mean(-2, keepdims=True))
    n -= not is_known
    terms, parts = series(values, dim, n, is_known)
    k = np.arange(len(terms))
    own = np.exp(log_moments(prior, n / 2, len(k)))
    noise = 1 if is_known else values.sum() / (n * dim + 2 * k - 2)
    shares = np.exp(log_moments(prior, n / 2 - 1, len(k) + 1)[1:]) * noise / (dim + 2 * k)
    total, floor = own @ terms, (own * noise) @ terms
    widening = (1 if is_known else (n + 2) / (n + 1)) / total
    along = widening * (floor + np.tensordot(shares, parts, 1))
    return np.moveaxis(along, 0, -1), widening * (floor + shares @ terms), axes


def covariances(x):
    """For data sets with more rows than columns."""
    variances, _, axes = extended(x)
    return axes * variances[..., None, :] @ np.swapaxes(axes, -1, -2)


def predictive(x, y, prior=None, is_known=True):
    """The log density of each point, as a ratio of evidences."""
    n, dim = x.shape
    if not is_known:
        x, y, n = x - x.mean(0), (y - x.mean(0)) * (n / (n + 1)) ** 0.5, n - 1

    def log_evidence(values, n):
        terms, trace = series(values, dim, n, is_known)[0], values.sum(-1)
        plain = -(trace + n * dim * np.log(2 * np.pi)) / 2
        if not is_known:
            plain = special.gammaln(n * dim / 2) - n * dim / 2 * np.log(np.pi * trace)
        return plain + np.log(np.exp(log_moments(prior, n / 2, len(terms))) @ terms)

    values, axes = decompose(x)
    along = y @ axes
    if len(values) < dim:
        along = np.c_[along, np.sqrt((y**2).sum(1) - (along**2).sum(1))]
    scatter = np.diag(np.r_[values, 0][: along.shape[1]])
    updated = np.linalg.eigvalsh(scatter + along[:, :, None] * along[:, None])
    stretch = 0 if is_known else dim / 2 * np.log((n + 1) / (n + 2))
    return log_evidence(updated, n + 1) - log_evidence(values, n) + stretch


def shrinkage_mixture(values, dim, n):
    """Under the default prior, b is Beta(k + 1, n / 2 + 1) with these probabilities of k."""
    terms = series(values, dim, n, True)[0]
    weights = terms * np.exp(log_moments(None, n / 2, len(terms)))
    return weights / weights.sum()


def strength_interval(x):
    """By Newton's method on that mixture's distribution function."""
    n, dim = x.shape
    weights = shrinkage_mixture(decompose(x)[0], dim, n)
    p, q = np.arange(1, len(weights) + 1)[:, None], n / 2 + 1
    means, scales = p[:, 0] / (p[:, 0] + q), special.betaln(p, q)
    b = means[np.searchsorted(weights.cumsum(), [0.01, 0.99])]
    for _ in range(5):
        density = weights @ np.exp((p - 1) * np.log(b) + (q - 1) * np.log1p(-b) - scales)
        b = b - (weights @ special.betainc(p, q, b) - [0.025, 0.975]) / density
    return b / (1 - b)


def sampler(x):
    """Exact draws of the strength and the direction, by rejection from angular Gaussians."""
    n, dim = x.shape
    values, axes = np.linalg.eigh(x.T @ x)
    weights, gaps = shrinkage_mixture(values, dim, n), values[-1] - values

    def draw(size, rng):
        b = rng.beta(rng.choice(len(weights), size, p=weights) + 1, n / 2 + 1)
        a, excess = b[:, None] / 2 * gaps, np.ones((size, 1))
        for _ in range(3):
            inverse = 1 / (excess + 2 * a)
            total = inverse.sum(1, keepdims=True)
            excess += total * (total - 1) / (inverse**2).sum(1, keepdims=True)
        spreads, excess = np.sqrt(excess / (excess + 2 * a)), excess[:, 0]
        bounds = dim / 2 * np.log(dim / excess) - (dim - excess) / 2
        w, left = np.empty((size, dim)), np.arange(size)
        while len(left):
            trial = spreads[left] * rng.standard_normal((len(left), dim))
            squares = trial**2
            lengths = squares.sum(1)
            q = np.einsum("ij,ij->i", squares, a[left]) / lengths
            ratios = dim / 2 * np.log1p(2 * q / excess[left]) - q - bounds[left]
            kept = rng.standard_exponential(len(left)) > -ratios
            w[left[kept]] = trial[kept] / np.sqrt(lengths[kept, None])
            left = left[~kept]
        return np.c_[b / (1 - b), w * np.sign(w[:, -1:]) @ axes.T]

    return draw
