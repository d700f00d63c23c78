"""The one decorator for Numba kernels."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

from kvtrack import geometry
from kvtrack.kernel_cache import cache_by_sources
from kvtrack.kernel_compiler import Kernel

Function = TypeVar("Function", bound=Callable[..., Any])

for _function in geometry.KERNEL_FUNCTIONS:
    register_jitable(error_model="numpy")(_function)


def kernel(function: Function) -> Function:
    """Compiles `function` on first use: cached on disk, free of the GIL, and with division by zero giving inf."""
    if numba.config.DISABLE_JIT:
        return function
    compiled = Kernel(function)
    cache_by_sources(compiled, function)
    return cast(Function, compiled)
