"""Minimise a quadratic model plus group norms, within bounds.

Sweeps of proximal steps find the groups that are not 0, and conjugate gradients solve for them.
See `group_arithmetic` for the arguments that describe the groups, and `hessian_forms` for H.
"""

import numpy as np

from skpenal._solver.arrays import Bools, Floats, Ints
from skpenal._solver.group_arithmetic import group_violation, inner, multiply
from skpenal._solver.hessian_forms import Hessian, add_column, read_column, read_columns, set_state
from skpenal._solver.jit import helper, lean


@helper
def _line_search(slope: float, curvature: float, terms: Floats, count: int, limit: float) -> float:
    """Minimise ``slope t + curvature t^2 / 2 + sum l1 sqrt(a + 2 b t + c t^2)`` up to `limit`.

    The first `count` rows of `terms` are l1, a, b and c.
    """
    low, high, step, first = 0.0, np.inf, 0.0, 0.0
    for attempt in range(30):
        derivative, second = slope + step * curvature, curvature
        for g in range(count):
            l1, a, b, c = terms[g, 0], terms[g, 1], terms[g, 2], terms[g, 3]
            inverse = 1 / np.sqrt(max(a + step * (2 * b + step * c), 1e-16 * a))
            derivative += l1 * (b + step * c) * inverse
            second += l1 * max(a * c - b * b, 0.0) * inverse**3
        if attempt == 0:
            first = derivative
        if not (first < 0 and second > 0):
            return 0.0
        if abs(derivative) < -0.01 * first or (derivative < 0 and step == limit):
            return step
        low, high = (step, high) if derivative < 0 else (low, step)
        step -= derivative / second
        step = min(step if low < step < high else (low + high) / 2, limit)
    return low


@helper
def _descend_face(
    matrix: Floats,
    pointers: Ints | None,
    indices: Ints | None,
    row_weights: Floats | None,
    edges: Ints,
    places: Ints,
    offsets: Ints,
    whitenings: Floats,
    duals: Floats,
    settings: Floats,
    slope: Floats,
    level: float,
    max_passes: int,
    u: Floats,
    state: Floats,
    work: Floats,
    terms: Floats,
    listed: Ints,
    face: Ints,
    change: Floats,
) -> int:
    """Run non-linear conjugate gradients on the groups that are neither 0 nor at a bound.

    The preconditioner is each group's own Hessian, with the loss's part taken as a multiple of I.
    It ends early if a group of several columns should be 0, which is for a sweep to do. The
    arguments after `state` are scratch.
    """
    size, count = len(u), 0
    steps, residual, scaled, direction = work[0], work[1], work[2], work[3]
    image, x, y = work[4], work[5], work[6]
    for k in range(size):
        scaled[k] = direction[k] = image[k] = 0.0
    for g in range(len(offsets)):
        start, stop = edges[g], edges[g + 1]
        l1, precision, lower, upper = settings[g, 0], settings[g, 2], settings[g, 4], settings[g, 5]
        free = l1 == 0 or inner(u, u, start, stop) > 0
        if free and precision > 0 and lower < u[start] < upper:
            face[count], count = g, count + 1

    previous = 0.0
    for passes in range(max_passes):
        worst, overlap, product = 0.0, 0.0, 0.0
        for place in range(count):
            g = face[place]
            start, stop = edges[g], edges[g + 1]
            l1, precision = settings[g, 0], settings[g, 2]
            squares, h = inner(u, u, start, stop), settings[g, 3] + settings[g, 1]
            pull = l1 / np.sqrt(squares) if l1 > 0 else 0.0
            length, radial = 0.0, 0.0
            for k in range(np.uintp(start), np.uintp(stop)):
                residual[k] = -slope[k] - pull * u[k]
                length += residual[k] ** 2
                radial += residual[k] * u[k]
                overlap += residual[k] * scaled[k]
            worst = max(worst, length * precision**2)
            # Without this group, its gradient would be the residual plus (h + pull) u.
            alone = length + (h + pull) * (2 * radial + (h + pull) * squares)
            if passes > 0 and stop - start > 1 and alone < l1 * l1:
                return passes
            radial *= pull / (h * squares) if l1 > 0 else 0.0
            for k in range(np.uintp(start), np.uintp(stop)):
                scaled[k] = (residual[k] + radial * u[k]) / (h + pull)
                product += residual[k] * scaled[k]
        if not worst > level**2:
            return passes
        memory = max(product - overlap, 0.0) / previous if previous > 0 else 0.0
        previous = product

        n_listed = len(face[:0])
        for place in range(count):
            g = face[place]
            start, stop = edges[g], edges[g + 1]
            for k in range(start, stop):
                direction[k] = scaled[k] + memory * direction[k]
            multiply(whitenings, offsets[g], start, stop, direction, y)
            for k in range(start, stop):
                listed[n_listed], steps[n_listed] = places[k], y[k]
                n_listed += 1
        set_state(matrix, pointers, indices, row_weights, listed, steps, n_listed, change)
        read_columns(matrix, pointers, indices, row_weights, listed, n_listed, change, steps)
        n_listed = 0
        descent, bend, limit, blocked, target, n_terms = 0.0, 0.0, np.inf, 0, 0.0, 0
        for place in range(count):
            g = face[place]
            start, stop = edges[g], edges[g + 1]
            l1, ridge, lower, upper = settings[g, 0], settings[g, 1], settings[g, 4], settings[g, 5]
            for k in range(start, stop):
                x[k], n_listed = steps[n_listed], n_listed + 1
            multiply(duals, offsets[g], start, stop, x, image)
            for k in range(np.uintp(start), np.uintp(stop)):
                image[k] += ridge * direction[k]
                descent += slope[k] * direction[k]
                bend += image[k] * direction[k]
            if stop - start == 1:  # on this face its sign is a bound too
                value, rate = u[start], direction[start]
                descent += rate * (l1 if value > 0 else -l1)
                end = 0.0 if l1 > 0 and value * rate < 0 else upper if rate > 0 else lower
                if rate != 0 and (end - value) / rate < limit:
                    limit, blocked, target = (end - value) / rate, place, end
            elif l1 > 0:
                terms[n_terms, 0], terms[n_terms, 1] = l1, inner(u, u, start, stop)
                terms[n_terms, 2] = inner(u, direction, start, stop)
                terms[n_terms, 3] = inner(direction, direction, start, stop)
                n_terms += 1
        step = _line_search(descent, bend, terms, n_terms, limit) if bend > 0 else 0.0
        if step == 0 and limit > 0:
            return passes + 1
        for k in range(size):
            u[k] += step * direction[k]
            slope[k] += step * image[k]
        for i in range(len(state)):
            state[i] += step * change[i]
        if step == limit:
            k = edges[face[blocked]]
            u[k], direction[k] = target, 0.0
            count, previous = count - 1, 0.0
            face[blocked] = face[count]
    return max_passes


