"""The scaled Lasso (Sun and Zhang 2012) of many targets on one design."""

import numpy as np
from scipy import sparse

from skpenal._solver.arrays import Floats, Ints, Matrix
from skpenal._solver.design import BLOCK_VALUES, Design
from skpenal._solver.homotopy import scaled_lasso

#: The most columns on which all targets share one Gram matrix, and need no working sets.
SHARED_GRAM = 500


def _compress(coefs: Floats, columns: Ints, n_columns: int) -> Matrix:
    """Return the sparse matrix that has each row of `coefs` in its `columns`."""
    used = coefs != 0
    starts = np.append(0, np.count_nonzero(used, axis=1).cumsum())
    entries = coefs[used], np.broadcast_to(columns, used.shape)[used], starts
    matrix = sparse.csr_array(entries, shape=(len(coefs), n_columns))
    matrix.sort_indices()
    return matrix


class ScaledLasso:
    """Regresses targets on the standardised columns at the penalty ``level * sigma``.

    Sigma is the root mean square residual of the fit itself. `tol` bounds the KKT residual
    relative to the penalty. The object holds one copy of the design, and threads may share it.
    """

    def __init__(self, design: Design, level: float, *, tol: float = 0.01) -> None:
        self.design, self.level, self.tol = design, level, tol
        self._gram = design.correlation() if design.n_columns <= SHARED_GRAM else None
        if self._gram is None:
            self._columns = design.store(design.fast_dtype, intercept=False)
            self._weights = design.weights.astype(self._columns.dtype)
            self._means = design.offsets

    def fit(self, targets: Floats, exclude: Ints | None = None) -> tuple[Matrix, Floats]:
        """Return sparse coefficients and sigma for each row of `targets`.

        `exclude` gives, for each target, a column or a row of columns that it may not use.
        """
        step = max(4 * BLOCK_VALUES // max(self.design.n_columns, self.design.n_rows), 1)
        parts = [
            self._fit_block(
                targets[k : k + step], None if exclude is None else exclude[k : k + step]
            )
            for k in range(0, len(targets), step)
        ]
        if len(parts) == 1:
            return parts[0]
        coefs, sigmas = zip(*parts, strict=True)
        return sparse.vstack(coefs, format="csr"), np.concatenate(sigmas)

    def _fit_block(self, targets: Floats, exclude: Ints | None) -> tuple[Matrix, Floats]:
        targets = targets - (targets @ self.design.weights)[:, None]
        spread = np.sqrt(np.square(targets) @ self.design.weights)
        targets /= np.where(spread > 0, spread, 1)[:, None]
        if self._gram is None:
            coefs, sigma = self._fit_on_working_sets(targets.astype(self._columns.dtype), exclude)
        else:
            covariances = self.design.correlate(targets * self.design.weights)
            barred = np.tile(self.design.constant, (len(targets), 1))
            if exclude is not None:
                np.put_along_axis(barred, exclude.reshape(len(targets), -1), True, axis=1)
            dense, sigma = scaled_lasso(self._gram[None], covariances, barred, self.level)
            coefs = _compress(dense, np.arange(dense.shape[1]), dense.shape[1])
        coefs.data *= np.repeat(spread, np.diff(coefs.indptr))
        return coefs, sigma * spread

    def _fit_on_working_sets(self, targets: Floats, exclude: Ints | None) -> tuple[Matrix, Floats]:
        n_targets, n_columns = len(targets), self.design.n_columns
        residuals, sigma = targets.copy(), np.ones(n_targets)
        # Each target's working set, padded with -1, and its coefficients.
        chosen, coefs = np.full((n_targets, 0), -1), np.zeros((n_targets, 0))
        active = np.arange(n_targets)
        for _ in range(100):
            strength = np.abs(self._columns.correlate_rest(residuals[active] * self._weights))
            if exclude is not None:
                np.put_along_axis(strength, exclude[active].reshape(len(active), -1), 0, axis=1)
            row, place = np.nonzero(coefs[active])
            strength[row, chosen[active][row, place]] = 0
            threshold = self.level * sigma[active]
            unfinished = np.flatnonzero(strength.max(axis=1) > (1 + self.tol) * threshold)
            if not len(unfinished):
                break
            active = active[unfinished]
            room = min(max(24, int(np.count_nonzero(coefs[active], axis=1).max())), n_columns)
            newcomers = np.full((n_targets, room), -1)
            for target, k in zip(active, unfinished, strict=True):
                near = np.flatnonzero(strength[k] > 0.75 * threshold[k])
                if len(near) > room:
                    near = near[np.argpartition(strength[k, near], -room)[-room:]]
                newcomers[target, : len(near)] = near
            chosen = np.hstack([np.where(coefs != 0, chosen, -1), newcomers])
            coefs = np.hstack([coefs, np.zeros(newcomers.shape)])
            order = np.argsort(chosen < 0, axis=1, kind="stable")[:, : (chosen >= 0).sum(1).max()]
            chosen, coefs = (np.take_along_axis(array, order, 1) for array in (chosen, coefs))

            self._columns.prefetch(chosen[active].ravel())
            step = max(BLOCK_VALUES // (chosen.shape[1] * self.design.n_rows), 1)
            for part in np.split(active, np.arange(step, len(active), step)):
                width = (chosen[part] >= 0).sum(axis=1).max()
                coefs[part, :width], sigma[part], residuals[part] = self._solve(
                    targets[part], chosen[part, :width]
                )
        return _compress(coefs, chosen, n_columns), sigma

    def _solve(self, targets: Floats, chosen: Ints) -> tuple[Floats, Floats, Floats]:
        """Solve each target on its own working set; return coefficients, sigma and residuals."""
        columns = self._columns.take(chosen.ravel()).reshape(*chosen.shape, -1)
        if self._means.any():
            columns -= self._means[chosen][:, :, None]
        columns[chosen < 0] = 0
        weighted = columns * self._weights
        grams = (weighted @ columns.transpose(0, 2, 1)).astype(np.float64)
        covariances = (weighted @ targets[:, :, None])[:, :, 0]
        coefs, sigma = scaled_lasso(grams, covariances, chosen < 0, self.level)
        return coefs, sigma, targets - (coefs[:, None, :].astype(columns.dtype) @ columns)[:, 0]
