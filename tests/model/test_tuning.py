import numpy as np
import pytest
from sklearn.base import clone

from skpenal import CoxAdaptiveElasticNet, SPACLassoGLM
from skpenal._model import tuning
from skpenal.datasets import make_grouped_survival


@pytest.mark.parametrize("criterion", ["ebic", "cv"])
@pytest.mark.parametrize(("n", "p", "huge"), [(80, 200, 300), (200, 20, 3e4)])
def test_one_huge_effect_does_not_hide_the_others(criterion, n, p, huge):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    y = huge * X[:, 0] + X[:, 1] - X[:, 2] + 0.3 * rng.standard_normal(n)
    model = SPACLassoGLM(criterion=criterion).fit(X, y)
    np.testing.assert_allclose(model.coef_[:3], [huge, 1, -1], atol=0.25)


@pytest.mark.parametrize(
    "model", [SPACLassoGLM("binomial", criterion="cv"), CoxAdaptiveElasticNet()]
)
def test_folds_that_are_built_again_give_the_same_model(model, monkeypatch):
    X, y, _ = make_grouped_survival(120)
    y = y["event"] if isinstance(model, SPACLassoGLM) else y
    kept = clone(model).set_params(cv=3).fit(X, y)
    monkeypatch.setattr(tuning, "TALL", 10)
    rebuilt = clone(kept).fit(X, y)
    np.testing.assert_allclose(
        rebuilt.tuning_results_["criterion"], kept.tuning_results_["criterion"]
    )
    np.testing.assert_allclose(rebuilt.coef_, kept.coef_)
