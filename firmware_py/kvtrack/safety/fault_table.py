"""What each fault does, how long it takes to clear, and what the operator is told.

docs/troubleshooting.md is generated from this table.
"""

import math
from enum import Enum
from typing import NamedTuple

from kvtrack.safety.faults import Fault


class Consequence(Enum):
    LOSE = "beam held, position withdrawn"
    HOLD = "beam held"


class FaultRule(NamedTuple):
    consequence: Consequence
    clear_s: float
    """Good frames must span this long. Any value above zero asks for at least two."""
    meaning: str
    action: str


_LOSE, _HOLD = Consequence.LOSE, Consequence.HOLD
TWO_FRAMES_S = 0.01
ANOTHER_VIEW = "Turn the gantry with kV only, as far as status asks, or take a kV and MV pair."
"""Live, `for_this_room` puts the arc in, and leaves the pair out where no portal imager works."""
ANY_VIEW = "Keep kV on, or start it. Status will ask for another view if one is needed."
"""Live, this stands in for `ANOTHER_VIEW` after a couch move for as long as the depth is known."""
CHECK_COUCH_ENTRY = (
    "If the couch move was typed, check its angle and its signs against the linac, and correct the entry."
)
"""Live, this comes first if the markers are not found as expected after a couch move."""
MV_TROUBLE = {
    Fault.FROZEN_IMAGE: ("The MV picture is frozen.", "Restart the MV acquisition or its frame grabber."),
    Fault.BLANK_IMAGE: ("The MV picture is blank.", "Check that the MV panel is out and acquiring."),
}
"""MV frames are optional evidence, so these are told to the operator but hold nothing."""

