"""The solver, through the path functions, against optimality conditions written out here."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sksurv.util import Surv

from skpenal import glm_path
from skpenal._solver import costs
from skpenal._solver.design.dense import DenseDesign
from skpenal._solver.elimination import Elimination

from .problems import MODELS, fit, kkt, simulate

pytestmark = pytest.mark.usefixtures("each_solver")


@settings(max_examples=150)
@given(
    model=st.sampled_from(MODELS),
    seed=st.integers(0, 10**6),
    n=st.integers(20, 90),
    p=st.sampled_from([2, 9, 40, 150]),
    rho=st.sampled_from([0, 0.6, 0.97]),
    l1_ratio=st.sampled_from([1.0, 0.5, 0.05, 0.0]),
    form=st.sampled_from(["C", "F", "float32", "sparse"]),
    extras=st.sets(st.sampled_from(["weights", "offset", "factor", "l1", "raw"])),
    count=st.sampled_from([1, 4, 30]),
)
def test_kkt_conditions_hold(model, seed, n, p, rho, l1_ratio, form, extras, count):
    X, y = simulate(model, n, p, seed, rho, density=0.35 if form == "sparse" else 1.0)
    rng = np.random.default_rng(seed)
    options = {"l1_ratio": l1_ratio}
    if "weights" in extras:
        options["sample_weight"] = np.r_[0.5, 0.7, rng.random(n - 2) * (rng.random(n - 2) < 0.9)]
    if "offset" in extras:
        options["offset"] = rng.normal(size=n) / 2
    if "factor" in extras:
        options["penalty_factor"] = np.r_[rng.uniform(0.3, 3, p - 1), 0.0]
        options["penalty_factor"][4:5] = np.inf
    if "l1" in extras:
        options["l1_weights"] = rng.uniform(0.2, 5, p)
    if "raw" in extras:
        X, options["standardize"] = X * rng.uniform(0.3, 3, p), False
    X = {"C": X, "F": X.copy("F"), "float32": X.astype("f4"), "sparse": sparse.csr_array(X)}[form]
    path = fit(model, X, y, alphas=count, alpha_min_ratio=0.02, **options)
    assert path.kkt.max() <= 1e-4
    assert kkt(model, X, y, path, **options) <= 1e-4


@pytest.mark.parametrize("model", ["binomial", "poisson", "cox"])
def test_unpenalised_columns_are_as_exact_in_large_units(model):
    X, y = simulate(model, 200, 9, rho=0.9)
    options = {"penalty_factor": np.r_[0, 0, np.ones(7)], "standardize": False}
    path = fit(model, 1e4 * X, y, alphas=30, **options)
    assert kkt(model, 1e4 * X, y, path, **options) <= 1e-4


@pytest.mark.parametrize("model", ["gaussian", "binomial", "cox"])
@pytest.mark.parametrize(
    ("n", "p", "l1_ratio", "density"),
    [(500, 300, 1.0, 1), (250, 900, 0.3, 1), (40, 900, 0.01, 1), (400, 1500, 1.0, 0.02)],
    ids=["tall", "wide", "matrix-free", "sparse-matrix-free"],
)
def test_large_working_sets(model, n, p, l1_ratio, density):
    X, y = simulate(model, n, p, density=density)
    X = X if density == 1 else sparse.csc_array(X)
    path = fit(model, X, y, alphas=40, alpha_min_ratio=0.005, l1_ratio=l1_ratio)
    assert np.count_nonzero(path.coefs[-1]) > 130
    assert kkt(model, X, y, path, l1_ratio) <= 1e-4


@pytest.mark.parametrize("model", ["gaussian", "binomial", "cox"])
def test_coefficients_of_settled_sign_are_eliminated(model, monkeypatch):
    cores, complete = [], Elimination.complete

    def watched(self, whitened, steps):
        cores.append(len(self.core))
        return complete(self, whitened, steps)

    monkeypatch.setattr(Elimination, "complete", watched)
    monkeypatch.setattr(costs, "MAX_FRONT", 100)
    X, y = simulate(model, 500, 300)
    path = fit(model, X, y, alphas=100, alpha_min_ratio=0.005)
    assert max(cores) > 130
    assert kkt(model, X, y, path) <= 1e-4


@pytest.mark.parametrize("model", MODELS)
def test_tight_tolerance_from_a_cold_start(model):
    X, y = simulate(model, 120, 300)
    path = fit(model, X, y, alphas=[0.02], tol=1e-10)
    assert kkt(model, X, y, path) <= 1e-10


@pytest.mark.parametrize("model", ["gaussian", "binomial", "cox"])
@pytest.mark.parametrize("rho", [0, 0.9])
def test_very_wide_paths_miss_no_column(model, rho):
    X, y = simulate(model, 100, 6000, rho=rho)
    weights = {"sample_weight": np.linspace(0, 2.5, 100) ** 2}
    path = fit(model, X, y, alphas=40, alpha_min_ratio=0.03, **weights)
    assert kkt(model, X, y, path, **weights) <= 1e-4


@pytest.mark.parametrize("model", ["gaussian", "binomial"])
def test_sparse_columns_that_nearly_repeat(model):
    X, y = simulate(model, 400, 300, density=0.02)
    X = np.hstack([X, X * np.random.default_rng(0).normal(1, 0.05, X.shape)])
    path = fit(model, sparse.csc_array(X), y, alphas=10, alpha_min_ratio=0.01, tol=1e-7)
    assert kkt(model, X, y, path) <= 1e-7


@pytest.mark.parametrize("model", ["binomial", "poisson", "cox"])
@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("grid", [{"alphas": 30, "alpha_min_ratio": 1e-5}, {"alphas": [2e-6]}])
def test_tolerance_holds_at_tiny_alphas_on_sorted_discrete_rows(model, large, grid, monkeypatch):
    monkeypatch.setattr(DenseDesign, "copies_cheaply", not large)
    X, y = simulate(model, 2000, 8)
    order = np.argsort(y, order="time" if model == "cox" else None)
    X, y = np.rint(X[order]), y[order]
    assert kkt(model, X, y, fit(model, X, y, **grid)) <= 1e-4


@pytest.mark.parametrize("model", ["binomial", "cox"])
@pytest.mark.parametrize("grid", [{"alphas": 20}, {"alphas": [1e-4], "tol": 1e-8}])
def test_a_large_matrix_is_never_copied_in_double_precision(model, grid):
    X, y = simulate(model, 20_000, 150)
    fit(model, X[:200], y[:200], **grid | {"alphas": [0.1]})  # compilation allocates too
    tracemalloc.start()
    path = fit(model, X, y, **grid)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert path.kkt.max() <= grid.get("tol", 1e-4)
    assert peak < 1.4 * X.nbytes


@pytest.mark.parametrize("model", MODELS)
def test_first_alpha_is_the_smallest_that_selects_nothing(model):
    X, y = simulate(model, 80, 10)
    top = fit(model, X, y, alphas=1).alphas[0]
    below, at = fit(model, X, y, alphas=[0.999 * top, top]).coefs
    assert below.any()
    assert not at.any()


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("convert", [np.asarray, sparse.csc_array])
def test_units_shifts_and_constant_columns_change_nothing(model, convert):
    X, y = simulate(model, 80, 6)
    scales = np.array([1e-8, 1e8, 1, 1, 1e3, 1])
    messy = np.column_stack([X * scales + [0, 0, 1e8, 0, 0, 0], np.resize([0.3, 0.1 + 0.2], 80)])
    clean, other = (fit(model, A, y, alphas=8, tol=1e-8) for A in (X, convert(messy)))
    assert not other.coefs[:, -1].any()
    np.testing.assert_allclose(other.coefs[:, :-1] * scales, clean.coefs, atol=1e-6)


@pytest.mark.parametrize("factor", [1e-30, 1e30])
def test_response_of_any_size(factor):
    X, y = simulate("gaussian", 40, 200)
    clean, other = (glm_path(X, b, alphas=8, tol=1e-7) for b in (y, (y + 1e6) * factor))
    np.testing.assert_allclose(other.coefs / factor, clean.coefs, atol=1e-5)


@pytest.mark.parametrize("model", MODELS)
def test_counts_equal_repeated_rows_even_beside_wild_unused_rows(model):
    X, y = simulate(model, 60, 5)
    counts = np.arange(60) % 4
    X[0] = 1e6
    repeated = fit(model, X.repeat(counts, axis=0), y.repeat(counts), alphas=5, tol=1e-9)
    weighted = fit(model, X, y, sample_weight=counts, alphas=5, tol=1e-9)
    np.testing.assert_allclose(weighted.alphas, repeated.alphas, rtol=1e-10)
    np.testing.assert_allclose(weighted.coefs, repeated.coefs, atol=1e-8)


def test_a_supplied_grid_is_returned_whole_and_in_order():
    X, y = simulate("gaussian", 30, 80)
    alphas = [0.1, 1e-6, 0.5, 0.1]
    path = glm_path(X, y, alphas=alphas)
    assert list(path.alphas) == alphas
    assert kkt("gaussian", X, y, path) <= 1e-4


def test_an_automatic_grid_ends_at_saturation():
    X, y = simulate("gaussian", 30, 80)
    path = glm_path(X, y, alpha_min_ratio=1e-6)
    assert len(path.alphas) < 70
    assert np.var(y - X @ path.coefs[-1]) < 1e-3 * y.var()


def test_alpha_zero_is_least_squares():
    X, y = simulate("gaussian", 50, 6)
    expected = np.linalg.lstsq(np.c_[X, np.ones(50)], y)[0]
    path = glm_path(X, y, alphas=[0.1, 0], tol=1e-8)
    np.testing.assert_allclose(np.r_[path.coefs[1], path.intercepts[1]], expected, atol=1e-9)


def test_poisson_with_a_huge_effect_and_many_zeros():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 4))
    y = rng.poisson(np.exp(5 * X[:, 0] - 4))
    path = glm_path(X, y, family="poisson", alphas=[1e-3])
    assert path.coefs[0, 0] == pytest.approx(5, abs=0.1)
    assert kkt("poisson", X, y, path) <= 1e-4


def test_a_miss_is_a_warning():
    X, y = simulate("binomial", 80, 10)
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        path = glm_path(X, y, family="binomial", alphas=[1e-3], max_iter=1)
    assert path.kkt[0] == pytest.approx(kkt("binomial", X, y, path), rel=1e-3)


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array, sparse.csc_array])
def test_input_is_left_unchanged(convert):
    X, y = simulate("gaussian", 30, 50)
    given_X, given_y = convert(X), y.copy()
    glm_path(given_X, given_y, alphas=5)
    np.testing.assert_array_equal(sparse.csr_array(given_X).toarray(), X)
    np.testing.assert_array_equal(given_y, y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "normal"}, "family must be one of"),
        ({"family": "poisson"}, "Poisson family needs y of at least 0"),
        ({"family": "binomial"}, "from 0 to 1"),
        ({"family": "gamma"}, "above 0"),
        ({"y": np.ones(20)}, "constant response"),
        ({"y": np.ones(20), "family": "binomial"}, "one class"),
        ({"y": np.ones(19)}, "each of 20 rows"),
        ({"X": np.full((20, 3), [1, np.nan, 2])}, "Column 1 of X holds NaN"),
        ({"X": sparse.csr_array(np.full((20, 3), [1, 2, np.inf]))}, "Column 2 of X"),
        ({"alphas": [-1]}, "alphas must be"),
        ({"alphas": 0.1}, "alphas must be"),
        ({"l1_ratio": 2}, "l1_ratio must be"),
        ({"penalty_factor": [1, 1]}, "each of 3 columns"),
        ({"penalty_factor": [1, -1, 1]}, "column 1 has -1"),
        ({"sample_weight": -np.ones(20)}, "negative"),
        ({"sample_weight": 0}, "zero in every row"),
        ({"offset": ["a"] * 20}, "row 0 holds 'a'"),
    ],
)
def test_bad_input(options, message):
    X, y = simulate("gaussian", 20, 3)
    with pytest.raises(ValueError, match=message):
        glm_path(**{"X": X, "y": y, **options})


def test_sparse_counts_in_a_cox_model_near_saturation():
    rng = np.random.default_rng(0)
    X = rng.poisson(3 / np.arange(1, 701), (300, 700)).astype(float)
    y = Surv.from_arrays(np.arange(300) % 4 < 3, rng.exponential(np.exp(X[:, 1] - X[:, 2])))
    path = fit("cox", sparse.csc_array(X), y, alphas=[0.004], l1_ratio=0.5)
    assert np.count_nonzero(path.coefs) > 200
    assert kkt("cox", X, y, path, 0.5) <= 1e-4
