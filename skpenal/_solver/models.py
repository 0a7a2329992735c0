"""The quadratic models of a block, made small by eliminating the coefficients of known sign."""

from dataclasses import dataclass

import numpy as np

from skpenal._solver.arrays import Floats, Ints
from skpenal._solver.elimination import Elimination
from skpenal._solver.quadratic import Metric, minimize_models

#: The fewest coefficients that are worth eliminating.
MIN_CORE = 120
#: A coefficient that shrinks to this share of itself within a block may well reach 0.
FADING = 0.5
#: Attempts at finding the coefficients that keep their signs.
MAX_ELIMINATIONS = 4
#: Matrix entries that one kernel call may read. Ctrl-C is heard only between calls.
CALL_BUDGET = 5 * 10**8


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
    budget = max(20, CALL_BUDGET // (metric.matrix.size + 1))
    limits = forcing, min(50 + 10 * coefs.shape[1], budget), budget
    models = block.centres, block.slopes, block.l1, block.l2, block.tolerances
    while len(members):
        members = members[minimize_models(*metric, members, *models, *limits, momentum, coefs) :]


class QuadraticModels:
    """Minimises the models of a block under one Hessian, to `forcing` times their violations.

    Most coefficients of a large model keep their sign through a block. Their part of the problem
    is linear, so one factorisation serves every model, and only the others need iterating on.
    """

    def __init__(self, metric: Metric, block: Block, forcing: float) -> None:
        self._metric, self._block, self._forcing = metric, block, forcing
        self._elimination: Elimination | None = None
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
                self._elimination = Elimination(self._metric.matrix, self._core, ridge)
            if not self._elimination.sound:
                break
            if self._minimize_rest(self._elimination, members, momentum, coefs):
                return
            self._elimination = None
            momentum = np.full(len(coefs), np.nan)
        _minimize(self._metric, self._block, members, self._forcing, momentum, coefs)

    def _minimize_rest(
        self, parts: Elimination, members: Ints, momentum: Floats, coefs: Floats
    ) -> bool:
        """Solve with the core's signs fixed. If one flips, shrink the core and return False."""
        block, core, rest = self._block, parts.core, parts.rest
        sign, centre, l1 = self._sign[core], block.centres[:, core], block.l1[:, core]
        pull = block.slopes[:, core] + block.l2[:, core] * centre + l1 * sign
        whitened, added = parts.reduce(pull[members])
        reduced, others = block.restrict(rest), coefs.take(rest, axis=1)
        reduced.slopes[members] += added
        diagonal = np.maximum(parts.schur.diagonal(), 0, dtype=np.float64)
        metric = Metric(parts.schur, None, None, None, diagonal, self._metric.damping)
        _minimize(metric, reduced, members, self._forcing / 3, momentum, others)
        solution = centre[members] + parts.complete(whitened, (others - reduced.centres)[members])

        signed = np.where(l1[members] > 0, solution * sign, np.inf)
        coefs[np.ix_(members, rest)] = others[members]
        coefs[np.ix_(members, core)] = np.where(signed > 0, solution, 0)
        if (signed > 0).all():
            return True
        self._core[core[signed.min(axis=0) <= FADING * np.abs(block.origins[0, core])]] = False
        return False
