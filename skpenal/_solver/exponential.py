"""The exponential function, which every loss but least squares needs for each row.

Without AVX-512, NumPy's takes some three times as long as this loop, which LLVM vectorises.
"""

from math import factorial, log
from typing import Any

import numpy as np

from skpenal._solver.arrays import Floats
from skpenal._solver.jit import inlined, lean

_LOG_2 = log(2)
#: Taylor coefficients, highest first: those that only double precision needs, and the others.
_HIGH, _LOW = (tuple(1 / factorial(k) for k in range(*ends, -1)) for ends in ((13, 7), (7, -1)))


@inlined
def exp(value: Any, real: Any) -> Any:
    """Split `value` into ``k log 2 + r``; write the bits of ``2^k``, and sum a series in r.

    `real` is the type of the result.
    """
    single = real(1) + real(1e-10) == real(1)
    bias = 127 if single else 1023
    # Beyond these ends 2^k is 0 and infinity.
    x = min(max(real(value), real(-bias * _LOG_2)), real((bias + 1) * _LOG_2))
    k = np.floor(x * real(1 / _LOG_2) + real(0.5))
    r, total = x - k * real(_LOG_2), real(0)
    if not single:
        for term in _HIGH:
            total = total * r + real(term)
    for term in _LOW:
        total = total * r + real(term)
    exponent = np.int64(np.int32(k if k == k else real(0))) + bias
    if single:
        return total * real(np.int32(exponent << 23).view(np.float32))
    return total * real(np.int64(exponent << 52).view(np.float64))


@lean
def exponentiate(values: Floats, sign: float, out: Floats) -> None:
    """Set `out` to ``exp(sign * values)``."""
    real = values.dtype.type
    for i in range(len(values)):
        out[i] = exp(real(sign) * values[i], real)


def exponential(values: Floats, sign: float = 1.0) -> Floats:
    """Return ``exp(sign * values)`` in the precision of `values`. Overflow gives a silent inf."""
    out = np.empty(values.shape, values.dtype)
    exponentiate(values.ravel(), sign, out.ravel())
    return out
