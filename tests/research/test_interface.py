import ast
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import kvtrack
from kvtrack.frame import LostFrame
from kvtrack.safety.faults import Fault
from research.running import run
from research.tutorial import BLOCKS, Crossing, install_crossing
from study.test_study import write_trace

AXES = ["lr_mm", "si_mm", "ap_mm"]


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("tutorial"), {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for block in BLOCKS:
            exec(block, names)
    return names | {"folder": folder}


def test_the_tutorial_runs_and_tracks(tutorial):
    rms_error_mm, positions = tutorial["rms_error_mm"], tutorial["positions"]
    assert len(tutorial["tracked"]) > 0.8 * len(positions)
    assert rms_error_mm(positions) < 0.8 < rms_error_mm(tutorial["crossing"]) < 3
    assert tutorial["result"].belief.position_mm == pytest.approx(tutorial["from_arrays"][AXES].iloc[-1], abs=1e-4)
    assert tutorial["from_arrays"][AXES].iloc[-1].tolist() == pytest.approx(positions[AXES].iloc[59], abs=0.05)
    assert tutorial["guided"].iloc[-500:].query("source == 'breathing'")["state"].eq("tracking").mean() > 0.9
    assert {path.name for path in tutorial["folder"].iterdir()} == {"python-positions.png", "python-frame.png"}


def test_tables_in_memory_give_what_the_command_writes(tutorial, tmp_path):
    sightings, plan = tutorial["sightings"], tutorial["scan"].plan
    sightings.to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "plan.yaml").write_text(yaml.safe_dump(plan.model_dump(mode="json")))
    run("infer", tmp_path / "a.csv", "--plan", tmp_path / "plan.yaml", "--out", tmp_path)
    inferred = kvtrack.infer(sightings.convert_dtypes().set_index("time_s"), tmp_path / "plan.yaml")
    written = pd.read_csv(tmp_path / "a.positions.csv")
    assert list(inferred) == list(written)
    pd.testing.assert_frame_equal(inferred[[*AXES, "beam_hold"]], written[[*AXES, "beam_hold"]])
    np.testing.assert_allclose(inferred[AXES], tutorial["positions"][AXES], atol=0.01)


def test_a_method_of_your_own_works_by_entry_point_and_as_an_object(tutorial, tmp_path, monkeypatch):
    install_crossing(tmp_path, monkeypatch)
    by_name = kvtrack.infer(tutorial["sightings"], tutorial["scan"].plan, "crossing")
    pd.testing.assert_frame_equal(by_name, tutorial["crossing"])
    traces = [write_trace(tmp_path / f"{k}.txt", 131, scale=k) for k in (1, 0.5)]
    tables = kvtrack.study(traces, ["crossing", Crossing(), "blend"], out=tmp_path / "study", jobs=1)
    rms_mm = tables["fractions"].pivot(index="trace", columns="method", values="rms_mm")
    assert rms_mm["crossing"].tolist() == rms_mm["Crossing"].tolist()
    assert tables["fractions"].query("best == 1")["method"].tolist() == ["blend"] * 2
    assert f"<b>{rms_mm['blend'].iloc[0]:.2f}</b>" in (tmp_path / "study" / "report.html").read_text()


def test_plot_takes_other_tables_with_or_without_names(tutorial):
    tracked, truth = kvtrack.track(tutorial["frames"], tutorial["scan"].plan), tutorial["scan"].truth
    for beside, names in ((truth, ["Other"]), ([truth, truth], ["Other 1", "Other 2"]), ({"Truth": truth}, ["Truth"])):
        lines = kvtrack.plot(tracked, beside=beside).axes[1].lines
        assert [line.get_label() for line in lines] == ["Tracked", *names]
        assert list(lines[-1].get_ydata()) == truth["si_mm"].tolist()


def test_a_plan_can_be_a_dictionary(tutorial):
    tracked = kvtrack.track(tutorial["frames"], tutorial["scan"].plan.model_dump(mode="json"))
    pd.testing.assert_frame_equal(tracked.positions, tutorial["from_arrays"])


