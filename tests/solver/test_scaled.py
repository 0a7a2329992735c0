import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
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


@settings(max_examples=40)
@given(seed=st.integers(0, 10**6), n=st.integers(15, 80), p=st.sampled_from([3, 30, 520]))
def test_conditions_hold_among_ties_and_copies(seed, n, p):
    rng = np.random.default_rng(seed)
    X = np.rint(rng.standard_normal((n, p)) + 2 * rng.standard_normal((n, 1)))
    X[:, 1], level = X[:, 0], np.sqrt(np.log(p) / n)
    scaled, target = (X - X.mean(axis=0)) / X.std(axis=0), X[:, 0] - X[:, 2] + rng.normal(size=n)
    coefs, (sigma,) = ScaledLasso(make_design(X), level).fit(target[None])
    coef = coefs.toarray()[0]
    residuals = target - target.mean() - scaled @ coef
    assert sigma == pytest.approx(max(residuals.std(), 1e-3 * target.std()), rel=0.01)
    pulls = residuals @ scaled / (n * level * sigma)
    assert np.abs(pulls).max() < 1.02
    np.testing.assert_allclose(pulls[coef != 0], np.sign(coef[coef != 0]), atol=0.02)
