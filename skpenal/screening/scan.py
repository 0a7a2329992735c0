"""The statistics of one block of columns, without a profiled copy of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from skpenal._solver.arrays import Floats, Ints, Matrix
from skpenal._solver.jit import kernel
from skpenal.screening.profile import is_left

#: Values that are converted to double precision at a time, and the least columns among them.
TILE_VALUES, MIN_WIDTH = 2**16, 512


@dataclass(frozen=True)
class Plan:
    """What one pass computes for each column x.

    `probes` holds, as rows, `n_targets` vectors whose products with x are wanted, then `n_rivals`
    of which only the largest product is, then the directions that the profile projects out.
    `basis` and `form` are the smoother's. Sums of squares count only if `measure` is set.
    """

    probes: Floats
    n_targets: int
    n_rivals: int
    measure: bool
    basis: Matrix | None
    form: Floats | None


def scan_block(block: Matrix, plan: Plan, index: Ints | slice) -> Floats:
    """Return rows of profiled sums of squares, largest rival products, and target products."""
    n_rows, columns = block.shape[0], np.arange(block.shape[1])[index]
    results = np.empty((2 + plan.n_targets, len(columns)))
    places = np.arange(len(columns))
    with np.errstate(invalid="ignore", over="ignore"):
        if not plan.measure and not sparse.issparse(block) and block.dtype.char in "fd":
            # Later passes only nominate columns, for which the precision of X is enough.
            probes = plan.probes.astype(block.dtype)
            _fill(results, places, 4096, lambda k: _products(block, columns[k], probes), plan)
            return results
        if sparse.issparse(block):
            block, columns = sparse.csc_array(block[:, columns], dtype=np.float64), places
            block.sum_duplicates()
            # A mostly filled column may have a mean that swamps its spread, and must be shifted.
            filled = 2 * np.diff(block.indptr) > n_rows
            _fill(results, places[~filled], 4096, lambda k: _sparse_sums(block[:, k], plan), plan)
            places = places[filled]
        width = max(TILE_VALUES // n_rows, MIN_WIDTH)
        _fill(results, places, width, lambda k: _dense_sums(block, columns[k], plan), plan)
    return results


Sums = tuple[Floats, Floats, Floats, Floats]


def _fill(
    results: Floats, places: Ints, width: int, sums: Callable[[Ints], Sums], plan: Plan
) -> None:
    n_products = plan.n_targets + plan.n_rivals
    for start in range(0, len(places), width):
        part = places[start : start + width]
        origin, squares, products, bins = sums(part)
        left = squares - np.square(products[n_products:]).sum(axis=0)
        if plan.form is not None:
            left -= np.einsum("kj,kj->j", bins, plan.form @ bins)
        # Multiplying keeps a NaN, by which the caller finds a bad column.
        results[0, part] = left * is_left(left, squares, origin, plan.probes.shape[1])
        results[1, part] = np.abs(products[plan.n_targets : n_products]).max(axis=0, initial=0)
        results[2:, part] = products[: plan.n_targets]


def _products(block: Matrix, columns: Ints, probes: Floats) -> Sums:
    none = np.zeros(len(columns))
    return none, none, probes @ block[:, as_index(columns)], none


def _sparse_sums(block: Matrix, plan: Plan) -> Sums:
    origin = np.zeros(block.shape[1])
    bins = origin if plan.basis is None else (block.T @ plan.basis).toarray().T
    return origin, block.power(2).sum(axis=0), (block.T @ plan.probes.T).T, bins


def as_index(columns: Ints) -> Any:
    """Return a slice for adjacent columns, since that needs no copy and is small to send."""
    adjacent = columns[-1] - columns[0] == len(columns) - 1
    return slice(columns[0], columns[-1] + 1) if adjacent else columns


def _dense_sums(block: Matrix, columns: Ints, plan: Plan) -> Sums:
    """Sum about each column's first value, which the profile ignores, so no digits are lost."""
    index, width = as_index(columns), len(columns)
    if sparse.issparse(block):
        block, index = block[:, index].toarray(), slice(None)
    origin, height = block[0, index].astype(np.float64), TILE_VALUES // width
    squares, products = np.zeros(width), np.zeros((len(plan.probes), width))
    bins = np.zeros((0 if plan.basis is None else plan.basis.shape[1], width))
    for start in range(0, block.shape[0], height):
        rows = slice(start, start + height)
        tile = block[rows, index].astype(np.float64, order="K" if plan.basis is None else "C")
        if plan.basis is None:
            tile -= origin
            squares += np.einsum("ij,ij->j", tile, tile)
        else:
            entries = slice(2 * start, 2 * (start + height), 2)
            knots, shares = plan.basis.indices[entries].astype(np.intp), plan.basis.data[entries]
            _shift_and_bin(tile, origin, knots, shares.copy(), squares, bins)
        products += plan.probes[:, rows] @ tile
    return origin, squares, products, bins


@kernel
def _shift_and_bin(
    tile: Floats, origin: Floats, knots: Ints, shares: Floats, squares: Floats, bins: Floats
) -> None:
    """Subtract `origin`, add up squares, and share each row between its knot and the next."""
    for i in range(tile.shape[0]):
        row, left, right, share = tile[i], bins[knots[i]], bins[knots[i] + 1], shares[i]
        for j in range(len(row)):
            value = row[j] - origin[j]
            row[j] = value
            squares[j] += value * value
            left[j] += share * value
            right[j] += (1 - share) * value
