"""The spiked covariance model."""

import itertools

import numpy as np
import pytest
from scipy import integrate, special, stats

import curvexp as cx
from support import assert_close, reference

# The default prior again. Written like this, its series takes moments from quadrature. Under a
# tighter tolerance it takes the contour integrals.
CONTOUR = {"rtol": 9e-10}
WRITTEN = {"strength": stats.lomax(1)}
KNOWN = [(1.0, 0), (None, 0), (1.0, None), (None, None)]
Undefined, Improper = cx.UndefinedEstimateError, cx.ImproperPosteriorError


def shrinkage(strength):
    return -2 * np.log1p(strength)


def two_peaks(strength):
    return np.logaddexp(-200 * np.log(strength / 0.01) ** 2, -60 - 200 * np.log(strength / 9) ** 2)


OTHERS = [
    shrinkage,
    two_peaks,
    {"strength": stats.lognorm(2)},
    {"strength": stats.norm(3, 1e-3)},
    {"strength": stats.beta(0.4, 0.3, 2, 10)},
    {"strength": stats.gamma(0.5, scale=1e-3)},
]


def spiked(dim, n, strength, seed=0):
    rng = np.random.default_rng(seed)
    w = stats.uniform_direction.rvs(dim, random_state=rng)
    return rng.normal(size=(n, dim)) + strength**0.5 * rng.normal(size=(n, 1)) * w


def variances(post):
    floor, along, _ = post.factors()
    return np.append(along, floor)


@pytest.mark.parametrize("case", reference("spike"), ids=lambda case: case["dim"])
def test_reference_values(case):
    model, expect = cx.SpikedCovariance(case["dim"], case["noise"], 0), case["expect"]
    flat = case["upper"] and [{"strength": stats.uniform(0, case["upper"])}]
    for prior, options in itertools.product(flat or [None, WRITTEN, shrinkage], [{}, CONTOUR]):
        post = model.posterior(case["data"], prior=prior, **options)
        extended = post.extended_plugin()
        assert_close(np.linalg.eigvalsh(extended.cov()), expect["extended_cov_eigenvalues"], 1e-9)
        assert_close(extended.logpdf(case["points"]), expect["extended_logpdf"], 1e-9)
        assert_close(post.predictive().logpdf(case["points"]), expect["bayes_logpdf"], 1e-9)
        if "log_evidence" in expect:
            assert_close(post.log_evidence, expect["log_evidence"], 1e-9)


@pytest.mark.parametrize(("noise", "mean"), KNOWN)
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("is_default", [True, False])
def test_the_series_and_the_contour_agree(noise, mean, seed, is_default):
    rng = np.random.default_rng(seed)
    dim, n = (round(10 ** rng.uniform(low, 2.5)) for low in (0.3, 0.6))
    x = spiked(dim, n + 2, rng.choice([0, 1, 10]), seed) * rng.choice([0.3, 1, 2])
    model = cx.SpikedCovariance(dim, noise, mean)
    prior = None if is_default else OTHERS[seed % len(OTHERS)]
    series = model.posterior(x[2:], prior=prior)
    contour = model.posterior(x[2:], prior=prior or shrinkage, **CONTOUR)
    np.testing.assert_allclose(variances(contour), variances(series), 1e-9)
    np.testing.assert_allclose(contour.u_mean, series.u_mean, 1e-9)
    assert abs(contour.log_bayes_factor - series.log_bayes_factor) < 1e-9
    y = x[:2] * [[1], [4]]
    np.testing.assert_allclose(
        contour.predictive().logpdf(y), series.predictive().logpdf(y), 0, 1e-9
    )


@pytest.mark.parametrize(
    ("dim", "n", "strength"), [(2, 1, 3), (6, 3, 0), (4, 50, 1e5), (300, 9, 4)]
)
@pytest.mark.parametrize("distance", [0, 1, 30, 1e4, 1e7])
def test_the_predictive_is_a_ratio_of_evidences(dim, n, strength, distance):
    x, model = spiked(dim, n + 1, strength), cx.SpikedCovariance(dim, 1, 0)
    x[n] *= distance
    post = model.posterior(x[:n])
    ratio = model.posterior(x).log_evidence - post.log_evidence
    assert_close(post.predictive().logpdf(x[n]), ratio, 1e-8)


