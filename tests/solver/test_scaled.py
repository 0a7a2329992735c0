import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import Lasso

from skpenal._solver.design import make_design
from skpenal._solver.scaled import ScaledLasso


@pytest.mark.parametrize("convert", [np.asarray, sparse.csc_array])
def test_is_the_lasso_at_its_own_noise_level(convert):
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((80, 120)) + rng.standard_normal((80, 1))) * (
        rng.random((80, 1)) < 0.4
    )
    scaled = (X - X.mean(axis=0)) / X.std(axis=0)
    coefs, sigmas = ScaledLasso(make_design(convert(X)), 0.3, tol=1e-3).fit(
        3 * scaled.T[:6], exclude=np.arange(6)
    )
    for j in range(6):
        others = np.delete(scaled, j, axis=1)
        oracle = Lasso(0.3 * sigmas[j], tol=1e-10, max_iter=10**5).fit(others, 3 * scaled[:, j])
        np.testing.assert_allclose(
            coefs[[j]].toarray()[0], np.insert(oracle.coef_, j, 0), atol=5e-3
        )
        assert sigmas[j] == pytest.approx(np.std(3 * scaled[:, j] - oracle.predict(others)), 1e-3)


def test_exact_copies_and_constant_targets():
    X = np.random.default_rng(0).standard_normal((50, 8))
    coefs, sigmas = ScaledLasso(make_design(X), 0.3).fit(np.array([X[:, 2], np.ones(50)]))
    assert list(coefs.indices) == [2]
    np.testing.assert_allclose(sigmas, [1e-3 * X[:, 2].std(), 0], atol=1e-12)


def test_several_columns_can_be_excluded():
    X = np.random.default_rng(0).standard_normal((200, 8))
    lasso, target = ScaledLasso(make_design(X), 0.25), X[:, :3].sum(axis=1)
    coefs, _ = lasso.fit(np.array([target, target]), exclude=np.array([[0, 1], [2, 2]]))
    assert (coefs.toarray() != 0).nonzero()[1].tolist() == [2, 0, 1]
