import numpy as np
import pytest

from core.treatment import Outcome, frames, plan_of, scan, still
from kvtrack import couch
from kvtrack.config import CoreSettings
from kvtrack.events import CouchShifted
from kvtrack.frame import Couch
from kvtrack.geometry import rotation_matrix
from kvtrack.pipeline import Pipeline
from kvtrack.safety.faults import NO_FAULT, Fault
from kvtrack.safety.resting import RecentPositions
from kvtrack.safety.result import Hold
from motion import made_up


def recent_after(si_mm, seconds, planned_at="mean", superior_sign=1):
    recent = RecentPositions(planned_at, superior_sign)
    for time_s in np.arange(0, seconds, 0.2):
        recent.add(time_s, (1.0, si_mm(time_s), -2.0))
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


ERROR = np.array([3.0, -4.0, 5.0])
FIELD_S = np.arange(150, 155, 0.2)
AT_REST = Couch((0.0, 0.0, 0.0))


def at(position_mm):
    return lambda time_s: still(time_s) + position_mm


def steps(pipeline, seen):
    return Outcome([pipeline.step(one) for one in seen])


def after_typing(typed, set_up=ERROR, turn_deg=(0, 0, 0), **more):
    pipeline = Pipeline(CoreSettings.model_validate({"gate": {"resume": "automatic"}}), plan_of())
    steps(pipeline, scan(at(set_up), **more))
    assert pipeline.update(CouchShifted(tuple(typed), turn_deg)).faults == Fault.COUCH_UNCONFIRMED
    return pipeline


@pytest.mark.parametrize("angle_deg", [0, 60, 120])
def test_a_reported_move_is_believed_without_any_arc(angle_deg):
    outcome = Outcome.of(scan(at(ERROR), couch=AT_REST) + frames(FIELD_S, angle_deg, couch=Couch(tuple(-ERROR))))
    assert outcome.between(150.5).permitted == 1
    assert outcome.between(150).errors(still).max() < 0.5


def test_a_reported_move_that_the_patient_did_not_make_is_named():
    moved = Couch(tuple(-ERROR))
    outcome = Outcome.of(scan(at(ERROR), couch=AT_REST) + frames(FIELD_S, 30, at(ERROR), couch=moved)).between(150.5)
    assert outcome.share(lambda result: result.faults == Fault.COUCH_MISMATCH) == 1


@pytest.mark.parametrize("source", ["kv", "mv"])
def test_a_typed_shift_needs_a_second_view_and_no_frames_between(source):
    pipeline = after_typing(-ERROR)
    assert steps(pipeline, frames(FIELD_S, 30)).results[-1].faults == Fault.COUCH_UNCONFIRMED
    assert 10 <= pipeline.advice().arc_needed_deg <= 60
    assert pipeline.advice().suggestion is None
    steps(pipeline, frames([170.0], 120, source=source))
    assert steps(pipeline, frames(FIELD_S + 30, 30)).between(180.5).permitted == 1


def test_a_typed_shift_along_si_is_confirmed_from_any_view():
    assert steps(after_typing((0, 4, 0), (0, -4, 0)), frames(FIELD_S, 30)).between(150.5).permitted == 1


def test_the_opposite_view_is_not_a_second_one():
    pipeline = after_typing((0, 0, -5), (0, 0, 5))
    assert steps(pipeline, frames(FIELD_S, 0) + frames(FIELD_S + 60, 180)).permitted == 0


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("times", [0, 2, -1], ids=["omitted", "doubled", "reversed"])
def test_a_wrong_typed_shift_is_named_and_never_permitted_and_more_views_find_the_target(axis, times):
    typed, arc_s = 5 * np.eye(3)[axis], np.arange(150, 180, 0.2)
    truth = at((times - 1) * typed)
    outcome = steps(after_typing(typed, -typed), frames(arc_s, 3 * (arc_s - 150), truth))
    assert outcome.permitted == 0
    assert outcome.share(lambda result: Fault.COUCH_MISMATCH in result.faults) > 0
    assert (outcome.results[-1].faults, outcome.results[-1].hold) == (NO_FAULT, Hold.OUTSIDE_GATE)
    assert outcome.between(178).errors(truth).max() < 0.7


