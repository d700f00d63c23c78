"""Compiled kernels on disk, one whole file for each.

Numba's own cache looks only at the file that defines a kernel, so a caller keeps its old code when a callee in another
file changes. It also writes an index before the code, so a failed write leaves the old code under the new key. Here
each file's name holds a hash of the kernel's module and of every project file that it imports, directly or not.
"""

import contextlib
import hashlib
import importlib.util
import os
import pickle
import re
import sys
import time
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

STALE_KEPT_S = 24 * 3600
"""Code compiled from other sources is kept this long, since another installation may share the folder."""
_CHECKSUM_BYTES = 4
_IMPORT = re.compile(r"^\s*(?:from|import) ([\w.]+)(?: import (\([^)]*\)|.*))?", re.MULTILINE)


class _Files:
    """Takes the place of Numba's index. Whatever cannot be read is a miss, and whatever cannot be written is let go."""

    def __init__(self, folder: Path, function: Callable[..., Any]) -> None:
        self._folder, self._kernel = folder, f"{function.__module__}.{function.__name__}"
        self._version = f"{self._kernel}-{_sources_hash(function.__module__)[:16]}"

    def _path(self, key: object) -> Path:
        digest = hashlib.sha256(repr((key, numba.__version__, sys.version)).encode()).hexdigest()
        return self._folder / f"{self._version}-{digest[:16]}.nbc"

    def load(self, key: object) -> object:
        with contextlib.suppress(Exception):  # unpickling may raise anything
            stored = self._path(key).read_bytes()
            if stored[:_CHECKSUM_BYTES] == _checksum(stored[_CHECKSUM_BYTES:]):
                return pickle.loads(stored[_CHECKSUM_BYTES:])
        return None

    def save(self, key: object, compiled: object) -> None:
        path, code = self._path(key), dumps(compiled)
        unfinished = path.with_suffix(f".{os.getpid()}")
        with contextlib.suppress(OSError):
            self._folder.mkdir(exist_ok=True)
            unfinished.write_bytes(_checksum(code) + code)
            unfinished.replace(path)
            for other in self._folder.glob(f"{self._kernel}-*"):
                if not other.name.startswith(self._version) and time.time() - other.stat().st_mtime > STALE_KEPT_S:
                    other.unlink()


def _checksum(code: bytes) -> bytes:
    return zlib.crc32(code).to_bytes(_CHECKSUM_BYTES)


def cache_by_sources(compiled: Any, function: Callable[..., Any]) -> None:
    try:
        store = FunctionCache(function)
    except RuntimeError:
        return  # no writable cache folder: compile at each start
    shared = numba.config.CACHE_DIR
    store._cache_file = _Files(Path(shared, "kvtrack") if shared else Path(store.cache_path), function)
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
