"""Checks each of one source's stamps and angles against those before it, and how promptly it arrives."""

import math
from typing import Annotated

from pydantic import Field

from kvtrack.frame import Exposure
from kvtrack.geometry import turn_deg
from kvtrack.safety.faults import NO_FAULT, Fault
from kvtrack.settings import Number, Settings

PAUSE_S = 2.0
"""After this long without frames the gantry may stand anywhere."""
STOOD_STILL_S = 0.5
"""A clock that stops between acquisitions steps by one frame period, which is at most this."""
ANGLE_SLACK_DEG = 3.0
"""Some linacs report one angle for several frames and then catch up."""
CLOCK_DRIFT = 2e-4
"""How much slower than the host's the imager's clock may run."""


class TimingSettings(Settings):
    budget_ms: Annotated[Number, Field(ge=1, le=500)] = 50.0
    max_lag_ms: Annotated[Number, Field(ge=20, le=1000)] = 200.0
    """Breathing moves a target by about the gate's margin in this long."""
    max_gantry_deg_per_s: Annotated[Number, Field(gt=0, le=100)] = 12.0
    idle_expiry_min: Annotated[Number, Field(gt=0, le=240)] = 30.0


class SourceClock:
    def __init__(self, settings: TimingSettings, longest_gap_s: float = 0.0) -> None:
        """Between triggered frames, a gap of up to `longest_gap_s` is no pause."""
        self._settings, self._unbroken_s = settings, max(PAUSE_S, longest_gap_s)
        self.good_s = -math.inf
        """The latest good stamp."""
        self._good: Exposure | None = None
        self._good_arrived_s: float | None = None
        self._previous: Exposure | None = None
        self._previous_arrived_s: float | None = None
        self._least_delay_s = 0.0
        self._stepped_back = False
        self._set_back = 0
        """Frames since the clock went back, other than to its start."""

    def _check(self, exposure: Exposure, arrived_s: float | None) -> Fault:
        """What is wrong with a frame's time or angle. `arrived_s` is on the host's clock; None offline."""
        if not math.isfinite(exposure.time_s + exposure.view.angle_deg):
            return Fault.MISSING_ANGLE
        good, previous = self._good, self._previous
        if good is None or previous is None or self._clock_restarts(exposure, arrived_s):
            return NO_FAULT
        step_s = exposure.time_s - previous.time_s
        if step_s <= 0:
            return Fault.TIME_BACKWARDS
        if arrived_s is not None and self._lag_s(exposure, arrived_s) > self._settings.max_lag_ms / 1000:
            return Fault.FRAMES_LAGGING
        if arrived_s is None and self._set_back and step_s < PAUSE_S and not self._recovered(exposure):
            return Fault.FRAMES_LAGGING
        # Against both, since one of a run of wild angles may fall near the last good one by chance.
        unbroken = step_s < self._unbroken_s and exposure.acquisition == previous.acquisition
        if unbroken and not (
            self._can_turn(previous, exposure) and (good is previous or self._can_turn(good, exposure))
        ):
            return Fault.GANTRY_SPEED
        return NO_FAULT

    def _recovered(self, exposure: Exposure) -> bool:
        """Offline: whether a stamp that went back was a single wrong one. Live, the arrivals tell."""
        return self._set_back == 1 and exposure.time_s > self.good_s - self._settings.max_lag_ms / 1000

    def _can_turn(self, before: Exposure, after: Exposure) -> bool:
        reach_deg = self._settings.max_gantry_deg_per_s * abs(after.time_s - before.time_s) + ANGLE_SLACK_DEG
        return abs(turn_deg(before.view.angle_deg, after.view.angle_deg)) <= reach_deg

    def advance(self, exposure: Exposure, arrived_s: float | None) -> tuple[Fault, bool]:
        """What is wrong with the stamp or the angle, and whether the source's clock has started afresh."""
        faults, afresh = self._check(exposure, arrived_s), self._clock_restarts(exposure, arrived_s)
        if faults is Fault.MISSING_ANGLE:
            return faults, False
        if faults:
            self._set_back += bool(self._set_back) or PAUSE_S < exposure.time_s < self.good_s
            self._stepped_back |= self._previous is not None and exposure.time_s < self._previous.time_s
        else:
            if arrived_s is not None:
                delay_s = arrived_s - exposure.time_s
                self._least_delay_s = delay_s if afresh else delay_s - max(self._lag_s(exposure, arrived_s), 0.0)
            self._stepped_back, self._set_back = False, 0
            self._good, self._good_arrived_s, self.good_s = exposure, arrived_s, exposure.time_s
        self._previous, self._previous_arrived_s = exposure, arrived_s
        return faults, afresh

    def exposed_s(self, exposure: Exposure) -> float:
        """When the latest good measurement was taken, on the host's clock."""
        return exposure.time_s + self._least_delay_s - exposure.delay_s

    def _lag_s(self, exposure: Exposure, arrived_s: float) -> float:
        """How much later this frame came than the promptest on the same clock."""
        drift_s = CLOCK_DRIFT * (arrived_s - (self._good_arrived_s or arrived_s))
        return arrived_s - exposure.time_s - self._least_delay_s - drift_s

    def _clock_restarts(self, exposure: Exposure, arrived_s: float | None) -> bool:
        """A clock that plainly ran on is held to its old promptness, in a new acquisition too."""
        previous = self._previous
        if previous is None:
            return True
        step_s, new_acquisition = exposure.time_s - previous.time_s, exposure.acquisition != previous.acquisition
        if arrived_s is None or self._previous_arrived_s is None:
            return new_acquisition
        waited_s = arrived_s - self._previous_arrived_s
        if new_acquisition:
            # Other clocks stand still between acquisitions, or begin each one near zero.
            least_s = min(waited_s / 2, STOOD_STILL_S) if exposure.time_s > PAUSE_S else waited_s / 2
            return self._stepped_back or not least_s < step_s < waited_s + PAUSE_S
        # A pause alone proves nothing: frames held up on the network also come after one.
        return waited_s >= PAUSE_S and (self._stepped_back or step_s < 0)
