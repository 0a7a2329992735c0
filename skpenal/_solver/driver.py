"""The path driver: it finds where a path starts, and hands the grid to the solver that suits it."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from skpenal._solver import costs
from skpenal._solver.arrays import Bools, Floats, Ints
from skpenal._solver.block_solver import BlockSolver
from skpenal._solver.continuation.solver import Continuation
from skpenal._solver.lasso import AbsoluteValue
from skpenal._solver.path import Path
from skpenal._solver.penalty import Penalty
from skpenal._solver.problem import Problem


class PathSolver:
    """Follows the solutions of a problem down a grid of alphas.

    It starts from the last point of `start`, or else from the fit of the unpenalised columns.
    `n_alphas` is a hint for the choice of method. A problem has one live solver at a time.

    `tol` bounds each column's KKT residual relative to its L1 threshold, or to alpha if it has
    none. `max_iter` bounds the Newton steps at each alpha; a miss shows in `Path.kkt`.
    """

    def __init__(
        self,
        problem: Problem,
        penalty: Penalty,
        *,
        tol: float,
        max_iter: int,
        n_alphas: int = 100,
        start: Path | None = None,
    ) -> None:
        design, loss, penalty = problem.design, problem.centred_loss, penalty.folded()
        self.problem, self.penalty, self.tol, self.max_iter = problem, penalty, tol, max_iter
        self._n_alphas, n_columns = n_alphas, design.n_columns
        #: L1, L2 and ridge, with the intercept last.
        self._weights = weights = np.zeros((3, n_columns + (loss.intercept is not None)))
        weights[:, :n_columns] = penalty.l1, penalty.l2, penalty.ridge
        weights[0, :n_columns][design.constant] = np.inf
        weights[1:, np.isinf(weights[0])] = 0
        self._last = start or self._fit_unpenalized(weights[:2, :n_columns].sum(axis=0) == 0)
        self._alpha = np.inf

        # One fit of a large X is refined from single precision, which spares a larger copy.
        refined = n_alphas == 1 and not design.copies_cheaply
        single = (refined or penalty.l1.any()) and costs.tries_single_precision(
            np.inf if refined else tol, problem.unit or 1.0, penalty.norm.amplification
        )
        single = single and costs.single_precision_repays(design.n_rows, n_columns)
        self._dtype: DTypeLike = design.fast_dtype if single else np.float64
        # The continuation cannot refine, so a large X must do with single precision.
        precise = design.copies_cheaply or (single and tol >= 1e-6)
        self._begin(continued=self._suits_continuation(precise=bool(precise)))

    def _suits_continuation(self, *, precise: bool) -> bool:
        """Say whether to start with the continuation, given if its copy of X would be `precise`."""
        design, penalty = self.problem.design, self.penalty
        plain = isinstance(penalty.norm, AbsoluteValue) and penalty.factors is None
        if not (plain and design.dense and self.max_iter > costs.PATIENCE):
            return False
        n_first = max(int(np.count_nonzero(self._weights[0] == 0)), len(self._last.columns))
        shape, gram = (design.n_rows, design.n_columns), bool(self.problem.moments(self._n_alphas))
        kind = {"gram": gram, "quadratic": self.problem.loss.quadratic}
        suits = costs.favours_continuation(*shape, n_first, self._n_alphas, **kind)
        return suits and (gram or (precise and design.copies_whole))

    def _fit_unpenalized(self, free: Bools) -> Path:
        """Return the start of a path: the fit of the intercept and the `free` columns alone."""
        problem = self.problem
        columns = free.nonzero()[0]
        intercept = problem.loss.intercept
        settled = intercept is None or abs(problem.null_slope) < 1e-13 * (problem.unit or 1.0)
        if (settled and not len(columns)) or np.all(free | problem.design.constant):
            zero, none = np.zeros(1), np.zeros(1, np.intp)
            return Path(zero, columns[:0], np.zeros((1, 0)), zero + (intercept or 0), zero, none)
        small = PathSolver(
            problem.restrict(columns),
            self.penalty.restrict(columns),
            tol=1e-7,
            max_iter=self.max_iter,
            n_alphas=1,
        )
        return small.solve(np.zeros(1)).within(columns)

    def _begin(self, *, continued: bool) -> None:
        """Set up a solver at the last point reached."""
        self.__dict__.pop("_solver", None)  # the old copy of X goes before the new one comes
        coef, last = np.zeros(self._weights.shape[1]), self._last
        coef[last.columns] = last.coefs[-1]
        coef[np.isinf(self._weights[0])] = 0
        coef[self.problem.design.n_columns :] = last.intercepts[-1] - self.problem.intercept_shift
        start = self.problem, self.penalty, self._weights, coef, self.tol, self._dtype
        self._solver: Continuation | BlockSolver
        if continued:
            self._solver = Continuation(*start, self._n_alphas)
        else:
            self._solver = BlockSolver(*start, self._n_alphas, self.max_iter)

    def _entry_scores(self) -> tuple[Floats, Floats]:
        """Return the columns' coefficients and entry scores at the last point reached."""
        n_columns, (coef, gradient) = self.problem.design.n_columns, self._solver.point()
        return coef[:n_columns], self.penalty.norm.entry_scores(gradient[None, :n_columns])[0]

    def alpha_max(self) -> float:
        """Return the smallest alpha with no penalised coefficient; call it before solving.

        Pure ridge has no such alpha, and gets that of a trace of L1 penalty.
        """
        problem, norm = self.problem, self.penalty.norm
        l1, l2, _ = self._weights[:, : problem.design.n_columns]
        weights = np.where(l1 > 0, l1, np.where(l2 > 0, 1e-3 * l2, np.inf))
        entry = self._entry_scores()[1] / weights
        if not (top := entry.max(initial=0)) > 0:
            return 0.0
        # The grid must not depend on single-precision rounding.
        leading = entry >= 0.999 * top
        leaders = norm.whole(leading & (leading.cumsum() <= 16)).nonzero()[0]
        predictor = problem.predict(self._last) - problem.intercept_shift
        predictor[:, problem.design.weights == 0] = 0
        residual = problem.centred_loss.gradient(predictor)[0]
        # What an exact or separating fit of the unpenalised columns leaves is no signal.
        if np.abs(residual).sum() < (1e-13 if problem.loss.quadratic else 1e-6) * problem.unit:
            return 0.0
        gradients = problem.design.restrict(leaders).correlate(residual[None])
        return float(np.max(norm.on(leaders).entry_scores(gradients) / weights[leaders]))

    def contenders(self) -> Ints:
        """Return the columns that are in the last solution or close to entering it."""
        coef, scores = self._entry_scores()
        l1 = self._weights[0, : len(coef)]
        allowed = np.isfinite(l1)
        close = allowed & (scores >= costs.ADMIT * self._alpha * np.where(allowed, l1, 0))
        return self.penalty.norm.whole(close | (coef != 0)).nonzero()[0]

    def solve(self, alphas: Floats) -> Path:
        """Return the solutions at all of the descending `alphas`."""
        return Path.join(self.blocks(alphas, lazy=False))

    def blocks(self, alphas: Floats, *, lazy: bool = True) -> Iterator[Path]:
        """Yield the solutions at the descending `alphas`; if `lazy`, only a few at a time."""
        while len(alphas):
            for block in self._solver.blocks(alphas, lazy=lazy):
                self._last, self._alpha, alphas = block, block.alphas[-1], alphas[len(block) :]
                yield block
            if len(alphas):  # the continuation has given up
                again = isinstance(self._solver, Continuation) and self._solver.imprecise
                again = again and self.problem.design.copies_cheaply
                self._dtype = np.float64 if again else self._dtype
                self._begin(continued=again)
