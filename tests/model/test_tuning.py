import numpy as np
import pytest

from skpenal import SPACLassoGLM


@pytest.mark.parametrize("criterion", ["ebic", "cv"])
@pytest.mark.parametrize(("n", "p", "huge"), [(80, 200, 300), (200, 20, 3e4)])
def test_one_huge_effect_does_not_hide_the_others(criterion, n, p, huge):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    y = huge * X[:, 0] + X[:, 1] - X[:, 2] + 0.3 * rng.standard_normal(n)
    model = SPACLassoGLM(criterion=criterion).fit(X, y)
    np.testing.assert_allclose(model.coef_[:3], [huge, 1, -1], atol=0.25)
