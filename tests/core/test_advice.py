"""For every hold: the reason given is the right one, and doing what its advice says brings the beam back."""

from dataclasses import replace

import numpy as np
import pytest

from kvtrack.config import CoreSettings
from kvtrack.events import CouchShifted, Interrupted, MarkerExcluded, Relocked, Restarted, Resumed
from kvtrack.frame import Tick
from kvtrack.geometry import to_pixel
from kvtrack.pipeline import Pipeline
from kvtrack.plan import Plan
from kvtrack.safety.advice import next_steps
from kvtrack.safety.fault_table import ANOTHER_VIEW, ANY_VIEW, CHECK_COUCH_ENTRY, for_this_room
from kvtrack.safety.faults import NO_FAULT, Fault
from kvtrack.safety.result import Hold
from kvtrack_drivers.simulator.scene import Scene
from kvtrack_drivers.simulator.settings import Injection, SceneSettings, three_seeds

STEP_S, TURN_DEG_S = 0.2, 10.0
SMALL = {"columns": 192, "rows": 192, "motion": "static", "setup_error_mm": (0.5, -0.5, 0.5)}
TRIGGERED = {"imaging": {"kv_interval_s": 3}}
LIVER = {"motion": "breathing", "body": "abdomen"}
WIDE = {"gate": {"tolerance_mm": {"lr": 5, "si": [-16, 4], "ap": 8}, "resume": "automatic"}}
COVERED = set()


def covers(*reasons):
    COVERED.update(reason.name for reason in reasons)
    return lambda test: test


class Room:
    """An operator at a simulated linac. Without `pictures`, a perfect finder stands in for the tracker."""

    def __init__(self, scene=(), plan=(), pictures=False):
        keys = {"markers": three_seeds().markers, "gate": {"resume": "automatic"}} | dict(plan)
        self.scene = Scene(SceneSettings.model_validate(SMALL | dict(scene)), Plan.model_validate(keys))
        self.look = self.scene.render if pictures else self.scene.sightings
        self.time_s = self.angle_deg = self.late_s = 0.0
        self.acquisition, self.io_faults, self.signal = 0, NO_FAULT, False
        self.load(self.scene.plan)

    def load(self, plan):
        self.pipeline = Pipeline(CoreSettings(), plan)

    def take(self, measurement):
        self.pipeline.step(measurement, self.time_s + self.late_s, self.io_faults)

    def frame(self, source="kv"):
        self.take(self.look(self.time_s, self.angle_deg, acquisition=self.acquisition, source=source, open_field=True))

    def wait(self, seconds):
        """With no frames. The service asks for a verdict, or passes on the breathing signal."""
        for _ in range(round(seconds / 0.1)):
            self.time_s += 0.05
            self.take((self.signal and self.scene.breathing(self.time_s)) or Tick(self.time_s))
            self.time_s += 0.05

    def image(self, seconds, every_s=STEP_S, deg_s=0.0, until=lambda: False):
        for _ in range(int(np.ceil(round(seconds / every_s, 6)))):
            if self.signal or every_s > 1:
                self.wait(every_s)
            else:
                self.time_s += every_s
            self.angle_deg += deg_s * every_s
            self.frame()
            if until():
                break

    def turn(self, arc_deg):
        self.image(arc_deg / TURN_DEG_S, deg_s=TURN_DEG_S)

    def turn_as_asked(self):
        """The figure counts down as the gantry turns, and the first one must not be far short."""
        first_deg, from_deg = self.pipeline.advice().arc_needed_deg, self.angle_deg
        assert first_deg > 0
        self.image(18, deg_s=TURN_DEG_S, until=lambda: not self.pipeline.advice().arc_needed_deg)
        assert self.angle_deg - from_deg <= first_deg + 15

    def pair(self):
        self.image(STEP_S)
        self.time_s += 0.05
        self.frame("mv")

    def restart_kv(self, pause_s=5.0):
        self.pipeline.update(Interrupted(Fault.FRAMES_STOPPED))
        self.time_s, self.acquisition = self.time_s + pause_s, self.acquisition + 1

    def spoil(self, kind, **keys):
        self.scene.faults.append(Injection(kind=kind, at_s=self.time_s, **keys))

    def mend(self):
        self.scene.faults.clear()

    def move_couch(self, real_mm, typed_mm=None, turn_deg=(0.0, 0.0, 0.0)):
        self.restart_kv()
        self.scene.move_couch(self.time_s, real_mm, turn_deg=turn_deg)
        self.pipeline.update(CouchShifted(typed_mm or real_mm, turn_deg))

    def treat(self, arc_deg=70):
        self.turn(arc_deg)
        self.is_permitted()
        return self

    @property
    def reason(self):
        result = self.pipeline.result
        return (result.faults or result.hold).name

    def is_told(self, reason, words, within_s=0.0, **imaging):
        self.image(within_s, until=lambda: self.reason == reason.name, **imaging)
        assert self.reason == reason.name
        ((_, action),) = next_steps(self.pipeline.result)
        assert words in action

    def is_permitted(self, within_s=1.5, **imaging):
        self.image(within_s, until=lambda: self.reason == "NONE", **imaging)
        assert self.reason == "NONE"
        belief = self.pipeline.result.belief
        error_mm = np.linalg.norm(belief.position_mm - self.scene.displacement_mm(self.time_s))
        assert error_mm < max(belief.error95_mm, 1.0)


