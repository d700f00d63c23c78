"""Holds the beam after a couch shift until the images bear it out.

One view shows SI and one horizontal direction. A shift along a single horizontal axis is confirmed by a view that shows
that axis. With both, some mistake hides along every beam, so only enough arc to measure the position afresh will do.
"""

import math

from kvtrack.geometry import Vector, between_lines_deg
from kvtrack.motion.arc import Arc
from kvtrack.safety.faults import NO_FAULT, Fault
from kvtrack.safety.resting import RecentPositions, Resting

REMEASURE_ARC_DEG = 60.0
NEGLIGIBLE_MM = 1.0
"""Reversing a smaller part of a shift does no more harm than the usual depth error."""
SHOWN_WITHIN_DEG = 25.0
"""How far from straight across the beam an axis may lie. Further off, a shift along the other axis looks alike."""
TOLERANCE_MM = 1.5
SI_ALLOWANCE_MM = {"plateau": 0.0, "breathing mean": 1.5, "exhale level": 1.0, "breath hold": 1.5}
"""How far each kind of resting place wanders by itself."""
CHECK_EVERY_S = 0.25


class CouchCheck:
    """One shift, or several made before the first was confirmed."""

    def __init__(self, recent: RecentPositions) -> None:
        self._before = recent.resting()
        self._since = recent.emptied()
        self._shift_mm: Vector = (0.0, 0.0, 0.0)
        self._arc = Arc(REMEASURE_ARC_DEG)
        self._angle_deg: float | None = None
        self._checked_at_s = 0.0
        self.fault = Fault.COUCH_UNCONFIRMED

    def add_shift(self, shift_mm: Vector) -> None:
        x, y, z = (total + part for total, part in zip(self._shift_mm, shift_mm, strict=True))
        self._shift_mm = x, y, z
        self._since = self._since.emptied()
        self._arc, self._angle_deg, self._checked_at_s = Arc(REMEASURE_ARC_DEG), None, -math.inf
        self.fault = Fault.COUCH_UNCONFIRMED

    def see(self, time_s: float, kv_angle_deg: float, position_mm: Vector) -> None:
        """Takes a good frame. `fault` is empty once the shift is confirmed."""
        self._angle_deg = kv_angle_deg
        self._arc.add(kv_angle_deg)
        self._since.add(time_s, kv_angle_deg, position_mm)
        if self._arc.needed_deg == 0:
            self.fault = NO_FAULT
        elif self._before is not None and time_s - self._checked_at_s >= CHECK_EVERY_S:
            self._checked_at_s = time_s
            if (after := self._since.resting()) is not None:
                self.fault = self._compare(self._before, after)

    def arc_needed_deg(self) -> float:
        """How far to turn the gantry, the shorter way, for the images to settle the matter."""
        if self._before is None or self.fault is Fault.COUCH_MISMATCH:
            return self._arc.needed_deg
        return min(self._arc.needed_deg, self._showing_needs_deg(self._angle_deg))

    def _compare(self, before: Resting, after: Resting) -> Fault:
        x, y, z = (rest + part for rest, part in zip(before.position_mm, self._shift_mm, strict=True))
        along_x, along_z = after.across_axis
        si_tolerance_mm = TOLERANCE_MM + max(SI_ALLOWANCE_MM[before.basis], SI_ALLOWANCE_MM[after.basis])
        across_miss_mm, si_miss_mm = after.across_mm - x * along_x - z * along_z, after.position_mm[1] - y
        if abs(across_miss_mm) > TOLERANCE_MM or abs(si_miss_mm) > si_tolerance_mm:
            return Fault.COUCH_MISMATCH
        mean_angle_deg = math.degrees(math.atan2(-along_z, along_x))
        return Fault.COUCH_UNCONFIRMED if self._showing_needs_deg(mean_angle_deg) else NO_FAULT

    def _showing_needs_deg(self, kv_angle_deg: float | None) -> float:
        """From this angle, if there is one yet, to a view that shows the whole shift."""
        # X lies across the beam at 0 degrees, Z at 90.
        x, _, z = self._shift_mm
        views_deg = [view_deg for view_deg, part in ((0.0, x), (90.0, z)) if abs(part) >= NEGLIGIBLE_MM]
        if len(views_deg) == 2:
            return math.inf
        if not views_deg or kv_angle_deg is None:
            return 0.0
        return max(0.0, abs(between_lines_deg(kv_angle_deg, views_deg[0])) - SHOWN_WITHIN_DEG)
