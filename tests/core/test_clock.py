import math

import numpy as np
import pytest

from kvtrack.clock import Clock
from kvtrack.frame import Breathing, Exposure, Sightings
from kvtrack.geometry import View
from kvtrack.safety.faults import NO_FAULT, Fault
from kvtrack.source_clock import TimingSettings


def frame(time_s, angle_deg=0.0, acquisition=0, **more):
    exposure = Exposure(time_s, View(angle_deg, 1000.0, 1500.0), acquisition, **more)
    return Sightings(exposure, np.zeros((1, 2)), np.ones(1))


def faults_of(*frames, clock=None):
    """Each frame is (time_s, angle_deg, arrived_s, acquisition), with the last two optional."""
    clock = clock or Clock(TimingSettings())
    found = []
    for time_s, angle_deg, arrived_s, acquisition in ((*one, None, 0)[:4] for one in frames):
        before_s = clock.time_s
        found.append(clock.stamp(frame(time_s, angle_deg, acquisition or 0), arrived_s)[1])
        assert found[-1] or len(found) == 1 or clock.time_s > before_s
    return found


@pytest.mark.parametrize(
    "frames",
    [
        pytest.param([(0, 359.5), (0.2, 0.7), (0.4, 359.5)], id="through zero both ways"),
        pytest.param([(0, 10), (0.2, 10), (0.4, 10), (0.6, 13.6)], id="repeated angle"),
        pytest.param([(0, 10), (180, 200)], id="repositioned in a pause"),
        pytest.param([(50, 10, 100, 0), (0, 200, 100.3, 1), (0.2, 201, 100.5, 1)], id="new acquisition"),
        pytest.param([(50, 10, 100), (0, 200, 130), (0.2, 201, 130.2)], id="clock restarted in a pause"),
        pytest.param([(50, 10, 100, 0), (50.2, 200, 130, 1)], id="clock stood still between acquisitions"),
        pytest.param([(0.1, 10, 100, 0), (1.5, 200, 130, 1)], id="clock restarted after a single frame"),
        pytest.param([(t, 0, 1.0001 * t) for t in range(0, 20_000, 10)], id="slow imager clock"),
    ],
)
def test_ordinary_events_are_not_faults(frames):
    assert not any(faults_of(*frames))


def test_no_frame_in_a_run_of_wild_angles_passes():
    found = faults_of(*[(0.1 * k, 47 * k % 360) for k in range(30)], (3.0, 18), (3.1, 18.6))
    assert found == [NO_FAULT, *[Fault.GANTRY_SPEED] * 30, NO_FAULT]


def test_the_gap_between_triggered_frames_is_no_pause_in_which_the_gantry_may_go_anywhere():
    found = faults_of((0, 0), (3, 18), (6, 83), (9, 54), (12, 72), (40, 250), clock=Clock(TimingSettings(), 3))
    assert found == [NO_FAULT, NO_FAULT, Fault.GANTRY_SPEED, NO_FAULT, NO_FAULT, NO_FAULT]


def test_one_wrong_time_or_missing_angle_costs_one_frame():
    assert faults_of((5, 0), (1, 1), (5.4, 2)) == [NO_FAULT, Fault.TIME_BACKWARDS, NO_FAULT]
    assert faults_of((5, 0), (5, 0), (5.4, 2)) == [NO_FAULT, Fault.TIME_BACKWARDS, NO_FAULT]
    assert faults_of((5, 0), (5.2, math.nan), (5.4, 2)) == [NO_FAULT, Fault.MISSING_ANGLE, NO_FAULT]


def test_lag_that_builds_slowly_is_caught():
    found = faults_of(*[(0.2 * k, 0, 0.202 * k) for k in range(200)])
    assert 100 <= found.index(Fault.FRAMES_LAGGING) <= 104
    assert found[-1] is Fault.FRAMES_LAGGING


def test_frames_held_up_on_the_network_are_late_until_they_catch_up():
    found = faults_of((0, 0, 100), (0.2, 1, 110), (0.4, 2, 115), (15.2, 90, 115.2))
    assert found == [NO_FAULT, Fault.FRAMES_LAGGING, Fault.FRAMES_LAGGING, NO_FAULT]


def test_old_frames_played_again_stay_refused_until_kv_restarts():
    found = faults_of((60, 0, 100), (10, 0, 100.2), (10.2, 0, 100.4), (10.4, 0, 100.6), (15.4, 0, 105.6))
    assert found == [NO_FAULT, Fault.TIME_BACKWARDS, Fault.FRAMES_LAGGING, Fault.FRAMES_LAGGING, NO_FAULT]


def test_a_new_acquisition_on_the_same_clock_does_not_excuse_lag():
    found = faults_of((0, 0, 100, 0), (0.2, 0, 102.2, 0), (30, 0, 132, 1), (60, 0, 160, 2))
    assert found == [NO_FAULT, Fault.FRAMES_LAGGING, Fault.FRAMES_LAGGING, NO_FAULT]


def test_lag_that_begins_with_an_acquisition_and_outlasts_the_pause_before_it_is_caught():
    assert faults_of((30, 0, 130, 0), (31.2, 0, 133.7, 1)) == [NO_FAULT, Fault.FRAMES_LAGGING]


def test_the_fraction_clock_counts_the_pause_between_acquisitions():
    clock = Clock(TimingSettings())
    faults_of((60, 0, 100, 0), (0, 0, 280, 1), clock=clock)
    assert clock.time_s == pytest.approx(240)


def test_live_sources_with_their_own_clocks_and_delays_are_put_on_one():
    clock = Clock(TimingSettings())
    clock.stamp(frame(500.0, delay_s=0.15), 100.15)
    assert clock.stamp(frame(7.0, source="mv", delay_s=0.3), 100.4) == (pytest.approx(500.1), NO_FAULT)
    assert clock.stamp(Breathing(9000.0, 1.0, 0.02), 100.42) == (pytest.approx(500.4), NO_FAULT)
    assert clock.stamp(frame(500.2, delay_s=0.15), 100.45) == (pytest.approx(500.2), NO_FAULT)


def test_a_restart_that_two_panels_share_is_one_pause_offline():
    clock = Clock(TimingSettings())
    stamps = [frame(50.0), frame(50.1, source="mv"), frame(0.0, acquisition=1), frame(0.1, acquisition=1, source="mv")]
    assert np.diff([clock.stamp(one, None)[0] for one in stamps]) == pytest.approx([0.1, 60, 0.1])
