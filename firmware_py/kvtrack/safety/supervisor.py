"""The state machine: from faults and an estimate to a state and a beam hold. No I/O and no clock of its own."""

import math

from kvtrack.belief import Belief
from kvtrack.safety.fault_table import COUCH_IN_DOUBT, FAULT_TABLE, FRAME_FAULTS, LOSING_FAULTS, NEED_A_LOOK
from kvtrack.safety.faults import NO_FAULT, Fault
from kvtrack.safety.gate import Gate
from kvtrack.safety.result import Hold, Result, State, state_when_lost

# Faults that keep coming back would make the beam chatter, so each quick relapse lengthens the wait.
RELAPSE_WITHIN_S = 1.0
RELAPSE_PENALTY_S = 0.25
LONGEST_PENALTY_S = 2.0
WANTED_SPARE_MM, LEAST_WANTED_AGE_S, WANTED_SHARE = 0.3, 0.75, 0.9
"""An image is wanted when the intervals have nearly used up the margin, or the plan's interval has nearly passed."""
_OUT_OF_PLACE = Hold.OUTSIDE_GATE, Hold.ROTATION, Hold.UNCERTAIN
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

    def follow(self, faults: Fault, time_s: float, clears: bool) -> None:
        self._latest_s = time_s
        if faults:
            self.trip(faults)
            if clears:
                self.active = faults  # name what is wrong now, not everything that has been
        elif self.active and clears:
            if self._good_since_s is None:
                self._good_since_s = time_s
            if time_s - self._good_since_s >= self._needed_s + self._penalty_s:
                self.active, self._cleared_at_s = NO_FAULT, time_s


class Supervisor:
    def __init__(self, gate: Gate, kv_interval_s: float | None = None) -> None:
        self.gate, self._interval_s = gate, kv_interval_s
        # Apart, so that a failed output does not keep a passing image fault from clearing.
        self._losing, self._holding = FaultLatch(), FaultLatch()
        self._frame_faults = NO_FAULT
        """Why the newest kV frame could not be used. That stands until the next."""
        self._time_s = -math.inf
        self._awaiting_frame = False
        self._newest_hold = Hold.NONE
        """The gate's verdict on the newest measurement."""

    def frame(self, time_s: float, belief: Belief, faults: Fault, pace: Fault = NO_FAULT) -> Result:
        """The verdict on a kV frame. `faults` is everything that is wrong now, and `pace` the gap that came before."""
        if pace is Fault.FRAMES_STOPPED:
            self.interrupt(belief, pace)
        elif pace:
            faults |= pace
        self._frame_faults, self._awaiting_frame = faults and faults & FRAME_FAULTS, False
        return self._verdict(time_s, belief, faults, True)

    def between(self, time_s: float, belief: Belief, faults: Fault, since_kv_s: float) -> Result:
        """The verdict on any other measurement. With continuous imaging, only kV frames clear a fault."""
        result = self._verdict(time_s, belief, faults | self._frame_faults, self._interval_s is not None)
        if self._interval_s and since_kv_s > LEAST_WANTED_AGE_S:
            pressed = result.state is not State.TRACKING or self.gate.spare_mm < WANTED_SPARE_MM
            result.image_wanted = pressed or since_kv_s > WANTED_SHARE * self._interval_s
        return result

    def interrupt(self, belief: Belief, faults: Fault) -> Result:
        """The verdict when something other than a measurement withdraws the position."""
        faults |= self._losing.active & Fault.FRAMES_TOO_SLOW | belief.faults & COUCH_IN_DOUBT
        if faults & Fault.FRAMES_TOO_SLOW:  # the silence between such frames is no second fault
            faults &= ~Fault.FRAMES_STOPPED
        self._frame_faults |= faults & FRAME_FAULTS
        self._losing.trip(faults)
        return self._held(belief)

    def await_frame(self, belief: Belief) -> Result:
        """The operator has rejected some of what was seen, so nothing is vouched for until the next kV frame."""
        self._awaiting_frame = True
        return self._held(belief)

    def _verdict(self, time_s: float, belief: Belief, faults: Fault, clears: bool) -> Result:
        overtaken = time_s < self._time_s
        self._time_s = time_s = max(time_s, self._time_s)
        self._losing.follow(faults and faults & LOSING_FAULTS, time_s, clears)
        self._holding.follow(faults and faults & ~LOSING_FAULTS, time_s, clears)
        if faults and faults & NEED_A_LOOK:  # even if resumed beforehand
            self.gate.require_resume()
        if self._losing.active or self._awaiting_frame or not belief.learned:
            return self._held(belief)
        hold = self.gate.judge(belief, time_s)  # even if held anyway, so that no excursion goes unnoticed
        if not overtaken:
            self._newest_hold = hold
        elif hold is Hold.NONE and self._newest_hold in _OUT_OF_PLACE:  # old news cannot restore a permit
            hold = self._newest_hold
            self.gate.withdraw()
        if self._holding.active or not _vouches_for(belief):
            return self._held(belief)
        return Result(None, State.TRACKING, NO_FAULT, hold, belief, self.gate.in_grace, image_age_s=belief.image_age_s)

    def _held(self, belief: Belief) -> Result:
        self.gate.withdraw()
        if self._losing.active or belief.position_mm is None:
            state = state_when_lost(belief)
        else:
            state = State.TRACKING if _vouches_for(belief) and not self._awaiting_frame else State.LEARNING
        faults = self._losing.active | self._holding.active
        hold = Hold.FAULT if faults else Hold.NOT_TRACKING
        return Result(None, state, faults, hold, belief, image_age_s=belief.image_age_s)


def _vouches_for(belief: Belief) -> bool:
    """Far from the plan the ray is oblique, so a very uncertain depth puts the position out across the beam too."""
    if not belief.learned or belief.position_mm is None:
        return False
    return (belief.error95_mm or 0.0) * math.hypot(*belief.position_mm) < MOST_SLANT_MM * USUAL_SAD_MM
