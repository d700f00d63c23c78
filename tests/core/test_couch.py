import numpy as np
import pytest

from kvtrack import couch
from kvtrack.safety.couch_check import CouchCheck
from kvtrack.safety.faults import NO_FAULT, Fault
from kvtrack.safety.resting import RecentPositions


def recent_after(si_mm, seconds, planned_at="mean", superior_sign=1):
    recent = RecentPositions(planned_at, superior_sign)
    for time_s in np.arange(0, seconds, 0.2):
        recent.add(time_s, 0.0, (1.0, si_mm(time_s), -2.0))
    return recent


def resting_after(*arguments):
    return recent_after(*arguments).resting()


def breathing(time_s):
    return 3 + 8 * np.sin(2 * np.pi * time_s / 4.3)


@pytest.mark.parametrize("seconds", [12, 13.1, 14.2, 40])
def test_a_breathing_target_rests_at_its_mean_whatever_the_phase(seconds):
    resting = resting_after(breathing, seconds)
    assert resting.basis == "breathing mean"
    assert resting.position_mm == pytest.approx((1, 3, -2), abs=0.3)


def test_the_pause_in_a_slow_breath_is_not_a_plateau_and_a_step_is_not_breathing():
    assert resting_after(lambda time_s: min(0, 10 * np.sin(2 * np.pi * time_s / 8)), 27.9).basis == "breathing mean"
    assert resting_after(lambda time_s: 5.0 * (time_s > 20), 22) is None
    assert resting_after(lambda time_s: 5.0 * (time_s > 20), 24).position_mm[1] == pytest.approx(5)


def test_a_few_frames_suggest_nothing():
    assert resting_after(breathing, 5) is None
    assert resting_after(lambda _: 0.0, 2) is None


def test_in_breath_hold_the_last_plateau_counts_and_never_the_breathing():
    resting = resting_after(lambda time_s: -20.0 if 10 < time_s < 25 else breathing(time_s), 40, "breath-hold")
    assert (resting.basis, resting.position_mm[1]) == ("breath hold", pytest.approx(-20))
    assert resting_after(breathing, 40, "breath-hold") is None


@pytest.mark.parametrize(("superior_sign", "level_mm"), [(1, 10), (-1, -4)])
def test_a_plan_made_at_exhale_rests_at_the_patients_most_superior(superior_sign, level_mm):
    assert resting_after(breathing, 30, "exhale", superior_sign).position_mm[1] == pytest.approx(level_mm, abs=0.5)


def check_after(announced, real, angles_deg):
    """The tracker sees the real move across the beam and believes the announcement along it."""
    check = CouchCheck(recent_after(lambda _: 0.0, 10))
    check.add_shift(announced)
    for k, angle_deg in enumerate(angles_deg):
        ray = np.array([np.sin(np.radians(angle_deg)), 0, np.cos(np.radians(angle_deg))])
        position = np.add((1, 0, -2), real) + ray * (ray @ np.subtract(announced, real))
        check.see(20 + 0.2 * k, angle_deg, tuple(position))
        if not check.fault:
            break
    return check


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("times", [1, 0, 2, -1], ids=["as announced", "omitted", "doubled", "reversed"])
def test_only_the_announced_shift_is_confirmed(axis, times):
    announced = 5 * np.eye(3)[axis]
    check = check_after(tuple(announced), times * announced, [90.0 * (axis == 2)] * 50)
    assert check.fault is (NO_FAULT if times == 1 else Fault.COUCH_MISMATCH)


def test_a_shift_along_the_beam_waits_for_the_gantry_to_show_it():
    check = check_after((0, 0, 5), (0, 0, -5), [0.0] * 100)
    assert (check.fault, round(check.arc_needed_deg())) == (Fault.COUCH_UNCONFIRMED, 60)
    assert check_after((0, 0, 5), (0, 0, 5), [50] * 30).arc_needed_deg() == pytest.approx(15)
    assert check_after((0, 0, 5), (0, 0, 5), [*range(50, 67), *[66] * 20]).fault is NO_FAULT


@pytest.mark.parametrize("angle_deg", range(0, 180, 5))
def test_no_single_view_confirms_a_wrong_shift(angle_deg):
    for announced, real in [((4, 0, 4), (-4, 0, -4)), ((4, 0, -4), (0, 0, 0)), ((5, 0, 0), (0, 0, 5))]:
        assert check_after(announced, real, [angle_deg] * 20).fault


def test_the_opposite_view_is_not_a_second_one():
    assert check_after((0, 0, 5), (0, 0, -5), [0] * 20 + [180] * 20).fault is Fault.COUCH_UNCONFIRMED


def test_enough_arc_settles_even_a_mismatch():
    check = check_after((5, 0, 0), (0, 0, 0), range(41))
    assert (check.fault, check.arc_needed_deg()) == (Fault.COUCH_MISMATCH, 20)
    assert check_after((5, 0, 0), (0, 0, 0), range(61)).fault is NO_FAULT


def test_read_outs_follow_each_vendors_signs_and_varians_wrap():
    change = couch.change(couch.Readout(10.0, 100.0, 0.2), couch.Readout(10.3, 100.1, 999.7))
    assert couch.to_room_mm(change, "varian") == pytest.approx((-5, 1, -3))
    assert couch.to_room_mm(change, "elekta") == pytest.approx((-5, 1, 3))
    assert couch.to_readout((-5, 1, -3), "varian") == pytest.approx(change)


def test_a_change_that_rounds_to_nothing_has_no_minus_sign():
    assert str(couch.Readout(-0.004, 0.5, -0.2)) == "VRT +0.00, LNG +0.50, LAT -0.20 cm"
