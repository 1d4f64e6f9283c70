"""The one way in which hot loops are compiled."""

from collections.abc import Callable
from typing import Any, ParamSpec, cast

import numba

Parameters = ParamSpec("Parameters")


def compiled[**Parameters, Result](loop: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Compiles on first use, and caches on disk. Numba's cache sees changes only to the loop's own file."""
    return cast(Callable[Parameters, Result], numba.njit(cache=True, nogil=True, error_model="numpy")(loop))


def borrowing[**Parameters, Result](helper: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """For a helper that makes no array. Counting references to its arguments would take half its time."""
    options: dict[str, Any] = {"cache": True, "error_model": "numpy", "_nrt": False}
    return cast(Callable[Parameters, Result], numba.njit(**options)(helper))
