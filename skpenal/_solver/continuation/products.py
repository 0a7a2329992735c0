"""Products of one vector with some rows of a matrix, at the speed of the processor's cache.

Rows are padded with zeros to whole cache lines, and four share each trip. A last trip that lacks
some repeats a row. The arithmetic is in double precision, whatever the type of the rows.
"""

from skpenal._solver.arrays import Floats, Ints
from skpenal._solver.jit import helper


@helper
def correlate(rows: Floats, listed: Ints, count: int, vector: Floats, out: Floats) -> None:
    """Set ``out[j]`` to ``rows[j] @ vector`` for the first `count` of `listed`."""
    last = count - 1
    for k in range(0, count, 4):
        a, b = listed[k], listed[min(k + 1, last)]
        c, d = listed[min(k + 2, last)], listed[min(k + 3, last)]
        ta = tb = tc = td = 0.0
        for i in range(len(vector)):
            ta += rows[a, i] * vector[i]
            tb += rows[b, i] * vector[i]
            tc += rows[c, i] * vector[i]
            td += rows[d, i] * vector[i]
        out[a], out[b], out[c], out[d] = ta, tb, tc, td


@helper
def combine(rows: Floats, coef: Floats, count: int, out: Floats) -> None:
    """Add ``coef[:count] @ rows[:count]`` to `out`. Three zeros must follow those coefficients."""
    last = count - 1
    for a in range(0, count, 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        fa, fb, fc, fd = coef[a], coef[a + 1], coef[a + 2], coef[a + 3]
        for i in range(len(out)):
            out[i] += (fa * rows[a, i] + fb * rows[b, i]) + (fc * rows[c, i] + fd * rows[d, i])


@helper
def apply_inverse(
    factor: Floats, signs: Floats, lengths: Ints, count: int, vector: Floats, out: Floats
) -> None:
    """Set `out` to ``sum(sign * row * (row @ vector))`` over the first `count` rows of `factor`.

    The rows are 0 beyond their `lengths`, which ascend. Three zeros must follow their signs.
    """
    for i in range(len(out)):
        out[i] = 0.0
    last = count - 1
    for a in range(0, count, 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        ta = tb = tc = td = 0.0
        for i in range(lengths[d]):
            ta += factor[a, i] * vector[i]
            tb += factor[b, i] * vector[i]
            tc += factor[c, i] * vector[i]
            td += factor[d, i] * vector[i]
        ta, tb, tc, td = ta * signs[a], tb * signs[a + 1], tc * signs[a + 2], td * signs[a + 3]
        for i in range(lengths[d]):
            out[i] += (ta * factor[a, i] + tb * factor[b, i]) + (
                tc * factor[c, i] + td * factor[d, i]
            )
