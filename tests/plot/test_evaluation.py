import numpy as np
import pytest

from skpenal import ConvexEMEvaluator, FormulaModel
from skpenal.datasets import make_review_panel
from skpenal.plot import RankDisplay, WeightDisplay


@pytest.fixture(scope="module")
def model():
    panel = make_review_panel(40, 5, noise=[2, 0.5, 1])
    frame = panel.X.assign(item=panel.y, judge=panel.rater)
    evaluator = ConvexEMEvaluator(n_bootstrap=30, confidence=0.8)
    return FormulaModel("item ~ . + rater(judge)", evaluator).fit(frame)


def drawn(display):
    limits = np.array(display.intervals_.get_segments())[:, :, 0]
    return np.column_stack([display.points_.get_xdata(), limits])


def test_weights(model, rows):
    display = WeightDisplay.from_estimator(model)
    assert rows(display) == ["c2", "c3", "c1"]
    expected = model.summary().loc[rows(display), ["weight", "weight_lower", "weight_upper"]]
    np.testing.assert_array_equal(drawn(display), expected)
    assert display.ax_.get_xlabel() == "Weight, with 80% interval"
    assert display.ax_.get_xlim()[0] <= 0


def test_ranks(model, rows):
    display, best = RankDisplay.from_estimator(model, top=5), model.ranking().head(5)
    assert rows(display) == best.index.astype(str).tolist()
    np.testing.assert_array_equal(drawn(display), best[["rank", "rank_lower", "rank_upper"]])
    assert display.ax_.get_title("right") == "Top 5 of 40 objects"
    assert display.ax_.yaxis_inverted()
