"""The spiked covariance model."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions
from numpyro.infer.hmc import hmc
from numpyro.infer.util import initialize_model
from scipy import stats
from sklearn.covariance import OAS, LedoitWolf

import curvexp as cx
import spike_in_numpy as plain
from curvexp.sklearn import BayesSpikedCovariance
from harness import Case

# The default prior again, which in this form and under a tight tolerance takes contour integrals.
WRITTEN = {"strength": stats.lomax(1)}
LOGNORMAL = {"strength": stats.lognorm(2)}


def spiked(dim, n, strength=5, sets=()):
    model = cx.SpikedCovariance(dim, noise=1, mean=0)
    return model, model.sample([strength, *np.eye(1, dim)[0]], (*sets, n), rng=0)


def floor(x):
    """The smaller Gram matrix and its eigendecomposition."""
    transposed = np.swapaxes(x, -1, -2)
    return np.linalg.eigh(transposed @ x if x.shape[-2] >= x.shape[-1] else x @ transposed)


def nuts(x, warmup=200, draws=1000):
    """One compiled call that warms up, samples and averages the covariance."""
    n, dim = x.shape
    scatter = jnp.asarray(x.T @ x)

    def model():
        b = numpyro.sample("b", distributions.Uniform())
        z = numpyro.sample("z", distributions.Normal().expand([dim]).to_event())
        numpyro.factor("data", (n * jnp.log1p(-b) + b * (z @ scatter @ z) / (z @ z)) / 2)

    start, potential, *_ = initialize_model(jax.random.key(0), model)
    initialize, step = hmc(potential, algo="NUTS")

    @jax.jit
    def run(key):
        state = initialize(start.z, warmup, rng_key=key)
        chain = jax.lax.scan(lambda state, _: (step(state), state.z), state, length=warmup + draws)[
            1
        ]
        z, strength = chain["z"][warmup:], jnp.exp(chain["b"][warmup:])
        return jnp.eye(dim) + (z.T * strength / (z**2).sum(1)) @ z / draws

    return lambda: run(jax.random.key(1)).block_until_ready()


def headline():
    model, x = spiked(5, 20)

    def covariance(prior=None):
        return model.posterior(x, prior=prior, rtol=prior and 1e-10).extended_plugin().cov()

    yield Case(
        "Spike, l = 5, n = 20, posterior mean",
        covariance,
        {"NUTS": nuts(x)},
        target=1000,
        error=lambda: np.abs(covariance() - covariance(WRITTEN)).max(),
    )
    for dim, n in [(80, 320), (1000, 200)]:
        wide, rows = spiked(dim, n)

        def variances(prior=None, wide=wide, rows=rows):
            return wide.posterior(rows, prior=prior, rtol=prior and 1e-10).factors().variances

        yield Case(
            f"Spike, l = {dim}, n = {n}, posterior mean",
            lambda wide=wide, rows=rows: wide.posterior(rows).extended_plugin(),
            {"the floor: Gram and eigh": lambda rows=rows: floor(rows)},
            target=0.67,
            error=lambda variances=variances: np.abs(variances() - variances(WRITTEN)).max(),
        )


def others(dim, n):
    model, x = spiked(dim, n + 200)
    x, y = x[:n], x[n:]
    free, size = cx.SpikedCovariance(dim), f"Spike, l = {dim}, n = {n}"
    post = model.posterior(x)
    for name, own, prior in [("nothing known", free, None), ("a SciPy prior", model, LOGNORMAL)]:
        peer = functools.partial(plain.extended, x, prior and prior["strength"], own is model)
        ours = functools.partial(own.posterior, x, prior=prior)
        yield Case(
            f"{size}, {name}",
            lambda ours=ours: ours().extended_plugin(),
            {"NumPy series": peer},
            error=lambda ours=ours, peer=peer: np.abs(ours().factors().variances - peer()[0]).max(),
        )
    yield Case(f"{size}, MLE", lambda: model.mle(x).u, {"Gram and eigh": lambda: floor(x)})
    yield Case(
        f"{size}, interval of the strength",
        lambda: model.posterior(x).strength.interval(),
        {"SciPy beta mixture": lambda: plain.strength_interval(x)},
        error=lambda: np.abs(plain.strength_interval(x) - post.strength.interval()).max(),
    )
    for name, own, prior in [
        ("predictive", model, None),
        ("predictive with nothing known", free, None),
        ("predictive with a SciPy prior", model, LOGNORMAL),
        ("predictive with both", free, LOGNORMAL),
    ]:
        peer = functools.partial(plain.predictive, x, y, prior and prior["strength"], own is model)

        def ours(own=own, prior=prior):
            return own.posterior(x, prior=prior).predictive().logpdf(y)

        yield Case(
            f"{size}, {name}, 200 points",
            ours,
            {"NumPy series": peer},
            error=lambda ours=ours, peer=peer: np.abs(ours() - peer()).max(),
        )
    extended, rng = post.extended_plugin(), np.random.default_rng(0)
    frozen, draw = stats.multivariate_normal(extended.mean(), extended.cov()), plain.sampler(x)
    yield Case(
        f"{size}, extended plug-in, 200 points",
        lambda: extended.logpdf(y),
        {"SciPy": lambda: frozen.logpdf(y)},
    )
    yield Case(
        f"{size}, 1000 posterior draws",
        lambda: post.sample(1000, rng=rng),
        {"NumPy rejection": lambda: draw(1000, rng)},
    )
    yield Case(
        f"{size}, intervals of the direction, rtol = 0.005",
        lambda: model.posterior(x, rtol=5e-3).interval(),
        {"NumPy rejection": lambda: np.quantile(draw(40_000, rng), [0.025, 0.975], axis=0)},
    )
    yield Case(
        f"{size}, scikit-learn estimator",
        lambda: BayesSpikedCovariance().fit(x).precision_,
        {"OAS": lambda: OAS().fit(x), "Ledoit-Wolf": lambda: LedoitWolf().fit(x)},
    )


def cases():
    yield from headline()
    yield from others(5, 20)
    yield from others(80, 40)
    model, x = spiked(5, 20, sets=(5000,))
    yield Case(
        "Spike, l = 5, n = 20, batch of 5000",
        lambda: model.posterior(x, batch=True).eta_mean,
        {"NumPy series": lambda: plain.covariances(x)},
        threads=True,
    )
    large, rows = spiked(1500, 2000)
    yield Case(
        "Spike, l = 1500, n = 2000, posterior mean",
        lambda: large.posterior(rows).extended_plugin(),
        {"the floor: Gram and eigh": lambda: floor(rows)},
        threads=True,
    )
