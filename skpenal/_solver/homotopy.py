"""The exact scaled Lasso of a small Gram matrix, by homotopy (Osborne and others 2000).

Between two events, at which a column enters or leaves, everything is linear in the penalty t. For a
column in the model ``values + t * rates`` is its coefficient, and for another its covariance with
the residuals. The residual variance is ``variance + t^2 * growth``. An event sweeps the Gram matrix
on one column; the sweeps are kept as rank-one terms, and applied to a column when it is needed.
"""

import numpy as np

from skpenal._solver.arrays import Bools, Floats, aligned
from skpenal._solver.continuation.products import combine
from skpenal._solver.jit import lean

#: The smallest noise level, as a share of the target's standard deviation.
MIN_NOISE = 1e-3
#: The ridge that keeps dependent columns apart, and that hides the rounding of single precision.
RIDGE = 1e-7
#: The bits that hold a column's place.
PLACES = 2**20 - 1


def scaled_lasso(
    grams: Floats, covariances: Floats, barred: Bools, level: float
) -> tuple[Floats, Floats]:
    """Return the coefficients and sigma of targets of variance 1, under one Gram matrix or each's.

    The penalty is ``level * sigma``, and the `barred` columns are left out.
    """
    n_targets, size = covariances.shape
    width = -(-size // 8) * 8  # whole vectors are faster than their remainders
    coefs, closed = np.zeros((n_targets, width)), np.ones((n_targets, width), bool)
    coefs[:, :size], closed[:, :size] = covariances, barred
    terms = aligned(4 * size + 16, width, np.float64)  # paths seldom have two events to a column
    scratch = terms, np.empty((2, len(terms) + 3)), np.empty((2, width)), np.empty(n_targets)
    _follow(np.ascontiguousarray(grams), closed, level, coefs, *scratch)
    return coefs[:, :size], scratch[-1]


@lean
def _follow(
    grams: Floats,
    barred: Bools,
    level: float,
    coefs: Floats,
    terms: Floats,
    factors: Floats,
    work: Floats,
    sigmas: Floats,
) -> None:
    size, rates, signs, pivots, shares = coefs.shape[1], work[0], work[1], factors[0], factors[1]
    for target in range(len(coefs)):
        gram, values, closed = grams[target % len(grams)], coefs[target], barred[target]
        variance, growth, penalty = 1.0, 0.0, np.inf
        for j in range(size):
            rates[j] = signs[j] = 0.0
        for count in range(len(terms)):
            # An event lies where a coefficient is 0, or a covariance is as large as t. Its last
            # bits make way for its column, since only a maximum of integers is vectorised.
            first = 0
            for j in range(size):
                sign, value = signs[j], values[j]
                side = np.copysign(1.0, value) * (1 - abs(sign)) - sign
                speed = 1 - abs(sign) - side * rates[j]
                bits = np.float64(side * value / speed).view(np.int64) & ~PLACES | j
                first = max(first, bits * ((speed > 0) & ~closed[j]))
            event, at = np.int64(first).view(np.float64), first & PLACES
            room = 1 - level * level * growth
            end = level * np.sqrt(max(variance / room, MIN_NOISE**2)) if room > 0 else penalty
            penalty = min(penalty, max(event, end))
            if event <= end:
                break

            column, sign = terms[count], signs[at]
            for j in range(len(gram)):
                column[j] = gram[at, j]
            for j in range(len(gram), size):
                column[j] = 0.0
            for earlier in range(count + 3):
                shares[earlier] = -terms[earlier, at] / pivots[earlier] if earlier < count else 0.0
            combine(terms, shares, count, column)
            pivot = min(column[at] - 2, 0.0) + RIDGE if sign else max(column[at], 0.0) + RIDGE
            entering = 0.0 if sign else np.copysign(1.0, values[at])
            value, rate = values[at] / pivot, (rates[at] - entering) / pivot
            for j in range(size):
                values[j] -= value * column[j]
                rates[j] -= rate * column[j]
            variance, growth = variance - value * value * pivot, growth + rate * rate * pivot
            values[at], rates[at] = (-value, sign - rate) if sign else (value, rate)
            signs[at], column[at], pivots[count] = entering, pivot + (1 if sign else -1), pivot
        variance += penalty * penalty * growth
        for j in range(size):
            values[j] = values[j] + penalty * rates[j] if signs[j] else 0.0
            variance -= RIDGE * values[j] ** 2
        sigmas[target] = np.sqrt(max(variance, MIN_NOISE**2))
