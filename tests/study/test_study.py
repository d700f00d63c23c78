import csv
import math

import numpy as np
import pytest
from typer.testing import CliRunner

from kvtrack.errors import InputError
from kvtrack.motion.settings import MotionSettings
from kvtrack_tools.cli import build_app
from kvtrack_tools.study.attempt import Attempt, attempt, squared_errors_mm2
from kvtrack_tools.study.fraction import Timing, load_fraction
from kvtrack_tools.study.inputs import choose_sweep_groups, load_fractions
from kvtrack_tools.study.measures import motion_parameters, periodicity_index, spearman, summarise


def write_trace(path, duration_s=140, loose_mm=0.0, scale=1.0):
    """Breathing along a line, plus an AP motion that SI says nothing about."""
    time_s = np.arange(0, duration_s + 0.1, 0.2)
    pose = np.outer(np.sin(2 * np.pi * time_s / 4), (2, 8, 3)) + (20, 0, 0)  # noqa: RUF005
    pose[:, 2] += loose_mm * np.sin(2 * np.pi * time_s / 1.7)
    path.parent.mkdir(exist_ok=True)
    np.savetxt(path, np.column_stack([time_s, scale * pose, 0 * pose]), fmt="%.4f")
    return path


def test_a_fraction_follows_the_papers_geometry(tmp_path):
    fraction = load_fraction(write_trace(tmp_path / "a.txt", 400), "a", "g", Timing())
    cbct, treatment = fraction.cbct, fraction.treatment
    assert fraction.cbct_lost == pytest.approx(0.4, abs=0.02)
    assert (cbct.time_s[1], cbct.angle_deg[11], cbct.sdd_mm) == pytest.approx((1 / 11, 6, 1500))
    assert (treatment.time_s[0], treatment.time_s[1], len(treatment.time_s)) == pytest.approx((120, 120.2, 1400))
    assert treatment.angle_deg[[0, 5, 625, 630, 1250, 1255]] == pytest.approx([0, 1.6, 200, 198.4, 0, 1.6], abs=1e-6)
    assert treatment.truth_mm[5] == pytest.approx((2, 8, 3), abs=0.01)
    assert treatment.uv_mm[5, 0] == pytest.approx((1.8 * 1.92, 1.8 * 8), abs=0.06)


def test_motion_along_a_line_is_recovered_and_loose_motion_is_not(tmp_path):
    def rms_mm(loose_mm):
        fraction = load_fraction(write_trace(tmp_path / "a.txt", loose_mm=loose_mm), "a", "g", Timing())
        return summarise([attempt(fraction, MotionSettings(method="g-pdf"))]).rms_mm

    assert rms_mm(0) < 0.15
    assert 0.5 < rms_mm(2) < 2 / math.sqrt(2) + 0.2


def test_the_sweep_gives_the_estimators_own_errors_with_frames_refused(tmp_path):
    fraction = load_fraction(write_trace(tmp_path / "a.txt", 160, loose_mm=1.0), "a", "g", Timing())
    fraction.treatment.uv_mm[40] += (25, -30)  # a stray
    fraction.treatment.uv_mm[100:] += (0, 45)  # a step
    attempts = [attempt(fraction, MotionSettings(method="idc", window_frames=frames)) for frames in (100, 700)]
    assert attempts[0].refused[[40, 100]].all()
    expected_mm2 = [np.sum(one.errors_mm**2) for one in attempts]
    assert squared_errors_mm2(fraction, "idc")[::6] == pytest.approx(expected_mm2, rel=1e-12)


def test_errors_are_pooled_over_frames():
    one, other = (Attempt(np.tile(error, (n, 1)), None, None) for error, n in (((3.0, 0, 4), 10), ((-1.0, 0, 0), 30)))
    assert summarise([one, other]) == pytest.approx((0, math.sqrt(3), 1, math.sqrt(3), 0, 0, math.sqrt(7), 5))


def test_motion_parameters():
    phase = 2 * np.pi * np.arange(1000) / 100
    found = motion_parameters(np.column_stack([0 * phase, 5 * np.sin(phase), -np.sin(phase + np.pi / 3)]))
    assert found["range_mm", "si"] == pytest.approx(10 * math.sin(0.45 * math.pi), abs=0.06)
    assert (found["correlation", "ap"], found["bpi", "ap"]) == pytest.approx((0.5, 1))
    assert np.isnan([found["correlation", "lr"], found["bpi", "lr"]]).all()
    assert periodicity_index(7 + sum(np.sin(k * phase) for k in range(1, 11))) == pytest.approx(0.5)


