"""The operator's next step, worked out from the belief: how far to turn for another view, or how to move the couch."""

import math
from typing import NamedTuple

from kvtrack.belief import RESOLVED_MM, SIGMAS_95, Belief
from kvtrack.geometry import Vector
from kvtrack.plan import PATIENT_SIGNS, PatientPosition, PlannedAt
from kvtrack.safety.fault_table import ANY_VIEW, CHECK_COUCH_ENTRY, COUCH_IN_DOUBT, FAULT_TABLE, MARKERS_ASTRAY
from kvtrack.safety.faults import Fault
from kvtrack.safety.gate import Gate
from kvtrack.safety.resting import Basis, RecentPositions
from kvtrack.safety.result import Hold, Result, State, advice

LEAST_TURN_DEG, LEAST_SWING_MM2 = 10.0, 0.1
SUGGESTING_MM = 1.6
"""No shift is suggested while the baseline's standard deviation is larger."""
SUGGESTION_LASTS_S = 180.0
"""After this long without frames the target may be anywhere, so a suggested shift is withdrawn."""


class Suggestion(NamedTuple):
    shift_mm: Vector
    """The couch move, in room axes, that brings the target's resting place to the plan."""
    basis: Basis


class Advice(NamedTuple):
    arc_needed_deg: float
    """About how far to turn the gantry, with kV only, before depth is known; 0 if it is. One MV frame does as well."""
    suggestion: Suggestion | None
    """None while depth is not known, or the target has not been watched for long enough."""


class Adviser:
    def __init__(self, planned_at: PlannedAt, lying: PatientPosition) -> None:
        self._recent = RecentPositions(planned_at, PATIENT_SIGNS[lying][1])

    def note(self, time_s: float, result: Result) -> None:
        belief = result.belief
        if belief.baseline_mm2 > SUGGESTING_MM**2:  # what came before is no longer where the target is known to be
            self.forget()
        elif result.state is State.TRACKING and belief.position_mm:
            self._recent.add(time_s, belief.position_mm, belief.couch_deg)

    def forget(self) -> None:
        self._recent.clear()

    def advise(self, result: Result, gate: Gate) -> Advice:
        belief, needed_deg = result.belief, 0.0
        if result.state is State.LEARNING or belief.baseline_mm2 > SUGGESTING_MM**2:
            needed_deg = max(turn_needed_deg(belief, RESOLVED_MM), LEAST_TURN_DEG)
        elif result.hold is Hold.UNCERTAIN or (result.faults & COUCH_IN_DOUBT and not belief.learned):
            wanted_mm = min(RESOLVED_MM, gate.settings.margin_mm / SIGMAS_95 / 2)
            needed_deg = turn_needed_deg(belief, wanted_mm if result.hold is Hold.UNCERTAIN else RESOLVED_MM)
            needed_deg = needed_deg and max(needed_deg, LEAST_TURN_DEG)
        if (resting := self._recent.resting()) is None:
            return Advice(needed_deg, None)
        x, y, z = resting.position_mm
        return Advice(needed_deg, Suggestion((-x, -y, -z), resting.basis))


def next_steps(result: Result) -> list[tuple[str, str]]:
    """Each cause of the hold with its step, which after a couch move depends on what else is known."""
    if not result.faults:
        return advice(result.hold, result.faults)
    return [(FAULT_TABLE[fault].meaning, _step_for(fault, result)) for fault in result.faults]


def doubts_couch_entry(faults: Fault) -> bool:
    """A wrong couch angle turns the layout that is looked for, so sound markers seem to have gone."""
    return bool(faults & COUCH_IN_DOUBT and faults & MARKERS_ASTRAY)


def _step_for(fault: Fault, result: Result) -> str:
    action = FAULT_TABLE[fault].action
    if doubts_couch_entry(result.faults):
        if fault in COUCH_IN_DOUBT:  # no view can confirm the move until the markers are found
            return CHECK_COUCH_ENTRY
        if fault in MARKERS_ASTRAY:
            return f"{CHECK_COUCH_ENTRY} Only if the couch is right, {action[0].lower()}{action[1:]}"
    return ANY_VIEW if fault is Fault.COUCH_UNCONFIRMED and result.belief.learned else action


def turn_needed_deg(belief: Belief, wanted_mm: float) -> float:
    """A view α from the last measures the unknown direction with the variance of both views' swing, over sin² α."""
    if belief.baseline_mm2 <= wanted_mm**2:
        return 0.0
    sine2 = 2 * (belief.swing_mm2 + LEAST_SWING_MM2) * (1 / max(wanted_mm**2, 1e-6) - 1 / belief.baseline_mm2)
    return math.degrees(math.asin(math.sqrt(min(sine2, 1.0))))
