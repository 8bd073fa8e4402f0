import pickle

import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import curvexp as cx
from support import assert_close


def rows(n, dim=3, seed=0):
    rng = np.random.default_rng(seed)
    z = np.column_stack([np.ones(n), rng.normal(size=(n, dim - 1))])
    return z @ np.arange(1.0, dim + 1) + 0.5 * rng.normal(size=n), z


def classical(y, z, new):
    """The coefficients, the residual sum of squares, and the fits and leverages at new rows."""
    coef, (squares,), *_ = np.linalg.lstsq(z, y)
    return coef, squares, new @ coef, np.sum(new @ np.linalg.inv(z.T @ z) * new, axis=1)


@pytest.mark.parametrize("n", [7, 300, 40_000])
@pytest.mark.parametrize(
    ("prior", "used"), [(None, 3), (cx.priors.Jeffreys(), 0), (cx.priors.Flat(), 4)]
)
def test_the_posterior_and_its_densities_are_the_textbook_ones(n, prior, used):
    (y, z), (points, new) = rows(n), rows(11, seed=1)
    coef, squares, fits, leverage = classical(y, z, new)
    dof = n - used
    post = cx.NormalRegression(3).posterior(y, given=z, prior=prior)
    assert (post.method, post.error, post.prior) == ("exact", 0, prior or cx.priors.FlatLogScale())

    noise = stats.invgamma(dof / 2, scale=squares / 2)
    with mpmath.workdps(30):
        sigma = mpmath.sqrt(squares / 2) * mpmath.rf(dof / 2, -0.5)
        sigma_variance, sigma = float(mpmath.mpf(squares) / (dof - 2) - sigma**2), float(sigma)
    inverse = np.linalg.inv(z.T @ z)
    assert_close(post.u_mean, [*coef, sigma], 1e-12)
    assert_close(post.u_map, [*coef, (squares / (dof + 4)) ** 0.5], 1e-12)
    np.testing.assert_allclose(post.u_cov[:3, :3], noise.mean() * inverse, 1e-10)
    np.testing.assert_allclose(post.u_cov[3], [0, 0, 0, sigma_variance], 1e-10)
    marginals = stats.t(dof, coef, np.sqrt(squares / dof * np.diag(inverse)))
    ends = np.column_stack([marginals.interval(0.9), np.sqrt(noise.interval(0.9))])
    assert_close(post.interval(0.9), ends, 1e-10)

    for name, expected in {
        "predictive": stats.t(dof, fits, np.sqrt(squares / dof * (1 + leverage))),
        "mean_curve": stats.t(dof, fits, np.sqrt(squares / dof * leverage)),
        "extended_plugin": stats.norm(fits, np.sqrt(noise.mean() * (1 + leverage))),
        "plugin": stats.norm(fits, sigma),
    }.items():
        density = getattr(post, name)(given=new)
        for at in (points, points[:4, None]):
            assert_close(density.logpdf(at), expected.logpdf(at), 1e-9)
            assert_close(density.cdf(at), expected.cdf(at), 1e-10)
        assert_close(density.interval(0.95), expected.interval(0.95), 1e-10)
        assert_close(density.mean(), expected.mean(), 1e-11)
        assert_close(density.var(), expected.var(), 1e-11)


def test_a_known_sigma_gives_normal_densities():
    (y, z), (points, new) = rows(3), rows(5, seed=1)
    fits = new @ np.linalg.solve(z, y)
    leverage = np.sum(np.linalg.solve(z.T, new.T) ** 2, axis=0)
    post = cx.NormalRegression(3, sigma=2).posterior(y, given=z)
    for name, variance in [("predictive", 1 + leverage), ("extended_plugin", 1), ("plugin", 1)]:
        expected = stats.norm(fits, 2 * np.sqrt(variance)).logpdf(points)
        assert_close(getattr(post, name)(given=new).logpdf(points), expected, 1e-12)
    assert post.mean_curve(given=[0, 0, 0]).interval(0.9) == (0, 0)


