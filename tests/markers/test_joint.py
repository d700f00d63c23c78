import numpy as np
import pytest

from kvtrack.events import CouchShifted, MarkerExcluded, Relocked
from kvtrack.geometry import to_pixel
from kvtrack.markers.lock_on import lock_on
from kvtrack.plan import Imaging
from kvtrack.safety.faults import Fault
from kvtrack_drivers.simulator.settings import Injection
from markers.watching import BALL, COIL, SEED, TRIANGLE, Watcher, confirmed_watcher, plan_of, scene_of

SIX = [(-14, 9, 3), (10, 8, -7), (-4, 1, 12), (13, -2, 6), (-9, -8, -10), (4, -9, -3)]
OTHER_TRIANGLE = [(-8, 10, -4), (13, 5, 2), (2, -12, 8)]


def true_pixels(watcher):
    u, v = watcher.scene.sightings(watcher.time_s, watcher.angle_deg).uv_mm.T
    return np.column_stack(to_pixel(u, v, watcher.frame.panel))


@pytest.mark.parametrize("machine", ["elekta-xvi", "varian-obi"])
@pytest.mark.parametrize(("kind", "most_mm"), [(SEED, 0.1), (BALL, 0.1), (COIL, 0.3)])
def test_each_shape_is_followed_closely_and_confirmed_once_seen_from_several_sides(machine, kind, most_mm):
    seen = Watcher(scene_of(plan_of(TRIANGLE, kind), machine=machine, setup_error_mm=(3, -4, 2))).watch(80)
    assert np.sqrt(np.mean(seen.error_mm**2)) < most_mm
    assert not seen.confirmed[:8].any()
    assert seen.confirmed[55:].all()


@pytest.mark.parametrize("body", ["air", "phantom"])
@pytest.mark.parametrize("diameter_mm", [4.0, 8.0, 10.0])
def test_a_large_calibration_ball_is_followed(body, diameter_mm):
    plan = plan_of([(0, 0, 0)], BALL | {"diameter_mm": diameter_mm})
    seen = Watcher(scene_of(plan, body=body, setup_error_mm=(6, -9, 4))).watch(60)
    assert seen.error_mm.max() < 0.15
    assert seen.confirmed[-1]


