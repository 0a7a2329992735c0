"""Score and search the supports of a quadratic model with the sweep operator (Goodnight 1979).

`matrix` is ``[[G, z], [z', D]]`` for a deviance ``D - 2 z'b + b'G b``. With a ridge, sweeping a
coefficient moves it into the model, or out again, and leaves the least penalised deviance in the
corner. A support's score is minus twice its log posterior probability, up to a constant:

    scaled deviance + log det(I + G / ridge) + prior[number of terms] + its terms' surcharges

Term t has the coefficients from ``edges[t]`` to ``edges[t + 1]``. `scale` holds the number of
observations behind the dispersion, and its two bounds.
"""

import numpy as np

from skpenal._solver.arrays import Bools, Floats, Ints
from skpenal._solver.jit import helper, lean

#: The least fall of the score that counts as an improvement, and not as rounding.
IMPROVEMENT = 1e-6
#: How far past its best a support's score must rise before smaller ridges are passed over.
NEGLIGIBLE = 6.0


@helper
def _scaled(deviance: float, scale: Floats) -> float:
    """Return `Sample.scaled_deviance`."""
    dispersion = min(max(deviance / scale[0], scale[1]), scale[2])
    return deviance / dispersion + scale[0] * np.log(dispersion)


@helper
def _with_ridge(matrix: Floats, ridge: float, work: Floats) -> None:
    for i in range(len(work)):
        for j in range(len(work)):
            work[i, j] = matrix[i, j]
        work[i, i] += ridge * (i < len(work) - 1)


@helper
def _toggle(
    matrix: Floats, edges: Ints, ridge: float, inside: Bools, term: int, row: Floats
) -> float:
    """Sweep a term in or out, and return the change of the log determinant. `row` is scratch."""
    sign, change = -1.0 if inside[term] else 1.0, 0.0
    for k in range(edges[term], edges[term + 1]):
        pivot = matrix[k, k] if inside[term] else max(matrix[k, k], ridge)
        change += np.log(abs(pivot)) - sign * np.log(ridge)
        for j in range(len(row)):
            row[j] = matrix[k, j]
        for i in range(len(row)):
            factor = row[i] / pivot
            for j in range(len(row)):
                matrix[i, j] -= factor * row[j]
            matrix[i, k] = sign * factor
        for j in range(len(row)):
            matrix[k, j] = sign * row[j] / pivot
        matrix[k, k] = -1 / pivot
    inside[term] = not inside[term]
    return change


def score_supports(
    matrix: Floats, edges: Ints, ridges: Floats, scale: Floats, supports: Bools, table: Floats
) -> int:
    """Add the first two parts of the score of each of `supports`, to a row for each ridge.

    The ridges fall until every support with a term is well past its best. Returns their number.
    """
    work, inside = np.empty((len(matrix) + 1, len(matrix))), np.empty(len(edges) - 1, bool)
    scratch = work[1:], work[0], inside, np.empty(len(supports))
    return _score_supports(matrix, edges, ridges, scale, supports, table, *scratch)


@lean
def _score_supports(
    matrix: Floats,
    edges: Ints,
    ridges: Floats,
    scale: Floats,
    supports: Bools,
    table: Floats,
    work: Floats,
    spare: Floats,
    inside: Bools,
    least: Floats,
) -> int:
    for count, ridge in enumerate(ridges):
        _with_ridge(matrix, ridge, work)
        determinant, size, passed = 0.0, 0, True
        for term in range(len(inside)):
            inside[term] = False
        for row in range(len(supports)):
            for term in range(len(inside)):
                if inside[term] != supports[row, term]:
                    size += 1 if supports[row, term] else -1
                    determinant += _toggle(work, edges, ridge, inside, term, spare)
            score = table[count, row] = (
                table[count, row] + _scaled(work[-1, -1], scale) + determinant
            )
            least[row] = min(least[row], score) if count else score
            passed = passed and (size == 0 or score > least[row] + NEGLIGIBLE)
        if passed:
            return count + 1
    return len(ridges)


@helper
def _try_block(
    matrix: Floats, ridge: float, places: Ints, sign: float, block: Floats
) -> tuple[float, float]:
    """Return the deviance and the change of the log determinant if `places` were swept."""
    size, change = len(places), 0.0
    for i in range(size + 1):
        row = matrix[places[i] if i < size else -1]
        for j in range(size):
            block[i, j] = row[places[j]]
        block[i, size] = row[-1]
    for k in range(size):
        pivot = block[k, k] if sign < 0 else max(block[k, k], ridge)
        change += np.log(abs(pivot)) - sign * np.log(ridge)
        for i in range(k + 1, size + 1):
            factor, target, source = block[k, i] / pivot, block[i, i:], block[k, i:]
            for j in range(size + 1 - i):
                target[j] -= factor * source[j]
    return block[size, size], change


