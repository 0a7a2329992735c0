"""Names for the array types that the package passes around, and aligned scratch."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

# NumPy's stubs lose the dtype in most arithmetic, so these document it instead of enforcing it.
Floats: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[Any]
Bools: TypeAlias = NDArray[Any]
#: A dense array or a SciPy sparse matrix.
Matrix: TypeAlias = Any


def aligned(n_rows: int, width: int, dtype: DTypeLike) -> Floats:
    """Return scratch that starts at a cache line, where its size lets that matter."""
    if width <= 48 or width % 8 or n_rows * width < 2000:
        return np.empty((n_rows, width), dtype)
    room = np.empty(n_rows * width + 16, dtype)
    return np.ndarray((n_rows, width), dtype, room, -room.__array_interface__["data"][0] % 64)
