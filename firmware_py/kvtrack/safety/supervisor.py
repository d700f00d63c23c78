"""The state machine: from faults and an estimate to a state and a beam hold. No I/O and no clock of its own."""

import math

from kvtrack.belief import Belief
from kvtrack.frame import Exposure
from kvtrack.safety.fault_table import FAULT_TABLE, LOSING_FAULTS
from kvtrack.safety.faults import NO_FAULT, Fault
from kvtrack.safety.gate import Gate
from kvtrack.safety.result import Hold, Result, State, state_when_lost

# Faults that keep coming back would make the beam chatter, so each quick relapse lengthens the wait.
RELAPSE_WITHIN_S = 1.0
RELAPSE_PENALTY_S = 0.25
LONGEST_PENALTY_S = 2.0
MOST_SLANT_MM, USUAL_SAD_MM = 1.0, 1000.0


class FaultLatch:
    """Keeps faults active until a run of good frames has lasted long enough."""

    def __init__(self) -> None:
        self.active = NO_FAULT
        self._needed_s = 0.0
        self._penalty_s = 0.0
        self._good_since_s: float | None = None
        self._cleared_at_s = -math.inf
        self._latest_s = 0.0

    def trip(self, faults: Fault) -> None:
        if not self.active:
            relapsed = self._latest_s - self._cleared_at_s < RELAPSE_WITHIN_S
            self._penalty_s = min(self._penalty_s + RELAPSE_PENALTY_S, LONGEST_PENALTY_S) if relapsed else 0.0
            self._needed_s = 0.0
        self._needed_s = max(self._needed_s, *(FAULT_TABLE[fault].clear_s for fault in faults))
        self._good_since_s = None
        self.active |= faults

    def frame(self, faults: Fault, time_s: float) -> None:
        self._latest_s = time_s
        if faults:
            self.trip(faults)
            self.active = faults  # name what is wrong now, not everything that has been
        elif self.active:
            if self._good_since_s is None:
                self._good_since_s = time_s
            if time_s - self._good_since_s >= self._needed_s + self._penalty_s:
                self.active, self._cleared_at_s = NO_FAULT, time_s


class Supervisor:
    def __init__(self, gate: Gate) -> None:
        self.gate = gate
        # Apart, so that a failed output does not keep a passing image fault from clearing.
        self._losing, self._holding = FaultLatch(), FaultLatch()

    def frame(self, exposure: Exposure, time_s: float, belief: Belief, faults: Fault) -> Result:
        """The verdict on a frame. `faults` is everything that is wrong now; `time_s` never runs backwards."""
        self._losing.frame(faults and faults & LOSING_FAULTS, time_s)
        self._holding.frame(faults and faults & ~LOSING_FAULTS, time_s)
        if self._losing.active or not belief.learned:
            return self._held(exposure, belief)
        hold = self.gate.judge(belief, time_s)  # even if held anyway, so that no excursion goes unnoticed
        if self._holding.active or not _vouches_for(belief):
            return self._held(exposure, belief)
        return Result(exposure, State.TRACKING, NO_FAULT, hold, belief, self.gate.in_grace)

    def interrupt(self, belief: Belief, faults: Fault) -> Result:
        """The verdict when something other than a usable frame withdraws the position."""
        self._losing.trip(faults)
        return self._held(None, belief)

    def _held(self, exposure: Exposure | None, belief: Belief) -> Result:
        self.gate.withdraw()
        if self._losing.active or belief.position_mm is None:
            state = state_when_lost(belief)
        else:
            state = State.TRACKING if _vouches_for(belief) else State.LEARNING
        faults = self._losing.active | self._holding.active
        return Result(exposure, state, faults, Hold.FAULT if faults else Hold.NOT_TRACKING, belief)


def _vouches_for(belief: Belief) -> bool:
    """Far from the plan the ray is oblique, so a very uncertain depth puts the position out across the beam too."""
    if not belief.learned or belief.position_mm is None:
        return False
    return (belief.error95_mm or 0.0) * math.hypot(*belief.position_mm) < MOST_SLANT_MM * USUAL_SAD_MM
