import pytest

from skpenal.datasets import make_correlated_glm, make_review_panel


@pytest.mark.parametrize(
    ("simulate", "options", "message"),
    [
        (make_correlated_glm, {"coef": [1, 2]}, "coef must be 1 or 10 numbers; got 2"),
        (make_correlated_glm, {"n_visits": (1, 2, 3)}, "n_visits must be one count, or the least"),
        (make_correlated_glm, {"n_visits": (3, 2)}, "n_visits must be .* at least 3; got 2"),
        (make_review_panel, {"n_raters": 3}, "ratings_per_object must be .* at most 3; got 4"),
        (make_review_panel, {"noise": []}, "noise must hold one standard deviation"),
    ],
)
def test_errors_name_the_argument(simulate, options, message):
    with pytest.raises(ValueError, match=message):
        simulate(**options)
