"""Minimise a quadratic model plus an L1 penalty: sweeps admit, conjugate gradients solve.

The *face* is the set of coefficients that are not 0. With their signs fixed the model is a smooth
quadratic in them. See `hessian_forms` for the arguments that describe H.
"""

import numpy as np

from skpenal._solver.arrays import Bools, Floats, Ints, aligned
from skpenal._solver.hessian_forms import add_column, read_column, read_columns, set_state
from skpenal._solver.jit import helper, lean
from skpenal._solver.optimality import violation

#: How far past the minimum along its coordinate a sweep moves a coefficient.
OVERSHOOT = 1.5


@helper
def _update_face(
    matrix: Floats,
    row_weights: Floats | None,
    wanted: Bools,
    face: Ints,
    count: int,
    packed: Floats,
) -> int:
    """Make the first of `face` the `wanted` coefficients, a mask that this uses up; count them.

    A formed Hessian has its part on the face in `packed`, which is small enough to stay in the
    processor's first cache, and changes little from one model to the next.
    """
    for k in range(count - 1, -1, -1):
        if wanted[face[k]]:
            wanted[face[k]] = False
            continue
        count -= 1
        face[k] = face[count]
        if row_weights is None:
            for i in range(count):
                packed[k, i] = packed[i, k] = matrix[face[k], face[i]]
    for j in range(len(wanted)):
        if wanted[j]:
            face[count] = j
            if row_weights is None:
                for i in range(packed.shape[1]):
                    packed[count, i] = 0
                for i in range(count + 1):
                    packed[count, i] = packed[i, count] = matrix[j, face[i]]
            count += 1
    return count


@helper
def _descend_face(
    matrix: Floats,
    pointers: Ints | None,
    indices: Ints | None,
    row_weights: Floats | None,
    listed: Ints,
    count: int,
    vectors: Floats,
    level: float,
    max_passes: int,
    scratch: Ints,
    change: Floats,
) -> int:
    """Run conjugate gradients on the face, and drop the coefficients that reach zero.

    The rows of `vectors` follow the face, whose columns in the Hessian are `listed`. The caller
    fills the first six; `signs` is 0 where a coefficient may cross zero.
    """
    coef, residual, inverse, ridge = vectors[0], vectors[1], vectors[2], vectors[3]
    signs, precision, direction, image = vectors[4], vectors[5], vectors[6], vectors[7]
    clamp, clamp_image = vectors[8], vectors[9]
    padded = (count + 7) // 8 * 8  # whole vectors are faster than their remainders
    for k in range(count, padded):
        coef[k] = residual[k] = inverse[k] = ridge[k] = signs[k] = precision[k] = 0.0
    for k in range(padded):
        direction[k] = image[k] = 0.0
    curvature, step, none = 1.0, 0.0, count - count  # a literal 0 would compile callees again
    for passes in range(max_passes + 1):
        unsolved, overlap = 0, 0.0
        for k in range(padded):
            coef[k] += step * direction[k]
            residual[k] -= step * image[k]
            overlap += residual[k] * inverse[k] * image[k]
            unsolved += abs(residual[k]) * precision[k] > level
        if unsolved == 0 or passes == max_passes:
            break
        overlap /= curvature
        for k in range(padded):
            direction[k] = residual[k] * inverse[k] - overlap * direction[k]
        set_state(matrix, pointers, indices, row_weights, listed, direction, count, change)
        if row_weights is not None:
            read_columns(matrix, pointers, indices, row_weights, listed, count, change, image)
        curvature, descent = 0.0, 0.0
        for k in range(padded):
            image[k] = (change[k] if row_weights is None else image[k]) + ridge[k] * direction[k]
            curvature += direction[k] * image[k]
            descent += direction[k] * residual[k]
        if not (curvature > 0 and descent > 0):
            return passes + 1

        step, crossings = descent / curvature, none
        for k in range(padded):
            crossings += signs[k] * (coef[k] + step * direction[k]) < 0
        if not crossings:
            continue
        first = step
        for k in range(count):
            if signs[k] * (coef[k] + step * direction[k]) < 0:
                first = min(first, -coef[k] / direction[k])
        while True:  # go past the first zero and clamp, if the model falls further that way
            crossings = none
            for k in range(count):
                if signs[k] * direction[k] < 0 and step >= -coef[k] / direction[k]:
                    scratch[0, crossings], scratch[1, crossings] = k, listed[k]
                    clamp[crossings] = -coef[k] - step * direction[k]
                    crossings += 1
            set_state(matrix, pointers, indices, row_weights, scratch[1], clamp, crossings, change)
            if row_weights is not None:
                read_columns(
                    matrix, pointers, indices, row_weights, listed, count, change, clamp_image
                )
            gain = (step - first) * (descent - (step + first) * curvature / 2)
            for c in range(crossings):
                at = scratch[0, c]
                bend = change[at] if row_weights is None else clamp_image[at]
                bend += ridge[at] * clamp[c]
                gain += clamp[c] * (residual[at] - step * image[at] - bend / 2)
            if step <= first or gain > 0:
                break
            step = max(step / 3, first)
        for k in range(count):
            residual[k] -= change[k] if row_weights is None else clamp_image[k]
        for c in range(crossings):
            at = scratch[0, c]
            coef[at] = direction[at] = inverse[at] = precision[at] = 0.0
    return passes


