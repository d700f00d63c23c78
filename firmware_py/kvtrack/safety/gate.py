"""Decides whether a position that is vouched for permits the beam."""

import math

from kvtrack.belief import Belief
from kvtrack.geometry import Vector, to_couch_axes
from kvtrack.plan import PATIENT_SIGNS, PatientPosition
from kvtrack.safety.gate_settings import GateSettings, Limits
from kvtrack.safety.result import Hold


class _Box:
    """Limits in the patient's directions, turned into the couch's axes."""

    def __init__(self, limits: Limits, signs: Vector) -> None:
        self._ranges = [
            sorted((low * sign, high * sign)) for (low, high), sign in zip(limits.ranges, signs, strict=True)
        ]

    def room(self, point: Vector, reach: Vector = (0.0, 0.0, 0.0)) -> float:
        """How far inside the limits everything within `reach` of the point lies; negative if some lies outside."""
        x, y, z = self._ranges
        return min(
            min(point[0] - x[0], x[1] - point[0]) - reach[0],
            min(point[1] - y[0], y[1] - point[1]) - reach[1],
            min(point[2] - z[0], z[1] - point[2]) - reach[2],
        )


class Gate:
    def __init__(self, settings: GateSettings, patient_position: PatientPosition) -> None:
        signs = PATIENT_SIGNS[patient_position]
        self.settings = settings
        self._tolerance = _Box(settings.tolerance_mm, signs)
        self._outer = _Box(settings.outer_limit_mm or settings.tolerance_mm, signs)
        self._rotation = settings.rotation_deg and _Box(settings.rotation_deg, signs)
        self._half_width_mm = max(high - low for low, high in settings.tolerance_mm.ranges) / 2
        self._permitted_at_s: float | None = None
        self._outside_s = 0.0
        self.awaiting_resume = False
        self.in_grace = False
        self.spare_mm = 0.0
        """How much wider the intervals could have been at the last verdict on a position inside the tolerance."""

    def judge(self, belief: Belief, time_s: float) -> Hold:
        hold = self._judge(belief, time_s)
        if hold is Hold.NONE:
            self._permitted_at_s = time_s
            return hold
        self.withdraw()
        if hold is Hold.OUTSIDE_GATE or (hold is Hold.ROTATION and belief.rotation_deg is not None):
            self.require_resume()
        return hold

    def _judge(self, belief: Belief, time_s: float) -> Hold:
        position = belief.predicted_mm if self.settings.judge == "predicted" else belief.position_mm
        if position is None or belief.interval95_mm is None or belief.error95_mm is None:
            return Hold.UNCERTAIN
        settings, position = self.settings, to_couch_axes(position, belief.couch_deg)
        self.in_grace, self.spare_mm = self._tolerance.room(position) < 0, math.inf
        if self.in_grace and not self._spend_grace(position, time_s):
            return Hold.OUTSIDE_GATE
        if self._rotation and (
            belief.rotation_deg is None or self._rotation.room(to_couch_axes(belief.rotation_deg, belief.couch_deg)) < 0
        ):
            return Hold.ROTATION
        if belief.coast95_mm > self._half_width_mm + settings.margin_mm:
            return Hold.TOO_MOBILE
        limits = self._outer if self.in_grace else self._tolerance
        self.spare_mm = limits.room(position, belief.interval95_mm) + settings.margin_mm
        if not (self.spare_mm >= 0 and belief.error95_mm < (settings.max_error95_mm or math.inf)):
            return Hold.UNCERTAIN
        return Hold.AWAITING_RESUME if self.awaiting_resume else Hold.NONE

    def _spend_grace(self, position: Vector, time_s: float) -> bool:
        """Grace only extends an unbroken permit. The target may have left just after the last frame, so that counts."""
        if self._permitted_at_s is None or self._outer.room(position) < 0:
            return False
        self._outside_s += time_s - self._permitted_at_s
        return self._outside_s < self.settings.grace_s

    @property
    def grace_left_s(self) -> float:
        return max(0.0, self.settings.grace_s - self._outside_s)

    def withdraw(self) -> None:
        """Ends the current permit, which grace can then no longer extend."""
        self._permitted_at_s = None
        self.in_grace = False

    def require_resume(self) -> None:
        self.awaiting_resume = self.settings.resume == "manual"

    def resume(self) -> None:
        self.awaiting_resume = False
        self._outside_s = 0.0
