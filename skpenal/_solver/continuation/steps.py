"""The continuation's loop: predict the next solution, and correct it by quasi-Newton steps.

The matrix has a padded row for each column of the design. It comes as `single` or as `double`, and
the other is empty, so that one compilation serves both precisions. See `state` for the rest.
"""

import numpy as np

from skpenal._solver import costs
from skpenal._solver.arrays import Floats, Ints
from skpenal._solver.continuation import state as at
from skpenal._solver.continuation.face import minimize, widen
from skpenal._solver.continuation.products import combine, correlate
from skpenal._solver.continuation.state import State
from skpenal._solver.jit import helper, lean
from skpenal._solver.optimality import FREE_REFERENCE, RADIUS, violation

#: The share of the tolerance that is aimed for, and the most of it that rounding may then take.
AIM, MOST_NOISE = 0.95, 0.7


@helper
def _predict(s: State, alpha: float, table: Floats, m: int) -> None:
    """Centre the model where a polynomial in the root of alpha through the last solutions leads."""
    x, x0, x1, x2 = np.sqrt(alpha), s.alphas[0], s.alphas[1], s.alphas[2]
    w1 = w2 = 0.0
    if s.solved >= 2 and 0 < x0 - x < 3 * (x1 - x0):
        w1 = (alpha - x0**2) / (x1**2 - x0**2)
        if s.solved >= 3 and x1 - x0 < 3 * (x2 - x1) and not s.quadratic:
            w1 = (x - x0) * (x - x2) / ((x1 - x0) * (x1 - x2))
            w2 = (x - x0) * (x - x1) / ((x2 - x0) * (x2 - x1))
    # The four rows after each of these two hold its origin, centre, last and earlier values.
    for now in (at.COEF, at.GRADIENT):
        for j in range(s.front if now == at.COEF else m):
            value, last = table[now, j], table[now + 3, j]
            table[now + 2, j] = (1 - w1 - w2) * value + w1 * last + w2 * table[now + 4, j]
            table[now + 1, j], table[now + 3, j], table[now + 4, j] = value, value, last
    shrinkage = alpha / (x0 * x0) if x0 > 0 else 1.0
    for j in range(np.uintp(s.front), np.uintp(m)):  # a sleeper keeps its share of its threshold
        table[at.GRADIENT, j] *= shrinkage
    s.steps = s.secant = 0


@helper
def _admit(
    s: State, alpha: float, table: Floats, single: Floats, double: Floats, order: Ints
) -> None:
    """Swap to the front the columns that violate their conditions; of many, only the worst."""
    slope, l1, first = table[at.SLOPE, s.front : len(order)], table[at.L1, s.front :], s.front
    room = costs.ENTRANTS + s.face // 4 if alpha > 0 else len(order)
    level, raised, left = np.inf, alpha * (1 + s.tol / 4), 0
    while True:
        count = 0
        for j in range(len(slope)):
            count += abs(slope[j]) > raised * l1[j]
        if count:
            level, left = raised, min(count, 2 * room)
        if count <= room:
            break
        raised = 1.5 * raised - 0.48 * alpha
    j = 0
    while left:
        if abs(slope[j]) > level * l1[j]:
            a, b = np.uintp(first + j), np.uintp(s.front)
            order[a], order[b] = order[b], order[a]
            for i in range(len(table)):
                table[i, a], table[i, b] = table[i, b], table[i, a]
            for i in range(single.shape[1]):
                single[a, i], single[b, i] = single[b, i], single[a, i]
            for i in range(double.shape[1]):
                double[a, i], double[b, i] = double[b, i], double[a, i]
            s.front, left = s.front + 1, left - 1
        j += 1


@helper
def _correlate(
    s: State,
    single: Floats,
    double: Floats,
    order: Ints,
    listed: Ints,
    count: int,
    vector: Floats,
    out: Floats,
) -> None:
    """Do `correlate`. With a Gram matrix, `vector` has the products in the design's order."""
    if s.gram:
        for k in range(count):
            out[listed[k]] = vector[order[listed[k]]]
    elif len(single):
        correlate(single, listed, count, vector, out)
    else:
        correlate(double, listed, count, vector, out)


@helper
def _estimate_noise(s: State, coef: Floats, residual: Floats) -> None:
    """Set the error that the matrix's rounding leaves in a gradient, also through `coef`."""
    squares = sizes = largest = 0.0
    for i in range(0 if s.gram else len(residual)):
        squares += residual[i] * residual[i]
    for j in range(s.front):
        sizes, largest = sizes + coef[j] * coef[j], max(largest, abs(coef[j]))
    through = s.sensitivity[0] * np.sqrt(sizes) + s.sensitivity[1] * largest
    s.noise = s.eps * (2 * np.sqrt(squares) + through)


