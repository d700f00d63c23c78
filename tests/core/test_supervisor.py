from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from kvtrack.belief import Belief
from kvtrack.safety.fault_table import FAULT_TABLE, LOSING_FAULTS
from kvtrack.safety.faults import NO_FAULT, Fault
from kvtrack.safety.gate import Gate
from kvtrack.safety.gate_settings import GateSettings
from kvtrack.safety.result import Hold, State
from kvtrack.safety.supervisor import Supervisor

STEP_S = 0.125
GRACE = {"tolerance_mm": 3, "grace_s": 1, "outer_limit_mm": 6}


class Fraction:
    def __init__(self, lying="HFS", **gate):
        self.supervisor = Supervisor(Gate(GateSettings.model_validate(gate), lying))
        self.time_s = 0.0

    def frame(self, position=(0, 0, 0), faults=NO_FAULT, error95_mm=1.0, learned=True, **more):
        self.time_s += STEP_S
        estimate = Belief(position, error95_mm, learned=learned, **{"interval95_mm": (1.0, 1.0, 1.0)} | more)
        return self.supervisor.frame(self.time_s, estimate, faults)

    def frames_until_permitted(self):
        return next(count for count in range(1, 100) if self.frame().hold is Hold.NONE)


def test_states_follow_what_is_known():
    fraction = Fraction()
    assert fraction.frame(None, Fault.TOO_FEW_MARKERS, learned=False).state is State.SEARCHING
    assert [fraction.frame(learned=False).state for _ in range(2)][-1] is State.LEARNING
    assert fraction.frame().state is State.TRACKING
    assert fraction.frame(faults=Fault.BLANK_IMAGE).state is State.LOST


def test_a_failed_output_holds_the_beam_but_keeps_the_position():
    result = Fraction().frame(faults=Fault.OUTPUT_FAILED)
    assert (result.state, result.hold, result.faults) == (State.TRACKING, Hold.FAULT, Fault.OUTPUT_FAILED)


@pytest.mark.parametrize("fault", Fault)
def test_every_fault_holds_and_needs_a_run_of_good_frames(fault):
    fraction = Fraction(resume="automatic")
    assert fraction.frame(faults=fault).hold is Hold.FAULT
    count = fraction.frames_until_permitted()
    assert count >= 2
    assert (count - 1) * STEP_S >= FAULT_TABLE[fault].clear_s > (count - 2) * STEP_S


def test_a_fault_that_keeps_returning_does_not_make_the_beam_chatter():
    fraction = Fraction()
    permits = [fraction.frame(faults=Fault.LOW_SCORE if k % 4 == 0 else NO_FAULT).hold is Hold.NONE for k in range(200)]
    assert sum(a != b for a, b in pairwise(permits)) <= 4
    fraction.frames_until_permitted()
    for _ in range(20):
        fraction.frame()
    fraction.frame(faults=Fault.LOW_SCORE)
    assert fraction.frames_until_permitted() == 2


@pytest.mark.parametrize(
    ("lying", "inside", "outside"),
    [
        ("HFS", (3.9, 4.9, 5.9), [(-1.1, 0, 0), (0, -2.1, 0), (0, 0, -3.1)]),
        ("FFS", (-3.9, -4.9, 5.9), [(1.1, 0, 0), (0, 2.1, 0), (0, 0, -3.1)]),
        ("HFP", (-3.9, 4.9, -5.9), [(1.1, 0, 0), (0, -2.1, 0), (0, 0, 3.1)]),
        ("FFP", (3.9, -4.9, -5.9), [(-1.1, 0, 0), (0, 2.1, 0), (0, 0, 3.1)]),
    ],
)
def test_tolerances_are_in_the_patients_own_directions(lying, inside, outside):
    fraction = Fraction(lying, tolerance_mm={"lr": [-1, 4], "si": [-2, 5], "ap": [-3, 6]}, resume="automatic")
    assert fraction.frame(inside).hold is Hold.NONE
    assert {fraction.frame(position).hold for position in outside} == {Hold.OUTSIDE_GATE}


@pytest.mark.parametrize(("margin_mm", "widest_mm"), [(2, 3.0), (0.5, 1.5)])
def test_each_axis_interval_must_lie_within_the_tolerance_plus_the_margin(margin_mm, widest_mm):
    fraction = Fraction(margin_mm=margin_mm)
    holds = [fraction.frame((0, 0, -2), interval95_mm=(3, 3, widest_mm + more)).hold for more in (0.01, -0.01)]
    assert holds == [Hold.UNCERTAIN, Hold.NONE]


def test_a_limit_on_error95_holds_whatever_the_tolerance():
    fraction = Fraction(tolerance_mm=30, max_error95_mm=4)
    assert [fraction.frame(error95_mm=error).hold for error in (4.0, None, 3.9)] == [Hold.UNCERTAIN] * 2 + [Hold.NONE]


def test_a_position_that_could_be_anywhere_is_not_vouched_for_but_its_excursion_counts():
    fraction = Fraction()
    result = fraction.frame((0, 50, 0), error95_mm=20)
    assert (result.state, result.hold) == (State.LEARNING, Hold.NOT_TRACKING)
    assert fraction.frame().hold is Hold.AWAITING_RESUME


