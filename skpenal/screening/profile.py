"""Removing the smooth term, the mean and the control columns from other columns."""

import numpy as np

from skpenal._solver.arrays import Floats, Ints
from skpenal.screening.smoother import Smoother

#: A column with less than this share of its sum of squares left is taken to be explained.
EXPLAINED = 1e-11


def row_blocks(n_rows: int, n_columns: int) -> list[slice]:
    """Return blocks of rows so small that their temporaries stay in cache, however tall X is."""
    step = max(2**16 // max(n_columns, 1), 256)
    return [slice(start, start + step) for start in range(0, n_rows, step)]


def orthonormalize(columns: Floats) -> tuple[Floats, Ints]:
    """Return a basis, and the positions of the columns that earlier ones do not explain."""
    basis = np.array(columns, order="F")
    kept: list[int] = []
    for j, column in enumerate(basis.T):
        known, square = basis[:, : len(kept)], column @ column
        rest = column - known @ (known.T @ column)
        if rest @ rest < square / 4:  # much has cancelled, so the rounding error needs removing too
            rest -= known @ (known.T @ rest)
        if rest @ rest > EXPLAINED * square:
            basis[:, len(kept)] = rest / np.linalg.norm(rest)
            kept.append(j)
    return basis[:, : len(kept)], np.array(kept, dtype=np.intp)


class Profile:
    """The map ``(I - Q Q')(I - S)``: S smooths, and Q spans a constant and smoothed controls."""

    def __init__(self, n_rows: int, smoother: Smoother | None, controls: Floats | None) -> None:
        self.smoother = smoother
        self._basis = np.full((n_rows, 1), n_rows**-0.5)
        if controls is not None:
            self._basis = orthonormalize(np.hstack([self._basis, self.apply(controls)]))[0]
        #: Products with these columns are what the projection takes from a sum of squares.
        self.directions = self._unsmooth(self._basis)
        self.degrees_of_freedom = float(self._basis.shape[1])
        if smoother is not None:
            self.degrees_of_freedom += smoother.degrees_of_freedom - 1

    def apply(self, columns: Floats) -> Floats:
        """Return what is left of a vector or of columns; exactly 0 if that is only rounding."""
        # The smoother's sparse products would copy columns that are stored in any other order.
        rest = np.subtract(columns, columns[0], order="K" if self.smoother is None else "C")
        before = np.einsum("i...,i...->...", rest, rest)
        if self.smoother is not None:
            rest -= self.smoother.smooth(rest)
        loadings = self._basis.T @ rest
        for rows in row_blocks(len(rest), rest[0].size):
            rest[rows] -= self._basis[rows] @ loadings
        after = np.einsum("i...,i...->...", rest, rest)
        rest *= is_left(after, before, columns[0], len(rest))
        return rest

    def adjoint(self, targets: Floats) -> Floats:
        """Return v such that ``x' v`` is the product of the profiled x with `targets`."""
        return self._unsmooth(targets - self._basis @ (self._basis.T @ targets))

    def _unsmooth(self, columns: Floats) -> Floats:
        if self.smoother is None:
            return columns
        return columns - self.smoother.smooth(columns, transpose=True)


def is_left(after: Floats, before: Floats, origin: Floats, n_rows: int) -> Floats:
    """Say whether a profiled sum of squares is more than rounding.

    `before` is the sum of squares about `origin`, one of the column's values.
    """
    return after > EXPLAINED * before + n_rows * np.square(8 * np.finfo(float).eps * origin)