@helper
def _best_pair(
    matrix: Floats,
    edges: Ints,
    ridge: float,
    scale: Floats,
    surcharges: Floats,
    prices: tuple[float, float, float],
    movable: Ints,
    inside: Bools,
) -> tuple[int, int]:
    """Return the two terms of one coefficient whose joint move gains most, or -1 if none does.

    `prices` are the prior's changes if the model shrinks by two terms, stays, or grows by two.
    """
    deviance, best, first, second = matrix[-1, -1], -IMPROVEMENT, -1, -1
    now = _scaled(deviance, scale)
    # Two additions must at least pay the prior, which rules out most pairs without a logarithm.
    needed = min(max(deviance / scale[0], scale[1]), scale[2]) * prices[2]
    needed = needed / (1 + max(prices[2], 0.0) / scale[0]) if prices[2] < np.inf else np.inf
    for place, a in enumerate(movable):
        i, sign_a = edges[a], -1 if inside[a] else 1
        for b in movable[:place]:
            j, sign_b = edges[b], -1 if inside[b] else 1
            p, q, r, u, v = matrix[i, i], matrix[j, j], matrix[i, j], matrix[-1, i], matrix[-1, j]
            determinant, gain = p * q - r * r, q * u * u - 2 * r * u * v + p * v * v
            if sign_a + sign_b == 2 and not gain > needed * determinant:
                continue
            ratio = sign_a * sign_b * determinant
            ratio *= (ridge if inside[a] else 1 / ridge) * (ridge if inside[b] else 1 / ridge)
            if not ratio > 0:
                continue
            change = _scaled(deviance - gain / determinant, scale) - now + np.log(ratio)
            change += prices[(sign_a + sign_b) // 2 + 1]
            change += sign_a * surcharges[a] + sign_b * surcharges[b]
            if change < best:
                best, first, second = change, a, b
    return first, second


def search(
    matrix: Floats,
    edges: Ints,
    ridge: float,
    scale: Floats,
    surcharges: Floats,
    prior: Floats,
    links: Ints,
    parents: Ints,
    max_size: int,
    support: Bools,
) -> None:
    """Improve `support` by the best addition or removal, or else pair of them, until none helps.

    Term t needs ``parents[links[t]:links[t + 1]]``, and brings in those that are missing. A model
    has at most `max_size` coefficients.
    """
    model = matrix, edges, ridge, scale, surcharges, prior, links, parents
    masks, lists = np.zeros((2, len(support)), bool), np.empty((2, len(matrix)), np.intp)
    _search(*model, max_size, support, masks, lists, np.empty((2, *matrix.shape)))


@lean
def _search(
    given: Floats,
    edges: Ints,
    ridge: float,
    scale: Floats,
    surcharges: Floats,
    prior: Floats,
    links: Ints,
    parents: Ints,
    max_size: int,
    support: Bools,
    masks: Bools,
    lists: Ints,
    squares: Floats,
) -> None:
    inside, needed, places, movable = masks[0], masks[1], lists[0], lists[1]
    n_terms, matrix, block, row = len(support), squares[0], squares[1], squares[1, 0]
    _with_ridge(given, ridge, matrix)
    for _ in range(10 + 3 * n_terms):
        count = size = n_movable = 0
        for term in range(n_terms):
            needed[term] = False
            if inside[term] != support[term]:
                _toggle(matrix, edges, ridge, inside, term, row)
        for term in range(n_terms):
            if inside[term]:
                count, size = count + 1, size + edges[term + 1] - edges[term]
                for link in range(links[term], links[term + 1]):
                    needed[parents[link]] = True
        now, best, chosen = _scaled(matrix[-1, -1], scale), -IMPROVEMENT, -1
        for term in range(n_terms):
            if needed[term]:
                continue
            sign, width, moved, extra = -1 if inside[term] else 1, 0, 0, 0.0
            for link in range(links[term], links[term + 1] + 1):
                other = parents[link] if link < links[term + 1] else term
                if other == term or not inside[other]:
                    moved, extra = moved + 1, extra + surcharges[other]
                    for k in range(edges[other], edges[other + 1]):
                        places[width], width = k, width + 1
            # In a swap, an interaction could lose its parent.
            if width == 1 and links[term] == links[term + 1]:
                movable[n_movable], n_movable = term, n_movable + 1
            if size + sign * width <= max(max_size, size):
                deviance, change = _try_block(matrix, ridge, places[:width], float(sign), block)
                change += _scaled(deviance, scale) - now + sign * extra
                change += prior[count + sign * moved] - prior[count]
                if change < best:
                    best, chosen = change, term
        if chosen >= 0:
            for link in range(links[chosen], links[chosen + 1]):
                support[parents[link]] = True
            support[chosen] = not inside[chosen]
            continue
        larger = prior[min(count + 2, n_terms)] if size + 2 <= max_size else np.inf
        prices = prior[max(count - 2, 0)] - prior[count], 0.0, larger - prior[count]
        a, b = _best_pair(
            matrix, edges, ridge, scale, surcharges, prices, movable[:n_movable], inside
        )
        if a < 0:
            break
        support[a], support[b] = not inside[a], not inside[b]