def test_the_maximum_likelihood_fit():
    y, z = rows(20)
    coef, squares, fits, _ = classical(y, z, z)
    fit = cx.NormalRegression(3).mle(y, given=z)
    logs = stats.norm(fits, (squares / 20) ** 0.5).logpdf(y)
    assert_close(fit.u, [*coef, (squares / 20) ** 0.5], 1e-13)
    assert_close(fit.plugin(given=z).logpdf(y), logs, 1e-12)
    assert_close(fit.log_likelihood, logs.sum(), 1e-13)
    assert_close(
        np.diag(fit.cov), [*np.diag(np.linalg.inv(z.T @ z)), 1 / 40] * fit.u[3:] ** 2, 1e-13
    )


def test_draws_have_the_stated_moments():
    y, z = rows(15)
    post = cx.NormalRegression(3).posterior(y, given=z)
    draws = post.sample(200_000, rng=0)
    assert_close(draws.mean(axis=0), post.u_mean, 2e-3)
    assert_close(np.cov(draws.T), post.u_cov, 5e-4)
    squares = np.mean((draws[:, :3] @ z.T) ** 2 + draws[:, 3:] ** 2)
    assert_close(post.eta_mean[-1], squares, 2e-3)
    density = post.predictive(given=z[:2])
    assert (stats.kstest(density.cdf(density.sample(9000, rng=0)), "uniform").pvalue > 0.01).all()
    assert cx.NormalRegression(3).sample(post.u_mean, 15, given=z, rng=0).shape == (15,)


def test_statistics_merge_update_and_count_weights():
    y, z = rows(600)
    model, weights = cx.NormalRegression(3), np.arange(600) % 4
    repeated = model.statistic(y.repeat(weights), given=z.repeat(weights, axis=0))
    whole = model.statistic(y, given=z)
    first = model.statistic(y[:1], given=z[:1])
    for found, expected in [
        (model.statistic(y, given=z, weights=weights), repeated),
        (first + model.statistic(y[1:], given=z[1:]), whole),
        (first.update(y[1:2], given=z[1]).update(y[2:], given=z[2:]), whole),
        (cx.Statistic(mean=whole.mean, n=600), whole),
        (first + cx.Statistic(mean=model.statistic(y[1:], given=z[1:]).mean, n=599), whole),
    ]:
        assert found.n == expected.n
        assert_close(model.posterior(found).interval(), model.posterior(expected).interval(), 1e-11)


def test_the_statistic_of_one_covariate_with_known_sigma():
    model = cx.NormalRegression(1, sigma=1)
    assert_close(model.statistic([1, 2], given=[3, 4]).mean, [5.5, 12.5], 1e-14)
    post = model.posterior(cx.Statistic(mean=[3, 2], n=10))
    assert_close([post.u_mean[0], post.u_cov[0, 0]], [1.5, 1 / 20], 1e-14)
    with pytest.raises(cx.UndefinedEstimateError, match="by hand"):
        _ = model.mle(cx.Statistic(mean=[3, 2], n=10)).log_likelihood
    with pytest.raises(ValueError, match="no data have these moments"):
        model.posterior(cx.Statistic(mean=[3, -2], n=10))


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 1, 0]])
def test_offsets_and_units_change_nothing(order):
    y, z = (np.round(part * 1024) / 1024 for part in rows(500))
    model = cx.NormalRegression(3)
    expected = model.posterior(y, given=z).predictive(given=z).logpdf(y)
    far = (z + np.array([0, 1e9, -1e9]))[:, order]
    statistic = model.statistic(y[:99] + 1e9, given=far[:99]).update(y[99:] + 1e9, given=far[99:])
    assert_close(model.posterior(statistic).predictive(given=far).logpdf(y + 1e9), expected, 2e-5)
    scaled = (z * [1e-200, 1, 1e60])[:, order]
    found = model.posterior(y * 1e-30, given=scaled).predictive(given=scaled).logpdf(y * 1e-30)
    assert_close(found + np.log(1e-30), expected, 1e-11)


def test_a_polynomial_that_defeats_the_normal_equations():
    z = np.vander(np.arange(21.0), 6)
    assert_close(cx.NormalRegression(6, sigma=1).mle(z.sum(axis=1), given=z).u, 1, 1e-8)