another_view = pytest.mark.parametrize("get_view", [Room.turn_as_asked, Room.pair], ids=["turn", "pair"])


@covers(Hold.NOT_TRACKING)
@another_view
@pytest.mark.parametrize("pictures", [False, True], ids=["sightings", "pictures"])
def test_another_view_ends_learning(get_view, pictures):
    room = Room(pictures=pictures)
    room.image(3)
    room.is_told(Hold.NOT_TRACKING, ANOTHER_VIEW)
    get_view(room)
    room.is_permitted()


@covers(Hold.UNCERTAIN)
@another_view
def test_another_view_ends_the_doubt_after_a_sudden_move(get_view):
    room = Room(plan=WIDE).treat()
    room.spoil("jump", offset_mm=(0, -12, 0))
    room.image(2)
    room.is_told(Hold.UNCERTAIN, ANOTHER_VIEW)
    get_view(room)
    room.is_permitted(STEP_S)


@another_view
def test_another_view_ends_the_doubt_after_a_long_pause(get_view):
    room = Room(plan={"gate": {"tolerance_mm": 1.5, "margin_mm": 1, "resume": "automatic"}}).treat()
    room.restart_kv(1200)
    room.image(3)
    room.is_told(Hold.UNCERTAIN, ANOTHER_VIEW)
    get_view(room)
    room.is_permitted()


def test_centring_ends_the_doubt_at_the_edge_of_the_gate():
    room = Room({"setup_error_mm": (0, 2.95, 0)}, {"gate": {"margin_mm": 0, "resume": "automatic"}})
    room.turn(120)
    room.is_told(Hold.UNCERTAIN, "centre the target")
    room.move_couch(room.pipeline.advice().suggestion.shift_mm)
    room.is_permitted(10, deg_s=TURN_DEG_S)


@covers(Hold.OUTSIDE_GATE, Hold.AWAITING_RESUME)
def test_after_an_excursion_has_passed_the_beam_can_be_resumed():
    room = Room(plan={"gate": {"resume": "manual"}}).treat()
    room.spoil("jump", offset_mm=(0, 5, 0), ramp_s=1)
    room.is_told(Hold.OUTSIDE_GATE, "Wait for it to return", within_s=2)
    room.mend()
    room.image(3)
    room.is_told(Hold.AWAITING_RESUME, "resume")
    room.pipeline.update(Resumed())
    room.is_permitted(STEP_S)


def test_after_a_restart_the_beam_can_be_resumed():
    room = Room(plan={"gate": {"resume": "manual"}})
    room.pipeline.update(Restarted())
    room.turn(70)
    room.is_told(Hold.AWAITING_RESUME, "resume")
    room.pipeline.update(Resumed())
    room.is_permitted(STEP_S)


