"""What the default selects, in small simulations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skpenal import SPACLassoGLM
from skpenal.datasets import make_correlated_glm


def errors(d, **options):
    model = SPACLassoGLM(**options).fit(d.X, d.y)
    return np.sum(model.get_support() != (d.coef != 0))


@pytest.mark.parametrize(("n_rows", "n_columns"), [(100, 150), (150, 3000)])
def test_default_gains_where_the_lasso_fails(n_rows, n_columns):
    datasets = [make_correlated_glm(n_rows, n_columns, random_state=seed) for seed in range(3)]
    assert 5 * sum(map(errors, datasets)) <= sum(errors(d, spac_power=0) for d in datasets)


@pytest.mark.parametrize("correlation", [(0.8, 0.4, 0.3), 0.8])
def test_default_does_not_lose_where_spac_hurts(correlation):
    datasets = [make_correlated_glm(200, correlation=correlation, random_state=s) for s in range(6)]
    default, lasso, spac = (
        np.mean([errors(d, spac_power=power) for d in datasets]) for power in ("auto", 0, 1)
    )
    assert default <= lasso + 0.5 < spac + 0.4


def test_cross_validation_on_a_shortlist_does_not_depend_on_n_jobs():
    d = make_correlated_glm(120, 600)
    first, second = (
        SPACLassoGLM(criterion="cv", cv=3, alphas=15, n_jobs=n_jobs).fit(d.X, d.y)
        for n_jobs in (1, 2)
    )
    assert first.spac_power_ == 1
    assert first.coef_[:10].all()
    assert np.isnan(first.precision_diagonal_).any()
    assert_allclose(first.coef_, second.coef_, atol=1e-9)


@pytest.mark.parametrize("n_lasting", [0, 28, 56])
def test_subject_level_noise_is_not_selected(n_lasting):
    levels, supports = np.r_[1, 1, 0, 0, np.arange(56) < n_lasting], []
    options = {"n_informative": 4, "correlation": 0.0, "n_visits": 6, "subject_share": levels}
    for seed in range(6):
        d = make_correlated_glm(80, 60, random_state=seed, **options)
        fits = [SPACLassoGLM().fit(d.X, d.y, cluster=ids) for ids in (d.cluster, None)]
        supports.append([fit.get_support() for fit in fits])
    clustered, row_wise = np.mean(supports, axis=0)
    assert clustered[:4].sum() >= 3.8
    assert clustered[4:].sum() <= 0.5
    assert row_wise[4:].sum() > 1 or not n_lasting


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_overdispersion_is_not_mistaken_for_signal(family):
    supports = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((400, 50))
        y = 20 * np.exp(0.5 * X[:, :3].sum(axis=1)) * rng.lognormal(size=400)
        y = rng.poisson(y) if family == "poisson" else y
        supports.append(SPACLassoGLM(family).fit(X, y).get_support())
    assert np.mean(supports, axis=0)[:3].sum() >= 2.6
    assert np.mean(supports, axis=0)[3:].sum() <= 0.5


@pytest.mark.parametrize(
    ("family", "size", "level"), [("gaussian", 0.5, 0.8), ("binomial", 1, 0.2)]
)
def test_error_falls_and_sign_recovery_rises_with_the_subjects(family, size, level):
    """The paper's two theorems, for its own estimator, with alpha falling slower than 1/sqrt(n)."""
    distances, recovered = [], []
    for n in (10, 100, 1000):
        model = SPACLassoGLM(family, spac_power=1, alpha=level * n**-0.3)
        datasets = [
            make_correlated_glm(
                n, 20, n_informative=4, coef=size, family=family, n_visits=3, random_state=seed
            )
            for seed in range(10)
        ]
        coefs, truth = np.array([model.fit(d.X, d.y).coef_ for d in datasets]), datasets[0].coef
        distances.append(np.abs(coefs - truth).sum(axis=1).mean())
        recovered.append(np.all(np.sign(coefs) == np.sign(truth), axis=1).mean())
    assert distances[0] > distances[1] > distances[2]
    assert distances[2] < distances[0] / 2
    assert recovered[0] < recovered[1] <= recovered[2]
    assert recovered[2] >= 0.9


def test_few_large_clusters_are_not_explained_away_by_noise():
    levels = np.r_[0, 0, np.ones(48)]
    options = {"n_informative": 2, "correlation": 0.0, "n_visits": 20, "subject_share": levels}
    false = 0
    for seed in range(6):
        d = make_correlated_glm(15, 50, random_state=seed, **options)
        false += SPACLassoGLM().fit(d.X, d.y, cluster=d.cluster).get_support()[2:].sum()
        gee = SPACLassoGLM(correlation="exchangeable").fit(d.X, d.y, cluster=d.cluster)
        assert gee.coef_[:2].all()
    assert false <= 3
