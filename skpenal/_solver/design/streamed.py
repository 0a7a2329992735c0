"""An X that stays where it is. The solver holds its working set, and passes over the rest."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skpenal._solver.arrays import Floats, Ints
from skpenal._solver.costs import BLOCK_VALUES
from skpenal._solver.design import passes, tiles
from skpenal._solver.design.base import Columns, Design
from skpenal._solver.design.dense import DenseColumns, DenseDesign

#: A pass costs about as much as carrying one column in this many through a block of alphas.
COLUMNS_PER_NEWCOMER = 400


class BlockSource(ABC):
    """A matrix of real numbers of any type, which is read a block or a few columns at a time."""

    shape: tuple[int, int]
    dtype: np.dtype
    #: The bytes that a copy of some columns may take, and how many columns `hold` has room for.
    budget: int
    capacity: int

    @abstractmethod
    def hold(self, columns: Ints) -> tuple[NDArray[Any], Ints]:
        """Return a read-only array that has `columns` among its rows, and which rows they are."""

    @abstractmethod
    def scan(
        self, function: Callable[..., Floats], join: Callable[..., Any], columns: Ints, *shared: Any
    ) -> list[tuple[slice, Floats]]:
        """Return ascending slices that cover the ascending `columns`, and a result for each.

        That is the `join` of a list of ``function(block, rows, columns, *shared)``, down the rows.
        """

    @abstractmethod
    def rows(self, start: int, stop: int) -> Self:
        """Return some rows, with the same budget."""

    @abstractmethod
    def check_room(self, n_columns: int, dtype: DTypeLike) -> None:
        """Raise if a working set of so many columns would not fit in memory."""


class StreamedDesign(DenseDesign):
    """A dense design while its source can hold its columns. With more, a product is a pass."""

    _reads_in_place = False

    def __init__(self, matrix: BlockSource, weights: Floats, centered: bool) -> None:
        self.matrix = matrix
        found = matrix.scan(tiles.moments, tiles.join_moments, np.arange(matrix.shape[1]), weights)
        _, origin, first, second = np.hstack([sums for _, sums in found])
        with np.errstate(invalid="ignore", over="ignore"):
            Design.__init__(self, weights, origin + first, second - first**2, centered)

    @property
    def copies_cheaply(self) -> bool:
        return 8 * self.n_rows * self.n_columns <= max(self.matrix.budget, 8 * BLOCK_VALUES)

    @property
    def copies_whole(self) -> bool:
        return self.copies_cheaply

    @property
    def _is_held(self) -> bool:
        return self.n_columns <= self.matrix.capacity

    def _read(self, rows: Ints, row_scale: Floats, out: Floats) -> Floats:
        inverse_scale, step = self.inverse_scale, self.matrix.capacity
        for start in range(0, self.n_columns, step):
            part = slice(start, min(start + step, self.n_columns))
            values, places = self.matrix.hold(self.source[part])
            columns = places, self.center[part], inverse_scale[part]
            passes.standardize_into(values, True, *columns, rows, row_scale, out[part])
        return out

    def _row_blocks(
        self, rows: Ints, row_scale: Floats, spare: int = 0, least: int = 16
    ) -> Iterator[tuple[slice, Floats]]:
        if self._is_held:
            yield from super()._row_blocks(rows, row_scale, spare, least)
            return
        # All columns can be held on a slab of the rows, which ascend.
        height, slab = max(self.n_rows * self.matrix.capacity // self.n_columns, 1), copy(self)
        for top in range(0, self.n_rows, height):
            first, last = np.searchsorted(rows, [top, top + height])
            slab.matrix = self.matrix.rows(top, top + height)
            inside = rows[first:last] - top, row_scale[first:last]
            for part, block in DenseDesign._row_blocks(slab, *inside, spare, least):
                yield slice(first + part.start, min(first + part.stop, last)), block

    def _spread(self, values: Floats, dtype: DTypeLike) -> Floats:
        """Put a value for each column at its place in X."""
        spread = np.zeros(self.matrix.shape[1], dtype)
        spread[self.source] = values
        return spread

    def predict(self, coefs: Floats, rows: Ints | None = None) -> Floats:
        if self._is_held:
            return super().predict(coefs, rows)
        slopes = np.zeros((len(coefs), self.matrix.shape[1]))
        np.add.at(slopes.T, self.source, (coefs * self.inverse_scale).T)
        predictors = combine(self.matrix, slopes, self._spread(self.center, np.float64))
        return predictors if rows is None else predictors.take(rows, axis=1)

    def correlate(self, residuals: Floats, dtype: DTypeLike = np.float64) -> Floats:
        """Return the inner products with each row of `residuals`, at least as exact as `dtype`."""
        if self._is_held:
            self.matrix.hold(self.source)  # in one pass
            return super().correlate(residuals)
        # Columns are scaled afterwards, which extreme units would not survive in single precision.
        moderate = self.scale.min() > 1e-12 and self.scale.max() < 1e12
        dtype = np.result_type(dtype, self.matrix.dtype, np.float32 if moderate else np.float64)
        vectors = np.ascontiguousarray(residuals * np.sign(self.weights), dtype)
        shift = self._spread(self.center, dtype)
        products = np.empty((len(vectors), len(shift)), dtype)
        wanted = np.unique(self.source)
        for columns, sums in self.matrix.scan(tiles.products, sum, wanted, vectors, shift):
            products[:, columns] = sums
        products = products.take(self.source, axis=1)
        products += np.outer(vectors.sum(axis=1), (shift[self.source] - self.center).astype(dtype))
        products *= self.inverse_scale
        return products

    def store(self, dtype: DTypeLike, intercept: bool, rows: Ints | None = None) -> Columns:
        if self.copies_whole:
            return super().store(dtype, intercept, rows)
        rows = np.arange(self.n_rows) if rows is None else rows
        return StreamedColumns(self, dtype, intercept, rows)


def combine(matrix: BlockSource, coefs: Floats, shift: Floats) -> Floats:
    """Return ``coefs @ (X - shift).T``. Floats are all read, so that any NaN shows."""
    used = np.flatnonzero(coefs.any(axis=0) | (matrix.dtype.kind == "f"))
    parts = matrix.scan(tiles.combination, np.hstack, used, coefs, shift)
    return sum((part for _, part in parts), np.zeros((len(coefs), matrix.shape[0])))


class StreamedColumns(DenseColumns):
    """The array has the working set alone, and grows with it."""

    def __init__(
        self, design: StreamedDesign, dtype: DTypeLike, intercept: bool, rows: Ints
    ) -> None:
        Columns.__init__(self, design.n_columns + intercept, dtype)
        self._design, self._on_rows = design, rows
        self._rows = np.empty((0, len(rows)), dtype)
        #: The column in each row of the array, or -1.
        self._loaded = np.empty(0, np.intp)
        self.cheap_columns += design.n_columns // COLUMNS_PER_NEWCOMER

    def arrange(self, first: Ints, second: Ints, size: int) -> None:
        Columns.arrange(self, first, second, size)
        inside = np.maximum(first, second) < len(self._rows)
        first, second = first[inside], second[inside]
        passes.swap_rows(self._rows, first, second)
        self._loaded[first], self._loaded[second] = self._loaded[second], self._loaded[first]
        if size > len(self._rows):
            length = min(size * 5 // 4 + 16, len(self.order))
            self._design.matrix.check_room(length, self.dtype)
            grown = np.empty((length, len(self._on_rows)), self.dtype)
            grown[: len(self._rows)] = self._rows
            self._loaded = np.append(self._loaded, np.full(length - len(self._rows), -1))
            self._rows = grown
        stale = np.flatnonzero(self._loaded[:size] != self.order[:size])
        capacity = self._design.matrix.capacity
        step = min(max(BLOCK_VALUES // len(self._on_rows), 1), capacity)
        for start in range(0, len(stale), step):
            if start % (capacity // step * step) == 0:
                self.prefetch(stale[start:])
            self._rows[stale[start : start + step]] = self.take(stale[start : start + step])
        self._loaded[stale] = self.order[stale]

    def prefetch(self, positions: Ints) -> None:
        columns, design = self.order[positions], self._design
        columns = columns[columns < design.n_columns][: design.matrix.capacity]
        design.matrix.hold(design.source[columns])

    def take(self, positions: Ints) -> Floats:
        columns, design, rows = self.order[positions], self._design, self._on_rows
        ones = columns == design.n_columns
        out = np.empty((len(columns), len(rows)), self.dtype)
        design.restrict(np.where(ones, 0, columns))._read(rows, np.sign(design.weights[rows]), out)
        out[ones] = 1
        return out

    def correlate_rest(self, residuals: Floats) -> Floats:
        design, rest = self._design, self.order[self.size :]
        vectors = [np.bincount(self._on_rows, each, design.n_rows) for each in residuals]
        products = design.correlate(np.reshape(vectors, (-1, design.n_rows)), self.dtype)
        products = products.take(rest, axis=1, mode="clip").astype(self.dtype, copy=False)
        products[:, rest == design.n_columns] = residuals.sum(axis=1, keepdims=True)
        return products

    def screen_rest(self, residuals: Floats, alphas: Floats, limits: Floats) -> Floats:
        return self.correlate_rest(residuals)
