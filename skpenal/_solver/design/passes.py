"""Single passes over a matrix that NumPy or SciPy would need several for.

A dense input is always passed C-contiguous; `by_column` says that it is the transpose of X.
"""

import numpy as np

from skpenal._solver.arrays import Floats, Ints
from skpenal._solver.jit import lean, unvectorized


def shifted_moments(
    values: Floats, by_column: bool, weights: Floats, shift: Floats, first: Floats, second: Floats
) -> None:
    """Add the weighted sums of ``x - shift`` and of its square to `first` and `second`."""
    # Each order has its own kernel, so that a fit compiles only the one that it runs.
    (_column_moments if by_column else _row_moments)(values, weights, shift, first, second)


@lean
def _column_moments(
    values: Floats, weights: Floats, shift: Floats, first: Floats, second: Floats
) -> None:
    for j in range(values.shape[0]):
        total, squares, origin = 0.0, 0.0, shift[j]
        for i in range(values.shape[1]):
            gap = values[j, i] - origin
            total += weights[i] * gap
            squares += weights[i] * gap * gap
        first[j] += total
        second[j] += squares


@lean
def _row_moments(
    values: Floats, weights: Floats, shift: Floats, first: Floats, second: Floats
) -> None:
    for i in range(values.shape[0]):
        weight = weights[i]
        for j in range(values.shape[1]):
            gap = values[i, j] - shift[j]
            first[j] += weight * gap
            second[j] += weight * gap * gap


def standardize_into(
    values: Floats,
    by_column: bool,
    columns: Ints,
    center: Floats,
    inverse_scale: Floats,
    rows: Ints,
    row_scale: Floats,
    out: Floats,
) -> None:
    """Write standardised `columns`, as found on `rows` of X, to the rows of `out`."""
    standardize = _standardize_columns if by_column else _standardize_rows
    standardize(values, columns, center, inverse_scale, rows, row_scale, out)


@lean
def _standardize_rows(
    values: Floats,
    columns: Ints,
    center: Floats,
    inverse_scale: Floats,
    rows: Ints,
    row_scale: Floats,
    out: Floats,
) -> None:
    # Tiles of rows keep the cache lines of X alive while their columns are visited.
    for start in range(0, len(rows), 64):
        tile, scales = rows[start : start + 64], row_scale[start : start + 64]
        for j in range(len(columns)):
            column, mean, factor = np.uintp(columns[j]), center[j], inverse_scale[j]
            for i in range(len(tile)):
                value = values[np.uintp(tile[i]), column]
                out[j, np.uintp(start + i)] = (value - mean) * (factor * scales[i])


@lean
def _standardize_columns(
    values: Floats,
    columns: Ints,
    center: Floats,
    inverse_scale: Floats,
    rows: Ints,
    row_scale: Floats,
    out: Floats,
) -> None:
    gaps = 0
    for i in range(len(rows)):
        gaps += rows[i] != rows[0] + i
    for j in range(len(columns)):
        column, mean, factor = np.uintp(columns[j]), center[j], inverse_scale[j]
        if gaps:
            for i in range(len(rows)):
                out[j, i] = (values[column, np.uintp(rows[i])] - mean) * (factor * row_scale[i])
        else:  # a run of rows is read in vectors
            source = values[column, rows[0] :]
            for i in range(len(rows)):
                out[j, i] = (source[i] - mean) * (factor * row_scale[i])


@lean
def swap_rows(rows: Floats, first: Ints, second: Ints) -> None:
    """Exchange pairs of rows in place."""
    for pair in range(len(first)):
        a, b = rows[first[pair]], rows[second[pair]]
        for i in range(len(a)):
            a[i], b[i] = b[i], a[i]


@lean
def combine_exactly(rows: Floats, coef: Floats, out: Floats) -> None:
    """Add ``coef @ rows`` to `out` in double precision, whatever the type of `rows`."""
    for j in range(len(coef)):
        factor = coef[j]
        if factor != 0:
            for i in range(len(out)):
                out[i] += factor * rows[j, i]


@lean
def correlate_exactly(rows: Floats, vector: Floats, out: Floats) -> None:
    """Set `out` to ``rows @ vector`` in double precision, whatever the type of `rows`."""
    for j in range(len(out)):
        total = 0.0
        for i in range(len(vector)):
            total += rows[j, i] * vector[i]
        out[j] = total


