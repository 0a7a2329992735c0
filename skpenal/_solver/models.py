"""The quadratic models of a block, made small by eliminating the coefficients of known sign."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from skpenal._solver.arrays import Bools, Floats, Ints
from skpenal._solver.quadratic import Metric, minimize_models

#: The fewest coefficients that are worth eliminating.
MIN_CORE = 120


@dataclass
class Block:
    """Models on one working set, one in each row.

    Each starts from `origins`, where the loss has `origin_gradients`. Its first quadratic model is
    at `centres` with `slopes`; see `minimize_models` for `momentum`.
    """

    l1: Floats
    l2: Floats
    tolerances: Floats
    origins: Floats
    origin_gradients: Floats
    centres: Floats
    slopes: Floats
    momentum: Floats

    def restrict(self, columns: Ints) -> "Block":
        """Return a copy on some columns."""
        arrays = {k: v.take(columns, axis=1) for k, v in vars(self).items() if v.ndim == 2}
        return Block(**arrays, momentum=self.momentum)


def _minimize(
    metric: Metric, block: Block, members: Ints, forcing: float, momentum: Floats, coefs: Floats
) -> None:
    affordable = 4 * 10**9 // (metric.matrix.size * len(members) + 1)  # so that Ctrl-C is heard
    minimize_models(
        *metric,
        members,
        block.centres,
        block.slopes,
        block.l1,
        block.l2,
        block.tolerances,
        forcing,
        max(20, min(50 + 10 * coefs.shape[1], affordable)),
        momentum,
        coefs,
    )


class _Elimination:
    """A Cholesky factor of the Hessian on the `core` columns, and what is left on the `rest`."""

    def __init__(self, hessian: Floats, core: Bools, ridge: Floats) -> None:
        self.core, self.rest = np.flatnonzero(core), np.flatnonzero(~core)
        (potrf,) = get_lapack_funcs(["potrf"], [hessian])
        (self._trsm,) = get_blas_funcs(["trsm"], [hessian])
        rows = hessian[self.core]
        square = rows.take(self.core, axis=1)
        square.flat[:: len(square) + 1] += ridge[self.core]
        smallest = 1e3 * np.finfo(hessian.dtype).eps * square.diagonal()
        self._factor, failure = potrf(square.T, lower=True, overwrite_a=True, clean=False)
        self.sound = not failure and bool(np.all(self._factor.diagonal() ** 2 > smallest))
        if self.sound:
            self.coupling = self.divide(rows.take(self.rest, axis=1).T, transpose=True)
            self.schur = hessian[self.rest].take(self.rest, axis=1)
            self.schur -= self.coupling @ self.coupling.T

    def divide(self, rows: Floats, *, transpose: bool) -> Floats:
        """Multiply `rows` from the right by the inverse of the factor, or of its transpose."""
        return self._trsm(1.0, self._factor, rows, side=1, lower=True, trans_a=transpose)


class QuadraticModels:
    """Minimises the models of a block under one Hessian, to `forcing` times their violations.

    Most coefficients of a large model keep their sign through a block. Their part of the problem
    is linear, so one factorisation serves every model, and only the others need iterating on.
    """

    def __init__(self, metric: Metric, block: Block, forcing: float) -> None:
        self._metric, self._block, self._forcing = metric, block, forcing
        self._elimination: _Elimination | None = None
        self._core: Bools | None = None
        if metric.row_weights is None and block.l1.shape[1] >= MIN_CORE:
            sign = np.sign(block.origins[0])
            # Along the path a coefficient may well move a little further than forecast.
            steady = (block.origins * sign > 0) & (
                block.centres * sign > 0.15 * block.origins * sign
            )
            allowed = block.l1 <= 1e6 * block.l1.min(axis=0)
            self._core = np.all((steady & allowed) | (block.l1 == 0), axis=0)
            self._sign = sign

    def minimize(self, members: Ints, momentum: Floats, coefs: Floats) -> None:
        """Move the rows `members` of `coefs` to the minima; see `minimize_models`."""
        if not len(members):
            return
        for _ in range(4):
            if self._core is None or np.count_nonzero(self._core) < MIN_CORE:
                break
            if self._elimination is None:
                ridge = self._block.l2[len(coefs) // 2] + self._metric.damping
                self._elimination = _Elimination(self._metric.matrix, self._core, ridge)
            if not self._elimination.sound:
                break
            if self._minimize_rest(self._elimination, members, momentum, coefs):
                return
            self._elimination = None
            momentum = np.full(len(coefs), np.nan)
        _minimize(self._metric, self._block, members, self._forcing, momentum, coefs)

    def _minimize_rest(
        self, parts: _Elimination, members: Ints, momentum: Floats, coefs: Floats
    ) -> bool:
        """Solve with the core's signs fixed. If one flips, shrink the core and return False."""
        assert self._core is not None
        block, core, rest = self._block, parts.core, parts.rest
        sign, dtype = self._sign[core], parts.schur.dtype
        centre, l1 = block.centres[:, core], block.l1[:, core]
        pull = block.slopes[:, core] + block.l2[:, core] * centre + l1 * sign
        pull = parts.divide(pull.astype(dtype), transpose=True)
        reduced = block.restrict(rest)
        reduced.slopes -= pull @ parts.coupling.T
        diagonal = np.maximum(parts.schur.diagonal(), 0, dtype=np.float64)
        metric = Metric(parts.schur, None, None, None, diagonal, self._metric.damping)
        others = coefs.take(rest, axis=1)
        _minimize(metric, reduced, members, self._forcing / 3, momentum, others)
        pull += (others - reduced.centres).astype(dtype) @ parts.coupling
        solution = (centre - parts.divide(pull, transpose=False))[members]

        flipped = (solution * sign <= 0) & (l1[members] > 0)
        coefs[np.ix_(members, rest)] = others[members]
        coefs[np.ix_(members, core)] = np.where(flipped, 0, solution)
        if flipped.any():
            fading = (solution * sign < 0.3 * np.abs(block.origins[:1, core])) & (l1[members] > 0)
            self._core[core[(flipped | fading).any(axis=0)]] = False
        return not flipped.any()