def test_covariates_as_users_hold_them():
    y, z = rows(12)
    model, frame = cx.NormalRegression(3), pd.DataFrame(z, columns=["one", "a", "b"])
    expected = model.posterior(y, given=z).predictive(given=z).mean()
    post = model.posterior(pd.Series(y), given=frame)
    for given in (z.tolist(), np.asfortranarray(z), frame[["b", "one", "a"]], frame.assign(y=y)):
        assert_close(post.predictive(given=given).mean(), expected, 1e-14)
    for given in (z[2], frame.iloc[2][::-1], dict(frame.iloc[2])):
        assert post.predictive(given=given).mean() == pytest.approx(expected[2])
        assert np.ndim(post.predictive(given=given).mean()) == 0
    line = cx.NormalRegression(1).posterior(y, given=z[:, 1])
    shapes = [np.shape(line.predictive(given=new).mean()) for new in (2, [2], [1, 2], [[1], [2]])]
    assert shapes == [(), (1,), (2,), (2,)]


def test_a_batch_matches_its_data_sets():
    y, z = map(np.array, zip(*[rows(9, seed=seed) for seed in range(4)], strict=True))
    model, new = cx.NormalRegression(3), z[0, :2]
    for given in (z, z[0]):
        found = model.posterior(y, given=given, batch=True).predictive(given=new).interval()
        for i, one in enumerate(np.broadcast_to(given, z.shape)):
            expected = model.posterior(y[i], given=one).predictive(given=new).interval()
            assert_close(np.array(found)[:, i], expected, 1e-14)
    z[2, :, 2] = 1
    with pytest.raises(cx.ImproperPosteriorError, match="data set 2"):
        model.posterior(y, given=z, batch=True)
    masked = model.posterior(y, given=z, batch=True, errors="mask").predictive(given=new)
    assert masked.mean().mask[:, 0].tolist() == [False, False, True, False]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda y, z: (y[:2], z[:2]), "too few rows"),
        (lambda y, z: (y[:3], z[:3]), "too few rows"),
        (lambda y, z: (y, z * [1, 0, 1]), "column 1 of given is zero"),
        (lambda y, z: (y, z[:, [0, 1, 1]] * 0.3 + [0, 1e9, 7]), "column 2 of given is collinear"),
        (lambda y, z: (z @ [0.1, 0.2, 0.3], z), "perfect"),
    ],
)
def test_degenerate_data_name_their_cause(change, message):
    y, z = change(*rows(50))
    with pytest.raises(cx.ImproperPosteriorError, match=message):
        cx.NormalRegression(3).posterior(y, given=z)
    with pytest.raises(cx.UndefinedEstimateError, match=message):
        cx.NormalRegression(3).mle(y, given=z)


def test_bad_input_and_missing_moments():
    y, z = rows(4)
    model = cx.NormalRegression(3)
    post = model.posterior(y, given=z)
    assert np.isfinite(post.predictive(given=z).interval()).all()
    assert "coef[2]" in repr(post)
    holed = np.where(np.arange(4)[:, None] == 2, np.nan, z)
    for call, error, message in [
        (lambda: post.u_mean, cx.UndefinedEstimateError, "degrees of freedom"),
        (lambda: post.extended_plugin(given=z), cx.UndefinedEstimateError, "extended"),
        (lambda: post.predictive(given=z).mean(), cx.UndefinedEstimateError, "mean"),
        (lambda: post.log_evidence, cx.ImproperPosteriorError, "improper"),
        (lambda: post.predictive(), TypeError, "given="),
        (lambda: post.predictive(given=z[:, :2]), ValueError, "shape"),
        (lambda: post.predictive(given=z[:0]), ValueError, "shape"),
        (lambda: post.predictive(given=holed), ValueError, "row 2 of given"),
        (lambda: model.posterior(y, given=holed), ValueError, "row 2 of given"),
        (lambda: model.posterior(y[:3], given=z), ValueError, "3 rows"),
        (
            lambda: model.posterior(y, given=z, prior=cx.priors.UniformShrinkage()),
            ValueError,
            "strength",
        ),
        (lambda: model.density([0, 0, 0, -1], given=z), ValueError, "sigma"),
        (lambda: cx.NormalRegression(10_000), ValueError, "limit"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_pickling():
    y, z = rows(8)
    model = cx.NormalRegression(3)
    for density in (
        model.posterior(y, given=z).mean_curve(given=z),
        model.mle(y, given=z).plugin(given=z[0]),
        model.density([1, 2, 3, 4], given=z),
    ):
        assert (pickle.loads(pickle.dumps(density)).logpdf(y) == density.logpdf(y)).all()
