import pytest

from skpenal.datasets import make_review_panel


@pytest.fixture
def panel():
    """Lenient raters on unequal, incomplete panels."""
    return make_review_panel(60, 12, ratings_per_object=(2, 5), noise=[0.5, 0.7, 1.0, 1.3])


@pytest.fixture(params=["plain", "raters", "gaps", "gaps and raters"])
def case(request):
    """X, y and rater for each route through the fit."""
    panel = make_review_panel(
        60,
        12,
        ratings_per_object=(2, 5),
        noise=[0.5, 0.7, 1.0, 1.3],
        leniency=0.7,
        missing=0.1 * ("gaps" in request.param),
    )
    return panel.X, panel.y, panel.rater if "raters" in request.param else None
