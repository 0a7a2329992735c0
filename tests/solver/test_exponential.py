import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skpenal._solver.exponential import exponential


@pytest.mark.parametrize("sign", [1.0, -1.0])
@pytest.mark.parametrize(("dtype", "limit"), [(np.float32, 87), (np.float64, 708)])
def test_it_follows_the_definition(dtype, limit, sign):
    values = np.r_[np.linspace(-limit, limit, 501), np.linspace(-1, 1, 501)].astype(dtype)
    values = values.reshape(2, -1).T
    result = exponential(values, sign)
    assert result.dtype == dtype
    error = np.abs(result / np.exp(sign * values.astype(np.longdouble)) - 1)
    # Rounding the argument alone costs |x| / 2 units in the last place.
    assert np.all(error <= (2 + np.abs(values)) * np.finfo(dtype).eps)
    assert_allclose(exponential(np.zeros(3, dtype)), 1, rtol=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_limits_and_nan(dtype):
    values = np.tile(np.array([np.nan, np.inf, 800, -800, -np.inf], dtype), 20)
    assert_array_equal(exponential(values), np.tile([np.nan, np.inf, np.inf, 0, 0], 20))
