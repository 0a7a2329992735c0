import numpy as np
import pytest

from skpenal.datasets import make_correlated_glm


@pytest.fixture
def panel():
    """Make a small unbalanced panel in which the first three of twelve columns matter."""

    def make(family="gaussian", n_subjects=80, n_features=12, **options):
        size = {"gaussian": 0.8, "binomial": 1.2}.get(family, 0.45)
        defaults = {"coef": size * np.array([1, -1, 1]), "correlation": 0.3, "n_visits": (2, 6)}
        return make_correlated_glm(
            n_subjects, n_features, n_informative=3, family=family, **defaults | options
        )

    return make
