import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skpenal import IVPartialLinearScreener
from skpenal.screening.smoother import Smoother


def direct_fit(u, y, bandwidth, points):
    fits = []
    for point in points:
        root = np.sqrt(np.maximum(1 - ((u - point) / bandwidth) ** 2, 0))
        fits.append(np.polyfit(u - point, y, 1, w=root)[1])
    return np.array(fits)


def smoother(u, y, bandwidth=None):
    return Smoother(u, bandwidth, y, np.arange(len(u)) % 10)


def wave(u, noise=0.5):
    return 3 * np.sin(2 * np.pi * u) + noise * np.random.default_rng(1).standard_normal(len(u))


@pytest.mark.parametrize(("n_values", "tolerance"), [(10**9, 0.03), (100, 1e-10)])
@pytest.mark.parametrize("bandwidth", [0.04, 0.1, 0.5])
def test_agrees_with_a_direct_local_linear_fit(n_values, tolerance, bandwidth):
    u = np.random.default_rng(0).integers(n_values, size=2000) / n_values
    y = wave(u)
    fitted = smoother(u, y, bandwidth).smooth(y)[:200]
    np.testing.assert_allclose(fitted, direct_fit(u, y, bandwidth, u[:200]), atol=tolerance)


@given(st.integers(0, 10**6), st.integers(3, 500), st.sampled_from([0.1, 1, 4]))
def test_reproduces_straight_lines_however_skewed_u_is(seed, n, sigma):
    u = np.random.default_rng(seed).lognormal(0, sigma, n)
    line = 2 - 3 * u
    np.testing.assert_allclose(smoother(u, wave(u)).smooth(line), line, atol=1e-6 * u.max())


def test_bandwidth_follows_the_curve():
    u = np.random.default_rng(0).random(3000)
    widths = [smoother(u, wave(cycles * u)).bandwidth for cycles in (0, 1, 5)]
    assert widths[0] > 2 * widths[1] > 4 * widths[2]


@pytest.mark.parametrize("n_values", [2, 3, 7])
def test_few_distinct_values_give_group_means(n_values):
    u = np.arange(420.0) % n_values
    y = 5 * (u % 2) + wave(0 * u)
    means = np.array([y[u == value].mean() for value in u])
    np.testing.assert_allclose(smoother(u, y).smooth(y), means, atol=1e-9)


@pytest.mark.parametrize(
    "move",
    [
        lambda u: np.append(u[:-1], 1e9),
        lambda u: np.append(u[:-2], [-50, 80]),
        lambda u: u + 1000 * (u > 0.5),
        lambda u: u + 1e8,
        lambda u: u * 1e-8,
    ],
    ids=["far outlier", "two outliers", "gap", "offset", "scale"],
)
def test_is_stable(move):
    u = np.random.default_rng(0).random(600)
    y = wave(u)
    error = (smoother(move(u), y).smooth(y) - wave(u, 0))[:-2]
    assert np.sqrt(np.mean(error**2)) < 0.15
    assert np.abs(error).max() < 0.6


def test_predict_smooth_estimates_g(data, reference):
    assert reference.smooth_range_ == (data.u.min(), data.u.max())
    assert np.sqrt(np.mean((reference.predict_smooth(data.u) - data.smooth) ** 2)) < 0.5
    assert reference.predict_smooth(7.0) == reference.predict_smooth([data.u.max()])


def test_a_constant_u_only_centres(data):
    flat = IVPartialLinearScreener().fit(data.X, data.y, Z=data.Z, u=np.ones(300))
    plain = IVPartialLinearScreener().fit(data.X, data.y, Z=data.Z)
    np.testing.assert_array_equal(flat.ranking_, plain.ranking_)
    assert flat.predict_smooth([1.0]) == pytest.approx(plain.intercept_)
    with pytest.raises(ValueError, match="no smooth term"):
        plain.predict_smooth([1.0])


def test_an_outlier_in_u_leaves_the_screen_alone(data, reference):
    u = np.append(data.u[:-1], 1e6)
    screener = IVPartialLinearScreener().fit(data.X, data.y, Z=data.Z, u=u)
    np.testing.assert_allclose(screener.coef_[:5], reference.coef_[:5], atol=0.05)
