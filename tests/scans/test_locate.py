import shutil
from pathlib import Path

import numpy as np
import pytest

from kvtrack.errors import InputError
from kvtrack.geometry import to_pixel
from kvtrack.plan import Plan
from kvtrack.settings import load
from kvtrack_drivers.simulator.scene import Scene
from kvtrack_drivers.simulator.settings import SceneSettings, three_seeds
from kvtrack_tools.scans.locate import locate
from kvtrack_tools.scans.spots import _over_squares


def pixel_options(scan, markers):
    return [
        f"--pixel={column + 2:.0f},{row - 2:.0f}"
        for column, row in (to_pixel(*scan.uv_mm[0, k], scan.panel) for k in markers)
    ]


def test_the_plan_holds_the_mean_positions_and_the_size(kvtrack, scan, tmp_path):
    kvtrack("locate", scan.frames, "--markers", 3, "--out", tmp_path / "plan.yaml")
    plan = load(Plan, tmp_path / "plan.yaml")
    assert plan.positions_mm == pytest.approx(scan.planned_mm + scan.moved_mm.mean(0), abs=0.7)
    assert [marker.shape for marker in plan.markers] == ["cylinder"] * 3
    assert [marker.length_mm for marker in plan.markers] == pytest.approx([3] * 3, abs=0.8)


@pytest.mark.parametrize("markers", [[2, 0], [1]])
def test_pixels_choose_the_markers_and_their_order(kvtrack, scan, tmp_path, markers):
    kvtrack("locate", scan.frames, *pixel_options(scan, markers), "--out", tmp_path)
    expected = scan.planned_mm[markers] + scan.moved_mm.mean(0)
    assert load(Plan, tmp_path / "plan.yaml").positions_mm == pytest.approx(expected, abs=0.7)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--markers", 4], "only 3 of 4 markers"),
        (["--markers", 17], "from 1 to 16"),
        ([], "from 1 to 16"),
        (["--markers", 2, "--pixel", "5,5"], "1 times for 2 markers"),
        (["--pixel", "5;5"], "a column and a row"),
        (["--pixel", "nan,5"], "outside the first frame"),
        (["--pixel", "20,300"], "no marker there"),
    ],
)
def test_what_cannot_be_done_is_refused_and_nothing_is_written(kvtrack, scan, tmp_path, words, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        kvtrack("locate", scan.frames, *words, "--out", tmp_path / "plan.yaml")
    assert "4711" not in refusal.value.reason
    assert not list(tmp_path.iterdir())


def located_in(plan, **settings):
    """The markers found in a turn of 36 views, and their true mean positions."""
    usual = {"machine": "varian-truebeam", "columns": 300, "rows": 360, "body": "abdomen", "motion": "breathing"}
    scene, times_s = Scene(SceneSettings(**usual | settings), plan), np.arange(36) * 1.7
    found = locate([scene.render(time_s, 6 * time_s) for time_s in times_s], Path("scan"), len(plan.markers))
    true_mm = np.mean([scene.posture(time_s).markers_mm for time_s in times_s], 0)
    return np.array([one.marker.position_mm for one in found]), true_mm


def test_views_in_which_the_markers_are_off_the_panel_do_not_move_them():
    seed = {"shape": "cylinder", "diameter_mm": 1, "length_mm": 3}
    plan = Plan(markers=[{"position_mm": place, **seed} for place in [(39, 13, 5), (62, 1, -8), (49, -14, 3)]])
    found_mm, true_mm = located_in(plan, fan="half")
    assert found_mm == pytest.approx(true_mm, abs=0.8)


def test_noise_is_not_taken_for_a_marker():
    with pytest.raises(InputError, match="only 0 of 1"):
        located_in(Plan(markers=three_seeds().markers[:1]), faults=[{"kind": "blank"}])


def test_a_short_arc_is_refused(kvtrack, scan, tmp_path):
    for path in sorted(scan.frames.rglob("*.xim"))[:20]:
        shutil.copy(path, tmp_path)
    with pytest.raises(InputError, match="30° apart"):
        kvtrack("locate", tmp_path, "--markers", 3, "--out", tmp_path / "plan.yaml")


def test_a_plan_is_replaced_only_when_asked(kvtrack, scan, tmp_path):
    path = tmp_path / "plan.yaml"
    path.write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        kvtrack("locate", scan.frames, "--markers", 1, "--out", path)
    assert path.read_text() == "mine"
    kvtrack("locate", scan.frames, "--markers", 1, "--out", path, "--overwrite")
    found = load(Plan, path).positions_mm - scan.moved_mm.mean(0)
    assert np.linalg.norm(found - scan.planned_mm, axis=1).min() < 1


@pytest.mark.parametrize("width", [3, 12, 13])
def test_the_quick_filter_gives_the_minimum_of_each_square(width):
    cells = np.random.default_rng(0).random((30, 41), np.float32)
    expected = np.lib.stride_tricks.sliding_window_view(cells, (width, width)).min((2, 3))
    np.testing.assert_array_equal(_over_squares(np.minimum, cells, width), expected)
