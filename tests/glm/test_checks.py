from sklearn.utils.estimator_checks import parametrize_with_checks

from skpenal import SPACLassoGLM


@parametrize_with_checks([SPACLassoGLM(f) for f in ("gaussian", "binomial", "poisson", "gamma")])
def test_scikit_learn_checks(estimator, check):
    check(estimator)
