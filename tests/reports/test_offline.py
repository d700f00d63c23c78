import numpy as np
import pytest

from kvtrack.config import CoreSettings
from kvtrack.errors import InputError
from kvtrack.frame import Couch, Exposure, Sightings
from kvtrack.geometry import View, project
from kvtrack.plan import Plan
from kvtrack_drivers.simulator.settings import three_seeds
from kvtrack_tools.analysis.offline import run_offline, write_positions
from kvtrack_tools.qa.criteria import NAMED
from kvtrack_tools.qa.dynamic import interruption_test
from kvtrack_tools.qa.latency import latency_test
from kvtrack_tools.reports import fraction_figures
from kvtrack_tools.reports.run_file import write_run_file
from kvtrack_tools.reports.timelines import open_timeline
from reports.test_fraction import report

HEADER = "time_s,kv_angle_deg,state,fault,beam_hold,lr_mm,si_mm,ap_mm"


def table(folder, *rows, name="positions.csv", header=HEADER):
    (folder / name).write_text("\n".join([header, *rows]) + "\n")
    return folder / name


def test_a_gap_is_a_hold_and_a_new_clock_is_a_pause_of_unknown_length(tmp_path):
    rows = [f"{time_s},0,tracking,,0,1,2,3" for time_s in (100, 100.2, 115.2, 115.4, 0, 0.2)]
    timeline = open_timeline(table(tmp_path, *rows[:2], ",,lost,unreadable_frame,1,1,2,3", *rows[2:]))
    first, _ = fraction_figures.holds(timeline)
    assert (first.start_s, first.duration_s) == pytest.approx((0.2, 15))
    assert [cause.name for cause in first.causes_s] == ["unreadable_frame", "frames_stopped"]
    assert (timeline.lost_frames, timeline.unknown_pauses_s) == (1, [pytest.approx(17.4)])
    assert np.diff(timeline.rows["at_s"]).min() >= 0


@pytest.mark.parametrize(
    ("rows", "header", "words"),
    [
        ([], HEADER, "no rows follow"),
        (["0,0,1000,1500"], "time_s,kv_angle_deg,sad_mm,sdd_mm", "no column state"),
        (["0,0,tracking,,0,,,"], HEADER, "line 2: tracking, but"),
        (["0,0,lost,new_fault,1,,,"], HEADER, "line 2, fault: not a value"),
        (["0,0,lost,,1,,,", "1e9,0,lost,,1,,,"], HEADER, "must be in seconds"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, rows, header, words):
    with pytest.raises(InputError, match=words):
        open_timeline(table(tmp_path, *rows, header=header))


def test_a_folder_of_several_results_is_not_guessed_at(tmp_path):
    table(tmp_path, "0,0,lost,,1,,,", name="a.positions.csv")
    assert open_timeline(tmp_path).name == "a"
    table(tmp_path, "0,0,lost,,1,,,", name="b.positions.csv")
    with pytest.raises(InputError, match="holds 2 tables"):
        open_timeline(tmp_path)


def test_offline_results_are_reported_and_judged(tmp_path):
    """Feet first, with a gate of its own, a hold, and a couch shift in the read-out."""
    gate = {"tolerance_mm": 4, "resume": "automatic"}
    plan = Plan(markers=three_seeds().markers, patient_position="FFS", gate=gate, label="Jane Roe")
    frames, away_mm = [], np.array([0.0, 6.0, 0.0])
    for time_s in np.r_[0:150, 250:350] / 5:
        view, couch_mm = View(6 * time_s % 360, 1000.0, 1500.0), -away_mm * (time_s > 40)
        at_mm = away_mm * np.interp(time_s, [20, 24], [0, 1]) + couch_mm
        uv_mm = np.column_stack(project(*(plan.positions_mm + at_mm).T, view))
        frames.append(Sightings(Exposure(time_s, view, couch=Couch(tuple(couch_mm))), uv_mm, np.ones(3)))
    settings = CoreSettings()
    write_positions(tmp_path / "positions.csv", [step.result for step in run_offline(settings, plan, frames)])
    write_run_file(tmp_path / "positions.csv", settings, plan)
    np.savetxt(
        tmp_path / "trace.txt", [(at_s, 0, np.interp(at_s, [25, 29], [0, 6]), 0) for at_s in np.arange(0, 90, 0.2)]
    )

    assert not interruption_test(tmp_path, tmp_path / "trace.txt", None, NAMED["default"]).failures
    page, tables = report(tmp_path, tmp_path / "out", "--csv")
    assert "OFFLINE RESULTS" in page
    assert "-4 to +4" in page
    assert "Jane" not in page + (tmp_path / "run.json").read_text()
    assert [(row["time_s"], row["superior_mm"]) for row in tables["shifts"]] == [("50.000", "6.000")]
    assert tables["holds"][1]["all_causes"].startswith("outside_gate frames_stopped")


def test_latency_needs_a_record(tmp_path):
    with pytest.raises(InputError, match="no host's clock"):
        latency_test(table(tmp_path, "0,0,lost,,1,,,"), tmp_path / "log.csv", 0, NAMED["default"])
