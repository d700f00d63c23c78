import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from kvtrack.errors import InputError
from kvtrack.plan import Plan
from kvtrack.safety.faults import Fault
from kvtrack_drivers.imagers.simulated_settings import SimulatedSettings
from kvtrack_drivers.simulator.scene import Scene
from kvtrack_drivers.simulator.settings import Injection, SceneSettings


def small(**settings):
    return Scene(SceneSettings(**{"motion": "static", "columns": 128, "rows": 128, "lag": 0.0} | settings))


def path_mm(times_s, **motion):
    scene = small(motion=motion)
    return np.array([scene.displacement_mm(time_s) for time_s in times_s])


def test_markers_turn_about_their_centroid_as_scipy_does():
    scene = small(setup_error_mm=(1, 2, 3), rotation_deg=(10, -20, 30))
    planned = scene.plan.positions_mm
    turned = Rotation.from_euler("xyz", (10, -20, 30), degrees=True).apply(planned - planned.mean(0))
    assert scene.posture(5).markers_mm == pytest.approx(turned + planned.mean(0) + (1, 2, 3))


def test_plan_error_moves_the_markers_but_not_their_centroid():
    scene = small(plan_error_mm=0.5)
    off = scene.posture(0).markers_mm - scene.plan.positions_mm
    assert 0.15 < off.std() < 0.8
    assert off.mean(0) == pytest.approx(0, abs=1e-9)


def test_a_sinusoid_has_its_amplitude_and_period():
    assert path_mm([0, 1.5, 4.5], kind="sinusoid", amplitude_mm=(1, 8, 0), period_s=6) == pytest.approx(
        np.array([(0, 0, 0), (1, 8, 0), (-1, -8, 0)])
    )


def test_breathing_is_irregular_and_has_hysteresis():
    _, si, ap = path_mm(np.arange(0, 200, 0.1), kind="breathing", drift_mm=0).T
    inhales = np.flatnonzero((si[1:-1] < si[:-2]) & (si[1:-1] < si[2:]) & (si[1:-1] < -3)) + 1
    periods_s = 0.1 * np.diff(inhales)
    assert (periods_s.mean(), si[inhales].mean()) == pytest.approx((4, -10), rel=0.05)
    assert 0.05 < periods_s.std() / 4 < 0.25
    assert 0.05 < si[inhales].std() / 10 < 0.25
    midway, falling = abs(si + 5) < 1, np.gradient(si) < 0
    assert ap[midway & ~falling].mean() - ap[midway & falling].mean() > 1


def test_breath_holds_are_still_and_near_the_plan():
    times_s = np.arange(0, 41, 0.2)
    si = path_mm(times_s, kind="breath-hold", drift_mm=0)[:, 1]
    held = si[(times_s > 14) & (times_s < 39)]
    assert np.ptp(held) < 1e-9
    assert 0 < abs(held[0]) < 3
    assert si[times_s < 12].max() == pytest.approx(16, abs=0.1)


def test_the_prostate_drifts_and_comes_back_from_an_excursion():
    before, during, after, late = path_mm([29, 37, 46, 2000], kind="prostate", excursion_at_s=30)
    assert np.abs([before, after]).max() < 1
    assert during == pytest.approx((0.5, 5, 6), abs=1)
    assert late == pytest.approx((0.3, -1.2, -1.5), abs=0.6)


def test_a_trace_is_played_from_its_start_time(tmp_path):
    trace = tmp_path / "robot.txt"
    trace.write_text("".join(f"{t} {t} {2 * t} 0 0 0 {t}\n" for t in range(5)))
    scene = small(motion={"kind": "trace", "path": trace, "start_s": 10})
    assert [scene.displacement_mm(time_s)[1] for time_s in (3, 11.5, 99)] == pytest.approx([0, 3, 8])
    assert scene.posture(12).rotation_deg == pytest.approx((0, 0, 2))


def test_only_reported_couch_moves_show_in_the_read_out():
    scene = small(machine="varian-truebeam", couch_moves=[{"at_s": 5, "shift_mm": (1, 2, 3)}])
    scene.move_couch(10, np.array([0, 5, 0]), reported=False)
    assert [tuple(scene.displacement_mm(time_s)) for time_s in (4, 5, 10)] == [(0, 0, 0), (1, 2, 3), (1, 7, 3)]
    assert [scene.render(time_s, 0).exposure.couch.position_mm for time_s in (4, 10)] == [(0, 0, 0), (1, 2, 3)]
    assert small().render(0, 0).exposure.couch is None