@covers(Fault.COUCH_UNCONFIRMED)
@another_view
@pytest.mark.parametrize(
    ("scene", "plan", "pictures"),
    [({}, {}, True), (LIVER, {"planned_at": "exhale"}, False), ({"motion": "prostate"}, TRIGGERED, False)],
    ids=["pictures", "breathing", "triggered"],
)
def test_the_suggested_shift_and_another_view_bring_the_target_back(get_view, scene, plan, pictures):
    room = Room(scene | {"setup_error_mm": (5, -4, 3)}, plan, pictures)
    room.turn(160)
    room.is_told(Hold.OUTSIDE_GATE, "apply the suggested couch shift")
    room.move_couch(room.pipeline.advice().suggestion.shift_mm)
    room.image(3)
    room.is_told(Fault.COUCH_UNCONFIRMED, ANOTHER_VIEW)
    get_view(room)
    room.is_permitted(5)


@covers(Fault.COUCH_MISMATCH)
@another_view
def test_a_shift_typed_with_the_wrong_sign_is_settled_by_another_view(get_view):
    room = Room({"setup_error_mm": (4, -4, 0)})
    room.turn(70)
    room.move_couch((-4, 4, 0), typed_mm=(-4, -4, 0))
    room.image(3)
    room.is_told(Fault.COUCH_MISMATCH, ANOTHER_VIEW)
    get_view(room)
    room.is_permitted()


def test_any_view_confirms_a_longitudinal_shift_and_no_turn_is_asked_for():
    room = Room({"setup_error_mm": (0, -4, 0)})
    room.turn(70)
    room.move_couch((0, 4, 0))
    assert room.reason == "FRAMES_STOPPED|COUCH_UNCONFIRMED"
    assert [action for _, action in next_steps(room.pipeline.result)] == ["Start kV imaging.", ANY_VIEW]
    assert room.pipeline.advice().arc_needed_deg == 0
    room.is_permitted()


@pytest.mark.parametrize("kv_off", [False, True])
@pytest.mark.parametrize("angle_deg", [10, 70])
def test_a_couch_angle_typed_with_the_wrong_sign_is_blamed_on_the_entry_and_cleared_by_correcting_it(angle_deg, kv_off):
    scene = {"setup_error_mm": (2, -1, 1), "columns": 256, "rows": 256}
    room = Room(scene, {"couch_angles_deg": [0, 20, 340]}, pictures=True).treat(90)
    room.restart_kv()
    room.angle_deg = angle_deg
    room.scene.move_couch(room.time_s, (0, 0, 0), turn_deg=(0, 0, -20))
    room.pipeline.update(CouchShifted((0.0, 0.0, 0.0), (0.0, 0.0, 20.0)))
    room.image(4)
    assert room.reason == "TOO_FEW_MARKERS|COUCH_UNCONFIRMED"
    assert all(action.startswith(CHECK_COUCH_ENTRY) for _, action in next_steps(room.pipeline.result))
    if kv_off:
        room.restart_kv()
    room.pipeline.update(CouchShifted((0.0, 0.0, 0.0), (0.0, 0.0, -40.0)))
    room.image(1)
    room.is_told(Fault.COUCH_UNCONFIRMED, ANOTHER_VIEW)
    room.turn_as_asked()
    room.is_permitted(3, deg_s=TURN_DEG_S)


@covers(Fault.COUCH_ROTATED)
@pytest.mark.parametrize("reported", [False, True], ids=["typed", "in the frames"])
def test_a_couch_angle_that_was_not_planned_is_turned_to_one_that_was(reported):
    room = Room({"reports_couch": reported}, {"couch_angles_deg": [0, 20]}).treat()
    for turn_deg in (10.0, 10.0):
        room.restart_kv()
        room.scene.move_couch(room.time_s, (0, 0, 0), turn_deg=(0, 0, turn_deg))
        if not reported:
            room.pipeline.update(CouchShifted((0.0, 0.0, 0.0), (0.0, 0.0, turn_deg)))
        room.image(1)
        if room.acquisition == 1:
            room.is_told(Fault.COUCH_ROTATED, "Turn the couch to one of the plan's angles")
    room.is_permitted(9, deg_s=TURN_DEG_S)