@lean
def correlate_four(rows: Floats, vectors: Floats, out: Floats) -> None:
    """Set `out` to the products of `rows` with four `vectors`, and then with themselves.

    For so few vectors BLAS spends more time on repacking `rows` than this does in all.
    """
    for j in range(len(rows)):
        a = b = c = d = own = rows.dtype.type(0)
        for i in range(rows.shape[1]):
            value = rows[j, i]
            a += value * vectors[0, i]
            b += value * vectors[1, i]
            c += value * vectors[2, i]
            d += value * vectors[3, i]
            own += value * value
        out[0, j], out[1, j], out[2, j], out[3, j], out[4, j] = a, b, c, d, own


def lower_products(left: Floats, right: Floats) -> Floats:
    """Return ``left @ right.T`` as far as the diagonal that ends in its last corner.

    With few rows on one side, BLAS spends half of its time on repacking them.
    """
    out = np.zeros((len(left) + 3, len(right) + 3))
    _add_lower_products(left, right, out)
    return out[:-3, :-3]


@lean
def _add_lower_products(left: Floats, right: Floats, out: Floats) -> None:
    ends, length = (len(left) - 1, len(right) - 1), left.shape[1]
    for start in range(0, length, 512):
        for a in range(0, len(left), 4):
            a1, a2, a3 = min(a + 1, ends[0]), min(a + 2, ends[0]), min(a + 3, ends[0])
            for b in range(0, a3 + 1 + ends[1] - ends[0], 4):
                b1, b2, b3 = min(b + 1, ends[1]), min(b + 2, ends[1]), min(b + 3, ends[1])
                p0 = p1 = p2 = p3 = q0 = q1 = q2 = q3 = left.dtype.type(0)
                r0 = r1 = r2 = r3 = s0 = s1 = s2 = s3 = left.dtype.type(0)
                for i in range(np.uintp(start), np.uintp(min(start + 512, length))):
                    p, q, r, s = left[a, i], left[a1, i], left[a2, i], left[a3, i]
                    w, x, y, z = right[b, i], right[b1, i], right[b2, i], right[b3, i]
                    p0, p1, p2, p3 = p0 + p * w, p1 + p * x, p2 + p * y, p3 + p * z
                    q0, q1, q2, q3 = q0 + q * w, q1 + q * x, q2 + q * y, q3 + q * z
                    r0, r1, r2, r3 = r0 + r * w, r1 + r * x, r2 + r * y, r3 + r * z
                    s0, s1, s2, s3 = s0 + s * w, s1 + s * x, s2 + s * y, s3 + s * z
                sums = p0, p1, p2, p3, q0, q1, q2, q3, r0, r1, r2, r3, s0, s1, s2, s3
                for k in range(16):
                    out[a + k // 4, b + k % 4] += sums[k]


@unvectorized
def group_products(values: Floats, pointers: Ints, rows: Ints, zeros: Floats, out: Floats) -> None:
    """Fill `out` with the Gram matrices of equal runs of compressed columns."""
    size = out.shape[1]
    for j in range(len(pointers) - 1):
        group, a = divmod(j, size)
        for entry in range(pointers[j], pointers[j + 1]):
            zeros[rows[entry]] = values[entry]
        for b in range(a + 1):
            total = 0.0
            for entry in range(pointers[j - a + b], pointers[j - a + b + 1]):
                total += values[entry] * zeros[rows[entry]]
            out[group, a, b] = out[group, b, a] = total
        for entry in range(pointers[j], pointers[j + 1]):
            zeros[rows[entry]] = 0.0


@unvectorized
def correlate_compressed(
    values: Floats, pointers: Ints, rows: Ints, listed: Ints, vectors: Floats, out: Floats
) -> None:
    """Set `out` to the products of `vectors` with the `listed` compressed columns, four by four."""
    table = np.zeros((vectors.shape[1], 4))
    for first in range(0, len(vectors), 4):
        count = min(len(vectors) - first, 4)
        for m in range(count):
            for i in range(len(table)):
                table[i, m] = vectors[first + m, i]
        for k in range(len(listed)):
            a = b = c = d = 0.0
            for entry in range(np.uintp(pointers[listed[k]]), np.uintp(pointers[listed[k] + 1])):
                value, at = values[entry], np.uintp(rows[entry])
                a, b = a + value * table[at, 0], b + value * table[at, 1]
                c, d = c + value * table[at, 2], d + value * table[at, 3]
            for m in range(count):
                out[first + m, k] = (a, b, c, d)[m]
