"""The centroid, the rotation and the checks against the plan."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from kvtrack.safety.faults import Fault
from motion.made_up import FIVE, TRIANGLE, Run, breathing, fraction, rms

PLAN_ERROR = np.array([[0.6, -0.5, 0.2], [-0.5, 0.1, 0.5], [-0.1, 0.4, -0.7]])


@pytest.mark.parametrize("plan", [TRIANGLE + PLAN_ERROR, None])
def test_the_centroid_does_not_jump_when_a_marker_drops_out(plan):
    case = fraction(markers=TRIANGLE, noise_mm=0.02)
    whole = Run(case, plan)
    case.uv[case.between(30, 45), 0] = np.nan
    run = Run(case, plan)
    assert run.trusted[case.between(12)].all()
    assert np.abs(run.position - whole.position).max() < 0.2


def test_an_excluded_marker_is_ignored_without_a_jump():
    case = fraction(markers=TRIANGLE)
    case.uv[150:, 1] += 1.5
    run = Run(case, TRIANGLE + PLAN_ERROR, before={150: lambda estimator: estimator.exclude(1)})
    assert run.trusted[150:].all()
    assert run.error[150:].max() < 0.5
    assert run.estimates[-1].left_out == ()


def test_markers_far_from_the_isocentre_give_the_displacement_in_a_few_views():
    markers = 6 * FIVE + (40, 30, -20)
    run = Run(fraction(np.arange(8) * 4.0, np.arange(8) * 45.0, np.array([3, -3, 2.5]), markers), markers)
    assert run.trusted[-1]
    assert run.error[-1] < 0.2


def test_one_marker_of_three_is_too_few():
    case = fraction(markers=TRIANGLE)
    case.uv[200:210, :2] = np.nan
    run = Run(case, TRIANGLE)
    assert (run.faults[200:210] == Fault.TOO_FEW_MARKERS).all()
    assert (run.position[200:210] == run.position[199]).all()
    assert run.trusted[210:].all()


def test_a_plan_is_not_verified_on_two_of_its_three_markers_until_the_third_is_excluded():
    case = fraction(markers=TRIANGLE)
    case.uv[:, 2] = np.nan
    run = Run(case, TRIANGLE, before={100: lambda estimator: estimator.exclude(2)})
    assert (run.faults[:100] == Fault.TOO_FEW_MARKERS).all()
    assert run.trusted[150:].all()


def test_one_wrong_marker_is_left_out():
    case = fraction(markers=TRIANGLE)
    case.uv[150:175, 2] += (6, -8)
    run = Run(case, TRIANGLE)
    assert run.trusted[100:].all()
    assert run.error[100:].max() < 0.6


def test_a_marker_is_named_as_left_out_only_while_it_keeps_being_outvoted():
    case = fraction(markers=TRIANGLE)
    case.uv[100:110, 0] += (6, -8)
    case.uv[150:220, 2] += (6, -8)
    left_out = [estimate.left_out for estimate in Run(case, TRIANGLE).estimates]
    assert set(left_out[:170]) == set(left_out[260:]) == {()}
    assert set(left_out[190:220]) == {(2,)}


def test_two_markers_that_disagree_are_never_trusted():
    case = fraction(markers=TRIANGLE[:2])
    case.uv[150:175, 0] += (6, -8)
    assert not Run(case, TRIANGLE[:2]).trusted[150:175].any()


@pytest.mark.parametrize(
    "plan",
    [
        1.3 * TRIANGLE,
        TRIANGLE[[1, 2, 0]],
        Rotation.from_euler("y", 35, degrees=True).apply(TRIANGLE),
        TRIANGLE + np.array([[0, 0, 0], [0, 0, 0], [0, -8, 0]]),
    ],
    ids=["larger", "reordered", "turned", "one of three elsewhere"],
)
def test_another_plan_is_never_trusted(plan):
    run = Run(fraction(markers=TRIANGLE), plan)
    assert not run.trusted.any()
    assert np.mean(run.faults == Fault.SPACING_OFF_PLAN) > 0.5


@pytest.mark.parametrize("migration", [(0, 8, 0), (3, 0, 6), (-3, 1, -2)])
def test_a_migrated_marker_among_five_is_left_out(migration):
    case, plan = fraction(markers=FIVE), FIVE.copy()
    plan[3] += migration
    run = Run(case, plan)
    assert run.trusted[100:].all()
    assert rms(run.error[100:]) < 0.5
    assert {estimate.left_out for estimate in run.estimates[100:]} == {(3,)}


def test_rotation_follows_the_set_up_and_the_breath():
    time = np.arange(0, 60, 0.2)
    turn = np.array([4.0, -3.0, 6.0]) + np.outer(breathing(time)[:, 1], (0.3, -0.1, 0.2))
    run = Run(fraction(markers=TRIANGLE, turn_deg=turn), TRIANGLE)
    assert rms((run.rotation - turn)[100:]) < 0.25


@pytest.mark.parametrize(
    ("markers", "planned"),
    [(np.array([[0.0, -20, 0], [1, 0, 1], [0, 20, 0]]), True), (TRIANGLE[:2], True), (TRIANGLE, False)],
    ids=["in a line", "two", "no plan"],
)
def test_rotation_is_left_empty_when_it_cannot_be_resolved(markers, planned):
    run = Run(fraction(markers=markers), markers if planned else None)
    assert run.trusted[-1]
    assert np.isnan(run.rotation).all()


def test_a_marker_whose_score_dips_counts_for_less_but_one_that_is_always_low_does_not():
    case, dips = fraction(markers=TRIANGLE, noise_mm=0.1), slice(100, None, 5)
    case.uv[dips, 0, 1] += 1.2
    unscored = Run(case, TRIANGLE).position
    case.scores[:] = 0.7, 0.9, 0.8
    assert Run(case, TRIANGLE).position == pytest.approx(unscored)
    case.scores[dips, 0] = 0.5
    assert rms((Run(case, TRIANGLE).position - case.truth)[dips, 1]) < 0.7 * rms((unscored - case.truth)[dips, 1])


@pytest.mark.parametrize("creep_mm", [(0, 8, 0), (5, -4, 5)])
def test_a_change_of_spacing_between_two_markers_is_doubt_about_the_position(creep_mm):
    case = fraction(markers=TRIANGLE[:2])
    moved = fraction(markers=TRIANGLE[:2] + np.array([creep_mm, (0, 0, 0)]))
    share = np.clip((np.arange(len(case.uv)) - 100) / 150, 0, 1)[:, None, None]
    case.uv[:] += share * (moved.uv - case.uv)
    run = Run(case, TRIANGLE[:2])
    radius_mm = np.array([estimate.error95_mm for estimate in run.estimates])
    assert run.trusted[80:120].all()
    assert (run.error < np.maximum(radius_mm, 2.0))[run.trusted].all()  # the first 2 mm or so look like strain


def test_strain_that_follows_the_breath_is_learned():
    time = np.arange(0, 60, 0.2)
    case = fraction(markers=FIVE)
    case.uv[:, 0, 1] += 1.5 * 0.1 * breathing(time)[:, 1]
    spreads_mm = []
    before = {290: lambda estimator: spreads_mm.extend(np.diag(estimator.predict(time[290]).places_mm2) ** 0.5)}
    assert Run(case, FIVE, before=before).trusted[100:].all()
    assert max(spreads_mm[1::3]) < 0.15


def test_asking_what_a_frame_should_show_changes_no_result():
    case = fraction(markers=TRIANGLE)
    case.uv[100:104] = np.nan
    asking = {k: lambda estimator, time_s=case.time[k]: estimator.predict(time_s) for k in range(len(case.uv))}
    np.testing.assert_array_equal(Run(case, TRIANGLE, before=asking).position, Run(case, TRIANGLE).position)