def test_the_predictive_integrates_to_one_when_nothing_is_known():
    predictive = cx.SpikedCovariance(2).posterior(spiked(2, 7, 4)).predictive()
    angles = np.linspace(0, np.pi, 24, endpoint=False)
    radii = np.exp(np.arange(-12, 7, 0.25))
    y = predictive.mean() + radii[:, None, None] * np.c_[np.cos(angles), np.sin(angles)]
    assert_close(2 * np.pi * 0.25 * radii**2 @ predictive.pdf(y).mean(1), 1, 1e-6)


@pytest.mark.parametrize(
    ("prior", "density", "upper"),
    [
        (None, lambda s: (1 + s) ** -2.0, np.inf),
        (cx.priors.Jeffreys(), lambda s: s * (1 + s) ** -1.5, np.inf),
        (cx.priors.Flat(), lambda s: 1.0, np.inf),
        ({"strength": stats.norm(1, 2)}, stats.truncnorm(-0.5, np.inf, 1, 2).pdf, 40),
        ({"strength": stats.gamma(0.5)}, stats.gamma(0.5).pdf, 60),
        (lambda s: np.where(s < 3, 0.0, -np.inf), lambda s: 1 / 3, 3),
    ],
)
def test_the_strength_in_the_plane(prior, density, upper):
    x = spiked(2, 9, 3)
    low, high = np.linalg.eigvalsh(x.T @ x)

    def joint(s):
        b = s / (1 + s)
        return (
            density(s) * (1 + s) ** -4.5 * np.exp(b * high / 2) * special.i0e(b * (high - low) / 4)
        )

    def integral(function, end=upper):
        return integrate.quad(function, 0, end, epsabs=0, epsrel=1e-11)[0]

    post, mass = cx.SpikedCovariance(2, 1, 0).posterior(x, prior=prior), integral(joint)
    mean = integral(lambda s: s * joint(s)) / mass
    assert_close([post.u_mean[0], post.strength.mean()], mean, 1e-8)
    variance = integral(lambda s: (s - mean) ** 2 * joint(s)) / mass
    assert_close([post.u_cov[0, 0], post.strength.var()], variance, 1e-7)
    assert_close(integral(joint, post.u_median[0]) / mass, 0.5, 1e-8)
    assert_close(post.strength.cdf(2), integral(joint, 2) / mass, 1e-8)
    assert_close(post.strength.pdf([-1, 2]), [0, joint(2) / mass], 1e-8)
    if isinstance(prior, cx.priors.Prior):
        with pytest.raises(Improper, match="infinite mass"):
            _ = post.bayes_factor
    else:
        assert_close(post.bayes_factor, mass, 1e-8)


@pytest.mark.parametrize(("noise", "mean"), KNOWN)
@pytest.mark.parametrize(("dim", "n"), [(3, 25), (20, 16)])
def test_draws_have_the_posterior_moments(noise, mean, dim, n):
    post = cx.SpikedCovariance(dim, noise, mean).posterior(spiked(dim, n, 3), rtol=4e-3)
    draws, sd = post.sample(30_000, rng=0), np.sqrt(np.diag(post.u_cov))
    assert_close(np.cov(draws.T) / np.outer(sd, sd), post.u_cov / np.outer(sd, sd), 0.08)
    plain = np.r_[0, dim + 1 : len(sd)]
    assert_close((draws.mean(0) - post.u_mean)[plain] / sd[plain], 0, 0.03)
    assert_close(np.linalg.norm(draws[:, 1 : dim + 1], axis=1), 1, 1e-12)
    assert_close([(draws < end).mean(0) for end in post.interval(0.8)], [[0.1], [0.9]], 0.02)
    predictive = post.predictive()
    assert_close(np.cov(predictive.sample(30_000, rng=1).T), predictive.cov(), 0.06)


def test_a_prior_gives_the_same_digits_whatever_it_served_before():
    x, prior = spiked(4, 30, 2), {"strength": stats.lognorm(2)}
    fresh, used = cx.SpikedCovariance(4, 1, 0), cx.SpikedCovariance(4, 1, 0)
    used.posterior(3 * x, prior=prior).predictive().logpdf(x)
    first, second = (model.posterior(x, prior=prior) for model in (fresh, used))
    assert first.eta_mean.tolist() == second.eta_mean.tolist()
    assert first.predictive().logpdf(x).tolist() == second.predictive().logpdf(x).tolist()


