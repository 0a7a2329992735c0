"""The quadratic models of a block, made small by eliminating the coefficients of known sign."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import get_lapack_funcs

from skpenal._solver.arrays import Bools, Floats, Ints
from skpenal._solver.quadratic import Metric, minimize_models

#: The fewest coefficients that are worth eliminating.
MIN_CORE = 120
#: A coefficient that shrinks to this share of itself within a block may well reach 0.
FADING = 0.3
#: Attempts at finding the coefficients that keep their signs.
MAX_ELIMINATIONS = 4
#: Matrix entries that one kernel call may read. Ctrl-C is heard only between calls.
CALL_BUDGET = 10**9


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
    max_passes = max(20, min(50 + 10 * coefs.shape[1], CALL_BUDGET // (metric.matrix.size + 1)))
    step = max(CALL_BUDGET // (metric.matrix.size * max_passes + 1), 1)
    models = block.centres, block.slopes, block.l1, block.l2, block.tolerances
    for first in range(0, len(members), step):
        some = members[first : first + step]
        minimize_models(*metric, some, *models, forcing, max_passes, momentum, coefs)


def _invert_factor(square: Floats, floor: Floats) -> bool:
    """Replace `square` by the inverse of its Cholesky factor, unless a pivot is below its floor.

    Large products stay in NumPy: SciPy bundles a second BLAS, whose threads fight with NumPy's.
    """
    if len(square) < 64:
        potrf, trtri = get_lapack_funcs(["potrf", "trtri"], [square])
        factor, failure = potrf(square, lower=True)
        if failure or not np.all(factor.diagonal() ** 2 > floor):
            return False
        square[:] = trtri(factor, lower=True)[0]
        return True
    a, b = slice(len(square) // 2), slice(len(square) // 2, None)
    if not _invert_factor(square[a, a], floor[a]):
        return False
    coupling = square[b, a] @ square[a, a].T
    square[b, b] -= coupling @ coupling.T
    if not _invert_factor(square[b, b], floor[b]):
        return False
    square[b, a], square[a, b] = square[b, b] @ (coupling @ -square[a, a]), 0
    return True


def _submatrix(matrix: Floats, rows: Ints, columns: Ints) -> Floats:
    """Copy in strips that stay in the cache, which is several times faster than ``np.ix_``."""
    out = np.empty((len(rows), len(columns)), matrix.dtype)
    for start in range(0, len(rows), 64):
        strip = slice(start, start + 64)
        matrix[rows[strip]].take(columns, axis=1, out=out[strip], mode="clip")
    return out


class _Elimination:
    """The inverse factor of the Hessian on the `core` columns, and what is left on the `rest`."""

    def __init__(self, hessian: Floats, core: Bools, ridge: Floats) -> None:
        self.core, self.rest = np.flatnonzero(core), np.flatnonzero(~core)
        square = self.whitener = _submatrix(hessian, self.core, self.core)
        square.flat[:: len(square) + 1] += ridge[self.core]
        self.sound = _invert_factor(square, 1e3 * np.finfo(square.dtype).eps * square.diagonal())
        if self.sound:
            self.coupling = _submatrix(hessian, self.rest, self.core) @ self.whitener.T
            self.schur = _submatrix(hessian, self.rest, self.rest)
            self.schur -= self.coupling @ self.coupling.T


class QuadraticModels:
    """Minimises the models of a block under one Hessian, to `forcing` times their violations.

    Most coefficients of a large model keep their sign through a block. Their part of the problem
    is linear, so one factorisation serves every model, and only the others need iterating on.
    """

    def __init__(self, metric: Metric, block: Block, forcing: float) -> None:
        self._metric, self._block, self._forcing = metric, block, forcing
        self._elimination: _Elimination | None = None
        self._sign = np.sign(block.origins[0])
        self._core = np.zeros(len(self._sign), bool)
        if metric.row_weights is None and len(self._sign) >= MIN_CORE:
            sizes = block.origins * self._sign
            steady = (sizes > 0) & (block.centres * self._sign > FADING * sizes)
            gated = block.l1 > 1e6 * block.l1.min(axis=0)
            self._core = np.all((steady & ~gated) | (block.l1 == 0), axis=0)

    def minimize(self, members: Ints, momentum: Floats, coefs: Floats) -> None:
        """Move the rows `members` of `coefs` to the minima; see `minimize_models`."""
        for _ in range(MAX_ELIMINATIONS):
            if np.count_nonzero(self._core) < MIN_CORE:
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
        block, core, rest = self._block, parts.core, parts.rest
        sign, dtype = self._sign[core], parts.schur.dtype
        centre, l1 = block.centres[:, core], block.l1[:, core]
        pull = block.slopes[:, core] + block.l2[:, core] * centre + l1 * sign
        pull = pull.astype(dtype) @ parts.whitener.T
        reduced, others = block.restrict(rest), coefs.take(rest, axis=1)
        reduced.slopes -= pull @ parts.coupling.T
        diagonal = np.maximum(parts.schur.diagonal(), 0, dtype=np.float64)
        metric = Metric(parts.schur, None, None, None, diagonal, self._metric.damping)
        _minimize(metric, reduced, members, self._forcing / 3, momentum, others)
        pull += (others - reduced.centres).astype(dtype) @ parts.coupling
        solution = centre[members] - pull[members] @ parts.whitener

        signed = np.where(l1[members] > 0, solution * sign, np.inf)
        coefs[np.ix_(members, rest)] = others[members]
        coefs[np.ix_(members, core)] = np.where(signed > 0, solution, 0)
        if (signed > 0).all():
            return True
        self._core[core[signed.min(axis=0) <= FADING * np.abs(block.origins[0, core])]] = False
        return False