def test_a_pipeline_holds_for_a_lost_frame_as_infer_does(tutorial):
    rows, pipeline = kvtrack.measurements(tutorial["sightings"][:60]), kvtrack.start_pipeline(tutorial["scan"].plan)
    results = [pipeline.step(row) for row in [*rows, LostFrame(Fault.UNREADABLE_FRAME, "cut short")]]
    assert kvtrack.positions_table(results).iloc[-1][["beam_hold", "fault"]].tolist() == [1, "unreadable_frame"]


GEOMETRY = {"time_s": [0, 1], "angle_deg": 0, "pitch_mm": 0.8, "sdd_mm": 1536}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: kvtrack.infer(s.sightings.drop(columns="sad_mm")), "no column is named sad_mm"),
        (lambda s: kvtrack.infer(s.sightings.iloc[:, :9], s.plan), "has 1 markers, but the plan has 3"),
        (lambda s: kvtrack.infer(s.sightings, method=object()), "an object with locate, refit, shift"),
        (lambda s: kvtrack.infer(s.sightings, breathing=s.truth), "expected the columns time_s and breathing"),
        (lambda s: kvtrack.track(np.ones((2, 8, 8)), s.plan), "frames_from gives an array of pixels its geometry"),
        (lambda s: kvtrack.track(s.frames), "plan: is needed"),
        (lambda _: kvtrack.frames_from(np.ones((3, 8, 8)), **GEOMETRY), "time_s: expected one number, or one for"),
        (lambda _: kvtrack.frames_from(-np.ones((2, 8, 8)), **GEOMETRY), "not negative"),
        (lambda _: kvtrack.frames_from([np.ones((8, 8)), np.ones((9, 9))], **GEOMETRY), "the same rows and columns"),
        (
            lambda _: kvtrack.frames_from(np.ones((2, 8, 8)), **GEOMETRY | {"time_s": pd.to_datetime([0, 1])}),
            "not dates",
        ),
        (lambda s: kvtrack.track(s.frames, {"markers": 3}), "plan, markers: "),
        (
            lambda s: kvtrack.track(s.plan, list(s.frames[:2])),
            "plan: expected a Plan, a dictionary of its keys or the path",
        ),
        (lambda s: kvtrack.track(s, s.plan), "frames: expected a folder or frames, but found Simulation"),
        (lambda s: kvtrack.track([], s.plan), "frames: there are none"),
        (lambda s: kvtrack.infer(s.sightings, site={"gate": {}}), "site: expected a path, not dict"),
        (lambda s: kvtrack.start_pipeline(s.plan).step(np.ones((8, 8))), "not ndarray; kvtrack.frames_from makes"),
        (lambda s: kvtrack.plot(s.truth, beside=s.sightings), "beside, Other: expected a table with the columns"),
        (lambda s: kvtrack.plot(s.truth.assign(si_mm="up")), "must hold numbers"),
        (lambda _: kvtrack.plot_frame(np.ones((8, 8))), "frame: expected one Frame"),
        (lambda _: kvtrack.simulate(colums=3), "colums: unknown key"),
    ],
)
def test_bad_input_names_its_cause(tutorial, call, message):
    with pytest.raises(kvtrack.InputError, match=re.escape(message)):
        call(tutorial["scan"])


def test_every_name_is_typed_and_none_is_loaded_with_the_service():
    stub = ast.parse(Path(kvtrack.__file__).with_suffix(".pyi").read_text())
    homes = {one.name: line.module for line in stub.body if isinstance(line, ast.ImportFrom) for one in line.names}
    assert homes == {name: getattr(kvtrack, name).__module__ for name in kvtrack.__all__}
    loaded = "import sys, kvtrack.service.main; print({'pandas', 'matplotlib', 'kvtrack_tools'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", loaded], text=True) == "set()\n"
