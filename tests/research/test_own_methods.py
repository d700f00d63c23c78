"""A user's method: when it is broken, when it is not installed, and in a refined run."""

import shutil
import threading

import numpy as np
import pandas as pd
import pytest

import kvtrack
from kvtrack.errors import InputError
from kvtrack.record import Record
from kvtrack.safety.faults import Fault
from kvtrack.safety.result import Hold
from research.running import run
from research.test_replay import AXES, serve
from research.tutorial import Crossing, install_crossing


@pytest.fixture(scope="module")
def scan():
    return kvtrack.simulate("liver", columns=192, rows=192, arcs=[{"rate_hz": 5, "duration_s": 14}])


def locating(answer):
    return type("Mine", (Crossing,), {"locate": lambda _, __: answer()})


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (locating(lambda: (np.nan, 0, 0)), r"Mine: locate must return three finite numbers, not \(nan, 0, 0\)"),
        (locating(lambda: None), "Mine: locate must return three numbers, not None"),
        (locating(lambda: (1, 2)), r"Mine: locate must return three numbers, not \(1, 2\)"),
        (locating(lambda: 1 / 0), r"Mine: locate raised ZeroDivisionError at line \d+ of test_own_methods.py"),
        (lambda ray: ray, "calling it with no arguments raised TypeError"),
        ("gpdf", "expected one of blend, .*install the package that provides it"),
    ],
)
def test_a_broken_method_is_named_with_the_cause(scan, method, message):
    with pytest.raises(InputError, match=message):
        kvtrack.infer(scan.sightings, scan.plan, method)


@pytest.mark.parametrize(
    ("entry_point", "why"), [("my_methods:Crosing", "has no attribute 'Crosing'"), ("my_metods:X", "No module named")]
)
def test_a_mistyped_entry_point_is_named(scan, tmp_path, monkeypatch, entry_point, why):
    install_crossing(tmp_path, monkeypatch, entry_point)
    scan.sightings.to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "site.yaml").write_text(
        "{mode: phantom, imager: {driver: simulated}, outputs: [{driver: udp, host: 127.0.0.1, port: 9000}], "
        "record: {directory: records}, motion: {method: crossing}}"
    )
    infer = ["infer", tmp_path / "a.csv", "--out", tmp_path, "--method", "crossing"]
    for command in (infer, ["check", tmp_path / "site.yaml"]):
        with pytest.raises(InputError, match=f"crossing: its entry point {entry_point} cannot be loaded .*{why}"):
            run(*command)


def test_the_service_holds_the_beam_when_a_method_fails_and_will_not_start_if_it_always_does(
    scan, tmp_path, monkeypatch
):
    install_crossing(tmp_path, monkeypatch)
    frames, bad = [(frame.exposure.time_s, frame) for frame in scan.frames[:30]], scan.frames[25].exposure.view
    monkeypatch.setattr("my_methods.Crossing.locate", lambda _, ray: (np.nan if ray.seen_from == bad else 0, 0, 0))
    record = serve(tmp_path / "records", scan.plan, frames, motion={"method": "crossing"})
    failed = [entry.sent for entry in Record(record).entries() if Fault.INTERNAL_ERROR in entry.sent.faults]
    assert {result.hold for result in failed} == {Hold.FAULT}
    monkeypatch.setattr("my_methods.Crossing.locate", lambda _, __: (np.nan, 0, 0))
    with pytest.raises(InputError, match="crossing: locate must return three finite numbers"):
        serve(tmp_path / "others", scan.plan, frames, motion={"method": "crossing"})


def test_a_run_with_nothing_tracked_names_its_commonest_fault(scan, tmp_path):
    scan.sightings[::-1].to_csv(tmp_path / "a.csv", index=False)
    printed = run("infer", tmp_path / "a.csv", "--out", tmp_path).stdout
    assert "70 frames, 0 tracked, beam permitted in 0 (the commonest fault was time_backwards, in 69)" in printed


def test_results_open_without_their_method_and_only_running_it_is_refused(scan, tmp_path, monkeypatch):
    install_crossing(tmp_path, monkeypatch)
    frames = [(frame.exposure.time_s, frame) for frame in scan.frames]
    record = serve(tmp_path / "records", scan.plan, frames, motion={"method": "crossing"})
    run("replay", record, "--out", tmp_path / "offline")
    with_it = kvtrack.replay(record, method="blend").positions
    shutil.rmtree(tmp_path / "my_methods-1.dist-info")

    for results in (record, tmp_path / "offline"):
        run("report", results, "--out", pages := tmp_path / f"{results.name}-report")
        assert "crossing" in next(pages.glob("*.html")).read_text()
        assert len(kvtrack.cohort(results, jobs=1).fractions) == 1
    pd.testing.assert_frame_equal(kvtrack.replay(record, method="blend").positions, with_it)
    for command in (["replay", record], ["replay", record, "--gate", 2], ["track", record, "--out", tmp_path / "t"]):
        with pytest.raises(InputError, match="crossing: is not installed; install the package that provides it"):
            run(*command)


def test_refining_with_an_object_or_a_class_gives_what_its_name_gives(scan, tmp_path, monkeypatch):
    install_crossing(tmp_path, monkeypatch)
    by_name, blend, *own = (
        kvtrack.track(scan.frames, scan.plan, method=method, refine=True).positions
        for method in ("crossing", "blend", Crossing(), Crossing)
    )
    for positions in own:
        pd.testing.assert_frame_equal(positions, by_name)
    assert (by_name[AXES] - blend[AXES]).abs().max().max() > 0.1
    locked = Crossing()
    locked.lock = threading.Lock()
    with pytest.raises(InputError, match="cannot be copied; give its class"):
        kvtrack.track(scan.frames, scan.plan, method=locked, refine=True)