def test_a_six_axis_correction_turns_the_layout_and_the_target_about_the_isocentre():
    turn_deg = (2.0, -1.5, 2.5)
    pipeline = after_typing((0, 0, 0), (0, 0, 0), turn_deg)
    last = steps(pipeline, frames(FIELD_S, 30, turn_deg=turn_deg)).results[-1]
    assert last.hold is Hold.NONE
    assert last.belief.rotation_deg == pytest.approx(turn_deg, abs=0.5)


@pytest.mark.parametrize("couch_deg", [20, -45, 90])
def test_at_a_planned_couch_angle_what_was_learned_is_kept_and_the_gate_turns_with_the_patient(couch_deg):
    turn_deg, offset = (0.0, 0.0, couch_deg), at((0.5, 4, -1))
    plan = plan_of(couch_angles_deg=[0, couch_deg % 360], gate={"tolerance_mm": {"lr": 2, "si": 6, "ap": 3}})
    seen = scan(offset, couch=AT_REST) + frames(FIELD_S, 70, offset, couch=Couch(None, turn_deg), turn_deg=turn_deg)
    outcome = Outcome.of(seen, plan).between(151)
    assert outcome.permitted == 1
    assert outcome.errors(lambda time_s: offset(time_s) @ rotation_matrix(turn_deg).T).max() < 0.6


@pytest.mark.parametrize("couch_deg", [30, 90])
def test_breathing_that_the_couch_turns_along_the_beam_is_followed_or_doubted(couch_deg):
    turn_deg, time_s = (0.0, 0.0, couch_deg), np.arange(150, 180, 0.2)
    turned = frames(time_s, 90, made_up.breathing, couch=Couch(None, turn_deg), turn_deg=turn_deg)
    outcome = Outcome.of(scan(made_up.breathing) + turned, plan_of(couch_angles_deg=[0, couch_deg])).between(151)
    errors = outcome.errors(lambda time_s: made_up.breathing(time_s) @ rotation_matrix(turn_deg).T)
    assert np.mean(errors < outcome.error95) > 0.93
    assert couch_deg == 90 or made_up.rms(errors) < 1


def test_an_angle_that_is_not_in_the_plan_holds_the_beam_until_the_couch_returns():
    turned = frames(FIELD_S, 0, couch=Couch(None, (0.0, 0.0, 10.0)), turn_deg=(0, 0, 10))
    outcome = Outcome.of(scan(couch=AT_REST) + turned + frames(FIELD_S + 20, 0, couch=AT_REST))
    assert outcome.between(150, 160).share(lambda result: Fault.COUCH_ROTATED in result.faults) == 1
    assert outcome.between(171).permitted == 1


def test_a_shift_is_suggested_only_while_depth_is_known():
    pipeline = Pipeline(CoreSettings(), plan_of())
    steps(pipeline, frames(np.arange(-20, -10, 0.2), 0, at(ERROR)))
    assert pipeline.advice().suggestion is None
    assert pipeline.advice().arc_needed_deg > 20
    steps(pipeline, scan(at(ERROR)))
    assert pipeline.advice() == (0, (pytest.approx(-ERROR, abs=0.2), "plateau"))
    steps(pipeline, frames(np.arange(60, 70, 0.2), 0, at(ERROR + np.array([12, 0, -9]))))
    assert pipeline.advice().suggestion is None
    assert pipeline.advice().arc_needed_deg >= 10


def test_read_outs_follow_each_vendors_signs_and_varians_wrap():
    change = couch.change(couch.Readout(10.0, 100.0, 0.2), couch.Readout(10.3, 100.1, 999.7))
    assert couch.to_room_mm(change, "varian") == pytest.approx((-5, 1, -3))
    assert couch.to_room_mm(change, "elekta") == pytest.approx((-5, 1, 3))
    assert couch.to_readout((-5, 1, -3), "varian") == pytest.approx(change)


def test_a_change_that_rounds_to_nothing_has_no_minus_sign():
    assert str(couch.Readout(-0.004, 0.5, -0.2)) == "VRT +0.00, LNG +0.50, LAT -0.20 cm"
