"""Proximal Newton steps for a block of models that share a working set and a Hessian."""

import numpy as np

from skpenal._solver import costs
from skpenal._solver.arrays import Floats, Ints
from skpenal._solver.block import HISTORY, Assessment, Block, History
from skpenal._solver.jit import helper, lean
from skpenal._solver.optimality import RADIUS
from skpenal._solver.penalty import Models, Norm
from skpenal._solver.workspace import Workspace

#: What `_review` decides for a model.
DONE, STEP, RETRY = 0, 1, 2


@helper
def _dot(vectors: Floats, a: int, b: int | np.intp) -> float:
    total = 0.0
    for j in range(vectors.shape[1]):
        total += vectors[a, j] * vectors[b, j]
    return total


@helper
def _extrapolate(
    points: Floats,
    gradients: Floats,
    count: int,
    basis: Floats,
    overlaps: Floats,
    centre: Floats,
    slope: Floats,
) -> None:
    """Combine the accepted points (newest first) so that the residual on the face is least.

    `basis` holds the residual and then its changes, which are made orthogonal here.
    `overlaps` is scratch.
    """
    size = len(centre)
    for j in range(size):
        centre[j], slope[j] = points[0, j], gradients[0, j]
    used = 0
    for h in range(1, count):
        before = _dot(basis, h, h)
        for earlier in range(1, h):
            overlap = overlaps[earlier, h] = _dot(basis, h, earlier) / overlaps[earlier, earlier]
            for j in range(size):
                basis[h, j] -= overlap * basis[earlier, j]
        overlaps[h, h] = _dot(basis, h, h)
        if not overlaps[h, h] > 1e-4 * before:
            break
        # A literal 0 would compile `_dot` a second time.
        overlaps[h, 0], used = _dot(basis, h, np.intp(0)) / overlaps[h, h], h
    for h in range(used, 0, -1):
        share = overlaps[h, 0]
        for earlier in range(1, h):
            overlaps[earlier, 0] -= overlaps[earlier, h] * share
        for j in range(size):
            centre[j] -= share * (points[h - 1, j] - points[h, j])
            slope[j] -= share * (gradients[h - 1, j] - gradients[h, j])


@lean
def _review(
    members: Ints,
    radius: float,
    new_gradients: Floats,
    least: Floats,
    most: Floats,
    new_excesses: Floats,
    residuals: Floats,
    points: Floats,
    gradients: Floats,
    counts: Ints,
    best: Floats,
    excesses: Floats,
    verdicts: Ints,
    coefs: Floats,
    centres: Floats,
    slopes: Floats,
    overlaps: Floats,
) -> None:
    """Accept or shorten each member's step, and set up its next quadratic model.

    The loss itself is never evaluated; see `Assessment`. A step is accepted if it surely descends,
    or if it probably does and gives the best KKT residual so far. It may move no coefficient by
    more than `radius` plus the largest, since a loss that flattens would accept any length.
    """
    size = coefs.shape[1]
    for row in range(len(members)):
        m, before, after, excess = members[row], least[row], most[row], new_excesses[row]
        finite = np.isfinite(after)
        promising = before + after < 0 and excess < 0.9 * best[m]
        length, reach = 0.0, 0.0
        for j in range(size if radius < np.inf else 0):
            length = max(length, abs(coefs[m, j] - points[m, 0, j]))
            reach = max(reach, abs(points[m, 0, j]))
        allowed = (radius + reach) / max(length, 1e-100)
        if finite and allowed >= 1 and (excess <= 1 or after <= 0 or promising):
            counts[m] = min(counts[m] + 1, HISTORY)
            for h in range(counts[m] - 1 if excess > 1 else 0, 0, -1):
                for j in range(size):
                    points[m, h, j] = points[m, h - 1, j]
                    gradients[m, h, j] = gradients[m, h - 1, j]
            for j in range(size):
                points[m, 0, j], gradients[m, 0, j] = coefs[m, j], new_gradients[row, j]
            best[m], excesses[m] = min(best[m], excess), excess
            verdicts[m] = DONE if excess <= 1 else STEP
        else:
            counts[m] = 1
            share = 0.0  # an extrapolated step need not lead downhill at all
            if before < 0:
                share = 0.9 * before / (before - max(after, 0.0)) if finite else 0.1
                share = min(max(share, 0.1), 0.9 * allowed)
            for j in range(size):
                coefs[m, j] = points[m, 0, j] + share * (coefs[m, j] - points[m, 0, j])
            verdicts[m] = RETRY if before < 0 else STEP
        if verdicts[m] == STEP:
            _extrapolate(
                points[m], gradients[m], counts[m], residuals[row], overlaps, centres[m], slopes[m]
            )


