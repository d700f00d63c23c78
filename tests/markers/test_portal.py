"""Markers in MV frames."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from kvtrack.markers.aperture import flatten_open_field
from kvtrack.markers.finder import MarkerFinder
from kvtrack.markers.flatten import Region, maps_for
from kvtrack.markers.lock_on import as_planned, moved_to
from kvtrack.markers.settings import MarkerSettings
from kvtrack.safety.faults import Fault
from kvtrack.safety.result import State
from kvtrack_drivers.simulator.settings import Injection
from markers.watching import BALL, SEED, TRIANGLE, Watcher, confirmed_watcher, plan_of, scene_of

OPEN = {"source": "mv", "open_field": True}


def treat(watcher, pairs):
    """kV and MV frames in turn. Returns the MV sightings' errors, and which markers a perfect finder would see."""
    errors_mm, visible = [], []
    for _ in range(pairs):
        watcher.watch(1, step_deg=0.2, period_s=0.1)
        seen = watcher.watch(1, step_deg=0.2, period_s=0.1, source="mv")
        assert seen.usable.all()
        errors_mm.append(seen.error_mm[0])
        visible.append(np.isfinite(watcher.scene.sightings(watcher.time_s, watcher.angle_deg, source="mv").uv_mm[:, 0]))
    return np.array(errors_mm), np.array(visible)


def test_the_open_fields_darkness_is_the_closing_of_the_log_less_the_log():
    frame = scene_of(plan_of(TRIANGLE)).render(0.0, 30.0, **OPEN)
    region = Region(40, 60, 60, 50, 2)
    logs = np.log(frame.pixels[60:160, 40:160].reshape(50, 2, 60, 2).sum((1, 3)))
    smooth = ndimage.convolve(logs, np.outer([1, 2, 1], [1, 2, 1]) / 16)
    plain, maps = (ndimage.grey_closing(smooth, 7) - logs)[7:-7, 7:-7], maps_for(region)
    flatten_open_field(frame.pixels, region, 1.0, 0.1, maps)
    darkness = maps[0].reshape(50, 60)[7:-7, 7:-7]
    np.testing.assert_allclose(darkness - darkness.mean(), plain - plain.mean(), atol=0.003)


@pytest.mark.parametrize("tracker", ["joint", "mean-shift"])
def test_markers_are_found_between_sweeping_leaves_and_through_a_slide(tracker):
    watcher = confirmed_watcher(tracker=tracker, clips=2)
    watcher.scene.faults = [Injection(kind="slide", at_s=watcher.time_s + 4, kv_angle_deg=63)]
    errors_mm, visible = treat(watcher, 55)
    assert 0.2 < visible.mean() < 0.8
    assert np.mean(errors_mm[visible] < 0.6) > 0.9
    assert np.nanmax(errors_mm) < 1


@pytest.mark.parametrize("portal", [{"gap_mm": 28}, {"gap_mm": 8, "collimator_deg": 45}, {"gap_mm": 0}])
def test_a_leaf_is_never_a_marker_and_an_empty_frame_is_no_fault(portal):
    scene = scene_of(plan_of(TRIANGLE), portal=portal, faults=[{"kind": "all-markers-gone"}])
    finder, expected = MarkerFinder(scene.plan, MarkerSettings()), as_planned(scene.plan.positions_mm)
    for k in range(40):
        sightings = finder.find(
            scene.render(0.3 * k, 9.0 * k, source="mv"), expected._replace(covariance_mm2=np.eye(3))
        )
        assert np.isnan(sightings.uv_mm).all()
        assert not sightings.faults


def test_markers_are_found_10_mm_across_from_where_kv_put_them():
    scene = scene_of(plan_of(TRIANGLE), motion="static")
    expected = moved_to(as_planned(scene.plan.positions_mm), (0.0, 0.0, 10.0))._replace(covariance_mm2=np.eye(3) / 4)
    sightings = MarkerFinder(scene.plan, MarkerSettings()).find(scene.render(0.0, 0.0, **OPEN), expected)
    np.testing.assert_allclose(sightings.uv_mm, scene.sightings(0.0, 0.0, **OPEN).uv_mm, atol=0.5)


def test_an_mv_picture_that_is_sent_again_has_no_sightings():
    scene = scene_of(plan_of(TRIANGLE))
    finder, frame = MarkerFinder(scene.plan, MarkerSettings()), scene.render(0.0, 0.0, **OPEN)
    assert np.isfinite(finder.find(frame).uv_mm).all()
    again = finder.find(replace(frame, exposure=frame.exposure._replace(time_s=0.2)))
    assert np.isnan(again.uv_mm).all()
    assert again.faults is Fault.FROZEN_IMAGE


def test_an_mv_picture_is_blank_with_no_beam_but_not_with_the_leaves_closed():
    for keys, faults in (
        ({"faults": [{"kind": "blank", "panel": "mv"}]}, Fault.BLANK_IMAGE),
        ({"portal": {"gap_mm": 0}}, 0),
    ):
        scene = scene_of(plan_of(TRIANGLE), **keys)
        assert MarkerFinder(scene.plan, MarkerSettings()).find(scene.render(1.0, 0.0, source="mv")).faults == faults


def test_mv_frames_leave_the_kv_track_as_it_was():
    scene = scene_of(plan_of(TRIANGLE))
    alone, both = (MarkerFinder(scene.plan, MarkerSettings()) for _ in range(2))
    for k in range(10):
        frame = scene.render(0.2 * k, float(k))
        np.testing.assert_array_equal(alone.find(frame).uv_mm, both.find(frame).uv_mm)
        both.find(scene.render(0.2 * k + 0.1, float(k), source="mv"))


@pytest.mark.parametrize("tracker", ["joint", "mean-shift"])
@pytest.mark.parametrize("kind", [SEED, BALL])
@pytest.mark.parametrize("shots", [({}, OPEN), (OPEN, {})], ids=["kv-first", "mv-first"])
def test_one_setup_pair_is_enough_to_track(tracker, kind, shots):
    scene = scene_of(plan_of(TRIANGLE, kind), motion="prostate", body="pelvis", setup_error_mm=(6, -9, 8))
    watcher = Watcher(scene, tracker=tracker)
    for shot in (*shots, {}):
        assert watcher.watch(1, step_deg=0, **shot).error_mm.max() < 0.5
    assert watcher.result.state is State.TRACKING
    np.testing.assert_allclose(watcher.result.belief.position_mm, scene.displacement_mm(watcher.time_s), atol=0.4)


def test_a_setup_pair_refuses_a_plan_that_fits_only_the_kv_view():
    deeper = np.add(TRIANGLE, [(0, 0, 5), (0, 0, 0), (0, 0, -6)])
    watcher = Watcher(scene_of(plan_of(TRIANGLE), motion="static"), plan_of(deeper))
    assert not any(watcher.watch(1, step_deg=0, **shot).confirmed[0] for shot in ({}, OPEN) * 10)


def test_a_portal_panel_that_is_out_along_si_is_noticed():
    watcher = confirmed_watcher(motion="prostate", portal={"gap_mm": 400})
    watcher.scene.faults = [Injection(kind="panel-shifted", panel="mv", distance_mm=6)]
    treat(watcher, 10)
    assert watcher.result.faults == Fault.VIEWS_DISAGREE