@helper
def _bound_change(s: State, alpha: float, table: Floats) -> tuple[float, float]:
    """Return the least and the most that the last step can have changed the objective by."""
    least = most = 0.0
    for j in range(s.front):
        old, new = table[at.ORIGIN, j], table[at.COEF, j]
        ridge = alpha * table[at.L2, j] + table[at.RIDGE, j]
        penalty = alpha * table[at.L1, j] * (abs(new) - abs(old))
        least += penalty + (table[at.ORIGIN_GRADIENT, j] + ridge * old) * (new - old)
        most += penalty + (table[at.GRADIENT, j] + ridge * new) * (new - old)
    return least, most


@helper
def _judge(s: State, alpha: float, table: Floats, listed: Ints, count: int) -> tuple[float, float]:
    """Return the largest KKT residual of some columns, and the largest share that rounding has.

    Both are relative to the threshold. In double precision the tolerance gives way to rounding.
    """
    plain = min(alpha * s.alpha_unit, 0.1 * s.unit) if alpha > 0 else FREE_REFERENCE * s.unit
    floor = (20 * s.noise + 1e-15 * s.unit) / s.tol if s.eps < 1e-10 else 0.0
    worst, least = 0.0, np.inf
    for k in range(count):
        j = listed[k]
        l1, coef = alpha * table[at.L1, j], table[at.COEF, j]
        slope = table[at.GRADIENT, j] + (alpha * table[at.L2, j] + table[at.RIDGE, j]) * coef
        gap, reference = violation(slope, coef, l1), max(l1 if l1 > 0 else plain, floor)
        table[at.WAKE, j] = s.travel - (gap + s.noise) / (alpha * table[at.LENGTH, j])
        if gap > -s.noise:
            least = min(least, reference)
            if gap > worst * reference:
                worst = gap / reference
    return worst, s.noise / least


@helper
def _awake(s: State, alpha: float, table: Floats, vectors: Floats, m: int, listed: Ints) -> int:
    """List the columns behind the front that could have used up their slack, and count them.

    By the Cauchy-Schwarz inequality, a gradient moves no more than its column's length times the
    length of the residuals' path.
    """
    distance, count, inverse = 0.0, 0, 1 / max(alpha, 1e-100)
    for i in range(vectors.shape[1]):
        new = vectors[at.RESIDUAL, i] * vectors[at.METRIC, i] * inverse
        distance += (new - vectors[at.RELATIVE, i]) ** 2
        vectors[at.RELATIVE, i] = new
    s.travel = travel = np.inf if s.gram else s.travel + np.sqrt(distance)
    for j in range(np.uintp(s.front), np.uintp(m)):
        listed[np.uintp(count)] = j
        count += table[at.WAKE, j] <= travel
    return count


@helper
def _accept(s: State, alpha: float, table: Floats, m: int, least: float, most: float) -> None:
    """Make the point reached the origin and the centre, and learn from the step that led there."""
    s.secant = s.secant == 0 and most > least
    root = 1 / np.sqrt(most - least) if s.secant else 0.0
    for j in range(s.front):
        step = (table[at.COEF, j] - table[at.ORIGIN, j]) * root
        change = (table[at.GRADIENT, j] - table[at.ORIGIN_GRADIENT, j]) * root
        change += (alpha * table[at.L2, j] + table[at.RIDGE, j]) * step
        table[at.STEP, j], table[at.CHANGE, j] = step, change * table[at.INSIDE, j]
        table[at.ORIGIN, j] = table[at.CENTRE, j] = table[at.COEF, j]
    for j in range(m):
        table[at.ORIGIN_GRADIENT, j] = table[at.SLOPE, j] = table[at.GRADIENT, j]
    if s.secant and s.steps > 1 and least < 0 and s.cost < np.inf:
        s.scale *= np.sqrt(min(max(least / (least - most), 0.5), 2.0))