def test_spearman_is_exact_for_few_fractions_and_skips_undefined_ones():
    assert spearman([1, 2, math.nan, 30], [1, 5, 0, 6]) == pytest.approx((1, 2 / 6))
    assert spearman([1, 2, 3, 4, 5], [9, 7, 5, 3, 1]) == pytest.approx((-1, 2 / 120))
    assert spearman(range(10), [1, 0, 3, 2, 5, 4, 7, 6, 9, 8]) == pytest.approx((1 - 60 / 990, 5.5e-5), rel=0.01)
    assert np.isnan([spearman([1, 2], [1, 2]), spearman([1, 1, 1], [1, 2, 3])]).all()


def test_groups_take_their_files_and_internal_traces_choose_the_window(tmp_path):
    for name in ("one/a.txt", "one/b.TXT", "two/a.txt"):
        write_trace(tmp_path / name)
    fractions = load_fractions([tmp_path / "one", tmp_path / "two"], [f"Internal={tmp_path}/*/a.txt"], Timing())
    assert [(one.name, one.group) for one in fractions] == [
        ("a (1)", "Internal"),
        ("a (2)", "Internal"),
        ("b", "traces"),
    ]
    assert choose_sweep_groups(fractions, []) == ["Internal"]


def test_a_trace_inferred_from_the_signal_keeps_only_the_motion_that_follows_the_signal(tmp_path):
    write_trace(tmp_path / "a_robot.txt", loose_mm=1.0)
    write_trace(tmp_path / "b.txt")
    time_s = np.arange(0, 140.1, 0.1)
    np.savetxt(tmp_path / "a_resp.txt", np.column_stack([time_s, 7 - 0.3 * np.sin(2 * np.pi * (time_s - 0.2) / 4)]))
    internal, other, inferred = load_fractions([tmp_path], [], Timing(), breathing=tmp_path)
    assert [one.group for one in (internal, other, inferred)] == ["internal", "traces", "inferred"]
    lr_mm, si_mm, ap_mm = np.std(inferred.treatment.truth_mm - internal.treatment.truth_mm, axis=0)
    assert max(lr_mm, si_mm) < 0.05  # though the signal lags
    assert ap_mm > 0.6
    assert inferred.treatment.truth_mm[:60] == pytest.approx(inferred.treatment.truth_mm[20:80], abs=0.01)


def study(*arguments):
    return CliRunner().invoke(build_app("study"), ["study", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.parametrize(
    ("trace", "arguments", "message"),
    [
        ({"duration_s": 100}, [], "lasts 100 s, too short"),
        ({"scale": 20}, [], "mostly off the panel"),
        ({}, ["--group", "lung"], "expected NAME=FILES"),
        ({}, ["--group", "lung=nowhere/*.txt"], "matches no file"),
        ({}, ["--group", "lung=~$lung.txt"], "matches no file"),
        ({}, ["--group", "x=a.txt", "--group", "y=a.txt"], "in two groups"),
        ({}, ["--method", "kim"], "expected one of blend"),
        ({}, ["--sweep-on", "lung"], "lung is not one of the groups: traces"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, monkeypatch, trace, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        study(write_trace(tmp_path / "a.txt", **trace), *arguments)
    assert not (tmp_path / "study").exists()


def test_the_command_writes_tables_and_a_report(tmp_path):
    for k in range(3):
        write_trace(tmp_path / "loose" / f"={k}<b>.txt", loose_mm=k + 1.0)
    tight, out = write_trace(tmp_path / "t\udcfcght.txt"), tmp_path / "out"
    arguments = ["--group", f"$<i>_$={tmp_path / 'loose'}", "--group", f"internal={tight}", "--out", out]
    printed = study(*arguments, "--method", "idc", "--jobs", 1).stdout

    def rows(name):
        return list(csv.DictReader((out / f"{name}.csv").read_text().splitlines()))

    loose, internal, *published = rows("errors")
    assert float(internal["rms_mm"]) < 0.3 < 0.5 < float(loose["rms_mm"])
    assert f"{float(loose['rms_mm']):.2f}" in printed
    assert [row["rms_mm"] for row in published if row["method"] == "g-pdf"] == ["0.45", "0.84"]
    windows = rows("windows")
    assert [int(row["window_frames"]) for row in windows] == list(range(100, 701, 100))
    (chosen,) = (row["rms_mm"] for row in windows if row["chosen"] == "1")
    assert chosen == internal["rms_mm"] == min((row["rms_mm"] for row in windows), key=float)
    assert [row["rho"] for row in rows("spearman")[:6] if row["axis"] == "ap"] == ["1", "-1", "-1"]
    assert [row["best_in"] for row in (loose, internal)] == ["3", "1"]
    assert rows("fractions")[0]["trace"] == "'=0<b>"
    page = (out / "report.html").read_text()
    assert "=0&lt;b&gt;" in page
    assert "t?ght" in page  # a name saved as Latin-1
    assert page.count('src="data:image/png') == page.count("src=") == 5
    with pytest.raises(InputError, match="already exists"):
        study(*arguments)
