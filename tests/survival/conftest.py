import numpy as np
import pytest
from sksurv.util import Surv


@pytest.fixture
def simulate():
    def simulate(n=120, p=6, seed=0, effects=(1.0, -0.8), tied=True):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((n, p))
        time = 5 * rng.exponential(np.exp(-X[:, : len(effects)] @ np.array(effects)))
        return X, Surv.from_arrays(rng.random(n) < 0.75, np.ceil(time) if tied else time)

    return simulate
