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


def test_directions_turn_with_the_couch_and_the_intervals_are_already_the_patients():
    shown = view(update(couch_deg=90.0))  # the head now points along room −X
    assert shown["position_mm"] == pytest.approx([2, -1, -0.5])
    assert shown["fraction"]["suggested_shift"]["shift_mm"] == pytest.approx([-2, 1, 0.5])
    assert shown["interval95_mm"] == [1.0, 0.25, 0.5]
    assert edges(0, "HFS", 90) == {"left": "S", "right": "I", "top": "L", "bottom": "R"}


@pytest.mark.parametrize(
    ("gate", "changes", "terms_mm"),
    [
        ({}, {}, {"tolerance": 4, "margin": 2}),
        ({"margin_mm": 1, "max_error95_mm": 1.5}, {}, {"tolerance": 4, "margin": 1}),
        ({"max_error95_mm": 1.5}, {}, {"tolerance": 4, "error95 limit": 1.5}),
        ({}, {"in_grace": True, "position_mm": [0, 5, 0]}, {"outer limit": 7, "margin": 2}),
        ({}, {"beam": "held", "position_mm": [0, 9, 0]}, {"tolerance": 4, "margin": 2}),
        ({"judge": "predicted"}, {"position_mm": [0, -6, 0]}, {"measured": 6, "interval": 0.25}),
    ],
)
def test_worst_displacement_let_through(gate, changes, terms_mm):
    worst = view(update(gate=GRACE | gate, **changes))["worst"]
    assert worst == {"total_mm": sum(terms_mm.values()), "terms_mm": terms_mm}


@pytest.mark.parametrize("changes", [{"state": "lost", "beam": "held"}, {"record": None}])
def test_a_position_that_is_not_vouched_for_is_not_shown(changes):
    shown = view(update(**changes))
    assert (shown["beam"], shown["position_mm"], shown["interval95_mm"]) == ("held", None, None)


def held_for(*faults, kv_on=True, **fraction):
    advice = [{"cause": f"{name}.", "action": ""} for name in faults]
    status = update(beam="held", state="lost", faults=faults, advice=advice, latency_ms=1.0 if kv_on else None)
    status["fraction"] |= fraction
    return view(status)


@pytest.mark.parametrize(
    ("faults", "kv_on", "words"),
    [
        (["couch_unconfirmed"], True, "Confirming shift"),
        (["frames_stopped", "couch_unconfirmed"], True, "Confirming shift"),
        (["frames_stopped", "couch_unconfirmed"], False, "Waiting for kV"),
        (["low_score", "couch_unconfirmed"], True, "Target lost"),
        (["breathing_lost"], True, "Signal lost"),
        (["missed_deadline"], True, "Paused"),
    ],
)
def test_the_target_is_called_lost_only_when_its_markers_are(faults, kv_on, words):
    assert held_for(*faults, kv_on=kv_on)["tracker"] == words


def test_kv_that_is_on_is_never_asked_for():
    assert [cause["action"] for cause in held_for("frames_stopped")["causes"]] == ["Keep kV on."]
    assert [cause["name"] for cause in held_for("frames_stopped", kv_on=False)["causes"]] == ["frames_stopped"]


@pytest.mark.parametrize(
    ("unseen", "cause", "tracker"),
    [
        ([2], "Marker 2 is not found.", "Marker missing"),
        ([1, 3], "Markers 1 and 3 are not found.", "Marker missing"),
        ([1, 2, 3], "too_few_markers.", "Target lost"),
    ],
)
def test_missing_markers_are_named_unless_all_are(unseen, cause, tracker):
    shown = held_for("too_few_markers", unseen=unseen)
    assert (shown["causes"][0]["cause"], shown["tracker"]) == (cause, tracker)


def test_a_shift_that_is_withheld_says_which_view_is_needed():
    words = held_for("couch_unconfirmed", suggested_shift=None, arc_needed_deg=19.5)["fraction"]["shift_withheld"]
    assert words == "None until depth is known. Turn the gantry about 20° with kV only."


@pytest.mark.parametrize(("age_s", "value"), [(0.1, 0.7), (2.0, None)])
def test_a_silent_signal_is_not_drawn(age_s, value):
    assert held_for(breathing={"value": 0.7, "age_s": age_s})["breathing"] == value


def test_the_cause_that_matters_comes_first():
    faults = ["frames_stopped", "output_failed", "no_plan"]
    shown = view(update(faults=faults, advice=[{"cause": name} for name in faults], latency_ms=None))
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
    shown = Picture(update(picture=raw), "kv", 1.0).shown
    greys = np.frombuffer(base64.b64decode(shown["greys"]), np.uint8).reshape(shown["rows"], shown["columns"])
    for name, bright in (("found", True), ("planned", False)):
        columns, rows = np.rint(np.subtract(shown[name], shown["first_pixel"]) / shown["step"]).astype(int).T
        assert list(greys[rows, columns] > 220) == [bright] * 3


def test_markers_stand_out_in_an_mv_field_that_leaves_have_cut():
    scene = Scene(SceneSettings(machine="varian-truebeam", columns=256, rows=256, motion="static"))
    time_s = next(t for t in range(11) if np.isfinite(scene.sightings(t, 30.0, source="mv").uv_mm).any())
    frame, seen = scene.render(time_s, 30.0, source="mv"), scene.sightings(time_s, 30.0, source="mv")
    shown = Picture(update(mv_picture=picture(frame, seen, scene.plan.positions_mm)), "mv", 1.0).shown
    greys = np.frombuffer(base64.b64decode(shown["greys"]), np.uint8).reshape(shown["rows"], shown["columns"])
    found = [pixel for pixel in shown["found"] if pixel]
    columns, rows = np.rint(np.subtract(found, shown["first_pixel"]) / shown["step"]).astype(int).T
    assert greys[rows, columns].min() > np.median(greys[greys > 0]) + 50
    assert (greys == 0).mean() > 0.3


@pytest.mark.parametrize("count", [0, 65535])
def test_an_empty_or_full_panel_is_plain_black(count):
    assert not windowed(np.full((40, 30), count, np.uint16)).any()


@pytest.mark.parametrize(
    ("angle_deg", "lying", "letters"),
    [(0, "HFS", "RLSI"), (90, "HFS", "APSI"), (0, "FFS", "LRIS"), (90, "HFP", "PASI")],
)
def test_edges_name_the_patients_directions(angle_deg, lying, letters):
    assert edges(angle_deg, lying) == dict(zip(("left", "right", "top", "bottom"), letters, strict=True))