@covers(Hold.ROTATION)
def test_a_rotated_set_up_is_corrected_with_the_couch():
    room = Room({"rotation_deg": (3, 0, 0)}, {"gate": {"rotation_deg": 2, "resume": "automatic"}})
    room.turn(120)
    room.is_told(Hold.ROTATION, "Correct the rotation")
    room.move_couch((0.0, 0.0, 0.0), turn_deg=(-3.0, 0.0, 0.0))
    room.is_permitted(9, deg_s=TURN_DEG_S)


@covers(Hold.TOO_MOBILE)
@pytest.mark.parametrize("remedy", ["continuous kV", "breathing signal"])
def test_a_breathing_target_cannot_be_followed_by_triggered_frames_alone(remedy):
    room = Room(LIVER, TRIGGERED | {"gate": {"tolerance_mm": 5, "resume": "automatic"}})
    room.turn(200)
    room.image(9, every_s=3)
    room.is_told(Hold.TOO_MOBILE, remedy, within_s=30, every_s=3)
    if remedy == "continuous kV":
        room.is_permitted(5)
    else:
        room.signal = True
        room.is_permitted(45, every_s=3, deg_s=2)


def with_signal():
    room = Room(LIVER, TRIGGERED | WIDE)
    room.signal = True
    room.turn(300)
    room.image(6, every_s=3, deg_s=2)
    room.is_permitted(9, every_s=3, deg_s=2)
    return room


@covers(Fault.BREATHING_LOST)
@pytest.mark.parametrize("kind", ["breathing-silent", "breathing-stuck"])
@pytest.mark.parametrize("remedy", ["sensor", "continuous kV"])
def test_a_lost_signal_is_mended_or_done_without(kind, remedy):
    room = with_signal()
    room.spoil(kind)
    room.wait(1.5)
    room.is_told(Fault.BREATHING_LOST, remedy)
    if remedy == "sensor":
        room.mend()
        room.is_permitted(9, every_s=3, deg_s=2)
    else:
        room.is_permitted(3)


@covers(Fault.BREATHING_MISMATCH)
def test_frames_bring_a_sensor_that_has_been_put_back_into_line():
    room = with_signal()
    sensor = room.scene.breathing
    room.scene.breathing = lambda time_s: sensor(time_s)._replace(value=0.5 + 0.5 * np.sin(1.1 * time_s))
    room.is_told(Fault.BREATHING_MISMATCH, "take kV frames", within_s=21, every_s=3, deg_s=2)
    room.scene.breathing = sensor
    room.is_permitted(30, every_s=3, deg_s=2)


@covers(Fault.FRAMES_TOO_SLOW)
@pytest.mark.parametrize("remedy", ["Image faster", "load a plan"])
def test_frames_that_are_slower_than_planned(remedy):
    room = Room().treat()
    room.image(9, every_s=3)
    room.is_told(Fault.FRAMES_TOO_SLOW, remedy)
    if remedy == "Image faster":
        room.is_permitted()
    else:
        room.load(Plan.model_validate(room.scene.plan.model_dump() | TRIGGERED))
        room.is_told(Hold.TOO_MOBILE, "needs 10 s", within_s=60, every_s=3, deg_s=3)
        room.image(10)
        room.image(9, every_s=3)
        room.is_permitted(3, every_s=3)


@covers(Fault.VIEWS_DISAGREE)
def test_when_the_views_disagree_kv_alone_brings_the_beam_back():
    room = Room().treat()
    for _ in range(4):
        room.image(STEP_S)
        seen = room.scene.sightings(room.time_s + 0.05, room.angle_deg, source="mv", open_field=True)
        seen.uv_mm[:, 1] += 9
        room.take(seen)
    room.is_told(Fault.VIEWS_DISAGREE, "Keep kV on")
    room.is_permitted(3)


@covers(Fault.IMPLAUSIBLE_JUMP)
def test_a_real_jump_is_followed():
    room = Room(plan=WIDE).treat()
    room.spoil("jump", offset_mm=(0, -14, 0))
    room.is_told(Fault.IMPLAUSIBLE_JUMP, "Keep kV on", within_s=STEP_S)
    room.is_permitted(5, deg_s=TURN_DEG_S)


