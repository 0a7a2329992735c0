"""Reading a wide matrix in blocks of columns, whether it is dense, sparse or a Dask array."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from skpenal._model.parallel import map_tasks
from skpenal._solver.arrays import Floats, Ints, Matrix
from skpenal.screening._profile import Profile, is_left

#: Values that are converted to double precision at a time, and values in a parallel task.
TILE_VALUES, TASK_VALUES = 2**19, 2**24


def is_lazy(X: Any) -> bool:
    """Say whether X is a Dask collection, without importing Dask."""
    return hasattr(X, "__dask_graph__")


@dataclass(frozen=True)
class Source:
    """A matrix that a user gave as the argument `name`, and how to work on it."""

    name: str
    matrix: Matrix
    labels: Any = None
    n_jobs: int | None = None
    verbose: int = 0

    def take(self, columns: Ints) -> Floats:
        """Return a dense copy of some columns in double precision."""
        if not len(columns):
            return np.empty((self.matrix.shape[0], 0))
        part = self.matrix[:, columns]
        values = np.asarray(part.toarray() if sparse.issparse(part) else part, dtype=np.float64)
        self.check_finite(columns, np.einsum("ij,ij->j", values, values))
        return values

    def check_finite(self, columns: Ints, summaries: Floats) -> None:
        """Raise for the first of `columns` whose summary is not finite."""
        if not np.isfinite(summaries).all():
            column = int(columns[np.isfinite(summaries).argmin()])
            label = column if self.labels is None else self.labels[column]
            raise ValueError(
                f"Column {label!r} of {self.name} holds NaN, infinity or a value too large. "
                "Drop or impute such rows first."
            )

    def scan(self, columns: Ints, plan: "Plan") -> Floats:
        """Return the plan's statistics for ascending `columns`."""
        if is_lazy(self.matrix):
            return self._scan_chunks(columns, plan)
        if sparse.issparse(self.matrix):
            # Slicing columns from rows reads the whole matrix, so it is done a few times only.
            step = max(len(columns) // 16, 4096)
        else:
            step = max(TASK_VALUES // self.matrix.shape[0], 64)
        tasks = []
        for part in np.split(columns, np.arange(step, len(columns), step)):
            if sparse.issparse(self.matrix):
                tasks.append((self.matrix, plan, part))
            else:
                tasks.append((self.matrix[:, part[0] : part[-1] + 1], plan, part - part[0]))
        results = map_tasks(
            scan_block,
            tasks,
            n_jobs=self.n_jobs,
            verbose=self.verbose,
            description=f"Blocks of {self.name}",
        )
        return np.hstack(results)

    def _scan_chunks(self, columns: Ints, plan: "Plan") -> Floats:
        from dask import compute, delayed

        matrix = self.matrix
        if matrix.numblocks[0] > 1:
            matrix = matrix.rechunk({0: -1, 1: "auto"})
        edges = np.cumsum([0, *matrix.chunks[1]])
        shared = delayed(plan, traverse=False)
        tasks = [
            delayed(scan_block)(chunk, shared, columns[first:last] - edge)
            for chunk, edge, (first, last) in zip(
                matrix.to_delayed()[0],
                edges,
                pairwise(np.searchsorted(columns, edges)),
                strict=False,
            )
            if last > first
        ]
        return np.hstack(compute(*tasks))


@dataclass(frozen=True)
class Plan:
    """What one pass computes for each column x.

    `probes` holds, as rows, `n_targets` vectors whose products with x are wanted, then `n_rivals`
    of which only the largest product is, then the directions that the profile projects out.
    `basis` and `form` are the smoother's. Sums of squares are skipped unless `measure` is set.
    """

    probes: Floats
    n_targets: int
    n_rivals: int
    measure: bool
    basis: Matrix | None
    form: Floats | None


def scan_block(block: Matrix, plan: Plan, columns: Ints) -> Floats:
    """Return rows of profiled sums of squares, largest rival products, and target products."""
    n_rows = block.shape[0]
    results = np.empty((2 + plan.n_targets, len(columns)))
    places = np.arange(len(columns))
    with np.errstate(invalid="ignore", over="ignore"):
        if sparse.issparse(block):
            block, columns = sparse.csc_array(block[:, columns], dtype=np.float64), places
            block.sum_duplicates()
            # A mostly filled column may have a mean that swamps its spread, and must be shifted.
            filled = 2 * np.diff(block.indptr) > n_rows
            _fill(results, places[~filled], 4096, lambda k: _sparse_sums(block[:, k], plan), plan)
            places = places[filled]
        width = max(TILE_VALUES // n_rows, 64)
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


def _sparse_sums(block: Matrix, plan: Plan) -> Sums:
    origin = np.zeros(block.shape[1])
    bins = origin if plan.basis is None else (block.T @ plan.basis).toarray().T
    return origin, block.power(2).sum(axis=0), (block.T @ plan.probes.T).T, bins


def _dense_sums(block: Matrix, columns: Ints, plan: Plan) -> Sums:
    """Sum about each column's first value, which the profile ignores, so no digits are lost."""
    adjacent = columns[-1] - columns[0] == len(columns) - 1
    index = slice(columns[0], columns[-1] + 1) if adjacent else columns
    if sparse.issparse(block):
        block, index = block[:, index].toarray(), slice(None)
    n_rows, height = block.shape[0], TILE_VALUES // len(columns)
    origin = block[0, index].astype(np.float64)
    squares, products = np.zeros(len(columns)), np.zeros((len(plan.probes), len(columns)))
    bins: Any = 0.0
    for start in range(0, n_rows, height):
        rows = slice(start, start + height)
        tile = block[rows, index].astype(np.float64, order="K" if plan.basis is None else "C")
        tile -= origin
        products += plan.probes[:, rows] @ tile
        if plan.measure:
            squares += np.einsum("ij,ij->j", tile, tile)
        if plan.basis is not None:
            bins += (plan.basis if height >= n_rows else plan.basis[rows]).T @ tile
    return origin, squares, products, bins


class Table:
    """Ascending columns of one or more sources side by side, profiled and standardised."""

    def __init__(self, parts: list[tuple[Source, Ints]], profile: Profile) -> None:
        self._parts = [part for part in parts if len(part[1])]
        self._starts = np.cumsum([0] + [len(columns) for _, columns in self._parts])
        self.profile = profile
        self.n_rows, self.n_columns = len(profile.directions), int(self._starts[-1])
        #: One over each profiled column's standard deviation, or 0; the first scan sets it.
        self.inverse_scale: Floats = np.empty(0)

    def scan(self, targets: Floats, rivals: Floats | None = None) -> tuple[Floats, Floats]:
        """Return each column's mean product with each target, and its largest with a rival."""
        profile, measure = self.profile, not len(self.inverse_scale)
        vectors = targets if rivals is None else np.hstack([targets, rivals])
        probes = [profile.adjoint(vectors).T / self.n_rows]
        basis = form = None
        if measure:
            probes.append(profile.directions.T)
            if profile.smoother is not None:
                basis, form = profile.smoother.basis, profile.form
        n_rivals = vectors.shape[1] - targets.shape[1]
        plan = Plan(np.vstack(probes), targets.shape[1], n_rivals, measure, basis, form)
        parts = []
        for source, columns in self._parts:
            parts.append(source.scan(columns, plan))
            source.check_finite(columns, parts[-1][0])
        results = np.hstack(parts)
        if measure:
            self.inverse_scale = np.sqrt(self.n_rows / np.where(results[0] > 0, results[0], np.inf))
        results[1:] *= self.inverse_scale
        return results[2:], results[1]

    def raw(self, positions: Ints) -> Floats:
        """Return some columns as the user gave them."""
        values = np.empty((self.n_rows, len(positions)))
        for (source, columns), start in zip(self._parts, self._starts, strict=False):
            inside = (positions >= start) & (positions < start + len(columns))
            values[:, inside] = source.take(columns[positions[inside] - start])
        return values

    def take(self, positions: Ints, dtype: Any = np.float64) -> Floats:
        """Return some columns, profiled and standardised."""
        values = np.empty((self.n_rows, len(positions)), dtype, order="F")
        step = max(TASK_VALUES // 4 // self.n_rows, 16)
        for start in range(0, len(positions), step):
            part = positions[start : start + step]
            profiled = self.profile.apply(self.raw(part))
            values[:, start : start + step] = profiled * self.inverse_scale[part]
        return values


def largest(values: Floats, count: int) -> Ints:
    """Return the ascending positions of the `count` largest values that are above 0."""
    if count < len(values):
        positions = np.sort(np.argpartition(values, -count)[-count:])
        return positions[values[positions] > 0]
    return np.flatnonzero(values > 0)
