"""Holds the beam after a couch shift until the images bear it out.

One view shows SI and one horizontal direction. A horizontal part of the shift counts as confirmed only once the
gantry has shown it across the beam. Failing that, enough arc measures the position afresh, whatever was announced.
"""

import math

from kvtrack.geometry import Vector, turn_deg
from kvtrack.safety.faults import NO_FAULT, Fault
from kvtrack.safety.resting import RecentPositions, Resting

REMEASURE_ARC_DEG = 60.0
NEGLIGIBLE_MM = 1.0
"""Reversing a smaller part of a shift does no more harm than the usual depth error."""
SHOWN_SHARE = 0.65
"""How much of an axis must lie across the beam. Under 1/√2, so that one view can show both."""
TOLERANCE_MM = 1.5
BREATHING_ALLOWANCE = 0.3
"""The share of the breathing's spread by which its SI mean may wander."""
BREATH_HOLD_ALLOWANCE_MM = 1.5
CHECK_EVERY_S = 0.25


class CouchCheck:
    """One shift, or several made before the first was confirmed."""

    def __init__(self, before: Resting | None, breath_hold: bool) -> None:
        self._before = before
        self._breath_hold = breath_hold
        self._since = RecentPositions(breath_hold)
        self._shift_mm: Vector = (0.0, 0.0, 0.0)
        self._unshown: set[int] = set()
        self._first_angle_deg: float | None = None
        self._angle_deg = self._checked_at_s = 0.0
        self._arc_deg = (0.0, 0.0)
        self.fault = Fault.COUCH_UNCONFIRMED

    def add_shift(self, shift_mm: Vector) -> None:
        x, y, z = (total + part for total, part in zip(self._shift_mm, shift_mm, strict=True))
        self._shift_mm = x, y, z
        self._unshown = {axis for axis, part in enumerate((x, z)) if abs(part) >= NEGLIGIBLE_MM}
        self._since.clear()
        self._first_angle_deg, self._arc_deg, self._checked_at_s = None, (0.0, 0.0), -math.inf
        self.fault = Fault.COUCH_UNCONFIRMED

    def see(self, time_s: float, kv_angle_deg: float, position_mm: Vector) -> None:
        """Takes a good frame. `fault` is empty once the shift is confirmed."""
        if self._first_angle_deg is None:
            self._first_angle_deg = kv_angle_deg
        self._angle_deg = kv_angle_deg
        turned_deg = turn_deg(self._first_angle_deg, kv_angle_deg)
        self._arc_deg = min(self._arc_deg[0], turned_deg), max(self._arc_deg[1], turned_deg)
        self._since.add(time_s, kv_angle_deg, position_mm)
        if self._remeasure_needs_deg() == 0:
            self.fault = NO_FAULT
        elif self._before is not None and time_s - self._checked_at_s >= CHECK_EVERY_S:
            self._checked_at_s = time_s
            if (after := self._since.resting()) is not None:
                self.fault = self._compare(self._before, after)

    def _compare(self, before: Resting, after: Resting) -> Fault:
        x, y, z = (rest + part for rest, part in zip(before.position_mm, self._shift_mm, strict=True))
        across_miss_mm = after.across_mm - x * after.across_axis[0] - z * after.across_axis[1]
        si_allowance_mm = BREATHING_ALLOWANCE * max(before.spread_mm, after.spread_mm)
        si_allowance_mm += BREATH_HOLD_ALLOWANCE_MM * self._breath_hold
        if abs(across_miss_mm) > TOLERANCE_MM or abs(after.position_mm[1] - y) > TOLERANCE_MM + si_allowance_mm:
            return Fault.COUCH_MISMATCH
        self._unshown -= {axis for axis in (0, 1) if abs(after.across_axis[axis]) >= SHOWN_SHARE}
        return Fault.COUCH_UNCONFIRMED if self._unshown else NO_FAULT

    def _remeasure_needs_deg(self) -> float:
        return max(0.0, REMEASURE_ARC_DEG - (self._arc_deg[1] - self._arc_deg[0]))

    def arc_needed_deg(self) -> float:
        """How far to turn the gantry, the shorter way, for the images to settle the matter."""
        if self._before is None or self.fault is Fault.COUCH_MISMATCH:
            return self._remeasure_needs_deg()
        if self._first_angle_deg is None:
            return 0.0
        # X lies across the beam at 0 and 180 degrees, Z at 90 and 270.
        away_deg = [abs(turn_deg(2 * self._angle_deg, 180.0 * axis)) / 2 for axis in self._unshown]
        return max(0.0, max(away_deg, default=0.0) - math.degrees(math.acos(SHOWN_SHARE)))
