"""Criteria that are constant, noise, agreed on or reversed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import LinearConstraint
from scipy.stats import f_oneway

from skpenal import ConvexEMEvaluator
from skpenal.datasets import make_review_panel

USELESS = {
    "constant": lambda y: np.full(len(y), 0.1),
    "rounding": lambda y: np.where(y % 2, 0.1 + 0.2, 0.3),
    "jitter": lambda y: 5 + 1e-9 * np.random.default_rng(1).standard_normal(len(y)),
    "one odd mark": lambda y: 5.0 + (np.arange(len(y)) == 7),
    "one odd object": lambda y: 5.0 + (y == 7),
    "noise": lambda y: np.random.default_rng(1).standard_normal(len(y)),
}


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("kind", USELESS)
def test_a_criterion_that_does_not_tell_objects_apart_gets_no_weight(case, kind, standardize):
    X, y, rater = case
    clean = ConvexEMEvaluator(standardize=standardize).fit(X, y, rater=rater)
    fit = ConvexEMEvaluator(standardize=standardize)
    fit.fit(X.assign(extra=USELESS[kind](y)), y, rater=rater)
    assert fit.weights_[-1] == 0
    assert fit.summary().status["extra"] == "uninformative"
    # The extra column takes a small part in predicting missing marks.
    tolerance = 0.02 if X.isna().any(axis=None) else 1e-9
    assert_allclose(fit.weights_[:-1], clean.weights_, atol=tolerance)


def test_a_criterion_of_the_rater_alone_gets_no_weight():
    panel = make_review_panel(30, 4, noise=[0.5, 1])
    for rater in (None, panel.rater):
        fit = ConvexEMEvaluator().fit(panel.X.assign(age=panel.rater), panel.y, rater=rater)
        assert fit.weights_[-1] == 0


def test_weak_criteria_of_small_panels_are_kept():
    panels = [make_review_panel(8, 4, leniency=0, random_state=seed) for seed in range(20)]
    statuses = [ConvexEMEvaluator().fit(p.X.iloc[:, :4], p.y).summary().status for p in panels]
    assert np.mean(np.concatenate(statuses) == "estimated") > 0.9


def test_bounds_outrank_the_screen(panel):
    X = panel.X.assign(a=3.0, b=4.0)
    clean = ConvexEMEvaluator().fit(panel.X, panel.y)
    fit = ConvexEMEvaluator(bounds={"a": (0.1, 0.5)}).fit(X, panel.y)
    assert_allclose(fit.weights_, [*0.9 * clean.weights_, 0.1, 0])
    fit = ConvexEMEvaluator(constraints=LinearConstraint([0, 0, 0, 0, 1, 1], 0.2)).fit(X, panel.y)
    assert_allclose(fit.weights_, [*0.8 * clean.weights_, 0.1, 0.1], atol=1e-6)
    assert_allclose(fit.scores_, clean.scores_)


def test_rare_flags_are_used_when_there_is_nothing_else():
    y = np.repeat(np.arange(20), 3)
    X = np.zeros((60, 2))
    X[[0, 1], 0] = X[[1, 2], 1] = 1
    assert_array_equal(ConvexEMEvaluator().fit(X, y).ranks_, [1] + [2] * 19)


def test_all_constant_is_an_error(panel):
    with pytest.raises(ValueError, match="nothing to rank"):
        ConvexEMEvaluator().fit(np.ones((len(panel.y), 2)), panel.y)


def test_a_budget_is_an_error_unless_its_weight_is_fixed(case):
    X, y, rater = case
    X = X.assign(budget=np.random.default_rng(0).uniform(1e5, 1e6, 60)[y])
    for bounds in (None, {"budget": (0, 0.2)}):
        with pytest.raises(ValueError, match=r"'budget' is the same for all raters.*bounds="):
            ConvexEMEvaluator(bounds=bounds).fit(X, y, rater=rater)
    by_bounds = ConvexEMEvaluator(bounds={"budget": (0.2, 0.2)}).fit(X, y, rater=rater)
    assert by_bounds.weights_[-1] == pytest.approx(0.2)
    equality = LinearConstraint([0, 0, 0, 0, 1], 0.2, 0.2)
    by_constraint = ConvexEMEvaluator(constraints=equality, solver="em").fit(X, y, rater=rater)
    assert_allclose(by_constraint.weights_, by_bounds.weights_, atol=1e-7)


def test_a_budget_with_a_slip_is_still_an_error(panel):
    budget = np.random.default_rng(0).uniform(1, 9, 60)[panel.y]
    budget[[3, 50]] += 0.5
    with pytest.raises(ValueError, match=r"'budget' is the same .* nearly every object"):
        ConvexEMEvaluator().fit(panel.X.assign(budget=budget), panel.y)
    fit = ConvexEMEvaluator(bounds={"budget": (0.9, 0.9)})
    assert fit.fit(panel.X.assign(budget=budget), panel.y).weights_[-1] == 0.9


def test_a_budget_written_once_for_each_object_counts_for_all_its_rows(panel):
    budget = np.random.default_rng(0).uniform(1, 9, 60)[panel.y]
    once = np.where(np.diff(panel.y, prepend=-1) > 0, budget, np.nan)
    with pytest.raises(ValueError, match="'budget' is the same"):
        ConvexEMEvaluator().fit(panel.X.assign(budget=once), panel.y)
    fit = ConvexEMEvaluator(bounds={"budget": (0.3, 0.3)})
    full = fit.fit(panel.X.assign(budget=budget), panel.y).scores_
    assert_allclose(fit.fit(panel.X.assign(budget=once), panel.y).scores_, full, atol=0.03)


def test_a_reversed_criterion_warns_and_lower_is_better_mends_it(case):
    X, y, rater = case
    clean = ConvexEMEvaluator().fit(X, y, rater=rater)
    flipped = X.assign(c2=X.c2.min() + X.c2.max() - X.c2)
    with pytest.warns(UserWarning, match="for 'c2' run against.*lower_is_better"):
        ConvexEMEvaluator().fit(flipped, y, rater=rater)
    fit = ConvexEMEvaluator(lower_is_better=["c2"]).fit(flipped, y, rater=rater)
    assert_allclose(fit.weights_, clean.weights_)
    assert_allclose(fit.scores_, clean.scores_)
    assert_allclose(fit.transform(flipped), clean.transform(X))
    whole = flipped.dropna()
    assert_allclose(fit.transform(whole)[:, 0], whole @ fit.coef_ + fit.intercept_)
    with pytest.warns(UserWarning, match="for 'c2' run against"):
        ConvexEMEvaluator(lower_is_better="c2").fit(X, y, rater=rater)


@pytest.mark.parametrize("lower_is_better", [True, [0, 1, 2, 3]])
def test_scores_keep_the_direction_of_marks_that_are_all_better_low(panel, lower_is_better):
    high = ConvexEMEvaluator().fit(panel.X, panel.y, rater=panel.rater)
    low = ConvexEMEvaluator(lower_is_better=lower_is_better)
    low.fit(10 - panel.X, panel.y, rater=panel.rater)
    assert (high.greater_is_better_, low.greater_is_better_) == (True, False)
    assert_array_equal(low.ranks_, high.ranks_)
    assert_allclose(low.scores_, 10 - high.scores_)
    assert_allclose(low.rater_effects_, -high.rater_effects_)
    assert_allclose(low.std_errors_, high.std_errors_)


def test_reliability_is_the_one_way_intraclass_correlation(panel):
    fit = ConvexEMEvaluator().fit(panel.X, panel.y)
    counts = np.bincount(panel.y)
    size = (counts.sum() - counts @ counts / counts.sum()) / 59
    values = np.column_stack([panel.X, fit.transform(panel.X)])
    f = f_oneway(*(values[panel.y == k] for k in range(60))).statistic
    assert_allclose(
        [*fit.summary().reliability, fit.score(panel.X, panel.y)], (f - 1) / (f - 1 + size)
    )


def test_reliability_leaves_leniency_out():
    panel = make_review_panel(10_000, 100, noise=[0.5, 1, 2], missing=0.1)
    fit = ConvexEMEvaluator().fit(panel.X, panel.y, rater=panel.rater)
    assert_allclose(fit.summary().reliability, [0.8, 0.5, 0.2], atol=0.03)
