"""The one way in which hot loops are compiled."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

import numba

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def compiled(loop: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Compiles on first use, and caches on disk. Numba's cache sees changes only to the loop's own file."""
    return cast(Callable[Parameters, Result], numba.njit(cache=True, nogil=True, error_model="numpy")(loop))
