import csv

import numpy as np
import pytest
from scipy.ndimage import center_of_mass
from typer.testing import CliRunner

from kvtrack.errors import InputError
from kvtrack.geometry import project, to_pixel
from kvtrack.plan import Plan
from kvtrack.settings import load
from kvtrack_drivers.simulator.examples import EXAMPLES
from kvtrack_tools.cli import build_app
from kvtrack_tools.site import open_site_scan


def simulate(out, *arguments):
    words = ["simulate", *map(str, arguments), "--out", str(out)]
    assert CliRunner().invoke(build_app("simulate"), words, catch_exceptions=False).exit_code == 0
    truth = list(csv.DictReader((out / "truth.csv").read_text().splitlines()))
    return list(open_site_scan(out / "frames", out / "site.yaml")), truth


@pytest.mark.parametrize("machine", ["elekta-xvi", "elekta-xvi-1024", "varian-obi", "varian-truebeam"])
def test_the_scan_reads_back_with_the_ball_where_the_truth_says(tmp_path, machine):
    imager = ["--machine", machine, "--fan", "half", "--flex-mm", 0, "--rate-hz", 2, "--duration-s", 1]
    frames, truth = simulate(tmp_path, "ball", *imager, "--start-deg", 358, "--setup-error-mm", 5, -4, 3)
    assert [frame.exposure.view.angle_deg for frame in frames] == pytest.approx([358, 1, 4, 1])
    assert [float(row["kv_angle_deg"]) for row in truth] == pytest.approx([358, 1, 4, 1])
    for frame, row in zip(frames, truth, strict=True):
        position_mm = [float(row[f"{axis}_mm"]) for axis in ("lr", "si", "ap")]
        assert position_mm == [5, -4, 3]
        pixel = float(row["column1"]), float(row["row1"])
        assert to_pixel(*project(*position_mm, frame.exposure.view), frame.panel) == pytest.approx(pixel, abs=0.01)
        shadow = np.maximum(52_000 - frame.pixels, 0)
        assert center_of_mass(shadow)[::-1] == pytest.approx(pixel, abs=0.05)


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_scene_file_that_is_written_gives_the_same_scan_again(tmp_path, name):
    first, truth = simulate(tmp_path / "first", name, "--duration-s", 0.3, "--seed", 4)
    again, truth_again = simulate(tmp_path / "again", tmp_path / "first" / "scene.yaml")
    assert truth == truth_again
    assert np.array_equal(first[-1].pixels, again[-1].pixels)
    plan = load(Plan, tmp_path / "again" / "plan.yaml")
    assert (plan.markers, plan.gate) == (EXAMPLES[name].plan.markers, EXAMPLES[name].plan.gate)


def test_mv_frames_read_back_among_the_kv_frames_with_the_markers_where_the_truth_says(tmp_path):
    frames, truth = simulate(tmp_path, "portal", "--duration-s", 4, "--rate-hz", 0.25, "--portal-hz", 0.5)
    assert [frame.exposure.source for frame in frames] == [row["source"] for row in truth] == ["kv", "kv", "mv", "mv"]
    frame, row = frames[-1], truth[-1]
    assert frame.exposure.view.angle_deg == pytest.approx(float(row["mv_angle_deg"]))
    shown = [(round(float(row[f"row{k}"])), round(float(row[f"column{k}"]))) for k in (1, 2, 3) if row[f"row{k}"]]
    assert shown
    for r, c in shown:
        assert frame.pixels[r, c] < 0.98 * np.median(frame.pixels[r - 8 : r + 9, c - 8 : c + 9])


def test_a_triggered_scan_declares_its_interval_and_its_signal_shares_the_frames_clock(tmp_path):
    frames, _ = simulate(tmp_path, "breathing-signal", "--duration-s", 2, "--rate-hz", 1, "--kv-interval-s", 1.5)
    times_s = np.array([frame.exposure.time_s for frame in frames])
    assert times_s - times_s[0] == pytest.approx([0, 1, 12, 13.5])
    assert load(Plan, tmp_path / "plan.yaml").imaging.kv_interval_s == 1.5
    signal = np.genfromtxt(tmp_path / "breathing.csv", delimiter=",", names=True)
    assert signal["time_s"][[0, -1]] - times_s[0] == pytest.approx([0, 14], abs=0.04)
    assert np.ptp(signal["breathing"]) == pytest.approx(1, abs=0.4)


def test_faults_and_a_trace_reach_the_files(tmp_path):
    (tmp_path / "robot.txt").write_text("0 0 0 0 0 0 0\n10 0 20 0 0 0 0\n")
    faults = ["--fault", "blank:1:1", "--fault", "frames-stopped:2:1", "--setup-error-mm", 0, 0, 0]
    frames, truth = simulate(tmp_path, "--trace", tmp_path / "robot.txt", "--rate-hz", 1, "--duration-s", 4, *faults)
    assert [(float(row["si_mm"]), row["fault"]) for row in truth] == [(0, ""), (2, "blank"), (6, "")]
    assert [np.median(frame.pixels) < 100 for frame in frames] == [False, True, False]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["kidney"], "neither a file nor one of prostate"),
        (["--machine", "cyberknife"], "machine: Input should be"),
        (["--rate-hz", 11], "at most 5.5"),
        (["--duration-s", 1e5], "at most 100000"),
        (["--fault", "blank"], "expected KIND:AT_S:DURATION_S"),
        (["--fault", "unreadable:1:1"], "cannot be written to files"),
        (["--fault", "frames-stopped:0:60"], "leaves no frame"),
        (["--portal-hz", 4], "only for varian-truebeam"),
        (["--breathing"], "only for varian-truebeam"),
        (["--trace", "nowhere.txt"], "No such file"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        simulate(tmp_path / "out", *arguments)
    assert not (tmp_path / "out").exists()


def test_a_users_plan_is_not_overwritten(tmp_path):
    (tmp_path / "plan.yaml").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        simulate(tmp_path)
    assert (tmp_path / "plan.yaml").read_text() == "mine"
