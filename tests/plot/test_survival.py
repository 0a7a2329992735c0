import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skpenal import CoxAdaptiveElasticNet
from skpenal.datasets import make_grouped_survival
from skpenal.plot import SurvivalDisplay


def test_few_rows_each_get_their_curve(cox, frame):
    patients = frame.iloc[[7, 3, 9]].drop(columns=["time", "dead"])
    display = SurvivalDisplay.from_estimator(cox, patients)
    assert display.curves.columns.tolist() == [7, 3, 9]
    for line, curve in zip(display.lines_, cox.predict_survival_function(patients), strict=True):
        assert tuple(line.get_xydata()[0]) == (0, 1)
        assert line.get_drawstyle() == "steps-post"
        np.testing.assert_allclose(line.get_ydata(), curve(line.get_xdata()))


def test_many_rows_are_averaged_by_quartile_of_risk(cox, frame):
    curves = SurvivalDisplay.from_estimator(cox, frame).curves
    each = pd.DataFrame(cox.predict_survival_function(frame, times=curves.index))
    expected = each.groupby(pd.qcut(cox.predict(frame), 4, labels=False)).mean()
    np.testing.assert_allclose(curves.T, expected)
    assert curves.columns[[0, -1]].tolist() == ["1, lowest (n=50)", "4, highest (n=50)"]


def test_equal_risks_make_one_group(cox, frame):
    curves = SurvivalDisplay.from_estimator(cox, frame.iloc[[0] * 12]).curves
    assert curves.columns.tolist() == ["All rows (n=12)"]


def test_groups_are_a_column_or_labels_of_any_frame(cox, frame):
    expected = SurvivalDisplay.from_estimator(cox, frame, groups="site").curves
    south = cox.predict_survival_function(frame[frame.site == "south"], times=expected.index)
    np.testing.assert_allclose(expected.iloc[:, 1], south.mean(axis=0))
    for X, groups in [(pl.from_pandas(frame), "site"), (frame, frame.site.tolist())]:
        curves = SurvivalDisplay.from_estimator(cox, X, groups=groups).curves
        pd.testing.assert_frame_equal(curves, expected, check_names=False)


def test_incomplete_rows_are_left_out_with_their_labels(cox, frame):
    holed = frame.assign(a=frame.a.mask(frame.index < 5))
    with pytest.warns(UserWarning, match="5 of 200 rows"):
        curves = SurvivalDisplay.from_estimator(cox, holed, groups="site").curves
    expected = SurvivalDisplay.from_estimator(cox, frame[5:], groups="site").curves
    pd.testing.assert_frame_equal(curves, expected)
    with pytest.raises(ValueError, match="Every row"):
        SurvivalDisplay.from_estimator(cox, holed.head())


@pytest.mark.parametrize("gap", [None, " "])
def test_rows_with_no_group_are_left_out(cox, frame, gap):
    holed = frame.assign(arm=frame.site.mask(frame.index < 3, gap))
    with pytest.warns(UserWarning, match="3 of 200 rows lack a group"):
        curves = SurvivalDisplay.from_estimator(cox, holed, groups="arm").curves
    expected = SurvivalDisplay.from_estimator(cox, holed[3:], groups="arm").curves
    pd.testing.assert_frame_equal(curves, expected)
    with pytest.raises(ValueError, match="missing in every row"):
        SurvivalDisplay.from_estimator(cox, holed[:3], groups="arm")


def test_a_large_sparse_sample_with_strata_and_offsets():
    X, y, _ = make_grouped_survival(4500)
    extras = {"strata": np.arange(4500) % 2, "offset": X[:, 0]}
    model = CoxAdaptiveElasticNet(alpha=0.1, gamma=0).fit(X, y, **extras)
    curves = SurvivalDisplay.from_estimator(model, sparse.coo_array(X), groups=1, **extras).curves
    assert len(curves) <= 1000
    assert curves.index[-1] == model.unique_times_[-1]
    expected = model.predict_survival_function(X, times=curves.index[::50], **extras)
    np.testing.assert_allclose(curves.iloc[::50, 0], expected.mean(axis=0))


def test_a_pipeline_transforms_the_rows(X, frame):
    outcome = frame[["dead", "time"]].to_records(index=False)
    plain = CoxAdaptiveElasticNet(alpha=0).fit(X, outcome)
    pipeline = make_pipeline(StandardScaler(), CoxAdaptiveElasticNet(alpha=0)).fit(X, outcome)
    np.testing.assert_allclose(
        SurvivalDisplay.from_estimator(pipeline, X[:2]).curves,
        SurvivalDisplay.from_estimator(plain, X[:2]).curves,
        atol=1e-8,
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"groups": "sight"}, "not a column"),
        ({"groups": "a"}, "200 levels"),
        ({"groups": 0}, "groups must be"),
        ({"groups": [1, 2]}, "inconsistent numbers"),
        ({"strata": np.zeros(200)}, "reads strata from the frame"),
    ],
)
def test_errors(cox, frame, arguments, message):
    with pytest.raises(ValueError, match=message):
        SurvivalDisplay.from_estimator(cox, frame, **arguments)
