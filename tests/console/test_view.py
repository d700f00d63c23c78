"""What the console makes of the service's updates."""

import base64

import numpy as np
import pytest

from console.statuses import update
from kvtrack.service.status import picture
from kvtrack_drivers.simulator.scene import Scene
from kvtrack_drivers.simulator.settings import SceneSettings
from kvtrack_tools.console.board import Board
from kvtrack_tools.console.picture import Picture, edges, windowed
from kvtrack_tools.console.view import view

GRACE = {"tolerance_mm": {"lr": 2, "si": [-4, 3], "ap": 2}, "grace_s": 5, "outer_limit_mm": 7}


@pytest.mark.parametrize(
    ("lying", "signs"), [("HFS", (1, 1, 1)), ("FFS", (-1, -1, 1)), ("HFP", (-1, 1, -1)), ("FFP", (1, -1, -1))]
)
def test_vectors_are_in_the_patients_directions_but_gate_and_couch_readout_are_not_turned(lying, signs):
    shown = view(update(lying=lying, gate=GRACE))
    fraction = shown["fraction"]
    assert shown["position_mm"] == list(np.multiply([1, 2, -0.5], signs))
    assert shown["rotation_deg"] == fraction["couch_shifted_mm"] == list(np.multiply([1, 2, 3], signs))
    assert fraction["suggested_shift"]["shift_mm"] == list(np.multiply([-1, -2, 0.5], signs))
    assert fraction["suggested_shift"]["lng_cm"] == -0.2
    assert fraction["gate"]["tolerance_mm"]["si"] == (-4, 3)


@pytest.mark.parametrize(
    ("changes", "total_mm", "basis"),
    [
        ({}, 5.25, "tolerance"),
        ({"in_grace": True, "position_mm": [0, 5, 0]}, 8.25, "outer limit"),
        ({"beam": "held", "position_mm": [0, 9, 0], "error95_mm": 6.0}, 8.0, "tolerance"),
        ({"position_mm": [0, -6, 0], "predicted_mm": [0, -3, 0]}, 7.25, "measured"),
    ],
)
def test_worst_displacement_let_through(changes, total_mm, basis):
    worst = view(update(gate=GRACE, **changes))["worst"]
    assert (worst["total_mm"], worst["basis"]) == (total_mm, basis)


@pytest.mark.parametrize("changes", [{"state": "lost", "beam": "held"}, {"record": None}])
def test_a_position_that_is_not_vouched_for_is_not_shown(changes):
    shown = view(update(**changes))
    assert (shown["beam"], shown["position_mm"], shown["worst"]) == ("held", None, None)


def test_the_cause_that_matters_comes_first():
    faults = ["frames_stopped", "output_failed", "no_plan"]
    shown = view(update(faults=faults, advice=[{"cause": name} for name in faults]))
    assert [cause["cause"] for cause in shown["causes"]] == faults[::-1]


def test_traces_keep_a_minute_and_only_this_patient():
    board = Board()
    for second in range(1, 101):
        board.post(update(), float(second))
    assert [sample["at_s"] for sample in board.news(0)["samples"]] == list(range(40, 101))
    assert [sample["at_s"] for sample in board.news(98)["samples"]] == [99, 100]
    board.post(update("second"), 101.0)
    assert [sample["at_s"] for sample in board.news(0)["samples"]] == [101]


@pytest.mark.parametrize(("machine", "gain"), [("varian-obi", 1), ("varian-obi", 4000), ("elekta-xvi", 1)])
def test_markers_are_bright_where_the_picture_says_that_they_were_found(machine, gain):
    scene = Scene(SceneSettings(machine=machine, body="phantom", setup_error_mm=(4, -6, 2)))
    frame = scene.render(1.0, 30.0)
    frame.pixels *= gain
    raw = picture(frame, scene.sightings(1.0, 30.0), scene.plan.positions_mm)
    shown = Picture(update(picture=raw, kv_angle_deg=30.0), 1.0).shown
    greys = np.frombuffer(base64.b64decode(shown["greys"]), np.uint8).reshape(shown["rows"], shown["columns"])
    for name, bright in (("found", True), ("planned", False)):
        columns, rows = np.rint(np.subtract(shown[name], shown["first_pixel"]) / shown["step"]).astype(int).T
        assert list(greys[rows, columns] > 220) == [bright] * 3


@pytest.mark.parametrize("count", [0, 65535])
def test_an_empty_or_full_panel_is_plain_black(count):
    assert not windowed(np.full((40, 30), count, np.uint16)).any()


@pytest.mark.parametrize(
    ("angle_deg", "lying", "letters"),
    [(0, "HFS", "RLSI"), (90, "HFS", "APSI"), (0, "FFS", "LRIS"), (90, "HFP", "PASI")],
)
def test_edges_name_the_patients_directions(angle_deg, lying, letters):
    assert edges(angle_deg, lying) == dict(zip(("left", "right", "top", "bottom"), letters, strict=True))