@pytest.mark.parametrize("count", [1, 2, 5, 16])
@pytest.mark.parametrize("offset_mm", [(25, 0, 0), (0, -25, 0), (-14, 14, 14)])
def test_lock_on_finds_every_marker_up_to_25_mm_off(count, offset_mm):
    rng = np.random.default_rng(count)
    grid = [(14 * (k % 4 - 1.5), 13 * (k // 4 - 1.5), 0) for k in range(16)]
    places = rng.permutation(grid)[:count] + rng.uniform(-4, 4, (count, 3))
    watcher = Watcher(scene_of(plan_of(places), motion="static", setup_error_mm=offset_mm))
    assert watcher.watch(1).error_mm.max() < 0.3
    lock = lock_on(watcher.scene.plan, watcher.frame)
    np.testing.assert_allclose(lock.pixels, true_pixels(watcher), atol=0.6)
    np.testing.assert_allclose(lock.shift_mm[:2], offset_mm[:2], atol=1)


def test_lock_on_finds_nothing_where_there_is_nothing():
    scene = scene_of(plan_of(TRIANGLE), faults=[{"kind": "all-markers-gone"}], body="thorax")
    assert all(lock_on(scene.plan, scene.render(0.0, angle)) is None for angle in range(0, 360, 30))


def test_crossing_markers_among_clips_keep_their_identity():
    plan = plan_of(SIX, SEED | {"length_mm": 10.0})
    seen = Watcher(scene_of(plan, clips=4, seed=2)).watch(240, step_deg=1.5)
    assert np.mean(seen.error_mm[15:] < 1) > 0.995
    assert np.nanmax(seen.error_mm[15:]) < 1


def test_dead_pixels_and_lines_are_not_taken_for_markers():
    seen = Watcher(scene_of(plan_of(TRIANGLE), dead_pixels=3000, dead_lines=12, body="pelvis")).watch(100)
    assert np.mean(seen.error_mm < 0.5) > 0.99


@pytest.mark.parametrize("places", [TRIANGLE, TRIANGLE[:1]])
@pytest.mark.parametrize("jump_mm", [(9, -10, 6), (0, -50, 0), (0, 50, 0)])
def test_a_jump_is_followed_within_a_second(places, jump_mm):
    watcher = confirmed_watcher(places)
    watcher.scene.faults = [Injection(kind="jump", offset_mm=jump_mm)]
    seen = watcher.watch(15)
    assert seen.error_mm[4:].max() < 0.3
    assert not (seen.error_mm > 1).any()
    assert seen.confirmed.all()


@pytest.mark.parametrize("kind", ["marker-gone", "marker-migrated"])
def test_a_missing_marker_is_left_out_and_found_again(kind):
    watcher = confirmed_watcher(clips=3)
    watcher.scene.faults = [Injection(kind=kind, marker=2)]
    seen = watcher.watch(30)
    assert np.isnan(seen.error_mm[:, 1]).all()
    assert seen.error_mm[:, [0, 2]].max() < 0.3
    assert seen.usable.all()
    watcher.scene.faults = []
    assert watcher.watch(5).error_mm[1:].max() < 0.3


def test_markers_that_leave_a_half_fan_panel_are_found_again():
    plan = plan_of([(-45, 13, 5), (45, 1, -8), (-1, -14, 3), (5, 20, 12)])
    seen = Watcher(scene_of(plan, fan="half", machine="varian-obi", columns=None, rows=None)).watch(120, step_deg=3)
    for marker in range(2):
        missing = np.isnan(seen.error_mm[:, marker])
        assert 5 < missing.sum() < 70
    assert np.nanmax(seen.error_mm) < 0.5


@pytest.mark.parametrize("kind", ["blade", "all-markers-gone"])
def test_nothing_is_invented_while_the_markers_are_hidden(kind):
    watcher = confirmed_watcher(clips=2)
    watcher.scene.faults = [Injection(kind=kind)]
    assert not watcher.watch(25).usable.any()
    watcher.scene.faults = []
    seen = watcher.watch(5)
    assert seen.error_mm.max() < 0.3
    assert seen.confirmed.all()


@pytest.mark.parametrize("plan", [plan_of(OTHER_TRIANGLE), plan_of(TRIANGLE, SEED | {"length_mm": 8.0})])
def test_another_patients_plan_is_never_confirmed(plan):
    assert not Watcher(scene_of(plan_of(TRIANGLE)), plan).watch(180, step_deg=2).confirmed.any()


def test_one_view_confirms_nothing_and_a_second_from_the_side_does():
    watcher = Watcher(scene_of(plan_of(TRIANGLE), motion="static"))
    assert not watcher.watch(100, step_deg=0).confirmed.any()
    watcher.time_s, watcher.angle_deg = watcher.time_s + 15, 80.0
    assert watcher.watch(2, step_deg=0).confirmed[-1]


def test_a_target_that_is_set_up_turned_is_confirmed():
    seen = Watcher(scene_of(plan_of(TRIANGLE), rotation_deg=(10, 0, 5))).watch(110)
    assert seen.confirmed[-1]
    assert seen.error_mm[20:].max() < 0.3


def test_the_same_patient_is_recognised_after_a_pause_and_a_new_angle():
    watcher = confirmed_watcher()
    watcher.time_s, watcher.angle_deg = 400.0, 170.0
    watcher.scene.move_couch(300, (8, -12, 5))
    seen = watcher.watch(3)
    assert seen.confirmed.all()
    assert seen.error_mm.max() < 0.3


@pytest.mark.parametrize("places", [OTHER_TRIANGLE, [*TRIANGLE[:2], (9, -15, 12)]])
def test_another_patient_after_a_pause_is_not_trusted(places):
    watcher = confirmed_watcher()
    watcher.time_s, watcher.scene = 400.0, scene_of(plan_of(places), seed=5)
    seen = watcher.watch(60)
    assert not (seen.confirmed & seen.usable).any()


def test_an_announced_couch_move_beyond_the_search_is_followed_at_once():
    watcher = confirmed_watcher(columns=400)
    watcher.scene.move_couch(watcher.time_s + 0.1, (40, 0, -35))
    watcher.pipeline.update(CouchShifted((40.0, 0.0, -35.0)))
    assert watcher.watch(3).error_mm.max() < 0.3


def test_an_excluded_marker_is_not_reported_and_not_waited_for():
    watcher = Watcher(scene_of(plan_of(TRIANGLE), faults=[{"kind": "marker-migrated", "marker": 3}]))
    watcher.pipeline.update(MarkerExcluded(2))
    seen = watcher.watch(55)
    assert np.isnan(seen.error_mm[:, 2]).all()
    assert seen.confirmed[-1]


def test_an_excluded_marker_does_not_help_to_confirm_the_rest():
    watcher = Watcher(scene_of(plan_of(TRIANGLE)), plan_of([*TRIANGLE[:2], (-2.5, -17, 4.5)]))
    assert not watcher.watch(60).confirmed.any()
    watcher.pipeline.update(MarkerExcluded(0))
    assert not watcher.watch(5).confirmed.any()


def test_clicks_choose_between_look_alikes():
    scene = scene_of(plan_of([(12, 5, 0), (-2, -3, 0)], BALL), motion="static")
    watcher = Watcher(scene, plan_of([(0, 0, 0)], BALL))
    assert watcher.watch(3).error_mm.min() > 10
    watcher.pipeline.finder.relock({0: tuple(true_pixels(watcher)[0] + [2, -1])})
    seen = watcher.watch(55)
    assert seen.error_mm.max() < 0.2
    assert seen.confirmed[-1]


def test_a_lone_marker_between_look_alikes_is_not_confirmed_or_swapped_for_one():
    plan = plan_of([(0, 0, 0)], BALL)
    scene = scene_of(plan_of([(0, 6, 0), (0, -6, 0)], BALL), motion="static")
    watcher = Watcher(scene, plan)
    assert not watcher.watch(70).confirmed.any()
    watcher.pipeline.finder.relock({0: tuple(true_pixels(watcher)[0])})
    assert watcher.watch(55).confirmed[-1]
    scene.faults = [Injection(kind="marker-gone", marker=1)]
    assert set(watcher.watch(40).faults) == {Fault.LOW_SCORE}


def test_searching_afresh_withdraws_the_confirmation():
    watcher = confirmed_watcher()
    watcher.pipeline.finder.relock({})
    seen = watcher.watch(55)
    assert seen.error_mm.max() < 0.3
    assert not seen.confirmed[0]
    assert seen.confirmed[-1]


def test_warming_up_leaves_no_state():
    cold, warm = (Watcher(scene_of(plan_of(TRIANGLE))) for _ in range(2))
    warm.pipeline.warm_up()
    np.testing.assert_array_equal(cold.watch(10).error_mm, warm.watch(10).error_mm)


def test_two_markers_of_three_confirm_nothing():
    scene = scene_of(plan_of([*TRIANGLE[:2], (9, -20, 12)]), motion="static", plan_error_mm=0.0)
    assert not Watcher(scene, plan_of(TRIANGLE)).watch(70, step_deg=2).confirmed.any()


def test_what_appears_where_a_marker_has_long_been_missing_must_stay_before_it_is_reported():
    watcher = Watcher(scene_of(plan_of([*TRIANGLE, (9, 22, 12)]), faults=[{"kind": "marker-gone", "marker": 4}]))
    assert watcher.watch(55).confirmed[-1]
    watcher.scene.faults = []
    seen = watcher.watch(40)
    assert np.isnan(seen.error_mm[:20, 3]).all()
    assert seen.error_mm[30:].max() < 0.3


@pytest.mark.parametrize("seed", [1, 4])
def test_spheres_that_cross_slowly_keep_their_identity(seed):
    plan = plan_of([(0, 0, 3), (0, 0.4, -3), (12, 14, 0), (-10, -15, 3)], BALL)
    watcher = Watcher(scene_of(plan, machine="varian-obi", exposure=4.0, plan_error_mm=0.0, seed=seed))
    watcher.angle_deg = -40.0
    error_mm = watcher.watch(150, step_deg=0.5).error_mm
    assert np.nanmax(error_mm) < 0.5
    assert np.isnan(error_mm).sum() <= 5  # one may be reported missing while it is right behind the other


def test_sightings_do_not_depend_on_when_the_tracker_learns():
    lazy, prompt = (Watcher(scene_of(plan_of(TRIANGLE))) for _ in range(2))
    for watcher in (lazy, prompt):
        assert watcher.watch(55).confirmed[-1]
    prompt.pipeline.refit()
    for watcher in (lazy, prompt):
        watcher.pipeline.update(CouchShifted((0.5, 1.0, 0.0)))
    np.testing.assert_array_equal(lazy.watch(5).error_mm, prompt.watch(5).error_mm)


@pytest.mark.parametrize("exposure", [0.2, 4.0])
def test_each_sighting_carries_its_own_standard_deviation(exposure):
    watcher, scaled = Watcher(scene_of(plan_of(TRIANGLE), exposure=exposure)), []
    for _ in range(30):
        scaled.append(watcher.watch(1).error_mm * 1.536 / watcher.last.sigma_mm)
    assert 0.4 < np.sqrt(np.nanmean(np.square(scaled)) / 2) < 1.3  # it is that of the less certain direction


@pytest.mark.parametrize("tracker", ["joint", "mean-shift"])
@pytest.mark.parametrize("places", [TRIANGLE, TRIANGLE[:2]])
@pytest.mark.parametrize("ramp_s", [0, 8])
def test_burnt_in_shadows_do_not_hold_the_tracker(tracker, places, ramp_s):
    watcher = confirmed_watcher(places, tracker, motion="static")
    now_s = watcher.time_s
    move = Injection(kind="jump", at_s=now_s + 2, offset_mm=(0, 10, 0), ramp_s=ramp_s)
    watcher.scene.faults = [Injection(kind="burnt-in", at_s=now_s + 0.1), move]
    seen = watcher.watch(60, step_deg=0)
    assert not (seen.error_mm[seen.usable] > 2).any()
    assert seen.error_mm[-5:].max() < 0.4


@pytest.mark.parametrize("gone", [1, 2, 3])
@pytest.mark.parametrize("ramp_s", [0, 8])
def test_burnt_in_shadows_do_not_hold_the_tracker_when_a_real_marker_has_gone(gone, ramp_s):
    watcher = confirmed_watcher(TRIANGLE, motion="static")
    now_s = watcher.time_s
    watcher.scene.faults = [
        Injection(kind="burnt-in", at_s=now_s + 0.1),
        Injection(kind="jump", at_s=now_s + 2, offset_mm=(0, -10, 0), ramp_s=ramp_s),
        Injection(kind="marker-gone", at_s=now_s + 2, marker=gone),
    ]
    seen = watcher.watch(60, step_deg=0)
    real = np.delete(seen.error_mm, gone - 1, axis=1)
    assert not (real[seen.usable] > 2).any()
    assert real[-5:].max() < 0.4
    assert np.isnan(seen.error_mm[-5:, gone - 1]).all()


@pytest.mark.parametrize("jump_mm", [16, 22])
def test_burnt_in_shadows_do_not_hold_the_tracker_when_a_real_marker_leaves_the_picture(jump_mm):
    watcher = Watcher(scene_of(plan_of(TRIANGLE), machine="varian-truebeam", columns=256, rows=200, motion="static"))
    watcher.watch(55)
    now_s = watcher.time_s
    move = Injection(kind="jump", at_s=now_s + 2, offset_mm=(0, -jump_mm, 0))
    watcher.scene.faults = [Injection(kind="burnt-in", at_s=now_s + 0.1), move]
    seen = watcher.watch(30, step_deg=0)
    assert not (seen.error_mm[seen.usable] > 2).any()
    assert (seen.error_mm[-5:] < 0.4).sum(axis=1).tolist() == [2] * 5


@pytest.mark.parametrize("motion", ["prostate", "breathing"])
def test_triggered_frames_15_s_and_30_degrees_apart_are_all_found(motion):
    plan = plan_of(TRIANGLE).model_copy(update={"imaging": Imaging(kv_interval_s=15)})
    watcher = Watcher(scene_of(plan, motion=motion, clips=2))
    watcher.watch(55)
    seen = watcher.watch(12, step_deg=30, period_s=15)
    assert seen.error_mm.max() < 0.4
    assert seen.confirmed.all()


@pytest.mark.parametrize("tracker", ["joint", "mean-shift"])
@pytest.mark.parametrize("couch_deg", [20, -90])
def test_the_markers_are_recognised_at_a_turned_couch(tracker, couch_deg):
    plan = plan_of(TRIANGLE).model_copy(update={"couch_angles_deg": (0, couch_deg)})
    watcher = Watcher(scene_of(plan, machine="varian-truebeam", columns=320, setup_error_mm=(2, -3, 1)), plan, tracker)
    watcher.watch(55)
    watcher.scene.move_couch(watcher.time_s + 5, (0, 0, 0), turn_deg=(0, 0, couch_deg))
    watcher.time_s += 60
    seen = watcher.watch(5, step_deg=0)
    assert seen.error_mm.max() < 0.5
    assert watcher.last.confirmed
    assert not watcher.last.afresh


def test_a_marker_that_the_operator_skips_is_named_and_excluding_it_restores_tracking():
    watcher = confirmed_watcher()
    watcher.scene.faults = [Injection(kind="marker-gone", marker=2)]
    watcher.watch(5)
    watcher.pipeline.update(Relocked({k: tuple(true_pixels(watcher)[k]) for k in (0, 2)}))
    watcher.watch(15)
    assert watcher.result.faults == Fault.TOO_FEW_MARKERS
    assert watcher.result.belief.left_out == (1,)
    watcher.pipeline.update(MarkerExcluded(1))
    assert watcher.watch(55).confirmed[-1]


def test_the_last_marker_of_three_is_reported_but_not_relied_on():
    watcher = confirmed_watcher()
    watcher.scene.faults = [Injection(kind="marker-gone", marker=marker) for marker in (1, 2)]
    seen = watcher.watch(30)
    assert set(seen.faults) == {Fault.TOO_FEW_MARKERS}
    assert np.isnan(seen.error_mm[:, :2]).all()
    assert seen.error_mm[:, 2].max() < 0.3


def test_a_pair_that_is_set_up_turned_is_not_its_own_rival():
    plan = plan_of([(20, 0, 0), (-20, 0, 0)], BALL)
    assert lock_on(plan, scene_of(plan, rotation_deg=(0, 0, 5)).render(0.0, 0.0)).clear