@helper
def _measure(
    edges: Ints,
    offsets: Ints,
    duals: Floats,
    settings: Floats,
    shift: Floats,
    gradient: Floats,
    u: Floats,
    slope: Floats,
    first: int,
    last: int,
) -> float:
    """Turn the `gradient` of groups `first` to `last` into `slope`, and note their violations.

    Returns the largest of those over its tolerance.
    """
    worst = 0.0
    for g in range(first, last):
        start, stop = edges[g], edges[g + 1]
        multiply(duals, offsets[g], start, stop, gradient, slope)
        for k in range(np.uintp(start), np.uintp(stop)):
            slope[k] += settings[g, 1] * u[k] - shift[k]
        gap = group_violation(slope, u, start, stop, settings[g, 0], settings[g, 4], settings[g, 5])
        settings[g, 6] = gap * settings[g, 2]
        worst = max(worst, settings[g, 6])
    return worst


@helper
def _sweep(
    matrix: Floats,
    pointers: Ints | None,
    indices: Ints | None,
    row_weights: Floats | None,
    edges: Ints,
    places: Ints,
    offsets: Ints,
    whitenings: Floats,
    duals: Floats,
    settings: Floats,
    slope: Floats,
    linear: Floats,
    shift: Floats,
    level: float,
    everywhere: bool,
    u: Floats,
    state: Floats,
    work: Floats,
) -> tuple[bool, bool]:
    """Take proximal steps on the groups that enter or leave the face, or on all that violate.

    It goes by the last measurement. Returns whether a group moved, and whether the face changed.
    """
    x, y, move, new = work[0], work[1], work[2], work[3]
    moved, changed = False, False
    for g in range(len(offsets)):
        start, stop, fresh = edges[g], edges[g + 1], False
        l1, ridge, lower, upper = settings[g, 0], settings[g, 1], settings[g, 4], settings[g, 5]
        size = np.sqrt(inner(u, u, start, stop))
        off_face = (size == 0 and l1 > 0) or not lower < u[start] < upper
        while settings[g, 6] > level:
            h = settings[g, 3] + ridge
            for k in range(start, stop):
                new[k] = u[k] - slope[k] / h
            length = np.sqrt(inner(new, new, start, stop))
            share = 1 - l1 / (h * length) if h * length > l1 else 0.0
            # Close to 0 a norm bends too sharply for conjugate gradients.
            if not (everywhere or off_face or share * length < size / 2 or 4 * h * size < l1):
                break
            if not fresh:  # other groups may have moved since
                for k in range(start, stop):
                    x[k] = read_column(matrix, pointers, indices, row_weights, places[k], state)
                    x[k] += linear[k]
                _measure(edges, offsets, duals, settings, shift, x, u, slope, g, g + 1)
                fresh = True
                continue
            for k in range(start, stop):
                new[k] = min(max(share * new[k], lower), upper)
                move[k] = new[k] - u[k]
            multiply(whitenings, offsets[g], start, stop, move, y)
            bend = 0.0
            for k in range(start, stop):
                add_column(matrix, pointers, indices, row_weights, places[k], y[k], state)
            for k in range(start, stop):
                after = read_column(matrix, pointers, indices, row_weights, places[k], state)
                bend += y[k] * (after + linear[k] - x[k])
            squares = inner(move, move, start, stop)
            if stop - start == 1 or not bend > 1.8 * h * squares:
                for k in range(start, stop):
                    u[k] = new[k]
                moved, changed = True, changed or off_face or share == 0
                break
            settings[g, 3] = bend / squares  # the step overshot, so it is undone and shortened
            for k in range(start, stop):
                add_column(matrix, pointers, indices, row_weights, places[k], -y[k], state)
    return moved, changed


