"""The continuation's Python side: it sets up the kernels, and serves their calls for the loss."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from skpenal._solver import costs
from skpenal._solver.arrays import Floats, Ints, aligned
from skpenal._solver.continuation import state as at
from skpenal._solver.continuation.steps import advance
from skpenal._solver.path import Path
from skpenal._solver.penalty import Penalty
from skpenal._solver.problem import Problem

#: By the bytes of the matrix's numbers: their relative error, which in single precision allows for
#: heavy tails, and the share of the Hessian's diagonal that is added to it.
ROUNDING = {4: (2.5e-7, 1e-6), 8: (2.2e-16, 1e-9)}


class Continuation:
    """Solves a Lasso or an elastic net on dense columns, from the coefficients `coef`.

    `weights` has rows for L1, L2 and ridge. It and `coef` have the intercept last. The solver gives
    up if the model outgrows it, if steps stall, or if it is `imprecise`.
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
    ) -> None:
        self._problem, self._tol = problem, tol
        self._matrix = matrix = problem.padded(dtype, n_alphas)
        front = matrix.bring_forward((coef != 0) | (weights[0] == 0))
        order, (m, length) = matrix.order, matrix.rows.shape
        self._table = table = np.zeros((at.N_ROWS, m // 8 * 8 + 8))
        table[: at.RIDGE + 1, :m], table[at.COEF, :m] = weights[:, order], coef[order]
        table[at.LENGTH, :m] = matrix.lengths[order]
        self._vectors = vectors = aligned(at.SCRATCH + 1, length, np.float64)
        vectors[:] = 0
        predictor = matrix.combine(table[at.COEF, :front])
        self._residual = vectors[: at.RESIDUAL + 1, : matrix.length]

        self._record = np.zeros(1, at.STATE)
        self._state = s = self._record[0]
        s["unit"], s["alpha_unit"] = problem.unit or 1.0, penalty.unit
        s["eps"], s["damping"] = ROUNDING[matrix.dtype.itemsize]
        s["front"], s["scale"], s["ridge_alpha"], s["cost"] = front, 1, np.inf, np.inf
        self._changes = not problem.loss.quadratic or weights[1].any()
        if matrix.loss is None:
            s["gram"] = s["quadratic"] = s["separable"] = vectors[at.CURVATURE] = 1
            s["sensitivity"] = m**0.5, 0
            vectors[at.OFFSET, :m] = -matrix.products
            self._residual[:] = predictor - matrix.products
        else:
            vectors[at.METRIC, : matrix.length] = matrix.metric
            self._residual[:] = matrix.loss.gradient(predictor[None].copy())
            self._weigh(predictor)
            s["quadratic"], s["separable"] = matrix.loss.quadratic, self._curvature.product is None
            if s["quadratic"] and s["separable"]:
                offset = self._residual[0] / self._curvature.diagonal - predictor
                vectors[at.OFFSET, : matrix.length] = offset
        table[at.GRADIENT, :m] = matrix.correlate(self._residual[0])
        table[at.WAKE] = -np.inf

        lists = np.empty((2, m + 1), np.uintp)
        lists[0] = np.arange(m + 1)
        rows = (matrix.rows, np.empty((0, 0))), (np.empty((0, 0), np.float32), matrix.rows)
        self._fixed = self._record, *rows[matrix.dtype == np.float64], order, table, vectors, lists
        self._inverse: tuple[Floats, ...] = ()
        self.imprecise = False

    def point(self) -> tuple[Floats, Floats]:
        """Return the last solution's coefficients, and the loss's gradient there."""
        order, both = self._matrix.order, np.empty((2, len(self._matrix.order)))
        both[:, order] = self._table[[at.COEF, at.GRADIENT], : len(order)]
        if self._state["solved"]:  # the gradients of sleeping columns are old
            both[1, order] = self._matrix.correlate(self._residual[0])
        return both[0], both[1]

    def _weigh(self, predictor: Floats) -> None:
        """Take the curvature at `predictor` for all further rows of the Hessian."""
        assert self._matrix.loss is not None
        self._curvature = self._matrix.loss.curvature(predictor)
        self._vectors[at.CURVATURE, : len(predictor)] = weights = self._curvature.diagonal
        self._state["sensitivity"] = np.sqrt(weights @ weights), weights.sum() / 16

    def _renew(self, alphas: Floats) -> None:
        """Start a new Hessian: on a path, at a point ahead, so that it stays good for longer."""
        s, table = self._state, self._table
        front, ahead = int(s["front"]), 0 if s["steps"] else costs.look_ahead(int(s["age"]))
        if not s["quadratic"]:
            step = table[at.CENTRE, :front] - table[at.ORIGIN, :front]
            self._weigh(self._matrix.combine(table[at.ORIGIN, :front] + ahead * step))
            s["built"] = 0
        s["ridge_alpha"] = alphas[min(int(s["index"]) + ahead, len(alphas) - 1)]
        s["terms"], s["age"], s["spent"], s["scale"], s["renewed"] = 0, 0, 0, 1, s["steps"]

    def _extend(self) -> None:
        """Make room for the front, and form the rows of the Hessian that the kernel would not."""
        s, matrix = self._state, self._matrix
        front, built = int(s["front"]), int(s["built"])
        if not self._inverse or front > len(self._inverse[0]):
            self._make_room(min(front + 96 + front // 2, len(matrix.order), costs.MAX_FRONT))
        if matrix.loss is not None and built < front:
            rows = matrix.hessian_rows(self._curvature, built, front)
            self._inverse[0][built:front, :front], s["built"] = rows, front
        if self._changes:
            kind = {"diagonal": bool(s["separable"]), "quadratic": bool(s["quadratic"])}
            s["cost"] = costs.renewal_cost(matrix.length, front, **kind)

    def _make_room(self, size: int) -> None:
        width, n_terms = size // 16 * 16 + 24, 3 * size // 2 + 64
        hessian, factor = np.empty((size, size)), aligned(n_terms, width, np.float64)
        new = hessian, factor, np.zeros(n_terms + 3), np.zeros(n_terms, np.intp)
        if self._inverse:
            old, terms, built = self._inverse, self._state["terms"], self._state["built"]
            hessian[:built, :built], factor[:terms] = old[0][:built, :built], 0
            factor[:terms, : old[1].shape[1]] = old[1][:terms]
            new[2][:terms], new[3][:terms] = old[2][:terms], old[3][:terms]
        self._inverse = *new, aligned(4, width, np.float64)

    def _run(self, alphas: Floats, tols: Floats, results: Floats) -> int:
        """Serve the kernel until it has solved `alphas` or gives up, and return its status."""
        s, loss, residual = self._state, self._matrix.loss, self._residual
        status = at.NEEDS_HESSIAN
        while status in (at.NEEDS_HESSIAN, at.NEEDS_RENEWAL):
            if s["front"] > costs.MAX_FRONT:
                break
            if status == at.NEEDS_RENEWAL:
                self._renew(alphas)
            self._extend()
            arguments = *self._fixed, *self._inverse, alphas, tols, results
            while (status := advance(*arguments)) == at.NEEDS_LOSS:
                residual[:] = loss.gradient(residual)  # type: ignore[union-attr]
        return status

    def _route(self, alphas: Floats) -> tuple[Floats, Ints]:
        """Return the alphas to pass through, which bridge wide gaps, and the places of `alphas`."""
        s, table, m = self._state, self._table, len(self._matrix.order)
        front, places = int(s["front"]), np.arange(len(alphas))
        if not costs.needs_waypoints(m - front):
            return np.array(alphas), places
        top = s["alphas"][0] ** 2
        if not s["solved"]:  # where the first column would enter
            top = (np.abs(table[at.GRADIENT, front:m]) / table[at.L1, front:m]).max()
        above = np.minimum(np.append(top, alphas[:-1]), top)
        if (alphas >= costs.WAYPOINT_RATIO**1.5 * above).all():
            return np.array(alphas), places
        with np.errstate(divide="ignore"):
            steps = np.log(alphas / above) / np.log(costs.WAYPOINT_RATIO)
        counts = np.where(alphas > 0, np.clip(steps - 0.5, 0, costs.MAX_WAYPOINTS), 0).astype(int)
        legs = [
            np.append(start * costs.WAYPOINT_RATIO ** np.arange(1, count + 1), alpha)
            for start, count, alpha in zip(above, counts, alphas, strict=True)
        ]
        return np.concatenate(legs), places + counts.cumsum()

    def blocks(self, alphas: Floats, *, lazy: bool) -> Iterator[Path]:
        """Yield solutions at descending `alphas` until it gives up; if `lazy`, a few at a time."""
        design, m, done = self._problem.design, len(self._matrix.order), 0
        size, span = costs.leg_shape(design.n_columns, lazy=lazy, gram=self._matrix.loss is None)
        while done < len(alphas):
            leg = alphas[done : done + size]
            leg, self._state["index"] = leg[leg >= span * leg[0]], 0
            with np.errstate(over="ignore", invalid="ignore"):  # the safeguard undoes wild steps
                route, places = self._route(leg)
                tols = np.full(len(route), costs.WAYPOINT_TOL)
                tols[places], results = self._tol, np.zeros((len(route), m + 2))
                status = self._run(route, tols, results)
            if count := int(places.searchsorted(self._state["index"])):
                rows = places[:count] if len(route) > len(leg) else slice(count)
                yield self._as_path(leg[:count], results[rows])
            if status != at.FINISHED:
                self.imprecise = status == at.IMPRECISE
                return
            done += count

    def _as_path(self, alphas: Floats, results: Floats) -> Path:
        n_columns = self._problem.design.n_columns
        columns = np.sort(self._matrix.order[: self._state["front"]]).astype(np.intp)
        coefs = results.take(columns, axis=1)
        used = coefs.any(axis=0) & (columns < n_columns)
        intercepts = results[:, n_columns:-2].sum(axis=1) + self._problem.intercept_shift
        kkt, steps = results[:, -2].copy(), results[:, -1].astype(np.intp)
        return Path(alphas, columns[used], coefs[:, used], intercepts, kkt, steps)