@covers(Fault.SPACING_OFF_PLAN)
def test_another_patients_plan_is_replaced():
    room = Room()
    another = room.scene.plan.model_dump()
    for marker in another["markers"]:
        marker["position_mm"] = [1.4 * mm for mm in marker["position_mm"]]
    room.load(Plan.model_validate(another))
    room.is_told(Fault.SPACING_OFF_PLAN, "patient's plan", within_s=12, deg_s=TURN_DEG_S)
    room.load(room.scene.plan)
    room.treat()


@pytest.mark.parametrize(("pictures", "fault"), [(False, Fault.SPACING_OFF_PLAN), (True, Fault.TOO_FEW_MARKERS)])
def test_a_marker_that_migrated_before_the_fraction_is_excluded(pictures, fault):
    room = Room({"faults": [{"kind": "marker-migrated", "marker": 2, "offset_mm": (3, 5, 0)}]}, pictures=pictures)
    room.turn(150)
    room.is_told(fault, "Exclude a marker")
    room.pipeline.update(MarkerExcluded(1))
    room.is_permitted(9, deg_s=TURN_DEG_S)


@covers(Fault.TOO_FEW_MARKERS)
def test_markers_that_have_gone_can_be_told_from_the_one_that_is_left_and_are_excluded():
    room = Room(pictures=True).treat()
    for marker in (1, 2):
        room.spoil("marker-gone", marker=marker)
    room.image(3)
    room.is_told(Fault.TOO_FEW_MARKERS, "Exclude a marker")
    assert list(np.isfinite(room.pipeline.result.sightings.uv_mm[:, 0])) == [False, False, True]
    for marker in (0, 1):
        room.pipeline.update(MarkerExcluded(marker))
    room.is_permitted(3)


@pytest.mark.parametrize("clicked", [(0, 2), ()], ids=["clicks", "no clicks"])
def test_a_re_lock_with_a_marker_gone_asks_to_exclude_it_and_not_for_endless_arc(clicked):
    room = Room(pictures=True).treat()
    room.spoil("marker-gone", marker=2)
    room.image(1)
    seen = room.pipeline.result.sightings
    room.pipeline.update(Relocked({marker: to_pixel(*seen.uv_mm[marker], seen.panel) for marker in clicked}))
    room.turn(100)
    room.is_told(Fault.TOO_FEW_MARKERS, "Exclude a marker")
    room.pipeline.update(MarkerExcluded(1))
    room.is_permitted(9, deg_s=TURN_DEG_S)


@covers(Fault.LOW_SCORE)
def test_faint_markers_show_at_a_higher_exposure():
    room = Room({"exposure": 0.01, "scatter": 10}, pictures=True)
    room.is_told(Fault.LOW_SCORE, "raise the kV exposure", within_s=1)
    room.restart_kv()
    room.look = Scene(SceneSettings.model_validate(SMALL), room.scene.plan).render
    room.is_permitted(12, deg_s=TURN_DEG_S)


@covers(Fault.GHOST_IMAGE)
def test_darker_markers_are_followed_in_place_of_their_ghosts():
    room = Room(plan=WIDE, pictures=True).treat()
    room.spoil("burnt-in")
    room.image(1)
    room.spoil("jump", offset_mm=(0, -6, 0))
    # The tracker usually goes straight to the darker ones, so its moment of doubt is put in here.
    room.time_s += STEP_S
    room.take(replace(room.scene.sightings(room.time_s, room.angle_deg), faults=Fault.GHOST_IMAGE))
    room.is_told(Fault.GHOST_IMAGE, "Keep kV on")
    room.is_permitted(6, deg_s=TURN_DEG_S)


SPOILED_FRAMES = [
    ("blank", Fault.BLANK_IMAGE, "the blades are open", False),
    ("saturated", Fault.SATURATED_IMAGE, "Lower the kV exposure", False),
    ("frozen", Fault.FROZEN_IMAGE, "restart the kV acquisition", True),
    ("gantry-speed", Fault.GANTRY_SPEED, "restart the kV acquisition", True),
    ("time-backwards", Fault.TIME_BACKWARDS, "Stop kV for five seconds", True),
]


