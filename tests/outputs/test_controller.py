import pytest

from kvtrack.safety.faults import Fault
from kvtrack.safety.result import Hold, State
from kvtrack_drivers.outputs import native
from kvtrack_tools.rehearsal.controller import Controller
from messages import message


def hear(controller, now_s, **fields):
    controller.receive(native.decode(native.encode(message(**{"sent_s": now_s + 100} | fields))), now_s)
    return controller.decision(now_s).held_because


@pytest.fixture
def permitting():
    controller = Controller(accept_phantom=True)
    assert controller.decision(0).held_because == "silence"
    assert hear(controller, 0.0, sequence=1) == "new run"
    assert hear(controller, 0.1, sequence=2) == ""
    return controller


def test_a_permit_lapses_in_silence(permitting):
    assert [permitting.decision(now_s).held_because for now_s in (0.59, 0.61)] == ["", "silence"]


def test_a_damaged_packet_holds_until_the_next_good_one(permitting):
    permitting.receive(None, 0.2)
    assert permitting.decision(0.2).held_because == "damaged packet"
    assert hear(permitting, 0.3, sequence=4) == ""


@pytest.mark.parametrize(
    ("fields", "because"),
    [
        ({"sequence": 2}, "old or repeated packet"),
        ({"sequence": 1}, "old or repeated packet"),
        ({"run_id": 9}, "new run"),
        ({"sent_s": 100.11}, "stale packet"),
        ({"delay_s": 1.0}, "stale packet"),
        ({"source": "coast", "triggered": True, "image_age_s": 2.0}, ""),
        ({"source": "coast", "triggered": True, "image_age_s": 31.0}, "image too old"),
        ({"hold": Hold.OUTSIDE_GATE}, "outside_gate"),
        ({"hold": Hold.FAULT, "faults": Fault.BLANK_IMAGE, "state": State.LOST}, "blank_image"),
    ],
)
def test_it_holds_and_says_why(permitting, fields, because):
    assert hear(permitting, 0.5, **{"sequence": 3} | fields) == because


def test_sequence_numbers_may_wrap():
    controller = Controller(accept_phantom=True)
    hear(controller, 0.0, sequence=2**32 - 1)
    assert hear(controller, 0.1, sequence=2**32) == ""


def test_a_phantom_permit_needs_the_option():
    controller = Controller(accept_phantom=False)
    hear(controller, 0.0, sequence=1)
    assert "--phantom" in hear(controller, 0.1, sequence=2)
    assert hear(controller, 0.2, sequence=3, mode="commissioned") == ""
