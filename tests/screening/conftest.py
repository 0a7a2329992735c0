import numpy as np
import pandas as pd
import pytest

from skpenal import IVPartialLinearScreener
from skpenal.datasets import make_endogenous


@pytest.fixture(scope="session")
def data():
    """Five true predictors of 60, ten decoys of each kind, and more than a few instruments."""
    return make_endogenous(300, 60, 40, n_decoys=10)


@pytest.fixture(scope="session")
def reference(data):
    return IVPartialLinearScreener().fit(data.X, data.y, Z=data.Z, u=data.u)


@pytest.fixture
def frame(data):
    names = [f"x{j}" for j in range(60)] + [f"z{j}" for j in range(40)] + ["u"]
    return pd.DataFrame(np.column_stack([data.X, data.Z, data.u]), columns=names)