FAULT_TABLE: dict[Fault, FaultRule] = {
    Fault.LOW_SCORE: FaultRule(
        _LOSE,
        TWO_FRAMES_S,
        "The markers cannot be found, or are too faint to be sure of.",
        "Check the plan and set-up. Exclude any marker that has gone. Try a thinner view, or raise the kV exposure.",
    ),
    Fault.TOO_FEW_MARKERS: FaultRule(
        _LOSE,
        TWO_FRAMES_S,
        "Too few of the plan's markers are in view.",
        "Exclude a marker that has gone or migrated. Otherwise check the plan, the set-up and the kV blades.",
    ),
    Fault.SPACING_OFF_PLAN: FaultRule(
        _LOSE,
        0.3,
        "The markers do not lie as the plan says.",
        "Check that this is the patient's plan. Exclude a marker that has migrated.",
    ),
    Fault.IMPLAUSIBLE_JUMP: FaultRule(
        _LOSE,
        TWO_FRAMES_S,
        "The markers moved further between two frames than a tumour can.",
        "Keep kV on: a real move is followed once the next frames agree with it.",
    ),
    Fault.BLANK_IMAGE: FaultRule(
        _LOSE,
        0.15,
        "The image has no signal around the target.",
        "Check that kV is on, the blades are open and the panel is out.",
    ),
    Fault.SATURATED_IMAGE: FaultRule(
        _LOSE,
        0.15,
        "The panel is saturated around the target.",
        "Lower the kV exposure.",
    ),
    Fault.FROZEN_IMAGE: FaultRule(
        _LOSE,
        0.3,
        "The same image came twice.",
        "Stop and restart the kV acquisition; if it recurs, restart the frame grabber.",
    ),
    Fault.EXPOSURE_DROP: FaultRule(
        _LOSE,
        0.15,
        "The exposure fell suddenly, so the panel may show ghosts of earlier frames.",
        "Keep kV on at a steady exposure.",
    ),
    Fault.MISSING_ANGLE: FaultRule(
        _LOSE,
        0.15,
        "A frame came with no gantry angle.",
        "Check the angle feed, or that the imager writes its frame list during the scan.",
    ),
    Fault.GANTRY_SPEED: FaultRule(
        _LOSE,
        0.3,
        "The gantry angle changed faster than a gantry turns.",
        "Check the source of the angles, then stop and restart the kV acquisition.",
    ),
    Fault.TIME_BACKWARDS: FaultRule(
        _LOSE,
        0.3,
        "A frame is no newer than the one before it.",
        "Check that nothing copies old frames in. Stop kV for five seconds and restart it.",
    ),
    Fault.FRAMES_STOPPED: FaultRule(
        _LOSE,
        TWO_FRAMES_S,
        "No kV frames are arriving. This is normal between acquisitions.",
        "Start kV imaging.",
    ),
    Fault.FRAMES_LAGGING: FaultRule(
        _LOSE,
        0.5,
        "Frames arrive ever later, or are old files being copied in.",
        "Check the network and the imaging workstation's load. If its clock was set back, load the plan again.",
    ),
    Fault.UNREADABLE_FRAME: FaultRule(
        _LOSE,
        TWO_FRAMES_S,
        "A frame could not be read.",
        "The log gives the cause. Try the file with `kvtrack inspect`.",
    ),
    Fault.IMAGER_UNAVAILABLE: FaultRule(
        _LOSE,
        0.3,
        "The imager or its folder cannot be reached.",
        "Restore the network share or the frame grabber; kvtrack keeps trying.",
    ),
    Fault.MISSED_DEADLINE: FaultRule(
        _LOSE,
        TWO_FRAMES_S,
        "A frame's result was not ready within the budget.",
        "If it recurs, close other programs on this host and run `kvtrack bench`.",
    ),
    Fault.OUTPUT_FAILED: FaultRule(
        _HOLD,
        0.3,
        "An output is unplugged, stalled or too slow, or nothing listens at its address.",
        "Check the cable and the receiver; the log names the output. kvtrack reopens it.",
    ),
    Fault.RECORDER_FAILED: FaultRule(
        _HOLD,
        0.3,
        "The record cannot be written.",
        "Free space on the record disk; kvtrack keeps trying. If the record was removed, load the plan again.",
    ),
    Fault.INTERNAL_ERROR: FaultRule(
        _LOSE,
        1.0,
        "A software error made kvtrack forget what it had learned.",
        f"{ANOTHER_VIEW} Report the error with the log and the record.",
    ),
    Fault.NO_PLAN: FaultRule(
        _LOSE,
        TWO_FRAMES_S,
        "No plan is loaded.",
        "Load the patient's plan.",
    ),
    Fault.COUCH_UNCONFIRMED: FaultRule(
        _LOSE,
        TWO_FRAMES_S,
        "The images have not yet confirmed the couch move.",
        ANOTHER_VIEW,
    ),
    Fault.COUCH_MISMATCH: FaultRule(
        _LOSE,
        0.3,
        "The target did not move as the couch shift says.",
        f"Check the couch against what was entered. {ANOTHER_VIEW}",
    ),
    Fault.COUCH_ROTATED: FaultRule(
        _LOSE,
        0.3,
        "The couch is further from each of the plan's couch angles than a set-up correction explains.",
        "Turn the couch to one of the plan's angles, or load a plan that lists this one in couch_angles_deg.",
    ),
    Fault.SHUTTING_DOWN: FaultRule(
        _LOSE,
        TWO_FRAMES_S,
        "The service is stopping.",
        "Start it again.",
    ),
    Fault.FRAMES_TOO_SLOW: FaultRule(
        _LOSE,
        TWO_FRAMES_S,
        "The kV frames are further apart than the plan declares.",
        "Image faster, or load a plan whose imaging.kv_interval_s is at least the time between frames.",
    ),
    Fault.VIEWS_DISAGREE: FaultRule(
        _LOSE,
        0.5,
        "The kV and MV frames put the markers at different SI positions.",
        "Keep kV on: tracking resumes from kV alone. Check both panels' calibration and delays before using MV again.",
    ),
    Fault.BREATHING_LOST: FaultRule(
        _LOSE,
        0.5,
        "The breathing signal has stopped or is stuck.",
        "Check the sensor, stop its feed for two seconds and start it again. Or switch to continuous kV.",
    ),
    Fault.BREATHING_MISMATCH: FaultRule(
        _LOSE,
        0.5,
        "The target is not where the breathing signal says.",
        "Check that the sensor has not slipped, then take kV frames until the two agree again.",
    ),
    Fault.GHOST_IMAGE: FaultRule(
        _LOSE,
        0.3,
        "The markers being followed may be shadows burnt into the panel: darker ones lie elsewhere.",
        "Keep kV on: the darker markers are followed once the next frames agree.",
    ),
}

LOSING_FAULTS = Fault(sum(fault for fault, rule in FAULT_TABLE.items() if rule.consequence is _LOSE))
COUCH_IN_DOUBT = Fault.COUCH_UNCONFIRMED | Fault.COUCH_MISMATCH
MARKERS_ASTRAY = Fault.LOW_SCORE | Fault.TOO_FEW_MARKERS | Fault.SPACING_OFF_PLAN
NEED_A_LOOK = Fault.COUCH_MISMATCH | Fault.VIEWS_DISAGREE
"""With manual resuming, the beam stays held after these until someone has looked."""
FRAME_FAULTS = LOSING_FAULTS & ~(
    NEED_A_LOOK | Fault.COUCH_UNCONFIRMED | Fault.COUCH_ROTATED | Fault.BREATHING_LOST | Fault.BREATHING_MISMATCH
)
"""Those that only a good kV frame can end. The rest are worked out afresh for every measurement."""


def for_this_room(action: str, arc_needed_deg: float, pair_possible: bool) -> str:
    turn = "the gantry" + f" about {math.ceil(arc_needed_deg)}°" * (arc_needed_deg > 0) + " with kV only."
    return action.replace(ANOTHER_VIEW, f"Take a kV and MV pair, or turn {turn}" if pair_possible else f"Turn {turn}")