@pytest.mark.parametrize("n", [1, 9])
def test_the_quantiles_of_direction_and_mean_in_the_plane(n):
    x = spiked(2, n + 1, 3)
    post = cx.SpikedCovariance(2, noise=1).posterior(x)
    values, axes = np.linalg.eigh(n * np.cov(x.T))
    top = axes[:, 1] * np.sign(axes[:, 1] @ post.u_map[1:3] or 1)
    # The midpoint rule in the shrinkage b, and in the angle from the leading axis.
    b, angle = (np.arange(200)[:, None] + 0.5) / 200, np.pi * (np.arange(-1e4, 1e4) + 0.5) / 2e4
    w = np.outer(top, np.cos(angle)) + np.outer(axes[:, 0], np.sin(angle))
    along = values[1] * np.cos(angle) ** 2 + values[0] * np.sin(angle) ** 2
    mass = (1 - b) ** (n / 2) * np.exp(b * along / 2)
    mass /= mass.sum()
    for level, u in [(0.5, post.u_median), *zip([0.025, 0.975], post.interval(), strict=True)]:
        error = 3.5e-3 * (level * (1 - level)) ** 0.5
        assert_close((w < u[1:3, None]) @ mass.sum(0), level, error)
        sd = np.sqrt((1 + b / (1 - b) * w[:, None, 25::50] ** 2) / (n + 1))
        below = special.ndtr((u[3:] - x.mean(0))[:, None, None] / sd)
        assert_close(50 * (below * mass[:, 25::50]).sum((1, 2)), level, error)
    with pytest.raises(cx.ConvergenceError, match=r"strength\.interval"):
        post.interval(0.99999)


@pytest.mark.parametrize(("dim", "n"), [(4, 12), (30, 8)])
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-60, 0), (3e70, 0), (1, 2.0**30)])
def test_results_follow_rotations_units_and_origin(dim, n, scale, shift):
    x = np.round(spiked(dim, n + 3, 5) * 64) / 64
    turn = np.eye(dim)[::-1] if shift else stats.ortho_group.rvs(dim, random_state=0)
    moved, model = scale * x @ turn + shift, cx.SpikedCovariance(dim)
    before, after = model.posterior(x[:n]), model.posterior(moved[:n])
    covariance = turn.T @ before.extended_plugin().cov() @ turn
    assert_close(after.extended_plugin().cov() / scale**2, covariance, 1e-11)
    assert_close(after.log_bayes_factor, before.log_bayes_factor, 1e-11)
    found = after.predictive().logpdf(moved[n:]) + dim * np.log(scale)
    assert_close(found, before.predictive().logpdf(x[n:]), 1e-6 if shift else 1e-11)


@pytest.mark.parametrize(("noise", "mean"), KNOWN)
def test_the_mle_and_the_mode_are_maxima(noise, mean):
    x, model = spiked(3, 30, 6), cx.SpikedCovariance(3, noise, mean)
    fit, mode = model.mle(x), model.posterior(x).u_map
    member = stats.multivariate_normal(fit.plugin().mean(), fit.plugin().cov())
    assert_close(fit.log_likelihood, member.logpdf(x).sum(), 1e-13)

    def log_likelihood(u):
        u = np.r_[u[0], u[1:4] / np.linalg.norm(u[1:4]), u[4:]]
        return model.density(u).logpdf(x).sum()

    def log_posterior(u):
        return log_likelihood(u) + shrinkage(u[0]) - (0 if noise else np.log(u[4]))

    for step in 1e-5 * np.eye(len(mode)):
        assert abs(log_likelihood(fit.u + step) - log_likelihood(fit.u - step)) < 1e-10
        assert abs(log_posterior(mode + step) - log_posterior(mode - step)) < 1e-10


def test_the_covariance_of_the_mle_is_its_spread():
    model, u = cx.SpikedCovariance(3), [4, 0.8, 0.6, 0, 2, 1, 0, -1]
    fits = model.mle(model.sample(u, (2000, 300), rng=0), batch=True)
    sd = fits.u.std(0)
    assert_close(fits.cov.mean(0) / np.outer(sd, sd), np.corrcoef(fits.u.T), 0.12)