def scratch(hessian: Hessian, size: int, n_groups: int) -> tuple[Floats, ...]:
    """Return the last arguments of `minimize_groups`."""
    length = size if hessian.row_weights is None else hessian.row_weights.shape[-1]
    states, work = np.empty((2, length), hessian.matrix.dtype), np.zeros((2, 7, size))
    by_group = np.empty((n_groups, 7)), np.empty((n_groups, 4)), np.empty(n_groups, np.intp)
    return states, work, np.empty((2, size), np.uintp), *by_group


@lean
def minimize_groups(
    matrix: Floats,
    pointers: Ints | None,
    indices: Ints | None,
    row_weights: Floats | None,
    diagonal: Floats,
    damping: float,
    edges: Ints,
    places: Ints,
    offsets: Ints,
    roots: Floats,
    whitenings: Floats,
    duals: Floats,
    gains: Floats,
    lower: Floats,
    upper: Floats,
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
    settings: Floats,
    terms: Floats,
    face: Ints,
) -> int:
    """Do for groups and bounds what `quadratic.minimize_models` does for single columns.

    `gains` has, for each group, the largest and the typical factor by which T scales curvature.
    """
    size, n_groups = coefs.shape[1], len(offsets)
    state, listed, every, spare = states[0], lists[0], lists[1], work[1]
    x, y, u, linear = work[0, 0], work[0, 1], work[0, 2], work[0, 3]
    shift, steps, slope = work[0, 4], work[0, 5], work[0, 6]
    none = len(places[:0])  # a literal 0 would compile the callees a second time
    # For each group: L1 weight, ridge, inverse tolerance, curvature, two bounds and its violation.
    for g in range(len(offsets)):
        settings[g, 3] = 0.0
        for k in range(edges[g], edges[g + 1]):
            every[k] = places[k]
            settings[g, 3] += diagonal[places[k]] * gains[g, 1] / (edges[g + 1] - edges[g])
        settings[g, 4], settings[g, 5] = lower[places[edges[g]]], upper[places[edges[g]]]
    hessian = matrix, pointers, indices, row_weights
    layout = edges, places, offsets, whitenings, duals, settings, slope
    for done, m in enumerate(members):
        if budget <= 0:
            return done
        n_listed = none
        for g in range(len(offsets)):
            start, stop, j = edges[g], edges[g + 1], places[edges[g]]
            own_damping, agreement = damping * gains[g, 0], 0.0
            settings[g, 0], settings[g, 1] = l1s[m, j], l2s[m, j] + own_damping
            settings[g, 2] = 0.0 if excluded[m, j] else 1 / tolerances[m, j]
            for k in range(start, stop):
                at = places[k]
                x[k] = last = coefs[m, at]
                if not np.isnan(momentum[m]):
                    last = coefs[m - 1, at]
                    x[k] = last + momentum[m] * (last - coefs[max(m - 2, 0), at])
                agreement += x[k] * last
                linear[k], y[k] = slopes[m, at], own_damping * centres[m, at]
            multiply(roots, offsets[g], start, stop, y, shift)
            kept = agreement > 0 and not excluded[m, j]
            for k in range(start, stop):
                x[k] = min(max(x[k], lower[j]), upper[j]) if kept else 0.0
                listed[n_listed], steps[n_listed] = places[k], x[k] - centres[m, places[k]]
                n_listed += x[k] != centres[m, places[k]]
            multiply(roots, offsets[g], start, stop, x, u)
        set_state(*hessian, listed, steps, n_listed, state)

        level, goal, passes, stalled, swept = 0.5, 0.0, 0, False, False
        while passes < max_passes:
            read_columns(*hessian, every, size, state, x)
            for k in range(size):
                x[k] += linear[k]
            worst = _measure(edges, offsets, duals, settings, shift, x, u, slope, none, n_groups)
            if passes == 0:
                level = max(level, forcing * worst)
            passes += 1
            if not worst > level:
                break
            if not swept:
                swept, changed = _sweep(
                    *hessian, *layout, linear, shift, level, stalled, u, state, spare
                )
                # A face that is still changing is not worth an exact solve.
                goal = max(0.8 * level, 0.1 * worst if changed else 0.0)
                if swept:
                    continue
            room = spare, terms, listed, face, states[1]
            spent = _descend_face(*hessian, *layout, goal, max_passes - passes, u, state, *room)
            passes, stalled, swept = passes + spent, spent <= 1, False
        budget -= passes
        for g in range(len(offsets)):
            multiply(whitenings, offsets[g], edges[g], edges[g + 1], u, x)
        for k in range(size):
            coefs[m, places[k]] = x[k]
    return len(members)
