import os
import subprocess
import sys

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


def test_a_kernel_holds_its_callees_so_that_it_rounds_the_same_fresh_or_cached(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    (tmp_path / "sample.py").write_text(LONG_CALLEE)
    script = "from sample import outer; outer(1.0); print(*outer.inspect_asm().values())"
    assembly = subprocess.check_output([sys.executable, "-B", "-c", script], cwd=tmp_path, text=True)
    assert "_ZN6sample5outer" in assembly
    assert "_ZN6sample5inner" not in assembly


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
