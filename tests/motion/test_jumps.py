"""Real jumps are followed; wrong sightings are neither passed on nor learned from."""

import numpy as np
import pytest

from kvtrack.safety.faults import Fault
from motion.made_up import TRIANGLE, Run, breathing, fraction, rms

TIME = np.arange(0, 60, 0.2)


@pytest.mark.parametrize(("miss_mm", "frames", "score"), [(8, 1, np.nan), (55, 3, np.nan), (8, 8, 0.4)])
def test_wrong_sightings_are_refused_and_leave_no_trace(miss_mm, frames, score):
    case, wrong = fraction(markers=TRIANGLE), slice(200, 200 + frames)
    case.scores[:] = score * 0 + 0.9
    case.uv[wrong] += 1.5 * miss_mm * np.array([0.8, 0.6])
    case.scores[wrong] = score
    run = Run(case)
    assert not run.trusted[wrong].any()
    assert run.trusted[wrong.stop :].all()
    assert rms(np.linalg.norm(run.position - case.truth - TRIANGLE.mean(0), axis=1)[wrong.stop :]) < 0.3


@pytest.mark.parametrize("jump", [(4, -14, 6), (0, -50, 5)])
def test_a_real_jump_is_followed_within_a_second_with_depth_reopened(jump):
    case = fraction(TIME, path=breathing(TIME) + np.outer(TIME >= 40, jump), markers=TRIANGLE)
    run = Run(case, TRIANGLE)
    assert run.faults[200] == Fault.IMPLAUSIBLE_JUMP
    assert run.trusted[204:].all()
    assert run.error95[204] > 4
    assert np.abs(run.position - case.truth)[204:, 1].max() < 0.5
    assert rms(run.error[case.between(52)]) < 1


def test_a_step_that_three_well_matched_markers_agree_on_costs_no_frame():
    case = fraction(TIME, path=breathing(TIME + 2 * (TIME >= 40)), markers=TRIANGLE)
    assert np.abs(case.truth[200] - case.truth[199]).max() > 7
    case.scores[:] = 0.9
    assert Run(case, TRIANGLE).trusted[100:].all()


@pytest.mark.parametrize("seen_mm", [2.5, 6.0])
def test_a_step_that_is_mostly_along_the_ray_is_doubted_until_it_is_found(seen_mm):
    case = fraction(TIME, 6 * TIME - 240, breathing(TIME) + np.outer(TIME >= 40, (seen_mm, 0, 6)))
    run = Run(case)
    assert run.error95[199] < 1.5
    assert (run.error95 > 4)[run.trusted & (run.error > 4)].all()
    assert rms(run.error[case.between(52)]) < 1


def test_a_doubted_deep_breath_is_shown_once_a_second_frame_agrees():
    case = fraction(TIME, path=breathing(TIME) + np.outer(TIME >= 40, (0, -20, 0)))
    run = Run(case, predict_ms=400)
    assert not run.trusted[200:202].any()
    assert (run.position[200] == run.position[199]).all()
    assert run.position[201, 1] == run.predicted[201, 1] == pytest.approx(case.truth[201, 1], abs=0.3)


def test_a_jump_in_the_first_frame_does_not_lock_the_rest_out():
    case = fraction()
    case.uv[0] += 60
    run = Run(case)
    assert run.trusted[100:].all()
    assert rms(run.error[150:]) < 0.5
