"""Names for the array types that the package passes around."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

# NumPy's stubs lose the dtype in most arithmetic, so these document it instead of enforcing it.
Floats: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[Any]
Bools: TypeAlias = NDArray[Any]
#: A dense array or a SciPy sparse matrix.
Matrix: TypeAlias = Any
