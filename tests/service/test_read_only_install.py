"""The service where Numba can cache nothing: no folder beside the sources, and no home."""

import shutil
import sys
from pathlib import Path

import kvtrack
import kvtrack_drivers
import kvtrack_tools
from kvtrack_tools.rehearsal.rig import Rig

# Every kernel is declared as usual, but only the frame reader's are compiled: all of them would take a minute.
WITHOUT_THE_TRACKERS_WARM_UP = """
import sys
import kvtrack.markers.finder
from kvtrack.pipeline import Pipeline
from kvtrack_tools.cli import main

assert kvtrack.__file__.startswith(sys.argv.pop(1))
Pipeline.warm_up = lambda _: None
main()
"""


def test_it_starts_from_a_read_only_install_with_no_home(tmp_path, monkeypatch):
    install, no_home = tmp_path / "install", tmp_path / "no-home"
    for package in (kvtrack, kvtrack_drivers, kvtrack_tools):
        source = Path(package.__file__).parent
        shutil.copytree(source, install / source.name, ignore=shutil.ignore_patterns("__pycache__"))
    # Files where the cache's folders would go, since permissions do not stop root.
    for blocked in (no_home, *(path.with_name("__pycache__") for path in install.rglob("__init__.py"))):
        blocked.touch()
    for name in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)

    rig = Rig(tmp_path / "service", {"imager": {"driver": "folder", "machine": "varian-truebeam", "path": "."}})
    rig.command = [sys.executable, "-c", WITHOUT_THE_TRACKERS_WARM_UP, str(install)]
    rig.environment = {"HOME": str(no_home), "PYTHONPATH": str(install)}
    with rig:
        assert rig.ask("status")["beam"] == "held"
        assert rig.stop() == 0
    assert not list(tmp_path.rglob("*.nbi"))
