"""The terminal shows a path as it was typed, and logs and records show none. Files are written whole."""

import resource
import signal
import subprocess
from pathlib import Path

import pytest

from kvtrack.errors import InputError
from kvtrack.whole_file import write_whole
from kvtrack_tools.rehearsal.rig import KVTRACK, Rig

PATIENT = "SMITH^JOHN 12345"


def test_an_error_has_its_path_for_the_terminal_and_none_for_the_log():
    error = InputError(Path(f"../{PATIENT}/smith\x1b.his"), "cut short", "byte 4")
    assert str(error) == f"../{PATIENT}/smith?.his, byte 4: cut short"
    assert error.reason == "byte 4: cut short"


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["check", f"{PATIENT}/bad.yaml"], 2, f"kvtrack: {PATIENT}/bad.yaml, line 2: "),
        (["demo", "--out", f"{PATIENT}/bad.yaml/out"], 2, f"{PATIENT}/bad.yaml/out: Not a directory"),
        (["--version"], 0, "kvtrack 0."),
    ],
    ids=["file", "system", "version"],
)
def test_commands_name_the_path_as_typed(tmp_path, arguments, status, words):
    (tmp_path / PATIENT).mkdir()
    (tmp_path / PATIENT / "bad.yaml").write_text("mode: phantom\nmode: phantom\n")
    done = subprocess.run([*KVTRACK, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == status
    assert words in done.stdout + done.stderr


def test_the_log_says_that_the_watched_folder_is_gone_and_not_whose_it_is(tmp_path):
    with Rig(tmp_path, {"imager": {"driver": "folder", "machine": "elekta-xvi", "path": f"{PATIENT}/cbct"}}) as rig:
        rig.wait_for(lambda heard: "imager_unavailable" in heard.held_because)
    log = rig.log_file.read_text()
    assert "the watched folder: No such file or directory" in log
    assert "SMITH" not in log


@pytest.mark.parametrize("before", [None, "the old plan"])
def test_a_write_that_runs_out_of_room_changes_nothing(tmp_path, before):
    path = tmp_path / "plan.yaml"
    if before:
        write_whole(path, before)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError) as raised:
            write_whole(path, "marker\n" * 100)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert raised.value.filename == str(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ([before] if before else [])


def test_a_replaced_file_keeps_its_permissions_and_its_link(tmp_path):
    write_whole(tmp_path / "real", "old", mode=0o600)
    (tmp_path / "link").symlink_to("real")
    write_whole(tmp_path / "link", "new")
    assert (tmp_path / "real").read_text() == "new" and (tmp_path / "real").stat().st_mode & 0o777 == 0o600
