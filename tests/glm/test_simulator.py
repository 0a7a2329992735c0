import numpy as np
import pytest
from numpy.testing import assert_allclose

from skpenal import SPACLassoGLM
from skpenal.datasets import make_correlated_glm


def test_block_correlation():
    X = make_correlated_glm(10_000, 6, n_informative=2, n_visits=2).X
    expected = np.block([[np.full((2, 2), 0.3), np.full((2, 4), 0.5)], [np.full((4, 6), 0.5)]])
    expected[2:, 2:] = 0.8
    np.fill_diagonal(expected, 1)
    assert_allclose(np.cov(X, rowvar=False), expected, atol=0.035)


@pytest.mark.parametrize(("structure", "two_apart"), [("exchangeable", 0.6), ("ar1", 0.36)])
def test_correlation_within_subjects(structure, two_apart):
    d = make_correlated_glm(5000, 2, n_informative=1, coef=0, n_visits=3, structure=structure)
    assert_allclose(np.corrcoef(d.y.reshape(-1, 3).T)[0], [1, 0.6, two_apart], atol=0.035)


@pytest.mark.parametrize("family", ["binomial", "poisson", "gamma"])
def test_the_marginal_model_is_exact(family):
    d = make_correlated_glm(5000, 3, n_informative=2, family=family, intercept=0.5, n_visits=(1, 4))
    model = SPACLassoGLM(family, alpha=0).fit(d.X, d.y)
    assert_allclose(np.r_[model.intercept_, model.coef_], np.r_[0.5, d.coef], atol=0.08)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"correlation": (0.1, 0.9, 0.1)}, "not a valid correlation matrix"),
        ({"correlation": (0.1, 0.9)}, "1 or 3 numbers"),
        ({"subject_share": 2}, "subject_share must be"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        make_correlated_glm(**options)
