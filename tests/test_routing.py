"""Row-aligned arguments through scikit-learn's meta-estimators, with routing off and on."""

from dataclasses import dataclass, field

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sksurv.util import Surv

from skpenal import (
    ConvexEMEvaluator,
    CoxAdaptiveElasticNet,
    IVPartialLinearScreener,
    SPACLassoGLM,
)

rng = np.random.default_rng(0)
N = 180
CLUSTER = np.arange(N) // 3
Z = rng.normal(size=(N, 6))
X = Z + rng.normal(size=(N, 6)) / 2
SIGNAL = X[:, 0] - X[:, 1] + rng.normal(size=N // 3)[CLUSTER]
TIME = rng.exponential(np.exp(-SIGNAL))
WEIGHTED = {"sample_weight": rng.uniform(0.5, 2, N), "offset": rng.normal(size=N) / 3}
PANEL = {**WEIGHTED, "cluster": CLUSTER, "time": np.arange(N) % 3}
FOLDS = list(GroupKFold(2).split(X, groups=CLUSTER))


@dataclass
class Case:
    estimator: object
    X: np.ndarray
    y: np.ndarray
    arguments: dict
    scored: list = field(default_factory=list)  # those that score takes

    def fit(self, rows=slice(None)):
        arguments = {name: values[rows] for name, values in self.arguments.items()}
        return clone(self.estimator).fit(self.X[rows], self.y[rows], **arguments)

    def score(self, fitted, rows=slice(None)):
        arguments = {name: self.arguments[name][rows] for name in self.scored}
        return fitted.score(self.X[rows], self.y[rows], **arguments)


CASES = {
    "gaussian": Case(
        SPACLassoGLM(alpha=0.05, correlation="ar1"), X, SIGNAL + Z[:, 2] / 9, PANEL, [*WEIGHTED]
    ),
    "binomial": Case(SPACLassoGLM("binomial", alpha=0.05), X, TIME < 1, PANEL, [*WEIGHTED]),
    "cox": Case(
        CoxAdaptiveElasticNet(alpha=0.1),
        X,
        Surv.from_arrays(rng.random(N) < 0.8, TIME),
        {**WEIGHTED, "cluster": CLUSTER, "strata": np.arange(N) % 2, "entry": TIME / 50},
        [*WEIGHTED, "strata", "entry"],
    ),
    "screener": Case(
        IVPartialLinearScreener(n_features_to_select=2),
        X,
        SIGNAL,
        {"Z": Z, "u": rng.random(N), "cluster": CLUSTER},
    ),
    "evaluator": Case(
        ConvexEMEvaluator(),
        X + 2 * rng.normal(size=N // 3)[CLUSTER, None] + rng.normal(size=7)[np.arange(N) % 7, None],
        CLUSTER,
        {"rater": np.arange(N) % 7},
    ),
}


@pytest.fixture(params=list(CASES))
def case(request):
    return CASES[request.param]


@pytest.fixture(params=[False, True], ids=["unrouted", "routed"])
def routing(request):
    with config_context(enable_metadata_routing=request.param):
        yield request.param


def first_coef(estimator, X, y):
    """A scorer that needs no row-aligned argument, and shows which fit it was given."""
    return estimator.coef_[0]


def test_the_arguments_change_the_fit(case):
    """Without this, the other tests would pass if the arguments were lost."""
    bare = clone(case.estimator)
    if "correlation" in bare.get_params():
        bare.set_params(correlation="independence")
    assert abs(bare.fit(case.X, case.y).coef_[0] - case.fit().coef_[0]) > 1e-4


def test_pipeline(case, routing):
    prefix = "" if routing else "model__"
    pipeline = Pipeline([("same", FunctionTransformer()), ("model", clone(case.estimator))])
    pipeline.fit(case.X, case.y, **{prefix + name: v for name, v in case.arguments.items()})
    expected = case.fit()
    assert_allclose(pipeline[-1].coef_, expected.coef_)
    if "offset" in case.arguments:
        offset = case.arguments["offset"]
        for method in ("predict", "predict_proba"):
            if hasattr(expected, method):
                result = getattr(pipeline, method)(case.X, offset=offset)
                assert_allclose(result, getattr(expected, method)(case.X, offset=offset))
    if hasattr(expected, "score") and (routing or not case.scored):
        scored = {name: case.arguments[name] for name in case.scored}
        assert pipeline.score(case.X, case.y, **scored) == pytest.approx(case.score(expected))


def test_the_screener_as_an_earlier_step(routing):
    case = CASES["screener"]
    steps = [("screen", clone(case.estimator)), ("model", SPACLassoGLM(alpha=0))]
    arguments = {f"screen__{name}": values for name, values in case.arguments.items()}
    arguments = case.arguments if routing else arguments | {"model__cluster": CLUSTER}
    pipeline = Pipeline(steps).fit(X, case.y, **arguments)
    screener = case.fit()
    expected = SPACLassoGLM(alpha=0).fit(screener.transform(X), case.y, cluster=CLUSTER)
    assert_allclose(pipeline["screen"].coef_, screener.coef_)
    assert_allclose(pipeline["model"].summary()["std_err"], expected.summary()["std_err"])


@pytest.mark.filterwarnings("ignore:The scoring .* does not support sample_weight")
def test_grid_search(case, routing):
    search = GridSearchCV(case.estimator, {"verbose": [0]}, cv=FOLDS, scoring=first_coef)
    search.fit(case.X, case.y, **case.arguments)
    assert_allclose(search.best_estimator_.coef_, case.fit().coef_)
    assert_allclose(search.cv_results_["split0_test_score"], case.fit(FOLDS[0][0]).coef_[0])


def test_cross_validate(case, routing):
    options = {"cv": FOLDS, "params": case.arguments, "error_score": "raise"}
    scores = cross_validate(case.estimator, case.X, case.y, scoring=first_coef, **options)
    assert_allclose(scores["test_score"], [case.fit(train).coef_[0] for train, _ in FOLDS])


@pytest.mark.parametrize("name", ["gaussian", "binomial", "cox", "evaluator"])
def test_scoring_gets_its_arguments_or_says_how(name, routing):
    case = CASES[name]
    options = {"cv": FOLDS, "error_score": "raise"}
    search = GridSearchCV(case.estimator, {"verbose": [0]}, **options)
    calls = [
        lambda: search.fit(case.X, case.y, **case.arguments).best_score_,
        lambda: cross_validate(case.estimator, case.X, case.y, params=case.arguments, **options)[
            "test_score"
        ].mean(),
    ]
    expected = np.mean([case.score(case.fit(train), test) for train, test in FOLDS])
    for call in calls:
        if case.scored and not routing:
            with pytest.raises(ValueError, match=r"enable_metadata_routing=True.*FormulaModel"):
                call()
        else:
            assert call() == pytest.approx(expected)


def test_outer_groups_beside_clusters(routing):
    glm, y = SPACLassoGLM(criterion="cv", cv=2), CASES["gaussian"].y
    search = GridSearchCV(glm, {"l1_ratio": [1.0]}, cv=GroupKFold(2))
    search.fit(X, y, groups=CLUSTER, cluster=CLUSTER)
    train, test = FOLDS[0]
    expected = clone(glm).fit(X[train], y[train], cluster=CLUSTER[train]).score(X[test], y[test])
    assert_allclose(search.cv_results_["split0_test_score"], expected)


def test_select_from_model(case, routing):
    selector = SelectFromModel(case.estimator, threshold=1e-300)
    selector.fit(case.X, case.y, **case.arguments)
    expected = case.fit()
    assert_allclose(selector.estimator_.coef_, expected.coef_)
    assert_array_equal(selector.transform(case.X), case.X[:, expected.coef_ != 0])


@pytest.mark.parametrize("name", ["gaussian", "cox"])
def test_the_tiny_threshold_keeps_the_support_in_any_units(name):
    case, scaled = CASES[name], X * [1e9, 1, 1, 1, 1, 1]
    selector = SelectFromModel(case.estimator, threshold=1e-300).fit(
        scaled, case.y, **case.arguments
    )
    support = selector.estimator_.get_support()
    assert support[0]
    assert not support.all()
    assert_array_equal(selector.get_support(), support)
