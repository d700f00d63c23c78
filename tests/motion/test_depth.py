"""Depth and error95, for every method."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from kvtrack.belief import RESOLVED_MM
from kvtrack.couch_follower import CouchMove
from kvtrack.motion.estimator import MotionEstimator
from kvtrack.motion.settings import MotionSettings
from kvtrack.safety.advice import turn_needed_deg
from kvtrack.safety.faults import Fault
from motion.made_up import TRIANGLE, Run, breathing, fraction, rms, scan_then_arc

LIMITS_MM = {"blend": 0.2, "g-pdf": 0.7, "kalman": 0.7, "idc": 0.25, "a-pdf": 1.2}
LEVEL = (0.0, 0.0, 0.0)
PUBLISHED = list(LIMITS_MM)[1:]


@pytest.mark.parametrize("method", LIMITS_MM)
def test_follows_breathing_through_a_slow_arc_and_knows_its_error(method):
    case = fraction(*scan_then_arc(1.6))
    run, treating = Run(case, method=method), case.between(80)
    assert run.trusted[treating].all()
    assert rms(run.error[treating]) < LIMITS_MM[method]
    assert np.mean(run.error[treating] <= run.error95[treating]) > 0.95
    assert np.median(run.error95[treating]) < 2


@pytest.mark.parametrize("method", LIMITS_MM)
def test_an_announced_shift_costs_nothing(method):
    time, angle = scan_then_arc(0.0, arc_s=20)
    shift = (4.0, -9.0, 6.0)
    moved = fraction(time, angle, breathing(time) + np.outer(time >= 80, shift))
    run = Run(
        moved,
        before={300: lambda estimator: estimator.move_couch(CouchMove(shift, LEVEL, LEVEL, 0, False))},
        method=method,
    )
    assert run.trusted[301:].all()
    unmoved = Run(fraction(time, angle), method=method)
    assert rms(run.error[300:]) < rms(unmoved.error[300:]) + 0.15
    assert rms(run.error95[300:]) < rms(unmoved.error95[300:]) + 0.3


@pytest.mark.parametrize("method", PUBLISHED)
def test_a_published_method_stays_bounded_on_a_long_slow_fraction(method):
    time, _ = scan_then_arc(1.6, arc_s=500)
    angle = np.where(time < 60, 6 * time, np.abs((time - 80) * 1.6 % 400 - 200))
    path = np.cumsum(np.random.default_rng(2).normal(0, 0.03, (len(time), 3)), 0) + np.outer(time > 200, (1, 3, 3))
    assert Run(fraction(time, angle, path), method=method).error[300:].max() < 8


@pytest.mark.parametrize("method", PUBLISHED)
def test_the_window_sets_how_soon_a_published_method_forgets(method):
    time = np.arange(0, 160, 0.2)
    case = fraction(time, path=breathing(time) + np.outer(time > 100, (2, 0, 2)))
    short, long = (Run(case, method=method, window_frames=frames).error[case.between(140)] for frames in (150, 700))
    assert rms(short) < rms(long) or method == "a-pdf"  # whose own weights forget
    assert rms(short - long) > 0.02


def test_trust_comes_with_evidence_and_the_turn_asked_for_shrinks_towards_it():
    case = fraction(angle=350 - 6 * np.arange(0, 60, 0.2))
    run = Run(case)
    first = run.trusted.argmax()
    assert 20 < 6 * case.time[first] < 60
    assert run.trusted[first:].all()
    needed = [turn_needed_deg(belief, RESOLVED_MM) for belief in run.estimates]
    assert needed[5] > needed[first - 1] > needed[first] == 0


def test_the_kernels_also_run_as_plain_python():
    script = "from motion.made_up import *; print(Run(fraction(np.arange(4.0), markers=TRIANGLE), TRIANGLE).error[-1])"
    env = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    printed = subprocess.check_output(
        [sys.executable, "-W", "error", "-c", script], cwd=Path(__file__).parents[1], env=env
    )
    assert float(printed) == pytest.approx(Run(fraction(np.arange(4.0), markers=TRIANGLE), TRIANGLE).error[-1])


def test_opposite_views_are_no_arc():
    run = Run(fraction(angle=np.repeat([30.0, 210.0], 150)))
    assert not run.trusted.any()
    assert run.error95[-1] > 5


def test_error95_grows_while_the_gantry_is_parked():
    case = fraction(*scan_then_arc(0.0, arc_s=400, pause_s=0))
    error95 = Run(case).error95
    assert error95[case.between(440)].mean() > 1.5 * error95[case.between(70, 90)].mean()


def test_a_long_pause_keeps_what_was_learned_but_widens_error95():
    run = Run(fraction(*scan_then_arc(1.6, arc_s=10, pause_s=300)))
    assert run.trusted[300:].all()
    assert rms(run.error[300:]) < 0.6
    assert run.error95[300] > 2 * run.error95[299]


def test_an_unannounced_move_along_the_ray_is_found_as_the_gantry_turns():
    time, angle = scan_then_arc(1.6)
    case = fraction(time, angle, breathing(time) + np.outer(time >= 80, (0, 0, 5)))
    run = Run(case)
    assert run.error[300] > 4
    assert (run.error <= run.error95)[case.between(95)].all()
    assert rms(run.error[case.between(120)]) < 0.5


def test_a_still_target_that_slides_along_the_ray_is_doubted_within_40_degrees():
    time = np.arange(0, 90, 0.2)
    case = fraction(time, 2 * time, np.outer(np.clip(time - 44, 0, 2), (2.5, 0, 0)))
    run = Run(case)
    assert run.error95[case.between(35, 44)].max() < 1
    assert (run.error <= run.error95)[case.between(65)].all()


def test_sideways_motion_is_inferred_from_its_direction_alone():
    time, angle = scan_then_arc(1.6, arc_s=25)
    stroke = breathing(time)[:, 1]
    run = Run(fraction(time, angle, np.column_stack([stroke, 0 * time, 0.5 * stroke])))
    assert rms(run.error[300:]) < 0.4 * np.std(0.5 * stroke)


def test_the_prostate_prior_follows_the_patient_s_orientation():
    time, angle = scan_then_arc(0.0, arc_s=20, pause_s=0)
    case = fraction(time, angle, np.outer(np.clip(time - 62, 0, 10), (0, -0.3, 0.3)), noise_mm=0.0)
    assert Run(case, patient_position="FFS").error[-1] < 0.5 * Run(case).error[-1]


def test_a_faulty_frame_teaches_nothing_and_refit_may_be_skipped():
    case = fraction()
    estimator, last = MotionEstimator(None, 1, MotionSettings()), None
    estimator.warm_up()
    for k, expected in enumerate(Run(case).estimates):
        sightings = case.sightings(k)
        if k == 100:
            assert (
                estimator.update(replace(sightings, uv_mm=sightings.uv_mm + 2, faults=Fault.FROZEN_IMAGE), case.time[k])
                == last
            )
        last = estimator.update(sightings, case.time[k])
        assert last == expected
