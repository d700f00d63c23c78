import numpy as np
import pytest
from scipy import ndimage

from kvtrack.geometry import project, to_pixel
from kvtrack_drivers.simulator.scene import Scene
from kvtrack_drivers.simulator.settings import SceneSettings


def scene_of(**settings):
    usual = {"machine": "varian-truebeam", "motion": "static", "columns": 200, "rows": 200, "lag": 0.0}
    return Scene(SceneSettings(**usual | settings))


@pytest.mark.parametrize(("machine", "mv_angle_deg"), [("varian-truebeam", 120), ("elekta-xvi", 300)])
def test_the_mv_view_shows_faint_markers_from_the_side(machine, mv_angle_deg):
    with_markers, without = (
        scene_of(machine=machine, faults=faults).render(1, 30, source="mv", open_field=True)
        for faults in ([], [{"kind": "all-markers-gone"}])
    )
    exposure = with_markers.exposure
    assert (exposure.source, exposure.view.angle_deg) == ("mv", mv_angle_deg)
    shadow = 1 - with_markers.pixels / without.pixels
    for place_mm in scene_of().plan.positions_mm:
        column, row = to_pixel(*project(*place_mm, exposure.view), with_markers.panel)
        top, left = round(row) - 12, round(column) - 12
        patch = shadow[top : top + 25, left : left + 25]
        assert 0.03 < patch.max() < 0.15
        assert ndimage.center_of_mass(patch) == pytest.approx((row - top, column - left), abs=0.1)


def test_leaves_hide_each_marker_part_of_the_time_and_the_truth_says_when():
    scene, shown = scene_of(), []
    for time_s in np.arange(0, 11, 0.5):
        frame, opened = (scene.render(time_s, 0, source="mv", open_field=field) for field in (False, True))
        uv_mm = scene.sightings(time_s, 0, source="mv", open_field=True).uv_mm
        columns, rows = np.rint(to_pixel(*uv_mm.T, frame.panel)).astype(int)
        passed = frame.pixels[rows, columns] / opened.pixels[rows, columns]
        shown.append(np.isfinite(scene.sightings(time_s, 0, source="mv").scores))
        assert (passed[shown[-1]] > 0.9).all()
    assert np.min(np.mean(shown, axis=0)) > 0.15
    assert np.max(np.mean(shown, axis=0)) < 0.85


def test_the_jaws_cut_the_field_and_the_pulses_band_it():
    scene = scene_of(body="air", columns=400, rows=400)
    first, second = (scene.render(time_s, 0, source="mv", open_field=True).pixels for time_s in (0, 0.25))
    assert first[:20, :20].mean() < 0.01 * first.max()
    change = (first - second)[150:310, 150:310]
    assert change.mean(axis=1).std() > 3 * change.mean(axis=0).std()


def test_a_fault_spoils_only_the_panel_that_it_names():
    scene = scene_of(faults=[{"kind": "blank", "panel": "mv"}])
    assert scene.render(0, 0, source="mv").pixels.max() < 50 < scene.render(0, 0).pixels.min()


def test_a_shifted_panel_shows_the_markers_lower_than_its_geometry_says():
    def darkest_row(faults):
        pixels = scene_of(body="air", faults=faults).render(0, 0, source="mv", open_field=True).pixels[:100, 40:190]
        return np.argmin(pixels.min(axis=1) / np.median(pixels, axis=1))

    shifted = [{"kind": "panel-shifted", "panel": "mv", "distance_mm": 3.36}]
    assert darkest_row(shifted) - darkest_row([]) == pytest.approx(10, abs=1)