@helper
def _relax(
    matrix: Floats,
    pointers: Ints | None,
    indices: Ints | None,
    row_weights: Floats | None,
    diagonal: Floats,
    linear: Floats,
    ridge: Floats,
    l1: Floats,
    precision: Floats,
    forcing: float,
    max_passes: int,
    coef: Floats,
    state: Floats,
    wakes: Floats,
) -> tuple[int, bool]:
    """Run over-relaxed coordinate descent until it is slow; return the passes, and if it ended.

    Sparse columns rarely meet, so a sweep gains as much as a conjugate gradient, and costs less.
    """
    # A coefficient at zero sleeps until the moves since its last visit could use up its slack.
    for j in range(len(coef)):
        wakes[j] = 0.0
    moved = 0.0
    level, record, setbacks = 0.5, np.inf, 0
    for passes in range(max_passes):
        worst, largest = 0.0, 0.0
        for j in range(len(coef)):
            if wakes[j] > moved or precision[j] == 0:
                continue
            slope = read_column(matrix, pointers, indices, row_weights, j, state) + linear[j]
            slope += ridge[j] * coef[j]
            gap = violation(slope, coef[j], l1[j])
            worst, largest = max(worst, gap * precision[j]), max(largest, gap)
            if gap > 0:
                rate = (OVERSHOOT if passes else 1.0) / (diagonal[j] + ridge[j])
                target, pull = coef[j] - rate * slope, rate * l1[j]
                new = max(target - pull, 0.0) + min(target + pull, 0.0)
                add_column(matrix, pointers, indices, row_weights, j, new - coef[j], state)
                coef[j] = new
            else:
                wakes[j] = moved - gap
        moved += largest
        if passes == 0:
            level = max(level, forcing * worst)
        setbacks += worst > 0.95 * record
        record = min(record, worst)
        if worst <= level or setbacks > 5:
            break
    return passes + 1, worst <= level


