"""A Cholesky factorisation that stops after some columns, and leaves the Schur complement."""

import numpy as np
from scipy.linalg import get_lapack_funcs

from skpenal._solver.arrays import Bools, Floats, Ints

#: Columns that are eliminated together.
PANEL = 64


def _strip(matrix: Floats, rows: Ints, columns: Ints) -> Floats:
    return matrix[rows].take(columns, axis=1)


class Elimination:
    """Takes the `core` columns out of a system in ``hessian + diag(ridge)``, leaving the `rest`.

    It is `sound` unless the core is nearly singular. `schur` then is the Hessian that remains on
    the rest, without its ridge. Only the panels' small corners go to SciPy: it bundles a second
    BLAS, whose threads fight with NumPy's.
    """

    def __init__(self, hessian: Floats, core: Bools, ridge: Floats) -> None:
        self.core, self.rest = np.flatnonzero(core), np.flatnonzero(~core)
        order, size = np.append(self.core, self.rest), len(self.core)
        potrf, trtri = get_lapack_funcs(["potrf", "trtri"], [hessian])
        floor = 1e3 * np.finfo(hessian.dtype).eps * (hessian.diagonal()[order] + ridge[order])
        upper = np.empty((size, len(order)), hessian.dtype)
        # Each panel's columns, the inverse of its corner of the factor, and its rows beyond that.
        self._panels: list[tuple[slice, Floats, Floats]] = []
        self.sound = False
        for start in range(0, size, PANEL):
            part = slice(start, min(start + PANEL, size))
            rows = _strip(hessian, order[part], order[start:])
            rows.flat[:: rows.shape[1] + 1] += ridge[order[part]]
            rows -= upper[:start, part].T @ upper[:start, start:]
            corner, failure = potrf(rows[:, : len(rows)], lower=True)
            if failure or not np.all(corner.diagonal() ** 2 > floor[part]):
                return
            inverse = trtri(corner, lower=True)[0]
            beyond = np.matmul(inverse, rows[:, len(rows) :], out=upper[part, part.stop :])
            self._panels.append((part, inverse, beyond))
        self.sound = True
        self.schur = upper[:, size:].T @ upper[:, size:]
        for start in range(0, len(self.rest), PANEL):
            rows = self.schur[start : start + PANEL]
            np.subtract(
                _strip(hessian, self.rest[start : start + PANEL], self.rest), rows, out=rows
            )

    def reduce(self, slopes: Floats) -> tuple[Floats, Floats]:
        """Return each row of slopes on the core whitened, and what it adds to those on the rest."""
        work = np.zeros((len(slopes), len(self.core) + len(self.rest)), self.schur.dtype)
        work[:, : len(self.core)] = slopes
        for part, inverse, beyond in self._panels:
            work[:, part] = work[:, part] @ inverse.T
            work[:, part.stop :] -= work[:, part] @ beyond
        return work[:, : len(self.core)], work[:, len(self.core) :]

    def complete(self, whitened: Floats, steps: Floats) -> Floats:
        """Return the best steps on the core, given the `whitened` slopes and those on the rest."""
        work = np.hstack([-whitened, steps], dtype=self.schur.dtype)
        for part, inverse, beyond in reversed(self._panels):
            work[:, part] = (work[:, part] - work[:, part.stop :] @ beyond.T) @ inverse
        return work[:, : len(self.core)]