def test_a_rotation_limit_also_holds_when_rotation_is_unknown():
    fraction = Fraction(rotation_deg=5, resume="automatic")
    holds = [fraction.frame(rotation_deg=turn).hold for turn in ((4, 0, 0), (0, -6, 0), None)]
    assert holds == [Hold.NONE, Hold.ROTATION, Hold.ROTATION]


def test_the_gate_can_judge_the_prediction():
    fraction = Fraction(judge="predicted", resume="automatic")
    assert fraction.frame((0, 9, 0), predicted_mm=(0, 1, 0)).hold is Hold.NONE
    assert fraction.frame((0, 1, 0), predicted_mm=(0, 9, 0)).hold is Hold.OUTSIDE_GATE
    assert fraction.frame((0, 1, 0)).hold is Hold.UNCERTAIN


def test_by_default_an_excursion_holds_at_once_and_until_resumed():
    fraction = Fraction()
    holds = [fraction.frame((0, si, 0)).hold for si in (0, 3.1, 0)]
    assert holds == [Hold.NONE, Hold.OUTSIDE_GATE, Hold.AWAITING_RESUME]
    fraction.supervisor.gate.resume()
    assert fraction.frame().hold is Hold.NONE


def test_an_excursion_during_a_failed_output_still_needs_a_resume():
    fraction = Fraction()
    fraction.frame((0, 6, 0), Fault.OUTPUT_FAILED)
    assert [fraction.frame().hold for _ in range(9)][-1] is Hold.AWAITING_RESUME


def test_grace_warns_and_counts_time_outside_cumulatively():
    fraction = Fraction(**GRACE)
    results = [fraction.frame((0, si, 0)) for si in [0, 4, 4, 4, 4, 0, 0, 4, 4, 4, 4]]
    assert [result.hold for result in results] == [Hold.NONE] * 10 + [Hold.OUTSIDE_GATE]
    assert [result.in_grace for result in results] == [False, *[True] * 4, False, False, *[True] * 3, False]


def test_grace_never_gives_a_permit_nor_passes_the_outer_limit_nor_outlasts_a_fault():
    assert Fraction(**GRACE).frame((0, 4, 0)).hold is Hold.OUTSIDE_GATE
    fraction = Fraction(**GRACE, resume="automatic")
    assert [fraction.frame((0, si, 0)).hold for si in (0, 6.1, 0)] == [Hold.NONE, Hold.OUTSIDE_GATE, Hold.NONE]
    fraction.frame((0, 4, 0), Fault.LOW_SCORE)
    assert Hold.NONE not in {fraction.frame((0, 4, 0)).hold for _ in range(5)}


@pytest.mark.parametrize(
    "gate",
    [
        {"tolerance_mm": True},
        {"tolerance_mm": float("inf")},
        {"tolerance_mm": 0},
        {"tolerance_mm": [3, 3, 3]},
        {"tolerance_mm": {"lr": 3, "si": [1, 5], "ap": 3}},
        {"grace_s": 5},
        {"grace_s": 5, "outer_limit_mm": 2},
    ],
)
def test_gates_that_make_no_sense_are_refused(gate):
    with pytest.raises(ValidationError):
        GateSettings.model_validate(gate)


steps = st.fixed_dictionaries(
    {
        "kind": st.sampled_from(["frame"] * 8 + ["interrupt", "resume"]),
        "si": st.sampled_from([0.0, 0.0, 2.9, -3.1, 5.9, 6.1]),
        "error95_mm": st.sampled_from([1.0, 1.0, 1.0, 4.0]),
        "learned": st.sampled_from([True] * 6 + [False]),
        "faults": st.one_of(st.just(NO_FAULT), st.just(NO_FAULT), st.just(NO_FAULT), st.sampled_from(list(Fault))),
    }
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(steps, min_size=10, max_size=50), st.sampled_from(["manual", "automatic"]))
def test_no_sequence_of_events_permits_the_beam_wrongly(sequence, resume):
    fraction = Fraction(**GRACE, resume=resume, max_error95_mm=4)
    was_permitted = was_faulty = must_resume = False
    outside_s = 0.0
    for step in sequence:
        if step["kind"] == "resume":
            fraction.supervisor.gate.resume()
            must_resume, outside_s = False, 0.0
            continue
        if step["kind"] == "interrupt":
            faults = Fault.FRAMES_STOPPED
            result = fraction.supervisor.interrupt(Belief((0, 0, 0), 1.0, learned=True), faults)
        else:
            faults = step["faults"]
            result = fraction.frame((0, step["si"], 0), faults, step["error95_mm"], step["learned"])
        assert faults in result.faults or Fault.FRAMES_TOO_SLOW in result.faults
        assert not (result.state is State.TRACKING and result.faults & LOSING_FAULTS)
        if result.hold is Hold.NONE:
            assert result.state is State.TRACKING
            assert step["learned"] and step["error95_mm"] < 4
            assert not (result.faults or was_faulty or must_resume)
            if abs(step["si"]) > 3:
                outside_s += STEP_S
                assert result.in_grace and was_permitted and abs(step["si"]) <= 6 and outside_s < 1
        must_resume |= resume == "manual" and result.hold is Hold.OUTSIDE_GATE
        was_permitted, was_faulty = result.hold is Hold.NONE, bool(faults)
