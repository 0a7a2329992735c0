"""The absolute value as a norm: the fast path for single columns without bounds."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from skpenal._solver import costs
from skpenal._solver.arrays import Bools, Floats, Ints, Matrix
from skpenal._solver.block import HISTORY, Assessment, Block, History
from skpenal._solver.elimination import Elimination
from skpenal._solver.hessian_forms import Hessian
from skpenal._solver.jit import lean
from skpenal._solver.optimality import violation
from skpenal._solver.quadratic import minimize_models

#: A coefficient that shrinks to this share of itself within a block may well reach 0.
FADING = 0.5
#: Attempts at finding the coefficients that keep their signs.
MAX_ELIMINATIONS = 4


@lean
def _assess(
    l1s: Floats,
    l2s: Floats,
    tolerances: Floats,
    excluded: Bools,
    points: Floats,
    gradients: Floats,
    counts: Ints,
    members: Ints,
    coefs: Floats,
    new_gradients: Floats,
    least: Floats,
    most: Floats,
    excess: Floats,
    residuals: Floats,
) -> None:
    size = coefs.shape[1]
    for row in range(len(members)):
        m, out = members[row], residuals[row]
        before, after, worst, forced = 0.0, 0.0, 0.0, 0
        for j in range(size):
            old, new = points[m, 0, j], coefs[m, j]
            penalty = l1s[m, j] * (abs(new) - abs(old))
            before += penalty + (gradients[m, 0, j] + l2s[m, j] * old) * (new - old)
            slope = new_gradients[row, j] + l2s[m, j] * new
            after += penalty + slope * (new - old)
            forced += excluded[m, j] & (old != 0)
            out[0, j] = violation(slope, new, l1s[m, j]) / tolerances[m, j] * (not excluded[m, j])
        for j in range(size):  # a maximum would keep the loop above from being vectorised
            worst = max(worst, out[0, j])
        least[row], excess[row] = before, worst
        most[row] = min(after, 0.0) if forced and np.isfinite(after) else after
        if worst <= 1:
            continue
        for j in range(size):
            new, slope = coefs[m, j], new_gradients[row, j]
            moves = (new != 0) | (l1s[m, j] == 0)
            out[0, j] = moves * (slope + l2s[m, j] * new + np.copysign(l1s[m, j], new))
            out[1, j] = moves * (slope - gradients[m, 0, j] + l2s[m, j] * (new - points[m, 0, j]))
        for h in range(1, min(counts[m], HISTORY - 1)):
            for j in range(size):
                change = gradients[m, h - 1, j] - gradients[m, h, j]
                change += l2s[m, j] * (points[m, h - 1, j] - points[m, h, j])
                out[h + 1, j] = change * ((coefs[m, j] != 0) | (l1s[m, j] == 0))


@dataclass(frozen=True)
class AbsoluteValue:
    """The `Norm` in which each of `n_columns` is a group of its own."""

    n_columns: int
    ranks = degrees_of_freedom = amplification = 1.0
    single = np.True_

    def on(self, columns: Ints) -> Self:
        return type(self)(len(columns))

    def whitening(self) -> tuple[Matrix, Ints]:
        return sparse.eye_array(self.n_columns, format="csc"), np.arange(self.n_columns)

    def whole(self, mask: Bools) -> Bools:
        return mask

    def sizes(self, coefs: Floats) -> Floats:
        return np.abs(coefs)

    def entry_scores(self, gradients: Floats) -> Floats:
        return np.abs(gradients, order="C")

    def assess(
        self,
        block: Block,
        history: History,
        members: Ints,
        coefs: Floats,
        gradients: Floats,
        out: Assessment,
    ) -> None:
        _assess(*block.weights, *history, members, coefs, gradients, *out)

    def models(self, hessian: Hessian, block: Block, forcing: float) -> "LassoModels":
        return LassoModels(hessian, block, forcing)


def _minimize(
    hessian: Hessian, block: Block, members: Ints, forcing: float, momentum: Floats, coefs: Floats
) -> None:
    limits = forcing, *costs.pass_limits(hessian.matrix.size, coefs.shape[1])
    models = block.centres, block.slopes, *block.weights
    while len(members):
        members = members[minimize_models(*hessian, members, *models, *limits, momentum, coefs) :]


class LassoModels:
    """Minimises the models of a block under one Hessian, to `forcing` times their violations.

    Most coefficients of a large model keep their sign through a block. Their part of the problem
    is linear, so one factorisation serves every model, and only the others need iterating on.
    """

    def __init__(self, hessian: Hessian, block: Block, forcing: float) -> None:
        self._hessian, self._block, self._forcing = hessian, block, forcing
        self._elimination: Elimination | None = None
        self._sign = np.sign(block.origins[0])
        self._core = np.zeros(len(self._sign), bool)
        if hessian.row_weights is None and len(self._sign) >= costs.MIN_CORE:
            sizes = block.origins * self._sign
            steady = (sizes > 0) & (block.centres * self._sign > FADING * sizes)
            self._core = np.all((steady & ~block.excluded) | (block.l1 == 0), axis=0)

    def minimize(self, members: Ints, momentum: Floats, coefs: Floats) -> None:
        """Move the rows `members` of `coefs` to the minima; see `minimize_models`."""
        for _ in range(MAX_ELIMINATIONS):
            if np.count_nonzero(self._core) < costs.MIN_CORE:
                break
            if self._elimination is None:
                ridge = self._block.l2[len(coefs) // 2] + self._hessian.damping
                self._elimination = Elimination(self._hessian.matrix, self._core, ridge)
            if not self._elimination.sound:
                break
            if self._minimize_rest(self._elimination, members, momentum, coefs):
                return
            self._elimination = None
            momentum = np.full(len(coefs), np.nan)
        _minimize(self._hessian, self._block, members, self._forcing, momentum, coefs)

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
        hessian = Hessian(parts.schur, None, None, None, diagonal, self._hessian.damping)
        _minimize(hessian, reduced, members, self._forcing / 3, momentum, others)
        solution = centre[members] + parts.complete(whitened, (others - reduced.centres)[members])

        signed = np.where(l1[members] > 0, solution * sign, np.inf)
        coefs[np.ix_(members, rest)] = others[members]
        coefs[np.ix_(members, core)] = np.where(signed > 0, solution, 0)
        if (signed > 0).all():
            return True
        self._core[core[signed.min(axis=0) <= FADING * np.abs(block.origins[0, core])]] = False
        return False
