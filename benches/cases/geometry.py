"""The geometry of a model, against JAX's compiled derivatives and NumPy formulas."""

import jax
import jax.numpy as jnp
import numpy as np

import curvexp as cx
from harness import Case

jax.config.update("jax_enable_x64", True)

PRIOR = cx.priors.UniformShrinkage()


def embedding(strength, phi):
    w = np.array([np.cos(phi), np.sin(phi)])
    return {"cov": np.eye(2) + strength * np.outer(w, w)}


def eta(u):
    c, s = jnp.cos(u[1]), jnp.sin(u[1])
    return jnp.array([1 + u[0] * c * c, u[0] * c * s, 1 + u[0] * s * s])


def theta(u):
    c, s, b = jnp.cos(u[1]), jnp.sin(u[1]), u[0] / (1 + u[0])
    return jnp.array([(b * c * c - 1) / 2, b * c * s, (b * s * s - 1) / 2])


def psi(t):
    return -jnp.log(4 * t[0] * t[2] - t[1] ** 2) / 2


def second(function):
    return jax.jacfwd(jax.jacfwd(function))


def tensors(u):
    d_theta, d_eta = jax.jacfwd(theta)(u), jax.jacfwd(eta)(u)
    return (
        (d_theta[:, :, None] * d_eta[:, None, :]).sum(0),
        (second(theta)(u)[..., None] * d_eta[:, None, None, :]).sum(0),
        (second(eta)(u)[..., None] * d_theta[:, None, None, :]).sum(0),
    )


def adjugate(g):
    return jnp.array([[g[1, 1], -g[0, 1]], [-g[1, 0], g[0, 0]]])


def determinant(g):
    return g[0, 0] * g[1, 1] - g[0, 1] * g[1, 0]


def inverse_metric(u):
    g = tensors(u)[0]
    return adjugate(g) / determinant(g)


def volume(u):
    return jnp.sqrt(determinant(tensors(u)[0]))


def curvature(function, connection, u):
    raised = tensors(u)[connection] @ inverse_metric(u)
    return second(function)(u) - jnp.einsum("abc,ic->iab", raised, jax.jacfwd(function)(u))


def orthogonal_shift(u):
    return (curvature(eta, 2, u) * inverse_metric(u)).sum((1, 2)) / 2


def efron_curvature(u):
    bend, inverse = curvature(theta, 1, u), inverse_metric(u)
    covariance = second(psi)(theta(u))
    return jnp.sqrt(jnp.einsum("iab,ij,jcd,ac,bd", bend, covariance, bend, inverse, inverse))


def bayes_gain(u):
    basis, inverse, t = jax.jacfwd(theta)(u), inverse_metric(u), theta(u)
    a, c = basis @ inverse @ basis.T, (curvature(theta, 2, u) * inverse).sum((1, 2))

    def contracted(t):
        return (second(psi)(t) * a).sum()

    fourth, third = (second(contracted)(t) * a).sum(), jax.grad(contracted)(t) @ c
    return (fourth + 4 + 2 * third + c @ second(psi)(t) @ c) / 8


def root_ratio(u):
    return 1 / ((1 + u[0]) * jnp.sqrt(volume(u)))


def parallel_shift(u):
    _, e, m = tensors(u)
    inverse = inverse_metric(u)
    gradient = 2 * jax.grad(root_ratio)(u) / root_ratio(u)
    return inverse @ (gradient + ((m - e) * inverse).sum((1, 2)) / 2)


def prior_gain(u):
    def flux(u):
        return volume(u) * inverse_metric(u) @ jax.grad(root_ratio)(u)

    return -2 * jnp.trace(jax.jacfwd(flux)(u)) / (volume(u) * root_ratio(u))


def parallel_risk(u):
    (g, e, _), alpha = tensors(u), parallel_shift(u)
    trace = jnp.einsum("acb,ab->c", e, inverse_metric(u))
    return alpha @ (g @ alpha / 2 + trace) + jnp.trace(jax.jacfwd(parallel_shift)(u))