def minimize_models(
    matrix: Floats,
    pointers: Ints | None,
    indices: Ints | None,
    row_weights: Floats | None,
    diagonal: Floats,
    damping: float,
    members: Ints,
    centres: Floats,
    slopes: Floats,
    l1s: Floats,
    l2s: Floats,
    tolerances: Floats,
    excluded: Bools,
    forcing: float,
    max_passes: int,
    budget: int,
    momentum: Floats,
    coefs: Floats,
) -> int:
    """Improve the rows `members` of `coefs` in place, each for its own model.

    The model is ``slope (b - centre) + (b - centre)' H (b - centre) / 2 + l1 |b| + l2 b^2 / 2``.
    A row is done when its violations are within its tolerances, or `forcing` times what they
    were. See `Block` for the arguments. Returns how many members were done before the passes
    reached `budget`.
    """
    size, dtype = coefs.shape[1], matrix.dtype
    length = size if row_weights is None else row_weights.shape[-1]
    # An odd number of cache lines to a row spreads the rows over the cache.
    packed = aligned(size if row_weights is None else 0, (size // 16 + 1 | 1) * 16, dtype)
    return _minimize_models(
        *(matrix, pointers, indices, row_weights, diagonal, damping, members, centres, slopes),
        *(l1s, l2s, tolerances, excluded, forcing, max_passes, budget, momentum, coefs),
        aligned(2, (length // 16 + 1) * 16, dtype),
        aligned(15, (size // 8 + 1) * 8, np.float64),
        np.empty((4, size), np.uintp),
        np.empty(size, bool),
        packed,
    )


@lean
def _minimize_models(
    matrix: Floats,
    pointers: Ints | None,
    indices: Ints | None,
    row_weights: Floats | None,
    diagonal: Floats,
    damping: float,
    members: Ints,
    centres: Floats,
    slopes: Floats,
    l1s: Floats,
    l2s: Floats,
    tolerances: Floats,
    excluded: Bools,
    forcing: float,
    max_passes: int,
    budget: int,
    momentum: Floats,
    coefs: Floats,
    states: Floats,
    work: Floats,
    lists: Ints,
    wanted: Bools,
    packed: Floats,
) -> int:
    size = coefs.shape[1]
    length = size if row_weights is None else row_weights.shape[-1]
    padding, change, state = states[0], states[0, :length], states[1, :length]
    linear, ridge, precision, steps, excess = work[10], work[11], work[12], work[13], work[14]
    count = none = len(members[:0])  # a literal 0 would compile the callees a second time
    moved, face, in_order = lists[0], lists[2], lists[3]
    for j in range(size):
        in_order[j] = j
    for done, m in enumerate(members):
        if budget <= 0:
            return done
        coef, l1, push = coefs[m], l1s[m], momentum[m]
        if not np.isnan(push):
            before, earlier = np.uintp(m - 1), np.uintp(max(m - 2, 0))
            for j in range(size):
                last = coefs[before, j]
                guess = last + push * (last - coefs[earlier, j])
                coef[j] = guess if guess * last > 0 else 0.0
        for j in range(size):
            coef[j] = 0.0 if excluded[m, j] else coef[j]
            precision[j] = (not excluded[m, j]) / tolerances[m, j]
        for j in range(size):
            linear[j] = slopes[m, j] - damping * centres[m, j]
            ridge[j] = l2s[m, j] + damping
        n_moved = none
        for j in range(size):
            moved[n_moved], steps[n_moved] = j, coef[j] - centres[m, j]
            n_moved += coef[j] != centres[m, j]
        set_state(matrix, pointers, indices, row_weights, moved, steps, n_moved, state)
        if indices is not None:
            terms = diagonal, linear, ridge, l1, precision, forcing, max_passes, coef, state, excess
            passes, solved = _relax(matrix, pointers, indices, row_weights, *terms)
            budget -= passes
            if solved:
                continue

        level, passes = 0.5, 0
        while passes < max_passes:
            if row_weights is not None:
                read_columns(matrix, pointers, indices, row_weights, in_order, size, state, excess)
            for j in range(size):
                slope = (state[j] if row_weights is None else excess[j]) + linear[j]
                excess[j] = violation(slope + ridge[j] * coef[j], coef[j], l1[j]) * precision[j]
                wanted[j] = (coef[j] != 0) | ((l1[j] == 0) & (precision[j] > 0))
            worst = 0.0
            for j in range(size):
                worst = excess[j] if excess[j] > worst else worst
            if passes == 0:
                level = max(level, forcing * worst)
            passes += 1
            if not worst > level:
                break
            goal = 0.8 * level
            for j in range(size):
                if excess[j] * (coef[j] == 0) > level:
                    slope = read_column(matrix, pointers, indices, row_weights, j, state)
                    slope += linear[j]
                    if (abs(slope) - l1[j]) * precision[j] > level:
                        pull = l1[j] if slope > 0 else -l1[j]
                        coef[j] = (pull - slope) / (diagonal[j] + ridge[j])
                        add_column(matrix, pointers, indices, row_weights, j, coef[j], state)
                        # Signs that are still changing are not worth an exact solve.
                        wanted[j], goal = True, max(goal, 0.1 * worst)

            count = _update_face(matrix, row_weights, wanted, face, count, packed)
            read_columns(matrix, pointers, indices, row_weights, face, count, state, steps)
            for k in range(count):
                at = face[k]
                sign = (np.float64(coef[at] > 0) - np.float64(coef[at] < 0)) * (l1[at] > 0)
                work[0, k], work[2, k] = coef[at], 1 / (diagonal[at] + ridge[at])
                work[1, k] = -steps[k] - linear[at] - ridge[at] * coef[at] - sign * l1[at]
                work[3, k], work[4, k], work[5, k] = ridge[at], sign, precision[at]
            rest = count, work, goal, max_passes - passes, lists
            if row_weights is None:
                image = padding[: (count + 15) // 16 * 16]
                passes += _descend_face(packed, None, None, None, in_order, *rest, image)
            else:
                passes += _descend_face(matrix, pointers, indices, row_weights, face, *rest, change)
            for k in range(count):
                steps[k], coef[face[k]] = work[0, k] - coef[face[k]], work[0, k]
            set_state(matrix, pointers, indices, row_weights, face, steps, count, change)
            for i in range(len(state)):
                state[i] += change[i]
        budget -= passes
    return len(members)
