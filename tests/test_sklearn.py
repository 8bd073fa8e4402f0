"""The scikit-learn estimator."""

import numpy as np
import pytest
from scipy import stats
from sklearn.covariance import EmpiricalCovariance
from sklearn.utils.estimator_checks import parametrize_with_checks

import curvexp as cx
from curvexp.sklearn import BayesSpikedCovariance
from support import assert_close


@parametrize_with_checks([BayesSpikedCovariance(), BayesSpikedCovariance(assume_centered=True)])
def test_the_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("centered", [False, True])
@pytest.mark.parametrize("n", [5, 40])
def test_it_is_the_extended_plugin(centered, n):
    x, y = np.random.default_rng(0).normal(1, np.arange(1, 9), (2, n, 8))
    fitted = BayesSpikedCovariance(assume_centered=centered).fit(x)
    density = cx.SpikedCovariance(8, mean=0 if centered else None).posterior(x).extended_plugin()
    assert_close(fitted.covariance_, density.cov(), 1e-13)
    assert_close(fitted.location_, 0 if centered else x.mean(0), 1e-14)
    assert_close(fitted.precision_ @ fitted.covariance_, np.eye(8), 1e-13)
    normal = stats.multivariate_normal(fitted.location_, fitted.covariance_)
    assert_close(fitted.score(y), normal.logpdf(y).mean(), 1e-13)
    assert_close(fitted.mahalanobis(y), EmpiricalCovariance.mahalanobis(fitted, y), 1e-12)
    assert fitted.error_norm(density.cov()) < 1e-20
