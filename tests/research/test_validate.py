import json
from dataclasses import replace

import numpy as np
import pytest

from kvtrack.errors import InputError
from kvtrack.motion.parameters import FITTED
from kvtrack_drivers.tables.trace_file import Trace
from kvtrack_tools.study.fraction import Fraction, Timing
from kvtrack_tools.validation import figures, scenes, slides
from kvtrack_tools.validation.inputs import find_data
from kvtrack_tools.validation.techniques import Technique, treat
from research.kim_logs import write_log
from research.running import run
from study.test_study import write_trace


def table(printed, title):
    """By row and column."""
    lines = printed.split(f"{title}\n\n")[1].split("\n\n")[0].splitlines()
    header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


def test_a_kim_run_is_scored_against_the_robot_trace_that_fits(tmp_path):
    def played_mm(time_s):
        return np.outer(np.sin(1.5 * time_s) * np.sin(0.13 * time_s), (1, 6, 2))

    (robots := tmp_path / "Robot traces").mkdir()
    time_s = np.arange(0, 70, 0.2)
    for name, rate in (("a", 1.2), ("b", 1.0)):
        np.savetxt(robots / f"{name}.txt", np.column_stack([time_s, played_mm(rate * time_s)]))
    time_s = np.append(np.arange(0, 25, 0.2), np.arange(35, 50, 0.2))
    angle = np.radians(6 * time_s)
    depth_error_mm = 1.5 * np.column_stack([np.sin(angle), 0 * angle, np.cos(angle)])
    moved_mm = played_mm(time_s + 7.31) + np.array([2, -1, 3]) + depth_error_mm
    write_log(tmp_path / "Test Files" / "Varian" / "Dynamic" / "Run", 0, time_s, 6 * time_s, moved_mm)
    printed = run("validate", tmp_path, "--jobs", 1, "--save", tmp_path / "new.json").stdout
    found = table(printed, "RMS 3D error on KIM's runs at real linacs")["Varian Run"]
    assert float(found["KIM, mm"]) == pytest.approx(1.5, abs=0.1)
    assert float(found["kvtrack, mm"]) < 0.8
    assert "kim:Varian Run" in json.loads((tmp_path / "new.json").read_text())["inputs"].values()


@pytest.fixture
def checkout(tmp_path):
    write_trace(tmp_path / "LIGHT SABR" / "a_robot.txt", 110, scale=0.3)
    time_s = np.arange(0, 110.1, 0.2)
    np.savetxt(tmp_path / "LIGHT SABR" / "a_resp.txt", np.column_stack([time_s, np.sin(2 * np.pi * time_s / 4)]))
    write_trace(tmp_path / "short.txt", 30)
    (tmp_path / "README.txt").write_text("Motion traces\nfor the robot\n")
    return tmp_path


def test_documented_files_are_known_by_content_and_others_by_their_folder(checkout):
    (motion,) = (data := find_data([checkout], {})).motions
    assert (motion.fraction.group, len(motion.files)) == ("lung", 2)
    (checkout / "x.txt").write_bytes(motion.files[0].path.read_bytes().replace(b"\n", b"\r\n"))
    motion.files[0].path.unlink()
    write_trace(checkout / "liver.txt", 100)
    assert [(one.fraction.group, len(one.files)) for one in find_data([checkout], data.names).motions] == [("lung", 2)]
    assert len(find_data([checkout], data.names, everything=True).motions) == 2


def test_figures_from_traces_are_printed_and_other_data_are_marked(checkout):
    printed = run("validate", checkout, "--part", "prediction", "--jobs", 1).stdout
    lung = table(printed, "RMS error 400 ms ahead, mm")["Lung"]
    # A sine of 2.4 mm and 4 s, 0.4 s late: 2.4 √2 sin(18°).
    assert float(lung["SI, unpredicted"].split()[0]) == pytest.approx(1.05, abs=0.03)
    assert float(lung["SI, predicted"].split()[0]) < 0.4
    assert lung["SI, predicted"].endswith(")*")
    with pytest.raises(InputError, match="no dynamic KIM run"):
        run("validate", checkout, "--part", "kim")


def test_only_a_real_difference_on_the_same_data_is_marked():
    def rows(basis, *cells):
        return [figures.Row("Table", "Row", basis, dict(zip("abc", cells, strict=True)))]

    printed = figures.compare(
        rows("x", "0.64", "0.70", "97.0"), figures.Documented({}, rows("x", "0.63", "0.63", "98.5"))
    )
    assert list(table(printed, "Table")["Row"].values()) == ["Row", "0.64 (0.63)", "0.70 (0.63)!", "97.0 (98.5)!"]
    assert "Reproduced: 1 of 3." in printed


def test_a_signal_bridges_triggered_frames(checkout):
    fraction = replace(find_data([checkout], {}).motions[0].fraction, timing=Timing(20))
    alone, guided = (treat(fraction, Technique(3, 3, signal=signal), FITTED) for signal in (False, True))
    assert alone.kv_frames == guided.kv_frames == 10
    assert figures.rms(guided.rows[1]) < 0.3 < 1 < figures.rms(alone.rows[1])


def test_a_fixed_field_is_blind_to_a_slide_along_the_kv_beam_unless_mv_shows_it():
    still = Fraction("still", "prostate", Trace(np.arange(0, 200, 0.2), np.zeros((1000, 6))), Timing(20, 30))
    alone_s, with_mv_s = (
        slides.permitted_s(still, 39, 8, Technique(0.2, portal=portal, fixed_fields=True), FITTED)
        for portal in (False, True)
    )
    # The second field lasts from 36 to 62 s. At 81°, 5 mm of LR are reached 1.27 s into the slide.
    assert alone_s == pytest.approx(62 - 39 - 1.27, abs=0.3)
    assert with_mv_s < 0.3


def test_a_random_scene_is_seeded_and_scored():
    counts = scenes.score(0, False, FITTED, frames=60)
    assert counts["right"] == counts["sightings"] > 100
    assert (counts["trusted"], counts["stranger trusted"]) == (counts["frames"], 0)
    assert scenes.random_scene(3, True)[0].settings == scenes.random_scene(3, True)[0].settings
