import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import rankdata

from skpenal import ConvexEMEvaluator
from skpenal.datasets import make_review_panel


def test_intervals_hold_the_estimates_and_follow_the_level(case):
    X, y, rater = case
    wide, narrow = (
        ConvexEMEvaluator(n_bootstrap=30, confidence=level).fit(X, y, rater=rater)
        for level in (0.9, 0.5)
    )
    summary, ranking = wide.summary(), wide.ranking()
    assert summary.weight.between(summary.weight_lower, summary.weight_upper).all()
    assert ranking["rank"].between(ranking.rank_lower, ranking.rank_upper).all()
    assert (ranking.rank_lower.min(), ranking.rank_upper.max()) == (1, 60)
    assert np.diff(narrow.weight_intervals_).sum() < 0.7 * np.diff(wide.weight_intervals_).sum()
    assert np.diff(narrow.rank_intervals_).sum() < 0.7 * np.diff(wide.rank_intervals_).sum()


def test_ninety_per_cent_intervals_cover():
    noise, hits = np.array([0.5, 0.7, 1.0, 1.3]), []
    for seed in range(40):
        panel = make_review_panel(60, 12, noise=noise, random_state=seed)
        fit = ConvexEMEvaluator(n_bootstrap=60, random_state=seed)
        fit.fit(panel.X, panel.y, rater=panel.rater)
        precision = (1 + noise**2) / noise**2
        pairs = [
            (precision / precision.sum(), fit.weight_intervals_.T),
            (rankdata(-panel.scores), fit.rank_intervals_.T),
            (panel.scores, fit.scores_ + np.outer([-1.645, 1.645], fit.std_errors_)),
        ]
        hits.append([np.mean((low <= truth) & (truth <= high)) for truth, (low, high) in pairs])
    assert_allclose(np.mean(hits, axis=0), 0.9, atol=0.05)


def test_a_criterion_dropped_on_thin_evidence_keeps_an_interval():
    panels = (make_review_panel(20, leniency=0, random_state=seed) for seed in range(50))
    panel = next(p for p in panels if ConvexEMEvaluator().fit(p.X, p.y).weights_[4] == 0)
    fit = ConvexEMEvaluator(n_bootstrap=100, confidence=0.99).fit(panel.X, panel.y)
    assert fit.weights_[4] == fit.weight_intervals_[4, 0] == 0
    assert fit.weight_intervals_[4, 1] > 0.05


def test_replicates_keep_to_the_bounds(panel):
    fit = ConvexEMEvaluator(standardize=False, bounds=(0.1, 0.4), n_bootstrap=30)
    limits = fit.fit(panel.X.assign(constant=1), panel.y).weight_intervals_
    assert_allclose([limits.min(), limits.max(), *limits[-1]], [0.1, 0.4, 0.1, 0.1])


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_the_backend_changes_nothing(backend, capsys):
    panel = make_review_panel(30, 8, missing=0.05)
    serial = ConvexEMEvaluator(n_bootstrap=30).fit(panel.X, panel.y, rater=panel.rater)
    assert not capsys.readouterr().err
    with joblib.parallel_config(backend):
        parallel = ConvexEMEvaluator(n_bootstrap=30, n_jobs=2, verbose=1)
        parallel.fit(panel.X, panel.y, rater=panel.rater)
    assert "Bootstrap" in capsys.readouterr().err
    assert_allclose(parallel.weight_intervals_, serial.weight_intervals_, rtol=1e-12)
    assert_array_equal(parallel.rank_intervals_, serial.rank_intervals_)


def test_the_seed_matters_and_a_refit_drops_old_intervals(panel):
    fit = ConvexEMEvaluator(n_bootstrap=10)
    first = fit.fit(panel.X, panel.y).weight_intervals_
    assert not np.allclose(
        fit.set_params(random_state=1).fit(panel.X, panel.y).weight_intervals_, first
    )
    fit.set_params(n_bootstrap=0).fit(panel.X, panel.y)
    assert list(fit.ranking()) == ["score", "std_err", "rank", "n_ratings"]
    assert list(fit.summary()) == ["weight", "coef", "reliability", "status"]
