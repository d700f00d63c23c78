import os
import re
import subprocess
import sys
import tracemalloc

import numpy as np

from kvtrack.jit import kernel

CALLER = """
from kvtrack.jit import kernel
from sample.callee import inner

@kernel
def outer():
    return inner()
"""
CALLEE = """
from kvtrack.jit import kernel

@kernel
def inner():
    return {}
"""
LONG_CALLEE = f"""
from math import sin
from kvtrack.jit import kernel

@kernel
def inner(x):
    return {" + ".join(f"sin({k} * x)" for k in range(1, 60))}

@kernel
def outer(x):
    return inner(inner(x))
"""


def test_a_caller_is_compiled_again_when_a_callee_in_another_file_changes(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    package = tmp_path / "sample"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "caller.py").write_text(CALLER)

    def run_with(value):
        (package / "callee.py").write_text(CALLEE.format(value))
        script = "from sample.caller import outer; print(outer(), sum(outer.stats.cache_hits.values()))"
        return subprocess.check_output([sys.executable, "-B", "-c", script], cwd=tmp_path, text=True).split()

    assert run_with(1) == ["1", "0"]
    assert run_with(1) == ["1", "1"]
    assert run_with(2) == ["2", "0"]


def test_compiling_is_announced_once_and_loading_never(tmp_path):
    (tmp_path / "sample.py").write_text(LONG_CALLEE)
    command = [sys.executable, "-B", "-c", "from sample import *; inner(1.0); outer(1.0)"]
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    said = [subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, check=True).stderr for _ in range(2)]
    assert [text.count(b"kvtrack: compiling") for text in said] == [1, 0]


def test_arrays_made_in_a_kernel_are_freed_and_borrowed_ones_are_kept():
    @kernel
    def made(count):
        return np.ones(count)

    @kernel
    def tail(values):
        return values[1:]

    @kernel
    def total(values):
        return values[:-1].sum()

    @kernel
    def work(values):
        values[1:] = values[:-1]
        return total(tail(made(100_000))) + total(values[values > 0])

    values = np.arange(4.0)
    assert (work(values), total(values)) == (99_999, 1)
    references = sys.getrefcount(values)
    tracemalloc.start()
    work(values), total(values)
    kept_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert (kept_bytes < 10_000, sys.getrefcount(values)) == (True, references)
    assert tail(np.arange(3.0)).tolist() == [1, 2]


def test_a_kernel_holds_its_callees_so_that_it_rounds_the_same_fresh_or_cached(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    (tmp_path / "sample.py").write_text(LONG_CALLEE)
    script = "from sample import outer; outer(1.0); print(*outer.inspect_asm().values())"
    assembly = subprocess.check_output([sys.executable, "-B", "-c", script], cwd=tmp_path, text=True)
    (public,) = re.findall(r"\.(?:globl|weak)\s+(_ZN7cpython6sample5outer|_ZN6sample)", assembly)
    assert public == "_ZN7cpython6sample5outer"


def test_a_damaged_or_unwritten_entry_is_compiled_again_and_never_replaced_by_old_code(tmp_path):
    def run_with(value, first=""):
        (tmp_path / "sample.py").write_text(CALLEE.format(value))
        script = f"{first}\nfrom sample import inner; print(inner())"
        return int(subprocess.check_output([sys.executable, "-B", "-c", script], cwd=tmp_path, env=env))

    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    assert run_with(1) == 1
    assert run_with(2, "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))") == 2
    assert run_with(2) == 2
    for entry in (tmp_path / "cache").rglob("*.nbc"):
        entry.write_bytes(b"")
    assert run_with(2) == 2
