"""Minimise a quadratic model plus an L1 penalty by an active-set method with a known inverse.

The inverse M of the Hessian on the face is the sum of ``sign * row * row'`` over the rows of
`factor`. A coefficient that enters or leaves adds one row, and `apply_inverse` finds it. `hessian`
is the lower triangle on the front, and `work` has four rows of scratch.
"""

import numpy as np

from skpenal._solver.arrays import Floats, Ints
from skpenal._solver.continuation.products import apply_inverse
from skpenal._solver.continuation.state import (
    CENTRE,
    CHANGE,
    INSIDE,
    L1,
    L2,
    ORIGIN,
    RIDGE,
    SIGN,
    SLOPE,
    STEP,
    State,
)
from skpenal._solver.jit import helper


@helper
def _append(
    s: State, factor: Floats, signs: Floats, lengths: Ints, sign: float, length: int
) -> int:
    """Add a row of zeros to the factor, and return its place."""
    row = factor[s.terms]
    for i in range(len(row)):
        row[i] = 0.0
    for ahead in range(4):
        signs[s.terms + ahead] = 0.0 if ahead else sign
    lengths[s.terms] = length
    s.terms, s.face = s.terms + 1, s.face + np.intp(sign)
    return s.terms - 1


@helper
def widen(
    s: State,
    alpha: float,
    table: Floats,
    hessian: Floats,
    factor: Floats,
    signs: Floats,
    lengths: Ints,
    work: Floats,
) -> bool:
    """Bring onto the face each coefficient that is free, is not 0, or violates its condition.

    With h its column of the Hessian on the face and ``u = M h``, the new row is ``e - u`` over the
    root of the Schur complement ``H[j, j] - h'u``. If that fails, it raises the damping, and
    returns False so as to be called again.
    """
    front, inside, column, image = (
        s.front,
        table[INSIDE],
        work[0],
        work[1, : (s.front + 7) // 8 * 8],
    )
    # Rows that cancel slow every product, and take up room.
    if s.terms == 0 or s.terms > 1.5 * s.face + 8 or s.terms + front - s.face > len(factor) - 8:
        s.terms = s.face = 0
        for j in range(front):
            inside[j] = 0.0
    for j in range(front):
        origin, stray, l1 = table[ORIGIN, j], table[CENTRE, j], alpha * table[L1, j]
        if origin == 0 and stray != 0:  # the extrapolation carried it on past 0
            table[CENTRE, j] = 0.0
            for i in range(front):
                table[SLOPE, i] -= hessian[max(i, j), min(i, j)] * stray / s.scale
        settled = origin == 0 and l1 > 0 and abs(table[SLOPE, j]) <= l1 * (1 + s.tol / 4)
        if inside[j] or settled:
            continue
        length = max(lengths[s.terms - 1] if s.terms else 0, j // 8 * 8 + 8)
        for i in range(j):
            column[i] = hessian[j, i] * inside[i]
        for i in range(j, length):
            column[i] = hessian[i, j] if i < front and inside[i] else 0.0
        apply_inverse(factor, signs, lengths, s.terms, column, image)
        pivot = hessian[j, j] + min(alpha, s.ridge_alpha) * table[L2, j] + table[RIDGE, j]
        for i in range(length):
            pivot -= column[i] * image[i]
        if pivot < -s.damping * hessian[j, j]:  # rounding has outgrown the damping
            s.terms, s.damping = 0, 30 * s.damping
            return False
        root = 1 / np.sqrt(max(pivot, 0.0) + s.damping * hessian[j, j] + 1e-200)
        row = factor[_append(s, factor, signs, lengths, 1.0, length)]
        for i in range(min(length, front)):
            row[i] = -root * image[i] * inside[i]
        row[j], inside[j], s.secant = root, 1.0, 0
        table[SIGN, j] = np.copysign(l1 > 0, origin if origin != 0 else -table[SLOPE, j])
    return True


@helper
def minimize(
    s: State,
    alpha: float,
    table: Floats,
    factor: Floats,
    signs: Floats,
    lengths: Ints,
    work: Floats,
) -> None:
    """Put the model's minimum on the face, or on a part of it, into ``work[2]``.

    The inverse is first corrected by a BFGS update for the last step. On the way from the origin
    to the minimum a coefficient that reaches 0 leaves, which takes ``m m' / m[j]`` out of M, with
    m its column.
    """
    front, inside, sign = s.front, table[INSIDE], table[SIGN]
    pull, image, target, point = work[0], work[1, : (front + 7) // 8 * 8], work[2], work[3]
    step, change, secant, along, back = table[STEP], table[CHANGE], s.secant > 0, 0.0, 0.0
    for j in range(front):
        slope = table[SLOPE, j] + (alpha * table[L2, j] + table[RIDGE, j]) * table[CENTRE, j]
        pull[j] = inside[j] * (slope + alpha * table[L1, j] * sign[j])
        along += step[j] * pull[j] * secant
    for j in range(len(image)):
        pull[j] = pull[j] - along * change[j] if j < front else 0.0
    apply_inverse(factor, signs, lengths, s.terms, pull, image)
    for j in range(front):
        back += change[j] * image[j] * secant * s.scale
    for j in range(front):
        target[j] = table[CENTRE, j] - s.scale * image[j] - (along - back) * step[j]
        target[j], point[j] = target[j] * inside[j], table[ORIGIN, j]

    s.secant = 0
    while True:
        share, leaving = np.inf, -1
        for j in range(front):
            if target[j] * sign[j] < 0 and alpha > 0:
                reach = point[j] / (point[j] - target[j])
                if reach <= share:
                    share, leaving = reach, j
        if leaving < 0:
            return
        for j in range(front):
            point[j] += share * (target[j] - point[j])
            pull[j] = j == leaving
        if s.terms == len(factor):  # the step ends here, and the next starts a new factor
            for j in range(front):
                target[j] = point[j] * (j != leaving)
            s.terms, s.secant = 0, -1
            return
        apply_inverse(factor, signs, lengths, s.terms, pull, image)
        root = 1 / np.sqrt(image[leaving])
        row = factor[_append(s, factor, signs, lengths, -1.0, lengths[s.terms - 1])]
        excess = target[leaving] * root
        for j in range(front):
            row[j] = root * image[j] * inside[j]
            target[j] -= excess * row[j]
        point[leaving] = target[leaving] = inside[leaving] = 0.0
        s.secant = -1