@pytest.mark.parametrize("noise", [1.0, None])
@pytest.mark.parametrize(("dim", "n"), [(4, 100), (40, 10)])
def test_a_huge_spike_keeps_the_digits_of_the_noise(noise, dim, n):
    x, model = spiked(dim, n + 2, 0), cx.SpikedCovariance(dim, noise, 0)
    x[:, 0] *= (1e12 / n) ** 0.5
    x, y = np.split(x @ stats.ortho_group.rvs(dim, random_state=0), [n])
    # In the limit the direction is a regression on the top component, and the prior is a power.
    _, roots, axes = np.linalg.svd(x, full_matrices=False)
    dof, rest = (n - 1) * (dim - 1) - 2, (roots[1:] ** 2).sum()
    along_dof, post = n + 2, model.posterior(x)
    assert post.factors().variances[0] == pytest.approx(roots[0] ** 2 / n, 1e-8)
    across = (noise or rest / (dof - 2)) * (1 + 1 / n)
    np.testing.assert_allclose(variances(post)[1:], across, 1e-8)
    along = y @ axes[0]
    first = stats.t.logpdf(along, along_dof, 0, roots[0] / along_dof**0.5)
    width = (noise or rest / dof) * (1 + (along / roots[0]) ** 2)
    squares = ((y - np.outer(along, axes[0])) ** 2).sum(1) / width
    if noise:
        others = -(squares + (dim - 1) * np.log(2 * np.pi * width)) / 2
    else:
        peak = stats.multivariate_t(np.zeros(dim - 1), df=dof).logpdf(np.zeros(dim - 1))
        others = peak - ((dof + dim - 1) * np.log1p(squares / dof) + (dim - 1) * np.log(width)) / 2
    assert_close(post.predictive().logpdf(y), first + others, 1e-8)


@pytest.mark.parametrize("noise", [1.0, None])
@pytest.mark.parametrize("strength", [0, 2])
def test_a_huge_sample_pins_the_model(noise, strength):
    model, y = cx.SpikedCovariance(3, noise, 0), [[1, -2, 0.5]]
    post = model.posterior(cx.Statistic(mean=[1 + strength, 0, 0, 1, 0, 1], n=1e12))
    truth, tolerance = (
        model.density([strength, 1, 0, 0] + [1] * (not noise)),
        1e-8 if strength else 1e-5,
    )
    assert_close(post.extended_plugin().cov(), truth.cov(), tolerance)
    assert_close(post.predictive().logpdf(y), truth.logpdf(y), tolerance)


def test_fewer_rows_than_columns():
    x = spiked(100, 8, 5)
    x[:, 7] = 3.0
    x[4] = x[3]
    post = cx.SpikedCovariance(100).posterior(x[:5])
    covariance = post.extended_plugin().cov()
    assert post.factors().axes.shape == (3, 100)
    expected = stats.multivariate_normal(x[:5].mean(0), covariance).logpdf(x[5:])
    assert_close(post.extended_plugin().logpdf(x[5:]), expected, 1e-12)
    assert_close(post.extended_plugin().var(), np.diag(covariance), 1e-13)
    assert np.isfinite(post.predictive().logpdf(x[5:])).all()


def test_the_largest_dimension():
    x, model = spiked(10_000, 7, 3000), cx.SpikedCovariance(10_000, 1, 0)
    post = model.posterior(x[:6], prior=WRITTEN, **CONTOUR)
    np.testing.assert_allclose(variances(post), variances(model.posterior(x[:6])), 1e-9)
    ratio = model.posterior(x).log_evidence - post.log_evidence
    assert abs(post.predictive().logpdf(x[6]) - ratio) < 1e-8
    with pytest.raises(ValueError, match="limit is 10000"):
        cx.SpikedCovariance(10_001)


@pytest.mark.parametrize("size", [0, 3])
def test_tied_eigenvalues(size):
    post = cx.SpikedCovariance(4, 1, 0).posterior(size * np.eye(4))
    assert_close(post.extended_plugin().cov(), (1 + post.strength.mean() / 4) * np.eye(4), 1e-12)
    assert_close(*post.predictive().logpdf([[1, 1, 1, 1], [0, 2, 0, 0]]), 1e-12)
    with pytest.raises(Undefined, match="tied"):
        post.plugin()


