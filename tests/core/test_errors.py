"""No error gives away a patient through the name of a folder."""

import subprocess
from pathlib import Path

import pytest

from kvtrack.errors import InputError
from kvtrack_tools.rehearsal.rig import KVTRACK, Rig

PATIENT = "SMITH^JOHN 12345"


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        (f"/data/{PATIENT}/cbct/00001.his", "/data/***/cbct/00001.his"),
        (f"/data/{PATIENT}", "/data/***"),
        ("john.smith", "***"),
        ("../smith/fraction 3/scan_12345/Scan-2", "../***/fraction 3/***/Scan-2"),
        ("/srv/kv/incoming/12/RS.A12.CT 1.dcm", "/srv/kv/incoming/***/RS.***.CT 1.dcm"),
        ("/var/lib/kvtrack/2027-01-02_090000_a1b2c3/journal.jsonl",) * 2,
    ],
)
def test_only_folders_that_are_known_to_name_nobody_are_shown(path, shown):
    assert str(InputError(Path(path), "cut short", "byte 4")) == f"{shown}, byte 4: cut short"


def test_any_file_is_named_but_no_folder_passes_for_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = Path("smith.dcm")
    folder.mkdir()
    (folder / "IM0001").touch()
    assert [str(InputError(path, "bad")) for path in (folder, folder / "IM0001")] == ["***: bad", "***/IM0001: bad"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["check", f"{PATIENT}/bad.yaml"], "***/bad.yaml, line 2: "),
        (["report", "--csv", PATIENT], "it has no journal.jsonl (*** may name a patient; see argument 3)"),
        (["demo", "--out", f"{PATIENT}/bad.yaml/out"], "***/***/out: Not a directory"),
        (["replay", *f"{PATIENT}/cbct".split()], "Put quotes round a path"),
        ([PATIENT], "No such command '***'"),
    ],
    ids=["file", "folder", "system", "unquoted", "misplaced"],
)
def test_commands_name_the_cause_and_not_the_patient(tmp_path, arguments, words):
    (tmp_path / PATIENT).mkdir()
    (tmp_path / PATIENT / "bad.yaml").write_text("mode: phantom\nmode: phantom\n")
    done = subprocess.run([*KVTRACK, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert words in done.stderr
    assert not any(part in done.stderr for part in ("SMITH", "JOHN", "12345"))


def test_the_log_names_a_watched_folder_that_is_gone_and_not_the_patient(tmp_path):
    with Rig(tmp_path, {"imager": {"driver": "folder", "machine": "elekta-xvi", "path": f"{PATIENT}/cbct"}}) as rig:
        rig.wait_for(lambda heard: "imager_unavailable" in heard.held_because)
    log = rig.log_file.read_text()
    assert "***/cbct: No such file or directory" in log
    assert "SMITH" not in log
