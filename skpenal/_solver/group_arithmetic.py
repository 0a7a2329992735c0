"""Norms and optimality conditions of groups.

Each group has coordinates ``u = R b`` in which its norm is Euclidean, and ``b = T u``. The flat
arrays `roots` and `whitenings` hold each R and T from the group's entry in `offsets`, where 0
means the identity. Vectors in these coordinates have group g from ``edges[g]`` to ``edges[g + 1]``,
and `places` gives the matching columns.
"""

import numpy as np

from skpenal._solver.arrays import Bools, Floats, Ints
from skpenal._solver.block import HISTORY
from skpenal._solver.jit import inlined, lean


@inlined
def multiply(matrices: Floats, offset: int, start: int, stop: int, x: Floats, out: Floats) -> None:
    """Set a group's part of `out` to its matrix times its part of `x`."""
    size, at, first = np.uintp(stop - start), np.uintp(offset), np.uintp(start)
    for i in range(size):
        total = x[first + i]
        if offset:
            total = 0.0
            for k in range(size):
                total += matrices[at + i * size + k] * x[first + k]
        out[first + i] = total


@inlined
def inner(a: Floats, b: Floats, start: int, stop: int) -> float:
    total = 0.0
    for k in range(np.uintp(start), np.uintp(stop)):
        total += a[k] * b[k]
    return total


@inlined
def group_violation(
    slope: Floats, u: Floats, start: int, stop: int, l1: float, lower: float, upper: float
) -> float:
    """Return the distance from a group's `slope` to minus the subdifferential of its penalty."""
    if stop - start == 1:
        x = u[start]
        up = -slope[start] - (l1 if x >= 0 else -l1) if x < upper else 0.0
        down = slope[start] - (l1 if x <= 0 else -l1) if x > lower else 0.0
        return max(up, down)
    size = np.sqrt(inner(u, u, start, stop))
    if size == 0:
        return np.sqrt(inner(slope, slope, start, stop)) - l1
    total, pull = 0.0, l1 / size
    for k in range(start, stop):
        total += (slope[k] + pull * u[k]) ** 2
    return np.sqrt(total)


@lean
def group_norms(
    edges: Ints,
    places: Ints,
    offsets: Ints,
    matrices: Floats,
    values: Floats,
    x: Floats,
    out: Floats,
) -> None:
    """Give each column, in each row of `values`, the length of its group's matrix times them.

    Four models share each trip through a matrix, in the rows of `x`.
    """
    for first in range(0, len(values), 4):
        count = min(len(values) - first, 4)
        for m in range(count):
            for k in range(len(places)):
                x[m, k] = values[first + m, np.uintp(places[k])]
        for g in range(len(offsets)):
            start, size = np.uintp(edges[g]), np.uintp(edges[g + 1] - edges[g])
            sa = sb = sc = sd = 0.0
            for i in range(size):
                a, b, c, d = x[0, start + i], x[1, start + i], x[2, start + i], x[3, start + i]
                if offsets[g]:
                    a = b = c = d = 0.0
                    for k in range(size):
                        entry, at = matrices[np.uintp(offsets[g]) + i * size + k], start + k
                        a, b = a + entry * x[0, at], b + entry * x[1, at]
                        c, d = c + entry * x[2, at], d + entry * x[3, at]
                sa, sb, sc, sd = sa + a * a, sb + b * b, sc + c * c, sd + d * d
            lengths = np.sqrt(sa), np.sqrt(sb), np.sqrt(sc), np.sqrt(sd)
            for m in range(count):
                for k in range(start, start + size):
                    out[first + m, np.uintp(places[k])] = lengths[m]


@lean
def assess_groups(
    edges: Ints,
    places: Ints,
    offsets: Ints,
    roots: Floats,
    duals: Floats,
    lower: Floats,
    upper: Floats,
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
    work: Floats,
) -> None:
    """Fill in an `Assessment`. `duals` holds the transposes of the whitenings."""
    x, y, u, slope, move, change = work[0], work[1], work[2], work[3], work[4], work[5]
    for row in range(len(members)):
        m = members[row]
        before, after, worst, forced = 0.0, 0.0, 0.0, False
        for g in range(len(offsets)):
            start, stop, j = edges[g], edges[g + 1], places[edges[g]]
            l1, l2, offset = l1s[m, j], l2s[m, j], offsets[g]
            for k in range(start, stop):
                x[k], y[k] = coefs[m, places[k]], new_gradients[row, places[k]]
            multiply(roots, offset, start, stop, x, u)
            multiply(duals, offset, start, stop, y, slope)
            for k in range(start, stop):
                slope[k] += l2 * u[k]
            if not excluded[m, j]:
                gap = group_violation(slope, u, start, stop, l1, lower[j], upper[j])
                worst = max(worst, gap / tolerances[m, j])
            size = np.sqrt(inner(u, u, start, stop))
            moves = (size > 0 or l1 == 0) and lower[j] < u[start] < upper[j]
            pull = l1 / size if size > 0 else 0.0
            for k in range(start, stop):
                residuals[row, 0, k] = moves * (slope[k] + pull * u[k])

            for h in range(min(counts[m], HISTORY - 1)):
                if h > 0 and not moves:
                    for k in range(start, stop):
                        residuals[row, h + 1, k] = 0.0
                    continue
                for k in range(start, stop):
                    at = places[k]
                    x[k] = (points[m, h - 1, at] if h else coefs[m, at]) - points[m, h, at]
                    y[k] = gradients[m, h - 1, at] if h else new_gradients[row, at]
                    y[k] -= gradients[m, h, at]
                multiply(roots, offset, start, stop, x, move)
                multiply(duals, offset, start, stop, y, change)
                along, length = inner(u, move, start, stop), inner(move, move, start, stop)
                radial = along / size**2 if size > 0 else 0.0
                for k in range(start, stop):
                    bend = change[k] + l2 * move[k] + pull * (move[k] - radial * u[k])
                    residuals[row, h + 1, k] = moves * bend
                if h == 0 and length != 0:
                    # The difference of two lengths, without cancellation.
                    growth = 2 * along - length
                    growth /= size + np.sqrt(max(size**2 - growth, 0.0))
                    after += l1 * growth + inner(slope, move, start, stop)
                    before += l1 * growth + l2 * (along - length)
                    # From the old gradient alone, since the new one may be huge.
                    for k in range(start, stop):
                        before += gradients[m, 0, places[k]] * x[k]
                    forced |= excluded[m, j]
            for k in range(start, stop):  # a gradient that overflows spoils the step
                after += 0 * slope[k]
        least[row], excess[row] = before, worst
        most[row] = min(after, 0.0) if forced and np.isfinite(after) else after