@covers(*(case[1] for case in SPOILED_FRAMES))
@pytest.mark.parametrize(("kind", "fault", "words", "restart"), SPOILED_FRAMES, ids=[c[0] for c in SPOILED_FRAMES])
def test_spoiled_frames_are_mended(kind, fault, words, restart):
    room = Room(pictures=True).treat()
    room.spoil(kind)
    room.is_told(fault, words, within_s=1)
    room.mend()
    if restart:
        room.restart_kv()
    room.is_permitted(3)


@covers(Fault.EXPOSURE_DROP)
def test_a_lower_exposure_is_usable_once_it_is_steady():
    room = Room({"exposure": 10}, pictures=True).treat()
    room.spoil("exposure-drop")
    room.is_told(Fault.EXPOSURE_DROP, "steady exposure", within_s=STEP_S)
    room.is_permitted(3)


@covers(Fault.FRAMES_LAGGING)
@pytest.mark.parametrize("remedy", ["network", "load the plan again"])
def test_late_frames_catch_up_or_their_clock_is_learned_afresh(remedy):
    room = Room().treat()
    room.late_s = 0.4
    room.image(2)
    room.is_told(Fault.FRAMES_LAGGING, remedy)
    if remedy == "network":
        room.time_s, room.late_s = room.time_s + room.late_s, 0.0
        room.is_permitted()
    else:
        room.load(room.scene.plan)
        room.treat()


INTERRUPTIONS = {
    Fault.FRAMES_STOPPED: "Start kV",
    Fault.MISSING_ANGLE: "angle feed",
    Fault.UNREADABLE_FRAME: "kvtrack inspect",
    Fault.IMAGER_UNAVAILABLE: "Restore",
    Fault.MISSED_DEADLINE: "close other programs",
}


@covers(*INTERRUPTIONS)
@pytest.mark.parametrize("fault", INTERRUPTIONS, ids=lambda fault: fault.name)
@pytest.mark.parametrize("every_s", [STEP_S, 3], ids=["continuous", "triggered"])
def test_good_frames_end_an_interruption(fault, every_s):
    room = Room(plan=TRIGGERED if every_s > 1 else {}).treat(120)
    room.pipeline.update(Interrupted(fault))
    room.is_told(fault, INTERRUPTIONS[fault])
    room.is_permitted(max(1, 2 * every_s), every_s=every_s)


@covers(Fault.OUTPUT_FAILED, Fault.RECORDER_FAILED)
@pytest.mark.parametrize(("fault", "words"), [(Fault.OUTPUT_FAILED, "cable"), (Fault.RECORDER_FAILED, "Free space")])
def test_a_mended_output_or_disk_needs_nothing_more(fault, words):
    room = Room().treat()
    room.io_faults = fault
    room.image(2)
    room.is_told(fault, words)
    room.io_faults = NO_FAULT
    room.is_permitted()


@covers(Fault.INTERNAL_ERROR)
@another_view
def test_after_a_software_error_the_target_is_learned_again(get_view):
    room = Room().treat()
    room.pipeline.update(Interrupted(Fault.INTERNAL_ERROR))
    room.image(STEP_S)
    room.is_told(Fault.INTERNAL_ERROR, ANOTHER_VIEW)
    room.image(2)
    get_view(room)
    room.is_permitted()


def test_no_reason_is_left_out():
    """With no plan, or while it is stopping, the service has no pipeline to ask: tests/service has those two."""
    assert {*Fault.__members__, *Hold.__members__} - COVERED == {"NONE", "FAULT", "NO_PLAN", "SHUTTING_DOWN"}


def test_the_advice_gives_the_arc_and_offers_a_pair_only_with_a_portal_imager():
    assert for_this_room(ANOTHER_VIEW, 24.2, False) == "Turn the gantry about 25° with kV only."
    assert for_this_room(ANOTHER_VIEW, 0, True) == "Take a kV and MV pair, or turn the gantry with kV only."
