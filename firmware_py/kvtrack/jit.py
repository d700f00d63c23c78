"""The one decorator for Numba kernels.

Numba's own cache looks only at the file that defines a kernel, so a caller keeps its old code when a callee in
another file changes, and gives wrong answers. Here the key is a hash of that file and of every project file that it
imports, directly or not.
"""

import hashlib
import importlib.util
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.extending import register_jitable

from kvtrack import geometry

Function = TypeVar("Function", bound=Callable[..., Any])

# Everything that lets loops vectorise, but not the promise of no NaN: NaN means "not seen".
_FAST_MATH = {"contract", "reassoc", "arcp", "nsz", "afn"}
_IMPORT = re.compile(r"^\s*(?:from|import) ([\w.]+)(?: import (\([^)]*\)|.*))?", re.MULTILINE)

for _function in geometry.KERNEL_FUNCTIONS:
    register_jitable(error_model="numpy")(_function)


def kernel(function: Function) -> Function:
    """Compiles `function` on first use: cached on disk, free of the GIL, and with division by zero giving inf."""
    # Inlined, because a call may bind to another copy of its callee, which rounds differently, according to whether
    # that was just compiled or loaded from the cache. A record would then not replay to the same numbers.
    compiled = numba.njit(nogil=True, fastmath=_FAST_MATH, error_model="numpy", forceinline=True)(function)
    if not numba.config.DISABLE_JIT:
        _cache_by_sources(compiled, function)
    return cast(Function, compiled)


def _cache_by_sources(compiled: Any, function: Callable[..., Any]) -> None:
    try:
        store = FunctionCache(function)
    except RuntimeError:
        return  # no writable cache folder: compile at each start
    stamp = _sources_hash(function.__module__)
    store._cache_file = IndexDataCacheFile(store.cache_path, store._impl.filename_base, stamp)
    compiled._cache = store


@cache
def _sources_hash(module: str) -> str:
    packages = {"kvtrack", module.partition(".")[0]}
    digests: dict[str, bytes] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if name not in digests and name.partition(".")[0] in packages:
            digests[name], imported = _read_module(name)
            waiting += imported
    return hashlib.sha256(b"".join(digests[name] for name in sorted(digests))).hexdigest()


@cache
def _read_module(name: str) -> tuple[bytes, list[str]]:
    """A module's digest and the dotted names that it imports; nothing for a name that is not a source file."""
    package, *inner = name.split(".")
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        return b"", []
    path = Path(spec.origin).parent.joinpath(*inner).with_suffix(".py") if inner else Path(spec.origin)
    if not path.is_file():
        return b"", []
    source = path.read_text(encoding="utf-8")
    imported = []
    for parent, members in _IMPORT.findall(source):
        imported += [parent, *(f"{parent}.{member}" for member in re.findall(r"\w+", members))]
    return hashlib.sha256(source.encode()).digest(), imported