def before_during_after(kind, **more):
    scene = small(faults=[Injection(kind=kind, at_s=1, duration_s=1, **more)])
    return scene, *(scene.grab(time_s, 6 * time_s) for time_s in (0.8, 1, 2))


@pytest.mark.parametrize(
    ("kind", "lowest", "highest"), [("blank", 0, 0.015), ("exposure-drop", 0.09, 0.12), ("blade", 0.1, 0.2)]
)
def test_faults_that_darken_the_frame(kind, lowest, highest):
    _, before, during, after = before_during_after(kind)
    assert lowest <= np.median(during.pixels) / np.median(before.pixels) <= highest
    assert np.median(after.pixels) == pytest.approx(np.median(before.pixels), rel=0.05)


def test_a_saturated_frame_is_full_everywhere():
    _, _, during, _ = before_during_after("saturated")
    assert (during.pixels == during.full_scale).all()


def test_a_panel_recovers_from_saturation_in_a_frame():
    scene = small(lag=0.02, faults=[{"kind": "saturated", "duration_s": 0.1}])
    scene.render(0, 0)
    assert scene.render(0.2, 0).pixels.max() < 6000


def test_a_frozen_frame_repeats_the_pixels_under_a_new_stamp():
    _, before, during, after = before_during_after("frozen")
    assert np.array_equal(during.pixels, before.pixels)
    assert during.exposure.time_s == 1
    assert not np.array_equal(after.pixels, before.pixels)


@pytest.mark.parametrize(("kind", "gone"), [("marker-gone", [False, True, False]), ("all-markers-gone", [True] * 3)])
def test_markers_that_are_gone_cast_no_shadow(kind, gone):
    scene, _, during, _ = before_during_after(kind, marker=2)
    healthy = small()
    brighter = during.pixels / healthy.render(1, 6).pixels
    spots = np.rint(63.5 + healthy.sightings(1, 6).uv_mm * (1, -1) / 0.8).astype(int)
    assert [brighter[row, column] > 1.3 for column, row in spots] == gone
    assert np.isnan(scene.sightings(1, 6).scores).tolist() == gone


def test_a_jump_moves_the_truth_and_a_migration_does_not():
    jumped, migrated = (before_during_after(kind, offset_mm=(0, 5, 0))[0] for kind in ("jump", "marker-migrated"))
    assert (jumped.displacement_mm(1)[1], migrated.displacement_mm(1)[1]) == (5, 0)
    assert (migrated.posture(1).markers_mm - migrated.plan.positions_mm)[:, 1] == pytest.approx([5, 0, 0])


def test_faults_of_the_stamp():
    _, before, during, after = before_during_after("gantry-speed")
    assert (during.exposure.view.angle_deg - before.exposure.view.angle_deg) / 0.2 > 200
    assert after.exposure.view.angle_deg == 12
    _, before, during, after = before_during_after("time-backwards")
    assert during.exposure.time_s < before.exposure.time_s < after.exposure.time_s


@pytest.mark.parametrize(
    ("kind", "fault"), [("missing-angle", Fault.MISSING_ANGLE), ("unreadable", Fault.UNREADABLE_FRAME)]
)
def test_lost_frames_name_their_fault(kind, fault):
    _, _, during, after = before_during_after(kind)
    assert during.fault == fault
    assert after.exposure.time_s == 2


def test_a_fault_of_a_marker_that_the_plan_lacks_is_refused():
    with pytest.raises(InputError, match="only 3 markers"):
        small(faults=[{"kind": "marker-gone", "marker": 4}])


def test_a_six_axis_correction_turns_the_patient_about_the_isocentre_and_then_shifts():
    scene = small(machine="varian-truebeam", setup_error_mm=(5, -3, 2))
    scene.move_couch(1, (-4, 3, 1), turn_deg=(2, -1, 3))
    turn = Rotation.from_euler("xyz", (2, -1, 3), degrees=True)
    before, after = scene.posture(0), scene.posture(1)
    assert after.markers_mm == pytest.approx(turn.apply(before.markers_mm) + np.array([-4, 3, 1]))
    assert after.displacement_mm == pytest.approx((after.markers_mm - scene.plan.positions_mm).mean(axis=0))
    assert after.rotation_deg == pytest.approx((2, -1, 3))
    couch = scene.render(1, 0).exposure.couch
    assert couch.rotation_deg == (2, -1, 3)
    assert Rotation.from_euler("z", 3, degrees=True).apply(couch.position_mm) == pytest.approx((-4, 3, 1))