def against_jax(name, model, u, read, function, target=None):
    """Both sides start from a NumPy array, and JAX is spared the conversion of its results."""
    batch = u.ndim > 1
    compiled = jax.jit(jax.vmap(function) if batch else function).lower(u).compile()

    def ours():
        return read(model.geometry(u, batch=batch))

    def error():
        pairs = zip(jax.tree.leaves(ours()), jax.tree.leaves(compiled(u)), strict=True)
        return max(np.max(abs(a - b) / np.maximum(1, abs(b))) for a, b in pairs)

    return Case(
        f"{name}, d = 2, {'1e5 points' if batch else 'one point'}",
        ours,
        {"JAX": lambda: jax.block_until_ready(compiled(u))},
        target=target,
        error=error,
        threads=batch,
    )


def circle_corrections(y):
    residual = y - [1, 0]
    density = np.exp(-(residual**2).sum(1) / 2) / (2 * np.pi)
    return density * (residual[:, 1] ** 2 - 1 - residual[:, 0]) / 2


def cases():
    rng = np.random.default_rng(0)
    params = {"strength": (0, np.inf), "phi": cx.Periodic(0, np.pi)}
    model = cx.CurvedFamily(cx.families.MultivariateNormal(2, mean=0), embedding, params)
    points = rng.uniform([0.5, 0], [5, np.pi], (10**5, 2))

    def connections(geo):
        return geo.metric, geo.e_connection, geo.m_connection

    for u, target in [(points[0], 2), (points, 3)]:
        yield against_jax("Metric and both connections", model, u, connections, tensors, target)
    for name, read, function in [
        ("Orthogonal shift", lambda geo: geo.orthogonal_shift, orthogonal_shift),
        ("Efron's curvature", lambda geo: geo.efron_curvature, efron_curvature),
        ("Bayes gain", lambda geo: geo.bayes_gain, bayes_gain),
        ("Parallel shift", lambda geo: geo.parallel_shift(PRIOR), parallel_shift),
        ("Prior gain", lambda geo: geo.prior_gain(PRIOR), prior_gain),
        ("Parallel risk", lambda geo: geo.parallel_risk(PRIOR), parallel_risk),
    ]:
        for u in (points[0], points):
            yield against_jax(name, model, u, read, function)

    scan = jax.jit(jax.vmap(prior_gain)).lower(points[:65536]).compile()
    yield Case(
        "Superharmonic check, d = 2",
        lambda: model.check_superharmonic(PRIOR),
        {"JAX, a scan of as many points": lambda: np.asarray(scan(points[:65536])).min()},
    )

    circle = cx.FisherCircle().geometry(0)
    for count in (10, 10**6):
        y = rng.normal(size=(count, 2))
        yield Case(
            f"Circle, Bayes correction at {count} points",
            lambda y=y: circle.bayes_correction(y),
            {"NumPy formula": lambda y=y: circle_corrections(y)},
            error=lambda y=y: abs(circle.bayes_correction(y) - circle_corrections(y)).max(),
        )

    for rows in (20, 10**5):
        z = rng.normal(size=(rows, 5))

        def leverages(z=z):
            squares = len(z) * (np.linalg.qr(z)[0] ** 2).sum(1)
            return np.mean(squares**2) / 4

        regression = cx.NormalRegression(5, sigma=1)
        yield Case(
            f"Regression, Bayes gain, {rows} rows of 5",
            lambda z=z, m=regression: m.geometry(np.ones(5), given=z).bayes_gain,
            {"NumPy QR and the leverage formula": leverages},
        )

    for sets in (1, 1000):
        x = model.sample(points[0], 50 * sets, rng=0).reshape(sets, 50, 2)
        statistic = model.statistic(x, batch=True)

        def eta_mean(method, statistic=statistic):
            options = {"prior": PRIOR, "batch": True, "errors": "mask"}
            return model.posterior(statistic, method=method, **options).eta_mean

        yield Case(
            f"Posterior mean of eta by expansion, {sets} data sets",
            lambda call=eta_mean: call("expansion"),
            {"our quadrature": lambda call=eta_mean: call("auto")},
        )