class Newton:
    """Solves blocks on a workspace, renewing the Hessian once an old one has cost as much."""

    def __init__(self, space: Workspace, *, grouped: bool) -> None:
        self.space, self._grouped = space, grouped
        self._late_gradients = 0

    def solve(
        self, block: Block, norm: Norm, max_steps: Ints, earlier_steps: int
    ) -> tuple[Floats, Floats, Floats, Ints]:
        """Return coefficients, gradients, KKT residuals over the tolerances, and step counts."""
        space = self.space
        n_models, size = block.l1.shape
        points, gradients = np.empty((2, n_models, HISTORY, size))
        points[:, 0], gradients[:, 0] = block.origins, block.origin_gradients
        counts, steps = np.ones(n_models, np.intp), np.zeros(n_models, np.intp)
        best, excesses = np.full((2, n_models), np.inf)
        verdicts = np.full(n_models, STEP, np.intp)
        coefs = block.origins.copy()
        history = History(points, gradients, counts)
        least, most, excess = np.empty((3, n_models))
        found = Assessment(least, most, excess, np.empty(points.shape))
        overlaps = np.empty((HISTORY, HISTORY))

        def review(members: Ints) -> None:
            new = space.gradient(coefs, members)
            norm.assess(block, history, members, coefs, new, found)
            outcome = best, excesses, verdicts, coefs, block.centres, block.slopes
            _review(
                members,
                np.inf if space.quadratic else RADIUS,
                new,
                *found,
                *history,
                *outcome,
                overlaps,
            )

        members = stepping = np.arange(n_models)
        momentum, own_start = block.momentum, np.full(n_models, np.nan)
        renew = self._late_gradients > space.hessian_cost
        models = self._models(block, norm, block.centres[n_models // 2] if renew else None, 0)
        first_limit = max_steps.min()
        for step in range(1, max_steps.max() + 1):
            models.minimize(stepping, momentum, coefs)
            momentum = own_start
            review(members)
            steps[members] = step
            if step >= first_limit:
                spent = np.flatnonzero((verdicts != DONE) & (max_steps <= step))
                if len(spent):  # they end at their last accepted points
                    coefs[spent] = points[spent, 0]
                    review(spent)
                    verdicts[spent] = DONE
            members = verdicts.nonzero()[0]
            if not len(members):
                break
            stepping = (verdicts == STEP).nonzero()[0]
            if step >= costs.PROMPT_STEPS:
                self._late_gradients += len(members) + 3
            if self._late_gradients > 2 * space.hessian_cost + 16 or step % 8 == 0:
                middle = points[members[len(members) // 2], 0]
                models = self._models(block, norm, middle, earlier_steps + step)
        return points[:, 0], gradients[:, 0], excesses, steps

    def _models(self, block: Block, norm: Norm, coef: Floats | None, steps: int) -> Models:
        if coef is not None:
            self._late_gradients = 0
        space = self.space
        if space.quadratic:
            forcing = 1e-5 if space.dtype == np.float32 else 1e-10
        else:
            forcing = costs.forcing(space.n_rows, space.size)
        return norm.models(space.hessian(coef, steps, grouped=self._grouped), block, forcing)
