"""The continuation solves what it is given by itself, and hands over cleanly when it cannot."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skpenal import CoxAdaptiveElasticNet, SPACLassoGLM, glm_path
from skpenal._solver import costs, driver
from skpenal._solver.continuation.solver import Continuation
from skpenal._solver.design.passes import lower_products

from .problems import MODELS, fit, kkt, simulate


@pytest.fixture
def solvers(monkeypatch):
    """The solvers that are set up, as the name of the class and the precision."""
    made, begin = [], driver.PathSolver._begin

    def watched(self, *, continued):
        begin(self, continued=continued)
        made.append((type(self._solver).__name__, np.dtype(self._dtype).name))

    monkeypatch.setattr(driver.PathSolver, "_begin", watched)
    return made


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize(("n", "p", "rho"), [(300, 30, 0.9), (80, 600, 0), (80, 600, 0.8)])
def test_a_path_takes_a_few_steps_at_each_alpha(model, l1_ratio, n, p, rho, solvers):
    X, y = simulate(model, n, p, rho=rho)
    path = fit(model, X, y, alpha_min_ratio=0.03, l1_ratio=l1_ratio)
    assert solvers == [("Continuation", "float32")]
    assert path.n_iter.mean() < (1.5 if (model, l1_ratio) == ("gaussian", 1) else 5)
    assert kkt(model, X, y, path, l1_ratio) <= 1e-4


@pytest.mark.parametrize("model", ["gaussian", "binomial", "cox"])
def test_a_wide_gap_in_the_grid_is_bridged(model, solvers):
    X, y = simulate(model, 120, 2000, rho=0.6)
    path = fit(model, X, y, alphas=[0.1, 0.004])
    assert list(path.alphas) == [0.1, 0.004]
    assert solvers == [("Continuation", "float32")]
    assert kkt(model, X, y, path) <= 1e-4


@pytest.mark.parametrize("model", ["binomial", "cox"])
def test_the_front_holds_little_more_than_the_model(model, monkeypatch):
    """Most columns sleep for long near separation, and their old gradients must not let them in."""
    fronts, as_path = [], Continuation._as_path

    def watched(self, *arguments):
        fronts.append(self._state["front"])
        return as_path(self, *arguments)

    monkeypatch.setattr(Continuation, "_as_path", watched)
    path = fit(model, *simulate(model, 150, 3000), alpha_min_ratio=0.03)
    assert max(fronts) < 1.3 * np.count_nonzero(path.coefs.any(axis=0))


@pytest.mark.parametrize("model", ["gaussian", "binomial", "cox"])
def test_a_model_that_outgrows_it_goes_to_the_block_solver(model, solvers, monkeypatch):
    X, y = simulate(model, 200, 400)
    whole = fit(model, X, y, alphas=30, alpha_min_ratio=0.02, tol=1e-8)
    monkeypatch.setattr(costs, "MAX_FRONT", 50)
    path = fit(model, X, y, alphas=30, alpha_min_ratio=0.02, tol=1e-8)
    assert [name for name, _ in solvers] == ["Continuation", "Continuation", "BlockSolver"]
    assert_allclose(path.coefs, whole.coefs, atol=1e-5)


def test_it_changes_to_double_precision_where_rounding_would_show(solvers):
    X, y = simulate("binomial", 1000, 10)
    path = fit("binomial", X, y, alphas=50, alpha_min_ratio=1e-6)
    assert solvers == [("Continuation", "float32"), ("Continuation", "float64")]
    assert kkt("binomial", X, y, path) <= 1e-4


@pytest.mark.parametrize("model", ["gaussian", "binomial"])
@pytest.mark.parametrize("alphas", [30, [0.0]])
def test_copies_and_a_full_set_of_dummies(model, alphas, solvers):
    X, y = simulate(model, 300, 4)
    X = np.column_stack([X, X[:, 0], np.eye(3)[np.arange(300) % 3]])
    path = glm_path(X, y, family=model, alphas=alphas)
    assert {name for name, _ in solvers} == {"Continuation"}
    assert_allclose(path.coefs[:, 0], path.coefs[:, 4], atol=1e-3)
    assert path.kkt.max() <= 1e-4


@pytest.mark.parametrize("model", ["gaussian", "binomial", "cox"])
@pytest.mark.parametrize("shape", [(300, 20), (400, 800)])
def test_a_default_fit_needs_no_other_solver(model, shape, solvers):
    """Otherwise a first fit would wait for the block solver's kernels too."""
    estimator = CoxAdaptiveElasticNet() if model == "cox" else SPACLassoGLM(family=model)
    estimator.fit(*simulate(model, *shape, rho=0.2))
    assert {name for name, _ in solvers} == {"Continuation"}


@pytest.mark.parametrize(("n_left", "n_right", "length"), [(1, 1, 5), (3, 9, 700), (10, 10, 1030)])
def test_lower_products(n_left, n_right, length):
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(n_left, length)), rng.normal(size=(n_right, length))
    found, shift = lower_products(left, right), n_right - n_left
    assert_allclose(np.tril(found, shift), np.tril(left @ right.T, shift), atol=1e-10)


@pytest.mark.parametrize("model", ["gaussian", "binomial"])
def test_a_step_that_fills_the_factor_is_cut_short(model, solvers, monkeypatch):
    make_room = Continuation._make_room

    def cramped(self, size):
        self._inverse = ()
        make_room(self, 41)
        hessian, factor, *rest = self._inverse
        self._inverse = hessian, factor[:64], *rest

    monkeypatch.setattr(Continuation, "_make_room", cramped)
    X, y = simulate(model, 60, 40, rho=0.95)
    path = fit(model, X, y, alphas=4, alpha_min_ratio=0.002)
    assert {name for name, _ in solvers} == {"Continuation"}
    assert kkt(model, X, y, path) <= 1e-4
