"""Decides whether a position that is vouched for permits the beam."""

from kvtrack.belief import Belief
from kvtrack.geometry import Vector
from kvtrack.plan import PATIENT_SIGNS, PatientPosition
from kvtrack.safety.gate_settings import GateSettings, Limits
from kvtrack.safety.result import Hold


class _Box:
    """Limits in the patient's directions, turned into room axes."""

    def __init__(self, limits: Limits, signs: Vector) -> None:
        self._ranges = [
            sorted((low * sign, high * sign)) for (low, high), sign in zip(limits.ranges, signs, strict=True)
        ]

    def holds(self, point: Vector | None) -> bool:
        if point is None:
            return False
        x, y, z = self._ranges
        return x[0] <= point[0] <= x[1] and y[0] <= point[1] <= y[1] and z[0] <= point[2] <= z[1]


class Gate:
    def __init__(self, settings: GateSettings, patient_position: PatientPosition) -> None:
        signs = PATIENT_SIGNS[patient_position]
        self.settings = settings
        self._tolerance = _Box(settings.tolerance_mm, signs)
        self._outer = _Box(settings.outer_limit_mm or settings.tolerance_mm, signs)
        self._rotation = settings.rotation_deg and _Box(settings.rotation_deg, signs)
        self._permitted_at_s: float | None = None
        self._outside_s = 0.0
        self.awaiting_resume = False
        self.in_grace = False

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
        if position is None:
            return Hold.UNCERTAIN
        self.in_grace = not self._tolerance.holds(position)
        if self.in_grace and not self._spend_grace(position, time_s):
            return Hold.OUTSIDE_GATE
        if self._rotation and not self._rotation.holds(belief.rotation_deg):
            return Hold.ROTATION
        if belief.error95_mm is None or not belief.error95_mm < (self.settings.max_error95_mm or 4.0):
            return Hold.UNCERTAIN
        return Hold.AWAITING_RESUME if self.awaiting_resume else Hold.NONE

    def _spend_grace(self, position: Vector, time_s: float) -> bool:
        """Grace only extends an unbroken permit. The target may have left just after the last frame, so that counts."""
        if self._permitted_at_s is None or not self._outer.holds(position):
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
