import numpy as np
import pytest

from skpenal.datasets import make_endogenous


@pytest.mark.parametrize("instruments", ["normal", "genotype"])
def test_only_the_decoys_correlate_with_the_error(instruments):
    data = make_endogenous(20_000, 11, 6, instruments=instruments, correlation=0.6)
    error = data.y - data.X @ data.coef - data.smooth
    np.testing.assert_allclose(data.X.T @ error / 20_000, 3.75 * data.confounded, atol=0.2)
    np.testing.assert_allclose(data.Z.T @ error / 20_000, 0, atol=0.1)
    np.testing.assert_allclose(data.Z.std(axis=0), 1, atol=0.05)
    assert np.corrcoef(data.Z.T)[2, 3] > 0.2
    assert data.confounded.sum() == 3
