"""The general solver: blocks of alphas on a working set that the KKT conditions keep complete."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from skpenal._solver import costs
from skpenal._solver.arrays import Bools, Floats, Ints
from skpenal._solver.block import Block
from skpenal._solver.newton import Newton
from skpenal._solver.optimality import FREE_REFERENCE
from skpenal._solver.path import Path
from skpenal._solver.penalty import Penalty
from skpenal._solver.problem import Problem
from skpenal._solver.working_set import WorkingSet
from skpenal._solver.workspace import GramWorkspace, Workspace

#: The share of the tolerance that the solver aims for. The rest is left to rounding.
AIM = 0.75


class BlockSolver:
    """Solves any problem, from the coefficients `coef`.

    `weights` has rows for L1, L2 and ridge. It and `coef` have the intercept last.
    """

    def __init__(
        self,
        problem: Problem,
        penalty: Penalty,
        weights: Floats,
        coef: Floats,
        tol: float,
        dtype: DTypeLike,
        n_alphas: int,
        max_iter: int,
    ) -> None:
        self.problem, self.penalty, self.tol, self.max_iter = problem, penalty, tol, max_iter
        self._n_alphas, self._unit = n_alphas, problem.unit or 1.0
        required = weights[0] == 0
        if penalty.reweighted is not None:
            required[penalty.reweighted] = True
        self._set = WorkingSet(weights, required, coef, penalty.norm)
        self._use(dtype)

        space, points, lone = self._space, self._set, np.zeros(1, np.intp)
        space.begin(points.coefs[0, : space.size].copy(), 1)
        points.gradients[:, : space.size] = space.gradient(points.coefs[:, : space.size], lone)
        points.gradients[:, space.size :] = points.check_outside(points.alphas, 0.0)[0]

    @property
    def _space(self) -> Workspace:
        return self._newton.space

    def _use(self, dtype: DTypeLike) -> None:
        """Move to a workspace of the given precision."""
        self._set.space = None
        self.__dict__.pop("_newton", None)  # the old copy of X goes before the new one comes
        space = self.problem.workspace(dtype, self._n_alphas)
        self._newton = Newton(space, grouped=self._set.grouped)
        self._set.attach(self._space)

    def _sharpen(self, *, stalled: bool) -> None:
        """Move to more exact arithmetic, without doubling a large copy of X if that can be."""
        if stalled or self.problem.design.copies_cheaply or not self._space.refine():
            self._use(np.float64)

    def point(self) -> tuple[Floats, Floats]:
        """Return the last solution's coefficients, and the loss's gradient there."""
        points, both = self._set, np.empty((2, len(self._set.order)))
        both[:, points.order] = points.coefs[-1], points.gradients[-1]
        return both[0], both[1]

    def blocks(self, alphas: Floats, *, lazy: bool) -> Iterator[Path]:
        """Yield the solutions at the descending `alphas`, always a few at a time."""
        done = reached = 0  # alphas between the two still have violators outside the working set
        n_iter = np.zeros(len(alphas), np.intp)
        while done < len(alphas):
            stop = self._block_end(alphas, done, reached)
            if not self._set.select(reached - done, alphas[stop - 1] if stop > reached else None):
                stop = reached
            with np.errstate(over="ignore", invalid="ignore"):  # the safeguard undoes wild steps
                finished = self._solve_block(alphas, slice(done, stop), reached - done, n_iter)
            done, reached = done + len(finished), stop
            if len(finished):
                yield finished

    def _block_end(self, alphas: Floats, done: int, reached: int) -> int:
        """Return where the next block stops. It has the alphas from `done` to `reached` again."""
        design, gram = self.problem.design, isinstance(self._space, GramWorkspace)
        shape = design.n_rows, design.n_columns, self._set.size
        size, span = costs.block_shape(*shape, gram=gram, grouped=self._set.grouped)
        ahead = alphas[reached : min(reached + size, done + size * 3 // 2)]
        return reached + int(np.count_nonzero(ahead >= span * ahead[:1]))

    def _thresholds(self, alphas: Floats, rows: slice) -> tuple[Floats, Floats, Floats, Bools]:
        """Return the working set's L1 and L2 weights, what `tol` is relative to, and exclusions."""
        alpha = alphas[rows, None]
        weights = self._set.weights[:, : self._set.size]
        l1 = alpha * weights[0]
        if self.penalty.factors is not None:
            positions = np.argsort(self._set.order)[self.penalty.reweighted]
            l1[:, positions] *= self.penalty.factors[rows]
        excluded = ~np.isfinite(l1)
        l1[excluded] = self._unit
        plain = np.minimum(alpha * self.penalty.unit, 0.1 * self._unit)
        plain[alpha == 0] = FREE_REFERENCE * self._unit
        reference, design = np.where(l1 > 0, l1, plain), self.problem.design
        if not design.dense:  # a column that is not centred carries the intercept's residual too
            reference[:, self._set.order[: self._set.size] == design.n_columns] *= 1 - AIM
        return l1, alpha * weights[1] + weights[2], reference, excluded

    def _starts(self, alphas: Floats, n_pending: int) -> tuple[Floats, ...]:
        """Return the fields of a `Block` that say where each model starts."""
        points, size = self._set, self._set.size
        source = np.minimum(np.arange(len(alphas)) - n_pending, -1)
        origins, gradients = points.coefs[source, :size], points.gradients[source, :size]
        centres, slopes, momentum = origins.copy(), gradients.copy(), np.zeros(len(alphas))
        if self.penalty.factors is None:
            gaps = alphas[:-1] - alphas[1:]
            momentum[2:] = np.minimum(gaps[1:] / np.maximum(gaps[:-1], 1e-300), 2)
            if len(points.alphas) > 1:
                reach = points.reach(alphas[n_pending:])[:, None]
                centres[n_pending:] += reach * (origins[-1] - points.coefs[-2, :size])
                slopes[n_pending:] += reach * (gradients[-1] - points.gradients[-2, :size])
        momentum[: max(n_pending, 1)] = np.nan
        return origins, gradients, centres, slopes, momentum

    def _solve_block(self, alphas: Floats, rows: slice, n_pending: int, n_iter: Ints) -> Path:
        """Solve on the working set, add to `n_iter`, and return the models that are finished.

        Rounding may use up the share of the tolerance beyond `AIM`. Where it needs more, the
        arithmetic gets more exact, and at the most exact the tolerance gives way.
        """
        points = self._set
        l1, l2, reference, excluded = self._thresholds(alphas, rows)
        noise, noise_outside = self._space.begin(points.coefs[-1, : points.size].copy(), len(l1))
        norm = points.norm(slice(points.size))
        noise *= norm.amplification
        noise_outside *= self.penalty.norm.amplification
        if not self._space.rounded:
            reference = np.maximum(reference, (20 * noise + 1e-15 * self._unit) / self.tol)
        margins = (1 - AIM) * self.tol * reference.min(axis=1, initial=np.inf) - noise
        if margins.min() < 0:
            self._sharpen(stalled=False)
            return self._solve_block(alphas, rows, n_pending, n_iter)

        alphas, n_iter = alphas[rows], n_iter[rows]
        block = Block(
            l1, l2, AIM * self.tol * reference, excluded, *self._starts(alphas, n_pending)
        )
        allowed = np.maximum(np.minimum(self.max_iter - n_iter, costs.PATIENCE), 1)
        coefs, gradients, excess, steps = self._newton.solve(
            block, norm, allowed, int(n_iter.max())
        )
        n_iter += steps
        outside, kkt, passed = points.check_outside(alphas, noise_outside)
        kkt = np.maximum(kkt, AIM * self.tol * excess)
        converged = excess <= 1
        precise = self._space.noise_at(coefs) * norm.amplification <= margins
        finished = (passed & converged & precise) | (n_iter >= self.max_iter)
        count = len(alphas) if finished.all() else int(finished.argmin())
        points.remember(alphas, coefs, gradients, outside, len(alphas) - count)
        path = self._as_path(alphas[:count], coefs[:count], kkt[:count], n_iter[:count])

        if not converged.all() and self._space.dtype != np.float64:
            self._sharpen(stalled=True)
        # A lone model that is only too far from its exact anchor becomes the next anchor.
        elif not precise.all() and (self._space.rounded or len(alphas) > 1):
            self._sharpen(stalled=False)
        return path

    def _as_path(self, alphas: Floats, coefs: Floats, kkt: Floats, n_iter: Ints) -> Path:
        """Return models whose `coefs` follow the order of the working set."""
        order = self._set.order[: self._set.size]
        is_intercept = order == self.problem.design.n_columns
        used = np.flatnonzero(coefs.any(axis=0) & ~is_intercept)
        used = used[np.argsort(order[used])]
        intercepts = coefs[:, is_intercept].sum(axis=1) + self.problem.intercept_shift
        return Path(alphas, order[used], coefs[:, used], intercepts, kkt, n_iter)
