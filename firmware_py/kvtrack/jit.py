"""The one decorator for Numba kernels."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

from kvtrack import geometry
from kvtrack.kernel_cache import cache_by_sources

Function = TypeVar("Function", bound=Callable[..., Any])

# Everything that lets loops vectorise, but not the promise of no NaN: NaN means "not seen".
_FAST_MATH = {"contract", "reassoc", "arcp", "nsz", "afn"}

for _function in geometry.KERNEL_FUNCTIONS:
    register_jitable(error_model="numpy")(_function)


def kernel(function: Function) -> Function:
    """Compiles `function` on first use: cached on disk, free of the GIL, and with division by zero giving inf."""
    # Inlined, because a call may bind to another copy of its callee, which rounds differently, according to whether
    # that was just compiled or loaded from the cache. A record would then not replay to the same numbers.
    options = {"fastmath": _FAST_MATH, "error_model": "numpy", "forceinline": True, "no_cfunc_wrapper": True}
    compiled = numba.njit(nogil=True, **options)(function)
    if not numba.config.DISABLE_JIT:
        cache_by_sources(compiled, function)
    return cast(Function, compiled)
