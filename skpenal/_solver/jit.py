"""The one way that kernels are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use, release the GIL, and cache on disk where that is possible.

    Sums may be reordered so that they vectorise, but infinities and NaN keep their meaning.
    """
    options: dict[str, Any] = {
        "nogil": True,
        "fastmath": {"reassoc", "contract", "nsz"},
        "error_model": "numpy",
    }
    with suppress(RuntimeError):  # Numba's answer when no cache folder is writable
        return cast(Function, njit(cache=True, **options)(function))
    return cast(Function, njit(**options)(function))