def test_one_row():
    x = [[1.0, 2, -1]]
    # With nothing to set the scale or the origin, the row says nothing of the strength.
    for noise, mean in [(None, 0), (1, None)]:
        post = cx.SpikedCovariance(3, noise, mean).posterior(x)
        assert_close([post.strength.median(), post.bayes_factor], 1, 1e-8)
        assert np.isfinite(
            [post.predictive().logpdf([0, 1, 5]), *post.sample(rng=0), *post.u_median]
        ).all()
    with pytest.raises(Undefined, match="tail in strength"):
        post.extended_plugin()
    with pytest.raises(Improper, match="no spread"):
        cx.SpikedCovariance(3).posterior(x)


def test_rows_on_a_line_leave_no_noise():
    x, model = np.outer([1, -2, 0.3, 7], [0.1, 0.7, 3]), cx.SpikedCovariance(3)
    with pytest.raises(Improper, match="one line"):
        model.posterior(x)
    with pytest.raises(Undefined, match="one line"):
        model.mle(x)
    assert variances(model.posterior(x, prior={"strength": stats.uniform(0, 50)})).min() > 0


def test_improper_priors():
    model, x, jeffreys = cx.SpikedCovariance(5, 1, 0), spiked(5, 7, 2), cx.priors.Jeffreys()
    with pytest.raises(Improper, match="strength goes to inf"):
        model.posterior(x[:4], prior=jeffreys)
    with pytest.raises(Undefined, match="too heavy"):
        model.posterior(x[:6], prior=jeffreys).extended_plugin()
    assert np.isfinite(model.posterior(x[:5], prior=jeffreys).predictive().logpdf(x)).all()
    assert np.isfinite(model.posterior(x, prior=jeffreys).eta_mean).all()
    with pytest.raises(Improper, match="strength goes to 0"):
        model.posterior(x, prior=lambda strength: -np.log(strength))
    with pytest.raises(Improper, match="no evidence"):
        _ = cx.SpikedCovariance(5).posterior(x).log_evidence


def test_a_prior_with_poles_at_its_ends():
    # One row says nothing of the strength, so the posterior is the prior.
    prior = stats.beta(0.4, 0.3, 2, 10)
    post = cx.SpikedCovariance(3, mean=0).posterior([[1, 2, 3]], prior={"strength": prior})
    assert_close([post.bayes_factor, post.strength.mean()], [1, prior.mean()], 1e-9)
    assert_close(post.strength.interval(0.9), prior.interval(0.9), 1e-9)


def test_a_prior_with_two_narrow_peaks():
    model, x = cx.SpikedCovariance(4, None, 0), spiked(4, 10, 3)

    def peak(strength, at):
        return -0.5 * ((strength - at) / 1e-3) ** 2

    parts = [model.posterior(x, prior={"strength": stats.norm(at, 1e-3)}) for at in (0.7, 9)]
    both = model.posterior(x, prior=lambda s: np.logaddexp(peak(s, 0.7), peak(s, 9)))
    assert_close(both.bayes_factor, np.mean([part.bayes_factor for part in parts]), 1e-8)


def test_a_prior_may_list_every_parameter():
    model, x = cx.SpikedCovariance(3, mean=0), spiked(3, 9, 2)
    post = model.posterior(x, prior=lambda strength, direction, noise: shrinkage(strength))
    assert_close(post.u_mean, model.posterior(x).u_mean, 1e-9)
    with pytest.raises(TypeError, match="strength alone"):
        model.posterior(x, prior=lambda strength, direction, noise: direction[0] - strength)


@pytest.mark.parametrize(("dim", "n"), [(300, 500), (700, 260), (620, 700)])
@pytest.mark.parametrize("is_tied", [False, True])
def test_large_decompositions_rebuild_the_scatter(dim, n, is_tied):
    x = spiked(dim, n, 50)
    if is_tied:
        x = np.linalg.qr(x)[0] if n > dim else np.linalg.qr(x.T)[0].T
        x[0] *= 3
    found = cx.SpikedCovariance(dim, mean=0).statistic(x).mean
    assert_close(found, (x.T @ x / n)[np.triu_indices(dim)], 1e-12)
