import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import Lasso

from skpenal import SPACLassoGLM
from skpenal.datasets import make_correlated_glm


def diagonal(X, precision, **options):
    model = SPACLassoGLM(precision=precision, alpha=10, spac_power=1, **options)
    return model.fit(X, np.arange(len(X)) % 2).precision_diagonal_


def test_nodewise_is_the_scaled_lasso_of_each_column():
    X = make_correlated_glm(60, 80).X
    Z, entries = (X - X.mean(axis=0)) / X.std(axis=0), diagonal(X, "nodewise")
    for j in (0, 5, 40, 79):
        sigma, others = entries[j] ** -0.5, np.delete(Z, j, axis=1)
        oracle = Lasso(sigma * np.sqrt(2 * np.log(80) / 60), max_iter=10**5).fit(others, Z[:, j])
        assert np.std(Z[:, j] - oracle.predict(others)) == pytest.approx(sigma, rel=5e-3)


@pytest.mark.parametrize("precision", ["inverse", "nodewise"])
def test_recovers_the_true_diagonal(precision):
    X = make_correlated_glm(8000, 20, correlation=0.6).X
    truth = np.r_[1, np.full(18, 1.36), 1] / 0.64
    assert_allclose(diagonal(X, precision), truth, rtol=0.06)


@pytest.mark.parametrize("precision", ["inverse", "nodewise"])
def test_each_copy_has_the_entry_of_the_original(precision):
    X = make_correlated_glm(300, 20, correlation=0.6).X
    entries = diagonal(np.c_[X, 5 - 2 * X[:, 3]], precision)
    assert_allclose(entries, diagonal(X, precision)[[*range(20), 3]], rtol=0.02)


def test_many_copies_stay_finite():
    X = np.repeat(np.random.default_rng(0).standard_normal((50, 3)), 40, axis=1)
    assert_allclose(diagonal(X, "nodewise"), 1, atol=0.1)


def test_blocks_do_not_depend_on_n_jobs():
    X = make_correlated_glm(40, 600, correlation=0.5).X
    assert_allclose(diagonal(X, "nodewise", n_jobs=2), diagonal(X, "nodewise"), rtol=1e-6)


def test_regressing_every_column_of_a_huge_matrix_is_refused():
    X = sparse.eye_array(20_000, 50_000, format="csc")
    with pytest.raises(ValueError, match="nodewise regressions on 20,000 rows"):
        SPACLassoGLM(spac_power=1).fit(X, np.arange(20_000.0))