@lean
def advance(
    state: State,
    single: Floats,
    double: Floats,
    order: Ints,
    table: Floats,
    vectors: Floats,
    lists: Ints,
    hessian: Floats,
    factor: Floats,
    signs: Floats,
    lengths: Ints,
    work: Floats,
    alphas: Floats,
    tols: Floats,
    results: Floats,
) -> int:
    """Go on until all `alphas` are solved to their `tols` or something is needed, and say which.

    A row of `results` gets the coefficients in the design's order, the KKT residual and the steps.
    """
    s, m, in_order, listed = state[0], len(order), lists[0], lists[1]
    coef, origin = table[at.COEF], table[at.ORIGIN]
    gradient, residual, scratch = table[at.GRADIENT], vectors[at.RESIDUAL], vectors[at.SCRATCH]
    curvature, target, linear = vectors[at.CURVATURE], work[2], s.quadratic and s.separable
    while s.index < len(alphas):
        alpha, s.tol, front, share = alphas[s.index], tols[s.index], s.front, 0.0
        if s.stage == at.PREDICT:
            _predict(s, alpha, table, m)
        elif s.stage == at.EVALUATE:
            s.steps += 1
            _correlate(s, single, double, order, in_order, front, residual, gradient)
            _estimate_noise(s, coef, residual)
            least, most = _bound_change(s, alpha, table)
            kkt, rounding = _judge(s, alpha, table, in_order, front)
            solved = kkt + rounding <= AIM * s.tol
            uphill = most > 0 and least + most >= 0 and not (solved or s.quadratic)
            if not np.isfinite(most) or (uphill and s.retries < 3):
                s.retries, s.secant, s.spent = s.retries + 1, 0, s.spent + 2
                if np.isnan(least):  # the inverse has drowned in rounding
                    s.terms, s.damping = 0, 30 * s.damping
                elif least < 0:
                    share = max(0.9 * least / (least - most), 0.1) if np.isfinite(most) else 0.1
                for j in range(front):
                    target[j], table[at.CENTRE, j] = coef[j], origin[j]
                    table[at.SLOPE, j] = table[at.ORIGIN_GRADIENT, j]
            else:
                s.retries = 0
                if front < m and (solved or s.quadratic or s.steps % 4 == 1):
                    count = _awake(s, alpha, table, vectors, m, listed)
                    _correlate(s, single, double, order, listed, count, residual, gradient)
                    behind = _judge(s, alpha, table, listed, count)
                    kkt, rounding = max(kkt, behind[0]), max(rounding, behind[1])
                if rounding > MOST_NOISE * s.tol:
                    return at.IMPRECISE
                if kkt + rounding <= AIM * s.tol:
                    row = results[s.index]
                    for j in range(front):
                        row[order[j]] = coef[j]
                    row[m], row[m + 1] = kkt, s.steps
                    s.alphas[2], s.alphas[1], s.alphas[0] = s.alphas[1], s.alphas[0], np.sqrt(alpha)
                    s.recent += (s.steps - s.recent) * (0.3 if s.age else 1.0)
                    s.age, s.spent, s.solved = s.age + 1, s.spent + s.steps, s.solved + 1
                    s.index, s.stage, s.renewed = s.index + 1, at.PREDICT, 0
                    continue
                _accept(s, alpha, table, m, least, most)
            if s.steps >= costs.PATIENCE:
                return at.STALLED

        if share == 0:  # or else a part of the rejected step is tried
            if s.stage != at.SOLVE:
                _admit(s, alpha, table, single, double, order)
                front, s.stage = s.front, at.SOLVE
                # Renew once an alpha takes more steps than the mean, in which the Hessian counts.
                stale = s.steps == 0 and s.age > 1 and s.recent * s.age > s.spent + s.cost
                patience = min(2 + s.cost / 4, costs.PATIENCE / 3) if s.cost < np.inf else np.inf
                if stale or s.steps - s.renewed > patience:
                    return at.NEEDS_RENEWAL
            lone = s.separable and (front - s.built - 1) * front * len(scratch) < costs.LONE_ROWS
            if front > len(hessian) or not (s.built == front or s.gram or lone):
                return at.NEEDS_HESSIAN
            for j in range(s.built, front):
                for i in range(len(scratch)):
                    scratch[i] = curvature[i] * (single[j, i] if len(single) else double[j, i])
                _correlate(s, single, double, order, in_order, j + 1, scratch, hessian[j])
            s.built = front
            while not widen(s, alpha, table, hessian, factor, signs, lengths, work):
                if s.damping > 1:
                    return at.STALLED
            minimize(s, alpha, table, factor, signs, lengths, work)
            length = reach = 0.0
            for j in range(0 if s.quadratic else front):
                length, reach = max(length, abs(target[j] - origin[j])), max(reach, abs(origin[j]))
            share = min((RADIUS + reach) / max(length, RADIUS), 1.0)

        for j in range(front):
            coef[j] = target[j] + (1 - share) * (origin[j] - target[j])
        for i in range(len(residual)):
            residual[i] = vectors[at.OFFSET, i]
        if len(single):
            combine(single, coef, front, residual)
        else:
            combine(double, coef, front, residual)
        s.stage = at.EVALUATE
        if not linear:
            return at.NEEDS_LOSS
        for i in range(len(residual)):
            residual[i] *= curvature[i]
    return at.FINISHED