def test_at_a_planned_couch_angle_the_position_is_measured_from_the_turned_plan():
    marker = {"position_mm": (20, 0, 0), "shape": "sphere", "diameter_mm": 2}
    moves = [{"at_s": 2, "turn_deg": (0, 0, 90)}, {"at_s": 1, "shift_mm": (1, 0, 0)}]
    settings = SceneSettings(motion="static", setup_error_mm=(2, 0, 0), couch_moves=moves)
    posture = Scene(settings, Plan(markers=[marker], couch_angles_deg=(0, 90))).posture(2)
    assert posture.markers_mm[0] == pytest.approx((0, 23, 0))
    assert posture.displacement_mm == pytest.approx((0, 3, 0))
    assert posture.rotation_deg == pytest.approx((0, 0, 0))
    assert posture.body.shapes_mm2[0, 0, 0] > 100 * posture.body.shapes_mm2[0, 1, 1]


@pytest.mark.parametrize(("kind", "after_a_second_mm", "in_the_end_mm"), [("slide", 4, 8), ("far-slide", 40, 40)])
def test_a_slide_follows_the_kv_beam_of_its_first_moment(kind, after_a_second_mm, in_the_end_mm):
    scene = SimulatedSettings(motion="static", faults=[{"kind": kind, "at_s": 15}]).scene()
    assert scene.displacement_mm(16) == pytest.approx((after_a_second_mm, 0, 0))
    assert scene.displacement_mm(30) == pytest.approx((in_the_end_mm, 0, 0))


def test_a_marker_creeps():
    scene = small(faults=[{"kind": "marker-creeping", "marker": 2, "offset_mm": (0, 6, 0)}])
    assert [scene.posture(time_s).markers_mm[1, 1] for time_s in (0, 15, 99)] == pytest.approx([1, 4, 7])


def test_old_pictures_are_sent_again_in_turn_or_with_a_count_of_noise():
    def pictures(kind):
        scene = small(faults=[{"kind": kind, "at_s": 2}])
        return np.array([scene.render(time_s, 6 * time_s).pixels for time_s in range(5)])

    resent, noisy = pictures("resent"), pictures("resent-noisy")
    assert np.array_equal(resent[2:], resent[[0, 1, 0]])
    assert set(np.unique(noisy[2:] - noisy[1])) == {-1, 0, 1}
    assert not np.array_equal(noisy[2], noisy[3])


def test_burnt_in_shadows_and_a_hot_patch_stay_on_their_pixels():
    def gain(kind):
        scene = small(faults=[{"kind": kind}], exposure=0.5)
        scene.render(0, 0)
        return scene.render(1, 90).pixels / small(exposure=0.5).render(1, 90).pixels

    spots = np.rint(63.5 + small().sightings(0, 0).uv_mm * (1, -1) / 0.8).astype(int)
    assert gain("burnt-in")[spots[:, 1], spots[:, 0]] == pytest.approx(0.83, abs=0.08)
    hot = np.argwhere(gain("hot-patch") > 10)
    assert len(hot) == 6
    assert np.abs(hot - spots[0, ::-1]).max() < 8


def test_a_late_angle_is_the_one_of_a_second_before():
    scene = small(faults=[{"kind": "angle-late"}])
    assert [scene.render(time_s, 6 * time_s).exposure.view.angle_deg for time_s in (2, 2.2)][1] == pytest.approx(7.2)


def test_the_breathing_signal_follows_the_breaths_late_and_misses_the_drift():
    scene = small(motion={"kind": "breathing", "drift_mm": 5}, breathing_signal={"lag_s": 0.3, "per_mm": -2})
    times_s = np.arange(1, 60, 0.2)
    signal = np.array([scene.breathing(time_s).value for time_s in times_s])
    off_mm = signal / 2 - path_mm(times_s - 0.3, kind="breathing", drift_mm=0)[:, 1]
    assert (off_mm.mean(), off_mm.std()) == pytest.approx((0, 0.15), abs=0.03)


def test_faults_of_the_breathing_sensor():
    def samples(*faults):
        scene = small(motion="breathing", faults=[{"kind": kind, "at_s": 1} for kind in faults])
        return [sample and sample.value for sample in map(scene.breathing, (1, 2, 3))]

    assert samples("breathing-stuck") == [samples()[0]] * 3
    assert np.subtract(samples("breathing-slipped"), samples()) == pytest.approx(0.8)
    assert samples("breathing-silent") == [None] * 3
