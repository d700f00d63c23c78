"""A kV frame every few seconds, with and without a breathing signal."""

import numpy as np
import pytest

from core.treatment import Outcome, frames, plan_of, samples, scan, still
from kvtrack.safety.faults import Fault
from kvtrack.safety.result import Hold
from motion.made_up import breathing, rms

KV_S, SIGNAL_S = np.arange(80, 170, 3.0), np.arange(0.05, 170, 0.1)
TRIGGERED = plan_of(imaging={"kv_interval_s": 3})
WIDE = plan_of(imaging={"kv_interval_s": 3}, gate={"tolerance_mm": 4})


def centred(time_s):
    return breathing(time_s) - np.array([2, 2, -4])


def treatment(path, kv_s=KV_S):
    return scan(path) + frames(kv_s, 1.6 * (kv_s - 80), path)


def belt(gain=1.0):
    return gain * centred(SIGNAL_S + 0.15)[:, 1] + 40


def test_a_still_target_coasts_between_frames_with_growing_doubt():
    outcome = Outcome.of(treatment(still), TRIGGERED).between(81)
    assert outcome.permitted == 1
    assert np.diff([result.time_s for result in outcome.results]).max() < 0.15
    gap = outcome.between(101, 103.95)
    assert [result.source for result in gap.results] == ["kv"] + ["coast"] * 29
    assert (np.diff(gap.error95) > 0).all()
    assert gap.results[-1].image_age_s == pytest.approx(2.9)
    assert [result.image_wanted for result in gap.results[::14]] == [False, False, True]


def test_coasting_ends_two_intervals_after_the_last_frame():
    outcome = Outcome.of(treatment(still, np.r_[KV_S[:5], 140]), TRIGGERED).between(80, 140)
    assert outcome.results[-1].time_s == pytest.approx(98, abs=0.11)


def test_a_bad_frame_holds_the_beam_until_the_next_good_one():
    seen = treatment(still)
    seen[305].uv_mm[:] = np.nan
    outcome = Outcome.of(seen, TRIGGERED)
    assert outcome.between(95, 97.95).share(lambda result: result.faults == Fault.TOO_FEW_MARKERS) == 1
    assert outcome.between(98.3).permitted == 1


@pytest.mark.parametrize(("plan", "interval_s"), [(plan_of(), 1.0), (TRIGGERED, 5.0)])
def test_frames_slower_than_declared_are_held_and_named(plan, interval_s):
    outcome = Outcome.of(treatment(still, np.arange(80, 120, interval_s)), plan).between(85)
    assert outcome.share(lambda result: result.faults == Fault.FRAMES_TOO_SLOW) == 1


def test_free_breathing_without_a_signal_is_held_with_that_reason():
    outcome = Outcome.of(treatment(centred), TRIGGERED).between(83)
    assert outcome.permitted == 0
    assert {result.hold for result in outcome.results} == {Hold.TOO_MOBILE, Hold.OUTSIDE_GATE}


@pytest.mark.parametrize("gain", [1.0, -0.002])
def test_a_signal_in_any_unit_carries_the_position_between_frames(gain):
    outcome = Outcome.of(treatment(centred) + samples(SIGNAL_S, belt(gain)), WIDE).between(81)
    errors = outcome.errors(centred)
    assert outcome.tracking == 1
    assert outcome.permitted > 0.5
    assert rms(errors) < 0.6
    assert np.mean(errors < outcome.error95) > 0.92


@pytest.mark.parametrize("kind", ["stuck", "silent"])
def test_a_sensor_that_fails_is_named_within_a_second(kind):
    signal = samples(SIGNAL_S, belt())
    signal[1200:] = [one._replace(value=signal[1199].value) for one in signal[1200:]] if kind == "stuck" else []
    outcome = Outcome.of(treatment(centred) + signal, WIDE).between(121)
    assert outcome.share(lambda result: Fault.BREATHING_LOST in result.faults) == 1


@pytest.mark.parametrize("slip", [8.0, -8.0])
def test_a_slipped_sensor_is_doubted_at_once_and_relearned(slip):
    outcome = Outcome.of(treatment(centred) + samples(SIGNAL_S, belt() + slip * (SIGNAL_S > 120)), WIDE)
    assert outcome.between(120.1, 122).permitted == 0
    assert rms(outcome.between(140).errors(centred)) < 1


def test_a_relation_that_no_longer_holds_is_named():
    reversed_ = np.where(SIGNAL_S > 120, 2 * np.interp(120, SIGNAL_S, belt()) - belt(), belt())
    outcome = Outcome.of(treatment(centred) + samples(SIGNAL_S, reversed_), WIDE).between(120, 140)
    assert outcome.share(lambda result: Fault.BREATHING_MISMATCH in result.faults) > 0


def test_a_signal_alone_never_keeps_the_beam_on():
    outcome = Outcome.of(treatment(centred, KV_S[:10]) + samples(SIGNAL_S, belt()), WIDE).between(113.1)
    assert outcome.share(lambda result: result.faults == Fault.FRAMES_STOPPED) == 1


def test_a_failed_sensor_does_not_hold_continuous_imaging():
    outcome = Outcome.of(treatment(centred, np.arange(80, 100, 0.2)) + samples(SIGNAL_S[:850], belt()[:850]))
    assert outcome.between(81).tracking == 1


def in_step(depth_mm):
    """Every triggered frame finds this target at the top of its breath."""
    return lambda time_s: np.outer(-depth_mm * np.sin(np.pi * (time_s - KV_S[0]) / 3) ** 2, [0, 1, 0])


@pytest.mark.parametrize("depth_mm", [6, 12])
def test_frames_in_step_with_the_breathing_do_not_pass_for_a_still_target(depth_mm):
    outcome = Outcome.of(treatment(in_step(depth_mm), np.arange(80, 320, 3.0)), TRIGGERED).between(87)
    beyond = in_step(depth_mm)(np.array([result.time_s for result in outcome.results]))[:, 1] < -5
    assert not any(result.hold is Hold.NONE for result in np.array(outcome.results)[beyond])
    assert outcome.share(lambda result: result.hold is Hold.TOO_MOBILE) > 0.9


def test_triggered_frames_alone_never_show_that_a_target_is_still():
    def sparse(start_s):
        return frames(time_s := start_s + 3.0 * np.arange(20), 6 * time_s, still)

    burst_s = np.arange(60, 70, 0.2)
    outcome = Outcome.of(sparse(0) + frames(burst_s, 6 * burst_s, still) + sparse(72), TRIGGERED)
    assert outcome.between(30, 59).share(lambda result: result.hold is Hold.TOO_MOBILE) == 1
    assert outcome.between(72).permitted == 1


@pytest.mark.parametrize("gain", [1.0, 0.25])
def test_frames_in_step_neither_discredit_a_good_signal_nor_excuse_a_fading_one(gain):
    path = in_step(12)
    signal = path(SIGNAL_S)[:, 1] * np.where(SIGNAL_S > 110, gain, 1)
    outcome = Outcome.of(treatment(path) + samples(SIGNAL_S, signal), TRIGGERED).between(125)
    holds = {Hold.NONE, Hold.OUTSIDE_GATE} if gain == 1 else {Hold.TOO_MOBILE, Hold.OUTSIDE_GATE}
    assert {result.hold for result in outcome.results} | {Hold.OUTSIDE_GATE} == holds
